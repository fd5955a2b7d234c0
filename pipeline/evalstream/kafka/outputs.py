"""The three output topics: results, retries and dead letters."""

import asyncio
from collections.abc import Callable

from evalstream.config.keys import OutputsConfig
from evalstream.engine.ports import Sink
from evalstream.errors import UnreadableError
from evalstream.kafka.client.async_producer import AsyncProducer
from evalstream.kafka.client.producer import Write
from evalstream.kafka.client.record import KafkaRecord
from evalstream.kafka.shrinking import shrink_json, shrink_letter, shrink_retry
from evalstream.model.result import RecordSource, Result, encode
from evalstream.model.stored import DeadLetter, Retry
from evalstream.model.text import one_line


class Outputs(Sink):
    def __init__(
        self,
        config: OutputsConfig,
        producer: AsyncProducer,
        on_retry: Callable[[], None] = lambda: None,
    ) -> None:
        self._config = config
        self._producer = producer
        self._on_retry = on_retry

    def write(self, result: Result) -> asyncio.Future[None]:
        key = result.id if self._config.key == "id" else result.session_id[:256]
        return self._producer.send(
            Write(self._config.results, key.encode(errors="replace"), encode(result), shrink_json)
        )

    def retry(self, record: Retry) -> asyncio.Future[None]:
        self._on_retry()
        write = Write(self._config.retries, record.id.encode(), encode(record), shrink_retry)
        return self._producer.send(write)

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
