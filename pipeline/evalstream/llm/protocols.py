"""The two wire formats of chat models, with no I/O."""

import re
from collections.abc import Sequence
from typing import Any

from evalstream.calls.wordings import Option, ending_of
from evalstream.llm.completion import ChatRequest, Completion, Fallback, count_of, text_of
from evalstream.llm.settings import Provider
from evalstream.model.conversation import ChatMessage

# The first pattern that matches an address's host and path gives its protocol. Azure also hosts
# people's own servers, as on cloudapp.azure.com, and those speak OpenAI's.
_ADDRESSES: tuple[tuple[str, Provider], ...] = (
    (r"api\.anthropic\.com/", "anthropic"),
    (r"[^/]+\.azure\.(com|us|cn)/anthropic/", "anthropic"),
    (r"[^/]+\.(openai|cognitiveservices|ai)\.azure\.(com|us|cn)/", "azure"),
    (r"[^/]+\.azure\.(com|us|cn)/openai/", "azure"),
)


def provider_at(host: str, path: str) -> Provider:
    address = f"{host}{path}/"
    return next((name for pattern, name in _ADDRESSES if re.match(pattern, address)), "openai")


class OpenAI:
    def path(self, base_path: str) -> str:
        return "" if base_path.endswith("/chat/completions") else "chat/completions"

    def headers(self, key: str) -> dict[str, str]:
        return {"authorization": f"Bearer {key}"} if key else {}

    def body(self, request: ChatRequest) -> tuple[dict[str, Any], dict[Option, Fallback]]:
        """The body to send, and the fallback for each of its options that has one."""
        body: dict[str, Any] = {"messages": request.messages}
        available: dict[Option, Fallback] = {}
        if "no_system_role" in request.fallbacks:
            body["messages"] = _folded(request.messages)
        elif any(message["role"] == "system" for message in request.messages):
            available["system_role"] = "no_system_role"
        # The older name goes first, because a server that needs the newer one says so, while
        # Ollama would ignore the newer one in silence.
        if request.max_tokens and "max_completion_tokens" in request.fallbacks:
            body["max_completion_tokens"] = request.max_tokens
        elif request.max_tokens:
            body["max_tokens"] = request.max_tokens
            available["max_tokens"] = "max_completion_tokens"
        if request.schema is None or "plain_text" in request.fallbacks:
            return body, available
        if "json_object" in request.fallbacks:
            body["response_format"] = {"type": "json_object"}
            available["schema"] = "plain_text"
        else:
            named = {"name": "verdict", "strict": True, "schema": request.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": named}
            available["schema"] = "json_object"
        return body, available

    def completion(self, reply: Any) -> Completion:
        choice, usage = reply["choices"][0], reply.get("usage")
        ending = ending_of(reason := choice.get("finish_reason"))
        # Gemini sends no message when a filter or the cap stopped it before the first word.
        message = choice["message"] if ending == "complete" else choice.get("message") or {}
        refusal = text_of(message.get("refusal"))
        asked, written = count_of(usage, "prompt_tokens"), count_of(usage, "completion_tokens")
        if asked is not None and (total := count_of(usage, "total_tokens")):
            # Gemini bills for thinking, but counts it only in the total.
            written = max(written or 0, total - asked)
        text = text_of(message.get("content")) or refusal
        return Completion(text, "refused" if refusal else ending, asked, written, reason)


class Azure(OpenAI):
    def headers(self, key: str) -> dict[str, str]:
        return {"api-key": key} if key else {}


class Anthropic:
    def path(self, base_path: str) -> str:
        if base_path.endswith("/messages"):
            return ""
        return "messages" if base_path.endswith("/v1") else "v1/messages"

    def headers(self, key: str) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01", **({"x-api-key": key} if key else {})}

    def body(self, request: ChatRequest) -> tuple[dict[str, Any], dict[Option, Fallback]]:
        system, rest = _split_system(request.messages)
        body: dict[str, Any] = {"messages": rest, "max_tokens": request.max_tokens or 4096}
        if system:
            body["system"] = system
        if request.schema is None or "plain_text" in request.fallbacks:
            return body, {}
        body["output_config"] = {"format": {"type": "json_schema", "schema": request.schema}}
        return body, {"schema": "plain_text"}

    def completion(self, reply: Any) -> Completion:
        text, usage = text_of(reply["content"]), reply.get("usage")
        tokens = count_of(usage, "input_tokens")
        if tokens is not None:
            tokens += count_of(usage, "cache_creation_input_tokens") or 0
            tokens += count_of(usage, "cache_read_input_tokens") or 0
        reason = reply.get("stop_reason")
        return Completion(text, ending_of(reason), tokens, count_of(usage, "output_tokens"), reason)


def _split_system(messages: Sequence[ChatMessage]) -> tuple[str, list[ChatMessage]]:
    system = "\n\n".join(message["content"] for message in messages if message["role"] == "system")
    return system, [message for message in messages if message["role"] != "system"]


def _folded(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    """For models with no system role: the instructions go before the first message."""
    system, rest = _split_system(messages)
    if not (system and rest):
        return list(messages)
    return [{"role": rest[0]["role"], "content": f"{system}\n\n{rest[0]['content']}"}, *rest[1:]]
