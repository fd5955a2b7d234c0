"""Which turns an audit picks, and what its auditor's scores record."""

import random

import pytest

from evalstream import CallError, ConfigError, Score
from evalstream.assembly import assemble
from evalstream.config import Config
from evalstream.engine.shadows import Shadow
from evalstream.model.audit import picks_in, verdict_of
from evalstream.runners.supervised import SupervisedRunner
from tests.support.library import Stated, Witness, run, turn

AUDIT = {"by": "witness", "flagged": 0.5, "passed": 0.1}


def traffic(count):
    return [turn(str(n), session=str(n // 5), score=n % 2) for n in range(count)]


async def picked(items, audit=AUDIT):
    auditor = Witness()
    await run(items, [auditor, Stated(audit=audit)], live=True)
    return {int(qa_id) for qa_id in auditor.turns}


async def test_it_picks_its_shares_by_turn_and_the_same_in_any_order():
    items = traffic(2000)
    first = await picked(items)
    flagged = {n for n in first if n % 2 == 0}
    assert 450 < len(flagged) < 550 and 70 < len(first - flagged) < 130
    assert len({n // 5 for n in first}) > 300
    random.Random(1).shuffle(items)
    assert await picked(items[:700]) | await picked(items[700:]) == first
    assert await picked(items, AUDIT | {"passed": 0.2}) > first


async def test_the_auditors_score_says_why_it_ran_even_if_it_failed():
    class Shaky(Witness):
        async def score(self, turn):
            if turn.qa_id == "down":
                raise CallError("timeout", "Too slow.")
            return Score.ok(1, note="kept") if turn.qa_id == "ok" else Score.skipped(turn.qa_id)

    items = [turn(qa_id, score=0) for qa_id in ("ok", "down", "over_budget", "no_claims")]
    items += [turn("unmeasured", assistant=""), turn("broken", score=7)]
    cheap = Stated(audit={"by": "shaky", "flagged": 1, "passed": 1})
    results = (await run(items, [cheap, Shaky()], live=True)).results
    *audited, unmeasured, broken = (result.scores["shaky"] for result in results)
    pick = {"metric": "stated", "version": cheap.version, "flagged": True, "chance": 1}
    assert [picks_in(score) for score in audited] == [[pick]] * 4
    assert [verdict_of(score) for score in audited] == ["passed", "lost", "lost", "not_applicable"]
    assert audited[0].details["note"] == "kept"
    assert {(score.reason, *score.details) for score in (unmeasured, broken)} == {("not_selected",)}


async def test_one_call_serves_each_metric_whose_share_it_is_in():
    few = Stated(name="few", audit={"by": "witness", "flagged": 0.1, "passed": 0.1})
    sink = await run(traffic(400), [few, Stated(audit=AUDIT), Witness()], live=True)
    kinds = {
        tuple((pick["metric"], pick["chance"]) for pick in picks_in(result.scores["witness"]))
        for result in sink.results
    }
    both = {(("few", 0.1), ("stated", chance)) for chance in (0.1, 0.5)}
    assert kinds == {(), (("stated", 0.5),), *both}


async def test_a_shadow_is_not_audited():
    async def candidate(query, **_):
        return "Mine."

    sink = await run(
        [turn("a")],
        [Stated(audit={"by": "witness", "passed": 1}), Witness()],
        live=True,
        runners={"next": SupervisedRunner(candidate, name="next")},
        shadows=[Shadow("next")],
    )
    assert [result.scores["witness"].reason for result in sink.results] == [None, "not_selected"]


@pytest.mark.parametrize(
    ("audit", "auditor", "words"),
    [
        ({"by": "emty"}, {}, "'emty' is not among.*empty"),
        ({"by": "refusal"}, {}, "circle"),
        ({"by": "empty", "passed": 0}, {}, r"audit\.passed"),
        ({"by": "empty", "flagged": 30}, {}, r"audit\.flagged"),
        ({"by": "empty", "share": 1}, {}, r"audit\.share"),
        ({"flagged": 1}, {}, r"audit\.by"),
        ({"by": "empty"}, {"sample": 0.5}, "the audit chooses"),
        ({"by": "empty"}, {"where": "qa_id=1"}, "the audit chooses"),
        ({"by": "goal_completion"}, {}, "single turns"),
    ],
)
def test_an_audit_that_would_mislead_is_refused(audit, auditor, words):
    metrics = {"refusal": {"audit": audit}, "empty": auditor, "goal_completion": {}}
    with pytest.raises(ConfigError, match=words):
        assemble(Config(metrics=metrics, judge={}))


@pytest.mark.parametrize("named", ["refusal", "empty"])
def test_naming_either_side_brings_the_other(named):
    config = Config(metrics={"refusal": {"audit": {"by": "empty"}}, "empty": {}, "pii": {}})
    assert {metric.name for metric in assemble(config, [named]).metrics} == {"refusal", "empty"}
