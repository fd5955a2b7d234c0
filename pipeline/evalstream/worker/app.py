"""The worker: a Faust app whose agent runs the engine over a QueueRetriever."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

from evalstream.assembly import Assembly
from evalstream.calls.caller import Limits
from evalstream.coroutines import first_to_end
from evalstream.engine.scoring import declares_instant
from evalstream.errors import ConfigError, EvalstreamError
from evalstream.kafka.client.errors import KafkaFailure
from evalstream.kafka.client.producer import TopicLimits
from evalstream.kafka.client.record import TopicPartition
from evalstream.kafka.inputs import Input, schemas_for
from evalstream.kafka.topic_watch import TopicWatch
from evalstream.telemetry.health import Health
from evalstream.telemetry.recorder import Recorder
from evalstream.telemetry.series import Gauges, Series
from evalstream.telemetry.server import serve
from evalstream.telemetry.watchdog import watchdog
from evalstream.worker.assignment import Assignment, WorkerParts
from evalstream.worker.faust_internals import App, FaustMember, as_failure
from evalstream.worker.topics import prepare_topics

log = logging.getLogger("evalstream")

_JOINING = "the worker has been waiting for the group to give it partitions"


class Worker:
    def __init__(self, assembly: Assembly) -> None:
        config = self._config = assembly.config
        topics = [entry.topic for entry in config.worker_inputs]
        self.recorder = Recorder(config.telemetry, assembly.metrics, topics, assembly.runners)
        self._topics = TopicWatch(config.kafka, topics, self.recorder.lost, self.recorder.recreated)
        self.health = Health(config.kafka.stall_timeout)
        self._schemas = schemas_for(config, self.health)
        self._engine = assembly.engine(self.recorder)
        self._longest_call = _longest_call(assembly)
        self._series = Series(self.recorder, assembly.judges, self.gauges)
        self._given: tuple[FaustMember, list[TopicPartition]] | None = None
        """Partitions that the group has given us, until the agent takes them up."""
        self._assignment: Assignment | None = None
        """The one that the agent is working on."""
        self._was_given = asyncio.Event()
        self._idle = asyncio.Event()
        self._idle.set()
        self._failure: Exception | None = None
        self._stopping = asyncio.Event()
        for metric in assembly.metrics:
            if metric.scope == "tournament" and not self._engine.shadows:
                raise ConfigError(f"metrics.{metric.name} needs a runner with `shadow: true`.")

    def stop(self) -> None:
        """Stop intake, let work finish for `kafka.drain_timeout`, commit, and leave the group."""
        if not self._stopping.is_set():
            log.info("Stopping: finishing %d messages in flight.", self.gauges().in_flight)
        self._stopping.set()
        self.health.unready = "stopping"
        if self._assignment is not None:
            self._assignment.end()

    async def run(self) -> None:
        """Work until `stop`. Raises EvalstreamError if it can't go on."""
        http = self._config.http
        with serve(http, self._series, self.health):
            self.health.unready = f"connecting to Kafka at {self._config.kafka.bootstrap_servers}"
            topic_limits = await self._prepare()
            if topic_limits is None:
                return
            app = self._build_app(topic_limits)
            with watchdog(self.health, self._config.kafka.drain_timeout):
                try:
                    await self._supervise(app)
                finally:
                    await self._shut_down(app)

    def gauges(self) -> Gauges:
        """Safe to call from another thread."""
        assignment, ready = self._assignment, self.health.why_unready() is None
        if assignment is None:
            return Gauges(ready)
        partitions = assignment.partitions.all.items()
        lag = {(topic, str(number)): each.lag() for (topic, number), each in partitions}
        run = assignment.run
        return Gauges(
            ready, run.capacity.slots_taken, run.gatherer.open_sessions, lag, run.traces.open_traces
        )

    async def _prepare(self) -> TopicLimits | None:
        """None if the worker is stopped first: a broker may take long to prove unreachable."""
        preparing = asyncio.create_task(asyncio.to_thread(prepare_topics, self._config))
        await first_to_end(preparing, self._stopping.wait())
        return None if preparing.cancelled() else preparing.result()

    def _build_app(self, topic_limits: TopicLimits) -> App:
        config = self._config
        inputs = {
            each.topic: Input(each, config.limits, self._schemas) for each in config.worker_inputs
        }
        parts = WorkerParts(
            config,
            self._engine,
            self.recorder,
            self.health,
            self._longest_call,
            inputs,
            topic_limits,
            self._topics,
        )
        app = App(config.kafka, inputs, self._assigned, self._revoked)

        # The channel holds one fetch, so the fetching waits whenever the engine is full.
        @app.agent(app.channel(maxsize=1), name="score")
        async def score(stream: Any) -> None:
            try:
                while True:
                    await self._work_on_next_assignment(parts, stream)
            except Exception as error:
                # Faust would restart the agent in silence. The worker must end instead.
                self._failure = error
            finally:
                if self._failure is None and not self._stopping.is_set():
                    self._failure = EvalstreamError("The Faust agent was cancelled.")

        return app

    async def _work_on_next_assignment(self, parts: WorkerParts, stream: Any) -> None:
        while self._given is None or self._stopping.is_set():
            self._was_given.clear()
            await self._was_given.wait()
        (member, names), self._given = self._given, None
        self._assignment = Assignment(parts, member, names, stream)
        self.health.done("group")
        self._idle.clear()
        try:
            await self._assignment.work()
            if self._assignment.must_reopen:
                self._given = member, names
        finally:
            self._assignment = None
            self._idle.set()

    async def _supervise(self, app: App) -> None:
        """Faust and aiokafka keep their failures to themselves, so look for them."""
        self._joining()
        starting = asyncio.create_task(app.start())
        starting.add_done_callback(lambda task: task.cancelled() or task.exception())
        while not self._stopping.is_set() and self._failure is None:
            with suppress(TimeoutError):
                async with asyncio.timeout(0.25):
                    await self._stopping.wait()
            if error := (starting.done() and starting.exception()) or app.failure:
                raise as_failure(error, self._config.kafka.group_id) from error
            if starting.done():
                try:
                    await app.raise_group_errors()
                except KafkaFailure as error:
                    if not error.retriable:
                        raise
            if stall := self.health.longer_than(self.health.stall_timeout):
                raise EvalstreamError(f"Giving up: {stall}.")

    async def _shut_down(self, app: App) -> None:
        self._stopping.set()
        self.health.unready = "stopping"
        self.health.done("group")
        await self._revoked()
        # Neither need ever end: the broker may be gone, and a user's `aclose` may hang.
        endings = app.stop(), self._engine.aclose(), self._topics.close()
        closing = [asyncio.create_task(ending) for ending in endings]
        for task in (await asyncio.wait(closing, timeout=5))[0]:
            if not task.cancelled() and (error := task.exception()):
                log.warning("Closing failed: %r", error)
        if self._failure is not None:
            raise self._failure

    def _joining(self) -> None:
        self.health.unready = "waiting for the group to give it partitions"
        self.health.waiting("group", _JOINING)

    def _assigned(self, member: FaustMember, names: list[TopicPartition]) -> None:
        self._given = member, names
        self._was_given.set()

    async def _revoked(self) -> None:
        """The group waits for this before it gives the partitions to anyone else."""
        self._given = None
        if self._assignment is not None:
            if not self._stopping.is_set():
                log.info("Rebalancing: finishing %d messages in flight.", self.gauges().in_flight)
                self.health.unready = "finishing its work before a rebalance"
            self._assignment.end()
        await self._idle.wait()
        if not self._stopping.is_set():
            self._joining()


def _longest_call(assembly: Assembly) -> float:
    """By the timeouts in the config. A judge may be asked a second time."""
    config = assembly.config
    judges = [judge for judge in (config.judge, *config.judges.values()) if judge is not None]
    return max(
        [
            *(metric.timeout or 0 for metric in assembly.metrics if not declares_instant(metric)),
            *(2 * judge.timeout for judge in judges),
            *(float(r.options.get("timeout") or Limits.timeout) for r in config.runners.values()),
        ],
        default=0,
    )
