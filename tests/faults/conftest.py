from contextlib import ExitStack

import pytest

from tests.faults.checker import assert_quiet_logs
from tests.support.workers import Pipeline


@pytest.fixture
def broker(apache_kafka):
    return apache_kafka


@pytest.fixture
def make_pipeline(broker, tmp_path):
    """Makes a Pipeline. Its workers' logs are shown on a failure, and must hold no traceback."""
    made = []

    def make(**options):
        made.append(stack.enter_context(Pipeline(broker, tmp_path, **options)))
        return made[-1]

    with ExitStack() as stack:
        yield make
    for pipeline in made:
        for number, worker in enumerate(pipeline.workers):
            print(f"Worker {number}:\n{worker.log()}")
        assert_quiet_logs(pipeline)
