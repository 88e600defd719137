"""Tours of one-dimensional projections: how much they show, and what they miss (JJ Section 5).

A tour is a `SphereCurve` of directions. Projecting on -u mirrors the view along u, so the two count
as one view throughout.
"""

from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes
lazy from scipy.optimize import linprog, minimize

from tubelib._utils.linalg import normalize
from tubelib._utils.result import Result
from tubelib._utils.typing import Array, Seed
from tubelib._utils.validation import check_max_size, check_scalar
from tubelib.geometry.minimize import find_local_minima, refine_minima
from tubelib.geometry.sphere import check_angle, sample_uniform_points
from tubelib.maxima.tubes import SphereCurve
from tubelib.pursuit.exploratory.andrews import MAX_DIMENSION
lazy from tubelib.plots.projections import plot_tour_angles

MAX_LENGTH = 2000
MAX_SEARCH_DIMENSION = 100
# Tuned against brute force on the tours of tests/pursuit/exploratory/test_tours.py.
GRID_SPACING = 0.04  # radians between the points on which the search compares directions
REFINED_START_COUNT = 4
COSINE_TOLERANCE = 1e-7


def share_seen(
    curve: SphereCurve,
    squint: ArrayLike,
    *,
    method: Literal["exact", "hotelling", "naiman"] = "exact",
) -> float | Array:
    """Compute the share of all views that lie within the angle `squint` of a view on the tour.

    Parameters
    ----------
    curve : SphereCurve
        The tour, such as one from `andrews_curve` or `grand_tour`.
    squint : float or array_like
        The angle in radians, from 0 to pi/2.
    method : {"exact", "hotelling", "naiman"}, default="exact"
        "exact" allows for overlap of the tubes, with the small seeded simulation error of
        `Maximum`. "hotelling" is (5.3) of Johansen & Johnstone (1990), which ignores overlap and
        can exceed 1. "naiman" is the upper bound that adds the caps.

    Returns
    -------
    float or ndarray
        The share at each angle.

    Examples
    --------
    >>> import math
    >>> import tubelib as tl
    >>> round(tl.share_seen(tl.andrews_curve(5), math.radians(10)), 3)
    0.015
    """
    _check_tour(curve)
    share = curve.tube_probability(check_angle(squint, "squint"), method, sides=2)
    return share if np.ndim(share) else float(share)


def grand_tour(d: int, length: float, *, rng: Seed = 0) -> SphereCurve:
    """Build a tour that goes from one uniformly random view to the next along great circles.

    Each arc takes the shorter way, to the next direction or to its negative.

    Parameters
    ----------
    d : int
        The number of variables, from 2 to 500.
    length : float
        The length in radians, up to 2,000.
    rng : int, Generator or None, default=0
        The seed. With the same seed, a longer tour continues a shorter one.

    Returns
    -------
    SphereCurve
        The tour, whose parameter is arc length.

    Examples
    --------
    >>> import tubelib as tl
    >>> round(tl.grand_tour(5, 20).length, 6)
    20.0
    """
    check_scalar("d", d, 2, MAX_DIMENSION, integer=True, closed=(True, True))
    check_scalar("length", length, 0, MAX_LENGTH, closed=(False, True))
    generator = np.random.default_rng(rng)
    times = [0.0]
    vertices = list(sample_uniform_points(1, d, generator))
    while times[-1] < length:
        target = sample_uniform_points(1, d, generator)[0]
        cosine = target @ vertices[-1]
        times.append(times[-1] + np.arccos(abs(cosine)))
        vertices.append(np.copysign(1, cosine) * target)
    function = partial(_interpolate_vertices, np.array(times), np.array(vertices))
    return SphereCurve(function, (0.0, float(length)), breaks=times[1:-1])


def _interpolate_vertices(times: Array, vertices: Array, t: Array) -> Array:
    """Return points of the great circles that pass the vertices at the given times."""
    arc = np.searchsorted(times[1:-1], t, side="right")
    weights = np.sin([times[arc + 1] - t, t - times[arc]]) / np.sin(np.diff(times)[arc])
    return weights[0, :, None] * vertices[arc] + weights[1, :, None] * vertices[arc + 1]


@dataclass(frozen=True, repr=False, eq=False)
class DistantProjection(Result):
    """The most distant view that `most_distant_projection` found, and a bound for all views.

    Attributes
    ----------
    curve : SphereCurve
        The tour gamma.
    direction : ndarray of shape (d,)
        The unit vector u of the view.
    cosine : float
        ``max_t |u'gamma(t)|``, the M of Johansen & Johnstone (1990).
    cosine_bound : float
        A lower bound on the cosine of every view.
    """

    curve: SphereCurve
    direction: Array
    cosine: float
    cosine_bound: float

    @property
    def angle(self) -> float:
        """Radians from `direction` to the nearest view on the tour."""
        return float(np.arccos(self.cosine))

    @property
    def proved(self) -> bool:
        """Whether the bound rules out a more distant view."""
        return self.cosine - self.cosine_bound < 10 * COSINE_TOLERANCE

    def plot(self, ax: Axes | None = None) -> Axes:
        """Plot the angle between this view and the tour, along the tour.

        Parameters
        ----------
        ax : Axes, default=None
            The axes to draw on; by default those of a new figure.

        Returns
        -------
        Axes
            The axes of the plot.
        """
        t = self.curve.grid(0.01)
        cosines = np.minimum(np.abs(self.curve(t) @ self.direction), 1)
        return plot_tour_angles(t, np.degrees(np.arccos(cosines)), np.degrees(self.angle), ax)

    def _summarize(self) -> tuple[str, dict[str, str]]:
        limit = f"no view is beyond {np.degrees(np.arccos(self.cosine_bound)):.2f} degrees"
        direction = np.array2string(self.direction.round(3) + 0.0, threshold=10, separator=", ")
        return "Most distant projection", {
            "direction": direction.replace("\n", ""),
            "angle from the tour": f"{np.degrees(self.angle):.2f} degrees",
            "cosine": f"{self.cosine:.4f}",
            "status": "proved most distant" if self.proved else f"best found; {limit}",
        }


def most_distant_projection(
    curve: SphereCurve, *, n_starts: int = 200, rng: Seed = 0
) -> DistantProjection:
    """Find the view that the tour misses by most, which attains ``M = min_u max_t |u'gamma(t)|``.

    The problem has many local minima. A smoothed version is minimised from random directions and
    from the one whose cosine with the tour is most nearly constant, and the best few are refined.
    A maximum is at least a root mean square, so M^2 is at least the least eigenvalue of the mean of
    gamma gamma'. Andrews' curve attains it for odd d (Johansen & Johnstone 1990, Section 5).

    Parameters
    ----------
    curve : SphereCurve
        The tour, of length up to 4,000. The search takes up to 100 variables.
    n_starts : int, default=200
        The number of random starts, up to 1,000.
    rng : int, Generator or None, default=0
        The seed of the starts.

    Returns
    -------
    DistantProjection
        The direction, its angle from the tour, and whether it is proved most distant.

    Examples
    --------
    >>> import tubelib as tl
    >>> farthest = tl.most_distant_projection(tl.andrews_curve(9))
    >>> round(farthest.cosine, 6), farthest.proved
    (0.333333, True)
    """
    _check_tour(curve)
    check_scalar("n_starts", n_starts, 1, 1000, integer=True, closed=(True, True))
    check_scalar("curve.length", curve.length, 0, 2 * MAX_LENGTH, closed=(False, True))
    t = curve.grid(min(GRID_SPACING, curve.length / (4 * curve.dim)))
    points = curve(t[:-1] if curve.closed else t)
    _, singular_values, axes = np.linalg.svd(points / np.sqrt(len(points)), full_matrices=False)
    bound = float(singular_values[-1])

    def build_result(u: Array) -> DistantProjection:
        u = u * np.sign(u[np.argmax(np.abs(u) > np.abs(u).max() / 2)])
        cosine = min(1.0, float(np.max(_find_peaks(curve, t, u) @ u)))
        return DistantProjection(curve, u, cosine, bound)

    equiangular = np.linalg.lstsq(points, np.ones(len(points)))[0]
    starts = normalize(np.array([equiangular, axes[-1]]) if equiangular.any() else axes[-1:])
    initial = min(map(build_result, starts), key=attrgetter("cosine"))
    if initial.proved:
        return initial
    remedy = "Use fewer, such as the leading principal components."
    check_max_size("The number of variables", curve.dim, MAX_SEARCH_DIMENSION, remedy)
    starts = np.r_[starts, sample_uniform_points(n_starts, curve.dim, rng)]
    refined = [_refine_direction(curve, t, u, bound) for u in _minimize_norms(points, starts)]
    return min(initial, *map(build_result, refined), key=attrgetter("cosine"))


def _minimize_norms(points: Array, u: Array) -> Array:
    """Minimise ever higher p-norms of the cosines, keeping the better distinct half each time."""
    for log2_order in range(3, 9):
        loss = partial(_compute_log_norms, points=points, log2_order=log2_order)
        fit = minimize(loss, u.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": 40})
        u = normalize(fit.x.reshape(u.shape))
        u = u[np.argsort(np.abs(u @ points.T).max(axis=1))]
        is_duplicate = np.tril(np.abs(u @ u.T) > 0.999, -1).any(axis=1)
        u = u[~is_duplicate][: max(len(u) // 2, REFINED_START_COUNT)]
    cosines = np.abs(u @ points.T).max(axis=1)
    return u[cosines < 1.02 * cosines[0]][:REFINED_START_COUNT]  # Refinement gains about 1%.


def _compute_log_norms(flat: Array, points: Array, log2_order: int) -> tuple[float, Array]:
    """Return the sum over u of ``log(|points u|_p / |u|)``, p = 2^log2_order, and its gradient."""
    directions = flat.reshape(-1, points.shape[1])
    ratios = directions @ points.T
    maxima = np.abs(ratios).max(axis=1, keepdims=True)
    ratios /= maxima
    odd_power = ratios.copy()
    for _ in range(log2_order - 1):
        odd_power *= odd_power
        odd_power *= ratios
    totals = np.vecdot(odd_power, ratios)[:, None]
    squares = np.vecdot(directions, directions)[:, None]
    values = np.log(maxima) + np.log(totals) / 2**log2_order - np.log(squares) / 2
    return values.sum(), (odd_power @ points / (totals * maxima) - directions / squares).ravel()


def _refine_direction(curve: SphereCurve, t: Array, u: Array, bound: float) -> Array:
    """Move to a far vertex of the convex set ``|v'gamma(t)| <= 1``, where ``|v|`` is 1/cosine.

    Each linear programme maximises v along the last direction, subject to the peaks met so far.
    """
    constraint_rows = _find_peaks(curve, t, u)
    min_cosine = np.max(constraint_rows @ u)
    for _ in range(100):
        limits = np.ones(len(constraint_rows))
        v = linprog(-u, constraint_rows, limits, bounds=(-1 / bound, 1 / bound)).x
        peaks = _find_peaks(curve, t, v)
        constraint_rows = np.r_[constraint_rows[constraint_rows @ v > 0.999], peaks]
        has_converged = u @ v * min_cosine < 1 + COSINE_TOLERANCE
        cosine = np.max(peaks @ normalize(v))
        if cosine < min_cosine:
            u = normalize(v)
            min_cosine = cosine
        if has_converged:
            break
    return u


def _find_peaks(curve: SphereCurve, t: Array, v: Array) -> Array:
    """Return the points of +-curve at the high local maxima of ``|v'gamma|``, off the grid t."""
    heights = np.abs(curve(t) @ v)
    indices = find_local_minima(-heights)[0]
    indices = indices[heights[indices] >= 0.8 * heights.max()]
    peaks = curve(refine_minima(lambda s: -np.abs(curve(s) @ v), t, indices)[len(indices) :])
    return peaks * np.sign(peaks @ v)[:, None]


def _check_tour(curve: SphereCurve) -> None:
    if not isinstance(curve, SphereCurve):
        raise TypeError(
            f"curve must be a SphereCurve, such as andrews_curve(5); got {type(curve)}."
        )
