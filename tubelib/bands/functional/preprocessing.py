"""The transformation of curves before a band is fitted to them, and again before each check."""

import math
from dataclasses import dataclass, replace
from numbers import Real
from typing import Self, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tubelib._utils.typing import Array, IntArray
from tubelib._utils.validation import check_max_size, check_scalar
from tubelib.inputs.axis import Axis, Domain
from tubelib.inputs.curve_frames import Labels
from tubelib.inputs.curves import Curves, convert_grid, is_ragged
from tubelib.inputs.dtypes import to_pandas
from tubelib.inputs.interpolation import ANGLE_RANGES, detect_angle_wrap, interpolate_curves
from tubelib.inputs.signals import TURNS, Signal, normalize_unit

type CurveSample = Curves | ArrayLike | pd.DataFrame

MAX_VALUE_COUNT = 10**8
SCAN_POINT_COUNT = 1000  # at which a Fourier fit is evaluated
WHOLE_CYCLES = (1, 2 * np.pi, 24, 100, 360)  # a grid from 0 to one of these holds both ends
MAX_ANGLE_SPAN = 1.5  # turns; a signal that spans more, such as a force, is never unwrapped
# A wrapped angle is near the mean or a whole turn away: at least this far from half a turn.
MIN_WRAP_OFFSET = 0.3


def convert_curves(curves: CurveSample, grid: ArrayLike | None, subject: Labels | None) -> Curves:
    """Convert the arguments of a band function to `Curves`."""
    curves = to_pandas(curves)
    if np.isscalar(subject) and not isinstance(curves, pd.DataFrame):
        raise ValueError(f"subject={subject!r} must be a sequence, with a label for each curve.")
    if isinstance(curves, Curves):
        if grid is not None:
            curves = replace(curves, grid=convert_grid(grid), given_grid=convert_grid(grid))
        return curves if subject is None else replace(curves, subjects=tuple(subject))
    if not is_ragged(curves):
        return Curves.of(curves, grid, subjects=subject)
    if grid is not None:
        raise ValueError("The curves' lengths differ, so grid= fits none; see from_strides.")
    return Curves.from_strides(cast(list[ArrayLike], curves), subjects=subject)


@dataclass(frozen=True, eq=False)
class CurvePreprocessor:
    """Unwraps angles, fits harmonics or resamples, and centres (curves, signals, m) values."""

    signals: tuple[Signal, ...]
    axis: Axis
    points: Array  # the grid, in the caller's order
    scan: Array  # the points of the result; on a cycle, the last repeats the first
    harmonics: int | None
    center: bool
    #: One turn of each signal: 0 if it is not an angle, and NaN if that is unknown.
    turns: Array
    #: The mean curves, (signals, grid). An angle is taken within half a turn of its mean.
    means: Array

    @classmethod
    def fit(
        cls,
        curves: Curves,
        periodic: bool | float,
        harmonics: int | None,
        center: bool,
        wrap: float | None,
    ) -> Self:
        """Resolve the options of `prediction_band` for a sample."""
        grid = curves.grid
        period = None
        if harmonics is not None:
            check_scalar("harmonics", harmonics, 1, integer=True)
        if periodic or harmonics:
            grid, period = _find_cycle(curves, periodic)
        axis = Axis(curves.grid_name, grid, period, smooth=bool(harmonics))
        scan = axis.build_scan_grid(SCAN_POINT_COUNT) if period else grid
        value_count = len(curves) * len(curves.signals) * len(scan)
        check_max_size("The number of values", value_count, MAX_VALUE_COUNT, "Use fewer curves.")
        if wrap is True or (wrap and not 0 < wrap < np.inf):
            raise ValueError(f"wrap={wrap!r} must be one full turn, such as 360, or False.")
        pairs = zip(curves.signals, curves.values.transpose(2, 0, 1), strict=True)
        turns, means = zip(*(_find_turn_and_mean(*pair, wrap) for pair in pairs), strict=True)
        points = grid if curves.given_grid is None else curves.given_grid
        signals = curves.signals
        return cls(signals, axis, points, scan, harmonics, center, np.array(turns), np.array(means))

    @property
    def domain(self) -> Domain:
        """The domain of a band, with a group for each of several signals."""
        labels = tuple(signal.label for signal in self.signals)
        return Domain((self.axis,), labels if len(labels) > 1 else (), "joint")

    @property
    def response(self) -> str:
        """The label of a band's vertical axis."""
        return "value" if len(self.signals) > 1 else str(self.signals[0].label)

    def select(self, indices: list[int]) -> Self:
        """Return the preprocessor of some signals."""
        signals = tuple(self.signals[index] for index in indices)
        return replace(self, signals=signals, turns=self.turns[indices], means=self.means[indices])

    def disable_unwrapping(self) -> Self:
        """Return the preprocessor of differences and coefficients, which are not angles."""
        return replace(self, turns=np.zeros_like(self.turns))

    def format_rows(self) -> dict[str, str]:
        """Return the summary's row."""
        turn = np.nanmax(self.turns, initial=0)
        steps = {
            f"unwrapped (one turn is {turn:g})": turn,
            f"periodic (one cycle is {self.axis.period or 0:g})": self.axis.period,
            f"fitted by {self.harmonics} harmonics": self.harmonics,
            "each one's mean removed, so a constant offset is not detected": self.center,
        }
        return {"curves": "; ".join(text for text, done in steps.items() if done) or "as given"}

    def transform(self, curves: Curves) -> Array:
        """Return a sample on the band's own grid as (signals, curves, scan) values."""
        values = self._unwrap(curves.values.transpose(0, 2, 1), self.means)
        return self._resample(self.axis.grid, values, self.scan).transpose(1, 0, 2)

    def __call__(self, x: Array, values: Array) -> tuple[Array, Array]:
        """Return the points at which to compare curves measured at `x`, and their values there.

        Those are the band's points and the curves' own, so that thinning hides no excursion.
        """
        grid = self.axis.grid
        points = self.scan
        means = self.means
        tolerance = 1e-6 * np.ptp(grid)
        if len(x) == len(grid) and np.abs(x - grid).max() < tolerance:
            x = grid
        else:
            self._check_range(x)
            means = interpolate_curves(grid, means, x)
        if x is not grid and not self.harmonics:
            own = self.axis.wrap_or_check(x) if self.axis.period else np.clip(x, *self.axis.ends)
            first, last = np.searchsorted(points, [own - tolerance, own + tolerance])
            points = np.union1d(points, own[first == last])
        _check_no_wrap(values[:, np.isnan(self.turns)], means[np.isnan(self.turns)])
        values = self._resample(x, self._unwrap(values, means), points)
        if self.axis.period:
            return points, values
        is_covered = (points >= x[0] - tolerance) & (points <= x[-1] + tolerance)
        return points[is_covered], values[..., is_covered]

    def _unwrap(self, values: Array, means: Array) -> Array:
        is_angle = self.turns[:, None] > 0
        if not is_angle.any():
            return values
        turns = np.where(is_angle, self.turns[:, None], 1)
        return np.where(is_angle, values - turns * np.round((values - means) / turns), values)

    def _resample(self, x: Array, values: Array, points: Array) -> Array:
        period = self.axis.period
        is_same_grid = x is self.axis.grid
        if period:
            x, values = _merge_cycle_ends(x, values, period)
        if period and self.harmonics:
            return self._fit_harmonics(x, values, period, self.harmonics)
        if period and is_same_grid:
            values = np.concatenate([values, values[..., :1]], axis=-1)
        elif period:
            tiled_x = np.r_[x - period, x, x + period, x[0] + 2 * period]
            values = interpolate_curves(tiled_x, np.tile(values, 4)[..., : len(tiled_x)], points)
        elif not is_same_grid:
            values = interpolate_curves(x, values, points)
        if self.center:
            values = values - np.expand_dims(np.trapezoid(values, points), -1) / np.ptp(points)
        return values

    def _check_range(self, x: Array) -> None:
        """Refuse a grid that is in other units, or that covers another interval."""
        grid = self.axis.grid
        tolerance = max(0.1 * np.ptp(grid), np.diff(grid).max())
        if max(abs(x[0] - grid[0]), abs(x[-1] - grid[-1])) > tolerance * (1 + 1e-9):
            raise ValueError(
                f"The curve runs from {x[0]:g} to {x[-1]:g}, but the band's range is {grid[0]:g} "
                f"to {grid[-1]:g}. Supply a curve that covers that range, in the same units. If "
                "it is one whole cycle in other units, read it with the option stretch=True."
            )
        if not np.diff(x).all():
            raise ValueError("The curve's grid repeats a point; give one value at each.")

    def _fit_harmonics(self, x: Array, values: Array, period: float, harmonics: int) -> Array:
        """Fit Johansen and Johnstone's (3.1) by least squares; centring omits the constant."""
        if len(x) <= 2 * harmonics:
            raise ValueError(
                f"harmonics={harmonics} needs {2 * harmonics + 1} points a cycle, but there are "
                f"{len(x)}; use at most {(len(x) - 1) // 2}."
            )
        frequencies = 2 * np.pi / period * np.arange(1, harmonics + 1)
        phases = np.outer(np.r_[x, self.scan] - x[0], frequencies)
        basis = np.c_[np.ones(len(phases)), np.cos(phases), np.sin(phases)]
        coef = values.reshape(-1, len(x)) @ np.linalg.pinv(basis[: len(x)]).T
        first = int(self.center)
        return np.reshape(coef[:, first:] @ basis[len(x) :, first:].T, (*values.shape[:2], -1))


def get_recorded_rows(values: Array) -> tuple[IntArray, Array]:
    """Return the indices and the values of the rows of one signal that are not NaN."""
    (rows,) = np.isfinite(values[:, 0]).nonzero()
    return rows, values if len(rows) == len(values) else values[rows]


def _find_cycle(curves: Curves, periodic: bool | float) -> tuple[Array, float]:
    """Return the grid and the period, which depends on whether the last point repeats the first."""
    grid = curves.grid
    point_count = len(grid)
    span = float(np.ptp(grid))
    if not isinstance(periodic, bool | np.bool_):
        if not (isinstance(periodic, Real) and span * (1 - 1e-9) <= periodic < 2 * span):
            raise ValueError(
                f"periodic={periodic!r} must be True, False, or the length of the cycle, which "
                f"is a little more than the grid's range, {span:g}, or equal to it."
            )
        return grid, max(float(periodic), span)
    steps = curves.values[:, [0, 0, -2]] - curves.values[:, [-1, 1, -1]]
    across_ends, *adjacent = np.sqrt(np.nansum(steps**2, axis=(0, 2)))
    is_closed = across_ends < 0.1 * min(adjacent)
    if curves.given_grid is not None:
        is_closed |= grid[0] == 0 and np.isclose(span, WHOLE_CYCLES, rtol=1e-4).any()
        return grid, span if is_closed else span * point_count / (point_count - 1)
    if is_closed or point_count % 50 == 1:  # 51, 101, ... points run from 0 to 100%
        return grid, span
    return np.linspace(0, span, point_count, endpoint=False), span


def _merge_cycle_ends(x: Array, values: Array, period: float) -> tuple[Array, Array]:
    """Replace the two ends of the cycle, if `x` holds both, by their average."""
    if np.ptp(x) < period * (1 - 1e-9):
        return x, values
    is_kept = x < x[0] + period * (1 - 1e-9)
    merged = values[..., is_kept]
    if np.ptp(x) <= period * (1 + 1e-9):
        merged[..., 0] = (values[..., 0] + values[..., -1]) / 2
    return x[is_kept], merged


def _find_turn_and_mean(signal: Signal, values: Array, wrap: float | None) -> tuple[float, Array]:
    """Return a signal's entry of `turns`, and its mean curve, which for an angle is circular."""
    _, values = get_recorded_rows(values)
    if not len(values):
        raise ValueError(f"No curve has {signal.label!r}; leave it out with select.")
    turn = np.nan if wrap is None else float(wrap)
    if signal.unit and wrap is not False:
        turn = TURNS.get(normalize_unit(signal.unit), 0.0 if wrap is None else turn)
    angles = detect_angle_wrap(values) if math.isnan(turn) else None
    if angles:
        raise ValueError(
            f"{signal.label!r} looks like an angle that wraps between {angles.low + angles.turn:g} "
            f"and {angles.low:g}, whose plain mean would be wrong. Pass wrap={angles.turn:.7g} to "
            "unwrap it, or wrap=False if it is not an angle."
        )
    if turn > 0 and np.ptp(values) > MAX_ANGLE_SPAN * turn:
        turn = 0.0
    if not (turn > 0 and np.ptp(values) > turn / 2):
        return turn, values.sum(axis=0) / len(values)
    radians = np.angle(np.exp(2j * np.pi * values / turn).mean(axis=0))
    mean = np.unwrap(radians) * turn / (2 * np.pi)
    return turn, mean + turn * np.round((np.median(values[:, 0]) - mean[0]) / turn)


def _check_no_wrap(values: Array, means: Array) -> None:
    """Refuse curves that lie at one end of a range of angles where the mean lies at the other."""
    for rows, mean in zip(values.transpose(1, 0, 2), means, strict=True):
        rows = np.where(np.isnan(rows), mean, rows)
        distances = np.where(mean == 0, 0, np.abs(rows - mean))  # a force at rest is exactly 0
        for angles in ANGLE_RANGES:
            offsets = distances / angles.turn - 0.5
            is_wrapped = offsets.max(axis=1) > MIN_WRAP_OFFSET
            is_wrapped &= np.abs(offsets).min(axis=1) > MIN_WRAP_OFFSET
            if is_wrapped.any() and angles.contains(rows[is_wrapped]) and angles.contains(mean):
                row = is_wrapped.argmax()
                point = distances[row].argmax()
                raise ValueError(
                    f"The curve is {rows[row, point]:g} where the mean is {mean[point]:g}, like an "
                    f"angle that wraps. Build the band with wrap={angles.turn:.7g} to unwrap it, "
                    "or with wrap=False if it is not an angle."
                )
