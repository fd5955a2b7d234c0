"""Whether the answer matches a pattern."""

from typing import Any

import re2  # type: ignore[import-untyped, unused-ignore]

from evalstream.errors import ConfigError
from evalstream.metrics.base import Metric
from evalstream.model.evidence import evidence
from evalstream.model.result import Score
from evalstream.model.turn import Turn


class Regex(Metric):
    """The answer matches a pattern that is required, or forbidden."""

    needs = ("answer", "text")
    instant = True

    def __init__(
        self, *, pattern: str, forbid: bool = False, ignore_case: bool = False, **options: Any
    ) -> None:
        super().__init__(**options)
        if not pattern:
            raise ConfigError("pattern is empty, so it would match every answer.")
        self.pattern = pattern
        self.ignore_case = ignore_case
        self.higher_is_better = not forbid
        # RE2 never backtracks, so no answer can make a pattern hang the worker.
        settings = re2.Options()
        settings.case_sensitive = not ignore_case
        settings.never_capture = True
        settings.log_errors = False
        try:
            self._compiled = re2.compile(pattern.encode(errors="replace"), settings)
        except re2.error as error:
            problem = error.args[0]
            problem = problem.decode(errors="replace") if isinstance(problem, bytes) else problem
            raise ConfigError(
                f"pattern can't be used: {problem}. "
                "The syntax is RE2's, which has no lookarounds or backreferences."
            ) from None

    def yardstick(self) -> object:
        return [self.pattern, self.ignore_case, self.higher_is_better]

    async def score(self, turn: Turn) -> Score:
        # Without this, $ would miss an answer that ends in a line break.
        text = turn.assistant.strip().encode(errors="replace")
        if found := self._compiled.search(text):
            if self.higher_is_better:
                return Score.ok(1.0)
            # The match is in bytes, and of the stripped text.
            margin = len(turn.assistant) - len(turn.assistant.lstrip())
            start, end = (margin + len(text[:at].decode(errors="replace")) for at in found.span())
            spans = [(start, end, "forbidden")] if start < end else []
            return Score.ok(1.0, "It has the forbidden pattern.", evidence=evidence(spans))
        return Score.ok(0.0, "It lacks the required pattern." if self.higher_is_better else None)
