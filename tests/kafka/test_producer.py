import asyncio
from contextlib import closing

import pytest

from evalstream.engine.engine import Engine
from evalstream.engine.ports import LIVE, Source
from evalstream.engine.run import Run
from evalstream.kafka.client.async_producer import AsyncProducer
from evalstream.kafka.client.errors import KafkaFailure
from evalstream.kafka.client.producer import Write
from evalstream.model.result import RecordSource
from evalstream.model.settings import InputOptions
from evalstream.model.work import Delivery
from evalstream.worker.changelog import Changelog, changelog_topic
from tests.support.library import Kept, Stated, turn
from tests.support.topics import create_topic, kafka_config, read_all


async def test_writes_keep_their_order_as_a_backlog_comes_and_goes(embedded_broker):
    topic, kafka, number = create_topic(embedded_broker), kafka_config(embedded_broker), 0
    with closing(AsyncProducer(kafka, {topic: None}, lambda: 10 <= number < 20)) as producer:
        await producer.connect()
        for number in range(30):
            confirmation = producer.send(Write(topic, b"session", b"%d" % number))
            await asyncio.sleep(0.003 * (number % 2))
        await confirmation
    assert [int(record.value) for record in read_all(embedded_broker, topic)] == list(range(30))


async def test_writes_that_are_sent_together_share_one_confirmation(embedded_broker):
    topic = create_topic(embedded_broker)
    with closing(AsyncProducer(kafka_config(embedded_broker), {topic: None})) as producer:
        await producer.connect()
        (confirmation,) = {producer.send(Write(topic, b"%d" % n, b"value")) for n in range(500)}
        await confirmation
    assert len(read_all(embedded_broker, topic)) == 500


async def test_nothing_is_confirmed_after_a_refused_write(embedded_broker):
    topic = create_topic(embedded_broker)
    with closing(AsyncProducer(kafka_config(embedded_broker), {topic: 1000})) as producer:
        await producer.connect()
        for value in (b"x" * 2000, b"small"):
            with pytest.raises(KafkaFailure, match="2,000 bytes, too many"):
                await producer.send(Write(topic, None, value))


async def test_a_session_whose_stored_turn_was_cut_says_so(embedded_broker):
    class Partition(Source):
        async def read(self, ahead):
            for offset, (name, size) in enumerate((("long", 50_000), ("short", 10))):
                item = turn("1", name, assistant="x" * size, end_of_session=True)
                yield Delivery([item], origin=RecordSource(topic="in", partition=0, offset=offset))

    topic = create_topic(embedded_broker, name=changelog_topic("group", "in"))
    with closing(AsyncProducer(kafka_config(embedded_broker), {topic: 10_000})) as producer:
        await producer.connect()
        store, sink = Changelog("group", producer, None), Kept()
        options = InputOptions(session_idle=60)
        await Run(
            Engine([Stated()]), Partition(), sink, LIVE, options=options, store=store
        ).complete()
    assert {r.session_id: r.clipped for r in sink.of("session")} == {"long": True, "short": False}
