import math
from functools import partial

import numpy as np
import pytest
from scipy import linalg

import tubelib as tl
from tubelib import terms
from tubelib.nonlinear import periodic
from tubelib.nonlinear.nufft import NonuniformTransform

nonlinear_test = partial(tl.nonlinear_test, errors="iid")


@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-6), (np.float32, 0.02)])
def test_the_transform_is_the_plain_sum(dtype, error):
    rng = np.random.default_rng(0)
    x, values = rng.uniform(-5, 5, 200), rng.normal(size=(200, 3))
    for tau in (rng.uniform(3, 40, 300), np.zeros(2)):
        expected = terms.sinusoid(x)(tau) @ values
        assert NonuniformTransform(x, tau, dtype)(values) == pytest.approx(expected, abs=error)


def test_transforms_agree_with_columns_on_nightly_times_with_aliases(monkeypatch):
    rng = np.random.default_rng(1)
    x = rng.integers(50, size=100) + rng.uniform(0, 0.2, 100)
    y, tests = rng.normal(size=100) + 0.9 * np.cos(2 * x), []
    for size in (math.inf, 0):
        monkeypatch.setattr(periodic, "MAX_DENSE_SIZE", size)
        tests.append(nonlinear_test(y, terms.sinusoid(x), (0, 2), np.c_[x**0, x], weights=9 + x))
    columns, transforms = tests
    assert transforms.statistic == pytest.approx(columns.statistic)
    assert transforms.tube_pvalue == pytest.approx(columns.tube_pvalue, rel=1e-4)
    assert transforms.pvalue == pytest.approx(columns.pvalue, rel=0.01)
    ends = [np.ravel(test.confidence_set()) for test in tests]
    assert len(ends[0]) > 2 and ends[0] == pytest.approx(ends[1], abs=5e-4)


def test_a_long_record_against_padded_periodograms_of_noise():
    n, rng = 3000, np.random.default_rng(2)
    x = np.arange(n)
    test = nonlinear_test(rng.normal(size=n) + 0.1 * np.cos(x), terms.sinusoid(x), (0.01, 0.49))
    assert test.estimate == pytest.approx(1 / (2 * math.pi), abs=1e-4)
    maxima = []
    for noise in rng.normal(size=(1500, n)):
        power = np.abs(np.fft.rfft(noise - noise.mean(), 16 * n)[480:23521]) ** 2
        maxima.append(2 * power.max() / n**2 / noise.var())
    fraction = np.mean(np.sqrt(maxima) > test.cosine)
    assert test.pvalue == pytest.approx(fraction, abs=3 * math.sqrt(fraction / 1500))


@pytest.mark.parametrize("is_custom", [False, True])
def test_few_rows_and_many_cycles_by_brute_force(is_custom):
    """The shape comes near itself so often that peaks cluster even at a t of 10 or more."""
    rng = np.random.default_rng(3)
    x = np.sort(rng.random(7))
    term = terms.custom(lambda x, tau: np.sin(tau * x), x) if is_custom else terms.sinusoid(x)
    tau, residual_basis = (
        np.linspace(1, 1500 if is_custom else 30, 40_000 if is_custom else 6000),
        linalg.null_space([x**0]),
    )
    frames = np.linalg.qr((term(tau).reshape(len(tau), -1, 7) @ residual_basis).mT)[0].mT.astype(
        np.float32
    )
    u = rng.normal(size=(3000, 6)).astype(np.float32)
    squares = [
        np.square(frames.reshape(-1, 6) @ v).reshape(len(tau), -1).sum(1).max() / (v @ v) for v in u
    ]
    y = residual_basis @ u[np.argsort(squares)[2700]]
    assert nonlinear_test(y, term, tau[[0, -1]]).pvalue == pytest.approx(0.1, abs=0.015)


def test_random_times_have_no_nyquist_limit():
    rng = np.random.default_rng(4)
    x = rng.uniform(0, 300, 80)
    test = tl.nonlinear_test(
        2 * np.cos(2 * np.pi * x / 2.3) + rng.normal(size=80), terms.sinusoid(x)
    )
    assert 1 / test.estimate == pytest.approx(2.3, abs=0.01) and test.pvalue < 1e-6


def test_regular_times_stop_below_the_nyquist_frequency():
    months = np.arange("2000-01", "2010-01", dtype="datetime64[M]").astype("datetime64[D]")
    assert terms.sinusoid(months).interval[1] < 0.5 / 30.4
    assert terms.sinusoid(np.delete(np.arange(200), slice(0, None, 3))).interval[1] < 0.5


@pytest.mark.parametrize("seed", range(4))
def test_the_fit_at_the_estimate_is_the_reported_one_for_clustered_times(seed):
    rng = np.random.default_rng(seed)
    x = np.r_[rng.uniform(0, 1e-5, 120), 900]
    y = rng.normal(size=121)
    test = nonlinear_test(y, terms.sinusoid(x), (0.001, 0.05))
    design = np.c_[np.ones(121), terms.sinusoid(x)([test.estimate])[0].T]
    residuals = y - design @ np.linalg.lstsq(design, y, rcond=1e-15)[0]
    assert test.cosine**2 == pytest.approx(1 - residuals.var() / y.var(), rel=1e-3)


@pytest.mark.parametrize("is_regular", [True, False])
def test_the_asymptotic_tail_agrees_with_importance_sampling(is_regular, monkeypatch):
    rng = np.random.default_rng(5)
    x = np.arange(420) if is_regular else rng.uniform(0, 420, 120)
    y = rng.normal(size=len(x)) + 4.5 / len(x) ** 0.5 * np.cos(x)
    asymptotic = nonlinear_test(y, terms.sinusoid(x), (0.002, 0.498))
    monkeypatch.setattr(periodic, "MAX_SIDELOBE", 0)
    sampled = nonlinear_test(y, terms.sinusoid(x), (0.002, 0.498))
    assert asymptotic.pvalue != sampled.pvalue
    assert asymptotic.pvalue == pytest.approx(sampled.pvalue, rel=0.015)
