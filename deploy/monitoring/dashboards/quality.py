"""How good production's answers are."""

from typing import Any

from deploy.monitoring import audits
from deploy.monitoring.dashboards.panels import board, chart, choice, figure, one_of
from deploy.monitoring.dashboards.queries import SCORES, failure_rate, mean, quantile, rate
from deploy.monitoring.recordings import MEASURED
from deploy.monitoring.settings import Settings, unset

RESULTS = "evalstream_results_total"


def flagged(*arguments: str) -> str:
    """Without auditors, whose rates are of a skewed sample."""
    return f"{failure_rate(*arguments)} unless on (metric) evalstream_auditor"


def quality(settings: Settings) -> dict[str, Any]:
    chosen = 'assistant=~"$assistant", kind="$kind", metric=~"$metric"'
    labels = "".join(f', {label}=~"${label}"' for label in settings.labels)
    where = f'{chosen}, shadow_of=""{labels}'
    whose = f'assistant=~"$assistant"{labels}'
    stale = f'{whose}, age="stale"'
    each, legend = "assistant, metric", "{{assistant}} {{metric}}"
    whole = f"{{{unset(settings.labels)}{chosen}}}"
    audited = '{assistant=~"$assistant", metric=~"$metric"}'
    measured = f"{where}, {MEASURED}"
    return board(
        "quality",
        "How good production's answers are, and how many of them are measured.",
        [
            choice("assistant", f'{SCORES}{{shadow_of="", kind!="best_of"}}'),
            choice("metric", f'{SCORES}{{assistant=~"$assistant"}}'),
            one_of("kind", f'{SCORES}{{kind!="best_of"}}', default="turn"),
            *(choice(label, SCORES) for label in settings.labels),
        ],
        {
            "Now": [
                figure(
                    "Flagged rate, last 5 minutes",
                    "Failed scores as a share of measured ones. Skips and errors are neither.",
                    "percentunit",
                    flagged(where, "metric", "5m"),
                    legend="{{metric}}",
                    red_from=settings.limit,
                    width=24,
                ),
            ],
            "Quality": [
                chart(
                    "Flagged rate",
                    "Failed scores as a share of measured ones.",
                    "percentunit",
                    {legend: flagged(where, each)},
                ),
                chart(
                    "Recent rate against the baseline",
                    "What the quality alerts compare, for each whole assistant. The baseline is"
                    " the last day without the recent scores. Here, turns that a metric's `where`"
                    " or `when` left out count as not failing.",
                    "percentunit",
                    {
                        f"{legend} {name}": f"evalstream:failure_ratio:{name}{whole}"
                        for name in ("recent", "baseline")
                    },
                ),
                chart(
                    "Mean score",
                    "From 0 to 1, and measures what the name says: high groundedness is good,"
                    " high refusal is not. A new version means that the metric itself changed.",
                    "none",
                    {legend + " {{version}}": mean(where, f"{each}, version")},
                ),
                chart(
                    "Spread of scores",
                    "The 10th, 50th and 90th percentile, from buckets of 0.1. Choose one metric.",
                    "none",
                    {
                        f"{{{{metric}}}} p{percent}": quantile(
                            percent / 100, "evalstream_score", "metric", where
                        )
                        for percent in (10, 50, 90)
                    },
                ),
                chart(
                    "Personal data and secrets",
                    "Answers in which `pii` or `secrets` found something, by its kind. Emails,"
                    " phones and IP addresses alert when their rate rises; the rest page at once.",
                    "cpm",
                    {"{{kind}}": f"60 * {rate('evalstream_findings_total', whose, 'kind')}"},
                    24,
                ),
                *(
                    chart(
                        f"Flagged rate by {label}",
                        f"The ten highest. Needs {label} in the worker's telemetry.labels.",
                        "percentunit",
                        {
                            f"{{{{{label}}}}} {{{{metric}}}}": (
                                f"topk(10, {flagged(where, f'{label}, metric')})"
                            )
                        },
                    )
                    for label in settings.labels
                ),
            ],
            "Audits": [
                chart(
                    "Corrected failure rate",
                    "For metrics with an `audit`: the rate by the auditor's verdicts, and its 95%"
                    " interval. It has a gap while there are too few audits.",
                    "percentunit",
                    {
                        f"{legend} {name}": f"{series}{audited}"
                        for name, series in (
                            ("corrected", audits.CORRECTED),
                            ("low", audits.LOW),
                            ("high", audits.HIGH),
                            ("flagged", audits.FLAGGED),
                        )
                    },
                    8,
                ),
                chart(
                    "Precision and recall",
                    "The share of flags that are right, and of failures that are flagged.",
                    "percentunit",
                    {
                        f"{legend} precision": f"{audits.PRECISION}{audited}",
                        f"{legend} recall": f"{audits.RECALL}{audited}",
                    },
                    8,
                ),
                chart(
                    "Audits",
                    "By verdict. One that is lost, to an error or the budget, widens the interval.",
                    "cpm",
                    {
                        "{{metric}} {{verdict}}": "60 * "
                        + rate("evalstream_audits_total", audited.strip("{}"), "metric, verdict")
                    },
                    8,
                ),
            ],
            "Coverage": [
                chart(
                    "Measured share",
                    "Scores with a value as a share of all, skips and errors included.",
                    "percentunit",
                    {
                        "{{metric}}": f"{rate(SCORES, measured, 'metric')}"
                        f" / ({rate(SCORES, where, 'metric')} > 0)"
                    },
                    8,
                ),
                chart(
                    "Measured scores",
                    "How many scores the rates above rest on.",
                    "cpm",
                    {"{{metric}}": f"60 * {rate(SCORES, measured, 'metric')}"},
                    8,
                ),
                chart(
                    "Why there is no score",
                    "Skips and errors by reason, for all of production's assistants.",
                    "cpm",
                    {
                        "{{metric}} {{reason}}": "60 * "
                        + rate(
                            "evalstream_unscored_total",
                            'shadow_of="", metric=~"$metric"',
                            "metric, reason",
                        )
                    },
                    8,
                ),
                chart(
                    "Stale share",
                    "Results older than max_age. Their scores are in no other panel here.",
                    "percentunit",
                    {
                        "{{assistant}}": f"{rate(RESULTS, stale, 'assistant')}"
                        f" / ({rate(RESULTS, whose, 'assistant')} > 0)"
                    },
                ),
                chart(
                    "Values counted as other",
                    "Beyond telemetry.max_values or max_combinations, a value loses its name.",
                    "cpm",
                    {"{{label}}": f"60 * {rate('evalstream_label_overflows_total', by='label')}"},
                ),
            ],
        },
    )
