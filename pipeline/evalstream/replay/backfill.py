"""Scoring old messages with some metrics only, under the ids that the worker gave them."""

import logging
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing

from evalstream.engine.ports import Confirmation, Sink, Source
from evalstream.engine.scoring import skipped
from evalstream.errors import ConfigError
from evalstream.formats.settings import FEEDBACK, TRACE
from evalstream.kafka.inputs import Input
from evalstream.kafka.outputs import Outputs
from evalstream.metrics.base import Metric
from evalstream.metrics.judged.tool_faithfulness import ToolFaithfulness
from evalstream.metrics.local.groundedness import Groundedness
from evalstream.metrics.local.tool_correctness import ToolCorrectness
from evalstream.metrics.local.tool_errors import ToolErrors
from evalstream.metrics.local.tool_loop import ToolLoop
from evalstream.model.audit import picks_in
from evalstream.model.conversation import Batch, Item, SessionMetadata, batches_of, metadata_of
from evalstream.model.result import Result, Score, result_id
from evalstream.model.turn import Turn
from evalstream.model.work import WITHHELD, Delivery, Known
from evalstream.replay import earlier, reach
from evalstream.replay.base import Replay, scratch
from evalstream.replay.failures import errors
from evalstream.replay.progress import Status
from evalstream.retrievers.blocking import iterate
from evalstream.runners.catalog import RUNNERS

log = logging.getLogger(__name__)

# A result is written after its message, but by a machine with another clock.
_CLOCK_SKEW = 3600


async def backfill(replay: Replay) -> None:
    """Writes no retries: they would take the place of the worker's, which have the same keys.
    What fails is left for the next run, which finds what is done on the results topic."""
    selection, metrics, results = (
        replay.selection,
        replay.assembly.metrics,
        replay.config.outputs.results,
    )
    for metric in metrics:
        if metric.scope == "tournament":
            raise ConfigError(f"--metric: {metric.name} needs shadows, and a backfill calls none.")
    since = selection.since.timestamp() if selection.since else 0
    until = min(selection.until.timestamp(), time.time()) if selection.until else time.time()
    # The turns of traces are in a topic of their own, as the worker gathered them.
    inputs = [
        each for each in replay.inputs.values() if each.config.format not in (TRACE, FEEDBACK)
    ]
    readers = [each for each in inputs if selection.has_topic(each.config.topic)]
    if not readers:
        raise ConfigError("A backfill needs an input of turns, and a feedback input has none.")
    replay.require(read=[*(reader.config.topic for reader in readers), results], write=[results])

    with scratch([*earlier.TABLES, *reach.TABLES]) as database:
        reaches = [await reach.find_reach(replay, database, each, since, until) for each in readers]
        first = min(each.first for each in reaches) - _CLOCK_SKEW
        before = earlier.Earlier(database, replay.read(results, reach.at(first)), metrics)
        async with replay.producing() as producer:
            outputs = Outputs(replay.config.outputs, producer)
            for reader, its_reach in zip(readers, reaches, strict=True):
                if replay.stopping.is_set():
                    return
                topic = _Backfill(replay, reader, before, outputs, its_reach, (since, until))
                await replay.supervise(replay.score(topic, topic), producer)


class _Backfill(Source, Sink):
    """One input's part. It pays for no score twice, and grades no answer that it lacks."""

    def __init__(
        self,
        replay: Replay,
        reader: Input,
        before: earlier.Earlier,
        outputs: Outputs,
        its_reach: reach.Reach,
        times: tuple[float, float],
    ) -> None:
        self._replay, self._progress = replay, replay.progress
        self._reader = reader
        self._options = reader.config.model_copy(update={"runner": None})
        self._earlier = before
        self._outputs = outputs
        self._reach = its_reach
        self._since, self._until = times
        self._turn_metrics = {m.name for m in replay.assembly.metrics if m.scope == "turn"}
        self._warned = False

    async def read(self, ahead: int) -> AsyncGenerator[Delivery, None]:
        replay, first, last = self._replay, self._reach.first, self._reach.last
        records = replay.read(self._options.topic, reach.at(first), reach.at(last))
        async with aclosing(iterate(lambda: records, ahead)) as each:
            async for record in each:
                if replay.stopping.is_set() or not await replay.ready(record):
                    break
                delivery = self._reader.read(record)
                inside = self._since <= record.timestamp < self._until
                delivery.items = [
                    item
                    for item in delivery.items
                    if (inside or self._reach.includes(item, record.timestamp))
                    and replay.selection.has_any([metadata_of(item)])
                ]
                if delivery.error is not None and inside:
                    self._progress.add(Status.UNREADABLE, delivery.error.code, delivery.origin)
                if delivery.items:
                    delivery.options = self._options
                    delivery.known = {
                        id_: known for item in delivery.items for id_, known in self._recall(item)
                    }
                    yield delivery

    @property
    def exhausted(self) -> bool:
        return not self._replay.stopping.is_set()

    def _recall(self, item: Item) -> Iterator[tuple[str, Known]]:
        """What is known of each turn, and of the session that may begin with it, by result id."""
        metadata = metadata_of(item)
        session = self._options.namespace, metadata.assistant_id, metadata.session_id
        for batch in batches_of(item):
            turn_id = result_id("turn", *session, batch.qa_id)
            session_result_id = result_id("session", *session, batch.qa_id)
            before = self._earlier.get(turn_id)
            answer = before.answer
            turn = _with_answer(metadata, batch, answer)
            scores = {
                metric.name: skipped(metric, WITHHELD, why=why)
                for metric in self._replay.assembly.metrics
                if (why := self._why_unknown(metric, turn, answer))
            }
            # A runner's failure is passed on only if the turn still has no answer.
            call = answer.call if answer and (answer.call.success or not turn.answered) else None
            yield turn_id, Known(scores | before.measured, call)
            yield session_result_id, Known(self._earlier.get(session_result_id).measured)

    def _why_unknown(
        self, metric: Metric, turn: Turn, answer: earlier.RunnerAnswer | None
    ) -> str | None:
        """Why a metric can't be given the turn as the worker had it, if it can't."""
        config = self._replay.config
        if answer is None:
            if self._reader.config.runner and not turn.answered:
                return "a runner is to answer it, and there is no result with its answer"
            return None
        if not turn.answered and not answer.call.success:
            return None  # The engine skips it as `runner_failed`, as it did in the worker.
        if not turn.answered and answer.text is None:
            return "its runner's answer is left out of its result, or clipped"
        # A judge would have seen the masked text anyway.
        if config.redact and not metric.judged:
            return "its runner's answer is redacted in its result"
        runner = config.runners.get(answer.call.name)
        retrieves = runner is not None and runner.options.get("context_path")
        if retrieves and answer.context is None and "context" in metric.needs:
            return "its runner's context is left out of its result"
        if isinstance(metric, ToolCorrectness | ToolErrors | ToolFaithfulness | ToolLoop):
            return "its runner's tool calls are not in its result"
        is_own = runner is None or runner.type not in RUNNERS
        if is_own and isinstance(metric, Groundedness) and not self._warned:
            self._warned = True
            log.warning(
                "Results hold no tool results. If runner %r sets `agentic`, %s is scored "
                "without them, and may fail answers that the worker would pass.",
                answer.call.name,
                metric.name,
            )
        return None

    def write(self, result: Result) -> Confirmation:
        if result.kind == "turn":
            # Leave out the session metrics that were withheld. The session's result has them.
            result.scores = {n: s for n, s in result.scores.items() if n in self._turn_metrics}
        if not result.scores:
            return None  # A turn, when only sessions are scored.
        if result.session is not None and result.session.closed_by == "end_of_input":
            if reach.session_key(result.assistant_id, result.session_id) in self._reach.open:
                self._progress.add(Status.OPEN)
                return None
            result.session.closed_by = "idle"

        blocked = {name: why for name, s in result.scores.items() if (why := _why_blocked(s))}
        unknown, failed = list(blocked.values()), list(errors(result.scores))
        before = self._earlier.get(result.id).scores
        new = {
            name: score
            for name, score in result.scores.items()
            if name not in blocked and not _same(score, before.get(name))
        }
        if unknown:
            self._progress.add(Status.BLOCKED, unknown[0], result.source)
        elif failed:
            self._progress.add(Status.FAILED, str(failed[0]), result.source, failed[0].detail)
        elif new and self._replay.dry_run:
            calls = any(score.reason == WITHHELD for score in new.values())
            self._progress.add(
                Status.PLANNED, "to be scored" if calls else "to be written at no cost"
            )
        else:
            self._progress.add(Status.DONE if new else Status.ALREADY)
        if not new or self._replay.dry_run:
            return None
        result.scores = new
        return self._outputs.write(result)


def _with_answer(
    metadata: SessionMetadata, batch: Batch, answer: earlier.RunnerAnswer | None
) -> Turn:
    """Fills in what a runner answered, where the message has no answer."""
    if answer and answer.call.success and answer.text and not Turn.of(metadata, batch).answered:
        batch.assistant = answer.text
        batch.context = answer.context or batch.context
    return Turn.of(metadata, batch)


def _why_blocked(score: Score) -> str | None:
    if score.status != "skipped":
        return None
    if score.reason == "runner_failed":
        return "its runner failed, so finish its retry first"
    # A dry run withholds scores too, with no reason given.
    return score.details.get("why") if score.reason == WITHHELD else None


def _same(score: Score, before: Score | None) -> bool:
    if before is None or before.status != score.status or picks_in(before) != picks_in(score):
        return False
    return before.value == score.value and (score.status == "ok" or before.reason == score.reason)
