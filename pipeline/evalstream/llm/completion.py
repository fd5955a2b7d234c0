"""What every chat model is asked, and what it gives back."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from evalstream.calls.failure import AttemptError
from evalstream.calls.wordings import Ending, Option
from evalstream.model.conversation import ChatMessage

log = logging.getLogger(__name__)

Schema = Mapping[str, Any]
Fallback = Literal[
    "max_completion_tokens", "no_temperature", "json_object", "plain_text", "no_system_role"
]
"""A plainer way to ask, for a server that rejects an option."""

_CONSEQUENCES: dict[Fallback, str] = {
    "max_completion_tokens": "rejects max_tokens, so max_completion_tokens is sent instead",
    "no_temperature": "rejects the temperature, so it uses its own and its replies may vary more",
    "json_object": "rejects json_schema, so the verdict's shape is no longer enforced",
    "plain_text": "rejects structured output, so it is asked for plain text",
    "no_system_role": "rejects system messages, so instructions go in the user's message",
}


@dataclass(slots=True)
class ChatRequest:
    """What one call asks. It is amended between the call's attempts."""

    messages: Sequence[ChatMessage]
    schema: Schema | None = None
    max_tokens: int | None = None
    fallbacks: frozenset[Fallback] = frozenset()

    def fall_back(self, error: AttemptError, available: Mapping[Option, Fallback]) -> None:
        """If the error rejects an option that has a fallback, ask for another attempt with it."""
        if usable := [available[option] for option in error.rejects if option in available]:
            self.fallbacks |= {usable[0]}
            error.remedy = "amended"


class KnownFallbacks:
    """The fallbacks that one model has proved to need, so that later calls start with them."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._known: frozenset[Fallback] = frozenset()

    def apply(self, request: ChatRequest) -> None:
        request.fallbacks |= self._known

    def learn(self, answered: ChatRequest) -> None:
        """Only an answered request teaches anything: an error may just quote a user's words."""
        for fallback in sorted(answered.fallbacks - self._known):
            log.warning("The model %s %s.", self._model, _CONSEQUENCES[fallback])
        self._known |= answered.fallbacks


@dataclass(slots=True)
class Completion:
    text: str
    ending: Ending = "complete"
    input_tokens: int | None = None
    """None when the server didn't say."""
    output_tokens: int | None = None
    finish_reason: object = None
    """As the server gave it."""


class Completer(Protocol):
    name: str

    async def attempt(self, request: ChatRequest) -> Completion:
        """Send one request, with no deadline of its own. It fails with AttemptError."""

    async def aclose(self) -> None: ...


def text_of(content: object) -> str:
    """A message's content, which may be null, a string or a list of parts. Thinking is left out."""
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list):
        raise TypeError(f"the content is a {type(content).__name__}, not text")
    return "".join(
        part if isinstance(part, str) else part.get("text") or ""
        for part in content
        if isinstance(part, str) or part.get("type", "text") in ("text", "output_text")
    )


def count_of(usage: object, key: str) -> int | None:
    count = usage.get(key) if isinstance(usage, dict) else None
    return count if type(count) is int and 0 <= count < 10**9 else None
