"""Surfaces on the unit sphere, and the invariants in Weyl's formula (JJ Section 2F)."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from tubelib._utils.linalg import (
    compute_dots,
    compute_norms,
    normalize,
    remove_component,
)
from tubelib._utils.result import Result
from tubelib._utils.typing import Array
from tubelib._utils.validation import check_max_size, check_shape
from tubelib.geometry import shape, sphere
from tubelib.geometry.chebyshev import MAX_ELEMENT_COUNT, ChebyshevCurve
lazy from tubelib.plots.geometry import plot_lines

_NODES, _WEIGHTS = legendre.leggauss(10)
_FIT = np.linalg.inv(legendre.legvander(_NODES, 9))  # maps values at the nodes to coefficients
_DERIVATIVE = legendre.legvander(_NODES, 8) @ legendre.legder(_FIT)
_LINE_FRACTIONS = (1 - np.cos(np.linspace(0, np.pi, 9))) / 2
_POINT_TOLERANCE = 1e-6  # points that are nearer than this angle coincide


class BaseSphereSurface(Result, shape.Shape):
    """The geometry of `SphereSurface`, which adds the probability of a tube."""

    manifold_dim = 2

    def __init__(
        self,
        f: shape.VectorFunction,
        box: Sequence[ArrayLike],
        cov: ArrayLike | None = None,
        *,
        periodic: Sequence[bool] = (False, False),
        breaks: Sequence[ArrayLike] = ((), ()),
        gaps: bool = False,
    ) -> None:
        check_shape("box", np.asarray(box), (2, 2), "Pass two ranges, as in ((0, 1), (0, 5)).")
        check_shape("periodic", periodic, (2,))
        check_shape("breaks", range(len(breaks)), (2,), "Pass the knots of each parameter.")
        self._knots = list(map(shape.build_panel_edges, box, breaks, strict=True))
        self.box = tuple((float(knots[0]), float(knots[-1])) for knots in self._knots)
        self.periodic = bool(periodic[0]), bool(periodic[1])
        self._directions = shape.DirectionMap(f, cov, gaps)
        lines = [np.interp(_LINE_FRACTIONS, [0, 1], ends) for ends in self.box]
        mesh = self._evaluate_mesh(*lines)
        self.dim = mesh.shape[-1]
        self.rank = self._directions.rank or self.dim
        for axis in np.flatnonzero(self.periodic).tolist():
            end_distance = np.nanmax(compute_norms(mesh.take(-1, axis) - mesh.take(0, axis)))
            if end_distance > _POINT_TOLERANCE:
                raise ValueError(
                    f"periodic[{axis}] is true, but the ends of {self.box[axis]} are "
                    f"{end_distance:.3g} apart on the sphere. Pass one whole period, in radians."
                )
        # The arc length of an axis path is the root mean square length of nine coordinate lines.
        self._axis_paths = [self._trace_lines(axis, lines[1 - axis], 1e-3) for axis in (0, 1)]
        # The four edges, anticlockwise, less those that a periodic parameter identifies.
        self._boundary_paths = [
            self._trace_lines(axis, np.array([self.box[1 - axis][end]]), 1e-6)
            for axis, end in [(0, 0), (1, 1), (0, 1), (1, 0)]
            if not self.periodic[1 - axis]
        ]
        self.boundary_length: float = sum(edge.length for edge in self._boundary_paths)
        pole_count = sum(edge.length < _POINT_TOLERANCE for edge in self._boundary_paths)
        self.euler_characteristic: int = pole_count if any(self.periodic) else 1
        self.volume, self._cell_edges = self._integrate_area()

    def __call__(self, parameters: ArrayLike) -> Array:
        """Return the (m, d) points at an (m, 2) array of parameters."""
        return self._directions(np.atleast_2d(np.asarray(parameters, dtype=float)))

    @cached_property
    def curvature(self) -> float:
        """The integral of the Gaussian curvature, by Gauss's equation."""
        du, dv, area = self._compute_partials(*self._cell_edges)
        second = np.array([_differentiate_u(du), _DERIVATIVE @ du, _DERIVATIVE @ dv])
        tangent = np.zeros(self.dim)
        for partial in (du, dv):  # Gram-Schmidt leaves the second fundamental form
            tangent = np.nan_to_num(normalize(remove_component(partial, tangent)))
            second = remove_component(second, tangent)
        uu, uv, vv = second
        determinant = compute_dots(uu, vv) - compute_dots(uv, uv)
        return _integrate_cells(determinant / np.where(area > 1e-12, area, np.inf))

    @property
    def k2(self) -> float:
        """Weyl's second invariant; 2 pi chi - area for a closed surface."""
        return self.curvature - self.volume

    @cached_property
    def corner_angles(self) -> float:
        """The sum of the angles by which the boundary turns at its corners."""
        if any(self.periodic):
            return 0.0
        tangents = []  # of each edge, at its start and its end
        for edge, order in zip(self._boundary_paths, [1, 1, -1, -1], strict=True):
            if edge.length > _POINT_TOLERANCE:
                s = edge.length * np.array([0, 1e-7, 1 - 1e-7, 1])[::order]
                tangents.append(np.diff(edge.evaluate(edge.to_parameter(s)), axis=0)[[0, -1]])
        starts, ends = normalize(np.reshape(tangents, (-1, 2, self.dim))).swapaxes(0, 1)
        return float(sphere.compute_angles(ends, np.roll(starts, -1, axis=0)).sum())

    @property
    def edge_curvature(self) -> float:
        """The integral of the boundary's geodesic curvature, from the Gauss-Bonnet theorem."""
        return 2 * math.pi * self.euler_characteristic - self.curvature - self.corner_angles

    def tube_coefficients(self, sides: int = 1) -> shape.TubeCoefficients:
        """Return what Weyl's formula multiplies.

        Parameters
        ----------
        sides : {1, 2}, default=1
            Has no effect for a surface.

        Returns
        -------
        tuple of float
            The Euler characteristic, half the length of the boundary, and the area.
        """
        return self.euler_characteristic, self.boundary_length / 2, self.volume

    def discretize(self, spacing: float, *, turn: float = math.inf) -> list[Array]:
        """Approximate the surface by coordinate lines, and the two edges at which they end.

        Parameters
        ----------
        spacing : float
            The angle between successive lines and between their vertices, roughly.
        turn : float, default=inf
            The greatest angle between successive edges of a line, roughly.

        Returns
        -------
        list of ndarray of shape (m, d)
            The vertices of each line. A line is cut where it jumps to its antipode.
        """
        mesh = self._evaluate_mesh(*self._build_axes(spacing, turn))
        mesh = mesh if mesh.shape[0] <= mesh.shape[1] else mesh.swapaxes(0, 1)
        arcs = []
        for line in [*mesh, mesh[:, 0], mesh[:, -1]]:
            points = line[~np.isnan(line[:, 0])]
            jumps = np.flatnonzero(compute_norms(np.diff(points, axis=0)) >= 2 - 1e-9)
            arcs += np.split(points, jumps + 1)
        return [sphere.interpolate_geodesics(arc, 1.5 * spacing) for arc in arcs if len(arc)]

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the coordinate lines on the surface's first two principal axes.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        return plot_lines(self.discretize(math.sqrt(self.volume + 1) / 30), ax)

    def _summarize(self) -> tuple[str, dict[str, str]]:
        return f"Surface on the unit sphere in {self.dim} dimensions", {
            "area": f"{self.volume:.5g}",
            "boundary length": f"{self.boundary_length:.5g}",
            "Euler characteristic": str(self.euler_characteristic),
        }

    def _evaluate_mesh(self, u: Array, v: Array) -> Array:
        parameters = np.stack(np.meshgrid(u, v, indexing="ij"), axis=-1)
        return self._directions(parameters.reshape(-1, 2)).reshape(len(u), len(v), -1)

    def _trace_lines(self, axis: int, others: Array, tolerance: float) -> ChebyshevCurve:
        """Return the coordinate lines along `axis`, concatenated as the coordinates of a curve."""

        def evaluate(t: Array) -> Array:
            mesh = self._evaluate_mesh(*[(t, others), (others, t)][axis]).swapaxes(0, axis)
            return np.nan_to_num(mesh).reshape(len(t), -1) / math.sqrt(len(others))

        return ChebyshevCurve(evaluate, self._knots[axis], tolerance)

    def _build_axes(self, spacing: float, turn: float) -> list[Array]:
        grids = (np.concatenate(path.build_grids(spacing, turn)) for path in self._axis_paths)
        u, v = map(np.union1d, grids, self._knots, strict=True)
        size = len(u) * len(v) * self.dim
        check_max_size("The size of the surface's mesh", size, MAX_ELEMENT_COUNT, "Shrink the box.")
        return [u, v]

    def _compute_partials(self, u: Array, v: Array) -> tuple[Array, Array, Array]:
        """Return the partial derivatives and the area element, as (cell, node, cell, node)."""
        nodes = [x[:-1, None] + np.diff(x)[:, None] * (_NODES + 1) / 2 for x in (u, v)]
        mesh = self._evaluate_mesh(*map(np.ravel, nodes))
        mesh = mesh.reshape(*nodes[0].shape, *nodes[1].shape, -1)
        # Near a zero of f the polynomials are inaccurate, mostly in the radial direction.
        du = np.nan_to_num(remove_component(_differentiate_u(mesh), mesh))
        dv = np.nan_to_num(remove_component(_DERIVATIVE @ mesh, mesh))
        determinant = compute_dots(du, du) * compute_dots(dv, dv) - compute_dots(du, dv) ** 2
        return du, dv, np.sqrt(determinant.clip(0))

    def _integrate_area(self) -> tuple[float, list[Array]]:
        """Return the area, and the edges of the cells on which it converged."""
        area = change = math.inf
        for level in range(5):
            u, v = self._build_axes(1.5 / 2**level, turn=3 / 2**level)
            if len(u) * len(v) * len(_NODES) ** 2 * self.dim > MAX_ELEMENT_COUNT / 2:
                break
            cell_edges = [u, v]
            previous_area = area
            area = _integrate_cells(self._compute_partials(u, v)[2])
            change = abs(area - previous_area) / (area + 1)
            if change < 1e-7 * 10**level:  # with kinks, convergence is slow and each level costly
                break
        if change > 0.02:
            raise ValueError(
                "The area did not converge within the memory limit: the surface is rough, or too "
                "large. Smooth it, list its knots in breaks, or use a smaller box."
            )
        return area, cell_edges


def _differentiate_u(mesh: Array) -> Array:
    """Differentiate in the first parameter; in the second it is ``_DERIVATIVE @ mesh``."""
    return (_DERIVATIVE @ mesh.reshape(*mesh.shape[:2], -1)).reshape(mesh.shape)


def _integrate_cells(values: Array) -> float:
    return float(np.einsum("aibj,i,j->", values, _WEIGHTS, _WEIGHTS))
