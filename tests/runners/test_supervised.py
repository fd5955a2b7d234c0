import asyncio
import math
import sys
from functools import partial

import pytest

from evalstream.assembly import assemble
from evalstream.config import Config
from evalstream.errors import CallError, ConfigError
from evalstream.model.conversation import Batch
from evalstream.runners.base import BaseRunner
from evalstream.runners.rest import RestAPIRunner
from evalstream.runners.supervised import SupervisedRunner
from tests.support.calls import batch, settle
from tests.support.servers import Reply


class Scripted(BaseRunner):
    def __init__(self, behave):
        self.behave = behave

    async def run_batch(self, batch, session_id, **kwargs):
        return self.behave(batch)


def supervised(runner, **limits):
    return SupervisedRunner(runner, name="bot", **limits)


def ask(runner, asked=None, history=None):
    known = {"context": "C", "system_prompt": "P", "history": history, "attributes": {"a": 1}}
    return runner.answer(asked or batch(), "s1", **known)


def saying(turn, text, **more):
    return turn.model_copy(update={"assistant": text, **more})


def throw(error):
    raise error


@pytest.mark.parametrize(
    ("behave", "code", "detail"),
    [
        (lambda b: 1 / 0, "runner_failed", "ZeroDivisionError: division by zero"),
        (lambda b: sys.exit(3), "runner_failed", "SystemExit"),
        (lambda b: throw(asyncio.CancelledError()), "runner_failed", "cancelled"),
        (lambda b: throw(CallError("no_tenant", "Who?\n\ud83d")), "no_tenant", "Who? \ufffd"),
        (lambda b: (saying(b, "Error: down"), False, 5), "runner_failed", "Error: down"),
        (lambda b: (b, False, 5), "runner_failed", "reported a failure"),
        (lambda b: None, "invalid_reply", "NoneType"),
        (lambda b: "abc", "invalid_reply", "a str"),
        (lambda b: ("Hi.", True, 5), "invalid_reply", "in place of the Batch"),
        (lambda b: (b, "yes", 5), "invalid_reply", "True or False"),
        (lambda b: (b, True, math.nan), "invalid_reply", "nan as its time"),
        (lambda b: (b, True, -1), "invalid_reply", "-1 as its time"),
        (lambda b: (saying(b, None), True, 5), "invalid_reply", "bad assistant"),
        (lambda b: (saying(b, "Hi.", context=[object()]), True, 5), "invalid_reply", "bad context"),
        (lambda b: (saying(b, "x" * 1_000_001), True, 5), "reply_too_large", "max_reply_bytes"),
    ],
)
async def test_a_bad_runner_fails_its_turn_with_a_reason(behave, code, detail):
    asked = batch()
    answered, call = await ask(supervised(Scripted(behave)), asked)
    assert answered is asked
    assert (call.name, call.success, call.error) == ("bot", False, code)
    assert detail in call.detail
    assert 0 <= call.execution_time_ms < math.inf


async def test_a_runner_cannot_spoil_what_others_read():
    class Careless(BaseRunner):
        async def run_batch(self, batch, session_id, history, **kwargs):
            batch.assistant = "Error!"
            batch.attributes["seen"] = True
            history.append({"role": "user", "content": batch.query})
            raise RuntimeError

    history = []
    answered, _ = await ask(supervised(Careless()), history=history)
    assert (answered, history) == (batch(), [])


async def test_a_new_batch_keeps_what_the_runner_did_not_set():
    fresh = Batch(qa_id="other", query="Hello?", assistant="Hi.", context=["Found."])
    asked = batch(ground_truth_assistant="Hello.", attributes={"a": 1}, team="x")
    answered, call = await ask(supervised(Scripted(lambda b: (fresh, True, 12.5))), asked)
    assert dict(answered) == dict(saying(asked, "Hi.", context=["Found."]))
    assert (call.success, call.execution_time_ms, call.error) == (True, 12.5, None)


async def test_a_runner_that_ignores_cancellation_is_left_behind():
    over = asyncio.Event()

    async def stubborn(query):
        try:
            await over.wait()
        except asyncio.CancelledError:
            await over.wait()

    _, call = await ask(supervised(stubborn, timeout=0.02))
    assert call.error == "timeout"
    over.set()
    await settle()


async def test_cancelling_the_turn_cancels_the_runner():
    async def hang(query):
        await asyncio.Event().wait()

    call = asyncio.create_task(ask(supervised(hang)))
    await settle()
    call.cancel()
    await settle()
    assert call.cancelled()
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_a_hanging_runner_soon_fails_fast(clock):
    async def hang(query):
        await asyncio.Event().wait()

    runner = supervised(hang, timeout=0.01, concurrency=4)
    calls = [call for _, call in await asyncio.gather(*(ask(runner) for _ in range(200)))]
    assert [call.error for call in calls].count("timeout") <= 12
    assert (calls[-1].error, calls[-1].execution_time_ms) == ("breaker_open", 0)


@pytest.mark.parametrize(("idempotent", "attempts"), [(False, 1), (True, 3)])
async def test_an_exception_is_retried_only_if_that_is_safe(idempotent, attempts):
    made = []
    await ask(supervised(Scripted(lambda b: made.append(b) or 1 / 0), idempotent=idempotent))
    assert len(made) == attempts


async def test_a_function_gets_what_it_names():
    async def plain(question):
        return question

    async def picky(prefix, query, *, session_id, context):
        return f"{prefix} {session_id} {context}"

    async def greedy(batch, **known):
        return f"{batch.qa_id} {len(known)}"

    async def like_run_batch(batch, session_id, **kwargs):
        return saying(batch, session_id), True, 1.0

    functions = [plain, partial(picky, ">"), greedy, like_run_batch]
    answers = [(await ask(supervised(function)))[0].assistant for function in functions]
    assert answers == ["Hello?", "> s1 C", "q1 5", "s1"]


async def test_a_function_must_return_text():
    async def forgetful(query):
        pass

    assert (await ask(supervised(forgetful)))[1].error == "invalid_reply"


def test_what_cannot_be_a_runner_is_refused_at_once():
    class Blocking(BaseRunner):
        def run_batch(self, batch, session_id, **kwargs): ...

    async def needy(query, database): ...

    for runner in (Scripted, BaseRunner(), Blocking(), len, needy, "rest"):
        with pytest.raises(ConfigError):
            supervised(runner)


class Shouting(RestAPIRunner):
    async def run_batch(self, batch, session_id, **kwargs):
        return await super().run_batch(batch.model_copy(update={"query": "HI"}), session_id)


@pytest.mark.parametrize(("kind", "message"), [(RestAPIRunner, "Hello?"), (Shouting, "HI")])
async def test_a_built_ins_codes_and_times_come_through(assistant_server, kind, message):
    assistant_server.script(Reply(chunks=[b"data: a\n\n"]))
    assistant_server.respond = Reply(status=500)
    runner = supervised(kind(assistant_server.url, retries=1, idempotent=True))
    assert (await ask(runner))[1].first_token_ms > 0
    answered, call = await ask(runner)
    assert (answered, call.error) == (batch(), "server_error")
    assert [request.text for request in assistant_server.requests] == [message] * 3


@pytest.mark.parametrize("kind", [RestAPIRunner, Shouting])
async def test_a_built_in_keeps_its_own_concurrency(assistant_server, kind):
    assistant_server.hold()
    runner = supervised(kind(assistant_server.url, concurrency=80))
    calls = asyncio.gather(*(ask(runner) for _ in range(90)))
    await assistant_server.received(80)
    assistant_server.release()
    assert all(call.success for _, call in await calls)
    assert assistant_server.most_in_flight == 80


class Hasty(RestAPIRunner):
    def __init__(self, base_url):
        super().__init__(base_url, timeout=0.001)


class HastyAndShouting(Hasty, Shouting):
    pass


@pytest.mark.parametrize("kind", [Hasty, HastyAndShouting])
async def test_a_configs_limits_reach_a_subclass_that_takes_none(
    assistant_server, kind, monkeypatch
):
    monkeypatch.setattr("tests.support.library.Mine", kind, raising=False)
    assistant_server.respond = Reply(status=500, delay=0.02)
    entry = {"type": "tests.support.library:Mine", "base_url": assistant_server.url}
    config = Config(runners={"mine": entry | {"timeout": 60, "idempotent": True}})
    assert (await ask(assemble(config).runners["mine"]))[1].error == "server_error"
    assert len(assistant_server.requests) == 3


def test_a_users_runner_is_left_as_it_was():
    runner = RestAPIRunner("http://127.0.0.1:1")
    before = vars(runner).copy(), runner.caller.breaker.subject
    supervised(runner)
    assert (vars(runner), runner.caller.breaker.subject) == before


async def test_time_in_the_queue_is_not_latency(monkeypatch):
    now = [1.0]
    for module in ("base", "supervised", "built_in"):
        monkeypatch.setattr(f"evalstream.runners.{module}.perf_counter", lambda: now[0])

    async def takes_a_second(query):
        await settle()
        now[0] += 1
        raise RuntimeError

    runner = supervised(takes_a_second, concurrency=1)
    calls = await asyncio.gather(*(ask(runner) for _ in range(3)))
    assert [call.execution_time_ms for _, call in calls] == [1000] * 3


async def test_a_subclass_may_skip_its_parents_constructor():
    class Own(RestAPIRunner):
        def __init__(self):
            pass

        async def run_batch(self, batch, session_id, **kwargs):
            return saying(batch, "Hi."), True, 1

    runner = supervised(Own())
    assert (await ask(runner))[0].assistant == "Hi."
    await runner.aclose()
