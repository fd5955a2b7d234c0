"""Small metrics, turns and sessions for tests of the engine."""

import asyncio

from evalstream import Batch, Dataset, Metric, Retriever, Score, SessionMetadata, StreamedBatch
from evalstream.engine.engine import Engine
from evalstream.engine.ports import FINITE, LIVE, Sink
from evalstream.engine.run import Run
from evalstream.model.settings import InputOptions, WorkLimits
from evalstream.retrievers.foreign import ForeignRetriever


class Stated(Metric):
    """The score that the turn itself states in its `score` field; 1 by default."""

    async def score(self, turn):
        return Score.ok(turn.extra.get("score", 1.0))


class Gated(Metric):
    """Each turn's score waits until the test opens that turn's gate."""

    def __init__(self, closed=None, **options):
        super().__init__(**options)
        self.closed = closed
        """The turns that wait; by default, all."""
        self.started, self.cancelled, self._gates = [], [], {}

    def gate(self, qa_id):
        return self._gates.setdefault(qa_id, asyncio.Event())

    async def score(self, turn):
        self.started.append(turn.qa_id)
        try:
            if self.closed is None or turn.qa_id in self.closed:
                await self.gate(turn.qa_id).wait()
        except asyncio.CancelledError:
            self.cancelled.append(turn.qa_id)
            raise
        return Score.ok(1)


class Witness(Metric):
    """Keeps the turns that it is given."""

    needs = ()

    def __init__(self, **options):
        super().__init__(**options)
        self.turns = {}

    async def score(self, turn):
        self.turns[turn.qa_id] = turn
        return Score.ok(1)


class Kept(Sink):
    def __init__(self):
        self.results, self.retries = [], []

    def write(self, result):
        self.results.append(result)

    def retry(self, record):
        self.retries.append(record)

    def of(self, kind):
        return [result for result in self.results if result.kind == kind]


def batch(qa_id, **fields):
    return Batch(**{"qa_id": qa_id, "query": f"{qa_id}?", "assistant": f"{qa_id}!"} | fields)


def turn(qa_id, session="s", assistant_id="bot", **fields):
    metadata = SessionMetadata(session_id=session, assistant_id=assistant_id)
    return StreamedBatch(metadata=metadata, batch=batch(qa_id, **fields))


def session(session_id, *turns, assistant_id="bot", context=""):
    conversation = [batch(each) if isinstance(each, str) else each for each in turns]
    return Dataset(
        session_id=session_id, assistant_id=assistant_id, context=context, conversation=conversation
    )


def start(source, metrics, *, live=False, options=None, limits=None, sink=None, **parts):
    """A run in a task of its own, and its sink."""
    engine = Engine(metrics, limits=WorkLimits(**limits or {}), **parts)
    retriever = source if isinstance(source, Retriever) else ForeignRetriever(source)
    sink = sink or Kept()
    mode, options = LIVE if live else FINITE, InputOptions(**options or {})
    run = Run(engine, retriever._as_source(), sink, mode, options=options)
    return asyncio.create_task(run.complete()), sink


async def run(*arguments, **options):
    task, sink = start(*arguments, **options)
    await task
    return sink


async def until(condition, timeout=60):
    async with asyncio.timeout(timeout):
        while not condition():
            await asyncio.sleep(0.002)


async def settle():
    """Let every task that can go on do so, to check that something has not happened."""
    for _ in range(50):
        await asyncio.sleep(0.001)
