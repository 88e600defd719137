import math

import numpy as np
import pytest

from tubelib import Maximum, SphereSurface
from tubelib._utils.linalg import normalize
from tubelib.geometry.shape import Polyline
from tubelib.geometry.sphere import sample_uniform_points
from tubelib.nonlinear.circles import Circles


def compute_frames(t):
    """Planes that tilt unequally along their two principal directions."""
    zero = np.zeros_like(t)
    first = np.c_[np.cos(t), np.sin(t), zero, zero, zero]
    second = np.c_[zero, zero, 0.8 * np.cos(3 * t), 0.8 * np.sin(3 * t), zero + 0.6]
    return np.stack([first, second], axis=1)


CIRCLES = Circles(compute_frames, np.linspace(0, 2.5, 9))


def test_the_area_is_that_of_the_general_surface():
    def evaluate(p):
        return np.einsum(
            "mk,mkd->md", np.c_[np.cos(p[:, 1]), np.sin(p[:, 1])], compute_frames(p[:, 0])
        )

    surface = SphereSurface(evaluate, [(0, 2.5), (0, math.pi)])
    assert CIRCLES.volume == pytest.approx(surface.volume, rel=1e-3)


@pytest.mark.parametrize("dim", [5, 12])
def test_circles_alone_and_ruled_in_a_union_match_brute_force(dim):
    u = sample_uniform_points(40_000, dim)[:, :5]
    max_cosines = np.max(
        [np.linalg.norm(u @ f.T, axis=1) for f in compute_frames(np.linspace(0, 2.5, 200))], 0
    )
    for shape in (CIRCLES, [CIRCLES, compute_frames(np.zeros(1))[0]]):
        for tail in (0.7, 0.2):
            w = np.quantile(max_cosines, 1 - tail)
            t = w * math.sqrt((dim - 1) / (1 - w**2))
            log = Maximum([shape] if shape is CIRCLES else shape, dim=dim).statistic_logsf(t)
            assert math.exp(log) == pytest.approx(tail, rel=0.04)


def test_a_polyline_on_one_great_circle_is_an_arc():
    angles = np.array([0, 0.1, 0.1, 1.2])
    arc = Polyline(np.c_[np.cos(angles), np.sin(angles)])
    assert arc.length == pytest.approx(1.2)
    expected = (1.2 + 2 * 0.3) / (2 * math.pi)
    assert Maximum([arc], sides=1).cosine_sf(math.cos(0.3)) == pytest.approx(expected, rel=0.01)


def test_close_points_in_order_have_the_distribution_of_the_same_points_shuffled():
    walk = normalize(np.tri(60)[20:])
    shuffled = np.random.default_rng(0).permutation(walk)
    for t in (-0.5, 2, 4, 9):
        logs = [Maximum(each, sides=1).statistic_logsf(t) for each in (walk, shuffled)]
        assert logs[0] == pytest.approx(logs[1], abs=0.025)


def test_statistic_logsf_is_accurate_where_the_cosine_rounds_to_one():
    maximum = Maximum(np.eye(4)[:2], sides=1)
    ratio = maximum.statistic_logsf(1e12) - maximum.statistic_logsf(1e10)
    assert ratio == pytest.approx(-3 * math.log(100))
