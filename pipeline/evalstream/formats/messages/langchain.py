"""LangChain's messages in each way that it dumps them, as LangSmith's runs hold them too."""

from typing import Any

from evalstream.formats.messages.parts import (
    REASONING,
    Dialect,
    Part,
    Stream,
    media,
    said,
    tool_call,
)
from evalstream.formats.messages.spelling import Fields, fields_of, first, kind_of

_CALLS = ("tool_call_chunk", "invalid_tool_call", "server_tool_call_chunk")


class LangChain(Dialect):
    def part(self, part: Fields, kind: str) -> Part | None:
        if kind in _CALLS:
            return tool_call(part)
        if kind in ("audio", "video", "media", "text_plain"):
            return media("file" if kind == "text_plain" else kind, part)
        return REASONING if kind == "reasoning_content" else None

    def message(self, message: Fields) -> dict[str, Any] | None:
        kind, path = kind_of(message), first(message, "id", "lcid")
        if "lc" in message and isinstance(path, list) and path:
            kind, message = str(path[-1]).lower(), fields_of(message.get("kwargs"))
            if "message" not in kind:
                return None
        elif kind and "content" in fields_of(message.get("data")):
            message = fields_of(message["data"])
        elif not (kind and "content" in message and "additionalkwargs" in message):
            return None
        role = message.get("role") or kind.removesuffix("chunk").removesuffix("message")
        # What the provider's reply had beside its content, such as a refusal, is kept apart.
        more = fields_of(message.get("additionalkwargs"))
        kept = {
            key: more[key]
            for key in ("refusal", "toolcalls", "functioncall", "audio")
            if key in more
        }
        own = {key: value for key, value in message.items() if value or key == "content"}
        return kept | own | {"role": role}

    def reply(self, reply: Fields) -> Any:
        generations = reply.get("generations")
        while isinstance(generations, list) and generations:
            generations = generations[0]
        if generations is not reply.get("generations") and _is_generation(fields_of(generations)):
            return generations
        if "lc" in reply and _is_generation(fields_of(reply.get("kwargs"))):
            return reply["kwargs"]
        if self.message(fields_of(reply.get("message"))):
            return reply["message"]
        if "generationinfo" in reply or kind_of(reply).endswith(("generation", "generationchunk")):
            return first(reply, "message") or ("text" in reply and said(reply["text"])) or None
        return None

    def event(self, event: Fields, kind: str, stream: Stream) -> bool:
        is_chunk = "chunk" in str(event.get("id") if "lc" in event else kind).lower()
        if not is_chunk or (chunk := self.message(event)) is None:
            return False
        stream.add(chunk.get("content"))
        stream.notes.take(chunk)
        calls = chunk.get("toolcallchunks")
        for call in map(fields_of, calls if isinstance(calls, list) else ()):
            stream.add_to_call(call.get("index"), call, call.get("args"))
        stream.closed = True  # No chunk has to say that it is the last.
        return True


def _is_generation(generation: Fields) -> bool:
    return "text" in generation or "message" in generation or "lc" in generation
