"""Reading results from JSON."""

import gzip
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from io import BufferedReader
from pathlib import Path
from typing import cast

from pydantic import ValidationError

from evalstream.errors import EvalstreamError, UnreadableError
from evalstream.model.result import Result

_LONGEST_LINE = 64 * 2**20


def lines_of(path: Path) -> Iterator[tuple[str, bytes]]:
    """Each line of a file, of its gzip or of standard input (`-`), after where it is."""
    with ExitStack() as stack:
        raw = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
        buffered = (
            raw if isinstance(raw, BufferedReader) else BufferedReader(cast("BufferedReader", raw))
        )
        file = gzip.GzipFile(fileobj=buffered) if buffered.peek(2)[:2] == b"\x1f\x8b" else buffered
        try:
            for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), b""), 1):
                if not line.isspace():
                    yield f"{path}:{number}", line.removeprefix(b"\xef\xbb\xbf")
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise EvalstreamError(f"{path} is damaged: {error}.") from None


def parse(line: bytes) -> Result:
    try:
        result = Result.model_validate_json(line)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"]))
        cause = f"{place}: {first['msg']}" if place else first["msg"]
        raise UnreadableError("not_a_result", f"not a result ({cause})") from None
    for name, score in result.scores.items():
        if score.status == "ok" and (score.value is None or not 0 <= score.value <= 1):
            raise UnreadableError("not_a_result", f"the score {name} has no value from 0 to 1")
    for time in (result.event_time, result.scored_at):
        if time and not time.tzinfo:
            raise UnreadableError("not_a_result", f"the time {time.isoformat()} has no zone")
    return result
