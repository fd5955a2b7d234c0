"""Scoring labelled rows, and keeping count of what became of each."""

import heapq
from collections import Counter
from collections.abc import AsyncGenerator, Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

from evalstream.engine.engine import Engine
from evalstream.engine.ports import Mode, Sink, Source
from evalstream.engine.privacy import Privacy
from evalstream.engine.run import Run
from evalstream.engine.transcript import Transcript
from evalstream.errors import ConfigError
from evalstream.formats.files import Row
from evalstream.metrics.base import Metric
from evalstream.metrics.selection import select_every_turn
from evalstream.model.conversation import (
    Batch,
    ChatMessage,
    Dataset,
    Item,
    StreamedBatch,
    batches_of,
    metadata_of,
    split,
)
from evalstream.model.result import Kind, Result, Score, result_id
from evalstream.model.settings import InputOptions, WorkLimits
from evalstream.model.text import one_line
from evalstream.model.work import Delivery
from evalstream.report.calibration import Agreement

_LABELS = dict.fromkeys(("1", "1.0", "true", "yes"), True) | dict.fromkeys(
    ("0", "0.0", "false", "no"), False
)
_MAX_REASONS = 50
_MAX_PROBLEMS = 10
_EXCERPT = 300


@dataclass(frozen=True)
class Disagreement:
    source: str
    session_id: str
    qa_id: str
    label: int
    value: float
    reason: str | None
    query: str | None
    assistant: str | None


@dataclass(frozen=True)
class _Example:
    number: int
    source: str
    last: Batch
    """The turn that has the label: the only one or, for a session metric, the session's last."""
    label: bool


class Calibration(Source, Sink):
    """One metric against the labels of some rows. It gives the engine each labelled example, and
    takes its result."""

    def __init__(
        self,
        metric: Metric,
        *,
        label_field: str = "label",
        worst: int = 10,
        privacy: Privacy | None = None,
    ) -> None:
        if metric.scope == "tournament":
            raise ConfigError(f"{metric.name} ranks assistants, so no row has a score to compare.")
        self.metric = metric
        self.agreement = Agreement()
        self.unscored: Counter[tuple[str, str]] = Counter()
        """Rows left out of the figures, by status and reason."""
        self.problems: list[str] = []
        """The first few rejected rows and failed scores, each with its place."""
        self._label_field = label_field
        self._privacy = privacy or Privacy()
        self._max_worst = worst
        self._worst: list[tuple[float, int, Disagreement]] = []
        self._rows: Iterable[Row] = ()
        self._examples: dict[str, _Example] = {}
        """Those being scored, by the id of their result."""

    async def measure(self, rows: Iterable[Row], concurrency: int = 1) -> None:
        self._rows = rows
        # Every labelled row counts, whatever production samples or selects.
        self.metric.sample = 1
        select_every_turn(self.metric)
        limits = WorkLimits(in_flight=concurrency)
        engine = Engine([self.metric], limits=limits, privacy=self._privacy)
        await Run(engine, self, self, Mode()).complete_and_close()

    async def read(self, ahead: int) -> AsyncGenerator[Delivery, None]:
        for number, (source, item, label) in enumerate(self._labelled()):
            batches, metadata = batches_of(item), metadata_of(item)
            kind: Kind = "session" if isinstance(item, Dataset) else "turn"
            # Rows may repeat an id. A namespace each keeps their results apart, and unordered.
            ids = str(number), metadata.assistant_id, metadata.session_id, batches[0].qa_id
            self._examples[result_id(kind, *ids)] = _Example(number, source, batches[-1], label)
            yield Delivery([item], options=InputOptions(namespace=str(number)))

    def write(self, result: Result) -> None:
        if example := self._examples.pop(result.id, None):
            self._record(example, result.session_id, result.scores[self.metric.name])

    @property
    def scored(self) -> int:
        return self.agreement.positives + self.agreement.negatives

    @property
    def disagreements(self) -> list[Disagreement]:
        """The rows on the wrong side of the threshold, the furthest from their label first."""
        return [disagreement for *_, disagreement in sorted(self._worst, reverse=True)]

    def count(self, status: str) -> int:
        return sum(count for (kind, _), count in self.unscored.items() if kind == status)

    def as_json(self) -> dict[str, Any]:
        agreement, threshold = self.agreement, self.metric.threshold
        auroc, best = agreement.auroc(), agreement.best(threshold)
        return {
            "schema_version": 1,
            "metric": self.metric.name,
            "version": self.metric.version,
            "rows": self.scored + self.unscored.total(),
            "scored": self.scored,
            "positives": agreement.positives,
            "negatives": agreement.negatives,
            "unscored": [
                {"status": status, "reason": reason, "rows": count}
                for (status, reason), count in sorted(self.unscored.items())
            ],
            "auroc": auroc and asdict(auroc),
            "current": asdict(agreement.at(threshold)),
            "best": best and asdict(best),
            "disagreements": [asdict(disagreement) for disagreement in self.disagreements],
        }

    def _labelled(self) -> Iterator[tuple[str, Item, bool]]:
        for row in self._rows:
            source = str(row.source)
            if row.error is not None:
                self._leave_out("rejected", row.error.code, f"{source}: {row.error.in_full}")
            elif not row.items:
                self._leave_out("skipped", "filtered")
            for item in row.items:
                for part in (
                    _as_session(item) if self.metric.scope == "session" else _as_turns(item)
                ):
                    if (label := self._label(batches_of(part)[-1], source)) is not None:
                        yield source, part, label

    def _label(self, batch: Batch, source: str) -> bool | None:
        field = self._label_field
        given = (batch.model_extra or {}).get(field, batch.attributes.get(field))
        text = "" if given is None else str(given).strip().lower()
        if not text:
            self._leave_out("skipped", "no_label")
        elif text not in _LABELS:
            problem = f"{source}: {field} must be 1 or 0, not {self._shown(repr(given), 40)}."
            self._leave_out("rejected", "invalid_label", problem)
        return _LABELS.get(text)

    def _record(self, example: _Example, session_id: str, score: Score) -> None:
        if score.value is None:
            detail = self._shown(str(score.details.get("detail", score.reason)))
            problem = f"{example.source}: {detail}" if score.status == "error" else None
            self._leave_out(score.status, score.reason or "other", problem)
            return
        self.agreement.add(score.value, example.label)
        if (score.value >= self.metric.threshold) == example.label:
            return
        turn, quoted = example.last, self._privacy.include_text
        disagreement = Disagreement(
            source=example.source,
            session_id=session_id,
            qa_id=turn.qa_id,
            label=int(example.label),
            value=score.value,
            reason=score.reason and self._shown(score.reason),
            query=self._shown(turn.query) if quoted else None,
            assistant=self._shown(turn.assistant) if quoted else None,
        )
        heapq.heappush(
            self._worst, (abs(score.value - example.label), -example.number, disagreement)
        )
        if len(self._worst) > self._max_worst:
            heapq.heappop(self._worst)

    def _leave_out(self, status: str, reason: str, problem: str | None = None) -> None:
        new = (status, reason) not in self.unscored
        self.unscored[
            status, "other" if new and len(self.unscored) >= _MAX_REASONS else reason
        ] += 1
        if problem and len(self.problems) < _MAX_PROBLEMS:
            self.problems.append(problem)

    def _shown(self, text: str, width: int = _EXCERPT) -> str:
        mask = self._privacy.mask
        return one_line(mask(text) if mask else text, width)


def _as_session(item: Item) -> Iterator[Item]:
    if batches := batches_of(item):
        yield Dataset(**metadata_of(item).model_dump(), conversation=batches)


def _as_turns(item: Item) -> Iterator[Item]:
    """A session's turns each carry their history, since only the labelled ones are scored."""
    if not isinstance(item, Dataset):
        yield _to_score(item, item.batch.history)
        return
    transcript = Transcript()
    for turn in split(item):
        batch = turn.batch
        history = transcript.before(batch) if batch.history is None else batch.history
        transcript.add(batch)
        yield _to_score(turn, history)


def _to_score(turn: StreamedBatch, history: list[ChatMessage] | None) -> StreamedBatch:
    """The engine would take a turn with `end_of_session` and no text for a marker, and skip it."""
    batch = turn.batch.model_copy(update={"history": history, "end_of_session": False})
    return StreamedBatch(metadata=turn.metadata, batch=batch)
