"""Calibration by ranks: leave-one-out and bootstrap statistics, and their distribution."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tubelib._utils.resampling import resample
from tubelib._utils.typing import Array, BoolArray, IntArray, Seed
from tubelib.bands.functional.fit import CurveFit, average_rows, sum_squares

BOOTSTRAP_BATCH_VALUE_COUNT = 250_000  # keeps a batch in the processor's cache


@dataclass(frozen=True, eq=False)
class RankTail:
    """The tail that a new curve's rank among the reference statistics implies.

    P(T > c) is the weight of the statistics above c, plus the new curve's own, over the total.
    Between two statistics it is a step function or, if `interpolate`, a straight line.
    """

    statistics: Array  # increasing and distinct
    tails: Array  # just above each statistic
    interpolate: bool

    @classmethod
    def from_statistics(
        cls, statistics: Array, subjects: IntArray, *, interpolate: bool, side_count: int = 1
    ) -> Self:
        """Pool the (signals, resamples, curves) `statistics`, in which NaN is an absent signal.

        Every subject has weight 1. `side_count` is the factor of a Bonferroni correction.
        """
        if np.isnan(statistics).any():
            has_signal = ~np.isnan(statistics[:, 0]).all(axis=0)
            _, subjects = np.unique(subjects[has_signal], return_inverse=True)
            statistics = _impute_absent(statistics[:, :, has_signal])
        maxima = statistics.max(axis=0)
        weights = 1 / np.bincount(subjects)[subjects]
        own_weight = 1.0
        if len(maxima) == 1 and weights.min() < 1:
            # A new stride has the weight 1 if a subject's strides agree, and 1/2 if independent.
            means = np.bincount(subjects, weights * maxima[0])
            within = np.average((maxima[0] - means[subjects]) ** 2, weights=weights)
            own_weight -= within / (2 * (within + means.var()) + 1e-12)
        order = maxima.argsort(axis=None)
        ordered = maxima.ravel()[order]
        cumulative = weights[order % len(weights)].cumsum()
        is_last_tie = np.concatenate([ordered[1:] > ordered[:-1] * (1 + 1e-9), [True]])
        tails = 1 - cumulative[is_last_tie] / (cumulative[-1] + own_weight)
        return cls(ordered[is_last_tie], np.minimum(side_count * tails, 1), interpolate)

    @property
    def min_pvalue(self) -> float:
        return float(self.tails[-1])

    def logsf(self, c: Array) -> Array:
        tails = np.append(1, self.tails)
        if self.interpolate:
            return np.log(np.interp(c, np.append(0, self.statistics), tails))
        return np.log(tails[np.searchsorted(self.statistics, c)])

    def isf(self, alpha: float) -> float:
        if self.interpolate:
            return float(np.interp(-alpha, -self.tails, self.statistics))
        return float(self.statistics[np.searchsorted(-self.tails, -alpha - 1e-12)])


def _impute_absent(statistics: Array) -> Array:
    """Overwrite each NaN with a quantile of its signal, as if the signals were independent."""
    # A fixed permutation of the sorted curves does not depend on the order of the input.
    order = np.argsort(np.nan_to_num(statistics[:, 0]).max(axis=0))
    generator = np.random.default_rng(0)
    for values in statistics[:, 0]:
        absent = generator.permutation(order[np.isnan(values[order])])
        values[absent] = np.nanquantile(values, (np.arange(len(absent)) + 0.5) / len(absent))
    return statistics


def compute_leave_one_out(fit: CurveFit, sd: Array, sd_floor: Array) -> tuple[Array, BoolArray]:
    """Return each curve's largest deviation from the band of the other subjects, in one pass.

    Also returns which curves vary at a point where all others agree. No critical value would cover
    them there, so they rank with the largest finite deviation.
    """
    count = fit.subject_count
    inflation = 1 / (1 - fit.leverages[:, None])
    errors = fit.between * inflation
    variances = sum_squares(fit.between) - errors * fit.between
    variances /= fit.df - 1
    if fit.within is not None:
        own = average_rows(fit.within**2, fit.subjects)
        variances = (variances + (own.sum(axis=0) - own) / count)[fit.subjects]
        errors = errors[fit.subjects] + fit.within
    if sd_floor.any():
        np.maximum(variances, sd_floor**2, out=variances)
    # After the subtraction, a variance this small is rounding error.
    tolerance = np.where(sd > 0, 1e-12 * sd**2, np.inf)
    errors *= errors
    is_isolated = np.zeros(len(errors), dtype=bool)
    is_zero = variances <= tolerance
    if is_zero.any():
        is_isolated = (is_zero & (errors > tolerance)).any(axis=1)
        variances[is_zero] = np.inf
    errors /= variances
    # Rescale each prediction error to the leverage of a model without covariates.
    statistics = np.sqrt(errors.max(axis=1) * count / (count - 1) / inflation[fit.subjects, 0])
    statistics[is_isolated] = statistics.max()
    return statistics, is_isolated


def compute_bootstrap(fit: CurveFit, sd: Array, n_resamples: int, rng: Seed) -> Array:
    """Return each curve's largest deviation from each resample's band (Olshen et al. 1989)."""
    count = fit.subject_count
    residuals = fit.residuals[:, sd > 0]
    between = fit.between[:, sd > 0]
    within = average_rows((residuals - between[fit.subjects]) ** 2, fit.subjects)
    min_variances = 1e-12 * sd[sd > 0] ** 2

    def draw_statistics(generator: np.random.Generator, size: int) -> Array:
        fractions = generator.multinomial(count, np.full(count, 1 / count), size) / count
        means = fractions @ between
        variances = (fractions @ between**2 - means**2) * count / (count - 1)
        variances += fractions @ within * count / (count + 1)
        squares = np.square(residuals - means[:, None])
        squares /= np.maximum(variances, min_variances)[:, None]
        return np.asarray(np.sqrt(squares.max(axis=2)))

    batch = max(1, BOOTSTRAP_BATCH_VALUE_COUNT // residuals.size)
    return resample(draw_statistics, n_resamples, batch=batch, rng=rng, label="bootstrap")
