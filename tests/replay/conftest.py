from contextlib import ExitStack

import pytest

from tests.support.servers import AssistantServer
from tests.support.workers import Pipeline


@pytest.fixture
def assistant():
    with AssistantServer() as server:
        yield server


@pytest.fixture
def deploy(apache_kafka, tmp_path):
    """Makes a Pipeline. `before` may create some of its topics in a way of its own."""
    with ExitStack() as stack:

        def make(before=lambda pipeline: None, **sections):
            pipeline = Pipeline(apache_kafka, tmp_path, **sections)
            before(pipeline)
            return stack.enter_context(pipeline)

        yield make
