"""One destination's consumer group on the results topic."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from evalstream.calls.failure import in_brief
from evalstream.config.keys import Config
from evalstream.coroutines import first_to_end
from evalstream.errors import CallError, EvalstreamError, UnreadableError
from evalstream.export.courier import Courier
from evalstream.export.destination import Destination, Rejection
from evalstream.export.topic import TopicWriter
from evalstream.kafka.client.errors import KafkaFailure, persist
from evalstream.kafka.client.group import Commit, Subscription
from evalstream.kafka.client.producer import Write
from evalstream.kafka.client.reader import Fetch, Reader
from evalstream.kafka.client.record import KafkaRecord, TopicPartition
from evalstream.kafka.client.threads import ClientThread
from evalstream.kafka.ledger import Ledger
from evalstream.kafka.shrinking import shrink_letter, shrink_result
from evalstream.model.result import RecordSource
from evalstream.model.stored import DeadLetter
from evalstream.model.text import one_line
from evalstream.results.parsing import parse
from evalstream.telemetry.exporting import ExportCounts
from evalstream.telemetry.notices import Notices

log = logging.getLogger("evalstream")

_POLL_SECONDS = 0.2
_COMMIT_SECONDS = 1.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 15.0
_NOT_A_RESULT = "not_a_result"


class DestinationFollower:
    """An offset is committed once the destination has taken its result, or it is in the topic of
    refused ones. Nothing else is kept, so the process can be ended at any moment."""

    def __init__(self, config: Config, destination: Destination, stopping: asyncio.Event) -> None:
        self.name, self.counts = destination.name, ExportCounts()
        self._destination, self._stopping = destination, stopping
        self._kafka = config.kafka.model_copy(update={"group_id": config.export_group(self.name)})
        self._topic, self._window = config.outputs.results, config.limits.window
        self._start = destination.settings.start or config.kafka.start
        self._refused = TopicWriter(
            config.kafka, config.refused_topic(self.name), destination.settings.timeout
        )
        self._notices = Notices()
        self._pause = _FIRST_PAUSE
        self._trouble: str | None = None
        self._ledgers: dict[TopicPartition, Ledger] = {}
        self._unsettled: dict[tuple[int, int], float] = {}
        """The time of each record that is read and not settled, by partition and offset."""

    async def run(self) -> None:
        """Until `stopping`. Trouble with this group or this destination holds up no other."""
        try:
            while not self._stopping.is_set():
                group = Subscription(self._kafka, [self._topic])
                try:
                    await group.join()
                    await self._be_member(group)
                except EvalstreamError as error:
                    self._note_trouble(error)
                finally:
                    await group.leave()
                await self._wait()
        finally:
            await self._destination.aclose()
            await self._refused.aclose()

    async def _be_member(self, group: Subscription) -> None:
        ours: list[TopicPartition] = []

        async def rebalanced() -> None:
            nonlocal ours
            while (change := await group.poll(0)) is None:
                await asyncio.sleep(_POLL_SECONDS)
            ours = change
            if not ours:  # Any trouble is now another member's to report.
                self.counts.up = True

        while not self._stopping.is_set():
            self._ledgers, self._unsettled = {}, {}
            self.counts.lag, self.counts.oldest, self.counts.waiting = 0, None, 0
            if ours:
                await first_to_end(rebalanced(), self._work(group, ours))
            else:
                await first_to_end(rebalanced(), self._stopping.wait())

    async def _work(self, group: Subscription, names: list[TopicPartition]) -> None:
        starts = await self._starts(group, names)
        self._ledgers = {name: Ledger(start) for name, start in starts.items()}
        numbers = ", ".join(str(number) for _, number in sorted(names))
        log.info("Export %s follows partitions %s of %s.", self.name, numbers, self._topic)
        thread = ClientThread()
        try:
            reader = await thread.open(partial(Reader, self._kafka))
            await thread.call(partial(reader.assign, starts))
            await first_to_end(self._deliver(group, thread, reader), self._keep_committing(group))
            await self._commit(group)
        finally:
            await thread.aclose(patience=1)

    async def _starts(
        self, group: Subscription, names: list[TopicPartition]
    ) -> dict[TopicPartition, int]:
        every = {*names, *await persist(lambda: group.partitions_of(self._topic))}
        known = await persist(lambda: group.committed(every))
        if self._start == "latest" and not known:
            # It is fixed for other members too. Then neither a restart nor an added partition can
            # start at a later end, and pass over what came in between.
            ends = await persist(lambda: group.end_offsets(every))
            known = {name: Commit(offset) for name, offset in ends.items()}
            await persist(lambda: group.commit(known))
        firsts = await persist(lambda: group.first_offsets(names))
        return {name: known[name].offset if name in known else firsts[name] for name in names}

    async def _deliver(self, group: Subscription, thread: ClientThread, reader: Reader) -> None:
        span_wait = self._destination.settings.span_wait
        courier: Courier[KafkaRecord] = Courier(self._destination, self.counts, span_wait)
        may_have_more = True
        while not self._stopping.is_set():
            is_full = sum(ledger.uncommitted for ledger in self._ledgers.values()) >= self._window
            if courier.is_busy and (is_full or not may_have_more or not courier.needs_more):
                await self._send_next(courier)
                may_have_more = True
            elif is_full:
                await asyncio.sleep(_POLL_SECONDS)
                courier.take([])
            else:
                fetches = await thread.call(partial(reader.read, wait=_POLL_SECONDS))
                may_have_more = any(fetch.records for fetch in fetches.values())
                await self._take(fetches, courier)
                for name in [name for name, fetch in fetches.items() if fetch.out_of_range]:
                    first = await self._start_again(group, name)
                    await thread.call(partial(reader.unassign, [name]))
                    await thread.call(partial(reader.assign, {name: first}))

    async def _take(
        self, fetches: dict[TopicPartition, Fetch], courier: Courier[KafkaRecord]
    ) -> None:
        packets, unreadable = [], []
        for name, fetch in fetches.items():
            self._ledgers[name].read([each.offset for each in fetch.records], fetch.position)
            for record in fetch.records:
                self._unsettled[record.partition, record.offset] = record.timestamp or time.time()
                try:
                    result = parse(value := record.value or b"")
                except UnreadableError as error:
                    unreadable.append((record, Rejection(_NOT_A_RESULT, error.detail)))
                    self.counts.refused[_NOT_A_RESULT] += 1
                    continue
                if packet := courier.pack(result, record, len(value)):
                    packets.append(packet)
                else:
                    self._settle(record)
        courier.take(packets)
        await self._keep(unreadable)

    async def _send_next(self, courier: Courier[KafkaRecord]) -> None:
        try:
            settled = await courier.send_next()
        except EvalstreamError as error:
            self._note_trouble(error, f" The next result is {courier.first.result.id}.")
            await self._wait()
            return
        if settled is None:
            return
        self._note_success()
        for packet in settled:
            if packet.refusal is None:
                self._settle(packet.origin)
        await self._keep([(each.origin, each.refusal) for each in settled if each.refusal])

    async def _keep(self, refused: Sequence[tuple[KafkaRecord, Rejection]]) -> None:
        """Each goes whole to the topic of refused results, with a dead letter's headers."""
        if not refused:
            return
        topic, writes = self._refused.topic, []
        for record, (code, detail) in refused:
            source = RecordSource(
                topic=record.topic, partition=record.partition, offset=record.offset
            )
            letter = DeadLetter(source, record.timestamp_ms, code, one_line(detail, 500), ())
            shrink = shrink_letter if code == _NOT_A_RESULT else shrink_result
            writes.append(Write(topic, record.key, record.value, shrink, letter.headers()))
            message = "Export %s: %s was refused (%s), and is kept in %s."
            self._notices.warn(code, message, self.name, record.place, code, topic)
        while not self._stopping.is_set():
            try:
                if failure := next(filter(None, await self._refused.write(writes)), None):
                    raise failure
            except EvalstreamError as error:
                self._note_trouble(error)
                await self._wait()
            else:
                for record, _ in refused:
                    self._settle(record)
                return

    def _settle(self, record: KafkaRecord) -> None:
        self._unsettled.pop((record.partition, record.offset), None)
        self._ledgers[record.topic, record.partition].finish(record.offset)

    async def _start_again(self, group: Subscription, name: TopicPartition) -> int:
        """Retention has passed our place, or the topic has been made again."""
        first = (await persist(lambda: group.first_offsets([name])))[name]
        ledger = self._ledgers[name]
        if (lost := first - ledger.watermark) > 0:
            self.counts.offsets_lost += lost
            message = "Export %s: retention removed %s results of %s:%d before they were sent."
            log.error(message, self.name, f"{lost:,}", *name)
        ledger.read([], first)
        return first

    async def _keep_committing(self, group: Subscription) -> None:
        while True:
            self.counts.oldest = min(self._unsettled.values(), default=None)
            await self._commit(group)
            ends = await persist(lambda: group.end_offsets(self._ledgers))
            self.counts.lag = sum(max(0, ends[n] - at.watermark) for n, at in self._ledgers.items())
            if not self.counts.lag:  # Whatever the trouble was, it holds nothing up.
                self._note_success()
            await asyncio.sleep(_COMMIT_SECONDS)

    async def _commit(self, group: Subscription) -> None:
        ledgers = self._ledgers
        moved = {n: at.checkpoint() for n, at in ledgers.items() if at.watermark != at.committed}
        if not moved:
            return
        try:
            await group.commit({name: Commit(offset) for name, (offset, _) in moved.items()})
        except KafkaFailure as error:
            if not error.retriable:
                raise
            return
        for name, checkpoint in moved.items():
            ledgers[name].confirm(checkpoint)

    def _note_trouble(self, error: EvalstreamError, more: str = "") -> None:
        self.counts.up = False
        if isinstance(error, CallError):
            if error.code == "breaker_open":  # No call was made, so there is no news.
                return
            # What a server says may quote the request.
            trouble = f"{in_brief(error)}. `evalstream check` says more."
        else:
            trouble = str(error)
        self.counts.failures += 1
        if trouble != self._trouble:
            log.warning("Export %s is waiting: %s%s", self.name, one_line(trouble, 500), more)
        self._trouble = trouble

    def _note_success(self) -> None:
        if self._trouble:
            log.info("Export %s is sending again.", self.name)
        self.counts.up, self._trouble, self._pause = True, None, _FIRST_PAUSE

    async def _wait(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), self._pause)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
