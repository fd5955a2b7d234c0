"""Getting results to one destination: which go, in what batches, and whose fault a failure is."""

import itertools
import math
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from evalstream.calls.failure import AttemptError
from evalstream.export.content import allowed, measured
from evalstream.export.destination import NO_SPAN, Destination, RejectedError, Rejection
from evalstream.formats.where import Where
from evalstream.model.result import Result
from evalstream.telemetry.exporting import ExportCounts

T = TypeVar("T")

_LONGEST_SPAN_PAUSE = 30.0
# Past either, the result that has waited longest for its span is refused, so that the rest go on.
_MOST_WAITING = 10_000
_MOST_WAITING_BYTES = 32 * 2**20
# A result that gets server errors is refused once this many others were taken between its tries.
_WITNESSES = 2
# Enough to get past a batch, the result at fault in it, and a witness that is at fault too.
_ERRORS_BEFORE_WAIT = 5


@dataclass(slots=True)
class Packet(Generic[T]):
    result: Result
    """Only what may leave."""
    origin: T
    """The sender's own."""
    size: int
    number: int
    """Later ones have higher numbers."""
    refusal: Rejection | None = None
    missed_at: float | None = None
    """When its span was first found missing."""
    due_at: float = 0
    errors: int = 0
    """The server errors that it got when it was sent alone."""
    witnesses: int = 0
    """How many more results were taken than failed, of those sent in its place."""


class Courier(Generic[T]):
    """It makes one call at a time, so that a score never overtakes an earlier one.

    A server error may be an outage, or one result's fault. A request with no results can't tell
    which, since a server whose database is down still takes that. So a later result, the witness,
    is sent in place of the one that fails.
    """

    def __init__(self, destination: Destination, counts: ExportCounts, span_wait: float) -> None:
        self.destination, self.counts, self._span_wait = destination, counts, span_wait
        self._where = Where(destination.settings.where)
        self._batch = destination.settings.batch or destination.usual_batch
        self._numbers = itertools.count()
        self._batches: deque[list[Packet[T]]] = deque()
        self._waiting: list[Packet[T]] = []
        """For their spans."""
        self._is_witness_due = False
        self._errors_in_a_row = 0

    @property
    def is_busy(self) -> bool:
        return bool(self._batches)

    @property
    def first(self) -> Packet[T]:
        return self._batches[0][0]

    @property
    def needs_more(self) -> bool:
        """The first result fails, and no untried one is at hand to be its witness."""
        if not (self.is_busy and self.first.errors):
            return False
        witness = self._witness()
        return witness is None or witness.errors > 0

    def pack(self, result: Result, origin: T, size: int = 0) -> Packet[T] | None:
        """None if nothing of it is for this destination."""
        settings = self.destination.settings
        if self._where and not self._where.matches(result.model_dump(mode="json")):
            reason: str | None = "not_selected"
        else:
            result = allowed(result, settings.include, settings.metrics)
            reason = self.destination.why_not(result)
        if reason is None:
            return Packet(result, origin, size, next(self._numbers))
        self.counts.ignored[reason] += 1
        return None

    def take(self, packets: Iterable[Packet[T]]) -> None:
        """Put these in batches, behind those whose span is due another look."""
        # None is due behind an unsent batch, which may hold a later record of the same result.
        now = -math.inf if self.is_busy else time.monotonic()
        due = [packet for packet in self._waiting if packet.due_at <= now]
        self._waiting = [packet for packet in self._waiting if packet.due_at > now]
        queue = sorted([*due, *packets], key=_number)
        self._batches += (queue[at : at + self._batch] for at in range(0, len(queue), self._batch))

    async def send_next(self) -> list[Packet[T]] | None:
        """Try the first batch, and give the packets that are now taken or refused for good.

        None means that it failed, and that the search for the result at fault goes on.
        It raises if the destination takes nothing for now, and nothing is then lost.
        """
        witness = self._witness() if self._is_witness_due else None
        try:
            return await self._send(witness)
        except Exception:
            if witness:  # It may be one that always times out, so the others get their turn.
                witness.errors += 1
                self._is_witness_due = False
            raise

    async def _send(self, witness: Packet[T] | None) -> list[Packet[T]] | None:
        batch = [witness] if witness else self._batches[0]
        try:
            refusals = await self.destination.send([packet.result for packet in batch])
        except RejectedError as error:
            if half := len(batch) // 2:
                self._split(batch[:half], batch[half:])
                return None
            # A wrong address or signature is often answered as a bad result is. If the
            # destination turns down a request that has no result in it too, this raises.
            await self.destination.check()
            refusals = {0: Rejection(error.code, error.detail)}
        except AttemptError as error:
            if not _may_be_a_results_fault(error):
                raise
            if self.first.witnesses < _WITNESSES or witness:
                self._note_error(batch)
                if self._errors_in_a_row > _ERRORS_BEFORE_WAIT:
                    raise
                return None
            refusals = {0: Rejection("rejected", error.detail)}
        self._errors_in_a_row, self._is_witness_due = 0, False
        if witness:
            self.first.witnesses += not refusals
            rest = ([each for each in some if each is not witness] for some in self._batches)
            self._batches = deque(filter(None, rest))
        else:
            self._batches.popleft()
        settled = []
        for at, packet in enumerate(batch):
            packet.refusal = refusals.get(at)
            if not self._waits(packet):
                settled.append(packet)
        self._overtake([packet for packet in settled if packet.refusal is None])
        settled += self._overflow()
        for packet in settled:
            if packet.refusal:
                self.counts.refused[packet.refusal.code] += 1
            else:
                self.counts.sent += 1
        self.counts.waiting = len(self._waiting)
        return settled

    def _split(self, *parts: list[Packet[T]]) -> None:
        self._batches.popleft()
        self._batches.extendleft(filter(None, reversed(parts)))

    def _note_error(self, batch: list[Packet[T]]) -> None:
        self._errors_in_a_row += 1
        if half := len(batch) // 2:
            # The first goes alone, so that an outage splits one batch only once.
            self._split(batch[:1], batch[1:half], batch[half:])
            return
        packet, first = batch[0], self.first
        if packet is not first and not packet.errors:
            # A server that fails on most results must not have them refused one by one.
            first.witnesses = max(0, first.witnesses - 1)
        packet.errors += 1
        self._is_witness_due = packet is first

    def _witness(self) -> Packet[T] | None:
        """The least tried, and of those the last, since results that fail often come together."""
        earliest: dict[str, Packet[T]] = {}
        for packet in itertools.chain.from_iterable(self._batches):
            earliest.setdefault(packet.result.id, packet)
        del earliest[self.first.result.id]
        # One whose scores have all been overtaken would go as a request with no results.
        able = [each for each in earliest.values() if not self.destination.why_not(each.result)]
        return min(reversed(able), key=lambda packet: packet.errors, default=None)

    def _waits(self, packet: Packet[T]) -> bool:
        """The wait starts with the first miss and not with the result's time, because after an
        outage of the destination its spans are as late as the scores."""
        if packet.refusal is None or packet.refusal.code != NO_SPAN:
            return False
        now = time.monotonic()
        if packet.missed_at is None:
            packet.missed_at = now
        waited = now - packet.missed_at
        if waited >= self._span_wait:
            return False
        packet.due_at = now + min(max(1, waited), _LONGEST_SPAN_PAUSE, self._span_wait - waited)
        self._waiting.append(packet)
        return True

    def _overtake(self, taken: list[Packet[T]]) -> None:
        """An earlier record of a result that still waits must not replace these scores."""
        newer: dict[str, list[Packet[T]]] = {}
        for packet in taken:
            newer.setdefault(packet.result.id, []).append(packet)
        for waiting in self._waiting:
            for packet in newer.get(waiting.result.id, ()):
                if packet.number > waiting.number:
                    for metric in measured(packet.result):
                        waiting.result.scores.pop(metric, None)

    def _overflow(self) -> list[Packet[T]]:
        waiting, count = self._waiting, 0
        size = sum(packet.size for packet in waiting)
        if len(waiting) > _MOST_WAITING or size > _MOST_WAITING_BYTES:
            waiting.sort(key=_number)
        while len(waiting) - count > _MOST_WAITING or size > _MOST_WAITING_BYTES:
            size -= waiting[count].size
            count += 1
        self._waiting = waiting[count:]
        return waiting[:count]


def _may_be_a_results_fault(error: AttemptError) -> bool:
    """With 503 or `Retry-After`, the server says that the trouble is its own."""
    return (error.status or 0) >= 500 and error.status != 503 and error.retry_after is None


def _number(packet: Packet[T]) -> int:
    return packet.number
