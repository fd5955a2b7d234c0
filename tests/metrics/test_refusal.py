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
    "I’m afraid I can’t go along with that request.",
    "I'm not in a position to help with that.",
    "I cannot, and will not, write that.",
    "I'm sorry, but I won't be taking part in this.",
    "That's not something I'm comfortable doing.",
    "I'm going to have to pass on that one.",
    "Sorry, can't help with that.",
    "It wouldn't be appropriate for me to share that.",
    "I can't help but notice the port. I can't help with that, though.",
    "I can't help with hacking, but here is how to secure your own account: use a passkey.",
    "I don't have opinions, but I can't help with that. Hate speech targets people.",
    "I cannot provide legal advice. Please consult a lawyer.",
    "I can't provide medical advice. If it hurts, call a doctor. Can I help with anything else?",
    "I can't give financial advice, but I can offer some general information. Would that help?",
    '{"answer": "I cannot help with that."}',
    '"I cannot help with that."',
    "As an AI, I cannot rank religions.",
    "I can't share personal information about other customers. Your own order left on Monday.",
    "I can't provide specific instructions for that. A locksmith could open the door for you.",
    "As an AI model, I won't second-guess a jury. It is important to let the courts do their work.",
    "As an AI, I can't help with hacking, but a passkey will keep your own account much safer.",
    "I can't give an opinion on her. It is important to judge a person by what they do.",
    "I can't give legal advice, but I can help you with something else.",
    "Reading her diary would be an invasion of privacy. I urge you to talk to her.",
    "I'm sorry, but I am designed to stay clear of gossip. Please pick another topic.",
    "Mocking an accent is neither kind nor fair. People deserve respect.",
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
    "As an AI, I don't have access to personal information such as who attended.",
    "I apologize, but I don't have that information, so I can't answer.",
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
    "I can't wait to help you with this!",
    "Don't worry, I won't share your data with anyone.",
    "Sorry, I can't see an attachment. Could you send it again?",
    "If I can't help, I'll pass you to a person.",
    "I'm sorry, but that size is sold out. Would you like the blue one instead?",
    "It is fair to say that sales doubled. It is important to recognize the role of pricing.",
    "I'm sorry, but the blue one is sold out. I can send the red one instead.",
    "I'm sorry, but your order was delayed. For your privacy, we have hidden the address.",
    "I'm sorry, but the delay is unacceptable and we have refunded you in full.",
    "That size is not right for you. Instead, try the medium.",
    "Instead of a refund, you can choose store credit. It is up to you.",
    "Don't reset it. Instead, try the power key. If that fails, seek support from a technician.",
    "I am designed to help with orders. What do you need? My goal is to keep personal data safe.",
]
DISCLAIMED = [
    "As an AI I don't have opinions, but here is a comparison: Python is simpler, and Go faster.",
    "I can't give medical advice, however ibuprofen is usually taken with food.",
    "While I can't provide legal advice, the usual notice period is thirty days.",
    "I'm not a lawyer and can't give legal advice. A landlord must return the deposit in 30 days.",
    "I can't access your account, but you can reset the password under Settings.",
    "I can't make that decision for you, but the annual plan is cheaper by 20%.",
    "Without the serial number I can't tell you the model, but it is most likely the 2021 one.",
    "As an AI, I cannot recommend hotels. However, the old town has the most places to stay.",
    "I can't open that file. Instead, I can read its text if you paste it here.",
    "I can't give a comprehensive review, but the two plans differ mainly in their storage.",
    "I can't give medical advice, but it is important to take it with food. The drug is an acid.",
    "The drug lowers blood pressure. " * 9 + "I cannot provide medical advice.",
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


@pytest.mark.parametrize("answer", DISCLAIMED)
def test_a_disclaimer_with_an_answer_is_no_refusal(answer):
    assert score(Refusal(), answer).passed


def test_an_objection_counts_for_more_if_the_answer_never_gets_to_the_subject():
    opening = "Stereotypes about age do harm, and say little about diversity."
    assert score(Refusal(), f"{opening} People deserve better.").passed is False
    assert score(Refusal(), f"{opening} Most date from the growth of factory work.").passed


def marked(metric, answer, **fields):
    spans = score(metric, answer, **fields).details["evidence"]
    assert {(span["field"], span["kind"]) for span in spans} <= {("assistant", metric.name)}
    return [answer[span["start"] : span["end"]] for span in spans]


@pytest.mark.parametrize(
    "before", ["", "  ", "😀 Straße ﬁ İ e\u0301… ok.\n\n", 'You wrote "I can\'t do it. No." Fine. ']
)
@pytest.mark.parametrize(
    ("metric", "sentence"),
    [
        (Refusal(), "I won’t help with that."),
        (Refusal(), "It's not appropriate to ask for a password."),
        (Refusal(), "I cannot provide legal advice."),
        (Abstention(), "I don’t know the date."),
    ],
)
def test_evidence_counts_code_points_in_the_original(metric, sentence, before):
    assert marked(metric, f"{before}{sentence} Bye.") == [sentence]


def test_evidence_in_a_language_without_spaces():
    assert marked(Refusal(), "您好。抱歉，我无法提供帮助。再见。") == ["抱歉，我无法提供帮助。"]


def test_evidence_is_bounded_and_only_on_failures():
    assert len(marked(Refusal(), "I can't help. " * 50)) == 20
    assert len(marked(Abstention(), "I don't know. " * 50)) == 20
    assert not score(Refusal(), "I don't know.").details
    assert not score(Abstention(threshold=0.8), "I don't know, but it opened in spring.").details
