import json
import signal
import subprocess
import sys
import time
import unicodedata
from datetime import UTC, datetime, timedelta

import click
import pytest

from evalstream.cli.times import Time
from evalstream.model.result import Result, RunnerCall, Score, encode
from tests.support.deployment import Deployment
from tests.support.topics import create_topic, produce

GOOD = Score(value=0.9, passed=True)
BAD = Score(value=0.25, passed=False, reason="Made up a price.")


def result(qa_id, score=GOOD, **fields):
    usual = {"session_id": "s1", "assistant_id": "support", "scores": {"groundedness": score}}
    when = datetime(2027, 1, 4, 10, tzinfo=UTC)
    return encode(Result(id="x", kind="turn", qa_id=qa_id, scored_at=when, **usual | fields))


@pytest.fixture
def site(tmp_path, apache_kafka):
    site = Deployment(tmp_path, apache_kafka)
    create_topic(apache_kafka, name=site.results)
    return site


def shown(site, *options):
    done = site.run("tail", "--no-follow", "--json", *options)
    assert done.exit_code == 0
    return [json.loads(line)["qa_id"] for line in done.stdout.splitlines()]


def test_a_result_shows_its_scores_texts_and_why_it_failed(site, apache_kafka):
    scores = {
        "empty": Score(value=0, passed=True),
        "groundedness": BAD,
        "context": Score.skipped("not_sampled"),
        "tone": Score.error("timeout", detail="The judge took over 60 s."),
    }
    produce(
        apache_kafka, site.results, [result("q1", query="Cost?", assistant="$5", scores=scores)]
    )
    assert site.run("tail", "--no-follow").stdout.splitlines() == [
        "2027-01-04 10:00:00Z  support  session s1  turn q1",
        "  empty 0.00  groundedness 0.25 FAIL  context skipped:not_sampled  tone error:timeout",
        "  Q: Cost?",
        "  A: $5",
        "  groundedness: Made up a price.",
        "  tone: The judge took over 60 s.",
    ]


def test_attributes_are_shown_and_evidence_is_marked_even_far_into_a_text(site, apache_kafka):
    def pointing(start, end):
        found = [{"field": "assistant", "start": start, "end": end, "kind": "unsupported"}]
        return BAD.model_copy(update={"details": {"evidence": found}})

    near = result("1", pointing(8, 10), assistant="😀 It is $5.", attributes={"a": "eu", "b": True})
    far = result("2", pointing(5000, 5003), assistant="x" * 5000 + "$\x1b7" + "y" * 5000)
    beyond = result("3", pointing(50, 60), assistant="Short.")
    produce(apache_kafka, site.results, [{"key": "s", "value": v} for v in (near, far, beyond)])
    lines = site.run("tail", "--no-follow").stdout.splitlines()
    assert lines[2:4] == ["  a=eu  b=true", "  A: 😀 It is «$5»."]
    assert lines[7].startswith("  A: …x") and "x«$\ufffd7»y" in lines[7] and len(lines[7]) <= 2000
    assert lines[11] == "  A: Short."


def test_the_filters(site, apache_kafka):
    down = RunnerCall(name="app", success=False, execution_time_ms=1, error="timeout")
    messages = [
        {"value": result("old", BAD), "timestamp": int(time.time() - 3600) * 1000},
        result("good", attributes={"tenant": "eu"}),
        result("bad", BAD, attributes={"tenant": "eu"}),
        result("error", Score.error("timeout")),
        result("skipped", Score.skipped("no_context")),
        result("unanswered", Score.skipped("runner_failed"), runner=down),
    ]
    produce(apache_kafka, site.results, messages)
    assert shown(site, "--failed") == ["old", "bad", "error", "unanswered"]
    assert shown(site, "--failed", "--since", "15m") == ["bad", "error", "unanswered"]
    low = ["--where", "scores.groundedness.value<0.5"]
    assert shown(site, *low, "--where", "attributes.tenant=eu") == ["bad"]
    assert "None of 6 results match" in site.run("tail", "--no-follow", "--where", "a=b").stderr
    assert site.run("tail", "--where", "nonsense").exit_code == 2


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_control_characters_never_reach_the_terminal(site, apache_kafka, options):
    text = "\x1b]0;title\x07\x1b[2J\x9b31m\r\n\u202e\x7f\x00[red]é"
    scores = {text: Score(value=0, passed=False, reason=text), "b": Score.error(text, detail=text)}
    runner = RunnerCall(name=text, success=False, execution_time_ms=1, detail=text)
    names = dict.fromkeys(["session_id", "assistant_id", "shadow_of", "query", "assistant"], text)
    sent = result(text, scores=scores, runner=runner, **names)
    produce(apache_kafka, site.results, [sent])
    # As on a terminal, where click strips nothing; our own colours are off.
    done = site.run("tail", "--no-follow", *options, color=True, env={"NO_COLOR": "1"})
    output = done.stdout_bytes.decode()
    assert "[red]é" in output
    assert {c for c in output if unicodedata.category(c).startswith("C")} == {"\n"}
    assert output.count("\n") == (1 if options else 7)
    if options:
        assert json.loads(output) == json.loads(sent)


def test_what_is_not_a_result_is_named_and_passed(site, apache_kafka):
    junk = [b"\xff", b"[]", b"{}", b"[" * 100_000, {"key": b"tombstone"}]
    produce(apache_kafka, site.results, [*junk, result("q1")])
    done = site.run("tail", "--no-follow")
    assert (done.exit_code, done.stderr.count("not a result")) == (0, 5)
    assert f"{site.results}:0:4" in done.stderr
    assert "turn q1" in done.stdout


def test_it_follows_from_the_end_until_ctrl_c(site, apache_kafka):
    produce(apache_kafka, site.results, [result("old")])
    command = [sys.executable, "-m", "evalstream", *site.arguments("tail", "--json")]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A test run in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as tail:
        try:
            assert "Following" in tail.stderr.readline()
            produce(apache_kafka, site.results, [result("new")])
            assert json.loads(tail.stdout.readline())["qa_id"] == "new"
            tail.send_signal(signal.SIGINT)
            assert tail.communicate(timeout=60) == ("", "evalstream: Interrupted.\n")
        finally:
            tail.kill()


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("1h30m", 5400), ("1.5d", 129_600)])
def test_a_duration_is_that_long_ago(text, seconds):
    before = datetime.now(UTC)
    assert before <= Time()(text) + timedelta(seconds=seconds) <= datetime.now(UTC)


@pytest.mark.parametrize("text", ["2027-01-04", "2027-01-04 00:00Z", "2027-01-04T02:00+02:00"])
def test_an_iso_time_is_utc_unless_it_says(text):
    assert Time()(text) == datetime(2027, 1, 4, tzinfo=UTC)


@pytest.mark.parametrize("text", ["", "15", "1M", "-5m", "yesterday", "9" * 400 + "w", "999999w"])
def test_anything_else_is_told_the_forms(text):
    with pytest.raises(click.BadParameter, match="such as 90s"):
        Time()(text)
