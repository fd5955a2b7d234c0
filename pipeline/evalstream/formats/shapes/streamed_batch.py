"""Fair Forge's `StreamedBatch`: `{"metadata": {...}, "batch": {...}}`."""

from pydantic import ValidationError

from evalstream.errors import UnreadableError
from evalstream.formats.builder import NEED_WORK, Builder
from evalstream.formats.layout import Record
from evalstream.formats.messages.texts import is_plain
from evalstream.model.conversation import Item, SessionMetadata, StreamedBatch

_validate = StreamedBatch.__pydantic_validator__.validate_python
_METADATA = frozenset(SessionMetadata.model_fields)

SIGNS = frozenset({"batch"})


def recognises(record: Record) -> bool:
    return type(record.get("batch")) is dict and (
        "metadata" in record or "query" in record["batch"]
    )


def as_it_is(record: Record) -> StreamedBatch | None:
    """Nearly all traffic comes this way, with nothing to move, to open or to convert."""
    batch, metadata = record.get("batch"), record.get("metadata")
    if not (
        type(batch) is dict
        and type(metadata) is dict
        and len(record) == 2
        and NEED_WORK.isdisjoint(batch)
        and _METADATA.issuperset(metadata)
        and is_plain(batch.get("assistant"))
        and is_plain(batch.get("query"))
        and batch.get("qa_id")
        and metadata.get("session_id")
        and metadata.get("assistant_id")
    ):
        return None
    try:
        turn: StreamedBatch = _validate(record)
    except ValidationError:
        return None
    return turn


def read(record: Record, build: Builder) -> list[Item]:
    batch, metadata = record.get("batch"), record.get("metadata") or {}
    if not isinstance(batch, dict):
        raise UnreadableError("wrong_shape", "batch must be an object.")
    if not isinstance(metadata, dict):
        raise UnreadableError("wrong_shape", "metadata must be an object.")
    others = {key: value for key, value in record.items() if key not in ("metadata", "batch")}
    others |= {key: value for key, value in metadata.items() if key not in _METADATA}
    return [build.turn(others | turn_fields(batch, build), metadata)]


def turn_fields(batch: Record, build: Builder) -> Record:
    """A `Batch` keeps its keys; anything else in its place may go by the usual names."""
    return batch if "query" in batch and "assistant" in batch else build.layout.renamed(batch)
