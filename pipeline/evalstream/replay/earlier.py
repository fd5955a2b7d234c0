"""What the results topic already says: the scores that a backfill needn't pay for again, and
the answers that runners gave, which are nowhere else."""

import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from evalstream.errors import UnreadableError
from evalstream.kafka.client.record import KafkaRecord
from evalstream.metrics.base import Metric
from evalstream.model.result import Result, RunnerCall, encode
from evalstream.model.work import Scores
from evalstream.results.merging import merge
from evalstream.results.parsing import parse

TABLES = ("CREATE TABLE results (id TEXT, json BLOB)", "CREATE INDEX by_id ON results (id)")


class RunnerAnswer(NamedTuple):
    call: RunnerCall
    text: str | None
    """None if the result doesn't have all of it."""
    context: str | None


class EarlierResult(NamedTuple):
    scores: Scores
    """Those of the metrics' present versions."""
    answer: RunnerAnswer | None

    @property
    def measured(self) -> Scores:
        return {name: score for name, score in self.scores.items() if score.status == "ok"}


class Earlier:
    def __init__(
        self,
        database: sqlite3.Connection,
        records: Iterable[KafkaRecord],
        metrics: Sequence[Metric],
    ) -> None:
        self._database = database
        self._versions = {metric.name: metric.version for metric in metrics}
        for record in records:
            with suppress(UnreadableError):  # Not ours, so it has no score or answer to use.
                self._keep(parse(record.value or b""))

    def get(self, result_id: str) -> EarlierResult:
        query = "SELECT json FROM results WHERE id = ? ORDER BY rowid"
        if not (rows := self._database.execute(query, (result_id,)).fetchall()):
            return EarlierResult({}, None)
        result = merge(line for (line,) in rows)
        if result.runner is None:
            return EarlierResult(result.scores, None)
        texts = (None, None) if result.clipped else (result.assistant, result.context)
        return EarlierResult(result.scores, RunnerAnswer(result.runner, *texts))

    def _keep(self, result: Result) -> None:
        """Only as much as a backfill can use, since the topic may be large."""
        versions, result.query, result.reference = self._versions, None, None
        result.scores = {n: s for n, s in result.scores.items() if versions.get(n) == s.version}
        if result.runner is None:
            result.assistant = result.context = None
        if result.shadow_of is None and (result.scores or result.runner):
            self._database.execute("INSERT INTO results VALUES (?, ?)", (result.id, encode(result)))
