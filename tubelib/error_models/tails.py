"""The effect of skewed and heavy-tailed errors on the distribution of a t statistic."""

from typing import NamedTuple

import numpy as np

from tubelib._utils.typing import Array

# A sample cumulant is moved towards zero by this many of its Gaussian standard errors, and the
# skewness terms are then multiplied by the gain. Tuned on Gaussian and exponential errors at
# n = 30 and 100 (bench_confidence_coverage.py).
CUMULANT_THRESHOLD = 1.0
SKEWNESS_GAIN = 2.0


class TailParameters(NamedTuple):
    """The distribution of (truth - estimate) / se for each of m estimates.

    It is that of t + upper t^2 for t > 0 and of t - lower t^2 for t < 0, where t has Student's
    distribution on `df` degrees of freedom.
    """

    df: Array
    lower: Array
    upper: Array


class Cumulants(NamedTuple):
    """The standardised cumulants of the errors."""

    skewness: float = 0.0  # shrunk towards zero
    kurtosis: float = 0.0  # in excess of 3, and shrunk towards zero
    sample_skewness: float = 0.0
    is_skewed: bool = False  # whether the skewness is large and significant

    def expand_tails(
        self, log_variance: Array, cross_moment: Array, cubes: Array, fourth_powers: Array
    ) -> TailParameters:
        """Return the Cornish-Fisher expansion of the t statistics of estimates sum(b_i e_i).

        With sum(b_i^2) = 1, `cubes` and `fourth_powers` are sums of powers of b. The log of se^2
        is about sum(w_i e_i^2), with variance `log_variance`; `cross_moment` is sum(b_i w_i).
        Right-skewed errors then make se too small where the estimate is too low, and give the
        estimate a long upper tail (Hall 1992). Each term widens its side and never narrows.
        """
        kurtosis = self.kurtosis * fourth_powers  # that of t on df degrees of freedom: 6 / (df - 4)
        df = 2 / (log_variance + kurtosis / (3 + 2 * kurtosis) + 1e-300)
        terms = SKEWNESS_GAIN * self.skewness * np.array([cross_moment / 2, -cubes / 6])
        return TailParameters(
            df, -np.minimum(terms, 0).sum(axis=0), np.maximum(terms, 0).sum(axis=0)
        )


class TailModel(NamedTuple):
    """What the distribution of a t statistic depends on, for all of the rows or for a sample."""

    sd: Array  # (k,)
    counts: Array  # (k,) the number of rows that each stands for
    loadings: Array  # (k, K) a factor of the covariance of the estimated log variances
    cumulants: Cumulants
    df: float  # of the common scale

    def compute_tails(self, influence: Array) -> TailParameters:
        """Return the tail parameters of m estimates, from the (k, m) `influence` of the rows."""
        weights = influence * self.sd[:, None]
        weights /= np.sqrt(self.counts @ weights**2) + 1e-300
        squares = weights**2
        # Each w_i is 1 / n for the common scale, plus a part from the variance function.
        loadings = self.loadings.T * self.counts
        gradient = loadings @ squares
        local_variance = np.sum(gradient**2, axis=0) * (1 + self.cumulants.kurtosis / 2)
        cross_moment = self.counts @ weights / self.counts.sum()
        cross_moment += np.sum(gradient * (loadings @ weights), axis=0) / 2
        powers = self.counts @ (squares * weights), self.counts @ squares**2
        return self.cumulants.expand_tails(2 / self.df + local_variance, cross_moment, *powers)


def estimate_cumulants(residuals: Array, row_df: Array) -> Cumulants:
    """Estimate the errors' cumulants from `residuals` of one variance, on `row_df` = 1 - leverage.

    A fit makes residuals more Gaussian: their cumulant of order k is about row_df^k of the errors'.
    """
    residuals = residuals / (np.sqrt(residuals @ residuals / row_df.sum()) + 1e-300)
    squares = residuals**2
    skewness = float(squares @ residuals / np.sum(row_df**3))
    kurtosis = float((squares @ squares - 3 * row_df @ row_df) / np.sum(row_df**4))
    skewness_se = np.sqrt(6 / np.sum(row_df**3))
    return Cumulants(
        skewness=np.sign(skewness) * max(abs(skewness) - CUMULANT_THRESHOLD * skewness_se, 0),
        kurtosis=max(kurtosis - 2 * CUMULANT_THRESHOLD * skewness_se, 0),
        sample_skewness=skewness,
        is_skewed=abs(skewness) > max(0.5, 3 * skewness_se),
    )
