"""One turn as one object: `{"id", "query", "response", "expected"}`, or their usual names."""

from evalstream.errors import UnreadableError
from evalstream.formats.builder import Builder, is_bare_end
from evalstream.formats.layout import Record
from evalstream.formats.names import how_to_map
from evalstream.formats.values import quote
from evalstream.model.conversation import Item


def recognises(record: Record) -> bool:
    """What no other format claims is read as flat, which then says what is missing."""
    return True


def read(record: Record, build: Builder) -> list[Item]:
    fields = build.layout.renamed(record)
    found = fields | build.mapped if build.mapped else fields
    if found.get("query") is None and not is_bare_end(found):
        if not record:
            raise UnreadableError("empty", "The message is an empty object.")
        if path := build.options.fields.get("query"):
            raise UnreadableError("wrong_shape", f"query is missing: there is nothing at {path}.")
        raise UnreadableError(
            "wrong_shape",
            f"query is missing. Say where the question is with {how_to_map('query')}.",
            quote(record),
        )
    return [build.turn(fields)]
