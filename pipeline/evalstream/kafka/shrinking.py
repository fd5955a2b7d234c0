"""Making each kind of record fit a topic's size limit."""

import math
from dataclasses import replace
from typing import Any

from pydantic_core import from_json, to_json

from evalstream.kafka.client.producer import Write
from evalstream.model.stored import DeadLetter

# Longer than a topic's name with its offset, so a record's origin is never cut.
_SHORTEST = 300
# Below this depth, every record of ours holds only the users' own data.
_SHALLOWEST = 6
_FROM_RUNNER = ("assistant", "context", "agentic", "logprobs")


def shrink_json(write: Write, limit: int) -> None:
    """For a result or a stored turn, which then says that it is `clipped`."""
    write.value = clip(write.value or b"", limit - len(write.key or b""), clipped=True)


def shrink_retry(write: Write, limit: int) -> None:
    write.value = outline(write.value or b"", limit - len(write.key or b""))


def shrink_letter(write: Write, limit: int) -> None:
    value, letter = write.value or b"", DeadLetter.parse(write.headers or ())
    assert letter is not None
    full_size = len(value) if letter.full_size is None else letter.full_size
    write.headers = replace(letter, message_headers=(), full_size=full_size).headers()
    write.key = write.key and write.key[:256]
    write.value = value[: max(0, limit - (write.size - len(value)))]


def clip(data: bytes, limit: int, **marks: Any) -> bytes:
    """JSON with its longest texts and lists cut to fit, if they can be, and with `marks` set."""
    record = from_json(data) | marks
    longest = min(len(data), limit)
    while longest > _SHORTEST:
        clipped = to_json(_cut(record, longest, math.inf))
        if len(clipped) <= limit:
            return clipped
        longest = longest * 2 // 3
    return to_json(_cut(record, _SHORTEST, _SHALLOWEST))


def _cut(value: Any, longest: int, depth: float) -> Any:
    if isinstance(value, str):
        return value if len(value) <= longest else value[: longest - 1] + "…"
    if isinstance(value, list):
        items = value[: longest // _SHORTEST] if depth else []
        return [_cut(inner, longest, depth - 1) for inner in items]
    if isinstance(value, dict):
        # No record of ours has this many fields, so only the users' own maps lose any.
        kept = list(value.items())[: max(64, longest // 10)] if depth else []
        return {_cut(key, longest, 0): _cut(inner, longest, depth - 1) for key, inner in kept}
    return value


def outline(retry: bytes, limit: int) -> bytes:
    """A retry without the text that its input topic still has, where `replay` will fetch it.

    No text is cut, since a cut answer would be scored as if it were whole. If that isn't enough it
    drops the histories, and then the answers and scores of the largest turns, to be paid for again.
    """
    record = from_json(retry)
    conversations = record["conversations"] or record["outline"]
    record |= {"conversations": [], "outline": conversations}
    steps = [step for conversation in conversations for step in conversation["steps"]]

    for conversation in conversations:
        conversation["metadata"]["context"] = ""
    for step in steps:
        answered = (step.get("runner") or {}).get("success")
        _keep(step, "history", *(_FROM_RUNNER if answered else ()))
    if len(to_json(record)) > limit:
        for step in steps:
            _keep(step, *_FROM_RUNNER)

    excess = len(to_json(record)) - limit
    for step in sorted(steps, key=lambda step: -len(to_json(step))):
        if excess <= 0:
            break
        before = len(to_json(step))
        _keep(step)
        step.pop("runner", None)
        step.pop("scores", None)
        excess -= before - len(to_json(step))
    return to_json(record if excess <= 0 else record | {"outline": [], "scores": {}})


def _keep(step: dict[str, Any], *fields: str) -> None:
    batch = step["batch"]
    kept = {name: batch[name] for name in fields if batch.get(name) is not None}
    step["batch"] = {"qa_id": batch["qa_id"], "query": "", **kept}
