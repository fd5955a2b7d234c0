"""Cutting a stream of JSON into its records, without holding more than one of them."""

import itertools
import re
from collections.abc import Iterable, Iterator

from pydantic_core import from_json

from evalstream.errors import UnreadableError
from evalstream.formats import wire
from evalstream.formats.files.text import Piece, is_filler
from evalstream.formats.messages.recognising import is_message
from evalstream.formats.names import meanings
from evalstream.formats.settings import SizeLimits

# Atomic groups, since before Python 3.11.5 a group with `*+` keeps part of a failed match.
_STRING_BODY = rb'(?>(?:[^"\\\n]++|\\[^\n])*)'
_STRING_REST = re.compile(_STRING_BODY)
_TO_BRACKET = re.compile(rb'(?>(?:[^"\[\]{}]++|"' + _STRING_BODY + rb'")*)')
_GAP = re.compile(rb"(?>(?:[\s,\x1e]|\xef\xbb\xbf)*)")
_START = re.compile(rb'\{|\[\s*(?:[{\["\]]|$)')
_STRAY = re.compile(rb'(?:#|//).*|(?>(?:"' + _STRING_BODY + rb'"|[^,\n\]])*)')
_LOOKAHEAD = 4096


class Unclosed(Exception):
    """The stream ended inside its outer array."""

    def __init__(self, line: int) -> None:
        self.line = line


def is_json(data: bytes) -> bool:
    try:
        from_json(data.decode("utf-8", "replace"))
    except ValueError:
        return False
    return True


def is_comment(data: bytes) -> bool:
    return data.startswith((b"#", b"//")) or is_filler(data)


def _without_preamble(head: bytes) -> bytes:
    lines = head.split(b"\n")
    rest = itertools.dropwhile(lambda line: not line.strip() or is_comment(line.strip()), lines)
    return b"\n".join(rest).lstrip(b" \t\x1e")


def starts_as_json(head: bytes) -> bool:
    return bool(_START.match(_without_preamble(head)))


def has_records(head: bytes) -> bool:
    """Whether one of the first lines is a whole object."""
    return any(line.startswith(b"{") and is_json(line) for line in head.split(b"\n", 20))


def is_json_lines(head: bytes) -> bool:
    """Whether each line is a record. Then a broken line can't spoil the next."""
    first, _, others = _without_preamble(head).partition(b"\n")
    if first.startswith(b"["):
        return is_json(first) and has_records(others)
    is_spread = first.rstrip().endswith((b"{", b"[", b","))
    return is_json(first) or (not is_spread and has_records(others))


def _is_chat_message(data: bytes) -> bool:
    try:
        value = wire.parse(data, SizeLimits())
    except UnreadableError:
        return False
    # A turn may have a `role` as well, such as that of who asked.
    return is_message(value) and "query" not in meanings(value) and "messages" not in value


class Scanner:
    """Gives the elements of top-level arrays, and other top-level values whole.

    It only matches brackets and quotes. Whether a piece is JSON is the decoder's business.
    """

    def __init__(self, chunks: Iterable[bytes], limit: int) -> None:
        self._chunks = iter(chunks)
        self._limit = limit
        self._buffer = b""
        self._at = 0
        self._line = 1
        self._held: list[bytes] = []
        self._size = 0

    def __iter__(self) -> Iterator[Piece]:
        in_array, opened_on = False, 0
        while self._skip_gap():
            byte = self._buffer[self._at : self._at + 1]
            if byte == b"[" and not in_array:
                in_array, opened_on = True, self._line
                self._at += 1
            elif byte == b"]" and in_array:
                in_array, opened_on = False, 0
                self._at += 1
            else:
                line, self._held, self._size = self._line, [], 0
                if byte in b"{[":
                    self._take_nested(self._at + 1, is_object=byte == b"{")
                else:
                    self._take_stray()
                if opened_on and _is_chat_message(b"".join(self._held)):
                    # An array of chat messages is one record.
                    self._held.insert(0, b"[")
                    self._take_nested(self._at, is_object=False)
                    line, in_array = opened_on, False
                opened_on = 0
                data = b"".join(self._held) if self._size <= self._limit else None
                yield Piece(line, self._size, data)
        if in_array:
            raise Unclosed(self._line)

    def _more(self) -> bool:
        chunk = next(itertools.dropwhile(lambda each: not each, self._chunks), b"")
        self._buffer, self._at = self._buffer[self._at :] + chunk, 0
        return bool(chunk)

    def _look_ahead(self) -> None:
        while len(self._buffer) - self._at < _LOOKAHEAD and self._more():
            pass

    def _end_of(self, pattern: re.Pattern[bytes], start: int) -> int:
        match = pattern.match(self._buffer, start)
        return match.end() if match else start

    def _skip_gap(self) -> bool:
        while True:
            end = self._end_of(_GAP, self._at)
            self._line += self._buffer.count(b"\n", self._at, end)
            self._at = end
            if end < len(self._buffer):
                return True
            if not self._more():
                return False

    def _take(self, end: int) -> None:
        self._line += self._buffer.count(b"\n", self._at, end)
        self._size += end - self._at
        if self._size <= self._limit:
            self._held.append(self._buffer[self._at : end])
        self._at = end

    def _take_stray(self) -> None:
        self._look_ahead()
        self._take(max(self._end_of(_STRAY, self._at), self._at + 1))

    def _take_nested(self, at: int, is_object: bool) -> None:
        """`at` is inside the bracket whose end is looked for."""
        depth, in_string, last = 1, False, b"{"
        while depth:
            start, at = at, self._end_of(_STRING_REST if in_string else _TO_BRACKET, at)
            byte = self._buffer[at : at + 1]
            if depth == 1 and not in_string:
                last = self._buffer[start:at].rstrip()[-1:] or last
            if not byte or (byte == b"\\" and at + 1 == len(self._buffer)):
                self._take(at)
                if not self._more():
                    self._take(len(self._buffer))
                    return
                at = 0
                continue
            if in_string or byte == b'"':
                # A line's end closes a string too, so that a lost quote spoils only its record.
                in_string = not in_string
            elif byte == b"{" and depth == 1 and is_object and last != b":":
                break  # No value can start here: the record lost its brace, and this is the next.
            else:
                depth += 1 if byte in b"{[" else -1
            at, last = at + 1, byte
        self._take(at)
