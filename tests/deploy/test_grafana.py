"""Grafana's rules, through the model of Grafana. The end-to-end test gives it real results."""

import pytest

from deploy.monitoring.rule_files import grafana_alerts
from deploy.monitoring.settings import Settings
from tests.support.grafana import EvaluationError, evaluate, naming_the_query_thrice

RULES = {
    rule["title"]: rule for group in grafana_alerts(Settings())["groups"] for rule in group["rules"]
}
WHOLE = {"assistant": "support", "metric": "refusal"}
SLICES = [WHOLE, WHOLE | {"tenant": "north"}, WHOLE | {"prompt_version": "v2"}]


def result(label_sets, value="0.4"):
    return [{"metric": labels, "value": [0, value]} for labels in label_sets]


@pytest.mark.parametrize("name", RULES)
def test_each_series_fires_once_whatever_its_value_and_the_other_series(name):
    for value in ("0.4", "0", "-1", "NaN", "+Inf"):
        fired = evaluate(RULES[name], lambda _, value=value: result(SLICES, value))
        assert [labels for labels, _ in fired] == SLICES


def test_an_empty_result_fires_nothing():
    assert not any(evaluate(rule, lambda _: []) for rule in RULES.values())


def test_an_operator_between_two_sets_fails_once_a_tenant_and_its_assistant_are_both_there():
    rule = naming_the_query_thrice(RULES["EvalstreamFailureRateRose"])
    assert len(evaluate(rule, lambda _: result(SLICES[1:]))) == 2
    with pytest.raises(EvaluationError, match="8 results have 2 label sets"):
        evaluate(rule, lambda _: result(SLICES[:2]))


def test_alerts_are_held_as_long_as_in_prometheus_however_their_series_goes_missing():
    held = {
        (rule["keepFiringFor"], rule["missing_series_evals_to_resolve"]) for rule in RULES.values()
    }
    assert held == {("5m", 10), ("0s", 1)}
