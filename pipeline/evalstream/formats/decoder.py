"""From one message, however it came, to its turns and sessions."""

import asyncio
import importlib
import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Protocol, cast

from evalstream.errors import ConfigError, UnreadableError
from evalstream.formats import exports, saved, wire
from evalstream.formats.builder import Builder, check_turns
from evalstream.formats.custom import Format
from evalstream.formats.filtered import FilteredError, NoItems, combined
from evalstream.formats.ids import Ids
from evalstream.formats.layout import Layout, Record
from evalstream.formats.messages.reader import MessageReader
from evalstream.formats.messages.recognising import is_message_list
from evalstream.formats.settings import (
    FEEDBACK,
    FORMATS,
    TRACE,
    FileOptions,
    ReadOptions,
    SizeLimits,
    own_format,
)
from evalstream.formats.shapes import flat, otlp, streamed_batch
from evalstream.formats.shapes.streamed_batch import as_it_is
from evalstream.formats.traces import otlp as otlp_spans
from evalstream.formats.traces.parts import TraceReader
from evalstream.formats.values import json_type
from evalstream.formats.where import Where
from evalstream.model.conversation import Dataset, Item, StreamedBatch
from evalstream.model.saved import MARKER
from evalstream.model.stored import Headers

NO_TURNS_IN_FEEDBACK = "`format: feedback` has no turns to score. Only a worker's input takes it."
_CODE = re.compile(r"[\w.-]{1,64}", re.ASCII)

_Part = tuple[str, Callable[[], list[Item]]]
"""What errors call one part of a message, and how to read it."""


class Shape(Protocol):
    """A module of `formats.shapes`, named after its format."""

    SIGNS: frozenset[str]
    """It recognises no record that has none of these keys."""

    def recognises(self, record: Record, /) -> bool:
        """Whether `auto` should take this format. It must be quick."""

    def read(self, record: Record, build: Builder, /) -> list[Item]:
        """The record's turns or sessions. It raises FilteredError if it has none to score."""


def _shapes_for(name: str, fields: Mapping[str, object]) -> list[Shape]:
    names: tuple[str, ...] = FORMATS
    if name != "auto":
        names = (name,)
    elif "query" in fields:
        names = ("otlp", "flat")
    elif "messages" in fields:
        names = ("chat",)
    return [cast(Shape, importlib.import_module(f"{__package__}.shapes.{name}")) for name in names]


class Decoder:
    def __init__(self, options: ReadOptions, limits: SizeLimits, ids: Ids | None = None) -> None:
        if options.format == FEEDBACK:
            raise ConfigError(NO_TURNS_IN_FEEDBACK)
        self.ids = ids or Ids()
        self._options = options
        self._limits = limits
        self._where = Where(options.where) or None
        self._layout = Layout(options.fields, self._where.paths if self._where else ())
        self._reader = MessageReader(options.text_format, options.ignore_parts)
        self._own = own_format(options.format)
        self._format = "auto" if self._own else str(options.format)
        self._shapes = _shapes_for(self._format, options.fields)
        self._signs = frozenset().union(*(shape.SIGNS for shape in self._shapes))
        self.traces: TraceReader | None = None
        """Reads the traces that have been gathered from its messages."""
        if self._format == TRACE:
            self.traces = TraceReader(options, limits, partial(self._read_as, self._shapes[0]))
        self._reads_files = isinstance(options, FileOptions)
        self._takes_typed = streamed_batch in self._shapes and not (options.where or options.fields)

    def decode(
        self,
        value: object,
        *,
        origin: str,
        key: bytes | None = None,
        headers: Headers = (),
        sent_at: float | None = None,
    ) -> list[Item]:
        """The message's items, `NoItems` or `NotYet`. Raises UnreadableError and nothing else.

        `origin` stands in for a missing id.
        """
        try:
            if type(value) is not bytes:
                if isinstance(value, StreamedBatch | Dataset):
                    return self._keep(value, origin)
                value = wire.as_bytes(value, self._limits)
            if len(value) > self._limits.message_bytes:
                raise wire.too_large(len(value), self._limits)
            if self._reads_files and saved.SIGN in value:
                # It was read once, before it was saved, so no format or field applies again.
                record = wire.parse(value, self._limits)
                if isinstance(record, dict) and MARKER in record:
                    return self._keep(saved.read_saved(record).as_turn(), origin)
            if self._own is not None:
                return self._read_own(self._own, value, origin, key)
            if self.traces is not None:
                return self.traces.split(value, headers, sent_at)
            try:
                parsed = wire.parse(value, self._limits, headers)
            except UnreadableError as error:
                items = self._read_spans(self._protobuf_spans(value, error), origin, key)
            else:
                if type(parsed) is not dict:
                    items = self._read_array(parsed, origin, key)
                elif self._takes_typed and "batch" in parsed and (turn := as_it_is(parsed)):
                    items = [turn]
                else:
                    items = self._read_record(parsed, origin, key)
            self.ids.check(items, origin)
            return items
        except UnreadableError as error:
            self.ids.check(list(error.readable), origin)
            raise
        except Exception as error:
            raise wire.internal_error(error) from error

    def _keep(self, item: Item, origin: str) -> list[Item]:
        if isinstance(item, Dataset):
            check_turns(len(item.conversation), self._limits.session_turns)
        if self._where is not None and not self._where.matches(item.model_dump()):
            return NoItems("where")
        self.ids.check([item], origin)
        return [item]

    def _read_own(self, own: Format, data: bytes, origin: str, key: bytes | None) -> list[Item]:
        most = self._limits.session_turns
        try:
            given = own.read(data)
            is_one = isinstance(given, Mapping | StreamedBatch | Dataset)
            found: list[Any] = [given] if is_one else [*itertools.islice(given or (), most + 1)]
        except UnreadableError as error:
            # The code becomes a label and a header, and the detail a header.
            if _CODE.fullmatch(code := str(error.code)):
                raise UnreadableError(code, str(error.detail), str(error.quote)) from None
            detail = f"{type(own).__name__}.read() raised UnreadableError with no word as its code."
            raise UnreadableError("format_failed", detail, code) from None
        except (Exception, asyncio.CancelledError, SystemExit) as error:
            detail = f"{type(own).__name__}.read() failed with {type(error).__name__}."
            raise UnreadableError("format_failed", detail, str(error)) from None
        check_turns(len(found), most)
        if not found:
            return NoItems("no_turns")
        # They take the road of any message, with its checks and its fallbacks.
        records = wire.parse(wire.as_bytes(found, self._limits), self._limits)
        if len(records) == 1 and isinstance(records[0], dict):
            items = self._read_record(records[0], origin, key)
        else:
            items = self._read_array(records, origin, key)
        self.ids.check(items, origin)
        return items

    def _read_array(self, records: Any, origin: str, key: bytes | None) -> list[Item]:
        if not isinstance(records, list):
            raise _not_an_object(records)
        if not records:
            raise UnreadableError("empty", "The message is an empty array.")
        if is_message_list(records) and self._format in ("auto", "chat"):
            return self._read_record({"messages": records}, origin, key)
        parts = (
            (f"Element {n} of the array", partial(self._read_element, each, f"{origin}#{n}", key))
            for n, each in enumerate(records, 1)
        )
        # A dead letter can be read again once it is put right, but a file has no second chance.
        return self._read_parts(parts, keep_readable=self._reads_files)

    def _read_element(self, record: Any, origin: str, key: bytes | None) -> list[Item]:
        if is_message_list(record):
            record = {"messages": record}
        if not isinstance(record, dict):
            raise _not_an_object(record)
        return self._read_record(record, origin, key)

    def _read_record(self, record: Record, origin: str, key: bytes | None) -> list[Item]:
        # With no taker, the last one says what is wrong.
        shape = self._shapes[-1]
        if not self._signs.isdisjoint(record):
            for shape in self._shapes:
                if not shape.SIGNS.isdisjoint(record) and shape.recognises(record):
                    break
        if shape is otlp:
            return self._read_spans(otlp_spans.from_json(record), origin, key)
        may_be_export = "query" not in record and shape is flat and record.get("input") is None
        if may_be_export and (listed := self._listed(record)):
            return self._read_array(listed, origin, key)
        return self._read_as(shape, record, origin, key)

    def _read_as(self, shape: Shape, record: Record, origin: str, key: bytes | None) -> list[Item]:
        if self._where is not None and not self._where.matches(record):
            return NoItems("where")
        layout, most = self._layout, self._limits.session_turns
        mapped = layout.mapped(record) if layout.paths else {}
        try:
            return shape.read(
                record, Builder(self._options, layout, self._reader, most, origin, key, mapped)
            )
        except FilteredError as filtered:
            return NoItems(filtered.reason)

    def _listed(self, record: Record) -> list[Record] | None:
        """The records of an export such as `{"data": [...]}`, which is no turn itself."""
        # Langfuse's trace may have an `input` of null, and its calls have the texts.
        has_question = "query" in self._layout.plan(record) and "observations" not in record
        if has_question or self._layout.mapped(record).get("query"):
            return None
        return exports.records_in(record, self._is_record)

    def _is_record(self, record: Record) -> bool:
        layout = self._layout
        has_question = "query" in layout.plan(record) or layout.mapped(record).get("query")
        return bool(has_question) or any(shape.recognises(record) for shape in self._shapes[:-1])

    def _protobuf_spans(self, data: bytes, not_json: UnreadableError) -> list[Record]:
        if not_json.code in ("not_utf8", "not_json") and otlp in self._shapes:
            if found := otlp_spans.from_protobuf(data, self._limits):
                return found
            if self._format == "otlp" and not data.lstrip().startswith(b"{"):
                raise UnreadableError(
                    "unsupported_encoding",
                    "The message is not OTLP traces. Set the Collector's traces.encoding to "
                    "otlp_proto or otlp_json, and keep logs and metrics on other topics.",
                )
        raise not_json

    def _read_spans(self, found: list[Record], origin: str, key: bytes | None) -> list[Item]:
        parts = (
            (f"Span {span['span_id'][:16]}", partial(self._read_as, otlp, span, origin, key))
            for span in otlp.with_documents(found)
        )
        # The Collector mixes unrelated spans in a record, so one can't condemn the others.
        return self._read_parts(parts, keep_readable=True, count_turns=False)

    def _read_parts(
        self, parts: Iterable[_Part], *, keep_readable: bool, count_turns: bool = True
    ) -> list[Item]:
        found: list[list[Item]] = []
        first: UnreadableError | None = None
        unreadable = turns = 0
        for place, read in parts:
            try:
                found.append(read())
            except UnreadableError as error:
                if not keep_readable:
                    raise error.at(place) from None
                first, unreadable = first or error.at(place), unreadable + 1
                found.append(list(error.readable))
            if count_turns:
                turns += sum(map(_count_turns, found[-1]))
                check_turns(turns, self._limits.session_turns)
        if first is None:
            return combined(found)
        if unreadable > 1:
            detail = f"{first.detail} It is the first of {unreadable:,} that can't be read."
            first = UnreadableError(first.code, detail, first.quote)
        first.readable = [item for items in found for item in items]
        raise first


def _count_turns(item: Item) -> int:
    return max(len(item.conversation), 1) if isinstance(item, Dataset) else 1


def _not_an_object(value: Any) -> UnreadableError:
    detail = f"The message must be a JSON object, not {json_type(value)}."
    return UnreadableError("wrong_shape", detail)
