"""From a body to its records, with no server and no broker."""

import base64
import json
import random

import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord, LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import Span, TracesData

from evalstream.config import Config, InputConfig
from evalstream.errors import ConfigError
from evalstream.receive.messages import MOST_MESSAGES, TurnsRoute
from evalstream.receive.otlp import LogsRoute, TracesRoute
from evalstream.receive.receiver import Receiver
from evalstream.receive.route import Parcel
from evalstream.serving import RequestError
from tests.support.receivers import JSON, PROTOBUF, attributes, export, span
from tests.support.workers import turn

TRACE = InputConfig(topic="spans", format="trace")
CONFIG = Config(inputs=[TRACE, *Config().inputs])


def read(kind, body, content_type=PROTOBUF, config=CONFIG, room=10**6, most=10**8):
    route = kind(config)
    parcel = Parcel(dict.fromkeys(route.topics, room), most)
    route.read(body if isinstance(body, bytes) else json.dumps(body).encode(), content_type, parcel)
    return parcel


def refusal(*arguments, **options):
    with pytest.raises(RequestError) as caught:
        read(*arguments, **options)
    return caught.value.status, caught.value.detail


def random_value(rng, depth=0):
    values = [
        {"string_value": "é\n" * rng.randrange(100)},
        {"int_value": rng.randrange(-(2**63), 2**63)},
        {"double_value": rng.choice([0.0, 1.5, float("inf")])},
        {"bool_value": rng.random() < 0.5},
        {"bytes_value": rng.randbytes(rng.randrange(9))},
    ]
    if depth < 2:
        inner = random_value(rng, depth + 1)
        values += [{"array_value": {"values": [inner]}}]
        values += [{"kvlist_value": {"values": [{"key": "k", "value": inner}]}}]
    return rng.choice(values)


def random_export(rng):
    data, traces = TracesData(), [rng.randbytes(16) for _ in range(3)]
    for _ in range(rng.randrange(4)):
        group = data.resource_spans.add(schema_url=rng.choice(["", "r"]))
        group.resource.attributes.add(key="r", value=random_value(rng))
        for name in rng.choices("ab", k=rng.randrange(3)):
            scope = group.scope_spans.add(scope={"name": name}, schema_url=rng.choice(["", "s"]))
            for _ in range(rng.randrange(12)):
                scope.spans.add(
                    trace_id=rng.choice(traces),
                    span_id=rng.randbytes(8),
                    parent_span_id=rng.choice([b"", rng.randbytes(8)]),
                    kind=rng.randrange(6),
                    end_time_unix_nano=rng.randrange(2**64),
                    attributes=[{"key": "a", "value": random_value(rng)}],
                    events=[{"name": "e", "time_unix_nano": 1}],
                    links=[{"trace_id": rng.randbytes(16), "span_id": rng.randbytes(8)}],
                    status={"code": rng.randrange(3)},
                )
    return data


def flattened(*exports):
    return sorted(
        (each.span_id, str(each), str(scope.scope), scope.schema_url, str(g.resource), g.schema_url)
        for data in exports
        for g in data.resource_spans
        for scope in g.scope_spans
        for each in scope.spans
    )


def as_otlp_json(value):
    if isinstance(value, list):
        return list(map(as_otlp_json, value))
    if not isinstance(value, dict):
        return value
    return {"fromTheFuture": {"traceId": "?"}} | {
        key: base64.b64decode(inner).hex().upper() if key.endswith("Id") else as_otlp_json(inner)
        for key, inner in value.items()
    }


@pytest.mark.parametrize("seed", range(40))
def test_each_span_is_in_one_record_of_its_trace_with_its_resource_and_scope(seed):
    rng = random.Random(seed)
    data, room = random_export(rng), rng.choice([1000, 1500, 10**6])
    parcel = read(TracesRoute, data.SerializeToString(), room=room)
    written = [TracesData.FromString(record.value) for record in parcel.records]
    assert flattened(*written) == flattened(data)
    for record, each in zip(parcel.records, written, strict=True):
        spans = [s for g in each.resource_spans for scope in g.scope_spans for s in scope.spans]
        assert {s.trace_id.hex().encode() for s in spans} == {record.key}
        assert record.items == len(spans)
        assert len(record.key + record.value) <= room
    if room == 10**6:
        assert len(parcel.records) == len({record.key for record in parcel.records})

    as_json = as_otlp_json(MessageToDict(data, use_integers_for_enums=seed % 2))
    assert read(TracesRoute, as_json, JSON, room=room).records == parcel.records


def test_spans_that_are_too_large_or_have_no_ids_are_rejected_alone():
    bad = [span(1, 2, "x" * 2000), span(0), span(1, 0), Span(trace_id=b"short", span_id=b"8" * 8)]
    parcel = read(TracesRoute, export(span(1), *bad, span(1, 3)), room=1000)
    assert [record.value for record in parcel.records] == [export(span(1), span(1, 3))]
    assert parcel.rejected == {"too_large": 1, "invalid_id": 3}


def test_copies_of_a_large_resource_cannot_fill_the_memory():
    body = export(*map(span, range(1, 1000)), service="x" * 100_000)
    assert refusal(TracesRoute, body, most=10**6)[0] == 413


def test_a_body_of_countless_empty_values_is_refused_before_it_is_built():
    config = Config(inputs=[TRACE], limits={"message_values": 1000})
    assert refusal(TracesRoute, export(*[Span()] * 2000), config=config)[0] == 413
    assert refusal(TracesRoute, {"resourceSpans": [{}] * 2000}, JSON, config=config)[0] == 413


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"traceId": "secret+W47/AAAAAAAAAAA=="}, "Span.traceId must be hex"),
        ({"name": ["secret"]}, "Span.name must be"),
        ({"kind": "secret"}, "Span.kind must be"),
        ({"attributes": {"secret": 1}}, "Span.attributes must be"),
        ({"attributes": [{"value": {"intValue": 1.5}}]}, "AnyValue.intValue must be"),
        ({"attributes": [{"value": {"boolValue": "false"}}]}, "AnyValue.boolValue must be"),
        ({"endTimeUnixNano": "-1"}, "range"),
    ],
)
def test_json_that_is_not_otlp_is_refused_without_being_quoted(fields, said):
    body = {"resourceSpans": [{"scopeSpans": [{"spans": [fields]}]}]}
    status, detail = refusal(TracesRoute, body, JSON)
    assert (status, said in detail, "secret" in detail) == (400, True, False)


@pytest.mark.parametrize("content_type", [PROTOBUF, JSON])
def test_damaged_exports_are_read_or_refused_and_never_crash(content_type):
    rng = random.Random(1)
    data = max((random_export(rng) for _ in range(3)), key=lambda each: each.ByteSize())
    whole = data.SerializeToString()
    if content_type == JSON:
        whole = json.dumps(as_otlp_json(MessageToDict(data))).encode()
    refused = 0
    for _ in range(200):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] = rng.randrange(256)
        try:
            read(TracesRoute, bytes(damaged), content_type)
        except RequestError:
            refused += 1
    assert 0 < refused < 200


def logs(*records):
    data = LogsData(resource_logs=[{"scope_logs": [{"log_records": records}]}])
    return data.SerializeToString()


def test_of_logs_only_gen_ai_events_in_a_trace_are_written():
    trace = (7).to_bytes(16)
    wanted = [
        LogRecord(trace_id=trace, event_name="gen_ai.choice"),
        LogRecord(trace_id=trace, attributes=attributes(**{"event.name": "gen_ai.user.message"})),
    ]
    others = [LogRecord(trace_id=trace), LogRecord(), LogRecord(event_name="gen_ai.choice")]
    parcel = read(LogsRoute, logs(*others, *wanted))
    [record] = parcel.records
    assert record.key == trace.hex().encode()
    assert LogsData.FromString(record.value).resource_logs[0].scope_logs[0].log_records == wanted
    assert (parcel.ignored, parcel.rejected) == ({"not_gen_ai": 2}, {"no_trace": 1})


def test_spans_prefer_a_trace_input_and_events_need_one():
    otlp = InputConfig(topic="calls", format="otlp")
    assert TracesRoute(Config(inputs=[otlp, TRACE])).topics == ["spans"]
    only_otlp = Config(inputs=[otlp])
    assert read(TracesRoute, export(span(1)), config=only_otlp).records[0].topic == "calls"
    assert read(LogsRoute, logs(LogRecord()), config=only_otlp).ignored
    event = LogRecord(trace_id=b"1" * 16, event_name="gen_ai.choice")
    for kind, body, config in (
        (LogsRoute, logs(event), only_otlp),
        (TracesRoute, export(span(1)), Config()),
        (TurnsRoute, turn(1), only_otlp),
    ):
        status, detail = refusal(kind, body, config=config)
        assert (status, detail[:14]) == (404, "No input takes")


TURNS = [turn(1, "a"), turn(2), turn(3, "b")]
CHAT = [{"role": "user", "content": "Hi?"}, {"role": "assistant", "content": "Hello."}]
SESSION = {"session_id": "w", "conversation": [{"qa_id": "1", "query": "Hi?", "assistant": "Hi."}]}


@pytest.mark.parametrize(
    "body",
    [
        json.dumps(TURNS),
        json.dumps(TURNS, indent=2),
        "\r\n\r\n".join(map(json.dumps, TURNS)) + "\r\n",
        "\ufeff" + "\n".join(json.dumps(each, indent=1) for each in TURNS),
    ],
)
def test_turns_are_written_as_they_came_and_keyed_by_session(body):
    records = read(TurnsRoute, body.encode(), JSON).records
    assert [json.loads(record.value) for record in records] == TURNS
    assert [record.key for record in records] == [b"a", None, b"b"]


def test_each_message_goes_to_the_input_of_its_level_and_a_chat_is_one_message():
    records = read(TurnsRoute, [SESSION, turn(1)], JSON).records
    assert [(r.topic, r.key) for r in records] == [
        ("evalstream.sessions", b"w"),
        ("evalstream.batches", None),
    ]
    assert [json.loads(r.value) for r in read(TurnsRoute, CHAT, JSON).records] == [CHAT]
    only_turns = Config(inputs=Config().inputs[:1])
    [problem] = read(TurnsRoute, SESSION, JSON, config=only_turns).problems
    assert "No input takes whole sessions" in problem.detail


def test_an_input_with_fields_finds_the_key_and_leaves_filtering_to_the_worker():
    fields = {"query": "in.text", "response": "out", "session_id": "in.chat"}
    config = Config(inputs=[{"topic": "own", "fields": fields, "where": {"env": "prod"}}])
    message = {"in": {"text": "Hi?", "chat": 7}, "out": "Hello.", "env": "prod"}
    parcel = read(TurnsRoute, [message, message | {"env": "test"}], JSON, config=config)
    assert ([record.key for record in parcel.records], parcel.problems) == ([b"7", None], [])


def test_unreadable_turns_are_named_and_spoil_no_others():
    lines = [turn(0), {"note": "secret"}, turn(2, response="x" * 2000), turn(3)]
    body = "\n".join([*map(json.dumps, lines), '{"query": "secret', json.dumps(turn(5))])
    parcel = read(TurnsRoute, body.encode(), JSON, room=1000)
    assert [record.index for record in parcel.records] == [0, 3, 5]
    found = [(problem.place, problem.code) for problem in parcel.problems]
    assert found == [(1, "unreadable"), (2, "too_large"), (4, "unreadable")]
    assert "secret" not in str(parcel.problems)


@pytest.mark.parametrize(
    ("body", "status"),
    [(b"", 400), (b"a,b\n1,2", 400), (b'[{"query": "Hi?"},', 400), ([1] * MOST_MESSAGES * 2, 413)],
    ids=["empty", "csv", "unclosed", "too many"],
)
def test_a_body_that_holds_no_messages_or_too_many_is_refused_whole(body, status):
    assert refusal(TurnsRoute, body, JSON)[0] == status


def test_a_batch_with_many_embeddings_is_taken():
    vector = {"key": "v", "value": {"array_value": {"values": [{"double_value": 0.5}] * 3072}}}
    spans = [span(number) for number in range(1, 201)]
    for each in spans:
        each.attributes.add(**vector)
    assert len(read(TracesRoute, export(*spans)).records) == 200


@pytest.mark.parametrize("body", [turn(1), {"resourceLogs": []}])
def test_json_for_another_route_gets_a_warning(body):
    *_, answer = TracesRoute(CONFIG).answer(read(TracesRoute, body, JSON), 0, JSON)
    assert "no resourceSpans" in json.loads(answer)["partialSuccess"]["errorMessage"]


def test_one_message_may_not_mix_sessions_that_are_gathered():
    config = Config(inputs=[{"topic": "t", "session_idle": 60}])
    parcel = read(TurnsRoute, {"data": [turn(1, "a"), turn(2, "b")]}, JSON, config)
    assert not parcel.records and "several sessions" in parcel.problems[0].detail


def test_beside_a_registry_the_inputs_that_take_json_must_be_named():
    settings = {"schema_registry": {"url": "http://localhost:1"}, "inputs": CONFIG.inputs}
    with pytest.raises(ConfigError, match=r"set receive\.topics"):
        Receiver(Config(**settings))
    routes = Receiver(Config(**settings, receive={"topics": ["spans"]}))._routes
    assert (routes["/v1/traces"].topics, routes["/v1/turns"].topics) == (["spans"], [])


def test_a_list_of_topics_that_cannot_be_followed_is_not_taken_in_silence(caplog):
    with pytest.raises(ValueError, match="at least 1"):
        Config(receive={"topics": []})
    Receiver(Config(inputs=[{"topic": "a"}, {"topic": "b"}], receive={"topics": ["b", "a"]}))
    assert ["written to 'b'" in message for message in caplog.messages] == [True]


def test_spans_under_their_older_name_are_written():
    spans = [{"spans": [{"traceId": "ab" * 16, "spanId": "cd" * 8}]}]
    for group in ({"instrumentationLibrarySpans": spans}, {"scopeSpans": spans}):
        both = group | {"instrumentationLibrarySpans": [], "scopeSpans": []} | group
        assert len(read(TracesRoute, {"resourceSpans": [both]}, JSON).records) == 1
