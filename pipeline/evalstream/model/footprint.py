"""How much memory data takes. Its size as a message says little: one emoji makes every character
of its text take four bytes, and an empty object takes 64."""

from collections.abc import Iterable
from sys import getsizeof
from typing import Any

from evalstream.model.conversation import Batch, Dataset, Item


def footprint(value: Any) -> int:
    """Of a JSON value, in bytes. Any other object counts without what it refers to."""
    size, seen, unseen = 0, set(), [value]
    while unseen:
        value = unseen.pop()
        if type(value) is str:
            size += value.__sizeof__()
        elif not isinstance(value, dict | list | tuple):
            size += getsizeof(value)
        elif id(value) not in seen:  # A library user's own objects may hold themselves.
            seen.add(id(value))
            size += getsizeof(value)
            unseen += value
            if isinstance(value, dict):
                unseen += value.values()
    return size


def of_batch(batch: Batch) -> int:
    """Of what varies from one turn to the next. It is worked out for every message."""
    size = getsizeof(batch.query) + getsizeof(batch.assistant) + len(batch.qa_id)
    parts = (
        batch.context,
        batch.history,
        batch.attributes,
        batch.system_prompt,
        batch.ground_truth_assistant,
        batch.observation,
        batch.agentic,
        batch.ground_truth_agentic,
        batch.logprobs,
        batch.__pydantic_extra__,
    )
    return size + sum(map(footprint, filter(None, parts)))


def of_items(items: Iterable[Item]) -> int:
    size = 0
    for item in items:
        if isinstance(item, Dataset):
            size += getsizeof(item.context) + sum(map(of_batch, item.conversation))
        else:
            size += getsizeof(item.metadata.context) + of_batch(item.batch)
    return size
