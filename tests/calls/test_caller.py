import asyncio
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalstream.calls.breaker import FAILURES_TO_OPEN
from evalstream.calls.caller import MOST_AMENDMENTS, MOST_RECONNECTS, Caller, Limits
from evalstream.calls.failure import AttemptError
from evalstream.calls.limits import Pace, Slots
from evalstream.errors import ConfigError
from tests.support.calls import codes, failure, settle


def caller_with(**limits):
    return Caller("The service", Limits(**{"retries": 0, **limits}))


def failing(code, attempts=None, **about):
    async def attempt():
        if attempts is not None:
            attempts.append(time.monotonic())
        raise AttemptError(code, "it broke", **about)

    return attempt


async def fine():
    return "fine"


async def trip(caller):
    for _ in range(FAILURES_TO_OPEN):
        assert (await failure(caller.call(failing("unreachable")))).code == "unreachable"


@pytest.mark.parametrize(
    ("code", "idempotent", "attempts"),
    [
        ("unreachable", False, 3),
        ("rate_limited", False, 3),
        ("server_error", False, 1),
        ("disconnected", False, 1),
        ("server_error", True, 3),
        ("disconnected", True, 3),
        ("bad_request", True, 1),
        ("unauthorized", True, 1),
    ],
)
async def test_only_what_is_safe_and_could_help_is_retried(code, idempotent, attempts):
    caller, made = caller_with(retries=2, idempotent=idempotent), []
    assert (await failure(caller.call(failing(code, made)))).code == code
    assert (len(made), caller.retries) == (attempts, attempts - 1)


@pytest.mark.parametrize(
    ("remedy", "repeats"), [("amended", MOST_AMENDMENTS), ("reconnect", MOST_RECONNECTS)]
)
async def test_repeats_that_need_no_backoff_are_admitted_and_bounded(remedy, repeats):
    admitted = []

    async def admit():
        admitted.append(True)
        return 0.0

    async def attempt():
        error = AttemptError("bad_request", "it broke")
        error.remedy = remedy
        raise error

    assert (await failure(caller_with().call(attempt, admit))).code == "bad_request"
    assert len(admitted) == 1 + repeats


async def test_a_retry_after_beyond_the_deadline_fails_now_and_pauses_calls(clock):
    caller, made = caller_with(retries=3, timeout=60), []
    error = await failure(caller.call(failing("rate_limited", made, retry_after=100)))
    assert (error.code, len(made)) == ("rate_limited", 1)
    clock.now += 99
    assert (await failure(caller.call(fine))).code == "breaker_open"
    clock.now += 2
    assert await caller.call(fine) == "fine"


async def test_a_retry_after_holds_back_other_calls_too():
    caller, made = caller_with(), []
    await failure(caller.call(failing("rate_limited", made, retry_after=0.1)))
    await failure(caller.call(failing("bad_request", made)))
    assert made[1] - made[0] >= 0.099


async def test_waiting_for_a_slot_is_outside_the_deadline():
    caller = caller_with(concurrency=1, timeout=0.05)
    calls = [caller.call(asyncio.Event().wait) for _ in range(3)] + [caller.call(fine)]
    assert await codes(calls) == ["timeout"] * 3 + ["ok"]


async def test_calls_keep_to_the_rate():
    caller, made, start = caller_with(rate=50), [], time.monotonic()
    await codes(caller.call(failing("bad_request", made)) for _ in range(6))
    assert made[-1] - start >= 0.099


async def test_the_breaker_opens_probes_and_closes(clock):
    caller = caller_with()
    await trip(caller)
    error = await failure(caller.call(fine))
    assert error.code == "breaker_open"
    assert "unreachable: it broke" in error.detail

    clock.now += 1.1
    probes = await codes(caller.call(failing("unreachable")) for _ in range(3))
    assert probes == ["unreachable", "breaker_open", "breaker_open"]
    clock.now += 1.1  # The pause has doubled.
    assert await codes([caller.call(fine)]) == ["breaker_open"]
    clock.now += 1
    assert await codes([caller.call(fine)]) == ["ok"]
    assert not caller.breaker.is_open


async def test_calls_that_come_with_a_good_probe_go_through(clock):
    caller = caller_with(concurrency=1)
    await trip(caller)
    clock.now += 2
    assert await codes(caller.call(settle) for _ in range(5)) == ["ok"] * 5


async def test_a_hanging_probe_holds_nobody_and_a_cancelled_one_is_replaced(clock):
    caller = caller_with()
    await trip(caller)
    clock.now += 2
    probe = asyncio.create_task(caller.call(asyncio.Event().wait))
    await settle()
    clock.now += 3
    assert await codes([caller.call(fine)]) == ["breaker_open"]
    probe.cancel()
    await settle()
    assert await caller.call(fine) == "fine"


async def test_the_queue_behind_a_dead_service_fails_fast(clock):
    caller = caller_with(concurrency=10, timeout=0.02)
    outcomes = await codes(caller.call(asyncio.Event().wait) for _ in range(500))
    assert outcomes.count("timeout") <= 20
    assert set(outcomes) == {"timeout", "breaker_open"}


async def test_calls_that_hang_while_others_succeed_leave_the_breaker_closed():
    caller = caller_with(timeout=0.05)
    calls = [caller.call(asyncio.Event().wait) for _ in range(30)] + [caller.call(fine)]
    assert await codes(calls) == ["timeout"] * 30 + ["ok"]
    assert not caller.breaker.is_open


@pytest.mark.parametrize("code", ["bad_request", "server_error", "runner_failed"])
async def test_a_run_of_bad_inputs_leaves_the_breaker_closed(code):
    caller = caller_with()
    assert set(await codes(caller.call(failing(code)) for _ in range(30))) == {code}


async def test_under_throttling_calls_slow_down_until_all_get_through_then_speed_up():
    caller, running, most, room = caller_with(concurrency=64, retries=4), set(), [], 4

    async def attempt():
        if len(running) >= room:
            await asyncio.sleep(0)
            raise AttemptError("rate_limited", "slow down")
        running.add(asyncio.current_task())
        most.append(len(running))
        await settle()
        running.remove(asyncio.current_task())

    assert set(await codes(caller.call(attempt) for _ in range(200))) == {"ok"}
    room = 1000
    await codes(caller.call(attempt) for _ in range(900))
    assert max(most) == 64


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(
        st.tuples(st.sampled_from(["start", "end", "cancel", "run", "shrink"]), st.integers(0, 9))
    )
)
def test_slots_are_never_lost_or_overdrawn(steps):
    async def scenario():
        slots, holders, order, jobs = Slots(2), set(), [], []

        async def job(number, done):
            await slots.acquire()
            try:
                holders.add(number)
                order.append(number)
                assert len(holders) <= 2
                await done.wait()
                holders.remove(number)
                await slots.requeue()
                await asyncio.sleep(0)
            finally:
                holders.discard(number)
                slots.release()

        for action, pick in steps:
            if action == "start":
                done = asyncio.Event()
                jobs.append((asyncio.create_task(job(len(jobs), done)), done))
            elif action == "shrink":
                slots.shrink()
            elif action == "run" or not jobs:
                await asyncio.sleep(0)
            else:
                task, done = jobs[pick % len(jobs)]
                task.cancel() if action == "cancel" else done.set()
        for _, done in jobs:
            done.set()
        ends = await asyncio.gather(*(task for task, _ in jobs), return_exceptions=True)
        assert not any(isinstance(end, Exception) for end in ends)
        assert order == sorted(order)
        slots.grow()
        await asyncio.wait_for(asyncio.gather(slots.acquire(), slots.acquire()), 30)

    asyncio.run(scenario())


def test_a_pace_is_corrected_by_the_real_cost(clock):
    pace = Pace(100)
    assert pace.reserve(100) == 0
    pace.correct(200)
    assert pace.reserve(1) == pytest.approx(3, abs=0.01)


@pytest.mark.parametrize(
    "limit",
    [{"timeout": 0}, {"timeout": float("nan")}, {"concurrency": 0}, {"rate": 0}, {"retries": -1}],
)
def test_a_bad_limit_is_named(limit):
    with pytest.raises(ConfigError, match=next(iter(limit))):
        Limits(**limit)
