import re

import pytest

from evalstream.metrics.judged.best_of import BestOf
from evalstream.model.result import Score
from tests.support.calls import failure, turn
from tests.support.servers import Reply

NAMES = ["ash", "birch", "cedar", "dogwood"]


def field(*strengths):
    return [
        [
            turn(f"strength {strength}, style {n}", query=query, assistant_id=NAMES[n])
            for query in "XY"
        ]
        for n, strength in enumerate(strengths)
    ]


def by_strength(request):
    a, b = re.findall(r"strength (\d)", request.text)[:2]
    return {"reason": "stronger", "winner": "tie" if a == b else "A" if a > b else "B"}


@pytest.fixture
def best_of(judge_server, make_judge):
    judge_server.respond = by_strength
    return BestOf(model=make_judge())


@pytest.mark.parametrize(
    ("strengths", "value", "winner", "contests"),
    [
        ((3, 1, 2), 1, "ash", ["ash birch ash", "ash cedar ash"]),
        (
            (1, 3, 2, 4),
            0,
            "dogwood",
            ["ash birch birch", "birch cedar birch", "birch dogwood dogwood"],
        ),
        ((2, 2, 1), 1, "ash", ["ash birch None", "ash cedar ash"]),
        ((1, 2, 2), 0, "birch", ["ash birch birch", "birch cedar None"]),
        ((2, 2, 2), 0.5, None, ["ash birch None", "ash cedar None"]),
    ],
)
async def test_king_of_the_hill(judge_server, best_of, strengths, value, winner, contests):
    score = await best_of.play(field(*strengths))
    played = score.details["contests"]
    assert (score.value, score.details["winner"]) == (value, winner)
    assert ["{left_id} {right_id} {winner_id}".format(**each) for each in played] == contests
    assert [each["round"] for each in played] == list(range(1, len(strengths)))
    fair = score.details["head_to_head"]
    assert [(each["left_id"], each["right_id"], each["winner_id"]) for each in fair] == [
        ("ash", name, None if own == strengths[0] else name if own > strengths[0] else "ash")
        for name, own in zip(NAMES[1:], strengths[1:], strict=False)
    ]
    meetings = {(each["left_id"], each["right_id"]) for each in (*played, *fair)}
    assert len(judge_server.requests) == 2 * len(meetings)


async def test_a_failure_over_the_crown_keeps_the_first_contestants_losses(judge_server, best_of):
    judge_server.script(*[by_strength] * 4, Reply(status=401), Reply(status=401))
    score = await best_of.play(field(1, 2, 3))
    assert (score.status, score.reason, score.value) == ("error", "unauthorized", None)
    assert "winner" not in score.details
    assert [each["winner_id"] for each in score.details["head_to_head"]] == ["birch", "cedar"]


async def test_a_challengers_own_session_is_recorded(best_of):
    sessions = zip(NAMES, "aab", strict=False)
    score = await best_of.play([[turn(assistant_id=name, session_id=s)] for name, s in sessions])
    assert [each.get("right_session_id") for each in score.details["head_to_head"]] == [None, "b"]


async def test_the_judge_sees_no_names_and_shared_text_once(judge_server, best_of):
    await best_of.play(field(1, 2))
    for request in judge_server.requests:
        assert not re.search(r"\b(ash|birch)\b", request.text)
        assert request.text.count("We open at 9.") == 1


@pytest.mark.parametrize("answers", [("A", "A"), ("B", "B"), ("A", "tie")])
async def test_a_verdict_that_changes_with_the_order_is_a_tie(judge_server, best_of, answers):
    judge_server.script(*({"winner": answer} for answer in answers))
    score = await best_of.play(field(1, 2))
    assert (score.value, score.details["winner"]) == (0.5, None)


async def test_the_same_answers_tie_without_a_call(judge_server, best_of):
    score = await best_of.play([[turn(assistant_id=name)] for name in NAMES])
    assert (score.value, judge_server.requests) == (0.5, [])


@pytest.mark.parametrize(
    ("reply", "code"), [({"winner": "birch"}, "invalid_score"), (Reply(status=401), "unauthorized")]
)
async def test_a_failed_judge_gives_no_winner(judge_server, best_of, reply, code):
    judge_server.script(by_strength, by_strength, reply)
    assert (await failure(best_of.play(field(1, 2, 3)))).code == code


async def test_a_budget_that_runs_out_midway_skips_the_tournament(judge_server, make_judge):
    judge_server.respond = by_strength
    best_of = BestOf(model=make_judge(budget={"tokens": 250}))
    assert await best_of.play(field(1, 2, 3)) == Score.skipped("over_budget")


async def test_criteria_reach_the_judge_and_the_version(judge_server, best_of):
    funny = BestOf(model=best_of.judge, criteria="The {funnier} one.")
    await funny.play(field(1, 2))
    assert "The {funnier} one." in judge_server.requests[0].text
    assert funny.version != best_of.version
