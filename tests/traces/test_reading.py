"""From one trace's spans to its turn."""

import json
import random

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from evalstream.config import Config
from evalstream.errors import UnreadableError
from evalstream.formats.decoder import Decoder
from evalstream.formats.files import read_files
from evalstream.formats.settings import FileOptions, ReadOptions, SizeLimits
from evalstream.formats.traces.otlp import from_protobuf
from evalstream.kafka.outputs import turn_record
from tests.support.formats import any_value, gen_ai, key_values
from tests.support.traces import (
    ANSWER,
    DOCUMENT,
    QUESTION,
    chain,
    message,
    model,
    rag,
    retrieval,
    step,
    trace_id,
)

FAILED = {"status": {"code": 2, "message": "It broke."}}


def gathered(*messages, limits=None, **options):
    decoder = Decoder(ReadOptions(format="trace", **options), limits or SizeLimits())
    messages = [each if isinstance(each, bytes) else message(each) for each in messages]
    parts = [part for each in messages for part in decoder.decode(each, origin="m").spans.parts]
    return decoder.traces.read([part.packed for part in parts], "m")


def turn_of(*messages, **options):
    trace = gathered(*messages, **options)
    assert (trace.error, trace.filtered) == (None, None)
    (turn,) = trace.items
    # A worker scores what it reads back from its topic of turns.
    _, turns = Config(inputs=[{"topic": "spans", "format": "trace"}]).worker_inputs
    assert Decoder(turns, SizeLimits()).decode(turn_record(turn), origin="other") == [turn]
    return turn


def logs(*events, span=3):
    records = [
        {
            "traceId": trace_id(1),
            "spanId": f"{span:016x}",
            "observedTimeUnixNano": str(time),
            "attributes": key_values({"event.name": name}),
            "body": any_value(body),
        }
        for time, name, body in events
    ]
    return json.dumps({"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}).encode()


def tool(name, arguments, result=None, **more):
    said = {"gen_ai.tool.call.result": result} if result else {}
    named = {"gen_ai.tool.name": name, "gen_ai.tool.call.arguments": json.dumps(arguments)}
    return {"gen_ai.operation.name": "execute_tool"} | named | said | more


def test_a_turn_has_the_roots_question_and_the_retrievers_documents():
    turn = turn_of(*rag(session="s1"))
    batch = turn.batch
    assert (batch.query, batch.assistant, batch.context) == (QUESTION, ANSWER, [DOCUMENT])
    assert (turn.metadata.session_id, turn.metadata.assistant_id) == ("s1", "shop")
    assert (batch.qa_id, batch.trace_id, batch.span_id) == (trace_id(1), trace_id(1), f"{1:016x}")
    assert batch.model_call.latency_ms == 9


def test_order_repeats_and_grouping_change_nothing():
    spans = [
        *rag(),
        step(4, 1, 1, 2, retrieval("Another.")),
        step(5, 1, 2, 3, tool("a", {"n": 1}, "one")),
        step(6, 1, 2, 3, tool("b", {"n": 2}, "two")),
    ]
    expected, dice = turn_of(*spans), random.Random(1)
    for _ in range(100):
        sent = spans + dice.choices(spans, k=dice.randrange(4))
        dice.shuffle(sent)
        cut = dice.randrange(1, len(sent))
        assert turn_of(message(*sent[:cut]), message(*sent[cut:])) == expected


@pytest.mark.parametrize(
    ("given", "returned"),
    [
        ({"question": QUESTION, "k": 3}, {"answer": "Checked.", "sources": [1]}),
        ({"input": QUESTION}, {"input": QUESTION, "output": "Checked."}),
        ({"query": QUESTION}, {"query": QUESTION, "result": "Checked."}),
        ({"messages": [["user", QUESTION]]}, {"role": "assistant", "content": "Checked."}),
    ],
)
def test_a_chains_texts_are_found_among_its_values(given, returned):
    batch = turn_of(*rag()[:2], step(1, None, 0, 9, chain(given, returned))).batch
    assert (batch.query, batch.assistant) == (QUESTION, "Checked.")


@pytest.mark.parametrize(
    "returned", [None, {"status": "ok"}, "<generator object reply at 0x7f00>", {"a": 1, "b": 2}]
)
def test_where_a_chains_answer_is_not_plain_the_models_is_taken(returned):
    batch = turn_of(*rag()[:2], step(1, None, 0, 9, chain(QUESTION, returned))).batch
    assert (batch.query, batch.assistant) == (QUESTION, ANSWER)


def test_calls_that_rewrite_check_or_name_the_conversation_are_not_the_answer():
    counted = {"gen_ai.usage.input_tokens": 7}
    batch = turn_of(
        step(1, None, 0, 20, chain(QUESTION, ANSWER)),
        step(2, 1, 1, 2, model("Rewrite this.", "returns free", **counted)),
        step(3, 1, 3, 8, model(QUESTION, ANSWER, **counted, **{"gen_ai.request.model": "big"})),
        step(4, 1, 9, 10, model("Give it a title.", "Returns", **counted)),
        step(5, 1, 11, 19, {"openinference.span.kind": "GUARDRAIL"}),
        step(6, 5, 12, 18, model("Is it safe?", "yes", **counted)),
    ).batch
    assert (batch.assistant, batch.attributes["model"]) == (ANSWER, "big")
    assert batch.model_call.input_tokens == 21


def test_a_call_inside_a_tool_is_not_the_answer():
    batch = turn_of(
        step(1, None, 0, 20, {"http.route": "/chat"}),
        step(2, 1, 1, 5, model(QUESTION, ANSWER)),
        step(3, 1, 6, 19, tool("notify", {}, "sent")),
        step(4, 3, 7, 18, model("Write an email.", "Dear customer")),
    ).batch
    assert (batch.query, batch.assistant) == (QUESTION, ANSWER)


def test_nested_instrumentations_count_once_and_calls_side_by_side_do_not():
    tokens = {"gen_ai.usage.input_tokens": 20}
    batch = turn_of(
        step(1, None, 0, 30, chain(QUESTION, ANSWER)),
        step(2, 1, 1, 9, tool("look", {"n": 1}, "one")),
        step(3, 2, 2, 8, tool("look", {"n": 1}, "one")),
        step(4, 1, 2, 8, tool("look", {"n": 1}, "one", **{"tool.name": "look"})),
        step(5, 1, 3, 7, tool("look", {"n": 2}, "two")),
        step(6, 1, 10, 20, model(QUESTION, ANSWER, **tokens)),
        step(7, 1, 11, 19, model(QUESTION, ANSWER, **tokens)),
    ).batch
    assert [call["parameters"] for call in batch.agentic["tools_used"]] == [{"n": 1}, {"n": 2}]
    assert (batch.context, batch.model_call.input_tokens) == (["one", "two"], 20)


@pytest.mark.parametrize(
    ("attributes", "more", "error"),
    [
        (tool("pay", {}), FAILED, "It broke."),
        (tool("pay", {}, **{"error.type": "Timeout"}), {}, "Timeout"),
        (tool("pay", {}, '{"isError": true}'), {}, '{"isError": true}'),
        (tool("pay", {}), {"status": {"code": 2}}, True),
        (tool("pay", {}, "Paid."), {}, None),
    ],
)
def test_a_tools_error_is_kept(attributes, more, error):
    batch = turn_of(*rag(), step(4, 1, 1, 2, attributes, **more)).batch
    found = batch.agentic["tools_used"][0].get("error")
    assert str(found).replace(" ", "") == str(error).replace(" ", "")


def test_vercels_spans():
    said = {"ai.telemetry.metadata.sessionId": "s1", "ai.telemetry.metadata.tenant": "acme"}
    prompt = json.dumps([{"role": "user", "content": [{"type": "text", "text": QUESTION}]}])
    outer = {"ai.prompt": json.dumps({"system": "Be kind.", "prompt": QUESTION})}
    called = {"ai.toolCall.name": "look", "ai.toolCall.args": "{}", "ai.toolCall.result": '"30"'}
    answer = {"ai.response.text": ANSWER}
    inner = {"ai.operationId": "ai.generateText.doGenerate", "ai.prompt.messages": prompt}
    turn = turn_of(
        step(1, None, 0, 9, {"ai.operationId": "ai.generateText"} | outer | answer | said),
        step(2, 1, 1, 2, {"ai.operationId": "ai.toolCall"} | called),
        step(3, 1, 3, 8, inner | answer),
    )
    batch = turn.batch
    assert (batch.query, batch.assistant, batch.context) == (QUESTION, ANSWER, ["30"])
    assert (batch.system_prompt, batch.attributes) == ("Be kind.", {"tenant": "acme"})
    assert turn.metadata.session_id == "s1"


def test_openllmetrys_decorators_and_genais_documents():
    texts = {
        "traceloop.entity.input": json.dumps({"args": [QUESTION], "kwargs": {}}),
        "traceloop.entity.output": json.dumps('It says "30".'),
    }
    found = {"gen_ai.retrieval.documents": json.dumps([{"id": "1", "content": DOCUMENT}])}
    batch = turn_of(
        step(1, None, 0, 9, {"traceloop.span.kind": "workflow"} | texts),
        step(2, 1, 1, 2, {"gen_ai.operation.name": "retrieval"} | found),
        rag()[1],
    ).batch
    assert (batch.query, batch.assistant, batch.context) == (QUESTION, 'It says "30".', [DOCUMENT])


@pytest.mark.parametrize("with_span", [True, False])
def test_content_sent_as_logs_joins_its_span_in_any_order(with_span):
    events = [
        (1, "gen_ai.user.message", {"content": "Hello"}),
        (2, "gen_ai.assistant.message", {"content": "Hi"}),
        (3, "gen_ai.user.message", {"content": QUESTION}),
        (4, "gen_ai.choice", {"index": 0, "message": {"content": ANSWER}}),
        (5, "cache.miss", "Not about a model."),
    ]
    spans = [step(3, 1, 3, 8, {"gen_ai.operation.name": "chat"})] * with_span
    sent = [logs(*events[::-1]), logs(events[0]), *spans, step(1, None, 0, 9, {})]
    batch = turn_of(*sent).batch
    assert (batch.query, batch.assistant) == (QUESTION, ANSWER)
    assert [each["content"] for each in batch.history] == ["Hello", "Hi"]


def test_a_trace_with_no_root_gives_a_turn_under_an_id_of_its_own():
    batch = turn_of(*rag()[:2]).batch
    assert (batch.qa_id, batch.attributes) == (f"{trace_id(1)}-{3:016x}", {"missing_root": True})
    assert (batch.assistant, batch.context) == (ANSWER, [DOCUMENT])


CALLS_TOOL = model(QUESTION, "") | {
    "gen_ai.output.messages": json.dumps(
        [{"role": "assistant", "parts": [{"type": "tool_call", "name": "look"}]}]
    )
}
WITH_PREAMBLE = CALLS_TOOL | {
    "gen_ai.output.messages": CALLS_TOOL["gen_ai.output.messages"].replace(
        '"parts": [', '"parts": [{"type": "text", "content": "Let me look."}, '
    )
}


@pytest.mark.parametrize(
    ("spans", "reason"),
    [
        ([step(1, None, 0, 9, {"http.route": "/health"})], "not_a_model_call"),
        ([step(2, 1, 0, 9, chain(QUESTION, QUESTION))], "not_a_model_call"),
        ([step(1, None, 0, 9, {"gen_ai.operation.name": "chat"})], "no_content"),
        ([step(2, 1, 0, 9, CALLS_TOOL)], "unfinished_trace"),
        ([step(2, 1, 0, 9, WITH_PREAMBLE)], "unfinished_trace"),
        ([*rag()[:2], step(1, None, 0, 9, chain(QUESTION), **FAILED)], "failed_call"),
        ([rag()[1], step(4, 1, 8, 9, model(QUESTION, ""), **FAILED)], "failed_call"),
        ([step(1, None, 0, 9, chain(QUESTION, "__REDACTED__"))], "hidden_content"),
        ([step(2, 3, 0, 9, {}), step(3, 2, 0, 9, model(QUESTION, ANSWER))], "not_a_model_call"),
    ],
)
def test_half_an_answer_is_no_turn(spans, reason):
    trace = gathered(*spans)
    assert (trace.items, trace.error, trace.filtered) == ([], None, reason)


def test_where_and_fields_see_every_spans_attributes():
    spans = [*rag(), step(4, 1, 1, 2, {"app.tenant": "acme", "app.shown": "Thirty days."})]
    fields = {"attributes.tenant": "attributes.app.tenant", "response": "attributes.app.shown"}
    batch = turn_of(*spans, fields=fields, where={"resource.service.name": "shop"}).batch
    assert (batch.assistant, batch.attributes) == ("Thirty days.", {"tenant": "acme"})
    assert gathered(*spans, where={"attributes.app.tenant": "other"}).filtered == "where"


def test_an_unreadable_trace_is_kept_whole_and_can_be_read_again():
    odd = [{"role": "user", "parts": [{"type": "text", "content": QUESTION}, {"type": "odd"}]}]
    call = model(QUESTION, ANSWER) | {"gen_ai.input.messages": json.dumps(odd)}
    trace = gathered(rag()[0], step(3, 1, 3, 8, call), rag()[2])
    assert (trace.error.code, QUESTION in trace.error.detail) == ("unknown_part", False)
    assert turn_of(trace.message, ignore_parts=["odd"]).batch.context == [DOCUMENT]


def test_a_trace_over_the_size_limit_is_not_scored_in_part():
    large = [step(n, 1, 1, 2, retrieval("x" * 900)) for n in range(4, 9)]
    assert gathered(*rag(), *large, limits=SizeLimits(message_bytes=4000)).error.code == "too_large"


@pytest.mark.parametrize("sent", [b'{"query": "Hi"}', b"\n\x05other", b"[1]", b"{", b"\xff"])
def test_anything_but_otlp_is_refused(sent):
    with pytest.raises(UnreadableError) as raised:
        gathered(sent)
    assert raised.value.code != "internal_error"


def test_files_are_gathered_together_and_their_traces_come_in_order(tmp_path):
    spans = [*rag(1, at=100), *rag(2), *rag(3, at=50)]
    random.Random(1).shuffle(spans)
    paths = [tmp_path / "a.json", tmp_path / "b.json"]
    for number, path in enumerate(paths):
        path.write_bytes(b"\n".join(map(message, spans[number::2])))
    rows = list(read_files(paths, FileOptions(format="trace"), SizeLimits()))
    assert [row.items for row in rows] == [
        [turn_of(*rag(number, at=at))] for number, at in ((2, 0), (3, 50), (1, 100))
    ]


@pytest.mark.parametrize(
    "text", ['{"role": "user", "content": "Hi"}', "<think>a</think>b", "[]", " ", "null", "\ud83d"]
)
def test_a_turn_is_read_only_once_on_its_way_to_be_scored(text):
    spans = [step(2, 1, 1, 2, retrieval(text)), step(3, 1, 3, 8, model(QUESTION, ANSWER))]
    root = step(1, None, 0, 9, {"q": f"{text}?", "a": text, "metadata": json.dumps({"k": text})})
    turn_of(*spans, root, fields={"query": "attributes.q"}, text_format="plain")
    turn_of(*spans, root, fields={"assistant": "attributes.a"}, text_format="plain")


def tools_of(*spans):
    calls = turn_of(*spans).batch.agentic["tools_used"]
    return [(call["tool_name"], call.get("result"), bool(call.get("error"))) for call in calls]


def test_a_run_that_fails_after_its_tools_is_a_turn_with_no_answer():
    root = step(1, None, 0, 9, chain(QUESTION), **FAILED)
    assert gathered(root, rag()[1]).filtered == "failed_call"
    batch = turn_of(root, rag()[1], step(4, 1, 8, 9, tool("pay", {}), **FAILED)).batch
    assert (batch.query, batch.assistant, batch.attributes["failed_run"]) == (QUESTION, "", True)
    assert batch.agentic["tools_used"][0]["error"] == "It broke."


def test_a_sub_agents_tools_count_and_a_servers_span_of_the_same_call_does_not():
    assert tools_of(
        *rag(),
        step(4, 1, 1, 7, tool("billing", {}, "Refunded.")),
        step(5, 4, 2, 6, tool("refund", {"order": 17}, "No.")),
        step(6, 5, 3, 5, tool("refund", {}), **FAILED),
    ) == [("billing", "Refunded.", False), ("refund", "No.", True)]


HANDED_OVER = {"type": "tool", "data": {"content": "Transferred", "tool_call_id": "c"}}
REFUSED = "Error: <urllib3.HTTPConnection object at 0x7f00>: refused"


@pytest.mark.parametrize(
    ("said", "result", "failed"),
    [
        (json.dumps({"goto": "b", "update": {"messages": [HANDED_OVER]}}), "Transferred", False),
        (REFUSED, REFUSED, True),
        ('{"status": "error"}', '{"status": "error"}', True),
        ('{"error": null}', '{"error": null}', False),
        ("<generator object rows at 0x7f00>", None, False),
    ],
)
def test_a_tools_result_is_what_the_model_saw(said, result, failed):
    assert tools_of(*rag(), step(4, 1, 1, 2, tool("t", {}, said))) == [("t", result, failed)]


def test_a_pause_for_approval_is_no_failure():
    paused = tool("t", {}, **{"error.type": "GraphInterrupt"})
    assert tools_of(*rag(), step(4, 1, 1, 2, paused, **FAILED)) == [("t", None, False)]


def test_calls_with_no_span_keep_their_place_and_a_span_keeps_its_messages_error():
    asks = [{"type": "tool_use", "id": name, "name": name, "input": {}} for name in "abc"]
    results = [
        {"type": "tool_result", "tool_use_id": name, "content": name, "is_error": name == "b"}
        for name in "abc"
    ]
    thread = zip(("user", "assistant", "user"), (QUESTION, asks, results), strict=True)
    call = gen_ai([{"role": role, "content": content} for role, content in thread], ANSWER)
    found = tools_of(step(1, None, 5, 9, call), step(2, 1, 1, 2, tool("b", {})))
    assert found == [("a", "a", False), ("b", "b", True), ("c", "c", False)]


@pytest.mark.parametrize(
    ("state", "answer"),
    [
        ({"draft": ANSWER, "grade": "yes"}, ANSWER),
        ({"structured_response": {"days": 30}}, '{"days": 30}'),
    ],
)
def test_a_graphs_answer_is_in_its_state_and_is_no_grade_or_route(state, answer):
    batch = turn_of(
        step(1, None, 0, 20, chain(QUESTION, state)),
        step(2, 1, 1, 5, model(QUESTION, ANSWER)),
        step(3, 1, 6, 19, chain({"draft": ANSWER}, "__end__")),
        step(4, 3, 7, 18, model("Is it right?", "yes")),
    ).batch
    assert (batch.query, batch.assistant) == (QUESTION, answer)


def test_under_a_plain_root_the_last_run_counts_and_a_title_does_not():
    batch = turn_of(
        step(1, None, 0, 30, {"http.route": "/socket"}),
        step(2, 1, 1, 5, chain("Hello?", "Hello.")),
        step(3, 2, 2, 4, tool("greet", {}, "hi")),
        step(4, 1, 6, 10, chain(QUESTION, ANSWER)),
        step(5, 4, 7, 9, model(QUESTION, ANSWER)),
        step(6, 1, 11, 12, model(f"Write a short title for: {QUESTION}", "Returns")),
    ).batch
    assert (batch.query, batch.assistant, batch.agentic) == (QUESTION, ANSWER, {})
    assert batch.attributes["earlier_runs"] == 1


@pytest.mark.parametrize("returned", ["null", "None", "true", "False"])
def test_a_handler_that_returns_no_answer_leaves_it_to_the_model(returned):
    spans = step(1, None, 0, 9, chain(QUESTION, returned)), step(2, 1, 1, 8, model("Go.", ANSWER))
    batch = turn_of(*spans).batch
    assert (batch.query, batch.assistant) == (QUESTION, ANSWER)


@pytest.mark.parametrize(
    ("question", "first", "prompt", "is_title"),
    [
        ("Who wrote Dune?", "lookup", "Give the book's title and shelf. Who wrote Dune?", False),
        (
            "Suggest a title for my essay",
            "a request to write",
            "Suggest a title for my essay",
            False,
        ),
        ("Suggest a title for my essay", "Sea", "Write a title for this chat.", True),
        ("Which sea?", "The Baltic.", "Generate a title from the user's first message.", True),
    ],
)
def test_only_a_title_for_the_chat_is_passed_over(question, first, prompt, is_title):
    batch = turn_of(
        step(1, None, 0, 9, {}),
        step(2, 1, 1, 2, model(question, first)),
        step(3, 1, 3, 8, model(prompt, "The Quiet Sea")),
    ).batch
    assert batch.assistant == (first if is_title else "The Quiet Sea")


def test_an_answer_of_true_stands_if_a_model_gave_it_or_no_call_is_traced():
    root = step(1, None, 0, 9, chain(QUESTION, "True"))
    calls = step(2, 1, 1, 4, model(QUESTION, "True")), step(3, 1, 5, 8, model("Check.", "safe"))
    assert turn_of(root).batch.assistant == turn_of(root, *calls).batch.assistant == "True"


@pytest.mark.parametrize("returned", ["null", "None"])
def test_a_handler_that_returns_nothing_has_not_answered_though_no_call_is_traced(returned):
    trace = gathered(step(1, None, 0, 9, chain(QUESTION, returned)))
    assert (list(trace.items), trace.filtered) == ([], "not_a_model_call")


def test_a_parent_of_zeros_is_no_parent():
    root = step(1, None, 0, 9, chain(QUESTION, ANSWER), parentSpanId="0" * 16)
    assert turn_of(root).batch.qa_id == trace_id(1)
    own = {"trace_id": b"t" * 16, "span_id": b"s" * 8, "parent_span_id": bytes(8)}
    data = TracesData(resource_spans=[{"scope_spans": [{"spans": [own]}]}]).SerializeToString()
    assert from_protobuf(data, SizeLimits())[0]["parent_span_id"] is None


@pytest.mark.parametrize(
    ("given", "is_question"),
    [
        ("Why does print show <Foo object at 0x7f3a>?", True),
        ('"<Foo object at 0x7f3a>"', False),
        ("Ask(request=<Foo object at 0x7f3a>)", False),
        ("request=<Foo object at 0x7f3a> user=7", False),
    ],
)
def test_a_question_may_quote_a_printed_object(given, is_question):
    spans = step(1, None, 0, 9, chain(given, ANSWER)), step(2, 1, 1, 8, model(QUESTION, ANSWER))
    assert turn_of(*spans).batch.query == (given if is_question else QUESTION)
