"""Slots, and what happens to them while work waits for its session's order."""

import asyncio
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from evalstream import Metric, Score
from evalstream.runners.supervised import SupervisedRunner
from tests.support.library import Gated, Stated, batch, run, session, settle, start, turn, until


def answering(function):
    runner = SupervisedRunner(function, name="r", concurrency=1000)
    return {"runners": {"r": runner}, "options": {"runner": "r"}, "live": True}


async def test_a_session_behind_a_slow_runner_leaves_room_for_others():
    go_on = asyncio.Event()

    async def runner(query, session_id):
        if session_id == "long":
            await go_on.wait()
        return "yes"

    items = [turn(str(n), "long", assistant="") for n in range(40)]
    items.append(turn("other", "short", assistant=""))
    task, sink = start(items, [Stated()], limits={"in_flight": 10}, **answering(runner))
    await until(lambda: sink.results)
    assert [result.qa_id for result in sink.results] == ["other"]
    go_on.set()
    await task
    assert [result.qa_id for result in sink.results[1:]] == [str(n) for n in range(40)]


async def test_turns_that_gave_up_their_slots_take_one_again_before_they_call():
    go_on, metric = asyncio.Event(), Gated()

    async def runner(query):
        await go_on.wait()
        return "yes"

    items = [turn(str(n), assistant="") for n in range(20)]
    task, sink = start(items, [metric], limits={"in_flight": 3}, **answering(runner))
    await settle()
    go_on.set()
    await until(lambda: len(metric.started) >= 3)
    await settle()
    assert metric.started == ["0", "1", "2"]
    for item in items:
        metric.gate(item.batch.qa_id).set()
    await task
    assert len(sink.results) == 20


@settings(max_examples=80)
@given(st.integers().map(Random), st.integers(1, 4))
def test_any_mix_of_turns_and_sessions_ends_and_keeps_to_the_limit(dice, in_flight):
    """Gathered turns, whole sessions and end markers share three session ids."""
    items, calling, most = [], [], 0
    for number in range(25):
        name, fields = dice.choice("abc"), {"assistant": "", "message": number}
        if dice.random() < 0.2:
            items.append(session(name, *(batch(f"{number}.{n}", **fields) for n in range(2))))
        else:
            items.append(turn(str(number), name, end_of_session=dice.random() < 0.3, **fields))

    async def call(message):
        nonlocal most
        calling.append(message)
        most = max(most, len(set(calling)))
        for _ in range(dice.randrange(30)):
            await asyncio.sleep(0)
        calling.remove(message)

    async def runner(batch):
        await call(batch.message)
        return "yes"

    class Slow(Metric):
        async def score(self, turn):
            await call(turn.extra["message"])
            return Score.ok(1)

    async def go():
        parts = answering(runner) | {"live": False, "limits": {"in_flight": in_flight}}
        async with asyncio.timeout(60):
            return await run(items, [Slow()], **parts)

    sink = asyncio.run(go())
    turns = sum(len(getattr(item, "conversation", "1")) for item in items)
    assert len(sink.of("turn")) == turns == sum(each.session.turns for each in sink.of("session"))
    assert most <= in_flight


async def test_turns_that_never_wait_share_a_few_tasks():
    class Instant(Metric):
        instant = True

        async def score(self, turn):
            tasks.add(asyncio.current_task())
            return Score.ok(1)

    async def source():
        for number in range(640):
            yield turn(str(number), str(number % 7))

    tasks = set()
    assert len((await run(source(), [Instant()], live=True)).results) == 640
    assert len(tasks) <= 640 / 16
