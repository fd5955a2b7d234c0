"""Drawing turns for people to label, and weighing their labels by the chance of being drawn.

As in an audit, the flagged turns and the passed ones are two strata. A draw takes half from each,
so that a few dozen labels say something about both.
"""

import random
import secrets
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

import orjson

from evalstream.errors import ConfigError
from evalstream.model.label import Sample
from evalstream.results.correction import FEWEST_IN_A_STRATUM
from evalstream.results.snapshot import Snapshot
from evalstream.results.views import MetricInfo, QueueRequest, Scope

_MOST_LABELS = 50_000
_MOST_SCOPES = 20
_MOST_FRAMES = 200
"""Of one metric's sampled labels, and of what they were drawn from, the latest count."""
_NEGLIGIBLE = 0.01
"""A stratum with less of the turns that a sample adds doesn't hold the sample back."""
_UNDATED = "n IN (SELECT n FROM results WHERE NOT dated)"
"""Such a turn's time is that of its scoring, which moves with every run. No span bounds it."""
_LAST_TIME = 253_370_764_800.0


@dataclass(frozen=True)
class Draw:
    metric: MetricInfo | None
    picked: list[tuple[int, Sample]]
    """Results' numbers, in random order."""
    turns: int = 0
    labelled: int = 0


def draw(store: Snapshot, request: QueueRequest) -> Draw:
    scope = request.scope
    if None in scope.attributes.values():
        raise ConfigError("A sample can be of turns that have an attribute, not that lack it.")
    of_turns = [n for n in store.yardsticks(request.metric) if store.metrics[n].kind == "turn"]
    in_time = store.within(Scope(since=scope.since, until=scope.until))
    measured = f"""{store.within(Scope(assistant=scope.assistant, attributes=scope.attributes))}
        AND ({_UNDATED} OR {in_time} AND time BETWEEN 0 AND {store.bind(_LAST_TIME)})
        AND value IS NOT NULL AND NOT shadow"""
    (yardstick,) = store.row(
        f"""SELECT arg_max(yardstick, (scored, origin)) FROM scores
        WHERE {measured} AND yardstick IN {store.among(of_turns)}"""
    )
    if yardstick is None:
        return Draw(None, [])
    info = store.metrics[yardstick]
    store.join_labels()
    # Hashed once, all seeds would order the turns in nearly the same runs.
    strata = store.rows(
        f"""SELECT outcome = 'failed', count(*), count(*) FILTER (NOT done),
            min(time) FILTER (NOT undated), max(time) FILTER (NOT undated),
            arg_min(n, hash(hash(n, $seed)), $size) FILTER (NOT done)
        FROM (SELECT *, {_UNDATED} AS undated, n IN (SELECT n FROM joined
                  WHERE metric = $metric AND (sample->>'version') = $version) AS done
              FROM scores WHERE {measured} AND yardstick = $yardstick)
        GROUP BY ALL ORDER BY 3""",
        seed=secrets.token_hex(8),
        size=request.size,
        metric=info.metric,
        version=info.version,
        yardstick=yardstick,
    )
    times = [time for row in strata for time in row[3:5] if time is not None] or [0]
    common = {
        "id": secrets.token_hex(8),
        "version": info.version,
        # Whole seconds, so that rounding can't move a turn out of the span that it was drawn from.
        "since": datetime.fromtimestamp(int(min(times)), UTC),
        "until": datetime.fromtimestamp(int(max(times)) + 1, UTC),
        "assistant_id": scope.assistant,
        "attributes": scope.attributes,
    }
    picked: list[tuple[int, Sample]] = []
    # The smaller stratum goes first, and leaves to the other what it can't fill.
    for place, (flagged, _, left, _, _, numbers) in enumerate(strata):
        if taken := min(left, (request.size - len(picked)) // (len(strata) - place)):
            own = {"flagged": flagged, "chance": taken / left, "among": left}
            picked += ((n, Sample.model_validate(common | own)) for n in numbers[:taken])
    random.SystemRandom().shuffle(picked)
    turns = sum(row[1] for row in strata)
    return Draw(info, picked, turns, turns - sum(row[2] for row in strata))


def sampled_verdicts(
    store: Snapshot, metrics: Mapping[int, MetricInfo]
) -> Iterator[tuple[int, str]]:
    """For each yardstick with sampled labels, fills the table `verdicts`. It gives the yardstick,
    and the condition that its scores meet if the samples speak for them."""
    sampled = store.rows(
        "SELECT DISTINCT metric, sample->>'version' FROM labels WHERE sample IS NOT NULL LIMIT 1000"
    )
    for yardstick, info in metrics.items():
        if info.kind == "turn" and (info.metric, info.version) in sampled:
            yield yardstick, _weigh(store, yardstick, info)


def chances_of(store: Snapshot, metric: str) -> dict[int, float]:
    """By result, the chance that it had of getting a sampled label of the metric."""
    chances: dict[int, float] = {}
    for _ in sampled_verdicts(store, {n: store.metrics[n] for n in store.yardsticks(metric)}):
        for n, chance in store.rows("SELECT n, chance FROM verdicts WHERE chance > 0"):
            chances[n] = max(chance, chances.get(n, 0))
    return chances


class _Part(NamedTuple):
    """Turns that every sample treats alike."""

    scopes: tuple[bool, ...]
    """Whether they are in each scope."""
    time: float | None
    flagged: bool


class _Frame(NamedTuple):
    """The turns that a sample could pick. Draws with the same frame count as one sample."""

    scope: int
    since: float
    until: float

    def has(self, part: _Part) -> bool:
        is_in_time = part.time is None or self.since <= part.time < self.until
        return is_in_time and part.scopes[self.scope]


def _weigh(store: Snapshot, yardstick: int, info: MetricInfo) -> str:
    own = (
        f"metric = {store.bind(info.metric)} AND (sample->>'version') = {store.bind(info.version)}"
    )
    scopes: dict[tuple[object, ...], int] = {}
    inside: list[str] = []
    frames: dict[str, _Frame] = {}
    spans: dict[int, list[dict[str, float]]] = defaultdict(list)
    labels: Counter[_Frame] = Counter()
    for text, count in store.rows(
        f"""SELECT sample, count(DISTINCT coalesce(result, turn, trace, qa)) FROM (
            SELECT * FROM labels WHERE {own} ORDER BY given DESC LIMIT $most)
        GROUP BY sample ORDER BY max(given) DESC""",
        most=_MOST_LABELS,
    ):
        sample = Sample.model_validate_json(text)
        key = (sample.assistant_id, *sorted(sample.attributes.items()))
        number = scopes.get(key, len(scopes))
        frame = _Frame(number, sample.since.timestamp(), sample.until.timestamp())
        if number == _MOST_SCOPES or (frame not in labels and len(labels) == _MOST_FRAMES):
            continue
        if key not in scopes:
            scopes[key] = number
            scope = Scope.model_construct(
                assistant=sample.assistant_id, attributes=dict(sample.attributes)
            )
            inside.append(store.within(scope))
        frames[text] = frame
        labels[frame] += count
        # People stop when they like, and the order is random. So a sample's real chance is the
        # share of the turns that it could pick that did get a label.
        spans[number].append(
            {"since": frame.since, "until": frame.until, "flagged": sample.flagged}
            | {"chance": min(1, count / sample.among)}
        )

    store.join_labels()
    shape = '[{"since": "DOUBLE", "until": "DOUBLE", "flagged": "BOOLEAN", "chance": "DOUBLE"}]'
    chances = (
        f"""SELECT n, span.chance FROM given JOIN (
            SELECT unnest(from_json({store.bind(orjson.dumps(some).decode())}, '{shape}')) AS span
        ) ON (undated OR time >= span.since AND time < span.until)
            AND span.flagged = (outcome = 'failed')
        WHERE {inside[number]}"""
        for number, some in spans.items()
    )
    # A turn that one sample missed had its chance in the next. Its latest sampled label counts.
    store.keep(
        "verdicts",
        f"""WITH given AS MATERIALIZED (
            SELECT n, side, time, outcome, verdict, {_UNDATED} AS undated FROM scores JOIN (
                SELECT n, arg_max(CASE WHEN passed THEN 'passed' WHEN NOT passed THEN 'failed'
                    ELSE 'lost' END, (given, number)) AS verdict
                FROM joined WHERE {own} GROUP BY n
            ) USING (n) WHERE yardstick = $yardstick)
        SELECT n, verdict, 1 - product(1 - chance) AS chance
        FROM given LEFT JOIN ({" UNION ALL ".join(chances)}) USING (n) GROUP BY n, verdict""",
        yardstick=yardstick,
    )
    # A sample that stands alone is judged as an audit is, which says what it lacks.
    standing = [max(labels, key=labels.__getitem__)]
    if len(labels) > 1:
        standing = _standing(store, yardstick, own, inside, frames) or standing
    return " OR ".join(
        f"({inside[number]} AND ({_UNDATED} OR {_any_span(store, some)}))"
        for number in spans
        if (some := [frame for frame in standing if frame.scope == number])
    )


def _standing(
    store: Snapshot, yardstick: int, own: str, inside: list[str], frames: dict[str, _Frame]
) -> list[_Frame]:
    """The samples whose turns the labels speak for, the narrowest first.

    Each needs enough verdicts of its own on the turns that it adds. Otherwise one label from all
    of the traffic would pass a tenant's rate off as everyone's."""
    edges = sorted({-time for frame in frames.values() for time in (frame.since, frame.until)})

    def counted(rows: str) -> Iterator[tuple[str, _Part, int]]:
        # A bin of `histogram` includes its upper edge, and a span its lower: hence the minus.
        for sample, scopes, undated, flagged, bins in store.rows(
            f"""SELECT sample, [{", ".join(inside)}], {_UNDATED}, outcome = 'failed',
                histogram(-time, $edges::DOUBLE[])
            FROM {rows} WHERE yardstick = $yardstick AND value IS NOT NULL AND NOT shadow
            GROUP BY 1, 2, 3, 4""",
            edges=edges,
            yardstick=yardstick,
        ):
            for edge, count in bins.items():
                if count:
                    yield sample, _Part(tuple(scopes), None if undated else -edge, flagged), count

    left: Counter[_Part] = Counter()
    for _, part, count in counted("(SELECT *, NULL AS sample FROM scores)"):
        left[part] += count
    verdicts: dict[_Frame, Counter[_Part]] = {frame: Counter() for frame in frames.values()}
    given = f"SELECT DISTINCT n, sample FROM joined WHERE {own} AND passed IS NOT NULL"
    for sample, part, count in counted(f"scores JOIN ({given}) USING (n)"):
        if sample in frames:
            verdicts[frames[sample]][part] += count

    standing = []
    for frame in sorted(verdicts, key=lambda each: sum(left[p] for p in left if each.has(p))):
        added = list(filter(frame.has, left))
        turns, found = (
            [sum(counts[p] for p in added if p.flagged == flagged) for flagged in (False, True)]
            for counts in (left, verdicts[frame])
        )
        if added and all(
            has >= min(FEWEST_IN_A_STRATUM, size) or size < _NEGLIGIBLE * sum(turns)
            for size, has in zip(turns, found, strict=True)
        ):
            standing.append(frame)
            for part in added:
                del left[part]
    return standing


def _any_span(store: Snapshot, frames: list[_Frame]) -> str:
    joined: list[list[float]] = []
    for _, since, until in sorted(frames):
        if joined and since <= joined[-1][1]:
            joined[-1][1] = max(until, joined[-1][1])
        else:
            joined.append([since, until])
    return " OR ".join(
        f"(time >= {store.bind(since)} AND time < {store.bind(until)})" for since, until in joined
    )
