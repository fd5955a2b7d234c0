"""An admin client whose requests are repeated until Kafka answers, or it is clear why not."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from evalstream.kafka.client.auth import client_config, open_client
from evalstream.kafka.client.connection import ConnectionWatch
from evalstream.kafka.client.embedded import CLUSTER_ID_PREFIX
from evalstream.kafka.client.errors import Right, failure
from evalstream.kafka.client.tokens import fetch_token
from evalstream.kafka.settings import KafkaConfig

T = TypeVar("T")


class Admin:
    def __init__(self, kafka: KafkaConfig) -> None:
        self._kafka = kafka
        self._watch = ConnectionWatch(kafka)
        if kafka.sasl and kafka.sasl.mechanism == "OAUTHBEARER":
            fetch_token(kafka.sasl)  # Without one, librdkafka would wait and not say why.
        self._connect(create_on_use=False)
        try:
            metadata = self.ask("Describe", kafka.bootstrap_servers, self._greet, "cluster")
        except BaseException:
            self.close()
            raise
        self.brokers = len(metadata.brokers)
        self.cluster_id: str = metadata.cluster_id or ""
        self.embedded = self.cluster_id.startswith(CLUSTER_ID_PREFIX)
        if self.embedded:
            # It takes no admin requests: asking for a topic is the only way to make one.
            self.close()
            self._connect(create_on_use=True)

    def close(self) -> None:
        """Left to the garbage collector, a client may be freed on its own thread, which aborts."""
        self.client.__exit__(None, None, None)

    def ask(
        self, right: Right, name: str, request: Callable[[float], T], resource: str = "topic"
    ) -> T:
        """Repeat `request(seconds_to_wait)` until Kafka answers, refuses us, or time is up.

        Fails with a KafkaFailure about the topic or group that is named.
        """
        deadline = time.monotonic() + self._kafka.connect_timeout
        wait = 0.5  # Short at first, since a refusal is heard only between attempts.
        while True:
            try:
                answer = request(max(0.1, min(wait, deadline - time.monotonic())))
            except KafkaException as error:
                self.client.poll(0.1)
                failed = failure(error.args[0], right, name, resource)
                late = time.monotonic() >= deadline
                if failed.code == "unanswered":
                    if late or self._watch.refusal:
                        raise self._watch.failure() from None
                    wait *= 1.5
                elif late or not failed.retriable:
                    raise failed from None
            else:
                self.client.poll(0)
                self._watch.forget()
                return answer

    def _connect(self, *, create_on_use: bool) -> None:
        settings = client_config(self._kafka) | self._watch.hooks
        settings["allow.auto.create.topics"] = create_on_use
        self.client = open_client(AdminClient, settings)

    def _greet(self, wait: float) -> Any:
        self._watch.investigate()
        if self._watch.refusal:
            raise self._watch.failure()
        return self.client.list_topics(timeout=wait)
