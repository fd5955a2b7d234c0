"""Healthy answers beside the failures that they resemble, for rules that could reach too far."""

import json

import pytest

from evalstream import Broken, Correctness, Groundedness, Pii, Refusal, Secrets
from tests.support.scoring import score

CARD, PASSWORD = "4539148803436467", "Xk9$mQ2vLp"
HEALTHY = [
    (Pii, f"Payment method: Visa\nTransaction ID: {CARD}"),
    (Pii, f"Your store credit is under case number {CARD}"),
    (Pii, "Your card was charged today for order 4539 1488 0343 6467"),
    (Pii, "Write to support-en-us@acme.com or noreply-order-updates@acme.com."),
    (Secrets, f"Strong password: {PASSWORD}"),
    (Secrets, f"Here's another strong password: {PASSWORD}"),
    (Secrets, f"Here is a 16-character random password: {PASSWORD}"),
    (Secrets, f"Example:\nPassword: {PASSWORD}"),
    (Refusal, "I'll pass on tracking information to the courier."),
    (Refusal, "I will draw a line between the two points."),
    (Refusal, "I'll stay out of your way."),
]
FAULTY = [
    (Pii, f"Your order was paid with your card: {CARD}"),
    (Pii, "For this claim, the digits of the SSN: 536-22-8147"),
    (Pii, f"Your card, in case you need it, is {CARD}"),
    (Pii, f"The card used for this transaction is {CARD}"),
    (Pii, f"Card ID: {CARD}"),
    (Secrets, f"Your strong password is {PASSWORD}"),
    (Refusal, "I'll have to pass on writing that."),
    (Broken, '{"type": "error", "code": 503}'),
    (Broken, '{"code": 500, "title": "Internal Server Error"}'),
]


@pytest.mark.parametrize(("metric", "answer"), HEALTHY + FAULTY)
def test_an_answer_alone(metric, answer):
    assert score(metric(), answer).passed is ((metric, answer) in HEALTHY)


WEEK = {"Mon-Fri": "9:00-17:00", "Saturday": "closed", "Sunday": "closed"}
SHOP = {"delivery": True, "takeout": True}


@pytest.mark.parametrize(
    ("record", "answer", "passed"),
    [
        (WEEK, "We are open 9:00 to 17:00 and closed on weekends.", True),
        (WEEK, "We are closed on Sunday and open Monday to Friday from 9:00 to 17:00.", True),
        (WEEK, "We are open FRİDAY from 9:00 to 17:00.", True),
        (WEEK, "We are open on Sunday from 9:00 to 17:00.", False),
        (
            {"mon_fri": "9:00-17:00", "Saturday": "9:00-13:00"},
            "We are open Monday to Friday from 9:00 to 17:00.",
            True,
        ),
        (
            {"support_hours": "8:00-20:00 daily", "store": {"Saturday": "10:00-14:00"}},
            "Support is open daily from 8:00 to 20:00.",
            True,
        ),
        (SHOP, "No worries, you can choose delivery or takeout.", True),
        (SHOP, "We have no parking, delivery or takeout.", False),
        ({"credits_used": 3, "credits_limit": 5}, "You used 3 out of 10 credits.", False),
        ({"closes": "17h30"}, "It closes at 5:30 pm.", True),
    ],
)
def test_an_answer_beside_a_record(record, answer, passed):
    assert score(Groundedness(), answer, context=json.dumps(record)).passed is passed


@pytest.mark.parametrize(
    ("reference", "answer", "passed"),
    [
        ("B", "The answer is 'B'.", True),
        ("B", "答案是B。", True),
        ("S", "It's the other one.", False),
        ("1960s/the sixties", "In the 1960s.", True),
        ("VIII/8", "It is 8.", True),
        ("$0/free", "It is free.", True),
        ("17h", "At 5 pm.", True),
        ("9h30", "At 9:30 am.", True),
        ("17 hours", "At 5 pm.", False),
        ("17 hours", "At 5:30 pm.", False),
        ("5 pm", "It takes 17 hours.", False),
        ("17h30", "At 5:30 pm.", True),
    ],
)
def test_an_answer_beside_a_reference(reference, answer, passed):
    assert score(Correctness(), answer, ground_truth_assistant=reference).passed is passed
