"""Write the example files of docs/your-own-files.md from the public gait data.

Usage: python data/examples/generate.py [OUTPUT_DIRECTORY]

reference.csv and patient.csv hold the published angles unchanged. The source has one cycle of one
leg for each boy, with no events and no covariates. In laboratory/, the following are therefore
simulated: the ages and speeds, the effect of speed, the events, the variation between strides,
and the patient's stiff knee.
"""

import sys
import warnings
from pathlib import Path

import c3d
import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline

import tubelib as tl

FRAME_RATE = 50
STRIDE_COUNT = 2
FIRST_STRIKE_SECONDS = {"Left": 0.1, "Right": 0.6}
TOE_OFF_FRACTION = 0.6
USUAL_SPEED = 1.1  # m/s
AMPLITUDE_PER_SPEED = 0.3  # the relative change of the range of motion for each m/s
STRIDE_SD = 1.0  # degrees
UNUSUAL_BOY = "boy5"  # the one boy who leaves the band of the others
PATIENT_BOY = "boy1"
PATIENT_KNEE_FACTOR = 0.65  # multiplies the left knee's flexion, as in a stiff knee
PATIENT_SPEED = 0.8


def simulate_leg(boy, phases, speed, rng):
    """Return a boy's hip and knee angles at `phases`, which count cycles from a foot strike."""
    angles = boy[["hip", "knee"]].to_numpy(float)
    knots = np.append(boy.time, boy.time.iloc[0] + 1)
    values = CubicSpline(knots, np.vstack([angles, angles[0]]), bc_type="periodic")(phases)
    values += AMPLITUDE_PER_SPEED * (speed - USUAL_SPEED) * (values - angles.mean(axis=0))
    noise_knots = np.arange(-1, STRIDE_COUNT + 1.5, 0.25)
    return values + CubicSpline(noise_knots, rng.normal(0, STRIDE_SD, (len(noise_knots), 2)))(
        phases
    )


def add_strings(group, name, texts):
    packed, width = c3d.Writer.pack_labels(list(texts))
    group.add_str(name, "", packed, width, len(texts))


def write_walk(path, boy, speed, rng, left_knee_factor=1.0):
    """Write a C3D file with the sagittal angles of both legs, and their events."""
    duration = (USUAL_SPEED / speed) ** 0.5
    times = np.arange(0, 0.7 + STRIDE_COUNT * duration, 1 / FRAME_RATE)
    outputs = {}
    events = []
    for side, first_strike in FIRST_STRIKE_SECONDS.items():
        angles = simulate_leg(boy, (times - first_strike) / duration, speed, rng)
        outputs[f"{side[0]}HipAngles"], outputs[f"{side[0]}KneeAngles"] = angles.T
        strikes = first_strike + duration * np.arange(STRIDE_COUNT + 1)
        events += [(side, "Foot Strike", time) for time in strikes]
        events += [(side, "Foot Off", time + TOE_OFF_FRACTION * duration) for time in strikes[:-1]]
    outputs["LKneeAngles"] *= left_knee_factor

    writer = c3d.Writer(point_rate=FRAME_RATE)
    for angles in np.transpose(list(outputs.values())):
        points = np.zeros((len(angles), 5), np.float32)
        points[:, 0] = angles.round(2)
        writer.add_frames([(points, np.empty((0, 0)))])
    writer.set_point_labels(list(outputs))
    add_strings(writer.point_group, "ANGLES", outputs)
    writer.point_group.add_str("ANGLE_UNITS", "", "deg", 3)
    sides, labels, event_times = zip(*events, strict=True)
    group = writer.get_create("EVENT")
    add_strings(group, "CONTEXTS", sides)
    add_strings(group, "LABELS", labels)
    group.add_array("TIMES", "", np.array([(0, time) for time in event_times], np.float32))
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as stream, warnings.catch_warnings(action="ignore"):  # no analog data
        writer.write(stream)


def write_examples(output_directory):
    gait = tl.load_dataset("gait")
    boys = dict(list(gait.groupby("subject", sort=False)))
    rng = np.random.default_rng(0)
    laboratory = output_directory / "laboratory"
    rows = []
    for name in [name for name in boys if name != PATIENT_BOY]:
        speed = round(rng.uniform(0.7, 1.5), 2)
        rows.append({"subject": name, "speed": speed, "age": rng.integers(5, 13)})
        write_walk(laboratory / "typical" / f"{name}.c3d", boys[name], speed, rng)
    tl.write_table(pd.DataFrame(rows), laboratory / "subjects.csv")
    for number in 1, 2:
        path = laboratory / "patient" / f"walk{number}.c3d"
        write_walk(path, boys[PATIENT_BOY], PATIENT_SPEED, rng, PATIENT_KNEE_FACTOR)

    table = gait.assign(percent=(100 * gait.time).round(1))[["subject", "percent", "hip", "knee"]]
    is_patient = table.subject == UNUSUAL_BOY
    tl.write_table(table[~is_patient], output_directory / "reference.csv")
    tl.write_table(table[is_patient].drop(columns="subject"), output_directory / "patient.csv")


if __name__ == "__main__":
    write_examples(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
