"""The local metrics' agreement with public labels, as the table in docs/metrics.md.

    python benchmarks/agreement.py LABELLED_FOLDER

A third of each file's sessions, chosen by a hash of their id, is held back: read only the other
rows when you change a metric. Exits 1 if a whole file's figure is under its target.
"""

import asyncio
import hashlib
import sys
from pathlib import Path

import click

from evalstream.formats.files import Row, read_file
from evalstream.formats.settings import ReadOptions, SizeLimits
from evalstream.metrics.catalog import METRICS
from evalstream.model.conversation import metadata_of
from evalstream.options import load
from evalstream.report.calibration import Figure
from evalstream.report.labelled import Calibration

# File, metric, figure, target.
SETS = (
    ("refusal.jsonl", "refusal", "balanced_accuracy", 0.94),
    ("correctness.jsonl", "correctness", "auroc", 0.965),
    ("groundedness-dialogue.jsonl", "groundedness", "auroc", 0.89),
    ("groundedness-rag.jsonl", "groundedness", "auroc", 0.90),
    ("pii.jsonl", "pii", "f1", 0.98),
)


def held_back(row: Row) -> bool:
    sessions = (metadata_of(item).session_id for item in row.items)
    return any(hashlib.sha256(session.encode()).digest()[0] % 3 == 0 for session in sessions)


def calibrate(metric: str, rows: list[Row]) -> Calibration:
    calibration = Calibration(load(METRICS[metric])(), worst=0)
    asyncio.run(calibration.measure(rows))
    return calibration


def figure_of(calibration: Calibration, name: str) -> Figure:
    agreement = calibration.agreement
    at_default = agreement.at(calibration.metric.threshold)
    figure: Figure | None = agreement.auroc() if name == "auroc" else getattr(at_default, name)
    if figure is None:
        raise click.ClickException(f"Too few labelled rows to measure {calibration.metric.name}.")
    return figure


def cell(calibration: Calibration, name: str) -> str:
    figure = figure_of(calibration, name)
    return (
        f"{figure.value:.3f} ({figure.ci_low:.3f} to {figure.ci_high:.3f}), n={calibration.scored}"
    )


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(folder: Path) -> None:
    print("| File | Figure | Target | Held back | Whole file | Balanced accuracy | Left out |")
    print("|---|---|---|---|---|---|---|")
    short = False
    for file, metric, name, target in SETS:
        if not (folder / file).is_file():
            raise click.ClickException(f"{folder} has no {file}.")
        rows = list(read_file(folder / file, ReadOptions(), SizeLimits()))
        held, whole = calibrate(metric, list(filter(held_back, rows))), calibrate(metric, rows)
        left_out = ", ".join(f"{count} {reason}" for (_, reason), count in whole.unscored.items())
        print(
            f"| {file} | {name} | {target} | {cell(held, name)} | {cell(whole, name)} "
            f"| {figure_of(whole, 'balanced_accuracy').value:.3f} | {left_out or 'none'} |"
        )
        short |= figure_of(whole, name).value < target
    sys.exit(int(short))


if __name__ == "__main__":
    main()
