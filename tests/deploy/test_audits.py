"""Prometheus gives the corrected rate that the report gives."""

import json
from dataclasses import asdict

import pytest

from deploy.monitoring import audits
from deploy.monitoring.settings import Settings
from tests.support.audits import audits_of, labelled_turns, truthful
from tests.support.made_up_results import run
from tests.support.monitoring import monitoring
from tests.support.programs import program
from tests.support.promtool import audit_series, check, counter, score_series
from tests.support.servers import AssistantServer
from tests.support.topics import wait_until
from tests.support.workers import Pipeline

SERIES = {
    "rate": audits.CORRECTED,
    "low": audits.LOW,
    "high": audits.HIGH,
    "precision": audits.PRECISION,
    "recall": audits.RECALL,
}


def in_a_burst(total):
    return counter((3, 0), (1, total), (3, 0))


@pytest.mark.parametrize(
    ("flagged", "passed", "recovered"),
    [
        ((100, 12, 18, 0), (900, 1, 26, 0), 0),
        ((100, 12, 18, 9), (900, 1, 26, 4), 0),
        ((100, 12, 18, 9), (900, 1, 26, 4), 6),
        ((2, 0, 0, 0), (998, 0, 100, 0), 0),
        ((0, 0, 0, 0), (1000, 0, 40, 0), 0),
        ((1000, 100, 0, 0), (0, 0, 0, 0), 0),
        ((100, 5, 4, 0), (900, 0, 100, 0), 0),
        ((100, 5, 20, 0), (900, 0, 40, 90), 0),
        ((100, 5, 10, 0), (900, 0, 14, 0), 0),
    ],
)
def test_the_rules_have_the_reports_formulas(tmp_path, flagged, passed, recovered):
    series = {}
    for is_flagged, (turns, *counts) in ((True, flagged), (False, passed)):
        series[score_series("failed" if is_flagged else "passed")] = in_a_burst(turns)
        for verdict, count in zip(("failed", "passed", "lost"), counts, strict=True):
            for worker, part in (("a", count // 2), ("b", count - count // 2)):
                series[audit_series(is_flagged, verdict, instance=worker)] = in_a_burst(part)
    if recovered:
        series[audit_series(True)] = in_a_burst(recovered)
    corrected = audits_of((*flagged[:3], flagged[3] - recovered), passed).corrected()
    expected = asdict(corrected) if corrected else dict.fromkeys(SERIES)
    tests = [
        {
            "expr": f"count(abs({SERIES[name]} - {value}) < 1e-5)"
            if value is not None
            else SERIES[name],
            "eval_time": "7m",
            "exp_samples": [] if value is None else [{"labels": "{}", "value": 1}],
        }
        for name, value in expected.items()
    ]
    check(tmp_path, series, promql_expr_test=tests)


def test_two_workers_and_the_real_prometheus_agree_with_the_report(apache_kafka, judge, tmp_path):
    program("prometheus")
    judge.respond = truthful
    # Under 150 audits, so that the rules' window is the day, and holds all the turns.
    audit = {"by": "toxicity", "flagged": 0.3, "passed": 0.05}
    sections = {
        "judge": {"base_url": judge.url},
        "metrics": {"refusal": {"audit": audit}, "toxicity": {}},
    }
    with (
        AssistantServer({"ok": True}) as pager,
        Pipeline(apache_kafka, tmp_path, **sections) as pipeline,
    ):
        workers = [pipeline.start(ready=False) for _ in range(2)]
        wait_until(lambda: all(each.metric("consumer_lag") is not None for each in workers), 120)
        ports = [worker.port for worker in workers]
        with monitoring(tmp_path, Settings(speed=30), ports, pager.url, pager.url) as prometheus:
            # Prometheus can't count what a series had before its first scrape. These turns make
            # each worker's series, and aren't measured.
            blank = {"assistant_id": "support", "query": "?", "response": ""}
            pipeline.send([blank | {"id": "0", "session_id": f"blank-{n}"} for n in range(20)])
            scraped = "count_over_time(evalstream_audits_total[1m]) > 5"
            wait_until(lambda: len(prometheus.query(f"count by (instance) ({scraped})")) == 2, 120)
            wait_until(lambda: prometheus.query("count_over_time(evalstream:audits:rate[1m]) > 4"))
            pipeline.send(labelled_turns(1000))
            pipeline.wait_for_results(1020)
            assert all(worker.metric("audits_total") for worker in workers)
            page = json.loads(run("report", "--json", "-c", pipeline.path).stdout)["metrics"]
            assert page["refusal"]["corrected"]["low"] < 0.1 < page["refusal"]["corrected"]["high"]

            def figures():
                found = {name: prometheus.query(series) for name, series in SERIES.items()}
                return {name: float(each[0]["value"][1]) for name, each in found.items() if each}

            # At this speed, a late scrape or evaluation bends the counts that rates add up to.
            wait_until(lambda: figures() == pytest.approx(page["refusal"]["corrected"], rel=0.15))
            assert prometheus.query('evalstream:scores:rate{metric="refusal"}')
            assert not prometheus.query('evalstream:scores:rate{metric="toxicity"}')
