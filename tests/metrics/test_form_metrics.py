"""The metrics of an answer's form: json_valid, regex, length and repetition."""

import json
import socket

import pytest

from evalstream.errors import ConfigError
from evalstream.metrics.local.json_valid import JsonValid
from evalstream.metrics.local.length import Length
from evalstream.metrics.local.regex import Regex
from evalstream.metrics.local.repetition import Repetition
from evalstream.model.turn import Turn
from tests.support.scoring import score

SCHEMA = {
    "required": ["age"],
    "properties": {"age": {"$ref": "#/$defs/age"}},
    "$defs": {"age": {"type": "integer"}},
}


@pytest.mark.parametrize("answer", ['{"a": [1, null]}', " [] \n", '"é"', "1e3"])
def test_json_passes(answer):
    assert score(JsonValid(), answer).value == 1


@pytest.mark.parametrize(
    "answer", ["{'a': 1}", '{"a": 1,}', '{"a": NaN}', '{"a": 1} Enjoy!', '{"a":', "[" * 5000]
)
def test_anything_else_fails(answer):
    result = score(JsonValid(), answer)
    assert result.value == 0
    assert "line 1" in result.reason


def test_a_fence_fails_unless_allowed():
    fenced = '```json\n{"a": 1}\n```'
    assert "allow_fence" in score(JsonValid(), fenced).reason
    assert score(JsonValid(allow_fence=True), fenced).passed


def test_a_schema_failure_names_the_rule_and_not_the_value():
    assert score(JsonValid(schema=SCHEMA), '{"age": 3}').passed
    assert score(JsonValid(schema=SCHEMA), "{}").details == {"rule": "/required"}
    result = score(JsonValid(schema=SCHEMA), '{"age": "secret"}')
    assert result.passed is False
    assert "secret" not in result.model_dump_json()


@pytest.mark.parametrize("schema", [{"type": "thing"}, {"$ref": "#/nowhere"}, {"pattern": "(?=a)"}])
def test_a_bad_schema_is_a_config_error(schema):
    with pytest.raises(ConfigError, match="schema can't be used"):
        JsonValid(schema=schema)


@pytest.mark.parametrize("keyword", ["$ref", "$schema"])
def test_a_schema_fetches_nothing(keyword, tmp_path):
    (tmp_path / "other.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as server:
        remote = f"http://127.0.0.1:{server.getsockname()[1]}/other.json"
        for address in (remote, (tmp_path / "other.json").as_uri()):
            with pytest.raises(ConfigError):
                JsonValid(schema={keyword: address})
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_pattern_that_would_backtrack_for_ever_finishes():
    answer = "a" * 10_000 + "!"
    assert score(Regex(pattern="^(a+)+$"), answer).value == 0
    assert score(JsonValid(schema={"pattern": "^(a+)+$"}), json.dumps(answer)).value == 0


def test_a_pattern_is_required_or_forbidden():
    assert score(Regex(pattern=r"\[\d+\]$"), "See [1]\n").passed
    assert not score(Regex(pattern=r"\[\d+\]"), "See it").passed
    forbidden = score(Regex(pattern="garantía", forbid=True, ignore_case=True), "¡GARANTÍA!")
    assert (forbidden.value, forbidden.passed) == (1, False)
    assert score(Regex(pattern="guarantee", forbid=True), "GUARANTEE").passed


@pytest.mark.parametrize("pattern", ["", "(", "(?<=a)b", r"(a)\1"])
def test_a_bad_pattern_is_a_config_error(pattern, capfd):
    with pytest.raises(ConfigError, match="pattern"):
        Regex(pattern=pattern)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("bounds", "value"),
    [
        ({"min_words": 4, "max_words": 4}, 1),
        ({"max_words": 2}, 0.5),
        ({"min_words": 16}, 0.25),
        ({"max_words": 3, "min_chars": 36}, 0.5),
        ({"max_chars": 18}, 1),
        ({}, 1),
    ],
)
def test_length_falls_with_the_distance_from_its_bounds(bounds, value):
    result = score(Length(**bounds), " one two three four\n")
    assert (result.value, result.passed) == (value, value == 1)
    assert result.details == {"words": 4, "chars": 18}


def test_length_has_a_bound_by_default():
    assert "over max_words 500" in score(Length(), "word " * 501).reason


@pytest.mark.parametrize(
    "bounds", [{"min_words": -1}, {"max_chars": 0}, {"min_words": 5, "max_words": 4}]
)
def test_impossible_bounds_are_a_config_error(bounds):
    with pytest.raises(ConfigError, match="must be at least"):
        Length(**bounds)


@pytest.mark.parametrize(
    "answer", ["I am sorry about that. " * 4, "the " * 20, "ha" * 200, "我不知道。" * 20]
)
def test_a_loop_fails(answer):
    assert score(Repetition(), answer).passed is False


@pytest.mark.parametrize(
    "answer",
    [
        "No, no.",
        "The first train leaves at six. The second train leaves at nine.",
        "| a | b | c | d | e | f |\n" + "| --- " * 6 + "|\n| 1 | 2 | 3 | 4 | 5 | 6 |",
    ],
)
def test_ordinary_text_repeats_nothing(answer):
    assert score(Repetition(), answer).value == 0


async def test_json_valid_does_not_build_a_million_values():
    answer = "```json\n[" + "{}," * 1_000_001 + "{}]\n```"
    score = await JsonValid(allow_fence=True).score(Turn("?", answer))
    assert (score.status, score.reason) == ("skipped", "too_many_values")
