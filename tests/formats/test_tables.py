import pytest

from evalstream.errors import ConfigError
from tests.support.formats import outline, read


def batches(folder, text, **options):
    rows = read(folder, text, **options)
    assert [row.error for row in rows if row.error] == []
    return [item.batch for row in rows for item in row.items]


@pytest.mark.parametrize(
    "text",
    [
        'id,question,answer\n007,"a, b; c",d\n',
        'id;question;answer\n007;"a, b; c";d\n',
        "id\tquestion\tanswer\n007\ta, b; c\td\n",
        "id|question|answer\n007|a, b; c|d\n",
        "sep=~\nid~question~answer\n007~a, b; c~d\n",
        'Support log\nPrompt:,v2,\n\nid,question,answer\n007,"a, b; c",d\n',
        '[Export]\nid,question,answer\n007,"a, b; c",d\n',
        'id,question,answer\n,,\n\n007,"a, b; c",d\n , ,\n',
        ' ID , User Input , Actual_Output \n 007 , "a, b; c", d \n',
        ',id,question,answer,,\n0,007,"a, b; c",d,,\n',
        'id,question,answer,notes\n007,"a, b; c",d\n',
        'id,question,answer\n007,"a, b; c",d,\n\ufeffid,question,answer\n',
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    [batch] = batches(tmp_path, text)
    assert (batch.qa_id, batch.query, batch.assistant) == ("007", "a, b; c", "d")


def test_lists_in_cells_are_read_but_texts_stay_texts(tmp_path):
    cells = ['"[""a"", ""b""]"', "\"['a', 'b']\"", "\"['a'\n 'b']\""]
    text = "question,answer,contexts\n" + "".join(f"[1],{{}},{cell}\n" for cell in cells)
    found = [(b.query, b.assistant, b.context) for b in batches(tmp_path, text)]
    assert found == [("[1]", "{}", ["a", "b"])] * 3
    assert batches(tmp_path, "query,context\nq,[1] A source [2]")[0].context == "[1] A source [2]"


def test_other_columns(tmp_path):
    header = "query,weight,End of session,attributes.tenant,timestamp,label\n"
    full, bare = batches(tmp_path, header + "q,0.5,TRUE,eu,2027-01-04 10:00,1\nq,,,,,\n")
    assert (full.weight, full.end_of_session, full.attributes) == (0.5, True, {"tenant": "eu"})
    assert (full.event_time.hour, full.model_extra["label"]) == (10, "1")
    assert (bare.weight, bare.event_time, bare.model_extra) == (None, None, {})


def test_typed_cells_as_spreadsheets_write_them(tmp_path):
    text = "query;answer;weight;timestamp\nq;N/A;N/A;NULL\nq;0,5;0,125;\nq;a;2,5;\n"
    found = [(b.assistant, b.weight, b.event_time) for b in batches(tmp_path, text)]
    assert found == [("N/A", None, None), ("0,5", 0.125, None), ("a", 2.5, None)]
    assert "weight" in read(tmp_path, "query;weight\nq;1,234")[0].error.detail


def test_a_bare_end_marker(tmp_path):
    assert batches(tmp_path, "session_id,query,end_of_session\ns,,TRUE")[0].end_of_session


def test_a_column_of_chat_logs(tmp_path):
    [batch] = batches(tmp_path, 'Messages,answer\n"[{""role"": ""user"", ""content"": ""q""}]",a')
    assert (batch.query, batch.assistant) == ("q", "a")


def test_flags_name_columns_in_any_case(tmp_path):
    text = "Umfrage\nFrage;Antwort;Env\nq;a;prod\nx;y;dev\n"
    fields = {"query": "frage", "response": "Antwort"}
    [batch] = batches(tmp_path, text, fields=fields, where=["env=prod"])
    assert (batch.query, batch.assistant) == ("q", "a")


def test_a_long_cell(tmp_path):
    assert len(batches(tmp_path, "query\n" + "x" * 200_000)[0].query) == 200_000


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("frage,antwort\nq,a", {}, "found 'frage', 'antwort'.*--field query=COLUMN"),
        ("id~query\n1~q", {}, "--delimiter"),
        ("prompt,question\na,b", {}, "could be the query.*--field query="),
        ("query,answer,answer\na,b,c", {}, "could be the response"),
        ("query,a,a\n1,2,3", {"fields": {"response": "a"}}, "two columns"),
        ("query,reply\na,b", {"fields": {"response": "replies"}}, "Did you mean 'reply'"),
        ("query\na", {"where": ["env=prod"]}, "no column 'env'"),
    ],
)
def test_an_unclear_header_names_the_flag(tmp_path, text, options, words):
    with pytest.raises(ConfigError, match=words):
        read(tmp_path, text, **options)


def test_a_missing_answer_column_is_pointed_out(tmp_path, caplog):
    batches(tmp_path, "query,bot\nq,a")
    assert "If one of 'bot' does" in caplog.text


@pytest.mark.parametrize(
    "bad", ["x,unquoted, comma,a", "x,short", "Total,,", 'x,"unclosed,a', 'x,"say "hi"",a']
)
@pytest.mark.parametrize("last", ["c,q,a", 'c,"q",a'])
def test_a_bad_row_spoils_only_itself(tmp_path, bad, last):
    rows = read(tmp_path, f"id,query,response\na,q,a\n{bad}\nb,q,a\n{last}\n")
    assert outline(rows) == [(2, "a"), (3, "wrong_shape"), (4, "b"), (5, "c")]


def test_a_whole_number_with_a_point_is_the_same_id(tmp_path):
    rows = read(tmp_path, "id,session_id,assistant_id,query\n1.0,7.0,2.0,3.0\n1.10,,,q\n")
    first = rows[0].items[0]
    assert outline(rows) == [(2, "1"), (3, "1.10")]
    assert (first.metadata.session_id, first.metadata.assistant_id) == ("7", "2.0")
    assert first.batch.query == "3.0"
