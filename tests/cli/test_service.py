"""How the commands that keep running end, and what they log."""

import asyncio
import json
import signal
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from evalstream import EvalstreamError
from evalstream.cli.service import run_service
from evalstream.config import Config
from evalstream.export.exporter import Exporter
from tests.support.made_up_results import result, write


def test_ui_logs_a_bad_record_as_json_and_still_stops_cleanly(tmp_path):
    path = write(tmp_path, [result()])
    path.write_text(path.read_text() + "{\n")
    command = [sys.executable, "-m", "evalstream", "ui", path, "--port=0", "--log-format=json"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as ui:
        lines = []
        for line in ui.stderr:
            lines.append(line)
            if "Listening on" in line:
                ui.send_signal(signal.SIGTERM)
    assert ui.returncode == 0
    assert any(
        message.startswith("Skipped") for message in [json.loads(line)["message"] for line in lines]
    )


def test_a_crash_is_logged_with_its_traceback(monkeypatch, caplog):
    monkeypatch.setattr("evalstream.cli.logs.start_logging", lambda *_: None)
    monkeypatch.setattr("faulthandler.enable", lambda **_: None)

    def build():
        raise OSError("The disk is full.")

    command = click.Command("serve", callback=lambda: run_service(build, "info", "json"))
    assert CliRunner().invoke(command, catch_exceptions=False).exit_code == 1
    assert caplog.records[-1].exc_info[0] is OSError


async def test_export_gives_up_by_itself_when_kafka_is_silent(monkeypatch):
    async def never(_):
        await asyncio.Event().wait()

    monkeypatch.setattr("evalstream.broker_wait.persist", never)
    monkeypatch.setattr("evalstream.export.follower.DestinationFollower.run", never)
    monkeypatch.setattr("evalstream.telemetry.watchdog._watch", lambda *_: None)
    monkeypatch.setattr(Exporter, "_prepare", lambda _: None)
    exporter = Exporter(Config(http={"port": 0}, exports={"a": {"type": "topic", "topic": "a"}}))
    exporter._health.stall_timeout = 0.9
    with pytest.raises(EvalstreamError, match=r"Giving up: .*has not answered"):
        await asyncio.wait_for(exporter.run(), 20)
