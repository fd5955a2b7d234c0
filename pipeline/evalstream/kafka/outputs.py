"""The topics that are written: results, retries, dead letters, labels, and the turns of traces."""

import asyncio
from collections.abc import Callable, Mapping

from pydantic_core import from_json

from evalstream.config.keys import OutputsConfig
from evalstream.engine.ports import Sink
from evalstream.errors import UnreadableError
from evalstream.kafka.client.async_producer import AsyncProducer
from evalstream.kafka.client.producer import Write
from evalstream.kafka.client.record import KafkaRecord
from evalstream.kafka.shrinking import shrink_letter, shrink_result, shrink_retry
from evalstream.model.conversation import LoneTurn, StreamedBatch
from evalstream.model.label import Label, label_key
from evalstream.model.result import RecordSource, Result, encode
from evalstream.model.stored import NO_TIMESTAMP, DeadLetter, Headers, Retry
from evalstream.model.text import one_line
from evalstream.model.work import Delivery


def turn_record(turn: StreamedBatch) -> bytes:
    """What a trace input's topic of turns reads back as the same turn, since that topic's texts
    are taken as plain. Nulls stay: a missing language would be taken for English."""
    lone = {"metadata": {"session_id"}} if isinstance(turn, LoneTurn) else None
    return turn.model_dump_json(exclude=lone).encode()


def result_key(result: Result, config: OutputsConfig) -> bytes:
    key = result.id if config.key == "id" else result.session_id[:256]
    return key.encode("utf-8", "replace")


class Outputs(Sink):
    def __init__(
        self,
        config: OutputsConfig,
        producer: AsyncProducer,
        on_retry: Callable[[], None] = lambda: None,
        on_set_aside: Callable[[RecordSource, UnreadableError], None] | None = None,
        turn_topics: Mapping[str, str] = {},
    ) -> None:
        """With `on_set_aside`, a result that no clipping can fit becomes a dead letter. Without
        it, that write fails."""
        self._config = config
        self._producer, self._turn_topics = producer, turn_topics
        self._on_retry, self._on_set_aside = on_retry, on_set_aside
        self._results = config.results
        self._shrink = shrink_result if on_set_aside is None else self._shrink_or_set_aside

    def write(self, result: Result) -> asyncio.Future[None]:
        key = result_key(result, self._config)
        # orjson's buffer is several times the size of its text, and is kept until it is confirmed.
        value = memoryview(encode(result)).tobytes()
        return self._producer.send(Write(self._results, key, value, self._shrink))

    def retry(self, record: Retry) -> asyncio.Future[None]:
        self._on_retry()
        write = Write(self._config.retries, record.id.encode(), encode(record), shrink_retry)
        return self._producer.send(write)

    def label(self, label: Label) -> asyncio.Future[None]:
        return self._producer.send(Write(self._config.labels, label_key(label), encode(label)))

    def pass_on(self, trace: Delivery) -> asyncio.Future[None]:
        (turn,), source = trace.items, trace.origin
        assert isinstance(turn, StreamedBatch) and isinstance(source, RecordSource)

        def set_aside(write: Write, limit: int) -> None:
            detail = f"A trace's turn is larger than the max.message.bytes of {write.topic!r}."
            error = UnreadableError("too_large", detail)
            if self._on_set_aside is not None:
                self._on_set_aside(source, error)
            write.topic, write.shrink = self._config.dead_letters, shrink_letter
            write.value = trace.message
            write.headers = DeadLetter(source, NO_TIMESTAMP, error.code, detail, ()).headers()

        key, value = turn.metadata.session_id[:256].encode("utf-8", "replace"), turn_record(turn)
        return self._producer.send(Write(self._turn_topics[source.topic], key, value, set_aside))

    def dead_letter(self, record: KafkaRecord, error: UnreadableError) -> asyncio.Future[None]:
        """The message's own key, bytes and headers, with where it was and what is wrong."""
        source = RecordSource(topic=record.topic, partition=record.partition, offset=record.offset)
        detail = one_line(error.detail, 500)
        letter = DeadLetter(source, record.timestamp_ms, error.code, detail, record.header_pairs)
        return self._producer.send(
            Write(
                self._config.dead_letters, record.key, record.value, shrink_letter, letter.headers()
            )
        )

    def set_aside(
        self, source: RecordSource, value: bytes, error: UnreadableError
    ) -> asyncio.Future[None]:
        """A dead letter that holds a record of ours, made from the message at `source`."""
        headers = self._set_aside(source, value, error)
        return self._producer.send(
            Write(self._config.dead_letters, str(source).encode(), value, shrink_letter, headers)
        )

    def _set_aside(self, source: RecordSource, value: bytes, error: UnreadableError) -> Headers:
        if self._on_set_aside is not None:
            self._on_set_aside(source, error)
        # It is marked as clipped, so that a replay reads the message and not this.
        return DeadLetter(source, NO_TIMESTAMP, error.code, error.detail, (), len(value)).headers()

    def _shrink_or_set_aside(self, write: Write, limit: int) -> None:
        whole, before = write.value or b"", write.size
        shrink_result(write, limit)
        # The limit of a write that was sent alone is only a guess, so anything smaller is tried.
        fits = write.size <= limit or (write.sent_alone and write.size < before)
        if not fits:
            source = RecordSource(**from_json(whole)["source"])
            detail = f"Its result is too large for {write.topic!r}, even with no text."
            error = UnreadableError("result_too_large", detail)
            write.topic, write.value, write.shrink = self._config.dead_letters, whole, shrink_letter
            write.headers = self._set_aside(source, whole, error)
