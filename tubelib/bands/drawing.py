"""Conversion of a band to the arrays and labels that `plots.bands` draws."""

import numpy as np

from tubelib._utils.typing import Array
from tubelib.bands.pointwise import PointEstimates
from tubelib.bands.spec import BandSpec, convert_to_limits
lazy from tubelib.plots.axes import AxesLike
lazy from tubelib.plots.bands import BandFigure

MAX_OVERLAID_GROUP_COUNT = 3  # more shaded bands on one panel cannot be told apart


def create_figure(spec: BandSpec, ax: AxesLike | None) -> BandFigure:
    """Return the labelled, empty panels of a plot."""
    first, *others = spec.domain.axes
    group_count = spec.domain.n_groups
    scope = ""
    if spec.domain.groups:
        scope = " (all together)" if spec.joint else " (each separately)"
    prefix = "" if spec.panels else f"{spec.domain.group_name} = "
    figure = BandFigure(
        ax,
        [f"{prefix}{group}" for group in spec.domain.groups],
        separate=spec.panels or bool(others) or group_count > MAX_OVERLAID_GROUP_COUNT,
        title=[
            f"{spec.title} for {spec.covers}, everywhere at once",
            f"Coverage{scope}: {spec.calibrations[0].guarantee}",
        ],
    )
    figure.label_axes(first.name, others[0].name if others else spec.response)
    if spec.contrast and spec.null is not None and not others:
        figure.draw_reference(spec.null, log_axis=spec.contrast == "ratio")
    return figure


def draw_limits(
    spec: BandSpec, figure: BandFigure, x: Array, estimates: PointEstimates, *, pointwise: bool
) -> None:
    """Draw the band in one predictor, from its `estimates` at the sorted points `x`."""
    (axis,) = spec.domain.axes
    labels, indices = order_for_display(spec, x)
    sides = {"greater": [2], "less": [3], "two-sided": [2, 3]}[spec.alternative]
    limits = np.array(convert_to_limits(spec, estimates))[..., indices]
    center_label = "mean" if spec.kind == "prediction" else "estimate"
    figure.draw_band(labels, limits[0], limits[sides], center_label)
    if pointwise:
        limits = np.array(convert_to_limits(spec, estimates, pointwise=True))[..., indices]
        figure.draw_pointwise(labels, limits[sides])
    if axis.display_range != axis.ends:
        for panel in figure.panels:
            panel.set_xlim(axis.display_range)


def order_for_display(spec: BandSpec, x: Array) -> tuple[Array, Array]:
    """Return the labels and indices of the points to draw; a cycle's end precedes its start."""
    axis = spec.domain.axes[0]
    is_wrapped = (x >= axis.grid[-1]) & (axis.display_range != axis.ends)
    wrapped = np.flatnonzero(is_wrapped)[:-1]
    positions = np.r_[x[wrapped] - (axis.period or 0), x]
    return axis.from_numeric(positions), np.r_[wrapped, : len(x)]
