"""Curves on the sphere against closed forms and brute force."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import cos, pi, sin
from pytest import approx

import tubelib as tl
from tubelib._utils.linalg import factor_covariance
from tubelib.geometry.overlap import compute_shift_invariant_cot2
from tubelib.geometry.sphere import sample_uniform_points

TURN = (0, 2 * pi)


def build_circle(radius):
    return lambda t: np.c_[sin(radius) * cos(t), sin(radius) * sin(t), cos(radius) + 0 * t]


def build_harmonics(k):
    return lambda t: np.c_[cos(np.outer(t, range(1, k + 1))), sin(np.outer(t, range(1, k + 1)))]


@pytest.mark.parametrize("radius", [1e-3, 0.35, 1, pi / 2])
def test_circle_of_latitude(radius):
    curve = tl.SphereCurve(build_circle(radius), TURN, closed=True)
    assert curve.length == approx(2 * pi * sin(radius), rel=1e-8)
    assert (curve.local_angle(), curve.critical_angle()) == approx((radius, radius), rel=1e-6)
    assert curve.antipodal_angle() == approx(pi / 2 - radius, rel=1e-6, abs=1e-12)
    theta = radius / 2
    zone = 2 * pi * (cos(radius - theta) - cos(radius + theta))
    assert curve.tube_volume(theta, "hotelling") == approx(zone, rel=1e-7)
    assert curve.tube_volume(theta) == approx(zone, rel=0.005)


def test_a_closed_curve_needs_its_caps_once_the_tube_is_wide():
    curve = tl.SphereCurve(build_circle(0.1), TURN, closed=True)
    cap = (1 - cos(1.1)) / 2
    assert curve.tube_probability(1, "hotelling") < cap < curve.tube_probability(1, "naiman")
    assert curve.tube_probability(1) == approx(cap, rel=0.01)


@pytest.mark.parametrize("length", [0.5, 2.5, 4, 2 * pi - 1e-5])
def test_great_arc(length):
    curve = tl.SphereCurve(build_circle(pi / 2), (0, length))
    assert curve.critical_angle() == approx(min(pi / 2, pi - length / 2), rel=1e-6)
    assert curve.antipodal_angle() == approx(max(pi - length, 0) / 2, rel=1e-6, abs=1e-12)
    band = 2 * length * sin(0.2) + 2 * pi * (1 - cos(0.2))
    assert curve.tube_volume(0.2, "hotelling") == approx(band)


def test_long_curve_in_100_dimensions():
    j = np.arange(1, 51)
    lag = np.linspace(0.01, pi, 200_001)[:, None]
    g, slope = cos(lag * j).mean(axis=1), -(j * sin(lag * j)).mean(axis=1)
    speed2 = np.mean(j**2)
    critical = np.arctan(compute_shift_invariant_cot2(g, slope, speed2).max() ** -0.5)
    antipodal = np.arctan(
        compute_shift_invariant_cot2(g, slope, speed2, antipodal=True).max() ** -0.5
    )
    curve = tl.SphereCurve(build_harmonics(50), TURN, closed=True)
    assert curve.length == approx(2 * pi * speed2**0.5, rel=1e-9)
    assert np.tan(curve.local_angle()) ** -2 == approx(np.mean(j**4) / speed2**2 - 1, rel=1e-6)
    for shift_invariant in (False, True):
        assert curve.critical_angle(shift_invariant=shift_invariant) == approx(critical, rel=1e-6)
        assert curve.antipodal_angle(shift_invariant=shift_invariant) == approx(antipodal, rel=1e-6)


def test_narrow_waist_on_the_sphere():
    def f(t):
        return np.c_[cos(t), sin(t) * (1e-5 + cos(t) ** 2), np.ones_like(t)]

    curve = tl.SphereCurve(f, (1, 1 + 2 * pi), closed=True)
    assert curve.critical_angle() == approx(np.arctan(1e-5), rel=1e-6)


def test_antipodal_angle_between_corners():
    vertices = np.array([[1, 0, 0.2], [0, 1, 1], [-1, 0.1, 0.3], [0, -1, 2], [1, 0, 0.2]])

    def f(t):
        return np.column_stack([np.interp(t, range(5), x) for x in vertices.T])

    for breaks in ([], [1, 2, 3]):
        curve = tl.SphereCurve(f, (0, 4), closed=True, breaks=breaks)
        assert curve.antipodal_angle() == approx(np.arccos(-curve(0) @ curve(2)) / 2, rel=1e-6)


def test_projection_and_its_uniqueness():
    curve = tl.SphereCurve(build_circle(np.radians(20)), TURN, closed=True)
    near = curve.project(7 * build_circle(0.5)(np.array([2.0]))[0])
    assert (near.parameter, near.distance) == approx((2, 0.5 - np.radians(20)), abs=1e-7)
    assert near.unique
    # Every point ties at the pole, although the reflected tube is 70 degrees away.
    assert not curve.project([0, 0, 1], sides=2).unique
    assert curve.project(-near.target, sides=2).point == approx(-near.point, abs=1e-7)


def test_cosines_match_projections():
    curve = tl.SphereCurve(build_harmonics(3), TURN, np.diag([9, 4, 1, 1, 2, 3.0]), closed=True)
    u = sample_uniform_points(5, 6)
    for sides in (1, 2):
        angles = [curve.project(x, sides=sides).distance for x in u]
        assert curve.cosines(u, sides=sides) == approx(cos(angles), abs=1e-4)


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.integers(2, 6))
def test_length_depends_on_the_process_not_on_its_basis(seed, rank):
    rng = np.random.default_rng(seed)
    factor, scales = rng.normal(size=(6, rank)), 10.0 ** rng.uniform(-8, 8, size=6)
    plain = tl.SphereCurve(lambda t: build_harmonics(3)(t) @ factor, (0, 2))
    cov = factor @ factor.T / np.outer(scales, scales)
    scaled = tl.SphereCurve(lambda t: build_harmonics(3)(t) * scales, (0, 2), cov)
    assert (scaled.length, scaled.rank) == (approx(plain.length, rel=1e-6), rank)


def test_the_root_of_a_covariance_is_symmetric():
    cov = np.array([[4, 1, 0], [1, 2, 0], [0, 0, 0.0]])
    root, rank = factor_covariance(cov)
    assert (root, root @ root, rank) == (approx(root.T), approx(cov), 2)


@pytest.mark.parametrize("zero", [0, 0.3, -1])
def test_a_jump_to_the_antipode_is_not_length(zero):
    curve = tl.SphereCurve(lambda t: np.c_[t - zero, t**2 - zero**2], (-1, 1), gaps=True)
    assert curve.length == approx(np.arctan(zero + 1) - np.arctan(zero - 1), rel=1e-6)
    assert curve.tube_coefficients(sides=1)[0] == (1 if zero == -1 else 2)
    assert curve.tube_coefficients(sides=2)[0] == 1


def test_a_constant_curve_is_a_point():
    point = tl.SphereCurve(lambda t: np.outer(1 + t, [1, 2, 3]), (0, 1))
    assert point.length == approx(0, abs=1e-9)
    assert point.critical_angle() == approx(pi / 2)
    assert point.tube_probability(0.5) == approx((1 - cos(0.5)) / 2)


@pytest.mark.parametrize(
    ("f", "cov", "message"),
    [
        (lambda t: np.c_[t, t**2], None, "zero vector at t=0"),
        (lambda t: np.c_[t - 0.3, t**2 - 0.09], None, "zero vector"),
        (build_circle(1), np.diag([1, 1, -1.0]), "not positive semi-definite"),
        (build_circle(1), np.triu(np.ones((3, 3))), "not symmetric"),
        (build_circle(1), np.eye(2), r"cov has shape \(2, 2\); expected \(3, 3\)"),
        (build_circle(1), np.zeros((3, 3)), "zero vector"),
    ],
)
def test_invalid_curve_raises_value_error(f, cov, message):
    with pytest.raises(ValueError, match=message):
        tl.SphereCurve(f, (0, 1), cov)


def test_invalid_method_arguments_raise_value_error():
    curve = tl.SphereCurve(lambda t: np.c_[t, t**2, 1 + 0 * t], (0, 1))
    with pytest.raises(ValueError, match=r"theta=20.0 .* in radians.*math.radians\(20\)"):
        curve.tube_probability(20)
    with pytest.raises(ValueError, match="not shift-invariant"):
        curve.critical_angle(shift_invariant=True)
    with pytest.raises(ValueError, match="zero vector"):
        curve.project([0, 0, 0])
    with pytest.raises(ValueError, match="'weyl' is not known"):
        curve.tube_probability(0.1, "weyl")


def test_tubes_so_thin_that_their_cosine_rounds_to_one():
    angles = np.array([1e-30, 1e-9, 1e-7, 1e-4])
    twice = tl.SphereCurve(lambda t: np.c_[cos(t), sin(t), 0 * t], (0, 4 * pi), closed=True)
    assert twice.tube_probability(angles) / angles == approx(np.ones(4), rel=0.01)
    assert twice.tube_probability(0) == 0


def test_arc_in_the_plane_has_positive_probability_at_angle_zero():
    arc = tl.SphereCurve(lambda t: np.c_[cos(t), sin(t)], (0, 1))
    assert arc.tube_probability([0, 1e-9]) == approx([1 / (2 * pi)] * 2, rel=0.01)
