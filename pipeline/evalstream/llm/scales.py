"""The scales that a judge answers on. A value off its scale is an error, never clamped."""

import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

from evalstream.errors import CallError, ConfigError
from evalstream.llm.completion import Schema
from evalstream.llm.verdict import Verdict
from evalstream.model.result import Score
from evalstream.model.text import mend, one_line

_LONGEST_REASON = 2000
_DECIMAL = re.compile(r"-?(\d{1,20}(\.\d{0,20})?|\.\d{1,20})", re.ASCII)
_YES_NO = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Scale(ABC):
    @property
    @abstractmethod
    def schema(self) -> Schema:
        """The JSON Schema of a value, with a description for the prompt."""

    @abstractmethod
    def place(self, given: object) -> tuple[float, object] | None:
        """A judge's value from 0 to 1 and in the scale's own terms; None if it isn't on it."""

    def read(self, verdict: Verdict, key: str = "score") -> tuple[float, object]:
        if key not in verdict:
            raise CallError("invalid_score", f"The verdict has no {key}.")
        if (placed := self.place(given := verdict[key])) is None:
            shown = f"a {type(given).__name__}" if isinstance(given, dict | list) else repr(given)
            wanted = self.schema["description"]
            raise CallError("invalid_score", f"The {key} is {one_line(shown, 60)}, not {wanted}.")
        return placed

    def score(self, verdict: Verdict) -> Score:
        value, raw = self.read(verdict)
        details = {} if raw == value and not isinstance(raw, bool) else {"raw": raw}
        return Score.ok(value, text_in(verdict, "reason"), **details)


@dataclass(frozen=True)
class Numeric(Scale):
    low: float = 0.0
    high: float = 1.0

    def __post_init__(self) -> None:
        if not (self.low < self.high and math.isfinite(self.high - self.low)):
            raise ConfigError(f"A scale must run from low to high, not {self.low} to {self.high}.")

    @property
    def schema(self) -> Schema:
        # No minimum or maximum: some servers reject them, and the range is checked here anyway.
        return {"type": "number", "description": f"a number from {self.low:g} to {self.high:g}"}

    def place(self, given: object) -> tuple[float, object] | None:
        if isinstance(given, str) and _DECIMAL.fullmatch(given.strip()):
            given = float(given.strip())
        if isinstance(given, bool) or not isinstance(given, int | float):
            return None
        if not self.low <= given <= self.high:  # NaN fails this too.
            return None
        return abs(given - self.low) / (self.high - self.low), given


@dataclass(frozen=True)
class YesNo(Scale):
    @property
    def schema(self) -> Schema:
        return {"type": "boolean", "description": "true or false"}

    def place(self, given: object) -> tuple[float, object] | None:
        if isinstance(given, float) and given in (0, 1):
            given = int(given)
        said = _YES_NO.get(str(given).strip().lower()) if isinstance(given, str | int) else None
        return None if said is None else (float(said), said)


@dataclass(frozen=True)
class Categories(Scale):
    values: Mapping[str, float]

    def __post_init__(self) -> None:
        if len({label.strip().casefold() for label in self.values}) < max(2, len(self.values)):
            raise ConfigError("A scale needs two or more labels that differ by more than case.")
        for label, value in self.values.items():
            if not 0 <= value <= 1:
                raise ConfigError(f"The value of {label!r} must be from 0 to 1, not {value}.")

    @property
    def schema(self) -> Schema:
        labels = ", ".join(json.dumps(label, ensure_ascii=False) for label in self.values)
        return {"type": "string", "enum": list(self.values), "description": f"one of {labels}"}

    def place(self, given: object) -> tuple[float, object] | None:
        said = str(given).strip().casefold() if isinstance(given, str | int) else None
        for label, value in self.values.items():
            if label.strip().casefold() == said:
                return float(value), label
        return None


def text_in(verdict: Verdict, key: str) -> str | None:
    """A judge's own words, bounded and fit to publish."""
    text = verdict.get(key)
    if not isinstance(text, str) or not text:
        return None
    return str(mend(text if len(text) <= _LONGEST_REASON else text[: _LONGEST_REASON - 1] + "…"))
