"""simultaneous_intervals and its null distribution, against scipy, multcomp and quadrature."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats

import tubelib as tl
from tests.bands.model_scenarios import compute_dunnett_tail
from tests.bands.r_reference import load_r_values

CHICKS = tl.load_dataset("chickwts")
SAMPLES = [group.weight.to_numpy() for _, group in CHICKS.groupby("feed")]
FIT = smf.ols("weight ~ feed", CHICKS).fit()


@pytest.mark.parametrize("case", ["Dunnett two.sided", "Dunnett less", "Tukey two.sided"])
def test_adjusted_pvalues_agree_with_multcomp(case):
    contrasts, alternative = case.lower().replace(".", "-").split()
    intervals = tl.simultaneous_intervals(FIT, contrasts=contrasts, alternative=alternative)
    frame = intervals.to_frame()
    expected = load_r_values(case)
    assert frame.index[0] == "horsebean - casein"
    assert_allclose(frame[["estimate", "se"]], expected[["estimate", "se"]], rtol=1e-7)
    assert_allclose(frame.pvalue, expected.other, atol=0.002)
    assert intervals.pvalue == pytest.approx(frame.pvalue.min())
    assert ((frame.pvalue < 0.05) == ((frame.upper < 0) | (frame.lower > 0))).all()


def test_dunnett_agrees_with_scipy_for_any_control():
    expected = stats.dunnett(*SAMPLES[:4], SAMPLES[5], control=SAMPLES[4], rng=0)
    frame = tl.simultaneous_intervals(FIT, contrasts="dunnett", control="soybean").to_frame()
    assert_allclose(frame.estimate / frame.se, expected.statistic)
    assert_allclose(frame.pvalue, expected.pvalue, atol=0.002)


@pytest.mark.parametrize(("count", "df"), [(3, 5), (6, 30), (12, 60)])
def test_tukey_agrees_with_the_studentized_range(count, df):
    intervals = tl.simultaneous_intervals(np.arange(count), np.eye(count), df, "tukey")
    expected = stats.studentized_range(count, df)
    assert intervals.critical_value == pytest.approx(expected.isf(0.05) / np.sqrt(2), abs=0.002)
    assert intervals.pvalue == pytest.approx(expected.sf(count - 1), rel=0.02)


def test_fifty_estimates_agree_with_quadrature_far_into_the_tail():
    statistics = np.linspace(0, 6, 50)
    intervals = tl.simultaneous_intervals(statistics, (1 + np.eye(50)) / 2)
    expected = [compute_dunnett_tail(value, 50) for value in statistics]
    assert_allclose(intervals.to_frame().pvalue, expected, atol=0.002)
    assert_allclose(intervals.to_frame().pvalue, expected, rtol=0.03)
    assert compute_dunnett_tail(intervals.critical_value + 0.005, 50) < 0.05
    assert compute_dunnett_tail(intervals.critical_value - 0.005, 50) > 0.05


@settings(derandomize=True, deadline=None, max_examples=10)
@given(st.integers(1, 6), st.sampled_from(["two-sided", "greater"]), st.floats(0.6, 0.999))
def test_independent_estimates_have_sidaks_value_in_any_units(count, alternative, level):
    variances = 100.0 ** np.arange(count)
    intervals = tl.simultaneous_intervals(
        np.zeros(count), np.diag(variances), level=level, alternative=alternative
    )
    tail = (1 - level ** (1 / count)) / (2 if alternative == "two-sided" else 1)
    assert intervals.critical_value == pytest.approx(stats.norm.isf(tail), abs=0.004)


def test_a_formula_without_a_numeric_predictor_gives_the_same_intervals():
    options = {"difference": {"feed": "casein"}, "errors": "iid"}
    frame = tl.confidence_band("weight ~ feed", CHICKS, **options).to_frame()
    expected = tl.simultaneous_intervals(FIT, contrasts="dunnett").to_frame()
    pd.testing.assert_frame_equal(frame, expected, rtol=1e-3, atol=0.002)
    cell_means = smf.ols("weight ~ 0 + feed", CHICKS).fit()
    frame = tl.simultaneous_intervals(cell_means, contrasts="dunnett").to_frame()
    pd.testing.assert_frame_equal(frame, expected, rtol=1e-3, atol=0.002)


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("lag1", ["lag1"]),
        ("lead", ["lead2", "lead1"]),
        (r"^l.*\d$", ["lead2", "lead1", "lag1", "lag10"]),
        (["C(x)[T.a]", "lag"], ["C(x)[T.a]", "lag1", "lag10"]),
    ],
)
def test_terms_select_by_name_substring_or_pattern(terms, expected):
    estimate = pd.Series(np.arange(5.0), ["lead2", "lead1", "lag1", "lag10", "C(x)[T.a]"])
    frame = tl.simultaneous_intervals(estimate, np.eye(5), terms=terms).to_frame()
    assert frame.estimate.to_dict() == estimate[expected].to_dict()


def test_labels_match_the_covariance_and_the_contrasts():
    cov = pd.DataFrame(np.diag([9.0, 16, 0]), list("bac"), list("bac"))
    contrasts = pd.DataFrame({"c": [0, 1], "b": [1, 0]}, ["b alone", "c alone"])
    frame = tl.simultaneous_intervals({"a": 1, "b": 2, "c": 3}, cov, contrasts=contrasts).to_frame()
    assert_allclose(frame.loc["b alone"].iloc[:3], [2, 3, 2 - 3 * stats.norm.isf(0.025)])
    assert_allclose(frame.loc["c alone"], [3, 0, 3, 3, 0])


def test_odds_ratios_are_drawn_on_a_log_axis():
    fit = smf.logit("status ~ hormon + nodes", tl.load_dataset("gbsg")).fit(disp=False)
    intervals = tl.simultaneous_intervals(fit, terms="hormon", ratio=True, label=r"$\odds{$")
    assert_allclose(intervals.to_frame()[["lower", "upper"]], np.exp(fit.conf_int().iloc[[1]]))
    assert intervals.pvalue == pytest.approx(fit.pvalues.hormon)
    figure = Figure()
    ax = intervals.plot(figure.subplots())
    figure.draw_without_rendering()
    assert (ax.get_xscale(), ax.get_yticklabels()[0].get_text()) == ("log", "hormon")
    assert "hormon" in repr(intervals)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cov": None}, "give the covariance"),
        ({"estimate": FIT}, "supplies cov"),
        ({"contrasts": "scheffe"}, "dunnett"),
        ({"contrasts": [[1, 2, 3]]}, r"shape \(1, 3\)"),
        ({"contrasts": "dunnett", "control": "z"}, "control='z'"),
        ({"terms": "age"}, "matches none"),
        ({"terms": "(a"}, "regular expression"),
        ({"df": 0}, "df=0"),
        ({"cov": np.zeros((2, 2))}, "any variance"),
        ({"estimate": np.zeros(200), "cov": np.eye(200), "contrasts": "tukey"}, "limit of 5,000"),
        ({"estimate": FIT, "cov": None, "contrasts": "tukey", "terms": "e"}, "one factor"),
    ],
)
def test_invalid_input_raises_value_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        tl.simultaneous_intervals(**{"estimate": [1, 2], "cov": np.eye(2)} | arguments)
