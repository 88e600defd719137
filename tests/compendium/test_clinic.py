import runpy
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import tubelib as tl
from tests.io.gait_files import build_outputs, list_events, write_c3d
from tubelib.compendium.cli import main
from tubelib.datasets import ROOT

EXAMPLES = ROOT / "data" / "examples"
LABORATORY = EXAMPLES / "laboratory"
PATIENT = [LABORATORY / "patient", "--at", "speed=0.8", "--at", "age=9"]


def run_command(*arguments):
    return main(list(map(str, arguments)))


@pytest.fixture(scope="module")
def norm_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("norm") / "boys.json"
    options = ["--covariates", LABORATORY / "subjects.csv", "--formula", "speed + age"]
    assert run_command("norm", LABORATORY / "typical", *options, "--out", path) == 0
    return path


def test_commands_give_the_report_of_the_python_interface(norm_path, tmp_path, capsys):
    assert (
        run_command("report", norm_path, *PATIENT, "--date", "1", "--out", tmp_path / "a.html") == 0
    )
    assert "Left knee flexion/extension is below the norm" in capsys.readouterr().out
    typical = tl.read_curves(LABORATORY / "typical")
    subjects = tl.read_table(LABORATORY / "subjects.csv")
    band = tl.prediction_band(typical, covariates=subjects, formula="speed + age")
    patient = tl.read_curves(LABORATORY / "patient", like=band)
    options = {"covariates": {"speed": 0.8, "age": 9}, "reference": "boys", "date": "1"}
    tl.write_report(band, patient, tmp_path / "b.html", **options)
    assert (tmp_path / "a.html").read_text("utf-8") == (tmp_path / "b.html").read_text("utf-8")


def test_value_narrows_the_norm(norm_path, tmp_path):
    run_command("report", norm_path, *PATIENT, "--value", "HipAngles", "--out", tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text("utf-8")
    assert "The patient is within the norm." in page
    assert "knee" not in page.lower()


def test_report_of_a_second_patient_keeps_the_first(norm_path, tmp_path):
    for label in "Ann", "Bob":
        run_command("report", norm_path, *PATIENT, "--patient", label, "--out", tmp_path / "a.html")
    assert "Bob" in (tmp_path / "a.html").read_text("utf-8")
    assert "Ann" in (tmp_path / "a.previous-1.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--at"),
        (["--at", "height=1"], "covariates are: speed, age"),
        (["--at", "speed=slow", "--at", "age=9"], "speed must be a number"),
        (["--at", "speed=5", "--at", "age=9"], "speed"),
        ([*PATIENT[1:], "--value", "ankle"], "--value may name"),
    ],
)
def test_errors_name_options_and_write_nothing(norm_path, tmp_path, capsys, arguments, message):
    assert (
        run_command("report", norm_path, PATIENT[0], *arguments, "--out", tmp_path / "a.html") == 1
    )
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def report_walks(norm_path, directory, recorded_subjects, *options):
    for name, subject in recorded_subjects.items():
        write_c3d(directory / f"{name}.c3d", build_outputs(), list_events(), subject=subject)
    options = [*PATIENT[1:], *options, "--out", directory / "a.html"]
    return run_command("report", norm_path, directory, *options)


@pytest.mark.parametrize(
    "recorded_subjects",
    [
        {"walk1": "Ann", "walk2": "Bob"},
        dict.fromkeys(["Ann/walk1", "Bob/walk1"], "Anonymous"),
        dict.fromkeys(["S01", "S02"]),
        dict.fromkeys(["Ann_trial1", "Bob_trial1"]),
        dict.fromkeys(["017_walk1", "018_walk1"]),
        dict.fromkeys(["boy1_walk1", "boy2_walk1"]),
        dict.fromkeys(["Ann", "Bob"]),
    ],
)
def test_files_of_several_patients_are_refused(norm_path, tmp_path, capsys, recorded_subjects):
    assert report_walks(norm_path, tmp_path, recorded_subjects) == 1
    assert "--pattern '()'" in capsys.readouterr().err
    assert not (tmp_path / "a.html").exists()
    assert report_walks(norm_path, tmp_path, recorded_subjects, "--pattern", "()") == 0


@pytest.mark.parametrize(
    "names",
    [["walk", "Trial 2"], ["Ann01", "Ann02"], ["1", "2"], ["P17_walk1", "P17_walk2"]],
)
def test_trials_of_one_patient_are_averaged_and_listed(norm_path, tmp_path, names):
    assert report_walks(norm_path, tmp_path, dict.fromkeys(names, "Ann")) == 0
    page = (tmp_path / "a.html").read_text("utf-8")
    assert "The mean of 4 strides" in page
    assert f"took each of {', '.join(sorted(names))} as a trial" in page


def test_directory_of_the_reference_subjects_is_refused(norm_path, tmp_path, capsys):
    options = [*PATIENT[1:], "--out", tmp_path / "a.html"]
    assert run_command("report", norm_path, LABORATORY / "typical", *options) == 1
    assert "one patient" in capsys.readouterr().err


def test_advice_for_a_partial_curve_can_be_followed(tmp_path, capsys):
    run_command("norm", EXAMPLES / "reference.csv", "--out", tmp_path / "norm.json")
    pd.read_csv(EXAMPLES / "patient.csv")[:12].to_csv(tmp_path / "half.csv", index=False)
    arguments = [
        "report",
        tmp_path / "norm.json",
        tmp_path / "half.csv",
        "--out",
        tmp_path / "a.html",
    ]
    assert run_command(*arguments) == 1
    message = capsys.readouterr().err
    assert "--stretch True" in message
    assert "grid=" not in message
    assert run_command(*arguments, "--stretch", "True") == 0


def test_full_body_model_is_reduced_to_the_profile_angles(tmp_path):
    joints = ["Pelvis", "Hip", "Knee", "Ankle", "FootProgress", "Thorax", "Spine", "Neck", "Head"]
    labels = [f"{number:02}" for number in range(6)]
    for label, offset in zip(labels, np.random.default_rng(0).normal(size=6), strict=True):
        outputs = build_outputs(offset, [f"{joint}Angles" for joint in joints])
        write_c3d(tmp_path / "typical" / f"{label}.c3d", outputs, list_events())
    pd.DataFrame({"ID": labels, "Age": range(6)}).to_csv(tmp_path / "subjects.csv", index=False)
    options = ["--covariates", tmp_path / "subjects.csv", "--formula", "age"]
    assert run_command("norm", tmp_path / "typical", *options, "--out", tmp_path / "a.json") == 0
    band = tl.load_band(tmp_path / "a.json")
    assert len(band.signals) == 18
    assert band.covariate_ranges == {"age": (0, 5)}


def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "tubelib", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT)
    assert "norm" in result.stdout
    assert "numpy" not in result.stderr


def test_example_files_are_those_that_the_script_writes(tmp_path):
    runpy.run_path(str(EXAMPLES / "generate.py"))["write_examples"](tmp_path)
    for name in "reference.csv", "patient.csv", "laboratory/subjects.csv":
        assert (tmp_path / name).read_text() == (EXAMPLES / name).read_text()
    for name in "typical", "patient":
        values = tl.read_curves(tmp_path / "laboratory" / name, pattern="(.*)").values
        expected = tl.read_curves(LABORATORY / name, pattern="(.*)").values
        np.testing.assert_allclose(values, expected, atol=0.02)
