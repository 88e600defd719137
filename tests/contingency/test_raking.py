"""Raking meets its targets and keeps what it should."""

import numpy as np
import pandas as pd
import pytest

import tubelib as tl

SEED = np.array([[4.0, 0, 2], [1, 3, 5]])
LONG = pd.DataFrame({"a": list("xxxyyy"), "b": list("pqrpqr"), "n": SEED.ravel()})
TARGETS = {"b": {"r": 50, "p": 30, "q": 20}, "a": {"y": 60, "x": 40}}


def test_margins_are_met_and_odds_ratios_and_zeros_kept():
    raked = tl.rake(SEED, {0: [40, 60], 1: [30, 20, 50]})
    np.testing.assert_allclose([*raked.sum(1), *raked.sum(0)], [40, 60, 30, 20, 50])
    assert raked[0, 1] == 0
    assert raked[0, 0] * raked[1, 2] / (raked[0, 2] * raked[1, 0]) == pytest.approx(10)
    shuffled = LONG.sample(frac=1, random_state=0)
    np.testing.assert_allclose(tl.rake(shuffled, TARGETS, "n").sort_index(), raked.ravel())


def test_cases_get_weights():
    cases = LONG.loc[LONG.index.repeat(LONG["n"]), ["a", "b"]]
    weighted = cases.assign(w=tl.rake(cases, TARGETS))
    assert weighted.groupby("b")["w"].sum().to_dict() == pytest.approx(TARGETS["b"])


def test_pivoted_cases_are_not_read_as_a_crosstab():
    cases = LONG[["a", "b"]]
    pivoted = cases.rename_axis(columns="question")
    pd.testing.assert_series_equal(tl.rake(pivoted, TARGETS), tl.rake(cases, TARGETS))


def test_a_column_of_lists_without_a_target_is_ignored():
    survey = LONG.assign(answers=[[1, 2], [], [3]] * 2)
    pd.testing.assert_series_equal(tl.rake(survey, TARGETS, "n"), tl.rake(LONG, TARGETS, "n"))


@pytest.mark.parametrize("tol", [-1, np.nan])
def test_an_invalid_tolerance_raises_value_error(tol):
    with pytest.raises(ValueError, match=f"tol={tol}"):
        tl.rake(LONG, TARGETS, "n", tol=tol)


def test_a_joint_target_follows_the_order_of_its_key():
    seed, expected = np.random.default_rng(0).random((2, 2, 3, 4))
    raked = tl.rake(seed, {(2, 0, 1): expected.transpose(2, 0, 1)})
    np.testing.assert_allclose(raked, expected)
    joint = LONG.set_index(["a", "b"])["n"] * 2
    np.testing.assert_allclose(tl.rake(LONG, {("b", "a"): joint}, "n"), joint)


@pytest.mark.parametrize(
    ("table", "targets", "message"),
    [
        (SEED, {0: [40, 60], 1: [30, 20, 55]}, "totals 100 .* totals 105"),
        (SEED, {0: [9, 6], (0, 1): SEED}, "totals 9 .* totals 6"),
        (SEED, {1: [1, 2]}, r"expected \(3,\)"),
        (SEED, {0: [-1, 2]}, "at least 0"),
        (SEED, {(0, 1): np.ones((2, 3))}, r"nothing to scale at \(0, 1\)"),
        (LONG, {"a": {"x": 1}}, r"\('y',\) of 'a' has no target"),
        (LONG, {"a": {"x": 1, "y": 1, "z": 1}}, r"nothing to scale at \('z',\)"),
        (LONG, {"a": [1, 2]}, "needs its levels"),
    ],
)
def test_invalid_targets_raise_value_error(table, targets, message):
    with pytest.raises(ValueError, match=message):
        tl.rake(table, targets, "n" if table is LONG else None)


def test_targets_that_the_zeros_forbid_are_an_error():
    with pytest.raises(RuntimeError, match="not converged"):
        tl.rake(np.eye(2), {0: [1, 3], 1: [3, 1]})


def test_an_unused_category_needs_no_target():
    cases = pd.DataFrame({"sex": pd.Categorical(list("fmf"), categories=list("fxm"))})
    assert tl.rake(cases, {"sex": {"f": 50, "m": 50}}).tolist() == [25, 50, 25]
    assert tl.rake(cases.value_counts(), {"sex": {"f": 40, "m": 60}}).tolist() == [40, 60, 0]


def test_design_weights_keep_their_ratio_within_a_cell():
    cases = pd.concat([LONG.assign(design_weight=weight) for weight in (1, 3)]).drop(columns="n")
    weights = tl.rake(cases, TARGETS, count="design_weight")
    np.testing.assert_allclose(weights[6:], 3 * weights[:6])
    assert weights.groupby(cases["b"]).sum().to_dict() == pytest.approx(TARGETS["b"])


@pytest.mark.parametrize("frame", [LONG, pd.concat([LONG, LONG]).rename(columns={"n": "x_weight"})])
def test_a_column_of_weights_is_not_ignored(frame):
    with pytest.raises(ValueError, match="looks like counts or weights"):
        tl.rake(frame, TARGETS)


def test_a_survey_is_raked_without_forming_its_cells():
    rng = np.random.default_rng(0)
    survey = pd.DataFrame(rng.integers(5, size=(2000, 30))).add_prefix("q")  # 5^30 cells
    targets = {name: dict.fromkeys(range(5), 20) for name in survey}
    weights = tl.rake(survey.assign(income=rng.random(2000), remark=None), targets)
    for name in survey:
        np.testing.assert_allclose(weights.groupby(survey[name]).sum(), 20, rtol=1e-7)


def test_joint_targets_that_share_a_variable_are_compared_by_level():
    joint = {("x", "p"): 1, ("x", "r"): 2, ("y", "p"): 3, ("y", "q"): 4, ("y", "r"): 5}
    raked = tl.rake(LONG, {("a", "b"): joint, "b": {"r": 7, "q": 4, "p": 4}}, "n")
    np.testing.assert_allclose(raked, [1, 0, 2, 3, 4, 5])
    np.testing.assert_allclose(tl.rake(SEED, {0: {1: 9, 0: 3}}).sum(axis=1), [3, 9])
