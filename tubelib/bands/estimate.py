"""The band of an estimate that is linear in its coefficients (JJ Sections 2B(ii), 2E and 2F).

The standardised error at x is gamma(x)'Z / V, where gamma(x) is cov^(1/2) basis(x) scaled to unit
length. So the critical value is a quantile of the `Maximum` over that curve or surface.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial

import numpy as np

from tubelib._utils.linalg import compute_column_basis, compute_norms
from tubelib._utils.typing import Array
from tubelib.bands.band import Band
from tubelib.bands.distributions import CalibrationOptions, Guarantee
from tubelib.bands.links import Link
from tubelib.bands.pointwise import GroupedDistribution, PointEstimates, PointwiseDistribution
from tubelib.inputs.axis import Domain
from tubelib.maxima.tubes import SphereCurve, SphereSurface

#: A map from m numeric points, (m,) or (m, 2), to the (m, p) gradient of the estimate.
type Basis = Callable[[Array], Array]
#: A map from (m, p) rows of a basis and their (m,) standard errors to their distribution.
type PointwiseFactory = Callable[[Array, Array], PointwiseDistribution]

DEFAULT_GRID_SIZE = {1: 200, 2: 40}  # the points on each axis of a curve and of a surface
RANK_RTOL = 1e-13  # about 500 times the machine epsilon


@dataclass(frozen=True, eq=False)
class LinearEstimate:
    """The curves ``basis(x) @ coef``, where `coef` has covariance sigma^2 F F', F = `cov_factor`.

    Calling it evaluates the curves, so it is the function of a `Band`.
    """

    bases: Sequence[Basis]  # one for each group
    coef: Array
    cov_factor: Array
    df: float = math.inf  # of the estimate of sigma
    link: Link | None = None
    _: KW_ONLY
    sigma: float = 1.0  # apart from the factor, so that an exact fit still has a shape
    field_df: float = math.inf  # of a covariance that is a sum over few independent units
    pointwise: PointwiseFactory | None = None
    #: The estimate of a nonlinear model, whose `bases` are then its Jacobian.
    predict: Callable[[Array], Array] | None = None

    def __call__(self, x: Array) -> PointEstimates:
        estimate, se = np.empty((2, len(self.bases), len(x)))
        distributions = []
        for group, basis in enumerate(self.bases):
            rows = basis(x)
            estimate[group] = self.predict(x) if self.predict else rows @ self.coef
            se[group] = self.sigma * compute_norms(rows @ self.cov_factor)
            if self.pointwise:
                distributions.append(self.pointwise(rows, se[group]))
        distribution = GroupedDistribution(distributions) if distributions else None
        return PointEstimates(estimate, se, distribution)

    def build_shapes(self, domain: Domain) -> list[SphereCurve | SphereSurface]:
        """Return the curve or surface on the sphere of each basis that has any variance."""
        box = [axis.ends for axis in domain.axes]
        edges = [axis.edges for axis in domain.axes]
        x = domain.grid
        if len(box) == 1:  # sample between any two knots, however close
            x = np.union1d(x, np.linspace(edges[0][:-1], edges[0][1:], 5))
        samples = [(basis, basis(x)) for basis in self.bases]
        samples = [(basis, rows) for basis, rows in samples if (rows @ self.cov_factor).any()]
        if not samples:
            raise ValueError(
                f"The model fixes this curve for {domain}: it has no variance, so there is nothing "
                "to band. Add the terms that would let it vary."
            )
        factor = _canonicalize_factor(
            np.concatenate([rows for _, rows in samples]), self.cov_factor
        )
        factor_rank = len(_compute_row_space(factor.T))
        shapes: list[SphereCurve | SphereSurface] = []
        for basis, rows in samples:
            # With an intercept the variance is nowhere zero, however small beside that elsewhere.
            has_intercept = (np.ptp(rows, axis=0) < 1e-9 * np.abs(rows[0])).any()
            normalize = has_intercept and factor_rank >= len(_compute_row_space(rows))
            loadings = partial(_compute_loadings, basis, factor, normalize)
            if len(box) == 1:
                shapes.append(SphereCurve(loadings, box[0], breaks=edges[0], gaps=True))
            else:
                shapes.append(SphereSurface(loadings, box, breaks=edges, gaps=True))
        return shapes


def build_band(
    estimate: LinearEstimate,
    domain: Domain,
    options: CalibrationOptions,
    guarantee: Guarantee,
    *,
    covers: str,
    response: str = "response",
) -> Band:
    """Calibrate `estimate` over `domain`, and return its band."""
    parts = [estimate]
    if not options.joint:
        parts = [replace(estimate, bases=[basis]) for basis in estimate.bases]
    calibrations = tuple(
        options.calibrate(part.build_shapes(domain), guarantee, estimate.df, estimate.field_df)
        for part in parts
    )
    return Band(
        domain,
        calibrations[0] if len(calibrations) == 1 else calibrations,
        estimate,
        covers=covers,
        response=response,
        alternative=options.alternative,
        link=estimate.link,
        null=estimate.link.null if estimate.link else 0.0,
    )


def _canonicalize_factor(rows: Array, cov_factor: Array) -> Array:
    """Return `cov_factor` in coordinates that depend on the span of ``rows @ cov_factor`` alone.

    Scheffe's bound then has the least rank, and every parametrisation of one model meets the same
    random draws, so that it has the same critical value.
    """
    cov_factor = cov_factor @ np.linalg.qr((_compute_row_space(rows) @ cov_factor).T)[0]
    loadings = rows @ cov_factor
    mixture = np.random.default_rng(0).standard_normal(loadings.shape)
    left, _, right = np.linalg.svd(loadings.T @ mixture)
    return cov_factor @ left @ right


def _compute_loadings(basis: Basis, cov_factor: Array, normalize: bool, x: Array) -> Array:
    loadings = basis(x) @ cov_factor
    return loadings / compute_norms(loadings)[:, None] if normalize else loadings


def _compute_row_space(rows: Array) -> Array:
    """Return a basis of the row space, with a rank that does not depend on the columns' units."""
    triangle = np.linalg.qr(rows[:, rows.any(axis=0)], mode="r")
    row_space = compute_column_basis(triangle, RANK_RTOL).row_space
    padded = np.zeros((len(row_space), rows.shape[1]))
    padded[:, rows.any(axis=0)] = row_space
    return padded
