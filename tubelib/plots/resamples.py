"""The distributions that resampling a projection pursuit model gives."""

from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.ndimage import gaussian_filter1d

from tubelib._utils.typing import Array
from tubelib.plots.axes import get_axes

BIN_EDGES = np.linspace(-1, 1, 801)


def plot_null_distribution(
    resampled: Array, statistic: float, *, pvalue: float, approximate: bool, ax: Axes | None
) -> Axes:
    """Draw a histogram of the finite `resampled` statistics, and a line at `statistic`."""
    ax = get_axes(ax)
    finite = resampled[np.isfinite(resampled)]
    ax.hist(finite, "sqrt", color="0.65", label="the same search under the null")
    label = f"the data: p = {pvalue:.3g}"
    ax.axvline(statistic, color="C0", label=f"{label}, approximate" if approximate else label)
    ax.set(xlabel="decrease in scaled deviance", ylabel="number of null samples")
    ax.margins(y=0.25)
    ax.legend(loc="upper center", frameon=True, edgecolor="none")
    return ax


def plot_coefficient_densities(
    estimate: pd.Series, draws: Array, other_draws: Array | None, ax: Axes | None
) -> Axes:
    """Draw the density of each column of `draws` in a row; `estimate` is named by its term."""
    ax = get_axes(ax, (6.4, min(1.2 + 0.6 * len(estimate), 30)))
    layers = [(draws, "C0-", "bootstrap")]
    if other_draws is not None:
        layers.append((other_draws, "k:", "the model beside it"))
    baselines = -np.arange(len(estimate))
    densities = np.array([np.apply_along_axis(_estimate_density, 1, each.T) for each, *_ in layers])
    heights = baselines[:, None] + 0.85 * densities / densities.max(axis=(0, 2))[:, None]
    for curves, (_, style, label) in zip(heights, layers, strict=True):
        ax.plot((BIN_EDGES[1:] + BIN_EDGES[:-1]) / 2, curves.T, style, lw=1.3)[0].set_label(label)
    ax.vlines(estimate, baselines, baselines + 0.9, "C1", label="estimate")
    ax.axvline(0, color="0.85", zorder=0)
    names = [fill(str(name), 28) for name in estimate.index]
    ax.set_yticks(baselines + 0.3, names, parse_math=False)
    ax.tick_params(left=False)
    ax.set(xlabel=f"coefficient in term {estimate.name} (standardised columns)", xlim=(-1.02, 1.02))
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return ax


def _estimate_density(draws: Array) -> Array:
    """Return a histogram smoothed by Silverman's rule, and reflected at -1 and 1."""
    spread = min(draws.std(), np.ptp(np.quantile(draws, [0.25, 0.75])) / 1.34)
    width = max(0.9 * spread * len(draws) ** -0.2 / (BIN_EDGES[1] - BIN_EDGES[0]), 1)
    return gaussian_filter1d(np.histogram(draws.clip(-1, 1), BIN_EDGES)[0] / len(draws), width)
