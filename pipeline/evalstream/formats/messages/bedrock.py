"""Amazon Bedrock: Converse, the bodies of Titan and Llama, and the log of invocations."""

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
from evalstream.formats.messages.spelling import Fields, fields_of, first_object

_MEDIA = ("image", "video", "audio", "document", "searchresult")


class Bedrock(Dialect):
    def part(self, part: Fields, kind: str) -> Part | None:
        if kind or len(part) != 1:
            return None
        ((key, value),) = part.items()
        if not isinstance(value, dict):
            return None
        inner = fields_of(value)
        if key == "tooluse":
            return tool_call(inner)
        if key == "toolresult":
            return tool_result(inner)
        if key == "citationscontent" and "content" in inner:
            return Part("text", inner.get("content"))
        if key == "guardcontent":
            text = fields_of(inner.get("text")).get("text")
            return media("image") if "image" in inner else Part("text", text)
        if key in _MEDIA:
            return media(key)
        if key in ("cachepoint", "tooladdition", "toolremoval"):
            return NOTHING
        return REASONING if key == "reasoningcontent" else None

    def reply(self, reply: Fields) -> Any:
        if "outputbodyjson" in reply:
            return reply["outputbodyjson"]
        if "role" in fields_of(fields_of(reply.get("output")).get("message")):
            return reply["output"]["message"]
        if "outputtext" in (result := first_object(reply.get("results"))):
            return said(result["outputtext"], finish_reason=result.get("completionreason"))
        if "generation" in reply and ("generationtokencount" in reply or "stopreason" in reply):
            return said(reply["generation"])
        return None

    def event(self, event: Fields, kind: str, stream: Stream) -> bool:
        if kind:
            return False
        if start := fields_of(event.get("contentblockstart")):
            if call := fields_of(fields_of(start.get("start")).get("tooluse")):
                stream.add_to_call(start.get("contentblockindex"), call)
        elif block := fields_of(event.get("contentblockdelta")):
            delta = fields_of(block.get("delta"))
            if call := fields_of(delta.get("tooluse")):
                stream.add_to_call(block.get("contentblockindex"), {}, call.get("input"))
            stream.add(delta.get("text"))
            return bool(delta) and delta.keys() <= {
                "text",
                "tooluse",
                "reasoningcontent",
                "citation",
            }
        elif "messagestop" in event:
            stream.notes.take(fields_of(event["messagestop"]))
            stream.closed = True
        elif event.keys() == {"metadata"} and "usage" in fields_of(event["metadata"]):
            stream.notes.take(fields_of(event["metadata"]))
        elif errors := [key for key in event if key.endswith("exception")]:
            stream.notes.fail(errors)
        else:
            return "messagestart" in event or "contentblockstop" in event
        return True
