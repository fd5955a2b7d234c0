"""When work may call a judge or a runner, and when it must give up waiting for one.

A run holds far more messages than a judge has slots. So a turn first queues in its judge's `Line`,
where it has no prompt yet and costs almost nothing. Each call then has a `Ticket`, through which
the run learns whether a request has gone out, and so whether the call has been paid for.
"""

import asyncio
import math
from collections import Counter, deque
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import Any, TypeVar

from evalstream.calls.caller import attempt_watcher
from evalstream.errors import CallError
from evalstream.llm.judge import Judge
from evalstream.metrics.base import Metric

T = TypeVar("T")

DEFERRED = "deferred"
# A reply that has come is paid for, so its metric gets this long to finish with it.
_AFTER_A_REPLY = 0.1


class Line:
    """Lets twice as many metric calls through to a judge as it has slots, in order of arrival."""

    def __init__(self, judge: Judge, may_defer: bool) -> None:
        self.max_wait = judge.config.max_wait if may_defer else None
        self._free = 2 * judge.config.concurrency
        self._waiting: deque[tuple[asyncio.Future[None], int]] = deque()
        self._behind_until = 0.0

    async def enter(self, places: int, patience: float | None) -> bool:
        """Take a turn's places all at once, even if fewer are free. False if it must not wait."""
        if self._free > 0 and not self._waiting:
            self._free -= places
            return True
        if monotonic() < self._behind_until:
            return False
        waiter = asyncio.get_running_loop().create_future()
        self._waiting.append((waiter, places))
        try:
            async with asyncio.timeout(patience):
                await waiter
        except (TimeoutError, asyncio.CancelledError) as error:
            # It may have been given its places just as the wait ended.
            self.leave(0 if waiter.cancelled() else places)
            if isinstance(error, asyncio.CancelledError):
                raise
            self.fell_behind()
            return False
        return True

    def leave(self, places: int) -> None:
        self._free += places
        while self._waiting and (self._free > 0 or self._waiting[0][0].cancelled()):
            waiter, wanted = self._waiting.popleft()
            if not waiter.cancelled():
                self._free -= wanted
                waiter.set_result(None)

    def fell_behind(self) -> None:
        """For a while, turn away those who would have to queue. If each of them waited its full
        time, they would fill the run, and it could pass only `in_flight` messages in that time."""
        self._behind_until = monotonic() + (self.max_wait or 0)


class Ticket:
    """One call of a metric or a runner. Its `Caller` tells it of each request."""

    __slots__ = (
        "_clock",
        "_dispatcher",
        "_requests",
        "after",
        "arrival",
        "has_place",
        "line",
        "wait_left",
    )

    def __init__(self, dispatcher: "Dispatcher", arrival: int, line: Line | None = None) -> None:
        self.arrival, self.line, self.has_place = arrival, line, False
        self.after: Sequence[Line] = ()
        """Lines that must have room before its first request."""
        self.wait_left = line.max_wait if line else None
        """Seconds that it may still spend with no request under way."""
        self._dispatcher = dispatcher
        self._requests = 0
        self._clock: asyncio.Timeout | None = None

    async def run(self, call: Awaitable[T]) -> T:
        """Raises CallError if the call is deferred."""
        watching = attempt_watcher.set(self)
        try:
            if self.wait_left is None:
                return await call
            async with asyncio.timeout(self.wait_left) as self._clock:
                return await call
        except TimeoutError:
            assert self.line is not None
            self.line.fell_behind()
            raise self.deferral() from None
        finally:
            self._clock = None
            attempt_watcher.reset(watching)
            self.close()

    def deferral(self) -> CallError:
        seconds = self.line.max_wait if self.line else 0
        return CallError(DEFERRED, f"The judge is more than max_wait ({seconds:g} s) behind.")

    def close(self) -> None:
        self._dispatcher.unpaid.pop(self, None)
        if self.has_place and self.line is not None:
            self.has_place = False
            self.line.leave(1)

    async def before_attempt(self) -> None:
        lines, self.after = self.after, ()
        for line in lines:
            await line.enter(0, None)
        self._dispatcher.paying(self)
        self._requests += 1
        if (clock := self._clock) and not clock.expired() and (due := clock.when()) is not None:
            self.wait_left = due - asyncio.get_running_loop().time()
            clock.reschedule(None)

    def after_attempt(self) -> None:
        self._dispatcher.call_ended(self.arrival)
        self._requests -= 1
        if (clock := self._clock) and not clock.expired() and not self._requests:
            left = max(self.wait_left or 0, _AFTER_A_REPLY)
            clock.reschedule(asyncio.get_running_loop().time() + left)


class Dispatcher:
    """Work is known here by its `arrival`: the number of the claim that it is part of."""

    def __init__(self, metrics: Iterable[Metric], may_defer: bool) -> None:
        by_judge: dict[Judge, Line] = {}
        self._lines: dict[str, Line] = {}
        for metric in metrics:
            if isinstance(judge := getattr(metric, "judge", None), Judge):
                self._lines[metric.name] = by_judge.setdefault(judge, Line(judge, may_defer))
        # Every turn takes its places in this order, so that no two wait for each other's.
        self._in_order = list(by_judge.values())
        self._computing: Counter[int] = Counter()
        self.unpaid: dict[Ticket, asyncio.Task[Any]] = {}
        """The calls that have sent no request yet, each with the task of its job."""
        self.first_withdrawn = math.inf
        self._last_paid = 0
        self._stopped = False
        self._oldest = self._ahead_of_oldest = 0
        self._moved = False

    async def admit(self, arrival: int, metrics: Sequence[Metric]) -> list[Ticket | None]:
        """Wait until a job may call all these metrics. Gives a ticket for each that is paid for,
        which must be closed. One in a line that has no place is deferred."""
        tickets: list[Ticket | None] = []
        try:
            for metric in metrics:
                line = self._lines.get(metric.name)
                tickets.append(self._ticket(arrival, line) if line or metric.judged else None)
            # A turn starts no call until it has every place, so that a quick judge doesn't pay
            # for thousands of turns that a slow one can't finish.
            began = monotonic()
            for line in self._in_order:
                if wanting := [ticket for ticket in tickets if ticket and ticket.line is line]:
                    patience = line.max_wait and line.max_wait - (monotonic() - began)
                    entered = await line.enter(len(wanting), patience)
                    for each in wanting:
                        each.has_place = entered
        except BaseException:
            close_all(tickets)
            raise
        waited = monotonic() - began
        for ticket in tickets:
            if ticket and ticket.line is None:
                self.paying(ticket)  # It calls a model in its own way, which we can't see.
            elif ticket and ticket.wait_left is not None:
                ticket.wait_left = max(ticket.wait_left - waited, _AFTER_A_REPLY)
        return tickets

    def runner_ticket(self, arrival: int, then: Iterable[Metric]) -> Ticket:
        """An answer is asked for only when the judges that will `then` score it have room."""
        ticket = self._ticket(arrival, None)
        lines = dict.fromkeys(self._lines.get(metric.name) for metric in then)
        ticket.after = [line for line in lines if line and line.max_wait is None]
        return ticket

    def paying(self, ticket: Ticket) -> None:
        self._require_wanted(ticket.arrival)
        self.unpaid.pop(ticket, None)
        self._last_paid = max(self._last_paid, ticket.arrival)

    def stop(self) -> None:
        """Withdraw the work that came after the last that has been paid for.

        Earlier work must go on even if it is still waiting: only a finished prefix can be
        committed, so leaving it would have the later calls paid for a second time.
        """
        self._stopped = True
        for ticket, task in list(self.unpaid.items()):
            if ticket.arrival > self._last_paid:
                self.first_withdrawn = min(self.first_withdrawn, ticket.arrival)
                task.cancel()

    def call_ended(self, arrival: int) -> None:
        if arrival <= self._ahead_of_oldest:
            self._moved = True
            if arrival <= self._oldest:
                self._oldest = 0  # It may join another queue now, behind all that is in flight.

    @contextmanager
    def computing(self, arrival: int) -> Iterator[None]:
        """Our own work on a large text may take minutes, but it always ends, so it is no stall."""
        self._computing[arrival] += 1
        try:
            yield
        finally:
            self._computing[arrival] -= 1
            if not self._computing[arrival]:
                del self._computing[arrival]
            self.call_ended(arrival)

    def holds_up(self, oldest: int, newest: int) -> bool:
        """Whether the oldest work has got no closer to its end since this was last asked.

        It may rightly be queued behind whatever was in flight when it last moved, so a call of
        that work counts as its progress. A call of later work doesn't.
        """
        if oldest != self._oldest:
            self._oldest, self._ahead_of_oldest = oldest, newest
            return False
        moved, self._moved = self._moved, False
        return not moved and min(self._computing, default=math.inf) > self._ahead_of_oldest

    def _ticket(self, arrival: int, line: Line | None) -> Ticket:
        task = asyncio.current_task()
        assert task is not None
        self._require_wanted(arrival)
        ticket = Ticket(self, arrival, line)
        self.unpaid[ticket] = task
        return ticket

    def _require_wanted(self, arrival: int) -> None:
        if self._stopped and arrival > self._last_paid:
            self.first_withdrawn = min(self.first_withdrawn, arrival)
            raise asyncio.CancelledError  # The job ends as those that `stop` found waiting did.


def close_all(tickets: Iterable[Ticket | None]) -> None:
    for ticket in tickets:
        if ticket is not None:
            ticket.close()
