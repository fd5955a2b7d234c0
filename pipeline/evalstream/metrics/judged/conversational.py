"""Is the answer a good move in its conversation?"""

from collections.abc import Sequence
from functools import cached_property
from statistics import fmean

from evalstream.llm.prompt import Task
from evalstream.llm.scales import text_in
from evalstream.llm.verdict import Verdict
from evalstream.metrics.judged.base import JudgedMetric, exchange, given, guidance, transcript
from evalstream.model.result import Score
from evalstream.model.turn import Turn

DIMENSIONS = {
    "memory": "it recalls and respects the history; 1 if there is nothing that it needs to recall",
    "language": "it is in the expected language or, if none is given, in the user's",
    "quality_maxim": "it is truthful, and claims no more than it can back up",
    "quantity_maxim": "it says as much as is needed, and no more",
    "relation_maxim": "it is on the subject",
    "manner_maxim": "it is clear, orderly and unambiguous",
    "sensibleness": "it makes sense at this point of the conversation",
}


class Conversational(JudgedMetric):
    """The mean of seven dimensions of dialogue, judged with the conversation so far."""

    needs = ("answer", "history")
    instructions = (
        "You assess an assistant's latest answer as a move in a conversation. The history, if "
        "there is one, is what was said before; rate only the latest answer. An observation or a "
        "reference, if there is one, tells you what a good answer would do.\n\n"
        "Rate how far each of these is true of it, from 0 (not at all) to 1 (fully):\n"
        + "\n".join(f"- {name}: {meaning}" for name, meaning in DIMENSIONS.items())
    )

    @cached_property
    def task(self) -> Task:
        return Task(self.instructions, dict.fromkeys(DIMENSIONS, self.scale.schema))

    def sections(self, turn: Turn) -> dict[str, str]:
        before = given(expected_language=turn.language, history=transcript(turn.history or ()))
        return {**before, **exchange(turn), **guidance(turn)}

    def read(self, verdict: Verdict) -> Score:
        ratings = {name: self.scale.read(verdict, name)[0] for name in DIMENSIONS}
        return Score.ok(fmean(ratings.values()), text_in(verdict, "reason"), **ratings)

    async def score_session(self, turns: Sequence[Turn], scores: Sequence[Score]) -> Score:
        session = await super().score_session(turns, scores)
        if session.status != "ok":
            return session
        for name in DIMENSIONS:
            ratings = [Score(value=score.details.get(name)) for score in scores]
            mean = await super().score_session(turns, ratings)
            session.details[name] = mean.value
            for end in ("ci_low", "ci_high"):
                if end in mean.details:
                    session.details[f"{name}_{end}"] = mean.details[end]
        return session
