"""Formulas and frame libraries in the linear part."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import tubelib as tl
from tubelib import terms

X = np.arange(60) * 100_000
NOISE = np.random.default_rng(0).normal(size=60)
DATA = pd.DataFrame({"x": X, "y": (X / 2e6) ** 3 + NOISE, "site": list("123") * 20})


def compute_statistic(linear, data=DATA, **options):
    return tl.nonlinear_test("y", terms.step("x"), linear=linear, data=data, **options).statistic


def test_powers_of_integers_do_not_overflow():
    expected = compute_statistic(np.vander(X / 1e6, 4))
    assert compute_statistic("x + I(x**2) + I(x**3)") == pytest.approx(expected)


@pytest.mark.parametrize(
    "data",
    [
        DATA.convert_dtypes(),
        DATA.convert_dtypes(dtype_backend="pyarrow"),
        pl.DataFrame(DATA.to_dict("list")),
    ],
    ids=["nullable", "arrow", "polars"],
)
def test_digits_as_text_are_categories_in_every_backend(data):
    expected = compute_statistic(np.c_[X, np.eye(3)[np.arange(60) % 3]])
    assert compute_statistic("x + site", data) == pytest.approx(expected)


def test_a_square_without_i_is_refused():
    with pytest.raises(ValueError, match=r"I\(x\*\*2\)"):
        compute_statistic("x + x**2")


def test_one_missing_x_drops_one_row_before_centring():
    data = DATA.assign(x=DATA.x.where(DATA.index != 7))
    assert compute_statistic("center(x)", data) == pytest.approx(
        compute_statistic("x", DATA.drop(7))
    )


def test_a_formula_uses_the_callers_functions():
    def scale(x):
        return np.sqrt(x)

    expected = compute_statistic("np.sqrt(x)")
    test = tl.nonlinear_test("y", terms.step("x"), linear="scale(x)", data=DATA)
    assert test.statistic == pytest.approx(expected)
    assert compute_statistic("root(x)", context={"root": scale}) == pytest.approx(expected)


def test_a_formula_may_be_a_constant_alone():
    assert compute_statistic("1") == pytest.approx(compute_statistic(None))


def test_emax_prints_as_emax():
    assert "Emax" in repr(tl.nonlinear_test("y", terms.emax("x"), data=DATA))
