import datetime
import re
import shutil
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

import tubelib as tl
from tubelib.datasets import ROOT
from tubelib.inputs.signals import Signal
from tubelib.io.gait import compute_profile_scores, describe_phase, describe_signal
from tubelib.plots.gait import PLOT_Y

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser")
REFERENCE = np.random.default_rng(0).normal(size=(30, 1, 2)) + np.zeros((101, 1))
PROFILE_NAMES = [f"{joint}Angles {axis}" for joint in ("Pelvis", "Hip") for axis in "XYZ"]
PROFILE_NAMES += ["KneeAngles X", "AnkleAngles X", "FootProgressAngles Z"]
SIGNALS = [Signal(name, side, "deg") for name in PROFILE_NAMES for side in ("left", "right")]


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements = []
        self.texts = []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attrs):
        self.elements.append({"tag": tag, **dict(attrs)})

    def handle_data(self, data):
        self.texts.append(data.strip())


@pytest.fixture
def render(tmp_path):
    def write_and_parse(band, curves, **options):
        tl.write_report(band, curves, tmp_path / "report.html", **options)
        return ParsedPage(tmp_path / "report.html")

    return write_and_parse


@pytest.fixture(scope="module")
def gait_band():
    offsets = np.random.default_rng(1).normal(size=(30, 1, len(SIGNALS)))
    values = offsets - offsets.mean(axis=0) + np.zeros((101, 1))
    return tl.prediction_band(tl.Curves.of(values, joints=SIGNALS))


def build_patient(band, toe_off=60):
    """Return a patient at the norm's mean, but for a left knee 12.5 degrees out at 75 to 85%."""
    values = np.zeros((1, 101, len(SIGNALS)))
    values[0, 75:86, 12] = band.to_frame().query("joint == 'KneeAngles X left'").upper.max() + 12.5
    return tl.Curves.of(values, joints=SIGNALS, toe_off=[toe_off])


def test_verdict_names_the_side_joint_phase_and_size(render, gait_band):
    patient = build_patient(gait_band)
    page = render(gait_band, patient, patient="P17", reference="adults", date="2024-01-31")
    sentence = (
        "Left knee flexion/extension is above the norm in mid-swing (74 to 86%), by up to 12.5°."
    )
    assert {"The patient is outside the norm.", sentence, "12.5° above", "degrees"} <= set(
        page.texts
    )
    assert "Date 2024-01-31 Patient P17" in page.text
    assert "Norm adults: 30 people" in page.text
    knee_score = patient.values.max() * np.sqrt(0.11)
    assert f"Gait Profile Score {knee_score / np.sqrt(15):.1f}°." in page.text
    assert f"Gait Profile Score {knee_score / 3:.1f}° 0.0°" in page.text


def test_curve_is_drawn_outside_the_shaded_band_only_where_it_is_outside(render, gait_band):
    page = render(gait_band, build_patient(gait_band).select("KneeAngles X left"))
    shapes = {e["tag"]: e["points"].replace(",", " ") for e in page.elements if "points" in e}
    line, polygon = (np.fromstring(shapes[tag], sep=" ")[1::2] for tag in ("polyline", "polygon"))
    assert np.flatnonzero(line < polygon[:101]).tolist() == list(range(75, 86))
    assert PLOT_Y[1] < line.min() < polygon.max() < PLOT_Y[0]


def test_panels_form_a_grid_by_joint_and_plane(render, gait_band):
    page = render(gait_band, build_patient(gait_band))
    cells = [e.get("aria-label") for e in page.elements if "aria-label" in e or e == {"tag": "div"}]
    assert cells == [
        *["Pelvic tilt", "Pelvic obliquity", "Pelvic rotation"],
        *["Hip flexion/extension", "Hip ab/adduction", "Hip rotation"],
        *["Knee flexion/extension", None, None],
        *["Ankle dorsi/plantarflexion", None, "Foot progression"],
    ]
    assert sum(e.get("class") == "toe-off left" for e in page.elements) == 9


def test_foot_pitch_does_not_displace_the_ankle_angle(render):
    curves = tl.Curves.of(REFERENCE, joints=["FootProgressAngles X", "AnkleAngles X"])
    page = render(tl.prediction_band(curves), curves.take(0))
    titles = [element["aria-label"] for element in page.elements if "aria-label" in element]
    assert titles == ["Ankle dorsi/plantarflexion", "Foot pitch"]


def test_absent_side_is_reported_and_the_rest_is_judged(render, gait_band):
    patient = build_patient(gait_band).select(["KneeAngles X right", "HipAngles X"])
    page = render(gait_band.select(["KneeAngles X", "HipAngles X"]), patient)
    assert "The patient is within the norm." in page.texts
    assert "Not measured, and so not judged: Left knee flexion/extension." in page.texts
    assert str(datetime.date.today().year) in page.text


def test_strides_get_one_verdict(render):
    rng = np.random.default_rng(0)
    strides = rng.normal(size=(30, 1, 1)) + rng.normal(size=(30, 5, 1)) + np.zeros(21)
    band = tl.prediction_band(strides.reshape(-1, 21), subject=np.repeat(range(30), 5))
    patient = np.outer([1.1 * band.to_frame().upper.max(), 0, 0, 0, 0], np.ones(21))
    assert not band.check(patient).inside.all()
    page = render(band, patient)
    assert "The patient is within the norm." in page.texts
    assert "The mean of 5 strides" in page.text


def test_covariates_of_the_patient_and_the_norm_are_shown(render):
    covariates = pd.DataFrame({"speed": np.linspace(0.5, 1.5, 30), "sex": ["f", "m"] * 15})
    values = REFERENCE[:, :, 0] + 50 * covariates[["speed"]].to_numpy()
    band = tl.prediction_band(values, covariates=covariates, formula="speed + sex")
    page = render(band, np.full(101, 30.0), covariates={"speed": 0.6, "sex": "f"})
    assert "patient, speed 0.6, sex f." in page.text
    assert "30 people, speed 0.5 to 1.5, sex f or m." in page.text
    assert "The patient is within the norm." in page.texts
    row = pd.DataFrame({"speed": [0.6], "sex": ["F"], "diagnosis": ["private"]})
    strides = np.full((2, 101), 30.0)
    for other in [
        render(band, strides, covariates=row),
        render(band, strides, covariates={"speed": [0.5, 0.7], "sex": "f"}),
        render(band.at(row), strides),
    ]:
        assert "patient, speed 0.6, sex f." in other.text
        assert "private" not in other.text


@pytest.mark.filterwarnings("error")
def test_names_stay_text(render):
    joints = [r"$\frac$ <img src=x>", '膝 " onload="1']
    name = "<script>1</script>"
    band = tl.prediction_band(tl.Curves.of(REFERENCE, joints=joints, grid_name="<i>$_$"))
    curves = tl.Curves.of(
        REFERENCE[:2] + 9, joints=joints, subjects=[name, name], notes=[f"left out {name}"]
    )
    page = render(band, curves, patient=name, reference="{{ 1 + 1 }}")
    assert not any(e["tag"] in ("script", "img", "i") or "onload" in e for e in page.elements)
    assert {*joints, "<i>$_$"} <= set(page.texts)
    assert name in page.text
    assert "{{ 1 + 1 }}" in page.text


def test_confidence_band_is_refused(render):
    with pytest.raises(ValueError, match="needs a prediction band"):
        render(tl.mean_band(REFERENCE), tl.Curves.of(REFERENCE))


def test_file_of_several_subjects_is_not_averaged_as_one_patient(render):
    curves = tl.read_curves(ROOT / "data" / "examples" / "reference.csv")
    with pytest.raises(ValueError, match="one patient"):
        render(tl.prediction_band(curves), curves)


def test_partial_cycle_is_reported(render):
    page = render(
        tl.prediction_band(REFERENCE[:, :, 0]), tl.Curves.of(np.zeros((1, 93)), range(93))
    )
    assert "Compared only for percent of cycle 0 to 92." in page.texts


@pytest.mark.parametrize(("height", "verdict"), [(0, "within"), (9, "outside")])
def test_band_from_a_model(render, height, verdict):
    band = tl.prediction_band_from_model(lambda x: np.vander(x, 2), [0, 0], np.eye(2), (0, 1))
    page = render(band, np.full((2, len(band.to_frame())), height))
    assert f"The patient is {verdict} the norm." in page.texts


@pytest.mark.parametrize(
    ("name", "title", "is_in_profile"),
    [
        ("hip_adduction", "Hip ab/adduction", True),
        ("pelvis_list", "Pelvic obliquity", True),
        ("Knee (deg)", "Knee angle", True),
        ("KneeAngles Y", "Knee varus/valgus", False),
        ("AnkleMoment X", "Ankle moment, sagittal", False),
        ("hip_flexion_moment", "Hip moment, sagittal", False),
        ("AnklePower Z", "Ankle power", False),
        ("AbsAnkleAngle X", "AbsAnkleAngle X", False),
        ("pelvis_tx", "pelvis_tx", False),
    ],
)
def test_signal_names(name, title, is_in_profile):
    description = describe_signal(name)
    assert (description.title, description.is_in_profile) == (title, is_in_profile)


@pytest.mark.parametrize(
    ("start", "end", "toe_off", "expected"),
    [
        (62, 68, np.nan, "in initial swing"),
        (62, 68, 70, "in pre-swing"),
        (95, 5, 60, "from terminal swing to loading response"),
        (0, 100, 60, "throughout the cycle"),
    ],
)
def test_phases_follow_the_toe_off(start, end, toe_off, expected):
    assert describe_phase(start, end, toe_off) == expected


def test_overall_profile_score_counts_the_pelvis_once():
    differences = {signal: 3.0 if signal.side == "left" else 6.0 for signal in SIGNALS}
    expected = {"left": 3, "right": 6, "overall": np.sqrt((9 * 3**2 + 6 * 6**2) / 15)}
    assert compute_profile_scores(differences) == pytest.approx(expected)


@pytest.mark.skipif(BROWSER is None, reason="needs chromium on the PATH")
def test_18_signals_print_on_one_a4_page_with_readable_panels(tmp_path, gait_band):
    tl.write_report(gait_band, build_patient(gait_band), tmp_path / "report.html")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_page()
        page.goto((tmp_path / "report.html").as_uri())
        pdf = page.pdf(prefer_css_page_size=True)
        page.set_viewport_size({"width": 375, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        page.emulate_media(media="print")
        page.set_viewport_size({"width": 680, "height": 1000})  # 180 mm
        assert page.locator("figure svg").first.bounding_box()["height"] > 120
    assert re.findall(rb"/MediaBox \[0 0 (\d+)\.\d* (\d+)", pdf) == [(b"594", b"841")]
