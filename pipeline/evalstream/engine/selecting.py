"""Which turns a metric is called on, and what `reads: question` shows it of them."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pydantic_core import to_jsonable_python

from evalstream.engine import records
from evalstream.metrics.base import Metric
from evalstream.metrics.selection import Audit, MetricSelection, audits_of, selection_of
from evalstream.model.audit import Pick, picks_in
from evalstream.model.evidence import evidence_in, with_evidence
from evalstream.model.result import Score
from evalstream.model.turn import Turn
from evalstream.model.work import Scores, SessionWork, TurnWork

_MOST_PICKS = 20
_NESTED = frozenset({"source", "model_call", "runner", "event_time"})


class Selector:
    """For one metric that doesn't run on every turn."""

    def __init__(self, selection: MetricSelection) -> None:
        self.waits_for = list(selection.when)
        self._selection, self._fields = selection, selection.fields

    def matches(self, session: SessionWork, work: TurnWork | None) -> bool:
        """`where` looks at the turn's or the session's result, as it would be with no scores."""
        if not (where := self._selection.where):
            return True
        if work is None:
            result = records.session_result(session, {}, "complete")
        else:
            result = records.turn_result(session, work)
        own = vars(result)
        fields = {
            name: to_jsonable_python(own[name]) if name in _NESTED else own[name]
            for name in self._fields
        }
        if session.shadow_of is not None:
            # A candidate can be compared with production only if it gets the same metrics.
            fields["assistant_id"] = [result.assistant_id, session.shadow_of]
        return where.matches(fields)

    def follows(self, session: SessionWork, work: TurnWork | None, scores: Scores) -> bool:
        """Asked once the metrics in `waits_for` have their scores."""
        return self._selection.follows(scores)


class Auditor(Selector):
    """For a metric that audits others, and runs on no other turn."""

    def __init__(self, audits: Mapping[str, Audit]) -> None:
        super().__init__(MetricSelection())
        self.waits_for, self._audits = list(audits), audits

    def follows(self, session: SessionWork, work: TurnWork | None, scores: Scores) -> bool:
        return work is not None and bool(self._picks(session, work, scores))

    def with_picks(self, own: Score, session: SessionWork, work: TurnWork, scores: Scores) -> Score:
        """Its score, saying why the turn was picked. A failed call's does too, to count as lost."""
        if not (picks := self._picks(session, work, scores)):
            return own
        # A backfill reuses a verdict for a metric's new version, and the old one still needs it.
        every = {(pick["metric"], pick["version"]): pick for pick in (*picks_in(own), *picks)}
        kept = list(every.values())[-max(_MOST_PICKS, len(picks)) :]
        return own.model_copy(update={"details": own.details | {"audits": kept}})

    def _picks(self, session: SessionWork, work: TurnWork, scores: Scores) -> list[Pick]:
        if session.shadow_of is not None:
            return []
        # One draw serves all the audited metrics, so that they share calls where they can.
        turn_id, picks = records.id_of("turn", session, work.batch.qa_id), []
        for name, audit in self._audits.items():
            if (passed := scores[name].passed) is not None:
                chance = audit.passed if passed else audit.flagged
                if sampled(turn_id, chance):
                    version = scores[name].version
                    picks.append(
                        Pick(metric=name, version=version, flagged=not passed, chance=chance)
                    )
        return picks


def selectors(metrics: Sequence[Metric]) -> dict[str, Selector]:
    """For the metrics that don't run on every turn, by name."""
    selections = {metric.name: selection_of(metric) for metric in metrics}
    found = {name: Selector(each) for name, each in selections.items() if each.where or each.when}
    audits = audits_of(metrics)
    for name in {audit.by for audit in audits.values()}:
        found[name] = Auditor({of: audit for of, audit in audits.items() if audit.by == name})
    return found


def sampled(key: str, share: float) -> bool:
    """The same for every worker and run, and nested: a 1% sample lies within a 10% one."""
    if share >= 1:
        return True
    digest = hashlib.sha256(key.encode("utf-8", "replace")).digest()
    return int.from_bytes(digest[:8]) < share * 2**64


def question_of(turn: Turn) -> Turn:
    """The turn with its question in the answer's place, and nothing else that was said."""
    return replace(
        turn, assistant=turn.query, query="", history=None, agentic={}, logprobs={}, model_call=None
    )


def about_question(score: Score) -> Score:
    """The score of a metric that was shown `question_of` a turn, and took it for an answer."""
    if score.status == "skipped" and score.reason == "no_answer":
        return score.model_copy(update={"reason": "no_question"})
    if score.reason and score.reason.startswith("The answer "):
        score = score.model_copy(update={"reason": score.reason.replace("answer", "question", 1)})
    if not (found := evidence_in(score)):
        return score
    moved = [{**each, "field": "query"} if each["field"] == "assistant" else each for each in found]
    return with_evidence(score, moved)  # type: ignore[arg-type]
