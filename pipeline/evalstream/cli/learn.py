"""`evalstream learn`: fits a metric to labels, or to another metric's verdicts."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import click

from evalstream.assembly import assemble
from evalstream.cli.figures import table_line, yaml_line
from evalstream.cli.inputs import check_paths, warn_of_unused
from evalstream.cli.labels import has_labels, joined_labels, labels_of_option, results_in
from evalstream.cli.options import config_option, label_option
from evalstream.cli.output_file import output_file
from evalstream.cli.reading import reading_options, reading_progress
from evalstream.config import Config, load_config
from evalstream.config.keys import MetricConfig
from evalstream.config.loading import DEFAULT_PATH
from evalstream.engine.privacy import Privacy
from evalstream.errors import ConfigError, EvalstreamError, needs_extra, suggest
from evalstream.formats.files import read_files
from evalstream.formats.settings import FileOptions
from evalstream.metrics.base import Metric
from evalstream.metrics.catalog import METRICS
from evalstream.metrics.learned.embedder import Embedder
from evalstream.metrics.learned.examples import Example, shortage
from evalstream.metrics.learned.folds import FOLDS
from evalstream.metrics.learned.model_file import Embedding, ModelFile, Start, StartMetric
from evalstream.metrics.learned.start import given_start, is_local, local_start
from evalstream.metrics.selection import NOT_SELECTED, OPTIONS, Reads
from evalstream.metrics.text.masking import mask
from evalstream.model.text import one_line
from evalstream.results.calibration import HeldOut, Prediction
from evalstream.results.joining import JoinedLabels
from evalstream.results.labelled import LabelReader, advice_on
from evalstream.results.teaching import Teaching, teacher_in

# These choose a metric's turns, or sum up its sessions. They play no part in a turn's value.
_NOT_OF_THE_VALUE = (*OPTIONS, "sample", "timeout", "statistical_mode", "name")
_TEXTS_A_STEP = 128


class _Direction(NamedTuple):
    one_is_good: bool
    why: str


_ASSUMED = _Direction(False, "That is ASSUMED: if it is the good thing, add --label-means good.")


@click.command()
@click.argument("files", metavar="[FILE]...", nargs=-1)
@click.option("--out", required=True, metavar="MODEL.json", help="Where to write the model.")
@click.option("--start-from", metavar="METRIC", help="Use this metric's value as a feature.")
@click.option(
    "--reads",
    type=click.Choice(["answer", "question"]),
    help="The text to learn from.  [default: as --start-from or --verdicts-of, else answer]",
)
@click.option(
    "--embedder",
    "embedder_name",
    metavar="MODEL",
    help="An ONNX model from a hub or a folder, in place of n-grams.",
)
@click.option(
    "--verdicts-of",
    metavar="METRIC[@VERSION]",
    help="The files are results, and this metric's verdicts are the labels.",
)
@labels_of_option
@label_option
@click.option(
    "--label-means",
    type=click.Choice(["good", "bad"]),
    help="What label 1 is.  [default: as for --verdicts-of or --start-from, else bad]",
)
@config_option
@reading_options
def command(
    files: tuple[str, ...],
    out: str,
    start_from: str | None,
    reads: Reads | None,
    embedder_name: str | None,
    verdicts_of: str | None,
    labels_of: str | None,
    label: str,
    label_means: str | None,
    config_path: Path | None,
    reading: FileOptions,
) -> None:
    """Fit a metric to labelled rows, or to a judged metric's past verdicts.

    FILE holds 50 or more rows, labelled as for `calibrate`. The new metric's value is the chance
    of label 1. It needs the extra `learn`; scoring with the default n-grams does not.

    With --labels-of or --verdicts-of and no FILE, the topics are read.
    """
    check_paths(files)
    if labels_of and verdicts_of:
        raise ConfigError("Give either --labels-of or --verdicts-of.")
    if not (labels_of or verdicts_of) and (not files or has_labels(files)):
        if not start_from:
            raise ConfigError("Give a FILE of labelled rows, or name a metric with --labels-of.")
        labels_of = start_from
    with needs_extra("learn", "`evalstream learn`"):
        from evalstream.metrics.learned.fitting import Fitter
    config = load_config(config_path)
    reads = reads or _usual_text(config, start_from, verdicts_of or labels_of)
    start, stored_start = _start(config, start_from, reads) if start_from else (None, None)
    said = _Direction(label_means == "good", "You said so.") if label_means else None
    with output_file(out, [*files, config_path or DEFAULT_PATH]) as file:
        if file.is_stdout:
            raise ConfigError("--out must be a file, since the config names the model by its path.")
        embedder = Embedder(embedder_name) if embedder_name else None
        teaching = Teaching(reads, start)
        try:
            with closing(teaching):
                if verdicts_of:
                    direction = _read_verdicts(
                        teaching, files, reading, verdicts_of, said, config_path
                    )
                elif labels_of:
                    left_out = teaching.left_out
                    with joined_labels(
                        files, labels_of, config, config_path, reading, left_out
                    ) as joined:
                        direction = _take_joined(teaching, joined, said)
                else:
                    direction = _read_labels(teaching, files, reading, config, label, said)
        finally:
            left_out = teaching.left_out
            advice = {*left_out.advice(), *advice_on(teaching.start_skips)}
            _say([*left_out.problems, *sorted(advice)], err=True)
        _say(_rows(teaching, direction))
        examples = _usable(teaching, direction)

        embedding = vectors = None
        if embedder:
            embedding = Embedding(model=embedder.name, fingerprint=embedder.fingerprint)
            vectors = _embed(embedder, examples)
        with click.progressbar(length=FOLDS + 1, label="Fitting", file=sys.stderr) as bar:
            fitter = Fitter(examples, vectors)
            predicted = fitter.cross_validate(lambda: bar.update(1))
            fit = fitter.fit()
            bar.update(1)
        _say(_agreement(examples, predicted, start, direction.one_is_good))
        model = ModelFile(
            kind="evalstream.learned",
            schema_version=1,
            reads=reads,
            higher_is_better=direction.one_is_good,
            threshold=fit.threshold,
            embedding=embedding,
            start=Start(metric=stored_start, blend=fit.start_blend) if stored_start else None,
            blend=fit.blend,
            bias=fit.bias,
            buckets=[] if embedder else fit.columns.tolist(),
            weights=fit.weights.tolist(),
        )
        file.write(model.encode())
    _say(_ending(model, out, start_from if stored_start and not stored_start.type else None))


def _usual_text(config: Config, start_from: str | None, verdicts_of: str | None) -> Reads:
    name = (verdicts_of or start_from or "").partition("@")[0]
    entry = config.metrics.get(name, MetricConfig())
    on_question = entry.options.get("reads") == "question"
    return "question" if on_question or (entry.type or name) == "prompt_injection" else "answer"


def _start(config: Config, name: str, reads: Reads) -> tuple[Metric, StartMetric]:
    if name not in (known := {*config.metrics, *METRICS}):
        raise ConfigError(f"--start-from: there is no metric {name!r}. {suggest(name, known)}")
    entry = config.metrics.get(name, MetricConfig())
    if (own := entry.options.get("reads", reads)) != reads:
        raise ConfigError(f"--start-from: {name} reads the {own}, and this would read the {reads}.")
    if (kind := entry.type or name) == "learned":
        raise ConfigError(f"--start-from: {name} is learned too. Learn from all the rows instead.")
    if name in config.metrics and not is_local(kind):
        metric = assemble(config, [name]).metrics[0]
        return metric, given_start(metric, reads, "--start-from")
    options = {key: value for key, value in entry.options.items() if key not in _NOT_OF_THE_VALUE}
    metric = local_start(kind, options, reads, "--start-from")
    metric.name = name
    return metric, StartMetric(type=kind, options=options, version=metric.version)


def _read_labels(
    teaching: Teaching,
    files: Sequence[str],
    reading: FileOptions,
    config: Config,
    field: str,
    said: _Direction | None,
) -> _Direction:
    start, left_out = teaching.start, teaching.left_out
    known = said or (
        start and _Direction(start.higher_is_better, f"That is how {start.name} scores.")
    )
    privacy = Privacy(mask=mask if config.redact else None)
    labels = LabelReader(field, known.one_is_good if known else True, left_out, privacy)
    warn_of_unused(config.input_for(sessions=False), reading, files)
    with reading_progress(files) as progress:
        rows = read_files(files, reading, config.limits, progress)
        teaching.take_labels(labels.read(rows))
    if rejected := left_out.count("rejected"):
        raise EvalstreamError(f"Rows rejected: {rejected}. Mend or remove them.")
    if not labels.thumbs + labels.others:
        raise EvalstreamError(
            f"No row has a field {field!r}. Name yours with --label or, if these are results, "
            "name the metric to learn from with --verdicts-of."
        )
    if known:
        return known
    if labels.thumbs and labels.others:
        raise ConfigError("The labels mix thumbs with 1s and 0s. Say what 1 is with --label-means.")
    return _Direction(True, "It is a thumb up.") if labels.thumbs else _ASSUMED


def _take_joined(teaching: Teaching, joined: JoinedLabels, said: _Direction | None) -> _Direction:
    start = teaching.start
    direction = said or (
        _Direction(start.higher_is_better, f"That is how {start.name} scores.")
        if start
        else _Direction(True, "It is a label that says the answer passed.")
    )
    teaching.take_labels(joined.read(direction.one_is_good))
    if joined.sampled:
        _say([f"The queue picked {joined.sampled} of the turns. Each counts by its chance."])
    return direction


def _read_verdicts(
    teaching: Teaching,
    files: Sequence[str],
    reading: FileOptions,
    wanted: str,
    said: _Direction | None,
    config_path: Path | None,
) -> _Direction:
    if reading.model_fields_set - {"where"}:
        raise ConfigError("Results have one form, so of the reading flags only --where applies.")
    with results_in(files, config_path, reading) as store:
        teacher = teacher_in(store, wanted)
        # It is unknown only if the verdicts are all alike, and then there is nothing to learn.
        one_is_good = bool(teacher.higher_is_better)
        direction = said or _Direction(one_is_good, f"That is how {teacher.metric} scores.")
        _say([f"The labels are the verdicts of {teacher.metric}, version {teacher.version}."])
        teaching.take_verdicts(store, teacher, direction.one_is_good)
    return direction


def _usable(teaching: Teaching, direction: _Direction) -> list[Example]:
    teaching.examples.require_enough()
    examples, start = teaching.examples.distinct(), teaching.start
    if start is None:
        return examples
    if lack := shortage([each for each in examples if each.start is not None]):
        raise EvalstreamError(f"{start.name} scored too few rows to start from. Among them, {lack}")
    agreement = _of_start(examples, start, direction.one_is_good).balanced_accuracy
    if agreement.ci_high < 0.5:
        meant, other = ("good", "bad") if direction.one_is_good else ("bad", "good")
        _say(
            [
                f"Warning: {start.name} mostly disagrees with these labels, taking label 1 as the "
                f"{meant} thing. If it is the {other} thing, add --label-means {other}."
            ],
            err=True,
        )
    return examples


def _embed(embedder: Embedder, examples: Sequence[Example]) -> list[Any]:
    vectors: list[Any] = []
    steps = range(0, len(examples), _TEXTS_A_STEP)
    with click.progressbar(steps, label="Embedding", file=sys.stderr) as bar:
        for first in bar:
            texts = [each.text for each in examples[first : first + _TEXTS_A_STEP]]
            try:
                vectors.extend(embedder.embed_all(texts))
            except Exception as error:  # The runtime's errors have no base of their own.
                problem = f"The model {embedder.name} failed: {one_line(str(error), 400)}"
                raise EvalstreamError(problem) from None
    return vectors


def _rows(teaching: Teaching, direction: _Direction) -> Iterator[str]:
    distinct, used = teaching.examples.distinct(), teaching.examples.rows
    ones = sum(each.label for each in distinct)
    yield (
        f"{used} of {used + teaching.left_out.counts.total()} rows give {len(distinct)} different "
        f"{teaching.reads}s, {ones} labelled 1 and {len(distinct) - ones} labelled 0."
    )
    yield from teaching.left_out.lines()
    yield from teaching.examples.notes()
    if teaching.audited:
        yield (
            f"An audit picked {teaching.audited} of the rows. Each counts for the turns that it "
            "stands for, so that flagged turns weigh no more than they do in the traffic."
        )
    elif ("skipped", NOT_SELECTED) in teaching.left_out.counts:
        yield (
            "`where` or `when` chose the turns that have a verdict. The figures hold only for "
            "such turns, so give the new metric the same condition."
        )
    if teaching.masked:
        yield (
            f"{teaching.masked} of the texts seem masked, as in [EMAIL]. The metric will see real "
            "text, and can't learn from what was hidden."
        )
    if teaching.start and teaching.rescored:
        yield (
            f"{teaching.rescored} of the results have no score of this version of "
            f"{teaching.start.name}. It scored them now, without the history, system prompt and "
            "tool calls that it will see on live traffic."
        )
    if teaching.start:
        for reason, count in teaching.start_skips.most_common():
            yield f"{teaching.start.name} skipped {count} ({reason}). There the text alone decides."
    yield f"Label 1 is the {'good' if direction.one_is_good else 'bad'} thing. {direction.why}"


def _held_out(pairs: Iterable[tuple[Example, bool]]) -> HeldOut:
    return HeldOut([Prediction(e.session, e.label, guess, e.weight) for e, guess in pairs])


def _of_start(examples: Sequence[Example], start: Metric, one_is_good: bool) -> HeldOut:
    return _held_out(
        (each, start.passes(each.start) == one_is_good)
        for each in examples
        if each.start is not None
    )


def _agreement(
    examples: Sequence[Example], predicted: Sequence[bool], start: Metric | None, one_is_good: bool
) -> Iterator[str]:
    pairs = list(zip(examples, predicted, strict=True))
    ours = _held_out(pairs)
    yield ""
    yield f"On rows that it wasn't fitted to ({FOLDS} folds, split by session), with 95% intervals:"
    if start is None or any(each.start is None for each in examples):
        yield from _table({"Learned": ours})
    if start:
        shared = _held_out(pair for pair in pairs if pair[0].start is not None)
        theirs = _of_start(examples, start, one_is_good)
        if len(shared.rows) < len(examples):
            yield from ("", f"On the {len(shared.rows)} of them that {start.name} scored:")
        yield from _table({"Learned": shared, start.name: theirs})
        gain = shared.gain_over(theirs)
        difference = f"on the same rows, balanced accuracy differs by {gain}."
        yield ""
        if gain.ci_low > 0:
            yield f"It is better than {start.name}: {difference}"
        else:
            verdict = "worse than" if gain.ci_high < 0 else "no better than"
            yield f"It is {verdict} {start.name}, as far as these rows show: {difference}"
            yield f"Keep {start.name}, or label more rows."
    if ours.balanced_accuracy.ci_low <= 0.5:
        yield ""
        yield "It is no better than chance, which is 0.5. Label more rows, or try --embedder."
    elif start is None:
        yield from ("", "It is better than chance, which is 0.5.")


def _table(columns: dict[str, HeldOut]) -> Iterator[str]:
    yield table_line("", *columns)
    yield table_line("Balanced accuracy", *(each.balanced_accuracy for each in columns.values()))
    yield table_line("Recall", *(each.recall for each in columns.values()))
    yield table_line("Specificity", *(each.specificity for each in columns.values()))


def _ending(model: ModelFile, out: str, start_from: str | None) -> Iterator[str]:
    name = re.sub(r"\W+", "_", Path(out).stem).strip("_")
    if not name[:1].isalpha() or name in (*METRICS, start_from):
        # Another metric's name would replace that metric in the config.
        name = f"learned_{name}".rstrip("_")
    fails = "under" if model.higher_is_better else "from"
    yield ""
    yield f"Wrote {out}. A turn fails {fails} a value of {model.threshold}."
    yield "In the config, under `metrics`:"
    given = {"start_from": start_from} if start_from else {}
    yield yaml_line({name: {"type": "learned", "path": out, **given}})


def _say(lines: Iterable[str], *, err: bool = False) -> None:
    for line in lines:
        click.echo(one_line(line, 2000), err=err)
