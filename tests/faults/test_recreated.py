"""An input topic that is deleted, and made again under the same name."""

import json
import signal
from contextlib import closing

import pytest
from confluent_kafka import Consumer, TopicPartition

from evalstream.kafka.client.cluster import Cluster
from tests.faults.parts import NEVER_MISSED, judged, recreate
from tests.support.topics import produce, wait_until
from tests.support.workers import turn


def send(pipeline, age, count, partitions=1):
    records = [
        {"value": json.dumps(turn(f"{age}-{n}")), "partition": n % partitions} for n in range(count)
    ]
    produce(pipeline.broker, pipeline.batches, records)


def wait_for_all(pipeline, age, count):
    wanted = {f"{age}-{n}" for n in range(count)}
    wait_until(lambda: wanted <= {result.qa_id for result in pipeline.wait_for_results(1)}, 90)
    pipeline.wait_for_commit()


def assert_told(worker, pipeline):
    assert worker.metric("topics_recreated_total", topic=pipeline.batches) == 1
    assert worker.log().count(f"{pipeline.batches!r} was deleted and made again") == 1


@pytest.mark.parametrize(
    ("new", "partitions", "start"), [(100, 2, "latest"), (5, 1, "earliest")], ids=["past", "short"]
)
def test_a_busy_worker_reads_the_new_topic_from_its_start(
    make_pipeline, judge, new, partitions, start
):
    """It is frozen meanwhile, so the new topic is whole before the worker can see any of it."""
    kafka = NEVER_MISSED | {"start": start}
    pipeline = make_pipeline(kafka=kafka, limits={"in_flight": 20}, **judged(judge))
    worker = pipeline.start()
    send(pipeline, "old", 20, 2)
    pipeline.wait_for_commit()
    judge.hold()
    send(pipeline, "unread", 40, 2)
    wait_until(lambda: worker.metric("consumer_lag") == 40)

    worker.process.send_signal(signal.SIGSTOP)
    recreate(pipeline.broker, pipeline.batches, partitions)
    send(pipeline, "new", new, partitions)
    judge.release()
    worker.process.send_signal(signal.SIGCONT)
    wait_for_all(pipeline, "new", new)
    assert_told(worker, pipeline)


@pytest.mark.parametrize("late_commit", [False, True])
def test_a_topic_made_again_while_no_worker_ran_is_read_from_its_start(make_pipeline, late_commit):
    kafka = NEVER_MISSED | {"start": "latest", "partitions": 1}
    pipeline = make_pipeline(kafka=kafka, batches={"session_idle": 3600})
    first = pipeline.start()
    pipeline.send(turn(f"old-{n}", "s") for n in range(10))
    pipeline.wait_for_commit()
    assert first.stop() == 0

    settings = {"bootstrap.servers": pipeline.broker.bootstrap_servers, "group.id": pipeline.group}
    with closing(Consumer(settings)) as consumer, Cluster(pipeline.config.kafka) as cluster:
        old = consumer.committed([TopicPartition(pipeline.batches, 0)], timeout=60)
        recreate(pipeline.broker, pipeline.batches)
        wait_until(lambda: not cluster.committed(pipeline.group, [(pipeline.batches, 0)]))
        if late_commit:
            consumer.commit(offsets=old, asynchronous=False)
    pipeline.send(turn(f"new-{n}", "s", end_of_session=n == 29) for n in range(30))

    second = pipeline.start()
    wait_for_all(pipeline, "new", 30)
    assert [result.session.turns for result in pipeline.results() if result.session] == [30]
    assert_told(second, pipeline)
