"""The names that people give to a turn's fields."""

import re
from collections.abc import Iterable

from evalstream.errors import ConfigError, suggest

# By the name used in flat messages and in `fields`; where several are present, the first wins.
USUAL_NAMES = {
    "id": "id qa_id turn_id message_id request_id question_id",
    "query": "query question prompt input user_input user_message user_query instruction",
    "response": "response assistant answer completion output actual_output reply "
    "assistant_message assistant_response generated_answer",
    "expected": "expected ground_truth_assistant expected_output expected_answer "
    "expected_response reference reference_answer ground_truth ground_truths",
    "context": "retrieval_context retrieved_contexts retrieved_context context contexts",
    "session_id": "session_id conversation_id thread_id chat_id",
    "assistant_id": "assistant_id",
    "language": "language lang",
    "system_prompt": "system_prompt",
    "history": "history chat_history",
    "messages": "",
    "finish_reason": "",
    "input_tokens": "",
    "output_tokens": "",
    "latency_ms": "",
    "tools_used": "tools_used tools_called tool_calls",
    "trace_id": "trace_id",
    "span_id": "span_id",
    "attributes": "attributes",
    "event_time": "event_time timestamp created_at",
    "end_of_session": "end_of_session",
    "weight": "weight",
    "observation": "observation",
    "agentic": "agentic",
    "ground_truth_agentic": "ground_truth_agentic",
    "logprobs": "logprobs",
}
# The same for `format: feedback`. A thumb's `id` is its own, and not its turn's.
FEEDBACK_NAMES = {
    "passed": "passed liked thumb thumbs thumbs_up vote helpful feedback rating score value",
    "qa_id": "qa_id turn_id message_id request_id",
    "session_id": USUAL_NAMES["session_id"],
    "trace_id": "trace_id",
    "result_id": "result_id",
    "assistant_id": "assistant_id",
    "by": "by user_id user",
    "note": "note comment reason",
    "event_time": "at " + USUAL_NAMES["event_time"],
}
# Fair Forge's names, where they differ. Inside this package a turn's fields go by these.
MODEL_NAMES = {"id": "qa_id", "response": "assistant", "expected": "ground_truth_assistant"}
FLAT_NAMES = {model: flat for flat, model in MODEL_NAMES.items()}

TEXT_FIELDS = ("query", "assistant", "ground_truth_assistant")

_PUNCTUATION = re.compile(r"[\W_]+")


def fold(name: str) -> str:
    """One spelling for `session_id`, `sessionId` and ` Session ID `."""
    return _PUNCTUATION.sub("", name).lower()


_MEANINGS = {
    fold(name): (MODEL_NAMES.get(ours, ours), rank)
    for ours, names in USUAL_NAMES.items()
    for rank, name in enumerate(names.split())
}
_EXACT = frozenset(" ".join(USUAL_NAMES.values()).split())


def meanings(keys: Iterable[str]) -> dict[str, list[str]]:
    """For each field of a turn, the keys that may hold it, the likeliest first."""
    known = [(meaning, key) for key in keys if (meaning := _MEANINGS.get(fold(key)))]
    found: dict[str, list[str]] = {}
    # Of two spellings the exact one wins, and a database's own `_id` loses.
    known.sort(key=lambda pair: (pair[0][1], pair[1] not in _EXACT, pair[1].startswith("_")))
    for (field, _), key in known:
        found.setdefault(field, []).append(key)
    return found


def rivals(field: str, keys: list[str]) -> list[str]:
    """The keys between which only the user can choose; empty when the choice is plain."""
    if field not in TEXT_FIELDS or len(keys) < 2:
        return []
    own = [key for key in keys if fold(key) == fold(keys[0])]
    if fold(keys[0]) in (fold(field), FLAT_NAMES.get(field)):
        return own if len(own) > 1 else []
    return keys


def how_to_map(field: str) -> str:
    name = FLAT_NAMES.get(field, field)
    return f"`fields: {{{name}: PATH}}` or --field {name}=PATH"


def check_field_name(name: str) -> None:
    group, _, rest = name.partition(".")
    if name in USUAL_NAMES or name in FLAT_NAMES or (group in ("attributes", "extra") and rest):
        return
    if meaning := _MEANINGS.get(fold(name)):
        advice = f"Did you mean {FLAT_NAMES.get(meaning[0], meaning[0])!r}?"
    else:
        advice = suggest(name, [*USUAL_NAMES, "attributes.NAME", "extra.NAME"])
    raise ConfigError(f"A turn has no field {name!r}. {advice}")
