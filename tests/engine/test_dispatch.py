"""When calls may start: behind a judge's line, under `max_wait`, and once a run is stopping."""

import asyncio
import random
import threading
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from evalstream import Metric, Score
from evalstream.engine import measuring
from evalstream.engine.engine import Engine
from evalstream.engine.ports import FINITE, WORKER, Source
from evalstream.engine.run import Run
from evalstream.llm.judge import Judge
from evalstream.llm.settings import JudgeConfig
from evalstream.metrics.judged.relevance import Relevance
from evalstream.metrics.local import pii
from evalstream.model.settings import InputOptions, WorkLimits
from evalstream.model.work import Delivery
from evalstream.runners.supervised import SupervisedRunner
from tests.support.library import Gated, Kept, Stated, run, session, settle, turn, until
from tests.support.servers import JudgeServer, Reply


class Messages(Source):
    """Like a topic, it can be stopped and never ends."""

    exhausted = False

    def __init__(self, items):
        self.items, self.settled, self.stopped = items, set(), False

    async def read(self, ahead):
        for number, item in enumerate(self.items):
            if self.stopped:
                return
            yield Delivery([item], number)

    def settle(self, delivery):
        self.settled.add(delivery.message)

    @property
    def committed(self):
        return min(set(range(len(self.items) + 1)) - self.settled)


class Counted(Relevance):
    prompts = 0

    def sections(self, turn):
        self.prompts += 1
        return super().sections(turn)


@pytest.fixture
def server():
    with JudgeServer() as server:
        yield server


def judged(server, name="relevance", sample=None, **config):
    judge = Judge(JudgeConfig(base_url=server.url, cache_size=0, **config))
    return Counted(model=judge, name=name, sample=sample)


def turns(count, **fields):
    return [turn(f"<{number}>", session=f"s{number}", **fields) for number in range(count)]


def asked(server):
    return Counter(int(r.text.split(">?")[0].rpartition("<")[2]) for r in server.requests)


@asynccontextmanager
async def running(items, metrics, *, mode=WORKER, runner=None, **limits):
    runners = {"bot": SupervisedRunner(runner, name="bot", concurrency=4)} if runner else {}
    engine = Engine(metrics, runners, limits=WorkLimits(**limits))
    source, sink = Messages(items), Kept()
    run = Run(engine, source, sink, mode, options=InputOptions(runner=runner and "bot"))
    task = asyncio.create_task(run.complete_and_close())
    try:
        yield run, source, sink
        assert not (task.done() and task.exception())
    finally:
        task.cancel()
        await asyncio.wait([task])


async def test_a_turn_gets_no_prompt_until_the_judge_is_nearly_ready_for_it(server):
    server.hold()
    metric = judged(server, concurrency=3)
    items = [session(f"s{n}", *(f"{n}-{t}" for t in range(20))) for n in range(10)]
    async with running(items, [metric]) as (_, source, _):
        await server.received(3)
        await settle()
        assert metric.prompts == 6
        server.release()
        await until(lambda: source.committed == 10)
    assert metric.prompts == len(server.requests) == 200


@pytest.mark.parametrize("limit", [{"concurrency": 4}, {"rate": 0.01}])
async def test_a_stop_finishes_what_is_paid_for_and_starts_nothing_else(server, limit):
    server.hold()
    paid = limit.get("concurrency", 1)
    async with running(turns(100), [judged(server, **limit)]) as (run, source, _):
        await server.received(paid)
        source.stopped = True
        stopping = asyncio.create_task(run.wind_down())
        await until(lambda: run._dispatcher.first_withdrawn < 100)
        assert not stopping.done()
        server.release()
        await stopping
        await settle()
        assert source.committed == len(server.requests) == paid


@pytest.mark.parametrize("seed", range(8))
async def test_wherever_it_stops_every_paid_call_is_below_the_commit(server, seed):
    dice, answered = random.Random(seed), Counter()
    server.respond = lambda request: Reply(delay=dice.random() / 50)

    async def bot(query):
        answered[int(query[1:-2])] += 1
        await asyncio.sleep(dice.random() / 100)
        return "Yes."

    metrics = [
        judged(server, "quick", concurrency=8),
        judged(server, "slow", concurrency=2, sample=dice.choice([0.5, 1])),
    ]
    items = turns(400, **{"assistant": ""} if seed % 2 else {})
    async with running(items, metrics, runner=bot if seed % 2 else None) as (run, source, _):
        await server.received(dice.randint(1, 30))
        source.stopped = True
        await run.wind_down()
        assert max(asked(server) + answered) < source.committed


@pytest.mark.parametrize("first", ["runner", "judge"])
async def test_a_quick_service_does_not_run_far_ahead_of_a_slow_judge(server, first):
    server.hold()
    answered = []

    async def bot(query):
        answered.append(query)
        return "Yes."

    with JudgeServer() as quick:
        metrics = [judged(server, "slow", concurrency=2)]
        metrics += [judged(quick, "quick")] * (first == "judge")
        items = turns(200, assistant="" if first == "runner" else "Yes.")
        async with running(items, metrics, runner=bot) as (_, source, _):
            await server.received(2)
            await settle()
            assert len(answered) + len(quick.requests) < 30
            server.release()
            await until(lambda: source.committed == 200)


async def test_a_throttled_judge_does_not_hold_back_the_local_scores(server):
    server.respond = Reply(status=429, headers={"retry-after": "50"})
    metrics = [Stated(), judged(server, concurrency=2, max_wait=0.2)]
    async with running(turns(300), metrics, in_flight=10) as (_, source, sink):
        await until(lambda: source.committed == 300)
    assert all(result.scores["stated"].status == "ok" for result in sink.results)
    reasons = Counter(result.scores["relevance"].reason for result in sink.results)
    assert reasons["deferred"] and set(reasons) <= {"deferred", "breaker_open"}
    assert len(sink.retries) == 300


async def test_once_one_has_been_deferred_those_behind_it_are_not_kept_waiting(server):
    server.hold()
    metric = judged(server, concurrency=1, max_wait=30)
    async with running(turns(50), [metric], in_flight=5) as (run, source, sink):
        run._dispatcher._lines["relevance"].fell_behind()
        await until(lambda: len(sink.results) == 48, timeout=20)
        server.release()
        await until(lambda: source.committed == 50)
    assert Counter(r.scores["relevance"].reason for r in sink.results)["deferred"] == 48


async def test_a_request_that_is_under_way_is_never_deferred(server):
    server.hold()
    metric = judged(server, concurrency=1, max_wait=0.5)
    async with running(turns(3), [metric]) as (_, source, sink):
        await until(lambda: len(sink.results) == 2)
        server.release()
        await until(lambda: source.committed == 3)
    outcomes = {result.qa_id: result.scores["relevance"].status for result in sink.results}
    assert outcomes == {"<0>": "ok", "<1>": "error", "<2>": "error"}
    assert len(server.requests) == 1


async def test_a_run_with_nowhere_to_keep_retries_waits_however_long_it_takes(server):
    server.respond = Reply(delay=0.02)
    metric = judged(server, concurrency=1, max_wait=0.001)
    async with running(turns(10), [metric], mode=FINITE) as (_, source, sink):
        await until(lambda: source.committed == 10)
    assert {result.scores["relevance"].status for result in sink.results} == {"ok"}


async def test_later_work_that_ends_does_not_hide_a_stuck_message():
    metric = Gated()
    async with running(turns(4), [metric], in_flight=2) as (run, source, _):
        await until(lambda: len(metric.started) == 2)
        assert run.held_up_by() is None
        # It may have been queued behind this one, which was in flight beside it.
        metric.gate("<1>").set()
        await until(lambda: 1 in source.settled)
        assert run.held_up_by() is None
        metric.gate("<2>").set()
        await until(lambda: 2 in source.settled)
        assert run.held_up_by().delivery.message == 0
        metric.gate("<0>").set()
        await until(lambda: 0 in source.settled)
        assert run.held_up_by() is None


class Deaf(Metric):
    """Ignores cancellation until it is let go."""

    def __init__(self, **options):
        super().__init__(**options)
        self.let_go, self.calls = False, 0

    async def score(self, turn):
        self.calls += 1
        while not self.let_go:
            try:
                await asyncio.sleep(0.01)
            except asyncio.CancelledError:
                continue
        return Score.ok(1)


async def test_a_metric_that_ignores_its_deadline_is_left_behind(monkeypatch, caplog):
    monkeypatch.setattr(measuring, "_CLEAN_UP_SECONDS", 0.001)
    metric = Deaf(timeout=0.001)
    try:
        sink = await run(turns(100), [metric], limits={"in_flight": 1})
    finally:
        metric.let_go = True
    assert {result.scores["deaf"].reason for result in sink.of("turn")} == {"timeout"}
    assert metric.calls == 64
    assert caplog.text.count("ignored its deadline") == 1


async def test_turns_that_need_two_judges_in_either_order_never_wait_for_each_other(server):
    first, between = (
        judged(server, "first", sample=0.5, concurrency=1),
        judged(server, concurrency=1),
    )
    metrics = [first, between, Counted(model=first.judge, name="last")]
    async with running(turns(100), metrics) as (_, source, _):
        await until(lambda: source.committed == 100)


async def test_our_own_long_work_on_a_text_is_no_stall(monkeypatch):
    began, may_end = threading.Event(), threading.Event()
    monkeypatch.setattr(pii, "find", lambda text: began.set() or (may_end.wait(60) and []))
    async with running(turns(1, assistant="1 " * 50_000), [pii.Pii()]) as (run, source, _):
        await until(began.is_set)
        stalls = [run.held_up_by() for _ in range(3)]
        may_end.set()
        await until(lambda: source.committed == 1)
    assert stalls == [None] * 3


async def test_a_subclass_of_an_instant_metric_has_a_deadline():
    class Hanging(pii.Pii):
        async def score(self, turn):
            await asyncio.Event().wait()

    sink = await asyncio.wait_for(run(turns(1), [Hanging(timeout=0.01)]), 60)
    assert sink.results[0].scores["hanging"].reason == "timeout"
