"""LangSmith's runs."""

from evalstream.formats.builder import Builder
from evalstream.formats.embedded import opened
from evalstream.formats.filtered import FilteredError
from evalstream.formats.layout import Record
from evalstream.formats.messages.spelling import fields_of, first
from evalstream.formats.shapes.steps import add_times, read_step
from evalstream.model.conversation import Item

SIGNS = frozenset({"run_type"})
# Its `session_id` is the project's, which is no conversation.
_TAKEN = ("inputs", "outputs", "session_id")


def recognises(record: Record) -> bool:
    return "run_type" in record and "inputs" in record and "query" not in record


def read(record: Record, build: Builder) -> list[Item]:
    run, kind = fields_of(record), record.get("run_type")
    is_root = kind == "chain" and not run.get("parentrunid")
    if not (kind == "llm" or is_root or build.is_chosen_by("run_type")):
        raise FilteredError("not_a_model_call")
    build.check_call(record, has_answer=False)
    fields = build.layout.renamed({k: v for k, v in record.items() if k not in _TAKEN})
    metadata = fields_of(fields_of(opened(run.get("extra"))).get("metadata"))
    fields.setdefault("session_id", first(metadata, "threadid", "sessionid", "conversationid"))
    fields.setdefault("model", metadata.get("lsmodelname"))
    add_times(fields, run.get("starttime"), run.get("endtime"))
    return read_step(
        fields, run.get("inputs"), run.get("outputs"), build, is_model_call=kind == "llm"
    )
