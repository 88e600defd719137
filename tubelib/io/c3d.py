"""The reader of C3D files with model outputs."""

import re
import struct
import warnings
from pathlib import Path

import numpy as np
lazy import c3d

from tubelib._utils.typing import Array
from tubelib.io.delimited import check_file_size
from tubelib.io.strides import Event, NoStridesError, Recording, parse_event
from tubelib.io.traces import SECONDS, SignalSelector, Trace

#: Each kind of model output, with the unit that applies if the file states none.
DEFAULT_UNITS = {"ANGLE": "deg", "MOMENT": "", "POWER": "", "FORCE": ""}


def read_c3d(path: Path, selector: SignalSelector) -> Recording:
    """Read the angles, moments, powers and events, and any other point that `selector` names."""
    check_file_size(path)
    try:
        with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            reader = c3d.Reader(stream)
            units = _find_model_outputs(reader)
            labels = _get_strings(reader, "POINT:LABELS")[: reader.point_used]
            names = [[f"{label} {component}" for component in "XYZ"] for label in labels]
            indices = [
                index
                for index, label in enumerate(labels)
                if any(selector.is_selected(name, label in units) for name in names[index])
            ]
            frames = reader.read_frames(copy=False, check_nan=False) if indices else []
            points = np.array([frame[indices, :4] for _, frame, _ in frames], float)
            events = _read_events(reader)
    except (AssertionError, AttributeError, LookupError, ValueError, struct.error) as error:
        raise ValueError(f"This is not a valid C3D file ({error}); export it again.") from None
    if not indices:
        raise NoStridesError(
            "The file holds markers only, and no model outputs (angles, moments or powers). Run "
            "the biomechanical model, and save the file again."
        )
    frame_numbers = np.arange(int(reader.first_frame), int(reader.last_frame) + 1)
    if len(points) < max(len(frame_numbers), 2):
        raise ValueError(
            f"The file is truncated: it has {len(points)} of {len(frame_numbers)} frames."
        )
    values = np.where(points[:, :, 3:] < 0, np.nan, points[:, :, :3])  # residual -1 means missing
    joints = tuple(name for index in indices for name in names[index])
    marker_unit = "".join(_get_strings(reader, "POINT:UNITS"))
    joint_units = tuple(units.get(labels[index], marker_unit) for index in indices for _ in "XYZ")
    times = (frame_numbers - 1) / float(reader.point_rate)  # Frame 1 is at time 0.
    trace = Trace("", SECONDS, times, values.reshape(len(times), -1), joints, joint_units)
    return Recording([trace], events, " ".join(_get_strings(reader, "SUBJECTS:NAMES")))


def _get_strings(reader: c3d.Reader, name: str) -> list[str]:
    """Return a text parameter. One of over 255 entries continues as NAME2, NAME3 and so on."""
    strings: list[str] = []
    number = 1
    while (parameter := reader.get(f"{name}{number}" if number > 1 else name)) is not None:
        texts = parameter.string_array if parameter.dimensions else parameter.string_value
        strings += [str(text).strip(" \0") for text in np.ravel(texts)]
        number += 1
    return strings


def _find_model_outputs(reader: c3d.Reader) -> dict[str, str]:
    """Map the label of each model output to its unit."""
    labels = _get_strings(reader, "POINT:LABELS")
    # Plug-in Gait divides joint kinetics by body mass, which the units in its files omit.
    is_per_mass = "PlugInGait" in "".join(_get_strings(reader, "SUBJECTS:MARKER_SETS"))
    units = {}
    for kind, default_unit in DEFAULT_UNITS.items():
        unit = "".join(_get_strings(reader, f"POINT:{kind}_UNITS")) or default_unit
        members = _get_strings(reader, f"POINT:{kind}S")
        for label in members or [label for label in labels if kind in label.upper()]:
            is_joint_kinetics = kind != "ANGLE" and not re.search("GroundReaction|GRF", label)
            needs_suffix = is_per_mass and is_joint_kinetics and unit and "/" not in unit
            units[label] = f"{unit}/kg" if needs_suffix else unit
    return units


def _read_events(reader: c3d.Reader) -> list[Event]:
    labels = _get_strings(reader, "EVENT:LABELS")
    parameter = reader.get("EVENT:TIMES")
    if not labels or parameter is None:
        return []
    minutes_and_seconds: Array = np.reshape(parameter.float_array, (-1, 2)).astype(float)
    contexts = _get_strings(reader, "EVENT:CONTEXTS") or [""] * len(labels)
    return list(map(parse_event, labels, contexts, minutes_and_seconds @ [60, 1], strict=False))
