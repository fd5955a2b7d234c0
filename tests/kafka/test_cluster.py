import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import Consumer, TopicPartition

from evalstream.errors import EvalstreamError
from evalstream.kafka.client.auth import consumer_config
from evalstream.kafka.client.cluster import Cluster
from evalstream.kafka.client.errors import persist
from evalstream.kafka.settings import KafkaConfig
from tests.support.topics import create_topic, kafka_config, produce, read_all, unique, wait_until


def test_missing_topics_are_created_and_existing_ones_are_left_alone(apache_kafka):
    old, new = create_topic(apache_kafka, partitions=1), unique()
    cluster = Cluster(kafka_config(apache_kafka, partitions=3))
    counts = cluster.ensure_topics([old, new], config={"max.message.bytes": "5000"})
    assert counts == {old: 1, new: 3}
    assert cluster.max_message_bytes(new) == 5000
    assert cluster.max_message_bytes(old) > 1_000_000


def test_workers_that_race_to_create_a_topic_agree_on_it(apache_kafka):
    topic, together = unique(), threading.Barrier(4)

    def ensure(partitions):
        cluster = Cluster(kafka_config(apache_kafka))
        together.wait()
        return cluster.ensure_topics([topic], partitions=partitions)[topic]

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(ensure, [1, 2, 3, 4]))) == 1


async def test_offsets_are_found_on_partitions_that_someone_else_added(apache_kafka):
    topic, kafka = create_topic(apache_kafka), kafka_config(apache_kafka)
    with Cluster(kafka) as ours, Cluster(kafka) as theirs:
        ours.end_offsets([(topic, 0)])
        theirs.add_partitions(topic, 2)
        ask = persist(lambda: asyncio.to_thread(ours.end_offsets, [(topic, 1)]))
        assert await asyncio.wait_for(ask, 60) == {(topic, 1): 0}


def test_a_topic_grows_once_however_often_it_is_asked(apache_kafka):
    topic, cluster = create_topic(apache_kafka), Cluster(kafka_config(apache_kafka))
    cluster.add_partitions(topic, 3)
    cluster.add_partitions(topic, 3)
    assert cluster.partition_count(topic) == 3


def test_deleting_passes_over_topics_that_are_not_there(apache_kafka):
    topic, cluster = (
        create_topic(apache_kafka),
        Cluster(kafka_config(apache_kafka, connect_timeout=3600)),
    )
    cluster.delete_topics([unique(), topic])
    wait_until(lambda: cluster.partition_count(topic) is None)


def test_without_create_topics_the_missing_one_is_named(apache_kafka):
    cluster, topic = Cluster(kafka_config(apache_kafka, create_topics=False)), unique()
    with pytest.raises(EvalstreamError, match=f"'{topic}' does not exist.*create_topics"):
        cluster.ensure_topics([topic])
    assert cluster.partition_count(topic) is None


@pytest.mark.parametrize(
    ("settings", "topic", "cause"),
    [({"replication_factor": 3}, "wide", "replication factor"), ({}, "a b", "Invalid topic")],
)
def test_a_topic_that_cannot_be_made_says_why(apache_kafka, settings, topic, cause):
    with pytest.raises(EvalstreamError, match=f"'{topic}'.*{cause}"):
        Cluster(kafka_config(apache_kafka, **settings)).ensure_topics([topic])


@pytest.mark.parametrize("create_topics", [True, False])
def test_the_embedded_broker_has_every_topic(embedded_broker, create_topics, capfd):
    cluster = Cluster(kafka_config(embedded_broker, create_topics=create_topics))
    assert cluster.ensure_topics(["a"]) == {"a": 4}
    assert cluster.max_message_bytes("a") is None
    cluster.require_topic_right("Write", "a")
    produce(embedded_broker, "a", [b"1", b"2"])
    assert cluster.lag("group", ["a"]) == 2
    assert sorted(record.value for record in read_all(embedded_broker, "a")) == [b"1", b"2"]
    assert embedded_broker.bootstrap_servers.startswith("127.0.0.1:")
    assert capfd.readouterr() == ("", "")


def test_lag_counts_from_the_commit_or_from_where_a_new_group_starts(apache_kafka):
    topic, kafka = create_topic(apache_kafka), kafka_config(apache_kafka)
    produce(apache_kafka, topic, [b"x"] * 5)
    assert Cluster(kafka).lag(kafka.group_id, [topic]) == 5
    assert Cluster(kafka_config(apache_kafka, start="latest")).lag(kafka.group_id, [topic]) == 0
    with Consumer(consumer_config(kafka)) as consumer:
        consumer.commit(offsets=[TopicPartition(topic, 0, 2)], asynchronous=False)
    assert Cluster(kafka).lag(kafka.group_id, [topic]) == 3


def test_lag_counts_a_partition_that_was_added_from_its_start(apache_kafka):
    topic, kafka = create_topic(apache_kafka, 2), kafka_config(apache_kafka, start="latest")
    produce(apache_kafka, topic, [{"value": b"x", "partition": 1}] * 5)
    with Consumer(consumer_config(kafka)) as consumer:
        consumer.commit(offsets=[TopicPartition(topic, 0, 0)], asynchronous=False)
    assert Cluster(kafka).lag(kafka.group_id, [topic]) == 5


@pytest.mark.parametrize(
    ("listens", "cause"), [(False, "Connection refused.*bootstrap_servers"), (True, "not answer")]
)
def test_an_unreachable_broker_gets_one_sentence_and_no_noise(listens, cause, capfd):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        address = f"127.0.0.1:{server.getsockname()[1]}"
        with pytest.raises(EvalstreamError, match=f"{address}.*{cause}"):
            Cluster(KafkaConfig(bootstrap_servers=address, connect_timeout=1))
    assert capfd.readouterr() == ("", "")
