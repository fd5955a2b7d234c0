"""The file that `evalstream learn` writes. It is a stored form, so later releases must read it."""

import json
import math
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError, model_validator

from evalstream.errors import ConfigError
from evalstream.metrics.learned.ngrams import BUCKETS
from evalstream.metrics.selection import Reads
from evalstream.options import explain

MOST_WEIGHTS = 100_000
MOST_BYTES = 8 * 2**20
_KIND = "evalstream.learned"

_Number = Annotated[float, Field(ge=-1e9, le=1e9)]


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)


class Blend(_Stored):
    """Gives the chance of label 1, as the logistic function of a weighted sum."""

    bias: _Number
    text: _Number
    """The weight of the text's margin."""
    start: _Number = 0.0
    """The weight of the started-from metric's value."""

    def chance(self, margin: float, start: float = 0.0) -> float:
        return (1 + math.tanh((self.bias + self.text * margin + self.start * start) / 2)) / 2


class StartMetric(_Stored):
    """The metric whose value is a feature."""

    type: str | None
    """A built-in local metric. Null for one that the config gives, in `start_from`."""
    options: dict[str, JsonValue]
    version: str
    """That of its scores when the model was learned. With no type, a hash of its options."""
    revision: int | None = None
    """With no type, that metric's `revision`."""


class Start(_Stored):
    metric: StartMetric
    blend: Blend
    """For the turns that this metric scores."""


class Embedding(_Stored):
    model: str
    """A hub's name for it, or a folder."""
    fingerprint: str


class ModelFile(_Stored):
    """A metric that `evalstream learn` has fitted."""

    kind: Literal["evalstream.learned"]
    schema_version: Literal[1]
    reads: Reads
    higher_is_better: bool
    """Whether label 1 is the good thing."""
    threshold: float = Field(ge=0, le=1)
    embedding: Embedding | None = None
    start: Start | None = None
    blend: Blend
    """For the text alone."""
    bias: _Number
    """The text's margin is this, plus each of its features times that feature's weight."""
    buckets: list[Annotated[int, Field(ge=0, lt=BUCKETS)]] = Field(max_length=MOST_WEIGHTS)
    """The hashed n-grams that have a weight. Empty with an embedding."""
    weights: list[_Number] = Field(max_length=MOST_WEIGHTS)
    """One for each bucket, or for each dimension of the embedding."""

    @model_validator(mode="after")
    def _has_a_weight_for_each_bucket(self) -> Self:
        paired = len(set(self.buckets)) == len(self.buckets) == len(self.weights)
        if self.embedding is None and not paired:
            raise ValueError("its buckets and weights don't pair up")
        return self

    def encode(self) -> bytes:
        data = json.dumps(self.model_dump(), separators=(",", ":")).encode() + b"\n"
        if len(data) > MOST_BYTES:
            raise ConfigError(f"The model would be over {MOST_BYTES >> 20} MiB.")
        return data


def read_model(path: Path) -> ModelFile:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        hint = "" if path.is_absolute() else " A path starts from the working directory."
        problem = f"Can't read the model {path.absolute()}: {error.strerror}.{hint}"
        raise ConfigError(problem) from None
    foreign = f"{path} is not a model that `evalstream learn` wrote"
    if len(data) > MOST_BYTES:
        raise ConfigError(f"{foreign}: it is over {MOST_BYTES >> 20} MiB.")
    try:
        content = json.loads(data)
    except (ValueError, RecursionError):
        if _KIND.encode() in data[:100]:
            raise ConfigError(f"{path} is damaged or cut short. Copy or learn it again.") from None
        raise ConfigError(f"{foreign}: it is not JSON.") from None
    if not isinstance(content, dict) or content.get("kind") != _KIND:
        raise ConfigError(f"{foreign}.")
    if isinstance(version := content.get("schema_version"), int) and version > 1:
        raise ConfigError(f"{path} is from a later release (schema {version}). Upgrade evalstream.")
    try:
        return ModelFile.model_validate(content)
    except ValidationError as error:
        raise ConfigError(f"{path} is damaged: {explain(error)} Copy or learn it again.") from None
