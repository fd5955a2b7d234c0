"""`evalstream calibrate`: a metric's agreement with labels."""

import asyncio
import json
from collections.abc import Iterator
from pathlib import Path

import click

from evalstream.assembly import assemble
from evalstream.cli.options import config_option
from evalstream.cli.reading import reading_options, reading_progress
from evalstream.config import load_config
from evalstream.engine.privacy import Privacy
from evalstream.errors import EvalstreamError
from evalstream.formats.files import read_file
from evalstream.formats.settings import FileOptions
from evalstream.metrics.text.masking import mask
from evalstream.model.text import one_line
from evalstream.report.calibration import AtThreshold, Figure
from evalstream.report.labelled import Calibration

_FIGURES = {
    "balanced_accuracy": "Balanced accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "specificity": "Specificity",
    "f1": "F1",
}


@click.command()
@click.argument("file", type=click.Path(exists=True, allow_dash=True))
@click.option("--metric", "name", required=True, metavar="NAME", help="Built in, or in the config.")
@config_option
@click.option(
    "--label", default="label", show_default=True, metavar="FIELD", help="The field of the label."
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
    file: str,
    name: str,
    config_path: Path | None,
    label: str,
    worst: int,
    concurrency: int,
    as_json: bool,
    reading: FileOptions,
) -> None:
    """Measure a metric's agreement with labels.

    Each row of FILE is a message with a label of 1 or 0. Label 1 means what the metric's name
    says: the answer is grounded, is a refusal, holds PII.
    """
    config = load_config(config_path)
    metric = assemble(config, [name]).metrics[0]
    privacy = Privacy(
        include_text=config.outputs.include_text, mask=mask if config.redact else None
    )
    calibration = Calibration(metric, label_field=label, worst=worst, privacy=privacy)
    with reading_progress([file]) as progress:
        rows = read_file(file, reading, config.limits, progress)
        asyncio.run(calibration.measure(rows, concurrency))

    for problem in calibration.problems:
        click.echo(one_line(problem, 600), err=True)
    if as_json:
        click.echo(json.dumps(calibration.as_json()))
    else:
        click.echo("\n".join(one_line(line, 400) for line in _report(calibration)))
    _require_figures(calibration, file, label)


def _require_figures(calibration: Calibration, file: str, label: str) -> None:
    agreement, unscored = calibration.agreement, calibration.unscored
    if not calibration.scored:
        if set(unscored) == {("skipped", "no_label")}:
            raise EvalstreamError(f"No row has a field {label!r}. Name yours with --label.")
        reasons = ", ".join(reason for (_, reason), _ in unscored.most_common()) or "empty"
        raise EvalstreamError(f"No row of {file} was scored ({reasons}).")
    if not (agreement.positives and agreement.negatives):
        only = int(bool(agreement.positives))
        raise EvalstreamError(f"Every scored row has {label} {only}. Agreement needs 1s and 0s.")
    if rejected := calibration.count("rejected"):
        raise EvalstreamError(f"Rows rejected, and left out of the figures: {rejected}.")


def _report(calibration: Calibration) -> Iterator[str]:
    metric, agreement = calibration.metric, calibration.agreement
    rows = calibration.scored + calibration.unscored.total()
    yield (
        f"{metric.name} (version {metric.version}): {calibration.scored} of {rows} rows scored, "
        f"{agreement.positives} labelled 1 and {agreement.negatives} labelled 0."
    )
    for (status, reason), count in calibration.unscored.most_common():
        yield f"  {count} left out ({status}: {reason})"
    if not calibration.scored:
        return
    columns = {"Current": agreement.at(metric.threshold)}
    if best := agreement.best(metric.threshold):
        columns["Best"] = best
    yield from ("", _line("AUROC", _figure(agreement.auroc())), "")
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
    yield _line("", *columns)
    yield _line("Threshold", *(str(at.threshold) for at in both))
    for key, title in _FIGURES.items():
        yield _line(title, *(_figure(getattr(at, key)) for at in both))
    yield _line("False positives", *(str(at.false_positives) for at in both))
    yield _line("False negatives", *(str(at.false_negatives) for at in both))


def _line(title: str, *cells: str) -> str:
    return (f"{title:<20}" + "".join(f"{cell:<26}" for cell in cells)).rstrip()


def _figure(figure: Figure | None) -> str:
    if figure is None:
        return "undefined"
    return f"{figure.value:.3f} ({figure.ci_low:.3f} to {figure.ci_high:.3f})"
