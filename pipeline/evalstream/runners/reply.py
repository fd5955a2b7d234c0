"""Finding the answer in a service's reply, whether it comes whole or as server-sent events."""

import itertools
import json
import logging
import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from time import perf_counter
from typing import Any, Literal

import httpx

from evalstream.calls.events import EventReader, ServerEvent
from evalstream.calls.failure import (
    AttemptError,
    error_in_choice,
    excerpt,
    first_choice,
    late_failure,
    refusal,
    too_large,
)
from evalstream.calls.json_text import encode_json
from evalstream.calls.wordings import EventRole, ending_of, role_of_event
from evalstream.errors import UnreadableError
from evalstream.formats.messages.notes import CallNotes
from evalstream.formats.messages.parts import Stream
from evalstream.formats.messages.reader import MessageReader
from evalstream.formats.messages.recognising import add_event, holds_parts
from evalstream.formats.messages.replies import is_reply, read_reply
from evalstream.formats.messages.spelling import fields_of
from evalstream.formats.messages.texts import looks_like_messages
from evalstream.formats.paths import JsonPath
from evalstream.model.json_size import MOST_VALUES, has_too_many_values
from evalstream.model.text import mend
from evalstream.runners.built_in import RunnerReply, said_in

log = logging.getLogger(__name__)

_FINISH_KEYS = ("finish_reason", "finishReason", "stop_reason", "done_reason")
# Where a stream that has no event names says what kind each event is.
_KIND_KEYS = ("type", "event", "object")
_JSON_START = re.compile(r'[{"]|\[\s*[{"]|\[\]$')
_READER = MessageReader()


class ReplyReader:
    def __init__(
        self,
        answer_path: str,
        context_path: str | None,
        events: Literal["join", "last"],
        max_bytes: int,
        secrets: Sequence[str],
    ) -> None:
        """`answer_path` is empty when the reply is the text itself."""
        self.answer_path = answer_path
        self.events = events
        self.max_bytes = max_bytes
        self.secrets = secrets
        self._answer = JsonPath(answer_path or ".")
        self._context = None if context_path is None else JsonPath(context_path or ".")
        self._missed_context = False

    async def read(self, response: httpx.Response) -> RunnerReply:
        answer = await self._read(response)
        if self._context and answer.context is None:
            # The turn's own context is what another system retrieved, so it can't stand in.
            answer.context = ""
            if not self._missed_context:
                log.warning("A reply has nothing at context_path, so its turn has no context.")
            self._missed_context = True
        return answer

    async def _read(self, response: httpx.Response) -> RunnerReply:
        kind = response.headers.get("content-type", "").lower()
        if response.is_success and kind.startswith("text/event-stream"):
            return await self._read_events(response)
        body = bytearray()
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > self.max_bytes:
                break
        if not response.is_success:
            raise refusal(response.status_code, response.headers, bytes(body), self.secrets)
        if len(body) > self.max_bytes:
            raise too_large(self.max_bytes)
        text = body.decode(response.encoding or "utf-8", "replace").removeprefix("\ufeff")
        notes = CallNotes()
        if not self.answer_path and "json" not in kind:
            return RunnerReply(self._text_of(text, notes), notes=notes)
        reply = _parsed(text)
        if error := error_in_choice(first_choice(reply)):
            raise late_failure(error, self.secrets)
        answer = self._answer.find(reply)
        if not answer and isinstance(reply, dict) and reply.get("error"):
            raise late_failure(reply["error"], self.secrets)
        if not (isinstance(answer, str) or is_reply(answer)):
            raise self._no_answer(text)
        _note_ending(reply, notes)
        return RunnerReply(self._text_of(mend(answer), notes), self._context_in(reply), notes=notes)

    def _text_of(self, answer: object, notes: CallNotes) -> str:
        """A text may hold thinking, and a service may pass on its model's reply or its events."""
        if isinstance(answer, str) and (self.answer_path or not looks_like_messages(answer)):
            return said_in(answer)
        try:
            messages = read_reply(_READER, answer, "The reply", from_model=isinstance(answer, str))
        except UnreadableError as error:
            code = "disconnected" if error.code == "cut_short" else "invalid_reply"
            raise AttemptError(code, error.detail.partition(". ")[0] + ".") from None
        if noted := messages[-1].notes:
            notes.add(noted)
        if notes.failed:
            raise AttemptError("server_error", "The reply says that its call to a model failed.")
        # A reply may repeat the whole thread.
        own = itertools.takewhile(lambda message: not message.asks, reversed(messages))
        return "\n\n".join([m.text for m in own if m.role == "assistant" and m.text][::-1])

    async def _read_events(self, response: httpx.Response) -> RunnerReply:
        answer, pieces, size, last = RunnerReply(""), list[str](), 0, ""
        unfinished = in_json = may_be_half = False
        text_event = None  # The name of the events that carry plain text, once one has come.
        # With no path, a model's own events are put together as those in a log are.
        stream = None if self.answer_path else Stream(answer.notes)
        async with aclosing(self._events_in(response)) as events:
            async for event in events:
                if (last := event.data).strip() == "[DONE]":
                    unfinished = may_be_half = False
                    if stream:
                        stream.closed = True
                    break
                if stream and _add_to(stream, event):
                    if stream.has_content:
                        answer.first_token_at = answer.first_token_at or perf_counter()
                    if stream.size > self.max_bytes:
                        raise too_large(self.max_bytes)
                    continue
                data = self._json_in(event)
                if isinstance(data, list) and event.name == text_event:
                    data = None  # Among plain tokens, "[]" is one more.
                roles = _roles(event.name, data)
                if "failure" in roles or self._is_plain_error(event):
                    said = excerpt(event.data, 200, self.secrets)
                    raise AttemptError("server_error", f"The stream reported an error: {said}")
                unfinished = "closing" not in roles and (unfinished or "opening" in roles)
                # A lone "{" may be the first token of plain text, but then more must follow.
                may_be_half = in_json and text_event is None and data is None and last[:1] == "{"
                if may_be_half and (pieces or '":' in last):
                    raise AttemptError("disconnected", "The stream has an event that is cut short.")
                in_json |= isinstance(data, dict)
                if isinstance(data, dict | list):
                    answer.context = self._context_in(data) or answer.context
                    _note_ending(data, answer.notes)
                piece = self._piece_in(event, data, roles)
                # A closing event may repeat the whole answer. OpenAI's last chunk only adds to it.
                recaps = "closing" in roles and pieces and not first_choice(data)
                if piece is None or (recaps and piece == "".join(pieces)):
                    continue
                if piece:
                    text_event = event.name if data is None else text_event
                    answer.first_token_at = answer.first_token_at or perf_counter()
                    if self.events == "last":
                        pieces, size = [], 0
                if piece or not pieces:
                    pieces.append(piece)
                # Only the text counts: each token may come in an envelope fifty times its size.
                if (size := size + len(piece.encode(errors="replace"))) > self.max_bytes:
                    raise too_large(self.max_bytes)
        if stream and stream.notes.failed:
            raise AttemptError("server_error", "The stream reported an error.")
        if stream and stream.has_content and not pieces:
            unfinished, pieces = (
                not stream.closed,
                [self._text_of(mend(stream.reply()), answer.notes)],
            )
        if unfinished or may_be_half:
            raise AttemptError("disconnected", "The stream ended before its closing event.")
        if not pieces:
            raise self._no_answer(last)
        # Joined first: a character, or a tag around thinking, may span two events.
        answer.text = said_in(mend("".join(pieces)))
        return answer

    async def _events_in(self, response: httpx.Response) -> AsyncGenerator[ServerEvent, None]:
        reader, pending = EventReader(), 0
        async for chunk in response.aiter_bytes():
            pending += len(chunk)
            for event in reader.feed(chunk):
                pending = 0
                yield event
            if pending > self.max_bytes:
                raise too_large(self.max_bytes)
        for event in reader.finish():
            yield event

    def _json_in(self, event: ServerEvent) -> object:
        # Other data is the text itself, even if it reads "42" or "[1]".
        may_be_json = self.answer_path and _JSON_START.match(event.data)
        return _parsed(event.data) if may_be_json else None

    def _is_plain_error(self, event: ServerEvent) -> bool:
        """A stream of plain text may still report its failure in JSON."""
        if self.answer_path or not event.data.startswith("{"):
            return False
        return bool((_parsed(event.data) or {}).get("error"))

    def _piece_in(self, event: ServerEvent, data: object, roles: set[EventRole]) -> str | None:
        """The part of the answer that an event holds, if any."""
        if "aside" in roles or isinstance(data, list):
            return None
        if isinstance(data, dict):
            if holds_parts(piece := self._answer.find(data)):
                return self._text_of(piece, CallNotes())
            return piece if isinstance(piece, str) else None
        # The plain data of an event about the stream is no part of the answer, except that the
        # event which ends a message may hold all of it.
        if roles and not (self.events == "last" and event.name.startswith("message_")):
            return None
        return data if isinstance(data, str) else event.data

    def _context_in(self, reply: object) -> str | list[str] | None:
        found = self._context and mend(self._context.find(reply))
        if found is None or isinstance(found, str):
            return found
        passages = found if isinstance(found, list) else [found]
        return [each if isinstance(each, str) else encode_json(each).decode() for each in passages]

    def _no_answer(self, reply: str) -> AttemptError:
        shown = excerpt(reply, 120, self.secrets)
        detail = f"The reply has no text at answer_path {self.answer_path!r}: {shown}"
        return AttemptError("invalid_reply", detail)


def _note_ending(reply: object, notes: CallNotes) -> None:
    """Take the finish reason from beside the answer, in a whole reply or in an event."""
    if isinstance(reply, dict):
        for layer in (first_choice(reply), reply, reply.get("delta")):
            if isinstance(layer, dict):
                notes.finish(next(filter(None, map(layer.get, _FINISH_KEYS)), None))


def _add_to(stream: Stream, event: ServerEvent) -> bool:
    fields = fields_of(_parsed(event.data)) if event.data.startswith("{") else {}
    return bool(fields) and not fields.get("error") and add_event(fields, stream)


def _roles(name: str, data: object) -> set[EventRole]:
    """What an event says about its stream, by its name and by its JSON."""
    if not isinstance(data, dict):
        # A service may use any name for a plain event, so only JSON promises a closing event.
        return _roles_of([name]) - {"opening"}
    roles = _roles_of([name, *map(data.get, _KIND_KEYS)])
    choice = first_choice(data)
    if data.get("error") or error_in_choice(choice):
        roles.add("failure")
    if ending_of(data.get("finishReason")) == "failed":  # Vercel's AI SDK
        roles.add("failure")
    if choice.get("finish_reason"):
        roles.add("closing")
    elif not choice.get("delta") and "choices" in data:
        roles.discard("opening")  # A chunk with only the usage comes after the finish reason.
    return roles


def _roles_of(kinds: list[object]) -> set[EventRole]:
    roles = (role_of_event(kind[:100]) for kind in kinds if isinstance(kind, str))
    return {role for role in roles if role}


def _parsed(text: str) -> Any:
    if has_too_many_values(text.encode(errors="replace")):
        raise AttemptError("invalid_reply", f"The reply has over {MOST_VALUES:,} JSON values.")
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError):
        return None


# Gemini puts its thinking where the answer goes, in parts that are marked `"thought": true`.
_DECODER = json.JSONDecoder(object_hook=lambda part: {} if part.get("thought") is True else part)
