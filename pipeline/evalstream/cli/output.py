"""Results as JSON Lines or as a table."""

import codecs
import csv
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from evalstream.cli.output_file import OutputFile
from evalstream.model.result import Result, encode
from evalstream.model.text import for_a_spreadsheet

_FIRST_COLUMNS = ("kind", "session_id", "assistant_id", "qa_id", "shadow_of", "query", "assistant")
_LAST_COLUMNS = ("language", "trace_id", "span_id", "event_time", "scored_at", "source", "id")
_SCORE_COLUMNS = ("status", "passed", "reason", "version")


def result_writer(out: OutputFile, metric_names: Sequence[str]) -> Callable[[Result], None]:
    """Gives a function that writes one result: CSV for a .csv path, else JSON Lines."""
    write_row = _table(out, metric_names) if Path(out.name).suffix.lower() == ".csv" else None

    def write(result: Result) -> None:
        out.worth_keeping = True
        if write_row:
            write_row(result)
        else:
            out.write(encode(result) + b"\n")

    return write


def _table(out: OutputFile, metric_names: Sequence[str]) -> Callable[[Result], None]:
    # Without the byte-order mark, Excel misreads all but ASCII.
    out.write(codecs.BOM_UTF8)
    file = SimpleNamespace(write=lambda text: out.write(text.encode()))
    # Every text is quoted, so that a semicolon or tab in it starts no cell in any locale.
    rows = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    scores = [
        column
        for name in metric_names
        for column in (f"{name}.value", *(f"{name}.{part}" for part in _SCORE_COLUMNS))
    ]
    runner = ("runner.name", "runner.execution_time_ms", "runner.error")
    rows.writerow(map(_cell, [*_FIRST_COLUMNS, *scores, *runner, "attributes", *_LAST_COLUMNS]))

    def write(result: Result) -> None:
        row = [getattr(result, column) for column in _FIRST_COLUMNS]
        for name in metric_names:
            score = result.scores.get(name)
            row += [getattr(score, part, None) for part in ("value", *_SCORE_COLUMNS)]
        row += [getattr(result.runner, column.partition(".")[2], None) for column in runner]
        row.append(json.dumps(result.attributes, ensure_ascii=False) if result.attributes else None)
        row += [getattr(result, column) for column in _LAST_COLUMNS]
        rows.writerow(map(_cell, row))

    return write


def _cell(value: Any) -> str | float:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return value
    return for_a_spreadsheet(value.isoformat() if hasattr(value, "isoformat") else str(value))
