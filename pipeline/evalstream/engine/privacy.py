"""Which of the users' text reaches judges and results."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

from pydantic_core import to_jsonable_python

from evalstream.engine.threads import LARGE_TEXT, Aside
from evalstream.engine.transcript import PastMessage
from evalstream.model.footprint import footprint
from evalstream.model.result import Result
from evalstream.model.text import mend
from evalstream.model.turn import Turn

T = TypeVar("T")

_TEXT_FIELDS = (
    "query",
    "assistant",
    "ground_truth_assistant",
    "context",
    "system_prompt",
    "history",
    "observation",
    "agentic",
    "ground_truth_agentic",
    "attributes",
    "extra",
)
# A whole number with fewer digits is no card, phone or social security number.
_SHORTEST_NUMBER = 10**8
_CACHED_CHARACTERS = 4_000_000
# What an entry of the cache takes beside its text.
_ENTRY_CHARACTERS = 200


@dataclass(frozen=True)
class Privacy:
    include_text: bool = True
    include_context: bool = False
    mask: Callable[[str], str] | None = None


class Masker:
    """Applies one run's `Privacy`. It masks a text once, and a large one off the event loop."""

    def __init__(self, privacy: Privacy, aside: Aside) -> None:
        self.masks = privacy.mask is not None
        self.changes_results = privacy != Privacy()
        self._privacy, self._aside = privacy, aside
        self._recent: OrderedDict[str, str] = OrderedDict()
        """A turn's text is masked for its judges, for its result and then as history."""
        self._recent_size = 0
        self._lock = threading.Lock()

    async def for_judges(self, turns: T) -> T:
        """A masked copy of a turn, or of lists of them."""
        if not self.masks:
            return turns
        if _left_to_mask(turns) > LARGE_TEXT:
            return cast(T, await self._aside.call(self._masked_turns, turns))
        return cast(T, self._masked_turns(turns))

    async def publishable(self, result: Result, context: str) -> Result:
        if not self._privacy.include_text:
            result.query = result.assistant = None
        if self._privacy.include_context:
            result.context = context
        if self.masks:
            details = [(score.reason, score.details) for score in result.scores.values()]
            texts = result.query, result.assistant, result.context, result.attributes, details
            if footprint(texts) > LARGE_TEXT:
                await self._aside.call(self._mask_result, result)
            else:
                self._mask_result(result)
        return result

    def masked(self, value: Any) -> Any:
        """A copy of a value with its texts, keys and long numbers masked."""
        if not self.masks or value is None or isinstance(value, float):
            return value
        if isinstance(value, str):
            return self._masked_text(value)
        if isinstance(value, int):
            if abs(value) < _SHORTEST_NUMBER:
                return value
            text = self._masked_text(digits := str(value))
            return value if text == digits else text
        if isinstance(value, PastMessage):
            if value.masked is None:
                value.masked = self._masked_text(value["content"])
            return {"role": value["role"], "content": value.masked}
        if isinstance(value, dict):
            return {self._key(key, n): self.masked(value[key]) for n, key in enumerate(value, 1)}
        if isinstance(value, list | tuple):
            return [self.masked(inner) for inner in value]
        return self.masked(to_jsonable_python(mend(value), fallback=repr, inf_nan_mode="null"))

    def _masked_text(self, text: str) -> str:
        assert self._privacy.mask is not None
        with self._lock:
            if (known := self._recent.get(text)) is not None:
                self._recent.move_to_end(text)
                return known
        masked = self._privacy.mask(text)
        with self._lock:
            if text not in self._recent:
                self._recent[text] = masked
                self._recent_size += len(text) + _ENTRY_CHARACTERS
            while self._recent_size > _CACHED_CHARACTERS and len(self._recent) > 1:
                self._recent_size -= len(self._recent.popitem(last=False)[0]) + _ENTRY_CHARACTERS
        return masked

    def _masked_turns(self, turns: Any) -> Any:
        if not isinstance(turns, Turn):
            return [self._masked_turns(each) for each in turns]
        texts = {name: self.masked(getattr(turns, name)) for name in _TEXT_FIELDS}
        # Log probabilities spell out the answer in pieces too small to recognise.
        return replace(turns, logprobs={}, **texts)

    def _mask_result(self, result: Result) -> None:
        self._mask_fields(result, "query", "assistant", "context", "attributes")
        # Reasons and errors may quote the text.
        for score in result.scores.values():
            self._mask_fields(score, "reason", "details")
        if result.runner is not None:
            self._mask_fields(result.runner, "detail")

    def _key(self, key: Any, place: int) -> Any:
        if isinstance(key, str) and key.replace("_", "").isalpha():
            return key
        # Numbered, so that two masked keys stay two.
        masked = self.masked(text := str(key))
        return key if masked == text else f"{masked} {place}"

    def _mask_fields(self, record: object, *names: str) -> None:
        for name in names:
            setattr(record, name, self.masked(getattr(record, name)))


def _left_to_mask(turns: Any) -> int:
    """About how much text that is, counted no further than it takes to be large."""
    if isinstance(turns, Turn):
        new = [each for each in turns.history or () if getattr(each, "masked", None) is None]
        return footprint([new, *(getattr(turns, n) for n in _TEXT_FIELDS if n != "history")])
    size = 0
    for each in turns:
        if (size := size + _left_to_mask(each)) > LARGE_TEXT:
            break
    return size
