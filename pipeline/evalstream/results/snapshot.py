"""What the views share: the metrics and assistants in a store, scopes, and whole results."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from itertools import compress
from typing import Any, NamedTuple

from pydantic import ValidationError

from evalstream.metrics.base import Metric
from evalstream.metrics.catalog import METRICS
from evalstream.results.database import Transaction
from evalstream.results.merging import Merged, merge
from evalstream.results.views import MetricInfo, Scope

_MOST_KNOWN = 10_000
"""Metrics' versions, and assistants. Rarer ones count in the totals, and have no name."""
_MOST_AUDITS = 1000

# A label that names no result is for production. Of a trace's turns it goes to the last. If several
# assistants have its ids and it names none, or several sessions have its `qa_id`, it goes to none.
_BY_IDS = """
SELECT number, any_value(n) AS n FROM labels JOIN (
    SELECT {ids}, side, arg_max(n, (time, position, n)) AS n, min(session) = max(session) AS is_one
    FROM results WHERE kind = 'turn' AND NOT shadow AND {ids} IN (SELECT {ids} FROM labels)
    GROUP BY {ids}, side
) USING ({ids}) JOIN sides USING (side)
WHERE coalesce(labels.assistant_id = sides.assistant_id, true)
GROUP BY number HAVING count(*) = 1 AND bool_and(is_one OR '{ids}' = 'trace')
"""
_WAYS = {
    "result": "SELECT number, n FROM labels JOIN results ON result = results.key",
    **{ids: _BY_IDS.format(ids=ids) for ids in ("turn", "trace", "qa")},
}
_STANDING = """
SELECT * FROM joined
QUALIFY row_number() OVER (PARTITION BY n, metric, source, author ORDER BY given DESC,
    number DESC) = 1
    AND passed IS NOT NULL
"""


class Side(NamedTuple):
    """Who answered."""

    assistant_id: str
    shadow_of: str | None


@dataclass(frozen=True)
class Contents:
    """A yardstick is the number of a kind of result, a metric and a version. Scores can be added
    up or compared only if they have the same one."""

    metrics: dict[int, MetricInfo]
    """By yardstick, the commonest first. Sessions' means of turn scores are left out, since they
    repeat the turns."""
    auditors: dict[int, list[int]]
    """For each yardstick that was audited, those that did so."""
    sides: dict[int, Side]
    """In the order in which they first came."""
    results: dict[int, int]
    """How many each side has."""


class Snapshot:
    """The store as one view sees it."""

    def __init__(
        self, transaction: Transaction, contents: Contents, configured: Sequence[Metric]
    ) -> None:
        self.transaction, self.configured = transaction, configured
        self.rows, self.row, self.keep = transaction.rows, transaction.row, transaction.keep
        self.bind, self.among = transaction.bind, transaction.among
        self.metrics, self.auditors = contents.metrics, contents.auditors
        self.sides, self.results = contents.sides, contents.results
        self._has_joined = False

    def yardsticks(self, metric: str | None = None, version: str | None = None) -> list[int]:
        return [
            number
            for number, info in self.metrics.items()
            if metric in (None, info.metric) and version in (None, info.version)
        ]

    def within(self, scope: Scope) -> str:
        """A condition on `results` or on `scores`."""
        conditions = ["true"]
        if scope.since is not None:
            conditions.append(f"time >= {self.bind(scope.since)}")
        if scope.until is not None:
            conditions.append(f"time < {self.bind(scope.until)}")
        if scope.assistant is not None:
            own = (n for n, side in self.sides.items() if side.assistant_id == scope.assistant)
            conditions.append(f"side IN {self.among(own)}")
        for name, value in scope.attributes.items():
            having = f"SELECT n FROM attributes WHERE name = {self.bind(name)}"
            conditions.append(
                f"n NOT IN ({having})"
                if value is None
                else f"n IN ({having} AND value = {self.bind(value)})"
            )
        return " AND ".join(conditions)

    def of_results(self, scope: Scope) -> str:
        """The same condition, on a table that has only their `n`."""
        if scope == Scope():
            return "true"
        return f"n IN (SELECT n FROM results WHERE {self.within(scope)})"

    def join_labels(self) -> None:
        """Make two tables of labels with their result's `n`. `joined` has them all, and `standing`
        each author's latest for a turn and metric."""
        if not self._has_joined:
            used = self.row(f"SELECT {', '.join(f'count({way})' for way in _WAYS)} FROM labels")
            ranked = [f"SELECT *, {n} AS way FROM ({way})" for n, way in enumerate(_WAYS.values())]
            found = " UNION ALL ".join(compress(ranked, used)) or ranked[0]
            ways = f"SELECT number, arg_min(n, way) AS n FROM ({found}) GROUP BY number"
            self.keep(
                "joined",
                f"""SELECT n, number, metric, passed, source, author, note, given, sample
                FROM labels JOIN ({ways}) USING (number)""",
            )
            self.keep("standing", _STANDING)
            self._has_joined = True

    def numbers_of(self, ids: Sequence[str]) -> dict[str, int]:
        """The `n` of each result that the store has."""
        found = self.rows(
            "SELECT id, n FROM (SELECT unnest($ids::TEXT[]) AS id) JOIN results ON key = hash(id)",
            ids=list(ids),
        )
        return dict(found)

    def merged(self, numbers: Iterable[int]) -> dict[int, Merged]:
        """Whole results by their `n`."""
        owners = self.rows(
            "SELECT records.n, results.n FROM records JOIN results USING (key)"
            f" WHERE results.n IN {self.among(numbers)}"
        )
        owner = dict(owners)
        lines: dict[int, list[bytes]] = defaultdict(list)
        # `json` mends what DuckDB reads and pydantic doesn't, such as a comma before a bracket.
        for n, line in self.rows(
            f"SELECT n, json(json) FROM records WHERE n IN {self.among(owner)} ORDER BY n"
        ):
            lines[owner[n]].append(line.encode())
        found = {}
        for n, own in lines.items():
            # Loading checks only what the views add up. The rest may be wrong, and can't be shown.
            with suppress(ValidationError):
                found[n] = merge(own, by_time=True)
        return found


def contents_of(transaction: Transaction, configured: Sequence[Metric]) -> Contents:
    rows = transaction.rows(
        """WITH seen AS (
            SELECT yardstick, outcome, count(*) AS count, min(value) AS low, max(value) AS high
            FROM scores GROUP BY ALL)
        SELECT yardstick, kind, metric, version,
            any_value([low, high]) FILTER (outcome = 'passed'),
            any_value([low, high]) FILTER (outcome = 'failed')
        FROM seen JOIN yardsticks USING (yardstick)
        WHERE kind != 'session' OR metric NOT IN (SELECT metric FROM yardsticks WHERE kind = 'turn')
        GROUP BY ALL ORDER BY sum(count) DESC, yardstick LIMIT $most""",
        most=_MOST_KNOWN,
    )
    auditors: dict[int, list[int]] = defaultdict(list)
    auditing = set()
    for audited, auditor, name in transaction.rows(
        """SELECT audited.yardstick, every.yardstick, every.metric
        FROM (SELECT DISTINCT auditor, metric, version FROM picks) p
        JOIN yardsticks own ON own.yardstick = auditor
        JOIN yardsticks every ON (every.kind, every.metric) = (own.kind, own.metric)
        JOIN yardsticks audited
            ON (audited.kind, audited.metric, audited.version) = (own.kind, p.metric, p.version)
        GROUP BY ALL ORDER BY ALL LIMIT $most""",
        most=_MOST_AUDITS,
    ):
        auditors[audited].append(auditor)
        auditing.add(name)
    known = {metric.name: metric for metric in configured}
    sides = transaction.rows(
        """SELECT side, assistant_id, shadow_of, count FROM (
            SELECT side, count(*) AS count FROM results GROUP BY side ORDER BY 2 DESC, 1 LIMIT $most
        ) JOIN sides USING (side) ORDER BY side""",
        most=_MOST_KNOWN,
    )
    return Contents(
        {row[0]: _info(row[1:], known, auditing) for row in rows},
        dict(auditors),
        {number: Side(name, shadow_of) for number, name, shadow_of, _ in sides},
        {number: count for number, *_, count in sides},
    )


def info_of(metric: Metric) -> MetricInfo:
    """Of a configured metric that has no score."""
    kind = "best_of" if metric.scope == "tournament" else metric.scope
    own = metric.higher_is_better, metric.threshold
    return MetricInfo(kind, metric.name, metric.version, *own, None, None, False)


def _info(row: Sequence[Any], known: Mapping[str, Metric], auditing: set[str]) -> MetricInfo:
    kind, name, version, passes, failures = row
    metric = known.get(name)
    is_same = metric is not None and metric.version == version
    # Results don't say which way is good, but a pass and a failure together do.
    if passes and failures and passes != failures and not is_same:
        higher: bool | None = sum(passes) > sum(failures)
    elif metric is not None:
        higher = metric.higher_is_better
    else:
        higher = found.higher_is_better if (found := built_in(name)) else None
    nearest_pass = nearest_failure = None
    if higher is not None:
        nearest_pass = passes[not higher] if passes else None
        nearest_failure = failures[higher] if failures else None
    threshold = metric.threshold if metric and is_same else None
    return MetricInfo(
        kind, name, version, higher, threshold, nearest_pass, nearest_failure, name in auditing
    )


def built_in(name: str) -> type[Metric] | None:
    """What a metric's name suggests, where no config says what it is."""
    if name not in METRICS:
        return None
    module, _, kind = METRICS[name].partition(":")
    found: type[Metric] = getattr(import_module(module), kind)
    return found
