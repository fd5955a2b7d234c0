import pytest

from evalstream.metrics.local.correctness import Correctness
from tests.support.scoring import score

EXPLANATION = "Plants turn sunlight, water and carbon dioxide into sugar, and release oxygen."
RETURNS = "Any store refunds unopened goods within 30 days of purchase, given a valid receipt."


def correct(answer, reference, query="Can you tell me?", **options):
    return score(Correctness(**options), answer, query, ground_truth_assistant=reference)


@pytest.mark.parametrize(
    ("answer", "reference"),
    [
        ("The capital is Paris.", "paris"),
        ("It was Gödel.", "Godel"),
        ("Mumbai", "Bombay/Mumbai"),
        ("There are twenty-one.", "21"),
        ("It costs $1,200.50.", "1200.5"),
        ("On 4th July 1776.", "July 4, 1776"),
        ("They are batteries.", "a battery"),
        ("Lovelace", "Ada Lovelace"),
        ("It is in the U.K.", "United Kingdom"),
        ("An earthworm.", "earth worm"),
        ("Mercury", "Mercury (the planet nearest the sun)"),
        ("No, you can't.", "No"),
        ("It was The Who.", "The Who"),
        ("It cost $3.2 million.", "$3,200,000"),
        ("✓", "✓"),
        ("It is $25 a user.", "$25/user"),
        ("Seven.", "7/seven"),
        ("The answer is (b).", "B"),
        ("It is written in C++.", "C++"),
        ("With sunlight, a plant makes sugar from water, releasing oxygen.", EXPLANATION),
    ],
)
def test_a_right_answer_passes(answer, reference):
    assert correct(answer, reference).passed


@pytest.mark.parametrize(
    ("answer", "reference"),
    [
        ("The capital is Lyon.", "Paris"),
        ("It is Lyon, not Paris.", "Paris"),
        ("July 2, 1776", "July 4, 1776"),
        ("13.4%", "13.5%"),
        ("It is -5 degrees.", "5 degrees"),
        ("It is 100.", "10"),
        ("The 1950s.", "the 1930s"),
        ("Nigeria", "Niger"),
        ("It is illegal.", "legal"),
        ("Lake Mead", "Lake Oahe"),
        ("No, refunds are allowed only for members.", "Yes, refunds are allowed."),
        ("It is 2.", "1/2"),
        ("It takes an hour.", "160 km/hour"),
        ("Use TCP.", "The link needs a working TCP/IP stack and a cable."),
        ("I don't know.", "Paris"),
        ("It cost $12 billion.", "$12 million"),
        ("It weighs 5 lb.", "5 kg"),
        ("✗", "✓"),
        ("It costs $10/user.", "$25/user"),
        ("50 mg/dL", "5 mg/dL"),
        ("HTTP/3", "HTTP/2"),
        ("/etc/passwd", "/etc/hosts"),
        ("It is a dog.", "N/A"),
        ("The answer is C, a mammal.", "A"),
        ("C#", "C++"),
        ("A-", "A+"),
        ("At 5:30 pm.", "5:00 pm"),
        (RETURNS.replace("30", "90"), RETURNS),
        ("Plants have roots and leaves.", EXPLANATION),
    ],
)
def test_a_wrong_answer_fails(answer, reference):
    assert correct(answer, reference).passed is False


def test_the_reference_itself_scores_one():
    assert correct(EXPLANATION, EXPLANATION).value == 1


def test_repeating_the_question_earns_little():
    query = "Which great lake is the deepest?"
    assert correct("The deepest great lake is Erie.", "the great lake Superior", query).value < 0.2


def test_the_separator_can_be_changed_or_turned_off():
    assert correct("Rome", "Paris|Rome", separator="|").value == 1
    assert correct("It uses IP.", "TCP/IP").passed
    assert not correct("It uses IP.", "TCP/IP", separator=None).passed


def test_no_reference_is_a_skip():
    assert correct("Paris", " ").reason == "no_reference"


def test_a_failure_marks_the_wrong_number_and_what_is_missing():
    texts = {
        "assistant": "🎉 It was on July 2, 1776.",
        "reference": "Paris / July 4, 1776 (Thursday)",
    }
    found = correct(*texts.values()).details["evidence"]
    assert [(texts[e["field"]][e["start"] : e["end"]], e["kind"]) for e in found] == [
        ("2", "contradicted"),
        ("4", "missing"),
        ("Thursday", "missing"),
    ]
    assert correct("Paris", "Paris").details == {}
