import asyncio
import json
import threading

import httpx
import pytest

from evalstream.errors import ConfigError
from evalstream.formats.paths import JsonPath
from evalstream.runners.rest import RestAPIRunner
from tests.support.calls import batch
from tests.support.dialects import REPLIES, STREAMS, A
from tests.support.servers import Reply


@pytest.fixture
def rest(assistant_server):
    return lambda **options: RestAPIRunner(assistant_server.url, **options)


def stream(*events, **more):
    lines = (e if isinstance(e, str) else f"data: {json.dumps(e)}" for e in events)
    return Reply(chunks=[f"{line}\n\n".encode() for line in lines], **more)


async def test_the_chat_protocol(assistant_server, rest):
    asked = batch(ground_truth_assistant="Hi.")
    answered, success, ms = await rest(api_key="k").run_batch(asked, "s1")
    assert answered == asked.model_copy(update={"assistant": "Answer to: Hello?"})
    assert (success, asked.assistant) == (True, "")
    assert ms > 0
    (request,) = assistant_server.requests
    assert (request.path, request.json) == ("/chat", {"message": "Hello?", "session_id": "s1"})
    assert request.headers["authorization"] == "Bearer k"


async def test_another_protocol(assistant_server, rest):
    assistant_server.respond = {"out": [{"text": "Hi."}], "docs": ["One.", {"id": 2}]}
    runner = rest(
        path="/bots/{{session_id}}/ask?tenant={{attributes.tenant}}",
        headers={"X-Env": "test"},
        body={"input": ["{{ query }}", 1], "past": "{{history}}", "note": "{{context}}: {{query}}"},
        answer_path="out[0].text",
        context_path="docs",
    )
    history = [{"role": "user", "content": "A"}]
    query = 'Explain {{context}}, \\1 and "this" \ud83d'
    answered, _, _ = await runner.run_batch(
        batch(query), "../admin", context="C", history=history, attributes={"tenant": "a&b"}
    )
    assert (answered.assistant, answered.context) == ("Hi.", ["One.", '{"id":2}'])
    (request,) = assistant_server.requests
    sent = query.replace("\ud83d", "\ufffd")
    assert request.json == {"input": [sent, 1], "past": history, "note": f"C: {sent}"}
    assert request.path == "/bots/%2E%2E%2Fadmin/ask?tenant=a%26b"
    assert request.headers["x-env"] == "test"


async def test_a_plain_text_reply(assistant_server, rest):
    assistant_server.respond = Reply(body="Olé".encode(), headers={"content-type": "text/plain"})
    assert (await rest(answer_path="").run_batch(batch(), "s1"))[0].assistant == "Olé"


async def test_httpx_auth_signs_the_request(assistant_server, rest):
    await rest(auth=httpx.BasicAuth("ada", "pass")).run_batch(batch(), "s1")
    assert assistant_server.requests[0].headers["authorization"] == "Basic YWRhOnBhc3M="


@pytest.mark.parametrize("body", [{"answer": "Hi."}, {"response": None}, {"response": {"a": 1}}])
async def test_a_reply_without_the_answer_names_the_setting(assistant_server, rest, body):
    assistant_server.respond = body
    outcome = await rest().run_batch(batch(), "s1")
    assert outcome[:2] == (batch(), False)
    assert "answer_path 'response'" in outcome.error.detail


@pytest.mark.parametrize(
    ("reply", "options", "text"),
    [
        (stream({"response": "a"}, {"usage": 1}, {"response": " b"}), {}, "a b"),
        (stream("data: It is", "event: ping\ndata: 1", "data:  42", 'data: "!"'), {}, "It is 42!"),
        (stream("data: {}", 'data: "a"'), {"answer_path": ""}, '{}"a"'),
        (
            stream(*[{"response": "a", "id": "x" * 99}] * 2000),
            {"max_reply_bytes": 100_000},
            "a" * 2000,
        ),
        (stream("data: a", "data: [DONE]", trickle=True), {}, "a"),
        (stream({"response": "a"}, {"response": "ab"}, {"response": ""}), {"events": "last"}, "ab"),
        (stream("data: a", "event: message_complete\ndata: ab"), {"events": "last"}, "ab"),
        (
            stream(*({"choices": [{"text": "5", "finish_reason": end}]} for end in (None, "stop"))),
            {"answer_path": "choices.0.text"},
            "55",
        ),
        (stream({"response": "\ud83d"}, {"response": "\ude00"}), {}, "😀"),
        (
            stream({"choices": []}, {"choices": [{"delta": {"content": "a"}}]}),
            {"answer_path": "choices.0.delta.content"},
            "a",
        ),
    ],
)
async def test_server_sent_events(assistant_server, rest, reply, options, text):
    assistant_server.respond = reply
    outcome = await rest(**options).run_batch(batch(), "s1")
    assert outcome[0].assistant == text
    assert 0 < outcome.first_token_ms <= outcome[2]


def typed(kind, **fields):
    return {"type": kind, **fields}


def chunk(text=None, finish=None):
    choice = {"delta": {"content": text} if text else {}, "finish_reason": finish}
    return {"object": "chat.completion.chunk", "choices": [choice]}


def part(**fields):
    return {"candidates": [{"content": {"parts": [fields]}}]}


RESPONSE = [typed("response.created"), typed("response.output_text.delta", delta="At nine.")]
MESSAGE = [typed("message_start"), typed("content_block_delta", delta={"text": "At nine."})]
CONTENT = "choices.0.delta.content"


@pytest.mark.parametrize(
    ("path", "events"),
    [
        (
            "delta",
            [
                typed("response.reasoning_summary_text.delta", delta="Hm. "),
                typed("response.function_call_arguments.delta", delta="{}"),
                typed("response.mcp_call.failed"),
                *RESPONSE,
                typed("response.completed", response={"error": None}),
            ],
        ),
        ("delta", RESPONSE[1:]),
        ("delta", [typed("reasoning-delta", delta="Hm. "), typed("text-delta", delta="At nine.")]),
        ("delta", [typed("TOOL_CALL_ARGS", delta="{}"), {"delta": "At nine."}]),
        ("delta.text", [*MESSAGE, typed("message_stop")]),
        (CONTENT, [chunk("At nine."), "data: [DONE]"]),
        (CONTENT, [chunk("At nine."), chunk(finish="stop"), {**chunk(), "choices": []}]),
        (
            "candidates.0.content.parts.0.text",
            [part(text="Hm", thought=True), part(text="At nine.")],
        ),
        ("", ["event: thinking\ndata: Hm.", "data: At nine."]),
    ],
)
async def test_only_the_answer_is_taken_from_a_stream(assistant_server, rest, path, events):
    assistant_server.respond = stream(*events)
    assert (await rest(answer_path=path).run_batch(batch(), "s1"))[0].assistant == "At nine."


@pytest.mark.parametrize(
    ("path", "events", "code"),
    [
        ("delta", [*RESPONSE, typed("response.failed")], "server_error"),
        ("delta", [{"delta": "At"}, typed("error", errorText="x"), "data: [DONE]"], "server_error"),
        (CONTENT, [chunk("At"), chunk(finish="error"), "data: [DONE]"], "server_error"),
        ("delta", [{"delta": "At"}, typed("finish", finishReason="error")], "server_error"),
        ("", ["data: At", {"error": {"message": "x"}}], "server_error"),
        ("delta", RESPONSE, "disconnected"),
        ("delta.text", MESSAGE, "disconnected"),
        (CONTENT, [chunk("At")], "disconnected"),
        (CONTENT, [chunk("At"), 'data: {"object": "chat.compl'], "disconnected"),
    ],
)
async def test_a_stream_that_fails_or_stops_early_after_200(
    assistant_server, rest, path, events, code
):
    assistant_server.respond = stream(*events)
    outcome = await rest(answer_path=path).run_batch(batch(), "s1")
    assert (outcome[0], outcome.error.code) == (batch(), code)


async def test_a_whole_reply_that_failed_part_way_is_no_answer(assistant_server, rest):
    assistant_server.respond = {"choices": [{"text": "Refunds take", "finish_reason": "error"}]}
    outcome = await rest(answer_path="choices.0.text").run_batch(batch(), "s1")
    assert outcome.error.code == "server_error"


@pytest.mark.parametrize(
    "path",
    ["a.0.b", "a[0].b", "a[0][b]", "[a][-1]b", ".a..0.b.", "$.a[0].b", "x.y.z", "x.k[name]"],
)
async def test_runners_and_formats_read_the_same_paths(assistant_server, rest, path):
    reply = {"a": [{"b": "Hi."}], "x": {"y.z": "Hi.", "k[name]": "Hi."}}
    assistant_server.respond = reply
    answered, _, _ = await rest(answer_path=path, context_path="a[*].b").run_batch(batch(), "s1")
    assert (answered.assistant, answered.context) == (JsonPath(path).find(reply), ["Hi."])
    assert answered.assistant == "Hi."


async def test_the_first_token_is_the_first_with_text(assistant_server, rest):
    thought = threading.Event()
    assistant_server.respond = Reply(
        chunks=[b'data: {"response": ""}\n\n', thought, b"data: a\n\n"]
    )
    call = asyncio.create_task(rest().run_batch(batch(), "s1"))
    await assistant_server.received(1)
    await asyncio.sleep(0.1)
    thought.set()
    assert (await call).first_token_ms >= 99


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (stream("data: Half an", reset=True), "disconnected"),
        (stream("data: Half an", "event: error\ndata: overloaded"), "server_error"),
        (stream("data: Half an", {"error": {"message": "overloaded"}}), "server_error"),
        (stream({"token": "a"}), "invalid_reply"),
        (stream(), "invalid_reply"),
        (stream(*["data: " + "x" * 50_000] * 21), "reply_too_large"),
    ],
)
async def test_a_stream_that_fails_gives_no_answer(assistant_server, rest, reply, code):
    assistant_server.respond = reply
    outcome = await rest().run_batch(batch(), "s1")
    assert (outcome[0], outcome.error.code) == (batch(), code)


@pytest.mark.parametrize("reply", [Reply(status=500), Reply(status=503), Reply(reset=True)])
@pytest.mark.parametrize("idempotent", [False, True])
async def test_a_call_that_arrived_is_sent_again_only_if_that_is_safe(
    assistant_server, rest, reply, idempotent
):
    assistant_server.script(reply)
    _, success, _ = await rest(idempotent=idempotent).run_batch(batch(), "s1")
    assert (success, len(assistant_server.requests)) == (idempotent, 1 + idempotent)


async def test_a_call_that_never_arrived_is_sent_again(assistant_server, rest):
    runner = rest()
    assistant_server.stop()
    assert (await runner.run_batch(batch(), "s1")).error.code == "unreachable"
    assert runner.caller.retries == 2


async def test_the_idempotency_key_names_the_turn(assistant_server, rest):
    assistant_server.script(Reply(status=429))
    for qa_id, session_id in [("q1", "s1"), ("q1", "s1"), ("q2", "s1"), ("q1", "s2")]:
        await rest().run_batch(batch(qa_id=qa_id), session_id)
    keys = [request.headers["idempotency-key"] for request in assistant_server.requests]
    assert [keys.index(key) for key in keys] == [0, 0, 0, 3, 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"body": {"a": ["{{qurey}}"]}}, "Did you mean 'query'"),
        ({"body": {"a": object()}}, "JSON"),
        ({"path": "/{{user}}"}, "path has the unknown placeholder"),
        ({"path": "/a\nb"}, "path"),
        ({"events": "first"}, "events"),
        ({"auth": "token"}, "httpx.Auth"),
        ({"headers": {"a b": "c"}}, "header"),
        ({"max_reply_bytes": 0}, "max_reply_bytes"),
    ],
)
def test_a_bad_option_is_refused_at_once(rest, options, message):
    with pytest.raises(ConfigError, match=message):
        rest(**options)


async def test_a_reply_of_too_many_values_is_not_built(assistant_server, rest):
    assistant_server.respond = Reply(body=b'{"response": "a", "x": [' + b"0," * 10**6 + b"0]}")
    outcome = await rest(max_reply_bytes=10**7).run_batch(batch(), "s1")
    assert (outcome.error.code, "values" in outcome.error.detail) == ("invalid_reply", True)


@pytest.mark.parametrize("name", STREAMS)
async def test_a_models_own_stream_needs_no_path(assistant_server, rest, name):
    runner = rest(answer_path="", retries=0)
    assistant_server.respond = stream(*STREAMS[name])
    assert (await runner.run_batch(batch(), "s1"))[0].assistant == A
    assistant_server.respond = stream(*STREAMS[name][:-1])
    assert (await runner.run_batch(batch(), "s1")).error.code == "disconnected"


@pytest.mark.parametrize("name", ["anthropic", "items", "thread", "think"])
async def test_a_models_reply_at_the_path_is_read(assistant_server, rest, name):
    assistant_server.respond = {"response": REPLIES[name]}
    assert (await rest().run_batch(batch(), "s1"))[0].assistant == A


async def test_a_tool_call_in_the_text_is_no_answer(assistant_server, rest):
    call = '<tool_call>{"name": "track", "arguments": {}}</tool_call>'
    assistant_server.respond = {"response": f"{A}\n{call}"}
    assert (await rest().run_batch(batch(), "s1"))[0].assistant == A
    assistant_server.respond = {"response": call}
    assert (await rest(retries=0).run_batch(batch(), "s1")).error.code == "invalid_reply"


async def test_thinking_is_left_out_though_its_tag_spans_events(assistant_server, rest):
    assistant_server.respond = stream(*({"response": t} for t in ("<thi", "nk>Hm.</think>", A)))
    assert (await rest().run_batch(batch(), "s1"))[0].assistant == A


@pytest.mark.parametrize(
    "events",
    [
        ['event: sources\ndata: [{"title": "Hours"}]', {"response": "At nine."}],
        [{"response": "At"}, {"response": " nine."}, 'event: done\ndata: {"response": "At nine."}'],
        [{"response": "At"}, 'event: done\ndata: {"response": " nine."}'],
    ],
)
async def test_a_streams_sources_and_its_recap_are_no_part_of_it(assistant_server, rest, events):
    assistant_server.respond = stream(*events)
    assert (await rest().run_batch(batch(), "s1"))[0].assistant == "At nine."


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (stream({"response": "At"}, 'data: {"response": " ni'), "disconnected"),
        ({"response": "", "error": "The model is overloaded."}, "server_error"),
    ],
)
async def test_half_an_event_or_an_error_beside_no_text_fails(assistant_server, rest, reply, code):
    assistant_server.respond = reply
    assert (await rest().run_batch(batch(), "s1")).error.code == code


@pytest.mark.parametrize(
    ("path", "reply"),
    [
        ("response", {"response": "At", "finish_reason": "length"}),
        ("", {"choices": [{"message": {"content": "At"}, "finish_reason": "length"}]}),
        (CONTENT, stream(chunk("At"), chunk(finish="length"))),
        ("", stream(chunk("At"), chunk(finish="length"), "data: [DONE]")),
    ],
)
async def test_the_finish_reason_is_kept(assistant_server, rest, path, reply):
    assistant_server.respond = reply
    answered, _, _ = await rest(answer_path=path).run_batch(batch(), "s1")
    assert (answered.assistant, answered.model_call.finish_reason) == ("At", "length")


async def test_keys_are_blotted_out_and_plain_words_are_not(assistant_server, rest):
    key, other = "open-sesame-please", "let-me-in-please"
    said = f"Ask customer-support about the refund policy: {key} {other}"
    assistant_server.respond = {"response": said, "docs": [said]}
    body = {"routing_key": "customer-support", "keywords": "refund policy", "apiKey": other}
    answered, _, _ = await rest(api_key=key, body=body, context_path="docs").run_batch(batch(), "s")
    kept = "Ask customer-support about the refund policy: *** ***"
    assert (answered.assistant, answered.context) == (kept, [kept])


async def test_productions_context_does_not_stand_in_for_the_replys(rest, caplog):
    runner = rest(context_path="dosc")
    for _ in range(2):
        assert (await runner.run_batch(batch(context="Old."), "s1"))[0].context == ""
    assert caplog.text.count("context_path") == 1


async def test_a_path_is_never_sent_with_a_gap(assistant_server, rest):
    outcome = await rest(path="/tenants/{{attributes.tenant}}/ask").run_batch(batch(), "s1")
    assert (outcome.error.code, assistant_server.requests) == ("bad_request", [])
    assert "attributes.tenant" in outcome.error.detail


@pytest.mark.parametrize("tokens", [["{", "a", "}"], ["if a ", "{", "b}"], ["x = ", "[]", ";"]])
async def test_plain_tokens_may_look_like_json(assistant_server, rest, tokens):
    assistant_server.respond = stream({"id": 1}, *(f"data: {token}" for token in tokens))
    assert (await rest().run_batch(batch(), "s1"))[0].assistant == "".join(tokens)


@pytest.mark.parametrize("half", ["{", '{"ans'])
async def test_a_first_piece_that_is_cut_short_is_no_answer(assistant_server, rest, half):
    assistant_server.respond = stream({"id": 1}, f"data: {half}")
    assert (await rest().run_batch(batch(), "s1")).error.code == "disconnected"
