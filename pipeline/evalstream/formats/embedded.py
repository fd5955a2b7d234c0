"""JSON inside a string, as proxies, tracers and tables write it."""

import ast
import json
import re
import warnings
from typing import Any

from pydantic_core import from_json

from evalstream.model.text import mend

_STARTS_NESTED = re.compile(r'\s*+(?:"\\*+)*+[\[{]')
# The limit on a message's depth doesn't see into its strings.
_DEEPEST = 50
_LONGEST_LITERAL = 1_000_000
_MOST_ENCODINGS = 4


def parse_embedded(text: str) -> Any:
    """The JSON value in a string; the string itself if it is anything else."""
    try:
        value = from_json(text, cache_strings="keys")
    except (ValueError, TypeError):
        try:  # It refuses half of a surrogate pair.
            value = mend(json.loads(text))
        except (ValueError, RecursionError):
            return text
    is_shallow = text.count("{") + text.count("[") <= _DEEPEST or _is_shallow(value, _DEEPEST)
    return value if is_shallow else text


def opened(value: Any) -> Any:
    """The object or array that a string holds, however often it was encoded; else the value."""
    inner = value
    for _ in range(_MOST_ENCODINGS):
        if not (isinstance(inner, str) and _STARTS_NESTED.match(inner)):
            break
        text, inner = inner, parse_embedded(inner)
        if inner is text:
            inner = _parse_printed(text)
            break
    return inner if isinstance(inner, dict | list) else value


def _parse_printed(text: str) -> Any:
    """A list or a dict as Python prints it, which is how data frames write them to CSV."""
    if len(text) > _LONGEST_LITERAL or text.rstrip()[-1] not in "]}":
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            # NumPy prints no commas, and Python would then join the passages into one.
            value = ast.literal_eval(re.sub(r"""(['"}])\n (?=['"{])""", r"\1, ", text.strip()))
        return parse_embedded(json.dumps(value))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def _is_shallow(value: Any, depth: int) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(depth):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level = [each for part in inner for each in part if isinstance(each, (dict, list))]
    return not level
