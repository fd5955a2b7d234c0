"""Fitting a model to examples. It needs the extra `learn`.

A logistic regression on the text gives a margin. A second, tiny one turns that margin and the
started-from metric's value into a chance. It is fitted to the margins of rows that the first had
not seen, since a text model is always right about its own rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from evalstream.metrics.learned.examples import Example
from evalstream.metrics.learned.folds import FOLDS, folds_of
from evalstream.metrics.learned.model_file import MOST_WEIGHTS, Blend
from evalstream.metrics.learned.ngrams import BUCKETS, ngrams

Array = np.ndarray[Any, Any]

# The inverse of the penalty on the weights. Both kinds of feature have a length of about 1.
_LOOSENESS = 10.0
_BLEND_LOOSENESS = 30.0
# Rounding keeps the file small, and the last bits of the arithmetic out of it.
_DIGITS = 5


@dataclass(frozen=True)
class Fit:
    columns: Array
    weights: Array
    bias: float
    blend: Blend
    start_blend: Blend
    threshold: float


class Fitter:
    def __init__(self, examples: Sequence[Example], vectors: Any = None) -> None:
        """`vectors` are the texts' embeddings. Without them, it uses n-grams."""
        self._examples, self._hashed = examples, vectors is None
        self._labels = np.array([each.label for each in examples])
        self._weights = np.array([each.weight for each in examples])
        self._sessions = np.unique([each.session for each in examples], return_inverse=True)[1]
        self._starts = np.array([np.nan if e.start is None else e.start for e in examples])
        self._features = _ngram_matrix(examples) if self._hashed else np.asarray(vectors, float)

    def fit(self) -> Fit:
        # With more threads, sums would come out differently for each number of cores.
        with threadpool_limits(1):
            return self._fit(np.arange(len(self._examples)))

    def cross_validate(self, after_fold: Callable[[], None]) -> list[bool]:
        """Each example's label, as predicted by a whole fit that saw nothing of its session."""
        predicted = [False] * len(self._examples)
        for seen, held in self._splits(np.arange(len(self._examples))):
            with threadpool_limits(1):
                fit = self._fit(seen)
            margins = self._features[held][:, fit.columns] @ fit.weights + fit.bias
            for row, margin in zip(held, margins, strict=True):
                start = self._examples[row].start
                blend = fit.blend if start is None else fit.start_blend
                predicted[row] = blend.chance(margin, start or 0.0) >= fit.threshold
            after_fold()
        return predicted

    def _splits(self, rows: Array) -> list[tuple[Array, Array]]:
        examples = [self._examples[row] for row in rows]
        folds = np.array(folds_of([e.session for e in examples], [e.label for e in examples]))
        return [(rows[folds != n], rows[folds == n]) for n in range(FOLDS) if n in folds]

    def _fit(self, rows: Array) -> Fit:
        margins = np.zeros(len(self._examples))
        for seen, held in self._splits(rows):
            columns, weights, bias = self._fit_text(seen)
            margins[held] = self._features[held][:, columns] @ weights + bias
        blend = start_blend = self._blend(rows, margins, np.zeros_like(margins))
        started = rows[~np.isnan(self._starts[rows])]
        if len(set(self._labels[started])) == 2:
            start_blend = self._blend(started, margins, self._starts)
        # For a true chance, balanced accuracy is highest at the share of rows that have label 1.
        share = np.average(self._labels[rows], weights=self._weights[rows])
        return Fit(*self._fit_text(rows), blend, start_blend, float(f"{share:.4g}"))

    def _fit_text(self, rows: Array) -> tuple[Array, Array, float]:
        features, labels = self._features[rows], self._labels[rows]
        columns, scale = np.arange(features.shape[1]), np.ones(features.shape[1])
        if self._hashed:
            columns = _shared(features, self._sessions[rows])
            features = features[:, columns]
            scale = _telling(features, labels)
            features = features @ sparse.diags(scale, shape=(len(scale), len(scale)))
        if not len(columns) or len(set(labels)) < 2:
            return columns, np.zeros(len(columns)), 0.0
        model = LogisticRegression(
            C=_LOOSENESS, class_weight="balanced", solver="liblinear", random_state=0
        ).fit(features, labels)
        return columns, (model.coef_[0] * scale).round(_DIGITS), _rounded(model.intercept_[0])

    def _blend(self, rows: Array, margins: Array, starts: Array) -> Blend:
        labels, weights = self._labels[rows], self._weights[rows] / self._weights[rows].mean()
        # Platt's targets stop short of 0 and 1, so that a few rows can't give certainty.
        ones, zeros = labels.sum(), (~labels).sum()
        targets = np.where(labels, (ones + 1) / (ones + 2), 1 / (zeros + 2))
        model = LogisticRegression(C=_BLEND_LOOSENESS, max_iter=1000)
        # A margin that points the wrong way is noise, so the second try goes without it.
        for margin in (margins[rows], np.zeros(len(rows))):
            model.fit(
                np.tile(np.column_stack([margin, starts[rows]]), (2, 1)),
                np.repeat([True, False], len(rows)),
                sample_weight=np.concatenate([weights * targets, weights * (1 - targets)]),
            )
            if model.coef_[0][0] >= 0:
                break
        text, start = map(_rounded, model.coef_[0])
        return Blend(bias=_rounded(model.intercept_[0]), text=text, start=start)


def _ngram_matrix(examples: Sequence[Example]) -> Any:
    found = [np.array(sorted(ngrams(each.text)), np.int32) for each in examples]
    sizes = np.array([len(each) for each in found])
    values = np.repeat(1 / np.sqrt(np.maximum(sizes, 1)), sizes)
    parts = values, np.concatenate(found), np.concatenate([[0], sizes.cumsum()])
    matrix = sparse.csr_matrix(parts, shape=(len(examples), BUCKETS))
    matrix.sum_duplicates()
    return matrix


def _shared(features: Any, sessions: Array) -> Array:
    """The commonest columns. What only one session said is left out: it may be someone's name."""
    rows = np.arange(len(sessions))
    by_session = sparse.csr_matrix((np.ones(len(rows)), (sessions, rows))) @ features
    counts = by_session.getnnz(axis=0)
    shared = np.flatnonzero(counts > 1)
    return np.sort(shared[np.argsort(-counts[shared], kind="stable")[:MOST_WEIGHTS]])


def _telling(features: Any, labels: Array) -> Array:
    """How much likelier each n-gram is under one label, as a logarithm. Scaling by it lets a rare
    but telling word outweigh the many that say nothing."""
    ones, zeros = (features[side].getnnz(axis=0) + 1 for side in (labels, ~labels))
    ratios: Array = np.abs(np.log(ones / ones.sum() * zeros.sum() / zeros))
    return ratios


def _rounded(number: float) -> float:
    return round(float(number), _DIGITS)
