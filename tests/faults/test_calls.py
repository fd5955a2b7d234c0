"""Judges, runners and metrics that hang or fail."""

import pytest

from tests.faults.checker import Checker
from tests.faults.parts import NEVER_MISSED, judged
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
        fill(pipeline, partition, 6000)
    pipeline.start()
    pipeline.wait_for_commit()
    first = sorted(pipeline.results(), key=lambda result: result.scored_at)[:6000]
    assert 1500 <= sum(result.source.partition for result in first) <= 4500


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
        ("ignore every cancellation", "no call has ended"),
    ],
)
def test_a_worker_that_a_metric_has_stuck_exits_and_says_why(make_pipeline, answer, said):
    kafka = {"stall_timeout": 6, "drain_timeout": 0}
    pipeline = make_pipeline(kafka=kafka, metrics=misbehaving(timeout=0.5))
    worker = pipeline.start()
    pipeline.send([turn(1, response=answer)])
    assert worker.process.wait(90) == 1
    assert said in worker.log()
    assert pipeline.lag() == 1


def fill(pipeline, partition, count):
    value = '{"id": "%d-%d", "query": "When?", "response": "Now."}'
    records = ({"value": value % (partition, n), "partition": partition} for n in range(count))
    produce(pipeline.broker, pipeline.batches, records)
