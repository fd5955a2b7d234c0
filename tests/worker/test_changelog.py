"""Sessions come back whole, wherever a worker crashes and whatever a frozen one still writes."""

import asyncio
import json
import random
import re
from collections import deque
from copy import copy
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalstream.assembly import assemble
from evalstream.config import Config
from evalstream.engine.ports import LIVE
from evalstream.engine.run import Run
from evalstream.kafka.client.group import Commit
from evalstream.kafka.client.record import KafkaRecord
from evalstream.kafka.inputs import Input
from evalstream.kafka.ledger import Ledger
from evalstream.kafka.outputs import Outputs
from evalstream.kafka.partitions import Partition
from evalstream.model.stored import DeadLetter
from evalstream.worker.changelog import Changelog, changelog_topic
from evalstream.worker.retriever import StreamRetriever

CONFIG = Config(inputs=[{"topic": "turns", "session_idle": 3600}], metrics=["empty"])
NAME = "turns", 0
CHANGELOG, RESULTS = changelog_topic("group", "turns"), CONFIG.outputs.results
LETTERS = CONFIG.outputs.dead_letters


class Broker:
    def __init__(self, turns, limit=10**6):
        self.limit = limit
        self.turns = [
            KafkaRecord(*NAME, offset, b"key", json.dumps(turn).encode(), (), 1000)
            for offset, turn in enumerate(turns)
        ]
        self.topics = {CHANGELOG: [], RESULTS: [], LETTERS: []}
        self.commit = Commit(0)

    def compact(self):
        latest = {record.key: record for record in self.topics[CHANGELOG]}
        self.topics[CHANGELOG] = [each for each in latest.values() if each.value is not None]


class Worker:
    """The real engine, ledger and table, with each step taken when the test says."""

    def __init__(self, broker):
        self.broker, self.unsent = broker, {topic: deque() for topic in broker.topics}
        self.unconfirmed, self.fetched = deque(), asyncio.Queue()
        offset = broker.commit.offset
        self.partition = Partition(NAME, Ledger(offset), offset, offset, delivered=-1)
        partitions = SimpleNamespace(all={NAME: self.partition}, revoked=False)
        outputs = Outputs(CONFIG.outputs, self)
        self.table = Changelog("group", self, outputs)
        inputs = {"turns": Input(CONFIG.inputs[0], CONFIG.limits)}
        source = StreamRetriever(self.stream(), inputs, partitions, outputs)._as_source()
        self.run = Run(assemble(CONFIG).engine(), source, outputs, LIVE, store=self.table)

    async def stream(self):
        while True:
            yield [await self.fetched.get()]

    async def start(self):
        self.table.apply("turns", self.broker.topics[CHANGELOG])
        keys = self.table.take_over({NAME: self.broker.commit})[NAME]
        restoring = asyncio.create_task(self.run.gatherer.restore(keys, NAME, CONFIG.inputs[0]))
        while not restoring.done():
            await asyncio.sleep(0)
            for topic in self.unsent if self.unsent[LETTERS] else ():
                self.store(topic, 100)
        restoring.result()
        self.note = self.table.note(*self.broker.commit)
        self.task = asyncio.create_task(self.run.complete())
        self.read(0)
        while self.partition.delivered < 0:
            await asyncio.sleep(0)
        return self

    def send(self, write):
        if write.size > self.broker.limit:
            write.shrink(write, self.broker.limit)
        self.unsent[write.topic].append(write)
        self.unconfirmed.append((write, asyncio.get_running_loop().create_future()))
        return self.unconfirmed[-1][1]

    def read(self, count):
        at = self.partition.position
        records = [copy(record) for record in self.broker.turns[at : at + count]]
        self.fetched.put_nowait(self.partition.fetched(records, at + len(records)))

    def store(self, topic, count):
        for _ in range(min(count, len(self.unsent[topic]))):
            write = self.unsent[topic].popleft()
            self.broker.topics[topic].append(
                KafkaRecord(topic, 0, 0, write.key, write.value, write.headers or ())
            )
            write.context = "stored"
        # The topics store their writes in any order, and the producer confirms them in its own.
        while self.unconfirmed and self.unconfirmed[0][0].context:
            self.unconfirmed.popleft()[1].set_result(None)

    def commit(self):
        ledger = self.partition.ledger
        if ledger.watermark != ledger.committed:
            ledger.confirm(ledger.checkpoint())
            self.broker.commit = Commit(ledger.committed, self.note)
        self.table.delete_closed({NAME: ledger.committed})

    async def finish(self):
        for _ in range(8):
            self.read(100)
            await settle()
            for topic in self.unsent:
                self.store(topic, 100)
            self.commit()


async def settle():
    for _ in range(12):
        await asyncio.sleep(0)


def conversations(dice):
    """Two sessions that each end several times. Gives the turns, and each stretch's length."""
    turns, lengths, first = [], {}, {}
    for number in range(16):
        session, last = ("ab"[number % 2], True) if number >= 14 else (dice.choice("ab"), None)
        last = last or dice.random() < 0.3
        turn = {"id": str(number), "session_id": session, "query": "?", "response": "!"}
        turns.append(turn | {"end_of_session": last})
        first.setdefault(session, number)
        lengths[first[session]] = lengths.get(first[session], 0) + 1
        if last:
            lengths[number] = lengths.pop(first.pop(session))
    return turns, lengths


async def play(seed):
    dice = random.Random(seed)
    turns, lengths = conversations(dice)
    broker = Broker(turns)
    workers = [await Worker(broker).start()]
    for _ in range(dice.randrange(80)):
        # A former owner that is never chosen again has crashed. One that is was only frozen.
        worker = workers[-1] if dice.random() < 0.8 else dice.choice(workers)
        step = dice.choices(["read", "store", "commit", "take over", "compact"], [3, 8, 3, 1, 1])[0]
        if step == "read":
            worker.read(dice.randint(1, 4))
        elif step == "store":
            worker.store(dice.choice([CHANGELOG, RESULTS]), dice.randint(1, 4))
        elif step == "commit":
            workers[-1].commit()
        elif step == "take over":
            workers.append(await Worker(broker).start())
        else:
            broker.compact()
        await settle()
    await workers[-1].finish()
    for worker in workers:
        worker.store(CHANGELOG, dice.randrange(8))
    if dice.random() < 0.5:
        broker.compact()
    workers.append(await Worker(broker).start())
    await workers[-1].finish()

    assert broker.commit[0] == len(turns)
    assert workers[-1].run.gatherer.open_sessions == 0
    results = [json.loads(record.value) for record in broker.topics[RESULTS]]
    sessions = [each for each in results if each["kind"] == "session"]
    found = {(each["source"]["offset"], each["session"]["turns"]) for each in sessions}
    assert found == set(lengths.items())
    assert len({each["id"] for each in sessions}) == len(lengths)
    broker.compact()
    assert broker.topics[CHANGELOG] == []
    assert not any(worker.task.done() for worker in workers)


@settings(max_examples=60)
@given(st.integers(0, 2**32))
def test_every_session_is_scored_whole_and_then_forgotten(seed):
    asyncio.run(play(seed))


@pytest.mark.parametrize("field", ["response", "context", "agentic", "unknown"])
async def test_a_turn_too_large_for_the_changelog_comes_back_clipped(field):
    large = {"response": "word " * 9000, "context": ["passage"] * 9000}.get(field, 0)
    for _ in range(0 if large else 12):
        large = {"a": large, "b": large}
    turn = {"id": "1", "session_id": "s", "query": "?", "response": "!", field: large}
    turn["history"] = [{"role": "user", "content": "Hello."}]
    broker = Broker([turn], limit=3000)
    worker = await Worker(broker).start()
    async with asyncio.timeout(30):
        while not broker.commit.offset:  # A large turn is scored in a thread, which takes time.
            await worker.finish()
    (stored,) = broker.topics[CHANGELOG]
    assert len(stored.value) <= 3000
    assert (await Worker(broker).start()).run.gatherer.open_sessions == 1


def as_release_0_1_clipped_it(value):
    stored = json.loads(value)
    stored["conversation"]["steps"][0]["batch"]["history"] = [{}]
    return json.dumps(stored).encode()


async def three_open_turns_and_an_end(spoil, bad):
    turns = [{"id": str(n), "session_id": "s", "query": "?", "response": "!"} for n in range(4)]
    broker = Broker([*turns[:3], turns[3] | {"end_of_session": True}])
    last = broker.turns.pop()
    await (await Worker(broker).start()).finish()
    entry = broker.topics[CHANGELOG][bad]
    broker.topics[CHANGELOG][bad] = KafkaRecord(CHANGELOG, 0, 0, entry.key, spoil(entry.value))
    return broker, last


@pytest.mark.parametrize("bad", [0, 1, 2])
@pytest.mark.parametrize("spoil", [as_release_0_1_clipped_it, lambda value: value[:50]])
async def test_a_bad_entry_becomes_a_dead_letter_and_the_rest_of_its_session_goes_on(spoil, bad):
    broker, last = await three_open_turns_and_an_end(spoil, bad)
    spoilt = broker.topics[CHANGELOG][bad].value
    await (await Worker(broker).start()).finish()
    broker.turns.append(last)
    await (await Worker(broker).start()).finish()

    (record,) = broker.topics[LETTERS]
    letter = DeadLetter.parse(record.header_pairs)
    assert (letter.reason, letter.source.offset) == ("invalid_stored_turn", bad)
    assert record.value == spoilt
    result = json.loads(broker.topics[RESULTS][-1].value)
    assert result["session"]["turns"] == 3
    assert result["clipped"] or spoil is not as_release_0_1_clipped_it
    broker.compact()
    assert broker.topics[CHANGELOG] == []


async def test_a_later_versions_entry_is_left_as_it_is():
    def later(value):
        return json.dumps(json.loads(value) | {"schema_version": 2}).encode()

    broker, _ = await three_open_turns_and_an_end(later, 1)
    with pytest.raises(ValueError):
        await Worker(broker).start()
    assert not broker.topics[LETTERS]


def test_after_a_reset_of_offsets_every_writers_earlier_turns_count():
    keys = ["turns:0:1:0:aa", "turns:0:2:0:bb"]
    table = Changelog("group", None, None)
    table.apply("turns", [KafkaRecord("", 0, 0, key.encode(), b"{}") for key in keys])
    assert table.take_over({NAME: Commit(3)}) == {NAME: keys}


def test_the_note_stays_far_below_what_a_broker_takes():
    note = ""
    for _ in range(500):
        note = Changelog("group", None, None).note(2**63 - 1, note)
    assert len(note) < 1024


@pytest.mark.parametrize("key", [None, b"\xff", b"other", b"turns:1:0:0:aa", b"other:0:0:0:aa"])
def test_a_record_that_no_worker_wrote_is_refused(key):
    table = Changelog("group", None, None)
    with pytest.raises(ValueError):
        table.apply("turns", [KafkaRecord("", 0, 0, key, b"{}")])


def test_an_ordinary_group_gives_a_plain_name():
    assert changelog_topic("evalstream", "a.b") == "evalstream-a.b-changelog"


@given(st.text(min_size=1, max_size=300), st.sampled_from(["t", "t" * 249]))
def test_each_group_has_a_legal_changelog_of_its_own(group, topic):
    name = changelog_topic(group, topic)
    assert re.fullmatch(r"[a-zA-Z0-9._-]{1,249}", name)
    assert changelog_topic(group + "/", topic) not in (name, changelog_topic(group + " ", topic))
