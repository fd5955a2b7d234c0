"""The judge: a chat model with limits, a budget and a memory of its verdicts."""

import hashlib
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field

from evalstream.calls.caller import Caller, Limits
from evalstream.errors import CallError, ConfigError
from evalstream.llm.cache import Cache
from evalstream.llm.chat_model import ChatModel
from evalstream.llm.completion import Completer
from evalstream.llm.grading import Grading, Ruling
from evalstream.llm.langchain import as_completer
from evalstream.llm.prompt import Task
from evalstream.llm.scales import Numeric
from evalstream.llm.settings import JudgeConfig
from evalstream.llm.spending import OVER_BUDGET, Spending, Usage
from evalstream.llm.verdict import Verdict
from evalstream.model.result import Score

VerdictReader = Callable[[Verdict], Score]
"""Turns a verdict into a new Score, or raises CallError."""

paying_metric = ContextVar("paying_metric", default="other")
"""The name that a call's cost is counted under. A run sets it, since it reaches a judge only
through a metric's own code, and so can't pass it in."""

_LONGEST_CACHED_REPLY = 8000
_SHARE = Numeric()
_CHECK = Task("Give 1 if the answer is right, and 0 if it is wrong.", {"score": _SHARE.schema})


@dataclass(frozen=True)
class JudgeStats:
    """A judge's counts since it was made."""

    calls: dict[str, int]
    """By outcome: `ok` or an error's code. Cache hits and skips are not calls."""
    input_tokens: int
    output_tokens: int
    retries: int
    cache_hits: int
    breaker_open: bool
    budget_spent: bool
    usage: dict[str, Usage] = field(default_factory=dict)
    """By the name of the metric that asked. A verdict that is reused costs nothing."""


class Judge:
    """Share one among metrics, and they share its limits. It serves one event loop at a time."""

    def __init__(self, config: JudgeConfig | None = None, *, model: object = None) -> None:
        """`model`, a ChatModel or a LangChain one, replaces the endpoint that `config` names."""
        self.config = config = config or JudgeConfig()
        if model is not None and config.extra_body:
            raise ConfigError("extra_body goes with base_url. Set it on the model itself.")
        self._model: Completer = _connect(config) if model is None else as_completer(model)
        self.name = self._model.name
        self._max_tokens = getattr(self._model, "max_tokens", None) or config.max_tokens
        self._caller = Caller(
            f"The judge {self.name}",
            Limits(
                timeout=config.timeout,
                concurrency=config.concurrency,
                rate=config.rate,
                retries=config.retries,
                idempotent=True,
            ),
        )
        self._spending = Spending(config.budget, config.tokens_per_minute)
        self._cache: Cache[Ruling] = Cache(
            config.cache_size, lambda ruling: ruling.reply_length <= _LONGEST_CACHED_REPLY
        )
        self._calls: dict[str, int] = {}

    @property
    def stats(self) -> JudgeStats:
        """A snapshot, which any thread may take."""
        usage = self._spending.usage.copy()
        return JudgeStats(
            calls=self._calls.copy(),
            input_tokens=sum(each.input_tokens for each in usage.values()),
            output_tokens=sum(each.output_tokens for each in usage.values()),
            usage=usage,
            retries=self._caller.retries,
            cache_hits=self._cache.hits,
            breaker_open=self._caller.breaker.is_open,
            budget_spent=self._spending.exhausted,
        )

    async def grade(
        self,
        task: Task,
        sections: Mapping[str, str],
        read: VerdictReader,
        structured: bool | None = None,
    ) -> Score:
        """The score of some material, or a skip if the budget is spent. Failures are raised."""
        structured = self.config.structured_output if structured is None else structured
        grading = self._grading(task, sections, structured, paying_metric.get())
        # The text gets no name here, which would keep that copy of it until the reply came.
        key = _digest(f"{structured}{task.system_prompt}\0{grading.material.text}")
        try:
            ruling = await self._cache.get(key, lambda: self._ask(grading, read))
        except CallError as error:
            if error.code == OVER_BUDGET:
                return Score.skipped(OVER_BUDGET)
            raise
        score = read(ruling.verdict)
        if ruling.clipped:
            score.details["clipped"] = dict(ruling.clipped)
        if price := self.config.price:
            score.details["judge_cost"] = grading.usage.cost(price)
        return score

    def plan(self, task: Task, sections: Mapping[str, str], *, metric: str) -> None:
        """For a dry run: add an estimate to the metric's usage, and call nothing."""
        self._grading(task, sections, False, metric).plan()

    async def check(self) -> None:
        """Make one tiny call, and raise CallError unless a verdict comes back."""
        sections = {"question": "What is 2 + 2?", "answer": "4"}
        grading = self._grading(
            _CHECK, sections, self.config.structured_output, paying_metric.get()
        )
        await self._ask(grading, _SHARE.score)

    async def aclose(self) -> None:
        """Close the connections. A later call opens new ones, and finds the breaker closed."""
        self._caller.breaker.reset()
        await self._model.aclose()

    def _grading(
        self, task: Task, sections: Mapping[str, str], structured: bool, metric: str
    ) -> Grading:
        return Grading(
            self._model,
            self._spending,
            task,
            sections,
            metric=metric,
            structured=structured,
            max_chars=self.config.max_input_chars,
            max_tokens=self._max_tokens,
        )

    async def _ask(self, grading: Grading, read: VerdictReader) -> Ruling:
        outcome = None
        try:
            ruling = await grading.run(self._caller)
            read(ruling.verdict)  # An invalid verdict is a failed call, and is not remembered.
            outcome = "ok"
            return ruling
        except CallError as error:
            outcome = error.code
            raise
        finally:
            if outcome and outcome != OVER_BUDGET:
                self._calls[outcome] = self._calls.get(outcome, 0) + 1


def _connect(config: JudgeConfig) -> ChatModel:
    by_default = config.provider == "anthropic" and "base_url" not in config.model_fields_set
    return ChatModel(
        base_url="https://api.anthropic.com" if by_default else config.base_url,
        model=config.model,
        api_key=config.api_key,
        provider=config.provider,
        headers=config.headers,
        temperature=config.temperature,
        max_reply_bytes=config.max_reply_bytes,
        extra_body=config.extra_body,
    )


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()
