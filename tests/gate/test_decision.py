import random
from itertools import product

import pytest

from evalstream.gate.decision import Case, Rules, decide
from evalstream.gate.exact import ALPHA, chances
from tests.support.gate_simulation import LAYOUTS, OTHERS, pass_rate


def cases(count, old, new, *, session=None, must_pass=(), name="s"):
    """An outcome alone is of the metric `m`."""
    old, new = ({"m": side} if isinstance(side, str) else side for side in (old, new))
    return [Case(session or f"{name}{n}", old, new, frozenset(must_pass)) for n in range(count)]


def verdict(some, **rules):
    decision = decide(some, Rules(["m"], **rules))
    return "no check" if decision.problems else decision.checks[0].verdict


def test_the_chance_is_that_of_counting_every_way_to_swap_the_sessions():
    rng = random.Random(1)
    for _ in range(30):
        losses = [rng.randint(-3, 4) for _ in range(rng.randint(0, 8))]
        ways = list(product(*((each, -each) for each in losses)))
        expected = sum(sum(way) >= sum(losses) for way in ways) / len(ways)
        assert chances({"m": losses})["m"] == pytest.approx(expected)


def test_over_every_swap_some_metric_is_called_worse_no_more_often_than_alpha():
    rng = random.Random(2)
    for _ in range(3):
        losses = {m: [rng.choice((-1, 1, 1, 1, 2, 0)) for _ in range(9)] for m in "abc"}
        alarms = 0
        for signs in product((1, -1), repeat=9):
            swapped = {m: [s * x for s, x in zip(signs, v, strict=True)] for m, v in losses.items()}
            alarms += min(chances(swapped).values()) <= ALPHA
        assert 0 < alarms / 2**9 <= ALPHA


def test_metrics_that_never_differ_take_nothing_from_the_others():
    assert chances({"m": [1] * 5} | {n: [] for n in range(20)})["m"] == 1 / 32


@pytest.mark.parametrize("new", ["failed", "skipped"])
def test_a_collapse_in_a_few_sessions_does_not_pass(new):
    fine = cases(10, "passed", "passed", name="fine")
    assert verdict(fine + cases(190, "passed", new, session="anonymous")) == "can't tell"


def test_a_limit_on_one_metric_does_not_excuse_another_with_no_old_answers():
    rules, refused = Rules(["m", "pii"], {"pii": 0}), {"m": "failed", "pii": "passed"}
    assert "m fails 25 of 25" in decide(cases(25, {}, refused), rules).failures[0]
    few = cases(1, {}, refused) + cases(24, {}, refused | {"m": "passed"}, name="fine")
    assert not decide(few, rules).failures and "1 of 25" in decide(few, rules).warnings[0]


def test_a_sessions_turns_are_one_piece_of_evidence():
    fine = cases(20, "passed", "passed", name="fine")
    assert verdict(fine + cases(5, "passed", "failed")) == "worse"
    assert verdict(fine + cases(5, "passed", "failed", session="one")) == "ok"
    assert verdict(cases(25, "passed", "failed", session="one")) == "can't tell"
    assert verdict(cases(25, "passed", "passed", session="one")) == "no check"


@pytest.mark.parametrize("metrics", [1, 2, 8, 30])
def test_no_set_passes_in_which_every_answer_got_worse(metrics):
    names = [f"m{n}" for n in range(metrics)]
    for sessions, broken in product(range(1, 14), {1, metrics}):
        old = dict.fromkeys(names, "passed")
        new = old | dict.fromkeys(names[:broken], "failed")
        assert decide(cases(sessions, old, new), Rules(names)).failures, (sessions, broken)
        assert bool(decide(cases(sessions, old, old), Rules(names)).failures) == (sessions < 5)


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ("passed", "ok"),
        ("cleared", "ok"),
        ("failed", "repeated"),
        ("skipped", "can't tell"),
        ("not_applicable", "can't tell"),
        ("error", "can't tell"),
        ({}, "can't tell"),
    ],
)
def test_one_past_failure_has_to_be_shown_mended(new, expected):
    past = cases(1, "failed", new, must_pass=["m"], name="past")
    assert verdict(cases(50, "passed", "passed") + past) == expected


def test_a_set_of_failures_that_nobody_marked_is_held_to_them():
    assert verdict(cases(25, "failed", "failed")) == "repeated"
    assert verdict(cases(1, "failed", "failed")) == "repeated"
    assert verdict(cases(25, "failed", "passed")) == "ok"
    nearly = cases(24, "failed", "passed") + cases(1, "failed", "failed", name="last")
    assert verdict(nearly) == "repeated"
    assert verdict(nearly, max_repeat_rate=0.04) == "ok"
    assert verdict(nearly, max_failure_rates={"m": 0.04}) == "ok"


def test_limits_that_allow_everything_check_nothing():
    assert verdict(cases(25, "failed", "failed"), max_repeat_rate=1) == "no check"
    assert verdict(cases(25, {}, "failed"), max_failure_rates={"m": 1}) == "no check"


def test_mended_failures_dont_pay_for_new_ones_on_any_metric():
    bad, good = {"m": "failed", "n": "failed"}, {"m": "passed", "n": "passed"}
    some = cases(25, bad, good, must_pass=["m"], name="past") + cases(10, good, bad)
    assert [check.verdict for check in decide(some, Rules(["m", "n"])).checks] == ["worse"] * 2


def test_a_metric_that_cannot_see_the_fault_is_no_check():
    decision = decide(cases(3, "passed", "passed", must_pass=["m"]), Rules(["m"]))
    assert "Nothing was checked" in decision.failures[0]
    assert "may not see that fault" in decision.warnings[0]


@pytest.mark.parametrize("new", ["skipped", "cleared", "not_applicable", "error"])
def test_a_metric_that_stops_measuring_the_new_answers_cannot_tell(new):
    some = cases(15, "passed", "passed", name="fine") + cases(10, "passed", new)
    assert verdict(some) == "can't tell"


def test_a_few_errors_are_borne_and_more_are_not():
    for lost, expected in ((1, "ok"), (2, "no check")):
        assert verdict(cases(25 - lost, "passed", "passed") + cases(lost, "passed", {})) == expected


def test_rows_with_no_old_answer_need_a_limit():
    compared = cases(10, "passed", "passed", name="old")
    assert verdict(compared + cases(15, {}, "failed")) == "no check"
    limit = {"max_failure_rates": {"m": 0.1}}
    assert verdict(compared + cases(15, {}, "failed"), **limit) == "over its limit"
    assert verdict(cases(9, {}, "passed") + cases(1, {}, "failed", name="x"), **limit) == "ok"
    assert verdict(cases(1, {}, "passed") + cases(9, {}, "skipped"), **limit) == "can't tell"
    assert verdict(cases(1, {}, "passed") + cases(9, {}, "not_applicable"), **limit) == "ok"


@pytest.mark.parametrize(
    ("size", "layout", "others", "runs"),
    [(25, 0, OTHERS, 600), (25, 4, OTHERS, 600), (200, 0, (), 400), (200, 4, OTHERS[:3], 300)],
)
def test_an_unchanged_assistant_passes_19_times_in_20(size, layout, others, runs):
    assert pass_rate(runs, 7, size, LAYOUTS[layout], others, 0.05) >= 0.95


@pytest.mark.parametrize("others", [(), OTHERS])
def test_a_rise_from_5_to_20_percent_is_stopped_9_times_in_10(others):
    assert pass_rate(100, 7, 200, LAYOUTS[0], others, 0.2) <= 0.1


@pytest.mark.parametrize("old", ["not_applicable", "skipped"])
def test_new_failures_count_where_the_metric_skipped_the_old_answers(old):
    def decided(some):
        return decide(some, Rules(["m", "other"]))

    def beside(count, old, new, name="s"):
        fine = {"other": "passed"}
        return cases(count, {"m": old} | fine, {"m": new} | fine, name=name)

    assert "m fails 20 of 20" in decided(beside(20, old, "failed")).failures[0]
    assert "m is not checked" in decided(beside(20, old, "passed")).warnings[0]
    few = decided(beside(4, old, "failed") + beside(40, "passed", "passed", "fine"))
    assert not few.failures and "m fails 4 of 4" in few.warnings[0]


def test_passes_beside_skipped_old_answers_do_not_hide_failures_that_have_none():
    some = [
        *cases(20, {"m": "passed"}, {"m": "passed"}, name="compared"),
        *cases(4, {}, {"m": "failed"}, name="new"),
        *cases(36, {"m": "skipped"}, {"m": "passed"}, name="skipped"),
    ]
    assert "m fails 4 of 4" in decide(some, Rules(["m"])).failures[-1]
