"""How many calls run at once, and how fast they start. Nothing here is tied to one event loop."""

import asyncio
from collections import deque
from collections.abc import Callable
from time import monotonic


class Slots:
    """A first come, first served semaphore that shrinks when the service pushes back."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._limit = float(most)
        self._taken = 0
        self._waiting: deque[asyncio.Future[None]] = deque()

    @property
    def limit(self) -> int:
        return int(self._limit)

    async def acquire(self) -> None:
        if self._taken < self.limit and not self._waiting:
            self._taken += 1
            return
        await self._queue(self._waiting.append)

    async def requeue(self) -> None:
        """If the limit has shrunk below the slots in use, give one up and wait for it in front."""
        if self._taken <= self.limit:
            return
        self._taken -= 1
        try:
            await self._queue(self._waiting.appendleft)
        except asyncio.CancelledError:
            self._taken += 1  # The cancelled caller will still call release().
            raise

    def release(self) -> None:
        self._taken -= 1
        while self._waiting and self._taken < self.limit:
            waiter = self._waiting.popleft()
            if not waiter.done():
                self._taken += 1
                waiter.set_result(None)

    def shrink(self) -> None:
        """Take away a tenth. It is called for each 429, so a burst of them leaves few slots."""
        self._limit = max(1.0, self._limit - max(1.0, self._limit / 10))

    def grow(self) -> None:
        """Called on each success. Once every slot has had one, the limit is a tenth higher."""
        if self._limit < self._most:
            self._limit = min(self._most, self._limit + max(0.1, 1 / self._limit))

    async def _queue(self, join: Callable[[asyncio.Future[None]], None]) -> None:
        waiter = asyncio.get_running_loop().create_future()
        join(waiter)
        try:
            await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled():  # It was given a slot just as it was cancelled.
                self.release()
            raise


class Pace:
    """Spaces calls evenly, so that they spend at most `per_second` of something."""

    def __init__(self, per_second: float) -> None:
        self._per_second = per_second
        self._free_at = 0.0

    def reserve(self, cost: float) -> float:
        """Take the next place in line, and return the seconds until it comes."""
        now = monotonic()
        start = max(now, self._free_at)
        self._free_at = start + cost / self._per_second
        return start - now

    def correct(self, cost: float) -> None:
        """Delay later calls by a cost that wasn't reserved. A negative one brings them forward."""
        self._free_at += cost / self._per_second
