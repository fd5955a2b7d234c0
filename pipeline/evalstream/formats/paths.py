"""Paths into a JSON value, such as `request.messages[-1].content` and `documents[*].text`."""

import re
from typing import Any

from evalstream.errors import ConfigError
from evalstream.formats.embedded import opened

_INDEX = re.compile(r"\[(-?\d{1,9}|\*)\]")
_NUMBER = re.compile(r"-?\d{1,9}")


class JsonPath:
    """Steps joined by dots or put in brackets: `a.0.b`, `a[0].b` and `a[0][b]` are the same.

    A key may hold dots or brackets itself, as a span's attributes do. `.` is the whole value.
    A path goes on into a string that holds JSON.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        steps = _INDEX.sub(r".\1", text.removeprefix("$.")).removeprefix(".").split(".")
        # Brackets around a name are first taken as part of a key, and then as a step of their own.
        split_at_brackets = re.findall(r"[^.\[\]]+", text)
        self._readings = [steps] if steps == split_at_brackets else [steps, split_at_brackets]
        if not text.strip():
            raise ConfigError("A path can't be empty. Write it like request.messages[0].content.")

    def find(self, value: Any) -> Any:
        """What is at the path, or None. A `*` gives a list."""
        if isinstance(value, dict) and self.text in value:
            return value[self.text]
        for steps in self._readings:
            if (found := _find(value, steps)) is not None:
                return found
        return None


def _find(value: Any, steps: list[str]) -> Any:
    if not steps:
        return value
    if isinstance(value, str) and steps != [""]:
        value = opened(value)
    if isinstance(value, dict):
        for count in range(1, len(steps) + 1):
            key = ".".join(steps[:count])
            if key in value and (found := _find(value[key], steps[count:])) is not None:
                return found
    if steps[0] == "*" and isinstance(value, list | dict):
        inner = value.values() if isinstance(value, dict) else value
        return [found for each in inner if (found := _find(each, steps[1:])) is not None]
    if isinstance(value, list) and _NUMBER.fullmatch(steps[0]):
        index = int(steps[0])
        return _find(value[index], steps[1:]) if -len(value) <= index < len(value) else None
    return None
