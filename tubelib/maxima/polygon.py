"""A shape as geodesic polygons, on which excursions are located and counted."""

import numpy as np

from tubelib._utils.linalg import (
    compute_dots,
    compute_norms,
    compute_principal_coordinates,
)
from tubelib._utils.typing import Array, BoolArray, IntArray
from tubelib.geometry import sphere
from tubelib.geometry.shape import TubeCoefficients
from tubelib.maxima.union import ShapeUnion

MAX_VALUE_COUNT = 2**31  # values of the process for one level
VALUES_PER_BLOCK = 2**17  # values of the process held at once, to stay in the cache
_MAX_JOINED_CHORD = 0.4


class PolygonGrid:
    """The arcs of a shape end to end, in the coordinates of its principal axes.

    A point of a finite set is an arc of one vertex. But if the shape has only points, those that
    follow each other within `spacing` are joined, so that a run of them above the level is one
    excursion. Edge i ends at vertex i, and no edge ends at the start of an arc.
    """

    def __init__(self, shape: ShapeUnion, spacing: float, turn: float, dtype: type) -> None:
        polygons = [(x, c.closed) for c in shape.curves for x in c.discretize(spacing, turn=turn)]
        lines = [x for surface in shape.surfaces for x in surface.discretize(spacing, turn=0.5)]
        arcs = [arc for arc, _ in polygons] + lines
        points = compute_principal_coordinates(np.concatenate(arcs + shape.sets))
        edges = points - np.roll(points, 1, axis=0)
        chords = compute_norms(edges)
        if arcs:
            counts = [len(arc) for arc in arcs] + [1] * shape.point_count
            self._starts = np.cumsum(counts) - counts
            length = shape.length + sum(sphere.compute_angles(x[1:], x[:-1]).sum() for x in lines)
        else:
            is_joined = np.r_[False, chords[1:] < min(spacing, _MAX_JOINED_CHORD)]
            self._starts = np.flatnonzero(~is_joined)
            length = sphere.convert_chord_to_angle(chords[is_joined]).sum()
        self._closed_starts = self._starts[np.flatnonzero([closed for _, closed in polygons])]
        edges[self._starts] = chords[self._starts] = 0

        self._shape = shape
        self.dtype = dtype
        self.dim = points.shape[1]
        self.tube_coefficients: TubeCoefficients = len(self._starts), length, 0
        self.max_draw_count = MAX_VALUE_COUNT // len(points)
        self._distances = np.cumsum(chords)
        self._points: Array = points.astype(dtype)
        self._directions: Array = (edges / (chords[:, None] + 1e-300)).astype(dtype)
        self._end_cosines = compute_dots(self._directions, self._points)

    def locate(self, fraction: Array, is_start: Array, z: Array) -> tuple[IntArray, Array, Array]:
        """Return the edge, the point and the unit tangent at each fraction of the whole length.

        Where `is_start` is true the fraction selects the start of an arc, which has no tangent.
        """
        distance = fraction * self._distances[-1]
        edge = np.searchsorted(self._distances, distance)
        to_end = (self._distances[edge] - distance).astype(self.dtype)[:, None]
        edge[is_start] = self._starts[(fraction[is_start] * len(self._starts)).astype(int)]
        to_end[is_start] = 0
        direction = self._directions.take(edge, axis=0)
        point = self._points.take(edge, axis=0) - to_end * direction
        norm = compute_norms(point)[:, None]
        point /= norm
        cosine = (self._end_cosines[edge, None] - to_end) / norm  # of direction and point
        return edge, point, (direction - cosine * point) / np.sqrt(1 - cosine**2)

    def compute_weights(self, z: Array, threshold: Array, edge: Array, is_start: Array) -> Array:
        """Return 1 / N for each draw, or 0 if no excursion begins at the end of its `edge`."""
        is_detected, counts, closed_counts = np.empty((3, len(z)))
        block_size = max(VALUES_PER_BLOCK // len(self._points), 128)
        count_dtype = np.min_scalar_type(len(self._points))
        for first in range(0, len(z), block_size):
            block = slice(first, first + block_size)
            onsets = self._find_onsets(self._points @ z[block].T, threshold[block])
            is_detected[block] = onsets[edge[block], np.arange(onsets.shape[1])]
            closed_counts[block] = onsets[self._closed_starts].sum(axis=0)
            counts[block] = onsets.view(np.uint8).sum(axis=0, dtype=count_dtype)
        # A closed curve has no start. One that is above the level everywhere has no upcrossing
        # either, and only then does its first vertex count.
        weights = is_detected / np.maximum(counts - closed_counts, 1)
        draws = np.flatnonzero(is_start)[np.isin(edge[is_start], self._closed_starts)]
        weights[draws] = ((counts == closed_counts) / np.maximum(closed_counts, 1))[draws]
        # An excursion can lie between two vertices. If all do, N is unknown: it is large where a
        # curve retraces itself, and 1 at the maximum of a surface. Between the points of a finite
        # set there is no shape, so such a draw has weight 0.
        is_missed = counts == 0
        if self._shape.surfaces:
            weights[is_missed] = 1
        elif self._shape.curves:
            weights[is_missed] = 1 if is_missed.all() else weights[~is_missed].mean()
        return weights

    def _find_onsets(self, process: Array, threshold: Array) -> BoolArray:
        """Return whether an excursion begins at each (vertex, draw); `process` is overwritten."""
        if self._shape.sides == 1:
            return self._find_run_starts(process > threshold)
        if threshold.min() > 1:  # no edge is long enough to cross both thresholds
            return self._find_run_starts(np.abs(process, out=process) > threshold)
        upper_onsets = self._find_run_starts(process > threshold)
        return upper_onsets | self._find_run_starts(process < -threshold)

    def _find_run_starts(self, is_above: BoolArray) -> BoolArray:
        if len(self._starts) == len(is_above):
            return is_above
        onsets = np.empty_like(is_above)
        np.greater(is_above[1:], is_above[:-1], out=onsets[1:])
        onsets[self._starts] = is_above[self._starts]
        return onsets
