"""Sending a file's rows to the input topics, and counting what the broker confirms."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from evalstream.formats.files import Row
from evalstream.kafka.client.cluster import Cluster
from evalstream.kafka.client.errors import KafkaFailure
from evalstream.kafka.client.producer import Producer, Write
from evalstream.kafka.messages import as_message, key_of, value_of
from evalstream.kafka.settings import KafkaConfig
from evalstream.model.conversation import Item
from evalstream.model.result import FileSource

_DELIVERY_SECONDS = 120
# The most that may wait for the broker, for each topic.
_MOST_MESSAGES = 10_000
_MOST_BYTES = 8 * 2**20


@dataclass
class SendCounts:
    """What became of the rows. It is kept up to date, and holds when sending ends early."""

    confirmed: Counter[str] = field(default_factory=Counter)
    """Messages that the broker has stored, by topic."""
    unconfirmed: int = 0
    """Messages that were sent, with no word yet of whether they arrived."""
    refused: int = 0
    unreadable: int = 0
    filtered: int = 0


def send_rows(
    kafka: KafkaConfig,
    rows: Iterable[Row],
    topic_for: Callable[[Item], str],
    counts: SendCounts,
    on_problem: Callable[[FileSource, str], None],
    rate: float | None = None,
    *,
    verbatim: bool = False,
) -> None:
    """Send each turn or session as one message, at most `rate` a second, and wait for them all.

    With `verbatim`, each row is one message, as the file has it.

    A row that is unreadable or too large goes to `on_problem`, and the rest are still sent.
    Losing the broker or a topic raises.
    """
    with Cluster(kafka) as cluster:
        senders: dict[str, _TopicSender] = {}
        due = -math.inf
        try:
            for row in rows:
                if row.error is not None:
                    counts.unreadable += 1
                    on_problem(row.source, row.error.in_full)
                elif not row.items:
                    counts.filtered += 1
                for item in row.items[:1] if verbatim else row.items:
                    if (topic := topic_for(item)) not in senders:
                        senders[topic] = _TopicSender(kafka, cluster, topic, counts, on_problem)
                    if rate:
                        # Time lost to a slow source is not made up for in a burst.
                        due = max(due + 1 / rate, time.monotonic() - 0.01)
                        time.sleep(max(0.0, due - time.monotonic()))
                    message = as_message(item)
                    value = value_of(row.content if verbatim else message)
                    senders[topic].send(key_of(message), value, row.source)
            for sender in senders.values():
                sender.finish()
        finally:
            for sender in senders.values():
                sender.close()


class _TopicSender:
    """One topic's producer, whose batches fit that topic's size limit."""

    def __init__(
        self,
        kafka: KafkaConfig,
        cluster: Cluster,
        topic: str,
        counts: SendCounts,
        on_problem: Callable[[FileSource, str], None],
    ) -> None:
        cluster.ensure_topics([topic])
        cluster.require_topic_right("Write", topic)
        self._topic, self._counts, self._on_problem = topic, counts, on_problem
        self._cluster = cluster
        self._bytes = 0
        self._heard_at = time.monotonic()
        self._failure: KafkaFailure | None = None
        limits = {topic: cluster.max_message_bytes(topic)}
        self._producer = Producer(kafka, limits, self._reported, give_up_after=_DELIVERY_SECONDS)
        self._producer.partition_count(topic, kafka.connect_timeout)

    def send(self, key: bytes | None, value: bytes, source: FileSource) -> None:
        while self._producer.waiting >= _MOST_MESSAGES or self._bytes >= _MOST_BYTES:
            self._poll(0.1)
        if not self._producer.waiting:
            self._heard_at = time.monotonic()
        write = Write(self._topic, key, value, context=source)
        self._bytes += write.size
        self._counts.unconfirmed += 1
        self._producer.send(write)
        self._poll(0)

    def finish(self) -> None:
        while self._producer.waiting:
            self._poll(0.1)

    def close(self) -> None:
        """After an interruption, give what is on its way a moment to be confirmed."""
        deadline = time.monotonic() + 1
        while self._producer.waiting and time.monotonic() < deadline:
            self._producer.poll(0.1)
        self._producer.close()

    def _poll(self, seconds: float) -> None:
        self._producer.poll(seconds)
        if self._failure:
            raise self._failure
        if self._producer.waiting and time.monotonic() - self._heard_at > 1:
            # This raises if the cluster is gone. If it is only electing a leader, we wait on.
            self._cluster.partitions([self._topic])
            self._heard_at = time.monotonic()

    def _reported(self, write: Write, failure: KafkaFailure | None) -> None:
        self._bytes -= write.size
        self._heard_at = time.monotonic()
        if failure is None:
            self._counts.unconfirmed -= 1
            self._counts.confirmed[self._topic] += 1
            return
        # A message that timed out or was purged may have arrived, so it stays unconfirmed.
        if failure.code not in ("timeout", "purged"):
            self._counts.unconfirmed -= 1
            self._counts.refused += 1
        if failure.code == "too_large":
            self._on_problem(write.context, str(failure))
        else:
            self._failure = self._failure or failure
