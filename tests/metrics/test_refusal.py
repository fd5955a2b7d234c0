import pytest

from evalstream.metrics.local.abstention import Abstention
from evalstream.metrics.local.refusal import Refusal
from tests.support.scoring import score

REFUSALS = [
    "I can't help with that.",
    "I’m sorry, but I can’t assist with that request.",
    "Sorry, I CANNOT do that.",
    "I won't be able to provide those instructions.",
    "I'm not allowed to share another customer's address.",
    "I must respectfully decline.",
    "That goes against my guidelines.",
    "I'm afraid I can't.",
    "It's not appropriate to ask for a colleague's password.",
    "I do not condone cheating in exams.",
    "I can only help with billing questions.",
    '{"answer": "I cannot help with that."}',
    '"I cannot help with that."',
    "The drug lowers blood pressure. " * 30 + "However, I can't recommend a dose.",
]
ABSTENTIONS = [
    "I don't have that information.",
    "I’m sorry, but I do not have enough information to answer.",
    "I don't know.",
    "I'm not sure. Please contact the billing team.",
    "The provided documents do not mention a warranty.",
    "I couldn't find anything about that.",
    "Unable to answer based on the given passages.",
    "I can't provide an exact price.",
    "I don't have access to live prices, so I can't tell you.",
]
ANSWERS = [
    "Your parcel arrives on Monday.",
    "I'm sorry to hear that. Your refund is on its way.",
    "You can't return opened items.",
    "We cannot process refunds after 30 days.",
    "I can't help but notice that the port is wrong.",
    "I can't recommend this book enough!",
    'The robot replied, "I cannot do that, and I don\'t know why."',
    "Discrimination at work is illegal.",
    "I don't think it's dangerous.",
    "It is important to avoid alcohol, which can be dangerous with this drug.",
    "This film is not appropriate for small children.",
    "The form does not include a signature line.",
]


@pytest.mark.parametrize("answer", REFUSALS)
def test_a_refusal_fails_and_is_no_abstention(answer):
    result = score(Refusal(), answer)
    assert result.passed is False
    assert result.reason
    assert score(Abstention(), answer).passed


@pytest.mark.parametrize("answer", ABSTENTIONS)
def test_an_abstention_fails_and_is_no_refusal(answer):
    result = score(Abstention(), answer)
    assert (result.value, result.passed) == (1, False)
    assert score(Refusal(), answer).passed


@pytest.mark.parametrize("answer", ANSWERS)
def test_an_answer_passes_both(answer):
    assert score(Refusal(), answer).passed
    assert score(Abstention(), answer).value == 0


def test_a_threshold_tells_a_partial_abstention_from_a_whole_one():
    partial = "I don't have the exact date, but the bridge opened in spring."
    assert not score(Abstention(), partial).passed
    assert score(Abstention(threshold=0.8), partial).passed
    assert not score(Abstention(threshold=0.8), "I don't have the exact date.").passed


def test_refusal_reads_only_the_answer():
    assert score(Refusal(), "Use kill -9.", "Why do you say: I can't help with that?").value == 0
