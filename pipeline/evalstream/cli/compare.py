"""`evalstream compare`: two assistants on the same questions."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from itertools import zip_longest

import click
from rich.cells import cell_len

from evalstream.cli.result_source import ResultSource, source_options
from evalstream.errors import ConfigError, EvalstreamError, suggest
from evalstream.model.text import mend, one_line
from evalstream.results.comparison import MOST_UNANSWERED, values_of
from evalstream.results.paired import ALPHA, FEWEST_PAIRS, FEWEST_SESSIONS, Difference
from evalstream.results.views import (
    CompareRequest,
    Comparison,
    Latency,
    Match,
    MetricComparison,
    WinRate,
)


@click.command()
@source_options
@click.option(
    "--by",
    "attribute",
    metavar="ATTRIBUTE",
    help="Compare two values of this attribute, such as prompt versions, in place of assistants.",
)
@click.option("--baseline", metavar="ASSISTANT", help="[default: a shadow's production]")
@click.option("--candidate", metavar="ASSISTANT", help="[default: each shadow]")
@click.option(
    "--match",
    type=click.Choice(["id", "query", "none"]),
    help="Pair answers by session and turn id, by the question's text, or not at all.  "
    "[default: id, and query if that pairs none, or different questions]",
)
@click.option("--json", "as_json", is_flag=True, help="Print each comparison as a line of JSON.")
def command(
    source: ResultSource,
    attribute: str | None,
    baseline: str | None,
    candidate: str | None,
    match: Match | None,
    as_json: bool,
) -> None:
    """Compare two assistants, or two values of an attribute, question by question.

    Each FILE holds results as JSON Lines. With no FILE, the results topic is read. With no shadows
    and two assistants, the one that comes first is the baseline. With --by, --baseline and
    --candidate are values of the attribute.
    """
    chosen = {"attribute": attribute, "baseline": baseline, "candidate": candidate}
    request = CompareRequest.model_construct(match=match, **mend(chosen))
    _, metrics = source.configured()
    with source.open(metrics=metrics) as store:
        store.compared_turns = None
        with store.snapshot() as snapshot:
            names = sorted({side.assistant_id for side in snapshot.sides.values()})
            if request.attribute is not None:
                names = sorted(values_of(snapshot, request.attribute, request.scope))
        if attribute is not None and not names:
            hint = suggest(attribute, (each.name for each in store.catalog().attributes))
            raise ConfigError(f"No result has the attribute {attribute!r}. {hint}")
        every = store.compare(request)
    if len(names) < 2:
        what = "assistants" if attribute is None else f"values of {attribute}"
        raise EvalstreamError(f"{source.name} has no two {what} to compare.")
    if not every:
        raise ConfigError(f"Choose --baseline and --candidate from: {', '.join(names[:100])}.")
    comparisons = [one for one in every if not one.is_empty]
    if not comparisons:
        both = f"{every[0].baseline} and {every[0].candidate}"
        if every[0].matched_by == "none":
            raise EvalstreamError(f"Nothing was measured for {both}.")
        raise EvalstreamError(f"{both} answered no question in common.")
    if as_json:
        click.echo("\n".join(json.dumps(asdict(one)) for one in comparisons))
    else:
        click.echo("\n\n\n".join("\n".join(_describe(one)) for one in comparisons))


def _describe(comparison: Comparison) -> Iterator[str]:
    old, new = _short_names(comparison.baseline, comparison.candidate)
    is_paired = comparison.matched_by != "none"
    how = ", paired by their text" if comparison.matched_by == "query" else ""
    size = f"{comparison.questions:,} question{'s' * (comparison.questions != 1)}{how}"
    if not is_paired:
        size = (
            f"{comparison.candidate_turns:,} turns against {comparison.baseline_turns:,}, unpaired"
        )
    of = "" if comparison.attribute is None else f"{one_line(comparison.attribute, 40)} "
    yield click.style(f"{of}{new} against {old}", bold=True) + f": {size}"
    for name, count in (
        (new, comparison.candidate_unanswered),
        (old, comparison.baseline_unanswered),
    ):
        if count:
            yield f"The calls of {name} failed on {count:,} {'more' if is_paired else 'of those'}."
    versions = Counter(one.metric for one in comparison.metrics)
    named = [(_name(one, versions[one.metric] > 1), one) for one in comparison.metrics]
    paired = [(name, one) for name, one in named if one.difference]
    yield from _table(
        [
            "Mean score",
            "Pairs" if is_paired else "Turns",
            old,
            new,
            "Difference (95%)",
            "Win rate (W-L-T)",
            "Verdict",
        ],
        [
            [
                name,
                f"{one.pairs or one.baseline_measured + one.candidate_measured:,}",
                f"{one.baseline_mean:.3f}",
                f"{one.candidate_mean:.3f}",
                _interval(one.difference, "+.3f"),
                _wins(one.win_rate),
                one.verdict.replace("_", " "),
            ]
            for name, one in paired
        ],
    )
    yield from _table(
        ["Failure rate", old, new, "Difference (95%)", "Verdict"],
        [
            [
                name,
                f"{one.baseline_failure_rate:.1%}",
                f"{one.candidate_failure_rate:.1%}",
                _interval(one.failure_difference, "+.1%"),
                one.failure_verdict.replace("_", " "),
            ]
            for name, one in paired
        ],
    )
    yield from _table(
        ["Head to head", "Win rate (W-L-T)", "95%", "Verdict"],
        [
            [
                one_line(one.metric, 40),
                _wins(one.win_rate),
                "-" if one.low is None else f"{one.low:.0%} to {one.high:.0%}",
                one.verdict.replace("_", " "),
            ]
            for one in comparison.contests
        ],
    )
    latencies = [(old, comparison.baseline_latency), (new, comparison.candidate_latency)]
    if any(latency for _, latency in latencies):
        yield from _table(
            ["Time to answer", "Calls", "Failed", "p50", "p95"],
            [[name, *_calls(latency)] for name, latency in latencies],
        )
    yield ""
    yield from _notes(comparison, named)


def _notes(comparison: Comparison, named: list[tuple[str, MetricComparison]]) -> Iterator[str]:
    shown = [one for one in comparison.metrics if one.difference]
    verdicts = {verdict for one in shown for verdict in (one.verdict, one.failure_verdict)}
    verdicts |= {one.verdict for one in comparison.contests}
    is_paired = comparison.matched_by != "none"
    yield "Differences, wins and verdicts are the candidate's. A tie is half a win."
    yield "Each verdict stands alone: where nothing differs, up to 1 in 20 finds a difference."
    if not is_paired:
        yield (
            "The two had different questions. A difference may come from who asked what, and when,"
            " unless the traffic was split between them at random."
        )
    if "failed_calls" in verdicts:
        yield (
            f"Failed calls: the candidate left over {MOST_UNANSWERED:.0%} of the turns unanswered."
            " Those may be the hard questions, so no verdict in its favour stands."
        )
    if "unmeasured" in verdicts:
        thin = [
            each for each in named if "unmeasured" in (each[1].verdict, each[1].failure_verdict)
        ]
        yield (
            "Unmeasured: many more of the candidate's answers were skipped or gave an error, as"
            " when they are empty. Those may be the bad ones, so no verdict in its favour stands."
        )
        yield from _counts(thin)
    if any(
        p is not None and p <= ALPHA for one in shown for p in (one.p_value, one.failure_p_value)
    ):
        yield "A verdict with no interval is that of an exact test, on a small set that is plain."
    if "too_little_data" in verdicts:
        units = "pairs" if is_paired else "turns"
        yield (
            f"Too little data to tell: an interval needs {FEWEST_PAIRS} {units}"
            f" from {FEWEST_SESSIONS} sessions of each side, not nearly all from a few."
        )
    if comparison.tournaments_left_out:
        yield (
            "Tournaments left out, since in them these two could meet only after one had won: "
            f"{comparison.tournaments_left_out:,}."
        )
    blank = [(name, one) for name, one in named if not one.difference]
    if apart := [
        each for each in blank if each[1].baseline_measured and each[1].candidate_measured
    ]:
        yield "Not compared, since the metric measured different turns on each side:"
        yield from _counts(apart)
    if never := [each[0] for each in blank if each not in apart]:
        where = " on one question" if is_paired else ""
        yield f"Never measured for both{where}, by one version: {', '.join(never)}."


def _counts(named: list[tuple[str, MetricComparison]]) -> Iterator[str]:
    for name, one in named:
        old, new = one.baseline_measured, one.candidate_measured
        yield f"  {name} measured {old:,} of the baseline's answers and {new:,} of the candidate's."


def _short_names(old: str, new: str) -> tuple[str, str]:
    """Long names that start alike are shown from where they part."""
    if one_line(old, 40) == one_line(new, 40):
        alike = next(n for n, (a, b) in enumerate(zip_longest(old, new)) if a != b)
        start = max(0, alike - 10)
        old, new = "…" * (start > 0) + old[start:], "…" * (start > 0) + new[start:]
    return one_line(old, 40), one_line(new, 40)


def _name(metric: MetricComparison, with_version: bool) -> str:
    name = one_line(metric.metric, 40) + (" (session)" if metric.kind == "session" else "")
    return f"{name} {one_line(metric.version, 12)}" if with_version else name


def _interval(difference: Difference | None, form: str) -> str:
    if difference is None:
        return "-"
    if difference.low is None:
        return f"{difference.mean:{form}}"
    return f"{difference.mean:{form}} ({difference.low:{form}} to {difference.high:{form}})"


def _wins(rate: WinRate | None) -> str:
    return f"{rate.rate:.0%} ({rate.wins}-{rate.losses}-{rate.ties})" if rate else "-"


def _calls(latency: Latency | None) -> list[str]:
    if latency is None:
        return ["-"] * 4
    times = ("-" if ms is None else f"{ms:,.0f} ms" for ms in (latency.p50_ms, latency.p95_ms))
    return [f"{latency.calls:,}", f"{latency.failures:,}", *times]


def _table(heading: list[str], rows: list[list[str]]) -> Iterator[str]:
    """Never wraps or cuts a number, however narrow the terminal."""
    if not rows:
        return
    widths = [max(map(cell_len, column)) for column in zip(heading, *rows, strict=True)]
    yield ""
    for row in (heading, *rows):
        cells = []
        for number, (cell, width) in enumerate(zip(row, widths, strict=True)):
            gap = " " * (width - cell_len(cell))
            cells.append(cell + gap if number == 0 or heading[number] == "Verdict" else gap + cell)
        yield click.style("  ".join(cells).rstrip(), bold=row is heading)
