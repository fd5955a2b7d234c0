"""Keeping each session's work in order, while sessions never wait for each other."""

import asyncio
from collections.abc import Hashable
from dataclasses import dataclass


@dataclass(slots=True)
class Place:
    """A place in one session's queue."""

    key: Hashable
    is_first: bool
    next: "Place | None" = None
    waiter: asyncio.Future[None] | None = None

    def until_first(self) -> asyncio.Future[None]:
        """Only for a place that isn't first yet."""
        self.waiter = asyncio.get_running_loop().create_future()
        return self.waiter


class Order:
    """A queue for each key. It holds nothing for a key that has no work."""

    def __init__(self) -> None:
        self._last: dict[Hashable, Place] = {}

    def join(self, key: Hashable) -> Place:
        before = self._last.get(key)
        place = self._last[key] = Place(key, before is None)
        if before is not None:
            before.next = place
        return place

    def leave(self, place: Place) -> None:
        """Let the next one go ahead. Only the first in a queue may leave."""
        if (following := place.next) is None:
            del self._last[place.key]
            return
        following.is_first = True
        if following.waiter is not None and not following.waiter.cancelled():
            following.waiter.set_result(None)
