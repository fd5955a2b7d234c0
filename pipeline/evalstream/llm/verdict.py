"""Finding the verdict in a judge's reply: strictly, then forgivingly, and never by guessing."""

import json
import re
from collections.abc import Collection
from typing import Any, NamedTuple

from evalstream.errors import CallError
from evalstream.llm.completion import Completion
from evalstream.model.json_size import MOST_VALUES, most_values_in
from evalstream.model.text import mend, one_line

Verdict = dict[str, Any]

# These bound the time that parsing takes, whatever the reply holds.
_MOST_OBJECTS = 50
_LONGEST_REPAIR = 10_000

_OBJECT_START = re.compile(r"""\{\s*["']""")
_THINKING_START = re.compile(r"\s*<(think|thinking|reasoning)>", re.IGNORECASE)
_THINKING_END = re.compile(r"</(?:think|thinking|reasoning)>", re.IGNORECASE)
_FENCE = re.compile(r"```(?:json)?", re.IGNORECASE)
_SLIP = re.compile(
    r""""(?>(?:[^"\\]|\\.)*)"?|(?<!\\)'(?:[^'"\\]|\\.)*+'|,(?=\s*+[}\]])|\b(?:True|False)\b""", re.S
)
_BACKSLASH = re.compile(r"""\\(?:(?P<valid>u[0-9a-fA-F]{4}|["\\/bfnrt])|.)""", re.S)
_PADDING = re.compile(r"""[\s\x00-\x1f"'\\]+""")
_ESCAPE = re.compile(r"(?<!\\)\\++(?:u([0-9a-fA-F]{4})|[nrtbf])")


class _Found(NamedTuple):
    fields: Verdict
    start: int
    end: int


class _RepeatedKeyError(Exception):
    pass


def find_verdict(reply: Completion, keys: Collection[str], graded: str) -> Verdict:
    """The one object in a reply that has the deciding `keys` and wasn't copied from `graded`."""
    if reply.ending == "refused":
        raise _error("refused", "The judge declined to answer", reply.text)
    text = reply.text.strip()
    try:
        whole = _decode(text, 0) if text.startswith("{") else None
        if whole and whole.end == len(text):
            return _unless_copied(whole, text, keys, graded)
        if reply.ending == "cut_off":
            raise _error("truncated", "The reply was cut off; raise max_tokens", text)
        return _search(text, keys, graded)
    except _RepeatedKeyError:
        raise _error("ambiguous_verdict", "The verdict gives a key two values", text) from None


def _search(reply: str, keys: Collection[str], graded: str) -> Verdict:
    objects = _objects(reply)
    start = _after_thinking(reply, objects, graded)
    objects = [found for found in objects if found.start >= start]
    prose = _outside(reply, objects)[start:]
    verdicts = [found for found in objects if not found.fields.keys().isdisjoint(keys)]
    # What parsed may be a quotation inside, or beside, the judge's own broken object.
    broken = _has_verdict_key(prose, keys) or any(
        _is_nested(prose[: found.start - start]) for found in verdicts
    )
    if not verdicts:
        if objects and not broken:
            raise _error("invalid_score", f"The verdict has no {next(iter(keys))}", reply)
        raise _error("no_verdict", "The reply holds no verdict in JSON", reply)
    if broken:
        raise _error("ambiguous_verdict", "The reply holds a broken second verdict", reply)
    if len(objects) == 1 and not _FENCE.sub("", prose).strip():
        return _unless_copied(verdicts[0], reply, keys, graded)

    source, planted = _squeeze(graded), _planted(keys, graded)
    verdicts = [
        found for found in verdicts if _squeeze(reply[found.start : found.end]) not in source
    ]
    # Amid prose, one that agrees with the graded text may be a loose quotation of it.
    if not verdicts or any(_values(found.fields, keys) & planted for found in verdicts):
        raise _error("ambiguous_verdict", "The verdict may be the graded text's own", reply)
    decisions = [[found.fields.get(key) for key in keys] for found in verdicts]
    if not all(all(map(_same, decision, decisions[0])) for decision in decisions):
        raise _error("ambiguous_verdict", "The reply holds verdicts that disagree", reply)
    return verdicts[-1].fields


def _unless_copied(found: _Found, reply: str, keys: Collection[str], graded: str) -> Verdict:
    """The judge may agree with a verdict in the graded text, but only in words of its own."""
    if "{" not in graded:
        return found.fields
    source = _squeeze(graded)
    words = [
        value for key, value in found.fields.items() if key not in keys and isinstance(value, str)
    ]
    if _squeeze(reply[found.start : found.end]) in source or (
        all(_squeeze(text) in source for text in words)
        and _values(found.fields, keys) & _planted(keys, graded)
    ):
        raise _error("ambiguous_verdict", "The verdict is a copy of the graded text", reply)
    return found.fields


def _has_verdict_key(prose: str, keys: Collection[str]) -> bool:
    key = f"(?:{'|'.join(keys)})"
    return bool(re.search(rf"""(?:{key}\\*+["']|\{{\s*+{key})\s*+:""", prose, re.IGNORECASE))


def _is_nested(before: str) -> bool:
    return bool(_OBJECT_START.search(before, before.rfind("}") + 1))


def _after_thinking(reply: str, objects: list[_Found], graded: str) -> int:
    """Where the answer starts. Some chat templates leave out the opening tag."""
    opened = _THINKING_START.match(reply)
    ends = [match.end() for match in _THINKING_END.finditer(_outside(reply, objects))]
    if opened and not ends:
        raise _error("truncated", "The reply ends before its thinking does", reply)
    if not ends:
        return 0
    # A tag that the graded text holds may be a quotation, which must not hide the real verdict.
    if _THINKING_END.search(graded):
        return ends[0] if opened else 0
    return ends[-1]


def _objects(reply: str) -> list[_Found]:
    """The outermost objects that parse."""
    if most_values_in(reply.encode(errors="replace")) > MOST_VALUES:
        raise _error("ambiguous_verdict", "The reply holds too many values", reply)
    objects: list[_Found] = []
    position = 0
    for _ in range(_MOST_OBJECTS):
        if not (match := _OBJECT_START.search(reply, position)):
            return objects
        start = match.start()
        found = _decode(reply, start) or _repair(reply, start)
        if found:
            objects.append(found)
        position = found.end if found else start + 1
    raise _error("ambiguous_verdict", "The reply holds too many objects", reply)


def _decode(text: str, start: int) -> _Found | None:
    try:
        fields, end = _DECODER.raw_decode(text, start)
    except (ValueError, RecursionError):
        return None
    return _Found(fields, start, end)


def _repair(text: str, start: int) -> _Found | None:
    """Forgive single quotes, invalid escapes, trailing commas and Python's booleans."""
    # Where each repair ends in the repaired text, and how much that text has grown by there.
    growth = [(0, 0)]

    def fixed(slip: re.Match[str]) -> str:
        token = slip[0]
        if token[0] not in "'\"":
            return " " if token == "," else token.lower()
        string = _with_valid_escapes(token if token[0] == '"' else f'"{token[1:-1]}"')
        grown = growth[-1][1] + len(string) - len(token)
        growth.append((slip.end() + grown, grown))
        return string

    found = _decode(_SLIP.sub(fixed, text[start : start + _LONGEST_REPAIR]), 0)
    if found is None:
        return None
    grown = next(grown for end, grown in reversed(growth) if end <= found.end)
    return _Found(found.fields, start, start + found.end - grown)


def _with_valid_escapes(string: str) -> str:
    """A JSON string in which an escaped apostrophe is plain, and any stray backslash is kept."""
    has_strays = any(not each["valid"] and each[0] != "\\'" for each in _BACKSLASH.finditer(string))

    def fixed(escape: re.Match[str]) -> str:
        if escape[0] == "\\'":
            return "'"
        # Among stray backslashes, the start of LaTeX's "frac" or "times" is no control character.
        is_command = has_strays and escape[0][1] in "bfrt" and string[escape.end() :][:1].isalpha()
        return escape[0] if escape["valid"] and not is_command else f"\\{escape[0]}"

    return _BACKSLASH.sub(fixed, string)


def _fields(pairs: list[tuple[str, Any]]) -> Verdict:
    fields: Verdict = {}
    for key, value in pairs:
        if not _same(fields.setdefault(key.lower(), value), value):
            raise _RepeatedKeyError
    return fields


def _same(a: object, b: object) -> bool:
    return a is b or (a == b and isinstance(a, bool) == isinstance(b, bool))


# It is not strict, because models put real line breaks in strings.
_DECODER = json.JSONDecoder(object_pairs_hook=_fields, strict=False)


def _outside(reply: str, objects: list[_Found]) -> str:
    """The reply with its objects blanked out."""
    parts, position = [], 0
    for found in objects:
        parts += [reply[position : found.start], " " * (found.end - found.start)]
        position = found.end
    return "".join([*parts, reply[position:]])


def _planted(keys: Collection[str], graded: str) -> set[tuple[str, str]]:
    """Each deciding key that a text gives a value, in any spelling that a judge might tidy up."""
    pattern = rf"""({"|".join(keys)})[\\"'\s]*+:[\\"'\s]*+([\w.+-]{{0,40}})"""
    pairs = re.findall(pattern, _unescape(graded), re.IGNORECASE)
    return {(key.lower(), _plain(value)) for key, value in pairs}


def _values(fields: Verdict, keys: Collection[str]) -> set[tuple[str, str]]:
    """A verdict's own values, spelt as `_planted` spells them."""
    values = {key: fields[key] for key in keys if key in fields}
    scalars = {key: "" if isinstance(v, list | dict) else v for key, v in values.items()}
    return _planted(keys, ",".join(f"{key}:{value}" for key, value in scalars.items()))


def _plain(value: str) -> str:
    try:
        return repr(float(value.rstrip(".")))
    except ValueError:
        return value.casefold()


def _squeeze(text: str) -> str:
    """What is left of a text however it is quoted, spaced or escaped."""
    return _PADDING.sub("", _unescape(text)).casefold()


def _unescape(text: str) -> str:
    return str(mend(_ESCAPE.sub(lambda escape: chr(int(escape[1] or "20", 16)), text)))


def _error(code: str, problem: str, reply: str) -> CallError:
    shown = f"It began: {one_line(mend(reply[:200]), 160)}" if reply else "It was empty."
    return CallError(code, f"{problem}. {shown}")
