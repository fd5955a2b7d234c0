import json
import re
import socket
import time

import pytest

from evalstream.kafka.client.cluster import Cluster
from tests.support.deployment import Deployment
from tests.support.made_up_results import run
from tests.support.servers import AssistantServer, JudgeServer, Reply
from tests.support.topics import create_topic, kafka_config, produce


@pytest.fixture
def site(tmp_path, apache_kafka):
    return Deployment(tmp_path, apache_kafka)


def failures(done):
    return [line.removeprefix("FAIL  ") for line in done.stdout.splitlines() if line[:4] == "FAIL"]


def test_a_good_config_passes_and_the_cluster_is_left_as_it_was(site, apache_kafka):
    create_topic(apache_kafka, name=site.turns)
    produce(apache_kafka, site.turns, ['{"query": "Hi?"}'] * 3)
    done = site.run("check", "--sample", 2)
    assert (done.exit_code, done.stderr) == (0, "")
    assert f"ok    Input {site.turns}: 1 partition." in done.stdout
    assert f"ok    Output {site.results}: missing; the worker will create it." in done.stdout
    assert f"ok    Group {site.name}: a backlog of 3." in done.stdout
    assert f"ok    Sample of {site.turns}: 2 read." in done.stdout
    assert f"{site.turns}:0:0" not in done.stdout
    cluster = Cluster(kafka_config(apache_kafka))
    assert cluster.partition_count(site.results) is None
    assert cluster.committed(site.name, [(site.turns, 0)]) == {}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"create_topics": False}, "does not exist"), ({"replication_factor": 3}, "replication")],
)
def test_every_topic_that_the_worker_could_not_make_is_reported(site, settings, cause):
    site.config["kafka"] |= settings
    site.config["inputs"][0]["session_idle"] = 60
    done = site.run("check")
    assert done.exit_code == 1
    assert [cause in line for line in failures(done)] == [True] * 6
    assert done.stdout.endswith("6 problems to fix.\n")


def test_a_changelog_that_does_not_match_its_input_is_reported(site, apache_kafka):
    site.config["inputs"][0]["session_idle"] = 60
    create_topic(apache_kafka, 2, name=site.turns)
    create_topic(apache_kafka, 1, name=f"{site.name}-{site.turns}-changelog")
    assert failures(site.run("check")) == []
    site.config["kafka"]["create_topics"] = False
    assert any("has 1 partitions, and needs 2" in line for line in failures(site.run("check")))


def test_judges_and_runners_are_each_called_even_when_kafka_is_down(site):
    with JudgeServer() as judge, AssistantServer() as app, socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        nowhere = f"127.0.0.1:{unused.getsockname()[1]}"
        site.config["kafka"] |= {"bootstrap_servers": nowhere, "connect_timeout": 0.5}
        site.config |= {
            "judge": {"base_url": judge.url, "model": "m", "api_key": "sk-hunter2"},
            "metrics": ["context"],
            "runners": {
                "up": {"type": "rest", "base_url": app.url},
                "down": {"type": "rest", "base_url": f"http://{nowhere}", "retries": 0},
            },
        }
        judge.script(1.0, Reply(status=401))
        app.script("Four.\x1b[2J")
        first, second = site.run("check"), site.run("check")
    assert "ok    Judge default: m gave a verdict." in first.stdout
    assert "ms: Four.\ufffd[2J" in first.stdout
    assert [line.partition(":")[0] for line in failures(first)] == ["Kafka", "Runner down"]
    assert any(line.startswith("Judge default") and "401" in line for line in failures(second))
    assert "hunter2" not in second.output


def test_a_sample_shows_how_messages_are_read_and_suggests_fields_that_work(site, apache_kafka):
    good = {"id": "q1", "session_id": "s1", "query": "Hi?\x1b", "response": "Yes.", "context": "C"}
    mine = {"request": {"text": "Where is my order?"}, "bot": {"reply": "On its way."}}
    session = {"conversation": [{"query": "?"}]}
    create_topic(apache_kafka, name=site.turns)
    produce(apache_kafka, site.turns, [*map(json.dumps, (good, mine, session)), b"\xff"])
    done = site.run("check", "--sample", 10)
    assert (
        f"{site.turns}:0:0\n"
        "  turn q1, session s1, assistant default\n"
        "    query: Hi?\ufffd\n"
        "    response: Yes.\n"
        "    context: C\n"
        "    scored by: empty, refusal, groundedness, pii\n"
        "    skipped by: correctness (no_reference)\n"
    ) in done.stdout
    assert "this topic's level is stream_batches" in done.stdout
    assert failures(done) == [f"Sample of {site.turns}: 3 of 4 would become dead letters."]

    (advice,) = [line for line in done.stdout.splitlines() if "Try this" in line]
    site.config["inputs"][0]["fields"] = json.loads(advice.partition("fields: ")[2])
    again = site.run("check", "--sample", 10).stdout
    assert "query: Where is my order?\n    response: On its way.\n" in again


def test_a_sample_knows_of_runners_filters_and_long_sessions(site, apache_kafka):
    site.config["runners"] = {"app": {"type": "mock"}}
    site.config["inputs"][1] |= {"runner": "app", "where": "env!=test"}
    session = {"session_id": "s", "conversation": [{"query": "?"}] * 5}
    create_topic(apache_kafka, name=site.sessions)
    produce(apache_kafka, site.sessions, map(json.dumps, [session, session | {"env": "test"}]))
    shown = site.run("check", "--sample", 2).stdout
    assert shown.count("response: (to come from the runner app)") == 3
    assert "and 2 more." in shown
    assert "2 read, of which 1 filtered out. Reasons: 1 where." in shown


def test_a_sample_notices_event_times_far_from_the_records(site, apache_kafka):
    site.config["inputs"][0]["max_age"] = 600
    times = [time.time() + hours * 3600 for hours in (-5, -5, 0, 2)]
    create_topic(apache_kafka, name=site.turns)
    produce(apache_kafka, site.turns, [json.dumps({"query": "?", "timestamp": t}) for t in times])
    done = site.run("check", "--sample", 4)
    early, late = [line for line in done.stdout.splitlines() if line.startswith("warn  Sample")]
    assert "2 of 4 event times are about 5:0" in early
    assert "2 would be stale" in early
    assert re.search("1 of 4 event times are about [12]:.* after", late)


def test_a_topic_of_turns_is_listed_once(tmp_path, apache_kafka):
    config = tmp_path / "traces.yaml"
    kafka = {"bootstrap_servers": kafka_config(apache_kafka).bootstrap_servers, "group_id": "once"}
    inputs = [{"topic": "once", "format": "trace"}]
    config.write_text(json.dumps({"kafka": kafka, "inputs": inputs, "http": {"port": 0}}))
    lines = run("check", "-c", config).stdout.splitlines()
    (line,) = [line for line in lines if " once-once-turns:" in line]
    assert line.startswith("ok    Turns ")
