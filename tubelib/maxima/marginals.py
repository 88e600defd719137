"""How the process gamma(t)'Z is scaled: by nothing, by an estimate of sigma, or by Z's length.

A marginal distribution gives the terms of the tube formula, for a point and for a unit of length or
area, and samples the process given that it is high at a point or has an upcrossing there.
"""

import math
from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from tubelib._utils.typing import Array, IntArray
from tubelib.geometry.shape import TubeCoefficients

_NORMAL_SCORES = np.linspace(-6, 6, 385)
_LOG_2PI = math.log(2 * math.pi)


@dataclass(frozen=True)
class Student:
    """The process gamma(t)'Z / V, where df V^2 is an independent chi-square (JJ Section 2E)."""

    df: float

    def compute_log_count(self, coefficients: TubeCoefficients | Array, c: ArrayLike) -> Array:
        """Return the log of the tube formula for a number of caps, a length and an area.

        It is the mean number of excursions above c, (2.3) or (2.16); with an area it is Weyl's mean
        Euler characteristic of the excursion set.
        """
        rates = [self.logsf, self.compute_log_upcrossing_rate, self.compute_log_area_rate]
        terms = [math.log(x) + rate(c) for x, rate in zip(coefficients, rates, strict=True) if x]
        return reduce(np.logaddexp, terms, np.array(-np.inf))

    @np.errstate(all="ignore")
    def logsf(self, c: ArrayLike) -> Array:
        """Return log P(process > c) at one point, without underflow."""
        c = np.asarray(c, dtype=float)
        if self.df == math.inf:
            return special.log_ndtr(-c)
        tail = special.stdtr(self.df, -c)
        if np.all(tail > 1e-290):
            return np.log(tail)
        # Where the tail underflows c > 36, and its asymptotic series in 1 / c^2 is accurate.
        z = self.df / c**2
        series = 1 - z / (self.df + 2) * (1 - 3 * z / (self.df + 4))
        log_scale = np.log1p(z) / 2 - math.log(self.df) - special.betaln(self.df / 2, 0.5)
        asymptotic = log_scale + np.log(series) - self._compute_log_decay(c)
        return np.where(tail > 1e-290, np.log(tail), asymptotic)

    def compute_log_upcrossing_rate(self, c: ArrayLike) -> Array:
        """Return the log of the mean number of upcrossings of c on a curve of unit length."""
        return -self._compute_log_decay(c) - _LOG_2PI

    def compute_log_area_rate(self, c: ArrayLike) -> Array:
        """Return the log of Weyl's term for a unit of area: c times the density, over 2 pi."""
        log_scale = _LOG_2PI / 2
        if self.df < math.inf:
            log_scale = special.betaln(self.df / 2, 0.5) + math.log(self.df) / 2
        log_rate = self.compute_log_upcrossing_rate(c)
        return np.log(c) - log_scale + log_rate - self._compute_log_decay(c) / self.df

    @np.errstate(all="ignore")
    def radius_logsf(self, r: ArrayLike, d: int) -> Array:
        """Return log P(R > r) for the R of (2.13), the length of Z / V in d dimensions."""
        squared = np.square(np.maximum(r, 0))
        if self.df == math.inf:
            return np.log(special.chdtrc(d, squared))
        return np.log(special.fdtrc(d, self.df, squared / d))

    def conditional_sf(self, c: float, w: Array, d: int) -> Array:
        """Return P(R W > c | W = w) in d dimensions."""
        tail = np.exp(self.radius_logsf(c / w, d))
        return np.where(w > 0, tail, 1 - tail)

    def to_score(self, c: float) -> float:
        """Return roughly the normal quantile that has the same tail as c."""
        return math.copysign(math.sqrt(2 * self._compute_log_decay(c)), c)

    def from_score(self, score: float) -> float:
        """Invert `to_score`."""
        if self.df == math.inf:
            return score
        exponent = score**2 / self.df / 2
        level = math.exp(min(exponent, 700)) * math.sqrt(-math.expm1(-2 * exponent) * self.df)
        return math.copysign(level, score)

    def to_threshold(self, c: float) -> float:
        """Return the typical size of c V, the threshold of gamma'Z, at a crossing of c."""
        return abs(c) / math.sqrt(1 + c**2 / self.df)

    def from_threshold(self, threshold: float) -> float:
        """Invert `to_threshold`."""
        return threshold / math.sqrt(1 - threshold**2 / self.df)

    def sample_truncated(self, c: float, uniform: Array) -> Array:
        """Transform uniform variates to values of the process at one point that exceed c."""
        tail = np.exp(self.logsf(c)) * uniform
        return -(special.ndtri(tail) if self.df == math.inf else special.stdtrit(self.df, tail))

    def sample_conditional(
        self, c: float, values: Array, caps: IntArray, normal: Array, residual2: Array
    ) -> tuple[Array, Array]:
        """Return gamma(t)'Z and its threshold, given that the process has these `values` at t.

        In the draws `caps` nothing else is given; in the others the value is c, at an upcrossing.
        `normal` holds standard normal variates from which V is drawn, and `residual2` the squared
        length of the part of Z that is orthogonal to gamma(t).
        """
        if self.df == math.inf:
            return values, np.full(len(values), c)
        v = transform_to_chi(self.df, normal)
        v[caps] = transform_to_chi(self.df + 1, normal[caps])
        v /= np.sqrt(self.df + values**2)
        return values * v, c * v

    @np.errstate(all="ignore")
    def _compute_log_decay(self, c: ArrayLike) -> Array:
        """Return (df / 2) log(1 + c^2 / df), or its limit c^2 / 2."""
        if self.df == math.inf:
            return np.square(c) / 2
        return self.df / 2 * np.logaddexp(0, 2 * np.log(np.abs(c)) - math.log(self.df))


class Cosine(Student):
    """The process gamma(t)'U, U uniform on the sphere in df + 1 dimensions, as a t statistic.

    The cosine w corresponds to c = sqrt(df) w / sqrt(1 - w^2). The part of Z orthogonal to gamma(t)
    replaces V, which therefore varies along the curve.
    """

    @np.errstate(divide="ignore")
    def from_cosine(self, w: ArrayLike) -> Array:
        """Return the t statistic of a cosine."""
        w = np.clip(w, -1, 1)
        return math.sqrt(self.df) * w / np.sqrt((1 - w) * (1 + w))

    def to_cosine(self, c: ArrayLike) -> Array:
        """Return the cosine of a t statistic."""
        return np.sin(np.arctan2(c, math.sqrt(self.df)))

    def compute_log_upcrossing_rate(self, c: ArrayLike) -> Array:
        if self.df <= 1:
            return np.full(np.shape(c), -_LOG_2PI)
        return -self._compute_log_decay(c) * (1 - 1 / self.df) - _LOG_2PI

    def compute_log_area_rate(self, c: ArrayLike) -> Array:
        return super().compute_log_area_rate(c) + self._compute_log_decay(c) / self.df

    def conditional_sf(self, c: float, w: Array, d: int) -> Array:
        return (w > self.to_cosine(c)).astype(float)

    def to_threshold(self, c: float) -> float:
        return abs(c)

    def from_threshold(self, threshold: float) -> float:
        return threshold

    def sample_conditional(
        self, c: float, values: Array, caps: IntArray, normal: Array, residual2: Array
    ) -> tuple[Array, Array]:
        v = np.sqrt(residual2 / self.df)
        return values * v, c * v * np.sqrt((self.df + values**2) / (self.df + c**2))


def transform_to_chi(df: float, normal: Array) -> Array:
    """Return chi variates on df degrees of freedom with the same quantiles as the normal ones."""
    return np.interp(normal, _NORMAL_SCORES, _tabulate_chi(df)) if df > 0 else 0 * normal


@lru_cache(maxsize=64)
def _tabulate_chi(df: float) -> Array:
    return np.sqrt(special.chdtri(df, special.ndtr(-_NORMAL_SCORES)))
