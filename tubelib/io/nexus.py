"""The reader of Vicon Nexus CSV exports."""

import re

import numpy as np
import pandas as pd

from tubelib.io.delimited import DelimitedText
from tubelib.io.parsing import prefix_errors
from tubelib.io.strides import NoStridesError, Recording, parse_event
from tubelib.io.tables import TableOptions, TypedTable
from tubelib.io.traces import SECONDS, SignalSelector, Trace

_TITLES = rb"Events|Model Outputs|Trajectories|Devices|Joints|Segments|Gait Cycle Parameters"
_SECTION_PATTERN = re.compile(rb'\n"?(' + _TITLES + rb')"?[,;\t ]*(?=\n)')


def is_nexus(source: DelimitedText) -> bool:
    """Return whether the text has the sections of a Nexus export."""
    head = b"\n" + source.content[:1000].lstrip()
    return bool(_SECTION_PATTERN.match(head)) and b"Sub Frame" in source.content


def read_nexus(source: DelimitedText, options: TableOptions, selector: SignalSelector) -> Recording:
    """Read the model outputs and the events, and those trajectories that `selector` names."""
    _, *parts = _SECTION_PATTERN.split(b"\n" + source.content)
    sections = dict(zip(map(bytes.decode, parts[::2]), parts[1::2], strict=True))
    # Nexus never separates thousands, so a decimal comma shows in any number that has one.
    has_commas = source.sep != "," and re.search(rb"\d,\d", source.content)
    options = {"decimal": "," if has_commas else ".", **options}

    def parse_section(title: str, header: int) -> TypedTable:
        section = source._replace(content=title.encode() + sections[title])
        return TypedTable(section, {**options, "header": header})

    traces: list[Trace] = []
    for title in ("Model Outputs", "Trajectories"):
        if title in sections and (title == "Model Outputs" or selector.requested or not traces):
            with prefix_errors(f"Section {title!r}"):
                traces.append(_read_signals(parse_section(title, header=4), selector))
    traces = [trace for trace in traces if trace.joints]
    if not traces:
        raise NoStridesError(
            "The export holds no model outputs (angles, moments or powers). Export the section "
            "'Model Outputs', or name the markers to read with value=."
        )
    events = []
    if re.search(rb"(?i)strike|contact", sections.get("Events", b"")):
        with prefix_errors("Section 'Events'"):
            table = parse_section("Events", header=3)
            labels, sides = (table.get_text(table.find_column(n)) for n in ("Name", "Context"))
            times = table.to_numbers(table.find_column("Time (s)"))
            events = list(map(parse_event, labels, sides, times, strict=True))
    return Recording(traces, events, traces[0].joints[0].rpartition(":")[0])


def _read_signals(table: TypedTable, selector: SignalSelector) -> Trace:
    """Read a section: its title, the frame rate, Subject:Name over X, Y and Z, and units."""
    if len(table.preamble) != 3:
        raise ValueError("Expected a frame rate and a row of names above the row 'Frame'.")
    rate = float(table.preamble[1, 0].replace(",", "."))
    labels = pd.Series(table.preamble[2].tolist()).replace("", None).ffill().fillna("")
    names = {}
    for index, label in enumerate(labels):
        name = f"{label} {table.names[index]}"
        is_component = table.names[index] in ("X", "Y", "Z")
        is_model_output = is_component and table.units[index] not in ("mm", "m")
        if label and selector.is_selected(name, is_model_output):
            names[index] = name
    times = (table.to_numbers(table.find_column("Frame")) - 1) / rate  # Frame 1 is at time 0.
    values = np.array([table.to_numbers(index) for index in names], float).T
    units = tuple(table.units[index] for index in names)
    return Trace("", SECONDS, times, values, tuple(names.values()), units)
