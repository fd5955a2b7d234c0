"""When each retry of the backlog is to be tried. It lives beside the backlog, on disk."""

import sqlite3
from collections.abc import Iterable
from typing import Literal, NamedTuple

State = Literal["changed", "waiting", "taken", "given_up", "blocked", "aside"]
"""A retry is `changed` until its new record has been looked at. One that is `taken` stays so
until the record of its outcome has been read back. What is `aside` needs nothing done."""

TABLES = (
    """CREATE TABLE schedule (
        key BLOB PRIMARY KEY, state TEXT, lane TEXT, tries INTEGER, due REAL, since REAL
    )""",
    "CREATE INDEX next_up ON schedule (state, lane, tries, due)",
    "CREATE INDEX oldest ON schedule (state, since)",
)

SETTLE_SECONDS = 2.0
"""A record rests this long after it is read. Those that were written with it, such as its
session's, are on other partitions, and may be read a little later."""
_FIRST_REST, _LONGEST_REST = 30.0, 3600.0
_LONGEST_UNCOUNTED_REST = 300.0


class Waiting(NamedTuple):
    key: bytes
    tries: int
    """The failures since its record was written, which used up no attempt."""


class Schedule:
    """Its times are the wall clock's, since they must mean the same after a restart."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._run = database.execute

    def change(self, key: bytes) -> None:
        self._run("REPLACE INTO schedule (key, state) VALUES (?, 'changed')", (key,))

    def changed(self, most: int) -> list[bytes]:
        query = "SELECT key FROM schedule WHERE state = 'changed' LIMIT ?"
        return [key for (key,) in self._run(query, (most,))]

    def forget(self, key: bytes) -> None:
        self._run("DELETE FROM schedule WHERE key = ?", (key,))

    def add(self, key: bytes, lane: str, attempts: int, failed_at: float, now: float) -> None:
        """The worker's failure is tried at once. Each later one rests four times as long."""
        since = min(failed_at, now)
        rest = min(_LONGEST_REST, _FIRST_REST * 4 ** min(attempts - 2, 9)) if attempts > 1 else 0
        due = max(since + rest, now + SETTLE_SECONDS)
        self._run(
            "REPLACE INTO schedule VALUES (?, 'waiting', ?, 0, ?, ?)", (key, lane, due, since)
        )

    def next_due(self, lane: str, now: float) -> Waiting | None:
        """Those that have failed least come first, so that no retry can hold up its lane."""
        row = self._run(
            "SELECT key, tries FROM schedule WHERE state = 'waiting' AND lane = ? AND due <= ?"
            " ORDER BY tries, due LIMIT 1",
            (lane, now),
        ).fetchone()
        return Waiting(*row) if row else None

    def state(self, key: bytes) -> State | None:
        row = self._run("SELECT state FROM schedule WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def set_state(self, keys: Iterable[bytes], state: State, only_if: State | None = None) -> None:
        query = "UPDATE schedule SET state = ? WHERE key = ? AND state = coalesce(?, state)"
        for key in keys:
            self._run(query, (state, key, only_if))

    def put_off(self, key: bytes, due: float) -> None:
        self._run("UPDATE schedule SET due = ? WHERE key = ?", (due, key))

    def rest(self, waiting: Waiting, now: float) -> None:
        """Put back a retry whose failure didn't count, unless it has a new record by now."""
        due = now + min(_LONGEST_UNCOUNTED_REST, 2.0 ** min(waiting.tries, 9))
        self._run(
            "UPDATE schedule SET state = 'waiting', tries = ?, due = ?"
            " WHERE key = ? AND state = 'taken'",
            (waiting.tries + 1, due, waiting.key),
        )

    def count(self, state: State) -> int:
        query = "SELECT count(*) FROM schedule WHERE state = ?"
        count: int = self._run(query, (state,)).fetchone()[0]
        return count

    def oldest(self, state: State) -> float | None:
        query = "SELECT min(since) FROM schedule WHERE state = ?"
        since: float | None = self._run(query, (state,)).fetchone()[0]
        return since
