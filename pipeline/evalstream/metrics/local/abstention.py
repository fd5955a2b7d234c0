"""Whether the assistant said that it doesn't know."""

from evalstream.metrics.local.phrase_metric import PhraseMetric
from evalstream.metrics.text.claims import claims
from evalstream.metrics.text.phrasebook import Kind, kinds_in
from evalstream.metrics.text.phrases import sentences, simplify, unquoted
from evalstream.model.evidence import evidence
from evalstream.model.result import Score
from evalstream.model.turn import Turn


class Abstention(PhraseMetric):
    """The answer says that the assistant lacks the information."""

    instant = True
    revision = 2

    async def score(self, turn: Turn) -> Score:
        own = unquoted(turn.assistant)
        languages = self.languages_of(own, turn)
        if not languages:
            return Score.skipped("unsupported_language")
        if Kind.LACKS not in kinds_in(simplify(own), languages):
            return Score.ok(0.0)
        spans = [
            (start, end, "abstention")
            for start, end in sentences(own)
            if Kind.LACKS in (kinds := kinds_in(simplify(own[start:end]), languages))
            and Kind.IDIOMS not in kinds
        ]
        if not spans:
            return Score.ok(0.0)
        if claims(turn.assistant, languages):
            value, reason = 0.6, "The answer says that it lacks some of the information."
        else:
            value, reason = 1.0, "The answer says only that it lacks the information."
        if self.passes(value):
            return Score.ok(value, reason)
        return Score.ok(value, reason, evidence=evidence(spans))
