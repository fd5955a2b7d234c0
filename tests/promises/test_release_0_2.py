"""What version 0.2 added and stored. Nothing under v0.2/ may ever change.

Its samples are what `learn`, a worker, `replay`, `ui`, `export` and `save` of 0.2 wrote, under its
config and with a stand-in judge.
"""

import base64
import csv
import gzip
import json
import subprocess
import sys
import zlib
from contextlib import closing
from pathlib import Path

import duckdb
import pytest
from confluent_kafka import Consumer, TopicPartition

from evalstream import Learned, Result
from evalstream.config import load_config
from evalstream.formats.saved import read_saved
from evalstream.model.audit import picks_in
from evalstream.model.label import label_key
from evalstream.model.result import encode
from evalstream.model.stored import ClosedTrace, Retry, StoredSpans, StoredTurn
from evalstream.results import database
from evalstream.results.live import open_live
from evalstream.results.parsing import parse_label
from evalstream.results.store import Progress, Store
from tests.promises.surface import surface
from tests.promises.test_release_0_1 import holds
from tests.support.cli import read_lines, write_lines
from tests.support.gating import run
from tests.support.models import tiny_model
from tests.support.scoring import score
from tests.support.servers import AssistantServer, JudgeServer
from tests.support.topics import create_topic, produce, read_all, wait_until
from tests.support.traces import ANSWER, DOCUMENT, trace_id
from tests.support.workers import Worker, turn

FROZEN = Path(__file__).parent / "v0.2"
CONFIG = FROZEN / "evalstream.yaml"


def records(topic):
    """As `produce` takes them. A value that is no text is kept as base64."""
    rows = read_lines((FROZEN / "topics" / f"{topic}.jsonl").read_text())
    for row in rows:
        row["headers"] = [tuple(header) for header in row["headers"]]
        if "base64" in row:
            row["value"] = base64.b64decode(row.pop("base64"))
    return rows


def values(topic):
    return [record["value"] for record in records(topic) if record["value"]]


RESULTS = [Result.model_validate_json(line) for line in values("v02.results")]
TURNS = {result.qa_id: result for result in RESULTS if result.kind == "turn"}


@pytest.fixture
def servers(monkeypatch):
    """The config's judge, assistant and destination of exports."""
    with JudgeServer() as judge, AssistantServer() as assistant, AssistantServer() as sink:
        for name, server in (("JUDGE", judge), ("ASSISTANT", assistant), ("SINK", sink)):
            monkeypatch.setenv(f"{name}_URL", server.url)
        monkeypatch.setenv("MODEL", str(FROZEN / "model.json"))
        yield judge, assistant, sink


@pytest.fixture(scope="module")
def restored(apache_kafka):
    """The topics and offsets as 0.2 left them."""
    forever = {"retention.ms": "-1", "message.timestamp.after.max.ms": str(2**62)}
    for path in (FROZEN / "topics").iterdir():
        topic = create_topic(apache_kafka, 1, forever, name=path.stem)
        produce(apache_kafka, topic, records(topic))
    commits = json.loads((FROZEN / "commits.json").read_text())
    settings = {"bootstrap.servers": apache_kafka.bootstrap_servers, "group.id": "v02"}
    with closing(Consumer(settings)) as consumer:
        offsets = [TopicPartition(topic, 0, *commit) for topic, commit in commits.items()]
        consumer.commit(offsets=offsets, asynchronous=False)
    return apache_kafka


@pytest.fixture
def kafka(restored, servers, monkeypatch):
    monkeypatch.setenv("BROKER", restored.bootstrap_servers)
    return restored


@pytest.fixture
def store_file(tmp_path):
    path = tmp_path / "store.duckdb"
    path.write_bytes(gzip.decompress((FROZEN / "store.duckdb.gz").read_bytes()))
    return path


def test_every_name_is_still_there():
    assert set((FROZEN / "surface.txt").read_text().splitlines()) - set(surface()) == set()


def test_the_program_still_runs(tmp_path, judge):
    command = [sys.executable, FROZEN / "program.py", judge.url, tiny_model(tmp_path / "toxic")]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("ok\n", "")


def test_each_record_opens_whole():
    kinds = {"v02.results": Result, "v02.retries": Retry, "v02-export-refusals-refused": Result}
    kinds |= dict.fromkeys(
        ("v02-v02.chats-changelog", "v02-v02-v02.spans-turns-changelog"), StoredTurn
    )
    stored = [(kind, line) for topic, kind in kinds.items() for line in values(topic)]
    for value in values("v02-v02.spans-changelog"):
        is_packed = isinstance(value, bytes)
        stored.append((StoredSpans, zlib.decompress(value)) if is_packed else (ClosedTrace, value))
    assert {kind for kind, _ in stored} == {Result, Retry, StoredTurn, StoredSpans, ClosedTrace}
    for kind, line in stored:
        assert holds(json.loads(encode(kind.model_validate_json(line))), json.loads(line))


def test_labels_open_whole_and_keep_their_keys():
    """With another key, a new label would no longer replace the old one."""
    for record in records("v02.labels"):
        label = parse_label(record["value"])
        assert holds(json.loads(encode(label)), json.loads(record["value"]))
        assert label_key(label).decode() == record["key"]


def test_evidence_and_audits_keep_their_meaning():
    made_up = TURNS["g2"]
    evidence = made_up.scores["groundedness"].details["evidence"]
    assert any("40" in getattr(made_up, e["field"])[e["start"] : e["end"]] for e in evidence)
    picks = [picks_in(TURNS[qa_id].scores["faithfulness"]) for qa_id in ("g1", "g2")]
    assert [(pick["flagged"], pick["chance"]) for (pick,) in picks] == [(False, 1), (True, 1)]


def test_the_model_gives_the_same_values():
    metric = Learned(path=FROZEN / "model.json", name="brush_off")
    for result in TURNS.values():
        then, now = result.scores["brush_off"], score(metric, result.assistant)
        assert (now.value, now.passed) == (pytest.approx(then.value), then.passed)
        assert metric.version == then.version


def test_the_set_opens_whole_and_gates(servers, monkeypatch):
    saved = read_lines((FROZEN / "set.jsonl").read_text())
    for line in saved:
        assert holds(json.loads(encode(read_saved(line))), line)

    _, assistant, _ = servers
    monkeypatch.setenv("BROKER", assistant.origin.removeprefix("http://"))  # It is never called.
    metrics = ("--metric", "refusal", "--metric", "groundedness")
    for answer, code in ((TURNS["g1"].assistant, 0), (TURNS["g3"].assistant, 1)):
        assistant.respond = answer
        done = run("gate", FROZEN / "set.jsonl", "-c", CONFIG, "--runner", "candidate", *metrics)
        assert done.exit_code == code, done.output
    assert {request.text for request in assistant.requests} == {e["batch"]["query"] for e in saved}


def table_in(path):
    """Its columns, with their types if it has any, and its rows."""
    if path.suffix == ".csv":
        with path.open(newline="") as file:
            columns, *rows = csv.reader(file)
        return columns, rows
    with closing(duckdb.connect()) as connection:
        table = connection.read_parquet(str(path))
        columns = list(zip(table.columns, map(str, table.types), strict=True))
        return columns, table.project("COLUMNS(*)::TEXT").fetchall()


@pytest.mark.parametrize("name", ["scores.csv", "scores.parquet"])
def test_the_same_results_give_the_same_table(name, tmp_path):
    """A new column may only come at the end."""
    results = write_lines(tmp_path / "results.jsonl", values("v02.results"))
    parts = [f"--include={part}" for part in ("text", "reasons", "details", "attributes")]
    assert run("export", results, "--out", tmp_path / name, *parts).exit_code == 0
    (columns, rows), (new_columns, new_rows) = table_in(FROZEN / name), table_in(tmp_path / name)
    assert new_columns[: len(columns)] == columns
    assert [row[: len(columns)] for row in new_rows] == rows


def assert_shows_the_samples(store):
    assert {result.id for result in RESULTS} <= {result.id for result in store.results()}
    answers = store.conversations([TURNS[qa_id].id for qa_id in ("g2", "g3")]).answers.values()
    assert {
        (answer.assistant, label.metric, label.source, label.passed)
        for answer in answers
        for label in answer.labels
    } == {
        (TURNS["g2"].assistant, "groundedness", "person", False),
        (TURNS["g3"].assistant, "refusal", "person", False),
        (TURNS["g3"].assistant, "feedback", "user", False),
    }


def test_the_store_shows_its_results_or_is_made_again_by_another_version(store_file):
    with closing(duckdb.connect(store_file, read_only=True)) as connection:
        ((version,),) = connection.execute("SELECT version FROM evalstream_store").fetchall()
    with database.lasting_database(store_file) as opened:
        store = Store(opened, Progress("stored"))
        if version == database._VERSION:
            assert_shows_the_samples(store)
        else:
            assert not list(store.results())


def test_the_store_is_filled_again_from_the_topics(kafka, store_file, monkeypatch):
    monkeypatch.setattr(database, "_VERSION", "later")
    with open_live(load_config(CONFIG), store_file, keep_seconds=3e9, max_bytes=2**28) as store:
        wait_until(lambda: store.status().behind == 0)
        assert store.status().unreadable == 0
        assert_shows_the_samples(store)


def new_results(kafka):
    written = read_all(kafka, "v02.results")[len(RESULTS) :]
    return [Result.model_validate_json(record.value) for record in written]


def test_retries_are_finished_with_their_whole_history(kafka, servers):
    judge, *_ = servers
    assert TURNS["w2"].scores["tone"].reason == "deferred"
    assert run("replay", "-c", CONFIG).exit_code == 0
    finished = {result.qa_id: result for result in new_results(kafka)}
    assert all(finished[qa_id].scores["tone"].status == "ok" for qa_id in ("f1", "f2", "f3", "w2"))
    assert "m1" not in finished
    # The last turn's retry leaves the first turn to another.
    assert "Tuesday" not in next(line for line in values("v02.retries") if "Thursday" in line)
    assert any("Thursday" in each.text and "Tuesday" in each.text for each in judge.requests)


def test_a_refused_result_is_sent_again(kafka, servers):
    *_, sink = servers
    done = run("export", "-c", CONFIG, "--refused", "--to", "refusals")
    assert done.exit_code == 0, done.output
    assert any(TURNS["g3"].id.encode() in request.body for request in sink.requests)


def test_an_open_trace_gives_its_turn_once_its_root_comes(kafka, tmp_path):
    def found(kind, session_id):
        return [r for r in new_results(kafka) if (r.kind, r.session_id) == (kind, session_id)]

    worker = Worker(CONFIG, tmp_path / "worker.log", ("-m", "evalstream"))
    try:
        root = {"key": trace_id(2), "value": (FROZEN / "root-span.json").read_bytes()}
        # The first trace is closed, so its spans must give no second turn.
        closed = {key: records("v02.spans")[0][key] for key in ("key", "value")}
        produce(kafka, "v02.spans", [closed, root])
        produce(kafka, "v02.chats", [json.dumps(turn("m2", "mended", end_of_session=True))])
        (traced,) = wait_until(lambda: found("turn", "traced"), 120)
        (session,) = wait_until(lambda: found("session", "mended"), 120)
        assert worker.metric("topics_recreated_total") in (None, 0)
        assert worker.metric("filtered_total", reason="late_span") == 1
        assert [worker.get(path)[0] for path in ("/healthz", "/readyz")] == [200, 200]
    finally:
        worker.kill()
    assert (traced.trace_id, traced.query) == (trace_id(2), "And for sale items?")
    # Only the stored spans have the document.
    assert (traced.assistant, traced.context) == (ANSWER, DOCUMENT)
    assert session.session.turns == 2
