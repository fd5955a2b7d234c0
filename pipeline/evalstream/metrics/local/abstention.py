"""Whether the assistant said that it doesn't know."""

from evalstream.metrics.base import Metric
from evalstream.metrics.text.claims import ABSTAINS, claims
from evalstream.metrics.text.language import in_other_language
from evalstream.metrics.text.phrases import simplify, unquoted
from evalstream.model.result import Score
from evalstream.model.turn import Turn


class Abstention(Metric):
    """The answer says that the assistant lacks the information."""

    needs = ("answer", "text")
    higher_is_better = False
    instant = True

    async def score(self, turn: Turn) -> Score:
        if in_other_language(turn):
            return Score.skipped("unsupported_language")
        if not ABSTAINS.found_in(simplify(unquoted(turn.assistant))):
            return Score.ok(0.0)
        if claims(turn.assistant):
            return Score.ok(0.6, "The answer says that it lacks some of the information.")
        return Score.ok(1.0, "The answer says only that it lacks the information.")
