"""Assembly of traces into `Curves`: one set of signals, one unit for each, and one grid."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache, partial

import numpy as np

from tubelib._utils.typing import Array
from tubelib._utils.validation import check_max_size
from tubelib.inputs.curves import CYCLE, Curves
from tubelib.inputs.interpolation import interpolate_curves
from tubelib.io.delimited import MAX_CELL_COUNT, SIZE_REMEDY
from tubelib.io.parsing import fold_name, match_column_name, prefix_errors
from tubelib.io.strides import CYCLE_GRID, check_one_stride
from tubelib.io.traces import FRAME, TIME_NAMES, Trace, compute_unit_factor, is_percent_axis

MAX_PERIOD_OF_THREE_CYCLES = 0.36  # as a fraction of a trace; some signals repeat twice a stride


def trim_padding(traces: list[Trace], stretch: bool | None) -> list[Trace]:
    """Remove the empty cells that pad short strides in a wide table. On a cycle they are gaps."""
    size = max(len(trace.times) for trace in traces)
    ends = [len(t.times) - int(np.isfinite(t.values).any(axis=1)[::-1].argmax()) for t in traces]
    is_normalized = size in (51, 101) and 2 * ends.count(size) >= len(ends)
    if ((is_normalized or is_percent_axis(traces[0].axis)) and not stretch) or size not in ends:
        return traces
    pairs = zip(traces, ends, strict=True)
    return [
        trace._replace(times=trace.times[:end], values=trace.values[:end]) for trace, end in pairs
    ]


def merge_traces(traces: list[Trace], units: Mapping[str, str]) -> list[Trace]:
    """Merge the traces of each curve and side into one, with the signals and units of `units`."""
    joints = tuple(units)
    columns = {fold_name(joint): index for index, joint in enumerate(joints)}
    if other_axes := {t.axis for t in traces if t.axis.casefold() != traces[0].axis.casefold()}:
        raise ValueError(
            f"The files differ in their axes, {[traces[0].axis, *other_axes]}; name one as time=."
        )

    @cache
    def find_columns(names: tuple[str, ...], own_units: tuple[str, ...]) -> tuple[list[int], Array]:
        """Return the column of each signal, and the factor that converts its unit."""
        indices = [columns[fold_name(name)] for name in names]
        targets = [units[joints[index]] for index in indices]
        return indices, np.array(list(map(compute_unit_factor, own_units, targets, strict=True)))

    groups = defaultdict(list)
    for trace in traces:
        groups[trace.name, trace.subject, trace.side, trace.stride_number].append(trace)
    size = len(groups) * max(len(CYCLE_GRID), *(len(t.times) for t in traces)) * len(joints)
    check_max_size("The number of values", size, MAX_CELL_COUNT, SIZE_REMEDY)
    merged = []
    for group in groups.values():
        times = np.unique(np.concatenate([trace.times for trace in group]))
        values = np.full((len(times), len(joints)), np.nan)
        filled_columns = []
        for trace in group:
            if not np.diff(trace.times).all():
                raise ValueError(f"Curve {trace.name!r} repeats a point; check layout= and time=.")
            with prefix_errors(trace.name):
                indices, scales = find_columns(trace.joints, trace.units)
            values[np.searchsorted(times, trace.times)[:, None], indices] = trace.values * scales
            filled_columns += indices
        if len(set(filled_columns)) < len(filled_columns):
            raise ValueError(f"Two curves are called {group[0].name!r}; give each its own name.")
        merged.append(group[0]._replace(times=times, values=values, joints=joints))
    return merged


def build_curves(
    traces: list[Trace], units: Mapping[str, str], stretch: bool | None, notes: list[str]
) -> Curves:
    """Put merged traces on one grid. Different points mean gaps, ragged strides or other grids."""
    axis = traces[0].axis
    times = [trace.times for trace in traces]
    grid = np.unique(np.concatenate(times))
    complete_count = sum(len(points) == len(grid) for points in times)
    min_count = max(len(traces) / 2, 0 if is_percent_axis(axis) else 4)
    is_shared = complete_count == len(traces) or complete_count > min_count
    if stretch is None and not is_shared and not is_percent_axis(axis):
        _check_ragged_strides(traces)
        stretch = True
    if not (stretch or is_shared):
        start, end = np.median([points[[0, -1]] for points in times], axis=0)
        grid = np.linspace(start, end, max(map(len, times)))
        notes = [*notes, f"curves on different grids interpolated to {len(grid)} points"]
    if stretch:
        build = partial(Curves.from_strides, [trace.values for trace in traces], times)
    else:
        values = np.array([_move_to_grid(trace, grid, is_shared) for trace in traces])
        points: Array | None = grid
        if axis == FRAME:
            is_uneven = len(grid) > 2 and np.ptp(np.diff(grid)) > 0
            points = 100 * (grid - grid[0]) / np.ptp(grid) if is_uneven else None
        is_cycle = axis == FRAME or match_column_name("percent|pct|%", axis)
        build = partial(Curves.of, values, points, grid_name=CYCLE if is_cycle else axis)
    toe_off = np.array([trace.toe_off for trace in traces])
    return build(
        names=[trace.label for trace in traces],
        subjects=[trace.subject for trace in traces],
        joints=[joint or "value" for joint in units],
        sides=[trace.side for trace in traces],
        units=list(units.values()),
        toe_off=toe_off if np.isfinite(toe_off).any() else None,
        notes=notes,
    )


def _check_ragged_strides(traces: list[Trace]) -> None:
    """Raise ValueError unless traces of different lengths are evidently one stride each."""
    axis = traces[0].axis
    steps = [np.diff(trace.times) for trace in traces if len(trace.times) > 1]
    is_evenly_sampled = sum(np.ptp(step) <= 0.5 * step.min() for step in steps) > len(traces) / 2
    if axis != FRAME and not (match_column_name(TIME_NAMES, axis) and is_evenly_sampled):
        raise ValueError(
            f"The curves differ in their points of {axis!r}. Pass stretch=True if each is one "
            "whole cycle, or stretch=False to compare them at equal points."
        )
    check_one_stride(max(traces, key=lambda trace: len(trace.times)), MAX_PERIOD_OF_THREE_CYCLES)


def _move_to_grid(trace: Trace, grid: Array, is_shared: bool) -> Array:
    """Return the values on `grid`: NaN at omitted points, interpolated if on another grid."""
    times = trace.times
    values = np.full((len(grid), len(trace.joints)), np.nan)
    is_coarser = 2 < len(times) < len(grid) and np.diff(times).min() > 1.5 * np.diff(grid).max()
    if is_shared and not is_coarser:
        values[np.searchsorted(grid, times)] = trace.values
    else:
        half_step = np.ptp(times) / len(times) / 2
        is_covered = (grid >= times[0] - half_step) & (grid <= times[-1] + half_step)
        values[is_covered] = interpolate_curves(times, trace.values.T, grid[is_covered]).T
    return values
