"""The domain of a band: one or two axes, of numbers or dates, and optionally several groups."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from tubelib._utils.typing import Array
from tubelib.inputs.dtypes import DAY, count_days, to_data_frame, to_pandas

#: Numbers or dates in any container that pandas accepts.
type AxisValues = Any

SCAN_SIZES = {1: 1000, 2: 100}  # the minimum point count on each axis of a curve and of a surface
RANGE_RTOL = 1e-9  # a point this far outside the range is attributed to rounding


@dataclass(frozen=True, eq=False)
class Axis:
    """One predictor. Inside the library it is a number: for dates, the days since `origin`.

    `grid` holds a band's default points, increasing, and its ends are the band's range. With a
    `period` there are no ends. A band on a `smooth` axis is also tested between the grid's points.
    """

    name: str
    grid: Array
    period: float | None = None
    origin: pd.Timestamp | None = None
    smooth: bool = True
    breaks: Array | Sequence[float] = ()  # numbers at which the curve may have a corner

    @classmethod
    def over(
        cls,
        name: str,
        low: AxisValues,
        high: AxisValues,
        *,
        size: int = 200,
        periodic: bool = False,
    ) -> Self:
        """Create an even grid from `low` to `high`, which are numbers or dates.

        >>> axis = Axis.over("day", pd.Timestamp("2020-01-01"), pd.Timestamp("2020-01-31"))
        >>> axis.to_numeric(["2020-01-11"])
        array([10.])
        """
        origin = pd.Timestamp(low) if isinstance(low, date | np.datetime64) else None
        start, end = cls(name, np.empty(0), origin=origin).to_numeric([low, high])
        if not -np.inf < start < end < np.inf:
            raise ValueError(f"The range of {name}, {low} to {high}, must be finite and increase.")
        return cls(name, np.linspace(start, end, size), end - start if periodic else None, origin)

    def to_numeric(self, values: AxisValues) -> Array:
        """Convert the user's values to numbers, with NaN for a missing value."""
        index: AxisValues = pd.Index(cast(AxisValues, to_pandas(values)))
        if self.origin is None:
            converted = pd.to_numeric(pd.Series(index), errors="coerce")
            numbers = converted.to_numpy(float, na_value=np.nan)
            invalid = index[(np.isnan(numbers) | (index.dtype.kind in "mM")) & index.notna()]
            if len(invalid):
                raise ValueError(f"{self.name} needs numbers, such as days; got {invalid[0]!r}.")
            return np.asarray(numbers)
        if index.dtype.kind in "iuf" and index.notna().any():
            raise ValueError(f"{self.name} needs points such as {self.origin}, not numbers.")
        dates = pd.DatetimeIndex(index)
        if dates.tz is None or self.origin.tz is None:
            dates = dates.tz_localize(self.origin.tz)
        return count_days(dates, self.origin)

    def from_numeric(self, x: Array) -> AxisValues:
        """Invert `to_numeric`."""
        if self.origin is None:
            return x
        microseconds = np.round(x * (DAY / pd.Timedelta(microseconds=1)))
        return self.origin.as_unit("us") + pd.Index(microseconds.astype("m8[us]"))

    def with_breakpoints(self, values: AxisValues) -> Self:
        """Return the axis with further breakpoints, at the user's values."""
        return replace(self, breaks=np.r_[self.breaks, self.to_numeric(np.ravel(values))])

    def format_value(self, x: float) -> str:
        """Format one value, with four more digits than the ends of the range have in common."""
        if self.origin is not None:
            # Rounding is done in UTC: a local time is ambiguous when daylight saving ends.
            instant = self.from_numeric(np.array([x]))[0]
            utc = instant.tz_convert(None) if instant.tz else instant
            return str(instant + (utc.round("s") - utc)).removesuffix(" 00:00:00")
        common_digit_count = np.log10(np.abs(self.grid).max() / np.ptp(self.grid))
        return f"{x:.{4 + max(0, math.ceil(common_digit_count))}g}"

    @property
    def ends(self) -> tuple[float, float]:
        """The range, or one whole period."""
        return self.grid[0], self.grid[0] + self.period if self.period else self.grid[-1]

    @property
    def edges(self) -> Array:
        """The ends, with the breaks in order between them."""
        return np.union1d(self.ends, np.clip(self.breaks, *self.ends))

    @property
    def display_range(self) -> tuple[float, float]:
        """The range to display: a cycle sampled from 2.5 to 97.5 runs from 0 to 100."""
        if self.period and self.grid[0] > 0 and self.grid[-1] <= self.period:
            return 0.0, self.period
        return self.ends

    def fold_to_display_range(self, x: Array | Sequence[float]) -> Array:
        """Move numbers between the `ends` into the `display_range`."""
        return np.where(np.greater(x, self.display_range[1]), np.subtract(x, self.period or 0), x)

    def wrap_or_check(self, x: Array) -> Array:
        """Wrap `x` into the period or, without one, raise ValueError if it is out of range."""
        low, high = self.ends
        if self.period and not np.isinf(x).any():
            return np.where((x < low) | (x > high), low + (x - low) % self.period, x)
        tolerance = RANGE_RTOL * (high - low)
        outside = x[(x < low - tolerance) | (x > high + tolerance)]
        if outside.size:
            raise ValueError(
                f"{self.name} = {self.from_numeric(outside)[0]} is outside the band's range, "
                f"{self.format_value(low)} to {self.format_value(high)}. Pass points inside it."
            )
        return np.clip(x, low, high)

    def build_scan_grid(self, size: int) -> Array:
        """Return the grid, closed if periodic and, if smooth, with at least `size` points."""
        nodes = self.grid
        if self.period and np.ptp(nodes) < self.period * (1 - RANGE_RTOL):
            nodes = np.append(nodes, self.ends[1])
        return subdivide_grid(nodes, math.ceil(size / (len(nodes) - 1))) if self.smooth else nodes

    def __str__(self) -> str:
        span = "from {} to {}".format(*map(self.format_value, self.ends))
        return f"{self.name} {'over the whole cycle' if self.period else span}"


@dataclass(frozen=True, eq=False)
class Domain:
    """One axis or two, and the labels of the groups (or joints) that each have a curve on them."""

    axes: tuple[Axis, ...]
    groups: tuple[Hashable, ...] = ()
    group_name: str = "group"

    @property
    def n_groups(self) -> int:
        """The number of curves: 1 without groups."""
        return len(self.groups) or 1

    @property
    def grid(self) -> Array:
        """The default points."""
        return build_mesh([axis.grid for axis in self.axes])

    def build_scan_grid(self) -> list[Array]:
        """Return for each axis the values at which a band is tested and drawn."""
        return [axis.build_scan_grid(SCAN_SIZES[len(self.axes)]) for axis in self.axes]

    def table(self, points: AxisValues) -> pd.DataFrame:
        """Convert the user's points to a frame of the axes and, if it is given, the group."""
        names = [axis.name for axis in self.axes]
        if points is None:
            columns = self.grid.reshape(-1, len(names)).T
            points = {a.name: a.from_numeric(x) for a, x in zip(self.axes, columns, strict=True)}
        points = to_pandas(points)
        if isinstance(points, pd.DataFrame | Mapping):
            frame = to_data_frame(points)
            if missing := [name for name in names if name not in frame]:
                raise ValueError(f"The points lack {missing}; their columns are {list(frame)}.")
            grouped = self.groups and self.group_name in frame
            return frame[[self.group_name, *names] if grouped else names]
        if len(names) == 1 and np.ndim(points) <= 1:
            return pd.Series(points).to_frame(names[0])
        if np.ndim(points) > 2 or np.shape(points)[-1:] != (len(names),):
            raise ValueError(f"The points have shape {np.shape(points)}; give columns {names}.")
        return pd.DataFrame(points if np.ndim(points) == 2 else [points], columns=names)

    def to_numeric(self, table: pd.DataFrame) -> Array:
        """Convert the points of a `table` to (m,) or (m, 2) numbers inside the domain."""
        columns = [axis.wrap_or_check(axis.to_numeric(table[axis.name])) for axis in self.axes]
        return columns[0] if len(columns) == 1 else np.column_stack(columns)

    def __str__(self) -> str:
        return " and ".join(map(str, self.axes))


def build_mesh(values: list[Array]) -> Array:
    """Return every combination of the axes' values: (m,) for one axis and (m, 2) for two."""
    if len(values) == 1:
        return values[0]
    return np.stack(np.meshgrid(*values, indexing="ij"), axis=-1).reshape(-1, 2)


def subdivide_grid(grid: Array, piece_counts: Array | int) -> Array:
    """Divide each step of the grid into the given number of equal pieces."""
    ends = np.r_[0, np.cumsum(np.broadcast_to(piece_counts, len(grid) - 1))]
    return np.interp(np.arange(ends[-1] + 1), ends, grid)
