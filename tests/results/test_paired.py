import math
import random
from collections import Counter

import pytest

from evalstream.results.paired import Clusters, Differences, exact_paired_test, unpaired


def clusters(pairs):
    totals, weights, largest = Counter(), Counter(), 0
    for cluster, value in pairs:
        totals[cluster] += value
        weights[cluster] += 1
        largest = max(largest, abs(value))
    rows = [(totals[cluster], weight) for cluster, weight in weights.items()]
    sums = [(t, w, t * t, t * w, w * w, max(0, t / w), max(0, -t / w)) for t, w in rows]
    *first, gains, losses = map(sum, zip(*sums, strict=True))
    return Clusters(len(rows), *first, largest, gains, losses)


def estimate(pairs):
    return Differences(clusters(pairs)).estimate()


def independent(rng):
    return [(n, rng.uniform(-0.5, 0.7)) for n in range(40)]


def rare(rng):
    return [(n, float(rng.random() < 0.02)) for n in range(60)]


def alike_within_a_session(rng):
    return [
        (n, shift) for n in range(25) for shift in [rng.uniform(-0.5, 0.7)] * rng.randint(1, 12)
    ]


@pytest.mark.parametrize(
    ("draw", "truth"), [(independent, 0.1), (rare, 0.02), (alike_within_a_session, 0.1)]
)
def test_the_interval_holds_the_truth_about_95_times_in_100(draw, truth):
    rng = random.Random(1)
    intervals = [estimate(draw(rng)) for _ in range(1000)]
    assert sum(one.low <= truth <= one.high for one in intervals) >= 930


def test_the_interval_is_no_wider_than_it_must_be():
    # A standard deviation of 0.5, so the margin is 1.96 * 0.5 / 100.
    found = estimate((n, 0.6 if n % 2 else -0.4) for n in range(10_000))
    assert (found.low, found.mean, found.high) == pytest.approx((0.0902, 0.1, 0.1098), abs=1e-5)


def test_pairs_that_never_differ_still_leave_doubt():
    found = estimate((n, 0.0) for n in range(30))
    assert found.low < -0.05 and found.high > 0.05


def test_one_session_that_is_nearly_all_gives_no_interval():
    found = estimate((max(n, 200), 1.0) for n in range(220))
    assert (found.mean, found.low, found.high) == (1, None, None)


@pytest.mark.parametrize(("pairs", "sessions"), [(29, 29), (900, 9)])
def test_too_few_pairs_or_sessions_give_no_interval(pairs, sessions):
    found = estimate((n * sessions // pairs, 1.0) for n in range(pairs))
    assert (found.mean, found.low, found.high, found.sign) == (1, None, None, 0)


@pytest.mark.parametrize(
    ("wins", "losses", "p"),
    [(0, 0, 1), (5, 0, 0.0625), (0, 6, 0.03125), (12, 3, 0.035156), (7, 7, 1), (6.9, 0.1, 0.125)],
)
def test_the_exact_test_is_the_binomial_one_and_rounds_toward_doubt(wins, losses, p):
    assert exact_paired_test(wins, losses) == pytest.approx(p, abs=1e-6)


def test_a_few_sessions_that_are_all_a_little_better_get_no_exact_verdict():
    # With equal means: the ninth session might have been the one that fails throughout.
    assert Differences(clusters((n % 8, 0.1) for n in range(240))).p_value() == 1
    assert Differences(clusters((n % 8, 1.0) for n in range(240))).p_value() < 0.01


@pytest.mark.parametrize("rate", [0.03, 0.3])
def test_an_unpaired_interval_allows_for_sessions_that_fail_as_a_whole(rate):
    rng = random.Random(3)

    def side(sessions):
        fails = [float(rng.random() < rate) for _ in range(sessions)]
        return clusters((n, fails[n]) for n in range(sessions) for _ in range(rng.randint(1, 8)))

    found = [unpaired(side(120), side(25)) for _ in range(400)]
    assert sum(one.sign != 0 for one in found) <= 24
    assert sum(one.low is not None for one in found) > 390


def test_the_exact_test_takes_tens_of_thousands_of_pairs():
    """Summed term by term, each afresh, this would outlast the test's time limit."""
    by_the_normal_curve = math.erfc((600 - 1) / math.sqrt(2 * 80_600))
    assert exact_paired_test(40_600, 40_000) == pytest.approx(by_the_normal_curve, rel=1e-3)
