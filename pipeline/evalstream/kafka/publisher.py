"""Sending an application's traffic to evalstream, without ever holding the application up."""

import asyncio
import os
import time
import weakref
from collections.abc import Mapping
from functools import partial
from typing import Any, Self

from evalstream.errors import ConfigError
from evalstream.formats.shapes.dataset import recognises as is_session
from evalstream.kafka.client.auth import client_config
from evalstream.kafka.client.producer import Write
from evalstream.kafka.messages import as_message, key_of, value_of
from evalstream.kafka.send_buffer import CLOSE_SECONDS, PublisherStats, SendBuffer
from evalstream.kafka.settings import KafkaConfig
from evalstream.model.conversation import Dataset, Item, StreamedBatch
from evalstream.options import settings_from


class Publisher:
    """Make one when the application starts. It may be shared by threads, tasks and forks.

    `kafka` takes the keys of the config's `kafka` section, such as `tls` and `sasl`.
    """

    def __init__(
        self,
        bootstrap_servers: str = "localhost:9092",
        *,
        topic: str = "evalstream.batches",
        sessions_topic: str = "evalstream.sessions",
        buffer_bytes: int = 32 * 2**20,
        delivery_timeout: float = 300,
        **kafka: Any,
    ) -> None:
        if not (buffer_bytes > 0 and 0.1 <= delivery_timeout <= 86_400):
            raise ConfigError("buffer_bytes must be above 0, and delivery_timeout 0.1 to 86400.")
        config = settings_from(KafkaConfig, bootstrap_servers=bootstrap_servers, **kafka)
        client_config(config)  # A wrong certificate or secret is reported now, not by the thread.
        self._topic, self._sessions_topic = topic, sessions_topic
        self._new_buffer = partial(SendBuffer, config, buffer_bytes, delivery_timeout)
        self._buffers: dict[int, SendBuffer] = {}

    def send(self, message: Item | Mapping[str, Any], *, key: str | None = None) -> bool:
        """Queue a turn or a session, and return at once. Never raises; False means dropped.

        `key` is for a message whose session id is not under one of the usual names.
        """
        try:
            fields: Any = message
            if isinstance(message, StreamedBatch | Dataset):
                fields = as_message(message)
            record = Write(
                topic=self._sessions_topic if is_session(fields) else self._topic,
                key=key_of(fields if key is None else {"session_id": key}),
                value=value_of(fields),
                timestamp_ms=int(time.time() * 1000),
            )
        except Exception as error:
            why = f"A {type(message).__name__} can't be sent as a message ({type(error).__name__})."
            self._buffer.drop("invalid", why)
            return False
        return self._buffer.put(record)

    @property
    def stats(self) -> PublisherStats:
        return self._buffer.stats()

    def flush(self, timeout: float = CLOSE_SECONDS) -> bool:
        """Wait until no message is pending. False if some still are after `timeout` seconds."""
        return self._buffer.flush(timeout)

    def close(self, timeout: float = CLOSE_SECONDS) -> None:
        """Flush, drop what is left, and disconnect. Called at exit if you don't."""
        self._buffer.close(timeout)

    async def aflush(self, timeout: float = CLOSE_SECONDS) -> bool:
        return await asyncio.to_thread(self.flush, timeout)

    async def aclose(self, timeout: float = CLOSE_SECONDS) -> None:
        await asyncio.to_thread(self.close, timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    @property
    def _buffer(self) -> SendBuffer:
        """Threads and librdkafka don't survive a fork, so each process has its own."""
        pid = os.getpid()
        if pid not in self._buffers:
            buffer = self._buffers.setdefault(pid, self._new_buffer())
            weakref.finalize(self, buffer.end_within, CLOSE_SECONDS).atexit = False
        return self._buffers[pid]
