"""What each destination is sent, through `evalstream export FILE`."""

import asyncio
import hmac
from base64 import b64decode, b64encode
from contextlib import suppress
from itertools import pairwise

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse

from evalstream.calls import caller
from evalstream.config import Config
from evalstream.errors import EvalstreamError
from evalstream.export.catalog import destinations_for
from evalstream.export.courier import Courier
from evalstream.export.once import send_all
from evalstream.model.result import RunnerCall, Score
from evalstream.telemetry.exporting import ExportCounts
from tests.support.exports import Collector, Hook, Langfuse, Phoenix, traced, write_config
from tests.support.made_up_results import START, ok, result, run, write
from tests.support.servers import Reply

SECRET = "whsec_" + b64encode(bytes(range(32))).decode()
KEYS = {"public_key": "pk-lf-1", "secret_key": "sk-lf-0123456789"}
SERVERS = {"otlp": Collector, "phoenix": Phoenix, "langfuse": Langfuse, "webhook": Hook}
TIMEOUT = Score(status="error", reason="timeout", version="v1")
SKIP = Score(status="skipped", reason="no_context", version="v1")
SPAN, TRACE = f"{1:016x}", f"{1:032x}"


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(caller, "FIRST_BACKOFF", 0.001)


def entry_for(server):
    kind = next(kind for kind, made in SERVERS.items() if isinstance(server, made))
    address = {"url" if kind == "webhook" else "endpoint": server.url}
    return {"type": kind} | address | (KEYS if kind == "langfuse" else {})


def sent_to(server, results, **settings):
    """Without the command, whose store takes a while to open."""
    destinations = destinations_for(Config(exports={"to": entry_for(server) | settings}))
    (outcome,) = asyncio.run(send_all(results, destinations, lambda *refusal: None))
    return outcome


@pytest.fixture
def export(tmp_path):
    def send(server, results, **settings):
        config = write_config(tmp_path, {"to": entry_for(server) | settings})
        return run("export", write(tmp_path, results), "-c", config)

    return send


def test_otlp_events_are_tied_to_the_span_and_only_measurements_have_a_value(export):
    scores = {"tone": ok(0.0, "Rude."), "judge": TIMEOUT, "context": SKIP}
    with Collector() as collector:
        results = [traced(1, scores=scores), result(scores={"tone": ok(1.0)}, trace_id="mine")]
        assert export(collector, results, include=["reasons"]).exit_code == 0
    (log, tone), (_, judge), (untraced, other) = collector.events
    assert collector.requests[0].path == "/v1/logs"
    assert log.event_name == "gen_ai.evaluation.result"
    assert (log.trace_id.hex(), log.span_id.hex()) == (TRACE, SPAN)
    assert log.time_unix_nano == int(START.timestamp()) * 10**9
    assert {key: value for key, value in tone.items() if key.startswith("gen_ai")} == {
        "gen_ai.evaluation.name": "tone",
        "gen_ai.evaluation.score.value": 0.0,
        "gen_ai.evaluation.score.label": "fail",
        "gen_ai.evaluation.explanation": "Rude.",
    }
    assert judge["error.type"] == "timeout"
    assert [key for key in judge if key.startswith("gen_ai")] == ["gen_ai.evaluation.name"]
    assert (untraced.trace_id, other["gen_ai.response.id"]) == (b"", "q")


def test_where_never_chooses_a_score_that_was_replaced(tmp_path):
    records = [
        traced(1, scores={"tone": ok(value)}, scored=n) for n, value in enumerate((0.1, 0.9))
    ]
    with Hook() as hook:
        config = write_config(tmp_path, {"to": entry_for(hook)})
        where = "--where=scores.tone.passed=false"
        assert run("export", write(tmp_path, records), where, "-c", config).exit_code == 0
    assert hook.results == []


@pytest.mark.parametrize("in_json", [False, True])
def test_a_partial_success_is_reported_and_not_sent_again(export, in_json):
    partly = {"rejected_log_records": 1, "error_message": "too old"}
    reply = ExportLogsServiceResponse(partial_success=partly).SerializeToString()
    with Collector(Reply(body={"partialSuccess": partly} if in_json else reply)) as collector:
        done = export(collector, [traced(1), traced(2)])
    assert (done.exit_code, len(collector.requests)) == (1, 1)
    assert (
        "(partly_rejected): 1 of the 2 events in its request were rejected: too old" in done.output
    )


def test_phoenix_gets_annotations_on_spans_traces_and_sessions(export):
    results = [
        traced(1, scores={"relevance": ok(0.25), "judge": TIMEOUT, "context": SKIP}),
        traced(1, who="new", shadow_of="support", scores={"relevance": ok(1.0)}),
        traced(2, span_id=None),
        traced(3),
        result("s", None, kind="session", scores={"tone": ok(0.5)}),
        result(scores={"tone": ok(0.5)}),
    ]
    with Phoenix() as phoenix:
        phoenix.known = {SPAN, f"{2:032x}", "s"}
        done = export(phoenix, results, api_key="phoenix-key", sessions=True)
    assert phoenix.scores == {
        (SPAN, "relevance"): 0.25,
        (SPAN, "relevance.shadow.new"): 1.0,
        (f"{2:032x}", "tone"): 0.75,
        ("s", "tone.session"): 0.5,
    }
    assert phoenix.requests[0].headers["authorization"] == "Bearer phoenix-key"
    assert "to: 4 sent, 1 refused, 1 left out as no_trace." in done.output
    assert f"refused {results[3].id} (no_span): Phoenix has no span {3:016x}." in done.output


def test_langfuse_gets_scores_and_a_bad_one_costs_only_its_own_result(export):
    results = [traced(number) for number in range(1, 6)]
    results[3].scores = {"unwelcome": ok(1.0)}
    with Langfuse() as langfuse:
        done = export(langfuse, results, environment="production")
    first, *others = langfuse.scores.values()
    assert len(others) == 3
    assert {key: first[key] for key in first.keys() - {"id", "metadata"}} == {
        "name": "tone",
        "traceId": TRACE,
        "observationId": SPAN,
        "value": 0.75,
        "dataType": "NUMERIC",
        "environment": "production",
        "timestamp": "2027-01-04T10:00:00Z",
    }
    login = langfuse.requests[0].headers["authorization"].removeprefix("Basic ")
    assert b64decode(login) == b"pk-lf-1:sk-lf-0123456789"
    assert "4 sent, 1 refused" in done.output and "Invalid name" in done.output


@pytest.mark.parametrize("made", [Phoenix, Langfuse])
def test_a_repeat_updates_a_score_and_an_error_never_replaces_it(made):
    with made() as server:
        server.known = {SPAN}
        for day, score in enumerate([ok(0.25), ok(0.75), TIMEOUT]):
            sent_to(server, [traced(1, scores={"tone": score}, scored=day * 86_400)])
    (kept,) = server.scores.values()
    assert (kept if made is Phoenix else kept["value"]) == 0.75


def test_webhooks_are_signed_and_their_ids_tell_a_repeat_from_a_finished_retry(export):
    with Hook() as hook:
        for at, score in enumerate([TIMEOUT, TIMEOUT, ok(0.5)]):
            export(hook, [traced(1, scores={"tone": score}, scored=at)], secret=SECRET)
    for request in hook.requests:
        signed = f"{request.headers['webhook-id']}.{request.headers['webhook-timestamp']}."
        digest = hmac.digest(bytes(range(32)), signed.encode() + request.body, "sha256")
        assert request.headers["webhook-signature"] == f"v1,{b64encode(digest).decode()}"
    first, repeat, finished = (request.headers["webhook-id"] for request in hook.requests)
    assert first == repeat != finished
    assert [each["scores"]["tone"]["value"] for each in hook.results] == [None, None, 0.5]


def test_a_webhook_keeps_to_its_rate_and_gets_only_what_was_chosen(export, monkeypatch):
    places = []
    reserve = caller.Pace.reserve

    def note_place(pace, cost):
        wait = reserve(pace, cost)
        places.append(pace._free_at)
        return wait

    monkeypatch.setattr(caller.Pace, "reserve", note_place)
    results = [traced(n, scores={"tone": ok(n % 2 * 1.0), "pii": ok(1.0)}) for n in range(1, 9)]
    with Hook() as hook:
        export(hook, results, rate=20, where=["scores.tone.passed=false"], metrics=["pii"])
    assert [(each["qa_id"], list(each["scores"])) for each in hook.results] == [
        (f"q{number}", ["pii"]) for number in (2, 4, 6, 8)
    ]
    assert len(places) == 4 and all(b - a > 0.0499 for a, b in pairwise(places))


@pytest.mark.parametrize("kind", SERVERS)
def test_users_words_leave_only_when_they_are_asked_for(kind):
    score = ok(0.1, "<reasons>").model_copy(update={"details": {"quote": "<details>"}})
    wordy = traced(
        1,
        **dict.fromkeys(("query", "assistant", "context", "reference"), "<text>"),
        attributes={"subject": "<attributes>", "huge": 2**70},
        runner=RunnerCall(name="r", success=True, execution_time_ms=1, detail="<details>"),
        scores={"tone": score, "own": Score.error("It said <reasons>", detail="<details>")},
    )
    parts = ["text", "reasons", "details", "attributes"]
    with SERVERS[kind]() as server:
        server.known = {SPAN}
        for include in [[], *([part] for part in parts)]:
            assert sent_to(server, [wordy], include=include).counts.sent == 1
            sent = server.requests[-1].body
            assert [part for part in parts if f"<{part}>".encode() in sent] == include


@pytest.mark.parametrize("status", [400, 413, 422])
def test_one_bad_result_does_not_condemn_its_batch(export, status):
    taken = []

    def respond(request):
        ids = [each["qa_id"] for each in request.json["data"]["results"]]
        if "q7" in ids:
            return Reply(status=status, body={"message": "Not that one"})
        return taken.extend(ids)

    with Hook(respond) as hook:
        done = export(hook, map(traced, range(1, 21)), batch=20, rate=1000)
    assert taken == [f"q{number}" for number in range(1, 21) if number != 7]
    assert "19 sent, 1 refused." in done.output and "Not that one" in done.output


@pytest.mark.parametrize(
    ("kind", "reply"),
    [
        *(("webhook", Reply(status=status)) for status in (302, 400, 401, 403, 404, 429, 500)),
        ("phoenix", Reply(status=404, body={"detail": "Not Found"})),
        ("langfuse", Reply(status=400)),
        *((kind, Reply(body=b"<!doctype html><p>Hi")) for kind in ("otlp", "phoenix", "langfuse")),
    ],
)
def test_a_wrong_key_or_address_refuses_no_result(kind, reply):
    with SERVERS[kind]() as server:
        server.respond = reply
        outcome = sent_to(server, map(traced, range(1, 9)), rate=1000)
    assert outcome.failure and outcome.counts.sent == outcome.counts.refused.total() == 0


def test_a_passing_failure_is_tried_again_and_a_dead_destination_stops_no_other(tmp_path):
    with Hook() as good, Hook(Reply(status=401, body={"message": "token-abcdef is bad"})) as bad:
        good.script(Reply(status=503), Reply(reset=True))
        exports = {
            "bad": {"type": "webhook", "url": bad.url, "headers": {"x-key": "token-abcdef"}},
            "good": {"type": "webhook", "url": good.url, "rate": 1000},
        }
        done = run("export", write(tmp_path, [traced(1)]), "-c", write_config(tmp_path, exports))
    assert "good: 1 sent, 0 refused." in done.output
    assert len({request.headers["webhook-id"] for request in good.requests}) == 1
    assert "bad: 0 sent, 0 refused. The rest were not sent: HTTP 401: *** is bad" in done.output
    assert done.exit_code == 1


def test_check_tries_each_destination_and_sends_no_score(tmp_path, embedded_broker):
    with Collector() as otlp, Phoenix() as phoenix, Langfuse() as langfuse, Hook() as hook:
        langfuse.script(Reply(status=401))
        exports = {
            "a": {"type": "otlp", "endpoint": f"{otlp.url}/v1/logs"},
            "b": {"type": "phoenix", "endpoint": phoenix.url},
            "c": {"type": "langfuse", "endpoint": langfuse.url, **KEYS},
            "d": {"type": "webhook", "url": hook.url, "where": "scores.refusl.passed=false"},
            "e": {"type": "topic", "topic": "failed"},
        }
        kafka = {"bootstrap_servers": embedded_broker.bootstrap_servers}
        done = run("check", "-c", write_config(tmp_path, exports, kafka=kafka, http={"port": 0}))
    said = [line.split(":")[0].split()[::2] for line in done.output.split("\n") if "Export" in line]
    assert sorted(map(" ".join, said)) == [
        "FAIL c",
        "ok a",
        "ok b",
        "ok d",
        "ok e",
        *["warn d"] * 2,
    ]
    assert "Did you mean 'refusal'?" in done.output
    assert otlp.requests[0].path == "/v1/logs"
    assert not (otlp.events or phoenix.annotations or langfuse.scores or hook.results)


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"type": "otlp"}, "type otlp needs endpoint"),
        ({"type": "topic", "topic": "t", "rate": 1}, "type topic takes no rate"),
        ({"type": "topic", "topic": "evalstream.results"}, "is an input or an output"),
        ({"type": "topic", "topic": "t", "where": ["failed"]}, "is not a condition"),
        ({"type": "topic", "topc": "t"}, "Did you mean 'topic'?"),
        ({"type": "webhook", "url": "http://me:hunter2@127.0.0.1/"}, "no username or password"),
        ({"type": "webhook", "url": "http://127.0.0.1/", "secret": "hunter2"}, "must be whsec_"),
        ({"type": "webhook", "url": "http://127.0.0.1/", "secret": ""}, "must be whsec_"),
    ],
)
def test_a_wrong_export_is_named(tmp_path, entry, said):
    done = run("export", write(tmp_path, []), "-c", write_config(tmp_path, {"to": entry}))
    assert done.exit_code == 2
    assert said in done.output and "exports.to" in done.output
    assert "hunter2" not in done.output


def failing_on(*bad, status=500):
    """What a webhook has taken, and its handler. It takes an empty list even if all are bad."""
    taken = []

    def take(request):
        ids = [each["qa_id"] for each in request.json["data"]["results"]]
        is_bad = any(f"q{number}" in ids for number in bad)
        return Reply(status=status, body=b"Oops") if is_bad else taken.extend(ids)

    return taken, take


@pytest.mark.parametrize(
    ("count", "batch", "bad", "status"),
    [(9, 1, [1], 500), (9, 1, [3, 4], 502), (40, 20, [7, 8], 500), (503, 500, [2, 500], 500)],
)
def test_a_result_that_the_server_always_fails_on_is_refused(count, batch, bad, status):
    taken, take = failing_on(*bad, status=status)
    with Hook(take) as hook:
        outcome = sent_to(hook, map(traced, range(1, count + 1)), batch=batch, rate=1000)
    assert (outcome.failure, outcome.counts.refused["rejected"]) == (None, len(bad))
    assert sorted(taken) == sorted(f"q{n}" for n in range(1, count + 1) if n not in bad)


@pytest.mark.parametrize(("bad", "status"), [(range(1, 9), 500), ([8], 500), ([1], 503)])
def test_no_result_is_refused_unless_others_show_that_the_server_works(bad, status):
    with Hook(failing_on(*bad, status=status)[1]) as hook:
        outcome = sent_to(hook, map(traced, range(1, 9)), batch=4, rate=1000)
    assert outcome.failure and outcome.counts.refused.total() == 0


def test_a_later_record_of_a_failing_result_does_not_overtake_it():
    with Hook(failing_on(1)[1]) as hook:
        later = traced(1, scores={"tone": ok(0.25)})
        sent_to(hook, [traced(1), traced(2), traced(3), later], rate=1000)
    values = [each["scores"]["tone"]["value"] for each in hook.results if each["qa_id"] == "q1"]
    assert values == sorted(values, reverse=True) and {*values} == {0.75, 0.25}


def test_phoenix_is_told_which_scores_a_judge_gave():
    metrics = {
        "relevance": {},
        "own": {"type": "evalstream:Relevance"},
        "absent": {"type": "not_installed:Metric", "judge": "other"},
        "pii": {},
        "absent_local": {"type": "not_installed:Metric"},
    }
    judges = {"other": {"base_url": "http://localhost:9/v1", "model": "m"}}
    with Phoenix() as phoenix:
        phoenix.known = {SPAN}
        config = Config(exports={"to": entry_for(phoenix)}, metrics=metrics, judges=judges)
        results = [traced(1, scores=dict.fromkeys(metrics, ok(1.0)))]
        asyncio.run(send_all(results, destinations_for(config), lambda *refusal: None))
    kinds = [each["annotator_kind"] for each in phoenix.annotations.values()]
    assert kinds == ["LLM", "LLM", "LLM", "CODE", "CODE"]


async def send_until_idle(courier, tries):
    """The packets that are settled within so many tries, whatever fails."""
    settled = []
    for _ in range(tries):
        with suppress(EvalstreamError):
            settled += (courier.is_busy and await courier.send_next()) or ()
    return settled


async def test_a_witness_that_cannot_be_sent_does_not_keep_earlier_results_waiting():
    taken, take = failing_on(5, status=503)
    replies = [Reply(status=500, body=b"Oops")] * 3
    with Hook(lambda request: replies.pop() if replies else take(request)) as hook:
        entry = entry_for(hook) | {"batch": 1, "rate": 1000}
        (destination,) = destinations_for(Config(exports={"to": entry}))
        courier = Courier(destination, ExportCounts(), 0)
        courier.take([courier.pack(traced(number), None) for number in range(1, 6)])
        await send_until_idle(courier, 6)
        await destination.aclose()
    assert taken == ["q1", "q2", "q3", "q4"]


async def test_a_result_with_no_scores_left_is_no_witness():
    def take(request):
        if request.json["data"]:
            return Reply(status=500, body=b"Down")
        return Reply(status=200, body=b'{"data": []}')

    with Hook(take) as hook:
        entry = {"type": "phoenix", "endpoint": hook.url, "batch": 1, "rate": 1000}
        (destination,) = destinations_for(Config(exports={"to": entry}))
        courier = Courier(destination, ExportCounts(), 0)
        packets = [courier.pack(traced(number), None) for number in (1, 2, 3)]
        for overtaken in packets[1:]:
            overtaken.result.scores.clear()
        courier.take(packets)
        settled = await send_until_idle(courier, 5)
        await destination.aclose()
    assert not [packet for packet in settled if packet.refusal]
