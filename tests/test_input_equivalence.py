"""Every public function gives one result, whatever the frame library, dtypes and row labels."""

import tempfile
from decimal import Decimal
from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tubelib as tl

ROW_COUNT = 48
CURVE_COLUMNS = [f"t{index}" for index in range(6)]


def sample_data():
    """Return integers, which every dtype holds exactly; the powers of x overflow int64."""
    rng = np.random.default_rng(0)
    x = rng.choice(6_000_000, ROW_COUNT, replace=False)
    data = pd.DataFrame({"x": x, "z": rng.integers(50, size=ROW_COUNT)})
    data["y"] = x // 100_000 + rng.integers(40, size=ROW_COUNT)
    data["weight"] = rng.integers(1, 4, ROW_COUNT)
    data["site"] = np.resize(["1", "2", "3"], ROW_COUNT)
    data["event"] = rng.random(ROW_COUNT) < 0.6
    data[CURVE_COLUMNS] = rng.integers(-9, 10, (ROW_COUNT, 6)).cumsum(axis=1)
    return data


DATA = sample_data()
INTEGER_COLUMNS = list(DATA.select_dtypes("integer"))
BACKENDS = {
    "numpy": lambda data: data,
    "int32": lambda data: data.astype(dict.fromkeys(INTEGER_COLUMNS, "int32")),
    "object": lambda data: data.astype(object),
    "category": lambda data: data.astype({"site": "category"}),
    "decimal": lambda data: data.assign(**data[INTEGER_COLUMNS].map(lambda v: Decimal(int(v)))),
    "nullable": lambda data: data.convert_dtypes(),
    "arrow_backend": lambda data: data.convert_dtypes(dtype_backend="pyarrow"),
    "polars": lambda data: pl.from_arrow(pa.Table.from_pandas(data, preserve_index=False)),
}
INDEXES = {
    "range": pd.RangeIndex(ROW_COUNT),
    "permuted": pd.Index(np.random.default_rng(1).permutation(ROW_COUNT)),
    "text": pd.Index([f"row {ROW_COUNT - index}" for index in range(ROW_COUNT)]),
}


def reverse_labelled(column):
    """Reverse a pandas column, which its labels must undo. polars is matched by position."""
    return column[::-1] if isinstance(column, pd.Series) else column


def get_limits(band, **options):
    return band.to_frame(**options)[["lower", "upper"]]


def fit_and_predict(estimator, data, y):
    X = data[["x", "z", "site"]]
    return getattr(estimator.fit(X, y), "predict_proba", estimator.predict)(X)


def get_plotted_values(ax):
    values = [line.get_ydata() for line in ax.lines] + [c.get_segments() for c in ax.collections]
    plt.close(ax.figure)
    return np.concatenate([np.ravel(part) for part in values])


def write_and_read(data):
    with tempfile.TemporaryDirectory() as directory:
        tl.write_table(data[["x", "y", "site"]], Path(directory, "table.csv"), index=False)
        return tl.read_table(Path(directory, "table.csv"))


def convert_like(values, data):
    """Return a small table of numbers in the library and the dtype of `data`."""
    if isinstance(data, pl.DataFrame):
        return pl.Series(values) if np.ndim(values) == 1 else pl.DataFrame(values, orient="row")
    container = pd.Series if np.ndim(values) == 1 else pd.DataFrame
    return container(values).astype(data["x"].dtype)


def get_estimate(data):
    return convert_like([3, 1], data), convert_like([[4, 1], [1, 2]], data)


def evaluate_line(x):
    return np.c_[np.ones_like(x), x]


ONE_TERM = tl.ProjectionPursuitRegressor(n_terms=1)
TABLE = ["site", "event"]
CALLS = {
    "confidence_band": lambda d: get_limits(
        tl.confidence_band("y ~ x + I(x**3) + site", d, weights=reverse_labelled(d["weight"]))
    ),
    "smooth_band": lambda d: get_limits(tl.smooth_band(reverse_labelled(d["x"]), d["y"])),
    "nonlinear_test": lambda d: (
        tl.nonlinear_test(
            "y", tl.terms.step(reverse_labelled(d["z"])), linear="x + I(x**3) + site", data=d
        ).pvalue
    ),
    "survival_band": lambda d: get_limits(
        tl.survival_band("y", reverse_labelled(d["event"]), data=d)
    ),
    "band_from_estimate": lambda d: get_limits(
        tl.band_from_estimate(evaluate_line, *get_estimate(d), (0, 1))
    ),
    "band_from_function": lambda d: get_limits(
        tl.band_from_function(lambda x, a, b: a + b * x, *get_estimate(d), (0, 1))
    ),
    "simultaneous_intervals": lambda d: get_limits(tl.simultaneous_intervals(*get_estimate(d))),
    "prediction_band_from_model": lambda d: get_limits(
        tl.prediction_band_from_model(evaluate_line, *get_estimate(d), (0, 1))
    ),
    "Curves": lambda d: tl.Curves.of(d[CURVE_COLUMNS]).values,
    "prediction_band": lambda d: (
        tl.prediction_band(d[CURVE_COLUMNS]).check(d[CURVE_COLUMNS]).pvalue
    ),
    "mean_band": lambda d: get_limits(tl.mean_band(d[CURVE_COLUMNS])),
    "regress_curves": lambda d: (
        tl.regress_curves(d[CURVE_COLUMNS], "site + z", d[["site", "z"]]).test("site").pvalue
    ),
    "ProjectionPursuitRegressor": lambda d: fit_and_predict(ONE_TERM, d, d["y"]),
    "ProjectionPursuitClassifier": lambda d: fit_and_predict(
        tl.ProjectionPursuitClassifier(n_terms=1), d, d["event"]
    ),
    "ProjectionPursuitCox": lambda d: fit_and_predict(
        tl.ProjectionPursuitCox(n_terms=1), d, d[["y", "event"]]
    ),
    "pursuit_test": lambda d: (
        tl.pursuit_test(ONE_TERM, d[["z", "site"]], d["y"], n_resamples=9).resampled
    ),
    "bootstrap_directions": lambda d: (
        tl.bootstrap_directions(ONE_TERM, d[["x", "z"]], d["y"], n_resamples=20)
        .to_frame()
        .select_dtypes("number")
    ),
    "ProjectionPursuitDensity": lambda d: (
        tl.ProjectionPursuitDensity(n_terms=1).fit(d[["x", "z"]]).score_samples(d[["x", "z"]])
    ),
    "find_projection": lambda d: tl.find_projection(d[["x", "z", "site"]], n_resamples=9).pvalue,
    "andrews_functions": lambda d: tl.andrews_functions(d[["y", "z"]], [0, 1]),
    "andrews_plot": lambda d: get_plotted_values(
        tl.andrews_plot(d[["y", "z"]], group=reverse_labelled(d["site"]))
    ),
    "loglinear": lambda d: tl.loglinear(d[TABLE], 1).g2,
    "stepwise_loglinear": lambda d: tl.stepwise_loglinear(d[TABLE], n_resamples=19).path["g2"],
    "discrete_pursuit": lambda d: tl.discrete_pursuit(d[TABLE], n_resamples=19).path["g2"],
    "rake": lambda d: tl.rake(
        d[[*TABLE, "weight"]], {"site": {"1": 5, "2": 3, "3": 2}}, count="weight"
    ),
    "write_table": write_and_read,
}
# These take functions, sizes or paths, and no columns of data.
WITHOUT_COLUMNS = {
    *("Band", "Curve", "Maximum", "ModelEstimate", "Prior", "SphereCurve", "SphereSurface"),
    *("andrews_curve", "grand_tour", "hermite_tail", "most_distant_projection", "share_seen"),
    *("load_band", "load_dataset", "read_curves", "read_table", "register_adapter", "terms"),
    "write_report",  # passes its curves to the band's check
}


@cache
def compute_expected(name):
    return np.asarray(CALLS[name](DATA.astype(dict.fromkeys(INTEGER_COLUMNS, float))), float)


def test_every_public_name_is_classified():
    assert set(CALLS) | WITHOUT_COLUMNS == set(tl.__all__)


@pytest.mark.parametrize("name", CALLS)
@settings(max_examples=4, phases=[Phase.explicit, Phase.generate])
@given(backend=st.sampled_from(list(BACKENDS)), index=st.sampled_from(list(INDEXES)))
@example(backend="polars", index="range")
@example(backend="arrow_backend", index="permuted")
@example(backend="nullable", index="text")
@example(backend="decimal", index="permuted")
def test_the_result_does_not_depend_on_the_container(name, backend, index):
    data = BACKENDS[backend](DATA.set_axis(INDEXES[index]))
    assert_allclose(np.asarray(CALLS[name](data), float), compute_expected(name), rtol=1e-6)
