"""The compiled loops of exploratory pursuit: linear binning, its derivative, and EM for a mixture.

Coordinates `y` have shape (views, dim, rows), in grid steps from the grid's centre. A point is
shared among the corners of its cell, so that a histogram is continuous in the coordinates.
"""

from math import exp, pi, sqrt

import numpy as np

from tubelib._utils.typing import Array
from tubelib.pursuit.jit import compile_kernel

# EM stops when EM_CHECK_INTERVAL iterations change the log likelihood by less than EM_TOLERANCE.
# Tuned on the distributions of tests/benchmarks/bench_density.py.
EM_CHECK_INTERVAL = 10
EM_TOLERANCE = 0.1
MAX_EM_ITERATION_COUNT = 200


@compile_kernel
def _locate_cell(coordinate: float, size: int) -> tuple[np.uint32, float]:
    """Return the grid point below a coordinate, clipped to the grid, and the distance above it."""
    position = min(max(coordinate + (size - 1) / 2, 0.0), size - 1 - 1e-9)
    index = np.uint32(position)  # An unsigned index needs no test for wrap-around.
    return index, position - index


@compile_kernel
def add_to_histograms(y: Array, counts: Array) -> None:
    """Add the points to `counts`, of shape (views, 1, size) for lines or (views, size, size)."""
    size = counts.shape[2]
    for view in range(len(y)):
        for row in range(y.shape[2]):
            j, v = _locate_cell(y[view, -1, row], size)
            if y.shape[1] == 1:
                counts[view, 0, j] += 1 - v
                counts[view, 0, j + 1] += v
                continue
            i, u = _locate_cell(y[view, 0, row], size)
            counts[view, i, j] += (1 - u) * (1 - v)
            counts[view, i, j + 1] += (1 - u) * v
            counts[view, i + 1, j] += u * (1 - v)
            counts[view, i + 1, j + 1] += u * v


@compile_kernel
def interpolate_slopes(y: Array, field: Array) -> None:
    """Replace `y` by the gradient of the linear interpolant of `field`, shaped like counts."""
    size = field.shape[2]
    edge = (size - 1) / 2  # A point beyond it is clipped, and so has no slope.
    for view in range(len(y)):
        for row in range(y.shape[2]):
            j, v = _locate_cell(y[view, -1, row], size)
            if y.shape[1] == 1:
                slope = field[view, 0, j + 1] - field[view, 0, j]
            else:
                i, u = _locate_cell(y[view, 0, row], size)
                slope = field[view, i, j + 1] - field[view, i, j]
                cross_slope = field[view, i + 1, j + 1] - field[view, i + 1, j] - slope
                first_slope = field[view, i + 1, j] - field[view, i, j] + v * cross_slope
                y[view, 0, row] = first_slope if abs(y[view, 0, row]) < edge else 0.0
                slope += u * cross_slope
            y[view, -1, row] = slope if abs(y[view, -1, row]) < edge else 0.0


@compile_kernel
def fit_components(
    y: Array, counts: Array, outlier_density: Array, components: Array, spread: float, min_sd: float
) -> float:
    """Run EM on the rows (weight, mean, sd) of `components`; return the log likelihood."""
    densities = np.empty((len(components), len(y)))
    totals = np.empty(len(y))
    row_count = counts.sum()
    log_likelihood = -np.inf
    for iteration in range(MAX_EM_ITERATION_COUNT + 1):
        for i in range(len(y)):
            totals[i] = outlier_density[i]
        for k in range(len(components)):
            height = components[k, 0] / (components[k, 2] * sqrt(2 * pi))
            for i in range(len(y)):
                exponent = -(((y[i] - components[k, 1]) / components[k, 2]) ** 2) / 2
                densities[k, i] = height * exp(exponent) if exponent > -30 else 0.0
                totals[i] += densities[k, i]
        if iteration % EM_CHECK_INTERVAL == 0:
            previous = log_likelihood
            log_likelihood = np.sum(counts * np.log(totals))
            if abs(log_likelihood - previous) < EM_TOLERANCE:
                break
        for k in range(len(components)):
            mass = first_moment = second_moment = 1e-9
            for i in range(len(y)):
                responsibility = counts[i] * densities[k, i] / totals[i]
                mass += responsibility
                first_moment += responsibility * y[i]
                second_moment += responsibility * y[i] ** 2
            mean = first_moment / mass
            # A component that holds only a few points is kept as wide as the data.
            variance = (second_moment + (spread / (1 + mass)) ** 2) / mass - mean**2
            components[k, 0] = mass / row_count
            components[k, 1] = mean
            components[k, 2] = sqrt(variance + min_sd**2)
    return log_likelihood
