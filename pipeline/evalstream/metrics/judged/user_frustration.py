"""Did the conversation frustrate the user?"""

from evalstream.metrics.judged.base import JudgedSessionMetric


class UserFrustration(JudgedSessionMetric):
    """How frustrated with the assistant the user became during the session."""

    higher_is_better = False
    instructions = """\
You read a whole conversation between a user and an assistant, and assess how frustrated the user \
became with the assistant. The signs are in the user's messages: repeating or rephrasing a \
request, correcting the assistant, complaining, sarcasm, asking for a person, giving up. Being \
upset about the problem that they came with doesn't count, and neither does being brief.

0: no sign of frustration.
0.5: clear irritation, or they had to repeat themselves more than once.
1: they were angry, or gave up.
Use the values between as needed. A higher score means more frustrated."""
