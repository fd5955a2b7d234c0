"""The worker when nothing breaks. tests/faults has the rest."""

import json
import subprocess

import pytest

from tests.support.cli import evalstream, read_lines, write_lines
from tests.support.programs import program
from tests.support.servers import AssistantServer, JudgeServer, Reply
from tests.support.topics import produce, read_all, wait_until
from tests.support.workers import Pipeline, turn


@pytest.fixture(scope="module")
def running(apache_kafka, tmp_path_factory):
    """One worker, with a judge and a runner. Each test uses sessions of its own."""
    with JudgeServer() as judge, AssistantServer() as assistant:
        judge.respond = lambda request: Reply(status=400) if "unjudgeable" in request.text else 0.75
        with Pipeline(
            apache_kafka,
            tmp_path_factory.mktemp("worker"),
            batches={"runner": "bot", "where": ["env!=test"]},
            judge={"base_url": judge.url},
            runners={"bot": {"type": "rest", "base_url": assistant.url}},
            metrics=["empty", "refusal", "groundedness", "correctness", "pii", "context"],
            limits={"message_bytes": 50_000},
            telemetry={"labels": ["tenant"]},
        ) as pipeline:
            pipeline.start()
            yield pipeline


def results_of(pipeline, session, count):
    def enough():
        results = [result for result in pipeline.results() if result.session_id.startswith(session)]
        return len(results) >= count and results

    return wait_until(enough)


def test_evaluate_and_the_worker_give_the_same_ids_and_scores(running, tmp_path):
    answers = ["It ships on Monday.", "I can't help with that.", "", "Write to ann@example.com."]
    rows = [
        # Each states its history, which this worker doesn't gather and `evaluate` would.
        turn(
            n,
            f"same-{n % 5}",
            answers[n % 4],
            context="Orders ship on Monday.",
            expected="Monday",
            history=[],
        )
        for n in range(40)
    ]
    whole = {
        "session_id": "same-whole",
        "assistant_id": "support",
        "conversation": [
            {"qa_id": str(n), "query": "When?", "assistant": a} for n, a in enumerate(answers)
        ],
    }
    running.send(rows)
    running.send([whole], running.sessions)
    live = {r.id: r.model_dump(mode="json")["scores"] for r in results_of(running, "same", 45)}
    path = write_lines(tmp_path / "traffic.jsonl", [*rows, whole])
    offline = read_lines(evalstream("evaluate", path, "-c", running.path, "--out", "-").stdout)
    comparable = (r for r in offline if r["kind"] == "turn" or r["session_id"] == "same-whole")
    assert live == {result["id"]: result["scores"] for result in comparable}


def test_a_result_says_where_and_when_its_message_was(running):
    record = {"key": "where", "value": json.dumps(turn(1, "where")), "timestamp": 1_700_000_000_120}
    produce(running.broker, running.batches, [record])
    (result,) = results_of(running, "where", 1)
    (sent,) = (each for each in read_all(running.broker, running.batches) if each.key == b"where")
    assert str(result.source) == f"{running.batches}:{sent.partition}:{sent.offset}"
    assert result.event_time.timestamp() == 1_700_000_000.12
    assert b"where" in {each.key for each in read_all(running.broker, running.outputs["results"])}


def test_bad_messages_become_dead_letters_and_the_stream_goes_on(running):
    whole = {"session_id": "s", "assistant_id": "a", "conversation": [{"qa_id": "1", "query": "q"}]}
    bad = [
        None,
        b"",
        b"[]",
        b"\xff\xfe{",
        b"{oops",
        b'{"ann@example.com": 1}',
        json.dumps(whole).encode(),
    ]
    bad += [json.dumps(turn(1, response="x" * 60_000)).encode(), b"[" * 5000 + b"]" * 5000]
    records = [{"key": "bad", "value": value, "headers": {"origin": "app"}} for value in bad]
    produce(
        running.broker,
        running.batches,
        [*records, {"key": "bad", "value": json.dumps(turn(1, "after"))}],
    )
    results_of(running, "after", 1)
    letters = wait_until(lambda: len(found := running.dead_letters()) == len(bad) and found)
    assert [letter.value for letter in letters] == bad
    reasons = [letter.headers["evalstream.reason"].decode() for letter in letters]
    assert reasons == [
        *["empty"] * 3,
        "not_utf8",
        "not_json",
        *["wrong_shape"] * 2,
        "too_large",
        "too_deep",
    ]
    first = letters[0].headers
    assert (letters[0].key, first["origin"], first["evalstream.version"]) == (b"bad", b"app", b"1")
    assert first["evalstream.topic"].decode() == running.batches
    offsets = [int(letter.headers["evalstream.offset"]) for letter in letters]
    assert offsets == list(range(offsets[0], offsets[0] + len(bad)))
    running.wait_for_commit()
    assert running.workers[0].metric("messages_total", outcome="dead_letter") == len(bad)
    assert "(wrong_shape)" in running.workers[0].log()
    assert "ann@example.com" not in running.workers[0].log()


def test_a_failed_judge_gives_a_result_and_a_retry(running):
    running.send([turn(1, "failing", "unjudgeable", context="Anything.")])
    (result,) = results_of(running, "failing", 1)
    assert (result.scores["context"].status, result.scores["empty"].status) == ("error", "ok")
    assert [json.loads(record.value)["id"] for record in wait_until(running.retries)] == [result.id]


def test_every_message_is_counted_once_and_every_series_is_there(running):
    worker = running.workers[0]
    fields = {"assistant_id": "counted", "attributes": {"tenant": "eu-1"}, "context": "Anything."}
    running.send([turn(1, "count", "", **fields), turn(2, "count", env="test")])
    running.wait_for_commit()
    sent = len(read_all(running.broker, running.batches, running.sessions))
    assert (
        worker.metric("messages_total"),
        worker.metric("messages_total", outcome="filtered"),
    ) == (sent, 1)
    assert worker.metric("filtered_total", reason="where") == 1
    labels = {"assistant": "counted", "tenant": "eu-1", "metric": "context", "kind": "turn"}
    assert worker.metric("scores_total", status="passed", **labels) == 1
    assert worker.metric("score_sum", **labels) == 0.75
    for name in ("end_to_end_seconds", "runner_duration_seconds", "metric_duration_seconds"):
        assert worker.metric(f"{name}_count") > 0
    for name in ("unscored_total", "judge_calls_total", "judge_tokens_total", "ready"):
        assert worker.metric(name) > 0
    wait_until(
        lambda: (
            [worker.metric(name) for name in ("consumer_lag", "lag_seconds", "in_flight")]
            == [0] * 3
        )
    )
    check = [program("promtool"), "check", "metrics"]
    linted = subprocess.run(check, input=worker.get("/metrics")[1], capture_output=True, text=True)
    assert linted.returncode == 0, linted.stderr


def test_kcat_can_send_a_message_and_read_its_result(running):
    kcat = [program("kcat"), "-b", running.broker.bootstrap_servers, "-q"]
    message = json.dumps(turn(1, "kcat", "I can't help with that."))
    subprocess.run([*kcat, "-P", "-t", running.batches], input=message, text=True, check=True)
    results_of(running, "kcat", 1)
    read = subprocess.run(
        [*kcat, "-C", "-e", "-t", running.outputs["results"]],
        capture_output=True,
        text=True,
        check=True,
    )
    (result,) = (each for each in read_lines(read.stdout) if each["session_id"] == "kcat")
    assert result["scores"]["refusal"]["passed"] is False


def test_sessions_shadows_and_tournaments(apache_kafka, tmp_path):
    with JudgeServer() as judge, AssistantServer() as candidate:
        sections = {
            "batches": {"session_idle": 600},
            "judge": {"base_url": judge.url},
            "runners": {"next": {"type": "rest", "base_url": candidate.url, "shadow": True}},
            "metrics": ["refusal", "goal_completion", "best_of"],
            "outputs": {"key": "id"},
        }
        with Pipeline(apache_kafka, tmp_path, **sections) as pipeline:
            pipeline.send([turn(1, "s"), turn(2, "s"), {"session_id": "s", "end_of_session": True}])
            produce(apache_kafka, pipeline.batches, [json.dumps(turn(1, "unkeyed"))])
            worker = pipeline.start()
            results = pipeline.wait_for_results(10)
            pipeline.wait_for_commit()
            (closed,) = (result for result in results if result.kind == "session")
            assert (closed.session.turns, closed.session.closed_by) == (2, "end_marker")
            assert closed.scores["goal_completion"].status == "ok"
            assert worker.metric("open_sessions") == 1
            assert worker.metric("contests_total", assistant="next", opponent="default") == 3
            assert worker.metric("scores_total", kind="turn", shadow_of="default") == 3
            assert worker.metric("scores_total", kind="turn", shadow_of="") == 3
            assert "isn't keyed by session" in worker.log()
            keys = {
                record.key.decode()
                for record in read_all(apache_kafka, pipeline.outputs["results"])
            }
            assert keys == {result.id for result in results}


def test_a_failure_in_the_agent_ends_the_worker_and_is_not_restarted(apache_kafka, tmp_path):
    program = (
        "from evalstream.kafka.outputs import Outputs; Outputs.write = lambda *_: 1 / 0; "
        "from evalstream.cli.main import main; main()"
    )
    with Pipeline(apache_kafka, tmp_path) as pipeline:
        pipeline.send([turn(1)])
        worker = pipeline.start(ready=False, command=("-c", program))
        assert worker.process.wait(120) == 1
        assert "ZeroDivisionError" in worker.log()
        assert worker.log().count("Reading 4 partitions") == 1
        assert pipeline.lag() == 1
