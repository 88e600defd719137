"""The tube formula for the maximum of a t field or an F field, and its correction for skewness."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from tubelib._utils.typing import Array
from tubelib.bands.functional.fit import sum_squares
from tubelib.bands.functional.preprocessing import CurvePreprocessor
from tubelib.bands.pointwise import StudentT
from tubelib.maxima.roots import solve_critical_value

FLOAT32_RTOL = 2e-7  # the rounding error of single precision, with a margin
MIN_CALIBRATED_DF = 5  # the gains below were fitted from 6 subjects upwards


@dataclass(frozen=True)
class Field:
    """The statistic `scale` x sqrt(F(t)) of one signal; for `rank` 1 that is `scale` x |T(t)|."""

    length: float  # of the normalised residuals' curve on the unit sphere
    point_count: float
    df: float
    scale: float = 1.0
    rank: float = 1
    #: The estimated mean of the squared skewness, weighted by its effect on the tail.
    skewness_effect: float = 0.0

    def sf(self, c: Array | float) -> Array:
        """Return the smaller of the tube bound and Bonferroni's bound over the points.

        For df=inf the tube bound is Johansen and Johnstone's (3.4). Otherwise each point has its
        own variance estimate, and the upcrossing rate is that of an F field (Worsley 1994).
        """
        root = c * (c > 0) / self.scale
        df = self.df
        rank = self.rank
        if df == math.inf:
            return 2 * special.ndtr(-root) + self.length / math.pi * np.exp(-root * root / 2)
        tail = special.fdtrc(rank, df, root * root)
        error_fraction = df / (df + rank * root * root)
        log_ratio = math.lgamma((df + rank - 1) / 2) - math.lgamma(df / 2) - math.lgamma(rank / 2)
        rate = math.exp(log_ratio) / math.sqrt(math.pi) * error_fraction ** ((df - 1) / 2)
        rate *= (1 - error_fraction) ** ((rank - 1) / 2)
        bound = tail + self.length * rate
        return bound if self.point_count == math.inf else np.minimum(bound, self.point_count * tail)


@dataclass(frozen=True)
class FieldTail:
    """The sum of the tail bounds of several signals, at the statistic divided by `inflation`."""

    fields: Sequence[Field]
    inflation: float = 1.0
    min_pvalue = 0.0

    def logsf(self, c: Array | float) -> Array:
        tail = sum([field.sf(c / self.inflation) for field in self.fields], 5e-324)
        return np.log(tail) * (tail < 1)

    def isf(self, alpha: float) -> float:
        # A first bracket, from the root of the Gaussian upcrossing term alone.
        rate = sum(field.length for field in self.fields) / (math.pi * alpha)
        low = self.inflation * math.sqrt(2 * math.log(rate + 2))
        high = low * (1.02 + 8 / self.fields[0].df)
        return solve_critical_value(self.logsf, alpha, (low, high), 1e-8)

    @property
    def gaussian(self) -> FieldTail:
        """Johansen and Johnstone's (3.4), which takes the mean and covariance as known."""
        return FieldTail([Field(field.length, math.inf, math.inf) for field in self.fields])

    @property
    def marginal(self) -> StudentT:
        """The distribution at one point of the signal with the fewest degrees of freedom."""
        field = min(self.fields, key=lambda field: field.df)
        return StudentT(field.df, field.scale)


def correct_for_skewness(fields: Sequence[Field]) -> FieldTail:
    """Return the tail of `fields`, inflated by their mean skewness effect.

    A skewed population has a longer tail, and its sample variance is smallest when its sample mean
    is furthest off. Both matter more on a longer curve, whose critical value is further out.
    """
    effect = max(sum(field.skewness_effect for field in fields) / len(fields), 0)
    length = sum(field.length for field in fields)
    return FieldTail(fields, math.sqrt(1 + effect * math.log1p(10 * length)))


def estimate_squared_skewness(residuals: Array, df: float, size: float) -> float:
    """Estimate the squared skewness, averaged over the points.

    The residuals count as `size` independent rows with `df` degrees of freedom. The estimate has
    mean 0 for Gaussian curves, so it may be negative. The last factor undoes the shrinkage of a
    sample's skewness; it was fitted to exponential variables, for 6 to 60 subjects.
    """
    variances = sum_squares(residuals)
    moments = np.einsum("ij,ij,ij->j", residuals, residuals, residuals)
    moments /= variances * np.sqrt(variances) + 1e-300
    gaussian_mean = 6 * (df * df - 1) / (size * (df + 2) * (df + 4))
    excess = len(residuals) * (moments @ moments) / len(moments) - gaussian_mean
    df = max(df, MIN_CALIBRATED_DF)
    return float(excess * (df + 13) / (df - 3))


def compute_mean_skewness_effect(residuals: Array, df: float, size: float) -> float:
    """Return the skewness effect for an estimate that is as skewed as a mean of `size` curves."""
    gain = 1.55  # the least that covers 94% of the skewed populations of the benchmark
    return gain * estimate_squared_skewness(residuals, df, len(residuals)) / max(size - 2, 4)


class VarianceComponent(NamedTuple):
    """An independent source of variance, whose estimate is the sum of squares of `rows`."""

    rows: Array  # (rows, points)
    df: float


def estimate_field(
    components: Sequence[VarianceComponent], preprocessor: CurvePreprocessor
) -> tuple[Array, Field]:
    """Return the standard deviation that the components add up to, and its t field.

    Degrees of freedom combine by Satterthwaite's rule, averaged over the points. The length skips
    the points without variation, and identifies a direction with its negative. `preprocessor` is
    that of this signal alone.
    """
    variances = [sum_squares(component.rows) for component in components]
    sd = np.sqrt(sum(variances))
    magnitude = np.abs(preprocessor.means).max()
    max_sd = sd.max()
    rounding_error = min(FLOAT32_RTOL * magnitude, 1e-4 * max_sd)
    is_variable = sd > max(rounding_error, 1e-12 * magnitude, 1e-10 * max_sd)
    if not is_variable.any():
        raise ValueError(
            f"There is no variation in {preprocessor.response!r}: the curves, or their paired "
            "differences, are copies of one another, so they give no band."
        )
    columns = slice(None) if is_variable.all() else is_variable
    norms = sd[columns]
    blocks = (component.rows[:, columns] for component in components)
    products = sum(np.einsum("ij,ij->j", rows[:, 1:], rows[:, :-1]) for rows in blocks)
    length = np.arccos(np.minimum(np.abs(products) / (norms[1:] * norms[:-1]), 1)).sum()
    df = components[0].df
    if len(components) > 1:
        fractions = np.array(variances)[:, columns] / norms**2
        df = 1 / np.sum(np.mean(fractions**2, axis=1) / [part.df for part in components])
    point_count = np.count_nonzero(is_variable[:-1] if preprocessor.axis.period else is_variable)
    return sd * is_variable, Field(float(length), max(int(point_count), 1), float(df))
