"""Telling what a file is from its first bytes, and cutting it into records."""

import codecs
import gzip
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from evalstream.errors import EvalstreamError, UnreadableError
from evalstream.formats import wire
from evalstream.formats.files import json_rows, parquet, tables, text, workbooks
from evalstream.formats.files.found import Found
from evalstream.formats.files.table_header import Columns, find_header, no_header, text_rows
from evalstream.formats.settings import FileOptions, ReadOptions, SizeLimits, own_format
from evalstream.formats.traces.otlp import may_be_protobuf

CHUNK = 64 * 1024
# What a damaged or truncated file raises midway.
DAMAGE = (zlib.error, gzip.BadGzipFile, EOFError, UnicodeError)
_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19]")
# These are read from their end, so they can't be streamed.
_READ_WHOLE: dict[bytes, Callable[[str, Path, ReadOptions, SizeLimits], Iterator[Found]]] = {
    b"PK\x03\x04": workbooks.rows,
    b"\xd0\xcf\x11\xe0": workbooks.rows,
    b"PAR1": parquet.rows,
}
_OTHER_KINDS = {
    b"Obj\x01": "Avro. Export it as JSON Lines",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Pipe it through zstdcat, and read -",
    b"\xfd7zXZ": "compressed with xz. Pipe it through xzcat, and read -",
    b"BZh9": "compressed with bzip2. Pipe it through bzcat, and read -",
}


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Enough of the start to tell what the stream is, and the whole stream again."""
    head = b""
    failure: list[Exception] = []
    try:
        for chunk in chunks:
            head += chunk
            first, ended, _ = head.partition(b"\n")
            if len(head) >= CHUNK or (
                ended and first.startswith(b"{") and json_rows.is_json(first)
            ):
                break
    except DAMAGE as error:
        failure.append(error)

    def again() -> Iterator[bytes]:
        yield head
        if failure:
            raise failure[0]
        yield from chunks

    return head, again()


def unpacked(name: str, chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """The start of a file or of what its gzip holds, and the whole of that."""
    head, chunks = _peek(chunks)
    if head.startswith(b"\x1f\x8b"):
        inner = gzip.GzipFile(fileobj=text.Joined(chunks))
        head, chunks = _peek(iter(lambda: inner.read1(CHUNK), b""))
    for magic, kind in _OTHER_KINDS.items():
        if head.startswith(magic):
            raise EvalstreamError(f"{name}: the file is {kind}.")
    return head, chunks


def records(
    name: str, chunks: Iterator[bytes], options: ReadOptions, limits: SizeLimits
) -> Iterator[Found]:
    """The type of file is told from its start."""
    encoding = options.encoding if isinstance(options, FileOptions) else None
    head, chunks = unpacked(name, chunks)
    if read := _READ_WHOLE.get(head[:4]):
        # A copy serves pipes and gzip too, and its name holds nothing that a library could take
        # for a pattern or an address.
        with tempfile.TemporaryDirectory(prefix="evalstream-") as folder:
            with (copy := Path(folder, "copy")).open("wb") as file:
                shutil.copyfileobj(text.Joined(chunks), file)
            yield from read(name, copy, options, limits)
    elif not encoding and may_be_protobuf(head) and _is_binary(head):
        yield _whole(chunks, limits)
    else:
        head, chunks = _peek(text.with_line_feeds(text.as_utf8(name, chunks, encoding)))
        yield from _text_records(name, head.removeprefix(codecs.BOM_UTF8), chunks, options, limits)


def _is_binary(head: bytes) -> bool:
    """UTF-16 that starts with a blank line has a zero next, which is no length in protobuf."""
    return head[1:2] != b"\0" and bool(_CONTROL.search(head[:1024]))


def _whole(chunks: Iterator[bytes], limits: SizeLimits) -> Found:
    data, size = bytearray(), 0
    for chunk in chunks:
        size += len(chunk)
        if size <= limits.message_bytes:
            data += chunk
    return Found(
        1, size, bytes(data) if size <= limits.message_bytes else wire.too_large(size, limits)
    )


def _text_records(
    name: str, head: bytes, chunks: Iterator[bytes], options: ReadOptions, limits: SizeLimits
) -> Iterator[Found]:
    given = options if isinstance(options, FileOptions) else FileOptions()
    delimiter, encoding = given.delimiter, given.encoding
    starts_as_json = json_rows.starts_as_json(head)
    # A format of the user's own gets the lines as they are.
    if head.strip() and (delimiter or not (starts_as_json or own_format(options.format))):
        start = head.decode("utf-8", "replace")
        if header := find_header(text_rows(start, delimiter), options):
            lines = text.lines(chunks, limits.message_bytes)
            yield from tables.rows(lines, header, Columns(name, header, options), encoding, limits)
            return
        named_json = not _JSON_SUFFIXES.isdisjoint(Path(name.lower()).suffixes)
        if delimiter or not (named_json or json_rows.has_records(head)):
            if _CONTROL.search(head[:1024]):
                raise EvalstreamError(f"{name}: the file is not text. Is --encoding needed?")
            raise no_header(name, text_rows(start, delimiter))
    by_line = not starts_as_json or json_rows.is_json_lines(head)
    for line, size, data in (text.lines if by_line else json_rows.Scanner)(
        chunks, limits.message_bytes
    ):
        if data and json_rows.is_comment(data.strip()):
            continue
        try:
            if data is None:
                raise wire.too_large(size, limits)
            content: bytes | UnreadableError = text.checked(data.strip(b" \t\x1e"), encoding)
        except UnreadableError as error:
            content = error
        if content:
            yield Found(line, size, content)
