import json
import signal
import subprocess
import sys

from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from evalstream.kafka.client.cluster import Cluster
from tests.support.replays import (
    DOWN,
    TONE,
    calls,
    failing,
    judged,
    merged,
    pending,
    replay,
    rest,
    session,
    work,
)
from tests.support.servers import Reply
from tests.support.topics import create_topic, produce, read_all, wait_until
from tests.support.workers import turn


def statuses(results, metric="tone"):
    return {name: result.scores[metric].status for name, result in results.items()}


def test_only_what_is_missing_is_done_and_only_once(deploy, judge, assistant):
    runners = {"app": rest(assistant)}
    pipeline = deploy(batches={"runner": "app"}, runners=runners, **judged(judge))
    assistant.respond, judge.respond = failing("unanswered"), failing("unjudged", "bad")
    pipeline.send([turn(name, name, "") for name in ("fine", "unanswered", "unjudged")])
    pipeline.send([session("w", "Good.", "A bad one.")], pipeline.sessions)
    work(pipeline)
    before, written = merged(pipeline), len(pipeline.results())
    assert len(pending(pipeline)) == 3
    assistant.respond = judge.respond = Reply()
    calls(assistant), calls(judge)

    plan = replay(pipeline, "--dry-run")
    assert "Retries (dry run): 3 to do." in plan
    assert "1 to do: runner app (" in plan and "2 to do: metric tone (" in plan
    assert (calls(assistant), calls(judge), len(pipeline.results())) == (0, 0, written)

    assert "Retries: 3 finished." in replay(pipeline)
    assert [request.text for request in assistant.requests] == ["Question unanswered?"]
    assert (calls(assistant), calls(judge)) == (1, 3)
    after = merged(pipeline)
    assert set(statuses(after).values()) == {"ok"}
    assert {n: (r.id, r.source, r.event_time) for n, r in after.items()} == {
        n: (r.id, r.source, r.event_time) for n, r in before.items()
    }
    assert after["unanswered"].assistant == "Answer to: Question unanswered?"
    assert merged(pipeline, "session")["w"].scores["tone"].details["scored"] == 2
    assert len(pipeline.results()) == written + 4
    assert pending(pipeline) == []

    assert "Retries: nothing to do." in replay(pipeline)
    assert (calls(assistant), calls(judge), len(pipeline.results())) == (0, 0, written + 4)


def test_what_keeps_failing_is_given_up_and_what_cannot_work_is_named(deploy, judge, assistant):
    sections = judged(judge) | {"runners": {"app": rest(assistant)}}
    pipeline = deploy(batches={"runner": "app"}, **sections)
    assistant.respond = judge.respond = DOWN
    pipeline.send([turn("a", "a"), turn("b", "b", "")])
    work(pipeline)
    calls(assistant), calls(judge)

    for _ in range(2):
        assert "Retries: 2 failed." in replay(pipeline, "--max-attempts", 3, code=1)
        assert (calls(assistant), calls(judge)) == (1, 1)
    said = replay(pipeline, "--max-attempts", 3, code=1)
    assert "2 given up." in said and "after 3 of 3 attempts" in said
    assert f"at {merged(pipeline)['a'].source}" in said and "raise --max-attempts" in said

    inputs = pipeline.settings["inputs"]
    pipeline.configure(metrics=["empty"], runners={}, inputs=[{"topic": pipeline.batches}])
    produce(pipeline.broker, pipeline.outputs["retries"], [b"\x1b[2J", b'{"schema_version": 2}'])
    records = len(pipeline.retries())
    said = replay(pipeline, code=1)
    assert "the config has no metric 'tone'" in said and "the config has no runner 'app'" in said
    assert "2 can't be finished: it is not a retry that this version can read" in said
    assert (calls(assistant), calls(judge), len(pipeline.retries())) == (0, 0, records)

    # Nothing was thrown away, and a key that has moved to another partition is still one retry.
    pipeline.configure(inputs=inputs, **sections)
    Cluster(pipeline.config.kafka).add_partitions(pipeline.outputs["retries"], 7)
    assert "2 failed" in replay(pipeline, code=1)
    assert len({(r.key, r.partition) for r in pipeline.retries() if r.key}) > 2
    assistant.respond = judge.respond = Reply()
    assert "2 finished" in replay(pipeline, code=1)
    assert "Retries: 2 can't be finished." in replay(pipeline, code=1)
    assert statuses(merged(pipeline)) == {"a": "ok", "b": "ok"}


def test_filters(deploy, judge):
    pipeline = deploy(**judged(judge))
    judge.respond = lambda request: Reply("No verdict.") if "garbled" in request.text else DOWN
    pipeline.send(
        [
            turn("old", "old", event_time="2020-01-01T00:00:00Z"),
            turn("other", "other", assistant_id="sales"),
            turn("garbled", "garbled"),
            *(turn(name, name) for name in ("named", "x", "y", "z")),
        ]
    )
    pipeline.send([session("w", "Yes.")], pipeline.sessions)
    work(pipeline)
    judge.respond, done = Reply(), set()
    garbled = merged(pipeline)["garbled"].scores["tone"].reason

    def finished(*arguments):
        replay(pipeline, *arguments)
        new = {name for name, status in statuses(merged(pipeline)).items() if status == "ok"} - done
        done.update(new)
        return new

    assert finished("--since", "2020-01-02", "--until", "2021-01-01") == set()
    assert finished("--until", "2021-01-01") == {"old"}
    assert finished("--assistant", "sales") == {"other"}
    assert finished("--session", "named", "--session", "absent") == {"named"}
    assert finished("--reason", garbled) == {"garbled"}
    assert finished("--input", pipeline.sessions) == {"w1"}
    assert len(finished("--limit", 2)) == 2
    assert len(finished("--since", "1h")) == 1


def test_a_gathered_turn_is_paid_for_once_and_reaches_its_session(deploy, judge, assistant):
    batches = {"runner": "app", "session_idle": 3600}
    pipeline = deploy(batches=batches, runners={"app": rest(assistant)}, **judged(judge))
    assistant.respond, judge.respond = failing("2?"), failing("3?", "stubborn")
    pipeline.send(turn(f"{name}{n}", name, "") for name in ("closed", "open") for n in (1, 2, 3))
    pipeline.send([turn("stubborn", "open"), {"session_id": "closed", "end_of_session": True}])
    worker = pipeline.start()
    wait_until(lambda: len(pending(pipeline)) == 6)
    assistant.respond, judge.respond = Reply(), failing("stubborn")
    calls(assistant), calls(judge)

    # One session's retry covers its turns' own. The other session is still with the worker.
    assert "Retries: 5 finished, 1 failed." in replay(pipeline, code=1)
    assert (calls(assistant), calls(judge)) == (2, 5)
    assert merged(pipeline, "session")["closed"].scores["tone"].details["scored"] == 3

    pipeline.send([{"session_id": "open", "end_of_session": True}])
    wait_until(lambda: any(record["kind"] == "session" for record in pending(pipeline)))
    assert merged(pipeline, "session")["open"].scores["tone"].details["scored"] == 1
    assert "Retries: 2 failed." in replay(pipeline, code=1)
    assert (calls(assistant), calls(judge)) == (0, 1)
    assert merged(pipeline, "session")["open"].scores["tone"].details["scored"] == 3

    # A metric added since would have a mean of one turn in four.
    pipeline.configure(metrics={"empty": {}, "tone": TONE, "refusal": {}})
    judge.respond = Reply()
    assert "Retries: 1 finished." in replay(pipeline)
    assert (calls(assistant), calls(judge)) == (0, 1)
    result = merged(pipeline, "session")["open"]
    assert (result.scores["tone"].details["scored"], result.session.closed_by) == (4, "end_marker")
    assert "refusal" not in result.scores
    assert pending(pipeline) == []
    assert worker.stop() == 0


def test_shadows_tournaments_and_session_metrics(deploy, judge, assistant):
    sections = judged(judge) | {"metrics": {"empty": {}, "best_of": {}, "goal_completion": {}}}
    pipeline = deploy(runners={"next": rest(assistant, shadow=True)}, **sections)
    assistant.respond, judge.respond = failing("lost"), DOWN
    pipeline.send([turn("lost", "lost"), turn("played", "played")])
    pipeline.send([session("w", "Yes.")], pipeline.sessions)
    work(pipeline)
    kinds = sorted(record["kind"] for record in pending(pipeline))
    assert kinds == ["best_of", "best_of", "session", "session", "turn"]
    ids = {result.id for result in pipeline.results()}
    assistant.respond = judge.respond = Reply()
    calls(assistant)

    assert "Retries: 5 finished." in replay(pipeline)
    assert [request.text for request in assistant.requests] == ["Question lost?"]
    assert statuses(merged(pipeline, "best_of"), "best_of") == {"played": "ok", "w": "ok"}
    assert statuses(merged(pipeline, "session"), "goal_completion") == {"w": "ok"}
    assert {result.id for result in pipeline.results()} == ids


def test_a_retry_too_large_for_the_broker_is_fetched_from_its_input(deploy, judge, assistant):
    def small_retries(pipeline):
        limit = {"max.message.bytes": "8000"}
        create_topic(pipeline.broker, 2, limit, name=pipeline.outputs["retries"])

    batches = {"runner": "app", "session_idle": 3600}
    runners = {"app": rest(assistant)}
    pipeline = deploy(small_retries, batches=batches, runners=runners, **judged(judge))
    long = "Word " * 2000 + "end."
    judge.respond = failing("end.")
    pipeline.send(
        [
            turn("asked", response="", query=long),
            turn("g1", "g", "Short."),
            turn("g2", "g", long, end_of_session=True),
        ]
    )
    assistant.respond = "From the runner."
    pipeline.send([session("w", "Short.", long), session("gone", long)], pipeline.sessions)
    work(pipeline, results=9)
    assert [record["conversations"] for record in pending(pipeline)] == [[]] * 5

    # Retention takes one message, and what else is on its partition before it.
    source = merged(pipeline)["gone1"].source
    assert merged(pipeline)["w1"].source.partition != source.partition
    admin = AdminClient({"bootstrap.servers": pipeline.broker.bootstrap_servers, "log_level": 0})
    place = TopicPartition(source.topic, source.partition, source.offset + 1)
    admin.delete_records([place])[place].result(60)
    judge.respond = Reply()
    calls(assistant), calls(judge)

    said = replay(pipeline, code=1)
    assert "4 finished, 1 can't be finished" in said and "no longer has it" in said
    assert all(long in request.text for request in judge.requests)
    assert (calls(assistant), calls(judge)) == (0, 3)
    turns, sessions = merged(pipeline), merged(pipeline, "session")
    assert (turns["asked"].assistant, turns["w2"].assistant) == ("From the runner.", long)
    assert [sessions[name].scores["tone"].details["scored"] for name in "gw"] == [2, 2]


def test_stops_lose_nothing(deploy, judge):
    limits = {"in_flight": 2}
    pipeline = deploy(limits=limits, **judged(judge))
    judge.respond = DOWN
    pipeline.send(turn(number, number) for number in range(12))
    work(pipeline)
    judge.respond = Reply()

    def stopped_by(number):
        calls(judge)
        judge.hold()
        command = [sys.executable, "-m", "evalstream", "replay", "-c", pipeline.path]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                judge.wait_for(2)
                process.send_signal(number)
                if number == signal.SIGKILL:
                    process.wait(60)
                judge.release()
                return process.communicate(timeout=60)[0], process.returncode
            finally:
                process.kill()

    stopped_by(signal.SIGKILL)
    assert len(pending(pipeline)) == 12
    said, code = stopped_by(signal.SIGTERM)
    paid = calls(judge)
    assert (said, code) == (f"Retries: {paid} finished.\n", 130)
    assert 0 < len(pending(pipeline)) == 12 - paid

    # A spent budget is no reason to call the rest finished.
    pipeline.configure(**judged(judge, budget={"tokens": 0}))
    assert "budget is spent" in replay(pipeline, code=1)
    assert len(pending(pipeline)) == 12 - paid

    # Nor is a result that the broker refused.
    refusing = create_topic(pipeline.broker, 1, {"max.message.bytes": "100"})
    pipeline.configure(outputs={"results": refusing}, **judged(judge))
    assert "Raise its max.message.bytes" in replay(pipeline, code=1)
    assert (read_all(pipeline.broker, refusing), len(pending(pipeline))) == ([], 12 - paid)

    # A worker fails the same turn again while the replay is at work: that retry stands.
    pipeline.configure(outputs=pipeline.outputs)
    record = json.dumps(again := pending(pipeline)[0])

    def fail_again(request):
        judge.respond = Reply()
        message = {"key": again["id"], "value": record}
        produce(pipeline.broker, pipeline.outputs["retries"], [message])
        return Reply()

    judge.respond = fail_again
    assert f"Retries: {12 - paid} finished." in replay(pipeline)
    assert "Retries: 1 finished." in replay(pipeline)
    assert set(statuses(merged(pipeline)).values()) == {"ok"}


def test_gathered_turns_are_finished_with_histories_that_their_retries_do_not_repeat(deploy, judge):
    sections = judged(judge) | {"metrics": ["conversational"]}
    pipeline = deploy(batches={"session_idle": 3600}, **sections)
    judge.respond = DOWN
    pipeline.send(turn(n, "long", f"Answer {n}. " * 50) for n in range(30))
    work(pipeline)
    prompts = sorted(request.text for request in judge.requests)

    for respond, code in ((failing("Answer 20."), 1), (Reply(), 0)):
        judge.respond = respond
        calls(judge)
        replay(pipeline, code=code)
        asked = sorted(request.text for request in judge.requests)
        assert asked == [text for text in prompts if code or "Answer 20." in text]
    assert {r.scores["conversational"].status for r in merged(pipeline).values()} == {"ok"}
    assert max(len(record.value or b"") for record in pipeline.retries()) < 3000
