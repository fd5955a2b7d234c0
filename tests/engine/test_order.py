import asyncio
from collections import defaultdict
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from evalstream import Metric, Score
from evalstream.runners.supervised import SupervisedRunner
from tests.support.library import Gated, Stated, batch, run, session, settle, start, turn, until


async def pause(steps):
    for _ in range(steps):
        await asyncio.sleep(0)


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 3), st.booleans()), max_size=15),
    st.integers(1, 8),
    # Not `st.randoms`, which needs its draws in one order. A thread reads the messages.
    st.integers().map(Random),
)
def test_runner_calls_and_results_keep_each_sessions_order(messages, in_flight, random):
    items, expected, numbers = [], defaultdict(list), iter(range(1000))
    for name, size, whole in messages:
        ids = [f"{name}{next(numbers)}" for _ in range(size if whole else 1)]
        turns = [batch(qa_id, assistant="") for qa_id in ids]
        items.append(session(name, *turns) if whole else turn(ids[0], name, assistant=""))
        expected[name] += [*ids, None] if whole else ids
    called, busy = defaultdict(list), set()

    class Runner:
        async def run_batch(self, batch, session_id, **known):
            assert session_id not in busy
            busy.add(session_id)
            called[session_id].append(batch.qa_id)
            await pause(random.randint(0, 20))
            busy.remove(session_id)
            return batch.model_copy(update={"assistant": "yes"}), True, 1.0

    class Uneven(Metric):
        async def score(self, turn):
            await pause(random.randint(0, 60))
            return Score.ok(1)

    async def go():
        runners = {"r": SupervisedRunner(Runner(), name="r")}
        limits = {"in_flight": in_flight}
        return await run(
            items, [Uneven()], live=True, runners=runners, options={"runner": "r"}, limits=limits
        )

    written = defaultdict(list)
    for result in asyncio.run(go()).results:
        assert result.scores["uneven"].status == "ok"
        written[result.session_id].append(result.qa_id)
    assert written == expected
    assert called == {name: [qa_id for qa_id in ids if qa_id] for name, ids in expected.items()}


async def test_a_slow_turn_holds_only_its_own_sessions_results():
    metric = Gated(closed={"a1"})
    task, sink = start([turn("a1", "a"), turn("a2", "a"), turn("b1", "b")], [metric], live=True)
    await until(lambda: sink.results and len(metric.started) == 3)
    await settle()
    assert [result.qa_id for result in sink.results] == ["b1"]
    metric.gate("a1").set()
    await task
    assert [result.qa_id for result in sink.results] == ["b1", "a1", "a2"]


async def test_a_long_session_behind_a_slow_turn_leaves_room_for_others():
    metric = Gated(closed={"0"})
    items = [*(turn(str(n), "long") for n in range(50)), turn("other", "short")]
    task, sink = start(items, [metric], live=True, limits={"in_flight": 3})
    await until(lambda: sink.results)
    assert [result.qa_id for result in sink.results] == ["other"]
    metric.gate("0").set()
    await task


async def test_turns_that_wait_for_an_earlier_one_are_bounded_by_the_window():
    metric, limits = Gated(closed={"0"}), {"in_flight": 3, "window": 10}
    task, _ = start([turn(str(n)) for n in range(50)], [metric], live=True, limits=limits)
    await until(lambda: len(metric.started) >= 10)
    await settle()
    assert len(metric.started) == 10
    metric.gate("0").set()
    await task


async def test_no_more_messages_than_the_limit_are_worked_on():
    metric = Gated()
    items = [turn(str(n), str(n)) for n in range(20)]
    task, sink = start(items, [metric], live=True, limits={"in_flight": 5})
    await until(lambda: len(metric.started) >= 5)
    await settle()
    assert len(metric.started) == 5
    for item in items:
        metric.gate(item.batch.qa_id).set()
    await task
    assert len(sink.results) == 20


async def test_large_messages_fill_the_limit_on_bytes_first():
    metric = Gated()
    items = [f'{{"id": "{n}", "query": "q", "response": "{"x" * 100_000}"}}' for n in range(20)]
    task, _ = start(items, [metric], live=True, limits={"in_flight_bytes": 600_000})
    # Each counts as it came, and again decoded.
    await until(lambda: len(metric.started) >= 3)
    await settle()
    assert len(metric.started) == 3
    task.cancel()
    await asyncio.wait([task])


async def test_a_turns_metrics_wait_side_by_side_and_keep_their_order():
    first, last = Gated(name="first"), Gated(name="last")
    task, sink = start([turn("1")], [first, Stated(), last], live=True)
    await until(lambda: first.started and last.started)
    last.gate("1").set()
    first.gate("1").set()
    await task
    assert list(sink.results[0].scores) == ["first", "stated", "last"]
