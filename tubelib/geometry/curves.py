"""Curves in Euclidean space, and what they share with curves on the sphere."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from tubelib._utils.linalg import (
    compute_norms,
)
from tubelib._utils.result import Result
from tubelib._utils.typing import Array
from tubelib._utils.validation import check_choice, check_finite, check_scalar, check_shape
from tubelib.geometry import sphere
from tubelib.geometry.chebyshev import ChebyshevCurve
from tubelib.geometry.minimize import minimize_along
from tubelib.geometry.overlap import Contact, OverlapKind, OverlapSearch
from tubelib.geometry.shape import VectorFunction, build_panel_edges, evaluate_function
from tubelib.geometry.volume import estimate_tube_volume
lazy from tubelib.plots.geometry import plot_lines

type VolumeMethod = Literal["exact", "hotelling", "estermann"]

_DESCRIPTIONS = {
    "local": "at the sharpest bend",
    "corner": "at a corner, cusp or fold",
    "waist": "between two distant parts",
    "crossing": "where the curve meets itself",
    "ends": "between the ends",
    "antipodal": "with the reflected tube",
    "none": "nowhere: the curve is straight",
}


@dataclass(frozen=True, repr=False, eq=False)
class Overlap(Result):
    """Where a growing tube first touches itself.

    Attributes
    ----------
    curve : Curve or SphereCurve
        The axis of the tube.
    radius : float
        The critical radius; on the sphere, an angle in radians.
    kind : {"local", "corner", "waist", "crossing", "ends", "antipodal", "none"}
        How the tube touches itself.
    parameters : tuple of float
        The parameters of the two points that touch; they are equal if the overlap is local.
    """

    curve: BaseCurve
    radius: float
    kind: OverlapKind
    parameters: tuple[float, float]

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the curve and mark the points that touch.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        marks = None if self.kind == "none" else self.curve(self.parameters)
        return plot_lines(self.curve.discretize(), ax, marks, "first overlap")

    def _summarize(self) -> tuple[str, dict[str, str]]:
        rows = {"radius": f"{self.radius:.6g}", "where": _DESCRIPTIONS[self.kind]}
        if self.kind != "none":
            rows["parameter"] = " and ".join(f"{t:.4f}" for t in dict.fromkeys(self.parameters))
        return "First overlap", rows


@dataclass(frozen=True, repr=False, eq=False)
class Projection(Result):
    """The point of a curve that is nearest to a target.

    Attributes
    ----------
    curve : Curve or SphereCurve
        The curve.
    target : ndarray of shape (d,)
        The point that was projected; on the sphere, scaled to unit length.
    parameter : float
        The parameter of the nearest point.
    point : ndarray of shape (d,)
        The nearest point.
    distance : float
        Its distance from the target; on the sphere, an angle in radians.
    unique : bool
        True if the distance is below the critical radius, which rules out a tie. If it is false
        there may or may not be one.
    """

    curve: BaseCurve
    target: Array
    parameter: float
    point: Array
    distance: float
    unique: bool

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the curve, the target and its projection.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        marks = np.array([self.target, self.point])
        return plot_lines(self.curve.discretize(), ax, marks, "projection")

    def _summarize(self) -> tuple[str, dict[str, str]]:
        rows = {"parameter": f"{self.parameter:.4f}", "distance": f"{self.distance:.6g}"}
        unique = "yes" if self.unique else "not sure: the distance reaches the critical radius"
        return "Projection on a curve", rows | {"unique": unique}


class BaseCurve(Result):
    """A parametrised curve with its length; see `Curve` and `SphereCurve`."""

    _spherical = False

    def __init__(
        self,
        f: VectorFunction,
        interval: ArrayLike,
        *,
        closed: bool = False,
        breaks: ArrayLike = (),
        gaps: bool = False,
    ) -> None:
        self._f = f
        self._edges = build_panel_edges(interval, breaks)
        self.interval = float(self._edges[0]), float(self._edges[-1])
        self._path = path = ChebyshevCurve(self._evaluate, self._edges, tolerance=1e-8)
        self.length: float = path.length
        self.dim: int = path.values.shape[-1]
        jumps = np.setdiff1d([path.starts, path.stops], self.interval)
        if jumps.size and not gaps:
            cause = "meets the zero vector" if self._spherical else "diverges"
            raise ValueError(f"The curve jumps or {cause} near t={jumps[0]:.6g}; pass gaps=True.")
        is_narrow = np.ptp(path.t, axis=1) < 1e-10 * np.ptp(self._edges)
        narrow_length = np.ptp(path.s[is_narrow], axis=1).sum()
        if gaps and not self._spherical and narrow_length > self.length / 2:
            pole = np.median(path.t[is_narrow])
            raise ValueError(f"The curve diverges near t={pole:.6g}; exclude it from the interval.")
        end_distance = compute_norms(path.values[0, 0] - path.values[-1, -1])
        is_loop = not jumps.size and end_distance <= 1e-7 * path.size + path.error.max()
        if closed and not (is_loop or gaps):
            raise ValueError(
                f"closed=True, but the curve's ends at t={self.interval} are {end_distance:.3g} "
                "apart. Pass one whole period (angles are in radians), or closed=False."
            )
        self.closed = bool(closed and is_loop)

    def __call__(self, t: ArrayLike) -> Array:
        """Return the points at the parameters t, with shape ``(*t.shape, d)``."""
        t = np.asarray(t, dtype=float)
        return self._evaluate(t.ravel()).reshape(*t.shape, self.dim)

    def speed(self, t: ArrayLike) -> Array:
        """Compute the length of the curve's derivative.

        Parameters
        ----------
        t : float or array_like
            Parameters within the interval.

        Returns
        -------
        float or ndarray
            The speed at each parameter.
        """
        t = np.asarray(t, dtype=float)
        outside = t[~(abs(t - np.clip(t, *self.interval)) <= 1e-9 * np.ptp(self.interval))]
        if outside.size:
            raise ValueError(f"t={outside[0]:g} is outside the curve's interval {self.interval}.")
        return self._search.compute_speed(t)[()]

    def grid(self, spacing: float) -> Array:
        """Compute parameters whose points are about evenly spread in arc length.

        Parameters
        ----------
        spacing : float
            The greatest arc length between successive points; at least 1e-7 of the length.

        Returns
        -------
        ndarray of shape (m,)
            Increasing parameters, with both ends of each arc.
        """
        check_scalar("spacing", spacing, self.length / 1e7, closed=(False, True))
        return np.concatenate(self._path.build_grids(spacing))

    def discretize(self, spacing: float | None = None, *, turn: float = 0.05) -> list[Array]:
        """Approximate the curve by polygons, one for each continuous arc.

        Parameters
        ----------
        spacing : float, optional
            The greatest length of an edge, roughly. By default 1/500 of the curve's length.
        turn : float, default=0.05
            The greatest angle between successive edges, roughly, in radians.

        Returns
        -------
        list of ndarray of shape (m, d)
            The vertices of each polygon.
        """
        grids = self._path.build_grids(spacing or self.length / 500 or 1, turn)
        return [self._path.evaluate(grid) for grid in grids]

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the curve; beyond two dimensions, on its first two principal axes.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.
        """
        return plot_lines(self.discretize(), ax)

    def _summarize(self) -> tuple[str, dict[str, str]]:
        space = "on the unit sphere in" if self._spherical else "in"
        title = f"{'Closed' if self.closed else 'Open'} curve {space} {self.dim} dimensions"
        interval = "{:.6g} to {:.6g}".format(*self.interval)
        return title, {"interval": interval, "length": f"{self.length:.6g}"}

    def _evaluate(self, t: Array) -> Array:
        return evaluate_function(self._f, t)

    @cached_property
    def _search(self) -> OverlapSearch:
        """Curvature needs a closer fit than length does, so the search has its own interpolant."""
        path = ChebyshevCurve(self._evaluate, self._edges, tolerance=1e-13, measure=False)
        return OverlapSearch(path, closed=self.closed, spherical=self._spherical)

    @cached_property
    def _first_overlap(self) -> Overlap:
        return self._build_overlap(self._search.find_first())

    def _build_overlap(self, contact: Contact) -> Overlap:
        radius = 1 / contact.inverse_radius if contact.inverse_radius else math.inf
        radius = math.atan(radius) if self._spherical else radius
        return Overlap(self, radius, contact.kind, contact.parameters)

    def _project(self, target: Array, critical_radius: float, sign: int = 1) -> Projection:
        """Return the nearest point of `sign` times the curve."""
        path = self._search.path
        nodes = np.unique(path.t)
        t = minimize_along(lambda t: compute_norms(sign * path.evaluate(t) - target), nodes)
        point = sign * path.evaluate(np.array(t))
        chord = compute_norms(point - target)
        distance = float(sphere.convert_chord_to_angle(chord) if self._spherical else chord)
        is_unique = distance < critical_radius * (1 - 1e-6)  # less the radius's own error
        return Projection(self, target, t, point, distance, is_unique)


class Curve(BaseCurve):
    """Measure a curve in Euclidean space, and the tube of points near it.

    Parameters
    ----------
    f : callable
        Maps m parameter values to an (m, d) array. No derivatives are needed, the speed may be
        zero at points, and every parametrisation of one curve gives the same answers. A feature
        narrower than a hundredth of the interval may be missed unless a break marks it.
    interval : (float, float)
        The first and the last parameter.
    closed : bool, default=False
        Whether the ends meet.
    breaks : array_like, default=()
        Parameters of known corners or knots. Others are found, at some cost in time.
    gaps : bool, default=False
        Allow `f` to jump. The curve is then a union of arcs, and a jump adds no length.

    Attributes
    ----------
    length : float
        The arc length.
    dim : int
        The number of coordinates, d.
    interval : (float, float)
        The first and the last parameter.
    closed : bool
        Whether the curve is one closed loop.

    Notes
    -----
    The formulas are those of Johansen and Johnstone (1990), Sections 2A and 4.

    Examples
    --------
    >>> import numpy as np
    >>> import tubelib as tl
    >>> ellipse = tl.Curve(lambda t: np.c_[2 * np.cos(t), np.sin(t)], (0, 2 * np.pi), closed=True)
    >>> round(ellipse.length, 6), round(ellipse.critical_radius(), 6)
    (9.688448, 0.5)
    """

    def local_radius(self) -> float:
        """Compute the least radius of curvature.

        Returns
        -------
        float
            The radius; 0 if there is a corner, and infinite for a straight line.
        """
        return self._build_overlap(self._search.local).radius

    def critical_radius(self) -> float:
        """Compute the largest radius at which the tube does not overlap itself (Proposition 4.1).

        Returns
        -------
        float
            The radius, which is at most `local_radius`.
        """
        return self._first_overlap.radius

    def first_overlap(self) -> Overlap:
        """Find where and how a growing tube first touches itself.

        Returns
        -------
        Overlap
            The critical radius, the kind of contact and its two parameters.
        """
        return self._first_overlap

    def tube_volume(self, r: ArrayLike, method: VolumeMethod = "exact") -> Array:
        """Compute the volume of the set of points within a distance of the curve.

        Parameters
        ----------
        r : float or array_like
            The radius of the tube.
        method : {"exact", "hotelling", "estermann"}, default="exact"
            "hotelling" is length times cross-section, plus the caps of an open curve, and is right
            up to the critical radius. "estermann" always adds the caps, and is an upper bound at
            any radius. "exact" is Hotelling's value where that is right, and beyond it a seeded
            estimate with a relative standard error of 0.25%, or a few times that if the tube
            covers its points many times.

        Returns
        -------
        float or ndarray
            The volume at each radius.
        """
        check_choice("method", method, ["exact", "hotelling", "estermann"])
        return sphere.map_scalars(lambda radius: self._compute_volume(radius, method), r, "r")

    def project(self, x: ArrayLike) -> Projection:
        """Find the point of the curve that is nearest to x.

        Parameters
        ----------
        x : array_like of shape (d,)
            The point to project.

        Returns
        -------
        Projection
            The nearest point, its distance, and whether it is certain to be the only one.
        """
        check_shape("x", x, (self.dim,))
        check_finite("x", x)
        return self._project(np.asarray(x, dtype=float), self.critical_radius())

    def _compute_volume(self, r: float, method: VolumeMethod) -> float:
        check_scalar("r", r, 0)
        if method == "exact" and r > self.critical_radius():
            return estimate_tube_volume(self._path, r)
        cap_count = 0 if self.closed and method != "estermann" else len(self._path.arcs)
        body = self.length * sphere.compute_ball_volume(self.dim - 1, r)
        return body + cap_count * sphere.compute_ball_volume(self.dim, r)
