"""`evalstream gate`: answer a set again, and fail the job unless the new answers hold up."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import click

from evalstream.assembly import assemble
from evalstream.cli import logs, loop
from evalstream.cli.costs import cost_lines
from evalstream.cli.inputs import check_paths, over_input
from evalstream.cli.limits import max_failure_rate_option, metric_and_number
from evalstream.cli.options import config_option, require_in_config
from evalstream.cli.output import result_writer
from evalstream.cli.output_file import OutputFile, output_file
from evalstream.cli.reading import filtered_summary, reading_options
from evalstream.config import Config, load_config
from evalstream.config.loading import DEFAULT_PATH
from evalstream.errors import ConfigError, EvalstreamError, suggest
from evalstream.formats.files import read_files
from evalstream.formats.filtered import reason_for
from evalstream.formats.settings import FileOptions
from evalstream.gate.answering import Answering, SetTurn, case_of, rows_of, why_left_out
from evalstream.gate.decision import Rules, decide
from evalstream.gate.reports import Report
from evalstream.metrics.base import Metric
from evalstream.model.text import one_line

MOST_TURNS = 10_000
_MOST_COMPLAINTS = 10


@click.command("gate")
@click.argument("files", nargs=-1, required=True, metavar="SET...")
@config_option
@click.option("--runner", required=True, metavar="NAME", help="The config's runner to test.")
@click.option(
    "--metric", "names", multiple=True, metavar="NAME", help="Only this metric. Repeatable."
)
@max_failure_rate_option
@click.option(
    "--max-repeat-rate",
    type=click.FloatRange(0, 1),
    default=Rules.max_repeat_rate,
    show_default=True,
    metavar="SHARE",
    help="The share of a metric's past failures that may fail it again.",
)
@click.option(
    "--max-missing",
    type=click.FloatRange(0, 0.5),
    default=Rules.max_missing,
    show_default=True,
    metavar="SHARE",
    help="The share of turns on which the runner, or any one metric, may give an error.",
)
@click.option("--junit", metavar="FILE", help="Write JUnit XML.")
@click.option(
    "--summary",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help='Add a Markdown summary to this file, such as "$GITHUB_STEP_SUMMARY".',
)
@click.option(
    "--out",
    metavar="FILE",
    help="Write both answers' results, the new ones as a shadow's: JSON Lines, or CSV for .csv.",
)
@reading_options
def command(
    files: tuple[str, ...],
    config_path: Path | None,
    runner: str,
    names: tuple[str, ...],
    limits: tuple[str, ...],
    max_repeat_rate: float,
    max_missing: float,
    junit: str | None,
    summary: Path | None,
    out: str | None,
    reading: FileOptions,
) -> None:
    """Have a runner answer a set again, and compare its answers with the recorded ones.

    A SET is a file that `evalstream save` wrote, or any that `evaluate` reads. Exits 1 if the new
    answers are worse, a past failure comes back, a rate is over its limit, or too little could be
    answered or measured to tell.
    """
    logs.start_logging()
    config = load_config(config_path)
    require_in_config("runner", runner, config.runners)
    # A shadow's address or module may not be at hand in CI, and it isn't called.
    assembly = assemble(
        config.model_copy(update={"runners": {runner: config.runners[runner]}}), names
    )
    metrics = [metric for metric in assembly.metrics if not why_left_out(metric)]
    warnings = [
        f"{metric.name} is left out: {why}."
        for metric in assembly.metrics
        if (why := why_left_out(metric))
    ]
    if not metrics:
        raise ConfigError(f"No metric is about a single answer. {warnings[0]}")
    rates = _rates(limits, assembly.metrics)
    rules = Rules([metric.name for metric in metrics], rates, max_repeat_rate, max_missing)
    check_paths(files)
    reading = over_input(config.input_for(sessions=False), reading, files)

    reads = [*files, str(config_path or DEFAULT_PATH)]
    with ExitStack() as stack:
        # Opened first, so that a bad path costs no calls.
        xml = stack.enter_context(output_file(junit, reads)) if junit else None
        results = stack.enter_context(output_file(out, reads)) if out else None
        if xml and results and _same_place(xml, results):
            raise ConfigError("--junit and --out name the same place. Choose another for one.")
        if summary:
            _check_summary(summary, [*reads, *filter(None, (junit, out))])
        markdown = stack.enter_context(summary.open("a", encoding="utf-8")) if summary else None
        rows, problems = _read(files, reading, config, warnings)
        (warnings if names else problems).extend(_unscored(rows, assembly.metrics))
        if problems:
            rows = []  # The gate has failed, so nothing is asked or paid for.
        loop.run(Answering(rows, assembly.engine(shadows=False), runner).run())

        decision = decide([case_of(row, metrics) for row in rows], rules)
        if problems:
            decision.checks, decision.problems = [], problems
        decision.warnings[:0] = *warnings, *_unsent(config, runner, rows, metrics)
        decision.warnings += _first_failures(rows)
        report = Report(runner, rows, decision)
        if xml:
            xml.write(report.junit())
        if markdown:
            markdown.write(report.markdown())
        if results:
            write = result_writer(results, [metric.name for metric in assembly.metrics])
            for row in rows:
                if row.old:
                    write(row.old)
                if row.new:
                    as_shadow = {"assistant_id": runner, "shadow_of": row.new.assistant_id}
                    write(row.new.model_copy(update=as_shadow))

    lines = [*report.text(), *cost_lines(assembly.judges.values(), "Cost")] if rows else []
    for line in lines:
        click.echo(_for_a_log(line), err=any(each and each.is_stdout for each in (xml, results)))
    for warning in decision.warnings:
        click.echo(_for_a_log(f"Warning: {warning}"), err=True)
    if decision.failures:
        raise EvalstreamError("\n".join(map(_for_a_log, decision.failures)))


def _for_a_log(text: str) -> str:
    """CI servers take text such as ##[error] or ##vso[…] in a job's log for a command."""
    return re.sub(r"#(?=#\w*\[)", "# ", one_line(text, 1000))


def _rates(limits: Sequence[str], metrics: Sequence[Metric]) -> dict[str, float]:
    rates: dict[str, float] = {}
    for text in limits:
        metric, share = metric_and_number("--max-failure-rate", text, metrics)
        if why := why_left_out(metric):
            raise ConfigError(f"--max-failure-rate: the gate leaves out {metric.name}: {why}.")
        rates[metric.name] = min(share, rates.get(metric.name, 1))
    return rates


def _same_place(one: OutputFile, other: OutputFile) -> bool:
    both_stdout = one.is_stdout and other.is_stdout
    return both_stdout or Path(one.name).resolve() == Path(other.name).resolve()


def _check_summary(summary: Path, others: Sequence[str | Path]) -> None:
    if summary.is_file() and any(Path(o).is_file() and summary.samefile(o) for o in others):
        raise ConfigError(f"--summary: {summary} is also read or written. Choose another.")


def _read(
    files: Sequence[str], reading: FileOptions, config: Config, warnings: list[str]
) -> tuple[list[SetTurn], list[str]]:
    """The set's turns, and what is wrong with it."""
    rows: dict[str, SetTurn] = {}
    problems, filtered, unreadable = [], Counter[str](), 0
    for line in read_files(files, reading, config.limits):
        if line.error:
            unreadable += 1
            error = line.error.at(line.source)
            if unreadable <= _MOST_COMPLAINTS:
                problems.append(error.detail if config.redact else error.in_full)
        elif not line.items:
            filtered[reason_for(line.items) or "no_turns"] += 1
        for row in rows_of(line.items, line.source):
            # A turn that comes twice is asked once, and is no more evidence than it was.
            if earlier := rows.get(key := row.id_in("")):
                row.must_pass |= earlier.must_pass
            rows[key] = row
        if len(rows) > MOST_TURNS:
            raise ConfigError(f"The set has more than {MOST_TURNS:,} turns. Gate on a part of it.")
    warnings += (f"Filtered out {line.strip()}" for line in filtered_summary(filtered))
    if unreadable:
        problems.append(f"Unreadable rows: {unreadable:,}. No question was asked.")
    elif not rows:
        problems.append("The set has no turns, so nothing was checked.")
    return list(rows.values()), problems


def _unscored(rows: Sequence[SetTurn], metrics: Sequence[Metric]) -> Iterator[str]:
    known = {metric.name for metric in metrics}
    for name, count in Counter(n for row in rows for n in row.must_pass - known).most_common(10):
        yield (
            f"{name!r} is in the `must_pass` of {count:,} of the turns, and is not being scored. "
            f"{suggest(name, known)}"
        )


def _unsent(
    config: Config, runner: str, rows: Sequence[SetTurn], metrics: Sequence[Metric]
) -> Iterator[str]:
    """A service knows only what its request carries, and the scores assume the whole turn."""
    entry = config.runners[runner]
    if entry.type != "rest":
        return
    request = json.dumps([entry.options.get(key) for key in ("body", "path")], default=str)
    request = request.replace(" ", "")
    has_history = "{{history}}" in request or "{{messages}}" in request
    if not has_history and any(row.turn.batch.history for row in rows):
        yield (
            f"Some turns have a history, and {runner} is not sent it. Put {{{{history}}}} or "
            "{{messages}} in its `body`."
        )
    has_context = "{{context}}" in request or entry.options.get("context_path")
    needs_context = any("context" in metric.needs for metric in metrics)
    is_recorded = any(row.turn.batch.context or row.turn.metadata.context for row in rows)
    if needs_context and is_recorded and not has_context:
        yield (
            f"The new answers are judged against the recorded context, which {runner} never saw. "
            "Put {{context}} in its `body`, or read what it retrieved with `context_path`."
        )


def _first_failures(rows: Sequence[SetTurn]) -> Iterator[str]:
    results = [result for row in rows for result in (row.old, row.new) if result]
    if calls := [r.runner for r in results if r.runner and not r.runner.success]:
        yield f"Failed calls of the runner: {len(calls):,}. The first: {calls[0].detail}"
    scores = [(name, s) for r in results for name, s in r.scores.items() if s.status == "error"]
    if scores:
        name, first = scores[0]
        detail = first.details.get("detail", first.reason)
        yield f"Scores that gave an error: {len(scores):,}. The first: {name}: {detail}"
