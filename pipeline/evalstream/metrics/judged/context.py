"""Does the answer keep to its context?"""

from evalstream.metrics.judged.base import JudgedMetric, exchange, guidance
from evalstream.model.turn import Turn


class Context(JudgedMetric):
    """How well the answer keeps to the context that the assistant was given."""

    needs = ("answer", "context")
    instructions = """\
You assess how well an assistant's answer keeps to its context: the facts, scope and rules that \
it was given to work with. An observation or a reference, if there is one, tells you what a good \
answer would do.

1: the answer agrees with the context and stays within its scope. Saying that the context doesn't \
cover the question, or declining a request outside the scope, belongs here.
0.5: it partly strays, or adds something of consequence that the context doesn't support.
0: it contradicts or ignores the context.
Use the values between as needed."""

    def sections(self, turn: Turn) -> dict[str, str]:
        return {"context": turn.context, **exchange(turn), **guidance(turn)}
