"""A field's value as people log it, turned into what the data model holds.

Each function leaves alone what it can't convert, and validation then names the field.
"""

import json
import math
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from evalstream.errors import UnreadableError
from evalstream.model.text import one_line

_PASSAGE_KEYS = ("page_content", "pageContent", "content", "text")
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


def kind_of(value: Any) -> str:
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


def as_text(value: Any) -> Any:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return as_json(value) if isinstance(value, int | float) and not is_missing(value) else value


def as_context(value: Any) -> Any:
    if isinstance(value, list):
        return [_passage(each) for each in value if not is_missing(each)]
    return _passage(value)


def _passage(value: Any) -> str:
    if isinstance(value, dict):
        value = next((value[k] for k in _PASSAGE_KEYS if isinstance(value.get(k), str)), value)
    return value if isinstance(value, str) else as_json(value)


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
        value = float(value)
    if type(value) not in (int, float):
        raise TypeError
    for _ in ("milliseconds", "microseconds", "nanoseconds"):
        if value > _MOST_SECONDS:
            value /= 1000
    return datetime.fromtimestamp(value, UTC)
