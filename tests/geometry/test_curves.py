"""Euclidean curves against closed forms and brute force."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import cos, pi, sin
from pytest import approx
from scipy import special
from scipy.spatial import KDTree

import tubelib as tl

TURN = (0, 2 * pi)


def build_ellipse(a, b):
    return lambda t: np.c_[a * cos(t), b * sin(t)]


def build_peanut(waist):
    """Symmetric about both axes, with a waist of half-width `waist` on the second."""
    return lambda t: np.c_[2 * cos(t), sin(t) * (waist + cos(t) ** 2)]


def build_polyline(*vertices):
    steps = np.arange(len(vertices))
    return lambda t: np.column_stack([np.interp(t, steps, x) for x in np.transpose(vertices)])


def trace_stadium(t):
    """Two half circles of radius 1 and two sides of length pi, at unit speed on (0, 4 pi)."""
    sign, t = np.where(t < 2 * pi, 1, -1), np.where(t < 2 * pi, t, t - 2 * pi)
    turn = np.clip(t - pi, 0, None)
    return sign[:, None] * np.c_[np.minimum(t, pi) - pi / 2 + sin(turn), -cos(turn)]


SQUARE = build_polyline((0, 0), (1, 0), (1, 1), (0, 1), (0, 0))
PARAMETRISATIONS = {
    "plain": (lambda u: u, (0, 1)),
    "stops at the start": (lambda u: u**3, (0, 1)),
    "stops at both ends": (lambda u: u * u * (3 - 2 * u), (0, 1)),
    "stops inside": (lambda u: (u**3 + 1) / 2, (-1, 1)),
    "constant on a subinterval": (lambda u: np.clip(u, 0, 0.3) + np.clip(u - 1, 0, 0.7), (-0.2, 2)),
    "infinite speed": (np.sqrt, (0, 1)),
    "infinite speed at both ends": (lambda u: np.arccos(-u) / pi, (-1, 1)),
    "changes speed abruptly": (lambda u: np.interp(u, [0, 0.37, 1], [0, 0.8, 1]), (0, 1)),
    "twelve decades": (lambda u: np.log10(u) / 12 + 0.75, (1e-9, 1e3)),
    "timestamps": (lambda u: (u - 1.7e9) / 86400, (1.7e9, 1.7e9 + 86400)),
    "backwards": (lambda u: 1 - u, (0, 1)),
}


@pytest.mark.parametrize("b", [1, 0.5, 0.01, 1e-4])
def test_ellipse(b):
    curve = tl.Curve(build_ellipse(1, b), (0.3, 0.3 + 2 * pi), closed=True)
    assert curve.length == approx(4 * special.ellipe(1 - b**2), rel=1e-7)
    assert curve.critical_radius() == approx(b**2, rel=1e-6)
    assert curve.first_overlap().kind == "local"


@pytest.mark.parametrize("name", PARAMETRISATIONS)
def test_any_parametrisation_gives_the_same_answers(name):
    warp, interval = PARAMETRISATIONS[name]
    oval = tl.Curve(lambda u: build_ellipse(2, 1)(2 * pi * warp(u)), interval, closed=True)
    assert oval.length == approx(8 * special.ellipe(0.75), rel=1e-7)
    assert oval.critical_radius() == approx(0.5, rel=1e-6)
    hook = tl.Curve(lambda u: build_ellipse(1, 1)(6.2 * warp(u)), interval)
    assert hook.critical_radius() == approx(sin(3.1), rel=1e-6)
    spiral = tl.Curve(lambda u: np.exp(warp(u))[:, None] * build_ellipse(1, 1)(warp(u)), interval)
    assert spiral.critical_radius() == approx(2**0.5, rel=1e-6)  # sharpest at its very end
    narrow = tl.Curve(
        lambda u: build_peanut(1e-3)(2 * pi * warp(u) + pi / 2), interval, closed=True
    )
    assert narrow.critical_radius() == approx(1e-3, rel=1e-6)


@pytest.mark.parametrize("waist", [0.1, 1e-3, 1e-6])
@pytest.mark.parametrize("scale", [1e-8, 1, 1e9])
def test_narrow_waist(waist, scale):
    curve = tl.Curve(lambda t: scale * build_peanut(waist)(t), (1, 1 + 2 * pi), closed=True)
    overlap = curve.first_overlap()
    assert overlap.radius == approx(scale * waist, rel=1e-6)
    assert overlap.kind == "waist"
    assert overlap.parameters == approx((pi / 2, 3 * pi / 2), abs=1e-5)


@pytest.mark.parametrize("gap", [1, 1e-2, 1e-7])
def test_nearly_closed_arc(gap):
    overlap = tl.Curve(build_ellipse(1, 1), (0, 2 * pi - gap)).first_overlap()
    assert (overlap.radius, overlap.kind) == (approx(sin(gap / 2), rel=1e-6), "ends")


def test_ends_that_face_away_do_not_limit_the_radius():
    assert tl.Curve(lambda t: np.c_[t, 2 * t + 1], (0, 1)).critical_radius() == np.inf
    assert tl.Curve(build_ellipse(1, 1), (0, 0.5)).critical_radius() == approx(1, rel=1e-6)


def test_an_end_that_points_at_the_middle():
    curve = tl.Curve(lambda t: np.c_[t**2 - 1, t**3 - t], (-1.5, 0.99))
    t = np.linspace(-1.1, -0.9, 200_001)
    nearest = np.linalg.norm(curve(t) - curve(0.99), axis=1).min()
    assert curve.critical_radius() == approx(nearest / 2, rel=1e-6)


def test_tight_helix_with_many_turns():
    pitch = 0.01
    curve = tl.Curve(lambda t: np.c_[cos(t), sin(t), pitch * t], (0, 40 * pi))
    lag = np.linspace(6.28, 6.285, 100_001)
    assert curve.length == approx(40 * pi * np.hypot(1, pitch), rel=1e-8)
    waist = np.hypot(2 * sin(lag / 2), pitch * lag).min()
    assert curve.critical_radius() == approx(waist / 2, rel=1e-6)


@pytest.mark.parametrize("breaks", [(), (1, 2, 3)])
def test_corners_listed_or_not(breaks):
    curve = tl.Curve(SQUARE, (0.3, 3.9), breaks=breaks)
    assert curve.length == approx(3.6, rel=1e-7)
    assert (curve.critical_radius(), curve.first_overlap().kind) == (0, "corner")


@pytest.mark.parametrize("breaks", [(), (pi, 2 * pi, 3 * pi)])
def test_a_jump_in_curvature_is_no_corner(breaks):
    curve = tl.Curve(
        lambda t: trace_stadium((t + 0.0) % (4 * pi)), (0, 4 * pi), closed=True, breaks=breaks
    )
    assert curve.critical_radius() == approx(1, rel=1e-6)
    assert tl.Curve(trace_stadium, (0.3, 7)).local_radius() == approx(1, rel=1e-6)


@pytest.mark.parametrize(
    ("f", "interval", "length"),
    [
        (lambda t: np.c_[cos(t), 0 * t], (0.1, 2 * pi), 3 + cos(0.1)),  # doubles back
        (lambda t: np.c_[t**2, t**3], (-1, 1), 2 * (13**1.5 - 8) / 27),  # cusp
        (build_ellipse(1, 1), (0, 7), 7),  # runs over itself
        (build_ellipse(1, 1), TURN, 2 * pi),  # ends meet, but not called closed
        (lambda t: np.c_[t**2 - 1, t**3 - t], (-1.5, 1.4), None),  # crosses itself
        (lambda t: np.c_[t, 1e-4 * abs(t)], (-1, 1.3), 2.3),  # a slight corner
    ],
)
def test_curves_that_overlap_at_once(f, interval, length):
    curve = tl.Curve(f, interval)
    assert curve.critical_radius() == approx(0, abs=1e-6)
    assert length is None or curve.length == approx(length, rel=1e-7)


def test_a_function_in_single_precision_has_a_length_and_a_radius():
    curve = tl.Curve(lambda t: build_ellipse(1, 1)(t).astype(np.float32), TURN, closed=True)
    assert curve.length == approx(2 * pi, rel=1e-6)
    assert curve.critical_radius() == approx(1, rel=1e-3)


def test_tube_volumes():
    ring = tl.Curve(lambda t: np.c_[3 * cos(t), 3 * sin(t), 0 * t], TURN, closed=True)
    assert ring.tube_volume(0.5) == approx(2 * pi**2 * 3 * 0.25)
    rod = tl.Curve(lambda t: np.c_[t, t, t], (0, 1))
    assert rod.tube_volume(2) == approx(pi * 4 * 3**0.5 + 4 / 3 * pi * 8)


def test_overlapping_tubes_have_their_true_volume():
    circle = tl.Curve(build_ellipse(1, 1), TURN, closed=True)
    assert circle.tube_volume(3, "hotelling") < 16 * pi < circle.tube_volume(3, "estermann")
    assert circle.tube_volume(3) == approx(16 * pi, rel=0.01)
    square = tl.Curve(SQUARE, (0, 4), closed=True)
    assert square.tube_volume(0.3) == approx(8 * 0.3 + (pi - 4) * 0.09, rel=0.01)


def test_projection():
    curve = tl.Curve(build_ellipse(2, 1), TURN, closed=True)
    outside = curve.project([0, 1.3])
    assert (outside.parameter, outside.distance) == approx((pi / 2, 0.3), abs=1e-7)
    assert outside.unique
    assert not curve.project([0, 0]).unique
    assert curve.project([2.2, -1e-3]).parameter > 6.28


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.integers(2, 5), st.booleans())
def test_random_curves_against_brute_force(seed, d, closed):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, 3, d)) / np.array([1, 4, 9])[:, None]
    j, stop = np.arange(1, 4), 2 * pi if closed else rng.uniform(3, 6.2)
    curve = tl.Curve(
        lambda t: cos(np.outer(t, j)) @ a + sin(np.outer(t, j)) @ b, (0, stop), closed=closed
    )
    t = np.linspace(0, stop, 700, endpoint=not closed)
    points, tangents = curve(t), (j * cos(np.outer(t, j))) @ b - (j * sin(np.outer(t, j))) @ a
    tangents /= np.linalg.norm(tangents, axis=1)[:, None]
    chords = points[None] - points[:, None]
    along, squared = np.einsum("tsd,td->ts", chords, tangents), (chords**2).sum(axis=2)
    if not closed:
        along[0], along[-1] = along[0].clip(0), along[-1].clip(None, 0)
    pairs = ~np.eye(700, dtype=bool)
    expected = (squared[pairs] / (2 * np.sqrt((squared - along**2)[pairs].clip(1e-30)))).min()
    step = np.linalg.norm(np.diff(points, axis=0), axis=1).max()
    assert expected - step <= curve.critical_radius() <= expected * (1 + 1e-6)
    x = rng.normal(size=d)
    nearest = KDTree(points).query(x)[0]
    assert nearest - step <= curve.project(x).distance <= nearest + 1e-12


@pytest.mark.parametrize(
    ("f", "interval", "options", "message"),
    [
        (lambda t: np.c_[t, np.sqrt(t)], (-1, 1), {}, "NaN or infinity at t=-1"),
        (lambda t: np.array([t, t]), (0, 1), {}, r"shape \(2, \d+\).*column_stack"),
        (lambda t: t, (0, 1), {}, "result of f has shape"),
        (build_ellipse(1, 1), (0, 6), {"closed": True}, "0.282 apart"),
        (build_ellipse(1, 1), (0, 360), {"closed": True}, "radians"),
        (build_ellipse(1, 1), (1, 1), {}, "start < stop"),
        (build_ellipse(1, 1), (0, np.inf), {}, "two finite numbers"),
        (build_ellipse(1, 1), (0, 1), {"breaks": [2]}, r"breaks=\[2\] must lie within"),
        (lambda t: np.c_[t, t * sin(1 / (t + 1e-300))], (0, 1), {}, "did not converge"),
        (lambda t: np.random.default_rng(0).random((len(t), 2)), (0, 1), {}, "did not converge"),
        (lambda t: np.c_[t, t > 0.3], (0, 1), {}, "jumps .* near t=0.3"),
    ],
)
def test_invalid_curve_raises_value_error(f, interval, options, message):
    with pytest.raises(ValueError, match=message):
        tl.Curve(f, interval, **options)


def test_a_jump_adds_a_cap_and_no_length():
    steps = tl.Curve(lambda t: np.c_[t, t > 0.3], (0, 1), gaps=True)
    assert steps.length == approx(1)
    assert steps.critical_radius() == approx(0.5)
    assert steps.tube_volume(0.1) == approx(0.2 + 2 * pi * 0.01)


@pytest.mark.parametrize("gap", [1e-3, 1e-5])
def test_thin_tubes_about_close_strands(gap):
    """Two turns of a spiral, a radius apart, cover a ring three radii wide."""
    spiral = tl.Curve(
        lambda t: (1 + gap * t / (2 * pi))[:, None] * build_ellipse(1, 1)(t), (0, 4 * pi)
    )
    assert spiral.tube_volume(gap) == approx(2 * pi * 3 * gap, rel=0.01)


@pytest.mark.parametrize("d", [1, 3, 100])
def test_a_retraced_segment_in_any_dimension(d):
    def embed_on_first_axis(x):
        return np.outer(x, np.eye(d)[0])

    retraced = tl.Curve(lambda t: embed_on_first_axis(sin(t)), TURN)
    once = tl.Curve(embed_on_first_axis, (-1, 1)).tube_volume([0.1, 2], "hotelling")
    assert retraced.tube_volume([0.1, 2]) / once == approx([1, 1], rel=0.01)


def test_overlapping_tubes_about_separate_arcs():
    """Two unit segments a radius apart: a rectangle, and two discs less their lens."""
    pair = tl.Curve(lambda t: np.c_[t % 1, 0.3 * (t >= 1)], (0, 2 - 1e-9), gaps=True)
    lens = 0.3**2 * (2 * pi / 3 - 3**0.5 / 2)
    assert pair.tube_volume(0.3) == approx(0.9 + 2 * pi * 0.3**2 - lens, rel=0.01)


def test_a_very_thin_tube_about_a_corner():
    vee = tl.Curve(lambda t: np.c_[t, abs(t)], (-1, 1), breaks=[0])
    assert vee.tube_volume(1e-6) / 1e-6 == approx(4 * 2**0.5, rel=1e-4)
    with pytest.raises(ValueError, match="Use a larger r"):
        vee.tube_volume(1e-14)


def test_scalar_function_error_names_the_argument_shape():
    with pytest.raises(TypeError, match="called with one array"):
        tl.Curve(lambda t: [float(t), 1.0], (0, 1))


def test_there_is_no_speed_outside_the_interval():
    with pytest.raises(ValueError, match="t=2 is outside"):
        tl.Curve(build_ellipse(2, 1), (0, 1)).speed([0.5, 2])


def test_pole_raises_value_error_despite_gaps():
    with pytest.raises(ValueError, match=r"diverges near t=1\.5708"):
        tl.Curve(lambda t: np.c_[t, np.tan(t)], (0, 2), gaps=True)
