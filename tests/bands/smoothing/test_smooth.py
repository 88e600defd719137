"""Bands for smoothers, against direct fits, reference values and simulated coverage."""

import pickle
import tracemalloc
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import interpolate, optimize
from scipy.special import ndtr

import tubelib as tl
from tests.bands.smoothing.smooth_cases import ERRORS, TRUTHS, evaluate_bump, simulate_coverage
from tubelib.bands.smoothing.bandwidth import BandwidthSelector
from tubelib.bands.smoothing.design import BinnedDesign
from tubelib.bands.smoothing.mesh import MeshSurface, trace_polyline
from tubelib.error_models.summary import ErrorSummary

KINDS = ["spline", "local"]
COLUMNS = ["estimate", "se", "lower", "upper"]
X = np.linspace(0, 1, 100)
NOISE = np.random.default_rng(1).standard_normal(100)
Y = np.sin(6 * X) + 0.2 * NOISE
ETHANOL = tl.load_dataset("ethanol")


def get_values(band, points=None):
    return band.to_frame(points)[COLUMNS].to_numpy()


def get_width(band, points=None):
    frame = band.to_frame(points)
    return (frame.upper - frame.lower).to_numpy()


@pytest.mark.parametrize(
    ("columns", "window", "tube", "true"),
    [  # from a fine grid and a long plain simulation, whose standard error is 0.001
        (["E"], {"bandwidth": 0.25}, 2.89389, 2.88644),
        (["E"], {"span": 0.7}, 2.83184, 2.82078),
        (["E"], {"span": 0.3}, 3.14206, 3.12646),
        (["E", "C"], {"bandwidth": 0.8}, 3.29282, 3.28274),
    ],
)
def test_ethanol_critical_values(columns, window, tube, true):
    band = tl.smooth_band(ETHANOL[columns], ETHANOL.NOx, noise=1, **window)
    assert band.tube_value == pytest.approx(tube, abs=0.005)
    assert band.critical_value == pytest.approx(true, abs=0.005 * len(columns))
    assert "smoothed mean of NOx" in band.covers


@pytest.mark.parametrize(("degree", "derivative"), [(1, 0), (2, 0), (2, 1), (3, 1)])
def test_local_fit_is_weighted_least_squares(degree, derivative):
    x, y, weights = ETHANOL.E.to_numpy(), ETHANOL.NOx.to_numpy(), ETHANOL.C.to_numpy()
    options = {"degree": degree, "derivative": derivative, "weights": weights, "noise": 2}
    band = tl.smooth_band(x, y, bandwidth=0.2, **options)
    for at in (0.535, 0.7123, 1.2):
        root = np.sqrt(weights * np.maximum(1 - np.abs((x - at) / 0.2) ** 3, 0) ** 3)
        powers = np.vander(x - at, degree + 1, increasing=True)
        row = np.linalg.pinv(powers * root[:, None])[derivative] * root
        expected = row @ y, 2 * np.sqrt(row**2 @ (1 / weights))
        assert get_values(band, [at])[0, :2] == pytest.approx(expected, rel=1e-5)


def test_spline_with_given_df_is_the_smoothing_spline():
    def compute_hat_matrix(log_penalty):
        return interpolate.make_smoothing_spline(X, np.eye(100), lam=np.exp(log_penalty))(X)

    matrix = compute_hat_matrix(
        optimize.brentq(lambda t: np.trace(compute_hat_matrix(t)) - 8, -12, 0)
    )
    frame = tl.smooth_band(X, Y, df=8, noise=1).to_frame(X)
    assert frame.estimate.to_numpy() == pytest.approx(matrix @ Y, abs=0.002)
    assert frame.se.to_numpy() == pytest.approx(np.linalg.norm(matrix, axis=1), rel=0.002)


@pytest.mark.parametrize(
    ("truth", "sd", "options", "max_width"),
    [
        ("line", 0.3, {}, 4.1),
        ("bump", 0.2, {}, 5.3),
        ("Doppler", 0.2, {}, 7.5),
        ("crash", 0.2, {"process": "sd jumps tenfold", "design": "uniform"}, 5.8),
        ("four waves", 0.2, {"design": "20 doses", "errors": "iid"}, 7.5),
        ("bump", 0.2, {"smoother": "local"}, 6),
        ("sine", 0.3, {"process": "AR(1) 0.6"}, 11),
        ("jump", 0.1, {}, 7.5),
    ],
)
def test_coverage_of_the_true_curve(truth, sd, options, max_width):
    coverage, width = simulate_coverage(truth, sd, runs=60, **options)
    assert coverage >= 94
    assert width < max_width


def test_default_allows_for_serial_correlation_and_iid_does_not():
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, 400)
    autocorrelations = []
    se_ratios = []
    for _ in range(6):
        y = np.sin(6 * x) + ERRORS["AR(1) 0.6"](rng, x)
        default = tl.smooth_band(x, y, df=8, method="tube")
        independent = tl.smooth_band(x, y, df=8, method="tube", noise=1)
        autocorrelations.append(default.get_detail(ErrorSummary).autocorrelation)
        se_ratios.append(default.to_frame([0.5]).se.item() / independent.to_frame([0.5]).se.item())
    assert np.mean(autocorrelations) == pytest.approx(0.6, abs=0.07)
    # A mean of many AR(1) errors has (1 + phi) / (1 - phi) = 4 times the variance.
    assert np.mean(se_ratios) == pytest.approx(2, rel=0.2)
    iid = tl.smooth_band(x, y, df=8, method="tube", errors="iid")
    assert iid.to_frame([0.5]).se.item() < 1.1 * independent.to_frame([0.5]).se.item()
    constant = tl.smooth_band(x, y, df=8, method="tube", noise="constant")
    assert get_values(iid) == pytest.approx(get_values(constant))


@pytest.mark.parametrize("n", [100, 3000])
def test_band_spans_a_jump_and_stays_narrow_far_from_it(n):
    x = np.linspace(0, 1, n)
    noise = 0.1 * np.random.default_rng(0).standard_normal(n)
    band = tl.smooth_band(x, (x > 0.3) + noise)
    frame = band.to_frame(np.linspace(x[x <= 0.3][-1], x[x > 0.3][0], 9))
    assert (frame.lower < 0).all()
    assert (frame.upper > 1).all()
    assert get_width(band, [0.8]) < 1.6 * get_width(tl.smooth_band(x, noise), [0.8])


@pytest.mark.parametrize("distinct_count", [15, 700, 5000])
def test_binned_rows_give_one_band_in_any_order(distinct_count):
    rng = np.random.default_rng(0)
    x = rng.integers(distinct_count, size=4000) / distinct_count
    y = x**2 + rng.standard_normal(len(x))
    band = tl.smooth_band(x, y, df=2.1, method="tube", errors="iid")
    reversed_band = tl.smooth_band(x[::-1], y[::-1], df=2.1, method="tube", errors="iid")
    assert get_values(reversed_band) == pytest.approx(get_values(band), abs=1e-6)
    assert band.to_frame([x.mean()]).se.item() == pytest.approx(len(x) ** -0.5, rel=0.08)


def test_coverage_of_the_smoothed_curve():
    rng = np.random.default_rng(0)
    truth = evaluate_bump(X)
    options = {"df": 9, "method": "tube"}
    target = tl.smooth_band(X, truth, noise=1, **options).to_frame(X).estimate.to_numpy()
    samples = truth + 0.1 * rng.standard_normal((100, 100))
    bands = [tl.smooth_band(X, y, noise="constant", **options) for y in samples]
    assert 90 <= sum(band.check(target, grid=X).inside for band in bands) <= 99
    assert not any(band.check(evaluate_bump).inside for band in bands[:10])


@pytest.mark.parametrize("kind", KINDS)
def test_chosen_smoothness_for_the_smoothed_curve(kind):
    band = tl.smooth_band(X, Y, kind, target="smoothed")
    assert get_width(band).mean() < 0.6 * get_width(tl.smooth_band(X, Y, kind)).mean()
    assert np.abs(band.to_frame(X).estimate - np.sin(6 * X)).mean() < 0.06


def test_width_follows_the_noise_in_the_crash_data():
    crash = tl.load_dataset("mcycle")
    before_impact, after_impact = get_width(tl.smooth_band(crash.times, crash.accel), [6, 32])
    assert after_impact > 10 * before_impact


@settings(max_examples=5)
@given(st.sampled_from(KINDS), st.floats(-1e3, 1e3), st.floats(1e-9, 1e9), st.integers(0, 99))
def test_units_and_row_order_do_not_matter(kind, shift, scale, seed):
    order = np.random.default_rng(seed).permutation(100)
    band = tl.smooth_band(1.9e14 + 6e13 * X[order], scale * (shift + Y[order]), kind)
    expected = tl.smooth_band(X, Y, kind)
    assert band.critical_value == pytest.approx(expected.critical_value, abs=1e-3)
    actual = get_values(band, 1.9e14 + 6e13 * X[order]) / scale - [shift, 0, shift, shift]
    assert actual == pytest.approx(get_values(expected, X[order]), abs=1e-3)


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_dates_are_day_numbers(zone):
    days = np.arange(100.0)
    dates = pd.Timestamp("2020-01-01", tz=zone) + pd.to_timedelta(days, unit="D")
    for by_date, by_day in [({}, {}), ({"bandwidth": pd.Timedelta(weeks=3)}, {"bandwidth": 21})]:
        band = tl.smooth_band(dates, Y, derivative=1, **by_date)
        expected = tl.smooth_band(days, Y, derivative=1, **by_day)
        assert get_values(band, dates) == pytest.approx(get_values(expected, days), abs=1e-6)
        assert band.to_frame().x.iloc[0] == dates[0]


def test_series_are_matched_by_label_and_missing_rows_counted():
    x, y, weights = pd.Series(X, name="dose"), pd.Series(Y, name="gain"), pd.Series(1 + X)
    x[3] = np.nan
    weights[5] = 0
    band = tl.smooth_band(
        x, y[::-1].drop(7).astype("Float64"), weights=weights.sample(frac=1, random_state=0)
    )
    kept = np.delete(np.arange(100), [3, 5, 7])
    expected = tl.smooth_band(X[kept], Y[kept], weights=1e6 * (1 + X[kept]))
    assert get_values(band) == pytest.approx(get_values(expected), abs=1e-4)
    assert "97 used, 3 dropped" in repr(band)
    assert "the true mean of gain" in repr(band)


@pytest.mark.parametrize(
    ("kind", "design"),
    [
        *product(KINDS, ["ties", "clusters", "lognormal", "ten points"]),
        ("spline", "near ties"),
        ("spline", "outlier"),
    ],
)
def test_irregular_designs(kind, design):
    rng = np.random.default_rng(0)
    x = {
        "ties": np.arange(300) % 12 / 11,
        "clusters": np.arange(300) % 12 / 11 + 0.005 * rng.random(300),
        "near ties": np.arange(300) % 12 / 11 + 1e-7 * rng.random(300),
        "lognormal": rng.lognormal(0, 2, 300),
        "outlier": np.append(rng.random(299), 1e4),
        "ten points": np.linspace(0, 1, 10),
    }[design]
    truth = np.log(x + 0.5)
    band = tl.smooth_band(x, truth + 0.2 * rng.standard_normal(len(x)), kind)
    assert band.check(truth, grid=x).inside
    assert np.median(get_width(band, x)) < (0.8 if len(x) > 10 else 3)


def test_the_curve_is_followed_across_gaps_between_tight_clusters():
    x = np.arange(100) // 10 + 1e-6 * (np.arange(100) % 10)
    x /= x.max()
    design = BinnedDesign(x.round(10)[:, None], NOISE, np.ones(100))
    selector = BandwidthSelector(design, "spline")
    smoother = selector.build_smoother(selector.select_levels(NOISE - NOISE.mean()).levels)
    steps = np.geomspace(1e-9, 0.5, 100)
    grid = np.unique(x[:-1, None] + np.diff(x)[:, None] * np.r_[steps, 1 - steps])
    errors = smoother.compute_loadings(grid[:, None]).matrix
    turns = np.diff(errors / np.linalg.norm(errors, axis=1)[:, None], axis=0)
    c = tl.smooth_band(x, NOISE).tube_value
    length = np.linalg.norm(turns, axis=1).sum()
    assert length / np.pi * np.exp(-c * c / 2) + 2 * ndtr(-c) == pytest.approx(0.05, rel=0.02)


def test_one_sided_band_pickles_and_plots():
    both, lower = tl.smooth_band(X, Y), tl.smooth_band(X, Y, alternative="greater")
    frame = pickle.loads(pickle.dumps(lower)).to_frame()
    assert np.isinf(frame.upper).all()
    assert (frame.lower > both.to_frame().lower).all()
    assert lower.plot().get_ylabel() == "y"
    with pytest.raises(ValueError, match="outside the band's range"):
        both.to_frame([1.2])


def test_surface():
    rng = np.random.default_rng(0)
    x = rng.random((150, 2))
    y = TRUTHS["ripple"](*x.T) + 0.1 * rng.standard_normal(150)
    band = tl.smooth_band(x * [1, 50], y, method="tube")
    assert band.check(lambda p: TRUTHS["ripple"](p[:, 0], p[:, 1] / 50)).inside
    assert pickle.loads(pickle.dumps(band)).pvalue < 0.01


def test_a_surface_of_thousands_of_rows():
    rng = np.random.default_rng(0)
    x = rng.random((5000, 2))
    band = tl.smooth_band(x, TRUTHS["ripple"](*x.T) + 0.3 * rng.standard_normal(5000))
    assert band.check(lambda p: TRUTHS["ripple"](*p.T)).inside
    assert band.calibration.method == "tube"


def test_a_surface_too_rough_for_the_exact_value_is_refused():
    x = np.random.default_rng(0).random((2000, 2))
    with pytest.raises(ValueError, match='use method="tube"'):
        tl.smooth_band(x, np.resize(Y, 2000), bandwidth=0.12, degree=1, method="exact")


def test_tabulated_shapes_on_a_flat_torus():
    def trace_torus(angles):
        return np.c_[np.cos(angles), np.sin(angles)]

    grids = [np.linspace(0, 3, 33), np.linspace(1, 2, 33) ** 2 * 2 / 3]
    _, half_boundary, area = MeshSurface(trace_torus, grids).tube_coefficients()
    assert (half_boundary, area) == pytest.approx((5 / np.sqrt(2), 3), rel=1e-4)
    assert trace_polyline(trace_torus, grids[0], 0.1)[0].length == pytest.approx(3, rel=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_many_rows_in_little_memory(kind):
    rng = np.random.default_rng(0)
    x = rng.random(100_000)
    y = evaluate_bump(x) + rng.standard_normal(len(x))
    tracemalloc.start()
    band = tl.smooth_band(x, y, kind)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400e6
    assert band.check(evaluate_bump).inside
    assert get_width(band).mean() < 0.4


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (np.arange(100) % 4, Y, {}, "only 4 distinct x"),
        ([], [], {}, "No row"),
        (X, Y[:-1], {}, "different lengths"),
        (pd.Series(X, np.arange(100) // 2), pd.Series(Y), {}, "unique labels"),
        (np.c_[X, X, X], Y, {}, "3 columns"),
        (np.c_[X, 2 * X], Y, {}, "along one curve"),
        (X, np.append(Y[1:], np.inf), {}, "holds inf"),
        (["low"] * 100, Y, {}, "holds 'low'"),
        (X, Y > 0, {}, "binomial"),
        (X, 3 * X + 1, {}, "no noise"),
        (X, Y, {"weights": X - 0.5}, "negative"),
        (X, Y, {"smoother": "loess"}, "not known"),
        (X, Y, {"bandwidth": 0.005}, "larger bandwidth"),
        (X, Y, {"span": 0.001}, "larger bandwidth"),
        (np.append(X[1:], 1e5), Y, {"smoother": "local"}, 'smoother="spline"'),
        (X, Y, {"span": -1}, "must be a number"),
        (X, Y, {"df": 500}, "df=500 must be"),
        (X, Y, {"df": "ten"}, "must be a number"),
        (X, Y, {"df": 8, "span": 0.5}, "only one"),
        (X, Y, {"df": 8, "target": "true"}, "chooses the smoothness"),
        (X, Y, {"degree": 1}, "needs a bandwidth"),
        (X, Y, {"noise": "robust"}, "varying"),
        (X, Y, {"noise": X}, "varying"),
        (X, Y, {"level": 95}, "0.95"),
    ],
)
def test_invalid_input_raises_value_error(x, y, options, message):
    with pytest.raises(ValueError, match=message):
        tl.smooth_band(x, y, **options)


def test_a_huge_bandwidth_gives_the_polynomial():
    band = tl.smooth_band(X, Y, bandwidth=1e6, degree=3.0)
    cubic = np.polynomial.Polynomial.fit(X, Y, 3)
    assert band.to_frame(X).estimate.to_numpy() == pytest.approx(cubic(X), abs=1e-3)


def test_columns_may_be_named():
    cars = tl.load_dataset("cars")
    named = tl.smooth_band("speed", "dist", data=cars).to_frame()
    pd.testing.assert_frame_equal(named, tl.smooth_band(cars.speed, cars.dist).to_frame())
    with pytest.raises(ValueError, match="pass the frame as data="):
        tl.smooth_band("speed", "dist")
