"""Results are written by orjson, and must be what pydantic would have written."""

import hashlib
import json
import tracemalloc
from dataclasses import dataclass
from datetime import timedelta, timezone

from hypothesis import given
from hypothesis import strategies as st

from evalstream.calls.json_text import encode_json
from evalstream.model.conversation import ModelCall
from evalstream.model.result import (
    FileSource,
    RecordSource,
    RunnerCall,
    Score,
    SessionSummary,
    encode,
    result_id,
)
from tests.support.made_up_results import result

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text() | st.integers(), inner, max_size=3)
    ),
    max_leaves=6,
)
ZONES = st.integers(-12, 14).map(lambda hours: timezone(timedelta(hours=hours)))


@given(st.text(), VALUES, st.datetimes(timezones=ZONES), st.booleans())
def test_any_result_has_the_json_that_pydantic_gives_it(text, detail, time, from_file):
    made = result(
        assistant=text,
        scores={text: Score.ok(0.1, text, detail=detail), "b": Score.skipped("no_context")},
        attributes={"a": 1, "b": 1.0, "c": True, "d": text},
        runner=RunnerCall(name="r", success=True, execution_time_ms=1),
        model_call=ModelCall(finish_reason=text),
        session=SessionSummary(turns=1, closed_by="idle"),
        source=FileSource(file=text, line=1)
        if from_file
        else RecordSource(topic="t", partition=0, offset=1),
        event_time=time,
    )
    ours, theirs = (json.loads(each) for each in (encode(made), made.model_dump_json()))
    assert json.dumps(ours) == json.dumps(theirs)


def test_an_object_among_the_details_is_not_opened():
    class Client:
        def __init__(self):
            self.key = "secret"

        def __repr__(self):
            return "Client()"

    made = result(assistant="a", scores={"a": Score.ok(1.0, client=Client())})
    assert json.loads(encode(made))["scores"]["a"]["details"] == {"client": "Client()"}


def test_a_dataclass_gives_only_its_fields():
    @dataclass
    class Span:
        start: int

    span = Span(1)
    span.key = "secret"
    made = result(scores={"a": Score.ok(1.0, span=span)})
    assert json.loads(encode(made))["scores"]["a"]["details"] == {"span": {"start": 1}}
    assert encode_json([span]) == b'[{"start":1}]'


@given(st.text())
def test_an_id_is_the_documented_hash(text):
    array = json.dumps(["turn", "", "a", text, "q", None], ensure_ascii=False, separators=",:")
    assert result_id("turn", "", "a", text, "q") == hashlib.sha256(array.encode()).hexdigest()


def test_a_request_keeps_no_more_memory_than_its_text():
    request = {"content": "x" * 20_000}
    tracemalloc.start()
    try:
        kept = encode_json(request)
        assert tracemalloc.get_traced_memory()[0] < 2 * len(kept)
    finally:
        tracemalloc.stop()
