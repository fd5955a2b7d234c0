"""Waiting for a lost broker, so that a process's health shows the wait."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from evalstream.kafka.client.errors import persist
from evalstream.kafka.settings import KafkaConfig
from evalstream.telemetry.health import Health

T = TypeVar("T")

LOOK_SECONDS = 2.0
"""How often a process beside the workers asks whether the broker is still there."""


async def ask_broker(kafka: KafkaConfig, health: Health, request: Callable[[], Awaitable[T]]) -> T:
    """Repeats the request until it is answered. `health` decides when that has taken too long."""
    health.waiting("broker", f"Kafka at {kafka.bootstrap_servers} has not answered")
    answer = await persist(request)
    health.done("broker")
    return answer
