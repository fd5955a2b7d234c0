"""The limits around every outside call: a slot, a pace, a breaker, a deadline and retries."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import Protocol, TypeVar

from evalstream.calls.breaker import LONGEST_PAUSE, Breaker
from evalstream.calls.failure import AttemptError, Remedy
from evalstream.calls.limits import Pace, Slots
from evalstream.errors import CallError, ConfigError

T = TypeVar("T")

FIRST_BACKOFF = 0.5
LONGEST_BACKOFF = 8.0
LONGEST_RETRY_AFTER = 300.0
# Enough for a judge to give up five options, raise its cap once and halve its prompt twice.
MOST_AMENDMENTS = 8
# More than the idle connections that a model's library keeps.
MOST_RECONNECTS = 200

# Failures that say the service is down, whatever was asked.
_OUTAGES = {"unreachable", "timeout", "rate_limited", "unauthorized"}


class AttemptWatcher(Protocol):
    async def before_attempt(self) -> None: ...

    def after_attempt(self) -> None: ...


attempt_watcher: ContextVar[AttemptWatcher | None] = ContextVar("attempt_watcher", default=None)
"""Set by a run, which calls a judge only through a metric's own code, and so can't pass it in."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    timeout: float = 60.0
    concurrency: int = 64
    rate: float | None = None
    retries: int = 2
    idempotent: bool = False
    """A call that may have reached the service can safely be sent again."""

    def __post_init__(self) -> None:
        if not self.timeout > 0:
            raise ConfigError(f"timeout must be above 0 seconds, not {self.timeout}.")
        if self.concurrency < 1:
            raise ConfigError(f"concurrency must be at least 1, not {self.concurrency}.")
        if self.rate is not None and not self.rate > 0:
            raise ConfigError(f"rate must be above 0 calls a second, not {self.rate}.")
        if self.retries < 0:
            raise ConfigError(f"retries must be at least 0, not {self.retries}.")


@dataclass(slots=True)
class _Progress:
    """What one call has used up so far."""

    seconds_left: float
    started_at: float | None = None
    repeats: defaultdict[Remedy, int] = field(default_factory=partial(defaultdict, int))


class Caller:
    """Makes the calls to one service. It serves one event loop at a time."""

    def __init__(self, subject: str, limits: Limits) -> None:
        self.limits = limits
        self.breaker = Breaker(subject)
        self.retries = 0
        self._slots = Slots(limits.concurrency)
        self._pace = Pace(limits.rate) if limits.rate else None
        self._quiet_until = 0.0
        self._most_repeats: dict[Remedy, int] = {
            "wait": limits.retries,
            "amended": MOST_AMENDMENTS,
            "reconnect": MOST_RECONNECTS,
        }
        # The calls that were throttled again on a retry. The concurrency doesn't grow until they
        # end, or new calls would keep taking the room that they are waiting for.
        self._starved: set[object] = set()

    async def call(
        self,
        attempt: Callable[[], Awaitable[T]],
        admit: Callable[[], Awaitable[float]] | None = None,
    ) -> T:
        """Run `attempt` until it succeeds, or raise CallError. The deadline starts with it.

        This is the only loop that repeats a call. An attempt asks for another through its error's
        `remedy`, and every attempt passes the breaker, the concurrency, `admit` and the rate.
        `admit` returns seconds to wait, or raises to refuse the call.
        """
        probe = await self._pass_breaker()
        progress = _Progress(self.limits.timeout)
        try:
            await self._slots.acquire()
            try:
                while True:
                    # The breaker is asked after each wait, since it may have opened meanwhile.
                    probe = probe or await self._pass_breaker()
                    await self._wait(await admit() if admit else 0.0)
                    probe = probe or await self._pass_breaker()
                    try:
                        return await self._attempt(attempt, progress)
                    except CallError as error:
                        again = False
                        try:
                            again = await self._prepare_repeat(error, progress)
                        finally:
                            # A call that is given up during its pause has failed all the same.
                            if not again:
                                self._tell_breaker(error, progress.started_at or 0.0, probe)
                        if not again:
                            raise
            finally:
                self._end_starving()
                self._slots.release()
        finally:
            if probe:
                self.breaker.probed()

    def _end_starving(self) -> None:
        if self._starved:
            self._starved.discard(asyncio.current_task())

    async def _pass_breaker(self) -> bool:
        """Raise if calls are paused. True means that this call is the breaker's probe."""
        return self.breaker.is_open and await self.breaker.admit()

    async def _wait(self, at_least: float) -> None:
        """Wait out a Retry-After, then for a place in the rate."""
        if (quiet := max(at_least, self._quiet_until - monotonic())) > 0:
            await asyncio.sleep(quiet)
        if self._pace and (paced := self._pace.reserve(1)) > 0:
            try:
                await asyncio.sleep(paced)
            except asyncio.CancelledError:
                self._pace.correct(-1)  # Later calls must not wait for one that is never made.
                raise

    async def _attempt(self, attempt: Callable[[], Awaitable[T]], progress: _Progress) -> T:
        if watcher := attempt_watcher.get():
            await watcher.before_attempt()
        sent_at = monotonic()
        if progress.started_at is None:
            progress.started_at = sent_at
        else:
            self.retries += 1
        try:
            async with asyncio.timeout(progress.seconds_left):
                value = await attempt()
        except TimeoutError:
            detail = f"No whole answer within {self.limits.timeout:g} s."
            raise CallError("timeout", detail) from None
        finally:
            progress.seconds_left -= monotonic() - sent_at
            if watcher:
                watcher.after_attempt()
        self.breaker.answered()
        self._end_starving()
        if not self._starved:
            self._slots.grow()
        return value

    async def _prepare_repeat(self, error: CallError, progress: _Progress) -> bool:
        """Back off and wait for a slot, if another attempt is allowed. False if none is."""
        if not isinstance(error, AttemptError):
            return False
        if error.code == "rate_limited":
            self._slow_down(error)
            if progress.repeats["wait"]:
                self._starved.add(asyncio.current_task())
        remedy = error.remedy
        if remedy is None or progress.repeats[remedy] >= self._most_repeats[remedy]:
            return False
        pause = 0.0
        if remedy == "wait":
            if self.breaker.is_open or not (self.limits.idempotent or error.had_no_effect):
                return False
            pause = _backoff(error, progress.repeats[remedy])
        elif error.code == "truncated":
            # The next reply may be several times as long, so it gets a whole deadline of its own.
            progress.seconds_left = self.limits.timeout
        progress.seconds_left -= pause
        if progress.seconds_left <= 0:
            return False
        progress.repeats[remedy] += 1
        await asyncio.sleep(pause)
        await self._slots.requeue()
        # If the breaker opened during the pause, this call's own failure is the one to report.
        return not (remedy == "wait" and self.breaker.is_open)

    def _slow_down(self, error: AttemptError) -> None:
        self._slots.shrink()
        if error.retry_after and error.retry_after < self.limits.timeout:
            self._quiet_until = max(self._quiet_until, monotonic() + error.retry_after)

    def _tell_breaker(self, error: CallError, started_at: float, probe: bool) -> None:
        attempt = error if isinstance(error, AttemptError) else None
        asked = (attempt.retry_after if attempt and attempt.transient else None) or 0.0
        if error.code == "quota_exhausted":
            self.breaker.open(error, LONGEST_PAUSE)
        elif asked >= self.limits.timeout:
            self.breaker.open(error, min(asked, LONGEST_RETRY_AFTER))
        # Other errors don't count toward opening the breaker. They aren't retried, so they delay
        # no other call, and they may be caused by this one input.
        elif error.code in _OUTAGES or (attempt and attempt.transient and self.limits.idempotent):
            self.breaker.failed(error, started_at, probe)
        else:
            self.breaker.answered()


def _backoff(error: AttemptError, retried: int) -> float:
    half = min(FIRST_BACKOFF * 2.0 ** min(retried, 10), LONGEST_BACKOFF) / 2
    # The jitter comes on top of Retry-After, or all who were told to wait would return together.
    return (error.retry_after or half) + random.uniform(0, half)
