"""Derivative-free minimisation along a curve, from many starting points at once."""

from collections.abc import Callable

import numpy as np

from tubelib._utils.typing import Array, IntArray

type Cost = Callable[[Array], Array]

_PROBES = np.linspace(0, 1, 17)  # each pass shrinks a bracket eightfold
_PASS_COUNT = 14  # 8^-14 is 2e-13
_MAX_START_COUNT = 64


def minimize_in_brackets(
    cost: Cost, low: Array, high: Array, pass_count: int = _PASS_COUNT
) -> tuple[Array, Array]:
    """Return the minimiser and the minimum of `cost` in each bracket; it need not be smooth.

    `cost` maps a (brackets, probes) array to one of the same shape.
    """
    rows = np.arange(len(low))
    for _ in range(pass_count):
        t = np.minimum(low[:, None] + (high - low)[:, None] * _PROBES, high[:, None])
        values = cost(t)
        best = values.argmin(axis=1)
        low, high = t[rows, np.clip([best - 1, best + 1], 0, len(_PROBES) - 1)]
    return t[rows, best], values[rows, best]


def find_local_minima(values: Array) -> tuple[IntArray, Array]:
    """Return indices of local minima and their extrapolated lower bounds, sorted by bound.

    Between grid points, a sharp minimum may be lower by as much as the rise to its neighbours.
    """
    padded = np.pad(values, 1, mode="edge")
    indices = np.flatnonzero(values <= np.minimum(padded[:-2], padded[2:]))
    lower_bounds = 2 * values[indices] - np.maximum(padded[indices], padded[indices + 2])
    return indices[np.argsort(lower_bounds)], np.sort(lower_bounds)


def refine_minima(
    cost: Cost, grid: Array, indices: IntArray, pass_count: int = _PASS_COUNT
) -> Array:
    """Return ``grid[indices]``, then the minimiser of `cost` between the neighbours of each."""
    low, high = np.pad(grid, 1, mode="edge")[[indices, indices + 2]]
    refined, _ = minimize_in_brackets(
        lambda t: cost(t.ravel()).reshape(t.shape), low, high, pass_count
    )
    return np.r_[grid[indices], refined]


def minimize_along(cost: Cost, grid: Array) -> float:
    """Return the global minimiser of `cost`, refined from its lowest local minima on a grid."""
    values = cost(grid)
    starts = find_local_minima(values)[0][:_MAX_START_COUNT]
    t = refine_minima(cost, grid, np.union1d(starts, values.argmin()))
    return float(t[cost(t).argmin()])
