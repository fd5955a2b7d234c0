"""Making, filling and reading topics in tests. `broker` is anything with `bootstrap_servers`."""

import time
import uuid

from confluent_kafka import Producer

from evalstream.kafka.client.auth import producer_config
from evalstream.kafka.client.cluster import Cluster
from evalstream.kafka.client.reader import read_topics
from evalstream.kafka.settings import KafkaConfig


def unique(prefix="test"):
    return f"{prefix}-{uuid.uuid4().hex[:10]}"


def kafka_config(broker, **settings):
    """With a group of its own, and patience for a loaded machine."""
    defaults = {"group_id": unique("group"), "connect_timeout": 60, "partitions": 2}
    return KafkaConfig(bootstrap_servers=broker.bootstrap_servers, **defaults | settings)


def create_topic(broker, partitions=1, config=None, *, name=None):
    """A new topic's name. On the embedded broker it has 4 partitions whatever is asked."""
    name = name or unique()
    with Cluster(kafka_config(broker)) as cluster:
        cluster.ensure_topics([name], partitions=partitions, config=config)
    return name


def produce(broker, topic, messages, settings=None):
    """Send each message: bytes, text, or a dict of `Producer.produce`'s keywords."""
    failures = []
    producer = Producer(producer_config(kafka_config(broker)) | (settings or {}))
    producer.list_topics(topic, timeout=60)
    for message in messages:
        keywords = message if isinstance(message, dict) else {"value": message}
        while len(producer) >= 50_000:
            producer.poll(0.05)
        producer.produce(topic, on_delivery=lambda e, _: e and failures.append(e), **keywords)
    assert producer.flush(120) == 0
    assert not failures, failures[0]


def read_all(broker, *topics):
    """The KafkaRecords that the topics hold now."""
    return list(read_topics(kafka_config(broker), topics))


def wait_until(condition, timeout=60):
    """Call `condition` until it gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (outcome := condition()):
        assert time.monotonic() < deadline, f"still waiting after {timeout} s"
        time.sleep(0.05)
    return outcome
