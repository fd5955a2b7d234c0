"""The base of every runner."""

import logging
from collections.abc import Sequence
from time import perf_counter
from typing import Any, Self

from evalstream.calls.failure import in_brief
from evalstream.model.conversation import Batch, ChatMessage, Dataset
from evalstream.model.text import one_line
from evalstream.runners.outcome import Outcome, checked

log = logging.getLogger(__name__)


class BaseRunner:
    """Gets answers from the system under test. Subclass it and write `run_batch`."""

    async def run_batch(
        self, batch: Batch, session_id: str, **kwargs: Any
    ) -> tuple[Batch, bool, float]:
        """Answer one turn: a copy with `assistant` filled in, success, and milliseconds taken.

        The keywords are `context`, `system_prompt`, `history` and `attributes`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define run_batch")

    async def run_dataset(self, dataset: Dataset, **kwargs: Any) -> tuple[Dataset, dict[str, Any]]:
        """Answer a session's turns. One that fails is counted, logged and left as it was."""
        started = perf_counter()
        outcomes = await self._run_turns(dataset, kwargs)
        successes = sum(success for _, success, _ in outcomes)
        summary = {
            "session_id": dataset.session_id,
            "total_batches": len(outcomes),
            "successes": successes,
            "failures": len(outcomes) - successes,
            "total_execution_time_ms": ms_since(started),
            "avg_batch_time_ms": sum(ms for _, _, ms in outcomes) / max(1, len(outcomes)),
        }
        conversation = [batch for batch, _, _ in outcomes]
        return dataset.model_copy(update={"conversation": conversation}), summary

    async def aclose(self) -> None:
        """Release clients. Called when a run ends; a later run must be able to open them again."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _run_turns(self, dataset: Dataset, kwargs: dict[str, Any]) -> Sequence[Outcome]:
        outcomes = []
        history: list[ChatMessage] = []
        for batch in dataset.conversation:
            outcomes.append(await self._run_turn(dataset, batch, list(history), kwargs))
            answered, success, _ = outcomes[-1]
            if success:
                history.append({"role": "user", "content": batch.query})
                history.append({"role": "assistant", "content": answered.assistant})
        return outcomes

    async def _run_turn(
        self,
        dataset: Dataset,
        batch: Batch,
        history: list[ChatMessage] | None,
        kwargs: dict[str, Any],
    ) -> Outcome:
        known = {
            "context": dataset.context if batch.context is None else joined(batch.context),
            "system_prompt": batch.system_prompt,
            "history": history if batch.history is None else batch.history,
            "attributes": batch.attributes,
        }
        started = perf_counter()
        try:
            returned = await self.run_batch(
                batch.model_copy(), dataset.session_id, **known | kwargs
            )
            outcome = checked(batch, returned)
        except Exception as error:
            outcome = Outcome.failed(batch, ms_since(started), error)
        if outcome.error:
            log.warning("No answer for %s: %s", one_line(batch.qa_id), in_brief(outcome.error))
        return outcome


def ms_since(started: float) -> float:
    return (perf_counter() - started) * 1000


def joined(context: str | Sequence[str] | None) -> str:
    return context if isinstance(context, str) else "\n\n".join(context or ())
