import asyncio
import json
import time
from contextlib import aclosing

import pytest
from confluent_kafka import Consumer, TopicPartition

from evalstream import stream
from evalstream.errors import EvalstreamError
from evalstream.kafka.client.auth import consumer_config
from evalstream.kafka.client.cluster import Cluster
from evalstream.kafka.retriever import KafkaRetriever
from evalstream.metrics.base import Metric
from evalstream.model.result import Score
from tests.faults.parts import admin, recreate
from tests.support.topics import create_topic, kafka_config, produce, unique, wait_until


class Gated(Metric):
    """Scores at once, but for the turns that it is told to hold."""

    def __init__(self, *held):
        super().__init__()
        self.held, self.open, self.seen = held, asyncio.Event(), []

    async def score(self, turn):
        self.seen.append(turn.qa_id)
        if turn.qa_id in self.held:
            await self.open.wait()
        return Score.ok(1.0)


class Script:
    """A topic and a group, read as a user's script would."""

    def __init__(self, broker, partitions=1):
        self.broker, self.topic, self.group = broker, create_topic(broker, partitions), unique()
        self.cluster = Cluster(kafka_config(broker))

    def send(self, ids, partition=0):
        turns = [json.dumps({"id": str(n), "query": "?", "response": "!"}) for n in ids]
        produce(self.broker, self.topic, [{"value": t, "partition": partition} for t in turns])

    def results(self, metric, **options):
        options |= {"bootstrap_servers": self.broker.bootstrap_servers, "session_timeout": 6}
        options = {"topic": self.topic, "group_id": self.group} | options
        return aclosing(stream(KafkaRetriever, [metric], **options))

    def collect(self, metric, **options):
        """A task that reads until cancelled, and the list that it fills."""
        found = []

        async def read():
            async with self.results(metric, **options) as results:
                async for result in results:
                    found.append(result)

        return asyncio.create_task(read()), found

    def committed(self, partition=0):
        key = self.topic, partition
        return self.cluster.committed(self.group, [key]).get(key)


async def until(condition):
    await asyncio.to_thread(wait_until, condition)


async def stop(*tasks):
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


async def test_only_the_finished_prefix_is_committed_and_the_rest_comes_again(apache_kafka):
    script = Script(apache_kafka)
    script.send(range(10))
    task, found = script.collect(Gated("3"))
    await until(lambda: len(found) == 9 and script.committed() == 3)
    await stop(task)
    assert script.committed() == 3

    task, found = script.collect(Gated())
    await until(lambda: len(found) == 7)
    await stop(task)
    assert sorted(result.qa_id for result in found) == list("3456789")
    assert script.committed() == 10


async def test_a_result_that_the_script_failed_on_is_not_committed(apache_kafka):
    script = Script(apache_kafka)
    script.send([0])
    with pytest.raises(ZeroDivisionError):
        async with script.results(Gated()) as results:
            async for _ in results:
                raise ZeroDivisionError
    assert not script.committed()


async def test_it_reads_as_the_worker_does_and_passes_unreadable_messages(apache_kafka, caplog):
    script = Script(apache_kafka)
    sent = int(time.time()) - 100
    mine = {"key": "s7", "value": '{"ask": "?", "say": "!"}', "timestamp": sent * 1000}
    produce(apache_kafka, script.topic, [b"{", mine])
    fields = {"query": "ask", "response": "say"}
    task, found = script.collect(Gated(), fields=fields, session_from_key=True)
    await until(lambda: script.committed() == 2)
    await stop(task)
    (result,) = found
    assert (result.session_id, result.qa_id) == ("s7", f"{script.topic}:0:1")
    assert (str(result.source), result.event_time.timestamp()) == (result.qa_id, sent)
    assert f"{script.topic}:0:0: The message is not JSON" in caplog.text


async def test_a_stuck_message_stops_reading_at_the_window(apache_kafka):
    script, metric = Script(apache_kafka), Gated("1")
    script.send(range(1000))
    task, found = script.collect(metric, window=150)
    await until(lambda: len(found) >= 149 and script.committed() == 1)
    assert len(metric.seen) <= 250
    metric.open.set()
    await until(lambda: script.committed() == 1000)
    await stop(task)
    assert sorted(int(result.qa_id) for result in found) == list(range(1000))


async def test_work_that_is_unfinished_at_a_rebalance_is_not_lost(apache_kafka):
    script = Script(apache_kafka, partitions=2)
    script.send(["a", "b"], partition=0)
    script.send(["c", "d"], partition=1)
    first, found_first = script.collect(Gated("a", "c"))
    await until(lambda: len(found_first) == 2)
    second, found_second = script.collect(Gated())
    await until(lambda: len(found_second) >= 2)
    await stop(first)
    await until(lambda: script.committed(0) == script.committed(1) == 2)
    await stop(second)
    assert {result.qa_id for result in found_second} == set("abcd")


async def test_a_missing_topic_is_an_error_not_a_silence(apache_kafka):
    with pytest.raises(EvalstreamError, match="'absent' does not exist"):
        async with Script(apache_kafka).results(Gated(), topic="absent") as results:
            await anext(results)


async def test_a_script_that_starts_at_the_end_misses_nothing_sent_while_it_was_down(apache_kafka):
    script = Script(apache_kafka)
    script.send(["old"])
    task, found = script.collect(Gated(), start="latest")
    await until(lambda: script.committed() == 1)
    await stop(task)
    script.send(["while down"])

    task, found = script.collect(Gated(), start="latest")
    await until(lambda: found)
    await stop(task)
    assert [result.qa_id for result in found] == ["while down"]


async def test_offsets_that_retention_removed_are_logged(apache_kafka, caplog):
    script = Script(apache_kafka)
    script.send(range(2))
    task, found = script.collect(Gated())
    await until(lambda: script.committed() == 2)
    await stop(task)
    script.send(range(2, 6))
    client = admin(apache_kafka)
    (deleting,) = client.delete_records([TopicPartition(script.topic, 0, 5)]).values()
    deleting.result()

    task, found = script.collect(Gated())
    await until(lambda: script.committed() == 6)
    await stop(task)
    assert [result.qa_id for result in found] == ["5"]
    assert f"Offsets 2 to 4 of {script.topic}:0 were removed" in caplog.text


async def test_a_subclass_may_leave_messages_out(apache_kafka):
    class FirstOnly(KafkaRetriever):
        async def _consume_queue(self):
            async with aclosing(super()._consume_queue()) as messages:
                async for message in messages:
                    if b'"0"' in self.payload(message):
                        yield message

    script = Script(apache_kafka)
    script.send(range(3))
    servers = apache_kafka.bootstrap_servers
    retriever = FirstOnly(group_id=script.group, topic=script.topic, bootstrap_servers=servers)
    async with aclosing(stream(retriever, [Gated()])) as results:
        assert (await anext(results)).qa_id == "0"


async def test_a_partition_that_0_1_left_uncommitted_still_starts_at_its_end(apache_kafka):
    script = Script(apache_kafka, partitions=2)
    script.send(["read"], partition=0)
    script.send(["history"], partition=1)
    with Consumer(consumer_config(kafka_config(apache_kafka)) | {"group.id": script.group}) as old:
        old.commit(offsets=[TopicPartition(script.topic, 0, 1)], asynchronous=False)
    task, found = script.collect(Gated(), start="latest")
    await until(lambda: script.committed(1) == 1)
    await stop(task)
    assert found == []

    script.cluster.add_partitions(script.topic, 3)
    script.send(["added"], partition=2)
    task, found = script.collect(Gated(), start="latest")
    await until(lambda: found)
    await stop(task)
    assert [result.qa_id for result in found] == ["added"]


async def test_a_topic_that_is_deleted_is_not_passed_over_in_silence(apache_kafka, caplog):
    script = Script(apache_kafka)
    script.send([0])
    task, found = script.collect(Gated())
    await until(lambda: found)
    script.cluster.delete_topics([script.topic])
    await until(lambda: script.topic in caplog.text)
    await stop(task)


async def test_a_topic_that_is_made_again_is_read_from_its_start(apache_kafka, caplog):
    script = Script(apache_kafka)
    script.send(range(5))
    task, found = script.collect(Gated())
    await until(lambda: script.committed() == 5)
    # These block the script, so the new topic is past the old offset before it can look.
    recreate(apache_kafka, script.topic)
    script.send(range(100, 120))
    await until(lambda: {str(n) for n in range(100, 120)} <= {result.qa_id for result in found})
    await until(lambda: script.committed() == 20)
    await stop(task)
    assert f"{script.topic!r} was deleted and made again" in caplog.text
