"""`replay --follow` as a process, beside a real worker."""

import signal
import subprocess

from tests.faults.checker import assert_quiet_logs
from tests.support.programs import program
from tests.support.replays import calls, judged, merged, pending, replay, rest, session, work
from tests.support.servers import Reply
from tests.support.topics import produce, wait_until
from tests.support.workers import turn


def statuses(results):
    return {result.scores["tone"].status for result in results.values()}


def test_an_outage_costs_no_attempt_and_no_record_and_then_heals_by_itself(deploy, judge):
    pipeline = deploy(batches={"session_idle": 3600}, **judged(judge))
    first = pipeline.follow("--max-attempts", 2, ready=False)
    judge.respond = Reply(status=503)
    pipeline.send(turn(n, f"s{n % 3}", end_of_session=n in (9, 10)) for n in range(12))
    pipeline.send([session("w", "Yes.", "No.")], pipeline.sessions)
    work(pipeline)
    written = len(pipeline.results()), len(pipeline.retries())
    wait_until(lambda: (first.metric("follower_attempts_total", outcome="postponed") or 0) >= 3)
    assert (len(pipeline.results()), len(pipeline.retries())) == written
    assert first.metric("follower_retries", state="waiting") == written[1] == 15
    assert first.metric("follower_lag_seconds") > 0
    assert (first.metric("follower_ready"), first.metric("ready")) == (1, None)
    assert "keep failing (" in first.log()

    first.kill()
    judge.respond = Reply()
    calls(judge)
    second = pipeline.follow("--max-attempts", 2)
    wait_until(lambda: second.metric("follower_retries", state="waiting") == 0)
    assert statuses(merged(pipeline)) == statuses(merged(pipeline, "session")) == {"ok"}
    assert calls(judge) == 14
    # The worker has counted the local scores, and would have counted these.
    assert second.metric("scores_total", kind="turn", status="passed") == 14
    assert second.metric("scores_total", metric="empty") == 0

    # The session that was open all along is brought up to date without another call.
    pipeline.send([turn(12, "s2", end_of_session=True)])
    work(pipeline)
    wait_until(lambda: not pending(pipeline))
    assert merged(pipeline, "session")["s2"].scores["tone"].details["scored"] == 5
    assert calls(judge) == 1
    check, series = [program("promtool"), "check", "metrics"], second.get("/metrics")[1]
    assert subprocess.run(check, input=series, capture_output=True, text=True).stderr == ""
    assert second.stop() == 0
    assert_quiet_logs(pipeline)


def test_nothing_that_cannot_be_finished_holds_up_the_rest_and_a_stop_drains(
    deploy, judge, assistant
):
    runners = {"app": rest(assistant)}
    pipeline = deploy(batches={"runner": "app"}, runners=runners, **judged(judge))
    assistant.respond = judge.respond = Reply(status=503)
    pipeline.send([turn("unanswered", response=""), turn("garbled"), turn("fine")])
    work(pipeline)
    produce(pipeline.broker, pipeline.outputs["retries"], [b'{"kind": "unknown"}'])
    judge.respond = lambda request: Reply("No verdict.") if "garbled" in request.text else Reply()

    follower = pipeline.follow("--max-attempts", 2)
    states = ("waiting", "given_up", "blocked")
    wait_until(lambda: [follower.metric("follower_retries", state=s) for s in states] == [1, 1, 1])
    assert merged(pipeline)["fine"].scores["tone"].status == "ok"
    assert f"Gave up on the retry of {merged(pipeline)['garbled'].source}" in follower.log()

    calls(judge)
    judge.hold()
    assistant.respond = Reply()
    judge.wait_for(1)
    follower.process.send_signal(signal.SIGHUP)
    wait_until(lambda: follower.get("/readyz") == (503, "stopping\n"))
    judge.release()
    assert follower.process.wait(60) == 0
    assert merged(pipeline)["unanswered"].scores["tone"].status == "ok"
    assert [retry["attempts"] for retry in pending(pipeline) if "id" in retry] == [2]
    assert_quiet_logs(pipeline)


def test_follow_takes_no_option_that_would_end_it(deploy):
    assert "takes no" in replay(deploy(), "--follow", "--limit", 1, code=2)
