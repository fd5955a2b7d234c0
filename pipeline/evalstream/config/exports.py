"""The `exports` section of the config."""

from typing import Literal, Self

from pydantic import Field, SecretStr, field_validator, model_validator

from evalstream.calls.endpoint import check_url
from evalstream.config.patterns import ENVIRONMENT, TOPIC
from evalstream.errors import ConfigError
from evalstream.formats.where import Scalar, Where
from evalstream.model.settings import Settings

Part = Literal["text", "reasons", "details", "attributes"]
"""What may hold users' words, and so leaves only when it is asked for."""

_COMMON = {"type", "where", "metrics", "include", "start", "batch", "timeout"}
_HTTP = {"headers", "rate"}
# The keys that each type needs, and the others that it takes.
_KEYS = {
    "otlp": ({"endpoint"}, _HTTP),
    "phoenix": ({"endpoint"}, _HTTP | {"api_key", "sessions", "span_wait"}),
    "langfuse": ({"endpoint", "public_key", "secret_key"}, _HTTP | {"sessions", "environment"}),
    "webhook": ({"url"}, _HTTP | {"secret"}),
    "topic": ({"topic"}, set()),
}


class ExportConfig(Settings):
    type: Literal["otlp", "phoenix", "langfuse", "webhook", "topic"]
    """`otlp`, `phoenix`, `langfuse`, `webhook` or `topic`."""
    where: dict[str, Scalar | list[Scalar]] | list[str] | str = Field(default_factory=dict)
    """Which results are sent, in the syntax of `tail --where`. By default, all."""
    metrics: list[str] | None = Field(default=None, min_length=1)
    """Which of their scores are sent. By default, all."""
    include: list[Part] = Field(default_factory=list)
    """What else leaves: `text`, `reasons`, `details` or `attributes`."""
    start: Literal["earliest", "latest"] | None = None
    """Where in the results topic a new destination starts. By default, as `kafka.start`."""
    batch: int | None = Field(default=None, ge=1, le=500)
    """The most results in one request. By default 100, and 1 for `webhook`."""
    timeout: float = Field(default=30, gt=0, le=600)
    """Seconds for one batch, with its retries."""
    rate: float | None = Field(default=None, ge=0.01)
    """The most requests a second. By default any number, and 10 for `webhook`."""
    headers: dict[str, SecretStr] = Field(default_factory=dict)
    """More HTTP headers."""
    endpoint: str | None = None
    """For `otlp`, `phoenix` and `langfuse`: the server's address, without the API's path."""
    api_key: SecretStr | None = None
    """For `phoenix`, if it asks for one."""
    span_wait: float = Field(default=120, ge=0, le=3600)
    """For `phoenix`: seconds that a score waits for its span to arrive there."""
    sessions: bool = False
    """For `phoenix` and `langfuse`: also put sessions' scores on the sessions of the same id."""
    public_key: str | None = None
    """For `langfuse`."""
    secret_key: SecretStr | None = None
    """For `langfuse`."""
    environment: str | None = Field(default=None, pattern=ENVIRONMENT)
    """For `langfuse`: the environment that your traces are in."""
    url: str | None = Field(default=None, repr=False)
    """For `webhook`."""
    secret: SecretStr | None = None
    """For `webhook`: the key that signs each request, as `whsec_` and base64."""
    topic: str | None = Field(default=None, pattern=TOPIC)
    """For `topic`. It is on the same cluster."""

    @field_validator("where")
    @classmethod
    def _readable_conditions(cls, where: list[str]) -> list[str]:
        Where(where)
        return where

    @field_validator("endpoint", "url")
    @classmethod
    def _address(cls, url: str | None) -> str | None:
        try:
            return None if url is None else check_url(url)
        except ConfigError:
            raise ValueError(
                "must be an http or https address, with no username or password in it"
            ) from None

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        needed, optional = _KEYS[self.type]
        if missing := sorted(key for key in needed if not getattr(self, key)):
            raise ValueError(f"type {self.type} needs {' and '.join(missing)}")
        if unused := sorted(self.model_fields_set - _COMMON - needed - optional):
            raise ValueError(f"type {self.type} takes no {' or '.join(unused)}")
        return self
