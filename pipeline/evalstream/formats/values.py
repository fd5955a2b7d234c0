"""A field's value as people log it, turned into what the data model holds.

Each function leaves alone what it can't convert, and validation then names the field.
"""

import json
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from evalstream.errors import UnreadableError
from evalstream.formats.embedded import opened
from evalstream.model.text import one_line

_PASSAGE_KEYS = ("page_content", "pageContent", "content", "text")
_DOCUMENT_KEYS = {*_PASSAGE_KEYS, "metadata", "id", "score", "source", "type", "lc", "kwargs"}
# Not `[1] Parcels are…`, which is how many prompts number their documents.
_ARRAY_STARTS = ('["', "['", "[{", "[]", "[null", "[None", "[ ", "[\n")
_COMPACT_TIME = re.compile(r"20\d\d[01]\d[0-3]\d(\d{4}|\d{6}|\d{9})?")
_UNIX_TIME = re.compile(r"\d{9,19}(\.\d+)?")
_YEAR_FIRST = re.compile(r"^(\d{4})[/.](\d\d)[/.](\d\d)")
_MAIL_DATE = re.compile(r"(\w{3}, )?\d\d? [A-Z][a-z]{2} \d{4} \d\d:\d\d:\d\d (GMT|[+-]\d{4})")
# Seconds pass this in the year 5138, and milliseconds passed it in 1973.
_MOST_SECONDS = 1e11
# A nested attribute repeats its parents' keys, which must not multiply a message's size.
_LONGEST_STEM = 100
_KINDS = {
    dict: "an object",
    list: "an array",
    str: "a string",
    int: "a number",
    float: "a number",
    bool: "true or false",
}


def is_missing(value: Any) -> bool:
    """Null, or the NaN that data frames write for it."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def json_type(value: Any) -> str:
    return _KINDS.get(type(value), "null")


def quote(value: Any) -> str:
    """A sentence that shows a little of a value, for `UnreadableError.quote`."""
    if isinstance(value, dict):
        return f"Its keys are {quoted(value)}." if value else ""
    return "" if isinstance(value, list) else f"It is {one_line(as_json(value), 40)}."


def quoted(keys: Iterable[str], most: int = 8) -> str:
    """Users' keys, few and short enough for an error."""
    names = list(keys)
    shown = ", ".join(repr(one_line(name, 30)) for name in names[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")


def as_id(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if type(value) in (int, float) else value


def key_text(key: bytes) -> str:
    """A record's key as the id of a session."""
    if key[0] == 0 and key[5:6] == key[-1:] == b'"' and len(key) > 7:
        key = key[6:-1]  # A JSON string in a Schema Registry frame.
    try:
        text = key.decode()
    except UnicodeDecodeError:
        return key.hex()
    return text if text.isprintable() else key.hex()


def as_text(value: Any) -> Any:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return as_json(value) if isinstance(value, int | float) and not is_missing(value) else value


def as_context(value: Any) -> Any:
    if isinstance(value, list):
        return [_passage(each) for each in value if not is_missing(each)]
    return _passage(value)


def opened_context(text: str) -> Any:
    """Exports of databases keep a list of passages as JSON in a string. A list of other records
    stays as it is, since any of their fields may ground the answer."""
    found = opened(text) if text.startswith(_ARRAY_STARTS) else None
    return as_context(found) if isinstance(found, list) and all(map(_is_passage, found)) else text


def _is_passage(value: Any) -> bool:
    if isinstance(value, dict):
        return _DOCUMENT_KEYS.issuperset(value)
    return isinstance(value, str) or is_missing(value)


def _passage(value: Any) -> str:
    text = document_text(value)
    return as_json(value) if text is None else text


def document_text(document: Any, *other_keys: str) -> str | None:
    if not isinstance(document, dict):
        return document if isinstance(document, str) else None
    # LangChain serialises a document's fields under `kwargs`.
    fields = inner if isinstance(inner := document.get("kwargs"), dict) else document
    for key in _PASSAGE_KEYS + other_keys:
        if isinstance(text := fields.get(key), str):
            return text
    return None


def as_attributes(value: Any, stem: str = "") -> Any:
    """A flat map: nested keys are joined by dots, and lists become JSON text."""
    if not isinstance(value, dict):
        return value
    flat: dict[str, Any] = {}
    for key, inner in value.items():
        if isinstance(inner, dict) and len(stem + key) < _LONGEST_STEM:
            flat |= as_attributes(inner, f"{stem}{key}.")
        elif isinstance(inner, dict | list):
            flat[stem + key] = as_json(inner)
        elif inner is not None and not (isinstance(inner, float) and not math.isfinite(inner)):
            flat[stem + key] = inner
    return flat


def as_time(value: Any, time_format: str | None) -> datetime | None:
    """ISO 8601, or Unix time in seconds to nanoseconds. With no zone it is UTC."""
    if is_missing(value) or value == "":
        return None
    try:
        time = _parse_time(value, time_format)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError, OSError, TypeError, re.error):
        raise UnreadableError(
            "wrong_shape",
            "event_time is not ISO 8601 or Unix time. Give its "
            "form with time_format (--time-format '%d/%m/%Y %H:%M'), or ignore it with "
            "`fields: {event_time: null}` (--field event_time=).",
            quote(value),
        ) from None


def _parse_time(value: Any, time_format: str | None) -> datetime:
    if isinstance(value, str):
        value = value.strip()
        if time_format:
            try:
                return datetime.strptime(value, time_format)
            except ValueError:
                pass
        if _MAIL_DATE.fullmatch(value):
            return parsedate_to_datetime(value)
        if not _UNIX_TIME.fullmatch(value):
            return datetime.fromisoformat(_YEAR_FIRST.sub(r"\1-\2-\3", value.removesuffix(" UTC")))
        value = float(value) if "." in value else int(value)
    elif time_format and type(value) in (int, float):
        with suppress(ValueError):
            time = datetime.strptime(digits := as_id(value), time_format)
            # `strptime` takes months and hours of one digit, and so would take many a Unix time.
            if time.strftime(time_format) == digits:
                return time
    if type(value) not in (int, float):
        if isinstance(value, datetime):
            return value
        raise TypeError
    if 1e9 < value < 1e10:
        return datetime.fromtimestamp(value, UTC)
    # As Unix time, 202401151030 is in 1976 and 20240115103000 in 2611.
    digits, _, fraction = as_id(value).partition(".")
    if _COMPACT_TIME.fullmatch(digits) and (len(digits) == 14 or not fraction):
        digits = (digits + fraction).ljust(17, "0")
        return datetime.fromisoformat(f"{digits[:8]}T{digits[8:14]}.{digits[14:]}")
    seconds = value
    for _ in ("milliseconds", "microseconds", "nanoseconds"):
        if seconds > _MOST_SECONDS:
            seconds /= 1000
    return datetime.fromtimestamp(seconds, UTC)
