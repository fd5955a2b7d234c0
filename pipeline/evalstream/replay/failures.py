"""What a retry is missing."""

from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from evalstream.model.result import Score
from evalstream.model.stored import Retry, StoredStep


class Failure(NamedTuple):
    part: Literal["runner", "metric"]
    name: str
    code: str
    detail: str

    def __str__(self) -> str:
        return f"{self.part} {self.name} ({self.code})"


def failures(retry: Retry) -> list[Failure]:
    """The calls that finishing it would make again."""
    conversations = retry.conversations or retry.outline
    steps = [step for conversation in conversations for step in conversation.steps]
    if retry.kind == "best_of":
        return list(errors(retry.scores))
    # A session's mean of its turns is no call of its own.
    means = {name for step in steps for name in step.scores}
    own = {name: score for name, score in retry.scores.items() if name not in means}
    return [*(failure for step in steps for failure in of_step(step)), *errors(own)]


def errors(scores: Mapping[str, Score]) -> Iterator[Failure]:
    for name, score in scores.items():
        if score.status == "error":
            yield Failure("metric", name, score.reason or "", str(score.details.get("detail", "")))


def has_failed(step: StoredStep) -> bool:
    return any(of_step(step))


def completeness(step: StoredStep) -> tuple[bool, int]:
    """Sorts higher for a turn that lacks less."""
    answered = bool(step.scores) and (step.runner is None or step.runner.success)
    return answered, -len(list(errors(step.scores)))


def of_step(step: StoredStep) -> Iterator[Failure]:
    if (call := step.runner) is not None and not call.success:
        yield Failure("runner", call.name, call.error or "", call.detail or "")
    yield from errors(step.scores)
