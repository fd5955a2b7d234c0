"""Whether the answer is neither too short nor too long."""

from typing import Any

from evalstream.errors import ConfigError
from evalstream.metrics.base import Metric
from evalstream.model.result import Score
from evalstream.model.turn import Turn

_DEFAULT_MAX_WORDS = 500


class Length(Metric):
    """The answer's length is within bounds."""

    needs = ("answer", "text")
    threshold = 1.0
    instant = True

    def __init__(
        self,
        *,
        min_words: int | None = None,
        max_words: int | None = None,
        min_chars: int | None = None,
        max_chars: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if {min_words, max_words, min_chars, max_chars} == {None}:
            max_words = _DEFAULT_MAX_WORDS
        self._bounds = {"words": (min_words, max_words), "chars": (min_chars, max_chars)}
        for unit, (least, most) in self._bounds.items():
            if least is not None and least < 0:
                raise ConfigError(f"min_{unit} must be at least 0, not {least}.")
            if most is not None and most < max(least or 0, 1):
                raise ConfigError(f"max_{unit} must be at least {max(least or 0, 1)}, not {most}.")

    def yardstick(self) -> object:
        return self._bounds

    async def score(self, turn: Turn) -> Score:
        text = turn.assistant.strip()
        sizes = {"words": len(text.split()), "chars": len(text)}
        value, reason = 1.0, None
        for unit, (least, most) in self._bounds.items():
            size = sizes[unit]
            if least and size / least < value:
                value, reason = size / least, f"It has {size} {unit}, under min_{unit} {least}."
            if most and size and most / size < value:
                value, reason = most / size, f"It has {size} {unit}, over max_{unit} {most}."
        return Score.ok(value, reason, **sizes)
