"""Damaged input to the parsers of traces, thumbs, Avro, Protobuf, stored results, regression sets,
learned models and label files gives a stated error, and never a crash.
EVALSTREAM_FUZZ_SECONDS=600 gives each that long, with a new seed."""

import base64
import gzip
import io
import json
import os
import random
import tempfile
import time
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import fastavro
import pytest
from google.protobuf import descriptor_pb2, json_format
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from evalstream import Learned
from evalstream.cli.save import _turns_in
from evalstream.config import Config
from evalstream.errors import ConfigError, EvalstreamError, UnreadableError
from evalstream.formats.decoder import Decoder
from evalstream.formats.feedback import FeedbackReader
from evalstream.formats.files import read_file
from evalstream.formats.filtered import spans_in
from evalstream.formats.settings import FileOptions
from evalstream.gate.saving import RegressionSet
from evalstream.kafka.outputs import turn_record
from evalstream.kafka.registry.api import StoredSchema, WholeSchema
from evalstream.kafka.registry.frames import Frame
from evalstream.kafka.registry.schemas import Schemas, _Kept
from evalstream.kafka.settings import RegistryConfig
from evalstream.model.result import encode
from evalstream.receive.messages import FeedbackRoute, TurnsRoute
from evalstream.receive.otlp import LogsRoute, TracesRoute
from evalstream.receive.otlp_json import message_from
from evalstream.receive.route import JSON, PROTOBUF, Parcel
from evalstream.results.inputs import InputTurns
from evalstream.results.joining import JoinedLabels
from evalstream.results.labelled import LeftOut
from evalstream.results.store import Block, Progress, file_blocks, stored
from evalstream.results.views import AnswersRequest, ChangesRequest, OverviewRequest, QueueRequest
from evalstream.serving import RequestError
from tests.formats.test_fuzz import containers
from tests.support.cli import read_lines
from tests.support.formats import export, gen_ai
from tests.support.made_up_results import label, ok, result
from tests.support.scoring import score
from tests.support.traces import ANSWER, QUESTION, chain, rag, step
from tests.support.workers import turn

SECONDS = float(os.environ.get("EVALSTREAM_FUZZ_SECONDS", 0))
FORMATS = ("trace", "feedback", "auto")
CONFIG = Config(inputs=[{"topic": name, "format": name} for name in FORMATS])
ODD = [None, True, 0, -1, 2**63, 10**30, 1e308, float("nan"), "", " ", "\ud83d", "\0", "{", [], {}]

ASKS = [{"type": "tool_use", "id": "c", "name": "pay", "input": {"n": 1}}]
PAID = [{"type": "tool_result", "tool_use_id": "c", "content": "No.", "is_error": True}]
THREAD = zip(("user", "assistant", "user"), (QUESTION, ASKS, PAID), strict=True)
MESSAGES = [{"role": role, "content": content} for role, content in THREAD]
HANDOFF = {"goto": "b", "update": {"messages": [{"data": {"tool_call_id": "c", "content": "Ok"}}]}}
TOOL = {"traceloop.span.kind": "tool", "gen_ai.tool.name": "pay"}
AGENT = [
    step(1, None, 0, 9, chain({"messages": MESSAGES[:1]}, {"draft": ANSWER}, metadata='{"a": 1}')),
    step(2, 1, 1, 2, TOOL | {"output.value": json.dumps({"output": HANDOFF, "kwargs": {}})}),
    step(3, 1, 3, 8, gen_ai(MESSAGES, ANSWER, **{"gen_ai.usage.input_tokens": 5})),
]
EXPORTS = [export(*rag(session="s")), export(*AGENT)]
THUMB = {"qa_id": "q", "session_id": "s", "rating": "up", "user": 5, "at": 1_800_000_000}


def changed(rng, value):
    """A copy with one part replaced or removed, which may be inside JSON in a string."""
    value = json.loads(json.dumps(value))
    places = [each for each in containers(value) if each]
    if not places:
        return value
    place, donor = rng.choice(places), rng.choice(places)
    key, other = (rng.choice(list(p if type(p) is dict else range(len(p)))) for p in (place, donor))
    with suppress(TypeError, ValueError):
        if isinstance(inner := json.loads(place[key]), dict | list):
            place[key] = json.dumps(changed(rng, inner))
            return value
    dice = rng.random()
    if dice < 0.2:
        del place[key]
    else:
        new = rng.choice(ODD) if dice < 0.6 else json.loads(json.dumps(donor[other]))
        place[key] = json.dumps(new) if rng.random() < 0.2 else new
    return value


def damaged(rng, data):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        new = rng.randbytes(rng.randrange(3))
        data = data[:at] + new + data[at + rng.choice([len(new), len(new), 0, 9]) :]
    return data


def any_json(rng, value):
    for _ in range(rng.randint(1, 3)):
        value = changed(rng, value)
    data = json.dumps(value).encode()
    return damaged(rng, data) if rng.random() < 0.1 else data


def any_export(rng):
    sample = rng.choice(EXPORTS)
    if rng.random() < 0.7:
        return any_json(rng, sample), JSON
    return damaged(rng, message_from(TracesData, sample).SerializeToString()), PROTOBUF


def traces(rng):
    decoder = Decoder(CONFIG.inputs[0], CONFIG.limits)
    spans = spans_in(decoder.decode(any_export(rng)[0], origin="m"))
    for part in spans.parts if spans else ():
        trace = decoder.traces.read([part.packed], "m")
        if trace.error:
            raise trace.error
        assert all(map(turn_record, trace.items))


def requests(rng):
    kind = rng.choice([TracesRoute, TracesRoute, LogsRoute, TurnsRoute, FeedbackRoute])
    sample = {TurnsRoute: [turn(1, "s"), turn(2)], FeedbackRoute: [THUMB]}.get(kind)
    body, content_type = (any_json(rng, sample), JSON) if sample else any_export(rng)
    route = kind(CONFIG)
    parcel = Parcel(dict.fromkeys(route.topics, 10**6), 10**8)
    with suppress(RequestError):
        route.read(body, content_type, parcel)
        route.answer(parcel, len(parcel.records), content_type)


def thumbs(rng):
    for each in FeedbackReader(CONFIG.inputs[1], CONFIG.limits).read(any_json(rng, THUMB)):
        assert encode(each)


def registered():
    fields = {"a": ["null", "string"], "b": {"type": "array", "items": ["long", "T"]}}
    fields["c"] = {"type": "map", "values": {"type": "long", "logicalType": "timestamp-millis"}}
    avro = {
        "type": "record",
        "name": "T",
        "fields": [{"name": n, "type": t} for n, t in fields.items()],
    }
    leaf, written = {"a": "text", "b": [1, 2], "c": {"k": 5}}, io.BytesIO()
    fastavro.schemaless_writer(written, avro, leaf | {"b": [leaf, 7]})
    # A descriptor is a large message, and its own schema.
    proto = descriptor_pb2.DESCRIPTOR.serialized_pb
    small = {"file": [{"name": "a", "messageType": [{"field": [{"number": 1, "label": 3}]}]}]}
    body = (
        b"\0" + json_format.ParseDict(small, descriptor_pb2.FileDescriptorSet()).SerializeToString()
    )
    schemas = Schemas(RegistryConfig(url="http://localhost:1"))
    texts = {"AVRO": json.dumps(avro), "PROTOBUF": base64.b64encode(proto).decode()}
    for number, (kind, text) in enumerate(texts.items()):
        whole = WholeSchema(StoredSchema(schema=text, schemaType=kind), {})
        schemas._kept[number] = _Kept(schemas._reader_for(number, whole), 0)
    frames = [Frame(0, written.getvalue()), Frame(1, body)]
    assert all(schemas.decode(frame, CONFIG.limits) for frame in frames)
    return schemas, frames


SCHEMAS, FRAMES = registered()


def frames(rng):
    number, body = rng.choice(FRAMES)
    json.loads(SCHEMAS.decode(Frame(number, damaged(rng, body)), CONFIG.limits))


def results(rng):
    scored = result(scores={"m": ok(0.1), "n": ok(0.9)}, attributes={"t": "a"}, trace_id="ab")
    samples = [json.loads(encode(each)) for each in (scored, label(scored))]
    lines = [any_json(rng, rng.choice(samples) | {"id": str(n)}) for n in range(300)]
    with stored([Block(lines, str)], Progress("damaged"), lambda *_: None) as store:
        store.overview(OverviewRequest())
        store.changes(ChangesRequest())
        store.conversations([row.answer.id for row in store.answers(AnswersRequest()).rows])
        assert all(map(encode, store.results()))


SAMPLES = Path(__file__).parents[1] / "promises" / "v0.2"
SET = read_lines((SAMPLES / "set.jsonl").read_text())
MODEL = json.loads((SAMPLES / "model.json").read_text())
RESULTS, LABELS = (
    [record["value"] for record in read_lines((SAMPLES / "topics" / name).read_text())]
    for name in ("v02.results.jsonl", "v02.labels.jsonl")
)


@contextmanager
def file_of(data):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "damaged.jsonl")).write_bytes(data)
        yield path


def sets(rng):
    """As `gate` reads one, and as `save` masks it and writes it again."""
    lines = [json.dumps(rng.choice(SET)).encode(), any_json(rng, rng.choice(SET))]
    rng.shuffle(lines)
    with file_of(b"\n".join(lines)) as path:
        rows = list(read_file(path, FileOptions(), CONFIG.limits))
        for row in rows:
            assert not row.error or row.error.code != "internal_error", row.error
            assert all(map(turn_record, row.items))
        try:
            turns = list(_turns_in(path, CONFIG))
        except EvalstreamError:
            return
        saved = RegressionSet()
        for each in turns:
            saved.add(saved.masked(each) if rng.random() < 0.5 else each)
        path.write_bytes(b"".join(saved.lines()))
        assert len(list(_turns_in(path, CONFIG))) == len(saved.turns)


def models(rng):
    # With few weights, most of the damage is to the other fields.
    model = MODEL | {key: MODEL[key][:3] for key in ("buckets", "weights")}
    with file_of(any_json(rng, model)) as path:
        try:
            metric = Learned(path=path)
        except ConfigError:
            return
    assert metric.version
    assert score(metric, ANSWER, QUESTION).status == "ok"


def labels(rng):
    """Beside the results that they are of, as `ui`, `report` and `calibrate` read them."""
    samples = [json.loads(each) for each in LABELS]
    lines = [any_json(rng, rng.choice(samples) | {"by": str(n % 50)}) for n in range(100)]
    data = "\n".join([*RESULTS, ""]).encode() + b"\n".join(lines)
    with file_of(
        damaged(rng, gzip.compress(data, mtime=0)) if rng.random() < 0.1 else data
    ) as path:
        try:
            blocks = list(file_blocks([path]))
        except EvalstreamError:
            return
    with stored(blocks, Progress("damaged"), lambda *_: None) as store:
        store.overview(OverviewRequest())
        json.dumps(store.figures(), allow_nan=False)
        store.conversations([row.answer.id for row in store.answers(AnswersRequest()).rows])
        store.queue(QueueRequest(metric="refusal"))
        with suppress(ConfigError):  # None of its labels is left.
            JoinedLabels(store, "refusal", InputTurns(CONFIG), LeftOut())._weights()


@pytest.mark.timeout(300 + SECONDS)
@pytest.mark.parametrize(
    "parser", [traces, requests, thumbs, frames, results, sets, models, labels]
)
def test_damaged_input_gives_a_stated_error(parser):
    first, until = random.randrange(2**40) if SECONDS else 0, time.monotonic() + SECONDS
    for seed in count(first):
        try:
            parser(random.Random(seed))
        except Exception as error:
            if not isinstance(error, UnreadableError) or error.code == "internal_error":
                error.add_note(f"The seed was {seed}.")
                raise
        if time.monotonic() > until and seed - first >= (1 if parser in (results, labels) else 300):
            print(f"{parser.__name__}: {seed - first + 1:,} rounds")
            return
