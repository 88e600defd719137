"""Tables as users have them: other frame libraries, missing cells, outliers and row labels."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.model_selection import cross_val_score

import tubelib as tl
from tubelib.pursuit.regression.columns import OUTLIER_GAP, find_outliers

Regressor = tl.ProjectionPursuitRegressor
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "dose": RNG.uniform(1, 5, 200).round(2),
        "age": RNG.integers(20, 80, 200),
        "site": RNG.choice(["1", "2", "3"], 200),
        "smokes": RNG.random(200) < 0.4,
    }
)
Y = np.sin(TABLE.dose) + TABLE.age / 40 + (TABLE.site == "2") + 0.2 * RNG.normal(size=200)


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame.convert_dtypes,
        lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
        lambda table: table.assign(dose=table.dose.astype(str).map(Decimal, na_action="ignore")),
        pl.from_pandas,
        pa.table,
    ],
)
def test_every_frame_library_gives_the_same_fit(convert):
    table = TABLE.mask(np.eye(200, 4, dtype=bool))
    expected = Regressor(2).fit(table, Y)
    model = Regressor(2).fit(convert(table), pl.Series(Y))
    pd.testing.assert_frame_equal(model.directions_, expected.directions_)
    assert_allclose(model.predict(convert(table)), expected.predict(table))


def test_missing_cells_get_the_mean_and_an_indicator():
    table = TABLE[["dose", "age"]].assign(dose=TABLE.dose.mask(Y > 2.5))
    model = Regressor(smoother="linear").fit(table, Y)
    design = np.c_[table.fillna(table.mean()), table.dose.isna(), np.ones(200)]
    coefficients = np.linalg.lstsq(design, Y)[0]
    assert list(model.coef_.index) == ["dose", "age", "dose[missing]"]
    assert_allclose([*model.coef_, model.intercept_], coefficients)
    assert_allclose(model.predict(table), design @ coefficients)
    mean_age = table.assign(age=table.age.mean())
    assert_allclose(model.predict(table.assign(age=np.nan)), model.predict(mean_age))


def test_the_default_fits_a_table_with_missing_cells_and_an_empty_column():
    table = TABLE.mask(np.random.default_rng(0).random(TABLE.shape) < 0.05).assign(empty=np.nan)
    model = Regressor().fit(table, Y)
    assert model.score(TABLE.assign(empty=1.0), Y) > 0.9
    assert "empty" in model.redundant_


def test_an_unseen_category_is_predicted_as_the_average_level():
    model = Regressor(smoother="linear").fit(TABLE[["site"]], Y)
    with pytest.warns(UserWarning, match="'4', which no training row had"):
        assert_allclose(model.predict(pd.DataFrame({"site": ["4"]})), Y.mean())
    table = TABLE.assign(site=pd.Categorical(["4", *TABLE.site[1:]]))
    with pytest.warns(UserWarning, match="'4'"):
        assert (cross_val_score(Regressor(2), table, Y, cv=2) > 0.7).all()


@pytest.mark.parametrize("column", ["sandburg_temp", "visibility"])
@pytest.mark.parametrize("factor", [1000, -1000])
def test_one_outlying_cell_leaves_the_fit_to_the_other_rows(column, factor):
    ozone = tl.load_dataset("la_ozone")
    X = ozone.iloc[:, [4, 5, 6, 8, 9]]
    corrupted = X.copy()
    corrupted.loc[7, column] *= factor
    with pytest.warns(UserWarning, match=f"omits 1 of 330 rows.* in '{column}'"):
        model = Regressor().fit(corrupted, ozone.ozone)
    others = X.drop(7), ozone.ozone.drop(7)
    assert model.outliers_.tolist() == [7]
    assert model.score(*others) > Regressor().fit(X, ozone.ozone).score(*others) - 0.02
    assert not len(Regressor(smoother="linear").fit(corrupted, ozone.ozone).outliers_)


@given(st.integers(0, 999), st.integers(20, 199))
def test_outliers_follow_their_definition_in_any_row_order(seed, n):
    X = np.random.default_rng(seed).standard_cauchy(size=(n, 6))
    values = np.sort(X, axis=0)
    margin = OUTLIER_GAP * (values[-2] - values[1])
    expected = (values[-2] + margin < X) | (values[1] - margin > X)
    found = zip(*find_outliers(X), strict=True)
    assert sorted(found) == list(map(tuple, np.argwhere(expected)))


def test_a_rare_category_is_not_an_outlier():
    table = TABLE.assign(site=["rare", None, *199 * ["common"]][:200])
    assert not len(Regressor(1).fit(table, Y).outliers_)


def test_arguments_with_the_index_in_another_order_are_refused():
    model = Regressor(1).fit(TABLE, Y)
    event = pd.Series(1, TABLE.index)
    for call in [
        lambda: Regressor().fit(TABLE, Y[::-1]),
        lambda: Regressor().fit(TABLE, Y, TABLE.age[::-1]),
        lambda: tl.ProjectionPursuitCox().fit(TABLE, (TABLE.age, event[::-1])),
        lambda: tl.ProjectionPursuitCox().fit(TABLE[["dose"]].values, (TABLE.age, event[::-1])),
        lambda: model.score(TABLE, Y[::-1]),
        lambda: model.plot(TABLE, Y[::-1]),
        lambda: tl.pursuit_test(model, TABLE, Y[::-1]),
        lambda: tl.bootstrap_directions(model, TABLE, Y[::-1]),
    ]:
        with pytest.raises(ValueError, match="in another order"):
            call()
    assert model.score(TABLE[::-1], Y[::-1]) == pytest.approx(model.score(TABLE, Y))
