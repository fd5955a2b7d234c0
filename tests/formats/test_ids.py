import json

from evalstream import Empty, StreamingSessionRetriever
from evalstream.formats.decoder import Decoder
from evalstream.formats.settings import ReadOptions, SizeLimits
from tests.support.dialects import assistant, user
from tests.support.formats import outline, read


def lines(*records):
    return "\n".join(map(json.dumps, records))


def test_in_a_file_another_question_gets_an_id_of_its_own(tmp_path, caplog):
    rows = read(tmp_path, lines(*({"id": "7", "query": query} for query in "abab")))
    first, second, third, fourth = (ids for _, ids in outline(rows))
    assert (first, third, fourth) == ("7", "7", second)
    assert second.startswith("7~")
    assert rows[1].items[0].metadata.session_id == second
    assert caplog.text.count("--field id=") == 1


def test_conversations_under_one_id_are_told_apart_whole(tmp_path):
    thanks = [user("Thanks."), assistant("Welcome.")]
    chats = ({"id": "root", "messages": [user(query), assistant(), *thanks]} for query in "abc")
    (path := tmp_path / "in.jsonl").write_text(lines(*chats))
    results = Empty.run(StreamingSessionRetriever(path))
    assert len({result.id for result in results if result.kind == "turn"}) == 6
    assert [result.qa_id for result in results[:2]] == ["root#1", "root#2"]


def test_ids_that_tell_turns_apart_stay_and_say_nothing(tmp_path, caplog):
    turn = {"id": "1", "session_id": "s", "query": "a"}
    others = [
        {"response": "late"},
        {"session_id": "t", "query": "b"},
        {"assistant_id": "x", "query": "c"},
    ]
    rows = read(tmp_path, lines(turn, *(turn | other for other in others)))
    assert ([ids for _, ids in outline(rows)], caplog.text) == (["1"] * 4, "")


def test_a_second_answer_replaces_the_first_but_not_in_silence(tmp_path, caplog):
    rows = read(tmp_path, lines(*({"id": "1", "query": "q", "response": a} for a in "ab")))
    assert [ids for _, ids in outline(rows)] == ["1", "1"]
    assert "in.txt:2 has the id and question" in caplog.text


def test_nor_does_it_under_an_id_with_a_suffix(tmp_path, caplog):
    read(tmp_path, lines(*({"id": "1", "query": q, "response": a} for q, a in ("pa", "qa", "qb"))))
    assert "in.txt:3 has the id and question" in caplog.text


def test_the_same_words_in_another_conversation_are_another_question(tmp_path):
    calls = (
        {"id": "1", "messages": [user(query), assistant(), user("Yes.")], "response": "Done."}
        for query in "abca"
    )
    ids = [ids for _, ids in outline(read(tmp_path, lines(*calls)))]
    assert (len(set(ids)), ids[0], ids[3]) == (3, "1", "1")


def test_a_stream_keeps_its_ids_and_warns_once(caplog):
    decoder = Decoder(ReadOptions(), SizeLimits())
    turns = [decoder.decode({"id": "secret", "query": q}, origin=f"t:0:{q}")[0] for q in "123"]
    assert [turn.batch.qa_id for turn in turns] == ["secret"] * 3
    assert (caplog.text.count("has the id"), "t:0:2" in caplog.text) == (1, True)
    assert "secret" not in caplog.text
