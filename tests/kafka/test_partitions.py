import random
import time
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalstream.kafka.client.errors import KafkaFailure
from evalstream.kafka.client.reader import Fetch
from evalstream.kafka.ledger import Ledger
from evalstream.kafka.partitions import Partition, Partitions
from evalstream.kafka.settings import KafkaConfig
from evalstream.kafka.topic_watch import TopicWatch


def partitions(count, window, member=None):
    made = Partitions(member, KafkaConfig(), window, TopicWatch(KafkaConfig(), ["t"]))
    for number in range(count):
        name = "t", number
        made.all[name] = Partition(name, Ledger(0), 0, 0, 0)
    return made


def read(partition, count, sent=0):
    offsets = range(partition.position, partition.position + count)
    records = [SimpleNamespace(offset=offset, timestamp=sent) for offset in offsets]
    partition.fetched(records, offsets.stop)


@given(st.integers(1, 8), st.integers(1, 200), st.integers().map(random.Random))
def test_the_window_is_never_exceeded_and_an_empty_one_has_room(count, window, dice):
    held = partitions(count, window)
    for _ in range(30):
        names, room = held.with_room()
        if not any(each.ledger.uncommitted for each in held.all.values()):
            assert names and room
        if names:
            read(held.all[dice.choice(names)], dice.randint(1, room))
        assert sum(each.ledger.uncommitted for each in held.all.values()) <= window
        if dice.random() < 0.3:
            done = dice.choice(list(held.all.values()))
            for offset in range(done.ledger.watermark, done.position):
                done.ledger.finish(offset)
            done.ledger.confirm(done.ledger.checkpoint())


def test_a_stuck_partition_leaves_the_others_their_share_of_the_window():
    held = partitions(4, 800)
    stuck, *others = held.all
    while stuck in (offer := held.with_room())[0]:
        read(held.all[stuck], offer[1])
    assert offer == (others, 100)


async def test_a_failed_commit_frees_no_room():
    async def refuse(offsets):
        raise KafkaFailure("rebalancing", "")

    held = partitions(1, 2, SimpleNamespace(commit=refuse))
    (only,) = held.all.values()
    read(only, 2)
    only.ledger.finish(0)
    with pytest.raises(KafkaFailure):
        await held.commit()
    assert held.with_room() == ([], 0)


def test_lag_follows_the_oldest_unfinished_record_and_then_what_is_unfetched(monkeypatch):
    now = SimpleNamespace(value=1000)
    monkeypatch.setattr(time, "time", lambda: now.value)
    (only,) = partitions(1, 100).all.values()
    read(only, 1, sent=900)
    read(only, 1, sent=990)
    assert only.lag() == (2, 100)
    only.ledger.finish(0)
    only.measured(5, 0)
    assert only.lag() == (4, 10)
    only.ledger.finish(1)
    for now.value in (1000, 1030):
        only.measured(5, 0)
    assert only.lag() == (3, 30)


def test_a_busy_partition_is_caught_up_once_it_passes_where_the_end_was():
    (only,) = partitions(1, 100).all.values()
    only.measured(10, asked_at=1)
    only.delivered = 9
    only.measured(20, asked_at=2)
    assert only.caught_up_at is None
    only.delivered = 10
    only.measured(30, asked_at=3)
    assert only.caught_up_at == 1


async def test_reads_are_levelled_at_the_start_and_when_the_worker_is_slow(monkeypatch):
    clock, levelled = SimpleNamespace(now=100), []
    monkeypatch.setattr(
        "evalstream.kafka.partitions.time", SimpleNamespace(monotonic=lambda: clock.now)
    )
    held = partitions(2, 1000)
    held._reader = SimpleNamespace(
        positions=dict.fromkeys(held.all, 0),
        assign=lambda starts: None,
        unassign=lambda names: None,
        read=lambda most: {("t", 0): Fetch(0)},
        level=lambda ends, wait: levelled.append(clock.now),
    )
    for clock.now in (100, 100.5, 101.25, 102, 110, 110.5):
        await held.fetch()
    await held.close()
    assert levelled == [100, 100.5, 110]
