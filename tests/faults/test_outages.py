"""A broker that goes away. These tests have one of their own to break."""

import json

import pytest

from evalstream.worker import app as worker_module
from tests.faults.checker import Checker
from tests.faults.parts import SOON_MISSED, configure_topic, judged
from tests.faults.traffic import WHERE, Traffic
from tests.support.topics import produce, read_all, wait_until
from tests.support.workers import turn

# For a broker that dies just after the topics were prepared.
UNPREPARED = (
    f"import {worker_module.__name__} as worker; worker.prepare_topics = lambda config: {{}}; "
    "from evalstream.cli.main import main; main()"
)


@pytest.fixture(scope="module")
def own_broker(java_kafka):
    with java_kafka(properties={"log.cleaner.backoff.ms": 200}) as cluster:
        yield cluster


@pytest.fixture
def broker(own_broker):
    own_broker.start()
    return own_broker


def test_a_compacted_input_is_read_to_its_end(make_pipeline, broker):
    pipeline = make_pipeline(kafka={"partitions": 1})
    topic = pipeline.batches
    settings = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0.01"}
    for name, value in settings.items():
        configure_topic(broker, topic, name, value)
    produce(broker, topic, [{"key": str(n % 10), "value": json.dumps(turn(n))} for n in range(100)])
    produce(broker, topic, [{"key": "last", "value": json.dumps(turn("last"))}])
    wait_until(lambda: len(read_all(broker, topic)) == 11)
    pipeline.start()
    Checker(pipeline).settle()


def test_an_outage_loses_nothing_whatever_each_worker_is_doing(make_pipeline, broker, judge):
    """One outage for all of them, since a broker is slow to start."""
    batches = {"where": WHERE, "session_idle": 3600}
    patient = make_pipeline(kafka=SOON_MISSED, batches=batches, **judged(judge))
    impatient = make_pipeline(kafka={"stall_timeout": 12, "drain_timeout": 1})
    stopped = make_pipeline(kafka={"drain_timeout": 1}, **judged(judge))
    late = make_pipeline(kafka={"connect_timeout": 300})
    too_late = make_pipeline(kafka={"connect_timeout": 1})
    waits, gives_up, stops = (pipeline.start() for pipeline in (patient, impatient, stopped))
    traffic = Traffic(patient)
    traffic.send(200)
    patient.wait_for_commit()
    judge.hold()
    traffic.send(200)
    for pipeline in (stopped, late):
        pipeline.send([turn(1)])
    wait_until(lambda: waits.metric("in_flight") and stops.metric("in_flight"))

    broker.kill()
    judge.release()  # These results have nowhere to go.
    stops.process.terminate()
    starts_late, stops_early = late.start(ready=False), late.start(ready=False)
    failures = [
        too_late.start(ready=False),
        too_late.start(ready=False, command=("-c", UNPREPARED)),
    ]
    wait_until(lambda: "has not answered" in waits.get("/readyz")[1])
    wait_until(lambda: "has not answered" in gives_up.log())
    wait_until(lambda: "connecting to Kafka" in stops_early.get("/readyz")[1])
    assert stops_early.stop(60) == 0
    assert stops.process.wait(60) == 0
    for worker in (*failures, gives_up):
        assert worker.process.wait(90) == 1
        assert "Kafka" in worker.log().splitlines()[-1]
    assert "progress again" not in gives_up.log()

    broker.start()
    traffic.send(200)
    traffic.finish()
    Checker(patient).settle()
    Checker(late).settle()
    Checker(stopped).check()
    for worker in (waits, starts_late):
        worker.wait_ready()
