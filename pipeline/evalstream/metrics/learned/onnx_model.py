"""A text model in ONNX with its tokenizer: from texts to tokens, and from tokens to numbers."""

import os
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer

from evalstream.errors import CallError, ConfigError
from evalstream.metrics.learned.onnx_files import ModelFiles
from evalstream.model.text import mend, one_line

Numbers = NDArray[np.float32]

USUAL_WINDOW = 512
CHARACTERS_A_TOKEN = 16
"""Far more than any language averages. It bounds how much of a huge text is tokenized."""

_MOST_THREADS = 4
_TOKENS_A_RUN = 1024
_MOST_PADDING = 1.2
_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "position_ids")
_INPUT_TYPES = {"tensor(int64)": np.int64, "tensor(int32)": np.int32, "tensor(float)": np.float32}
_OUTPUTS = ("logits", "sentence_embedding", "last_hidden_state", "token_embeddings")
_TRIAL_TEXTS = ("Thank you!", "No, 42 of them were late, and that is simply awful.", "Is it so?")
_ROUNDING = 1e-4

_loaded: WeakValueDictionary[str, "OnnxModel"] = WeakValueDictionary()


class ModelInput(NamedTuple):
    """One input of the model, with its special tokens."""

    ids: list[int]
    type_ids: list[int]


class Template:
    """Where a tokenizer puts its special tokens, around one text or around a pair."""

    def __init__(self, example: ModelInput, texts: Sequence[list[int]]) -> None:
        """`example` is what the tokenizer made of `texts`."""
        self._special: list[ModelInput] = []
        self._types: list[int] = []
        done = 0
        for text in texts:
            start = example.ids.index(text[0], done)
            self._special.append(ModelInput(example.ids[done:start], example.type_ids[done:start]))
            self._types.append(example.type_ids[start])
            done = start + len(text)
        self._special.append(ModelInput(example.ids[done:], example.type_ids[done:]))
        self.size = sum(len(special.ids) for special in self._special)

    def fill(self, *texts: list[int]) -> ModelInput:
        ids, type_ids = map(list, self._special[0])
        for text, kind, after in zip(texts, self._types, self._special[1:], strict=True):
            ids += text + after.ids
            type_ids += [kind] * len(text) + after.type_ids
        return ModelInput(ids, type_ids)


class OnnxModel:
    """Get one from `load`. Its methods block, and any thread may call them."""

    def __init__(self, files: ModelFiles, fingerprint: str) -> None:
        self.fingerprint = fingerprint
        self._tokenizer = Tokenizer.from_file(files.tokenizer).compile()
        self._session = _session(files)
        self._inputs = {each.name: each.type for each in self._session.get_inputs()}
        for name, kind in self._inputs.items():
            if name not in _INPUTS or kind not in _INPUT_TYPES:
                raise ConfigError(
                    f"The model {files.name} takes {name!r}, a {kind}. "
                    f"A text model takes only {', '.join(_INPUTS)}."
                )
        outputs = [each.name for each in self._session.get_outputs()]
        self.output: str = next((name for name in _OUTPUTS if name in outputs), outputs[0])
        rows = [self.template(1).fill(ids) for ids in self.tokens(_TRIAL_TEXTS)]
        alone = [self._run_together([row])[0] for row in rows]
        self.shape: tuple[int, ...] = alone[0].shape
        """Of the output for one row. One with two axes has a vector for each token."""
        self.runs_batches = self._ignores_batch_mates(rows, alone)

    def tokens(self, texts: Sequence[str]) -> list[list[int]]:
        """Without special tokens. A user who types "[SEP]" has typed only text."""
        encoded = self._tokenizer.encode_batch(
            [mend(text) for text in texts],
            add_special_tokens=False,
            encode_special_tokens=True,
            padding=None,
            truncation=None,
        )
        return [each.ids for each in encoded]

    def template(self, texts: int) -> Template:
        words = ("a", "b")[:texts]
        example = self._tokenizer.encode(
            words if texts > 1 else words[0], padding=None, truncation=None
        )
        return Template(ModelInput(example.ids, example.type_ids), self.tokens(words))

    def run(self, rows: Sequence[ModelInput]) -> list[Numbers]:
        """The output for each row."""
        outputs: dict[int, Numbers] = {}
        for group in self._groups(rows):
            outputs.update(zip(group, self._run_together([rows[i] for i in group]), strict=True))
        return [outputs[index] for index in range(len(rows))]

    def _groups(self, rows: Sequence[ModelInput]) -> Iterator[list[int]]:
        """Rows of about one length, since padding costs as much as text does."""
        group: list[int] = []
        for index in sorted(range(len(rows)), key=lambda index: len(rows[index].ids)):
            length = len(rows[index].ids)
            if group and not (
                self.runs_batches
                and length <= _MOST_PADDING * len(rows[group[0]].ids)
                and length * (len(group) + 1) <= _TOKENS_A_RUN
            ):
                yield group
                group = []
            group.append(index)
        if group:
            yield group

    def _run_together(self, rows: Sequence[ModelInput]) -> list[Numbers]:
        lengths = [len(row.ids) for row in rows]
        positions = np.tile(np.arange(max(lengths)), (len(rows), 1))
        mask = positions < np.array(lengths)[:, None]
        ids, type_ids = np.zeros_like(positions), np.zeros_like(positions)
        ids[mask] = list(chain.from_iterable(row.ids for row in rows))
        type_ids[mask] = list(chain.from_iterable(row.type_ids for row in rows))
        given: dict[str, Any] = dict(zip(_INPUTS, (ids, mask, type_ids, positions), strict=True))
        feed = {name: given[name].astype(_INPUT_TYPES[kind]) for name, kind in self._inputs.items()}
        output = np.asarray(self._session.run([self.output], feed)[0], np.float32)
        if output.ndim < 3:
            outputs = list(output.reshape(len(rows), -1))
        else:
            outputs = [each[:length] for each, length in zip(output, lengths, strict=True)]
        if not all(np.isfinite(each).all() for each in outputs):
            raise CallError("invalid_score", "The model's output is not a finite number.")
        return outputs

    def _ignores_batch_mates(self, rows: list[ModelInput], alone: list[Numbers]) -> bool:
        """Dynamic quantization takes its scale from the whole batch, and a graph with no mask
        reads the padding. Either would make a score depend on which turns came with it."""
        try:
            together = self._run_together(rows)
        except Exception:  # The graph takes one row at a time.
            return False
        return all(
            np.allclose(one, other, rtol=0, atol=_ROUNDING)
            for one, other in zip(alone, together, strict=True)
        )


def load(files: ModelFiles) -> OnnxModel:
    """Everything that uses the same weights and tokenizer shares one copy, while any is in use."""
    try:
        fingerprint = files.fingerprint()
        if (model := _loaded.get(fingerprint)) is None:
            model = _loaded[fingerprint] = OnnxModel(files, fingerprint)
    except ConfigError:
        raise
    except Exception as error:  # The runtime's errors have no base of their own.
        problem = one_line(str(error), 400)
        raise ConfigError(f"The model {files.name} can't be loaded: {problem}") from None
    return model


def longest_input(files: ModelFiles) -> int:
    """In tokens: the least of the limits that the model's files state."""
    stated = (
        files.settings("sentence_bert_config.json").get("max_seq_length"),
        files.settings("tokenizer_config.json").get("model_max_length"),
        files.settings("config.json").get("max_position_embeddings"),
    )
    # A tokenizer with no limit states 1e30.
    limits = [limit for limit in stated if isinstance(limit, int) and 0 < limit < 10**9]
    return min(limits, default=USUAL_WINDOW)


def _session(files: ModelFiles) -> Any:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    options = onnxruntime.SessionOptions()
    # The event loop keeps a core, and idle threads sleep where they would spin.
    options.intra_op_num_threads = max(1, min((cores or 1) - 1, _MOST_THREADS))
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 4  # Its errors are raised too, so they needn't be printed.
    return onnxruntime.InferenceSession(files.graph, options, providers=["CPUExecutionProvider"])
