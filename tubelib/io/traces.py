"""`Trace`, which every reader of curves returns, and the names, sides and units of its signals."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from tubelib._utils.typing import Array
from tubelib.inputs.signals import Side, normalize_unit, parse_side
from tubelib.io.parsing import fold_name, match_column_name

FRAME = "frame"  # the name of an axis that only counts samples
POINT = "point of the curve"  # the name of an axis that the file leaves unnamed
SECONDS = "time (s)"
_QUALIFIERS = r"(of|gait|cycle|stance|stride|time|gc|gang|zyklus| )*"
PERCENT_NAMES = rf"{_QUALIFIERS}(percent(age)?|prozent|pct|%){_QUALIFIERS}|gait ?cycle|gc|phase"
TIME_NAMES = r"time( m?s)?|t|zeit|seconds?"
QUANTITY_NAMES = r"hip|knee|knie|ankle|pelvi|trunk|foot|shoulder|elbow|angle|moment|force|power|emg"

#: Each unit, as `normalize_unit` spells it, as a multiple of a base unit.
UNIT_FACTORS = {
    "rad": ("deg", 180 / np.pi),
    "mm": ("m", 1e-3),
    "cm": ("m", 1e-2),
    "nmm": ("nm", 1e-3),
    "nmm/kg": ("nm/kg", 1e-3),
}
#: Model outputs that exist only during contact with a force plate, and are read only on request.
_OPTIONAL_OUTPUT_PATTERN = re.compile("Force|GRF|GroundReaction")
_SIDE_PATTERNS = [
    re.compile(r"(?i)(?:^|(?<=[ _./-]))(?P<side>left|right|l|r)[ _./-]"),
    re.compile(r"(?i)[ _./-](?P<side>left|right|l|r)$"),
    re.compile(r"^(?P<side>Left|Right|[LlRr])(?=[A-Z])"),
]


class Trace(NamedTuple):
    """Signals of one curve or recording that share their sample times."""

    name: str
    axis: str
    times: Array  # (samples,), increasing
    values: Array  # (samples, signals)
    joints: tuple[str, ...]  # the name of each signal; "" if the file gives none
    units: tuple[str, ...]
    subject: str | None = None  # None if no column gives it
    side: Side | None = None
    stride_number: int = 1
    toe_off: float = np.nan  # in percent of the cycle

    @property
    def label(self) -> str:
        """The name, followed by the number of any stride after the first."""
        return self.name if self.stride_number == 1 else f"{self.name} stride {self.stride_number}"

    def select(self, columns: Sequence[int]) -> Trace:
        """Return the trace with only the signals at these indices."""
        joints = tuple(self.joints[column] for column in columns)
        units = tuple(self.units[column] for column in columns)
        return self._replace(values=self.values[:, columns], joints=joints, units=units)


def is_percent_axis(axis: str) -> bool:
    """Return whether the name of an axis denotes percent of a cycle."""
    return match_column_name(PERCENT_NAMES, axis) or "%" in axis


@cache
def split_side(name: str) -> tuple[str, Side | None]:
    """Split a name such as LKneeAngles or knee_angle_r into a base name and a possible side."""
    for pattern in _SIDE_PATTERNS:
        if match := pattern.search(name):
            return name[: match.start()] + name[match.end() :], parse_side(match["side"])
    return name, None


def find_bilateral_names(names: Iterable[str]) -> set[str]:
    """Return the base names that occur among `names` with both sides."""
    sides = defaultdict(set)
    for base, side in map(split_side, set(names)):
        sides[base].add(side)
    return {base for base in sides if sides[base] >= {"left", "right"}}


def compute_unit_factor(unit: str, target: str) -> float:
    """Return the factor that converts `unit` to `target`; 1 if either is unknown."""
    if unit == target or not (unit and target):
        return 1.0
    keys = map(normalize_unit, (unit, target))
    (base, factor), (target_base, target_factor) = (UNIT_FACTORS.get(k, (k, 1.0)) for k in keys)
    if base != target_base:
        raise ValueError(
            f"Values in {unit} cannot be compared with values in {target}. Export both in one "
            "unit, or select other signals with value=."
        )
    return factor / target_factor


@cache
def _list_request_keys(name: str, side: Side | None) -> list[tuple[str, Side | None]]:
    """List the requests that match a signal, from the most to the least specific."""
    base, name_side = split_side(name)
    return [
        (key, key_side)
        for text in (fold_name(name), fold_name(base))
        for key in (text, re.sub(r" [xyz]$", "", text))
        for key_side in (side or name_side, None)
    ]


class SignalSelector:
    """Separates the sides in signal names, and keeps the requested signals.

    A request matches in any letter case. Without a side it matches both sides, and without a
    component (X, Y or Z) it matches all components.
    """

    def __init__(self, requested: Sequence[str]) -> None:
        self.requested = list(requested)
        self.available: dict[str, None] = {}  # an ordered set of the names seen so far
        self._indices: dict[tuple[str, Side | None], int] = {}
        for index, name in enumerate(requested):
            base, side = split_side(name)
            self._indices[fold_name(base), side] = self._indices[fold_name(name), None] = index

    def find_request(self, name: str, side: Side | None = None) -> int | None:
        """Return the index of the request that matches a signal, or None."""
        keys = _list_request_keys(name, side)
        return next((self._indices[key] for key in keys if key in self._indices), None)

    def is_selected(self, name: str, is_model_output: bool) -> bool:
        """Return whether to load a recording's signal, whose name may start with "Subject:"."""
        is_default = is_model_output and not _OPTIONAL_OUTPUT_PATTERN.search(name)
        return is_default or self.find_request(name.split(":")[-1]) is not None

    def select(self, traces: Sequence[Trace], is_recording: bool = False) -> Iterator[Trace]:
        """Yield a trace for each side of each of `traces`, with the requested signals."""
        names = dict.fromkeys(name for trace in traces for name in trace.joints)
        self.available |= names
        confirmed = {*find_bilateral_names(names), *self.requested}
        splits = {name: split_side(name) for name in names}
        # A side needs evidence, unlike RMS or pearson_r. Motion capture reserves L and R for sides.
        for name, (base, _) in splits.items():
            if not (is_recording or base in confirmed or re.search(QUANTITY_NAMES, base.lower())):
                splits[name] = name, None
        for trace in traces:
            columns_by_side = defaultdict(list)
            for column, name in enumerate(trace.joints):
                side = splits[name][1] or trace.side
                if not (self.requested and name) or self.find_request(name, side) is not None:
                    columns_by_side[side].append(column)
            renamed = trace._replace(joints=tuple(splits[name][0] for name in trace.joints))
            for side, columns in columns_by_side.items():
                yield renamed.select(columns)._replace(side=side)
