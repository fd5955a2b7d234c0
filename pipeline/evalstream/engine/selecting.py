"""Whether a metric's `where` and `when` take a turn in, and what `reads: question` shows it."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic_core import to_jsonable_python

from evalstream.engine import records
from evalstream.metrics.base import Metric
from evalstream.metrics.selection import Selection, selection_of
from evalstream.model.evidence import evidence_in, with_evidence
from evalstream.model.result import Score
from evalstream.model.turn import Turn
from evalstream.model.work import Scores, SessionWork, TurnWork

_NESTED = frozenset({"source", "model_call", "runner", "event_time"})


class Selector:
    """For one metric that doesn't run on every turn."""

    def __init__(self, selection: Selection) -> None:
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

    def follows(self, scores: Scores) -> bool:
        return self._selection.follows(scores)


def selectors(metrics: Sequence[Metric]) -> dict[str, Selector]:
    selections = {metric.name: selection_of(metric) for metric in metrics}
    return {name: Selector(each) for name, each in selections.items() if each.where or each.when}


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
