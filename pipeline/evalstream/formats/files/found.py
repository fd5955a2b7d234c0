"""What each type of file gives for a record."""

from typing import NamedTuple

from evalstream.errors import UnreadableError
from evalstream.formats.layout import Record


class Found(NamedTuple):
    line: int
    size: int
    content: bytes | Record | UnreadableError
    sheet: str = ""
    """Of a workbook, after its first."""
