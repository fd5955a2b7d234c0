"""The rows of a Parquet file, each as the JSON object that it would be in JSON Lines."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalstream.errors import EvalstreamError, UnreadableError
from evalstream.formats import wire
from evalstream.formats.files.found import Found
from evalstream.formats.settings import ReadOptions, SizeLimits

_ROWS_AT_ONCE = 64
_SETTINGS: dict[str, Any] = {"threads": 1, "autoinstall_known_extensions": False}


def rows(name: str, path: Path, options: ReadOptions, limits: SizeLimits) -> Iterator[Found]:
    import duckdb

    number = 0
    try:
        with duckdb.connect(config=_SETTINGS) as database:
            database.execute("SET enable_progress_bar = false")
            columns = database.read_parquet(str(path)).columns
            has_attributes = any(column.startswith("attributes.") for column in columns)
            database.execute("SELECT to_json(file_row) FROM read_parquet(?) file_row", [str(path)])
            while batch := database.fetchmany(_ROWS_AT_ONCE):
                for (row,) in batch:
                    number, data = number + 1, row.encode()
                    content = _with_attributes(data, limits) if has_attributes else data
                    yield Found(number, len(data), content)
    except duckdb.Error:
        if not number:
            raise EvalstreamError(f"{name}: the Parquet file is damaged or cut short.") from None
        detail = "The Parquet file is damaged from here on."
        yield Found(number + 1, 0, UnreadableError("unreadable_file", detail))


def _with_attributes(data: bytes, limits: SizeLimits) -> Any:
    """Columns such as `attributes.tenant` are attributes, as they are in a table."""
    try:
        record = wire.parse(data, limits)
    except UnreadableError as error:
        return error
    named = (key for key in record if key.startswith("attributes."))
    return {"attributes": {key.removeprefix("attributes."): record[key] for key in named}} | record
