"""The retries topic as compaction would leave it: the latest record of each key."""

import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pydantic import ValidationError

from evalstream.kafka.client.record import KafkaRecord
from evalstream.model.result import RecordSource
from evalstream.model.stored import Retry
from evalstream.replay.marks import REREAD_PREFIX, finishes_up_to

# A key has a row for each partition that it is on: adding partitions moves it.
TABLES = (
    """CREATE TABLE retries (
        key BLOB, part INTEGER, offset INTEGER, failed_at REAL, finished INTEGER, session INTEGER,
        source_offset INTEGER, value BLOB, PRIMARY KEY (key, part)
    )""",
    "CREATE INDEX places ON retries (part, offset)",
)


@dataclass(slots=True)
class Entry:
    key: bytes
    places: list[tuple[int, int]]
    """The partition and offset of each record that it stands for, the latest first."""
    retry: Retry | None
    """None if it is not a retry that this version can read."""
    size: int


class Backlog:
    def __init__(self, database: sqlite3.Connection, records: Iterable[KafkaRecord]) -> None:
        self._database = database
        for record in records:
            self.apply(record)
        # Sessions come first, to take their turns' retries along. Turns keep their input's order.
        database.execute(
            "CREATE TABLE queue AS SELECT key FROM retries GROUP BY key HAVING NOT max(finished)"
            " OR count(*) > 1 ORDER BY max(session) DESC, max(source_offset)"
        )

    def apply(self, record: KafkaRecord) -> bytes | None:
        """Take in the topic's next record. Gives the key whose retry it changed, if any."""
        key, run = (
            record.key or f"{record.partition}:{record.offset}".encode(),
            self._database.execute,
        )
        if record.value is None:
            query = "DELETE FROM retries WHERE key = ? AND part = ? AND offset <= ?"
            deleted = run(query, (key, record.partition, finishes_up_to(record))).rowcount
            return key if deleted else None
        if key.startswith(REREAD_PREFIX):
            return None
        value = zlib.compress(record.value, 1)
        row = (key, record.partition, record.offset, *_columns(record.value), value)
        run("REPLACE INTO retries VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
        return key

    def keys_before(self, partition: int, offset: int) -> list[bytes]:
        query = "SELECT key FROM retries WHERE part = ? AND offset < ?"
        return [key for (key,) in self._database.execute(query, (partition, offset))]

    def __len__(self) -> int:
        count: int = self._database.execute("SELECT count(*) FROM queue").fetchone()[0]
        return count

    def __iter__(self) -> Iterator[Entry]:
        """Those that are unfinished, and haven't been removed meanwhile."""
        for (key,) in self._database.execute("SELECT key FROM queue ORDER BY rowid"):
            entry = self.get(key)
            if entry is not None and not (entry.retry and entry.retry.finished):
                yield entry

    def get(self, key: bytes) -> Entry | None:
        rows = self._database.execute(
            "SELECT part, offset, value FROM retries WHERE key = ?"
            " ORDER BY failed_at DESC, finished DESC",
            (key,),
        ).fetchall()
        if not rows:
            return None
        value = zlib.decompress(rows[0][2])
        return Entry(key, [(part, offset) for part, offset, _ in rows], _parse(value), len(value))

    def discard(self, key: bytes) -> None:
        self._database.execute("DELETE FROM retries WHERE key = ?", (key,))


def _parse(value: bytes) -> Retry | None:
    try:
        retry = Retry.model_validate_json(value)
    except ValidationError:
        return None
    stepless = any(not each.steps for each in retry.conversations or retry.outline)
    return None if stepless and retry.kind != "session" else retry


def _columns(value: bytes) -> tuple[float, bool, bool, int]:
    if (retry := _parse(value)) is None:
        return 0, False, False, 0
    offset = retry.source.offset % 2**63 if isinstance(retry.source, RecordSource) else 0
    return retry.failed_at.timestamp(), retry.finished, retry.kind == "session", offset
