"""What needs no worker: outlines, the scan of the retries topic, and a broker that goes away."""

import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from evalstream.kafka.client.embedded import EmbeddedBroker
from evalstream.kafka.client.record import KafkaRecord
from evalstream.kafka.shrinking import outline
from evalstream.model.conversation import Batch, SessionMetadata
from evalstream.model.result import RecordSource, RunnerCall, Score, encode, result_id
from evalstream.model.stored import Retry, StoredConversation, StoredStep
from evalstream.replay.backlog import TABLES, Backlog
from evalstream.replay.base import scratch
from tests.support.replays import judged, replay
from tests.support.servers import Reply
from tests.support.topics import create_topic, produce

SOURCE = RecordSource(topic="in", partition=0, offset=7)
ANSWERED = RunnerCall(name="app", success=True, execution_time_ms=1)
THEN = datetime(2026, 1, 1, tzinfo=UTC)


def step(number=0, query=1, answer=1, history=0, runner=None):
    batch = Batch(
        qa_id=str(number),
        query="q" * query,
        assistant="a" * answer,
        history=[{"role": "user", "content": "h" * history}],
    )
    return StoredStep(batch, SOURCE, THEN, runner, {"tone": Score.error("timeout")})


def retry(steps, kind="session", attempts=1):
    metadata = SessionMetadata(session_id="s", assistant_id="default")
    return Retry(
        id=result_id(kind, "", "default", "s", "0"),
        kind=kind,
        conversations=[StoredConversation(metadata, steps, "s", source=SOURCE)],
        source=SOURCE,
        attempts=attempts,
        failed_at=THEN + timedelta(seconds=attempts),
    )


sizes = st.integers(1, 3000)


@given(
    st.lists(st.tuples(sizes, sizes, sizes, st.sampled_from([None, ANSWERED])), max_size=8),
    st.lists(st.integers(500, 20_000), min_size=1, max_size=2),
)
def test_an_outline_fits_and_never_cuts_a_text(shapes, limits):
    steps = [step(number, *shape) for number, shape in enumerate(shapes)]
    data = encode(retry(steps))
    for limit in limits:
        data = outline(data, limit)
        assert len(data) <= limit
    shrunk = Retry.model_validate_json(data)
    assert (shrunk.conversations, shrunk.source) == ([], SOURCE)
    for conversation in shrunk.outline:
        for kept, whole in zip(conversation.steps, steps, strict=True):
            assert (kept.batch.qa_id, kept.source) == (whole.batch.qa_id, whole.source)
            assert kept.batch.history in (None, whole.batch.history)
            # A score stays only with the answer that it is of.
            assert kept.batch.assistant == (whole.batch.assistant if kept.runner else "")
            assert kept.runner == (whole.runner if kept.scores else None)


def test_an_outline_gives_up_the_cheapest_things_first():
    steps = [step(0, 9000, 100, 3000, ANSWERED), step(1, 9000, 3000, 0, ANSWERED)]

    def kept(limit):
        shrunk = Retry.model_validate_json(outline(encode(retry(steps)), limit))
        first, second = shrunk.outline[0].steps
        return bool(first.batch.history), bool(second.runner), bool(first.runner)

    assert kept(9000) == (True, True, True)
    assert kept(6000) == (False, True, True)
    assert kept(3000) == (False, False, True)


def test_the_latest_record_of_a_key_stands_on_whichever_partition():
    def attempts(*records):
        log = [
            KafkaRecord("retries", partition, offset, b"key", value, list(headers.items()), 0)
            for offset, (partition, value, headers) in enumerate(records)
        ]
        with scratch(TABLES) as database:
            return [entry.retry.attempts for entry in Backlog(database, log)]

    first, second = (encode(retry([step()], "turn", number)) for number in (1, 2))
    finished = encode(retry([step()], "turn").model_copy(update={"finished": True}))
    assert attempts((0, first, {}), (0, second, {})) == [2]
    assert attempts((1, second, {}), (0, first, {})) == [2]
    assert attempts((1, finished, {}), (0, first, {})) == []
    assert attempts((1, finished, {}), (0, second, {})) == [2]
    # Anyone may drop a retry with a plain tombstone.
    assert attempts((0, first, {}), (0, None, {})) == []
    assert attempts((0, first, {}), (0, None, {"evalstream.offset": b"-"})) == []
    assert attempts((0, first, {}), (0, second, {}), (0, None, {"evalstream.offset": b"0"})) == [2]


def test_it_gives_up_on_a_broker_that_has_gone(judge, tmp_path):
    broker = EmbeddedBroker().__enter__()
    record = retry([step()], "turn")
    topic = create_topic(broker, name="evalstream.retries")
    produce(broker, topic, [{"key": record.id, "value": encode(record)}])
    kafka = {"bootstrap_servers": broker.bootstrap_servers, "stall_timeout": 1}
    site = SimpleNamespace(path=tmp_path / "evalstream.yaml")
    site.path.write_text(json.dumps({"kafka": kafka | {"connect_timeout": 60}, **judged(judge)}))

    def end_the_broker(request):
        broker.__exit__()
        return Reply()

    judge.respond = end_the_broker
    said = replay(site, code=1)
    assert "Giving up: Kafka confirms no writes." in said and "finished" not in said
