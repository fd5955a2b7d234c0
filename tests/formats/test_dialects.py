import json

import pytest
from openai.types.chat import ChatCompletion

from evalstream import Batch, Empty, MockRunner, Refusal, Turn, evaluate
from evalstream.formats.filtered import reason_for
from evalstream.kafka.messages import as_message
from evalstream.model.conversation import batches_of, metadata_of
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
        (flat("", success=False), "failed_call"),
        (call(None, ok="false"), "failed_call"),
        (call({"success": False, "message": "Try later"}), "failed_call"),
        (call({"detail": "Internal"}, error="timeout"), "failed_call"),
        (call(completion(assistant("")), error="timeout"), "failed_call"),
        ({"messages": TOOL_LOOPS["vercel"][:3], "error": "timeout"}, "failed_call"),
        (flat("<openai.Stream object at 0x7f00aa>"), "hidden_content"),
        (flat("<async_generator object Bot.chat at 0x7f00aa>"), "hidden_content"),
        (flat("[object Promise]"), "hidden_content"),
        (flat("<think>Hm.</think>[REDACTED]"), "hidden_content"),
        (call(assistant([text("[REDACTED]"), text("[REDACTED]")])), "hidden_content"),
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
    assert said(flat(A, status="failed", error="wrong depot", success=False)) == [(Q, A)]


@pytest.mark.parametrize("response", [A, completion(), json.dumps(completion())])
def test_nor_is_an_error_beside_a_whole_reply(response):
    assert said(call(response, error="The first try timed out")) == [(Q, A)]


def test_nor_is_one_beside_a_tool_call():
    reply = completion(assistant(None, tool_calls=[{"function": {"name": "track"}}]))
    assert one(call(reply, error="No such parcel")).batch.agentic


@pytest.mark.parametrize(
    "error",
    [
        "Error code: 429 - {'error': {'message': 'Slow down'}}",
        '{"object": "error", "message": "Too long", "code": 400}',
        '{"error": {"message": "down", "type": "server_error"}}',
        '[{"error": {"code": 429, "message": "Slow down"}}]',
    ],
)
def test_an_error_is_a_failed_call_unless_it_was_given_as_the_answer(error):
    assert reason_for(decode(call(error))) == "failed_call"
    assert said(flat(error)) == said(typed(error)) == [(Q, error)]


def test_one_hidden_part_leaves_the_rest_to_score():
    parts = [text("Your card "), text("[REDACTED]"), text(" works.")]
    assert said([user(parts), assistant(parts)]) == [("Your card [REDACTED] works.",) * 2]


@pytest.mark.parametrize(
    "reply",
    [
        assistant([text("Ask ann@exam"), text("ple.com") | {"citations": [{"cited_text": "x"}]}]),
        candidate(
            {"text": "Ask ann@exam"}, {"text": THOUGHT, "thought": True}, {"text": "ple.com"}
        ),
        ["Ask ann@", "example", ".com"],
    ],
)
def test_an_answers_parts_are_joined_with_nothing_between(reply):
    assert said(call(reply)) == [(Q, "Ask ann@example.com")]


def test_but_not_across_a_tool_call_or_in_a_question():
    search = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}}
    log = [user([text("Read this"), text(Q)]), assistant([text("Let me look"), search, text()])]
    assert said(log) == [(f"Read this\n{Q}", f"Let me look\n{A}")]


@pytest.mark.parametrize("own", ["call-17", {"vendor": "acme"}, {"latency_ms": 5, "tries": 2}, 0])
def test_a_messages_own_model_call_stays_among_its_other_fields(own):
    in_batch = typed(A)
    in_batch["batch"]["model_call"] = own
    transcript = {"messages": [user(), assistant()] * 2, "model_call": own}
    for log, tokens in [
        (flat(A, model_call=own), None),
        (in_batch, None),
        (transcript, None),
        (flat(A, model_call=own, output_tokens=3), 3),
        (call(completion(), model_call=own), 3),
    ]:
        item = one(log)
        turn = Turn.of(metadata_of(item), batches_of(item)[-1])
        assert turn.extra["model_call"] == own
        assert (turn.model_call and turn.model_call.output_tokens) == tokens
        assert batches_of(one(as_message(item)))[-1].model_dump()["model_call"] == own
        kept = next(each for each in evaluate([item], [Empty()]) if each.kind == "turn").model_call
        assert (kept and kept.output_tokens) == tokens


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
        (f"{A}\n<think>{THOUGHT}", A),
        (f"analysis{THOUGHT}.assistantfinal{A}", A),
        ("analysisWe need to find the", ""),
        (f"<|channel|>final<|message|>{A}<|end|>", A),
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


TRACK = json.dumps({"name": "track", "arguments": ARGUMENTS})


@pytest.mark.parametrize(
    ("logged", "answer"),
    [
        (f"<tool_call>\n{TRACK}\n</tool_call>", ""),
        (f"<think>{THOUGHT}</think>Let me look.\n<tool_call>{TRACK}</tool_call>", "Let me look."),
        (f"Let me look. <tool_call>{TRACK}", "Let me look."),
        (f"analysisHm.assistantcommentary to=functions.track json{json.dumps(ARGUMENTS)}", ""),
        (
            "<|channel|>commentary to=functions.track <|constrain|>json<|message|>"
            f"{json.dumps(ARGUMENTS)}<|call|>",
            "",
        ),
    ],
)
@pytest.mark.parametrize("shape", [flat, typed, lambda answer: call(completion(assistant(answer)))])
def test_a_tool_call_that_a_model_wrote_in_its_text_is_a_call(shape, logged, answer):
    batch = one(shape(logged)).batch
    used = {"tool_name": "track", "parameters": ARGUMENTS, "step": 1}
    assert (batch.assistant, batch.agentic) == (answer, {"tools_used": [used]})


@pytest.mark.parametrize(
    "answer",
    [
        '[{"type": "text", "text": "Try this"}, {"type": "product", "sku": "a1"}]',
        '[{"type": "text", "text": "Hi"}, {"type": "image", "url": "https://example.com"}]',
        '[{"type": "text", "text": "Hi", "email": "ann@example.com"}]',
        '{"blocks": [{"type": "text", "text": "Hi"}, {"type": "button", "text": "Go"}]}',
        '{"content": {"parts": ["wheel", "tyre"]}}',
        '{"candidates": [{"name": "Bo", "content": {"parts": [{"page": 1}]}}]}',
        '{"event": "concert", "answer": "Yes"}',
        "analysis of the parcel is final.",
        "<|channel|> is one of its special tokens.",
        "Qwen has a tag for it. <think> starts a thought.",
        "Qwen puts calls in <tool_call> tags.",
        f"```\n<tool_call>\n{TRACK}\n</tool_call>\n```",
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
        flat(json.dumps(assistant(email="ann@example.com"))),
        flat(json.dumps({"finish_reason": "stop", "text": A, "email": "ann@example.com"})),
        flat(json.dumps({"finish_reason": "done", "text": A})),
        flat(json.dumps({"content": {"parts": [{"text": "Wheel", "price": 20}]}})),
        flat(json.dumps({"title": "Parcels", "content": [text()]})),
        flat(json.dumps({"type": "model", "content": "Fiesta"})),
        flat('[{"type": "start"}, {"type": "finish"}]'),
        flat('[{"generated_text": "It is in Le'),
        flat(json.dumps({"workflow_run_id": "w1", "data": {"outputs": {"text": A}}})),
        flat('<tool_call>{"name": "track", "argu'),
        flat("<tool_call>\n<function=track>\n</function>\n</tool_call>"),
        flat(f"[TOOL_CALLS][{TRACK}]"),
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


def test_a_reply_with_keys_of_its_own_is_opened_when_something_shows_that_it_is_one():
    reply = assistant(region="eu")
    assert "--text-format json" in refusal(flat(json.dumps(reply))).detail
    assert said(flat(json.dumps(reply)), text_format="json") == [(Q, A)]
    assert said(flat(json.dumps(reply | {"usage": {"output_tokens": 3}}))) == [(Q, A)]
    assert said(flat(json.dumps({"choices": completion()["choices"], "region": "eu"}))) == [(Q, A)]
    assert said({"input": json.dumps([user()]), "output": json.dumps(reply)}) == [(Q, A)]


def test_a_providers_parts_in_a_string_are_not_an_answers_own_blocks():
    parts = [{"type": "thinking", "thinking": THOUGHT, "signature": "s"}, {"type": "new"}, text()]
    assert refusal(flat(json.dumps(parts))).code == "unknown_part"


def test_an_answer_that_is_an_object():
    assert "--text-format plain" in refusal(flat({"depot": "Leeds"})).detail
    assert said([user(), assistant({"depot": "Leeds"})]) == [(Q, '{"depot": "Leeds"}')]
    assert "--text-format plain" in refusal([user(), assistant({"payload": [text()]})]).detail
    found = {"places": [{"text": "Leeds", "score": 0.9}]}
    assert said([user(), assistant(found)]) == [(Q, json.dumps(found))]
    cards = [{"type": "product", "sku": "a1"}, {"type": "product", "sku": "a2"}]
    assert said(flat(cards), text_format="plain") == [(Q, json.dumps(cards))]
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


@pytest.mark.parametrize("ids", [("call", "call"), ("result", "result"), ("call", "none")])
def test_a_result_finds_its_call_when_only_one_has_an_id(ids):
    sides = dict(zip(("find", "track"), ids, strict=True))
    calls = [{"name": n, "id": n if side == "call" else None} for n, side in sides.items()]
    results = [
        {"role": "tool", "name": n, "content": n, "tool_call_id": n if side == "result" else None}
        for n, side in reversed(sides.items())
    ]
    turn = one({"messages": [user(), assistant("", tool_calls=calls), *results, assistant()]})
    assert [used["result"] for used in turn.batch.agentic["tools_used"]] == ["find", "track"]


def test_streamed_calls_with_one_index_stay_apart_and_so_does_the_text_around_them():
    def piece(call_id, **function):
        return chunk({"tool_calls": [{"index": 0, "id": call_id, "function": function}]})

    calls = [
        piece("a", name="find", arguments='{"n"'),
        piece("a2", arguments=": 1}"),
        piece("b", name="track", arguments='{"n": 2}'),
    ]
    before, *after = [chunk({"content": words}) for words in ("Let me look", "In Le", "eds")]
    batch = one(call([before, *calls, *after, chunk({}, "stop")])).batch
    used = [(each["tool_name"], each["parameters"]) for each in batch.agentic["tools_used"]]
    assert used == [("find", {"n": 1}), ("track", {"n": 2})]
    assert batch.assistant == "Let me look\nIn Leeds"
    whole = [candidate({"text": "Let me look"}), candidate({"functionCall": {"name": "find"}})]
    whole.append(candidate({"text": "In Leeds"}, finishReason="STOP"))
    assert said(call(whole)) == [(Q, batch.assistant)]


@pytest.mark.parametrize(
    "usage",
    [
        {"usage": {"inputTokens": 1, "cacheWriteInputTokens": 4, "outputTokens": 3}},
        {"usageDetails": {"input": 1, "input_cached": 4, "output": 1, "output_reasoning": 2}},
        {"usage": {"input": 5, "inputCost": 2, "output": 3}},
    ],
)
def test_tokens_that_are_counted_apart_are_added(usage):
    kept = one(flat(A, **usage)).batch.model_call
    assert (kept.input_tokens, kept.output_tokens) == (5, 3)
