"""The fitted curve along x, and its simultaneous confidence band.

The band is the envelope of all curves whose parameters a likelihood ratio test accepts. Given tau
the model is linear and those curves fill a Scheffe band, so the envelope is a union over tau. It
needs no derivative in tau, which a step lacks, and it widens where tau is poorly determined.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial
from scipy import special

from tubelib._utils.linalg import compute_column_basis, compute_norms
from tubelib._utils.typing import Array
from tubelib.bands.band import Band, Observed
from tubelib.bands.distributions import Calibration, Guarantee
from tubelib.bands.links import convert_family_link
from tubelib.bands.pointwise import PointEstimates, SplitScale, StudentT
from tubelib.inputs.axis import Axis, Domain
from tubelib.nonlinear.confidence_set import find_interval_ends
from tubelib.nonlinear.likelihood import TermFit
from tubelib.nonlinear.model import NonlinearModel
from tubelib.nonlinear.search import BestFit

MAX_DEGREE = 3  # of the polynomials in x that are recognised among the design's columns
TAU_COUNT = 40  # of each term in the envelope, besides the ends of the accepted intervals
GRID_SIZE = 200


class CurveDesign:
    """The design along x: a column that is a polynomial in x follows it, and others are constant.

    Those others, the covariates, are held at their means.
    """

    def __init__(self, model: NonlinearModel, fit: TermFit) -> None:
        self.model = model
        self.x = fit.manifold.x
        degree = min(MAX_DEGREE, len(np.unique(self.x)) - 1)
        powers = polynomial.polyvander(self._scale(self.x), degree)
        self._coefficients = np.linalg.lstsq(powers, model.design)[0]
        errors = np.abs(model.design - powers @ self._coefficients).max(axis=0)
        is_covariate = errors > 1e-9 * np.abs(model.design).max(axis=0)
        self._coefficients[:, is_covariate] = 0
        self._coefficients[0, is_covariate] = model.design[:, is_covariate].mean(axis=0)
        self.has_covariates = bool(is_covariate.any())

    def compute_rows(self, fit: TermFit, x: Array) -> Array:
        """Return the rows whose products with `fit.coefficients` are the linear predictor at x."""
        linear = polynomial.polyval(self._scale(x), self._coefficients).T
        return np.c_[linear, fit.compute_columns(x).T]

    def adjust_response(self, fit: TermFit) -> Array:
        """Return y as it would be at offset 0, with the covariates at their means."""
        family = self.model.family
        shift = self.compute_rows(fit, self.x) @ fit.coefficients
        if family is None:
            return self.model.y + shift - fit.fitted
        with np.errstate(over="ignore"):
            return family.link.inverse(family.link(self.model.y) + shift - family.link(fit.fitted))

    def build_grid(self, fit: TermFit) -> Array:
        """Return values of x that resolve the fitted curve."""
        cycle_count = abs(fit.tau) * np.ptp(self.x) if fit.manifold.width == 2 else 0
        size = GRID_SIZE + int(min(20 * cycle_count, 50_000))
        return np.linspace(self.x.min(), self.x.max(), size)

    def _scale(self, x: Array) -> Array:
        return (x - self.x.min()) / np.ptp(self.x)


class _Section(NamedTuple):
    """The accepted curves at one tau: those of the fit, plus `radius` times a standard error."""

    fit: TermFit
    cov_factor: Array
    radius: float


@dataclass(frozen=True, eq=False)
class _Envelope:
    """The function of the band. The first section is the best fit's."""

    design: CurveDesign
    sections: list[_Section]
    critical_value: float
    df: float

    def __call__(self, x: Array) -> PointEstimates:
        lower = np.full(len(x), np.inf)
        upper = -lower
        for fit, cov_factor, radius in reversed(self.sections):
            rows = self.design.compute_rows(fit, x)
            estimate = rows @ fit.coefficients
            half_width = radius * compute_norms(rows @ cov_factor)
            lower = np.fmin(lower, estimate - half_width)
            upper = np.fmax(upper, estimate + half_width)
        width = upper - lower + 1e-300
        lower_scale = 2 * (estimate - lower) / width + 1e-100
        upper_scale = 2 * (upper - estimate) / width + 1e-100
        distribution = SplitScale(StudentT(self.df), lower_scale, upper_scale)
        se = width / 2 / self.critical_value
        return PointEstimates(estimate[None], se[None], distribution)


class _ScheffeTail(NamedTuple):
    """The root of `dim` times an F variate."""

    dim: float
    df: float
    min_pvalue: float = 0.0

    def logsf(self, c: Array) -> Array:
        tail = special.fdtrc(self.dim, self.df, np.square(c) / self.dim)
        return np.log(np.maximum(tail, np.finfo(float).tiny))

    def isf(self, alpha: float) -> float:
        return float(np.sqrt(self.dim * special.fdtri(self.dim, self.df, 1 - alpha)))


def build_curve_band(model: NonlinearModel, best: BestFit, level: float, tau_ratio: float) -> Band:
    """Return the band, given the critical value of twice the log likelihood ratio for tau."""
    design = CurveDesign(model, best.fit)
    grid = design.build_grid(best.fit)
    df = best.fit.marginal.df
    # Tau counts for the chi-square degrees of freedom that have its critical value.
    dims = np.linspace(0, 30, 301)
    quantiles = np.r_[0, special.chdtri(dims[1:], 1 - level)]
    tau_dim = np.interp(tau_ratio * (df - 1) / (df + 1), quantiles, dims)
    linear_dim = compute_column_basis(design.compute_rows(best.fit, grid)).basis.shape[1]
    tail = _ScheffeTail(linear_dim + tau_dim + (len(best.profiles) > 1), df)
    critical_value = tail.isf(1 - level)
    sections = [_build_section(best, best.fit, critical_value)]
    for profile in best.profiles:
        if not np.array_equal(profile.manifold.x, design.x):
            continue
        tau, tangents = profile.curve
        ratios = best.compute_likelihood_ratios(profile, tau, tangents)
        margins = critical_value**2 - df * np.expm1(ratios / df)
        accepted = tau[margins >= 0]
        ends = find_interval_ends(profile.manifold, tau, margins)
        for value in np.union1d(accepted[:: 1 + len(accepted) // TAU_COUNT], ends[:TAU_COUNT]):
            margin = np.interp(value, tau, margins)
            if profile.manifold.is_discrete:
                margin = margins[np.searchsorted(tau, value, side="right") - 1]
            sections.append(_build_section(best, profile.fit_at(value), np.sqrt(max(margin, 0))))
    x_axis = best.fit.manifold.candidate.x_axis
    link = model.family and convert_family_link(model.family)
    guarantee = Guarantee("approximate", "if the model has the right form")
    return Band(
        Domain((Axis(x_axis.name, grid, origin=x_axis.origin),)),
        Calibration(level, tail, "likelihood ratio", guarantee, marginal=StudentT(df)),
        _Envelope(design, sections, critical_value, df),
        covers=f"the mean of {model.response_name}",
        response=model.response_name,
        link=link,
        null=None,
        data=Observed(design.x, design.adjust_response(best.fit)),
        details=(best.adjustment.summary,) if best.adjustment else (),
    )


def _build_section(best: BestFit, fit: TermFit, radius: float) -> _Section:
    """Compute the covariance of the coefficients at a known tau."""
    null = fit.manifold.null
    design = np.c_[null.design, fit.compute_columns(fit.manifold.x).T]
    root_weights = fit.root_weights
    if fit.is_separated:  # the estimate is already at the edge of the range, with no information
        root_weights = null.root_weights * np.sqrt(null.max_weight)
    factors = compute_column_basis(design * root_weights[:, None])
    cov_factor = best.fit.scale * factors.transform
    if best.adjustment:
        cov_factor @= np.linalg.cholesky(best.adjustment.model.compute_covariance(factors.basis))
    return _Section(fit, cov_factor, radius)
