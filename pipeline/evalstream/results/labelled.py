"""Reading and scoring labelled rows, and keeping count of what became of each."""

import heapq
import unicodedata
from collections import Counter
from collections.abc import AsyncGenerator, Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

from evalstream.engine.engine import Engine
from evalstream.engine.ports import Mode, Sink, Source
from evalstream.engine.privacy import Privacy
from evalstream.engine.run import Run
from evalstream.errors import ConfigError, UnreadableError
from evalstream.formats.files import Row
from evalstream.formats.names import fold
from evalstream.metrics.base import Metric
from evalstream.metrics.selection import select_every_turn
from evalstream.model.conversation import (
    Batch,
    Dataset,
    Item,
    StreamedBatch,
    batches_of,
    metadata_of,
)
from evalstream.model.result import Kind, Result, Score, result_id
from evalstream.model.settings import InputOptions, WorkLimits
from evalstream.model.text import one_line
from evalstream.model.work import Delivery
from evalstream.results.calibration import Agreement, Scored
from evalstream.results.inputs import turns_of
from evalstream.results.parsing import parse

_LABELS = dict.fromkeys(("1", "1.0", "true", "yes"), True) | dict.fromkeys(
    ("0", "0.0", "false", "no"), False
)
_THUMBS = {"up": True, "down": False}
_MAX_REASONS = 50
_MAX_PROBLEMS = 10
_EXCERPT = 300
_ADVICE = {
    "no_context": "Some rows have no context. Name its field with --field context=PATH. Results "
    "hold it only with `outputs.include_context: true`: set that, and label newer results.",
    "no_reference": "Some rows have no expected answer. Name its field with --field expected=PATH. "
    "Results hold it only with `outputs.include_reference: true`.",
    "no_text": "Some results have no text. They hold it only with `outputs.include_text: true`.",
    "no_result": "Some labels are of results that were not read. Add the files that hold them.",
}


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
class Labelled:
    source: str
    item: Item
    label: bool
    weight: float = 1.0
    """How many turns it stands for, if it was sampled."""

    @property
    def last(self) -> Batch:
        """The turn that has the label: the only one or, for a session metric, the last."""
        return batches_of(self.item)[-1]


class LeftOut:
    """The rows that are in no figure."""

    def __init__(self) -> None:
        self.counts: Counter[tuple[str, str]] = Counter()
        """By status and reason."""
        self.problems: list[str] = []
        """The first few rejected rows and failed scores, each with its place."""

    def add(self, status: str, reason: str, problem: str | None = None, count: int = 1) -> None:
        if not count:
            return
        is_full = (status, reason) not in self.counts and len(self.counts) >= _MAX_REASONS
        self.counts[status, "other" if is_full else reason] += count
        if problem and len(self.problems) < _MAX_PROBLEMS:
            self.problems.append(problem)

    def count(self, status: str) -> int:
        return sum(count for (kind, _), count in self.counts.items() if kind == status)

    def lines(self) -> list[str]:
        counts = self.counts.most_common()
        return [f"  {count} left out ({status}: {reason})" for (status, reason), count in counts]

    def advice(self) -> list[str]:
        return advice_on(reason for _, reason in self.counts)


def advice_on(reasons: Iterable[str]) -> list[str]:
    """What to do about rows that were skipped for these reasons."""
    return [_ADVICE[reason] for reason in reasons if reason in _ADVICE]


class LabelReader:
    """Finds the labelled turns or sessions in rows."""

    def __init__(self, field: str, one_is_good: bool, left_out: LeftOut, privacy: Privacy) -> None:
        self.thumbs = 0
        """How many labels were `up` or `down`."""
        self.others = 0
        self._field, self._one_is_good = field, one_is_good
        self._left_out, self._privacy = left_out, privacy

    def read(self, rows: Iterable[Row], *, sessions: bool = False) -> Iterator[Labelled]:
        for row in rows:
            source = str(row.source)
            if row.error is not None and _is_result_of_no_turn(row):
                self._left_out.add("skipped", "not_a_turn")
            elif row.error is not None:
                self._left_out.add("rejected", row.error.code, f"{source}: {row.error.in_full}")
            elif not row.items:
                self._left_out.add("skipped", "filtered")
            for item in row.items:
                for part in _as_session(item) if sessions else map(as_scored, turns_of(item)):
                    if (label := self._label(batches_of(part)[-1], source)) is not None:
                        yield Labelled(source, part, label)

    def _label(self, batch: Batch, source: str) -> bool | None:
        field = self._field
        fields = batch.attributes | (batch.model_extra or {})
        alike = (value for name, value in fields.items() if fold(name) == fold(field))
        given = fields[field] if field in fields else next(alike, None)
        text = "" if given is None else unicodedata.normalize("NFKC", str(given)).strip().lower()
        if text in _THUMBS:
            # A thumb says that the answer is good, which is label 0 where 1 is the bad thing.
            self.thumbs += 1
            return _THUMBS[text] == self._one_is_good
        if text in _LABELS:
            self.others += 1
            return _LABELS[text]
        if text:
            shown = _shown(repr(given), self._privacy, 40)
            problem = f"{source}: {field} must be 1 or 0, not {shown}. It may also be up or down."
            self._left_out.add("rejected", "invalid_label", problem)
        else:
            self._left_out.add("skipped", "no_label")
        return None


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
        keep_rows: bool = False,
    ) -> None:
        if metric.scope == "tournament":
            raise ConfigError(f"{metric.name} ranks assistants, so no row has a score to compare.")
        self.metric = metric
        self.agreement = Agreement()
        self.left_out = LeftOut()
        self.rows: list[Scored] = []
        """Each scored row, with `keep_rows`."""
        self._keep_rows = keep_rows
        self._privacy = privacy or Privacy()
        self.labels = LabelReader(
            label_field, metric.higher_is_better, self.left_out, self._privacy
        )
        self._max_worst = worst
        self._worst: list[tuple[float, int, Disagreement]] = []
        self._labelled: Iterable[Labelled] = ()
        self._examples: dict[str, tuple[int, Labelled]] = {}
        """Those being scored, by the id of their result."""

    async def measure(self, rows: Iterable[Row], concurrency: int = 1) -> None:
        labelled = self.labels.read(rows, sessions=self.metric.scope == "session")
        await self.measure_labelled(labelled, concurrency)

    async def measure_labelled(self, labelled: Iterable[Labelled], concurrency: int) -> None:
        self._labelled = labelled
        # Every labelled row counts, whatever production samples or selects.
        self.metric.sample = 1
        select_every_turn(self.metric)
        limits = WorkLimits(in_flight=concurrency)
        engine = Engine([self.metric], limits=limits, privacy=self._privacy)
        await Run(engine, self, self, Mode()).complete_and_close()

    async def read(self, ahead: int) -> AsyncGenerator[Delivery, None]:
        for number, example in enumerate(self._labelled):
            item = example.item
            batches, metadata = batches_of(item), metadata_of(item)
            kind: Kind = "session" if isinstance(item, Dataset) else "turn"
            # Rows may repeat an id. A namespace each keeps their results apart, and unordered.
            ids = str(number), metadata.assistant_id, metadata.session_id, batches[0].qa_id
            self._examples[result_id(kind, *ids)] = number, example
            yield Delivery([item], options=InputOptions(namespace=str(number)))

    def write(self, result: Result) -> None:
        if numbered := self._examples.pop(result.id, None):
            self._record(*numbered, result.session_id, result.scores[self.metric.name])

    @property
    def scored(self) -> int:
        return self.agreement.positives + self.agreement.negatives

    @property
    def disagreements(self) -> list[Disagreement]:
        """The rows on the wrong side of the threshold, the furthest from their label first."""
        return [disagreement for *_, disagreement in sorted(self._worst, reverse=True)]

    def as_json(self) -> dict[str, Any]:
        agreement, threshold = self.agreement, self.metric.threshold
        auroc, best = agreement.auroc(), agreement.best(threshold)
        return {
            "schema_version": 1,
            "metric": self.metric.name,
            "version": self.metric.version,
            "rows": self.scored + self.left_out.counts.total(),
            "scored": self.scored,
            "positives": agreement.positives,
            "negatives": agreement.negatives,
            "unscored": [
                {"status": status, "reason": reason, "rows": count}
                for (status, reason), count in sorted(self.left_out.counts.items())
            ],
            "auroc": auroc and asdict(auroc),
            "current": asdict(agreement.at(threshold)),
            "best": best and asdict(best),
            "disagreements": [asdict(disagreement) for disagreement in self.disagreements],
        }

    def _record(self, number: int, example: Labelled, session_id: str, score: Score) -> None:
        if score.value is None:
            detail = self._shown(str(score.details.get("detail", score.reason)))
            problem = f"{example.source}: {detail}" if score.status == "error" else None
            self.left_out.add(score.status, score.reason or "other", problem)
            return
        self.agreement.add(score.value, example.label)
        if self._keep_rows:
            self.rows.append(Scored(session_id, score.value, example.label))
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
        heapq.heappush(self._worst, (abs(score.value - example.label), -number, disagreement))
        if len(self._worst) > self._max_worst:
            heapq.heappop(self._worst)

    def _shown(self, text: str) -> str:
        return _shown(text, self._privacy, _EXCERPT)


def _is_result_of_no_turn(row: Row) -> bool:
    """A file of results also has those of sessions, which hold no question and are no mistake."""
    try:
        return isinstance(row.content, bytes) and parse(row.content).kind != "turn"
    except UnreadableError:
        return False


def _shown(text: str, privacy: Privacy, width: int) -> str:
    return one_line(privacy.mask(text) if privacy.mask else text, width)


def _as_session(item: Item) -> Iterator[Item]:
    if batches := batches_of(item):
        yield Dataset(**metadata_of(item).model_dump(), conversation=batches)


def as_scored(turn: StreamedBatch) -> StreamedBatch:
    """The engine would take a turn with `end_of_session` and no text for a marker, and skip it."""
    batch = turn.batch.model_copy(update={"end_of_session": False})
    return StreamedBatch(metadata=turn.metadata, batch=batch)
