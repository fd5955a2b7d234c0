import json

from tests.support.audits import labelled_turns, truthful
from tests.support.made_up_results import run
from tests.support.replays import calls, replay, work
from tests.support.servers import Reply
from tests.support.topics import wait_until


def audited(judge, **options):
    audit = {"by": "toxicity", "flagged": 0.8, "passed": 0.3}
    metrics = {"refusal": {"audit": audit, **options}, "toxicity": {}}
    return {"judge": {"base_url": judge.url, "retries": 0}, "metrics": metrics}


def figures(pipeline):
    return json.loads(run("report", "--json", "-c", pipeline.path).stdout)["metrics"]["refusal"]


def test_the_follower_finishes_lost_audits_and_says_so(deploy, judge):
    pipeline = deploy(**audited(judge))
    judge.respond = Reply(status=400)
    pipeline.send(labelled_turns(120))
    worker = pipeline.start()
    pipeline.wait_for_commit()
    lost = figures(pipeline)["audits"]["lost"]
    assert worker.metric("audits_total", verdict="lost") == worker.metric("audits_total") == lost
    assert figures(pipeline)["corrected"] is None

    judge.respond = truthful
    follower = pipeline.follow()
    wait_until(lambda: follower.metric("audits_recovered_total") == lost)
    assert follower.metric("audits_total") == lost
    assert figures(pipeline)["audits"] == {"verdicts": lost, "lost": 0, "too_few": None}


def test_an_audit_that_was_only_picked_late_was_never_lost(deploy, judge):
    metrics = {"toxicity": {"audit": {"by": "refusal", "flagged": 1}}, "refusal": {}}
    pipeline = deploy(**audited(judge) | {"metrics": metrics})
    judge.respond = Reply(status=400)
    pipeline.send(labelled_turns(5))
    work(pipeline)
    judge.respond = Reply(1.0)
    follower = pipeline.follow()
    wait_until(lambda: follower.metric("audits_total") == 5)
    assert follower.metric("audits_recovered_total") == 0


def test_a_backfill_audits_a_new_version_with_the_verdicts_that_are_paid_for(deploy, judge):
    pipeline = deploy(**audited(judge))
    judge.respond = truthful
    pipeline.send(labelled_turns(120))
    work(pipeline)
    before = figures(pipeline)
    assert calls(judge) == before["audits"]["verdicts"]
    pipeline.configure(**audited(judge, threshold=0.6))
    replay(pipeline, "--metric", "refusal", "--since", "1h", code=0)
    after = figures(pipeline)
    (other,) = after["other_versions"]
    assert after["corrected"] == other["corrected"] == before["corrected"] is not None
    assert calls(judge) == 0
