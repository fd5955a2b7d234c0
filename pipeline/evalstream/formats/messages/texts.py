"""What a text may be other than what was said: a placeholder, or a dump of messages."""

import re

from evalstream.formats.embedded import opened
from evalstream.formats.messages.markup import BARE_CHANNEL, MARKS

# What tracers and gateways write in place of content that they hide or drop, and what a program
# logs when it prints a stream or a promise without waiting for it.
_PLACEHOLDER = re.compile(
    r"\s*(?:__REDACTED__|REDACTED|redacted-by-litellm|\[object [A-Z]\w+\]"
    r"|<(?:[\w.]+ object|\w+ object [\w.<>]+) at 0x[0-9a-fA-F]+>"
    r"|(?i:[<\[](?:content )?(?:redacted|omitted|masked|hidden|filtered)[>\]])"
    r"|<fully masked due to failed mask function>|<truncated due to size exceeding limit>)\s*"
)

STARTS_AS_STREAM = re.compile(r"\s*+(?::.*+\s++)?(?:(?:event|id): ?\S++\s++){0,2}data: ?\{")
# Events of plain text, and the numbered lines of Vercel's older data stream.
_OTHER_STREAM = re.compile(r'data:.*+\n\s*+data:|data: ?\[DONE\]|(?:0:"|f:\{").*+\n\w:["{\[]')
_ONE_BARE_PART = re.compile(r'\[\{"text": ?"(?>(?:[^"\\]++|\\.)*)"\}\]')
# How Python prints an SDK's object: `Name(field=…)`, or `field=… field=…`.
_PRINTED = r"\[?\w+\(\s*\w+=|\w+=\S"
_STARTS_AS_DUMP = re.compile(rf"""\s*(?:(?:b')?["\\]*[\[{{][\s\[{{\\]*["']|{_PRINTED})""")
_IS = r"""\\*["']?\s*[:=]\s*\\*["']"""
_HAS_ROLE = re.compile(rf"\brole{_IS}(?:assistant|model|user|system|ai|human|tool)\b")
_HAS_CONTENT = re.compile(r"""\b(?:content|parts|text|tool_calls)\\*["']?\s*[:=]""")
_OF_A_WHOLE_REPLY = re.compile(
    rf"\b(?i:(?:finish|stop)_?reason{_IS}(?:stop|length|end_turn|max_tokens|tool|content|complete))"
    rf"""|\bobject{_IS}(?:chat\.completion|text_completion)\b|\bfinish_reason\\*": ?null"""
)
_OF_AN_API = re.compile(
    rf"""\bobject{_IS}response\b|\bdelta\\*["']: ?\{{\\*["'](?:content|role)\b"""
    rf"""|\bevent{_IS}(?:agent_)?message\\*["'](?s:.{{0,400}}?)\banswer\b"""
    r"""|\b(?:generated_text|workflow_run_id)\\*["']?\s*[:=]"""
    r"""|\b(?:choices|candidates)\\*["']:\s*\[\s*\{\s*\\*["'](?:index|message|delta|content)\\*["']:"""
    r"""\s*(?:0|\{)|\bparts\\*["']:\s*\[\s*\{\s*\\*["']text\b|\badditional_kwargs\b"""
    rf"|\btype{_IS}(?:response\.|constructor\b|message_start\b|(?:text|reasoning)-delta\b)"
    r"|\b(?:response|usage)_metadata=|^\[?(?:AIMessage\w*|\w*RunResult)\(\w+='"
    r"|\bTextBlock\(|\boutput(?:BodyJson|Text)\b|\bcontentBlockDelta\b"
)
_TEXT_PART = re.compile(rf"""\btype{_IS}(?:output_|input_)?text\\*["'],\s*\\*["']?text\b""")
_LISTS_PARTS = re.compile(r"""\b(?:content|parts)\\*["']:""")
# A string, which may be cut short; a bracket; a stray backslash; a word, or a new line of code.
_DUMP_TOKEN = re.compile(
    r"""(?s:"(?:[^"\\]++|\\.)*+"?|'(?:[^'\\]++|\\.)*+'?)|(?P<open>[\[{(<])|(?P<close>[\]})>])"""
    r"|(?P<escape>\\)|(?P<word>\n[a-z#]|\s[^\W\d]\w*+(?![=(]))"
)
# How the SDKs of OpenAI and Anthropic word an exception, which programs log as the answer.
_SDK_ERROR = r"Error code: [45]\d\d - \{"
is_sdk_error = re.compile(_SDK_ERROR).match
# Every reply that a dialect knows has a key that starts with one of these.
_KEY_OF_A_REPLY = re.compile(
    r"""["'](?i:role|from|type|kind|part|sender|speaker|author|choices|candidates|finish|stop"""
    r"|prompt|output|generat|done|error|message|tool|function|content|object|lc|additional"
    r"|event|workflow)"
)
_FIRST_OF_MORE = frozenset(' \t\r\n{["<_:adeiRr0fbE◁')
_may_be_more = re.compile(
    rf"""[\s{{\["<_:◁]|data:|event:|id:|[0f]:|b'|REDA|redacted-"""
    rf"|{BARE_CHANNEL}|{_SDK_ERROR}|{_PRINTED}"
).match


def is_plain(text: object) -> bool:
    """A quick test that nearly all questions and answers pass, and then need no reading."""
    if type(text) is not str:
        return False
    # Looking for one character is several times quicker than any pattern.
    if (text[:1] in _FIRST_OF_MORE or "=" in text) and _may_be_more(text):
        bare = text.lstrip(" \t\r\n")
        if not bare or _may_be_more(bare):
            return False
    return "<" not in text or not MARKS.search(text)


def is_own_json(answer: object) -> bool:
    """A quick test that most structured answers pass, which spares them every dialect's look."""
    if type(answer) is not str or not answer.startswith("{") or _KEY_OF_A_REPLY.search(answer):
        return False
    return "<" not in answer or not MARKS.search(answer)


def may_be_opened(text: str) -> bool:
    """Whether it could be taken for JSON, or for a dump of messages."""
    return bool(_may_be_more(text)) and not text.startswith(("<", "[THINK]"))


def is_placeholder(text: str) -> bool:
    return len(text) < 120 and _PLACEHOLDER.fullmatch(text) is not None


def looks_like_messages(text: str) -> bool:
    """Whether it is a dump of a request or a reply, though perhaps cut short or not in JSON."""
    if _OTHER_STREAM.match(text) or _ONE_BARE_PART.fullmatch(text) or looks_like_reply(text):
        return True
    if not _STARTS_AS_DUMP.match(text):
        return False
    has_signs: object = _OF_AN_API.search(text) or (
        _HAS_ROLE.search(text) and _HAS_CONTENT.search(text)
    )
    if not has_signs and _TEXT_PART.search(text):
        # An answer in JSON may have blocks of text too, but it is whole and they are no `content`.
        has_signs = opened(text) is text or _LISTS_PARTS.search(text)
    return bool(has_signs) and not _goes_on_in_words(text)


def looks_like_reply(text: str) -> bool:
    """Stricter: it has what only an API writes around a message."""
    has_signs = _STARTS_AS_DUMP.match(text) and _OF_A_WHOLE_REPLY.search(text)
    return bool(has_signs) and not _goes_on_in_words(text)


def _goes_on_in_words(text: str) -> bool:
    """A dump has no words outside its brackets and strings. Someone who quotes one has."""
    depth = 0
    for token in _DUMP_TOKEN.finditer(text.strip()):
        if token.lastgroup == "escape":  # It was encoded again, so its strings can't be told.
            return False
        if token.lastgroup == "word" and depth == 0:
            return True
        depth += (token.lastgroup == "open") - (token.lastgroup == "close")
    return False
