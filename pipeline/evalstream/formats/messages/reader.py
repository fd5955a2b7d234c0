"""Reading messages, part by part. What no dialect knows is an error, and never becomes text."""

import itertools
import re
from collections.abc import Collection
from typing import Any

from evalstream.errors import UnreadableError
from evalstream.formats.embedded import opened, parse_embedded
from evalstream.formats.messages import recognising
from evalstream.formats.messages.markup import without_markup
from evalstream.formats.messages.notes import NOTED_KEYS, CallNotes
from evalstream.formats.messages.parts import UNKNOWN, Message, Part, error_in, set_apart, tool_call
from evalstream.formats.messages.recognising import (
    CONTENT_KEYS,
    ROLES,
    SPEAKERS,
    has_own_keys,
    holds_messages,
    holds_parts,
    is_own_blocks,
    is_whole_message,
    part_of,
)
from evalstream.formats.messages.requests import Request
from evalstream.formats.messages.spelling import Fields, fields_of, first, says_more
from evalstream.formats.messages.texts import (
    is_placeholder,
    is_plain,
    looks_like_messages,
    looks_like_reply,
)
from evalstream.formats.names import how_to_map
from evalstream.formats.settings import TextFormat
from evalstream.formats.values import as_json, is_missing, quote
from evalstream.model.conversation import ChatMessage
from evalstream.model.text import one_line

PLAIN_ADVICE = "If it is the text itself, set `text_format: plain` or --text-format plain."
# A count or a flag, as a table's cell has it.
_NO_CALL = re.compile(r"[\d.]*|true|false|yes|no|null|none|nan|n/a|-", re.IGNORECASE)
_TOOL_NAMES = re.compile(r"[\w.-]+(, ?[\w.-]+)+")


class MessageReader:
    """`place` names a value in errors. It is made of our own words and of numbers."""

    def __init__(
        self, text_format: TextFormat = "auto", ignore_parts: Collection[str] = ()
    ) -> None:
        self.text_format = text_format
        self._ignored = ignore_parts

    def request(self, request: Request) -> list[Message]:
        """Its messages, the system prompt first."""
        has_roles = not request.place.endswith(("contents", "input"))
        messages = self.messages(request.messages, request.place, None if has_roles else "user")
        system = request.system
        if holds_messages(system):
            messages[:0] = self.messages(system, "The system prompt")
        elif parts := first(fields_of(system), *CONTENT_KEYS) if type(system) is dict else system:
            prompt = self.text(parts, "The system prompt")
            messages.insert(0, Message("system", prompt, hidden=is_placeholder(prompt)))
        return messages

    def messages(self, values: Any, place: str, default_role: str | None = None) -> list[Message]:
        if not isinstance(values, list):
            raise UnreadableError("wrong_shape", f"{place} must be a list of chat messages.")
        messages: list[Message] = []
        tools: set[str] = set()
        for index, value in enumerate(values):
            # LangChain's tracers put a tool's name in the place of its role.
            role = value.get("role") if tools and isinstance(value, dict) else None
            if isinstance(role, str) and role in tools and role not in ROLES:
                value = value | {"role": "tool"}
            messages.append(self.message(value, f"{place}[{index}]", default_role))
            for _, call in messages[-1].calls:
                tools.add(call["tool_name"])
        return messages

    def message(self, value: Any, place: str, default_role: str | None = None) -> Message:
        is_simple = type(value) is dict and len(value) == 2 and value.get("role") in SPEAKERS
        if is_simple and is_plain(value.get("content")):
            return Message(value["role"], value["content"])
        value = opened(value) if isinstance(value, str) and not default_role else value
        fields = recognising.message_fields(value)
        role = recognising.role_of(fields)
        if role is None:
            name = recognising.role_name(fields)
            if name is None or name == fields.get("type"):
                return self._item(value, fields, place, default_role)
            if "toolcallid" not in fields:
                self.ignore_or_refuse(name, f"{place}.role is not one that evalstream knows.")
                return Message("tool")
            role = "tool"
        message = self._with_role(role, fields, place)
        if role == "assistant" and isinstance(value, dict) and _has_notes(value):
            notes = message.notes = message.notes or CallNotes()
            notes.take(fields)
            if fields.get("error"):
                notes.fail(fields["error"])
        return message

    def text(self, content: Any, place: str) -> str:
        """The text of a string, or of a list of parts."""
        message = Message("user")
        self._add_content(message, content, place)
        return message.text

    def history(self, value: Any) -> list[ChatMessage]:
        value = opened(value)
        is_pairs = isinstance(value, list) and all(
            isinstance(pair, list) and len(pair) == 2 and str(pair[0]) not in ROLES
            for pair in value
        )
        if is_pairs:  # As Gradio and LangChain keep them.
            value = [side for pair in value for side in zip(SPEAKERS[1:], pair, strict=True)]
            value = [{"role": role, "content": content} for role, content in value]
        said: list[Any] = [
            {"role": message.role, "content": message.text}
            for message in self.messages(value, "history")
            if message.text
        ]
        return said

    def calls(self, value: Any) -> list[tuple[str | None, dict[str, Any]]]:
        """What a field for tool calls holds. It may only count them, or say that there were any."""
        value = opened(value)
        if isinstance(value, str) and not _NO_CALL.fullmatch(text := value.strip()):
            value = text.replace(",", " ").split() if _TOOL_NAMES.fullmatch(text) else [value]
        elif isinstance(value, dict) and value:
            value = [value]
        return list(map(self.call, value)) if isinstance(value, list) else []

    def call(self, call: Any) -> tuple[str | None, dict[str, Any]]:
        """One of a list of tool calls: its id, and the call in Fair Forge's shape."""
        fields = fields_of(opened(call))
        inner = fields_of(first(fields, "function", "custom"))
        return self._used(tool_call(fields | inner) if fields else Part("tool_call", name=call))

    def ignore_or_refuse(self, name: Any, problem: str, value: Any = None) -> None:
        """For what no dialect knows. `name` is its type or its role."""
        if isinstance(name, str) and name in self._ignored:
            return
        raise UnreadableError(
            "unknown_part",
            f"{problem} If it is nothing that was said, leave it out with `ignore_parts: [NAME]` "
            "or --ignore-part NAME. Otherwise say where the texts are, with `fields` or --field.",
            f"Its name is {one_line(name, 40)!r}." if isinstance(name, str) else quote(value),
        )

    def _item(self, value: Any, fields: Fields, place: str, default_role: str | None) -> Message:
        """Something with no role in a list of messages, such as a call or a thought."""
        part = part_of(value)
        role = {"tool_call": "assistant", "reasoning": "assistant", "tool_result": "tool"}.get(
            part.kind, default_role if part.content != "" else "tool"
        )
        if role is None and part is UNKNOWN and fields.get("type", "message") != "message":
            role = "tool"  # So that the error is about its type.
        if role is None:
            what = "must be an object with a role and content" if not fields else "has no role"
            raise UnreadableError("wrong_shape", f"{place} {what}.", quote(value))
        is_content = not fields.keys().isdisjoint((*CONTENT_KEYS, "toolcalls", "refusal"))
        if part is UNKNOWN and is_content and fields.get("type", "message") == "message":
            return self._with_role(role, fields, place)
        message = Message(role)
        self._add_content(message, value, place)
        return message

    def _with_role(self, role: str, fields: Fields, place: str) -> Message:
        # Vercel's UI messages have both, and only the parts have the calls.
        key = "parts" if fields.get("parts") else next((k for k in CONTENT_KEYS if k in fields), "")
        content = fields.get(key)
        if role == "reasoning" or (role == "assistant" and fields.get("channel") == "analysis"):
            return Message("assistant")
        if role == "tool_call":
            return Message("assistant", calls=[self.call(content)])
        message = Message(role)
        if role == "tool":
            return self._tool_message(message, content, fields)
        if audio := fields_of(fields.get("audio")):
            content, message.has_media = content or audio.get("transcript"), True
        elif refusal := fields.get("refusal"):
            content, message.notes = content or refusal, CallNotes(refused=True)
        elif not (key or "toolcalls" in fields) and says_more(fields):
            self.ignore_or_refuse(None, f"{place} has no content that evalstream knows.", fields)
        if isinstance(content, str) and self.text_format != "plain" and content[:1] != "{":
            inner = opened(content)
            if isinstance(inner, list) and (
                key == "parts" or (holds_parts(inner) and not is_own_blocks(inner))
            ):
                content = inner
        if role == "assistant" and isinstance(content, str) and self.text_format != "plain":
            _check_is_said(content, place)
        if key == "content" and _is_own_object(content):
            content = as_json(content)
        self._add_content(message, content, f"{place}.{key or 'content'}")
        if role == "assistant" and self.text_format != "plain" and not is_plain(message.text):
            self._take_out_markup(message, place)
        if not message.calls:  # LangChain repeats them in the content.
            calls = fields.get("toolcalls") or first(fields, "functioncall", "toolinvocations")
            message.calls += self.calls(calls)
        return message

    def _take_out_markup(self, message: Message, place: str) -> None:
        message.text, calls = without_markup(message.text)
        message.hidden |= is_placeholder(message.text)
        if not all(isinstance(call, dict) and "name" in call for call in calls):
            raise doubtful_reply(
                f"{place} has a tool call in its text, in a form that isn't known."
            )
        message.calls += map(self.call, calls)

    def _tool_message(self, message: Message, content: Any, fields: Fields) -> Message:
        """A tool may return anything, so nothing in its message is unknown."""
        inner = opened(content)
        parts = map(part_of, inner if isinstance(inner, list) else [inner])
        results = [part for part in parts if part.kind == "tool_result"]
        if not results:
            message.text = self._result_text(content)
            # An MCP server's result has its mark inside.
            error = error_in(fields) or fields_of(inner).get("iserror") is True
            call_id, name = fields.get("toolcallid"), first(fields, "toolname", "name")
            results = [Part("tool_result", message.text, call_id, name, error=error)]
        for result in results:
            self._add_result(message, result)
        return message

    def _add_result(self, message: Message, result: Part) -> None:
        text = self._result_text(result.content)
        if result.error:
            message.errors[len(message.results)] = self._error_text(result.error, text)
        message.results.append((_string(result.call_id), _string(result.name), text))

    def _error_text(self, error: Any, result: Any) -> str | bool:
        """A mark that says nothing itself leaves the message to the result."""
        said = result if error is True else fields_of(error).get("message") or error
        return self._result_text(said) or True

    def _add_content(self, message: Message, content: Any, place: str) -> None:
        parts = self._parts(message, content, place)
        texts = [part.content for part in parts if part.kind == "text"]
        if texts and self.text_format != "plain":
            message.hidden = all(map(is_placeholder, texts))
        if message.role == "assistant":
            # A provider cuts its text anywhere, even inside a word, and its SDK joins the parts
            # with nothing between them. Text on the other side of a tool call is another passage.
            runs = itertools.groupby(parts, lambda part: part.kind == "text")
            pieces = ["".join(part.content for part in run) for is_text, run in runs if is_text]
        else:
            # A marker tells a judge what was asked about. In an answer it would be scored.
            shown = [part for part in parts if part.kind in ("text", "media")]
            pieces = [p.content if p.kind == "text" else f"[{p.content}]" for p in shown]
        message.text = "".join(map(set_apart, ["", *pieces], pieces))

    def _parts(self, message: Message, content: Any, place: str) -> list[Part]:
        """Its texts, media, calls and results in order. All but texts are noted on the message."""
        if isinstance(content, list):
            return [
                part
                for index, each in enumerate(content)
                for part in self._parts(message, self._opened_part(each), f"{place}[{index}]")
            ]
        if isinstance(content, str):
            return [Part("text", content)] if content else []
        if not isinstance(content, dict):
            return [] if is_missing(content) else [Part("text", as_json(content))]
        part = part_of(content)
        if part.kind == "refusal":
            message.notes = CallNotes(refused=True)
        if part.kind in ("text", "refusal"):
            return self._parts(message, part.content, place)
        if part.kind == "tool_call":
            message.calls.append(self._used(part))
        elif part.kind == "tool_result":
            self._add_result(message, part)
        elif part.kind == "media":
            message.has_media = True
        elif part.kind == "unknown":
            return self._unknown_part(message, content, place)
        return [] if part.kind == "reasoning" else [part]

    def _opened_part(self, part: Any) -> Any:
        is_encoded = isinstance(part, str) and self.text_format != "plain"
        return inner if is_encoded and holds_parts(inner := opened(part)) else part

    def _unknown_part(self, message: Message, part: dict[str, Any], place: str) -> list[Part]:
        fields = fields_of(part)
        if "parts" in fields and fields.keys() <= {"parts", "contenttype"}:
            return self._parts(message, fields["parts"], place)
        name = part.get("type") or next((key for key in part if part[key] is not None), None)
        problem = f"{place} is a part that evalstream doesn't know."
        # An object that is a message's whole content may be an answer in JSON.
        if not place.endswith("]") and name not in list(self._ignored):
            if self.text_format == "plain":
                return [Part("text", as_json(part))]
            problem += f" {PLAIN_ADVICE}"
        self.ignore_or_refuse(name, problem, part)
        return []

    def _result_text(self, result: Any) -> str:
        """No metric takes a result for an answer, so JSON may stay JSON."""
        parts = result if isinstance(result, list) else [result]
        is_content = all(
            part_of(part).kind in ("text", "media") and ("type" in part or len(part) == 1)
            for part in parts
        )
        if is_content:
            try:
                return self.text(result, "")
            except UnreadableError:
                pass
        return "" if result is None else result if isinstance(result, str) else as_json(result)

    def _used(self, call: Part) -> tuple[str | None, dict[str, Any]]:
        arguments = call.content
        if isinstance(arguments, str):
            arguments = parse_embedded(arguments) if arguments.strip() else None
        if not isinstance(arguments, dict):
            arguments = {} if arguments is None else {"input": arguments}
        used: dict[str, Any] = {"tool_name": self._result_text(call.name), "parameters": arguments}
        if call.result is not None:
            used["result"] = call.result
        if call.error:
            used["error"] = self._error_text(call.error, call.result)
        return _string(call.call_id), used


def _is_own_object(content: Any) -> bool:
    """A structured answer that was logged parsed: no part itself, and with no message in it."""
    if type(content) is not dict or part_of(content) is not UNKNOWN:
        return False
    return content.keys().isdisjoint(("type", "parts")) and not _has_part_inside(content)


def _has_part_inside(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_has_part_inside, value))
    if not (isinstance(value, dict) and fields_of(value)):
        return False
    is_part = part_of(value) is not UNKNOWN and not has_own_keys(value)
    return is_part or is_whole_message(value) or any(map(_has_part_inside, value.values()))


def _check_is_said(content: str, place: str) -> None:
    """A model may be asked for JSON with a role in it, but hardly for an API's whole reply."""
    is_cut = content.startswith('[{"type"') and opened(content) is content
    if looks_like_reply(content) or (is_cut and looks_like_messages(content)):
        raise doubtful_reply(f"{place} has a model's reply, or a part of one, as its text.")


def doubtful_reply(problem: str) -> UnreadableError:
    advice = f"Say where the answer is with {how_to_map('assistant')}. {PLAIN_ADVICE}"
    return UnreadableError("ambiguous", f"{problem} {advice}")


def _has_notes(message: dict[str, Any]) -> bool:
    return not NOTED_KEYS.isdisjoint(message) or "role" not in message


def _string(value: Any) -> str | None:
    return value if isinstance(value, str) else None
