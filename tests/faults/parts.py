"""What the scenarios share: config sections, admin requests, and metrics that misbehave."""

import asyncio
import ctypes
import re
import resource
import threading
import time
from contextlib import suppress

from aiokafka import AIOKafkaProducer
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from evalstream.kafka.client.cluster import Cluster
from evalstream.metrics.base import Metric
from evalstream.model.result import Score
from tests.support.topics import kafka_config, wait_until

SOON_MISSED = {"session_timeout": 3}
"""For a worker that is killed or frozen. On a loaded machine, it may be evicted at other times."""
NEVER_MISSED = {"session_timeout": 60}


def judged(judge, **options):
    """Config sections for one judge call a turn."""
    return {
        "judge": {"base_url": judge.url, "cache_size": 0, "timeout": 600, **options},
        "metrics": {"tone": {"type": "rubric", "criteria": "The answer is polite."}, "refusal": {}},
    }


def admin(broker):
    return AdminClient({"bootstrap.servers": broker.bootstrap_servers, "log_level": 0})


def configure_topic(broker, topic, name, value):
    """Change a setting, and wait until the broker reports it."""
    client = admin(broker)
    change = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", topic, incremental_configs=[change])
    client.incremental_alter_configs([resource])[resource].result()
    wait_until(lambda: client.describe_configs([resource])[resource].result()[name].value == value)


class NotUtf8(str):
    """A header's name, as a client in another language may send it."""

    def encode(self, *_):
        return b"\xff"


async def send_unchecked(broker, topic, value, *, headers=(), timestamp_ms=None):
    """To partition 0. librdkafka would mend a header's name, and stamp a record with no time."""
    async with AIOKafkaProducer(bootstrap_servers=broker.bootstrap_servers) as producer:
        batch = producer.create_batch()
        # The compiled builder checks its input too.
        batch._builder = _DefaultRecordBatchBuilderPy(2, 0, 0, -1, -1, -1, 2**20)
        batch.append(key=None, value=value, timestamp=timestamp_ms, headers=headers)
        await (await producer.send_batch(batch, topic, partition=0))


def add_partitions(pipeline, total):
    with Cluster(pipeline.config.kafka) as cluster:
        cluster.add_partitions(pipeline.batches, total)


def recreate(broker, topic, partitions=1):
    with Cluster(kafka_config(broker)) as cluster:
        cluster.delete_topics([topic])
        wait_until(lambda: cluster.partition_count(topic) is None)
        cluster.create_topic(topic, partitions)


def partitions_held(worker):
    """By what it serves, and none while it isn't ready."""
    if worker.get("/readyz")[0] != 200:
        return 0
    return len(re.findall(r"^evalstream_consumer_lag\{", worker.get("/metrics")[1], re.MULTILINE))


def wait_until_shared(workers, partitions):
    def shared():
        time.sleep(0.3)
        assert all(worker.process.poll() is None for worker in workers), "a worker has ended"
        held = [partitions_held(worker) for worker in workers]
        return sum(held) == partitions and max(held) - min(held) <= 1

    wait_until(shared, 120)


class Misbehaving(Metric):
    """Does what the answer says."""

    async def score(self, turn):
        if turn.assistant == "block the loop":
            time.sleep(3600)
        elif turn.assistant == "hold the GIL":
            10 ** (10**9)
        elif turn.assistant == "crash":
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            ctypes.string_at(0)
        elif turn.assistant == "block a thread":
            await asyncio.to_thread(threading.Event().wait)
        elif turn.assistant == "ignore one cancellation":
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(3600)
            await asyncio.sleep(2.5)
        while turn.assistant == "ignore every cancellation":
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(3600)
        return Score.ok(1)


class WithNoDeadline(Misbehaving):
    timeout = None
