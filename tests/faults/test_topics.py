"""Awkward input, and output that the broker refuses."""

import asyncio
import json

import pytest
from confluent_kafka import Producer, TopicPartition

from tests.faults.checker import Checker
from tests.faults.parts import (
    NEVER_MISSED,
    NotUtf8,
    add_partitions,
    admin,
    configure_topic,
    send_unchecked,
    wait_until_shared,
)
from tests.faults.traffic import WHERE
from tests.support.replays import replay
from tests.support.topics import create_topic, produce, unique, wait_until
from tests.support.workers import turn


def record(qa_id, **keywords):
    return {"value": json.dumps(turn(qa_id, **WHERE)), "partition": 0, **keywords}


def test_no_kind_of_record_stalls_a_partition(make_pipeline, broker):
    pipeline = make_pipeline(kafka=NEVER_MISSED, batches={"where": WHERE})
    topic = pipeline.batches
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        records = [record(f"{codec}-{n}") for n in range(50)]
        produce(broker, topic, records, {"compression.type": codec, "linger.ms": 100})
    produce(broker, topic, [record(f"other-{n}", partition=1) for n in range(20)])
    produce(
        broker,
        topic,
        [
            record("odd headers", headers=[("", None), ("é\0", b"\0")], value=b"[", key=b"\xff"),
            record("tombstone", key=b"key", value=None),
            record("filtered", value=json.dumps(turn("filtered", environment="staging"))),
            record("from 1970", timestamp=1),
        ],
    )
    inflating = {"compression.type": "zstd", "message.max.bytes": 10**8}
    produce(broker, topic, [record("30 MB", value=b"x" * 30_000_000)], inflating)
    asyncio.run(send_unchecked(broker, topic, record("no time")["value"].encode(), timestamp_ms=-1))
    transactions(broker, topic, 30)

    worker = pipeline.start()
    assert Checker(pipeline).settle() == 0
    scored = {result.qa_id for result in pipeline.results()}
    assert {"no time", "committed-0", "zstd-49"} <= scored
    assert not any(name.startswith("aborted") for name in scored)
    assert worker.metric("messages_total", outcome="filtered") == 1
    assert worker.metric("messages_total", outcome="dead_letter") == 3
    wait_until(lambda: worker.metric("consumer_lag") == 0)


def test_a_header_name_that_is_not_utf8_does_not_stall_a_partition(make_pipeline, broker):
    pipeline = make_pipeline(kafka=NEVER_MISSED)
    topic = pipeline.batches
    produce(broker, topic, [record(f"before-{n}", partition=n % 2) for n in range(400)])
    for value in (record("odd header")["value"].encode(), b"broken too"):
        asyncio.run(send_unchecked(broker, topic, value, headers=[(NotUtf8("x"), b"")]))
    produce(broker, topic, [record(f"after-{n}") for n in range(600)])
    worker = pipeline.start(ready=False)
    wait_until(lambda: worker.process.poll() is not None or worker.metric("messages_total") == 1002)
    assert worker.process.poll() is None
    assert Checker(pipeline).settle() == 0


def transactions(broker, topic, count):
    """Every second one is aborted, the last among them."""
    settings = {"transactional.id": unique(), "log_level": 0, "retry.backoff.ms": 5}
    producer = Producer({"bootstrap.servers": broker.bootstrap_servers, "log_level": 0} | settings)
    producer.init_transactions(60)
    for number in range(count):
        producer.begin_transaction()
        producer.produce(topic, **record(f"{'aborted' if number % 2 else 'committed'}-{number}"))
        producer.flush(60)
        (producer.abort_transaction if number % 2 else producer.commit_transaction)(60)


def test_offsets_that_retention_removed_are_logged_and_counted(make_pipeline, broker):
    pipeline = make_pipeline(kafka=NEVER_MISSED | {"partitions": 1})
    pipeline.send(turn(number) for number in range(5))
    first = pipeline.start()
    pipeline.wait_for_commit()
    first.stop()
    pipeline.send(turn(number) for number in range(5, 20))
    client = admin(broker)
    (deleting,) = client.delete_records([TopicPartition(pipeline.batches, 0, 12)]).values()
    deleting.result()

    second = pipeline.start()
    scored = sorted(int(result.qa_id) for result in pipeline.wait_for_results(13))
    assert scored == [*range(5), *range(12, 20)]
    assert second.metric("offsets_lost_total") == 7
    assert f"Offsets 5 to 11 of {pipeline.batches}:0 were removed" in second.log()


def test_start_latest_skips_only_what_came_before_the_group(make_pipeline, broker):
    pipeline = make_pipeline(kafka=NEVER_MISSED | {"start": "latest", "partitions": 1})
    pipeline.send([turn("old")])
    assert pipeline.start().stop() == 0
    add_partitions(pipeline, 3)
    produce(broker, pipeline.batches, [record(n, partition=n) for n in range(3)])

    # Of two workers, one is given the added partition 1 and no other of that topic.
    workers = [pipeline.start(ready=False) for _ in range(2)]
    wait_until_shared(workers, 4)
    assert {result.qa_id for result in pipeline.wait_for_results(3)} == {"0", "1", "2"}


def test_a_deleted_input_makes_the_worker_unhealthy_and_then_ends_it(make_pipeline, broker):
    pipeline = make_pipeline(kafka=NEVER_MISSED | {"partitions": 1, "stall_timeout": 16})
    worker = pipeline.start()
    client = admin(broker)
    client.delete_topics([pipeline.batches])[pipeline.batches].result()
    wait_until(lambda: f"{pipeline.batches!r} has been missing" in worker.get("/healthz")[1])
    assert worker.process.wait(90) == 1


def test_any_text_can_name_a_group_that_gathers_sessions(make_pipeline):
    kafka = {"group_id": f"équipe {{a}}/b: {unique()} " + "x" * 240}
    pipeline = make_pipeline(kafka=kafka, batches={"session_idle": 0.5})
    pipeline.send([turn(1, "s"), turn(2, "s")])
    pipeline.start()
    assert pipeline.wait_for_results(3)[-1].session.closed_by == "idle"


def test_a_session_timeout_that_the_broker_refuses_ends_the_worker(make_pipeline):
    worker = make_pipeline(kafka={"session_timeout": 3600}).start(ready=False)
    assert worker.process.wait(90) == 1
    assert "Kafka refuses this kafka.session_timeout" in worker.log()


def test_outputs_too_large_for_their_topics_are_clipped(make_pipeline, broker):
    pipeline = make_pipeline(kafka=NEVER_MISSED)
    results, dead_letters = pipeline.outputs["results"], pipeline.outputs["dead_letters"]
    configure_topic(broker, dead_letters, "max.message.bytes", "4000")
    pipeline.start()
    # Behind the worker's back, so it hears of this limit only by being refused.
    configure_topic(broker, results, "max.message.bytes", "4000")
    noise = "".join(unique("") for _ in range(3000))  # It doesn't compress.
    pipeline.send(turn(n, response=noise if n % 10 == 0 else "Yes.") for n in range(100))
    pipeline.send([noise.encode()])
    Checker(pipeline).settle()

    assert {int(r.qa_id) for r in pipeline.results() if r.clipped} == set(range(0, 100, 10))
    assert all(result.source.topic == pipeline.batches for result in pipeline.results())
    (letter,) = pipeline.dead_letters()
    assert letter.headers["evalstream.clipped"] == str(len(noise)).encode()


@pytest.mark.parametrize("known", [True, False])
def test_a_result_that_no_clipping_fits_is_a_dead_letter_until_the_limit_is_raised(
    make_pipeline, broker, known
):
    pipeline = make_pipeline(kafka=NEVER_MISSED | {"compression": "none"})
    results = pipeline.outputs["results"]
    worker = None if known else pipeline.start()
    configure_topic(broker, results, "max.message.bytes", "1700")
    worker = worker or pipeline.start()
    attributes = {f"key{n}": unique("") for n in range(60)}
    names = {"session_id": "s" * 900, "assistant_id": "a" * 900}
    pipeline.send(
        [turn("clipped", attributes=attributes), turn("too large", **names), turn("last")]
    )
    pipeline.wait_for_commit()
    assert {r.qa_id: r.clipped for r in pipeline.results()} == {"clipped": True, "last": False}
    (letter,) = pipeline.dead_letters()
    assert letter.headers["evalstream.reason"] == b"result_too_large"
    assert worker.metric("dead_letters_total", reason="result_too_large") == 1

    configure_topic(broker, results, "max.message.bytes", "100000")
    replay(pipeline, "--dead-letters")
    assert "too large" in {result.qa_id for result in pipeline.results()}


def test_a_refused_output_ends_the_worker_and_holds_the_offset(make_pipeline, broker):
    # A compacted topic refuses records that have no key.
    refusing = create_topic(broker, config={"cleanup.policy": "compact"})
    kafka = NEVER_MISSED | {"partitions": 1}
    pipeline = make_pipeline(kafka=kafka, outputs={"dead_letters": refusing})
    pipeline.outputs["dead_letters"] = refusing
    pipeline.send([turn(1), *[b"broken"] * 20, turn(2)])
    worker = pipeline.start(ready=False)
    assert worker.process.wait(90) == 1
    assert f"Can't write topic {refusing!r}" in worker.log()
    checker = Checker(pipeline)
    assert checker.committed().get((pipeline.batches, 0), 0) <= 1

    configure_topic(broker, refusing, "cleanup.policy", "delete")
    pipeline.start()
    checker.settle()
