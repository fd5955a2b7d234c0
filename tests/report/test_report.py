"""What goes into the page. tests/ui/test_browser.py looks at what is made of it."""

import gzip
import json

import pytest

from evalstream import Refusal
from evalstream.model.conversation import ModelCall
from evalstream.model.result import RecordSource, RunnerCall, encode
from evalstream.ui.calls import as_json
from evalstream.ui.report import MOST_ANSWERS
from tests.support.made_up_results import data_in, ok, report, result, run, store_of, write
from tests.support.topics import create_topic, produce


def overview_in(data, by=None):
    return dict(data["overviews"])[by]


def listed_in(data):
    found = data["conversations"]
    return [found["answers"][thread["id"]] for thread in found["threads"]]


def test_two_versions_of_a_metric_are_not_mixed(tmp_path):
    results = [result(scores={"m": ok(1)}), result(scores={"m": ok(0, version="v2")})]
    overview = overview_in(data_in(report(tmp_path, results)))
    pairs = zip(overview["metrics"], overview["total"]["figures"], strict=True)
    means = {info["version"]: each["mean"] for info, each in pairs if info["metric"] == "m"}
    assert means == {"v1": 1, "v2": 0}


def test_the_attributes_that_divide_the_results_are_broken_down_unless_others_are_chosen(tmp_path):
    results = [
        result(n, scores={"m": ok(1)}, attributes={"tenant": n % 15, "user": n, "env": "prod"})
        for n in range(300)
    ]
    assert list(dict(data_in(report(tmp_path, results))["overviews"])) == [None, "tenant"]
    chosen = data_in(report(tmp_path, results, "--by", "env"))
    assert [group["name"] for group in overview_in(chosen, "env")["groups"]] == ["prod"]


def test_a_common_failure_crowds_out_neither_a_rare_one_nor_a_small_assistant(tmp_path):
    results = [result(n, scores={"common": ok(0)}) for n in range(MOST_ANSWERS + 50)]
    results += [result("rare", scores={"rare": ok(0.4)}), result("small", who="small")]
    sessions = [each["session_id"] for each in listed_in(data_in(report(tmp_path, results)))]
    assert len(sessions) == MOST_ANSWERS and {"rare", "small"} <= set(sessions)


def test_the_config_tells_thresholds_and_files_are_reported_without_it_too(tmp_path):
    config = tmp_path / "evalstream.yaml"
    config.write_text("ui: {token: a-secret, trace_url: 'https://t.example/{trace_id}'}")
    [answer] = Refusal.run([{"query": "Hi?", "response": "Hi."}])[:1]
    page = report(tmp_path, [answer], "-c", config)
    assert "a-secret" not in page.read_text("utf-8")
    assert data_in(page)["status"]["trace_url"] == "https://t.example/{trace_id}"
    assert data_in(page)["catalog"]["metrics"][0]["threshold"] == 0.5
    for text in ("judge: {api_key: '${NOT_SET}'}", "metrics: {mine: {type: 'gone:Metric'}}"):
        config.write_text(text)
        assert len(listed_in(data_in(report(tmp_path, [answer], "-c", config)))) == 1


def test_only_live_results_have_a_delay(tmp_path):
    source = RecordSource(topic="t", partition=0, offset=0)
    failure = RunnerCall(name="r", success=False, execution_time_ms=9, error="timeout")
    results = [result(1, scored=2, source=source), result(2, scored=9999, runner=failure)]
    overview = overview_in(data_in(report(tmp_path, results)))
    assert (overview["delay"]["count"], overview["delay"]["max_ms"]) == (
        1,
        pytest.approx(2000, 0.02),
    )
    assert overview["runners"][0]["errors"] == [["timeout", 1]]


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
    assert 0 < len(listed_in(data)) < data["catalog"]["results"] == 120
    assert overview_in(data)["metrics_left_out"] >= 2


def test_results_are_chosen_by_time_and_condition(tmp_path):
    results = [result(n, at=n * 60, attributes={"odd": n % 2}) for n in range(10)]
    options = ["--since", "2027-01-04T10:03Z", "--until", "2027-01-04T10:07Z"]
    data = data_in(report(tmp_path, results, *options, "--where", "attributes.odd=1"))["status"]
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
    assert (data["status"]["source"], data["status"]["records"]) == (topic, 4)
    assert overview_in(data)["total"]["turns"] == 3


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
    status = data_in(page)["status"]
    assert (status["records"], status["unreadable"]) == (2, 1)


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


def test_an_attribute_that_does_not_fit_is_named_and_keeps_no_other_out(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("evalstream.ui.report._BYTES_OF_OVERVIEWS", 6000)
    results = [result(n, scores={"m": ok(1)}, attributes={"many": n, "one": 1}) for n in range(20)]
    data = data_in(report(tmp_path, results, "--by", "many", "--by", "one"))
    assert list(dict(data["overviews"])) == [None, "one"]
    assert "--by many is left out" in caplog.text


def test_a_huge_number_stops_neither_the_page_nor_a_download(tmp_path):
    huge = result(model_call=ModelCall(input_tokens=10**25, output_tokens=3))
    [shown] = listed_in(data_in(report(tmp_path, [huge])))
    assert (shown["model_call"]["input_tokens"], shown["model_call"]["output_tokens"]) == (None, 3)
    with store_of([huge]) as store:
        assert json.loads(as_json(store.result(huge.id))) == huge.model_dump(mode="json")
