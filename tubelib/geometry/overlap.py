"""Where a tube first overlaps itself (JJ Section 4).

Everything is measured as an *inverse radius*: 1 / radius in Euclidean space, cot(angle) on the
sphere. That of a pair of points is ``2 |normal part of their chord| / |chord|^2``, which is (4.2)
and the stable form of (4.4) at once; as the points merge it becomes the curvature.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import ArrayLike
from scipy import ndimage

from tubelib._utils.linalg import compute_dots, compute_norms, remove_component
from tubelib._utils.typing import Array, IntArray
from tubelib._utils.validation import check_max_size
from tubelib.geometry.chebyshev import DEGREE, ChebyshevCurve
from tubelib.geometry.minimize import minimize_along, minimize_in_brackets
from tubelib.geometry.sphere import TINY

type OverlapKind = Literal["local", "corner", "waist", "crossing", "ends", "antipodal", "none"]

MAX_GRID_SIZE = 60_000
_MAX_START_COUNT = 1000
_PAIRS_PER_BLOCK = 1_000_000
_MAX_TANGENT_ERROR = 1e-4  # beyond this, the speed is too low to give the tangent


class Contact(NamedTuple):
    """The inverse radius at which a tube touches itself, how, and at which two parameters."""

    inverse_radius: float
    kind: OverlapKind
    parameters: tuple[float, float]


class _Frame(NamedTuple):
    point: Array
    tangent: Array
    curvature: Array  # the vector d(tangent)/d(arc length)
    tangent_error: Array
    curvature_error: Array


def compute_shift_invariant_cot2(
    g: ArrayLike, slope: ArrayLike, speed_squared: float, antipodal: bool = False
) -> Array:
    """Return JJ's (4.5): cot^2 of the angle of overlap at a lag u, from g(u) and g'(u).

    Here g(s - t) = gamma_s'gamma_t. With `antipodal`, the overlap is with the reflected tube.
    """
    g = np.asarray(g, dtype=float)
    return (1 - g**2 - np.square(slope) / speed_squared) / (1 + g if antipodal else 1 - g) ** 2


class OverlapSearch:
    """Finds the greatest curvature, the narrowest waist and the nearest point of the reflection."""

    def __init__(self, path: ChebyshevCurve, *, closed: bool, spherical: bool) -> None:
        self.path = path
        self.spherical = spherical
        self.closed = closed and len(path.arcs) == 1
        self._derivatives = path.compute_derivatives()

    @cached_property
    def local(self) -> Contact:
        """The greatest curvature, (4.3); infinite at a corner, a cusp or a fold."""
        nodes = self.path.t.copy()
        nodes[:, -1] = np.nextafter(nodes[:, -1], -np.inf)  # the left limit at each joint

        def compute_curvatures(t: Array) -> tuple[Array, Array]:
            frame = self._compute_frame(t)
            return compute_norms(self._project(frame.curvature, frame.point)), frame.curvature_error

        t = minimize_along(lambda t: -np.subtract(*compute_curvatures(t)), nodes.ravel())
        [curvature], [error] = compute_curvatures(np.array([t]))
        curvature = float(curvature) if curvature > error else 0.0
        if corners := self._find_corners(nodes.ravel(), curvature + self.spherical).tolist():
            return Contact(math.inf, "corner", (corners[0], corners[0]))
        if curvature:
            curvature, t = self._refine_curvature(curvature, t)
        return Contact(curvature, "local" if curvature else "none", (t, t))

    def find_first(self, shift_invariant: bool = False) -> Contact:
        """Return the first contact, local or between distant points (Propositions 4.1 to 4.3)."""
        if self.local.inverse_radius == math.inf or self.path.length == 0:
            return self.local
        starts = self._find_candidates(1, shift_invariant)
        pairs = self._refine_pairs(starts, 1, lambda s, t: self._compute_inverse_radii(s, t)[1])
        estimates, lower_bounds = self._compute_inverse_radii(*pairs[:, :1])
        if not (lower_bounds > self.local.inverse_radius * (1 + 1e-8)).any():
            return self.local
        kind: OverlapKind = "crossing" if estimates[0] == math.inf else "waist"
        kind = "ends" if self._get_end_signs(pairs[:, 0]).all() else kind
        return Contact(float(estimates[0]), kind, tuple(np.sort(pairs[:, 0]).tolist()))

    def find_antipodal(self, shift_invariant: bool = False) -> Contact:
        """Return the nearest approach of gamma to -gamma: (4.7), in a form that holds at ends."""

        def compute_gaps(s: Array, t: Array) -> Array:
            return compute_norms(self.path.evaluate(s) + self.path.evaluate(t))

        starts = self._find_candidates(-1, shift_invariant)
        s, t = self._refine_pairs(starts, -1, lambda s, t: -compute_gaps(s, t))[:, :8]
        for _ in range(4):  # coordinate descent converges at a corner, unlike Newton's method
            low, high = (self._move(s, sign * self._get_spacing(s), wrap=False) for sign in (-1, 1))
            moved, gaps = minimize_in_brackets(partial(compute_gaps, t=t[:, None]), low, high)
            s, t = t, np.where(gaps < compute_gaps(s, t), moved, s)
        pair = np.sort([s, t], axis=0)[:, compute_gaps(s, t).argmin()]
        p, q = self.path.evaluate(pair)
        gap = compute_norms(p + q)
        inverse_radius = float(compute_norms(p - q) / gap) if gap > 1e-12 else math.inf
        return Contact(inverse_radius, "antipodal", tuple(pair.tolist()))

    def compute_speed(self, t: Array) -> Array:
        """Return the derivative of arc length with respect to the user's parameter."""
        velocity = np.split(self.path.evaluate(t, self._derivatives), 3, axis=-1)[1]
        return 2 * compute_norms(velocity) / np.ptp(self.path.t, axis=1)[self.path.find_panels(t)]

    def _compute_frame(self, t: Array) -> _Frame:
        path = self.path
        point, velocity, acceleration = np.split(path.evaluate(t, self._derivatives), 3, axis=1)
        speed = compute_norms(velocity) + TINY
        tangent = velocity / speed[:, None]
        curvature = remove_component(acceleration, tangent) / speed[:, None] ** 2
        # By Markov's inequality each derivative magnifies a polynomial's error by degree^2.
        error = 8 * path.error[path.find_panels(t)] * DEGREE**2 / speed
        curvature_error = error * (DEGREE**2 / 3 + compute_norms(acceleration) / speed) / speed
        is_stationary = error > _MAX_TANGENT_ERROR
        if is_stationary.any():  # take the direction from a short chord
            ends = (self._move(t[is_stationary], step * path.length) for step in (1e-6, -1e-6))
            chord = np.subtract(*map(path.evaluate, ends))
            tangent[is_stationary] = chord / (compute_norms(chord)[:, None] + TINY)
            curvature[is_stationary] = 0
            error[is_stationary] = 10 * _MAX_TANGENT_ERROR
        return _Frame(point, tangent, curvature, error, np.minimum(curvature_error, 1 / TINY))

    def _project(self, vectors: Array, points: Array) -> Array:
        """Project each vector on the tangent space of the sphere, if the curve is on one."""
        return remove_component(vectors, points) if self.spherical else vectors

    def _refine_curvature(self, curvature: float, t: float) -> tuple[float, float]:
        """Return the greatest curvature near t and its parameter, from a graph over the tangent.

        This does not depend on the parametrisation, whose speed may vanish at that very point.
        """
        half_width = min(0.05 / (curvature + self.spherical), self.path.length / 4)
        nearby = self._move(np.full(401, t), np.linspace(-half_width, half_width, 401))
        centre = self._compute_frame(np.array([t]))
        offsets = self.path.evaluate(nearby) - centre.point
        x = offsets @ centre.tangent[0]
        x = (2 * x - x.min() - x.max()) / np.ptp(x)
        coef = np.linalg.lstsq(chebyshev.chebvander(x, 10), offsets)[0]
        fit, first, second = (chebyshev.chebval(x, chebyshev.chebder(coef, k)).T for k in range(3))
        speed = compute_norms(first)
        normal = remove_component(second, first / speed[:, None])
        curvatures = compute_norms(self._project(normal, centre.point + offsets)) / speed**2
        is_smooth = np.abs(fit - offsets).max() <= 1e-10 * half_width  # false beside a knot
        if is_smooth and curvatures.max() > curvature * (1 + 3e-7):
            return float(curvatures.max()), float(nearby[curvatures.argmax()])
        return curvature, t

    def _find_corners(self, nodes: Array, max_curvature: float) -> Array:
        """Return the nodes at which the tangent turns faster than `max_curvature` allows."""
        frame = self._compute_frame(nodes)
        before = np.flatnonzero(frame.tangent_error < 1e-6)
        after = np.roll(before, -1)
        s = self.path.s.ravel()
        separation = s[after] - s[before] + self.path.length * (after < before)
        turn = compute_norms(frame.tangent[after] - frame.tangent[before])
        arcs = self._find_arcs(nodes)
        is_connected = (arcs[before] == arcs[after]) & (after > before) | self.closed
        return nodes[after[is_connected & (turn > 3e-6 + 4 * max_curvature * separation)]]

    def _find_arcs(self, t: Array) -> IntArray:
        return np.maximum(np.searchsorted(self.path.starts, t, side="right") - 1, 0)

    def _get_end_signs(self, t: Array) -> Array:
        """Return 1 at the start of an open arc, -1 at its stop, and 0 elsewhere."""
        arcs = self._find_arcs(t)
        signs = (t <= self.path.starts[arcs]).astype(float) - (t >= self.path.stops[arcs])
        return np.zeros_like(signs) if self.closed else signs

    def _move(self, t: Array, step: Array | float, wrap: bool = True) -> Array:
        """Return the parameter `step` further on in arc length, clipped to the end of the arc."""
        s = self.path.to_arc_length(t) + step
        if self.closed and wrap:
            return self.path.to_parameter(s % self.path.length)
        arcs = self._find_arcs(t)
        moved = np.clip(self.path.to_parameter(s), self.path.starts[arcs], self.path.stops[arcs])
        return np.where(step == 0, t, moved)

    def _compute_inverse_radii(self, s: Array, t: Array) -> Array:
        """Return the inverse radius of each pair, and a lower bound that allows for rounding."""
        path = self.path
        frame = self._compute_frame(t)
        chord = path.evaluate(s) - frame.point
        distance = compute_norms(chord) + TINY
        along = compute_dots(chord, frame.tangent)
        along[along * self._get_end_signs(t) < 0] = 0  # a cap is normal to every outward chord
        normal = compute_norms(self._project(chord, frame.point) - along[:, None] * frame.tangent)
        point_error = 16 * np.median(path.error) + 1e-13 * path.size
        error = point_error + np.minimum(np.abs(along) * 4, distance) * frame.tangent_error
        separation = np.abs(path.to_arc_length(s) - path.to_arc_length(t))
        separation = np.minimum(separation, path.length - separation) if self.closed else separation
        is_adjacent = (separation < 1e-5 * path.length) & (distance < 2 * separation + point_error)
        error[is_adjacent & (frame.tangent_error > _MAX_TANGENT_ERROR)] = np.inf
        is_distinct = separation > 1e-6 * path.length + 10 * distance
        is_crossing = is_distinct & (distance < 100 * point_error)
        return np.where(is_crossing, np.inf, 2 * np.array([normal, normal - error]) / distance**2)

    @cached_property
    def _grid(self) -> Array:
        grid = np.concatenate(self.path.build_grids(self.path.length / 300 or 1, turn=0.15))
        check_max_size("The overlap grid's size", len(grid), MAX_GRID_SIZE, "Shorten the interval.")
        return grid

    def _get_spacing(self, t: Array) -> Array:
        return np.interp(t, self._grid, np.gradient(self.path.to_arc_length(self._grid)))

    def _find_candidates(self, sign: int, shift_invariant: bool) -> Array:
        """Return (2, k) grid pairs of locally least distance or, for sign 1, least radius."""
        frame = self._compute_frame(self._grid)
        points = frame.point - frame.point.mean(axis=0) if sign > 0 else frame.point
        squares = compute_dots(points, points)
        offsets = compute_dots(points, frame.tangent)
        block_size = max(_PAIRS_PER_BLOCK // len(points), 8)
        row_count = 1 if shift_invariant else len(points)
        candidates = []  # each column holds a width and two grid indices
        for first in range(0, row_count, block_size):
            rows = np.arange(max(first - 1, 0), min(first + block_size + 1, row_count))
            distance2 = squares[rows, None] + squares - 2 * sign * points[rows] @ points.T
            distance2 = np.maximum(distance2, 1e-14 * squares.max() + TINY)
            i, j = np.nonzero(distance2 == ndimage.minimum_filter(distance2, 3))
            is_distinct = (sign < 0) | (abs(rows[i] - j) > 1)
            candidates.append(np.array([np.sqrt(distance2[i, j]), j, rows[i]])[:, is_distinct])
            if sign > 0:  # the first overlap may also be at a saddle point of the distance
                along = frame.tangent[rows] @ points.T - offsets[rows, None]
                inverse2 = 4 * (distance2 - along**2) / distance2**2
                inverse2[distance2 < 1e-8 * squares.max()] = 0
                is_maximum = inverse2 == ndimage.maximum_filter(inverse2, 3)
                threshold = 0.8 * self.local.inverse_radius**2 + self.spherical
                i, j = np.nonzero(is_maximum & (inverse2 > threshold))
                candidates.append(np.array([2 / np.sqrt(inverse2[i, j]), j, rows[i]]))
        table = np.concatenate(candidates, axis=1)
        pairs = self._grid[table[1:].astype(int)]
        lower_bounds = table[0] - self._get_spacing(pairs).mean(axis=0)
        return pairs[:, np.argsort(lower_bounds)[:_MAX_START_COUNT]]

    def _refine_pairs(self, pairs: Array, sign: int, score: Callable[..., Array]) -> Array:
        """Move each pair by Newton's method to where its chord is normal at both ends.

        Return each pair's iterate of greatest `score`, sorted by decreasing score.
        """
        best_pairs = pairs.copy()
        best_scores = np.full(pairs.shape[1], -np.inf)
        active = np.arange(len(best_scores))
        for iteration in range(40):
            if not len(active):
                break
            scores = score(*pairs)
            is_better = scores > best_scores[active]
            best_pairs[:, active[is_better]] = pairs[:, is_better]
            best_scores[active[is_better]] = scores[is_better]
            p, q = map(self._compute_frame, pairs)
            chord = p.point - sign * q.point
            gradient = compute_dots(chord, np.array([p.tangent, -sign * q.tangent]))
            is_free = gradient * self._get_end_signs(pairs) <= 0
            ss, tt = 1 + compute_dots(chord, np.array([p.curvature, -sign * q.curvature]))
            st = -sign * compute_dots(p.tangent, q.tangent) * is_free.all(axis=0)
            hessian = np.transpose([[ss, st], [st, tt]])
            # Along parallel strands the Hessian is singular; the last steps only cross them.
            inverse = np.linalg.pinv(hessian, 1e-9 if iteration < 34 else 1e-3, hermitian=True)
            step = -np.einsum("kij,jk->ik", inverse, gradient * is_free)
            step /= (np.abs(step) / (2 * self._get_spacing(pairs) + TINY)).max(axis=0, initial=1)
            is_moving = np.abs(step).max(axis=0) > 1e-14 * self.path.length
            pairs = self._move(pairs, step)[:, is_moving]
            active = active[is_moving]
        return best_pairs[:, np.argsort(-best_scores, kind="stable")]
