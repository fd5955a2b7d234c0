"""`evalstream export --out`."""

import csv

import duckdb
import pytest

from evalstream.model.result import Score
from tests.support.exports import traced
from tests.support.made_up_results import START, ok, run, write

COLUMNS = (
    "result_id kind metric version newest status value passed code assistant_id shadow_of "
    "session_id qa_id trace_id span_id language source event_time scored_at reason details "
    "attributes query assistant context reference"
)
TIMEOUT = Score(status="error", reason="timeout", version="v1")


def test_each_score_is_one_merged_row_with_no_text_unless_asked(tmp_path):
    folder = tmp_path / "it's [a=b]*"
    folder.mkdir()
    skip = Score(status="skipped", reason="no_context", version="v1")
    results = [
        traced(1, scores={"tone": TIMEOUT, "context": skip}, attributes={"a": "b"}),
        traced(1, scores={"tone": ok(0.25, "Rude.")}, scored=2),
        traced(1, scores={"tone": TIMEOUT}, scored=3),
        traced(2, scores={"tone": ok(0.5)}),
        traced(2, scores={"tone": ok(1.0, version="v2")}, scored=2),
    ]
    done = run("export", write(tmp_path, results), "--out", folder / "scores.parquet")
    assert (done.exit_code, done.output) == (0, f"Wrote 4 scores to {folder}/scores.parquet.\n")
    table = duckdb.read_parquet(str((folder / "scores.parquet").rename(tmp_path / "s.parquet")))
    assert list(folder.iterdir()) == []
    assert table.columns == COLUMNS.split()
    shown = "qa_id, metric, version, newest, status, value, passed, code"
    assert table.select(shown).order("qa_id, metric, version").fetchall() == [
        ("q1", "context", "v1", True, "skipped", None, None, "no_context"),
        ("q1", "tone", "v1", True, "ok", 0.25, False, None),
        ("q2", "tone", "v1", False, "ok", 0.5, True, None),
        ("q2", "tone", "v2", True, "ok", 1.0, True, None),
    ]
    rest = "epoch(event_time), coalesce(query, assistant, reason, attributes)"
    assert table.select(rest).distinct().fetchall() == [(START.timestamp(), None)]


def test_text_in_a_csv_file_stays_text(tmp_path):
    texts = [
        "=1+1",
        " +1",
        "-2",
        "@SUM(A1)",
        "\tx",
        "\xa0=2+2",
        "hi;=1+1;x",
        'A "b",\nc = é',
        "1-1",
    ]
    results = [traced(n, query=text, who=text) for n, text in enumerate(texts, 1)]
    out = tmp_path / "scores.CSV"
    assert run("export", write(tmp_path, results), "--out", out, "--include", "text").exit_code == 0
    with out.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == COLUMNS.split()
    safe = [f"'{text}" for text in texts[:6]] + texts[6:]
    assert [row["query"] for row in rows] == [row["assistant_id"] for row in rows] == safe
    assert (rows[0]["event_time"], rows[0]["value"]) == ("2027-01-04T10:00:00.000000Z", "0.75")
    assert ',"hi;=1+1;x",' in out.read_text(encoding="utf-8")


def test_a_file_that_is_replaced_keeps_its_mode_and_its_link(tmp_path):
    private, link = tmp_path / "private.csv", tmp_path / "link.csv"
    private.write_text("old")
    private.chmod(0o600)
    link.symlink_to(private)
    assert run("export", write(tmp_path, [traced(1)]), "--out", link).exit_code == 0
    assert link.is_symlink() and "result_id" in private.read_text()
    assert private.stat().st_mode & 0o777 == 0o600
    assert run("export", private, "--out", link).exit_code == 2


def test_results_with_no_scores_still_give_the_columns(tmp_path):
    run("export", write(tmp_path, [traced(1, scores={})]), "--out", tmp_path / "none.csv")
    assert list(csv.reader((tmp_path / "none.csv").read_text().splitlines())) == [COLUMNS.split()]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--out", "scores.xlsx"], "must end in .parquet or .csv"),
        (["--out", "nowhere/scores.csv"], "there is no folder"),
        (["--out", "scores.csv", "--to", "a"], "sends nothing"),
        (["--include", "text"], "goes with --out"),
        (["--where", "kind=turn"], "set `where` on the export"),
        ([], "has no `exports`"),
    ],
)
def test_a_wrong_call_is_explained(tmp_path, monkeypatch, arguments, said):
    monkeypatch.chdir(tmp_path)
    done = run("export", *arguments)
    assert done.exit_code == 2 and said in done.output
