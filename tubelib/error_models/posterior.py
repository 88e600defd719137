"""The posterior over error models, given the residuals of a linear fit.

The candidates are (constant or smooth variance) x (a grid of spectra along each predictor). All
are averaged by their restricted (REML) likelihoods. A pre-test that switched between them would
lose coverage wherever it has moderate power.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from tubelib._utils.typing import Array, IntArray
from tubelib.error_models.autocorrelation import Series, Spectra, build_spectra
from tubelib.error_models.summary import ErrorSummary
from tubelib.error_models.tails import Cumulants, TailModel, TailParameters, estimate_cumulants
from tubelib.error_models.variance import VarianceFit, build_variance_design, fit_log_variance

# Tuned with the priors of `variance` and `autocorrelation` (bench_confidence_coverage.py).
VARIANCE_PROBABILITY = 0.5  # prior probability that the variance is not constant
NUGGET_ODDS = 0.18  # prior odds that correlated errors also hold white noise
MIN_WEIGHT = 1e-12  # candidates of less posterior probability are left out of a covariance
REPORT_PROBABILITY = 0.8  # the summary names a departure whose posterior probability is higher


class Candidates(NamedTuple):
    """The K error models that share a variance function and a series."""

    sd: Array  # (n,) relative
    is_constant: bool
    series: Series
    spectra: Spectra
    scales: Array  # (K,) the REML estimate of the variance of a row with sd = 1
    log_weights: Array  # (K,) log of prior x likelihood


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """The posterior distribution of the errors, from `fit_error_model`.

    Its methods take the `influence` of q linear estimates, the (n, q) matrix such that the
    estimates are ``influence.T @ y``.
    """

    candidates: list[tuple[Candidates, Array]]  # each block with its (K,) posterior probabilities
    variance_fit: VarianceFit | None
    cumulants: Cumulants
    df: float  # of the residuals

    def compute_covariance(self, influence: Array) -> Array:
        """Return the posterior mean of the estimates' (q, q) covariance."""
        return np.sum([part.T @ part for part in self._iterate_factors(influence)], axis=0)

    def compute_se(self, influence: Array) -> Array:
        """Return the root of the diagonal of `compute_covariance`, in O(n q log n) time."""
        return np.sqrt(sum(np.sum(part**2, axis=0) for part in self._iterate_factors(influence)))

    def reweight(self, variance_odds: float) -> Self:
        """Multiply the prior odds of unequal variance by `variance_odds`."""
        pairs = [(b, w if b.is_constant else w * variance_odds) for b, w in self.candidates]
        total = sum(weights.sum() for _, weights in pairs)
        return replace(self, candidates=[(block, weights / total) for block, weights in pairs])

    def compute_variance_moments(self, influence: Array) -> tuple[Array, Array]:
        """Return the posterior mean of each estimate's variance, and the variance of its log."""
        moments = np.zeros((3, influence.shape[1]))
        for block, weights in self.candidates:
            if weights.sum() > MIN_WEIGHT:
                transformed = block.series.transform(influence * block.sd[:, None])
                variances = block.spectra.values @ block.series.sum_bins(transformed**2)
                variances *= block.scales[:, None]
                logs = np.log(variances + 1e-300)
                moments += weights @ np.array([variances, logs, logs**2])
        return moments[0], np.maximum(moments[2] - moments[1] ** 2, 0)

    def compute_tails(self, influence: Array) -> TailParameters:
        """Return the shape of the distribution of each (truth - estimate) / se."""
        return self.select_rows(slice(None), np.ones(len(self.sd))).compute_tails(influence)

    def select_rows(self, rows: IntArray | slice, counts: Array) -> TailModel:
        """Return the model of the tails from `rows`, each of which stands for `counts` rows."""
        loadings = np.empty((len(counts), 0))
        if self.variance_fit:
            loadings = self.variance_probability**0.5 * self.variance_fit.compute_loadings(rows)
        scale_df = 1 / float(sum(w @ (1 / block.spectra.df) for block, w in self.candidates))
        return TailModel(self.sd[rows], counts, loadings, self.cumulants, scale_df)

    @cached_property
    def sd(self) -> Array:
        """The (n,) root of each row's posterior mean variance."""
        return np.sqrt(sum(w @ block.scales * block.sd**2 for block, w in self.candidates))

    @property
    def variance_probability(self) -> float:
        """The posterior probability that the variance is not constant."""
        return sum(w.sum() for block, w in self.candidates if not block.is_constant)

    @property
    def autocorrelation(self) -> float:
        """The posterior mean of the correlation at lag 1."""
        return float(sum(w @ block.spectra.autocorrelation for block, w in self.candidates))

    @property
    def summary(self) -> ErrorSummary:
        """The departures from independent Gaussian errors that the data show clearly."""
        variance_fit = self.variance_fit if self.variance_probability > REPORT_PROBABILITY else None
        is_serial = sum(w[1:].sum() for _, w in self.candidates) > REPORT_PROBABILITY
        block, weights = max(self.candidates, key=lambda pair: pair[1][1:].sum())
        return ErrorSummary(
            sd_ratio=float(1 / variance_fit.compute_sd().min()) if variance_fit else 1.0,
            variance_predictor=variance_fit.find_main_predictor() if variance_fit else "",
            autocorrelation=self.autocorrelation if is_serial else 0.0,
            serial_predictor=block.series.name,
            has_correlated_ties=bool(is_serial and block.spectra.values[weights.argmax(), -1] < 1),
            skewness=self.cumulants.sample_skewness if self.cumulants.is_skewed else 0.0,
        )

    def _iterate_factors(self, influence: Array) -> Iterator[Array]:
        """Yield matrices whose Gram matrices sum to the covariance."""
        for block, weights in self.candidates:
            if weights.sum() > MIN_WEIGHT:
                spectrum = (weights * block.scales) @ block.spectra.values
                transformed = block.series.transform(influence * block.sd[:, None])
                transformed *= np.sqrt(spectrum)[block.series.bins, None]
                yield transformed


def fit_error_model(
    basis: Array,
    y: Array,
    x: Mapping[str, Array],
    *,
    groups: IntArray | None = None,
    mean: Array | None = None,
    nugget_odds: float = NUGGET_ODDS,
    allow_variance: bool = True,
) -> ErrorModel:
    """Compute the posterior over error models, in O(n r (r + log n)) time.

    Parameters
    ----------
    basis : ndarray of shape (n, r)
        A factor of the hat matrix, ``basis @ basis.T``: orthonormal columns that span the weighted
        design, or shorter ones for a penalised fit.
    y : ndarray of shape (n,)
        The weighted response. Its residuals must not all be zero.
    x : dict of str to ndarray of shape (n,)
        The predictors along which the variance may change and the errors may be correlated.
    groups : ndarray of shape (n,), optional
        Codes 0, 1, ... of groups, which may differ in variance and be separate series.
    mean : ndarray of shape (n,), optional
        The fitted mean, as one more predictor of the variance.
    nugget_odds : float, default=0.18
        The prior odds that correlated errors also hold white noise, as counts do.
    allow_variance : bool, default=True
        Whether the variance may change.

    Returns
    -------
    ErrorModel
    """
    all_series = [Series.from_values(name, values) for name, values in x.items()]
    if groups is not None:
        all_series += [Series.from_values(name, values, groups) for name, values in x.items()]
    all_series = all_series or [Series.from_values("", np.zeros(len(y)))]
    bin_df = {series: series.count_residual_df(basis) for series in all_series}

    def weigh_candidates(sd: Array, log_prior: float, *, is_constant: bool) -> list[Candidates]:
        residuals, log_determinant = _solve_weighted(basis, y, sd)
        log_prior -= np.log(sd).sum() + log_determinant / 2
        candidates = []
        for series, df in bin_df.items():
            squares = series.sum_bins(series.transform(residuals[:, None])[:, 0] ** 2)
            spectra = build_spectra(series, squares, df, nugget_odds)
            scales = (squares / spectra.values).sum(axis=1) / df.sum()
            log_likelihood = -(np.log(spectra.values) @ df + df.sum() * np.log(scales)) / 2
            log_weights = log_prior + np.log(spectra.prior) + log_likelihood
            candidates.append(Candidates(sd, is_constant, series, spectra, scales, log_weights))
        return candidates

    sd = np.ones(len(y))
    candidates = weigh_candidates(sd, np.log(1 - VARIANCE_PROBABILITY), is_constant=True)
    # Squares of correlated residuals are correlated too, so the variance is fitted to innovations.
    best = max(candidates, key=lambda block: np.logaddexp.reduce(block.log_weights))
    phi = special.softmax(best.log_weights) @ best.spectra.autocorrelation
    innovations = best.series.whiten(y - basis @ (basis.T @ y), phi)
    row_df = np.maximum(1 - np.vecdot(basis, basis), 0)
    variance_fit = None
    if allow_variance and (x or groups is not None):
        predictors = dict(x) if mean is None else {**x, "the fitted mean": mean}
        design = build_variance_design(predictors, groups)
        variance_fit = fit_log_variance(design, innovations**2, row_df)
        sd = variance_fit.compute_sd()
        log_prior = np.log(VARIANCE_PROBABILITY) + variance_fit.log_occam_factor
        candidates += weigh_candidates(sd, log_prior, is_constant=False)
    log_evidence = np.logaddexp.reduce(np.concatenate([block.log_weights for block in candidates]))
    weighted = [(block, np.exp(block.log_weights - log_evidence)) for block in candidates]
    cumulants = estimate_cumulants(innovations / sd, row_df)
    return ErrorModel(weighted, variance_fit, cumulants, float(row_df.sum()))


def _solve_weighted(basis: Array, y: Array, sd: Array) -> tuple[Array, float]:
    """Return the residuals of a weighted fit, divided by `sd`, and the log determinant of X'WX."""
    weighted = basis / sd[:, None]
    penalty = np.eye(basis.shape[1]) - basis.T @ basis
    gram = weighted.T @ weighted + penalty * np.exp(-2 * np.log(sd).mean())
    residuals = y / sd - weighted @ np.linalg.solve(gram, weighted.T @ (y / sd))
    return residuals, np.linalg.slogdet(gram).logabsdet
