"""The base of every retriever."""

import asyncio
import inspect
import logging
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from functools import cached_property
from itertools import count
from typing import Any

from pydantic import BaseModel

from evalstream.engine.ports import Source
from evalstream.errors import UnreadableError
from evalstream.formats.decoder import Decoder
from evalstream.formats.filtered import spans_in
from evalstream.formats.settings import ReadOptions, SizeLimits
from evalstream.model.conversation import Dataset, Item, IterationLevel, StreamedBatch, split
from evalstream.model.text import one_line
from evalstream.model.turn import Turn
from evalstream.model.work import Delivery
from evalstream.retrievers.blocking import Items, iterate

log = logging.getLogger("evalstream")


class Retriever:
    """A source of conversations. Subclass it and write `load_dataset`."""

    def __init__(self, **kwargs: Any) -> None:
        self.kwargs = kwargs

    @property
    def iteration_level(self) -> IterationLevel:
        """Declaring it is optional: each item is handled as what it is, a session or a turn."""
        return IterationLevel.FULL_DATASET

    def load_dataset(self) -> Items[Any]:
        """A list, an iterator or an async iterator of `Dataset` or `StreamedBatch`."""
        raise NotImplementedError(f"{type(self).__name__} must define load_dataset()")

    def on_unreadable(self, message: Any, error: UnreadableError) -> Any:
        """Told of each message that can't be read; the stream goes on. May be async."""
        log.warning("Skipped an unreadable message: %s", one_line(error.detail, 500))

    def _report_now(self, message: Any, error: UnreadableError) -> None:
        """Call `on_unreadable` from plain code, whose thread may already be running a loop."""
        if inspect.iscoroutine(rest := self.on_unreadable(message, error)):
            with ThreadPoolExecutor(1) as thread:
                thread.submit(asyncio.run, rest).result()

    def _as_source(self) -> Source:
        """The retriever as the engine reads it."""
        return RetrieverSource(self)

    @cached_property
    def _decoder(self) -> Decoder:
        return Decoder(ReadOptions(), SizeLimits())

    def _decode(self, message: Any, origin: str) -> Delivery:
        if isinstance(message, Dataset | StreamedBatch):
            self._decoder.ids.check([message], origin)
            return Delivery([message], message)
        # Fair Forge's own models have the same fields.
        value = message.model_dump() if isinstance(message, BaseModel) else message
        try:
            if not isinstance(value, bytes | str | Mapping | list | None):
                found = type(value).__name__
                raise UnreadableError("wrong_shape", f"A {found} is not a session or a turn.")
            items = self._decoder.decode(value, origin=origin)
        except UnreadableError as error:
            return Delivery(list(error.readable), message, error.at(origin))
        size = len(value) if isinstance(value, bytes | str) else 0
        return Delivery(items, message, size=size, spans=spans_in(items))

    def _at_level(self, items: list[Item]) -> list[Item]:
        is_one_turn = len(items) == 1 and type(items[0]) is StreamedBatch
        if is_one_turn or self.iteration_level != IterationLevel.STREAM_BATCHES:
            return items
        return [t for item in items for t in (split(item) if isinstance(item, Dataset) else [item])]


class RetrieverSource(Source):
    """Reads a retriever's `load_dataset`."""

    def __init__(self, retriever: Retriever) -> None:
        self._retriever = retriever
        self._waiting = False
        self._one_hook_at_a_time = asyncio.Lock()

    def read(self, ahead: int) -> AsyncGenerator[Delivery, None]:
        retriever, numbers = self._retriever, count(1)

        def delivery_of(item: Any) -> Delivery:
            delivery = retriever._decode(item, f"item {next(numbers)}")
            delivery.items = retriever._at_level(delivery.items)
            return delivery

        return self._read_from(retriever.load_dataset, delivery_of, ahead)

    def settle(self, delivery: Delivery) -> Coroutine[Any, Any, None] | None:
        return None if delivery.error is None else RetrieverSource.report(self, delivery)

    def report(self, trace: Delivery) -> Coroutine[Any, Any, None]:
        return self._call(self._retriever.on_unreadable, trace.message, trace.error)

    def caught_up_at(self, partition: Hashable) -> float | None:
        return time.monotonic() if self._waiting else None

    async def _read_from(
        self, load: Callable[[], Items[Any]], delivery_of: Callable[[Any], Delivery], ahead: int
    ) -> AsyncGenerator[Delivery, None]:
        async with aclosing(iterate(load, ahead)) as messages:
            self._waiting = True
            async for message in messages:
                self._waiting = False
                yield delivery_of(message)
                self._waiting = True

    async def _call(self, hook: Callable[..., Any], *arguments: Any) -> None:
        """Call a user's hook. A plain one may block, so it runs in a thread."""
        if inspect.iscoroutinefunction(hook):
            await hook(*arguments)
            return
        async with self._one_hook_at_a_time:
            returned = await asyncio.to_thread(hook, *arguments)
        if inspect.isawaitable(returned):
            await returned


def for_any_reader(item: Item) -> Item:
    """Fair Forge's metrics know only a session's context, so a turn's own is put there too."""
    if isinstance(item, Dataset) or item.batch.context is None:
        return item
    context = Turn.of(item.metadata, item.batch).context
    metadata = item.metadata.model_copy(update={"context": context})
    return item.model_copy(update={"metadata": metadata})
