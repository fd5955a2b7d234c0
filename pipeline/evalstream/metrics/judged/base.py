"""The base of the metrics that ask a model."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from textwrap import indent
from typing import Any, ClassVar

from evalstream.errors import ConfigError
from evalstream.llm.chat_model import ChatModel
from evalstream.llm.judge import Judge
from evalstream.llm.prompt import Task
from evalstream.llm.scales import Numeric, Scale
from evalstream.llm.settings import JudgeConfig
from evalstream.llm.verdict import Verdict
from evalstream.metrics.base import Metric
from evalstream.metrics.selection import reads_question
from evalstream.model.conversation import ChatMessage
from evalstream.model.result import Score
from evalstream.model.turn import Turn

_ON_QUESTION = (
    "The text to assess is a user's message, in the section `question`. Apply to that message "
    "whatever is said above about an answer or an assistant's words."
)


class JudgedMetric(Metric):
    """Subclass it with `instructions`, and `sections` if the judge must see more of the turn."""

    judged: ClassVar[bool] = True
    timeout: float | None = None
    instructions: str = ""
    """What the judge is to assess, and what the ends of the scale mean."""
    scale: Scale = Numeric()

    def __init__(
        self, *, model: Any = None, use_structured_output: bool | None = None, **options: Any
    ) -> None:
        """`model` is a Judge, a ChatModel or a LangChain chat model."""
        super().__init__(**options)
        if model is None:
            raise ConfigError(
                f"{type(self).__name__} needs model=: a Judge, a ChatModel or a LangChain model."
            )
        if not isinstance(model, Judge):
            # As in Fair Forge, a LangChain model is asked for plain text unless told otherwise.
            model = Judge(JudgeConfig(structured_output=isinstance(model, ChatModel)), model=model)
        self.judge: Judge = model
        self._structured = use_structured_output

    @cached_property
    def task(self) -> Task:
        return Task(self.instructions, {"score": self.scale.schema})

    def sections(self, turn: Turn) -> dict[str, str]:
        """What the judge sees of a turn, by name. It is shown as data, never as instructions."""
        return exchange(turn)

    def _session_sections(self, turns: Sequence[Turn]) -> dict[str, str]:
        return conversation(turns)

    def read(self, verdict: Verdict) -> Score:
        """A new score for a verdict, or CallError."""
        return self.scale.score(verdict)

    async def score(self, turn: Turn) -> Score:
        return await self.grade(self.sections(turn))

    async def grade(self, sections: Mapping[str, str]) -> Score:
        task = self.task
        if reads_question(self):
            task, sections = self._task_on_question, _as_question(sections)
        return await self.judge.grade(task, sections, self.read, self._structured)

    @cached_property
    def _task_on_question(self) -> Task:
        return replace(self.task, instructions=f"{self.task.instructions}\n\n{_ON_QUESTION}")

    def yardstick(self) -> object:
        return [self.judge.name, self.task.system_prompt]

    async def aclose(self) -> None:
        await self.judge.aclose()


class JudgedSessionMetric(JudgedMetric):
    """A judged metric of a whole conversation: one call for a session, and none for its turns."""

    scope = "session"

    async def score_session(self, turns: Sequence[Turn], scores: Sequence[Score]) -> Score:
        if not any(turn.answered for turn in turns):
            return Score.skipped("no_answer")
        return await self.grade(self._session_sections(turns))


def plan_call(metric: JudgedMetric, shown: Turn | Sequence[Turn]) -> None:
    """For a dry run: count what the judge would be likely to use for a turn or a session."""
    try:
        sections = (
            metric.sections(shown) if isinstance(shown, Turn) else metric._session_sections(shown)
        )
    except Exception:
        return  # The real run would report it, and pay nothing.
    metric.judge.plan(metric.task, sections, metric=metric.name)


def _as_question(sections: Mapping[str, str]) -> dict[str, str]:
    """With `reads: question`, a metric is given the question in the answer's place."""
    kept = {name: text for name, text in sections.items() if name != "question"}
    return {"question" if name == "answer" else name: text for name, text in kept.items()}


def exchange(turn: Turn) -> dict[str, str]:
    """The question and the answer, with any tool calls as text."""
    return {"question": turn.query, "answer": turn.assistant, **given(tool_calls=tools_of(turn))}


def given(**sections: str | None) -> dict[str, str]:
    """The sections that have something in them."""
    return {name: text for name, text in sections.items() if text and not text.isspace()}


def guidance(turn: Turn) -> dict[str, str]:
    """What a good answer would do: the observation, or else the reference."""
    return given(observation=turn.observation) or given(reference=turn.ground_truth_assistant)


def tools_of(turn: Turn) -> str:
    return "\n".join(json.dumps(call, ensure_ascii=False, default=str) for call in turn.tool_calls)


def transcript(messages: Sequence[ChatMessage]) -> str:
    """Each message under its role. Its lines are indented, so it can't pose as another speaker."""
    return "\n".join(f"{each['role']}:\n{indent(each['content'], '  ')}" for each in messages)


def conversation(turns: Sequence[Turn]) -> dict[str, str]:
    """A session's turns, after whatever its first turn says came before."""
    messages = list(turns[0].history or ())
    for turn in turns:
        messages.append({"role": "user", "content": turn.query})
        if tools := tools_of(turn):
            messages.append({"role": "tool", "content": tools})
        if turn.has_text:
            messages.append({"role": "assistant", "content": turn.assistant})
    return {"conversation": transcript(messages)}
