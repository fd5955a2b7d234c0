"""The one producer: idempotent, with one rule for size and one report for each write."""

import logging
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException

from evalstream.errors import EvalstreamError
from evalstream.kafka.client.auth import open_client, producer_config
from evalstream.kafka.client.connection import ConnectionWatch
from evalstream.kafka.client.errors import KafkaFailure, failure, kind_of
from evalstream.kafka.client.threads import ClientThread
from evalstream.kafka.settings import KafkaConfig
from evalstream.model.stored import Headers

log = logging.getLogger("evalstream")

TopicLimits = Mapping[str, int | None]
"""Each topic's `max.message.bytes`, where it is known."""

_USUAL_LIMIT = 1_000_000
# Room for the record's and the batch's own framing.
_FRAMING = 200
_MOST_DOUBTS = 3


@dataclass(slots=True)
class Write:
    topic: str
    key: bytes | None
    value: bytes | None
    shrink: Callable[["Write", int], None] | None = None
    """Cuts the write down to a size, if the topic won't take it, or sends it to another."""
    headers: Headers | None = None
    partition: int = -1
    timestamp_ms: int = 0
    """By default, when it is sent."""
    context: Any = None
    """The sender's own, to tell which write a report is about."""
    sent_alone: bool = False
    """Its batch was too large, and it has been sent again by itself."""
    doubts: int = 0
    """How often it has been reported as stored with no offset."""

    @property
    def size(self) -> int:
        size = len(self.key or b"") + len(self.value or b"")
        if self.headers:
            size += sum(len(name.encode()) + len(value) + 10 for name, value in self.headers)
        return size


def largest_write(topic: str, limits: TopicLimits) -> int:
    return (limits.get(topic) or _USUAL_LIMIT) - _FRAMING


def fit(write: Write, limits: TopicLimits) -> None:
    """Shrink a write that is over its topic's limit, if it can be shrunk."""
    room = largest_write(write.topic, limits)
    if write.size > room and write.shrink is not None:
        topic = write.topic
        write.shrink(write, room)
        if write.topic != topic:
            fit(write, limits)


class Producer:
    """Writes reach each partition in order, unless one has to be sent again: see `_doubt` and
    `_may_resend`. Its owner bounds how many wait, and calls `poll`.

    Making one blocks while it logs in. Use it from one thread at a time.
    """

    def __init__(
        self,
        kafka: KafkaConfig,
        limits: TopicLimits,
        on_report: Callable[[Write, KafkaFailure | None], None],
        *,
        give_up_after: float | None,
    ) -> None:
        """`on_report` is told once of each write: with None when the broker has stored it.
        A failure that may pass is retried for `give_up_after` seconds, or else without end."""
        self.watch = ConnectionWatch(kafka)
        self.waiting = 0
        """Writes that have had no report yet."""
        self._limits = limits
        self._on_report = on_report
        smallest = min([_USUAL_LIMIT, *filter(None, limits.values())])
        self._settings = producer_config(kafka) | self.watch.hooks
        self._settings |= {
            "linger.ms": 1,
            "message.timeout.ms": round((give_up_after or 0) * 1000),
            "message.max.bytes": 1_000_000_000,
            "batch.size": max(1, smallest - _FRAMING),
            "queue.buffering.max.messages": 0,
            "queue.buffering.max.kbytes": 2**31 - 1,
        }
        self._client: Any = open_client(confluent_kafka.Producer, self._settings)
        self._single: Future[Any] | None = None
        """A second client, which sends each write in a batch of its own."""
        self._to_resend: list[Write] = []
        self._closing = self._has_doubted = False

    def partition_count(self, topic: str, timeout: float) -> int:
        """Blocks to ask the cluster; 0 if it doesn't answer. It also spares the topic's first
        write a wait, and a write to a new partition a failure."""
        with suppress(KafkaException):
            return len(self._client.list_topics(topic, timeout=timeout).topics[topic].partitions)
        return 0

    def send(self, write: Write) -> None:
        """Call `fit` first, on a write that can shrink."""
        self.waiting += 1
        if write.shrink is None and write.size > (self._limits.get(write.topic) or _USUAL_LIMIT):
            write.sent_alone = True
            self._reported(write, KafkaError(KafkaError.MSG_SIZE_TOO_LARGE), None)
        else:
            self._produce(self._client, write)

    def poll(self, seconds: float = 0) -> None:
        """Hand out the reports that have come, waiting so long for the first."""
        self._client.poll(seconds)
        if self._single is not None and self._single.done():
            self._resend(self._single)

    def close(self) -> None:
        """What is still waiting is reported as `purged`. It may have arrived all the same."""
        self._closing = True
        # Left to the garbage collector, a client may be freed on its own thread, which aborts.
        clients = [self._client]
        if self._single is not None and self._single.exception() is None:
            clients.append(self._single.result())
        for client in clients:
            client.purge()
            client.flush(1)
            client.close()
        for write in self._to_resend:
            self._reported(write, KafkaError(KafkaError._PURGE_QUEUE), None)

    def _produce(self, client: Any, write: Write) -> None:
        report = partial(self._reported, write)
        try:
            if write.headers or write.timestamp_ms:
                client.produce(
                    *(write.topic, write.value, write.key, write.partition, report),
                    timestamp=write.timestamp_ms,
                    headers=write.headers,
                )
            else:  # With any keyword, the client looks every argument up by name.
                client.produce(write.topic, write.value, write.key, write.partition, report)
        except KafkaException as error:
            report(error.args[0], None)

    def _reported(self, write: Write, error: KafkaError | None, sent: Any) -> None:
        if error is None and sent.offset() is None:
            if (error := self._doubt(write)) is None:
                return
        elif error is not None and kind_of(error) == "too_large" and self._may_resend(write):
            return
        self.waiting -= 1
        failed = None if error is None else failure(error, "Write", write.topic, size=write.size)
        self._on_report(write, failed)

    def _doubt(self, write: Write) -> KafkaError | None:
        """Send again a write that was confirmed with no offset, or else say why it has failed.

        A broker that has just become the leader may refuse a new producer's first batch and take
        its second. librdkafka then assumes that the first is stored, and reports it in this way.
        """
        write.doubts += 1
        if self._closing:
            return KafkaError(KafkaError._PURGE_QUEUE)
        if write.doubts > _MOST_DOUBTS:
            return KafkaError(KafkaError._MSG_TIMED_OUT, "It was never given an offset")
        if not self._has_doubted:
            self._has_doubted = True
            log.warning(
                "A write to topic %r was confirmed with no offset, as when a leader changes, so "
                "it is sent again. It may arrive twice, or after later ones.",
                write.topic,
            )
        if write.sent_alone and self._single is not None:
            self._to_resend.append(write)
        else:
            self._produce(self._client, write)
        return None

    def _may_resend(self, write: Write) -> bool:
        """The topic's limit is lower than we knew, and the broker refused the whole batch.
        So try the write by itself, and after that at half the size each time."""
        if self._closing:
            return False
        if write.sent_alone:
            before, topic = write.size, write.topic
            if write.shrink is not None:
                write.shrink(write, before // 2)
            if write.size >= before and write.topic == topic:
                return False
        if self._single is None:
            log.warning("Topic %r refused a batch as too large; resending singly.", write.topic)
            settings = self._settings | {"batch.num.messages": 1}
            opening = partial(open_client, confluent_kafka.Producer, settings)
            thread = ClientThread()  # Logging in may block, and this may be an event loop.
            self._single = thread.submit(opening)
            thread.close()
        write.sent_alone = True
        self._to_resend.append(write)
        return True

    def _resend(self, single: Future[Any]) -> None:
        writes, self._to_resend = self._to_resend, []
        try:
            client = single.result()
        except EvalstreamError as error:
            self._single = None
            for write in writes:
                self._reported(write, KafkaError(KafkaError._FAIL, str(error)), None)
            return
        for write in writes:
            self._produce(client, write)
        client.poll(0)
