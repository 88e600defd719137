"""The rows of a scatterplot reduced to a bounded number of cells, and a mesh of nodes over them."""

from functools import cached_property

import numpy as np
from scipy import ndimage, spatial

from tubelib._utils.typing import Array, IntArray
from tubelib.inputs.axis import build_mesh

MAX_CELL_COUNT = 1000
MAX_NODE_COUNT = 250  # of a curve; the spline's eigendecomposition is cubic in this
MIN_NODE_COUNT = 60
SURFACE_NODE_COUNT = 33  # on each axis
BLUR_FRACTION = 0.04  # of an axis: the sd of the Gaussian filter for functions of x


class BinnedDesign:
    """Predictors in the unit box, as at most about `MAX_CELL_COUNT` cells.

    A cell is a row or, if there are too many, a narrow bin. A cell's *score* is its mean response
    times the root of its weight, and so has the variance of a row of weight 1. Whatever varies
    with x, such as a bandwidth, is stored at the `nodes`: a mesh that is half even in x and half
    even in rank, so that it resolves both the range and the data.
    """

    def __init__(self, x: Array, y: Array, weights: Array) -> None:
        self.dim = x.shape[1]
        values = [np.unique(column) for column in x.T]
        self._cells = _assign_cells(x, y, values)
        self._weights = weights
        self.mass = np.bincount(self._cells, weights)
        # Rounding keeps the cells of one x tied.
        self.x = np.column_stack([self._average(column) for column in x.T]).round(10)
        self.distinct_x = np.unique(self.x, axis=0) if self.dim > 1 else np.unique(self.x)[:, None]
        count = min(max(len(self.distinct_x), MIN_NODE_COUNT), MAX_NODE_COUNT)
        count = count if self.dim == 1 else SURFACE_NODE_COUNT
        self.axes = [_space_nodes(distinct, count) for distinct in values]
        self.shape = tuple(map(len, self.axes))
        self.nodes = build_points(self.axes)
        self.tree = spatial.KDTree(self.x)

    def compute_scores(self, y: Array) -> Array:
        """Return the score of each cell."""
        return self._average(y) * np.sqrt(self.mass)

    def interpolate(self, values: Array, x: Array) -> Array:
        """Interpolate values at the nodes linearly to the (m, d) points x."""
        indices = np.arange(self.shape[0])
        positions = [np.interp(t, axis, indices) for t, axis in zip(x.T, self.axes, strict=True)]
        grid = values.reshape(self.shape)
        return ndimage.map_coordinates(grid, positions, order=1, mode="nearest")

    def blur(self, values: Array) -> Array:
        """Smooth values at the nodes by a Gaussian filter."""
        sd = BLUR_FRACTION * self.shape[0]
        return ndimage.gaussian_filter(values.reshape(self.shape), sd, mode="nearest").ravel()

    def dilate(self, values: Array, fraction: float) -> Array:
        """Raise each value at the nodes to the largest within `fraction` of each axis."""
        size = 2 * int(fraction * self.shape[0]) + 1
        return ndimage.maximum_filter(values.reshape(self.shape), size).ravel()

    @cached_property
    def relative_spacing(self) -> Array:
        """At each node, the spacing of the nodes divided by that of an even mesh."""
        logs = build_points([np.log(np.gradient(axis) * (len(axis) - 1)) for axis in self.axes])
        return np.exp(self.blur(logs.mean(axis=1)))

    def _average(self, values: Array) -> Array:
        return np.bincount(self._cells, self._weights * values) / self.mass


def build_points(axes: list[Array]) -> Array:
    """Return the mesh of the axes as (m, d), even for one axis."""
    return build_mesh(axes).reshape(-1, len(axes))


def _assign_cells(x: Array, y: Array, values: list[Array]) -> IntArray:
    """Return the cell of each row. The cells do not depend on the order of the rows."""
    if len(x) <= MAX_CELL_COUNT:
        return np.arange(len(x))
    edge_count = int(MAX_CELL_COUNT ** (1 / len(values))) + 1
    cells = np.zeros(len(x), np.intp)
    for column, distinct in zip(x.T, values, strict=True):
        edges = distinct if len(distinct) < edge_count else _space_nodes(distinct, edge_count)[:-1]
        cells = cells * edge_count + np.searchsorted(edges, column, side="right")
    split_count = MAX_CELL_COUNT // np.count_nonzero(np.bincount(cells))
    if split_count > 1:  # split the few bins at random, so that their cells show the noise
        ranks = np.argsort(np.lexsort([y, *x.T]))
        parts = np.random.default_rng(0).integers(split_count, size=len(x))
        cells = cells * split_count + parts[ranks]
    return (np.cumsum(np.bincount(cells) > 0) - 1)[cells]


def _space_nodes(values: Array, count: int) -> Array:
    """Return points from 0 to 1 that are even in the mean of x and its rank among `values`."""
    return np.interp(np.linspace(0, 2, count), values + np.linspace(0, 1, len(values)), values)
