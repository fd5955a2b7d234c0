"""The front end as one file: the answers to its calls, worked out beforehand and within a size."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import zip_longest
from typing import Any, Literal, TypeVar

from evalstream.config.keys import Config
from evalstream.errors import ConfigError, suggest
from evalstream.metrics.base import Metric
from evalstream.model.label import FEEDBACK_METRIC
from evalstream.model.text import one_line
from evalstream.results.views import (
    Answer,
    Answers,
    AnswersRequest,
    Catalog,
    Changes,
    ChangesRequest,
    CompareRequest,
    Comparison,
    Overview,
    OverviewRequest,
    PairsRequest,
    Scope,
    Thread,
    Views,
)
from evalstream.ui.calls import as_json, settings
from evalstream.ui.front_end import whole_page

log = logging.getLogger("evalstream")

MOST_ANSWERS = 1000

_MOST_BYTES = 9_500_000
_BYTES_OF_OVERVIEWS = 4_000_000
_BYTES_OF_PAIRS = 1_500_000
_MOST_BREAKDOWNS = 6
_MOST_CHANGES = 6
_MOST_PAIR_LISTS = 12
_PAIRS_A_LIST = 10
_LONGEST_TEXT = 4000

_T = TypeVar("_T")
_Outcome = Literal["win", "loss", "call_failed"]


def report(views: Views, config: Config, metrics: Sequence[Metric], by: Sequence[str]) -> bytes:
    catalog = views.catalog()
    names = _breakdowns(views, catalog, by)
    overview = views.overview(OverviewRequest())
    wanted = ((name, views.overview(OverviewRequest(by=name))) for name in names)
    others = dict(_within(_BYTES_OF_OVERVIEWS, wanted))
    for name in (name for name in by if name not in others):
        log.warning("--by %s is left out: the page has no room for it.", one_line(name))
    changes = {name: views.changes(ChangesRequest(metric=name)) for name in _failing(overview)}
    comparisons = views.compare(CompareRequest())
    data: dict[str, Any] = {
        "status": asdict(views.status()) | settings(config, metrics) | {"labels_to": None},
        "catalog": catalog,
        "overviews": [[None, overview], *others.items()],
        "changes": list(changes.items()),
        "comparisons": comparisons,
        "pairs": list(_within(_BYTES_OF_PAIRS, _pairs(views, comparisons))),
    }
    worst = views.answers(AnswersRequest(limit=MOST_ANSWERS))
    data["listable"] = worst.total
    ids = _worth_reading(views, overview, worst, list(changes.values()))
    data["conversations"] = _conversations(views, ids, _MOST_BYTES - _size(data))
    return whole_page(as_json(data))


def _breakdowns(views: Views, catalog: Catalog, chosen: Sequence[str]) -> Sequence[str]:
    """Those chosen, or else the commonest attributes that divide the results."""
    if len(chosen) > _MOST_BREAKDOWNS:
        raise ConfigError(f"A page has room for {_MOST_BREAKDOWNS} attributes, not {len(chosen)}.")
    known = [each.name for each in catalog.attributes]
    # The catalog lists only the commonest.
    for name in (name for name in chosen if name not in known):
        if not any(
            each.kind == "value" for each in views.overview(OverviewRequest(by=name)).groups
        ):
            raise ConfigError(f"No result has the attribute {name!r}. {suggest(name, known)}")
    return chosen or [each.name for each in catalog.attributes if each.divides][:_MOST_BREAKDOWNS]


def _failing(overview: Overview) -> list[str | None]:
    """What "What changed" is worked out for: any metric, then those that flag the most."""
    flags = {
        info.metric: figures.flagged
        for info, figures in zip(overview.metrics, overview.total.figures, strict=True)
        if info.kind == "turn" and not info.is_auditor and figures.flagged
    }
    if overview.total.thumbs_down:
        flags[FEEDBACK_METRIC] = overview.total.thumbs_down
    return [None, *sorted(flags, key=lambda name: -flags[name])[:_MOST_CHANGES]]


def _pairs(views: Views, comparisons: list[Comparison]) -> Iterator[object]:
    lists: list[tuple[bool, Comparison, str | None, str | None, _Outcome]] = []
    for one in comparisons:
        if one.candidate_unanswered or one.baseline_unanswered:
            lists.append((False, one, None, None, "call_failed"))
        for metric in one.metrics:
            if rate := metric.win_rate:
                is_unclear = metric.verdict in ("no_clear_difference", "too_little_data")
                counts: dict[_Outcome, int] = {"loss": rate.losses, "win": rate.wins}
                outcomes = (outcome for outcome, count in counts.items() if count)
                lists += [(is_unclear, one, metric.metric, metric.version, o) for o in outcomes]
    lists.sort(key=lambda each: each[0])
    for _, one, name, version, outcome in lists[:_MOST_PAIR_LISTS]:
        compare = CompareRequest(
            baseline=one.baseline, candidate=one.candidate, match=one.matched_by
        )
        request = PairsRequest(
            compare=compare, metric=name, version=version, outcome=outcome, limit=_PAIRS_A_LIST
        )
        yield [[one.baseline, one.candidate, name, version, outcome], views.pairs(request)]


def _worth_reading(
    views: Views, overview: Overview, worst: Answers, changes: list[Changes]
) -> list[str]:
    """The worst of all, in turn with the worst of each metric and assistant, so that a common
    failure doesn't crowd out a rare one. Where there are few results, that is all of them."""
    requests: list[AnswersRequest] = []
    if worst.total > MOST_ANSWERS:
        requests += [
            AnswersRequest(metric=info.metric, version=info.version, outcome="failed")
            for info, figures in zip(overview.metrics, overview.total.figures, strict=True)
            if figures.flagged
        ]
        requests += [
            AnswersRequest(scope=Scope(assistant=group.name))
            for group in overview.groups
            if group.kind == "assistant" and len(overview.groups) > 1
        ]
        if any(group.failed_calls for group in overview.groups):
            requests.append(AnswersRequest(outcome="call_failed"))
    lists = [[row.answer.id for row in own.rows] for own in (worst, *map(views.answers, requests))]
    findings = [f for each in changes for f in (each.together, *each.findings[:1]) if f]
    lists.append([example for finding in findings for example in finding.examples])
    in_turn = (each for place in zip_longest(*lists) for each in place if each)
    return list(dict.fromkeys(in_turn))[:MOST_ANSWERS]


def _conversations(views: Views, ids: list[str], room: int) -> object:
    found = views.conversations(ids, longest=_LONGEST_TEXT)
    threads: list[Thread] = []
    answers: dict[str, Answer] = {}
    for thread in found.threads:
        needed = (thread.id, *thread.turns, *thread.rivals)
        added = {each: found.answers[each] for each in needed if each not in answers}
        if (size := _size([thread, added])) <= room:
            room -= size
            threads.append(thread)
            answers |= added
    return replace(found, threads=threads, answers=answers)


def _within(room: int, parts: Iterator[_T]) -> Iterator[_T]:
    for part in parts:
        if (size := _size(part)) <= room:
            room -= size
            yield part


def _size(part: object) -> int:
    """In the page, where each `<` takes six bytes."""
    text = as_json(part)
    return len(text) + 5 * text.count(b"<")
