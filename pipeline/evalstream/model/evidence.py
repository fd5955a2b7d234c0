"""Where in a text a score found what it reports. It is stored as `details.evidence`."""

from collections.abc import Iterable
from itertools import islice
from typing import TypedDict

MAX_EVIDENCE = 20


class Evidence(TypedDict):
    """A stretch of one of a result's texts, in code points. It never holds the text itself."""

    field: str
    start: int
    end: int
    kind: str


def evidence(spans: Iterable[tuple[int, int, str]], field: str = "assistant") -> list[Evidence]:
    """The first few `(start, end, kind)` in a turn's text, in the form that a score stores."""
    return [
        {"field": field, "start": start, "end": end, "kind": kind}
        for start, end, kind in sorted(islice(spans, MAX_EVIDENCE))
    ]
