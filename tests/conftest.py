import contextlib
import logging
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.support.servers import JudgeServer

settings.register_profile(
    "steady",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("steady")

# Under `nohup`, the processes that tests start would ignore SIGHUP too. A handler isn't inherited.
if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


@pytest.fixture(autouse=True)
def _no_config_from_the_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith("EVALSTREAM_"):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def _logging_as_it_was():
    """A command that runs in this process sets up logging to streams that then close."""
    loggers = [logging.getLogger(name) for name in ("", "evalstream")]
    handlers, levels = loggers[0].handlers[:], [logger.level for logger in loggers]
    yield
    for handler in loggers[0].handlers[:]:
        if type(handler) is logging.StreamHandler and handler not in handlers:
            loggers[0].removeHandler(handler)
    for logger, level in zip(loggers, levels, strict=True):
        logger.setLevel(level)


def _or_skip(make, *args, **options):
    from tests.support.kafka import KafkaUnavailable

    try:
        return make(*args, **options)
    except KafkaUnavailable as error:
        give_up = pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip
        give_up(f"Needs Apache Kafka: {error}.")


@pytest.fixture(scope="session")
def apache_kafka():
    """One broker for the whole run. Give each test its own topics and group."""
    from tests.support.kafka import launch

    with contextlib.ExitStack() as stack:
        yield _or_skip(stack.enter_context, launch())


@pytest.fixture(scope="session")
def java_kafka():
    """Makes a JavaKafka, for a test that must configure or break its own cluster."""
    from tests.support.kafka import JavaKafka

    return lambda *args, **options: _or_skip(JavaKafka, *args, **options)


@pytest.fixture
def embedded_broker():
    from evalstream.kafka.client.embedded import EmbeddedBroker

    with EmbeddedBroker() as broker:
        yield broker


@pytest.fixture
def judge():
    with JudgeServer() as server:
        yield server
