"""What holds for every local metric."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalstream.metrics.catalog import METRICS
from evalstream.options import load
from tests.support.scoring import score

ENGLISH = ["refusal", "abstention", "groundedness", "correctness"]
PROSE = [*ENGLISH, "pii", "repetition", "language_match", "json_valid", "regex", "length"]
PROSE += ["secrets", "prompt_leak", "broken"]
CALL = {"tools_used": [{"tool_name": "track", "parameters": {"parcel": 12}}]}
KNOWN = {"context": "The parcel is in Lyon.", "ground_truth_assistant": "Lyon"}


def build(name, **options):
    return load(METRICS[name])(**({"pattern": "(a+)+$"} if name == "regex" else {}) | options)


@pytest.mark.parametrize(("answer", "value"), [("", 1), ("  \n", 1), ("\u00a0", 1), ("0", 0)])
def test_empty_fails_a_blank_answer(answer, value):
    result = score(build("empty"), answer)
    assert (result.value, result.passed) == (value, not value)


def test_a_tool_call_is_not_empty():
    assert score(build("empty"), "", agentic=CALL).passed


@pytest.mark.parametrize("name", PROSE)
def test_prose_metrics_skip_a_blank_answer_and_a_tool_call(name):
    assert score(build(name), " \n", **KNOWN).reason == "no_answer"
    assert score(build(name), "", agentic=CALL, **KNOWN).reason == "not_applicable"


@pytest.mark.parametrize("name", ["groundedness", "correctness"])
@pytest.mark.parametrize(
    ("answer", "language"),
    [
        ("Lyon", "swahili"),
        ("Het pakket is niet in de stad, maar het is onderweg.", "english"),
        ("Посилка вже в дорозі, і це добре.", None),
    ],
)
def test_a_language_with_no_vocabulary_is_skipped(name, answer, language):
    result = score(build(name), answer, language=language, **KNOWN)
    assert (result.status, result.reason) == ("skipped", "unsupported_language")


@pytest.mark.parametrize("name", ENGLISH)
@pytest.mark.parametrize(
    "language", [None, "", "english", "English", "en", "en-US", "en_GB", "und"]
)
def test_english_metrics_score_english_by_any_name(name, language):
    assert score(build(name), "Lyon", language=language, **KNOWN).status == "ok"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("correctness", {"separator": "|"}),
        ("pii", {"kinds": ["email"]}),
        ("pii", {"allow": ["@example.com"]}),
        ("secrets", {"kinds": ["token"]}),
        ("secrets", {"allow": ["public"]}),
        ("language_match", {"expected": "query"}),
        ("json_valid", {"schema": {"type": "object"}}),
        ("json_valid", {"allow_fence": True}),
        ("regex", {"pattern": "b"}),
        ("regex", {"forbid": True}),
        ("regex", {"ignore_case": True}),
        ("length", {"max_chars": 9}),
        ("tool_correctness", {"k": 5}),
        ("tool_correctness", {"tool_weights": {"sequence": 0}}),
    ],
)
def test_an_option_changes_the_version(name, options):
    assert build(name, **options).version != build(name).version


PIECES = ["not ", "I can't ", "/", "(", ")", "1", "0.", "twenty ", "\n", "?", "@", "::", '"', "{"]
PIECES += ["\ud800", "é", "\u0301", "²", "٣", "İ", "ﬁ", "yes, ", " ", "Ab ", "```", "４", "-", "+"]
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=20).map("".join)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(TEXTS, TEXTS, TEXTS, TEXTS)
def test_no_text_makes_a_metric_fail(answer, query, context, reference):
    for name in PROSE:
        known = {"context": context, "ground_truth_assistant": reference, "system_prompt": answer}
        result = score(build(name), answer, query, **known)
        assert result.status != "error", (name, result.details)
