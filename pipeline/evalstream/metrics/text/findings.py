"""A stretch of text that must not get out, and its kind."""

from collections.abc import Callable, Iterable
from typing import NamedTuple


class Finding(NamedTuple):
    start: int
    end: int
    kind: str


def merged(found: Iterable[Finding]) -> list[Finding]:
    """Overlapping findings become one, of the first kind found, so that masking leaves nothing."""
    joined: list[Finding] = []
    for finding in sorted(found, key=lambda finding: finding.start):
        if joined and finding.start < joined[-1].end:
            joined[-1] = joined[-1]._replace(end=max(joined[-1].end, finding.end))
        else:
            joined.append(finding)
    return joined


def replaced(text: str, found: Iterable[Finding], by: Callable[[Finding], str]) -> str:
    parts, place = [], 0
    for finding in found:
        parts += [text[place : finding.start], by(finding)]
        place = finding.end
    return "".join([*parts, text[place:]])
