"""The store's DuckDB file: its tables, and how it is opened, read and written.

What views add up is in narrow, typed tables. Users' text is apart, in `records`, which only a
search scans. Ids are kept as 64-bit hashes, which join and group many times faster than text.
"""

import os
import re
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb

from evalstream.errors import EvalstreamError
from evalstream.results.views import TooSlowError

# DuckDB's `hash` may change with its version, so that is part of ours.
_VERSION = f"3 duckdb {duckdb.__version__}"
_TABLES = """
CREATE TYPE kind AS ENUM ('turn', 'session', 'best_of');
CREATE TYPE outcome AS ENUM ('passed', 'failed', 'skipped', 'error');
-- A trace's id may be written as a UUID.
CREATE MACRO trace_key(id) AS hash(replace(lower(id), '-', ''));
CREATE TABLE evalstream_store (version TEXT, revision BIGINT, next BIGINT);

-- Every record that still has a part in a result. `n` counts records in the order that they came.
-- The texts are in lower case, for searching. Compressed, a record would take 50 times as long
-- to fetch.
CREATE TABLE records (
    n BIGINT, key UBIGINT, size INTEGER,
    json TEXT USING COMPRESSION uncompressed,
    question TEXT USING COMPRESSION uncompressed,
    rest TEXT USING COMPRESSION uncompressed
);
-- One row for each id, with the `n` of the record whose fields won.
CREATE TABLE results (
    n BIGINT, key UBIGINT, kind kind, side INTEGER, shadow BOOLEAN, time DOUBLE,
    session UBIGINT, turn UBIGINT, qa UBIGINT, question UBIGINT, trace UBIGINT,
    dated BOOLEAN, position BIGINT, scored DOUBLE, delay_ms FLOAT,
    runner TEXT, answered BOOLEAN, call_ms DOUBLE, call_error TEXT,
    input_tokens BIGINT, output_tokens BIGINT, measured BOOLEAN, flagged BOOLEAN
);
-- `origin` is the record that brought the score. `newest` is false for a metric's older versions.
-- The result's side and time are repeated, which spares most views a join.
CREATE TABLE scores (
    n BIGINT, side INTEGER, shadow BOOLEAN, time DOUBLE, yardstick INTEGER, outcome outcome,
    value DOUBLE, code TEXT, detail TEXT, origin BIGINT, scored DOUBLE, newest BOOLEAN,
    judge_cost DOUBLE
);
CREATE TABLE attributes (n BIGINT, name TEXT, value TEXT);
-- Why an auditor's score was asked for: see model/audit.py.
CREATE TABLE picks (origin BIGINT, auditor INTEGER, metric TEXT, version TEXT, chance DOUBLE);
CREATE TABLE yardsticks (yardstick INTEGER, kind kind, metric TEXT, version TEXT);
-- Who answered. A tournament has side 0, which is nobody.
CREATE TABLE sides (side INTEGER, assistant_id TEXT, shadow_of TEXT);

-- Of `result`, `turn`, `trace` and `qa`, the first that finds a result counts. Views join labels to
-- results, so either may come first.
CREATE TABLE labels (
    number BIGINT, key TEXT, result UBIGINT, turn UBIGINT, trace UBIGINT, qa UBIGINT,
    assistant_id TEXT, metric TEXT, passed BOOLEAN, source TEXT, author TEXT, note TEXT,
    given DOUBLE, sample TEXT, size INTEGER
);
CREATE TABLE tickets (ticket TEXT, drawn DOUBLE, result_id TEXT, metric TEXT, sample TEXT);
CREATE TABLE positions (feed TEXT, topic TEXT, partition INTEGER, next BIGINT);
"""
_SETTINGS: dict[str, Any] = {
    "memory_limit": "230MB",
    "threads": min(4, os.cpu_count() or 1),
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}
# There is no log of writes. After a crash the file is as it was at the last checkpoint, with the
# offsets that belong to that state, and the rest is read again. A row group is in memory whole
# while it is written, so they are small.
_ATTACH = "(RECOVERY_MODE 'no_wal_writes', ROW_GROUP_SIZE 16384, STORAGE_VERSION 'latest')"
_VIEWS_AT_ONCE = 2
_PARAMETER = re.compile(r"\$(\w+)")


class Transaction:
    """One transaction. Values reach SQL only as parameters: by keyword, or through `bind`."""

    def __init__(self, cursor: duckdb.DuckDBPyConnection, deadline: float | None = None) -> None:
        self._cursor, self._deadline = cursor, deadline
        self._bound: dict[str, Any] = {}

    def bind(self, value: object) -> str:
        """A placeholder for the value, good for the rest of the transaction."""
        self._bound[name := f"p{len(self._bound)}"] = value
        return f"${name}"

    def among(self, numbers: Iterable[int]) -> str:
        """SQL to follow `IN`. They go as one text, since DuckDB takes a list an item at a time."""
        return f"(SELECT unnest({self.bind(str(list(numbers)))}::BIGINT[]))"

    def rows(self, sql: str, /, **values: object) -> list[Any]:
        if self._deadline is not None and time.monotonic() > self._deadline:
            raise duckdb.InterruptException
        known = self._bound | values
        used = {name: known[name] for name in _PARAMETER.findall(sql)}
        return self._cursor.execute(sql, used).fetchall()

    def row(self, sql: str, /, **values: object) -> Any:
        return self.rows(sql, **values)[0]

    def keep(self, name: str, sql: str, /, **values: object) -> None:
        """Make a temporary table, which ends with the transaction."""
        self.rows(f"CREATE OR REPLACE TEMP TABLE {name} AS {sql}", **values)


class Database:
    """Any thread may use it. There is one writer at a time, whom readers don't wait for."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, advice: str) -> None:
        self._connection, self._advice = connection, advice
        self._writer = threading.RLock()
        self._readers = threading.Semaphore(_VIEWS_AT_ONCE)
        self.revision = 0

    @contextmanager
    def reading(self, seconds: float | None) -> Iterator[Transaction]:
        """Raises TooSlowError after so many seconds."""
        deadline = None if seconds is None else time.monotonic() + seconds
        slow = TooSlowError(f"There was no answer in {seconds} s. Try a shorter range of time.")
        if not self._readers.acquire(timeout=seconds):
            raise slow
        with ExitStack() as stack:
            stack.callback(self._readers.release)
            cursor = stack.enter_context(self._transaction())
            if deadline is not None:
                timer = threading.Timer(deadline - time.monotonic(), cursor.interrupt)
                timer.daemon = True
                timer.start()
                stack.callback(timer.join)
                stack.callback(timer.cancel)
            try:
                yield Transaction(cursor, deadline)
            except duckdb.InterruptException:
                raise slow from None

    @contextmanager
    def looking_up(self) -> Iterator[Transaction]:
        """For a query of a few rows, which must not wait behind the views."""
        with self._transaction() as cursor:
            yield Transaction(cursor)

    @contextmanager
    def writing(self, *, seen: bool = True) -> Iterator[Transaction]:
        """All of it is kept, or none. Without `seen`, it changes no view."""
        with self._writer, self._transaction() as cursor:
            transaction = Transaction(cursor)
            yield transaction
            if seen:
                transaction.rows("UPDATE evalstream_store SET revision = revision + 1")
            cursor.commit()
            self.revision += seen

    def checkpoint(self) -> None:
        """Move what has been written from memory to the file."""
        # A view that is still looking at deleted rows can put it off until the next time.
        with self._writer, self._cursor() as cursor, suppress(duckdb.TransactionException):
            cursor.execute("CHECKPOINT store")

    @contextmanager
    def _transaction(self) -> Iterator[duckdb.DuckDBPyConnection]:
        with self._cursor() as cursor:
            yield cursor.execute("USE store; SET enable_progress_bar = false; BEGIN")

    @contextmanager
    def _cursor(self) -> Iterator[duckdb.DuckDBPyConnection]:
        try:
            with closing(self._connection.cursor()) as cursor:
                yield cursor
        except duckdb.OutOfMemoryException as error:
            raise EvalstreamError(
                f"The store has run out of memory, or of room to make up for it. {self._advice}"
            ) from error
        except (duckdb.OperationalError, duckdb.FatalException) as error:
            raise EvalstreamError(f"The store failed: {_cause(error)}. {self._advice}") from error


@contextmanager
def temporary_database(*, served: bool = True) -> Iterator[Database]:
    """One that isn't served works in one thread, which takes the least CPU time."""
    with tempfile.TemporaryDirectory(prefix="evalstream-") as folder:
        path = Path(folder, "store.duckdb")
        with closing(_connect(Path(folder))) as connection:
            if not served:
                connection.execute("SET threads = 1")
            _attach(connection, path)
            _create(connection)
            connection.execute("PRAGMA disable_checkpoint_on_shutdown")
            with suppress(PermissionError):  # Windows keeps an open file's name.
                path.unlink()  # With no name, even a crash leaves no text behind.
            yield Database(connection, "Set TMPDIR to a folder with room for the results.")


@contextmanager
def lasting_database(path: Path) -> Iterator[Database]:
    """One of another version is made afresh. A file that is no store is never touched."""
    spill = path.with_name(f"{path.name}.tmp")
    with closing(_connect(spill)) as connection:
        try:
            if path.exists() and _version(connection, path) != _VERSION:
                connection.execute("DETACH store")
                path.unlink()
            if not path.exists():
                _make(connection, path)
                _attach(connection, path)
            spill.mkdir(mode=0o700, exist_ok=True)
        except (OSError, duckdb.Error) as error:
            if "Conflicting lock" in str(error) or isinstance(error, FileExistsError):
                problem = "is in use by another process. Give each a store of its own"
            elif isinstance(error, OSError):
                problem = f"can't be made: {error.strerror}"
            else:
                problem = f"can't be opened as a store ({_cause(error)}). Delete it, or move it"
            raise EvalstreamError(f"{path} {problem}.") from None
        database = Database(connection, f"Give {path} room or, if it is damaged, delete it.")
        try:
            yield database
        finally:
            with suppress(EvalstreamError):  # What isn't kept is read again.
                database.checkpoint()
    with suppress(OSError):
        spill.rmdir()


def _connect(spill: Path) -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config=_SETTINGS | {"temp_directory": str(spill)})


def _attach(connection: duckdb.DuckDBPyConnection, path: Path) -> None:
    # ATTACH takes no parameter. An absolute path can't be taken for an address such as md:name.
    quoted = str(path.absolute()).replace("'", "''")
    connection.execute(f"ATTACH '{quoted}' AS store {_ATTACH}")


def _version(connection: duckdb.DuckDBPyConnection, path: Path) -> object:
    _attach(connection, path)
    return connection.execute("SELECT max(version) FROM store.evalstream_store").fetchall()[0][0]


def _make(connection: duckdb.DuckDBPyConnection, path: Path) -> None:
    """It gets its name only once it is whole and private."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".evalstream-") as folder:
        _attach(connection, new := Path(folder, "store.duckdb"))
        _create(connection)
        connection.execute("CHECKPOINT store; DETACH store")
        new.chmod(0o600)
        new.rename(path)


def _create(connection: duckdb.DuckDBPyConnection) -> None:
    connection.execute(f"USE store; BEGIN; {_TABLES}")
    connection.execute("INSERT INTO evalstream_store VALUES (?, 0, 0)", [_VERSION])
    connection.execute("COMMIT; USE memory")


def _cause(error: Exception) -> str:
    return str(error).partition("\n")[0][:300].rstrip(".!")
