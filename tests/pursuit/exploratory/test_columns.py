"""Every frame library and dtype backend gives the same exploratory results."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import tubelib as tl

IRIS = tl.load_dataset("iris").assign(is_even=np.arange(150) % 2 == 0, day=np.arange(150) * 7 % 31)
CONVERSIONS = {
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "decimal": lambda frame: frame.assign(petal_width=frame["petal_width"].map(Decimal)),
    "polars": pl.from_pandas,
}
FUNCTIONS = {
    "projection": lambda data: tl.find_projection(data, n_resamples=0).scores,
    "view plot": lambda data: (
        tl.find_projection(data, dim=2, n_resamples=0)
        .plot(group=data["species"])
        .lines[1]
        .get_data()
    ),
    "density": lambda data: tl.ProjectionPursuitDensity(n_terms=0).fit(data).score_samples(data),
    "andrews plot": lambda data: tl.andrews_plot(data, group="species").lines[1].get_data(),
    "andrews functions": lambda data: tl.andrews_functions(data[["petal_width", "day"]], [0, 1]),
}


@pytest.mark.filterwarnings("ignore:The density leaves out")
@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_results_do_not_depend_on_the_backend(function):
    expected = function(IRIS)
    for convert in CONVERSIONS.values():
        np.testing.assert_allclose(function(convert(IRIS)), expected, atol=1e-8)


def test_weights_with_another_index_are_refused():
    with pytest.raises(ValueError, match="different indexes"):
        tl.ProjectionPursuitDensity().fit(IRIS, sample_weight=pd.Series(1, IRIS.index[::-1]))
