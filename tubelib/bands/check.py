"""The result of comparing curves with a band: the verdict, its p-value and the excursions."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
lazy from scipy import ndimage

from tubelib._utils.result import Result
from tubelib._utils.typing import Array, BoolArray, IntArray
from tubelib.bands.drawing import create_figure, draw_limits, order_for_display
from tubelib.bands.pointwise import PointEstimates
from tubelib.bands.spec import BandSpec, Limits, convert_to_limits, orient_deviations
from tubelib.inputs.axis import Axis, build_mesh
from tubelib.inputs.curves import format_truncated_list
lazy from tubelib.plots.axes import AxesLike
lazy from tubelib.plots.bands import BandFigure

type Bounds = list[tuple[float, float]]  # the numeric (start, end) on each axis

MAX_PRINTED_EXCURSION_COUNT = 10


class ExcursionRegion(NamedTuple):
    """A connected set of points at which one curve is outside one group's band, on one side."""

    curve: int
    group: int
    bounds: Bounds
    indices: IntArray  # of the points of comparison


@dataclass(frozen=True, repr=False, eq=False)
class Check(Result):
    """The comparison of one or several curves with a band, as returned by `Band.check`.

    For several curves, each result has an entry for each curve. A curve is `inside` exactly when
    its `pvalue` exceeds 1 - level. If the groups have separate critical values, the p-value is
    the smallest of theirs, unadjusted.

    Attributes
    ----------
    spec : BandSpec
        The domain, calibration and labels of the band.
    axes : list of ndarray
        The points of comparison: their values on each axis, or one (m, 2) array of points.
    values : ndarray of shape (curves, groups, m)
        The curves at those points.
    deviations : ndarray of shape (curves, groups, m)
        The signed distances of the curves from the estimate, in standard errors.
    names : tuple or None
        The label of each curve; None for a single curve.
    estimates : PointEstimates
        The band's estimate and standard error at the points of comparison, on the link scale.
    display : tuple of (ndarray, PointEstimates)
        Points that span the band's range and the estimates there, for `plot`.

    Examples
    --------
    >>> import tubelib as tl
    >>> band = tl.confidence_band("dist ~ speed", tl.load_dataset("cars"))
    >>> check = band.check(lambda speed: 3 * speed - 20)
    >>> check.inside, check.excursions.direction.tolist()
    (False, ['below'])
    """

    spec: BandSpec
    axes: list[Array]
    values: Array
    deviations: Array
    names: tuple[Hashable, ...] | None
    estimates: PointEstimates
    display: tuple[Array, PointEstimates]

    @property
    def statistic(self) -> float | Array:
        """The largest deviation from the estimate, in standard errors."""
        return self._unwrap_single(self._group_statistics.max(axis=1))

    @property
    def inside(self) -> bool | BoolArray:
        """Whether the curve stays within the band everywhere."""
        return bool(self._is_inside[0]) if self.names is None else self._is_inside

    @property
    def pvalue(self) -> float | Array:
        """The probability of so large a deviation anywhere, for a curve that the band covers."""
        alpha = round(1 - self.spec.level, 14)
        pvalues = np.exp(self._log_pvalues)
        # The critical value solves sf(c) = alpha only to a tolerance. Within it, the band decides.
        if_inside = np.maximum(pvalues, np.nextafter(alpha, 1))
        if_outside = np.minimum(pvalues, np.nextafter(alpha, 0))
        return self._unwrap_single(np.where(self._is_inside, if_inside, if_outside))

    @property
    def log_pvalue(self) -> float | Array:
        """The logarithm of the p-value, which does not underflow."""
        return self._unwrap_single(self._log_pvalues)

    @property
    def intervals(self) -> list[object]:
        """The (start, end) of each excursion; on a surface, such a pair for each axis.

        An interval across the end of a cycle has start > end. `excursions` names the groups.
        """
        intervals: list[list[object]] = [[] for _ in self.values]
        for region in self.excursion_regions:
            labels = self._label_bounds(region.bounds)
            intervals[region.curve].append(labels[0] if len(labels) == 1 else labels)
        return intervals[0] if self.names is None else list(intervals)

    @property
    def excursions(self) -> pd.DataFrame:
        """A row for each excursion outside the band: its position, direction and size.

        The curve is furthest from the estimate at `peak`, by `deviation` standard errors. `excess`
        is its largest distance beyond the limit, in the units of the response.
        """
        domain = self.spec.domain
        points = build_mesh(self.axes).reshape(-1, len(domain.axes))
        excess = np.maximum(self.values - self.limits.upper, self.limits.lower - self.values)
        rows = []
        for curve, group, bounds, indices in self.excursion_regions:
            peak = indices[self.margin[curve, group, indices].argmax()]
            deviation = self.deviations[curve, group, peak]
            row: list[object] = [] if self.names is None else [self.names[curve]]
            row += domain.groups[group : group + 1]
            positions = np.column_stack([bounds, points[peak]]).tolist()
            row += [label for labels in self._label_bounds(positions) for label in labels]
            direction = "above" if deviation > 0 else "below"
            rows.append([*row, direction, abs(deviation), excess[curve, group, indices].max()])
        columns = [] if self.names is None else ["curve"]
        columns += [domain.group_name] if domain.groups else []
        prefixes = [""] if len(domain.axes) == 1 else [f"{axis.name}_" for axis in domain.axes]
        columns += [prefix + name for prefix in prefixes for name in ("start", "end", "peak")]
        return pd.DataFrame(rows, columns=[*columns, "direction", "deviation", "excess"])

    @cached_property
    def limits(self) -> Limits:
        """The band at the points of comparison."""
        return convert_to_limits(self.spec, self.estimates)

    @cached_property
    def margin(self) -> Array:
        """The standard errors beyond the band, positive outside it: (curves, groups, m)."""
        return orient_deviations(self.spec, self.deviations) - self.spec.critical_values

    @cached_property
    def excursion_regions(self) -> list[ExcursionRegion]:
        """The excursions as indices and numeric bounds."""
        regions = []
        for curve, group in np.argwhere(self.margin.max(axis=2) > 0):
            margin = self.margin[curve, group]
            direction = np.where(margin > 0, np.sign(self.deviations[curve, group]), 0)
            if len(self.spec.domain.axes) == 1:
                axis = self.spec.domain.axes[0]
                parts = _find_runs(axis, self.axes[0], margin, self.estimates.se[group], direction)
            else:
                parts = list(_find_components(self.axes, direction))
            regions += [ExcursionRegion(curve, group, *part) for part in parts]
        return regions

    @property
    def partial_range_label(self) -> str:
        """The range that was compared, if it is shorter than the band's; otherwise empty."""
        axis, *others = self.spec.domain.axes
        x = self.axes[0]
        if others or np.ptp(x) >= 0.999 * np.ptp(axis.grid):
            return ""
        return f"{axis.name} {axis.format_value(x[0])} to {axis.format_value(x[-1])}"

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the verdicts.

        Returns
        -------
        DataFrame
            A row for each curve, with the columns ``inside``, ``pvalue`` and ``statistic``.
        """
        columns = {"inside": self.inside, "pvalue": self.pvalue, "statistic": self.statistic}
        return pd.DataFrame(columns, index=list(self.names or [0]))

    def plot(self, ax: AxesLike | None = None) -> AxesLike:
        """Draw the curves on the band, and mark the excursions.

        Parameters
        ----------
        ax : Axes or sequence of Axes, default=None
            The axes to draw on, or axes for each group. By default a new figure is created.

        Returns
        -------
        Axes or ndarray of Axes
            The axes that were drawn on.
        """
        figure = create_figure(self.spec, ax)
        axis, *others = self.spec.domain.axes
        if others:
            self._draw_surface(figure)
            return figure.add_legend()
        draw_limits(self.spec, figure, *self.display, pointwise=False)
        labels, indices = order_for_display(self.spec, self.axes[0])
        figure.draw_checked(labels, self.values[..., indices], self.margin[..., indices] > 0)
        low, high = axis.display_range
        for region in self.excursion_regions if self.names is None else []:
            start, end = axis.fold_to_display_range(region.bounds[0])
            for span in [(start, end)] if start <= end else [(start, high), (low, end)]:
                figure.draw_excursion(region.group, *axis.from_numeric(np.array(span)))
        return figure.add_legend()

    def format_pvalue(self, curve: int = 0) -> str:
        """Format a p-value: never as 0, and with a remark if it is the method's smallest.

        Parameters
        ----------
        curve : int, default=0
            The index of the curve.

        Returns
        -------
        str
            The p-value to three digits, or an upper bound if it underflows.
        """
        pvalue = np.atleast_1d(self.pvalue)[curve]
        if 0 < pvalue <= self.spec.calibrations[0].distribution.min_pvalue * (1 + 1e-9):
            return f"{pvalue:.3g} (the smallest that this sample can give)"
        if pvalue > 1e-300:
            return f"{pvalue:.3g}"
        exponent = np.nan_to_num(self._log_pvalues[curve] / np.log(10), neginf=-300)
        return f"below 1e{np.ceil(exponent):.0f}"

    @cached_property
    def _group_statistics(self) -> Array:
        return orient_deviations(self.spec, self.deviations).max(axis=2)

    @property
    def _is_inside(self) -> BoolArray:
        return np.asarray((self._group_statistics <= self.spec.critical_values.T).all(axis=1))

    @cached_property
    def _log_pvalues(self) -> Array:
        if self.spec.joint:
            return self.spec.calibrations[0].compute_log_pvalues(self._group_statistics.max(axis=1))
        pairs = zip(self.spec.calibrations, self._group_statistics.T, strict=True)
        return np.min([each.compute_log_pvalues(values) for each, values in pairs], axis=0)

    def _draw_surface(self, figure: BandFigure) -> None:
        """Draw the contours of the estimate, hatched where the checked surface is outside."""
        if len(self.axes) != 2 or self.names is not None:
            raise ValueError("Only one surface can be drawn, given as a function or on the grid.")
        pairs = zip(self.spec.domain.axes, self.axes, strict=True)
        x, y = (axis.from_numeric(values) for axis, values in pairs)
        is_constant = np.ptp(self.values) == 0
        figure.draw_surface(
            (x, y),
            np.array([self.limits.estimate, self.margin[0], self.deviations[0]]),
            self.spec.response,
            f"{self.values.flat[0]:g}" if is_constant else "the surface checked",
        )

    def _unwrap_single(self, values: Array) -> float | Array:
        return float(values[0]) if self.names is None else values

    def _label_bounds(self, bounds: Bounds) -> tuple[tuple[object, ...], ...]:
        """Convert numeric positions on each axis to the user's units."""
        pairs = zip(self.spec.domain.axes, bounds, strict=True)
        return tuple(tuple(a.from_numeric(a.fold_to_display_range(x)).tolist()) for a, x in pairs)

    def _summarize(self) -> tuple[str, dict[str, str]]:
        title = f"Check against the {self.spec.title}"
        if self.names is not None:
            outside = [str(self.names[index]) for index in np.flatnonzero(~self._is_inside)]
            inside = f"{self._is_inside.sum()} of {len(self.names)} curves"
            return title, {"inside": inside, "outside": format_truncated_list(outside) or "none"}
        unit = "deviations" if self.spec.kind == "prediction" else "errors"
        rows = {
            "verdict": "inside everywhere" if self.inside else "leaves the band",
            "p-value": self.format_pvalue(),
            "largest deviation": f"{self.statistic:.2f} standard {unit}",
        }
        if self.partial_range_label:
            rows["compared"] = f"only for {self.partial_range_label}"
        table = self.excursions
        domain = self.spec.domain
        for index, region in enumerate(self.excursion_regions[:MAX_PRINTED_EXCURSION_COUNT]):
            location = [str(domain.groups[region.group])] if domain.groups else []
            for axis, ends in zip(domain.axes, region.bounds, strict=True):
                start, end = map(axis.format_value, axis.fold_to_display_range(ends))
                location.append(f"{axis.name} {start} to {end}")
            size = f"{table.direction[index]} by up to {table.excess[index]:.3g}"
            rows[f"excursion {index + 1} of {len(table)}"] = f"{', '.join(location)}: {size}"
        return title, rows


def _find_runs(
    axis: Axis, x: Array, margin: Array, se: Array, direction: Array
) -> list[tuple[Bounds, IntArray]]:
    """Return the bounds and indices of each run of points on one side of the band."""

    def interpolate_crossing(outside: int, neighbour: int) -> float:
        if not 0 <= neighbour < len(x):
            return float(x[outside])
        if margin[neighbour] > 0 or np.isinf(margin[outside]):
            return float(x[outside] + x[neighbour]) / 2
        excess = margin[outside] * se[outside]
        fraction = excess / (excess - margin[neighbour] * se[neighbour])
        return float(x[outside] + fraction * (x[neighbour] - x[outside]))

    runs = []
    for start, stop in pairwise(np.r_[0, np.flatnonzero(np.diff(direction)) + 1, len(x)]):
        if direction[start]:
            ends = (interpolate_crossing(start, start - 1), interpolate_crossing(stop - 1, stop))
            runs.append(([ends], np.arange(start, stop)))
    is_closed = axis.period and axis.period - np.ptp(x) <= 1.5 * np.diff(x).max(initial=0)
    if not (is_closed and direction[0] == direction[-1] != 0):
        return runs
    if len(runs) == 1:
        return [([axis.display_range], runs[0][1])]
    ([(_, end)], first_indices), *inner, ([(begin, _)], last_indices) = runs
    return [*inner, ([(begin, end)], np.r_[last_indices, first_indices])]


def _find_components(axes: list[Array], direction: Array) -> Iterator[tuple[Bounds, IntArray]]:
    """Yield the bounding box and indices of each connected region of a surface outside the band."""
    points = build_mesh(axes)
    for sign in (1, -1):
        labels, count = ndimage.label((direction == sign).reshape([len(x) for x in axes]))
        for label in range(1, count + 1):
            indices = np.flatnonzero(labels == label)
            yield [(column.min(), column.max()) for column in points[indices].T], indices
