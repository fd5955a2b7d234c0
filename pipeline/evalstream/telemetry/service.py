"""How each process beside the worker starts, stops, and serves its health."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prometheus_client.registry import Collector

from evalstream.coroutines import first_to_end
from evalstream.errors import EvalstreamError
from evalstream.telemetry.health import Health
from evalstream.telemetry.server import serve
from evalstream.telemetry.settings import HttpConfig
from evalstream.telemetry.watchdog import watchdog

log = logging.getLogger("evalstream")

_STALL_CHECK_SECONDS = 1.0


class SideService:
    """`cli/service.py` runs it, sets up its log, and turns signals into `stop`."""

    def __init__(self, stall_timeout: float, drain_timeout: float) -> None:
        self._health, self._drain_timeout = Health(stall_timeout), drain_timeout
        self._stopping = asyncio.Event()

    async def run(self) -> None:
        """Work until `stop`. Raises EvalstreamError if it can't start or go on."""
        raise NotImplementedError

    def stop(self) -> None:
        """Take on nothing more, and let what has begun finish within the drain's time."""
        if not self._stopping.is_set():
            log.info("Stopping: finishing what has begun.")
            self._stopping.set()
            self._health.unready = "stopping"

    @contextmanager
    def _monitored(
        self,
        series: Collector,
        http: HttpConfig,
        port_key: str = "http.port",
        spare_port: int | None = None,
    ) -> Iterator[None]:
        """Serve /metrics, /healthz and /readyz, and end the process if it gets stuck."""
        with (
            serve(http, series, self._health, port_key, spare_port),
            watchdog(self._health, self._drain_timeout),
        ):
            yield

    async def _connect(self, brokers: str, prepare: Callable[[], None]) -> bool:
        """False if it is stopped first, since a broker may take long to prove unreachable."""
        self._health.unready = f"connecting to Kafka at {brokers}"
        await first_to_end(asyncio.to_thread(prepare), self._stopping.wait())
        return not self._stopping.is_set()

    async def _give_up_on_stall(self) -> None:
        """Raises, so that the process closes its clients. The watchdog would only end it."""
        while True:
            await asyncio.sleep(_STALL_CHECK_SECONDS)
            if stall := self._health.longer_than(self._health.stall_timeout):
                raise EvalstreamError(f"Giving up: {stall}.")
