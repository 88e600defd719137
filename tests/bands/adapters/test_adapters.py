"""The adapters of statsmodels results, against R, against the fits themselves and by simulation."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import linalg, stats
from scipy.linalg import toeplitz
from statsmodels.gam.api import BSplines, GLMGam
from statsmodels.tsa.arima_process import arma_acf

import tubelib as tl
from tests.bands.model_scenarios import measure_coverage
from tests.bands.r_reference import load_r_values
from tubelib.bands.adapters import adapt_result, sandwich
from tubelib.bands.adapters.autoregression import whiten_rows

pytestmark = pytest.mark.filterwarnings("ignore:::statsmodels")

CARS = tl.load_dataset("cars")
CHICKS = tl.load_dataset("chick_weight")
GBSG = tl.load_dataset("gbsg")
GUNS = tl.load_dataset("guns")
QUAKES = tl.load_dataset("quakes")
NILE = tl.load_dataset("nile").assign(t=lambda data: (data.year - 1920) / 50)
GROWTH = "weight ~ day + I(day**2)"
TREND = "flow ~ t + I(t**2)"
COX = "rfstime ~ age + I(age**2) + hormon"


def fit_mixed():
    return smf.mixedlm(GROWTH, CHICKS, groups="chick", re_formula="~day").fit(method="lbfgs")


def fit_two_way():
    groups = np.column_stack([pd.factorize(GUNS.state)[0], GUNS.year])
    model = smf.ols("np.log(violent) ~ law + I(year - 1988)", GUNS)
    return model.fit(cov_type="cluster", cov_kwds={"groups": groups})


def fit_gam(alpha=0.0, **options):
    smoother = BSplines(CARS[["speed"]], df=[7 if alpha else 4], degree=[3])
    return GLMGam.from_formula("dist ~ 1", CARS, smoother=smoother, alpha=alpha, **options).fit()


def fit_cox(**options):
    return smf.phreg(COX, GBSG, status="status", ties="efron").fit(**options)


# The fit, the options of the band, the points, and the tolerance of the standard errors.
R_CASES = {
    # statsmodels inverts the Hessian of all parameters, and R that of the fixed effects alone.
    "mixed": (fit_mixed, {}, [0, 10, 21], 0.02),
    "gee": (lambda: smf.gee(GROWTH, "chick", CHICKS).fit(), {}, [0, 10, 21], 1e-6),
    "gls": (
        lambda: smf.gls(TREND, NILE, sigma=linalg.toeplitz(0.3 ** np.arange(100))).fit(),
        {},
        [-0.9, 0, 1],
        1e-6,
    ),
    "hac": (
        lambda: smf.ols(TREND, NILE).fit(cov_type="HAC", cov_kwds={"maxlags": 4}),
        {},
        [-0.9, 0, 1],
        1e-6,
    ),
    "two_way": (fit_two_way, {"at": {"law": 1}}, [1978, 1988, 1998], 1e-6),
    # The two programs differ in the small-sample factor of Huber's variance.
    "rlm": (lambda: smf.rlm("dist ~ speed", CARS).fit(), {}, [5, 15, 25], 0.002),
    "quantile": (lambda: smf.quantreg("dist ~ speed", CARS).fit(0.7), {}, [5, 15, 25], None),
    "gam_term": (fit_gam, {"term": "speed"}, [5, 15, 25], 1e-6),
    # statsmodels uses the observed information, and R the expected.
    "negative_binomial": (
        lambda: smf.negativebinomial("stations ~ mag", QUAKES).fit(disp=False, maxiter=200),
        {},
        [4, 5, 6],
        0.02,
    ),
}


@pytest.mark.parametrize("case", R_CASES)
def test_estimates_and_standard_errors_agree_with_r(case):
    fit_model, options, points, se_rtol = R_CASES[case]
    band = tl.confidence_band(fit_model(), **options)
    frame = pickle.loads(pickle.dumps(band)).to_frame(points)
    expected = load_r_values(case)
    assert_allclose(frame.estimate, expected.estimate, rtol=1e-4)
    if se_rtol:
        assert_allclose(frame.se, expected.se, rtol=se_rtol)
    assert (frame.lower < frame.estimate - 2 * frame.se).all()
    assert (frame.upper > frame.estimate + 2 * frame.se).all()
    assert abs(band.check(frame.upper.to_numpy(), grid=points).log_pvalue - np.log(0.05)) < 1e-4


def test_a_hazard_ratio_agrees_with_r_and_has_a_log_axis():
    band = tl.confidence_band(fit_cox(), difference={"age": 50}, at={"hormon": 0})
    frame = band.to_frame([30, 60, 75])
    expected = load_r_values("cox")
    assert_allclose(np.log(frame.estimate), expected.estimate, rtol=1e-6)
    assert_allclose(frame.se / frame.estimate, expected.se, rtol=1e-6)
    ax = band.plot(Figure().subplots())
    assert ax.get_yscale() == "log"
    assert [1, 1] in [list(line.get_ydata()) for line in ax.lines]
    by_default = tl.confidence_band(fit_cox(), over="age", at={"hormon": 0})
    assert_allclose(by_default.to_frame([GBSG.age.median()]).iloc[0, 1:], [1, 0, 1, 1])


def test_satterthwaite_agrees_with_lmertest():
    fit = fit_mixed()
    estimate = adapt_result(fit)
    assert_allclose(estimate.cov, fit.cov_params().iloc[:3, :3])
    expected = load_r_values("mixed")
    student = estimate.pointwise(np.vander([0, 10, 21], 3, increasing=True), expected.se.to_numpy())
    assert_allclose(student.scale, 1, rtol=1e-3)
    # lmerTest uses the observed information of the variances, and the adapter the expected.
    assert_allclose(student.df, expected.other, rtol=0.04)


@pytest.mark.parametrize("options", [{}, {"re_formula": "0", "vc_formula": {"own": "1"}}])
@pytest.mark.parametrize("reml", [True, False])
def test_a_balanced_mixed_model_has_the_anova_degrees_of_freedom(options, reml):
    rng = np.random.default_rng(0)
    subject, visit = np.divmod(np.arange(48), 4)
    y = 2 * rng.normal(size=12)[subject] + rng.normal(size=48)
    data = pd.DataFrame({"subject": subject, "x": visit - 1.5, "y": y})
    fit = smf.mixedlm("y ~ x", data, groups="subject", **options).fit(reml=reml, gtol=1e-8)
    student = adapt_result(fit).pointwise(np.eye(2), np.ones(2))
    assert_allclose(student.df, [11, 35], rtol=1e-4 if reml else 0.2)
    means = data.groupby("subject").y.mean()
    assert student.scale[0] == pytest.approx(means.sem(), rel=0.005)


def test_gee_has_the_bias_reduced_covariance_with_an_offset_and_a_working_correlation():
    structure = sm.cov_struct.Exchangeable()
    options = {"family": sm.families.Poisson(), "offset": np.log(1 + CHICKS.diet)}
    model = smf.gee(GROWTH, "chick", CHICKS, cov_struct=structure, **options)
    expected = model.fit(cov_type="bias_reduced").cov_params()
    assert_allclose(adapt_result(model.fit()).cov, expected, rtol=1e-4)
    naive = model.fit(cov_type="naive")
    assert_allclose(adapt_result(naive).cov, naive.cov_params())


def test_a_penalised_gam_has_the_bayesian_covariance():
    fit = fit_gam(alpha=30.0, family=sm.families.Gamma(sm.families.links.Log()))
    frame = tl.confidence_band(fit).to_frame(CARS.speed)
    penalty = 2 * fit.model.penal.penalty_matrix()
    cov = fit.scale * np.linalg.inv(fit.model.exog.T @ fit.model.exog + penalty)
    assert_allclose(frame.estimate, fit.fittedvalues)
    assert_allclose(
        frame.se / frame.estimate, np.vecdot(fit.model.exog @ cov, fit.model.exog) ** 0.5
    )


STATES = pd.factorize(GUNS.state)[0]
SANDWICHES = [
    ("HAC", {"maxlags": 3, "kernel": "uniform"}),
    ("hac-panel", {"maxlags": 3, "groups": STATES, "use_correction": False}),
    ("hac-panel", {"maxlags": 3, "time": GUNS.year.to_numpy(), "use_correction": False}),
    ("hac-groupsum", {"maxlags": 2, "time": GUNS.year.to_numpy() - 1977, "use_correction": False}),
    ("cluster", {"groups": np.column_stack([STATES, GUNS.year]), "use_correction": False}),
    ("HC0", {}),
]


@pytest.mark.parametrize(("cov_type", "options"), SANDWICHES)
@pytest.mark.parametrize("build_model", [smf.ols, smf.logit])
def test_the_simulated_sandwich_is_the_one_that_was_fitted(build_model, cov_type, options):
    model = build_model("law ~ np.log(violent)", GUNS)
    fit = model.fit(cov_type=cov_type, cov_kwds=dict(options))
    assert_allclose(adapt_result(fit).pointwise.cov, fit.cov_params(), rtol=1e-6)


def test_the_sandwich_of_equal_clusters_has_students_distribution():
    y = np.random.default_rng(0).normal(size=40)
    groups = np.arange(40) % 8
    fit = sm.OLS(y, np.ones(40)).fit(cov_type="cluster", cov_kwds={"groups": groups})
    student = adapt_result(fit).pointwise(np.ones((1, 1)), np.ones(1))
    # Three standard errors of the 200 simulations.
    assert student.scale == pytest.approx(stats.sem(np.bincount(groups, y) / 5), rel=0.06)
    assert student.df == pytest.approx(7, rel=0.35)


def test_the_lattice_filter_whitens_an_autoregression():
    correlations = linalg.toeplitz(arma_acf([1, -0.5, -0.2], [1], 9))
    whitening = whiten_rows(np.eye(9), np.array([0.5 / 0.8, 0.2]))
    assert_allclose(whitening @ correlations @ whitening.T, np.eye(9), atol=1e-12)


def test_glsar_keeps_its_estimate_and_widens_its_limits():
    fit = smf.glsar(TREND, NILE, rho=1).iterative_fit(20)
    band = tl.confidence_band(fit)
    frame = band.to_frame([0])
    assert_allclose(frame[["estimate", "se"]], [[fit.params.iloc[0], fit.bse.iloc[0]]])
    assert 1.02 < ((frame.upper - frame.estimate) / frame.se).item() / band.critical_value < 1.3


def test_quantile_limits_follow_the_spread():
    rng = np.random.default_rng(0)
    x = rng.random(5000)
    fit = smf.quantreg("y ~ x", {"x": x, "y": (1 + 4 * x) * rng.normal(size=5000)}).fit(0.75)
    design = fit.model.exog
    bread = np.linalg.inv(design.T @ (design * (stats.norm.pdf(0.6745) / (1 + 4 * x))[:, None]))
    expected = 0.75 * 0.25 * bread @ design.T @ design @ bread
    scale = adapt_result(fit).pointwise(np.eye(2), np.ones(2)).scale
    assert_allclose(scale, np.sqrt(expected.diagonal()), rtol=0.12)


UNFINISHED_FITS = {
    "MixedLM": lambda: smf.mixedlm(GROWTH, CHICKS, groups="chick").fit(method="cg", maxiter=1),
    "GEE": lambda: smf.gee(GROWTH, "chick", CHICKS).fit(maxiter=1, start_params=np.zeros(3)),
    "RLM": lambda: smf.rlm("dist ~ speed", CARS).fit(maxiter=2),
    "QuantReg": lambda: smf.quantreg("dist ~ speed", CARS).fit(max_iter=2),
    "NegativeBinomial": lambda: smf.negativebinomial("stations ~ mag", QUAKES).fit(maxiter=1),
    "PHReg": lambda: fit_cox(maxiter=1),
}


@pytest.mark.parametrize("name", UNFINISHED_FITS)
def test_a_fit_that_did_not_converge_is_refused(name):
    with pytest.raises(ValueError, match=f"{name} fit did not converge"):
        tl.confidence_band(UNFINISHED_FITS[name]())


@pytest.mark.parametrize(
    ("fit_model", "message"),
    [
        (lambda: smf.mnlogit("diet ~ weight", CHICKS).fit(), "MNLogit.*band_from_estimate"),
        (lambda: smf.rlm("dist ~ speed", CARS), "not fitted"),
        (lambda: smf.gls("dist ~ speed", CARS).fit_regularized(alpha=1), "penalised"),
        (lambda: smf.gee("weight ~ day + I(chick == 1)", "chick", CHICKS).fit(), "rests on one"),
    ],
)
def test_a_model_that_cannot_be_banded_is_named_with_a_remedy(fit_model, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tl.confidence_band(fit_model())


@pytest.mark.parametrize(
    "name", ["GEE, 20 subjects", "HAC, n = 100, AR(2) 0.4, 0.2", "GLSAR, n = 100, AR(1) 0.6"]
)
def test_coverage(name):
    coverage, failure_count = measure_coverage(name, 40)
    assert coverage >= 0.875  # 95% falls below this with probability 0.014
    assert failure_count == 0


def test_the_simulated_ar2_errors_have_the_stated_covariance():
    rng = np.random.default_rng(0)
    draws = np.array([sandwich._sample_ar2(6, 0.5, 0.2, rng) for _ in range(20_000)])
    expected = toeplitz(arma_acf([1, -0.4, -0.2], [1], 6))
    np.testing.assert_allclose(sandwich._compute_ar2_covariance(np.eye(6), 0.5, 0.2), expected)
    np.testing.assert_allclose(np.cov(draws.T), expected, atol=0.04)
