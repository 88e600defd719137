"""A smooth model of the log variance, fitted to sums of squared residuals."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import linalg

from tubelib._utils.typing import Array, IntArray

RANK_BIN_COUNT = 128  # the variance is constant within each of this many quantiles of a predictor
MAX_COSINE_COUNT = 32
# Prior sd of the log variance's coefficients: that of cosine k falls as 1 / k, as for Brownian
# motion. Tuned on sd ratios from 1 to 10 at n = 30 and 100 (bench_confidence_coverage.py).
COSINE_PRIOR_SD = 1.1
GROUP_PRIOR_SD = 1.6
MIN_VARIANCE_RATIO = 1e-10  # keeps the weighted normal equations solvable


class VarianceDesign(NamedTuple):
    """The columns of the log variance, scaled so that their coefficients have a unit prior sd."""

    cells: IntArray  # (n,) for each row, the index of its row of `matrix`
    matrix: Array  # (cells, 1 + K); the first column is the intercept, which has a flat prior
    blocks: dict[str, slice]  # the columns of each predictor


class VarianceFit(NamedTuple):
    """The Laplace approximation to the posterior of the log variance."""

    design: VarianceDesign
    coef: Array  # (1 + K,) the posterior mode
    cov_factor: Array  # (1 + K, K) for the posterior covariance, less that of the common scale
    log_occam_factor: float  # log evidence, less the log likelihood at the mode

    def compute_sd(self) -> Array:
        """Return each row's sd at the posterior mode, relative to the largest."""
        log_variance = self.design.matrix @ self.coef
        variance = np.exp(log_variance - log_variance.max()) + MIN_VARIANCE_RATIO
        return np.asarray(np.sqrt(variance)[self.design.cells])

    def compute_loadings(self, rows: IntArray | slice) -> Array:
        """Return a factor of the posterior covariance of the log variances of `rows`."""
        return np.asarray((self.design.matrix @ self.cov_factor)[self.design.cells[rows]])

    def find_main_predictor(self) -> str:
        """Return the name of the predictor along which the variance changes most."""
        terms = self.design.matrix * self.coef
        blocks = self.design.blocks
        return max(blocks, key=lambda name: np.ptp(terms[:, blocks[name]].sum(axis=1)))


def build_variance_design(x: Mapping[str, Array], groups: IntArray | None) -> VarianceDesign:
    """Build cosines in the rank of each predictor, and an indicator of each group (named "")."""
    tables: dict[str, tuple[IntArray, Array]] = {}
    for name, values in x.items():
        _, _, inverse, counts = np.unique_all(values)
        midranks = (np.cumsum(counts) - counts / 2) / len(values)
        orders = np.arange(1, 1 + min(4 + len(values) // 20, 4 + MAX_COSINE_COUNT // len(x)))
        centres = (np.arange(RANK_BIN_COUNT) + 0.5) / RANK_BIN_COUNT
        cosines = COSINE_PRIOR_SD * np.cos(np.pi * np.outer(centres, orders)) / orders
        tables[name] = (midranks * RANK_BIN_COUNT).astype(np.intp)[inverse], cosines / len(x) ** 0.5
    if groups is not None:
        tables[""] = groups, GROUP_PRIOR_SD * np.eye(groups.max() + 1)
    cells = np.zeros(1, np.intp)
    for codes, table in tables.values():
        _, first_rows, cells, _ = np.unique_all(cells * len(table) + codes)
    columns = [table[codes[first_rows]] for codes, table in tables.values()]
    ends = np.cumsum([1, *(block.shape[1] for block in columns)])
    blocks = dict(zip(tables, map(slice, ends[:-1], ends[1:], strict=True), strict=True))
    return VarianceDesign(cells, np.column_stack([np.ones(len(first_rows)), *columns]), blocks)


def fit_log_variance(design: VarianceDesign, squares: Array, df: Array) -> VarianceFit:
    """Fit the log variance to each row's squared residual `squares` on `df` = 1 - leverage.

    This is a gamma regression with a Gaussian prior. The prior of a predictor widens if its
    coefficients exceed it, so that a variance that changes a millionfold is not shrunk.
    """
    matrix = design.matrix
    df = np.bincount(design.cells, df)
    squares = np.bincount(design.cells, squares)
    squares = squares * df.sum() / squares.sum() + MIN_VARIANCE_RATIO * df
    coef = np.zeros(matrix.shape[1])
    precision = np.zeros(len(coef))
    for _ in range(100):
        for block in design.blocks.values():
            precision[block] = 1 / max(1, np.mean(coef[block] ** 2))
        ratios = squares * np.exp(-matrix @ coef)
        # The mean of the observed and the expected information bounds each step by about 2.
        information = (matrix.T * (ratios + df) / 4) @ matrix + np.diag(precision)
        gradient = matrix.T @ (ratios - df) / 2 - precision * coef
        step = np.linalg.solve(information, gradient)
        coef += step
        if step @ gradient < 1e-4:
            break
    # With the intercept first, the other columns of the inverse factor omit the common scale.
    factor = np.linalg.cholesky((matrix.T * df / 2) @ matrix + np.diag(precision), upper=True)
    log_occam_factor = np.sum(np.log(precision[1:]) / 2 - np.log(np.diag(factor)[1:]))
    log_occam_factor -= np.sum(precision * coef**2) / 2
    inverse = linalg.solve_triangular(factor, np.eye(len(coef)), check_finite=False)
    return VarianceFit(design, coef, inverse[:, 1:], float(log_occam_factor))
