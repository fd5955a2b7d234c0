"""Finding a table's header and delimiter, and what its columns mean."""

import ast
import csv
import logging
import re
import warnings
from dataclasses import dataclass
from typing import Any

from evalstream.errors import ConfigError, UnreadableError, suggest
from evalstream.formats.builder import is_bare_end
from evalstream.formats.layout import Layout, Record, which_of
from evalstream.formats.messages import parse_embedded
from evalstream.formats.names import TEXT_FIELDS, fold, how_to_map, rivals
from evalstream.formats.settings import ReadOptions
from evalstream.formats.values import quoted
from evalstream.formats.where import Where
from evalstream.model.text import one_line

log = logging.getLogger(__name__)

_DELIMITERS = ",;\t|"
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*', re.IGNORECASE)
_MOST_TITLE_LINES = 50
_MOST_COLUMNS = 2000
_LONGEST_LITERAL = 1_000_000
_TYPED_FIELDS = ("weight", "event_time", "end_of_session")
# In a column of text these may be the text itself, so they mean nothing only in typed ones.
_NO_VALUE = ("nan", "nat", "na", "n/a", "#n/a", "null", "none", "\\n")
# Not 1,234, which could be a thousand and more.
_DECIMAL_COMMA = re.compile(r"^(0(?=,)|\d+(?=,\d\d?$)),(\d+)$")
_CHAT_COLUMNS = ("messages", "conversation", "request")


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    cells: list[str]


def find_header(head: str, options: ReadOptions, delimiter: str | None) -> Header | None:
    """The first line that names the question's column and another; else just the question's."""
    layout = Layout(options.fields)
    mapped = {fold(_root(path)) for path in options.fields.values() if path}
    mapped |= {fold(path) for path in options.fields.values() if path}
    found: list[tuple[int, Header]] = []
    for number, line in enumerate(head.split("\n")[:_MOST_TITLE_LINES], 1):
        if (line.lstrip().startswith("{") or line.strip() == "[") and not delimiter:
            break
        if sep := _SEP_LINE.fullmatch(line):
            delimiter = delimiter or sep[1].strip('"') or None
            continue
        for candidate in delimiter or _DELIMITERS:
            cells = _cells(line, candidate)
            plan = layout.plan(cells)
            named = sum(fold(cell) in mapped or fold(cell) in _CHAT_COLUMNS for cell in cells)
            if named or "query" in plan:
                found.append((named + len(plan), Header(number, candidate, cells)))
        if any(known > 1 for known, _ in found):
            break
    return max(found, key=lambda pair: pair[0])[1] if found else None


def no_header(name: str, head: str, delimiter: str | None) -> ConfigError:
    lines = [line for line in head.split("\n")[:5] if line.strip()]
    rows = [_cells(line, each) for line in lines for each in delimiter or _DELIMITERS]
    widest = max(rows, key=len, default=[])
    return ConfigError(
        f"{name}: no column is named query, question, prompt or input; found {quoted(widest)}. "
        "Name the columns with --field query=COLUMN --field response=COLUMN, add a header if "
        "there is none, or set --delimiter."
    )


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=delimiter != " "), [])
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _root(path: str) -> str:
    return re.split(r"[.\[]", path)[0]


class Columns:
    """Turns a row's cells into a flat message."""

    def __init__(self, name: str, header: Header, options: ReadOptions) -> None:
        self._names = _column_names(name, header, options)
        layout = Layout(options.fields)
        plan = layout.plan(self._names)
        for field, keys in plan.items():
            if contested := rivals(field, keys):
                raise ConfigError(f"{name}: {which_of(field, contested)}")
        holders = {field: keys[0] for field, keys in plan.items()}
        holders |= {field: path.text for field, path in layout.paths.items() if path}
        self._texts = {
            holders[field] for field in (*TEXT_FIELDS, "system_prompt") if field in holders
        }
        self._query = holders.get("query")
        self._answer = holders.get("assistant")
        self._end = holders.get("end_of_session", "")
        self._typed = {holders[field] for field in _TYPED_FIELDS if field in holders}
        self._fewest = 1 + max(
            index
            for index, column in enumerate(self._names)
            if index == 0 or column in (self._query, self._answer)
        )
        unknown = [column for column in self._names if column not in holders.values()]
        if self._query and not self._answer and unknown and "assistant" not in layout.paths:
            log.warning(
                "%s: no column holds the answers. If one of %s does, name it with %s.",
                one_line(name),
                quoted(unknown),
                how_to_map("assistant"),
            )

    def record(self, cells: list[str]) -> Record:
        """Trailing empty cells may be missing, but a row must reach its question and answer."""
        if len(cells) < self._fewest or any(cells[len(self._names) :]):
            raise UnreadableError(
                "wrong_shape",
                f"The row has {len(cells)} cells and the header has {len(self._names)}. "
                "A text that holds the delimiter or a line break needs quotes around it.",
            )
        record: Record = {}
        attributes = {}
        for column, cell in zip(self._names, cells, strict=False):
            if column in self._typed:
                cell = "" if cell.lower() in _NO_VALUE else _DECIMAL_COMMA.sub(r"\1.\2", cell)
            if cell or column == self._query:
                record[column] = cell if column in self._texts else _value(cell)
                if column.startswith("attributes."):
                    attributes[column.removeprefix("attributes.")] = cell
        is_blank = record.get(self._query or "") == "" and self._answer not in record
        if is_blank and not is_bare_end({"end_of_session": record.get(self._end)}):
            raise UnreadableError("wrong_shape", "The row has neither a question nor an answer.")
        return {"attributes": attributes} | record if attributes else record


def _column_names(name: str, header: Header, options: ReadOptions) -> list[str]:
    """The header's names, all different, and spelled as `fields` and `where` spell them."""
    if len(header.cells) > _MOST_COLUMNS:
        raise ConfigError(f"{name} has over {_MOST_COLUMNS:,} columns. Is --delimiter needed?")
    names, seen = [], set()
    for number, cell in enumerate(header.cells, 1):
        column = cell.lower() if fold(cell) in _CHAT_COLUMNS else cell or f"column {number}"
        # A padded twin folds to the same name, so that a repeated `answer` counts as ambiguous.
        while column in seen:
            column += " "
        seen.add(column)
        names.append(column)
    for path in [*filter(None, options.fields.values()), *Where(options.where).paths]:
        for wanted in (path, _root(path)):
            alike = [index for index, column in enumerate(names) if fold(column) == fold(wanted)]
            if sum(names[index].rstrip() == wanted for index in alike) > 1:
                raise ConfigError(f"{name}: two columns are named {wanted!r}. Rename one.")
            if alike:
                if wanted not in names:
                    names[alike[0]] = wanted
                break
        else:
            raise ConfigError(f"{name} has no column {path!r}. {suggest(path, names[:50])}")
    return names


def _value(cell: str) -> Any:
    """A list or an object, written as JSON or as Python prints it; else the text."""
    if cell[0] + cell[-1] not in ("[]", "{}"):
        return cell
    value = parse_embedded(cell)
    if value is not cell or len(cell) > _LONGEST_LITERAL:
        return value
    try:
        with warnings.catch_warnings(action="ignore"):
            # NumPy prints no commas, and Python would then join the passages into one.
            value = ast.literal_eval(re.sub(r"""(['"])\n (?=['"])""", r"\1, ", cell))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return cell
    return value if isinstance(value, list | dict) else cell
