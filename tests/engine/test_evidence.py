"""Evidence points into a result's own texts, whatever has been done to them."""

import random
import re

import pytest
from pydantic_core import from_json

from evalstream import Metric, Regex, Repetition, Score
from evalstream.engine.engine import Engine
from evalstream.engine.ports import FINITE, Source
from evalstream.engine.privacy import Privacy
from evalstream.engine.run import Run
from evalstream.kafka.client.producer import Write
from evalstream.kafka.shrinking import shrink_result
from evalstream.metrics.text.masking import mask
from evalstream.model.evidence import MAX_EVIDENCE, evidence
from evalstream.model.result import encode
from evalstream.model.work import Delivery
from tests.support.library import Kept, Stated, run, turn


class Points(Metric):
    """Fails an answer for each match of a pattern in one of the turn's texts."""

    def __init__(self, pattern="BAD", field="assistant", needs=("answer",), **options):
        super().__init__(**options)
        self.pattern, self.field, self.needs = pattern, field, needs

    async def score(self, turn):
        text = getattr(turn, {"reference": "ground_truth_assistant"}.get(self.field, self.field))
        spans = [(*match.span(), "bad") for match in re.finditer(self.pattern, text)]
        return Score.ok(0, evidence=evidence(spans, self.field)) if spans else Score.ok(1)


def pointed_at(result, metric="points"):
    fields = from_json(result if isinstance(result, bytes) else encode(result))
    found = fields["scores"][metric]["details"].get("evidence", [])
    return [fields[each["field"]][each["start"] : each["end"]] for each in found]


async def scored(item, *metrics, **privacy):
    return (await run([item], metrics, live=True, privacy=Privacy(**privacy))).results[0]


async def test_it_follows_its_words_through_masking():
    chance = random.Random(1)
    pieces = ["BAD", "😀", "a@b.co", "a.much.longer.address@mail.org", "4111 1111 1111 1111", "x"]
    for _ in range(100):
        words = chance.choices(pieces, k=12)
        metrics = Points(), Points(r"@\w+", name="inside"), Points(r"x, a", name="across")
        result = await scored(turn("t", assistant=", ".join(words)), *metrics, mask=mask)
        assert pointed_at(result) == ["BAD"] * words.count("BAD")
        assert pointed_at(result, "inside") == ["[EMAIL]"] * sum("@" in word for word in words)
        assert set(pointed_at(result, "across")) <= {"x, [EMAIL]"}


async def test_a_retry_does_not_move_it_twice():
    class Retries(Source):
        async def read(self, ahead):
            yield Delivery([], retry=first.retries[0])

    metrics, privacy = [Points(), Stated()], Privacy(mask=mask)
    item = turn("t", assistant="Write to a.long.address@mail.org about the BAD one.", score=7)
    first, again = await run([item], metrics, live=True, privacy=privacy), Kept()
    await Run(Engine(metrics, privacy=privacy), Retries(), again, FINITE).complete()
    assert pointed_at(first.results[0]) == pointed_at(again.results[0]) == ["BAD"]


async def test_it_points_into_the_question_that_was_read():
    result = await scored(turn("t", query="a@b.co is BAD"), Points(reads="question"), mask=mask)
    assert pointed_at(result) == ["BAD"]


async def test_it_is_cut_with_a_clipped_text():
    text = "BAD" + "é" * 500 + "B" * 5000 + "é" * 500 + "BAD"
    write = Write("t", None, encode(await scored(turn("t", assistant=text), Points("B[ABD]+"))))
    shrink_result(write, 3000)
    first, cut = pointed_at(write.value)
    assert first == "BAD" and set(cut) == {"B"} and len(cut) < 5000


async def test_it_is_bounded_and_never_points_into_a_text_that_is_left_out():
    item = turn("t", assistant="BAD " * 100, ground_truth_assistant="BAD")
    assert len(pointed_at(await scored(item, Points()))) == MAX_EVIDENCE
    assert pointed_at(await scored(item, Points(), include_text=False)) == []
    assert pointed_at(await scored(item, Points(field="reference"))) == []


@pytest.mark.parametrize(
    "own",
    ["a quote", ["a quote"], [{"field": "context", "start": 0, "end": 1}], [], {"field": "query"}],
)
async def test_a_users_own_detail_of_that_name_is_left_alone(own):
    class Mine(Metric):
        async def score(self, turn):
            return Score.ok(0, evidence=own)

    result = await scored(turn("t", assistant="a@b.co"), Mine(), mask=mask)
    assert result.scores["mine"].details == {"evidence": own}


async def test_only_a_failure_that_needs_the_context_or_the_reference_carries_it():
    metrics = [
        Points("ungrounded", needs=("context",), name="grounded"),
        Points("wrong", "reference", needs=("reference",)),
        Stated(),
    ]
    texts = {"context": "Ask a@b.co.", "ground_truth_assistant": "Fine."}
    items = [
        turn("other", score=0, **texts),
        turn("context", assistant="ungrounded", **texts),
        turn("reference", **texts | {"ground_truth_assistant": "a@b.co is wrong"}),
    ]
    privacy = Privacy(include_context="failed", include_reference="failed", mask=mask)
    results = (await run(items, metrics, privacy=privacy)).results
    assert [(result.context, result.reference) for result in results] == [
        (None, None),
        ("Ask [EMAIL].", None),
        (None, "[EMAIL] is wrong"),
        (None, None),
    ]
    assert pointed_at(results[2]) == ["wrong"]


async def test_a_forbidden_pattern_and_a_loop_are_pointed_at():
    text = " \n😀 We guarantee it. " + "So it goes on. " * 5
    forbidden = Regex(pattern="guarantee", forbid=True)
    result = await scored(turn("t", assistant=text), forbidden, Repetition())
    assert pointed_at(result, "regex") == ["guarantee"]
    assert pointed_at(result, "repetition") == [("So it goes on. " * 4).strip()]
