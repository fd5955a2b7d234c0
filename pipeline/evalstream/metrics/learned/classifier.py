"""A metric that runs a text classifier of the user's choice."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

from evalstream.errors import ConfigError, needs_extra, suggest
from evalstream.metrics.base import Metric, Need
from evalstream.metrics.learned.batching import Batcher
from evalstream.metrics.selection import reads_question
from evalstream.model.result import Score
from evalstream.model.text import one_line
from evalstream.model.turn import Turn

if TYPE_CHECKING:
    from evalstream.metrics.learned.onnx_model import ModelInput

Activation = Literal["softmax", "sigmoid", "none"]

_LEAST_WINDOW = 16
_MOST_WINDOWS = 256


class _Reading(NamedTuple):
    """What the model is shown of a turn."""

    rows: "list[list[ModelInput]]"
    """For each window of the text: a row with each window of the context, or just one row."""
    cut: dict[str, float]
    """The share that is left out, of each text that doesn't fit."""


class Classifier(Metric):
    """An ONNX classifier of your choice gives the answer a label, such as toxic."""

    needs: tuple[Need, ...] = ("answer", "text")
    higher_is_better = False
    # The model's work on a turn is bounded, and a deadline would count the wait in its queue.
    timeout = None

    def __init__(
        self,
        *,
        model: str,
        label: str | None = None,
        pair: bool = False,
        higher_is_better: bool | None = None,
        activation: Activation | None = None,
        window: int | None = None,
        max_windows: int = 16,
        **options: Any,
    ) -> None:
        """`model` is a folder, an .onnx file in one, or `owner/name[@revision][/file.onnx]`.
        The value is the chance of `label`. With `pair`, the model gets the context too."""
        super().__init__(**options)
        if pair and higher_is_better is None:
            raise ConfigError(
                "With `pair`, set higher_is_better: true for a label such as entailment, "
                "or false for one such as hallucinated."
            )
        if not 1 <= max_windows <= _MOST_WINDOWS:
            raise ConfigError(f"max_windows must be from 1 to {_MOST_WINDOWS}, not {max_windows}.")
        if pair:
            self.needs = (*self.needs, "context")
        self.higher_is_better = bool(higher_is_better)
        self._pair, self._max_windows = pair, max_windows

        with needs_extra("learn", "A classifier"):
            from evalstream.metrics.learned import onnx_files, onnx_model
        files = onnx_files.find(model)
        self._model = onnx_model.load(files)
        if len(self._model.shape) != 1 or self._model.output == "sentence_embedding":
            raise ConfigError(
                f"The model {model} is not a text classifier: its output, {self._model.output}, "
                "is not one number for each label."
            )
        config = files.settings("config.json")
        labels = _labels(model, config, self._model.shape[0])
        self._index = _index_of(label, labels)
        self._activation = _activation(activation, config, len(labels))

        longest = onnx_model.longest_input(files)
        self._window = min(longest, onnx_model.USUAL_WINDOW) if window is None else window
        if not _LEAST_WINDOW <= self._window <= longest:
            raise ConfigError(
                f"window must be from {_LEAST_WINDOW} to {longest} tokens, not {self._window}."
            )
        self._characters = max_windows * self._window * onnx_model.CHARACTERS_A_TOKEN
        self._try_a_full_window(model)
        self._batcher: Batcher[Turn, Score] = Batcher(self._score_all)

    def yardstick(self) -> object:
        reading = [self._pair, self._window, self._max_windows, self.higher_is_better]
        return [self._model.fingerprint, self._index, self._activation, *reading]

    async def score(self, turn: Turn) -> Score:
        return await self._batcher.run(turn, sum(map(len, self._texts(turn))))

    async def aclose(self) -> None:
        await self._batcher.finish_batch()

    def _try_a_full_window(self, model: str) -> None:
        """So that a model that takes less than its files say fails now, and not on long turns."""
        try:
            self._template = self._model.template(2 if self._pair else 1)
            word = self._model.tokens(["a"])[0][:1]
            context = [word] if self._pair else []
            room = self._window - self._template.size - len(context)
            self._model.run([self._template.fill(*context, word * room)])
        except Exception as error:
            raise ConfigError(
                f"The model {model} fails on {'a pair of ' * self._pair}{self._window} tokens. "
                f"If it takes fewer, set `window`. It said: {one_line(str(error), 300)}"
            ) from None

    def _texts(self, turn: Turn) -> tuple[str, str]:
        return turn.assistant, turn.context if self._pair else ""

    def _score_all(self, turns: list[Turn]) -> list[Score]:
        texts = [text[: self._characters] for turn in turns for text in self._texts(turn)]
        tokens = iter(self._model.tokens(texts))
        readings = [self._read(turn, next(tokens), next(tokens)) for turn in turns]
        rows = [row for reading in readings for part in reading.rows for row in part]
        chances = (self._chance(output.tolist()) for output in self._model.run(rows))
        return [
            self._score_of([[next(chances) for _ in part] for part in reading.rows], reading.cut)
            for reading in readings
        ]

    def _read(self, turn: Turn, text: list[int], context: list[int]) -> _Reading:
        room, most = self._window - self._template.size, self._max_windows
        if not text or (self._pair and not context):
            return _Reading([], {})
        field = "query" if reads_question(self) else "assistant"
        if not self._pair:
            parts, read = windows(text, room, most)
            rows = [[self._template.fill(part)] for part in parts]
            return _Reading(rows, self._cut(field, turn.assistant, read))
        # A short text leaves its room to the other. Two long ones get half each.
        parts, read = windows(text, max(room // 2, room - len(context)), math.isqrt(most))
        passages, context_read = windows(context, room - len(parts[0]), most // len(parts))
        rows = [[self._template.fill(passage, part) for passage in passages] for part in parts]
        cut = self._cut(field, turn.assistant, read)
        return _Reading(rows, cut | self._cut("context", turn.context, context_read))

    def _cut(self, field: str, text: str, read: float) -> dict[str, float]:
        """`read` is a share of the tokens, and only the start of a huge text was tokenized."""
        unread = 1 - read * min(1, self._characters / len(text))
        return {field: math.ceil(unread * 100) / 100} if unread else {}

    def _chance(self, logits: Sequence[float]) -> float:
        own = logits[self._index]
        if self._activation == "none":
            return own
        rivals = logits if self._activation == "softmax" else (own, 0.0)
        top = max(rivals)  # Taken off each, so that none overflows.
        return math.exp(own - top) / sum(math.exp(each - top) for each in rivals)

    def _score_of(self, chances: list[list[float]], cut: dict[str, float]) -> Score:
        if not chances:
            return Score.skipped("no_tokens")
        best, worst = (max, min) if self.higher_is_better else (min, max)
        # Each part of a text needs one passage that supports it, and one bad part fails the text.
        value = worst(best(part) for part in chances)
        details: dict[str, Any] = {"cut": cut} if cut else {}
        if (count := sum(map(len, chances))) > 1:
            details["windows"] = count
        reason = "Only the start of a long text was read." if cut else None
        return Score.ok(round(value, 4), reason, **details)


def windows(tokens: list[int], size: int, most: int) -> tuple[list[list[int]], float]:
    """At most `most` windows from the start, and the share of the tokens that they hold.

    They overlap by an eighth, so that a phrase on a border is whole in one of them. The last
    ends where the text does, since a model would misjudge a scrap of a few tokens.
    """
    last = max(len(tokens) - size, 0)
    starts = [*range(0, last, size - size // 8), last][:most]
    read = min(starts[-1] + size, len(tokens))
    return [tokens[start : start + size] for start in starts], read / len(tokens)


def _labels(model: str, config: dict[str, Any], count: int) -> list[str]:
    """A config leaves `id2label` out when the labels have transformers' default names."""
    named = config.get("id2label") or {str(index): f"LABEL_{index}" for index in range(count)}
    if not isinstance(named, dict) or set(named) != set(map(str, range(count))):
        raise ConfigError(
            f"The model {model} gives {count} numbers, and id2label in its config.json "
            "doesn't name exactly those. It may not be a text classifier."
        )
    return [str(named[str(index)]) for index in range(count)]


def _index_of(label: str | None, labels: list[str]) -> int:
    if label is None and len(labels) == 1:
        return 0
    if label in labels:
        return labels.index(label)
    folded = [each.casefold() for each in labels]
    if label is not None and folded.count(label.casefold()) == 1:
        return folded.index(label.casefold())
    problem = "Set `label`" if label is None else f"The model has no label {label!r}"
    raise ConfigError(f"{problem}. Its labels are: {one_line(', '.join(labels), 600)}.")


def _activation(given: Activation | None, config: dict[str, Any], count: int) -> Activation:
    if given is not None and given not in get_args(Activation):
        raise ConfigError(f"activation can't be {given!r}. {suggest(given, get_args(Activation))}")
    if given == "softmax" and count == 1:
        raise ConfigError("The model gives one number, and its softmax would always be 1.")
    if given is not None:
        return given
    kind = config.get("problem_type")
    if kind == "regression":
        raise ConfigError(
            "The model was trained by regression, so its config doesn't say how to get a chance. "
            "Set activation: none if it gives numbers from 0 to 1, or else sigmoid."
        )
    return "sigmoid" if count == 1 or kind == "multi_label_classification" else "softmax"
