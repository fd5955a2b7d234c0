"""From results back to their messages, and `calibrate` and `learn` on labels kept apart."""

import json
import random

import pytest

from evalstream.config import Config
from evalstream.model.conversation import LoneTurn
from evalstream.model.result import FileSource, RecordSource, RunnerCall, encode
from evalstream.results.inputs import InputTurns, turn_in
from evalstream.results.joining import JoinedLabels
from evalstream.results.labelled import LeftOut
from evalstream.results.parsing import parse
from evalstream.results.views import QueueRequest, Scope
from tests.support.made_up_results import label, ok, result, run, store_of, write
from tests.support.topics import create_topic, kafka_config, produce

CONTEXT = "The shop opens at nine and closes at five."


def message(n, good=True):
    answer = "The shop opens at nine." if good else f"Delivery costs {n + 7} euros on Sundays."
    return {
        "id": "q",
        "session_id": f"{n}",
        "query": "When?",
        "response": answer,
        "context": CONTEXT,
    }


@pytest.fixture
def labelled(tmp_path, monkeypatch):
    """Results that lack the context, and a label for each."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.jsonl").write_text("\n".join(json.dumps(message(n, n % 2)) for n in range(6)))
    assert run("evaluate", "in.jsonl", "--out", "results.jsonl").exit_code == 0
    results = map(parse, (tmp_path / "results.jsonl").read_bytes().splitlines())
    turns = [each for each in results if each.kind == "turn"]
    labels = [label(each, "groundedness", int(each.session_id) % 2 == 1) for each in turns]
    replaced = label(turns[0], "groundedness", not labels[0].passed, at=-1, by="another")
    write(tmp_path, [*labels, replaced, label(result("gone"), "groundedness")], "labels.jsonl")
    return "results.jsonl", "labels.jsonl"


def test_calibrate_joins_labels_to_their_turns_with_the_context_from_the_input(labelled):
    done = run("calibrate", *labelled, "--metric", "groundedness", "--json")
    report = json.loads(done.stdout)
    assert (done.exit_code, report["scored"], report["auroc"]["value"]) == (0, 6, 1)
    assert report["unscored"] == [{"status": "skipped", "reason": "no_result", "rows": 1}]
    assert "could not be had" not in done.stderr


def test_a_passing_label_is_0_where_1_is_the_bad_thing(labelled):
    options = "--metric", "refusal", "--labels-of", "groundedness", "--json"
    rows = json.loads(run("calibrate", *labelled, *options).stdout)["disagreements"]
    assert sorted((row["session_id"], row["label"]) for row in rows) == [(n, 1) for n in "024"]
    done = run("calibrate", *labelled, "--metric", "refusal")
    assert (done.exit_code, "No label is of 'refusal'" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("rows", "cause"), [(None, "There is no file in.jsonl"), ("Why?", "no longer has the message")]
)
def test_it_says_which_messages_could_not_be_had(labelled, tmp_path, rows, cause):
    source = tmp_path / "in.jsonl"
    source.write_text(source.read_text().replace("When?", rows)) if rows else source.unlink()
    done = run("calibrate", *labelled, "--metric", "groundedness")
    assert done.exit_code == 1
    assert "For 6 of the labelled turns" in done.stderr and cause in done.stderr
    assert "6 left out (skipped: no_context)" in done.stdout


@pytest.mark.parametrize(
    ("kept", "clipped", "is_found"),
    [
        ("Write to a@example.com today.", False, True),
        ("Write to [EMAIL] today.", False, True),
        ("Write to a@ex…", True, True),
        ("Write to [EMAIL] to", True, True),
        ("Write to", False, False),
        ("Call us.", False, False),
        ("Call…", True, False),
    ],
)
def test_a_message_with_another_answer_is_not_the_results(tmp_path, kept, clipped, is_found):
    sent = message(1) | {"response": "Write to a@example.com today."}
    (path := tmp_path / "in.jsonl").write_text(json.dumps(sent))
    source = FileSource(file=str(path), line=1)
    own = result(1, who="default", query="When?", assistant=kept, clipped=clipped, source=source)
    assert isinstance(InputTurns(Config()).find([own])[own.id], str) != is_found


def test_a_turn_gets_its_history_from_the_results_before_it(tmp_path, judge):
    turns = [result(qa=f"{n}", at=n, query=f"Question {n}?") for n in range(3)]
    labels = [label(turns[1], "role", True), label(turns[2], "role", False)]
    config = {"judge": {"base_url": judge.url, "model": "stand-in"}}
    (path := tmp_path / "c.yaml").write_text(json.dumps(config))
    options = "-c", path, "--metric", "conversational", "--labels-of", "role"
    run("calibrate", write(tmp_path, [*turns, *labels]), *options)
    assert sorted(request.text.count("Question ") for request in judge.requests) == [2, 3]


def test_learn_weighs_sampled_labels(tmp_path, monkeypatch):
    pytest.importorskip("sklearn")
    monkeypatch.chdir(tmp_path)
    rng = random.Random(1)
    results = [
        result(
            n,
            assistant=f"{'Sadly no' if n % 4 == 0 else 'Gladly yes'} {rng.random()}",
            scores={"m": ok(n % 4 > 0)},
        )
        for n in range(120)
    ]
    with store_of(results, tmp_path / "labels.jsonl") as store:
        queue = store.queue(QueueRequest(metric="m", size=60))
        for item in queue.items:
            passed = "yes" in queue.conversations.answers[item.id].assistant
            store.label(item.id, "m", passed, ticket=item.ticket)
        joined = JoinedLabels(store, "m", InputTurns(Config()), LeftOut())
        weights = {(row.label, round(row.weight, 9)) for row in joined.read(True)}
        assert weights == {(False, 1), (True, 3)}
    done = run(
        "learn", write(tmp_path, results), "labels.jsonl", "--labels-of", "m", "--out", "m.json"
    )
    assert done.exit_code == 0, done.output
    assert "The queue picked 60" in done.stdout and "better than chance" in done.stdout
    assert json.loads((tmp_path / "m.json").read_text())["higher_is_better"] is True


def test_messages_far_apart_are_fetched_from_kafka_and_calibrate_reads_the_topics(
    apache_kafka, tmp_path
):
    chats, results_topic, labels_topic = (create_topic(apache_kafka) for _ in range(3))
    produce(apache_kafka, chats, [json.dumps(message(n, n % 2)) for n in range(9000)])

    def of(n, offset=None, topic=chats, **fields):
        source = RecordSource(topic=topic, partition=0, offset=n if offset is None else offset)
        fields = {"assistant": message(n, n % 2)["response"]} | fields
        return result(n, who="default", query="When?", source=source, **fields)

    kafka = {
        "bootstrap_servers": kafka_config(apache_kafka).bootstrap_servers,
        "connect_timeout": 60,
    }
    outputs = {"results": results_topic, "labels": labels_topic}
    config = {"kafka": kafka, "inputs": [{"topic": chats}], "outputs": outputs}
    here = [of(n) for n in (2, 3, 5000, 8999)]
    call = RunnerCall(name="next", success=True, execution_time_ms=1)
    shadow = of(7, runner=call, shadow_of="default", assistant="At ten.")
    gone = [of(1, 99_999), of(4, 5), of(6, topic="other")]
    found = InputTurns(Config(**config)).find([*here, shadow, *gone])
    assert [found[each.id].metadata.session_id for each in here] == ["2", "3", "5000", "8999"]
    assert found[shadow.id].batch.assistant == "At ten."
    assert ["no longer has" in found[each.id] for each in gone] == [True, True, False]

    produce(apache_kafka, results_topic, map(encode, here))
    labels = [label(each, "groundedness", int(each.session_id) % 2 == 1) for each in here]
    produce(apache_kafka, labels_topic, [*map(encode, labels), {"key": b"forgotten"}])
    (path := tmp_path / "c.yaml").write_text(json.dumps(config))
    done = run("calibrate", "-c", path, "--metric", "groundedness", "--json")
    report = json.loads(done.stdout)
    assert (done.stderr, report["scored"], report["auroc"]["value"]) == ("", 4, 1)


def test_samples_of_different_scopes_are_each_weighed_by_their_own_chance(tmp_path):
    results = [result(n, who="small" if n < 4 else "large", scores={"m": ok(1)}) for n in range(44)]
    with store_of(results, tmp_path / "labels.jsonl") as store:
        for who in ("small", "large"):
            queue = store.queue(QueueRequest(metric="m", scope=Scope(assistant=who)))
            for item in queue.items[:2]:
                store.label(item.id, "m", True, ticket=item.ticket)
        rows = JoinedLabels(store, "m", InputTurns(Config()), LeftOut()).read(True)
        assert sorted(row.weight for row in rows) == pytest.approx([1, 1, 10, 10])


def test_turns_that_only_share_a_fallback_id_are_not_each_others_history():
    class Lone:
        def find(self, results):
            return {each.id: LoneTurn(**dict(turn_in(each))) for each in results}

    turns = [result(qa=f"{n}", at=n) for n in range(2)]
    with store_of([*turns, label(turns[1])]) as store:
        [row] = JoinedLabels(store, "m", Lone(), LeftOut()).read(True)
    assert not row.last.history
