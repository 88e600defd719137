"""Robust and clustered covariances, with a distribution for each point of a band.

The covariance is HC2, or with clusters CR2, which is unbiased if the working weights are right.
The degrees of freedom are Bell and McCaffrey's: Satterthwaite's, under those same weights. With
Q the orthonormal design, a *unit* (a row or a cluster) enters only through Q_g'Q_g, which is
p x p, so no matrix grows with the square of a cluster's size.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tubelib._utils.progress import track_progress
from tubelib._utils.typing import Array, IntArray
from tubelib.bands.regression.fit import BLOCK_ROW_COUNT, RegressionFit, compute_triangle
from tubelib.bands.regression.tails import MAX_SAMPLE_SIZE, sample_units
from tubelib.error_models.tails import Cumulants, TailParameters, estimate_cumulants
from tubelib.error_models.variance import VarianceDesign, fit_log_variance

MAX_OPERATION_COUNT = 10**9  # units x coefficients^2, the cost of one point's degrees of freedom
CHUNK_SIZE = 2_000_000  # floats in the largest temporary array
# The local part of the skewness term, as a fraction of its first-order value, which overstates it
# at few degrees of freedom. Tuned on exponential errors (bench_confidence_coverage.py).
CROSS_MOMENT_FRACTION = 0.4


class Sandwich:
    """A robust covariance of a fit, as `cov_factor`, and the distribution of its t statistics.

    It is HC2 for any HC type but HC3, which is kept, and CR2 for clusters. `rows` are those of the
    curve to be banded, which is refused if the residuals cannot show its variance.
    """

    def __init__(
        self, fit: RegressionFit, rows: Array, cov_type: str, clusters: Array | None
    ) -> None:
        rank = fit.cov_factor.shape[1]
        order, sizes = _sort_rows(len(fit.working.y), clusters)
        self.unit_count = len(sizes)
        operation_count = min(self.unit_count, MAX_SAMPLE_SIZE) * rank**2
        if self.unit_count < 3 or operation_count > MAX_OPERATION_COUNT:
            raise ValueError(
                f"No robust band for {self.unit_count:,} rows or clusters with {rank:,} "
                "coefficients. It needs at least 3 of them, and at most about 700 coefficients; "
                "absorb fixed effects."
            )
        self.name = "HC3" if cov_type == "HC3" else "HC2" if clusters is None else "CR2"
        self.cumulants = Cumulants()
        self._transform = fit.cov_factor  # from design rows to the coordinates of Q
        loadings = rows @ fit.cov_factor
        unit_leverage, self._residual_totals, self._total_df = np.empty((3, self.unit_count))
        unobserved_variance = np.zeros(len(rows))
        triangle = np.zeros((1, rank))
        for indices, factors, residuals, totals in _rotate_units(fit, order, sizes, slice(None)):
            leverage = np.vecdot(factors, factors)
            inflation = _compute_inflation(leverage) ** (2 if cov_type == "HC3" else 1)
            scores = np.vecmat(residuals * inflation, factors)
            triangle = compute_triangle([triangle, scores])  # their Gram matrix would lose accuracy
            unobserved_variance += np.square(factors[inflation == 0] @ loadings.T).sum(axis=0)
            unit_leverage[indices] = leverage.sum(axis=1)
            self._residual_totals[indices] = totals[:, -1]
            self._total_df[indices] = np.maximum(1 - np.vecdot(totals[:, :-1], totals[:, :-1]), 0)
        if (unobserved_variance > 0.01 * np.vecdot(loadings, loadings) + 1e-20).any():
            raise ValueError(
                "Part of this curve depends on one row or one cluster that the model fits exactly, "
                "so a robust variance would be too small. Use fewer terms, drop the terms that "
                "single out a cluster, or band a difference or derivative in which they cancel."
            )
        self.cov_factor = fit.cov_factor @ triangle.T
        sampled, self._counts = sample_units(unit_leverage, self._residual_totals)
        self._factors = np.zeros((len(sampled), min(sizes.max(), rank), rank))
        self._totals = np.empty((len(sampled), rank))
        for indices, factors, _, totals in _rotate_units(fit, order, sizes, sampled):
            self._factors[indices, : factors.shape[1]] = factors
            self._totals[indices] = totals[:, :-1]

    def estimate_cumulants(self, design: VarianceDesign | None) -> None:
        """Set `cumulants` from the units' residuals, standardised by a variance on `design`."""
        residuals = self._residual_totals
        if self._total_df.sum() >= 1 and residuals.any():
            if design:
                variance_fit = fit_log_variance(design, residuals**2, self._total_df)
                residuals = residuals / variance_fit.compute_sd()
            self.cumulants = estimate_cumulants(residuals, self._total_df)

    def compute_tails(self, rows: Array) -> TailParameters:
        """Return the distribution of the t statistic of each of the (m, p) design `rows`."""
        loadings = rows @ self._transform
        # A unit with no influence on any of these rows, as in another group, is skipped.
        norms = np.linalg.norm(loadings, axis=1, keepdims=True)
        row_space = compute_triangle([loadings / (norms + 1e-300)])
        leverage = np.square(np.tensordot(self._factors, row_space.T, 1)).sum(axis=(1, 2))
        is_used = leverage >= 1e-20 * leverage.max()
        factors = self._factors[is_used]
        counts = self._counts[is_used]
        chunks = np.array_split(loadings, 1 + len(rows) * factors[:, 0].size // CHUNK_SIZE)
        progress = track_progress(chunks, "robust df")
        moments = [_compute_moments(factors, counts, chunk) for chunk in progress]
        mean, log_variance = np.concatenate(moments, axis=1)
        influence = self._totals[is_used] @ loadings.T / (np.sqrt(mean) + 1e-300)
        cubes = counts @ (influence**2 * influence)
        fourth_powers = counts @ np.square(influence**2)
        log_variance += self.cumulants.kurtosis * fourth_powers
        cross_moment = CROSS_MOMENT_FRACTION * cubes
        return self.cumulants.expand_tails(log_variance, cross_moment, cubes, np.zeros(len(rows)))


def _compute_moments(factors: Array, counts: Array, loadings: Array) -> Array:
    """Return the mean of each robust variance under Gaussian errors, and 2 / its df."""
    unit_count, _, rank = factors.shape
    inflation = _compute_inflation(np.vecdot(factors, factors))
    influence = (loadings @ factors.reshape(-1, rank).T).reshape(len(loadings), unit_count, -1)
    unit_variances = np.vecdot(influence**2, inflation > 0)
    # The covariance of two units' scores is the inner product of their projections on Q.
    scaled = influence * inflation * np.sqrt(counts)[:, None]
    projections = np.einsum("mgk,gkp->mgp", scaled, factors, optimize=factors.shape[1] > 1)
    grams = (block.T @ block if unit_count > rank else block @ block.T for block in projections)
    cross_terms = np.array([np.vdot(gram, gram) for gram in grams])
    cross_terms -= np.square(np.vecdot(projections, projections)).sum(axis=1)
    mean = unit_variances @ counts
    return np.array([mean, 2 * (unit_variances**2 @ counts + cross_terms) / (mean**2 + 1e-300)])


def _sort_rows(row_count: int, clusters: Array | None) -> tuple[IntArray, IntArray]:
    """Return the rows in the order of their units, and the size of each unit."""
    if clusters is None:
        return np.arange(row_count), np.broadcast_to(1, row_count)
    codes = pd.factorize(clusters)[0]
    return np.argsort(codes, kind="stable"), np.bincount(codes)


def _rotate_units(
    fit: RegressionFit, order: IntArray, sizes: IntArray, units: IntArray | slice
) -> Iterator[tuple[IntArray, Array, Array, Array]]:
    """Yield batches of `units` of equal size, each rotated into k <= rank orthogonal rows.

    A batch holds the indices into `units`; the (units, k, rank) factors F, with F'F = Q_g'Q_g; the
    (units, k) residuals; and the (units, rank + 1) sums of Q and of the residuals over sqrt(size).
    """
    ends = np.cumsum(sizes)[units]
    for size in pd.unique(sizes[units]):
        matches = np.flatnonzero(sizes[units] == size)
        batch_size = 1 + BLOCK_ROW_COUNT // size
        for indices in np.split(matches, np.arange(batch_size, len(matches), batch_size)):
            rows = order[ends[indices, None] + np.arange(-size, 0)]
            block = fit.working.get_rows(rows.ravel())
            factors = (block[:, :-1] @ fit.cov_factor).reshape(*rows.shape, -1)
            residuals = (block @ np.append(-fit.coef, 1)).reshape(rows.shape)
            totals = np.c_[factors.sum(axis=1), residuals.sum(axis=1)] / np.sqrt(size)
            if size > 1:
                left, singular_values, right = np.linalg.svd(factors, full_matrices=False)
                factors = singular_values[..., None] * right
                residuals = np.vecmat(residuals, left)
            yield indices, factors, residuals, totals


def _compute_inflation(leverage: Array) -> Array:
    """Return 1 / sqrt(1 - leverage), and 0 where the leverage is 1."""
    return np.where(leverage < 1 - 1e-7, 1 / np.sqrt(np.maximum(1 - leverage, 1e-7)), 0.0)
