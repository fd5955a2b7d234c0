"""The base of the metrics whose findings are counted, by kind, in `findings_total`."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from evalstream.errors import ConfigError, suggest
from evalstream.metrics.base import Metric
from evalstream.model.evidence import evidence
from evalstream.model.result import Score


class Finder(Metric):
    """Fails an answer that holds something which must not get out."""

    needs = ("answer", "text")
    higher_is_better = False
    _all_kinds: ClassVar[Sequence[str]]

    def __init__(
        self, *, kinds: list[str] | None = None, allow: list[str] | None = None, **options: Any
    ) -> None:
        super().__init__(**options)
        if isinstance(kinds, str) or isinstance(allow, str):
            raise ConfigError(f"{'kinds' if isinstance(kinds, str) else 'allow'} must be a list.")
        self._allowed = frozenset(allow or ())
        self.kinds = frozenset(self._all_kinds if kinds is None else kinds)
        for unknown in sorted(self.kinds.difference(self._all_kinds)):
            raise ConfigError(f"kinds has no kind {unknown!r}. {suggest(unknown, self._all_kinds)}")
        if not self.kinds:
            raise ConfigError(f"kinds must name at least one of: {', '.join(self._all_kinds)}.")

    def yardstick(self) -> object:
        return [sorted(self.kinds), sorted(self._allowed)]


def score_of(found: Sequence[tuple[int, int, str]]) -> Score:
    if not found:
        return Score.ok(0.0)
    kinds = sorted({kind for _, _, kind in found})
    reason = f"The answer holds: {', '.join(kinds)}."
    return Score.ok(1.0, reason, kinds=kinds, count=len(found), evidence=evidence(found))


def kinds_found(score: Score, known: Iterable[str]) -> list[str]:
    """Those of the known kinds that a score found. A subclass may put anything in `details`."""
    kinds = score.details.get("kinds")
    return [kind for kind in known if kind in kinds] if isinstance(kinds, list) else []
