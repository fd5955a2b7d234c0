from pathlib import Path

import click

from evalstream.cli import logs
from evalstream.cli.options import config_option
from evalstream.cli.service import Service, run_service


@click.command("worker")
@config_option
@logs.level_option
@logs.format_option
def command(config_path: Path | None, log_level: str, log_format: str) -> None:
    """Score the traffic on Kafka, until SIGTERM, SIGHUP or Ctrl-C.

    To scale, start more workers with the same config.
    """

    def build() -> Service:
        from evalstream.assembly import assemble
        from evalstream.config import load_config
        from evalstream.worker.app import Worker

        return Worker(assemble(load_config(config_path)))

    run_service(build, log_level, log_format)
