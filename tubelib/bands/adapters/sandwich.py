"""Small-sample limits for statsmodels' robust covariances: HAC, panel HAC and clusters.

A sandwich estimator is biased downwards and noisy. Both effects are measured by simulating it on
the fitted design, with independent errors or, for HAC, errors that follow the fitted AR(2) model.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse
lazy from scipy.ndimage import convolve1d
lazy from scipy.signal import lfilter
lazy from statsmodels.stats.sandwich_covariance import weights_bartlett

from tubelib._utils.linalg import compute_column_basis, split_blocks
from tubelib._utils.progress import track_progress
from tubelib._utils.typing import Array, IntArray
from tubelib._utils.validation import check_max_size
from tubelib.bands.adapters.autoregression import sample_autoregression
from tubelib.bands.adapters.base import (
    SIMULATED_GUARANTEE,
    Correction,
    FittedResult,
    ModelEstimate,
    VarianceRatios,
    compute_median_df,
)

SIMULATION_COUNT = 200  # the standard error of the scale is then 1.6% at 10 degrees of freedom
MAX_BATCH_SIZE = 2**18  # influence values that are held at once
MAX_COEFFICIENT_COUNT = 400  # the simulated covariances then take 256 MB


@dataclass(frozen=True, eq=False)
class SandwichEstimator:
    """A robust covariance, as signed kernel-weighted sums over units of rows."""

    aggregators: list[tuple[int, sparse.csr_array]]  # a sign, and a (units, n) summation matrix
    options: dict[str, FittedResult]  # the ``cov_kwds`` of the fit

    @classmethod
    def from_result(cls, result: FittedResult, row_count: int) -> Self:
        """Describe the estimator that the fit's ``cov_type`` and ``cov_kwds`` specify."""
        options = result.cov_kwds
        rows = np.arange(row_count)
        units = [rows]
        if result.cov_type.lower().startswith("cluster"):
            labels = np.asarray(options["groups"]).reshape(row_count, -1).T
            units = [pd.factorize(column)[0] for column in labels]
            if len(units) == 2:
                units.append(pd.factorize(units[0] * row_count + units[1])[0])
        elif result.cov_type.lower().endswith("-groupsum"):
            units = [np.unique(options["time"], return_inverse=True)[1]]
        elif result.cov_type.lower().endswith("-panel"):
            if options["groups"] is None:
                is_first = np.diff(options["time"]) < 0
            else:
                is_first = np.diff(pd.factorize(np.asarray(options["groups"]))[0]) != 0
            # A gap of `maxlags` empty units separates the panels.
            units = [rows + options["maxlags"] * np.r_[0, is_first.cumsum()]]
        matrices = [sparse.csr_array((np.ones(row_count), (codes, rows))) for codes in units]
        return cls(list(zip([1, 1, -1], matrices, strict=False)), options)

    def __call__(self, influence: Array) -> Array:
        """Return (draws, p, p) covariances, from (n, draws, p) influence values."""
        weights = self.options.get("weights_func", weights_bartlett)(self.options.get("maxlags", 0))
        kernel = np.r_[weights[:0:-1], weights]
        cov = 0
        for sign, matrix in self.aggregators:
            sums = (matrix @ influence.reshape(len(influence), -1)).reshape(
                -1, *influence.shape[1:]
            )
            smoothed = (
                convolve1d(sums, kernel, axis=0, mode="constant") if weights[1:].any() else sums
            )
            cov += sign * sums.transpose(1, 2, 0) @ smoothed.transpose(1, 0, 2)
        if len(self.aggregators) == 1:
            return np.asarray(cov)
        values, vectors = np.linalg.eigh(cov)  # a difference of matrices may be indefinite
        return (vectors * np.abs(values)[:, None]) @ vectors.mT


def calibrate_sandwich(
    estimate: ModelEstimate,
    result: FittedResult,
    design: Array,
    residuals: Array,
    columns: IntArray | slice = slice(None),
) -> ModelEstimate:
    """Return the `columns` of `estimate`, with the small-sample distribution of its sandwich.

    `design` and `residuals` are whitened, so that the fit is a least squares fit to them.
    """
    basis, transform, *_ = compute_column_basis(design)
    # The coefficients are `to_coef` times those of the orthonormal columns of `influence`.
    influence, _, to_coef, _ = compute_column_basis(basis @ transform[columns].T)
    remedy = "Absorb the fixed effects, or select coefficients in simultaneous_intervals."
    check_max_size("The number of coefficients", len(to_coef), MAX_COEFFICIENT_COUNT, remedy)
    estimator = SandwichEstimator.from_result(result, len(design))

    def estimate_covariances(residuals: Array) -> Array:
        return to_coef.T @ estimator(influence[:, None] * residuals.T[..., None]) @ to_coef

    correlations = np.zeros((SIMULATION_COUNT, 2))  # partial, at lags 1 and 2
    if result.cov_type.lower().startswith(("hac", "nw")):
        correlations = sample_autoregression(basis, residuals, 2, SIMULATION_COUNT)[0]
    rng = np.random.default_rng(0)
    estimated = []
    batches = split_blocks(correlations, MAX_BATCH_SIZE // influence.size)
    for batch in track_progress(batches, "simulating the sandwich"):
        errors = np.array([_sample_ar2(len(design), first, second, rng) for first, second in batch])
        estimated.append(estimate_covariances(errors - errors @ basis @ basis.T))
    distinct, indices = np.unique(correlations, return_inverse=True, axis=0)
    true = np.array([_compute_ar2_covariance(influence @ to_coef, *pair) for pair in distinct])
    observed = estimate_covariances(residuals[None])[0] * (
        result.cov_kwds.get("scaling_factor") or 1
    )
    pointwise = VarianceRatios(
        observed, np.concatenate(estimated), true[indices] if indices.any() else true
    )

    cov = estimate.cov[columns][:, columns]
    sd = np.sqrt(observed.diagonal()) + np.finfo(float).tiny ** 0.25
    is_definite = np.linalg.eigvalsh(cov / np.outer(sd, sd))[0] > -1e-9
    rows = design if isinstance(columns, slice) else np.eye(len(cov))
    return replace(
        estimate,
        coef=estimate.coef[columns],
        cov=cov if is_definite else observed,
        guarantee=SIMULATED_GUARANTEE,
        df=np.inf,
        field_df=compute_median_df(pointwise, rows),
        pointwise=pointwise,
        details=(Correction(f"{result.cov_type} covariance, corrected for its bias and noise"),),
    )


def _sample_ar2(count: int, first: float, second: float, rng: np.random.Generator) -> Array:
    """Draw a stationary series of variance 1, with partial autocorrelations `first`, `second`."""
    innovations = rng.standard_normal(count)
    if not (first or second):
        return innovations
    innovations[1:] *= np.sqrt(1 - first**2)
    innovations[2:] *= np.sqrt(1 - second**2)
    innovations[1] += first * second * innovations[0]
    return np.asarray(lfilter([1], [1, -first * (1 - second), -second], innovations))


def _compute_ar2_covariance(loadings: Array, first: float, second: float) -> Array:
    """Return the covariance of ``loadings.T @ errors``, for errors from `_sample_ar2`."""
    # The impulse response of this filter is the autocorrelation function.
    filtered = lfilter([1, first * second], [1, -first * (1 - second), -second], loadings, axis=0)
    one_sided = loadings.T @ filtered
    return one_sided + one_sided.T - loadings.T @ loadings
