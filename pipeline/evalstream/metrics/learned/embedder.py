"""Turning texts into vectors with an ONNX model."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from evalstream.errors import ConfigError, needs_extra
from evalstream.metrics.learned.batching import Batcher
from evalstream.model.result import short_hash

if TYPE_CHECKING:
    from evalstream.metrics.learned.onnx_model import Numbers

# By sentence-transformers' names. A vector's length doesn't matter, since it is scaled to 1.
_POOLINGS: dict[str, Callable[[Any], Any]] = {
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.max(axis=0),
    "mean": lambda tokens: tokens.mean(axis=0),
    "mean_sqrt_len": lambda tokens: tokens.mean(axis=0),
    "weightedmean": lambda tokens: range(1, len(tokens) + 1) @ tokens,
    "lasttoken": lambda tokens: tokens[-1],
}
_TEXTS_AT_ONCE = 128


class Embedder:
    """Gives a text's unit vector. As in sentence-transformers, it reads only a long text's start:
    as many tokens as the model takes, and at most 512."""

    def __init__(self, model: str) -> None:
        """`model` is a folder, an .onnx file in one, or `owner/name[@revision][/file.onnx]`."""
        with needs_extra("learn", "An embedder"):
            from evalstream.metrics.learned import onnx_files, onnx_model
        files = onnx_files.find(model)
        self.name = model
        self._model = onnx_model.load(files)
        if self._model.output == "logits" or len(self._model.shape) > 2:
            raise ConfigError(
                f"The model {model} gives {self._model.output}, so it is not an embedder."
            )
        pooling = _pooling(model, files.settings("1_Pooling/config.json"))
        self._pool = _POOLINGS[pooling]
        self._template = self._model.template(1)
        window = min(onnx_model.longest_input(files), onnx_model.USUAL_WINDOW)
        self._room = window - self._template.size
        self._characters = window * onnx_model.CHARACTERS_A_TOKEN
        self.fingerprint = short_hash([self._model.fingerprint, pooling, window], 16)
        """A hash of all that decides a vector: weights, tokenizer, pooling and window."""
        self.dimensions = self._model.shape[-1]
        self._batcher: Batcher[str, Numbers] = Batcher(lambda texts: list(self.embed_all(texts)))

    def embed_all(self, texts: Sequence[str]) -> "Numbers":
        """A row for each text. It blocks."""
        import numpy as np

        vectors = np.empty((len(texts), self.dimensions), np.float32)
        for first in range(0, len(texts), _TEXTS_AT_ONCE):
            starts = [text[: self._characters] for text in texts[first : first + _TEXTS_AT_ONCE]]
            rows = [self._template.fill(ids[: self._room]) for ids in self._model.tokens(starts)]
            for index, output in enumerate(self._model.run(rows), first):
                vectors[index] = output if output.ndim == 1 else self._pool(output)
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors

    async def embed(self, text: str) -> "Numbers":
        """It waits its turn, so a metric that calls it needs `timeout = None`. Otherwise a
        backlog would end as timeouts."""
        return await self._batcher.run(text, min(len(text), self._characters))

    async def aclose(self) -> None:
        """The model stays loaded, for a later run."""
        await self._batcher.finish_batch()


def _pooling(model: str, settings: dict[str, Any]) -> str:
    """Older files have a flag for each mode, such as `pooling_mode_mean_tokens`."""
    flagged = [
        key.removeprefix("pooling_mode_")
        for key, value in settings.items()
        if key.startswith("pooling_mode_") and value
    ]
    named = settings.get("pooling_mode") or flagged or "mean"
    modes = [str(mode) for mode in (named if isinstance(named, list) else [named])]
    mode = modes[0].removesuffix("_tokens").removesuffix("_token")
    if len(modes) > 1 or mode not in _POOLINGS:
        raise ConfigError(
            f"The model {model} pools by {' and '.join(modes)}. "
            f"It must pool by one of: {', '.join(_POOLINGS)}."
        )
    return mode
