"""How well a metric's values agree with yes-or-no labels. Intervals are 95%."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evalstream.errors import EvalstreamError
from evalstream.metrics.learned.folds import FOLDS, folds_of

Z = 1.959964
"""Standard errors to either side, for 95%."""


@dataclass(frozen=True)
class Figure:
    value: float
    ci_low: float
    ci_high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.ci_low:.3f} to {self.ci_high:.3f})"


@dataclass(frozen=True)
class AtThreshold:
    """A value at or above `threshold` predicts label 1. A figure with no rows to it is None."""

    threshold: float
    true_positives: int
    false_positives: int
    false_negatives: int
    true_negatives: int
    balanced_accuracy: Figure | None
    precision: Figure | None
    recall: Figure | None
    specificity: Figure | None
    f1: Figure | None


class Agreement:
    """Values by label. Only each distinct value's count is kept."""

    def __init__(self, pairs: Iterable[tuple[float, bool]] = ()) -> None:
        self._positive: Counter[float] = Counter()
        self._negative: Counter[float] = Counter()
        for value, label in pairs:
            self.add(value, label)

    def add(self, value: float, label: bool) -> None:
        (self._positive if label else self._negative)[value] += 1

    @property
    def positives(self) -> int:
        return self._positive.total()

    @property
    def negatives(self) -> int:
        return self._negative.total()

    def auroc(self) -> Figure | None:
        """The chance that a row labelled 1 outscores one labelled 0, with DeLong's interval."""
        if not self.positives or not self.negatives:
            return None
        area, variance = _placements(self._positive, self._negative)
        variance += _placements(self._negative, self._positive)[1]
        if variance < 1e-15 or not 0 < area < 1:
            # No spread is not certainty: a few rows can separate by luck.
            fewer = min(self.positives, self.negatives)
            return wilson(area, fewer)
        # On the logit scale, so that the interval stays between 0 and 1.
        centre = math.log(area / (1 - area))
        reach = Z * math.sqrt(variance) / (area * (1 - area))
        return Figure(area, _logistic(centre - reach), _logistic(centre + reach))

    def at(self, threshold: float) -> AtThreshold:
        hits = sum(count for value, count in self._positive.items() if value >= threshold)
        alarms = sum(count for value, count in self._negative.items() if value >= threshold)
        misses, passes = self.positives - hits, self.negatives - alarms
        recall, specificity = _rate(hits, self.positives), _rate(passes, self.negatives)
        return AtThreshold(
            threshold=threshold,
            true_positives=hits,
            false_positives=alarms,
            false_negatives=misses,
            true_negatives=passes,
            balanced_accuracy=_mean(recall, specificity) if recall and specificity else None,
            precision=_rate(hits, hits + alarms),
            recall=recall,
            specificity=specificity,
            f1=_f1(_rate(hits, hits + alarms + misses)),
        )

    def best(self, current: float) -> AtThreshold | None:
        """The threshold with the highest balanced accuracy; `current`, unless another beats it."""
        positives, negatives = self.positives, self.negatives
        if not positives or not negatives:
            return None
        now = self.at(current)
        # Balanced accuracy, scaled to whole numbers so that ties are exact.
        top, threshold = now.true_positives * negatives + now.true_negatives * positives, current
        hits, passes, below = positives, 0, 0.0
        for value in sorted(self._positive.keys() | self._negative.keys()):
            if (merit := hits * negatives + passes * positives) > top:
                top, threshold = merit, _between(below, value)
            hits -= self._positive[value]
            passes += self._negative[value]
            below = value
        return self.at(threshold)


class Scored(NamedTuple):
    session: str
    value: float
    label: bool


class Prediction(NamedTuple):
    session: str
    label: bool
    predicted: bool
    weight: float = 1.0
    """How many turns the row stands for."""


class HeldOut:
    """Agreement of predictions that were made without their own rows. The intervals allow for
    sessions and weights. It needs rows of both labels."""

    def __init__(self, rows: Sequence[Prediction]) -> None:
        self.rows = rows
        self.recall, self.specificity = self._right_among(True), self._right_among(False)
        self.balanced_accuracy = _mean(self.recall, self.specificity)

    def gain_over(self, other: "HeldOut") -> Figure:
        """The difference in balanced accuracy from other predictions of the same rows."""
        gains = [
            (ours.predicted == ours.label) - (theirs.predicted == ours.label)
            for ours, theirs in zip(self.rows, other.rows, strict=True)
        ]
        errors: defaultdict[str, float] = defaultdict(float)
        for label in (True, False):
            pairs = zip(self.rows, gains, strict=True)
            for session, error in _errors([p for p in pairs if p[0].label == label])[1].items():
                errors[session] += error / 2
        gain = self.balanced_accuracy.value - other.balanced_accuracy.value
        reach = Z * math.sqrt(_variance(errors))
        return Figure(gain, gain - reach, gain + reach)

    def _right_among(self, label: bool) -> Figure:
        rows = [row for row in self.rows if row.label == label]
        rate, errors = _errors([(row, row.predicted == label) for row in rows])
        # Wilson's interval, for as many independent rows as would be this uncertain.
        trials = sum(row.weight for row in rows) ** 2 / sum(row.weight**2 for row in rows)
        if 0 < rate < 1 and (variance := _variance(errors)):
            trials = min(trials, rate * (1 - rate) / variance)
        return wilson(rate, trials)


def _errors(values: Sequence[tuple[Prediction, int]]) -> tuple[float, dict[str, float]]:
    """The values' weighted mean, and how far each session pulls it."""
    total = math.fsum(row.weight for row, _ in values)
    mean = math.fsum(row.weight * value for row, value in values) / total
    errors: defaultdict[str, float] = defaultdict(float)
    for row, value in values:
        errors[row.session] += row.weight * (value - mean) / total
    return mean, errors


def _variance(errors: dict[str, float]) -> float:
    sessions = len(errors)
    return math.fsum(error**2 for error in errors.values()) * sessions / max(sessions - 1, 1)


@dataclass(frozen=True)
class ForFalseAlarms:
    """A threshold that flags at most `target` of good answers. The figures are cross-validated."""

    target: float
    threshold: float
    false_alarms: Figure
    failures_caught: Figure


def for_false_alarms(rows: Sequence[Scored], target: float, one_is_good: bool) -> ForFalseAlarms:
    """It needs rows of both labels. Raises if they can't show a threshold with that rate."""
    folds = folds_of([row.session for row in rows], [row.label for row in rows])
    predictions = []
    for fold in range(FOLDS):
        others = [row for row, own in zip(rows, folds, strict=True) if own != fold]
        fitted = _strictest(others, target, one_is_good)
        held = (row for row, own in zip(rows, folds, strict=True) if own == fold)
        predictions += [Prediction(row.session, row.label, row.value >= fitted) for row in held]
    if (threshold := _strictest(rows, target, one_is_good)) > 1:
        raise EvalstreamError(
            f"No threshold keeps false alarms to {target * 100:g}%: too many good answers have the "
            "value 1. Allow more, or fit a better metric with `evalstream learn`."
        )
    held_out = HeldOut(predictions)
    rates = held_out.recall, held_out.specificity
    passed, caught = rates if one_is_good else reversed(rates)
    alarms = Figure(1 - passed.value, 1 - passed.ci_high, 1 - passed.ci_low)
    return ForFalseAlarms(target, threshold, alarms, caught)


def is_as_good(ours: AtThreshold, other: AtThreshold, target: float, one_is_good: bool) -> bool:
    """Whether `ours` keeps to the target, and `other` gains nothing over it on the same rows."""

    def merit(at: AtThreshold) -> tuple[int, int]:
        """The failures that it catches, and then the good answers that it passes."""
        right = at.true_negatives, at.true_positives
        return right if one_is_good else (right[1], right[0])

    alarms = ours.false_negatives if one_is_good else ours.false_positives
    return alarms <= target * (alarms + merit(ours)[1]) and merit(ours) >= merit(other)


def _strictest(rows: Sequence[Scored], target: float, one_is_good: bool) -> float:
    """The threshold that catches the most failures within the target, with no more false alarms
    than that takes. Over 1 if it must flag nothing."""
    worst_first = sorted((r.value for r in rows if r.label == one_is_good), reverse=not one_is_good)
    # A new good answer is as likely to fall in any of the gaps between these, or at either end.
    gaps = int(target * (len(worst_first) + 1) + 1e-9)
    if not gaps:
        needed = math.ceil(math.ceil(1 / target - 1) * FOLDS / (FOLDS - 1))
        raise EvalstreamError(
            f"There are too few good answers to check a false-alarm rate of {target * 100:g}%. "
            f"It takes at least {needed}, spread over {FOLDS} or more sessions."
        )
    passes = worst_first[gaps - 1]
    way = 1 if one_is_good else -1
    failures = (way * row.value for row in rows if row.label != one_is_good)
    if caught := [each for each in failures if each < way * passes]:
        mildest = max(caught)
        passes = way * min(way * row.value for row in rows if way * row.value > mildest)
    if one_is_good:
        return _between(max((r.value for r in rows if r.value < passes), default=0), passes)
    above = min((row.value for row in rows if row.value > passes), default=1)
    return _between(passes, above) if passes < 1 else math.inf


def _placements(ours: Counter[float], theirs: Counter[float]) -> tuple[float, float]:
    """The mean share of their values that one of ours beats, and that mean's variance."""
    shares, beaten, size, others = [], 0, ours.total(), theirs.total()
    for value in sorted(ours.keys() | theirs.keys()):
        shares.append(((beaten + theirs[value] / 2) / others, ours[value]))
        beaten += theirs[value]
    mean = math.fsum(share * count for share, count in shares) / size
    spread = math.fsum((share - mean) ** 2 * count for share, count in shares)
    return mean, spread / max(size - 1, 1) / size


def _logistic(logit: float) -> float:
    return (1 + math.tanh(logit / 2)) / 2


def _rate(successes: int, trials: int) -> Figure | None:
    return wilson(successes / trials, trials) if trials else None


def wilson(rate: float, trials: float) -> Figure:
    pull = Z**2 / trials
    centre = (rate + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * rate * (1 - rate) + pull**2 / 4) / (1 + pull)
    return Figure(rate, min(rate, max(0, centre - reach)), max(rate, min(1, centre + reach)))


def _mean(a: Figure, b: Figure) -> Figure:
    """The mean of two independent rates. Their distances to each end add as squares."""
    mean = (a.value + b.value) / 2
    down = math.hypot(a.value - a.ci_low, b.value - b.ci_low) / 2
    up = math.hypot(a.ci_high - a.value, b.ci_high - b.value) / 2
    return Figure(mean, mean - down, mean + up)


def _f1(overlap: Figure | None) -> Figure | None:
    """F1 rises with the share of hits among hits, false alarms and misses, which is a rate."""
    if overlap is None:
        return None
    return Figure(*(2 * at / (1 + at) for at in (overlap.value, overlap.ci_low, overlap.ci_high)))


def _between(low: float, high: float) -> float:
    """A short number above `low` and not above `high`, fit to copy into a config."""
    middles = (round((low + high) / 2, digits) for digits in range(2, 10))
    return next((middle for middle in middles if low < middle <= high), high)
