"""`evalstream ui`: results in a browser."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import click

from evalstream.cli import logs
from evalstream.cli.result_source import ResultSource, source_options
from evalstream.cli.service import Service, run_service
from evalstream.config import load_config
from evalstream.ui.calls import configured_metrics
from evalstream.ui.door import Door
from evalstream.ui.server import Server, follow

log = logging.getLogger("evalstream")

_LABELS = Path("evalstream.labels.jsonl")


@click.command("ui")
@source_options
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help="In place of the config's ui.port. 0 takes a free one.  [default: 6067]",
)
@click.option(
    "--labels",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help=f"With files: where labels are read from and added to.  [default: {_LABELS}]",
)
@logs.level_option
@logs.format_option
def command(
    source: ResultSource, port: int | None, labels: Path | None, log_level: str, log_format: str
) -> None:
    """Browse, compare and label results at http://127.0.0.1:6067, until Ctrl-C or SIGTERM.

    With no FILE, it follows the results and labels topics. Each FILE holds results as JSON Lines,
    as `evaluate --out` and `tail --json` write them.
    """
    if not source.files and (labels or source.since or source.until or source.where):
        raise click.UsageError("--labels, --since, --until and --where need a FILE.")

    # A copy, so that a record that was skipped at the start doesn't make a clean stop exit 1.
    source = replace(source, say=log.warning)

    def build() -> Service:
        config = load_config(source.config_path)
        if port is not None:
            config = config.model_copy(update={"ui": config.ui.model_copy(update={"port": port})})
        door, metrics = Door(config.ui), configured_metrics(config)
        store = source.open(labels or _LABELS, metrics) if source.files else follow(config, metrics)
        return _WithStore(Server(config, door, stack.enter_context(store), metrics), stack)

    with ExitStack() as stack:
        run_service(build, log_level, log_format)


@dataclass
class _WithStore:
    """Closing the store may wait for Kafka, so it is part of the service's own stop."""

    server: Server
    store: ExitStack

    async def run(self) -> None:
        with self.store:
            await self.server.run()

    def stop(self) -> None:
        self.server.stop()
