"""From a question and its reply, or from a list of chat messages, to turns."""

import itertools
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from evalstream.errors import UnreadableError
from evalstream.formats.embedded import opened, parse_embedded
from evalstream.formats.filtered import FilteredError, Reason
from evalstream.formats.layout import Record
from evalstream.formats.messages.notes import FOUND_CALL, CallNotes
from evalstream.formats.messages.parts import Message
from evalstream.formats.messages.reader import PLAIN_ADVICE, MessageReader, doubtful_reply
from evalstream.formats.messages.recognising import holds_parts
from evalstream.formats.messages.replies import (
    decoded,
    is_reply,
    read_reply,
)
from evalstream.formats.messages.requests import find_request
from evalstream.formats.messages.texts import looks_like_messages
from evalstream.formats.names import how_to_map, meanings
from evalstream.formats.values import as_json, quote

_ANY = object()


def read_exchange(reader: MessageReader, question: Any, answer: Any) -> tuple[Record, bool]:
    """The turn that a question and an answer make, and whether they were encoded as JSON."""
    encoded = reader.text_format == "json"
    if reader.text_format == "auto":
        encoded = is_encoded(question, answer)
        if _has_field(question, "query") and _has_field(answer, "assistant"):
            problem = "and response are JSON, and seem to have the texts inside them"
            raise _no_question("query", "ambiguous", problem)
    asked = read_question(reader, question, "query", encoded)
    reply = read_reply(reader, answer, "response", encoded=encoded)
    exchanges = Exchanges(with_reply(asked, reply, sure=encoded or not isinstance(answer, str)))
    if not exchanges:
        raise _no_question("query", "wrong_shape", "has no message from the user")
    return exchanges.last(), encoded


def _has_field(text: Any, field: str) -> bool:
    """As when a function's arguments and result are logged, but also in an API that speaks JSON."""
    inner = opened(text) if isinstance(text, str) else None
    is_known = is_reply(inner) or find_request(inner, "query") is not None
    return isinstance(inner, dict) and field in meanings(inner) and not is_known


def read_reference(reader: MessageReader, value: Any, encoded: bool = False) -> Any:
    """An expected answer that was logged as an answer would be; else the value."""
    if not (isinstance(value, str) or is_reply(value)):
        return value
    return _joined([m.text for m in read_reply(reader, value, "expected", encoded=encoded)])


def is_encoded(question: Any, answer: Any) -> bool:
    """Whether a log writes its texts as JSON. One text in quotes may be a quotation, but not
    when the other is in quotes too, or is JSON in a string."""
    if not (isinstance(question, str) and isinstance(answer, str)):
        return False
    asked = _is_quoted(question) or opened(question) is not question
    return asked and (_is_quoted(answer) or answer == "null" or is_reply(opened(answer)))


def _is_quoted(text: str) -> bool:
    return text.startswith('"') and parse_embedded(text) is not text


def read_question(
    reader: MessageReader, value: Any, place: str, encoded: bool = False
) -> list[Message]:
    """The messages that a field for the question holds: one text, or a whole request."""
    is_text = isinstance(value, str)
    if not (is_text and reader.text_format == "plain"):
        if request := find_request(value, place):
            return reader.request(request)
        if isinstance(value, str):
            inner = decoded(value, encoded or reader.text_format == "json")
            if inner is not value and isinstance(inner, str):
                return read_question(reader, inner, place)
            named = opened(value)
            if isinstance(named, dict) and len(named) == 1 and "query" in meanings(named):
                (only,) = named.values()  # A function's one argument.
                value = only if isinstance(only, str) else value
            elif looks_like_messages(value) and not holds_parts(opened(value)):
                raise _no_question(place, "ambiguous", "looks like a request that is cut short")
    is_parts = isinstance(value, list) and all(type(p) is dict and "type" in p for p in value)
    if isinstance(value, dict | list) and not (is_parts or holds_parts(value)):
        if reader.text_format != "plain":
            problem = "should be a valid string or a request"
            raise _no_question(place, "wrong_shape", problem, quote(value))
        value = as_json(value)
    return [reader.message({"role": "user", "content": value}, place)]


def _no_question(place: str, code: str, problem: str, quoted: str = "") -> UnreadableError:
    advice = f"Say where the question is with {how_to_map('query')}. {PLAIN_ADVICE}"
    return UnreadableError(code, f"{place} {problem}. {advice}", quoted)


def with_reply(asked: list[Message], reply: list[Message], *, sure: bool = True) -> list[Message]:
    """One thread of both. A reply may repeat the request, and a request may end in its reply.

    Unless it is `sure` to be a reply, a thread about something else may be the answer's text.
    """
    again = [index for index, message in enumerate(reply) if message.asks]
    if not again:
        is_twice = bool(reply) and reply == asked[-len(reply) :]
        return (asked[: -len(reply)] if is_twice else asked) + reply
    first = [index for index, message in enumerate(asked) if message.asks]
    is_same = bool(first) and asked[first[-1]].text == reply[again[-1]].text
    if first and not is_same and not sure:
        raise doubtful_reply("response is a list of chat messages, without the question in it.")
    has_prompt = any(message.role == "system" for message in asked)
    if is_same and len(first) >= len(again):
        prompts = [] if has_prompt else [m for m in reply[: again[-1]] if m.role == "system"]
        return prompts + asked[: first[-1] + 1] + reply[again[-1] + 1 :]
    prompts = [message for message in asked if message.role == "system"]
    return prompts + [m for m in reply if not (has_prompt and m.role == "system")]


@dataclass(slots=True)
class _ChatTurn:
    """What the user said, and all that the assistant did before the user spoke again."""

    questions: list[str] = field(default_factory=list)
    answers: list[str] = field(default_factory=list)
    calls: list[Record] = field(default_factory=list)
    waiting: dict[tuple[object, object], deque[Record]] = field(default_factory=dict)
    """The calls by their id and their name, either of which may be `_ANY`."""
    answered: set[int] = field(default_factory=set)
    """The steps that have been given a result."""
    replied: bool = False
    has_media: bool = False
    hidden: bool = False
    notes: CallNotes | None = None

    def add(self, message: Message) -> None:
        if message.role == "assistant":
            self.replied = True
            self.answers.append(message.text)
            self.has_media |= message.has_media
            self.hidden |= message.hidden
            self.notes = message.notes
        for call_id, call in message.calls:
            self.calls.append(call | {"step": len(self.calls) + 1})
            ids = [call_id or None] if "result" in call else [call_id or None, _ANY]
            for key in itertools.product(ids, (call["tool_name"], _ANY)):
                self.waiting.setdefault(key, deque()).append(self.calls[-1])
        for place, (call_id, name, result) in enumerate(message.results):
            if found := self._take_call(call_id, name or _ANY):
                found["result"] = result
                if place in message.errors:
                    found["error"] = message.errors[place]

    def _take_call(self, call_id: str | None, name: object) -> Record | None:
        """The oldest call that a result can be for. Often only one of the two has an id."""
        likeliest = [(call_id, _ANY), (None, name)] if call_id else [(None, name), (_ANY, name)]
        for key in (*likeliest, (None, _ANY)):
            waiting = self.waiting.get(key)
            while waiting:
                if (call := waiting.popleft())["step"] not in self.answered:
                    self.answered.add(call["step"])
                    return call
        return None

    def left_out(self) -> Reason | None:
        if self.notes and self.notes.failed:
            return "failed_call"
        if self.hidden:
            return "hidden_content"
        return "only_media" if self.has_media and not (any(self.answers) or self.calls) else None

    def fields(self) -> Record:
        fields: Record = {
            "query": _joined(self.questions),
            "assistant": _joined(self.answers),
            "agentic": {"tools_used": self.calls} if self.calls else {},
        }
        if self.notes and (call := self.notes.model_call()):
            fields[FOUND_CALL] = call
        return fields


class Exchanges:
    def __init__(self, messages: list[Message]) -> None:
        self._system: list[str] = []
        self._greeting = _ChatTurn()
        self._turns: list[_ChatTurn] = []
        for message in messages:
            current = self._turns[-1] if self._turns else self._greeting
            current.add(message)
            if message.role == "system" and not message.hidden:
                self._system.append(message.text)
            elif message.asks:
                if current.replied or not self._turns:
                    self._turns.append(_ChatTurn())
                self._turns[-1].questions.append(message.text)
                self._turns[-1].hidden |= message.hidden

    def __len__(self) -> int:
        return len(self._turns)

    def shared(self) -> Record:
        """What holds for every turn."""
        prompt = _joined(self._system)
        return {"system_prompt": prompt} if prompt else {}

    def all(self) -> list[Record | Reason]:
        """Every turn, or why it is left out. The engine gathers their history, but wouldn't know
        of a greeting."""
        turns = [turn.left_out() or turn.fields() for turn in self._turns]
        if (greeting := _history([self._greeting])) and isinstance(turns[0], dict):
            turns[0]["history"] = greeting
        return turns

    def last(self) -> Record:
        """The last turn, with the others as its history."""
        *earlier, last = self._turns
        if reason := last.left_out():
            raise FilteredError(reason)
        return self.shared() | last.fields() | {"history": _history([self._greeting, *earlier])}


def _history(turns: list[_ChatTurn]) -> list[dict[str, Any]]:
    return [
        {"role": role, "content": text}
        for turn in turns
        for role, text in (("user", _joined(turn.questions)), ("assistant", _joined(turn.answers)))
        if text and not turn.hidden
    ]


def _joined(texts: list[str]) -> str:
    return "\n\n".join(filter(None, texts))
