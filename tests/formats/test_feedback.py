"""Users' thumbs, from a message to a label on the labels topic."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from evalstream import KafkaRetriever
from evalstream.config import InputConfig
from evalstream.errors import ConfigError, UnreadableError
from evalstream.formats.feedback import FeedbackReader
from evalstream.formats.names import FEEDBACK_NAMES
from evalstream.formats.settings import SizeLimits
from evalstream.model.label import Label
from evalstream.model.result import encode
from tests.support.cli import evalstream
from tests.support.formats import one
from tests.support.receivers import JSON, ReceiverProcess
from tests.support.topics import read_all, unique, wait_until
from tests.support.workers import Pipeline


def read(message, key=None, **options):
    reader = FeedbackReader(InputConfig(topic="t", format="feedback", **options), SizeLimits())
    return reader.read(json.dumps(message).encode(), key, (), 1_800_000_000)


@pytest.mark.parametrize(
    ("passed", "spellings"),
    [
        (True, [True, 1, "1", "Up", "THUMBS_UP", "thumbsUp", "like", "true", "👍", "👍🏽"]),
        (False, [False, 0, -1, "-1", "down", "thumbs-down", "Dislike", "negative", "👎"]),
        (None, [None]),
    ],
)
def test_a_thumb_as_people_spell_it(passed, spellings):
    for spelling in spellings:
        (label,) = read({"id": "its own", "messageId": 7, "vote": spelling})
        assert (label.qa_id, label.passed) == ("7", passed), spelling
        assert (label.metric, label.source) == ("feedback", "user")


def test_one_star_is_never_taken_for_a_thumb_up():
    nested = {"fields": {"passed": "review.stars"}}
    for message, options in (({"rating": 1}, {}), ({"review": {"stars": "1"}}, nested)):
        with pytest.raises(UnreadableError, match="passed_from"):
            read(message | {"qa_id": "q"}, **options)
    rated = read([{"qa_id": "q", "rating": stars} for stars in range(1, 6)], passed_from=4)
    assert [label.passed for label in rated] == [False, False, False, True, True]


@pytest.mark.parametrize(
    ("message", "options", "passed", "note"),
    [
        ({"liked": 1}, {"passed_from": 4}, True, None),
        ({"feedback": "no", "rating": 5}, {"passed_from": 4}, True, "no"),
        ({"rating": "down", "feedback": "Wrong price"}, {}, False, "Wrong price"),
        ({"feedback": "down", "user": {"id": "u"}}, {}, False, None),
        ({"vote": {"liked": None}}, {"fields": {"passed": "vote.liked"}}, None, None),
    ],
)
def test_a_thumb_is_told_from_what_is_beside_it(message, options, passed, note):
    (label,) = read(message | {"qa_id": "q"}, **options)
    assert (label.passed, label.note) == (passed, note)


def test_fields_where_and_the_key_apply():
    options = {"fields": {"qa_id": "on.turn", "note": None}, "where": {"event": "vote"}}
    message = {"event": "vote", "on": {"turn": "q"}, "liked": False, "comment": "Hm", "user": 5}
    (label,) = read(message, b"s", session_from_key=True, assistant_id="shop", **options)
    assert (label.session_id, label.qa_id, label.assistant_id) == ("s", "q", "shop")
    assert (label.by, label.note, label.at.timestamp()) == ("5", None, 1_800_000_000)
    assert read({"event": "click"}, **options) == []


@pytest.mark.parametrize(
    ("message", "advice"),
    [
        ({"session_id": "s", "liked": True}, "qa_id: PATH"),
        ({"qa_id": "q"}, "passed: PATH"),
        ({"qa_id": "q", "liked": "meh"}, "up or down"),
        ({"qa_id": "q", "liked": 5}, "passed_from"),
        ({"qa_id": "q" * 1001, "liked": True}, "at most 1,000"),
        ([], "must be an object"),
    ],
)
def test_what_is_no_thumb_says_why(message, advice):
    with pytest.raises(UnreadableError, match=advice):
        read(message)


VALUES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters())


@given(st.dictionaries(st.sampled_from(list(FEEDBACK_NAMES)), VALUES | st.lists(VALUES)))
def test_any_message_is_a_label_that_reads_back_or_a_stated_error(fields):
    try:
        (label,) = read({"qa_id": "q", "passed": True} | fields)
    except UnreadableError as error:
        assert error.code != "internal_error"
    else:
        assert Label.model_validate_json(encode(label)).passed == label.passed


def test_only_a_workers_input_takes_thumbs():
    with pytest.raises(ConfigError, match="no turns to score"):
        KafkaRetriever(topic="t", group_id="g", format="feedback")
    with pytest.raises(ValidationError, match="takes no runner"):
        InputConfig(topic="t", format="feedback", sample=0.5)


def test_thumbs_go_from_http_to_labels_and_series(apache_kafka, tmp_path):
    labels = unique()
    sections = {"batches": {"format": "feedback"}, "outputs": {"labels": labels}, "redact": True}
    down = {"qa_id": "q1", "liked": False, "comment": "Mail me: jo.lee@gmail.com"}
    down["user"] = "jo.lee@gmail.com"
    stars = {"trace_id": "abc", "rating": 5, "assistant_id": "shop"}
    with Pipeline(apache_kafka, tmp_path, **sections) as pipeline:
        worker = pipeline.start(ready=False)
        with ReceiverProcess(tmp_path, pipeline.settings) as receiver:
            answer = receiver.post("/v1/feedback", json.dumps([down, stars]), JSON)
        assert (answer.status, answer.json["accepted"]) == (422, 1)
        assert "passed_from" in answer.json["errors"][0]["message"]
        pipeline.send([stars])
        wait_until(lambda: worker.metric("dead_letters_total"))
        wait_until(lambda: worker.metric("feedback_total", assistant="default", direction="down"))
        assert worker.metric("feedback_total", direction="up") == 0

        thumbs, *others = pipeline.settings["inputs"]
        pipeline.configure(inputs=[thumbs | {"passed_from": 4}, *others])
        assert evalstream("replay", "--dead-letters", "-c", pipeline.path).returncode == 0
        sample = evalstream("check", "--sample", 5, "-c", pipeline.path).stdout
        assert "a thumb down for qa_id 'q1'." in sample
    found = [Label.model_validate_json(each.value) for each in read_all(apache_kafka, labels)]
    by_thumb = {label.passed: label for label in found}
    assert (len(found), by_thumb[True].trace_id) == (2, "abc")
    assert by_thumb[False].note.startswith("Mail me: ") and "gmail" not in repr(by_thumb)


@pytest.mark.parametrize("key", [b'\0\0\0\0\x07"s-1"', bytes(range(200, 216))])
def test_a_thumb_and_its_turn_take_one_session_from_a_key(key):
    (label,) = read({"qa_id": "1", "thumb": "up"}, key, session_from_key=True)
    turn = one({"id": "1", "query": "q"}, key=key, session_from_key=True)
    assert label.session_id == turn.metadata.session_id
