"""A real Prometheus and Alertmanager on loopback, with the generated rules sped up."""

import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
import yaml

from deploy.monitoring.rule_files import prometheus_alerts, prometheus_recordings
from tests.support.kafka import free_port
from tests.support.programs import program
from tests.support.topics import wait_until

SHIPPED = Path(__file__).parents[2] / "deploy/alertmanager"


class Prometheus:
    def __init__(self, client):
        self._client = client

    def get(self, path, **parameters):
        reply = self._client.get(f"/api/v1/{path}", params=parameters).json()
        assert reply["status"] == "success", (parameters, reply)
        return reply["data"]

    def query(self, expr):
        return self.get("query", query=expr)["result"]


@contextmanager
def alertmanager(folder, slack_url, webhook_url=None):
    """Gives a client of an Alertmanager with the shipped config, but for its waits."""
    config = yaml.safe_load((SHIPPED / "alertmanager.yml").read_text())
    config["route"] |= {"group_wait": "0s", "group_interval": "1s"}
    if webhook_url:
        config["receivers"][0]["webhook_configs"] = [{"url": webhook_url}]
    _write(folder, {"alertmanager.yml": config})
    shutil.copy(SHIPPED / "evalstream.tmpl", folder)
    (folder / "slack-url").write_text(f"{slack_url}\n")
    options = ["--config.file=alertmanager.yml", "--storage.path=alertmanager"]
    names = ["prometheus-alertmanager", "alertmanager"]
    with _server(folder, names, *options, "--cluster.listen-address=") as (_, client):
        yield client


@contextmanager
def monitoring(folder, settings, ports, slack_url, webhook_url):
    """Gives the Prometheus, once it scrapes the worker and evaluates the rules."""
    with alertmanager(folder, slack_url, webhook_url) as receiver:
        targets = [receiver.base_url.netloc.decode()]
        config = {
            "global": {"scrape_interval": settings.time(30)},
            "rule_files": ["*.rules.yml"],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": targets}]}]},
            "scrape_configs": [
                {
                    # As when pods are scraped by annotation: not the job that the rules name.
                    "job_name": "kubernetes-pods",
                    "static_configs": [{"targets": [f"127.0.0.1:{port}" for port in ports]}],
                }
            ],
        }
        _write(folder, {"prometheus.yml": config})
        options = ["--config.file=prometheus.yml", "--storage.tsdb.path=prometheus"]
        options += ["--rules.alert.resend-delay=5s"]
        with _server(folder, ["prometheus"], *options) as (process, client):
            api = Prometheus(client)
            # The first scrape takes seconds, which sped-up rules would take for a dead worker.
            wait_until(lambda: api.query("evalstream_ready == 1"))
            rules = {"recording": prometheus_recordings, "alerting": prometheus_alerts}
            _write(folder, {f"{name}.rules.yml": make(settings) for name, make in rules.items()})
            process.send_signal(signal.SIGHUP)
            wait_until(lambda: api.get("rules")["groups"])
            yield api


@contextmanager
def _server(folder, names, *options):
    """Gives the process and a client, once it is ready."""
    address, log = f"127.0.0.1:{free_port()}", folder / f"{names[0]}.log"
    command = [program(*names), *options, f"--web.listen-address={address}"]
    with (
        open(log, "wb") as errors,
        subprocess.Popen(command, cwd=folder, stderr=errors) as process,
        httpx.Client(base_url=f"http://{address}", timeout=60, trust_env=False) as client,
    ):

        def ready():
            assert process.poll() is None, log.read_text()
            try:
                return client.get("/-/ready").is_success
            except httpx.TransportError:
                return False

        try:
            wait_until(ready)
            yield process, client
        finally:
            process.kill()


def _write(folder, files):
    for name, document in files.items():
        (folder / name).write_text(yaml.safe_dump(document))
