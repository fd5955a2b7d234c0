"""Reading results and labels from JSON."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from io import BufferedReader
from itertools import chain
from pathlib import Path
from typing import TypeVar

import orjson
from pydantic import ValidationError

from evalstream.errors import EvalstreamError, UnreadableError
from evalstream.formats.files import text
from evalstream.formats.files.records import CHUNK, DAMAGE, unpacked
from evalstream.model.label import Label
from evalstream.model.result import Result

T = TypeVar("T")

BLOCK_BYTES, BLOCK_LINES = 16 * 2**20, 30_000
_LONGEST_LINE = 64 * 2**20


def blocks_of(path: Path) -> Iterator[list[bytes]]:
    """A file, its gzip or standard input (`-`), some thousands of lines at a time."""
    with ExitStack() as stack:
        raw = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
        try:
            _, chunks = unpacked(str(path), iter(lambda: raw.read(CHUNK), b""))
            file = BufferedReader(text.Joined(text.as_utf8(str(path), chunks, None)))
            pieces = iter(lambda: file.read(CHUNK) + file.readline(_LONGEST_LINE), b"")
            lines = (piece.removesuffix(b"\n").split(b"\n") for piece in pieces)
            yield from in_blocks(chain.from_iterable(lines), len)
        except DAMAGE as error:
            raise EvalstreamError(f"{path} is damaged: {error}.") from None


def in_blocks(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    block: list[T] = []
    size = 0
    for item in items:
        block.append(item)
        size += size_of(item)
        if size >= BLOCK_BYTES or len(block) >= BLOCK_LINES:
            yield block
            block, size = [], 0
    if block:
        yield block


def parse(line: bytes) -> Result:
    try:
        result = Result.model_validate_json(line)
    except ValidationError as error:
        raise UnreadableError("not_a_result", f"not a result ({_cause(error)})") from None
    for name, score in result.scores.items():
        if score.status == "ok" and (score.value is None or not 0 <= score.value <= 1):
            raise UnreadableError("not_a_result", f"the score {name} has no value from 0 to 1")
    for time in (result.event_time, result.scored_at):
        if time and not time.tzinfo:
            raise UnreadableError("not_a_result", f"the time {time.isoformat()} has no zone")
    return result


def parse_label(line: bytes) -> Label:
    try:
        return Label.model_validate_json(line)
    except ValidationError as error:
        raise UnreadableError("not_a_label", f"not a label ({_cause(error)})") from None


def looks_like_a_label(line: bytes) -> bool:
    """Files may mix results and labels. This says which of the two a line is meant to be."""
    try:
        fields = orjson.loads(line)
    except orjson.JSONDecodeError:
        return False
    return isinstance(fields, dict) and {"metric", "passed"} <= fields.keys()


def _cause(error: ValidationError) -> str:
    first = error.errors(include_input=False)[0]
    place = ".".join(map(str, first["loc"]))
    return f"{place}: {first['msg']}" if place else first["msg"]
