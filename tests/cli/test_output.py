import csv
from datetime import UTC, datetime

import pytest

from evalstream.cli.output import result_writer
from evalstream.cli.output_file import output_file
from evalstream.errors import ConfigError
from evalstream.model.result import FileSource, Result, Score


def result(text="a"):
    return Result(
        id="r1",
        kind="turn",
        session_id=text,
        assistant_id="bot",
        query=text,
        assistant=text,
        scores={"tone": Score(value=0.5, passed=False, reason=text), "pii": Score.skipped("stale")},
        source=FileSource(file="in.csv", line=3),
        scored_at=datetime(2027, 1, 4, tzinfo=UTC),
    )


def as_table(folder, written):
    path = folder / "out.CSV"
    with output_file(str(path)) as out:
        result_writer(out, ["tone", "pii", "absent"])(written)
    with path.open(encoding="utf-8-sig", newline="") as file:
        [row] = csv.DictReader(file)
    return row


def test_json_lines_go_to_a_file_or_standard_output(tmp_path, capfd):
    for path in (str(tmp_path / "out.jsonl"), "-"):
        with output_file(path) as out:
            result_writer(out, ["tone"])(result())
    line = (tmp_path / "out.jsonl").read_text()
    assert capfd.readouterr().out == line
    assert Result.model_validate_json(line) == result()


def test_a_table_has_columns_for_each_metric_and_no_zero_for_a_skip(tmp_path):
    row = as_table(tmp_path, result('é, "b"\nc'))
    assert (row["query"], row["source"]) == ('é, "b"\nc', "in.csv:3")
    assert (row["tone.value"], row["tone.passed"], row["tone.status"]) == ("0.5", "false", "ok")
    assert (row["pii.value"], row["pii.passed"], row["pii.reason"]) == ("", "", "stale")
    assert row["absent.status"] == ""


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@A1", "\t=1", "\r=1", " =1", "＝1"])
def test_text_cant_become_a_formula(tmp_path, text):
    row = as_table(tmp_path, result(text))
    assert {row[name] for name in ("session_id", "query", "assistant", "tone.reason")} == {
        "'" + text
    }


def test_any_text_can_be_written(tmp_path):
    assert as_table(tmp_path, result("a\ud83d\0"))["query"] == "a\ufffd\ufffd"


def test_an_unwritable_path_is_named(tmp_path):
    with pytest.raises(ConfigError, match="absent"), output_file(f"{tmp_path}/absent/x"):
        pass
