"""Properties of the parsers. EVALSTREAM_FUZZ_EXAMPLES=20000 makes it a long, unseeded run."""

import csv
import io
import json
import os
import re

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from evalstream.errors import EvalstreamError, UnreadableError
from evalstream.formats.files.json_rows import Scanner
from evalstream.formats.files.text import with_line_feeds
from evalstream.formats.names import USUAL_NAMES
from evalstream.formats.suggest import paths_of, suggest_fields
from evalstream.model.conversation import Dataset
from evalstream.model.text import one_line
from tests.formats.test_one_conversation import MESSAGE_FORMATS, table
from tests.support.formats import decode, read

EXAMPLES = int(os.environ.get("EVALSTREAM_FUZZ_EXAMPLES", 0))
fuzz = settings(
    max_examples=EXAMPLES or 100,
    derandomize=not EXAMPLES,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)

OTHER_WORDS = (
    "metadata batch conversation messages request response role content type text user tool "
    "parts choices message function arguments tool_use tool_result system model data body "
    "stringValue arrayValue kvlistValue intValue values key value events status [ { \ud83d"
)
words = st.sampled_from(" ".join([*USUAL_NAMES.values(), OTHER_WORDS]).split())
scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | words
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=6,
)
MESSAGES = [message for messages in MESSAGE_FORMATS.values() for message in messages]
RECORDS = [message for message in MESSAGES if isinstance(message, dict)] + [{"query": "q"}]
BYTES = [each if isinstance(each, bytes) else json.dumps(each).encode() for each in MESSAGES]
FILES = [*BYTES, json.dumps(RECORDS[:3], indent=1).encode(), table(",").encode()]
FILES += [b"\n".join(BYTES[:3]), table("\t").encode("utf-16"), b"sep=;\nquery;contexts\nq;['a']"]
OPTIONS = st.sampled_from(
    [
        {},
        {"level": "stream_batches"},
        {"level": "stream_sessions"},
        {"fields": {"attributes.a": "metadata", "session_id": "data", "context": "request"}},
        *({"format": name} for name in ("chat", "dataset", "otlp", "streamed_batch")),
    ]
)


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for inner in value.values() if isinstance(value, dict) else value:
            yield from containers(inner)


@st.composite
def changed_records(draw):
    record = json.loads(json.dumps(draw(st.sampled_from(RECORDS))))
    for _ in range(draw(st.integers(1, 3))):
        places = list(containers(record))
        place = places[draw(st.integers(0, len(places) - 1))]
        if isinstance(place, list):
            place.insert(draw(st.integers(0, len(place))), draw(values))
        else:
            place[draw(st.sampled_from([*place, "id"]) | words)] = draw(values)
    return record


@st.composite
def changed_bytes(draw, samples):
    data = draw(st.sampled_from(samples))
    marks = st.sampled_from([bytes([byte]) for byte in b'{}[]",;\\\n\r\0\xff\xe9'])
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)))
        data = (
            data[:at] + draw(marks | st.binary(max_size=3)) + data[at + draw(st.integers(0, 9)) :]
        )
    return data


def check_error(error):
    assert error.code != "internal_error", repr(error.__cause__)
    assert one_line(error.in_full, 1000) == error.in_full


def check_message(message, options):
    try:
        items = decode(message, **options)
    except UnreadableError as error:
        check_error(error)
        return
    for item in items:
        item.model_dump_json(warnings="error")
        batches = item.conversation if isinstance(item, Dataset) else [item.batch]
        assert all(batch.qa_id for batch in batches)


@fuzz
@given(changed_records(), OPTIONS)
def test_any_json_gives_items_or_a_reason(record, options):
    check_message(record, options)
    check_message(record, {"fields": paths_of(suggest_fields(json.dumps(record).encode()))})


@fuzz
@given(changed_bytes(BYTES) | st.binary(max_size=20), OPTIONS)
def test_any_bytes_give_items_or_a_reason(data, options):
    check_message(data, options)


@fuzz
@given(changed_bytes(FILES))
def test_any_file_gives_rows_or_a_reason(tmp_path, data):
    try:
        rows = read(tmp_path, data)
    except EvalstreamError as error:
        assert "in.txt" in str(error)
        return
    assert rows
    for row in rows:
        if row.error:
            check_error(row.error)


tricky = st.text('"\\{}[],:\né', max_size=6)


def cut(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


@fuzz
@given(
    st.lists(st.dictionaries(tricky, tricky | values, max_size=3), max_size=4),
    st.sampled_from([None, 0, 2]),
    st.integers(1, 9),
)
def test_the_scanner_finds_every_element_wherever_chunks_end(records, indent, size):
    # The padding outlasts the scanner's look ahead, so that chunk ends fall inside records.
    records = [{"pad": "x" * 4100}, *records]
    data = json.dumps(records, indent=indent).encode()
    pieces = list(Scanner([data[:4100], *cut(data[4100:], size)], 10**6))
    assert [json.dumps(json.loads(p.data)) for p in pieces] == list(map(json.dumps, records))
    assert all(p.data.split(b"\n")[0] in data.split(b"\n")[p.line - 1] for p in pieces)


@fuzz
@given(st.text("\r\na", max_size=12), st.integers(1, 4))
def test_line_endings_dont_depend_on_chunks(text, size):
    # A file whose rows end in two returns shows it in its first chunk.
    data = re.sub("\r+\n", "\r\n", text).encode()
    assert b"".join(with_line_feeds(cut(data, size))) == b"".join(with_line_feeds([data]))


cells = st.text('a,;\t|"\n\\{é ', min_size=1, max_size=8).map(str.strip).filter(bool)


@fuzz
@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_a_table_gives_back_what_was_written(tmp_path, turns, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("query", "response"), *turns])
    items = [item for row in read(tmp_path, text.getvalue()) for item in row.items]
    assert [(item.batch.query, item.batch.assistant) for item in items] == turns
