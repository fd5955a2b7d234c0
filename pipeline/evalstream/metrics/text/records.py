"""Reading records, such as a tool's JSON, as statements that an answer can be compared with.

A context often holds JSON that no parser takes: cut short, among prose, or printed by Python. So
this reads tokens one after another, and never fails.
"""

import re
from dataclasses import dataclass, field
from itertools import pairwise

from evalstream.metrics.text.hours import days_open, is_about_days
from evalstream.metrics.text.words import words

_KEY = re.compile(r"""\{\s{0,200}\\?["'][^"'\n]{1,80}["']\s?:""")
# A string that is never closed runs to the end, or each later quote would start a new search.
_TOKEN = re.compile(
    r"""(?:"((?:[^"\\]|\\.)*+)(?:"|\\?\Z)|'((?:[^'\\]|\\.)*+)(?:'|\\?\Z))(\s{0,9}:)?"""
    r"""|([][{}])|([^\s,:"'\][{}]+)""",
    re.DOTALL,
)
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|(.))", re.DOTALL)
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
_DECIMAL = re.compile(r"-?\d+\.\d+")
_FLAGS = {"true": True, "yes": True, "false": False, "no": False, "null": None, "none": None}
_NAMES_A_PLACE = re.compile("country|region|locale|lang", re.IGNORECASE)
"""Under such a key, "NO" is Norway."""
_CALL_WENT_WELL = ("ok", "success")
_LONGEST_LABEL = 80
_MAX_DEPTH = 100


@dataclass
class Item:
    """One of the objects in a list, such as a product among search results."""

    siblings: int
    """The same for all items of one list."""
    fields: list[tuple[str, str]] = field(default_factory=list)
    """Each key, at any depth, with its text or number."""
    flags: list[tuple[str, bool | None]] = field(default_factory=list)


@dataclass
class Records:
    """What a context says, once its records are read."""

    lines: list[str] = field(default_factory=list)
    """The prose around the records, and a line for each field that has a value or is true."""
    flags: list[tuple[str, bool | None]] = field(default_factory=list)
    """The keys whose value is true, false or null."""
    values: list[str] = field(default_factory=list)
    """The texts and numbers, without their keys."""
    statuses: list[str] = field(default_factory=list)
    """The values of the keys that end in "status"."""
    hours: list[tuple[str, str]] = field(default_factory=list)
    """The keys that name days of the week, each with its value."""
    items: list[Item] = field(default_factory=list)
    prose: int = 0
    """How many characters stand outside the records."""


@dataclass
class _Open:
    """An object or a list that has not been closed yet."""

    key: str
    is_list: bool
    label: str = ""
    """Its first field, if that is a short text. It names what the other fields are about."""
    fields: int = 0
    start: int = 0
    item: Item | None = None
    """The innermost item that it is, or is in."""


def has_records(text: str) -> bool:
    return "{" in text and _KEY.search(text) is not None


def read_records(text: str, decimal_mark: str, *, nested: bool = False) -> Records:
    records, place = Records(), 0
    while start := _KEY.search(text, place):
        prose = text[place : start.start()]
        records.lines.append(prose)
        records.prose += len(prose.strip("[], \n"))
        place = _read_one(text, start.start(), records, decimal_mark, nested)
    records.lines.append(text[place:])
    records.prose += len(text[place:].strip())
    if not nested and (days := days_open(records.hours)):
        records.lines.append(f"open {days} days a week")
    return records


def _read_one(text: str, start: int, records: Records, decimal_mark: str, nested: bool) -> int:
    """Add the record that opens at `start`, and return where it ends."""
    opened: list[_Open] = []
    key, depth, after_bare = "", 0, False
    for token in _TOKEN.finditer(text, start):
        double, single, colon, bracket, bare = token.groups()
        if bare and after_bare and text[token.start() - 2 : token.start()].strip().isalpha():
            return token.start()  # Two bare words in a row are prose: the record was cut short.
        after_bare = bool(bare)
        if bracket in ("{", "["):
            depth += 1
            if depth <= _MAX_DEPTH:
                outer = opened[-1] if opened else _Open("", is_list=False, start=-1)
                item = outer.item
                # An outermost list's bracket is not read, so records in a row count as its items.
                if bracket == "{" and (outer.is_list or not opened):
                    records.items.append(item := Item(outer.start))
                opened.append(_Open(key, bracket == "[", outer.label, 0, token.start(), item))
        elif bracket:
            depth -= 1
            if depth == 0:
                return token.end()
            if depth < _MAX_DEPTH:
                key = opened.pop().key
        elif colon:
            key = _as_words(_unescaped(double or single or "")[:_LONGEST_LABEL])
        elif (value := bare or _unescaped(double or single or "")).lower() in _FLAGS and (
            value != "NO" or not _NAMES_A_PLACE.search(key)
        ):
            records.flags.append((key, _FLAGS[value.lower()]))
            if item := opened[-1].item:
                item.flags.append(records.flags[-1])
            if _FLAGS[value.lower()]:
                records.lines.append(_line(opened[-1], key, "", is_text=False))
        elif not nested and has_records(value):
            # A tool's result is often JSON inside a string.
            inner = read_records(value, decimal_mark, nested=True)
            records.lines += inner.lines
            records.flags += inner.flags
            records.values += inner.values
            records.statuses += inner.statuses
            records.hours += inner.hours
            records.items += inner.items
        else:
            if bare and decimal_mark == "," and _DECIMAL.fullmatch(bare):
                value = value.replace(".", ",")
            records.values.append(value)
            if item := opened[-1].item:
                item.fields.append((key, value))
            if is_about_days(key):
                records.hours.append((key, value[:_LONGEST_LABEL]))
            # A call's own status, such as 200 or "ok", says nothing of what it returned.
            if not bare and key.lower().endswith("status") and value.lower() not in _CALL_WENT_WELL:
                records.statuses.append(value[:_LONGEST_LABEL])
            records.lines.append(_line(opened[-1], key, value, is_text=not bare))
    return len(text)


def _line(within: _Open, key: str, value: str, *, is_text: bool) -> str:
    if is_text and "_" in value and " " not in value:
        value = _as_words(value)  # A constant, such as IN_TRANSIT.
    names_it = not within.is_list and not within.fields and is_text and len(value) <= _LONGEST_LABEL
    within.fields += 1
    if names_it and not any(map(str.isdigit, value[:1])):
        within.label = f"{key}: {value}"
        return f"{within.key}: {within.label}"
    parent = "" if within.is_list else within.key
    return ": ".join((within.label, parent, key, *run_together(key), value))


def _as_words(name: str) -> str:
    return _CAMEL_CASE.sub(" ", name).replace("_", " ")


def run_together(key: str) -> list[str]:
    """How prose may write the neighbouring words of a key: "wifi" for "Wi Fi"."""
    return [first + second for first, second in pairwise(words(key))]


def _unescaped(string: str) -> str:
    return _ESCAPE.sub(_character, string) if "\\" in string else string


def _character(escape: re.Match[str]) -> str:
    if code := escape[1] or escape[2]:
        return chr(int(code, 16))
    return "\n" if escape[3] in "nrt" else escape[3]
