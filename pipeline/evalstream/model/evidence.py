"""Where in a text a score found what it reports. It is stored as `details.evidence`."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, TypedDict

from evalstream.model.result import Score

MAX_EVIDENCE = 20
TEXTS = ("query", "assistant", "context", "reference")
"""The fields of a result that evidence can point into."""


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


def evidence_in(score: Score) -> list[Evidence]:
    return listed_in(score.details)


def listed_in(details: Mapping[str, Any]) -> list[Evidence]:
    """Empty if `evidence` has another shape, which a user's own metric may give it."""
    found = details.get("evidence")
    return found if isinstance(found, list) and all(map(_is_evidence, found)) else []


def with_evidence(score: Score, found: Sequence[Evidence]) -> Score:
    """A copy, since the score itself may be stored for a retry."""
    details = {name: value for name, value in score.details.items() if name != "evidence"}
    if found:
        details["evidence"] = list(found[:MAX_EVIDENCE])
    return score.model_copy(update={"details": details})


def within(found: Iterable[Evidence], lengths: Mapping[str, int]) -> list[Evidence]:
    """What is left of the evidence when texts are cut to these lengths. Other texts are gone."""
    return [
        each | {"end": min(each["end"], lengths[each["field"]])}
        for each in found
        if each["start"] < lengths.get(each["field"], 0)
    ]


def after_replacing(each: Evidence, replaced: Sequence[tuple[int, int, int]]) -> Evidence:
    """The same stretch in a text whose stretches `(start, end, new length)` were replaced.

    One that touches a replacement takes in the whole of it.
    """
    start, end = each["start"], each["end"]
    for first, last, length in replaced:
        change = length - (last - first)
        if last <= each["start"]:
            start += change
        elif first < each["start"]:
            start -= each["start"] - first
        if last <= each["end"]:
            end += change
        elif first < each["end"]:
            end += first + length - each["end"]
    return each | {"start": start, "end": end}


def marked(scores: Iterable[Score], field: str, text: str) -> list[tuple[int, int]]:
    """The stretches of a text that its failed scores point at, in order and not overlapping."""
    found = (each for score in scores if score.passed is False for each in evidence_in(score))
    stretches: list[tuple[int, int]] = []
    for start, end in sorted((e["start"], e["end"]) for e in within(found, {field: len(text)})):
        if stretches and start <= stretches[-1][1]:
            stretches[-1] = stretches[-1][0], max(end, stretches[-1][1])
        else:
            stretches.append((start, end))
    return stretches


def _is_evidence(value: object) -> bool:
    return (
        isinstance(value, dict)
        and value.keys() == Evidence.__annotations__.keys()
        and value["field"] in TEXTS
        and type(value.get("start")) is int
        and type(value.get("end")) is int
        and 0 <= value["start"] < value["end"]
    )
