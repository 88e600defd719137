"""The surface that a great circle sweeps as it moves, as the phases of a sinusoid do.

On one circle the greatest cosine is the length of U's projection on the plane. That length is a
process in one parameter, so excursions are counted along it with no grid in the phase. Their mean
number is Weyl's formula: the area gives the upcrossings, and the first circle gives the start.
"""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from tubelib._utils.linalg import compute_dots, split_blocks
from tubelib._utils.typing import Array, IntArray
from tubelib._utils.validation import check_max_size
from tubelib.geometry.chebyshev import MAX_ELEMENT_COUNT
from tubelib.geometry.shape import TubeCoefficients
from tubelib.geometry.sphere import compute_geodesics
from tubelib.maxima.importance_sampling import SweptSurface

_PHASES = (np.arange(8) + 0.5) * np.pi / 8  # the midpoint rule over half a turn
_MAX_STEP_ANGLE = 0.25
_MAX_VALUE_COUNT = 2**25  # circles times draws, for one level


class Planes:
    """The planes at the parameters t. `frames` maps m of those to (m, 2, d) orthonormal pairs."""

    def __init__(self, frames: Callable[[Array], Array], t: Array, dtype: type = float) -> None:
        self._frames: Array = frames(t).astype(dtype)

    def take(self, indices: IntArray) -> Array:
        """Return the frames at `indices`."""
        return self._frames[indices]

    def compute_overlaps(self) -> Array:
        """Return the (2, 2) products of each frame with the next."""
        return self._frames[:-1] @ self._frames[1:].mT

    def multiply(self, z: Array) -> Array:
        """Return the (m, 2, k) products of the frames with the k rows of z."""
        rows = self._frames.reshape(-1, z.shape[1])
        return (rows @ z.T.astype(rows.dtype)).reshape(-1, 2, len(z))


class Circles(SweptSurface):
    """A curve of great circles; a two-sided `Maximum` takes it as a surface.

    `frames` is as for `Planes`, and `planes` may be a subclass that never forms them all. `t` holds
    parameters close enough that the plane cannot complete a turn between two of them. A circle
    contains its own reflection, so the area and the boundary are those of half a turn.
    """

    manifold_dim = 2

    def __init__(
        self, frames: Callable[[Array], Array], t: Array, planes: type[Planes] = Planes
    ) -> None:
        self.frames = frames
        self.planes = planes
        self.dim = self.rank = frames(t[:1]).shape[-1]
        angles = self.compute_angles(t)
        for _ in range(20):  # near an alias, the plane can rotate quickly
            wide = np.flatnonzero(angles[:, 0] > _MAX_STEP_ANGLE)
            if not wide.size:
                break
            midpoints = (t[wide] + t[wide + 1]) / 2
            halves = self.compute_angles(np.c_[t[wide], midpoints, t[wide + 1]].ravel())
            angles[wide] = halves[0::3]
            angles = np.insert(angles, wide + 1, halves[1::3], axis=0)
            t = np.insert(t, wide + 1, midpoints)
        # Richardson extrapolation: the area's error is quadratic in the step.
        fine_area = _compute_areas(angles).sum()
        coarse_area = _compute_areas(self.compute_angles(np.union1d(t[::2], t[-1]))).sum()
        self.volume = fine_area + (fine_area - coarse_area) / 3
        self._t = t
        self._arc_lengths = np.r_[0, np.cumsum(angles[:, 0])]
        self.length = float(self._arc_lengths[-1])

    def tube_coefficients(self, sides: int = 2) -> TubeCoefficients:
        return 0, math.pi, self.volume

    def grid(self, spacing: float) -> Array:
        """Return parameters between which no point of the circle moves more than `spacing`."""
        count = max(math.ceil(self.length / spacing) + 1, 2)
        return np.interp(np.linspace(0, self.length, count), self._arc_lengths, self._t)

    def build_excursion_grid(self, spacing: float) -> CircleGrid:
        return CircleGrid(self, spacing)

    def compute_angles(self, t: Array) -> Array:
        """Return the two principal angles between successive planes, the greater first."""
        (a, b), (c, d) = np.moveaxis(self.planes(self.frames, t).compute_overlaps(), 0, -1)
        even, odd = np.hypot(a + d, b - c) / 2, np.hypot(a - d, b + c) / 2  # of a 2 x 2 SVD
        return np.arccos(np.minimum(np.c_[np.abs(even - odd), even + odd], 1))

    def discretize(self, spacing: float, *, turn: float = math.inf) -> list[Array]:
        """Return lines across the circles, `spacing` apart, with the phase parallel-transported."""
        count = math.ceil(math.pi / spacing)
        t = self.grid(spacing)
        remedy = "Test the sinusoid alone, or use a shorter interval."
        check_max_size("The union's size", count * len(t) * self.dim, MAX_ELEMENT_COUNT, remedy)
        frames = self.frames(t)
        for previous, frame in pairwise(frames):
            left, _, right = np.linalg.svd(previous @ frame.T)
            frame[:] = left @ right @ frame
        phases = np.arange(count) * np.pi / count
        return [np.cos(phase) * frames[:, 0] + np.sin(phase) * frames[:, 1] for phase in phases]


class CircleGrid:
    """Circles `spacing` apart, on which excursions are located and counted as on `PolygonGrid`."""

    dtype: type = np.float64

    def __init__(self, circles: Circles, spacing: float) -> None:
        t = circles.grid(spacing)
        self._planes = circles.planes(circles.frames, t, np.float32)
        self._areas = np.r_[0, np.cumsum(_compute_areas(circles.compute_angles(t)))]
        self.tube_coefficients = circles.tube_coefficients()
        self.dim = circles.dim
        self.max_draw_count = _MAX_VALUE_COUNT // len(t)

    def locate(self, fraction: Array, is_start: Array, z: Array) -> tuple[IntArray, Array, Array]:
        """Return the circle, the point and the unit tangent at each fraction of the area.

        A start is an upcrossing in the phase, on the first circle. The other draws are at the
        maximum over their circle, so their slope in the phase is removed from z, in place.
        """
        cell = np.interp(fraction * self._areas[-1], self._areas, np.arange(len(self._areas)))
        cell = np.where(is_start, 0, np.minimum(cell, len(self._areas) - 1.001))
        index, phase = np.divmod(cell.astype(int), len(_PHASES))

        # Between two planes, each principal vector rotates along its own great circle.
        before, after = (self._planes.take(i).astype(float) for i in (index, index + 1))
        left, _, right = np.linalg.svd(before @ after.mT)
        before = (left.mT @ before)[:, ::-1]
        angles, tangents = compute_geodesics(before, (right @ after)[:, ::-1])
        rotation = (angles * (cell % 1)[:, None])[..., None]
        plane = before * np.cos(rotation) + tangents * np.sin(rotation)
        tangents = tangents * np.cos(rotation) - before * np.sin(rotation)

        phase = np.where(is_start, 2 * np.pi * fraction, _PHASES[phase])
        coordinates = np.c_[np.cos(phase), np.sin(phase)]
        point = np.vecmat(coordinates, plane)
        phase_tangent = np.vecmat(np.c_[-np.sin(phase), np.cos(phase)], plane)
        velocity = coordinates * angles + 1e-300
        tangent = np.vecmat(velocity / np.hypot(*velocity.T)[:, None], tangents)
        tangent[is_start] = phase_tangent[is_start]
        z -= compute_dots(z, phase_tangent)[:, None] * phase_tangent
        return np.where(is_start, 0, index + 1), point, tangent

    def compute_weights(self, z: Array, threshold: Array, edge: Array, is_start: Array) -> Array:
        """Return 1 / N for each draw, whose sampled excursion begins at the circle `edge`."""
        counts = []
        for block in split_blocks(np.arange(len(z)), min(max(self.max_draw_count // 8, 4), 128)):
            squares = self._planes.multiply(z[block] / threshold[block, None]) ** 2
            onsets = squares[:, 0] + squares[:, 1] > 1
            onsets[1:] = onsets[1:] > onsets[:-1]
            onsets[edge[block], np.arange(len(block))] = True
            counts.append(onsets.view(np.uint8).sum(axis=0, dtype=np.uint32))
        return 1 / np.concatenate(counts)


def _compute_areas(angles: Array) -> Array:
    """Return the area that the arc about each phase sweeps, as planes rotate by their angles."""
    speeds = np.hypot(angles[:, :1] * np.cos(_PHASES), angles[:, 1:] * np.sin(_PHASES))
    return speeds * np.pi / len(_PHASES)
