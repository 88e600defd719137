"""One term of a projection pursuit model: its smoother, and the ridge function that it finds."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from numpy.polynomial import HermiteE
from numpy.polynomial.hermite_e import hermevander
from numpy.typing import ArrayLike
from scipy.interpolate import PPoly

from tubelib._utils.typing import Array
from tubelib.pursuit.whitening import WhitenedDesign
lazy from tubelib.pursuit.regression.kernels import optimize_direction

type SmootherName = Literal["spline", "running_lines", "hermite", "linear"]

SPANS = (0.5, 0.3, 0.15, 0.05)  # Running lines choose among these when no span is given.
SPAN_DF_COST = 3  # per degree of freedom in that choice; above Akaike's 2, to allow for the search
BINS_PER_WINDOW = 25  # With many rows, running lines replace the sort by this many bins.
SCREENING_PENALTY = 0.5  # set on simulated sines of 200 to 1,000 rows
# The strengths of a spline direction's elastic-net prior, on the scale of the standardised columns.
# They were set by cross-validation on the tuning tables of the accuracy benchmark.
RIDGE_STRENGTH = 0.1
LASSO_STRENGTH = 1.0
# Classes and censored times need a stronger prior, or a fitted null model is too extreme for
# `pursuit_test` to keep its size. The factor was checked by the benchmark of that size.
KNOWN_DISPERSION_STRENGTH = 4


class RidgeTerm(NamedTuple):
    """A smooth along a unit direction for the whitened predictors.

    `df` is tr(S). The direction has q - 1 degrees of freedom, or fewer under a prior.
    """

    direction: Array
    values: Array
    pieces: Array = np.zeros(0)  # a spline's polynomials
    score: float = 0.0
    df: float = 0.0
    direction_df: float = 0.0
    smoother: SmootherName = "linear"


class RidgeSmoother:
    """Weighted least squares on one projection of `design`, by a nonlinear smoother.

    With `is_screening`, a faster linear spline stands in for the cubic spline.
    """

    def __init__(
        self,
        design: WhitenedDesign,
        name: SmootherName,
        span: float | None,
        degree: int,
        has_known_dispersion: bool,
        is_screening: bool = False,
    ) -> None:
        self.name = name
        n = design.n
        q = len(design.Z)
        optimize = partial(optimize_direction, design.Z, 0.0 if has_known_dispersion else n)
        if name == "spline":
            interval_count = int(min(max(2 * n ** (1 / 3), 8), 40))
            penalty = SCREENING_PENALTY / n**0.5 if is_screening else 0.0
            strength = KNOWN_DISPERSION_STRENGTH if has_known_dispersion else 1
            ridge = strength * RIDGE_STRENGTH * q / design.variances
            lasso = strength * LASSO_STRENGTH * q**0.5 * design.to_columns[design.kept]
            self._optimizers = [
                partial(optimize, (interval_count, penalty, ridge, lasso), None, None)
            ]
        elif name == "hermite":
            self._optimizers = [partial(optimize, None, int(degree), None)]
        else:
            self._optimizers = []
            for fraction in [span] if span else [s for s in SPANS if s * n > 8] or [1.0]:
                half_width = int(fraction * n / 2 + 0.5) + 0.5
                bin_count = int(min(BINS_PER_WINDOW / fraction, n)) if design.is_large else 0
                window = (design.counts, half_width, bin_count)
                self._optimizers.append(partial(optimize, None, None, window))

    def __call__(
        self, r: Array, w: Array, start: Array, max_steps: int = 0, tolerance: float = 0.0
    ) -> RidgeTerm:
        """Smooth `r` along `start`, and try up to `max_steps` other directions for a better one."""
        start = np.ascontiguousarray(start)
        optimize = self._optimizers[0]
        if len(self._optimizers) > 1:
            trials = [RidgeTerm(*candidate(r, w, start, 0, 0.0)) for candidate in self._optimizers]
            optimize = self._optimizers[np.argmin([t.score + SPAN_DF_COST * t.df for t in trials])]
        return RidgeTerm(*optimize(r, w, start, max_steps, tolerance), self.name)


def fit_line(design: WhitenedDesign, r: Array, w: Array, penalty: float) -> RidgeTerm:
    """Return the regression of `r` on all of `design`, with a ridge `penalty`, as one term."""
    slopes = design.solve_least_squares(r, w, penalty)
    values = slopes @ design.Z
    values += w @ (r - values) / w.sum()
    direction = slopes if slopes.any() else np.ones(len(slopes))
    return RidgeTerm(
        direction / np.hypot.reduce(direction), values, df=2, direction_df=len(slopes) - 1
    )


@dataclass(frozen=True, eq=False)
class RidgeFunction:
    """A fitted function of a projection; call it with a column of the model's ``project(X)``.

    Attributes
    ----------
    smoother : {"spline", "running_lines", "hermite", "linear"}
        The smoother that fitted it.
    df : float
        The trace of the smoother's matrix.
    interval : tuple of float
        The range of the training rows. Outside it the function levels off, unless it is linear.
    """

    smoother: SmootherName
    df: float
    interval: tuple[float, float]
    _function: Callable[[Array], Array]
    _sign: float
    _offset: float

    def __call__(self, projection: ArrayLike) -> Array:
        t = np.asarray(projection, float)
        if self.smoother != "linear":
            clipped = np.clip(t, *self.interval)
            # Only a spline's slope at the ends is stable enough to follow for a short distance.
            t = clipped + np.tanh(t - clipped) if self.smoother == "spline" else clipped
        return self._function(self._sign * t) - self._offset


class RidgeSum(NamedTuple):
    """A predictor eta on the raw columns: `constant` plus a ridge function of each projection."""

    constant: float
    mean: Array  # (p,)
    slopes: Array  # (terms, p); each projection has mean 0 and variance 1 on the training rows
    ridges: list[RidgeFunction]

    def project(self, X: Array) -> Array:
        """Return the (rows, terms) projections."""
        return (X - self.mean) @ self.slopes.T

    def evaluate_terms(self, X: Array) -> Array:
        """Return the (rows, terms) values of the ridge functions."""
        values = self.project(X)
        for k, ridge in enumerate(self.ridges):
            values[:, k] = ridge(values[:, k])
        return values

    def evaluate(self, X: Array) -> Array:
        """Return eta at each row."""
        return self.constant + self.evaluate_terms(X).sum(axis=1)


def build_ridge_sum(
    terms: tuple[RidgeTerm, ...], constant: float, design: WhitenedDesign
) -> RidgeSum:
    """Convert terms to functions of mean 0, along directions whose largest entry is positive."""
    slopes = np.empty((len(terms), len(design.mean)))
    ridges = []
    for k, term in enumerate(terms):
        direction = design.to_columns @ term.direction
        sign = np.sign(direction[np.abs(direction).round(9).argmax()])
        slopes[k] = sign * direction / design.scale + 0.0
        t = term.direction @ design.Z
        low, high = sorted((sign * t.min(), sign * t.max()))
        offset = float(design.counts @ term.values) / design.n
        constant += offset
        function = _build_function(term, t)
        ridges.append(RidgeFunction(term.smoother, term.df, (low, high), function, sign, offset))
    return RidgeSum(constant, design.mean, slopes, ridges)


def _build_function(term: RidgeTerm, t: Array) -> Callable[[Array], Array]:
    """Return the function of the term's kind that has the term's values at `t`."""
    if term.smoother == "spline":
        origins, widths = term.pieces[:, :2].T
        coefficients = term.pieces[:, 2:].T / widths ** np.arange(4)[:, None]
        return PPoly.construct_fast(coefficients[::-1].copy(), np.append(origins, origins[-1] + 1))
    if term.smoother == "running_lines":
        order = np.argsort(t)
        return partial(np.interp, xp=t[order], fp=term.values[order])  # type: ignore[return-value]
    return HermiteE(np.linalg.lstsq(hermevander(t, round(term.df) - 1), term.values)[0])
