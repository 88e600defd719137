"""The critical-value solver."""

import math
from collections.abc import Callable
from functools import cache

from scipy import optimize

from tubelib._utils.typing import Array

_LARGEST = 1e300


def solve_critical_value(
    logsf: Callable[[float], float | Array],
    alpha: float,
    bracket: tuple[float, float] = (0.0, 4.0),
    tolerance: float = 1e-12,
) -> float:
    """Return the c at which a decreasing log tail probability equals log(alpha).

    The bracket is only a first guess, and is widened as far as needed.
    """

    @cache
    def compute_excess(c: float) -> float:
        return max(float(logsf(c)), -_LARGEST) - math.log(alpha)

    low, high = map(float, bracket)
    while compute_excess(high) > 0:
        low, high = high, high + 4 * (high - low)
        if high > _LARGEST:
            return math.inf
    while compute_excess(low) < 0:
        low, high = low - 4 * (high - low), low
        if low < -_LARGEST:
            return -math.inf
    return optimize.brentq(compute_excess, low, high, xtol=tolerance)
