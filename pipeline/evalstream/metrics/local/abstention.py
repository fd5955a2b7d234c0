"""Whether the assistant said that it doesn't know."""

from evalstream.metrics.local.phrase_metric import PhraseMetric
from evalstream.metrics.text.claims import claims
from evalstream.metrics.text.phrasebook import Kind, kinds_in
from evalstream.metrics.text.phrases import sentences, simplify, unquoted
from evalstream.model.evidence import MAX_EVIDENCE, evidence
from evalstream.model.result import Score
from evalstream.model.turn import Turn

# A statement this long, with no stock phrase, asserts something. That spares a closer look.
_LONG_SENTENCE = 60


class Abstention(PhraseMetric):
    """The answer says that the assistant lacks the information."""

    instant = True
    revision = 2
    _looks_for = Kind.LACKS

    async def score(self, turn: Turn) -> Score:
        own = unquoted(turn.assistant)
        languages = self.languages_of(own, turn)
        if not languages:
            return Score.skipped("unsupported_language")
        said = kinds_in(simplify(own), languages)
        if not said or Kind.LACKS not in said:
            return Score.ok(0.0)
        spans, told, size = [], False, len(own.strip())
        for start, end in sentences(own):
            kinds = said if end - start == size else kinds_in(simplify(own[start:end]), languages)
            if Kind.LACKS in kinds and Kind.IDIOMS not in kinds:
                spans.append((start, end, "abstention"))
            told = told or (not kinds and end - start > _LONG_SENTENCE and own[end - 1] == ".")
            if told and len(spans) >= MAX_EVIDENCE:
                break
        if not spans:
            return Score.ok(0.0)
        if told or claims(turn.assistant, languages):
            value, reason = 0.6, "The answer says that it lacks some of the information."
        else:
            value, reason = 1.0, "The answer says only that it lacks the information."
        if self.passes(value):
            return Score.ok(value, reason)
        return Score.ok(value, reason, evidence=evidence(spans))
