"""`evalstream publish`: files to the input topics."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import click

from evalstream.cli import logs
from evalstream.cli.inputs import every_file, over_input
from evalstream.cli.options import config_option
from evalstream.cli.reading import FieldAdvice, filtered_summary, reading_options, reading_progress
from evalstream.config import Config, InputConfig, load_config
from evalstream.errors import ConfigError
from evalstream.formats.files import Row, read_files
from evalstream.formats.filtered import reason_for
from evalstream.formats.ids import FileIds, Ids
from evalstream.formats.saved import are_sets
from evalstream.formats.settings import FEEDBACK, FileOptions
from evalstream.kafka.send_rows import SendCounts, send_rows
from evalstream.model.conversation import Dataset, Item, IterationLevel, split
from evalstream.model.result import FileSource
from evalstream.model.text import one_line

_MOST_PROBLEMS = 20


@click.command()
@click.argument(
    "files",
    metavar="FILE...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, allow_dash=True),
)
@config_option
@click.option("--topic", metavar="NAME", help="Send everything here.  [default: the inputs]")
@click.option("--rate", type=float, metavar="N", help="Send at most this many messages a second.")
@reading_options
def command(
    files: tuple[str, ...],
    config_path: Path | None,
    topic: str | None,
    rate: float | None,
    reading: FileOptions,
) -> None:
    """Send files to Kafka, keyed by session.

    Turns go to the config's stream_batches input, and whole sessions to its stream_sessions
    input. A FILE may be a folder, or - for standard input.
    """
    if rate is not None and not 0.001 <= rate < math.inf:
        raise ConfigError("--rate must be a number of messages a second, from 0.001 up.")
    logs.start_logging()
    config, tally = load_config(config_path), SendCounts()
    first = next((each for each in config.inputs if each.format != FEEDBACK), config.inputs[0])
    entry = next((each for each in config.inputs if each.topic == topic), first)
    verbatim = topic in (None, entry.topic) and _has_own_form(entry)
    reading = _inherit(entry, reading, files, verbatim)
    topic_for = _router(config, entry.topic if verbatim else topic, verbatim)

    def on_problem(source: FileSource, detail: str) -> None:
        if tally.unreadable + tally.refused <= _MOST_PROBLEMS:
            click.echo(one_line(f"{source}: {detail}", 600), err=True)

    # A row that is sent as it is keeps its id, whatever we would make of it.
    ids = Ids() if verbatim else FileIds()
    advice, hints, filtered = FieldAdvice(reading, config.limits), list[str](), Counter[str]()

    def read(progress: Callable[[int], None]) -> Iterator[Row]:
        for row in read_files(files, reading, config.limits, progress, ids):
            if reason := reason_for(row.items):
                filtered[reason] += 1
            if not verbatim and (row.error or not entry.runner):
                hints.extend(advice.lines_for(row))
            yield row

    try:
        with reading_progress(files) as progress:
            rows = read(progress)
            if reading.level == IterationLevel.STREAM_BATCHES and not verbatim:
                rows = (_in_turns(row) for row in rows)
            send_rows(config.kafka, rows, topic_for, tally, on_problem, rate, verbatim=verbatim)
    except BaseException:
        if tally != SendCounts():
            _summarise(tally, filtered)
        raise
    _summarise(tally, filtered)
    for line in hints:
        click.echo(line, err=True)
    if tally.unreadable or tally.refused:
        click.get_current_context().exit(1)


def _has_own_form(entry: InputConfig) -> bool:
    """Whether the input is set up for its producers' messages, and would misread ours."""
    return bool(
        entry.format != "auto" or entry.fields or entry.where or entry.text_format != "auto"
    )


def _inherit(
    entry: InputConfig, flags: FileOptions, files: Sequence[str], verbatim: bool
) -> FileOptions:
    """Files are read as `evaluate` reads them: by the input's settings, under the flags."""
    if not verbatim:
        return over_input(entry, flags, files)
    if are_sets(every_file(files)):
        raise ConfigError(
            f"The input {entry.topic!r} has its own way to read messages, which is not meant for "
            "a regression set. Use --topic for another input."
        )
    if flags.model_fields_set - {"where", "encoding", "delimiter"}:
        raise ConfigError(
            f"The input {entry.topic!r} has its own way to read messages, so rows go to it as "
            "they are, and flags can't change how they are read. Use --topic for another input."
        )
    return over_input(entry, flags, files).model_copy(update={"level": entry.level})


def _in_turns(row: Row) -> Row:
    parts = (split(item) if isinstance(item, Dataset) else [item] for item in row.items)
    return replace(row, items=[turn for part in parts for turn in part])


def _router(config: Config, topic: str | None, verbatim: bool) -> Callable[[Item], str]:
    inputs = [entry for entry in config.inputs if topic in (None, entry.topic)]
    usable = [entry for entry in inputs if verbatim or not _has_own_form(entry)]

    def topic_for(item: Item) -> str:
        if topic and not inputs:
            return topic
        whole = isinstance(item, Dataset)
        level = IterationLevel.STREAM_SESSIONS if whole else IterationLevel.STREAM_BATCHES
        for wanted in (level, None):
            for entry in usable:
                if entry.level == wanted:
                    return entry.topic
        # The worker would make dead letters of them.
        takers = f"The input {topic!r} doesn't take" if topic else "No input takes"
        advice = ", or split them with --level stream_batches" if whole and not verbatim else ""
        raise ConfigError(
            f"{takers} {'whole sessions' if whole else 'single turns'}. "
            f"Send them to an input whose level is {level}{advice}."
        )

    return topic_for


def _summarise(tally: SendCounts, filtered: Counter[str]) -> None:
    for topic, count in tally.confirmed.items():
        click.echo(f"Kafka confirmed {count:,} message{'s' * (count != 1)} on {topic}.")
    if not tally.confirmed:
        click.echo("Kafka confirmed no messages.")
    counts = {
        "Unreadable rows": tally.unreadable,
        "Filtered rows": tally.filtered,
        "Refused messages": tally.refused,
        "Sent but not confirmed": tally.unconfirmed,
    }
    for label, count in counts.items():
        if count:
            click.echo(f"{label}: {count:,}.")
    for line in filtered_summary(filtered):
        click.echo(f"Filtered: {line.strip()}", err=True)
