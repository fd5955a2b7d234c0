"""One turn's way through the engine: answer, score, write, follow up. Then a session's.

Each turn, session or tournament is a job: a coroutine that starts at once, and gets a task of its
own only when it has to wait. Until then, the jobs that were started together go from stage to stage
together. A job first joins its session's queues, so those keep the order in which messages came.
"""

import asyncio
import time
from collections.abc import Coroutine, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from sys import getsizeof
from typing import Any

from evalstream.coroutines import Lockstep, enter_task
from evalstream.engine import records
from evalstream.engine.capacity import Capacity, Claim
from evalstream.engine.dispatch import Dispatcher
from evalstream.engine.engine import Engine
from evalstream.engine.order import Order
from evalstream.engine.ports import Confirmation, Mode, Sink
from evalstream.engine.privacy import Masker, fit_evidence
from evalstream.engine.scoring import Scorer
from evalstream.engine.selecting import sampled
from evalstream.engine.sessions import GatheredSession, Gatherer
from evalstream.engine.settling import Settler
from evalstream.engine.shadows import Shadows
from evalstream.engine.threads import Aside
from evalstream.engine.tournaments import Entrants, answered
from evalstream.engine.traces import OpenTrace, TraceGatherer
from evalstream.engine.transcript import Transcript
from evalstream.model.conversation import (
    Batch,
    ChatMessage,
    Item,
    LoneTurn,
    ModelCall,
    StreamedBatch,
    metadata_of,
)
from evalstream.model.footprint import of_batch
from evalstream.model.result import ClosedBy, Result
from evalstream.model.settings import InputOptions
from evalstream.model.stored import Retry
from evalstream.model.turn import Turn
from evalstream.model.work import Delivery, Known, Scores, SessionWork, TurnWork, has_error

Job = Coroutine[Any, Any, None]

# A very long message lets other work run after this many of its turns.
_TURNS_BETWEEN_PAUSES = 64


class Pipeline:
    def __init__(
        self,
        engine: Engine,
        mode: Mode,
        sink: Sink,
        gatherer: Gatherer,
        traces: TraceGatherer,
        capacity: Capacity,
        dispatcher: Dispatcher,
        settler: Settler,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._runners, self._observer = engine.runners, engine.observer
        self._repeats_context = engine.privacy.include_context
        self._sink, self._gatherer, self._capacity = sink, gatherer, capacity
        self._dispatcher, self._settler, self._tasks = dispatcher, settler, tasks
        self._traces, self._passes_traces_on = traces, mode.pass_traces_on
        self._lockstep = Lockstep(tasks)
        aside = Aside()
        self._masker = masker = Masker(engine.privacy, engine.metrics, aside)
        self._scorer = Scorer(engine.metrics, masker, engine.observer, mode, dispatcher, aside)
        self._gathers_always = mode.gather_always and self._scorer.scores_sessions
        self._answer_order, self._result_order = Order(), Order()

        self._shadows: Shadows | None = None
        self.entrants: Entrants | None = None
        if engine.shadows:
            most_bytes = engine.limits.in_flight_bytes // len(engine.shadows)
            self._shadows = Shadows(
                engine.shadows, masker, engine.observer, most_bytes, may_skip=mode.skip_slow_shadows
            )
        elif self._scorer.scores_tournaments:
            self.entrants = Entrants(engine.limits)

    # What a message sets off.

    async def start_message(self, delivery: Delivery, options: InputOptions) -> None:
        """Start a message's jobs. It goes to the settler when the last of them has ended."""
        claim = self._capacity.claim(delivery, delivery.footprint())
        if delivery.retry is not None:
            await self._start_retry(claim, delivery.retry)
        elif delivery.spans is not None:
            claim.scored, confirmation = self._traces.add(delivery, delivery.spans, options)
            self._settler.wrote(confirmation)
        for label in delivery.labels:
            claim.scored = True
            self._settler.wrote(self._sink.label(self._masker.publishable_label(label)))
        await self._start_items(claim, delivery, options)
        self._end_job(claim)

    async def start_trace(self, trace: OpenTrace) -> None:
        """Read a trace that has just been closed, and start its turn or pass it on."""
        delivery, decided = self._traces.read(trace)
        claim = self._capacity.claim(None, delivery.footprint())
        claim.closed, claim.held = [trace.keys], trace.held
        self._settler.wrote(decided)
        self._observer.trace_closed(delivery, trace.closed_by)
        if delivery.error is not None or (delivery.items and self._passes_traces_on):
            self._start(claim, self._hand_over(delivery, decided))
        else:
            await self._start_items(claim, delivery, trace.partition.options)
        self._end_job(claim)

    async def _start_items(self, claim: Claim, delivery: Delivery, options: InputOptions) -> None:
        for index, item in enumerate(delivery.items):
            if index and index % _TURNS_BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)
            session = _work_for(item, delivery, options)
            session.arrival = claim.number
            if options.sample < 1 and not sampled(session.key, options.sample):
                continue
            if not isinstance(item, StreamedBatch):
                await self._start_whole(claim, session, _known_scores(delivery.known, session))
            elif item.batch.end_of_session and _is_bare(item.batch):
                if ended := self._gatherer.end(session, delivery.partition):
                    self._start_closed(claim, ended)
            elif (self._gathers_always or options.session_idle) and _has_session(item):
                self._start_gathered(claim, session, delivery, index)
            else:
                self._start(claim, self._turn(claim, session, session.turns[0]))
        delivery.items = []  # The jobs have them, so they needn't be kept until the ack.

    def start_session(self, gathered: GatheredSession) -> None:
        """Score a session that no message closed, such as one that went idle."""
        claim = self._capacity.claim(None, 0)
        self._start_closed(claim, gathered)
        self._end_job(claim)

    def start_tournament(self, contestants: Sequence[SessionWork]) -> None:
        claim = self._capacity.claim(None, sum(each.footprint() for each in contestants))
        self._start(claim, self._tournament(contestants, {}))
        self._end_job(claim)

    def _start_gathered(
        self, claim: Claim, session: SessionWork, delivery: Delivery, index: int
    ) -> None:
        key = self._gatherer.store.new_key(delivery, index)
        earlier, gathered = self._gatherer.add(session, key, delivery)
        if earlier is not None:
            self._start_closed(claim, earlier)
        # Turns that only share a fallback id are not one conversation, so they have no history.
        transcript = gathered.transcript if session.key == session.metadata.session_id else None
        turn = self._turn(claim, session, session.turns[0], transcript, store_as=(gathered, key))
        self._start(claim, turn)
        if gathered.closed_by is not None:
            self._start_closed(claim, gathered)

    def _start_closed(self, claim: Claim, gathered: GatheredSession) -> None:
        # It no longer counts as open. Its turns stay in the store, and are decoded beside that.
        self._capacity.grow(claim, 2 * gathered.held)
        self._start(claim, self._gathered_session(claim, gathered))

    async def _start_whole(
        self, claim: Claim, session: SessionWork, known: Scores, closed_by: ClosedBy = "complete"
    ) -> None:
        transcript = Transcript()
        if self._repeats_context:
            self._capacity.grow(claim, getsizeof(session.metadata.context) * len(session.turns))
        for number, work in enumerate(session.turns, 1):
            self._start(claim, self._turn(claim, session, work, transcript, alone=False))
            if number % _TURNS_BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)
        self._start(claim, self._whole_session(claim, session, known, closed_by))

    async def _start_retry(self, claim: Claim, retry: Retry) -> None:
        sessions = [SessionWork.from_stored(stored) for stored in retry.conversations]
        for session in sessions:
            session.arrival = claim.number
        first = sessions[0]
        first.attempt = retry.attempts + 1
        for work in first.turns:
            work.written = bool(work.scores) and not work.failed
        if retry.kind == "turn":
            self._start(claim, self._turn(claim, first, first.turns[0]))
        elif retry.kind == "session":
            await self._start_whole(claim, first, retry.scores, retry.closed_by or "complete")
        else:
            self._start(claim, self._tournament(sessions, retry.scores))

    def _start(self, claim: Claim, job: Job) -> None:
        self._capacity.add_job(claim)
        self._lockstep.start(self._run_job(claim, job))

    async def _run_job(self, claim: Claim, job: Job) -> None:
        await job
        self._end_job(claim)

    def _end_job(self, claim: Claim) -> None:
        self._capacity.end_job(claim)
        if not claim.jobs:
            self._settler.add(claim)

    # The jobs.

    async def _turn(
        self,
        claim: Claim | None,
        session: SessionWork,
        work: TurnWork,
        transcript: Transcript | None = None,
        *,
        alone: bool = True,
        store_as: tuple[GatheredSession, str] | None = None,
    ) -> None:
        """`transcript` is None when the session's earlier turns are unknown. A turn that is not
        `alone` came in a whole session, which is retried and followed up as a whole. A shadow's
        turn has no `claim`, since its own queue bounds it."""
        queue, runner = _queue_of(session), session.options.runner
        place = self._result_order.join(queue)

        # 1. Answer. A session's turns go one at a time, since each is the history of the next.
        history = None
        if runner is not None or transcript is not None:
            answering = self._answer_order.join(queue)
            if not answering.is_first:
                await self._wait_for(answering.until_first(), claim, then_calls=True)
            if transcript is not None:
                history = transcript.before(work.batch)
                # A history that came with the message is new each time, and is not worth keeping.
                if work.batch.history is None:
                    session.masked = transcript.masked
            if runner is not None:
                await self._answer(claim, session, work, history)
            if transcript is not None:
                transcript.add(work.batch)
            self._answer_order.leave(answering)

        # 2. Score. This needs no order, so a session's turns are scored side by side.
        await self._lockstep.next_stage()
        turn = Turn.of(session.metadata, work.batch, history)
        max_age = session.options.max_age
        stale = max_age is not None and _older(work.event_time, max_age)
        if not work.written:
            work.scores = await self._scorer.turn(session, work, turn, stale)
        await self._lockstep.next_stage()
        result = records.turn_result(session, work)
        if self._masker.changes_results:
            reference = turn.ground_truth_assistant
            result = await self._publishable(session, result, turn.context, reference)
        else:
            fit_evidence(result)

        # 3. Write, after the session's earlier results.
        await self._lockstep.next_stage()
        if not place.is_first:
            await self._wait_for(place.until_first(), claim, then_calls=False)
        if not work.written:
            self._write(result, stale)
            if store_as is not None:
                self._settler.wrote(self._gatherer.keep(*store_as, session))
            if alone and (work.failed or session.attempt > 1):
                retry = records.retry_of(result, [_detached(session, turn)], not work.failed)
                self._write_retry(store_as[0].shortened(retry) if store_as else retry)

            # 4. Follow up: hand the turn to the shadows, or enter it for a tournament.
            if alone and (self._shadows or self.entrants):
                self._follow_up(claim, _detached(session, turn), stale=stale, whole=False)
        self._result_order.leave(place)

    async def _answer(
        self,
        claim: Claim | None,
        session: SessionWork,
        work: TurnWork,
        history: list[ChatMessage] | None,
    ) -> None:
        """Fill in the answer, if it is missing."""
        runner = self._runners.get(session.options.runner or "")
        asked, turn = work.batch, Turn.of(session.metadata, work.batch, history)
        if runner is None or turn.answered or (work.runner_call and work.runner_call.success):
            return
        if turn.refused:  # That was production's answer.
            return
        await enter_task()
        ticket = self._dispatcher.runner_ticket(session.arrival, self._scorer.in_sample(session))
        batch, work.runner_call = await ticket.run(
            runner.answer(
                asked,
                turn.session_id,
                context=turn.context,
                system_prompt=turn.system_prompt,
                history=turn.history,
                attributes=turn.attributes,
            )
        )
        # The turn stays the one that was asked, whatever else the runner changed.
        work.batch = batch.model_copy(update={"qa_id": turn.qa_id, "query": turn.query})
        if work.batch.model_call is turn.model_call:  # It was about the log's own call.
            work.batch.model_call = None
        work.scores = {}
        if claim is not None:
            self._capacity.grow(claim, max(0, of_batch(work.batch) - of_batch(asked)))
        self._dispatcher.call_ended(session.arrival)
        self._observer.runner_called(work.runner_call)

    async def _hand_over(self, trace: Delivery, decided: Confirmation) -> None:
        await enter_task()
        await self._traces.until_binding(decided)
        if trace.error is not None:
            await self._settler.report(trace)
        else:
            self._settler.wrote(self._sink.pass_on(trace))

    async def _whole_session(
        self, claim: Claim | None, session: SessionWork, known: Scores, closed_by: ClosedBy
    ) -> None:
        place = self._result_order.join(_queue_of(session))
        if not place.is_first:
            await self._wait_for(place.until_first(), claim, then_calls=True)
        max_age = session.options.max_age
        stale = max_age is not None and _older(session.event_time, max_age)
        await self._score_session(session, known, closed_by, stale)
        self._follow_up(claim, session, stale=stale, whole=True)
        self._result_order.leave(place)

    async def _gathered_session(self, claim: Claim, gathered: GatheredSession) -> None:
        place = self._result_order.join((*gathered.key, None))
        if not place.is_first:
            await self._wait_for(place.until_first(), claim, then_calls=True)
        # Turns that only share a fallback id have queues of their own, and may still be running.
        if all_stored := self._gatherer.until_stored(gathered):
            await self._wait_for(all_stored, claim, then_calls=True)
        session, rejections = self._gatherer.load(gathered)
        self._settler.wrote(rejections)
        if session is not None:
            session.arrival = claim.number
            self._capacity.grow(claim, max(0, session.footprint() - gathered.held))
            # A session is at least `session_idle` old by the time it closes.
            max_age, idle = session.options.max_age, session.options.session_idle or 0
            stale = max_age is not None and _older(session.event_time, max_age + idle)
            known = _known_scores(gathered.known, session)
            await self._score_session(session, known, gathered.closed_by or "idle", stale)
        claim.closed = [*claim.closed, gathered.stored_keys]
        self._result_order.leave(place)

    async def _score_session(
        self, session: SessionWork, known: Scores, closed_by: ClosedBy, stale: bool
    ) -> None:
        # A repeated turn counts once, as its latest self.
        latest = {work.batch.qa_id: work for work in session.turns}
        distinct = replace(session, turns=list(latest.values()))
        scores = await self._scorer.session(distinct, known, stale)
        result = records.session_result(distinct, scores, closed_by)
        self._write(await self._publishable(session, result, session.metadata.context), stale)
        if has_error(scores) or any(work.failed for work in session.turns):
            self._write_retry(records.retry_of(result, [session]))

    async def _tournament(self, contestants: Sequence[SessionWork], known: Scores) -> None:
        scores = await self._scorer.tournament(contestants, known)
        first = contestants[0]
        context = Turn.of(first.metadata, first.turns[0].batch).context
        result = records.tournament_result(contestants, scores)
        self._write(await self._publishable(first, result, context), stale=False)
        if has_error(scores):
            self._write_retry(records.retry_of(result, contestants))

    async def _publishable(
        self, session: SessionWork, result: Result, context: str, reference: str = ""
    ) -> Result:
        with self._dispatcher.computing(session.arrival):
            return await self._masker.publishable(result, context, reference)

    def _write(self, result: Result, stale: bool) -> None:
        self._settler.wrote(self._sink.write(result))
        self._settler.add((result, stale))

    def _write_retry(self, retry: Retry) -> None:
        self._settler.wrote(self._sink.retry(retry))

    def _follow_up(
        self, claim: Claim | None, session: SessionWork, *, stale: bool, whole: bool
    ) -> None:
        if claim is None or session.attempt > 1:
            return  # A shadow has no shadows of its own, and a retry has been followed up before.
        if self.entrants is not None:
            self.entrants.enter(session)
        elif self._shadows and (
            candidates := self._shadows.begin(session, stale=stale, whole=whole)
        ):
            shadowing = self._shadow(self._shadows, session, candidates, whole)
            claim.shadows = [*claim.shadows, self._tasks.create_task(shadowing)]

    async def _shadow(
        self, shadows: Shadows, production: SessionWork, candidates: list[SessionWork], whole: bool
    ) -> Confirmation:
        """Have the candidates answer and be scored as production was, and then play production in
        a tournament. Gives the confirmation of the last write."""
        jobs: list[Job] = []
        for session in candidates:
            transcript = Transcript() if whole else None
            jobs += (
                self._turn(None, session, w, transcript, alone=not whole) for w in session.turns
            )
            if whole:
                jobs.append(self._whole_session(None, session, {}, "complete"))
        confirmation: Confirmation = None

        async def run(job: Job) -> None:
            nonlocal confirmation
            await job
            confirmation = self._settler.latest

        try:
            if len(jobs) == 1:
                await run(jobs[0])
            else:
                # Tasks start in the order in which they are made, so the jobs queue in theirs.
                async with asyncio.TaskGroup() as tasks:
                    for job in jobs:
                        tasks.create_task(run(job))
        finally:
            for job in jobs:
                job.close()  # One that was cancelled before it began would warn of that.
        for session in candidates:
            shadows.end(session)
        contestants = [each for each in (production, *candidates) if answered(each)]
        if self._scorer.scores_tournaments and len(contestants) > 1:
            await run(self._tournament(contestants, {}))
        return confirmation

    async def _wait_for(
        self, earlier: asyncio.Future[None], claim: Claim | None, *, then_calls: bool
    ) -> None:
        if claim is not None:
            await self._capacity.block(claim, earlier, then_calls=then_calls)
        else:
            await enter_task()
            await earlier


def _work_for(item: Item, delivery: Delivery, options: InputOptions) -> SessionWork:
    origin, seconds = delivery.origin, delivery.timestamp
    sent = None if seconds is None else datetime.fromtimestamp(seconds, UTC)
    if isinstance(item, StreamedBatch):
        metadata, batch = item.metadata, item.batch
        key = batch.qa_id if type(item) is LoneTurn else metadata.session_id
        event_time = batch.event_time or sent
        turns = [TurnWork(batch, origin, event_time)]
    else:
        metadata, key = metadata_of(item), item.session_id
        turns = [TurnWork(batch, origin, batch.event_time or sent) for batch in item.conversation]
        event_time = turns[-1].event_time if turns else sent
    session = SessionWork(metadata, turns, key, options, origin, event_time)
    if delivery.known:
        for work in turns:
            if known := delivery.known.get(records.id_of("turn", session, work.batch.qa_id)):
                work.scores, work.runner_call = known
    return session


def _known_scores(known: Mapping[str, Known] | None, session: SessionWork) -> Scores:
    found = known and known.get(records.id_of_session(session))
    return found.scores if found else {}


def _queue_of(session: SessionWork) -> tuple[str, str, str, str | None]:
    assistant = session.metadata.assistant_id
    return session.options.namespace, assistant, session.key, session.shadow_of


def _detached(session: SessionWork, turn: Turn) -> SessionWork:
    """A single turn with its gathered history in it, to be worked on away from its session."""
    if turn.history is session.turns[0].batch.history:
        return session
    return session.with_history(turn.history)


def _older(event_time: datetime | None, max_age: float) -> bool:
    return event_time is not None and time.time() - event_time.timestamp() > max_age


def _is_bare(batch: Batch) -> bool:
    """Whether it holds no turn. One with no text may still be a tool call, or a refusal."""
    is_refusal = isinstance(batch.model_call, ModelCall) and batch.model_call.refused
    has_calls = bool(batch.agentic and batch.agentic.get("tools_used"))
    return not (batch.query or batch.assistant or has_calls or is_refusal)


def _has_session(item: Item) -> bool:
    """False for a turn whose own id stands in for a session's."""
    return not (isinstance(item, LoneTurn) and item.metadata.session_id == item.batch.qa_id)
