"""Chat logs: a list of `messages`, or a logged request with its response."""

from typing import Any

from evalstream.errors import UnreadableError
from evalstream.formats.builder import Builder
from evalstream.formats.embedded import opened
from evalstream.formats.filtered import FilteredError
from evalstream.formats.layout import Record
from evalstream.formats.messages.exchanges import (
    Exchanges,
    is_encoded,
    read_question,
    read_reference,
    with_reply,
)
from evalstream.formats.messages.notes import NOTED_KEYS, CallNotes
from evalstream.formats.messages.parts import Message
from evalstream.formats.messages.recognising import inside_reply, is_message
from evalstream.formats.messages.replies import is_reply, read_reply
from evalstream.formats.messages.requests import MESSAGE_KEYS, SYSTEM_KEYS, Request, find_request
from evalstream.formats.messages.spelling import fields_of, spelled
from evalstream.formats.names import meanings
from evalstream.model.conversation import Item, IterationLevel

_REQUEST_KEYS = ("request", "request_body", "requestBody", "body", "inputs", "input", "chat")
_RESPONSE_KEYS = ("response", "response_body", "responseBody", "output", "outputs")
# Where a record that is itself the response has its answer.
_REPLY_KEYS = ("choices", "candidates", "content", "message", "generations")
_OWN_KEYS = (*MESSAGE_KEYS, "history")
_ASIDES = ("turns", "chat", "history")
_PLACES = tuple(dict.fromkeys(_REQUEST_KEYS + _OWN_KEYS))

SIGNS = frozenset(_PLACES)


def recognises(record: Record) -> bool:
    if "query" in record:
        return False
    if isinstance(record.get("messages"), list):
        return True
    signs = SIGNS.intersection(record)
    if len(signs) == 1 and "model" not in record and _is_flats(key := min(signs), record[key]):
        return False
    return _find(record) is not None


def read(record: Record, build: Builder) -> list[Item]:
    outer, request = _find(record) or (None, Request(record.get("messages"), "messages", {}))
    if "messages" in build.mapped:
        given, place = build.mapped["messages"], build.options.fields["messages"] or "messages"
        request = find_request(given, place) or Request(opened(given), place, request.fields)
    taken = [outer] if outer else [request.place.partition(".")[0], *SYSTEM_KEYS]
    rest = {k: v for k, v in record.items() if k not in taken and spelled(k) not in taken}
    response = next((rest.pop(key) for key in _RESPONSE_KEYS if key in rest), None)
    if isinstance(rest.get("history"), dict):
        del rest["history"]  # Open WebUI's tree of the same messages.
    if _is_response(record) and (response is None or record.get("object") == "response"):
        response = rest if response is None else rest | {"output": response}
        rest = {key: value for key, value in rest.items() if key not in _REPLY_KEYS}
    encoded = is_encoded(record.get(outer or ""), response)
    return read_call(build.layout.renamed(rest), request, response, build, encoded=encoded)


def read_call(
    fields: Record, request: Any, response: Any, build: Builder, *, encoded: bool = False
) -> list[Item]:
    """`request` is a Request, or else whatever stands for the question. `fields` are the rest."""
    logged_apart = fields.pop("assistant", None)
    if is_named := "assistant" in build.mapped:
        response, logged_apart = build.mapped.pop("assistant"), None
    may_have_failed = response is not None and not NOTED_KEYS.isdisjoint(fields)
    if may_have_failed:  # Before it is read, since the body of an error can have any shape.
        body = opened(response)
        build.check_call(fields, has_answer=type(body) is str or is_reply(body), response=response)
    if isinstance(request, Request):
        asked, settings = build.reader.request(request), request.fields
    else:
        asked, settings = read_question(build.reader, request, "input", encoded), {}
    if response is None and not (asked and asked[-1].role == "assistant"):
        response = logged_apart
        if response is None and not is_named:
            build.check_unanswered(fields)
    place = build.options.fields.get("response") or "response"
    reply = read_reply(build.reader, response, place, encoded=encoded, from_model=True)
    if may_have_failed and not any(message.text or message.calls for message in reply):
        build.check_call(fields, has_answer=False, response=response)
    if response is None and asked and asked[-1].role != "assistant":
        reply = _failure(fields, build)
    sure = encoded or not isinstance(response, str)
    exchanges = Exchanges(with_reply(asked, reply, sure=sure))
    if not exchanges:
        if "previousresponseid" in settings or any(message.results for message in asked):
            raise FilteredError("no_question")
        raise UnreadableError("wrong_shape", "messages has no message from the user.")
    _add_call_details(fields, settings, (reply and reply[-1].notes) or CallNotes())
    if encoded and (expected := fields.get("ground_truth_assistant")):
        fields["ground_truth_assistant"] = read_reference(build.reader, expected, encoded)
    level = build.options.level
    # Each earlier turn of a request had a record of its own. Of a transcript, it had not.
    is_transcript = response is None and len(exchanges) > 1
    if level == IterationLevel.STREAM_BATCHES or (level is None and not is_transcript):
        turn = exchanges.last()
        if not turn["history"] and fields.get("history"):
            del turn["history"]
        return [build.turn(fields | turn, is_read="query" not in build.mapped)]
    return [build.session(fields | exchanges.shared(), exchanges.all(), is_read=True)]


def _failure(fields: Record, build: Builder) -> list[Message]:
    """Stands for the reply of a call that failed, so that only the last turn is left out."""
    try:
        build.check_call(fields, has_answer=False)
    except FilteredError:
        return [Message("assistant", notes=CallNotes(failed=True))]
    return []


def _find(record: Record) -> tuple[str | None, Request] | None:
    """The key that holds the request (None for the record itself), and it."""
    present = [key for key in _PLACES if key in record and not _is_flats(key, record[key])]
    # Beside a question of its own, these are more likely to be its history.
    unsure = [k for k in present if k in _ASIDES or (k in _OWN_KEYS and type(record[k]) is str)]
    if unsure and "query" in meanings(key for key in record if key not in present):
        present = [key for key in present if key not in unsure]
    if not set(present).isdisjoint(_OWN_KEYS):
        own = {key: value for key, value in record.items() if key in present or key not in SIGNS}
        if found := find_request(own, "", prompts=False):
            return None, found
    for outer in present:
        if outer in _REQUEST_KEYS and (found := find_request(record[outer], outer)):
            return outer, found
    # The Responses and the old completions APIs also take a plain string.
    if "model" in record and (_is_response(record) or _has_response_object(record)):
        return (None, found) if (found := find_request(record, "")) else None
    return None


def _is_flats(key: str, value: Any) -> bool:
    """A flat message has its question under these names, so a string there is its to look into."""
    return type(value) is str and key in ("input", "prompt")


def _is_response(record: Record) -> bool:
    if record.keys().isdisjoint((*_REPLY_KEYS, "object")):
        return False
    is_answer = record.get("role") == "assistant" and is_message(record)
    return is_answer or inside_reply(fields_of(record)) is not None


def _has_response_object(record: Record) -> bool:
    return any(type(record.get(key)) is dict for key in _RESPONSE_KEYS)


def _add_call_details(fields: Record, request: Record, response: CallNotes) -> None:
    if fields.get("qa_id") is None:
        fields["qa_id"] = fields.get("custom_id") or response.response_id
    created = response.created or fields.get("created")
    if fields.get("event_time") is None and type(created) in (int, float):
        fields["event_time"] = created
    model = response.model or request.get("model") or fields.get("modelId")
    attributes = fields.get("attributes") or {}
    if isinstance(model, str) and isinstance(attributes, dict):
        fields["attributes"] = {"model": model} | attributes
