import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from tubelib import nonlinear_test, terms

X = np.linspace(0, 10, 30)
NOISE = np.random.default_rng(0).normal(size=30)
Y = np.maximum(X - 4, 0) + 0.3 * NOISE


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize(
    "term_class", [terms.exponential, terms.broken_stick, terms.step, terms.sinusoid]
)
def test_the_curve_passes_through_the_fitted_values(term_class):
    test = nonlinear_test(Y, term_class(X))
    curve = test.plot().lines[-1].get_data()
    assert np.interp(X, *curve) == pytest.approx(test.fitted, abs=0.01)


def test_a_covariate_is_taken_out_and_the_residuals_kept():
    test = nonlinear_test(Y + 5 * NOISE[::-1], terms.emax(X), linear=np.c_[X**0, NOISE[::-1]])
    ax = test.plot()
    drawn = ax.lines[0].get_ydata() - np.interp(X, *ax.lines[-1].get_data())
    assert drawn == pytest.approx(Y + 5 * NOISE[::-1] - test.fitted, abs=0.01)
    assert "adjusted" in ax.get_ylabel()


def test_a_bare_function_is_drawn_by_row():
    test = nonlinear_test(Y, lambda tau: np.exp(np.outer(tau, X)), (0.1, 1))
    assert test.plot().lines[-1].get_ydata() == pytest.approx(test.fitted)


def test_the_profile_shows_the_peak_the_threshold_and_the_set():
    test = nonlinear_test(Y, terms.broken_stick(X), errors="iid")
    ax = test.plot_profile(level=0.9)
    profile, exact, naive = (line.get_ydata() for line in ax.lines)
    assert profile.max() == pytest.approx(test.statistic)
    assert naive[0] == pytest.approx(1.703, abs=1e-3) and exact[0] > naive[0]
    assert len(ax.patches) == len(test.confidence_set(0.9))


def test_dates_are_drawn_as_dates():
    days = pd.date_range("2021-03-01", periods=30)
    test = nonlinear_test(Y, terms.broken_stick(days))
    for ax in (test.plot(), test.plot_profile()):
        ax.figure.canvas.draw()
        assert pd.Timestamp(ax.lines[0].get_xdata()[0]) in days


def test_names_stay_text():
    name = r"$\cost{ in $"
    term = terms.custom(lambda x, tau: x**tau, pd.Series(X, name=name), name=name)
    ax = nonlinear_test(pd.Series(Y, name=name), term, (0.5, 3)).plot()
    ax.figure.canvas.draw()
    assert ax.get_xlabel() == ax.get_ylabel() == name
