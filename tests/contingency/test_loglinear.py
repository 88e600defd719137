"""Log-linear fits against R's loglin, a Poisson GLM, closed forms and brute force."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog

import tubelib as tl

HAIR = tl.load_dataset("hair_eye_color")


# R 4.2.2: loglin(table, combn(k, order, simplify = FALSE)), with df adjusted for fitted zeros.
@pytest.mark.parametrize(
    ("name", "order", "g2", "pearson", "df", "zeros"),
    [
        ("hair_eye_color", 1, 166.300140, 164.924717, 24, 0),
        ("hair_eye_color", 2, 6.761250, 6.869027, 9, 0),
        ("ucb_admissions", 1, 2097.671212, 2000.328068, 16, 0),
        ("ucb_admissions", 2, 20.204275, 18.824281, 5, 0),
        ("titanic", 1, 1243.663231, 1637.445466, 25, 0),
        ("titanic", 2, 116.588033, None, 10, 4),
        ("titanic", 3, 0, None, 0, 8),
    ],
)
def test_matches_r(name, order, g2, pearson, df, zeros):
    fit = tl.loglinear(tl.load_dataset(name), order, "count")
    assert fit.g2 == pytest.approx(g2, abs=1e-6)
    assert (fit.df, np.sum(fit.fitted == 0)) == (df, zeros)
    assert np.isfinite(fit.pearson)
    assert pearson is None or fit.pearson == pytest.approx(pearson, abs=1e-5)


def test_effects_and_residuals_match_a_poisson_glm():
    formula = "count ~ (C(hair, Sum) + C(eye, Sum) + C(sex, Sum)) ** 2"
    glm = sm.GLM.from_formula(formula, HAIR, family=sm.families.Poisson()).fit(tol=1e-12)
    fit = tl.loglinear(HAIR, 2, "count")
    for our_name, glm_name in [
        (("constant", ""), "Intercept"),
        (("eye", "Brown"), "C(eye, Sum)[S.Brown]"),
        (("hair:eye", "Blond:Blue"), "C(hair, Sum)[S.Blond]:C(eye, Sum)[S.Blue]"),
    ]:
        expected = glm.params[glm_name], glm.bse[glm_name]
        np.testing.assert_allclose(fit.parameters().loc[our_name], expected, rtol=1e-5)
    np.testing.assert_allclose(fit.residuals(), glm.resid_pearson, atol=1e-6)
    np.testing.assert_allclose(fit.residuals("deviance"), glm.resid_deviance, atol=1e-6)
    adjusted = glm.get_influence().resid_studentized
    np.testing.assert_allclose(fit.residuals("adjusted"), adjusted, atol=1e-5)


def test_only_undetermined_effects_are_missing():
    effects = tl.loglinear(tl.load_dataset("titanic"), 2, "count").parameters()
    missing = effects.index[effects["estimate"].isna()].unique("term")
    assert set(missing) == {"constant", "class", "age", "class:age"}  # No child was crew.


def test_every_form_of_a_table_gives_one_fit():
    counts = HAIR.groupby(["hair", "eye"])["count"].sum()
    cases = HAIR.loc[HAIR.index.repeat(HAIR["count"]), ["hair", "eye"]].reset_index(drop=True)
    array = counts.unstack().to_numpy()
    expected = np.outer(array.sum(1), array.sum(0)) / array.sum()
    np.testing.assert_allclose(tl.loglinear(array, [(0,), (1,)]).fitted, expected)
    for form in cases, cases.value_counts(), pd.crosstab(cases["hair"], cases["eye"]):
        np.testing.assert_allclose(tl.loglinear(form, ["hair", "eye"]).expected, expected)
    shuffled = counts.reset_index().sample(frac=1, random_state=0)
    fitted = tl.loglinear(shuffled, 1, "count").fitted
    assert fitted.index.equals(shuffled.index)
    np.testing.assert_allclose(fitted.sort_index(), expected.ravel())


def test_a_crosstab_with_two_variables_in_its_columns():
    wide = pd.crosstab(HAIR["hair"], [HAIR["eye"], HAIR["sex"]], HAIR["count"], aggfunc="sum")
    assert tl.loglinear(wide, 2).g2 == pytest.approx(6.761250, abs=1e-6)  # R, as above


def test_an_empty_row_costs_degrees_of_freedom():
    fit = tl.loglinear([[5, 3, 2], [0, 0, 0], [1, 4, 6]], 1)
    assert (fit.df, fit.fitted[1].sum()) == (2, 0)
    assert np.isfinite([fit.g2, fit.pearson, fit.pvalue]).all()


def test_zeros_that_no_margin_shows_are_found():
    table = np.array([0, 3, 5, 2, 4, 7, 6, 0]).reshape(2, 2, 2)
    fit = tl.loglinear(table, 2)
    np.testing.assert_allclose(fit.fitted, table, atol=1e-6)
    assert fit.df == 0


def test_a_table_close_to_such_zeros_converges():
    fitted = tl.loglinear(np.array([1, 3e4, 5e4, 2e4, 4e4, 7e4, 6e4, 1]).reshape(2, 2, 2), 2).fitted
    odds = fitted[0, 0] * fitted[1, 1] / (fitted[0, 1] * fitted[1, 0])
    assert odds[0] == pytest.approx(odds[1])
    assert fitted[0, 0, 0] + fitted[1, 1, 1] == pytest.approx(2, abs=0.01)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from([(3, 3, 3), (2, 2, 2, 2), (2, 3, 4)]))
def test_sparse_tables_match_brute_force(seed, shape):
    table = np.random.default_rng(seed).poisson(0.8, shape)
    cells = np.indices(shape).reshape(len(shape), -1)
    codes = [10 * a + b for a, b in combinations(cells, 2)]
    X = np.hstack([code[:, None] == np.unique(code) for code in codes]).astype(float)
    sums = table.ravel() @ X
    can_fill = [linprog(-e, A_eq=X.T, b_eq=sums).fun < -1e-7 for e in np.eye(table.size)]
    fit = tl.loglinear(table, 2)
    assert (fit.fitted.ravel() > 0).tolist() == can_fill
    assert fit.df == sum(can_fill) - np.linalg.matrix_rank(X[can_fill])
    np.testing.assert_allclose(fit.fitted.ravel() @ X, sums, rtol=1e-7)


def test_structural_zeros_and_partitions():
    table = np.random.default_rng(0).poisson(20, (4, 4))
    off = table * (1 - np.eye(4))
    quasi = tl.loglinear(off, 1, zeros=lambda cell: cell[0] == cell[1])
    own_terms = tl.loglinear(table, 1, partitions={"diagonal": np.diag([1, 2, 3, 4])})
    assert quasi.df == own_terms.df == 5
    assert quasi.g2 == pytest.approx(own_terms.g2)
    assert not quasi.fitted.diagonal().any()
    pair = {"pair": lambda cell: 4 * cell.min(axis=1) + cell.max(axis=1)}
    symmetry = tl.loglinear(table, [], partitions=pair)
    np.testing.assert_allclose(symmetry.fitted, (table + table.T) / 2)
    assert symmetry.df == 6


def test_proportions_get_no_pvalue():
    fit = tl.loglinear([[0.4, 0.1], [0.1, 0.4]], 1)
    assert np.isnan(fit.pvalue)
    assert "not whole" in repr(fit)


def test_an_empty_marginal_cell_of_a_large_table_costs_one_parameter():
    table = np.ones((10,) * 6)
    table[0, 0] = 0
    assert tl.loglinear(table, 2).df == 990_000 - (1 + 6 * 9 + 15 * 81 - 1)


@pytest.mark.parametrize("seed", range(20))
def test_df_with_zeros_in_some_variables_is_that_of_the_dense_design(seed):
    rng, shape = np.random.default_rng(seed), (3, 2, 4, 1, 3)
    zeros = np.broadcast_to(rng.random(np.where(rng.random(5) < 0.6, shape, 1)) < 0.3, shape).copy()
    zeros[..., 0] = False if zeros.all() else zeros[..., 0]
    margins = [tuple(rng.choice(5, rng.integers(1, 4), replace=False)) for _ in range(4)]
    cells = np.argwhere(~zeros)
    codes = [cells[:, margin] @ 10 ** np.arange(len(margin)) for margin in margins]
    X = np.hstack([code[:, None] == np.unique(code) for code in codes])
    assert tl.loglinear(1 - zeros, margins, zeros=zeros).df == len(X) - np.linalg.matrix_rank(X)


def test_quasi_symmetry_of_a_large_table_has_its_textbook_df():
    low, high = np.sort(np.indices((130, 130)), axis=0)
    fit = tl.loglinear(np.ones((130, 130)), 1, partitions={"pair": 130 * low + high})
    assert fit.df == 129 * 128 // 2


def test_a_partition_has_effects_under_its_own_levels():
    table = np.array([[30, 10], [10, 30]])
    fit = tl.loglinear(table, [], partitions={"same": [["yes", "no"], ["no", "yes"]]})
    assert list(fit.terms) == ["same"]
    effects = fit.parameters()["estimate"]
    assert effects["same", "yes"] == pytest.approx(np.log(3) / 2)
    assert effects["constant", ""] == pytest.approx(np.log(300) / 2)


def test_a_model_too_large_to_count_still_fits_and_prints():
    table = np.random.default_rng(0).poisson(0.1, (60, 60, 60)) + 1.0
    table[0, 0] = table[:, 1, 1] = 0
    fit = tl.loglinear(table, 2)
    np.testing.assert_allclose(fit.fitted.sum(0), table.sum(0))
    assert "limit is 5,000" in repr(fit)


def test_a_fit_that_has_not_converged_is_an_error():
    with pytest.raises(RuntimeError, match="not converged"):
        tl.loglinear(HAIR, 2, "count", max_sweeps=2)


@pytest.mark.parametrize(
    ("table", "margins", "options", "message"),
    [
        ([[1, -2], [3, 4]], 1, {}, r"-2.0 at \(0, 1\)"),
        ([[1, np.nan], [3, 4]], 1, {}, "nan at"),
        (np.ma.masked_equal([[1, 2]], 2), 1, {}, "masked"),
        (np.zeros((2, 2)), 1, {}, "all zero"),
        (HAIR[:0], 1, {"count": "count"}, "empty"),
        (HAIR.assign(count=pd.array([None] * 32, "Int64")), 1, {"count": "count"}, "nan at"),
        (HAIR, 1, {"count": "sex"}, "must be numbers"),
        (HAIR, 1, {"count": "n"}, "count='n'"),
        (HAIR, [("hair", "eyes")], {"count": "count"}, "'eyes' is not known"),
        (HAIR, [("hair", "hair")], {"count": "count"}, "twice"),
        (HAIR, 4, {"count": "count"}, "margins=4"),
        (HAIR.rename(columns={"count": "students"}), 1, {}, "count='students'"),
        (pd.DataFrame({"a": [10, 30], "b": [20, 5], "c": [5, 9]}, ["m", "f"]), 1, {}, "to_numpy"),
        (pd.crosstab(HAIR["hair"], HAIR["eye"], margins=True), 1, {}, "'All' of 'hair' is a sum"),
        (HAIR, None, {"count": "count"}, "margins=None"),
        (np.ones((2, 2)), 1, {"partitions": {"0": np.eye(2)}}, "name of a variable"),
        (HAIR.drop(columns="sex"), 1, {"count": "count"}, "more than once"),
        (HAIR.replace("Red", None), 1, {"count": "count"}, "'hair' has missing"),
        ([[1, 2], [3, 4]], 1, {"zeros": np.eye(2, dtype=bool)}, r"cell \(0, 0\)"),
        ([[1, 2], [3, 4]], 1, {"zeros": [True, False]}, "shape"),
        (np.broadcast_to(1, (1000,) * 4), 1, {}, "limit of 50,000,000"),
        (pd.DataFrame(np.arange(4000).reshape(100, 40)), 1, {}, "limit of 50,000,000"),
    ],
)
def test_invalid_input_raises_value_error(table, margins, options, message):
    with pytest.raises(ValueError, match=message):
        tl.loglinear(table, margins, **options)


def test_a_pvalue_that_underflows_is_not_printed_as_zero():
    table = 10_000 * np.eye(2)
    assert "< 1e-300" in repr(tl.loglinear(table, 1))
    assert "(p < 1e-300)" in repr(tl.stepwise_loglinear(table + 1, n_resamples=0))
