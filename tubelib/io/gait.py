"""Clinical gait conventions: the names of signals and phases, and the Gait Profile Score."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tubelib.inputs.signals import Signal

PLANES = ["sagittal", "frontal", "transverse"]
#: The words for each plane. X, Y and Z follow Plug-in Gait and Visual3D's default.
PLANE_PATTERNS = [
    r"x|sagittal|tilt|(dorsi|plantar)?flex(ion)?(ext(ension)?)?|",
    r"y|frontal|coronal|list|obliquity|(ab|add?|abd)(duction)?|varus|valgus",
    r"z|transverse|rot(ation)?",
]
#: The title of each angle, by joint and plane.
ANGLE_TITLES = {
    "pelvis": ["Pelvic tilt", "Pelvic obliquity", "Pelvic rotation"],
    "hip": ["Hip flexion/extension", "Hip ab/adduction", "Hip rotation"],
    "knee": ["Knee flexion/extension", "Knee varus/valgus", "Knee rotation"],
    "ankle": ["Ankle dorsi/plantarflexion", "Ankle inversion/eversion", "Ankle rotation"],
    "foot": ["Foot pitch", "Foot roll", "Foot progression"],
}
#: The planes of the nine angles of the Gait Profile Score (Baker et al., 2009).
PROFILE_PLANES = {"pelvis": (0, 1, 2), "hip": (0, 1, 2), "knee": (0,), "ankle": (0,), "foot": (2,)}
#: The conventional end of each phase in percent of the cycle, for a toe-off at `USUAL_TOE_OFF`.
PHASE_ENDS = {
    "loading response": 10,
    "mid-stance": 30,
    "terminal stance": 50,
    "pre-swing": 60,
    "initial swing": 73,
    "mid-swing": 87,
    "terminal swing": 100,
}
USUAL_TOE_OFF = 60
QUANTITIES = ["angle", "moment", "power"]


class SignalDescription(NamedTuple):
    """The meaning of a signal's name, and its position in a grid by joint and plane."""

    title: str
    row: tuple[int, int] | None = None  # the indices of the quantity and of the joint
    column: int = 0
    is_in_profile: bool = False


def describe_signal(name: str) -> SignalDescription:
    """Recognise names such as "KneeAngles X" and "hip_adduction"; others keep their own title."""
    key = re.sub(r"\(.*\)|\[.*\]|[\W_]", "", name.lower()).replace("pelvic", "pelvis")
    match = re.fullmatch(r"(pelvis|hip|knee|ankle|foot(?=progress))(?:progress(?:ion)?)?(.*)", key)
    if not match:
        return SignalDescription(name)
    joint, suffix = match.groups()
    quantity = next((word for word in QUANTITIES if word in suffix), "angle")
    suffix = re.sub(f"{quantity}s?", "", suffix)
    planes = [
        index for index, pattern in enumerate(PLANE_PATTERNS) if re.fullmatch(pattern, suffix)
    ]
    if not planes:
        return SignalDescription(name)
    plane = 2 if joint == "foot" and not suffix else planes[0]
    # Clinics draw foot progression in the ankle's row.
    row = (QUANTITIES.index(quantity), list(ANGLE_TITLES).index(joint.replace("foot", "ankle")))
    if quantity == "angle":
        title = ANGLE_TITLES[joint][plane] if suffix else f"{joint.capitalize()} angle"
        title = "Foot progression" if (joint, plane) == ("foot", 2) else title
        return SignalDescription(title, row, plane, plane in PROFILE_PLANES[joint])
    # Plug-in Gait stores the total power in the component Z, which is therefore not a plane.
    qualifier = f", {PLANES[plane]}" if suffix and quantity == "moment" else ""
    return SignalDescription(f"{joint.capitalize()} {quantity}{qualifier}", row, plane)


def describe_phase(start: float, end: float, toe_off: float) -> str:
    """Name the phases from `start` to `end` percent, with stance and swing scaled to `toe_off`."""
    toe_off = toe_off if np.isfinite(toe_off) else USUAL_TOE_OFF
    if (end - start) % 100.5 > 90:
        return "throughout the cycle"
    positions = np.interp([start, end], [0, toe_off, 100], [0, USUAL_TOE_OFF, 100])
    indices = np.searchsorted(list(PHASE_ENDS.values()), positions)
    first, last = (list(PHASE_ENDS)[index] for index in indices)
    return f"in {first}" if first == last and start <= end else f"from {first} to {last}"


def compute_profile_scores(differences: Mapping[Signal, float]) -> dict[str, float]:
    """Return the Gait Profile Score of each side and overall, from each angle's RMS difference.

    The score is the root mean square of the `differences` (Baker et al., 2009, Gait & Posture 30,
    265-269). The pelvis belongs to both sides, so the overall score counts it once, on the left.
    """
    groups = defaultdict(list)
    for signal, difference in differences.items():
        for side in [signal.side] if signal.side else ["left", "right"]:
            groups[side].append(difference)
        is_right_pelvis = signal.side == "right" and "pelvi" in str(signal.name).lower()
        if not (is_right_pelvis and signal._replace(side="left") in differences):
            groups["overall"].append(difference)
    return {name: float(np.sqrt(np.mean(np.square(values)))) for name, values in groups.items()}
