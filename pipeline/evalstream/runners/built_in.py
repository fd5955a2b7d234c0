"""The base of the built-in runners, which enforce their own limits."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from evalstream.calls.caller import Caller, Limits
from evalstream.calls.endpoint import MAX_REPLY_BYTES
from evalstream.calls.failure import AttemptError
from evalstream.errors import ConfigError
from evalstream.formats.messages.markup import without_markup
from evalstream.formats.messages.notes import CallNotes
from evalstream.model.conversation import Attributes, Batch, ChatMessage
from evalstream.runners.base import BaseRunner, joined, ms_since
from evalstream.runners.outcome import Outcome


@dataclass(slots=True)
class Question:
    """A turn to answer, with all that `run_batch` was told."""

    batch: Batch
    session_id: str
    context: str
    system_prompt: str | None
    history: list[ChatMessage]
    attributes: Attributes
    request: Any = None
    """For a runner to keep what one attempt has learnt for the next."""


@dataclass(slots=True)
class RunnerReply:
    text: str
    context: str | list[str] | None = None
    """What the service says it retrieved."""
    first_token_at: float | None = None
    """By `perf_counter`."""
    notes: CallNotes = field(default_factory=CallNotes)
    """How the model's call ended. A candidate that was cut off must fail as production would."""


def said_in(text: str) -> str:
    """A model's text without its thinking and its tool calls."""
    said, calls = without_markup(text)
    if calls and not said:
        raise AttemptError("invalid_reply", "The reply is a model's tool call, with no answer.")
    return said


class BuiltInRunner(BaseRunner):
    def __init__(
        self,
        *,
        timeout: float = Limits.timeout,
        concurrency: int = Limits.concurrency,
        rate: float | None = None,
        retries: int = Limits.retries,
        idempotent: bool = False,
        max_reply_bytes: int = MAX_REPLY_BYTES,
    ) -> None:
        if max_reply_bytes < 1:
            raise ConfigError(f"max_reply_bytes must be at least 1, not {max_reply_bytes}.")
        self.max_reply_bytes = max_reply_bytes
        limits = Limits(
            timeout=timeout,
            concurrency=concurrency,
            rate=rate,
            retries=retries,
            idempotent=idempotent,
        )
        self.caller = Caller(type(self).__name__, limits)

    async def run_batch(self, batch: Batch, session_id: str, **kwargs: Any) -> Outcome:
        question = Question(
            batch,
            session_id,
            joined(kwargs.get("context", batch.context)),
            kwargs.get("system_prompt", batch.system_prompt),
            kwargs.get("history", batch.history) or [],
            kwargs.get("attributes", batch.attributes) or {},
        )

        async def attempt(started: float) -> Outcome:
            answer = await self._answer(question)
            changes: dict[str, Any] = {"assistant": answer.text}
            if answer.context is not None:
                changes["context"] = answer.context
            if model_call := answer.notes.model_call():
                changes["model_call"] = model_call
            first = answer.first_token_at and (answer.first_token_at - started) * 1000
            return Outcome.answered(batch.model_copy(update=changes), ms_since(started), first)

        return await timed(self.caller, batch, attempt)

    async def aclose(self) -> None:
        if caller := getattr(self, "caller", None):  # A subclass may have skipped __init__.
            caller.breaker.reset()

    async def _answer(self, question: Question) -> RunnerReply:
        """One attempt. It fails with AttemptError."""
        raise NotImplementedError


async def timed(
    caller: Caller, batch: Batch, attempt: Callable[[float], Awaitable[Outcome]]
) -> Outcome:
    """Make a call within its limits. The clock, passed to `attempt`, starts after the queue."""
    started: float | None = None

    def start() -> Awaitable[Outcome]:
        nonlocal started
        started = started or perf_counter()
        return attempt(started)

    try:
        return await caller.call(start)
    except Exception as error:
        return Outcome.failed(batch, ms_since(started) if started else 0.0, error)
