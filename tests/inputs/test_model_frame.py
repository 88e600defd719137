"""Columns of any library, backend and row order become the same arrays."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from tubelib.inputs.dtypes import split_numeric_columns, to_data_frame, to_pandas
from tubelib.inputs.model_frame import build_model_frame

COLUMNS = {
    "real": [0.5, None, 2.5],
    "count": [1, 2, 3],
    "sparse_count": [1, None, 3],
    "label": ["1", None, "3"],
    "flag": [True, False, True],
    "sparse_flag": [True, None, False],
    "price": [Decimal("1.5"), None, Decimal("2.5")],
    "day": [date(2020, 1, 1), None, date(2020, 1, 4)],
    "instant": list(pd.date_range("2020-10-24", periods=3, tz="Europe/Paris").to_pydatetime()),
}
FRAMES = {
    "numpy": lambda: pd.DataFrame(COLUMNS),
    "object": lambda: pd.DataFrame(COLUMNS, dtype=object),
    "nullable": lambda: pd.DataFrame(COLUMNS).convert_dtypes(),
    "arrow_backend": lambda: pa.table(COLUMNS).to_pandas(types_mapper=pd.ArrowDtype),
    "arrow": lambda: pa.table(COLUMNS),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "polars_lazy": lambda: pl.LazyFrame(COLUMNS),
    "dict": lambda: COLUMNS,
    "dict_of_polars": lambda: pl.DataFrame(COLUMNS).to_dict(),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_every_backend_gives_the_same_columns(kind):
    data = FRAMES[kind]()
    frame = build_model_frame(data, **{name: name for name in COLUMNS})
    assert frame.dropped_count == 1
    assert_array_equal(frame.kept, [True, False, True])
    assert_array_equal(frame.get_vector("price"), [1.5, 2.5])
    assert_array_equal(frame.get_vector("day"), [0, 3])
    assert_array_equal(frame.get_vector("instant"), [0, 2 + 1 / 24])
    assert frame.get_predictor("instant")[1].origin.hour == 0
    assert frame.get_series("label").dtype == "str"
    assert frame.get_series("sparse_flag").dtype == bool
    assert frame.get_series("count").dtype == np.int64
    numeric, other_names = split_numeric_columns(data)
    assert other_names == ["label", "day", "instant"]
    assert_array_equal(numeric["sparse_flag"], [1, np.nan, 0])


def test_declared_order_of_categories_is_kept():
    series = pl.Series(["low", "high"], dtype=pl.Enum(["low", "high"]))
    assert list(to_pandas(series).cat.categories) == ["low", "high"]
    dictionary = pd.Series(pd.arrays.ArrowExtensionArray(pa.array(["b", "a"]).dictionary_encode()))
    assert to_pandas(dictionary).dtype == "str"


def test_series_are_matched_by_label_and_other_inputs_by_position():
    y = pd.Series([1.0, 2, 3], ["a", "b", "c"])
    x = pd.Series([40, 30, 10], ["d", "c", "a"])
    frame = build_model_frame(y=y, x=x, z=pl.Series([7, 8, 9]), offset=2)
    assert_array_equal(frame.get_vector("x"), [10, 30])
    assert_array_equal(frame.get_vector("z"), [7, 9])
    assert_array_equal(frame.get_vector("offset"), [2, 2])
    assert frame.dropped_count == 2


def test_zero_weights_and_masked_values_are_dropped():
    y = np.ma.array([1, 2, 3, 4], mask=[0, 0, 0, 1])
    frame = build_model_frame(y=y, weights=[1, 0, 2, 1])
    assert_array_equal(frame.get_vector("y"), [1, 3])
    assert_array_equal(frame.get_weights(), [1, 2])


def test_index_name_and_label_lists():
    data = pd.DataFrame({"y": [1, 2]}, pd.Index([1990, 1991], name="year"))
    frame = build_model_frame(data, x="year", clusters=["a", "b"], both=["y"])
    assert_array_equal(frame.get_vector("x"), [1990, 1991])
    assert frame.get_series("clusters").tolist() == ["a", "b"]
    assert frame.get_matrix("both").shape == (2, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": [1, 2]}, "different lengths"),
        ({"x": "dose"}, "no column 'dose'"),
        ({"x": [1, np.inf, 2]}, "inf in row 1"),
        ({"x": ["a", "b", "c"]}, "'a' in row 0"),
        ({"x": [1j, 2, 3]}, "1j in row 0"),
        ({"x": np.ones((3, 2))}, r"shape \(3, 2\)"),
        ({"x": pd.Series([1, 2, 3])}, "not those of the other"),
        ({"x": pd.Series([1, 2, 3], [0, 0, 2])}, "unique labels"),
        ({"x": 1, "weights": [1, -1, 1]}, "negative"),
        ({"x": [None] * 3}, "No row"),
        ({"x": [1, None, 2], "missing": "raise"}, "missing value in 1 of 3"),
    ],
)
def test_invalid_input_raises_value_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        build_model_frame(y=pd.Series([1, 2, 3], [0, 2, 5]), **arguments).get_vector("x")


def test_an_array_is_not_a_frame():
    with pytest.raises(TypeError, match="must be a data frame"):
        to_data_frame(np.eye(2))
