"""What `calibrate` and `learn` share to read labels that are kept apart from their turns."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import click

from evalstream.cli.inputs import every_file, over_input
from evalstream.cli.result_source import ResultSource
from evalstream.config import Config
from evalstream.errors import EvalstreamError
from evalstream.formats.files import files_in
from evalstream.formats.settings import FileOptions
from evalstream.formats.where import Where
from evalstream.model.text import one_line
from evalstream.results.inputs import InputTurns
from evalstream.results.joining import JoinedLabels
from evalstream.results.labelled import LeftOut
from evalstream.results.parsing import looks_like_a_label
from evalstream.results.store import Store

labels_of_option = click.option(
    "--labels-of",
    metavar="METRIC",
    help="The files are results and labels, or with none the topics are read. Use the labels of "
    "this metric, or the thumbs with `feedback`.",
)


def has_labels(files: Sequence[str]) -> bool:
    """Whether one of the files starts with a label, as `evalstream ui` saves them."""
    for path in (path for file in files for path in files_in(file) if path.is_file()):
        with path.open("rb") as file:
            line = file.readline(2**16).removeprefix(b"\xef\xbb\xbf")
        # A labelled row may have fields named `metric` and `passed` too.
        if looks_like_a_label(line) and b'"result_id"' in line and b'"query"' not in line:
            return True
    return False


@contextmanager
def results_in(
    files: Sequence[str], config_path: Path | None, reading: FileOptions
) -> Iterator[Store]:
    """Those that `--where` chooses, in the files or else on the topics."""
    paths = every_file(files)
    source = ResultSource(paths, config_path, None, None, Where(reading.where), ", ".join(files))
    with source.open() as store:
        if source.unreadable and files:
            raise EvalstreamError(f"Unreadable records: {source.unreadable}. Mend or remove them.")
        yield store


@contextmanager
def joined_labels(
    files: Sequence[str],
    metric: str,
    config: Config,
    config_path: Path | None,
    reading: FileOptions,
    left_out: LeftOut,
) -> Iterator[JoinedLabels]:
    """`--where` chooses results. The other reading flags are for the files that they came from."""
    flags = FileOptions(**reading.model_dump(exclude_unset=True, exclude={"where"}))
    inputs = InputTurns(config, over_input(config.input_for(sessions=False), flags, ()))
    with results_in(files, config_path, reading) as store:
        labels = JoinedLabels(store, metric, inputs, left_out)
        yield labels
    for note in labels.notes():
        click.echo(one_line(note, 600), err=True)
