"""How much memory data takes. Its size as a message says little: one emoji makes every character
of its text take four bytes, and an empty object takes 64."""

from collections.abc import Iterable
from operator import itemgetter
from sys import getsizeof
from typing import Any

from evalstream.model.conversation import Batch, Item, StreamedBatch

_optional_parts = itemgetter(
    *("context", "history", "attributes", "system_prompt", "ground_truth_assistant"),
    *("observation", "agentic", "ground_truth_agentic", "logprobs"),
)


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
    fields = batch.__dict__
    size: int = fields["query"].__sizeof__() + fields["assistant"].__sizeof__()
    size += len(fields["qa_id"])
    if any(parts := _optional_parts(fields)):
        size += sum(map(footprint, filter(None, parts)))
    return size + footprint(extra) if (extra := batch.__pydantic_extra__) else size


def of_items(items: Iterable[Item]) -> int:
    size = 0
    for item in items:
        if isinstance(item, StreamedBatch):
            size += item.metadata.context.__sizeof__() + of_batch(item.batch)
        else:
            size += item.context.__sizeof__() + sum(map(of_batch, item.conversation))
    return size
