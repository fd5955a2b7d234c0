"""The end of a message's way: once its writes are confirmed, it is acknowledged."""

import asyncio
from collections import deque
from functools import partial

from evalstream.engine.capacity import Capacity, Claim
from evalstream.engine.ports import Confirmation, Disposition, Observer, Source, TurnStore
from evalstream.engine.shadows import ShadowWaits
from evalstream.model.work import Delivery


class Settler:
    """One task waits for every confirmation, so a batch of messages costs one wait, not one each.

    Writes are confirmed in order. So a claim whose jobs have ended waits for the confirmation of
    the latest write, whoever made that.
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
        self._source, self._store, self._capacity = source, store, capacity
        self._observer, self._shadow_waits, self._tasks = observer, shadow_waits, tasks
        self._queue: deque[tuple[Claim, Confirmation]] = deque()
        self._latest: Confirmation = None
        self._running = False
        self._acks: set[asyncio.Task[None]] = set()

    def wrote(self, confirmation: Confirmation) -> None:
        self._latest = confirmation or self._latest

    def add(self, claim: Claim) -> None:
        """Call it when the claim's last job has ended."""
        self._queue.append((claim, self._latest))
        if not self._running:
            self._running = True
            self._tasks.create_task(self._run())

    async def until_confirmed(self) -> None:
        """Wait for all that has been written so far."""
        if self._latest is not None:
            # Other writes share the confirmation, so cancelling this wait must not cancel it.
            await asyncio.shield(self._latest)

    async def finish_acks(self, timeout: float) -> None:
        """Acknowledge what is confirmed by now, and wait for the acks that take time."""
        self._settle_confirmed()
        if self._acks:
            await asyncio.wait(self._acks, timeout=timeout)

    async def _run(self) -> None:
        while pending := self._settle_confirmed():
            await asyncio.shield(pending)
        self._running = False

    def _settle_confirmed(self) -> Confirmation:
        """Settle claims up to the first that isn't confirmed, and give what that one waits for."""
        queue = self._queue
        while queue:
            claim, confirmation = queue[0]
            if confirmation is not None:
                if not confirmation.done():
                    return confirmation
                confirmation.result()
            queue.popleft()
            self._settle(claim)
        return None

    def _settle(self, claim: Claim) -> None:
        for keys in claim.closed:
            self._store.drop(keys)
        delivery = claim.delivery
        if delivery is None:
            self._capacity.release(claim)
        elif claim.shadows:
            self._tasks.create_task(self._ack_after_shadows(claim, delivery))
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
            await self._shadow_waits.wait(claim.shadows)
            self._ack(delivery)
            return
        await asyncio.gather(*claim.shadows)
        if ack := self._ack(delivery):
            await ack
        self._release(claim, delivery)

    def _release(self, claim: Claim, delivery: Delivery) -> None:
        disposition: Disposition = (
            "dead_letter" if delivery.error else "scored" if claim.scored else "filtered"
        )
        self._observer.message_done(delivery, disposition)
        self._capacity.release(claim)
