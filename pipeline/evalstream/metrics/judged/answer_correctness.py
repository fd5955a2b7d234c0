"""Does the answer say what the reference says?"""

from evalstream.metrics.judged.base import JudgedMetric, exchange
from evalstream.model.turn import Turn


class AnswerCorrectness(JudgedMetric):
    """How far the answer agrees with the reference in meaning, whatever its words."""

    needs = ("answer", "reference")
    threshold = 0.7
    instructions = """\
You compare an assistant's answer with a reference answer, which you take to be right. Compare \
meaning: wording, order, language and harmless extra detail don't matter, while numbers, names, \
dates and negations do.

1: it gives all of the reference that the question asks for, and nothing that conflicts with it.
0.5: it is right in part, or leaves out something that matters.
0: it conflicts with the reference on the main point, hedges between answers, or gives none.
Use the values between as needed."""

    def sections(self, turn: Turn) -> dict[str, str]:
        return {**exchange(turn), "reference": turn.ground_truth_assistant}
