"""What the spans around the calls to a model say: a chain's question and answer, a tool's call,
and a retriever's documents."""

import re
from contextlib import suppress
from typing import Any

from evalstream.errors import UnreadableError
from evalstream.formats.embedded import opened, parse_embedded
from evalstream.formats.filtered import FilteredError
from evalstream.formats.layout import Record
from evalstream.formats.messages.exchanges import read_question
from evalstream.formats.messages.parts import Message
from evalstream.formats.messages.reader import MessageReader
from evalstream.formats.messages.replies import is_reply, read_reply
from evalstream.formats.messages.requests import find_request
from evalstream.formats.messages.spelling import first
from evalstream.formats.messages.texts import is_placeholder
from evalstream.formats.names import meanings
from evalstream.formats.traces.conventions import documents_of, first_set, indexed
from evalstream.formats.values import as_json, document_text

_INPUTS = ("gen_ai.input.messages", "input.value", "traceloop.entity.input", "ai.prompt")
_OUTPUTS = (
    *("gen_ai.output.messages", "output.value", "traceloop.entity.output"),
    *("ai.response.text", "ai.response.object"),
)
_TOOL_NAMES = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name")
_TOOL_INPUTS = ("gen_ai.tool.call.arguments", "ai.toolCall.args", "ai.toolCall.input", *_INPUTS)
_TOOL_OUTPUTS = ("gen_ai.tool.call.result", "ai.toolCall.result", "ai.toolCall.output", *_OUTPUTS)
# A tracer writes this for what it can't serialise, such as a stream.
_PRINTED_OBJECT = re.compile(r"<[^<>]*(?:<\w+>[^<>]*)* at 0x[0-9a-fA-F]+>")
_STARTS_AS_PRINTED = re.compile(r"""[\s"']*([<(\[{]|[\w.]+[(=])""")
_JSON = "application/json"
_JSON_KEYS = ("ai.toolCall.result", "ai.toolCall.output")
_LONGEST_ERROR = 1000


def asked(span: Record, reader: MessageReader) -> list[Message]:
    """The conversation that a step was given. Empty unless a question is plainly in it."""
    given = _value(span, _INPUTS, "inputs")
    if isinstance(given, dict) and not find_request(given, "input"):
        given = _named(given, "query", ("message", "text"))
    if not (isinstance(given, str) or find_request(given, "input")):
        return []
    with suppress(UnreadableError, FilteredError):
        messages = read_question(reader, given, "The span's input")
        if any(message.asks and message.text for message in messages):
            return messages
    return []


def answered(span: Record, reader: MessageReader) -> Message | None:
    """The last thing that a step said, if that is plain."""
    returned = _value(span, _OUTPUTS, "outputs")
    if isinstance(returned, dict):
        # LangChain's agents give a structured answer by calling a tool, with no text.
        if isinstance(structured := returned.get("structured_response"), dict):
            return Message("assistant", as_json(structured))
        returned = _named(returned, "assistant", ("result", "text", "generation")) or returned
    if not (isinstance(returned, str) or is_reply(returned)):
        return None
    with suppress(UnreadableError, FilteredError):
        last = read_reply(reader, returned, "The span's output")[-1:]
        if last and last[0].text:
            return last[0]
    return None


def returned_texts(span: Record) -> set[str]:
    """The texts among the named values that a step returned."""
    returned = _value(span, _OUTPUTS, "outputs")
    named = returned.values() if isinstance(returned, dict) else ()
    return {text.strip() for text in named if isinstance(text, str) and text.strip()}


def tool_call_of(span: Record) -> Record:
    """In Fair Forge's shape, with its `result` and any `error`."""
    attributes = span["attributes"]
    arguments = _value(span, _TOOL_INPUTS, "inputs")
    if not isinstance(arguments, dict):
        arguments = {} if arguments is None else {"input": arguments}
    name = str(first_set(attributes, _TOOL_NAMES) or span["name"])
    call: Record = {"tool_name": name, "parameters": arguments}
    result, failed = _value(span, _TOOL_OUTPUTS, "output"), False
    if message := _tool_message(result):
        result, failed = message.get("content"), message.get("status") == "error"
    if result is not None and not (isinstance(result, str) and is_placeholder(result)):
        call["result"] = result if isinstance(result, str) else as_json(result)
    # LangGraph waits for a person's approval by raising this.
    is_paused = attributes.get("error.type") == "GraphInterrupt"
    if failed or (not is_paused and (span["status"] == "error" or "error.type" in attributes)):
        said = _exception_of(span) or call.get("result") or attributes.get("error.type")
        call["error"] = str(said)[:_LONGEST_ERROR] if said else True
    return call


def with_stated_error(call: Record) -> Record:
    """Many tools report a failure as their result, and their spans then show none."""
    result = opened(text := call.get("result"))
    if isinstance(result, dict):
        failed = first(result, "isError", "is_error") is True or result.get("status") == "error"
        failed |= isinstance(result.get("error"), str | dict) and bool(result["error"])
    else:
        failed = isinstance(result, str) and result.startswith("Error:")
    return {"error": str(text)[:_LONGEST_ERROR]} | call if failed else call


def _tool_message(result: Any) -> Record | None:
    """LangChain's tools return a message. A handoff's is the last of a whole conversation."""
    if isinstance(result, dict) and "goto" in result and isinstance(result.get("update"), dict):
        messages = result["update"].get("messages")
        result = messages[-1] if isinstance(messages, list) and messages else None
    message = (first(result, "data", "kwargs") or result) if isinstance(result, dict) else None
    return message if isinstance(message, dict) and "tool_call_id" in message else None


def retrieved(span: Record, *, is_retrieval: bool) -> list[str]:
    attributes = span["attributes"]
    if found := documents_of(span):
        return found
    listed = opened(attributes.get("gen_ai.retrieval.documents"))
    listed = listed or indexed(attributes, "reranker.output_documents.")
    # OpenLLMetry's instrumentations of vector stores add an event for each match.
    listed = listed or [
        {"content": details.get("db.query.result.document")} for _, details in span["events"]
    ]
    if is_retrieval and not any(map(_document_text, listed if type(listed) is list else ())):
        listed = _value(span, _OUTPUTS, "outputs")
        listed = listed.get("documents") if isinstance(listed, dict) else listed
    texts = map(_document_text, listed if isinstance(listed, list) else ())
    return [text for text in texts if text and not is_placeholder(text)]


def _document_text(document: Any) -> str | None:
    # Vector stores keep the text under this key. In a log of one's own, it may be a file's name.
    return document_text(document, "document")


def _exception_of(span: Record) -> Any:
    raised = (details.get("exception.message") for n, details in span["events"] if n == "exception")
    return next(raised, None) or span["status_message"]


def _value(span: Record, keys: tuple[str, ...], inner_key: str) -> Any:
    """What went in or came out, without what OpenLLMetry puts around it."""
    attributes = span["attributes"]
    key = next((key for key in keys if attributes.get(key) not in (None, "")), None)
    value = opened(attributes.get(key))
    is_traceloop = "traceloop.span.kind" in attributes
    is_json = is_traceloop or attributes.get(f"{key}".replace(".value", ".mime_type")) == _JSON
    if isinstance(value, str) and (is_json or key in _JSON_KEYS) and value.startswith('"'):
        value = parse_embedded(value)
    if is_traceloop and isinstance(value, dict) and "kwargs" in value:
        if inner_key in value:
            value = opened(value[inner_key])
        elif "args" in value:  # The arguments of a function with one of its decorators.
            value = _arguments(value["args"], value["kwargs"])
    if not isinstance(value, str):
        return value
    # A sentence may well quote an object, and so do the errors of tools that use `requests`.
    may_quote = keys is _TOOL_OUTPUTS or not _STARTS_AS_PRINTED.match(value)
    find = _PRINTED_OBJECT.fullmatch if may_quote else _PRINTED_OBJECT.search
    return None if find(value[:300]) else value


def _arguments(positional: Any, named: Any) -> Any:
    if not (isinstance(positional, list) and isinstance(named, dict) and positional):
        return named
    return positional[0] if len(positional) == 1 and not named else {"args": positional} | named


def _named(values: Record, field: str, others: tuple[str, ...]) -> Any:
    """The one of a function's named values that is the question or the answer."""
    keys = meanings(values).get(field) or [key for key in others if key in values]
    return opened(values[keys[0]]) if len(keys) == 1 else None
