"""The one place where a config becomes metrics, runners, judges and an engine."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from evalstream.calls.caller import Caller, Limits
from evalstream.config.keys import Config, MetricConfig, RunnerConfig
from evalstream.engine.engine import Engine
from evalstream.engine.ports import Observer
from evalstream.engine.privacy import Privacy
from evalstream.engine.shadows import Shadow
from evalstream.errors import ConfigError, suggest
from evalstream.llm.judge import Judge
from evalstream.metrics.base import Metric, verify
from evalstream.metrics.catalog import METRICS
from evalstream.metrics.learned.learned import Learned
from evalstream.metrics.selection import in_order, selection_of
from evalstream.metrics.text.masking import mask
from evalstream.model.statistics import BayesianMode, FrequentistMode
from evalstream.options import construct, load, parameters
from evalstream.runners.catalog import RUNNERS
from evalstream.runners.supervised import SupervisedRunner, has_own_limits


@dataclass(frozen=True)
class Assembly:
    config: Config
    metrics: list[Metric]
    runners: dict[str, SupervisedRunner]
    judges: dict[str, Judge]
    """Those that a metric uses. The `judge` section's is named `default`."""

    def engine(self, observer: Observer | None = None, *, shadows: bool = True) -> Engine:
        config, outputs = self.config, self.config.outputs
        candidates = [
            Shadow(name, runner.sample, runner.queue)
            for name, runner in config.runners.items()
            if runner.shadow and shadows
        ]
        privacy = Privacy(
            outputs.include_text,
            outputs.include_context,
            outputs.include_reference,
            mask if config.redact else None,
        )
        return Engine(
            self.metrics, self.runners, candidates, config.limits, privacy, observer or Observer()
        )


def assemble(config: Config, metric_names: Sequence[str] = ()) -> Assembly:
    """`metric_names` picks among configured and built-in metrics; by default, the configured.

    After them come those that their `when` names, and the other side of any audit.
    """
    judges: dict[str, Judge] = {}
    metrics: dict[str, Metric] = {}
    wanted = list(metric_names or config.metrics)
    for name in wanted:
        if name not in config.metrics and name not in METRICS and ":" not in name:
            known = {*config.metrics, *METRICS}
            raise ConfigError(f"There is no metric {name!r}. {suggest(name, known)}")
        if name not in metrics:
            metrics[name] = _metric(name, config.metrics.get(name, MetricConfig()), config, judges)
            wanted += [
                other for other in _partners(metrics[name], config) if other in config.metrics
            ]
    in_order(list(metrics.values()))
    runners = {name: _runner(name, entry) for name, entry in config.runners.items()}
    return Assembly(config, list(metrics.values()), runners, judges)


def is_judged(name: str, entry: MetricConfig) -> bool:
    """Without building the metric. Where its module is missing, only the config can tell."""
    try:
        kind = _resolve(entry.type or name, METRICS, f"metrics.{name}")
    except ConfigError:
        return entry.judge is not None
    return bool(getattr(kind, "judged", False))


def _partners(metric: Metric, config: Config) -> Iterator[str]:
    selection = selection_of(metric)
    yield from selection.when
    if selection.audit:
        yield selection.audit.by
    for name, entry in config.metrics.items():
        if isinstance(audit := entry.options.get("audit"), dict) and audit.get("by") == metric.name:
            yield name


def _metric(name: str, entry: MetricConfig, config: Config, judges: dict[str, Judge]) -> Metric:
    place = f"metrics.{name}"
    kind = _resolve(entry.type or name, METRICS, place)
    if not (isinstance(kind, type) and issubclass(kind, Metric)):
        raise ConfigError(f"{place}: {entry.type or name} is not a subclass of Metric.")
    if kind.batch is not Metric.batch:
        raise ConfigError(f"{place}: it overrides batch(), which only run() calls. Write score().")
    options = entry.options
    if "statistical_mode" in options:
        options["statistical_mode"] = _mode(
            options["statistical_mode"], f"{place}.statistical_mode"
        )
    if kind.judged and "model" in parameters(kind):
        if "model" in options:
            raise ConfigError(
                f"{place}.model: put the model under `judges`, and name it in `judge`."
            )
        options["model"] = _judge(entry.judge or "default", config, judges, place)
    elif entry.judge is not None:
        raise ConfigError(f"{place}.judge: this metric asks no judge.")
    if issubclass(kind, Learned) and (start := options.get("start_from")) is not None:
        options["start_from"] = _start(str(start), config, judges, f"{place}.start_from")

    # Every metric takes these, even one whose own constructor doesn't pass them on.
    common = _take(options, parameters(Metric).keys() - parameters(kind).keys())
    metric: Metric = construct(kind, options, place)
    vars(metric).update(vars(construct(Metric, common, place)))
    if ":" not in name:
        metric.name = name
    verify(metric)
    return metric


def _start(name: str, config: Config, judges: dict[str, Judge], place: str) -> Metric:
    """A learned metric's own copy of the metric that it starts from."""
    if (entry := config.metrics.get(name)) is None:
        hint = suggest(name, config.metrics)
        raise ConfigError(f"{place}: {name!r} is not among the metrics. {hint}")
    if "start_from" in entry.options:
        raise ConfigError(f"{place}: {name} starts from a metric itself.")
    return _metric(name, entry, config, judges)


def _runner(name: str, entry: RunnerConfig) -> SupervisedRunner:
    place = f"runners.{name}"
    if not entry.shadow and (unused := entry.model_fields_set & {"sample", "queue"}):
        raise ConfigError(f"{place}.{min(unused)} needs `shadow: true`.")
    kind, options = _resolve(entry.type, RUNNERS, place), entry.options
    if not isinstance(kind, type) and not inspect.iscoroutinefunction(kind):
        raise ConfigError(f"{place}: {entry.type} is neither a class nor an async function.")
    if isinstance(kind, type):
        left = _take(options, parameters(SupervisedRunner).keys() - parameters(kind).keys())
        kind, options = construct(kind, options, place), left
    # Null means the default, as leaving the key out does.
    options = {key: value for key, value in options.items() if value is not None}
    if has_own_limits(kind):
        # A subclass's constructor may not take the limits, so they are set on the new runner.
        given = _take(options, set(parameters(Limits)))
        limits = construct(Limits, asdict(kind.caller.limits) | given, place)
        kind.caller = Caller(f"The runner {name}", limits)
    return construct(SupervisedRunner, options | {"runner": kind, "name": name}, place)


def _resolve(kind: str, catalog: Mapping[str, str], place: str) -> Any:
    if kind not in catalog and ":" not in kind:
        raise ConfigError(f"{place}: there is no type {kind!r}. {suggest(kind, catalog)}")
    try:
        return load(catalog.get(kind, kind))
    except ConfigError as error:
        raise ConfigError(f"{place}: {error}") from None


def _judge(name: str, config: Config, judges: dict[str, Judge], place: str) -> Judge:
    if name not in judges:
        settings = config.judges.get(name, config.judge)
        if settings is None:
            raise ConfigError(f"{place} needs a judge: set judge.base_url and judge.model.")
        judges[name] = Judge(settings)
    return judges[name]


def _mode(value: Any, place: str) -> FrequentistMode | BayesianMode:
    if value == "frequentist":
        return FrequentistMode()
    if value == "bayesian" or isinstance(value, dict):
        return construct(BayesianMode, {} if value == "bayesian" else value, place)
    raise ConfigError(f"{place} must be frequentist, bayesian, or the Bayesian mode's options.")


def _take(options: dict[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: options.pop(name) for name in names & options.keys()}
