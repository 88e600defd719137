"""What `Maximum` needs to know of a set of unit vectors, and the two simplest such sets."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from tubelib._utils.linalg import (
    compute_dots,
    factor_covariance,
    normalize,
)
from tubelib._utils.typing import Array
from tubelib._utils.validation import check_shape
from tubelib.geometry import sphere

type VectorFunction = Callable[[Array], ArrayLike]
#: What the tube formula multiplies: the number of caps (the Euler characteristic), a length (half
#: the boundary of a surface) and an area.
type TubeCoefficients = tuple[float, float, float]

_ZERO_RTOL = 1e-7  # with gaps=True, f counts as zero below this fraction of its greatest length


class Shape(ABC):
    """A finite set, a curve or a surface on the unit sphere.

    Attributes
    ----------
    manifold_dim : {0, 1, 2}
        0 for a finite set, 1 for a curve, 2 for a surface.
    dim : int
        The number of coordinates.
    rank : int
        An upper bound on the dimension of the space that the shape spans.
    closed : bool
        Whether the shape is a closed curve.
    """

    manifold_dim: int
    dim: int
    rank: int
    closed = False

    @abstractmethod
    def tube_coefficients(self, sides: int = 1) -> TubeCoefficients:
        """Return the number of caps, the length and the area that the tube formula multiplies."""

    @abstractmethod
    def discretize(self, spacing: float, *, turn: float = math.inf) -> list[Array]:
        """Return (m, d) polygons on the shape, whose edges are at most about `spacing` long.

        Successive edges differ in direction by at most about the angle `turn`.
        """


class PointSet(Shape):
    """The unit vectors in the rows of `vertices`."""

    manifold_dim = 0

    def __init__(self, vertices: Array) -> None:
        self.vertices = vertices
        self.dim = vertices.shape[1]
        self.rank = min(vertices.shape)

    def tube_coefficients(self, sides: int = 1) -> TubeCoefficients:
        return len(self.vertices), 0, 0

    def discretize(self, spacing: float, *, turn: float = math.inf) -> list[Array]:
        return [self.vertices]


class Polyline(PointSet):
    """Arcs of great circles through the rows of `vertices`: a curve that needs no integrator."""

    manifold_dim = 1

    @property
    def length(self) -> float:
        """The sum of the angles between successive vertices."""
        return float(sphere.compute_angles(self.vertices[:-1], self.vertices[1:]).sum())

    def tube_coefficients(self, sides: int = 1) -> TubeCoefficients:
        return 1, self.length, 0

    def discretize(self, spacing: float, *, turn: float = math.inf) -> list[Array]:
        return [sphere.interpolate_geodesics(self.vertices, spacing)]


class DirectionMap:
    """The function cov^(1/2) f scaled to unit length; with `gaps`, NaN where it vanishes."""

    _root: Array  # empty without a covariance

    def __init__(self, f: VectorFunction, cov: ArrayLike | None, gaps: bool) -> None:
        self._f = f
        self._gaps = gaps
        self._root, self.rank = (np.empty(0), 0) if cov is None else factor_covariance(cov)
        self._zero_length = 0.0

    def __call__(self, t: Array) -> Array:
        values = evaluate_function(self._f, t)
        if self._root.size:
            check_shape("cov", self._root, 2 * values.shape[1:], "f returns that many coordinates.")
            values = values @ self._root.T
        directions = normalize(values)
        lengths = compute_dots(values, directions)
        if self._gaps:  # the first call covers the whole domain
            self._zero_length = self._zero_length or _ZERO_RTOL * np.fmax.reduce(lengths)
            directions[lengths <= self._zero_length] = np.nan
        elif np.isnan(lengths).any():
            raise ValueError(
                f"f, or cov^(1/2) f, is a zero vector at t={t[np.isnan(lengths)][0]}, with no "
                "direction. Exclude that parameter, or pass gaps=True."
            )
        return directions


@np.errstate(all="ignore")
def evaluate_function(f: VectorFunction, t: Array) -> Array:
    """Call the user's function at m parameters, and check that it returns a finite (m, d) array."""
    remedy = "Return a point in each row, as lambda t: np.column_stack([np.cos(t), t]) does."
    try:
        values = np.asarray(f(t))
    except (TypeError, ValueError) as error:
        error.add_note(f"f was called with one array of shape {t.shape}. {remedy}")
        raise
    check_shape("The result of f", values if values.size else [], (len(t), "d"), remedy)
    if np.iscomplexobj(values):
        raise ValueError("f returned complex numbers; give real and imaginary parts a column each.")
    values = values.astype(float, copy=False)
    if not np.isfinite(values).all():
        raise ValueError(
            f"f returned NaN or infinity at t={t[~np.isfinite(values).all(axis=1)][0]}; define it "
            "there, or choose an interval on which it is finite."
        )
    return values


def build_panel_edges(interval: ArrayLike, breaks: ArrayLike) -> Array:
    """Return the ends of the interval with the breaks in order between them."""
    ends = np.asarray(interval, dtype=float)
    if ends.shape != (2,) or not -math.inf < ends[0] < ends[1] < math.inf:
        raise ValueError(f"interval={interval!r} must be two finite numbers, with start < stop.")
    edges = np.union1d(ends, np.asarray(breaks, dtype=float))
    if not np.array_equal(edges[[0, -1]], ends):
        raise ValueError(f"breaks={breaks!r} must lie within {interval=}.")
    return edges
