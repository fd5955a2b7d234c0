"""Calling the metrics on a turn, a session or a tournament. Whatever they do ends as a score."""

import asyncio
import hashlib
import inspect
import logging
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

from pydantic_core import to_jsonable_python

from evalstream.coroutines import WouldWaitError, enter_task, run_at_once
from evalstream.engine.ports import Mode, Observer
from evalstream.engine.privacy import Privacy
from evalstream.engine.threads import Threads
from evalstream.engine.transcript import turns_of
from evalstream.errors import CodedError
from evalstream.metrics.base import Metric
from evalstream.model.result import Score, unchecked
from evalstream.model.text import mend, one_line
from evalstream.model.turn import Turn
from evalstream.model.work import WITHHELD, Scores, SessionWork, TurnWork

log = logging.getLogger("evalstream")

_MetricCall = tuple[Metric, Callable[..., Any], tuple[Any, ...]]
"""A metric, one of its methods, and the arguments."""

_PENDING = Score.error("unfinished")


class Scorer:
    """Keeps the scores that it is given, and computes only those that are missing."""

    def __init__(
        self, metrics: Sequence[Metric], privacy: Privacy, observer: Observer, mode: Mode
    ) -> None:
        self.calls_ended = 0
        self._turn_metrics = [metric for metric in metrics if metric.scope == "turn"]
        self._session_metrics = [metric for metric in metrics if metric.scope != "tournament"]
        self._tournament_metrics = [metric for metric in metrics if metric.scope == "tournament"]
        self.scores_sessions = bool(self._session_metrics)
        self.scores_tournaments = bool(self._tournament_metrics)
        self._instant = {metric.name for metric in metrics if _declares_instant(metric)}
        self._privacy = privacy
        self._observer = observer
        self._mode = mode

    async def turn(self, session: SessionWork, work: TurnWork, turn: Turn, stale: bool) -> Scores:
        known, unanswered = work.scores, work.runner_failed
        scores = known.copy()
        slow: list[_MetricCall] = []
        for metric in self._turn_metrics:
            if known and _is_final(known.get(metric.name)):
                continue
            unscored = skipped(metric, "runner_failed") if unanswered else lacking(metric, turn)
            if unscored := unscored or self._declined(metric, session, stale):
                scores[metric.name] = unscored
            else:
                shown = self._privacy.turn_for(metric, turn)
                self._begin((metric, metric.score, (shown,)), scores, slow)
        if slow:
            await self._finish(slow, scores)
        return scores

    async def session(self, session: SessionWork, known: Scores, stale: bool) -> Scores:
        works, turns = session.turns, turns_of(session)
        unanswered = any(work.runner_failed for work in works)
        scores: Scores = {}
        slow: list[_MetricCall] = []
        for metric in self._session_metrics:
            name = metric.name
            of_turns = [_comparable(metric, work.scores.get(name)) for work in works]
            withheld = next((s for s in of_turns if s.reason == WITHHELD and s.value is None), None)
            if metric.scope == "session" and _is_final(known.get(name)):
                scores[name] = known[name]
            elif withheld or not works:
                scores[name] = withheld or skipped(metric, "no_turns")
            elif metric.scope == "turn":
                # Never taken from `known`: a mean is free, and its turns may have changed.
                scores[name] = await self._mean(metric, turns, of_turns)
            elif unanswered:
                scores[name] = skipped(metric, "runner_failed")
            elif declined := self._declined(metric, session, stale):
                scores[name] = declined
            else:
                shown = self._shown(metric, turns)
                self._begin((metric, metric.score_session, (shown, [])), scores, slow)
        if slow:
            await self._finish(slow, scores)
        return scores

    async def tournament(self, contestants: Sequence[SessionWork], known: Scores) -> Scores:
        scores = known.copy()
        slow: list[_MetricCall] = []
        metric: Any
        for metric in self._tournament_metrics:
            if _is_final(known.get(metric.name)):
                continue
            if declined := self._declined(metric, contestants[0], stale=False):
                scores[metric.name] = declined
            else:
                shown = [self._shown(metric, turns_of(each)) for each in contestants]
                self._begin((metric, metric.play, (shown,)), scores, slow)
        if slow:
            await self._finish(slow, scores)
        return scores

    def _declined(self, metric: Metric, session: SessionWork, stale: bool) -> Score | None:
        """The score of a metric that could be called, but isn't to be."""
        if metric.sample < 1 and not sampled(session.key, metric.sample):
            return skipped(metric, "not_sampled")
        if stale and metric.judged:
            return skipped(metric, "stale")
        return skipped(metric, WITHHELD) if self._mode.dry_run else None

    def _shown(self, metric: Metric, turns: list[Turn]) -> list[Turn]:
        return [self._privacy.turn_for(metric, turn) for turn in turns]

    async def _mean(self, metric: Metric, turns: list[Turn], scores: list[Score]) -> Score:
        """Not timed, or it would hide how long the metric's real calls take."""
        if type(metric).score_session is Metric.score_session:
            return _measure_at_once(metric, metric.score_session, (turns, scores))
        await enter_task()
        return await measure(metric, metric.score_session, self._shown(metric, turns), scores)

    def _begin(self, call: _MetricCall, scores: Scores, slow: list[_MetricCall]) -> None:
        """Make an instant call now. Add any other to `slow`."""
        name = call[0].name
        if name in self._instant:
            started = perf_counter()
            try:
                self._record(name, _measure_at_once(*call), started, scores)
                return
            except WouldWaitError:
                self._instant.remove(name)
                log.warning("The metric %s waits, so it should not declare `instant`.", name)
        scores[name] = _PENDING  # Holds its place, so that the scores keep the metrics' order.
        slow.append(call)

    async def _finish(self, slow: list[_MetricCall], scores: Scores) -> None:
        """Make the calls that wait, side by side."""
        await enter_task()
        if len(slow) == 1:
            await self._call(slow[0], scores)
            return
        async with asyncio.TaskGroup() as tasks:
            for call in slow:
                tasks.create_task(self._call(call, scores))

    async def _call(self, call: _MetricCall, scores: Scores) -> None:
        metric, method, arguments = call
        started = perf_counter()
        self._record(metric.name, await measure(metric, method, *arguments), started, scores)

    def _record(self, name: str, score: Score, started: float, scores: Scores) -> None:
        if score.status == "skipped" and score.reason in self._mode.retry_skips:
            code, details = str(score.reason), {"detail": self._mode.retry_skips[str(score.reason)]}
            score = Score(status="error", reason=code, version=score.version, details=details)
            self._observer.skip_made_error(code)
        scores[name] = score
        self.calls_ended += 1
        self._observer.metric_timed(name, perf_counter() - started)


def _declares_instant(metric: Metric) -> bool:
    """A subclass that writes its own method inherits `instant` from code that it has replaced."""
    method = "score" if metric.scope == "turn" else "score_session"
    for declared in map(vars, (metric, *type(metric).__mro__)):
        if "instant" in declared or method in declared:
            return bool(declared.get("instant"))
    return False


def sampled(key: str, share: float) -> bool:
    """The same for every worker and run, and nested: a 1% sample lies within a 10% one."""
    if share >= 1:
        return True
    digest = hashlib.sha256(key.encode("utf-8", "replace")).digest()
    return int.from_bytes(digest[:8]) < share * 2**64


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
        return _failure(metric, error)


async def measure(metric: Metric, method: Callable[..., Any], *arguments: Any) -> Score:
    """Call one of a metric's methods. Raises nothing but the run's own cancellation."""
    try:
        if not inspect.iscoroutinefunction(method):
            return _checked(metric, await _threads(metric).call(metric.timeout, method, *arguments))
        if metric.timeout is None or metric.instant:
            return _checked(metric, await method(*arguments))
        async with asyncio.timeout(metric.timeout):
            return _checked(metric, await method(*arguments))
    except (Exception, asyncio.CancelledError, SystemExit) as error:
        # Timeout helpers and task groups may leave a task marked as cancelling, so their errors
        # are the metric's own whatever that mark says.
        own = isinstance(error, CodedError | TimeoutError | ExceptionGroup)
        if not own and (task := asyncio.current_task()) is not None and task.cancelling():
            raise
        return _failure(metric, error)


def _measure_at_once(metric: Metric, method: Callable[..., Any], arguments: Any) -> Score:
    """As `measure`, for a method that never waits. Raises nothing but WouldWaitError."""
    try:
        return _checked(metric, run_at_once(method(*arguments)))
    except WouldWaitError:
        raise
    except (Exception, asyncio.CancelledError, SystemExit) as error:
        return _failure(metric, error)


def _failure(metric: Metric, error: BaseException) -> Score:
    if isinstance(error, CodedError):
        code, detail = error.code, error.detail
    elif isinstance(error, TimeoutError):
        code, detail = "timeout", f"No score within {metric.timeout} s."
    else:
        code, detail = "metric_failed", f"{type(error).__name__}: {error}"
    details = {"detail": one_line(str(detail), 500)}
    return Score(status="error", reason=str(code), version=metric.version, details=details)


def _threads(metric: Metric) -> Threads:
    threads: Threads | None = vars(metric).get("_threads")
    if threads is None or threads.loop is not asyncio.get_running_loop():
        threads = vars(metric)["_threads"] = Threads()
    return threads


def _checked(metric: Metric, score: object) -> Score:
    """The score with `passed` and `version` set."""
    if not isinstance(score, Score):
        raise CodedError("invalid_score", f"Returned a {type(score).__name__}, not a Score.")
    value = passed = None
    if score.status == "ok":
        value = score.value
        if value is None or not 0 <= value <= 1:
            raise CodedError("invalid_score", f"Returned {value}, which is not from 0 to 1.")
        passed = metric.passes(value)
    details = score.details
    if details and not metric.instant:
        # Here, details that JSON can't hold fail one score. Later they would stop the stream.
        details = to_jsonable_python(mend(details), fallback=repr, inf_nan_mode="null")
    if score.version:
        # The metric has returned this object before, so it is part of another result.
        score = score.model_copy()
    vars(score).update(value=value, passed=passed, version=metric.version, details=details)
    return score


def _comparable(metric: Metric, score: Score | None) -> Score:
    """A session may stay open across a change of config, and a mean must not mix versions."""
    if score is None or score.version != metric.version:
        return skipped(metric, "other_version")
    return score


def _is_final(score: Score | None) -> bool:
    """Whether a known score stands. One that failed, or that had no answer, is computed again."""
    if score is None or score.status == "error":
        return False
    return not (score.status == "skipped" and score.reason == "runner_failed")
