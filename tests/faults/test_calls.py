"""Judges, runners and metrics that hang or fail."""

import itertools
import re
import signal
import time

import pytest

from tests.faults.checker import Checker
from tests.faults.parts import NEVER_MISSED, SOON_MISSED, judged
from tests.support.servers import AssistantServer, Reply
from tests.support.topics import produce, wait_until
from tests.support.workers import turn

FAILURES = {
    "hangs": Reply(stall=True),
    "trickles": Reply(trickle=True),
    "resets": Reply(reset=True),
    "fails": Reply(status=500),
}


def misbehave(request):
    return next((reply for word, reply in FAILURES.items() if word in request.text), Reply())


def misbehaving(**options):
    return {"bad": {"type": "tests.faults.parts:Misbehaving", **options}}


def test_a_failed_call_gives_a_result_and_a_retry_and_the_stream_goes_on(make_pipeline, judge):
    judge.respond = misbehave
    with AssistantServer(misbehave) as assistant:
        runner = {"type": "rest", "base_url": assistant.url, "timeout": 3, "retries": 0}
        pipeline = make_pipeline(
            batches={"runner": "support"},
            runners={"support": runner},
            **judged(judge, timeout=3, retries=0),
        )
        pipeline.start()
        pipeline.send(turn(f"judge {word}") for word in FAILURES)
        pipeline.send(turn(f"runner {word}", response="") for word in FAILURES)
        checker = Checker(pipeline)
        checker.settle()
        pipeline.send([turn("later", response="")])
        checker.settle()

    results = {result.qa_id: result for result in pipeline.results()}
    for word in FAILURES:
        assert results[f"judge {word}"].scores["tone"].status == "error"
        assert results[f"runner {word}"].scores["tone"].reason == "runner_failed"
    assert results.pop("later").scores["tone"].status == "ok"
    assert {each.key.decode() for each in pipeline.retries()} == {r.id for r in results.values()}


def test_a_worker_filled_by_a_slow_judge_stays_healthy_and_reports_its_lag(make_pipeline, judge):
    kafka = {"session_timeout": 6, "stall_timeout": 10}
    pipeline = make_pipeline(kafka=kafka, limits={"in_flight": 10, "window": 40}, **judged(judge))
    worker = pipeline.start()
    judge.hold()
    fill(pipeline, partition=0, count=100)
    judge.wait_for(10)
    fill(pipeline, partition=1, count=100)

    def lagged_past_every_timeout():
        assert worker.process.poll() is None
        lags = [worker.metric("lag_seconds", topic=pipeline.batches, partition=n) for n in "01"]
        return min(lags) > 11

    wait_until(lagged_past_every_timeout)
    assert worker.metric("consumer_lag") == 200
    wait_until(lambda: worker.get("/healthz")[0] == 200, 5)
    judge.release()
    Checker(pipeline).settle()
    wait_until(lambda: worker.metric("lag_seconds") == 0)


def test_one_partitions_backlog_does_not_keep_the_others_waiting(make_pipeline):
    pipeline = make_pipeline(kafka=NEVER_MISSED, metrics=["empty"])
    for partition in (0, 1):
        fill(pipeline, partition, 3000)
    pipeline.start()
    pipeline.wait_for_commit()
    first = sorted(pipeline.results(), key=lambda result: result.scored_at)[:400]
    assert 100 <= sum(result.source.partition for result in first) <= 300


def test_a_stop_does_not_wait_for_metrics_that_will_not_be_cancelled(make_pipeline):
    pipeline = make_pipeline(kafka={"drain_timeout": 0.5}, metrics=misbehaving())
    answers = ("ignore one cancellation", "ignore every cancellation", "block a thread")
    pipeline.send(turn(answer, response=answer) for answer in answers)
    worker = pipeline.start()
    wait_until(lambda: worker.metric("in_flight") == 3)
    assert worker.stop() == 0
    assert pipeline.lag() == 3


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ("block the loop", "the event loop has been blocked"),
        ("hold the GIL", "parts.py"),
    ],
)
def test_a_worker_that_a_metric_has_stuck_exits_and_says_why(make_pipeline, answer, said):
    kafka = {"stall_timeout": 6, "drain_timeout": 0}
    pipeline = make_pipeline(kafka=kafka, metrics=misbehaving(timeout=0.5))
    worker = pipeline.start()
    pipeline.send([turn(1, response=answer)])
    assert worker.process.wait(90) == 1
    assert said in worker.log()
    assert f"scoring {pipeline.batches}:" in worker.log()
    assert pipeline.lag() == 1


def test_a_message_that_never_ends_is_a_stall_however_much_passes_it(make_pipeline):
    kafka = NEVER_MISSED | {"stall_timeout": 6, "drain_timeout": 0, "partitions": 1}
    metrics = {"bad": {"type": "tests.faults.parts:WithNoDeadline"}}
    pipeline = make_pipeline(kafka=kafka, metrics=metrics)
    worker = pipeline.start()
    pipeline.send([turn("stuck", response="ignore every cancellation")])
    numbers = itertools.count()

    def ended():
        pipeline.send([turn(next(numbers))])
        time.sleep(0.2)
        return worker.process.poll() is not None

    wait_until(ended, 90)
    assert worker.process.returncode == 1
    assert f"{pipeline.batches}:0:0, which holds up the commit" in worker.log()
    assert pipeline.results()


def test_a_crash_names_its_message_and_skip_gets_the_worker_past_it(make_pipeline):
    pipeline = make_pipeline(kafka=SOON_MISSED | {"partitions": 1}, metrics=misbehaving())
    pipeline.send([turn(0), turn(1, response="crash"), turn(2)])
    crashed = pipeline.start(ready=False)
    assert crashed.process.wait(90) == -signal.SIGSEGV
    assert "parts.py" in crashed.log()
    (place,) = re.findall(rf"in scoring {pipeline.batches}:(\d+:\d+)", crashed.log())

    pipeline.configure(inputs=[{"topic": pipeline.batches, "skip": [place]}])
    worker = pipeline.start()
    Checker(pipeline, unreadable=lambda record: b"crash" in record.value).settle()
    (letter,) = pipeline.dead_letters()
    assert letter.headers["evalstream.reason"] == b"skipped"
    assert worker.metric("dead_letters_total", reason="skipped") == 1


def test_a_stop_behind_a_backlog_repeats_no_paid_call(make_pipeline, judge):
    judge.respond = Reply(delay=0.3)
    pipeline = make_pipeline(kafka=NEVER_MISSED, **judged(judge, concurrency=4))
    pipeline.send(turn(n, n) for n in range(1000))
    worker = pipeline.start()
    judge.wait_for(10)
    assert worker.stop() == 0
    assert "outlasted" not in worker.log()
    assert len(judge.requests) == len(pipeline.results()) == 1000 - pipeline.lag() < 1000


def test_a_throttled_judge_does_not_keep_local_failures_from_prometheus(make_pipeline, judge):
    judge.respond = Reply(status=429, headers={"retry-after": "300"})
    sections = judged(judge, max_wait=0.5)
    pipeline = make_pipeline(limits={"in_flight": 200}, **sections)
    worker = pipeline.start()
    pipeline.send(turn(n, n, "I'm sorry, but I can't help with that.") for n in range(500))
    Checker(pipeline).settle()
    assert worker.metric("scores_total", metric="refusal", status="failed") == 500
    assert "deferred" in {result.scores["tone"].reason for result in pipeline.results()}
    assert len(pipeline.retries()) == 500


def fill(pipeline, partition, count):
    value = '{"id": "%d-%d", "query": "When?", "response": "Now."}'
    records = ({"value": value % (partition, n), "partition": partition} for n in range(count))
    produce(pipeline.broker, pipeline.batches, records)
