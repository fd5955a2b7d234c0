"""Every series on /metrics."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from evalstream.llm.judge import Judge
from evalstream.llm.spending import Usage
from evalstream.telemetry.counts import Histogram
from evalstream.telemetry.health import Health
from evalstream.telemetry.recorder import CommonCounts, Recorder
from evalstream.telemetry.settings import label_name

# Among a series' labels, this stands for those of `telemetry.labels`.
CHOSEN = "…"
_SCORED = f"assistant shadow_of kind metric version {CHOSEN}"
_AUDITED = f"assistant metric version {CHOSEN} flagged"

# Each series' type, labels and meaning. The docs are generated from this.
SERIES = {
    "messages_total": (
        "counter",
        "topic outcome",
        "Messages, each once: scored, filtered or dead_letter.",
    ),
    "scores_total": ("counter", f"{_SCORED} status", "Scores: passed, failed, skipped or error."),
    "not_selected_total": (
        "counter",
        _SCORED,
        "Of the skipped scores, those that a metric's `where` or `when` left out.",
    ),
    "unscored_total": ("counter", "metric reason shadow_of", "Skips and errors, by their code."),
    "missed_total": (
        "counter",
        f"assistant kind metric {CHOSEN} reason",
        "Production's errors, and its skips for lack of something that could have been had.",
    ),
    "results_total": (
        "counter",
        f"assistant {CHOSEN} age",
        "Production's results: fresh, or stale and so left out of the score series.",
    ),
    "findings_total": (
        "counter",
        f"assistant metric {CHOSEN} kind",
        "Production's fresh answers in which `pii` or `secrets` found something, by its kind.",
    ),
    "audits_total": (
        "counter",
        f"{_AUDITED} verdict",
        "Audited turns, by the auditor's verdict: passed, failed, lost or not_applicable.",
    ),
    "audits_recovered_total": ("counter", _AUDITED, "Lost audits that the follower has finished."),
    "auditor": ("gauge", "metric", "1 for a metric that audits others, whose rate is skewed."),
    "feedback_total": ("counter", "assistant direction", "Users' thumbs: up or down."),
    "score": ("histogram", _SCORED, "Measured values, in buckets of 0.1."),
    "contests_total": (
        "counter",
        "metric assistant opponent outcome",
        "Each shadow's contests with production: win, loss or tie.",
    ),
    "end_to_end_seconds": ("histogram", "topic", "From a record's time to its confirmed result."),
    "runner_duration_seconds": ("histogram", "runner outcome", "Runner calls: success or failure."),
    "metric_duration_seconds": ("histogram", "metric", "Scoring, with any wait for the judge."),
    "consumer_lag": ("gauge", "topic partition", "Offsets from the oldest unfinished to the end."),
    "lag_seconds": ("gauge", "topic partition", "The age of the oldest unfinished record."),
    "in_flight": ("gauge", "", "Messages being worked on."),
    "open_sessions": ("gauge", "", "Sessions being gathered."),
    "sessions_closed_total": ("counter", "closed_by", "Sessions, by what closed them."),
    "open_traces": ("gauge", "", "Traces being gathered."),
    "traces_closed_total": (
        "counter",
        "topic closed_by outcome",
        "Traces, by what closed them and what came of them: turn, filtered or dead_letter.",
    ),
    "label_overflows_total": ("counter", "label", "Times that a value was counted as `other`."),
    "ready": ("gauge", "", "1 while /readyz succeeds."),
    "dead_letters_total": ("counter", "topic reason", "Unreadable messages, by their code."),
    "filtered_total": (
        "counter",
        "topic reason",
        "Messages and traces with no turn, by the reason.",
    ),
    "retry_records_total": ("counter", "", "Results with a failure, left for replay."),
    "offsets_lost_total": ("counter", "topic", "Offsets that were removed from Kafka unread."),
    "topics_recreated_total": ("counter", "topic", "Times that an input was found made again."),
    "judge_calls_total": ("counter", "judge outcome", "Judge calls: ok, or an error's code."),
    "judge_tokens_total": ("counter", "judge direction", "Tokens used: input or output."),
    "judge_cost_total": ("counter", "judge metric", "Money, for a judge that has a `price`."),
    "judge_retries_total": ("counter", "judge", "Attempts after a call's first."),
    "judge_cache_hits_total": ("counter", "judge", "Verdicts reused."),
    "judge_breaker_open": ("gauge", "judge", "1 while calls fail without being made."),
    "judge_budget_spent": ("gauge", "judge", "1 while the token budget is spent."),
    "follower_ready": ("gauge", "", "1 while the follower's /readyz succeeds."),
    "follower_retries": ("gauge", "state", "Unfinished retries: waiting, given_up or blocked."),
    "follower_lag_seconds": ("gauge", "", "Since the oldest waiting retry was written."),
    "follower_attempts_total": (
        "counter",
        "outcome",
        "Attempts at a retry: finished, failed, given_up, or postponed if it didn't count.",
    ),
    "follower_concurrency": ("gauge", "service", "Calls that it allows itself; 0 in a pause."),
    "receive_ready": ("gauge", "", "1 while the /readyz of `receive` succeeds."),
    "receive_requests_total": (
        "counter",
        "route outcome",
        "Requests: ok, partial, or a refusal's code.",
    ),
    "receive_request_seconds": ("histogram", "route", "From a request's headers to its answer."),
    "receive_written_total": (
        "counter",
        "route",
        "Spans, log records or messages that Kafka confirmed, in requests that succeeded.",
    ),
    "receive_ignored_total": ("counter", "route reason", "Those of no use: not_gen_ai."),
    "receive_rejected_total": (
        "counter",
        "route reason",
        "Those that were lost: invalid_id, no_trace, too_large or unreadable.",
    ),
    "receive_buffer_bytes": ("gauge", "", "What requests in progress hold of the buffer."),
    "receive_connections": ("gauge", "", "Open connections."),
    "receive_connections_refused_total": ("counter", "", "Those over `receive.max_connections`."),
    "ui_following": ("gauge", "", "1 while the store of `ui` can read its topics."),
    "ui_lag_records": ("gauge", "", "Records on those topics that it has not read yet."),
    "ui_requests_total": ("counter", "route outcome", "Requests to `ui`: ok, or why not."),
    "export_up": ("gauge", "export", "0 while a destination, or Kafka, takes nothing."),
    "export_lag": ("gauge", "export", "Offsets from the oldest unsent result to the end."),
    "export_lag_seconds": ("gauge", "export", "Since the oldest result in hand was written."),
    "export_sent_total": ("counter", "export", "Results that the destination has taken."),
    "export_ignored_total": (
        "counter",
        "export reason",
        "Results with nothing for it: not_selected, no_scores or no_trace.",
    ),
    "export_refused_total": ("counter", "export reason", "Results that it has refused for good."),
    "export_failures_total": ("counter", "export", "Tries that failed, and are made again."),
    "export_waiting": ("gauge", "export", "Results that wait for their spans to reach Phoenix."),
    "export_offsets_lost_total": ("counter", "export", "Results that retention removed unsent."),
}

Samples = dict[str, Mapping[Any, Any]]
"""By series, then by a label's value or a tuple of several."""


@dataclass(frozen=True)
class Gauges:
    """The worker's state at one moment."""

    ready: bool = False
    in_flight: int = 0
    open_sessions: int = 0
    lag: dict[tuple[str, str], tuple[int, float]] = field(default_factory=dict)
    """Offsets and seconds, by topic and partition."""
    open_traces: int = 0


@dataclass(frozen=True)
class FollowerGauges:
    """The follower's state at one moment. It is empty until it has read the retries topic."""

    retries: Mapping[str, int] = field(default_factory=dict)
    oldest: float = 0
    attempts: Mapping[str, int] = field(default_factory=dict)
    limits: Mapping[str, int] = field(default_factory=dict)


class _Scoring(Collector):
    """The series of a process that scores. It serves those that `_samples` gives."""

    def __init__(self, recorder: Recorder, judges: Mapping[str, Judge]) -> None:
        self._recorder = recorder
        self._judges = judges

    def collect(self) -> Iterator[Metric]:
        chosen = " ".join(label_name(name) for name in self._recorder.config.labels)
        return families(self._samples(), chosen)

    def _samples(self) -> Samples:
        calls: Samples = {"runner_duration_seconds": self._recorder.runner_durations}
        return calls | self._scores() | self._judging()

    def _scores(self) -> Samples:
        counts: dict[tuple[str, ...], int] = {}
        values: dict[tuple[str, ...], Histogram] = {}
        not_selected: dict[tuple[str, ...], int] = {}
        missed: dict[tuple[str, ...], int] = {}
        results: dict[tuple[str, ...], int] = {}
        findings: dict[tuple[str, ...], int] = {}
        audits: dict[tuple[str, ...], int] = {}
        unscored: Counter[tuple[str, ...]] = Counter()
        contests: Counter[tuple[str, ...]] = Counter()
        shared: dict[str, CommonCounts] = {}
        for (assistant, shadow_of, *extra), group in self._recorder.groups.current():
            shared[shadow_of] = group.shared
            if not shadow_of:
                results[assistant, *extra, "fresh"] = group.fresh
                results[assistant, *extra, "stale"] = group.stale
            for (metric, found), count in group.findings.items():
                findings[assistant, metric, *extra, found] = count
            for (metric, version, flagged, verdict), count in group.audits.items():
                audits[assistant, metric, version, *extra, str(flagged).lower(), verdict] = count
            for kind, by_metric in group.scores.items():
                for metric, series in by_metric.items():
                    key = (assistant, shadow_of, kind, metric, series.version, *extra)
                    values[key] = series.values
                    if series.not_selected is not None:
                        not_selected[key] = series.not_selected
                    counts |= {(*key, status): n for status, n in series.statuses.items()}
                    for reason, count in () if shadow_of else dict(series.missed).items():
                        missed[assistant, kind, metric, *extra, reason] = count
        for shadow_of, each in shared.items():
            for (metric, reason), count in dict(each.unscored).items():
                unscored[metric, reason, shadow_of] = count
            contests.update(dict(each.contests))
        return {
            "scores_total": counts,
            "score": values,
            "not_selected_total": not_selected,
            "missed_total": missed,
            "results_total": results,
            "findings_total": findings,
            "audits_total": audits,
            "auditor": dict.fromkeys(self._recorder.auditors, 1),
            "label_overflows_total": self._recorder.overflows,
            "unscored_total": unscored,
            "contests_total": contests,
        }

    def _judging(self) -> Samples:
        stats = {name: judge.stats for name, judge in self._judges.items()}
        calls = {
            (name, outcome): count
            for name, each in stats.items()
            for outcome, count in ({"ok": 0} | each.calls).items()
        }
        tokens = {(name, "input"): each.input_tokens for name, each in stats.items()}
        tokens |= {(name, "output"): each.output_tokens for name, each in stats.items()}
        costs: dict[tuple[str, str], float] = {}
        for name, judge in self._judges.items():
            if price := judge.config.price:
                # They start at zero, since rate() can't see a first increment.
                asking = [m for m in self._recorder.metrics if getattr(m, "judge", None) is judge]
                usage = {metric.name: Usage() for metric in asking} | stats[name].usage
                costs |= {(name, metric): each.cost(price) for metric, each in usage.items()}
        return {
            "judge_calls_total": calls,
            "judge_cost_total": costs,
            "judge_tokens_total": tokens,
            "judge_retries_total": {name: each.retries for name, each in stats.items()},
            "judge_cache_hits_total": {name: each.cache_hits for name, each in stats.items()},
            "judge_breaker_open": {name: each.breaker_open for name, each in stats.items()},
            "judge_budget_spent": {name: each.budget_spent for name, each in stats.items()},
        }


class Series(_Scoring):
    """A worker's."""

    def __init__(
        self, recorder: Recorder, judges: Mapping[str, Judge], gauges: Callable[[], Gauges]
    ) -> None:
        super().__init__(recorder, judges)
        self._gauges = gauges

    def _samples(self) -> Samples:
        seen, now = self._recorder, self._gauges()
        return super()._samples() | {
            "messages_total": seen.messages,
            "feedback_total": {
                (assistant, direction): count
                for (assistant, _), counts in seen.thumbs.current()
                for direction, count in counts.items()
            },
            "end_to_end_seconds": seen.end_to_end,
            "metric_duration_seconds": seen.metric_durations,
            "consumer_lag": {key: offsets for key, (offsets, _) in now.lag.items()},
            "lag_seconds": {key: seconds for key, (_, seconds) in now.lag.items()},
            "in_flight": {(): now.in_flight},
            "open_sessions": {(): now.open_sessions},
            "open_traces": {(): now.open_traces},
            "traces_closed_total": seen.traces_closed,
            "sessions_closed_total": seen.sessions_closed,
            "ready": {(): now.ready},
            "dead_letters_total": seen.dead_letters,
            "filtered_total": seen.filtered,
            "retry_records_total": {(): seen.retry_records},
            "offsets_lost_total": seen.offsets_lost,
            "topics_recreated_total": seen.topics_recreated,
        }


class FollowerSeries(_Scoring):
    """It has no `ready`, so that it is never taken for a worker."""

    # The alerts read these as news of live traffic.
    _WORKERS_ONLY = ("results_total", "judge_breaker_open", "judge_budget_spent")

    def __init__(
        self,
        recorder: Recorder,
        judges: Mapping[str, Judge],
        health: Health,
        gauges: Callable[[], FollowerGauges],
    ) -> None:
        super().__init__(recorder, judges)
        self._health, self._gauges = health, gauges

    def _samples(self) -> Samples:
        now, shared = self._gauges(), super()._samples()
        recovered = {
            (assistant, metric, version, *extra, str(flagged).lower()): group.recovered[
                metric, version, flagged
            ]
            for (assistant, _, *extra), group in self._recorder.groups.current()
            for metric, version, flagged, _ in group.audits
        }
        return {name: each for name, each in shared.items() if name not in self._WORKERS_ONLY} | {
            "audits_recovered_total": recovered,
            "follower_ready": {(): self._health.why_unready() is None},
            "follower_retries": now.retries,
            "follower_lag_seconds": {(): now.oldest},
            "follower_attempts_total": now.attempts,
            "follower_concurrency": now.limits,
        }


def families(values: Samples, chosen: str = "") -> Iterator[Metric]:
    """`chosen` has the names of `telemetry.labels`, with spaces between."""
    for name, (kind, labels, meaning) in SERIES.items():
        if name in values:
            names = _label_names(labels, chosen.split())
            yield _family(f"evalstream_{name}", kind, names, meaning, values[name])


def _label_names(labels: str, chosen: list[str]) -> list[str]:
    """A chosen name gives way to the series' own label, or two series would look alike."""
    own, renamed = labels.split(), []
    for name in chosen:
        free = name
        while free in own or (free != name and free in chosen):
            free = f"attribute_{free}"
        renamed.append(free)
    return labels.replace(CHOSEN, " ".join(renamed)).split()


def _family(
    name: str, kind: str, labels: list[str], meaning: str, values: Mapping[Any, Any]
) -> Metric:
    # Copying a dict is one step for Python, so the event loop can't change it meanwhile.
    rows = [((key,) if isinstance(key, str) else key, value) for key, value in dict(values).items()]
    if kind == "histogram":
        histograms = HistogramMetricFamily(name, meaning, labels=labels)
        for key, histogram in rows:
            histograms.add_metric(key, histogram.buckets(), histogram.total)
        return histograms
    family = (GaugeMetricFamily if kind == "gauge" else CounterMetricFamily)(
        name, meaning, labels=labels
    )
    for key, value in rows:
        family.add_metric(key, float(value))
    return family
