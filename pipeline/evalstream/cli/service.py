"""Running a process that works until it is told to stop, such as the worker."""

import asyncio
import faulthandler
import logging
import os
import signal
import threading
from collections.abc import Callable
from typing import Protocol

import click

from evalstream.cli import logs, loop
from evalstream.errors import ConfigError, EvalstreamError

log = logging.getLogger("evalstream")

_EXIT_PATIENCE = 3


class Service(Protocol):
    async def run(self) -> None:
        """Work until `stop`. Raises EvalstreamError if it can't go on."""

    def stop(self) -> None:
        """Take on nothing more, and let `run` return within a bounded time."""


def stop_signals() -> list[signal.Signals]:
    """SIGHUP comes when a terminal closes. It stays ignored if it was, as under `nohup`."""
    signals = [signal.SIGTERM, signal.SIGINT]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signals.append(signal.SIGHUP)
    return signals


def run_service(build: Callable[[], Service], log_level: str, log_format: str) -> None:
    """`build` is called once logging has started, so that its errors have the log's format."""
    logs.start_logging(log_level, log_format)
    faulthandler.enable(file=2)  # A crash in native code prints every thread's stack.
    try:
        loop.run(_work(build()))
    except Exception as error:
        if log_format != "json":
            raise
        log.critical("%s", error, exc_info=not isinstance(error, EvalstreamError))
        click.get_current_context().exit(2 if isinstance(error, ConfigError) else 1)


async def _work(service: Service) -> None:
    for number in stop_signals():
        asyncio.get_running_loop().add_signal_handler(number, service.stop)
    failure = None
    try:
        await service.run()
    except Exception as error:
        failure = error
        raise
    finally:
        timer = threading.Timer(_EXIT_PATIENCE, _exit, [failure])
        timer.daemon = True
        timer.start()


def _exit(failure: Exception | None) -> None:
    """Python waits for ever for a thread that is blocked, or a task that won't be cancelled."""
    log.warning("Exiting without waiting for calls that won't end.")
    if failure is not None:
        log.error("%s", failure, exc_info=None if isinstance(failure, EvalstreamError) else failure)
    os._exit(0 if failure is None else 1)
