"""The ridge functions of a projection pursuit model."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tubelib._utils.typing import Array
from tubelib.plots.axes import AxesLike, create_axes_grid, subsample_rows

BIN_COUNT = 30
#: Working residuals are unbounded where their weight vanishes, so the vertical axis ends this many
#: weighted standard deviations beyond the ridge functions.
RESIDUAL_MARGIN = 4


def plot_ridges(
    directions: pd.DataFrame,
    curves: list[tuple[Array, Array]],
    dfs: list[float],
    ax: AxesLike | None,
    projections: Array | None = None,
    partial_residuals: Array | None = None,
    weights: Array | None = None,
    is_binned: bool = False,
) -> Axes | Array:
    """Draw a panel for each term, with the rows as a rug or as partial residuals.

    `projections` and `partial_residuals` have shape (rows, terms), and `weights` are the
    precisions of the residuals.
    """
    panels = create_axes_grid(ax, max(len(curves), 1), panel_size=(3.1, 3.0))
    if not curves:
        panels[0].text(0.5, 0.5, "No terms: the fit is a constant", ha="center")
        panels[0].set_axis_off()
    margin = 0.0
    for k, (curve, panel) in enumerate(zip(curves, panels, strict=False)):
        if ax is None and k:
            panel.sharey(panels[0])
        if projections is not None and partial_residuals is not None and weights is not None:
            points = np.c_[projections[:, k], partial_residuals[:, k], weights]
            points = _average_bins(points) if is_binned else subsample_rows(points)
            t, values, precisions = points.T
            panel.plot(t, values, ".", c="0.45" if is_binned else "0.7", ms=6 if is_binned else 3)
            variance = np.average((values - np.interp(t, *curve)) ** 2, weights=precisions)
            margin = max(margin, RESIDUAL_MARGIN * variance**0.5)
        elif projections is not None:
            t = subsample_rows(projections[:, k])
            panel.plot(
                t, np.full(len(t), 0.02), "|", c="0.4", transform=panel.get_xaxis_transform()
            )
        panel.plot(*curve, lw=2)
        panel.set(title=f"term {k + 1}, {dfs[k]:.1f} df", ylabel="ridge function")
        panel.set_xlabel(_format_direction(directions.iloc[k]), parse_math=False, fontsize="small")
    if margin and weights is not None and np.ptp(weights):
        heights = np.concatenate([values for _, values in curves])
        for panel in panels:
            bottom, top = panel.get_ylim()
            panel.set_ylim(max(bottom, heights.min() - margin), min(top, heights.max() + margin))
    return panels[0] if len(panels) == 1 else np.array(panels)


def _average_bins(points: Array) -> Array:
    """Reduce rows of (t, value, weight) to weighted means and total weights in quantile bins."""
    bins = np.array_split(points[np.argsort(points[:, 0])], min(BIN_COUNT, 1 + len(points) // 10))
    return np.array([[*np.average(rows[:, :2], 0, rows[:, 2]), rows[:, 2].sum()] for rows in bins])


def _format_direction(direction: pd.Series) -> str:
    """Format the three largest entries of a direction, one a line."""
    largest = direction.sort_values(key=np.abs, ascending=False).iloc[:3]
    lines = [f"{value:+.2f} {str(name)[:30]}" for name, value in largest.items()]
    if len(direction) > 3:
        lines[-1] += " + ..."
    return "\n".join(["projection (standard deviations)", *lines])
