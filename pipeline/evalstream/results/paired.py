"""Whether two sets of scores differ: intervals that allow for sessions, and an exact test.

Turns of one session go well or badly together, so the evidence is counted in clusters: sessions,
or questions. Each cluster has a total of differences and a weight, which is how many it holds.
The store adds them up, and only the sums come here.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from evalstream.results.calibration import Z

FEWEST_PAIRS = 30
FEWEST_SESSIONS = 10
ALPHA = 0.05


@dataclass(frozen=True)
class Difference:
    """Candidate minus baseline, with its 95% interval unless there is too little data."""

    mean: float
    low: float | None
    high: float | None

    @property
    def sign(self) -> int:
        """1 or -1 if the interval leaves out zero."""
        if self.low is None or self.high is None:
            return 0
        return (self.low > 0) - (self.high < 0)


def exact_paired_test(wins: float, losses: float) -> float:
    """McNemar's exact test: the two-sided chance of a split this uneven, if neither is better.

    `wins` and `losses` count independent pairs, and ties are left out. A pair that differs by less
    than it could counts for that part of one, and the parts are rounded toward doubt.
    """
    more, fewer = math.floor(max(wins, losses) + 1e-9), math.ceil(min(wins, losses) - 1e-9)
    if more <= fewer:
        return 1.0
    pairs = more + fewer
    # The terms fall fast from the largest, so thousands of pairs need only the first of them.
    ways = total = math.comb(pairs, fewer)
    for n in range(fewer, 0, -1):
        ways = ways * n // (pairs - n + 1)
        total += ways
        if ways < total >> 80:
            break
    return min(1.0, 2 * total / (1 << pairs))


class Clusters(NamedTuple):
    """Sums over some clusters. SUMS is the SQL for them, from `total`, `weight` and `largest`."""

    size: int
    total: float
    weight: float
    total_squares: float
    products: float
    weight_squares: float
    largest: float
    """The largest difference on any one question, whatever its sign."""
    gains: float
    losses: float
    """The sums of the clusters' means that are above zero, and of those below."""

    def scatter(self, mean: float) -> float:
        """The sum of the squares of how far each total is from what `mean` would give it."""
        squares = self.total_squares - 2 * mean * self.products + mean**2 * self.weight_squares
        return max(0.0, squares)


SUMS = """count(*), sum(total), sum(weight), sum(total * total), sum(total * weight),
    sum(weight * weight), max(largest), sum(greatest(0, total / weight)),
    sum(greatest(0, -total / weight))"""


class Sessions(NamedTuple):
    whole: Clusters
    parts: Clusters
    """Each question's part in a session."""

    def covariance(self, mean: float) -> float:
        """What it adds to the scatter that different questions share a session."""
        return self.whole.scatter(mean) - self.parts.scatter(mean)


class Crossed(NamedTuple):
    """The sessions behind some differences, where each assistant had sessions of its own."""

    baseline: Sessions
    candidate: Sessions
    both: Sessions | None
    """Questions that share a session on both sides, which the other two have each counted."""

    def covariance(self, mean: float) -> float:
        each = self.baseline.covariance(mean), self.candidate.covariance(mean)
        # Noise must not let one side take away the doubt that the other has shown.
        return max(0.0, *each, sum(each) - (self.both.covariance(mean) if self.both else 0))


class Differences(NamedTuple):
    """Paired differences from -1 to 1. A cluster is a session that both assistants answered, or
    else one question, and then `crossed` gives the sessions that it was asked in."""

    clusters: Clusters
    crossed: Crossed | None = None

    def estimate(self) -> Difference:
        count, crossed = self.clusters.weight, self.crossed
        mean = self.clusters.total / count
        if self._is_small():
            return Difference(mean, None, None)
        scatter = self.clusters.scatter(mean) + (crossed.covariance(mean) if crossed else 0)
        # As if one more session had differed throughout by as much as any pair did, or one more
        # pair by all it can. Otherwise a few sessions that happen to agree would rule out a
        # failure that strikes one session in ten.
        scatter += max(1.0, *(side.largest * count / side.size for side in self._sessions())) ** 2
        ends: list[float] = []
        for side in self._sessions():
            if not (reach := _reach(side, count, mean, scatter)):
                return Difference(mean, None, None)
            ends += (mean + shift for shift in reach)
        return Difference(mean, max(-1.0, min(ends)), min(1.0, max(ends)))

    def p_value(self) -> float | None:
        """For a set that is too small for an interval. The result must be plain however the pairs
        are clustered, and lean the way that their mean does."""
        if not self._is_small():
            return None
        every = self.clusters, *self._sessions()
        if any((each.gains > each.losses) != (self.clusters.total > 0) for each in every):
            return 1.0
        # The sessions are few and may settle it, while the questions may be very many.
        chance = max(exact_paired_test(each.gains, each.losses) for each in self._sessions())
        own = self.clusters
        return chance if chance == 1 else max(chance, exact_paired_test(own.gains, own.losses))

    def _sessions(self) -> Iterable[Clusters]:
        crossed = self.crossed
        return (crossed.baseline.whole, crossed.candidate.whole) if crossed else (self.clusters,)

    def _is_small(self) -> bool:
        return any(_too_few(side) for side in self._sessions())


def unpaired(baseline: Clusters, candidate: Clusters) -> Difference:
    """From each side's sessions of values from 0 to 1."""
    means = [side.total / side.weight for side in (baseline, candidate)]
    mean, reaches = means[1] - means[0], []
    for side, own in zip((baseline, candidate), means, strict=True):
        # As if one more session had been as far from the mean as it could be.
        doubt = (max(own, 1 - own) * side.weight / side.size) ** 2
        reach = _reach(side, side.weight, own, side.scatter(own) + doubt)
        if reach is None or _too_few(side):
            return Difference(mean, None, None)
        reaches.append(reach)
    # Each side's distances to its own limits are combined as errors are (Zou's MOVER).
    (old_down, old_up), (new_down, new_up) = reaches
    low, high = mean - math.hypot(new_down, old_up), mean + math.hypot(new_up, old_down)
    return Difference(mean, max(-1.0, low), min(1.0, high))


def _too_few(sessions: Clusters) -> bool:
    return round(sessions.weight) < FEWEST_PAIRS or sessions.size < FEWEST_SESSIONS


def _reach(sums: Clusters, count: float, mean: float, scatter: float) -> tuple[float, float] | None:
    """How far below and above the mean the truth may be. None if a few sessions are nearly all.

    This is a score interval, like Wilson's: each possible truth is tested against the scatter
    around that truth. The scatter around the mean would be too small, since a long session pulls
    the mean toward itself. The ends solve `(count * shift)² = z² * (scatter at mean + shift)`.
    """
    curve = (count / Z) ** 2 - sums.weight_squares
    if curve <= 0:
        return None
    lean = sums.products - mean * sums.weight_squares
    root = math.sqrt(lean**2 + curve * scatter)
    return (-lean - root) / curve, (-lean + root) / curve
