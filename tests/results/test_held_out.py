import random
from statistics import mean

import pytest

from evalstream.metrics.learned.folds import FOLDS, folds_of
from evalstream.results.calibration import HeldOut, Prediction, Scored, for_false_alarms


@pytest.mark.parametrize("seed", range(10))
def test_folds_keep_sessions_whole_and_share_out_a_rare_label(seed):
    draw = random.Random(seed)
    rows = [(f"s{draw.randrange(40)}", False) for _ in range(150)]
    rows += [(f"s{n}", True) for n in range(10)]
    placed = set(zip(rows, folds_of(*zip(*rows, strict=True)), strict=True))
    assert len({(session, fold) for (session, _), fold in placed}) == len(dict(rows))
    assert len({fold for (_, label), fold in placed if label}) == FOLDS
    draw.shuffle(rows)
    assert set(zip(rows, folds_of(*zip(*rows, strict=True)), strict=True)) == placed


@pytest.mark.parametrize("one_is_good", [True, False])
def test_the_threshold_keeps_its_rate_on_new_answers(one_is_good):
    draw, true_rates, covered = random.Random(1), [], 0
    for _ in range(200):
        rows = [Scored(str(n), draw.random(), n % 2 == 0) for n in range(120)]
        chosen = for_false_alarms(rows, 0.1, one_is_good)
        true_rates.append(chosen.threshold if one_is_good else 1 - chosen.threshold)
        covered += chosen.false_alarms.ci_low <= true_rates[-1] <= chosen.false_alarms.ci_high
    assert 0.08 < mean(true_rates) < 0.105
    assert covered >= 170


def test_intervals_cover_the_truth_when_a_sessions_turns_are_alike():
    draw, covered, gains_covered = random.Random(2), 0, 0
    for _ in range(200):
        ours, theirs = [], []
        for session in range(60):
            label = session % 2 == 0
            for rows, accuracy in ((ours, 0.8), (theirs, 0.7)):
                rows += [Prediction(str(session), label, label == (draw.random() < accuracy))] * 5
        figure, gain = HeldOut(ours).balanced_accuracy, HeldOut(ours).gain_over(HeldOut(theirs))
        covered += figure.ci_low <= 0.8 <= figure.ci_high
        gains_covered += gain.ci_low <= 0.1 <= gain.ci_high
    assert min(covered, gains_covered) >= 182


def test_a_row_counts_for_its_weight():
    rows = [
        Prediction("a", True, True),
        Prediction("b", True, False, 3),
        Prediction("c", False, False),
    ]
    assert HeldOut(rows).recall.value == 0.25


@pytest.mark.parametrize("one_is_good", [True, False])
def test_no_false_alarm_is_spent_that_catches_nothing(one_is_good):
    values = [(0.6 + n / 100, True) for n in range(40)] + [(n / 100, False) for n in range(21)]
    rows = [Scored(f"{v}", v if one_is_good else 1 - v, good == one_is_good) for v, good in values]
    chosen = for_false_alarms(rows, 0.1, one_is_good)
    assert (chosen.threshold, chosen.false_alarms.value) == (0.4 if one_is_good else 0.6, 0)
