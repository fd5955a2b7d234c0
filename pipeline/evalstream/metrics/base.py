"""The base of every metric."""

import inspect
import re
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, ClassVar, Concatenate, Generic, Literal, ParamSpec, TypeVar

from evalstream.errors import ConfigError, suggest
from evalstream.formats.where import Conditions
from evalstream.metrics.selection import Reads, When, reads_question, select
from evalstream.model.conversation import Batch, SessionMetadata
from evalstream.model.result import Result, Score, short_hash
from evalstream.model.statistics import FrequentistMode, StatisticalMode, resolve_weights
from evalstream.model.turn import Turn

Need = Literal["answer", "text", "context", "reference", "history", "system_prompt"]

# For each need: how to tell that a turn has it, and the code that the score is skipped with.
_NEEDS: dict[Need, tuple[Callable[[Turn], object], str]] = {
    "answer": (lambda turn: turn.answered, "no_answer"),
    "text": (lambda turn: turn.has_text, "not_applicable"),
    "context": (lambda turn: turn.context and not turn.context.isspace(), "no_context"),
    "reference": (lambda turn: turn.ground_truth_assistant.strip(), "no_reference"),
    "history": (lambda turn: turn.history is not None, "no_history"),
    "system_prompt": (lambda turn: turn.system_prompt, "no_system_prompt"),
}

_SCOPES = ("turn", "session", "tournament")

P = ParamSpec("P")
R = TypeVar("R")


class _OnClassOrInstance(Generic[P, R]):
    """Like `classmethod`, but an instance passes itself, so that its options aren't lost."""

    def __init__(self, function: Callable[Concatenate[Any, P], R]) -> None:
        self._function = function

    def __get__(self, instance: object, owner: type) -> Callable[P, R]:
        bound = partial(self._function, owner if instance is None else instance)
        bound.__doc__ = self._function.__doc__
        return bound


class Metric:
    """Measures one thing about a turn. Subclass it and write `score`."""

    needs: tuple[Need, ...] = ("answer",)
    """What a turn must have, or be skipped. An `answer` may be a tool call; `text` may not."""
    higher_is_better: bool = True
    threshold: float = 0.5
    """Passing means reaching it or, where lower is better, staying under it."""
    sample: float = 1.0
    timeout: float | None = 60.0
    """Seconds that one score may take. None for a metric that bounds its own calls."""
    statistical_mode: StatisticalMode = FrequentistMode()
    scope: Literal["turn", "session", "tournament"] = "turn"
    """A `session` metric writes only `score_session`, and is absent from turns' results."""
    revision: ClassVar[int] = 1
    """Raise it when the same turn would get another score, so that `version` changes."""
    instant: ClassVar[bool] = False
    """`score` never waits, so it runs with no task or deadline of its own."""
    judged: ClassVar[bool] = False
    """`score` pays for a model call, so it skips stale turns and sees redacted text."""
    _compares: ClassVar[bool] = False
    """It is about the question and the answer together, though its needs don't show that."""

    def __init__(
        self,
        *,
        name: str | None = None,
        threshold: float | None = None,
        sample: float | None = None,
        timeout: float | None = None,
        statistical_mode: StatisticalMode | None = None,
        where: Conditions | None = None,
        when: When | None = None,
        reads: Reads | None = None,
        audit: Mapping[str, Any] | None = None,
    ) -> None:
        """`where` and `when` choose the turns that it scores, and `reads` their text.
        `audit` has another metric check some of its verdicts."""
        select(self, where, when, reads, audit)
        for option, share in (("threshold", threshold), ("sample", sample)):
            if share is not None and not 0 <= share <= 1:
                raise ConfigError(f"{option} must be from 0 to 1, not {share}.")
        if timeout is not None and not timeout > 0:
            raise ConfigError(f"timeout must be above 0 seconds, not {timeout}.")
        given = {
            "name": name,
            "threshold": threshold,
            "sample": sample,
            "timeout": timeout,
            "statistical_mode": statistical_mode,
        }
        vars(self).update({option: value for option, value in given.items() if value is not None})

    async def score(self, turn: Turn) -> Score:
        """Measure a turn: `Score.ok(value)` from 0 to 1, or `Score.skipped(code)`."""
        raise NotImplementedError(f"{type(self).__name__} must define score(turn)")

    async def score_session(self, turns: Sequence[Turn], scores: Sequence[Score]) -> Score:
        """Measure a session from its turns and their scores. By default, the weighted mean."""
        weights = resolve_weights([turn.weight for turn in turns])
        pairs = zip(scores, weights, strict=True)
        measured = [(score.value, weight) for score, weight in pairs if score.value is not None]
        if not any(weight for _, weight in measured):
            return self.unmeasured(scores)
        values, weights = [value for value, _ in measured], [weight for _, weight in measured]
        estimate = self.statistical_mode.mean(values, weights)
        return Score.ok(min(estimate.mean, 1.0), None, scored=len(measured), **estimate.interval)

    @staticmethod
    def unmeasured(scores: Sequence[Score]) -> Score:
        """The score of a session in which no turn that counts was measured."""
        for score in scores:
            if score.status == "error":
                return Score.error(score.reason or "metric_failed")
        reasons = {score.reason for score in scores}
        if len(reasons) == 1 and scores[0].status == "skipped" and scores[0].reason:
            return Score.skipped(scores[0].reason)
        return Score.skipped("no_scored_turns")

    def yardstick(self) -> object:
        """The options that decide the score, as JSON values. They go into `version`."""
        return None

    async def aclose(self) -> None:
        """Release clients. Called when a run ends; a later run must be able to open them again."""

    # The engine is built on metrics, so these three import it only when they are called.

    @_OnClassOrInstance
    def run(self: Any, /, retriever: Any, **options: Any) -> list[Any]:
        """Score a source that ends. Each option goes to the metric, the retriever or the run."""
        from evalstream.library.running import run_metric

        return run_metric(self, retriever, options)

    @_OnClassOrInstance
    def stream(self: Any, /, retriever: Any, **options: Any) -> AsyncGenerator[Result, None]:
        """Score a source that may never end, yielding each result when it is ready."""
        from evalstream.library.running import stream

        return stream(retriever, [self], **options)

    def batch(
        self,
        session_id: str,
        context: str,
        assistant_id: str,
        batch: list[Batch],
        language: str | None = "english",
    ) -> Any:
        """Fair Forge's hook: score these turns, and add their results to `self.metrics`."""
        from evalstream.library.running import score_batch

        metadata = SessionMetadata(
            session_id=session_id, assistant_id=assistant_id, context=context, language=language
        )
        self.metrics.extend(score_batch(self, metadata, batch))

    def on_process_complete(self) -> None:
        """Fair Forge's hook: called by `run` once the source has ended."""

    @cached_property
    def metrics(self) -> list[Any]:
        """What `run` returns."""
        return []

    def lacks(self, turn: Turn) -> str | None:
        """The code to skip a turn with, if it lacks one of the metric's needs."""
        for need in self.needs:
            has, code = _NEEDS[need]
            if not has(turn):
                return code
        return None

    def passes(self, value: float) -> bool:
        return value >= self.threshold if self.higher_is_better else value < self.threshold

    @cached_property
    def name(self) -> str:
        """The score's key in results. By default, the class's name in snake case."""
        return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(self).__name__).lower()

    @cached_property
    def version(self) -> str:
        parts = [type(self).__name__, self.revision, self.yardstick(), float(self.threshold)]
        return short_hash([*parts, "question"] if reads_question(self) else parts)


def verify(metric: Metric) -> None:
    """Refuse at the start a declaration that would stop the stream, or silently score nothing."""
    kind = type(metric).__name__
    needs: object = metric.needs
    if not isinstance(needs, tuple | list | set | frozenset):
        raise ConfigError(f'{kind}.needs must be a tuple, such as ("answer",), not {needs!r}.')
    for need in needs:
        if need not in _NEEDS:
            raise ConfigError(f"{kind}.needs has no {need!r}. {suggest(str(need), _NEEDS)}")
    if metric.scope not in _SCOPES:
        raise ConfigError(f"{kind}.scope can't be {metric.scope!r}. {suggest('', _SCOPES)}")
    for option in ("threshold", "sample"):
        share = getattr(metric, option)
        if not isinstance(share, int | float) or not 0 <= share <= 1:
            raise ConfigError(f"{kind}.{option} must be from 0 to 1, not {share!r}.")
    of_one_text = metric.scope == "turn" and {*needs} <= {"answer", "text"} and not metric._compares
    if reads_question(metric) and not of_one_text:
        raise ConfigError(f"{kind} is not about a single text, so it can't have `reads: question`.")
    if not inspect.iscoroutinefunction(metric.aclose):
        raise ConfigError(f"{kind}.aclose must be `async def`.")
    try:
        short_hash(metric.yardstick())
    except Exception as error:
        raise ConfigError(f"{kind}.yardstick() failed: {type(error).__name__}: {error}") from error
