"""Binary responses, counts and rates."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats

import tubelib as tl
from tubelib import terms

X = np.linspace(0, 1, 100)
# R's segmented::down: births with Down syndrome by mother's age, British Columbia (Geyer 1991).
DOWN = pd.DataFrame(
    {
        "age": np.r_[17, np.arange(18.5, 46), 47],
        "births": np.fromstring(
            "13555 13675 18752 22005 23896 24667 24807 23986 22860 21450 19202 17450 15685 13954 "
            "11987 10983 9825 8483 7448 6628 5780 4834 3961 2952 2276 1589 1018 596 327 249",
            sep=" ",
        ),
        "cases": np.fromstring(
            "16 15 16 22 16 12 17 22 15 14 27 14 9 12 12 "
            "18 13 11 23 13 17 15 30 31 33 20 16 22 11 7",
            sep=" ",
        ),
    }
)


@pytest.mark.parametrize("errors", ["iid", "auto"])
def test_the_breakpoint_in_down_is_that_of_r(errors):
    """R: segmented(glm(cases / births ~ age, binomial, down, weights = births), ~age, psi = 25)."""
    options = {"data": DOWN, "family": "binomial", "weights": "births", "errors": errors}
    test = tl.nonlinear_test(DOWN.cases / DOWN.births, terms.broken_stick("age"), **options)
    assert test.estimate == pytest.approx(31.081151, abs=1e-3)
    coefficients = [*test.linear_coefficients, test.coefficient]
    assert coefficients == pytest.approx([-6.78243749, -0.01341038, 0.27422124], abs=1e-3)
    assert test.cosine**2 == pytest.approx(1 - 43.9386752 / 183.8618401)
    assert test.pvalue < 1e-4
    [(low, high)] = test.confidence_set()  # R's Wald interval, at dispersion 1, is 29.6 to 32.6
    assert low < 29.6 and high > 32.6
    for end in low, high:  # for so strong a signal the classical set is the profile F interval
        design = np.c_[np.ones(30), DOWN.age, np.maximum(DOWN.age - end, 0)]
        proportions = DOWN.cases / DOWN.births
        fit = sm.GLM(proportions, design, sm.families.Binomial(), var_weights=DOWN.births).fit()
        ratio = (fit.deviance - 43.9386752) / test.sigma**2 / stats.f.isf(0.05, 1, 26)
        assert 0.85 < ratio < (1.2 if errors == "iid" else 3)
    assert repr(pickle.loads(pickle.dumps(test))) == repr(test)


@pytest.mark.filterwarnings("ignore:The InversePower link")
@pytest.mark.parametrize("term_class", [terms.emax, terms.broken_stick, terms.step, terms.sinusoid])
@pytest.mark.parametrize(
    "family",
    [
        sm.families.Poisson(),
        sm.families.Binomial(sm.families.links.Probit()),
        sm.families.Gamma(),
    ],
    ids=["poisson", "probit", "inverse gamma"],
)
def test_the_fit_is_the_best_of_statsmodels_over_tau(family, term_class):
    rng = np.random.default_rng(0)
    x = X[::3]
    mean = 0.2 + 0.5 * np.abs(x - 0.3)
    offset = rng.uniform(0, 0.2, len(x))
    weights = rng.integers(20, 40, len(x))
    y = rng.binomial(weights, mean) / weights
    term = term_class(x)
    linear = np.c_[np.ones_like(x), x]
    options = {"family": family, "offset": offset, "weights": weights, "errors": "iid"}
    test = tl.nonlinear_test(y, term, linear=linear, **options)

    def fit_glm(tau):
        design = np.column_stack([linear, term([tau])[0].T])
        return sm.GLM(y, design, family, offset=offset, var_weights=weights).fit(tol=1e-12)

    expected = fit_glm(test.estimate)
    assert test.fitted == pytest.approx(expected.fittedvalues, rel=1e-3)
    assert test.linear_coefficients.to_numpy() == pytest.approx(expected.params[:2], rel=2e-3)
    deviances = [fit_glm(tau).deviance for tau in np.linspace(*term.interval, 12)]
    assert expected.deviance <= min(deviances) + 1e-6


@pytest.mark.parametrize("alternative", ["two-sided", "greater", "less"])
def test_a_fixed_shape_gives_the_likelihood_ratio_test(alternative):
    y = np.random.default_rng(1).random(100) < special.expit(1 - 2 * X)
    test = tl.nonlinear_test(y, terms.fixed(X), alternative=alternative, errors="iid")
    fit = sm.Logit(y, sm.add_constant(X)).fit(disp=False)
    tail = stats.norm.sf(np.sqrt(fit.llr))
    expected = {"two-sided": 2 * tail, "less": tail, "greater": 1 - tail}[alternative]
    assert test.pvalue == pytest.approx(expected, rel=1e-3)
    assert test.coefficient == pytest.approx(fit.params[1] * (alternative != "greater"), rel=1e-3)


def test_overdispersed_counts_give_the_quasi_likelihood_f_test():
    y = np.random.default_rng(2).negative_binomial(2, 2 / (2 + np.exp(2 + 0.6 * X)))
    test = tl.nonlinear_test(y, terms.fixed(X), family="poisson", errors="iid")
    fit = sm.GLM(y, sm.add_constant(X), sm.families.Poisson()).fit(scale="X2")
    assert test.sigma**2 == pytest.approx(fit.scale, rel=1e-4)
    expected = stats.f.sf((fit.null_deviance - fit.deviance) / fit.scale, 1, 98)
    assert test.pvalue == pytest.approx(expected, rel=1e-3)


def test_a_change_in_exposure_is_not_a_change_in_rate():
    exposure = np.where(X > 0.5, 20, 2)
    y = np.random.default_rng(3).poisson(exposure)
    assert tl.nonlinear_test(y, terms.step(X), family="poisson", errors="iid").pvalue < 1e-10
    test = tl.nonlinear_test(y, terms.step(X), exposure=exposure)
    same = tl.nonlinear_test(y, terms.step(X), family="poisson", offset=np.log(exposure))
    assert test.pvalue == same.pvalue > 0.05


@pytest.mark.parametrize("kind", ["binary", "overdispersed"])
def test_a_trend_on_the_link_scale_is_not_a_break(kind):
    rng = np.random.default_rng(4)
    pvalues = []
    for _ in range(40):
        if kind == "binary":
            test = tl.nonlinear_test(
                rng.random(100) < special.expit(8 * X - 6), terms.broken_stick(X)
            )
        else:
            y = rng.negative_binomial(3, 3 / (3 + np.exp(4 * X)))
            test = tl.nonlinear_test(y, terms.broken_stick(X), family="poisson")
        pvalues.append(test.pvalue)
    assert np.sum(np.less(pvalues, 0.05)) <= 4
    assert np.median(pvalues) < 0.9


def test_log_linear_counts_without_a_family_are_refused():
    y = np.random.default_rng(5).poisson(np.exp(3 * X))
    with pytest.raises(ValueError, match='family="poisson"'):
        tl.nonlinear_test(y, terms.broken_stick(X))
    assert tl.nonlinear_test(y, terms.broken_stick(X), family="gaussian").pvalue < 0.001
    for name, y, x in [("cars", "dist", "speed"), ("nile", "flow", "year")]:
        test = tl.nonlinear_test(y, terms.broken_stick(x), data=tl.load_dataset(name))
        assert "family" not in repr(test)


def test_a_placebo_group_without_events_is_not_a_dose_response():
    dose = np.repeat([0, 0.05, 0.2, 0.6, 1], 20)
    y = np.concatenate([np.arange(20) < count for count in (0, 2, 3, 3, 3)])
    test = tl.nonlinear_test(y, terms.emax(dose), alternative="greater")
    assert stats.hypergeom.pmf(0, 100, 11, 20) > 0.07  # the probability of no event on placebo
    assert test.pvalue > 0.07


def test_separation_by_the_term_is_reported():
    test = tl.nonlinear_test(X > 0.3, terms.step(X))
    assert test.estimate == X[29] and test.pvalue < 1e-10
    assert "separates" in repr(test)
    with pytest.raises(ValueError, match="separates"):
        test.band()
    assert test.confidence_set()[0][0] <= 0.3 < test.confidence_set()[0][1] < 0.35


def test_a_gaussian_offset_is_subtracted():
    y, offset = np.random.default_rng(6).normal(size=(2, 100))
    test = tl.nonlinear_test(y + offset, terms.step(X), offset=offset)
    expected = tl.nonlinear_test(y, terms.step(X))
    assert test.pvalue == pytest.approx(expected.pvalue)
    assert test.fitted == pytest.approx(expected.fitted + offset)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (X, {"family": "beta"}, "family='beta'"),
        (X - 1, {"family": "poisson"}, "-1 to 0"),
        (2 * X, {"family": "binomial"}, "0 to 2"),
        (X, {"family": "binomial"}, "weights"),
        (X, {"family": "gaussian", "exposure": 1 + X}, "log link"),
        (X, {"exposure": X}, "minimum of 0"),
        (X > 0.5, {}, "separation"),
    ],
)
def test_invalid_input_raises_value_error(y, options, message):
    with pytest.raises(ValueError, match=message):
        tl.nonlinear_test(y, terms.broken_stick(X), **options)
