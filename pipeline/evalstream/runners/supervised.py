"""A runner as the engine uses it: whatever it does, it fails only its own turn."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from copy import deepcopy
from dataclasses import replace
from time import perf_counter
from typing import Any, TypeGuard

from evalstream.calls.caller import Caller, Limits
from evalstream.calls.endpoint import MAX_REPLY_BYTES
from evalstream.calls.failure import AttemptError, describe, too_large
from evalstream.errors import CallError, ConfigError
from evalstream.model.conversation import Attributes, Batch, ChatMessage
from evalstream.model.result import RunnerCall
from evalstream.runners.base import BaseRunner, ms_since
from evalstream.runners.built_in import BuiltInRunner, timed
from evalstream.runners.outcome import Outcome, checked

_KEYWORDS = ("session_id", "context", "system_prompt", "history", "attributes")

_RunBatch = Callable[..., Awaitable[Any]]


class SupervisedRunner:
    """The one wrapper around a runner or a function. It changes nothing in what it wraps."""

    def __init__(
        self,
        runner: BaseRunner | Callable[..., Awaitable[Any]],
        *,
        name: str,
        timeout: float = Limits.timeout,
        concurrency: int = Limits.concurrency,
        rate: float | None = None,
        retries: int = Limits.retries,
        idempotent: bool = Limits.idempotent,
        max_reply_bytes: int | None = None,
    ) -> None:
        """The limits are for a runner that has none of its own, as a built-in one has."""
        self.name = name
        self.runner = runner
        self._run_batch = _run_batch_of(runner)
        self._max_reply_bytes = max_reply_bytes or MAX_REPLY_BYTES
        self._caller: Caller | None = None
        limits = Limits(
            timeout=timeout,
            concurrency=concurrency,
            rate=rate,
            retries=retries,
            idempotent=idempotent,
        )
        if has_own_limits(runner):
            self._max_reply_bytes = max_reply_bytes or runner.max_reply_bytes
            if _is_unchanged(runner) and not max_reply_bytes:
                return
            # A subclass's own `run_batch` needs a deadline too. It gets the built-in's limits, so
            # a call waits for its slot before that deadline starts. The built-in does the retries.
            limits = replace(runner.caller.limits, retries=0)
        self._caller = Caller(f"The runner {name}", limits)

    async def answer(
        self,
        batch: Batch,
        session_id: str,
        *,
        context: str,
        system_prompt: str | None,
        history: list[ChatMessage] | None,
        attributes: Attributes,
    ) -> tuple[Batch, RunnerCall]:
        """The answered turn or, after any failure, the turn as it was."""
        known = {
            "context": context,
            "system_prompt": system_prompt,
            "history": history,
            "attributes": attributes,
        }
        if self._caller is None:
            outcome = await self._run_batch(batch, session_id, **known)
            assert isinstance(outcome, Outcome)
        else:
            outcome = await timed(
                self._caller, batch, lambda _: self._attempt(batch, session_id, known)
            )
        answered, success, ms = outcome
        return answered, RunnerCall(
            name=self.name,
            success=success,
            execution_time_ms=ms,
            first_token_ms=outcome.first_token_ms,
            error=outcome.error.code if outcome.error else None,
            detail=outcome.error.detail if outcome.error else None,
        )

    async def aclose(self) -> None:
        if self._caller:
            self._caller.breaker.reset()
        if hasattr(self.runner, "run_batch") and (close := getattr(self.runner, "aclose", None)):
            await close()

    async def _attempt(self, batch: Batch, session_id: str, known: dict[str, Any]) -> Outcome:
        # In a task of its own, so that a runner that ignores cancellation can be left behind.
        task = asyncio.create_task(self._run(batch, session_id, known))
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
        if task.cancelled():
            raise CallError("runner_failed", "The runner was cancelled by its own code.")
        if isinstance(outcome := task.result(), CallError):
            raise outcome
        if len(outcome[0].assistant.encode(errors="replace")) > self._max_reply_bytes:
            raise too_large(self._max_reply_bytes)
        return outcome

    async def _run(
        self, batch: Batch, session_id: str, known: dict[str, Any]
    ) -> Outcome | CallError:
        try:
            # Copies, because the metrics and other runners read the same turn.
            call = self._run_batch(batch.model_copy(deep=True), session_id, **deepcopy(known))
            return checked(batch, await call)
        except CallError as error:
            return error
        except ConnectionRefusedError as error:
            return AttemptError("unreachable", describe(error))
        except (Exception, SystemExit) as error:
            return AttemptError("runner_failed", describe(error), transient=True)


def has_own_limits(runner: object) -> TypeGuard[BuiltInRunner]:
    """False for a subclass of a built-in runner that skipped its parent's constructor."""
    return isinstance(runner, BuiltInRunner) and hasattr(runner, "caller")


def _is_unchanged(runner: BuiltInRunner) -> bool:
    return getattr(runner.run_batch, "__func__", None) is BuiltInRunner.run_batch


def _run_batch_of(runner: Any) -> _RunBatch:
    """Any object with the method will do, since Fair Forge's runners are not our subclasses."""
    if isinstance(runner, type):
        raise ConfigError(f"A runner must be an instance: write {runner.__name__}(...).")
    if not hasattr(runner, "run_batch"):
        return _run_batch_from(runner)
    if getattr(type(runner), "run_batch", None) is BaseRunner.run_batch or not (
        inspect.iscoroutinefunction(inspect.unwrap(runner.run_batch))
    ):
        raise ConfigError(f"{type(runner).__name__} must define `async def run_batch`.")
    run_batch: _RunBatch = runner.run_batch
    return run_batch


def _run_batch_from(function: Callable[..., Any]) -> _RunBatch:
    """The function gets the query (or the Batch, if it calls its first parameter `batch`) and
    whichever of a runner's keywords it names. It returns the answer's text."""
    name = getattr(function, "__name__", type(function).__name__)
    if not any(map(inspect.iscoroutinefunction, (function, type(function).__call__))):
        raise ConfigError(f"A runner must be a BaseRunner or an async function; {name} is not.")
    signature = inspect.signature(function)
    takes_all = any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values())
    takes_batch = next(iter(signature.parameters), None) == "batch"
    keywords = [key for key in _KEYWORDS if takes_all or key in signature.parameters]
    try:
        signature.bind("", **dict.fromkeys(keywords))
    except TypeError as error:
        rule = f"must take the query, then any of {', '.join(_KEYWORDS)}"
        raise ConfigError(f"The runner {name} {rule}: {error}.") from None

    async def run_batch(batch: Batch, session_id: str, **known: Any) -> object:
        known["session_id"], started = session_id, perf_counter()
        asked = batch if takes_batch else batch.query
        answer = await function(asked, **{key: known[key] for key in keywords})
        if takes_batch and isinstance(answer, tuple):
            return answer  # It is written like run_batch.
        if not isinstance(answer, str):
            kind = type(answer).__name__
            raise CallError(
                "invalid_reply", f"The runner returned a {kind}, not the answer's text."
            )
        return batch.model_copy(update={"assistant": answer}), True, ms_since(started)

    return run_batch
