"""Every frame library and dtype backend gives the same table."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import tubelib as tl

UCB = tl.load_dataset("ucb_admissions").assign(admit=lambda frame: frame["admit"] == "Admitted")
CONVERSIONS = {
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "decimal": lambda frame: frame.assign(count=frame["count"].map(Decimal)),
    "polars": pl.from_pandas,
    "unused category": lambda frame: frame.astype({"dept": pd.CategoricalDtype(list("FEZDCBA"))}),
}


@pytest.mark.parametrize("convert", CONVERSIONS.values(), ids=CONVERSIONS)
def test_results_do_not_depend_on_the_backend(convert):
    targets = {"admit": {True: 1, False: Decimal(5)}, "dept": dict.fromkeys("ABCDEF", 1)}
    functions = [
        lambda data: tl.loglinear(data, 2, "count").fitted,
        lambda data: tl.loglinear(data, 2, "count").parameters().sort_index(),
        lambda data: tl.rake(data, targets, "count"),
        lambda data: tl.stepwise_loglinear(data, "count", n_resamples=0).path["g2"],
        lambda data: tl.discrete_pursuit(data, "count", n_resamples=0).path["g2"],
    ]
    for function in functions:
        np.testing.assert_allclose(function(convert(UCB)), function(UCB), atol=1e-6)
