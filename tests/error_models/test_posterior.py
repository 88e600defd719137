"""The error model against dense n x n formulas and known processes."""

import re

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, special, stats

from tests.error_processes import PROCESSES, ErrorProcess
from tubelib.error_models.autocorrelation import Series, build_spectra
from tubelib.error_models.posterior import VARIANCE_PROBABILITY, fit_error_model
from tubelib.error_models.tails import Cumulants, estimate_cumulants
from tubelib.error_models.variance import build_variance_design, fit_log_variance


def fit_cubic(process, n, seed=0):
    x = np.linspace(0, 1, n)
    basis = np.linalg.qr(np.vander(x, 4)).Q
    return basis, fit_error_model(basis, process(np.random.default_rng(seed), x), {"time": x})


@given(st.integers(0, 10**6), st.integers(2, 40), st.integers(1, 3))
def test_the_transform_keeps_inner_products_and_counts_the_residual_df(seed, level_count, groups):
    rng = np.random.default_rng(seed)
    series = Series.from_values(
        "x", rng.integers(level_count, size=30), rng.integers(groups, size=30)
    )
    values = rng.standard_normal((30, 3))
    transformed = series.transform(values)
    assert_allclose(transformed.T @ transformed, values.T @ values, atol=1e-10)
    assert series.count_residual_df(np.linalg.qr(values).Q).sum() == pytest.approx(27)


def test_a_spectrum_is_that_of_ar1_with_reflecting_ends():
    series = Series.from_values("x", np.arange(200.0))
    spectra = build_spectra(series, *np.zeros((2, len(series.frequencies) + 1)), nugget_odds=0)
    index = np.abs(spectra.autocorrelation - 0.6).argmin()
    phi = spectra.autocorrelation[index]
    transform = series.transform(np.eye(200))
    covariance = transform.T @ (spectra.values[index, series.bins, None] * transform)
    rows, columns = np.indices(covariance.shape)
    reflections = phi ** (rows + columns + 1) + phi ** (399 - rows - columns)
    assert_allclose(covariance, phi ** np.abs(rows - columns) + reflections, atol=0.025)


def test_whitening_inverts_the_cholesky_factor_of_ar1():
    x = np.random.default_rng(0).permutation(20)
    noise = np.random.default_rng(1).standard_normal(20)
    errors = np.linalg.cholesky(linalg.toeplitz(0.7 ** np.arange(20))) @ noise
    assert_allclose(Series.from_values("x", x).whiten(errors[x], 0.7), noise[x])


@pytest.mark.parametrize(
    "process",
    [
        PROCESSES["independent"],
        PROCESSES["AR(1) 0.8, sd tenfold"],
        PROCESSES["sd steps fourfold"],
        ErrorProcess(ar=(0.8,), ma=(-0.5,)),
        ErrorProcess(ar=(-0.3,)),
    ],
)
def test_a_large_sample_recovers_the_true_standard_errors(process):
    basis, model = fit_cubic(process, 20_000)
    # For smooth weights, the variance is the long-run variance times that for independent errors.
    ar, ma = sum(process.ar), sum(process.ma)
    long_run_ratio = ((1 + ma) / (1 - ar)) ** 2 * (1 - ar**2) / (1 + 2 * ar * ma + ma**2)
    sd = process.sd(np.linspace(0, 1, len(basis)))
    expected = np.sqrt(long_run_ratio * sd**2 @ basis**2)
    assert_allclose(model.compute_se(basis), expected, rtol=0.08)
    assert_allclose(np.diag(model.compute_covariance(basis)), model.compute_se(basis) ** 2)


def test_the_log_variance_matches_a_gamma_regression():
    rng = np.random.default_rng(0)
    groups = rng.integers(3, size=6000)
    squares = np.array([1, 4, 0.25])[groups] * rng.chisquare(1, 6000)
    fit = fit_log_variance(build_variance_design({}, groups), squares, np.ones(6000))
    family = sm.families.Gamma(sm.families.links.Log())
    expected = sm.GLM(squares, np.eye(3)[groups], family).fit(scale=2.0)
    variances = expected.fittedvalues / expected.fittedvalues.max()
    assert_allclose(fit.compute_sd() ** 2, variances, rtol=0.005)
    loadings = fit.compute_loadings(np.unique(groups, return_index=True)[1])
    difference_se = np.linalg.norm(loadings[0] - loadings[1])
    assert difference_se == pytest.approx(expected.t_test([1, -1, 0]).sd.item(), rel=0.005)


def test_the_occam_factor_matches_quadrature():
    groups = np.arange(60) % 2
    squares = (1 + 2 * groups) * np.random.default_rng(0).chisquare(1, 60)
    design = build_variance_design({}, groups)
    fit = fit_log_variance(design, squares, np.ones(60))

    def compute_log_likelihood(log_ratio):
        sums = np.bincount(groups, squares)
        return -15 * log_ratio - 30 * np.log(sums[0] + sums[1] * np.exp(-log_ratio))

    grid = np.linspace(-4, 6, 2000)
    prior = stats.norm.pdf(grid, scale=np.sqrt(2) * design.matrix[0, 1:].max())
    at_mode = compute_log_likelihood(2 * np.log(fit.compute_sd()[1] / fit.compute_sd()[0]))
    evidence = np.trapezoid(np.exp(compute_log_likelihood(grid) - at_mode) * prior, grid)
    assert fit.log_occam_factor == pytest.approx(np.log(evidence), abs=0.03)


def test_two_groups_of_unequal_variance_get_their_own_df():
    groups = np.arange(400) % 2
    y = np.random.default_rng(0).standard_normal(400) * (1 + 9 * groups)
    basis = np.eye(2)[groups] / np.sqrt(200)
    model = fit_error_model(basis, y, {}, groups=groups)
    tails = model.select_rows(slice(None), np.ones(400))._replace(cumulants=Cumulants())
    assert_allclose(tails.compute_tails(basis).df, 199, rtol=0.01)


def test_cumulants_are_corrected_for_the_fit():
    errors = np.random.default_rng(0).exponential(size=(50_000, 4))
    residuals = (errors - errors.mean(axis=1, keepdims=True)).ravel()
    cumulants = estimate_cumulants(residuals, np.full(len(residuals), 0.75))
    assert cumulants.skewness == pytest.approx(2, rel=0.15)  # uncorrected it is 1.15
    assert cumulants.kurtosis == pytest.approx(6, rel=0.15)


def test_right_skewed_errors_lengthen_the_upper_limit_of_a_mean():
    _, model = fit_cubic(PROCESSES["exponential"], 200)
    mean = np.full((200, 1), 1 / 200)
    tails = model.compute_tails(np.c_[mean, -mean])
    assert tails.upper[0] > 2 * tails.lower[0] > 0
    assert_allclose(tails.upper, tails.lower[::-1])


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("independent", "no heteroscedasticity; no serial correlation"),
        ("sd tenfold", r"sd varies (8|9|10|11)-fold along time; no serial correlation"),
        ("AR(1) 0.5", r"no heteroscedasticity; serial correlation 0\.(4[5-9]|5[0-5]) along time"),
        ("exponential", r".*; skewness (1\.[7-9]|2\.[0-3])"),
    ],
)
def test_the_summary_names_what_was_found(name, pattern):
    assert re.fullmatch(pattern, str(fit_cubic(PROCESSES[name], 2000)[1].summary))


def test_the_weight_of_a_variance_function_is_its_restricted_likelihood():
    x = np.repeat(np.arange(6.0), 5)  # too few distinct values for serial correlation
    y = np.exp(x / 3) * np.random.default_rng(0).standard_normal(30)
    basis = np.linalg.qr(np.vander(x, 3)).Q
    model = fit_error_model(basis, y, {"x": x})
    contrasts = linalg.null_space(basis.T)

    def compute_log_likelihood(sd):
        covariance = contrasts.T * sd**2 @ contrasts
        scale = y @ contrasts @ np.linalg.solve(covariance, y @ contrasts) / 27
        return stats.multivariate_normal(cov=scale * covariance).logpdf(y @ contrasts)

    fit = model.variance_fit
    log_ratio = compute_log_likelihood(fit.compute_sd()) - compute_log_likelihood(np.ones(30))
    log_odds = special.logit(VARIANCE_PROBABILITY) + fit.log_occam_factor + log_ratio
    assert special.logit(model.variance_probability) == pytest.approx(log_odds)
