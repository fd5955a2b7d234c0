from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from evalstream.assembly import assemble
from evalstream.cli import logs, loop
from evalstream.cli.destination import destination
from evalstream.cli.inputs import check_paths, over_input
from evalstream.cli.options import config_option
from evalstream.cli.output import result_writer
from evalstream.cli.reading import FieldAdvice, filtered_summary, reading_options, reading_progress
from evalstream.config import Config, InputConfig, load_config
from evalstream.config.loading import DEFAULT_PATH
from evalstream.engine.ports import FINITE, Disposition, Observer, Sink
from evalstream.engine.run import Run
from evalstream.errors import ConfigError, EvalstreamError, UnreadableError, suggest
from evalstream.formats.files import Row
from evalstream.formats.settings import FileOptions
from evalstream.metrics.base import Metric
from evalstream.metrics.selection import audits_of
from evalstream.metrics.text.masking import mask
from evalstream.model.conversation import Dataset
from evalstream.model.result import Result
from evalstream.model.text import one_line
from evalstream.model.work import Delivery
from evalstream.report.costs import cost_lines
from evalstream.report.totals import Totals
from evalstream.retrievers.files import FileRetriever

# Scripts rely on exit code 0 for a file that `where` leaves empty.
_NOTHING_SCORED = (
    "Warning: every row was filtered out, so nothing was scored and this is no pass. "
    "With --fail-under, such a run exits 1."
)


@click.command("evaluate")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@config_option
@click.option(
    "--metric", "names", multiple=True, metavar="NAME", help="Only this metric. Repeatable."
)
@click.option("--runner", metavar="NAME", help="The config's runner that answers unanswered turns.")
@click.option(
    "--input",
    "topic",
    metavar="TOPIC",
    help="Use this input's settings.  [default: the first of each row's level]",
)
@click.option(
    "--out", metavar="FILE", help="Write results: JSON Lines, CSV for .csv, or - for stdout."
)
@click.option(
    "--fail-under",
    "gates",
    multiple=True,
    metavar="METRIC=VALUE",
    help="Exit 1 if the metric's mean is under this or, where lower is better, if 1 - mean is.",
)
@reading_options
def command(
    files: tuple[str, ...],
    config_path: Path | None,
    names: tuple[str, ...],
    runner: str | None,
    topic: str | None,
    out: str | None,
    gates: tuple[str, ...],
    reading: FileOptions,
) -> None:
    """Score files, with no broker. A FILE may be a folder, or - for standard input.

    Exits 1 if a row is unreadable, a runner or metric fails, or a gate isn't met.
    """
    logs.start_logging()
    config = load_config(config_path)
    assembly = assemble(config, names)
    floors = [_gate(text, assembly.metrics) for text in gates]
    for_turns, for_sessions = _inputs(config, topic, runner)
    reading = over_input(for_turns, reading)
    check_paths(files)

    totals, rows = Totals(assembly.metrics), _Rows()
    reads = [*files, str(config_path or DEFAULT_PATH)]
    with destination(out, reads) if out else nullcontext() as results:
        metric_names = [metric.name for metric in assembly.metrics]
        writers = [totals.add, *([result_writer(results, metric_names)] if results else [])]
        with reading_progress(files) as progress:
            retriever = _Files(files, reading, config.limits, progress)
            retriever.inputs, retriever.redacts = (for_turns, for_sessions), config.redact
            retriever.advice, retriever.hints = FieldAdvice(reading, config.limits), []
            run = Run(assembly.engine(rows), retriever._as_source(), _Writers(writers), FINITE)
            loop.run(run.complete_and_close())
        if results and totals.nearly_whole(rows.unreadable):
            # A few failures or a missed gate give exit code 1, but these are still the results.
            results.finish()

        console = Console(stderr=bool(results and results.is_stdout), highlight=False)
        filtered = rows.filtered.total()
        console.print(
            f"Scored {totals.counts()}." + f" Filtered out {filtered:,}:" * bool(filtered)
        )
        for line in filtered_summary(rows.filtered):
            console.print(line, markup=False, soft_wrap=True)
        console.print(totals.table())
        for line in (*totals.audit_lines(), *cost_lines(assembly.judges.values(), "Cost")):
            console.print(line, markup=False, soft_wrap=True)
        for line in retriever.hints:
            click.echo(line, err=True)
        if problems := _problems(totals, rows, floors):
            raise EvalstreamError("\n".join(problems))
        if not totals.results:
            click.echo(_NOTHING_SCORED, err=True)


class _Files(FileRetriever):
    inputs: Sequence[InputConfig]
    """For single turns, and for whole sessions."""
    advice: FieldAdvice
    hints: list[str]
    redacts: bool
    """Then a bad row's value is not shown: a job's output often ends up in a log."""

    def _delivery_of(self, row: Row) -> Delivery:
        delivery = super()._delivery_of(row)
        options = self.inputs[any(isinstance(item, Dataset) for item in delivery.items)]
        if row.error or not options.runner:
            lines = self.advice.lines_for(row)
            self.hints += map(mask, lines) if self.redacts else lines
        delivery.options = options
        return delivery

    async def on_unreadable(self, message: Any, error: UnreadableError) -> None:
        click.echo(one_line(error.detail if self.redacts else error.in_full, 1000), err=True)


class _Writers(Sink):
    def __init__(self, writers: Sequence[Callable[[Result], None]]) -> None:
        self._writers = writers

    def write(self, result: Result) -> None:
        for write in self._writers:
            write(result)


class _Rows(Observer):
    def __init__(self) -> None:
        self.filtered: Counter[str] = Counter()
        self.unreadable = 0

    def message_done(self, delivery: Delivery, disposition: Disposition) -> None:
        if disposition == "filtered":
            self.filtered[delivery.filter_reason] += 1
        self.unreadable += disposition == "dead_letter"


def _inputs(config: Config, topic: str | None, runner: str | None) -> list[InputConfig]:
    inputs = {entry.topic: entry for entry in config.inputs}
    if topic is not None and topic not in inputs:
        raise ConfigError(f"--input: the config has no input {topic!r}. {suggest(topic, inputs)}")
    if runner is not None and runner not in config.runners:
        hint = suggest(runner, config.runners)
        raise ConfigError(f"--runner: the config has no runner {runner!r}. {hint}")
    entries = [inputs[topic] if topic else config.input_for(sessions=s) for s in (False, True)]
    # A file is as old as it is, and was asked for all the same.
    return [e.model_copy(update={"runner": runner or e.runner, "max_age": None}) for e in entries]


def _gate(text: str, metrics: Sequence[Metric]) -> tuple[Metric, float]:
    name, _, value = text.rpartition("=")
    by_name = {metric.name: metric for metric in metrics}
    try:
        floor = float(value)
    except ValueError:
        floor = -1
    if not name or not 0 <= floor <= 1:
        raise ConfigError(
            f"--fail-under: write METRIC=VALUE, with VALUE from 0 to 1, not {text!r}."
        )
    if name not in by_name:
        raise ConfigError(f"--fail-under: {name!r} is not being scored. {suggest(name, by_name)}")
    if any(audit.by == name for audit in audits_of(metrics).values()):
        raise ConfigError(f"--fail-under: {name} is an auditor, so its mean is of a skewed sample.")
    return by_name[name], floor


def _problems(totals: Totals, rows: _Rows, floors: Sequence[tuple[Metric, float]]) -> list[str]:
    problems = []
    if rows.unreadable:
        problems.append(f"Unreadable rows, each named above: {rows.unreadable:,}.")
    elif not totals.results and not rows.filtered:
        problems.append("There was nothing to score.")
    if totals.failures:
        problems.append(f"Failed calls: {totals.failures:,}. The first: {totals.first_failure}")
    for metric, floor in floors:
        mean = totals.metrics[metric.name].mean
        if mean is None:
            problems.append(f"{metric.name} was never scored, so it can't meet --fail-under.")
        elif metric.higher_is_better and mean < floor - 1e-9:
            problems.append(f"The mean of {metric.name} is {mean:.3f}, under {floor:g}.")
        elif not metric.higher_is_better and 1 - mean < floor - 1e-9:
            problems.append(
                f"The mean of {metric.name} is {mean:.3f}. "
                f"Lower is better, and 1 - mean is under {floor:g}."
            )
    return problems
