"""Regression of curves, against statsmodels, `mean_band` and simulated error rates."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.anova import AnovaRM, anova_lm

import tubelib as tl
from tests.bands.functional.populations import (
    CYCLE,
    MEAN,
    draw_local_exponential,
    draw_sample,
    draw_smooth,
    simulate_rejections,
)
from tubelib.bands.functional.fields import Field

RNG = np.random.default_rng(0)
CURVES = draw_sample(36)
BETWEEN = pd.DataFrame(
    {"subject": range(36), "group": RNG.choice(list("abc"), 36), "speed": RNG.lognormal(0, 0.3, 36)}
)
REPEATED = pd.DataFrame(
    {"subject": np.repeat(range(6), 6), "shoe": list("aabbcc") * 6, "pace": list("xy") * 18}
)


@pytest.mark.parametrize("formula", ["group + speed", "group * speed", "group + bs(speed, df=4)"])
def test_the_statistics_equal_the_type_2_anova_of_statsmodels(formula):
    fit = tl.regress_curves(CURVES, formula, BETWEEN)
    expected = anova_lm(smf.ols(f"y ~ {formula}", BETWEEN.assign(y=CURVES[:, 40])).fit(), typ=2)
    for term, row in expected.drop("Residual").iterrows():
        test = fit.test(term)
        assert test.to_frame().statistic[40] == pytest.approx(row.F, rel=1e-10)
        assert test.df == (row.df, expected.df["Residual"])


def test_coefficient_bands_equal_least_squares():
    fit = tl.regress_curves(CURVES, "group + speed", BETWEEN)
    expected = smf.ols("y ~ group + speed", BETWEEN.assign(y=CURVES[:, 40])).fit()
    for name in fit.coefficient_names:
        row = fit.band(name).to_frame().iloc[40]
        assert_allclose([row.estimate, row.se], [expected.params[name], expected.bse[name]])
    assert fit.band("speed").pvalue == pytest.approx(fit.test("speed").pvalue)


def test_repeated_measures_equal_the_anova_of_statsmodels():
    fit = tl.regress_curves(CURVES, "shoe * pace + subject", REPEATED)
    frame = REPEATED.assign(y=CURVES[:, 40])
    for term, row in AnovaRM(frame, "y", "subject", ["shoe", "pace"]).fit().anova_table.iterrows():
        test = fit.test(term)
        assert test.to_frame().statistic[40] == pytest.approx(row["F Value"], rel=1e-10)
        assert test.df == (row["Num DF"], row["Den DF"])
    without_term = tl.regress_curves(CURVES, "shoe * pace", REPEATED).test("shoe")
    assert without_term.pvalue == pytest.approx(fit.test("shoe").pvalue)
    assert without_term.stratum == "within subjects"


def test_a_numeric_term_beside_the_subject_is_the_fixed_effects_fit():
    frame = REPEATED.assign(speed=BETWEEN.speed, y=CURVES[:, 40])
    row = tl.regress_curves(CURVES, "speed + subject", frame).band("speed").to_frame().iloc[40]
    expected = smf.ols("y ~ speed + C(subject)", frame).fit()
    assert_allclose([row.estimate, row.se], [expected.params.speed, expected.bse.speed])


def test_strides_are_not_counted_as_subjects():
    groups = pd.DataFrame({"group": list("aaabbb")}, index=list("uvwxyz"))
    fit = tl.regress_curves(CURVES, "group", groups[::-1], subject=np.repeat(groups.index, 6))
    expected = tl.regress_curves(
        CURVES.reshape(6, 6, -1).mean(axis=1), "group", groups.to_dict("list")
    )
    assert_allclose(fit.band("group").to_frame(), expected.band("group").to_frame())


@pytest.mark.parametrize("population", [draw_smooth, draw_local_exponential])
def test_mean_band_is_a_special_case(population):
    before, after = draw_sample(12, population), draw_sample(12, population, 1)
    band = tl.regress_curves(before, "1").band("Intercept")
    assert_allclose(band.to_frame(), tl.mean_band(before).to_frame())
    covariates = {"visit": ["a"] * 12 + ["b"] * 12, "subject": [*range(12)] * 2}
    band = tl.regress_curves(np.r_[before, after], "visit + subject", covariates).band("visit")
    assert_allclose(band.to_frame(), tl.mean_band(after, before, paired=True).to_frame())


def test_flat_curves_give_the_f_test():
    values = CURVES[:, 0] + 3 * (BETWEEN.group == "a")
    test = tl.regress_curves(np.outer(values, np.ones(5)), "group", BETWEEN, method="t-field").test(
        "group"
    )
    expected = stats.f_oneway(*(part for _, part in values.groupby(BETWEEN.group)))
    assert test.pvalue == pytest.approx(expected.pvalue, rel=1e-5)


@pytest.mark.parametrize(("rank", "df"), [(1, 8), (3, 12)])
def test_the_tube_formula_gives_the_expected_number_of_upcrossings(rank, df):
    angles = np.linspace(0, 2, 80)  # a cosine process, whose curve is an arc of length 2
    scores = np.random.default_rng(0).normal(size=(rank + df, 6000, 2))
    squares = (scores @ [np.cos(angles), np.sin(angles)]) ** 2
    is_above = squares[:rank].mean(axis=0) > 3 * squares[rank:].mean(axis=0)
    count = is_above[:, 0].mean() + np.sum(is_above[:, 1:] & ~is_above[:, :-1], axis=1).mean()
    assert Field(2, np.inf, df, rank=rank).sf(np.sqrt(3)) == pytest.approx(count, rel=0.04)


@pytest.mark.parametrize(
    ("formula", "covariates", "term", "scales"),
    [
        ("group", BETWEEN.assign(group=np.arange(36) < 8), "group", 1 + 2 * (np.arange(36) < 8)),
        ("shoe + subject", REPEATED, "shoe", 1 + 4 * (REPEATED.shoe == "a").to_numpy()),
    ],
)
def test_unequal_variances_do_not_raise_the_rejection_rate(formula, covariates, term, scales):
    def draw_scaled(rng, count):
        return (draw_smooth(rng, count) - MEAN) * (scales[:, None] if count == 36 else 1)

    assert simulate_rejections(draw_scaled, formula, covariates, [term], 200) < 0.085


@pytest.mark.parametrize(
    ("formula", "covariates", "term"),
    [("group + speed", BETWEEN, "group"), ("shoe + subject", REPEATED, "shoe")],
)
def test_the_rejection_rate_under_the_null(formula, covariates, term):
    (rate,) = simulate_rejections(draw_smooth, formula, covariates, [term], 400)
    assert 0.01 < rate < 0.075  # the standard error is 0.01


def test_a_model_with_a_redundant_term_can_be_printed():
    assert "cannot be estimated" in repr(tl.regress_curves(CURVES, "speed + I(2 * speed)", BETWEEN))


def test_an_effect_is_located_in_its_signal_and_interval():
    effect = np.outer(BETWEEN.group == "b", 60 * (abs(CYCLE - 0.5) < 0.105))
    curves = tl.Curves.of(np.dstack([draw_sample(36, seed=2), CURVES + effect]), joints="hk")
    fit = tl.regress_curves(curves, "group", BETWEEN)
    test = fit.test("group")
    ((start, end),) = test.intervals
    assert 39 < start < 40 and 60 < end < 61
    assert set(test.to_frame().query("significant").joint) == {"k"}
    assert "significant     k 39" in repr(test)
    assert "test of group" in repr(fit)
    assert test.plot()[1].lines[-1].get_ydata()[0] == test.critical_value


@pytest.mark.parametrize(
    ("formula", "method", "name", "message"),
    [
        ("group", "test", "speed", "not one of the terms"),
        ("group", "band", "group", "name one, or use test"),
        ("speed + I(2 * speed)", "test", "I(2 * speed)", "cannot be estimated"),
    ],
)
def test_invalid_input_raises_value_error(formula, method, name, message):
    with pytest.raises(ValueError, match=message):
        getattr(tl.regress_curves(CURVES, formula, BETWEEN), method)(name)
