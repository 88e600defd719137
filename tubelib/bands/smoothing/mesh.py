"""The curve or surface that a smoother traces on the sphere, measured on a mesh.

It lies in hundreds of dimensions and has a knot at every node, so the adaptive quadrature of
`SphereCurve` and `SphereSurface` would spend seconds on digits that no band shows.
"""

import numpy as np
from scipy.interpolate import make_interp_spline

from tubelib._utils.linalg import (
    compute_dots,
    compute_norms,
    compute_principal_coordinates,
    normalize,
)
from tubelib._utils.typing import Array
from tubelib.bands.smoothing.design import build_points
from tubelib.bands.smoothing.smoothers import PointFunction
from tubelib.geometry.chebyshev import MAX_ELEMENT_COUNT
from tubelib.geometry.shape import Polyline, Shape, TubeCoefficients
from tubelib.inputs.axis import subdivide_grid

# These two each shorten a curve by about 0.2%, which lowers its critical value by 0.0006.
CHORDS = {"spline": 0.11, "local": 0.04}  # a window that holds a fixed count has corners
MIN_COORDINATE = 0.005  # a coordinate that is nowhere larger is dropped
MAX_REFINEMENT_COUNT = 8
DIFFERENCE_STEP = 1e-6
FINEST_SPACING = 1 / 16  # of the exact value's grid at a usual level


def trace_polyline(f: PointFunction, grid: Array, chord: float) -> tuple[Polyline, Array]:
    """Return the curve of f's directions, and the parameters of vertices about `chord` apart."""
    chords = compute_norms(np.diff(normalize(f(grid[:, None])), axis=0))
    for _ in range(MAX_REFINEMENT_COUNT):  # beside a gap in the data the direction changes fast
        grid = _space_evenly(grid, chords, chord)
        points = normalize(f(grid[:, None]))
        chords = compute_norms(np.diff(points, axis=0))
        if chords.max() < 2 * chord:
            break
    return Polyline(_reduce_coordinates(points)), grid


class MeshSurface(Shape):
    """The surface of f's directions, measured by the midpoint rule on the mesh of two `grids`."""

    manifold_dim = 2

    def __init__(self, f: PointFunction, grids: list[Array]) -> None:
        self._grids = grids
        self._points = normalize(f(build_points(grids)))  # f is not kept, so a band can be pickled
        self.dim = self.rank = self._points.shape[1]
        centres = build_points([(grid[1:] + grid[:-1]) / 2 for grid in grids])
        base = normalize(f(centres))
        du, dv = (normalize(f(centres + step)) - base for step in DIFFERENCE_STEP * np.eye(2))
        determinants = compute_dots(du, du) * compute_dots(dv, dv) - compute_dots(du, dv) ** 2
        cell_areas = build_points([np.diff(grid) for grid in grids]).prod(axis=1)
        self.volume = np.sqrt(np.abs(determinants)) @ cell_areas / DIFFERENCE_STEP**2
        u, v = (subdivide_grid(grid, 4) for grid in grids)
        edges = [build_points(axes) for i in (0, -1) for axes in ([u, v[[i]]], [u[[i]], v])]
        self._boundary_length = sum(Polyline(normalize(f(edge))).length for edge in edges)

    def tube_coefficients(self, sides: int = 1) -> TubeCoefficients:
        return 1, self._boundary_length / 2, self.volume

    def discretize(self, spacing: float, *, turn: float = np.inf) -> list[Array]:
        """Return lines of the cubic spline through the mesh, about `spacing` apart."""
        point_count = self.volume / min(spacing, FINEST_SPACING) ** 2
        if point_count * min(self._points.shape) > MAX_ELEMENT_COUNT:
            raise ValueError(
                f"This surface, of area {self.volume:.0f} on the sphere, is too rough for the "
                'exact value; use method="tube".'
            )
        mesh = _reduce_coordinates(self._points).reshape(*map(len, self._grids), -1)
        for grid in self._grids:
            squared_chords = compute_norms(np.diff(mesh, axis=0)) ** 2
            even_grid = _space_evenly(grid, np.sqrt(squared_chords.mean(axis=1)), spacing)
            mesh = normalize(make_interp_spline(grid, mesh)(even_grid)).swapaxes(0, 1)
        return [*mesh, mesh[:, 0], mesh[:, -1]]


def _space_evenly(grid: Array, chords: Array, spacing: float) -> Array:
    """Return parameters about `spacing` apart in arc length, from the chords of a `grid`."""
    arc = np.r_[0, np.cumsum(chords)]
    return np.interp(np.linspace(0, arc[-1], int(arc[-1] / spacing) + 4), arc, grid)


def _reduce_coordinates(points: Array) -> Array:
    """Return the unit vectors in as few coordinates as leave their angles nearly the same."""
    points = points[:, np.abs(points).max(axis=0) > MIN_COORDINATE]
    points = compute_principal_coordinates(points)
    return normalize(points[:, np.abs(points).max(axis=0) > MIN_COORDINATE])
