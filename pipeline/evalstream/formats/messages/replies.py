"""Opening a model's reply, layer by layer, down to its messages."""

from typing import Any

from evalstream.calls.events import EventReader
from evalstream.errors import UnreadableError
from evalstream.formats.embedded import opened, parse_embedded
from evalstream.formats.messages import recognising
from evalstream.formats.messages.notes import CallNotes, failure_in
from evalstream.formats.messages.parts import UNKNOWN, Message, Stream, said
from evalstream.formats.messages.reader import PLAIN_ADVICE, MessageReader, doubtful_reply
from evalstream.formats.messages.recognising import (
    has_own_keys,
    holds_messages,
    holds_parts,
    inside_reply,
    is_message,
    is_namesake,
    is_own_blocks,
    is_stream,
    is_whole_message,
)
from evalstream.formats.messages.spelling import Fields, fields_of, first, kind_of, says_more
from evalstream.formats.messages.texts import (
    STARTS_AS_STREAM,
    is_sdk_error,
    looks_like_messages,
    looks_like_reply,
)
from evalstream.formats.names import how_to_map
from evalstream.formats.values import as_json, as_text, is_missing, quote

# Logs put a reply under these. An answer that is JSON may have them too, so they prove nothing.
_WRAPPERS = (
    "body",
    "message",
    "output",
    "response",
    "result",
    "chatmessage",
    "choices",
    "candidates",
)
_ALTERNATIVES = {"index", "generationinfo", "logprobs", "safetyratings", "generatedtext"}
_DONE = "[DONE]"
_DEEPEST = 20


def is_reply(value: Any, depth: int = 0) -> bool:
    """Tells a model's reply from an answer that is JSON itself, such as a quiz with choices."""
    if isinstance(value, list):
        if holds_messages(value) or holds_parts(value) or is_stream(value):
            return True
        return bool(value) and depth < _DEEPEST and is_reply(value[0], depth + 1)
    fields = fields_of(value)
    if not fields or depth >= _DEEPEST:
        return False
    if is_whole_message(value) or inside_reply(fields) is not None or _is_api_error(fields):
        return True
    if holds_messages(fields.get("messages")) or holds_parts(value) or is_stream([value]):
        return True
    if holds_parts(fields.get("content")) and isinstance(fields["content"], list):
        return True
    return any(is_reply(opened(fields[key]), depth + 1) for key in _WRAPPERS if key in fields)


def is_whole_reply(value: Any) -> bool:
    """Not just messages or parts, which a record may have for other purposes."""
    fields = fields_of(value)
    is_other = holds_messages(value) or holds_parts(value) or "messages" in fields
    return not (is_other or _is_api_error(fields)) and is_reply(value)


def _is_api_error(reply: Fields) -> bool:
    if reply.get("object") == "error":  # vLLM and Mistral put nothing around it.
        return "message" in reply
    error = fields_of(reply.get("error"))
    is_bare = reply.keys() <= {"error", "type", "requestid", "userid"}
    return (
        is_bare and "message" in error and not error.keys().isdisjoint(("type", "code", "status"))
    )


def _is_own_answer(value: Any) -> bool:
    """A model may well be asked for blocks with a `type` and a text, or about a customer."""
    if isinstance(value, list):
        return is_own_blocks(value) and not (holds_messages(value) or is_stream(value))
    return holds_parts(value) or is_namesake(value)


def _is_an_apis(notes: CallNotes) -> bool:
    return bool(notes.input_tokens or notes.output_tokens or notes.refused or notes.failed)


def _has_oddities(text: str, reply: Any, messages: list[Message]) -> bool:
    """Whether something in it is not as providers write it."""
    if is_stream(reply):
        return not any(message.text or message.calls for message in messages)
    fields = fields_of(reply)
    if fields.keys().isdisjoint(("finishreason", "stopreason")):
        if looks_like_reply(text):  # Its finish reason is inside a choice, as only an API has it.
            return False
    elif not looks_like_reply(text):  # Its finish reason is in words of its own.
        return True
    return fields.get("type") == "model" or has_own_keys(reply)


def decoded(text: str, encoded: bool) -> Any:
    """A text with one layer of JSON's quotes taken off. A quotation has them too, so they stay
    unless the log is known to be `encoded`, or the text has JSON's escapes in it."""
    is_quoted = text.startswith('"') and (encoded or "\\" in text)
    return parse_embedded(text) if is_quoted or (encoded and text == "null") else text


def read_reply(
    reader: MessageReader,
    value: Any,
    place: str,
    *,
    encoded: bool = False,
    from_model: bool = False,
) -> list[Message]:
    """Its messages. The last one has the notes on the call.

    `from_model` says that this is a log of the call, and not a field for the answer. An object is
    then a model's reply, and an API's error is a failed call.
    """
    opening = _Opening(reader, place, from_model)
    if isinstance(value, str):
        opening.text(value, encoded or reader.text_format == "json")
    elif isinstance(value, dict | list) and value and not (from_model or is_reply(value)):
        opening.unsure(value)
    else:
        opening.value(value)
    messages, notes = opening.messages, opening.notes
    if not messages and is_missing(value):
        return []
    if messages and not any(message.role == "assistant" for message in messages):
        raise doubtful_reply(f"{place} is made of chat messages, and none is the assistant's.")
    if not messages or messages[-1].role != "assistant":
        messages.append(Message("assistant"))
    for message in reversed(messages):
        if message.asks:
            break
        if message.notes:
            notes.add(message.notes)
    messages[-1].notes = notes
    return messages


class _Opening:
    def __init__(self, reader: MessageReader, place: str, from_model: bool) -> None:
        self._reader, self._place, self._from_model = reader, place, from_model
        self._layers = 0
        self.messages: list[Message] = []
        self.notes = CallNotes()

    def text(self, text: str, encoded: bool) -> None:
        if self._reader.text_format == "plain":
            return self._say(text)
        inner = opened(text)
        if is_sdk_error(text) or _is_api_error(fields_of(as_text(inner))):
            return self._error(text)
        if is_reply(inner) and not _is_own_answer(inner):
            return self._reply_in(text, inner, is_sure=encoded and self._from_model)
        if (inner := decoded(text, encoded)) is not text:
            return self.text(inner, False) if isinstance(inner, str) else None
        if (events := _events_in(text)) and is_stream(events):
            return self._stream(events)
        if looks_like_messages(text) or (events and STARTS_AS_STREAM.match(text)):
            raise doubtful_reply(
                f"{self._place} looks like a model's reply that is cut short, or in a form that "
                "evalstream doesn't know."
            )
        return self._say(text)

    def _error(self, text: str) -> None:
        """In a log of the call, it failed. In a field for the answer, the user was shown this."""
        self.notes.fail(text)
        if self.notes.failed and not self._from_model:
            self.notes.failed = False
            self._say(text)

    def _reply_in(self, text: str, reply: Any, *, is_sure: bool) -> None:
        """An answer in JSON may resemble a reply, and opening it would hide the rest from metrics.

        It `is_sure` to be a reply in a log that keeps its requests in strings too.
        """
        self.value(reply)
        notes = [self.notes, *(message.notes for message in self.messages if message.notes)]
        if is_sure or self._reader.text_format == "json" or any(map(_is_an_apis, notes)):
            return
        if _has_oddities(text, reply, self.messages):
            raise doubtful_reply(
                f"{self._place} may be a model's reply, or an answer in JSON that resembles one. "
                "If it is a reply, set `text_format: json` or --text-format json."
            )

    def unsure(self, value: Any) -> None:
        """An object or a list that no dialect claims."""
        parts = value if isinstance(value, list) else []
        is_typed = parts and all(isinstance(part, dict) and "type" in part for part in parts)
        if self._reader.text_format == "plain" and (not is_typed or is_own_blocks(parts)):
            return self._say(as_json(value))
        if is_typed:
            return self._say(value)
        raise UnreadableError(
            "wrong_shape",
            f"{self._place} should be a valid string or a model's reply. Say where the answer is "
            f"with {how_to_map('assistant')}. {PLAIN_ADVICE}",
            quote(value),
        )

    def value(self, value: Any) -> None:
        if isinstance(value, str):
            self.text(value, encoded=False)
        elif isinstance(value, list):
            self._list(value)
        elif isinstance(value, dict):
            self._object(value)
        elif not is_missing(value):
            self._say(value)

    def _say(self, content: Any) -> None:
        self.messages.append(self._reader.message(said(content), self._place))

    def _list(self, values: list[Any]) -> None:
        values = [_opened_element(each) for each in values]
        head = fields_of(values[0]) if values else {}
        if len(values) == 1 and (isinstance(values[0], list) or inside_reply(head) is not None):
            self.value(values[0])
        elif is_stream(values):
            self._stream(values)
        elif any(is_message(each) for each in values) or holds_messages(values):
            self.messages += self._reader.messages(values, self._place, "assistant")
        elif inside_reply(head) is None and not isinstance(head.get("message"), dict):
            self._say(values)
        elif not _ALTERNATIVES.isdisjoint(head) or ("message" in head and "type" not in head):
            self.value(values[0])  # Of several choices, the first is the answer.
        else:
            self._steps(values)

    def _steps(self, steps: list[Any]) -> None:
        """An agent's replies one after another. The last says how it ended."""
        for step in steps:
            self.messages += read_reply(self._reader, step, self._place, from_model=True)

    def _object(self, value: dict[str, Any]) -> None:
        fields = fields_of(value)
        self._note(fields)
        if self._has_failed(fields):
            return None
        if is_message(value):
            self.messages.append(self._reader.message(value, self._place))
            return None
        if (kind_of(fields) or "chunk" in str(fields.get("object"))) and is_stream([value]):
            return self._stream([value])
        if (inner := inside_reply(fields)) is not None:
            return self.value(inner)
        if holds_messages(thread := opened(fields.get("messages"))):
            return self._list(thread)
        if kind_of(fields) and recognising.part_of(value) is not UNKNOWN:
            return self._say([value])
        for key in _WRAPPERS:
            if isinstance(inner := opened(fields.get(key)), dict | list) and (
                key in ("message", "output", "choices") or is_reply(inner)
            ):
                return self.value(inner[:1] if key == "choices" and type(inner) is list else inner)
        if not fields.keys().isdisjoint(("content", "parts", "text", "toolcalls", "refusal")):
            self.messages.append(self._reader.message(value | {"role": "assistant"}, self._place))
        elif says_more(fields) and not self.notes.refused:
            self.unsure(value)
        return None

    def _note(self, fields: Fields) -> None:
        notes = self.notes
        notes.take(fields)
        if self._layers == 0 or "choices" in fields or fields.get("object") == "response":
            if isinstance(own_id := fields.get("id"), str | int):
                notes.response_id = notes.response_id or own_id
            notes.model = notes.model or fields.get("model")
            notes.created = notes.created or first(fields, "created", "createdat")
        self._layers += "body" not in fields

    def _has_failed(self, fields: Fields) -> bool:
        if fields.get("object") == "error":
            self.notes.fail(fields)
            return True
        if key := failure_in(fields, has_answer=False):
            self.notes.fail(fields.get("error") or fields.get("body") or key)
        is_unfinished = fields.get("status") in ("queued", "in_progress") and "output" in fields
        self.notes.failed |= is_unfinished
        return key is not None or is_unfinished

    def _stream(self, events: list[Any]) -> None:
        stream = Stream(self.notes)
        totals = CallNotes()
        for index, each in enumerate(events):
            event = fields_of(each)
            if each == _DONE:
                stream.closed = True
            elif event.get("error") or kind_of(event) == "error":
                self.notes.fail(each)
            elif not recognising.add_event(event, stream):
                problem = f"{self._place}[{index}] is an event that evalstream doesn't know."
                self._reader.ignore_or_refuse(event.get("type"), problem, each)
            elif not kind_of(event).endswith("step"):
                # Gemini's counts grow from chunk to chunk, so the last ones hold.
                latest = CallNotes()
                latest.take(event)
                latest.add(totals)
                totals = latest
        self.notes.add(totals)
        if self.notes.failed:
            return
        if not (stream.closed or self.notes.refused) or not (stream.has_content or events[1:]):
            raise UnreadableError(
                "cut_short",
                f"{self._place} is only a part of a stream, so the answer may not be whole. Log "
                "all of its events, or the reply that they add up to.",
            )
        self.value(stream.reply())


def _opened_element(value: Any) -> Any:
    """A log may keep each chunk or message as a string of its own."""
    if not isinstance(value, str):
        return value
    inner = opened(value.removeprefix("data:"))
    is_event = recognising.add_event(fields_of(inner), Stream(CallNotes()))
    return (
        inner if is_event or is_reply(inner) else _DONE if value.strip().endswith(_DONE) else value
    )


def _events_in(text: str) -> list[Any]:
    """Of server-sent events, or of JSON objects a line each."""
    if STARTS_AS_STREAM.match(text):
        reader = EventReader()
        events = [*reader.feed(text.encode(errors="replace")), *reader.finish()]
        # Logs often drop the blank lines, which joins the data of several events.
        lines = [line for event in events for line in event.data.split("\n")]
    elif text.startswith("{") and "}\n{" in text:
        lines = text.split("\n")
    else:
        return []
    return [parse_embedded(line.strip()) for line in lines if line.strip()]
