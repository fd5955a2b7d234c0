"""Sending traffic through a real worker, and reading every result back from its topic."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace

from evalstream.assembly import assemble
from evalstream.config.keys import Config
from evalstream.errors import EvalstreamError
from evalstream.formats.files import Row
from evalstream.kafka.client.async_producer import AsyncProducer
from evalstream.kafka.client.producer import Write
from evalstream.kafka.client.reader import read_topics
from evalstream.kafka.messages import as_message, value_of
from evalstream.kafka.send_rows import SendCounts, send_rows
from evalstream.model.conversation import Dataset, Item
from evalstream.model.result import FileSource, Result
from evalstream.results.parsing import parse
from evalstream.worker.app import Worker

# The embedded broker keeps about 5 MB a partition and drops the rest, so stay well below that.
_AHEAD_BYTES = 1_500_000
_AHEAD_MESSAGES = 1000
_UNREAD_RESULTS = 500
_PATIENCE = 30


class Demo:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.assembly = assemble(config)
        self.worker = Worker(self.assembly)
        self.tally = SendCounts()
        self.sent = 0
        self.open_sessions = 0
        self._read = 0
        self._stop = threading.Event()

    def messages(self, outcome: str | None = None) -> int:
        """How many the worker has finished."""
        counts = self.worker.recorder.messages.items()
        return sum(count for (_, each), count in counts if outcome in (None, each))

    async def run(
        self,
        rows: Iterable[Row],
        on_result: Callable[[Result], None],
        on_problem: Callable[[FileSource, str], None],
        *,
        rate: float | None = None,
        raw: bytes | None = None,
        close_sessions: bool = False,
    ) -> None:
        """`raw` is sent as it is, after the rows."""
        tasks = [asyncio.create_task(self.worker.run())]
        try:
            await self._until(lambda: self.worker.gauges().ready, tasks)
            tasks.append(asyncio.create_task(asyncio.to_thread(self._follow, on_result)))
            sending = asyncio.create_task(asyncio.to_thread(self._send, rows, on_problem, rate))
            tasks.append(sending)
            await self._until(sending.done, tasks)
            self.sent = self.tally.confirmed.total()
            if raw is not None:
                await self._send_raw(raw)
            await self._until(lambda: self._finished(close_sessions), tasks)
            self.open_sessions = self.worker.gauges().open_sessions
            deadline, written = time.monotonic() + _PATIENCE, self.worker.recorder.results
            await self._until(lambda: self._read >= written or time.monotonic() > deadline, tasks)
            if self.messages() < self.sent or self._read < written:
                raise EvalstreamError(
                    f"The broker dropped messages: {self.messages():,} of {self.sent:,} reached "
                    f"the worker, and {self._read:,} of {written:,} results came back. "
                    "Use --broker with Apache Kafka."
                )
        finally:
            self._stop.set()
            self.worker.stop()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _until(self, condition: Callable[[], bool], tasks: list[asyncio.Task[None]]) -> None:
        while True:
            met = condition()
            for task in tasks:
                if task.done():
                    task.result()
            if met:
                return
            await asyncio.sleep(0.05)

    def _finished(self, close_sessions: bool) -> bool:
        now = self.worker.gauges()
        lost = any(self.worker.recorder.offsets_lost.values())
        busy = now.in_flight or any(offsets for offsets, _ in now.lag.values())
        waiting = close_sessions and now.open_sessions
        return (self.messages() >= self.sent or lost) and not busy and not waiting

    def _follow(self, on_result: Callable[[Result], None]) -> None:
        topics = [self.config.outputs.results]
        with closing(
            read_topics(self.config.kafka, topics, follow=True, stop=self._stop)
        ) as records:
            for record in records:
                on_result(parse(record.value or b""))
                self._read += 1

    def _send(
        self, rows: Iterable[Row], on_problem: Callable[[FileSource, str], None], rate: float | None
    ) -> None:
        batches, sessions = (entry.topic for entry in self.config.inputs)

        def topic_for(item: Item) -> str:
            return sessions if isinstance(item, Dataset) else batches

        send_rows(self.config.kafka, self._paced(rows), topic_for, self.tally, on_problem, rate)

    def _paced(self, rows: Iterable[Row]) -> Iterator[Row]:
        sizes: deque[int] = deque()
        ahead = 0
        for row in rows:
            if row.error or not row.items:
                yield replace(row, items=[])
            for item in row.items:
                while not self._stop.is_set():
                    while len(sizes) > self.sent - self.tally.refused - self.messages():
                        ahead -= sizes.popleft()
                    unread = self.worker.recorder.results - self._read
                    if (
                        ahead < _AHEAD_BYTES
                        and len(sizes) < _AHEAD_MESSAGES
                        and unread < _UNREAD_RESULTS
                    ):
                        break
                    time.sleep(0.01)
                if self._stop.is_set():
                    return
                sizes.append(len(value_of(as_message(item))))
                ahead += sizes[-1]
                self.sent += 1
                yield replace(row, items=[item], error=None)

    async def _send_raw(self, value: bytes) -> None:
        topic = self.config.inputs[0].topic
        with closing(AsyncProducer(self.config.kafka, {topic: None})) as producer:
            await producer.connect()
            await producer.send(Write(topic, None, value))
        self.sent += 1
