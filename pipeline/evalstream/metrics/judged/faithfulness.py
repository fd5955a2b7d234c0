"""Is each claim of the answer backed by the context?"""

from collections import Counter
from functools import cached_property

from evalstream.errors import CallError
from evalstream.llm.prompt import Task, strict_object
from evalstream.llm.scales import Categories, text_in
from evalstream.llm.verdict import Verdict
from evalstream.metrics.judged.base import JudgedMetric, exchange
from evalstream.model.result import Score
from evalstream.model.turn import Turn

_MOST_CLAIMS_SHOWN = 30
_LABELS = {"supported": 1.0, "unsupported": 0.0, "contradicted": 0.0}


class Faithfulness(JudgedMetric):
    """The share of the answer's claims that the context supports."""

    needs = ("answer", "text", "context")
    scale = Categories(_LABELS)
    instructions = """\
You check an assistant's answer against its context, claim by claim.

List each factual claim that the answer makes, as a short sentence that stands alone. Greetings, \
questions, opinions, offers to help and admissions of not knowing are not claims. Then label each \
claim by the context and any tool results alone, not by what you know:
- supported: they state it, or it plainly follows from them
- unsupported: they don't settle it
- contradicted: they say otherwise"""

    @cached_property
    def task(self) -> Task:
        claim = strict_object({"claim": {"type": "string"}, "verdict": self.scale.schema})
        description = (
            'a list, empty if the answer claims nothing, of objects with the keys "claim" (its '
            f'text) and "verdict" ({self.scale.schema["description"]})'
        )
        claims = {"type": "array", "items": claim, "description": description}
        return Task(self.instructions, {"claims": claims})

    def sections(self, turn: Turn) -> dict[str, str]:
        return {"context": turn.context, **exchange(turn)}

    def read(self, verdict: Verdict) -> Score:
        listed = verdict.get("claims")
        if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
            raise CallError("invalid_score", "The verdict has no list of labelled claims.")
        if not listed:
            return Score.skipped("no_claims")
        claims = [
            {"claim": text_in(each, "claim"), "verdict": self.scale.read(each, "verdict")[1]}
            for each in listed
        ]
        counts = Counter(claim["verdict"] for claim in claims)
        # If the list must be shortened, the faults are what a reader wants.
        claims.sort(key=lambda claim: claim["verdict"] == "supported")
        return Score.ok(
            counts["supported"] / len(claims),
            text_in(verdict, "reason"),
            **{label: counts[label] for label in _LABELS},
            claims=claims[:_MOST_CLAIMS_SHOWN],
        )
