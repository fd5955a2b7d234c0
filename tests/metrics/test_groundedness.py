import json

import pytest

from evalstream.metrics.local.groundedness import Groundedness
from tests.support.scoring import score

POLICY = (
    "Refunds are accepted within 30 days of purchase. Our office is in Paris. "
    "Express shipping costs $1,500.00. Gift cards are not refundable."
)


def grounded(answer, context=POLICY, **fields):
    return score(Groundedness(), answer, context=context, **fields)


def test_a_quotation_is_fully_grounded():
    assert grounded("Refunds are accepted within 30 days of purchase.").value == 1


@pytest.mark.parametrize(
    "answer",
    [
        "You can get a refund within 30 days of buying it.",
        "Sure! We accept refunds for thirty days. Is there anything else I can help with?",
        "According to passage 2, express shipping costs 1500 [4].",
        "1. Purchase a gift card.\n2. Ship it to the office.",
        "Gift cards aren't refundable.",
        "I don't have details on warranties or repairs, but the office is in Paris.",
    ],
)
def test_a_faithful_answer_passes(answer):
    result = grounded(answer)
    assert result.passed
    assert result.details["unsupported_numbers"] == 0


@pytest.mark.parametrize(
    "answer",
    [
        "Refunds are accepted within 90 days of purchase.",
        "Refunds are accepted within ninety days of purchase.",
        "Our office is in Lyon.",
        "Bananas are rich in potassium.",
        "Refunds are not accepted.",
        "Gift cards are refundable.",
        "I don't know about refunds, but everyone wins a free laptop.",
        "I don't know. Please contact the desk on 555 0199.",
        "90.",
        "Sorry for the delay, your voucher of $500 was sent.",
        "I don't know, I only know that everyone wins a free laptop.",
    ],
)
def test_an_invention_fails(answer):
    assert grounded(answer).passed is False


@pytest.mark.parametrize(
    "answer",
    [
        "Hello! How can I help you today?",
        "You're welcome!",
        "Yes.",
        "Hi Ada! Welcome to Acme. I'm your virtual assistant.",
        "I understand your frustration. One moment, let me check that.",
        "Please provide your order number.",
        "I can't help with that.",
        "I'm sorry, but I don't have information about warranties.",
        "I don't know. I recommend contacting the manufacturer.",
        "The documents do not mention laptops. Which model do you mean?",
    ],
)
def test_an_answer_with_no_claims_is_skipped(answer):
    result = grounded(answer)
    assert (result.status, result.reason) == ("skipped", "no_claims")


def test_an_invented_sentence_shows_in_a_long_answer():
    context = " ".join(f"Depot {n} ships crate {n + 100} on route {n + 200}." for n in range(30))
    invented = grounded(
        context + " Penguins deliver everything by hovercraft from Atlantis.", context
    )
    assert invented.value < 0.85 < grounded(context, context).value


def test_no_context_is_a_skip():
    assert grounded("It is in Paris.", " ").reason == "no_context"


def test_a_context_in_another_language_is_a_skip():
    context = "La oficina está en París y los reembolsos se aceptan por treinta días."
    assert grounded("The office is in Paris.", context).reason == "unsupported_language"


def test_records_are_read_as_prose():
    record = json.dumps({"OutdoorSeating": True, "closes": "21:00", "valet": None})
    assert grounded("It has outdoor seating and closes at 9.", record).details["unsupported"] == 0
    assert grounded("It has a valet.", record).details["unsupported"] == 1


def test_the_score_quotes_nothing():
    assert "lovelace" not in grounded("Ask Ada Lovelace.").model_dump_json().lower()
