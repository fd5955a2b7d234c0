from types import SimpleNamespace

import pytest

from evalstream.kafka import topic_watch
from evalstream.kafka.client.cluster import TopicFacts
from evalstream.kafka.client.errors import KafkaFailure
from evalstream.kafka.settings import KafkaConfig
from evalstream.kafka.topic_watch import TopicWatch


@pytest.fixture
async def start(monkeypatch):
    """Gives the watch of a process that starts on a cluster with these topics and ids."""
    made = []

    async def start(ids, cluster="here"):
        def describe(topics):
            return {topic: TopicFacts(ids[topic], 1) for topic in topics if topic in ids}

        found = SimpleNamespace(id=cluster, describe=describe, close=lambda: None)
        monkeypatch.setattr(topic_watch, "Cluster", lambda kafka: found)
        lost, reported = [], []
        watch = TopicWatch(KafkaConfig(), list(ids), lambda *at: lost.append(at), reported.append)
        watch.lost, watch.reported, watch.found = lost, reported, found
        made.append(watch)
        await watch.refresh()
        return watch

    yield start
    for watch in made:
        await watch.close()


async def test_a_topic_that_was_missing_between_two_assignments_is_reported_once(start):
    watch = await start(ids := {"a": "1"})
    watch.unfinished["a"] = 7
    del ids["a"]
    await watch.refresh()
    # The last is a broker that is behind the others.
    for ids["a"] in ("2", "2", "1"):
        await watch.refresh()
    assert (watch.reported, watch.lost) == (["a"], [("a", 7)])
    assert not watch.is_current("a", "a commit that names no topic")


async def test_another_inputs_commit_tells_until_the_topic_has_one_of_its_own(start):
    old = (await start({"a": "1", "b": "1"})).stamped("w@0", "b")
    second = await start({"a": "2", "b": "1"})
    second.learn({("b", 0): old})
    third = await start({"a": "2", "b": "1"})
    third.learn({("b", 0): old, ("a", 0): second.stamped("", "a")})
    assert (second.reported, third.reported) == (["a"], [])
    assert third.is_current("b", old)


@pytest.mark.parametrize(("its_id", "cluster"), [("2", "a mirror"), (None, "here")])
async def test_offsets_are_trusted_on_a_mirror_and_on_a_broker_without_ids(start, its_id, cluster):
    note = (await start({"a": "1"})).stamped("", "a")
    watch = await start({"a": its_id}, cluster)
    watch.learn({("a", 0): note})
    assert watch.is_current("a", note) and watch.is_current("a", "") and not watch.reported


async def test_a_note_keeps_its_own_text_and_stays_within_kafkas_limit(start):
    watch = await start({f"topic-{n}": "1" for n in range(1000)})
    note = watch.stamped(watch.stamped("w@5 v@0", "topic-999"), "topic-999")
    assert note.startswith("w@5 v@0 topics=") and note.count("topics=") == 1 and len(note) < 2048
    assert not (await start({"topic-999": "2"})).is_current("topic-999", note)


async def test_an_offset_that_someone_set_on_the_new_topic_stands(start):
    old = (await start({"a": "1", "b": "1"})).stamped("", "b")
    watch = await start({"a": "2", "b": "1"})
    watch.learn({("b", 0): old, ("a", 0): ""})
    assert watch.is_current("a", "") and not watch.reported


async def test_a_failover_to_a_mirror_under_a_running_process_is_no_new_topic(start):
    watch = await start(ids := {"a": "1"})
    note = watch.stamped("", "a")
    ids["a"], watch.found.id = "2", "a mirror"
    assert not await watch.changed()
    await watch.refresh()
    assert watch.is_current("a", note) and not watch.reported


async def test_a_login_that_fails_after_one_has_worked_is_tried_again(start):
    def refuse(topics):
        raise KafkaFailure("refused", "Kafka does not use SASL on this port.")

    watch = await start({"a": "1"})
    watch.found.describe = refuse
    with pytest.raises(KafkaFailure) as caught:
        await watch.changed()
    assert caught.value.retriable
