"""What a model writes around its answer when its server parses nothing: thinking and tool calls."""

import re
from typing import Any

from evalstream.formats.embedded import opened

_TAGS = "think|thinking|thought|reasoning|seed:think"
# In a sentence about a tag, the tag starts a phrase in brackets or in bold, or is the subject.
_NOT_SET_OFF = r"(?<! [(\[*])(?<! \*\*)"
_NOT_SUBJECT = r"(?! (?:tags?|tokens?|blocks?|and|is) )"
# Each opening of a model's thinking, and its close. After the usual tags come Mistral's, Kimi's
# and Open WebUI's.
_THINKING = (
    (re.compile(rf"\s*<(?i:{_TAGS})>{_NOT_SUBJECT}"), re.compile(rf"</(?i:{_TAGS})>")),
    (re.compile(r"\s*\[THINK\]"), re.compile(r"\[/THINK\]")),
    (re.compile(r"\s*◁think▷"), re.compile("◁/think▷")),
    (re.compile(r'\s*<details type="(?:reasoning|tool_calls)"'), re.compile("</details>")),
)
# In a sentence about the tag, a space or a quote comes before it and more words after it.
_LONE_CLOSE = re.compile(rf"""(?<![ `'"]){_NOT_SET_OFF}</think>|</think>(?=[ \t]*\n)""")
_NOT_IN_SENTENCE = rf"""(?:(?<![ `'"])|(?<=[.!?] )){_NOT_SET_OFF}"""
_LATER_THINKING = re.compile(
    rf"{_NOT_IN_SENTENCE}<think>{_NOT_SUBJECT}(?:.*?</think>\s*|(?! ).+)", re.DOTALL
)
_MOST_TAGS = 50

# gpt-oss writes on channels. A server that drops its special tokens runs their names into the text.
BARE_CHANNEL = r"analysis(?:(?:We|The|User|I|Need) |(?s:\S.*?)assistant(?:final|commentary))"
_CHANNEL = r"(?:<\|start\|>assistant[^<]*)?<\|channel\|>(?:analysis|commentary|final)"
_CHANNELS = re.compile(rf"\s*(?:{_CHANNEL}|{BARE_CHANNEL})")
_FINAL_CHANNEL = re.compile(r"<\|channel\|>final.{0,40}?<\|message\|>|assistantfinal")
_CHANNEL_CALL = re.compile(
    r"\bto=(?:functions\.)?(?P<name>[\w.-]{1,200})[^{]{0,80}(?P<input>\{.*)", re.DOTALL
)
_CHANNEL_END = re.compile(r"<\|(?:return|end|call)\|>\s*$")

# Hermes and Qwen put each call in these tags, on a line of its own or right after the text.
_TAGGED_CALL = re.compile(
    rf"{_NOT_IN_SENTENCE}<tool_call>(?=\s*[{{\[<]|\w+\s*<|\s*\Z)(.*?)(?:</tool_call>\s*|\Z)",
    re.DOTALL,
)
# Mistral's, Llama's, Qwen Coder's, DeepSeek's and Kimi's calls each have a syntax of their own.
_OTHER_CALL = re.compile(
    r"\s*(?:\[TOOL_CALLS\]|<\|python_tag\|>|<function=|<.tool.calls.(?:section.)?begin)"
)
MARKS = re.compile(r"</?think>|<tool_call>")
"""What may come later in a text. All other markup is at its start."""


def without_markup(text: str) -> tuple[str, list[Any]]:
    """What was said, and each tool call. A call that can't be read is left as a string."""
    if _CHANNELS.match(text):
        return _from_channels(text)
    text = _without_thinking(text)
    if _OTHER_CALL.match(text):
        return "", [text]
    if "<tool_call>" not in text or opened(text) is not text:
        return text, []
    # A call in a block of code is an example, so only those after the last block count.
    start = text.rfind("```") + 1 if not text.lstrip().startswith("<tool_call>") else 0
    calls = [opened(call) for call in _TAGGED_CALL.findall(text, start)]
    return ((text[:start] + _TAGGED_CALL.sub("", text[start:])).strip() if calls else text), calls


def _from_channels(text: str) -> tuple[str, list[Any]]:
    text = _CHANNEL_END.sub("", text)
    if final := _FINAL_CHANNEL.search(text):
        return text[final.end() :].lstrip(), []
    if call := _CHANNEL_CALL.search(text):
        return "", [{"name": call["name"], "arguments": call["input"]}]
    return "", []


def _without_thinking(text: str) -> str:
    """Thinking that is never closed ran out of tokens, and leaves no answer."""
    if "<" not in text and "[THINK]" not in text and "◁" not in text:
        return text
    if opened(text) is not text:  # A tag inside an answer's JSON is a part of its data.
        return text
    for _ in range(_MOST_TAGS):
        close = next((close for opening, close in _THINKING if opening.match(text)), None)
        if close is None:
            break
        end = close.search(text)
        text = text[end.end() :].lstrip() if end else ""
    # Some chat templates put the opening tag in the prompt, so the answer has only the close.
    end = _LONE_CLOSE.search(text)
    before = text[: end.start()] if end else ""
    if end and "<think>" not in before and before.count("```") % 2 == 0:
        text = text[end.end() :].lstrip()
    if "```" not in text and 0 < text.count("<think>") < _MOST_TAGS:
        text, count = _LATER_THINKING.subn("", text)
        return text.rstrip() if count else text
    return text
