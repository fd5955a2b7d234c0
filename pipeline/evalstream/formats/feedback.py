"""A user's thumb, as applications log it, as a label on the turn that it is about."""

import re
from datetime import UTC, datetime
from typing import Any

from evalstream.errors import UnreadableError
from evalstream.formats import values, wire
from evalstream.formats.layout import Record
from evalstream.formats.names import FEEDBACK_NAMES, fold
from evalstream.formats.paths import JsonPath
from evalstream.formats.settings import ReadOptions, SizeLimits
from evalstream.formats.where import Where
from evalstream.model.label import FEEDBACK_METRIC, LONGEST_NOTE, Label
from evalstream.model.stored import Headers

_UP = "true yes up thumbup thumbsup upvote like liked positive good helpful 👍"
_DOWN = "false no down thumbdown thumbsdown downvote dislike disliked negative bad unhelpful 👎"
_WORDS = dict.fromkeys(_UP.split(), True) | dict.fromkeys(_DOWN.split(), False)
# Under such a name, 1 may as well be the worst of five stars.
_RATINGS = ("rating", "stars", "score", "value")
_IDS = ("result_id", "session_id", "qa_id", "trace_id", "assistant_id", "by")
_LONGEST_ID = 1000
_NUMBER = re.compile(r"[+-]?[0-9]{1,9}(\.[0-9]{1,9})?")


class FeedbackReader:
    def __init__(self, options: ReadOptions, limits: SizeLimits) -> None:
        self._options, self._limits = options, limits
        self._where = Where(options.where)
        self._paths = {name: JsonPath(at) if at else None for name, at in options.fields.items()}

    def read(
        self,
        data: bytes,
        key: bytes | None = None,
        headers: Headers = (),
        sent_at: float | None = None,
    ) -> list[Label]:
        """The thumbs that `where` lets through. Raises UnreadableError and nothing else."""
        try:
            return self._read(data, key, headers, sent_at)
        except UnreadableError:
            raise
        except Exception as error:
            raise wire.internal_error(error) from error

    def _read(
        self, data: bytes, key: bytes | None, headers: Headers, sent_at: float | None
    ) -> list[Label]:
        if len(data) > self._limits.message_bytes:
            raise wire.too_large(len(data), self._limits)
        parsed = wire.parse(data, self._limits, headers)
        records = parsed if isinstance(parsed, list) else [parsed]
        if not (records and all(isinstance(record, dict) for record in records)):
            raise UnreadableError("wrong_shape", "Feedback must be an object, or a list of them.")
        if len(records) > self._limits.session_turns:
            raise UnreadableError("too_large", "It has more thumbs than limits.session_turns.")
        chosen = [each for each in records if not self._where or self._where.matches(each)]
        return [self._label(record, key, sent_at) for record in chosen]

    def _label(self, record: Record, key: bytes | None, sent_at: float | None) -> Label:
        found = self._fields(record)
        ids: Record = {name: _as_id(name, found[name]) for name in _IDS}
        ids["assistant_id"] = ids.get("assistant_id") or self._options.assistant_id
        if key and self._options.session_from_key and not ids.get("session_id"):
            ids["session_id"] = values.key_text(key)
        if not any(map(ids.get, ("result_id", "qa_id", "trace_id"))):
            raise _missing("qa_id", "id of the turn or of its trace", record)
        passed, comment = self._thumb(record)
        note = found["note"] or comment
        # The record's time makes the same label of a message that is read twice.
        sent = datetime.now(UTC) if sent_at is None else datetime.fromtimestamp(sent_at, UTC)
        return Label(
            **ids,
            metric=FEEDBACK_METRIC,
            source="user",
            passed=passed,
            note=(note[:LONGEST_NOTE] or None) if isinstance(note, str) else None,
            at=values.as_time(found["event_time"], self._options.time_format) or sent,
        )

    def _fields(self, record: Record) -> dict[str, Any]:
        """Each field that the record has, but for the thumb."""
        found = {}
        for field in FEEDBACK_NAMES.keys() - {"passed"}:
            given = (value for _, value in self._candidates(field, record))
            if field not in self._paths:  # Under a usual name, an object is something else.
                given = (value for value in given if not isinstance(value, dict | list))
            found[field] = next((each for each in given if not values.is_missing(each)), None)
        return found

    def _candidates(self, field: str, record: Record) -> list[tuple[str, Any]]:
        """The sender's names and values that may be a field, the likeliest first."""
        if field in self._paths:
            path = self._paths[field]
            return [(path.text, path.find(record))] if path and _has(record, path) else []
        taken = self._options.fields.values()
        keys = {fold(key): key for key in record if key not in taken}
        names = map(fold, FEEDBACK_NAMES[field].split())
        return [(keys[name], record[keys[name]]) for name in names if name in keys]

    def _thumb(self, record: Record) -> tuple[bool | None, Any]:
        """Whether it is up, or None if it is taken back. Also a comment under a thumb's name."""
        if not (candidates := self._candidates("passed", record)):
            raise _missing("passed", "thumb", record)
        filled = [(name, value) for name, value in candidates if not values.is_missing(value)]
        comments = [value for name, value in filled if fold(name) == "feedback"]
        for name, value in filled:
            # Beside another thumb, `feedback` is the user's own words.
            if fold(name) != "feedback" or len(filled) == 1:
                return self._is_up(name, value), comments[0] if filled[1:] and comments else None
        return None, None

    def _is_up(self, name: str, value: Any) -> bool:
        if isinstance(value, bool):
            return value
        if isinstance(value, str):
            # An emoji may be followed by its skin tone.
            if (word := fold(value) or value.strip()[:1]) in _WORDS:
                return _WORDS[word]
            value = float(value) if _NUMBER.fullmatch(value.strip()) else value
        if isinstance(value, int | float):
            is_rating, least = fold(name).endswith(_RATINGS), self._options.passed_from
            if least is not None and (is_rating or "passed" in self._paths):
                return value >= least
            if value in (1, 0, -1) and not is_rating:
                return bool(value == 1)
            detail = (
                "The thumb is a number. Name it in `fields: {passed: PATH}`, and set the input's "
                "passed_from to the least that is up."
            )
            raise UnreadableError("ambiguous", detail, values.quote(value))
        detail = "The thumb is not true or false, up or down, or like or dislike."
        raise UnreadableError("wrong_shape", detail, values.quote(value))


def _has(record: Record, path: JsonPath) -> bool:
    """Also if what is there is null."""
    outer, _, key = path.text.rpartition(".")
    holder = JsonPath(outer).find(record) if outer.strip() else None
    is_named = path.text in record or (isinstance(holder, dict) and key in holder)
    return is_named or path.find(record) is not None


def _as_id(name: str, value: Any) -> str | None:
    value = None if values.is_missing(value) else values.as_id(value)
    if value is not None and not (isinstance(value, str) and len(value) <= _LONGEST_ID):
        detail = f"{name} must be a number, or a text of at most {_LONGEST_ID:,} characters."
        raise UnreadableError("wrong_shape", detail)
    return value or None


def _missing(field: str, what: str, record: Record) -> UnreadableError:
    detail = f"The feedback has no {what}. Say where it is with `fields: {{{field}: PATH}}`."
    return UnreadableError("wrong_shape", detail, values.quote(record))
