"""Finding a table's header and delimiter, and what its columns mean."""

import csv
import itertools
import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from evalstream.errors import ConfigError, UnreadableError, suggest
from evalstream.formats.builder import is_bare_end
from evalstream.formats.embedded import opened
from evalstream.formats.layout import Layout, Record, which_of
from evalstream.formats.names import TEXT_FIELDS, fold, how_to_map, rivals
from evalstream.formats.settings import ReadOptions
from evalstream.formats.suggest import advice, guess_fields
from evalstream.formats.values import quoted
from evalstream.formats.where import Where
from evalstream.model.text import one_line

log = logging.getLogger(__name__)

_DELIMITERS = ",;\t|"
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*', re.IGNORECASE)
MOST_TITLE_LINES = 50
_MOST_COLUMNS = 2000
_TYPED_FIELDS = ("weight", "event_time", "end_of_session")
# In a column of text these may be the text itself, so they mean nothing only in typed ones.
_NO_VALUE = ("nan", "nat", "na", "n/a", "#n/a", "null", "none", "\\n")
# Not 1,234, which could be a thousand and more.
_DECIMAL_COMMA = re.compile(r"^(0(?=,)|\d+(?=,\d\d?$)),(\d+)$")
_CHAT_COLUMNS = ("messages", "conversation", "conversations", "request", "inputs")
_SPAN_COLUMNS = ("contextspanid", "spankind")


@dataclass(frozen=True)
class Header:
    """A row that may be the header."""

    line: int
    delimiter: str
    cells: list[str]


def text_rows(head: str, delimiter: str | None) -> Iterator[Header]:
    """A text's first lines, each cut at every delimiter that the text may have."""
    for number, line in enumerate(head.split("\n")[:MOST_TITLE_LINES], 1):
        if (line.lstrip().startswith("{") or line.strip() == "[") and not delimiter:
            break
        if sep := _SEP_LINE.fullmatch(line):
            delimiter = delimiter or sep[1].strip('"') or None
            continue
        yield from (Header(number, each, _cells(line, each)) for each in delimiter or _DELIMITERS)


def find_header(rows: Iterable[Header], options: ReadOptions) -> Header | None:
    """The first line that names the question's column and another; else just the question's."""
    layout = Layout(options.fields)
    mapped = {fold(_root(path)) for path in options.fields.values() if path}
    mapped |= {fold(path) for path in options.fields.values() if path}
    mapped |= {*_CHAT_COLUMNS, *_SPAN_COLUMNS}
    found: list[tuple[int, Header]] = []
    for _, readings in itertools.groupby(rows, key=lambda row: row.line):
        for row in readings:
            plan = layout.plan(row.cells)
            named = sum(fold(cell) in mapped for cell in row.cells)
            if named or "query" in plan:
                found.append((named + len(plan), row))
        if any(known > 1 for known, _ in found):
            break
    return max(found, key=lambda pair: pair[0])[1] if found else None


def no_header(name: str, rows: Iterable[Header]) -> ConfigError:
    filled = [row for row in rows if any(row.cells)]
    top = [row for row in filled if row.line < filled[0].line + 5]
    header = max(top, key=lambda row: sum(map(bool, row.cells)), default=Header(0, "", []))
    below = (r.cells for r in filled if r.line > header.line and r.delimiter == header.delimiter)
    guess = guess_fields(dict(zip(header.cells, next(below, []), strict=False)))
    return ConfigError(
        f"{name}: no column is named query, question, prompt or input; found "
        f"{quoted(header.cells)}. Name the columns with --field query=COLUMN --field "
        "response=COLUMN, add a header if there is none, or set --delimiter."
        + "".join(f"\n{line}" for line in advice(guess, as_flags=True))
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
        # A step of a trace may have neither text, and is then filtered out.
        self._is_traced = "type" in self._names and "traceid" in map(fold, self._names)
        self._query = holders.get("query")
        self._answer = holders.get("assistant")
        self._end = holders.get("end_of_session", "")
        self._typed = {holders[field] for field in _TYPED_FIELDS if field in holders}
        self._ids = {holders.get("qa_id"), holders.get("session_id")}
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
            elif column in self._ids and cell.endswith(".0") and cell[:-2].isdecimal():
                cell = cell[:-2]  # A column with a gap in it is written as fractions.
            if cell or column == self._query:
                record[column] = (
                    opened(cell) if cell[:1] in '[{"' and column not in self._texts else cell
                )
                if column.startswith("attributes."):
                    attributes[column.removeprefix("attributes.")] = cell
        is_blank = record.get(self._query or "") == "" and self._answer not in record
        is_end = is_bare_end({"end_of_session": record.get(self._end)})
        if is_blank and not (is_end or self._is_traced):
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
