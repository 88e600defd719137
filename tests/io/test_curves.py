from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tubelib as tl
from tubelib.io import sources

INPUTS = Path(__file__).parent / "inputs"
WIDE = pd.read_csv(INPUTS / "one_row_per_curve.csv", index_col=0)
LONG = pd.read_csv(INPUTS / "long.csv")


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(table, *value, **options):
        text = table if isinstance(table, str) else table.to_csv(index=False)
        (tmp_path / "data.csv").write_text(text, encoding="utf-8")
        return tl.read_curves(tmp_path / "data.csv", *value, **options)

    return write_and_read


def build_wave(size, shift=0.0):
    return shift + np.sin(np.linspace(0, 2 * np.pi, size))


def format_visual3d(columns, types=None):
    """Format an export of {(file, signal, component[, repeat]): values}."""
    table = pd.DataFrame(dict(enumerate(map(pd.Series, columns.values()))))
    kinds = ["FRAME_NUMBERS" if key[1] == "TIME" else "LINK_MODEL_BASED" for key in columns]
    files, signals, components = zip(*(key[:3] for key in columns), strict=True)
    rows = [files, signals, types or kinds, ["ORIGINAL"] * len(kinds)]
    head = "".join("\t" + "\t".join(row) + "\n" for row in rows) + "\t".join(["ITEM", *components])
    return head + "\n" + table.set_axis(table.index + 1).to_csv(sep="\t", header=False)


@pytest.mark.parametrize("path", sorted(INPUTS.iterdir()), ids=lambda path: path.name)
def test_every_sample_file_gives_one_band(path):
    curves = tl.read_curves(path)
    assert repr(curves).startswith("24 curves x 20 points")
    np.testing.assert_array_equal(curves.values[:, :, 0], WIDE.loc[list(curves.subjects)])
    bands = [tl.prediction_band(source).to_frame() for source in (curves, WIDE.to_numpy())]
    np.testing.assert_allclose(*(band[["lower", "upper"]] for band in bands), rtol=1e-7)


ROWS = WIDE.reset_index()
COLUMNS = WIDE.T.rename_axis("percent").reset_index()
ARRANGEMENTS = {
    "numbers as IDs": ROWS.assign(subject=range(101, 125)),
    "age and sex beside rows": ROWS.assign(age=range(24), sex=["boy", "girl"] * 12),
    "counted points": ROWS.set_axis(["ID", *(f"V{i}" for i in range(1, 21))], axis=1),
    "a mean column": COLUMNS.assign(Mean=1.0, SD=2.0),
    "numbers as column names": COLUMNS.set_axis(["% gait cycle", *range(101, 125)], axis=1),
    "numbers as IDs, long": LONG.assign(subject=np.repeat(range(24), 20)),
    "age beside points": LONG.assign(age=np.repeat(range(24), 20), note="checked"),
    "saved index": LONG.to_csv(),
    "capitals, reversed": LONG.rename(columns=str.upper).iloc[:, ::-1],
    "a second clock": LONG.assign(frame=np.tile(range(20), 24)),
    "an unknown word for subject": LONG.rename(columns={"subject": "Kind"}),
    "a remark": LONG[:40].to_csv(index=False) + "redo\n" + LONG[40:].to_csv(index=False),
    "German rows": ROWS.to_csv(sep=";", index=False).replace(".", ","),
}


@pytest.mark.parametrize("form", ARRANGEMENTS)
def test_labels_and_covariates_are_never_data(read_content, form):
    curves = read_content(ARRANGEMENTS[form])
    np.testing.assert_array_equal(curves.values, WIDE.to_numpy()[:, :, None])
    assert len(set(curves.subjects)) == 24


def test_joints_as_columns_or_as_labels(read_content):
    gait = tl.load_dataset("gait")
    stacked = gait.melt(["subject", "time"], var_name="joint")
    rows = stacked.pivot(index=["subject", "joint"], columns="time", values="value").reset_index()
    for table in gait, stacked, rows:
        curves = read_content(table, ["Knee", "hip"])
        assert curves.joints == ("Knee", "hip")
        np.testing.assert_array_equal(curves.values[0], gait[["knee", "hip"]][:20])
    with pytest.raises(ValueError, match=r"no 'ankle'.*\['hip', 'knee'\]"):
        read_content(stacked, "ankle")


def test_ragged_strides_are_stretched_and_the_subject_is_the_unit(read_content):
    rng = np.random.default_rng(0)
    shifts = {(s, k): rng.normal() for s in range(10) for k in range(2 + s % 7)}
    strides = {key: build_wave(rng.integers(96, 119), shift) for key, shift in shifts.items()}
    long = pd.concat(
        pd.DataFrame({"subject": s, "stride": k, "time": k + np.arange(len(y)) / 100, "knee": y})
        for (s, k), y in strides.items()
    )
    wide = pd.DataFrame({f"S{s}_trial{k}": pd.Series(y) for (s, k), y in strides.items()})
    for table in long, wide.rename_axis("frame").reset_index():
        curves = read_content(table)
        expected = [build_wave(101, shift) for shift in shifts.values()]
        np.testing.assert_allclose(curves.values[:, :, 0], expected, atol=2e-3)
        assert "n = 10 subjects" in repr(tl.prediction_band(curves))


def test_gaps_are_kept_for_the_band_to_name(read_content):
    table = LONG.assign(knee=LONG.knee.mask(LONG.subject == "boy2")).drop(index=[45, 79])
    curves = read_content(table)
    assert np.isnan(curves.values).sum(axis=(1, 2))[:5].tolist() == [0, 20, 1, 1, 0]
    with pytest.raises(ValueError, match=r"boy2 .* boy3 "):
        tl.prediction_band(curves)
    assert len(curves.complete("fill")) == 23


@pytest.mark.parametrize("others", [0, 1])
def test_a_gap_at_the_end_of_a_cycle_is_not_stretched_away(read_content, others):
    columns = {("a.c3d", "knee", "X"): np.r_[build_wave(101)[:80], [np.nan] * 21]}
    curves = read_content(
        format_visual3d(columns | {("b.c3d", "knee", "X"): build_wave(101)} if others else columns)
    )
    np.testing.assert_allclose(curves.values[0, :, 0], columns["a.c3d", "knee", "X"])


@pytest.mark.parametrize("sizes", [(101, 101, 51), (101, 51, 51), (101, 60, 77)])
def test_cycles_with_different_numbers_of_points(read_content, sizes):
    parts = [
        {"id": i, "%": np.linspace(0, 100, m), "y": build_wave(m)} for i, m in enumerate(sizes)
    ]
    curves = read_content(pd.concat(map(pd.DataFrame, parts)))
    np.testing.assert_allclose(curves.values[:, :, 0], [build_wave(101)] * 3, atol=3e-3)


def test_visual3d_with_strides_components_and_time(read_content):
    columns = {(r"C:\lab\S1\walk.c3d", "TIME", "X"): np.arange(101.0)}
    for s, stride in np.ndindex(2, 2):
        for c, part in enumerate("XYZ"):
            key = rf"C:\lab\S{s + 1}\walk.c3d", "RKnee", part, stride
            columns[key] = build_wave(101, 100 * s + 10 * stride + c)
    curves = read_content(format_visual3d(columns))
    assert curves.joints == ("Knee X right", "Knee Y right", "Knee Z right")
    assert curves.subjects == ("S1", "S1", "S2", "S2")
    np.testing.assert_allclose(curves.values[:, 0, 1], [1, 11, 101, 111])


@pytest.mark.parametrize("name", ["S{}/walk{}.csv", "S{}_trial{}.xlsx", "S{}_{}.txt"])
def test_a_directory_with_a_file_for_each_trial(tmp_path, name):
    for s, k in np.ndindex(3, 2):
        (path := tmp_path / name.format(s, k)).parent.mkdir(exist_ok=True)
        m = 96 + 7 * s + k
        table = pd.DataFrame({"Frame": range(m), "Hip": build_wave(m, s), "Knee": build_wave(m, k)})
        (table.to_excel if path.suffix == ".xlsx" else table.to_csv)(path, index=False)
    for ignored_name in ".hidden.csv", "~$S0.xlsx", "README.txt", "photo.png":
        (tmp_path / ignored_name).write_text("?")
    pattern = None
    if name.endswith("txt"):
        with pytest.raises(ValueError, match="pattern="):
            tl.read_curves(tmp_path)
        pattern = "(.*)_"
    curves = tl.read_curves(tmp_path, pattern=pattern)
    assert curves.subjects == ("S0", "S0", "S1", "S1", "S2", "S2")
    np.testing.assert_allclose(curves.values[:, 0], list(np.ndindex(3, 2)), atol=1e-12)


def test_a_directory_with_a_file_for_each_joint(tmp_path, monkeypatch):
    for joint in "hip", "knee":
        COLUMNS.to_csv(tmp_path / f"{joint}.csv", index=False)
    with pytest.raises(ValueError, match="finds joints"):
        tl.read_curves(tmp_path)
    curves = tl.read_curves(tmp_path, pattern="(?P<joint>.*)/(?P<subject>.*)")
    assert (curves.values.shape, curves.joints) == ((24, 20, 2), ("hip", "knee"))
    monkeypatch.setattr(sources, "MAX_FILE_COUNT", 1)
    with pytest.raises(ValueError, match="file count is 2"):
        tl.read_curves(tmp_path)


@pytest.mark.parametrize(
    "text, options, shape",
    [
        ("time,Ann,Bob\n0,1,2\n1,3,4\n2,5,7\n", {"layout": "columns"}, (2, 3, 1)),
        ("time,left,right\n0,1,2\n1,3,4\n2,5,7\n", {"layout": "long"}, (1, 3, 2)),
        ("kid,age,0,50,100\n1,5,1,2,3\n2,6,2,3,5\n", {"subject": "kid"}, (2, 3, 1)),
        ("V1,V2,V3\n1,2,3\n4,5,7\n", {"layout": "rows"}, (2, 3, 1)),
        ("kid,t,y\n1,0,5\n1,1,6\n2,0,7\n2,1,9\n", {"subject": "kid"}, (2, 2, 1)),
        ("id,q,t,y\na,1,0,5\na,1,1,6\na,2,0,7\na,2,1,9\n", {"stride": "q"}, (2, 2, 1)),
        ("id,dose,y\na,0,5\na,1,6\nb,0,7\nb,1,9\n", {"time": "dose"}, (2, 2, 1)),
        ("id,age,y\na,0,5\na,1,6\na,4,8\nb,0,7\nb,4,9\n", {"stretch": False}, (2, 3, 1)),
    ],
)
def test_an_ambiguous_layout_names_the_argument_that_resolves_it(
    read_content, text, options, shape
):
    with pytest.raises(ValueError, match=f"{next(iter(options))}="):
        read_content(text)
    assert read_content(text, **options).values.shape == shape


def test_a_patient_is_read_to_match_the_reference(read_content):
    values = np.random.default_rng(0).normal(size=(30, 1)) + build_wave(101)
    reference = tl.Curves.of(values, joints=["knee"])
    for clock, step in ("time (s)", 0.01), ("frame", 1):
        table = pd.DataFrame({clock: 5 + step * np.arange(113), "HIP": 9, "KNEE": build_wave(113)})
        patient = read_content(table, like=reference)
        np.testing.assert_allclose(patient.values[0, :, 0], build_wave(101), atol=2e-3)
        assert tl.prediction_band(reference).check(patient).inside


@pytest.mark.parametrize("form", ["{}{}", "{} T{}", "{} ({})"])
def test_numbered_names_are_not_mistaken_for_subjects(read_content, form):
    names = [form.format(name, k) for name in ("Ann", "Bob", "Cy") for k in range(8)]
    with pytest.raises(ValueError, match="pattern="):
        read_content(COLUMNS.set_axis(["percent", *names], axis=1))


def test_rows_with_repeated_labels_under_an_unknown_word(read_content):
    table = ROWS.rename(columns={"subject": "Kind"}).assign(Kind=list("abcdefgh") * 3, sex="f")
    assert len(set(read_content(table).subjects)) == 8
    with pytest.raises(ValueError, match=r"\['Kind', 'site'\].*subject="):
        read_content(table.assign(site=list("uvwxyz") * 4))


def test_directories_of_groups_are_not_mistaken_for_subjects(tmp_path):
    for i in range(9):
        (path := tmp_path / f"age{i % 3}" / f"S{i}.csv").parent.mkdir(exist_ok=True)
        pd.DataFrame({"frame": range(101), "knee": build_wave(101, i)}).to_csv(path, index=False)
    with pytest.raises(ValueError, match="a subject or a group"):
        tl.read_curves(tmp_path)
    assert len(set(tl.read_curves(tmp_path, pattern="([^/]*/[^/]*)").subjects)) == 9
    assert len(set(tl.read_curves(tmp_path, pattern="([^/]*)/").subjects)) == 3


def build_session_table(**labels):
    """Return a row for each of 3 sessions and each combination of `labels`; row i is constant i."""
    index = pd.MultiIndex.from_product(
        [["a", "b", "c"], *labels.values()], names=["Session", *labels]
    )
    return pd.DataFrame(np.outer(range(len(index)), np.ones(5)), index).reset_index()


def test_side_variable_and_axis_columns_name_separate_signals(read_content):
    table = build_session_table(
        Side=["L", "R"], Variable=["Hip", "Knee", "Ankle"], Axis=list("XYZ")
    )
    curves = read_content(table, subject="Session")
    assert read_content(table).subjects == curves.subjects == ("a", "b", "c")
    assert curves.values.shape == (3, 5, 18)
    assert curves.select("Knee Z right").values[:, 0, 0].tolist() == [14, 32, 50]


@pytest.mark.parametrize("labels", [["u", "v"], [1, 2]])
def test_unknown_column_that_distinguishes_rows_is_not_taken_for_strides(read_content, labels):
    table = build_session_table(Part=["hip", "knee"], Direction=labels)
    with pytest.raises(ValueError, match="joint='Direction'"):
        read_content(table, subject="Session", joint="Part")
    curves = read_content(table, subject="Session", joint=["Part", "Direction"])
    assert curves.joints == tuple(f"{part} {label}" for part in ("hip", "knee") for label in labels)
    assert len(read_content(table, subject="Session", joint="Part", stride="Direction")) == 6


@pytest.mark.parametrize(
    ("sides", "expected"),
    [
        (["left", "right"], ("knee left", "knee right")),
        (["L", "R"], ("knee left", "knee right")),
        (["affected", "sound"], ("affected knee", "sound knee")),
    ],
)
def test_side_column_is_never_pooled(read_content, sides, expected):
    shifted = LONG.assign(side=sides[1], knee=LONG.knee + 100)
    curves = read_content(pd.concat([LONG.assign(side=sides[0]), shifted]))
    assert curves.joints == expected
    np.testing.assert_allclose(curves.values, WIDE.to_numpy()[:, :, None] + [0, 100])


@pytest.mark.parametrize(
    "names",
    [("LKnee", "RKnee"), ("Knee_l", "Knee_r"), ("Left Knee", "Right Knee"), ("L.Knee", "R.Knee")],
)
def test_sides_in_column_names(read_content, names):
    table = LONG.drop(columns="knee").assign(**{names[0]: LONG.knee, names[1]: -LONG.knee})
    curves = read_content(table.assign(RMS=LONG.knee))
    assert set(curves.joints) == {"Knee left", "Knee right", "RMS"}
    np.testing.assert_array_equal(curves.select("Knee right").values[..., 0], -WIDE)


@pytest.mark.parametrize("pattern", [None, "(.*)_", "(?P<subject>.*)_(?P<side>.)"])
def test_sides_in_curve_names(read_content, pattern):
    columns = {f"S{i}_{side}": build_wave(21, i + (side == "R")) for i in range(3) for side in "LR"}
    curves = read_content(pd.DataFrame({"percent": range(0, 101, 5), **columns}), pattern=pattern)
    assert curves.subjects == ("S0", "S1", "S2")
    assert curves.joints == ("value left", "value right")
    np.testing.assert_allclose(curves.values[:, 0], [[0, 1], [1, 2], [2, 3]])


def test_visual3d_types_are_separate_signals_with_their_own_sampling_rates(read_content):
    columns = {
        ("a.c3d", "knee", "X"): build_wave(110),
        ("a.c3d", "FP1", "X", "force"): build_wave(1100, 700),
        ("a.c3d", "FP1", "X", "centre"): build_wave(1100, 2),
    }
    curves = read_content(format_visual3d(columns, ["LINK_MODEL_BASED", "FORCE", "COFP"]))
    assert curves.joints == ("knee", "FP1 FORCE", "FP1 COFP")
    np.testing.assert_allclose(
        curves.values[0].T, [build_wave(101, s) for s in (0, 700, 2)], atol=2e-3
    )


@pytest.mark.parametrize("stride_count", [2, 10])
@pytest.mark.parametrize(("axis", "step"), [("time", 0.01), ("frame", 1)])
def test_uncut_walk_is_refused_or_cut_at_events(read_content, stride_count, axis, step):
    reference = tl.Curves.of(np.arange(8)[:, None] + build_wave(101), joints=["knee"])
    samples = np.arange(110 * stride_count + 1)
    walk = pd.DataFrame({axis: step * samples, "knee": np.sin(2 * np.pi * samples / 110)})
    with pytest.raises(ValueError, match=r"several strides.*events="):
        read_content(walk, like=reference)
    curves = read_content(walk, like=reference, events=step * samples[::110])
    np.testing.assert_allclose(curves.values[..., 0], [build_wave(101)] * stride_count, atol=2e-3)


def test_signal_that_repeats_within_a_stride_is_not_taken_for_several_strides(read_content):
    reference = tl.Curves.of(np.arange(8)[:, None] + np.tile(build_wave(50), 2), joints=["tilt"])
    stride = pd.DataFrame({"time": np.arange(120) / 100, "tilt": np.tile(build_wave(60), 2)})
    assert read_content(stride, like=reference).values.shape == (1, 101, 1)


def test_units_come_from_a_row_a_name_or_the_argument(read_content):
    text = "percent,hip,knee (deg),ankle,arm (left)\n%,[rad],,,\n0,1,2,3,4\n100,2,3,4,5\n"
    assert [s.unit for s in read_content(text).signals] == ["rad", "deg", "", ""]
    assert [s.unit for s in read_content(text, unit="mm").signals] == ["rad", "deg", "mm", "mm"]


def test_file_without_the_requested_signal_is_named(tmp_path):
    for name, joint in ("S1", "knee"), ("S2", "hip"):
        pd.DataFrame({"frame": range(9), joint: range(9)}).to_csv(tmp_path / f"{name}.csv")
    assert "left out 'S2', which has none of the signals" in tl.read_curves(tmp_path, "knee").notes


def test_patient_may_lack_a_signal_of_the_reference_but_not_all(read_content):
    reference = tl.Curves.of(np.zeros((3, 20, 2)), joints=["hip", "Knee"])
    assert read_content(LONG[:20], like=reference).joints == ("Knee",)
    with pytest.raises(ValueError, match="no 'hip'"):
        read_content(LONG[:20], like=reference.select("hip"))
