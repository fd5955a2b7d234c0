"""From one message, however it came, to its turns and sessions."""

import importlib
from typing import Any, Protocol, cast

from evalstream.errors import UnreadableError
from evalstream.formats import spans, wire
from evalstream.formats.builder import Builder, check_turns
from evalstream.formats.layout import Layout, Record
from evalstream.formats.messages import is_message_list
from evalstream.formats.settings import FORMATS, ReadOptions, SizeLimits
from evalstream.formats.shapes import flat, otlp
from evalstream.formats.values import kind_of
from evalstream.formats.where import Where
from evalstream.model.conversation import Dataset, Item, StreamedBatch
from evalstream.model.stored import Headers

# What exports call their list of records.
_LISTS = frozenset({"data", "items", "records", "rows", "results", "examples", "test_cases"})


class Shape(Protocol):
    """A module of `formats.shapes`, listed in `settings.FORMATS`."""

    def recognises(self, record: Record, /) -> bool:
        """Whether `auto` should take this format. It must be quick."""

    def read(self, record: Record, build: Builder, /) -> list[Item]:
        """The record's turns or sessions; none if it holds nothing to score."""


def _shapes_for(options: ReadOptions) -> list[Shape]:
    names: tuple[str, ...] = FORMATS
    if options.format != "auto":
        names = (options.format,)
    elif "query" in options.fields:
        names = ("otlp", "flat")
    elif "messages" in options.fields:
        names = ("chat",)
    return [cast(Shape, importlib.import_module(f"{__package__}.shapes.{name}")) for name in names]


class Decoder:
    def __init__(self, options: ReadOptions, limits: SizeLimits) -> None:
        self._options = options
        self._limits = limits
        self._where = Where(options.where) or None
        self._layout = Layout(options.fields)
        self._shapes = _shapes_for(options)

    def decode(
        self, value: object, *, origin: str, key: bytes | None = None, headers: Headers = ()
    ) -> list[Item]:
        """The message's items; none if it is filtered. Raises UnreadableError and nothing else.

        `origin` stands in for a missing id.
        """
        try:
            if type(value) is not bytes:
                if isinstance(value, StreamedBatch | Dataset):
                    return self._keep(value)
                value = wire.as_bytes(value, self._limits)
            if len(value) > self._limits.message_bytes:
                raise wire.too_large(len(value), self._limits)
            try:
                parsed = wire.parse(value, self._limits, headers)
            except UnreadableError as error:
                return self._read_spans(self._protobuf_spans(value, error), origin, key)
            if type(parsed) is dict:
                return self._read_record(parsed, origin, key)
            return self._read_array(parsed, origin, key)
        except UnreadableError:
            raise
        except Exception as error:
            # A fault of ours must cost one message, and not stall its partition.
            detail = f"Reading the message failed with {type(error).__name__}."
            raise UnreadableError("internal_error", detail) from error

    def _keep(self, item: Item) -> list[Item]:
        if isinstance(item, Dataset):
            check_turns(len(item.conversation), self._limits.session_turns)
        return [item] if self._where is None or self._where.matches(item.model_dump()) else []

    def _read_array(self, records: Any, origin: str, key: bytes | None) -> list[Item]:
        if not isinstance(records, list):
            raise _not_an_object(records)
        if not records:
            raise UnreadableError("empty", "The message is an empty array.")
        if is_message_list(records) and self._options.format in ("auto", "chat"):
            return self._read_record({"messages": records}, origin, key)
        items: list[Item] = []
        turns = 0
        for number, record in enumerate(records, 1):
            try:
                if is_message_list(record):
                    record = {"messages": record}
                if not isinstance(record, dict):
                    raise _not_an_object(record)
                found = self._read_record(record, f"{origin}#{number}", key)
            except UnreadableError as error:
                raise error.at(f"Element {number} of the array") from None
            items += found
            turns += sum(map(_count_turns, found))
            check_turns(turns, self._limits.session_turns)
        return items

    def _read_record(self, record: Record, origin: str, key: bytes | None) -> list[Item]:
        # With no taker, the last one says what is wrong.
        for shape in self._shapes:
            if shape.recognises(record):
                break
        if shape is otlp:
            return self._read_spans(spans.from_json(record), origin, key)
        if shape is flat and not _LISTS.isdisjoint(record) and (listed := self._listed(record)):
            return self._read_array(listed, origin, key)
        return self._read_as(shape, record, origin, key)

    def _read_as(self, shape: Shape, record: Record, origin: str, key: bytes | None) -> list[Item]:
        if self._where is not None and not self._where.matches(record):
            return []
        layout = self._layout
        mapped = layout.mapped(record) if layout.paths else {}
        build = Builder(self._options, layout, self._limits.session_turns, origin, key, mapped)
        return shape.read(record, build)

    def _listed(self, record: Record) -> list[Record] | None:
        """The records of an export such as `{"data": [...]}`, which is no turn itself."""
        if "query" in self._layout.plan(record) or self._layout.mapped(record).get("query"):
            return None
        lists = [record[name] for name in _LISTS if isinstance(record.get(name), list)]
        return lists[0] if len(lists) == 1 and all(type(r) is dict for r in lists[0]) else None

    def _protobuf_spans(self, data: bytes, not_json: UnreadableError) -> list[Record]:
        if not_json.code in ("not_utf8", "not_json") and otlp in self._shapes:
            if found := spans.from_protobuf(data, self._limits):
                return found
            if self._options.format == "otlp" and not data.lstrip().startswith(b"{"):
                raise UnreadableError(
                    "unsupported_encoding",
                    "The message is not OTLP traces. Set the Collector's traces.encoding to "
                    "otlp_proto or otlp_json, and keep logs and metrics on other topics.",
                )
        raise not_json

    def _read_spans(self, found: list[Record], origin: str, key: bytes | None) -> list[Item]:
        items: list[Item] = []
        errors = []
        for span in otlp.with_documents(found):
            try:
                items += self._read_as(otlp, span, origin, key)
            except UnreadableError as error:
                errors.append(error.at(f"Span {span['span_id'][:16]}"))
        if errors:
            # The Collector mixes unrelated spans in a record, so one can't condemn the others.
            errors[0].readable = items
            raise errors[0]
        return items


def _count_turns(item: Item) -> int:
    return max(len(item.conversation), 1) if isinstance(item, Dataset) else 1


def _not_an_object(value: Any) -> UnreadableError:
    detail = f"The message must be a JSON object, not {kind_of(value)}."
    return UnreadableError("wrong_shape", detail)
