"""`evaluate` and `stream`, and what stands behind `Metric.run`."""

import asyncio
import inspect
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any

from evalstream.engine.ports import FINITE, LIVE, Confirmation, Sink
from evalstream.errors import ConfigError
from evalstream.library.arguments import Evaluation, overrides_batch
from evalstream.library.blocking import wait_for
from evalstream.metrics.base import Metric
from evalstream.model.conversation import (
    Batch,
    SessionMetadata,
    batches_of,
    metadata_of,
)
from evalstream.model.result import Result

_LONGEST_ACK = 5.0


def evaluate(retriever: Any, metrics: Sequence[Any], **options: Any) -> list[Result]:
    """Score a source that ends, with several metrics in one pass.

    `retriever` is a class, an instance or a list of sessions or turns; each metric is a class or
    an instance. Each option goes to the run, or to the classes that take it.
    """
    return wait_for(_collect(Evaluation(retriever, metrics, options)))


async def stream(
    retriever: Any, metrics: Sequence[Any], **options: Any
) -> AsyncGenerator[Result, None]:
    """As `evaluate`, for a source that may never end: yield each result when it is ready."""
    evaluation, sink = Evaluation(retriever, metrics, options), _Handover()
    run = evaluation.run(sink, LIVE)
    task = asyncio.create_task(run.complete_and_close())
    task.add_done_callback(lambda _: sink.arrived.set())
    try:
        while sink.results or not task.done():
            if not sink.results:
                sink.arrived.clear()
                await sink.arrived.wait()
                continue
            result, taken = sink.results.popleft()
            yield result
            # Only now has the caller's loop dealt with it, so only now may it be acknowledged.
            if not taken.done():
                taken.set_result(None)
        task.result()
    finally:
        try:
            # Otherwise the queue would deliver again what the caller has already dealt with.
            if not task.done():
                await run.settler.finish_acks(_LONGEST_ACK)
        finally:
            task.cancel()
            await asyncio.wait([task])


def run_metric(metric: Any, retriever: Any, options: dict[str, Any]) -> list[Any]:
    """`Metric.run`. A metric that overrides `batch` is called as Fair Forge calls it."""
    evaluation = Evaluation(retriever, [metric], options, may_override_batch=True)
    metric = evaluation.engine.metrics[0]
    if overrides_batch(metric):
        wait_for(_call_batch(metric, evaluation))
    else:
        metric.metrics = wait_for(_collect(evaluation))
    metric.on_process_complete()
    results: list[Any] = metric.metrics
    return results


def score_batch(metric: Metric, metadata: SessionMetadata, turns: Sequence[Batch]) -> list[Result]:
    """`Metric.batch`: these turns' results, then their session's."""
    session = {**metadata.model_dump(), "conversation": [turn.model_dump() for turn in turns]}
    return wait_for(_collect(Evaluation([session], [metric], {}, may_override_batch=True)))


async def _call_batch(metric: Metric, evaluation: Evaluation) -> None:
    if evaluation.engine.runners:
        raise ConfigError(f"{type(metric).__name__} overrides batch(), so it can't have a runner.")
    source = evaluation.source
    metric.metrics = []
    async with aclosing(metric), aclosing(source.read(ahead=1)) as deliveries:
        async for delivery in deliveries:
            if delivery.spans is not None:
                name = type(metric).__name__
                raise ConfigError(f"{name} overrides batch(), so it can't score traces.")
            for item in delivery.items:
                call = {**metadata_of(item).model_dump(), "batch": batches_of(item)}
                outcome = await asyncio.to_thread(metric.batch, **call)
                if inspect.isawaitable(outcome):
                    await outcome
            if ack := source.settle(delivery):
                await ack


async def _collect(evaluation: Evaluation) -> list[Result]:
    sink = _Collector()
    await evaluation.run(sink, FINITE).complete_and_close()
    return sink.results


def _says_nothing(result: Result) -> bool:
    """A turn's result under metrics that score only sessions or tournaments."""
    return not result.scores and result.runner is None


class _Collector(Sink):
    def __init__(self) -> None:
        self.results: list[Result] = []

    def write(self, result: Result) -> Confirmation:
        if not _says_nothing(result):
            self.results.append(result)
        return None


class _Handover(Sink):
    """Holds each result until the caller has dealt with it, which bounds what waits here."""

    def __init__(self) -> None:
        self.results: deque[tuple[Result, asyncio.Future[None]]] = deque()
        self.arrived = asyncio.Event()

    def write(self, result: Result) -> Confirmation:
        if _says_nothing(result):
            return None
        taken = asyncio.get_running_loop().create_future()
        self.results.append((result, taken))
        self.arrived.set()
        return taken
