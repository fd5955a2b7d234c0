"""`export` as a process that follows the results topic: its start, its health and its stop."""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial

from evalstream.broker_wait import LOOK_SECONDS, ask_broker
from evalstream.config.keys import Config
from evalstream.coroutines import first_to_end
from evalstream.export.catalog import destinations_for
from evalstream.export.follower import DestinationFollower
from evalstream.kafka.client.cluster import Cluster
from evalstream.kafka.client.threads import ClientThread
from evalstream.telemetry.exporting import ExportSeries
from evalstream.telemetry.service import SideService

log = logging.getLogger("evalstream")


class Exporter(SideService):
    """A destination that is down leaves it ready and healthy, since a restart wouldn't help."""

    def __init__(self, config: Config, names: Sequence[str] = ()) -> None:
        super().__init__(config.kafka.stall_timeout, config.kafka.drain_timeout)
        self._config = config
        self._followers = [
            DestinationFollower(config, destination, self._stopping)
            for destination in destinations_for(config, names)
        ]

    async def run(self) -> None:
        series = ExportSeries({each.name: each.counts for each in self._followers}, self._health)
        with self._monitored(series, self._config.http, spare_port=6071):
            if await self._connect(self._config.kafka.bootstrap_servers, self._prepare):
                self._health.unready = None
                await first_to_end(
                    self._follow(),
                    self._watch_kafka(),
                    self._give_up_on_stall(),
                    self._out_of_patience(),
                )

    def _prepare(self) -> None:
        """It may start before any worker has made the topic."""
        with Cluster(self._config.kafka) as cluster:
            cluster.ensure_topics([self._config.outputs.results])
            cluster.require_topic_right("Read", self._config.outputs.results)

    async def _follow(self) -> None:
        await asyncio.gather(*(follower.run() for follower in self._followers))

    async def _watch_kafka(self) -> None:
        """A member that has lost its broker only sees its partitions taken away."""
        kafka, thread = self._config.kafka, ClientThread()
        ask = partial(ask_broker, kafka, self._health)
        try:
            cluster = await ask(lambda: thread.open(partial(Cluster, kafka)))
            look = partial(cluster.partition_count, self._config.outputs.results)
            while True:
                await ask(lambda: thread.call(look))
                await asyncio.sleep(LOOK_SECONDS)
        finally:
            await thread.aclose(patience=1)

    async def _out_of_patience(self) -> None:
        await self._stopping.wait()
        await asyncio.sleep(self._config.kafka.drain_timeout)
        log.warning("Not waiting any longer. What is not committed will be sent again.")
