"""Finding the messages in a logged request."""

from typing import Any, NamedTuple

from evalstream.formats.embedded import opened
from evalstream.formats.messages.recognising import (
    holds_messages,
    holds_parts,
    is_message_list,
    is_whole_message,
)
from evalstream.formats.messages.spelling import Fields, fields_of, first, first_object

MESSAGE_KEYS = ("messages", "conversation", "conversations", "contents", "turns", "input", "prompt")
SYSTEM_KEYS = ("system", "instructions", "systeminstruction")
_PROMPT_KEYS = ("input", "prompt", "contents", "inputtext")
# What proxies, Bedrock's log, tracers of functions and Open WebUI put around a request.
_WRAPPERS = ("body", "inputbodyjson", "llmrequest", "kwargs", "chat")
# A text under a name as common as `input` is a request's only if one of these is beside it.
_SETTINGS = ("model", "modelid", "textgenerationconfig", "maxgenlen", "previousresponseid")
_DEEPEST = 4


class Request(NamedTuple):
    messages: Any
    place: str
    fields: Fields
    """The object that the messages were in."""

    @property
    def system(self) -> Any:
        config = fields_of(self.fields.get("config"))
        return first(self.fields, *SYSTEM_KEYS) or config.get("systeminstruction")


def find_request(value: Any, place: str, *, prompts: bool = True, depth: int = 0) -> Request | None:
    """None unless it surely is one. With `prompts`, its question may be a bare text."""
    value = opened(value)
    if type(value) is dict and holds_messages(value.get("messages")):  # By far the most common.
        return Request(value["messages"], f"{place}.messages".lstrip("."), fields_of(value))
    # LangChain logs a batch of one.
    if isinstance(value, list) and len(value) == 1 and holds_messages(value[0]):
        value = value[0]
    if holds_messages(value) or (depth and is_message_list(value)):
        return Request(value, place, {})
    if is_whole_message(value) and prompts:
        return Request([value], place, {})
    if not isinstance(value, dict) or depth > _DEEPEST:
        return None
    fields = fields_of(value)
    stem = f"{place}." if place else ""
    for key in MESSAGE_KEYS:
        if key not in fields:
            continue
        inner = opened(fields[key])
        if isinstance(inner, list) or (key == "contents" and isinstance(inner, dict)):
            if found := find_request(inner, stem + key, depth=depth + 1):
                return found._replace(fields=fields)
            if _is_roleless(key, inner, fields):
                return Request(inner if isinstance(inner, list) else [inner], stem + key, fields)
    if chain := _branch(fields_of(fields.get("history"))):
        return Request(chain, f"{stem}history.messages", fields)
    for key in _WRAPPERS if place else ():
        if found := find_request(fields.get(key), place, depth=depth + 1):
            return found
    return _prompt(fields, place, depth) if prompts else None


def _is_roleless(key: str, inner: Any, request: Fields) -> bool:
    """Gemini's contents need no role, and a Responses call may have only the results of tools."""
    if key == "contents" and ("parts" in first_object(inner) or "parts" in inner):
        return True
    has_settings = not request.keys().isdisjoint(_SETTINGS)
    return has_settings and (key == "contents" or holds_parts(inner))


def _prompt(fields: Fields, place: str, depth: int) -> Request | None:
    has_settings = not fields.keys().isdisjoint(_SETTINGS)
    is_only_prompt = "prompt" in fields and fields.keys() <= {"prompt", "system"}
    question = first(fields, *_PROMPT_KEYS) if has_settings or is_only_prompt or depth else None
    listed = fields.get("prompts") if len(fields) == 1 else None
    if "args" in fields and fields.keys() <= {"args", "kwargs"} and not fields.get("kwargs"):
        listed = fields["args"]
    if isinstance(listed, list) and len(listed) == 1:
        question = listed[0]
        if found := find_request(question, place, depth=depth + 1):
            return found
    if not isinstance(question, str):
        return None
    return Request([{"role": "user", "content": question}], place, fields)


def _branch(history: Fields) -> list[Any]:
    """Open WebUI keeps a tree of messages. This is the branch that the user last saw."""
    tree, key = history.get("messages"), history.get("currentid")
    chain: list[Any] = []
    while (
        isinstance(tree, dict) and isinstance(key, str) and key in tree and len(chain) < len(tree)
    ):
        chain.append(tree[key])
        key = fields_of(tree[key]).get("parentid")
    return chain[::-1]
