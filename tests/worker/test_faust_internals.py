"""Fails when the private API of Faust or aiokafka that worker/faust_internals.py uses has moved."""

import asyncio
import inspect
import time
from contextlib import asynccontextmanager
from importlib.metadata import version

import pytest

from evalstream.kafka.client.errors import KafkaFailure
from evalstream.kafka.client.group import Commit
from evalstream.worker import faust_internals
from evalstream.worker.faust_internals import App, _in_thread
from tests.support.topics import create_topic, kafka_config, produce

OVERRIDES = [
    (kind, name)
    for kind in vars(faust_internals).values()
    if inspect.isclass(kind) and kind.__module__ == faust_internals.__name__
    if kind.__base__.__module__ != "builtins"
    for name in vars(kind)
    if not name.startswith(("__", "_abc")) and name not in ("failure", "raise_group_errors")
]


def test_the_versions_are_those_that_the_fault_suite_ran_on():
    assert version("faust-streaming") == "0.15.3"
    assert version("aiokafka").startswith("0.14.")


@pytest.mark.parametrize(("kind", "name"), OVERRIDES)
def test_each_override_still_overrides_something_with_the_same_parameters(kind, name):
    ours, theirs = getattr(kind, name), getattr(kind.__base__, name)
    if inspect.isfunction(ours):
        assert list(inspect.signature(ours).parameters) == list(
            inspect.signature(theirs).parameters
        )
        assert inspect.iscoroutinefunction(ours) == inspect.iscoroutinefunction(theirs)


@asynccontextmanager
async def joined(broker, topic):
    """Gives the app, and a queue of what the group tells it."""
    events = asyncio.Queue()

    async def revoked():
        events.put_nowait("revoked")

    app = App(kafka_config(broker), [topic], lambda *given: events.put_nowait(given), revoked)
    await app.start()
    try:
        assert await events.get() == "revoked"
        yield app, events
    finally:
        await app.stop()


async def test_a_member_commits_only_in_its_generation_and_never_fetches(apache_kafka):
    topic = create_topic(apache_kafka)
    name = topic, 0
    produce(apache_kafka, topic, ["0", "1"])
    async with joined(apache_kafka, topic) as (app, events):
        member, names = await events.get()
        assert names == [name] == await member.partitions_of(topic)
        assert await member.first_offsets(names) == {name: 0}
        assert await member.end_offsets(names) == {name: 2}
        assert await member.committed(names) == {}
        await member.commit({name: Commit(1, "note")})
        assert await member.committed(names) == {name: (1, "note")}

        async def leave_after_a_year(consumer):
            """aiokafka doesn't rejoin once it has gone too long without a fetch."""
            assert consumer._fetcher._fetch_task.done()
            assert consumer._subscription._last_fetch_ended <= time.monotonic()
            consumer._subscription._last_fetch_ended -= 365 * 86_400
            await consumer._coordinator.maybe_leave_group()

        assert not member.evicted
        await _in_thread(app, leave_after_a_year)
        with pytest.raises(KafkaFailure) as refused:
            await member.commit({name: Commit(0)})
        assert refused.value.retriable
        assert await events.get() == "revoked"
        successor, _ = await events.get()
        assert member.evicted and not successor.evicted
        assert await successor.committed(names) == {name: (1, "note")}
        await app.raise_group_errors()
        assert app.failure is None
