"""Plots of exploratory pursuit: a view, a density's marginals, Andrews' curves and a tour."""

from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patheffects import withStroke

from tubelib._utils.typing import Array, IntArray
from tubelib.plots.axes import LEGEND_RIGHT, add_legend, get_axes

MARKERS = "o^sxv+" * 4
LINE_STYLES = ("-", "--", ":") * 7  # With 7 or 10 colours in the cycle, no two groups look alike.
PROJECTION_LABEL = "projection (standard deviations)"


def plot_view(
    samples: list[Array], names: list[str], resolution: float, title: str, ax: Axes | None
) -> Axes:
    """Draw groups of shape (rows, 1) as a histogram, or of shape (rows, 2) as a scatter plot."""
    ax = get_axes(ax)
    y = np.concatenate(samples)
    if y.shape[1] == 1:
        edges = np.histogram_bin_edges(y, min(200, int(1.5 * np.ptp(y) / resolution) + 1))
        ax.hist([sample[:, 0] for sample in samples], list(edges), stacked=True)
        t = np.linspace(min(-3, y.min()), max(3, y.max()), 400)
        ax.plot(t, len(y) * (edges[1] - edges[0]) * _normal_pdf(t), "--", color="0.4", lw=1)
        ax.set(xlabel=PROJECTION_LABEL, ylabel="rows (dashed: if normal)")
    else:
        for sample, marker in zip(samples, MARKERS, strict=False):
            ax.plot(*sample.T, marker, ms=np.clip(60 / np.sqrt(len(y)), 1, 4))
        ax.set(xlabel="axis 1 (standard deviations)", ylabel="axis 2 (standard deviations)")
        ax.set_aspect("equal", adjustable="datalim")
    if names:
        handles = (ax.containers if y.shape[1] == 1 else ax.lines)[-len(names) :]
        add_legend(ax, handles, [fill(name, 25) for name in names])
    ax.set_title(title)
    return ax


def plot_marginal(data: Array, points: Array, before: Array | None, after: Array, ax: Axes) -> None:
    """Draw the histogram of `data`, and those of `points` under two sets of weights.

    All are in standard deviations of `data`. If `before` is None, the normal density is drawn.
    """
    y = (data - data.mean()) / data.std()
    points = (points - data.mean()) / data.std()
    low, high = np.quantile(y, [0.002, 0.998])
    edges, width = np.linspace(low - 0.5, high + 0.5, 61, retstep=True)
    t = edges[1:] - width / 2
    ax.stairs(np.histogram(y, edges)[0] / len(y) / width, edges, fill=True, color="0.82")
    for weights, style in (before, "C1--"), (after, "C0-"):
        if weights is None:
            ax.plot(t, _normal_pdf(t), style)
        else:
            ax.plot(
                t, np.histogram(points, edges, weights=weights / weights.sum())[0] / width, style
            )
    ax.set(xlabel=PROJECTION_LABEL, ylabel="density")


def plot_andrews_curves(
    t: Array, curves: Array, codes: IntArray, units: str, ax: Axes | None
) -> Axes:
    """Draw each row of `curves` in the colour and line style of its group."""
    ax = get_axes(ax)
    lines = LineCollection([np.c_[t, curve] for curve in curves], linewidths=0.8)
    lines.set(color=[f"C{k}" for k in codes], linestyle=[LINE_STYLES[k] for k in codes])
    lines.set_alpha(float(np.clip(5 / np.sqrt(len(curves)), 0.35, 1)))
    ax.add_collection(lines)
    ax.autoscale_view()
    ax.set_xticks(np.pi * np.arange(5) / 2, ["0", "π/2", "π", "3π/2", "2π"])
    ax.set(xlim=(0, 2 * np.pi), xlabel="$t$ (radians)", ylabel=f"$f_x(t)$ ({units})")
    return ax


def plot_group_means(t: Array, means: list[Array], names: list[str], title: str, ax: Axes) -> None:
    """Add a heavy line for each group to an Andrews plot, and a legend."""
    outline = withStroke(linewidth=4, foreground="white")
    for k, mean in enumerate(means):
        ax.plot(t, mean, f"C{k}", ls=LINE_STYLES[k], lw=2, path_effects=[outline])
    style = {"title": title, "handlelength": 3, **LEGEND_RIGHT}
    add_legend(ax, ax.lines[-len(names) :], [fill(name, 25) for name in names], style)


def plot_tour_angles(t: Array, degrees: Array, min_degrees: float, ax: Axes | None) -> Axes:
    """Plot the angle from the most distant view to each view on a tour."""
    ax = get_axes(ax)
    ax.plot(t, degrees, label="view at $t$")
    ax.axhline(min_degrees, color="k", ls="--", lw=1, label=f"closest approach, {min_degrees:.1f}°")
    ax.set(xlabel="tour parameter $t$", ylabel="angle to the most distant view (degrees)")
    ax.set_ylim(0, 92)
    ax.legend()
    return ax


def _normal_pdf(t: Array) -> Array:
    return np.exp(-(t**2) / 2) / np.sqrt(2 * np.pi)
