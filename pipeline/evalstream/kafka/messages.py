"""A turn or session as the key and value of a Kafka record."""

from collections.abc import Mapping
from typing import Any

from evalstream.formats.messages.texts import may_be_opened
from evalstream.formats.names import meanings
from evalstream.formats.settings import SizeLimits
from evalstream.formats.values import as_id
from evalstream.formats.wire import as_bytes
from evalstream.model.conversation import Batch, Dataset, Item, LoneTurn, metadata_of

_LIMITS = SizeLimits()


def as_message(item: Item) -> dict[str, Any]:
    """The message that a worker decodes to this very item."""
    metadata = metadata_of(item).model_dump()
    if isinstance(item, Dataset):
        return metadata | {"conversation": [_turn(batch) for batch in item.conversation]}
    if isinstance(item, LoneTurn):
        del metadata["session_id"]
    return {"metadata": metadata, "batch": _turn(item.batch)}


def _turn(batch: Batch) -> dict[str, Any]:
    # Without `assistant`, an unknown field such as `output` would be taken for the answer.
    turn = batch.model_dump(exclude_defaults=True) | {"assistant": batch.assistant}
    # Text that has been read once must not be opened again, and a part's text never is.
    for name in ("query", "assistant"):
        if may_be_opened(text := turn[name]):
            turn[name] = [{"type": "text", "text": text}]
    return turn


def value_of(message: object) -> bytes:
    return as_bytes(message, _LIMITS)


def key_of(message: Mapping[str, Any]) -> bytes | None:
    """The session's id. A turn with no session has no order to keep, and so no key."""
    for fields in (message, message.get("metadata")):
        if isinstance(fields, Mapping):
            names = meanings(name for name in fields if isinstance(name, str))
            for name in names.get("session_id", ()):
                if fields[name] not in (None, ""):
                    return str(as_id(fields[name])).encode(errors="replace")
    return None
