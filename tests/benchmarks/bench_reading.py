"""Reading files beside `pandas.read_csv` and the `c3d` package, and the time of each command."""

import resource
import shutil
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import c3d
import numpy as np
import pandas as pd
from timing import cpu_time, report

import tubelib as tl

sys.path.append(str(Path(__file__).parents[2]))
from tests.io.gait_files import build_outputs, list_events, write_c3d

ROW_COUNT = 10**6
C3D_FILE_COUNT = 500
JOINTS = ["Pelvis", "Hip", "Knee", "Ankle", "FootProgress", "Thorax", "Spine", "Neck", "Head"]
JOINTS += ["Shoulder", "Elbow", "Wrist"]
rng = np.random.default_rng(0)


def build_curve_table(curve_count, point_count):
    values = rng.normal(30, 10, size=(curve_count, point_count)).round(4)
    subjects = pd.Index([f"S{i}" for i in range(curve_count)], name="subject")
    grid = pd.Index(np.linspace(0, 100, point_count).round(3), name="percent")
    return pd.DataFrame(values, subjects, grid)


def list_table_cases():
    """Yield the reader, a description, the table, and the options of `to_csv` and `read_csv`."""
    long = build_curve_table(10_000, 100).stack().rename("knee").reset_index()
    mixed = pd.DataFrame({"id": np.arange(ROW_COUNT), "x": rng.normal(size=ROW_COUNT)})
    mixed["group"] = rng.choice(["control", "low", "high"], ROW_COUNT)
    mixed["y"] = np.where(rng.random(ROW_COUNT) < 0.05, np.nan, rng.normal(size=ROW_COUNT).round(3))
    minutes = pd.date_range("2020-01-01", periods=ROW_COUNT, freq="min")
    yield tl.read_table, "labels and two numbers", long, {}, {}
    german = {"sep": ";", "decimal": ","}
    yield tl.read_table, "the same, decimal commas", long, german, german
    yield tl.read_table, "integers, labels and gaps", mixed, {}, {}
    yield (
        tl.read_table,
        "the same, quoted, CRLF",
        mixed,
        {"quoting": 2, "lineterminator": "\r\n"},
        {},
    )
    yield (
        tl.read_table,
        "distinct timestamps",
        long.assign(subject=minutes),
        {},
        {"parse_dates": [0]},
    )
    yield tl.read_table, "distinct labels", long.assign(subject="S" + mixed.id.astype(str)), {}, {}
    yield tl.read_curves, "10,000 x 100, long", long, {}, {}
    yield (
        tl.read_curves,
        "10,000 x 1,000, in rows",
        build_curve_table(10_000, 1000).reset_index(),
        {},
        {},
    )


def measure_tables(directory):
    path = directory / "table.csv"
    for reader, name, table, write_options, read_options in list_table_cases():
        table.to_csv(path, index=False, **write_options)
        seconds = cpu_time(partial(reader, path), repeat=3)
        peer_seconds = cpu_time(partial(pd.read_csv, path, **read_options), repeat=3)
        yield {
            "reader": reader.__name__,
            "file": name,
            "MB": path.stat().st_size / 1e6,
            "seconds": seconds,
            "read_csv": peer_seconds,
            "ratio": seconds / peer_seconds,
        }


def write_walk(path, names):
    outputs = build_outputs(names=names)
    noisy = {label: values + rng.normal(0, 3, 3) for label, values in outputs.items()}
    return write_c3d(path, noisy, list_events())


def read_frames(directory):
    for path in directory.iterdir():
        with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            list(c3d.Reader(stream).read_frames())


def measure_c3d(directory):
    for joints in JOINTS[:5], JOINTS:
        path = write_walk(directory / "walk.c3d", [f"{joint}Angles" for joint in joints])
        (copies := directory / f"copies{len(joints)}").mkdir()
        for number in range(C3D_FILE_COUNT):
            shutil.copy(path, copies / f"S{number}.c3d")
        seconds = cpu_time(partial(tl.read_curves, copies), repeat=1)
        peer_seconds = cpu_time(partial(read_frames, copies), repeat=1)
        row = {"signals on each side": 3 * len(joints), "seconds": seconds, "c3d": peer_seconds}
        yield row | {"ratio": seconds / peer_seconds}


def time_command(*arguments):
    """Return the least CPU time of three runs, in seconds."""
    times = []
    for _ in range(3):
        start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(
            [sys.executable, "-m", "tubelib", *arguments], check=True, capture_output=True
        )
        times.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start)
    return min(times)


def measure_commands(directory):
    names = ["HipAngles", "KneeAngles", "AnkleAngles"]
    for number in range(40):
        write_walk(directory / "typical" / f"S{number}.c3d", names)
    patient = write_walk(directory / "patient.c3d", names)
    norm = directory / "norm.json"
    commands = {
        "--help": ["--help"],
        "norm, 40 files of 9 signals a side": ["norm", directory / "typical", "--out", norm],
        "report, 9 signals a side": ["report", norm, patient, "--out", directory / "report.html"],
    }
    for name, arguments in commands.items():
        yield {"command": name, "seconds": time_command(*arguments)}


with tempfile.TemporaryDirectory() as temporary_directory:
    report("Tables", measure_tables(Path(temporary_directory)))
    report(f"{C3D_FILE_COUNT} C3D files", measure_c3d(Path(temporary_directory)))
    report("Commands", measure_commands(Path(temporary_directory)))
