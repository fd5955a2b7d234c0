"""Retrievers that read files without loading them."""

from collections import Counter
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

from evalstream.engine.ports import Source
from evalstream.formats.custom import Format
from evalstream.formats.files import Row, read_files
from evalstream.formats.filtered import reason_for
from evalstream.formats.settings import FileOptions, SizeLimits
from evalstream.model.conversation import Item, IterationLevel
from evalstream.model.work import Delivery
from evalstream.options import settings_from
from evalstream.retrievers.base import Retriever, RetrieverSource, for_any_reader, log


class FileRetriever(Retriever):
    """Reads files one after another. An unreadable row's error names its file and line."""

    def __init__(
        self,
        paths: Sequence[str | Path],
        options: FileOptions,
        limits: SizeLimits,
        progress: Callable[[int], None] | None = None,
    ) -> None:
        super().__init__()
        self._paths = paths
        self._options = options
        self._limits = limits
        self._progress = progress

    @property
    def iteration_level(self) -> IterationLevel:
        return self._options.level or IterationLevel.STREAM_SESSIONS

    def load_dataset(self) -> Iterator[Item]:
        for delivery in self._rows():
            if delivery.error is not None:
                self._report_now(delivery.message, delivery.error)
            yield from map(for_any_reader, delivery.items)

    def _as_source(self) -> Source:
        overridden = type(self).load_dataset is not FileRetriever.load_dataset
        return RetrieverSource(self) if overridden else _RowSource(self)

    def _rows(self) -> Iterator[Delivery]:
        rows = read_files(self._paths, self._options, self._limits, self._progress)
        return map(self._delivery_of, rows)

    def _delivery_of(self, row: Row) -> Delivery:
        items, error = self._at_level(row.items), row.error and row.error.at(row.source)
        return Delivery(
            items, row.source, error, row.source, size=row.size, filtered=reason_for(row.items)
        )


class _RowSource(RetrieverSource):
    """Reads rows, not `load_dataset`'s items, so that each keeps its file, line and size."""

    _retriever: FileRetriever

    def read(self, ahead: int) -> AsyncGenerator[Delivery, None]:
        return self._read_from(self._retriever._rows, lambda row: row, ahead)


class _StreamingRetriever(FileRetriever):
    _level: ClassVar[IterationLevel]

    def __init__(
        self,
        file_path: str | Path = "data.json",
        *,
        format: str | Format | type[Format] | None = None,
        fields: dict[str, Any] | None = None,
        where: Any = None,
        text_format: str | None = None,
        ignore_parts: list[str] | None = None,
        assistant_id: str | None = None,
        encoding: str | None = None,
        delimiter: str | None = None,
    ) -> None:
        options = settings_from(
            FileOptions,
            level=self._level,
            format=format,
            fields=fields,
            where=where,
            text_format=text_format,
            ignore_parts=ignore_parts,
            assistant_id=assistant_id,
            encoding=encoding,
            delimiter=delimiter,
        )
        super().__init__([file_path], options, SizeLimits())
        self.file_path = file_path

    def _rows(self) -> Iterator[Delivery]:
        """With no summary to print, it logs why a file gave nothing."""
        filtered, has_items = Counter[str](), False
        for delivery in super()._rows():
            has_items = has_items or bool(delivery.items)
            if delivery.filtered:
                filtered[delivery.filtered] += 1
            yield delivery
        if filtered and not has_items:
            log.warning("%s gave no turns. Filtered out: %s.", self.file_path, dict(filtered))


class StreamingSessionRetriever(_StreamingRetriever):
    """Yields a file's sessions one at a time."""

    _level = IterationLevel.STREAM_SESSIONS


class StreamingBatchRetriever(_StreamingRetriever):
    """Yields a file's turns one at a time, splitting whole sessions."""

    _level = IterationLevel.STREAM_BATCHES
