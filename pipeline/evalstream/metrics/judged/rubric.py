"""Your own criteria, put to the judge."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from evalstream.errors import ConfigError, suggest
from evalstream.llm.scales import Categories, Numeric, Scale, YesNo
from evalstream.metrics.judged.base import (
    JudgedMetric,
    conversation,
    exchange,
    given,
    transcript,
)
from evalstream.model.result import Score
from evalstream.model.turn import Turn
from evalstream.options import explain

Part = Literal["context", "reference", "history", "system_prompt"]
ScaleOption = Literal["yes_no"] | tuple[float, float] | dict[str, float]

_SUBJECTS = {
    "turn": "an assistant's answer to a question",
    "session": "a whole conversation between a user and an assistant",
}

# Examples are sent with every call, so they are paid for with every call.
_MAX_EXAMPLES, _MAX_EXAMPLE_CHARS = 10, 8000
_ABOUT_EXAMPLES = """\
Sections whose names start with "example" are not to be assessed. Each holds, as JSON, another \
exchange and the score that it `deserves`, to show how the criteria apply. Assess only the rest."""


class _Example(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    question: str = ""
    answer: str
    verdict: Any
    why: str = ""


class Rubric(JudgedMetric):
    """How well a turn or a session meets criteria that you write."""

    def __init__(
        self,
        *,
        criteria: str,
        scale: ScaleOption = (0, 1),
        uses: Sequence[Part] = (),
        scope: Literal["turn", "session"] = "turn",
        higher_is_better: bool = True,
        examples: Sequence[Mapping[str, Any]] = (),
        **options: Any,
    ) -> None:
        """`uses` names what the judge also sees. A turn that lacks any of it is skipped.

        Each of `examples` has an `answer` and its `verdict`, and may have a `question` and `why`.
        """
        super().__init__(**options)
        if not criteria.strip():
            raise ConfigError("criteria must say what the judge is to look for.")
        if scope not in _SUBJECTS:
            raise ConfigError(f"Unknown scope {scope!r}. {suggest(scope, _SUBJECTS)}")
        for part in [uses] if isinstance(uses, str) else uses:
            if isinstance(uses, str) or part not in get_args(Part):
                raise ConfigError(f"uses must be a list of any of: {', '.join(get_args(Part))}.")
        self.scope = scope
        self.higher_is_better = higher_is_better
        self.scale, guide = _scale_of(scale)
        self.uses: tuple[Part, ...] = tuple(sorted(set(uses)))
        self.needs = ("answer", *self.uses)
        self.instructions = (
            f"You assess {_SUBJECTS[scope]} by these criteria:\n\n{criteria}\n\n{guide}"
        )
        self._examples = _sections_of(examples, self.scale)
        if self._examples:
            self.instructions += f"\n\n{_ABOUT_EXAMPLES}"

    def sections(self, turn: Turn) -> dict[str, str]:
        return {**self._examples, **self._background([turn]), **exchange(turn)}

    async def score_session(self, turns: Sequence[Turn], scores: Sequence[Score]) -> Score:
        if self.scope == "turn":
            return await super().score_session(turns, scores)
        if all(lacking := [self.lacks(turn) for turn in turns]):
            return Score.skipped(next(filter(None, lacking), "no_answer"))
        return await self.grade(self._session_sections(turns))

    def _session_sections(self, turns: Sequence[Turn]) -> dict[str, str]:
        return self._examples | self._background(turns) | conversation(turns)

    def yardstick(self) -> object:
        values = self.scale.values if isinstance(self.scale, Categories) else None
        options = [super().yardstick(), self.uses, values, self.higher_is_better]
        return [*options, self._examples] if self._examples else options

    def _background(self, turns: Sequence[Turn]) -> dict[str, str]:
        """The parts that the rubric uses. What a session's turns repeat is shown once."""
        parts = {
            part: "\n\n".join(dict.fromkeys(filter(None, (_text(part, turn) for turn in turns))))
            for part in self.uses
            if not (part == "history" and self.scope == "session")
        }
        return given(**parts)


def _text(part: Part, turn: Turn) -> str | None:
    match part:
        case "context":
            return turn.context
        case "reference":
            return turn.ground_truth_assistant
        case "history":
            return transcript(turn.history or ())
        case "system_prompt":
            return turn.system_prompt


def _sections_of(examples: object, scale: Scale) -> dict[str, str]:
    """Each example as a section. As JSON, its text can't pose as its own score."""
    if not isinstance(examples, list | tuple) or len(examples) > _MAX_EXAMPLES:
        raise ConfigError(f"examples must be a list of up to {_MAX_EXAMPLES}.")
    sections = {}
    for number, written in enumerate(examples, 1):
        try:
            example = _Example.model_validate(written)
        except ValidationError as error:
            raise ConfigError(f"Example {number}: {explain(error)}") from None
        if (placed := scale.place(example.verdict)) is None:
            wanted = scale.schema["description"]
            raise ConfigError(f"Example {number}: verdict must be {wanted}.")
        # The score comes last, where it survives if a long section is cut in the middle. Under
        # a verdict's own keys it would be taken for one that the graded text has planted.
        shown = {
            **given(question=example.question),
            "answer": example.answer,
            **given(why=example.why),
            "deserves": placed[1],
        }
        sections[f"example_{number}"] = json.dumps(shown, ensure_ascii=False)
    if sum(map(len, sections.values())) > _MAX_EXAMPLE_CHARS:
        raise ConfigError(f"examples may have {_MAX_EXAMPLE_CHARS:,} characters in all.")
    return sections


def _scale_of(option: object) -> tuple[Scale, str]:
    """The scale, and the sentence that tells the judge how to use it."""
    match option:
        case "yes_no":
            return YesNo(), "Give true if the criteria are met, and false if they are not."
        case [int() | float() as low, int() | float() as high]:
            ends = f"{low:g} means not met at all, and {high:g} fully met"
            return Numeric(low, high), f"Unless the criteria define the scale, {ends}."
        case Mapping() if all(isinstance(label, str) for label in option):
            return Categories(dict(option)), "Choose the label that fits best."
    raise ConfigError(
        "scale must be yes_no, [low, high], or a map of labels to values from 0 to 1."
    )
