"""OpenTelemetry traces: each span of a call to a model is a turn."""

from typing import Any

from evalstream.formats.builder import Builder
from evalstream.formats.filtered import FilteredError
from evalstream.formats.layout import Record
from evalstream.formats.messages.exchanges import Exchanges
from evalstream.formats.messages.notes import FOUND_CALL
from evalstream.formats.traces.conventions import documents_of, messages_of, notes_of
from evalstream.formats.traces.otlp import groups_in
from evalstream.model.conversation import Item

# An agent's span repeats the text of the calls under it, so only the calls are scored.
_MODEL_CALLS = {
    "gen_ai.operation.name": ("chat", "text_completion", "generate_content"),
    "openinference.span.kind": ("LLM",),
    "llm.request.type": ("chat", "completion"),
    "ai.operationId": (
        "ai.generateText.doGenerate",
        "ai.streamText.doStream",
        "ai.generateObject.doGenerate",
        "ai.streamObject.doStream",
    ),
}
_SESSION_KEYS = (
    "gen_ai.conversation.id",
    "session.id",
    "traceloop.association.properties.session_id",
    "ai.telemetry.metadata.sessionId",
)
_ATTRIBUTES = {
    "model": ("gen_ai.response.model", "gen_ai.request.model", "llm.model_name", "ai.model.id"),
    "provider": ("gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system"),
}
# Each of a trace's turns gets a copy of its documents.
_MOST_DOCUMENTS = 200

SIGNS = frozenset({"resourceSpans", "batches", "trace"})


def recognises(record: Record) -> bool:
    return "resourceSpans" in record or groups_in(record) is not None


def with_documents(found: list[Record]) -> list[Record]:
    """Tells each span what its trace had retrieved by the time that it started."""
    retrieved: dict[str, list[tuple[int, str]]] = {}
    for span in found:
        if documents := documents_of(span):
            held = retrieved.setdefault(span["trace_id"], [])
            held += [(span["end_time"], text) for text in documents[: _MOST_DOCUMENTS - len(held)]]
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
    if build.is_chosen_by("status"):
        notes.failed = False
    if notes.failed:
        raise FilteredError("failed_call")
    if is_mapped:
        turn: Record = {FOUND_CALL: notes.model_call()}
    else:
        turn = Exchanges(messages_of(span, build.reader, notes)).last()
    service = span["resource"].get("service.name")
    is_named = isinstance(service, str) and not service.startswith("unknown_service")
    details = {name: _first(attributes, keys) for name, keys in _ATTRIBUTES.items()}
    fields = {
        "qa_id": span["span_id"],
        "session_id": _first(attributes, _SESSION_KEYS),
        "assistant_id": build.options.assistant_id or (service if is_named else None),
        "trace_id": span["trace_id"],
        "span_id": span["span_id"],
        "event_time": span["end_time"] or None,
        "context": span["documents"] or None,
        "attributes": {name: value for name, value in details.items() if value is not None},
    }
    return [build.turn(fields | turn, is_read=not is_mapped and "assistant" not in build.mapped)]


def _is_wanted(attributes: Record, build: Builder) -> bool:
    """A call to a model, unless the input's `where` chooses the kinds of span itself."""
    stated = [attributes[key] in kinds for key, kinds in _MODEL_CALLS.items() if key in attributes]
    if not stated:
        return any(key.startswith(("gen_ai.", "llm.", "ai.prompt")) for key in attributes)
    return any(stated) or any(map(build.is_chosen_by, (*_MODEL_CALLS, "span_kind")))


def _first(attributes: Record, keys: tuple[str, ...]) -> Any:
    return next((attributes[key] for key in keys if attributes.get(key)), None)
