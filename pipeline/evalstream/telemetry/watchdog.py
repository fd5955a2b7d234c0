"""Ends a process that is stuck, and so can't end itself. Logs long waits too."""

import asyncio
import faulthandler
import logging
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from evalstream.engine.measuring import SCORING
from evalstream.telemetry.health import Health

log = logging.getLogger("evalstream")

# Beyond its drain, a process gets this long to close its clients.
_CLOSING_SECONDS = 15


@contextmanager
def watchdog(health: Health, drain_timeout: float) -> Iterator[None]:
    """Watch the running loop. After any other stall, it has time to drain and close."""

    async def beat() -> None:
        while True:
            health.restart("loop", "the event loop has been blocked")
            await asyncio.sleep(0.25)

    beating, finished = asyncio.create_task(beat()), threading.Event()
    arguments = health, drain_timeout + _CLOSING_SECONDS, threading.get_ident(), finished
    threading.Thread(target=_watch, args=arguments, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
        beating.cancel()
        health.done("loop")


def _watch(health: Health, shutdown_time: float, loop: int, finished: threading.Event) -> None:
    said = False
    while not finished.wait(0.5):
        # Code that holds the GIL, as a runaway regex does, stops this thread but not that timer.
        faulthandler.dump_traceback_later(health.stall_timeout + 5, exit=True, file=2)
        if stall := health.longer_than(health.stall_timeout, only="loop"):
            frame = sys._current_frames()[loop]
            names = [each.f_code.co_name for each, _ in traceback.walk_stack(frame)]
            doing = "".join(f", while {name}" for name in names if name.startswith(SCORING))
            place = frame.f_code.co_filename, frame.f_lineno
            log.critical("Giving up: %s, at %s:%d%s.", stall, *place, doing)
            os._exit(1)
        if stall := health.longer_than(health.stall_timeout + shutdown_time):
            log.critical("Giving up: %s.", stall)
            os._exit(1)
        waiting = health.longer_than(min(15, health.stall_timeout / 2))
        if waiting and not said:
            log.warning("No progress: %s.", waiting)
            said = True
        elif said and not waiting and health.unready is None:
            log.info("Making progress again.")
            said = False
    faulthandler.cancel_dump_traceback_later()
