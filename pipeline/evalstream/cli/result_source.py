"""What the commands that read results share: filling a store from files or from the topics."""

import functools
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from evalstream.cli.inputs import every_file
from evalstream.cli.options import config_option
from evalstream.cli.times import Time
from evalstream.config import Config, load_config
from evalstream.errors import ConfigError, EvalstreamError, UnreadableError
from evalstream.formats.where import Where
from evalstream.metrics.base import Metric
from evalstream.model.text import one_line
from evalstream.results.loading import Choice
from evalstream.results.store import Block, Progress, Store, file_blocks, stored

_MOST_COMPLAINTS = 10
_OPTIONS = (
    click.argument(
        "paths",
        metavar="[FILE]...",
        nargs=-1,
        type=click.Path(exists=True, allow_dash=True, path_type=Path),
    ),
    config_option,
    click.option("--since", type=Time(), help="From this long ago (15m, 2h, 7d), or an ISO time."),
    click.option("--until", type=Time(), help="Up to this long ago, or an ISO time."),
    click.option(
        "--where",
        "conditions",
        metavar="CONDITION",
        multiple=True,
        help="Only records that match, such as attributes.tenant=eu. Repeatable.",
    ),
)


def _to_stderr(line: str) -> None:
    click.echo(line, err=True)


@dataclass
class ResultSource:
    files: list[Path]
    """With none, the results topic is read."""
    config_path: Path | None
    since: datetime | None
    until: datetime | None
    where: Where
    name: str
    unreadable: int = 0
    say: Callable[[str], None] = _to_stderr
    """Takes each warning. A service gives its log."""

    def configured(self) -> tuple[Config, list[Metric]]:
        """The config and its metrics, which know thresholds and which way is better.

        Files can be read where the config can't, as when its secrets aren't set."""
        from evalstream.ui.calls import configured_metrics

        try:
            config = load_config(self.config_path)
        except ConfigError as error:
            if not self.files:
                raise
            self.say(one_line(f"The results are read without the config. {error}", 1000))
            config = Config()
        return config, configured_metrics(config)

    @contextmanager
    def open(
        self, labels_file: Path | None = None, metrics: Sequence[Metric] = ()
    ) -> Iterator[Store]:
        """Raises if there is no result. Bad records are counted, and the first few are named.

        `labels_file` is read too if it exists, and takes new labels. Only a store with one is fit
        to be served: its answers can be searched, and its views have a deadline."""
        progress, is_served = Progress(self.name), labels_file is not None
        with (
            closing(self._blocks(progress, labels_file)) as blocks,
            stored(blocks, progress, self._complain, labels_file, metrics, is_served) as store,
        ):
            if self.unreadable > _MOST_COMPLAINTS:
                self.say(f"Skipped {self.unreadable:,} unreadable records in all.")
            if not progress.records:
                hint = " `evalstream evaluate FILE --out results.jsonl` makes them from traffic."
                raise EvalstreamError(
                    f"There are no results in {self.name}.{hint if self.unreadable else ''}"
                )
            yield store

    def _complain(self, place: str, error: UnreadableError) -> None:
        self.unreadable += 1
        if self.unreadable <= _MOST_COMPLAINTS:
            self.say(one_line(f"Skipped {place}: {error}.", 500))

    def _blocks(self, progress: Progress, labels_file: Path | None) -> Generator[Block, None, None]:
        matches = self.where.matches if self.where else None
        if self.files:
            since, until = (time.timestamp() if time else None for time in (self.since, self.until))
            files = [*self.files, *([labels_file] if labels_file and labels_file.exists() else [])]
            blocks = file_blocks(files, Choice(since, until, matches))
        else:
            blocks = self._topic_blocks(progress, Choice(matches=matches))
        for block in blocks:
            yield block
            if progress.records >= 20_000 and sys.stderr.isatty():
                click.echo(f"Read {progress.records:,} records\r", err=True, nl=False)

    def _topic_blocks(self, progress: Progress, choice: Choice) -> Iterator[Block]:
        from evalstream.kafka.client.cluster import Cluster
        from evalstream.kafka.client.errors import KafkaFailure
        from evalstream.kafka.client.reader import read_topics
        from evalstream.results.live import labels_topic, topic_blocks

        config = load_config(self.config_path)
        kafka, topic, labels = config.kafka, config.outputs.results, labels_topic(config)
        self.name = progress.source = topic + self.name
        # The time is that of publishing, as for `tail`.
        records = read_topics(kafka, [topic], since=self.since, until=self.until)
        yield from topic_blocks(records, choice)
        try:
            with Cluster(kafka) as cluster:
                if labels is None or cluster.partition_count(labels) is None:
                    return
            yield from topic_blocks(read_topics(kafka, [labels]), choice, of_labels=True)
        except KafkaFailure as error:
            if error.code != "denied":
                raise
            progress.trouble["labels"] = str(error)
            self.say(one_line(f"Labels are left out. {error}", 500))


def source_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the files and flags, and passes them as `source: ResultSource`."""

    @functools.wraps(command)
    def with_source(
        paths: tuple[Path, ...],
        config_path: Path | None,
        since: datetime | None,
        until: datetime | None,
        conditions: tuple[str, ...],
        **others: Any,
    ) -> None:
        if since and until and since >= until:
            raise ConfigError("--since must be earlier than --until.")
        files = every_file(paths)
        name = ", ".join(
            "standard input" if str(path) == "-" else path.resolve().name for path in paths
        )
        name += f" since {since:%Y-%m-%d %H:%M:%S} UTC" if since else ""
        name += f" until {until:%Y-%m-%d %H:%M:%S} UTC" if until else ""
        name += f" where {' and '.join(conditions)}" if conditions else ""
        source = ResultSource(files, config_path, since, until, Where(conditions), name)
        command(source=source, **others)
        if source.unreadable:
            click.get_current_context().exit(1)

    for option in reversed(_OPTIONS):
        option(with_source)
    return with_source
