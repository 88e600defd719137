"""Derivatives of a basis that is known only through its values."""

from functools import partial

import numpy as np
from numpy.polynomial import chebyshev

from tubelib._utils.typing import Array
from tubelib.bands.estimate import Basis
from tubelib.inputs.axis import Axis

MAX_BISECTION_COUNT = 24
MAX_INTERVAL_COUNT = 5000
ROUNDING_RTOL = 4e-15  # about 20 times the machine epsilon
NODES = chebyshev.chebpts1(17)  # none is at an end, so the basis may jump at a breakpoint
VALUES_TO_SERIES = np.linalg.inv(chebyshev.chebvander(NODES, len(NODES) - 1))


def differentiate_basis(basis: Basis, order: int, axis: Axis) -> Basis:
    """Differentiate a piecewise Chebyshev interpolant, bisected until it is exact to rounding."""
    edges = axis.edges
    for _ in range(MAX_BISECTION_COUNT):
        half_widths = np.diff(edges) / 2
        x = edges[:-1, None] + half_widths[:, None] * (NODES + 1)
        values = basis(x.ravel()).reshape(*x.shape, -1)
        series = VALUES_TO_SERIES @ values
        # Rounding error enters through the values, and through x if it is far from zero.
        error_scale = (np.abs(x).max(axis=1) / half_widths)[:, None] * np.ptp(values, axis=1)
        error_scale += np.abs(values).max(axis=(0, 1))
        series[np.abs(series) < ROUNDING_RTOL * error_scale[:, None]] = 0
        is_unresolved = series[:, -3:].any(axis=(1, 2))
        if not is_unresolved.any():
            series = chebyshev.chebder(series, order, axis=1) / half_widths[:, None, None] ** order
            return partial(_evaluate_piecewise, edges, series)
        if len(edges) > MAX_INTERVAL_COUNT:
            break
        edges = np.union1d(edges, x[is_unresolved, len(NODES) // 2])
    position = axis.format_value(x[is_unresolved][0].mean())
    raise ValueError(
        f"The curve has no derivative near {axis.name} = {position}. If it has a corner there, "
        "pass the position in breaks=; otherwise leave it out of over=."
    )


def _evaluate_piecewise(edges: Array, series: Array, x: Array) -> Array:
    """Evaluate the (intervals, terms, p) Chebyshev `series` of the intervals between `edges`."""
    indices = np.searchsorted(edges[1:-1], x, side="right")
    u = 2 * (x - edges[indices]) / np.diff(edges)[indices] - 1
    return np.einsum("mk,mkp->mp", chebyshev.chebvander(u, series.shape[1] - 1), series[indices])
