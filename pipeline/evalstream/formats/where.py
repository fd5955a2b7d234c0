"""The `where` filter: conditions on any JSON value, all of which must hold."""

import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

from evalstream.errors import ConfigError, UnreadableError
from evalstream.formats.paths import JsonPath
from evalstream.formats.values import as_time

Scalar = str | bool | int | float | None
Conditions = Mapping[str, Scalar | Sequence[Scalar]] | Sequence[str] | str

_CONDITION = re.compile(r"([^=!<>~]+)(!=|<=|>=|==|!~|=|<|>|~)(.*)", re.DOTALL)
_ORDERS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_DATE = re.compile(r"\d{4}-\d\d")
_Test = Callable[[Any], bool]


class Where:
    """Takes `{"env": "prod", "kind": ["chat", "rag"]}` or `["env=prod", "score<0.5"]`."""

    def __init__(self, conditions: Conditions | None = None) -> None:
        if isinstance(conditions, Mapping):
            parsed = [(path, _one_of(path, wanted)) for path, wanted in conditions.items()]
        else:
            texts = [conditions] if isinstance(conditions, str) else conditions or ()
            parsed = [_parse(text) for text in texts]
        self.paths = [path for path, _ in parsed]
        self._tests = [test for _, test in parsed]

    def __bool__(self) -> bool:
        return bool(self._tests)

    def matches(self, value: Any) -> bool:
        return all(test(value) for test in self._tests)


def _one_of(path: str, wanted: Scalar | Sequence[Scalar]) -> _Test:
    choices = wanted if isinstance(wanted, list | tuple) else [wanted]
    tests = [_equals(_spelling(choice)) for choice in choices]
    return _at(path, lambda found: any(test(found) for test in tests))


def _parse(text: str) -> tuple[str, _Test]:
    match = _CONDITION.fullmatch(text)
    if not match:
        raise ConfigError(
            f"{text!r} is not a condition. Write PATH=VALUE, or use one of != < <= > >= ~ !~."
        )
    path, sign, wanted = (part.strip() for part in match.groups())
    if len(wanted) > 1 and wanted[0] == wanted[-1] and wanted[0] in "'\"":
        wanted = wanted[1:-1]
    if sign in _ORDERS:
        return path, _at(path, _ordered(_ORDERS[sign], wanted, text))
    test = _at(path, _contains(wanted) if "~" in sign else _equals(wanted))
    return path, (lambda value: not test(value)) if sign.startswith("!") else test


def _at(path: str, test: _Test) -> _Test:
    """Applies `test` to what is at `path`; of a list, any one element will do."""
    find = JsonPath(path).find

    def holds(value: Any) -> bool:
        found = find(value)
        return any(map(test, found)) if isinstance(found, list) else test(found)

    return holds


def _equals(wanted: str) -> _Test:
    number = _number(wanted)
    # A table's cells are all text, and spreadsheets write TRUE.
    is_word = wanted.lower() in ("true", "false", "null")

    def equals(found: Any) -> bool:
        if is_word:
            return _spelling(found).lower() == wanted.lower()
        if isinstance(found, str):
            return found == wanted
        return number is not None and _number(found) == number

    return equals


def _contains(wanted: str) -> _Test:
    folded = wanted.casefold()
    return lambda found: isinstance(found, str) and folded in found.casefold()


def _ordered(compare: Callable[[Any, Any], bool], wanted: str, text: str) -> _Test:
    bound = _number(wanted)
    if bound is not None:
        return lambda found: (number := _number(found)) is not None and compare(number, bound)
    if _DATE.match(wanted):
        return _ordered_in_time(compare, wanted)
    raise ConfigError(f"{text!r} must compare with a number or an ISO date.")


def _ordered_in_time(compare: Callable[[Any, Any], bool], wanted: str) -> _Test:
    bound = _time(wanted) or _time(f"{wanted}-01")

    def holds(found: Any) -> bool:
        if bound and (time := _time(found)):
            return compare(time, bound)
        # What is only the start of a time, such as a month, still sorts as text.
        return isinstance(found, str) and bool(_DATE.match(found)) and compare(found, wanted)

    return holds


def _time(value: Any) -> datetime | None:
    try:
        return as_time(value, None)
    except UnreadableError:
        return None


def _number(value: Any) -> int | float | None:
    if not isinstance(value, str):
        return value if type(value) in (int, float) else None
    try:
        # Long ids would lose digits as floats.
        return int(value) if value.isdecimal() else _finite(float(value))
    except ValueError:
        return None


def _finite(number: float) -> float | None:
    return number if math.isfinite(number) else None


def _spelling(value: Any) -> str:
    return "null" if value is None else str(value)
