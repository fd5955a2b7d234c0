"""What version 0.1 offered and stored. Nothing under v0.1/ may ever change."""

import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from confluent_kafka import Consumer, TopicPartition

from evalstream import Result
from evalstream.model.result import encode
from evalstream.model.stored import Retry, StoredTurn
from evalstream.model.work import SessionWork
from tests.promises.surface import surface
from tests.support.cli import evalstream, read_lines, write_lines
from tests.support.servers import AssistantServer, JudgeServer
from tests.support.topics import create_topic, produce, read_all, wait_until
from tests.support.workers import Worker, turn

FROZEN = Path(__file__).parent / "v0.1"


def test_every_name_is_still_there():
    assert set((FROZEN / "surface.txt").read_text().splitlines()) - set(surface()) == set()


def test_the_program_still_runs(tmp_path):
    with JudgeServer() as judge, AssistantServer() as assistant:
        command = [sys.executable, FROZEN / "program.py", judge.url, assistant.url]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("ok\n", "")


def records(topic):
    return read_lines((FROZEN / "topics" / f"{topic}.jsonl").read_text())


def holds(whole, part):
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    return whole == part


def test_results_open_whole(tmp_path):
    lines = [record["value"] for record in records("v01.results")]
    for line in lines:
        assert holds(Result.model_validate_json(line).model_dump(mode="json"), json.loads(line))
    path = write_lines(tmp_path / "results.jsonl", lines)
    assert evalstream("report", path, "--out", tmp_path / "page.html").returncode == 0
    assert "candidate against shop" in evalstream("compare", path).stdout


def test_retries_dead_letters_and_open_sessions_are_carried_on(apache_kafka, tmp_path, monkeypatch):
    """The topics and offsets are those that a worker of 0.1 left behind, under this config."""
    forever = {"retention.ms": "-1", "message.timestamp.after.max.ms": str(2**62)}
    for path in (FROZEN / "topics").iterdir():
        produce(
            apache_kafka, create_topic(apache_kafka, 1, forever, name=path.stem), records(path.stem)
        )
    commits = json.loads((FROZEN / "commits.json").read_text())
    settings = {"bootstrap.servers": apache_kafka.bootstrap_servers, "group.id": "v01"}
    with closing(Consumer(settings)) as consumer:
        offsets = [TopicPartition(topic, 0, *commit) for topic, commit in commits.items()]
        consumer.commit(offsets=offsets, asynchronous=False)

    def new_results():
        written = read_all(apache_kafka, "v01.results")[len(records("v01.results")) :]
        return [Result.model_validate_json(record.value) for record in written]

    config = FROZEN / "evalstream.yaml"
    with JudgeServer() as judge, AssistantServer() as assistant:
        monkeypatch.setenv("BROKER", apache_kafka.bootstrap_servers)
        monkeypatch.setenv("JUDGE_URL", judge.url)
        monkeypatch.setenv("ASSISTANT_URL", assistant.url)
        monkeypatch.setenv("QUERY_PATH", "asked")
        assert evalstream("replay", "-c", config).returncode == 0
        finished = {result.id: result for result in new_results()}
        assert {record["key"] for record in records("v01.retries")} <= finished.keys()
        assert all(
            score.status != "error" for r in finished.values() for score in r.scores.values()
        )

        assert evalstream("replay", "-c", config, "--dead-letters").returncode == 0
        assert (new_results()[-1].qa_id, new_results()[-1].assistant) == ("o1", "Hello!")

        worker = Worker(config, tmp_path / "worker.log", ("-m", "evalstream"))
        try:
            produce(
                apache_kafka, "v01.batches", [json.dumps(turn("a3", "open", end_of_session=True))]
            )
            (closed,) = wait_until(
                lambda: [r for r in new_results() if r.session and r.session_id == "open"], 120
            )
        finally:
            worker.kill()
        assert closed.session.turns == 3
        assert any("It ships on Tuesday." in request.text for request in judge.requests)


def test_stored_work_comes_back_from_the_engine_as_it_went_in():
    kinds = {"v01.retries": Retry, "v01-v01.batches-changelog": StoredTurn}
    for topic, kind in kinds.items():
        for line in (record["value"] for record in records(topic)):
            stored = kind.model_validate_json(line)
            if kind is Retry:
                stored.conversations = [
                    SessionWork.from_stored(each).to_stored() for each in stored.conversations
                ]
            else:
                stored.conversation = SessionWork.from_stored(stored.conversation).to_stored()
            assert holds(json.loads(encode(stored)), json.loads(line))
