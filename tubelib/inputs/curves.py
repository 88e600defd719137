"""A sample of curves on one grid: what `read_curves` returns and the bands for curves take."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tubelib._utils.result import Result
from tubelib._utils.typing import Array, BoolArray, IntArray
from tubelib._utils.validation import check_choice, check_shape
from tubelib.inputs.curve_frames import Labels, split_curve_frame
from tubelib.inputs.dtypes import to_pandas
from tubelib.inputs.interpolation import interpolate_curves
from tubelib.inputs.signals import SIDES, Signal, find_signals, pair_strides, parse_sides
lazy from tubelib.plots.axes import AxesLike
lazy from tubelib.plots.bands import plot_curves

type Missing = Literal["raise", "drop", "fill"]

CYCLE = "percent of cycle"


@dataclass(frozen=True, repr=False, eq=False)
class Curves(Result):
    """A sample of curves with their labels. Build one with `of` or `from_strides`.

    Parameters
    ----------
    values : ndarray of shape (curves, points, signals)
        The measurements. A signal that a curve lacks is NaN throughout. Any other NaN is a
        missing value, which `complete` drops or fills.
    grid : ndarray of shape (points,)
        The increasing points of measurement.
    names : tuple
        The name of each curve.
    subjects : tuple or None
        The subject of each curve, or None if each curve is a subject of its own.
    signals : tuple of Signal
        The `name`, `side` and `unit` of each signal. Left and right are separate signals.
    toe_off : ndarray of shape (curves, signals), default=None
        The point of the grid at which the foot leaves the ground; NaN where it is unknown.
    grid_name : str, default="percent of cycle"
        The label of the horizontal axis.
    given_grid : ndarray, default=None
        The grid in the caller's order, or None if `grid` is the default.
    notes : tuple of str, default=()
        What was inferred or changed while reading. Bands repeat these.

    Examples
    --------
    >>> import tubelib as tl
    >>> tl.Curves.of([[0, 1, 4], [1, 2, 3]], subjects=["Ann", "Ann"], joints=["knee"])
    2 curves x 3 points
      subjects  1, with 2 curves each
      grid      percent of cycle from 0 to 100
      values    knee
    """

    values: Array
    grid: Array
    _: KW_ONLY
    names: tuple[Hashable, ...]
    subjects: tuple[Hashable, ...] | None
    signals: tuple[Signal, ...]
    toe_off: Array | None = None
    grid_name: str = CYCLE
    given_grid: Array | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        curve_count, point_count, signal_count = self.values.shape
        for name, labels, size in [
            ("grid", self.grid, point_count),
            ("names", self.names, curve_count),
            ("subjects", self.subjects, curve_count),
            ("joints", self.signals, signal_count),
        ]:
            if labels is not None and len(labels) != size:
                raise ValueError(
                    f"{name} has {len(labels)} entries, but there are {curve_count} curves x "
                    f"{point_count} points x {signal_count} joints. Give one row for each curve."
                )
        if not (np.isfinite(self.grid).all() and (self.grid[1:] > self.grid[:-1]).all()):
            raise ValueError(f"The grid must increase, with no repeated point; got {self.grid}.")
        if self.subjects and pd.Series(self.subjects).hasnans:
            name_index = int(pd.Series(self.subjects).isna().argmax())
            raise ValueError(f"Curve {self.names[name_index]} has no subject; give it one.")
        if len(set(self.joints)) < signal_count:
            raise ValueError(f"The joints' names must differ; got {list(self.joints)}.")

    @classmethod
    def of(
        cls,
        values: ArrayLike | pd.DataFrame,
        grid: ArrayLike | None = None,
        *,
        names: Labels | None = None,
        subjects: Labels | None = None,
        joints: Labels | None = None,
        sides: Labels | None = None,
        units: Iterable[str] | None = None,
        toe_off: ArrayLike | None = None,
        grid_name: str | None = None,
        notes: Iterable[str] = (),
    ) -> Curves:
        """Build curves from an array or a data frame with a row for each curve.

        Parameters
        ----------
        values : array_like or DataFrame of shape (curves, points) or (curves, points, joints)
            The measurements. A frame may come from pandas, polars or Arrow.
        grid : array_like, default=None
            The point of each column, in any order. By default a frame's column labels if they
            are numbers, and otherwise even steps from 0 to 100.
        names : iterable, default=None
            The name of each curve; by default a frame's index, or else 0, 1, 2, ...
        subjects : iterable or str, default=None
            The subject of each curve, or the column or index level that holds it. By default a
            frame's level "subject", or its row labels if they repeat.
        joints : iterable, default=None
            The name of each joint, or its `Signal`.
        sides : iterable or str, default=None
            "left" or "right" ("L" or "R") for each row, or the column or index level that holds
            it; by default a frame's "side". Each side becomes a signal of its own. A subject's
            left and right rows form one curve, matched by name or else in order.
        units : iterable of str, default=None
            The unit of each joint.
        toe_off : array_like of shape (curves,) or (curves, joints), default=None
            The point of the grid at which the foot leaves the ground.
        grid_name : str, default=None
            The label of the horizontal axis.
        notes : iterable of str, default=()
            Remarks for the summary.

        Returns
        -------
        Curves
            The curves, with their points sorted.

        Examples
        --------
        >>> import tubelib as tl
        >>> rows = [[0, 1, 4], [1, 2, 3]]
        >>> tl.Curves.of(rows, subjects=["Ann", "Ann"], sides=["L", "R"], joints=["knee"]).joints
        ('knee left', 'knee right')
        """
        values = to_pandas(values)
        if isinstance(values, pd.DataFrame):
            values, frame_grid, index, subjects, sides = split_curve_frame(values, subjects, sides)
            grid = frame_grid if grid is None else grid
            names = index if names is None else names
        shape = np.shape(values)
        if len(shape) not in (2, 3) or shape[1] < 2 or 0 in shape:
            raise ValueError(
                f"The curves have shape {shape}; give an array (curves, points) or (curves, "
                "points, joints), with at least 2 points. For a file, use read_curves."
            )
        array = np.atleast_3d(to_float_array(values))
        given_grid = None if grid is None else convert_grid(grid)
        points = 100 * np.arange(shape[1]) / (shape[1] - 1) if given_grid is None else given_grid
        if len(points) == shape[1] and (points[1:] < points[:-1]).any():
            array = array[:, np.argsort(points)]
            points = np.sort(points)
        if toe_off is not None:
            toe_off = to_float_array(toe_off)
            check_shape("toe_off", toe_off, (len(array), array.shape[2])[: toe_off.ndim or 1])
            toe_off = np.broadcast_to(toe_off.reshape(len(array), -1), array.shape[::2])
        default_grid_name = CYCLE if grid is None else str(getattr(grid, "name", None) or "time")
        curves = cls(
            array,
            points,
            names=tuple(range(len(array)) if names is None else names),
            subjects=None if subjects is None else tuple(subjects),
            signals=_build_signals(joints, units, array.shape[2]),
            toe_off=toe_off,
            grid_name=grid_name or default_grid_name,
            given_grid=given_grid,
            notes=tuple(notes),
        )
        return curves if sides is None else _separate_sides(curves, list(sides))

    @classmethod
    def from_strides(
        cls,
        strides: Sequence[ArrayLike],
        times: Sequence[ArrayLike] | None = None,
        *,
        points: int = 101,
        names: Labels | None = None,
        subjects: Labels | None = None,
        joints: Labels | None = None,
        sides: Labels | None = None,
        units: Iterable[str] | None = None,
        toe_off: ArrayLike | None = None,
        notes: Iterable[str] = (),
    ) -> Curves:
        """Build curves from strides of any lengths, each normalised to a cycle of 0 to 100%.

        Parameters
        ----------
        strides : sequence of array_like of shape (samples,) or (samples, joints)
            The first sample of each falls at 0% and its last at 100%. Gaps stay gaps.
        times : sequence of array_like, default=None
            The increasing times of each stride's samples; by default evenly spaced.
        points : int, default=101
            The number of points of the cycle.
        names : iterable, default=None
            The name of each stride.
        subjects : iterable, default=None
            The subject of each stride.
        joints : iterable, default=None
            The name of each joint, or its `Signal`.
        sides : iterable, default=None
            The side of each stride, as in `of`.
        units : iterable of str, default=None
            The unit of each joint.
        toe_off : array_like, default=None
            The toe-off of each stride, in percent of the cycle.
        notes : iterable of str, default=()
            Remarks for the summary.

        Returns
        -------
        Curves
            The resampled strides.

        Examples
        --------
        >>> import tubelib as tl
        >>> tl.Curves.from_strides([[0, 2], [0, 1, 4]], points=3).values[:, :, 0]
        array([[0., 1., 2.],
               [0., 1., 4.]])
        """
        names = tuple(range(len(strides)) if names is None else names)
        arrays = [to_float_array(stride) for stride in strides]
        rows = []
        for index, stride in enumerate(arrays):
            x = np.arange(len(stride)) if times is None else to_float_array(times[index])
            if len(stride) < 2 or len(x) != len(stride) or not (np.diff(x) > 0).all():
                raise ValueError(
                    f"Curve {names[index]} needs 2 or more samples at increasing times."
                )
            rows.append(interpolate_curves(x, stride.T, np.linspace(x[0], x[-1], points)).T)
        sizes = [len(stride) for stride in arrays]
        note = f"strides of {min(sizes)} to {max(sizes)} samples resampled to {points} points"
        return cls.of(
            rows,
            100 * np.arange(points) / (points - 1),
            names=names,
            subjects=subjects,
            joints=joints,
            sides=sides,
            units=units,
            toe_off=toe_off,
            grid_name=CYCLE,
            notes=[*notes, note],
        )

    @property
    def joints(self) -> tuple[Hashable, ...]:
        """The label of each signal, such as "knee" or "knee left"."""
        return tuple(signal.label for signal in self.signals)

    @property
    def is_recorded(self) -> BoolArray:
        """Whether each curve has each signal, with shape (curves, signals)."""
        return np.asarray(np.isfinite(self.values).any(axis=1))

    @cached_property
    def subject_codes(self) -> IntArray:
        """The index of each curve's subject, in order of first appearance."""
        if self.subjects is None:
            return np.arange(len(self))
        codes: dict[Hashable, int] = {}
        return np.array([codes.setdefault(subject, len(codes)) for subject in self.subjects])

    def select(self, joints: Hashable | Labels) -> Curves:
        """Keep only some signals.

        Parameters
        ----------
        joints : label or list of labels
            The signals, in the order to keep. "knee" selects both sides, and "knee left" one.

        Returns
        -------
        Curves
            The same curves with these signals.

        Examples
        --------
        >>> import tubelib as tl
        >>> tl.Curves.of([[[0, 1], [2, 3]]], joints=["hip", "knee"]).select("knee").joints
        ('knee',)
        """
        columns = find_signals(self.signals, joints)
        return replace(
            self,
            values=self.values[:, :, columns],
            signals=tuple(self.signals[column] for column in columns),
            toe_off=None if self.toe_off is None else self.toe_off[:, columns],
        )

    def take(self, rows: int | slice | Sequence[int] | Array) -> Curves:
        """Keep only some curves.

        Parameters
        ----------
        rows : int, slice or array_like
            The positions of the curves, or a Boolean mask.

        Returns
        -------
        Curves
            These curves with their labels.

        Examples
        --------
        >>> import tubelib as tl
        >>> tl.Curves.of([[0, 1], [2, 3]], names=["a", "b"]).take(1).names
        ('b',)
        """
        indices = np.atleast_1d(np.arange(len(self))[rows])
        return replace(
            self,
            values=self.values[indices],
            names=tuple(self.names[index] for index in indices),
            subjects=self.subjects and tuple(self.subjects[index] for index in indices),
            toe_off=None if self.toe_off is None else self.toe_off[indices],
        )

    def complete(self, missing: Missing = "raise") -> Curves:
        """Remove the missing values. A signal that a curve lacks altogether is not one.

        Parameters
        ----------
        missing : {"raise", "drop", "fill"}, default="raise"
            "raise" names the curves that have missing values, and "drop" leaves them out. "fill"
            interpolates gaps of up to a tenth of the points (or one point), repeats the nearest
            value at an end, and drops the curves with longer gaps.

        Returns
        -------
        Curves
            The remaining curves, with a note that names those filled or dropped.

        Examples
        --------
        >>> import tubelib as tl
        >>> tl.Curves.of([[0, float("nan"), 4]]).complete("fill").values.ravel()
        array([0., 2., 4.])
        """
        return remove_missing_values(self, missing)[0]

    def plot(self, ax: AxesLike | None = None) -> AxesLike:
        """Draw every curve, with axes for each signal.

        Parameters
        ----------
        ax : Axes or sequence of Axes, default=None
            The axes to draw on; by default those of a new figure.

        Returns
        -------
        Axes or ndarray of Axes
            The axes of each signal.

        Examples
        --------
        >>> import tubelib as tl
        >>> tl.Curves.of([[0, 1, 4], [1, 2, 3]], joints=["knee"]).plot().get_ylabel()
        'knee'
        """
        return plot_curves(self.grid, self.values, self.grid_name, self.joints, ax)

    def __len__(self) -> int:
        return len(self.values)

    def _summarize(self) -> tuple[str, dict[str, str]]:
        counts = np.bincount(self.subject_codes)
        count_range = " to ".join(map(str, sorted({counts.min(), counts.max()})))
        noun = "curve" if counts.max() == 1 else "curves"
        rows = {
            "subjects": f"{len(counts)}, with {count_range} {noun} each",
            "grid": f"{self.grid_name} from {self.grid[0]:g} to {self.grid[-1]:g}",
            "values": ", ".join(map(str, self.joints)),
        }
        rows |= {f"note {number}": note for number, note in enumerate(self.notes, 1)}
        noun = "curve" if len(self) == 1 else "curves"
        return f"{len(self)} {noun} x {len(self.grid)} points", rows


def remove_missing_values(curves: Curves, missing: Missing) -> tuple[Curves, IntArray]:
    """Return the result of `Curves.complete`, and the indices of the curves that it keeps."""
    check_choice("missing", missing, ("raise", "drop", "fill"))
    if np.isfinite(curves.values).all():
        return curves, np.arange(len(curves))
    is_missing = ~np.isfinite(curves.values)
    is_absent = np.isnan(curves.values).all(axis=1)
    is_absent[is_absent.all(axis=1)] = False
    is_missing &= ~is_absent[:, None]
    counts = is_missing.any(axis=2).sum(axis=1)
    point_count = len(curves.grid)

    def describe_curves(mask: BoolArray) -> str:
        template = f"curve {{}} ({{}} of {point_count} points missing)"
        rows = np.flatnonzero(mask)
        return format_truncated_list([template.format(curves.names[i], counts[i]) for i in rows])

    is_kept = counts == 0
    if missing == "raise" and not is_kept.all():
        raise ValueError(
            f"Some values are missing or infinite: {describe_curves(~is_kept)}. Pass "
            "missing='drop' to leave those curves out, or missing='fill' to interpolate short "
            "gaps."
        )
    values = curves.values.copy()
    if missing == "fill":
        is_kept[:] = True
        for row, column in np.argwhere(is_missing.any(axis=1)):
            known = np.flatnonzero(~is_missing[row, :, column])
            longest_gap = np.diff(known, prepend=-1, append=point_count).max() - 1
            is_kept[row] &= longest_gap <= max(1, point_count // 10)
            if is_kept[row]:
                curve = values[row, :, column]
                curve[:] = interpolate_curves(curves.grid[known], curve[known], curves.grid)
    if not is_kept.any():
        raise ValueError(
            f"No curve is left after missing={missing!r}: {describe_curves(~is_kept)}."
        )
    masks = {"filled": is_kept & (counts > 0), "dropped": ~is_kept}
    notes = [f"{verb} {describe_curves(mask)}" for verb, mask in masks.items() if mask.any()]
    filled = replace(curves, values=values, notes=(*curves.notes, *notes))
    return filled.take(is_kept), np.flatnonzero(is_kept)


def _build_signals(
    joints: Labels | None, units: Iterable[str] | None, count: int
) -> tuple[Signal, ...]:
    if joints is None:
        joints = ["value"] if count == 1 else [f"joint {index + 1}" for index in range(count)]
    signals = [joint if isinstance(joint, Signal) else Signal(joint) for joint in joints]
    if units is None:
        return tuple(signals)
    unit_list = [units] * len(signals) if isinstance(units, str) else list(units)
    check_shape("units", unit_list, (len(signals),), "Give one for each joint.")
    pairs = zip(signals, unit_list, strict=True)
    return tuple(signal._replace(unit=unit or "") for signal, unit in pairs)


def _separate_sides(curves: Curves, labels: Sequence[object]) -> Curves:
    """Convert a row for each stride of one side into a signal for each side."""
    sides = parse_sides(labels)
    check_shape("sides", np.empty(len(sides)), (len(curves),), "Give one for each row.")
    if not any(sides):
        return curves
    rows = pair_strides(sides, curves.names, curves.subjects or curves.names)
    paired = curves.take(np.unique(rows, return_index=True)[1])
    is_recorded = curves.is_recorded
    masks = {side: np.array(sides) == side for side in SIDES}
    columns = [
        (index, signal._replace(side=side or signal.side), mask)
        for index, signal in enumerate(curves.signals)
        for side, mask in masks.items()
        if is_recorded[mask, index].any()
    ]
    values = np.full((len(paired), len(curves.grid), len(columns)), np.nan)
    toe_off = np.full((len(paired), len(columns)), np.nan)
    for column, (index, _, mask) in enumerate(columns):
        values[rows[mask], :, column] = curves.values[mask, :, index]
        if curves.toe_off is not None:
            toe_off[rows[mask], column] = curves.toe_off[mask, index]
    return replace(
        paired,
        values=values,
        signals=tuple(signal for _, signal, _ in columns),
        toe_off=None if curves.toe_off is None else toe_off,
    )


def convert_grid(grid: ArrayLike) -> Array:
    """Return a copy of `grid` as floats; dates and durations are refused."""
    if np.ndim(grid) != 1 or pd.Index(np.asarray(grid)).dtype.kind in "mM":
        raise ValueError("The grid must be a sequence of numbers; pass grid= in hours, say.")
    return np.array(grid, dtype=float)


def to_float_array(values: ArrayLike) -> Array:
    """Convert `values` to an array of floats, with NaN for masked entries."""
    array = np.asanyarray(values, dtype=float)
    return array.filled(np.nan) if isinstance(array, np.ma.MaskedArray) else np.asarray(array)


def is_ragged(curves: object) -> bool:
    """Return whether `curves` is a list of strides that differ in length."""
    return isinstance(curves, list | tuple) and len({np.shape(row) for row in curves}) > 1


def format_truncated_list(texts: Sequence[str], limit: int = 10) -> str:
    """Join the first `limit` texts, and count the rest."""
    joined = ", ".join(texts[:limit])
    return joined if len(texts) <= limit else f"{joined} and {len(texts) - limit} more"
