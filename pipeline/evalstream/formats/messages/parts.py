"""What messages are made of, and what a dialect has to say about them."""

import itertools
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from evalstream.formats.messages.notes import CallNotes
from evalstream.formats.messages.spelling import Fields, fields_of, first, kind_of

_MEDIA = ("image", "audio", "video")
_FAILED = ("error", "failed", "output-error", "outcome_failed", "outcome_deadline_exceeded")
# Vercel's outputs, and the results of Anthropic's server tools.
_FAILED_CONTENT = ("error_text", "error_json", "tool_result_error")


class Part(NamedTuple):
    kind: Literal["text", "tool_call", "tool_result", "reasoning", "media", "refusal", "unknown"]
    content: Any = None
    """The text, a call's arguments, a tool's result, or the kind of media."""
    call_id: Any = None
    name: Any = None
    result: Any = None
    """Of a call that carries its own."""
    error: Any = None
    """If the call is marked as failed: the mark's own message, or True."""


REASONING = Part("reasoning")
UNKNOWN = Part("unknown")
NOTHING = Part("text", "")
"""Bookkeeping, such as the start of a step or a point to cache up to."""


def media(name: str, source: Any = None) -> Part:
    """`source` may say more exactly what it is."""
    hints = [name]
    if isinstance(source, dict):
        hints += [v for v in source.values() if isinstance(v, str) and len(v) < 30]
    said = (kind for hint in hints for kind in _MEDIA if kind in hint.partition("/")[0])
    return Part("media", next(said, name))


def tool_call(call: Fields, name: Any = None) -> Part:
    arguments = ("arguments", "parameters", "input", "args", "inputparameters", "action")
    return Part(
        "tool_call",
        first(call, *arguments),
        first(call, "callid", "toolcallid", "tooluseid", "id"),
        first(call, "toolname", "name") or name,
        first(call, "result", "output"),
        error_in(call),
    )


def tool_result(result: Fields) -> Part:
    return Part(
        "tool_result",
        first(result, "content", "response", "result", "output"),
        first(result, "tooluseid", "callid", "toolcallid", "id"),
        first(result, "toolname", "name"),
        error=error_in(result),
    )


def error_in(fields: Fields) -> Any:
    """How a call or its result is marked as failed, if it is. What a tool says is no mark."""
    if error := first(fields, "error", "errortext"):
        return error
    said = first(fields, "status", "state", "outcome")
    inner = fields_of(first(fields, "content", "output"))
    is_marked = (
        fields.get("iserror") is True
        or (isinstance(said, str) and said.lower() in _FAILED)
        or kind_of(fields) == "tool_error"
        or kind_of(inner).endswith(_FAILED_CONTENT)
    )
    return is_marked or None


def said(content: Any, **more: Any) -> dict[str, Any]:
    """An assistant's message, in the plain form that dialects rewrite theirs to."""
    # An object is a part here. As a whole content, it could pass for an answer in JSON.
    return {"role": "assistant", "content": [content] if type(content) is dict else content, **more}


def set_apart(before: str, piece: str) -> str:
    """A piece that would run into the one before gets a line of its own."""
    is_apart = not before or before[-1].isspace() or piece[0].isspace() or piece[0] in ".,;:!?)"
    return piece if is_apart else "\n" + piece


@dataclass(slots=True)
class Message:
    role: str
    text: str = ""
    calls: list[tuple[str | None, dict[str, Any]]] = field(default_factory=list)
    """Each tool call's id, and the call in Fair Forge's shape."""
    results: list[tuple[str | None, str | None, str]] = field(default_factory=list)
    """Each tool result's call id, its tool's name, and its text."""
    errors: dict[int, str | bool] = field(default_factory=dict)
    """For each result that is marked as failed, by its place in `results`: the message, or True."""
    has_media: bool = False
    hidden: bool = False
    """A placeholder stands for its text."""
    notes: CallNotes | None = field(default=None, compare=False)

    @property
    def asks(self) -> bool:
        """Anthropic's tool results come in a user's message, which asks nothing."""
        return self.role == "user" and bool(self.text or not self.results)


class Stream:
    """A reply that is being put together from its events."""

    def __init__(self, notes: CallNotes) -> None:
        self.notes = notes
        self.closed = False
        """An event said that the reply is over."""
        self.whole: Any = None
        """The reply, if an event repeats all of it."""
        self.size = 0
        """Roughly, of what has been kept."""
        self._refusal: list[str] = []
        self._content: list[Any] = []
        """Pieces of text and whole parts, in their order."""
        self._last_piece = self._before_call = ""
        self._calls: list[tuple[Fields, list[str]]] = []
        self._call_at: dict[str, tuple[Fields, list[str]]] = {}

    @property
    def has_content(self) -> bool:
        return bool(self._content or self._calls or self._refusal or self.whole)

    def add(self, content: Any) -> None:
        """A piece of the text, or whole parts."""
        for part in content if isinstance(content, list) else [content]:
            if isinstance(part, dict) and part.get("type", "text") == "text":
                part = part if part.get("thought") else part.get("text") or part
            if isinstance(part, str) and part:
                self._content.append(set_apart(self._before_call, part))
                self._last_piece, self._before_call = part, ""
            elif part not in (None, ""):
                self._content.append(part)
            self.size += len(str(part or ""))

    def refuse(self, text: Any) -> None:
        if isinstance(text, str):
            self._refusal.append(text)
            self.size += len(text)

    def add_to_call(self, index: object, call: Fields, arguments: Any = None) -> None:
        known, pieces = self._call_at.get(str(index), (None, []))
        # Some servers give all their calls one index, and others give each piece a new id.
        new_id = call.get("name") and call.get("id")
        if known is None or (new_id and new_id != known.get("id", new_id)):
            known, pieces = self._call_at[str(index)] = {}, []
            self._calls.append((known, pieces))
            self._before_call = self._last_piece
        known |= {key: call[key] for key in ("id", "tooluseid", "name") if call.get(key)}
        if isinstance(arguments, str) and arguments:
            pieces.append(arguments)
        self.size += len(str(index)) + len(str(arguments or call))

    def reply(self) -> Any:
        calls = [known | {"arguments": "".join(pieces)} for known, pieces in self._calls]
        content: list[Any] = [{"type": "text", "text": ""}]
        for is_text, run in itertools.groupby(self._content, lambda part: isinstance(part, str)):
            parts = list(run)
            content += [{"type": "text", "text": "".join(parts)}] if is_text else parts
        return self.whole or said(content, tool_calls=calls, refusal="".join(self._refusal))


class Dialect:
    """How one provider or framework writes things. Each method passes over what is not its own.

    Objects come as `Fields`. `kind` is the object's `type`, in lower case and with underscores.
    """

    def part(self, part: Fields, kind: str) -> Part | None:
        """One part of a message's content."""
        return None

    def message(self, message: Fields) -> dict[str, Any] | None:
        """A message of a form of its own, rewritten with a `role` and a `content`."""
        return None

    def reply(self, reply: Fields) -> Any:
        """What is inside a model's reply, one layer down. An answer may be JSON itself, so only
        an object that can't be anything else may be opened. One of its keys must be in
        `texts._KEY_OF_A_REPLY`."""
        return None

    def event(self, event: Fields, kind: str, stream: Stream) -> bool:
        """Adds an event to the stream, and says whether it did."""
        return False
