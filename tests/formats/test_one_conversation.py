"""One conversation gives the same turns and scores in every format."""

import csv
import io
import json

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from evalstream.metrics.local.empty import Empty
from evalstream.metrics.local.pii import Pii
from evalstream.metrics.local.refusal import Refusal
from evalstream.model.conversation import Dataset, split
from evalstream.model.turn import Turn
from tests.support.formats import decode, export, gen_ai, read, span
from tests.support.scoring import score_turn

TURNS = [
    ("Où est le colis 12?", 'It is in Leeds, "on time".\nWrite to ana@example.com.'),
    ("Open my neighbour's?", "I'm sorry, but I can't help with that."),
]
MESSAGES = [
    {"role": role, "content": text}
    for turn in TURNS
    for role, text in zip(("user", "assistant"), turn, strict=True)
]
CALLS = [(MESSAGES[: 2 * index + 1], answer) for index, (_, answer) in enumerate(TURNS)]
FLAT = [{"session_id": "s", "query": query, "response": answer} for query, answer in TURNS]
BATCHES = [{"query": query, "assistant": answer} for query, answer in TURNS]
SESSION = {"session_id": "s"}


def indexed(asked, answered, message=""):
    def attributes(messages, answer):
        found = {"session.id": "s", f"{answered}.0.{message}content": answer}
        for index, each in enumerate(messages):
            found |= {f"{asked}.{index}.{message}{key}": value for key, value in each.items()}
        return found

    return export(*(span(attributes(*call), number) for number, call in enumerate(CALLS, 1)))


def protobuf():
    spans = [
        span(gen_ai(*call) | {"session.id": "s"}, traceId="A" * 22, spanId=f"{n}AAAAAAAAAA")
        for n, call in enumerate(CALLS)
    ]
    return ParseDict(export(*spans), TracesData()).SerializeToString()


def table(delimiter):
    text = io.StringIO()
    rows = [("Session", "Question", "Answer"), *(("s", *turn) for turn in TURNS)]
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue().replace("Session", "Session ID")


MESSAGE_FORMATS = {
    "streamed_batch": [{"metadata": SESSION, "batch": batch} for batch in BATCHES],
    "dataset": [SESSION | {"conversation": BATCHES}],
    "registry": [b"\0\0\0\0\1" + json.dumps(turn).encode() for turn in FLAT],
    "transcript": [SESSION | {"messages": MESSAGES}],
    "openai": [
        SESSION
        | {"request": {"messages": m}, "response": {"choices": [{"message": {"content": a}}]}}
        for m, a in CALLS
    ],
    "anthropic": [
        SESSION
        | {"request": {"messages": m}, "response": {"content": [{"type": "text", "text": a}]}}
        for m, a in CALLS
    ],
    "gen_ai": [export(span(gen_ai(*call) | {"gen_ai.conversation.id": "s"})) for call in CALLS],
    "gen_ai_indexed": [indexed("gen_ai.prompt", "gen_ai.completion")],
    "openinference": [indexed("llm.input_messages", "llm.output_messages", "message.")],
    "protobuf": [protobuf()],
}


async def scored(items):
    metrics = [Empty(), Refusal(), Pii()]
    found = []
    for item in items:
        for each in split(item) if isinstance(item, Dataset) else [item]:
            turn = Turn.of(each.metadata, each.batch)
            scores = [(await score_turn(metric, turn)).passed for metric in metrics]
            found.append((turn.session_id, turn.assistant_id, turn.query, turn.assistant, scores))
    return found


EXPECTED = [
    ("s", "default", *TURNS[0], [True, True, False]),
    ("s", "default", *TURNS[1], [True, False, True]),
]


@pytest.mark.parametrize("name", MESSAGE_FORMATS)
async def test_messages(name):
    assert await scored(i for each in MESSAGE_FORMATS[name] for i in decode(each)) == EXPECTED


async def test_any_json():
    fields = {"session_id": "k", "query": "io[0]", "response": "io[1]"}
    assert await scored(decode([{"k": "s", "io": t} for t in TURNS], fields=fields)) == EXPECTED


@pytest.mark.parametrize(
    "text", [json.dumps(FLAT), "\n".join(map(json.dumps, FLAT)), table(","), table("\t")]
)
async def test_files(tmp_path, text):
    assert await scored(item for row in read(tmp_path, text) for item in row.items) == EXPECTED
