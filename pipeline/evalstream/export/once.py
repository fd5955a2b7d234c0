"""Sending results that are at hand, and ending."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

from evalstream.errors import EvalstreamError
from evalstream.export.courier import Courier
from evalstream.export.destination import Destination, Rejection
from evalstream.model.result import Result
from evalstream.telemetry.exporting import ExportCounts

_AT_ONCE = 500


@dataclass
class Sent:
    name: str
    counts: ExportCounts = field(default_factory=ExportCounts)
    failure: EvalstreamError | None = None
    """Why the destination was given up. The results from then on were not sent."""


async def send_all(
    results: Iterable[Result],
    destinations: Sequence[Destination],
    on_refusal: Callable[[str, Result, Rejection], None],
) -> list[Sent]:
    """It waits neither for a destination nor for a span: the results stay where they are, and
    sending them again does no harm. The destinations are closed afterwards."""

    async def send(courier: Courier[None], outcome: Sent, some: list[Result]) -> None:
        """With no results, it sends all that is left."""
        courier.take(packet for result in some if (packet := courier.pack(result, None)))
        try:
            while courier.is_busy and not (some and courier.needs_more):
                for packet in await courier.send_next() or ():
                    if packet.refusal:
                        on_refusal(outcome.name, packet.result, packet.refusal)
        except EvalstreamError as error:
            outcome.failure = error

    outcomes = [Sent(destination.name) for destination in destinations]
    working = [
        (Courier[None](destination, outcome.counts, span_wait=0), outcome)
        for destination, outcome in zip(destinations, outcomes, strict=True)
    ]
    rest = iter(results)
    try:
        while working:
            some = list(islice(rest, _AT_ONCE))
            await asyncio.gather(*(send(courier, outcome, some) for courier, outcome in working))
            working = [(courier, outcome) for courier, outcome in working if not outcome.failure]
            if not some:
                break
    finally:
        for destination in destinations:
            await destination.aclose()
    return outcomes
