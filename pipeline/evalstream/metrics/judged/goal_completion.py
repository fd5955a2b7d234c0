"""Did the user get what they came for?"""

from evalstream.metrics.judged.base import JudgedSessionMetric


class GoalCompletion(JudgedSessionMetric):
    """How much of what the user wanted was achieved by the end of the session."""

    instructions = """\
You read a whole conversation between a user and an assistant. Work out what the user came for, \
and assess how much of it they had by the end. Go by what was delivered, not by what the \
assistant promised or says that it did. A goal that the user withdrew doesn't count.

1: every goal was met.
0.5: some were met, or the user was given a workable next step.
0: none was met.
Use the values between as needed."""
