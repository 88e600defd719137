"""Robust bands against the n x n definitions, statsmodels, and simulation."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import tubelib as tl
from tests.bands.regression.helpers import build_classical_band
from tests.bands.regression.simulation import CUBIC, Case, draw_along_x, simulate_coverage
from tests.error_processes import PROCESSES
from tubelib.bands.regression import tails
from tubelib.bands.regression.estimation import ErrorOptions

FORMULA, POINTS = "y ~ x + I(x**2)", np.array([0.1, 0.5, 0.9])


def generate_data(n=40, seed=0):
    rng = np.random.default_rng(seed)
    x = np.r_[0, 1, rng.uniform(size=n - 2) ** 2]
    y = 10**-x * rng.normal(size=n)
    return pd.DataFrame({"x": x, "y": y, "w": rng.uniform(1, 3, n), "id": rng.integers(12, size=n)})


def by_definition(data, labels):
    """CR2 standard errors and Bell and McCaffrey's degrees of freedom, from the hat matrix."""
    root = np.sqrt(data.w.to_numpy())
    design, y = np.vander(data.x, 3) * root[:, None], data.y.to_numpy() * root
    maker = np.eye(len(y)) - design @ np.linalg.pinv(design)
    for smoother in np.vander(POINTS, 3) @ np.linalg.pinv(design):
        columns = []
        for rows in (labels == label for label in np.unique(labels)):
            values, vectors = np.linalg.eigh(maker[np.ix_(rows, rows)])
            columns.append(
                maker[:, rows] @ (vectors / np.sqrt(values)) @ vectors.T @ smoother[rows]
            )
        values = np.linalg.eigvalsh(np.inner(columns, columns))
        yield np.linalg.norm(np.dot(columns, y)), values.sum() ** 2 / (values**2).sum()


@pytest.mark.parametrize("clustered", [False, True])
def test_against_the_definition(clustered):
    data = generate_data()
    options = {"clusters": "id"} if clustered else {"cov_type": "robust"}
    band = build_classical_band(FORMULA, data, weights="w", **options)
    labels = data.id.to_numpy() if clustered else np.arange(40)
    se, df = np.transpose(list(by_definition(data, labels)))
    limits = band.to_frame(POINTS)
    assert_allclose(limits.se, se)
    assert_allclose(
        limits.upper - limits.estimate, se * stats.t(df).isf(stats.norm.sf(band.critical_value))
    )


@pytest.mark.parametrize(("asked", "used"), [("HC0", "HC2"), ("HC2", "HC2"), ("HC3", "HC3")])
def test_a_fit_brings_its_covariance_type(asked, used):
    model = smf.ols(FORMULA, generate_data())
    band = tl.confidence_band(model.fit(cov_type=asked))
    expected = model.fit(cov_type=used).get_prediction(pd.DataFrame({"x": POINTS})).se_mean
    assert_allclose(band.to_frame(POINTS).se, expected)
    assert used in str(band)


def test_a_fit_brings_its_clusters():
    data = generate_data()
    fit = smf.ols(FORMULA, data).fit(cov_type="cluster", cov_kwds={"groups": data.id})
    band = tl.confidence_band(FORMULA, data, clusters=data.id.astype(str))
    assert_allclose(tl.confidence_band(fit).to_frame(), band.to_frame())
    plain = tl.confidence_band(fit, cov_type="nonrobust")
    assert_allclose(plain.to_frame(), build_classical_band(FORMULA, data).to_frame())


def test_a_large_glm_has_the_usual_sandwich():
    data = generate_data(20_000).assign(y=lambda d: d.id**2)
    fit = smf.glm(FORMULA, data, family=sm.families.Poisson()).fit(cov_type="HC0")
    expected = fit.get_prediction(pd.DataFrame({"x": POINTS})).se_mean
    assert_allclose(tl.confidence_band(fit).to_frame(POINTS).se, expected, rtol=1e-3)


def test_a_sample_of_the_rows_gives_nearly_the_same_band(monkeypatch):
    data = generate_data(6000)
    sampled = tl.confidence_band("y ~ bs(x, df=20)", data, cov_type="robust").to_frame(POINTS)
    monkeypatch.setattr(tails, "MAX_SAMPLE_SIZE", 10**6)
    whole = tl.confidence_band("y ~ bs(x, df=20)", data, cov_type="robust").to_frame(POINTS)
    assert_allclose(sampled.upper - sampled.lower, whole.upper - whole.lower, rtol=1e-3)


def test_coverage_when_the_noise_falls_tenfold():
    draw = draw_along_x(PROCESSES["sd tenfold"])
    case = Case(CUBIC, draw, errors=ErrorOptions("iid", "HC2"))
    assert simulate_coverage(case, 120) > 0.91  # two standard errors below 0.95


def test_few_balanced_clusters_meet_hotellings_t_squared():
    """Over a whole circle, the largest t statistic of cluster means is Hotelling's T."""
    t = np.tile(np.arange(8) * np.pi / 4, 10)
    data = {"t": t, "y": np.random.default_rng(0).normal(size=80), "id": np.arange(80) // 8}
    options = {"clusters": "id", "over": {"t": (0, np.pi)}}
    limits = build_classical_band("y ~ 0 + np.cos(t) + np.sin(t)", data, **options).to_frame()
    hotelling = np.sqrt(2 * 9 / 8 * stats.f(2, 8).isf(0.05))
    assert_allclose((limits.upper - limits.estimate) / limits.se, hotelling, rtol=0.02)


def test_cluster_effects_allow_a_slope_but_not_a_level():
    options = {"clusters": "id", "at": {"id": 0}}
    with pytest.raises(ValueError, match="one cluster"):
        tl.confidence_band("y ~ x + C(id)", generate_data(100), **options)
    slope = tl.confidence_band(
        "y ~ x + C(id)", generate_data(100), derivative=1, **options
    ).to_frame()
    assert np.isfinite(slope.upper).all() and (slope.se > 0).all()


def test_too_few_clusters():
    with pytest.raises(ValueError, match="at least 3"):
        tl.confidence_band(FORMULA, generate_data(), clusters=np.arange(40) % 2)


def test_a_group_with_far_less_noise_keeps_its_own_variance():
    data = generate_data(60).assign(group=np.arange(60) % 2)
    data["y"] *= np.where(data.group, 1e8, 1)
    band = tl.confidence_band("y ~ x * group", data, cov_type="robust")
    quiet = smf.ols("y ~ x", data[data.group == 0]).fit(cov_type="HC2")
    expected = quiet.get_prediction(pd.DataFrame({"x": POINTS})).se_mean
    assert_allclose(band.to_frame(POINTS).query("group == 0").se, expected, rtol=1e-5)
