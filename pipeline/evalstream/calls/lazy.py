"""A client that is opened on first use, in whichever event loop uses it."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(slots=True)
class Lease(Generic[T]):
    """Counts the calls that use a client, so that it isn't closed under one. Use `async with`."""

    client: T
    keeper: AsyncGenerator[T, None]
    users: int = 0
    retired: bool = False

    async def __aenter__(self) -> T:
        self.users += 1
        return self.client

    async def __aexit__(self, *_: object) -> None:
        self.users -= 1
        if self.retired and not self.users:
            await self.keeper.aclose()


class LazyClient(Generic[T]):
    def __init__(self, open_client: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        """Opening a client must not suspend, or two first calls could each open one."""
        self._open = open_client
        self._leases: dict[asyncio.AbstractEventLoop, Lease[T]] = {}

    async def lease(self) -> Lease[T]:
        loop = asyncio.get_running_loop()
        if (lease := self._leases.get(loop)) is None:
            for ended in [old for old in list(self._leases) if old.is_closed()]:
                self._leases.pop(ended, None)
            keeper = _keep(self._open())
            lease = self._leases[loop] = Lease(await anext(keeper), keeper)
        return lease

    async def aclose(self) -> None:
        """Close the client: now or, if another run is still using it, when its calls end."""
        if lease := self._leases.pop(asyncio.get_running_loop(), None):
            lease.retired = True
            if not lease.users:
                await lease.keeper.aclose()


async def _keep(opened: AbstractAsyncContextManager[T]) -> AsyncGenerator[T, None]:
    # A loop closes its generators as it ends, so a script that forgets aclose() leaks nothing.
    async with opened as client:
        yield client
