"""What `report` and `compare` share: reading results from files or from the results topic."""

import functools
import json
import math
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from evalstream.cli.options import config_option
from evalstream.cli.times import Time
from evalstream.errors import ConfigError, EvalstreamError, UnreadableError
from evalstream.formats.files import files_in
from evalstream.formats.where import Where
from evalstream.model.result import Result
from evalstream.model.text import one_line
from evalstream.report.store import Store, stored, time_of
from evalstream.results.parsing import lines_of, parse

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

    @contextmanager
    def open(self) -> Iterator[Store]:
        """Raises if there is no result. Bad records are counted, and the first few are named."""
        with closing(self._records()) as records, stored(records) as store:
            if self.unreadable > _MOST_COMPLAINTS:
                click.echo(f"Skipped {self.unreadable:,} unreadable records in all.", err=True)
            if not store.records:
                hint = " `evalstream evaluate FILE --out results.jsonl` makes them from traffic."
                raise EvalstreamError(
                    f"There are no results in {self.name}.{hint if self.unreadable else ''}"
                )
            yield store

    def _records(self) -> Generator[tuple[Result, bytes], None, None]:
        # The topic's reader has already chosen by time: that of publishing, as `tail` does.
        first = self.since.timestamp() if self.since and self.files else -math.inf
        last = self.until.timestamp() if self.until and self.files else math.inf
        for count, (place, line) in enumerate(self._lines(), 1):
            if count % 20_000 == 0 and sys.stderr.isatty():
                click.echo(f"Read {count:,} records\r", err=True, nl=False)
            try:
                result = parse(line)
            except UnreadableError as error:
                self.unreadable += 1
                if self.unreadable <= _MOST_COMPLAINTS:
                    click.echo(one_line(f"Skipped {place}: {error}.", 500), err=True)
                continue
            in_time = first <= time_of(result) < last
            if in_time and (not self.where or self.where.matches(json.loads(line))):
                yield result, line

    def _lines(self) -> Iterator[tuple[str, bytes]]:
        if self.files:
            for file in self.files:
                yield from lines_of(file)
            return
        from evalstream.config import load_config
        from evalstream.kafka.client.reader import read_topics

        config = load_config(self.config_path)
        topic = config.outputs.results
        self.name = topic + self.name
        records = read_topics(config.kafka, [topic], since=self.since, until=self.until)
        with closing(records):
            for record in records:
                yield record.place, record.value or b""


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
        files = [file for path in paths for file in files_in(path)]
        if paths and not files:
            raise ConfigError(f"{paths[0]}: the folder has no files.")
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
