"""Keeping off the event loop what would block it: a metric's method, or work on a large text."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from evalstream.coroutines import enter_task
from evalstream.errors import CallError

T = TypeVar("T")

LARGE_TEXT = 32_000
"""In characters. The slowest built-in work, masking numbers, takes about 0.15 s on this many."""
_AT_ONCE = 8
MOST_STUCK = 64


class Threads:
    """One metric's threads. They are no pool's, because a call that hangs keeps its thread."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._running: set[Future[Any]] = set()

    async def call(self, timeout: float | None, method: Callable[..., Any], *arguments: Any) -> Any:
        """The wait for a slot doesn't count against the timeout."""
        async with self._slots, asyncio.timeout(timeout):
            if len(self._running) >= _AT_ONCE + MOST_STUCK:
                raise CallError("timeout", f"{MOST_STUCK} earlier calls have never returned.")
            outcome: Future[Any] = Future()
            outcome.set_running_or_notify_cancel()
            self._running.add(outcome)
            threading.Thread(
                target=self._run, args=(outcome, method, arguments), daemon=True
            ).start()
            return await asyncio.wrap_future(outcome)

    def _run(self, outcome: Future[Any], method: Callable[..., Any], arguments: Any) -> None:
        try:
            outcome.set_result(method(*arguments))
        except BaseException as error:
            # As it is, StopIteration can't be set on a future, and SystemExit would end the loop.
            failure = CallError("metric_failed", f"{type(error).__name__}: {error}")
            outcome.set_exception(error if isinstance(error, CallError) else failure)
        finally:
            self._running.discard(outcome)


class Aside:
    """Threads for our own work on large texts. They make it no faster, but the loop gets its share
    of the processor meanwhile. There are few, since each one more makes that share smaller."""

    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(3)

    async def call(self, work: Callable[..., T], *arguments: Any) -> T:
        await enter_task()
        async with self._slots:
            return await asyncio.to_thread(work, *arguments)
