"""What the exports of Langfuse and LangSmith share. Each row is a step of a trace: a call to a
model, or a function with its arguments and its result."""

from typing import Any

from evalstream.errors import UnreadableError
from evalstream.formats import values
from evalstream.formats.builder import Builder
from evalstream.formats.embedded import opened
from evalstream.formats.filtered import FilteredError
from evalstream.formats.layout import Record
from evalstream.formats.messages.exchanges import is_encoded
from evalstream.formats.messages.reader import PLAIN_ADVICE
from evalstream.formats.messages.replies import is_reply
from evalstream.formats.messages.requests import find_request
from evalstream.formats.names import meanings
from evalstream.formats.shapes import chat
from evalstream.model.conversation import Item

_NOTHING: tuple[Any, ...] = (None, "", "null", {}, [])


def read_step(
    fields: Record, given: Any, returned: Any, build: Builder, *, is_model_call: bool
) -> list[Item]:
    encoded = is_encoded(given, returned)
    if not find_request(given, "input"):
        given = _argument(_whole(given, "input", build), "query", fields)
        encoded = encoded or is_encoded(given, returned)
    # What a model wrote in JSON is its answer. What a function returned only has the answer in it.
    if build.options.text_format != "plain" and (
        not is_model_call or _is_wrapped(opened(returned))
    ):
        returned = _whole(returned, "output", build)
        if not is_reply(returned):
            returned = _argument(returned, "assistant", fields)
    request = find_request(given, "input")
    if given in _NOTHING or (is_model_call and returned in (None, "null") and not build.mapped):
        raise FilteredError("no_content")
    if isinstance(fields.get("model"), str):
        fields.setdefault("attributes", {"model": fields["model"]})
    return chat.read_call(fields, request or given, returned, build, encoded=encoded)


def _whole(value: Any, place: str, build: Builder) -> Any:
    """Tracers cut long values short, and what is left is neither JSON nor the text."""
    inner = opened(value)
    is_cut = isinstance(inner, str) and inner.startswith(('{"', '[{"'))
    if is_cut and build.options.text_format != "plain":
        raise UnreadableError("cut_short", f"{place} is JSON that is cut short. {PLAIN_ADVICE}")
    return inner


def _is_wrapped(value: Any) -> bool:
    """How the tracers' own SDKs log a model's text."""
    keys = value.keys() - {"reasoning"} if isinstance(value, dict) else set()
    return keys in ({"output"}, {"completion"})


def _argument(value: Any, field: str, fields: Record) -> Any:
    """The one of a function's named values that is the question or the answer, if that is plain."""
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("kwargs"), dict) and not value.get("args"):
        value = value["kwargs"]
    named = meanings(value)
    for key in named.get("context", [])[:1]:
        fields.setdefault("context", value[key])
    keys = named.get(field) or list(value)
    return value[keys[0]] if len(keys) == 1 else value


def add_times(fields: Record, start: Any, end: Any) -> None:
    try:
        started, ended = values.as_time(start, None), values.as_time(end, None)
    except UnreadableError:
        return
    if fields.get("event_time") is None and (time := ended or started):
        fields["event_time"] = time.isoformat()
    if started and ended:
        fields.setdefault("latency_ms", round((ended - started).total_seconds() * 1000, 3))
