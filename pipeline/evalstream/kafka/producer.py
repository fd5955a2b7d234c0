"""An idempotent producer whose every write can be awaited."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException

from evalstream.errors import EvalstreamError
from evalstream.kafka.diagnosis import ConnectionWatch, topic_failure
from evalstream.kafka.security import open_client, producer_config
from evalstream.kafka.settings import KafkaConfig

log = logging.getLogger("evalstream")

USUAL_LIMIT = 1_000_000
# Room for the record's and the batch's own framing.
_OVERHEAD = 200
_POLL_INTERVAL = 0.002
_HOLD = 0.03

Headers = list[tuple[str, bytes]]


@dataclass(slots=True)
class Write:
    topic: str
    key: bytes | None
    value: bytes | None
    shrink: Callable[["Write", int], None] | None = None
    """Cuts the write down to a size, if the topic won't take it."""
    headers: Headers | None = None
    partition: int = -1
    stored: asyncio.Future[None] = field(init=False)
    alone: bool = False
    """Its batch was too large, and it has been sent again by itself."""

    @property
    def size(self) -> int:
        size = len(self.key or b"") + len(self.value or b"")
        if self.headers:
            size += sum(len(name.encode()) + len(value) + 10 for name, value in self.headers)
        return size


class Producer:
    """Writes reach each partition in order. A failure that may pass is retried without end: the
    watchdog decides when to give up. Use it from one event loop."""

    def __init__(self, kafka: KafkaConfig, limits: Mapping[str, int | None]) -> None:
        """`limits` has the size limit of each topic, where it is known."""
        self.watch = ConnectionWatch(kafka)
        self.waiting = 0
        self.confirmed = 0
        self.behind: Callable[[], bool] = lambda: False
        """Whether there is a backlog. Then a few large requests matter more than a prompt one."""
        self._held: list[Write] = []
        self._limits = {
            topic: (limit or USUAL_LIMIT) - _OVERHEAD for topic, limit in limits.items()
        }
        self._loop = asyncio.get_running_loop()
        self._poller: asyncio.TimerHandle | None = None
        self._settings = producer_config(kafka) | self.watch.hooks
        self._settings |= {
            "compression.type": kafka.compression or "lz4",
            "linger.ms": 2,
            "message.timeout.ms": 0,
            "message.max.bytes": 1_000_000_000,
            "batch.size": max(1, min(USUAL_LIMIT, *self._limits.values())),
            # The engine bounds what waits here.
            "queue.buffering.max.messages": 0,
            "queue.buffering.max.kbytes": 2**31 - 1,
        }
        self._clients: list[Any] = []
        self._single: asyncio.Future[Any] | None = None
        """A second client, which sends each write in a batch of its own."""
        self._closed = False
        # For the calls that block. There is one, so that no client is closed while it is in use.
        self._thread = ThreadPoolExecutor(1)

    async def connect(self) -> None:
        """Call it first. It looks the topics up, so that the first result needn't wait for that."""
        await self._open({})
        for topic in self._limits:
            await self.partition_count(topic)
        self._poll()

    async def partition_count(self, topic: str) -> int:
        """Asks afresh, since a write to a partition it hasn't heard of fails. 0 if unanswered."""
        ask = partial(self._clients[0].list_topics, topic, timeout=1)
        with suppress(KafkaException):
            metadata = await self._loop.run_in_executor(self._thread, ask)
            return len(metadata.topics[topic].partitions)
        return 0

    def send(self, write: Write) -> asyncio.Future[None]:
        """Resolves once the broker has stored it, and fails if it never will."""
        if self._closed:
            raise asyncio.CancelledError  # The work ignored its cancellation, and has no owner.
        write.stored = self._loop.create_future()
        if write.shrink is not None and write.size > self._limits[write.topic]:
            write.shrink(write, self._limits[write.topic])
        if not self._held and not self.behind():
            self._produce(self._clients[0], write)
            return write.stored
        if not self._held:
            self._loop.call_later(_HOLD, self._release)
        self._held.append(write)
        return write.stored

    def close(self) -> None:
        """Drop what is unsent. Its messages aren't committed, so they will be read again."""

        def close_clients() -> None:
            # Left to the garbage collector, one may be freed on its own thread, which aborts.
            for client in self._clients:
                client.purge()
                client.close()

        self._closed = True
        self._thread.submit(close_clients)
        self._thread.shutdown(wait=False)

    def _release(self) -> None:
        held, self._held = self._held, []
        if not self._closed:
            for write in held:
                self._produce(self._clients[0], write)

    def _open(self, settings: dict[str, Any]) -> asyncio.Future[Any]:
        def open_one() -> Any:
            self._clients.append(open_client(confluent_kafka.Producer, self._settings | settings))
            return self._clients[-1]

        return self._loop.run_in_executor(self._thread, open_one)

    def _produce(self, client: Any, write: Write) -> None:
        def report(error: KafkaError | None, _: object) -> None:
            self.waiting -= 1
            if self._closed or write.stored.done():
                return
            if error is None:
                self.confirmed += 1
                write.stored.set_result(None)
            else:
                self._refused(write, error)

        self.waiting += 1
        try:
            client.produce(
                write.topic, write.value, write.key, write.partition, report, headers=write.headers
            )
        except KafkaException as error:
            report(error.args[0], None)
        if self.waiting == 1:
            self._poll_in(_POLL_INTERVAL)

    def _refused(self, write: Write, error: KafkaError) -> None:
        if error.code() not in (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE):
            _fail(write, topic_failure(error, "Write", write.topic))
        elif not write.alone or self._halved(write):
            # The topic's limit is lower than we knew, and the whole batch was refused.
            write.alone = True
            if self._single is None:
                log.warning("Topic %r refused a batch as too large; resending singly.", write.topic)
                self._single = self._open({"batch.num.messages": 1})
            self._single.add_done_callback(partial(self._resend, write))
        else:
            advice = "Raise its max.message.bytes."
            _fail(
                write,
                EvalstreamError(f"Topic {write.topic!r} refuses even {write.size} bytes. {advice}"),
            )

    def _resend(self, write: Write, opened: asyncio.Future[Any]) -> None:
        error = opened.exception()
        if self._closed or write.stored.done():
            return
        if error is None:
            self._produce(opened.result(), write)
        else:
            _fail(write, error)

    @staticmethod
    def _halved(write: Write) -> bool:
        before = write.size
        if write.shrink is not None:
            write.shrink(write, before // 2)
        return write.size < before

    def _poll(self) -> None:
        if self._closed:
            return
        for client in list(self._clients):
            client.poll(0)
        # When idle, it still has tokens to renew and errors to hear of.
        self._poll_in(_POLL_INTERVAL if self.waiting else 1)

    def _poll_in(self, seconds: float) -> None:
        if self._poller is not None:
            self._poller.cancel()
        self._poller = self._loop.call_later(seconds, self._poll)


def _fail(write: Write, error: BaseException) -> None:
    write.stored.set_exception(error)
    # The first failure ends the run. asyncio would log each of the others, with a traceback.
    write.stored.exception()
