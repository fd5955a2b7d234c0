import json
import random

import pytest

from evalstream.model.result import RunnerCall, Score
from evalstream.results.views import CompareRequest, PairsRequest
from tests.support.made_up_results import data_in, ok, report, result, run, store_of, write


def shadow(session, qa="q", *, who="next", of="support", **fields):
    return result(session, qa, who=who, shadow_of=of, **fields)


def paired(count, old, new, metric="m"):
    for n in range(count):
        yield result(n, scores={metric: old})
        yield shadow(n, scores={metric: new})


def compared(folder, results, *options):
    done = run("compare", write(folder, results), "--json", *options)
    assert done.exit_code == 0, done.output
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_only_questions_that_both_were_measured_on_count(tmp_path):
    results = [
        *paired(40, ok(0.4), ok(0.9)),
        *paired(40, ok(0.4), ok(0.9)),
        *(result(f"alone {n}", scores={"m": ok(1)}) for n in range(500)),
        result("half", scores={"m": ok(1)}),
        shadow("half", scores={"m": Score(status="error", reason="timeout", version="v1")}),
    ]
    [found] = compared(tmp_path, results)
    [metric] = found["metrics"]
    assert (found["baseline"], found["candidate"], found["questions"]) == ("support", "next", 41)
    assert (metric["pairs"], metric["verdict"], metric["failure_verdict"]) == (
        40,
        "better",
        "better",
    )
    assert (metric["baseline_mean"], metric["candidate_mean"]) == pytest.approx((0.4, 0.9))
    assert (metric["baseline_failure_rate"], metric["candidate_failure_rate"]) == (1, 0)
    assert metric["difference"]["low"] < 0.5 < metric["difference"]["high"]
    assert metric["win_rate"] == {"wins": 40, "losses": 0, "ties": 0, "rate": 1}


@pytest.mark.parametrize(
    ("metric", "old", "new", "verdict"),
    [
        ("mine", ok(0, lower_is_better=True), ok(1, lower_is_better=True), "worse"),
        ("mine", ok(0), ok(1), "better"),
        # Nothing failed, so the results don't tell which way is good.
        ("mine", ok(0.6), ok(0.9), "higher"),
        ("refusal", ok(0, lower_is_better=True), ok(0.3, lower_is_better=True), "worse"),
        ("mine", ok(0.6), ok(0.6), "no_clear_difference"),
    ],
)
def test_the_verdict_follows_the_metrics_direction(tmp_path, metric, old, new, verdict):
    [found] = compared(tmp_path, paired(40, old, new, metric))
    assert found["metrics"][0]["verdict"] == verdict


def test_it_says_when_there_is_too_little_data(tmp_path):
    done = run("compare", write(tmp_path, paired(5, ok(0), ok(1))))
    assert "Too little data to tell" in done.stdout
    assert "better" not in done.stdout


def test_scores_of_different_versions_are_never_paired(tmp_path):
    done = run("compare", write(tmp_path, paired(40, ok(0), ok(1, version="v2"))))
    assert "by one version: m v1, m v2." in done.stdout
    assert "better" not in done.stdout


def test_a_shadow_of_two_assistants_is_compared_with_each_apart(tmp_path):
    results = [
        *paired(1, ok(0.5), ok(1)),
        result(0, who="sales", scores={"m": ok(0.5)}),
        shadow(0, of="sales", scores={"m": ok(0)}),
    ]
    found = compared(tmp_path, results)
    means = {one["baseline"]: one["metrics"][0]["candidate_mean"] for one in found}
    assert means == {"support": 1, "sales": 0}


def test_two_shadows_can_be_compared(tmp_path):
    results = [*paired(1, ok(0), ok(0.6)), shadow(0, who="other", scores={"m": ok(0.8)})]
    [found] = compared(tmp_path, results, "--baseline", "next", "--candidate", "other")
    assert found["metrics"][0]["difference"]["mean"] == pytest.approx(0.2)


def test_questions_are_paired_by_text_when_their_ids_differ(tmp_path):
    results = [
        result("a1", who="a", query="Why?", scores={"m": ok(0.2)}),
        result("a2", who="a", query="Why?", scores={"m": ok(0.4)}),
        result("b1", who="b", query="Why?", scores={"m": ok(1)}),
        result("b2", who="b", query="How?", scores={"m": ok(0)}),
    ]
    [found] = compared(tmp_path, results)
    assert (found["baseline"], found["matched_by"], found["questions"]) == ("a", "query", 1)
    assert found["metrics"][0]["difference"]["mean"] == pytest.approx(0.7)
    done = run("compare", tmp_path / "results.jsonl", "--match", "id")
    assert (done.exit_code, done.stderr) == (
        1,
        "evalstream: a and b answered no question in common.\n",
    )


def test_session_metrics_are_compared_but_not_the_means_of_turn_metrics(tmp_path):
    scores = {"m": ok(1), "goal": ok(1)}
    results = [
        *paired(1, ok(0), ok(1)),
        result(0, None, kind="session", query=None, scores=scores),
        shadow(0, None, kind="session", query=None, scores=scores),
    ]
    [found] = compared(tmp_path, results)
    assert [(one["kind"], one["metric"], one["pairs"]) for one in found["metrics"]] == [
        ("session", "goal", 1),
        ("turn", "m", 1),
    ]


def test_contests_between_the_two_give_a_win_rate(tmp_path):
    def tournament(n, winner):
        contests = [
            {"round": 1, "left_id": "support", "right_id": "next", "winner_id": winner},
            {"round": 2, "left_id": "next", "right_id": "third", "winner_id": "third"},
        ]
        score = Score.ok(0.5, winner=winner, contests=contests)
        return result(n, who=winner, kind="best_of", scores={"best_of": score})

    winners = ["next"] * 30 + ["support"] * 4 + [None] * 6
    results = [*paired(40, ok(1), ok(1)), *map(tournament, range(40), winners)]
    [contests] = compared(tmp_path, results)[0]["contests"]
    assert contests["win_rate"] == {"wins": 30, "losses": 4, "ties": 6, "rate": 0.825}
    assert 0.5 < contests["low"] < 0.825 < contests["high"] < 1
    assert "82% (30-4-6)" in run("compare", tmp_path / "results.jsonl").stdout


def test_results_of_0_1_give_only_their_first_round(tmp_path):
    """Three equal assistants. The second shadow met production only where that had just won."""
    rng, results = random.Random(1), []
    for n in range(400):
        strength = {who: rng.random() for who in ("support", "next", "other")}
        king, contests = "support", []
        for number, challenger in enumerate(("next", "other"), 1):
            contest = {"round": number, "left_id": king, "right_id": challenger}
            king = max(king, challenger, key=strength.get)
            contests.append(contest | {"winner_id": king})
        scores = {"best_of": Score.ok(king == "support", winner=king, contests=contests)}
        results += [result(n), shadow(n), shadow(n, who="other")]
        results.append(shadow(n, who=king, kind="best_of", scores=scores))
    first, second = compared(tmp_path, results)
    assert [one["verdict"] for one in first["contests"]] == ["no_clear_difference"]
    assert (first["tournaments_left_out"], second["tournaments_left_out"]) == (0, 400)
    assert second["contests"] == []
    assert "one had won: 400." in run("compare", tmp_path / "results.jsonl").stdout
    assert data_in(report(tmp_path, results))["comparisons"] == [first, second]
    [shadows] = compared(tmp_path, results, "--baseline", "next", "--candidate", "other")
    assert (shadows["contests"], shadows["tournaments_left_out"]) == ([], 400)


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [(60, 60, "better"), (3, 60, "too_little_data"), (60, 3, "too_little_data")],
)
def test_pairing_by_text_counts_the_sessions_of_each_side(tmp_path, old, new, verdict):
    results = [
        result(f"{who} {n % sessions}", str(n), who=who, query=f"{n}?", scores={"m": ok(value)})
        for who, sessions, value in (("a", old, 0.2), ("b", new, 0.9))
        for n in range(60)
    ]
    [metric] = compared(tmp_path, results)[0]["metrics"]
    assert (metric["pairs"], metric["verdict"], metric["failure_verdict"]) == (60, verdict, verdict)


def test_latency_is_that_of_successful_calls(tmp_path):
    calls = [
        RunnerCall(name="next", success=n < 20, execution_time_ms=100 * n) for n in range(1, 25)
    ]
    results = [one for n, call in enumerate(calls) for one in (result(n), shadow(n, runner=call))]
    [found] = compared(tmp_path, results)
    expected = {"calls": 24, "failures": 5, "p50_ms": 1000, "p95_ms": 1900}
    assert found["candidate_latency"] == pytest.approx(expected, rel=0.011)
    assert found["baseline_latency"] is None
    assert "Time to answer" in run("compare", tmp_path / "results.jsonl").stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "Choose --baseline and --candidate from: alpha, beta, gamma."),
        (["--candidate", "gama"], "Did you mean 'gamma'?"),
        (["--baseline", "beta", "--candidate", "beta"], "must be different"),
    ],
)
def test_a_wrong_choice_of_assistants_is_explained(tmp_path, options, message):
    path = write(tmp_path, [result(who=name) for name in ("alpha", "beta", "gamma")])
    done = run("compare", path, *options)
    assert done.exit_code == 2
    assert message in done.stderr


def test_a_baseline_alone_is_compared_with_every_other_assistant(tmp_path):
    results = [result(who=name) for name in ("alpha", "beta", "gamma")]
    found = compared(tmp_path, results, "--baseline", "beta")
    assert [one["candidate"] for one in found] == ["alpha", "gamma"]


def test_names_do_nothing_to_the_terminal(tmp_path):
    name = "a\x1b[2J\x9b\u202e"
    scores = {name: ok(1, version=name)}
    path = write(tmp_path, [result(scores=scores), shadow("s", who=name, scores=scores)])
    for options in ([], ["--json"]):
        done = run("compare", path, *options)
        assert done.exit_code == 0
        assert not set("\x1b\x9b\u202e") & set(done.stdout)


@pytest.mark.parametrize(
    ("one_sided", "verdict"), [(0, "no_clear_difference"), (20, "too_little_data")]
)
def test_a_metric_that_was_selected_more_often_on_one_side_gets_no_verdict(
    tmp_path, one_sided, verdict
):
    left_out = Score(status="skipped", reason="not_selected", version="v1")
    results = [
        result(n, who=who, scores={"a": ok(1)}) for n in range(100) for who in ("old", "new")
    ]
    for n in range(100, 100 + one_sided):
        results += [
            result(n, who="old", scores={"a": left_out}),
            result(n, who="new", scores={"a": ok(0)}),
        ]
    done = run("compare", write(tmp_path, results), "--json", "--baseline", "old")
    assert json.loads(done.stdout)["metrics"][0]["failure_verdict"] == verdict


def test_a_small_set_whose_result_is_plain_gets_a_verdict(tmp_path):
    refusals = ok(0, lower_is_better=True), ok(1, lower_is_better=True)
    [metric] = compared(tmp_path, paired(25, *refusals, "refusal"))[0]["metrics"]
    assert (metric["verdict"], metric["failure_verdict"]) == ("worse", "worse")
    assert (metric["difference"]["low"], metric["failure_p_value"]) == (None, 2**-24)
    assert "exact test" in run("compare", tmp_path / "results.jsonl").stdout


def with_failed_calls(count, new):
    down = RunnerCall(name="next", success=False, execution_time_ms=1, error="timeout")
    skip = Score(status="skipped", reason="runner_failed", version="v1")
    yield from paired(40, ok(0.6), new)
    for n in range(40, 40 + count):
        yield result(n, scores={"m": ok(0.4)})
        yield shadow(n, assistant="", runner=down, scores={"m": skip})


@pytest.mark.parametrize(
    ("failed", "new", "verdict"), [(40, 1, "failed_calls"), (2, 1, "better"), (40, 0, "worse")]
)
def test_a_failed_call_is_no_answer_and_many_forfeit_a_good_verdict(tmp_path, failed, new, verdict):
    [found] = compared(tmp_path, with_failed_calls(failed, ok(new)))
    assert (found["questions"], found["candidate_unanswered"]) == (40, failed)
    assert found["metrics"][0]["verdict"] == verdict
    assert f"next failed on {failed} more" in run("compare", tmp_path / "results.jsonl").stdout


def versions(question):
    for n in range(200):
        version, value = ("v1", 0.9) if n < 100 else ("v2", 0.9 * (n % 2))
        fields = {"attributes": {"prompt": version}, "scores": {"m": ok(value)}}
        yield result(n, query=question(n), **fields)


@pytest.mark.parametrize(
    ("question", "match", "pairs"),
    [(lambda n: f"{n % 100}?", "query", 100), (lambda n: f"{n}?" if n % 100 else "Hi", "none", 0)],
)
def test_an_attributes_values_are_paired_only_if_most_questions_match(
    tmp_path, question, match, pairs
):
    [found] = compared(tmp_path, versions(question), "--by", "prompt")
    [metric] = found["metrics"]
    assert (found["baseline"], found["matched_by"], metric["pairs"]) == ("v1", match, pairs)
    assert (metric["verdict"], metric["candidate_failure_rate"]) == ("worse", 0.5)
    assert metric["difference"]["low"] < -0.45 < metric["difference"]["high"]
    done = run("compare", tmp_path / "results.jsonl", "--by", "prompt")
    assert ("split between them at random" in done.stdout) == (match == "none")
    assert "Did you mean 'prompt'?" in run("compare", tmp_path, "--by", "promt").stderr


def test_wins_losses_and_failed_calls_open_as_pairs_also_when_paired_by_text():
    def opened(store, request, **fields):
        found = store.pairs(PairsRequest(compare=request, **fields))
        return found.total, found.pairs[0]

    with store_of([*with_failed_calls(3, ok(1)), *paired(1, ok(0), ok(1))]) as store:
        total, first = opened(store, CompareRequest(), metric="m", outcome="win")
        assert (total, first.baseline_value, first.candidate.session_id) == (40, 0, "0")
        total, first = opened(store, CompareRequest(), outcome="call_failed")
        assert (total, first.candidate.assistant, first.candidate.call_error) == (
            3,
            None,
            "timeout",
        )
    with store_of(versions(lambda n: f"{n % 100}?")) as store:
        total, first = opened(store, CompareRequest(attribute="prompt"), metric="m", outcome="loss")
        assert (total, first.baseline.query, first.candidate.query) == (50, "98?", "98?")
        store.compared_turns = 100
        for match in ("query", "none"):
            [found] = store.compare(CompareRequest(attribute="prompt", match=match))
            assert 0.3 < found.share < 0.7
            assert found.metrics[0].verdict == "worse"


def test_long_names_that_start_alike_can_be_told_apart(tmp_path):
    results = [result(who="x" * 60 + end, scores={"m": ok(1)}) for end in ("-old", "-new")]
    assert "x-new against …" in run("compare", write(tmp_path, results)).stdout


def lacking(count, reason, status="skipped"):
    for n in range(1000, 1000 + count):
        yield result(n, scores={"m": ok(0.9)})
        yield shadow(n, scores={"m": Score(status=status, reason=reason, version="v1")})


@pytest.mark.parametrize(
    ("lost", "new", "match", "verdict"),
    [
        ((40, "no_answer"), 1, "id", "unmeasured"),
        ((40, "timeout", "error"), 1, "query", "unmeasured"),
        ((40, "no_answer"), 1, "none", "unmeasured"),
        ((40, "no_answer"), 0, "id", "worse"),
        ((40, "no_claims"), 1, "id", "better"),
        ((3, "no_answer"), 1, "id", "better"),
    ],
)
def test_many_unmeasured_answers_forfeit_a_good_verdict(tmp_path, lost, new, match, verdict):
    path = write(tmp_path, [*paired(40, ok(0.4), ok(new)), *lacking(*lost)])
    said = run("compare", path, "--match", match).stdout
    assert said.splitlines()[3].endswith(verdict)
    assert ("80 of the baseline's answers and 40" in said) == (verdict != "better")


def test_a_metric_that_chose_other_turns_is_not_said_to_be_never_measured(tmp_path):
    path = write(tmp_path, [*paired(40, ok(1), ok(0)), *lacking(10, "not_selected")])
    said = run("compare", path).stdout
    assert "m measured 50 of the baseline's answers and 40" in said and "Never" not in said


def test_ids_that_stand_for_different_questions_pair_only_if_asked_to():
    results = [
        result(n, who=who, query=f"{n + by}?") for n in range(9) for by, who in enumerate("ab")
    ]
    with store_of(results) as store:
        found = [store.compare(CompareRequest(match=match))[0] for match in (None, "id")]
    assert [(one.matched_by, one.questions) for one in found] == [("query", 8), ("id", 9)]


def test_ids_still_pair_when_some_questions_are_masked_on_one_side():
    results = [
        result(n, who=who, query="[EMAIL]?" if who == "b" and n < 2 else "Why?")
        for n in range(9)
        for who in "ab"
    ]
    with store_of(results) as store:
        found = store.compare(CompareRequest())[0]
    assert (found.matched_by, found.questions) == ("id", 9)


def test_the_baselines_failed_calls_open_as_pairs_too():
    down = RunnerCall(name="old", success=False, execution_time_ms=1, error="timeout")
    with store_of([result(1, runner=down), shadow(1), *paired(1, ok(1), ok(1))]) as store:
        found = store.pairs(PairsRequest(compare=CompareRequest(), outcome="call_failed"))
    assert [pair.baseline.call_error for pair in found.pairs] == ["timeout"]
