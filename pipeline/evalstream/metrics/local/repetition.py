"""Whether the answer is stuck in a loop."""

import re

from evalstream.metrics.base import Metric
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
        return Score.ok(value, None if self.passes(value) else f"{value:.0%} of it is repeated.")
