"""The counts and series of `evalstream receive`."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from evalstream.telemetry.counts import Histogram
from evalstream.telemetry.series import families


class ReceiveGauges(NamedTuple):
    ready: bool
    buffer_bytes: int
    connections: int
    connections_refused: int


class ReceiveCounts:
    """Every label's value is a word of ours, and none comes from traffic."""

    def __init__(self, routes: Sequence[str]) -> None:
        # Those that alerts take a share of start at zero, since rate() can't see a first increment.
        outcomes = ("ok", "busy", "unavailable")
        self.requests = Counter({(route, outcome): 0 for route in routes for outcome in outcomes})
        self.durations = {route: Histogram() for route in routes}
        self.written: Counter[str] = Counter()
        self.ignored: Counter[tuple[str, str]] = Counter()
        self.rejected: Counter[tuple[str, str]] = Counter()

    def answered(self, route: str, outcome: str, seconds: float) -> None:
        self.requests[route, outcome] += 1
        if route in self.durations:
            self.durations[route].observe(seconds)

    def add_outcomes(
        self, route: str, written: int, ignored: Mapping[str, int], rejected: Mapping[str, int]
    ) -> None:
        self.written[route] += written
        for totals, counts in ((self.ignored, ignored), (self.rejected, rejected)):
            for reason, count in counts.items():
                totals[route, reason] += count


class ReceiveSeries(Collector):
    def __init__(self, counts: ReceiveCounts, gauges: Callable[[], ReceiveGauges]) -> None:
        self._counts, self._gauges = counts, gauges

    def collect(self) -> Iterator[Metric]:
        counts, now = self._counts, self._gauges()
        return families(
            {
                "receive_ready": {(): now.ready},
                "receive_requests_total": counts.requests,
                "receive_request_seconds": counts.durations,
                "receive_written_total": counts.written,
                "receive_ignored_total": counts.ignored,
                "receive_rejected_total": counts.rejected,
                "receive_buffer_bytes": {(): now.buffer_bytes},
                "receive_connections": {(): now.connections},
                "receive_connections_refused_total": {(): now.connections_refused},
            }
        )
