"""The broken stick and the step, whose products at all n breakpoints are cumulative sums.

The stick traces a polygon with a vertex at each distinct x, and the step is a finite set. The
distribution of the maximum is computed from a bounded number of evenly spread vertices.
"""

import math

import numpy as np
from scipy import special

from tubelib._utils.linalg import compute_dots, compute_principal_coordinates
from tubelib._utils.typing import Array, IntArray
from tubelib.geometry.shape import PointSet, Polyline, Shape
from tubelib.geometry.sphere import subdivide_intervals
from tubelib.nonlinear.curves import NODE_SPACING
from tubelib.nonlinear.manifolds import REPRESENTATIVE_SPACING, TermManifold

# Siegmund's constant, -zeta(1/2) / sqrt(2 pi): the mean excess of a Gaussian random walk over a
# distant barrier, in standard deviations of one increment.
OVERSHOOT = 0.5826


class _Ramps:
    """The weighted columns (x - tau)^power on x > tau, by sums from the largest x downwards."""

    def __init__(self, x: Array, power: int, root_weights: Array) -> None:
        self.power = power
        self.order = np.argsort(-x)
        self.negated_x = -x[self.order]
        self.span = np.ptp(x)
        self.depths = self._compute_depths(x[self.order])[:, None]
        self.root_weights = root_weights[self.order, None]
        self.moments = _accumulate(self.root_weights**2 * self.depths ** np.arange(3))

    def multiply(self, tau: Array, vectors: Array) -> Array:
        """Return the products of the columns at `tau` with the columns of `vectors`."""
        counts = np.searchsorted(self.negated_x, -tau)
        weighted = vectors[self.order] * self.root_weights
        sums = _accumulate(weighted)[counts]
        if not self.power:
            return sums
        first_moments = _accumulate(weighted * self.depths)[counts]
        return self._compute_depths(tau)[:, None] * sums - first_moments

    def compute_inner_products(self, s: Array, t: Array) -> Array:
        """Return the products of the columns at `s` with those at `t`."""
        counts = np.minimum(self.negated_x.searchsorted(-s), self.negated_x.searchsorted(-t))
        total, first, second = self.moments.T[:, counts]
        if not self.power:
            return total
        s_depths = self._compute_depths(s)
        t_depths = self._compute_depths(t)
        return s_depths * t_depths * total - (s_depths + t_depths) * first + second

    def _compute_depths(self, values: Array) -> Array:
        """Return the distances below the largest x, as fractions of the range of x."""
        return (-self.negated_x[0] - values) / self.span


class _BreakpointManifold(TermManifold):
    """The common part of both terms. At its `vertices` a row changes sides of the breakpoint."""

    power: int

    def _trace(self) -> None:
        if not np.ptp(self.x):
            raise self.candidate.build_degenerate_error()
        self._right = _Ramps(self.x, self.power, self.null.root_weights)
        self._left = _Ramps(-self.x, self.power, self.null.root_weights)
        has_intercept = self.null.has_intercept
        # A ramp over nearly all rows is nearly a line, so its residual is lost in rounding error.
        # If the design spans that line, the mirror image has the same residual, and is small.
        has_line = has_intercept and self.null.spans_column(self.x - self.x.mean())
        centre = np.average(self.x, weights=self.null.root_weights**2)
        self._mirror_limit = centre if has_line and not self.is_discrete else -np.inf
        # Beside an intercept, a breakpoint below every x is equivalent to one at the smallest.
        low, high = np.clip(self.interval, self.x.min() if has_intercept else None, self.x.max())
        tau = np.union1d(low, self.x[(self.x > low) & (self.x <= high)])
        if not self.is_discrete:  # beside a redundant column the stick's frame is constant
            tau = np.union1d(tau, high)
            is_transition = np.diff(np.isfinite(self._decompose(tau)[1]))
            tau = np.union1d(tau, (tau[1:] + tau[:-1])[is_transition] / 2)
        fitted, norms = self._decompose(tau)
        kept = np.flatnonzero(np.isfinite(norms))
        if not kept.size:
            raise self.candidate.build_degenerate_error()
        self.vertices = tau[kept]
        self._norms = norms[kept]
        products = self._compute_inner_products(self.vertices[1:], self.vertices[:-1])
        products -= compute_dots(fitted[kept[1:]], fitted[kept[:-1]])
        self._angles = np.arccos(np.clip(products / self._norms[1:] / self._norms[:-1], -1, 1))
        # A stick that passes through the span of the design jumps, and a jump is not length.
        self._is_jump = (np.diff(kept) > 1) | (self._angles > math.pi - 1e-4)
        self._is_jump &= not self.is_discrete
        self._angles[self._is_jump] = 0
        self.tube_coefficients = (1 + int(self._is_jump.sum()), self._angles.sum(), 0)
        self._positions = np.r_[0, np.cumsum(self._angles ** (2 - self.power))]

    def compute_frames(self, tau: Array) -> Array:
        columns = self.compute_columns(tau, self.x)
        is_mirrored = tau < self._mirror_limit
        columns[is_mirrored, 0] = np.maximum(tau[is_mirrored, None] - self.x, 0)
        return self._orthonormalize(columns)

    def compute_coordinates(self, tau: Array) -> Array:
        fitted, norms = self._decompose(tau)
        gram = self._compute_inner_products(tau[:, None], tau) - fitted @ fitted.T
        coordinates = compute_principal_coordinates(gram / np.outer(norms, norms), gram=True)
        return coordinates[:, None, : self.null.dim]

    def scan(self, residuals: Array) -> Array:
        cosines = self._multiply(self.nodes, residuals) / self._decompose(self.nodes)[1][:, None]
        return self.maximize_over_phase(cosines[:, None])

    def _compute_points(self, tau: Array, is_alone: bool) -> Array:
        if is_alone and len(self.x) > 4 * len(tau):
            return self.compute_coordinates(tau)[:, 0]
        blocks = [self.null.to_reduced(frames[:, 0]) for frames in self.iterate_frames(tau)]
        return np.concatenate(blocks)

    def _thin_vertices(self, max_count: int) -> IntArray:
        """Return the indices of about `max_count` evenly spread vertices, and of every arc end."""
        if len(self.vertices) <= max_count:
            return np.arange(len(self.vertices))
        even = np.searchsorted(self._positions, np.linspace(0, self._positions[-1], max_count))
        jumps = np.flatnonzero(self._is_jump)
        return np.unique(np.r_[even, jumps, jumps + 1, len(self.vertices) - 1])

    def _decompose(self, tau: Array) -> tuple[Array, Array]:
        """Return each column's coordinates in the design, and its residual's norm, or infinity."""
        fitted = self._multiply(tau, self.null.basis)
        total = self._compute_inner_products(tau, tau)
        squares = total - compute_dots(fitted, fitted)
        return fitted, np.sqrt(np.where(squares > 1e-11 * np.abs(total), squares, np.inf))

    def _multiply(self, tau: Array, vectors: Array) -> Array:
        products = self._right.multiply(tau, vectors)
        is_mirrored = tau < self._mirror_limit
        if is_mirrored.any():
            products[is_mirrored] = self._left.multiply(-tau[is_mirrored], vectors)
        return products

    def _compute_inner_products(self, s: Array, t: Array) -> Array:
        is_mirrored = s < self._mirror_limit
        left = self._left.compute_inner_products(-s, -t)
        products = np.where(is_mirrored, left, self._right.compute_inner_products(s, t))
        # A ramp and the mirror image of an earlier one have no row in common.
        return np.where(is_mirrored == (t < self._mirror_limit), products, 0)


class BrokenStickManifold(_BreakpointManifold):
    """max(x - tau, 0), which moves along a great circle between two distinct x."""

    power = 1
    is_discrete = False

    def _trace(self) -> None:
        super()._trace()
        side, angle = subdivide_intervals(self._angles, NODE_SPACING)
        before = np.sin(angle) * self._norms[side]
        after = np.sin(self._angles[side] - angle) * self._norms[side + 1]
        indices = np.r_[side + before / (before + after + 1e-300), np.inf]
        self.nodes = np.interp(indices, np.arange(len(self.vertices)), self.vertices)
        self.arc = np.r_[self._positions[side] + angle, self._positions[-1]]

    def build_shapes(self, *, is_alone: bool) -> list[Shape]:
        kept = self._thin_vertices(2 * self.precision.max_vertex_count)
        points = self._compute_points(self.vertices[kept], is_alone)
        arc_starts = np.flatnonzero(self._is_jump[kept[:-1]]) + 1
        return [Polyline(vertices) for vertices in np.split(points, arc_starts)]

    def select_representatives(self, position: float, t: float) -> Array:
        corners = self.vertices[1:][self._angles > REPRESENTATIVE_SPACING]
        return np.union1d(super().select_representatives(position, t), corners)


class StepManifold(_BreakpointManifold):
    """The indicator of x > tau. Its process is locally a random walk, whose variance is `arc`.

    Thinning a random walk lowers its maximum by a known amount (Siegmund's correction), which
    `compute_effective_lengths` and `compute_overshoot_correction` restore.
    """

    power = 0

    def _trace(self) -> None:
        super()._trace()
        self.nodes = self.vertices
        self.arc = self._positions

    def build_shapes(self, *, is_alone: bool) -> list[Shape]:
        tau = self.nodes[self._thin_vertices(self.precision.max_vertex_count)]
        return [PointSet(self._compute_points(tau, is_alone))]

    def compute_effective_lengths(self, t: float) -> tuple[float, float]:
        def compute_length(arc: Array) -> float:
            variances = np.diff(arc)
            walk = t / 2 * float(variances @ _compute_siegmund_nu(t * np.sqrt(variances)))
            return math.sqrt(2 * math.pi) * (walk + 1 / t)  # 1 / t is the first point's share

        thinned = self.arc[self._thin_vertices(self.precision.max_vertex_count)]
        return compute_length(self.arc), compute_length(thinned)

    def select_representatives(self, position: float, t: float) -> Array:
        offsets = 40 * (np.linspace(0, 1, 21) / t) ** 2  # a peak's width in variance is 1 / t^2
        near = np.searchsorted(self.arc[:-1], np.r_[position - offsets, position + offsets])
        return self.nodes[np.union1d(self._thin_vertices(60), near)]

    def compute_overshoot_correction(self, tau: Array) -> Array:
        kept = np.searchsorted(self.nodes, tau)
        variances = np.diff(self.arc[kept])
        increment_sd = np.diff(np.r_[0, np.cumsum(self._angles**3)][kept]) / (variances + 1e-300)
        excess_sd = np.r_[0, np.sqrt(variances) - increment_sd, 0]
        return OVERSHOOT * (excess_sd[1:] + excess_sd[:-1]) / 2


def _accumulate(values: Array) -> Array:
    """Return the sums of the first 0, 1, ..., n rows."""
    return np.cumulative_sum(values, axis=0, include_initial=True)


def _compute_siegmund_nu(x: Array) -> Array:
    """Return the fraction of Brownian excursions above c that a walk with sd x / c also makes."""
    nu = np.exp(-OVERSHOOT * x)
    is_large = x > 1
    k = np.arange(1, 41)
    series = special.ndtr(-np.outer(x[is_large], np.sqrt(k)) / 2) @ (1 / k)
    nu[is_large] = 2 * np.exp(-2 * series) / x[is_large] ** 2
    return nu
