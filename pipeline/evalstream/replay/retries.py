"""Finishing the results whose runner or metric failed."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field, replace

from evalstream.engine.ports import Confirmation, Sink, Source
from evalstream.engine.retry_history import linked, whole
from evalstream.kafka.client.async_producer import AsyncProducer
from evalstream.kafka.outputs import Outputs
from evalstream.model.result import RecordSource, Result, result_id
from evalstream.model.stored import EarlierHistory, Retry, StoredConversation, StoredStep
from evalstream.model.work import Delivery
from evalstream.replay.backlog import TABLES, Backlog, Entry
from evalstream.replay.base import Replay, scratch
from evalstream.replay.failures import Failure, completeness, failures, has_failed
from evalstream.replay.marks import Marks
from evalstream.replay.origins import BlockedError, Origins
from evalstream.replay.progress import Status


async def finish_retries(replay: Replay, max_attempts: int) -> None:
    """One attempt at each retry that the topic holds now."""
    outputs = replay.config.outputs
    replay.require(read=[outputs.retries], write=[outputs.results, outputs.retries])
    with scratch(TABLES) as database:
        backlog = Backlog(database, replay.read(outputs.retries))
        replay.progress.begin("Finishing retries", len(backlog))
        async with replay.producing() as producer:
            retries = Retries(replay, backlog, producer, max_attempts)
            await replay.supervise(replay.score(retries, retries), producer)


@dataclass(slots=True)
class Work:
    entry: Entry
    retry: Retry
    turns: list[Entry] = field(default_factory=list)
    """For a gathered session: its turns' own retries, which it takes the place of."""
    caught_up: bool = False
    """One of those has a score that the session's result lacks."""
    again: Retry | None = None
    earlier_history: EarlierHistory | None = None
    """What its record on the topic leaves to other retries. `retry` has that filled in."""


class Retries(Source, Sink):
    UNREADABLE = "it is not a retry that this version can read"

    def __init__(
        self, replay: Replay, backlog: Backlog, producer: AsyncProducer, max_attempts: int
    ) -> None:
        self._replay, self._progress = replay, replay.progress
        self._backlog = backlog
        self._max_attempts = max_attempts
        self._outputs = Outputs(replay.config.outputs, producer)
        self._marks = Marks(replay.config.outputs.retries, producer)
        self._origins = Origins(replay.config.kafka, replay.inputs)
        self._working: dict[str, Work] = {}

    async def read(self, ahead: int) -> AsyncGenerator[Delivery, None]:
        for entry in self._backlog:
            await asyncio.sleep(0)
            if self._replay.stopping.is_set():
                return
            try:
                work = await self._plan(entry)
            except BlockedError as error:
                work = None
                self._progress.add(Status.BLOCKED, error.code, self._place(entry), error.detail)
            if work is None:
                self._progress.done += 1
                continue
            for turn in work.turns:
                self._backlog.discard(turn.key)
            if self._replay.dry_run:
                self._count(work, Status.PLANNED, failures(work.retry))
            else:
                yield self._deliver(work)

    def _deliver(self, work: Work) -> Delivery:
        self._working[work.retry.id] = work
        size = sum(each.size for each in (work.entry, *work.turns))
        return Delivery([], work, size=size, retry=work.retry)

    async def _plan(self, entry: Entry) -> Work | None:
        retry = entry.retry
        if retry is None or entry.key != retry.id.encode(errors="replace"):
            raise BlockedError(self.UNREADABLE)
        if not self._selected(retry):
            self._progress.add(Status.UNSELECTED)
            return None
        if retry.attempts >= self._max_attempts:
            missing = failures(retry)
            cause = f"{_names(missing)}, after {retry.attempts} of {self._max_attempts} attempts"
            self._progress.add(Status.GIVEN_UP, cause, self._place(entry), _detail(missing))
            return None

        await self._restore(entry, retry)
        work = Work(entry, self._with_history(entry, retry), earlier_history=retry.earlier_history)
        if retry.kind == "session":
            await self._take_turns(work, retry.conversations[0])
        missing = failures(retry)
        if missing and not work.caught_up and not any(map(self._configured, missing)):
            raise BlockedError(f"the config has no {missing[0].part} {missing[0].name!r}")
        if not self._replay.take():
            self._progress.add(Status.UNSELECTED)
            return None
        return work

    def _selected(self, retry: Retry) -> bool:
        selection, conversations = self._replay.selection, retry.conversations or retry.outline
        time = (conversations[0].event_time if conversations else None) or retry.failed_at
        return (
            selection.has_time(time.timestamp())
            and selection.has_topic(_topic(retry))
            and selection.has_any([each.metadata for each in conversations])
            and selection.has_reason([failure.code for failure in failures(retry)])
        )

    def _configured(self, failure: Failure) -> bool:
        assembly = self._replay.assembly
        if failure.part == "runner":
            return failure.name in assembly.runners
        return any(metric.name == failure.name for metric in assembly.metrics)

    async def _restore(self, entry: Entry, retry: Retry) -> None:
        if not retry.conversations:
            await asyncio.to_thread(self._origins.restore, retry)
            entry.size += len(repr(retry.conversations))

    def _with_history(self, entry: Entry, retry: Retry) -> Retry:
        def find(result_id: str) -> Retry | None:
            found = self._backlog.get(result_id.encode(errors="replace"))
            return found.retry if found else None

        if (filled := whole(retry, find)) is None:
            raise BlockedError("its history is gone, so it waits for its session's retry")
        entry.size += retry.earlier_history.characters if retry.earlier_history else 0
        return filled

    async def _take_turns(self, work: Work, session: StoredConversation) -> None:
        """A gathered session's retry has its turns as the worker left them. Their own retries
        have their histories, and whatever earlier replays have finished."""
        for number, step in enumerate(session.steps):
            entry = self._backlog.get(turn_key(session, step))
            own = entry.retry if entry else None
            if entry is None or own is None or own.kind != "turn" or own.source != step.source:
                continue
            work.turns.append(entry)
            try:
                await self._restore(entry, own)
            except BlockedError:
                continue  # The session's copy of the turn will do.
            turn = own.conversations[0]
            if completeness(latest := turn.steps[0]) < completeness(step):
                continue
            work.caught_up |= completeness(latest) > completeness(step)
            # A part of a history is of no use, and the session's own turns give all of it.
            keeps_history = has_failed(latest) and own.earlier_history is None
            changes: dict[str, object] = {} if keeps_history else {"history": None}
            if latest.batch.context is None and turn.metadata.context != session.metadata.context:
                changes["context"] = turn.metadata.context
            session.steps[number] = replace(latest, batch=latest.batch.model_copy(update=changes))

    def write(self, result: Result) -> Confirmation:
        work = self._working.get(result.id)
        if work is not None and result.kind == "session" and work.retry.scores:
            # For a metric added since, this is a mean of only the turns that were retried.
            known = work.retry.scores
            result.scores = {name: score for name, score in result.scores.items() if name in known}
        return self._outputs.write(result)

    def retry(self, record: Retry) -> Confirmation:
        work = self._working.get(record.id)
        if work is not None and record.finished:
            # `settle` writes it, but only for a turn whose session may still need it.
            work.retry.conversations = record.conversations
            return None
        if work is not None:
            work.again, record = record, linked(record, work.earlier_history)
        return self._outputs.retry(record)

    async def settle(self, delivery: Delivery) -> None:
        """The result is confirmed by now, and so is the next retry if there is one."""
        work: Work = delivery.message
        del self._working[work.retry.id]
        # The turns go first: without their session's retry, they would be done all over again.
        await self._delete(work.turns)
        if work.again is not None:
            self._count(work, Status.FAILED, failures(work.again))
            return
        if self._gathered(work.retry):
            finished = work.retry.model_copy(update={"finished": True})
            await asyncio.shield(self._outputs.retry(linked(finished, work.earlier_history)))
        else:
            await self._delete([work.entry])
        self._count(work, Status.DONE, [])

    def _gathered(self, retry: Retry) -> bool:
        """Whether it is a turn whose session's retry is still to come."""
        reader, turn = self._replay.inputs.get(_topic(retry) or ""), retry.conversations[0]
        if retry.kind != "turn" or reader is None or reader.config.session_idle is None:
            return False
        return turn.shadow_of is None and turn.metadata.session_id != turn.steps[0].batch.qa_id

    async def _delete(self, entries: list[Entry]) -> None:
        tombstone = self._marks.tombstone
        await asyncio.gather(*(tombstone(each.key, *at) for each in entries for at in each.places))

    def _count(self, work: Work, status: Status, missing: list[Failure]) -> None:
        """A session's turns share its status, each as the retry that it is on the topic."""
        turns = [turn for turn in work.turns if turn.retry and not turn.retry.finished]
        for entry in (work.entry, *turns):
            self._progress.done += 1
            self._progress.add(status, _names(missing), self._place(entry), _detail(missing))

    def _place(self, entry: Entry) -> object:
        partition, offset = entry.places[0]
        own = f"{self._replay.config.outputs.retries}:{partition}:{offset}"
        return (entry.retry and entry.retry.source) or own


def turn_key(session: StoredConversation, step: StoredStep) -> bytes:
    assistant, session_id = session.metadata.assistant_id, session.metadata.session_id
    parts = session.namespace, assistant, session_id, step.batch.qa_id, session.shadow_of
    return result_id("turn", *parts).encode()


def _topic(retry: Retry) -> str | None:
    return retry.source.topic if isinstance(retry.source, RecordSource) else None


def _names(missing: list[Failure]) -> str:
    return ", ".join(sorted(set(map(str, missing))))


def _detail(missing: list[Failure]) -> str:
    return missing[0].detail if missing else ""
