"""OpenAI's Responses API, which lists calls, results and thoughts beside the messages."""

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
from evalstream.formats.messages.spelling import Fields, fields_of, first_object, kind_of

_RESULTS = ("mcp_approval_response", "tool_search_output", "program_output")
_BOOKKEEPING = (
    *("item_reference", "mcp_list_tools", "additional_tools", "compaction", "compaction_trigger"),
    *("configuration_update", "current_time_reminder", "reasoning_deadline"),
)


class OpenAIResponses(Dialect):
    def part(self, part: Fields, kind: str) -> Part | None:
        if kind == "image_generation_call":  # Its result is the image itself.
            return Part("tool_call", None, part.get("id"), "image_generation")
        if kind.endswith("_call") or kind in ("mcp_approval_request", "program"):
            return tool_call(part, kind.removesuffix("_call"))
        if kind.endswith("_call_output") or kind in _RESULTS:
            return tool_result(part)
        if kind in ("reasoning", "reasoning_text", "summary_text"):
            return REASONING
        if kind in ("input_image", "input_file", "input_video", "computer_screenshot"):
            return media(kind)
        if kind == "output_audio":
            return Part("text", part["transcript"]) if "transcript" in part else media(kind)
        return NOTHING if kind in _BOOKKEEPING else None

    def reply(self, reply: Fields) -> Any:
        output = reply.get("output")
        item = first_object(output)
        is_item = item.get("role") == "assistant" or kind_of(item) in ("reasoning", "function_call")
        if is_item or (reply.get("object") == "response" and output is not None):
            return output or said(reply.get("outputtext"))
        return None

    def event(self, event: Fields, kind: str, stream: Stream) -> bool:
        if not kind.startswith("response."):
            return False
        if kind == "response.output_text.delta":
            stream.add(event.get("delta"))
            return "delta" in event
        if kind == "response.refusal.delta":
            stream.refuse(event.get("delta"))
        elif kind == "response.output_item.done":
            if kind_of(fields_of(event.get("item"))) != "message":
                stream.add(event.get("item"))
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            response = fields_of(event.get("response"))
            stream.closed, stream.whole = True, response.get("output") and event["response"]
            stream.notes.take(response)
            if kind == "response.failed":
                stream.notes.fail(response.get("error"))
        return True
