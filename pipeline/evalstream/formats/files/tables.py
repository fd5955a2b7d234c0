"""The rows of a CSV or TSV file."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator

from evalstream.errors import UnreadableError
from evalstream.formats.files.found import Found
from evalstream.formats.files.table_header import Columns, Header
from evalstream.formats.files.text import Piece, checked, is_filler
from evalstream.formats.layout import Record
from evalstream.formats.settings import SizeLimits
from evalstream.formats.wire import check_embedded, too_large


class _Feed:
    """Hands lines to the CSV parser, and remembers those of the current row."""

    def __init__(self, lines: Iterable[Piece], encoding: str | None, limits: SizeLimits) -> None:
        self._lines = iter(lines)
        self._encoding = encoding
        self._limits = limits
        self._again: deque[Piece] = deque()
        self._reread_to = 0
        self.taken: list[Piece] = []
        self.size = 0
        self.error: UnreadableError | None = None

    def start_row(self) -> None:
        self.taken, self.size, self.error = [], 0, None

    def __iter__(self) -> "_Feed":
        return self

    def __next__(self) -> str:
        piece = self._again.popleft() if self._again else next(self._lines)
        self.taken.append(piece)
        self.size += piece.size + 1
        if piece.data is None or self.size - 1 > self._limits.message_bytes:
            raise too_large(self.size - 1, self._limits)
        try:
            return checked(piece.data, self._encoding).decode("utf-8", "surrogatepass") + "\n"
        except UnreadableError as error:
            # The parser goes on to the row's end, so that the next row starts in its place.
            self.error = self.error or error
            return piece.data.decode("utf-8", "replace") + "\n"

    def give_back(self) -> bool:
        """Rereads the lines that a stray quote swallowed. Each once only, to stay linear."""
        if len(self.taken) == 1 or self.taken[0].line <= self._reread_to:
            return False
        self._reread_to = self.taken[-1].line - 1
        self._again.extendleft(reversed(self.taken[1:]))
        return True


def rows(
    lines: Iterable[Piece],
    header: Header,
    columns: Columns,
    encoding: str | None,
    limits: SizeLimits,
) -> Iterator[Found]:
    """Empty rows and repeats of the header are passed over."""
    # The parser's own limit holds for the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), min(limits.message_bytes, 2**31 - 1)))
    feed = _Feed((piece for piece in lines if piece.line > header.line), encoding, limits)
    padded = header.delimiter != " "
    reader = csv.reader(feed, delimiter=header.delimiter, skipinitialspace=padded, strict=True)
    while True:
        feed.start_row()
        content: Record | UnreadableError
        try:
            cells = [cell.strip() for cell in next(reader)]
            if not any(cells) or cells == header.cells:
                continue
            if len(cells) == 1 and is_filler(feed.taken[0].data or b""):
                continue
            content = feed.error or record_of(cells, feed.size, columns, limits)
        except StopIteration:
            return
        except csv.Error:
            last = feed.taken[-1].line
            reach = "" if feed.give_back() or len(feed.taken) == 1 else f" It runs to line {last}."
            content = UnreadableError(
                "wrong_shape",
                'The row has a stray or unclosed quote. Inside quotes, write a quote as "".'
                + reach,
            )
        except UnreadableError as error:
            content = error
        yield Found(feed.taken[0].line, feed.size, content)


def record_of(cells: list[str], size: int, columns: Columns, limits: SizeLimits) -> Record:
    if size >= 2 * limits.message_values:
        check_embedded(cells, len(cells), limits)
    return columns.record(cells)
