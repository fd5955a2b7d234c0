"""Vercel's AI SDK: its model and UI messages, the result of a call, and its streams."""

import re
from typing import Any

from evalstream.formats.messages.parts import (
    NOTHING,
    REASONING,
    Dialect,
    Part,
    Stream,
    said,
    tool_call,
    tool_result,
)
from evalstream.formats.messages.spelling import Fields, fields_of, first, first_object
from evalstream.formats.values import as_json

_BOOKKEEPING = ("step_start", "source", "source_url", "source_document")
_APPROVALS = ("tool_approval_request", "tool_approval_response")
_CALL_EVENTS = ("tool_call", "tool_input_available")
_UNSEEN_EVENTS = re.compile(
    r"start|stream_start|raw|(start|finish)_step|step_(start|finish)|text_(start|end)"
    r"|(response|message)_metadata|(reasoning|tool_|source|data_).*"
)


class Vercel(Dialect):
    def part(self, part: Fields, kind: str) -> Part | None:
        # The parts named `data-…` are the application's own, and no model wrote them.
        if kind in _BOOKKEEPING + _APPROVALS or str(part.get("type")).startswith("data-"):
            return NOTHING
        if kind == "redacted_reasoning":
            return REASONING
        if kind == "tool_invocation":
            return tool_call(fields_of(part.get("toolinvocation")))
        if "toolcallid" not in part or kind in ("tool_call_response", "tool_return"):
            return None
        if kind in ("tool_result", "tool_error") and "state" not in part:
            result = tool_result(part)
            wrapped = fields_of(result.content)
            is_wrapped = wrapped.keys() == {"type", "value"}
            return result._replace(content=wrapped["value"]) if is_wrapped else result
        if kind.startswith("tool_") or kind == "dynamic_tool" or (not kind and "toolname" in part):
            return tool_call(part, str(part.get("type")).removeprefix("tool-"))
        return None

    def reply(self, reply: Fields) -> Any:
        steps = reply.get("steps")
        if isinstance(steps, list) and "finishreason" in first_object(steps):
            return steps
        if "finishreason" not in reply or "role" in reply:
            return None
        if isinstance(content := reply.get("content"), str | list):
            return said(content)
        if "object" in reply and isinstance(reply["object"], dict | list):
            return said(as_json(reply["object"]))
        if "text" in reply or "toolcalls" in reply:
            return said(reply.get("text"), tool_calls=reply.get("toolcalls"))
        return None

    def event(self, event: Fields, kind: str, stream: Stream) -> bool:
        if (
            kind == "text_delta"
            and (text := first(event, "delta", "textdelta", "text")) is not None
        ):
            stream.add(text)
        elif kind in _CALL_EVENTS and "toolcallid" in event:
            stream.add(event | {"type": "tool-call"})
        elif kind in ("finish", "abort"):
            stream.closed = True
            stream.notes.failed |= kind == "abort"
        else:
            return bool(_UNSEEN_EVENTS.fullmatch(kind))
        return True
