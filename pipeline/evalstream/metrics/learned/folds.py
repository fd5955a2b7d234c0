"""Splitting labelled rows for cross-validation, so that no session is on both sides."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from evalstream.model.result import short_hash

FOLDS = 5


def folds_of(sessions: Sequence[str], labels: Sequence[bool]) -> list[int]:
    """Each row's fold. The folds get like shares of each label, whatever the rows' order."""
    counts: defaultdict[str, Counter[bool]] = defaultdict(Counter)
    for session, label in zip(sessions, labels, strict=True):
        counts[session][label] += 1
    totals, filled = Counter(labels), [Counter[bool]() for _ in range(FOLDS)]
    chosen = {}
    # The largest go first, which leaves the small ones to even the folds out.
    for session in sorted(counts, key=lambda name: (-counts[name].total(), short_hash(name, 16))):
        own = counts[session]
        crowding = [
            (sum(fold[label] * own[label] / totals[label] ** 2 for label in own), fold.total())
            for fold in filled
        ]
        chosen[session] = crowding.index(min(crowding))
        filled[chosen[session]].update(own)
    return [chosen[session] for session in sessions]
