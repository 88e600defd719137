"""Finding the files of curves, and passing each to the reader of its format."""

import re
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import numpy as np

from tubelib._utils.progress import track_progress
from tubelib._utils.validation import check_max_size
from tubelib.inputs.signals import normalize_unit
from tubelib.io.assembly import trim_padding
from tubelib.io.c3d import read_c3d
from tubelib.io.delimited import MAX_BYTE_COUNT, SIZE_REMEDY, WORKBOOK_SUFFIXES, DelimitedText
from tubelib.io.layouts import Layout, LayoutReader
from tubelib.io.nexus import is_nexus, read_nexus
from tubelib.io.opensim import is_opensim, read_opensim
from tubelib.io.parsing import normalize_text, prefix_errors
from tubelib.io.strides import (
    EVENTS_REMEDY,
    Event,
    NoStridesError,
    Recording,
    cut_strides,
    detect_repetition,
    normalize_trace,
    remove_partial_kinetics,
    select_events,
)
from tubelib.io.tables import TableOptions, TypedTable, load_source
from tubelib.io.traces import SignalSelector, Trace
from tubelib.io.visual3d import read_visual3d

MAX_FILE_COUNT = 20_000
MAX_STRIDE_SECONDS = 3.0  # A stride of normal walking takes about 1 s.
SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".c3d", ".mot", ".sto", *WORKBOOK_SUFFIXES}
_STATIC_TRIAL_PATTERN = re.compile(r"(?i)static|(?<![a-z])cal(ib|(?![a-z]))")
LAYOUT_DESCRIPTIONS = {
    "long": "a row for each point",
    "rows": "a row for each curve",
    "columns": "a column for each curve",
    "visual3d": "a Visual3D export",
}


def list_files(directory: Path) -> list[Path]:
    """List the data files below `directory`, without hidden files and Excel's lock files."""
    files = []
    for file in directory.rglob("*"):
        is_hidden = any(part.startswith((".", "~$")) for part in file.relative_to(directory).parts)
        is_data = file.suffix.lower() in SUFFIXES and file.stem.lower() != "readme"
        if is_data and not is_hidden and file.is_file():
            files.append(file)
            check_max_size("The file count", len(files), MAX_FILE_COUNT, SIZE_REMEDY)
    if not files:
        raise ValueError(f"The directory {directory.name!r} has no file of {sorted(SUFFIXES)}.")
    return sorted(files)


@dataclass
class TraceReader:
    """Reads files into traces with the arguments of one call of `read_curves`."""

    selector: SignalSelector
    layout: Layout | None
    roles: dict[str, list[str]]
    events: list[Event] | None
    stretch: bool | None
    options: TableOptions
    notes: list[str] = field(default_factory=list)
    #: The subject that each recording names, by the name of its traces.
    recorded_subjects: dict[str, str] = field(default_factory=dict)

    def read_path(self, root: Path) -> list[Trace]:
        """Read a file or a directory. Tables beside recordings are metadata, and are left out."""
        files = list_files(root) if root.is_dir() else [root]
        recordings: list[Trace] = []
        tables: dict[Path, DelimitedText] = {}
        errors: list[NoStridesError] = []
        table_size = 0
        for file in track_progress(files, "Reading files"):
            path = file.relative_to(root) if root.is_dir() else Path(file.name)
            try:
                with prefix_errors(path.as_posix()):
                    contents = self._load_file(file)
                    if isinstance(contents, Recording):
                        recordings += self._cut_recording(contents, _get_name(path))
                    else:
                        tables[path] = contents
                        table_size += file.stat().st_size
            except NoStridesError as error:
                if root.is_dir() and _STATIC_TRIAL_PATTERN.search(file.stem):
                    self.notes.append(f"left out the static trial {path.as_posix()!r}")
                else:
                    errors.append(error)
            check_max_size("The total size in bytes", table_size, MAX_BYTE_COUNT, SIZE_REMEDY)
        if errors and (recordings or not tables):
            raise errors[0]
        if recordings and not (self.layout and tables):
            self.notes += [f"left out the table {path.as_posix()!r}" for path in tables]
            return recordings
        try:
            return self._read_tables(tables, root.is_dir())
        except ValueError as error:
            raise (errors[0] if errors else error) from None

    def _load_file(self, file: Path) -> Recording | DelimitedText:
        if file.suffix.lower() == ".c3d":
            return read_c3d(file, self.selector)
        source = load_source(file, self.options)
        if is_opensim(source):
            return read_opensim(source, self.options)
        if is_nexus(source):
            return read_nexus(source, self.options, self.selector)
        return source

    def _cut_recording(self, recording: Recording, name: str) -> list[Trace]:
        traces = [_standardize_trace(trace._replace(name=name)) for trace in recording.traces]
        traces = list(self.selector.select(traces, is_recording=True))
        if not traces:
            self.notes.append(f"left out {name!r}, which has none of the signals")
            return []
        self.recorded_subjects[name] = recording.subject
        events = select_events(self.events or [], name) or recording.events
        if any(event.kind == "strike" for event in events):
            self.notes.append("cut into strides at foot strike events")
            strides = cut_strides(traces, events, self.notes)
            return [remove_partial_kinetics(stride, self.notes) for stride in strides]
        if self.stretch is False:
            return traces
        may_be_one_cycle = recording.may_be_one_cycle and not self.events
        if not (self.stretch or (may_be_one_cycle and _is_one_cycle(recording.traces[0]))):
            raise NoStridesError(f"The recording has no foot strike events. {EVENTS_REMEDY}")
        self.notes.append("took each file without events as one whole cycle")
        strides = [normalize_trace(trace, trace.times[0], trace.times[-1]) for trace in traces]
        if {"left", "right"} <= {stride.side for stride in strides}:  # One foot is out of phase.
            return [stride._replace(axis="% of the recording") for stride in strides]
        return strides

    def _read_tables(self, tables: dict[Path, DelimitedText], is_directory: bool) -> list[Trace]:
        traces = []
        for path, source in track_progress(tables.items(), "Reading tables"):
            name = _get_name(path)
            with prefix_errors(path.as_posix()):
                file_traces = self._read_table(TypedTable(source, self.options), name, is_directory)
                for trace in file_traces if self.events is None else self._cut_table(file_traces):
                    needs_prefix = is_directory and not trace.name.startswith(name)
                    prefix = f"{name}/" if needs_prefix else ""
                    traces.append(trace._replace(name=prefix + trace.name))
        return traces

    def _read_table(self, table: TypedTable, name: str, is_directory: bool) -> list[Trace]:
        layout_reader = LayoutReader(table, self.selector, self.roles)
        layout = self.layout or layout_reader.infer_layout(is_one_trial=is_directory)
        readers = {
            "long": lambda: layout_reader.read_long(name),
            "rows": layout_reader.read_rows,
            "columns": layout_reader.read_columns,
            "visual3d": lambda: read_visual3d(table),
        }
        traces = list(readers[layout]())
        if not traces:
            raise ValueError(f"None of the columns {table.names[:8]} holds values of a curve.")
        note = f"read as {LAYOUT_DESCRIPTIONS[layout]}"
        if traces[0].subject:
            note += f", with subjects from {table.names[layout_reader.roles['subject'][0]]!r}"
        self.notes += [note, *table.notes]
        return traces if layout == "long" else trim_padding(traces, self.stretch)

    def _cut_table(self, traces: list[Trace]) -> list[Trace]:
        strides = []
        ordered = sorted(self.selector.select(traces), key=lambda trace: trace.name)
        for name, group in groupby(ordered, key=lambda trace: trace.name):
            with prefix_errors(name):
                events = select_events(self.events or [], name)
                strides += cut_strides(list(group), events, self.notes)
        return strides


def _get_name(path: Path) -> str:
    return normalize_text(path.with_suffix("").as_posix())


def _standardize_trace(trace: Trace) -> Trace:
    """Remove prefixes such as "Ann:" from the names of signals, and convert radians to degrees."""
    if not (len(trace.times) > 1 and (np.diff(trace.times) > 0).all()):
        raise ValueError("The times must increase, over at least 2 frames.")
    subjects, _, joints = zip(*(joint.rpartition(":") for joint in trace.joints), strict=True)
    if len(set(subjects)) > 1:
        raise ValueError(f"The file holds the subjects {sorted(set(subjects))}; export each alone.")
    is_radians = [normalize_unit(unit) == "rad" for unit in trace.units]
    values = np.where(is_radians, np.degrees(trace.values), trace.values)
    units = tuple(np.where(is_radians, "deg", trace.units).tolist())
    return trace._replace(values=values, joints=joints, units=units)


def _is_one_cycle(trace: Trace) -> bool:
    is_percent = trace.times[0] == 0 and trace.times[-1] == 100
    varying = trace.values[:, np.ptp(trace.values, axis=0) != 0]
    repeat_count = detect_repetition(varying).sum()
    is_short = is_percent or np.ptp(trace.times) <= MAX_STRIDE_SECONDS
    return bool(is_short and 2 * repeat_count <= varying.shape[1])
