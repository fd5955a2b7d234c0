import asyncio
from collections import defaultdict
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.library import Gated, Stated, Witness, run, settle, start, turn, until

EPOCH = datetime(2020, 1, 1, tzinfo=UTC)
IDLE = {"session_idle": 60}


def at(seconds, qa_id, session="s", **fields):
    return turn(qa_id, session, event_time=EPOCH + timedelta(seconds=seconds), **fields)


def closings(sink):
    return [(r.session_id, r.session.turns, r.session.closed_by) for r in sink.of("session")]


async def endless(items):
    for item in items:
        yield item
    await asyncio.Event().wait()


async def stop(task):
    task.cancel()
    await asyncio.wait([task])


async def test_a_pause_starts_a_new_stretch_with_its_own_id_and_history():
    witness = Witness()
    sink = await run([at(0, "a"), at(60, "b"), at(121, "c")], [witness], options=IDLE)
    assert closings(sink) == [("s", 2, "idle"), ("s", 1, "end_of_input")]
    assert [result.qa_id for result in sink.results] == ["a", "b", None, "c", None]
    assert len({result.id for result in sink.results}) == 5
    assert [len(witness.turns[qa_id].history) for qa_id in "abc"] == [0, 2, 0]


async def test_an_end_marker_closes_a_session_at_once():
    marker = turn("end", "t", query="", assistant="", end_of_session=True)
    items = [turn("a"), turn("b", end_of_session=True), turn("c", "t"), marker, marker]
    sink = await run(items, [Stated()], live=True, options=IDLE)
    assert sorted(closings(sink)) == [("s", 2, "end_marker"), ("t", 1, "end_marker")]
    assert len(sink.of("turn")) == 3


async def test_the_bounds_on_turns_and_bytes_close_a_session():
    sink = await run([turn(n) for n in "abbcd"], [Stated()], limits={"gathered_turns": 3})
    assert closings(sink) == [("s", 3, "max_turns"), ("s", 1, "end_of_input")]
    items = [turn("a"), turn("b", context="x" * 10_000), turn("c")]
    sink = await run(items, [Stated()], limits={"gathered_bytes": 10_000})
    assert closings(sink) == [("s", 2, "max_bytes"), ("s", 1, "end_of_input")]


async def test_past_the_bound_on_open_sessions_the_longest_idle_closes():
    items = [turn("1", "a"), turn("2", "b"), turn("3", "a"), turn("4", "c")]
    sink = await run(items, [Stated()], limits={"open_sessions": 2})
    assert closings(sink)[0] == ("b", 1, "capacity")
    sink = await run(items, [Stated()], limits={"open_sessions_bytes": 9000})
    assert closings(sink)[0] == ("b", 1, "capacity")


async def test_other_sessions_times_close_a_session_in_a_backlog():
    items = [at(0, "first", "early"), *(at(100 + n, str(n), f"later{n}") for n in range(10))]
    task, sink = start(endless(items), [Stated()], live=True, options=IDLE)
    await until(lambda: sink.of("session"))
    await stop(task)
    assert closings(sink) == [("early", 1, "idle")]


async def test_a_wrong_clock_closes_no_other_session():
    def round_at(seconds):
        return [at(seconds, f"{n}-{seconds}", f"s{n}") for n in range(5)]

    year = 365 * 86400
    ahead = [at(year + n, f"x{n}", f"ahead{n % 5}") for n in range(50)]
    behind = [at(-year + n, f"y{n}", "behind") for n in range(3)]
    sink = await run([*round_at(0), *ahead, *behind, *round_at(30)], [Stated()], options=IDLE)
    turns = {name: count for name, count, _ in closings(sink)}
    assert len(closings(sink)) == 11
    assert [turns[name] for name in ("s0", "s4", "ahead0", "behind")] == [2, 2, 10, 3]


async def test_a_quiet_source_still_closes_its_sessions():
    task, sink = start(endless([turn("a")]), [Stated()], live=True, options={"session_idle": 0.05})
    await until(lambda: sink.of("session"))
    await stop(task)
    assert closings(sink) == [("s", 1, "idle")]


async def test_a_session_is_not_idle_while_its_next_turn_waits_for_room():
    metric = Gated(closed={"slow"})
    items = [turn("a"), turn("slow", "other"), turn("b")]
    ready = asyncio.Queue()
    for item in items:
        ready.put_nowait(item)

    async def source():
        while not ready.empty():
            yield ready.get_nowait()

    options, limits = {"session_idle": 0.05}, {"in_flight": 1}
    task, sink = start(source(), [metric], live=True, options=options, limits=limits)
    await until(lambda: "slow" in metric.started)
    await asyncio.sleep(0.6)  # Long past the idle time, and two sweeps.
    metric.gate("slow").set()
    await task
    assert [count for name, count, _ in closings(sink) if name == "s"] == [2]


async def test_a_sessions_result_waits_for_its_slowest_turn():
    metric = Gated(closed={"a"})
    task, sink = start([turn("a"), turn("b", end_of_session=True)], [metric])
    await until(lambda: len(metric.started) == 2)
    await settle()
    assert not sink.results
    metric.gate("a").set()
    await task
    assert sink.results[-1].scores["gated"].details == {"scored": 2}


async def test_a_sessions_mean_leaves_out_turns_scored_by_another_version():
    metric = Stated()

    async def source():
        yield turn("a", score=0)
        await until(lambda: sink.results)
        metric.version = "new"
        yield turn("b", score=1)

    task, sink = start(source(), [metric])
    await task
    mean = sink.results[-1].scores["stated"]
    assert (mean.value, mean.details, mean.version) == (1, {"scored": 1}, "new")


async def test_a_live_source_is_not_gathered_unless_asked():
    witness = Witness()
    sink = await run([turn("a"), turn("b")], [witness], live=True)
    assert not sink.of("session")
    assert witness.turns["b"].history is None


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 50)), max_size=60), st.integers(1, 9))
def test_stretches_depend_only_on_each_sessions_own_pauses(steps, in_flight):
    items, now, last, expected = [], 0, {}, defaultdict(list)
    for number, (session, wait) in enumerate(steps):
        now, name = now + wait, f"s{session}"
        if now - last.get(name, -1000) > 60:
            expected[name].append(0)
        expected[name][-1] += 1
        last[name] = now
        items.append(at(now, str(number), name))
    sink = asyncio.run(run(items, [Stated()], options=IDLE, limits={"in_flight": in_flight}))
    found = defaultdict(list)
    for name, count, _ in closings(sink):
        found[name].append(count)
    assert found == expected


async def test_an_old_turn_that_is_sent_again_makes_no_pause():
    items = [at(0, "a"), at(50, "b"), at(0, "a"), at(100, "c")]
    assert closings(await run(items, [Stated()], options=IDLE)) == [("s", 3, "end_of_input")]


async def test_a_gathered_session_knows_what_came_before_its_first_turn():
    class Whole(Stated):
        scope = "session"

        async def score_session(self, turns, scores):
            self.before = turns[0].history
            return await self.score(turns[0])

    before = [{"role": "user", "content": "I ordered boots."}]
    await run([turn("a", history=before), turn("b")], [metric := Whole()])
    assert metric.before == before


@pytest.mark.parametrize(
    "fields",
    [{"agentic": {"tools_used": [{"tool_name": "hang_up"}]}}, {"model_call": {"refused": True}}],
)
async def test_a_last_turn_with_no_text_is_more_than_an_end_marker(fields):
    last = turn("b", query="", assistant="", end_of_session=True, **fields)
    sink = await run([turn("a"), last], [Stated()])
    assert [result.qa_id for result in sink.of("turn")] == ["a", "b"]
    assert sink.of("session")[0].session.turns == 2
