"""One exchange, as each provider, framework and tracer logs it."""

import json

from tests.support.formats import export, span

Q, A, THOUGHT = "Where is parcel 12?", "It is in Leeds.", "Hide the depot"
ARGUMENTS = {"parcel": 12}


def user(content=Q):
    return {"role": "user", "content": content}


def assistant(content=A, **more):
    return {"role": "assistant", "content": content} | more


def text(words=A, kind="text"):
    return {"type": kind, "text": words}


def completion(message=None, reason="stop"):
    choice = {"index": 0, "message": message or assistant(), "finish_reason": reason}
    usage = {"prompt_tokens": 5, "completion_tokens": 3}
    return {"id": "r1", "object": "chat.completion", "choices": [choice], "usage": usage}


def chunk(delta, reason=None):
    choice = {"index": 0, "delta": delta, "finish_reason": reason}
    return {"object": "chat.completion.chunk", "choices": [choice]}


def candidate(*parts, **more):
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}} | more]}


def constructor(name, **kwargs):
    path = ["langchain", "schema", "messages", name]
    return {"lc": 1, "type": "constructor", "id": path, "kwargs": kwargs}


def as_events(events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events)


ITEMS = [
    {"type": "reasoning", "summary": [text(THOUGHT, "summary_text")]},
    {"type": "web_search_call", "id": "w1", "status": "completed"},
    {"type": "message", "role": "assistant", "content": [text(kind="output_text")]},
]
CONVERSE = {
    "output": {
        "message": assistant(
            [{"reasoningContent": {"reasoningText": {"text": THOUGHT}}}, {"text": A}]
        )
    },
    "stopReason": "end_turn",
    "usage": {"inputTokens": 5, "outputTokens": 3},
    "metrics": {"latencyMs": 250},
}
AI_MESSAGE = {
    "type": "ai",
    "content": A,
    "additional_kwargs": {"refusal": None},
    "response_metadata": {"finish_reason": "stop"},
    "usage_metadata": {"input_tokens": 5, "output_tokens": 3},
}

# Each has a finish reason, and 5 tokens in and 3 out.
COUNTED_REPLIES = {
    "openai": completion(assistant(reasoning_content=THOUGHT, refusal=None)),
    "anthropic": assistant(
        [{"type": "thinking", "thinking": THOUGHT, "signature": "s"}, text()],
        type="message",
        stop_reason="end_turn",
        usage={"input_tokens": 1, "cache_read_input_tokens": 4, "output_tokens": 3},
    ),
    "gemini": candidate({"text": THOUGHT, "thought": True}, {"text": A}, finishReason="STOP")
    | {"usageMetadata": {"promptTokenCount": 5, "candidatesTokenCount": 3}},
    "gemini-python": candidate({"text": A, "function_call": None, "thought": None}, finish_reason=1)
    | {"usage_metadata": {"prompt_token_count": 5, "candidates_token_count": 3}},
    "converse": CONVERSE,
    "langchain": AI_MESSAGE,
    "generations": {"generations": [[{"text": A, "message": AI_MESSAGE}]]},
    "vercel": {
        "text": A,
        "reasoning": THOUGHT,
        "finishReason": "stop",
        "usage": {"inputTokens": 5, "outputTokens": 3},
    },
    "ollama": {
        "model": "m",
        "message": assistant(thinking=THOUGHT),
        "done": True,
        "done_reason": "stop",
        "prompt_eval_count": 5,
        "eval_count": 3,
    },
}
STREAMS = {
    "openai-stream": [
        chunk({"role": "assistant", "reasoning_content": THOUGHT}),
        chunk({"content": "It is in Le"}),
        chunk({"content": "eds."}),
        chunk({}, "stop"),
    ],
    "responses-stream": [
        {"type": "response.created", "response": {"status": "in_progress"}},
        {"type": "response.reasoning_summary_text.delta", "delta": THOUGHT},
        {"type": "response.output_text.delta", "delta": A},
        {"type": "response.completed", "response": {"status": "completed"}},
    ],
    "anthropic-stream": [
        {"type": "message_start", "message": assistant([])},
        {"type": "content_block_delta", "delta": {"type": "thinking_delta", "thinking": THOUGHT}},
        {"type": "content_block_start", "index": 1, "content_block": text("")},
        {"type": "content_block_delta", "index": 1, "delta": text(kind="text_delta")},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
    ],
    "gemini-stream": [
        candidate({"text": "It is in Le"}),
        candidate({"text": "eds."}),
        candidate({"text": ""}, finishReason="STOP"),
    ],
    "converse-stream": [
        {"messageStart": {"role": "assistant"}},
        {"contentBlockDelta": {"delta": {"reasoningContent": {"text": THOUGHT}}}},
        {"contentBlockDelta": {"delta": {"text": A}, "contentBlockIndex": 1}},
        {"messageStop": {"stopReason": "end_turn"}},
    ],
    "vercel-stream": [
        {"type": "start"},
        {"type": "reasoning-delta", "delta": THOUGHT},
        {"type": "text-delta", "delta": A},
        {"type": "finish"},
    ],
    "tgi-stream": [
        {"token": {"id": 1, "text": "It is in Le", "special": False}, "generated_text": None},
        {"token": {"id": 2, "text": "eds.", "special": False}, "generated_text": None},
        {"token": {"id": 0, "text": "</s>", "special": True}, "generated_text": A},
    ],
    "dify-stream": [
        {"event": "workflow_started", "task_id": "t1"},
        {"event": "message", "task_id": "t1", "answer": "It is in Le"},
        {"event": "message", "task_id": "t1", "answer": "eds."},
        {"event": "message_end", "task_id": "t1"},
    ],
    "ollama-stream": [
        {"model": "m", "message": assistant("It is in Le"), "done": False},
        {"model": "m", "message": assistant("eds."), "done": False},
        {"model": "m", "message": assistant(""), "done": True},
    ],
}
REPLIES = {
    **COUNTED_REPLIES,
    **STREAMS,
    "message": assistant(),
    "think": completion(assistant(f"<think>\n{THOUGHT}\n</think>\n\n{A}")),
    "audio": completion(assistant(None, audio={"data": "AAAA", "transcript": A})),
    "choices": [*completion()["choices"], {"index": 1, "message": assistant("Elsewhere.")}],
    "responses": {"object": "response", "status": "completed", "output": ITEMS},
    "items": ITEMS,
    "parts": [text()],
    "thread": {"messages": [{"role": "system", "content": "Be brief."}, user(), assistant()]},
    "constructor": constructor("AIMessage", content=A),
    "steps": {"steps": [{"content": [text(THOUGHT, "reasoning"), text()], "finishReason": "stop"}]},
    "titan": {"results": [{"outputText": A, "completionReason": "FINISH"}]},
    "tgi": {"generated_text": A, "details": {"finish_reason": "eos_token", "generated_tokens": 3}},
    "pipeline": [{"generated_text": A}],
    "dify": {"event": "message", "conversation_id": "c1", "mode": "chat", "answer": A},
    "agent-kit": {"Content": {"role": "model", "parts": [{"text": A}]}, "FinishReason": "STOP"},
}

# Each calls `track` with ARGUMENTS, and gets "Leeds".
TOOL_LOOPS = {
    "gemini": [
        {"parts": [{"text": Q}]},
        {"role": "model", "parts": [{"function_call": {"name": "track", "args": ARGUMENTS}}]},
        {"role": "user", "parts": [{"functionResponse": {"name": "track", "response": "Leeds"}}]},
        {"role": "model", "parts": [{"text": A}]},
    ],
    "converse": [
        user([{"text": Q}, {"cachePoint": {"type": "default"}}]),
        assistant([{"toolUse": {"toolUseId": "c1", "name": "track", "input": ARGUMENTS}}]),
        user([{"toolResult": {"toolUseId": "c1", "content": [{"text": "Leeds"}]}}]),
        assistant([{"citationsContent": {"content": [{"text": A}], "citations": []}}]),
    ],
    "responses": [
        {"type": "item_reference", "id": "i1"},
        user([text(Q, "input_text")]),
        {"type": "mcp_list_tools", "tools": []},
        {"type": "custom_tool_call", "call_id": "c1", "name": "track", "input": '{"parcel": 12}'},
        {"type": "custom_tool_call_output", "call_id": "c1", "output": "Leeds"},
        ITEMS[-1],
    ],
    "vercel": [
        user(),
        assistant(
            [{"type": "tool-call", "toolCallId": "c1", "toolName": "track", "input": ARGUMENTS}]
        ),
        {
            "role": "tool",
            "content": [
                {
                    "type": "tool-result",
                    "toolCallId": "c1",
                    "output": {"type": "text", "value": "Leeds"},
                }
            ],
        },
        assistant([text()]),
    ],
    "vercel-ui": [
        {"role": "user", "parts": [text(Q)]},
        {
            "role": "assistant",
            "parts": [
                {"type": "step-start"},
                {
                    "type": "tool-track",
                    "toolCallId": "c1",
                    "state": "output-available",
                    "input": ARGUMENTS,
                    "output": "Leeds",
                },
                {"type": "source-url", "url": "https://example.com"},
                text(),
            ],
        },
    ],
    "langchain": [
        {"type": "human", "data": {"content": Q}},
        constructor(
            "AIMessage", content="", tool_calls=[{"name": "track", "args": ARGUMENTS, "id": "c1"}]
        ),
        constructor("ToolMessage", content="Leeds", tool_call_id="c1"),
        AI_MESSAGE,
    ],
    "sharegpt": [
        {"from": "human", "value": Q},
        {"from": "function_call", "value": json.dumps({"name": "track", "arguments": ARGUMENTS})},
        {"from": "observation", "value": "Leeds"},
        {"from": "gpt", "value": A},
    ],
}

TIMES = {"startTime": "2027-01-04T10:00:00Z", "endTime": "2027-01-04T10:00:02Z"}
GENERATION = {"id": "o1", "traceId": "t1", "type": "GENERATION", **TIMES}
GENERATION |= {"input": json.dumps([user()]), "output": json.dumps(assistant())}
TRACE = {"id": "t1", "timestamp": TIMES["startTime"], "bookmarked": False, "sessionId": "s1"}
TREE = {
    "u": user() | {"parentId": None},
    "old": assistant("Elsewhere.", parentId="u"),
    "a": assistant(
        f'<details type="reasoning" done="true">\n{THOUGHT}\n</details>\n{A}', parentId="u"
    ),
}
VERCEL_SPAN = {
    "ai.operationId": "ai.streamText.doStream",
    "ai.prompt.messages": json.dumps([user([text(Q)])]),
    "ai.response.text": A,
}
SPANS = export(span(VERCEL_SPAN), span(VERCEL_SPAN | {"ai.operationId": "ai.streamText"}, 2))
PHOENIX = {"span_kind": "LLM", "start_time": TIMES["startTime"], "end_time": TIMES["endTime"]}

EXPORTS = {
    "bedrock-log": {
        "requestId": "r1",
        "input": {"inputBodyJson": {"messages": [user([{"text": Q}])]}},
        "output": {"outputContentType": "application/json", "outputBodyJson": CONVERSE},
    },
    "langfuse-generation": GENERATION,
    "langfuse-arguments": GENERATION | {"input": json.dumps({"args": [Q]}), "output": A},
    "langfuse-printed": GENERATION
    | {"input": {"messages": [f"role='user' content={Q!r} name=None"], "tools": []}},
    "langfuse-tool-as-role": GENERATION
    | {
        "input": [user(), assistant("", tool_calls=[{"name": "f"}]), {"role": "f", "content": "x"}],
        "output": json.dumps([{"role": "assistant", "text": A}]),
    },
    "one-argument": {"input": json.dumps({"question": Q}), "output": A},
    "langfuse-trace": TRACE | {"input": json.dumps({"question": Q}), "output": {"answer": A}},
    "langfuse-twice": TRACE
    | {
        "input": json.dumps(json.dumps({"model": "m", "contents": Q})),
        "output": json.dumps(json.dumps(REPLIES["gemini"])),
    },
    "langfuse-download": {
        "trace": TRACE,
        "observations": [
            GENERATION | {"id": "outer"},
            GENERATION | {"parentObservationId": "outer"},
            GENERATION | {"id": "o2", "type": "TOOL"},
        ],
    },
    "langsmith-llm": {
        "run_type": "llm",
        "inputs": {"messages": [[constructor("HumanMessage", content=Q)]]},
        "outputs": REPLIES["generations"],
    },
    "langsmith-chain": {"run_type": "chain", "inputs": {"question": Q}, "outputs": {"output": A}},
    "phoenix-frame": PHOENIX
    | {
        "context.span_id": "s1",
        "attributes.llm.input_messages": [{"message.role": "user", "message.content": Q}],
        "attributes.llm.output_messages": [{"message": assistant()}],
    },
    "phoenix-api": PHOENIX
    | {
        "context": {"trace_id": "t1", "span_id": "s1"},
        "attributes": {"input": {"value": Q}, "output.value": json.dumps(completion())},
    },
    "vercel-spans": SPANS,
    "tempo": {"batches": SPANS["resourceSpans"]},
    "tempo-v2": {"trace": SPANS},
    "deepeval": {"testRunData": {"testCases": [{"input": Q, "actualOutput": A}], "metrics": []}},
    "deepeval-chat": {"conversationalTestCases": [{"turns": [user(), assistant()]}]},
    "open-webui": {"id": "c1", "chat": {"history": {"messages": TREE, "currentId": "a"}}},
}

LOGS = {
    **{f"call-{k}": {"request": {"messages": [user()]}, "response": v} for k, v in REPLIES.items()},
    **{f"flat-{k}": {"query": Q, "response": v} for k, v in REPLIES.items()},
    **{
        f"loop-{k}": {"contents" if k == "gemini" else "messages": v} for k, v in TOOL_LOOPS.items()
    },
    **EXPORTS,
}
