"""Large traffic: what the limits in bytes count, and work that must not hold the loop."""

import asyncio
import gc
import json
import threading
import tracemalloc
from collections import Counter

import pytest

from evalstream import Metric, QueueRetriever, Score
from evalstream.engine.engine import Engine
from evalstream.engine.ports import LIVE, Sink
from evalstream.engine.privacy import Privacy
from evalstream.engine.run import Run
from evalstream.engine.shadows import Shadow
from evalstream.engine.tournaments import Entrants
from evalstream.llm.judge import Judge
from evalstream.llm.settings import JudgeConfig
from evalstream.metrics.judged.relevance import Relevance
from evalstream.metrics.local import pii
from evalstream.model.footprint import footprint
from evalstream.model.settings import InputOptions, WorkLimits
from evalstream.model.work import SessionWork, TurnWork
from evalstream.retrievers.foreign import ForeignRetriever
from evalstream.runners.supervised import SupervisedRunner
from tests.support.library import Gated, Stated, Witness, run, session, settle, start, turn, until
from tests.support.servers import JudgeServer

SHAPES = {
    "short": {},
    "ascii": {"context": "word " * 4000},
    "chinese": {"context": "汉字" * 5000, "response": "汉字" * 500},
    "emoji": {"response": "word " * 2000 + "🙂"},
    "objects": {"unknown": [{}] * 300},
}


def message(number, **fields):
    flat = {"id": str(number), "session_id": f"s{number}", "query": "Why?", "response": "So."}
    return json.dumps(flat | fields, ensure_ascii=False).encode()


class Queue(QueueRetriever):
    _more_ready = True

    def __init__(self, messages):
        super().__init__()
        self.messages, self.decoded = messages, 0

    async def _consume_queue(self):
        for each in self.messages:
            yield each

    def payload(self, message):
        self.decoded += 1
        return message


class Nowhere(Sink):
    written = 0

    def write(self, result):
        self.written += 1


@pytest.mark.parametrize("shape", SHAPES)
async def test_open_sessions_are_counted_as_what_python_has_allocated_for_them(shape):
    async def messages():
        for number in range(100):
            yield message(number, **SHAPES[shape])
        await asyncio.Event().wait()

    sink, source = Nowhere(), ForeignRetriever(messages())._as_source()
    options = InputOptions(session_idle=3600)
    gathering = Run(Engine([Stated()]), source, sink, LIVE, options=options)
    tracemalloc.start()
    try:
        task = asyncio.create_task(gathering.complete())
        await until(lambda: sink.written == 100 and not gathering.capacity.claims)
        counted = gathering.gatherer._held
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
        gathering.gatherer._partitions.clear()
        gathering.gatherer.store._turns.clear()
        gc.collect()
        freed = held - tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        task.cancel()
    assert 0.9 * freed <= counted <= 1.5 * freed


@pytest.mark.parametrize("large", [[{}] * 20_000, "word " * 60_000 + "🙂"])
async def test_a_message_in_flight_counts_as_its_size_once_decoded(large):
    metric, queue = Gated(), Queue([message(n, unknown=large) for n in range(64)])
    task, _ = start(queue, [metric], live=True, limits={"in_flight_bytes": 3 * 2**20})
    await until(lambda: len(metric.started) >= 2)
    await settle()
    assert len(metric.started) <= 3
    assert queue.decoded <= 4
    task.cancel()
    await asyncio.wait([task])


async def test_a_runners_answer_counts_too():
    async def bot(query):
        return "word " * 100_000

    async def slowly():
        for number in range(10):
            yield turn(str(number), session=str(number), assistant="")
            await settle()

    metric, runners = Gated(), {"bot": SupervisedRunner(bot, name="bot")}
    limits, options = {"in_flight_bytes": 900_000}, {"runner": "bot"}
    task, _ = start(slowly(), [metric], live=True, limits=limits, options=options, runners=runners)
    await until(lambda: len(metric.started) == 2)
    for _ in range(3):
        await settle()
    assert len(metric.started) == 2
    task.cancel()
    await asyncio.wait([task])


async def test_a_hanging_shadow_keeps_only_so_many_bytes_of_production():
    asked = []

    async def candidate(query):
        asked.append(query)
        await asyncio.Event().wait()

    items = [turn(str(n), session=str(n), context="x" * 100_000) for n in range(30)]
    parts = {
        "runners": {"new": SupervisedRunner(candidate, name="new")},
        "shadows": [Shadow("new")],
    }
    task, sink = start(items, [Stated()], live=True, limits={"in_flight_bytes": 450_000}, **parts)
    await until(lambda: len(sink.results) == 30)
    await settle()
    assert len(asked) == 5
    task.cancel()
    await asyncio.wait([task])


def test_answers_that_wait_for_an_opponent_are_bounded_in_bytes():
    entrants, played = Entrants(WorkLimits(open_sessions_bytes=10**6)), 0
    for number in range(40):
        item = turn(str(number // 2), assistant_id="ab"[number % 2], context="x" * 100_000)
        entrants.enter(SessionWork(item.metadata, [TurnWork(item.batch)], "s", InputOptions()))
        while entrants.take(all_of_them=False):
            played += 1
    assert played == 16


def test_a_value_that_holds_itself_has_a_size():
    value = [1]
    value.append(value)
    assert 0 < footprint(value) < 1000


class Judged(Witness):
    judged = True


@pytest.mark.parametrize("whole", [False, True])
async def test_each_text_is_masked_once_however_long_the_session(whole):
    masked = Counter()

    def mask(text):
        masked[text] += 1
        return text.upper()

    ids = [f"t{number}" for number in range(120)]
    items = [session("s", *ids, context="notes")] if whole else [turn(each) for each in ids]
    metrics = [Judged(name="first"), Judged(name="second")]
    await run(items, metrics, privacy=Privacy(mask=mask))
    assert set(masked.values()) == {1}
    assert metrics[1].turns["t119"].history[-1] == {"role": "assistant", "content": "T118!"}


async def test_history_stays_masked_when_other_traffic_has_filled_the_cache(monkeypatch):
    monkeypatch.setattr("evalstream.engine.privacy._CACHED_CHARACTERS", 0)
    masked = Counter()
    privacy = Privacy(mask=lambda text: masked.update([text]) or text)
    await run([turn(f"t{number}") for number in range(50)], [Judged()], privacy=privacy)
    assert masked["t0!"] <= 3


@pytest.mark.parametrize("work", ["metric", "result", "judge", "history"])
async def test_other_turns_pass_a_large_one(work, monkeypatch):
    passed, large = threading.Event(), "1 " * 50_000

    def slow(text):
        assert text != large or passed.wait(60)
        return text

    class Later(Metric):
        async def score(self, turn):
            if turn.qa_id == "small":
                passed.set()
            return Score.ok(1)

    monkeypatch.setattr(pii, "find", lambda text: slow(text) and [])
    history = [{"role": "user", "content": large}]
    first = turn(
        "large", "a", **{"history": history} if work == "history" else {"assistant": large}
    )
    metric = {"metric": pii.Pii(), "result": Stated()}.get(work, Judged())
    privacy = Privacy(mask=None if work == "metric" else slow)

    async def items():
        yield first
        await settle()
        yield turn("small", "b")

    sink = await run(items(), [metric, Later()], privacy=privacy)
    assert {score.status for r in sink.of("turn") for score in r.scores.values()} == {"ok"}


@pytest.mark.parametrize(("size", "in_a_thread"), [(10, False), (50_000, True)])
async def test_a_large_system_prompt_is_read_off_the_loop(size, in_a_thread, monkeypatch):
    threads = []
    monkeypatch.setattr(pii, "find", lambda _: threads.append(threading.current_thread()) or [])
    await run([turn("0", system_prompt="x" * size)], [pii.Pii()])
    assert [thread is not threading.main_thread() for thread in threads] == [in_a_thread]


async def test_turns_that_wait_for_one_large_text_mask_it_once_and_hold_up_no_other_session():
    passed, large, masked = threading.Event(), "1 " * 50_000, Counter()

    def mask(text):
        masked[text] += 1
        assert text != large or passed.wait(60)
        return text

    items = [turn("0", "a", assistant=large), *(turn(str(n), "a") for n in range(1, 20))]
    with JudgeServer() as server:
        metric = Relevance(model=Judge(JudgeConfig(base_url=server.url, concurrency=1)))
        task, sink = start([*items, turn("other", "b")], [metric], privacy=Privacy(mask=mask))
        await until(lambda: sink.results)
        passed.set()
        await task
    assert (sink.results[0].qa_id, masked[large]) == ("other", 1)


async def test_a_sessions_masked_turns_share_their_history_and_it_is_plain_dicts():
    class Whole(Judged):
        scope = "session"

        async def score_session(self, turns, scores):
            self.turns = turns
            return Score.ok(1)

    whole, local = Whole(), Witness()
    await run([turn(str(n)) for n in range(3)], [whole, local], privacy=Privacy(mask=str.upper))
    assert whole.turns[1].history[0] is whole.turns[2].history[0]
    assert type(local.turns["2"].history[0]) is dict
