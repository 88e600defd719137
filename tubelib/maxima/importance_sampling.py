"""The exact tail over a shape, by importance sampling of excursions above the level.

Let N count the separate intervals on which the process exceeds c. The tube formula is E[N], and
P(N > 0) = E[N] E_Q[1 / N], where Q weights the distribution by N. A draw from Q conditions on one
excursion, at an upcrossing or at the start of an arc, and leaves the rest of Z standard normal. N
is nearly always 1, so the relative error is small however small the tail. A surface is ruled with
lines, and counted as the union of those curves.
"""

import math
from abc import abstractmethod
from functools import partial
from typing import Protocol

import numpy as np
from scipy import special

from tubelib._utils.linalg import compute_dots
from tubelib._utils.typing import Array, IntArray
from tubelib.geometry.shape import Shape, TubeCoefficients
from tubelib.maxima.marginals import Cosine, Student, transform_to_chi
from tubelib.maxima.polygon import PolygonGrid
from tubelib.maxima.qmc import SobolSampler
from tubelib.maxima.union import ShapeUnion

# A grid's step is in units of an excursion's typical width, 1 / threshold. The steps keep the bias
# below the target error on the shapes of known tail in the tests and in bench_maximum.py.
_SURFACE_ERROR = 0.006
_SURFACE_STEP = 0.35
_POINT_SET_STEP = 2.5
_MAX_SURFACE_THRESHOLD = 8
_MAX_SCORE = 35  # the normal tail underflows at 38
_MAX_FLOAT32_THRESHOLD = 25


class Grid(Protocol):
    """A discretised shape on which excursions are located and counted, such as `PolygonGrid`."""

    dtype: type
    dim: int
    tube_coefficients: TubeCoefficients
    max_draw_count: int

    def locate(self, fraction: Array, is_start: Array, z: Array) -> tuple[IntArray, Array, Array]:
        """Return the edge, the point and the unit tangent at each fraction of the shape."""

    def compute_weights(self, z: Array, threshold: Array, edge: Array, is_start: Array) -> Array:
        """Return 1 / N for each draw, whose sampled excursion begins at `edge`."""


class SweptSurface(Shape):
    """A surface swept by a curve, whose excursions of W are counted along a path of `length`."""

    length: float

    @abstractmethod
    def build_excursion_grid(self, spacing: float) -> Grid:
        """Return a grid of curves that are `spacing` apart."""


class ExcursionSampler:
    """Estimates P(max > c) for a shape and a marginal distribution, at one level at a time."""

    def __init__(self, shape: ShapeUnion, marginal: Student, seed: int) -> None:
        self.shape = shape
        self.marginal = marginal
        self.seed = seed
        part = shape.only_part if isinstance(marginal, Cosine) else None
        self._swept_surface = part if isinstance(part, SweptSurface) else None
        self._grids: dict[tuple[float, float, type], Grid] = {}

    def estimate_logsf(self, c: float, target_error: float) -> tuple[float, float]:
        """Return log P(max > c) and its standard error, which aims to be below `target_error`.

        The ratio to the tube formula has a limit as c grows. For large c it is taken at the
        greatest threshold that a grid can resolve and floating point can represent.
        """
        shape = self.shape
        marginal = self.marginal
        if not shape.surfaces:
            limit = self._limit_threshold(12, 2000, shape.length) if shape.length > 2e-3 else 1e6
            step = 10 * math.sqrt(target_error) if shape.curves else _POINT_SET_STEP
            return self._estimate(c, step, target_error, limit)
        if self._swept_surface:
            limit = self._limit_threshold(8, 1000, max(self._swept_surface.length, 10))
            step = math.sqrt(48 * target_error)
        else:
            limit = _MAX_SURFACE_THRESHOLD
            step = _SURFACE_STEP
            target_error = _SURFACE_ERROR
        level = marginal.from_threshold(limit) if marginal.to_threshold(c) > limit else c
        log_tail, error = self._estimate(level, step, target_error, math.inf)
        if level < c:
            # Excursions that coincide by chance become rarer as in a Poisson process, if so many
            # did at `level`. The others coincide because the shape retraces itself, and remain.
            log_counts = shape.compute_log_count(marginal, [level, c])
            poisson_gain = np.diff(np.log(special.exprel(-np.exp(log_counts))))[0]
            gain = min(poisson_gain, max(log_counts[0] - log_tail, 0))
            log_tail += float(log_counts[1] - log_counts[0] + gain)
        return log_tail, error

    def _limit_threshold(self, minimum: float, budget: float, length: float) -> float:
        """Return the greatest threshold for a grid: `budget / length`, and at least `minimum`.

        In few dimensions a long shape often comes near itself, so W has many excursions at high
        levels too. The threshold is then raised until they are rare, within 100 budgets.
        """
        level = max(minimum, budget / length)
        while isinstance(self.marginal, Cosine) and self.marginal.df > 1:
            is_rare = self.shape.compute_log_count(self.marginal, level) <= -5
            if is_rare or level * length >= 100 * budget:
                break
            level *= 1.4
        return level

    def _get_grid(self, threshold: float, step: float, target_error: float) -> Grid:
        """Return a cached grid whose edges are at most `step / threshold` long."""
        spacing = 2 ** (-math.ceil(2 * math.log2(threshold / step)) / 2)
        # An edge that turns by an angle a is shorter than its arc by the fraction a^2 / 24.
        turn = 2 ** (-math.ceil(-math.log2(14 * target_error)) / 2)
        key = spacing, turn, np.float32 if threshold < _MAX_FLOAT32_THRESHOLD else np.float64
        if key not in self._grids and self._swept_surface:
            self._grids[key] = self._swept_surface.build_excursion_grid(spacing)
        elif key not in self._grids:
            self._grids[key] = PolygonGrid(self.shape, *key)
        return self._grids[key]

    def _estimate(self, c: float, step: float, target: float, limit: float) -> tuple[float, float]:
        """Return log(E[N] E_Q[1 / N]) and its error, with thresholds of at most `limit`."""
        marginal = self.marginal
        level = min(c, marginal.from_score(_MAX_SCORE), 1e6)
        grid = self._get_grid(min(max(marginal.to_threshold(level), 2), limit), step, target)
        _, length, area = grid.tube_coefficients
        log_count = float(marginal.compute_log_count(grid.tube_coefficients, c))
        log_upcrossings = marginal.compute_log_count((0, 0, area) if area else (0, length, 0), c)
        upcrossing_fraction = math.exp(log_upcrossings - log_count)
        integrand = partial(self._compute_weights, grid, level, limit, upcrossing_fraction)
        # Each level has its own draws, so that interpolation averages their errors.
        seed = [self.seed, round(1000 * abs(marginal.to_score(level)))]
        sampler = SobolSampler(2, 1 + grid.dim, seed)
        ratio, error = sampler.estimate_mean(integrand, target, grid.max_draw_count)
        return math.log(self.shape.sides * max(ratio, 1e-300)) + log_count, error

    def _compute_weights(
        self, grid: Grid, level: float, limit: float, share: float, uniform: Array, normal: Array
    ) -> Array:
        """Return 1 / N for draws from Q, of which the fraction `share` are at upcrossings."""
        position, quantile = uniform
        is_start = position >= share
        fraction = (position - share * is_start) / np.where(is_start, 1 - share, share)
        z: Array = normal[1:].T.astype(grid.dtype, order="C")
        edge, point, tangent = grid.locate(fraction, is_start, z)
        slope = np.sqrt(-2 * np.log(quantile)).astype(z.dtype)  # Rayleigh, at an upcrossing
        z += (slope - compute_dots(z, tangent))[:, None] * tangent
        along = compute_dots(z, point)
        residual2 = np.maximum(compute_dots(z, z).astype(float) - along**2, 0)
        residual2 += transform_to_chi(self.shape.dim - grid.dim, normal[0]) ** 2  # not spanned

        caps = np.flatnonzero(is_start & (grid.tube_coefficients[0] > 0))
        t = np.full(len(z), float(level))
        t[caps] = self.marginal.sample_truncated(level, quantile[caps])
        height, threshold = self.marginal.sample_conditional(level, t, caps, normal[0], residual2)
        is_high = threshold > limit
        height[is_high] = np.sqrt(height[is_high] ** 2 - threshold[is_high] ** 2 + limit**2)
        z += (height - along).astype(z.dtype)[:, None] * point
        return grid.compute_weights(z, np.minimum(threshold, limit).astype(z.dtype), edge, is_start)
