"""Counting what the engine and the worker do."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import get_args
from weakref import WeakValueDictionary

from evalstream.engine.ports import Disposition, Observer, TraceEnd
from evalstream.engine.selecting import selectors
from evalstream.errors import UnreadableError
from evalstream.metrics.base import Metric
from evalstream.metrics.judged.head_to_head import fair_contests
from evalstream.metrics.local.finder import Finder, kinds_found
from evalstream.metrics.selection import NOT_SELECTED, audits_of, reads_question
from evalstream.model.audit import Verdict, picks_in, verdict_of
from evalstream.model.conversation import Attributes
from evalstream.model.result import ClosedBy, RecordSource, Result, RunnerCall, Score
from evalstream.model.text import one_line, spelled
from evalstream.model.work import Delivery
from evalstream.telemetry.counts import SCORE, Histogram
from evalstream.telemetry.labels import COMBINATION, OTHER, ByLabels, LabelValues
from evalstream.telemetry.notices import Notices
from evalstream.telemetry.settings import TelemetryConfig

STATUSES = ("passed", "failed", "skipped", "error")
# The skips that leave a gap in what is known about an assistant, as every error does. The others
# were chosen, as `not_sampled` is, or say that a metric doesn't apply, as `no_context` does.
MISSED = frozenset({"unsupported_language", "no_answer", "no_history", "invalid_expected_tools"})
_MOST_REASONS = 100


@dataclass(slots=True)
class ScoreSeries:
    version: str
    statuses: dict[str, int] = field(default_factory=lambda: dict.fromkeys(STATUSES, 0))
    values: Histogram = field(default_factory=lambda: Histogram(SCORE))
    missed: dict[str, int] = field(default_factory=dict)
    """By reason."""
    not_selected: int | None = None
    """Of the skips. None for a metric with no `where` or `when`."""


@dataclass(eq=False)
class CommonCounts:
    """The counts that have no label but `shadow_of` from traffic. Kept in each group, their sum
    would fall when one expired, and `rate()` would take what was left for new."""

    unscored: Counter[tuple[str, str]] = field(default_factory=Counter)
    contests: Counter[tuple[str, ...]] = field(default_factory=Counter)


@dataclass(slots=True)
class SeriesGroup:
    """The series of one assistant and set of labels."""

    labels: LabelValues
    scores: dict[str, dict[str, ScoreSeries]]
    """By kind, then metric."""
    shared: CommonCounts
    findings: dict[tuple[str, str], int]
    """Answers, by the metric and the kind of what it found in them. Empty for a shadow."""
    audits: dict[tuple[str, str, bool, Verdict], int]
    """By the audited metric, its version, whether it flagged the turn, and the verdict."""
    recovered: Counter[tuple[str, str, bool]] = field(default_factory=Counter)
    """Lost audits that have been finished, by the same keys."""
    fresh: int = 0
    stale: int = 0
    """Results older than `max_age`, whose scores are not counted."""


class Recorder(Observer):
    def __init__(
        self,
        config: TelemetryConfig,
        metrics: Sequence[Metric],
        topics: Sequence[str],
        runners: Collection[str],
    ) -> None:
        self.config = config
        self.metrics, self._labels = metrics, config.labels
        self._chosen = selectors(metrics).keys()
        self._audited = audits_of(metrics)
        self.auditors = {audit.by for audit in self._audited.values()}
        # What a user typed is no leak.
        self._finders = {
            metric.name: sorted(metric.kinds)
            for metric in metrics
            if isinstance(metric, Finder) and not reads_question(metric)
        }
        self._reasons: set[str] = set()
        self._shared: WeakValueDictionary[str, CommonCounts] = WeakValueDictionary()
        self.groups = ByLabels(config, self._new_group, runners, self._overflowed)
        # A thumb doesn't have its turn's attributes.
        by_assistant = config.model_copy(update={"labels": []})
        self.thumbs = ByLabels(by_assistant, lambda _: {"up": 0, "down": 0}, (), self._overflowed)
        self._notices = Notices()
        # Whatever is known beforehand starts at zero: rate() can't see a first increment.
        outcomes = ("scored", "filtered", "dead_letter")
        self.messages = {(topic, outcome): 0 for topic in topics for outcome in outcomes}
        self.dead_letters: Counter[tuple[str, str]] = Counter()
        self.filtered: Counter[tuple[str, str]] = Counter()
        self.offsets_lost = dict.fromkeys(topics, 0)
        self.topics_recreated = dict.fromkeys(topics, 0)
        self.sessions_closed = dict.fromkeys(get_args(ClosedBy), 0)
        self.traces_closed: Counter[tuple[str, str, str]] = Counter()
        self.overflows = dict.fromkeys((*self.groups.names, COMBINATION, "reason"), 0)
        self.retry_records = 0
        self.results = 0
        self.end_to_end = {topic: Histogram() for topic in topics}
        self.runner_durations = {
            (runner, outcome): Histogram()
            for runner in runners
            for outcome in ("success", "failure")
        }
        self.metric_durations = defaultdict(Histogram, {m.name: Histogram() for m in metrics})

    def message_done(self, delivery: Delivery, disposition: Disposition) -> None:
        if not isinstance(delivery.origin, RecordSource):
            return
        topic = delivery.origin.topic
        self.messages[topic, disposition] += 1
        if delivery.error is not None:
            self.dead_letters[topic, delivery.error.code] += 1
        elif disposition == "filtered":
            self.filtered[topic, delivery.filter_reason] += 1
            if delivery.filtered == "late_span":
                self._notices.warn(
                    ("late", topic),
                    "%s has spans of a trace that was already closed. Unless they were sent twice, "
                    "its turn lacks them: raise the input's trace_linger or trace_idle.",
                    delivery.origin,
                )
        elif delivery.labels:
            for label in delivery.labels:
                if label.passed is not None:
                    counts = self.thumbs.get((label.assistant_id or "default", ""))
                    counts["up" if label.passed else "down"] += 1
        elif disposition == "scored" and delivery.timestamp is not None and not delivery.spans:
            self.end_to_end[topic].observe(max(0.0, time.time() - delivery.timestamp))

    def trace_closed(self, trace: Delivery, closed_by: TraceEnd) -> None:
        if not isinstance(trace.origin, RecordSource):
            return
        topic = trace.origin.topic
        outcome = "dead_letter" if trace.error else "turn" if trace.items else "filtered"
        self.traces_closed[topic, closed_by, outcome] += 1
        if trace.error is not None:
            self.dead_letters[topic, trace.error.code] += 1
        elif trace.filtered is not None:
            self.filtered[topic, trace.filtered] += 1
        if closed_by == "capacity":
            self._notices.warn(
                "trace capacity",
                "A trace was closed early to make room, so its turn may lack spans. Raise "
                "limits.open_traces or limits.open_traces_bytes, or add workers.",
            )

    def result_written(self, result: Result, stale: bool) -> None:
        self.results += 1
        # A tournament counts under production: its winner would scatter it over several series.
        kind, shadow_of = result.kind, result.shadow_of
        assistant = shadow_of if kind == "best_of" else result.assistant_id
        group = self._group(assistant or "", shadow_of, result.attributes)
        by_metric = group.scores[kind]
        if stale:
            group.stale += 1
            self._warn_of_stale(result)
        else:
            group.fresh += 1
            if kind == "turn" and group.findings:
                self._count_findings(group, result)
            if group.audits:
                self._count_audits(group, result)
        if result.session is not None and result.shadow_of is None:
            self._session_closed(result.session.closed_by)
        for name, score in result.scores.items():
            if (value := score.value) is None:
                reason = self._reason(score.reason or "")
                group.shared.unscored[name, reason] += 1
            if stale:
                continue
            if kind == "best_of":
                _count_contests(group, name, score, shadow_of)
            series = by_metric[name]
            if value is None:
                series.statuses[score.status] += 1
                if score.status == "error" or reason in MISSED:
                    series.missed[reason] = series.missed.get(reason, 0) + 1
                elif score.reason == NOT_SELECTED and series.not_selected is not None:
                    series.not_selected += 1
                continue
            series.statuses["passed" if score.passed else "failed"] += 1
            series.values.observe(value)

    def retried(self, result: Result, before: Mapping[str, Score]) -> None:
        """For the scores that a retry has finished, with what each of them was."""
        group = self._group(result.assistant_id or "", result.shadow_of, result.attributes)
        for name in self.auditors & result.scores.keys() & before.keys():
            for pick in picks_in(before[name]):
                key = pick["metric"], pick["version"], pick["flagged"]
                if (*key, "lost") in group.audits:
                    group.recovered[key] += 1

    def metric_timed(self, metric: str, seconds: float) -> None:
        self.metric_durations[metric].observe(seconds)

    def runner_called(self, call: RunnerCall) -> None:
        outcome = "success" if call.success else "failure"
        self.runner_durations[call.name, outcome].observe(call.execution_time_ms / 1000)

    def shadow_skipped(
        self, shadow: str, production: str, attributes: Attributes, reason: str
    ) -> None:
        group = self._group(shadow, production, attributes)
        for name, series in group.scores["turn"].items():
            group.shared.unscored[name, reason] += 1
            series.statuses["skipped"] += reason != "stale"

    def retry_written(self) -> None:
        self.retry_records += 1

    def set_aside(self, source: RecordSource, error: UnreadableError) -> None:
        """A dead letter for a message that was read, and has been counted as scored."""
        self.dead_letters[source.topic, error.code] += 1
        self._notices.warn(
            ("set aside", error.code),
            "%s became a dead letter (%s): %s",
            *(source, error.code, error.detail),
        )

    def lost(self, topic: str, offsets: int) -> None:
        self.offsets_lost[topic] += offsets

    def recreated(self, topic: str) -> None:
        self.topics_recreated[topic] += 1

    def _count_findings(self, group: SeriesGroup, result: Result) -> None:
        """A kind that two metrics found counts once, under the first."""
        found: dict[str, str] = {}
        for name, kinds in self._finders.items():
            if (score := result.scores.get(name)) is not None and score.passed is False:
                found = dict.fromkeys(kinds_found(score, kinds), name) | found
        for kind, name in found.items():
            group.findings[name, kind] += 1

    def _count_audits(self, group: SeriesGroup, result: Result) -> None:
        for score in (result.scores[name] for name in self.auditors if name in result.scores):
            for pick in picks_in(score):
                key = pick["metric"], pick["version"], pick["flagged"], verdict_of(score)
                if key in group.audits:
                    group.audits[key] += 1

    def _warn_of_stale(self, result: Result) -> None:
        source = result.source
        self._notices.warn(
            ("stale", source.topic if isinstance(source, RecordSource) else None),
            "%s has the time %s, which is older than its input's max_age. So it is not judged, "
            "and its scores reach no alert. Unless this is a backlog, check the producer's clock "
            "and time zone.",
            *(source, result.event_time),
        )

    def _session_closed(self, closed_by: ClosedBy) -> None:
        self.sessions_closed[closed_by] += 1
        if closed_by == "capacity":
            self._notices.warn(
                closed_by,
                "A session was closed early to make room, so it may be scored in pieces. Raise "
                "limits.open_sessions or limits.open_sessions_bytes, or add workers.",
            )

    def _overflowed(self, label: str) -> None:
        """The value stays out of the log, since it comes from traffic."""
        self.overflows[label] += 1
        if label == COMBINATION:
            cause = "The labels have more combinations than telemetry.max_combinations"
        elif label == "reason":
            cause = f"A metric gave a code that is too long, or more than {_MOST_REASONS} of them"
        else:
            cause = f"The label {label} has more values than telemetry.max_values"
        self._notices.warn(
            ("overflow", label),
            "%s. The rest count as `other`, where no alert can name them.",
            cause,
        )

    def _group(self, assistant: str, shadow_of: str | None, attributes: Attributes) -> SeriesGroup:
        values: LabelValues = assistant, shadow_of or ""
        if self._labels:
            values += tuple(spelled(attributes.get(label, "")) for label in self._labels)
        return self.groups.get(values)

    def _new_group(self, labels: LabelValues) -> SeriesGroup:
        scopes = {"turn": {"turn"}, "session": {"turn", "session"}, "best_of": {"tournament"}}
        if not labels[1]:
            del scopes["best_of"]
        scores = {
            kind: {m.name: self._new_series(m) for m in self.metrics if m.scope in wanted}
            for kind, wanted in scopes.items()
        }
        finders = {} if labels[1] else self._finders
        findings = {(name, kind): 0 for name, kinds in finders.items() for kind in kinds}
        shared = self._shared.setdefault(labels[1], CommonCounts())
        audits = {
            (metric.name, metric.version, flagged, verdict): 0
            for metric in self.metrics
            if metric.name in self._audited and not labels[1]
            for flagged in (True, False)
            for verdict in get_args(Verdict)
        }
        return SeriesGroup(labels, scores, shared, findings, audits)

    def _new_series(self, metric: Metric) -> ScoreSeries:
        return ScoreSeries(metric.version, not_selected=0 if metric.name in self._chosen else None)

    def _reason(self, code: str) -> str:
        """A user's metric may put anything in a code."""
        if code in self._reasons:
            return code
        if len(self._reasons) >= _MOST_REASONS or code != one_line(code, 64):
            self._overflowed("reason")
            return OTHER
        self._reasons.add(code)
        return code


def _count_contests(group: SeriesGroup, metric: str, score: Score, production: str | None) -> None:
    for contest in fair_contests(score):
        first, challenger, winner = (
            contest["left_id"],
            contest["right_id"],
            contest.get("winner_id"),
        )
        outcome = "tie" if winner is None else "win" if winner == challenger else "loss"
        # Shadows are named in the config; only production's name comes from traffic.
        opponent = group.labels[1] if first == production else first
        for each in ("win", "loss", "tie"):
            group.shared.contests[metric, challenger, opponent, each] += each == outcome
