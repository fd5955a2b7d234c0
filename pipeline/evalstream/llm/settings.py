"""The settings of a chat model and of a judge."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, SecretStr

from evalstream.calls.endpoint import MAX_REPLY_BYTES, check_url
from evalstream.errors import ConfigError
from evalstream.model.settings import Settings

Provider = Literal["openai", "azure", "anthropic"]

# The fields of a request that extra_body can't set, and why.
_OWN_FIELDS = {
    "model": "set model instead",
    "temperature": "set temperature instead",
    "max_tokens": "set max_tokens instead",
    "max_completion_tokens": "set max_tokens instead",
    "messages": "it holds the prompt",
    "system": "it holds the prompt",
    "stream": "replies are read whole",
}


def check_extra_body(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of the fields, as plain JSON values."""
    try:
        copy: dict[str, Any] = json.loads(json.dumps({**fields}, allow_nan=False))
    except (TypeError, ValueError):
        raise ConfigError("extra_body must map names to JSON values.") from None
    for name in copy:
        if name in _OWN_FIELDS:
            raise ConfigError(f"extra_body can't hold {name}: {_OWN_FIELDS[name]}.")
    return copy


class Budget(Settings):
    tokens: int = Field(ge=0)
    """Input and output tokens that one worker may spend in a period."""
    period: float = Field(default=3600, gt=0)
    """Seconds."""


class Price(Settings):
    input: float = Field(ge=0)
    """Money for a million input tokens, in the currency of your bill."""
    output: float = Field(ge=0)
    """Money for a million output tokens."""


class JudgeConfig(Settings):
    """A model that grades answers. Every limit is per worker."""

    base_url: Annotated[str, AfterValidator(check_url)] = "http://localhost:11434/v1"
    """An OpenAI-compatible address, up to /chat/completions; or Anthropic's."""
    model: str = Field(default="llama3.1", min_length=1)
    api_key: SecretStr | None = None
    provider: Provider | None = None
    """The protocol. By default it follows from base_url; `openai` is any compatible server."""
    headers: dict[str, SecretStr] = Field(default_factory=dict)
    """Sent with every call."""
    extra_body: Annotated[dict[str, Any], AfterValidator(check_extra_body)] = Field(
        default_factory=dict, repr=False
    )
    """More fields for every request's body, such as `reasoning_effort`."""
    temperature: float | None = Field(default=0, ge=0, le=2)
    """Null leaves it to the server."""
    max_tokens: int = Field(default=1024, ge=1)
    """The cap on a reply. One that is cut off is asked for once more, with four times as many."""
    structured_output: bool = True
    """Ask the server to enforce the verdict's schema."""
    max_input_chars: int = Field(default=60_000, ge=1000)
    """Graded text beyond this is cut from the middle of its longest sections."""
    max_reply_bytes: int = Field(default=MAX_REPLY_BYTES, ge=1)
    concurrency: int = Field(default=64, ge=1)
    """Calls in flight."""
    timeout: float = Field(default=60, gt=0)
    """Seconds for a call and its retries. Waiting under the other limits doesn't count."""
    max_wait: float | None = Field(default=None, gt=0)
    """Seconds that a worker's score may wait for the judge. Then it is `deferred` to `replay`."""
    retries: int = Field(default=3, ge=0)
    rate: float | None = Field(default=None, gt=0)
    """Calls a second."""
    tokens_per_minute: int | None = Field(default=None, ge=1)
    budget: Budget | None = None
    """Once it is spent, scores are skipped as `over_budget` until the next period."""
    price: Price | None = None
    """With it, each metric's cost is given in money."""
    cache_size: int = Field(default=10_000, ge=0)
    """Verdicts to remember. With 0, every score is a call of its own."""
