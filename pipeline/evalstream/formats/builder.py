"""Building turns and sessions from plain fields, filling in what a message lacks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from pydantic import ValidationError

from evalstream.errors import UnreadableError
from evalstream.formats import values
from evalstream.formats.embedded import opened
from evalstream.formats.filtered import FilteredError, Reason
from evalstream.formats.layout import Layout, Record
from evalstream.formats.messages.exchanges import read_exchange, read_reference
from evalstream.formats.messages.notes import FOUND_CALL, NOTED_KEYS, CallNotes, failure_in
from evalstream.formats.messages.reader import MessageReader
from evalstream.formats.messages.replies import is_whole_reply
from evalstream.formats.messages.spelling import fields_of
from evalstream.formats.messages.texts import is_own_json, is_plain
from evalstream.formats.names import FLAT_NAMES, fold, how_to_map
from evalstream.formats.settings import ReadOptions
from evalstream.model.conversation import Batch, Dataset, LoneTurn, ModelCall, StreamedBatch
from evalstream.model.text import one_line

_Validate = Callable[[Record], StreamedBatch]
_STREAMED_BATCH: _Validate = StreamedBatch.__pydantic_validator__.validate_python
_LONE_TURN: _Validate = LoneTurn.__pydantic_validator__.validate_python
_BATCH = Batch.__pydantic_validator__.validate_python


_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("qa_id", "session_id", "assistant_id", "trace_id", "span_id"), values.as_id),
    **dict.fromkeys(
        ("query", "assistant", "ground_truth_assistant", "system_prompt"), values.as_text
    ),
    "observation": values.as_text,
    "context": values.as_context,
    "attributes": values.as_attributes,
}
# Said of a whole chat, these are about its last answer.
_OF_LAST_TURN = ("ground_truth_assistant", "ground_truth_agentic", "end_of_session", "tools_used")
_COPIED = ("attributes", "history", "agentic", "logprobs")
_MOST_COPIES = 1_000_000
NEED_WORK = NOTED_KEYS | {"end_of_session", "event_time", "tools_used"}
"""A turn with none of these fields has nothing to note or to prepare."""
_KNOWN = {*Batch.model_fields, *Dataset.model_fields}


@dataclass(slots=True)
class Builder:
    """Serves one record. It takes fields by the data model's names, and may change the dicts."""

    options: ReadOptions
    layout: Layout
    reader: MessageReader
    most_turns: int
    origin: str
    key: bytes | None
    mapped: Record
    """What the input's `fields` found in the record. It overrides what a format found."""

    def turn(
        self, fields: Record, metadata: Record | None = None, *, is_read: bool = False
    ) -> StreamedBatch:
        """One turn. Its session's fields are among its own, or else in `metadata`.

        With `is_read`, its question and answer are known to be bare text.
        """
        if self.mapped:
            lay_over(fields, self.mapped)
        needs_work = not NEED_WORK.isdisjoint(fields)
        is_noted = needs_work and not NOTED_KEYS.isdisjoint(fields)
        if is_noted and metadata is None:
            self.check_call(fields, has_answer=_is_answered(fields))
        if not is_read:
            self._read_texts(fields)
        if is_noted:
            _note_call(fields)
        if type(qa_id := fields.get("qa_id")) is not str or not qa_id:
            fields["qa_id"] = self.origin if _is_blank(qa_id) else values.as_id(qa_id)
        if type(context := fields.get("context")) is str and "[" in context and metadata is None:
            fields["context"] = values.opened_context(context)
        session = self._identify(fields, metadata)
        validate = _STREAMED_BATCH
        if session["session_id"] is None:
            session["session_id"], validate = fields["qa_id"], _LONE_TURN
        if needs_work:
            self._prepare(fields)
        call = fields.pop(FOUND_CALL, None)
        try:
            turn = validate({"metadata": session, "batch": fields})
        except ValidationError:
            try:
                turn = validate({"metadata": _tidy_session(session), "batch": self._tidy(fields)})
            except ValidationError as error:
                raise _wrong_shape(error, skip=1, flat=metadata is None) from None
        if call is not None:
            _keep_call(turn.batch, call)
        return turn

    def session(
        self, fields: Record, turns: Sequence[Record | Reason], *, is_read: bool = False
    ) -> Dataset:
        """A whole session. Its other fields, such as `attributes`, hold for each turn.

        A turn that is left out keeps its number, so that the others' ids don't depend on it.
        """
        self.check_turns(len(turns))
        lay_over(fields, self.mapped)
        own_id = fields.pop("qa_id", None)
        stem = self.origin if _is_blank(own_id) else values.as_id(own_id)
        session = self._identify(fields, None)
        session["context"] = fields.pop("context", None)
        if is_read and isinstance(session["context"], str):
            session["context"] = values.opened_context(session["context"])
        if session["session_id"] is None:
            session["session_id"] = stem
        of_last = {name: fields.pop(name) for name in _OF_LAST_TURN if name in fields}
        turns = [own if is_read else self._read_turn(own) for own in turns]
        if turns and isinstance(turns[-1], dict):
            turns[-1] = of_last | turns[-1]
        if turns and all(isinstance(own, str) for own in turns):
            raise FilteredError(cast(Reason, turns[-1]))
        # Converted once here, and not for each turn.
        fields = self._tidy({k: v for k, v in fields.items() if k not in ("query", "assistant")})
        _check_copies(fields, len(turns))
        batches = []
        for index, own in enumerate(turns):
            if isinstance(own, str):
                continue
            turn = fields | own
            if isinstance(shared := fields.get("attributes"), dict):
                mine = own.get("attributes") or {}
                turn["attributes"] = shared | mine if isinstance(mine, dict) else mine
            if _is_blank(turn.get("qa_id")):
                turn["qa_id"] = f"{stem}#{index + 1}"
            self._prepare(turn)
            call = turn.pop(FOUND_CALL, None)
            try:
                batches.append(_BATCH(self._tidy(turn)))
            except ValidationError as error:
                raise _wrong_shape(error, within=f"conversation[{index}].") from None
            _keep_call(batches[-1], call)
        try:
            return Dataset(**_tidy_session(session), conversation=batches)
        except ValidationError as error:
            raise _wrong_shape(error) from None

    def check_turns(self, count: int) -> None:
        check_turns(count, self.most_turns)

    def is_chosen_by(self, key: str) -> bool:
        """Whether the input's `where` has a condition on this, which then decides in our place."""
        return fold(key) in self.layout.in_where

    def check_call(self, record: Record, *, has_answer: bool, response: Any = None) -> None:
        """Leaves out a record that says that its call failed, unless a content filter failed it."""
        key = failure_in(fields_of(record), has_answer)
        if key is None or self.is_chosen_by(key):
            return
        notes = CallNotes()
        notes.fail([record.get("error"), response or record.get("assistant")])
        if notes.failed and not getattr(record.get(FOUND_CALL), "refused", False):
            raise FilteredError("failed_call")
        record.setdefault(FOUND_CALL, notes.model_call())

    def check_unanswered(self, fields: Record) -> None:
        """A model's reply under a name that we don't know must not be scored as no answer."""
        if "assistant" in self.mapped:
            return
        for name, value in fields.items():
            if name not in _KNOWN and name != "tools_used" and is_whole_reply(opened(value)):
                raise UnreadableError(
                    "ambiguous",
                    "response is missing, but another field holds a model's reply. Name it with "
                    f"{how_to_map('assistant')}, or leave PATH empty if there is no answer.",
                    f"That field is {values.quoted([name])}.",
                )

    def _read_turn(self, fields: Record | Reason) -> Record | Reason:
        if isinstance(fields, str):
            return fields
        try:
            self._read_texts(fields)
            if not NOTED_KEYS.isdisjoint(fields):
                _note_call(fields)
        except FilteredError as filtered:
            return filtered.reason
        return fields

    def _read_texts(self, fields: Record) -> None:
        """Takes the question and the answer out of whatever they were logged in."""
        question, answer = fields.get("query"), fields.get("assistant", "")
        is_bare = is_plain(question) and (is_plain(answer) or is_own_json(answer))
        if is_bare or values.is_missing(question):
            return
        found, encoded = read_exchange(
            self.reader, values.as_text(question), values.as_text(answer)
        )
        for name, value in found.items():
            if name in ("query", "assistant") or (value and not fields.get(name)):
                fields[name] = value
        if encoded and (expected := fields.get("ground_truth_assistant")):
            fields["ground_truth_assistant"] = read_reference(self.reader, expected, encoded)

    def _tidy(self, fields: Record) -> Record:
        tidy = _tidy(fields)
        if "history" in tidy:
            tidy["history"] = self.reader.history(tidy["history"])
        if not isinstance(expected := tidy.get("ground_truth_assistant", ""), str):
            tidy["ground_truth_assistant"] = read_reference(self.reader, expected)
        if not isinstance(tidy.get("system_prompt", ""), str):
            tidy["system_prompt"] = self.reader.text(fields["system_prompt"], "system_prompt")
        return tidy

    def _identify(self, fields: Record, metadata: Record | None) -> Record:
        """Moves what names the session out of `fields`."""
        session_id = fields.pop("session_id", None)
        assistant_id = fields.pop("assistant_id", None)
        session = {"language": fields.pop("language", None)}
        if metadata is not None:
            said = metadata | {k: v for k, v in self.mapped.items() if v is not None}
            session_id = said.get("session_id", session_id)
            assistant_id = said.get("assistant_id", assistant_id)
            session["language"] = said.get("language", session["language"] or "english")
            session["context"] = metadata.get("context", "")
        if (type(session_id) is not str or not session_id) and _is_blank(session_id):
            key = self.options.session_from_key and self.key
            session_id = values.key_text(key) if key else None
        if assistant_id is None or _is_blank(assistant_id):
            assistant_id = self.options.assistant_id or "default"
        session["session_id"], session["assistant_id"] = session_id, assistant_id
        return session

    def _prepare(self, fields: Record) -> None:
        """The conversions that validation wouldn't ask for."""
        if "end_of_session" in fields and is_bare_end(fields):
            fields["query"] = ""
        if "event_time" in fields:
            fields["event_time"] = values.as_time(fields["event_time"], self.options.time_format)
        if "tools_used" in fields and not values.is_missing(calls := fields.pop("tools_used")):
            agentic = fields.get("agentic")
            used = [call | {"step": n} for n, (_, call) in enumerate(self.reader.calls(calls), 1)]
            if used:
                fields["agentic"] = {"tools_used": used} | (
                    agentic if isinstance(agentic, dict) else {}
                )
            elif not isinstance(calls, list):
                fields["tools_used"] = calls  # Such as a count, which a metric may want.


def _note_call(fields: Record) -> None:
    """Copies what a turn's own fields say about its call. They also stay where they are."""
    known = fields.get(FOUND_CALL)
    notes = CallNotes(**dict(known)) if isinstance(known, ModelCall) else CallNotes()
    notes.take(fields_of(fields))
    if notes.failed:
        raise FilteredError("failed_call")
    if call := notes.model_call():
        fields[FOUND_CALL] = call


def _keep_call(batch: Batch, call: Any) -> None:
    """A message's own `model_call` wins if it has our shape, and otherwise stays beside ours."""
    if not isinstance(call, ModelCall) or isinstance(batch.model_call, ModelCall):
        return
    if batch.model_call is not None and batch.model_extra is not None:
        batch.model_extra["model_call"] = batch.model_call
    batch.model_call = call


def is_bare_end(fields: Record) -> bool:
    """A marker that closes its session, and has no question or answer of its own."""
    ends = str(fields.get("end_of_session")).lower() in ("true", "1")
    return ends and _is_blank(fields.get("query")) and _is_blank(fields.get("assistant"))


def check_turns(count: int, most: int) -> None:
    if count > most:
        raise UnreadableError(
            "too_many_turns",
            f"The message has {count:,} turns or more, and limits.session_turns is {most:,}.",
        )


def _check_copies(shared: Record, turns: int) -> None:
    """Each turn gets its own copy of these, which could multiply a small message's cost."""
    copied = {name: shared[name] for name in _COPIED if name in shared}
    if (len(shared) + len(values.as_json(copied)) // 8) * turns > _MOST_COPIES:
        raise UnreadableError(
            "too_large", f"The session has too many fields of its own to give to {turns:,} turns."
        )


def _is_answered(fields: Record) -> bool:
    has_calls = bool(fields.get("agentic") or fields.get("tools_used"))
    return has_calls or not _is_blank(fields.get("assistant"))


def _is_blank(value: Any) -> bool:
    return value is None or value == "" or value != value


def lay_over(fields: Record, mapped: Record) -> None:
    attributes = {}
    for name, value in mapped.items():
        group, dot, rest = name.partition(".")
        if not dot:
            fields[name] = value
        elif group == "attributes":
            attributes[rest] = value
        elif value is not None:
            fields[rest] = value
    if "messages" in mapped:
        del fields["messages"]
    if attributes:
        own = fields.get("attributes")
        fields["attributes"] = values.as_attributes(
            own | attributes if isinstance(own, dict) else attributes
        )


def _tidy(fields: Record) -> Record:
    """Drops nulls, and converts numeric ids and the like."""
    return {
        name: _CONVERSIONS[name](value) if name in _CONVERSIONS else value
        for name, value in fields.items()
        if name not in _KNOWN or not values.is_missing(value)
    }


def _tidy_session(session: Record) -> Record:
    tidy = {"language": None} | _tidy(session)
    if isinstance(passages := tidy.get("context"), list):
        tidy["context"] = "\n\n".join(passages)
    return tidy


def _wrong_shape(
    error: ValidationError, *, skip: int = 0, within: str = "", flat: bool = False
) -> UnreadableError:
    # A bad id is also the stand-in session's, so the turn's own errors go first.
    first = min(error.errors(include_url=False), key=lambda each: each["loc"][0] == "metadata")
    field = str(first["loc"][skip])
    if flat:
        place = FLAT_NAMES.get(field, field)
    else:
        place = within + ".".join(map(str, first["loc"][: skip + 1]))
    advice = f" Say where it is with {how_to_map(field)}." if flat else ""
    if first["type"] == "missing":
        return UnreadableError("wrong_shape", f"{place} is missing.{advice}")
    wanted = one_line(first["msg"]).replace("Input should", "should")
    found = f", not {values.json_type(first['input'])}" if first["type"].endswith("_type") else ""
    detail = f"{place} {wanted}{found}.{advice}"
    return UnreadableError("wrong_shape", detail, values.quote(first["input"]))
