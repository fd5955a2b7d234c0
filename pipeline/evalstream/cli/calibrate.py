"""`evalstream calibrate`: a metric's agreement with labels."""

import asyncio
import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import click

from evalstream.assembly import assemble
from evalstream.cli.figures import table_line, yaml_line
from evalstream.cli.inputs import every_file, warn_of_unused
from evalstream.cli.labels import has_labels, joined_labels, labels_of_option
from evalstream.cli.options import config_option, label_option
from evalstream.cli.reading import reading_options, reading_progress
from evalstream.config import Config, load_config
from evalstream.engine.privacy import Privacy
from evalstream.errors import ConfigError, EvalstreamError
from evalstream.formats.files import read_files
from evalstream.formats.saved import are_sets
from evalstream.formats.settings import FileOptions
from evalstream.metrics.learned.folds import FOLDS
from evalstream.metrics.learned.learned import Learned
from evalstream.metrics.text.masking import mask
from evalstream.model.saved import LABELS
from evalstream.model.text import one_line
from evalstream.results.calibration import AtThreshold, ForFalseAlarms, for_false_alarms, is_as_good
from evalstream.results.labelled import Calibration

_FIGURES = {
    "balanced_accuracy": "Balanced accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "specificity": "Specificity",
    "f1": "F1",
}
_MAY_KNOW_THE_ROWS = (
    "Warning: this metric is learned, and is nearly always right about the rows that it was "
    "learned from. These figures and thresholds hold only if none of those rows is in this file."
)
_SAMPLED = (
    "The queue picked {} of these turns, and it picks flagged turns more often than others. The "
    "figures are of these rows. For all the traffic, see `corrected` in `evalstream report --json`."
)


@click.command()
@click.argument(
    "files", metavar="[FILE]...", nargs=-1, type=click.Path(exists=True, allow_dash=True)
)
@click.option("--metric", "name", required=True, metavar="NAME", help="Built in, or in the config.")
@config_option
@label_option
@labels_of_option
@click.option(
    "--false-alarms",
    type=click.FloatRange(0.0001, 1, max_open=True),
    metavar="SHARE",
    help="Choose the threshold that flags at most this share of good answers, such as 0.05.",
)
@click.option(
    "--worst",
    type=click.IntRange(0, 10_000),
    default=10,
    show_default=True,
    metavar="N",
    help="How many disagreements to show.",
)
@click.option(
    "--concurrency",
    type=click.IntRange(1, 10_000),
    default=64,
    show_default=True,
    metavar="N",
    help="How many rows may wait for a judge at once.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the report as one JSON object.")
@reading_options
def command(
    files: tuple[str, ...],
    name: str,
    config_path: Path | None,
    label: str,
    labels_of: str | None,
    false_alarms: float | None,
    worst: int,
    concurrency: int,
    as_json: bool,
    reading: FileOptions,
) -> None:
    """Measure a metric's agreement with labels.

    Each row of FILE is a message with a label of 1 or 0. Label 1 means what the metric's name
    says: the answer is grounded, is a refusal, holds PII. A label may also be up or down, for a
    good or a bad answer.

    The files may instead be results, and the labels that `evalstream ui` saved. With no FILE,
    those are read from the topics. A regression set holds its own labels.
    """
    config = load_config(config_path)
    metric = assemble(config, [name]).metrics[0]
    privacy = Privacy(
        include_text=config.outputs.include_text, mask=mask if config.redact else None
    )
    is_set = are_sets(every_file(files))
    if is_set and label == "label":
        label = LABELS + (labels_of or name)
    calibration = Calibration(
        metric, label_field=label, worst=worst, privacy=privacy, keep_rows=bool(false_alarms)
    )
    if not is_set and (labels_of or not files or has_labels(files)):
        if metric.scope == "session":
            raise ConfigError(
                f"{name} scores sessions, and labels are of turns. Label a file's rows."
            )
        left_out, label = calibration.left_out, "label"
        with joined_labels(
            files, labels_of or name, config, config_path, reading, left_out
        ) as joined:
            labelled = list(joined.read(metric.higher_is_better))
        asyncio.run(calibration.measure_labelled(labelled, concurrency))
        if joined.sampled:
            click.echo(_SAMPLED.format(joined.sampled), err=True)
    else:
        warn_of_unused(config.input_for(sessions=False), reading, files)
        with reading_progress(files) as progress:
            rows = read_files(files, reading, config.limits, progress)
            asyncio.run(calibration.measure(rows, concurrency))

    for problem in (*calibration.left_out.problems, *calibration.left_out.advice()):
        click.echo(one_line(problem, 600), err=True)
    if isinstance(metric, Learned):
        click.echo(_MAY_KNOW_THE_ROWS, err=True)
    chosen, agreement = None, calibration.agreement
    try:
        if false_alarms and agreement.positives and agreement.negatives:
            chosen = for_false_alarms(calibration.rows, false_alarms, metric.higher_is_better)
    finally:
        # The other figures hold even where there is no such threshold.
        if as_json:
            asked = {"for_false_alarms": chosen and asdict(chosen)} if false_alarms else {}
            click.echo(json.dumps(calibration.as_json() | asked))
        else:
            lines = [
                *_report(calibration),
                *(_chosen(chosen, calibration, config) if chosen else ()),
            ]
            click.echo("\n".join(one_line(line, 400) for line in lines))
    _require_figures(calibration, ", ".join(files) or config.outputs.labels, label)


def _chosen(chosen: ForFalseAlarms, calibration: Calibration, config: Config) -> Iterator[str]:
    yield ""
    yield (
        f"For at most {chosen.target * 100:g}% false alarms, the threshold is {chosen.threshold}. "
        f"On rows that it wasn't chosen on ({FOLDS} folds, split by session):"
    )
    yield table_line("False alarms", chosen.false_alarms)
    yield table_line("Failures caught", chosen.failures_caught)
    yield ""
    metric, at = calibration.metric, calibration.agreement.at
    if is_as_good(
        at(metric.threshold), at(chosen.threshold), chosen.target, metric.higher_is_better
    ):
        yield f"The current threshold, {metric.threshold}, does as well on these rows. Keep it."
        return
    name = metric.name
    entry = config.metrics.get(name)
    threshold: dict[str, object] = {"threshold": chosen.threshold}
    if entry and (entry.type or entry.judge or entry.options.keys() - {"threshold"}):
        # Its other options aren't repeated, since they may hold a secret from the environment.
        yield from (f"In the config, among the options of metrics.{name}:", yaml_line(threshold))
    else:
        yield from ("In the config, under `metrics`:", yaml_line({name: threshold}))


def _require_figures(calibration: Calibration, file: str, label: str) -> None:
    agreement, unscored = calibration.agreement, calibration.left_out.counts
    if not calibration.scored:
        if set(unscored) == {("skipped", "no_label")}:
            raise EvalstreamError(f"No row has a field {label!r}. Name yours with --label.")
        reasons = ", ".join(reason for (_, reason), _ in unscored.most_common()) or "empty"
        raise EvalstreamError(f"No row of {file} was scored ({reasons}).")
    if not (agreement.positives and agreement.negatives):
        only = int(bool(agreement.positives))
        raise EvalstreamError(f"Every scored row has {label} {only}. Agreement needs 1s and 0s.")
    if rejected := calibration.left_out.count("rejected"):
        raise EvalstreamError(f"Rows rejected, and left out of the figures: {rejected}.")


def _report(calibration: Calibration) -> Iterator[str]:
    metric, agreement = calibration.metric, calibration.agreement
    rows = calibration.scored + calibration.left_out.counts.total()
    yield (
        f"{metric.name} (version {metric.version}): {calibration.scored} of {rows} rows scored, "
        f"{agreement.positives} labelled 1 and {agreement.negatives} labelled 0."
    )
    yield from calibration.left_out.lines()
    if calibration.labels.thumbs:
        up = int(metric.higher_is_better)
        yield f"A thumb up is a good answer, so up is label {up} here and down is label {1 - up}."
    if not calibration.scored:
        return
    columns = {"Current": agreement.at(metric.threshold)}
    if best := agreement.best(metric.threshold):
        columns["Best"] = best
    yield from ("", table_line("AUROC", agreement.auroc()), "")
    yield from _table(columns)
    yield ""
    yield "Intervals are 95%. The best threshold is fitted to these rows: check it on others."
    if disagreements := calibration.disagreements:
        yield from ("", "Worst disagreements:")
    for row in disagreements:
        yield from ("", f"{row.source}  label {row.label}, value {row.value:.3f}")
        texts = {"Question": row.query, "Answer": row.assistant, "Reason": row.reason}
        yield from (f"  {title + ':':<10}{text}" for title, text in texts.items() if text)


def _table(columns: dict[str, AtThreshold]) -> Iterator[str]:
    both = columns.values()
    yield table_line("", *columns)
    yield table_line("Threshold", *(str(at.threshold) for at in both))
    for key, title in _FIGURES.items():
        yield table_line(title, *(getattr(at, key) for at in both))
    yield table_line("False positives", *(str(at.false_positives) for at in both))
    yield table_line("False negatives", *(str(at.false_negatives) for at in both))
