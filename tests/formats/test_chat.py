import json

import pytest

from evalstream.model.conversation import Dataset, LoneTurn
from evalstream.model.turn import Turn
from tests.support.formats import one, refusal


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content} | more


CALL = {"id": "c1", "type": "function", "function": {"name": "track", "arguments": '{"n": 12}'}}
USED = {"tool_name": "track", "parameters": {"n": 12}, "step": 1}
TWO_TURNS = [user("one"), assistant("1"), user("two"), assistant("2")]
COMPLETION = {"id": "r1", "model": "m", "created": 1_800_000_000}
COMPLETION["choices"] = [{"message": assistant("a")}, {"message": assistant("other")}]


def test_text_parts_are_joined_and_an_image_is_a_marker():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    question = user([{"type": "text", "text": "Which colour?"}, image])
    answer = assistant([{"type": "text", "text": "Dark "}, {"type": "text", "text": "green."}])
    turn = one({"messages": [question, answer]})
    assert (turn.batch.query, turn.batch.assistant) == ("Which colour?\n[image]", "Dark green.")
    assert "AAAA" not in turn.model_dump_json()


@pytest.mark.parametrize(
    ("part", "marker"),
    [
        ({"type": "image", "source": {"data": "AAAA"}}, "[image]"),
        ({"type": "input_audio", "input_audio": {"data": "AAAA"}}, "[audio]"),
        ({"type": "blob", "modality": "video", "content": "AAAA"}, "[video]"),
        ({"inlineData": {"mimeType": "image/png", "data": "AAAA"}}, "[image]"),
        ({"type": "document", "source": {"data": "AAAA"}}, "[document]"),
    ],
)
def test_other_media(part, marker):
    assert one([user([part])]).batch.query == marker


def test_a_turn_that_ends_in_a_tool_call_is_answered():
    turn = one({"messages": [user("Where is parcel 12?"), assistant(None, tool_calls=[CALL])]})
    seen = Turn.of(turn.metadata, turn.batch)
    assert (seen.answered, seen.has_text, seen.tool_calls) == (True, False, [USED])


@pytest.mark.parametrize("answer", ["  \n", None])
def test_a_blank_answer_is_not(answer):
    turn = one({"id": "m5", "question": "Where is parcel 12?", "answer": answer})
    assert not Turn.of(turn.metadata, turn.batch).answered
    assert turn.batch.qa_id == "m5"


@pytest.mark.parametrize(
    "steps",
    [
        [
            assistant(None, tool_calls=[CALL]),
            {"role": "tool", "tool_call_id": "c1", "content": "Leeds"},
        ],
        [
            assistant(None, function_call=CALL["function"]),
            {"role": "function", "name": "track", "content": "Leeds"},
        ],
        [
            assistant(
                [
                    {"type": "thinking", "thinking": "Hm."},
                    {"type": "tool_use", "id": "c1", "name": "track", "input": {"n": 12}},
                ]
            ),
            user([{"type": "tool_result", "tool_use_id": "c1", "content": "Leeds"}]),
        ],
        [
            {"type": "reasoning", "summary": []},
            {"type": "function_call", "id": "fc", "call_id": "c1", **CALL["function"]},
            {"type": "function_call_output", "call_id": "c1", "output": "Leeds"},
        ],
    ],
    ids=["openai", "openai-functions", "anthropic", "responses"],
)
def test_a_tool_loop_is_one_turn(steps):
    batch = one({"messages": [user("Where?"), *steps, assistant("In Leeds.")]}).batch
    assert (batch.query, batch.assistant, batch.history) == ("Where?", "In Leeds.", [])
    assert batch.agentic == {"tools_used": [USED | {"result": "Leeds"}]}


def test_arguments_that_are_not_json_are_kept():
    call = {"function": {"name": "f", "arguments": '{"cut": '}}
    [used] = one([user("q"), assistant(None, tool_calls=[call])]).batch.agentic["tools_used"]
    assert used["parameters"] == {"input": '{"cut": '}


def test_the_level_chooses_between_the_last_turn_and_the_session():
    log = {"id": "c", "messages": [{"role": "developer", "content": "Be brief."}, *TWO_TURNS]}
    turn = one(log, level="stream_batches")
    assert type(turn) is LoneTurn
    assert (turn.batch.qa_id, turn.batch.query, turn.batch.history) == ("c", "two", TWO_TURNS[:2])
    assert turn.batch.system_prompt == "Be brief."
    for level in ("stream_sessions", "full_dataset", None):
        session = one(log | {"expected": "II"}, level=level)
        assert (session.session_id, session.language) == ("c", None)
        assert [
            (b.qa_id, b.assistant, b.ground_truth_assistant, b.system_prompt)
            for b in session.conversation
        ] == [("c#1", "1", "", "Be brief."), ("c#2", "2", "II", "Be brief.")]
    assert isinstance(one(TWO_TURNS[:2], level="stream_sessions"), Dataset)


def test_a_request_is_its_last_turn_since_the_others_were_logged_before():
    turn = one({"request": {"messages": TWO_TURNS[:3]}, "response": COMPLETION})
    assert (turn.batch.qa_id, turn.batch.assistant) == ("r1", "a")
    assert (turn.batch.history, turn.batch.attributes) == (TWO_TURNS[:2], {"model": "m"})
    assert (turn.batch.event_time.year, turn.batch.model_extra) == (2027, {})


@pytest.mark.parametrize(
    "log",
    [
        {"messages": [user("q")], "response": "a"},
        {"messages": [user("q")], "answer": "a"},
        {"messages": [user("q"), assistant("a")], "response": "a"},
        {"messages": [user("q")]} | COMPLETION,
        {"request": json.dumps({"messages": [user("q")]}), "response": json.dumps(COMPLETION)},
        {"body": {"messages": [user("q")]}, "response": {"status_code": 200, "body": COMPLETION}},
        {"input": [user("q")], "output": assistant("a")},
        {"inputs": {"messages": [user("q")]}, "outputs": COMPLETION},
        {"request": {"model": "m", "prompt": "q"}, "response": {"choices": [{"text": "a"}]}},
        {
            "request": {"model": "m", "input": "q"},
            "response": {
                "output": [{"type": "reasoning"}, assistant([{"type": "output_text", "text": "a"}])]
            },
        },
        {
            "request": {"contents": [{"role": "user", "parts": [{"text": "q"}]}]},
            "response": {"candidates": [{"content": {"role": "model", "parts": [{"text": "a"}]}}]},
        },
        {"conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}]},
        {"conversation": [{"type": "human", "content": "q"}, {"type": "ai", "content": "a"}]},
        {"messages": [user("q"), assistant(None, refusal="a")]},
    ],
)
def test_the_ways_that_calls_are_logged(log):
    batch = one(log).batch
    assert (batch.query, batch.assistant) == ("q", "a")


def test_an_answer_that_is_json_stays_text():
    answer = '{"role": "admin", "choices": 3}'
    assert one({"messages": [user("q")], "response": answer}).batch.assistant == answer


def test_a_quizs_choices_are_no_response():
    quiz = {"model": "m", "prompt": "q", "choices": ["A", "B"], "answer": "B"}
    assert one(quiz).batch.assistant == "B"


def test_a_greeting_is_history_and_messages_in_a_row_are_one():
    messages = [assistant("Hello"), user("a"), user("b"), assistant("c")]
    turn = one(messages).batch
    assert (turn.query, turn.history) == ("a\n\nb", [assistant("Hello")])
    assert one(messages, level="stream_sessions").conversation[0].history == [assistant("Hello")]


def test_fields_find_messages_anywhere():
    log = {"call": {"log": [user("q")], "out": COMPLETION, "who": "s"}}
    turn = one(
        log, fields={"messages": "call.log", "response": "call.out", "session_id": "call.who"}
    )
    assert (turn.batch.query, turn.batch.assistant, turn.metadata.session_id) == ("q", "a", "s")


def test_a_flat_history_may_have_parts_or_pairs():
    for history in ([["one", "1"]], [user([{"type": "text", "text": "one"}]), assistant("1")]):
        assert one({"query": "q", "history": history}).batch.history == TWO_TURNS[:2]


@pytest.mark.parametrize(
    ("log", "words"),
    [
        ({"messages": []}, "no message from the user"),
        ({"messages": [assistant("a")]}, "no message from the user"),
        ({"messages": [user("q"), {"role": "narrator"}]}, "messages[1].role"),
        ({"messages": [user("q"), "a"]}, "messages[1] must be an object"),
        ({"messages": [user("q")], "response": {"reply": "a"}}, "--field response="),
    ],
)
def test_bad_logs(log, words):
    assert words in refusal(log).detail
