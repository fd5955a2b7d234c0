"""The overview: each metric's rates over time, for all of production and for groups of it."""

import math
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from evalstream.model.audit import LOST
from evalstream.model.label import FEEDBACK_METRIC
from evalstream.results import views
from evalstream.results.correction import Audits, SampledLabels
from evalstream.results.sampling import sampled_verdicts
from evalstream.results.snapshot import Snapshot, built_in, info_of
from evalstream.results.views import BINS, MOST_ASSISTANTS, MOST_METRICS, MOST_VALUES

_MOST_STEPS = 60
_MOST_REASONS = 12
_MOST_RUNNERS = 20
_OTHER = "(others)"
_STEPS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200)
_DAY = 86_400
_KINDS = ("turn", "session", "best_of")
_TOTAL = -1
"""The place of the total. Groups have places from 1, `others` 0, and `not set` the next free."""
_PERCENTILES = "quantile_disc({}, [0.5, 0.95, 0.99, 1])"

_GroupKind = Literal["all", "assistant", "value", "others", "not_set"]


def figures(store: Snapshot) -> dict[str, Any]:
    """Production's figures by metric, for `report --json`. The commonest version is first."""
    found = overview(store, views.OverviewRequest())
    metrics: dict[str, Any] = {}
    for info, own in zip(found.metrics, found.total.figures, strict=True):
        if info.kind == "best_of":
            continue
        entry = {
            "kind": info.kind,
            "version": info.version,
            "measured": own.measured,
            "flagged": own.flagged,
            "flagged_rate": own.flagged_rate,
            "corrected": own.corrected and asdict(own.corrected),
            "audits": own.audits
            and {key: getattr(own.audits, key) for key in ("verdicts", "lost", "too_few")},
            "labels": own.labels and asdict(own.labels),
            "is_auditor": info.is_auditor,
        }
        if info.metric in metrics:
            metrics[info.metric]["other_versions"].append(entry)
        else:
            metrics[info.metric] = entry | {"other_versions": []}
    thumbs = {"up": found.total.thumbs_up, "down": found.total.thumbs_down}
    return {"schema_version": 1, "turns": found.total.turns, "metrics": metrics, "feedback": thumbs}


def overview(store: Snapshot, request: views.OverviewRequest) -> views.Overview:
    return _Summing(store, request).overview()


class _Checks:
    """Audits, or sampled labels, of one metric in one group."""

    def __init__(self, tally: type[Audits]) -> None:
        self.whole = tally()
        self.by_step: dict[int, Audits] = defaultdict(tally)
        self.outside = 0

    def view(self) -> views.Checked:
        whole = self.whole
        turns = whole.flagged.turns + whole.passed.turns
        return views.Checked(
            turns, whole.verdicts, whole.lost, whole.shortfall(), whole.corrected(), self.outside
        )


@dataclass
class _Cell:
    """One metric in one group. The counters are by step, or by bin."""

    measured: Counter[int] = field(default_factory=Counter)
    flagged: Counter[int] = field(default_factory=Counter)
    sums: dict[int, float] = field(default_factory=lambda: defaultdict(float))
    bins: Counter[int] = field(default_factory=Counter)
    flagged_bins: Counter[int] = field(default_factory=Counter)
    unmeasured: Counter[tuple[Any, str]] = field(default_factory=Counter)
    examples: dict[tuple[Any, str], str] = field(default_factory=dict)
    checks: dict[str, _Checks] = field(default_factory=dict)

    def view(self, steps: range) -> views.Figures:
        measured, flagged = self.measured.total(), self.flagged.total()
        checked = {basis: checks.view() for basis, checks in self.checks.items()}
        usable = (
            basis
            for basis in ("audits", "labels")
            if basis in checked
            and checked[basis].corrected
            and (basis == "audits" or 2 * checked[basis].turns >= measured)
        )
        basis = next(usable, None)
        return views.Figures(
            measured,
            flagged,
            flagged / measured if measured else None,
            round(math.fsum(self.sums.values()) / measured, 4) if measured else None,
            checked[basis].corrected if basis else None,
            checked.get("audits"),
            checked.get("labels"),
            [
                views.Unmeasured(*key, count, self.examples.get(key))
                for key, count in sorted(self.unmeasured.items(), key=lambda kv: (-kv[1], kv[0]))
            ],
            [self.bins[n] for n in range(BINS)],
            [self.flagged_bins[n] for n in range(BINS)],
            [self.measured[n] for n in steps],
            [self.flagged[n] for n in steps],
            [
                round(self.sums[n] / self.measured[n], 3) if self.measured[n] else None
                for n in steps
            ],
            [self.checks[basis].by_step[n].corrected() for n in steps] if basis else [],
        )


class _Summing:
    """SQL adds up by side, value and step. What is left for Python is bounded by those."""

    def __init__(self, store: Snapshot, request: views.OverviewRequest) -> None:
        self._store, self._by = store, request.by
        self._within = store.within(request.scope)
        self._results, self._has_production, first, last, middle = store.row(
            f"""SELECT count(*), coalesce(bool_or(NOT shadow AND kind != 'best_of'), true),
                min(time), max(time), quantile_disc(time, [0.01, 0.99])
            FROM results WHERE {self._within}"""
        )
        self._timeline = line = _timeline(request.scope, first, last, middle)
        # Times outside the timeline share the steps just before and after it.
        self._step = (
            f"greatest(-1, least({store.bind(line.steps)},"
            f" floor((time - {store.bind(line.start)}) / {store.bind(line.step)})))::TINYINT"
        )
        self._names: dict[int, tuple[_GroupKind, str, str | None]] = {0: ("others", "", None)}
        if self._by is None:
            self._by_assistant()
        else:
            self._by_attribute(request.scope)
        self._cells: dict[tuple[int, int], _Cell] = defaultdict(_Cell)
        self._counts: dict[int, dict[str, Counter[int]]] = defaultdict(lambda: defaultdict(Counter))

    def _by_assistant(self) -> None:
        store = self._store
        store.keep(
            "places",
            f"""SELECT side, row_number() OVER (ORDER BY count DESC, side)::TINYINT AS place FROM (
                SELECT side, count(*) AS count FROM results WHERE {self._within} AND side > 0
                GROUP BY side ORDER BY count DESC, side LIMIT $most)""",
            most=MOST_ASSISTANTS,
        )
        for place, *side in store.rows(
            "SELECT place, assistant_id, shadow_of FROM places JOIN sides USING (side)"
        ):
            self._names[place] = ("assistant", side[0], side[1])
        self._join, self._place = "LEFT JOIN places USING (side)", "coalesce(place, 0)"

    def _by_attribute(self, scope: views.Scope) -> None:
        store = self._store
        values = store.rows(
            f"""SELECT value FROM attributes WHERE name = $name AND {store.of_results(scope)}
            GROUP BY value ORDER BY count(*) DESC, value LIMIT $most""",
            name=self._by,
            most=MOST_VALUES,
        )
        self._names |= {n: ("value", value, None) for n, (value,) in enumerate(values, 1)}
        self._names[unset := len(values) + 1] = ("not_set", "", None)
        store.keep(
            "places",
            """SELECT n, coalesce(list_position($values::TEXT[], value), 0)::TINYINT AS place
            FROM attributes WHERE name = $name""",
            name=self._by,
            values=[value for (value,) in values],
        )
        self._join = "LEFT JOIN places USING (n)"
        self._place = f"coalesce(place, {store.bind(unset)}::TINYINT)"

    def _places(self, place: int, shadow: bool) -> list[int]:
        if shadow and self._has_production:
            return [place] if self._by is None else []
        return [_TOTAL, place]

    def _placed(self, table: str, columns: str, condition: str = "true") -> str:
        """Rows of the scope, each with its `place`, `shadow` and `step`."""
        return (
            f"(SELECT {self._place} AS place, shadow, {self._step} AS step, {columns}"
            f" FROM {table} {self._join} WHERE {self._within} AND {condition})"
        )

    def overview(self) -> views.Overview:
        store = self._store
        (present,) = store.row(f"SELECT list(DISTINCT yardstick) FROM scores WHERE {self._within}")
        found = list(filter(set(present or ()).__contains__, store.metrics))
        infos = {n: store.metrics[n] for n in found[:MOST_METRICS]}
        self._add_scores(list(infos))
        self._add_audits(list(infos))
        for yardstick, eligible in sampled_verdicts(store, infos):
            self._add_checks("labels", yardstick, eligible)
        self._add_turns()
        scored = {store.metrics[n].metric for n in found}
        absent = [info_of(metric) for metric in store.configured if metric.name not in scored]
        infos |= {-n: info for n, info in enumerate(absent[: MOST_METRICS - len(infos)], 1)}
        infos = dict(sorted(infos.items(), key=lambda kv: (_KINDS.index(kv[1].kind), kv[1].metric)))
        sessions, shadow_turns, undated, outside, delays, delay = store.row(
            f"""SELECT count(DISTINCT session) FILTER (counts),
                count(*) FILTER (kind = 'turn' AND NOT counts),
                count(*) FILTER (counts AND NOT dated), count(*) FILTER (step IN (-1, $steps)),
                count(delay_ms) FILTER (counts AND dated),
                {_PERCENTILES.format("delay_ms")} FILTER (counts AND dated)
            FROM (SELECT *, kind = 'turn' AND shadow = $shadow AS counts, {self._step} AS step
                  FROM results WHERE {self._within})""",
            steps=self._timeline.steps,
            shadow=not self._has_production,
        )
        (unjoined,) = store.row(
            """SELECT count(*) FROM labels WHERE metric = $feedback AND passed IS NOT NULL
            AND number NOT IN (SELECT number FROM joined)""",
            feedback=FEEDBACK_METRIC,
        )
        places = sorted(
            self._counts.keys() - {_TOTAL},
            key=lambda place: (self._names[place][0] == "not_set", place == 0, place),
        )
        return views.Overview(
            self._results,
            sessions,
            shadow_turns,
            undated,
            outside,
            self._timeline,
            list(infos.values()),
            len(found) + len(absent) - len(infos),
            self._group(_TOTAL, infos),
            [self._group(place, infos) for place in places],
            _timing("From message to score", delays, delay, []),
            self._runners(),
            unjoined,
        )

    def _add_scores(self, yardsticks: list[int]) -> None:
        store, cells = self._store, self._cells
        wanted = f"yardstick IN {store.among(yardsticks)}"
        tenth = f"least(floor(value * {BINS}), {BINS - 1})::TINYINT AS bin"
        scores = self._placed("scores", f"yardstick, outcome, value, {tenth}", "value IS NOT NULL")
        for yardstick, *where, step, bin_, count, flagged, total in store.rows(
            f"""SELECT yardstick, place, shadow, step, bin, sum(count),
                coalesce(sum(count) FILTER (outcome = 'failed'), 0), sum(total)
            FROM (SELECT * EXCLUDE (value), count(*) AS count, sum(value) AS total
                  FROM {scores} GROUP BY yardstick, place, shadow, step, bin, outcome)
            WHERE {wanted} GROUP BY yardstick, place, shadow, GROUPING SETS (step, bin)"""
        ):
            for place in self._places(*where):
                cell = cells[yardstick, place]
                if step is None:
                    cell.bins[bin_] += count
                    cell.flagged_bins[bin_] += flagged
                else:
                    cell.measured[step] += count
                    cell.flagged[step] += flagged
                    cell.sums[step] += total
        unmeasured = self._placed("scores", "yardstick, outcome, code, detail", "value IS NULL")
        for yardstick, *where, outcome, code, count, example in store.rows(
            f"""WITH counted AS (
                SELECT yardstick, place, shadow, outcome, code, count(*) AS count,
                    min(detail) AS example
                FROM {unmeasured} GROUP BY ALL
            ), common AS (
                SELECT yardstick, code, code AS shown FROM counted GROUP BY yardstick, code
                QUALIFY row_number() OVER (PARTITION BY yardstick ORDER BY sum(count) DESC,
                    code) <= $most
            )
            SELECT yardstick, place, shadow, outcome, coalesce(shown, $other), sum(count),
                min(example)
            FROM counted LEFT JOIN common USING (yardstick, code) WHERE {wanted}
            GROUP BY ALL ORDER BY ALL""",
            most=_MOST_REASONS,
            other=_OTHER,
        ):
            for place in self._places(*where):
                cells[yardstick, place].unmeasured[outcome, code] += count
                if example:
                    cells[yardstick, place].examples[outcome, code] = example

    def _add_audits(self, yardsticks: list[int]) -> None:
        store = self._store
        for yardstick in (n for n in yardsticks if n in store.auditors):
            info = store.metrics[yardstick]
            auditors = f"yardstick IN {store.among(store.auditors[yardstick])} AND newest"
            store.keep(
                "verdicts",
                f"""SELECT DISTINCT ON (n) n, chance, CASE
                    WHEN value IS NOT NULL THEN outcome::TEXT
                    WHEN outcome = 'error' OR code IN $lost THEN 'lost'
                    ELSE 'not_applicable' END AS verdict
                FROM scores JOIN picks ON scores.origin = picks.origin AND yardstick = auditor
                WHERE {auditors} AND metric = $metric AND version = $version ORDER BY n, auditor""",
                lost=list(LOST),
                metric=info.metric,
                version=info.version,
            )
            # With no score of its auditor, not even a skip, no audit could have picked a turn.
            eligible = f"n IN (SELECT n FROM scores WHERE {auditors})"
            self._add_checks("audits", yardstick, eligible)

    def _add_checks(self, basis: str, yardstick: int, eligible: str) -> None:
        """From the table `verdicts`. `eligible` is a condition on the scores."""
        store = self._store
        measured = f"yardstick = {store.bind(yardstick)} AND value IS NOT NULL AND NOT shadow"
        scores = self._placed("scores", f"n, outcome, ({eligible}) AS eligible", measured)
        tally = SampledLabels if basis == "labels" else Audits
        for *where, step, outcome, verdict, counts, count, weights, squares in store.rows(
            f"""SELECT place, shadow, step, outcome, verdict,
                eligible AND (verdict IS NULL OR chance IS NOT NULL), count(*), sum(1 / chance),
                sum(1 / chance / chance)
            FROM {scores} LEFT JOIN verdicts USING (n) WHERE eligible OR verdict IS NOT NULL
            GROUP BY ALL ORDER BY ALL"""
        ):
            for place in self._places(*where):
                own = self._cells[yardstick, place].checks
                checks = own.get(basis) or own.setdefault(basis, _Checks(tally))
                if not counts:
                    checks.outside += count
                    continue
                for audits in (checks.whole, checks.by_step[step]):
                    stratum = audits.flagged if outcome == "failed" else audits.passed
                    stratum.turns += count
                    if verdict:
                        stratum.add_audits(verdict, count, weights, squares)

    def _add_turns(self) -> None:
        store = self._store
        store.join_labels()
        of_turns = {
            "turns": "count(*)",
            "flagged": "sum(flagged::INT)",
            "failed_calls": "sum((NOT answered)::INT)",
            "input_tokens": "sum(input_tokens)",
            "output_tokens": "sum(output_tokens)",
            "with_tokens": "count(coalesce(input_tokens, output_tokens))",
            "calls": "count(runner)",
        }
        columns = "flagged, answered, input_tokens, output_tokens, runner"
        thumbs = f"""results JOIN (
            SELECT n, passed FROM standing WHERE metric = {store.bind(FEEDBACK_METRIC)})
            USING (n)"""
        for sums, rows in (
            (of_turns, self._placed("results", columns, "kind = 'turn'")),
            ({"sessions": "count(*)"}, self._placed("results", "n", "kind = 'session'")),
            (
                {"judge_cost": "sum(judge_cost)"},
                self._placed("scores", "judge_cost", "judge_cost > 0"),
            ),
            (
                {"up": "sum(passed::INT)", "down": "sum((NOT passed)::INT)"},
                self._placed(thumbs, "passed"),
            ),
        ):
            for own, shadow, step, *values in store.rows(
                f"SELECT place, shadow, step, {', '.join(sums.values())} FROM {rows} GROUP BY ALL"
            ):
                for place in self._places(own, shadow):
                    for name, value in zip(sums, values, strict=True):
                        self._counts[place][name][step] += value or 0

    def _group(self, place: int, infos: dict[int, views.MetricInfo]) -> views.Group:
        counts, steps = self._counts[place], range(self._timeline.steps)
        configured = {metric.name: metric for metric in self._store.configured}
        own, judged = [], 0
        for yardstick, info in infos.items():
            # A tournament belongs to no one assistant.
            is_apart = info.kind == "best_of" and place != _TOTAL
            own.append((_Cell() if is_apart else self._cells[yardstick, place]).view(steps))
            if (metric := configured.get(info.metric) or built_in(info.metric)) and metric.judged:
                errors = (each.count for each in own[-1].unmeasured if each.status == "error")
                judged += own[-1].measured + sum(errors)
        paid = ("input_tokens", "output_tokens", "with_tokens", "calls")
        inputs, outputs, with_tokens, calls = (counts[name].total() for name in paid)
        kind, name, shadow_of = self._names.get(place, ("all", "", None))
        return views.Group(
            kind,
            name,
            shadow_of,
            counts["turns"].total(),
            counts["flagged"].total(),
            counts["failed_calls"].total(),
            counts["up"].total(),
            counts["down"].total(),
            [counts["turns"][n] for n in steps],
            [counts["up"][n] for n in steps],
            [counts["down"][n] for n in steps],
            views.Cost(inputs, outputs, with_tokens, calls, judged, counts["judge_cost"].total()),
            own,
        )

    def _runners(self) -> list[views.Timing]:
        store = self._store
        calls = f"results WHERE {self._within} AND kind = 'turn' AND runner IS NOT NULL"
        runners = store.rows(
            f"""SELECT runner, count(call_ms), {_PERCENTILES.format("call_ms")} FROM {calls}
            GROUP BY runner ORDER BY count(*) DESC, runner LIMIT $most""",
            most=_MOST_RUNNERS,
        )
        errors: dict[str, Counter[str]] = defaultdict(Counter)
        for runner, code, count in store.rows(
            f"""SELECT runner, if(place <= $most, call_error, $other), sum(count) FROM (
                SELECT runner, call_error, count(*) AS count,
                    row_number() OVER (PARTITION BY runner ORDER BY count DESC, call_error) AS place
                FROM {calls} AND NOT answered AND runner IN $names::TEXT[]
                GROUP BY runner, call_error)
            GROUP BY ALL ORDER BY ALL""",
            most=_MOST_REASONS,
            other=_OTHER,
            names=[name for name, *_ in runners],
        ):
            errors[runner][code] = count
        return [_timing(name, count, ms, errors[name].most_common()) for name, count, ms in runners]


def _timing(
    name: str, count: int, ms: list[float] | None, errors: list[tuple[str, int]]
) -> views.Timing:
    p50, p95, p99, most = [round(each, 1) for each in ms] if ms else [None] * 4
    return views.Timing(name, count, p50, p95, p99, most, errors)


def _timeline(
    scope: views.Scope, first: float | None, last: float | None, middle: list[float]
) -> views.Timeline:
    if first is None or last is None:
        return views.Timeline(int(scope.since or 0), 1, 0)
    # A few wrong clocks must not squeeze everything else into one step.
    early, late = middle
    if last - first > 20 * (late - early) > 0:
        margin = (late - early) / 10
        first, last = max(first, early - margin), min(last, late + margin)
    first = first if scope.since is None else scope.since
    last = last if scope.until is None else max(first, scope.until - 0.001)
    least = (last - first) / (_MOST_STEPS - 1)
    step = next((step for step in _STEPS if step >= least), _DAY * math.ceil(least / _DAY))
    start = math.floor(first / step) * step
    return views.Timeline(start, step, int((last - start) // step) + 1)
