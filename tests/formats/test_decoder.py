import json
from datetime import UTC, datetime
from types import MappingProxyType
from uuid import UUID

import pytest
from pydantic import ValidationError

from evalstream.errors import UnreadableError
from evalstream.formats.decoder import Decoder
from evalstream.formats.settings import ReadOptions, SizeLimits
from evalstream.model.conversation import Dataset, LoneTurn, StreamedBatch
from evalstream.model.turn import Turn
from tests.support.formats import decode, one, refusal

FLAT = {"id": "m1", "query": "2+2?", "response": "4"}
METADATA = {"session_id": "s", "assistant_id": "a", "context": "sums", "language": "spanish"}
BATCH = {"qa_id": "q1", "query": "2+2?", "assistant": "4"}
STREAMED = {"metadata": METADATA, "batch": BATCH}
SESSION = METADATA | {"conversation": [BATCH, BATCH | {"qa_id": "q2"}]}


def decode_python(value):
    return Decoder(ReadOptions(), SizeLimits()).decode(value, origin="o")


def test_fair_forge_messages_are_read_as_their_models():
    assert one(STREAMED) == StreamedBatch.model_validate(STREAMED)
    assert one(SESSION) == Dataset.model_validate(SESSION)


def test_a_session_may_have_no_turns():
    assert one(SESSION | {"conversation": [], "end_of_session": True}).conversation == []


def test_a_flat_message_with_no_session_is_its_own():
    turn = one(FLAT | {"expected": "four"})
    assert type(turn) is LoneTurn
    assert turn.metadata.model_dump() == {
        "session_id": "m1",
        "assistant_id": "default",
        "context": "",
        "language": None,
    }
    assert (turn.batch.assistant, turn.batch.ground_truth_assistant) == ("4", "four")
    assert turn.batch.model_extra == {}


@pytest.mark.parametrize("missing", [{}, {"id": None}, {"id": ""}, {"id": float("nan")}])
def test_the_origin_stands_in_for_an_id(missing):
    assert one({"query": "q"} | missing).batch.qa_id == "t:0:7"


def test_a_streamed_batch_gets_the_same_fallbacks():
    turn = one({"metadata": {}, "batch": {"query": "q", "answer": "a"}}, assistant_id="bot")
    assert type(turn) is LoneTurn
    assert (turn.batch.qa_id, turn.batch.assistant) == ("t:0:7", "a")
    assert (turn.metadata.assistant_id, turn.metadata.language) == ("bot", "english")


@pytest.mark.parametrize(
    ("key", "session"),
    [(b"s9", "s9"), (b"\0\0\0\x2a", "0000002a"), (b"\xff", "ff"), (b'\0\0\0\0\x01"s9"', "s9")],
)
def test_the_key_names_the_session_only_on_request(key, session):
    turn = one(FLAT, key=key, session_from_key=True)
    assert (type(turn), turn.metadata.session_id) == (StreamedBatch, session)
    assert type(one(FLAT, key=key)) is LoneTurn
    own = one(FLAT | {"session_id": "own"}, key=key, session_from_key=True)
    assert own.metadata.session_id == "own"


def test_unknown_fields_reach_metrics_from_every_level():
    message = {"metadata": METADATA | {"user": "u"}, "batch": BATCH | {"x": None}, "label": 1}
    assert one(message).batch.model_extra == {"user": "u", "x": None, "label": 1}
    assert one(FLAT | {"label": 0}).batch.model_extra == {"label": 0}
    assert one(SESSION | {"label": 1}).conversation[1].model_extra == {"label": 1}


@pytest.mark.parametrize("more", [{}, {"label": 1}])
def test_metadata_names_the_session(more):
    turn = one({"metadata": METADATA, "batch": BATCH | {"session_id": "other"}} | more)
    assert turn.metadata.session_id == "s"


def test_a_sessions_fields_hold_for_its_turns_but_are_never_their_text():
    turns = [{"query": "a", "attributes": {"b": 2}}, {"query": "b"}]
    shared = {"attributes": {"a": 1, "b": 1}, "assistant": "bot", "output": "summary"}
    first, second = one({"conversation": turns} | shared).conversation
    assert (first.attributes, second.attributes) == ({"a": 1, "b": 2}, {"a": 1, "b": 1})
    assert (first.assistant, second.assistant) == ("", "")
    assert (first.qa_id, second.qa_id) == ("t:0:7#1", "t:0:7#2")


def test_numbers_and_nulls_are_fine():
    nulls = dict.fromkeys(["expected", "attributes", "history", "end_of_session", "event_time"])
    turn = one({"id": 7, "session_id": 12.0, "query": "2+2?", "response": 4} | nulls)
    assert (turn.batch.qa_id, turn.metadata.session_id, turn.batch.assistant) == ("7", "12", "4")
    assert one(FLAT | {"response": float("nan")}).batch.assistant == ""
    assert one({"metadata": METADATA | {"context": None}, "batch": BATCH}).metadata.context == ""


@pytest.mark.parametrize(
    "time",
    [
        "2027-01-15T08:00:00Z",
        "2027-01-15T09:00:00+01:00",
        "2027-01-15 08:00:00",
        "2027-01-15 08:00:00 UTC",
        "2027/01/15 08:00",
        "Fri, 15 Jan 2027 08:00:00 GMT",
        "1800000000",
        *(1_800_000_000 * 1000**power for power in range(4)),
    ],
)
def test_times(time):
    expected = datetime(2027, 1, 15, 8, tzinfo=UTC)
    assert one(FLAT | {"timestamp": time}).batch.event_time == expected
    assert one(STREAMED | {"batch": BATCH | {"event_time": time}}).batch.event_time == expected


@pytest.mark.parametrize("time", ["01/02/2027", "46402.5", True, 1e300, "0001-01-01T00:00+10:00"])
def test_an_unclear_time_is_not_guessed(time):
    assert "--time-format" in refusal(FLAT | {"timestamp": time}).detail
    assert one(FLAT | {"timestamp": time}, fields={"event_time": None}).batch.event_time is None


def test_time_format_settles_it():
    turn = one(FLAT | {"timestamp": "01/02/2027"}, time_format="%d/%m/%Y")
    assert turn.batch.event_time == datetime(2027, 2, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    "names",
    [
        ("user_input", "response", "reference", "retrieved_contexts"),
        ("question", "answer", "ground_truth", "contexts"),
        ("input", "actual_output", "expected_output", "retrieval_context"),
        ("Prompt", "Completion", "expectedAnswer", "CONTEXT"),
    ],
)
def test_the_usual_names(names):
    turn = one(dict(zip(names, ["q", "a", "e", ["one", {"page_content": "two"}]], strict=True)))
    seen = Turn.of(turn.metadata, turn.batch)
    assert (seen.query, seen.assistant, seen.ground_truth_assistant) == ("q", "a", "e")
    assert (seen.context, seen.extra) == ("one\n\ntwo", {})


def test_two_candidates_for_a_field_are_not_guessed_between():
    message = {"question": "q", "answer": "reference", "output": "model's"}
    error = refusal(message)
    assert error.code == "ambiguous"
    assert "--field response=" in error.detail
    turn = one(message, fields={"expected": "answer"})
    assert (turn.batch.assistant, turn.batch.ground_truth_assistant) == ("model's", "reference")


def test_our_own_name_settles_it_even_when_empty():
    assert one({"query": "q", "response": None, "answer": "reference"}).batch.assistant == ""


def test_fields_reach_into_any_json():
    message = {
        "req": {"parts": ["old", "q"], "http.route": "/ask"},
        "res": {"text": "a", "docs": [{"body": "one"}, {"body": "two"}]},
        "meta": {"n": 5, "at": 1_800_000_000_000, "ok": 1},
        "context": {"not": "ours"},
    }
    fields = {
        "id": "meta.n",
        "query": "req.parts[-1]",
        "response": "$.res.text",
        "expected": "res.absent",
        "context": "res.docs[*].body",
        "event_time": "meta.at",
        "attributes.route": "req.http.route",
        "attributes.absent": "nowhere",
        "extra.label": "meta.ok",
    }
    batch = one(message, fields=fields).batch
    assert (batch.qa_id, batch.query, batch.assistant) == ("5", "q", "a")
    assert (batch.context, batch.attributes) == (["one", "two"], {"route": "/ask"})
    assert (batch.event_time.year, batch.model_extra["label"]) == (2027, 1)
    assert "nothing at req.parts[-1]" in refusal(FLAT, fields=fields).detail


def test_fields_add_to_other_formats():
    fields = {"attributes.tenant": "tenant", "session_id": "tenant"}
    turn = one(STREAMED | {"tenant": "eu"}, fields=fields)
    assert (turn.batch.attributes, turn.metadata.session_id) == ({"tenant": "eu"}, "eu")
    session = {"conversation": [{"q": "one", "a": "1"}]}
    [batch] = one(session, format="dataset", fields={"query": "q", "response": "a"}).conversation
    assert (batch.query, batch.assistant) == ("one", "1")


def test_attributes_are_flattened():
    attributes = {"a": {"b": 1}, "tags": ["x"], "gone": None, "inf": float("inf")}
    assert one(FLAT | {"attributes": attributes}).batch.attributes == {"a.b": 1, "tags": '["x"]'}


def test_tool_calls_take_fair_forges_shape():
    called = [{"name": "track", "input_parameters": {"n": 1}, "output": "Leeds"}]
    assert one(FLAT | {"tools_called": called}).batch.agentic["tools_used"] == [
        {"tool_name": "track", "parameters": {"n": 1}, "result": "Leeds", "step": 1}
    ]


def test_the_end_of_a_session():
    assert one(FLAT | {"end_of_session": True}).batch.end_of_session
    assert one(STREAMED | {"end_of_session": True}).batch.end_of_session


@pytest.mark.parametrize("fields", [{}, {"query": "request.text"}])
def test_a_bare_end_marker_needs_no_question(fields):
    batch = one({"session_id": "s", "end_of_session": True}, fields=fields).batch
    assert (batch.query, batch.assistant, batch.end_of_session) == ("", "", True)
    for other in ({"end_of_session": False}, {"end_of_session": True, "response": "a"}):
        assert "query is missing" in refusal(other, fields=fields).detail


def test_where_filters_before_the_shape_matters():
    assert decode({"type": "heartbeat"}, where={"type": "chat"}) == []
    assert len(decode(FLAT | {"type": "chat"}, where={"type": "chat"})) == 1
    assert decode(StreamedBatch.model_validate(STREAMED), where=["batch.qa_id=other"]) == []


@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: {"data": rows, "page": 1}])
def test_an_array_is_several_items(wrap):
    turns = decode(wrap([{"query": "a"}, {"query": "b"}]))
    assert [turn.batch.qa_id for turn in turns] == ["t:0:7#1", "t:0:7#2"]
    assert refusal(wrap([FLAT, {"x": 1}])).detail.startswith("Element 2 of the array: query")


def test_a_turn_may_have_a_list_named_like_an_export():
    assert one(FLAT | {"results": [{"query": "inner"}]}).batch.query == "2+2?"


@pytest.mark.parametrize(
    ("message", "code", "words"),
    [
        (None, "empty", "tombstone"),
        (b"", "empty", "empty"),
        (b" \n", "empty", "empty"),
        (b"[]", "empty", "empty array"),
        (b"{}", "empty", "empty object"),
        (bytes.fromhex("fffe7b"), "not_utf8", "byte 1 is 0xff"),
        (b'{"query": "caf\xe9"}', "not_utf8", "byte 15"),
        (b'{"query": "q"', "not_json", "column 14"),
        (b'{"query": ' + b"1" * 5000 + b"}", "not_json", "number"),
        ('{"query": "q"}'.encode("utf-16-be"), "not_utf8", "UTF-16"),
        (FLAT | {"id": True}, "wrong_shape", "--field id="),
        (b"42", "wrong_shape", "object, not a number"),
        (b'"text"', "wrong_shape", "not a string"),
        ({"text": "q"}, "wrong_shape", "Its keys are 'text'"),
        ({"query": None}, "wrong_shape", "query is missing"),
        (FLAT | {"response": {"a": 1}}, "wrong_shape", "response should be a valid string"),
        (FLAT | {"weight": -1}, "wrong_shape", "weight"),
        (FLAT | {"history": "hi"}, "wrong_shape", "history"),
        ({"metadata": METADATA, "batch": {"qa_id": "q"}}, "wrong_shape", "batch.query is missing"),
        (METADATA | {"conversation": [BATCH, {}]}, "wrong_shape", "conversation[1].query"),
        (b"[" * 100_000, "too_deep", "limits.depth"),
        (b"\0\0\0\0\x2a\x06abc", "unsupported_encoding", "Avro or Protobuf"),
        (b"\0\0\0\0\x2a\x00\x0a\x01a", "unsupported_encoding", "schema 42"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_bad_input_gets_a_code_and_a_cause(message, code, words):
    error = refusal(message)
    assert error.code == code
    assert words in error.in_full


def test_a_detail_quotes_little_and_no_control_characters():
    secret = "\x1b[2J" + "s" * 5000
    for message in ({secret: 1}, FLAT | {"weight": secret}, FLAT | {"timestamp": secret}):
        detail = refusal(message).in_full
        assert "s" * 50 not in detail
        assert detail.isprintable()


def test_a_stated_format_is_held_to():
    assert "batch must be an object" in refusal(FLAT, format="streamed_batch").detail
    assert "conversation must be" in refusal(FLAT, format="dataset").detail
    assert "messages must be" in refusal(FLAT, format="chat").detail
    assert "resourceSpans" in refusal(FLAT, format="otlp").detail


def test_limits_are_exact():
    data = json.dumps(FLAT).encode()
    assert decode(data, limits=SizeLimits(message_bytes=len(data)))
    assert refusal(data, limits=SizeLimits(message_bytes=len(data) - 1)).code == "too_large"
    nested = FLAT | {"x": [[{"brackets": "[[[[[["}]]}
    assert decode(nested, limits=SizeLimits(depth=4))
    assert refusal(nested, limits=SizeLimits(depth=3)).code == "too_deep"
    assert decode(SESSION, limits=SizeLimits(session_turns=2))
    for session in (SESSION, Dataset.model_validate(SESSION), [FLAT, FLAT]):
        assert refusal(session, limits=SizeLimits(session_turns=1)).code == "too_many_turns"


def test_a_small_message_cant_multiply_itself():
    many = {f"k{number}": 1 for number in range(5000)}
    for shared in (many, {"attributes": many}):
        assert refusal(shared | {"conversation": [{"query": "q"}] * 5000}).code == "too_large"
    attributes = one(FLAT | {"attributes": {"k" * 5000: many}}).batch.attributes
    assert sum(map(len, attributes)) == 5000


@pytest.mark.parametrize("frame", [b"\0\0\0\0\x2a", b"\x01" + bytes(range(16)), b"\xef\xbb\xbf"])
def test_framed_json_is_read(frame):
    assert one(frame + json.dumps(FLAT).encode()) == one(FLAT)


def test_a_schema_in_the_headers_means_no_frame():
    headers = [("__value_schema_id", b"\x01" + bytes(16))]
    assert one(FLAT, headers=headers) == one(FLAT)
    assert refusal(b"\x06abc", headers=headers).code == "unsupported_encoding"


@pytest.mark.parametrize(
    "value",
    [
        rb'{"query": "a\ud83d"}',
        b'{"query": "a\xed\xa0\xbd"}',
        '{"query": "a\ud83d"}',
        {"query": "a\ud83d"},
    ],
    ids=ascii,
)
def test_lone_surrogates_are_mended(value):
    assert decode_python(value)[0].batch.query == "a\ufffd"


def test_python_values_are_read_and_left_unchanged():
    time = datetime(2027, 1, 1, tzinfo=UTC)
    message = {"id": UUID(int=1), "question": "q", "timestamp": time, "context": ("a", "b")}
    [turn] = decode_python(MappingProxyType(message))
    assert (turn.batch.qa_id, turn.batch.event_time) == (str(UUID(int=1)), time)
    assert list(message) == ["id", "question", "timestamp", "context"]
    assert decode_python(turn)[0] is turn


def test_a_value_that_holds_itself_is_too_deep():
    message = {"query": "q"}
    message["a"] = message["b"] = message
    with pytest.raises(UnreadableError, match="deeper"):
        decode_python(message)


def test_even_a_broken_object_costs_only_its_message():
    class Broken:
        def __str__(self):
            raise RuntimeError

    with pytest.raises(UnreadableError):
        decode_python({"query": Broken()})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"format": "cht"}, "Did you mean 'chat'"),
        ({"format": "csv"}, "type of file"),
        ({"fields": {"answer": "a"}}, "Did you mean 'response'"),
        ({"where": ["env"]}, "not a condition"),
    ],
)
def test_wrong_options_are_explained(options, words):
    with pytest.raises(ValidationError, match=words):
        ReadOptions(**options)


def test_a_call_that_timed_out_is_not_scored_as_an_empty_answer():
    message = b'{"query": "When?", "response": "", "status": "timeout"}'
    assert not Decoder(ReadOptions(), SizeLimits()).decode(message, origin="here")


@pytest.mark.parametrize(
    ("said", "where", "is_kept"),
    [
        ({"status": 500, "order_status": "open"}, {"order_status": "open"}, False),
        ({"ok": False, "app": "booking"}, {"app": "booking"}, False),
        ({"statusCode": 500}, ["$.statusCode>=500"], True),
        ({"error": {"code": 7}}, {"error.code": 7}, True),
    ],
)
def test_only_a_where_on_its_own_key_keeps_a_failed_call(said, where, is_kept):
    assert bool(decode({"query": "q", "response": ""} | said, where=where)) == is_kept


def test_a_where_on_the_path_of_a_status_keeps_a_failed_call():
    message, fields = FLAT | {"http": {"code": 500}}, {"extra.status": "http.code"}
    assert not decode(message, fields=fields)
    assert decode(message, fields=fields, where={"http.code": 500})


@pytest.mark.parametrize(
    ("calls", "names"),
    [
        *[(none, []) for none in (0, 3, False, "", "0", "TRUE", "[]", {})],
        ('[{"name": "find"}, {"name": "track"}]', ["find", "track"]),
        ("find, track", ["find", "track"]),
        ("find", ["find"]),
    ],
)
def test_only_calls_are_taken_for_calls(calls, names):
    reply = {"role": "assistant", "content": "4", "tool_calls": calls}
    chat = {"messages": [{"role": "user", "content": "2+2?"}, reply]}
    for message in (FLAT | {"tool_calls": calls}, chat):
        used = (one(message).batch.agentic or {}).get("tools_used", [])
        assert [call["tool_name"] for call in used] == names


@pytest.mark.parametrize(
    ("status", "latency"),
    [("Status", "Latency_ms"), ("STATUS_CODE", "LATENCY_MS"), ("StatusCode", "LatencyMs")],
)
def test_a_calls_fields_in_other_cases(status, latency):
    assert not decode(FLAT | {status: 500})
    assert one(FLAT | {latency: 5}).batch.model_call.latency_ms == 5


@pytest.mark.parametrize("name", ["id", "ID"])
def test_a_databases_own_id_gives_way(name):
    assert one({"_id": {"$oid": "65a1"}, name: "t1", "query": "q"}).batch.qa_id == "t1"


@pytest.mark.parametrize(
    ("time", "form"),
    [(20240115, "%Y%m%d"), ("202401151030", "%Y%m%d%H%M"), (20240115103000, "%Y%m%d%H%M%S")],
)
def test_a_time_in_bare_digits_is_no_unix_time(time, form):
    assert one(FLAT | {"timestamp": time}).batch.event_time.strftime(form) == str(time)
    for logged in (time, 1705316400):
        read = one(FLAT | {"timestamp": logged}, time_format=form).batch.event_time
        assert read.date().isoformat() == "2024-01-15"


@pytest.mark.parametrize("time", [20241315, "202413151030", "202401152530", 20240115106100])
def test_bare_digits_that_are_no_date_are_not_read_as_another(time):
    assert "time_format" in refusal(FLAT | {"timestamp": time}).detail


def test_bare_digits_may_have_a_fraction_of_a_second():
    read = one(FLAT | {"timestamp": "20240115103000.5"}).batch.event_time
    assert read.isoformat() == "2024-01-15T10:30:00.500000+00:00"


@pytest.mark.parametrize("time", ["20240115103000123", "20240115103059999"])
def test_bare_digits_keep_their_milliseconds(time):
    assert one(FLAT | {"timestamp": time}).batch.event_time.strftime("%Y%m%d%H%M%S%f")[:17] == time


@pytest.mark.parametrize(
    ("context", "read"),
    [
        ('["a", {"text": "b"}]', ["a", "b"]),
        ('["a", null]', ["a"]),
        ('[null, "a"]', ["a"]),
        ("[]", []),
        ("[1]", "[1]"),
        ('[{"price": 25, "text": "Boils fast"}]', '[{"price": 25, "text": "Boils fast"}]'),
        ([{"lc": 1, "kwargs": {"page_content": "a"}}], ["a"]),
    ],
)
def test_passages_as_exports_keep_them(context, read):
    assert one(FLAT | {"context": context}).batch.context == read
