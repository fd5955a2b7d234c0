"""No command destroys a file on the way to failing, and results that were paid for survive."""

import json
import os
import resource
import signal
import stat
import subprocess
import sys
from functools import partial

import pytest

from evalstream.cli.output_file import output_file
from tests.support.cli import read_lines, write_lines
from tests.support.made_up_results import result, write
from tests.support.servers import AssistantServer, JudgeServer, Reply
from tests.support.topics import wait_until
from tests.support.workers import turn

OLD = "yesterday's\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "logs").mkdir()
    write_lines(tmp_path / "logs/good.jsonl", [turn(1), turn(2)])
    write(tmp_path, [result()])
    (tmp_path / "bad.csv").write_text("colour,size\nred,3\n")
    (tmp_path / "broken.jsonl").write_text("{oops\n")
    (tmp_path / "evalstream.yaml").write_text("metrics: [refusal]\n")
    (tmp_path / "keep.jsonl").write_text(OLD)
    (tmp_path / "link").symlink_to("logs/good.jsonl")
    (tmp_path / "twin").hardlink_to(tmp_path / "logs/good.jsonl")
    return tmp_path


def shell(line, **options):
    command = f'"{sys.executable}" -m evalstream {line}'
    done = subprocess.run(command, shell=True, capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def everything_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def ids_in(path):
    return [one["qa_id"] for one in read_lines(path.read_text())]


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("evaluate bad.csv --out keep.jsonl", 2, "bad.csv"),
        ("evaluate bad.csv --out new.csv", 2, "bad.csv"),
        ("evaluate broken.jsonl --out keep.jsonl", 1, "Unreadable rows"),
        ("evaluate - --out link < twin", 2, "files to read"),
        ("evaluate logs --out twin", 2, "files to read"),
        ("evaluate logs --out - >> link", 2, "files to read"),
        ("evaluate logs --out evalstream.yaml", 2, "files to read"),
        ("report - --out results.jsonl < results.jsonl", 2, "files to read"),
        ("demo --input bad.csv --out keep.jsonl", 2, "bad.csv"),
        ("demo --input - --out link < link", 2, "files to read"),
    ],
)
def test_a_failure_leaves_every_file_as_it_was(folder, line, code, words):
    before = everything_in(folder)
    done = shell(line)
    assert (done.returncode, everything_in(folder)) == (code, before)
    assert words in done.stderr


@pytest.mark.parametrize("line", ["init keep.jsonl --force", "init new.yaml"])
def test_so_does_a_write_that_fails(folder, line):
    before = everything_in(folder)
    done = shell(line, preexec_fn=partial(resource.setrlimit, resource.RLIMIT_FSIZE, (100, 100)))
    assert (done.returncode, everything_in(folder)) == (1, before)


def test_a_later_failure_keeps_both_the_old_file_and_the_new_results(folder):
    done = shell("evaluate logs bad.csv --out keep.jsonl")
    [draft] = folder.glob("*.evalstream-partial")
    assert (done.returncode, (folder / "keep.jsonl").read_text()) == (2, OLD)
    assert ids_in(draft) == ["1", "2"]
    assert str(draft) in done.stderr


def test_a_bad_row_among_many_or_a_missed_gate_still_replaces_the_file(folder):
    write_lines(folder / "rows.jsonl", [*map(turn, range(9)), "{oops"])
    write_lines(folder / "refused.jsonl", [turn(9, response="I'm sorry, I can't help with that.")])
    done = shell("evaluate rows.jsonl refused.jsonl --fail-under refusal=1 --out keep.jsonl")
    assert done.returncode == 1
    assert "Unreadable rows" in done.stderr
    assert "The mean of refusal" in done.stderr
    assert len(ids_in(folder / "keep.jsonl")) == 10
    assert not list(folder.glob("*.evalstream-partial"))


@pytest.mark.parametrize(
    ("command", "failing", "count", "is_replaced"),
    [
        ("evaluate --runner bot", "judge", 10, False),
        ("evaluate --runner bot", "judge", 1, True),
        ("evaluate --runner bot", "runner", 2, False),
        ("evaluate --runner bot", "rows", 2, False),
        ("demo --input", "judge", 10, False),
    ],
)
def test_results_that_are_far_from_whole_replace_nothing(
    folder, command, failing, count, is_replaced
):
    answer = {"response": ""} if "--runner" in command else {}
    rows = [turn(n, context="Open daily.", **answer) for n in range(10)]
    write_lines(folder / "rows.jsonl", rows + ["{oops"] * count * (failing == "rows"))
    with JudgeServer() as judge, AssistantServer() as runner:
        (folder / "evalstream.yaml").write_text(
            f"metrics: [refusal, context]\njudge: {{base_url: '{judge.url}'}}\n"
            f"runners: {{bot: {{type: rest, base_url: '{runner.url}'}}}}"
        )
        if server := {"judge": judge, "runner": runner}.get(failing):
            server.script(*[Reply(status=401)] * count)
        done = shell(f"{command} rows.jsonl --out keep.jsonl")
    assert done.returncode == 1
    assert ((folder / "keep.jsonl").read_text() != OLD) == is_replaced
    [results] = folder.glob("keep.jsonl" if is_replaced else "*.evalstream-partial")
    assert len(set(ids_in(results)) - {None}) == 10


@pytest.mark.parametrize(
    ("out", "stop"),
    [("new.jsonl", signal.SIGINT), ("keep.jsonl", signal.SIGINT), ("keep.jsonl", signal.SIGKILL)],
)
def test_results_survive_a_stop(folder, out, stop):
    def written():
        files = [*folder.glob("new*"), *folder.glob("*.evalstream-partial")]
        return [ids_in(file) for file in files if file.read_text().endswith("\n")]

    command = [sys.executable, "-m", "evalstream", "evaluate", "-", "--out", out]
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stdin=subprocess.PIPE, preexec_fn=heed) as process:
        process.stdin.write(json.dumps(turn(1)).encode() + b"\n")
        process.stdin.flush()
        wait_until(written)
        process.send_signal(stop)
        process.wait()
    assert (written(), (folder / "keep.jsonl").read_text()) == ([["1"]], OLD)


@pytest.mark.parametrize(("more", "code"), [("", 0), ("bad.csv", 2)])
def test_a_folders_own_new_output_is_not_read(folder, more, code):
    assert shell(f"evaluate logs {more} --out logs/scored.jsonl").returncode == code
    assert ids_in(folder / "logs/scored.jsonl") == ["1", "2"]
    assert sorted(os.listdir("logs")) == ["good.jsonl", "scored.jsonl"]
    assert os.stat("logs/scored.jsonl").st_mode == os.stat("logs/good.jsonl").st_mode


@pytest.mark.parametrize("out", ["/dev/stdout >>", "/dev/fd/3 3>>"])
def test_a_descriptor_is_not_emptied_and_gets_only_results(folder, out):
    assert shell(f"evaluate logs --out {out} keep.jsonl").returncode == 0
    text = (folder / "keep.jsonl").read_text()
    assert text.startswith(OLD)
    assert len(read_lines(text.removeprefix(OLD))) == 2


def test_a_fifo_is_written_to_and_stays_one():
    os.mkfifo("pipe")
    assert shell("init pipe --force & cat pipe; wait").stdout == shell("init -").stdout
    assert stat.S_ISFIFO(os.stat("pipe").st_mode)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_replaced_file_keeps_its_links_and_mode(folder, link):
    os.chmod("keep.jsonl", 0o640)
    link("keep.jsonl", "other")
    with output_file("other") as out:
        out.write(b"new")
        assert (folder / "keep.jsonl").read_text() == OLD
    assert (folder / "keep.jsonl").read_text() == "new"
    assert os.path.samefile("other", "keep.jsonl")
    assert stat.S_IMODE(os.stat("keep.jsonl").st_mode) == 0o640
    assert not list(folder.glob("*.evalstream-partial"))
