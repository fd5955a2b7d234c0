"""The follower as a process: its start, its health and series, and its stop."""

import asyncio
import logging
import time

from evalstream.assembly import assemble
from evalstream.config.keys import Config
from evalstream.coroutines import first_to_end
from evalstream.engine.ports import Observer
from evalstream.kafka.client.async_producer import AsyncProducer
from evalstream.model.result import RunnerCall
from evalstream.replay import backlog
from evalstream.replay.base import Replay, scratch
from evalstream.replay.follow import schedule
from evalstream.replay.follow.attempts import Attempts
from evalstream.replay.follow.feed import Feed
from evalstream.replay.follow.pace import followers_share
from evalstream.replay.selection import Selection
from evalstream.telemetry.recorder import Recorder
from evalstream.telemetry.series import FollowerGauges, FollowerSeries
from evalstream.telemetry.service import SideService

log = logging.getLogger("evalstream")

_CHORE_SECONDS = 1.0
_FORGET_SECONDS = 600


class _RunnerCalls(Observer):
    """The engine's word on results comes too early here, since their writes are held back."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def runner_called(self, call: RunnerCall) -> None:
        self._recorder.runner_called(call)


class Follower(SideService):
    """All that it knows is on the retries topic, so it can be ended at any moment."""

    def __init__(self, config: Config, selection: Selection, max_attempts: int) -> None:
        super().__init__(config.kafka.stall_timeout, config.kafka.drain_timeout)
        assembly = assemble(followers_share(config))
        self._config, self._max_attempts = config, max_attempts
        self._replay = Replay(assembly, selection, dry_run=False)
        self._recorder = Recorder(config.telemetry, assembly.metrics, [], assembly.runners)
        self._gauges = FollowerGauges()
        self._series = FollowerSeries(
            self._recorder, assembly.judges, self._health, lambda: self._gauges
        )

    def stop(self) -> None:
        if not self._stopping.is_set():
            super().stop()
            self._replay.interrupt()

    async def run(self) -> None:
        kafka, health = self._config.kafka, self._health
        with self._monitored(self._series, self._config.http, spare_port=6068):
            if not await self._connect(kafka.bootstrap_servers, self._prepare):
                return
            health.unready = f"reading {self._config.outputs.retries}"
            with scratch([*backlog.TABLES, *schedule.TABLES]) as database:
                async with self._replay.producing() as producer:
                    feed = Feed(kafka, self._config.outputs.retries, health)
                    plan = schedule.Schedule(database)
                    attempts = Attempts(
                        self._replay,
                        backlog.Backlog(database, ()),
                        producer,
                        self._max_attempts,
                        plan,
                        feed,
                        self._recorder,
                    )
                    scoring = self._replay.score(
                        attempts, attempts, observer=_RunnerCalls(self._recorder)
                    )
                    await first_to_end(
                        self._replay.supervise(scoring, producer),
                        feed.read(attempts.take_record),
                        self._do_chores(attempts, plan, producer),
                        self._give_up_on_stall(),
                    )

    def _prepare(self) -> None:
        outputs = self._config.outputs
        written = [outputs.results, outputs.retries]
        # It may start before any worker has made the topics.
        self._replay.require(read=[], write=written)
        self._replay.require(read=[outputs.retries], write=written)

    async def _do_chores(
        self, attempts: Attempts, plan: schedule.Schedule, producer: AsyncProducer
    ) -> None:
        health, forgot_at, was_ready = self._health, time.monotonic(), False
        while True:
            confirmed = producer.confirmed
            await asyncio.sleep(_CHORE_SECONDS)
            if producer.has_unconfirmed and producer.confirmed == confirmed:
                cause = producer.watch.cause or "Check the output topics."
                health.waiting("results", f"Kafka has confirmed no result. {cause}")
            else:
                health.done("results")
            if not attempts.started:
                continue
            self._gauges = _measure(attempts, plan)
            if not was_ready and not self._stopping.is_set():
                was_ready, health.unready = True, None
                counts = self._gauges.retries
                log.info(
                    "Following %s, which has %s retries waiting, %s given up and %s blocked.",
                    self._config.outputs.retries,
                    *(f"{counts[state]:,}" for state in ("waiting", "given_up", "blocked")),
                )
            if time.monotonic() - forgot_at > _FORGET_SECONDS:
                forgot_at = time.monotonic()
                attempts.forget_removed()


def _measure(attempts: Attempts, plan: schedule.Schedule) -> FollowerGauges:
    """Taken on the event loop, since the scraper's thread may not use the database."""
    now = time.time()
    return FollowerGauges(
        retries={
            "waiting": plan.count("waiting") + plan.count("taken"),
            "given_up": plan.count("given_up"),
            "blocked": plan.count("blocked"),
        },
        oldest=now - min(plan.oldest("waiting") or now, plan.oldest("taken") or now),
        attempts=attempts.outcomes.copy(),
        limits={name: lane.limit(time.monotonic()) for name, lane in attempts.lanes.items()},
    )
