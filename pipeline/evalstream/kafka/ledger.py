"""Which offsets may be committed, when messages finish out of order."""

from collections import deque
from collections.abc import Iterable


class Ledger:
    """One partition's messages, in the order they were read.

    Only the finished prefix is ever committed. Offsets are kept as they came, because
    compaction and transaction markers leave holes that no message will fill.
    """

    def __init__(self, start: int) -> None:
        self.committed = start
        self._position = start
        self._waiting: deque[int] = deque()
        self._finished: dict[int, int] = {}
        """Those that finished ahead of the first, and how often. A truncated partition is read
        again, so an offset may be in flight twice."""
        self._passed = 0

    def read(self, offsets: Iterable[int], position: int) -> None:
        """Note messages as read. `position` is where the next fetch starts."""
        self._waiting.extend(offsets)
        self._position = position

    def finish(self, offset: int) -> None:
        """Note that everything made from this message is safely stored."""
        waiting, finished = self._waiting, self._finished
        if not waiting or waiting[0] != offset:
            finished[offset] = finished.get(offset, 0) + 1
            return
        waiting.popleft()
        self._passed += 1
        while waiting and waiting[0] in finished:
            first = waiting.popleft()
            self._passed += 1
            if (times := finished.pop(first)) > 1:
                finished[first] = times - 1

    @property
    def watermark(self) -> int:
        """The offset to commit: that of the first unfinished message, or else of the next."""
        try:
            return self._waiting[0]
        except IndexError:  # Not tested for first, since a scrape asks from another thread.
            return self._position

    @property
    def uncommitted(self) -> int:
        """How many messages a crash would repeat."""
        return len(self._waiting) + self._passed

    def checkpoint(self) -> tuple[int, int]:
        """The watermark and how many messages it passes, to hand to `confirm` once committed."""
        return self.watermark, self._passed

    def confirm(self, checkpoint: tuple[int, int]) -> None:
        self.committed, passed = checkpoint
        self._passed -= passed
