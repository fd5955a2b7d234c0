"""Running a coroutine without a task, for as long as it doesn't wait.

A task and its trip through the event loop cost as much as scoring a turn does, and most turns
never wait. Python 3.12 has eager tasks for this, but 3.11 has none.
"""

import asyncio
import types
from collections.abc import Coroutine, Generator
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


class WouldWaitError(Exception):
    """A coroutine that was expected to finish at once had to wait."""


def run_at_once(coroutine: Coroutine[Any, Any, T]) -> T:
    """The value of a coroutine that never waits. One that does wait is closed."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        value: T = finished.value
        return value
    with suppress(RuntimeError):  # It tried to wait again while it cleaned up.
        coroutine.close()
    raise WouldWaitError


def start_eagerly(coroutine: Coroutine[Any, Any, None], tasks: asyncio.TaskGroup) -> None:
    """Run a coroutine here and now. If it calls `enter_task`, the rest of it runs in a task."""
    try:
        waits_for = coroutine.send(None)
    except StopIteration:
        return
    if waits_for is not None:
        raise RuntimeError("A coroutine that starts eagerly must call enter_task before it waits.")
    tasks.create_task(coroutine)


@types.coroutine
def enter_task() -> Generator[None, None, None]:
    """Await this before anything that may wait or set a timeout, if the coroutine may have been
    started eagerly. Until then it is part of its caller's task, which a timeout would cancel."""
    yield
