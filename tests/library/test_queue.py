import asyncio
import json
import threading
from contextlib import aclosing, closing
from unittest import mock

import pytest

from evalstream import Batch, ChatModel, QueueRetriever, Relevance, SessionMetadata, StreamedBatch
from evalstream.library import running
from tests.support.library import Gated, Kept, Stated, Witness, settle, start, until
from tests.support.servers import JudgeServer


def message(qa_id, **fields):
    return {"id": qa_id, "query": "Is it open?", "response": "Yes.", **fields}


class Plain(QueueRetriever):
    def __init__(self, messages, **options):
        super().__init__(**options)
        self.messages, self.acked, self.unreadable = messages, [], []

    def _consume_queue(self):
        yield from self.messages

    def ack(self, message):
        assert threading.current_thread() is not threading.main_thread()
        self.acked.append(message)

    def on_unreadable(self, message, error):
        assert message not in self.acked
        self.unreadable.append((message, error.code))


class Asynchronous(Plain):
    async def _consume_queue(self):
        for each in self.messages:
            yield each

    async def ack(self, message):
        self.acked.append(message)


@pytest.fixture(params=[Plain, Asynchronous])
def queue(request):
    return request.param


async def test_a_message_is_acked_only_after_the_loop_has_dealt_with_its_result(queue):
    source = queue([message("a"), message("b")])
    async for result in Stated.stream(source):
        await settle()
        assert message(result.qa_id) not in source.acked
    assert sorted(each["id"] for each in source.acked) == ["a", "b"]


async def test_a_result_that_the_loop_failed_on_is_not_acked(queue):
    source = queue([message("a")])
    results = Stated.stream(source)
    await anext(results)
    await results.aclose()
    assert source.acked == []


async def test_nothing_is_acked_when_the_sink_fails(queue):
    class Full(Kept):
        def write(self, result):
            raise OSError("disk full")

    source = queue([message("a")])
    with pytest.raises(OSError, match="disk full"):
        await start(source, [Stated()], sink=Full())[0]
    assert source.acked == []


def test_an_unreadable_message_is_reported_and_the_stream_goes_on(queue):
    messages = [
        b"\xff\xfe{",
        json.dumps(message("a")),
        "{",
        {"nothing": 1},
        json.dumps(message("b")).encode(),
    ]
    source = queue(messages)
    assert [result.qa_id for result in Stated.run(source)] == ["a", "b"]
    assert [each for each, _ in source.unreadable] == [b"\xff\xfe{", "{", {"nothing": 1}]
    assert len(source.acked) == 5


async def test_fallback_ids_name_turns_without_making_them_wait_for_each_other(queue):
    messages = [message("slow"), message("quick"), message("own", session_id="s", assistant_id="a")]
    source, metric = queue(messages, session_id="desk", assistant_id="bot"), Gated(closed={"slow"})
    task, sink = start(source, [metric], live=True)
    await until(lambda: len(sink.results) == 2)
    found = {(result.qa_id, result.session_id, result.assistant_id) for result in sink.results}
    assert found == {("quick", "desk", "bot"), ("own", "s", "a")}
    metric.gate("slow").set()
    await task


def test_a_fallback_session_has_a_score_but_is_no_conversation(queue):
    witness = Witness()
    results = witness.run(queue([message("a"), message("b")], session_id="desk"))
    assert results[-1].session.turns == 2
    assert witness.turns["b"].history is None


def test_messages_without_ids_get_different_ones_in_every_run(queue):
    nameless = [{"query": "q", "response": "r"}] * 2
    assert len({result.id for _ in range(2) for result in Stated.run(queue(nameless))}) == 4


def test_a_receipt_can_travel_with_the_payload():
    class WithReceipts(Plain):
        def payload(self, message):
            return message[1]

    source = WithReceipts(
        [("r1", {"text": "q", "out": "r"})], fields={"query": "text", "response": "out"}
    )
    assert Stated.run(source)[0].assistant == "r"
    assert source.acked[0][0] == "r1"


def test_load_dataset_serves_other_readers():
    (item,) = Plain([message("a", expected="Yes"), "{"]).load_dataset()
    assert (item.batch.qa_id, item.batch.ground_truth_assistant) == ("a", "Yes")


def test_a_subclass_may_write_load_dataset_itself():
    class Own(QueueRetriever):
        def __init__(self):
            pass

        def load_dataset(self):
            metadata = SessionMetadata(session_id="s", assistant_id="a")
            yield StreamedBatch(metadata=metadata, batch=Batch(qa_id="1", query="q", assistant="r"))

    assert [result.kind for result in Stated.run(Own)] == ["turn", "session"]


def test_a_message_that_payload_fails_on_is_unreadable(queue):
    class Wrapped(queue):
        def payload(self, message):
            return message["Body"]

    source = Wrapped([{"Other": 1}, {"Body": message("a")}])
    assert [result.qa_id for result in Stated.run(source)] == ["a"]
    assert source.unreadable == [({"Other": 1}, "wrong_shape")]
    assert len(source.acked) == 2


async def test_leaving_the_loop_acks_what_it_has_dealt_with(queue):
    source, seen = queue([message(str(number)) for number in range(20)]), []
    async with aclosing(Stated.stream(source)) as results:
        async for result in results:
            if len(seen) == 10:
                break
            seen.append(result.qa_id)
    assert sorted(each["id"] for each in source.acked) == sorted(seen)


async def test_an_ack_that_hangs_does_not_keep_the_loop_from_being_left(monkeypatch):
    class Stuck(Asynchronous):
        async def ack(self, message):
            await asyncio.Event().wait()

    monkeypatch.setattr(running, "_LONGEST_ACK", 0.01)
    before = asyncio.all_tasks()
    async with aclosing(Stated.stream(Stuck([message("a"), message("b")]))) as results:
        await anext(results), await anext(results)
    assert asyncio.all_tasks() == before


def test_an_ack_that_can_never_be_called_is_reported(caplog):
    class Own(Plain):
        def load_dataset(self):
            yield from super().load_dataset()

    assert len(Stated.run(Own([message("a"), message("b")]))) == 2
    assert caplog.text.count("can't call ack()") == 1


async def test_a_plain_reader_gets_any_queue_with_each_turns_context(queue):
    source = queue([message("a", context=["one", "two"]), "{", message("b")])
    assert [item.metadata.context for item in source.load_dataset()] == ["one\n\ntwo", ""]
    assert len(source.unreadable) == 1


def test_a_plain_reader_closes_an_async_queue_and_sees_its_failure():
    class Failing(QueueRetriever):
        closed = 0

        async def _consume_queue(self):
            try:
                yield message("a")
                raise OSError("queue gone")
            finally:
                self.closed += 1

    source = Failing()
    with closing(iter(source.load_dataset())) as items:
        next(items)
    assert source.closed == 1
    with pytest.raises(OSError, match="queue gone"):
        list(source.load_dataset())


async def test_an_async_reader_gets_an_async_queue():
    items = Asynchronous([message("a")]).load_dataset()
    assert [item.batch.qa_id async for item in items] == ["a"]


@pytest.mark.parametrize("ids", [{}, {"session_id": "s"}])
def test_a_partial_record_and_a_repeat_cost_one_judge_call_in_all(queue, ids):
    asked = {"id": "m5", "question": "2+2?", **ids}
    messages = [asked | {"answer": answer} for answer in (None, "4", "4")]
    with JudgeServer(0.9) as judge:
        results = Relevance.run(queue(messages), model=ChatModel(base_url=judge.url, model="m"))
        assert len(judge.requests) == 1
    partial, complete, repeat, *session = (result.scores["relevance"] for result in results)
    assert (partial.status, partial.reason) == ("skipped", "no_answer")
    assert [score.value for score in (complete, repeat, *session)] == [0.9] * (2 + len(ids))
    assert len({result.id for result in results[:3]}) == 1


async def test_leaving_the_loop_acks_a_message_whose_shadow_it_has_dealt_with(queue):
    async def candidate(query):
        return "Yes."

    source, seen = queue([message(str(n), session_id="s") for n in range(3)]), []
    async with aclosing(Stated.stream(source, shadows={"next": candidate})) as results:
        async for result in results:
            if ("0", "next") in seen:
                break
            seen.append((result.qa_id, result.assistant_id))
    assert [each["id"] for each in source.acked] == ["0"]


async def test_an_ack_may_be_a_mock():
    with mock.patch.object(Asynchronous, "ack") as ack:
        assert len([r async for r in Stated.stream(Asynchronous([message("a")]))]) == 1
    ack.assert_awaited_once_with(message("a"))


async def test_a_plain_reader_runs_an_async_hook_too():
    told = []

    class Junk(QueueRetriever):
        def _consume_queue(self):
            yield b"junk"

        async def on_unreadable(self, message, error):
            await asyncio.sleep(0)
            told.append(error.code)

    assert (list(Junk().load_dataset()), told) == ([], ["not_json"])
