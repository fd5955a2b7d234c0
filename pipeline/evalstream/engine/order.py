"""Keeping each session's work in order, while sessions never wait for each other."""

import asyncio
from collections.abc import Hashable


class Place:
    """A place in one session's queue."""

    __slots__ = ("key", "next", "reached")

    def __init__(self, key: Hashable) -> None:
        self.key = key
        self.next: Place | None = None
        self.reached: asyncio.Future[None] | None = None
        """Resolves when this place reaches the head of the queue. None once it is there."""


class Order:
    """A queue for each key. It holds nothing for a key that has no work."""

    def __init__(self) -> None:
        self._last: dict[Hashable, Place] = {}

    def join(self, key: Hashable) -> Place:
        place = Place(key)
        if before := self._last.get(key):
            before.next = place
            place.reached = asyncio.get_running_loop().create_future()
        self._last[key] = place
        return place

    def leave(self, place: Place) -> None:
        """Let the next one go ahead. Only the head of a queue may leave."""
        if place.next is None:
            del self._last[place.key]
            return
        reached, place.next.reached = place.next.reached, None
        if reached is not None and not reached.cancelled():
            reached.set_result(None)
