"""Warnings about things that can happen to every message."""

import logging
import time
from collections.abc import Hashable

log = logging.getLogger("evalstream")

_QUIET_SECONDS = 600


class Notices:
    """Logs the first of each kind, and then at most one in ten minutes. The kinds must be few."""

    def __init__(self) -> None:
        self._quiet_until: dict[Hashable, float] = {}

    def warn(self, kind: Hashable, message: str, *arguments: object) -> None:
        now = time.monotonic()
        if now >= self._quiet_until.get(kind, now):
            self._quiet_until[kind] = now + _QUIET_SECONDS
            log.warning(f"{message} Others like it go unlogged for 10 minutes.", *arguments)
