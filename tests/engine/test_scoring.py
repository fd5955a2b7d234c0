import asyncio
import gc
import hashlib
import json
import sys
import threading
import weakref
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from evalstream import CallError, Empty, Metric, Pii, Score
from evalstream.engine.engine import Engine
from evalstream.engine.ports import FINITE, Observer, Source
from evalstream.engine.privacy import Privacy
from evalstream.engine.run import Run
from evalstream.engine.scoring import skipped
from evalstream.engine.selecting import sampled
from evalstream.metrics.text.masking import mask
from evalstream.model.result import Result, encode, result_id
from evalstream.model.work import WITHHELD, Delivery, Known
from evalstream.runners.supervised import SupervisedRunner
from tests.support.library import Kept, Stated, Witness, run, session, settle, start, turn, until


class Paid(Witness):
    judged = True


def endless():
    loop = []
    loop.append(loop)
    return loop


def raising(error):
    raise error


@pytest.mark.parametrize(
    ("behaviour", "code", "words"),
    [
        (lambda: 1 / 0, "metric_failed", "ZeroDivisionError"),
        (lambda: sys.exit(3), "metric_failed", "SystemExit"),
        (lambda: raising(asyncio.CancelledError()), "metric_failed", "CancelledError"),
        (lambda: raising(CallError("no_gpu", "Out of memory.")), "no_gpu", "Out of memory"),
        (lambda: 0.5, "invalid_score", "float, not a Score"),
        (lambda: None, "invalid_score", "NoneType"),
        (lambda: Score.ok(float("nan")), "invalid_score", "nan"),
        (lambda: Score.ok(1.01), "invalid_score", "1.01"),
        (lambda: Score.ok(-0.01), "invalid_score", "-0.01"),
        (lambda: Score.ok(1, loop=endless()), "metric_failed", "RecursionError"),
        (lambda: Score(), "invalid_score", "None"),
    ],
)
async def test_a_metric_that_misbehaves_fails_that_one_score(behaviour, code, words):
    class Mine(Metric):
        async def score(self, turn):
            return behaviour() if turn.qa_id == "bad" else Score.ok(1)

    sink = await run([turn("bad"), turn("good")], [Mine(), Stated()], live=True)
    bad, good = sink.results
    failed = bad.scores["mine"]
    assert (failed.status, failed.reason, failed.value, failed.passed) == (
        "error",
        code,
        None,
        None,
    )
    assert words in failed.details["detail"]
    assert bad.scores["stated"].value == good.scores["mine"].value == 1
    assert [retry.id for retry in sink.retries] == [bad.id]


async def test_a_metric_that_hangs_times_out():
    class Hangs(Metric):
        async def score(self, turn):
            await asyncio.Event().wait()

    sink = await run([turn("1")], [Hangs(timeout=0.01)], live=True)
    assert sink.results[0].scores["hangs"].reason == "timeout"


async def test_a_plain_score_method_runs_off_the_event_loop():
    class Blocking(Metric):
        def score(self, turn):
            return Score.ok(float(threading.current_thread() is not threading.main_thread()))

    assert (await run([turn("1")], [Blocking()])).results[0].scores["blocking"].value == 1


async def test_blocking_calls_that_hang_time_out_and_leave_a_bounded_number_of_threads():
    released, calls = threading.Event(), []

    class Stuck(Metric):
        def score(self, turn):
            calls.append(turn.qa_id)
            released.wait()

    sink = await run([turn(str(n), str(n)) for n in range(100)], [Stuck(timeout=0.01)], live=True)
    released.set()
    assert {result.scores["stuck"].reason for result in sink.results} == {"timeout"}
    assert 60 < len(calls) <= 72


async def test_a_blocking_call_that_raises_fails_one_score():
    class Exhausted(Metric):
        def score(self, turn):
            return next(iter(()))

    score = (await run([turn("1")], [Exhausted()])).results[0].scores["exhausted"]
    assert (score.reason, score.details["detail"]) == ("metric_failed", "StopIteration: ")


async def test_passing_follows_the_metrics_direction():
    class Lower(Stated):
        higher_is_better = False

    items = [turn(str(value), score=value) for value in (0.3, 0.4, 0.5)]
    sink = await run(items, [Stated(threshold=0.4), Lower(threshold=0.4)], live=True)
    assert [result.scores["stated"].passed for result in sink.results] == [False, True, True]
    assert [result.scores["lower"].passed for result in sink.results] == [True, False, False]


async def test_metrics_may_share_one_score_object():
    half = Score.ok(0.5)

    class Constant(Metric):
        async def score(self, turn):
            return half

    metrics = [Constant(name="easy", threshold=0.1), Constant(name="hard", threshold=0.9)]
    for result in (await run([turn("1"), turn("2")], metrics, live=True)).results:
        assert [score.passed for score in result.scores.values()] == [True, False]


def test_the_version_changes_with_the_yardstick_and_nothing_else():
    assert Stated().version == Stated(name="other", sample=0.1).version
    assert Stated().version != Stated(threshold=0.9).version


async def test_a_missing_answer_fails_empty_and_is_skipped_by_the_rest():
    scores = (await run([turn("1", assistant=" \n")], [Empty(), Stated()])).results[0].scores
    assert scores["empty"].passed is False
    assert (scores["stated"].status, scores["stated"].reason) == ("skipped", "no_answer")


async def test_a_failed_runners_turn_is_skipped_and_kept_for_a_retry():
    async def broken(query):
        raise RuntimeError("the index is down")

    runners = {"r": SupervisedRunner(broken, name="r")}
    items = [turn("1", assistant=""), turn("2")]
    sink = await run(items, [Empty()], live=True, runners=runners, options={"runner": "r"})
    failed, answered = sink.results
    assert (failed.assistant, failed.scores["empty"].reason) == ("", "runner_failed")
    assert "the index is down" in failed.runner.detail
    assert answered.runner is None
    assert [retry.id for retry in sink.retries] == [failed.id]


async def test_a_result_id_is_the_hash_of_the_documented_array():
    sink = await run([session("sé", "q1", "q2")], [Stated()], options={"namespace": "eu"})
    arrays = [
        '["turn","eu","bot","sé","q1",null]',
        '["turn","eu","bot","sé","q2",null]',
        '["session","eu","bot","sé","q1",null]',
    ]
    expected = [hashlib.sha256(array.encode()).hexdigest() for array in arrays]
    assert [result.id for result in sink.results] == expected


async def test_any_details_and_text_encode_as_strict_json():
    class Odd(Metric):
        async def score(self, turn):
            return Score.ok(1, "\ud83d", nan=float("nan"), thing=object, raw=b"\xff", deep={1: {2}})

    for result in (await run([turn("1", assistant="a\udc00")], [Odd()])).results:
        json.loads(encode(result), parse_constant=raising)


def test_samples_are_nested_and_of_the_right_size():
    ids = [f"session-{number}" for number in range(20_000)]
    small, large = ({name for name in ids if sampled(name, share)} for share in (0.01, 0.1))
    assert small < large
    assert len(small) == pytest.approx(200, rel=0.2)
    assert len(large) == pytest.approx(2000, rel=0.1)
    assert not any(sampled(name, 0) for name in ids)


async def test_a_session_is_sampled_whole():
    items = [turn(f"{s}-{t}", f"s{s}") for s in range(40) for t in range(3)]
    sink = await run(items, [Stated(sample=0.5)], live=True)
    outcomes = {(r.session_id, r.scores["stated"].reason) for r in sink.results}
    assert len(outcomes) == 40
    assert {reason for _, reason in outcomes} == {None, "not_sampled"}


async def test_stale_turns_skip_the_judge_but_not_local_metrics():
    now = datetime.now(UTC)
    items = [
        turn("old", event_time=now - timedelta(hours=2)),
        turn("new", event_time=now),
        turn("timeless"),
    ]
    paid = Paid()
    sink = await run(items, [paid, Stated()], live=True, options={"max_age": 3600})
    assert list(paid.turns) == ["new", "timeless"]
    old = sink.results[0].scores
    assert (old["paid"].reason, old["stated"].value) == ("stale", 1)


async def test_redaction_masks_what_judges_see_and_what_is_published():
    email = "someone@example.com"

    class Quoting(Paid):
        async def score(self, turn):
            await super().score(turn)
            return Score.ok(1, f"It names {email}", quotes=[email])

    item = turn(
        "1",
        query=email,
        assistant=f"Write to {email} or other@example.com",
        context=email,
        history=[{"role": "user", "content": email}],
        agentic={"tools_used": [{"tool_name": "mail", "parameters": {"to": email}}]},
        attributes={"user": email},
    )
    judged = Quoting()
    sink = await run([item], [judged, Pii()], privacy=Privacy(include_context=True, mask=mask))
    assert email not in repr(judged.turns)
    assert all(email.encode() not in encode(result) for result in sink.results)
    assert sink.results[0].assistant == "Write to [EMAIL] or [EMAIL]"
    assert sink.results[0].scores["pii"].details["count"] == 1


async def test_results_can_leave_out_the_text_and_add_the_context():
    usual = (await run([turn("1", context=["a", "b"])], [Stated()])).results[0]
    assert (usual.query, usual.assistant, usual.context) == ("1?", "1!", None)
    privacy = Privacy(include_text=False, include_context=True)
    other = (await run([turn("1", context=["a", "b"])], [Stated()], privacy=privacy)).results[0]
    assert (other.query, other.assistant, other.context) == (None, None, "a\n\nb")


async def test_redaction_reaches_keys_numbers_tokens_and_any_details():
    emails, card = ["one@example.com", "two@example.com"], 4111111111111111

    class Quick(Stated):
        instant = True

        async def score(self, turn):
            return Score.ok(1, found=set(emails), count=7, at=1798761600)

    parameters = {"card": card, "shares": dict.fromkeys(emails, 1)}
    item = turn(
        "1",
        agentic={"tools_used": [{"tool_name": "pay", "parameters": parameters}]},
        logprobs={"tokens": ["one", "@example", ".com"]},
        attributes={"card": card, emails[0]: True},
    )
    judged = Paid()
    sink = await run([item], [judged, Quick()], privacy=Privacy(mask=mask))
    shown = repr(judged.turns) + "".join(encode(result).decode() for result in sink.results)
    assert "@example" not in shown
    assert str(card) not in shown
    assert len(judged.turns["1"].tool_calls[0]["parameters"]["shares"]) == 2
    details = sink.results[0].scores["quick"].details
    assert details == {"found": ["[EMAIL]"] * 2, "count": 7, "at": 1798761600}


async def test_odd_details_of_an_instant_metric_do_not_stop_the_stream():
    class Odd(Stated):
        instant = True

        async def score(self, turn):
            return Score.ok(1, pairs={(1, 2): 3}, raw=b"\xff")

    sink = await run([turn("1")], [Odd()])
    assert len(sink.results) == 2
    assert b'"(1, 2)":3' in encode(sink.results[0])


@pytest.mark.parametrize("fault", [lambda: 1 / 0, lambda: True, sys.exit])
async def test_a_fault_in_lacks_fails_only_that_score(fault):
    class Picky(Stated):
        def lacks(self, turn):
            return fault() if turn.qa_id == "bad" else None

    sink = await run([turn("bad"), turn("good")], [Picky(), Stated()], live=True)
    bad, good = (result.scores for result in sink.results)
    assert (bad["picky"].status, bad["picky"].reason) == ("error", "metric_failed")
    assert [score.status for score in (bad["stated"], *good.values())] == ["ok"] * 3
    assert len(sink.retries) == 1


async def test_a_metric_that_declares_instant_and_waits_is_still_scored(caplog):
    class Mistaken(Metric):
        instant = True

        async def score(self, turn):
            with suppress(TimeoutError):
                async with asyncio.timeout(0.001):
                    await asyncio.Event().wait()
            return Score.ok(1)

    sink = await run([turn(str(n)) for n in range(3)], [Mistaken()], live=True)
    assert [result.scores["mistaken"].value for result in sink.results] == [1, 1, 1]
    assert caplog.text.count("should not declare `instant`") == 1


async def test_what_is_built_without_validation_is_what_validation_would_give():
    items = [turn("1", attributes={"tenant": "eu"}), turn("2", assistant="")]
    for result in (await run(items, [Stated()], live=True)).results:
        assert Result.model_validate_json(encode(result)) == result
        assert list(vars(result)) == list(Result.model_fields)
        assert list(vars(result.scores["stated"])) == list(Score.model_fields)


async def test_known_scores_are_kept_and_a_withheld_one_reaches_its_session():
    kept, witness = Score(value=0.25, passed=False, version=Witness().version), Witness()
    known = {"kept": kept, "hidden": skipped(witness, WITHHELD)}

    class Recalling(Source):
        async def read(self, ahead):
            for qa_id, name in (("kept", "a"), ("new", "a"), ("seen", "b"), ("hidden", "b")):
                scores = {"witness": known[qa_id]} if qa_id in known else {}
                by_id = {result_id("turn", "", "bot", name, qa_id): Known(scores)}
                yield Delivery([turn(qa_id, name)], known=by_id)

    sink = Kept()
    await Run(Engine([witness]), Recalling(), sink, FINITE).complete()
    assert list(witness.turns) == ["new", "seen"]
    means = {result.session_id: result.scores["witness"] for result in sink.of("session")}
    assert (means["a"].value, means["b"].reason) == (0.625, WITHHELD)


@pytest.mark.parametrize("error", [TimeoutError(), ExceptionGroup("", [KeyError()])])
async def test_a_helper_that_cancels_the_metrics_task_fails_only_its_score(error):
    class Impatient(Metric):
        async def score(self, turn):
            asyncio.current_task().cancel()
            with suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
            raise error

    sink = await run([turn("1"), turn("2")], [Impatient()], live=True)
    assert [result.scores["impatient"].status for result in sink.results] == ["error"] * 2


async def test_a_subclass_of_an_instant_metric_may_wait(caplog):
    class Logged(Empty):
        async def score(self, turn):
            calls.append(turn.qa_id)
            await asyncio.sleep(0.001)
            return await super().score(turn)

    calls = []
    await run([turn("1")], [Logged()], live=True)
    assert (calls, caplog.text) == (["1"], "")


async def test_a_result_is_counted_only_once_it_is_confirmed():
    class Slow(Kept):
        def write(self, result):
            super().write(result)
            return confirmation

    class Counts(Observer):
        def result_written(self, result, stale):
            counted.append(result.qa_id)

    confirmation, counted = asyncio.get_running_loop().create_future(), []
    task, sink = start([turn("1")], [Stated()], live=True, sink=Slow(), observer=Counts())
    await until(lambda: sink.results)
    await settle()
    assert counted == []
    confirmation.set_result(None)
    await task
    assert counted == ["1"]


async def test_a_metric_that_raises_leaves_no_turn_for_the_collector():
    class Marker:
        pass

    class Raises(Metric):
        async def score(self, turn):
            marker = Marker()
            alive.add(marker)
            raise ValueError

    alive = weakref.WeakSet()
    gc.disable()
    try:
        sink = await run([turn("a")], [Raises()], live=True)
        assert (sink.results[0].scores["raises"].reason, len(alive)) == ("metric_failed", 0)
    finally:
        gc.enable()


async def test_an_instant_metric_s_endless_details_fail_only_its_score():
    class Endless(Metric):
        instant = True

        async def score(self, turn):
            details = {}
            details["itself"] = details
            return Score.ok(1.0, **details)

    (result,) = (await run([turn("a")], [Endless()])).of("turn")
    assert result.scores["endless"].reason == "metric_failed"


async def test_a_metric_of_questions_is_shown_questions_for_its_session_too():
    class First(Stated):
        async def score_session(self, turns, scores):
            return Score.ok(1.0, text=turns[0].assistant)

    (result,) = (await run([session("s", "a")], [First(reads="question")])).of("session")
    assert result.scores["first"].details["text"] == "a?"
