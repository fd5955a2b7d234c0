import asyncio
import json
from pkgutil import resolve_name

import pytest

from evalstream.errors import ConfigError
from evalstream.llm.chat_model import ChatModel
from evalstream.model.conversation import Dataset
from evalstream.runners.base import BaseRunner
from evalstream.runners.catalog import RUNNERS
from evalstream.runners.llm import LLMRunner, ParallelLLMRunner
from evalstream.runners.mock import MockRunner
from tests.support.calls import batch
from tests.support.servers import Reply


def session(*queries):
    turns = [batch(query, f"q{number}") for number, query in enumerate(queries, 1)]
    return Dataset(session_id="s1", assistant_id="a", context="Facts.", conversation=turns)


def said(request):
    return [(message["role"], message["content"]) for message in request.json["messages"]]


def test_the_catalog_names_runners():
    assert all(issubclass(resolve_name(path), BaseRunner) for path in RUNNERS.values())


async def test_a_dataset_is_answered_with_a_summary():
    answered, summary = await MockRunner({"q1": "Paris."}).run_dataset(session("A", "B"))
    assert [turn.assistant for turn in answered.conversation] == ["Paris.", "Mock response for: B"]
    assert summary.pop("total_execution_time_ms") >= 2 * summary.pop("avg_batch_time_ms") > 0
    assert summary == {"session_id": "s1", "total_batches": 2, "successes": 2, "failures": 0}


async def test_an_empty_conversation():
    answered, summary = await MockRunner().run_dataset(session())
    assert answered == session()
    assert (summary["total_batches"], summary["avg_batch_time_ms"]) == (0, 0)


async def test_a_failed_turn_is_counted_and_left_as_it_was(caplog):
    class Flaky(BaseRunner):
        async def run_batch(self, batch, session_id, **kwargs):
            if batch.query == "raise":
                raise KeyError("gone")
            answer = f"{len(kwargs['history'])} {kwargs['mood']}"
            return batch.model_copy(update={"assistant": answer}), batch.query != "fail", 1.0

    answered, summary = await Flaky().run_dataset(session("A", "raise", "fail", "B"), mood="ok")
    assert [turn.assistant for turn in answered.conversation] == ["0 ok", "", "", "2 ok"]
    assert (summary["successes"], summary["failures"]) == (2, 2)
    assert "No answer for q2: runner_failed (KeyError)" in caplog.text


async def test_a_model_gets_the_prompt_the_context_and_the_history(judge_server):
    judge_server.script("One.", "Two.")
    runner = LLMRunner(model="next", base_url=judge_server.url, system_prompt="Be brief.")
    await runner.run_dataset(session("A", "B"))
    assert said(judge_server.requests[1]) == [
        ("system", "Be brief.\n\nContext:\nFacts."),
        ("user", "A"),
        ("assistant", "One."),
        ("user", "B"),
    ]
    assert judge_server.requests[1].json.keys() == {"model", "messages"}


async def test_a_logged_prompt_is_used_unless_the_runner_has_its_own(judge_server):
    model = ChatModel(base_url=judge_server.url, model="m")
    history = [
        {"role": "system", "content": "Logged. Facts."},
        {"role": "assistant", "content": ""},
        {"role": "tool", "content": "12"},
    ]
    await LLMRunner(model).run_batch(batch(), "s", context="Facts.", history=history)
    await LLMRunner(model).run_batch(batch(), "s", system_prompt="Turn's.", history=history)
    await LLMRunner(model, "Own.").run_batch(batch(), "s", system_prompt="Turn's.")
    prompts = [said(request)[0][1] for request in judge_server.requests]
    assert prompts == ["Logged. Facts.", "Turn's.", "Own."]
    assert said(judge_server.requests[0])[1:] == [("user", "Tool result: 12"), ("user", "Hello?")]


@pytest.mark.parametrize(
    ("ending", "code"), [("length", "truncated"), ("content_filter", "refused")]
)
async def test_a_model_that_gives_no_text_for_a_reason_has_failed(judge_server, ending, code):
    judge_server.script(Reply(None, finish_reason=ending), Reply("Part", finish_reason=ending))
    runner = LLMRunner("m", base_url=judge_server.url)
    assert (await runner.run_batch(batch(), "s")).error.code == code
    assert (await runner.run_batch(batch(), "s"))[0].assistant == "Part"


async def test_half_an_answer_from_a_model_that_failed_is_no_answer(judge_server):
    judge_server.respond = Reply("Refunds take", finish_reason="error")
    outcome = await LLMRunner("m", base_url=judge_server.url).run_batch(batch(), "s")
    assert (outcome.error.code, len(judge_server.requests)) == ("server_error", 3)


async def test_a_runner_drops_a_rejected_option_and_keeps_its_extra_fields(judge_server):
    judge_server.script(Reply(status=400, body={"error": "temperature is not supported"}))
    options = {"temperature": 0.5, "extra_body": {"seed": 1}, "idempotent": False, "retries": 0}
    runner = LLMRunner("m", base_url=judge_server.url, **options)
    _, summary = await runner.run_dataset(session("A", "B"))
    assert summary["successes"] == 2
    sent = [
        (said(r)[-1][1], "temperature" in r.json, r.json["seed"]) for r in judge_server.requests
    ]
    assert sent == [("A", True, 1), ("A", False, 1), ("B", False, 1)]


async def test_the_parallel_runner_keeps_its_limit_and_the_order(judge_server):
    judge_server.respond = lambda request: said(request)[-1][1].lower()
    judge_server.hold()
    runner = ParallelLLMRunner("m", max_concurrent=3, base_url=judge_server.url)
    run = asyncio.create_task(runner.run_dataset(session(*"ABCDEFG")))
    await judge_server.received(3)
    judge_server.release()
    answered, _ = await run
    assert [turn.assistant for turn in answered.conversation] == list("abcdefg")
    assert judge_server.most_in_flight == 3


def test_a_model_is_given_in_one_way(judge_server):
    with pytest.raises(ConfigError, match="needs a base_url"):
        LLMRunner("m")
    with pytest.raises(ConfigError, match="api_key"):
        LLMRunner(ChatModel(base_url=judge_server.url, model="m"), api_key="k")
    with pytest.raises(ConfigError, match="Did you mean 'openai'"):
        LLMRunner("m", base_url=judge_server.url, provider="opneai")


@pytest.mark.parametrize(("reason", "refused"), [("length", False), ("content_filter", True)])
async def test_a_models_answer_keeps_how_it_ended(judge_server, reason, refused):
    choice = {"message": {"content": "It takes five"}, "finish_reason": reason}
    judge_server.respond = Reply(body=json.dumps({"choices": [choice]}).encode())
    answered, _, _ = await LLMRunner("m", base_url=judge_server.url).run_batch(batch(), "s1")
    assert (answered.model_call.finish_reason, answered.model_call.refused) == (reason, refused)


async def test_a_models_tool_call_is_no_answer(judge_server):
    judge_server.respond = '<tool_call>{"name": "track", "arguments": {}}</tool_call>'
    outcome = await LLMRunner("m", base_url=judge_server.url, retries=0).run_batch(batch(), "s1")
    assert outcome.error.code == "invalid_reply"
