"""The default error model in `confidence_band`: coverage, invariance and what overrides it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import tubelib as tl
from tests.bands.regression.helpers import build_classical_band
from tests.bands.regression.simulation import CUBIC, SPLINE, Case, draw_along_x, simulate_coverage
from tests.error_processes import PROCESSES
from tubelib.bands.regression.estimation import ErrorOptions
from tubelib.bands.regression.tails import WidenedT
from tubelib.error_models.summary import ErrorSummary
from tubelib.error_models.tails import TailParameters

LIMITS = ["estimate", "se", "lower", "upper"]


def generate_data(name="AR(1) 0.5, sd tenfold", n=100, seed=0):
    x = np.linspace(0, 1, n)
    return pd.DataFrame({"x": x, "y": PROCESSES[name](np.random.default_rng(seed), x)})


@pytest.mark.parametrize(
    ("name", "cov_type"),
    [
        ("AR(1) 0.8, sd tenfold", None),
        ("ARMA(0.5, 0.3)", None),
        ("sd tenfold, exponential", None),
        ("sd tenfold, exponential", "robust"),
    ],
)
def test_coverage_where_the_classical_band_fails(name, cov_type):
    case = Case(SPLINE, draw_along_x(PROCESSES[name]), errors=ErrorOptions(cov_type=cov_type))
    assert simulate_coverage(case, 150) > 0.914  # two standard errors below 0.95


def test_the_simulation_detects_a_band_that_fails():
    case = Case(CUBIC, draw_along_x(PROCESSES["AR(1) 0.5"]))
    assert simulate_coverage(replace(case, errors=ErrorOptions("iid")), 60) < 0.7


def test_independent_errors_cost_little_width():
    ratios = []
    for seed in range(15):
        data = generate_data("independent", seed=seed)
        bands = (tl.confidence_band(CUBIC, data, errors=e, method="tube") for e in ("auto", "iid"))
        default, classical = (band.to_frame().eval("upper - lower").mean() for band in bands)
        ratios.append(default / classical)
    assert 0.98 < np.median(ratios) < 1.05


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.sampled_from([60, 3000]), st.sampled_from([None, "robust"]))
def test_the_order_of_the_rows_does_not_matter(seed, n, cov_type):
    data = generate_data("AR(1) 0.5, exponential", n, seed)
    data = data.assign(x=(20 * data.x).round(), g=np.random.default_rng(seed).choice([*"ab"], n))
    shuffled = data.sample(frac=1, random_state=seed)
    options = {"cov_type": cov_type, "method": "scheffe"}
    bands = (tl.confidence_band(f"{CUBIC} + g", each, **options) for each in (data, shuffled))
    assert_allclose(*(band.to_frame()[LIMITS] for band in bands), atol=1e-7)


def test_counts_in_a_time_series_get_a_wider_band():
    data = generate_data("AR(1) 0.8", 300)
    data["y"] = np.random.default_rng(0).poisson(20 * np.exp(0.3 * data.y))
    band = tl.confidence_band("y ~ x", data, family="poisson")
    classical = build_classical_band("y ~ x", data, family="poisson")
    # The latent rate has 65% of the variance, so the long-run variance is 0.35 + 0.65 x 9 times it.
    assert_allclose(band.to_frame().se / classical.to_frame().se, np.sqrt(6.2), rtol=0.3)
    assert band.get_detail(ErrorSummary).autocorrelation > 0.3


@pytest.mark.parametrize(
    "options",
    [{"errors": "iid"}, {"cov_type": "nonrobust"}, {"scale": "estimate"}, {"scale": 1.0}],
)
def test_a_stated_error_model_is_respected(options):
    result = smf.ols("y ~ x", generate_data()).fit()
    band = tl.confidence_band(result, **options)
    limits = band.to_frame()
    sigma = 1 / np.sqrt(result.scale) if options.get("scale") == 1 else 1
    assert_allclose(limits.se, sigma * result.get_prediction(limits).se_mean)
    assert band.get_detail(ErrorSummary) is None


def test_the_summary_of_the_crash_data():
    band = tl.confidence_band("accel ~ bs(times, df=10)", tl.load_dataset("mcycle"))
    assert "-fold along times; no serial correlation" in str(band)
    assert band.get_detail(ErrorSummary).sd_ratio > 8


@pytest.mark.parametrize("options", [{}, {"cov_type": "robust"}, {"difference": {"x": 0}}])
def test_interpolated_tails_agree_with_exact_ones(options):
    band = tl.confidence_band(SPLINE, generate_data("sd tenfold, exponential"), **options)
    x = np.linspace(0, 1, 2000)
    many = band.to_frame(x)[::11].eval("upper - lower")
    assert_allclose(many, band.to_frame(x[::11]).eval("upper - lower"), rtol=0.01)


@pytest.mark.parametrize("side", ["lower", "upper"])
def test_check_agrees_with_asymmetric_limits(side):
    band = tl.confidence_band(CUBIC, generate_data("sd tenfold, exponential"))
    limits = band.to_frame()
    curves = [limits.estimate + k * (limits[side] - limits.estimate) for k in (0.999, 1.001)]
    assert band.check(np.array(curves)).inside.tolist() == [True, False]


@given(st.floats(-8, 8), st.floats(2, 100), st.floats(0, 1))
def test_widened_t_has_the_stated_quantiles(score, df, upper):
    distribution = WidenedT(TailParameters(*np.array([[df], [0.0], [upper]])))
    t = np.copysign(stats.t(df).isf(stats.norm.sf(abs(score))), score)
    quantile = distribution.from_scores(np.array([score]))
    assert_allclose(quantile, t * (1 + upper * np.clip(t, 0, 5)), rtol=1e-6, atol=1e-7)
    assert_allclose(distribution.to_scores(quantile), score, atol=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("formula", "y"),
    [
        ("y ~ x", [1.0, 3.0, 2.0]),
        ("y ~ 1", [1.0, 3.0]),
        ("y ~ x", np.r_[np.zeros(29), 1]),
        ("y ~ bs(x, df=8)", np.r_[np.zeros(20), np.arange(10) % 3]),
        ("y ~ bs(x, df=10)", np.arange(12.0) % 3),
        ("y ~ x", 1e200 * (np.arange(30) % 7)),
        ("y ~ x", 1e-200 * (np.arange(30) % 7)),
        ("y ~ x * g", np.where(np.arange(40) % 2, np.arange(40) % 7, 5.0)),
        ("y ~ g", [1.0, 5.0, 2.0]),
    ],
)
def test_awkward_responses_give_finite_ordered_limits(formula, y):
    data = pd.DataFrame({"x": np.linspace(0, 1, len(y)), "y": y, "g": np.arange(len(y)) % 2 == 0})
    limits = tl.confidence_band(formula, data).to_frame()[LIMITS]
    assert np.isfinite(limits).all(axis=None)
    assert (limits.lower < limits.upper).all()


@pytest.mark.parametrize("cov_type", [None, "robust"])
def test_sampled_tails_of_a_balanced_design_do_not_depend_on_row_order(cov_type):
    x = np.repeat(np.linspace(0, 1, 1100), 4)
    data = pd.DataFrame({"x": x, "g": np.tile(list("abcd"), 1100)})
    data["y"] = np.random.default_rng(0).exponential(np.where(data.g == "a", 5, 1))
    expected, actual = (
        tl.confidence_band("y ~ x * g", rows, cov_type=cov_type, method="tube").to_frame([0, 0.5])
        for rows in (data, data.sample(frac=1, random_state=1))
    )
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-7)
