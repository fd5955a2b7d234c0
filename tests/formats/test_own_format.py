import asyncio

import pytest
from pydantic import ValidationError

from evalstream import Empty, Format, StreamingBatchRetriever, UnreadableError
from evalstream.formats.filtered import reason_for
from evalstream.formats.settings import ReadOptions, SizeLimits
from tests.support.formats import decode, one, refusal

MINE = f"{__name__}:Arrows"


class Arrows(Format):
    def read(self, message):
        if message == b"bad":
            raise UnreadableError("no_arrow", "It has no arrow.")
        if message == b"endless":
            while True:
                yield {"query": "q"}
        for pair in filter(None, message.decode().split("&")):
            query, response = pair.split(" -> ")
            yield {"query": query, "response": response}


def test_its_turns_get_the_usual_fallbacks():
    turn = one(b"q -> a", format=MINE, assistant_id="bot")
    assert (turn.batch.qa_id, turn.batch.assistant, turn.metadata.assistant_id) == (
        "t:0:7",
        "a",
        "bot",
    )
    assert [t.batch.qa_id for t in decode(b"q -> a&r -> b", format=MINE)] == ["t:0:7#1", "t:0:7#2"]
    assert reason_for(decode(b"&", format=MINE)) == "no_turns"


def test_its_failures_cost_one_message():
    assert refusal(b"bad", format=MINE).code == "no_arrow"
    error = refusal(b"\xff", format=MINE)
    assert (error.code, error.detail) == (
        "format_failed",
        "Arrows.read() failed with UnicodeDecodeError.",
    )
    assert (
        refusal(b"endless", format=MINE, limits=SizeLimits(session_turns=3)).code
        == "too_many_turns"
    )


@pytest.mark.parametrize(
    ("raised", "code"),
    [
        (SystemExit(1), "format_failed"),
        (asyncio.CancelledError(), "format_failed"),
        (UnreadableError("No arrow in ann@example.com", "See the code."), "format_failed"),
        (UnreadableError(404, KeyError()), "404"),
    ],
)
def test_whatever_it_raises_makes_a_dead_letter_that_can_be_written(raised, code):
    class Raises(Format):
        def read(self, message):
            raise raised

    error = refusal(b"x", format=Raises())
    assert (error.code, type(error.detail)) == (code, str)


@pytest.mark.parametrize("given", [MINE, Arrows, Arrows()])
def test_it_reads_a_files_lines(tmp_path, given):
    (path := tmp_path / "log.txt").write_text("query -> a\nr -> b\n")
    results = Empty.run(StreamingBatchRetriever(path, format=given))
    assert [result.assistant for result in results] == ["a", "b"]


@pytest.mark.parametrize(
    ("name", "words"), [("no.such:Thing", "Can't load"), ("json:loads", "subclass")]
)
def test_a_wrong_name_is_a_config_error(name, words):
    with pytest.raises(ValidationError, match=words):
        ReadOptions(format=name)
