"""A retriever and an engine, built from a caller's arguments."""

import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from evalstream.engine.engine import Engine
from evalstream.engine.ports import Mode, Sink
from evalstream.engine.run import Run
from evalstream.engine.shadows import Shadow
from evalstream.errors import ConfigError, suggest
from evalstream.metrics import selection
from evalstream.metrics.base import Metric, verify
from evalstream.model.settings import InputOptions, WorkLimits
from evalstream.options import parameters, settings_from
from evalstream.retrievers.base import Retriever
from evalstream.retrievers.foreign import ForeignRetriever
from evalstream.runners.supervised import SupervisedRunner

log = logging.getLogger("evalstream")

_INPUT_OPTIONS = ("namespace", "max_age", "session_idle")
_RUN_OPTIONS = ("runner", "shadows", *_INPUT_OPTIONS, *WorkLimits.model_fields)


class Evaluation:
    def __init__(
        self,
        retriever: Any,
        metrics: Sequence[Any],
        options: dict[str, Any],
        may_override_batch: bool = False,
    ) -> None:
        shares = _share_out(options, retriever, metrics)
        # A retriever's own `namespace` or `window` must not change the run's ids or limits.
        options = {k: v for k, v in options.items() if not any(k in share for share in shares)}
        built = [
            m(**share) if isinstance(m, type) else m
            for m, share in zip(metrics, shares[1:], strict=True)
        ]
        for metric in built:
            if not isinstance(metric, Metric):
                raise ConfigError(f"{type(metric).__name__} is not a Metric.")
            verify(metric)
            if overrides_batch(metric) and not may_override_batch:
                raise ConfigError(
                    f"{type(metric).__name__} overrides batch(), which only its own run() calls. "
                    "Write score(turn) to stream it or to share a pass."
                )
        candidates = options.get("shadows") or {}
        if not isinstance(candidates, Mapping):
            raise ConfigError('shadows must be runners by name, such as {"candidate": runner}.')
        runners = {name: SupervisedRunner(each, name=name) for name, each in candidates.items()}
        shadows = [Shadow(name) for name in runners]
        name = None
        if (runner := options.get("runner")) is not None:
            name = getattr(runner, "__name__", type(runner).__name__)
            if name in runners:
                raise ConfigError(f"The runner is named {name!r}. Give the shadow another name.")
            runners[name] = SupervisedRunner(runner, name=name)
        limits = settings_from(WorkLimits, **{k: options.get(k) for k in WorkLimits.model_fields})
        self.engine = Engine(built, runners, shadows, limits)
        self.options = settings_from(
            InputOptions, runner=name, **{k: options.get(k) for k in _INPUT_OPTIONS}
        )
        given = retriever(**shares[0]) if callable(retriever) else retriever
        self.source = (
            given if isinstance(given, Retriever) else ForeignRetriever(given)
        )._as_source()

    def run(self, sink: Sink, mode: Mode) -> Run:
        return Run(self.engine, self.source, sink, mode, options=self.options)


def _share_out(
    options: dict[str, Any], retriever: Any, metrics: Sequence[Any]
) -> list[dict[str, Any]]:
    """The options of the retriever, then of each metric. One that nothing takes is an error."""
    taken = [parameters(retriever) if callable(retriever) else {}]
    # A retriever that names no options reads them from `kwargs`, so only a near miss shows.
    takes_any = callable(retriever) and not taken[0] and _has_kwargs(retriever)
    taken += [parameters(metric) if isinstance(metric, type) else {} for metric in metrics]
    # In release 0.1 these names were the retriever's, unless a metric had an option of its own.
    for name in selection.OPTIONS:
        for metric, names in zip(metrics, taken[1:], strict=True):
            if (takes_any or name in taken[0]) and name in names and not _declares(metric, name):
                del names[name]
                if takes_any and name in options:
                    log.warning(
                        "%r goes to the retriever. To give it to a metric, pass an instance.", name
                    )
    shares = [{name: value for name, value in options.items() if name in names} for names in taken]
    for name in sorted(shares[0].keys() & set().union(*shares[1:])):
        raise ConfigError(
            f"Both the retriever and a metric take {name!r}. Pass one as an instance."
        )
    # Fair Forge's `verbose` turns on warnings, which are always on here.
    known = {"verbose", *_RUN_OPTIONS}.union(*taken)
    for name in sorted(options.keys() - known):
        if not takes_any or get_close_matches(name, known, cutoff=0.8):
            raise ConfigError(f"Nothing takes the option {name!r}. {suggest(name, known)}")
        shares[0][name] = options[name]
    return shares


def _declares(metric: type, option: str) -> bool:
    inits = [vars(base).get("__init__") for base in metric.__mro__ if base is not Metric]
    return any(option in inspect.signature(init).parameters for init in inits if init)


def _has_kwargs(factory: Callable[..., Any]) -> bool:
    declared = inspect.signature(factory).parameters.values()
    return any(parameter.kind is parameter.VAR_KEYWORD for parameter in declared)


def overrides_batch(metric: Metric) -> bool:
    return type(metric).batch is not Metric.batch
