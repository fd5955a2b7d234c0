"""How well a metric's values agree with yes-or-no labels. Intervals are 95%."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

Z = 1.959964
"""Standard errors to either side, for 95%."""


@dataclass(frozen=True)
class Figure:
    value: float
    ci_low: float
    ci_high: float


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
