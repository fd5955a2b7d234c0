"""Bringing back the open sessions of partitions that a worker has been given."""

import asyncio
import threading
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

from evalstream.config.keys import InputConfig
from evalstream.engine.sessions import Gatherer
from evalstream.errors import EvalstreamError
from evalstream.kafka.client.async_producer import AsyncProducer
from evalstream.kafka.client.cluster import Cluster
from evalstream.kafka.client.errors import persist
from evalstream.kafka.client.group import Commit, Member
from evalstream.kafka.client.reader import read_topics
from evalstream.kafka.partitions import Partition
from evalstream.kafka.settings import KafkaConfig
from evalstream.telemetry.health import Health
from evalstream.worker.changelog import Changelog, changelog_topic
from evalstream.worker.topics import prepare_changelog


@dataclass(frozen=True)
class Recovery:
    kafka: KafkaConfig
    member: Member
    health: Health
    producer: AsyncProducer
    changelog: Changelog
    gatherer: Gatherer

    async def restore(self, options: InputConfig, partitions: Sequence[Partition]) -> None:
        """`partitions` are of one input, and stand at their committed offsets."""
        topic = options.topic
        commits = {each.name: Commit(each.position, each.note) for each in partitions}
        try:
            while not await self._read_changelog(topic, [number for _, number in commits]):
                await asyncio.sleep(1)
            # Taking over deletes entries, which would be a successor's if this worker has been
            # frozen and replaced. Kafka takes a commit only from a member, so one rules that out.
            await persist(partial(self.member.commit, commits))
            for name, keys in self.changelog.take_over(commits).items():
                await self.gatherer.restore(keys, name, options)
        except ValueError:
            raise EvalstreamError(
                f"Topic {changelog_topic(self.kafka.group_id, topic)!r} holds sessions in a form "
                "that this version can't read. Run the version that wrote them, or a later one."
            ) from None
        for each in partitions:
            each.note = self.changelog.note(each.position, each.note)

    async def _read_changelog(self, topic: str, numbers: Collection[int]) -> bool:
        """False if Kafka failed. The watchdog decides when to give up."""

        def prepare() -> str:
            # The input may have been given partitions since the worker started.
            with Cluster(self.kafka) as cluster:
                return prepare_changelog(cluster, self.kafka, topic)

        stop = threading.Event()
        try:
            changelog = await asyncio.to_thread(prepare)
            if await self.producer.partition_count(changelog) <= max(numbers):
                return False
            only = {(changelog, number): 0 for number in numbers}
            records = await asyncio.to_thread(
                read_topics, self.kafka, [changelog], only=only, stop=stop
            )
            while changes := await asyncio.to_thread(lambda: list(islice(records, 2000))):
                self.changelog.apply(topic, changes)
                self.health.restart("opening", "the worker has been restoring sessions")
        except EvalstreamError as error:
            self.health.waiting("opening", f"sessions could not be restored. {error}")
            return False
        finally:
            stop.set()
        return True
