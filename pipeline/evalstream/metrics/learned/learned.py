"""A metric that was fitted to labels."""

import math
from pathlib import Path
from typing import Any

from evalstream.errors import ConfigError
from evalstream.metrics.base import Metric
from evalstream.metrics.learned.embedder import Embedder
from evalstream.metrics.learned.model_file import Embedding, read_model
from evalstream.metrics.learned.ngrams import NgramWeights, excerpt
from evalstream.metrics.learned.start import is_built_in_and_instant, start_of, start_score
from evalstream.model.result import Score, short_hash
from evalstream.model.turn import Turn


class Learned(Metric):
    """The chance of label 1, by a model that `evalstream learn` fitted to your labels."""

    needs = ("answer", "text")
    instant = True

    def __init__(
        self,
        *,
        path: str | Path,
        higher_is_better: bool | None = None,
        start_from: Metric | None = None,
        **options: Any,
    ) -> None:
        """`start_from` is the metric that it was learned with, if that is no built-in local one."""
        self._model = model = read_model(Path(path).expanduser())
        if options.pop("reads", None) not in (None, model.reads):
            raise ConfigError(f"{path} was learned from the {model.reads}, so it must read that.")
        self.threshold = model.threshold
        stored = model.start.metric if model.start else None
        self._start = start_of(stored, start_from, model.reads, path)
        if model.embedding or (self._start and not is_built_in_and_instant(self._start)):
            # It may wait its turn in a model's queue, and a backlog is no failure.
            self.instant, self.timeout = False, None  # type: ignore[misc]
        super().__init__(reads=model.reads, **options)
        self.higher_is_better = (
            model.higher_is_better if higher_is_better is None else higher_is_better
        )
        # Of the content, so that line endings and layout don't change the version.
        self._hash = short_hash(model.model_dump(exclude_defaults=True), digits=16)
        self._weights = NgramWeights(zip(model.buckets, model.weights, strict=False))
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
        if self._start:
            await self._start.aclose()


def _embedder_of(stored: Embedding, path: str | Path) -> Embedder:
    embedder = Embedder(stored.model)
    if embedder.fingerprint != stored.fingerprint:
        raise ConfigError(
            f"{stored.model} has changed since {path} was learned with it, so the weights would "
            "mean nothing. Restore it, or learn the model again."
        )
    return embedder
