"""OpenAI's Chat Completions, which most other servers speak too, and the older Completions."""

from typing import Any

from evalstream.formats.messages.parts import NOTHING, Dialect, Part, Stream, media, said, tool_call
from evalstream.formats.messages.spelling import (
    Fields,
    fields_of,
    first,
    first_object,
    says_more,
)

_MEDIA = ("image_url", "input_audio", "audio_url", "video_url", "file", "image_file")


class OpenAIChat(Dialect):
    def part(self, part: Fields, kind: str) -> Part | None:
        if kind in ("text", "input_text", "output_text") or (not kind and "text" in part):
            text = first(part, "text", "content", "value")
            if text is None:
                return None if says_more(part) else NOTHING
            # The Assistants API wraps the text once more.
            return Part("text", text.get("value", text) if isinstance(text, dict) else text)
        if kind == "refusal":
            return Part("refusal", first(part, "refusal", "text", "content"))
        if kind in _MEDIA:
            return media(kind, part)
        if kind in ("function", "custom", "") and (inner := first(part, "function", "custom")):
            call = fields_of(inner)
            return tool_call(part | call) if "name" in call else None
        return None

    def reply(self, reply: Fields) -> Any:
        choices = reply.get("choices")
        # A quiz has choices too, but they have neither of these.
        choice = first_object(choices)
        is_api = "finishreason" in choice or isinstance(choice.get("message"), dict)
        if isinstance(choices, list) and (is_api or "completion" in str(reply.get("object"))):
            return choices[0] if choices else said("")
        if _has_message(reply):
            return {"role": "assistant"} | reply["message"]
        return None

    def event(self, event: Fields, kind: str, stream: Stream) -> bool:
        choices = event.get("choices")
        if not isinstance(choices, list) or "message" in first_object(choices):
            return False
        is_chunk = not choices or "delta" in first_object(choices)
        if not (is_chunk or "completion" in str(event.get("object"))):
            return False
        for choice in map(fields_of, choices):
            if choice.get("index", 0) == 0:
                stream.notes.take(choice)
                stream.closed |= bool(choice.get("finishreason"))
                if error := choice.get("error"):
                    stream.notes.fail(error)
                if not _add_delta(choice, stream):
                    return False
        return True


def _has_message(choice: Fields) -> bool:
    """Any JSON may have a `message`, so it takes a role, or what a choice has beside it."""
    if not isinstance(message := choice.get("message"), dict):
        return False
    if "finishreason" in choice:
        return True
    has_content = not message.keys().isdisjoint(("content", "tool_calls", "refusal"))
    return has_content and ("index" in choice or message.get("role") == "assistant")


def _add_delta(choice: Fields, stream: Stream) -> bool:
    if not isinstance(choice.get("delta", {}), dict):
        return False
    delta = fields_of(choice.get("delta"))
    stream.add(delta.pop("content", choice.get("text")))
    stream.add(fields_of(delta.pop("audio", None)).get("transcript"))
    stream.refuse(delta.pop("refusal", None))
    calls = delta.get("toolcalls")
    for call in map(fields_of, calls if isinstance(calls, list) else ()):
        function = fields_of(call.get("function"))
        stream.add_to_call(first(call, "index", "id"), call | function, function.get("arguments"))
    if function := fields_of(delta.get("functioncall")):
        stream.add_to_call(0, function, function.get("arguments"))
    return not says_more(delta)
