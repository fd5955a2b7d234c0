"""Ollama's own API, whose replies and chunks all say whether they are `done`."""

from typing import Any

from evalstream.formats.messages.parts import Dialect, Stream, said
from evalstream.formats.messages.spelling import Fields, fields_of


class Ollama(Dialect):
    def reply(self, reply: Fields) -> Any:
        if reply.get("done") is True and "model" in reply and "response" in reply:
            return said(reply["response"])
        return None

    def event(self, event: Fields, kind: str, stream: Stream) -> bool:
        has_text = "message" in event or "response" in event
        if not (has_text and "model" in event and isinstance(event.get("done"), bool)):
            return False
        message = fields_of(event.get("message"))
        stream.add(message.get("content", event.get("response")))
        stream.add(message.get("toolcalls"))
        stream.closed |= event["done"]
        return True
