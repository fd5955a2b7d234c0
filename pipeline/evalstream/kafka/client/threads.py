"""A thread for a client's blocking calls."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, closing
from queue import SimpleQueue
from typing import Any, Protocol, TypeVar


class _Closable(Protocol):
    def close(self) -> object: ...


T = TypeVar("T")
Client = TypeVar("Client", bound=_Closable)


class ClientThread:
    """Runs calls one after another, so that a client is never closed while it is in use.

    Unlike an executor's thread it is a daemon, so a lost broker can't keep the process alive.
    """

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()
        self._clients = ExitStack()
        self._ended = False
        threading.Thread(target=self._run, name="evalstream-kafka", daemon=True).start()

    def submit(self, call: Callable[[], T]) -> Future[T]:
        outcome: Future[T] = Future()
        self._calls.put((outcome, call))
        return outcome

    def call(self, call: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.wrap_future(self.submit(call))

    def open(self, make: Callable[[], Client]) -> asyncio.Future[Client]:
        """A client that `close` will close, even if nobody is still waiting for it to open."""
        return self.call(lambda: self._clients.enter_context(closing(make())))

    def close(self) -> Future[None]:
        """Close the clients after the calls that are waiting, and end the thread."""
        return self.submit(self._end)

    async def aclose(self, patience: float) -> None:
        """As `close`, which goes on if it takes longer than this waits."""
        await asyncio.wait([asyncio.wrap_future(self.close())], timeout=patience)

    def _end(self) -> None:
        self._ended = True
        self._clients.close()

    def _run(self) -> None:
        while not self._ended:
            outcome, call = self._calls.get()
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(call())
                except BaseException as error:
                    outcome.set_exception(error)
