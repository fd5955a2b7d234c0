"""The rows of an Excel or OpenDocument workbook. Each sheet is read as a table."""

import datetime
import itertools
import logging
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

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
        _check_size(name, path)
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
    except (CalamineError, zipfile.BadZipFile):
        raise EvalstreamError(
            f"{name}: the file is a ZIP archive, or an Excel workbook that is damaged or has a "
            "password. Unpack it, or save it again."
        ) from None


def _check_size(name: str, path: Path) -> None:
    if not zipfile.is_zipfile(path):
        return
    cells = 0
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        for member in archive.namelist():
            if member.startswith("xl/worksheets/"):
                with archive.open(member) as sheet:
                    last = _LAST_CELL.search(sheet.read(4096))
                if last:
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
