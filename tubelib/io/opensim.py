"""The reader of OpenSim's motion (.mot) and storage (.sto) files."""

import re
from collections import Counter

import numpy as np

from tubelib.io.delimited import DelimitedText
from tubelib.io.strides import Recording
from tubelib.io.tables import TableOptions, TypedTable
from tubelib.io.traces import SECONDS, Trace

_END_OF_HEADER = re.compile(rb"(?im)^endheader\b.*\n\s*")
_ANGLE_PATTERN = re.compile(
    r"(?i)(hip|knee|ankle|.*(angle|flexion|adduction|rotation|tilt|_list|bending))(_[lr])?"
)
#: The units of the columns that are not angles, by the ends of their names.
_UNITS_BY_PATTERN = {
    r"_t[xyz](_[lr])?$|force.*_p[xyz]$|length$": "m",
    r"moment$|torque.*_[xyz]$": "Nm",
    r"force$|force.*_v[xyz]$": "N",
    r"(activation|excitation|speed|reserve|power|velocity|_u|_[xyz])$": "",
}


def is_opensim(source: DelimitedText) -> bool:
    """Return whether the text starts with an OpenSim header."""
    return bool(_END_OF_HEADER.search(source.content, endpos=20_000))


def read_opensim(source: DelimitedText, options: TableOptions) -> Recording:
    """Read every column. OpenSim files hold no events."""
    header, body = _END_OF_HEADER.split(source.content, maxsplit=1)
    sep = source.sep
    if sep in "\t ":  # Numbers are padded with spaces, but names may contain spaces too.
        sep = "\t" if b"\t" in body.partition(b"\n")[0] else " "
    header_row = source.content.count(b"\n", 0, len(source.content) - len(body)) + 1
    source = source._replace(content=b"\n" * (header_row - 1) + body, sep=sep)
    table = TypedTable(source, {"decimal": ".", **options, "header": header_row})
    # A path such as /jointset/knee_r/knee_angle_r/value denotes the coordinate knee_angle_r.
    names = [re.sub(r"^/.*/([^/]+)/value$", r"\1", name) for name in table.names[1:]]
    units = [_find_unit(name) for name in names]
    flag = re.search(rb"(?i)inDegrees\s*=\s*(yes|no)", header)
    # Files of muscle states also say inDegrees=no, but hold no coordinate.
    has_angles = flag and any(map(_ANGLE_PATTERN.fullmatch, names))
    angle_unit = ("deg" if flag[1].lower() == b"yes" else "rad") if flag and has_angles else ""
    occurrences = Counter[str]()
    joints = []
    for name in names:
        occurrences[name] += 1
        joints.append(f"{name} {occurrences[name]}" if occurrences[name] > 1 else name)
    columns = np.array([table.to_numbers(index) for index in range(len(table.names))], float)
    joint_units = tuple(angle_unit if unit is None else unit for unit in units)
    trace = Trace("", SECONDS, columns[0], columns[1:].T, tuple(joints), joint_units)
    return Recording([trace], [], may_be_one_cycle=True)


def _find_unit(name: str) -> str | None:
    """Return the unit of a column, or None if it may be a rotational coordinate."""
    matches = (unit for pattern, unit in _UNITS_BY_PATTERN.items() if re.search(pattern, name))
    return None if _ANGLE_PATTERN.fullmatch(name) else next(matches, None)
