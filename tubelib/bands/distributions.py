"""Null distributions of a band's largest standardised deviation, and its critical value."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Literal, Protocol

import numpy as np
from scipy import special

from tubelib._utils.typing import Alternative, Array, Seed
from tubelib._utils.validation import check_choice, check_level
from tubelib.bands.pointwise import StudentT
lazy from tubelib.geometry.shape import Shape
lazy from tubelib.maxima.maximum import Maximum
lazy from tubelib.maxima.roots import solve_critical_value

type Method = Literal["exact", "tube", "naiman", "scheffe"]
type Accuracy = Literal["exact", "conservative", "approximate", "asymptotic"]

ACCURACY_LABELS = {
    "exact": "exact",
    "conservative": "at least the level",
    "approximate": "close to the level",
    "asymptotic": "in large samples only",
}


class NullDistribution(Protocol):
    """The distribution of the largest standardised deviation T, with as many sides as the band."""

    @property
    def min_pvalue(self) -> float:
        """The smallest p-value, which is positive for a distribution of ranks."""

    def logsf(self, c: Array, /) -> Array:
        """Return log P(T > c), for positive c."""

    def isf(self, alpha: float, /) -> float:
        """Return the c with P(T > c) = alpha."""


@dataclass(frozen=True, eq=False)
class MinimumTail:
    """The smallest of several tail probabilities, whose band is the narrowest at every level."""

    parts: Sequence[NullDistribution]

    @property
    def min_pvalue(self) -> float:
        return min(part.min_pvalue for part in self.parts)

    def logsf(self, c: Array) -> Array:
        return np.min([part.logsf(c) for part in self.parts], axis=0)

    def isf(self, alpha: float) -> float:
        return min(part.isf(alpha) for part in self.parts)


@dataclass(frozen=True, eq=False)
class MaximumTail:
    """The largest of several tail probabilities, whose band is the widest at every level."""

    parts: Sequence[NullDistribution]

    @property
    def min_pvalue(self) -> float:
        return max(part.min_pvalue for part in self.parts)

    def logsf(self, c: Array) -> Array:
        return np.max([part.logsf(c) for part in self.parts], axis=0)

    def isf(self, alpha: float) -> float:
        return max(part.isf(alpha) for part in self.parts)


@dataclass(frozen=True, eq=False)
class ShapeTail:
    """The tail of a `Maximum`, by one of its methods."""

    maximum: Maximum
    method: Method
    min_pvalue = 0.0

    def logsf(self, c: Array) -> Array:
        return self.maximum.logsf(c, self.method)

    def isf(self, alpha: float) -> float:
        return float(self.maximum.isf(alpha, self.method))


@dataclass(frozen=True, eq=False)
class StudentizedTail:
    """The tail of a t field's largest normal score, from the tail of the Gaussian field.

    If each point has its own variance estimate, their errors roughen the field. It crosses the
    level t at the rate t^(d - 1) (1 + t^2/df)^(-(df - 1)/2) in d dimensions, where the Gaussian
    field has c^(d - 1) exp(-c^2/2). The tail, less that of one point, grows by their ratio.
    """

    gaussian: NullDistribution
    sides: int
    df: float
    manifold_dim: int
    min_pvalue = 0.0

    def logsf(self, c: Array) -> Array:
        score = np.clip(c, 1e-3, 20)  # the ratio is held constant outside this range
        t = StudentT(self.df).from_scores(score)
        log_ratio = score**2 / 2 - (self.df - 1) / 2 * np.log1p(t**2 / self.df)
        ratio = (t / score) ** (self.manifold_dim - 1) * np.exp(log_ratio)
        log_fraction = special.log_ndtr(-score) - self.gaussian.logsf(score)
        point_fraction = np.minimum(self.sides * np.exp(log_fraction), 1)
        inflation = point_fraction + (1 - point_fraction) * ratio
        return np.minimum(self.gaussian.logsf(c) + np.log(inflation), 0)

    def isf(self, alpha: float) -> float:
        # Each new level of the Gaussian tail costs a simulation, so start near the root.
        start = self.gaussian.isf(alpha)
        start += (float(self.logsf(np.array(start))) - math.log(alpha)) / max(start - 1, 1)
        return solve_critical_value(
            lambda c: self.logsf(np.array(c)), alpha, (start - 0.005, start + 0.005)
        )


@dataclass(frozen=True)
class Guarantee:
    """How a band's coverage relates to its level, and under which assumptions."""

    accuracy: Accuracy
    condition: str = ""  # such as "if the errors are independent"

    def __str__(self) -> str:
        return ", ".join(filter(None, [ACCURACY_LABELS[self.accuracy], self.condition]))


@dataclass(frozen=True, eq=False)
class Calibration:
    """A null distribution at a confidence level, and the critical value that follows."""

    level: float
    distribution: NullDistribution
    method: str
    guarantee: Guarantee
    _: KW_ONLY
    tube_value: float = math.nan  # the critical value by the tube formula
    error: float = 0.0  # the Monte Carlo standard error of the critical value
    #: The distribution of the statistic at one point, which sets the pointwise limits.
    marginal: StudentT = field(default_factory=StudentT)

    def __post_init__(self) -> None:
        check_level(self.level)

    @cached_property
    def critical_value(self) -> float:
        """The half-width of the band, in standard errors."""
        return float(self.distribution.isf(1 - self.level))

    def compute_log_pvalues(self, statistics: Array) -> Array:
        """Return the log p-value of each statistic, which may be negative or infinite."""
        with np.errstate(divide="ignore"):
            log_pvalues = np.where(statistics == np.inf, np.log(self.distribution.min_pvalue), 0.0)
        is_regular = (statistics > 0) & (statistics < np.inf)
        if is_regular.any():
            log_pvalues[is_regular] = self.distribution.logsf(statistics[is_regular])
        return np.minimum(log_pvalues, 0)

    def __str__(self) -> str:
        text = f"{self.critical_value:.3f}"
        if round(self.error, 3):
            text += f" +- {self.error:.3f}"
        if math.isfinite(self.tube_value):
            text += f" (tube formula {self.tube_value:.3f})"
        return text


@dataclass(frozen=True)
class CalibrationOptions:
    """The arguments of a band function that determine its critical value."""

    level: float = 0.95
    method: Method = "exact"
    alternative: Alternative = "two-sided"
    rng: Seed = 0
    joint: bool = True

    def __post_init__(self) -> None:
        check_level(self.level)
        check_choice("method", self.method, ["exact", "tube", "naiman", "scheffe"])
        check_choice("alternative", self.alternative, ["two-sided", "greater", "less"])
        if self.alternative != "two-sided" and self.level <= 0.5:
            raise ValueError(f"level={self.level} must exceed 0.5 for a one-sided band.")

    @property
    def sides(self) -> int:
        """The number of limits at each point."""
        return 2 if self.alternative == "two-sided" else 1

    def calibrate(
        self,
        shapes: Sequence[Shape],
        guarantee: Guarantee,
        df: float = math.inf,
        field_df: float = math.inf,
    ) -> Calibration:
        """Return the calibration that holds over all `shapes` jointly.

        `df` belongs to one variance estimate that all points share, and `field_df` to a covariance
        that is a sum over few independent units. An exact `guarantee` is weakened for a bound.
        """
        manifold_dim = shapes[0].manifold_dim
        maximum = Maximum(list(shapes), df, sides=self.sides, rng=self.rng)
        alpha = 1 - self.level
        distribution: NullDistribution = ShapeTail(maximum, self.method)
        method: str = self.method
        if method != "exact":
            scheffe = ShapeTail(maximum, "scheffe")
            if scheffe.isf(alpha) < distribution.isf(alpha):
                method = f"scheffe, which is below the {method} bound"
            distribution = MinimumTail((distribution, scheffe))
            if guarantee.accuracy == "exact":
                is_weyl = manifold_dim == 2 and method == "tube"  # an approximation, not a bound
                guarantee = replace(
                    guarantee, accuracy="approximate" if is_weyl else "conservative"
                )
        if field_df < math.inf:
            distribution = StudentizedTail(distribution, self.sides, field_df, manifold_dim)
        return Calibration(
            self.level,
            distribution,
            method,
            guarantee,
            tube_value=float(maximum.isf(alpha, "tube")),
            error=float(maximum.isf_error(alpha)) if method == "exact" else 0.0,
            marginal=StudentT(df),
        )
