"""The one store of results and labels. views.py says what each call does."""

import os
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import orjson

from evalstream.errors import ConfigError, EvalstreamError, UnreadableError
from evalstream.metrics.base import Metric
from evalstream.model.label import LONGEST_NOTE, Label, Sample
from evalstream.model.result import encode
from evalstream.model.text import mend
from evalstream.results import (
    answers,
    catalog,
    changes,
    comparison,
    loading,
    overview,
    sampling,
    views,
)
from evalstream.results.database import Database, temporary_database
from evalstream.results.merging import Merged
from evalstream.results.parsing import blocks_of
from evalstream.results.snapshot import Contents, Snapshot, contents_of

DEADLINE = 20
"""Seconds that a view may take."""
_COMPARED_TURNS = 100_000
_MOST_TICKETS = 20_000
_AT_ONCE = 500
_CHECKPOINT_BYTES = 48 * 2**20


@dataclass
class Progress:
    """What `status` tells of the reading. Whoever fills the store keeps it."""

    source: str
    live: bool = False
    records: int = 0
    unreadable: int = 0
    behind: dict[str, int] = field(default_factory=dict)
    trouble: dict[str, str] = field(default_factory=dict)
    """Both are by feed: `results` or `labels`."""


@dataclass(frozen=True)
class LabelSink:
    name: str
    write: Callable[[Label], None]
    """Returns once the label is safe."""


class Store(views.Views):
    def __init__(
        self,
        database: Database,
        progress: Progress,
        sink: LabelSink | None = None,
        metrics: Sequence[Metric] = (),
    ) -> None:
        self.database, self.progress = database, progress
        self.deadline: float | None = DEADLINE
        self.compared_turns: int | None = _COMPARED_TURNS
        """About how many turns a comparison looks at. None is all of them."""
        self._sink, self._metrics = sink, metrics
        self._contents: tuple[int, Contents] | None = None
        self._unsaved_bytes = 0

    def wrote(self, size: int) -> None:
        """What is written stays in memory until a checkpoint, so there is one every so often."""
        self._unsaved_bytes += size
        if self._unsaved_bytes >= _CHECKPOINT_BYTES:
            self.database.checkpoint()
            self._unsaved_bytes = 0

    @contextmanager
    def snapshot(self) -> Iterator[Snapshot]:
        with self.database.reading(self.deadline) as transaction:
            (revision,) = transaction.row("SELECT revision FROM evalstream_store")
            if (known := self._contents) is None or known[0] != revision:
                known = self._contents = revision, contents_of(transaction, self._metrics)
            yield Snapshot(transaction, known[1], self._metrics)

    def status(self) -> views.StoreStatus:
        progress = self.progress
        behind, trouble = progress.behind.copy(), progress.trouble.copy()
        return views.StoreStatus(
            self.database.revision,
            progress.source,
            progress.live,
            progress.records,
            progress.unreadable,
            sum(behind.values()) if len(behind) == 2 or not progress.live else None,
            trouble.get("results"),
            self._sink.name if self._sink else None,
            trouble.get("labels"),
        )

    def catalog(self) -> views.Catalog:
        with self.snapshot() as store:
            return catalog.catalog(store)

    def overview(self, request: views.OverviewRequest) -> views.Overview:
        with self.snapshot() as store:
            return overview.overview(store, request)

    def figures(self) -> dict[str, Any]:
        with self.snapshot() as store:
            return overview.figures(store)

    def answers(self, request: views.AnswersRequest) -> views.Answers:
        with self.snapshot() as store:
            return answers.answers(store, request)

    def conversations(self, ids: Sequence[str], *, longest: int = 20_000) -> views.Conversations:
        if len(ids) > views.MOST_ROWS:
            raise ConfigError(f"Ask for at most {views.MOST_ROWS:,} answers at once.")
        with self.snapshot() as store:
            known = store.numbers_of(mend(list(ids)))
            numbers = [known[each] for each in dict.fromkeys(ids) if each in known]
            return answers.conversations(store, numbers, longest)

    def result(self, result_id: str) -> Merged | None:
        with self.snapshot() as store:
            found = store.merged(store.numbers_of([mend(result_id)]).values())
        return next(iter(found.values()), None)

    def results(self) -> Iterator[Merged]:
        """Every result, in the order in which they came, a few hundred in memory at a time."""
        last = -1
        while True:
            with self.snapshot() as store:
                after = "SELECT n FROM results WHERE n > $last ORDER BY n LIMIT $most"
                numbers = [n for (n,) in store.rows(after, last=last, most=_AT_ONCE)]
                found = store.merged(numbers)
            yield from (found[n] for n in numbers if n in found)
            if len(numbers) < _AT_ONCE:
                return
            last = numbers[-1]

    def changes(self, request: views.ChangesRequest) -> views.Changes:
        with self.snapshot() as store:
            return changes.changes(store, request)

    def compare(self, request: views.CompareRequest) -> list[views.Comparison]:
        with self.snapshot() as store:
            return comparison.compare(store, request, self.compared_turns)

    def pairs(self, request: views.PairsRequest) -> views.Pairs:
        with self.snapshot() as store:
            return comparison.pairs(store, request)

    def queue(self, request: views.QueueRequest) -> views.Queue:
        with self.snapshot() as store:
            drawn = sampling.draw(store, request)
            samples = dict(drawn.picked)
            shown = answers.conversations(store, list(samples), 20_000, blind=True)
            numbers = store.numbers_of([thread.id for thread in shown.threads])
        items = [views.QueueItem(each.id, secrets.token_urlsafe(16)) for each in shown.threads]
        rows = [[i.ticket, i.id, samples[numbers[i.id]].model_dump_json()] for i in items]
        with self.database.writing(seen=False) as transaction:
            transaction.rows(
                """INSERT INTO tickets SELECT row[1], $now, row[2], $metric, row[3]
                FROM (SELECT unnest(from_json($rows, '[["TEXT"]]')) AS row)""",
                now=time.time(),
                metric=request.metric,
                rows=orjson.dumps(rows).decode(),
            )
            transaction.rows(
                "DELETE FROM tickets WHERE drawn < (SELECT min(drawn) FROM ("
                " SELECT drawn FROM tickets ORDER BY drawn DESC LIMIT $most))",
                most=_MOST_TICKETS,
            )
        if self.progress.live:
            self.database.checkpoint()  # Kafka can't give the tickets back after a crash.
        return views.Queue(drawn.metric, items, shown, drawn.turns, drawn.labelled)

    def label(
        self,
        result_id: str,
        metric: str,
        passed: bool | None,
        *,
        by: str | None = None,
        note: str | None = None,
        ticket: str | None = None,
    ) -> Label:
        if self._sink is None:
            raise ConfigError("There is nowhere to save labels.")
        result_id, metric, by, note, ticket = mend([result_id, metric, by, note, ticket])
        if not 0 < len(metric) <= 200 or len(by or "") > 200 or len(note or "") > LONGEST_NOTE:
            raise ConfigError(
                "A label's metric and author may each have up to 200 characters, and its note "
                f"{LONGEST_NOTE:,}. It needs a metric."
            )
        label = Label(
            result_id=result_id or "?",
            metric=metric,
            passed=passed,
            by=by or None,
            note=note or None,
            at=datetime.now(UTC),
            sample=self._sample(result_id, metric, ticket),
        )
        self._sink.write(label)
        with self.database.writing() as transaction:
            loading.add_labels(transaction, [label])
        return label

    def _sample(self, result_id: str, metric: str, ticket: str | None) -> Sample | None:
        with self.database.looking_up() as transaction:
            if ticket is None:
                if transaction.rows("FROM results WHERE key = hash($id) LIMIT 1", id=result_id):
                    return None
                raise ConfigError("The store has no such answer, or not any more.")
            found = transaction.rows(
                """SELECT sample FROM tickets
                WHERE ticket = $ticket AND result_id = $id AND metric = $metric""",
                ticket=ticket,
                id=result_id,
                metric=metric,
            )
        if not found:
            raise ConfigError("The store doesn't know this queue. Draw a new sample.")
        return Sample.model_validate_json(found[0][0])


@dataclass(frozen=True)
class Block:
    """Lines of results and labels."""

    lines: list[bytes]
    place: Callable[[int], str]
    """Names a line, given its number from 0."""
    choice: loading.Choice | None = None


def file_blocks(paths: Iterable[Path], choice: loading.Choice | None = None) -> Iterator[Block]:
    for path in paths:
        first = 1
        for lines in blocks_of(path):
            yield Block(lines, partial(_line_of, path, first), choice)
            first += len(lines)


def _line_of(path: Path, first: int, number: int) -> str:
    return f"{path}:{first + number}"


@contextmanager
def stored(
    blocks: Iterable[Block],
    progress: Progress,
    complain: Callable[[str, UnreadableError], None],
    labels_file: Path | None = None,
    metrics: Sequence[Metric] = (),
    served: bool = True,
) -> Iterator[Store]:
    """A temporary store. It leaves `labels_file` to be read among the blocks.

    One that isn't `served` has no deadline, and a search of it finds only questions."""
    sink = LabelSink(str(labels_file), _Appender(labels_file)) if labels_file else None
    with temporary_database(served=served) as database:
        store = Store(database, progress, sink, metrics)
        store.deadline = DEADLINE if served else None
        for block in blocks:
            with database.writing() as transaction:
                added = loading.add_results(
                    transaction, block.lines, block.choice, searchable=served
                )
            store.wrote(sum(map(len, block.lines)))
            progress.records += added.records
            for number, error in added.unreadable:
                progress.unreadable += 1
                complain(block.place(number), error)
        with database.writing() as transaction:
            loading.merge_repeats(transaction)
        yield store


class _Appender:
    """Adds a line to a file of labels, and returns once it is on the disk."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()

    def __call__(self, label: Label) -> None:
        try:
            with self._lock, open(self._path, "a+b", opener=_private) as file:
                end = file.tell()
                file.seek(0)
                if 0 in file.read(4):
                    raise EvalstreamError(f"Can't add a label to {self._path}: save it as UTF-8.")
                file.seek(max(0, end - 1))
                # An editor, or a crash, may have left the last line without its end.
                start = b"" if file.read(1) in (b"", b"\n") else b"\n"
                file.write(start + encode(label) + b"\n")
                file.flush()
                os.fsync(file.fileno())
            if not end and os.name == "posix":
                folder = os.open(self._path.parent, os.O_RDONLY)
                try:
                    os.fsync(folder)
                finally:
                    os.close(folder)
        except OSError as error:
            raise EvalstreamError(
                f"Can't save the label to {self._path}: {error.strerror}."
            ) from None


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
