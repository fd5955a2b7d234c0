"""One row for each score, as Parquet or CSV."""

import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import duckdb

from evalstream.config.exports import Part
from evalstream.errors import ConfigError, EvalstreamError
from evalstream.export.content import allowed, allowed_score, as_json
from evalstream.model.result import Result
from evalstream.model.text import for_a_spreadsheet
from evalstream.results.merging import Merged

_TIME = "TIMESTAMPTZ"
# These are a promise: a new column goes at the end, and none depends on the metrics.
COLUMNS = {
    **dict.fromkeys(("result_id", "kind", "metric", "version"), "TEXT"),
    "newest": "BOOLEAN",
    "status": "TEXT",
    "value": "DOUBLE",
    "passed": "BOOLEAN",
    "code": "TEXT",
    **dict.fromkeys(("assistant_id", "shadow_of", "session_id", "qa_id"), "TEXT"),
    **dict.fromkeys(("trace_id", "span_id", "language", "source"), "TEXT"),
    "event_time": _TIME,
    "scored_at": _TIME,
    **dict.fromkeys(("reason", "details", "attributes"), "TEXT"),
    **dict.fromkeys(("query", "assistant", "context", "reference"), "TEXT"),
}
_TEXTS = ", ".join(f'"{name}"' for name, kind in COLUMNS.items() if kind == "TEXT")
_FORMATS = {
    ".parquet": "FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE 16384",
    # Every text is quoted, so that a semicolon or tab in it starts no cell in any locale. A null
    # stays bare, which is how databases tell it from an empty text.
    ".csv": f"HEADER, FORCE_QUOTE ({_TEXTS})",
}
_SETTINGS: dict[str, Any] = {
    "threads": 1,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
}


def check_path(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise ConfigError("--out must end in .parquet or .csv.")
    if not path.absolute().parent.is_dir():
        raise ConfigError(f"--out: there is no folder {path.parent}.")


def write_table(
    results: Iterable[Merged], path: Path, include: Collection[Part], write: Callable[[bytes], None]
) -> int:
    """Gives the number of rows. The table is made beside `path`, and then given to `write`."""
    suffix = path.suffix.lower()
    with tempfile.TemporaryDirectory(dir=path.absolute().parent, prefix=".evalstream-") as folder:
        rows, table = Path(folder, "rows.jsonl"), Path(folder, f"table{suffix}")
        count = longest = 0
        with rows.open("wb") as file:
            for result in results:
                for row in _rows(result, include):
                    line = as_json(_with_safe_texts(row) if suffix == ".csv" else row)
                    longest = max(longest, file.write(line + b"\n"))
                    count += 1
        shown = map(_csv_column, COLUMNS) if suffix == ".csv" else ["*"]
        # DuckDB reads its input's name as a pattern, and takes no parameter for its output's.
        pattern = "".join(f"[{sign}]" if sign in "*?[" else sign for sign in str(rows))
        target = str(table).replace("'", "''")
        try:
            with closing(duckdb.connect(config=_SETTINGS | {"temp_directory": folder})) as database:
                database.execute("SET enable_progress_bar = false")
                database.execute(
                    f"""COPY (SELECT {", ".join(shown)} FROM read_ndjson(
                        $rows, columns = {COLUMNS}, hive_partitioning = false,
                        maximum_object_size = {max(2**24, 2 * longest)}
                    )) TO '{target}' ({_FORMATS[suffix]})""",
                    {"rows": pattern},
                )
        except duckdb.Error as error:
            raise EvalstreamError(f"Can't write {path}: {str(error).splitlines()[0]}") from None
        rows.unlink()
        with table.open("rb") as made:
            while chunk := made.read(2**20):
                write(chunk)
    return count


def _rows(whole: Merged, include: Collection[Part]) -> Iterator[dict[str, Any]]:
    result = allowed(whole, include, metrics=())
    shared = {name: getattr(result, name) for name in COLUMNS if name in Result.model_fields} | {
        "result_id": result.id,
        "source": str(result.source) if result.source else None,
        "attributes": _json_cell(result.attributes),
    }
    for metric, stored in whole.every_score():
        score = allowed_score(stored, include)
        yield shared | {
            "metric": metric,
            "version": score.version,
            "newest": whole.scores[metric] is stored,
            "status": score.status,
            "value": score.value,
            "passed": score.passed,
            "reason" if score.status == "ok" else "code": score.reason,
            "details": _json_cell(score.details),
        }


def _json_cell(values: dict[str, Any]) -> str | None:
    return as_json(values).decode() if values else None


def _with_safe_texts(row: dict[str, Any]) -> dict[str, Any]:
    return {k: for_a_spreadsheet(v) if isinstance(v, str) else v for k, v in row.items()}


def _csv_column(name: str) -> str:
    if COLUMNS[name] == _TIME:
        return f"strftime(make_timestamp(epoch_us({name})), '%Y-%m-%dT%H:%M:%S.%fZ') AS {name}"
    return f'"{name}"'
