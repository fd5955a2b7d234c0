"""Being in a consumer group: which partitions are ours, and their offsets. It reads no records."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import confluent_kafka
from confluent_kafka import Consumer, KafkaError, KafkaException

from evalstream.errors import EvalstreamError
from evalstream.kafka.client.auth import consumer_config, open_client
from evalstream.kafka.client.cluster import Cluster
from evalstream.kafka.client.connection import ConnectionWatch
from evalstream.kafka.client.errors import KafkaFailure, failure
from evalstream.kafka.client.record import TopicPartition
from evalstream.kafka.client.threads import ClientThread
from evalstream.kafka.settings import KafkaConfig

T = TypeVar("T")

Offsets = dict[TopicPartition, int]


class Commit(NamedTuple):
    offset: int
    note: str = ""
    """Text that Kafka keeps beside the offset."""


class Member(Protocol):
    """A place in a group. The worker's is Faust's, and a script's is `Subscription`.

    Each method makes one attempt, and fails with KafkaFailure.
    """

    async def committed(self, names: Collection[TopicPartition]) -> dict[TopicPartition, Commit]:
        """Absent where the group has committed nothing."""

    async def commit(self, commits: Mapping[TopicPartition, Commit]) -> None: ...

    async def partitions_of(self, topic: str) -> list[TopicPartition]:
        """Every partition of a topic, whoever has it. Empty if the topic is missing."""

    async def first_offsets(self, names: Collection[TopicPartition]) -> Offsets: ...

    async def end_offsets(self, names: Collection[TopicPartition]) -> Offsets: ...


class Subscription:
    """A `Member` that needs no Faust. The group can rebalance only during a `poll`."""

    def __init__(self, kafka: KafkaConfig, topics: Collection[str]) -> None:
        self._kafka, self._topics = kafka, list(topics)
        self._watch = ConnectionWatch(kafka)
        self._thread = ClientThread()
        self._cluster: Cluster  # Both are set by `join`.
        self._consumer: Any
        self._change: list[TopicPartition] | None = None

    async def join(self) -> None:
        """Raises at once if a topic or a right is missing."""
        self._cluster = await self._thread.open(partial(Cluster, self._kafka))
        self._consumer = await self._thread.open(self._subscribe)

    async def poll(self, wait: float) -> list[TopicPartition] | None:
        """All the partitions that are now ours, if they have changed."""
        return await self._thread.call(partial(self._poll, wait))

    async def leave(self) -> None:
        await self._thread.aclose(patience=self._kafka.connect_timeout)

    async def committed(self, names: Collection[TopicPartition]) -> dict[TopicPartition, Commit]:
        wanted = [confluent_kafka.TopicPartition(*name) for name in names]
        found = _checked(await self._ask(partial(self._consumer.committed, wanted, timeout=5)))
        return {
            (at.topic, at.partition): Commit(at.offset, at.metadata or "")
            for at in found
            if at.offset >= 0
        }

    async def commit(self, commits: Mapping[TopicPartition, Commit]) -> None:
        offsets = [confluent_kafka.TopicPartition(*name, *at) for name, at in commits.items()]
        _checked(
            await self._ask(partial(self._consumer.commit, offsets=offsets, asynchronous=False))
        )

    async def partitions_of(self, topic: str) -> list[TopicPartition]:
        count = await self._ask(partial(self._cluster.partition_count, topic))
        return [(topic, number) for number in range(count or 0)]

    async def first_offsets(self, names: Collection[TopicPartition]) -> Offsets:
        return await self._ask(partial(self._cluster.first_offsets, names))

    async def end_offsets(self, names: Collection[TopicPartition]) -> Offsets:
        return await self._ask(partial(self._cluster.end_offsets, names))

    async def _ask(self, request: Callable[[], T]) -> T:
        try:
            return await self._thread.call(request)
        except KafkaException as error:
            raise self._failure(error.args[0]) from None

    def _subscribe(self) -> Consumer:
        kafka, cluster = self._kafka, self._cluster
        cluster.partitions(self._topics)
        for topic in self._topics:
            cluster.require_topic_right("Read", topic)
        cluster.require_group_right(kafka.group_id)
        settings = {
            "session.timeout.ms": int(kafka.session_timeout * 1000),
            "heartbeat.interval.ms": int(min(3, kafka.session_timeout / 3) * 1000),
            # A script may block its event loop for as long as it likes over a result.
            "max.poll.interval.ms": 86_400_000,
            # How soon it hears of added partitions, and of a topic that is back.
            "topic.metadata.refresh.interval.ms": 10_000,
        }
        consumer = open_client(Consumer, consumer_config(kafka) | self._watch.hooks | settings)
        consumer.subscribe(self._topics, on_assign=self._assigned, on_revoke=self._revoked)
        return consumer

    def _assigned(self, consumer: Consumer, partitions: list[Any]) -> None:
        self._change = [(each.topic, each.partition) for each in partitions]
        consumer.assign([])  # A Reader fetches them.

    def _revoked(self, consumer: Consumer, partitions: list[Any]) -> None:
        self._change = []

    def _poll(self, wait: float) -> list[TopicPartition] | None:
        notice = self._consumer.poll(wait)
        if notice is not None and not (failed := self._failure(notice.error())).retriable:
            raise failed
        watch = self._watch
        if watch.refusal:
            raise EvalstreamError(watch.refusal)
        watch.forget()
        change, self._change = self._change, None
        return change

    def _failure(self, error: KafkaError) -> KafkaFailure:
        if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            return failure(error, "Read", ", ".join(self._topics))
        return failure(error, "Read", self._kafka.group_id, "group")


def _checked(partitions: list[Any]) -> list[Any]:
    """A request that succeeds as a whole may still fail for a partition."""
    for each in partitions:
        if each.error is not None:
            raise failure(each.error, "Read", each.topic)
    return partitions
