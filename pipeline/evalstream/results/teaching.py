"""Gathering the examples for `learn`, from labelled rows or from a metric's past verdicts."""

import asyncio
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from evalstream.engine.measuring import measure
from evalstream.engine.selecting import question_of
from evalstream.errors import ConfigError, EvalstreamError, suggest
from evalstream.metrics.base import Metric
from evalstream.metrics.learned.examples import Example, Examples
from evalstream.metrics.learned.ngrams import excerpt
from evalstream.metrics.learned.start import start_score
from evalstream.metrics.selection import NOT_SELECTED, Reads
from evalstream.metrics.text import credentials, personal_data
from evalstream.model.audit import picks_in
from evalstream.model.conversation import metadata_of
from evalstream.model.result import Score
from evalstream.model.turn import Turn
from evalstream.model.work import WITHHELD
from evalstream.results.labelled import Labelled, LeftOut
from evalstream.results.merging import Merged
from evalstream.results.store import Store
from evalstream.results.views import MetricInfo

# What `redact` leaves in a text. Results don't say whether they were masked.
_MARKER = re.compile(rf"\[({'|'.join((*credentials.KINDS, *personal_data.KINDS)).upper()})\]")
# Skips that say nothing of what the metric would have made of the turn.
_UNRUN = (NOT_SELECTED, WITHHELD, "not_sampled", "runner_failed")


@dataclass
class Teaching:
    reads: Reads
    start: Metric | None
    examples: Examples = field(default_factory=Examples)
    left_out: LeftOut = field(default_factory=LeftOut)
    start_skips: Counter[str] = field(default_factory=Counter)
    """Why the started-from metric has no value for some examples."""
    masked: int = 0
    audited: int = 0
    rescored: int = 0
    """Results that held no score of the started-from metric."""
    _loop: asyncio.Runner = field(default_factory=asyncio.Runner)

    def take_labels(self, rows: Iterable[Labelled]) -> None:
        for row in rows:
            turn = Turn.of(metadata_of(row.item), row.last)
            self._take(turn, row.label, turn.session_id, row.source, row.weight)

    def take_verdicts(self, store: Store, teacher: MetricInfo, one_is_good: bool) -> None:
        for result in store.results():
            scores = [score for name, score in result.every_score() if name == teacher.metric]
            if result.kind != "turn" or not scores:
                continue
            score = next((each for each in scores if each.version == teacher.version), None)
            if score is None:
                self.left_out.add("skipped", "other_version")
            elif score.passed is None:
                self.left_out.add(score.status, score.reason or "other")
            elif lack := self._lack_of(result):
                self.left_out.add("skipped", lack)
            else:
                self._take_verdict(result, score, score.passed == one_is_good)
        self._require_fair_sample()

    def close(self) -> None:
        with self._loop:
            if self.start:
                self._loop.run(self.start.aclose())

    def _lack_of(self, result: Merged) -> str | None:
        if result.query is None and result.assistant is None:
            return "no_text"
        if result.clipped:
            return "clipped"  # The verdict may be about the part that is gone.
        needs = self.start.needs if self.start and not self._recorded(result) else ()
        return "no_context" if "context" in needs and result.context is None else None

    def _recorded(self, result: Merged) -> Score | None:
        """The started-from metric's own score in a result. It saw the whole turn, as it will on
        live traffic, while a result lacks the history, the system prompt and the tool calls."""
        wanted = self.start and (self.start.name, self.start.version)
        for name, score in result.every_score():
            ran = score.status == "ok" or (score.status == "skipped" and score.reason not in _UNRUN)
            if ran and (name, score.version) == wanted:
                return score
        return None

    def _take_verdict(self, result: Merged, score: Score, label: bool) -> None:
        turn = Turn(
            query=result.query or "",
            assistant=result.assistant or "",
            context=result.context or "",
            ground_truth_assistant=result.reference or "",
            language=result.language,
            attributes=result.attributes,
            model_call=result.model_call,
        )
        # One draw serves every audit of a turn, so the highest chance is that of being picked.
        chance = max((pick["chance"] for pick in picks_in(score)), default=1)
        self.audited += chance < 1
        recorded = self._recorded(result)
        self.rescored += bool(self.start and not recorded)
        source = str(result.source or result.id[:12])
        self._take(turn, label, result.session_id, source, 1 / chance, recorded)

    def _take(
        self,
        turn: Turn,
        label: bool,
        session: str,
        source: str,
        weight: float = 1.0,
        start: Score | None = None,
    ) -> None:
        if self.reads == "question":
            turn = question_of(turn)
        if not turn.has_text:
            self.left_out.add("skipped", f"no_{self.reads}")
            return
        masked = bool(_MARKER.search(turn.assistant))
        self.masked += masked
        if self.start and start is None:
            # On live traffic it sees the real text, and may find there what was masked here.
            start = Score.skipped("masked") if masked else self._run(self.start, turn)
        if start and start.status == "error":
            problem = f"{source}: {start.details.get('detail', start.reason)}"
            self.left_out.add("error", start.reason or "other", problem)
            return
        if start and start.value is None:
            self.start_skips[start.reason or "other"] += 1
        value = start.value if start else None
        self.examples.add(Example(excerpt(turn.assistant), label, session, source, weight, value))

    def _run(self, start: Metric, turn: Turn) -> Score:
        return self._loop.run(measure(start, start_score, start, turn))

    def _require_fair_sample(self) -> None:
        """With `include_context: failed`, only the turns that a metric failed have a context."""
        if self.start and ("skipped", "no_context") in self.left_out.counts:
            values = [each.start for each in self.examples.distinct() if each.start is not None]
            if not any(map(self.start.passes, values)):
                raise EvalstreamError(
                    f"No result that {self.start.name} passes has its context. Set "
                    "`outputs.include_context: true` and use newer results, or drop --start-from."
                )


def teacher_in(store: Store, wanted: str) -> MetricInfo:
    """`wanted` is NAME@VERSION, or NAME for the version that gave the latest verdict."""
    name, _, version = wanted.partition("@")
    with store.snapshot() as snapshot:
        of_turns = {n: info for n, info in snapshot.metrics.items() if info.kind == "turn"}
        own = snapshot.among(n for n, info in of_turns.items() if info.metric == name)
        rows = snapshot.rows(
            f"""SELECT yardstick FROM scores WHERE value IS NOT NULL AND yardstick IN {own}
            GROUP BY yardstick ORDER BY max((scored, origin)) DESC"""
        )
    if name not in (names := {info.metric for info in of_turns.values()}):
        raise ConfigError(f"No turn has a score of {name!r}. {suggest(name, names)}")
    versions = {of_turns[n].version: of_turns[n] for (n,) in rows}
    if not versions:
        raise EvalstreamError(f"{name} measured none of these turns, so it has no verdicts.")
    if version and version not in versions:
        raise ConfigError(f"{name} has no verdicts of version {version!r}. {suggest('', versions)}")
    return versions[version] if version else next(iter(versions.values()))
