"""The partitions of one assignment: where each starts, what is fetched, and what is committed."""

import asyncio
import logging
import time
from collections import Counter, deque
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from evalstream.kafka.client.errors import missing, persist
from evalstream.kafka.client.group import Commit, Member
from evalstream.kafka.client.reader import MOST_RECORDS, Fetch, Reader
from evalstream.kafka.client.record import KafkaRecord, TopicPartition
from evalstream.kafka.client.threads import ClientThread
from evalstream.kafka.ledger import Ledger
from evalstream.kafka.settings import KafkaConfig
from evalstream.kafka.topic_watch import TopicWatch

log = logging.getLogger("evalstream")

_FETCH_WAIT_SECONDS = 0.1
_LOOKS, _LOOK_SECONDS = 10, 0.001
# A worker that takes this long over a read is slow enough for uneven reads to show as pauses.
_SLOW_READ_SECONDS = 1.0
_LEVEL_WAIT_SECONDS = 1.0
_WATCH_SECONDS = 1.0


@dataclass(eq=False)
class Partition:
    name: TopicPartition
    ledger: Ledger
    position: int
    """Where the next fetch starts."""
    end: int
    delivered: int
    """Every record before this has been handed to the engine."""
    note: str = ""
    """Text that is committed with the offset."""
    note_is_due: bool = False
    """The group's commit doesn't list today's topics, so one is made even without progress."""
    revoked: bool = False
    """No more of its records are to be started."""
    caught_up_at: float | None = None
    _goal: tuple[int, float] | None = None
    """An end offset and when it was measured. Once it is passed, we were caught up as of then."""
    _times: deque[tuple[int, float]] = field(default_factory=deque)
    """For each fetch that isn't finished: where it ends, and its first record's time."""
    _oldest_time: float | None = None

    def fetched(self, records: Sequence[KafkaRecord], position: int) -> "RecordBatch":
        self.ledger.read([record.offset for record in records], position)
        self.position = position
        self.end = max(self.end, position)
        if records:
            self._times.append((position, records[0].timestamp or time.time()))
        self._update_oldest()
        return RecordBatch(self, records, position)

    def measured(self, end: int, asked_at: float) -> None:
        self.end = end
        self._update_oldest()
        if self._goal is not None and self.delivered >= self._goal[0]:
            self.caught_up_at, self._goal = self._goal[1], None
        if self.delivered >= end:
            self.caught_up_at = asked_at
        elif self._goal is None:
            # A busy partition is never at its end, but it does pass where the end was.
            self._goal = end, asked_at

    def lag(self) -> tuple[int, float]:
        """In offsets and in seconds."""
        offsets = max(0, self.end - self.ledger.watermark)
        oldest = self._oldest_time
        waited = time.time() - oldest if offsets and oldest else 0.0
        return offsets, max(0.0, waited)

    def _update_oldest(self) -> None:
        finished = False
        while self._times and self._times[0][0] <= self.ledger.watermark:
            self._times.popleft()
            finished = True
        if self._times:
            self._oldest_time = self._times[0][1]
        elif self.end <= self.position:
            self._oldest_time = None
        elif finished or self._oldest_time is None:
            # A full worker fetches nothing, so all we know is that a record waits from now on.
            self._oldest_time = time.time()


class RecordBatch(NamedTuple):
    """Records of one partition. There may be none, when only transaction markers were passed."""

    partition: Partition
    records: Sequence[KafkaRecord]
    position: int
    """The offset after them."""


class Partitions:
    """Lasts as long as the group's assignment. Call `open` first, and `close` in any case."""

    def __init__(
        self,
        member: Member,
        kafka: KafkaConfig,
        window: int,
        topics: TopicWatch,
        note: str = "",
        own: Collection[str] = (),
    ) -> None:
        """`window` bounds the messages that are read and not committed. `note`, if there is one,
        goes with every commit. The group writes its `own` topics itself, so it reads them from
        their start whatever `kafka.start` says."""
        self._note, self._own = note, own
        self.all: dict[TopicPartition, Partition] = {}
        self.revoked = False
        self._member, self._kafka, self._window, self._topics = member, kafka, window, topics
        self.recreated: set[str] = set()
        """Topics that have been made again since `open`. Nothing more is committed for them."""
        self._own_ends: dict[TopicPartition, int] = {}
        """Where the partitions ended, when their topics were last found to be the same."""
        self._thread = ClientThread()
        self._reader: Reader  # Set by `open`.
        self._backlog = self._flowing = False
        self._first_read_at: float | None = None
        self._last_read_at = 0.0
        self._window_full = asyncio.Event()
        self._committed = asyncio.Event()

    async def open(self, names: Collection[TopicPartition]) -> None:
        """Start each partition at its committed offset, or else where `kafka.start` says."""
        self._reader = await self._thread.open(partial(Reader, self._kafka))
        if names:
            self.all = await persist(partial(self._starts, names))

    def revoke(self) -> None:
        """Stop intake. What was fetched and not started stays unfinished, so it is read again."""
        self.revoked = True
        for partition in self.all.values():
            partition.revoked = True

    async def close(self) -> None:
        self.revoke()
        unfinished: Counter[str] = Counter()
        for name, end in self._own_ends.items():
            unfinished[name[0]] += max(0, end - self.all[name].ledger.watermark)
        self._topics.unfinished.update(unfinished)
        await self._thread.aclose(patience=1)

    async def until_recreated(self) -> None:
        """Return once an input has been made again. Its offsets are then those of another topic,
        so the caller must end this assignment, and open the partitions anew."""
        while not self.recreated:
            ends = {name: each.end for name, each in self.all.items()}
            self.recreated |= await persist(self._topics.changed)
            if not self.recreated:
                self._own_ends = ends
                await asyncio.sleep(_WATCH_SECONDS)

    async def fetch(self) -> list[RecordBatch]:
        """The next records. It waits for room in the window, and then only a moment for records."""
        reader = self._reader
        names, room = self.with_room()
        while not names:
            self._committed.clear()
            self._window_full.set()
            await self._committed.wait()
            await asyncio.sleep(0.02)  # A commit that freed nothing must not start a busy loop.
            names, room = self.with_room()
        reader.unassign(reader.positions.keys() - names)
        reader.assign({n: self.all[n].position for n in names if n not in reader.positions})
        if self._may_be_slow():
            ends = {name: self.all[name].end for name in names}
            await self._thread.call(partial(reader.level, ends, _LEVEL_WAIT_SECONDS))
        fetches = await self._read(min(room, MOST_RECORDS))
        self._last_read_at = time.monotonic()
        self._backlog = sum(len(fetch.records) for fetch in fetches.values()) > MOST_RECORDS // 2
        for name, fetch in fetches.items():
            if fetch.out_of_range:
                reader.unassign([name])
                await self._skip_to_first(name, fetch)
        return [self.all[n].fetched(each.records, each.position) for n, each in fetches.items()]

    def with_room(self) -> tuple[list[TopicPartition], int]:
        """The partitions that the window lets us read, and how many records.

        Half the window is reserved in equal parts, so a stuck partition can't starve the others.
        """
        partitions = self.all.values()
        reserve = self._window // (2 * len(partitions) or 1)
        shared = self._window - sum(max(each.ledger.uncommitted, reserve) for each in partitions)
        if shared > 0:
            return [each.name for each in partitions], shared
        rooms = {each.name: reserve - each.ledger.uncommitted for each in partitions}
        rooms = {name: room for name, room in rooms.items() if room > 0}
        return list(rooms), min(rooms.values(), default=0)

    @property
    def trouble(self) -> str | None:
        return self._reader.trouble

    def has_backlog(self) -> bool:
        """Whether the last fetch found many records waiting."""
        return self._backlog

    def has_unfetched(self) -> bool:
        """Whether a partition with room had offsets left to fetch, when it was last measured."""
        return any(self.all[name].position < self.all[name].end for name in self.with_room()[0])

    async def until_commit_due(self, interval: float) -> None:
        """Wait out the interval, unless a full window has stopped the fetching."""
        with suppress(TimeoutError):
            async with asyncio.timeout(interval):
                await self._window_full.wait()
        self._window_full.clear()

    async def commit(self, *, unchanged_too: bool = False) -> None:
        """One attempt to commit each partition's finished prefix."""
        due = {
            each: each.ledger.checkpoint()
            for each in self.all.values()
            if each.ledger.watermark != each.ledger.committed or each.note_is_due or unchanged_too
            if each.name[0] not in self.recreated
        }
        if due:
            await self._member.commit(
                {p.name: self._commit_of(p.name, at[0], p.note) for p, at in due.items()}
            )
            for partition, checkpoint in due.items():
                partition.ledger.confirm(checkpoint)
                partition.note_is_due = False
        self._committed.set()

    async def measure(self) -> None:
        """Ask where the partitions end. Fetches can't say, since a full worker makes none."""
        if self.all:
            asked_at = time.monotonic()
            for name, end in (await self._member.end_offsets(self.all.keys())).items():
                self.all[name].measured(end, asked_at)

    def _commit_of(self, name: TopicPartition, offset: int, note: str) -> Commit:
        return Commit(offset, self._topics.stamped(note, name[0]))

    def _may_be_slow(self) -> bool:
        """Behind a slow judge, a read is many seconds of work, and a partition with no share in it
        waits that long. The first reads come quickly in any case, since they fill the engine."""
        now = time.monotonic()
        self._first_read_at = self._first_read_at or now
        is_starting = now - self._first_read_at < _SLOW_READ_SECONDS
        return is_starting or now - self._last_read_at > _SLOW_READ_SECONDS

    async def _read(self, most: int) -> dict[TopicPartition, Fetch]:
        """Waiting for records takes a thread, and passing the GIL to and from it costs more than a
        message does. So while records keep coming, look for them from the loop instead."""
        fetches = self._reader.read(most)
        for _ in range(_LOOKS if self._flowing else 0):
            if fetches:
                break
            await asyncio.sleep(_LOOK_SECONDS)
            fetches = self._reader.read(most)
        if not fetches:
            fetches = await self._thread.call(partial(self._reader.read, most, _FETCH_WAIT_SECONDS))
        self._flowing = bool(fetches)
        return fetches

    async def _starts(self, names: Collection[TopicPartition]) -> dict[TopicPartition, Partition]:
        member, topics = self._member, self._topics
        await topics.refresh()
        assigned = {topic for topic, _ in names}
        if absent := assigned - topics.facts.keys():
            raise missing(min(absent))
        every = [(topic, n) for topic, now in topics.facts.items() for n in range(now.partitions)]
        # A topic may have come back with fewer partitions, before the group has heard of that.
        names = [name for name in names if name[1] < topics.facts[name[0]].partitions]
        found = await member.committed(every)
        topics.learn({name: commit.note for name, commit in found.items()})
        committed = {name: at for name, at in found.items() if topics.is_current(name[0], at.note)}
        if self._kafka.start == "latest":
            for topic in assigned.difference(self._own):
                committed |= await self._fix_start([n for n in every if n[0] == topic], committed)
        firsts, ends = await member.first_offsets(names), await member.end_offsets(names)
        partitions = {}
        for name in names:
            offset, earlier = committed.get(name, Commit(firsts[name]))
            note = topics.stamped(self._note or earlier, name[0])
            partitions[name] = Partition(
                name, Ledger(offset), offset, ends[name], offset, note, note_is_due=note != earlier
            )
        return partitions

    async def _fix_start(
        self, names: Sequence[TopicPartition], committed: Mapping[TopicPartition, Commit]
    ) -> dict[TopicPartition, Commit]:
        """Commit where a topic that is new to the group starts, on other members' partitions too.

        Then neither a crash nor an added partition can start at a later end and skip messages.
        """
        member, topic = self._member, names[0][0]
        new = [name for name in names if name not in committed]
        # Commits without our note are from a member that didn't do this, so they prove nothing.
        if not new or any(
            committed[n].note.startswith(self._note) for n in names if n in committed
        ):
            return {}
        starts = firsts = await member.first_offsets(new)
        if topic not in self._topics.recreated:
            starts = await member.end_offsets(new)
        commits = {name: self._commit_of(name, at, self._note) for name, at in starts.items()}
        await member.commit(commits)
        if skipped := sum(starts.values()) - sum(firsts.values()):
            log.warning(
                "The group has no offsets for topic %r, and kafka.start is latest, so the %s "
                "messages that it holds are skipped. `evalstream replay --metric` can score them.",
                *(topic, f"{skipped:,}"),
            )
        return commits

    async def _skip_to_first(self, name: TopicPartition, fetch: Fetch) -> None:
        self.recreated |= await persist(self._topics.changed)
        if name[0] in self.recreated:
            return
        first = (await persist(partial(self._member.first_offsets, [name])))[name]
        if first > fetch.position:
            self._topics.on_lost(name[0], first - fetch.position)
            log.error(
                "Offsets %d to %d of %s:%d were removed before they were read, and are lost. "
                "Raise the topic's retention, or read it faster.",
                *(fetch.position, first - 1, *name),
            )
        else:
            # With an id that hasn't changed, it is the same topic, and was only truncated.
            if self._topics.facts[name[0]].id is None:
                self._topics.on_recreated(name[0])
            log.error(
                "%s:%d ends before offset %d: it was truncated or made anew. Reading it from %d.",
                *(*name, fetch.position, first),
            )
        fetch.position = first
