"""Everything that touches the private API of Faust or aiokafka, as its test pins it.

Faust joins the group, runs the consumer's thread with its heartbeats, and runs the agent. Its own
path from fetch to commit is never started: it can commit past a message that is still being worked
on, it hides fatal group errors, and it costs two tasks a message.
"""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Collection, Coroutine, Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import aiokafka
import faust
from aiokafka import AIOKafkaConsumer, errors
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.structs import OffsetAndMetadata
from faust.transport.drivers import aiokafka as driver
from mode.threads import WorkerThread

from evalstream.kafka.client.errors import KafkaFailure, failure_of_code
from evalstream.kafka.client.group import Commit, Offsets
from evalstream.kafka.client.record import TopicPartition
from evalstream.kafka.settings import KafkaConfig
from evalstream.worker.credentials import faust_credentials

T = TypeVar("T")

# A service logs under the module of its class, and these lines are Faust's, not ours.
_FAUST_LOG = logging.getLogger("faust")


class App(faust.App):
    logger = _FAUST_LOG

    def __init__(
        self,
        kafka: KafkaConfig,
        inputs: Collection[str],
        on_assigned: Callable[["FaustMember", list[TopicPartition]], None],
        on_revoked: Callable[[], Awaitable[None]],
    ) -> None:
        self._on_assigned = on_assigned
        self._on_revoked = on_revoked
        super().__init__(
            kafka.group_id,
            broker=[f"kafka://{address}" for address in kafka.bootstrap_servers.split(",")],
            broker_client_id="evalstream",
            broker_credentials=faust_credentials(kafka),
            broker_session_timeout=kafka.session_timeout,
            # A worker learns of a rebalance by a heartbeat, and the whole group waits for it.
            broker_heartbeat_interval=min(0.5, kafka.session_timeout / 4),
            broker_rebalance_timeout=kafka.drain_timeout + 20,
            # A join is answered only once every member has drained.
            broker_request_timeout=max(kafka.session_timeout, kafka.drain_timeout + 20) + 5,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
        )
        # Its producer isn't idempotent, and only logs a write that fails.
        self.boot_strategy.enable_kafka_producer = False
        # Faust holds its subscriptions weakly.
        self._subscription = self.topic(*inputs)
        self.topics.add(self._subscription)

    async def on_first_start(self) -> None:
        """Faust would make folders here, for state that we don't keep on disk."""

    async def _wait_for_table_recovery_completed(self) -> bool:
        return False

    def _new_transport(self) -> Any:
        return _Transport(self.conf.broker_consumer, self)

    async def _on_partitions_revoked(self, revoked: set[Any]) -> None:
        await self._on_revoked()

    async def _on_partitions_assigned(self, assigned: set[Any], generation_id: int = 0) -> None:
        self.flow_control.resume()
        self.on_rebalance_end()
        names = [(each.topic, each.partition) for each in assigned]
        self._on_assigned(FaustMember(self, generation_id), names)

    @property
    def failure(self) -> BaseException | None:
        """Why Faust has stopped, if it has. It would otherwise say nothing."""
        return self.crash_reason or self.consumer.crash_reason

    async def raise_group_errors(self) -> None:
        """aiokafka keeps a fatal error for its next fetch, which we never ask it for."""

        async def check(consumer: AIOKafkaConsumer) -> None:
            consumer._coordinator.check_errors()

        await _in_thread(self, check)


class FaustMember:
    """Faust's consumer as a `Member`, during one generation of the group."""

    def __init__(self, app: App, generation: int) -> None:
        self._app = app
        self._generation = generation

    @property
    def evicted(self) -> bool:
        """The group has gone on without this worker, so nothing more can be committed."""
        consumer = self._app.consumer._thread._consumer  # type: ignore[attr-defined]
        return bool(consumer._coordinator.generation != self._generation)

    async def committed(self, names: Collection[TopicPartition]) -> dict[TopicPartition, Commit]:
        found = await _in_thread(
            self._app,
            lambda consumer: consumer._coordinator.fetch_committed_offsets(_theirs(names)),
        )
        return {
            n: Commit(at.offset, at.metadata or "") for n, at in found.items() if at.offset >= 0
        }

    async def commit(self, commits: Mapping[TopicPartition, Commit]) -> None:
        async def send(consumer: AIOKafkaConsumer) -> None:
            # It would commit as a stranger to the group, which Kafka allows while that is empty.
            if self.evicted:
                raise errors.CommitFailedError()
            offsets = {name: OffsetAndMetadata(*commits[name]) for name in _theirs(commits)}
            await consumer._coordinator.commit_offsets(None, offsets)

        await _in_thread(self._app, send)

    async def partitions_of(self, topic: str) -> list[TopicPartition]:
        async def look_up(consumer: AIOKafkaConsumer) -> list[TopicPartition]:
            return [(topic, number) for number in consumer.partitions_for_topic(topic) or ()]

        return await _in_thread(self._app, look_up)

    async def first_offsets(self, names: Collection[TopicPartition]) -> Offsets:
        return dict(await _in_thread(self._app, lambda c: c.beginning_offsets(_theirs(names))))

    async def end_offsets(self, names: Collection[TopicPartition]) -> Offsets:
        return dict(await _in_thread(self._app, lambda c: c.end_offsets(_theirs(names))))


def as_failure(error: BaseException, group: str) -> KafkaFailure:
    """One of aiokafka's errors, in the terms of our own table."""
    # These aren't marked retriable, but a rejoin or a later attempt cures them.
    passing = (errors.CommitFailedError, errors.KafkaTimeoutError, errors.IllegalStateError)
    if getattr(error, "retriable", False) or isinstance(error, passing):
        return KafkaFailure("unsettled", f"The Kafka consumer failed: {error}")
    if isinstance(error, errors.TopicAuthorizationFailedError):
        topic = str(error.args[0]) if error.args else "of an input"
        return failure_of_code(error.errno, str(error), "Read", topic, "topic")
    if isinstance(error, errors.BrokerResponseError):
        return failure_of_code(error.errno, str(error), "Read", group, "group")
    return KafkaFailure("refused", f"The Kafka consumer failed: {error}")


def _theirs(names: Iterable[TopicPartition]) -> list[Any]:
    return [aiokafka.TopicPartition(*name) for name in names]


async def _in_thread(app: App, use: Callable[[AIOKafkaConsumer], Coroutine[Any, Any, T]]) -> T:
    """Run `use(consumer)` in Faust's consumer thread, where heartbeats go on while the main loop
    is busy. Unlike Faust's `call_thread`, it can be cancelled."""
    thread = app.consumer._thread  # type: ignore[attr-defined]

    async def used() -> T:
        return await use(thread._consumer)

    try:
        return await asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(used(), thread.thread_loop)
        )
    except errors.KafkaError as error:
        raise as_failure(error, app.conf.id) from error


class _Assignor(RoundRobinPartitionAssignor):  # type: ignore[misc]
    """Faust's own fills each worker in turn, and leaves the fourth of four none of six."""

    # Under a name of its own, Kafka keeps other applications out of the group.
    name = "evalstream"


class _Thread(WorkerThread):
    def __init__(self, service: Any) -> None:
        super().__init__(service)
        # With the broker gone, leaving the group never ends.
        self.daemon = True

    def run(self) -> None:
        with suppress(Exception):  # The worker finds it in `App.failure`, and words it.
            super().run()


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    logger = _FAUST_LOG
    Worker = _Thread

    async def on_start(self) -> None:
        await super().on_start()
        # Our own reader fetches. aiokafka's would download every partition's first records too.
        await self._consumer._fetcher.close()  # type: ignore[union-attr]

    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        conf = self.app.conf
        return AIOKafkaConsumer(
            client_id=conf.broker_client_id,
            group_id=conf.id,
            bootstrap_servers=driver.server_list(transport.url, transport.default_port),
            partition_assignment_strategy=[_Assignor],
            enable_auto_commit=False,
            # End offsets must mean what they do to our reader.
            isolation_level="read_committed",
            # aiokafka leaves the group after this long without a fetch, and it never makes one.
            max_poll_interval_ms=math.inf,
            metadata_max_age_ms=10_000,
            request_timeout_ms=_ms(conf.broker_request_timeout),
            session_timeout_ms=_ms(conf.broker_session_timeout),
            rebalance_timeout_ms=_ms(conf.broker_rebalance_timeout),
            heartbeat_interval_ms=_ms(conf.broker_heartbeat_interval),
            **driver.credentials_to_aiokafka_auth(conf.broker_credentials, conf.ssl_context),
        )

    async def on_thread_stop(self) -> None:
        # With the broker down, aiokafka lets its own cancellation of a request escape.
        with suppress(asyncio.CancelledError):
            await super().on_thread_stop()

    def on_crash(self, msg: str, *fmt: Any, **kwargs: Any) -> None:
        """Faust would print a traceback here. The worker words the cause itself."""


class _Consumer(driver.Consumer):
    logger = _FAUST_LOG

    def _new_consumer_thread(self) -> driver.AIOKafkaConsumerThread:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def verify_all_partitions_active(self) -> None:
        """Faust would take the partitions for stuck, since it sees none of their messages."""


class _Transport(driver.Transport):
    Consumer = _Consumer


def _ms(seconds: float) -> int:
    return int(seconds * 1000)
