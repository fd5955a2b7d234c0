"""Whether the assistant said nothing."""

from evalstream.metrics.base import Metric
from evalstream.model.result import Score
from evalstream.model.turn import Turn


class Empty(Metric):
    """The answer is blank. A turn that ends in a tool call is not."""

    needs = ()
    higher_is_better = False
    instant = True

    async def score(self, turn: Turn) -> Score:
        return Score.ok(0.0) if turn.answered else Score.ok(1.0, "The answer is blank.")
