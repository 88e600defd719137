"""Serial correlation along a predictor, as a spectrum on the discrete cosine basis.

The cosine transform diagonalises an AR(1) process with reflecting ends, and white noise with it.
After one transform, the likelihood of any spectrum is therefore a sum over a few dozen frequency
bins (Whittle's likelihood), whatever the number of rows.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from scipy import fft, sparse

from tubelib._utils.typing import Array, IntArray

MIN_SERIES_LENGTH = 10  # fewer distinct x are a design of doses, with no serial structure
BIN_WIDTH = 0.15  # in log frequency; a spectrum changes by at most 30% across a bin
# The prior was tuned on AR(1) errors at n = 30 and 100 (bench_confidence_coverage.py), for the
# highest coverage within a median width of 1.05 and 1.12 times the classical band's.
# Its density in atanh(phi), divided by the probability of independence, is a step function times
# a Cauchy density. Weak positive correlation has little mass, as independence is close to it.
SLAB_EDGES = (-0.45, 0.0, 0.4)
SLAB_DENSITIES = (1.1, 0.18, 0.38)
SLAB_SCALE = 3.0
MAX_VARIANCE_INFLATION = 0.45  # (1 + phi) / (1 - phi) is at most this times the series length
MIN_NUGGET_PHI = 0.4  # below this, AR(1) plus white noise is close to another AR(1)
SHARED_ERROR_ODDS = 0.1  # for phi <= 0: an error that replicates share is seldom independent
TIE_LOG_RANGE = 4.0  # the prior density of log(tie variance) is the inverse of this


@dataclass(frozen=True, eq=False)
class Series:
    """The rows as a sequence of distinct x, or as one such sequence for each group.

    Rows with equal x are exchangeable, so nothing depends on the order of the rows. The serial
    correlation is that of their sums; their deviations from their mean form the last bin.
    """

    name: str
    codes: IntArray  # (n,) index of each row's distinct x, in increasing order
    counts: IntArray  # the row count of each distinct x
    bounds: IntArray  # where each group's distinct x start, and where the last ends
    bins: IntArray  # the frequency bin of each row of `transform`
    frequencies: Array  # the mean of each bin but the last, in radians

    @classmethod
    def from_values(cls, name: str, x: Array, groups: IntArray | None = None) -> Self:
        """Order the rows by `x`, within each group if there are `groups`."""
        codes = np.unique_inverse(x).inverse_indices
        group_sizes = np.array([codes.max() + 1])
        if groups is not None:
            keys, codes = np.unique_inverse(groups * group_sizes[0] + codes)
            group_sizes = np.unique_counts(keys // group_sizes[0]).counts
        frequencies = np.concatenate([np.pi * np.arange(size) / size for size in group_sizes])
        log_frequencies = np.log1p(frequencies * group_sizes.max())
        bins = np.unique_inverse(np.floor(log_frequencies / BIN_WIDTH)).inverse_indices
        means = np.bincount(bins, frequencies) / np.bincount(bins)
        counts = np.bincount(codes)
        tie_bins = np.full(np.count_nonzero(counts[codes] > 1), len(means))
        bounds = np.r_[0, np.cumsum(group_sizes)]
        return cls(name, codes, counts, bounds, np.r_[bins, tie_bins], means)

    def transform(self, values: Array) -> Array:
        """Map (n, k) `values` to cosine coefficients and tie deviations, with the same norms."""
        root_counts = np.sqrt(self.counts)[:, None]
        sums = sum_by_code(values, self.codes, len(self.counts)) / root_counts
        parts = [fft.dct(sums[a:b], norm="ortho", axis=0) for a, b in pairwise(self.bounds)]
        is_tied = self.counts[self.codes] > 1
        return np.concatenate([*parts, values[is_tied] - (sums / root_counts)[self.codes[is_tied]]])

    def whiten(self, residuals: Array, phi: float) -> Array:
        """Return the innovations of AR(1) `residuals`, by the Prais-Winsten transform."""
        sums = np.bincount(self.codes, residuals) / np.sqrt(self.counts)
        innovations = (sums - phi * np.roll(sums, 1)) / np.sqrt(1 - phi**2)
        innovations[self.bounds[:-1]] = sums[self.bounds[:-1]]  # each group starts a new series
        return np.asarray(residuals + ((innovations - sums) / np.sqrt(self.counts))[self.codes])

    def sum_bins(self, values: Array) -> Array:
        """Sum the rows of a product of transforms over each frequency bin."""
        return sum_by_code(values, self.bins, len(self.frequencies) + 1)

    def count_residual_df(self, basis: Array) -> Array:
        """Return the degrees of freedom that a fit on `basis` leaves in each bin."""
        transformed = self.transform(basis)
        sizes = self.sum_bins(np.ones(len(transformed)))
        sizes[-1] = len(self.codes) - len(self.counts)
        return np.maximum(sizes - self.sum_bins(np.vecdot(transformed, transformed)), 0)


class Spectra(NamedTuple):
    """K candidate correlation structures. The first is independence."""

    values: Array  # (K, bins) variance of a coefficient in each bin, for a unit marginal variance
    autocorrelation: Array  # (K,) at lag 1
    df: Array  # (K,) of the scale of the estimates; replicates that share an error add none
    prior: Array  # (K,) prior probabilities


def sum_by_code(values: Array, codes: IntArray, code_count: int) -> Array:
    """Sum the rows of `values` that have the same code."""
    if values.ndim == 1:
        return np.bincount(codes, values, code_count)
    row_count = len(codes)
    entries = np.ones(row_count), codes, np.arange(row_count + 1)
    return np.asarray(sparse.csc_array(entries, shape=(code_count, row_count)) @ values)


def build_spectra(series: Series, squares: Array, df: Array, nugget_odds: float) -> Spectra:
    """List the candidates: AR(1) on a grid of phi, alone and plus white noise (the nugget).

    `squares` and `df` are the residual sum of squares and degrees of freedom in each bin. With
    ties, each candidate comes twice: with a tie variance of 1, and with the one that fits best.
    """
    phi, ar_fraction, prior = _build_prior_grid(series, nugget_odds)
    ar_spectra = (1 - phi**2) / (1 + phi**2 - 2 * phi * np.cos(series.frequencies)[:, None])
    values = np.c_[(1 - ar_fraction + ar_fraction * ar_spectra).T, np.ones(len(phi))]
    spectra = Spectra(values, phi * ar_fraction, np.full(len(phi), df.sum()), prior)
    between_df = df[:-1].sum()
    if min(df[-1], between_df) > 0.5 and len(phi) > 1:
        between_variance = (squares[:-1] / values[:, :-1]).sum(axis=1) / between_df
        tie_variance = np.clip(squares[-1] / df[-1] / (between_variance + 1e-300), 1e-6, 1)
        occam_factor = np.sqrt(4 * np.pi * (1 / df[-1] + 1 / between_df)) / TIE_LOG_RANGE
        shared = spectra._replace(
            values=np.c_[values[:, :-1], tie_variance],
            df=np.full(len(phi), between_df),
            prior=occam_factor * np.where(phi > 0, prior, SHARED_ERROR_ODDS * prior),
        )
        spectra = Spectra(*map(np.concatenate, zip(spectra, shared, strict=True)))
    return spectra._replace(prior=spectra.prior / spectra.prior.sum())


def _build_prior_grid(series: Series, nugget_odds: float) -> tuple[Array, Array, Array]:
    """Return phi, the AR(1) fraction of the variance, and the prior odds against independence."""
    length = np.diff(series.bounds).max()
    step = 0.15 / np.clip(np.sqrt(len(series.counts)) // 10, 1, 4)  # finer as the data allow
    stop = np.log(MAX_VARIANCE_INFLATION * length) / 2 if length >= MIN_SERIES_LENGTH else -1
    atanh_phi = np.arange(SLAB_EDGES[0] + step / 2, stop, step)
    density = np.take(SLAB_DENSITIES, np.searchsorted(SLAB_EDGES, atanh_phi) - 1)
    slab = density * np.minimum(step, stop - atanh_phi) / (1 + (atanh_phi / SLAB_SCALE) ** 2)
    fractions = np.linspace(1, 0, round(0.6 / step), endpoint=False) ** 1.5
    phi, ar_fraction = np.meshgrid(np.tanh(atanh_phi), fractions)
    nugget = nugget_odds / (len(fractions) - 1) * (phi > MIN_NUGGET_PHI)
    odds = slab * np.where(ar_fraction < 1, nugget, 1)
    return np.r_[0, phi[odds > 0]], np.r_[1, ar_fraction[odds > 0]], np.r_[1, odds[odds > 0]]
