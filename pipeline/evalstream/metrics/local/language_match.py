"""Whether the answer is in the right language."""

from typing import Any

from evalstream.errors import ConfigError, suggest
from evalstream.metrics.base import Metric
from evalstream.metrics.text.language import NAMES, code_of, detect
from evalstream.model.result import Score
from evalstream.model.turn import Turn

_SOURCES = ("session", "query")


class LanguageMatch(Metric):
    """The answer is in the session's language, or else in the question's."""

    needs = ("answer", "text")
    instant = True

    def __init__(self, *, expected: str = "session", **options: Any) -> None:
        super().__init__(**options)
        self.expected = expected if expected in _SOURCES else code_of(expected) or ""
        if self.expected not in (*_SOURCES, *NAMES):
            hint = suggest(expected.lower(), [*_SOURCES, *NAMES.values()])
            raise ConfigError(f"expected can't be {expected!r}. {hint}")

    def yardstick(self) -> object:
        return self.expected

    async def score(self, turn: Turn) -> Score:
        expected = self._expected(turn)
        if not expected <= NAMES.keys():
            return Score.skipped("unsupported_language")
        detected = detect(turn.assistant)
        if not expected or not detected:
            return Score.skipped("unknown_language")
        details = {"expected": sorted(expected), "detected": sorted(detected)}
        if expected & detected:
            return Score.ok(1.0, None, **details)
        return Score.ok(0.0, f"It is in {_name(detected)}, not {_name(expected)}.", **details)

    def _expected(self, turn: Turn) -> frozenset[str]:
        if self.expected not in _SOURCES:
            return frozenset({self.expected})
        if self.expected == "session" and (declared := code_of(turn.language)):
            return frozenset({declared})
        return detect(turn.query)


def _name(codes: frozenset[str]) -> str:
    return " or ".join(
        NAMES[code].title() if code in NAMES else "another script" for code in sorted(codes)
    )
