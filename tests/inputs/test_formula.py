"""A formula means what it appears to say, or is refused."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tubelib.inputs.formula import build_formula_model, evaluate_design


def sample_data(seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(40, 3)), columns=["x", "y", "z"])
    return data.assign(group=np.resize(["1", "2", "3"], 40), month=np.arange(40) % 12 + 1)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + x**2", "I(x**2)"),
        ("y ~ x + x^2", "I(x**2)"),
        ("y ~ x + (x - 1)**2", "I((x-1)**2)"),
        ("y ~ np.exp(x)**2", "I(np.exp(x)**2)"),
        ("y ~ x + x*x", "I(x*x)"),
        ("y ~ x:z:x", "square of x"),
        ("y ~ x*(x + z)", "square of x"),
        ("y ~ x/z", "I(x/z)"),
        ("y ~ x - z", "subtracts nothing"),
        ("y - z ~ x", "I(y - z)"),
        ("y/z ~ x", "I(y/z)"),
        ("y + 1 ~ x", "I(y + 1)"),
        ("-y ~ x", "I(-y)"),
        ("y ~ x | z", "several parts"),
        ("y ~ x + offset(z)", "offset="),
        ("y ~ cc(month, df=6)", "lower_bound=0.5"),
        ("y ~ bs(x, df=20000)", "limit of 300"),
        ("y ~ poly(x, size)", "limit of 300"),
        ("y ~ cr(x, knots=np.linspace(-1, 1, 999))", "limit of 300"),
        ("y ~ np.log(x)", "np.log(x) is not finite"),
        ("np.log(y) ~ x", "np.log(y) is not finite"),
        ("y ~ I(x - x.mean())", "row by row"),
        ("y ~ x + pd.qcut(z, 3)", "row by row"),
        ("y ~ x + dose", "columns of the data are"),
        ("group ~ x", "not numbers"),
        ("x + z", "must read like"),
        ("y ~ x +", "cannot be evaluated"),
    ],
)
def test_misleading_formula_raises_value_error(formula, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        build_formula_model(formula, sample_data(), {"pd": pd, "size": 1000})


@pytest.mark.parametrize(
    ("terms", "column_count"),
    [
        ("(x + z)**2", 4),
        ("x*z - x:z", 3),
        ("x - 1", 1),
        ("-1 + x", 1),
        ("group/x", 6),
        (". - month - group", 3),
        ("I(x**2) + {z*z}", 3),
        ("1", 1),
        ("cc(month, df=4, lower_bound=0.5, upper_bound=12.5) - 1", 4),
    ],
)
def test_formula_algebra_is_accepted(terms, column_count):
    assert build_formula_model(f"y ~ {terms}", sample_data(), {}).matrix.shape == (40, column_count)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("term", ["I(z > z.median())", "x:I(z*x <= (z*x).median())"])
def test_a_term_of_the_whole_column_is_always_refused(term, seed):
    with pytest.raises(ValueError, match="row by row"):
        build_formula_model(f"y ~ x + {term}", sample_data(seed), {})


@pytest.mark.parametrize("terms", ["I(x**3)", "I(x**3) + C(x)"])
def test_integer_powers_do_not_overflow(terms):
    data = {"x": [1_000_000, 6_000_000]}
    model = build_formula_model(terms, data, {}, has_response=False)
    assert_allclose(model.matrix[:, 1], [1e18, 2.16e20])


def test_digits_as_text_are_categories():
    model = build_formula_model("y ~ group", sample_data().convert_dtypes(), {})
    assert model.matrix.shape == (40, 3)


@pytest.mark.parametrize("rowwise", [True, False])
def test_rows_outside_every_bin_are_dropped_and_counted(rowwise):
    data = sample_data()
    formula = "y ~ pd.cut(z, [-5, 0, 1])"
    model = build_formula_model(formula, data, {"pd": pd}, rowwise=rowwise, weights="month")
    retained = data[data.z <= 1]
    assert model.frame.dropped_count == 40 - len(retained) > 0
    assert_array_equal(model.matrix[:, 1], retained.z > 0)
    assert_array_equal(model.y[:, 0], retained.y)
    assert_array_equal(model.frame.get_weights(), retained.month)
    with pytest.raises(ValueError, match="new points"):
        evaluate_design(pickle.loads(pickle.dumps(model.design)), pd.DataFrame({"z": [2.0]}))


def test_centring_uses_the_complete_rows():
    model = build_formula_model("center(x)", {"x": [1, None, 3]}, {}, has_response=False)
    assert_array_equal(model.matrix[:, 1], [-1, 1])


def test_the_callers_names_take_precedence():
    data = sample_data()
    context = {"center": lambda x: x - 100, "scale": 2, "I": "not callable"}
    model = build_formula_model("y ~ center(x) + I(z / scale)", data, context)
    assert_allclose(model.matrix[:, 1:], np.c_[data.x - 100, data.z / 2])


def test_a_lag_drops_one_row_and_never_skips_a_gap():
    data = sample_data()
    model = build_formula_model("y ~ lag(y)", data, {}, rowwise=False)
    assert_array_equal(model.matrix[:, 1], data.y[:-1])
    with pytest.raises(ValueError, match="make it a column"):
        build_formula_model("y ~ lag(y)", data.assign(y=data.y.mask(data.x > 1)), {}, rowwise=False)
