"""Guessing an input's `fields` from a message that can't be read."""

import itertools
import json
import re
import shlex
from collections.abc import Iterator
from typing import Any, NamedTuple

from evalstream.errors import UnreadableError
from evalstream.formats import wire
from evalstream.formats.embedded import opened
from evalstream.formats.messages.recognising import holds_messages
from evalstream.formats.messages.replies import is_reply
from evalstream.formats.names import FLAT_NAMES, fold, meanings
from evalstream.formats.settings import SizeLimits
from evalstream.formats.values import as_json
from evalstream.model.text import one_line

# Parts of a path that hint at a field. The expected answer goes before the plain one.
_HINTS = {
    "expected": "expected reference groundtruth gold ideal",
    "context": "context document passage chunk source",
    "response": "answer response reply completion output result assistant bot generat",
    "query": "question query prompt input request user utterance customer ask",
}
_SHORT_NAMES = {"q": "query", "a": "response", "ts": "event_time", "time": "event_time"}
_BY_NAME_ONLY = ("id", "session_id", "assistant_id", "trace_id", "language", "event_time")
_NOT_TEXT = ("id", "model", "name", "type", "role", "status", "time", "url", "agent", "email")
_NOT_SAID = ("system", "instructions", "template", "error", "reasoning")
_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+")
_MOST_LEAVES = 1000


class Guess(NamedTuple):
    path: str
    value: Any


def suggest_fields(value: object) -> dict[str, Guess]:
    """For a message's bytes, or for a table's row."""
    try:
        record = wire.parse(value, SizeLimits()) if isinstance(value, bytes) else value
    except UnreadableError:
        return {}
    record = record[0] if isinstance(record, list) and record else record
    return guess_fields(record) if isinstance(record, dict) else {}


def guess_fields(record: dict[str, Any]) -> dict[str, Guess]:
    """A guess for a person to check, and empty when no question can be found."""
    leaves = dict(itertools.islice(_leaves(record, ""), _MOST_LEAVES))
    chats = [path for path, leaf in leaves.items() if holds_messages(leaf)]
    replies = [p for p, leaf in leaves.items() if p not in chats[:1] and is_reply(leaf)]
    fields = {"messages": chats[0]} if chats else {}
    fields |= {"response": replies[0]} if replies else {}
    texts = {path: leaf for path, leaf in leaves.items() if _is_text(path, leaf)}
    wanted = [name for name in (("response",) if chats else _HINTS) if name not in fields]
    # A sentence is a likelier question than a label such as "v1", whatever their names are.
    prose = {path: leaf for path, leaf in texts.items() if _is_prose(leaf)}
    for field in wanted:
        _choose(field, prose if field in ("query", "response") else texts, fields)
    if not chats:
        # With no names to go by, the question comes before its answer.
        left = [p for p in prose if p not in fields.values() and isinstance(prose[p], str)]
        left = [p for p in left if not any(word in fold(p) for word in _NOT_SAID)]
        missing = [name for name in ("query", "response") if name not in fields]
        fields |= dict(zip(missing, left, strict=False))
    for field in wanted:
        _choose(field, texts, fields)
    if "query" not in fields and not chats:
        return {}
    for path, leaf in sorted(leaves.items(), key=lambda pair: pair[0].count(".")):
        if type(leaf) in (str, int, float) and (field := _named(path)) in _BY_NAME_ONLY:
            fields.setdefault(field, path)
    first = ("messages", "query", "response")
    names = [*(name for name in first if name in fields), *(n for n in fields if n not in first)]
    return {name: Guess(fields[name], leaves[fields[name]]) for name in names}


def paths_of(guesses: dict[str, Guess]) -> dict[str, str]:
    return {name: guess.path for name, guess in guesses.items()}


def advice(guesses: dict[str, Guess], *, as_flags: bool) -> Iterator[str]:
    """The setting to try, then the value that each of its paths finds."""
    paths = paths_of(guesses)
    if paths and as_flags:
        flags = (f"--field {shlex.quote(f'{name}={path}')}" for name, path in paths.items())
        yield one_line(f"Try this: {' '.join(flags)}", 1000)
    elif paths:
        yield f"Try this on the input: fields: {json.dumps(paths)}"
    for name, (path, value) in guesses.items():
        yield f"  {name}: {one_line(path, 80)} is {one_line(as_json(value), 80)}"


def _choose(field: str, texts: dict[str, Any], fields: dict[str, str]) -> None:
    free = (path for path in texts if path not in fields.values())
    fit, _, best = max(((*_fit(field, p, texts[p]), p) for p in free), default=(0, 0, ""))
    if fit and field not in fields:
        fields[field] = best


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    value = opened(value)
    is_whole = path and (holds_messages(value) or (isinstance(value, dict) and _is_api(value)))
    if isinstance(value, dict) and not is_whole:
        for key, inner in value.items():
            yield from _leaves(inner, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and value and isinstance(value[-1], dict) and not is_whole:
        # Of a list of parts or steps, the last is the one that was just said.
        is_context = any(hint in fold(path) for hint in _HINTS["context"].split())
        yield from _leaves(value[-1], path + ("[*]" if is_context else "[-1]"))
    else:
        yield path, value


def _is_api(value: dict[str, Any]) -> bool:
    return (
        is_reply(value)
        and not any(map(holds_messages, value.values()))
        and ("role" in value or not value.keys().isdisjoint(("choices", "candidates", "object")))
    )


def _is_text(path: str, leaf: Any) -> bool:
    first = leaf[0] if isinstance(leaf, list) and leaf else leaf
    last_word = "".join(_WORD.findall(path)[-1:]).lower()
    return isinstance(first, str) and bool(path) and last_word not in _NOT_TEXT


def _is_prose(leaf: Any) -> bool:
    """Words with spaces between them, a sentence of one word, or a script that has no spaces."""
    text = str(leaf).strip()
    has_letters = sum(map(str.isalpha, text[:200])) > len(text[:200]) / 3
    return has_letters and (" " in text or text[-1] in ".?!" or not text.isascii())


def _named(path: str) -> str:
    """The field that the path's end names, as in `session.id` or `meta.timestamp`."""
    steps = path.split(".")
    for name in ("".join(steps[-2:]), steps[-1]):
        for field in meanings([name]):
            # `user.id` is not the turn's.
            if field != "qa_id" or name != "id" or len(steps) == 1:
                return FLAT_NAMES.get(field, field)
    return _SHORT_NAMES.get(steps[-1].lower(), "")


def _fit(field: str, path: str, leaf: Any) -> tuple[int, int]:
    """How well the path's names fit the field, then how long its text is."""
    named, folded = _named(path), fold(path)
    if (named and named != field) or (isinstance(leaf, list) and field != "context"):
        return 0, 0
    if any(word in folded for word in _NOT_SAID):
        return 0, 0
    return 2 * (named == field) + any(hint in folded for hint in _HINTS[field].split()), len(leaf)
