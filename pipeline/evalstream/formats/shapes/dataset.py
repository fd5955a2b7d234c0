"""Fair Forge's `Dataset`: a session, with its turns under `conversation`."""

from evalstream.errors import UnreadableError
from evalstream.formats.builder import Builder, lay_over
from evalstream.formats.layout import Record
from evalstream.formats.messages.recognising import is_message_list
from evalstream.formats.names import TEXT_FIELDS
from evalstream.formats.shapes.streamed_batch import turn_fields
from evalstream.model.conversation import Item

SIGNS = frozenset({"conversation"})


def recognises(record: Record) -> bool:
    turns = record.get("conversation")
    return isinstance(turns, list) and not is_message_list(turns)


def read(record: Record, build: Builder) -> list[Item]:
    fields = {"language": "english"} | build.layout.renamed(record, but=TEXT_FIELDS)
    turns = fields.pop("conversation", None)
    if not isinstance(turns, list):
        raise UnreadableError("wrong_shape", "conversation must be a list of turns.")
    build.check_turns(len(turns))
    for index, turn in enumerate(turns):
        if not isinstance(turn, dict):
            raise UnreadableError("wrong_shape", f"conversation[{index}] must be an object.")
    return [build.session(fields, [_own_fields(turn, build) for turn in turns])]


def _own_fields(turn: Record, build: Builder) -> Record:
    """The input's `fields` may point into each turn, as well as into the session."""
    fields = turn_fields(turn, build)
    lay_over(fields, {k: v for k, v in build.layout.mapped(turn).items() if v is not None})
    return fields
