"""What the front end can ask for, by name: each call's request, and what answers it."""

import logging
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import orjson
from pydantic import BaseModel, ConfigDict, Field

from evalstream.assembly import assemble
from evalstream.config.keys import Config
from evalstream.errors import EvalstreamError
from evalstream.gate.saving import RegressionSet, Saver
from evalstream.metrics.base import Metric
from evalstream.model.label import LONGEST_NOTE
from evalstream.model.result import encode
from evalstream.model.text import mend
from evalstream.results import views as asked
from evalstream.results.views import Views
from evalstream.ui.originals import Originals, ShownInputs, must_mask

log = logging.getLogger("evalstream")

Lane = Literal["views", "inputs", "labels"]
"""Each has threads of its own, so that a label never waits behind a slow query."""

MOST_SAVED = 200

_Name = Annotated[str, Field(min_length=1, max_length=2000)]


class _Nothing(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Id(_Nothing):
    id: _Name


class _Ids(_Nothing):
    ids: list[_Name] = Field(max_length=50)


class LabelRequest(_Id):
    metric: _Name
    passed: bool | None
    by: str | None = Field(default=None, max_length=200)
    note: str | None = Field(default=None, max_length=LONGEST_NOTE)
    ticket: str | None = Field(default=None, max_length=10_000)


class _Save(_Nothing):
    id: _Name | None = None
    answers: asked.AnswersRequest | None = None
    """In place of `id`, the first turns of this list."""
    mask: bool


class Call(NamedTuple):
    request: type[BaseModel]
    answer: Callable[[Any], object]
    lane: Lane = "views"


def calls(views: Views, config: Config) -> dict[str, Call]:
    originals = Originals(views, config)

    def label(given: LabelRequest) -> object:
        options = given.model_dump(include={"by", "note", "ticket"})
        return views.label(given.id, given.metric, given.passed, **options)

    return {
        "catalog": Call(_Nothing, lambda _: views.catalog()),
        "overview": Call(asked.OverviewRequest, views.overview),
        "answers": Call(asked.AnswersRequest, views.answers),
        "conversations": Call(_Ids, lambda request: views.conversations(request.ids)),
        "result": Call(_Id, lambda request: views.result(request.id)),
        "changes": Call(asked.ChangesRequest, views.changes),
        "compare": Call(asked.CompareRequest, views.compare),
        "pairs": Call(asked.PairsRequest, views.pairs),
        "queue": Call(asked.QueueRequest, views.queue),
        "originals": Call(_Ids, lambda request: originals.of(request.ids), "inputs"),
        "save": Call(_Save, lambda request: _save(views, config, request), "inputs"),
        "label": Call(LabelRequest, label, "labels"),
    }


def _save(views: Views, config: Config, request: _Save) -> object:
    """The set is downloaded. The server writes no file."""
    ids, must_pass, notes = [request.id] if request.id else [], None, []
    if listed := request.answers:
        page = views.answers(listed.model_copy(update={"limit": MOST_SAVED}))
        ids = [row.answer.id for row in page.rows]
        must_pass = [listed.metric] if listed.metric else None
        if page.total > len(ids):
            notes.append(f"Only {len(ids)} of the {page.total:,} answers were looked at.")
    masks = request.mask or must_mask(views, config)
    if masks and not request.mask:
        notes.append("It is masked all the same, since the config doesn't say `redact: false`.")
    into = RegressionSet()
    saver = Saver(
        views,
        ShownInputs(config),
        config,
        into,
        masks=masks,
        must_pass=must_pass,
        only_as_results_show=True,
    )
    saver.save(filter(None, map(views.result, ids)), MOST_SAVED)
    notes += [f"Duplicates left out: {into.duplicates}."] * bool(into.duplicates)
    text = b"".join(into.lines()).decode()
    return {"text": text, "turns": len(into.turns), "notes": mend([*notes, *saver.notes()])}


def configured_metrics(config: Config) -> list[Metric]:
    """They only tell thresholds. Results are shown without them too, as on a machine that lacks
    a metric's own module or model."""
    try:
        return assemble(config.model_copy(update={"runners": {}})).metrics
    except EvalstreamError as error:
        log.warning(
            "Going on without the metrics' thresholds, since they can't be built: %s", error
        )
        return []


def settings(config: Config, metrics: Sequence[Metric]) -> dict[str, Any]:
    """What the front end needs of the config."""
    return {"trace_url": config.ui.trace_url, "about": [[m.name, _about(m)] for m in metrics]}


def _about(metric: Metric) -> str:
    criteria = getattr(metric, "criteria", None)
    text = criteria if isinstance(criteria, str) else (type(metric).__doc__ or "").split("\n\n")[0]
    return " ".join(text.split())[:1000]


def as_json(answer: object) -> bytes:
    return orjson.dumps(answer, default=lambda model: orjson.Fragment(encode(model)))
