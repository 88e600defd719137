"""Plots of bands, of curves compared with them, and of samples of curves."""

from collections.abc import Sequence
from textwrap import fill

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, NullFormatter

from tubelib._utils.typing import Array, BoolArray, IntArray
from tubelib.plots.axes import (
    LEGEND_ABOVE,
    AxesLike,
    add_legend,
    create_axes_grid,
    format_date_axis,
    subsample_rows,
)

MAX_PLOTTED_CURVE_COUNT = 100  # more would hide the band
LINE_STYLES = ["-", "--", "-.", (0, (3, 1, 1, 1, 1, 1))]
MARKERS = "o^sDv"
ALERT_COLOR = "#D55E00"
LEGEND_STYLE = {"title_fontsize": "small", "fontsize": "small", "ncols": 3, "frameon": False}
TITLE_WIDTH = 90  # characters


class BandFigure:
    """The panels of a band's plot, one for each group or one for all, and their legend.

    Arrays of values have a group axis before the axis of the points.
    """

    def __init__(
        self,
        ax: AxesLike | None,
        groups: Sequence[str],
        *,
        separate: bool,
        title: Sequence[str] = (),
    ) -> None:
        group_count = len(groups) or 1
        is_shared = not separate if ax is None else np.size(np.array(ax, dtype=object)) == 1
        self.panels = create_axes_grid(ax, 1 if is_shared else group_count)
        self.is_overlaid = len(self.panels) < group_count
        if self.is_overlaid:
            self.panels *= group_count
        elif group_count > 1:
            for panel, group in zip(self.panels, groups, strict=True):
                panel.set_title(group, parse_math=False)
        self.group_labels = groups if self.panels[0] is self.panels[-1] else []  # for the legend
        self.title = "\n".join(fill(line, TITLE_WIDTH) for line in title)
        self.handles: dict[str, Artist] = {}

    @property
    def axes(self) -> AxesLike:
        """The one panel, or an array of the panels."""
        return self.panels[0] if self.panels[0] is self.panels[-1] else np.array(self.panels)

    def label_axes(self, x_label: str, y_label: str) -> None:
        """Label the axes of every panel."""
        for panel in self.panels:
            panel.set_xlabel(str(x_label), parse_math=False)
            panel.set_ylabel(str(y_label), parse_math=False)

    def draw_reference(self, value: float, *, log_axis: bool) -> None:
        """Draw the horizontal line of no effect."""
        for panel in dict.fromkeys(self.panels):
            panel.axhline(value, color="0.3", lw=0.8, zorder=1)
            if log_axis:
                panel.set_yscale("log")
                format_ratio_axis(panel.yaxis)

    def draw_band(self, x: Array, estimate: Array, limits: Array, center_label: str) -> None:
        """Draw the estimate and shade between two `limits`, or between it and a single limit."""
        for group, panel in enumerate(self.panels):
            color = self._get_color(group)
            style = LINE_STYLES[group % len(LINE_STYLES) if self.is_overlaid else 0]
            label = self.group_labels[group] if self.group_labels else center_label
            (self.handles[label],) = panel.plot(x, estimate[group], c=color, ls=style, zorder=3)
            first, second, *_ = *limits[:, group], estimate[group]
            shade = panel.fill_between(x, first, second, color=color, alpha=0.2, lw=0)
            self.handles.setdefault("simultaneous band", shade)
            panel.plot(x, limits[:, group].T, color=color, lw=0.7)
            _format_dates(panel, x)

    def draw_pointwise(self, x: Array, limits: Array) -> None:
        """Draw pointwise limits as dotted lines."""
        for group, panel in enumerate(self.panels):
            lines = panel.plot(x, limits[:, group].T, c=self._get_color(group), ls=":", lw=1.1)
            self.handles.setdefault("pointwise band", lines[0])

    def draw_points(self, x: Array, y: Array, groups: IntArray | None, *, outlined: bool) -> None:
        """Draw observations on the panels of their groups, `outlined` to show against contours."""
        for group, panel in enumerate(self.panels):
            rows = np.arange(len(x)) if groups is None else np.flatnonzero(groups == group)
            rows = subsample_rows(rows)
            color = self._get_color(group, "0.4")
            marker = MARKERS[group % len(MARKERS) if self.is_overlaid else 0]
            lines = panel.plot(x[rows], y[rows], marker, ms=2.5, c=color, alpha=0.6, mew=0)
            if outlined:
                lines[0].set(ms=3.5, mfc="white", mec="black", mew=0.6, alpha=1)
            self.handles["data"] = lines[0]

    def draw_sample(self, x: Array, curves: Array) -> None:
        """Draw (curves, groups, m) observed curves behind the band."""
        curves = subsample_rows(curves, MAX_PLOTTED_CURVE_COUNT)
        for group, panel in enumerate(self.panels):
            color = self._get_color(group, "0.45")
            self.handles["data"] = panel.plot(x, curves[:, group].T, c=color, lw=0.5, alpha=0.45)[0]

    def draw_checked(self, x: Array, curves: Array, is_outside: BoolArray) -> None:
        """Draw (curves, groups, m) checked curves, and mark their points outside the band."""
        label, width = ("curve checked", 1.2) if len(curves) == 1 else ("curves checked", 0.6)
        for group, panel in enumerate(self.panels):
            self.handles[label] = panel.plot(x, curves[:, group].T, color="black", lw=width)[0]
            rows, columns = np.nonzero(is_outside[:, group])
            panel.plot(x[columns], curves[rows, group, columns], "o", ms=3, color=ALERT_COLOR)
        if is_outside.any():
            self.handles["outside the band"] = Line2D([], [], marker="o", ls="", color=ALERT_COLOR)

    def draw_excursion(self, group: int, start: float, end: float) -> None:
        """Shade an interval on which a curve is outside the band."""
        self.panels[group].axvspan(start, end, color=ALERT_COLOR, alpha=0.12, lw=0, zorder=0)

    def draw_surface(
        self, axes: tuple[Array, Array], tables: Array, response: str, null_label: str
    ) -> None:
        """Draw contours, hatched outside the band. `tables` are estimate, margin and deviation."""
        if self.is_overlaid:
            raise ValueError(f"ax must hold {len(self.panels)} axes, one for each group's surface.")
        x, y = axes
        for group, panel in enumerate(self.panels):
            estimate, margin, deviation = tables[:, group].reshape(-1, len(x), len(y)).mT
            filled = panel.contourf(x, y, estimate, levels=12, alpha=0.6)
            panel.figure.colorbar(filled, ax=panel).set_label(response, parse_math=False)
            for sign, direction, hatch in [(-1, "above", "//"), (1, "below", "..")]:
                excess = np.where(sign * deviation > 0, np.clip(margin, -1, 1), -1)
                if excess.max() > 0:
                    panel.contourf(x, y, excess, levels=[0, 2], colors="none", hatches=[hatch])
                    panel.contour(x, y, excess, levels=[0], colors="black", linewidths=1)
                patch = Patch(facecolor="none", hatch=hatch * 2)
                self.handles[f"significantly {direction} {null_label}"] = patch
            _format_dates(panel, x, y)

    def add_legend(self) -> AxesLike:
        """Add the legend, whose title says what is covered, and return the axes."""
        first = self.panels[0]
        is_single = first is self.panels[-1]
        style = LEGEND_STYLE | (LEGEND_ABOVE if is_single else {"loc": "outside upper left"})
        style |= {"title": self.title, "alignment": "left"}
        owner = first if is_single else first.figure
        add_legend(owner, list(self.handles.values()), list(self.handles), style)
        return self.axes

    def _get_color(self, group: int, default: str = "C0") -> str:
        return f"C{group}" if self.is_overlaid else default


class RatioLocator(LogLocator):
    """Ticks at 1, 2 and 5 times the powers of ten, or at those powers alone on a long axis."""

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        self.set_params(subs=(1, 2, 5) if vmax < 1e3 * vmin else (1,))
        return super().tick_values(vmin, vmax)


def format_ratio_axis(axis: Axis) -> None:
    """Label a logarithmic axis with plain numbers."""
    axis.set_major_locator(RatioLocator())
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def plot_curves(
    grid: Array, values: Array, x_label: str, y_labels: Sequence[object], ax: AxesLike | None
) -> AxesLike:
    """Draw (curves, m, signals) values, with a panel for each signal."""
    panels = create_axes_grid(ax, len(y_labels))
    for panel, signal, y_label in zip(panels, values.T, y_labels, strict=True):
        panel.plot(grid, signal, color="C0", lw=0.7, alpha=0.6)
        panel.set_xlabel(str(x_label), parse_math=False)
        panel.set_ylabel(str(y_label), parse_math=False)
    return panels[0] if len(panels) == 1 else np.array(panels)


def _format_dates(panel: Axes, *coordinates: Array) -> None:
    for axis, values in zip([panel.xaxis, panel.yaxis], coordinates, strict=False):
        if values.dtype.kind == "M":
            format_date_axis(axis, getattr(values, "tz", None))
