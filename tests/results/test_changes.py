"""What changed: it finds an incident, and nothing where there is none."""

import random
import re

import pytest

from evalstream.results.changes import Contrast
from evalstream.results.phrases import phrase_pattern, phrases_in
from evalstream.results.views import AnswersRequest, ChangesRequest, Scope
from tests.support.incidents import found_in, sessions
from tests.support.made_up_results import label, ok, result, store_of


def test_an_incident_can_be_read_off_and_its_answers_opened():
    with store_of(sessions(random.Random(1), 2500, incident=0.8)) as store:
        changes = store.changes(ChangesRequest())
        of_metric = store.changes(ChangesRequest(metric="m"))
        request = AnswersRequest(
            scope=Scope(attributes={"prompt": "v2", "tenant": "t0"}), phrases=["refund"], limit=1000
        )
        ids = {row.answer.id for row in store.answers(request).rows}
    assert changes == of_metric
    assert {each.value for each in changes.together.traits} == {"refund", "v2", "t0"}
    assert {each.traits[0].value for each in changes.findings} == {"refund", "v2", "t0"}
    assert changes.together.failure_rate == pytest.approx(0.8, abs=0.1)
    assert changes.together.others_failure_rate == pytest.approx(0.05, abs=0.02)
    assert len(ids & {*changes.together.examples}) == 3


def test_sessions_that_fail_as_a_whole_are_not_taken_for_a_cause():
    """Counted by the turn, every failing session's own words would stand out."""
    assert found_in(random.Random(2), trials=12, count=150, whole_sessions=True) <= 1


def test_among_hundreds_of_idle_traits_one_trial_in_twenty_at_most_finds_any():
    rng, false = random.Random(3), 0
    for _ in range(200):
        rows = [set(map(str, rng.sample(range(200), 15))) for _ in range(250)]
        false += bool(Contrast(rows[:40], rows[40:]).findings())
    assert false <= 10


def test_thumbs_down_can_be_the_failures():
    results = [result(n, scores={"m": ok(1)}, attributes={"app": n % 2}) for n in range(60)]
    thumbs = [label(each, "feedback", n % 2 == 0) for n, each in enumerate(results)]
    with store_of([*results, *thumbs]) as store:
        [finding] = store.changes(ChangesRequest(metric="feedback")).findings
        assert store.changes(ChangesRequest()).findings == []
    assert (finding.traits[0].name, finding.traits[0].value, finding.failing) == ("app", "1", 30)


@pytest.mark.parametrize(
    ("question", "phrase"),
    [
        ("Où est mon Remboursement, SVP?", "remboursement svp"),
        ("我想要退款ok", "退款"),
        ("मुझे रिफंड चाहिए", "रिफंड चाहिए"),
    ],
)
def test_every_phrase_finds_its_question_again(question, phrase):
    phrases = phrases_in(question.lower())
    assert phrase in phrases
    with store_of([result(1, query=question), result(2, query="Other")]) as store:
        for each in phrases:
            assert re.search(phrase_pattern(each, "re"), question, re.IGNORECASE)
        assert store.answers(AnswersRequest(phrases=sorted(phrases)[:5])).total == 1
        assert store.answers(AnswersRequest(phrases=[phrase])).total == 1


def test_two_words_are_not_found_in_one():
    with store_of([result(1, query="Log into it"), result(2, query="Log in to it")]) as store:
        [row] = store.answers(AnswersRequest(phrases=["in to"])).rows
    assert row.answer.session_id == "2"
