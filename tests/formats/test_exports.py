"""Files as other tools write them."""

import csv
import datetime
import gzip
import io
import json

import duckdb
import openpyxl
import pytest

from evalstream import StreamingBatchRetriever
from evalstream.errors import ConfigError, EvalstreamError
from evalstream.formats.filtered import reason_for
from evalstream.model.conversation import batches_of
from tests.support.dialects import EXPORTS, GENERATION, TOOL_LOOPS, A, Q, assistant, user
from tests.support.formats import outline, read

ROWS = (
    "langfuse-generation",
    "langfuse-trace",
    "langsmith-llm",
    "langsmith-chain",
    "phoenix-frame",
)


def said(rows):
    assert [row.error for row in rows if row.error] == []
    return [(b.query, b.assistant) for row in rows for i in row.items for b in batches_of(i)]


def table(*records, cell=json.dumps):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]))
    writer.writeheader()
    for record in records:
        writer.writerow(
            {k: cell(v) if isinstance(v, dict | list) else v for k, v in record.items()}
        )
    return text.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(data := io.BytesIO())
    return data.getvalue()


def parquet(folder, query):
    duckdb.connect().execute(f"COPY ({query}) TO '{folder}/made' (FORMAT parquet)")
    return (folder / "made").read_bytes()


@pytest.mark.parametrize("cell", [json.dumps, repr])
@pytest.mark.parametrize("name", ROWS)
def test_an_export_as_a_table(tmp_path, name, cell):
    assert said(read(tmp_path, table(EXPORTS[name], cell=cell))) == [(Q, A)]


def test_steps_with_no_text_are_filtered_out_of_a_table(tmp_path):
    rows = read(tmp_path, table(GENERATION | {"type": "SPAN", "input": "", "output": ""}))
    assert reason_for(rows[0].items) == "not_a_model_call"


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("name", ["langchain", "sharegpt", "vercel-ui"])
def test_a_file_that_is_one_list_of_messages(tmp_path, name, indent):
    assert said(read(tmp_path, json.dumps(TOOL_LOOPS[name], indent=indent))) == [(Q, A)]


def test_turns_that_have_a_role_are_no_list_of_messages(tmp_path):
    rows = read(tmp_path, json.dumps([{"role": "user", "query": Q, "response": A}] * 2))
    assert said(rows) == [(Q, A)] * 2


def test_a_bad_record_in_an_export_spoils_only_itself(tmp_path):
    [row] = read(tmp_path, json.dumps({"data": [{"x": 1}, GENERATION, {"y": 2}]}))
    assert (len(row.items), "first of 2" in row.error.detail) == (1, True)


def test_a_log_in_two_encodings(tmp_path):
    line = '{"query": "Où est la gare ?", "response": "À côté."}\n'
    assert len(set(said(read(tmp_path, line.encode("cp1252") * 2 + line.encode())))) == 1


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_workbooks_cells_are_read_as_a_tables(tmp_path, pack):
    time = datetime.datetime(2027, 1, 4, 10, 30)
    header = [None, "ID", "Question", "Answer", "timestamp", "attributes.paid"]
    rows = [
        [],
        [None, "Support log"],
        header,
        [None, 1.0, Q, 0.1 + 0.2, time, True],
        [],
        [None, 2.5, 4],
    ]
    first, second = read(tmp_path, pack(workbook(log=rows)))
    assert outline([first, second]) == [(4, "1"), (6, "2.5")]
    batch = first.items[0].batch
    assert (batch.assistant, batch.attributes) == ("0.3", {"paid": "TRUE"})
    assert batch.event_time == time.replace(tzinfo=datetime.UTC)


def test_every_visible_sheet_with_questions_is_read(tmp_path, caplog):
    turns = [["query", "response"], [Q, A]]
    rows = read(tmp_path, workbook(notes=[["Read me"]], a=turns, empty=[], hidden=turns, b=turns))
    assert [ids.removeprefix(f"{tmp_path}/") for _, ids in outline(rows)] == [
        "in.txt:2",
        "in.txt[b]:2",
    ]
    assert "'notes' has no column of questions" in caplog.text


def test_a_workbook_that_cant_be_read_says_why(tmp_path):
    with pytest.raises(ConfigError, match="--field query=Frage --field response=Antwort"):
        read(tmp_path, workbook(a=[["Frage", "Antwort"], [Q, A]]))
    with pytest.raises(EvalstreamError, match="damaged"):
        read(tmp_path, workbook(a=[["query"]])[:-50])
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "query"
    book.save(data := io.BytesIO())
    with pytest.raises(EvalstreamError, match="spans over"):
        read(tmp_path, data.getvalue())


@pytest.mark.parametrize("cell", ["#N/A", "#REF!", A])
def test_a_workbook_with_errors_in_its_cells_says_so(tmp_path, caplog, cell):
    read(tmp_path, workbook(a=[["question", "answer"], [Q, cell]]))
    assert ("are read as empty" in caplog.text) == (cell != A)


def test_parquet_keeps_its_types_and_its_nesting(tmp_path):
    columns = (
        f"range::DOUBLE AS id, {[user(), assistant()]} AS messages, ['a', 'b'] AS contexts, "
        "TIMESTAMPTZ '2027-01-04 10:00:00+01' AS created_at, 'nan'::DOUBLE AS weight, "
        "'eu' AS \"attributes.tenant\""
    )
    data = parquet(tmp_path, f"SELECT {columns} FROM range(100)")
    rows = read(tmp_path, data, name="a[1]*.bin")
    assert said(rows) == [(Q, A)] * 100
    assert outline(rows)[-1] == (100, "99")
    batch = rows[0].items[0].batch
    assert (batch.context, batch.event_time.hour, batch.attributes) == (
        ["a", "b"],
        9,
        {"tenant": "eu"},
    )
    with pytest.raises(EvalstreamError, match="damaged or cut short"):
        read(tmp_path, data[:-20])


def test_the_library_says_why_a_file_gave_no_turns(tmp_path, caplog):
    (path := tmp_path / "in.json").write_text(json.dumps(GENERATION | {"level": "ERROR"}))
    assert list(StreamingBatchRetriever(path).load_dataset()) == []
    assert "'failed_call': 1" in caplog.text
