"""The default error model."""

import numpy as np
import pandas as pd
import pytest

import tubelib as tl
from tests.error_processes import PROCESSES
from tubelib import terms

X = np.linspace(0, 1, 100)


def compute_rejection_rate(term, process, count, **options):
    rng = np.random.default_rng(0)
    tests = [tl.nonlinear_test(PROCESSES[process](rng, X), term, **options) for _ in range(count)]
    return np.mean([test.pvalue < 0.05 for test in tests])


@pytest.mark.parametrize(
    ("term_class", "process"),
    [
        (terms.step, "AR(1) 0.8"),
        (terms.broken_stick, "AR(1) 0.5, sd tenfold"),
        (terms.broken_stick, "sd tenfold, exponential"),
    ],
)
def test_the_size_holds_where_the_classical_test_fails(term_class, process):
    assert compute_rejection_rate(term_class(X), process, 40) <= 0.1
    assert compute_rejection_rate(term_class(X), process, 15, errors="iid") >= 0.2


def test_interleaved_groups_are_separate_series():
    rng = np.random.default_rng(9)
    data = {"x": X, "site": np.arange(100) % 4}
    pvalues = []
    for _ in range(20):
        y = np.column_stack([PROCESSES["AR(1) 0.8"](rng, X[:25]) for _ in range(4)]).ravel()
        pvalues.append(tl.nonlinear_test(y, terms.step("x"), linear="C(site)", data=data).pvalue)
    assert np.sum(np.less(pvalues, 0.05)) <= 3  # 58% are rejected if the groups are pooled


def test_a_factor_and_its_indicator_give_the_same_group_variances():
    rng = np.random.default_rng(10)
    is_noisy = rng.random(100) < 0.3
    y = rng.normal(size=100) * np.where(is_noisy, 6, 1)
    data = pd.DataFrame({"y": y, "x": X, "site": np.where(is_noisy, "b", "a")})
    shuffled = data.sample(frac=1, random_state=0)
    test = tl.nonlinear_test("y", terms.step("x"), linear="site", data=shuffled)
    expected = tl.nonlinear_test(y, terms.step(X), linear=np.c_[np.ones(100), is_noisy])
    assert 4 < test.error_summary.sd_ratio < 12
    assert test.naive_pvalue == pytest.approx(expected.naive_pvalue)


def test_the_step_in_the_nile_stays_significant():
    test = tl.nonlinear_test("flow", terms.step("year"), data=tl.load_dataset("nile"))
    assert test.estimate == 1898 and test.pvalue < 1e-3
    assert any(low <= 1898 <= high < 1910 for low, high in test.confidence_set())


def test_a_stronger_step_is_not_taken_for_correlation():
    noise = np.random.default_rng(1).normal(size=100)
    tests = [tl.nonlinear_test(size * (X > 0.4) + noise, terms.step(X)) for size in (1, 3, 10, 1e3)]
    assert np.all(np.diff([test.log_pvalue for test in tests]) < 0)
    assert tests[-1].error_summary.autocorrelation == 0


def test_the_summary_reports_the_correlation():
    y = PROCESSES["AR(1) 0.8"](np.random.default_rng(2), X)
    test = tl.nonlinear_test("y", terms.step("day"), data={"y": y, "day": X})
    assert test.error_summary.autocorrelation == pytest.approx(0.8, abs=0.15)
    assert "along day" in repr(test)
    assert tl.nonlinear_test(y, terms.step(X), errors="iid").error_summary is None


def test_a_weak_cycle_is_found_beside_stronger_red_noise():
    x = np.arange(400)
    y = PROCESSES["AR(1) 0.8"](np.random.default_rng(3), x) + 0.25 * np.cos(2 * np.pi * 0.37 * x)
    assert tl.nonlinear_test(y, terms.sinusoid(x), errors="iid").estimate < 0.1
    test = tl.nonlinear_test(y, terms.sinusoid(x))
    assert test.estimate == pytest.approx(0.37, abs=0.001) and test.pvalue < 1e-3
    [(low, high)] = test.confidence_set()
    assert 0.368 < low < 0.37 < high < 0.372


def test_the_critical_value_is_the_statistic_at_its_own_pvalue():
    y = PROCESSES["AR(1) 0.5, exponential"](np.random.default_rng(4), X) + 2 * (X > 0.8)
    test = tl.nonlinear_test(y, terms.step(X))
    assert test.critical_value(test.pvalue) == pytest.approx(test.statistic, rel=0.01)


def test_the_set_covers_a_step_in_correlated_errors():
    rng = np.random.default_rng(5)
    covered_counts = {"auto": 0, "iid": 0}
    for _ in range(30):
        y = 1.5 * (X > 0.5) + PROCESSES["AR(1) 0.8"](rng, X)
        for errors in covered_counts:
            pieces = tl.nonlinear_test(y, terms.step(X), errors=errors).confidence_set()
            covered_counts[errors] += any(low <= 0.5 <= high for low, high in pieces)
    assert covered_counts["iid"] < 26 <= covered_counts["auto"]


@pytest.mark.parametrize("term_class", [terms.emax, terms.broken_stick, terms.step, terms.sinusoid])
def test_the_order_and_the_units_of_tied_rows_do_not_matter(term_class):
    rng = np.random.default_rng(6)
    x = np.repeat(np.arange(20.0), 3)
    y = PROCESSES["AR(1) 0.5"](rng, x) + np.sin(x / 4)
    order = rng.permutation(60)
    expected = tl.nonlinear_test(y, term_class(x))
    shuffled = tl.nonlinear_test(y[order], term_class(x[order]))
    assert shuffled.pvalue == expected.pvalue
    assert shuffled.fitted == pytest.approx(expected.fitted[order])
    scaled = tl.nonlinear_test(1e200 * y, term_class(x))
    assert scaled.tube_pvalue == pytest.approx(expected.tube_pvalue, rel=1e-4)


def test_a_function_of_tau_alone_ignores_the_order_of_the_rows():
    rng = np.random.default_rng(7)
    y = PROCESSES["AR(1) 0.5"](rng, X) + X**3
    order = rng.permutation(100)
    expected = tl.nonlinear_test(y, lambda tau: X ** tau[:, None], (1, 5))
    shuffled = tl.nonlinear_test(y[order], lambda tau: X[order] ** tau[:, None], (1, 5))
    assert shuffled.naive_pvalue == pytest.approx(expected.naive_pvalue, rel=1e-4)


def test_a_jump_towards_the_long_tail_of_the_errors_is_less_significant():
    noise = PROCESSES["exponential"](np.random.default_rng(8), X)
    is_last = X > 0.98
    noise[is_last] = noise[~is_last].mean()
    upward, downward = (
        tl.nonlinear_test(noise + size * is_last, terms.step(X), (0.98, 0.985)) for size in (3, -3)
    )
    assert upward.statistic == pytest.approx(downward.statistic)
    assert upward.pvalue > 1.2 * downward.pvalue
