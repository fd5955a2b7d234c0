"""A chat model behind an OpenAI-compatible or Anthropic endpoint."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from pydantic import SecretStr

from evalstream.calls import endpoint
from evalstream.calls.caller import Caller, Limits
from evalstream.calls.failure import (
    AttemptError,
    error_in_choice,
    excerpt,
    first_choice,
    late_failure,
)
from evalstream.calls.http import JsonEndpoint
from evalstream.calls.json_text import decode_json, encode_json
from evalstream.calls.secrets import scrub, secrets_in
from evalstream.errors import ConfigError, suggest
from evalstream.llm.completion import ChatRequest, Completion, KnownFallbacks, Schema
from evalstream.llm.protocols import Anthropic, Azure, OpenAI, provider_at
from evalstream.llm.settings import Provider, check_extra_body
from evalstream.model.conversation import ChatMessage

_NO_LIMITS = Limits(timeout=sys.maxsize, retries=0)
_PROTOCOLS: dict[str, OpenAI | Anthropic] = {
    "openai": OpenAI(),
    "azure": Azure(),
    "anthropic": Anthropic(),
}


class ChatModel:
    """Give it to a judged metric or to an `LLMRunner`, which add the deadline and the retries."""

    def __init__(
        self,
        *,
        base_url: str,
        model: str,
        api_key: SecretStr | str | None = None,
        provider: Provider | None = None,
        headers: Mapping[str, SecretStr | str] | None = None,
        temperature: float | None = 0.0,
        max_tokens: int | None = None,
        max_reply_bytes: int = endpoint.MAX_REPLY_BYTES,
        extra_body: Mapping[str, Any] | None = None,
    ) -> None:
        address = urlsplit(endpoint.check_url(base_url))
        provider = provider or provider_at(address.hostname or "", address.path)
        if provider not in _PROTOCOLS:
            raise ConfigError(f"Unknown provider {provider!r}. {suggest(provider, _PROTOCOLS)}")
        key, extra = endpoint.header_value("api_key", api_key), endpoint.plain_headers(headers)
        self.name = model
        self.max_tokens = max_tokens
        self._temperature = temperature
        self._protocol = _PROTOCOLS[provider]
        self._extra_body = check_extra_body(extra_body or {})
        self._fallbacks = KnownFallbacks(model)
        secrets, self._keys = secrets_in(key, extra, base_url, self._extra_body)
        self._endpoint = JsonEndpoint(
            endpoint.join_url(base_url, self._protocol.path(address.path.rstrip("/"))),
            {**self._protocol.headers(key), **extra},
            secrets,
            max_reply_bytes,
        )

    def __repr__(self) -> str:
        return f"ChatModel(model={self.name!r})"

    async def complete(
        self,
        messages: Sequence[ChatMessage],
        *,
        schema: Schema | None = None,
        max_tokens: int | None = None,
    ) -> Completion:
        """Ask outside a judge or a runner. Only a rejected option leads to another attempt."""
        request = ChatRequest(messages, schema, max_tokens)
        return await Caller(f"The model {self.name}", _NO_LIMITS).call(
            lambda: self.attempt(request)
        )

    async def attempt(self, request: ChatRequest) -> Completion:
        """Send one request. If the server rejects an option, amend it for the next attempt."""
        self._fallbacks.apply(request)
        request.max_tokens = request.max_tokens or self.max_tokens
        body, available = self._protocol.body(request)
        body["model"] = self.name
        if self._temperature is not None and "no_temperature" not in request.fallbacks:
            body["temperature"] = self._temperature
            available["temperature"] = "no_temperature"
        for name, value in self._extra_body.items():
            # Objects are merged: Anthropic's output_config holds both `effort` and our schema.
            both = isinstance(value, dict) and isinstance(body.get(name), dict)
            body[name] = body[name] | value if both else value
        try:
            completion = self._read(await self._endpoint.post(encode_json(body)))
        except AttemptError as error:
            request.fall_back(error, available)
            raise
        self._fallbacks.learn(request)
        completion.text = scrub(completion.text, self._keys)
        return completion

    async def aclose(self) -> None:
        await self._endpoint.aclose()

    def _read(self, reply: bytes) -> Completion:
        secrets = self._endpoint.secrets
        try:
            parsed = decode_json(reply)
            if error := parsed.get("error") or error_in_choice(first_choice(parsed)):
                raise late_failure(error, secrets)
            return self._protocol.completion(parsed)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            start = excerpt(reply.decode(errors="replace"), 120, secrets)
            detail = f"The reply is not a chat completion; is base_url right? It began: {start}"
            raise AttemptError("invalid_reply", detail) from None
