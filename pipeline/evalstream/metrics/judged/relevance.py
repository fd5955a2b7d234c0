"""Does the answer address the question?"""

from evalstream.metrics.judged.base import JudgedMetric


class Relevance(JudgedMetric):
    """How directly the answer addresses the question, whether or not it is true."""

    _compares = True
    instructions = """\
You assess how directly an assistant's answer addresses the user's question. Whether the answer \
is true is not your concern.

1: it addresses all that was asked, with nothing beside the point. A needed clarifying question, \
or a tool call that serves the request, belongs here.
0.5: it addresses only a part, or buries the answer in other matter.
0: it is about something else, or evades the question.
Use the values between as needed."""
