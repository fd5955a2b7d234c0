import gc
import json
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from evalstream.errors import ConfigError
from evalstream.kafka.publisher import Publisher
from evalstream.kafka.send_buffer import PublisherStats
from evalstream.model.conversation import Batch, Dataset
from tests.support.kafka import java_command
from tests.support.topics import create_topic, read_all, wait_until

TURN = {"id": "q1", "session_id": "s1", "query": "Hi?", "response": "Hello."}


@pytest.fixture
def nowhere():
    """An address of ours that refuses connections."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"


def test_turns_and_sessions_go_to_their_topics_keyed_by_session(apache_kafka):
    turns, sessions = create_topic(apache_kafka), create_topic(apache_kafka)
    session = Dataset(session_id="s9", assistant_id="a", conversation=[Batch(qa_id="1", query="?")])
    servers = apache_kafka.bootstrap_servers
    with Publisher(servers, topic=turns, sessions_topic=sessions) as publisher:
        assert publisher.send(TURN)
        publisher.send({"conversationId": 7, "query": "?", "at": datetime(2027, 1, 4, tzinfo=UTC)})
        publisher.send({"metadata": {"session_id": "é"}, "batch": {"query": "half \ud83d"}})
        publisher.send({"query": "?"})
        publisher.send({"mine": {"chat": "c3"}}, key="c3")
        publisher.send(session)
        assert publisher.flush(60)
    assert publisher.stats == PublisherStats(confirmed=6, pending=0, dropped={})
    records = read_all(apache_kafka, turns)
    assert [record.key for record in records] == [b"s1", b"7", "é".encode(), None, b"c3"]
    assert json.loads(records[0].value) == TURN
    (record,) = read_all(apache_kafka, sessions)
    assert (record.key, Dataset.model_validate_json(record.value)) == (b"s9", session)


async def test_it_serves_async_code_too(embedded_broker):
    async with Publisher(embedded_broker.bootstrap_servers) as publisher:
        publisher.send(TURN)
        assert await publisher.aflush(60)
    assert publisher.stats.confirmed == 1


def test_a_session_goes_to_the_partition_that_java_gives_it(apache_kafka, java_kafka, tmp_path):
    java_kafka()  # Skips without Java.
    sessions = [f"s{n}" for n in range(100)] + ["é", "会话-7", "🙂" * 9, "x" * 300]
    topic = create_topic(apache_kafka, partitions=7)
    (tmp_path / "keys").write_text("\n".join(sessions), encoding="utf-8")
    (tmp_path / "Send.java").write_text("""
        import java.nio.file.*;
        import java.util.Map;
        import org.apache.kafka.clients.producer.*;
        import org.apache.kafka.common.serialization.StringSerializer;

        class Send {
            public static void main(String[] args) throws Exception {
                var text = new StringSerializer();
                Map<String, Object> config = Map.of("bootstrap.servers", args[0]);
                try (var producer = new KafkaProducer<>(config, text, text)) {
                    for (var key : Files.readAllLines(Path.of(args[2])))
                        producer.send(new ProducerRecord<>(args[1], key, "java"));
                }
            }
        }""")
    servers = apache_kafka.bootstrap_servers
    command = java_command(tmp_path / "Send.java", servers, topic, tmp_path / "keys")
    subprocess.run(command, check=True, capture_output=True)
    with Publisher(servers, topic=topic) as publisher:
        for session in sessions:
            publisher.send(TURN | {"session_id": session})
        assert publisher.flush(60)

    records = read_all(apache_kafka, topic)
    java = {record.key: record.partition for record in records if record.value == b"java"}
    ours = {record.key: record.partition for record in records if record.value != b"java"}
    assert ours == java
    assert (len(java), len(set(java.values()))) == (len(sessions), 7)


def test_without_a_broker_the_buffer_is_bounded_and_every_message_is_counted(nowhere, caplog):
    publisher = Publisher(nowhere, buffer_bytes=20_000)
    with ThreadPoolExecutor(4) as pool:
        taken = sum(pool.map(publisher.send, [TURN] * 1000))
    assert 0 < taken < 20_000 / len(json.dumps(TURN))
    assert publisher.stats == PublisherStats(0, taken, {"buffer_full": 1000 - taken})
    assert not publisher.flush(0.01)
    wait_until(lambda: f"Can't reach Kafka at {nowhere}" in caplog.text)
    publisher.close(0)
    assert not publisher.send(TURN)
    assert publisher.stats == PublisherStats(
        0, 0, {"buffer_full": 1000 - taken, "closed": taken + 1}
    )
    assert len(caplog.records) <= 4


def test_a_message_that_waits_too_long_is_dropped_and_frees_its_room(nowhere):
    with Publisher(nowhere, delivery_timeout=0.2, buffer_bytes=1000) as publisher:
        assert publisher.send(TURN)
        assert publisher.flush(60)
        assert publisher.stats.dropped == {"timeout": 1}
        assert publisher.send(TURN)


def test_what_cannot_be_sent_is_counted_and_never_raised(embedded_broker):
    class Unprintable:
        def __str__(self):
            raise RuntimeError

    loop = {}
    loop["self"] = loop
    with Publisher(embedded_broker.bootstrap_servers) as publisher:
        for message in (None, 5, "text", loop, {"query": Unprintable()}):
            assert not publisher.send(message)
        publisher.send({"query": "x" * 2_000_000})
        publisher.send(TURN)
        assert publisher.flush(60)
    assert publisher.stats == PublisherStats(1, 0, {"invalid": 5, "too_large": 1})


def test_a_wrong_setting_is_raised_when_it_is_made(nowhere):
    with pytest.raises(ConfigError, match="sasl: PLAIN needs username"):
        Publisher(nowhere, sasl={"password": "x"})
    with pytest.raises(ConfigError, match="buffer_bytes"):
        Publisher(nowhere, buffer_bytes=0)


def test_a_forgotten_publisher_delivers_and_ends_its_thread(embedded_broker):
    before = set(threading.enumerate())
    Publisher(embedded_broker.bootstrap_servers, topic="t").send(TURN)
    gc.collect()
    wait_until(lambda: set(threading.enumerate()) <= before)
    assert len(read_all(embedded_broker, "t")) == 1


def test_it_survives_a_fork_flushes_at_exit_and_needs_no_faust(embedded_broker):
    program = """if True:
        import os, sys
        from evalstream.kafka.publisher import Publisher

        assert not {"faust", "aiokafka"} & set(sys.modules)
        publisher = Publisher(sys.argv[1], topic="t")
        publisher.send({"session_id": "before"})
        publisher.flush(60)
        child = os.fork()
        publisher.send({"session_id": "parent" if child else "child"})
        if child:
            assert os.wait()[1] == 0
    """
    command = [sys.executable, "-c", program, embedded_broker.bootstrap_servers]
    subprocess.run(command, check=True, timeout=60)
    keys = sorted(record.key for record in read_all(embedded_broker, "t"))
    assert keys == [b"before", b"child", b"parent"]
