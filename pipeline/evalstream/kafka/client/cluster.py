"""Questions to the cluster, and creating topics. Every call blocks, for a bounded time."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple, Self

import confluent_kafka
from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
)
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    ConfigResource,
    OffsetSpec,
    ResourceType,
)
from confluent_kafka.cimpl import NewPartitions, NewTopic

from evalstream.errors import EvalstreamError
from evalstream.kafka.client.admin import Admin
from evalstream.kafka.client.auth import consumer_config, open_client
from evalstream.kafka.client.errors import KafkaFailure, Right, denied, kind_of, missing
from evalstream.kafka.client.record import TopicPartition
from evalstream.kafka.settings import KafkaConfig


class TopicFacts(NamedTuple):
    id: str | None
    """A topic that is made again gets a new one. Before Kafka 2.8, topics have none."""
    partitions: int


class Cluster:
    """Connects when it is made. Any failure is an EvalstreamError that says what to fix."""

    def __init__(self, kafka: KafkaConfig) -> None:
        self._kafka = kafka
        admin = Admin(kafka)
        self._admin, self._ask = admin.client, admin.ask
        self.close = admin.close
        self._partitions_seen: dict[str, int] = {}
        self.id, self.brokers, self.embedded = admin.cluster_id, admin.brokers, admin.embedded

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def partition_count(self, topic: str) -> int | None:
        """None if the topic doesn't exist."""

        def count(wait: float) -> int | None:
            found = self._admin.list_topics(topic, timeout=wait).topics[topic]
            if found.error is None:
                return len(found.partitions)
            if kind_of(found.error) == "missing":
                return None
            raise KafkaException(found.error)

        return self._ask("Describe", topic, count)

    def partitions(self, topics: Iterable[str]) -> list[TopicPartition]:
        """Every partition of topics that must exist."""
        partitions: list[TopicPartition] = []
        for topic in dict.fromkeys(topics):
            if (count := self.partition_count(topic)) is None:
                raise missing(topic)
            partitions += ((topic, number) for number in range(count))
        return partitions

    def describe(self, topics: Iterable[str]) -> dict[str, TopicFacts]:
        """Those of the topics that exist."""
        names = list(topics)
        if self.embedded:
            return {name: TopicFacts(None, self.partition_count(name) or 0) for name in names}

        def describe(wait: float) -> dict[str, TopicFacts]:
            found = {}
            answers = self._admin.describe_topics(TopicCollection(names), request_timeout=wait)
            for name, answer in answers.items():
                try:
                    topic = answer.result()
                except KafkaException as error:
                    if kind_of(error.args[0]) == "missing":
                        continue
                    raise
                uuid = topic.topic_id
                has_id = uuid.get_most_significant_bits() or uuid.get_least_significant_bits()
                found[name] = TopicFacts(str(uuid) if has_id else None, len(topic.partitions))
            return found

        return self._ask("Describe", ", ".join(names), describe)

    def ensure_topics(
        self,
        names: Iterable[str],
        *,
        partitions: int | None = None,
        config: Mapping[str, str] | None = None,
    ) -> dict[str, int]:
        """Each topic's partition count. `partitions` and `config` apply only to new topics."""
        return {
            name: self.partition_count(name) or self.create_topic(name, partitions, config)
            for name in names
        }

    def create_topic(
        self,
        name: str,
        partitions: int | None = None,
        config: Mapping[str, str] | None = None,
        *,
        validate_only: bool = False,
    ) -> int:
        """Gives its partition count. `validate_only` has the same errors, but creates nothing."""
        kafka = self._kafka
        if not kafka.create_topics:
            raise EvalstreamError(
                f"Topic {name!r} does not exist. Create it, or set kafka.create_topics to true."
            )
        count, copies = partitions or kafka.partitions, kafka.replication_factor or -1
        topics = [NewTopic(name, count, copies, config=dict(config or {}))]
        create = partial(self._admin.create_topics, topics, validate_only=validate_only)
        try:
            self._ask("Create", name, lambda wait: _only(create(request_timeout=wait)))
        except KafkaFailure as error:
            # Another worker, or our own earlier attempt, may have been first.
            if error.code != "exists":
                raise
        return count if validate_only else self._await_topic(name)

    def add_partitions(self, topic: str, total: int) -> None:
        """Grow a topic to `total` partitions, unless another worker just has."""

        def add(wait: float) -> None:
            try:
                _only(
                    self._admin.create_partitions(
                        [NewPartitions(topic, total)], request_timeout=wait
                    )
                )
            except KafkaException as error:
                if error.args[0].code() != KafkaError.INVALID_PARTITIONS:
                    raise

        self._ask("Alter", topic, add)
        self._await_topic(topic, total)

    def delete_topics(self, names: Iterable[str]) -> None:
        """Delete those that exist. The embedded broker keeps its topics until it ends."""

        def delete(name: str, wait: float) -> None:
            try:
                _only(self._admin.delete_topics([name], request_timeout=wait))
            except KafkaException as error:
                if kind_of(error.args[0]) != "missing":
                    raise

        for name in () if self.embedded else names:
            self._ask("Delete", name, partial(delete, name))

    def require_topic_right(self, right: Right, topic: str) -> None:
        """Raise if the broker says that this user lacks `right`: "Read" or "Write"."""

        def describe(wait: float) -> Any:
            return self._admin.describe_topics(
                TopicCollection([topic]), include_authorized_operations=True, request_timeout=wait
            )[topic].result()

        if self._lacks(right, topic, describe):
            raise denied(right, "topic", topic)

    def require_group_right(self, group: str, *, thorough: bool = False) -> None:
        """Raise if this user has no right to the group.

        Having Describe without Read shows on joining, or else only with `thorough`. That request
        can crash the process (librdkafka 2.16) if the group's coordinator fails meanwhile.
        """
        self.committed(group, [])

        def describe(wait: float) -> Any:
            return self._admin.describe_consumer_groups(
                [group], include_authorized_operations=True, request_timeout=60
            )[group].result()

        if thorough and self._lacks("Read", group, describe):
            raise denied("Read", "group", group)

    def max_message_bytes(self, topic: str) -> int | None:
        """The largest batch that the topic takes, or None if this user may not know."""
        if self.embedded:
            return None
        resource = ConfigResource(ResourceType.TOPIC, topic)
        describe = partial(self._admin.describe_configs, [resource])
        try:
            entries = self._ask(
                "Describe", topic, lambda wait: _only(describe(request_timeout=wait))
            )
        except KafkaFailure as error:
            if error.code == "unanswered":
                raise
            return None
        entry = entries.get("max.message.bytes")
        return int(entry.value) if entry and entry.value else None

    def first_offsets(self, partitions: Iterable[TopicPartition]) -> dict[TopicPartition, int]:
        return self._offsets(partitions, OffsetSpec.earliest())  # type: ignore[no-untyped-call]

    def end_offsets(self, partitions: Iterable[TopicPartition]) -> dict[TopicPartition, int]:
        """Where the committed records end. An open transaction holds this back."""
        return self._offsets(partitions, OffsetSpec.latest())  # type: ignore[no-untyped-call]

    def offsets_at(
        self, partitions: Iterable[TopicPartition], seconds: float
    ) -> dict[TopicPartition, int]:
        """An offset before which every record is older than a time; absent if they all are."""
        if self.embedded:  # It keeps no index of times.
            return self.first_offsets(partitions)
        spec = OffsetSpec.for_timestamp(max(0, int(seconds * 1000)))
        return {key: at for key, at in self._offsets(partitions, spec).items() if at >= 0}

    def committed(
        self, group: str, partitions: Iterable[TopicPartition]
    ) -> dict[TopicPartition, int]:
        """The group's offsets; absent where it has none."""
        wanted = [confluent_kafka.TopicPartition(*key) for key in partitions]

        def fetch(wait: float) -> list[Any]:
            notice = consumer.poll(0)
            error = None if notice is None else notice.error()
            if error and error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
                raise denied("Read", "group", group)
            return consumer.committed(wanted, timeout=wait)

        # A consumer that joins nothing. The admin client's own request crashes the process
        # (librdkafka 2.16) when the group's coordinator is loading or has moved.
        settings = consumer_config(self._kafka) | {"group.id": group}
        with closing(open_client(Consumer, settings)) as consumer:
            found = self._ask("Read", group, fetch, "group")
        return {(each.topic, each.partition): each.offset for each in found if each.offset >= 0}

    def lag(self, group: str, topics: Iterable[str]) -> int:
        """The offsets that the group has yet to commit. A new group begins at `kafka.start`."""
        partitions = self.partitions(topics)
        if not partitions:
            return 0
        committed = self.committed(group, partitions)
        first, end = self.first_offsets(partitions), self.end_offsets(partitions)
        # In a topic that the group knows, it goes on from the oldest record that it hasn't read.
        known = {topic for topic, _ in committed}
        return sum(
            max(0, end[key] - max(committed.get(key, 0), first[key]))
            for key in partitions
            if key[0] in known or self._kafka.start == "earliest"
        )

    def _await_topic(self, name: str, at_least: int = 1) -> int:
        def count(wait: float) -> int:
            if (found := self.partition_count(name) or 0) >= at_least:
                return found
            raise KafkaException(KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART))

        found = self._ask("Describe", name, count)
        # It is listed a moment before its leaders serve it.
        self.end_offsets([(name, number) for number in range(found)])
        return found

    def _lacks(self, right: Right, name: str, describe: Callable[[float], Any]) -> bool:
        if self.embedded:
            return False
        try:
            granted = self._ask(right, name, describe).authorized_operations
        except KafkaFailure as error:
            if error.code == "unanswered":
                raise
            return error.code == "denied"
        # Some brokers don't say.
        return bool(granted) and not {right.upper(), "ALL"} & {each.name for each in granted}

    def _offsets(
        self, partitions: Iterable[TopicPartition], spec: OffsetSpec
    ) -> dict[TopicPartition, int]:
        request = {confluent_kafka.TopicPartition(*key): spec for key in partitions}

        def fetch(wait: float) -> dict[TopicPartition, int]:
            answers = self._admin.list_offsets(
                request, isolation_level=IsolationLevel.READ_COMMITTED, request_timeout=wait
            )
            return {(at.topic, at.partition): each.result().offset for at, each in answers.items()}

        # The client would not look for added partitions by itself, and fail on them for good.
        for at in request:
            if at.partition >= self._partitions_seen.get(at.topic, 0):
                self._partitions_seen[at.topic] = self.partition_count(at.topic) or 0
        topics = ", ".join(sorted({each.topic for each in request}))
        return self._ask("Describe", topics, fetch) if request else {}


def _only(futures: Mapping[Any, "Future[Any]"]) -> Any:
    (future,) = futures.values()
    return future.result()
