import math
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import tubelib as tl
from tubelib import terms
from tubelib.nonlinear import hotelling

nonlinear_test = partial(tl.nonlinear_test, errors="iid")
TERMS = [terms.exponential, terms.emax, terms.broken_stick, terms.step, terms.sinusoid]
X = np.linspace(0, 10, 30)
ONE = np.ones(30)
NOISE = np.random.default_rng(0).normal(size=30)
DAYS = pd.date_range("2021-03-01", periods=30)
KINK = np.maximum(X - 4, 0) + 0.3 * NOISE


def run_reference_case(name):
    if name == "puromycin":
        data = tl.load_dataset(name).query("state == 'treated'")
        return nonlinear_test(data.rate, terms.emax(data.conc), (0.001, 10), alternative="greater")
    data = tl.load_dataset(name.split()[0])
    y, term, interval, alternative = {
        "biom": ("resp", terms.emax("dose"), (0.001, 1.5), "greater"),
        "cars": ("dist", terms.broken_stick("speed"), (7, 24), "two-sided"),
        "stagnant": ("y", terms.broken_stick("x"), (-1.08, 0.99), "two-sided"),
        "nile": ("flow", terms.step("year"), (1885, 1955), "two-sided"),
        "nile late": ("flow", terms.step("year"), (1908, 1960), "two-sided"),
        "lh": ("lh", terms.sinusoid("i"), (0.01, 0.49), "two-sided"),
    }[name]
    data = data[28:] if name == "nile late" else data
    return nonlinear_test(y, term, interval, alternative=alternative, data=data)


def fit_least_squares(y, linear, columns, weights=1.0):
    design = np.column_stack([linear, np.transpose(columns)])
    root = np.sqrt(weights * np.ones(len(y)))
    coefficients = np.linalg.lstsq(design * root[:, None], y * root)[0]
    return coefficients, np.sum(weights * (y - design @ coefficients) ** 2)


# From long simulations by separate code; cars has tied x.
@pytest.mark.parametrize(
    ("name", "cosine", "tau", "naive", "tube", "true"),
    [
        ("puromycin", 0.986977, 0.104665, 1.4433e-9, 1.35109e-8, 1.35215e-8),
        ("biom", 0.335493, 0.142179, 3.22193e-4, 8.52649e-4, 8.51542e-4),
        ("cars", 0.317613, 22.6698, 0.02616, 0.138997, 0.126701),
        ("stagnant", 0.98833, 0.041112, 5.92447e-22, 2.96763e-20, 2.94042e-20),
        ("nile", 0.660722, 1898, 7.43904e-14, 4.12859e-12, 3.32367e-12),
        ("nile late", 0.200716, 1953, 0.0909177, 1, 0.527547),
        ("lh", 0.492531, None, None, None, 0.120724),
    ],
)
def test_reference_values(name, cosine, tau, naive, tube, true):
    test = run_reference_case(name)
    assert test.pvalue == pytest.approx(true, rel=0.02, abs=0)
    assert test.cosine == pytest.approx(cosine, abs=1e-4)  # the reference searched a grid
    if tau is not None:
        assert test.estimate == pytest.approx(tau, abs=2e-4)
        assert test.naive_pvalue == pytest.approx(naive, rel=1e-3, abs=0)
        assert test.tube_pvalue == pytest.approx(tube, rel=1e-3, abs=0)


@pytest.mark.parametrize("term_class", TERMS)
def test_null_pvalues_are_uniform_from_eight_rows(term_class):
    rng = np.random.default_rng(1)
    term = term_class(np.sort(rng.random(8)))
    interval = (0.5, 5) if term_class is terms.sinusoid else None
    p = np.array([nonlinear_test(y, term, interval).pvalue for y in rng.normal(size=(100, 8))])
    assert ((p > 0) & (p <= 1)).all()
    assert stats.kstest(p, "uniform").pvalue > 0.01


@pytest.mark.parametrize(
    ("term_classes", "alternative"),
    [
        *[([term_class], "two-sided") for term_class in TERMS],
        ([terms.step], "greater"),
        ([terms.broken_stick], "less"),
        ([terms.exponential, terms.emax], "greater"),
        (TERMS[2:], "two-sided"),
    ],
)
def test_size_with_weights_and_a_covariate_by_brute_force(term_classes, alternative):
    rng = np.random.default_rng(2)
    x, weights = np.sort(rng.random(10)), rng.uniform(0.2, 3, 10)
    linear = np.c_[np.ones(10), x, rng.normal(size=10)]
    families = [term_class(x) for term_class in term_classes]
    intervals = [(0.5, 5) if term.name == "sinusoid" else term.interval for term in families]
    test = nonlinear_test(
        rng.normal(size=10), families, intervals, linear, weights=weights, alternative=alternative
    )
    residual_basis = np.linalg.svd(linear * np.sqrt(weights)[:, None])[0][:, 3:]
    u = rng.normal(size=(7, 30_000))
    u /= np.linalg.norm(u, axis=0)
    maxima = -np.ones(30_000)
    for term, interval in zip(families, intervals, strict=True):
        space = np.geomspace if term.name == "Emax" else np.linspace
        tau = x[:-1] if term.name == "step" else space(*interval, 200)
        for columns in term(tau).reshape(len(tau), -1, 10) * np.sqrt(weights) @ residual_basis:
            cosines = (columns / np.linalg.norm(columns) @ u)[0]
            if alternative == "two-sided":
                cosines = np.linalg.norm(np.linalg.qr(columns.T)[0].T @ u, axis=0)
            maxima = np.maximum(maxima, cosines)
    fraction = np.mean(maxima > test.cosine)
    assert test.pvalue == pytest.approx(fraction, rel=0.015, abs=3 * (fraction / 30_000) ** 0.5)
    t = test.critical_value(0.05)
    assert np.mean(maxima > t / math.hypot(t, 6**0.5)) == pytest.approx(0.05, abs=0.005)


@pytest.mark.parametrize("term_class", TERMS)
def test_estimates_are_the_global_weighted_least_squares(term_class):
    term, weights, linear = term_class(X), 1 + X, np.c_[ONE, np.sin(X)]
    test = nonlinear_test(KINK, term, None, linear, weights=weights)
    coefficients, squares = fit_least_squares(KINK, linear, term([test.estimate])[0], weights)
    grid = term(np.linspace(*term.interval, 300))
    assert squares <= min(fit_least_squares(KINK, linear, each, weights)[1] for each in grid) + 1e-9
    b = [test.coefficient]
    if test.phase is not None:
        b = test.coefficient * np.array([math.cos(test.phase), -math.sin(test.phase)])
    assert [*test.linear_coefficients, *b] == pytest.approx(coefficients)
    assert np.sum(weights * (KINK - test.fitted) ** 2) == pytest.approx(squares)
    assert test.sigma**2 == pytest.approx(squares / (27 - len(b)))


def test_one_changepoint_is_students_test():
    group = X > 6
    for alternative in ("two-sided", "greater", "less"):
        test = nonlinear_test(NOISE, terms.step(group), alternative=alternative)
        expected = stats.ttest_ind(NOISE[group], NOISE[~group], alternative=alternative).pvalue
        assert [test.pvalue, test.naive_pvalue] == pytest.approx([expected] * 2)


def test_a_sinusoids_naive_value_is_the_f_test():
    test = nonlinear_test(NOISE, terms.sinusoid(X))
    squares = fit_least_squares(NOISE, ONE, terms.sinusoid(X)([test.estimate])[0])[1]
    f = (30 * NOISE.var() - squares) / 2 / (squares / 27)
    assert test.naive_pvalue == pytest.approx(stats.f.sf(f, 2, 27))


def test_the_wrong_side_holds_b_at_zero():
    test = nonlinear_test(KINK, terms.broken_stick(X), (3, 5), alternative="less")
    assert test.pvalue > 0.99 and test.coefficient == 0 and not test.unique
    assert test.fitted == pytest.approx(np.polyval(np.polyfit(X, KINK, 1), X))


def test_custom_functions_agree_with_the_built_in_terms():
    linear = np.c_[ONE, X]
    expected = nonlinear_test(NOISE, terms.broken_stick(X), (1, 9))
    for term in [
        lambda tau: np.maximum(X - tau[:, None], 0),
        terms.custom(lambda x, tau: np.maximum(x - tau, 0), X),
    ]:
        test = nonlinear_test(NOISE, term, (1, 9), linear)
        assert test.estimate == pytest.approx(expected.estimate, abs=1e-6)
        assert test.pvalue == pytest.approx(expected.pvalue, rel=0.02)


def test_a_list_names_the_best_term_and_adjusts_for_the_choice():
    y = X / (1 + X) + 0.2 * NOISE
    alone = nonlinear_test(y, terms.emax(X))
    both = nonlinear_test(y, [terms.step(X), terms.emax(X)], [(3, 8), None])
    assert both.term.name == "Emax" and both.estimate == alone.estimate
    assert alone.pvalue < both.pvalue < both.tube_pvalue
    assert set(both.profile().term) == {"step", "Emax"}
    twice = nonlinear_test(y, [terms.emax(X), terms.emax(X)])
    assert twice.pvalue == pytest.approx(alone.pvalue, rel=0.02) and not twice.unique


@pytest.mark.parametrize("term_class", [terms.step, terms.broken_stick])
def test_thinning_the_vertices_keeps_the_pvalue(term_class, monkeypatch):
    rng = np.random.default_rng(3)
    x = rng.random(250)
    y = (
        rng.normal(size=250)
        + 0.5 * (x > 0.5)
        + 2 * np.abs(x - 0.5) * (term_class is not terms.step)
    )
    whole = nonlinear_test(y, term_class(x))
    precision = hotelling.EXACT._replace(max_vertex_count=60 if term_class is terms.step else 75)
    monkeypatch.setattr(hotelling, "EXACT", precision)
    thinned = nonlinear_test(y, term_class(x))
    assert thinned.pvalue == pytest.approx(whole.pvalue, rel=0.03)
    assert (thinned.estimate, thinned.tube_pvalue) == (whole.estimate, whole.tube_pvalue)


@pytest.mark.parametrize("term_class", [terms.broken_stick, terms.step])
def test_a_hundred_thousand_rows(term_class):
    rng = np.random.default_rng(4)
    x = rng.random(100_000)
    y = term_class(x)([0.3])[0] + 0.1 * rng.normal(size=len(x))
    test = nonlinear_test(y, term_class(x))
    assert test.estimate == pytest.approx(0.3, abs=0.005) and test.log_pvalue < -10_000
    assert test.coefficient == pytest.approx(1, abs=0.02)


def test_uniqueness():
    assert run_reference_case("puromycin").unique and run_reference_case("stagnant").unique
    assert not run_reference_case(
        "biom"
    ).unique  # far from the curve, where the condition says nothing
    mirrored = np.abs(np.abs(X - 5) - 3)
    assert not nonlinear_test((X - 5) ** 2, terms.exponential(X)).unique
    assert not nonlinear_test(np.abs(X - 5) < 2, terms.step(X)).unique
    assert not nonlinear_test(np.maximum(np.abs(X - 5) - 4, 0), terms.broken_stick(X)).unique
    assert nonlinear_test(mirrored + X**2, terms.broken_stick(X)).unique
    # Any break before the second x fits an outlier at the first.
    assert not nonlinear_test((X == 0) + 0.01 * NOISE, terms.broken_stick(X), (0, 10)).unique


def test_aliases_tie_and_keep_the_pvalue():
    times = np.arange(30)
    y = np.cos(times) + 0.6 * NOISE
    once, twice = (nonlinear_test(y, terms.sinusoid(times), (0, top)) for top in (0.5, 1))
    assert twice.pvalue == pytest.approx(once.pvalue, rel=0.03)
    assert twice.tube_pvalue > 1.9 * twice.pvalue
    assert once.unique and not twice.unique
    (low, high), alias = twice.confidence_set()
    assert low < 1 / (2 * math.pi) < high and alias == pytest.approx((1 - high, 1 - low), abs=1e-3)


@pytest.mark.parametrize("term_class", [terms.exponential, terms.emax, terms.broken_stick])
def test_a_strong_signals_set_is_the_profile_f_interval(term_class):
    term, linear = term_class(X), np.c_[ONE, X] if term_class is terms.broken_stick else ONE
    y = term([-0.5 if term_class is terms.exponential else 4])[0] + 1e-4 * NOISE
    test = nonlinear_test(y, term)
    df = 30 - np.ndim(linear) - 2
    limit = test.sigma**2 * (df + stats.f.ppf(0.95, 1, df))

    def compute_excess(tau):
        return fit_least_squares(y, linear, term([tau])[0])[1] - limit

    [ends] = test.confidence_set()
    for end, side in zip(ends, (-1, 1), strict=True):
        expected = optimize.brentq(compute_excess, test.estimate, test.estimate + side)
        assert end - test.estimate == pytest.approx(expected - test.estimate, rel=0.05)


def test_the_sets_ends_are_where_a_plain_conditional_test_rejects():
    """A weak signal, for which the F quantile would be too small."""
    term, linear = terms.broken_stick(X), np.c_[ONE, X]
    y = 0.9 * term([4])[0] + NOISE
    test = nonlinear_test(y, term)
    residual_basis = np.linalg.svd(linear)[0][:, 2:]
    curve, u = (
        term(np.linspace(*term.interval, 300)) @ residual_basis,
        y @ residual_basis / np.linalg.norm(y @ residual_basis),
    )
    curve /= np.linalg.norm(curve, axis=1, keepdims=True)
    z = np.random.default_rng(5).normal(size=(20_000, 28))
    ends = [end for end in np.ravel(test.confidence_set()) if end not in term.interval]
    assert ends
    for end in ends:
        own = term([end])[0] @ residual_basis / np.linalg.norm(term([end])[0] @ residual_basis)
        v = z - np.outer(z @ own, own)
        v *= math.sqrt(1 - (u @ own) ** 2) / np.linalg.norm(v, axis=1, keepdims=True)
        fraction = np.mean(np.abs((v + u @ own * own) @ curve.T).max(axis=1) > test.cosine)
        assert fraction == pytest.approx(0.047, abs=0.011)


@pytest.mark.parametrize("term_class", [terms.broken_stick, terms.step])
def test_the_set_covers_a_weak_signal(term_class):
    rng = np.random.default_rng(6)
    term, covered = term_class(X[::3]), 0
    for tau in rng.uniform(*term.interval, 50):
        test = nonlinear_test(term([tau])[0] + rng.normal(size=10), term)
        covered += any(low <= tau <= high for low, high in test.confidence_set())
    assert covered >= 44


def test_sets_of_real_data():
    assert run_reference_case("cars").confidence_set() == [(7, 24)]
    nile = run_reference_case("nile")
    [(low, high)], [(wider, _), *_] = nile.confidence_set(), nile.confidence_set(0.99)
    assert wider <= low <= 1898 and 1898.99 < high < 1902


def test_resampling_agrees_on_gaussian_errors_and_is_robust_to_an_outlier():
    y, x = np.random.default_rng(7).normal(size=(2, 400))
    for scheme in ("permutation", "wild"):
        test = nonlinear_test(y, terms.step(x), n_resamples=3999, resampling=scheme)
        assert test.resampled_pvalue == pytest.approx(test.pvalue, abs=0.04)
    outlier = nonlinear_test((X == 10) * 20 + NOISE, terms.step(X), n_resamples=3999)
    assert outlier.pvalue < 1e-10
    assert 0.01 < outlier.resampled_pvalue < 2 / 30 + 0.01  # it lands at an end 2 times in 30
    assert nonlinear_test(NOISE, terms.step(X)).resampled_pvalue is None


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.sampled_from([terms.exponential, terms.broken_stick, terms.step, terms.sinusoid]),
    st.sampled_from([1e3, -1, 1e-200, 1e200]),
    st.sampled_from([(1, 0), (1, 1990), (1e13, 1.9e14), (1e-9, 0)]),
    st.permutations(range(30)),
)
def test_units_and_order_do_not_matter(term_class, factor, units, order):
    y, (scale, origin) = 0.2 * KINK + NOISE[::-1], units
    expected = nonlinear_test(y, term_class(X))
    test = nonlinear_test(factor * (y + 5)[order], term_class(origin + scale * X[order]))
    assert test.statistic == pytest.approx(expected.statistic, rel=1e-7)
    assert test.pvalue == pytest.approx(expected.pvalue, rel=0.025)


def test_y_times_1000_gives_the_same_pvalue():
    first, second = (nonlinear_test(k * NOISE, terms.broken_stick(X)).pvalue for k in (1, 1000))
    assert first == pytest.approx(second, rel=1e-9)


def test_a_term_that_overflows_or_joins_the_linear_part_is_a_limit():
    for linear in (None, np.c_[ONE, X]):
        expected = nonlinear_test(NOISE, terms.exponential(X), (-40, 40), linear)
        for term in (terms.exponential(X), lambda tau: np.exp(np.outer(tau, X))):
            test = nonlinear_test(NOISE, term, (-500, 500), linear)
            assert test.pvalue == pytest.approx(expected.pvalue, rel=0.02)
            assert np.isfinite([*test.fitted, *test.profile().statistic]).all()
        assert "overflows" in repr(test)
    known = np.c_[ONE, X, np.maximum(X - 4, 0)]
    own = nonlinear_test(NOISE, lambda tau: np.maximum(X - tau[:, None], 0), (1, 9), known)
    built_in = nonlinear_test(NOISE, terms.broken_stick(X), (1, 9), known)
    assert built_in.pvalue == pytest.approx(own.pvalue, rel=0.02)


@pytest.mark.parametrize("term_class", TERMS)
def test_a_perfect_fit_recovers_tau_and_never_prints_zero(term_class):
    tau = X[2] if term_class is not terms.sinusoid else 0.3
    test = nonlinear_test(2 + 3 * term_class(X)([tau]).reshape(-1, 30)[0], term_class(X))
    assert (test.estimate, test.coefficient) == pytest.approx((tau, 3))
    assert 0 < test.pvalue < 1e-300 and -2000 < test.log_pvalue < -700
    assert f"e{math.floor(test.log_pvalue / math.log(10))}" in repr(test)
    assert "perfect" in repr(test)


def test_frames_labels_and_missing_values():
    data = pd.DataFrame({"x": X, "y": KINK, "w": 1 + X, "the group": list("abc") * 10})
    dummies = np.c_[ONE, X, np.eye(3)[np.arange(30) % 3]]  # one column is redundant
    rows = np.setdiff1d(range(30), [3, 7, 9, 11])
    expected = nonlinear_test(
        KINK[rows], terms.broken_stick(X[rows]), None, dummies[rows], weights=1 + X[rows]
    )
    data.loc[3, "x"] = data.loc[7, "y"] = data.loc[11, "the group"] = np.nan
    data.loc[9, "w"] = 0
    for linear in ("x + `the group`", ["x", "the group"]):
        term = terms.broken_stick(data.x[::-1])
        test = nonlinear_test("y", term, linear=linear, weights="w", data=data)
        assert test.statistic == pytest.approx(expected.statistic)
        assert test.fitted.dropna().to_numpy() == pytest.approx(expected.fitted)
        assert "26 (4 dropped)" in repr(test)
    own = nonlinear_test(KINK, lambda tau: np.exp(np.outer(tau, data.x)), (0.1, 1))
    assert "29 (1 dropped)" in repr(own)


@pytest.mark.parametrize("term_class", TERMS)
def test_dates_and_durations_count_as_days(term_class):
    expected = nonlinear_test(KINK, term_class(np.arange(30)))
    for x in (DAYS, DAYS.to_numpy(), DAYS.date, DAYS.to_period(), DAYS - DAYS[0]):
        assert nonlinear_test(KINK, term_class(x)).pvalue == expected.pvalue


@pytest.mark.parametrize("term_class", [terms.step, terms.broken_stick])
def test_a_break_among_dates_is_a_date(term_class):
    days = DAYS.tz_localize("Asia/Tokyo")
    data = pd.DataFrame({"y": KINK, "day": days})
    test = nonlinear_test("y", term_class("day"), ("2021-03-04", "2021-03-25"), "day", data=data)
    expected = nonlinear_test(KINK, term_class(np.arange(30)), (3, 24), np.c_[ONE, X])
    actual = [test.estimate, *test.interval, *test.confidence_set()[0], test.profile().tau[0]]
    numbers = [expected.estimate, 3, 24, *expected.confidence_set()[0], 3]
    assert [(t - days[0]) / pd.Timedelta("1D") for t in actual] == pytest.approx(numbers, abs=1e-3)
    assert "within 2021-03-04" in repr(test)
    indexed = nonlinear_test("y", term_class("day"), data=data.set_index("day"))
    assert indexed.estimate == nonlinear_test("y", term_class("day"), data=data).estimate


def test_a_narrow_bump_is_found_in_a_wide_interval():
    bump = terms.custom(lambda x, tau: np.exp(-10 * (x - tau) ** 2), X)
    wide, tight = (nonlinear_test(NOISE, bump, ends) for ends in [(-200, 1000), (-3, 13)])
    assert wide.estimate == pytest.approx(tight.estimate)
    assert wide.pvalue == pytest.approx(tight.pvalue, rel=0.02)


def test_without_a_constant_a_break_before_the_first_row_counts():
    empty_design = np.empty((30, 0))
    own = terms.custom(lambda x, tau: np.maximum(x - tau, 0), X)
    y = 0.3 + 0.01 * X + NOISE
    actual, expected = (
        nonlinear_test(y, t, (-30, 9), empty_design) for t in (terms.broken_stick(X), own)
    )
    assert actual.statistic == pytest.approx(expected.statistic)
    assert actual.pvalue == pytest.approx(expected.pvalue, rel=0.02)
    assert "no slope" in repr(actual)


def test_each_stick_in_a_list_adds_its_slope():
    sticks = [terms.broken_stick(x) for x in (X, X**2, X)]
    expected = nonlinear_test(NOISE, sticks, None, np.c_[ONE, X, X**2])
    assert nonlinear_test(NOISE, sticks).statistic == pytest.approx(expected.statistic)


def test_far_in_the_tail_each_changepoint_counts_once():
    x = np.arange(1200)
    test = nonlinear_test(30 * (x > 400) + np.sin(x**2), terms.step(x), (100, 1099))
    assert test.log_pvalue - test.log_naive_pvalue == pytest.approx(math.log(1000), abs=0.015)


def test_a_strong_kink_has_the_tube_less_the_overlaps_at_its_corners():
    test, x = run_reference_case("stagnant"), tl.load_dataset("stagnant").x.to_numpy()
    corners = terms.broken_stick(x)(np.unique(x)[1:-1]) @ np.linalg.svd(np.c_[x**0, x])[0][:, 2:]
    corners /= np.linalg.norm(corners, axis=1, keepdims=True)
    a, b, c = (np.sum(corners[i:][:13] * corners[j:][:13], 1) for i, j in [(0, 1), (1, 2), (0, 2)])
    half_turns = np.arccos((a * b - c) / np.sqrt((1 - a**2) * (1 - b**2))) / 2
    overlaps = test.naive_pvalue * np.sum(np.tan(half_turns) - half_turns) / math.pi
    assert test.pvalue == pytest.approx(test.tube_pvalue - overlaps, rel=0.002, abs=0)


@pytest.mark.parametrize("term_class", TERMS)
def test_a_result_can_be_pickled(term_class):
    test = nonlinear_test(KINK, term_class(X))
    copy = pickle.loads(pickle.dumps(test))
    assert repr(copy) == repr(test) and copy.confidence_set() == test.confidence_set()


def test_masked_and_nullable_values_are_missing():
    expected = nonlinear_test(KINK[1:], terms.step(np.arange(1, 30))).statistic
    for x in np.ma.masked_equal(np.arange(30), 0), pd.array([None, *range(1, 30)], "Int64"):
        assert nonlinear_test(KINK, terms.step(x)).statistic == pytest.approx(expected)


def test_a_linear_part_without_a_constant_is_reported():
    assert "no constant" in repr(nonlinear_test(NOISE + 100, terms.step(X), linear=X))
    assert "caution" not in repr(nonlinear_test(NOISE + 100, terms.step(X), linear=np.c_[ONE, X]))


@pytest.mark.parametrize("t", [8, 20, 60])
def test_a_long_series_has_siegmunds_tail_for_a_step(t):
    n = 5000
    x, k = np.arange(n), np.arange(250, n - 250)
    noise = np.random.default_rng(0).normal(size=n)
    test = nonlinear_test(2 * t / n**0.5 * (x > n / 2) + noise, terms.step(x))
    steps = test.statistic * np.arccos(np.sqrt(k * (n - k - 1) / ((k + 1) * (n - k))))
    j = np.arange(1, 1000)
    cluster_count = np.exp(-2 * stats.norm.sf(np.outer(steps, np.sqrt(j)) / 2) @ (1 / j)).sum()
    assert test.log_pvalue - test.log_naive_pvalue == pytest.approx(
        math.log(1 + cluster_count), abs=0.02
    )


STEP = terms.step(X)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((ONE, STEP), {}, "y is 1 throughout"),
        ((1 + 2 * X, terms.broken_stick(X)), {}, "fits it perfectly"),
        ((KINK[:4], terms.broken_stick(X[:4])), {}, "4 rows are too few.*at least 5"),
        (([], terms.step([])), {}, "No row of 0"),
        ((np.nan * ONE, STEP), {}, "No row of 30"),
        ((np.r_[KINK[1:], np.inf], STEP), {}, "y holds inf in row 29"),
        ((np.c_[KINK, KINK], STEP), {}, r"y has shape \(30, 2\)"),
        ((KINK, terms.step(X[1:])), {}, "x has 29 rows"),
        ((KINK, terms.step(ONE)), {}, "1 distinct value"),
        ((KINK, terms.emax(X - 3)), {}, "x holds -3"),
        ((KINK, terms.step(DAYS.astype(str))), {}, "pd.to_datetime"),
        ((KINK, terms.step(DAYS), (3, 9)), {}, "not numbers"),
        ((KINK, terms.step(DAYS), ("2030", "2031")), {}, "from 2030-01-01 to 2031-01-01"),
        ((KINK, terms.exponential(DAYS), DAYS[[2, 9]]), {}, "two finite numbers"),
        ((pd.Series(KINK), terms.step(pd.Series(X, range(50, 80)))), {}, "labels of x"),
        (("y", STEP), {"data": pd.DataFrame({"z": X})}, r"no column 'y'; data has \['z'\]"),
        ((KINK, lambda tau: np.outer(X, tau), (0, 1)), {}, r"shape \(30, 5\).*\(5, 30\)"),
        ((KINK, lambda tau: np.exp(tau * X), (0, 1)), {}, "failed on an array"),
        ((KINK, terms.custom(lambda x, tau: x, X), (0, 1)), {}, r"shape \(30,\)"),
        ((KINK, lambda tau: np.outer(tau, X)), {}, "needs an interval"),
        ((KINK, lambda tau: np.outer(tau, ONE), (0, 1)), {}, "linear part already holds it"),
        ((KINK, STEP, (20, 50)), {}, "from 20 to 50"),
        ((KINK, STEP, (None, 5)), {}, "two finite numbers"),
        ((KINK, STEP, None, "z"), {"data": {"x": X}}, r"columns of the data are \['x'\]"),
        ((KINK + 1j, STEP), {}, "y holds"),
        ((KINK, STEP), {"weights": pd.Series(["a"] * 30)}, "weights holds 'a' in row 0"),
        ((KINK, STEP, (3, 1)), {}, "the lower first"),
        ((KINK, STEP, [(1, 2), (3, 4)]), {}, "2 intervals for 1"),
        ((np.arange(30_000), [terms.step(np.arange(30_000))] * 2), {}, "limit of 20,000"),
        ((KINK, terms.step), {}, r"such as terms.exponential\(x\)"),
        ((KINK, terms.sinusoid(X), (0, 1e6)), {}, "limit of 500,000"),
        ((KINK, terms.sinusoid(X)), {"alternative": "less"}, "phase"),
        ((KINK, STEP), {"alternative": "both"}, "two-sided"),
        ((KINK, STEP), {"weights": -X}, "weights holds -10"),
        ((KINK, STEP), {"n_resamples": -3}, "n_resamples=-3"),
    ],
)
def test_invalid_input_raises_an_error(arguments, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        nonlinear_test(*arguments, **options)


def test_invalid_levels_raise_value_error():
    test = nonlinear_test(KINK, STEP)
    for method in (test.confidence_set, test.critical_value):
        with pytest.raises(ValueError, match="between 0 and 1"):
            method(95)
