"""Phoenix's exports, in which each row is a span with OpenInference's attributes."""

from typing import Any

from evalstream.errors import UnreadableError
from evalstream.formats import values
from evalstream.formats.builder import Builder
from evalstream.formats.embedded import opened
from evalstream.formats.layout import Record
from evalstream.formats.shapes import otlp
from evalstream.formats.traces.conventions import documents_of
from evalstream.model.conversation import Item

SIGNS = frozenset({"span_kind", "context.span_id", "start_time"})
# Data frames and the API keep these as lists, where a span numbers its keys.
_LISTS = ("_messages", "retrieval.documents", ".contents", ".tool_calls")
_STRUCTURED = ("input.value", "output.value", "metadata", ".arguments", "invocation_parameters")
# A key repeats its parents' keys, which must not multiply a row's size.
_LONGEST_NAME = 200


def recognises(record: Record) -> bool:
    context = record.get("context")
    has_id = "context.span_id" in record or (isinstance(context, dict) and "span_id" in context)
    is_span = has_id or ("span_kind" in record and "span_id" in record)
    return is_span and "query" not in record and any(k.startswith("attributes") for k in record)


def read(record: Record, build: Builder) -> list[Item]:
    attributes: Record = {}
    own = opened(record.get("attributes"))
    _flatten(own if isinstance(own, dict) else {}, "", attributes)
    for key, value in record.items():
        if key.startswith("attributes."):
            name = key.removeprefix("attributes.")
            # A table's row has each of these twice, and this copy has its JSON opened.
            if not (isinstance(own, dict) and name in own):
                _flatten(value, name, attributes)
    if kind := record.get("span_kind"):
        attributes.setdefault("openinference.span.kind", kind)
    context = record.get("context")
    ids = record | (context if isinstance(context, dict) else {})
    status = record.get("status")
    code = status.get("status_code") if isinstance(status, dict) else record.get("status_code")
    span: Record = {
        "trace_id": ids.get("context.trace_id") or ids.get("trace_id"),
        "span_id": ids.get("context.span_id") or ids.get("span_id"),
        "start_time": _nanoseconds(record.get("start_time"), build),
        "end_time": _nanoseconds(record.get("end_time"), build),
        "status": str(code).lower(),
        "attributes": attributes,
        "resource": {},
        "events": [],
    }
    return otlp.read(span | {"documents": documents_of(span)}, build)


def _flatten(value: Any, name: str, flat: Record) -> None:
    if name.endswith(_LISTS):
        value = opened(value)
    if isinstance(value, dict) and not name.endswith(_STRUCTURED) and len(name) < _LONGEST_NAME:
        for key, inner in value.items():
            _flatten(inner, f"{name}.{key}" if name else key, flat)
    elif isinstance(value, list) and name.endswith(_LISTS):
        for index, inner in enumerate(value):
            _flatten(inner, f"{name}.{index}", flat)
    elif name.endswith("_messages") and isinstance(value, str):
        raise UnreadableError("wrong_shape", "The span's list of messages is not JSON.")
    elif not values.is_missing(value):
        flat[name] = value


def _nanoseconds(value: Any, build: Builder) -> int:
    time = values.as_time(value, build.options.time_format)
    return round(time.timestamp() * 10**6) * 1000 if time else 0
