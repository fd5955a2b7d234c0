"""Dify's chat and completion apps, whose replies and chunks name their kind in `event`."""

import re
from typing import Any

from evalstream.formats.messages.parts import Dialect, Stream, said
from evalstream.formats.messages.spelling import Fields, fields_of

_TEXT_EVENTS = ("message", "agent_message")
_UNSEEN_EVENTS = re.compile(
    r"ping|agent_(thought|log)|message_file|(tts|workflow|node|iteration|loop|parallel)_\w+"
)


class Dify(Dialect):
    def reply(self, reply: Fields) -> Any:
        is_named = reply.get("event") == "message" or reply.keys() >= {"messageid", "mode"}
        if not (is_named and isinstance(reply.get("answer"), str)):
            return None
        return said(reply["answer"], usage=fields_of(reply.get("metadata")).get("usage"))

    def event(self, event: Fields, kind: str, stream: Stream) -> bool:
        name = event.get("event")
        if name in _TEXT_EVENTS and "answer" in event:
            stream.add(event["answer"])
        elif name == "message_replace":  # Its moderation withdrew what was sent so far.
            stream.whole = said(event.get("answer"))
        elif name == "message_end":
            stream.notes.take(fields_of(event.get("metadata")))
            stream.closed = True
        elif name == "error" and "taskid" in event:
            stream.notes.fail(event)
        else:
            return isinstance(name, str) and bool(_UNSEEN_EVENTS.fullmatch(name))
        return True
