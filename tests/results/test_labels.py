"""The queue, saving labels to a file, and the corrected rates that they give."""

import json
import random
import stat
from datetime import timedelta
from itertools import count, cycle

import pytest

from evalstream.errors import ConfigError, EvalstreamError
from evalstream.model.label import Label, label_key
from evalstream.results import loading
from evalstream.results.sampling import draw
from evalstream.results.views import AnswersRequest, OverviewRequest, QueueRequest, Scope
from tests.support.made_up_results import START, label, ok, result, run, store_of, write


def traffic(turns=2000):
    """A tenth is flagged. Half of those truly fail, and a ninth of the rest: 15% in all."""
    rng, truth, results = random.Random(1), {}, []
    for n in range(turns):
        flagged = n % 10 == 0
        tenant = {"tenant": rng.choice("ab")}
        results.append(result(n, at=n, scores={"m": ok(not flagged)}, attributes=tenant))
        truth[results[-1].id] = n % 20 == 10 if flagged else n % 10 != 1
    return results, truth


RESULTS, PASSES = traffic()


def label_a_draw(store, first=None, **request):
    """As the queue and `label` do, but in one write."""
    with store.snapshot() as snapshot:
        picked = draw(snapshot, QueueRequest(metric="m", **request)).picked[:first]
        results = snapshot.merged(n for n, _ in picked)
    labels = [label(results[n], passed=PASSES[results[n].id], sample=s) for n, s in picked]
    with store.database.writing() as session:
        loading.add_labels(session, labels)
    return labels


def own(store, **scope):
    return store.overview(OverviewRequest(scope=Scope(**scope))).total.figures[0]


def test_the_queue_withholds_scores_records_chances_and_saves_to_a_private_file(tmp_path):
    path = tmp_path / "labels.jsonl"
    with store_of([*RESULTS[:40], label(RESULTS[0])], path) as store:
        queue = store.queue(QueueRequest(metric="m", size=10))
        assert all(not (a.scores or a.labels) for a in queue.conversations.answers.values())
        assert (len(queue.items), queue.turns, queue.labelled) == (10, 40, 0)
        revision = store.status().revision
        saved = [store.label(i.id, "m", True, by="me", ticket=i.ticket) for i in queue.items]
        assert store.status().revision > revision
        again = store.queue(QueueRequest(metric="m", size=200))
        with pytest.raises(ConfigError, match="Draw a new sample"):
            store.label(again.items[0].id, "m", True, ticket=again.items[1].ticket)
    assert (len(again.items), again.labelled) == (30, 10)
    assert not {each.id for each in again.items} & {each.id for each in queue.items}
    samples = sorted((s.sample.flagged, s.sample.chance, s.sample.among) for s in saved)
    assert samples == [(False, 6 / 36, 36)] * 6 + [(True, 1, 4)] * 4
    assert [Label.model_validate_json(line) for line in path.read_bytes().splitlines()] == saved
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_label_starts_a_line_of_its_own_and_one_that_was_not_saved_is_not_shown(tmp_path):
    (path := tmp_path / "labels.jsonl").write_text('{"cut short')
    with store_of(RESULTS[:2], path) as store:
        saved = store.label(RESULTS[0].id, "m", False, note="a\nb \ud800")
        assert Label.model_validate_json(path.read_text().splitlines()[1]) == saved
        with pytest.raises(ConfigError, match="no such answer"):
            store.label("unknown", "m", False)
        path.unlink()
        path.mkdir()
        with pytest.raises(EvalstreamError, match="Can't save the label"):
            store.label(RESULTS[1].id, "m", False)
        assert store.answers(AnswersRequest(labelled="any")).total == 1


def test_a_label_does_not_wait_behind_slow_views(tmp_path):
    with store_of(RESULTS[:1], tmp_path / "labels") as store, store.snapshot(), store.snapshot():
        store.deadline = 0.01
        assert store.label(RESULTS[0].id, "m", True).passed


def test_sampled_labels_correct_the_rate_and_browsing_labels_do_not(tmp_path):
    with store_of(RESULTS) as store:
        labels = [each for _ in range(10) for each in label_a_draw(store, size=200)]
    assert len({each.result_id for each in labels}) == 2000
    browsing = [label(each, at=5) for each in RESULTS[:500]]

    def printed(labels):
        files = write(tmp_path, RESULTS), write(tmp_path, labels, "labels.jsonl")
        return json.loads(run("report", *files, "--json").stdout)["metrics"]["m"]

    assert (printed(browsing)["corrected"], printed(browsing)["labels"]) == (None, None)
    found = printed([*labels, *browsing])
    assert (found["flagged_rate"], found["labels"]["verdicts"]) == (0.1, 2000)
    expected = {"rate": 0.15, "precision": 0.5, "recall": 1 / 3}
    assert {key: found["corrected"][key] for key in expected} == pytest.approx(expected)


def test_samples_that_overlap_or_stop_early_are_weighed_by_their_real_chances():
    """Tenant a is good throughout, and is labelled far more than b, which always fails."""
    passes = {each.id: each.attributes["tenant"] == "a" for each in RESULTS}
    truth = 1 - sum(passes.values()) / len(passes)
    with store_of(RESULTS) as store, pytest.MonkeyPatch.context() as patch:
        patch.setitem(globals(), "PASSES", passes)
        seeds = iter(range(99))
        patch.setattr("secrets.token_hex", lambda _: str(next(seeds)))
        patch.setattr("random.SystemRandom", lambda: random.Random(1))
        for _ in range(3):
            label_a_draw(store, size=200, scope=Scope(attributes={"tenant": "a"}))
        only_a = own(store)
        for _ in range(3):
            label_a_draw(store, first=120, size=200)
        both = own(store)
    assert (only_a.labels.turns, only_a.labels.corrected.rate) == (sum(passes.values()), 0)
    assert both.labels.turns == 2000
    assert both.corrected.low < truth < both.corrected.high < truth + 0.2


def test_labels_speak_only_for_the_turns_that_could_have_been_drawn():
    with store_of(RESULTS) as store:
        until = START.timestamp() + 500
        labels = label_a_draw(store, size=60, scope=Scope(until=until))
        assert (own(store).labels.turns, own(store).corrected) == (500, None)
        before = own(store, until=until).corrected
        unsure = [each.model_copy(update={"passed": None}) for each in labels[:5]]
        with store.database.writing() as session:
            loading.add_labels(session, unsure)
        after = own(store, until=until)
    assert before is not None
    assert (after.labels.verdicts, after.labels.lost) == (55, 5)


def seed_draws(patch):
    seeds, rng = count(), random.Random(1)
    patch.setattr("secrets.token_hex", lambda _: str(next(seeds)))
    patch.setattr("random.SystemRandom", lambda: rng)
    return rng


def test_intervals_cover_when_a_narrow_sample_is_followed_by_a_few_labels_of_all(monkeypatch):
    """The narrow sample's turns are good unless flagged. Half of the others fail."""
    rng, rounds, covered, widened = seed_draws(monkeypatch), 18, 0, 0
    early = Scope(until=START.timestamp() + 400)
    with store_of(RESULTS) as store:
        for scope, first in zip(
            cycle([early, Scope(attributes={"tenant": "a"})]), [1, 1, 8, 8, 30, 30, 90, 90, 60] * 2
        ):
            narrow = {
                each.id
                for n, each in enumerate(RESULTS)
                if (n < 400 if scope.until else each.attributes["tenant"] == "a")
            }
            passes = {
                each.id: each.scores["m"].passed and (each.id in narrow or rng.random() < 0.5)
                for each in RESULTS
            }
            monkeypatch.setitem(globals(), "PASSES", passes)
            with store.database.writing() as session:
                loading.clear(session, labels=True)
            label_a_draw(store, scope=scope)
            later = label_a_draw(store, first=first, size=100)
            found = own(store).labels
            if found.turns == len(RESULTS):
                assert first >= 20 and not found.outside
                widened += 1
            else:
                assert found.turns == len(narrow)
                assert found.outside == sum(each.result_id not in narrow for each in later)
                passes = {key: passes[key] for key in narrow}
            truth = 1 - sum(passes.values()) / len(passes)
            covered += found.corrected.low <= truth <= found.corrected.high
    assert covered >= rounds - 2 and widened >= 5


def test_labels_from_one_corner_of_a_group_give_it_no_rate(monkeypatch):
    seed_draws(monkeypatch)
    undated = [each.model_copy(update={"event_time": None}) for each in RESULTS]
    with store_of(undated[:200]) as store:
        labels = label_a_draw(store)
    with store_of([*undated, *labels]) as store:
        assert "only a part" in own(store).labels.too_few


def test_labels_of_undated_turns_outlast_scoring_them_again():
    undated = [each.model_copy(update={"event_time": None}) for each in RESULTS[:200]]
    with store_of(undated) as store:
        labels, before = label_a_draw(store), own(store).labels
    again = [each.model_copy(update={"scored_at": START + timedelta(days=1)}) for each in undated]
    with store_of([*again, *labels]) as store:
        after = own(store).labels
    assert (after.turns, after.verdicts, after.outside) == (200, 50, 0)
    assert after.corrected.rate == pytest.approx(before.corrected.rate)


def test_labels_share_a_key_only_if_the_later_replaces_the_earlier():
    first = label(RESULTS[0], by="a")
    assert label_key(first) == label_key(label(RESULTS[0], passed=True, by="a", at=9, note="x"))
    others = [{"by": "b"}, {"metric": "n"}, {"source": "user"}, {"result_id": "other"}]
    assert len({label_key(first.model_copy(update=other)) for other in [{}, *others]}) == 5


@pytest.mark.parametrize(("of_a_pass", "shown"), [(None, None), ("Text.", "Text.")])
def test_the_queue_shows_no_context_if_only_flagged_turns_have_one(of_a_pass, shown):
    results = [
        result(n, scores={"m": ok(n)}, context=c) for n, c in enumerate(["Text.", of_a_pass])
    ]
    with store_of(results) as store:
        answers = store.queue(QueueRequest(metric="m")).conversations.answers
    assert [each.context for each in answers.values()] == [shown] * 2


def test_a_label_is_not_added_to_a_file_that_it_would_spoil(tmp_path):
    (path := tmp_path / "labels.jsonl").write_text("\n", "utf-16")
    with store_of(RESULTS[:1], path) as store, pytest.raises(EvalstreamError, match="UTF-8"):
        store.label(RESULTS[0].id, "m", True)
