"""What goes into the page. test_browser.py looks at what is made of it."""

import gzip
from datetime import UTC, datetime

import pytest

from evalstream.model.result import FileSource, RecordSource, RunnerCall, Score, encode
from tests.support.made_up_results import data_in, ok, report, result, run, write
from tests.support.topics import create_topic, produce


def cells(data, metric, breakdown):
    [found] = [one for one in data["metrics"] if one["metric"] == metric]
    number = [one["name"] for one in data["breakdowns"]].index(breakdown)
    names = data["breakdowns"][number]["groups"]
    return {names[cell["group"]]: cell for cell in found["cells"] if cell["breakdown"] == number}


def conversations(data):
    turns = data["worst"]["turns"]
    return [[turns[n]["answer"] for n in one["conversation"]] for one in data["worst"]["answers"]]


def test_skips_errors_repeats_and_shadows_stay_out_of_productions_figures(tmp_path):
    error = Score(status="error", reason="timeout", version="v1", details={"detail": "Too slow."})
    results = [
        result(1, scores={"m": ok(1)}),
        result(2, scores={"m": error}),
        result(2, scores={"m": ok(0.2)}),
        result(3, scores={"m": error}),
        result(4, scores={"m": Score(status="skipped", reason="no_context", version="v1")}),
        result(1, who="next", shadow_of="support", scores={"m": ok(0)}),
        result(1, None, kind="session", scores={"m": ok(1)}),
    ]
    data = data_in(report(tmp_path, results))
    cell = cells(data, "m", "production")["production"]
    assert (cell["measured"], cell["failed"], cell["mean"]) == (2, 1, 0.6)
    assert cell["bins"] == [0, 0, 1, 0, 0, 0, 0, 0, 0, 1]
    assert cells(data, "m", "assistant")["next (shadow of support)"]["failed"] == 1
    assert data["metrics"][0]["coverage"][0]["unmeasured"] == [
        {"status": "error", "reason": "timeout", "count": 1, "example": "Too slow."},
        {"status": "skipped", "reason": "no_context", "count": 1, "example": None},
    ]
    expected = {"results": 6, "turns": 4, "sessions": 4, "failedTurns": 1, "shadowTurns": 1}
    assert (data["counts"], data["records"]) == (expected, 7)


def test_two_versions_of_a_metric_are_not_mixed(tmp_path):
    results = [result(scores={"m": ok(1)}), result(scores={"m": ok(0, version="v2")})]
    metrics = data_in(report(tmp_path, results))["metrics"]
    assert {one["version"]: one["cells"][0]["mean"] for one in metrics} == {"v1": 1, "v2": 0}


def test_attributes_that_divide_the_results_are_broken_down_and_the_groups_add_up(tmp_path):
    results = [
        result(n, scores={"m": ok(1)}, attributes={"tenant": n % 15, "user": n, "env": "prod"})
        for n in range(300)
    ] + [result("bare", scores={"m": ok(1)})]
    data = data_in(report(tmp_path, results))
    assert [one["name"] for one in data["breakdowns"][2:]] == ["tenant"]
    measured = {name: cell["measured"] for name, cell in cells(data, "m", "tenant").items()}
    assert (measured["(others)"], measured["(not set)"], sum(measured.values())) == (100, 1, 301)
    assert cells(data_in(report(tmp_path, results, "--by", "env")), "m", "env")["prod"]


def test_a_wrong_clock_does_not_flatten_the_chart(tmp_path):
    results = [result(n, at=n * 10, scores={"m": ok(1)}) for n in range(300)]
    results.append(result("old", event_time=datetime(1970, 1, 1, tzinfo=UTC), scores={"m": ok(1)}))
    data = data_in(report(tmp_path, results))
    cell = cells(data, "m", "production")["production"]
    assert (data["timeline"]["step"], data["counts"]["outside"]) == (60, 1)
    assert (sum(cell["counts"]), cell["measured"]) == (300, 301)


def test_the_worst_come_first_in_each_metrics_own_direction(tmp_path):
    results = [
        result(f"{metric} {value}", scores={metric: ok(value, lower_is_better=metric == "low")})
        for metric in ("high", "low")
        for value in (0.4, 0.1, 0.6, 0.9)
    ]
    shown = conversations(data_in(report(tmp_path, results)))
    assert [" ".join(answer.split()[1:3]) for [answer] in shown] == [
        "high 0.1",
        "low 0.9",
        "high 0.4",
        "low 0.6",
    ]


def test_a_conversation_is_in_the_order_it_was_held_not_scored_or_named(tmp_path):
    results = [
        result(
            qa=qa,
            assistant=qa,
            scored=10 - line,
            event_time=None,
            source=FileSource(file="f", line=line),
            scores={"m": ok(qa != "a")},
        )
        for line, qa in [(3, "m"), (1, "z"), (2, "a"), (1, "z")]
    ]
    assert conversations(data_in(report(tmp_path, results))) == [["z", "a", "m"]]


def test_a_shadows_answer_is_shown_in_productions_conversation_beside_its_answer(tmp_path):
    results = [
        result(qa="1", at=1, assistant="first"),
        result(qa="2", at=2, assistant="second"),
        result(qa="2", at=2, assistant="bad", who="b", shadow_of="support", scores={"m": ok(0)}),
    ]
    data = data_in(report(tmp_path, results))
    assert conversations(data) == [["first", "bad"]]
    [rival] = data["worst"]["answers"][0]["rivals"]
    assert data["worst"]["turns"][rival]["answer"] == "second"


def test_only_live_results_have_a_delay(tmp_path):
    source = RecordSource(topic="t", partition=0, offset=0)
    failure = RunnerCall(name="r", success=False, execution_time_ms=9, error="timeout")
    results = [result(1, scored=2, source=source), result(2, scored=9999, runner=failure)]
    data = data_in(report(tmp_path, results))
    assert data["delay"]["percentiles"] == pytest.approx([2000] * 4, rel=0.011)
    assert data["runners"][0]["errors"] == [["timeout", 1]]


def test_the_page_stays_under_10_mb_however_varied_and_long_the_results(tmp_path):
    long = "<" * 5000
    results = [
        result(
            n,
            who=f"{n % 23}{long}",
            at=n,
            query=long,
            assistant=long,
            attributes={f"{a}{long[:99]}": f"{n % 13}{long[:300]}" for a in range(7)},
            scores={f"{m}{long[:99]}": ok(0.123, long[:300]) for m in range(42)},
        )
        for n in range(120)
    ]
    page = report(tmp_path, results)
    assert 8e6 < page.stat().st_size < 10e6
    data = data_in(page)
    assert 0 < len(data["worst"]["answers"]) < data["worst"]["failing"] == 120
    assert data["counts"]["leftOut"] == 2


def test_results_are_chosen_by_time_and_condition(tmp_path):
    results = [result(n, at=n * 60, attributes={"odd": n % 2}) for n in range(10)]
    options = ["--since", "2027-01-04T10:03Z", "--until", "2027-01-04T10:07Z"]
    data = data_in(report(tmp_path, results, *options, "--where", "attributes.odd=1"))
    assert data["records"] == 2
    assert "attributes.odd=1" in data["source"]


def test_it_reads_folders_gzip_and_standard_input_and_writes_to_standard_output(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.gz").write_bytes(gzip.compress(encode(result(1))))
    write(tmp_path / "in", [result(2)])
    done = run("report", tmp_path / "in", "-", "--out", "-", input=b"\n" + encode(result(3)))
    assert done.exit_code == 0
    assert '"records":3' in done.stdout


def test_it_reads_the_results_topic(tmp_path, embedded_broker):
    servers, topic = embedded_broker.bootstrap_servers, create_topic(embedded_broker)
    produce(embedded_broker, topic, [encode(result(n % 3)) for n in range(4)])
    config, page = tmp_path / "evalstream.yaml", tmp_path / "page.html"
    config.write_text(f"kafka: {{bootstrap_servers: '{servers}'}}\noutputs: {{results: {topic}}}")
    assert run("report", "-c", config, "--out", page).exit_code == 0
    data = data_in(page)
    assert (data["source"], data["records"], data["counts"]["turns"]) == (topic, 4, 3)


@pytest.mark.parametrize(
    ("line", "why"),
    [
        (b'{"id": "1", "kind"', "Invalid JSON"),
        (b"\xff\x1b[2J", "Invalid JSON"),
        (b'{"query": "Hi?", "response": "Hi."}', "id: Field required"),
        (encode(result()).replace(b'"schema_version":1', b'"schema_version":2'), "schema_version"),
        (encode(result(scores={"m": ok(7)})), "no value from 0 to 1"),
        (encode(result(scores={"m": ok(0.75)})).replace(b"0.75", b"NaN"), "no value from 0 to 1"),
        (encode(result()).replace(b'01Z"', b'01"'), "has no zone"),
    ],
)
def test_a_bad_line_is_named_and_the_rest_still_make_a_page(tmp_path, line, why):
    path, page = tmp_path / "results.jsonl", tmp_path / "page.html"
    path.write_bytes(b"\n".join([encode(result(1)), line, encode(result(2))]))
    done = run("report", path, "--out", page)
    assert done.exit_code == 1
    assert f"Skipped {path}:2: " in done.stderr and why in done.stderr
    assert (data_in(page)["records"], data_in(page)["unreadable"]) == (2, 1)


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["results.jsonl", "--out", "results.jsonl"], 2, "one of the files to read"),
        (["results.jsonl", "--out", "no/page.html"], 2, "Can't write to no/page.html"),
        (["missing.jsonl"], 2, "does not exist"),
        (["results.jsonl", "--by", "tenat"], 2, "Did you mean 'tenant'?"),
        (["results.jsonl", "--since", "1h", "--until", "2h"], 2, "must be earlier"),
        (["results.jsonl", "--where", "kind=session"], 1, "no results in results.jsonl where"),
        (["cut.gz"], 1, "cut.gz is damaged"),
    ],
)
def test_a_wrong_call_is_explained_and_overwrites_nothing(
    tmp_path, monkeypatch, arguments, code, message
):
    monkeypatch.chdir(tmp_path)
    before = write(tmp_path, [result(attributes={"tenant": "a"})]).read_bytes()
    (tmp_path / "cut.gz").write_bytes(gzip.compress(before)[:-20])
    (tmp_path / "page.html").write_text("yesterday's")
    done = run("report", "--out", "page.html", *arguments)
    assert done.exit_code == code
    assert message in done.stderr
    assert (tmp_path / "results.jsonl").read_bytes() == before
    assert (tmp_path / "page.html").read_text() == "yesterday's"
