"""When a trace closes, and what becomes of its messages, in virtual time."""

import asyncio

import pytest

from evalstream import Metric, QueueRetriever
from evalstream.engine.ports import Observer
from evalstream.errors import ConfigError
from tests.simulation.clock import VirtualLoop, now, use_virtual_time
from tests.support.library import Witness, start
from tests.support.traces import DOCUMENT, QUESTION, message, rag, step, trace_id


class Timed(QueueRetriever):
    """Each entry is a span, or seconds to wait. With `stamped`, none is waited: they only move the
    messages' times on, as in a backlog."""

    def __init__(self, *entries, stamped=False):
        super().__init__(format="trace", trace_idle=30, trace_linger=5)
        self.entries, self.stamped = entries, stamped
        self.acked, self.unreadable, self._time = [], [], 1000

    async def _consume_queue(self):
        for entry in self.entries:
            if isinstance(entry, dict):
                yield message(entry)
            elif self.stamped:
                self._time += entry
            else:
                await asyncio.sleep(entry)

    def _delivery_from_payload(self, message, payload):
        delivery = super()._delivery_from_payload(message, payload)
        delivery.timestamp = self._time if self.stamped else None
        return delivery

    async def ack(self, message):
        self.acked.append(now())

    async def on_unreadable(self, message, error):
        self.unreadable.append(error.code)


class Seen(Observer):
    def __init__(self):
        self.closed, self.late = [], 0

    def trace_closed(self, trace, closed_by):
        self.closed.append((round(now()), closed_by, trace.filtered or len(trace.items)))

    def message_done(self, delivery, disposition):
        self.late += delivery.filtered == "late_span"


@pytest.fixture
def play(monkeypatch):
    use_virtual_time(monkeypatch.setattr)

    def played(source, **options):
        async def run():
            seen, witness = Seen(), Witness()
            task, sink = start(source, [witness], live=True, observer=seen, **options)
            await task
            seen.turns, seen.sink = witness.turns, sink
            return seen

        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            return runner.run(run())

    return played


FOUND, CALL, ROOT = rag()


def test_a_trace_closes_shortly_after_its_root_and_only_then_is_acknowledged(play):
    source = Timed(CALL, ROOT, 2, FOUND, 100)
    seen = play(source)
    assert seen.closed == [(7, "root", 1)]
    assert seen.turns[trace_id(1)].context == DOCUMENT
    assert [round(at) for at in source.acked] == [7, 7, 7]


def test_with_no_root_it_closes_when_idle_and_a_late_root_gives_no_second_turn(play):
    seen = play(Timed(FOUND, CALL, 40, ROOT, 100))
    assert (seen.closed, seen.late, len(seen.turns)) == ([(30, "idle", 1)], 1, 1)


def test_a_run_that_is_still_going_is_waited_for(play):
    seen = play(Timed(FOUND, 200, CALL, ROOT, 100))
    assert (seen.closed, seen.turns[trace_id(1)].context) == ([(205, "root", 1)], DOCUMENT)


def test_a_root_that_ends_before_the_answer_is_streamed_waits_for_it(play):
    seen = play(Timed(step(1, None, 0, 1, {"session.id": "s"}), 20, FOUND, CALL, 100))
    assert (seen.closed, seen.turns[trace_id(1)].session_id) == ([(25, "root", 1)], "s")


def test_a_trace_that_is_sent_again_after_it_closed_is_late(play):
    source = Timed(*rag(), 10, ROOT, CALL, 100)
    seen = play(source)
    assert (len(seen.sink.results), seen.late, len(source.acked)) == (1, 2, 5)


def test_a_trace_that_closed_on_one_input_is_not_late_on_another(play):
    class TwoInputs(Timed):
        def _delivery_from_payload(self, message, payload):
            delivery = super()._delivery_from_payload(message, payload)
            delivery.partition = "first" if now() < 10 else "second"
            return delivery

    seen = play(TwoInputs(*rag(), 20, *rag(), 100))
    assert (len(seen.sink.results), seen.late) == (2, 0)


def test_a_backlog_gives_what_live_traffic_gave(play):
    entries = CALL, ROOT, 10, FOUND, *rag(2)[:2], 10, rag(2)[2], 100
    live, backlog = play(Timed(*entries)), play(Timed(*entries, stamped=True))
    assert (backlog.turns, backlog.late) == (live.turns, 1)
    assert [turn.context for turn in live.turns.values()] == ["", DOCUMENT]


def test_in_a_backlog_later_traffic_closes_earlier_traces(play):
    entries = [entry for number in range(1, 101) for entry in (*rag(number), 1)]
    ends = [closed_by for _, closed_by, _ in play(Timed(*entries, stamped=True)).closed]
    assert len(ends) == 100 and ends.count("end_of_input") < 32


@pytest.mark.parametrize("limits", [{"open_traces": 2}, {"open_traces_bytes": 12_000}])
def test_the_limits_close_finished_traces_before_running_ones(play, limits):
    others = [span for number in (2, 3, 4) for span in rag(number)]
    seen = play(Timed(FOUND, *others, CALL, ROOT, 100), limits=limits)
    assert "capacity" in [closed_by for _, closed_by, _ in seen.closed]
    assert [turn.context for turn in seen.turns.values()] == [DOCUMENT] * 4


def test_only_so_many_closed_traces_are_remembered_and_a_fragment_has_another_id(play):
    seen = play(Timed(*rag(), *rag(2), 10, CALL, 100), limits={"closed_traces": 1})
    assert list(seen.turns) == [trace_id(1), trace_id(2), f"{trace_id(1)}-{3:016x}"]


def test_an_unreadable_trace_is_reported_before_its_messages_are_acknowledged(play):
    cut_short = step(3, 1, 3, 8, {"gen_ai.operation.name": "chat", "gen_ai.input.messages": "[{"})
    source = Timed(cut_short, ROOT, 100)
    assert (play(source).turns, source.unreadable, len(source.acked)) == ({}, ["wrong_shape"], 2)


def test_traces_form_sessions(play):
    source = Timed(*rag(1, "s"), *rag(2, "s", "And after that?", at=100), 100)
    results = play(source, options={"session_idle": 60}).sink.results
    assert [result.query for result in results] == [QUESTION, "And after that?", None]
    assert results[-1].session.turns == 2


def test_a_reader_that_cannot_gather_is_told_so():
    with pytest.raises(ConfigError, match="gathered by"):
        Timed().load_dataset()


def test_a_metric_that_overrides_batch_acknowledges_no_trace():
    class Own(Metric):
        def batch(self, **session):
            self.metrics.append(session)

    source = Timed(*rag())
    with pytest.raises(ConfigError, match="can't score traces"):
        Own.run(source)
    assert source.acked == []
