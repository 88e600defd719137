"""The distribution of the maximum against closed forms, quadrature and plain simulation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import cos, pi, sin
from pytest import approx
from scipy import integrate, special, stats

import tubelib as tl
from tubelib.maxima.marginals import Student

TURN = (0, 2 * pi)
TAILS = np.array([0.5, 0.2, 0.05, 1e-3, 1e-8, 1e-20])


def trace_great_circle(t):
    return np.c_[cos(t), sin(t), 0 * t]


def build_harmonics(k):
    j = np.arange(1, k + 1)
    return tl.SphereCurve(
        lambda t: np.c_[np.full(len(t), 0.5**0.5), cos(np.outer(t, j)), sin(np.outer(t, j))],
        TURN,
        closed=True,
    )


def compute_arc_tail(c, length, df):
    """P(max > c) on a great arc shorter than pi, whose tubes never overlap."""
    kernel = np.exp(-(c**2) / 2) if df == np.inf else (1 + c**2 / df) ** (-df / 2)
    return length / (2 * pi) * kernel + stats.t.sf(c, df)


@pytest.mark.parametrize("df", [np.inf, 30, 4])
@pytest.mark.parametrize(
    ("angle", "interval"),
    [(lambda t: t, (0, 2)), (lambda t: sin(t), (0.3, 9)), (lambda t: abs(t), (-2, 1.3))],
    ids=["once", "back and forth", "folded at a corner"],
)
def test_retracing_an_arc_changes_nothing(angle, interval, df):
    T = tl.Maximum(tl.SphereCurve(lambda t: trace_great_circle(angle(t)), interval), df, sides=1)
    assert compute_arc_tail(T.isf(TAILS), 2, df) / TAILS == approx(1, abs=0.01)


@pytest.mark.parametrize("sides", [1, 2])
@pytest.mark.parametrize("turns", [1, 2.5])
def test_great_circle_gives_a_rayleigh_distribution(sides, turns):
    curve = tl.SphereCurve(trace_great_circle, (0, 2 * pi * turns), closed=turns == 1)
    T = tl.Maximum(curve, sides=sides)
    assert T.sf(np.sqrt(-2 * np.log(TAILS))) / TAILS == approx(1, abs=0.01)
    assert T.isf(0.05) == approx(stats.chi(2).isf(0.05), abs=0.004)
    angles = np.array([0.5, 0.05, 1e-6])
    assert T.cosine_sf(cos(angles)) / sin(angles) == approx(1, abs=0.01)


def test_circles_that_cross():
    """Given Z_1, each of two great circles through that axis asks for one more coordinate."""

    def compute_tail(c):
        def compute_integrand(z):
            one = special.erfc(np.sqrt((c * c - z * z) / 2))
            return stats.norm.pdf(z) * one * (2 - one)

        return integrate.quad(compute_integrand, -c, c, epsabs=0)[0] + 2 * stats.norm.sf(c)

    def trace_circles(t):
        return np.c_[cos(t), sin(t) * (t < 2 * pi), sin(t) * (t >= 2 * pi)]

    one_curve = tl.SphereCurve(trace_circles, (0, 4 * pi), closed=True, breaks=[2 * pi])
    union = [tl.SphereCurve(trace_circles, (a, a + 2 * pi), closed=True) for a in (0, 2 * pi)]
    for shape in (one_curve, union):
        c = tl.Maximum(shape, sides=1).isf(TAILS)
        assert [compute_tail(x) for x in c] / TAILS == approx(1, abs=0.01)


@pytest.mark.parametrize("sides", [1, 2])
def test_equally_correlated_points(sides):
    points = np.c_[np.eye(12), np.ones(12)]  # correlation 1/2
    z = np.linspace(-15, 15, 6001)

    def compute_tail(c):
        one = stats.norm.sf(c * 2**0.5 - z) + (sides == 2) * stats.norm.sf(c * 2**0.5 + z)
        return np.trapezoid(
            stats.norm.pdf(z) * -np.expm1(12 * np.log1p(-one.clip(0, 1 - 1e-16))), z
        )

    c = tl.Maximum(points, sides=sides).isf(TAILS)
    assert [compute_tail(x) for x in c] / TAILS == approx(1, abs=0.01)


@pytest.mark.parametrize("df", [np.inf, 1, 7.5])
def test_one_point_is_student(df):
    assert tl.Maximum([3.0, 4.0], df).isf(TAILS[:5]) == approx(stats.t.isf(TAILS[:5] / 2, df))
    assert tl.Maximum([[2.0]], df, sides=1).sf([-1, 2]) == approx(stats.t.sf([-1, 2], df))


@pytest.mark.parametrize(("df", "sides"), [(np.inf, 2), (6, 1)])
def test_union_against_plain_simulation(df, sides):
    rng = np.random.default_rng(1)
    curve, extra = build_harmonics(2), rng.normal(size=(3, 5))
    points = np.r_[curve(np.linspace(*TURN, 300)), extra / np.linalg.norm(extra, axis=1)[:, None]]
    z = rng.normal(size=(100_000, 5))
    process = z.astype(np.float32) @ points.T.astype(np.float32)
    maxima = (abs(process) if sides == 2 else process).max(axis=1)
    v = 1 if df == np.inf else np.sqrt(rng.chisquare(df, len(z)) / df)
    T, levels = tl.Maximum([curve, extra], df, sides=sides), np.array([0.1, 0.5, 0.95])
    assert T.sf(np.quantile(maxima / v, levels)) == approx(1 - levels, abs=0.008)
    assert T.cosine_sf(np.quantile(maxima / np.linalg.norm(z, axis=1), levels)) == approx(
        1 - levels, abs=0.008
    )


@pytest.mark.parametrize("df", [3, 5, 10])
@pytest.mark.parametrize("step_count", [30, 31, 32, 34])
def test_few_degrees_of_freedom_on_a_curve_that_coincides_with_its_reflection(df, step_count):
    """Whatever the grid's parity, the maximum over a great circle is a radius in the plane."""
    curve = tl.SphereCurve(trace_great_circle, (0, 0.2 * step_count))
    expected = np.sqrt(2 * stats.f(2, df).isf([0.1, 0.05]))
    estimates = [tl.Maximum(curve, df)._t_tail.estimate_unclipped(c)[0] for c in expected]
    assert np.exp(estimates) == approx([0.1, 0.05], rel=5e-4)


@pytest.mark.parametrize(("df", "sides"), [(3, 2), (5, 1), (10, 2)])
def test_radial_sampler_agrees_with_importance_sampling(df, sides):
    T = tl.Maximum([build_harmonics(4), np.eye(9)[:2]], df, sides=sides)
    c = T.isf(0.05)
    assert T._t_tail._radial_sampler.estimate_logsf(c, 0.01) is not None
    assert T._t_tail.sampler.estimate_logsf(c, 0.0015)[0] == approx(np.log(0.05), abs=0.006)


@pytest.mark.parametrize("df", [3, 8])
def test_independent_points_with_few_degrees_of_freedom(df):
    """The studentised maximum modulus, by quadrature over the estimate of sigma."""
    c = tl.Maximum(np.eye(10), df).isf(0.05)
    level = stats.chi(df, scale=df**-0.5).expect(lambda v: special.erf(c * v / 2**0.5) ** 10)
    assert level == approx(0.95, abs=1.5e-4)


def test_covariance_matrix_is_not_read_as_directions():
    cov = 4 * (np.eye(12) + 1)
    for matrix in (cov, cov.tolist(), np.eye(3) - 1 / 3):
        with pytest.raises(ValueError, match="from_covariance"):
            tl.Maximum(matrix)
    expected = tl.Maximum(np.c_[np.eye(12), np.ones(12)]).isf(0.05)
    scales = np.geomspace(1e-6, 1e6, 12)
    from_covariance = tl.Maximum.from_covariance(cov * np.outer(scales, scales))
    assert from_covariance.isf(0.05) == approx(expected, abs=0.004)
    assert tl.Maximum([cov]).isf(0.05) == approx(tl.Maximum(cov[::-1]).isf(0.05), abs=0.004)


def test_a_shape_may_be_given_in_a_subspace():
    T = tl.Maximum(tl.SphereCurve(trace_great_circle, (0, 9)), dim=40)
    w = np.sqrt(stats.beta(1, 19).isf(TAILS))
    assert T.cosine_sf(w) / TAILS == approx(1, abs=0.01)
    assert T.cosine_isf(TAILS) == approx(w, rel=0.005)


@pytest.mark.parametrize("df", [np.inf, 5])
def test_bounds_against_quadrature(df):
    curve, c, d = build_harmonics(2), 2.6, 5
    square = stats.chi2(d) if df == np.inf else stats.f(d, df, scale=d)

    def integrate_radius(cosine_sf, low=c, high=np.inf):
        return integrate.quad(
            lambda r: cosine_sf(np.arccos(c / r)) * 2 * r * square.pdf(r * r), low, high
        )[0]

    def compute_naiman(theta):
        return curve.tube_probability(theta, "naiman", sides=2)

    T, r0 = tl.Maximum(curve, df), c / cos(curve.antipodal_angle())
    inner = integrate_radius(
        lambda theta: curve.tube_probability(theta, "hotelling", sides=2), high=r0
    )
    assert T.sf(c, "tube") == approx(integrate_radius(compute_naiman), rel=1e-6)
    assert T.sf(c, "naiman") == approx(
        integrate_radius(lambda theta: min(1, compute_naiman(theta))), rel=1e-6
    )
    assert T.sf(c, "scheffe") == approx(square.sf(c * c))
    assert T.sf(c, "refined") == approx(inner + integrate_radius(compute_naiman, r0), rel=1e-6)
    assert T.sf_error(c, "refined") == approx(integrate_radius(compute_naiman, r0), rel=1e-6)
    assert 0 < T.sf(c, "refined") - T.sf(c) < T.sf_error(c, "refined")
    assert abs(T.sf(c, "simulation") - T.sf(c)) < 4 * T.sf_error(c, "simulation")


def test_bounds_hold_their_accuracy_far_out_and_in_high_dimensions():
    T = tl.Maximum(build_harmonics(2), dim=5000)
    assert T.logsf([4, 30], "naiman") == approx(T.logsf([4, 30], "tube"), abs=1e-6)
    body = np.log(T.length / pi) - 50**2 / 2
    assert tl.Maximum(build_harmonics(2)).logsf(50, "refined") == approx(body, abs=1e-6)
    assert tl.Maximum(build_harmonics(2)).logsf(50) == approx(body, abs=0.01)


@pytest.mark.parametrize(("df", "c"), [(3, 1e120), (300, 200), (1e6, 40)])
def test_t_tail_beyond_underflow(df, c):
    def compute_log_density(x):
        return -(df + 1) / 2 * np.log1p(x * x / df) - special.betaln(df / 2, 0.5) - np.log(df) / 2

    rest = integrate.quad(
        lambda y: np.exp(compute_log_density(c * np.exp(y)) - compute_log_density(c) + y),
        0,
        20,
        points=[0.01, 0.1],
    )
    assert Student(df).logsf(c) == approx(compute_log_density(c) + np.log(c * rest[0]), abs=1e-6)


@settings(max_examples=6)
@given(st.integers(0, 10**6), st.sampled_from([np.inf, 12]), st.sampled_from([1, 2]))
def test_exact_tail_is_monotone_and_below_its_bounds(seed, df, sides):
    mixing = np.random.default_rng(seed).normal(size=(5, 4))
    T = tl.Maximum(tl.SphereCurve(lambda t: np.vander(t, 5) @ mixing, (-1, 1)), df, sides=sides)
    c = np.linspace(-0.3, 1.5, 40)
    assert (np.diff(T.sf(np.r_[c, 3, 3 + 1e-9, 6])) <= 0).all()
    # sf is clipped to the bounds, so they are checked on the raw estimates.
    for level in (1.0, 2.0, 3.0, 6.0):
        log_tail, error = T._t_tail.estimate_unclipped(level)
        bound = min(T.logsf(level, "tube"), T.logsf(level, "scheffe"))
        assert np.log(sides * stats.t.sf(level, df)) < log_tail < bound + 4 * error + 0.003
    assert T.sf(T.isf([0.9, 0.05])) == approx([0.9, 0.05], rel=1e-9)


def test_answers_repeat_in_any_order_and_report_their_error():
    curve = build_harmonics(3)
    first, second = tl.Maximum(curve), tl.Maximum(curve)
    first.sf([1.5, 5])
    assert first.isf(0.05) == second.isf(0.05)
    maxima = [tl.Maximum(curve, rng=seed) for seed in range(25)]
    spread = np.std([T.isf(0.05) for T in maxima], ddof=1)
    assert spread < 0.002
    assert 0.5 < spread / np.mean([T.isf_error(0.05) for T in maxima]) < 1.6


def test_a_curve_that_fills_its_circle():
    circle = tl.SphereCurve(lambda t: np.c_[cos(t), sin(t)], (0, 30))
    assert tl.Maximum(circle).cosine_sf([0.3, 0.9999]) == approx(1, abs=0.005)


def test_extreme_levels():
    T = tl.Maximum(build_harmonics(1), df=3)
    assert list(T.sf([-np.inf, 0, 1e200, np.inf])) == [1, 1, 0, 0]
    assert list(T.cosine_sf([-1, 0, 1])) == [1, 1, 0]
    assert list(tl.Maximum(build_harmonics(1), sides=1).sf([-np.inf, -9, 1e200])) == [1, 1, 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda curve: tl.Maximum(curve, df=0), "df=0"),
        (lambda curve: tl.Maximum(curve, sides=3), "sides=3"),
        (lambda curve: tl.Maximum([curve, np.eye(2)]), r"\[2, 3\] coordinates"),
        (lambda curve: tl.Maximum([[1, 0], [0, 0]]), "Row 1 .* zero vector"),
        (lambda curve: tl.Maximum([]), "has shape"),
        (lambda curve: tl.Maximum(tl.Curve(trace_great_circle, TURN)), "Curve is not a shape"),
        (lambda curve: tl.Maximum(curve).isf(5), "alpha=5"),
        (lambda curve: tl.Maximum(curve).sf(np.nan), "NaN"),
        (lambda curve: tl.Maximum(curve).cosine_sf(20), "not a cosine"),
        (lambda curve: tl.Maximum(curve).sf(2, "knowles"), "'knowles' is not known"),
        (lambda curve: tl.Maximum(np.eye(3)).sf(2, "refined"), "needs one curve"),
    ],
)
def test_invalid_input_raises(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(build_harmonics(1))
