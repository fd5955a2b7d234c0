"""Which candidates answer production's questions, and how long production waits for them."""

import asyncio
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from evalstream.engine.ports import Observer
from evalstream.engine.privacy import Masker
from evalstream.engine.selecting import sampled
from evalstream.engine.tournaments import answered
from evalstream.engine.transcript import Transcript
from evalstream.model.settings import InputOptions
from evalstream.model.work import SessionWork, TurnWork

# A failed call keeps its place in the queue this long. Otherwise a dead candidate, which fails
# at once, would cost a result and a retry for every turn of production.
_COOL_DOWN = 5.0
# Within the default drain, and too short to show as production's lag.
_LONGEST_WAIT = 15.0


@dataclass(frozen=True)
class Shadow:
    runner: str
    sample: float = 1.0
    queue: int = 256
    """Messages that it may be working on. More are skipped as `overloaded`."""


class Shadows:
    """Keeps each shadow within its sample and its queue."""

    def __init__(
        self,
        shadows: Sequence[Shadow],
        masker: Masker,
        observer: Observer,
        most_bytes: int,
        *,
        may_skip: bool,
    ) -> None:
        """`most_bytes` bounds the production messages that each shadow's queue keeps in memory."""
        self._shadows = shadows
        self._masker = masker
        self._observer = observer
        self._most_bytes = most_bytes
        self._may_skip = may_skip
        self._queued: Counter[str] = Counter()
        self._bytes: Counter[str] = Counter()

    def begin(self, production: SessionWork, *, stale: bool, whole: bool) -> list[SessionWork]:
        """Production's questions, unanswered, for each shadow that takes them. `end` each."""
        candidates = []
        for shadow in self._shadows:
            name = shadow.runner
            if not production.turns or not sampled(production.key, shadow.sample):
                continue
            full = self._queued[name] >= shadow.queue or self._bytes[name] >= self._most_bytes
            if stale or (full and self._may_skip):
                self._skip(name, production, "stale" if stale else "overloaded")
            else:
                candidate = _unanswered(production, name, whole)
                candidate.queued_bytes = production.footprint()
                self._queued[name] += 1
                self._bytes[name] += candidate.queued_bytes
                candidates.append(candidate)
        return candidates

    def end(self, candidate: SessionWork) -> None:
        delay = 0 if answered(candidate) else _COOL_DOWN
        shadow = candidate.metadata.assistant_id
        self._bytes[shadow] -= candidate.queued_bytes
        asyncio.get_running_loop().call_later(delay, self._queued.subtract, [shadow])

    def _skip(self, shadow: str, production: SessionWork, reason: str) -> None:
        assistant = production.metadata.assistant_id
        for work in production.turns:
            # Attributes may become labels, so they are masked as a result's are.
            attributes = self._masker.masked(work.batch.attributes)
            self._observer.shadow_skipped(shadow, assistant, attributes, reason)


class ShadowWaits:
    """A message is settled after its shadows, so that a crash doesn't lose their results. But it
    waits only for some seconds, and only until `patience` later messages have been read."""

    def __init__(self, patience: int) -> None:
        self._patience = patience
        self._read = 0
        self._waiting: OrderedDict[asyncio.Timeout, int] = OrderedDict()

    def message_read(self) -> None:
        self._read += 1
        while self._waiting and self._read - next(iter(self._waiting.values())) > self._patience:
            deadline, _ = self._waiting.popitem(last=False)
            if not deadline.expired():
                deadline.reschedule(0)

    async def wait(self, shadows: Awaitable[None]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_WAIT) as deadline:
                self._waiting[deadline] = self._read
                try:
                    await shadows
                finally:
                    self._waiting.pop(deadline, None)


def _unanswered(production: SessionWork, shadow: str, whole: bool) -> SessionWork:
    """Production's questions with production's history, for the shadow to answer."""
    transcript = Transcript()
    turns = []
    for work in production.turns:
        history = work.batch.history
        if history is None and whole:
            history = transcript.before(work.batch)
        transcript.add(work.batch)
        blank: dict[str, object] = {
            "assistant": "",
            "agentic": {},
            "logprobs": {},
            "model_call": None,
            "history": history,
        }
        turns.append(TurnWork(work.batch.model_copy(update=blank), work.origin, work.event_time))
    return replace(
        production,
        metadata=production.metadata.model_copy(update={"assistant_id": shadow}),
        turns=turns,
        options=InputOptions(runner=shadow, namespace=production.options.namespace),
        shadow_of=production.metadata.assistant_id,
    )
