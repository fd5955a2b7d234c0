"""What a metric is learned from, and whether there is enough of it."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from heapq import heappush, heappushpop

from evalstream.errors import EvalstreamError
from evalstream.metrics.learned.folds import FOLDS
from evalstream.metrics.learned.ngrams import plain

FEWEST_ROWS, FEWEST_TEXTS, FEWEST_OF_A_LABEL = 50, 40, 10
MOST_TEXTS = 10_000


@dataclass(frozen=True)
class Example:
    text: str
    label: bool
    session: str
    source: str
    weight: float = 1.0
    """How many turns it stands for, which is more than one if an audit picked it."""
    start: float | None = None
    """The started-from metric's value, if it has one."""


class Examples:
    """Keeps one example of each text, so that no text is both fitted to and checked on. Past
    `MOST_TEXTS` it keeps those with the lowest hash, which is a fair sample.

    A text is kept once for each started-from value that it has. "Yes" may be right for one
    question and wrong for another, and that is no conflict of labels.
    """

    def __init__(self) -> None:
        self.rows = 0
        self._first: dict[int, dict[bool, Example]] = {}
        self._votes: dict[int, Counter[bool]] = {}
        self._keys: list[int] = []
        """A heap of the negated hashes, so that the highest goes first."""

    def add(self, example: Example) -> None:
        self.rows += 1
        features = plain(example.text) + ("" if example.start is None else f"\n{example.start}")
        digest = hashlib.sha256(features.encode("utf-8", "surrogatepass")).digest()
        key = -int.from_bytes(digest[:12])
        is_new = key not in self._first
        self._first.setdefault(key, {}).setdefault(example.label, example)
        self._votes.setdefault(key, Counter())[example.label] += 1
        if is_new and len(self._keys) < MOST_TEXTS:
            heappush(self._keys, key)
        elif is_new:
            dropped = heappushpop(self._keys, key)
            del self._first[dropped], self._votes[dropped]

    def distinct(self) -> list[Example]:
        """Each text with its commoner label, and none with a tie."""
        votes = sorted(self._votes.items())
        kept = [self._first[key][n[True] > n[False]] for key, n in votes if n[True] != n[False]]
        # Examples of one text take one session, which keeps them in one fold.
        of_text: dict[str, str] = {}
        sessions = [of_text.setdefault(plain(each.text), each.session) for each in kept]
        # Sessions are numbered, so that ids made from a file's name don't change the model.
        numbers = {name: str(n) for n, name in enumerate(dict.fromkeys(sessions))}
        return [replace(e, session=numbers[name]) for e, name in zip(kept, sessions, strict=True)]

    def notes(self) -> list[str]:
        kept = sum(votes.total() for votes in self._votes.values())
        notes = []
        if kept < self.rows:
            notes.append(f"It takes a sample of {MOST_TEXTS:,} texts, which is the most it fits.")
        if repeats := kept - len(self._votes):
            notes.append(f"Duplicates: {repeats} of the rows repeat a text, which counts once.")
        if conflicts := [first for first in self._first.values() if len(first) == 2]:
            places = "; ".join(f"{c[True].source} and {c[False].source}" for c in conflicts[:3])
            notes.append(
                f"Conflicting labels: {len(conflicts)} of the texts have both, as at {places}. "
                "Each takes its commoner label, and a tie is left out. No model could get all of "
                "those rows right, so the figures are better than they would be with them."
            )
        return notes

    def require_enough(self) -> None:
        distinct = self.distinct()
        if self.rows < FEWEST_ROWS:
            raise EvalstreamError(
                f"Too few labels: {self.rows} rows can be used, and it takes {FEWEST_ROWS}."
            )
        if len(distinct) < FEWEST_TEXTS:
            raise EvalstreamError(
                f"Too many duplicates: the {self.rows} rows give {len(distinct)} different texts "
                f"with a clear label, and it takes {FEWEST_TEXTS}."
            )
        if len({each.label for each in distinct}) == 1:
            only = int(distinct[0].label)
            raise EvalstreamError(f"Every row has label {only}. Learning needs both 1s and 0s.")
        if lack := shortage(distinct):
            raise EvalstreamError(f"Too few labels: {lack}")


def shortage(examples: Sequence[Example]) -> str | None:
    """Why these can't be cross-validated, if they can't."""
    for label in (True, False):
        sessions = [each.session for each in examples if each.label == label]
        if len(sessions) < FEWEST_OF_A_LABEL or len(set(sessions)) < FOLDS:
            return (
                f"label {int(label)} is on {len(sessions)} different texts in "
                f"{len(set(sessions))} sessions. Each label needs {FEWEST_OF_A_LABEL} texts, "
                f"in {FOLDS} or more sessions."
            )
    return None
