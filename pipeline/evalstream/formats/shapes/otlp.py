"""OpenTelemetry traces: each span of a call to a model is a turn."""

from evalstream.formats.builder import Builder
from evalstream.formats.filtered import FilteredError
from evalstream.formats.layout import Record
from evalstream.formats.messages.exchanges import Exchanges
from evalstream.formats.messages.notes import FOUND_CALL
from evalstream.formats.traces.conventions import (
    MODEL_CALLS,
    SESSION_KEYS,
    documents_of,
    first_set,
    is_model_call,
    messages_of,
    model_of,
    notes_of,
    service_of,
)
from evalstream.formats.traces.otlp import groups_in
from evalstream.model.conversation import Item

# Each of a trace's turns gets a copy of its documents.
_MOST_COPIED = 200
_KIND_PATHS = ("span_kind", *(f"attributes.{key}" for key in MODEL_CALLS))

SIGNS = frozenset({"resourceSpans", "batches", "trace"})


def recognises(record: Record) -> bool:
    return "resourceSpans" in record or groups_in(record) is not None


def with_documents(found: list[Record]) -> list[Record]:
    """Tells each span what its trace had retrieved by the time that it started."""
    retrieved: dict[str, list[tuple[int, str]]] = {}
    for span in found:
        if documents := documents_of(span):
            held = retrieved.setdefault(span["trace_id"], [])
            held += [(span["end_time"], text) for text in documents[: _MOST_COPIED - len(held)]]
    for span in found:
        held = retrieved.get(span["trace_id"], [])
        span["documents"] = [text for time, text in held if time <= span["start_time"]]
    return found


def read(span: Record, build: Builder) -> list[Item]:
    attributes = span["attributes"]
    is_mapped = "query" in build.mapped
    if not (build.mapped["query"] is not None if is_mapped else _is_wanted(attributes, build)):
        raise FilteredError("no_content" if is_mapped else "not_a_model_call")
    notes = notes_of(span)
    if build.is_chosen_by("status") or build.is_chosen_by("status_code"):  # As Phoenix calls it.
        notes.failed = False
    if notes.failed:
        raise FilteredError("failed_call")
    if is_mapped:
        turn: Record = {FOUND_CALL: notes.model_call()}
    else:
        turn = Exchanges(messages_of(span, build.reader, notes)).last()
    fields = {
        "qa_id": span["span_id"],
        "session_id": first_set(attributes, SESSION_KEYS),
        "assistant_id": build.options.assistant_id or service_of(span["resource"]),
        "trace_id": span["trace_id"],
        "span_id": span["span_id"],
        "event_time": span["end_time"] or None,
        "context": span["documents"] or None,
        "attributes": model_of(attributes),
    }
    return [build.turn(fields | turn, is_read=not is_mapped and "assistant" not in build.mapped)]


def _is_wanted(attributes: Record, build: Builder) -> bool:
    """An agent's span repeats the text of the calls under it, so only the calls are scored,
    unless the input's `where` chooses the kinds of span itself."""
    if is_model_call(attributes):
        return True
    states_kind = not attributes.keys().isdisjoint(MODEL_CALLS)
    return states_kind and any(map(build.is_chosen_by, _KIND_PATHS))
