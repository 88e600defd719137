"""What an Andrews plot draws, and what it says it left out."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import tubelib as tl


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture
def frame():
    return pd.DataFrame(
        {"a": [1, 2, 3, 4], "b": [0.5, 0, 2, 1], "c": [9.0, 7, 8, 5], "kind": list("yxyx")}
    )


def recover_rows(ax):
    """The rows behind the thin lines, recovered by least squares and sorted."""
    lines = np.array(ax.collections[0].get_segments())
    t = lines[0, :, 0]
    basis = np.c_[np.full_like(t, 2**-0.5), np.sin(t), np.cos(t)]
    rows = np.linalg.lstsq(basis, lines[:, :, 1].T)[0].T
    return rows[np.argsort(rows[:, 0])]


def get_note(ax):
    return ax.get_title(loc="left").replace("\n", " ")


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_the_first_axis_and_the_origin_are_flat():
    ax = tl.andrews_plot([[1, 0, 0], [0, 0, 0]])
    assert not ax.lines
    heights = np.sort(np.array(ax.collections[0].get_segments())[:, :, 1], axis=0)
    np.testing.assert_allclose(heights[0], 0)
    np.testing.assert_allclose(heights[1], 0.70710678)
    assert ax.get_ylim()[0] <= 0 and ax.get_ylim()[1] >= 0.7071


def test_groups_have_their_own_colour_dashes_and_mean(frame, ax):
    tl.andrews_plot(frame, group="kind", ax=ax)
    np.testing.assert_allclose(recover_rows(ax), frame[["a", "b", "c"]], atol=1e-9)
    assert get_legend_labels(ax) == ["x", "y"]
    x, y = ax.lines
    assert x.get_color() != y.get_color() and x.get_linestyle() != y.get_linestyle()
    assert x.get_ydata()[0] == pytest.approx(3 / np.sqrt(2) + 6)


def test_a_series_of_labels_is_matched_by_index(frame, ax):
    tl.andrews_plot(frame[["a", "b", "c"]], group=frame.kind[::-1], ax=ax)
    assert ax.lines[0].get_ydata()[0] == pytest.approx(3 / np.sqrt(2) + 6)


def test_a_numeric_group_is_not_also_a_variable(frame, ax):
    frame["kind"] = [0, 1, 0, 1]
    assert (
        get_note(tl.andrews_plot(frame, group=frame.kind, ax=ax)) == "Variables: a, b, c. Rows: 4."
    )


def test_categories_keep_their_order_and_unlabelled_rows_are_kept(frame, ax):
    frame["kind"] = pd.Categorical(["x", None, "y", "x"], categories=["y", "unused", "x"])
    assert get_legend_labels(tl.andrews_plot(frame, group="kind", ax=ax)) == ["y", "x", "(missing)"]


def test_standardising_removes_units_and_zeroes_a_constant(frame, ax):
    tl.andrews_plot(frame.assign(b=frame.b * 1e-9 + 1, c=0.1), standardize=True, ax=ax)
    expected = frame[["a", "b"]].apply(lambda x: (x - x.mean()) / x.std()).assign(c=0)
    np.testing.assert_allclose(recover_rows(ax), expected, atol=1e-5)


def test_columns_set_the_order(frame, ax):
    tl.andrews_plot(frame, columns=["c", "a", "b"], ax=ax)
    np.testing.assert_allclose(recover_rows(ax), frame[["c", "a", "b"]].sort_values("c"), atol=1e-9)


def test_whatever_is_left_out_is_reported(frame, ax):
    frame["a"] = pd.array([1, None, 3, 4], dtype="Int64")
    frame["day"] = pd.date_range("2020", periods=4)
    tl.andrews_plot(frame, ax=ax)
    np.testing.assert_allclose(recover_rows(ax)[:, 0], [1, 3, 4])
    assert "rows dropped: 1." in get_note(ax) and "left out: kind, day." in get_note(ax)


def test_many_rows_keep_the_outlier_and_the_rare_group(ax):
    x = np.random.default_rng(0).standard_normal((100_000, 3))
    x[54_321], x[:2] = [30, 0, 0], 0.125
    tl.andrews_plot(x, group=np.arange(len(x)) < 2, ax=ax)
    rows = recover_rows(ax)
    assert len(rows) < 1000 and f"Drawn: {len(rows)}" in get_note(ax)
    assert rows[-1, 0] == pytest.approx(30)
    assert np.isclose(rows, 0.125).all(axis=1).sum() == 2


def test_labels_stay_text(frame, ax):
    labels = [r"$\oops{$", "_hidden"]
    frame = frame.assign(kind=labels * 2).rename(columns={"a": r"$\no$", "kind": r"$\nor$"})
    tl.andrews_plot(frame, group=r"$\nor$", ax=ax).figure.draw_without_rendering()
    assert get_legend_labels(ax) == labels


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"group": "knd"}, "knd. is not known"),
        ({}, {"group": [1, 2]}, "group has 2 rows and data has 4"),
        ({}, {"group": pd.Series([1, 2, 3, 4], index=list("pqrs"))}, "labels of group"),
        ({}, {"columns": ["a", "kind"]}, "Not numeric: kind"),
        ({}, {"columns": []}, "numeric columns=0"),
        ({}, {"max_rows": 0}, "max_rows=0"),
        ({"b": np.inf}, {}, "Infinite values in b"),
        ({"b": np.nan}, {}, "'b' has most missing"),
        ({"b": [1, np.nan, np.nan, np.nan]}, {"standardize": True}, "at least 2"),
    ],
)
def test_invalid_input_raises_value_error(frame, change, options, message):
    with pytest.raises(ValueError, match=message):
        tl.andrews_plot(frame.assign(**change), **options)


def test_too_many_groups_are_refused():
    with pytest.raises(ValueError, match="groups is 50"):
        tl.andrews_plot(np.ones((50, 3)), group=np.arange(50))


def test_the_most_distant_view_keeps_one_angle_from_an_odd_curve(ax):
    tl.most_distant_projection(tl.andrews_curve(5)).plot(ax)
    np.testing.assert_allclose(ax.lines[0].get_ydata(), np.degrees(np.arccos(5**-0.5)))
