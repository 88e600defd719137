"""Axes of dates and numbers convert and print their values."""

import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from tubelib.inputs.axis import Axis, Domain


@pytest.mark.parametrize(("hours", "offset"), [(2.5, "+02:00"), (3.5, "+01:00")])
def test_both_repeats_of_the_hour_that_ends_daylight_saving_are_formatted(hours, offset):
    start = pd.Timestamp("2021-10-31", tz="Europe/Paris")
    axis = Axis.over("time", start, start + pd.Timedelta(days=1))
    assert axis.format_value(hours / 24 + 1e-7) == f"2021-10-31 02:30:00{offset}"


@pytest.mark.parametrize(
    "points",
    [[1, 2], pl.Series([1, 2]), pl.DataFrame({"x": [1, 2]}), pd.Series([1, 2], dtype="Int8")],
)
def test_points_of_any_library_are_converted(points):
    domain = Domain((Axis.over("x", 0, 3),))
    assert_array_equal(domain.to_numeric(domain.table(points)), [1, 2])
