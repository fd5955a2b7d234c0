import asyncio
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest

from evalstream.coroutines import first_to_end
from evalstream.engine.engine import Engine
from evalstream.engine.ports import LIVE, Source
from evalstream.engine.run import Run
from evalstream.kafka.client.async_producer import AsyncProducer
from evalstream.kafka.client.errors import KafkaFailure
from evalstream.kafka.client.producer import Producer, Write
from evalstream.model.result import RecordSource
from evalstream.model.settings import InputOptions
from evalstream.model.work import Delivery
from evalstream.worker.changelog import Changelog, changelog_topic
from tests.support.library import Kept, Stated, turn
from tests.support.topics import create_topic, kafka_config, read_all, wait_until


class RefusingOnce:
    """Stands in front of a broker, and has it refuse the first produce request and take the second,
    as a broker does that becomes the leader between the two."""

    def __init__(self, broker, topic):
        self._host, port = broker.bootstrap_servers.split(":")
        self._port, self._topic = int(port), topic.encode()
        self._unknown = b"x" * len(topic)
        self.has_first, self._held = asyncio.Event(), b""

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, self._host, 0)
        self._own_port = self._server.sockets[0].getsockname()[1]
        self.bootstrap_servers = f"{self._host}:{self._own_port}"
        return self

    async def __aexit__(self, *exc_info):
        self._server.close()

    async def _serve(self, client, to_client):
        broker, to_broker = await asyncio.open_connection(self._host, self._port)
        with closing(to_client), closing(to_broker), suppress(EOFError, OSError):
            await first_to_end(
                self._relay(client, to_broker, self._request),
                self._relay(broker, to_client, self._response),
            )

    async def _relay(self, source, sink, change):
        while True:
            size = await source.readexactly(4)
            sink.write(change(size + await source.readexactly(int.from_bytes(size))))

    def _request(self, frame):
        if frame[4:6] == bytes(2) and not self.has_first.is_set():
            self._held = frame.replace(self._topic, self._unknown)
            self.has_first.set()
            return b""
        held, self._held = self._held, b""
        return held + frame

    def _response(self, frame):
        theirs, ours = (self._host.encode() + n.to_bytes(4) for n in (self._port, self._own_port))
        return frame.replace(theirs, ours).replace(self._unknown, self._topic)


async def test_a_first_batch_that_its_successor_overtook_is_not_lost(apache_kafka):
    topic = create_topic(apache_kafka)
    async with RefusingOnce(apache_kafka, topic) as proxy:
        with closing(AsyncProducer(kafka_config(proxy), {topic: None}, lambda: False)) as producer:
            await producer.connect()
            producer.send(Write(topic, None, b"first"))
            await proxy.has_first.wait()
            await producer.send(Write(topic, None, b"second"))
    assert {record.value for record in read_all(apache_kafka, topic)} == {b"first", b"second"}


class Doubting(Producer):
    """Is told of no offset in so many of its reports."""

    blanks = sends = 0

    def _produce(self, client, write):
        self.sends += 1
        super()._produce(client, write)

    def _reported(self, write, error, sent):
        if error is None and self.blanks:
            self.blanks, sent = self.blanks - 1, SimpleNamespace(offset=lambda: None)
        super()._reported(write, error, sent)


def doubting(broker, blanks):
    topic, codes = create_topic(broker), []
    producer = Doubting(
        kafka_config(broker), {}, lambda _, bad: codes.append(bad and bad.code), give_up_after=None
    )
    producer.blanks = blanks
    producer.partition_count(topic, timeout=30)
    producer.send(Write(topic, b"key", b"value"))
    return producer, topic, codes


@pytest.mark.parametrize(("blanks", "code"), [(3, None), (4, "timeout")])
def test_a_write_never_counts_as_stored_with_no_offset(embedded_broker, caplog, blanks, code):
    producer, topic, codes = doubting(embedded_broker, blanks)
    with closing(producer):
        wait_until(lambda: producer.poll(0.05) or codes)
    assert (codes, len(read_all(embedded_broker, topic))) == ([code], 4)
    assert caplog.text.count("confirmed with no offset") == 1


def test_nothing_is_sent_again_once_the_producer_is_closing(embedded_broker):
    producer, topic, codes = doubting(embedded_broker, 1)
    wait_until(lambda: read_all(embedded_broker, topic))
    producer.close()
    assert (codes, producer.sends) == (["purged"], 1)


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
