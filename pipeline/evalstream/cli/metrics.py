"""`evalstream metrics`: the built-in metrics, with what each needs."""

import inspect
import json
from collections.abc import Iterator
from typing import Any

import click

from evalstream.errors import ConfigError, suggest
from evalstream.metrics.base import Metric
from evalstream.metrics.catalog import DEFAULT_METRICS, METRICS
from evalstream.metrics.judged.base import JudgedMetric
from evalstream.options import load, parameters

_LOCAL, _TRAINED, _JUDGED = "Local", "Local, by a trained model", "Judged, by the config's judge"
_EXTRA = {
    "classifier": "Takes the extra evalstream[learn].",
    "learned": "Takes the extra evalstream[learn] to fit, and to score only with an embedder.",
}


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--json", "as_json", is_flag=True, help="Print the list as a JSON array.")
def command(names: tuple[str, ...], as_json: bool) -> None:
    """List the metrics, with what each needs."""
    for name in names:
        if name not in METRICS:
            raise ConfigError(f"There is no built-in metric {name!r}. {suggest(name, METRICS)}")
    described = [_describe(name) for name in names or METRICS]
    click.echo(json.dumps(described) if as_json else "\n".join(_listing(described)))


def _describe(name: str) -> dict[str, Any]:
    metric: type[Metric] = load(METRICS[name])
    shared = parameters(JudgedMetric)
    # Every metric but `empty` needs an answer, and `text` says that it must be prose.
    needs = [need for need in metric.needs if need != "answer" or "text" not in metric.needs]
    return {
        "name": name,
        "description": " ".join((inspect.getdoc(metric) or "").partition("\n\n")[0].split()),
        "judged": metric.judged,
        "default": name in DEFAULT_METRICS,
        "scope": metric.scope,
        "needs": [*needs, *getattr(metric, "also_needs", ())],
        "higher_is_better": metric.higher_is_better,
        "threshold": metric.threshold,
        "options": [option for option in parameters(metric) if option not in shared],
    }


def _listing(described: list[dict[str, Any]]) -> Iterator[str]:
    for title in (_LOCAL, _TRAINED, _JUDGED):
        metrics = [metric for metric in described if _title_of(metric) == title]
        if metrics:
            yield f"{title}:"
        for metric in metrics:
            yield f"  {metric['name'] + '*' * metric['default']:<20}{metric['description']}"
            yield f"  {'':<20}{_facts(metric)}"
        if metrics:
            yield ""
    yield "* Runs when the config names no metrics. All take threshold, sample, where and when."


def _title_of(metric: dict[str, Any]) -> str:
    return _JUDGED if metric["judged"] else _TRAINED if metric["name"] in _EXTRA else _LOCAL


def _facts(metric: dict[str, Any]) -> str:
    needs = [*metric["needs"], *["a judge"] * metric["judged"]]
    facts = [f"Needs {', '.join(needs) or 'nothing'}."]
    if metric["scope"] != "turn":
        facts.append(f"Scores a {metric['scope']}.")
    if metric["name"] in _EXTRA:
        facts.append(_EXTRA[metric["name"]])
    if metric["name"] == "learned":
        facts.append("Its file says what passes.")
    elif metric["scope"] != "tournament":
        facts.append(
            f"Passes {'from' if metric['higher_is_better'] else 'under'} {metric['threshold']:g}."
        )
    if metric["options"]:
        facts.append(f"Options: {', '.join(metric['options'])}.")
    return " ".join(facts)
