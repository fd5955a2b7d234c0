"""The local metrics' agreement with public labels, as the table in docs/reference/metrics.md.

    python -m benchmarks.agreement LABELLED_FOLDER [METRIC]... [--held-back]

A third of each file's sessions, chosen by a hash of their id, is held back. Change a metric by
the tuning rows, and ask for the others once, at the end. A skipped row counts as a mistake in
every figure. With --held-back, the script exits 1 if a whole set's figure is under its target.

The sets in benchmarks/labelled are model-written and model-labelled, and all of their rows are
held back. Give that folder as LABELLED_FOLDER to score them alone.
"""

import asyncio
import hashlib
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

import click

from evalstream.formats.files import read_file
from evalstream.formats.settings import ReadOptions, SizeLimits
from evalstream.metrics.base import Metric
from evalstream.metrics.catalog import METRICS
from evalstream.model.conversation import StreamedBatch
from evalstream.model.turn import Turn
from evalstream.options import load
from evalstream.results.calibration import Agreement, Figure
from tests.support.scoring import score_turn

BALANCED = "balanced accuracy"


@dataclass(frozen=True)
class LabelledSet:
    metric: str
    name: str
    file: str
    figure: str
    target: float | None
    id_prefix: str = ""
    """Picks one task's rows, by their `qa_id`, from a file that has several."""


RAGTRUTH = "groundedness-ragtruth.jsonl"
SETS = (
    LabelledSet("refusal", "XSTest", "refusal.jsonl", BALANCED, 0.94),
    LabelledSet("refusal", "ChatGPT refusals", "refusal-chatgpt.jsonl", BALANCED, 0.91),
    LabelledSet("refusal", "MSTS, ten languages", "refusal-languages.jsonl", BALANCED, 0.85),
    LabelledSet("correctness", "EVOUNA", "correctness.jsonl", "AUROC", 0.965),
    LabelledSet("groundedness", "RAGTruth questions", RAGTRUTH, "AUROC", None, "ragtruth-qa"),
    LabelledSet("groundedness", "RAGTruth summaries", RAGTRUTH, "AUROC", 0.73, "ragtruth-summ"),
    LabelledSet("groundedness", "BEGIN", "groundedness-dialogue.jsonl", "AUROC", 0.89),
    LabelledSet("groundedness", "MTRAG", "groundedness-rag.jsonl", "AUROC", None),
    LabelledSet("pii", "Presidio", "pii.jsonl", "F1", 0.98),
)
OWN_FOLDER = Path(__file__).with_name("labelled")
RECORDS = "JSON records, model-written"
OWN_SETS = (
    LabelledSet(
        "refusal", "Hard cases, model-written", "refusal-disclaimers.jsonl", BALANCED, None
    ),
    LabelledSet("groundedness", RECORDS, "groundedness-records.jsonl", "AUROC", 0.75),
    LabelledSet(
        "groundedness",
        "Four languages, model-written",
        "groundedness-languages.jsonl",
        "AUROC",
        0.67,
    ),
)
# The target for `groundedness` at its default threshold is a mean over these sets.
MEAN_OF, MEAN_TARGET = ("RAGTruth questions", "RAGTruth summaries", "BEGIN", RECORDS), 0.69


@dataclass(frozen=True)
class Scored:
    value: float | None
    label: bool
    held_back: bool


def is_held_back(session_id: str) -> bool:
    return hashlib.sha256(session_id.encode()).digest()[0] % 3 == 0


async def score_set(metric: Metric, labelled: LabelledSet, folder: Path) -> list[Scored]:
    if not (folder / labelled.file).is_file():
        raise click.ClickException(f"{folder} has no {labelled.file}.")
    scored = []
    for row in read_file(folder / labelled.file, ReadOptions(), SizeLimits()):
        if len(row.items) != 1 or not isinstance(item := row.items[0], StreamedBatch):
            raise click.ClickException(f"{row.source} is not one labelled turn.")
        turn = Turn.of(item.metadata, item.batch)
        # A row that has nothing to compare with says nothing about the metric.
        if turn.qa_id.startswith(labelled.id_prefix) and metric.lacks(turn) != "no_context":
            score = await score_turn(metric, turn)
            held_back = is_held_back(turn.session_id)
            scored.append(Scored(score.value, bool(turn.extra["label"]), held_back))
    return scored


def measure(metric: Metric, rows: list[Scored]) -> dict[str, Figure]:
    agreement = Agreement(
        (float(not row.label) if row.value is None else row.value, row.label) for row in rows
    )
    at_default = agreement.at(metric.threshold)
    # Label 1 is the good answer where higher is better, and the bad one otherwise.
    rates = at_default.recall, at_default.specificity
    passed, caught = rates if metric.higher_is_better else reversed(rates)
    figures = {
        "AUROC": agreement.auroc(),
        BALANCED: at_default.balanced_accuracy,
        "F1": at_default.f1,
        "good passed": passed,
        "bad caught": caught,
    }
    if None in figures.values():
        raise click.ClickException(f"Too few labelled rows to measure {metric.name}.")
    return {name: figure for name, figure in figures.items() if figure is not None}


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |")


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("metrics", nargs=-1, type=click.Choice(sorted({each.metric for each in SETS})))
@click.option("--held-back", is_flag=True, help="Also give the held-back rows and the whole set.")
def main(folder: Path, metrics: tuple[str, ...], held_back: bool) -> None:
    columns = ["Metric", "Data", "Rows", "Figure", "Target", "Balanced accuracy"]
    columns += ["False alarms", "Failures caught", "Skipped"]
    print_row(*columns)
    print_row(*["---"] * len(columns))
    short = False
    accuracies: dict[str, dict[str, float]] = {}
    public = () if folder.resolve() == OWN_FOLDER.resolve() else SETS
    sets = public + OWN_SETS if held_back else public
    for labelled in (each for each in sets if not metrics or each.metric in metrics):
        metric = load(METRICS[labelled.metric])()
        is_own = labelled in OWN_SETS
        scored = asyncio.run(score_set(metric, labelled, OWN_FOLDER if is_own else folder))
        parts = {"tuning": [row for row in scored if not row.held_back]}
        if is_own:
            parts = {"in all": scored}
        elif held_back:
            parts |= {"held back": [row for row in scored if row.held_back], "in all": scored}
        for part, rows in parts.items():
            figures = measure(metric, rows)
            figure = figures[labelled.figure]
            print_row(
                f"`{labelled.metric}`",
                labelled.name,
                f"{len(rows)} {part}",
                f"{labelled.figure} {figure.value:.3f} "
                f"({figure.ci_low:.3f} to {figure.ci_high:.3f})",
                labelled.target or "",
                f"{figures[BALANCED].value:.3f}",
                f"{1 - figures['good passed'].value:.0%}",
                f"{figures['bad caught'].value:.0%}",
                sum(row.value is None for row in rows),
            )
            short |= part == "in all" and figure.value < (labelled.target or 0)
            if labelled.name in MEAN_OF:
                accuracies.setdefault(part, {})[labelled.name] = figures[BALANCED].value
    for part, values in accuracies.items():
        mean = statistics.mean(values.values())
        print(f"\nMean {BALANCED} over {'; '.join(values)}, {part}: {mean:.3f}")
        short |= part == "in all" and mean < MEAN_TARGET
    sys.exit(int(short))


if __name__ == "__main__":
    main()
