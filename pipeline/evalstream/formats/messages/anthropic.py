"""Anthropic's Messages API. Its reply is a message, so it needs no opening."""

from typing import Any

from evalstream.formats.messages.parts import (
    NOTHING,
    REASONING,
    Dialect,
    Part,
    Stream,
    media,
    said,
    tool_call,
    tool_result,
)
from evalstream.formats.messages.spelling import Fields, fields_of, kind_of

_BOOKKEEPING = ("tool_reference", "tool_addition", "tool_removal", "mcp_tool_listing", "fallback")
_UNSEEN_DELTAS = ("thinking_delta", "signature_delta", "citations_delta", "compaction_delta")


class AnthropicMessages(Dialect):
    def part(self, part: Fields, kind: str) -> Part | None:
        if kind.endswith("tool_use"):
            return tool_call(part)
        if kind.endswith("tool_result"):
            return tool_result(part)
        if kind in ("thinking", "redacted_thinking"):
            return REASONING
        if kind in ("image", "document", "search_result", "container_upload"):
            return media(kind)
        return NOTHING if kind in _BOOKKEEPING else None

    def reply(self, reply: Fields) -> Any:
        if "stopreason" not in reply:
            return None
        return next((said(reply[key]) for key in ("content", "completion") if key in reply), None)

    def event(self, event: Fields, kind: str, stream: Stream) -> bool:
        delta = fields_of(event.get("delta"))
        if kind == "message_start":
            usage = fields_of(fields_of(event.get("message")).get("usage"))
            usage.pop("outputtokens", None)  # Only what was written so far.
            stream.notes.take({"usage": usage})
        elif kind == "content_block_start":
            block = fields_of(event.get("contentblock"))
            if kind_of(block).endswith("tool_use"):
                stream.add_to_call(event.get("index"), block)
            else:
                stream.add(event.get("contentblock"))
        elif kind == "content_block_delta":
            if "partialjson" in delta:
                stream.add_to_call(event.get("index"), {}, delta["partialjson"])
            elif "text" in delta:
                stream.add(delta["text"])
            else:
                return kind_of(delta) in _UNSEEN_DELTAS
        elif kind in ("message_delta", "message_stop"):
            stream.notes.take(delta)
            stream.closed = True
        else:
            return kind in ("content_block_stop", "ping")
        return True
