"""The `QueueRetriever` whose queue is the Faust agent's stream."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterable, Coroutine, Hashable, Mapping
from contextlib import aclosing
from typing import Any

from evalstream.errors import UnreadableError
from evalstream.kafka.client.record import KafkaRecord
from evalstream.kafka.inputs import Input
from evalstream.kafka.outputs import Outputs
from evalstream.kafka.partitions import Partitions, RecordBatch
from evalstream.kafka.retriever import TopicMessage, TopicRetriever
from evalstream.model.conversation import IterationLevel
from evalstream.model.result import RecordSource
from evalstream.model.stored import NO_TIMESTAMP
from evalstream.model.text import one_line
from evalstream.model.work import Delivery
from evalstream.retrievers.queue import QueueSource

log = logging.getLogger("evalstream")

Stream = AsyncIterable[list[RecordBatch]]

_WARN_EVERY = 60


class StreamRetriever(TopicRetriever):
    """Serves one assignment. It ends at the first item of the stream after `partitions.revoke`."""

    def __init__(
        self, stream: Stream, inputs: Mapping[str, Input], partitions: Partitions, outputs: Outputs
    ) -> None:
        super().__init__(inputs)
        self._stream = stream
        self._partitions = partitions
        self._outputs = outputs
        self._warned: dict[tuple[str, str], float] = {}

    @property
    def iteration_level(self) -> IterationLevel:
        """Whole sessions stay whole. Each input checks its own level."""
        return IterationLevel.STREAM_SESSIONS

    async def _fetched(self) -> AsyncGenerator[list[RecordBatch], None]:
        # The stream outlives the assignment. Batches that an earlier one left in it do no harm,
        # since their partitions are marked as revoked.
        items: Any = aiter(self._stream)
        async with aclosing(items):
            async for batches in items:
                if self._partitions.revoked:
                    return
                yield batches

    def _delivery_from_payload(self, message: TopicMessage, payload: Any) -> Delivery:
        record = message.record
        delivery = self._inputs[record.topic].read_value(record, payload)
        if delivery.error is None:
            record.value = None  # Only a dead letter would need it, and the ack may be far off.
        return delivery

    async def on_unreadable(self, message: TopicMessage, error: UnreadableError) -> None:
        await self.dead_letter(message.record, error)

    async def dead_letter(self, record: KafkaRecord, error: UnreadableError) -> None:
        await asyncio.shield(self._outputs.dead_letter(record, error))
        kind, now = (record.topic, error.code), time.monotonic()
        if now - self._warned.get(kind, -_WARN_EVERY) >= _WARN_EVERY:
            self._warned[kind] = now
            log.warning(
                "%s became a dead letter (%s): %s Others like it go unlogged for a minute.",
                *(record.place, error.code, one_line(error.detail, 500)),
            )

    def _as_source(self) -> QueueSource:
        return _AssignmentSource(self, self._partitions)


class _AssignmentSource(QueueSource):
    _retriever: StreamRetriever

    def __init__(self, retriever: StreamRetriever, partitions: Partitions) -> None:
        super().__init__(retriever)
        self._partitions = partitions

    def report(self, trace: Delivery) -> Coroutine[Any, Any, None]:
        """Its dead letter holds all of it, in the name of its last message."""
        at, sent = trace.origin, round(trace.timestamp * 1000) if trace.timestamp else NO_TIMESTAMP
        assert isinstance(at, RecordSource) and trace.error is not None
        record = KafkaRecord(at.topic, at.partition, at.offset, None, trace.message, (), sent)
        return self._retriever.dead_letter(record, trace.error)

    def caught_up_at(self, partition: Hashable) -> float | None:
        """By the partition's end offset. An empty stream may only mean that Kafka is down."""
        name: Any = partition
        return self._partitions.all[name].caught_up_at

    @property
    def exhausted(self) -> bool:
        """A topic never ends. The partition's next owner carries its open sessions on."""
        return False
