"""Fitted models: a band has the result's own estimate, scale and covariance."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.gam.api import BSplines, GLMGam

import tubelib as tl
from tests.bands.regression.helpers import build_classical_band
from tubelib.bands.adapters import ADAPTERS

families = sm.families
POINTS = pd.DataFrame({"x": [0.1, 0.5, 0.9]})


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, 120)
    columns = {
        "x": x,
        "z": rng.normal(size=120),
        "arm": np.resize(["placebo", "low", "high"], 120),
        "id": rng.integers(20, size=120),
        "y": np.sin(3 * x) + rng.normal(0, 0.3, 120),
        "count": rng.negative_binomial(4, 4 / (4 + np.exp(1 + x))),
        "event": rng.binomial(1, 0.2 + 0.6 * x),
        "time": rng.exponential(np.exp(-x)),
    }
    return pd.DataFrame(columns)


def assert_matches_prediction(band, result, rtol=1e-5):
    expected = result.get_prediction(POINTS)
    actual = band.to_frame(POINTS)
    assert_allclose(actual[["estimate", "se"]].T, [expected.predicted, expected.se], rtol=rtol)


@pytest.mark.filterwarnings("ignore:unknown kwargs")
def test_an_offset_that_least_squares_ignores_is_ignored(data):
    result = smf.ols("y ~ x", data, offset=data.z + 5).fit()
    assert_matches_prediction(build_classical_band(result), result)


@pytest.mark.parametrize(("scale", "df"), [("dev", 118), ("X2", 118), (2.5, np.inf)])
def test_a_glm_keeps_its_own_scale_after_a_later_fit(data, scale, df):
    model = smf.glm("count ~ x", data, family=families.Poisson())
    result = model.fit(scale=scale)
    model.fit(scale=7.0)
    band = tl.confidence_band(result)
    assert_matches_prediction(band, result)
    assert band.calibration.marginal.df == df


def test_a_gaussian_glm_keeps_a_fixed_scale(data):
    result = smf.glm("y ~ x", data).fit(scale=1.0)
    assert_matches_prediction(tl.confidence_band(result), result)


def test_a_scaling_factor_is_kept(data):
    model = smf.glm("count ~ x", data, family=families.Poisson())
    result = model.fit(cov_type="HC0", cov_kwds={"scaling_factor": 4})
    assert_matches_prediction(tl.confidence_band(result), result)


def test_probit_keeps_its_observed_information(data):
    result = smf.probit("event ~ x", data).fit(disp=0)
    assert_matches_prediction(build_classical_band(result), result)


@pytest.mark.filterwarnings("ignore")
def test_a_fit_that_stopped_early_is_refused(data):
    result = smf.logit("event ~ x + I(x**2)", data).fit(method="bfgs", maxiter=1, disp=0)
    with pytest.raises(ValueError, match="Logit fit did not converge"):
        tl.confidence_band(result)
    model = smf.glm("count ~ x", data, family=families.Poisson(), freq_weights=data.id + 1)
    with pytest.raises(ValueError, match="GLM fit did not converge"):
        tl.confidence_band(model.fit(maxiter=1))


@pytest.mark.filterwarnings("ignore")
def test_a_rank_that_statsmodels_lost_is_reported(data):
    years = data.assign(x=1990 + 30 * data.x)
    band = tl.confidence_band(smf.ols("y ~ x + I(x**2) + I(x**3)", years).fit())
    assert "lost a column" in str(band)
    assert "lost a column" not in str(tl.confidence_band(smf.ols("y ~ x", years).fit()))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("family", "sign"),
    [
        (families.Gaussian(families.links.InversePower()), -1),
        (families.NegativeBinomial(families.links.NegativeBinomial(), alpha=1.0), 1),
    ],
)
def test_limits_are_ordered_and_inside_the_range_of_the_mean(data, family, sign):
    data = data.assign(y=sign * (1 + data["count"]))
    limits = tl.confidence_band(smf.glm("y ~ x", data, family=family).fit()).to_frame()
    assert (limits.lower < limits.estimate).all() and (limits.estimate < limits.upper).all()
    assert (sign * limits[["lower", "upper"]] > 0).all(axis=None)
    assert np.isfinite(limits).all(axis=None)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC2"])
def test_a_band_from_a_patsy_formula_can_be_pickled(data, cov_type):
    formula = "y ~ bs(x, df=4) + C(arm, Sum) + np.exp(center(z))"
    band = tl.confidence_band(smf.ols(formula, data).fit(cov_type=cov_type), over="x")
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(band)).to_frame(), band.to_frame())


def test_a_weight_of_zero_drops_the_row_on_every_route(data):
    weights = (data.id > 2).astype(float)
    expected = tl.confidence_band("y ~ x", data[weights > 0], over={"x": (0, 1)}).to_frame()
    formula = tl.confidence_band("y ~ x", data, weights=weights, over={"x": (0, 1)})
    result = tl.confidence_band(smf.wls("y ~ x", data, weights=weights).fit(), over={"x": (0, 1)})
    for band in (formula, result):
        assert_allclose(band.to_frame(), expected, rtol=1e-6)
        assert f"dropping {np.sum(weights == 0)} " in str(band)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "fit",
    [
        lambda data: smf.rlm("y ~ x", data).fit(),
        lambda data: smf.gee("y ~ x", "id", data).fit(),
        lambda data: smf.ols("y ~ x", data).fit(cov_type="HAC", cov_kwds={"maxlags": 3}),
        lambda data: smf.ols("y ~ x", data).fit(
            cov_type="cluster", cov_kwds={"groups": np.c_[data.id, data.index % 10]}
        ),
    ],
)
def test_other_models_go_through_their_adapters(data, fit):
    result = fit(data)
    band = tl.confidence_band(result)
    assert_allclose(band.to_frame(POINTS).estimate, result.predict(POINTS))
    assert_allclose(band.data.y, data.y)


def test_a_negative_binomial_model_keeps_its_exposure(data):
    result = smf.negativebinomial("count ~ x", data, exposure=1 + data.id).fit(disp=0)
    band = tl.confidence_band(result)
    assert band.response == "count per unit of exposure"
    assert_allclose(band.data.y, data["count"] / (1 + data.id), atol=1e-12)


def test_a_cox_model_gives_the_hazard_ratio_against_the_median(data):
    result = smf.phreg("time ~ x + arm", data, status=data.event).fit()
    band = tl.confidence_band(result)
    assert_allclose(band.to_frame(POINTS).estimate, np.exp(result.params[-1] * (POINTS.x - 0.5)))
    assert (band.null, band.contrast, band.data) == (1, "ratio", None)
    assert band.response == "hazard ratio against x = 0.5"
    arms = tl.confidence_band(result, at={"x": 0.5}, difference={"arm": "high"}).to_frame()
    assert_allclose(arms.estimate, np.exp(result.params[:2]))


@pytest.mark.parametrize("formula", ["y ~ arm", None])
def test_a_smooth_term_is_centred_over_the_data(data, formula):
    options = {"smoother": BSplines(data[["x", "z"]], df=[6, 5], degree=[3, 3]), "alpha": [0.1, 9]}
    model = GLMGam.from_formula(formula, data, **options) if formula else GLMGam(data.y, **options)
    result = model.fit()
    expected, _ = result.partial_values(0, include_constant=False)
    band = tl.confidence_band(result, term="x")
    assert_allclose(band.to_frame(data.x).estimate, expected - expected.mean(), atol=1e-9)


@pytest.mark.parametrize(
    ("response", "family", "name"),
    [("event", families.Binomial(), "odds ratio"), ("count", families.Poisson(), "ratio of mean")],
)
def test_a_ratio_is_the_exponential_of_the_difference(data, response, family, name):
    result = smf.glm(f"{response} ~ x * arm", data, family=family).fit()
    options = {"difference": {"arm": ("high", "placebo")}}
    difference = tl.confidence_band(result, **options)
    ratio = tl.confidence_band(result, ratio=True, **options)
    columns = ["estimate", "lower", "upper"]
    assert_allclose(ratio.to_frame()[columns], np.exp(difference.to_frame()[columns]))
    assert ratio.pvalue == pytest.approx(difference.pvalue)
    assert name in str(ratio)
    assert ratio.plot().get_yscale() == "log"


def test_a_label_names_what_is_banded(data):
    band = tl.confidence_band("y ~ x", data, label="yield in tonnes")
    assert "yield in tonnes, everywhere at once" in str(band)
    assert band.plot().get_ylabel() == "yield in tonnes"


def test_a_formula_without_a_numeric_predictor_gives_dunnetts_intervals(data):
    intervals = build_classical_band("y ~ arm", data, difference={"arm": "placebo"}).to_frame()
    high, low, placebo = (group.y for _, group in data.groupby("arm"))
    expected = stats.dunnett(high, low, control=placebo, rng=0)
    assert list(intervals.index) == ["high - placebo", "low - placebo"]
    assert_allclose(intervals.pvalue, expected.pvalue, atol=0.002)
    assert_allclose(intervals[["lower", "upper"]].T, expected.confidence_interval(), atol=0.002)


def test_default_intervals_follow_the_variance_of_each_group(data):
    data = data.assign(y=data.z * np.where(data.arm == "high", 10, 1))
    intervals = tl.confidence_band("y ~ arm", data)
    assert_allclose(intervals.to_frame().se, data.groupby("arm").y.sem(), rtol=0.15)
    assert "by group" in str(intervals)


def test_a_registered_adapter_serves_another_library(data, monkeypatch):
    class Polynomial:
        coef, cov = np.polyfit(data.x, data.y, 2, cov=True)

    def adapt_polynomial(fit):
        options = {"design": lambda points: np.vander(points.x, 3), "predictors": data[["x"]]}
        return tl.ModelEstimate(fit.coef, fit.cov, df=117, **options)

    with pytest.raises(TypeError, match=r"Polynomial.*register_adapter"):
        tl.confidence_band(Polynomial())
    monkeypatch.setitem(ADAPTERS, "Polynomial", None)  # restores the registry afterwards
    tl.register_adapter(Polynomial, adapt_polynomial)
    expected = build_classical_band("y ~ poly(x, 2)", data, derivative=1).to_frame()
    assert_allclose(tl.confidence_band(Polynomial(), derivative=1).to_frame(), expected, atol=1e-5)


def test_context_supplies_the_names_of_a_formula(data):
    band = tl.confidence_band("y ~ wave(x)", data, context={"wave": np.sin})
    assert_allclose(band.to_frame(), tl.confidence_band("y ~ np.sin(x)", data).to_frame())
