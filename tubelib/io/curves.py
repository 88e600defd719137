"""`read_curves`: a sample of curves from a file or a directory."""

from collections.abc import Iterable
from pathlib import Path
from typing import Unpack

import numpy as np

from tubelib._utils.files import PathLike
from tubelib._utils.validation import check_choice
from tubelib.inputs.curves import Curves, format_truncated_list
from tubelib.io.assembly import build_curves, merge_traces
from tubelib.io.header import find_summaries
from tubelib.io.layouts import Layout
from tubelib.io.parsing import fold_name, match_column_name, prefix_errors, to_list
from tubelib.io.sources import LAYOUT_DESCRIPTIONS, TraceReader
from tubelib.io.strides import EventsLike, check_one_stride, convert_events, detect_repetition
from tubelib.io.subjects import assign_subjects
from tubelib.io.tables import TableOptions
from tubelib.io.traces import (
    FRAME,
    POINT,
    TIME_NAMES,
    SignalSelector,
    Trace,
    is_percent_axis,
    split_side,
)
lazy from tubelib.bands.functional.normative_band import PredictionBand

MAX_NOTE_COUNT = 20
ZERO_TOLERANCE = 1e-6  # A model's unused components are 0, up to rounding of about 1e-12.


def read_curves(
    path: PathLike,
    value: str | Iterable[str] | None = None,
    *,
    layout: Layout | None = None,
    time: str | None = None,
    subject: str | None = None,
    stride: str | Iterable[str] | None = None,
    joint: str | Iterable[str] | None = None,
    side: str | None = None,
    unit: str | None = None,
    pattern: str | None = None,
    events: EventsLike | None = None,
    stretch: bool | None = None,
    like: Curves | PredictionBand | None = None,
    **options: Unpack[TableOptions],
) -> Curves:
    """Read curves from tables, or from C3D, OpenSim, Vicon Nexus or Visual3D files.

    Recordings are cut into strides at their foot strike events, and each stride is normalised to
    101 points of the cycle. Left and right become separate signals. Print the result to see what
    was inferred. If a file is ambiguous, the error names the argument that resolves it.

    Parameters
    ----------
    path : str or path-like
        A file, or a directory that is searched recursively. The limits are 250 MB for a file or
        for all tables together, 40 million values and 20,000 files.
    value : str or iterable of str, default=None
        The signals to read; by default, all. "KneeAngles" selects both sides and all components,
        and "LKneeAngles X" one of each. If the file names no signal, the name to give it.
    layout : {"long", "rows", "columns", "visual3d"}, default=None
        The layout of a table: a row for each point, a row for each curve, a column for each
        curve, or Visual3D's text export. By default it is inferred from the header.
    time : str, default=None
        The column of the horizontal axis, if its name does not identify it.
    subject : str, default=None
        The column of subjects, if its name does not identify it.
    stride : str or iterable of str, default=None
        Further columns that distinguish the repetitions of a subject.
    joint : str or iterable of str, default=None
        Further columns whose labels together name the signal.
    side : str, default=None
        The column of sides, if its name does not identify it.
    unit : str, default=None
        The unit of the signals for which the files state none, such as "deg".
    pattern : str, default=None
        A regular expression whose group is the subject in the name of a file or a curve, such as
        ``"(.*)_"`` for S01_a. Groups may be named ``subject``, ``joint`` and ``side``.
    events : array_like, mapping, DataFrame or path-like, default=None
        Foot strike times on the recording's own axis, which replace those in the file: a list,
        ``{"left": times, "right": times}``, or a table with the column ``time`` and optionally
        ``side``, ``event`` ("foot strike" or "toe off") and ``file``, which a directory needs.
    stretch : bool, default=None
        Whether each curve is one whole cycle, to be normalised to 0 to 100%. By default, curves
        that differ in their number of frames are.
    like : Curves or PredictionBand, default=None
        The reference for a patient. Only its signals are read, in its units, and a stride in
        seconds or frames is normalised if the reference is in percent. The curves get one
        subject, unless a column, the recordings or the names of the files show several.
    **options : dict
        The options of `read_table`, such as `sheet` and `decimal`.

    Returns
    -------
    Curves
        The curves. Missing values stay missing, for `Curves.complete` or the band to handle.

    Examples
    --------
    >>> import tubelib as tl
    >>> from tubelib.datasets import ROOT
    >>> tl.read_curves(ROOT / "data" / "gait.csv", "knee")
    39 curves x 20 points
      subjects  39, with 1 curve each
      grid      time from 0.025 to 0.975
      values    knee
      note 1    read as a row for each point, with subjects from 'subject'
    """
    check_choice("layout", layout, (None, *LAYOUT_DESCRIPTIONS))
    root = Path(path).expanduser()
    reference_units = {str(s.name): s.unit for s in (() if like is None else like.signals)}
    requested = to_list(value)
    selector = SignalSelector(requested or [name for name in reference_units if name != "value"])
    given = {"time": time, "subject": subject, "stride": stride, "joint": joint, "side": side}
    roles = {role: to_list(names) for role, names in given.items()}
    event_list = None if events is None else convert_events(events)
    reader = TraceReader(selector, layout, roles, event_list, stretch, options)
    traces = reader.read_path(root)
    with prefix_errors(root.resolve().name):
        names = {trace.name for trace in traces}
        if event_list and len(names) > 1 and not all(event.file for event in event_list):
            raise ValueError(f"events= needs a column 'file' for names such as {min(names)!r}.")
        traces = _drop_summaries(traces, reader.notes)
        subjects = reader.recorded_subjects
        traces = assign_subjects(traces, subjects, pattern, like is not None, reader.notes)
        traces = _select_signals(traces, reader, unit or "")
        units = _collect_units(traces, selector, reference_units, is_required=bool(requested))
        traces = merge_traces(traces, units)
        if stretch is None and like is not None:
            stretch = _match_reference_cycle(traces, like)
        notes = list(dict.fromkeys(reader.notes))
        if len(notes) > MAX_NOTE_COUNT:
            notes[MAX_NOTE_COUNT:] = [f"and {len(notes) - MAX_NOTE_COUNT} more notes"]
        return build_curves(traces, units, stretch, notes)


def _drop_summaries(traces: list[Trace], notes: list[str]) -> list[Trace]:
    """Drop curves such as Mean, unless there are no others."""
    summaries = find_summaries(trace.name for trace in traces)
    others = [trace for trace in traces if trace.name not in summaries]
    if summaries and others:
        notes.append(f"left out {sorted(summaries)}, which summarise curves")
    return others or traces


def _select_signals(traces: list[Trace], reader: TraceReader, default_unit: str) -> list[Trace]:
    """Keep the requested signals, and supply the names and units that the files omit."""
    requested = reader.selector.requested
    selected = []
    for trace in reader.selector.select(traces):
        is_unnamed = trace.joints == ("",) and len(requested) == 1
        joints = tuple(requested) if is_unnamed else trace.joints
        units = tuple(unit or default_unit for unit in trace.units)
        selected.append(trace._replace(joints=joints, units=units))
    unmatched = sorted({trace.name for trace in traces} - {trace.name for trace in selected})
    reader.notes += [f"left out {name!r}, which has none of the signals" for name in unmatched]
    if reader.recorded_subjects:
        return _drop_unused_signals(selected, requested, reader.notes)
    return selected


def _drop_unused_signals(
    traces: list[Trace], requested: list[str], notes: list[str]
) -> list[Trace]:
    """Drop the signals of recordings that are zero or missing throughout, unless named in full."""
    named = {fold_name(split_side(name)[0]) for name in requested}
    joints = {joint for trace in traces for joint in trace.joints}
    used = {joint for joint in joints if fold_name(joint) in named}
    for trace in traces:
        is_used = (np.abs(trace.values) > ZERO_TOLERANCE).any(axis=0)
        used.update(np.array(trace.joints)[is_used].tolist())
    unused = sorted(joints - used)
    if unused:
        notes.append(f"left out signals without data: {format_truncated_list(unused, 5)}")
    selected = (t.select([i for i, name in enumerate(t.joints) if name in used]) for t in traces)
    return [trace for trace in selected if trace.joints]


def _collect_units(
    traces: list[Trace], selector: SignalSelector, reference: dict[str, str], is_required: bool
) -> dict[str, str]:
    """Map each signal, spelt and ordered as requested, to the reference's or its first unit."""
    spellings = {fold_name(name): name for name in selector.requested}
    units: dict[str, str] = {}
    request_indices = {}
    for joints, trace_units, side in dict.fromkeys((t.joints, t.units, t.side) for t in traces):
        for joint, unit in zip(joints, trace_units, strict=True):
            name = spellings.setdefault(fold_name(joint), joint)
            units[name] = units.get(name) or (reference.get(name) if unit else "") or unit
            request_indices[name, side] = selector.find_request(joint, side)
    absent = [n for i, n in enumerate(selector.requested) if i not in request_indices.values()]
    if not units or (absent and (is_required or absent == selector.requested)):
        available = format_truncated_list(list(map(repr, selector.available)), 40)
        raise ValueError(
            f"There is no {(absent or ['signal'])[0]!r}; value= may name [{available}]."
        )
    ranks = {name: index or 0 for (name, _), index in request_indices.items()}
    return {name: units[name] for name in sorted(units, key=ranks.__getitem__)}


def _match_reference_cycle(traces: list[Trace], like: Curves | PredictionBand) -> bool | None:
    """Return True if strides in seconds or frames must be normalised to the reference's cycle."""
    if isinstance(like, Curves):
        grid = like.grid
        grid_name = like.grid_name
        mean = np.ma.masked_invalid(like.values).mean(axis=0).filled(np.nan)
    else:
        grid = like.domain.axes[0].grid
        grid_name = like.domain.axes[0].name
        mean = like.compute_limits(grid).estimate.T
    longest = max(traces, key=lambda trace: len(trace.times))
    is_timed = match_column_name(TIME_NAMES, longest.axis) and not 95 <= longest.times[-1] <= 100
    is_cycle = is_percent_axis(grid_name) or grid_name == POINT
    if not is_cycle or not (is_timed or longest.axis == FRAME):
        return None
    # A signal such as pelvic tilt repeats within one stride, and is no evidence of several.
    is_periodic = detect_repetition(mean)
    periodic = {signal.name for signal, flag in zip(like.signals, is_periodic, strict=True) if flag}
    check_one_stride(longest.select([i for i, s in enumerate(longest.joints) if s not in periodic]))
    is_whole_cycle = grid[0] == 0 and 95 <= grid[-1] <= 100
    return True if is_whole_cycle and (is_timed or len(longest.times) != len(grid)) else None
