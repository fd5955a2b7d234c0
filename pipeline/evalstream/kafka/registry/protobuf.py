"""Protobuf, through Confluent's deserializer, with classes that are made from the schema."""

import base64
import io
from decimal import Decimal
from typing import Any

from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.schema_registry.serde import SchemaId
from google.protobuf import descriptor_pool, json_format
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message_factory import GetMessageClass

from evalstream.errors import UnreadableError
from evalstream.formats import wire
from evalstream.formats.names import USUAL_NAMES, fold
from evalstream.formats.settings import SizeLimits
from evalstream.formats.traces.otlp import count_fields
from evalstream.kafka.registry.api import StoredSchema, WholeSchema
from evalstream.kafka.registry.values import MOST_DECIMAL_BYTES, ValueBudget

# The deserializer wants a frame, though it only ever has one schema to choose from.
_FRAME = bytes(5)
_AS_TEXT = {f"google.protobuf.{name}" for name in ("Timestamp", "Duration", "FieldMask")}
_FROM_SESSION = {fold(name) for key in ("history", "context") for name in USUAL_NAMES[key].split()}
# Each is its one field.
_WRAPPERS = {
    f"google.protobuf.{name}Value"
    for name in "Double Float Int64 UInt64 Int32 UInt32 Bool String Bytes List".split()  # noqa: SIM905
} | {"google.protobuf.Struct"}


class ProtobufReader:
    def __init__(self, schema: WholeSchema) -> None:
        self._pool = descriptor_pool.DescriptorPool()
        self._files = {at.name: each for at, each in schema.referred.items()}
        self._added: set[str] = set()
        self._root = _compiled(schema.root)
        self._add("the registry's schema", self._root)
        self._deserializers: dict[str, Any] = {}

    def read(self, body: bytes, limits: SizeLimits) -> object:
        framed = _FRAME + body
        place, rest = SchemaId("PROTOBUF"), io.BytesIO(framed)
        # The path is read from a short piece, since Confluent would follow a number of any length.
        rest.seek(place.from_bytes(io.BytesIO(framed[:256])).tell())
        message_type = self._type_at(place.message_indexes or [0])
        _check_size(rest.read(), message_type, limits)
        if (deserialize := self._deserializers.get(message_type.full_name)) is None:
            deserialize = ProtobufDeserializer(GetMessageClass(message_type))
            self._deserializers[message_type.full_name] = deserialize
        return _Walk(self._pool, limits).message(deserialize(framed), 1)

    def _type_at(self, path: list[int]) -> Any:
        names, types = [self._root.package], self._root.message_type
        for index in path:
            if index < 0:  # Python would count it from the end.
                raise ValueError("The index is negative.")
            names.append(types[index].name)
            types = types[index].nested_type
        return self._pool.FindMessageTypeByName(".".join(filter(None, names)))

    def _add(self, name: str, file: FileDescriptorProto) -> None:
        self._added.add(name)
        for needed in file.dependency:
            if needed not in self._added:
                self._add(needed, self._imported(needed))
        file.name = name
        self._pool.Add(file)

    def _imported(self, name: str) -> FileDescriptorProto:
        if name in self._files:
            return _compiled(self._files[name])
        # Google's and Confluent's files are never registered. Confluent's module has loaded them.
        known = descriptor_pool.Default().FindFileByName(name)
        return FileDescriptorProto.FromString(known.serialized_pb)


def _compiled(schema: StoredSchema) -> FileDescriptorProto:
    try:
        return FileDescriptorProto.FromString(base64.b64decode(schema.text, validate=True))
    except ValueError:
        raise UnreadableError(
            "unusable_schema",
            "The Schema Registry gives the message's Protobuf schema only as text. It must be one "
            "that answers `format=serialized`.",
        ) from None


def _check_size(data: bytes, message_type: Any, limits: SizeLimits) -> None:
    most = limits.message_values
    if len(data) >= 2 * most and count_fields(data, message_type, most) > most:
        raise wire.too_many_values(limits)


class _Walk:
    """One message as plain values. Protobuf's own JSON would have no limits, would put 64-bit
    numbers in quotes, and would fail on an `Any` of an unknown type."""

    def __init__(self, pool: Any, limits: SizeLimits) -> None:
        self._pool, self._limits, self._budget = pool, limits, ValueBudget(limits)

    def message(self, message: Any, depth: int) -> Any:
        fields, name = message.DESCRIPTOR.fields, message.DESCRIPTOR.full_name
        if name in _AS_TEXT:
            return json_format.MessageToDict(message)
        if name in _WRAPPERS:
            return self._field(message, fields[0], depth)
        if name == "google.protobuf.Value":
            return self._json_value(message, depth)
        if name == "confluent.type.Decimal":
            return _decimal(message)
        if name == "google.protobuf.Any":
            return self._any(message, depth)
        self._budget.spend(len(fields), depth)
        return {
            field.name: self._field(message, field, depth + 1)
            for field in fields
            if _has_value(message, field)
        }

    def _field(self, message: Any, field: Any, depth: int) -> Any:
        value = getattr(message, field.name)
        if not field.is_repeated:
            return self._one(value, field, depth)
        self._budget.spend(len(value), depth)
        if field.message_type is None or not field.message_type.GetOptions().map_entry:
            return [self._one(each, field, depth + 1) for each in value]
        inner = field.message_type.fields_by_name["value"]
        # A map has no order, and the same message must give the same JSON in each process.
        return {_key(key): self._one(value[key], inner, depth + 1) for key in sorted(value)}

    def _one(self, value: Any, field: Any, depth: int) -> Any:
        if field.message_type is not None:
            return self.message(value, depth)
        if field.enum_type is not None:
            known = field.enum_type.values_by_number.get(value)
            return value if known is None else known.name
        if field.type == FieldDescriptor.TYPE_FLOAT:
            return float(f"{value:.7g}")  # 0.7, and not 0.699999988.
        return value

    def _json_value(self, message: Any, depth: int) -> Any:
        kind = message.WhichOneof("kind")
        if kind in (None, "null_value"):
            return None
        value = self._field(message, message.DESCRIPTOR.fields_by_name[kind], depth)
        is_whole = kind == "number_value" and value.is_integer() and abs(value) < 2**53
        return int(value) if is_whole else value

    def _any(self, message: Any, depth: int) -> Any:
        self._budget.spend(2, depth)
        try:
            inner_type = self._pool.FindMessageTypeByName(message.type_url.rpartition("/")[2])
        except KeyError:
            return {"@type": message.type_url, "value": message.value}
        _check_size(message.value, inner_type, self._limits)
        inner = self.message(GetMessageClass(inner_type).FromString(message.value), depth + 1)
        return {"@type": message.type_url} | (inner if type(inner) is dict else {"value": inner})


def _has_value(message: Any, field: Any) -> bool:
    """A zero, an empty text or an empty list is never sent, so it can't be told from a field that
    isn't set. An unset history or context must not replace the session's."""
    if field.is_repeated and fold(field.name) in _FROM_SESSION:
        return len(getattr(message, field.name)) > 0
    return not field.has_presence or message.HasField(field.name) or _has_own_default(field)


def _has_own_default(field: Any) -> bool:
    return bool(field.has_default_value) and field.containing_oneof is None


def _key(key: object) -> str:
    return str(key).lower() if isinstance(key, bool) else str(key)


def _decimal(message: Any) -> Decimal:
    if len(message.value) > MOST_DECIMAL_BYTES:
        raise ValueError("The decimal is too long.")
    return Decimal(f"{int.from_bytes(message.value, signed=True)}E{-message.scale}")
