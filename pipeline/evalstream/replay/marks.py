"""The records that say on the retries topic that something is done."""

import asyncio
from datetime import UTC, datetime

from evalstream.kafka.client.async_producer import AsyncProducer
from evalstream.kafka.client.producer import Write
from evalstream.kafka.client.record import KafkaRecord
from evalstream.model.result import RecordSource, encode
from evalstream.model.stored import HEADER_PREFIX, Reread

REREAD_PREFIX = b"dead-letter:"
_UP_TO = HEADER_PREFIX + "offset"


def reread_key(source: RecordSource, timestamp: int) -> bytes:
    """The time tells apart messages at one offset of a topic that was deleted and made again."""
    return REREAD_PREFIX + f"{source}:{timestamp}".encode()


def finishes_up_to(tombstone: KafkaRecord) -> int:
    """The last offset that a tombstone speaks for. A worker may have written the same key again
    while the replay was at work, and that retry stands."""
    offset = tombstone.headers.get(_UP_TO, b"")
    return int(offset) if offset.isdigit() and len(offset) < 19 else tombstone.offset


class Marks:
    def __init__(self, topic: str, producer: AsyncProducer) -> None:
        self._topic = topic
        self._producer = producer

    def tombstone(self, key: bytes, partition: int, offset: int) -> asyncio.Future[None]:
        """On the record's own partition: its key hashes elsewhere once partitions are added."""
        headers = [(_UP_TO, str(offset).encode())]
        write = Write(self._topic, key, None, headers=headers, partition=partition)
        return asyncio.shield(self._producer.send(write))

    def reread(self, key: bytes, source: RecordSource) -> asyncio.Future[None]:
        mark = Reread(source=source, finished_at=datetime.now(UTC))
        return asyncio.shield(self._producer.send(Write(self._topic, key, encode(mark))))
