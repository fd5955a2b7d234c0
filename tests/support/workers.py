"""A real `evalstream worker` process, with topics and a group of its own."""

import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from evalstream.config import load_config
from evalstream.kafka.client.cluster import Cluster
from evalstream.model.result import Result
from evalstream.worker.topics import prepare_topics
from tests.support.kafka import free_port
from tests.support.topics import produce, read_all, unique, wait_until

ROOT = Path(__file__).parents[2]
# Each question to the broker opens a connection, and would starve the worker if asked at once.
_PAUSE = 0.25


class Pipeline:
    """A config and its topics. `sections` are laid over the config, `batches` over that input."""

    def __init__(self, broker, folder, *, batches=None, **sections):
        self.broker, self.folder, self.workers = broker, Path(folder), []
        name = unique()
        self.group = name
        self.batches, self.sessions = f"{name}.batches", f"{name}.sessions"
        self.outputs = {key: f"{name}.{key}" for key in ("results", "dead_letters", "retries")}
        self.settings = {
            "kafka": {
                "bootstrap_servers": broker.bootstrap_servers,
                "group_id": name,
                "partitions": 2,
                "session_timeout": 6,
                "connect_timeout": 60,
            },
            "inputs": [
                {"topic": self.batches, "level": "stream_batches", **(batches or {})},
                {"topic": self.sessions, "level": "stream_sessions"},
            ],
            "outputs": dict(self.outputs),
        }
        self.path = self.folder / f"{name}.yaml"
        self.configure(**sections)

    def configure(self, **sections):
        for key, value in sections.items():
            merge = key in ("kafka", "outputs")
            self.settings[key] = self.settings[key] | value if merge else value
        self.path.write_text(yaml.safe_dump(self.settings))
        self.config = load_config(self.path, {})

    def __enter__(self):
        prepare_topics(self.config)
        return self

    def __exit__(self, *exc_info):
        for worker in self.workers:
            worker.kill()
            if exc_info[0] is not None:
                print(worker.log(), file=sys.stderr)

    def start(self, *, ready=True, command=("-m", "evalstream"), arguments=("worker",), host=None):
        """`host` is one of tests/faults/network.py, in place of this machine."""
        log = self.folder / f"{self.group}-{len(self.workers)}.log"
        worker = Worker(self.path, log, command, arguments, host)
        self.workers.append(worker)
        if ready:
            worker.wait_ready()
        return worker

    def follow(self, *arguments, ready=True):
        """`replay --follow`, which is watched and ended as a worker is."""
        return self.start(ready=ready, arguments=("replay", "--follow", *map(str, arguments)))

    def send(self, messages, topic=None):
        """Each message is a dict, keyed by its session, or raw bytes."""
        produce(self.broker, topic or self.batches, map(_record, messages))

    def results(self):
        records = read_all(self.broker, self.outputs["results"])
        return [Result.model_validate_json(record.value) for record in records]

    def dead_letters(self):
        return read_all(self.broker, self.outputs["dead_letters"])

    def retries(self):
        return read_all(self.broker, self.outputs["retries"])

    def wait_for_results(self, count, timeout=120):
        """All results, once there are `count` distinct ones."""

        def enough():
            results = self.results()
            if len({result.id for result in results}) >= count:
                return results
            return time.sleep(_PAUSE)

        return wait_until(enough, timeout)

    def lag(self):
        with Cluster(self.config.kafka) as cluster:
            return cluster.lag(self.group, [self.batches, self.sessions])

    def wait_for_commit(self, timeout=120):
        with Cluster(self.config.kafka) as cluster:
            topics = [self.batches, self.sessions]
            wait_until(lambda: cluster.lag(self.group, topics) == 0 or time.sleep(_PAUSE), timeout)


class Worker:
    def __init__(self, config, log, command, arguments=("worker",), host=None):
        self.port, self._log, self.host = free_port(), log, host
        self._address, enter = (host.address, host.enter) if host else ("127.0.0.1", ())
        environment = os.environ | {
            "EVALSTREAM_HTTP__HOST": self._address,
            "EVALSTREAM_HTTP__PORT": str(self.port),
            "PYTHONPATH": str(ROOT),
        }
        with open(log, "wb") as output:
            self.process = subprocess.Popen(
                [*enter, sys.executable, *command, *arguments, "-c", str(config)],
                env=environment,
                stdout=output,
                stderr=output,
            )

    def get(self, path):
        """The status and the text; status 0 when nothing listens."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://{self._address}:{self.port}{path}", timeout=30) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read().decode()
        except OSError:
            return 0, ""

    def wait_ready(self, timeout=120):
        def ready():
            assert self.process.poll() is None, self.log()
            return self.get("/readyz")[0] == 200

        wait_until(ready, timeout)

    def metric(self, name, **labels):
        """The sum of the samples of `evalstream_<name>` with these labels; None if none has."""
        values = [
            sample.value
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
            if sample.name == f"evalstream_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def memory(self):
        """Resident bytes."""
        sizes = subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.process.pid)])
        return int(sizes) * 1024

    def stop(self, timeout=90):
        """SIGTERM. Gives the exit code."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(timeout)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def log(self):
        return self._log.read_text()


def turn(qa_id, session=None, response="It ships on Monday.", **fields):
    """A flat message."""
    message = {"id": str(qa_id), "query": f"Question {qa_id}?", "response": response, **fields}
    return message if session is None else message | {"session_id": str(session)}


def _record(message):
    if not isinstance(message, dict):
        return {"value": message}
    session = message.get("metadata", message).get("session_id")
    return {"key": session, "value": json.dumps(message)}
