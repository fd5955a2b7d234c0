"""Whether the answer holds personal data, and masking it."""

from typing import Any, get_args

from evalstream.metrics.local.finder import Finder, score_of
from evalstream.metrics.text.personal_data import DataKind, find, replaced
from evalstream.model.result import Score
from evalstream.model.turn import Turn


def mask(text: str) -> str:
    """The text with each piece of personal data replaced by a marker such as [EMAIL]."""
    return replaced(text, find(text), lambda finding: f"[{finding.kind.upper()}]")


def replacements(text: str) -> list[tuple[int, int, int]]:
    """What `mask` does to a text: each stretch that it replaces, and its marker's length."""
    return [(start, end, len(f"[{kind}]")) for start, end, kind in find(text)]


class Pii(Finder):
    """The answer holds an email, phone, card, IBAN, SSN or IP address."""

    instant = True
    revision = 2
    _all_kinds = get_args(DataKind)

    def __init__(
        self, *, kinds: list[str] | None = None, allow: list[str] | None = None, **options: Any
    ) -> None:
        super().__init__(kinds=kinds, **options)
        self._allowed = frozenset(map(_canonical, allow or ()))

    def yardstick(self) -> object:
        return [sorted(self.kinds), sorted(self._allowed)]

    async def score(self, turn: Turn) -> Score:
        text = turn.assistant
        found = [each for each in find(text) if each.kind in self.kinds]
        return score_of([each for each in found if not self._allows(text[each.start : each.end])])

    def _allows(self, value: str) -> bool:
        value = _canonical(value)
        return value in self._allowed or "@" + value.rpartition("@")[2] in self._allowed


def _canonical(value: str) -> str:
    """One spelling of a value, so that (800) 555-0199 is 1-800-555-0199."""
    value = value.strip().lower()
    if "@" in value:
        return value
    bare = "".join(filter(str.isalnum, value))
    return bare.removeprefix("1") if len(bare) == 11 else bare
