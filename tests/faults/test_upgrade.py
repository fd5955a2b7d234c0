"""A worker of the last release and one of this version, in one group."""

import pytest

from tests.faults.checker import Checker
from tests.faults.parts import wait_until_shared
from tests.faults.traffic import WHERE, Traffic
from tests.support.releases import ReleaseUnavailable, source_of
from tests.support.topics import wait_until


@pytest.fixture
def released():
    """The command of a worker that runs 0.1."""
    try:
        source = str(source_of("0.1"))
    except ReleaseUnavailable as error:
        pytest.skip(str(error))
    program = (
        f"import sys; sys.path.insert(0, {source!r}); import evalstream.cli.main as cli; "
        f"assert cli.__file__.startswith({source!r}); cli.main()"
    )
    return "-c", program


def test_open_sessions_pass_whole_from_version_to_version_and_back(make_pipeline, released):
    pipeline = make_pipeline(batches={"where": WHERE, "session_idle": 3600})
    traffic = Traffic(pipeline, open_sessions=40)

    def send_to(*workers):
        """Each worker ends up with open sessions, most of them begun by the ones before it."""
        wait_until_shared(workers, 4)
        traffic.send(80)
        pipeline.wait_for_commit()
        wait_until(lambda: all(worker.metric("open_sessions") for worker in workers))

    old = pipeline.start(command=released)
    send_to(old)
    new = pipeline.start()
    send_to(old, new)
    assert old.stop() == 0
    send_to(new)

    # The upgrade is rolled back, and this time the worker that leaves is killed.
    back = pipeline.start(command=released)
    send_to(new, back)
    traffic.send(80)
    new.kill()
    traffic.finish()
    Checker(pipeline).settle()
