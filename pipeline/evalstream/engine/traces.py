"""Gathering a stream of spans into traces, and deciding when each is over."""

import asyncio
import math
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from sys import getsizeof

from pydantic import ValidationError

from evalstream.engine.clock import PartitionClock
from evalstream.engine.ports import Confirmation, TraceEnd, TurnStore
from evalstream.errors import UnreadableError
from evalstream.formats.traces.parts import unpack
from evalstream.model.result import Origin, RecordSource, encode
from evalstream.model.settings import InputOptions, WorkLimits
from evalstream.model.stored import ClosedTrace
from evalstream.model.work import Delivery, Spans, TraceFormat, TracePart

# What the gatherer's own objects take in memory, as measured on 64-bit CPython.
_TRACE_BYTES = 900
_PART_BYTES = 250
# With neither its root nor an answer, a run is plainly still going, in a slow call or a slow tool.
_RUNNING_PATIENCE = 10


@dataclass(slots=True, eq=False)
class OpenTrace:
    id: str
    partition: "_PartitionTraces"
    first_offset: int
    decided: ClosedTrace | None
    """An earlier run has closed it, and it must now be made of the same messages."""
    keys: list[str] = field(default_factory=list)
    """Where its parts are in the store."""
    held: list[Delivery] = field(default_factory=list)
    """Its messages, if their acks must wait for it."""
    origin: Origin | None = None
    """Of its latest message."""
    size: int = 0
    memory: int = 0
    has_root: bool = False
    has_answer: bool = False
    patience: float = 0.0
    """Seconds without a span that close it."""
    sent_at: float | None = None
    """The time of its latest message."""
    deadline: float = math.inf
    """The partition's time at which it is over."""
    arrived: float = 0.0
    """The monotonic time at which its latest message was read."""
    closed_by: TraceEnd = "idle"


@dataclass(eq=False)
class _PartitionTraces:
    name: Hashable
    options: InputOptions
    format: TraceFormat
    clock: PartitionClock = field(default_factory=PartitionClock)
    open: dict[str, OpenTrace] = field(default_factory=dict)
    queues: dict[float, OrderedDict[str, OpenTrace]] = field(default_factory=dict)
    """By patience, so that in each queue the first is the next to be over."""

    def heads(self) -> list[OpenTrace]:
        return [next(iter(queue.values())) for queue in self.queues.values() if queue]


class TraceGatherer:
    """A trace is over when no span has come for a while. As for sessions, that is told by the
    messages' times, and on a quiet partition by the wall clock.

    Which spans were in time can therefore differ when messages are read again after a crash. So
    the first decision is stored as a `ClosedTrace`, and binds every later reading.
    """

    def __init__(self, limits: WorkLimits, store: TurnStore) -> None:
        self.open_traces = 0
        self._limits, self._store = limits, store
        self._memory = 0
        self._partitions: dict[Hashable, _PartitionTraces] = {}
        self._ended: deque[OpenTrace] = deque()
        self._closed: OrderedDict[tuple[Hashable, str], str] = OrderedDict()
        """The key of each `ClosedTrace`, by its partition and the trace's id, the oldest first."""

    def add(
        self, delivery: Delivery, spans: Spans, options: InputOptions
    ) -> tuple[bool, Confirmation]:
        """Whether any of a message's spans were in time, and the confirmation of their storing."""
        partition = self._partition(delivery.partition, options, spans.format)
        is_kept, confirmation = False, None
        for index, part in enumerate(spans.parts):
            key = self._store.new_key(delivery, index)
            trace = self._trace_for(partition, part.trace_id, delivery.origin, delivery.timestamp)
            if trace is None:
                continue
            is_kept, confirmation = True, self._store.put(key, part.packed)
            if not self._store.is_durable:
                trace.held.append(delivery)
                spans.open_traces += 1
                self._hold(trace, delivery.size // len(spans.parts))
            self._join(trace, part, key, delivery.origin, delivery.timestamp)
        spans.parts = []
        if not is_kept:
            delivery.filtered = "late_span"
        return is_kept, confirmation

    def read(self, trace: OpenTrace) -> tuple[Delivery, Confirmation]:
        """What a closed trace amounts to, and the confirmation that this has been decided."""
        if trace.decided is not None and trace.decided.messages != len(trace.keys):
            # Its turn was passed on, and then only some of its parts were deleted.
            delivery = Delivery([], filtered="late_span")
        else:
            parts = map(self._store.get, trace.keys)
            delivery = trace.partition.format.read(parts, str(trace.origin or trace.id))
        delivery.origin, delivery.timestamp = trace.origin, trace.sent_at
        delivery.partition, delivery.size = trace.partition.name, trace.size
        # A trace that gave nothing isn't remembered, so spans that come later get their chance.
        if trace.decided is not None or not (delivery.items or delivery.error):
            return delivery, None
        decision = ClosedTrace(
            trace_id=trace.id,
            first_offset=trace.first_offset,
            last_offset=_offset(trace.origin),
            messages=len(trace.keys),
        )
        key = self._store.decision_key(trace.keys[-1])
        confirmation = self._store.put(key, encode(decision))
        self._remember((trace.partition.name, trace.id), key)
        return delivery, confirmation

    async def restore(
        self,
        decisions: Iterable[str],
        parts: Iterable[tuple[str, RecordSource]],
        name: Hashable,
        options: InputOptions,
        format: TraceFormat,
    ) -> None:
        """Reopen one partition's traces from the keys of its decisions, and of its parts with their
        messages' places, in order. Of two decisions about one trace, the later holds.

        Raises ValueError for an entry that a later version has stored.
        """
        partition = self._partition(name, options, format)
        for key in decisions:
            decided = ClosedTrace.model_validate_json(self._store.get(key))
            self._remember((name, decided.trace_id), key)
        for number, (key, origin) in enumerate(parts):
            if number % 1000 == 0:
                await asyncio.sleep(0)
            try:
                part, sent_at = unpack(self._store.get(key))
            except ValueError as error:
                if _is_of_later_version(error):
                    raise
                problem = UnreadableError("invalid_stored_turn", "Its stored spans are invalid.")
                if rejection := self._store.reject(key, problem):
                    await asyncio.shield(rejection)
                self._store.drop([key])
                continue
            # These were in time when they first came, whatever the clocks would say now.
            if trace := self._trace_for(partition, part.trace_id, origin, None):
                self._join(trace, part, key, origin, sent_at)
            else:
                self._store.drop([key])

    def due(self, name: Hashable) -> OpenTrace | None:
        """Close one trace that its own messages, the limits or the partition's clock have ended."""
        if self._ended:
            return self._ended.popleft()
        limits = self._limits
        if self.open_traces > limits.open_traces or self._memory > limits.open_traces_bytes:
            return self.next_due("capacity")
        partition = self._partitions.get(name)
        for trace in partition.heads() if partition else ():
            if trace.deadline < (trace.partition.clock.now or 0):
                return self._close(trace)
        return None

    def quiet(self, caught_up: Callable[[Hashable], float | None]) -> OpenTrace | None:
        """Close one trace whose next span would have been read by now."""
        for partition in self._partitions.values():
            if partition.open and (as_of := caught_up(partition.name)) is not None:
                for trace in partition.heads():
                    if as_of - trace.arrived > trace.patience:
                        return self._close(trace)
        return None

    def next_due(self, closed_by: TraceEnd) -> OpenTrace | None:
        """Close the trace that has the least of its time left."""
        heads = [head for partition in self._partitions.values() for head in partition.heads()]
        first = min(heads, key=lambda head: head.arrived + head.patience, default=None)
        return first and self._close(first, closed_by)

    async def until_binding(self, decided: Confirmation) -> None:
        """Nothing may come of a trace until no other reader can decide otherwise."""
        if decided is not None:
            await asyncio.shield(decided)
            await self._store.until_binding()

    def _trace_for(
        self,
        partition: _PartitionTraces,
        trace_id: str,
        origin: Origin | None,
        sent_at: float | None,
    ) -> OpenTrace | None:
        """The trace that a message's part belongs to. None if the part is too late for it."""
        trace, decided = partition.open.get(trace_id), None
        if key := self._closed.get((partition.name, trace_id)):
            decided = ClosedTrace.model_validate_json(self._store.get(key))
            was_in_it = decided.first_offset <= _offset(origin) <= decided.last_offset
            if not (self._store.is_durable and was_in_it):
                return None
        elif trace and trace.has_answer and _is_after_pause(trace, sent_at):
            self._ended.append(self._close(trace))
            return None
        if trace is None:
            trace = OpenTrace(trace_id, partition, _offset(origin), decided)
            partition.open[trace_id] = trace
            self.open_traces += 1
            self._hold(trace, _TRACE_BYTES)
        return trace

    def _join(
        self,
        trace: OpenTrace,
        part: TracePart,
        key: str,
        origin: Origin | None,
        sent_at: float | None,
    ) -> None:
        partition, format = trace.partition, trace.partition.format
        if trace.keys:
            del partition.queues[trace.patience][trace.id]
        trace.keys.append(key)
        trace.origin, trace.sent_at, trace.arrived = origin, sent_at, time.monotonic()
        trace.size += part.size
        trace.has_root |= part.has_root
        trace.has_answer |= part.has_answer
        self._hold(trace, _PART_BYTES + getsizeof(self._store.get(key)))

        if trace.decided is not None or not (trace.has_root or trace.has_answer):
            trace.patience = format.idle * _RUNNING_PATIENCE
        else:
            trace.patience = format.linger if trace.has_root and trace.has_answer else format.idle
        partition.queues.setdefault(trace.patience, OrderedDict())[trace.id] = trace
        if sent_at is not None:
            partition.clock.saw(trace.id, sent_at)
            # A sender whose clock is behind gets its full time, and one that is ahead no more.
            start = max(min(sent_at, time.time()), partition.clock.now or 0)
            trace.deadline = start + trace.patience

        if trace.decided is not None:
            if _offset(origin) == trace.decided.last_offset:
                self._ended.append(self._close(trace))
        elif trace.size > format.most_bytes:
            self._ended.append(self._close(trace, "max_bytes"))

    def _close(self, trace: OpenTrace, closed_by: TraceEnd | None = None) -> OpenTrace:
        del trace.partition.open[trace.id], trace.partition.queues[trace.patience][trace.id]
        trace.closed_by = closed_by or ("root" if trace.has_root else "idle")
        self.open_traces -= 1
        self._memory -= trace.memory
        return trace

    def _remember(self, trace: tuple[Hashable, str], key: str) -> None:
        if (earlier := self._closed.setdefault(trace, key)) != key:
            self._store.drop([earlier])
            self._closed[trace] = key
        if len(self._closed) > self._limits.closed_traces:
            self._store.drop([self._closed.popitem(last=False)[1]])

    def _hold(self, trace: OpenTrace, size: int) -> None:
        trace.memory += size
        self._memory += size

    def _partition(
        self, name: Hashable, options: InputOptions, format: TraceFormat
    ) -> _PartitionTraces:
        if name not in self._partitions:
            self._partitions[name] = _PartitionTraces(name, options, format)
        return self._partitions[name]


def _offset(origin: Origin | None) -> int:
    return origin.offset if isinstance(origin, RecordSource) else 0


def _is_after_pause(trace: OpenTrace, sent_at: float | None) -> bool:
    if sent_at is None or trace.sent_at is None:
        return False
    return min(sent_at, time.time()) - trace.sent_at > trace.patience


def _is_of_later_version(error: ValueError) -> bool:
    problems = error.errors(include_input=False) if isinstance(error, ValidationError) else []
    return any(problem["loc"] == ("schema_version",) for problem in problems)
