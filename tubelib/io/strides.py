"""Cutting continuous recordings into strides at foot strike events."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from pathlib import PurePath
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tubelib._utils.files import PathLike
from tubelib._utils.typing import Array, BoolArray
from tubelib.inputs.dtypes import to_data_frame
from tubelib.inputs.interpolation import interpolate_curves
from tubelib.inputs.signals import Side, parse_side, parse_sides
from tubelib.io.tables import read_table
from tubelib.io.traces import Trace

type EventsLike = ArrayLike | Mapping[str, ArrayLike] | pd.DataFrame | PathLike

CYCLE_GRID = np.linspace(0, 100, 101)
MAX_DURATION_RATIO = 1.7  # to the median stride; a missed foot strike gives about 2
MIN_REPEAT_CORRELATION = 0.8  # repeated strides of a joint angle correlate above 0.9
MAX_PERIOD_OF_TWO_CYCLES = 0.55  # as a fraction of a trace
MAX_GAP_FRACTION = 0.1  # of a stride; `Curves.complete` fills no longer gap
EVENTS_REMEDY = "Pass the foot strike times as events=, or stretch=True if it is one whole cycle."


class NoStridesError(ValueError):
    """A recording lacks the model outputs or the events that strides need."""


class Event(NamedTuple):
    """A foot strike or a toe-off, with its time on the recording's axis."""

    kind: Literal["strike", "off"] | None  # None for any other event
    side: Side | None
    time: float
    file: str = ""


class Recording(NamedTuple):
    """The contents of a motion capture file. This is what a new file format must return."""

    traces: list[Trace]
    events: list[Event]
    subject: str = ""
    may_be_one_cycle: bool = False  # whether files of this format are often cut to one cycle


def parse_event(label: str, context: object, time: float, file: str = "") -> Event:
    """Parse labels such as "Foot Strike" with the context "Left", "Right Toe Off" or "LHS"."""
    pattern = r"(left|right|l|r)?(?:((?:foot|heel)(?:strike|contact)|initialcontact|hs|fs|ic)|"
    pattern += r"((?:foot|toe)off|to|fo))"
    match = re.fullmatch(pattern, re.sub(r"[\W_]", "", label.lower()))
    if not match:
        return Event(None, None, time, file)
    return Event("strike" if match[2] else "off", parse_side(match[1] or context), time, file)


def convert_events(events: EventsLike) -> list[Event]:
    """Convert the `events` argument of `read_curves`."""
    if isinstance(events, str | os.PathLike):
        table = read_table(events)
    elif isinstance(events, Mapping):
        rows = [(side, time) for side, times in events.items() for time in np.ravel(times)]
        table = pd.DataFrame(rows, columns=["side", "time"])
    else:
        table = to_data_frame(events) if np.ndim(events) == 2 else pd.DataFrame({"time": events})
    table = table.rename(columns=lambda name: str(name).lower().removesuffix(" (s)"))
    if "time" not in table or table["time"].dtype.kind not in "iuf" or table["time"].hasnans:
        raise ValueError(
            f"events= needs a number in each row of a column 'time'; got {list(table)}. The "
            "columns 'side', 'file' and 'event' are optional."
        )
    defaults = {"event": "foot strike", "side": None, "file": ""}
    table = table.assign(**{name: value for name, value in defaults.items() if name not in table})
    sides = parse_sides(table["side"].tolist())
    files = table["file"].astype(str).str.replace("\\", "/")
    labels = table["event"].astype(str)
    return list(map(parse_event, labels, sides, table["time"], files, strict=True))


def select_events(events: list[Event], name: str) -> list[Event]:
    """Return the events whose file is `name`, with or without its suffix, or is not given."""
    files = {event.file for event in events}
    matches = {file for file in files if file in ("", name, name + PurePath(file).suffix)}
    return [event for event in events if event.file in matches]


def cut_strides(traces: list[Trace], events: list[Event], notes: list[str]) -> list[Trace]:
    """Cut the traces of one recording into normalised strides, each side at its own events."""
    event_sides = list(dict.fromkeys(event.side for event in events if event.kind == "strike"))
    if event_sides == [None] and {"left", "right"} <= {trace.side for trace in traces}:
        raise ValueError(
            "The file has left and right signals, but events= names no side. Pass "
            "{'left': times, 'right': times}, or a table with a column 'side'."
        )
    strides = [
        stride
        for trace in traces
        for side in sorted(event_sides, key=str)
        if side == trace.side or None in (side, trace.side)
        for stride in _cut_trace(trace._replace(side=side or trace.side), events, side, notes)
    ]
    if traces and not strides:
        times = traces[0].times
        raise NoStridesError(
            f"No foot has two foot strike events within the recording, {times[0]:g} to "
            f"{times[-1]:g}. {EVENTS_REMEDY}"
        )
    return strides


def _get_event_times(events: Iterable[Event], kind: str, side: Side | None) -> Array:
    return np.unique([event.time for event in events if (event.kind, event.side) == (kind, side)])


def _cut_trace(
    trace: Trace, events: list[Event], side: Side | None, notes: list[str]
) -> Iterator[Trace]:
    times = trace.times
    strikes = _get_event_times(events, "strike", side)
    toe_offs = _get_event_times(events, "off", side)
    opposite_strikes = _get_event_times(events, "strike", "left" if side == "right" else "right")
    # C3D stores times in single precision, which moves an event slightly off its frame.
    positions = np.interp(strikes, times, np.arange(len(times)))
    nearest_times = times[np.rint(positions).astype(int)]
    tolerance = 0.01 * np.ptp(times) / len(times)
    strikes = np.unique(np.where(abs(strikes - nearest_times) < tolerance, nearest_times, strikes))
    max_duration = MAX_DURATION_RATIO * np.median(np.diff(strikes)) if len(strikes) > 1 else np.inf
    for number, (start, end) in enumerate(pairwise(strikes), 1):
        own_toe_offs = toe_offs[(start < toe_offs) & (toe_offs < end)]
        opposite_count = np.count_nonzero((start < opposite_strikes) & (opposite_strikes < end))
        description = f"left out {trace.name!r} from {start:g} to {end:g}"
        if start < times[0] or end > times[-1]:
            notes.append(f"{description}, which is not wholly recorded")
        elif len(own_toe_offs) > 1 or opposite_count > 1 or end - start > max_duration:
            notes.append(f"{description}, where a foot strike seems to be missing")
        else:
            toe_off = 100 * (min(own_toe_offs, default=np.nan) - start) / (end - start)
            yield normalize_trace(trace, start, end)._replace(stride_number=number, toe_off=toe_off)


def remove_partial_kinetics(stride: Trace, notes: list[str]) -> Trace:
    """Remove the moments and powers of a stride that partly missed the force plates."""
    is_missing = np.isnan(stride.values)
    has_long_gap = (is_missing.mean(axis=0) > MAX_GAP_FRACTION) & ~is_missing.all(axis=0)
    is_removed = has_long_gap & ["Moment" in name or "Power" in name for name in stride.joints]
    if is_removed.any():
        notes.append("left out the moments and powers of strides that lack part of them")
    return stride._replace(values=np.where(is_removed, np.nan, stride.values))


def normalize_trace(trace: Trace, start: float, end: float) -> Trace:
    """Resample a trace from `start` to `end` on `CYCLE_GRID`."""
    first = np.searchsorted(trace.times, start, side="right") - 1
    window = slice(first, np.searchsorted(trace.times, end) + 1)
    new_times = np.linspace(start, end, len(CYCLE_GRID))
    values = interpolate_curves(trace.times[window], trace.values[window].T, new_times).T
    return trace._replace(axis="percent", times=CYCLE_GRID, values=values)


def check_one_stride(trace: Trace, max_period: float = MAX_PERIOD_OF_TWO_CYCLES) -> None:
    """Raise ValueError if most signals repeat themselves, as in an uncut walk."""
    if 2 * detect_repetition(trace.values, max_period).sum() > len(trace.joints):
        raise ValueError(f"Curve {trace.name!r} seems to hold several strides. {EVENTS_REMEDY}")


def detect_repetition(values: Array, max_period: float = MAX_PERIOD_OF_TWO_CYCLES) -> BoolArray:
    """Return which columns repeat with a period of at most the fraction `max_period` of rows."""
    count = len(values)
    centered = np.ma.masked_invalid(values).anom(axis=0).filled(0)
    power = np.abs(np.fft.rfft(centered, 2 * count, axis=0)) ** 2
    lags = np.arange(int(max_period * count) + 1)
    autocovariance = np.fft.irfft(power, axis=0)[lags] / (count - lags)[:, None]
    is_past_trough = np.logical_or.accumulate(autocovariance < 0)
    is_repeat = autocovariance > MIN_REPEAT_CORRELATION * autocovariance[0]
    return np.asarray((is_past_trough & is_repeat).any(axis=0))
