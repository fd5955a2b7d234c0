import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from deploy.monitoring.__main__ import main
from deploy.monitoring.files import files
from deploy.monitoring.settings import Settings
from tests.support.programs import program

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
PROVISIONING = DEPLOY / "grafana/provisioning"


def load(path):
    return yaml.safe_load(path.read_text())


def rules(path):
    return [rule for group in load(path)["groups"] for rule in group["rules"]]


def test_the_generated_files_are_current():
    stale = [
        name for name, text in files(Settings()).items() if (DEPLOY / name).read_text() != text
    ]
    assert not stale, "Run: python -m deploy.monitoring"


def test_prometheus_accepts_its_config_and_rules():
    command = [program("promtool"), "check", "config", "--lint-fatal", "prometheus.yml"]
    done = subprocess.run(command, cwd=DEPLOY / "prometheus", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_grafana_has_the_same_alerts_as_prometheus():
    assert [
        (rule["title"], rule["data"][0]["model"]["expr"], rule["for"], rule["labels"])
        for rule in rules(PROVISIONING / "alerting/rules.yml")
    ] == [
        (rule["alert"], rule["expr"], rule.get("for", "0s"), rule["labels"])
        for rule in rules(DEPLOY / "prometheus/alerting.rules.yml")
    ]


def test_grafana_rules_have_dollars_only_where_the_environment_is_not_filled_in():
    for rule in rules(PROVISIONING / "alerting/rules.yml"):
        annotations = json.dumps(rule.pop("annotations"))
        assert set(re.findall(r"\$+\w+", annotations)) <= {"$labels", "$values"}
        for query in rule["data"]:
            assert "$$" not in json.dumps(query.pop("model"))
        assert "$" not in json.dumps(rule)


def test_grafana_rules_name_what_is_provisioned_and_leave_the_policy_tree_alone():
    [source] = load(PROVISIONING / "datasources/prometheus.yml")["datasources"]
    [contact] = load(PROVISIONING / "alerting/contact-point.yml")["contactPoints"]
    for rule in rules(PROVISIONING / "alerting/rules.yml"):
        assert rule["data"][0]["datasourceUid"] == source["uid"]
        assert rule["notification_settings"]["receiver"] == contact["name"]
        assert re.fullmatch(r"[\w-]{1,40}", rule["uid"])
    for path in (PROVISIONING / "alerting").iterdir():
        assert not {"policies", "resetPolicies"} & set(load(path))


def test_every_alert_has_a_runbook_entry():
    headings = re.findall(r"^### (Evalstream\w+)$", (ROOT / "docs/alerts.md").read_text(), re.M)
    links = [f"docs/alerts.md#{heading.lower()}" for heading in headings]
    for path in (DEPLOY / "prometheus/alerting.rules.yml", PROVISIONING / "alerting/rules.yml"):
        assert [rule["annotations"]["runbook"] for rule in rules(path)] == links


def test_every_alert_links_to_a_dashboard_and_sets_only_its_variables():
    dashboards = [
        json.loads(path.read_text()) for path in (DEPLOY / "grafana/dashboards").iterdir()
    ]
    variables = {
        dashboard["uid"]: {variable["name"] for variable in dashboard["templating"]["list"]}
        for dashboard in dashboards
    }
    for rule in rules(PROVISIONING / "alerting/rules.yml"):
        link = rule["annotations"]["dashboard"]
        assert set(re.findall(r"var-(\w+)", link)) <= variables[re.search(r"/d/(.*)\?", link)[1]]


@pytest.mark.parametrize("name", ["quality", "candidate", "pipeline"])
def test_panels_are_described_fill_their_rows_and_use_only_declared_variables(name):
    dashboard = json.loads((DEPLOY / f"grafana/dashboards/{name}.json").read_text())
    declared = {variable["name"] for variable in dashboard["templating"]["list"]}
    used = set(re.findall(r"\$\{?([a-z]\w*)", json.dumps(dashboard["panels"])))
    assert used == declared
    widths = {}
    for panel in dashboard["panels"]:
        widths[panel["gridPos"]["y"]] = widths.get(panel["gridPos"]["y"], 0) + panel["gridPos"]["w"]
        if panel["type"] != "row":
            assert panel["description"]
            assert panel["fieldConfig"]["defaults"]["unit"]
    assert set(widths.values()) == {24}


def test_the_generator_takes_labels_limits_and_addresses(tmp_path):
    options = ["--segment", "region", "--limit", "0.4", "--limit", "refusal=0.1"]
    runbook, grafana = "https://git.example/-/blob/main/docs/alerts.md", "http://g.example:3000/ui"
    options += ["--runbook-url", runbook, "--grafana-url", f"{grafana}/"]
    assert CliRunner().invoke(main, [*options, "--out", str(tmp_path)]).exit_code == 0
    limits = {"limit": 0.4, "limits": {"refusal": 0.1}}
    expected = files(Settings(("region",), **limits, runbook_url=runbook, grafana_url=grafana))
    assert {name: (tmp_path / name).read_text() for name in expected} == expected


@pytest.mark.parametrize(
    "options",
    [
        ["--segment", "a-b"],
        ["--segment", "metric"],
        ["--rollout", "tenant"],
        ["--limit", "refusal=10%"],
        ["--limit", "nan"],
        ["--runbook-url", "docs/alerts.md"],
        ["--runbook-url", "https://x.example/alerts.md#runbook"],
        ["--grafana-url", "https://me:secret@g.example"],
        ["--grafana-url", "https://g.example/{{ .x }}"],
    ],
)
def test_the_generator_refuses_bad_options_and_writes_nothing(tmp_path, options):
    assert CliRunner().invoke(main, [*options, "--out", str(tmp_path)]).exit_code == 2
    assert not list(tmp_path.iterdir())
