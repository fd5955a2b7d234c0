import json

import pytest

from evalstream.formats.suggest import advice, paths_of, suggest_fields
from tests.support.formats import one

Q, A = "Where is it?", "It is in Leeds."


@pytest.mark.parametrize(
    "message",
    [
        {"request": {"text": Q, "model": "m"}, "result": {"answer": A}, "user": {"id": "u"}},
        {"payload": {"prompt": Q, "completion": A}},
        {"customer_text": Q, "bot_text": A, "user_agent": "Mozilla 5 on a telephone"},
        {"q": Q, "a": A},
        {"payload": json.dumps({"system_text": "Be brief.", "said": Q, "got": A})},
        {"said": Q, "llm": {"choices": [{"message": {"content": A}}]}},
        {"frage": Q, "antwort": A},
        [{"event": {"log": [{"role": "user", "content": Q}], "reply": A}}],
    ],
)
def test_the_suggestion_reads_the_message(message):
    batch = one(message, fields=paths_of(suggest_fields(json.dumps(message).encode()))).batch
    assert (batch.query, batch.assistant) == (Q, A)


def test_ids_times_and_context_are_found_too():
    message = {
        "user": {"id": "u1"},
        "meta": {"requestId": "r1", "session": {"id": 4}, "ts": 1_800_000_000},
        "in": {"question": Q},
        "out": {"answer": A, "gold_answer": "Leeds", "documents": [{"text": "Leeds depot"}]},
    }
    assert paths_of(suggest_fields(json.dumps(message).encode())) == {
        "id": "meta.requestId",
        "session_id": "meta.session.id",
        "event_time": "meta.ts",
        "query": "in.question",
        "response": "out.answer",
        "expected": "out.gold_answer",
        "context": "out.documents[*].text",
    }


@pytest.mark.parametrize("value", [b"", b"\xff", b"[]", b"4", b'{"cpu": 0.5, "host": "a"}'])
def test_nothing_is_made_up(value):
    assert suggest_fields(value) == {}


def test_prose_wins_over_a_label_with_a_better_name():
    message = {
        "meta": {"bot": "support", "prompt": "v1"},
        "request": {"parts": [{"text": "Hello there"}, {"text": Q}]},
        "result": {"text": A},
    }
    assert list(advice(suggest_fields(json.dumps(message).encode()), as_flags=True)) == [
        "Try this: --field 'query=request.parts[-1].text' --field response=result.text",
        f'  query: request.parts[-1].text is "{Q}"',
        f'  response: result.text is "{A}"',
    ]
