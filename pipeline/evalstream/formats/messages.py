"""Chat messages, in the dialects of OpenAI, Anthropic, Gemini, LangChain and OpenTelemetry."""

import json
from dataclasses import dataclass, field
from typing import Any

from evalstream.errors import UnreadableError
from evalstream.formats.names import how_to_map
from evalstream.formats.values import as_json, quote
from evalstream.model.conversation import ChatMessage
from evalstream.model.text import mend, one_line

CHOICE_KEYS = ("choices", "candidates")

_ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "ai": "assistant",
    "model": "assistant",
    "gpt": "assistant",
    "bot": "assistant",
    "tool": "tool",
    "function": "tool",
}
_TEXTS = ("text", "input_text", "output_text", "refusal")
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")
_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use", "tool_call", "function_call")
_RESULTS = ("tool_result", "tool_call_response", "function_call_output")
_MEDIA = ("image", "audio", "video")
# Arguments come as JSON in a string, which the limit on a message's depth doesn't see into.
_DEEPEST_EMBEDDED = 50


@dataclass(slots=True)
class Message:
    role: str
    text: str = ""
    calls: list[tuple[str | None, dict[str, Any]]] = field(default_factory=list)
    """Each tool call's id, and the call in Fair Forge's shape."""
    results: list[tuple[str | None, str]] = field(default_factory=list)
    """Each tool result's call id, and its text."""


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and _role(value) is not None


def is_message_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and is_message(value[0])


def _role(message: dict[str, Any]) -> str | None:
    name = message.get("role") or message.get("from")
    if name is None and "content" in message:
        name = message.get("type")
    return _ROLES.get(name.lower()) if isinstance(name, str) else None


def read_messages(values: Any, place: str) -> list[Message]:
    if not isinstance(values, list):
        raise UnreadableError("wrong_shape", f"{place} must be a list of chat messages.")
    return [read_message(value, f"{place}[{index}]") for index, value in enumerate(values)]


def read_message(value: Any, place: str, default_role: str | None = None) -> Message:
    if not isinstance(value, dict):
        raise UnreadableError("wrong_shape", f"{place} must be an object with a role and content.")
    role = _role(value)
    # OpenAI's Responses API lists calls, results and thoughts beside the messages.
    if role is None and (kind := _string(value.get("type"))) and _is_step(kind):
        message = Message("tool" if kind in _RESULTS else "assistant")
        if kind in _CALLS or kind in _RESULTS:
            _add_part(message, value)
        return message
    if (role := role or default_role) is None:
        raise UnreadableError(
            "wrong_shape", f"{place}.role must be system, developer, user, assistant or tool."
        )
    message = Message(role)
    _add_content(message, _first(value, "content", "parts", "value", "text", "refusal"))
    calls = value.get("tool_calls") or value.get("function_call") or []
    message.calls += map(read_call, calls if isinstance(calls, list) else [calls])
    if role == "tool" and not message.results:
        message.results.append((_string(value.get("tool_call_id")), message.text))
    return message


def _is_step(kind: str) -> bool:
    return kind in _THOUGHTS or kind.endswith(("_call", "_call_output"))


def is_api_response(value: Any) -> bool:
    """Tells a logged response from an answer that is JSON itself, such as a quiz's choices."""
    if not isinstance(value, dict):
        return False
    choices = _first(value, *CHOICE_KEYS)
    first = choices[0] if isinstance(choices, list) and choices else None
    if isinstance(first, dict):
        return not first.keys().isdisjoint(("message", "finish_reason", "finishReason"))
    return value.get("role") == "assistant" or value.get("object") == "response"


def read_response(response: Any) -> list[Message]:
    """What a model's API returned. Of several choices, the first is the answer."""
    if response is None:
        return []
    if isinstance(response, list):
        if not any(isinstance(each, dict) and "role" in each for each in response):
            response = [{"content": response}]
        return [read_message(each, "response", "assistant") for each in response]
    if not isinstance(response, dict):
        return [Message("assistant", text_of(response))]
    for key in CHOICE_KEYS:
        if isinstance(choices := response.get(key), list):
            return read_response(choices[0] if choices else "")
    for key in ("message", "output"):
        if isinstance(response.get(key), dict | list):
            return read_response(response[key])
    if isinstance(response.get("content"), dict) and "parts" in response["content"]:
        return read_response(response["content"])
    if not response.keys().isdisjoint(("content", "parts", "text", "tool_calls", "role")):
        return [read_message(response, "response", "assistant")]
    if not response or response.get("error") or "finishReason" in response:
        return [Message("assistant")]  # The user got nothing, and error text is no answer.
    raise UnreadableError(
        "wrong_shape",
        "response has no choices or content. "
        f"Say where the answer is with {how_to_map('assistant')}.",
        quote(response),
    )


def text_of(content: Any) -> str:
    """The text of a string, or of a list of content parts."""
    message = Message("user")
    _add_content(message, content)
    return message.text


def _add_content(message: Message, content: Any) -> None:
    parts = content if isinstance(content, list) else [content]
    pieces = [piece for part in parts if (piece := _add_part(message, part))]
    # Providers cut text mid-sentence, and clients send separate paragraphs: only a piece
    # that would run into the one before gets a line of its own.
    glued = pieces[:1]
    for piece in pieces[1:]:
        apart = glued[-1][-1].isspace() or piece[0].isspace() or piece[0] in ".,;:!?)"
        glued.append(piece if apart else "\n" + piece)
    message.text = "".join(glued)


def _add_part(message: Message, part: Any) -> str:
    """Notes a tool call or result on the message; of any other part, gives the text."""
    if not isinstance(part, dict):
        return "" if part is None else part if isinstance(part, str) else as_json(part)
    kind = _string(part.get("type")) or ""
    if kind in _THOUGHTS or part.get("thought") is True:
        return ""
    if kind in _CALLS or "functionCall" in part:
        message.calls.append(read_call(part.get("functionCall", part)))
        return ""
    if kind in _RESULTS or kind.endswith("_tool_result") or "functionResponse" in part:
        call_id = _string(_first(part, "tool_use_id", "call_id", "id"))
        result = _first(part, "content", "response", "result", "output", "functionResponse")
        message.results.append((call_id, _result_text(result)))
        return ""
    if kind in _TEXTS or (not kind and "text" in part):
        return _add_part(message, _first(part, "text", "content", "refusal", "value"))
    media = _first(part, "inlineData", "inline_data", "fileData", "file_data")
    if not kind and media is None:
        return as_json(part)
    source = media if isinstance(media, dict) else part
    hint = f"{kind} {_string(_first(source, 'modality', 'mime_type', 'mimeType'))}"
    return f"[{next((name for name in _MEDIA if name in hint), one_line(kind, 30) or 'file')}]"


def _result_text(result: Any) -> str:
    parts = result if isinstance(result, list) else [result]
    kinds = (*_TEXTS, "image", "image_url", "input_image", "document")
    if all(isinstance(part, dict) and part.get("type") in kinds for part in parts):
        return text_of(result)
    return "" if result is None else result if isinstance(result, str) else as_json(result)


def read_call(call: Any) -> tuple[str | None, dict[str, Any]]:
    if not isinstance(call, dict):
        return None, {"tool_name": text_of(call), "parameters": {}}
    inner = call["function"] if isinstance(call.get("function"), dict) else call
    arguments = _first(inner, "arguments", "parameters", "input", "args", "input_parameters")
    if isinstance(arguments, str):
        arguments = parse_embedded(arguments) if arguments.strip() else None
    if not isinstance(arguments, dict):
        arguments = {} if arguments is None else {"input": arguments}
    used = {"tool_name": text_of(_first(inner, "tool_name", "name")), "parameters": arguments}
    if (result := _first(call, "result", "output")) is not None:
        used["result"] = result
    return _string(_first(call, "call_id", "id")), used


def parse_embedded(text: str) -> Any:
    """JSON that came inside a string; the string itself if it is anything else."""
    try:
        value = mend(json.loads(text))
    except (ValueError, RecursionError):
        return text
    return value if _is_shallow(value, _DEEPEST_EMBEDDED) else text


def _is_shallow(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return True
    inner = value.values() if isinstance(value, dict) else value
    return depth > 0 and all(_is_shallow(each, depth - 1) for each in inner)


def as_history(value: Any) -> list[ChatMessage]:
    if isinstance(value, list) and all(isinstance(p, list) and len(p) == 2 for p in value):
        # Pairs, as Gradio and LangChain keep them.
        sides = [side for pair in value for side in zip(("user", "assistant"), pair, strict=True)]
        value = [{"role": role, "content": content} for role, content in sides]
    messages: list[Any] = [
        {"role": message.role, "content": message.text}
        for message in read_messages(value, "history")
        if message.text
    ]
    return messages


def _first(value: dict[str, Any], *keys: str) -> Any:
    return next((value[key] for key in keys if value.get(key) is not None), None)


def _string(value: Any) -> str | None:
    return value if isinstance(value, str) else None
