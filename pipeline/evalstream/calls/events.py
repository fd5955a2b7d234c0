"""Reading server-sent events."""

import codecs
import re
from collections.abc import Iterator
from typing import NamedTuple

# str.splitlines would also split at U+2028 and the like, which are text in an event stream.
_LINE_END = re.compile(r"\r\n|\r|\n")


class ServerEvent(NamedTuple):
    name: str
    data: str


class EventReader:
    """Takes a stream in chunks that may end anywhere, and gives the events that they complete."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
        self._after_return = False
        self._line: list[str] = []
        self._name = ""
        self._data: list[str] = []

    def feed(self, chunk: bytes) -> Iterator[ServerEvent]:
        if not (text := self._decoder.decode(chunk)):
            return
        *ends, rest = _LINE_END.split(text.removeprefix("\n") if self._after_return else text)
        self._after_return = text.endswith("\r")
        for end in ends:
            line, self._line = "".join([*self._line, end]), []
            yield from self._take(line)
        self._line.append(rest)

    def finish(self) -> Iterator[ServerEvent]:
        """Give the last event, since many servers leave out the blank line that should end it."""
        yield from self._take("".join(self._line))
        yield from self._take("")

    def _take(self, line: str) -> Iterator[ServerEvent]:
        field, _, value = line.partition(":")
        if not line:
            if self._data:
                yield ServerEvent(self._name or "message", "\n".join(self._data))
            self._name, self._data = "", []
        elif field == "data":
            self._data.append(value.removeprefix(" "))
        elif field == "event":
            self._name = value.strip()
