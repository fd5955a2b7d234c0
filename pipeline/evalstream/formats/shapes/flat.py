"""One turn as one object: `{"id", "query", "response", "expected"}`, or their usual names."""

from evalstream.errors import UnreadableError
from evalstream.formats.builder import Builder, is_bare_end
from evalstream.formats.layout import Record
from evalstream.formats.messages.exchanges import is_encoded
from evalstream.formats.messages.requests import find_request
from evalstream.formats.messages.texts import is_plain
from evalstream.formats.names import how_to_map
from evalstream.formats.shapes import chat
from evalstream.formats.values import quote
from evalstream.model.conversation import Item

SIGNS: frozenset[str] = frozenset()


def recognises(record: Record) -> bool:
    """What no other format claims is read as flat, which then says what is missing."""
    return True


def read(record: Record, build: Builder) -> list[Item]:
    fields = build.layout.renamed(record)
    found = fields | build.mapped if build.mapped else fields
    query = found.get("query")
    if is_plain(query) and is_plain(found.get("assistant")):
        return [build.turn(fields, is_read=True)]
    if query is None and not is_bare_end(found):
        raise _no_question(record, build)
    if "assistant" not in found:
        build.check_unanswered(fields)
    is_text = isinstance(query, str) and build.options.text_format == "plain"
    if not is_text and (request := find_request(query, "query")):
        # It may be a whole conversation, which is the chat format's to split.
        encoded = is_encoded(query, found.get("assistant"))
        fields.pop("query", None)
        build.mapped.pop("query", None)
        return chat.read_call(fields, request, fields.get("assistant"), build, encoded=encoded)
    return [build.turn(fields)]


def _no_question(record: Record, build: Builder) -> UnreadableError:
    if not record:
        return UnreadableError("empty", "The message is an empty object.")
    if path := build.options.fields.get("query"):
        return UnreadableError("wrong_shape", f"query is missing: there is nothing at {path}.")
    detail = f"query is missing. Say where the question is with {how_to_map('query')}."
    return UnreadableError("wrong_shape", detail, quote(record))
