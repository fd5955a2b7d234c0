import asyncio
import time
from types import SimpleNamespace

import pytest
import uvloop
from langchain_core.language_models import FakeListChatModel
from langchain_openai import ChatOpenAI

from evalstream.errors import ConfigError
from evalstream.llm.judge import Judge
from evalstream.llm.settings import JudgeConfig
from evalstream.metrics.judged.context import Context
from evalstream.runners.llm import LLMRunner
from tests.support.calls import batch, codes, failure, turn
from tests.support.servers import Reply

KEY = "sk-very-secret-key"


@pytest.fixture
def model(judge_server):
    return ChatOpenAI(base_url=judge_server.url, model="big", api_key=KEY, max_retries=0)


@pytest.mark.parametrize("structured", [None, False, True])
async def test_as_a_judge(judge_server, model, structured):
    context = Context(model=model, use_structured_output=structured)
    assert (await context.score(turn("Braces {stay} {{put}} \ud83d"))).value == 0.75
    (request,) = judge_server.requests
    assert "Braces {stay} {{put}} \ufffd" in request.text
    assert ("response_format" in request.json) == bool(structured)
    assert (context.judge.name, context.judge.stats.input_tokens) == ("big", 90)


async def test_as_a_runner(judge_server, model):
    judge_server.respond = "Hi."
    history = [{"role": "user", "content": "A"}, {"role": "assistant", "content": "B"}]
    runner = LLMRunner(model=model, system_prompt="Be brief.")
    answered, success, _ = await runner.run_batch(batch(), "s1", history=history)
    assert (answered.assistant, success) == ("Hi.", True)
    assert judge_server.requests[0].text == "Be brief.\nA\nB\nHello?"


@pytest.mark.parametrize("new_loop", [asyncio.new_event_loop, uvloop.new_event_loop])
def test_one_model_serves_one_run_after_another(model, new_loop):
    async def run(count):
        context = Context(model=model)
        return await codes(context.score(turn(str(number))) for number in range(count))

    for count in (12, 1, 12, 12):
        with asyncio.Runner(loop_factory=new_loop) as runner:
            assert runner.run(run(count)) == ["ok"] * count


@pytest.mark.parametrize("structured", [False, True])
@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (Reply(status=401, body={"error": {"message": f"Bad key {KEY}"}}), "unauthorized"),
        (Reply(status=429, body={"error": {"code": "insufficient_quota"}}), "quota_exhausted"),
        (Reply(reset=True), "disconnected"),
        (Reply('{"score": 0.6, "reason": "cut', finish_reason="length"), "truncated"),
        (Reply('{"score": 0.6, "reason": "cut'), "no_verdict"),
        (Reply("Half", finish_reason="error"), "server_error"),
        (Reply(7), "invalid_score"),
    ],
)
async def test_its_failures_get_our_codes(judge_server, model, reply, code, structured):
    judge_server.respond = reply
    error = await failure(Context(model=model, use_structured_output=structured).score(turn()))
    assert error.code == code
    assert KEY not in error.detail


async def test_an_error_in_a_200_is_retried(judge_server, model):
    judge_server.script(Reply(body={"error": {"code": 502, "message": "Upstream died."}}))
    assert (await Context(model=model).score(turn())).value == 0.75


async def test_a_server_that_rejects_schemas_is_asked_without(judge_server, model):
    judge_server.script(
        Reply(status=400, body={"error": {"message": "No such response_format: invalid"}})
    )
    context = Context(model=model, use_structured_output=True)
    await context.score(turn("a"))
    await context.score(turn("b"))
    asked = ["response_format" in request.json for request in judge_server.requests]
    assert asked == [True, False, False]


async def test_asking_without_the_schema_keeps_to_the_rate(judge_server, model, caplog):
    judge_server.script(Reply(status=400, body={"error": {"message": "json_schema unsupported"}}))
    judge, start = Judge(JudgeConfig(rate=4), model=model), time.monotonic()
    await Context(model=judge).score(turn())
    assert judge_server.requests[1].at - start >= 0.249
    assert judge.stats.retries == 1
    assert "big rejects structured output" in caplog.text


def raised(message, cause=None, **fields):
    error = Exception(message)
    vars(error).update(fields)
    error.__cause__ = cause
    return error


class Flaky:
    """It raises its errors and then answers, with a score that shows whether it had the schema."""

    def __init__(self, errors, score=0):
        self.errors, self.score = errors, score

    def with_structured_output(self, schema, include_raw):
        return Flaky(self.errors, score=1)

    async def ainvoke(self, messages):
        if self.errors:
            raise self.errors.pop()
        text = f'{{"score": {self.score}}}'
        return {"raw": text} if self.score else text


@pytest.mark.parametrize(
    "error",
    [
        raised("Too many requests", response={"ResponseMetadata": {"HTTPStatusCode": 429}}),
        raised("Busy", response={"ResponseMetadata": {"HTTPStatusCode": 503, "HTTPHeaders": {}}}),
        raised("429 RESOURCE_EXHAUSTED", code=429),
        raised("Error calling model", cause=raised("429 RESOURCE_EXHAUSTED", code=429)),
        ValueError("Error raised by bedrock service: ThrottlingException"),
    ],
)
async def test_a_throttle_in_any_library_is_retried_with_the_schema(error):
    context = Context(model=Flaky([error, error]), use_structured_output=True)
    assert (await context.score(turn())).value == 1


@pytest.mark.parametrize(
    ("message", "outcome", "next_score"),
    [("Something broke", "model_failed", 1), ("This model doesn't support tool use.", "ok", 0)],
)
async def test_schemas_are_given_up_only_when_the_error_names_them(message, outcome, next_score):
    context = Context(model=Flaky([ValueError(message)]), use_structured_output=True)
    assert await codes([context.score(turn("a"))]) == [outcome]
    assert (await context.score(turn("b"))).value == next_score


async def test_a_model_without_structured_output_is_asked_plainly():
    model = FakeListChatModel(responses=['```json\n{"score": 0.5}\n```'])
    assert (await Context(model=model, use_structured_output=True).score(turn())).value == 0.5


async def test_a_verdict_may_come_as_a_tool_call():
    class ByTool:
        def with_structured_output(self, schema, include_raw):
            return self

        async def ainvoke(self, messages):
            return {"raw": SimpleNamespace(content="", tool_calls=[{"args": {"score": 0.25}}])}

    assert (await Context(model=ByTool(), use_structured_output=True).score(turn())).value == 0.25


@pytest.mark.parametrize("model", [None, "gpt", ChatOpenAI])
def test_what_is_no_model_is_refused(model):
    with pytest.raises(ConfigError, match="LangChain"):
        Context(model=model)
