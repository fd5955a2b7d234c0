import gzip
import io
import json
import os
import re
import sys
import tracemalloc

import pytest

from evalstream.errors import ConfigError, EvalstreamError
from evalstream.formats.files import json_rows, read_file
from evalstream.formats.settings import ReadOptions, SizeLimits
from tests.support.formats import outline, read

RECORDS = [
    {"id": "a", "query": "Café, “naïve”; ok?", "response": 'Say "}]"\nthen stop\\'},
    {"id": "b", "query": "2+2?", "response": "4"},
]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
PRETTY = json.dumps(RECORDS, indent=2, ensure_ascii=False)
TABLE = 'id,query,response\na,"Café, “naïve”; ok?","Say ""}]""\nthen stop\\"\nb,2+2?,4\n'
SAVED = {
    "plain": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    **{
        name: lambda text, name=name: text.encode(name)
        for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
    },
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "crcrlf": lambda text: text.replace("\n", "\r\r\n").encode(),
    "blank-lines": lambda text: f"\n\n{text}\n\n".encode(),
    "fenced": lambda text: f"```text\n{text}\n```\n".encode(),
    "no-last-newline": lambda text: text.rstrip("\n").encode(),
    "gzip": lambda text: gzip.compress(text.encode("utf-16")),
    "gzip-appended": lambda text: b"".join(gzip.compress(t.encode()) for t in (text[:9], text[9:])),
}


def turn(name):
    return json.dumps({"id": name, "query": "q"})


def everything(path, progress=None):
    return list(read_file(path, ReadOptions(), SizeLimits(), progress))


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("text", [LINES, PRETTY, TABLE], ids=["lines", "array", "table"])
@pytest.mark.parametrize("name", ["in.json", "in.csv"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, text, saved, name):
    rows = read(tmp_path, SAVED[saved](text), name)
    assert [row.error for row in rows] == [None, None]
    found = [(i.batch.qa_id, i.batch.query, i.batch.assistant) for row in rows for i in row.items]
    assert found == [tuple(record.values()) for record in RECORDS]


@pytest.mark.parametrize("comment", ["// From the shop, [2027]", "# query,response"])
@pytest.mark.parametrize("text", [LINES, PRETTY], ids=["lines", "array"])
def test_comment_lines_around_json_records_are_passed_over(tmp_path, comment, text):
    rows = read(tmp_path, f"{comment}\n{text}\n{comment}")
    assert [ids for _, ids in outline(rows)] == ["a", "b"]


def test_json_under_a_title_is_not_taken_for_a_table(tmp_path):
    text = "Export\n" + json.dumps([{"conversation": [{"query": "q"}]}], indent=1)
    assert read(tmp_path, text, "in.json")[0].error.code == "not_json"


def test_rows_know_their_line(tmp_path):
    assert outline(read(tmp_path, PRETTY)) == [(2, "a"), (7, "b")]
    assert outline(read(tmp_path, "\n" + LINES)) == [(2, "a"), (3, "b")]
    assert outline(read(tmp_path, TABLE)) == [(2, "a"), (4, "b")]


@pytest.mark.parametrize("indent", [0, 2])
def test_pretty_objects_alone_or_in_a_row(tmp_path, indent):
    text = json.dumps(RECORDS[0] | {"x": [{}]}, indent=indent)
    assert outline(read(tmp_path, text)) == [(1, "a")]
    assert outline(read(tmp_path, f"{text}\n{text}")) == [(1, "a"), (9, "a")]


def test_records_on_one_line_get_different_ids(tmp_path):
    rows = read(tmp_path, json.dumps([{"query": "q"}] * 2))
    assert outline(rows) == [(1, f"{tmp_path}/in.txt:1"), (1, f"{tmp_path}/in.txt:1.2")]


def test_an_array_of_chat_messages_is_one_record(tmp_path):
    chat = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "a"}]
    for text, count in [(json.dumps(chat, indent=1), 1), (f"{json.dumps(chat)}\n" * 2, 2)]:
        assert [row.items[0].batch.assistant for row in read(tmp_path, text)] == ["a"] * count


@pytest.mark.parametrize(
    ("bad", "code"),
    [
        (b'{"id": "cut', "not_json"),
        (b"Starting server", "not_json"),
        (b"\xff\xfe{", "not_utf8"),
        (b"[]", "empty"),
        (b'{"id": "x"}', "wrong_shape"),
        (b'{"query": "' + b"x" * 900_000 + b'"}', "too_large"),
    ],
    ids=lambda value: repr(value)[:20],
)
@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_bad_line_spoils_only_itself(tmp_path, bad, code, place):
    lines, expected = [turn("a").encode(), turn("b").encode()], ["a", "b"]
    lines.insert(place, bad)
    expected.insert(place, code)
    rows = read(tmp_path, b"\n".join(lines), limits=SizeLimits(message_bytes=65536))
    assert outline(rows) == list(enumerate(expected, 1))


@pytest.mark.parametrize(
    ("bad", "code"),
    [
        ('{"id": "x", "query": "q"', "not_json"),
        ('{"id": "x", "query": "q}', "not_json"),
        ('{"id": "x",, "query": "q"}', "not_json"),
        ("null", "wrong_shape"),
        ('"a, b]"', "wrong_shape"),
        (json.dumps({"query": '\\"' * 100_000}), "too_large"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_element_spoils_only_itself(tmp_path, bad, code):
    text = f"[\n{turn('a')},\n{bad},\n{turn('b')}\n]"
    rows = read(tmp_path, text, limits=SizeLimits(message_bytes=65536))
    assert outline(rows) == [(2, "a"), (3, code), (4, "b")]


def test_a_file_cut_short_says_so(tmp_path):
    assert outline(read(tmp_path, f"[\n{turn('a')},\n")) == [(2, "a"), (3, "not_json")]
    packed = gzip.compress(LINES.encode())[:-6]
    assert outline(read(tmp_path, packed)) == [(1, "a"), (2, "b"), (3, "unreadable_file")]
    cut = LINES.encode("utf-16") + b"{"
    assert outline(read(tmp_path, cut)) == [(1, "a"), (2, "b"), (3, "unreadable_file")]


@pytest.mark.parametrize("text", ["", "\n \n", "[]", "[\n]\n", "\ufeff", "query,response\n"])
def test_a_file_with_no_records_is_reported(tmp_path, text):
    assert outline(read(tmp_path, text)) == [(1, "empty")]


def test_windows_1252_is_noticed_however_late_it_shows(tmp_path, caplog):
    rows = read(tmp_path, (f"{turn('x')}\n" * 6000 + LINES).encode("cp1252"))
    assert rows[-2].items[0].batch.query == RECORDS[0]["query"]
    assert caplog.text.count("Windows-1252") == 1


def test_a_damaged_row_of_utf8_is_not_taken_for_windows_1252(tmp_path):
    rows = read(tmp_path, b'{"query": "caf\xc3"}\n' + LINES.encode())
    assert outline(rows) == [(1, "not_utf8"), (2, "a"), (3, "b")]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Привет", "cp1251"),
        ("こんにちは", "shift_jis"),
        ("mały", "cp1250"),
        ("résumé", "mac_roman"),
    ],
)
def test_other_encodings_must_be_named(tmp_path, text, encoding):
    data = f"query\n{text}\n".encode(encoding)
    assert "--encoding" in read(tmp_path, data)[0].error.detail
    assert read(tmp_path, data, encoding=encoding)[0].items[0].batch.query == text


def test_a_folder_is_its_files_in_order(tmp_path):
    files = {"b.csv": TABLE, "a/1.jsonl": turn("first"), "a/README": "Notes", ".git/x": "?"}
    for name, text in (files | {"_SUCCESS": ""}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, "utf-8")
    counts = []
    rows = everything(tmp_path, counts.append)
    assert outline(rows) == [(1, "first"), (1, "unreadable_file"), (2, "a"), (4, "b")]
    assert sum(counts) == len((TABLE + turn("first") + "Notes").encode())


def test_standard_input_gives_each_row_as_it_comes(monkeypatch):
    reading, writing = os.pipe()
    with open(reading, "rb") as source, open(writing, "wb", buffering=0) as sink:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(source))
        rows = read_file("-", ReadOptions(), SizeLimits())
        for line in (1, 2):
            sink.write(b'{"query": "q"}\n')
            assert next(rows).items[0].batch.qa_id == f"stdin:{line}"


def test_what_cant_be_read_at_all_says_why(tmp_path):
    with pytest.raises(ConfigError, match="no files"):
        everything(tmp_path)
    with pytest.raises(ConfigError, match="No such file"):
        everything(tmp_path / "absent")
    for start, words in [
        (b"PK\x03\x04", "Excel"),
        (b"PAR1", "Parquet"),
        (b"\x7fELF\1", "not text"),
    ]:
        with pytest.raises(EvalstreamError, match=words):
            read(tmp_path, start)


@pytest.mark.parametrize("start", [b'{"query": "', b'[{"query": "', b"query\n"])
def test_an_endless_record_is_not_held(tmp_path, start):
    packed = gzip.compress(start + b"x" * 20_000_000, 1)
    tracemalloc.start()
    try:
        rows = read(tmp_path, packed, limits=SizeLimits(message_bytes=1000))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert rows[0].error.code == "too_large"
    assert peak < 5_000_000


def test_a_chunk_may_end_anywhere_in_an_array():
    padding = b" " * 5000  # Past the look-ahead, which would join the chunks.
    text = PRETTY.encode()[1:]
    for cut in range(len(text)):
        pieces = json_rows.Scanner([b"[" + padding + text[:cut], text[cut:]], 10**6)
        assert [json.loads(piece.data) for piece in pieces] == RECORDS


def test_no_pattern_has_the_possessive_group_that_debian_12s_python_mismatches():
    patterns = [each.pattern for each in vars(json_rows).values() if isinstance(each, re.Pattern)]
    assert patterns
    assert [pattern for pattern in patterns if re.search(rb"\)[*+?]\+", pattern)] == []


def answers_in(folder, content):
    return [
        row.error.code if row.error else row.items[0].batch.assistant
        for row in read(folder, content)
    ]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-16-be", "utf-32-be"])
@pytest.mark.parametrize("answer", ["a\x1b[0m\x0c é", "é"])
def test_an_encoding_is_found_whatever_a_cell_holds(tmp_path, encoding, answer):
    assert answers_in(tmp_path, f"question,answer\nQ,{answer}".encode(encoding)) == [answer]


@pytest.mark.parametrize("title", ["“Weekly” export", "Отчёт", "今週の記録"])
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_wide_encoding_needs_no_mark_whatever_comes_first(tmp_path, title, encoding):
    [row] = read(tmp_path, f"{title}\nquestion,answer\nQ,{title}\n".encode(encoding))
    assert row.items[0].batch.assistant == title


def test_half_a_surrogate_pair_leaves_a_file_utf_16(tmp_path):
    content = "question,answer\nQ,a\nQ,b\ud83d\nQ,c\n".encode("utf-16", "surrogatepass")
    assert answers_in(tmp_path, content) == ["a", "b\ufffd", "c"]


def test_a_late_row_in_another_code_page_is_not_read_as_western(tmp_path):
    content = "question,answer\nQ,café\n".encode("cp1252") + (b"Q," + b"a" * 999 + b"\n") * 70
    found = answers_in(tmp_path, content + "Q,Привет\n".encode("cp1251"))
    assert (found[0], found[-1]) == ("café", "not_utf8")


def test_a_doubled_return_leaves_the_other_line_endings(tmp_path):
    assert answers_in(tmp_path, 'question,answer\rQ,"a\r\r\nb"\rR,c\r') == ["a\nb", "c"]


def test_western_text_may_have_many_accents(tmp_path):
    answer = "Été à Noël, déjà créé, où ça ? À côté."
    content = "question,answer\n" + f'"{answer}","{answer}"\n' * 300
    assert set(answers_in(tmp_path, content.encode("cp1252"))) == {answer}
