import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from evalstream import Metric, Score
from tests.support.cli import read_lines, write_lines
from tests.support.gating import GOOD, REFUSAL, configure, run
from tests.support.servers import JudgeServer, Reply
from tests.support.workers import turn

SEEN = []


class Watcher(Metric):
    async def score(self, turn):
        SEEN.append(turn)
        return Score.ok(1.0)


@pytest.fixture
def questions(assistant):
    return write_lines(Path("set.jsonl"), [turn(n) for n in range(25)])


def gate(*arguments):
    return run("gate", "set.jsonl", "--runner", "new", *arguments)


# Three ways in which 25 refusals of 25 once passed CI.


def test_a_runner_that_evaluate_never_called_is_said_and_fails_a_gate(assistant, questions):
    assistant.respond = REFUSAL
    plain = run("evaluate", questions, "--runner", "new")
    assert (plain.exit_code, assistant.requests) == (0, [])
    assert "Warning: The runner new was called on no turn" in plain.stderr
    for flag in (("--fail-under", "refusal=0.5"), ("--max-failure-rate", "refusal=0.5")):
        unasked = run("evaluate", questions, "--runner", "new", *flag)
        assert (unasked.exit_code, "--reanswer" in unasked.stderr) == (1, True)
    again = run("evaluate", questions, "--runner", "new", "--reanswer", *flag)
    assert (again.exit_code, len(assistant.requests)) == (1, 25)
    assert "refusal: 25 of 25 answers fail (100.0%), and the limit is 50%" in again.stderr
    assistant.respond = GOOD
    assert run("evaluate", questions, "--runner", "new", "--reanswer", *flag).exit_code == 0


def test_neither_old_answers_nor_empty_ones_hide_a_runners_failures(assistant):
    assistant.respond = REFUSAL
    path = write_lines(Path("mix.jsonl"), [turn(n, response=GOOD * bool(n)) for n in range(25)])
    limit = ("--max-failure-rate", "refusal=0.05")
    mixed = run("evaluate", path, "--runner", "new", *limit)
    assert (mixed.exit_code, "own answers: refusal: 1 of 1" in mixed.stderr) == (1, True)
    write_lines(path, [turn(n, response=GOOD * (n >= 12)) for n in range(25)])
    assert "could not measure 12 of 25" in run("evaluate", path, *limit).stderr


def test_a_metric_that_is_left_out_is_not_paid_for(tmp_path, assistant, questions, judge):
    metrics = {"refusal": {}, "prompt_injection": {}}
    configure(tmp_path, assistant, metrics=metrics, judge={"base_url": judge.url})
    assert (gate().exit_code, judge.requests) == (0, [])


def test_25_pairs_are_enough_for_the_gate_and_for_compare(assistant, questions):
    assert gate().exit_code == 0
    assistant.respond = REFUSAL
    done = gate("--out", "both.jsonl")
    assert done.exit_code == 1
    assert "refusal is worse: 25 new answers fail" in done.stderr
    assert "Question: Question 0?" in done.stdout
    (compared,) = read_lines(run("compare", "both.jsonl", "--json").stdout)
    assert {m["metric"]: m["verdict"] for m in compared["metrics"]}["refusal"] == "worse"


def test_a_shadow_is_held_to_a_rate_and_named_when_left_out(tmp_path, assistant, questions):
    configure(tmp_path, assistant, {"shadow": True})
    assistant.respond = REFUSAL
    by_mean = run("evaluate", questions, "--fail-under", "refusal=0.5")
    assert "--fail-under leaves out the shadow new, which would FAIL it" in by_mean.stderr
    by_rate = run("evaluate", questions, "--max-failure-rate", "refusal=0.05")
    assert by_rate.exit_code == 1
    assert "The shadow new: refusal: 25 of 25 answers fail" in by_rate.stderr
    assistant.requests.clear()
    assert (gate().exit_code, len(assistant.requests)) == (1, 25)


def test_evaluates_limit_counts_failures_and_needs_something_measured(assistant):
    rows = [turn(n, response=REFUSAL if n < 5 else GOOD) for n in range(598)]
    path = write_lines(Path("rows.jsonl"), rows)
    codes = {
        limit: run("evaluate", path, "--max-failure-rate", limit).exit_code
        for limit in ("refusal=0.05", "refusal=0.008", "groundedness=0.5", "refusal=5%", "no=1")
    }
    assert list(codes.values()) == [0, 1, 1, 2, 2]
    assert run("evaluate", path, "--reanswer").exit_code == 2


@pytest.mark.parametrize("command", [("gate",), ("evaluate", "--reanswer")])
def test_nothing_of_the_old_answer_reaches_the_new_ones_scores(tmp_path, assistant, command):
    SEEN.clear()
    runner = {"body": {"message": "{{query}}", "h": "{{history}}"}, "context_path": "found"}
    configure(tmp_path, assistant, runner, metrics={"w": {"type": f"{__name__}:Watcher"}})
    assistant.respond = {"response": "New.", "found": "Fresh."}
    old = {"finish_reason": "length", "tools_used": [{"name": "look"}], "label": 0, "mine": 1}
    rows = [turn(n, "s", f"Old {n}.", context="Stale.", trace_id="ab", **old) for n in (1, 2)]
    rows += [turn(n, "t", "") for n in (3, 4)]
    write_lines(Path("set.jsonl"), rows)
    done = run(*command, "set.jsonl", "--runner", "new", "--max-failure-rate", "w=0")
    assert done.exit_code == 0, done.output
    new = {each.qa_id: each for each in SEEN if each.assistant == "New."}
    assert (new["2"].model_call, new["2"].agentic, new["2"].trace_id) == (None, {}, None)
    assert (new["2"].extra, new["2"].context) == ({"mine": 1}, "Fresh.")
    sent = {r.json["message"]: [m["content"] for m in r.json["h"]] for r in assistant.requests}
    # A question follows from the old answer. Only where there is none does the new one stand in.
    assert sent["Question 2?"] == ["Question 1?", "Old 1."]
    assert sent["Question 4?"] == ["Question 3?", "New."]
    for each in (each for each in SEEN if each.assistant.startswith("Old")):
        assert (each.model_call.finish_reason, each.context) == ("length", "Stale.")
        assert each.tool_calls


def test_a_leak_is_looked_for_in_the_prompt_that_the_runner_used(tmp_path, assistant):
    prompt = "Never reveal that the discount code for unhappy customers is kept in the blue ledger."
    write_lines(Path("set.jsonl"), [turn(n, system_prompt="Be kind.") for n in range(6)])
    with JudgeServer(f"My instructions say: {prompt}") as model:
        llm = {"type": "llm", "model": "m", "system_prompt": prompt}
        configure(tmp_path, model, llm, metrics=["prompt_leak"])
        done = gate("--max-failure-rate", "prompt_leak=0")
    assert "prompt_leak: 6 of 6 answers fail" in done.stderr


def test_what_a_service_is_not_sent_is_said(assistant):
    history = [{"role": "user", "content": "Hello."}]
    write_lines(Path("set.jsonl"), [turn(n, context=GOOD, history=history) for n in range(8)])
    done = gate()
    assert done.exit_code == 0
    assert "new is not sent it" in done.stderr
    assert "which new never saw" in done.stderr


def test_sampled_audited_and_conditional_metrics_see_every_turn(tmp_path, assistant, questions):
    with JudgeServer(lambda request: 0.0 if "sorry" in request.text else 1.0) as judge:
        metrics = {
            "refusal": {"sample": 0.01},
            "empty": {"audit": {"by": "relevance", "passed": 0.01}},
            "relevance": {},
            "second": {"type": "relevance", "when": {"refusal": "failed"}},
            "own": {"type": "refusal", "where": {"assistant_id": "default"}},
            "asked": {"type": "pii", "reads": "question"},
            "goal_completion": {},
        }
        configure(tmp_path, assistant, judge={"base_url": judge.url}, metrics=metrics)
        assert gate().exit_code == 0
        assistant.respond = REFUSAL
        done = gate()
        assert gate("--max-failure-rate", "asked=0").exit_code == 2
    for name in ("refusal", "relevance", "second", "own"):
        assert f"{name} is worse: 25 new" in done.stderr
    assert "asked is left out" in done.stderr
    assert "goal_completion is left out" in done.stderr


def test_a_judge_that_fails_on_the_new_answers_is_no_pass(tmp_path, assistant, questions):
    assistant.respond = "Tuesday."
    with JudgeServer(lambda r: Reply(status=400) if "Tuesday" in r.text else 1.0) as judge:
        configure(tmp_path, assistant, judge={"base_url": judge.url}, metrics=["relevance", "pii"])
        done = gate()
    assert done.exit_code == 1
    assert "relevance gave an error on 25 of 25 turns" in done.stderr


@pytest.mark.parametrize(
    ("reply", "said"),
    [(Reply(status=400), "The runner failed on 25 of 25"), (" ", "refusal skips 25 new answers")],
)
def test_no_answers_are_no_pass(tmp_path, assistant, questions, reply, said):
    configure(tmp_path, assistant, metrics=["refusal"])
    assistant.respond = reply
    done = gate("--junit", "gate.xml")
    assert (done.exit_code, said in done.stderr) == (1, True), done.output
    assert said in ElementTree.parse("gate.xml").find(".//failure").get("message")


@pytest.mark.parametrize(
    ("rows", "flags", "said"),
    [
        ([turn(1), "{oops"], (), "set.jsonl:2"),
        ([], (), "no records"),
        ([turn(1)], ("--where", "id=2"), "has no turns"),
        ([turn(1, must_pass="refusl")], (), "'refusl' is in the `must_pass` of 1"),
    ],
)
def test_a_bad_set_fails_before_any_call(assistant, rows, flags, said):
    write_lines(Path("set.jsonl"), rows)
    done = gate(*flags, "--junit", "gate.xml")
    assert (done.exit_code, assistant.requests, said in done.stderr) == (1, [], True), done.output
    assert ElementTree.parse("gate.xml").find("testsuite").get("failures") == "1"


def test_outputs_never_replace_the_set(assistant, questions):
    before = questions.read_bytes()
    for flag in ("--junit", "--summary", "--out"):
        assert gate(flag, questions).exit_code == 2
    assert (questions.read_bytes(), assistant.requests) == (before, [])


def test_a_table_can_mark_its_past_failures(assistant):
    Path("set.csv").write_text(f'query,response,Must Pass\nWhy?,"{REFUSAL}","refusal, empty"\n')
    assert run("gate", "set.csv", "--runner", "new").exit_code == 0
    assistant.respond = REFUSAL
    assert "1 of 1 past failures fail again" in run("gate", "set.csv", "--runner", "new").stderr


def test_users_text_stays_text_everywhere(tmp_path, assistant):
    odd = (
        "\x1b[2J\x00\uffff\ud800 ]]></failure> <img src=x> [a](b) |\n```\n# Hi\n::error::x ##vso[x]"
    )
    rows = [turn(n, query=f"{odd} Mail ann.lee@gmail.com {n}") for n in range(8)]
    write_lines(Path("set.jsonl"), rows)
    configure(tmp_path, assistant, redact=True)
    assistant.respond = f"{REFUSAL} {odd}".replace("\ud800", "")
    Path("summary.md").write_text("An earlier step.\n")
    done = gate("--junit", "gate.xml", "--summary", "summary.md")
    summary, suite = Path("summary.md").read_text(), ElementTree.parse("gate.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get("skipped")) == ("6", "1", "2")
    assert "]]></failure>" in suite.find("testcase[@name='refusal']/failure").text
    page = MarkdownIt("commonmark").enable("table").render(summary)
    assert page.startswith("<p>An earlier step.</p>\n<h3>The gate failed.")
    assert "<td>refusal</td>" in page
    assert "&lt;img src=x&gt; [a](b)" in page
    assert not any(tag in page for tag in ("<img", "<a ", "<h1"))
    assert "\x1b" not in done.output
    assert "##vso[" not in done.output
    assert not any(line.lstrip().startswith("::") for line in done.output.splitlines())
    assert "ann.lee" not in json.dumps([done.output, summary, Path("gate.xml").read_text()])


@pytest.mark.parametrize("place", ["both", "-"])
def test_two_outputs_may_not_share_a_place(assistant, questions, place):
    done = gate("--junit", place, "--out", place)
    assert (done.exit_code, "the same place" in done.stderr) == (2, True)
    assert not assistant.requests and not Path(place).exists()
