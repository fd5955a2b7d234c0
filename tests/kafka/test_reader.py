import threading
import time
from contextlib import closing
from datetime import UTC, datetime

import pytest
from confluent_kafka import Producer

from evalstream.errors import EvalstreamError
from evalstream.kafka.client import reader
from evalstream.kafka.client.auth import producer_config
from evalstream.kafka.client.cluster import Cluster
from evalstream.kafka.client.embedded import EmbeddedBroker
from evalstream.kafka.client.reader import read_topics
from evalstream.kafka.client.record import KafkaRecord
from tests.support.topics import create_topic, kafka_config, produce, read_all, unique

NOW = int(time.time())


@pytest.fixture(params=["apache_kafka", "embedded_broker"])
def broker(request):
    return request.getfixturevalue(request.param)


def values(records):
    return [record.value for record in records]


def test_records_come_whole_and_nothing_is_committed(broker):
    topic, kafka = create_topic(broker), kafka_config(broker)
    headers = [("a", b"1"), ("empty", None)]
    tombstone = {"key": b"k", "headers": headers, "timestamp": NOW * 1000 + 500, "partition": 0}
    produce(broker, topic, [tombstone])
    assert list(read_topics(kafka, [topic])) == [
        KafkaRecord(topic, 0, 0, b"k", None, [("a", b"1"), ("empty", b"")], NOW * 1000 + 500)
    ]
    assert Cluster(kafka).committed(kafka.group_id, [(topic, 0)]) == {}


def test_it_ends_where_the_topic_ended_at_the_call(broker):
    topic = create_topic(broker)
    assert read_all(broker, topic) == []
    produce(broker, topic, [b"before"])
    records = read_topics(kafka_config(broker), [topic])
    produce(broker, topic, [b"after"])
    assert values(records) == [b"before"]


def test_a_time_range_holds_though_times_are_out_of_order(broker):
    topic = create_topic(broker)
    times = [1, 5, 2, 9, 4, 8]
    sent = [{"value": str(t), "timestamp": (NOW + t) * 1000, "partition": 0} for t in times]
    produce(broker, topic, sent)

    def between(since, until):
        since, until = (datetime.fromtimestamp(NOW + t, UTC) for t in (since, until))
        return values(read_topics(kafka_config(broker), [topic], since=since, until=until))

    assert between(4, 8) == [b"5", b"4"]
    assert between(10, 20) == []


def test_it_can_start_near_the_end_or_at_given_offsets(broker):
    topic, kafka = create_topic(broker), kafka_config(broker)
    produce(broker, topic, [{"value": str(n), "partition": 0} for n in range(4)])
    assert values(read_topics(kafka, [topic], last=2)) == [b"2", b"3"]
    assert len(values(read_topics(kafka, [topic], last=99))) == 4
    assert values(read_topics(kafka, [topic], only={(topic, 0): 3})) == [b"3"]


def test_aborted_and_open_transactions_are_not_read_and_do_not_hold_it_up(apache_kafka):
    topic = create_topic(apache_kafka)
    settings = producer_config(kafka_config(apache_kafka)) | {"transactional.id": unique()}
    producer = Producer(settings)
    producer.init_transactions(60)
    endings = [producer.commit_transaction, producer.abort_transaction, producer.flush]
    for value, end in zip([b"committed", b"aborted", b"open"], endings, strict=True):
        producer.begin_transaction()
        producer.produce(topic, value)
        producer.flush(60)
        end(60)
    assert values(read_all(apache_kafka, topic)) == [b"committed"]
    producer.abort_transaction(60)


def test_a_follower_sees_new_records_and_partitions_until_stopped(apache_kafka, monkeypatch):
    monkeypatch.setattr(reader, "_REFRESH_SECONDS", 0.2)
    topic, kafka, stop = create_topic(apache_kafka), kafka_config(apache_kafka), threading.Event()
    produce(apache_kafka, topic, [b"old"])
    records = read_topics(kafka, [topic], last=0, follow=True, stop=stop)
    produce(apache_kafka, topic, [b"new"])
    assert next(records).value == b"new"

    Cluster(kafka).add_partitions(topic, 2)
    produce(apache_kafka, topic, [{"value": b"added", "partition": 1}])
    assert next(records).value == b"added"

    threading.Timer(0.1, stop.set).start()
    assert list(records) == []


def test_a_follower_says_so_when_the_broker_is_gone(monkeypatch):
    monkeypatch.setattr(reader, "_REFRESH_SECONDS", 0.2)
    with EmbeddedBroker() as broker:
        records = read_topics(kafka_config(broker, connect_timeout=2), ["t"], follow=True)
    with pytest.raises(EvalstreamError, match=f"Can't reach Kafka at {broker.bootstrap_servers}"):
        next(records)


def test_a_missing_topic_is_named(apache_kafka):
    with pytest.raises(EvalstreamError, match="'absent' does not exist"):
        read_topics(kafka_config(apache_kafka), ["absent"])


def test_a_reader_takes_in_little_of_a_backlog_that_compresses_well(apache_kafka):
    topic = create_topic(apache_kafka)
    produce(apache_kafka, topic, [b"a" * 20_000] * 3000, {"compression.type": "zstd"})
    with closing(reader.Reader(kafka_config(apache_kafka))) as reading:
        reading.assign({(topic, 0): 0})
        while reading.positions[topic, 0] < 3000:
            reading.read(50, wait=1)
            assert sum(each.size for each in reading._ahead.values()) < 3 * reader._AHEAD_BYTES


def test_levelled_reads_are_even_though_the_batches_are_not_and_skip_nothing(apache_kafka):
    topic, count = create_topic(apache_kafka, partitions=3), 2500
    ends = {(topic, number): count for number in range(3)}
    for number, batch in enumerate([900, 300, 40]):
        sent = [{"value": b"a" * 1000, "partition": number}] * count
        produce(apache_kafka, topic, sent, {"batch.num.messages": batch, "linger.ms": 200})
    offsets = {name: [] for name in ends}
    with closing(reader.Reader(kafka_config(apache_kafka))) as reading:
        reading.assign(dict.fromkeys(ends, 0))
        while reading.positions != ends:
            reading.level(ends, wait=60)
            for name, fetch in reading.read().items():
                offsets[name] += [record.offset for record in fetch.records]
            assert len(set(map(len, offsets.values()))) == 1
    assert all(each == list(range(count)) for each in offsets.values())


def test_levelling_gives_up_on_a_silent_partition_once_its_room_is_full(apache_kafka):
    topic = create_topic(apache_kafka, partitions=2)
    produce(apache_kafka, topic, [{"value": b"a" * 5000, "partition": 0}] * 3000)
    with closing(reader.Reader(kafka_config(apache_kafka))) as reading:
        reading.assign({(topic, 0): 0, (topic, 1): 0})
        reading.level({(topic, 0): 3000, (topic, 1): 10}, wait=600)
        assert reading._ahead[topic, 0].size < 1.1 * reader._LEVELLING_BYTES
        offsets = []
        while reading.positions[topic, 0] < 3000:
            offsets += [r.offset for fetch in reading.read(wait=1).values() for r in fetch.records]
    assert offsets == list(range(3000))
