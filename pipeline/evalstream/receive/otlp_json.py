"""OTLP's JSON as a protobuf message.

protobuf's own `ParseDict` would read the hex ids as base64, and is several times slower.
"""

import base64
import functools
from collections.abc import Callable
from typing import Any, TypeVar

from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import Message

from evalstream.errors import UnreadableError

M = TypeVar("M", bound=Message)
_Convert = Callable[[Any], Any]

_HEX_FIELDS = ("trace_id", "span_id", "parent_span_id")
# Until 2022, OTLP had this name for them.
_OLD_KEYS = {"scope_spans": "instrumentationLibrarySpans"}


def message_from(kind: type[M], value: object) -> M:
    """Unknown fields are ignored, as OTLP requires. Raises UnreadableError."""
    try:
        return kind(**_arguments(kind.DESCRIPTOR, value))
    except (TypeError, ValueError, OverflowError):
        # The constructor's own message would quote the value.
        detail = "The body must be an OTLP export, with each value in its field's type and range."
        raise UnreadableError("wrong_shape", detail) from None


def _arguments(message_type: Any, value: object) -> dict[str, Any]:
    """What the message's constructor takes, with a dict for each message inside it."""
    if type(value) is not dict:
        raise TypeError
    fields = _fields_of(message_type)
    arguments: dict[str, Any] = {}
    for key, inner in value.items():
        if inner is not None and key in fields:
            name, convert = fields[key]
            try:
                arguments[name] = arguments.get(name) or convert(inner)
            except (TypeError, ValueError, KeyError):
                wanted = "hex digits" if name in _HEX_FIELDS else "of the type that OTLP gives it"
                detail = f"{message_type.name}.{key} must be {wanted}."
                raise UnreadableError("wrong_shape", detail) from None
    return arguments


@functools.cache
def _fields_of(message_type: Any) -> dict[str, tuple[str, _Convert]]:
    """OTLP's keys are in camel case. The Collector also reads the fields' own names, so we do."""
    fields = {}
    for field in message_type.fields:
        convert = _each(_converter(field)) if field.is_repeated else _converter(field)
        for key in (field.json_name, field.name, _OLD_KEYS.get(field.name, field.name)):
            fields[key] = field.name, convert
    return fields


def _each(convert: _Convert) -> _Convert:
    def convert_all(values: object) -> list[Any]:
        if type(values) is not list:
            raise TypeError
        return list(map(convert, values))

    return convert_all


def _converter(field: Any) -> _Convert:
    if field.type == Field.TYPE_MESSAGE:
        return functools.partial(_arguments, field.message_type)
    if field.type == Field.TYPE_ENUM:
        names = field.enum_type.values_by_name
        return lambda value: names[value].number if type(value) is str else _integer(value)
    if field.type == Field.TYPE_BYTES:
        return bytes.fromhex if field.name in _HEX_FIELDS else _base64
    return _SCALARS.get(field.type, _integer)


def _integer(value: Any) -> int:
    if type(value) in (int, str) or (type(value) is float and value.is_integer()):
        return int(value)
    raise TypeError


def _double(value: Any) -> float:
    if type(value) is bool:
        raise TypeError
    return float(value)


def _exactly(kind: type) -> _Convert:
    def check(value: object) -> object:
        if type(value) is not kind:
            raise TypeError
        return value

    return check


def _base64(text: str) -> bytes:
    """Protobuf's JSON allows either alphabet, with or without padding."""
    return base64.b64decode(text + "=" * (-len(text) % 4), altchars="-_", validate=True)


_SCALARS: dict[int, _Convert] = {
    Field.TYPE_STRING: _exactly(str),
    Field.TYPE_BOOL: _exactly(bool),
    Field.TYPE_DOUBLE: _double,
}
