"""The description of one measured quantity, and the pairing of left and right strides."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from tubelib._utils.typing import IntArray

type Side = Literal["left", "right"]

SIDES: tuple[Side | None, ...] = (None, "left", "right")
SIDE_SPELLINGS: dict[str, Side] = {"l": "left", "left": "left", "r": "right", "right": "right"}
TURNS = {"deg": 360.0, "rad": 2 * np.pi}  # one full turn in each unit of angle


class Signal(NamedTuple):
    """A measured quantity, such as the angle of the left knee."""

    name: Hashable
    side: Side | None = None
    unit: str = ""

    @property
    def label(self) -> Hashable:
        """The name, followed by the side if there is one."""
        return self.name if self.side is None else f"{self.name} {self.side}"

    def check_unit(self, other: Signal) -> None:
        """Raise ValueError if both signals have units, and they differ."""
        if self.unit and other.unit and normalize_unit(self.unit) != normalize_unit(other.unit):
            raise ValueError(f"{other.label!r} is in {other.unit}; convert it to {self.unit}.")


def parse_side(text: object) -> Side | None:
    """Return the side that "L", "left", "R" or "right" denotes in any letter case, or else None."""
    return SIDE_SPELLINGS.get(str(text).strip().casefold())


def parse_sides(labels: Sequence[object]) -> list[Side | None]:
    """Parse the side of each curve. A missing label gives None, and an unknown one an error."""
    for label in labels:
        if parse_side(label) is None and not pd.isna([label])[0]:
            raise ValueError(f"The side {label!r} is not known; use 'left' or 'right', 'L' or 'R'.")
    return [parse_side(label) for label in labels]


def list_requests(names: object) -> list[object]:
    """Convert one label or `Signal`, or an iterable of them, to a list."""
    is_sequence = pd.api.types.is_list_like(names) and not isinstance(names, Signal)
    return list(names) if is_sequence else [names]  # type: ignore[call-overload]


def find_signals(signals: Sequence[Signal], names: object) -> list[int]:
    """Return the indices of the signals with these labels or names; a name matches both sides."""
    labels = [signal.label for signal in signals]
    indices: list[int] = []
    for name in list_requests(names):
        matches = [i for i, s in enumerate(signals) if name in (s.label, s.name, s)]
        if not matches:
            raise ValueError(f"The curves lack {[name]}; they have {labels}.")
        indices += matches
    if not indices:
        raise ValueError(f"Select at least one of {labels}.")
    return list(dict.fromkeys(indices))


def pair_strides(
    sides: Sequence[Side | None], names: Sequence[Hashable], subjects: Sequence[Hashable]
) -> IntArray:
    """Return the index of the curve that each one-sided stride becomes a part of.

    A subject's strides with the same name form one curve. If no name occurs on two sides, the
    subject's k-th left stride is paired with the k-th right stride.
    """
    keys = list(zip(subjects, names, strict=True))
    if len(set(zip(keys, sides, strict=True))) == len(set(keys)):
        keys = [(subject, None) for subject in subjects]
    occurrences: Counter[Hashable] = Counter()
    curve_indices: dict[Hashable, int] = {}
    indices = []
    for key, side in zip(keys, sides, strict=True):
        occurrences[key, side] += 1
        indices.append(curve_indices.setdefault((key, occurrences[key, side]), len(curve_indices)))
    return np.array(indices)


def normalize_unit(unit: str) -> str:
    """Return one spelling of a unit: "Degrees" becomes "deg", and "N*m / kg" becomes "nm/kg"."""
    text = re.sub(r"[\s.*·-]", "", unit.casefold())
    return re.sub(r"^(deg|rad)(s|rees?|ians?)\b", r"\1", re.sub(r"°|^grad\b", "deg", text))
