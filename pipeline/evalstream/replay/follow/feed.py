"""The retries topic, read from its start and then for ever."""

import time
from collections.abc import Callable, Mapping
from functools import partial

from evalstream.broker_wait import LOOK_SECONDS, ask_broker
from evalstream.errors import EvalstreamError
from evalstream.kafka.client.cluster import Cluster
from evalstream.kafka.client.errors import missing
from evalstream.kafka.client.reader import Reader
from evalstream.kafka.client.record import KafkaRecord, TopicPartition
from evalstream.kafka.client.threads import ClientThread
from evalstream.kafka.settings import KafkaConfig
from evalstream.telemetry.health import Health

Offsets = Mapping[TopicPartition, int]


class Feed:
    def __init__(self, kafka: KafkaConfig, topic: str, health: Health) -> None:
        self.caught_up = False
        """It has passed where the topic ended at the start. Until then, a retry that it has given
        may be one that a later record finishes."""
        self.firsts: Offsets = {}
        """Where retention has left each partition."""
        self._kafka, self._topic, self._health = kafka, topic, health
        self._id: str | None = None

    async def read(self, take: Callable[[KafkaRecord], None]) -> None:
        """Runs until it is cancelled. It waits for a lost broker, and tells `health` so."""
        thread, health = ClientThread(), self._health
        ask = partial(ask_broker, self._kafka, health)
        try:
            cluster = await ask(lambda: thread.open(partial(Cluster, self._kafka)))
            reader = await thread.open(partial(Reader, self._kafka, skip_removed=True))
            goal: Offsets | None = None
            while True:
                self.firsts, ends = await ask(lambda: thread.call(partial(self._look, cluster)))
                goal = ends if goal is None else goal
                reader.assign({n: at for n, at in self.firsts.items() if n not in reader.positions})
                next_look, moved = time.monotonic() + LOOK_SECONDS, False
                while time.monotonic() < next_look:
                    for fetch in (await thread.call(partial(reader.read, wait=0.1))).values():
                        moved = True
                        for record in fetch.records:
                            take(record)
                    self.caught_up = self.caught_up or _has_passed(reader, goal)
                if moved or _has_passed(reader, ends):
                    health.done("fetch")
                else:
                    stall = (
                        f"retries have been waiting that Kafka won't give. {reader.trouble or ''}"
                    )
                    health.waiting("fetch", stall.rstrip())
        finally:
            await thread.aclose(patience=1)

    def _look(self, cluster: Cluster) -> tuple[Offsets, Offsets]:
        """Where each partition starts and ends."""
        facts = cluster.describe([self._topic]).get(self._topic)
        if facts is None:
            self._health.waiting("broker", f"the topic {self._topic!r} has been missing")
            raise missing(self._topic)
        if facts.id != (self._id or facts.id):
            raise EvalstreamError(
                f"Topic {self._topic!r} was deleted and made again. Restart to read the new one."
            )
        self._id = facts.id
        names = [(self._topic, number) for number in range(facts.partitions)]
        return cluster.first_offsets(names), cluster.end_offsets(names)


def _has_passed(reader: Reader, ends: Offsets) -> bool:
    return all(reader.positions[name] >= end for name, end in ends.items())
