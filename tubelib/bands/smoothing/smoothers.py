"""Linear smoothers whose bandwidth is a function of x: a cubic spline and a local polynomial."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import prod
from typing import NamedTuple, Protocol

import numpy as np
from scipy import interpolate, linalg, ndimage, sparse, spatial

from tubelib._utils.linalg import split_blocks
from tubelib._utils.typing import Array, IntArray
from tubelib.bands.smoothing.design import BinnedDesign, build_points

#: A function of (m, d) points in the unit box.
type PointFunction = Callable[[Array], Array]

BLOCK_SIZE = 100  # points at a time
MAX_RADIUS = 20  # in a wider window, the weights are equal to within 0.1%
_REMEDIES = {1: 'or use smoother="spline"', 2: "and predictors that do not lie along one curve"}


class Loadings(NamedTuple):
    """A smoother's estimates at m points, ``matrix @ rotation.T @ scores``, for unit noise."""

    matrix: Array  # (m, k); the length of a row is the estimate's standard error
    #: (m,) The variance that includes the expected squared bias: for a spline the Bayesian one. At
    #: a cell, this times the cell's weight is its leverage.
    posterior_variance: Array


class Smoother(Protocol):
    """A linear map from the scores of the cells to a function of x."""

    @property
    def rotation(self) -> Array | sparse.sparray:
        """(cells, k) orthonormal columns, in whose coordinates the loadings are given."""

    def compute_loadings(self, x: Array, order: int = 0) -> Loadings:
        """Return the loadings of the fit, or of its derivative of this order, at (m, d) points."""


class SplineBasis:
    """The cubic splines with a knot at each node, in the basis of Demmler and Reinsch.

    The basis diagonalises both the weighted sum of squares and the penalty, which is the integral
    of stiffness f''^2, so a fit with any multiple of the penalty costs only a rescaling.
    """

    def __init__(self, design: BinnedDesign, stiffness: Array | float) -> None:
        [nodes] = design.axes
        knots = np.pad(nodes, 3, mode="edge")
        data = interpolate.BSpline.design_matrix(design.x[:, 0], knots, 3)
        data = sparse.diags_array(np.sqrt(design.mass)) @ data
        curvatures = interpolate.BSpline(knots, np.eye(data.shape[1]), 3)(nodes, 2)
        penalty = (curvatures.T * stiffness * np.gradient(nodes)) @ curvatures
        gram = (data.T @ data).toarray()
        eigenvalues, vectors = linalg.eigh(gram, gram + penalty, check_finite=False)
        #: The factor by which the fit with the penalty itself shrinks each basis function.
        self.shrinkage = np.where(eigenvalues > 1e-13, np.minimum(eigenvalues, 1), 0)
        self.functions = interpolate.BSpline(knots, vectors, 3)
        self.rotation = data @ (vectors / np.sqrt(np.where(self.shrinkage, eigenvalues, np.inf)))

    def compute_shrinkage(self, multiplier: Array | float) -> Array:
        """Return the shrinkage of each basis function with `multiplier` times the penalty."""
        return self.shrinkage / (self.shrinkage + multiplier * (1 - self.shrinkage))


@dataclass(frozen=True, eq=False)
class Spline:
    """The `Smoother` whose value at x is that of the spline with `multiplier(x)` x the penalty.

    Its equivalent kernel has the width (multiplier x stiffness / density)^(1/4).
    """

    basis: SplineBasis
    multiplier: PointFunction

    @property
    def rotation(self) -> Array:
        return self.basis.rotation

    def compute_loadings(self, x: Array, order: int = 0) -> Loadings:
        shrinkage = self.basis.shrinkage
        values = self.basis.functions(x[:, 0], order)
        scaled = values / (shrinkage + self.multiplier(x)[:, None] * (1 - shrinkage))
        return Loadings(scaled * np.sqrt(shrinkage), np.vecdot(values, scaled))


@dataclass(frozen=True, eq=False)
class LocalPolynomial:
    """The `Smoother` that fits a polynomial at x, with tricube weights that end at `radius(x)`.

    Without a `degree` it is quadratic, and cubic for a slope, whose bias then has the same order.
    """

    design: BinnedDesign
    radius: PointFunction
    degree: int | None = None

    @property
    def rotation(self) -> sparse.sparray:
        return sparse.eye_array(len(self.design.x), format="csr")

    def compute_loadings(self, x: Array, order: int = 0) -> Loadings:
        degree = self.degree or 2 + order
        loadings = Loadings(np.zeros((len(x), len(self.design.x))), np.empty(len(x)))
        for block in split_blocks(np.arange(len(x)), BLOCK_SIZE):
            radii = np.minimum(self.radius(x[block]), MAX_RADIUS)
            gram, weighted, cells = _build_normal_equations(self.design, x[block], radii, degree)
            if not (np.linalg.cond(gram) < 1e12).all():
                raise ValueError(
                    f"Some windows hold too few distinct points for a fit of degree {degree}. "
                    f"Give a larger bandwidth or span, {_REMEDIES[self.design.dim]}."
                )
            inverse = np.linalg.inv(gram)[:, order] / radii[:, None] ** order
            loadings.matrix[block[:, None], cells] = np.vecmat(inverse, weighted)
            loadings.posterior_variance[block] = inverse[:, order] / radii**order
        return loadings


def compute_min_radii(design: BinnedDesign) -> Array:
    """Return at each node the least radius within which a quadratic can be fitted stably."""
    neighbour_count = min(6 * design.dim - 1, len(design.distinct_x))
    radii = spatial.KDTree(design.distinct_x).query(design.nodes, [neighbour_count])[0][:, 0]
    for unstable in split_blocks(np.arange(len(radii)), BLOCK_SIZE):
        while len(unstable):
            gram = _build_normal_equations(design, design.nodes[unstable], radii[unstable], 2)[0]
            is_stable = np.linalg.cond(gram) < 10.0 ** (3 + design.dim)
            unstable = unstable[~is_stable & (radii[unstable] < 2)]
            radii[unstable] *= 1.25
    # Between two nodes, the data can be farther off than from either.
    steps = [ndimage.maximum_filter1d(np.diff(axis, append=1), 2) for axis in design.axes]
    return radii + build_points(steps).sum(axis=1) / 2


def _build_normal_equations(
    design: BinnedDesign, x: Array, radii: Array, degree: int
) -> tuple[Array, Array, IntArray]:
    """Return X'KX and X'K for the local fit at each point, and the cells that X has rows for.

    X is scaled by the root of the weights.
    """
    low, high = (x - radii[:, None]).min(axis=0), (x + radii[:, None]).max(axis=0)
    cells = np.flatnonzero(((low < design.x) & (design.x < high)).all(axis=1))
    u = (np.ascontiguousarray(design.x[cells].T)[:, None] - x.T[..., None]) / radii[:, None]
    squares = (u * u).sum(axis=0)
    kernel = np.maximum(1 - squares * np.sqrt(squares), 0)
    terms = combinations_with_replacement([np.ones_like(kernel), *u], degree)
    powers = np.stack([prod(term, start=np.sqrt(design.mass[cells])) for term in terms], axis=1)
    weighted = powers * (kernel * kernel * kernel)[:, None]
    return weighted @ powers.mT, weighted, cells
