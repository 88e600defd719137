"""Plots of a test for a nonlinear term: the fitted curve, and the profile along tau."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tubelib.plots.axes import LEGEND_ABOVE, add_legend, format_date_axis, get_axes, subsample_rows

LEGEND_STYLE = LEGEND_ABOVE | {
    "ncols": 3,
    "frameon": False,
    "fontsize": "small",
    "columnspacing": 1,
    "handlelength": 1.5,
    "handletextpad": 0.5,
}


def plot_fitted_curve(
    points: pd.Series, curves: pd.DataFrame, *, x_label: str, y_label: str, ax: Axes | None
) -> Axes:
    """Draw `points`, and the two `curves` without and with the term. Both are indexed by x."""
    ax = get_axes(ax)
    shown = points.iloc[subsample_rows(np.arange(len(points)))]
    marker_size = 3.5 if len(shown) < 500 else 1
    handles = ax.plot(shown.index, shown.to_numpy(), "o", ms=marker_size, color="0.45")
    handles += ax.plot(curves.index, curves.iloc[:, 0].to_numpy(), "--", color="C1")
    handles += ax.plot(curves.index, curves.iloc[:, 1].to_numpy(), color="C0")
    add_legend(ax, handles, ["data", *curves.columns], LEGEND_STYLE)
    return _label_axes(ax, curves.index, x_label, y_label)


def plot_statistic_profile(
    profile: pd.DataFrame,
    pieces: Sequence[tuple[float | pd.Timestamp, float | pd.Timestamp]],
    *,
    level: float,
    is_discrete: bool,
    x_label: str,
    y_label: str,
    ax: Axes | None,
) -> Axes:
    """Draw the columns statistic, threshold and naive against tau, and shade a confidence set."""
    ax = get_axes(ax)
    tau = profile.index
    statistic, threshold, naive = profile[["statistic", "threshold", "naive"]].to_numpy().T
    style = "steps-post" if is_discrete else "default"
    ax.plot(tau, statistic, color="C0", drawstyle=style, lw=1.6 if len(tau) < 2000 else 0.6)
    lines = ax.plot(tau, threshold, "k-", tau, naive, "k:", lw=1)
    spans = [ax.axvspan(*piece, color="C1", alpha=0.3, lw=0.5, zorder=0) for piece in pieces]  # type: ignore[arg-type]
    labels = [f"{100 * (1 - level):.3g}% threshold", "if tau were known", f"{100 * level:.4g}% set"]
    add_legend(ax, [*lines, spans[0]], labels, LEGEND_STYLE)
    # On a linear scale most of such a profile would be compressed against the axis.
    if tau.dtype.kind == "f" and 0 < 100 * tau[0] < tau[-1] and np.median(tau) < tau[-1] / 5:
        ax.set_xscale("log")
    return _label_axes(ax, tau, x_label, y_label)


def _label_axes(ax: Axes, x: pd.Index, x_label: str, y_label: str) -> Axes:
    if isinstance(x, pd.DatetimeIndex):
        format_date_axis(ax.xaxis, x.tz)
    ax.set_xlabel(x_label, parse_math=False)
    ax.set_ylabel(y_label, parse_math=False)
    return ax
