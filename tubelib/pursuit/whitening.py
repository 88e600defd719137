"""Whitened predictors, so that a search does not depend on their units or correlations."""

from collections.abc import Iterator
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np

from tubelib._utils.typing import Array, BoolArray, IntArray

BLOCK_SIZE = 2048  # rows; a block fits the processor's cache, and keeps temporary arrays small
LARGE_ROW_COUNT = 2000  # above this, a search compares its starts on a sample
FOLD_COUNT = 5
SINGLE_FOLD_ROW_COUNT = 20_000  # from here on, one fold estimates the loss precisely enough
#: The relative weight of a held-out row. It stays in the design, so its fit is a prediction.
HELD_OUT_WEIGHT = 1e-6


class WhitenedDesign:
    """Finite predictors `X` of shape (rows, p), where row i counts as `counts[i]` > 0 rows.

    Attributes
    ----------
    Z : ndarray of shape (q, rows)
        The principal components of the standardised columns, each scaled to variance 1.
    variances : ndarray of shape (q,)
        Their variances before that scaling.
    axes : ndarray of shape (p, q)
        Their unit loadings.
    n : float
        The sum of `counts`.
    kept : ndarray of bool, shape (p,)
        False for a column that is constant, or a combination of earlier ones.
    is_underdetermined : bool
        Whether the columns would fit any response, so that `Z` has only the leading components.
    to_columns, from_columns : ndarray of shape (p, q) and (q, p)
        Convert a direction for `Z` to one for the standardised columns, and back.
    """

    def __init__(self, X: Array, counts: Array | None = None) -> None:
        row_count, column_count = X.shape
        self.counts = np.ones(row_count) if counts is None else counts
        self.n = float(self.counts.sum())
        self.is_large = self.n > LARGE_ROW_COUNT
        self.mean = self.counts @ X / self.n
        self.Z = np.subtract(X.T, self.mean[:, None], order="C")
        # Dividing by a typical deviation first keeps the squares of extreme units in range.
        unit = np.abs(self.Z[:, :: 1 + row_count // 64]).max(axis=1) + 1e-8 * np.abs(self.mean)
        unit[unit == 0] = 1
        self.Z *= 1 / unit[:, None]
        rounding_error = self.Z @ self.counts / self.n
        covariance = self.compute_gram(self.counts) / self.n
        covariance -= np.outer(rounding_error, rounding_error)
        sd = np.sqrt(np.abs(covariance.diagonal()))
        varies = sd * unit > 1e-14 * np.abs(self.mean)
        sd = np.where(varies, sd, np.inf)
        self.scale = np.where(varies, sd * unit, 1.0)
        correlation = covariance / np.outer(sd, sd)

        self.kept = _find_independent_columns(correlation)
        component_count = int(self.kept.sum())
        self.is_underdetermined = component_count > max(self.n - 3, 1)
        if self.is_underdetermined:
            self.kept = varies
            component_count = max(min(int(self.n) // 3, row_count - 1, component_count), 1)
        variances, vectors = np.linalg.eigh(correlation[self.kept][:, self.kept])
        self.variances = variances[-component_count:]
        self.axes = np.zeros((column_count, component_count))
        self.axes[self.kept] = vectors[:, -component_count:]
        self.to_columns = self.axes / np.sqrt(self.variances)
        self.from_columns = self.to_columns.T @ correlation
        transform = self.to_columns.T / sd
        for block in _split_rows(row_count):
            self.Z[:component_count, block] = transform @ self.Z[:, block]
        self.Z = self.Z[:component_count]

    def compute_gram(self, weights: Array) -> Array:
        """Return Z diag(weights) Z'."""
        gram = np.zeros((len(self.Z), len(self.Z)))
        for block in _split_rows(len(weights)):
            gram += self.Z[:, block] * weights[block] @ self.Z[:, block].T
        return gram

    def solve_least_squares(self, r: Array, w: Array, penalty: float = 0.0) -> Array:
        """Return the slopes of `r` on `Z` and a constant, with weights `w`.

        `penalty` multiplies the squared length of the slopes on the standardised columns.
        """
        moments = self.Z @ (w * (r - w @ r / w.sum()))
        if w is self.counts:
            return moments / (self.n + penalty / self.variances)
        sums = self.Z @ w
        gram = self.compute_gram(w) - np.outer(sums, sums) / w.sum()
        gram += np.diag(penalty / self.variances + 1e-14 * gram.trace())
        return np.linalg.solve(gram, moments)

    def subsample(self, size: int, y: Array) -> tuple[IntArray, Self]:
        """Return a systematic sample of `size` rows, and the design of those rows."""
        order = np.argsort(self._sort_key + (y - y.mean()) * (1e-3 / (np.ptp(y) or 1)))
        # The arbitrary offset keeps the ranks away from whole cumulative counts.
        ranks = (np.arange(size) + 0.4321) * self.n / size
        rows = order[np.searchsorted(np.cumsum(self.counts[order]), ranks)]
        sample = self.reweight(np.ones(size))
        sample.Z = self.Z.take(rows, axis=1)
        return rows, sample

    def split_folds(self, y: Array) -> Iterator[tuple[BoolArray, Self]]:
        """Yield the rows of each fold, stratified by `y`, and the design that holds them out."""
        folds = np.empty(len(y), int)
        folds[np.lexsort((self._sort_key, y))] = np.arange(len(y)) % FOLD_COUNT
        for fold in range(min(FOLD_COUNT, len(y)) if self.n < SINGLE_FOLD_ROW_COUNT else 1):
            is_held_out = folds == fold
            yield is_held_out, self.reweight(self.counts * HELD_OUT_WEIGHT**is_held_out)

    def reweight(self, counts: Array) -> Self:
        """Return a design that shares `Z`, with other counts."""
        design = copy(self)
        design.counts = counts
        design.n = float(counts.sum())
        return design

    @cached_property
    def _sort_key(self) -> Array:
        """An arbitrary projection, by which samples and folds ignore the order of the input."""
        return np.sin(np.arange(self.kept.sum()) + 1.0) @ self.axes[self.kept] @ self.Z


def _split_rows(row_count: int) -> list[slice]:
    return [slice(start, start + BLOCK_SIZE) for start in range(0, row_count, BLOCK_SIZE)]


def _find_independent_columns(correlation: Array) -> BoolArray:
    """Return which columns are not combinations of earlier ones, by Cholesky factorisation."""
    factor = np.zeros_like(correlation)
    for j, row in enumerate(correlation):
        remainder = row[j:] - factor[:j, j] @ factor[:j, j:]
        if remainder[0] > 1e-11:
            factor[j, j:] = remainder / np.sqrt(remainder[0])
    return factor.diagonal() > 0
