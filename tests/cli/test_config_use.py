"""What each command takes from the config, and what it leaves."""

import json
from pathlib import Path

import pytest

from evalstream.model.result import Score
from tests.support.cli import write_lines
from tests.support.made_up_results import result, run, write

REFUSAL = "I'm sorry, but I can't help with that request."


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def configure(**config):
    Path("evalstream.yaml").write_text(json.dumps(config))


@pytest.fixture
def sets():
    write_lines(Path("turns.jsonl"), [{"id": "1", "query": "Hello?", "response": REFUSAL}])
    run("evaluate", "turns.jsonl", "--metric", "refusal", "--out", "results.jsonl")
    Path("sets").mkdir()
    assert (
        run("save", "results.jsonl", "--failed", "refusal", "--to", "sets/a.jsonl").exit_code == 0
    )
    return "sets"


@pytest.mark.parametrize("command", ["calibrate --metric refusal", "learn --out model.json"])
def test_a_labelled_file_is_said_not_to_be_read_as_the_input(command):
    configure(inputs=[{"topic": "t", "fields": {"response": "final"}}])
    write_lines(Path("rows.jsonl"), [{"query": "?", "response": "a", "final": "b", "label": 1}])
    flag = "--field=response=final"
    assert f"add: {flag}\n" in run(*command.split(), "rows.jsonl").stderr
    assert "config's input" not in run(*command.split(), "rows.jsonl", flag).stderr


def test_a_folder_of_sets_is_calibrated_as_its_files_are(sets):
    folder, file = (run("calibrate", p, "--metric", "refusal") for p in (sets, "sets/a.jsonl"))
    assert "labels.refusal" in folder.stderr and folder.stdout == file.stdout


def test_a_set_is_not_published_through_an_inputs_filter(sets, monkeypatch):
    sent = []
    monkeypatch.setattr(
        "evalstream.cli.publish.send_rows",
        lambda kafka, rows, *_, **__: sent.extend(item for row in rows for item in row.items),
    )
    configure(inputs=[{"topic": "t", "where": {"env": "prod"}}])
    done = run("publish", sets)
    assert (done.exit_code, "Use --topic" in done.stderr) == (2, True)
    assert (run("publish", sets, "--topic", "other").exit_code, len(sent)) == (0, 1)


def test_compare_knows_the_direction_of_a_configured_metric(tmp_path):
    def declines(value):
        return {"declines": Score(value=value, passed=True, version="v1")}

    results = [
        result(str(n), who=who, scores=declines(value + n % 7 / 100))
        for n in range(40)
        for who, value in (("a", 0.1), ("b", 0.3))
    ]
    configure(metrics={"declines": {"type": "refusal"}})
    done = run("compare", write(tmp_path, results), "--json")
    assert json.loads(done.stdout)["metrics"][0]["verdict"] == "worse"


def test_a_backfill_of_a_feedback_input_is_refused(monkeypatch):
    monkeypatch.setattr("evalstream.replay.base.Replay.require", lambda *_, **__: None)
    configure(inputs=[{"topic": "t"}, {"topic": "thumbs", "format": "feedback"}])
    done = run("replay", "--metric", "pii", "--since", "1h", "--input", "thumbs")
    assert (done.exit_code, "a feedback input has none" in done.stderr) == (2, True)


@pytest.mark.parametrize("more", [{"table": "evalstream_set"}, {"tags": {"evalstream_set": 1}}])
def test_a_log_that_only_mentions_a_set_is_read_as_the_input(more):
    configure(inputs=[{"topic": "t", "fields": {"response": "final"}}])
    write_lines(Path("log.jsonl"), [{"query": "?", "response": "draft", "final": "sent"} | more])
    run("evaluate", "log.jsonl", "--metric", "empty", "--out", "scored.jsonl")
    assert json.loads(Path("scored.jsonl").read_text())["assistant"] == "sent"


def test_a_set_beside_a_log_is_not_filtered_away(sets):
    configure(inputs=[{"topic": "t", "where": {"env": "prod"}}])
    done = run("evaluate", sets, "turns.jsonl", "--metric", "empty")
    assert (done.exit_code, "separate runs" in done.stderr) == (2, True)
