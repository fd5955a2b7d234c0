"""One call of a metric's method. Whatever the method does, it ends as a score."""

import asyncio
import inspect
import logging
from collections.abc import Callable, Coroutine
from functools import partial
from types import FunctionType
from typing import Any

from pydantic_core import to_jsonable_python

from evalstream.calls.failure import excerpt
from evalstream.coroutines import WouldWaitError, run_at_once
from evalstream.engine.threads import MOST_STUCK, Threads
from evalstream.errors import CallError, CodedError
from evalstream.metrics.base import Metric
from evalstream.model.result import Score
from evalstream.model.text import mend

log = logging.getLogger("evalstream")

SCORING = "scoring "
"""Starts the name of the stack frame that says which message a user's metric is working on."""

# How long a metric may take to clean up, once it has been cancelled at its deadline.
_CLEAN_UP_SECONDS = 1.0


async def measure(metric: Metric, method: Callable[..., Any], *arguments: Any) -> Score:
    """Call one of a metric's methods. Raises nothing but the run's own cancellation."""
    try:
        if not inspect.iscoroutinefunction(method):
            return _checked(metric, await _threads(metric).call(metric.timeout, method, *arguments))
        if metric.timeout is None:
            return _checked(metric, await method(*arguments))
        return _checked(metric, await _by_deadline(metric, partial(method, *arguments)))
    except (Exception, asyncio.CancelledError, SystemExit) as error:
        # Timeout helpers and task groups may leave a task marked as cancelling, so their errors
        # are the metric's own whatever that mark says.
        own = isinstance(error, CodedError | TimeoutError | ExceptionGroup)
        if not own and (task := asyncio.current_task()) is not None and task.cancelling():
            raise
        return failure(metric, error)


def measure_at_once(metric: Metric, method: Callable[..., Any], arguments: Any) -> Score:
    """As `measure`, for a method that never waits. Raises nothing but WouldWaitError."""
    try:
        return _checked(metric, run_at_once(method(*arguments)), at_once=True)
    except WouldWaitError:
        raise
    except (Exception, asyncio.CancelledError, SystemExit) as error:
        return failure(metric, error)


def is_built_in(metric: Metric) -> bool:
    return type(metric).__module__.startswith("evalstream.")


def failure(metric: Metric, error: BaseException) -> Score:
    if isinstance(error, CodedError):
        code, detail = error.code, error.detail
    elif isinstance(error, TimeoutError):
        code, detail = "timeout", f"No score within {metric.timeout} s."
    else:
        code, detail = "metric_failed", f"{type(error).__name__}: {error}"
    details = {"detail": excerpt(str(detail), 500)}
    return Score(status="error", reason=str(code), version=metric.version, details=details)


def named_in_stack(method: Callable[..., Any], message: object) -> Callable[..., Any]:
    """The method, called from a frame whose name says which message it is scoring.

    After a segfault no Python code runs, and `faulthandler` prints only the frames' names.
    """
    frame = _await_method if inspect.iscoroutinefunction(method) else _call_method
    return partial(FunctionType(frame.__code__.replace(co_name=f"{SCORING}{message}"), {}), method)


async def _await_method(method: Callable[..., Any], *arguments: Any) -> Any:
    return await method(*arguments)


def _call_method(method: Callable[..., Any], *arguments: Any) -> Any:
    return method(*arguments)


async def _by_deadline(metric: Metric, call: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
    """In a task of its own, so that a method that ignores its cancellation can be left behind."""
    stuck: set[asyncio.Task[Any]] = vars(metric).setdefault("_stuck", set())
    if len(stuck) >= MOST_STUCK:
        raise CallError("timeout", f"{MOST_STUCK} earlier calls have never returned.")

    async def outcome() -> Any:
        try:
            return await call()
        except (Exception, SystemExit) as error:  # Raised in a task, SystemExit ends the loop.
            return error

    task = asyncio.create_task(outcome())
    try:
        await asyncio.wait([task], timeout=metric.timeout)
    finally:
        late = task.cancel()
    if late:
        await asyncio.wait([task], timeout=_CLEAN_UP_SECONDS)
    if not task.done():
        if not stuck:
            log.warning("The metric %s ignored its deadline, and was left running.", metric.name)
        stuck.add(task)
        task.add_done_callback(stuck.discard)
    if not task.done() or (late and task.cancelled()):
        raise TimeoutError
    if isinstance(result := task.result(), BaseException):
        try:
            raise result
        finally:
            # Its traceback holds this frame, so these would keep the turn until a collection.
            del result, task
    return result


def _threads(metric: Metric) -> Threads:
    threads: Threads | None = vars(metric).get("_threads")
    if threads is None or threads.loop is not asyncio.get_running_loop():
        threads = vars(metric)["_threads"] = Threads()
    return threads


def _checked(metric: Metric, score: object, at_once: bool = False) -> Score:
    """The score with `passed` and `version` set."""
    if not isinstance(score, Score):
        raise CodedError("invalid_score", f"Returned a {type(score).__name__}, not a Score.")
    value = passed = None
    if score.status == "ok":
        value = score.value
        if value is None or not 0 <= value <= 1:
            raise CodedError("invalid_score", f"Returned {value}, which is not from 0 to 1.")
        passed = metric.passes(value)
    details = score.details
    if details and not (at_once and is_built_in(metric)):
        # Here, details that JSON can't hold fail one score. Later they would stop the stream.
        as_json = to_jsonable_python(mend(details), fallback=repr, inf_nan_mode="null")
        details = details if at_once else as_json  # Programs read an instant metric's as they are.
    if score.version:
        # The metric has returned this object before, so it is part of another result.
        score = score.model_copy()
    fields = vars(score)
    fields["value"], fields["passed"] = value, passed
    fields["version"], fields["details"] = metric.version, details
    return score
