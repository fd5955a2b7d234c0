"""OpenTelemetry's GenAI conventions, and the frameworks whose parts are close to them."""

from evalstream.formats.messages.parts import Dialect, Part, media, tool_result
from evalstream.formats.messages.spelling import Fields, fields_of, first

_RESULTS = ("tool_call_response", "server_tool_call_response", "tool_return")


class GenAI(Dialect):
    def part(self, part: Fields, kind: str) -> Part | None:
        if kind in _RESULTS:
            inner = fields_of(first(part, "servertoolcallresponse"))
            return tool_result({"response": inner} | part if inner else part)
        return media(kind, part) if kind in ("blob", "uri", "binary") else None
