"""What sets failing turns apart: assistants, attribute values and phrases of the questions.

Thousands of traits are tried, and some would stand out by chance. So each must pass Fisher's exact
test with Bonferroni's correction. A session's turns share their traits and fail together, so one
of them, picked with no regard to its scores, speaks for the session.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import cast

from evalstream.model.label import FEEDBACK_METRIC
from evalstream.results import views
from evalstream.results.phrases import phrases_in
from evalstream.results.snapshot import Snapshot

_ALPHA = 0.05
"""The chance of any finding when nothing matters. Phrases have half, since they are so many."""
_LEAST_ODDS_RATIO = 2
_LEAST_SHARE = 0.05
"""Of the failures, that a trait must have."""
_FEWEST_FAILING = 5
_MOST_FAILING, _MOST_PASSING = 1500, 3000
_LONGEST_QUESTION = 400
_MOST_ATTRIBUTES = 50
_MOST_FINDINGS = 12
_MOST_TOGETHER = 3
_EXAMPLES = 3

Key = str | tuple[str, str] | tuple[str]
"""A phrase, an attribute with its value, or an assistant."""


def changes(store: Snapshot, request: views.ChangesRequest) -> views.Changes:
    verdicts = _verdicts(store, request)
    turns, failed = store.row(f"SELECT count(*), count(*) FILTER (failed) FROM ({verdicts})")
    sessions = {False: 0, True: 0}
    numbers: dict[bool, list[int]] = {False: [], True: []}
    for is_failed, count, own in store.rows(
        f"""SELECT picked % 2 = 1, count(*), arg_min(picked // 2, hash(session, 1), $most) FROM (
            SELECT session, arg_min(2 * n + failed::INT, key) AS picked FROM ({verdicts})
            GROUP BY session)
        GROUP BY ALL""",
        most=max(_MOST_FAILING, _MOST_PASSING),
    ):
        sessions[is_failed] = count
        numbers[is_failed] = own[: _MOST_FAILING if is_failed else _MOST_PASSING]
    failing, passing = numbers[True], numbers[False]
    if len(failing) < _FEWEST_FAILING or not passing:
        return views.Changes(turns, failed, len(failing), len(passing), [], None)

    traits = _traits(store, [*failing, *passing])
    contrast = Contrast([traits[n] for n in failing], [traits[n] for n in passing])
    found = contrast.findings()
    paths = [[key] for key in found]
    if found and len(together := contrast.together(found[0])) > 1:
        paths.append(together)
    examples = [[failing[row] for row in contrast.examples(path)] for path in paths]
    results = store.merged(chain.from_iterable(examples))
    weights = sessions[True] / len(failing), sessions[False] / len(passing)

    def rate(bad: int, good: int) -> float:
        return bad * weights[0] / (bad * weights[0] + good * weights[1]) if bad else 0.0

    findings = []
    for path, some in zip(paths, examples, strict=True):
        bad, good = contrast.counts(contrast.having(path))
        findings.append(
            views.Standout(
                list(map(_trait, path)),
                bad,
                good,
                rate(bad, good),
                rate(len(failing) - bad, len(passing) - good),
                [results[n].id for n in some if n in results],
            )
        )
    joint = findings.pop() if len(paths) > len(found) else None
    return views.Changes(turns, failed, len(failing), len(passing), findings, joint)


def _verdicts(store: Snapshot, request: views.ChangesRequest) -> str:
    """SQL for the turns that have a verdict: `n`, `key`, `session` and `failed`."""
    scope = request.scope
    turns = f"kind = 'turn' AND {store.within(scope)}"
    if scope.assistant is None:
        turns += " AND NOT shadow"
    if request.metric is None:
        return f"SELECT n, key, session, flagged AS failed FROM results WHERE measured AND {turns}"
    if request.metric == FEEDBACK_METRIC:
        store.join_labels()
        given = f"""SELECT n, NOT bool_and(passed) AS failed FROM standing
            WHERE metric = {store.bind(FEEDBACK_METRIC)} GROUP BY n"""
    else:
        own = store.among(store.yardsticks(request.metric))
        given = f"""SELECT n, outcome = 'failed' AS failed FROM scores WHERE newest
            AND value IS NOT NULL AND yardstick IN {own}"""
    return f"SELECT n, key, session, failed FROM results JOIN ({given}) USING (n) WHERE {turns}"


def _traits(store: Snapshot, numbers: list[int]) -> dict[int, set[Key]]:
    chosen = f"n IN {store.among(numbers)}"
    traits: dict[int, set[Key]] = {
        n: cast(set[Key], phrases_in(question))
        for n, question in store.rows(
            f"SELECT n, left(question, $most) FROM records WHERE {chosen}", most=_LONGEST_QUESTION
        )
    }
    for n, assistant in store.rows(
        f"SELECT n, assistant_id FROM results JOIN sides USING (side) WHERE {chosen}"
    ):
        traits[n].add((assistant,))
    for n, name, value in store.rows(
        f"""SELECT n, name, value FROM attributes WHERE {chosen}
        QUALIFY row_number() OVER (PARTITION BY n ORDER BY name) <= $most""",
        most=_MOST_ATTRIBUTES,
    ):
        traits[n].add((name, value))
    return traits


def _trait(key: Key) -> views.Trait:
    if isinstance(key, str):
        return views.Trait("phrase", "", key)
    return views.Trait("attribute", *key) if len(key) == 2 else views.Trait("assistant", "", *key)


class Contrast:
    """Independent rows, each a set of traits. A set of rows is an integer with a bit for each."""

    def __init__(self, failing: Sequence[set[Key]], passing: Sequence[set[Key]]) -> None:
        self._rows = [*failing, *passing]
        self._failing, self._all = (1 << len(failing)) - 1, (1 << len(self._rows)) - 1
        bad = Counter(chain.from_iterable(failing))
        every = bad.copy()
        every.update(chain.from_iterable(passing))
        # A trait that is too rare ever to pass needs no share of the chance (Tarone's rule).
        tried = Counter(isinstance(key, str) for key, n in every.items() if n >= _FEWEST_FAILING)
        self._levels = {is_phrase: _ALPHA / 2 / count for is_phrase, count in tried.items()}
        fewest = max(_FEWEST_FAILING, _LEAST_SHARE * len(failing))
        self._counts = {key: (n, every[key] - n) for key, n in bad.items() if n >= fewest}
        self._masks: dict[Key, int] = {}

    def findings(self) -> list[Key]:
        """The clearest first. A phrase that only comes along with an earlier one is left out."""
        whole = self.counts(self._all)
        clear = {
            key: p for key, own in self._counts.items() if (p := self._test(key, own, whole)) < 1
        }
        found: list[Key] = []
        for key in _in_order(clear):
            if len(found) < _MOST_FINDINGS and not (
                isinstance(key, str) and any(self._explains(other, key) for other in found)
            ):
                found.append(key)
        return found

    def together(self, first: Key) -> list[Key]:
        """Adds, one at a time, the trait that stands out most among the rows with the others."""
        path = [first]
        while len(path) < _MOST_TOGETHER:
            rows = self.having(path)
            bad, good = (self._tally(rows & side) for side in (self._failing, ~self._failing))
            whole = self.counts(rows)
            tests = ((key, self._test(key, (bad[key], good[key]), whole)) for key in self._counts)
            clear = {key: log_p for key, log_p in tests if log_p < 1}
            if not clear:
                break
            path.append(_in_order(clear)[0])
        return path

    def having(self, keys: Iterable[Key]) -> int:
        rows = self._all
        for key in keys:
            if key not in self._masks:
                bits = ["1" if key in row else "0" for row in reversed(self._rows)]
                self._masks[key] = int("".join(bits), 2)
            rows &= self._masks[key]
        return rows

    def counts(self, rows: int) -> tuple[int, int]:
        """How many fail, and how many pass."""
        return (rows & self._failing).bit_count(), (rows & ~self._failing).bit_count()

    def examples(self, keys: Iterable[Key]) -> list[int]:
        return _places(self.having(keys) & self._failing)[:_EXAMPLES]

    def _tally(self, rows: int) -> Counter[Key]:
        return Counter(chain.from_iterable(self._rows[row] for row in _places(rows)))

    def _explains(self, other: Key, key: Key) -> bool:
        rows = self.having([other])
        return self._test_in(rows, key) == self._test_in(self._all & ~rows, key) == 1

    def _test_in(self, rows: int, key: Key) -> float:
        return self._test(key, self.counts(rows & self.having([key])), self.counts(rows))

    def _test(self, key: Key, own: tuple[int, int], whole: tuple[int, int]) -> float:
        """The logarithm of the p-value if the trait stands out, and otherwise 1."""
        (bad, good), (other_bad, other_good) = own, (whole[0] - own[0], whole[1] - own[1])
        if bad < _FEWEST_FAILING or bad * other_good <= _LEAST_ODDS_RATIO * good * other_bad:
            return 1
        log_p = _log_fisher(bad, good, other_bad, other_good)
        return log_p if log_p < math.log(self._levels[isinstance(key, str)]) else 1


def _places(rows: int) -> list[int]:
    return [place for place, bit in enumerate(reversed(f"{rows:b}")) if bit == "1"]


def _in_order(log_p: dict[Key, float]) -> list[Key]:
    """Of traits that are in the very same rows, an attribute comes first, and then the phrase
    that says most: the one whose shortest word is longest."""

    def rank(key: Key) -> tuple[float, bool, int, str]:
        is_phrase = isinstance(key, str)
        shortest = min(map(len, key.split())) if isinstance(key, str) else 0
        return round(log_p[key], 6), is_phrase, -shortest, repr(key)

    return sorted(log_p, key=rank)


def _log_fisher(a: int, b: int, c: int, d: int) -> float:
    """The chance of `a` or more in the table [[a, b], [c, d]], given its margins."""
    margins, cells = (a + b, c + d, a + c, b + d), (a, b, c, d, a + b + c + d)
    first = sum(math.lgamma(n + 1) for n in margins) - sum(math.lgamma(n + 1) for n in cells)
    total = term = 1.0
    while b and c and term > 1e-9 * total:
        a, b, c, d = a + 1, b - 1, c - 1, d + 1
        term *= (b + 1) * (c + 1) / (a * d)
        total += term
    return first + math.log(total)
