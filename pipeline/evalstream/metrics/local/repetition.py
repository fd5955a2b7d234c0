"""Whether the answer is stuck in a loop."""

import re

from evalstream.metrics.base import Metric
from evalstream.model.evidence import evidence
from evalstream.model.result import Score
from evalstream.model.turn import Turn

# Chinese, Japanese and Thai have no spaces, and a loop may have none either: so a long run is cut.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff"
_TOKEN = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\s|{_UNSPACED}]{{1,16}}")
_TABLE_RULE = re.compile(r"\|[ :|-]{3,400}")
_RUN = 4


class Repetition(Metric):
    """The share of the answer that repeats an earlier part of it."""

    needs = ("answer", "text")
    higher_is_better = False
    instant = True

    async def score(self, turn: Turn) -> Score:
        tokens = _TOKEN.findall(_TABLE_RULE.sub(" ", turn.assistant.lower()))
        runs = len(tokens) - _RUN + 1
        if runs < 1:
            return Score.ok(0.0)
        distinct = len(set(zip(*(tokens[shift:] for shift in range(_RUN)), strict=False)))
        value = round(1 - distinct / runs, 4)
        if self.passes(value):
            return Score.ok(value)
        found = evidence(_repeats(turn.assistant))
        return Score.ok(value, f"{value:.0%} of it is repeated.", evidence=found)


def _repeats(text: str) -> list[tuple[int, int, str]]:
    """The stretches whose every run of tokens has come before."""
    tokens = list(_TOKEN.finditer(_TABLE_RULE.sub(lambda rule: " " * len(rule[0]), text)))
    seen: set[tuple[str, ...]] = set()
    spans: list[tuple[int, int, str]] = []
    for run in zip(*(tokens[shift:] for shift in range(_RUN)), strict=False):
        if (words := tuple(token[0].lower() for token in run)) in seen:
            joins = spans and run[0].start() <= spans[-1][1]
            spans.append((spans.pop()[0] if joins else run[0].start(), run[-1].end(), "repeated"))
        seen.add(words)
    return spans
