"""A `Publisher`'s buffer in one process, and the thread that empties it into Kafka."""

import atexit
import logging
import math
import os
import threading
import time
from collections import Counter, deque
from contextlib import closing, suppress
from dataclasses import dataclass

from evalstream.kafka.client.errors import KafkaFailure
from evalstream.kafka.client.producer import Producer, Write
from evalstream.kafka.settings import KafkaConfig

log = logging.getLogger("evalstream")

CLOSE_SECONDS = 5.0
_WARNING_SECONDS = 60.0
# What a waiting message takes in memory beyond its key and value.
_BOOKKEEPING_BYTES = 500


@dataclass(frozen=True)
class PublisherStats:
    """Every message given to `send` in this process is counted in exactly one place."""

    confirmed: int
    pending: int
    dropped: dict[str, int]
    """By reason: `buffer_full`, `invalid`, `too_large`, `timeout`, `refused` or `closed`."""


class SendBuffer:
    """Callers only take a lock and append. Connecting, sending and logging are the thread's."""

    def __init__(self, kafka: KafkaConfig, capacity: int, delivery_timeout: float) -> None:
        self._kafka, self._capacity, self._delivery_timeout = kafka, capacity, delivery_timeout
        self._fatal: KafkaFailure | None = None
        self._pid = os.getpid()
        self._changed = threading.Condition()
        self._queue: deque[Write] = deque()
        self._thread: threading.Thread | None = None
        self._deadline = math.inf
        self._confirmed = self._pending = self._bytes = 0
        self._dropped: Counter[str] = Counter()
        self._warnings: dict[str, str] = {}
        self._warned_at: dict[str, float] = {}

    def put(self, record: Write) -> bool:
        cost = _cost(record)
        with self._changed:
            if self._deadline < math.inf:
                self._dropped["closed"] += 1
            elif self._bytes + cost > self._capacity:
                self.drop("buffer_full", f"The buffer of {self._capacity:,} bytes is full.")
            else:
                self._pending += 1
                self._bytes += cost
                self._queue.append(record)
                self._wake()
                return True
        return False

    def drop(self, reason: str, why: str) -> None:
        with self._changed:
            self._dropped[reason] += 1
            self._warnings[reason] = why
            self._wake()

    def stats(self) -> PublisherStats:
        with self._changed:
            return PublisherStats(self._confirmed, self._pending, dict(self._dropped))

    def flush(self, timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._pending, timeout)

    def end_within(self, seconds: float) -> None:
        """Take no more, and let the thread end. It takes no lock, since a finalizer calls it."""
        self._deadline = min(self._deadline, time.monotonic() + seconds)

    def close(self, timeout: float = CLOSE_SECONDS) -> None:
        if os.getpid() != self._pid:  # A fork inherits its parent's exit handlers.
            return
        with self._changed:
            self.end_within(timeout)
            self._changed.notify_all()
        if self._thread is not None:
            self._thread.join(timeout + CLOSE_SECONDS)

    def _wake(self) -> None:
        if self._thread is None:
            with suppress(RuntimeError):  # No thread can start now; the next send tries again.
                thread = threading.Thread(target=self._run, name="evalstream", daemon=True)
                thread.start()
                self._thread = thread
                atexit.register(self.close)
        self._changed.notify_all()

    @property
    def _over(self) -> bool:
        return self._deadline < math.inf and (
            not self._pending or time.monotonic() >= self._deadline
        )

    def _run(self) -> None:
        while not self._over:
            try:
                self._serve()
            except Exception as error:  # Such as a token that can't be had, or a fatal error.
                self._warn("connection", f"The publisher lost Kafka, and will try again: {error}")
                with self._changed:
                    self._changed.wait_for(lambda: self._over, 1)
        while self._queue:
            self._settle(_cost(self._queue.popleft()), "closed", "The publisher was closed.")
        self._warned_at.clear()
        self._log_drops()
        atexit.unregister(self.close)

    def _serve(self) -> None:
        self._fatal = None
        producer = Producer(self._kafka, {}, self._reported, give_up_after=self._delivery_timeout)
        with closing(producer):
            while not self._over:
                for _ in range(len(self._queue)):
                    producer.send(self._queue.popleft())
                    if self._fatal is not None:
                        raise self._fatal
                producer.poll(0.02 if self._pending else 0)
                if producer.watch.cause and self._pending:
                    self._warn("connection", producer.watch.cause)
                producer.watch.forget()
                self._log_drops()
                with self._changed:
                    self._changed.wait_for(lambda: self._pending or self._over, 1)

    def _reported(self, write: Write, failure: KafkaFailure | None) -> None:
        cost = _cost(write)
        if failure is None:
            self._settle(cost)
        elif failure.code == "purged" and self._over:
            self._settle(cost, "closed", "The publisher was closed before Kafka confirmed them.")
        else:
            if failure.code == "fatal":  # This producer takes nothing more, so open another.
                self._fatal = failure
            reason = failure.code if failure.code in ("too_large", "timeout") else "refused"
            self._settle(cost, reason, str(failure))

    def _settle(self, cost: int, reason: str | None = None, why: str = "") -> None:
        with self._changed:
            self._pending -= 1
            self._bytes -= cost
            if reason:
                self.drop(reason, why)
            else:
                self._confirmed += 1
            if not self._pending:
                self._changed.notify_all()

    def _log_drops(self) -> None:
        with self._changed:
            warnings, self._warnings = self._warnings, {}
        for reason, why in warnings.items():
            count = self._dropped[reason]
            self._warn(reason, f"The publisher has dropped {count:,} so far as {reason}. {why}")

    def _warn(self, kind: str, text: str) -> None:
        if time.monotonic() - self._warned_at.get(kind, -math.inf) >= _WARNING_SECONDS:
            self._warned_at[kind] = time.monotonic()
            log.warning("%s", text)


def _cost(record: Write) -> int:
    return record.size + _BOOKKEEPING_BYTES
