"""Starting Apache Kafka: on Java, and through testcontainers with a mocked Docker engine."""

import socket
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock, create_autospec

import docker
import pytest
from testcontainers.core.config import testcontainers_config

from tests.support import kafka
from tests.support.kafka import KafkaUnavailable, free_port, launch
from tests.support.topics import wait_until


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_a_broker_dies_with_the_process_that_started_it(java_kafka, tmp_path, monkeypatch):
    java_kafka()  # Skips without Java.
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    port = free_port()
    program = f"""if True:
        import sys
        from tests.support.kafka import JavaKafka

        with JavaKafka(port={port}):
            print("up", flush=True)
            sys.stdin.read()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as parent:
        assert parent.stdout.readline() == b"up\n"
        assert listening(port)
        parent.kill()
    wait_until(lambda: not listening(port))


@pytest.fixture
def engine(monkeypatch):
    """Only the calls that would reach Docker are mocked. testcontainers and docker-py are real."""
    nowhere = f"tcp://127.0.0.1:{free_port()}"
    client = docker.DockerClient(base_url=nowhere, version="1.44")
    client.api = api = create_autospec(client.api)
    api._version = "1.44"
    api.headers = {}
    api.create_container.return_value = {"Id": "broker"}
    api.inspect_image.return_value = {"Id": "image"}
    api.inspect_container.return_value = {"Id": "broker", "State": {"Status": "running"}}
    monkeypatch.setenv("DOCKER_HOST", nowhere)
    monkeypatch.setattr(docker, "from_env", lambda **_: client)
    monkeypatch.setattr(testcontainers_config, "ryuk_disabled", True)
    return api


@pytest.fixture
def java(monkeypatch):
    java = Mock(return_value=nullcontext("the Java broker"))
    monkeypatch.setattr(kafka, "JavaKafka", java)
    return java


def test_the_container_listens_on_loopback_and_is_removed(engine, java, monkeypatch):
    serving = Mock(**{"list_topics.return_value": SimpleNamespace(brokers={0: None})})
    monkeypatch.setattr(kafka, "AdminClient", lambda _: serving)
    port = free_port()
    with pytest.raises(ZeroDivisionError), launch(port) as broker:
        assert broker.bootstrap_servers == f"127.0.0.1:{port}"
        engine.start.assert_called_once_with("broker")
        engine.remove_container.assert_not_called()
        raise ZeroDivisionError  # A test's own failure is no reason to try Java.
    created = engine.create_container.call_args.kwargs
    assert created["image"] == f"apache/kafka:{kafka.VERSION}"
    assert created["host_config"]["PortBindings"] == {
        "9092/tcp": [{"HostIp": "127.0.0.1", "HostPort": str(port)}]
    }
    assert f"HOST://127.0.0.1:{port}" in created["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    engine.remove_container.assert_called_once()
    java.assert_not_called()


def no_image(engine):
    engine.inspect_image.side_effect = docker.errors.ImageNotFound("no such image")
    engine.pull.side_effect = docker.errors.APIError("too many pulls")


def no_start(engine):
    engine.start.side_effect = docker.errors.APIError("port is already allocated")


def early_exit(engine):
    engine.inspect_container.return_value["State"]["Status"] = "exited"
    engine.logs.return_value = b"exec format error"


@pytest.mark.parametrize(
    ("fault", "why"),
    [(no_image, "too many pulls"), (no_start, "already allocated"), (early_exit, "format error")],
)
def test_java_takes_over_when_the_container_does_not_start(engine, java, capsys, fault, why):
    fault(engine)
    port = free_port()
    with launch(port) as broker:
        assert broker == "the Java broker"
        assert engine.remove_container.call_count == engine.create_container.call_count
    java.assert_called_once_with(port=port)
    assert why in capsys.readouterr().err


def test_both_reasons_are_given_when_neither_starts(engine, java):
    no_start(engine)
    java.side_effect = KafkaUnavailable("Java is not installed")
    with pytest.raises(KafkaUnavailable, match=r"already allocated.*Java is not"), launch():
        pass
