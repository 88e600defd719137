"""The compiled smoothers against their definitions, written out with dense matrices."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

import tubelib as tl
from tubelib.pursuit.regression import kernels
from tubelib.pursuit.regression.ridges import SCREENING_PENALTY, RidgeSmoother
from tubelib.pursuit.whitening import WhitenedDesign


def smooth_column(t, r, smoother, w=None, span=None, degree=3):
    design = WhitenedDesign(t[:, None])
    smooth = RidgeSmoother(design, smoother, span, degree, has_known_dispersion=False)
    return smooth(r, design.counts if w is None else w, np.ones(1))


@given(st.integers(0, 1000), st.integers(20, 90), st.floats(0.2, 1.5))
def test_running_lines_are_local_least_squares(seed, n, span):
    rng = np.random.default_rng(seed)
    t, r, w = rng.normal(size=n), rng.normal(size=n), rng.uniform(0.5, 2, n)
    rank, basis, S = t.argsort().argsort(), np.vander(t, 2), np.zeros((n, n))
    for i in range(n):
        window_weights = w * (abs(rank - rank[i]) <= int(span * n / 2 + 0.5))
        S[i] = basis[i] @ np.linalg.solve(
            basis.T * window_weights @ basis, basis.T * window_weights
        )
    term = smooth_column(t, r, "running_lines", w, span=span)
    assert_allclose(term.values, S @ r, atol=1e-6)
    assert term.df == pytest.approx(S.trace())


@pytest.mark.parametrize(("shape", "error"), [(np.positive, 0.005), (np.exp, 1e-4)])
def test_many_rows_share_windows_unless_a_bin_overflows(shape, error):
    rng = np.random.default_rng(0)
    t = np.sort(shape(2 * rng.normal(size=5000)))
    r = np.sin(t) + 0.3 * rng.normal(size=5000)
    windows = [slice(max(i - 250, 0), i + 251) for i in range(5000)]
    expected = [np.polyval(np.polyfit(t[k], r[k], 1), x) for k, x in zip(windows, t, strict=True)]
    assert np.std(smooth_column(t, r, "running_lines", span=0.1).values - expected) < error


def test_running_lines_give_heavy_ties_their_means():
    t, r = np.arange(90.0) % 3, np.random.default_rng(0).normal(size=90)
    term = smooth_column(t, r, "running_lines", span=0.1)
    assert_allclose(term.values, np.tile(r.reshape(30, 3).mean(axis=0), 30))
    assert term.df == pytest.approx(3)


def test_trace_at_the_direction_of_hastie_and_tibshirani():
    ozone = tl.load_dataset("la_ozone")
    X = ozone.iloc[:, [4, 5, 6, 8, 9]].to_numpy(float)
    t = X / X.std(axis=0) @ [0.80, -0.38, 0.37, -0.24, -0.14]
    term = smooth_column(t, ozone.ozone.to_numpy(float), "running_lines", span=0.1)
    assert term.df == pytest.approx(11.54, abs=0.005)


@pytest.mark.parametrize("degree", [1, 3, 7])
def test_hermite_is_polynomial_regression(degree):
    t, r, w = np.random.default_rng(0).uniform(0.1, 1, (3, 80)) * [[4], [1], [1]] - [[2], [0], [0]]
    expected = np.polyval(np.polyfit(t, r, degree, w=np.sqrt(w)), t)
    assert_allclose(smooth_column(t, r, "hermite", w, degree=degree).values, expected, atol=1e-7)


def test_spline_is_the_p_spline_of_highest_posterior_probability():
    rng = np.random.default_rng(0)
    t = rng.uniform(-2, 2, 200)
    r = np.sin(2 * t) + 0.3 * rng.normal(size=200)
    term = smooth_column(t, r, "spline")
    size = len(term.pieces) + 1
    knots = t.min() + np.arange(-3, size + 1) * (np.ptp(t) + 1e-9) / (size - 3)
    B, D = BSpline.design_matrix(t, knots, 3, True).toarray(), np.diff(np.eye(size), 2, axis=0)
    fits = []
    for index, penalty in enumerate(20 * size**3 / 4.0 ** np.arange(19)):
        A = B.T @ B + penalty * D.T @ D
        S = B @ np.linalg.solve(A, B.T)
        score = 200 * np.log(r @ r - r @ S @ r) + np.linalg.slogdet(A)[1]
        score += kernels.ROUGHNESS_COST * max(index - 2, 0)
        fits.append((score - (size - 2) * np.log(penalty), S))
    S = min(fits, key=lambda fit: fit[0])[1]
    assert_allclose(term.values, S @ r, atol=1e-6)
    assert term.df == pytest.approx(S.trace(), abs=0.02)


def test_spline_is_linear_beyond_its_last_knots():
    rng = np.random.default_rng(0)
    t = np.r_[-9, -7, -5, rng.normal(size=2000), 5, 7, 9]
    values = smooth_column(t, np.sin(t) + 0.1 * rng.normal(size=len(t)), "spline").values
    assert_allclose(np.diff([values[:3], values[-3:]], 2), 0, atol=1e-9)
    assert_allclose(values[abs(t) < 2], np.sin(t[abs(t) < 2]), atol=0.05)


def test_screening_spline_is_penalised_least_squares_on_hat_functions():
    rng = np.random.default_rng(0)
    design = WhitenedDesign(rng.standard_t(3, size=(200, 1)))
    r = rng.normal(size=200)
    w = rng.uniform(0.5, 2, 200)
    identity = np.eye(kernels.SCREENING_KNOT_COUNT)
    knots = kernels.SCREENING_KNOT_LIMIT * np.linspace(-1, 1, len(identity))
    B = np.column_stack([np.interp(design.Z[0], knots, unit) for unit in identity])
    D = np.diff(identity, axis=0)
    penalty = SCREENING_PENALTY * w.sum() / 200**0.5 * D.T @ D
    smooth = RidgeSmoother(design, "spline", None, 3, False, is_screening=True)
    expected = B @ np.linalg.solve(B.T * w @ B + penalty, B.T * w @ r)
    assert_allclose(smooth(r, w, np.ones(1)).values, expected, atol=1e-9)


def test_a_polynomial_of_a_binary_column_gives_the_two_means():
    t = np.arange(40.0) % 2
    r = np.random.default_rng(0).normal(size=40)
    term = smooth_column(t, r, "hermite")
    assert_allclose(term.values, np.tile(r.reshape(20, 2).mean(axis=0), 20))
    assert term.df == 2
