"""Running models in batches, off the event loop."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

Job = TypeVar("Job")
Done = TypeVar("Done")

# All models take turns on one thread, so that more of them don't take more cores.
_THREAD = ThreadPoolExecutor(1, thread_name_prefix="evalstream-models")
# A batch is small in work as well as in number, so that scores keep coming out of a backlog.
_MOST_JOBS = 32
_MOST_CHARACTERS = 4000


class Batcher(Generic[Job, Done]):
    """Hands `work` the jobs that are waiting, oldest first. It never waits for a batch to fill.

    A job waits for as long as it takes. It holds nothing but its turn's own text, and its turn
    holds a place in the run, so the run's limits bound the queue and stop the reading when it
    is full. It belongs to no event loop, and so outlives a run.
    """

    def __init__(self, work: Callable[[list[Job]], Sequence[Done]]) -> None:
        self._work = work
        self._waiting: deque[tuple[Job, int, Future[Done]]] = deque()
        self._lock = threading.Lock()
        self._scheduled = False

    async def run(self, job: Job, characters: int) -> Done:
        """A job that is cancelled before its batch starts is never run."""
        outcome: Future[Done] = Future()
        with self._lock:
            self._waiting.append((job, characters, outcome))
            if not self._scheduled:
                _THREAD.submit(self._run_batch)
                self._scheduled = True
        return await asyncio.wrap_future(outcome)

    async def finish_batch(self) -> None:
        """Wait for the batch under way, which can't be interrupted."""
        if self._scheduled:
            await asyncio.wrap_future(_THREAD.submit(lambda: None))

    def _run_batch(self) -> None:
        batch: list[tuple[Job, Future[Done]]] = []
        size = 0
        while self._waiting and len(batch) < _MOST_JOBS and size < _MOST_CHARACTERS:
            job, characters, outcome = self._waiting.popleft()
            if outcome.set_running_or_notify_cancel():
                batch.append((job, outcome))
                size += characters
        if batch:
            self._settle(batch)
        with self._lock:
            self._scheduled = bool(self._waiting)
            if self._scheduled:
                _THREAD.submit(self._run_batch)  # Behind the other models' batches.

    def _settle(self, batch: list[tuple[Job, Future[Done]]]) -> None:
        try:
            values = self._work([job for job, _ in batch])
        except BaseException as error:  # A panic in the tokenizer is no Exception.
            if len(batch) == 1:
                batch[0][1].set_exception(error if isinstance(error, Exception) else _panic(error))
                return
            # One text that the model fails on must not fail the others.
            for each in batch:
                self._settle([each])
        else:
            for (_, outcome), value in zip(batch, values, strict=True):
                outcome.set_result(value)


def _panic(error: BaseException) -> RuntimeError:
    return RuntimeError(f"The model stopped with {type(error).__name__}.")
