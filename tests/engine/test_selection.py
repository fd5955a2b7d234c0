"""`where`, `when` and `reads`."""

import asyncio
import random

import pytest

from evalstream import (
    ChatModel,
    ConfigError,
    Groundedness,
    Metric,
    Pii,
    QueueRetriever,
    Relevance,
    Retriever,
    Score,
    Toxicity,
    evaluate,
)
from evalstream.assembly import assemble
from evalstream.config import Config
from evalstream.engine.engine import Engine
from evalstream.engine.ports import FINITE, Source
from evalstream.engine.privacy import Privacy
from evalstream.engine.run import Run
from evalstream.engine.shadows import Shadow
from evalstream.metrics.text.masking import mask
from evalstream.model.work import Delivery
from evalstream.runners.supervised import SupervisedRunner
from tests.support.library import Gated, Kept, Stated, Witness, run, session, start, turn, until

CARD = "4111 1111 1111 1111"


def scored(sink, metric, kind="turn"):
    results = sink.of(kind)
    assert {r.scores[metric].reason for r in results} <= {None, "not_selected"}
    return [r.qa_id or r.session_id for r in results if r.scores[metric].status == "ok"]


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"assistant_id": "sales"}, ["b"]),
        ({"attributes.tier": [1, 2]}, ["a", "b"]),
        (["attributes.tier>1", "query~REFUND"], ["c"]),
        ("model_call.finish_reason=length", ["a"]),
        ("attributes.absent!=x", ["a", "b", "c"]),
        ("event_time>2026-06", ["c"]),
    ],
)
async def test_where_has_the_paths_of_a_result(where, expected):
    items = [
        turn("a", attributes={"tier": 1}, model_call={"finish_reason": "length"}),
        turn("b", assistant_id="sales", attributes={"tier": 2}),
        turn("c", query="A refund?", attributes={"tier": 3}, event_time="2026-07-01T00:00:00Z"),
    ]
    metric = Witness(where=where)
    assert sorted(scored(await run(items, [metric]), "witness")) == sorted(metric.turns) == expected


async def test_a_shadow_gets_the_metrics_of_its_production():
    async def candidate(query, **_):
        return "Mine."

    sink = await run(
        [turn("a", assistant_id="support"), turn("b", assistant_id="sales")],
        [Stated(where={"assistant_id": "support"})],
        runners={"next": SupervisedRunner(candidate, name="next")},
        shadows=[Shadow("next")],
    )
    assert scored(sink, "stated") == ["a", "a"]


async def test_a_session_metric_is_selected_by_its_session_and_its_means():
    class Whole(Metric):
        scope = "session"

        async def score_session(self, turns, scores):
            return Score.ok(1)

    items = [turn("1", "bad", score=0), turn("2", "good"), turn("3", "other", "sales", score=0)]
    whole = Whole(where={"assistant_id": "bot"}, when={"stated": "failed"})
    assert scored(await run(items, [whole, Stated()]), "whole", "session") == ["bad"]


@pytest.mark.parametrize("outcome", ["passed", "failed", "skipped", "error"])
async def test_when_follows_each_outcome(outcome):
    items = [turn("passed"), turn("failed", score=0), turn("error", score=7)]
    items.append(turn("skipped", assistant=""))
    sink = await run(items, [Witness(when={"stated": outcome}), Stated()])
    assert scored(sink, "witness") == [outcome]


async def test_any_graph_of_slow_and_instant_metrics_gives_what_its_rules_say():
    class Slow(Metric):
        async def score(self, turn):
            await asyncio.sleep(0)
            return Score.ok(turn.extra[self.name])

    class Instant(Metric):
        instant = True

        async def score(self, turn):
            return Score.ok(turn.extra[self.name])

    chance = random.Random(1)
    for _ in range(100):
        names, rules, expected = "abcdef", {}, {}
        values = {name: chance.choice([0, 1]) for name in names}
        for place, name in enumerate(names):
            earlier = chance.sample(names[:place], min(place, chance.randrange(3)))
            rules[name] = {n: chance.sample(["passed", "failed", "skipped"], 2) for n in earlier}
            runs = all(expected[n] in wanted for n, wanted in rules[name].items())
            expected[name] = ("passed" if values[name] else "failed") if runs else "skipped"
        metrics = [chance.choice([Slow, Instant])(name=n, when=rules[n]) for n in names]
        chance.shuffle(metrics)
        (result,) = (await run([turn("t", **values)], metrics, live=True)).results
        outcomes = {True: "passed", False: "failed", None: "skipped"}
        assert {name: outcomes[s.passed] for name, s in result.scores.items()} == expected


async def test_a_metric_does_not_wait_for_a_slow_one_that_it_does_not_name():
    class Instant(Metric):
        instant = True

        async def score(self, turn):
            return Score.ok(0)

    slow, second = Gated(), Witness(when={"instant": "failed"})
    task, _ = start([turn("a")], [second, slow, Instant()])
    await until(lambda: second.turns)
    slow.gate("a").set()
    await task


async def test_a_retry_selects_anew():
    class Flaky(Metric):
        down = True

        async def score(self, turn):
            return Score.error("timeout") if self.down else Score.ok(0)

    class Retries(Source):
        async def read(self, ahead):
            yield Delivery([], retry=first.retries[0])

    metrics = [flaky := Flaky(), Witness(when={"flaky": "failed"})]
    first = await run([turn("a")], metrics, live=True)
    assert scored(first, "witness") == []
    flaky.down, again = False, Kept()
    await Run(Engine(metrics), Retries(), again, FINITE).complete()
    assert scored(again, "witness") == ["a"]


async def test_reading_the_question_needs_no_answer():
    async def down(query, **_):
        raise RuntimeError

    items = [turn("asked", query=f"Bill {CARD}.", assistant=""), turn("told", assistant=CARD)]
    items.append(turn("blank", query=" "))
    sink = await run(
        items,
        [Pii(name="asked", reads="question"), Pii()],
        runners={"app": SupervisedRunner(down, name="app")},
        options={"runner": "app"},
    )
    asked, told, blank = (result.scores for result in sink.of("turn"))
    assert (asked["asked"].passed, asked["pii"].reason) == (False, "runner_failed")
    assert asked["asked"].reason.startswith("The question holds")
    assert (told["asked"].passed, told["pii"].passed) == (True, False)
    assert blank["asked"].reason == "no_question"
    assert told["asked"].version != told["pii"].version == Pii(reads="answer").version


async def test_judges_of_the_question_and_of_the_answer_each_see_their_masked_text(judge):
    model = ChatModel(base_url=judge.url, model="m")
    metrics = [Toxicity(name="asked", model=model, reads="question"), Toxicity(model=model)]
    item = turn("a", query=f"Bill {CARD}, fool.", assistant="Gladly.")
    await run([item], metrics, live=True, privacy=Privacy(mask=mask))
    await model.aclose()
    asked, answered = sorted((r.text for r in judge.requests), key=lambda text: "Gladly" in text)
    assert "Gladly" not in asked and "<answer-" not in asked and "<question-" in asked
    assert "Gladly" in answered
    assert all("Bill [CARD], fool." in text for text in (asked, answered))


@pytest.mark.parametrize(
    ("metrics", "words"),
    [
        (
            {"empty": {"when": {"pii": "failed"}}, "pii": {"when": {"empty": "passed"}}},
            "circle: empty waits for pii waits for empty",
        ),
        ({"pii": {"when": {"pii": "failed"}}}, "circle"),
        ({"pii": {"when": {"refusl": "failed"}}, "refusal": {}}, "'refusl' is not among.*refusal"),
        ({"pii": {"when": {"empty": "fail"}}, "empty": {}}, "failed"),
        ({"pii": {"when": {"empty": []}}, "empty": {}}, "outcomes"),
        ({"pii": {"where": {"tenant": "eu"}}}, "attributes.tenant"),
        ({"pii": {"where": "scores.empty.passed=true"}}, "Use `when`"),
        ({"pii": {"where": "tenant"}}, "not a condition"),
        ({"pii": {"reads": "query"}}, "question"),
        ({"groundedness": {"reads": "question"}}, "single text"),
        ({"relevance": {"reads": "question"}}, "single text"),
        ({"prompt_injection": {"reads": "answer"}}, "always reads the question"),
        ({"goal_completion": {"where": "query~x"}}, "a session has no field"),
        ({"pii": {"when": {"goal_completion": "failed"}}, "goal_completion": {}}, "a session"),
    ],
)
def test_a_selection_that_cannot_work_is_refused_at_the_start(metrics, words):
    with pytest.raises(ConfigError, match=words):
        assemble(Config(metrics=metrics, judge={}))


def test_the_library_refuses_them_too():
    model = ChatModel(base_url="http://127.0.0.1:9", model="m")
    for metric in (Groundedness(reads="question"), Relevance(model=model, reads="question")):
        with pytest.raises(ConfigError, match="single text"):
            evaluate([], [metric])
    with pytest.raises(ConfigError, match="not among"):
        evaluate([], [Pii(when={"empty": "passed"})])


def test_naming_a_metric_brings_those_that_it_waits_for():
    config = Config(metrics={"empty": {}, "refusal": {}, "pii": {"when": {"empty": "passed"}}})
    assert [metric.name for metric in assemble(config, ["pii"]).metrics] == ["pii", "empty"]


class Own(Stated):
    """Written when these names were free."""

    reads = "twice"

    def __init__(self, where="here"):
        self.where = self._where = where


def test_a_users_own_option_of_the_same_name_is_still_theirs():
    entry = {"type": f"{__name__}:Own", "where": "Paris", "when": {"empty": "passed"}}
    own, empty = assemble(Config(metrics={"own": entry, "empty": {}})).metrics
    assert own.where == "Paris"
    results = evaluate([session("s", "a"), turn("b", "t", assistant="")], [own, empty])
    reasons = {r.qa_id: r.scores["own"].reason for r in results if r.qa_id}
    assert reasons == {"a": None, "b": "not_selected"}


def test_a_retrievers_option_of_the_same_name_is_still_its_own(caplog):
    class Rows(QueueRetriever):
        def _consume_queue(self):
            yield from ({"id": env, "query": "?", "response": "!", "env": env} for env in "ab")

    class Table(Retriever):
        def load_dataset(self):
            return [session(self.kwargs["where"], "a")]

    assert [r.qa_id for r in Stated.run(Rows, where={"env": "b"})] == ["b"]
    assert not caplog.messages
    assert Stated.run(Table, where="id = 1")[0].scores["stated"].value == 1
    assert "goes to the retriever" in caplog.text
    assert Stated.run([turn("a")], where="qa_id=b")[0].scores["stated"].reason == "not_selected"
