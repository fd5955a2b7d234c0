"""Apache Kafka on loopback, for tests and benchmarks.

`python -m tests.support.kafka [--port 9092]` runs one broker until Ctrl-C.
"""

import argparse
import base64
import contextlib
import fcntl
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

VERSION = "4.1.1"
START_TIMEOUT = 180

PROPERTIES = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "offsets.topic.num.partitions": 2,
    "transaction.state.log.num.partitions": 1,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "log.index.size.max.bytes": 1 << 20,
    "num.network.threads": 2,
    "num.io.threads": 4,
    # A killed broker may come back only when its old session has ended.
    "broker.session.timeout.ms": 6000,
    "broker.heartbeat.interval.ms": 500,
}

_JVM = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]
# The shell becomes java. Its watcher kills it if our end of the pipe closes without a word.
_DIE_WITH_PARENT = ["sh", "-c", 'exec 3<&0; (read _ <&3 || kill -9 $$) & exec "$@"', "sh"]
_POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>evalstream</groupId><artifactId>test-broker</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId>
      <version>{VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
    </dependency>
  </dependencies>
</project>"""


class KafkaUnavailable(Exception):
    """This machine lacks what it takes to run Apache Kafka."""


@contextlib.contextmanager
def launch(port=None):
    """One broker with `bootstrap_servers`: in Docker if its container starts, else on Java."""
    with contextlib.ExitStack() as stack:
        broker, why_not = None, "no Docker engine answers"
        if _docker_answers():
            try:
                broker = stack.enter_context(DockerKafka(port))
            except (
                Exception
            ) as error:  # Docker, its registry and testcontainers each have their own.
                why_not = f"Kafka's container did not start ({error})"
                print(f"Trying Java, because {why_not}.", file=sys.stderr)
        try:
            broker = broker or stack.enter_context(JavaKafka(port=port))
        except KafkaUnavailable as error:
            raise KafkaUnavailable(f"{why_not}, and {error}") from None
        yield broker


def free_port():
    """Below the ephemeral range, so that no connection takes it while its broker is down."""
    while True:
        port = random.SystemRandom().randrange(15_000, 32_000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def java_command(*arguments):
    """A `java` command line with Kafka's jars on its class path."""
    return ["java", *_JVM, "-cp", class_path(), *map(str, arguments)]


def class_path():
    """Kafka's jars, and the folder in KAFKA_PLUGINS, which may hold a policy for the broker."""
    return os.pathsep.join(filter(None, [f"{_jars()}/*", os.environ.get("KAFKA_PLUGINS")]))


def _jars():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "evalstream"
    jars = cache / f"kafka-{VERSION}"
    if not shutil.which("java") or not (jars.exists() or shutil.which("mvn")):
        raise KafkaUnavailable("Java 17 and Maven are not both installed")
    cache.mkdir(parents=True, exist_ok=True)
    with open(cache / "download.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not jars.exists():
            print(f"Fetching Apache Kafka {VERSION} with Maven into {jars}", file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=cache) as work:
                Path(work, "pom.xml").write_text(_POM)
                goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
                _run(["mvn", "-B", "-q", goal, "-DoutputDirectory=jars"], cwd=work)
                Path(work, "jars").rename(jars)
    return jars


def _run(command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{(done.stdout + done.stderr)[-3000:]}")


def _replication(brokers):
    copies = min(brokers, 3)
    return {
        "default.replication.factor": copies,
        "offsets.topic.replication.factor": copies,
        "transaction.state.log.replication.factor": copies,
        "min.insync.replicas": max(1, copies - 1),
        "transaction.state.log.min.isr": max(1, copies - 1),
    }


def _wait_until_serving(address, node, check_alive=lambda: None):
    """Wait until the broker at `address` lists itself, which it does once it is unfenced."""
    settings = {"bootstrap.servers": address, "log_level": 0, "reconnect.backoff.max.ms": 200}
    admin = AdminClient(settings)
    deadline = time.monotonic() + START_TIMEOUT
    while time.monotonic() < deadline:
        check_alive()
        with contextlib.suppress(KafkaException):
            if node in admin.list_topics(timeout=1).brokers:
                return
        time.sleep(0.1)
    raise TimeoutError(f"Kafka did not start on {address} in {START_TIMEOUT} s")


class JavaKafka:
    """A KRaft cluster of `brokers` JVMs, numbered from 0. Data outlives `stop` and `kill`.

    `properties` are added to each broker's. `listeners` maps the names of further listeners to
    their security protocols; `address(name)` says where one is. `format_options` go to
    `kafka-storage format`.
    """

    def __init__(
        self,
        brokers=1,
        *,
        host="127.0.0.1",
        port=None,
        properties=(),
        listeners=(),
        format_options=(),
    ):
        _jars()
        self._host = host
        self.nodes = range(brokers)
        self._protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **dict(listeners)}
        self._properties = PROPERTIES | _replication(brokers) | dict(properties)
        self._format_options = format_options
        self._ports = {}
        for listener in ((node, name) for node in self.nodes for name in self._protocols):
            while (chosen := free_port()) in self._ports.values():
                pass
            self._ports[listener] = port if port and listener == (0, "PLAINTEXT") else chosen
        self._running = {}
        self.bootstrap_servers = ",".join(self.address(node=node) for node in self.nodes)

    def address(self, listener="PLAINTEXT", node=0):
        return f"{self._host}:{self._ports[node, listener]}"

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="evalstream-kafka-"))
        try:
            self._format()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info):
        self.kill()
        shutil.rmtree(self.folder)

    def start(self, node=None, *, wait=True):
        """Start one broker, or all that are down, and wait until they serve."""
        nodes = [each for each in self._chosen(node) if each not in self._running]
        for each in nodes:
            quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
            command = java_command(quiet, "kafka.Kafka", self.folder / f"{each}.properties")
            with open(self.folder / f"{each}.log", "ab") as log:
                self._running[each] = subprocess.Popen(
                    _DIE_WITH_PARENT + command,
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        for each in nodes if wait else ():
            _wait_until_serving(self.address(node=each), each, self._check_alive)

    def stop(self, node=None):
        """Shut one broker, or all, down cleanly."""
        self._end(node, signal.SIGTERM)

    def kill(self, node=None):
        self._end(node, signal.SIGKILL)

    def log(self, node=0):
        return (self.folder / f"{node}.log").read_text(errors="replace")

    def _chosen(self, node):
        return self.nodes if node is None else [node]

    def _end(self, node, signal_number):
        ending = [self._running.pop(each) for each in self._chosen(node) if each in self._running]
        for process in ending:
            process.send_signal(signal_number)
        for process in ending:
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:  # A clean stop waits for a quorum that may be gone.
                process.kill()
            process.communicate(b"\n")

    def _check_alive(self):
        for node, process in self._running.items():
            if process.poll() is not None:
                raise RuntimeError(f"Kafka exited at start:\n{self.log(node)[-3000:]}")

    def _format(self):
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        voters = ",".join(f"{node}@{self.address('CONTROLLER', node)}" for node in self.nodes)
        protocols = ",".join(f"{name}:{protocol}" for name, protocol in self._protocols.items())
        for node in self.nodes:
            listeners = ",".join(f"{name}://{self.address(name, node)}" for name in self._protocols)
            properties = self._properties | {
                "node.id": node,
                "log.dirs": self.folder / f"{node}.data",
                "listeners": listeners,
                "advertised.listeners": listeners,
                "listener.security.protocol.map": protocols,
                "controller.quorum.voters": voters,
            }
            path = self.folder / f"{node}.properties"
            path.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
            options = [f"--cluster-id={cluster_id}", "--config", path, *self._format_options]
            _run(java_command("kafka.tools.StorageTool", "format", *options))


class DockerKafka:
    """One broker from the Apache Kafka image, through testcontainers."""

    def __init__(self, port=None):
        self._port = port or free_port()
        self.bootstrap_servers = f"127.0.0.1:{self._port}"

    def __enter__(self):
        from testcontainers.core.container import DockerContainer

        properties = PROPERTIES | _replication(1)
        properties |= {
            "node.id": 0,
            "listeners": "PLAINTEXT://localhost:9091,HOST://:9092,CONTROLLER://localhost:9093",
            "advertised.listeners": f"PLAINTEXT://localhost:9091,HOST://{self.bootstrap_servers}",
            "listener.security.protocol.map": (
                "PLAINTEXT:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT"
            ),
            "controller.quorum.voters": "0@localhost:9093",
        }
        self._container = DockerContainer(f"apache/kafka:{VERSION}")
        # `with_bind_ports` takes only a port, which Docker would open on every interface.
        self._container.ports["9092/tcp"] = ("127.0.0.1", self._port)
        for key, value in properties.items():
            self._container.with_env("KAFKA_" + key.upper().replace(".", "_"), str(value))
        try:
            self._container.start()
            _wait_until_serving(self.bootstrap_servers, 0, self._check_alive)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info):
        self._container.stop()

    def _check_alive(self):
        container = self._container.get_wrapped_container()
        container.reload()
        if container.status in ("exited", "dead"):
            log = container.logs().decode(errors="replace")
            raise RuntimeError(f"Kafka exited at start:\n{log[-3000:]}")


def _docker_answers():
    if not (os.environ.get("DOCKER_HOST") or Path("/var/run/docker.sock").exists()):
        return False
    import docker

    try:
        with contextlib.closing(docker.from_env(timeout=5)) as client:
            return client.ping()
    except (docker.errors.DockerException, OSError):
        return False


def main():
    parser = argparse.ArgumentParser(description="Run Apache Kafka on loopback until Ctrl-C.")
    parser.add_argument("--port", type=int, default=9092)
    port = parser.parse_args().port
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        # Otherwise another broker on the port would answer for ours.
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError) as error:
        sys.exit(f"Can't listen on port {port}: {error}. Choose another with --port.")
    try:
        with launch(port) as kafka:
            print(f"Apache Kafka {VERSION} is on {kafka.bootstrap_servers}.", flush=True)
            print("Ctrl-C stops it and deletes its data.", flush=True)
            signal.pause()
    except KafkaUnavailable as error:
        sys.exit(f"Can't run Apache Kafka: {error}.")
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
