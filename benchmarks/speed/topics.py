"""One run's topics: filling the input, and reading the results once the measuring is over."""

import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Self

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec  # type: ignore[attr-defined]
from pydantic_core import from_json

from benchmarks.speed.figures import RunFailed
from evalstream.kafka.client.cluster import Cluster
from evalstream.kafka.settings import KafkaConfig

_TICK = 0.005
_LARGEST = 20_000_000


class Topics:
    def __init__(self, servers: str, partitions: int) -> None:
        self.servers, self.partitions = servers, partitions
        self.group = f"bench-{uuid.uuid4().hex[:10]}"
        self.input, self.results = f"{self.group}.in", f"{self.group}.results"
        self._client: dict[str, Any] = {"bootstrap.servers": servers, "log_level": 0}
        self._admin = AdminClient(self._client)
        self._producer = Producer(
            self._client
            | {"linger.ms": 1, "enable.idempotence": True, "message.max.bytes": _LARGEST}
        )

    def __enter__(self) -> Self:
        # The broker stamps the results, so that one clock times every contender.
        stamped = {"message.timestamp.type": "LogAppendTime"}
        new = [
            NewTopic(self.input, self.partitions, 1, config={"max.message.bytes": str(_LARGEST)}),
            NewTopic(self.results, self.partitions, 1, config=stamped),
        ]
        for created in self._admin.create_topics(new).values():
            created.result()
        while len(self._producer.list_topics(self.input, 30).topics[self.input].partitions) < 1:
            time.sleep(0.05)
        while True:  # The results' partitions may take a moment longer to have leaders.
            with suppress(KafkaException):
                self.written()
                return self
            time.sleep(0.05)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not KeyboardInterrupt:
            names = self._admin.list_topics(timeout=30).topics
            ours = [name for name in names if name.startswith(self.group)]
            for deleted in self._admin.delete_topics(ours).values():
                deleted.result()

    def fill(self, messages: Iterable[tuple[bytes, bytes]]) -> None:
        for key, value in messages:
            while len(self._producer) > 20_000:
                self._producer.poll(0.01)
            self._producer.produce(self.input, value, key)
        if self._producer.flush(120):
            raise RunFailed("the broker didn't take the input")

    def pace(self, messages: Iterable[tuple[bytes, bytes]], rate: float) -> list[float]:
        """Send on a schedule that no slow reader can hold up. Gives the time of each send."""
        start, sent = time.time(), []
        for number, (key, value) in enumerate(messages):
            if (early := start + number / rate - time.time()) > 0:
                self._producer.poll(0)
                time.sleep(max(early, _TICK))
            sent.append(time.time())
            self._producer.produce(self.input, value, key)
        self.fill([])
        return sent

    def written(self) -> int:
        """How many results there are, without reading them."""
        latest = OffsetSpec.latest()  # type: ignore[no-untyped-call]
        ends = {TopicPartition(self.results, p): latest for p in self._numbers}
        return sum(end.result().offset for end in self._admin.list_offsets(ends).values())

    def committed(self) -> int:
        with Cluster(KafkaConfig(bootstrap_servers=self.servers)) as cluster:
            return sum(cluster.committed(self.group, cluster.partitions([self.input])).values())

    def members_at_work(self) -> int:
        group = self._admin.describe_consumer_groups([self.group])[self.group].result()
        return sum(
            any(each.topic == self.input for each in member.assignment.topic_partitions)
            for member in group.members
            if member.assignment
        )

    def reader(self) -> Any:
        consumer = Consumer(self._client | {"group.id": "unused", "fetch.queue.backoff.ms": 10})
        consumer.assign([TopicPartition(self.results, p, 0) for p in self._numbers])
        return consumer

    @property
    def _numbers(self) -> range:
        return range(self.partitions)


class Arrivals:
    """When each of production's turns got its result, which must hold a measurement."""

    def __init__(self) -> None:
        self.times: dict[int, float] = {}
        self.session_turns: list[int] = []
        self.duplicates = self.records = self.bytes = 0

    def add(self, value: bytes, at: float) -> None:
        self.records += 1
        result = from_json(value)
        if result["kind"] == "session":
            self.session_turns.append(result["session"]["turns"])
        if result["kind"] != "turn" or result["shadow_of"] is not None:
            return
        statuses = {score["status"] for score in result["scores"].values()}
        if "error" in statuses or "ok" not in statuses:
            raise RunFailed(f"a result holds an error, or no measurement: {result['scores']}")
        if (number := int(result["qa_id"])) in self.times:
            self.duplicates += 1
        else:
            self.times[number] = at
            self.bytes += len(value)

    def read(self, reader: Any, records: int) -> int:
        """Read on until so many records have been read. Gives the number of turns so far."""
        while self.records < records:
            batch = reader.consume(min(records - self.records, 5000), 30)
            if not batch or any(record.error() for record in batch):
                raise RunFailed("the results can't be read back")
            for record in batch:
                # The broker cuts its stamps down to a whole millisecond.
                self.add(record.value(), (record.timestamp()[1] + 0.5) / 1000)
        return len(self.times)
