"""Shares seen, grand tours and most distant views against closed forms and brute force."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.stats import ortho_group

import tubelib as tl
from tubelib.pursuit.exploratory import tours


def sample_curve(curve, m):
    return curve(np.linspace(*curve.interval, m))


def sample_directions(n, d):
    z = np.random.default_rng(1).standard_normal((n, d))
    return z / np.linalg.norm(z, axis=1, keepdims=True)


@pytest.mark.parametrize(("method", "rtol"), [("exact", 0.01), ("hotelling", 1e-6)])
@pytest.mark.parametrize("k", [1, 2, 6])
def test_share_seen_before_overlap_is_formula_5_3(k, method, rtol):
    squint = np.radians([5, 10, 15, 20])
    expected = 2 * np.sqrt((k * k + k) / 3) * np.sin(squint) ** (2 * k - 1)
    share = tl.share_seen(tl.andrews_curve(2 * k + 1), squint, method=method)
    np.testing.assert_allclose(share, expected, rtol=rtol)


@pytest.mark.parametrize("degrees", [0, 30, 40, 50, 60, 90])
def test_three_variables_see_a_zone_of_the_sphere(degrees):
    squint, radius = np.radians(degrees), np.arctan(np.sqrt(2))
    zone = np.cos(max(radius - squint, 0)) - np.cos(min(radius + squint, np.pi / 2))
    share = tl.share_seen(tl.andrews_curve(3), squint)
    assert isinstance(share, float)
    assert share == pytest.approx(zone, rel=0.01)


@pytest.mark.parametrize("squint", [0.05, 0.3, 0.8])
def test_two_variables_see_their_arc_once(squint):
    arc = min(2 * (np.arctan(np.sqrt(2)) + squint) / np.pi, 1)
    assert tl.share_seen(tl.andrews_curve(2), squint) == pytest.approx(arc, rel=0.01)


@pytest.mark.parametrize("curve", [tl.andrews_curve(4), tl.grand_tour(5, 15)])
def test_share_seen_after_overlap_matches_a_count(curve):
    points, squint = sample_curve(curve, 600), np.radians([20, 35])
    blocks = np.split(sample_directions(100_000, curve.dim), 50)
    nearest = np.concatenate([np.abs(block @ points.T).max(axis=1) for block in blocks])
    count = np.mean(nearest[:, None] >= np.cos(squint), axis=0)
    np.testing.assert_allclose(tl.share_seen(curve, squint), count, rtol=0.01, atol=0.005)


@pytest.mark.parametrize("squint", [10, -0.1, np.nan, [0.1, 5]])
def test_degrees_are_refused(squint):
    with pytest.raises(ValueError, match="radians"):
        tl.share_seen(tl.andrews_curve(3), squint)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(2, 30), st.floats(0.01, 40), st.integers(0, 1000))
def test_a_grand_tour_has_its_length_and_no_jumps(d, length, seed):
    tour = tl.grand_tour(d, length, rng=seed)
    assert tour.length == pytest.approx(length, rel=1e-6)
    steps = np.linalg.norm(np.diff(sample_curve(tour, 1001), axis=0), axis=1)
    assert steps.max() <= 1.000001 * length / 1000


def test_a_longer_tour_continues_a_shorter_one_of_the_same_seed():
    t = np.linspace(0, 10, 50)
    np.testing.assert_allclose(tl.grand_tour(4, 10)(t), tl.grand_tour(4, 30)(t))
    assert not np.allclose(tl.grand_tour(4, 10)(t), tl.grand_tour(4, 10, rng=1)(t))


def test_a_long_tour_favours_no_direction():
    points = sample_curve(tl.grand_tour(4, 1000), 5000)
    np.testing.assert_allclose(points.T @ points / 5000, np.eye(4) / 4, atol=0.03)


@pytest.mark.parametrize("length", [0, -1, np.nan, np.inf, 1e9, "long"])
def test_invalid_length_raises_value_error(length):
    with pytest.raises(ValueError, match="length="):
        tl.grand_tour(4, length)


@pytest.mark.parametrize("d", [3, 5, 13, 33])
def test_most_distant_view_in_odd_dimensions_whatever_the_axes(d):
    andrews, rotation = tl.andrews_curve(d), ortho_group.rvs(d, random_state=d)
    rotated = tl.SphereCurve(lambda t: andrews(t) @ rotation, (0, 2 * np.pi), closed=True)
    farthest = tl.most_distant_projection(rotated)
    assert farthest.cosine == pytest.approx(d**-0.5, rel=1e-6)
    assert abs(farthest.direction @ rotation[0]) == pytest.approx(1)
    assert farthest.proved and "proved" in repr(farthest)


@pytest.mark.parametrize("d", [5, 9])
def test_random_starts_alone_find_the_closed_form(d):
    curve = tl.andrews_curve(d)
    t = curve.grid(0.04)
    u = tours._refine_direction(
        curve, t, tours._minimize_norms(curve(t), sample_directions(200, d))[0], 0.1
    )
    assert np.abs(sample_curve(curve, 5000) @ u).max() == pytest.approx(d**-0.5, rel=1e-6)


def test_two_variables_miss_the_second_axis():
    farthest = tl.most_distant_projection(tl.andrews_curve(2))
    assert farthest.cosine == pytest.approx(np.sqrt(2 / 3), rel=1e-6)
    np.testing.assert_allclose(farthest.direction, [0, 1], atol=1e-6)


@pytest.mark.parametrize(
    "curve", [tl.andrews_curve(4), tl.andrews_curve(4, constant_speed=True), tl.grand_tour(3, 12)]
)
def test_most_distant_view_matches_brute_force(curve):
    coarse, fine = sample_curve(curve, 200), sample_curve(curve, 20_000)
    trials = sample_directions(20_000, curve.dim)
    starts = trials[np.argsort(np.abs(trials @ coarse.T).max(axis=1))[:5]]

    def cosine(u):
        return np.abs(fine @ u).max() / np.linalg.norm(u)

    reference_cosine = min(minimize(cosine, u, method="Nelder-Mead", tol=1e-7).fun for u in starts)
    farthest = tl.most_distant_projection(curve)
    assert farthest.cosine_bound <= farthest.cosine == pytest.approx(reference_cosine, abs=2e-4)
    assert farthest.cosine == pytest.approx(cosine(farthest.direction), abs=2e-4)


@pytest.mark.parametrize("d", [4, 6, 12])
def test_even_dimensions_do_at_least_as_well_as_the_first_axis(d):
    farthest = tl.most_distant_projection(tl.andrews_curve(d))
    assert d**-0.5 < farthest.cosine <= (d - 1) ** -0.5 + 1e-6
    assert not farthest.proved and "best found" in repr(farthest)


def test_the_whole_circle_shows_every_view():
    circle = tl.andrews_curve(2, constant_speed=True)
    assert tl.most_distant_projection(circle).cosine == pytest.approx(1)
    assert tl.share_seen(circle, 0.3) == pytest.approx(1, abs=0.01)


def test_a_tour_within_a_subspace_misses_by_a_right_angle():
    curve = tl.SphereCurve(lambda t: np.c_[np.cos(t), np.sin(t), 0 * t], (0, 1))
    farthest = tl.most_distant_projection(curve)
    assert farthest.angle == pytest.approx(np.pi / 2)
    np.testing.assert_allclose(farthest.direction, [0, 0, 1], atol=1e-9)


def test_invalid_arguments_raise():
    with pytest.raises(TypeError, match="SphereCurve"):
        tl.most_distant_projection(5)
    with pytest.raises(ValueError, match="n_starts=0"):
        tl.most_distant_projection(tl.andrews_curve(4), n_starts=0)
    with pytest.raises(ValueError, match="variables is 102"):
        tl.most_distant_projection(tl.andrews_curve(102))
