"""What Confluent's serializers write, read as an input reads it."""

import asyncio
import base64
import io
import json
import ssl
import sys
import time
import uuid
from datetime import UTC, date, datetime
from datetime import time as time_of_day
from decimal import Decimal

import fastavro
import pytest
import trustme
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from google.protobuf import (
    any_pb2,
    descriptor_pool,
    duration_pb2,
    json_format,
    struct_pb2,
    text_format,
    timestamp_pb2,
    wrappers_pb2,
)
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.message_factory import GetMessageClass
from hypothesis import given, settings
from hypothesis import strategies as st

from evalstream.config import InputConfig
from evalstream.errors import ConfigError
from evalstream.formats.settings import SizeLimits
from evalstream.kafka.client.record import KafkaRecord
from evalstream.kafka.inputs import Input
from evalstream.kafka.registry import api, schemas
from evalstream.kafka.registry.api import RegistryDownError, StoredSchema, WholeSchema
from evalstream.kafka.registry.avro import AvroReader
from evalstream.kafka.registry.schemas import Schemas
from evalstream.kafka.settings import RegistryConfig
from evalstream.options import settings_from
from tests.support.registry import TURN, RegistryServer, turn
from tests.support.servers import Reply

SECRET = "hunter2-hunter2"


def input_for(registry, limits=None, login=None, **options):
    config = RegistryConfig(url=registry.url, **login or {})
    return Input(InputConfig(topic="t", **options), SizeLimits(**limits or {}), Schemas(config))


def record_of(value=None, headers=(), key=None, timestamp=-1):
    return KafkaRecord("t", 0, 0, key, value, headers, timestamp)


async def read(reader, **message):
    record = record_of(**message)
    assert await reader.ready(record, patience=0)
    return reader.read(record)


async def decoded(reader, **message):
    record = record_of(**message)
    await reader.ready(record, patience=0)
    return json.loads(reader.value_of(record))


def framed(number, body=b"\x02a"):
    return b"\0" + number.to_bytes(4) + body


def record_type(name, /, **fields):
    listed = [{"name": key, "type": kind} for key, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def add_avro(registry, schema, **more):
    return registry.add("s", {"schema": json.dumps(schema), **more})


def long(number):
    written = io.BytesIO()
    fastavro.schemaless_writer(written, "long", number)
    return written.getvalue()


@pytest.mark.parametrize("in_header", [False, True])
async def test_avro_with_references_and_unions_works_with_fields_and_where(
    registry, writer, in_header
):
    text = writer.reference("shop.Text", record_type("shop.Text", words="string"))
    # Both refer to `Text`, and the second by its short name.
    asked = writer.reference("shop.Asked", record_type("shop.Asked", said="shop.Text"), [text])
    reply = writer.reference("shop.Reply", record_type("shop.Reply", said="Text"), [text])
    env = {"type": "enum", "name": "Env", "symbols": ["TEST", "PROD"]}
    schema = record_type(
        "shop.Call", asked="shop.Asked", out=["null", "int", "shop.Reply"], env=env
    )
    write = writer.avro(schema, [asked, reply], in_header=in_header)
    fields = {"query": "asked.said.words", "response": "out.said.words"}
    reader = input_for(registry, fields=fields, where={"env": "PROD"})
    call = {"asked": {"said": {"words": "Öffnet ihr?"}}, "out": {"said": {"words": "Ja."}}}

    (item,) = (await read(reader, **write(call | {"env": "PROD"}))).items
    assert (item.batch.query, item.batch.assistant) == ("Öffnet ihr?", "Ja.")
    asked_so_far = len(registry.requests)
    assert (await read(reader, **write(call | {"env": "TEST"}))).filtered == "where"
    assert len(registry.requests) == asked_so_far


async def test_logical_types_become_plain_json(registry, writer):
    def logical(name, kind, **more):
        return {"type": kind, "logicalType": name, **more}

    moment, id_ = datetime(2026, 3, 1, 12, 0, 0, 250_000, UTC), uuid.uuid4()
    cases = {
        "timestamp": (logical("timestamp-millis", "long"), moment, "2026-03-01T12:00:00.250000Z"),
        "day": (logical("date", "int"), date(2026, 3, 1), "2026-03-01"),
        "at": (logical("time-millis", "int"), time_of_day(9, 30), "09:30:00"),
        "price": (logical("decimal", "bytes", precision=6, scale=2), Decimal("-49.90"), -49.9),
        "wide": (logical("decimal", "bytes", precision=38), Decimal(10**30 + 1), 10**30 + 1),
        "trace": (logical("uuid", "string"), id_, str(id_)),
        "binary": ("bytes", b"\xfb\xff\x00", "+/8A"),
        "written": ("bytes", "Größe\n".encode(), "Größe\n"),
        "large": ("long", 2**63 - 1, 2**63 - 1),
        "odd": ("double", float("nan"), None),
        "tags": ({"type": "map", "values": ["null", "boolean"]}, *[{"a": None, "b": True}] * 2),
    }
    own = {name: kind for name, (kind, _, _) in cases.items()}
    write = writer.avro(record_type("All", id="string", query="string", response="string", **own))
    message = write(turn(1, **{name: value for name, (_, value, _) in cases.items()}))

    reader = input_for(registry, where=["price<0"])
    assert await decoded(reader, **message) == turn(1, **{n: c[2] for n, c in cases.items()})
    assert (await read(reader, **message)).items[0].batch.event_time == moment


async def test_each_message_is_read_with_the_schema_that_wrote_it(registry, writer):
    later = TURN | {"fields": [{"name": "context", "type": ["null", "string"]}, *TURN["fields"]]}
    old, new, reader = writer.avro(TURN), writer.avro(later), input_for(registry)
    messages = [old(turn(1)), new(turn(2, context="Until six.")), old(turn(3))]
    batches = [(await read(reader, **each)).items[0].batch for each in messages]
    assert [batch.qa_id for batch in batches] == ["q1", "q2", "q3"]
    assert [batch.assistant for batch in batches] == ["Yes, until six."] * 3


def protobuf_types():
    pool = descriptor_pool.DescriptorPool()
    known = [any_pb2, duration_pb2, struct_pb2, timestamp_pb2, wrappers_pb2, decimal_pb2]
    for module in known:
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)

    def field(number, name, kind, label="OPTIONAL"):
        of = f'type_name: "{kind}"' if "." in kind else f"type: TYPE_{kind}"
        return f'field {{ name: "{name}" number: {number} label: LABEL_{label} {of} }}'

    shared = f"""name: "shop/user.proto" package: "shop" syntax: "proto3"
        message_type {{ name: "User" {field(1, "user_name", "STRING")} }}
        enum_type {{ name: "Env" value {{ name: "UNSET" number: 0 }} }}"""
    imports = ["shop/user.proto", *(module.DESCRIPTOR.name for module in known)]
    kinds = {
        "query": "STRING",
        "response": "STRING",
        "big_number": "UINT64",
        "cached": "BOOL",
        "warmth": "FLOAT",
        "blob": "BYTES",
        "env": ".shop.Env",
        "user": ".shop.User",
        "event_time": ".google.protobuf.Timestamp",
        "took": ".google.protobuf.Duration",
        "free": ".google.protobuf.Struct",
        "tokens": ".google.protobuf.Int64Value",
        "packed": ".google.protobuf.Any",
        "price": ".confluent.type.Decimal",
        "inner": ".shop.Log.Turn",
    }
    main = f"""name: "shop/log.proto" package: "shop" syntax: "proto3" dependency: {imports}
        message_type {{ name: "First" }}
        message_type {{ name: "Log" nested_type {{ name: "Turn"
            {" ".join(field(n, *each) for n, each in enumerate(kinds.items(), 1))}
            {field(20, "users", ".shop.User", "REPEATED")}
            {field(22, "history", ".shop.User", "REPEATED")}
            {field(23, "retrievedContexts", "STRING", "REPEATED")}
            {field(21, "counts", ".shop.Log.Turn.CountsEntry", "REPEATED")}
            nested_type {{ name: "CountsEntry" options {{ map_entry: true }}
                {field(1, "key", "INT32")} {field(2, "value", "SINT64")} }}
        }} }}"""
    for text in (shared, main):
        pool.Add(text_format.Parse(text, FileDescriptorProto()))
    return pool, GetMessageClass(pool.FindMessageTypeByName("shop.Log.Turn"))


POOL, ProtoTurn = protobuf_types()
UNSET = {"query": "", "response": "", "big_number": 0, "cached": False, "warmth": 0.0, "blob": ""}
UNSET |= {"env": "UNSET", "users": [], "counts": {}}


@pytest.mark.parametrize("in_header", [False, True])
async def test_protobuf_keeps_its_names_and_defaults_and_opens_well_known_types(
    registry, writer, in_header
):
    given = {
        "query": "Is it open?",
        "response": "Yes.",
        "big_number": 2**64 - 1,
        "warmth": 0.7,
        "blob": "+/8A",
        "user": {"user_name": "ada"},
        "event_time": "2026-03-01T12:00:00.250Z",
        "took": "1.500s",
        "free": {"a": [1, 2.5, None, {"b": True}], "c": "d"},
        "tokens": 0,
        "packed": {"@type": "type.googleapis.com/shop.User", "user_name": "bo"},
        "counts": {"7": -(2**62)},
    }
    price = {"price": {"value": base64.b64encode((4990).to_bytes(2)).decode(), "scale": 2}}
    message = json_format.ParseDict(given | price, ProtoTurn(), descriptor_pool=POOL)
    write = writer.protobuf(ProtoTurn, in_header=in_header)
    reader = input_for(registry, where={"cached": False, "env": "UNSET"})

    assert await decoded(reader, **write(message)) == UNSET | given | {"price": 49.9}
    (item,) = (await read(reader, **write(message))).items
    assert item.batch.event_time == datetime(2026, 3, 1, 12, 0, 0, 250_000, UTC)

    newer = ProtoTurn(env=5, packed={"type_url": "x/other.Type", "value": b"\x08\x01"})
    kept = {"env": 5, "packed": {"@type": "x/other.Type", "value": "CAE="}}
    assert await decoded(reader, **write(newer)) == UNSET | kept


async def test_json_needs_no_registry_whether_it_is_framed_or_not(registry):
    reader, body = input_for(registry), json.dumps(turn(1)).encode()
    header = [("__value_schema_id", b"\1" + bytes(16))]
    for message in (
        {"value": body},
        {"value": framed(9, body)},
        {"value": body, "headers": header},
    ):
        assert (await read(reader, **message)).items[0].batch.qa_id == "q1"
    assert (await read(reader, value=None)).error.code == "empty"
    assert not registry.requests
    number = registry.add("s", {"schema": "{}", "schemaType": "JSON"})
    assert (await read(reader, value=framed(number, b" " + body + b"\n"))).items


def test_without_a_registry_the_dead_letter_names_the_key_to_set(writer):
    for write in (writer.avro(TURN), writer.avro(TURN, in_header=True)):
        error = Input(InputConfig(topic="t"), SizeLimits()).read(record_of(**write(turn(1)))).error
        assert (error.code, "schema_registry.url" in error.detail) == ("unsupported_encoding", True)


async def test_a_framed_key_names_the_session_without_its_frame(registry, writer):
    reader, value = input_for(registry, session_from_key=True), json.dumps(turn(1)).encode()
    pair = record_type("Pair", shop="int", chat="string")
    keys = [
        (writer.avro({"type": "string"}, field="key")("chat-7"), "chat-7"),
        (writer.avro({"type": "long"}, field="key", in_header=True)(7), "7"),
        (writer.avro(record_type("Key", id="string"), field="key")({"id": "chat-7"}), "chat-7"),
        (writer.avro(pair, field="key")({"shop": 1, "chat": "a"}), '{"shop":1,"chat":"a"}'),
        ({"key": (42).to_bytes(8)}, "000000000000002a"),
        ({"key": b"plain"}, "plain"),
    ]
    for key, session in keys:
        assert (await read(reader, value=value, **key)).items[0].metadata.session_id == session
    registry.requests.clear()
    assert (await read(input_for(registry), value=value, **keys[0][0])).items
    assert not registry.requests


LIST = record_type("Node", next=["null", "Node"])
NULLS = {"type": "array", "items": "null"}
DECIMAL = {"type": "bytes", "logicalType": "decimal", "precision": 9}


@pytest.mark.parametrize(
    ("schema", "body", "code"),
    [
        (NULLS, long(2**62) + b"\0", "too_many_values"),
        (NULLS, long(-(2**62)) + b"\0\0", "too_many_values"),
        (NULLS, long(900_000) * 2 + b"\0", "too_many_values"),
        (LIST, b"\2" * 900_000 + b"\0", "too_deep"),
        (record_type("Itself", again="Itself"), b"\0", "too_deep"),
        (record_type("R", text="string"), long(2**50) + b"abc", "schema_mismatch"),
        (record_type("R", text="string"), long(-1), "schema_mismatch"),
        (record_type("R", text="string"), b"\2\xff", "schema_mismatch"),
        (record_type("R", text="string"), b"\2a and more", "schema_mismatch"),
        (record_type("R", number="long"), b"\xff" * 100_000 + b"\0", "schema_mismatch"),
        (record_type("R", either=["int", "null"]), long(-1), "schema_mismatch"),
        (record_type("R", price=DECIMAL), long(10**6) + b"\x7f" * 10**6, "schema_mismatch"),
        (record_type("R", text="string"), b"a" * (2**24 + 1), "too_large"),
        (record_type("R", text="Missing"), b"\0", "unusable_schema"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_avro_that_is_hostile_or_broken_is_a_dead_letter(registry, schema, body, code):
    delivery = await read(input_for(registry), value=framed(add_avro(registry, schema), body))
    assert delivery.error.code == code


async def test_protobuf_that_is_hostile_or_broken_is_a_dead_letter(registry, writer):
    write, reader = writer.protobuf(ProtoTurn), input_for(registry, {"message_values": 500})
    frame = write(ProtoTurn())["value"]
    deep = ProtoTurn()
    for _ in range(150):
        outer = ProtoTurn()
        outer.packed.Pack(deep)
        deep = outer
    for value, code in [
        (write(ProtoTurn(users=[{}] * 400))["value"], "too_many_values"),
        (write(ProtoTurn(users=[{}] * 5000))["value"], "too_many_values"),
        (frame + b"\x0a\x7f cut short", "schema_mismatch"),
        (frame[:5] + b"\x02\x12", "schema_mismatch"),
        (frame[:5] + b"\x02\x01", "schema_mismatch"),
        (frame[:5] + b"\xff" * 10**6, "schema_mismatch"),
    ]:
        assert (await read(reader, value=value)).error.code == code
    assert (await read(input_for(registry), **write(deep))).error.code == "too_deep"


TREE = record_type(
    "Tree",
    name=["null", "string"],
    size="long",
    mark={"type": "fixed", "name": "Mark", "size": 2},
    more={"type": "map", "values": {"type": "array", "items": "Tree"}},
)
TREE_READER = AvroReader(WholeSchema(StoredSchema(schema=json.dumps(TREE)), {}))


def trees(more):
    return st.fixed_dictionaries(
        {
            "name": st.none() | st.sampled_from(["", "é" * 80]),
            "size": st.integers(-(2**63), 2**63 - 1),
            "mark": st.binary(min_size=2, max_size=2),
            "more": more,
        }
    )


@settings(max_examples=60)
@given(
    st.recursive(
        trees(st.just({})),
        lambda inner: trees(
            st.dictionaries(st.sampled_from(["", "key"]), st.lists(inner, max_size=3))
        ),
        max_leaves=6,
    ),
    st.data(),
)
def test_the_bounds_pass_whatever_was_written_and_nothing_that_is_cut(tree, data):
    written = io.BytesIO()
    fastavro.schemaless_writer(written, TREE, tree)
    body = written.getvalue()
    assert TREE_READER.read(body, SizeLimits()) == tree
    with pytest.raises((ValueError, IndexError)):
        TREE_READER.read(body[: data.draw(st.integers(0, len(body) - 1))], SizeLimits())


async def test_schemas_that_cannot_be_used_say_why(registry, writer, monkeypatch):
    async def why(number):
        error = (await read(input_for(registry), value=framed(number))).error
        return f"{error.code}: {error.detail}"

    rules = {"domainRules": [{"name": "hide", "type": "ENCRYPT"}]}
    assert "can't decrypt" in await why(add_avro(registry, TURN, ruleSet=rules))
    gone = [{"name": "Gone", "subject": "gone", "version": 1}]
    assert "unknown_schema" in await why(add_avro(registry, TURN, references=gone))
    circle = [{"name": "Loop", "subject": "loop", "version": 1}]
    looping = registry.add("loop", {"schema": json.dumps(TURN), "references": circle})
    assert "unusable_schema" in await why(looping)
    registry.compiles = False
    number = int.from_bytes(writer.protobuf(ProtoTurn)(ProtoTurn())["value"][1:5])
    assert "only as text" in await why(number)
    monkeypatch.setattr(api, "MOST_SCHEMA_BYTES", 100)
    assert "more than 100 bytes" in await why(add_avro(registry, TURN))


async def test_an_unknown_id_is_a_dead_letter_and_is_asked_for_again_later(registry, monkeypatch):
    reader, value = input_for(registry), framed(1, b"\2a\2b\2c")
    for _ in range(3):
        assert (await read(reader, value=value)).error.code == "unknown_schema"
    assert [request.path for request in registry.requests] == ["/schemas/ids/1", "/schemas/types"]
    add_avro(registry, TURN)
    now = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: now() + schemas.REFUSAL_SECONDS)
    assert (await read(reader, value=value)).items


@pytest.mark.parametrize("now", [1001.9, 999.7])
async def test_a_new_schema_gets_time_to_reach_every_server(registry, monkeypatch, now):
    monkeypatch.setattr(time, "time", lambda: now)
    value = framed(add_avro(registry, TURN), b"\2a\2b\2c")
    registry.script(Reply(status=404, body={"error_code": 40403}))
    assert (await read(input_for(registry), value=value, timestamp=1_000_000)).items


async def test_one_error_page_of_a_proxy_condemns_no_schema(registry):
    reader = input_for(registry)
    record = record_of(framed(add_avro(registry, TURN), b"\2a\2b\2c"))
    registry.script(Reply(status=404, body="<h1>Not Found</h1>"))
    assert await reader.ready(record, patience=60)
    assert reader.read(record).items


async def test_a_default_that_does_not_fit_its_type_does_no_harm(registry):
    fields = [field | {"default": None} for field in TURN["fields"]]
    value = framed(add_avro(registry, TURN | {"fields": fields}), b"\2a\2b\2c")
    assert (await read(input_for(registry), value=value)).items


def test_a_number_as_a_key_causes_no_call(registry):
    reader = input_for(registry, session_from_key=True)
    assert reader.is_ready(record_of(b'{"query": "Hi"}', key=(17).to_bytes(8)))


async def test_what_is_kept_is_bounded_and_junk_pushes_out_no_schema(registry, monkeypatch):
    monkeypatch.setattr(schemas, "MOST_SCHEMAS", 2)
    monkeypatch.setattr(schemas, "MOST_REFUSALS", 3)
    reader = input_for(registry)
    known = [add_avro(registry, TURN | {"name": name}) for name in "ABC"]
    every = [*known, *range(100, 105)]
    for number in every:
        await read(reader, value=framed(number))
    assert [n for n in every if reader.is_ready(record_of(framed(n)))] == [2, 3, 102, 103, 104]


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (Reply(status=500), "HTTP 500"),
        (Reply(status=429), "HTTP 429"),
        (Reply(status=401, body={"message": f"{SECRET} is wrong"}), "username and password"),
        (Reply(status=403), "right to read"),
        (Reply(status=404), "schema_registry.url"),
        (Reply(status=302, headers={"location": "/login"}), "HTTP 302"),
        (Reply(body=f"<html>{SECRET}</html>".encode()), "schema_registry.url"),
        (Reply(reset=True), "broke off"),
        (Reply(trickle=True), "no answer in"),
    ],
)
async def test_a_registry_that_fails_is_never_the_message_s_fault(registry, reply, said, caplog):
    login = {"username": "me", "password": SECRET, "timeout": 0.2 if reply.trickle else 60}
    reader = input_for(registry, login=login)
    record = record_of(framed(add_avro(registry, TURN), b"\2a\2b\2c"))
    registry.respond = reply
    with pytest.raises(RegistryDownError, match=said) as raised:
        await reader.ready(record, patience=0)

    waiting = asyncio.create_task(reader.ready(record, patience=600))
    while "Waiting" not in caplog.text:
        await asyncio.sleep(0.01)
    registry.respond = registry.answer
    assert await waiting
    assert reader.read(record).items
    assert SECRET not in f"{raised.value} {caplog.text}"
    sent = registry.requests[0].headers["authorization"]
    assert sent == f"Basic {base64.b64encode(f'me:{SECRET}'.encode()).decode()}"


async def test_a_wait_ends_at_a_stop_and_a_skipped_message_has_none(registry):
    registry.hold()
    record = record_of(framed(1))
    assert not await input_for(registry).ready(record, 600, lambda: bool(registry.requests))
    assert (await read(input_for(registry, skip=["0:0"]), value=framed(1))).error.code == "skipped"


async def test_mutual_tls_and_a_token_that_is_renewed(tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    ca, own, token = (tmp_path / name for name in ("ca", "own", "token"))
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(own)
    token.write_text("first\n")
    login = {"token_file": token, "tls": {"ca_file": ca, "cert_file": own, "key_file": own}}
    with RegistryServer(tls=context) as registry:
        with pytest.raises(RegistryDownError, match="certificate"):
            await input_for(registry).schemas.api.check()
        reader = input_for(registry, login=login)
        await reader.schemas.api.check()
        token.write_text("second\n")
        await reader.schemas.api.check()
    sent = [request.headers["authorization"] for request in registry.requests]
    assert sent == ["Bearer first", "Bearer second"]


@pytest.mark.parametrize(
    "keys",
    [
        {"url": f"https://me:{SECRET}@localhost"},
        {"url": f"https://localhost?key={SECRET}"},
        {"url": "localhost:8081"},
        {"password": SECRET},
        {"username": "me"},
        {"username": "me", "password": SECRET, "token": SECRET},
        {"tls": {}},
        {"token": f"{SECRET}\nX: y"},
    ],
)
def test_wrong_settings_are_refused_without_their_secrets(keys):
    with pytest.raises(ConfigError) as raised:
        Schemas(settings_from(RegistryConfig, **{"url": "http://localhost"} | keys))
    assert SECRET not in str(raised.value)


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "evalstream.kafka.registry.avro", None)
    with pytest.raises(ConfigError, match=r"pip install 'evalstream\[registry\]'"):
        Schemas(RegistryConfig(url="http://localhost"))
