import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evalstream.errors import EvalstreamError
from evalstream.formats.decoder import Decoder
from evalstream.formats.files import Row, read_file
from evalstream.formats.settings import FileOptions, ReadOptions, SizeLimits
from evalstream.kafka.client.embedded import EmbeddedBroker
from evalstream.kafka.messages import as_message, key_of, value_of
from evalstream.kafka.send_rows import SendCounts, send_rows
from evalstream.model.conversation import (
    Batch,
    Dataset,
    LoneTurn,
    SessionMetadata,
    StreamedBatch,
)
from evalstream.model.result import FileSource
from tests.support.deployment import Deployment
from tests.support.topics import create_topic, kafka_config, read_all

TURN = {"id": "q1", "session_id": "s1", "query": "Hi?", "response": "Hello."}
SESSION = {
    "session_id": "s2",
    "assistant_id": "support",
    "context": "Facts.",
    "conversation": [{"qa_id": n, "query": "?", "assistant": "!"} for n in "ab"],
}
LONE = {"question": "Unanswered?", "timestamp": 1_800_000_000, "mine": {"a": [1]}}


@pytest.fixture
def site(tmp_path, apache_kafka):
    return Deployment(tmp_path, apache_kafka)


@pytest.fixture
def write(tmp_path):
    def write(*rows):
        path = tmp_path / "traffic.jsonl"
        path.write_text("".join(f"{r if isinstance(r, str) else json.dumps(r)}\n" for r in rows))
        return path

    return write


def decode(value, key, **options):
    decoder = Decoder(ReadOptions(session_from_key=True, **options), SizeLimits())
    return decoder.decode(value, origin="elsewhere", key=key)


def test_what_is_sent_decodes_to_what_the_file_holds(site, write, apache_kafka):
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    path = write(TURN, SESSION, LONE, {"messages": chat * 2, "session_id": "s3"})
    done = site.run("publish", path)
    assert (done.exit_code, done.stderr) == (0, "")
    assert f"Kafka confirmed 2 messages on {site.turns}." in done.stdout
    assert f"Kafka confirmed 2 messages on {site.sessions}." in done.stdout

    records = read_all(apache_kafka, site.turns, site.sessions)
    assert {record.key for record in records} == {b"s1", b"s2", b"s3", None}
    received = [item for record in records for item in decode(record.value, record.key)]
    rows = read_file(path, FileOptions(), SizeLimits())
    assert sorted(received, key=repr) == sorted((i for row in rows for i in row.items), key=repr)


ids, texts = st.text(min_size=1, max_size=5), st.text(max_size=5)
batches = st.builds(
    Batch,
    qa_id=ids,
    query=texts,
    assistant=texts,
    ground_truth_assistant=texts,
    context=st.none() | texts | st.lists(texts, max_size=2),
    history=st.sampled_from([None, [], [{"role": "user", "content": "Hi"}]]),
    agentic=st.sampled_from([{}, {"tools_used": [{"tool_name": "t", "parameters": {"a": None}}]}]),
    attributes=st.dictionaries(ids, texts | st.booleans() | st.integers(), max_size=2),
    weight=st.none() | st.floats(0, 1),
    event_time=st.none() | st.datetimes(),
    end_of_session=st.booleans(),
    output=st.none() | texts,
)
about = {"assistant_id": ids, "context": texts, "language": st.none() | ids}


@st.composite
def items(draw):
    metadata, batch = draw(st.builds(SessionMetadata, session_id=ids, **about)), draw(batches)
    alone = metadata.model_copy(update={"session_id": batch.qa_id})
    choices = [
        StreamedBatch(metadata=metadata, batch=batch),
        LoneTurn(metadata=alone, batch=batch),
        Dataset(**metadata.model_dump(), conversation=[batch]),
    ]
    return draw(st.sampled_from(choices))


@given(items())
def test_any_item_survives_the_trip(item):
    message = as_message(item)
    assert decode(value_of(message), key_of(message), assistant_id="other") == [item]


def test_bad_and_oversized_rows_are_named_and_the_rest_are_sent(site, write, apache_kafka):
    create_topic(apache_kafka, config={"max.message.bytes": "2000"}, name=site.turns)
    path = write(*[TURN] * 100, "{broken", TURN | {"response": "x" * 3000}, TURN | {"id": "no"})
    done = site.run("publish", path, "--where", "id!=no")
    assert done.exit_code == 1
    assert f"{path}:101: " in done.stderr
    assert f"{path}:102: The message has 3," in done.stderr
    assert done.stdout.splitlines() == [
        f"Kafka confirmed 100 messages on {site.turns}.",
        "Unreadable rows: 1.",
        "Filtered rows: 1.",
        "Refused messages: 1.",
    ]
    assert len(read_all(apache_kafka, site.turns)) == 100


def test_standard_input_can_be_split_into_turns_for_one_topic(site, apache_kafka):
    topic = create_topic(apache_kafka, partitions=3)
    options = ["--topic", topic, "--level", "stream_batches"]
    assert site.run("publish", "-", *options, input=json.dumps(SESSION)).exit_code == 0
    sent = [json.loads(record.value)["batch"]["qa_id"] for record in read_all(apache_kafka, topic)]
    assert sent == ["a", "b"]


def test_the_rate_spaces_messages_out(site, write, apache_kafka):
    assert site.run("publish", write(*[TURN] * 11), "--rate", 20).exit_code == 0
    times = [record.timestamp for record in read_all(apache_kafka, site.turns)]
    # Load can only lengthen this, but for a delay to the first message itself.
    assert times[-1] - times[1] >= 0.35


@pytest.mark.parametrize("rate", ["0", "-1", "nan", "inf"])
def test_a_wrong_rate_is_refused(site, write, rate):
    done = site.run("publish", write(TURN), "--rate", rate)
    assert (done.exit_code, done.stdout) == (2, "")


def test_an_input_with_its_own_form_gets_the_rows_as_they_are(site, write, apache_kafka):
    fields = {"query": "request.text", "session_id": "chat"}
    site.config["inputs"][0] |= {"fields": fields, "where": {"env": "prod"}}
    mine = {"request": {"text": "Hi?"}, "chat": "c1", "env": "prod"}
    done = site.run("publish", write(mine, mine | {"env": "test"}))
    assert done.stdout == f"Kafka confirmed 1 message on {site.turns}.\nFiltered rows: 1.\n"
    assert "Filtered: 1 where" in done.stderr
    (record,) = read_all(apache_kafka, site.turns)
    assert (record.key, json.loads(record.value)) == (b"c1", mine)
    assert site.run("publish", write(mine), "--field", "query=chat").exit_code == 2


def test_nothing_is_sent_to_an_input_of_the_wrong_level(site, write):
    done = site.run("publish", write(TURN), "--topic", site.sessions)
    assert (done.exit_code, done.stdout) == (2, "")
    del site.config["inputs"][1]
    assert "split them with --level stream_batches" in site.run("publish", write(SESSION)).stderr


def test_when_the_broker_is_lost_the_tally_claims_only_what_was_confirmed():
    broker, tally = EmbeddedBroker().__enter__(), SendCounts()
    row = Row(FileSource(file="f", line=1), decode(json.dumps(TURN), None), None, 1)

    def rows():
        while not tally.confirmed:
            yield row
        broker.__exit__()
        yield row

    kafka = kafka_config(broker, connect_timeout=3)
    with pytest.raises(EvalstreamError, match="Can't reach Kafka"):
        send_rows(kafka, rows(), lambda item: "t", tally, print, rate=100)
    assert tally.confirmed["t"] >= 1
    assert tally.unconfirmed >= 1
