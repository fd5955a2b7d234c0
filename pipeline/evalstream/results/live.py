"""A store that follows the results and labels topics, each in a thread of its own."""

import logging
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from evalstream.config import Config
from evalstream.errors import EvalstreamError, UnreadableError
from evalstream.kafka.client.cluster import Cluster
from evalstream.kafka.client.errors import KafkaFailure, missing
from evalstream.kafka.client.producer import Producer, Write
from evalstream.kafka.client.reader import Reader
from evalstream.kafka.client.record import KafkaRecord, TopicPartition
from evalstream.kafka.settings import KafkaConfig
from evalstream.metrics.base import Metric
from evalstream.model.label import LABELS_TOPIC, Label, label_key
from evalstream.model.result import encode
from evalstream.model.text import one_line
from evalstream.results import loading
from evalstream.results.database import Transaction, lasting_database
from evalstream.results.parsing import BLOCK_BYTES, BLOCK_LINES, in_blocks, parse_label
from evalstream.results.store import Block, LabelSink, Progress, Store

log = logging.getLogger("evalstream")

_GATHER_SECONDS = 0.5
_REFRESH_SECONDS = 2.0
_TIDY_SECONDS = 60.0
_PATIENCE = 5.0
"""Seconds that a question to Kafka may take. Closing the store waits for it."""
_SAVE_SECONDS = 10.0
_MOST_COMPLAINTS = 10


def labels_topic(config: Config) -> str | None:
    """None where a config from before there were labels uses the default name for another topic."""
    outputs = config.outputs
    others = {outputs.results, outputs.dead_letters, outputs.retries}
    others |= {entry.topic for entry in config.inputs}
    return None if outputs.labels in others else outputs.labels


def topic_blocks(
    records: Generator[KafkaRecord, None, None], choice: loading.Choice, *, of_labels: bool = False
) -> Iterator[Block]:
    """For a store that reads a topic once, and doesn't follow it."""
    with closing(records):
        kept = (each for each in records if each.value is not None or not of_labels)
        for block in in_blocks(kept, lambda record: len(record.value or b"")):
            yield Block(_values(block), [each.place for each in block].__getitem__, choice)


def _values(records: list[KafkaRecord]) -> list[bytes]:
    """An empty message is unreadable, though an empty line of a file is not."""
    return [(record.value or b"").strip() or b"null" for record in records]


@contextmanager
def open_live(
    config: Config,
    path: Path,
    *,
    keep_seconds: float,
    max_bytes: int,
    metrics: Sequence[Metric] = (),
) -> Iterator[Store]:
    kafka, labels = config.kafka, labels_topic(config)
    kafka = kafka.model_copy(update={"connect_timeout": min(kafka.connect_timeout, _PATIENCE)})
    with ExitStack() as stack:
        database = stack.enter_context(lasting_database(path))
        progress, sink = Progress(config.outputs.results, live=True), None
        if labels:
            sink = LabelSink(
                labels, stack.enter_context(closing(_LabelWriter(kafka, labels))).write
            )
        store, stop = Store(database, progress, sink, metrics), threading.Event()
        feeds: list[_Feed] = [
            _Results(store, kafka, config.outputs.results, stop, keep_seconds, max_bytes)
        ]
        if labels:
            feeds.append(_Labels(store, kafka, labels, stop))
        else:
            progress.behind["labels"] = 0
            progress.trouble["labels"] = "outputs.labels names a topic that has another use."
        for feed in feeds:
            thread = threading.Thread(target=feed.run, name=f"evalstream-{feed.name}", daemon=True)
            thread.start()
            stack.callback(thread.join)
        stack.callback(stop.set)
        yield store


class _Feed:
    """One topic into the store. Its records and its offsets are written in one transaction."""

    name: str

    def __init__(self, store: Store, kafka: KafkaConfig, topic: str, stop: threading.Event) -> None:
        self._store, self._kafka, self._topic, self._stop = store, kafka, topic, stop
        self._progress = store.progress
        self._identity = ""
        self._saved: dict[TopicPartition, int] = {}
        self._ends: dict[TopicPartition, int] = {}

    def add(self, transaction: Transaction, records: list[KafkaRecord]) -> loading.Added:
        raise NotImplementedError

    def starts(
        self, cluster: Cluster, ends: dict[TopicPartition, int]
    ) -> dict[TopicPartition, int]:
        """For partitions that the store has not read before."""
        return cluster.first_offsets(ends)

    def while_missing(self) -> None:
        raise missing(self._topic)

    def tidy(self, written: int) -> None:
        """Called after each wait for records, with the bytes that came."""

    def run(self) -> None:
        while not self._stop.is_set():
            try:
                self._follow()
            except Exception as error:
                # Another kind of error may quote a record.
                known = isinstance(error, EvalstreamError)
                self._set_trouble(str(error) if known else f"It failed: {type(error).__name__}.")
                self._stop.wait(_REFRESH_SECONDS)

    def _follow(self) -> None:
        """Returns if the topic turns out to be another than the one that was being read."""
        with Cluster(self._kafka) as cluster:
            origin = f"{cluster.id} {self._topic} "
            if not all(identity.startswith(origin) for identity, *_ in self._positions()):
                self._start_afresh()
            while not (facts := cluster.describe([self._topic]).get(self._topic)):
                self.while_missing()
                if self._stop.wait(_REFRESH_SECONDS):
                    return
            self._resume(cluster, f"{origin}{facts.id}", facts.partitions)
            with closing(Reader(self._kafka, skip_removed=True)) as reader:
                reader.assign(self._saved)
                refreshed = time.monotonic()
                while not self._stop.is_set():
                    self._take(reader)
                    if time.monotonic() - refreshed >= _REFRESH_SECONDS:
                        if cluster.describe([self._topic]).get(self._topic) != facts:
                            return
                        self._ends = cluster.end_offsets(self._saved)
                        if self._went_back():
                            return
                        refreshed = time.monotonic()
                        self._set_trouble(None)
                    self._note_lag()

    def _resume(self, cluster: Cluster, identity: str, partitions: int) -> None:
        self._identity = identity
        self._ends = cluster.end_offsets((self._topic, n) for n in range(partitions))
        rows = self._positions()
        self._saved = {(self._topic, partition): at for _, partition, at in rows}
        if any(row[0] != identity for row in rows) or self._went_back():
            self._start_afresh()
        new = {name: end for name, end in self._ends.items() if name not in self._saved}
        self._saved |= new | self.starts(cluster, new)
        self._note_lag()

    def _positions(self) -> list[tuple[str, int, int]]:
        with self._store.database.looking_up() as transaction:
            return transaction.rows(
                "SELECT topic, partition, next FROM positions WHERE feed = $feed", feed=self.name
            )

    def _start_afresh(self) -> None:
        log.warning("The store holds another topic than today's %r, and drops it.", self._topic)
        self._saved = {}
        with self._store.database.writing() as transaction:
            loading.clear(transaction, labels=self.name == "labels")
            self._save(transaction, {})

    def _went_back(self) -> bool:
        """Before Kafka 2.8 topics have no ids, and only this shows that one was made again."""
        return any(at > self._ends.get(name, -1) for name, at in self._saved.items())

    def _take(self, reader: Reader) -> None:
        records: list[KafkaRecord] = []
        size, until = 0, time.monotonic() + _GATHER_SECONDS
        while size < BLOCK_BYTES and len(records) < BLOCK_LINES and time.monotonic() < until:
            for fetch in reader.read(wait=0.1).values():
                records += fetch.records
                size += sum([len(record.value or b"") for record in fetch.records])
            if self._stop.is_set():
                return
        if reader.positions != self._saved or records:
            with self._store.database.writing(seen=bool(records)) as transaction:
                added = self.add(transaction, records) if records else loading.Added()
                self._save(transaction, reader.positions)
            self._saved = dict(reader.positions)
            self._progress.records += added.records
            for number, error in added.unreadable:
                self._progress.unreadable += 1
                if self._progress.unreadable <= _MOST_COMPLAINTS:
                    log.warning("Skipped %s: %s.", records[number].place, one_line(str(error)))
            self._store.wrote(size)
        self.tidy(size)

    def _save(self, transaction: Transaction, positions: dict[TopicPartition, int]) -> None:
        transaction.rows("DELETE FROM positions WHERE feed = $feed", feed=self.name)
        transaction.rows(
            """INSERT INTO positions
            SELECT $feed, $topic, unnest($numbers::INT[]), unnest($at::BIGINT[])""",
            feed=self.name,
            topic=self._identity,
            numbers=[number for _, number in positions],
            at=list(positions.values()),
        )

    def _note_lag(self) -> None:
        lags = (max(0, end - self._saved.get(name, 0)) for name, end in self._ends.items())
        self._progress.behind[self.name] = sum(lags)

    def _set_trouble(self, trouble: str | None) -> None:
        if trouble is None:
            self._progress.trouble.pop(self.name, None)
        elif self._progress.trouble.get(self.name) != trouble:
            self._progress.trouble[self.name] = trouble
            log.warning("The store can't follow %r. %s", self._topic, trouble)


class _Results(_Feed):
    name = "results"

    def __init__(
        self,
        store: Store,
        kafka: KafkaConfig,
        topic: str,
        stop: threading.Event,
        keep_seconds: float,
        max_bytes: int,
    ) -> None:
        super().__init__(store, kafka, topic, stop)
        self._keep_seconds, self._max_bytes = keep_seconds, max_bytes
        self._tidied, self._since_tidied = -_TIDY_SECONDS + time.monotonic(), 0

    def starts(
        self, cluster: Cluster, ends: dict[TopicPartition, int]
    ) -> dict[TopicPartition, int]:
        return cluster.offsets_at(ends, time.time() - self._keep_seconds)

    def add(self, transaction: Transaction, records: list[KafkaRecord]) -> loading.Added:
        first = loading.next_number(transaction)
        added = loading.add_results(transaction, _values(records))
        loading.merge_repeats(transaction, first)
        return added

    def tidy(self, written: int) -> None:
        self._since_tidied += written
        is_due = time.monotonic() - self._tidied >= _TIDY_SECONDS
        if is_due or self._since_tidied > self._max_bytes / 50:
            with self._store.database.writing() as transaction:
                loading.expire(transaction, time.time() - self._keep_seconds, self._max_bytes)
            self._store.database.checkpoint()
            self._tidied, self._since_tidied = time.monotonic(), 0


class _Labels(_Feed):
    name = "labels"

    def while_missing(self) -> None:
        """The first label makes it."""
        self._progress.behind[self.name] = 0
        self._set_trouble(None)

    def add(self, transaction: Transaction, records: list[KafkaRecord]) -> loading.Added:
        # A record with no value is how someone has Kafka forget the earlier ones with its key.
        forgotten = {each.key: n for n, each in enumerate(records) if each.value is None}
        loading.remove_labels(transaction, [(key or b"").decode("latin-1") for key in forgotten])
        added, labels = loading.Added(), []
        for number, record in enumerate(records):
            if record.value is None or (record.key and number < forgotten.get(record.key, 0)):
                continue
            try:
                labels.append(parse_label(record.value))
            except UnreadableError as error:
                added.unreadable.append((number, error.with_traceback(None)))
        loading.add_labels(transaction, labels)
        return added

    def _set_trouble(self, trouble: str | None) -> None:
        super()._set_trouble(trouble)
        if trouble:
            self._progress.behind[self.name] = 0  # Results can be up to date without them.


class _LabelWriter:
    """Connects when the first label comes, so that browsing needs no right to write."""

    def __init__(self, kafka: KafkaConfig, topic: str) -> None:
        self._kafka, self._topic = kafka, topic
        self._lock = threading.Lock()
        self._producer: Producer | None = None
        self._failure: KafkaFailure | None = None

    def write(self, label: Label) -> None:
        if not self._lock.acquire(timeout=_SAVE_SECONDS):
            raise EvalstreamError(
                "The label is not saved: Kafka has yet to confirm an earlier one."
            )
        try:
            producer = self._producer = self._producer or self._connect()
            producer.send(Write(self._topic, label_key(label), encode(label)))
            while producer.waiting:
                producer.poll(0.05)
            if self._failure:
                raise self._failure
        except EvalstreamError as error:
            self._disconnect()
            raise EvalstreamError(f"The label is not saved. {error}") from None
        finally:
            self._lock.release()

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _connect(self) -> Producer:
        with Cluster(self._kafka) as cluster:
            cluster.ensure_topics([self._topic], config=LABELS_TOPIC)
        producer = Producer(self._kafka, {}, self._reported, give_up_after=_SAVE_SECONDS)
        producer.partition_count(self._topic, _PATIENCE)
        return producer

    def _disconnect(self) -> None:
        if self._producer:
            self._producer.close()
        self._producer = None

    def _reported(self, _: Write, failure: KafkaFailure | None) -> None:
        self._failure = failure
