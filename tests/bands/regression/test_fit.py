"""Generalised linear and Bayesian fits behind confidence_band."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import chi2

import tubelib as tl
from tests.bands.regression.helpers import build_classical_band

families, links = sm.families, sm.families.links
FORMULA = "y ~ x + I(x**2)"
X = np.linspace(0, 1, 100)


def build_frame(y):
    return pd.DataFrame({"x": np.linspace(0, 1, len(y)), "y": y})


def assert_matches_prediction(band, fit, **options):
    actual = band.to_frame()
    expected = fit.get_prediction(actual, **options)
    assert_allclose(actual[["estimate", "se"]].T, [expected.predicted, expected.se], rtol=1e-4)


@pytest.mark.filterwarnings("ignore:.*does not respect the domain")
@pytest.mark.parametrize(
    "family",
    [
        families.Binomial(),
        families.Binomial(links.CLogLog()),
        families.Poisson(),
        families.Poisson(links.Identity()),
        families.Poisson(links.Sqrt()),
        families.NegativeBinomial(alpha=0.5),
        families.Gamma(),
        families.Gamma(links.Log()),
        families.Gaussian(links.Log()),
    ],
)
def test_families_match_statsmodels(family):
    rng = np.random.default_rng(0)
    binary = isinstance(family, families.Binomial)
    data = build_frame(rng.binomial(1, expit(3 * X - 1)) if binary else 1 + rng.poisson(3 + 5 * X))
    fit = smf.glm(FORMULA, data, family=family).fit(tol=1e-12)
    band = build_classical_band(FORMULA, data, family=family)
    assert_matches_prediction(band, fit)
    limits = band.to_frame()
    assert_allclose(build_classical_band(fit).to_frame(), limits, rtol=1e-4)
    basis = lambda x: np.vander(x, 3, increasing=True)  # noqa: E731
    df = band.calibration.marginal.df
    other = tl.band_from_estimate(basis, fit.params, fit.cov_params(), (0, 1), df, link=family.link)
    assert_allclose(other.to_frame(), limits, rtol=1e-3)
    assert ((limits.lower > 0) & (limits.lower < limits.estimate)).all()


def test_every_way_to_write_binomial_data():
    grouped = tl.load_dataset("menarche").eval("No = Total - Menarche\np = Menarche / Total")
    counts = grouped[["Menarche", "No"]].to_numpy().T.ravel()
    table = pd.DataFrame({"Age": np.tile(grouped.Age, 2), "y": np.repeat([1, 0], 25), "n": counts})
    girls = table.loc[table.index.repeat(counts)]
    expected = build_classical_band("Menarche + No ~ Age", grouped, family="binomial").to_frame()
    for band in [
        build_classical_band("p ~ Age", grouped, family="binomial", weights="Total"),
        build_classical_band("y ~ Age", girls.astype({"y": bool}), family="binomial"),
        build_classical_band("I(y == 1) ~ Age", girls, family="binomial"),
        build_classical_band(smf.logit("y ~ Age", girls).fit(disp=0)),
        build_classical_band(
            smf.glm("Menarche + No ~ Age", grouped, family=families.Binomial()).fit()
        ),
        build_classical_band(
            smf.glm("y ~ Age", table, family=families.Binomial(), freq_weights=counts).fit()
        ),
    ]:
        assert_allclose(band.to_frame(), expected, rtol=1e-4)
        assert ("proportion" in band.response) == (len(band.data.y) == 25)


def test_steep_binary_data_then_separated():
    y = np.arange(40) >= 20
    with pytest.raises(ValueError, match="separation"):
        tl.confidence_band("y ~ x", build_frame(y), family="binomial")
    y[[19, 20]] = True, False
    limits = tl.confidence_band("y ~ x", build_frame(y), family="binomial").to_frame()
    assert limits.lower.min() >= 0 and limits.upper.max() <= 1
    assert (limits.lower <= limits.estimate).all() and (limits.estimate <= limits.upper).all()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("family", "value"), [("binomial", 0), ("binomial", 1), ("poisson", 0)])
def test_separation_in_one_group(family, value):
    g = np.arange(100) % 10 == 0
    data = build_frame(np.where(g, value, np.arange(100) % 3 == 0)).assign(g=g)
    with pytest.raises(ValueError, match="separation"):
        tl.confidence_band("y ~ x + g", data, family=family)
    fit = smf.glm("y ~ x + g", data, family=getattr(families, family.title())()).fit()
    with pytest.raises(ValueError, match="separation"):
        tl.confidence_band(fit)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_a_mean_that_underflows_at_far_points_changes_nothing(family):
    data = build_frame(np.random.default_rng(0).binomial(1, expit(6 * X - 3)))
    far = pd.concat([data, pd.DataFrame({"x": [-20.0, -500.0], "y": 0})])
    one, other = (
        build_classical_band("y ~ x", d, family=family, over={"x": (0, 1)}) for d in (data, far)
    )
    assert_allclose(other.to_frame(), one.to_frame(), rtol=1e-4)


def test_twice_the_exposure_is_half_the_rate():
    rng = np.random.default_rng(1)
    t = rng.uniform(1, 20, 100)
    data = build_frame(rng.poisson(t * np.exp(X))).assign(t=t)
    band = tl.confidence_band(FORMULA, data, family="poisson", exposure="t")
    once = band.to_frame().set_index("x")
    twice = tl.confidence_band(FORMULA, data, family="poisson", offset=np.log(2 * t))
    assert_allclose(2 * twice.to_frame().set_index("x"), once, rtol=1e-5)
    assert band.check(np.exp).inside and band.response == "y per unit of exposure"
    assert_allclose(band.data.y, data.y / t, atol=1e-12)
    for fit in [
        smf.glm(FORMULA, data, family=families.Poisson(), exposure=data.t).fit(),
        smf.glm(FORMULA, data, family=families.Poisson(), offset=np.log(data.t)).fit(),
        smf.poisson(FORMULA, data, exposure=data.t).fit(disp=0),
    ]:
        assert_allclose(tl.confidence_band(fit).to_frame().set_index("x"), once, rtol=1e-5)
    shifted = tl.confidence_band(FORMULA, data, offset="t").to_frame()
    assert_allclose(shifted, tl.confidence_band("I(y - t) ~ x + I(x**2)", data).to_frame())


def test_overdispersed_counts_get_an_estimated_scale():
    data = build_frame(np.random.default_rng(0).negative_binomial(5, 1 / 3, 100))
    model = smf.glm(FORMULA, data, family=families.Poisson())
    plain, quasi = model.fit(), model.fit(scale="X2")
    for band in [
        build_classical_band(FORMULA, data, family="poisson"),
        build_classical_band(plain),
    ]:
        assert_matches_prediction(band, quasi)
        assert f"{quasi.scale:.2f} times as much" in str(band)
    assert_matches_prediction(build_classical_band(quasi), quasi)
    assert_matches_prediction(build_classical_band(plain, scale=1), plain)


def test_a_fit_brings_its_fixed_scale():
    data = build_frame(np.random.default_rng(0).poisson(5, 100))
    fit = smf.glm(FORMULA, data, family=families.Poisson()).fit(scale=2.0)
    assert_matches_prediction(tl.confidence_band(fit), fit)


def test_mild_overdispersion_is_allowed_for():
    data = build_frame(np.tile([7, 15, 8, 14], 25))
    quasi = smf.glm("y ~ x", data, family=families.Poisson()).fit(scale="X2")
    assert 0.05 < chi2(98).sf(quasi.pearson_chi2) < 0.2
    assert_matches_prediction(build_classical_band("y ~ x", data, family="poisson"), quasi)


def test_a_glm_slope_is_on_the_link_scale():
    data = build_frame(np.random.default_rng(1).poisson(np.exp(1 + X)))
    fit = smf.glm("y ~ x", data, family=families.Poisson()).fit()
    band = build_classical_band(fit, derivative=1)
    assert_allclose(
        band.to_frame([0.5]).loc[0, ["lower", "upper"]], fit.conf_int().loc["x"], rtol=1e-3
    )
    assert "slope of log of mean y" in str(band)


@pytest.mark.parametrize(
    ("y", "family", "message"),
    [(3 * X, "binomial", "from 0 to 1"), (X, "binomial", "trials"), (X - 1, "poisson", "zero or"),
     (X, "gamma", "positive"), (X, "logit", "not known")],
)  # fmt: skip
def test_a_response_outside_its_family_is_refused(y, family, message):
    with pytest.raises(ValueError, match=message):
        tl.confidence_band("y ~ x", build_frame(y), family=family)


def test_a_credible_band_holds_its_share_of_the_posterior():
    rng = np.random.default_rng(0)
    data = build_frame(rng.normal(size=8))
    mean, cov = np.array([1.0, 0, -1]), np.array([[2, 0.5, 0], [0.5, 1, 0], [0, 0, 3]])
    band = tl.confidence_band(FORMULA, data, prior=tl.Prior(mean, cov, df=4, scale=2))
    design, precision = np.vander(data.x, 3, increasing=True), np.linalg.inv(cov)
    spread = np.linalg.inv(precision + design.T @ design)
    centre = spread @ (precision @ mean + design.T @ data.y)
    squares = (
        8 + data.y @ data.y + mean @ precision @ mean - centre @ np.linalg.solve(spread, centre)
    )
    sigma = np.sqrt(squares / rng.chisquare(12, (40_000, 1)))
    draws = centre + sigma * rng.multivariate_normal(np.zeros(3), spread, 40_000)
    limits = band.to_frame(X)
    curves = draws @ np.vander(X, 3, increasing=True).T
    inside = (limits.lower.to_numpy() < curves) & (curves < limits.upper.to_numpy())
    assert inside.all(axis=1).mean() == pytest.approx(0.95, abs=0.004)
    assert "credible" in str(band) and "p-value" not in str(band)


def test_a_vague_prior_with_known_variance_gives_the_confidence_band():
    data = build_frame(np.sin(5 * X))
    vague, plain = (
        tl.confidence_band(FORMULA, data, prior=p, scale=0.1) for p in (tl.Prior(0, 1e12), None)
    )
    assert_allclose(vague.to_frame(), plain.to_frame(), atol=1e-7)


@pytest.mark.parametrize(
    ("prior", "options", "message"),
    [(tl.Prior([0, 0], 1), {}, "Intercept"), (tl.Prior(0, [1, 0, 1]), {}, "positive definite"),
     (tl.Prior(np.nan, 1), {}, "finite"), (tl.Prior(0, 1), {"family": "poisson"}, "conjugate only"),
     (tl.Prior(0, 1), {"cov_type": "robust"}, "conjugate only"), ({"mean": 0}, {}, "tl.Prior")],
)  # fmt: skip
def test_bad_priors(prior, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tl.confidence_band(FORMULA, build_frame(X), prior=prior, **options)
