"""The follower's attempts on the real engine, with a list in place of Kafka."""

import asyncio
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from evalstream import CallError, Metric, Score
from evalstream.assembly import Assembly
from evalstream.config import Config
from evalstream.kafka.client.record import KafkaRecord
from evalstream.llm.judge import Judge
from evalstream.llm.settings import JudgeConfig
from evalstream.metrics.judged.relevance import Relevance
from evalstream.model.result import RecordSource, encode
from evalstream.model.stored import Retry
from evalstream.replay import backlog
from evalstream.replay.base import Replay, scratch
from evalstream.replay.follow import pace, schedule
from evalstream.replay.follow.attempts import Attempts
from evalstream.replay.selection import Selection
from evalstream.telemetry.recorder import Recorder
from tests.support.library import run, turn, until
from tests.support.servers import JudgeServer, Reply


class Failing(Metric):
    """Fails with its `code` while it has one."""

    def __init__(self, name, code):
        super().__init__(name=name)
        self.code, self.calls = code, 0

    async def score(self, turn):
        self.calls += 1
        if self.code:
            raise CallError(self.code, "It failed.")
        return Score.ok(1)


@pytest.fixture(autouse=True)
def _no_waits(monkeypatch):
    monkeypatch.setattr(schedule, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(pace, "FIRST_PAUSE", 0.01)


async def retries_of(items, metrics, age=60):
    retries = (await run(items, metrics, live=True)).retries
    for retry in retries:
        retry.failed_at -= timedelta(seconds=age)
        retry.conversations[0].steps[0].source = RecordSource(topic="in", partition=0, offset=0)
    return retries


@asynccontextmanager
async def following(metrics, retries, max_attempts=5, judges=None):
    config = Config(inputs=[{"topic": "in", "max_age": 3600}])
    replay = Replay(
        Assembly(config, metrics, judges=judges or {}, runners={}), Selection(), dry_run=False
    )
    topic, results = [], []

    def append(key, value, headers=()):
        topic.append(KafkaRecord(config.outputs.retries, 0, len(topic), key, value, headers))
        attempts.take_record(topic[-1])

    def send(write):
        if write.topic == config.outputs.results:
            results.append(write.value)
        else:
            append(write.key, write.value, write.headers)
        confirmation = asyncio.get_running_loop().create_future()
        confirmation.set_result(None)
        return confirmation

    with scratch([*backlog.TABLES, *schedule.TABLES]) as database:
        plan, feed = schedule.Schedule(database), SimpleNamespace(caught_up=True, firsts={})
        recorder = Recorder(config.telemetry, metrics, [], [])
        parts = backlog.Backlog(database, ()), SimpleNamespace(send=send), max_attempts
        attempts = Attempts(replay, *parts, plan, feed, recorder)
        for retry in retries:
            append(retry.id.encode(), encode(retry))
        task = asyncio.create_task(replay.score(attempts, attempts))
        yield SimpleNamespace(
            attempts=attempts, plan=plan, feed=feed, recorder=recorder, topic=topic, results=results
        )
        replay.stopping.set()
        await task


async def test_what_one_service_gave_is_kept_while_another_is_down_and_costs_no_attempt():
    back, down = Failing("back", "timeout"), Failing("down", "unreachable")
    retries = await retries_of([turn("1")], [back, down])
    back.code = None
    async with following([back, down], retries) as follower:
        await until(lambda: follower.attempts.outcomes["postponed"] >= 2)
    assert (back.calls, len(follower.results), len(follower.topic)) == (2, 1, 2)
    assert Retry.model_validate_json(follower.topic[-1].value).attempts == 1


@pytest.mark.parametrize(("age", "gives_way"), [(0, True), (60, False)])
async def test_it_gives_way_to_a_worker_that_has_just_deferred(age, gives_way):
    metric = Failing("judged", "deferred")
    retries = await retries_of([turn(str(n)) for n in range(20)], [metric], age)
    metric.code = None
    async with following([metric], retries) as follower:
        await until(lambda: follower.attempts.outcomes["finished"] >= 2)
        (lane,) = follower.attempts.lanes.values()
        assert (lane.limit(float("inf")) == 1) == gives_way


async def test_a_turn_older_than_max_age_is_finished_and_reaches_no_series():
    metric, old = Failing("judged", "timeout"), datetime(2020, 1, 1, tzinfo=UTC)
    items = [turn("old", event_time=old), turn("new", event_time=datetime.now(UTC))]
    retries = await retries_of(items, [metric])
    metric.code = None
    async with following([metric], retries) as follower:
        await until(lambda: follower.attempts.outcomes["finished"] == 2)
    assert (len(follower.results), follower.recorder.results) == (2, 1)


async def test_what_was_given_up_is_forgotten_once_retention_has_removed_it():
    metric = Failing("judged", "too_long")
    retries = await retries_of([turn("1")], [metric])
    async with following([metric], retries, max_attempts=2) as follower:
        await until(lambda: follower.plan.count("given_up"))
        for first, left in ((1, 1), (2, 0)):
            follower.feed.firsts = {("retries", 0): first}
            follower.attempts.forget_removed()
            assert follower.plan.count("given_up") == left


async def test_a_waiting_retry_that_retention_has_removed_is_given_up(caplog):
    metric = Failing("judged", "unreachable")
    async with following([metric], await retries_of([turn("1")], [metric])) as follower:
        await until(lambda: follower.plan.count("waiting"))
        follower.feed.firsts = {("retries", 0): 1}
        follower.attempts.forget_removed()
        assert (follower.plan.count("waiting"), follower.attempts.outcomes["given_up"]) == (0, 1)
    assert "Retention removed 1 retries" in caplog.text


@pytest.mark.parametrize(("others_work", "outcome"), [(True, "failed"), (False, "postponed")])
async def test_a_lone_failure_counts_if_the_judge_answers_another_question(others_work, outcome):
    with JudgeServer() as server:
        server.respond = lambda request: Reply(
            status=200 if others_work and "bad?" not in request.text else 500
        )
        judge = Judge(JudgeConfig(base_url=server.url, retries=0))
        metrics = [Relevance(model=judge)]
        retries = await retries_of([turn("bad")], metrics)
        async with following(metrics, retries, judges={"default": judge}) as follower:
            outcomes = follower.attempts.outcomes
            await until(lambda: any(outcomes.values()))
    assert [name for name, count in outcomes.items() if count] == [outcome]
