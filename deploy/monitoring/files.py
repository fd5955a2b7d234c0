"""Every generated file, as text."""

import json

import yaml

from deploy.monitoring.dashboards.candidate import candidate
from deploy.monitoring.dashboards.pipeline import pipeline
from deploy.monitoring.dashboards.quality import quality
from deploy.monitoring.notifications import templates
from deploy.monitoring.rule_files import (
    Document,
    grafana_alerts,
    prometheus_alerts,
    prometheus_recordings,
)
from deploy.monitoring.settings import Settings

HEADER = "# Written by `python -m deploy.monitoring`. Change deploy/monitoring/, not this file.\n"


def files(settings: Settings) -> dict[str, str]:
    """Each file's text by its path under deploy/."""
    recordings, alerts = prometheus_recordings(settings), prometheus_alerts(settings)
    return {
        "prometheus/recording.rules.yml": _yaml(recordings),
        "prometheus/alerting.rules.yml": _yaml(alerts),
        "kubernetes/prometheus-operator/rules.yaml": _yaml(
            {
                "apiVersion": "monitoring.coreos.com/v1",
                "kind": "PrometheusRule",
                "metadata": {"name": "evalstream"},
                "spec": {"groups": recordings["groups"] + alerts["groups"]},
            }
        ),
        "grafana/provisioning/alerting/rules.yml": _yaml(grafana_alerts(settings)),
        "grafana/provisioning/alerting/templates.yml": _yaml(
            {"apiVersion": 1, "templates": [{"name": "evalstream", "template": templates()}]}
        ),
        "alertmanager/evalstream.tmpl": HEADER + templates(),
        "grafana/dashboards/quality.json": _json(quality(settings)),
        "grafana/dashboards/candidate.json": _json(candidate()),
        "grafana/dashboards/pipeline.json": _json(pipeline()),
    }


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = "|" if "\n" in text or "{{" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def _yaml(document: Document) -> str:
    return HEADER + yaml.dump(document, Dumper=_Dumper, sort_keys=False, width=1000)


def _json(document: Document) -> str:
    return json.dumps(document, indent=2, sort_keys=True) + "\n"
