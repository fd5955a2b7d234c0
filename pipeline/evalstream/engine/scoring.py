"""Which metrics are called on a turn, a session or a tournament, and where each call runs."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

from evalstream.coroutines import WouldWaitError, enter_task
from evalstream.engine.dispatch import Dispatcher, Ticket, close_all
from evalstream.engine.measuring import (
    failure,
    is_built_in,
    measure,
    measure_at_once,
    named_in_stack,
)
from evalstream.engine.ports import Mode, Observer
from evalstream.engine.privacy import Masker
from evalstream.engine.selecting import Auditor, about_question, question_of, sampled, selectors
from evalstream.engine.threads import LARGE_TEXT, Aside
from evalstream.engine.transcript import turns_of
from evalstream.errors import CallError
from evalstream.llm.judge import paying_metric
from evalstream.metrics.base import Metric
from evalstream.metrics.judged.base import JudgedMetric, plan_call
from evalstream.metrics.selection import NOT_SELECTED, in_order, reads_question
from evalstream.model.footprint import footprint
from evalstream.model.result import Score, unchecked
from evalstream.model.turn import Turn
from evalstream.model.work import WITHHELD, Scores, SessionWork, TurnWork

log = logging.getLogger("evalstream")

_MetricCall = tuple[Metric, Callable[..., Any], tuple[Any, ...]]
"""A metric, one of its methods, and the arguments. The first of those is the turn or turns."""

_PENDING = Score.error("unfinished")


class Scorer:
    """Keeps the scores that it is given, and computes only those that are missing."""

    def __init__(
        self,
        metrics: Sequence[Metric],
        masker: Masker,
        observer: Observer,
        mode: Mode,
        dispatcher: Dispatcher,
        aside: Aside,
    ) -> None:
        metrics = in_order(metrics)
        self._selectors = selectors(metrics)
        self._auditors = {n: s for n, s in self._selectors.items() if isinstance(s, Auditor)}
        self._deciding = {name for each in self._selectors.values() for name in each.waits_for}
        self._on_question = {metric.name for metric in metrics if reads_question(metric)}
        self._turn_metrics = [metric for metric in metrics if metric.scope == "turn"]
        self._session_metrics = [metric for metric in metrics if metric.scope != "tournament"]
        self._tournament_metrics = [metric for metric in metrics if metric.scope == "tournament"]
        self.scores_sessions = bool(self._session_metrics)
        self.scores_tournaments = bool(self._tournament_metrics)
        # A judged metric's text may have to be masked first, which is not done in place.
        self._instant = {m.name for m in metrics if declares_instant(m) and not m.judged}
        self._built_in = {m.name for m in metrics if is_built_in(m)}
        self._masker, self._observer, self._mode = masker, observer, mode
        self._dispatcher, self._aside = dispatcher, aside

    async def turn(self, session: SessionWork, work: TurnWork, turn: Turn, stale: bool) -> Scores:
        known, unanswered = work.scores, work.runner_failed
        scores, is_large, metrics = known.copy(), _is_large(turn), self._turn_metrics
        # A metric whose `when` names a score that is still to come waits for the next round.
        while metrics:
            slow: list[_MetricCall] = []
            large: list[_MetricCall] = []
            later: list[Metric] = []
            for metric in metrics:
                name, shown = metric.name, turn
                if known and _is_final(known.get(name)):
                    continue
                if name in self._selectors and self._left_out(metric, session, work, scores, later):
                    continue
                if name in self._on_question:
                    unscored = lacking(metric, shown := question_of(turn))
                elif unanswered:
                    unscored = skipped(metric, "runner_failed")
                else:
                    unscored = lacking(metric, turn)
                if unscored := unscored or self._declined(metric, session, stale, shown):
                    scores[name] = unscored
                elif is_large and name in self._instant and name in self._built_in:
                    # Only our own metrics are known to be safe in a thread.
                    scores[name] = _PENDING
                    large.append((metric, metric.score, (shown,)))
                else:
                    self._begin(session, (metric, metric.score, (shown,)), scores, slow)
            if large:
                with self._dispatcher.computing(session.arrival):
                    for name, score, seconds in await self._aside.call(_measure_each, large):
                        self._record(name, score, seconds, scores)
            if slow:
                await self._finish(session, slow, scores)
            metrics = later
        for name in self._on_question:
            scores[name] = about_question(scores[name])
        for name, auditor in self._auditors.items():
            scores[name] = auditor.with_picks(scores[name], session, work, scores)
        return scores

    async def session(self, session: SessionWork, known: Scores, stale: bool) -> Scores:
        works, turns = session.turns, turns_of(session)
        unanswered = any(work.runner_failed for work in works)
        scores: Scores = {}
        metrics = self._session_metrics
        while metrics:
            slow: list[_MetricCall] = []
            later: list[Metric] = []
            for metric in metrics:
                name = metric.name
                of_turns = [_comparable(metric, work.scores.get(name)) for work in works]
                withheld = next(filter(_is_withheld, of_turns), None)
                if metric.scope == "session" and _is_final(known.get(name)):
                    scores[name] = known[name]
                elif withheld or not works:
                    scores[name] = withheld or skipped(metric, "no_turns")
                elif metric.scope == "turn":
                    # Never taken from `known`: a mean is free, and its turns may have changed.
                    read = [*map(question_of, turns)] if name in self._on_question else turns
                    scores[name] = await self._mean(session, metric, read, of_turns)
                elif self._left_out(metric, session, None, scores, later):
                    continue
                elif unanswered:
                    scores[name] = skipped(metric, "runner_failed")
                elif declined := self._declined(metric, session, stale, turns):
                    scores[name] = declined
                else:
                    self._begin(session, (metric, metric.score_session, (turns, [])), scores, slow)
            if slow:
                await self._finish(session, slow, scores)
            metrics = later
        return scores

    async def tournament(self, contestants: Sequence[SessionWork], known: Scores) -> Scores:
        scores, last = known.copy(), contestants[-1]
        slow: list[_MetricCall] = []
        turns = [turns_of(each) for each in contestants]
        metric: Any
        for metric in self._tournament_metrics:
            if _is_final(known.get(metric.name)):
                continue
            if self._left_out(metric, contestants[0], None, scores, []):
                continue
            if declined := self._declined(metric, contestants[0], False, None):
                scores[metric.name] = declined
            else:
                self._begin(last, (metric, metric.play, (turns,)), scores, slow)
        if slow:
            await self._finish(last, slow, scores)
        return scores

    def in_sample(self, session: SessionWork) -> list[Metric]:
        """The metrics whose sample takes in this session's turns."""
        return [metric for metric in self._turn_metrics if sampled(session.key, metric.sample)]

    def _left_out(
        self,
        metric: Metric,
        session: SessionWork,
        work: TurnWork | None,
        scores: Scores,
        later: list[Metric],
    ) -> bool:
        """Whether the metric's selection keeps it from being called now. Then it has been given
        its score, or else added to `later`."""
        if (selector := self._selectors.get(metric.name)) is None:
            return False
        earlier = [scores[name] for name in selector.waits_for]
        if not selector.matches(session, work):
            scores[metric.name] = skipped(metric, NOT_SELECTED)
        elif any(score is _PENDING for score in earlier):
            scores[metric.name] = _PENDING
            later.append(metric)
        elif withheld := next(filter(_is_withheld, earlier), None):
            if self._mode.dry_run and "why" not in withheld.details:
                return False  # It may be selected, so it counts toward the cost.
            scores[metric.name] = skipped(metric, WITHHELD, **withheld.details)
        elif not selector.follows(session, work, scores):
            scores[metric.name] = skipped(metric, NOT_SELECTED)
        else:
            return False
        return True

    def _declined(
        self, metric: Metric, session: SessionWork, stale: bool, shown: Turn | list[Turn] | None
    ) -> Score | None:
        """The score of a metric that could be called, but isn't to be."""
        if metric.sample < 1 and not sampled(session.key, metric.sample):
            return skipped(metric, "not_sampled")
        if stale and metric.judged:
            return skipped(metric, "stale")
        name = metric.name
        # A dry run needs the free scores that decide which others are paid for.
        if not self._mode.dry_run or name in self._deciding & self._instant & self._built_in:
            return None
        if shown and isinstance(metric, JudgedMetric):
            plan_call(metric, shown)
        return skipped(metric, WITHHELD)

    async def _mean(
        self, session: SessionWork, metric: Metric, turns: list[Turn], scores: list[Score]
    ) -> Score:
        """Not timed, or it would hide how long the metric's real calls take."""
        if type(metric).score_session is Metric.score_session:
            return measure_at_once(metric, metric.score_session, (turns, scores))
        await enter_task()
        shown = await self._for_judges(session, turns) if metric.judged else turns
        method = self._traceable(metric, metric.score_session, session)
        return await measure(metric, method, shown, scores)

    def _begin(
        self, session: SessionWork, call: _MetricCall, scores: Scores, slow: list[_MetricCall]
    ) -> None:
        """Make an instant call now. Add any other to `slow`."""
        metric, method, arguments = call
        name = metric.name
        if name not in self._built_in:
            method = self._traceable(metric, method, session)
        if name in self._instant:
            started = perf_counter()
            try:
                score = measure_at_once(metric, method, arguments)
                self._record(name, score, perf_counter() - started, scores)
                return
            except WouldWaitError:
                self._instant.remove(name)
                log.warning("The metric %s waits, so it should not declare `instant`.", name)
        scores[name] = _PENDING  # Holds its place, so that the scores keep the metrics' order.
        slow.append((metric, method, arguments))

    def _traceable(
        self, metric: Metric, method: Callable[..., Any], session: SessionWork
    ) -> Callable[..., Any]:
        if metric.name in self._built_in or session.origin is None:
            return method
        return named_in_stack(method, session.origin)

    async def _finish(self, session: SessionWork, slow: list[_MetricCall], scores: Scores) -> None:
        """Make the calls that wait, side by side."""
        await enter_task()
        started = perf_counter()
        # Before it takes a judge's places, which a large text would keep from other turns.
        if self._masker.masks and any(call[0].judged for call in slow):
            # Local metrics see the real text: `pii` could find nothing in a masked one.
            real = {id(a[0]): a[0] for m, _, a in slow if m.judged}
            shown = {key: await self._for_judges(session, each) for key, each in real.items()}
            slow = [(m, f, (shown[id(a[0])], *a[1:]) if m.judged else a) for m, f, a in slow]
        tickets = await self._dispatcher.admit(session.arrival, [call[0] for call in slow])

        async def make(call: _MetricCall, ticket: Ticket | None) -> None:
            score = await _measure_with(ticket, *call)
            self._record(call[0].name, score, perf_counter() - started, scores)
            self._dispatcher.call_ended(session.arrival)

        try:
            if len(slow) == 1:
                await make(slow[0], tickets[0])
                return
            async with asyncio.TaskGroup() as tasks:
                for call, ticket in zip(slow, tickets, strict=True):
                    tasks.create_task(make(call, ticket))
        finally:
            close_all(tickets)

    async def _for_judges(self, session: SessionWork, turns: Any) -> Any:
        with self._dispatcher.computing(session.arrival):
            return await self._masker.for_judges(turns, session.masked)

    def _record(self, name: str, score: Score, seconds: float, scores: Scores) -> None:
        if score.status == "skipped" and score.reason in self._mode.retry_skips:
            code, details = str(score.reason), {"detail": self._mode.retry_skips[str(score.reason)]}
            score = Score(status="error", reason=code, version=score.version, details=details)
            self._observer.skip_made_error(code)
        scores[name] = score
        self._observer.metric_timed(name, seconds)


async def _measure_with(
    ticket: Ticket | None, metric: Metric, method: Callable[..., Any], arguments: tuple[Any, ...]
) -> Score:
    if ticket is None:
        return await measure(metric, method, *arguments)
    if ticket.line is not None and not ticket.has_place:
        ticket.close()
        return failure(metric, ticket.deferral())
    paying = paying_metric.set(metric.name)
    try:
        return await ticket.run(measure(metric, method, *arguments))
    except CallError as deferral:
        return failure(metric, deferral)
    finally:
        paying_metric.reset(paying)


def _measure_each(calls: list[_MetricCall]) -> list[tuple[str, Score, float]]:
    measured = []
    for call in calls:
        started = perf_counter()
        measured.append((call[0].name, measure_at_once(*call), perf_counter() - started))
    return measured


def _is_large(turn: Turn) -> bool:
    texts = len(turn.query) + len(turn.assistant) + len(turn.context)
    texts += len(turn.system_prompt or "")
    tools = footprint(turn.agentic) if turn.agentic else 0
    return texts + len(turn.ground_truth_assistant) + tools > LARGE_TEXT


def declares_instant(metric: Metric) -> bool:
    """A subclass that writes its own method inherits `instant` from code that it has replaced."""
    method = "score" if metric.scope == "turn" else "score_session"
    for declared in map(vars, (metric, *type(metric).__mro__)):
        if "instant" in declared or method in declared:
            return bool(declared.get("instant"))
    return False


def skipped(metric: Metric, code: str, **details: Any) -> Score:
    if not isinstance(code, str):
        raise TypeError(f"A skip's code must be text, not {type(code).__name__}.")
    unmeasured = {"status": "skipped", "value": None, "passed": None, "reason": code}
    return unchecked(Score, unmeasured | {"version": metric.version, "details": details})


def lacking(metric: Metric, turn: Turn) -> Score | None:
    """The score of a turn that lacks one of the metric's needs, or that `lacks` fails on."""
    try:
        code = metric.lacks(turn)
        return skipped(metric, code) if code else None
    except (Exception, asyncio.CancelledError, SystemExit) as error:
        return failure(metric, error)


def _comparable(metric: Metric, score: Score | None) -> Score:
    """A session may stay open across a change of config, and a mean must not mix versions."""
    if score is None or score.version != metric.version:
        return skipped(metric, "other_version")
    return score


def _is_withheld(score: Score) -> bool:
    return score.status == "skipped" and score.reason == WITHHELD


def _is_final(score: Score | None) -> bool:
    """Whether a known score stands. One that failed or had no answer is computed again, and so is
    one that was not selected, since the score that decided that may have failed."""
    if score is None or score.status == "error":
        return False
    return not (score.status == "skipped" and score.reason in ("runner_failed", NOT_SELECTED))
