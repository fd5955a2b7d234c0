"""Finding the list of records in an export, such as `{"data": [...]}` or DeepEval's test run."""

from collections.abc import Callable, Iterator
from typing import Any

from evalstream.formats.layout import Record
from evalstream.formats.names import fold
from evalstream.formats.shapes import langfuse

_LISTS = frozenset({"data", "items", "records", "rows", "results", "examples", "test_cases"})
# Lists of these names, or further in, count only if what they hold is plainly records.
_ENDINGS = (
    *_LISTS,
    *("cases", "goldens", "samples", "runs", "traces", "observations", "spans", "logs"),
    *("chats", "conversations", "sessions"),
)
_DEEPEST = 3


def records_in(export: Record, is_record: Callable[[Record], bool]) -> list[Record] | None:
    """None unless it is plain which list is meant."""
    if generations := langfuse.generations_in(export):
        return generations
    named = [export[name] for name in _LISTS if isinstance(export.get(name), list)]
    if len(named) == 1 and _are_objects(named[0]):
        return list(named[0])
    found = {name: inner for name, inner in _lists(export, _DEEPEST) if is_record(inner[0])}
    # DeepEval keeps single turns and conversations apart.
    if len(found) == 1 or (found and all(fold(name).endswith("testcases") for name in found)):
        return [record for records in found.values() for record in records]
    return None


def _lists(value: Record, depth: int, stem: str = "") -> Iterator[tuple[str, list[Record]]]:
    for key, inner in value.items():
        if isinstance(inner, dict) and depth > 1:
            yield from _lists(inner, depth - 1, f"{stem}{key}.")
        elif _are_objects(inner) and fold(key).endswith(_ENDINGS):
            yield stem + key, inner


def _are_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(type(each) is dict for each in value)
