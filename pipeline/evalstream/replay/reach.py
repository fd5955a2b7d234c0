"""The sessions that reach past the ends of a time range. Cut there, they would get other ids and
other means than the worker gives them."""

import sqlite3
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby
from operator import itemgetter

from evalstream.kafka.inputs import Input
from evalstream.model.conversation import Item, StreamedBatch
from evalstream.replay.base import Replay

TABLES = ("CREATE TABLE turns (assistant BLOB, session BLOB, time REAL)",)

Session = tuple[bytes, bytes]
_FIRST_MARGIN = 900


@dataclass
class Reach:
    first: float
    last: float
    """All that is to be read lies from `first` to before `last`."""
    crossing: dict[Session, tuple[float, float]]
    """The times of the first and last turn of each session that reaches out of the range."""
    open: set[Session]
    """Those that may not be over yet."""

    def includes(self, item: Item, seconds: float) -> bool:
        if not isinstance(item, StreamedBatch):
            return False
        times = self.crossing.get(session_key(item.metadata.assistant_id, item.metadata.session_id))
        return times is not None and times[0] <= seconds <= times[1]


def session_key(assistant_id: str | None, session_id: str) -> Session:
    return (assistant_id or "").encode(errors="replace"), session_id.encode(errors="replace")


def at(seconds: float) -> datetime:
    return datetime.fromtimestamp(max(0, seconds), UTC)


async def find_reach(
    replay: Replay, database: sqlite3.Connection, reader: Input, since: float, until: float
) -> Reach:
    """Looks further and further out, until every such session has a pause on both sides."""
    idle, now = reader.config.session_idle, time.time()
    reach = Reach(since, until, {}, set())
    margin = max(_FIRST_MARGIN, 2 * (idle or 0))
    while idle is not None:
        reach = Reach(since, until, {}, set())
        await _note_turns(replay, database, reader, since - margin, until + margin)
        for session, first, last in _unbroken_sessions(database, idle):
            if last < since or first >= until:
                continue
            if last + idle > now:
                reach.open.add(session)
            if first < since or last >= until:
                known = reach.crossing.get(session, (first, last))
                reach.crossing[session] = known[0], last
                # Record times are whole milliseconds.
                reach.first = min(reach.first, first - 0.0005)
                reach.last = max(reach.last, last + 0.0005)
        if since - margin < reach.first - idle and reach.last + idle < until + margin:
            break
        margin *= 8
    return reach


async def _note_turns(
    replay: Replay, database: sqlite3.Connection, reader: Input, since: float, until: float
) -> None:
    database.execute("DELETE FROM turns")
    for record in replay.read(reader.config.topic, at(since), at(until)):
        if not await replay.ready(record):
            return
        for item in reader.read(record).items:
            if isinstance(item, StreamedBatch):
                session = session_key(item.metadata.assistant_id, item.metadata.session_id)
                database.execute("INSERT INTO turns VALUES (?, ?, ?)", (*session, record.timestamp))


def _unbroken_sessions(
    database: sqlite3.Connection, idle: float
) -> Iterator[tuple[Session, float, float]]:
    """Each run of a session's turns that has no pause, with its first and last time."""
    rows = database.execute("SELECT * FROM turns ORDER BY assistant, session, time")
    for session, turns in groupby(rows, itemgetter(0, 1)):
        times = map(itemgetter(2), turns)
        first = last = next(times)
        for seconds in times:
            if seconds - last > idle:
                yield session, first, last
                first = seconds
            last = seconds
        yield session, first, last
