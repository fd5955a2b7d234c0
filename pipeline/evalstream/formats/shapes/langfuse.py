"""Langfuse's exports: rows of observations or of traces, and the download of one trace."""

from typing import Any

from evalstream.formats.builder import Builder
from evalstream.formats.filtered import FilteredError
from evalstream.formats.layout import Record
from evalstream.formats.messages.spelling import fields_of
from evalstream.formats.shapes.steps import add_times, read_step
from evalstream.model.conversation import Item

SIGNS = frozenset({"traceId", "startTime", "start_time", "bookmarked", "htmlPath"})
_OTHER_TYPES = "SPAN EVENT AGENT TOOL CHAIN RETRIEVER EVALUATOR EMBEDDING GUARDRAIL"
_TYPES = ("GENERATION", *_OTHER_TYPES.split())


def recognises(record: Record) -> bool:
    if "query" in record:
        return False
    if record.get("type") in _TYPES:
        return "traceId" in record or "trace_id" in record
    is_trace = "timestamp" in record and ("bookmarked" in record or "htmlPath" in record)
    has_texts = "input" in record or "public" in record
    return is_trace and has_texts and not (record.get("input") is None and generations_in(record))


def read(record: Record, build: Builder) -> list[Item]:
    row, kind = fields_of(record), record.get("type")
    if kind not in (None, "GENERATION") and not build.is_chosen_by("type"):
        raise FilteredError("not_a_model_call")
    if row.get("level") == "ERROR" and not build.is_chosen_by("level"):
        raise FilteredError("failed_call")
    fields = build.layout.renamed({k: v for k, v in record.items() if k not in ("input", "output")})
    add_times(fields, row.get("starttime"), row.get("endtime"))
    given, returned = record.get("input"), record.get("output")
    return read_step(fields, given, returned, build, is_model_call=kind == "GENERATION")


def generations_in(download: Record) -> list[Record]:
    """A trace's calls to models in their order, or the trace itself if it has none."""
    trace, steps = download.get("trace", download), download.get("observations")
    if not (isinstance(trace, dict) and isinstance(steps, list) and "timestamp" in trace):
        return []
    calls = [step for step in steps if fields_of(step).get("type") == "GENERATION"]
    # A framework's call may wrap the provider's, which has the same text.
    wrappers = {str(call.get("parentObservationId")) for call in calls if _is_recorded(call)}
    shared: dict[str, Any] = {"sessionId": trace.get("sessionId")}
    own = [shared | c for c in calls if _is_recorded(c) and str(c.get("id")) not in wrappers]
    own.sort(key=lambda call: str(call.get("startTime")))
    return own or ([] if trace is download else [trace | {"observations": None}])


def _is_recorded(call: Record) -> bool:
    return call.get("input") is not None and call.get("output") is not None
