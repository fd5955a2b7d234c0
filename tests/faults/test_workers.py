"""Workers that are killed, stopped, frozen and joined by others."""

import json
import signal
import subprocess
import sys

from tests.faults.checker import Checker
from tests.faults.parts import (
    NEVER_MISSED,
    SOON_MISSED,
    add_partitions,
    judged,
    wait_until_shared,
)
from tests.faults.traffic import WHERE, Traffic
from tests.support.servers import Reply
from tests.support.topics import read_all, wait_until
from tests.support.workers import turn

STALLED = (0, 7, 20, 21)
GATHERED = {"where": WHERE, "session_idle": 3600}


def stall_some(make_pipeline, judge, **start):
    """A worker that has finished 40 messages of a new group, but for the first and a few more."""
    pipeline = make_pipeline(kafka=SOON_MISSED | {"partitions": 1}, **judged(judge))
    judge.respond = lambda request: Reply(
        stall=any(f"Question {n}?" in request.text for n in STALLED)
    )
    pipeline.send(turn(number) for number in range(40))
    worker = pipeline.start(**start)
    pipeline.wait_for_results(40 - len(STALLED))
    return pipeline, worker


def test_a_kill_loses_no_message_that_waits_for_the_judge(make_pipeline, judge):
    pipeline, worker = stall_some(make_pipeline, judge)
    checker = Checker(pipeline)
    # Once this is committed, the worker has had its chance to commit the other topic too.
    pipeline.send([b"broken"], pipeline.sessions)
    wait_until(lambda: checker.committed().get((pipeline.sessions, 0)) == 1)
    assert checker.committed().get((pipeline.batches, 0), 0) == 0
    worker.kill()

    judge.respond = 0.9
    pipeline.start()
    assert checker.settle() >= 40 - len(STALLED)


def test_without_the_ledger_those_messages_are_lost(make_pipeline, judge):
    pipeline, worker = stall_some(make_pipeline, judge, command=("-m", "tests.faults.naive_worker"))
    pipeline.wait_for_commit()
    worker.kill()

    judge.respond = 0.9
    pipeline.start()
    pipeline.send([turn("later")])
    pipeline.wait_for_commit()
    assert [offset for _, _, offset in Checker(pipeline).lost()] == list(STALLED)


def test_joining_and_stopping_under_load_repeat_nothing(make_pipeline, judge):
    kafka = NEVER_MISSED | {"drain_timeout": 60}
    sections = judged(judge) | {"limits": {"in_flight": 30}}
    pipeline = make_pipeline(kafka=kafka, batches=GATHERED, **sections)
    traffic = Traffic(pipeline)
    traffic.send(1500)
    # So slow that the backlog outlasts both rebalances.
    judge.respond = Reply(delay=1)
    first = pipeline.start()
    judge.wait_for(30)
    second = pipeline.start()
    wait_until_shared([first, second], 4)
    assert first.stop() == 0
    wait_until_shared([second], 4)
    assert second.metric("in_flight") or pipeline.lag()
    judge.respond = 0.9
    traffic.finish()
    assert Checker(pipeline).settle() == 0
    assert second.stop() == 0


def test_a_stop_waits_no_longer_than_the_drain_and_commits_what_is_done(make_pipeline, judge):
    kafka = NEVER_MISSED | {"partitions": 1, "drain_timeout": 2}
    pipeline = make_pipeline(kafka=kafka, **judged(judge))
    judge.respond = lambda request: Reply(stall="Question 5?" in request.text)
    pipeline.send(turn(number) for number in range(10))
    worker = pipeline.start()
    pipeline.wait_for_results(9)
    assert worker.stop() == 0
    assert "1 messages outlasted kafka.drain_timeout" in worker.log()
    checker = Checker(pipeline)
    assert checker.committed()[pipeline.batches, 0] == 5

    judge.respond = 0.9
    pipeline.start()
    assert checker.settle() == 4


def test_a_frozen_worker_that_wakes_up_cannot_reopen_a_closed_session(make_pipeline, judge):
    kafka = SOON_MISSED | {"partitions": 1}
    pipeline = make_pipeline(kafka=kafka, batches={"session_idle": 3600}, **judged(judge))
    checker = Checker(pipeline)
    frozen = pipeline.start()
    judge.hold()
    pipeline.send(turn(f"{n}-1", f"s{n}") for n in range(30))
    judge.wait_for(30)
    frozen.process.send_signal(signal.SIGSTOP)
    judge.release()  # The verdicts now wait in its sockets.

    successor = pipeline.start()
    pipeline.send(turn(f"{n}-2", f"s{n}", end_of_session=True) for n in range(30))
    checker.settle()
    assert successor.stop() == 0
    frozen.process.send_signal(signal.SIGCONT)
    wait_until(lambda: "gave its partitions away" in frozen.log())
    wait_until_shared([frozen], 2)

    assert frozen.metric("open_sessions") == 0
    assert pipeline.lag() == 0
    checker.settle()


def test_sessions_equal_those_of_evaluate_after_a_kill_a_join_and_new_partitions(
    make_pipeline, tmp_path
):
    pipeline = make_pipeline(kafka=SOON_MISSED, batches=GATHERED)
    traffic, checker = Traffic(pipeline, open_sessions=60), Checker(pipeline)
    first = pipeline.start()
    traffic.send(300)
    # A producer that sends a turn twice.
    pipeline.send([turn(name, "twice", **WHERE) for name in ("a", "b", "a")])
    pipeline.wait_for_commit()
    traffic.send(300)
    first.kill()
    checker.check()

    second = pipeline.start()
    assert "open sessions" in second.log()
    pipeline.send([turn("b", "twice", **WHERE), turn("c", "twice", end_of_session=True, **WHERE)])
    add_partitions(pipeline, 5)
    traffic.partitions = 5
    third = pipeline.start(ready=False)
    traffic.send(300)
    wait_until_shared([second, third], 7)
    traffic.send(300)
    traffic.finish()
    checker.settle()

    file, out = tmp_path / "turns.jsonl", tmp_path / "results.jsonl"
    values = [record.value for record in read_all(pipeline.broker, pipeline.batches)]
    file.write_bytes(b"\n".join(value for value in values if value.endswith(b"}")))
    command = [sys.executable, "-m", "evalstream", "evaluate", file, "-c", pipeline.path]
    subprocess.run([*command, "--out", out], check=True, capture_output=True)
    expected = {scored(json.loads(line)) for line in out.read_text().splitlines()}
    results = [each for each in pipeline.results() if each.source.topic == pipeline.batches]
    assert {scored(each.model_dump(mode="json")) for each in results} == expected


def scored(result):
    return json.dumps([result["id"], result["session"], result["scores"]], sort_keys=True)


def test_a_successor_with_less_room_closes_sessions_as_it_restores_them(make_pipeline):
    kafka = NEVER_MISSED | {"partitions": 4}
    pipeline = make_pipeline(kafka=kafka, batches={"session_idle": 3600}, metrics=["empty"])
    pipeline.send(turn(n, n, context="汉字" * 5000) for n in range(200))
    first = pipeline.start()
    pipeline.wait_for_commit()
    assert first.stop() == 0

    pipeline.configure(limits={"open_sessions_bytes": 2_000_000})
    second = pipeline.start()
    left = second.metric("open_sessions")
    assert 40 < left < 2_000_000 / 30_000
    results = pipeline.wait_for_results(400 - left)
    assert {r.session.closed_by for r in results if r.session} == {"capacity"}
    pipeline.send({"session_id": str(n), "end_of_session": True} for n in range(200))
    assert len(pipeline.wait_for_results(400)) == 400


def test_skip_also_takes_a_turn_out_of_an_open_session(make_pipeline):
    kafka = NEVER_MISSED | {"partitions": 1}
    pipeline = make_pipeline(kafka=kafka, batches={"session_idle": 3600}, metrics=["empty"])
    pipeline.send(turn(n, "s") for n in range(3))
    first = pipeline.start()
    pipeline.wait_for_commit()
    assert first.stop() == 0

    pipeline.configure(inputs=[pipeline.settings["inputs"][0] | {"skip": ["0:0"]}])
    second = pipeline.start()
    pipeline.send([turn(3, "s", end_of_session=True)])
    (session,) = [result for result in pipeline.wait_for_results(5) if result.session]
    assert (session.session.turns, session.clipped) == (3, True)
    assert (
        second.metric("dead_letters_total", reason="skipped") == len(pipeline.dead_letters()) == 1
    )
