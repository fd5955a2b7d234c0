"""Gathering a stream of turns into sessions, and deciding when each is over."""

import asyncio
import heapq
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from sys import getsizeof

from pydantic import ValidationError
from pydantic_core import from_json

from evalstream.engine.clock import PartitionClock
from evalstream.engine.ports import Confirmation, TurnStore
from evalstream.engine.retry_history import RetryChain
from evalstream.engine.transcript import Transcript
from evalstream.errors import UnreadableError
from evalstream.model.result import ClosedBy, encode, unchecked
from evalstream.model.settings import InputOptions, WorkLimits
from evalstream.model.stored import Retry, StoredTurn
from evalstream.model.turn import Turn
from evalstream.model.work import Delivery, Known, SessionWork

SessionKey = tuple[str, str, str]
"""The namespace, the assistant and the session's id."""

# What the gatherer's own objects take in memory, as measured on 64-bit CPython.
_SESSION_BYTES = 1000
TURN_BYTES = 1000


@dataclass(slots=True, eq=False)
class GatheredSession:
    """A session's turns, from one pause to the next. Later turns with its id begin a new one."""

    key: SessionKey
    partition: "_PartitionSessions"
    stored_keys: list[str] = field(default_factory=list)
    """Where its turns are in the store."""
    qa_ids: set[str] = field(default_factory=set)
    transcript: Transcript = field(default_factory=Transcript)
    size: int = 0
    """Of its turns' text, which decides where a long session is cut."""
    held: int = 0
    """The memory that it takes. For a turn that isn't stored yet, that is an estimate."""
    last_time: float | None = None
    """The event time of its latest turn."""
    deadline: float | None = None
    """The partition's time at which it is idle."""
    arrived: float = 0.0
    """The monotonic time at which its latest turn was read."""
    closed_by: ClosedBy | None = None
    unstored: int = 0
    """Its turns that are still being worked on."""
    all_stored: asyncio.Future[None] | None = None
    known: Mapping[str, Known] | None = None
    """The known scores that its first turn was delivered with, which may include its own."""
    retries: RetryChain | None = None

    def shortened(self, retry: Retry) -> Retry:
        """A turn's retry, without the history that the session's earlier retries hold."""
        self.retries = self.retries or RetryChain()
        return self.retries.shortened(retry)


@dataclass(eq=False)
class _PartitionSessions:
    name: Hashable
    options: InputOptions
    clock: PartitionClock = field(default_factory=PartitionClock)
    open: OrderedDict[SessionKey, GatheredSession] = field(default_factory=OrderedDict)
    """The longest idle first."""
    deadlines: list[tuple[float, int, GatheredSession]] = field(default_factory=list)
    """A heap. Entries may be out of date, and are checked when they come up."""


class Gatherer:
    """Where a session ends depends on its own turns alone, so a backlog gives what live traffic
    gave. The partition's clock and the wall clock only decide how soon that is noticed.
    """

    def __init__(self, limits: WorkLimits, store: TurnStore) -> None:
        self.store = store
        self.open_sessions = 0
        self._limits = limits
        self._held = 0
        self._estimates: dict[str, int] = {}
        """What each turn that isn't stored yet is counted as."""
        self._partitions: dict[Hashable, _PartitionSessions] = {}
        self._ended: deque[GatheredSession] = deque()
        self._tiebreak = count()

    def add(
        self, turn: SessionWork, key: str, delivery: Delivery
    ) -> tuple[GatheredSession | None, GatheredSession]:
        """Add a turn to its session. Returns the session that it came too late for, if any,
        and its own, which is closed if the turn was its last."""
        part = self._partition(delivery.partition, turn.options)
        earlier = part.open.get(_session_key(turn))
        if earlier is not None and _paused(earlier, turn):
            self._close(earlier, "idle")
        else:
            earlier = None
        session = self._add(part, turn, key)
        session.unstored += 1
        if len(session.stored_keys) == 1:
            session.known = delivery.known
        return earlier, session

    def end(self, marker: SessionWork, partition: Hashable) -> GatheredSession | None:
        """Close the session that a bare end marker names, if it is open."""
        part = self._partitions.get(partition)
        session = part.open.get(_session_key(marker)) if part else None
        return session and self._close(session, "end_marker")

    def keep(self, session: GatheredSession, key: str, turn: SessionWork) -> Confirmation:
        """Store a turn once it is scored."""
        first = session.stored_keys[0]
        if turn.turns[0].batch.history and key != first:
            # Each turn's history repeats the earlier turns. Only the first one's adds anything.
            turn = turn.with_history(None)
        fields = {"schema_version": 1, "first": first, "clipped": False}
        stored = unchecked(StoredTurn, fields | {"conversation": turn.to_stored()})
        session.unstored -= 1
        if not session.unstored and session.all_stored and not session.all_stored.cancelled():
            session.all_stored.set_result(None)
        confirmation = self.store.put(key, encode(stored))
        self._count_stored(session, key, turn)
        return confirmation

    def until_stored(self, session: GatheredSession) -> asyncio.Future[None] | None:
        """Resolves once all of a closed session's turns are stored. None if they already are."""
        if session.unstored:
            session.all_stored = asyncio.get_running_loop().create_future()
        return session.all_stored

    def load(self, session: GatheredSession) -> tuple[SessionWork | None, Confirmation]:
        """A closed session, put together from those of its stored turns that can be read, and the
        confirmation that the others have been set aside."""
        options = session.partition.options
        stored: list[StoredTurn] = []
        rejections = None
        for key in session.stored_keys:
            try:
                stored.append(self._read(key))
            except UnreadableError as error:
                rejections = self.store.reject(key, error)
        if not stored:
            return None, rejections
        turns = [SessionWork.from_stored(each.conversation, options) for each in stored]
        first, last = turns[0], turns[-1]
        for turn in turns:
            batch = turn.turns[0].batch
            if batch.context is None and turn.metadata.context != first.metadata.context:
                batch.context = turn.metadata.context
        whole = replace(
            first,
            turns=[turn.turns[0] for turn in turns],
            key=first.metadata.session_id,
            clipped=len(stored) < len(session.stored_keys) or any(each.clipped for each in stored),
            origin=last.origin,
            event_time=last.event_time,
        )
        return whole, rejections

    async def restore(
        self,
        keys: Iterable[str],
        partition: Hashable,
        options: InputOptions,
        skipped: Mapping[str, UnreadableError] = {},
    ) -> None:
        """Reopen sessions from the stored turns of one partition, given in their order.

        A turn that can't be read or is `skipped` is set aside, and its session is marked as
        clipped. Raises ValueError for one that a later version has stored.
        """
        part = self._partition(partition, options)
        # For each turn that is set aside: the one that is now the first of its session.
        heirs: dict[str, str | None] = {}
        rejections = None
        for number, key in enumerate(keys):
            if number % 1000 == 0:
                await asyncio.sleep(0)
            try:
                if key in skipped:
                    raise skipped[key]
                stored = self._read(key)
            except UnreadableError as error:
                self._mark_clipped(key, heirs)
                rejections, heirs[key] = self.store.reject(key, error), None
                continue
            if stored.first in heirs:
                heir = heirs[stored.first] = heirs[stored.first] or key
                stored.first, stored.clipped = heir, True
                self.store.put(key, encode(stored))
            turn = SessionWork.from_stored(stored.conversation, options)
            current = part.open.get(_session_key(turn))
            if stored.first == key:
                if current is not None:
                    self._ended.append(self._close(current, "idle"))
            elif current is None or current.stored_keys[0] != stored.first:
                # A session's turns are deleted in order, after its result is written. So a
                # turn whose first is gone is a leftover of a session that has its result.
                self.store.drop([key])
                continue
            session = self._add(part, turn, key, bounded=False)
            session.transcript.add(turn.turns[0].batch)
            self._count_stored(session, key, turn)
        for session in list(part.open.values()):
            if session.closed_by is not None:
                self._ended.append(self._close(session, session.closed_by))
        if rejections is not None:
            await asyncio.shield(rejections)
        for key in heirs:
            self.store.drop([key])

    def due(self, partition: Hashable) -> GatheredSession | None:
        """Close one session that the bounds on memory or the partition's clock have ended."""
        if self._ended:
            return self._ended.popleft()
        limits = self._limits
        if self.open_sessions > limits.open_sessions or self._held > limits.open_sessions_bytes:
            return self.oldest("capacity")
        part = self._partitions.get(partition)
        while part and part.deadlines and part.deadlines[0][0] < (part.clock.now or 0):
            _, _, session = heapq.heappop(part.deadlines)
            if session.closed_by is not None or session.deadline is None:
                continue
            if session.deadline < (part.clock.now or 0):
                return self._close(session, "idle")
            heapq.heappush(part.deadlines, (session.deadline, next(self._tiebreak), session))
        return None

    def quiet(self, caught_up: Callable[[Hashable], float | None]) -> GatheredSession | None:
        """Close one session whose next turn would have been read by now."""
        for part in self._partitions.values():
            idle = part.options.session_idle
            if idle and part.open and (as_of := caught_up(part.name)) is not None:
                session = next(iter(part.open.values()))
                if as_of - session.arrived > idle:
                    return self._close(session, "idle")
        return None

    def oldest(self, closed_by: ClosedBy) -> GatheredSession | None:
        """Close the session that has been idle for longest."""
        heads = [next(iter(part.open.values())) for part in self._partitions.values() if part.open]
        return self._close(min(heads, key=lambda head: head.arrived), closed_by) if heads else None

    def _read(self, key: str) -> StoredTurn:
        try:
            stored = StoredTurn.model_validate_json(self.store.get(key))
        except ValidationError as error:
            problem = error.errors(include_input=False)[0]["type"]
        else:
            if len(stored.conversation.steps) == 1:
                return stored
            problem = "not one turn"
        raise UnreadableError("invalid_stored_turn", f"Its stored form is invalid ({problem}).")

    def _mark_clipped(self, key: str, heirs: Mapping[str, str | None]) -> None:
        """Mark the session of a turn that can't be used, if the turn still says which that is."""
        try:
            fields = from_json(self.store.get(key))
        except ValueError:
            return
        if not isinstance(fields, dict):
            return
        if isinstance(version := fields.get("schema_version"), int) and version > 1:
            raise ValueError(key)
        first = str(fields.get("first"))
        if first != key and first not in heirs:
            with suppress(KeyError, UnreadableError):
                marked = self._read(first).model_copy(update={"clipped": True})
                self.store.put(first, encode(marked))

    def _count_stored(self, session: GatheredSession, key: str, turn: SessionWork) -> None:
        """Its text is held twice: stored, and in the session's transcript."""
        batch = turn.turns[0].batch
        texts = getsizeof(batch.query) + getsizeof(batch.assistant) + getsizeof(batch.qa_id)
        real = TURN_BYTES + len(self.store.get(key)) + texts
        self._hold(session, real - self._estimates.pop(key))

    def _hold(self, session: GatheredSession, size: int) -> None:
        session.held += size
        if session.partition.open.get(session.key) is session:
            self._held += size

    def _partition(self, name: Hashable, options: InputOptions) -> _PartitionSessions:
        if name not in self._partitions:
            self._partitions[name] = _PartitionSessions(name, options)
        return self._partitions[name]

    def _add(
        self, part: _PartitionSessions, turn: SessionWork, key: str, bounded: bool = True
    ) -> GatheredSession:
        name, batch, size = _session_key(turn), turn.turns[0].batch, _size(turn)
        session = part.open.get(name)
        if session is None:
            session = part.open[name] = GatheredSession(name, part)
            self.open_sessions += 1
            self._hold(session, _SESSION_BYTES + sum(map(getsizeof, name)))
            size += sum(_utf8_size(message["content"]) for message in batch.history or ())
        part.open.move_to_end(name)
        session.stored_keys.append(key)
        repeated = batch.qa_id in session.qa_ids
        session.qa_ids.add(batch.qa_id)
        session.size += size
        self._estimates[key] = size
        self._hold(session, size)
        session.arrived = time.monotonic()
        if turn.event_time is not None and part.options.session_idle:
            event_time = turn.event_time.timestamp()
            if repeated and session.last_time is not None:
                # An old turn that is sent again must not look like the start of a pause.
                event_time = max(event_time, session.last_time)
            self._schedule(session, event_time, part.options.session_idle)

        closed_by: ClosedBy | None = None
        if batch.end_of_session:
            closed_by = "end_marker"
        elif len(session.qa_ids) >= self._limits.gathered_turns:
            closed_by = "max_turns"
        elif session.size >= self._limits.gathered_bytes:
            closed_by = "max_bytes"
        if closed_by and bounded:
            self._close(session, closed_by)
        else:
            # While restoring, the stored turns say where a session ends: the bounds may differ.
            session.closed_by = closed_by
        return session

    def _schedule(self, session: GatheredSession, event_time: float, idle: float) -> None:
        part, new = session.partition, session.deadline is None
        part.clock.saw(session.key, event_time)
        session.last_time = event_time
        # A session whose clock is behind gets its full time all the same.
        session.deadline = max(event_time, part.clock.now or 0) + idle
        if new:
            heapq.heappush(part.deadlines, (session.deadline, next(self._tiebreak), session))
        if len(part.deadlines) > 2 * len(part.open) + 64:
            part.deadlines = [entry for entry in part.deadlines if entry[2].closed_by is None]
            heapq.heapify(part.deadlines)

    def _close(self, session: GatheredSession, closed_by: ClosedBy) -> GatheredSession:
        del session.partition.open[session.key]
        session.closed_by = session.closed_by or closed_by
        self.open_sessions -= 1
        self._held -= session.held
        return session


def _session_key(turn: SessionWork) -> SessionKey:
    return turn.options.namespace, turn.metadata.assistant_id, turn.metadata.session_id


def _paused(session: GatheredSession, turn: SessionWork) -> bool:
    idle = session.partition.options.session_idle
    if not idle or session.last_time is None or turn.event_time is None:
        return False
    return turn.event_time.timestamp() - session.last_time > idle


def _size(turn: SessionWork) -> int:
    """About what a turn takes, in bytes. It depends on the text alone, not on its format."""
    seen = Turn.of(turn.metadata, turn.turns[0].batch)
    others = (seen.agentic, seen.ground_truth_agentic, seen.logprobs, seen.attributes, seen.extra)
    return (
        1500
        + 2 * (_utf8_size(seen.query) + _utf8_size(seen.assistant))
        + _utf8_size(seen.context + seen.ground_truth_assistant + (seen.system_prompt or ""))
        + sum(_utf8_size(repr(other)) for other in others if other)
    )


def _utf8_size(text: str) -> int:
    return len(text if text.isascii() else text.encode(errors="replace"))
