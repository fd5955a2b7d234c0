"""The producer on an event loop, with one future for each batch of writes."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from evalstream.kafka.client.connection import ConnectionWatch
from evalstream.kafka.client.errors import KafkaFailure
from evalstream.kafka.client.producer import Producer, TopicLimits, Write, fit
from evalstream.kafka.client.threads import ClientThread
from evalstream.kafka.settings import KafkaConfig

_BUSY_POLL_SECONDS = 0.002
# When idle, it still has tokens to renew and errors to hear of.
_IDLE_POLL_SECONDS = 1.0
# Behind a backlog, a few large requests cost us and the broker much less than many small ones.
_BACKLOG_LINGER_SECONDS = 0.03


@dataclass(slots=True)
class _WriteBatch:
    confirmation: asyncio.Future[None]
    held: list[Write] | None
    """Behind a backlog, its writes wait here until it is closed."""
    unconfirmed: int = 0


class AsyncProducer:
    """Retries without end a failure that may pass: its owner decides when to give up."""

    def __init__(
        self,
        kafka: KafkaConfig,
        limits: TopicLimits,
        has_backlog: Callable[[], bool] = lambda: False,
    ) -> None:
        self.confirmed = 0
        self.failure: KafkaFailure | None = None
        """The first write that the broker refused. Nothing is confirmed after that."""
        self._kafka = kafka.model_copy(update={"compression": kafka.compression or "lz4"})
        self._limits, self._has_backlog = limits, has_backlog
        self._loop = asyncio.get_running_loop()
        self._thread = ClientThread()
        self._producer: Producer  # Set by `connect`.
        self._batches: deque[_WriteBatch] = deque()
        """Those that aren't confirmed, oldest first."""
        self._open_batch: _WriteBatch | None = None
        self._poller: asyncio.TimerHandle | None = None
        self._closed = False

    async def connect(self) -> None:
        self._producer = await self._thread.open(
            partial(Producer, self._kafka, self._limits, self._reported, give_up_after=None)
        )
        for topic in self._limits:
            await self.partition_count(topic)
        self._poll()

    @property
    def watch(self) -> ConnectionWatch:
        return self._producer.watch

    @property
    def has_unconfirmed(self) -> bool:
        return bool(self._batches)

    async def partition_count(self, topic: str) -> int:
        return await self._thread.call(partial(self._producer.partition_count, topic, timeout=1))

    def send(self, write: Write) -> asyncio.Future[None]:
        """Resolves once the broker has stored this write and all earlier ones. Other writes share
        the future, so shield it from cancellation."""
        if self._closed:
            # The run has been cancelled, and this work ignored that. So cancel it again.
            raise asyncio.CancelledError
        fit(write, self._limits)
        write.context = batch = self._open_batch or self._begin_batch()
        batch.unconfirmed += 1
        if batch.held is None:
            self._producer.send(write)
        else:
            batch.held.append(write)
        return batch.confirmation

    async def flush(self) -> None:
        if self._batches:
            await asyncio.shield(self._batches[-1].confirmation)

    def close(self) -> None:
        """Drop what is unsent. Its messages aren't committed, so they will be read again."""
        self._closed = True
        self._thread.close()

    def _begin_batch(self) -> _WriteBatch:
        lingers = self._has_backlog()
        batch = self._open_batch = _WriteBatch(self._loop.create_future(), [] if lingers else None)
        self._batches.append(batch)
        delay = _BACKLOG_LINGER_SECONDS if lingers else _BUSY_POLL_SECONDS
        self._loop.call_later(delay, self._close_batch, batch)
        return batch

    def _close_batch(self, batch: _WriteBatch) -> None:
        self._open_batch = None
        if not self._closed:
            for write in batch.held or ():
                self._producer.send(write)
            batch.held = None
            self._poll()

    def _reported(self, write: Write, failure: KafkaFailure | None) -> None:
        if failure is None:
            write.context.unconfirmed -= 1
            self.confirmed += 1
        elif not self._closed:
            self.failure = self.failure or failure

    def _poll(self) -> None:
        if self._closed:
            return
        self._producer.poll()
        batches = self._batches
        if self.failure is None:
            while batches and batches[0] is not self._open_batch and not batches[0].unconfirmed:
                batches.popleft().confirmation.set_result(None)
        else:
            for batch in batches:
                if not batch.confirmation.done():
                    batch.confirmation.set_exception(self.failure)
                    # The first failure ends the run. asyncio would log each of the others.
                    batch.confirmation.exception()
        if self._poller is not None:
            self._poller.cancel()
        delay = _BUSY_POLL_SECONDS if self._producer.waiting else _IDLE_POLL_SECONDS
        self._poller = self._loop.call_later(delay, self._poll)
