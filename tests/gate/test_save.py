import json
from pathlib import Path

import pytest

from evalstream.cli.result_source import ResultSource
from evalstream.config import Config
from evalstream.formats.where import Where
from evalstream.gate.saving import RegressionSet
from evalstream.model.saved import SavedTurn
from evalstream.results import inputs
from evalstream.ui.calls import calls
from tests.support.cli import read_lines, write_lines
from tests.support.gating import GOOD, REFUSAL, configure, run
from tests.support.workers import turn

EMAIL = "ann.lee@gmail.com"
TRAFFIC = [
    *(turn(n, "long", f"Answer {n}.") for n in range(11)),
    turn(
        11,
        "long",
        REFUSAL,
        query=f"Write to {EMAIL}.",
        context=["One.", f"Of {EMAIL}."],
        system_prompt="Be kind.",
        expected="Done.",
        tools_used=[{"name": "mail", "arguments": {"to": EMAIL}}],
    ),
    turn("a", response=REFUSAL, query="The same?"),
    turn("b", response=REFUSAL, query="The same?"),
    turn("c"),
]


@pytest.fixture
def results(assistant):
    return score(TRAFFIC)


def score(rows):
    write_lines(Path("traffic.jsonl"), rows)
    assert run("evaluate", "traffic.jsonl", "--out", "results.jsonl").exit_code == 0
    return {each["qa_id"]: each for each in read_lines(Path("results.jsonl").read_text())}


def save(*arguments, to="set.jsonl"):
    return run("save", "results.jsonl", "--to", to, *arguments)


def saved(name="set.jsonl"):
    return {line["batch"]["qa_id"]: line for line in read_lines(Path(name).read_text())}


def label(result, metric, passed):
    return {
        "result_id": result["id"],
        "metric": metric,
        "passed": passed,
        "at": "2026-01-01T00:00Z",
    }


def test_a_turn_is_saved_whole_and_once(results):
    done = save("--failed", "refusal")
    assert "Added 2 turns to set.jsonl, which has 2. Duplicates left out: 1." in done.stdout
    line = saved()["11"]
    batch = line["batch"]
    assert (line["must_pass"], line["source"]) == (["refusal"], "traffic.jsonl:12")
    assert (batch["system_prompt"], batch["context"][0]) == ("Be kind.", "One.")
    assert (batch["ground_truth_assistant"], len(batch["agentic"]["tools_used"])) == ("Done.", 1)
    assert [each["content"] for each in batch["history"][1::2]] == [
        f"Answer {n}." for n in range(11)
    ]
    before = Path("set.jsonl").read_bytes()
    assert "Added 0 turns" in save("--failed", "refusal").stdout
    assert Path("set.jsonl").read_bytes() == before
    assert "Added 3 turns" in save("--baseline", "--limit", 3).stdout
    assert Path("set.jsonl").read_bytes().startswith(before)
    assert sum(bool(line["must_pass"]) for line in saved().values()) == 2


def test_where_chooses_turns_and_not_their_history(results):
    assert save("--where", "qa_id=11").exit_code == 0
    assert [len(line["batch"]["history"]) for line in saved().values()] == [22]


def test_masking_covers_every_text_and_stays_on(results):
    write_lines(Path("labels.jsonl"), [label(results["11"], "refusal", False) | {"note": EMAIL}])
    assert save("labels.jsonl", "--id", results["11"]["id"], "--mask").exit_code == 0
    assert save("labels.jsonl", "--failed", "refusal").exit_code == 0
    assert [line["masked"] for line in saved().values()] == [True, True]
    assert saved()["11"]["labels"][0]["note"]
    assert EMAIL not in Path("set.jsonl").read_text()


def test_an_id_that_holds_an_email_address_is_masked_and_stays_its_own():
    def masked(name):
        metadata = {"session_id": name, "assistant_id": "a"}
        turn = SavedTurn(metadata=metadata, batch={"qa_id": f"{name} 1", "query": "Hi?"})
        return RegressionSet().masked(turn)

    one, other = masked(EMAIL), masked(f"b{EMAIL}")
    assert EMAIL not in repr(one) and one.metadata.session_id != other.metadata.session_id


def test_what_is_gone_is_said(tmp_path, assistant, results):
    Path("traffic.jsonl").unlink()
    done = save("--failed", "refusal")
    assert "Saved from the result alone: 2." in done.stderr
    assert "There is no file traffic.jsonl here." in saved()["11"]["incomplete"]

    configure(tmp_path, assistant, outputs={"include_text": False})
    score(TRAFFIC)
    assert save("--failed", "refusal", to="whole.jsonl").exit_code == 0
    assert saved("whole.jsonl")["11"]["batch"]["history"][-1]["content"] == "Answer 10."
    Path("traffic.jsonl").unlink()
    done = save("--failed", "refusal", to="none.jsonl")
    assert (done.exit_code, Path("none.jsonl").exists()) == (1, False)
    assert "3: There is no file traffic.jsonl here. The result holds no text." in done.stderr


def test_evaluate_gate_and_calibrate_read_a_set_whatever_the_inputs_look_like(tmp_path, assistant):
    entry = {"topic": "t", "fields": {"query": "in.q", "response": "out"}, "where": {"env": "prod"}}
    configure(tmp_path, assistant, inputs=[entry])
    answers = {"a": REFUSAL, "b": GOOD, "c": REFUSAL, "d": "No."}
    found = score([{"id": k, "in": {"q": k}, "out": v, "env": "prod"} for k, v in answers.items()])
    labels = [label(found[k], "refusal", k in "bc") for k in answers]
    write_lines(Path("labels.jsonl"), labels)
    save("labels.jsonl", "--failed", "refusal")
    save("labels.jsonl", "--baseline")
    # A label has the last word.
    assert {k for k, line in saved().items() if line["must_pass"]} == {"a", "d"}
    assert "Scored 4 turns" in run("evaluate", "set.jsonl").stdout
    figures = json.loads(run("calibrate", "set.jsonl", "--metric", "refusal", "--json").stdout)
    assert (figures["positives"], figures["negatives"], len(figures["disagreements"])) == (2, 2, 2)
    assert run("gate", "set.jsonl", "--runner", "new").exit_code == 0
    assistant.respond = REFUSAL
    assert "2 of 2 past failures fail again" in run("gate", "set.jsonl", "--runner", "new").stderr


def test_a_set_is_added_to_a_set_and_edits_survive(results):
    save("--id", results["a"]["id"])
    (line,) = saved().values()
    edited = json.dumps(line | {"must_pass": ["empty"], "ticket": 7}, indent=2, sort_keys=True)
    Path("set.jsonl").write_text(edited.replace("\n", "\r\n"), encoding="utf-8-sig")
    save("--failed", "refusal", to="other.jsonl")
    assert "Added 1 turn to" in run("save", "other.jsonl", "--to", "set.jsonl").stdout
    assert (saved()["a"]["must_pass"], saved()["a"]["ticket"]) == (["empty", "refusal"], 7)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda text: text + "{oops\n", "set.jsonl:3"),
        (lambda text: text + json.dumps(turn(1)), "no saved turn"),
        (lambda text: text.replace('set":1', 'set":2'), "Upgrade evalstream"),
        (lambda text: text.replace("must_pass", "mustpass"), "misspelt"),
        (lambda text: json.dumps(turn(1)), "not a regression set"),
    ],
)
def test_a_file_that_would_lose_something_is_left_alone(results, change, said):
    save("--failed", "refusal")
    Path("set.jsonl").write_text(text := change(Path("set.jsonl").read_text()))
    done = save("--baseline")
    assert (bool(done.exit_code), said in done.stderr) == (True, True), done.output
    assert Path("set.jsonl").read_text() == text


def test_a_choice_of_nothing_is_an_error(results):
    choices = [(), ("--failed", "refusl"), ("--failed", "empty"), ("--id", "x")]
    assert [save(*each).exit_code for each in choices] == [2, 2, 1, 1]
    assert not Path("set.jsonl").exists()


def from_the_ui(config, **request):
    source = ResultSource([Path("results.jsonl")], None, None, None, Where(()), "test")
    with source.open() as views:
        call = calls(views, Config.model_validate(config))["save"]
        return call.answer(call.request.model_validate({"mask": False} | request))


def test_the_ui_gives_out_no_more_than_the_results_show(tmp_path, assistant, results):
    listed = {"answers": {"metric": "refusal", "outcome": "failed"}}
    plain = from_the_ui({"redact": False}, **listed)
    assert (plain["turns"], plain["notes"]) == (2, ["Duplicates left out: 1."])
    assert EMAIL in plain["text"]
    assert EMAIL not in from_the_ui({"redact": True}, **listed)["text"]
    # The results were written under another config than the ui's.
    configure(tmp_path, assistant, redact=True)
    masked = from_the_ui({"redact": False}, id=score(TRAFFIC)["11"]["id"])
    assert (masked["turns"], EMAIL in masked["text"]) == (1, False)
    configure(tmp_path, assistant, outputs={"include_text": False})
    score(TRAFFIC)
    assert from_the_ui({}, **listed)["text"] == ""


def test_a_failure_is_held_though_another_version_passed_the_turn(results):
    failed = results["a"]
    passed = failed["scores"]["refusal"] | {"version": "older", "passed": True}
    older = failed | {"scores": {"refusal": passed}, "scored_at": "2020-01-01T00:00:00Z"}
    write_lines(Path("results.jsonl"), [older, failed])
    save("--failed", "refusal")
    assert saved()["a"]["must_pass"] == ["refusal"]


def test_the_input_is_read_once_and_no_further_than_needed(tmp_path, assistant, monkeypatch):
    configure(tmp_path, assistant, outputs={"include_text": False})
    chats = [turn(n, f"s{n // 2}", REFUSAL if n % 2 else GOOD, query=f"{n}?") for n in range(6)]
    score([*chats, *(turn(n) for n in range(6, 20))])
    lines, read_file = [], inputs.read_file

    def counted(*arguments):
        for row in read_file(*arguments):
            lines.append(row.source.line)
            yield row

    monkeypatch.setattr(inputs, "read_file", counted)
    save("--failed", "refusal")
    assert [len(line["batch"]["history"]) for line in saved().values()] == [2, 2, 2]
    assert lines == list(range(1, 8))
