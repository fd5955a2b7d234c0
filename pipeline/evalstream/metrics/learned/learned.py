"""A metric that was fitted to labels."""

import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evalstream.errors import ConfigError
from evalstream.metrics.base import Metric, verify
from evalstream.metrics.catalog import METRICS
from evalstream.metrics.learned.embedder import Embedder
from evalstream.metrics.learned.model_file import Embedding, StartMetric, read_model
from evalstream.metrics.learned.ngrams import NgramWeights, excerpt
from evalstream.metrics.selection import Reads
from evalstream.model.result import Score, short_hash
from evalstream.model.turn import Turn
from evalstream.options import construct, load

log = logging.getLogger("evalstream")


class Learned(Metric):
    """The chance of label 1, by a model that `evalstream learn` fitted to your labels."""

    needs = ("answer", "text")
    instant = True

    def __init__(
        self, *, path: str | Path, higher_is_better: bool | None = None, **options: Any
    ) -> None:
        self._model = model = read_model(Path(path))
        if options.pop("reads", None) not in (None, model.reads):
            raise ConfigError(f"{path} was learned from the {model.reads}, so it must read that.")
        self.threshold = model.threshold
        if model.embedding:
            # It waits its turn in the embedder's queue, and a backlog is no failure.
            self.instant, self.timeout = False, None  # type: ignore[misc]
        super().__init__(reads=model.reads, **options)
        self.higher_is_better = (
            model.higher_is_better if higher_is_better is None else higher_is_better
        )
        # Of the content, so that line endings and layout don't change the version.
        self._hash = short_hash(model.model_dump(exclude_defaults=True), digits=16)
        self._weights = NgramWeights(zip(model.buckets, model.weights, strict=False))
        self._start = _start_of(model.start.metric, model.reads, path) if model.start else None
        self._embedder = _embedder_of(model.embedding, path) if model.embedding else None
        if self._embedder and self._embedder.dimensions != len(model.weights):
            raise ConfigError(f"{path} is damaged: its weights don't fit its embedder.")

    def yardstick(self) -> object:
        return [self._hash, self.higher_is_better, self._start and self._start.version]

    async def score(self, turn: Turn) -> Score:
        model, margin = self._model, await self._margin(turn.assistant)
        if self._start is None or model.start is None:
            return Score.ok(model.blend.chance(margin))
        start = await start_score(self._start, turn)
        if start.status == "error":
            return start
        if start.value is None:
            return Score.ok(model.blend.chance(margin), start_skipped=start.reason)
        return Score.ok(model.start.blend.chance(margin, start.value), start=start.value)

    async def _margin(self, text: str) -> float:
        if self._embedder:
            vector, weights = await self._embedder.embed(excerpt(text)), self._model.weights
            total = math.fsum(float(x) * weight for x, weight in zip(vector, weights, strict=True))
        else:
            total = self._weights.total(text)
        return self._model.bias + total

    async def aclose(self) -> None:
        if self._embedder:
            await self._embedder.aclose()


def start_metric(kind: str, options: Mapping[str, Any], reads: Reads, place: str) -> Metric:
    """Only a built-in one, so that a model's file can never name code to import."""
    if not METRICS.get(kind, "").startswith("evalstream.metrics.local."):
        raise ConfigError(
            f"{place}: {kind!r} is not a built-in local metric, such as refusal or groundedness."
        )
    metric: Metric = construct(load(METRICS[kind]), {**options, "reads": reads}, place)
    verify(metric)
    return metric


async def start_score(metric: Metric, turn: Turn) -> Score:
    code = metric.lacks(turn)
    return Score.skipped(code) if code else await metric.score(turn)


def _start_of(stored: StartMetric, reads: Reads, path: str | Path) -> Metric:
    metric = start_metric(stored.type, stored.options, reads, f"{path} starts from a metric")
    if metric.version != stored.version:
        # Refusing would stop every worker at an upgrade that only improves that metric.
        log.warning(
            "%s was learned with %s at version %s, which is now %s. Its own scores get a new "
            "version too. Check it with `evalstream calibrate`, or learn it again.",
            *(path, stored.type, stored.version, metric.version),
        )
    return metric


def _embedder_of(stored: Embedding, path: str | Path) -> Embedder:
    embedder = Embedder(stored.model)
    if embedder.fingerprint != stored.fingerprint:
        raise ConfigError(
            f"{stored.model} has changed since {path} was learned with it, so the weights would "
            "mean nothing. Restore it, or learn the model again."
        )
    return embedder
