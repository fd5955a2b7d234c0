"""What the engine takes in and works on. Nothing here is stored as it is: see `stored.py`."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from sys import getsizeof
from typing import Any, NamedTuple, Protocol, Self

from evalstream.errors import UnreadableError
from evalstream.model.conversation import Batch, ChatMessage, Item, SessionMetadata
from evalstream.model.footprint import of_batch, of_items
from evalstream.model.label import Label
from evalstream.model.result import Origin, RunnerCall, Score
from evalstream.model.settings import InputOptions
from evalstream.model.stored import Retry, StoredConversation, StoredStep

Scores = dict[str, Score]
"""By the metric's name."""

MaskedMessages = dict[int, tuple[ChatMessage, ChatMessage]]
"""By a message's `id`: the message, which keeps that id its own, and its masked copy."""

WITHHELD = "evalstream.withheld"
"""The skip code of a known score that keeps its metric from being called, on the turn and on
every session that the turn is part of."""


class Known(NamedTuple):
    """What an earlier run found for one result. The engine keeps it, and computes the rest."""

    scores: Scores
    runner_call: RunnerCall | None = None


class TracePart(NamedTuple):
    """What one message holds of one trace."""

    trace_id: str
    packed: bytes
    """A `StoredSpans`, as it is stored."""
    size: int
    """Before it was compressed."""
    has_root: bool
    has_answer: bool
    """A model's answer may be in it."""
    end_time: int


class TraceFormat(Protocol):
    """How an input's traces are read."""

    idle: float
    linger: float
    most_bytes: int

    def read(self, packed: Iterable[bytes], origin: str) -> "Delivery":
        """The trace's turn, or why it has none. Its `message` is the whole trace."""


@dataclass(slots=True)
class Spans:
    """A message's share of the traces that are being gathered."""

    parts: list[TracePart]
    format: TraceFormat
    is_whole: bool = False
    """It is a trace that has been gathered before, such as a dead letter."""
    open_traces: int = 0
    """Those that hold up its ack, where no store would bring them back after a crash."""


@dataclass(slots=True)
class Delivery:
    """One message, as a source hands it to the engine."""

    items: list[Item]
    """Empty when the message was filtered out, or none of it is readable."""
    message: Any = None
    """The message as it came, for the source to acknowledge."""
    error: UnreadableError | None = None
    origin: Origin | None = None
    timestamp: float | None = None
    size: int = 0
    options: InputOptions | None = None
    """For a source of several inputs; otherwise the run's own apply."""
    partition: Hashable = None
    """Messages of one partition arrive in order, and share a clock."""
    retry: Retry | None = None
    """Work to finish, in place of items."""
    known: Mapping[str, Known] | None = None
    """By result id: for the items' turns, and for the sessions that begin with them."""
    filtered: str | None = None
    """Why it has no items, if it was understood."""
    spans: Spans | None = None
    """In place of items."""
    labels: Sequence[Label] = ()
    """Users' thumbs, in place of items."""
    _footprint: int | None = field(default=None, init=False, compare=False)

    def footprint(self) -> int:
        """The bytes that it takes in memory: as it came, and decoded."""
        if self._footprint is None:
            self._footprint = self.size + of_items(self.items)
        return self._footprint

    @property
    def filter_reason(self) -> str:
        """Of a message that ended as filtered, whether its source or the engine left it out."""
        is_sampled = self.options is not None and self.options.sample < 1
        return self.filtered or ("not_sampled" if is_sampled else "end_marker")


@dataclass(slots=True)
class TurnWork:
    """A turn, and what has been found out about it so far."""

    batch: Batch
    origin: Origin | None = None
    event_time: datetime | None = None
    runner_call: RunnerCall | None = None
    scores: Scores = field(default_factory=dict)
    written: bool = False
    """An earlier attempt wrote its result, with nothing missing."""

    @property
    def runner_failed(self) -> bool:
        return self.runner_call is not None and not self.runner_call.success

    @property
    def failed(self) -> bool:
        return self.runner_failed or has_error(self.scores)


@dataclass(slots=True)
class SessionWork:
    """The turns of one assistant's session that are in hand: all of them, or just one."""

    metadata: SessionMetadata
    turns: list[TurnWork]
    key: str
    """What it is ordered and sampled by: the session's id or, if it named none, the turn's."""
    options: InputOptions
    origin: Origin | None = None
    event_time: datetime | None = None
    shadow_of: str | None = None
    clipped: bool = False
    """Its texts were cut while it was stored."""
    attempt: int = 1
    arrival: int = 0
    """The place of its message in the run's order of arrival."""
    masked: MaskedMessages | None = None
    """Those of its history that have been masked for earlier turns."""
    queued_bytes: int = 0
    """What it was counted as when it joined a shadow's queue, or the wait for a tournament. It
    can't be measured again on leaving: a text grows once Python has cached its UTF-8."""

    def footprint(self) -> int:
        return getsizeof(self.metadata.context) + sum(of_batch(each.batch) for each in self.turns)

    def with_history(self, history: list[ChatMessage] | None) -> Self:
        """A copy of a single turn that carries this history, to be used away from its session."""
        (turn,) = self.turns
        batch = turn.batch.model_copy(update={"history": history})
        return replace(self, turns=[replace(turn, batch=batch)])

    def to_stored(self) -> StoredConversation:
        return StoredConversation(
            metadata=self.metadata,
            steps=[
                StoredStep(turn.batch, turn.origin, turn.event_time, turn.runner_call, turn.scores)
                for turn in self.turns
            ],
            group=self.key,
            namespace=self.options.namespace,
            runner=self.options.runner,
            shadow_of=self.shadow_of,
            source=self.origin,
            event_time=self.event_time,
            clipped=self.clipped,
        )

    @classmethod
    def from_stored(cls, stored: StoredConversation, options: InputOptions | None = None) -> Self:
        """Its namespace and runner stay those that it was stored with, whatever `options` say."""
        options = options or InputOptions()
        if (options.namespace, options.runner) != (stored.namespace, stored.runner):
            own = {"namespace": stored.namespace, "runner": stored.runner}
            options = options.model_copy(update=own)
        return cls(
            metadata=stored.metadata,
            turns=[
                TurnWork(step.batch, step.source, step.event_time, step.runner, step.scores)
                for step in stored.steps
            ],
            key=stored.group,
            options=options,
            origin=stored.source,
            event_time=stored.event_time,
            shadow_of=stored.shadow_of,
            clipped=stored.clipped,
        )


def has_error(scores: Mapping[str, Score]) -> bool:
    for score in scores.values():  # noqa: SIM110 - It runs for every turn, and `any` is slower.
        if score.status == "error":
            return True
    return False
