"""Adding up two sides' answers, question by question and session by session, for paired.py.

It all starts from the table `answers`, whose columns are `series`, `question`, `arm`, `session`,
`value` and `failed`. A series is what was measured. The baseline's arm is 0, and the candidate's 1.
"""

from collections import defaultdict
from typing import NamedTuple

from evalstream.results.database import Transaction
from evalstream.results.paired import SUMS, Clusters, Crossed, Differences, Sessions

# If a side was asked a question again, its answers are averaged.
_QUESTIONS = """
SELECT series, question, min(session) AS session, sum(1 - arm) AS olds, sum(arm) AS news,
    sum((1 - arm) * value) / olds AS old_value, sum(arm * value) / news AS new_value,
    sum((1 - arm) * failed) / olds AS old_failed, sum(arm * failed) / news AS new_failed
FROM answers GROUP BY series, question HAVING olds > 0 AND news > 0
"""
# A part is one side's answers to one question in one session. Its total is how far they are from
# the other side's mean, so each side's parts add up to the question's difference, with weight 1.
# Arm 2 is both sides at once. It leaves out a question that was asked in several sessions, which
# errs toward doubt.
_PARTS = """
WITH own AS (
    SELECT series, question, arm, answers.session,
        sum(if(arm = 0, (new_{of} - {of}) / olds, ({of} - old_{of}) / news)) AS total,
        sum(1 / if(arm = 0, olds, news)) AS weight
    FROM answers JOIN questions USING (series, question) GROUP BY ALL
)
SELECT series, arm, session, total, weight FROM own
UNION ALL
SELECT series, 2, hash(max(session) FILTER (arm = 0), max(session) FILTER (arm = 1)), avg(total), 1
FROM own GROUP BY series, question HAVING count(*) = 2
"""


class Paired(NamedTuple):
    """One series, on the questions that were measured for both."""

    pairs: int
    baseline_mean: float
    baseline_failure_rate: float
    up: int
    down: int
    """The pairs on which the candidate's value is higher, and lower."""
    values: Differences
    failures: Differences


def paired(transaction: Transaction, *, share_sessions: bool) -> dict[int, Paired]:
    """By series. With `share_sessions`, the two sides answered each question in one session."""
    transaction.keep("questions", _QUESTIONS)
    values, failures = (_differences(transaction, of, share_sessions) for of in ("value", "failed"))
    return {
        series: Paired(pairs, mean, rate, up, down, values[series], failures[series])
        for series, pairs, mean, rate, up, down in transaction.rows(
            """SELECT series, count(*), avg(old_value), avg(old_failed),
                count(*) FILTER (new_value - old_value > 1e-9),
                count(*) FILTER (new_value - old_value < -1e-9)
            FROM questions GROUP BY series"""
        )
    }


def each_side(transaction: Transaction, of: str) -> dict[tuple[int, int], Clusters]:
    """The sessions of `value` or of `failed`, by series and arm, with no regard to questions."""
    return _clusters(transaction, f"SELECT *, {of} AS total, 1 AS weight FROM answers", "session")


def _differences(transaction: Transaction, of: str, share_sessions: bool) -> dict[int, Differences]:
    rows = f"SELECT *, 0 AS arm, new_{of} - old_{of} AS total, 1 AS weight FROM questions"
    clusters = _clusters(transaction, rows, "session" if share_sessions else None)
    if share_sessions:
        return {series: Differences(sums) for (series, _), sums in clusters.items()}
    transaction.keep("parts", _PARTS.format(of=of))
    whole, parts = (_clusters(transaction, "FROM parts", by) for by in ("session", None))
    arms: dict[int, dict[int, Sessions]] = defaultdict(dict)
    for series, arm in whole:
        arms[series][arm] = Sessions(whole[series, arm], parts[series, arm])
    return {
        series: Differences(clusters[series, 0], Crossed(own[0], own[1], own.get(2)))
        for series, own in arms.items()
    }


def _clusters(
    transaction: Transaction, rows: str, by: str | None
) -> dict[tuple[int, int], Clusters]:
    """With no `by`, each row is a cluster."""
    rows = f"SELECT *, abs(total / weight) AS largest FROM ({rows})"
    if by:
        rows = f"""SELECT series, arm, sum(total) AS total, sum(weight)::DOUBLE AS weight,
                max(largest) AS largest
            FROM ({rows}) GROUP BY series, arm, {by}"""
    found = transaction.rows(f"SELECT series, arm, {SUMS} FROM ({rows}) GROUP BY series, arm")
    return {(series, arm): Clusters(*sums) for series, arm, *sums in found}
