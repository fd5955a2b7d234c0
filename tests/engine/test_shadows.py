import asyncio
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime

import orjson
import pytest

from evalstream import BestOf, ChatModel, QueueRetriever
from evalstream.engine.ports import Observer
from evalstream.engine.privacy import Masker, Privacy
from evalstream.engine.shadows import Shadow, Shadows
from evalstream.model.conversation import split
from evalstream.model.settings import InputOptions
from evalstream.model.work import SessionWork, TurnWork
from evalstream.runners.supervised import SupervisedRunner
from tests.support.library import Stated, batch, run, session, settle, start, turn, until
from tests.support.servers import JudgeServer


class Candidate:
    def __init__(self, works=True):
        self.asked, self.works, self.open = {}, works, asyncio.Event()
        self.open.set()

    async def run_batch(self, batch, session_id, **known):
        self.asked[batch.qa_id] = batch, known
        await self.open.wait()
        return batch.model_copy(update={"assistant": f"new {batch.qa_id}"}), self.works, 1.0

    def parts(self, **options):
        runner = SupervisedRunner(self, name="next", concurrency=1000)
        return {"runners": {"next": runner}, "shadows": [Shadow("next", **options)]}


class Skips(Observer):
    def __init__(self):
        self.reasons = Counter()

    def shadow_skipped(self, shadow, production, attributes, reason):
        self.reasons[reason] += 1


class Queue(QueueRetriever):
    def __init__(self, items):
        super().__init__()
        self.items, self.acked = items, []

    async def _consume_queue(self):
        for item in self.items:
            yield item

    async def ack(self, message):
        self.acked.append(message.batch.qa_id)


def shadowed(sink):
    return [result for result in sink.of("turn") if result.shadow_of]


def many(count):
    return [turn(str(number), str(number)) for number in range(count)]


@pytest.mark.parametrize("as_turns", [False, True])
async def test_a_shadow_answers_with_productions_history_context_and_prompt(as_turns):
    tools = {"tools_used": [{"tool_name": "search"}]}
    whole = session("s", "a", batch("b", system_prompt="Be brief.", agentic=tools), context="facts")
    candidate = Candidate()
    sink = await run(split(whole) if as_turns else [whole], [Stated()], **candidate.parts())
    asked, known = candidate.asked["b"]
    assert (asked.assistant, asked.agentic) == ("", {})
    assert (known["context"], known["system_prompt"]) == ("facts", "Be brief.")
    assert [message["content"] for message in known["history"]] == ["a?", "a!"]
    found = [(r.assistant_id, r.shadow_of, r.session_id, r.assistant) for r in shadowed(sink)]
    assert found == [("next", "bot", "s", "new a"), ("next", "bot", "s", "new b")]
    assert len({result.id for result in sink.results}) == len(sink.results)


async def test_both_sides_are_scored_on_the_same_sample():
    sink = await run(many(200), [Stated(sample=0.2)], **Candidate().parts(sample=0.5))

    def measured(shadow_of):
        turns = (result for result in sink.of("turn") if result.shadow_of == shadow_of)
        return {result.qa_id for result in turns if result.scores["stated"].status == "ok"}

    assert measured("bot") == measured(None) != set()
    assert 70 < len(shadowed(sink)) < 130


async def test_a_stuck_shadow_is_skipped_and_holds_commits_only_so_long():
    candidate, skips, queue = Candidate(), Skips(), Queue(many(100))
    candidate.open.clear()
    limits = {"window": 40, "in_flight": 2}
    task, sink = start(
        queue, [Stated()], live=True, observer=skips, limits=limits, **candidate.parts(queue=3)
    )
    await until(lambda: len(queue.acked) == 100)
    assert (len(sink.results), skips.reasons) == (100, {"overloaded": 97})
    assert queue.acked.index("0") > 5
    candidate.open.set()
    await task
    assert len(shadowed(sink)) == 3


async def test_a_commit_waits_for_its_shadow_but_productions_result_does_not():
    candidate, queue = Candidate(), Queue(many(1))
    candidate.open.clear()
    task, sink = start(queue, [Stated()], live=True, **candidate.parts())
    await until(lambda: candidate.asked)
    await settle()
    assert (len(sink.results), queue.acked) == (1, [])
    candidate.open.set()
    await task
    assert (len(sink.results), queue.acked) == (2, ["0"])


async def test_on_a_quiet_source_a_stuck_shadow_holds_a_commit_only_for_a_time(monkeypatch):
    monkeypatch.setattr("evalstream.engine.shadows._LONGEST_WAIT", 0.01)
    candidate, queue = Candidate(), Queue(many(1))
    candidate.open.clear()
    task, sink = start(queue, [Stated()], live=True, **candidate.parts())
    await until(lambda: queue.acked)
    candidate.open.set()
    await task
    assert len(shadowed(sink)) == 1


async def test_a_dead_shadow_costs_a_bounded_number_of_failures():
    skips, parts = Skips(), Candidate(works=False).parts(queue=3)
    sink = await run(
        many(50), [Stated()], live=True, observer=skips, limits={"in_flight": 1}, **parts
    )
    assert len(shadowed(sink)) == len(sink.retries) < 10
    assert len(shadowed(sink)) + skips.reasons["overloaded"] == 50


async def test_a_file_waits_for_its_shadow():
    assert len(shadowed(await run(many(50), [Stated()], **Candidate().parts(queue=1)))) == 50


async def test_a_stale_turn_is_not_shadowed():
    skips, old = Skips(), turn("a", event_time=datetime(2020, 1, 1, tzinfo=UTC))
    sink = await run(
        [old], [Stated()], observer=skips, options={"max_age": 60}, **Candidate().parts()
    )
    assert (shadowed(sink), skips.reasons) == ([], {"stale": 1})


@pytest.fixture
def judge():
    with JudgeServer() as server:
        server.respond = 1.0  # Always the first position.
        yield server


def model(judge):
    return ChatModel(base_url=judge.url, model="stand-in")


async def test_production_and_its_shadow_contest_each_message(judge):
    best_of = BestOf(model=model(judge))
    items = [turn("a"), session("t", "a", "b")]
    sink = await run(items, [best_of], live=True, **Candidate().parts())
    await best_of.aclose()
    assert {(r.session_id, r.qa_id, r.shadow_of) for r in sink.of("best_of")} == {
        ("s", "a", "bot"),
        ("t", None, "bot"),
    }
    (contest,) = sink.of("best_of")[0].scores["best_of"].details["contests"]
    assert (contest["left_id"], contest["right_id"]) == ("bot", "next")


async def test_a_shadow_that_failed_does_not_compete(judge):
    sink = await run([turn("a")], [BestOf(model=model(judge))], **Candidate(works=False).parts())
    assert (sink.of("best_of"), judge.requests) == ([], [])


def entry(assistant_id, *qa_ids):
    turns = (batch(qa_id, assistant=f"answer {len(assistant_id)}") for qa_id in qa_ids)
    return session("shared", *turns, assistant_id=assistant_id)


def test_one_tournament_a_conversation_or_one_a_question(judge):
    sessions = [entry(name, "q1", "q2") for name in ("ash", "birch", "ash", "dogwood")]
    sessions.append(entry("alone", "q9"))
    (whole,) = BestOf.run(sessions, model=model(judge))
    contests = whole.scores["best_of"].details["contests"]
    assert [(c["left_id"], c["right_id"], c["winner_id"]) for c in contests] == [
        ("ash", "birch", None),
        ("ash", "dogwood", None),
    ]
    assert (whole.kind, whole.assistant_id) == ("best_of", None)
    turns = [each for one in sessions for each in split(one)]
    assert sorted(r.qa_id for r in BestOf.run(turns, model=model(judge))) == ["q1", "q2"]


def test_a_tournaments_id_does_not_depend_on_its_winner_or_order(judge):
    sessions = [entry("ash", "q1"), entry("birch", "q1")]
    (one,) = BestOf.run(sessions, model=model(judge))
    (other,) = BestOf.run(sessions[::-1], model=model(judge))
    assert one.id == other.id


def test_different_questions_under_one_id_are_no_contest(judge):
    other = session("t", batch("q1", query="Something else?"), assistant_id="birch")
    assert BestOf.run([entry("ash", "q1"), other], model=model(judge)) == []


def test_answers_that_leave_without_a_tournament_are_reported_once(caplog):
    answers = [turn(qa_id, assistant_id=name) for name in "ab" for qa_id in "123456"]
    with JudgeServer() as judge:
        model = ChatModel(base_url=judge.url, model="m")
        assert BestOf.run(answers, model=model, open_sessions=1, in_flight=1) == []
    assert caplog.text.count("no tournament") == 1


async def test_a_run_masks_what_it_reports_of_a_skipped_shadow():
    class Attributes(Observer):
        def shadow_skipped(self, shadow, production, attributes, reason):
            self.seen = attributes

    old = turn("a", event_time=datetime(2020, 1, 1, tzinfo=UTC), attributes={"user": "ann"})
    observer, privacy = Attributes(), Privacy(mask=str.upper)
    await run(
        [old],
        [Stated()],
        observer=observer,
        privacy=privacy,
        options={"max_age": 60},
        **Candidate().parts(),
    )
    assert list(observer.seen.values()) == ["ANN"]


async def test_the_queue_s_memory_is_counted_out_as_it_was_counted_in():
    production = SessionWork(
        turn("a").metadata, [TurnWork(batch("a", query="é" * 9999))], "s", InputOptions()
    )
    shadows = Shadows([Shadow("next")], Masker(Privacy(), [], None), Skips(), 1, may_skip=True)
    (first,) = shadows.begin(production, stale=False, whole=False)
    orjson.dumps(first.turns[0].batch.query)  # As a runner does. The text now takes more memory.
    shadows.end(first)
    taken = [
        shadows.begin(replace(production, turns=[TurnWork(batch("b"))]), stale=False, whole=False)
        for _ in range(2)
    ]
    assert list(map(len, taken)) == [1, 0]
