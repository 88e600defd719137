"""The geometry of the SVG panels of a gait report.

A report has a time limit of 2 s, of which importing matplotlib and drawing would take half.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tubelib._utils.typing import Array

#: The plot area in SVG units: x at the left and right edges, and y at the bottom and top edges.
PLOT_X = (38, 218)
PLOT_Y = (104, 4)
MAX_TICK_INTERVAL_COUNT = 7


class PanelCurve(NamedTuple):
    """One side of one signal: the patient's curve and the norm at the points `x`."""

    side: str
    values: Array
    lower: Array
    upper: Array
    toe_off: float


@dataclass(frozen=True)
class Panel:
    """The curves of one signal, with the mapping from their values to SVG coordinates."""

    x: Array
    curves: list[PanelCurve]
    x_limits: tuple[float, float]

    @property
    def y_limits(self) -> tuple[float, float]:
        """The range of the curves and the limits, with room for the bars below them."""
        values = np.array([[curve.values, curve.lower, curve.upper] for curve in self.curves])
        finite = values[np.isfinite(values)]
        margin = 0.06 * np.ptp(finite) or 1.0
        return finite.min() - 2 * margin, finite.max() + margin

    def scale_x(self, x: Array | float) -> Array:
        """Convert points of the horizontal axis to SVG coordinates."""
        return np.round(np.interp(x, self.x_limits, PLOT_X), 1)

    def scale_y(self, y: Array | float) -> Array:
        """Convert values to SVG coordinates."""
        return np.round(np.interp(y, self.y_limits, PLOT_Y), 1)

    def format_line(self, y: Array) -> str:
        """Format the points of a polyline through `y`."""
        pairs = zip(self.scale_x(self.x).tolist(), self.scale_y(y).tolist(), strict=True)
        return " ".join(f"{x:g},{y:g}" for x, y in pairs)

    def format_band(self, curve: PanelCurve) -> str:
        """Format the points of the polygon between a curve's limits."""
        lower_points = reversed(self.format_line(curve.lower).split())
        return " ".join([self.format_line(curve.upper), *lower_points])

    @staticmethod
    def compute_ticks(limits: tuple[float, float]) -> Array:
        """Return the multiples within `limits` of a step of 1, 2 or 5 times a power of ten."""
        low, high = limits
        min_step = (high - low) / MAX_TICK_INTERVAL_COUNT
        steps = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(min_step))
        step = steps[steps >= min_step][0]
        return step * np.arange(np.ceil(low / step), np.floor(high / step) + 1) + 0.0
