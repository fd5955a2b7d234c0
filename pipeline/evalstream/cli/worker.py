import asyncio
import logging
import os
import signal
import threading
from pathlib import Path

import click

from evalstream.cli import logs, loop
from evalstream.cli.options import config_option
from evalstream.errors import ConfigError, EvalstreamError

_EXIT_PATIENCE = 3


@click.command("worker")
@config_option
@logs.level_option
@logs.format_option
def command(config_path: Path | None, log_level: str, log_format: str) -> None:
    """Score the traffic on Kafka, until SIGTERM or Ctrl-C.

    To scale, start more workers with the same config.
    """
    logs.start_logging(log_level, log_format)
    try:
        _work(config_path)
    except EvalstreamError as error:
        if log_format != "json":
            raise
        logging.getLogger("evalstream").critical("%s", error)
        click.get_current_context().exit(2 if isinstance(error, ConfigError) else 1)


def _work(config_path: Path | None) -> None:
    from evalstream.assembly import assemble
    from evalstream.config import load_config
    from evalstream.worker.app import Worker

    worker = Worker(assemble(load_config(config_path)))

    async def work() -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, worker.stop)
        failure = None
        try:
            await worker.run()
        except Exception as error:
            failure = error
            raise
        finally:
            timer = threading.Timer(_EXIT_PATIENCE, _exit, [failure])
            timer.daemon = True
            timer.start()

    loop.run(work())


def _exit(failure: Exception | None) -> None:
    """Python waits for ever for a thread that is blocked, or a task that won't be cancelled."""
    log = logging.getLogger("evalstream")
    log.warning("Exiting without waiting for calls that won't end.")
    if failure is not None:
        log.error("%s", failure, exc_info=None if isinstance(failure, EvalstreamError) else failure)
    os._exit(0 if failure is None else 1)
