"""Personal data and keys are planted in every field and every reply, and looked for in every
output. The config has `redact: true`."""

import json
import logging
import re
from urllib.parse import quote

import pytest

from evalstream import Batch, CallError, Dataset, Metric, RestAPIRunner, Score
from evalstream.calls.failure import excerpt
from evalstream.metrics.text.masking import mask
from tests.support.cli import evalstream, write_lines
from tests.support.made_up_results import run
from tests.support.servers import AssistantServer, Reply
from tests.support.topics import wait_until
from tests.support.workers import turn

CARD, MAIL = "4111 1111 1111 1111", "jane.roe@planted-mail.com"
# After a line break, a quotation in JSON has a letter right before the number.
PERSONAL = f"My card:\n{CARD}\nand {MAIL} too"
WORDS = "zebra crossing"
"""No detector finds these, so results may hold them. Logs may not."""
KEYS = {name: f"kq7{name}Zx81/Lm+0042aBcD9" for name in ("api", "header", "query", "path", "body")}
PATH_KEY = "kq7segmentZx81Lm0042aBcD9"

ANY_KEY = re.compile("kq7")
ANY_PERSONAL = re.compile(r"4111\D{0,3}1111|jane\.roe|planted-mail")


class Quoting(Metric):
    """A user's metric that is careless with the text."""

    async def score(self, turn):
        if turn.qa_id.endswith("0"):
            raise KeyError(turn.assistant)
        if turn.qa_id.endswith("1"):
            raise ValueError("x " * 235 + CARD + " is cut off")
        return Score.ok(1, f"It says {turn.assistant}", quoted={turn.assistant: [turn.context]})


def quoted(request):
    """All that was sent, as servers repeat it."""
    sent = {"url": request.path, "headers": dict(request.headers), "request": request.json}
    return f"{request.text[-90:]} {json.dumps(sent)}"


def secrets_first(request):
    headers = [value for name, value in request.headers.items() if "kq7" in value]
    return f"{request.path} {headers} {request.json.get('api_key')}"


def stream(text):
    return Reply(chunks=[f"event: error\ndata: {json.dumps({'error': text})}\n\n".encode()])


REPLIES = [
    lambda r: Reply(status=400, body={"error": {"message": secrets_first(r)}}),
    lambda r: Reply(status=400, body=json.dumps(secrets_first(r)).replace("/", "\\/").encode()),
    lambda r: Reply(status=400, body=json.dumps(r.json)[:900].encode()),
    lambda r: Reply(status=404, body=f"Cannot POST {quote(r.path + r.text[-90:])}".encode()),
    lambda r: Reply(status=422, body={"detail": [{"input": r.text[-90:]}]}),
    lambda r: Reply(status=400, body=("x " * 139 + CARD + " is cut off").encode()),
    lambda r: Reply(status=302, headers={"location": r.path}),
    lambda r: Reply(body={"error": {"message": secrets_first(r), "code": 400}}),
    lambda r: Reply(body=secrets_first(r).encode()),
    lambda r: Reply(body={"echo": r.text[-90:]}),
    lambda r: stream(secrets_first(r)),
    lambda r: Reply(secrets_first(r)),
    lambda r: Reply(json.dumps({"reason": quoted(r), "score": 1})),
    lambda r: Reply(reset=True),
]


def careless(request):
    if case := re.search(r"case (\d+)", request.text):
        return REPLIES[int(case[1])](request)
    return Reply(status=429, body={"error": {"message": quoted(request)}})


def message(name, question, answered):
    text = f"{PERSONAL} {WORDS}"
    fields = dict.fromkeys(("context", "reference", "system_prompt", "anything_else"), text)
    return turn(name, f"s-{name}", text * answered, **fields) | {
        "query": f"{question} {text}",
        "history": [{"role": "user", "content": text}],
        "attributes": {"tenant": MAIL, CARD: PERSONAL},
    }


def unreadable():
    text = f"{PERSONAL} {WORDS}"
    fields = ("event_time", "weight", "end_of_session", "history", "attributes", "logprobs")
    wrong = [turn("wrong") | {name: text} for name in fields]
    wrong += [
        turn("wrong") | {"query": {text: [text]}},
        {text: text},
        {"messages": [{"role": text}]},
    ]
    return [*wrong, text.encode(), json.dumps(text).encode(), f'{{"query": "{text}'.encode()]


def endpoint(server):
    return {
        "base_url": f"{server.origin}/{PATH_KEY}/v1?key={quote(KEYS['query'], safe='')}",
        "api_key": KEYS["api"],
        "headers": {"x-key": KEYS["header"]},
        "retries": 0,
    }


def assert_clean(outputs, *patterns):
    found = {
        name: text[max(0, match.start() - 150) : match.end() + 30]
        for name, text in outputs.items()
        for pattern in patterns
        if (match := re.search(pattern, text))
    }
    assert not found, json.dumps(found, indent=1)


def test_no_output_holds_what_was_planted(make_pipeline, judge, tmp_path):
    with AssistantServer(careless) as assistant:
        judge.respond = careless
        body = {"message": "{{query}}", "api_key": KEYS["body"]}
        path = f"/chat?token={quote(KEYS['path'], safe='')}"
        pipeline = make_pipeline(
            batches={"runner": "app"},
            redact=True,
            outputs={"include_context": True},
            telemetry={"labels": ["tenant"]},
            judge=endpoint(judge) | {"cache_size": 0, "extra_body": {"api_key": KEYS["body"]}},
            runners={"app": endpoint(assistant) | {"type": "rest", "body": body, "path": path}},
            metrics={"relevance": {}, "pii": {}, "quoting": {"type": f"{__name__}:Quoting"}},
        )
        worker = pipeline.start(arguments=("worker", "--log-level", "debug"))
        cases = [
            message(f"{answered}-{number}", f"case {number}", answered)
            for number in range(len(REPLIES))
            for answered in (True, False)
        ]
        pipeline.send([*cases, *unreadable()])
        pipeline.wait_for_commit()
        # Enough throttled calls to open both breakers, and then some that meet them open.
        for burst in ("first", "second"):
            pipeline.send(message(f"{burst}-{n}", "?", n % 2) for n in range(24))
            pipeline.wait_for_commit()
        assert worker.log().count("is paused after") == 2
        follower = pipeline.follow("--log-level", "debug", "--max-attempts", 2)
        wait_until(lambda: (follower.metric("follower_attempts_total") or 0) >= 3)

        config = "-c", pipeline.path
        served = {
            f"{name} {route}": process.get(route)[1]
            for name, process in (("worker", worker), ("follower", follower))
            for route in ("/metrics", "/healthz", "/readyz")
        }
        assert follower.stop() == 0
        file = write_lines(tmp_path / "cases.jsonl", [*cases, *unreadable()[:9]])
        evaluated = evalstream("evaluate", file, *config, "--runner", "app", "--out", "-")
        printed = {"evaluate": evaluated.stdout + evaluated.stderr}
        for command in (
            ("check",),
            ("replay",),
            ("replay", "--dead-letters"),
            ("tail", "--no-follow", "--since", "1h"),
            ("report", "--since", "1h", "--out", "-"),
        ):
            done = run(*command, *config)
            printed[" ".join(command)] = done.stdout + done.stderr

    logs = {"worker's log": worker.log(), "follower's log": follower.log()}
    results = "\n".join(result.model_dump_json() for result in pipeline.results())
    letters = pipeline.dead_letters()
    reasons = str([letter.headers for letter in letters])
    retries = [json.loads(record.value) for record in pipeline.retries() if record.value]
    steps = [step for retry in retries for step in retry["conversations"][0]["steps"]]
    errors = json.dumps([[step.get("runner"), step.get("scores")] for step in steps])
    assert "[CARD]" in results and "***" in results and "[CARD]" in printed["evaluate"]
    assert len(letters) >= 6 and "HTTP 400" in errors and "HTTP 429" in printed["check"]

    masked = printed | {"results": results, "retries' errors": errors, "reasons": reasons}
    assert_clean(logs | served, ANY_KEY, ANY_PERSONAL, WORDS)
    assert_clean(masked, ANY_KEY, ANY_PERSONAL)
    assert_clean({"retries": json.dumps(retries)}, ANY_KEY)


async def test_a_scripts_log_holds_no_text_and_no_address(caplog):
    caplog.set_level(logging.DEBUG)
    with AssistantServer(careless) as assistant:
        runner = RestAPIRunner(**endpoint(assistant))
        turns = [Batch(qa_id=str(n), query=f"{PERSONAL} {WORDS}") for n in range(10)]
        await runner.run_dataset(Dataset(session_id="s", assistant_id="a", conversation=turns))
        with pytest.raises(CallError) as paused:
            await runner.caller.breaker.admit()
        await runner.aclose()
    assert "rate_limited (HTTP 429)" in caplog.text
    # This error goes into the results of other users' turns.
    assert_clean({"log": caplog.text, "error": paused.value.detail}, ANY_KEY, ANY_PERSONAL, WORDS)


@pytest.mark.parametrize("value", [CARD, MAIL, "+1 (415) 867-5309", "GB29 NWBK 6016 1331 9268 19"])
def test_wherever_an_error_is_cut_no_piece_is_left_that_the_mask_would_miss(value):
    for width in range(8, 60):
        shown = mask(excerpt(f"It had {value} in it, which is not allowed here.", width))
        assert not re.search(r"\d{3}|jane", shown), shown


async def test_an_answer_keeps_the_plain_words_of_the_address_and_the_headers():
    said = "In the production-europe region, for acme-corporation."
    with AssistantServer(said) as assistant:
        url, headers = f"{assistant.url}?env=production-europe", {"x-tenant": "acme-corporation"}
        runner = RestAPIRunner(url, headers=headers)
        answered, _, _ = await runner.run_batch(Batch(qa_id="1", query="Where?"), "s")
        await runner.aclose()
    assert answered.assistant == said
