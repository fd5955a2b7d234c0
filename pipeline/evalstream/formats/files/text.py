"""A file's bytes as UTF-8 with plain line endings, however it was saved."""

import codecs
import io
import itertools
import logging
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from evalstream.errors import UnreadableError
from evalstream.formats.wire import not_utf8
from evalstream.model.text import one_line

log = logging.getLogger(__name__)

_WIDE = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
# A file starts with its byte-order mark, or soon has the name of a column or a key.
_RIGHTLY_DECODED = re.compile("^\ufeff|[\t-~]{3}")
_FILLER = re.compile(rb"```\w*|\x1a")
# Western text has few accents in a row, and no symbols in its words. charset-normalizer can't do
# this job: it takes Polish or Russian among English rows for Windows-1252, and refuses French
# that has many accents.
_NOT_WESTERN = re.compile(
    r"[À-ÖØ-öø-ÿ]{4}|[^\x00-\x7f]{7}|[ÿþÞƒˆ˜¨¯¸¤¦¬]"
    r"|[a-zA-Z][†‡‰‹›¡¢£¥§©ª«±²³µ¶¹º¼½¾¿÷ŠŽŸŒ][a-z]|[a-z][ŠŽŸŒÐÕ]"
)
_LONGEST_READ = 2**20


class Piece(NamedTuple):
    """A line or a record."""

    line: int
    size: int
    data: bytes | None
    """None when it is over the limit."""


def as_utf8(name: str, chunks: Iterator[bytes], encoding: str | None) -> Iterator[bytes]:
    """Bytes that mean nothing in the encoding pass through, and spoil only their own row."""
    is_guess, is_last = encoding is None, False
    # The first accent may come anywhere, so the choice waits for it.
    for chunk in chunks if is_guess else ():
        if chunk.isascii() and not _wide_encoding_of(chunk):
            yield chunk
            continue
        if chunk[:-3].isascii() and chunk[-1] != ord("\n"):
            more = next(chunks, b"")  # Its one letter may be cut in two.
            chunk, is_last = chunk + more, not more
        encoding, chunks = _encoding_of(chunk, is_last), itertools.chain([chunk], chunks)
        break
    if encoding is None:
        yield from chunks
    elif is_guess and encoding == "cp1252":
        log.warning("%s: reading it as Windows-1252; --encoding names another.", one_line(name))
        stream = io.BufferedReader(Joined(chunks))
        yield from map(_from_western, iter(lambda: stream.readline(_LONGEST_READ), b""))
    else:
        errors = "surrogatepass" if re.match("utf.(16|32)", encoding) else "surrogateescape"
        for text in codecs.iterdecode(chunks, encoding, errors):
            yield text.encode("utf-8", errors)


def _encoding_of(sample: bytes, is_last: bool) -> str | None:
    """None for UTF-8, which a damaged byte doesn't make anything else, and for what is unknown."""
    if wide := _wide_encoding_of(sample):
        return wide
    as_text = codecs.getincrementaldecoder("utf-8")("replace").decode(sample, is_last)
    damaged = as_text.count("\ufffd") - sample.count("\ufffd".encode())
    if not damaged or len(re.findall("[^\0-\x7f\ufffd]", as_text)) > damaged:
        return None
    is_other = 0 in sample or _NOT_WESTERN.search(sample.decode("cp1252", "replace"))
    return None if is_other else "cp1252"


def _wide_encoding_of(sample: bytes) -> str | None:
    """UTF-16 or UTF-32, if so. Only the start counts, so nothing later in the file can sway it."""
    candidates = _WIDE if 0 in sample else ()
    return next(
        (
            name
            for name in candidates
            if _RIGHTLY_DECODED.search(sample[:256].decode(name, "replace"))
        ),
        None,
    )


def _from_western(line: bytes) -> bytes:
    """A log that several programs wrote to may have rows in UTF-8, or in another code page."""
    try:
        line.decode()
    except UnicodeDecodeError:
        text = line.decode("cp1252", "surrogateescape")
        return line if _NOT_WESTERN.search(text) else text.encode("utf-8", "surrogateescape")
    return line


def with_line_feeds(chunks: Iterable[bytes]) -> Iterator[bytes]:
    ends = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("latin-1")(), translate=True)
    held = b""
    for chunk in chunks:
        # Python's csv module ends rows with \r\r\n on Windows, unless it is told newline="".
        # Returns at the end of a chunk may be the start of that.
        chunk = (held + chunk).replace(b"\r\r\n", b"\r\n")
        end = max(len(chunk.rstrip(b"\r")), len(chunk) - 2)
        held = chunk[end:]
        yield ends.decode(chunk[:end]).encode("latin-1")
    yield ends.decode(held, final=True).encode()


def is_filler(line: bytes) -> bool:
    """The fence around text pasted from a chat, or an old end-of-file mark."""
    return bool(_FILLER.fullmatch(line))


def lines(chunks: Iterable[bytes], limit: int) -> Iterator[Piece]:
    """Every line, without its ending, and without the byte-order mark of a file joined on."""
    stream = io.BufferedReader(Joined(chunks))
    for number in itertools.count(1):
        if not (line := stream.readline(limit + 1)):
            return
        data = line.removesuffix(b"\n")
        size = len(data)
        while size > limit and not line.endswith(b"\n") and (line := stream.readline(limit + 1)):
            size += len(line.removesuffix(b"\n"))
        yield Piece(number, size, data.removeprefix(codecs.BOM_UTF8) if size <= limit else None)


class Joined(io.RawIOBase):
    """Chunks as a file. A read gives what has come, so that a live pipe's rows don't wait."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer)
        rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(target), len(rest))
        target[:size], self._rest = rest[:size], rest[size:]
        return size


def checked(data: bytes, encoding: str | None) -> bytes:
    """A row that is UTF-8. `encoding` is the one that the user named."""
    try:
        if not data.isascii():
            data.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError as error:
        if encoding:
            raise UnreadableError("not_utf8", f"The row is not valid {encoding}.") from None
        raise not_utf8(
            error, "If the file has another encoding, name it with --encoding."
        ) from None
    return data
