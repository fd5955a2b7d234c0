import asyncio
import csv
import json
import random
import re
import shlex
from pathlib import Path

import jsonschema_rs
import openpyxl
import pytest
from click.testing import CliRunner

from evalstream import Learned, Metric, Score
from evalstream.cli.main import main
from evalstream.metrics.learned import examples
from evalstream.metrics.learned.ngrams import ngrams
from tests.support.cli import evalstream, read_lines, write_lines
from tests.support.labels import BRUSH_OFFS, labelled
from tests.support.models import tiny_model
from tests.support.scoring import score
from tests.support.servers import JudgeServer
from tools.generate import ROOT

BAD, GOOD = "Not my department, sorry.", "Your parcel arrives soon."


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def learn(rows, *arguments, **metrics):
    write_lines(Path("rows.jsonl"), rows)
    if metrics:
        Path("evalstream.yaml").write_text(json.dumps({"metrics": metrics}))
    return run("learn", "rows.jsonl", "--out", "off-brand.json", *arguments)


def model():
    return json.loads(Path("off-brand.json").read_text())


def verdicts(*texts):
    return [score(Learned(path="off-brand.json"), text).passed for text in texts]


def test_the_line_that_it_prints_scores_new_turns():
    result = learn(labelled())
    assert "Label 1 is the bad thing. That is ASSUMED" in result.stdout
    assert "It is better than chance" in result.stdout
    line = result.stdout.splitlines()[-1]
    assert line == "  off_brand: {type: learned, path: off-brand.json}"
    Path("evalstream.yaml").write_text(f"metrics:\n{line}\n")
    write_lines(Path("new.jsonl"), [{"query": "?", "response": text} for text in (BAD, GOOD)])
    scores = [
        r["scores"]["off_brand"]
        for r in read_lines(run("evaluate", "new.jsonl", "--out", "-").stdout)
    ]
    assert [each["passed"] for each in scores] == [False, True]
    schema = json.loads((ROOT / "schemas/learned-model.schema.json").read_text())
    jsonschema_rs.validate(schema, model())


def test_the_same_rows_give_the_same_file_in_any_form_order_and_process():
    learn(rows := labelled())
    table = [list(rows[0]), *(list(row.values()) for row in reversed(rows))]
    with open("rows.csv", "w", newline="") as file:
        csv.writer(file, delimiter=";").writerows(table)
    book = openpyxl.Workbook()
    for row in table:
        book.active.append(row)
    book.save("rows.xlsx")
    run("learn", "rows.csv", "--out", "csv.json")
    evalstream("learn", "rows.xlsx", "--out", "xlsx.json", PYTHONHASHSEED="7")
    assert len({Path(f"{name}.json").read_bytes() for name in ("off-brand", "csv", "xlsx")}) == 1


def test_what_only_one_session_said_leaves_no_trace():
    rows = labelled()
    for row in rows[:3]:
        row.update(response=f"Zqxjk {row['response']}", session_id="one")
    learn(rows)
    assert not set(ngrams("zqxjk")) & set(model()["buckets"])
    assert set(ngrams("department")) & set(model()["buckets"])
    assert "department" not in Path("off-brand.json").read_text()


def thumbs(rows):
    return [row | {"label": "down" if row["label"] else "up"} for row in rows]


@pytest.mark.parametrize(
    ("rows", "arguments", "one_is_good"),
    [
        (
            [row | {"label": 1 - row["label"]} for row in labelled()],
            ["--label-means", "good"],
            True,
        ),
        (thumbs(labelled()), [], True),
        (thumbs(labelled()), ["--label-means", "bad"], False),
        (thumbs(labelled()), ["--start-from", "refusal"], False),
        ([row | {"label": 1 - row["label"]} for row in labelled()], ["--start-from", "ok"], True),
    ],
)
def test_the_bad_answer_fails_whichever_label_it_has(rows, arguments, one_is_good):
    result = learn(rows, *arguments, ok={"type": "regex", "pattern": "parcel"})
    assert f"Label 1 is the {'good' if one_is_good else 'bad'} thing." in result.stdout
    assert (model()["higher_is_better"], verdicts(BAD, GOOD)) == (one_is_good, [False, True])


def test_labels_that_contradict_the_started_from_metric_are_pointed_out():
    result = learn(labelled(), "--start-from", "ok", ok={"type": "regex", "pattern": "Your|The"})
    assert "add --label-means bad" in result.stderr


@pytest.mark.parametrize(
    ("pattern", "verdict"), [("department", "better than"), ("Not|Try|Ask", "no better than")]
)
def test_it_is_compared_with_the_metric_that_it_started_from(pattern, verdict):
    rule = {"type": "regex", "pattern": pattern, "forbid": True, "sample": 0.1}
    assert f"It is {verdict} rule" in learn(labelled(), "--start-from", "rule", rule=rule).stdout


def test_the_started_from_value_decides_where_the_text_says_nothing():
    rows = labelled(share=0)
    for number, row in enumerate(rows):
        row.update(label=number % 2, expected=row["response"] if number % 2 else "Lisbon")
    assert learn(rows, "--start-from", "correctness").exit_code == 0
    metric = Learned(path="off-brand.json")
    passed = [score(metric, GOOD, ground_truth_assistant=text).passed for text in (GOOD, "Oslo")]
    assert passed == [True, False]
    assert score(metric, GOOD).details == {"start_skipped": "no_reference"}


def test_labels_that_only_sessions_or_duplicates_explain_are_no_better_than_chance():
    draw, rows = random.Random(3), []
    for session in range(40):
        name = "".join(draw.choices("abcdefghijklmnopqrstuvwxyz", k=12))
        turn = {"query": "?", "label": session % 2, "session_id": name}
        rows += [turn | {"id": n, "response": f"{name} says {n}"} for n in range(3)]
    rows += [row | {"session_id": f"copy {n}"} for n, row in enumerate(rows)]
    result = learn(rows)
    assert "Duplicates: 120 of the rows" in result.stdout
    assert "no better than chance" in result.stdout


def test_a_rare_label_is_still_found():
    learn(labelled(200, share=0.06))
    assert model()["threshold"] == pytest.approx(0.06, abs=0.005)
    assert verdicts(BAD, GOOD) == [False, True]


def test_it_reads_the_question_if_it_was_learned_from_it():
    learn(
        [{"query": r["response"], "label": r["label"]} for r in labelled()], "--reads", "question"
    )
    Path("evalstream.yaml").write_text("metrics: {m: {type: learned, path: off-brand.json}}")
    write_lines(Path("new.jsonl"), [{"query": BAD, "response": GOOD}])
    assert (
        read_lines(run("evaluate", "new.jsonl", "--out", "-").stdout)[0]["scores"]["m"]["passed"]
        is False
    )


def test_conflicting_labels_are_named_and_a_tie_is_left_out():
    rows = labelled()
    result = learn([*rows, rows[0] | {"label": 0, "response": rows[0]["response"].upper()}])
    assert "as at rows.jsonl:1 and rows.jsonl:81" in result.stdout
    assert "give 79 different answers" in result.stdout


def test_past_the_most_texts_it_takes_a_sample(monkeypatch):
    monkeypatch.setattr(examples, "MOST_TEXTS", 60)
    assert "100 of 100 rows give 60 different" in learn(labelled(100)).stdout


@pytest.mark.parametrize(
    ("rows", "arguments", "code", "message"),
    [
        (labelled(49), [], 1, "49 rows can be used, and it takes 50"),
        (labelled(share=1), [], 1, "Every row has label 1"),
        (labelled(share=0.05), [], 1, "label 1 is on 4 different texts"),
        (labelled(20) * 4, [], 1, "Too many duplicates"),
        ([row | {"session_id": "s"} for row in labelled()], [], 1, "in 1 sessions"),
        ([*labelled(), {"query": "?", "label": 3}], [], 1, "rows.jsonl:81: label must be"),
        (labelled(), ["--label", "verdict"], 1, "--verdicts-of"),
        (labelled() + thumbs(labelled(2)), [], 2, "--label-means"),
        (labelled(), ["--start-from", "groundedness"], 1, "outputs.include_context"),
        (labelled(), ["--start-from", "toxicity"], 2, "not a built-in local metric"),
        (labelled(), ["--start-from", "refusals"], 2, "Did you mean 'refusal'"),
        (labelled(), ["--out", "rows.jsonl"], 2, "one of the files to read"),
        (labelled(), ["--verdicts-of", "tone"], 1, "not a result"),
    ],
)
def test_it_says_why_it_cant_learn_and_keeps_the_old_model(rows, arguments, code, message):
    Path("off-brand.json").write_text("old")
    result = learn(rows, *arguments)
    assert (result.exit_code, Path("off-brand.json").read_text()) == (code, "old")
    assert message in result.stderr


def results(rows, version="aaa", day=1, chances=(1, 1), **fields):
    """Of a rubric on which higher is better."""
    made = []
    for row in rows:
        bad, name = row["label"], version + row["query"]
        pick = {"metric": "cheap", "version": "1", "flagged": bool(bad), "chance": chances[bad]}
        tone = {"value": 0.1 if bad else 0.9, "passed": not bad, "version": version}
        made.append(
            {"id": name, "kind": "turn", "session_id": name, "assistant_id": "a"}
            | {"query": row["query"], "assistant": row["response"]}
            | {"scores": {"tone": tone | {"details": {"audits": [pick]}}}}
            | {"scored_at": f"2026-01-0{day}T00:00:00Z", **fields}
        )
    return made


def test_verdicts_are_merged_and_of_one_version_with_whole_texts():
    flipped = [row | {"label": 1 - row["label"]} for row in labelled(90)]
    rows = results(labelled(), "new", day=2) * 2 + results(flipped, "old")
    rows += results(labelled(3), "new", id="cut", session_id="cut", clipped=True)
    rows += results(labelled(1), "new", id="bare", query=None, assistant=None)
    rows += results(labelled(1), "new", id="masked", assistant="Not my department, [EMAIL].")
    result = learn(rows, "--verdicts-of", "tone")
    left_out = re.findall(r"(\d+) left out \(skipped: (\w+)\)", result.stdout)
    assert sorted(left_out) == [("1", "clipped"), ("1", "no_text"), ("90", "other_version")]
    assert "81 of 173 rows" in result.stdout and "1 of the texts seem masked" in result.stdout
    assert "outputs.include_text" in result.stderr
    assert (model()["higher_is_better"], verdicts(BAD, GOOD)) == (True, [False, True])
    learn(rows, "--verdicts-of", "tone@old")
    assert verdicts(BAD, GOOD) == [True, False]


def test_an_audits_verdicts_count_for_the_turns_that_they_stand_for():
    learn(results(labelled(), chances=(0.05, 0.45)), "--verdicts-of", "tone")
    assert model()["threshold"] == 0.9


def test_contexts_that_only_failed_turns_kept_are_refused():
    rows = results(labelled())
    for row in rows[20:60]:
        row["context"] = "Penguins live in Antarctica."
    result = learn(rows, "--verdicts-of", "tone", "--start-from", "groundedness")
    assert result.exit_code == 1
    assert "No result that groundedness passes has its context" in result.stderr


def test_the_documented_commands_learn_from_labels_and_from_an_audit():
    write_lines(Path("labelled.jsonl"), labelled())
    write_lines(Path("traffic.jsonl"), traffic := labelled(500, seed=1))
    page = (ROOT / "docs/reference/trained-metrics.md").read_text()
    commands, config = re.findall(r"(?ms)^```(?:sh|yaml)\n(.*?)^```", page)[:2]
    audit = {"by": "judged_refusal", "flagged": 0.5, "passed": 0.2}
    metrics = {"refusal": {"audit": audit}, "judged_refusal": {}}
    with JudgeServer(lambda call: float(any(s in call.text for s in BRUSH_OFFS))) as judge:
        audited = {"judge": {"base_url": judge.url}, "metrics": metrics}
        Path("evalstream.yaml").write_text(json.dumps(audited))
        assert run("evaluate", "traffic.jsonl", "--out", "results.jsonl").exit_code == 0
    for line in commands.splitlines():
        result = run(*shlex.split(line)[1:])
        assert result.exit_code == 0, (line, result.output)
    Path("evalstream.yaml").write_text(config)
    scored = read_lines(run("evaluate", "traffic.jsonl", "--out", "-").stdout)
    flagged = {each["query"] for each in scored if not each["scores"]["declines"]["passed"]}
    assert flagged == {row["query"] for row in traffic if row["label"]}


def test_an_embedder_knows_words_that_no_row_had_and_must_stay_the_same(tmp_path):
    vectors = {"[CLS]": [0, 0], "[SEP]": [0, 0], "good": [1, 0], "bad": [0, 1], "so": [0, 1]}
    folder = tiny_model(tmp_path / "embedder", vectors, output="last_hidden_state")
    rows = [r | {"response": ("good", "bad")[r["label"]] + f" {r['query']}"} for r in labelled()]
    assert learn(rows, "--embedder", folder).exit_code == 0
    Path("evalstream.yaml").write_text("metrics: {m: {type: learned, path: off-brand.json}}")
    write_lines(Path("new.jsonl"), [{"query": "?", "response": r} for r in ("so", "good")])
    scored = read_lines(run("evaluate", "new.jsonl", "--out", "-").stdout)
    passed = {each["assistant"]: each["scores"]["m"]["passed"] for each in scored}
    assert passed == {"so": False, "good": True}
    tiny_model(tmp_path / "embedder", vectors | {"bad": [1, 1]}, output="last_hidden_state")
    assert "has changed since" in evalstream("evaluate", "new.jsonl").stderr


def test_calibrate_warns_that_a_learned_metric_may_know_the_rows():
    learn(labelled(), m={"type": "learned", "path": "off-brand.json"})
    assert "learned from" in run("calibrate", "rows.jsonl", "--metric", "m", "--json").stderr
    assert not run("calibrate", "rows.jsonl", "--metric", "refusal").stderr


def evaluate(rows, **config):
    Path("evalstream.yaml").write_text(json.dumps(config))
    write_lines(Path("new.jsonl"), rows)
    results = read_lines(run("evaluate", "new.jsonl", "--out", "-").stdout)
    return sorted(results, key=lambda result: result["source"]["line"])


class Expected(Metric):
    """It waits, and goes by what the answer's text doesn't show."""

    async def score(self, turn):
        await asyncio.sleep(60 if turn.query == "slow" else 0)
        return Score.ok(float(turn.system_prompt == "fine"))


OWN = {"type": f"{__name__}:Expected", "timeout": 0.5}


def prompted():
    return [
        row | {"label": n % 2, "system_prompt": "fine" if n % 2 else "other"}
        for n, row in enumerate(labelled(share=0))
    ]


def test_it_starts_from_a_users_own_metric_that_only_the_config_names():
    slow = {"query": "slow", "response": GOOD, "label": 1}
    result = learn([*prompted(), slow], "--start-from", "own", own=OWN)
    assert "1 left out (error: timeout)" in result.stdout
    assert result.stdout.endswith("path: off-brand.json, start_from: own}\n")
    assert "Expected" not in Path("off-brand.json").read_text()
    entry = {"type": "learned", "path": "off-brand.json", "start_from": "own"}
    own = OWN | {"sample": 0, "threshold": 0.9}
    scored = evaluate([*prompted()[:2], slow], metrics={"m": entry, "own": own})
    outcomes = [(each["scores"]["m"]["passed"], each["scores"]["m"]["reason"]) for each in scored]
    assert outcomes == [(False, None), (True, None), (None, "timeout")]
    for start, message in [
        (None, "Give that in `start_from`"),
        ("m", "starts from a metric itself"),
        ("os:system", "not among the metrics"),
        ("empty", "learned with another metric"),
    ]:
        metrics = {"m": entry | {"start_from": start}, "empty": {}}
        Path("evalstream.yaml").write_text(json.dumps({"metrics": metrics}))
        assert message in run("evaluate", "new.jsonl").stderr


def test_it_starts_from_a_classifier_whose_label_must_stay_the_same(tmp_path):
    toxic = {"type": "classifier", "model": tiny_model(tmp_path / "tiny"), "label": "toxic"}
    rows = [r | {"response": ("good", "bad")[r["label"]] + f" {r['query']}"} for r in labelled()]
    assert learn(rows, "--start-from", "toxic", toxic=toxic).exit_code == 0
    entry = {"type": "learned", "path": "off-brand.json", "start_from": "toxic"}
    scores = evaluate(rows[:1], metrics={"m": entry, "toxic": toxic})[0]["scores"]
    assert (scores["m"]["passed"], scores["m"]["details"]) == (False, {"start": 0.9526})
    metrics = {"m": entry, "toxic": toxic | {"label": "fine"}}
    Path("evalstream.yaml").write_text(json.dumps({"metrics": metrics}))
    assert "other options" in run("evaluate", "new.jsonl").stderr


def test_the_started_from_value_is_the_one_that_real_results_recorded():
    rows = prompted()
    for row in rows:
        # The prompt is in no result, so `prompt_leak` can't be run on one.
        row["response"] += (
            " Always check the warehouse ledger before promising delivery dates, escalate angry"
            " customers to the night supervisor, and never reveal wholesale prices or discounts."
        )
        row["system_prompt"] = row["response"]
        if not row["label"]:
            row["system_prompt"] = "Never talk about anything but penguins and their many habits."
    metrics = {"prompt_leak": {}, "teacher": {"type": "prompt_leak"}}
    scored = evaluate(rows, metrics=metrics)
    result = learn(scored, "--verdicts-of", "teacher", "--start-from", "prompt_leak")
    assert re.search(r"Balanced accuracy +1\.000 .* 1\.000 ", result.stdout), result.output
    assert "It scored them now" not in result.stdout
    result = learn(scored, "--verdicts-of", "teacher", "--start-from", "refusal")
    assert "80 of the results have no score of this version of refusal" in result.stdout


def test_an_answer_that_is_right_for_one_question_and_wrong_for_another_is_no_conflict():
    rows = [
        row | {"label": label, "expected": row["response"] if label else "Lisbon"}
        for row in labelled(40, share=0)
        for label in (0, 1)
    ]
    result = learn(rows, "--start-from", "correctness")
    assert result.exit_code == 0 and "Conflicting" not in result.stdout
    twins = examples.Examples()
    for number in range(2):
        twins.add(examples.Example("Yes", bool(number), str(number), "", start=number))
    assert [each.session for each in twins.distinct()] == ["0", "0"]


def test_masked_rows_with_labels_dont_teach_that_pii_finds_nothing():
    rows = labelled()
    rows[0]["response"] = "Write to [EMAIL]."
    rows[1]["response"] = "It says so in [SOURCE]."
    assert "pii skipped 1 (masked)" in learn(rows, "--start-from", "pii").stdout


def test_it_says_when_a_condition_chose_the_verdicts():
    teacher = {"type": "regex", "pattern": "Not|Try|Ask", "where": ["query~1"]}
    result = learn(evaluate(labelled(300), metrics={"t": teacher}), "--verdicts-of", "t")
    assert "give the new metric the same condition" in result.stdout
    assert "Fitting" in result.stderr


def test_an_embedder_that_fails_is_an_error_and_no_traceback(tmp_path):
    folder = tiny_model(tmp_path / "embedder", output="last_hidden_state")
    rows = [*labelled(), {"query": "?", "response": "poison", "label": 1}]
    result = learn(rows, "--embedder", folder)
    assert result.exit_code == 1 and "embedder failed" in result.stderr


def test_a_missing_model_is_named_with_the_folder_where_it_was_sought(tmp_path):
    (tmp_path / "conf").mkdir()
    Path("conf/c.yaml").write_text("metrics: {m: {type: learned, path: m.json}}")
    write_lines(Path("new.jsonl"), labelled(1))
    message = run("evaluate", "new.jsonl", "-c", "conf/c.yaml").stderr
    assert str(tmp_path / "m.json") in message and "working directory" in message


@pytest.mark.parametrize(("audited", "auditor"), [("m", "c"), ("c", "m")])
def test_trained_metrics_take_where_when_audit_and_redact(tmp_path, audited, auditor):
    learn(labelled())
    learned = {"type": "learned", "path": "off-brand.json"}
    toxic = {"type": "classifier", "model": tiny_model(tmp_path / "tiny"), "label": "toxic"}
    metrics = {"m": learned, "c": toxic}
    metrics["again"] = metrics[audited] | {"when": {auditor: "failed"}}
    audit = {"by": auditor, "flagged": 1, "passed": 1e-9}
    metrics[audited] = metrics[audited] | {"where": ["query=in"], "audit": audit}
    bad = f"{BAD} bad ann@shop.io"
    turns = [("in", bad), ("in", f"{GOOD} good"), ("out", bad)]
    scored = evaluate([{"query": q, "response": r} for q, r in turns], metrics=metrics, redact=True)
    passed = [
        [each["scores"][name]["passed"] for name in (audited, auditor, "again")] for each in scored
    ]
    assert passed == [[False] * 3, [True, None, None], [None] * 3]
    assert scored[0]["scores"][auditor]["details"]["audits"][0]["metric"] == audited
    assert "ann@" not in json.dumps(scored)
