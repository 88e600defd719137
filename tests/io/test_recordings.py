import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tubelib as tl
from tests.io.gait_files import (
    CYCLE,
    STRIKES,
    TIMES,
    build_outputs,
    compute_angles,
    format_nexus,
    format_opensim,
    list_events,
    write_c3d,
)
from tubelib.io.strides import parse_event

LEFT_KNEE = compute_angles(CYCLE, "Left")[:, 0]
INTERPOLATION_ERROR = 0.02  # degrees; a shift by one frame would give 1.7


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


@pytest.fixture(params=["c3d", "nexus", "german nexus"])
def write_recording(request, tmp_path):
    def write(outputs, events):
        if request.param == "c3d":
            return write_c3d(tmp_path / "walk.c3d", outputs, events)
        text = format_nexus(outputs, events)
        if request.param == "german nexus":
            text = "\ufeff" + text.replace(",", ";").replace(".", ",").replace("\n", "\r\n")
        return write_text(tmp_path / "walk.csv", text)

    return write


def assert_strides_are_exact(curves):
    for side in STRIKES:
        values = curves.select([f"KneeAngles {axis} {side.lower()}" for axis in "XYZ"]).values
        expected = [compute_angles(CYCLE, side)] * 2
        np.testing.assert_allclose(values, expected, atol=INTERPOLATION_ERROR)


def test_each_side_is_cut_at_its_own_foot_strikes(write_recording):
    curves = tl.read_curves(write_recording(build_outputs(), list_events()))
    assert_strides_are_exact(curves)
    assert curves.subjects == ("walk", "walk")
    assert [signal.unit for signal in curves.signals] == ["deg"] * 6
    np.testing.assert_allclose(curves.select("KneeAngles X").toe_off, [[60, 65]] * 2, atol=1e-3)


def test_events_argument_replaces_missing_events(write_recording):
    path = write_recording(build_outputs(), [])
    with pytest.raises(ValueError, match=r"no foot strike events.*events="):
        tl.read_curves(path)
    with pytest.raises(ValueError, match="names no side"):
        tl.read_curves(path, events=STRIKES["Left"])
    with pytest.raises(ValueError, match=r"two foot strike events within the recording, 2\.5 to"):
        tl.read_curves(path, events={"left": [260, 370]})
    assert_strides_are_exact(tl.read_curves(path, events=STRIKES))


def test_markers_are_read_only_on_request(write_recording):
    path = write_recording({}, list_events())
    with pytest.raises(ValueError, match="no model outputs"):
        tl.read_curves(path)
    assert tl.read_curves(path, "LHEE Z").signals == (("HEE Z", "left", "mm"),)


def test_missing_frames_stay_missing(write_recording):
    outputs = build_outputs()
    outputs["RKneeAngles"][(TIMES > 3.635) & (TIMES < 3.665)] = np.nan
    curves = tl.read_curves(write_recording(outputs, list_events()), "KneeAngles X")
    assert np.argwhere(np.isnan(curves.values)).tolist() == [[0, i, 1] for i in (49, 50, 51)]


def test_stride_that_missed_the_force_plate_keeps_its_angles(write_recording):
    outputs = build_outputs(names=["KneeAngles", "KneeMoment"])
    outputs["LKneeMoment"][TIMES > 4] = np.nan
    curves = tl.read_curves(write_recording(outputs, list_events())).complete()
    assert curves.select("KneeMoment X").is_recorded.tolist() == [[True, True], [False, True]]
    assert_strides_are_exact(curves)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("kneeangles x", ("kneeangles x left", "kneeangles x right")),
        ("LKneeAngles", tuple(f"KneeAngles {axis} left" for axis in "XYZ")),
        (["RHipAngles Y", "KneeAngles X left"], ("HipAngles Y right", "KneeAngles X left")),
    ],
)
def test_value_selects_sides_and_components(tmp_path, value, expected):
    outputs = build_outputs(names=["KneeAngles", "HipAngles"])
    path = write_c3d(tmp_path / "walk.c3d", outputs, list_events())
    assert tl.read_curves(path, value).joints == expected


def test_zero_components_are_read_only_if_named(tmp_path):
    outputs = {k: v * [0, 0, 1] for k, v in build_outputs(names=["AnklePower"]).items()}
    path = write_c3d(tmp_path / "walk.c3d", outputs, list_events())
    assert tl.read_curves(path, "LAnklePower").joints == ("AnklePower Z left",)
    assert tl.read_curves(path, "LAnklePower X").joints == ("AnklePower X left",)


def test_missed_foot_strike_does_not_make_a_double_stride(tmp_path):
    events = [event for event in list_events() if event[2] != STRIKES["Left"][1]]
    curves = tl.read_curves(write_c3d(tmp_path / "a.c3d", build_outputs(), events), "KneeAngles X")
    assert curves.joints == ("KneeAngles X right",)
    assert "from 2.6 to 4.7, where a foot strike seems to be missing" in repr(curves)


def test_c3d_event_times_count_minutes(tmp_path):
    events = [(side, label, time + 120) for side, label, time in list_events()]
    path = write_c3d(tmp_path / "a.c3d", build_outputs(), events, first_frame=12_251)
    assert_strides_are_exact(tl.read_curves(path))


def test_c3d_units_are_converted(tmp_path):
    outputs = build_outputs(names=["KneeAngles", "KneeMoment"])
    write_c3d(tmp_path / "S1.c3d", outputs, list_events(), MOMENT_UNITS="Nm")
    scaled = {k: np.radians(v) if "Angles" in k else 1000 * v for k, v in outputs.items()}
    path = write_c3d(
        tmp_path / "S2.c3d", scaled, list_events(), ANGLE_UNITS="rad", MOMENT_UNITS="Nmm"
    )
    curves = tl.read_curves(tmp_path)
    assert {signal.unit for signal in curves.signals} == {"deg", "Nm"}
    np.testing.assert_allclose(curves.values[2:], curves.values[:2], atol=1e-4)
    np.testing.assert_allclose(
        tl.read_curves(path, like=curves).values, curves.values[:2], atol=1e-4
    )
    write_c3d(path, outputs, list_events(), MOMENT_UNITS="Nm/kg")
    with pytest.raises(
        ValueError, match="S2: Values in Nm/kg cannot be compared with values in Nm"
    ):
        tl.read_curves(tmp_path)


@pytest.mark.parametrize(("size", "message"), [(100, "not a valid C3D"), (9000, "truncated")])
def test_damaged_c3d_file_is_refused(tmp_path, size, message):
    path = write_c3d(tmp_path / "a.c3d", build_outputs(), list_events())
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(ValueError, match=f"a.c3d: .*{message}"):
        tl.read_curves(path)


def test_directory_skips_static_trials_and_tables_but_not_walks_without_events(tmp_path):
    for name in "S1/walk1", "S1/walk2", "S2/walk1":
        write_c3d(tmp_path / f"{name}.c3d", build_outputs(), list_events())
    write_c3d(tmp_path / "S1/static01.c3d", {}, [])
    write_text(tmp_path / "subjects.csv", "subject,age\nS1,8\nS2,9\n")
    assert tl.read_curves(tmp_path).subjects == ("S1",) * 4 + ("S2",) * 2
    write_c3d(tmp_path / "S2/walk2.c3d", build_outputs(), [])
    with pytest.raises(ValueError, match=r"S2/walk2\.c3d: .*no foot strike"):
        tl.read_curves(tmp_path)


def test_tables_beside_unprocessed_c3d_files_are_read(tmp_path):
    for name in "S1", "S2":
        write_c3d(tmp_path / f"{name}.c3d", {}, [])
        pd.DataFrame({"percent": range(101), "knee": LEFT_KNEE}).to_csv(tmp_path / f"{name}.csv")
    assert tl.read_curves(tmp_path).values.shape == (2, 101, 1)


def test_recorded_subject_names_group_the_files_of_a_flat_directory(tmp_path):
    for number, subject in enumerate(["Ann", "Ann", "Bob"]):
        write_c3d(tmp_path / f"{number}.c3d", build_outputs(), list_events(), subject=subject)
    assert tl.read_curves(tmp_path).subjects == ("Ann",) * 4 + ("Bob",) * 2


def test_opensim_radians_become_degrees_and_translations_stay(tmp_path):
    for name, in_degrees, knee in [("S1", "yes", LEFT_KNEE), ("S2", "no", np.radians(LEFT_KNEE))]:
        columns = [("pelvis_tx", CYCLE), ("knee_angle_l", knee), ("knee_angle_r", -knee)]
        write_text(tmp_path / f"{name}.mot", format_opensim(columns, 0.4 + CYCLE, in_degrees))
    curves = tl.read_curves(tmp_path)
    assert curves.joints == ("pelvis_tx", "knee_angle left", "knee_angle right")
    expected = np.transpose([CYCLE, LEFT_KNEE, -LEFT_KNEE])
    np.testing.assert_allclose(curves.values, [expected] * 2, atol=1e-5)


def test_opensim_forces_are_not_converted_and_may_repeat_names(tmp_path):
    columns = [("ground_force_vy", CYCLE), ("ground_force_vy", 2 * CYCLE), ("soleus_r", CYCLE)]
    curves = tl.read_curves(write_text(tmp_path / "a.sto", format_opensim(columns, CYCLE, "no")))
    assert curves.joints == ("ground_force_vy", "ground_force_vy 2", "soleus right")
    np.testing.assert_allclose(curves.values[0, -1], [1, 2, 1])


def test_directory_of_continuous_opensim_files_takes_a_table_of_events(tmp_path):
    outputs = build_outputs()
    columns = [(f"knee_angle_{side.lower()}", outputs[f"{side}KneeAngles"][:, 0]) for side in "LR"]
    rows = []
    for name, shift in [("S1/walk.mot", 0), ("S2/walk.mot", 7)]:
        write_text(tmp_path / "data" / name, format_opensim(columns, TIMES + shift))
        rows += [(name, side, label, time + shift) for side, label, time in list_events()]
    events = pd.DataFrame(rows, columns=["File", "Side", "Event", "Time (s)"])
    events.to_csv(tmp_path / "events.csv", index=False)
    with pytest.raises(ValueError, match="events="):
        tl.read_curves(tmp_path / "data")
    with pytest.raises(ValueError, match="needs a column 'file'"):
        tl.read_curves(tmp_path / "data", events=events.drop(columns="File"))
    for source in events, tmp_path / "events.csv":
        curves = tl.read_curves(tmp_path / "data", events=source)
        np.testing.assert_allclose(curves.values[..., 0], [LEFT_KNEE] * 4, atol=INTERPOLATION_ERROR)
        np.testing.assert_allclose(curves.toe_off, [[60, 65]] * 4)


@given(st.floats(0, 500), st.lists(st.floats(0.9, 1.3), min_size=1, max_size=4))
def test_table_is_cut_at_any_event_times(tmp_path_factory, start, durations):
    strikes = start + np.cumsum([0.1, *durations])
    times = start + np.arange(0, sum(durations) + 0.2, 0.01)
    path = tmp_path_factory.getbasetemp() / "ramp.csv"
    pd.DataFrame({"time": times, "knee": times - start}).to_csv(path, index=False)
    expected = strikes[:-1, None] - start + np.outer(durations, CYCLE)
    np.testing.assert_allclose(
        tl.read_curves(path, events=strikes).values[..., 0], expected, atol=2e-4
    )


@pytest.mark.parametrize(
    ("label", "context", "expected"),
    [
        ("Foot Strike", "Left", ("strike", "left")),
        ("RHS", "", ("strike", "right")),
        ("Left_Toe_Off", "General", ("off", "left")),
        ("Event", "Left", (None, None)),
    ],
)
def test_event_labels(label, context, expected):
    assert parse_event(label, context, 1.0)[:2] == expected
