from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from evalstream.assembly import assemble
from evalstream.cli import logs, loop
from evalstream.cli.costs import cost_lines
from evalstream.cli.inputs import check_paths, over_input
from evalstream.cli.limits import max_failure_rate_option, metric_and_number
from evalstream.cli.options import config_option, require_in_config
from evalstream.cli.output import result_writer
from evalstream.cli.output_file import output_file
from evalstream.cli.reading import FieldAdvice, filtered_summary, reading_options, reading_progress
from evalstream.config import Config, InputConfig, load_config
from evalstream.config.loading import DEFAULT_PATH
from evalstream.engine.ports import FINITE, Disposition, Observer, Sink
from evalstream.engine.run import Run
from evalstream.errors import ConfigError, EvalstreamError, UnreadableError
from evalstream.formats.files import Row
from evalstream.formats.settings import FileOptions
from evalstream.gate.answering import ABOUT_THE_ROW, Reanswering
from evalstream.gate.decision import Rules, Share, against_limit
from evalstream.metrics.base import Metric
from evalstream.metrics.selection import audits_of
from evalstream.metrics.text.masking import mask
from evalstream.model.conversation import Dataset
from evalstream.model.result import Result
from evalstream.model.text import one_line
from evalstream.model.work import Delivery
from evalstream.results.totals import Totals
from evalstream.retrievers.files import FileRetriever

# Scripts rely on exit code 0 for a file that `where` leaves empty.
_NOTHING_SCORED = (
    "Warning: every row was filtered out, so nothing was scored and this is no pass. "
    "With --fail-under or --max-failure-rate, such a run exits 1."
)

_Gates = Sequence[tuple[Metric, float]]


@click.command("evaluate")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@config_option
@click.option(
    "--metric", "names", multiple=True, metavar="NAME", help="Only this metric. Repeatable."
)
@click.option("--runner", metavar="NAME", help="The config's runner that answers unanswered turns.")
@click.option(
    "--reanswer", is_flag=True, help="The runner answers every turn, and no shadow is called."
)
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
@max_failure_rate_option
@reading_options
def command(
    files: tuple[str, ...],
    config_path: Path | None,
    names: tuple[str, ...],
    runner: str | None,
    reanswer: bool,
    topic: str | None,
    out: str | None,
    gates: tuple[str, ...],
    limits: tuple[str, ...],
    reading: FileOptions,
) -> None:
    """Score files, with no broker. A FILE may be a folder, or - for standard input.

    Exits 1 if a row is unreadable, a runner or metric fails, or a gate isn't met.
    """
    logs.start_logging()
    config = load_config(config_path)
    assembly = assemble(config, names)
    floors = [_gate("--fail-under", text, assembly.metrics, "VALUE") for text in gates]
    rates = [_gate("--max-failure-rate", text, assembly.metrics, "SHARE") for text in limits]
    for_turns, for_sessions = _inputs(config, topic, runner)
    if reanswer and not (runner := runner or for_turns.runner or for_sessions.runner):
        raise ConfigError("--reanswer needs a runner. Name one with --runner.")
    if reanswer:
        for_turns, for_sessions = _inputs(config, topic, runner)
    reading = over_input(for_turns, reading, files)
    check_paths(files)

    totals, rows, sides = Totals(assembly.metrics), _Rows(), _Sides(assembly.metrics)
    reads = [*files, str(config_path or DEFAULT_PATH)]
    with output_file(out, reads) if out else nullcontext() as results:
        metric_names = [metric.name for metric in assembly.metrics]
        writers: list[Callable[[Result], None]] = [totals.add, sides.add]
        writers += [result_writer(results, metric_names)] if results else []
        with reading_progress(files) as progress:
            retriever = _Files(files, reading, config.limits, progress)
            retriever.inputs, retriever.redacts = (for_turns, for_sessions), config.redact
            retriever.advice, retriever.hints = FieldAdvice(reading, config.limits), []
            if reanswer and runner:
                retriever.again = Reanswering(assembly.runners[runner])
            engine = assembly.engine(rows, shadows=not reanswer)
            run = Run(engine, retriever._as_source(), _Writers(writers), FINITE)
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
        if totals.results:
            console.print(totals.table())
            for line in (*totals.audit_lines(), *cost_lines(assembly.judges.values(), "Cost")):
                console.print(line, markup=False, soft_wrap=True)
        for line in retriever.hints:
            click.echo(line, err=True)
        problems = [*_problems(totals, rows, floors), *_over(totals, rates)]
        warnings = list(_about_shadows(sides, floors)) if floors else []
        for name, own in sides.shadows.items():
            problems += _over(own, rates, f"The shadow {name}: ")
        if sides.answered and sides.recorded:
            # The rows' own answers would dilute the runner's failures.
            own_rates = [each for each in rates if sides.runner.metrics[each[0].name].scored]
            problems += _over(sides.runner, own_rates, "The runner's own answers: ")
        if runner and sides.recorded:
            # A gate on the old answers alone has checked nothing of the runner.
            is_unchecked = not sides.answered and (
                floors or (rates and runner not in sides.shadows)
            )
            (problems if is_unchecked else warnings).append(_about_runner(runner, sides))
        for warning in warnings:
            click.echo(one_line(f"Warning: {warning}", 1000), err=True)
        if problems:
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
    again: Reanswering | None = None

    def _delivery_of(self, row: Row) -> Delivery:
        delivery = super()._delivery_of(row)
        options = self.inputs[any(isinstance(item, Dataset) for item in delivery.items)]
        if row.error or not options.runner:
            lines = self.advice.lines_for(row)
            self.hints += map(mask, lines) if self.redacts else lines
        delivery.options = options
        if self.again:
            delivery.items = [self.again.unanswered(item) for item in delivery.items]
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
    require_in_config("input", topic, inputs)
    require_in_config("runner", runner, config.runners)
    entries = [inputs[topic] if topic else config.input_for(sessions=s) for s in (False, True)]
    # A file is as old as it is, and was asked for all the same.
    return [e.model_copy(update={"runner": runner or e.runner, "max_age": None}) for e in entries]


def _gate(flag: str, text: str, metrics: Sequence[Metric], number: str) -> tuple[Metric, float]:
    metric, value = metric_and_number(flag, text, metrics, number)
    if any(audit.by == metric.name for audit in audits_of(metrics).values()):
        raise ConfigError(f"{flag}: {metric.name} is an auditor, so it scores a skewed sample.")
    return metric, value


class _Sides:
    """Whose answers were scored: the rows' own, the runner's, or a shadow's."""

    def __init__(self, metrics: Sequence[Metric]) -> None:
        self.recorded = self.answered = 0
        self.runner = Totals(metrics)
        self.shadows: dict[str, Totals] = defaultdict(lambda: Totals(metrics))

    def add(self, result: Result) -> None:
        if result.kind == "best_of":
            return
        if result.shadow_of is not None:
            self.shadows[result.assistant_id or ""].add(
                result.model_copy(update={"shadow_of": None})
            )
        elif result.kind == "turn":
            self.answered += result.runner is not None
            self.recorded += result.runner is None
            if result.runner is not None:
                self.runner.add(result)


def _about_runner(runner: str, sides: _Sides) -> str:
    if sides.answered:
        return (
            f"{runner} answered {sides.answered:,} of the turns. The other {sides.recorded:,} had "
            "an answer, which was scored in its place. --reanswer has it answer them all."
        )
    called = "only as a shadow" if runner in sides.shadows else "on no turn"
    return (
        f"The runner {runner} was called {called}, since each had an answer. The scores are of "
        "those old answers. Add --reanswer, or use `evalstream gate`."
    )


def _about_shadows(sides: _Sides, floors: _Gates) -> Iterator[str]:
    for name, totals in sides.shadows.items():
        misses = " ".join(_under(totals, floors))
        yield (
            f"--fail-under leaves out the shadow {name}{', which would FAIL it' * bool(misses)}. "
            f"{misses}{' ' * bool(misses)}--max-failure-rate and `evalstream gate` do check it."
        )


def _over(totals: Totals, limits: _Gates, whose: str = "") -> Iterator[str]:
    for metric, limit in limits:
        own = totals.metrics[metric.name]
        empty = Share(own.skipped["no_answer"], own.scored + own.skipped["no_answer"])
        if own.scored and empty.exceeds(max(limit, Rules.max_missing)):
            yield f"{whose}{metric.name} could not measure {empty} answers, since they are empty."
        skipped = sum(count for code, count in own.skipped.items() if code not in ABOUT_THE_ROW)
        failed, unmeasured = Share(own.failed, own.scored), skipped + own.errors.total()
        yield from (whose + f.text for f in against_limit(metric.name, failed, unmeasured, limit))


def _problems(totals: Totals, rows: _Rows, floors: _Gates) -> list[str]:
    problems = []
    if rows.unreadable:
        problems.append(f"Unreadable rows, each named above: {rows.unreadable:,}.")
    elif not totals.results and not rows.filtered:
        problems.append("There was nothing to score.")
    if totals.failures:
        problems.append(f"Failed calls: {totals.failures:,}. The first: {totals.first_failure}")
    return problems + _under(totals, floors)


def _under(totals: Totals, floors: _Gates) -> list[str]:
    problems = []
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
