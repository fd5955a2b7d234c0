"""The rows of an Excel or OpenDocument workbook. Each sheet is read as a table."""

import datetime
import itertools
import logging
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from evalstream.errors import EvalstreamError, UnreadableError
from evalstream.formats.files.found import Found
from evalstream.formats.files.table_header import (
    MOST_TITLE_LINES,
    Columns,
    Header,
    find_header,
    no_header,
)
from evalstream.formats.files.tables import record_of
from evalstream.formats.settings import ReadOptions, SizeLimits
from evalstream.model.text import one_line

log = logging.getLogger(__name__)

# A sheet is held in memory, with a place for every cell between its first and its last.
_MOST_BYTES = 2**30
_MOST_CELLS = 30_000_000
_LAST_CELL = re.compile(rb'dimension ref="\w+:([A-Z]+)(\d+)"')
_ERROR_CELL = b' t="e"'


def rows(name: str, path: Path, options: ReadOptions, limits: SizeLimits) -> Iterator[Found]:
    """Sheets that are hidden, or have no column of questions, are passed over."""
    read = 0
    passed: dict[str, list[Header]] = {}
    for title, sheet in _sheets(name, path):
        top = list(itertools.islice(sheet, MOST_TITLE_LINES))
        if not (header := find_header(top, options)):
            passed[title] = top
            continue
        columns = Columns(f"{name}[{title}]" if read else name, header, options)
        for row in itertools.chain(top, sheet):
            if row.line > header.line and any(row.cells) and row.cells != header.cells:
                size = sum(map(len, row.cells))
                content: Any
                try:
                    content = record_of(row.cells, size, columns, limits)
                except UnreadableError as error:
                    content = error
                yield Found(row.line, size, content, title if read else "")
        read += 1
    if passed and not read:
        raise no_header(name, next(iter(passed.values())))
    for title in passed:
        log.warning("%s: the sheet %r has no column of questions.", one_line(name), title)


def _sheets(name: str, path: Path) -> Iterator[tuple[str, Iterator[Header]]]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _check_size(name, archive)
                _warn_of_errors(name, archive)
        with CalamineWorkbook.from_path(path) as book:
            for about in book.sheets_metadata:
                if (
                    about.typ == SheetTypeEnum.WorkSheet
                    and about.visible == SheetVisibleEnum.Visible
                ):
                    sheet = book.get_sheet_by_name(about.name)
                    if sheet.start is not None:
                        numbered = enumerate(sheet.iter_rows(), 1)
                        yield about.name, (Header(n, "", [*map(_text, r)]) for n, r in numbered)
    except (CalamineError, zipfile.BadZipFile, zlib.error):
        raise EvalstreamError(
            f"{name}: the file is a ZIP archive, or an Excel workbook that is damaged or has a "
            "password. Unpack it, or save it again."
        ) from None


def _unpacked_sheets(archive: zipfile.ZipFile) -> Iterator[IO[bytes]]:
    for member in archive.namelist():
        if member.startswith("xl/worksheets/"):
            with archive.open(member) as sheet:
                yield sheet


def _warn_of_errors(name: str, archive: zipfile.ZipFile) -> None:
    """calamine gives a cell with an error as an empty one, so only the sheet's XML tells."""
    for sheet in _unpacked_sheets(archive):
        window = b""
        while chunk := sheet.read(2**16):
            if _ERROR_CELL in (window := window[-len(_ERROR_CELL) :] + chunk):
                log.warning(
                    "%s: some cells hold an error such as #N/A or #REF!, and are read as empty.",
                    one_line(name),
                )
                return


def _check_size(name: str, archive: zipfile.ZipFile) -> None:
    size, cells = sum(member.file_size for member in archive.infolist()), 0
    for sheet in _unpacked_sheets(archive):
        if last := _LAST_CELL.search(sheet.read(4096)):
            width = sum((c - 64) * 26**n for n, c in enumerate(reversed(last[1])))
            cells = max(cells, width * int(last[2]))
    if size > _MOST_BYTES or cells > _MOST_CELLS:
        raise EvalstreamError(
            f"{name}: the workbook unpacks to over 1 GiB, or a sheet spans over {_MOST_CELLS:,} "
            "cells. Delete the rows and columns that are not in use, or save it as CSV."
        )


def _text(cell: Any) -> str:
    """As a CSV file would have it. Excel has one type of number, so an id of 1 comes as 1.0."""
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e21 else f"{cell:.15g}"
    if isinstance(cell, bool):
        return str(cell).upper()
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell).strip()
