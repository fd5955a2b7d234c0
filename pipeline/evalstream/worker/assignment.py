"""The work on one set of partitions, from when the group gives them until it takes them back.

Nothing outlives an assignment: not a ledger, a session, a call or an unsent result.
"""

import asyncio
import logging
from collections.abc import Awaitable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from evalstream.broker_wait import ask_broker
from evalstream.config.keys import Config
from evalstream.engine.engine import Engine
from evalstream.engine.ports import WORKER
from evalstream.engine.run import Run
from evalstream.kafka.client.async_producer import AsyncProducer
from evalstream.kafka.client.errors import KafkaFailure, persist
from evalstream.kafka.client.producer import TopicLimits
from evalstream.kafka.client.record import TopicPartition
from evalstream.kafka.inputs import Input
from evalstream.kafka.outputs import Outputs
from evalstream.kafka.partitions import Partitions
from evalstream.kafka.topic_watch import TopicWatch
from evalstream.telemetry.health import Health
from evalstream.telemetry.recorder import Recorder
from evalstream.worker.changelog import Changelog
from evalstream.worker.faust_internals import FaustMember
from evalstream.worker.recovery import Recovery
from evalstream.worker.retriever import StreamRetriever

log = logging.getLogger("evalstream")

_COMMIT_SECONDS = 1.0
_WAITS = ("opening", "broker", "topic", "fetch", "commit", "results", "calls")


@dataclass(frozen=True)
class WorkerParts:
    """What every assignment of a worker uses."""

    config: Config
    engine: Engine
    recorder: Recorder
    health: Health
    longest_call: float
    """Seconds that a judge, a runner or a metric may rightly take."""
    inputs: Mapping[str, Input]
    topic_limits: TopicLimits
    topics: TopicWatch


class Assignment:
    def __init__(
        self,
        parts: WorkerParts,
        member: FaustMember,
        names: Collection[TopicPartition],
        stream: Any,
    ) -> None:
        """`stream` is the Faust agent's. Fetched batches go into its channel, and the engine's
        retriever takes them out."""
        config, recorder = parts.config, parts.recorder
        self._parts, self._kafka, self._health = parts, config.kafka, parts.health
        self._member, self._names, self._channel = member, sorted(names), stream.channel
        turn_topics = config.turn_topics
        self.partitions = Partitions(
            member, config.kafka, config.limits.window, parts.topics, own=turn_topics.values()
        )
        self._producer = AsyncProducer(
            config.kafka, parts.topic_limits, self.partitions.has_backlog
        )
        outputs = Outputs(
            config.outputs, self._producer, recorder.retry_written, recorder.set_aside, turn_topics
        )
        self._changelog = Changelog(config.kafka.group_id, self._producer, outputs, turn_topics)
        retriever = StreamRetriever(stream, parts.inputs, self.partitions, outputs)
        self.run = Run(parts.engine, retriever._as_source(), outputs, WORKER, store=self._changelog)
        self._ending = asyncio.Event()

    def end(self) -> None:
        """Stop intake. `work` then drains, commits and returns."""
        self._ending.set()
        self.partitions.revoke()

    @property
    def must_reopen(self) -> bool:
        """`work` returned because an input was made again, and the partitions are still ours."""
        return bool(self.partitions.recreated) and not self._ending.is_set()

    async def work(self) -> None:
        # Restoring sessions may close some, so the engine runs from the start.
        running = asyncio.create_task(self.run.complete())
        try:
            await self._until_ending(self._open(), running)
            if not self._ending.is_set():
                await self._score(running)
        finally:
            _cancel(running)
            self._producer.close()
            await self.partitions.close()
            for wait in _WAITS:
                self._health.done(wait)

    async def _open(self) -> None:
        self._health.unready = "finding its offsets and restoring sessions"
        self._health.waiting("opening", "the worker has been finding its offsets and sessions")
        await self._producer.connect()
        await self.partitions.open(self._names)
        gatherer, partitions = self.run.gatherer, self.partitions.all.values()
        recovery = Recovery(
            self._kafka,
            self._member,
            self._health,
            self._producer,
            self._changelog,
            self.run,
            self._parts.config.limits,
        )
        for topic, entry in self._parts.inputs.items():
            own = [each for each in partitions if each.name[0] == topic]
            if own and entry.config.has_changelog:
                await recovery.restore(entry, own)
        self._health.done("opening")
        self._health.unready = None
        backlog = sum(each.lag()[0] for each in partitions)
        reopened = {"sessions": gatherer.open_sessions, "traces": self.run.traces.open_traces}
        also = "".join(f" and {count:,} open {kind}" for kind, count in reopened.items() if count)
        log.info(
            "Reading %d partitions, with a backlog of %s messages%s.",
            *(len(self._names), f"{backlog:,}", also),
        )

    async def _score(self, running: asyncio.Task[None]) -> None:
        chores = (self._commit_regularly, self._measure_regularly, self._watch_progress)
        tasks = [running, *(asyncio.create_task(chore()) for chore in chores)]
        watching = asyncio.create_task(self.partitions.until_recreated())
        try:
            await self._until_ending(self._fetch(), watching, *tasks)
            self.partitions.revoke()
            self._health.done("fetch")
            await self._drain(tasks)
        finally:
            for task in (watching, *tasks):
                _cancel(task)
            await asyncio.wait(tasks, timeout=2)
            if not self._member.evicted:
                await self._commit_at_last()

    async def _drain(self, tasks: list[asyncio.Task[None]]) -> None:
        capacity = self.run.capacity
        if self._member.evicted:
            log.warning(
                "Kafka heard nothing from this worker in time, and gave its partitions away. "
                "Dropping %d messages in flight, which will be read again.",
                capacity.claims,
            )
            return
        if self._channel.empty():
            await self._channel.put([])  # The retriever may be waiting, and must see the end.
        winding_down = asyncio.create_task(self._wind_down())
        tasks.append(winding_down)
        drain = self._kafka.drain_timeout
        done, _ = await asyncio.wait(tasks, timeout=drain, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
        if capacity.claims and done:
            log.info("Leaving %d messages that were waiting for a call.", capacity.claims)
        elif capacity.claims:
            log.warning(
                "%d messages outlasted kafka.drain_timeout, and will be read again.",
                capacity.claims,
            )

    async def _wind_down(self) -> None:
        await self.run.wind_down()
        # Other partitions' later messages may have finished too, and only need their acks.
        await self._producer.flush()
        await self.run.settler.finish_acks(timeout=1)

    async def _commit_at_last(self) -> None:
        """Whatever went wrong, the finished prefix is safe to commit."""
        with suppress(KafkaFailure, TimeoutError):
            async with asyncio.timeout(5):
                await self._commit()
                await self._producer.flush()
        gone = self.partitions.recreated
        ledgers = [each.ledger for name, each in self.partitions.all.items() if name[0] not in gone]
        if finished := sum(ledger.checkpoint()[1] for ledger in ledgers):
            log.warning(
                "The last commit failed, so %d finished messages will be read again.", finished
            )

    async def _until_ending(self, work: Awaitable[None], *others: asyncio.Task[None]) -> None:
        """Do `work` until it is done or the assignment ends. Raise if it or another task fails."""
        own = [asyncio.ensure_future(work), asyncio.create_task(self._ending.wait())]
        try:
            done, _ = await asyncio.wait([*own, *others], return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            for task in own:
                task.cancel()

    async def _fetch(self) -> None:
        while self._names:
            batches = await self.partitions.fetch()
            if batches or not self.partitions.has_unfetched():
                self._health.done("fetch")
            else:
                cause = self.partitions.trouble or ""
                stall = f"messages have been waiting that Kafka won't give. {cause}"
                self._health.waiting("fetch", stall.rstrip())
            if batches:
                await self._channel.put(batches)
        await self._ending.wait()

    async def _commit_regularly(self) -> None:
        while True:
            await self.partitions.until_commit_due(_COMMIT_SECONDS)
            self._health.waiting("commit", "offsets could not be committed")
            await persist(self._commit)
            self._health.done("commit")

    async def _commit(self) -> None:
        waiting = self._changelog.awaiting_commit
        count = len(waiting)
        await self.partitions.commit(unchanged_too=bool(count))
        for committed in waiting[:count]:
            if not committed.done():
                committed.set_result(None)
        del waiting[:count]
        offsets = {name: each.ledger.committed for name, each in self.partitions.all.items()}
        self._changelog.delete_closed(offsets)

    async def _measure_regularly(self) -> None:
        while True:
            await ask_broker(self._kafka, self._health, self.partitions.measure)
            inputs = self._parts.inputs
            if gone := [topic for topic in inputs if not await self._member.partitions_of(topic)]:
                self._health.waiting("topic", f"the input topic {gone[0]!r} has been missing")
            else:
                self._health.done("topic")
            await asyncio.sleep(1)

    async def _watch_progress(self) -> None:
        producer, health = self._producer, self._health
        while True:
            confirmed = producer.confirmed
            await asyncio.sleep(0.5)
            # A refused deletion in the changelog is noticed only here, since no message awaits it.
            if producer.failure is not None:
                raise producer.failure
            if producer.confirmed != confirmed:
                producer.watch.forget()
            if producer.confirmed != confirmed or not producer.has_unconfirmed:
                health.done("results")
            else:
                cause = producer.watch.cause or "Check the output topics."
                health.waiting("results", f"Kafka has confirmed no result. {cause}")
            if (claim := self.run.held_up_by()) is None:
                health.done("calls")
            else:
                work = claim.delivery.origin if claim.delivery else "a closed session"
                stall = f"no call has ended for {work}, which holds up the commit"
                health.waiting("calls", stall, grace=self._parts.longest_call)


def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
