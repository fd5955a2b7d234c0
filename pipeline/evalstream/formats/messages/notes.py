"""What a log says about a call, beside its messages: how it ended, its tokens and its time."""

import re
from dataclasses import dataclass
from typing import Any

from evalstream.calls.wordings import ending_of, read_error
from evalstream.formats.embedded import opened
from evalstream.formats.messages.spelling import Fields, fields_of, first, spelled
from evalstream.formats.values import as_json
from evalstream.model.conversation import ModelCall

_FINISH = "finish_reason stop_reason done_reason completion_reason"
_INPUT = "input_tokens prompt_tokens prompt_token_count input_token_count prompt_eval_count"
_OUTPUT = (
    "output_tokens completion_tokens candidates_token_count output_token_count eval_count "
    "generation_token_count"
)
_LATENCY = "latency_ms duration_ms response_time_ms elapsed_ms invocation_latency"
_USAGE = "total_usage usage usage_metadata token_usage usage_details"
_NESTED = "response_metadata generation_info llm_output metrics amazon-bedrock-invocationMetrics"
_ERROR = "error error_code error_message"
_STATUS = "status_code http_status status"
_SUCCESS = "success ok"


def _folded(names: str) -> tuple[str, ...]:
    return tuple(spelled(names).split())


_FINISH_KEYS, _INPUT_KEYS, _OUTPUT_KEYS = _folded(_FINISH), _folded(_INPUT), _folded(_OUTPUT)
_LATENCY_KEYS, _USAGE_KEYS, _NESTED_KEYS = _folded(_LATENCY), _folded(_USAGE), _folded(_NESTED)
_STATUS_KEYS, _ERROR_KEYS, _SUCCESS_KEYS = _folded(_STATUS), _folded(_ERROR), _folded(_SUCCESS)
_TAKEN_KEYS = frozenset(
    _folded(f"{_FINISH} {_INPUT} {_OUTPUT} {_LATENCY} {_USAGE} {_NESTED}")
    + _folded("incomplete_details prompt_feedback")
)

_NOTED = f"{_FINISH} {_INPUT} {_OUTPUT} {_LATENCY} {_USAGE} {_STATUS} {_ERROR} {_SUCCESS}"
_NOTED += " response_metadata"
NOTED_KEYS = frozenset(
    spelling
    for name in _NOTED.split()
    for joined in [name.title().replace("_", "")]
    for spelling in (
        *(name, name.capitalize(), name.title(), name.upper()),
        *(joined, name[0] + joined[1:]),
    )
)
"""As they are written. An object with none of these needn't be looked at."""
FOUND_CALL = "found model_call"
"""The field that holds our `ModelCall` while a turn is built. `model_call` may be the sender's."""

# Vertex AI's protobuf classes print the number of a finish reason.
_GEMINI_REASONS = "STOP MAX_TOKENS SAFETY RECITATION OTHER BLOCKLIST PROHIBITED_CONTENT SPII"
_NUMBERED = dict(enumerate(_GEMINI_REASONS.split(), 1))
_CODE = re.compile(r"(?:FinishReason\.)?([\w-]{1,40})(?::.*)?")
_NO_ERROR = ("false", "0", "none", "null", "nan")
_FAILED = ("error", "failed", "failure", "cancelled", "canceled", "timeout", "timed_out")


@dataclass(slots=True)
class CallNotes:
    """Each is what the first object to mention it said, so a reply's outer layers win."""

    finish_reason: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    latency_ms: float | None = None
    refused: bool = False
    failed: bool = False
    response_id: Any = None
    model: Any = None
    created: Any = None

    def take(self, fields: Fields) -> None:
        """From one layer of a reply, or from the record around it."""
        if _TAKEN_KEYS.isdisjoint(fields):
            return
        for key, value in fields.items():
            if key in _FINISH_KEYS:
                self.finish(value)
            elif key == "incompletedetails":
                self.finish(fields_of(value).get("reason"))
            elif key == "promptfeedback" and (blocked := fields_of(value).get("blockreason")):
                self.finish(blocked)
                self.refused = True
            elif key in _LATENCY_KEYS:
                self.time(value)
        if usage := first(fields, *_USAGE_KEYS):
            counts = fields_of(opened(usage))
            self._take_usage(_summed(counts) if usage is fields.get("usagedetails") else counts)
        self.count(first(fields, *_INPUT_KEYS), first(fields, *_OUTPUT_KEYS))
        for key in _NESTED_KEYS:
            if key in fields:
                self.take(fields_of(fields[key]))

    def _take_usage(self, usage: Fields) -> None:
        asked, written = first(usage, *_INPUT_KEYS, "input"), first(usage, *_OUTPUT_KEYS, "output")
        if (
            type(asked) is int and "inputtokens" in usage
        ):  # Anthropic and Bedrock count these apart.
            cached = ("cachecreationinputtokens", "cachewriteinputtokens", "cachereadinputtokens")
            asked += sum(_count(usage.get(key)) or 0 for key in cached)
        if type(written) is int:  # Gemini counts its thinking apart.
            written += _count(usage.get("thoughtstokencount")) or 0
        self.count(asked, written)

    def finish(self, reason: Any) -> None:
        reason = _NUMBERED.get(reason) if type(reason) is int else reason
        reason = reason.get("unified") if isinstance(reason, dict) else reason
        if (
            self.finish_reason is None
            and isinstance(reason, str)
            and (code := _CODE.fullmatch(reason))
        ):
            self.finish_reason = code[1]
            ending = ending_of(code[1].replace("-", "_"))
            self.refused |= ending == "refused"
            self.failed |= ending == "failed"

    def count(self, input_tokens: Any, output_tokens: Any) -> None:
        if self.input_tokens is None and input_tokens is not None:
            self.input_tokens = _count(input_tokens)
        if self.output_tokens is None and output_tokens is not None:
            self.output_tokens = _count(output_tokens)

    def time(self, milliseconds: Any) -> None:
        if self.latency_ms is None:
            self.latency_ms = _amount(milliseconds)

    def fail(self, error: Any) -> None:
        """Azure's content filter answers with an error, which is a refusal all the same."""
        code, _ = read_error(None, as_json(error)[:2000].lower())
        self.refused |= code == "refused"
        self.failed |= code != "refused"

    def add(self, other: "CallNotes") -> None:
        self.finish(other.finish_reason)
        self.count(other.input_tokens, other.output_tokens)
        self.time(other.latency_ms)
        self.refused |= other.refused
        self.failed |= other.failed

    def model_call(self) -> ModelCall | None:
        counts = (self.input_tokens, self.output_tokens, self.latency_ms)
        if not (self.finish_reason or self.refused) and counts == (None, None, None):
            return None
        return ModelCall(
            finish_reason=self.finish_reason,
            refused=self.refused,
            input_tokens=self.input_tokens,
            output_tokens=self.output_tokens,
            latency_ms=self.latency_ms,
        )


def _summed(details: Fields) -> Fields:
    """In Langfuse's `usageDetails`, `input` leaves out `input_cached_tokens` and its like."""
    return details | {
        side: sum(_count(count) or 0 for key, count in details.items() if side in key)
        for side in ("input", "output")
        if side in details
    }


def failure_in(record: Fields, has_answer: bool) -> str | None:
    """The key by which a record says that its call failed.

    Beside an answer, less is believed: an `error` field or `failed` may be a grader's word.
    """
    for key in filter(record.__contains__, _STATUS_KEYS):
        status = record[key]
        if 400 <= (_count(status) or 0) < 600:
            return key
        if isinstance(status, str) and status.lower() in (_FAILED[:1] if has_answer else _FAILED):
            return key
    if has_answer:
        return None
    for key in filter(record.get, _ERROR_KEYS):
        if str(record[key]).lower() not in _NO_ERROR:
            return key
    return next((key for key in _SUCCESS_KEYS if str(record.get(key)).lower() == "false"), None)


def _amount(value: Any) -> float | None:
    """Tables, and some tracers, write numbers as text."""
    if type(value) not in (int, float, str):
        return None
    try:
        return number if 0 <= (number := float(value)) < 1e12 else None
    except (ValueError, OverflowError):
        return None


def _count(value: Any) -> int | None:
    return None if (amount := _amount(value)) is None else int(amount)
