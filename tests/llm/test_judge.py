import asyncio
import json
import subprocess
import sys
import time

import pytest
from pydantic import ValidationError

from evalstream.errors import ConfigError
from evalstream.llm.chat_model import ChatModel
from evalstream.llm.judge import Judge
from evalstream.llm.protocols import provider_at
from evalstream.llm.settings import JudgeConfig
from evalstream.metrics.judged.context import Context
from evalstream.metrics.judged.relevance import Relevance
from tests.support.calls import codes, failure, settle, turn
from tests.support.servers import Reply

FINE = '{"score": 0.75, "reason": "fine"}'


def rejection(message, status=400, **error):
    return Reply(status=status, body={"error": {"message": message, **error}})


def turns(count):
    return [turn(f"Answer {number}") for number in range(count)]


@pytest.fixture
def metric(make_judge):
    return lambda **config: Context(model=make_judge(**config))


async def test_a_call_in_openais_protocol(judge_server, metric):
    context = metric(model="big", api_key="secret-key", headers={"X-Team": "eval"})
    score = await context.score(turn())
    (request,) = judge_server.requests
    assert (score.value, score.reason) == (0.75, "stand-in")
    assert request.path == "/v1/chat/completions"
    assert request.headers["authorization"] == "Bearer secret-key"
    assert request.headers["x-team"] == "eval"
    assert [request.json[key] for key in ("model", "temperature", "max_tokens")] == ["big", 0, 1024]
    asked = request.json["response_format"]["json_schema"]
    assert asked["strict"]
    assert asked["schema"]["required"] == ["reason", "score"]
    assert asked["schema"]["additionalProperties"] is False
    stats = context.judge.stats
    assert (stats.calls, stats.input_tokens, stats.output_tokens) == ({"ok": 1}, 90, 10)


async def test_a_call_in_azures(judge_server, metric):
    url = f"{judge_server.origin}/openai/deployments/big?api-version=1"
    await metric(base_url=url, provider="azure", api_key="k").score(turn())
    (request,) = judge_server.requests
    assert request.path == "/openai/deployments/big/chat/completions?api-version=1"
    assert request.headers["api-key"] == "k"


@pytest.mark.parametrize("suffix", ["", "/v1", "/v1/messages"])
async def test_a_call_in_anthropics(judge_server, metric, suffix):
    usage = {"input_tokens": 5, "cache_read_input_tokens": 20, "output_tokens": 7}
    blocks = [{"type": "thinking", "thinking": '{"score": 0}'}, {"type": "text", "text": FINE}]
    judge_server.script(Reply(body={"content": blocks, "stop_reason": "end_turn", "usage": usage}))
    context = metric(base_url=judge_server.origin + suffix, provider="anthropic", api_key="k")
    assert (await context.score(turn())).value == 0.75
    (request,) = judge_server.requests
    assert request.path == "/v1/messages"
    assert request.headers["x-api-key"] == "k"
    assert request.headers["anthropic-version"] == "2023-06-01"
    assert request.json["system"].startswith("You assess")
    assert [message["role"] for message in request.json["messages"]] == ["user"]
    assert request.json["output_config"]["format"]["type"] == "json_schema"
    assert (context.judge.stats.input_tokens, context.judge.stats.output_tokens) == (25, 7)


async def test_what_a_server_rejects_is_dropped_and_stays_dropped(judge_server, metric):
    def picky(request):
        if "max_tokens" in request.json:
            return rejection("Not here.", code="unsupported_parameter", param="max_tokens")
        if "temperature" in request.json:
            return rejection("Only the default.", code="unsupported_value", param="temperature")
        if "response_format" in request.json:
            return rejection("response_format is unavailable", 422)
        if request.json["messages"][0]["role"] == "system":
            return rejection("System role not supported", 500)
        return 0.5

    judge_server.respond = picky
    context = metric(retries=0)
    assert await codes(map(context.score, turns(3))) == ["ok"] * 3
    judge_server.requests.clear()
    assert (await context.score(turn())).value == 0.5
    (request,) = judge_server.requests
    assert request.json["max_completion_tokens"] == 1024
    assert request.text.startswith("You assess")


@pytest.mark.parametrize("status", [400, 422, 500, 503])
@pytest.mark.parametrize(
    "echo",
    [
        lambda sent: {"error": {"message": "Not supported now."}, "request": sent},
        lambda sent: {"error": {"message": f"Invalid, or not supported: {json.dumps(sent)}"}},
        lambda sent: {"detail": [{"msg": "Only later", "input": {"temperature": 0}}]},
        lambda sent: f"Upstream failed for {sent}".encode(),
    ],
)
async def test_a_passing_error_that_echoes_the_request_changes_nothing(
    judge_server, metric, status, echo
):
    judge_server.script(lambda request: Reply(status=status, body=echo(request.json)))
    context = metric(cache_size=0)
    for _ in range(2):
        await codes([context.score(turn("The temperature setting is not supported."))])
    first, *later = (request.json for request in judge_server.requests)
    assert later == [first] * (2 if status >= 500 else 1)


@pytest.mark.parametrize(
    "reply",
    [rejection("temperature is unsupported", 503), rejection("Call failed, temperature=0", 500)],
)
async def test_an_outage_is_no_rejection_whatever_it_says(judge_server, metric, reply):
    judge_server.script(reply)
    await metric().score(turn())
    assert [request.json["temperature"] for request in judge_server.requests] == [0, 0]


async def test_a_dropped_option_is_logged_once(judge_server, metric, caplog):
    judge_server.respond = lambda request: (
        rejection("`temperature` is deprecated.") if "temperature" in request.json else 1
    )
    assert await codes(map(metric(model="big").score, turns(5))) == ["ok"] * 5
    (line,) = caplog.messages
    assert line.startswith("The model big rejects the temperature")


async def test_a_model_used_alone_adapts_too(judge_server):
    judge_server.script(rejection("`temperature` is deprecated."), "Hi.")
    model = ChatModel(base_url=judge_server.url, model="m")
    assert (await model.complete([{"role": "user", "content": "Hello?"}])).text == "Hi."


EVERY_AMENDMENT = [
    rejection("Use 'max_completion_tokens' instead."),
    rejection("temperature is not supported"),
    rejection("json_schema is not supported"),
    rejection("json_object is not supported"),
    rejection("System role not supported"),
    Reply(None, finish_reason="length"),
    rejection("prompt is too long"),
    rejection("prompt is too long"),
]


async def test_attempts_of_every_kind_share_one_rate_and_one_bound(judge_server, metric):
    judge_server.script(*(r for each in EVERY_AMENDMENT for r in (Reply(status=503), each)))
    context, start = metric(retries=8, rate=50), time.monotonic()
    judge_server.respond = Reply(status=503)
    assert (await failure(context.score(turn("x" * 9000)))).code == "server_error"
    assert len(judge_server.requests) == 1 + 8 + 8
    assert judge_server.requests[-1].at - start >= 16 / 50 - 0.001
    assert (context.judge.stats.retries, context.judge.stats.calls) == (16, {"server_error": 1})


async def test_an_amended_request_gets_no_new_retries(judge_server, metric):
    judge_server.script(Reply(status=503), Reply(None, finish_reason="length"), Reply(status=503))
    assert (await failure(metric(retries=1).score(turn()))).code == "server_error"


@pytest.mark.parametrize(
    "reply",
    [
        rejection(
            "Could not finish the message because max_tokens or model output limit was reached."
        ),
        rejection(
            "Failed to generate JSON.",
            code="json_validate_failed",
            failed_generation="max completion tokens reached before generating a valid document",
        ),
        Reply(body={"choices": [{"finish_reason": "length", "index": 0}]}),
    ],
)
async def test_a_judge_that_thought_too_long_gets_a_larger_cap(judge_server, metric, reply):
    judge_server.script(reply)
    assert (await metric().score(turn())).value == 0.75
    assert [request.json["max_tokens"] for request in judge_server.requests] == [1024, 4096]


async def test_a_request_above_the_token_limit_is_halved_not_waited_for(judge_server, metric):
    too_large = rejection("Request too large for gpt-4o on tokens per min (TPM): Limit 30000", 429)
    judge_server.respond = lambda request: too_large if len(request.text) > 8000 else 1
    context = metric(concurrency=1)
    for number in [*range(10), 0]:
        assert "answer" in (await context.score(turn(str(number) * 10_000))).details["clipped"]
    assert len(judge_server.requests) == 20


@pytest.mark.parametrize(
    "ending",
    [
        {"finish_reason": "error"},
        {"finish_reason": "error", "error": {"code": 502, "message": "Upstream died."}},
        {"finish_reason": None, "error": {"message": "Upstream died."}},
    ],
)
async def test_a_model_that_fails_part_way_is_asked_again(judge_server, metric, ending):
    judge_server.script(Reply(body={"choices": [{"message": {"content": "Refunds"}, **ending}]}))
    assert (await metric().score(turn())).value == 0.75


async def test_thinking_that_shows_only_in_the_total_is_counted(judge_server, metric):
    usage = {"prompt_tokens": 9, "completion_tokens": 3, "total_tokens": 105}
    judge_server.respond = Reply(body={"choices": [{"message": {"content": FINE}}], "usage": usage})
    context = metric()
    await context.score(turn())
    assert context.judge.stats.output_tokens == 96


async def test_extra_fields_are_sent_and_never_dropped(judge_server, metric):
    judge_server.respond = rejection("Unsupported parameter: 'reasoning_effort'")
    context = metric(extra_body={"reasoning_effort": "low"})
    assert (await failure(context.score(turn()))).code == "bad_request"
    assert [request.json["reasoning_effort"] for request in judge_server.requests] == ["low"]


async def test_an_extra_object_is_merged_with_ours(judge_server, metric):
    extra = {"output_config": {"effort": "low"}}
    await metric(provider="anthropic", extra_body=extra).score(turn())
    assert judge_server.requests[0].json["output_config"].keys() == {"effort", "format"}


@pytest.mark.parametrize("extra", [{"stream": True}, {"max_tokens": 5}, {"a": float("nan")}])
def test_extra_fields_that_cannot_work_are_refused(extra):
    with pytest.raises(ValidationError, match=r"extra_body (can't|must)"):
        JudgeConfig(extra_body=extra)


def test_extra_fields_are_not_ignored_beside_a_model(judge_server):
    model = ChatModel(base_url=judge_server.url, model="m")
    with pytest.raises(ConfigError, match="on the model itself"):
        Judge(JudgeConfig(extra_body={"seed": 1}), model=model)


@pytest.mark.parametrize(
    ("host", "path", "provider"),
    [
        ("api.anthropic.com", "", "anthropic"),
        ("mine.services.ai.azure.com", "/anthropic", "anthropic"),
        ("mine.services.ai.azure.com", "/anthropic/v1/messages", "anthropic"),
        ("mine.services.ai.azure.com", "/models", "azure"),
        ("mine.openai.azure.us", "/openai/v1", "azure"),
        ("gateway.eastus.cloudapp.azure.com", "/openai/deployments/big", "azure"),
        ("vllm.eastus.cloudapp.azure.com", "/v1", "openai"),
        ("api.groq.com", "/openai/v1", "openai"),
    ],
)
def test_the_protocol_follows_from_the_address(host, path, provider):
    assert provider_at(host, path) == provider


async def test_json_mode_is_tried_before_plain_text(judge_server, metric):
    judge_server.script(rejection("This model does not support json_schema"))
    await metric().score(turn())
    assert judge_server.requests[1].json["response_format"] == {"type": "json_object"}


async def test_an_error_that_only_quotes_the_request_changes_nothing(judge_server, metric):
    context = metric()
    judge_server.respond = lambda request: rejection(f"Bad input: {request.json}")
    assert (await failure(context.score(turn()))).code == "bad_request"
    judge_server.respond = 1
    await context.score(turn())
    assert judge_server.requests[-1].json == judge_server.requests[0].json


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (Reply(None), "no_verdict"),
        (Reply(7), "invalid_score"),
        (Reply("", finish_reason="content_filter"), "refused"),
        (Reply(body={"choices": [{"message": {"content": None, "refusal": "No."}}]}), "refused"),
        (Reply(body={"choices": [{"finish_reason": "content_filter: OTHER"}]}), "refused"),
        (Reply(body={"choices": [{"finish_reason": "stop"}]}), "invalid_reply"),
        (rejection("Filtered.", code="content_filter"), "refused"),
        (rejection("Bad JSON.", failed_generation="{"), "no_verdict"),
        (rejection("No such model.", 404), "not_found"),
        (Reply(body={"error": {"code": 402, "message": "Pay up."}}), "quota_exhausted"),
        (Reply(body={"choices": []}), "invalid_reply"),
        (Reply(body={"choices": [{"message": {"content": 5}}]}), "invalid_reply"),
        (Reply(body=[]), "invalid_reply"),
    ],
)
async def test_a_useless_reply_costs_one_call_and_has_a_code(judge_server, metric, reply, code):
    judge_server.respond = reply
    context = metric()
    assert (await failure(context.score(turn()))).code == code
    assert (len(judge_server.requests), context.judge.stats.calls) == (1, {code: 1})


async def test_content_in_parts_and_broken_unicode_are_read(judge_server, metric):
    judge_server.script([{"type": "text", "text": '{"score": 1, "reason": "caf\ud83d"}'}])
    score = await metric().score(turn("naïve \udc00 日本語"))
    assert (score.value, score.reason) == (1, "caf\ufffd")
    assert "naïve \ufffd 日本語" in judge_server.requests[0].text


async def test_a_cut_off_reply_gets_one_more_try_and_is_paid_for(judge_server, metric):
    judge_server.respond = Reply(None, finish_reason="length")
    context = metric()
    assert (await failure(context.score(turn()))).code == "truncated"
    assert [request.json["max_tokens"] for request in judge_server.requests] == [1024, 4096]
    assert context.judge.stats.input_tokens + context.judge.stats.output_tokens == 200


async def test_long_text_is_cut_and_the_score_says_so(judge_server, metric):
    judge_server.script(rejection("This model's maximum context length is 4096 tokens"))
    score = await metric(max_input_chars=8000).score(turn(context="x" * 10_000))
    assert score.details == {"clipped": {"context": 10_000 - 4000 + 25}}
    assert len(judge_server.requests) == 2


async def test_throttling_is_waited_out(judge_server, metric):
    judge_server.script(Reply(status=429, headers={"Retry-After": "0.2"}), Reply(reset=True))
    context = metric()
    assert (await context.score(turn())).value == 0.75
    assert judge_server.requests[1].at - judge_server.requests[0].at >= 0.2
    assert (context.judge.stats.retries, context.judge.stats.calls) == (2, {"ok": 1})


async def test_an_exhausted_account_opens_the_breaker_at_once(judge_server, metric, clock):
    judge_server.script(rejection("no credit", 429, code="insufficient_quota"))
    context = metric(concurrency=1)
    outcomes = await codes(map(context.score, turns(3)))
    assert outcomes == ["quota_exhausted", "breaker_open", "breaker_open"]
    assert (len(judge_server.requests), context.judge.stats.breaker_open) == (1, True)
    clock.now += 31
    assert await codes([context.score(turn())]) == ["ok"]
    assert not context.judge.stats.breaker_open


async def test_a_dead_endpoint_opens_the_breaker_until_the_run_ends(judge_server, metric, clock):
    context = metric(concurrency=2)
    judge_server.stop()
    outcomes = await codes(map(context.score, turns(50)))
    assert (outcomes[0], outcomes[-1]) == ("unreachable", "breaker_open")
    await context.aclose()
    judge_server.start()
    assert await codes([context.score(turn())]) == ["ok"]


async def test_a_trickling_judge_times_out_and_frees_its_slots(judge_server, metric):
    judge_server.respond = Reply(trickle=True)
    context = metric(concurrency=2, timeout=0.1)
    assert await codes(map(context.score, turns(5))) == ["timeout"] * 5


async def test_metrics_that_share_a_judge_share_its_concurrency(judge_server, make_judge):
    judge = make_judge(concurrency=3)
    judge_server.hold()
    metrics = Context(model=judge), Relevance(model=judge)
    calls = asyncio.create_task(codes(m.score(each) for each in turns(10) for m in metrics))
    await judge_server.received(3)
    judge_server.release()
    assert await calls == ["ok"] * 20
    assert judge_server.most_in_flight == 3


async def test_a_model_given_in_python_takes_64_calls_at_once(judge_server):
    context = Context(model=ChatModel(base_url=judge_server.url, model="m"))
    judge_server.hold()
    calls = asyncio.create_task(codes(map(context.score, turns(80))))
    await judge_server.received(64)
    judge_server.release()
    assert await calls == ["ok"] * 80
    assert judge_server.most_in_flight == 64


async def test_a_spent_budget_skips_until_the_next_period(judge_server, metric, clock):
    context = metric(budget={"tokens": 250, "period": 60})
    statuses = [(await context.score(each)).status for each in turns(5)]
    assert statuses == ["ok"] * 3 + ["skipped"] * 2
    assert (await context.score(turn())).reason == "over_budget"
    assert (await context.score(turns(1)[0])).status == "ok"  # Remembered, so free.
    assert (context.judge.stats.budget_spent, context.judge.stats.calls) == (True, {"ok": 3})
    clock.now += 61
    assert not context.judge.stats.budget_spent
    assert (await context.score(turn())).status == "ok"


async def test_a_burst_spends_the_budget_and_no_more(judge_server, metric):
    context = metric(budget={"tokens": 2000})
    scores = await asyncio.gather(*map(context.score, turns(100)))
    assert [score.status for score in scores].count("ok") == len(judge_server.requests) == 20


async def test_a_rejected_call_gives_its_tokens_back(judge_server, metric):
    context = metric(budget={"tokens": 1})
    judge_server.script(rejection("No."))
    await failure(context.score(turn()))
    assert (await context.score(turn())).status == "ok"


@pytest.mark.parametrize("reply", [Reply(stall=True), Reply(status=408), Reply(status=504)])
async def test_a_call_that_times_out_counts_against_the_budget(judge_server, metric, reply):
    judge_server.respond = reply
    context = metric(budget={"tokens": 100}, timeout=0.1, retries=0)
    await failure(context.score(turn()))
    assert (await context.score(turn())).reason == "over_budget"


async def test_a_cancelled_call_is_paid_for_only_if_it_was_sent(judge_server, metric):
    judge_server.respond = Reply(stall=True)
    context = metric(rate=0.001)
    calls = [asyncio.create_task(context.score(each)) for each in turns(3)]
    await judge_server.received(1)
    for call in calls:
        call.cancel()
    await asyncio.wait(calls)
    sent = len(judge_server.requests[0].text) / 4
    assert context.judge.stats.input_tokens == pytest.approx(sent, abs=3)


async def test_retries_stop_when_the_budget_is_spent(judge_server, metric):
    judge_server.respond = Reply(status=504)
    assert (await metric(budget={"tokens": 100}).score(turn())).reason == "over_budget"
    assert len(judge_server.requests) == 1


async def test_tokens_are_estimated_when_the_server_gives_none(judge_server, metric):
    judge_server.respond = Reply(body={"choices": [{"message": {"content": FINE}}], "usage": None})
    context = metric()
    await context.score(turn())
    assert context.judge.stats.input_tokens == pytest.approx(
        len(judge_server.requests[0].text) / 4, abs=3
    )


async def test_calls_keep_to_the_token_rate(judge_server, metric):
    context, start = metric(tokens_per_minute=60_000, concurrency=1), time.monotonic()
    await codes(map(context.score, turns(3)))
    assert judge_server.requests[-1].at - start >= 0.199


async def test_identical_calls_are_joined_then_remembered(judge_server, metric):
    context = metric()
    scores = await asyncio.gather(*(context.score(turn(qa_id=str(n))) for n in range(5)))
    scores[0].details["mine"] = True
    scores.append(await context.score(turn()))
    assert [score.details for score in scores[1:]] == [{}] * 5
    assert (len(judge_server.requests), context.judge.stats.cache_hits) == (1, 5)


async def test_a_failure_is_shared_but_not_remembered(judge_server, metric):
    judge_server.script(7)
    context = metric()
    assert await codes(context.score(turn()) for _ in range(3)) == ["invalid_score"] * 3
    assert (await context.score(turn())).value == 0.75


async def test_cancelling_a_call_spares_those_that_joined_it(judge_server, metric):
    judge_server.script(Reply(stall=True))
    context = metric()
    first, second, third = (asyncio.create_task(context.score(turn())) for _ in range(3))
    await judge_server.received(1)
    first.cancel()
    second.cancel()
    await settle()
    assert (await third).value == 0.75


@pytest.mark.parametrize(("size", "calls"), [(2, 4), (0, 6)])
async def test_the_cache_keeps_what_was_used_last(judge_server, metric, size, calls):
    context = metric(cache_size=size)
    for answer in "abacab":
        await context.score(turn(answer))
    assert len(judge_server.requests) == calls


async def test_check_makes_a_real_call_each_time(judge_server, make_judge):
    judge = make_judge()
    await judge.check()
    judge_server.script(rejection("Bad key.", 401))
    assert (await failure(judge.check())).code == "unauthorized"


def test_the_config_hides_secrets():
    assert "hunter2" not in repr(JudgeConfig(api_key="hunter2", headers={"x": "hunter2"}))
    with pytest.raises(ValidationError, match="base_url") as caught:
        JudgeConfig(base_url="https://me:hunter2@model.test")
    assert "hunter2" not in str(caught.value)


def test_the_config_imports_no_http_client():
    script = "import sys, evalstream.llm.settings; print({'aiohttp', 'httpx'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
