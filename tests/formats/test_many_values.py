"""The limit on a message's values, by every way in."""

import gzip
import json

import pytest
from hypothesis import given
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from evalstream.calls.json_text import decode_json
from evalstream.errors import UnreadableError
from evalstream.formats import wire
from evalstream.formats.settings import SizeLimits
from evalstream.formats.wire import parse
from evalstream.model import json_size
from tests.formats.test_fuzz import containers, fuzz, tricky, values
from tests.support.formats import decode, one, outline, read, refusal

LIMITS = SizeLimits(message_values=100)
MANY = [{}] * 200


@fuzz
@given(values, tricky)
def test_values_are_counted_exactly_wherever_a_slice_ends(monkeypatch, value, text):
    value = {text: [text, value]}
    monkeypatch.setattr(json_size, "_SLICE", 10**6)
    data = json.dumps(value).encode()
    count = 1 + sum(map(len, containers(value)))
    assert json_size.count_values(data, 10**6) == count
    monkeypatch.setattr(json_size, "_SLICE", 7)
    # An empty pair of brackets that is cut in two counts once more.
    empties = sum(not each for each in containers(value))
    assert count <= json_size.count_values(data, 10**6) <= count + empties


@pytest.mark.parametrize("frame", [b"", b"\xef\xbb\xbf", b'\0\0\0\0"'])
def test_too_many_are_refused_before_they_are_parsed(monkeypatch, frame):
    monkeypatch.setattr(wire, "from_json", None)
    error = refusal(frame + json.dumps({"query": "q", "x": MANY}).encode(), limits=LIMITS)
    assert (error.code, "limits.message_values" in error.detail) == ("too_many_values", True)


@pytest.mark.parametrize(
    "inner",
    [json.dumps(MANY), json.dumps(json.dumps(MANY)), [json.dumps(MANY[:30])] * 9],
    ids=["string", "twice", "spread"],
)
def test_json_in_strings_counts_too(inner):
    assert refusal({"query": "q", "x": inner}, limits=LIMITS).code == "too_many_values"


def test_long_text_is_one_value_whatever_it_holds():
    text = 'Prices: 1, 2, [3], {4}, "5", \\' * 1000
    assert one({"query": "q", "response": text}, limits=LIMITS).batch.assistant == text


def test_protobuf():
    def export(attributes):
        span = {"trace_id": b"t" * 16, "span_id": b"s" * 8, "attributes": attributes}
        return TracesData(resource_spans=[{"scope_spans": [{"spans": [span]}]}]).SerializeToString()

    def text(value):
        return [{"key": "k", "value": {"string_value": value}}]

    assert refusal(export(MANY), limits=LIMITS).code == "too_many_values"
    assert refusal(export(text(json.dumps(MANY))), limits=LIMITS).code == "too_many_values"
    assert decode(export(text("\n\0" * 500)), limits=LIMITS) == []
    assert refusal(export(text("x" * 500))[:-9], limits=LIMITS).code in ("not_json", "not_utf8")


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"query": "q", "x": MANY}) + '\n{"id": "b", "query": "q"}',
        f'id,query,x\na,q,"{MANY}"\nb,q,',
    ],
    ids=["lines", "table"],
)
def test_a_row_of_a_gzipped_file(tmp_path, text):
    rows = read(tmp_path, gzip.compress(text.encode()), limits=LIMITS)
    assert [found for _, found in outline(rows)] == ["too_many_values", "b"]


def test_a_models_reply():
    with pytest.raises(ValueError, match="too many values"):
        decode_json(b"[" + b"0," * json_size.MOST_VALUES + b"0]")


@pytest.mark.parametrize("first_line", ["id: 1", "retry: 5", ": ping"])
def test_a_logged_stream_is_counted_whatever_its_first_line(first_line):
    stream = f"{first_line}\ndata: {json.dumps([{}] * 500)}\n\n"
    data = json.dumps({"query": "?", "response": stream}).encode()
    with pytest.raises(UnreadableError, match="message_values"):
        parse(data, SizeLimits(message_values=100))
