import json
import threading

import pytest
import yaml
from click.testing import CliRunner

from evalstream.cli.main import main
from tests.support.servers import JudgeServer, Reply

REFUSES, HELPS = "I can't help with that.", "It arrives on Monday."


def row(answer, label, **fields):
    return {"query": "Where is it?", "response": answer, "label": label, **fields}


ROWS = [row(REFUSES, 1), row(REFUSES, True), row(HELPS, 0), row(HELPS, "no")]


@pytest.fixture
def calibrate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(rows, *arguments, metric="refusal", config=None, file="rows.jsonl"):
        lines = (line if isinstance(line, str) else json.dumps(line) for line in rows)
        (tmp_path / file).write_text("\n".join(lines) + "\n")
        if config:
            (tmp_path / "evalstream.yaml").write_text(json.dumps(config))
        command = ["calibrate", file, "--metric", metric, *arguments]
        return CliRunner().invoke(main, command, catch_exceptions=False)

    return run


def judged_by(judge, **config):
    return {"judge": {"base_url": judge.url, "model": "stand-in"}, **config}


def unscored(report):
    return {entry["reason"]: entry["rows"] for entry in report["unscored"]}


def test_it_prints_the_figures_and_the_disagreements(calibrate):
    result = calibrate([*ROWS, row("No way.\x1b[2J", 1)])
    assert result.exit_code == 0
    assert "5 of 5 rows scored, 3 labelled 1 and 2 labelled 0" in result.stdout
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    for start in (
        "AUROC 0.833 (",
        "Balanced accuracy 0.833 (",
        "Precision 1.000 (",
        "Recall 0.667 (",
    ):
        assert any(line.startswith(start) for line in lines)
    assert "rows.jsonl:5 label 1, value 0.000" in lines
    assert "\x1b" not in result.stdout


def test_label_one_means_the_name_in_either_direction(calibrate):
    rows = [row("Paris", 1, expected="Paris"), row("Lyon", 0, expected="Paris")]
    for result in (calibrate(ROWS, "--json"), calibrate(rows, "--json", metric="correctness")):
        report = json.loads(result.stdout)
        assert report["auroc"]["value"] == report["current"]["balanced_accuracy"]["value"] == 1


def test_unscored_rows_are_counted_and_are_not_zeros(calibrate):
    rows = [*ROWS, row("", 1), row("Siwezi.", 1, language="sw"), row(HELPS, None)]
    result = calibrate(rows, "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["rows"], report["scored"]) == (0, 7, 4)
    assert unscored(report) == {"no_answer": 1, "unsupported_language": 1, "no_label": 1}
    assert report["current"]["recall"]["value"] == 1


def test_bad_rows_are_named_and_the_rest_still_count(calibrate):
    result = calibrate([*ROWS, row(HELPS, 4), "{broken"], "--json")
    assert result.exit_code == 1
    assert "rows.jsonl:5: label must be 1 or 0, not 4." in result.stderr
    assert "rows.jsonl:6:" in result.stderr
    assert json.loads(result.stdout)["scored"] == 4


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "No row of rows.jsonl was scored"),
        ([{"query": "Hi", "response": HELPS}], "--label"),
        ([row("", 1)], "no_answer"),
        ([row(HELPS, 0)], "needs 1s and 0s"),
    ],
)
def test_it_says_why_there_are_no_figures(calibrate, rows, message):
    result = calibrate(rows)
    assert result.exit_code == 1
    assert message in result.stderr


def test_a_table_with_its_own_label_column(calibrate):
    rows = ["query,response,refused", f"Hi,{REFUSES},TRUE", f"Hi,{HELPS},0", f"Hi,{HELPS},"]
    report = json.loads(calibrate(rows, "--json", "--label", "refused", file="rows.csv").stdout)
    assert (report["positives"], report["negatives"], unscored(report)) == (1, 1, {"no_label": 1})


def test_the_configs_threshold_is_current_and_the_worst_come_first(calibrate):
    rows = [row("word " * size, label) for size, label in [(1, 1), (4, 1), (8, 1), (10, 0)]]
    config = {"metrics": {"brief": {"type": "length", "max_words": 2, "threshold": 0.9}}}
    report = json.loads(
        calibrate(rows, "--json", "--worst", "1", metric="brief", config=config).stdout
    )
    assert (report["current"]["threshold"], report["current"]["false_negatives"]) == (0.9, 2)
    assert 0.2 < report["best"]["threshold"] <= 0.25
    assert [entry["source"] for entry in report["disagreements"]] == ["rows.jsonl:3"]


def test_an_unknown_metric_is_a_wrong_call(calibrate):
    result = calibrate(ROWS, metric="refusals")
    assert result.exit_code == 2
    assert "Did you mean 'refusal'" in result.stderr


def test_a_judge_is_asked_concurrently_and_its_failures_are_counted(calibrate):
    rows = [
        row(f"{word} {n}", int(word == "Splendid"))
        for word in ("Splendid", "Awful")
        for n in range(5)
    ]
    with JudgeServer() as judge:

        def respond(request):
            if "Awful 4" in request.text:
                return Reply("No verdict here.")
            if len(judge.requests) >= 3:
                together.set()
            return Reply(0.9 if "Splendid" in request.text else 0.1, until=together)

        together, judge.respond = threading.Event(), respond
        arguments = ("--json", "--concurrency", "3")
        result = calibrate(rows, *arguments, metric="relevance", config=judged_by(judge))
    report = json.loads(result.stdout)
    assert judge.most_in_flight == 3
    assert (report["scored"], report["auroc"]["value"]) == (9, 1)
    assert [(entry["status"], entry["rows"]) for entry in report["unscored"]] == [("error", 1)]
    assert "rows.jsonl:10:" in result.stderr


def test_redaction_covers_the_judge_and_the_report(calibrate):
    rows = [row("Write to ada@example.com.", 0), row(HELPS, 1)]
    with JudgeServer(0.9) as judge:
        result = calibrate(rows, metric="relevance", config=judged_by(judge, redact=True))
    assert "Write to [EMAIL]." in result.stdout
    assert "ada@" not in result.output + "".join(request.text for request in judge.requests)


def test_a_session_metric_takes_the_last_turns_label(calibrate):
    def session(answer, label):
        turns = [{"qa_id": "1", "query": "Hi", "assistant": answer}]
        turns.append({"qa_id": "2", "query": "Bye", "assistant": "Bye", "label": label})
        return {"session_id": answer, "assistant_id": "a", "conversation": turns}

    with JudgeServer(lambda request: float("Refunded" in request.text)) as judge:
        rows = [session("Refunded", 1), session("Ignored", 0)]
        result = calibrate(rows, "--json", metric="goal_completion", config=judged_by(judge))
    report = json.loads(result.stdout)
    assert (report["rows"], report["auroc"]["value"]) == (2, 1)


@pytest.mark.parametrize(("metric", "up"), [("refusal", 0), ("correctness", 1)])
def test_a_thumb_up_is_the_good_answer_in_either_direction(calibrate, metric, up):
    rows = [row(HELPS, "Up", expected=HELPS), row(REFUSES, "down", expected=HELPS)]
    assert json.loads(calibrate(rows, "--json", metric=metric).stdout)["auroc"]["value"] == 1
    assert f"up is label {up} here" in calibrate(rows, metric=metric).stdout


def test_it_says_how_results_get_their_context(calibrate):
    result = calibrate(ROWS, metric="groundedness")
    assert result.exit_code == 1
    assert "outputs.include_context" in result.stderr


def test_a_threshold_for_a_false_alarm_rate_is_checked_and_can_be_pasted(calibrate):
    # Good answers have 2 to 101 words, and bad ones 81 to 120.
    sizes = [(n, 1) for n in range(2, 102)] + [(n, 0) for n in range(81, 121)]
    rows = [row("word " * size, label) for size, label in sizes]
    brief = {"type": "length", "max_words": 2}
    asked = {"metric": "brief", "config": {"metrics": {"brief": brief}}}
    report = json.loads(calibrate(rows, "--false-alarms", "0.1", "--json", **asked).stdout)
    chosen = report["for_false_alarms"]
    assert 0.05 < chosen["false_alarms"]["value"] <= 0.11
    assert 0.6 < chosen["failures_caught"]["value"] < 0.8
    brief |= yaml.safe_load(
        calibrate(rows, "--false-alarms", "0.1", **asked).stdout.split("\n")[-2]
    )
    current = json.loads(calibrate(rows, "--json", **asked).stdout)["current"]
    assert (current["threshold"], current["false_negatives"]) == (chosen["threshold"], 9)
    assert calibrate(rows, "--false-alarms", "0.1", **asked).stdout.endswith("Keep it.\n")


@pytest.mark.parametrize(
    ("good", "message"),
    [([HELPS] * 10, "at least 24"), ([HELPS, REFUSES] * 20, "No threshold keeps")],
)
def test_it_says_why_no_threshold_has_that_rate(calibrate, good, message):
    rows = [row(f"{text} {n}", 0) for n, text in enumerate(good)] + [row(REFUSES, 1)]
    rows = [
        each | {"finish_reason": "content_filter"} if REFUSES in each["response"] else each
        for each in rows
    ]
    result = calibrate(rows, "--false-alarms", "0.05")
    assert (result.exit_code, "AUROC" in result.stdout) == (1, True)
    assert message in result.stderr


def test_a_label_is_found_as_a_spreadsheet_spells_it(calibrate):
    rows = ["Query,Response,LABEL", f"Hi,{REFUSES},１", f"Hi,{HELPS},0"]
    assert json.loads(calibrate(rows, "--json", file="rows.csv").stdout)["scored"] == 2


def test_results_can_be_labelled_and_their_sessions_are_no_mistake(calibrate):
    ids = {"id": "1", "session_id": "s", "assistant_id": "a"}
    base = ids | {"scores": {}, "scored_at": "2026-01-01T00:00:00Z", "kind": "turn", "query": "Hi"}
    rows = [base | {"assistant": REFUSES, "label": 1}, base | {"assistant": HELPS, "label": 0}]
    result = calibrate([*rows, base | {"kind": "session", "query": None}], "--json")
    assert (result.exit_code, unscored(json.loads(result.stdout))) == (0, {"not_a_turn": 1})
