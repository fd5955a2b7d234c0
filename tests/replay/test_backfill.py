import json
import os
import signal
import time
from datetime import UTC, datetime

import pytest

from tests.support.replays import TONE, calls, failing, judged, merged, replay, rest, session, work
from tests.support.servers import Reply
from tests.support.topics import produce
from tests.support.workers import turn

START = int(time.time()) - 86_400


def send(pipeline, *timed, topic=None):
    """Pairs of the minutes after START and a message."""
    records = [
        {"key": m["session_id"], "value": json.dumps(m), "timestamp": (START + at * 60) * 1000}
        for at, m in timed
    ]
    produce(pipeline.broker, topic or pipeline.batches, records)


def minute(at):
    return datetime.fromtimestamp(START + at * 60, UTC).isoformat()


def having(metric, results):
    return {name for name, result in results.items() if metric in result.scores}


def test_a_new_metric_joins_the_results_beside_a_live_worker(deploy, judge, assistant):
    runners = {"app": rest(assistant), "next": rest(assistant, shadow=True)}
    batches = {"runner": "app", "max_age": 60, "namespace": "eu"}
    pipeline = deploy(batches=batches, runners=runners, metrics=["empty"])
    assistant.respond = failing("lost")
    send(pipeline, (9, turn("early", "s")), (10, turn("first", "s")), (20, turn("late", "s")))
    send(pipeline, (12, turn("asked", "t", "")), (13, turn("flaky", "u")))
    send(pipeline, (14, turn("lost", "v", "")), (15, {"session_id": "junk"}))
    send(pipeline, (16, session("w", "One.", "Two.")), topic=pipeline.sessions)
    worker = pipeline.start()
    pipeline.wait_for_commit()
    before, retries, letters = merged(pipeline), pipeline.retries(), pipeline.dead_letters()
    ids, scores = {r.id for r in pipeline.results()}, worker.metric("scores_total")
    pipeline.configure(**judged(judge))
    judge.respond = failing("flaky")
    calls(assistant)

    def backfill(*arguments, code):
        times = "--since", minute(10), "--until", minute(20)
        return replay(pipeline, "--metric", "tone", *times, *arguments, code=code)

    written = len(pipeline.results())
    assert "6 to do" in backfill("--dry-run", code=0)
    assert "1 to do" in backfill("--dry-run", "--session", "s", code=0)
    assert (calls(judge), len(pipeline.results())) == (0, written)

    said = backfill(code=1)
    assert "Backfill: 5 finished, 1 unreadable, 1 failed, 1 can't be finished." in said
    assert "its runner failed" in said
    assert any("Answer to: Question asked?" in request.text for request in judge.requests)
    assert (calls(judge), calls(assistant)) == (5, 0)
    assert (pipeline.retries(), pipeline.dead_letters()) == (retries, letters)
    after = merged(pipeline)
    assert having("tone", after) == {"first", "asked", "flaky", "w1", "w2"}
    assert merged(pipeline, "session")["w"].scores["tone"].value == 0.75
    assert {result.id for result in pipeline.results()} == ids
    for name, result in after.items():
        others = {"scored_at": True, "scores": {"tone"}}
        assert result.model_dump(exclude=others) == before[name].model_dump(exclude=others)

    judge.respond, assistant.respond = Reply(), Reply()
    assert "1 finished, 5 done before" in backfill(code=1)
    assert calls(judge) == 1
    replay(pipeline)
    calls(judge)
    written = len(pipeline.results())
    assert "Backfill: 7 done before" in backfill(code=0)
    assert (calls(judge), len(pipeline.results())) == (0, written)

    # A changed metric is another version, and is scored anew.
    pipeline.configure(metrics={"tone": TONE | {"criteria": "The answer is brief."}})
    assert "7 finished" in backfill(code=0)
    assert (worker.metric("scores_total"), pipeline.lag()) == (scores, 0)
    assert "Stopping" not in worker.log() and worker.stop() == 0


def test_sessions_are_gathered_as_the_worker_gathered_them(deploy, judge):
    pipeline = deploy(batches={"session_idle": 600}, metrics=["empty"])
    turns = [(at, turn(f"long{at}", "long")) for at in range(0, 330, 9)]
    turns += [(at, turn(f"twice{at}", "twice")) for at in (100, 202, 203, 260)]
    turns += [(at, turn(f"outside{at}", "outside")) for at in (195, 199)]
    send(pipeline, *sorted(turns, key=lambda pair: pair[0]))
    send(pipeline, *((400, {"session_id": name, "end_of_session": True}) for name in ("outside",)))
    send(pipeline, (900, {"session_id": "long", "end_of_session": True}))
    pipeline.send([turn("now", "talking")])
    work(pipeline)
    gathered = {r.id: r for r in pipeline.results() if r.kind == "session"}
    written = {(r.id, r.scored_at) for r in pipeline.results()}
    pipeline.configure(**judged(judge) | {"metrics": {"tone": TONE, "goal_completion": {}}})

    both = "--metric", "tone", "--metric", "goal_completion"
    arguments = *both, "--since", minute(200), "--until", minute(210)
    assert "Backfill: 41 finished." in replay(pipeline, *arguments)
    new = [r for r in pipeline.results() if (r.id, r.scored_at) not in written]
    expected = {f"long{at}" for at in range(0, 330, 9)} | {"twice202", "twice203"}
    assert {r.qa_id for r in new if r.kind == "turn"} == expected
    sessions = [r for r in new if r.kind == "session"]
    assert sorted(r.session.turns for r in sessions) == [2, 37]
    for result in sessions:
        theirs = gathered[result.id]
        assert (result.session.turns, result.source) == (theirs.session.turns, theirs.source)
        assert result.session.closed_by == "idle"
        assert result.scores["tone"].details["scored"] == result.session.turns
        assert result.scores["goal_completion"].status == "ok"
    assert calls(judge) == 41
    assert "Backfill: 41 done before." in replay(pipeline, *arguments)
    assert calls(judge) == 0

    assert "1 finished, 1 still open." in replay(pipeline, "--metric", "tone", "--since", "30m")
    assert "talking" not in merged(pipeline, "session")


def test_an_answer_that_is_not_known_is_not_scored(deploy, assistant):
    runners = {"app": rest(assistant, context_path="found")}
    pipeline = deploy(batches={"runner": "app"}, runners=runners, metrics=["empty"])
    assistant.respond = {"response": "It is open.", "found": "The shop is open."}
    hidden = {"include_text": False}
    for name, outputs in (("plain", {}), ("full", {"include_context": True}), ("hidden", hidden)):
        pipeline.configure(outputs=outputs)
        pipeline.send([turn(name, name, "", context="Not what the runner found.")])
        work(pipeline)
    pipeline.send([turn("waiting", "waiting", "")])
    pipeline.configure(outputs={"include_text": True})
    calls(assistant)

    said = replay(pipeline, "--metric", "groundedness", "--since", "1h", code=1)
    for cause in ("context is left out", "answer is left out", "no result with its answer"):
        assert cause in said
    assert having("groundedness", merged(pipeline)) == {"full"}
    assert merged(pipeline)["full"].context == "The shop is open."

    assert "hold no tool results" not in said
    pipeline.configure(runners={"app": {"type": "evalstream.runners.mock:MockRunner"}})
    said = replay(pipeline, "--metric", "groundedness", "--since", "1h", "--dry-run")
    assert said.count("hold no tool results") == 1

    said = replay(pipeline, "--metric", "tool_correctness", "--since", "1h", code=1)
    assert "2 can't be finished: its runner's tool calls" in said
    pipeline.configure(redact=True)
    said = replay(pipeline, "--metric", "pii", "--since", "1h", code=1)
    assert "2 can't be finished: its runner's answer is redacted" in said
    assert (having("pii", merged(pipeline)), calls(assistant)) == (set(), 0)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--metric pii", "needs --since"),
        ("--metric pii --since 1h --dead-letters", "takes no --dead-letters"),
        ("--metric pii --since 1h --limit 3", "--limit"),
        ("--metric pi --since 1h", "Did you mean 'pii'?"),
        ("--metric best_of --since 1h", "a backfill calls none"),
        ("--dead-letters --max-attempts 5", "for retries only"),
        ("--since 1h --until 2h", "--since must be before --until"),
        ("--since yesterday", "is not a time"),
        ("--input evalstream.batch", "Did you mean 'evalstream.batches'?"),
    ],
)
def test_a_wrong_call_is_refused(embedded_broker, judge, tmp_path, arguments, complaint):
    class Site:
        path = tmp_path / "evalstream.yaml"

    kafka = {"bootstrap_servers": embedded_broker.bootstrap_servers}
    Site.path.write_text(json.dumps({"kafka": kafka, **judged(judge)}))
    assert complaint in replay(Site, *arguments.split(), code=2)


def test_a_session_that_a_stop_cuts_short_gets_no_result(deploy, judge):
    sections = judged(judge) | {"limits": {"in_flight": 1}}
    pipeline = deploy(batches={"session_idle": 600}, **sections)
    send(pipeline, *((at, turn(at, "s")) for at in range(8)))
    arguments = "--metric", "tone", "--since", "2d"

    def interrupt(request):
        judge.respond = Reply()
        os.kill(os.getpid(), signal.SIGINT)
        return Reply()

    judge.respond = interrupt
    assert "Interrupted." in replay(pipeline, *arguments, code=130)
    assert 0 < len(merged(pipeline)) < 8 and merged(pipeline, "session") == {}
    replay(pipeline, *arguments)
    assert merged(pipeline, "session")["s"].scores["tone"].details["scored"] == calls(judge) == 8


def test_a_dry_run_estimates_the_cost_of_the_turns_that_are_selected(deploy, judge):
    pipeline = deploy(metrics=["empty"])
    send(pipeline, (1, turn("a", "s")), (2, turn("b", "t", "")), (3, turn("c", "u", "")))
    pipeline.start()
    pipeline.wait_for_commit()
    sections = judged(judge, price={"input": 0, "output": 10_000})
    sections["metrics"]["tone"] = TONE | {"when": {"empty": "failed"}, "reads": "question"}
    pipeline.configure(**sections)
    arguments = "--metric", "tone", "--since", minute(0)
    planned = replay(pipeline, *arguments, "--dry-run", code=0)
    assert "Estimated cost: 2.00.\n  tone: 2.00 for 2 requests" in planned
    assert calls(judge) == 0
    assert "Cost: 0.2000.\n  tone: 0.2000 for 2 requests" in replay(pipeline, *arguments, code=0)
