"""The forest plot of a finite set of confidence intervals."""

from collections.abc import Sequence
from textwrap import fill

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from tubelib._utils.typing import Array
from tubelib.plots.axes import LEGEND_ABOVE, add_legend, get_axes
from tubelib.plots.bands import LEGEND_STYLE, format_ratio_axis

MAX_LABEL_COUNT = 60  # more tick labels would overlap
ROW_HEIGHT = 0.22  # inches


def plot_intervals(
    labels: Sequence[str],
    estimate: Array,
    limits: Array,
    pointwise: Array | None,
    *,
    title: str,
    x_label: str,
    reference: float | None,
    log_axis: bool,
    ax: Axes | None,
) -> Axes:
    """Draw a row for each estimate, with (2, k) simultaneous `limits` and `pointwise` limits."""
    ax = get_axes(ax, (6.4, 1.8 + ROW_HEIGHT * min(len(labels), MAX_LABEL_COUNT)))
    rows = np.arange(len(labels))
    if log_axis:
        ax.set_xscale("log")
        format_ratio_axis(ax.xaxis)
    if reference is not None:
        ax.axvline(reference, color="0.3", lw=0.8)
    (markers,) = ax.plot(estimate, rows, "o", color="black", ms=4, zorder=3)
    handles: dict[str, Artist] = {"estimate": markers}
    is_drawable = np.isfinite(limits) & ((limits > 0) | (not log_axis))
    ax.update_datalim([(value, 0) for value in limits[is_drawable]])
    ax.autoscale_view()
    x_range = ax.get_xlim()  # an unbounded interval runs to the edge
    for name, ends, width in [("simultaneous", limits, 1.2), ("pointwise", pointwise, 3.5)]:
        if ends is not None:
            handles[name] = ax.hlines(rows, *np.clip(ends, *x_range), color="C0", lw=width)
    step = 1 + (len(labels) - 1) // MAX_LABEL_COUNT
    ax.set_yticks(rows[::step], labels[::step], parse_math=False)
    ax.set(xlim=x_range, ylim=(len(labels) - 0.5, -0.5))
    ax.set_xlabel(x_label, parse_math=False)
    style = LEGEND_STYLE | LEGEND_ABOVE | {"title": fill(title, 70), "alignment": "left"}
    add_legend(ax, list(handles.values()), list(handles), style)
    return ax
