"""The sections of the config for the commands that serve HTTP to applications or to people."""

import re
from pathlib import Path
from typing import Self

from pydantic import Field, PositiveInt, SecretStr, field_validator, model_validator

from evalstream.config.patterns import HEADER
from evalstream.model.settings import Settings


class ServerConfig(Settings):
    """What `serving.py` needs of any such section."""

    host: str = Field(default="127.0.0.1", min_length=1)
    """Any address but loopback needs `token`, `token_file` or `allow_anonymous`."""
    port: int = Field(ge=0, le=65535)
    token: SecretStr | None = None
    """Clients send it as `Authorization: Bearer TOKEN`."""
    token_file: Path | None = None
    allow_anonymous: bool = False
    """With no token, serve anyone who can reach the port, under any host name."""
    max_connections: PositiveInt = 1000
    """Open at once. Further ones are answered 503 and closed."""
    idle_timeout: float = Field(default=30, gt=0, le=3600)
    """Seconds that a connection may take to send a request's headers, or to read an answer."""

    @model_validator(mode="after")
    def _one_token(self) -> Self:
        if self.token is not None and self.token_file is not None:
            raise ValueError("give token or token_file, not both")
        return self


class ReceiveConfig(ServerConfig):
    port: int = Field(default=4318, ge=0, le=65535)
    """OTLP's usual port for HTTP. 0 takes a free port, and logs it."""
    metrics_port: int = Field(default=6069, ge=0, le=65535)
    """For /metrics, /healthz and /readyz, on `http.host`. A worker beside it has `http.port`."""
    topics: list[str] | None = Field(default=None, min_length=1)
    """The inputs that it may write to. By default, any. With `schema_registry` this must be set."""
    request_bytes: PositiveInt = 20 * 2**20
    """The largest body, both as it is sent and once it is inflated."""
    buffer_bytes: PositiveInt = 128 * 2**20
    """The memory of all the bodies being read, and of the records that wait for Kafka."""
    read_timeout: float = Field(default=10, gt=0, le=3600)
    """Seconds that a client may take to send a body."""
    write_timeout: float = Field(default=5, ge=0.1, le=300)
    """Seconds that a request waits for Kafka. Keep it below the exporters' own timeout."""

    @model_validator(mode="after")
    def _room_for_a_request(self) -> Self:
        if self.buffer_bytes < 4 * self.request_bytes:
            raise ValueError("buffer_bytes must be at least four times request_bytes")
        return self


class UiConfig(ServerConfig):
    host: str = Field(default="127.0.0.1", min_length=1)
    """Any address but loopback needs `token`, `token_file`, `user_header` or `allow_anonymous`."""
    port: int = Field(default=6067, ge=0, le=65535)
    """0 takes a free port, and logs it."""
    token: SecretStr | None = None
    """People sign in with it. Programs send it as `Authorization: Bearer TOKEN`."""
    allow_anonymous: bool = False
    """With no token, serve anyone who can reach the port, as localhost or one of `hosts`."""
    user_header: str | None = Field(default=None, pattern=HEADER)
    """In place of a token: the header in which a proxy names the user that it has signed in."""
    hosts: list[str] = Field(default_factory=list, max_length=100)
    """With no token: the names, besides localhost, by which browsers or the proxy call it."""
    trace_url: str | None = None
    """The address of a trace, with `{trace_id}` and perhaps `{span_id}` in it."""
    metrics_port: int = Field(default=6070, ge=0, le=65535)
    """For /metrics, /healthz and /readyz, on `http.host`. It isn't opened when run on files."""
    store: Path = Path("evalstream.duckdb")
    """Where the copy of the topics is kept. It can be deleted, and is then made again."""
    store_days: float = Field(default=7, gt=0, le=3650)
    """Results that are older leave the store."""
    store_bytes: int = Field(default=4 * 2**30, ge=2**24)
    """Beyond this size, the oldest results leave the store."""

    @field_validator("hosts")
    @classmethod
    def _bare_names(cls, hosts: list[str]) -> list[str]:
        if not all(
            re.fullmatch(r"[\w.-]+|[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*", h) for h in hosts
        ):
            raise ValueError("each must be a name or an address, with no scheme, port or path")
        return [host.lower() for host in hosts]

    @field_validator("trace_url")
    @classmethod
    def _web_address(cls, url: str | None) -> str | None:
        """Ids come from traffic, so they may choose neither the scheme nor the host."""
        if url is not None and not (
            re.match(r"https?://[^/?#{}\\\s]+[/?#]", url) and "{trace_id}" in url
        ):
            raise ValueError("must be an http or https address with {trace_id} after its host")
        return url

    @model_validator(mode="after")
    def _one_way_in(self) -> Self:
        if self.user_header and (self.token or self.token_file or self.allow_anonymous):
            raise ValueError("user_header takes the place of token and allow_anonymous")
        return self
