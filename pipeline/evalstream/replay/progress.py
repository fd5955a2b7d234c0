"""How far a replay has come, and what became of its work."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum

from evalstream.model.text import one_line

_MOST_CAUSES = 20
_MOST_PLACES = 3


class Status(StrEnum):
    PLANNED = "to do"
    DONE = "finished"
    ALREADY = "done before"
    FILTERED = "filtered out by the input"
    UNREADABLE = "unreadable"
    OPEN = "still open"
    UNSELECTED = "not selected"
    FAILED = "failed"
    GIVEN_UP = "given up"
    BLOCKED = "can't be finished"


UNFINISHED = (Status.FAILED, Status.GIVEN_UP, Status.BLOCKED)


@dataclass
class _Cause:
    detail: str
    count: int = 0
    places: list[str] = field(default_factory=list)


class ReplayProgress:
    """`line` may be called from another thread."""

    def __init__(self) -> None:
        self.statuses: Counter[Status] = Counter()
        self._causes: dict[Status, dict[str, _Cause]] = {status: {} for status in Status}
        self.begin("Connecting")

    def begin(self, stage: str, total: int | None = None) -> None:
        self._stage, self._total, self.done = stage, total, 0

    def line(self) -> str:
        if self._total:
            return f"{self._stage}: {self.done:,} of {self._total:,}"
        return f"{self._stage}: {self.done:,}" if self.done else self._stage

    def add(self, status: Status, cause: str = "", place: object = None, detail: str = "") -> None:
        """`detail` is kept for the first of each cause."""
        self.statuses[status] += 1
        if not cause:
            return
        causes, cause = self._causes[status], one_line(cause, 200)
        if cause not in causes and len(causes) >= _MOST_CAUSES:
            cause, detail = "other causes", ""
        entry = causes.setdefault(cause, _Cause(one_line(detail, 300)))
        entry.count += 1
        if place is not None and len(entry.places) < _MOST_PLACES:
            entry.places.append(one_line(str(place), 300))

    @property
    def unfinished(self) -> int:
        return sum(self.statuses[status] for status in UNFINISHED)

    def summary(self, title: str) -> str:
        counts = [
            f"{self.statuses[status]:,} {status}" for status in Status if self.statuses[status]
        ]
        lines = [f"{title}: {', '.join(counts) or 'nothing to do'}."]
        for status, causes in self._causes.items():
            for cause, entry in causes.items():
                lines.append(f"  {entry.count:,} {status}: {cause}")
                if entry.places:
                    more = ", …" * (entry.count > len(entry.places))
                    lines.append(f"      at {', '.join(entry.places)}{more}")
                if entry.detail:
                    lines.append(f"      {entry.detail}")
        return "\n".join(lines)
