"""Reading a blocking iterator from an event loop, and an async one from blocking code."""

import asyncio
import inspect
import threading
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator, Iterable
from concurrent.futures import Future
from contextlib import aclosing, closing, suppress
from typing import Any, Generic, TypeVar

T = TypeVar("T")

Items = Iterable[T] | AsyncIterable[T] | Awaitable[Iterable[T]]


def iterate(load: Callable[[], Items[T]], ahead: int) -> AsyncGenerator[T, None]:
    """What `load()` gives, be it a list, an iterator or an async iterator."""
    return load() if inspect.isasyncgenfunction(load) else _iterate_in_thread(load, ahead)


async def _iterate_in_thread(load: Callable[[], Items[T]], ahead: int) -> AsyncGenerator[T, None]:
    """Even calling `load` may block, so only the thread finds out what kind of thing it gives."""
    reader = _ReadingThread(load, ahead)
    try:
        while True:
            kind, value = await reader.take()
            if kind != "item":
                break
            yield value
    finally:
        reader.stop()
    if kind == "error":
        raise value
    if isinstance(value, Awaitable):
        for item in await value:
            yield item
    elif isinstance(value, AsyncIterable):
        iterator = aiter(value)
        try:
            async for item in iterator:
                yield item
        finally:
            if isinstance(iterator, AsyncGenerator):
                await iterator.aclose()


class EitherWay(Generic[T]):
    """An async generator that a plain `for` can read too, as Fair Forge's metrics do."""

    def __init__(self, items: AsyncGenerator[T, None]) -> None:
        self._items = items

    def __aiter__(self) -> AsyncGenerator[T, None]:
        return self._items

    def __iter__(self) -> Generator[T, None, None]:
        # In a thread, because this one may be running a loop already, as a notebook's is.
        asked: asyncio.Queue[Future[T | None]] = asyncio.Queue()
        loop = asyncio.new_event_loop()
        server = loop.create_task(self._serve(asked))
        thread = threading.Thread(target=_run_until, args=(loop, server), daemon=True)
        thread.start()
        try:
            while True:
                answer: Future[T | None] = Future()
                loop.call_soon_threadsafe(asked.put_nowait, answer)
                if (item := answer.result()) is None:
                    return
                yield item
        finally:
            with suppress(RuntimeError):  # It has failed, and closed its loop.
                loop.call_soon_threadsafe(server.cancel)
            thread.join(5)

    async def _serve(self, asked: "asyncio.Queue[Future[T | None]]") -> None:
        async with aclosing(self._items):
            while True:
                answer = await asked.get()
                try:
                    answer.set_result(await anext(self._items, None))
                except BaseException as error:
                    answer.set_exception(error)
                    return


def _run_until(loop: asyncio.AbstractEventLoop, task: asyncio.Task[None]) -> None:
    with closing(loop), suppress(asyncio.CancelledError):
        loop.run_until_complete(task)


class _ReadingThread:
    """Calls `load` and reads it in one thread, since database cursors are tied to theirs."""

    def __init__(self, load: Callable[[], Items[Any]], ahead: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._buffer: deque[tuple[str, Any]] = deque()
        self._arrived = asyncio.Event()
        self._room = threading.Semaphore(ahead)
        self._stopped = False
        # A daemon, because nothing can interrupt a read that waits for ever.
        threading.Thread(target=self._read, args=(load,), daemon=True).start()

    async def take(self) -> tuple[str, Any]:
        while not self._buffer:
            self._arrived.clear()
            if not self._buffer:
                await self._arrived.wait()
        self._room.release()
        return self._buffer.popleft()

    def stop(self) -> None:
        self._stopped = True
        self._room.release()

    def _read(self, load: Callable[[], Items[Any]]) -> None:
        try:
            items = load()
            if isinstance(items, AsyncIterable | Awaitable):
                self._put("end", items)
                return
            with closing(_each(items)) as iterator:
                while self._room.acquire() and not self._stopped:
                    self._put("item", next(iterator))
        except StopIteration:
            self._put("end", None)
        except BaseException as error:
            self._put("error", error)

    def _put(self, kind: str, value: Any) -> None:
        self._buffer.append((kind, value))
        if not self._arrived.is_set():
            with suppress(RuntimeError):  # The loop has closed, and nobody is listening.
                self._loop.call_soon_threadsafe(self._arrived.set)


def _each(items: Iterable[T]) -> Generator[T, None, None]:
    """Closing this closes a generator behind it, so that its `finally` runs."""
    yield from items
