"""The metric that a learned one starts from, whose value is one of its features.

A model's file describes a built-in local metric in full. Any other must be given to the learned
metric, in the config or in Python, so that a model's file can never name code to import.
"""

import asyncio
import inspect
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evalstream.errors import CodedError, ConfigError
from evalstream.metrics.base import Metric, verify
from evalstream.metrics.catalog import METRICS
from evalstream.metrics.learned.model_file import StartMetric
from evalstream.metrics.selection import Reads, selection_of
from evalstream.model.result import Score, short_hash
from evalstream.model.turn import Turn
from evalstream.options import construct, load

log = logging.getLogger("evalstream")


def is_local(kind: str) -> bool:
    return METRICS.get(kind, "").startswith("evalstream.metrics.local.")


def local_start(kind: str, options: Mapping[str, Any], reads: Reads, place: str) -> Metric:
    if not is_local(kind):
        raise ConfigError(
            f"{place}: {kind!r} is not a built-in local metric, such as refusal or groundedness."
        )
    metric: Metric = construct(load(METRICS[kind]), {**options, "reads": reads}, place)
    verify(metric)
    return metric


def given_start(metric: Metric, reads: Reads, place: str) -> StartMetric:
    """What a model's file holds of a metric that it doesn't describe. Refuses an unfit one."""
    verify(metric)
    if metric.judged:
        raise ConfigError(
            f"{place}: {metric.name} would ask its judge on every turn. To learn from its past "
            "verdicts, use --verdicts-of."
        )
    if metric.scope != "turn" or not inspect.iscoroutinefunction(metric.score):
        raise ConfigError(f"{place}: {metric.name} must score turns, with `async def score`.")
    if (own := selection_of(metric).reads) != reads:
        raise ConfigError(f"{place}: {metric.name} reads the {own}, and this reads the {reads}.")
    # Not its `version`, which changes with the threshold though its values don't.
    identity = short_hash([type(metric).__name__, metric.yardstick()], 16)
    return StartMetric(type=None, options={}, version=identity, revision=metric.revision)


def start_of(
    stored: StartMetric | None, given: Metric | None, reads: Reads, path: str | Path
) -> Metric | None:
    """The metric that the model in `path` starts from, if any."""
    if stored and stored.type is None:
        if given is None:
            raise ConfigError(f"{path} was learned with --start-from. Give that in `start_from`.")
        if given_start(given, reads, "start_from").version != stored.version:
            raise ConfigError(
                f"start_from: {path} was learned with another metric than {given.name}, or with "
                "other options for it. Restore that, or learn the model again."
            )
        if stored.revision not in (None, given.revision):
            _warn_of_change(path, given.name, f"revision {stored.revision}", given.revision)
        return given
    if given:
        raise ConfigError(f"{path} needs no `start_from`. Remove it.")
    if stored is None or stored.type is None:
        return None
    metric = local_start(stored.type, stored.options, reads, f"{path} starts from a metric")
    if metric.version != stored.version:
        _warn_of_change(path, stored.type, f"version {stored.version}", metric.version)
    return metric


def _warn_of_change(path: str | Path, name: str, then: str, now: object) -> None:
    """Refusing would stop every worker at an upgrade that only improves that metric."""
    log.warning(
        "%s was learned with %s at %s, which is now %s. Its own scores get a new "
        "version too. Check it with `evalstream calibrate`, or learn it again.",
        *(path, name, then, now),
    )


async def start_score(metric: Metric, turn: Turn) -> Score:
    """The same in learning and in scoring. It waits only if the metric does."""
    if code := metric.lacks(turn):
        return Score.skipped(code)
    if is_built_in_and_instant(metric):
        return await metric.score(turn)
    try:
        async with asyncio.timeout(metric.timeout):
            score: object = await metric.score(turn)
    except TimeoutError:
        raise CodedError("timeout", f"{metric.name} gave no score in time.") from None
    if not isinstance(score, Score) or (score.status == "ok" and not _is_share(score.value)):
        raise CodedError("invalid_score", f"{metric.name} returned no score from 0 to 1.")
    return score


def is_built_in_and_instant(metric: Metric) -> bool:
    """A user's metric may wait, or be unsafe in a thread, whatever it declares."""
    return metric.instant and type(metric).__module__.startswith("evalstream.")


def _is_share(value: float | None) -> bool:
    return value is not None and 0 <= value <= 1
