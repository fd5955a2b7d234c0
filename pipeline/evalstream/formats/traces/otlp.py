"""An OTLP export, in JSON or protobuf, as plain records: one for each span or logged event."""

import base64
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from evalstream.errors import UnreadableError
from evalstream.formats import wire
from evalstream.formats.embedded import opened
from evalstream.formats.layout import Record
from evalstream.formats.settings import SizeLimits

_HEX_ID = re.compile(r"(?:[0-9a-fA-F]{16}){1,2}")
_STATUSES = {1: "ok", 2: "error", "STATUS_CODE_OK": "ok", "STATUS_CODE_ERROR": "error"}
_SCOPES = ("scopeSpans", "instrumentationLibrarySpans")
# Protobuf's wire types.
_VARINT, _LENGTH_FIRST = 0, 2
_DOUBLES, _DOUBLE_BYTES = re.compile(rb"(?:\x0a\x09\x21.{8})++", re.DOTALL), 11
_FIXED_SIZES = {1: 8, 5: 4}


def may_be_protobuf(data: bytes) -> bool:
    """An export starts with field 1, whose tag is a line feed."""
    return data.startswith(b"\n")


def from_protobuf(data: bytes, limits: SizeLimits) -> list[Record] | None:
    """None if the bytes are anything else, OTLP's logs and metrics included."""
    if not may_be_protobuf(data):
        return None
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    export, count = _parse(data, TracesData, limits)
    if export is None:
        return None
    spans = []
    for group in export.resource_spans:
        resource = _proto_attributes(group.resource.attributes)
        for span in (span for scope in group.scope_spans for span in scope.spans):
            if len(span.trace_id) != 16 or len(span.span_id) != 8:
                return None
            events = [(event.name, _proto_attributes(event.attributes)) for event in span.events]
            spans.append(
                {
                    "name": span.name,
                    "trace_id": span.trace_id.hex(),
                    "span_id": span.span_id.hex(),
                    "parent_span_id": _parent(span.parent_span_id.hex()),
                    "start_time": span.start_time_unix_nano,
                    "end_time": span.end_time_unix_nano,
                    "status": _STATUSES.get(span.status.code, "unset"),
                    "status_message": span.status.message,
                    "attributes": _proto_attributes(span.attributes),
                    "resource": resource,
                    "events": events,
                }
            )
    if count:
        wire.check_embedded(spans, count, limits)
    return spans or None


def events_from_protobuf(data: bytes, limits: SizeLimits) -> list[Record] | None:
    """The GenAI events in an export of logs. None if the bytes are anything else."""
    from opentelemetry.proto.logs.v1.logs_pb2 import LogsData

    export, count = _parse(data, LogsData, limits) if may_be_protobuf(data) else (None, 0)
    if export is None:
        return None
    logs = []
    for group in export.resource_logs:
        resource = _proto_attributes(group.resource.attributes)
        for log in (log for scope in group.scope_logs for log in scope.log_records):
            time = log.time_unix_nano or log.observed_time_unix_nano
            if not (time or log.trace_id):  # Metrics parse as logs that have neither.
                return None
            details = _proto_attributes(log.attributes), _proto_value(log.body)
            ids = log.trace_id.hex(), log.span_id.hex()
            logs.append(_event(getattr(log, "event_name", ""), *ids, time, *details, resource))
    if count:
        wire.check_embedded(logs, count, limits)
    return [event for event in logs if event] if logs else None


def _event(
    name: Any, trace: str, span: str, time: int, attributes: Record, body: Any, resource: Record
) -> Record | None:
    """None for an ordinary log record, and for one that is in no span."""
    name = str(name or attributes.get("event.name"))
    if not (name.startswith("gen_ai.") and trace.strip("0") and span.strip("0")):
        return None
    body = opened(body)
    details = attributes | (body if isinstance(body, dict) else {"content": body} if body else {})
    ids = {"name": name, "trace_id": trace, "span_id": span}
    return ids | {"time": time, "details": details, "resource": resource}


def _parse(data: bytes, message_type: Any, limits: SizeLimits) -> tuple[Any, int]:
    """The message or None, and the number of its fields if they had to be counted."""
    from google.protobuf.message import DecodeError

    most = limits.message_values
    try:
        count = count_fields(data, message_type.DESCRIPTOR, most) if len(data) >= 2 * most else 0
        if count > most:
            raise wire.too_many_values(limits)
        return message_type.FromString(data), count
    except (DecodeError, IndexError):
        return None, 0


def count_fields(data: bytes, message_type: Any, most: int) -> int:
    """Walks protobuf's wire format, since its parser builds all that it reads with no limit."""
    count = at = 0
    inside = [(len(data), message_type)]
    while at < len(data) and count <= most:
        while at >= inside[-1][0]:
            inside.pop()
        if inside[-1][1].name == "ArrayValue" and (run := _DOUBLES.match(data, at, inside[-1][0])):
            # An embedding. Its numbers take little memory for their bytes, so four count as one.
            count, at = count + 1 + (run.end() - at) // (4 * _DOUBLE_BYTES), run.end()
            continue
        tag, at = _varint(data, at)
        count += 1
        if tag & 7 == _LENGTH_FIRST:
            size, at = _varint(data, at)
            field = inside[-1][1].fields_by_number.get(tag >> 3)
            if field is not None and field.message_type is not None:
                inside.append((at + size, field.message_type))
            else:
                at += size
        elif tag & 7 == _VARINT:
            _, at = _varint(data, at)
        else:
            at += _FIXED_SIZES.get(tag & 7, 0)
    return count


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        byte, at = data[at], at + 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return number, at


def _proto_attributes(pairs: Iterable[Any]) -> Record:
    return {pair.key: _proto_value(pair.value) for pair in pairs}


def _proto_value(value: Any) -> Any:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_proto_value(each) for each in value.array_value.values]
    if kind == "kvlist_value":
        return _proto_attributes(value.kvlist_value.values)
    if kind == "bytes_value":
        return base64.b64encode(value.bytes_value).decode()
    return getattr(value, kind) if kind else None


def groups_in(export: Record) -> list[Any] | None:
    """Tempo's API calls the groups of spans `batches`, or puts the export under `trace`."""
    trace = export.get("trace")
    inner = trace if isinstance(trace, dict) else export
    groups = inner.get("resourceSpans") or inner.get("batches")
    if isinstance(groups, list) and groups and isinstance(groups[0], dict):
        return groups if not groups[0].keys().isdisjoint(_SCOPES) else None
    return None


def from_json(export: Record) -> list[Record]:
    with _following_otlp("resourceSpans"):
        return [
            _json_span(span, resource)
            for group in groups_in(export) or export["resourceSpans"] or ()
            for resource in [_json_resource(group)]
            for scope in group.get(_SCOPES[0]) or group.get(_SCOPES[1]) or ()
            for span in scope.get("spans") or ()
        ]


def events_from_json(export: Record) -> list[Record]:
    with _following_otlp("resourceLogs"):
        return [
            event
            for group in export["resourceLogs"] or ()
            for resource in [_json_resource(group)]
            for scope in group.get("scopeLogs") or ()
            for log in scope.get("logRecords") or ()
            if (event := _json_event(log, resource))
        ]


@contextmanager
def _following_otlp(key: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise UnreadableError("wrong_shape", f"The OTLP export lacks {error}.") from None
    except (AttributeError, TypeError, ValueError, OverflowError):
        raise UnreadableError("wrong_shape", f"{key} does not follow OTLP.") from None


def _json_resource(group: Record) -> Record:
    return _json_attributes((group.get("resource") or {}).get("attributes"))


def _json_event(log: Record, resource: Record) -> Record | None:
    ids = _hex(log.get("traceId") or ""), _hex(log.get("spanId") or "")
    time = int(log.get("timeUnixNano") or 0) or int(log.get("observedTimeUnixNano") or 0)
    details = _json_attributes(log.get("attributes")), _json_value(log.get("body"))
    return _event(log.get("eventName"), *ids, time, *details, resource)


def _json_span(span: Record, resource: Record) -> Record:
    status = span.get("status") or {}
    return {
        "name": str(span.get("name") or ""),
        "trace_id": _hex(span["traceId"]),
        "span_id": _hex(span["spanId"]),
        "parent_span_id": _parent(_hex(span.get("parentSpanId") or "")),
        "start_time": int(span.get("startTimeUnixNano") or 0),
        "end_time": int(span.get("endTimeUnixNano") or 0),
        "status": _STATUSES.get(status.get("code", 0), "unset"),
        "status_message": str(status.get("message") or ""),
        "attributes": _json_attributes(span.get("attributes")),
        "resource": resource,
        "events": [
            (str(event.get("name")), _json_attributes(event.get("attributes")))
            for event in span.get("events") or ()
        ],
    }


def _parent(span_id: str) -> str | None:
    """Some exporters give a root a parent of all zeros, which is OTLP's invalid id."""
    return span_id if span_id.strip("0") else None


def _hex(text: str) -> str:
    """OTLP asks for hex, but protobuf's own JSON printers write base64."""
    return text.lower() if _HEX_ID.fullmatch(text) else base64.b64decode(text, validate=True).hex()


def _json_attributes(pairs: Any) -> Record:
    return {str(pair.get("key")): _json_value(pair.get("value")) for pair in pairs or ()}


def _json_value(value: Any) -> Any:
    if not value:
        return None
    kind, inner = next(iter(value.items()))
    if kind == "arrayValue":
        return [_json_value(each) for each in inner.get("values") or ()]
    if kind == "kvlistValue":
        return _json_attributes(inner.get("values"))
    if kind in ("intValue", "doubleValue"):
        return int(inner) if kind == "intValue" else float(inner)
    return inner
