import json
import time

from tests.support.replays import calls, failing, judged, merged, pending, replay, work
from tests.support.servers import Reply
from tests.support.topics import create_topic, produce

FIXED = {"fields": {"query": "in.words", "response": "out.words"}, "session_from_key": True}


def message(key, answer="Yes.", **more):
    value = {"in": {"words": "Is it open?"}, "out": {"words": answer}, **more}
    time_sent = int(time.time() - 3600) * 1000
    return {"key": key, "value": json.dumps(value), "timestamp": time_sent}


def fix(pipeline, **settings):
    pipeline.configure(inputs=[{"topic": pipeline.batches, **FIXED, **settings}])


def comparable(results):
    return {result.id: result.model_dump(exclude={"scored_at"}) for result in results}


def test_they_get_the_results_that_a_worker_would_have_given(deploy, judge):
    def small_letters(pipeline):
        limit = {"max.message.bytes": "4000"}
        create_topic(pipeline.broker, 2, limit, name=pipeline.outputs["dead_letters"])

    pipeline = deploy(small_letters, **judged(judge))
    # Only its header says what this one is.
    binary = {"value": b"\x1b[2J{", "headers": {"__value_schema_id": b"7"}}
    messages = [message("a"), message("a", "Word " * 2000), message("b", "No."), binary]
    produce(pipeline.broker, pipeline.batches, messages)
    work(pipeline)
    letters = pipeline.dead_letters()
    assert len(letters) == 4
    assert sum("evalstream.clipped" in letter.headers for letter in letters) == 1
    # As a crash of the worker would.
    twin = next(letter for letter in letters if letter.key == b"b")
    repeated = {"key": twin.key, "value": twin.value, "headers": twin.headers}
    produce(pipeline.broker, twin.topic, [repeated])
    letters = pipeline.dead_letters()

    assert "4 can't be finished" in replay(pipeline, "--dead-letters", code=1)
    fix(pipeline, max_age=60)
    assert "3 to do, 1 can't be" in replay(pipeline, "--dead-letters", "--dry-run")
    assert (pipeline.results(), pipeline.retries(), calls(judge)) == ([], [], 0)

    said = replay(pipeline, "--dead-letters", code=1)
    assert "Dead letters: 3 finished, 1 can't be finished." in said
    reason = next(each for each in letters if each.key is None).headers["evalstream.reason"]
    assert reason != b"not_json" and f"still unreadable ({reason.decode()})" in said
    assert "\x1b" not in said
    assert calls(judge) == 3
    assert "3 done before" in replay(pipeline, "--dead-letters", code=1)
    assert "Retries: nothing to do." in replay(pipeline)
    assert (calls(judge), len(pipeline.results())) == (0, 3)
    assert sorted(map(repr, pipeline.dead_letters())) == sorted(map(repr, letters))

    reread = pipeline.results()
    pipeline.outputs["results"] += "2"
    pipeline.group += "2"
    fix(pipeline)
    pipeline.configure(kafka={"group_id": pipeline.group}, outputs=pipeline.outputs)
    work(pipeline)
    assert comparable(reread) == comparable(pipeline.results())


def test_filters_sessions_and_failures(deploy, judge):
    pipeline = deploy(**judged(judge))
    messages = [
        message("a", env="prod"),
        message("a", "Rude.", env="prod"),
        message("a", env="prod"),
    ]
    messages += [message("b", env="prod"), message("c", env="prod"), message("d", env="test")]
    produce(pipeline.broker, pipeline.batches, messages)
    work(pipeline)
    produce(pipeline.broker, pipeline.outputs["dead_letters"], [b"someone else's"])
    judge.respond = failing("Rude")

    def reread(*arguments):
        return replay(pipeline, "--dead-letters", *arguments, code=1)

    pipeline.configure(inputs=[{"topic": pipeline.sessions}])
    said = reread()
    assert f"6 can't be finished: the config has no input '{pipeline.batches}'" in said
    assert "1 can't be finished: it is not a dead letter of this version" in said

    fix(pipeline, session_idle=60, where={"env": "prod"})
    for nothing in (["--since", "30m"], ["--reason", "too_deep"], ["--assistant", "sales"]):
        assert "6 not selected" in reread(*nothing)
    assert "2 finished, 3 not selected, 1 failed" in reread("--session", "a")
    assert merged(pipeline, "session")["a"].session.turns == 3
    assert "1 finished, 3 done before" in reread("--limit", 1)
    assert "1 finished, 4 done before, 1 filtered out" in reread()
    fix(pipeline)
    assert "1 finished, 5 done before" in reread()
    assert calls(judge) == 6

    judge.respond = Reply()
    assert "Retries: 2 finished." in replay(pipeline)
    assert merged(pipeline, "session")["a"].scores["tone"].details["scored"] == 3
    assert (calls(judge), pending(pipeline)) == (1, [])
