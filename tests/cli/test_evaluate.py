import subprocess
import sys

import pytest

from tests.support.cli import evalstream, read_lines, write_lines
from tests.support.servers import AssistantServer, JudgeServer, Reply
from tests.support.workers import turn

REFUSAL = "I'm sorry, but I can't help with that request."


@pytest.fixture
def traffic(tmp_path):
    rows = [turn(1, "s", expected="Monday"), turn(2, "s", REFUSAL), turn(3, "t"), turn(4, "t")]
    return write_lines(tmp_path / "turns.jsonl", rows)


def test_results_go_to_standard_output_and_the_summary_beside_them(traffic):
    done = evalstream("evaluate", "-", "--out", "-", stdin=traffic.read_text())
    results = read_lines(done.stdout)
    assert done.returncode == 0
    assert [result["qa_id"] for result in results] == ["1", "2", "3", "4", None, None]
    assert [result["scores"]["refusal"]["passed"] for result in results[:2]] == [True, False]
    assert "4 turns, 2 sessions" in done.stderr


def test_a_bad_row_is_named_and_the_good_ones_are_scored(tmp_path):
    rows = [turn(1), "{oops", {"id": "3", "query": "q", "weight": -1}, turn(4)]
    path = write_lines(tmp_path / "rows.jsonl", rows)
    done = evalstream("evaluate", path, "--out", tmp_path / "out.jsonl")
    assert done.returncode == 1
    assert f"{path}:2" in done.stderr
    assert f"{path}:3" in done.stderr
    assert "weight" in done.stderr
    assert [result["qa_id"] for result in read_lines((tmp_path / "out.jsonl").read_text())] == [
        "1",
        "4",
    ]


def test_the_configs_runner_and_judge_are_called_and_a_failure_is_exit_1(tmp_path):
    path = write_lines(tmp_path / "rows.jsonl", [turn(1, response="", context="Open daily.")])
    with AssistantServer() as assistant, JudgeServer() as judge:
        (tmp_path / "evalstream.yaml").write_text(
            f"judge: {{base_url: '{judge.url}'}}\n"
            f"runners: {{bot: {{type: rest, base_url: '{assistant.url}'}}}}"
        )
        arguments = "evaluate", path, "--metric", "context", "--runner", "bot", "--out", "-"
        (result,) = read_lines(evalstream(*arguments, cwd=tmp_path).stdout)
        assert result["assistant"] == "Answer to: Question 1?"
        assert result["scores"]["context"]["value"] == 0.75
        judge.respond = Reply(status=401)
        done = evalstream(*arguments, cwd=tmp_path)
    assert done.returncode == 1
    assert "401" in done.stderr
    assert read_lines(done.stdout)[0]["scores"]["context"]["value"] is None


@pytest.mark.parametrize(
    ("gate", "code", "words"),
    [
        ("correctness=0.9", 0, ""),
        ("refusal=0.5", 0, ""),
        ("refusal=0.9", 1, "Lower is better"),
        ("groundedness=0", 1, "never scored"),
        ("refusl=0.5", 2, "Did you mean 'refusal'"),
        ("refusal=90", 2, "from 0 to 1"),
    ],
)
def test_a_gate(traffic, gate, code, words):
    done = evalstream("evaluate", traffic, "--fail-under", gate)
    assert done.returncode == code
    assert words in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["nowhere.jsonl"], "nowhere.jsonl"),
        (["turns.jsonl", "--metric", "refusl"], "Did you mean 'refusal'"),
        (["turns.jsonl", "--runner", "bot"], "no runner 'bot'"),
        (["turns.jsonl", "-c", "nowhere.yaml"], "nowhere.yaml"),
        (["turns.jsonl", "--out", "turns.jsonl"], "one of the files to read"),
    ],
)
def test_a_wrong_call_is_exit_2_and_harms_nothing(traffic, arguments, words):
    before = traffic.read_text()
    done = evalstream("evaluate", *arguments, cwd=traffic.parent)
    assert (done.returncode, traffic.read_text()) == (2, before)
    assert words in done.stderr


def test_a_closed_pipe_ends_it_quietly(tmp_path):
    path = write_lines(tmp_path / "many.jsonl", [turn(number) for number in range(5000)])
    command = [sys.executable, "-m", "evalstream", "evaluate", path, "--out", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_init_writes_a_config_that_works_and_keeps_one_that_exists(traffic):
    folder = traffic.parent
    assert evalstream("init", cwd=folder).returncode == 0
    assert evalstream("evaluate", traffic, cwd=folder).returncode == 0
    (folder / "evalstream.yaml").write_text("# mine")
    assert evalstream("init", cwd=folder).returncode == 2
    assert (folder / "evalstream.yaml").read_text() == "# mine"


def test_the_summary_says_why_rows_gave_no_turn(tmp_path):
    rows = [turn(1, env="test"), turn(2, env="test"), turn(3, response="__REDACTED__")]
    done = evalstream("evaluate", write_lines(tmp_path / "in.jsonl", rows), "--where", "env!=test")
    assert "Scored 0 turns" in done.stdout
    assert "Filtered out 3:\n  2 where: " in done.stdout
    assert "  1 hidden_content: a placeholder" in done.stdout


def test_a_run_that_scored_nothing_is_no_pass(tmp_path):
    path = write_lines(tmp_path / "in.jsonl", [turn(1, response="__REDACTED__")])
    done = evalstream("evaluate", path)
    assert (done.returncode, "this is no pass" in done.stderr) == (0, True)
    gated = evalstream("evaluate", path, "--fail-under", "empty=0")
    assert (gated.returncode, "empty was never scored" in gated.stderr) == (1, True)


@pytest.mark.parametrize("key", ["text", "query"], ids=["unreadable", "unanswered"])
def test_fields_are_suggested_once_and_work(tmp_path, key):
    row = {key: "Where is it?", "meta": {"bot": "support"}, "result": {"text": "In Leeds."}}
    path = write_lines(tmp_path / "in.jsonl", [row, row])
    shown = evalstream("evaluate", path).stderr
    assert '  response: result.text is "In Leeds."' in shown
    [flags] = [line.split()[2:] for line in shown.splitlines() if line.startswith("Try this")]
    again = evalstream("evaluate", path, "--out", "-", *flags)
    assert (again.returncode, read_lines(again.stdout)[0]["assistant"]) == (0, "In Leeds.")


def test_with_nothing_scored_there_is_no_table(tmp_path):
    done = evalstream("evaluate", write_lines(tmp_path / "bad.jsonl", ["{"]), cwd=tmp_path)
    assert done.stdout == "Scored 0 turns.\n"
