"""A broker inside this process, for the demo and for tests."""

from typing import Self

from confluent_kafka import Producer

from evalstream.errors import EvalstreamError

CLUSTER_ID_PREFIX = "mockCluster"


class EmbeddedBroker:
    """librdkafka's mock cluster, which speaks the Kafka protocol on a free loopback port.

    A topic appears on first use, with 4 partitions. Each keeps its last 5 MB or so, in memory.
    """

    bootstrap_servers: str

    def __enter__(self) -> Self:
        # The cluster lives as long as the client that asked for it.
        self._owner = Producer({"test.mock.num.brokers": 1, "log_level": 0})
        brokers = self._owner.list_topics(timeout=30).brokers.values()
        if not brokers:
            raise EvalstreamError("The embedded broker did not start.")
        self.bootstrap_servers = ",".join(f"{broker.host}:{broker.port}" for broker in brokers)
        return self

    def __exit__(self, *exc_info: object) -> None:
        del self._owner
