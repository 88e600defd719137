"""Figure construction, legends and date ticks, shared by every plot."""

import math
from collections.abc import Mapping, Sequence
from datetime import tzinfo

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.container import Container
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure, SubFigure
from matplotlib.legend import Legend
from numpy.typing import NDArray

from tubelib._utils.typing import Array

type AxesLike = Axes | Sequence[Axes] | NDArray[np.object_]

#: Keyword arguments of `add_legend` that put the legend outside the axes.
LEGEND_RIGHT = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
LEGEND_ABOVE = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0.2}
MAX_PLOTTED_POINT_COUNT = 5000  # more markers would hide the fitted curve


def get_axes(ax: Axes | None, figsize: tuple[float, float] | None = None) -> Axes:
    """Return `ax`, or the axes of a new figure if it is None."""
    return ax or plt.subplots(figsize=figsize, layout="constrained")[1]


def create_axes_grid(
    ax: AxesLike | None,
    panel_count: int,
    *,
    max_column_count: int = 3,
    panel_size: tuple[float, float] = (3.4, 2.8),
) -> list[Axes]:
    """Return `panel_count` axes: the first of those in `ax`, or a grid in a new figure."""
    if ax is not None:
        panels = np.ravel(np.asarray(ax, dtype=object)).tolist()
        if len(panels) < panel_count:
            raise ValueError(f"ax holds {len(panels)} axes; pass {panel_count}, one a panel.")
        return panels[:panel_count]
    if panel_count == 1:
        return [get_axes(None)]
    row_count = math.ceil(panel_count / max_column_count)
    column_count = math.ceil(panel_count / row_count)
    figsize = (panel_size[0] * column_count, 0.8 + panel_size[1] * row_count)
    figure = plt.figure(figsize=figsize, layout="constrained")
    return [figure.add_subplot(row_count, column_count, i + 1) for i in range(panel_count)]


def add_legend(
    owner: Axes | Figure | SubFigure,
    handles: Sequence[Artist | Container],
    labels: Sequence[str],
    style: Mapping[str, object] | None = None,
) -> Legend:
    """Add a legend whose labels are literal text: ``$`` and a leading ``_`` have no effect."""
    legend = owner.legend(list(handles), ["label"] * len(labels), **(style or {}))  # type: ignore[call-overload]
    legend.get_title().set_parse_math(False)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False)
    return legend


def format_date_axis(axis: Axis, timezone: tzinfo | None = None) -> None:
    """Give an axis of dates concise tick labels in `timezone`."""
    locator = AutoDateLocator(tz=timezone, maxticks=8)
    axis.set_major_locator(locator)
    axis.set_major_formatter(ConciseDateFormatter(locator, tz=timezone))


def subsample_rows(values: Array, max_row_count: int = MAX_PLOTTED_POINT_COUNT) -> Array:
    """Return at most `max_row_count` rows of `values`, the same ones on every call."""
    if len(values) <= max_row_count:
        return values
    return values[np.random.default_rng(0).choice(len(values), max_row_count, replace=False)]
