"""Results in a temporary file, to be read back merged and in order, in bounded memory."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter
from typing import Literal

from evalstream.errors import EvalstreamError
from evalstream.model.result import FileSource, Result
from evalstream.report.contents import Contents, Side
from evalstream.results.merging import Merged, merge

Match = Literal["id", "query"]
"""What makes two results answers to the same question: session and turn ids, or the text."""

_TABLE = """
CREATE TABLE records (
    session TEXT, qa TEXT, id TEXT, scored_at REAL, kind TEXT, assistant TEXT, shadow_of TEXT,
    query BLOB, time REAL, event_time REAL, position INTEGER, json BLOB
)"""
_INDEXES = """
CREATE INDEX by_question ON records (session, qa, id, scored_at);
CREATE INDEX in_conversation ON records (session, assistant, kind, event_time, position);
"""
_IN_ORDER = "ORDER BY session, qa, id, scored_at, rowid"


class Store:
    def __init__(self, database: sqlite3.Connection, records: Iterable[tuple[Result, bytes]]):
        self.contents = Contents()
        self.records = 0
        self._database = database
        database.execute(_TABLE)
        marks = ", ".join("?" * 12)
        database.executemany(f"INSERT INTO records VALUES ({marks})", self._rows(records))
        database.executescript(_INDEXES)

    def _rows(self, records: Iterable[tuple[Result, bytes]]) -> Iterator[tuple[object, ...]]:
        for result, line in records:
            self.contents.add(result)
            self.records += 1
            source = result.source
            position = source.line if isinstance(source, FileSource) else source and source.offset
            yield (
                result.session_id,
                result.qa_id or "",
                result.id,
                result.scored_at.timestamp(),
                result.kind,
                result.assistant_id or "",
                result.shadow_of or "",
                result.query and hashlib.blake2b(result.query.encode(), digest_size=12).digest(),
                time_of(result),
                result.event_time.timestamp() if result.event_time else 0,
                (position or 0) % 2**63,
                line,
            )

    def results(self) -> Iterator[Merged]:
        """Session by session."""
        return self._merged(f"SELECT id, json FROM records {_IN_ORDER}")

    def tournaments(self) -> Iterator[Merged]:
        return self._merged(f"SELECT id, json FROM records WHERE kind = 'best_of' {_IN_ORDER}")

    def shared(self, one: str, other: str, match: Match) -> Iterator[Merged]:
        """The results of two assistants for the questions that both answered, one by one."""
        key = "session, qa" if match == "id" else "query"
        of = f"SELECT {key} FROM records WHERE kind != 'best_of' AND assistant = ?"
        return self._merged(
            f"SELECT id, json FROM records WHERE kind != 'best_of' AND assistant IN (?, ?)"
            f" AND ({key}) IN ({of} INTERSECT {of}) ORDER BY {key}, id, scored_at, rowid",
            *(one, other) * 2,
        )

    def answers(self, session_id: str, qa_id: str | None, most: int) -> Iterator[Merged]:
        """Every assistant's result for one question."""
        ids = "SELECT DISTINCT id FROM records WHERE session = ? AND qa = ? LIMIT ?"
        return self._merged(
            "SELECT id, json FROM records WHERE session = ? AND qa = ? AND kind != 'best_of'"
            f" AND id IN ({ids}) {_IN_ORDER}",
            *(session_id, qa_id or "") * 2,
            most,
        )

    def get(self, session_id: str, qa_id: str | None, result_id: str) -> Merged:
        where = "WHERE session = ? AND qa = ? AND id = ?"
        query = f"SELECT id, json FROM records {where} {_IN_ORDER}"
        return next(self._merged(query, session_id, qa_id or "", result_id))

    def conversation(self, session_id: str, side: Side, most: int) -> list[tuple[str, str]]:
        """The `qa_id` and `id` of a session's turns, in order. Nothing if it has too many."""
        rows = self._database.execute(
            "SELECT qa, id, shadow_of FROM records INDEXED BY in_conversation"
            " WHERE session = ? AND assistant = ? AND kind = 'turn'"
            " ORDER BY event_time, position, rowid LIMIT ?",
            (session_id, side.assistant_id, most + 1),
        ).fetchall()
        turns = ((qa, id_) for qa, id_, shadow_of in rows if shadow_of == (side.shadow_of or ""))
        return list(dict.fromkeys(turns)) if len(rows) <= most else []

    def time_range(self, trim: float = 0) -> tuple[float, float]:
        """The first and last time, leaving out a share of the results at each end."""
        query = "SELECT time FROM records ORDER BY time {} LIMIT 1 OFFSET ?"
        first, last = (
            self._database.execute(query.format(order), (int(self.records * trim),)).fetchone()[0]
            for order in ("ASC", "DESC")
        )
        return first, last

    def _merged(self, query: str, *values: object) -> Iterator[Merged]:
        for _, rows in groupby(self._database.execute(query, values), itemgetter(0)):
            yield merge(line for _, line in rows)


@contextmanager
def stored(records: Iterable[tuple[Result, bytes]]) -> Iterator[Store]:
    """Takes each result with its JSON."""
    with temporary_database() as database:
        yield Store(database, records)


@contextmanager
def temporary_database() -> Iterator[sqlite3.Connection]:
    """The file has no name, so even a crash leaves nothing."""
    database = sqlite3.connect("")
    try:
        database.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -32000;")
        yield database
    except sqlite3.OperationalError as error:
        raise EvalstreamError(
            f"The results could not be sorted in a temporary file: {error}."
            " Set TMPDIR to a folder with room for them."
        ) from error
    finally:
        database.close()


def time_of(result: Result) -> float:
    return (result.event_time or result.scored_at).timestamp()
