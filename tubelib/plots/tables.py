"""The residuals of a log-linear model, and the path of a search."""

from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogFormatter

from tubelib._utils.typing import Array
from tubelib.plots.axes import LEGEND_RIGHT, MAX_PLOTTED_POINT_COUNT, add_legend, get_axes


def plot_residuals(
    fitted: Array, residuals: Array, cells: pd.MultiIndex, kind: str, ax: Axes | None
) -> Axes:
    """Plot residuals against fitted counts. The legend names the three largest beyond 2."""
    ax = get_axes(ax)
    ax.axhspan(-2, 2, color="0.92", zorder=0)
    rasterized = len(fitted) > MAX_PLOTTED_POINT_COUNT
    ax.semilogx(fitted[fitted > 0], residuals[fitted > 0], ".", rasterized=rasterized)
    ax.xaxis.set(major_formatter=LogFormatter(), minor_formatter=LogFormatter())
    order = np.argsort(-np.abs(residuals).round(6), kind="stable")
    outliers = [index for index in order[:3] if abs(residuals[index]) > 2]
    for index, marker in zip(outliers, "os^", strict=False):
        ax.plot(fitted[index], residuals[index], marker, color="k", fillstyle="none", ms=9)
    if outliers:
        names = [fill(", ".join(map(str, cell)), 25) for cell in cells[outliers]]
        add_legend(ax, ax.lines[-len(outliers) :], names, LEGEND_RIGHT)
    ax.set(xlabel="fitted count", ylabel=f"{kind.replace('pearson', 'Pearson')} residual")
    return ax


def plot_search_path(path: pd.DataFrame, ax: Axes | None) -> Axes:
    """Plot G^2 after each step beside its degrees of freedom, its mean under the model."""
    ax = get_axes(ax)
    ax.plot(path["g2"], path.index, "o-", label="$G^2$", clip_on=False)
    ax.plot(path["df"], path.index, "s--", label="degrees of freedom", clip_on=False)
    names = path["term"].where(path["taken"], path["term"] + " (not taken)")
    ax.set_yticks(path.index, names, parse_math=False)
    ax.set(xlabel="lack of fit after the step", xlim=(0, None), ylim=(len(path) - 0.5, -0.5))
    ax.legend()
    return ax
