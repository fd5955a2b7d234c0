"""`evalstream export`: results sent on, from the topic or from files, or written as a table."""

import asyncio
import json
import typing
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import click

from evalstream.cli import logs
from evalstream.cli.output_file import output_file
from evalstream.cli.result_source import ResultSource, source_options
from evalstream.cli.service import run_service
from evalstream.config import Config, load_config
from evalstream.config.exports import Part
from evalstream.errors import ConfigError, UnreadableError
from evalstream.export.catalog import destinations_for
from evalstream.export.destination import Rejection
from evalstream.export.exporter import Exporter
from evalstream.export.once import Sent, send_all
from evalstream.export.table import check_path, write_table
from evalstream.formats.where import Where
from evalstream.kafka.client.cluster import Cluster
from evalstream.kafka.client.reader import read_topics
from evalstream.kafka.client.record import KafkaRecord
from evalstream.model.result import Result, encode
from evalstream.model.stored import DeadLetter
from evalstream.model.text import one_line
from evalstream.results.live import topic_blocks
from evalstream.results.loading import Choice
from evalstream.results.merging import Merged
from evalstream.results.parsing import parse
from evalstream.results.store import Block, Progress, Store, stored


@click.command("export")
@source_options
@click.option(
    "--to", "names", metavar="NAME", multiple=True, help="Only this one of `exports`. Repeatable."
)
@click.option("--refused", is_flag=True, help="Send again what each destination has refused.")
@click.option(
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Send nothing, and write a row for each score to this .parquet or .csv file.",
)
@click.option(
    "--include",
    type=click.Choice(typing.get_args(Part)),
    multiple=True,
    help="With --out: also fill the columns that may hold users' words. Repeatable.",
)
@logs.level_option
@logs.format_option
def command(
    source: ResultSource,
    names: tuple[str, ...],
    refused: bool,
    out: Path | None,
    include: tuple[Part, ...],
    log_level: str,
    log_format: str,
) -> None:
    """Send results to the config's `exports`, or write their scores as a table.

    By itself it follows the results topic until SIGTERM, SIGHUP or Ctrl-C, with a consumer group
    for each destination. With files, --since, --until or --refused it sends those results and
    ends, with status 1 if any was refused or could not be sent.
    """
    if out is not None:
        if names or refused:
            raise ConfigError("--out sends nothing, so it takes neither --to nor --refused.")
        _write(source, out, include)
    elif include:
        raise ConfigError("--include goes with --out. Each export has an `include` of its own.")
    elif refused and source.files:
        raise ConfigError("--refused reads topics, and takes no files.")
    elif refused or source.files or source.since or source.until:
        logs.start_logging(log_level, log_format)
        config = load_config(source.config_path)
        _sum_up((_send_refused if refused else _send)(source, config, names))
    elif source.where:
        raise ConfigError("To follow only some results, set `where` on the export in the config.")
    else:
        run_service(lambda: Exporter(load_config(source.config_path), names), log_level, log_format)


def _write(source: ResultSource, out: Path, include: Sequence[Part]) -> None:
    check_path(out)
    with output_file(str(out), source.files) as file, _merged(source) as results:
        count = write_table(results, out, include, file.write)
    click.echo(f"Wrote {count:,} score{'s' * (count != 1)} to {out}.", err=True)


def _send(source: ResultSource, config: Config, names: Sequence[str]) -> list[Sent]:
    destinations = destinations_for(config, names)
    with _merged(source) as results:
        return asyncio.run(send_all(results, destinations, _say_refused))


@contextmanager
def _merged(source: ResultSource) -> Iterator[Iterator[Merged]]:
    """--where comes after merging, or it could choose a score that has since been replaced."""
    everything = replace(source, where=Where(()))
    with everything.open() as store:
        source.unreadable = everything.unreadable
        yield _chosen(store, source.where)


def _chosen(store: Store, where: Where) -> Iterator[Merged]:
    return (
        each for each in store.results() if not where or where.matches(json.loads(encode(each)))
    )


def _send_refused(source: ResultSource, config: Config, names: Sequence[str]) -> list[Sent]:
    def complain(place: str, error: UnreadableError) -> None:
        click.echo(one_line(f"Skipped {place}: {error}.", 500), err=True)

    outcomes = []
    for destination in destinations_for(config, names):
        topic = config.refused_topic(destination.name)
        with (
            closing(_refused(source, config, topic)) as blocks,
            stored(blocks, Progress(topic), complain, served=False) as store,
        ):
            outcomes += asyncio.run(
                send_all(_chosen(store, source.where), [destination], _say_refused)
            )
    return outcomes


def _refused(source: ResultSource, config: Config, topic: str) -> Generator[Block, None, None]:
    """With the later records of the same results, which must not be overwritten by older ones."""
    with Cluster(config.kafka) as cluster:
        if cluster.partition_count(topic) is None:
            return
    ids: set[str] = set()
    oldest = datetime.now(UTC)

    def noted(records: Iterable[KafkaRecord]) -> Generator[KafkaRecord, None, None]:
        nonlocal oldest
        for record in records:
            if (letter := DeadLetter.parse(record.header_pairs)) and (named := _id_in(record)):
                ids.add(named)
                oldest = min(
                    oldest, datetime.fromtimestamp(max(0, letter.timestamp_ms) / 1000, UTC)
                )
            yield record

    refused = read_topics(config.kafka, [topic], since=source.since, until=source.until)
    yield from topic_blocks(noted(refused), Choice())
    if ids:
        later = read_topics(config.kafka, [config.outputs.results], since=oldest)
        yield from topic_blocks((each for each in later if _id_in(each) in ids), Choice())


def _id_in(record: KafkaRecord) -> str | None:
    with suppress(UnreadableError):
        return parse(record.value or b"").id
    return None


def _say_refused(name: str, result: Result, refusal: Rejection) -> None:
    line = f"{name} refused {result.id} ({refusal.code}): {refusal.detail}"
    click.echo(one_line(line, 600), err=True)


def _sum_up(outcomes: Sequence[Sent]) -> None:
    for outcome in outcomes:
        counts = outcome.counts
        parts = [f"{counts.sent:,} sent", f"{counts.refused.total():,} refused"]
        parts += (f"{count:,} left out as {reason}" for reason, count in counts.ignored.items())
        rest = f" The rest were not sent: {outcome.failure}" if outcome.failure else ""
        click.echo(one_line(f"{outcome.name}: {', '.join(parts)}.{rest}", 1000))
    if any(outcome.failure or outcome.counts.refused.total() for outcome in outcomes):
        click.get_current_context().exit(1)
