import json

import pytest
from openai.types.chat import ChatCompletion

from evalstream import Batch, Empty, MockRunner, Refusal, evaluate
from evalstream.formats.filtered import reason_for
from evalstream.kafka.messages import as_message
from evalstream.model.conversation import batches_of
from tests.support.dialects import (
    ARGUMENTS,
    COUNTED_REPLIES,
    EXPORTS,
    GENERATION,
    LOGS,
    REPLIES,
    STREAMS,
    THOUGHT,
    TOOL_LOOPS,
    A,
    Q,
    as_events,
    assistant,
    candidate,
    chunk,
    completion,
    text,
    user,
)
from tests.support.formats import decode, export, gen_ai, one, refusal, span


def said(log, **options):
    return [(b.query, b.assistant) for item in decode(log, **options) for b in batches_of(item)]


def call(response, **more):
    return {"request": {"messages": [user()]}, "response": response} | more


def flat(response, **more):
    return {"query": Q, "response": response} | more


def typed(response):
    metadata = {"session_id": "s", "assistant_id": "a"}
    return {"metadata": metadata, "batch": {"qa_id": "q", "query": Q, "assistant": response}}


def session(response):
    return {"conversation": [{"query": Q, "assistant": response}]}


@pytest.mark.parametrize("name", LOGS)
def test_every_dialect_and_export(name):
    assert said(LOGS[name]) == [(Q, A)]


@pytest.mark.parametrize("shape", [call, flat, typed, session])
def test_a_reply_in_a_string(shape):
    for encode in (json.dumps, repr, lambda reply: json.dumps(json.dumps(reply))):
        assert [said(shape(encode(reply))) for reply in REPLIES.values()] == [[(Q, A)]] * len(
            REPLIES
        )


@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_as_it_was_sent_and_cut_short(name):
    events = STREAMS[name]
    lines = [json.dumps(event) for event in events]
    for logged in (
        as_events(events),
        as_events(events).replace("\n\n", "\n"),
        "\n".join(lines),
        lines,
    ):
        assert said(call(logged)) == [(Q, A)]
    assert refusal(call(events[:-1])).code == "cut_short"
    assert reason_for(decode(call([*events[:-1], {"error": {"message": "down"}}]))) == "failed_call"


def test_a_streams_tool_call_is_put_together():
    pieces = [{"name": "track", "arguments": '{"parc'}, {"arguments": 'el": 12}'}]
    events = [chunk({"tool_calls": [{"index": 0, "function": piece}]}) for piece in pieces]
    [used] = one(call(as_events(events) + "data: [DONE]\n\n")).batch.agentic["tools_used"]
    assert (used["tool_name"], used["parameters"]) == ("track", ARGUMENTS)


@pytest.mark.parametrize("name", TOOL_LOOPS)
def test_calls_and_their_results(name):
    used = {"tool_name": "track", "parameters": ARGUMENTS, "result": "Leeds", "step": 1}
    assert one(LOGS[f"loop-{name}"]).batch.agentic == {"tools_used": [used]}


@pytest.mark.parametrize("name", COUNTED_REPLIES)
def test_the_finish_reason_and_the_tokens_are_kept(name):
    kept = one(call(COUNTED_REPLIES[name])).batch.model_call
    assert (kept.input_tokens, kept.output_tokens, kept.refused) == (5, 3, False)
    assert kept.finish_reason in ("stop", "STOP", "end_turn")


def test_they_reach_the_result_and_stay_among_the_other_fields():
    message = flat(A, finish_reason="length", usage={"prompt_tokens": "7"}, took=12.5)
    turn = one(message, fields={"latency_ms": "took"})
    assert turn.batch.model_extra["finish_reason"] == "length"
    [result] = [each for each in evaluate([turn], [Empty()]) if each.kind == "turn"]
    kept = result.model_call.model_dump(exclude_defaults=True)
    assert kept == {"finish_reason": "length", "input_tokens": 7, "latency_ms": 12.5}
    for name in ("langfuse-generation", "phoenix-api"):
        assert one(EXPORTS[name]).batch.model_call.latency_ms == 2000


@pytest.mark.parametrize(
    "log",
    [
        call(completion(assistant("", refusal="Sorry."))),
        call(completion(assistant(None), "content_filter")),
        call(
            {"object": "response", "output": [assistant([{"type": "refusal", "refusal": "No."}])]}
        ),
        call(assistant([], stop_reason="refusal")),
        call({"promptFeedback": {"blockReason": "OTHER"}}),
        call({"candidates": [{"finishReason": "RECITATION", "safetyRatings": [{}]}]}),
        call({"output": {"message": assistant("Blocked.")}, "stopReason": "guardrail_intervened"}),
        call({"error": {"code": "content_filter", "message": "Filtered."}}, status=400),
        flat(None, error={"code": "content_filter"}),
        flat("", finishReason="content-filter"),
        export(
            span(gen_ai([user()], "", **{"gen_ai.response.finish_reasons": ["content_filter"]}))
        ),
    ],
)
def test_a_providers_refusal_is_a_refusal_and_no_runner_answers_in_its_place(log):
    [result, *_] = evaluate(decode(log), [Refusal()], runner=MockRunner())
    assert (result.scores["refusal"].passed, result.runner) == (False, None)


@pytest.mark.parametrize(
    ("log", "reason"),
    [
        (call({"error": {"message": "overloaded"}}), "failed_call"),
        (call(completion(assistant("Refunds take"), "error")), "failed_call"),
        (call({"object": "response", "status": "failed", "output": []}), "failed_call"),
        (call("Too many requests", status_code=429), "failed_call"),
        (call(None, errorCode="ThrottlingException"), "failed_call"),
        (flat(None, error="timeout"), "failed_call"),
        (flat("Error code: 429 - {'error': {'message': 'Slow down'}}"), "failed_call"),
        (flat('{"object": "error", "message": "Too long", "code": 400}'), "failed_call"),
        ({"messages": TOOL_LOOPS["vercel"][:3], "error": "timeout"}, "failed_call"),
        (flat("<openai.Stream object at 0x7f00aa>"), "hidden_content"),
        (flat("<async_generator object Bot.chat at 0x7f00aa>"), "hidden_content"),
        (flat("[object Promise]"), "hidden_content"),
        (flat('{"error": {"message": "down", "type": "server_error"}}'), "failed_call"),
        (GENERATION | {"level": "ERROR"}, "failed_call"),
        (export(span(gen_ai([user()], "Refunds take"), status={"code": 2})), "failed_call"),
        (call(completion(assistant("redacted-by-litellm"))), "hidden_content"),
        (typed("__REDACTED__"), "hidden_content"),
        (session("[REDACTED]"), "hidden_content"),
        (call(candidate({"inlineData": {"mimeType": "image/png"}})), "only_media"),
        (GENERATION | {"type": "TOOL"}, "not_a_model_call"),
        (GENERATION | {"output": None}, "no_content"),
        (export(span({}), span({"gen_ai.operation.name": "chat"}, 2)), "no_content"),
        (
            call(
                REPLIES["responses"], request={"model": "m", "input": TOOL_LOOPS["responses"][4:5]}
            ),
            "no_question",
        ),
    ],
)
def test_what_has_nothing_to_score_says_why(log, reason):
    assert reason_for(decode(log)) == reason


def test_where_can_choose_what_is_left_out():
    failed = export(span(gen_ai([user()], A), status={"code": 2}))
    assert said(failed, where={"status": "error"}) == [(Q, A)]
    assert said(GENERATION | {"type": "SPAN"}, where={"type": "SPAN"}) == [(Q, A)]
    assert reason_for(decode(GENERATION, where={"type": "SPAN"})) == "where"


def test_a_graders_verdict_is_no_failed_call():
    assert said(flat(A, status="failed", error="wrong depot")) == [(Q, A)]


def test_a_failed_call_ends_a_session_without_its_turn():
    log = {"messages": [user(), assistant(), user("And 13?")], "status_code": 500}
    assert said(log, level="stream_sessions") == [(Q, A)]


def test_a_message_on_the_analysis_channel_is_reasoning():
    log = [user(), assistant(THOUGHT, channel="analysis"), assistant(channel="final")]
    assert said(log) == [(Q, A)]


def test_a_question_may_quote_a_request():
    question = json.dumps({"messages": [user()]}) + " Why does this give a 400?"
    assert said({"query": question, "response": A}) == [(question, A)]


def test_a_hidden_turn_leaves_the_others_their_ids():
    log = {"id": "c", "messages": [user(), assistant("[REDACTED]"), user(), assistant()]}
    assert [batch.qa_id for batch in one(log).conversation] == ["c#2"]


@pytest.mark.parametrize(
    ("logged", "answer"),
    [
        (f"<think>{THOUGHT}</think>{A}", A),
        (f"{THOUGHT}\n</think>\n\n{A}", A),
        (f"[THINK]{THOUGHT}[/THINK]{A}", A),
        (f"<|channel|>analysis<|message|>{THOUGHT}<|channel|>final<|message|>{A}", A),
        (f"Wait.\n<think>{THOUGHT}</think>\n{A}", f"Wait.\n{A}"),
        (f"Wait. <think>{THOUGHT}</think> {A}", f"Wait. {A}"),
        (f"<think>{THOUGHT}", ""),
        (f"Try ```\nx\n``` first.\n</think>\n{A}", A),
        (f"It is **12**</think>**{A}**", f"**{A}**"),
        ('{"a": 1} is wrong.\n</think>\n{"a": 2}', '{"a": 2}'),
        (f"◁think▷{THOUGHT}◁/think▷{A}", A),
        (f"<seed:think>{THOUGHT}</seed:think>{A}", A),
        (f"<|start|>assistant<|channel|>analysis<|channel|>final<|message|>{A}<|return|>", A),
    ],
)
@pytest.mark.parametrize("shape", [flat, typed])
def test_thinking_is_not_the_answer(shape, logged, answer):
    assert said(shape(logged)) == [(Q, answer)]
    assert said(shape(logged), text_format="plain") == [(Q, logged)]


@pytest.mark.parametrize(
    "answer",
    [
        '"To be, or not to be."',
        '"Yes," she said, "no."',
        '{"answer": "Leeds", "confidence": 0.9}',
        '{"name": "Ann", "role": "user"}',
        '{"question": "Where?", "choices": [{"text": "Leeds"}, {"text": "York"}]}',
        '{"type": "finish", "message": {"text": "Done"}, "index": 2}',
        '{"type": "text", "content": "Hello"}',
        '{"status": "error", "error": "No such parcel"}',
        '{"tool_calls": [{"name": "track", "arguments": {}}]}',
        '[{"type": "text", "label": "Name"}]',
        '{"depot": "Lee',
        "[]",
        "null",
        "[1] Leeds has a depot.",
        "data: 12 parcels",
        "Call track(parcel=12).",
        "Models put <think> and </think> around their thoughts.",
        "```\n<think>\nx\n</think>\n```",
        "Her number is [REDACTED].",
        "<think> tags hold a model's thoughts.",
        "<think> and </think> go around them.",
        "Use **<think>** and **</think>** for that.",
        "Tags (<think>...</think>) are dropped.",
        "Write to ann@example.com, and split on (</think>) first.",
        '{"template": "a<think>b</think>c"}',
        '{"role": "agent", "content": "Handles tickets", "email": "ann@example.com"}',
        '{"from": "customer", "subject": "Late", "content": "Where is it?"}',
        '{"role": "customer", "value": 120}',
        'finish_reason="length" means that it ran out of tokens.',
        'messages=[{"role": "user", "content": "Hi"}]\nprint(ask(messages))',
        "Error code: 404 means that it was not found.",
    ],
)
@pytest.mark.parametrize("shape", [call, flat, typed, lambda answer: call(assistant(answer))])
def test_an_answer_that_only_looks_like_more_is_scored_as_it_is(shape, answer):
    assert said(shape(answer)) == [(Q, answer)]


def test_text_that_is_encoded_twice():
    assert said({"input": json.dumps(Q), "output": json.dumps(A)}) == [(Q, A)]
    assert said({"input": json.dumps([user()]), "output": json.dumps(A)}) == [(Q, A)]
    assert said(flat(json.dumps("Two\nlines"))) == [(Q, "Two\nlines")]
    assert said(flat(json.dumps(A)), text_format="json") == [(Q, A)]
    row = {"input": json.dumps(Q), "output": json.dumps(A), "expected": '"Leeds"'}
    assert one(row).batch.ground_truth_assistant == "Leeds"


@pytest.mark.parametrize(
    "log",
    [
        flat(json.dumps(completion())[:-40]),
        flat(repr(ChatCompletion.construct(**completion()))),
        flat(f"content={A!r} additional_kwargs={{}}"),
        flat(f"content={A!r} response_metadata={{}} id=None"),
        flat(f"AIMessage(content={A!r})"),
        flat(f"AgentRunResult(output={A!r})"),
        flat(repr(json.dumps(completion()).encode())),
        flat(json.dumps(completion())[:-2] + " and 20 more characters"),
        flat(json.dumps([user("Another question"), assistant()])),
        flat('0:"It is"\n0:" in Leeds."\n'),
        flat("data: It is\n\ndata: in Leeds.\n\n"),
        flat('[{"text": "It is in Leeds."}]'),
        flat('{"choices": [{"text": "Leeds", "index": 0, "finish_reason": null}]}'),
        flat('{"role": "system", "content": "Be brief."}'),
        {"query": json.dumps({"question": Q}), "response": json.dumps({"answer": A})},
    ],
)
def test_a_doubt_is_refused_until_the_setting_settles_it(log):
    error = refusal(log)
    assert (error.code, "--text-format plain" in error.detail) == ("ambiguous", True)
    assert said(log, text_format="plain") == [(log["query"], log["response"])]


@pytest.mark.parametrize("content", [json.dumps(completion()), json.dumps([text()])[:-3]])
def test_so_is_a_reply_that_was_logged_as_a_messages_content(content):
    log = [user(), assistant(content)]
    assert refusal(log).code == "ambiguous"
    assert said(log, text_format="plain") == [(Q, content)]


def test_an_answer_that_is_an_object():
    assert "--text-format plain" in refusal(flat({"depot": "Leeds"})).detail
    assert "--text-format plain" in refusal([user(), assistant({"depot": "Leeds"})]).detail
    assert said(flat({"depot": "Leeds"}), text_format="plain") == [(Q, '{"depot": "Leeds"}')]


def test_an_unknown_part_is_named_with_the_setting_that_reads_it():
    log = {"messages": [user(), assistant([text(), {"type": "widget", "html": "<b>"}])]}
    error = refusal(log)
    assert (error.code, error.quote) == ("unknown_part", "Its name is 'widget'.")
    assert "messages[1].content[1]" in error.detail
    assert "ignore_parts" in error.detail
    assert said(log, ignore_parts=["widget"]) == [(Q, A)]
    narrated = [user(), {"role": "narrator", "content": "Later."}, assistant()]
    assert said(narrated, ignore_parts=["narrator"]) == [(Q, A)]


@pytest.mark.parametrize(
    "log",
    [
        {"messages": [user(), {"role": "assistant", "said": A}]},
        call({"choices": [{"said": A, "finish_reason": "stop"}]}),
        {"query": Q, "llm": completion()},
        {"messages": [user()], "llm": completion()},
    ],
)
def test_an_answer_in_an_unknown_place_is_not_scored_as_blank(log):
    assert "--field" in refusal(log).detail


def test_media_is_no_part_of_an_answer():
    assert said(call(candidate({"text": A}, {"inline_data": {"data": "AAAA"}}))) == [(Q, A)]


def test_a_model_that_ran_out_before_its_first_word_gave_no_answer():
    reply = {"candidates": [{"content": {"role": "model"}, "finishReason": "MAX_TOKENS"}]}
    assert said(call(reply)) == [(Q, "")]


def test_a_thread_in_a_reply_may_know_more_than_its_request():
    earlier = [user("Hello"), assistant("Hi")]
    batch = one(call({"messages": [*earlier, user(), assistant()]})).batch
    assert (batch.query, batch.assistant, batch.history) == (Q, A, earlier)


def test_a_question_of_its_own_wins_over_earlier_turns():
    assert said({"question": Q, "answer": A, "turns": [user("Hello"), assistant("Hi")]}) == [(Q, A)]


def test_fields_and_where_reach_into_a_json_string():
    log = {"payload": json.dumps({"ask": Q, "out": json.dumps({"text": A}), "env": "prod"})}
    fields = {"query": "payload.ask", "response": "payload.out.text"}
    assert said(log, fields=fields, where={"payload.env": "prod"}) == [(Q, A)]


def test_what_has_been_read_is_not_opened_again_when_it_is_published():
    quoted = [json.dumps(assistant()), '"a\\n"']
    for answer in quoted:
        turn = one(call(completion(assistant(answer))))
        assert turn.batch.assistant == answer
        assert Batch(**one(as_message(turn)).batch.model_dump()) == turn.batch


def test_a_spans_outputs_are_steps_unless_it_asked_for_choices():
    search = {"role": "assistant", "parts": [{"type": "server_tool_call", "name": "web_search"}]}
    words = [{"role": "assistant", "parts": [{"type": "text", "content": t}]} for t in ("Hm.", A)]
    attributes = gen_ai([user()], "") | {"gen_ai.output.messages": json.dumps([search, *words])}
    assert said(export(span(attributes))) == [(Q, f"Hm.\n\n{A}")]
    assert said(export(span(attributes | {"gen_ai.request.choice.count": 2}))) == [(Q, "Hm.")]
    reasons = {"gen_ai.response.finish_reasons": ["stop", "stop"]}
    assert said(export(span(attributes | reasons))) == [(Q, "Hm.")]


def test_langsmiths_thread_is_the_session_and_its_project_is_not():
    run = EXPORTS["langsmith-llm"] | {"id": "r1", "session_id": "project"}
    assert one(run).metadata.session_id == "r1"
    assert one(run | {"extra": {"metadata": {"thread_id": "t1"}}}).metadata.session_id == "t1"


def test_a_generations_json_is_its_answer_unless_the_tracer_wrapped_it():
    wrapped, own = (json.dumps({key: A, "reasoning": THOUGHT}) for key in ("completion", "depot"))
    assert said(GENERATION | {"output": wrapped}) == [(Q, A)]
    assert said(GENERATION | {"output": own}) == [(Q, own)]
