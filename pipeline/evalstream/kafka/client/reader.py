"""The one reader. It reads the partitions that it is told to, and joins no group."""

import ctypes
import math
import operator
import sys
import threading
import time
from collections.abc import Collection, Generator, Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import confluent_kafka
from confluent_kafka import Consumer, KafkaError, KafkaException

from evalstream.kafka.client.auth import consumer_config, open_client
from evalstream.kafka.client.cluster import Cluster
from evalstream.kafka.client.connection import ConnectionWatch
from evalstream.kafka.client.errors import failure
from evalstream.kafka.client.record import KafkaRecord, TopicPartition
from evalstream.kafka.settings import KafkaConfig
from evalstream.model.text import fair_share

MOST_RECORDS = 500
"""In one `Reader.read`."""
# A Reader holds about this much, in a queue for each partition, so that scoring never waits.
_AHEAD_RECORDS = 20_000
_AHEAD_BYTES = 2 * 2**20
_LEVELLING_BYTES = 8 * 2**20
# librdkafka has one queue for all partitions. It is kept short, so that a quiet partition's new
# record doesn't wait long behind another's backlog.
_QUEUED_RECORDS = 1000
# These are compressed bytes, and a fetch is inflated whole. Repeated prompts swell a hundredfold.
_FETCH_BYTES = 2**19
_TAKE_AT_ONCE = 100
_REFRESH_SECONDS = 5.0


@dataclass(slots=True)
class Fetch:
    """What one read gave of one partition."""

    position: int
    """The offset after it. That may be past its last record, or it may have none, because
    transaction markers and aborted records take offsets too."""
    records: list[KafkaRecord] = field(default_factory=list)
    out_of_range: bool = False
    """The partition doesn't have `position`, and gives nothing more until it is assigned anew."""
    size: int = 0
    """Of its records' values."""

    def take(self, count: int) -> "Fetch":
        """Split off its first records. It must have more than `count`."""
        first, self.records = self.records[:count], self.records[count:]
        size = sum([len(record.value or b"") for record in first])
        self.size -= size
        return Fetch(self.records[0].offset, first, size=size)


class Reader:
    """Sees no aborted record. Making one blocks to log in. Use it from one thread at a time."""

    def __init__(self, kafka: KafkaConfig, *, skip_removed: bool = False) -> None:
        """With `skip_removed`, an offset that retention has removed means the oldest one left."""
        settings = {
            "auto.offset.reset": "earliest" if skip_removed else "error",
            "enable.partition.eof": True,
            "check.crcs": True,
            "queued.min.messages": _QUEUED_RECORDS,
            "queued.max.messages.kbytes": _AHEAD_BYTES // 1000,
            "fetch.max.bytes": _FETCH_BYTES,
            "max.partition.fetch.bytes": _FETCH_BYTES // 2,
            # librdkafka wants it no larger than a fetch. The broker sends a larger record anyway.
            "message.max.bytes": _FETCH_BYTES,
            "fetch.queue.backoff.ms": 10,
            # A fetch that waits on idle partitions holds up the busy ones on the same broker.
            "fetch.wait.max.ms": 100,
            "topic.metadata.refresh.interval.ms": 10_000,
        }
        self._watch = ConnectionWatch(kafka)
        self._consumer: Any = open_client(
            Consumer, consumer_config(kafka) | self._watch.hooks | settings
        )
        self._error: str | None = None
        self.positions: dict[TopicPartition, int] = {}
        """The partitions that are assigned, and the next offset of each."""
        self._ahead: dict[TopicPartition, Fetch] = {}
        """What is fetched and not yet read, in the order of the partitions' turns."""

    @property
    def trouble(self) -> str | None:
        """What has gone wrong since the last record came. librdkafka is still trying."""
        return self._error or self._watch.cause

    def assign(self, starts: Mapping[TopicPartition, int]) -> None:
        """Read these too."""
        if starts:
            wanted = [confluent_kafka.TopicPartition(*name, at) for name, at in starts.items()]
            self._consumer.incremental_assign(wanted)
            self.positions.update(starts)

    def unassign(self, names: Iterable[TopicPartition]) -> None:
        """Stop reading these, and drop what has been fetched ahead of them."""
        if unwanted := list(names):
            self._consumer.incremental_unassign(
                [confluent_kafka.TopicPartition(*n) for n in unwanted]
            )
            for name in unwanted:
                del self.positions[name]
                self._ahead.pop(name, None)

    def read(self, most: int = MOST_RECORDS, wait: float = 0) -> dict[TopicPartition, Fetch]:
        """What has been fetched by now, or else what comes first within `wait` seconds.

        The partitions get equal shares, so that one's backlog doesn't keep the others waiting.
        Only a failure that waiting won't cure is raised: librdkafka retries the others.
        """
        while self._has_room() and self._take_in(0 if self._ahead else wait) >= _TAKE_AT_ONCE:
            pass
        share = max(1, fair_share([len(each.records) for each in self._ahead.values()], most))
        fetches = {}
        for name in list(self._ahead):
            if most <= 0:
                break
            fetch = self._ahead.pop(name)
            if len(fetch.records) > share:
                self._ahead[name] = fetch
                fetch = fetch.take(share)
            fetches[name], self.positions[name] = fetch, fetch.position
            most -= len(fetch.records)
        return fetches

    def level(self, ends: Mapping[TopicPartition, int], wait: float) -> None:
        """Wait until each partition that is short of its end has its share of the next read.

        The broker sends a producer's batch whole, so one partition may run dry while others fill
        the room. This takes more room, and gives up when that is full or after `wait` seconds.
        """
        behind = [name for name, end in ends.items() if self.positions[name] < end]

        def is_short(name: TopicPartition) -> bool:
            if (fetch := self._ahead.get(name)) is None:
                return True
            has_ended = fetch.position >= ends[name] or fetch.out_of_range
            return not has_ended and len(fetch.records) * len(behind) < MOST_RECORDS

        until = time.monotonic() + wait
        while len(behind) > 1 and any(map(is_short, behind)) and time.monotonic() < until:
            if not self._has_room(_LEVELLING_BYTES):
                return
            self._take_in(0.05)

    def close(self) -> None:
        self._consumer.close()
        # glibc keeps what librdkafka's threads have freed: some 60 MB more at every rebalance.
        if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
            trim(0)

    def _has_room(self, most_bytes: int = _AHEAD_BYTES) -> bool:
        ahead = self._ahead.values()
        return (
            sum(len(fetch.records) for fetch in ahead) < _AHEAD_RECORDS
            and sum(fetch.size for fetch in ahead) < most_bytes
        )

    def _take_in(self, wait: float) -> int:
        """Move some messages from librdkafka's queue into `_ahead`, and say how many."""
        try:
            messages = self._consumer.consume(_TAKE_AT_ONCE, 0)
            if not messages and wait and (first := self._consumer.poll(wait)) is not None:
                messages = [first, *self._consumer.consume(_TAKE_AT_ONCE, 0)]
        except KafkaException as raised:
            raise failure(raised.args[0], "Read", self._topics()) from None
        has_records = False
        for message in messages:
            topic, partition = name = message.topic(), message.partition()
            if (error := message.error()) is not None:
                self._handle_error(error, name, message.offset())
                continue
            try:
                # A header's name that isn't UTF-8 crashes the process if the method is called
                # directly and Python has specialised that call. Through `call`, it only raises.
                headers = operator.call(message.headers)
            except (UnicodeDecodeError, SystemError):
                headers = None
            record = KafkaRecord(
                topic,
                partition,
                message.offset(),
                message.key(),
                message.value(),
                [(key, value or b"") for key, value in headers] if headers else (),
                message.timestamp()[1],
            )
            fetch = self._ahead.get(name) or self._begin_fetch(name)
            fetch.records.append(record)
            fetch.position = record.offset + 1
            fetch.size += len(record.value or b"")
            has_records = True
        if has_records:
            self._error = None
            self._watch.forget()
        return len(messages)

    def _handle_error(self, error: KafkaError, name: TopicPartition, offset: int) -> None:
        """The end of a partition comes as an error too."""
        if error.code() == KafkaError._PARTITION_EOF:
            if offset > self.positions[name]:
                (self._ahead.get(name) or self._begin_fetch(name)).position = offset
            return
        failed = failure(error, "Read", name[0] or self._topics())
        if failed.code == "out_of_range":
            (self._ahead.get(name) or self._begin_fetch(name)).out_of_range = True
        # It has logged in before. A login that meets the end of its token fails once, and
        # librdkafka tries again.
        elif failed.retriable or error.code() == KafkaError._AUTHENTICATION:
            self._error = str(failed)
        # librdkafka looks the group up, though a reader never joins it.
        elif error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:
            raise failed

    def _topics(self) -> str:
        return ", ".join(sorted({topic for topic, _ in self.positions}))

    def _begin_fetch(self, name: TopicPartition) -> Fetch:
        return self._ahead.setdefault(name, Fetch(self.positions[name]))


def read_topics(
    kafka: KafkaConfig,
    topics: Iterable[str],
    *,
    since: datetime | None = None,
    until: datetime | None = None,
    last: int | None = None,
    only: Mapping[TopicPartition, int] | None = None,
    follow: bool = False,
    stop: threading.Event | None = None,
) -> Generator[KafkaRecord, None, None]:
    """The topics' committed records, each partition's in order.

    Where to start and end is settled by this call, not by the first `next`. Reading starts at
    the latest of the beginning, `since`, and `last` offsets before each partition's end (0 is the
    end itself). `only` names the partitions to read, and an offset before which not to start; it
    can't go with `follow`, which takes up every partition.
    Records timed before `since` or from `until` on are left out. Without `follow` it ends where
    the topics ended. Setting `stop` ends it from any thread.
    """
    assert only is None or not follow
    earliest = since.timestamp() if since else -math.inf
    latest = until.timestamp() if until else math.inf
    with Cluster(kafka) as cluster:
        names = [name for name in cluster.partitions(topics) if only is None or name in only]
        ends = cluster.end_offsets(names)
        firsts = cluster.offsets_at(ends, earliest) if since else cluster.first_offsets(ends)
    starts = {
        name: max(
            firsts.get(name, end), 0 if last is None else end - last, (only or {}).get(name, 0)
        )
        for name, end in ends.items()
    }
    wanted = {name: start for name, start in starts.items() if follow or start < ends[name]}
    records = _read(kafka, wanted, None if follow else ends, stop or threading.Event())
    return (record for record in records if earliest <= record.timestamp < latest)


def read_at(
    kafka: KafkaConfig, name: TopicPartition, offsets: Collection[int]
) -> Generator[KafkaRecord, None, None]:
    """Those of a partition's records that it still has, in order, however far apart they are."""
    with Cluster(kafka) as cluster:
        if name[1] >= (cluster.partition_count(name[0]) or 0):
            return
        first, end = cluster.first_offsets([name])[name], cluster.end_offsets([name])[name]
        wanted = sorted((at for at in set(offsets) if first <= at < end), reverse=True)
        with closing(Reader(kafka, skip_removed=True)) as reader:
            checked = time.monotonic()
            while wanted:
                if wanted[-1] - reader.positions.get(name, -math.inf) > _QUEUED_RECORDS:
                    reader.unassign(list(reader.positions))
                    reader.assign({name: wanted[-1]})
                for fetch in reader.read(wait=0.1).values():
                    yield from (record for record in fetch.records if record.offset in offsets)
                while wanted and wanted[-1] < reader.positions[name]:
                    wanted.pop()
                if time.monotonic() - checked >= _REFRESH_SECONDS:
                    # This raises if the cluster is gone, where the reader would wait for ever.
                    end, checked = cluster.end_offsets([name])[name], time.monotonic()
                    wanted = [at for at in wanted if at < end]


def _read(
    kafka: KafkaConfig,
    starts: dict[TopicPartition, int],
    ends: dict[TopicPartition, int] | None,
    stop: threading.Event,
) -> Generator[KafkaRecord, None, None]:
    if not starts:
        return
    topics = {topic for topic, _ in starts}
    refresh_at = time.monotonic() + _REFRESH_SECONDS
    cluster: Cluster | None = None  # Most reads end before they need one.
    with ExitStack() as stack:
        reader = stack.enter_context(closing(Reader(kafka, skip_removed=True)))
        reader.assign(starts)
        while reader.positions and not stop.is_set():
            if time.monotonic() >= refresh_at:
                # This raises if the cluster is gone, where the reader would wait for ever.
                cluster = cluster or stack.enter_context(Cluster(kafka))
                current = cluster.partitions(topics)
                if ends is None:
                    reader.assign(dict.fromkeys(current - reader.positions.keys(), 0))
                else:
                    cluster.end_offsets(reader.positions)
                refresh_at = time.monotonic() + _REFRESH_SECONDS
            for name, fetch in reader.read(wait=0.1).items():
                end = math.inf if ends is None else ends[name]
                for record in fetch.records:
                    if record.offset < end and not stop.is_set():
                        yield record
                if fetch.position >= end:
                    reader.unassign([name])
