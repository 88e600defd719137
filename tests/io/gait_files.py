"""Writers of small C3D, Nexus and OpenSim files whose strides are known in closed form."""

import warnings

import c3d
import numpy as np
import pandas as pd

RATE = 100
FIRST_FRAME = 251
TIMES = (FIRST_FRAME - 1 + np.arange(320)) / RATE
STRIKES = {"Left": [2.6, 3.705, 4.7], "Right": [3.1, 4.2, 5.25]}
TOE_OFF_FRACTIONS = {"Left": 0.6, "Right": 0.65}
CYCLE = np.linspace(0, 1, 101)


def compute_angles(phase, side, offset=0.0):
    """Return the X, Y and Z angles at `phase` in [0, 1]; the right side is 5 degrees higher."""
    wave = np.cos(2 * np.pi * np.asarray(phase))[:, None]
    return offset + np.array([30, 8, 3]) * (1 - wave) + (5 if side == "Right" else 0)


def build_outputs(offset=0.0, names=("KneeAngles",)):
    """Map labels such as LKneeAngles to (frames, 3) values."""
    phases = {side: np.interp(TIMES, times, range(3)) for side, times in STRIKES.items()}
    return {
        side[0] + name: compute_angles(phase, side, offset)
        for name in names
        for side, phase in phases.items()
    }


def list_events():
    events = []
    for side, times in STRIKES.items():
        toe_offs = times[:-1] + TOE_OFF_FRACTIONS[side] * np.diff(times)
        events += [(side, "Foot Strike", time) for time in times]
        events += [(side, "Foot Off", time) for time in toe_offs]
    return events


def add_strings(group, name, texts):
    packed, width = c3d.Writer.pack_labels(list(texts))
    group.add_str(name, "", packed, width, len(texts))


def write_c3d(path, outputs, events, *, first_frame=FIRST_FRAME, subject=None, **units):
    """Write `outputs` and a marker. NaN becomes zeros with the residual -1, as in real files."""
    outputs = {"LHEE": np.ones((len(TIMES), 3)), **outputs}
    values = np.stack(list(outputs.values()), axis=1)
    points = np.zeros((*values.shape[:2], 5), np.float32)
    points[..., :3] = np.nan_to_num(values)
    points[..., 3] = np.where(np.isnan(values).any(axis=2), -1, 0)
    writer = c3d.Writer(point_rate=RATE)
    for frame in points:
        writer.add_frames([(frame, np.empty((0, 0)))])
    writer.set_start_frame(first_frame)
    writer.set_point_labels(list(outputs))
    for name, unit in units.items():
        writer.point_group.add_str(name, "", unit, len(unit))
    if subject:
        add_strings(writer.get_create("SUBJECTS"), "NAMES", [subject])
    if events:
        sides, labels, times = zip(*events, strict=True)
        group = writer.get_create("EVENT")
        add_strings(group, "CONTEXTS", sides)
        add_strings(group, "LABELS", labels)
        group.add_array("TIMES", "", np.array([divmod(time, 60) for time in times], np.float32))
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as stream, warnings.catch_warnings(action="ignore"):
        writer.write(stream)
    return path


def format_nexus_section(title, outputs, unit):
    frame = pd.DataFrame(np.hstack(list(outputs.values())))
    frame.insert(0, "Sub Frame", 0)
    frame.index += FIRST_FRAME
    header = [
        title,
        str(RATE),
        ",," + "".join(f"Ann:{label},,," for label in outputs),
        "Frame,Sub Frame" + ",X,Y,Z" * len(outputs),
        "," + f",{unit}" * 3 * len(outputs),
    ]
    return "\n".join([*header, frame.to_csv(header=False), ""])


def format_nexus(outputs, events):
    rows = [f'Ann,{side},{label},{time},"The instant, as detected"' for side, label, time in events]
    text = "\n".join(
        ["Events", str(RATE), "Subject,Context,Name,Time (s),Description", *rows, "\n"]
    )
    text += format_nexus_section("Model Outputs", outputs, "deg") if outputs else ""
    return text + format_nexus_section("Trajectories", {"LHEE": np.outer(TIMES, [1, 2, 3])}, "mm")


def format_opensim(columns, times, in_degrees="yes"):
    """Format a list of (name, values), padded with spaces as OpenSim pads them."""
    names, values = zip(("time", times), *columns, strict=True)
    rows = ["\t".join(f"{value:16.8f}" for value in row) for row in np.transpose(values)]
    header = ["Coordinates", "version=1", f"inDegrees={in_degrees}", "", "Units are S.I. units."]
    return "\n".join([*header, "endheader", "\t".join(names), *rows, ""])
