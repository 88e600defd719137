"""The one `Band`: estimate +- critical value x standard error, over a whole domain at once.

A band that is linear in its coefficients comes from `estimate.build_band`. Any other kind
supplies three things.

1. A `Domain`. Its grids are the default points of `to_frame`; `check` also tests between them.
2. A `Calibration` that holds jointly over all groups, or a tuple with one for each group.
3. A function from points, (m,) or for a surface (m, 2), to `PointEstimates` on the link scale.
   It receives only finite numbers inside the domain. The standard error may be zero.

A band can be pickled if its function can: use `functools.partial` or a class, not a closure.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from tubelib._utils.result import Result
from tubelib._utils.typing import Array, IntArray
from tubelib._utils.validation import check_finite
from tubelib.bands.check import Check
from tubelib.bands.comparison import (
    CurveLike,
    CurveTable,
    Points,
    evaluate_curve,
    is_function,
    read_values,
    refine_maxima,
)
from tubelib.bands.drawing import create_figure, draw_limits, order_for_display
from tubelib.bands.pointwise import PointEstimates
from tubelib.bands.spec import (
    BandSpec,
    Detail,
    Limits,
    Note,
    compute_deviations,
    convert_to_limits,
    get_fields,
    orient_deviations,
)
from tubelib.inputs.axis import build_mesh
lazy from tubelib.plots.axes import AxesLike
lazy from tubelib.plots.bands import BandFigure


class Observed(NamedTuple):
    """Data to draw behind a band, on the response scale."""

    x: Array  # (n,) or (n, 2) numeric positions
    y: Array  # (n,) points, or (curves, groups, n) curves
    group: IntArray | None = None  # for points, (n,) indices into `Domain.groups`


class Preprocessor(Protocol):
    """Transforms a curve that is to be checked as the band's own curves were transformed."""

    @property
    def points(self) -> Array:
        """The points of a curve that comes without a grid."""

    def __call__(self, x: Array, values: Array) -> tuple[Array, Array]:
        """Return the points and values to compare, from (curves, groups, m) `values` at `x`."""


@dataclass(frozen=True, repr=False, eq=False)
class Band(BandSpec, Result):
    """A simultaneous band, which can be printed, plotted, tabulated and compared with curves.

    Attributes
    ----------
    level : float
        The nominal coverage.
    critical_value : float or Series
        The half-width in standard errors; a Series if each group has its own.
    tube_value : float or Series
        The critical value by the tube formula, whichever method the band uses.
    pvalue : float or None
        The p-value of the hypothesis that the curve equals `null` everywhere.
    null : float or None
        The constant of no effect, such as 0 for a difference and 1 for a ratio; None if the band
        has none.
    details : tuple
        Typed records of the fit, each of which adds rows to the summary.
    notes : tuple
        Caveats that the summary prints.

    Examples
    --------
    >>> import tubelib as tl
    >>> band = tl.confidence_band("dist ~ speed", tl.load_dataset("cars"))
    >>> band.to_frame([10, 20]).estimate.round(1).tolist()
    [21.7, 61.1]
    >>> band.check(lambda speed: 4 * speed - 18).inside
    True
    """

    function: Callable[[Array], PointEstimates]
    _: KW_ONLY
    data: Observed | None = None
    details: tuple[Detail, ...] = ()
    notes: tuple[Note, ...] = ()
    prepare: Preprocessor | None = None

    @property
    def critical_value(self) -> float | pd.Series:
        """The half-width in standard errors; a Series if each group has its own."""
        return self._label_groups([each.critical_value for each in self.calibrations])

    @property
    def tube_value(self) -> float | pd.Series:
        """The critical value by the tube formula, whichever method the band uses."""
        return self._label_groups([each.tube_value for each in self.calibrations])

    @property
    def pvalue(self) -> float | None:
        """The p-value of the hypothesis that the curve is `null` everywhere; None without one."""
        return None if self._null_check is None else float(self._null_check.pvalue)

    def check(self, curve: CurveLike = 0.0, *, grid: Points = None) -> Check:
        """Test whether a curve stays inside the band, and locate its excursions.

        Parameters
        ----------
        curve : float, callable, array_like, Series, DataFrame, dict or Curves, default=0.0
            A constant, a function of the predictor, or values at `grid`. Values have shape (m,)
            for one curve and (k, m) for k curves; with groups, (m, groups) or (k, m, groups). A
            dict has a curve for each group. A Series, or a frame with a row for each curve,
            supplies its own grid if its labels are floats or dates.
        grid : array_like, default=None
            The points of the values. By default they are the band's own points.

        Returns
        -------
        Check
            The verdict, p-value and excursions of each curve.
        """
        return self.compare(self.tabulate(curve, grid))

    def to_frame(self, points: Points = None) -> pd.DataFrame:
        """Tabulate the band.

        Parameters
        ----------
        points : array_like, Series or DataFrame, default=None
            The values of the predictors, whose order and index are kept. By default they are
            an even grid. A missing point gives a row of NaN. With groups there is a block of rows
            for each group, unless `points` has the group's column.

        Returns
        -------
        DataFrame
            The predictors, ``estimate``, ``se``, ``lower`` and ``upper``. With a link, ``se`` is
            by the delta method. A predictor with one of these names gains a trailing underscore.
        """
        table = self.domain.table(points)
        groups = self.domain.groups
        name = self.domain.group_name
        x = self.domain.to_numeric(table)
        is_known = ~np.isnan(x if x.ndim == 1 else x.sum(axis=1))
        values = np.full((len(Limits._fields), self.domain.n_groups, len(x)), np.nan)
        if is_known.any():
            values[..., is_known] = self.compute_limits(x[is_known])
        if groups and name in table:
            indices = pd.Index(groups, tupleize_cols=False).get_indexer(pd.Index(table[name]))
            unknown = table[name][(indices < 0) & table[name].notna()]
            if len(unknown):
                raise ValueError(f"{name} = {unknown.iloc[0]!r} is not one of {list(groups)}.")
            values = np.where(indices < 0, np.nan, values[:, indices, np.arange(len(x))])
        elif groups:
            table = pd.concat([table] * len(groups))
            table.insert(0, name, pd.Index(groups, tupleize_cols=False).repeat(len(x)))
        limits = pd.DataFrame(values.reshape(len(values), -1).T, table.index, Limits._fields)
        table = table.rename(columns={column: f"{column}_" for column in Limits._fields})
        return pd.concat([table, limits], axis=1)

    def plot(
        self, ax: AxesLike | None = None, *, data: bool = True, pointwise: bool = True
    ) -> AxesLike:
        """Draw the band; for a surface, draw its contours and where it differs from `null`.

        Parameters
        ----------
        ax : Axes or sequence of Axes, default=None
            The axes to draw on, or axes for each group. By default a new figure is created, in
            which more than three groups have a panel each.
        data : bool, default=True
            Whether to draw the observations.
        pointwise : bool, default=True
            Whether to draw the pointwise limits as dotted lines.

        Returns
        -------
        Axes or ndarray of Axes
            The axes that were drawn on.
        """
        figure = create_figure(self, ax)
        if data and self.data:
            self._draw_data(figure, self.data)
        if len(self.domain.axes) == 2:
            (self._null_check or self.check(0.0))._draw_surface(figure)
        else:
            (x,) = self.domain.build_scan_grid()
            draw_limits(self, figure, x, self.evaluate(x), pointwise=pointwise)
        return figure.add_legend()

    def get_detail[T](self, detail_type: type[T]) -> T | None:
        """Look up one of the typed `details`.

        Parameters
        ----------
        detail_type : type
            The class of the record.

        Returns
        -------
        object or None
            The first record of that class.
        """
        return next((detail for detail in self.details if isinstance(detail, detail_type)), None)

    def evaluate(self, x: Array) -> PointEstimates:
        """Evaluate the estimate and its standard error on the link scale.

        Parameters
        ----------
        x : ndarray of shape (m,) or (m, 2)
            Numeric points inside the domain; dates are days since the origin of their axis.

        Returns
        -------
        PointEstimates
            Arrays of shape (groups, m), and the distribution at each point.
        """
        estimate, se, distribution = self.function(x)
        shape = (self.domain.n_groups, len(x))
        return PointEstimates(
            np.broadcast_to(estimate, shape), np.broadcast_to(se, shape), distribution
        )

    def compute_limits(self, x: Array, *, pointwise: bool = False) -> Limits:
        """Compute the limits as arrays; `to_frame` gives them with labels.

        Parameters
        ----------
        x : ndarray of shape (m,) or (m, 2)
            Numeric points inside the domain; dates are days since the origin of their axis.
        pointwise : bool, default=False
            Whether to return limits that hold at each point separately.

        Returns
        -------
        Limits
            ``estimate``, ``se``, ``lower`` and ``upper``, each of shape (groups, m).
        """
        return convert_to_limits(self, self.evaluate(x), pointwise=pointwise)

    def tabulate(
        self, curve: CurveLike, grid: Points = None, *, allow_missing: bool = False
    ) -> CurveTable:
        """Convert curves to preprocessed values at sorted points: the first step of `check`.

        Parameters
        ----------
        curve : float, callable, array_like, Series, DataFrame, dict or Curves
            The curves, in any form that `check` accepts.
        grid : array_like, default=None
            The points of the values. By default they are the band's own points.
        allow_missing : bool, default=False
            Whether a curve may be NaN throughout a group, which is then not compared.

        Returns
        -------
        CurveTable
            The points, the (curves, groups, m) values and the names of the curves.
        """
        domain = self.domain
        axes = [self.prepare.points] if self.prepare else [axis.grid for axis in domain.axes]
        names = None
        if is_function(curve):

            def compute_statistics(x: Array) -> Array:
                values = evaluate_curve(domain, curve, x)
                return orient_deviations(self, compute_deviations(self, self.evaluate(x), values))[
                    0
                ]

            axes = axes if self.prepare else refine_maxima(domain, compute_statistics)
            values = evaluate_curve(domain, curve, build_mesh(axes))
        else:
            grid, values, names = read_values(self, curve, grid, build_mesh(axes))
            if grid is not None and self.prepare:  # the preprocessor checks the range
                axes = [domain.axes[0].to_numeric(grid)]
            elif grid is not None:
                axes = [domain.to_numeric(domain.table(grid))]
        x = build_mesh(axes)
        check_finite("grid", x)
        if len(x) != values.shape[2]:
            raise ValueError(
                f"The curve has {values.shape[2]} values for {len(x)} points; "
                "give a row for each curve, and pass the point of each value as grid=."
            )
        is_missing = allow_missing & np.isnan(values).all(axis=2)
        invalid = np.flatnonzero(~(np.isfinite(values).all(axis=2) | is_missing).all(axis=1))
        if len(invalid):
            label = "The curve" if names is None else f"Curve {names[invalid[0]]}"
            raise ValueError(f"{label} has missing or infinite values; fill or drop those points.")
        if x.ndim == 1 and (np.diff(x) < 0).any():
            axes = [np.sort(x)]
            values = values[..., np.argsort(x)]
        if self.prepare:
            *axes, values = self.prepare(axes[0], values)
        return CurveTable(axes, values, names)

    def compare(self, table: CurveTable) -> Check:
        """Compare tabulated curves with the band: the second step of `check`.

        Parameters
        ----------
        table : CurveTable
            The result of `tabulate`.

        Returns
        -------
        Check
            The verdict, p-value and excursions of each curve.
        """
        x = build_mesh(table.axes)
        estimates = self.evaluate(x)
        deviations = compute_deviations(self, estimates, table.values)
        grid = self.domain.axes[0].grid
        is_coarse = x.ndim == 1 and (len(x) < len(grid) or np.ptp(x) < np.ptp(grid))
        display = (grid, self.evaluate(grid)) if is_coarse else (x, estimates)
        spec = BandSpec(**get_fields(self, BandSpec))
        return Check(spec, table.axes, table.values, deviations, table.names, estimates, display)

    @cached_property
    def _null_check(self) -> Check | None:
        return None if self.null is None else self.compare(self.tabulate(self.null))

    def _draw_data(self, figure: BandFigure, data: Observed) -> None:
        if data.y.ndim == 3:
            labels, indices = order_for_display(self, data.x)
            figure.draw_sample(labels, data.y[..., indices])
            return
        pairs = zip(self.domain.axes, data.x.reshape(len(data.y), -1).T, strict=True)
        columns = [axis.from_numeric(axis.fold_to_display_range(x)) for axis, x in pairs]
        figure.draw_points(
            columns[0], [*columns, data.y][1], data.group, outlined=len(columns) == 2
        )

    def _label_groups(self, values: list[float]) -> float | pd.Series:
        if self.joint:
            return float(values[0])
        return pd.Series(dict(zip(self.domain.groups, values, strict=True)))

    def _summarize(self) -> tuple[str, dict[str, str]]:
        domain = self.domain
        calibrations = self.calibrations[:1] if self.joint else self.calibrations
        rows = {"covers": f"{self.covers}, everywhere at once", "for": str(domain)}
        if domain.groups:
            scope = "jointly over all" if self.joint else "each separately, not jointly"
            rows["groups"] = f"{domain.group_name} = {', '.join(map(str, domain.groups))}: {scope}"
        rows["coverage"] = str(calibrations[0].guarantee)
        rows["method"] = calibrations[0].method
        rows["critical value"] = "; ".join(map(str, calibrations))
        if self._null_check:
            rows["p-value"] = f"{self._null_check.format_pvalue()}, for {self.null:g} throughout"
        for detail in self.details:
            rows |= detail.format_rows()
        for number, note in enumerate(self.notes, 1):
            rows["note" if len(self.notes) == 1 else f"note {number}"] = str(note)
        return self.title, rows
