"""Asking the dialects what a value is."""

import re
from typing import Any

from evalstream.formats.embedded import opened
from evalstream.formats.messages.anthropic import AnthropicMessages
from evalstream.formats.messages.bedrock import Bedrock
from evalstream.formats.messages.dify import Dify
from evalstream.formats.messages.gemini import Gemini
from evalstream.formats.messages.gen_ai import GenAI
from evalstream.formats.messages.hugging_face import HuggingFace
from evalstream.formats.messages.langchain import LangChain
from evalstream.formats.messages.notes import CallNotes
from evalstream.formats.messages.ollama import Ollama
from evalstream.formats.messages.openai_chat import OpenAIChat
from evalstream.formats.messages.openai_responses import OpenAIResponses
from evalstream.formats.messages.parts import UNKNOWN, Part, Stream
from evalstream.formats.messages.spelling import Fields, fields_of, first, kind_of, other_keys
from evalstream.formats.messages.vercel import Vercel

# The first to know a value reads it. Gemini marks a text as a thought, so it goes before those
# that read texts, and Vercel's tool results are a special case of Anthropic's.
_DIALECTS = (
    Gemini(),
    LangChain(),
    OpenAIChat(),
    Vercel(),
    AnthropicMessages(),
    OpenAIResponses(),
    Bedrock(),
    GenAI(),
    Ollama(),
    HuggingFace(),
    Dify(),
)
_ROLE_NAMES = {
    "system": "system developer",
    "user": "user human customer prompter",
    "assistant": "assistant ai model agent bot chatbot gpt chatgpt bing bard",
    "tool": "tool function ipython observation function_response",
    # ShareGPT's files for training give a call a role of its own.
    "tool_call": "function_call tool_call",
    "reasoning": "thinking reasoning",
}
ROLES = {name: role for role, names in _ROLE_NAMES.items() for name in names.split()}
# No API writes these, and they are common in an application's own data.
_EVERYDAY_ROLES = ("customer", "agent", "bot", "chatbot", "developer", "observation")
SPEAKERS = ("system", "user", "assistant")
CONTENT_KEYS = ("content", "parts", "value", "text", "contents", "blocks", "message")
# A message that needs rewriting has one of these.
_OTHER_FORMS = frozenset(("type", "lc", "parts"))
# What leads from a reply to its text, and what providers put beside that.
_REPLY_KEY_NAMES = (
    "body output response result results chatmessage choices candidates messages generations steps "
    "completion generation outputtext generatedtext answer audio transcript refusal author sender "
    "speaker contenttype citations details done donereason completionreason stopsequence phase "
    "generationid generationinfo llmoutput systemfingerprint servicetier promptfeedback lc kwargs "
    "event mode taskid messageid conversationid"
)
_REPLY_KEYS = frozenset((*CONTENT_KEYS, *_REPLY_KEY_NAMES.split()))
# A list of messages may start with other items, such as the results of tools.
_LOOK_AHEAD = 8
_MOST_PARTS = 32
# Agno logs each message of a request as Python prints it.
_PRINTED = re.compile(r"""role='(\w+)' content=(None|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*") \w+=""")


def part_of(value: Any) -> Part:
    fields = fields_of(value)
    kind = kind_of(fields)
    for dialect in _DIALECTS if isinstance(value, dict) else ():
        if (part := dialect.part(fields, kind)) is not None:
            return part
    return UNKNOWN


def message_fields(value: Any) -> Fields:
    """A message in the plain form, whichever it came in."""
    if isinstance(value, list) and len(value) == 2 and str(value[0]).lower() in ROLES:
        return fields_of({"role": value[0], "content": value[1]})
    if isinstance(value, str) and (printed := _PRINTED.match(value)):
        content = opened(f"[{printed[2]}]")
        return fields_of({"role": printed[1], "content": content} if type(content) is list else {})
    fields = fields_of(value)
    if "role" not in fields and not _OTHER_FORMS.isdisjoint(fields):
        for dialect in _DIALECTS:
            if (rewritten := dialect.message(fields)) is not None:
                return fields_of(rewritten)
    return fields


def role_name(message: Fields) -> Any:
    author = message.get("author")
    name = message.get("role") or message.get("from") or fields_of(author).get("role")
    if name is None and not message.keys().isdisjoint(CONTENT_KEYS):
        name = message.get("sender") or message.get("speaker")
    return message.get("type") if name is None and "content" in message else name


def role_of(message: Fields) -> str | None:
    name = role_name(message)
    role = ROLES.get(name.lower()) if isinstance(name, str) else None
    # `tool_call` and `reasoning` are also types of part.
    return None if role in ("tool_call", "reasoning") and name == message.get("type") else role


def is_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    return value.get("role") in SPEAKERS or role_of(message_fields(value)) is not None


def is_whole_message(value: Any) -> bool:
    """Stricter, for where any JSON may stand: a person has a `role` too, but no content."""
    if not isinstance(value, dict):
        return False
    if ("content" in value or "text" in value) and value.get("role") in SPEAKERS:
        return True
    fields = message_fields(value)
    has_content = not fields.keys().isdisjoint((*CONTENT_KEYS[:3], "toolcalls", "refusal"))
    return role_of(fields) is not None and (has_content or value.get("content", 0) is None)


def is_namesake(value: Any) -> bool:
    """Whether an object only shares words with a message, as a record of a customer does."""
    fields = fields_of(value)
    if str(role_name(fields)).lower() not in _EVERYDAY_ROLES or "parts" in fields:
        return False
    others = other_keys(fields) - {*CONTENT_KEYS, "sender", "speaker", "author"}
    return bool(others) or isinstance(first(fields, *CONTENT_KEYS), int | float)


def is_message_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and is_message(value[0])


def holds_messages(value: Any) -> bool:
    """As `is_message_list`, for where any JSON may stand, and where other items may come first."""
    if not (isinstance(value, list) and value):
        return False
    if any(map(is_whole_message, value[:_LOOK_AHEAD])):
        return True
    return all(isinstance(each, list | str) and "role" in message_fields(each) for each in value)


def holds_parts(value: Any) -> bool:
    """Whether it is surely a message's content. An answer may be JSON with a `text` or a `type`."""
    return any(map(_is_surely_part, value[:_MOST_PARTS] if isinstance(value, list) else [value]))


def is_own_blocks(value: Any) -> bool:
    """Whether a list is an answer's own blocks, such as texts and product cards: some are no part
    of a reply, and the rest are texts of the plainest kind, which any application may have."""
    if not isinstance(value, list) or not all(type(each) is dict for each in value):
        return False
    others = [each for each in value if each.get("type") != "text" or len(each) > 2]
    is_marked = holds_parts([each for each in others if each.get("type") != "text"])
    return not is_marked and any(_is_foreign(each) for each in others)


def _is_foreign(block: Fields) -> bool:
    return "type" in block and (part_of(block).kind in ("unknown", "media") or has_own_keys(block))


def has_own_keys(value: Any) -> bool:
    """Whether opening it as a reply would drop something that no provider writes."""
    if isinstance(value, list):
        return any(map(has_own_keys, value))
    if part_of(value).kind not in ("text", "unknown"):
        return False
    fields = message_fields(value)
    keys = filter(fields.get, other_keys(fields))
    return any(key not in _REPLY_KEYS or has_own_keys(fields[key]) for key in keys)


def _is_surely_part(value: Any) -> bool:
    part, fields = part_of(value), fields_of(value)
    kind = kind_of(fields)
    if part.kind in ("text", "refusal"):
        return bool(kind and part.content) and isinstance(part.content, str)
    if part.kind in ("tool_call", "tool_result"):
        # A model that is asked to write a call as JSON gives it no id.
        return part.call_id is not None or (not kind and "function" not in fields)
    if part.kind == "reasoning":
        return not fields.keys().isdisjoint(("signature", "summary", "reasoningcontent"))
    return (
        not fields.keys().isdisjoint(("imageurl", "inlinedata"))
        and kind in ("", "image_url")
        and part.kind == "media"
    )


def inside_reply(reply: Fields) -> Any:
    """The next layer of what is surely a model's reply; else None."""
    for dialect in _DIALECTS:
        if (inner := dialect.reply(reply)) is not None:
            return inner
    return None


def add_event(event: Fields, stream: Stream) -> bool:
    kind = kind_of(event)
    return any(dialect.event(event, kind, stream) for dialect in _DIALECTS)


def is_stream(value: Any) -> bool:
    """Whether a list holds a stream's events, and not a reply's parts."""
    if not isinstance(value, list):
        return False
    trial = Stream(CallNotes())
    events = (each for each in value[:_LOOK_AHEAD] if part_of(each) is UNKNOWN)
    # Names as common as `start` prove nothing until an event adds to the reply or ends it.
    known = sum(add_event(fields_of(each), trial) for each in events)
    return known == _LOOK_AHEAD or trial.has_content or (known > 1 and trial.closed)
