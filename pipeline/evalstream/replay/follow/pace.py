"""How fast the follower may call a judge or a runner, and whose fault a failure is.

Nothing here reads a clock: every method that needs the time is given it.
"""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from evalstream.config.keys import Config, RunnerConfig
from evalstream.llm.settings import JudgeConfig

log = logging.getLogger("evalstream")

SHARE = 4
"""The follower takes one part in this many of what a worker may take of a service."""
FIRST_PAUSE, LONGEST_PAUSE = 1.0, 30.0
YIELD_SECONDS = 10.0
"""After a worker was turned away, the follower makes one attempt a second for this long."""
PROOF = 5
"""A service is known to work after this many attempts in a row have had an answer."""
LONGEST_DOUBT = 6 * 3600
"""Seconds after which a failure counts even without that proof, so that every retry ends."""

# The service turned the call away, whatever was in it.
TURNED_AWAY = frozenset(
    {
        *("unreachable", "unauthorized", "rate_limited", "quota_exhausted"),
        *("breaker_open", "over_budget", "deferred"),
    }
)
# The service worked, and had no usable answer for this input. Any other code, such as `timeout`
# or `server_error`, may mean either.
ANSWERED = frozenset(
    {
        *("too_long", "refused", "truncated", "reply_too_large"),
        *("no_verdict", "ambiguous_verdict", "invalid_score"),
    }
)


def followers_share(config: Config) -> Config:
    """The config with the services' limits cut down. A judge's failed call is not repeated on the
    spot, since the follower does its own waiting. A runner's concurrency is its lane's to keep."""

    def cut(judge: JudgeConfig) -> JudgeConfig:
        tokens = judge.tokens_per_minute
        limits = {
            "concurrency": max(1, judge.concurrency // SHARE),
            "rate": judge.rate and judge.rate / SHARE,
            "tokens_per_minute": tokens and max(1, tokens // SHARE),
            "retries": 0,
        }
        return judge.model_copy(update=limits)

    def slow_down(runner: RunnerConfig) -> RunnerConfig:
        try:
            rate = float(runner.options["rate"])
        except (KeyError, TypeError, ValueError):
            return runner  # It has no rate, or one that `assemble` will refuse.
        return runner.model_copy(update={"rate": rate / SHARE})

    judges = {name: cut(judge) for name, judge in config.judges.items()}
    runners = {name: slow_down(runner) for name, runner in config.runners.items()}
    judge = config.judge and cut(config.judge)
    return config.model_copy(update={"judge": judge, "judges": judges, "runners": runners})


@dataclass(frozen=True)
class Permit:
    """One attempt's place in a lane."""

    calls: int
    setbacks: int
    """How many the lane had had when it began."""


class Lane:
    """The pace of the retries that wait for the same services.

    It starts with one call at a time, and allows one more for each round of answers. A failure
    halves that and pauses the lane, for twice as long each time until an answer comes.
    """

    def __init__(self, services: Mapping[str, int]) -> None:
        """`services` has the most calls that each may be given at once."""
        self.services = sorted(services)
        self.name = ", ".join(self.services) or "nothing"
        self._most = min(services.values(), default=1)
        self._limit = 1.0
        self._calls = 0
        self._answers_in_a_row = 0
        self._setbacks = 0
        self._pause = 0.0
        self._paused_until = self._yields_until = self._last_start = float("-inf")
        self._said_down = False

    def limit(self, now: float) -> int:
        """The calls that may be under way."""
        return 0 if now < self._paused_until else int(self._limit)

    def has_room(self, now: float) -> bool:
        too_soon = now < self._yields_until and now < self._last_start + 1
        return self._calls < self.limit(now) and not too_soon

    def begin(self, calls: int, now: float) -> Permit:
        self._calls += calls
        self._last_start = now
        return Permit(calls, self._setbacks)

    def give_way(self, now: float) -> None:
        """A worker has just been turned away by the service, and live traffic comes first."""
        self._limit, self._yields_until = 1.0, now + YIELD_SECONDS

    def counts(self, codes: Collection[str], since_last_attempt: float) -> bool:
        """Whether a failure with these codes uses up one of its retry's attempts."""
        if not TURNED_AWAY.isdisjoint(codes):
            return False
        proved = self._answers_in_a_row >= PROOF or since_last_attempt > LONGEST_DOUBT
        return proved or ANSWERED.issuperset(codes)

    def end(self, permit: Permit, codes: Collection[str], now: float) -> None:
        """`codes` are those of the calls that failed."""
        self._calls -= permit.calls
        if not ANSWERED.issuperset(codes):
            self._answers_in_a_row = 0
            # Calls that were under way together fail together, and are one setback.
            if permit.setbacks == self._setbacks:
                self._set_back(min(set(codes) - ANSWERED), now)
        elif permit.calls:
            self._answers_in_a_row += 1
            self._pause = 0.0
            if now >= self._yields_until:
                self._limit = min(self._most, self._limit + min(1, permit.calls / self._limit))
            if self._said_down:
                self._said_down = False
                log.info("Retries for %s are being finished again.", self.name)

    def _set_back(self, code: str, now: float) -> None:
        self._setbacks += 1
        self._limit = max(1.0, self._limit / 2) if not self._pause else 1.0
        self._pause = min(LONGEST_PAUSE, 2 * self._pause or FIRST_PAUSE)
        self._paused_until = now + self._pause
        if self._pause >= 4 * FIRST_PAUSE and not self._said_down:
            self._said_down = True
            log.warning(
                "Retries for %s keep failing (%s). Trying one at least every %g s until it works.",
                *(self.name, code, LONGEST_PAUSE),
            )
