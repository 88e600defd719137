"""The reader of Visual3D's text export."""

import re
from collections import Counter, defaultdict

import numpy as np

from tubelib._utils.typing import Array
from tubelib.io.header import SUMMARY_NAMES
from tubelib.io.parsing import match_column_name, normalize_text
from tubelib.io.strides import normalize_trace
from tubelib.io.tables import TypedTable
from tubelib.io.traces import FRAME, Trace

#: The signal types that are sampled at the analog rate instead of the camera rate.
ANALOG_TYPES = {"ANALOG", "FORCE", "COFP", "FREEMOMENT"}


def read_visual3d(table: TypedTable) -> list[Trace]:
    """Read five header rows: file, signal, type, folder and component. Strides repeat them."""
    if len(table.preamble) < 4:
        raise ValueError("A Visual3D export has five header rows; this file has fewer.")
    paths, signals, types, folders = (list(map(normalize_text, row)) for row in table.preamble[-4:])
    columns = [
        index
        for index, component in enumerate(table.names)
        if index and signals[index] and types[index] != "FRAME_NUMBERS"
        if table.is_mostly_numeric(index) and not match_column_name(SUMMARY_NAMES, component)
    ]
    type_counts = Counter(signal for signal, _ in {(signals[i], types[i]) for i in columns})
    varying_rows = [row for row in (folders, table.names) if len({row[i] for i in columns}) > 1]
    frames = table.to_numbers(0).astype(float)
    occurrences = Counter[tuple[str, str]]()
    groups: dict[tuple[str, int, bool], dict[str, Array]] = defaultdict(dict)
    for index in columns:
        name = re.sub(r"(?i)\.c3d$", "", paths[index]).replace("\\", "/")
        qualifiers = [types, *varying_rows] if type_counts[signals[index]] > 1 else varying_rows
        joint = " ".join(row[index] for row in [signals, *qualifiers])
        occurrences[name, joint] += 1
        key = (name, occurrences[name, joint], types[index] in ANALOG_TYPES)
        groups[key][joint] = table.to_numbers(index)
    traces = []
    for (name, number, _), group in groups.items():
        values = np.array(list(group.values()), float).T
        units = ("",) * len(group)
        traces.append(Trace(name, FRAME, frames, values, tuple(group), units, stride_number=number))
    ends = [
        frames[np.isfinite(trace.values).any(axis=1)].max(initial=frames[1:2].sum())
        for trace in traces
    ]
    if len({is_analog for *_, is_analog in groups}) > 1 and len(set(ends)) > 1:
        # Each sampling rate spans the stride in its own number of rows.
        return [
            normalize_trace(trace, frames[0], end) for trace, end in zip(traces, ends, strict=True)
        ]
    return traces
