"""The end of a message's way: once its writes are confirmed, it is acknowledged."""

import asyncio
import math
from collections import deque
from contextlib import suppress
from functools import partial

from evalstream.engine.capacity import Capacity, Claim
from evalstream.engine.ports import Confirmation, Disposition, Observer, Source, TurnStore
from evalstream.engine.shadows import ShadowWaits
from evalstream.model.result import Result
from evalstream.model.work import Delivery


class Settler:
    """One task waits for every confirmation, so a batch of messages costs one wait, not one each.

    Results and finished claims wait in one queue, and writes are confirmed in order. So a claim
    waits for the confirmation of the latest write before it, whoever made that.
    """

    def __init__(
        self,
        source: Source,
        store: TurnStore,
        capacity: Capacity,
        observer: Observer,
        shadow_waits: ShadowWaits | None,
        tasks: asyncio.TaskGroup,
    ) -> None:
        """Without `shadow_waits`, a message waits for its shadows however long they take."""
        self.latest: Confirmation = None
        """That of the latest write."""
        self._source, self._store, self._capacity = source, store, capacity
        self._observer, self._shadow_waits, self._tasks = observer, shadow_waits, tasks
        self._queue: deque[tuple[Confirmation, Claim | tuple[Result, bool]]] = deque()
        self._emptying: asyncio.Task[None] | None = None
        self._acks: set[asyncio.Task[None]] = set()
        self._shadowed: dict[asyncio.Task[None], Claim] = {}

    @property
    def first_shadowed(self) -> float:
        """The number of the oldest claim whose ack waits for its shadows."""
        return min((claim.number for claim in self._shadowed.values()), default=math.inf)

    def wrote(self, confirmation: Confirmation) -> None:
        self.latest = confirmation or self.latest

    def add(self, entry: Claim | tuple[Result, bool]) -> None:
        """A claim whose last job has ended, or a result just written and whether it is stale."""
        self._queue.append((self.latest, entry))
        if self._emptying is None:
            self._emptying = self._tasks.create_task(self._empty_queue())

    async def report(self, trace: Delivery) -> None:
        if reporting := self._source.report(trace):
            await reporting

    async def finish_acks(self, timeout: float) -> None:
        """Wait for the acks of the messages whose writes are confirmed by now."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while self._emptying and not self._emptying.done() and _is_safe(self._queue[0][0]):
                    await asyncio.sleep(0)
                if due := [task for task, claim in self._shadowed.items() if _shadows_safe(claim)]:
                    await asyncio.wait(due)
                if self._acks:
                    await asyncio.wait(self._acks)

    async def _empty_queue(self) -> None:
        queue, confirmed = self._queue, None
        while queue:
            confirmation, entry = queue[0]
            if confirmation is not confirmed and confirmation is not None:
                if not confirmation.done():
                    # Other writes share it, so cancelling this wait must not cancel it.
                    await asyncio.shield(confirmation)
                confirmation.result()
                confirmed = confirmation
            queue.popleft()
            if isinstance(entry, Claim):
                self._settle(entry)
            else:
                self._observer.result_written(*entry)
        self._emptying = None

    def _settle(self, claim: Claim) -> None:
        for keys in claim.closed:
            self._store.drop(keys)
        delivery = claim.delivery
        if delivery is None:
            for held in claim.held:
                assert held.spans is not None
                held.spans.open_traces -= 1
                if not held.spans.open_traces:
                    self._ack(held)
            self._capacity.release(claim)
        elif delivery.spans is not None and delivery.spans.open_traces:
            self._release(claim, delivery)
        elif claim.shadows:
            task = self._tasks.create_task(self._ack_after_shadows(claim, delivery))
            self._shadowed[task] = claim
            task.add_done_callback(self._shadowed.pop)
        elif ack := self._ack(delivery):
            ack.add_done_callback(partial(self._acked, claim, delivery))
        else:
            self._release(claim, delivery)

    def _ack(self, delivery: Delivery) -> asyncio.Task[None] | None:
        """Gives the task of an ack that takes time."""
        if (rest := self._source.settle(delivery)) is None:
            return None
        task = self._tasks.create_task(rest)
        self._acks.add(task)
        task.add_done_callback(self._acks.discard)
        return task

    def _acked(self, claim: Claim, delivery: Delivery, ack: asyncio.Task[None]) -> None:
        if not ack.cancelled() and ack.exception() is None:
            self._release(claim, delivery)

    async def _ack_after_shadows(self, claim: Claim, delivery: Delivery) -> None:
        if self._shadow_waits is not None:
            # Production is done, and makes room for more. Only its ack waits.
            self._release(claim, delivery)
            await self._shadow_waits.wait(_until_shadows_safe(claim))
            self._ack(delivery)
            return
        await _until_shadows_safe(claim)
        if ack := self._ack(delivery):
            await ack
        self._release(claim, delivery)

    def _release(self, claim: Claim, delivery: Delivery) -> None:
        disposition: Disposition = (
            "dead_letter" if delivery.error else "scored" if claim.scored else "filtered"
        )
        self._observer.message_done(delivery, disposition)
        self._capacity.release(claim)


async def _until_shadows_safe(claim: Claim) -> None:
    for shadow in claim.shadows:
        # Giving up on the wait must stop neither the shadow nor its write.
        if confirmation := await asyncio.shield(shadow):
            await asyncio.shield(confirmation)


def _shadows_safe(claim: Claim) -> bool:
    return all(
        s.done() and not s.cancelled() and not s.exception() and _is_safe(s.result())
        for s in claim.shadows
    )


def _is_safe(confirmation: Confirmation) -> bool:
    return confirmation is None or confirmation.done()
