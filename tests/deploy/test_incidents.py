"""One incident fires one alert, once, and another incident fires its own."""

import random
from collections import Counter
from itertools import accumulate

import pytest

from benchmarks.alerts import traffic
from deploy.monitoring.settings import Settings
from tests.support.promtool import check, named, score_series

TENANTS = ("north", "south", "west")


def cell(*phases, **labels):
    """Each phase is (minutes, scores a minute, failure rate)."""
    return [({"prompt_version": "v1"} | labels, phases)]


def tenants(*phases, names=TENANTS, **labels):
    return [each for name in names for each in cell(*phases, tenant=name, **labels)]


def rose(**labels):
    return named("", alertname="EvalstreamFailureRateRose", **labels)


def high(**labels):
    return named("", alertname="EvalstreamFailureRateHigh", **labels)


BIG = cell((70, 4000, 0.03), tenant="big")

# What happens: (the cells' traffic, an entry for each time that an alert starts to fire)
CASES = {
    "a bad prompt for everyone, then its rollback": (
        tenants((20, 100, 0.03), (10, 0, 0), (25, 100, 0.03))
        + tenants((20, 0, 0), (10, 100, 0.4), (25, 0, 0), prompt_version="v2"),
        [rose(prompt_version="v2")],
    ),
    "a bad prompt for a fifth": (
        tenants((45, 400, 0.03)) + tenants((20, 0, 0), (25, 100, 0.6), prompt_version="v2"),
        [rose(prompt_version="v2")],
    ),
    "everything gets worse": (
        tenants((20, 300, 0.03), (15, 300, 0.5), (15, 300, 0.03)),
        [rose()],
    ),
    "half of many tenants get worse": (
        tenants((20, 100, 0.03), (15, 100, 0.6), names="abcde")
        + tenants((35, 100, 0.03), names="fghij"),
        [rose()],
    ),
    "one tenant is bad enough to move the whole": (
        cell((20, 200, 0.03), (15, 200, 0.8), tenant="north")
        + tenants((35, 400, 0.03), names=TENANTS[1:]),
        [rose(tenant="north")],
    ),
    "a small tenant's window outlasts the incident": (
        cell((90, 300, 0.03), (15, 300, 0.7), (65, 300, 0.03), tenant="big")
        + cell((90, 6, 0.03), (15, 6, 0.7), (65, 6, 0.03), tenant="small"),
        [rose()],
    ),
    "always over the limit": (tenants((20, 200, 0.5)), [high()]),
    "one tenant, and later another": (
        BIG
        + cell((20, 60, 0.03), (50, 60, 0.2), tenant="north")
        + cell((35, 60, 0.03), (35, 60, 0.2), tenant="south"),
        [rose(tenant="north"), rose(tenant="south")],
    ),
    "one tenant, and later everyone": (
        cell((20, 100, 0.03), (25, 100, 0.2), tenant="small")
        + tenants((30, 1000, 0.03), (15, 1000, 0.2)),
        [rose(tenant="small"), rose()],
    ),
    "a bad prompt, and later a tenant on the old one": (
        tenants((45, 400, 0.03), names=TENANTS[1:])
        + tenants((20, 0, 0), (25, 100, 0.6), prompt_version="v2")
        + cell((30, 60, 0.03), (15, 60, 0.7), tenant="small"),
        [rose(prompt_version="v2"), rose(tenant="small")],
    ),
    "everyone, and later one tenant far more": (
        tenants((60, 1000, 0.03), (25, 1000, 0.15))
        + cell((60, 100, 0.03), (17, 100, 0.15), (8, 100, 0.8), tenant="small"),
        [rose(), rose(tenant="small")],
    ),
    "a bad prompt for everyone, and later one tenant far more": (
        tenants((60, 100, 0.03), (25, 0, 0))
        + tenants((60, 0, 0), (25, 100, 0.3), prompt_version="v2")
        + cell((60, 40, 0.03), (25, 0, 0), tenant="small")
        + cell((60, 0, 0), (17, 40, 0.3), (8, 40, 0.95), tenant="small", prompt_version="v2"),
        [rose(prompt_version="v2"), rose(tenant="small")],
    ),
    "everyone, and later a new prompt far more": (
        tenants((60, 1000, 0.03), (30, 1000, 0.15))
        + tenants((78, 0, 0), (12, 50, 0.8), prompt_version="v2"),
        [rose(), rose(prompt_version="v2")],
    ),
    "everyone, and later a new prompt just as much": (
        tenants((60, 1000, 0.03), (30, 1000, 0.15))
        + tenants((78, 0, 0), (12, 50, 0.15), prompt_version="v2"),
        [rose()],
    ),
    "everyone, and later everyone far more": (
        tenants((60, 100, 0.03), (17, 100, 0.2), (8, 100, 0.8)),
        [rose()],
    ),
    "one tenant stays bad when the others recover": (
        cell((60, 4000, 0.03), (8, 4000, 0.2), (27, 4000, 0.03), tenant="big")
        + cell((60, 60, 0.03), (35, 60, 0.2), tenant="small"),
        [rose(), rose(tenant="small")],
    ),
    "it comes back soon after it resolved": (
        tenants((90, 100, 0.03), (3, 100, 0.4), (12, 100, 0.03), (4, 100, 0.4)),
        [rose(), rose()],
    ),
    "over the limit, and then worse": (tenants((20, 200, 0.4), (10, 200, 0.8)), [high(), rose()]),
    "a rise over the limit becomes the baseline": (
        tenants((10, 200, 0.03), (130, 200, 0.4)),
        [rose(), high()],
    ),
    "another assistant and another metric": (
        cell((20, 300, 0.03), (15, 300, 0.2))
        + cell((25, 300, 0.03), (10, 300, 0.2), assistant="sales")
        + cell((25, 300, 0.03), (10, 300, 0.2), metric="tone"),
        [rose(), rose(), rose()],
    ),
}


def expect(folder, cells, alerts, seed=1, settings=None):
    rng, series = random.Random(seed), {}
    for labels, phases in cells:
        steps = [
            step
            for minutes, scores, rate in phases
            for step in (
                traffic(rng, scores, rate, 2 * minutes) if scores else [(0, 0)] * 2 * minutes
            )
        ]
        for status, counts in zip(("passed", "failed"), zip(*steps, strict=True), strict=True):
            series[score_series(status, **labels)] = list(accumulate(counts, initial=0))
    firing = 'ALERTS{alertname=~"EvalstreamFailureRate.*", alertstate="firing"}'
    starts = f"count_over_time(({firing} unless {firing} offset 30s)[6h:30s])"
    query = {
        "expr": f"sum by (alertname, tenant, prompt_version) ({starts})",
        "eval_time": f"{(min(map(len, series.values())) - 1) * 30}s",
        "exp_samples": [{"labels": labels, "value": n} for labels, n in Counter(alerts).items()],
    }
    check(folder, series, settings=settings, promql_expr_test=[query])


@pytest.mark.parametrize("case", CASES)
def test_incident(tmp_path, case):
    expect(tmp_path, *CASES[case])


def test_the_rules_work_without_any_extra_label(tmp_path):
    cells, _ = CASES["a bad prompt for a fifth"]
    expect(tmp_path, cells, [rose()], settings=Settings(segments=(), rollouts=()))
