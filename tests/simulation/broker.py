"""Kafka as a worker's client classes see it, in memory and with faults.

Only what talks to the network is replaced. Everything above it is the product's own.
"""

import asyncio
from collections import defaultdict, deque
from contextlib import nullcontext
from contextvars import ContextVar
from copy import copy
from types import SimpleNamespace

from evalstream.kafka import partitions, topic_watch
from evalstream.kafka.client.cluster import TopicFacts
from evalstream.kafka.client.errors import KafkaFailure
from evalstream.kafka.client.reader import Fetch
from evalstream.kafka.client.record import KafkaRecord
from evalstream.worker import assignment, recovery
from tests.simulation.clock import now

PARTITIONS = 2
NODE = ContextVar("node")
"""The simulated process that the running code belongs to. It has `broker`, `dead` and `sending`."""


class Broker:
    def __init__(self, dice):
        self.dice = dice
        self.logs = defaultdict(list)
        self.ends = defaultdict(int)
        self.commits = {}
        self.generation = 0
        self.on_commit = lambda: None
        self.slow_until = self.flaky_until = 0.0
        self.refusals = 0
        """How many of the next writes are refused."""

    def append(self, topic, partition, key, value, headers=(), sent_ms=-1):
        name = topic, partition
        self.logs[name].append(KafkaRecord(*name, self.ends[name], key, value, headers, sent_ms))
        self.ends[name] += 1

    def latency(self):
        return (
            self.dice.uniform(0.3, 1.2) if now() < self.slow_until else self.dice.uniform(0, 0.05)
        )

    def fail_sometimes(self):
        if now() < self.flaky_until and self.dice.random() < 0.4:
            raise KafkaFailure("unsettled", "The leader is moving.")


class Member:
    def __init__(self, node):
        self._node, self._broker, self._generation = node, node.broker, node.broker.generation

    @property
    def evicted(self):
        """As a real one, it learns of that late: only when its heartbeats get through again."""
        return self._node.dead or (self._is_out and not self._node.cut_off)

    @property
    def _is_out(self):
        return self._generation != self._broker.generation

    async def commit(self, commits):
        """It may fail before it takes effect, or after."""
        broker = self._broker
        await self._travel()
        if self._is_out:
            raise KafkaFailure("rebalancing", "The group has gone on.")
        broker.commits.update(commits)
        broker.on_commit()
        await self._travel()

    async def committed(self, names):
        await self._travel()
        return {name: at for name, at in self._broker.commits.items() if name in names}

    async def partitions_of(self, topic):
        return [(topic, number) for number in range(PARTITIONS)]

    async def first_offsets(self, names):
        return dict.fromkeys(names, 0)

    async def end_offsets(self, names):
        return {name: self._broker.ends[name] for name in names}

    async def _travel(self):
        await asyncio.sleep(self._broker.latency() / 4)
        if self._node.dead:
            raise asyncio.CancelledError
        self._broker.fail_sometimes()


class Producer:
    """Each partition stores its writes in order, and in its own time. A confirmation comes once a
    write and all before it are stored. What is unsent at the end may still arrive, much later."""

    def __init__(self, *_):
        self._node = NODE.get()
        self._broker = self._node.broker
        self._node.sending = self
        self._loop = asyncio.get_running_loop()
        self._lanes, self._unconfirmed = defaultdict(deque), deque()
        self._closed = False
        self.confirmed, self.failure = 0, None
        self.watch = SimpleNamespace(cause=None, forget=lambda: None)

    async def connect(self):
        pass

    async def partition_count(self, topic):
        return PARTITIONS

    @property
    def has_unconfirmed(self):
        return bool(self._unconfirmed)

    def send(self, write):
        if self._closed:
            raise asyncio.CancelledError
        partition = write.partition if write.partition >= 0 else sum(write.key) % PARTITIONS
        sent = SimpleNamespace(write=write, stored=False, confirmation=self._loop.create_future())
        self._unconfirmed.append(sent)
        lane = self._lanes[write.topic, partition]
        lane.append(sent)
        if len(lane) == 1:
            self._loop.call_later(self._broker.latency(), self._store, lane, partition)
        return sent.confirmation

    async def flush(self):
        if self._unconfirmed:
            await asyncio.shield(self._unconfirmed[-1].confirmation)

    def close(self):
        if not self._closed:
            self._closed = True
            for (_, partition), lane in self._lanes.items():
                late = deque(list(lane)[: self._broker.dice.randint(0, len(lane))])
                lane.clear()
                self._loop.call_later(self._broker.dice.uniform(0, 2), self._store, late, partition)

    def _store(self, lane, partition):
        broker = self._broker
        if lane and broker.refusals and not self._closed:
            broker.refusals -= 1
            self.failure = KafkaFailure("refused", "The broker refuses this write.")
        while lane and (self.failure is None or self._closed):
            sent = lane.popleft()
            write, sent.stored = sent.write, True
            broker.append(write.topic, partition, write.key, write.value, write.headers or ())
        if not self._closed:
            self._confirm()

    def _confirm(self):
        while self._unconfirmed and (self.failure or self._unconfirmed[0].stored):
            confirmation = self._unconfirmed.popleft().confirmation
            if self.failure:
                confirmation.set_exception(self.failure)
                confirmation.exception()
            else:
                self.confirmed += 1
                confirmation.set_result(None)


class Reader:
    trouble = None

    def __init__(self, kafka):
        self._broker, self.positions = NODE.get().broker, {}

    def assign(self, starts):
        self.positions.update(starts)

    def unassign(self, names):
        for name in list(names):
            del self.positions[name]

    def level(self, ends, wait):
        pass

    def read(self, most, wait=0):
        """A fetch may end anywhere, and passes the holes after its last record."""
        fetches, broker = {}, self._broker
        for name, position in self.positions.items():
            if most and position < broker.ends[name]:
                rest = [record for record in broker.logs[name] if record.offset >= position]
                taken = [copy(record) for record in rest[: broker.dice.randint(1, most)]]
                end = rest[len(taken)].offset if len(taken) < len(rest) else broker.ends[name]
                fetches[name], self.positions[name] = Fetch(end, taken), end
                most -= len(taken)
        return fetches


class Thread:
    async def open(self, make):
        return make()

    async def call(self, call):
        await asyncio.sleep(0.5 if call.func.__name__ == "read" else 0.01)
        return call()

    async def aclose(self, patience):
        pass


class Cluster:
    id = "simulated"

    def __init__(self, kafka):
        pass

    def describe(self, topics):
        return {topic: TopicFacts("1", PARTITIONS) for topic in topics}


def _read_topics(kafka, topics, *, only, stop):
    logs = NODE.get().broker.logs
    return iter([record for name in only for record in logs[name]])


def use_simulated_kafka(patch):
    patch(assignment, "AsyncProducer", Producer)
    patch(partitions, "Reader", Reader)
    patch(partitions, "ClientThread", Thread)
    patch(topic_watch, "ClientThread", Thread)
    patch(topic_watch, "Cluster", Cluster)
    patch(recovery, "Cluster", nullcontext)
    patch(recovery, "read_topics", _read_topics)
    patch(
        recovery,
        "prepare_changelog",
        lambda _, kafka, topic: recovery.changelog_topic(kafka.group_id, topic),
    )
