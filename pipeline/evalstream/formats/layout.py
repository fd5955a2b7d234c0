"""Finding a turn's fields in a record: by the input's `fields`, else by their usual names."""

import re
from collections.abc import Collection, Iterable
from typing import Any

from evalstream.errors import UnreadableError
from evalstream.formats.names import (
    FLAT_NAMES,
    MODEL_NAMES,
    TEXT_FIELDS,
    fold,
    how_to_map,
    meanings,
    rivals,
)
from evalstream.formats.paths import JsonPath
from evalstream.formats.values import is_missing, quoted

Record = dict[str, Any]

_MOST_PLANS = 256
_MOST_PLAN_CHARACTERS = 4000


class Layout:
    def __init__(self, fields: dict[str, str | None], where: Collection[str] = ()) -> None:
        self.paths = {
            MODEL_NAMES.get(name, name): JsonPath(path) if path else None
            for name, path in fields.items()
        }
        self._taken = set(fields.values())
        # A condition on `error.code` is one on `error`, and one on a field's path is on that field.
        roots = [re.split(r"[.\[]", path.removeprefix("$."))[0] for path in where]
        named = [name.removeprefix("extra.") for name, path in fields.items() if path in where]
        self.in_where = frozenset(map(fold, [*where, *roots, *named]))
        """The folded keys on which the input's `where` has a condition."""
        # A topic's messages nearly all have the same keys, so their meaning is worked out once.
        self._plans: dict[tuple[str, ...], dict[str, list[str]]] = {}
        self._renames: dict[tuple[str, ...], list[tuple[str, list[str]]]] = {}

    def mapped(self, record: Record) -> Record:
        """The fields that `fields` names; None for those that this record lacks."""
        return {name: path and path.find(record) for name, path in self.paths.items()}

    def plan(self, keys: Iterable[str]) -> dict[str, list[str]]:
        """For each field that `fields` leaves open, the keys that may hold it."""
        known = tuple(keys)
        plan = self._plans.get(known)
        if plan is None:
            found = meanings(key for key in known if key not in self._taken)
            plan = {field: keys for field, keys in found.items() if field not in self.paths}
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
                self._renames.clear()
            if len(known) + sum(map(len, known)) <= _MOST_PLAN_CHARACTERS:
                self._plans[known] = plan
        return plan

    def renamed(self, record: Record, but: tuple[str, ...] = ()) -> Record:
        """A copy with the data model's names. Unknown keys stay as they are."""
        turn = record.copy()
        if (renames := self._renames.get(known := tuple(record))) is None:
            renames = [(field, keys) for field, keys in self.plan(known).items() if keys != [field]]
            if known in self._plans:
                self._renames[known] = renames
        for field, keys in renames:
            if field in but:
                continue
            key = keys[0] if len(keys) == 1 else _choose(field, keys, record)
            if key != field:
                turn[field] = turn.pop(key)
        return turn


def _choose(field: str, keys: list[str], record: Record) -> str:
    filled = [key for key in keys if not is_missing(record[key]) and record[key] != ""]
    if not filled:
        return keys[0]
    contested = [key for key in rivals(field, keys) if key in filled]
    if any(record[key] != record[contested[0]] for key in contested):
        raise UnreadableError("ambiguous", which_of(field, contested))
    # Our own name settles it even when empty: `answer` beside it may well be the reference.
    return keys[0] if field in TEXT_FIELDS and not rivals(field, keys) else filled[0]


def which_of(field: str, keys: list[str]) -> str:
    return (
        f"Each of {quoted(keys)} could be the {FLAT_NAMES.get(field, field)}. "
        f"Choose one with {how_to_map(field)}."
    )
