"""Weyl's formula on surfaces whose tubes have a known volume."""

import numpy as np
import pytest
from numpy import cos, pi, sin
from pytest import approx
from scipy import stats

import tubelib as tl


def trace_globe(p):
    """A great two-sphere in four dimensions, from colatitude and longitude."""
    return np.c_[
        sin(p[:, 0]) * cos(p[:, 1]), sin(p[:, 0]) * sin(p[:, 1]), cos(p[:, 0]), 0 * p[:, 0]
    ]


def build_great_sphere():
    return tl.SphereSurface(trace_globe, [(0, pi), (0, 2 * pi)], periodic=(False, True))


def test_torus():
    torus = tl.SphereSurface(
        lambda p: np.c_[cos(p), sin(p)], [(0, 2 * pi)] * 2, periodic=(True, True)
    )
    assert (torus.volume, torus.k2, torus.boundary_length) == approx((2 * pi**2, -2 * pi**2, 0))
    assert torus.tube_probability([0.1, 0.7], "weyl") == approx(sin([0.2, 1.4]))
    assert torus.tube_probability([0.01, 0.4, 1]) == approx([sin(0.02), sin(0.8), 1], rel=0.025)
    assert torus.tube_probability(1e-3, "leading") == approx(sin(2e-3), rel=1e-5)


def test_great_sphere():
    surface = build_great_sphere()
    assert (surface.volume, surface.euler_characteristic) == (approx(4 * pi), 2)
    assert surface.k2 == approx(0, abs=1e-6)
    assert surface.tube_probability(1, "weyl") == approx(stats.beta(1.5, 0.5).sf(cos(1) ** 2))


@pytest.mark.parametrize("df", [np.inf, 8])
def test_the_maximum_over_a_great_sphere_is_a_radius(df):
    distribution = stats.chi2(3, scale=1 / 3) if df == np.inf else stats.f(3, df)
    c = np.sqrt(3 * distribution.isf([0.5, 0.05, 1e-6, 1e-15]))
    assert tl.Maximum(build_great_sphere(), df, sides=1).sf(c, "tube") == approx(
        distribution.sf(c**2 / 3), rel=1e-6
    )
    for sides in (1, 2):
        assert tl.Maximum(build_great_sphere(), df, sides=sides).sf(c) / distribution.sf(
            c**2 / 3
        ) == approx(1, abs=0.025)


def test_spherical_triangle():
    """The octant: projecting on it sets the negative coordinates to zero."""
    octant = tl.SphereSurface(trace_globe, [(0, pi / 2), (0, pi / 2)])
    assert (octant.volume, octant.boundary_length) == approx((pi / 2, 3 * pi / 2))
    terms = octant.curvature, octant.edge_curvature, octant.corner_angles
    assert terms == approx((pi / 2, 0, 3 * pi / 2), abs=1e-5)
    expected = sum(
        stats.binom.pmf(j, 3, 0.5) * stats.beta(j / 2, (4 - j) / 2).sf(cos(0.6) ** 2)
        for j in (1, 2, 3)
    )
    assert octant.tube_probability(0.6, "weyl") == approx(expected)
    assert tl.Maximum(octant, sides=1).cosine_sf(cos(0.6), "tube") == approx(expected)
    assert octant.tube_probability(0.6) == approx(expected, rel=0.025)


def test_a_cap_has_a_curved_edge():
    cap = tl.SphereSurface(trace_globe, [(0, 1), (0, 2 * pi)], periodic=(False, True))
    assert (cap.euler_characteristic, cap.edge_curvature) == (1, approx(2 * pi * cos(1)))


@pytest.mark.parametrize(
    "f",
    [
        lambda p: np.c_[p, p**2, p[:, 0] * p[:, 1]],  # zero at a point
        lambda p: np.vander(p[:, 0] + 0.9 * p[:, 1], 4),  # only a curve
        lambda p: np.c_[np.vander(3 * p[:, 0] + 3 * p[:, 1], 4), 3 * p[:, 1]],  # sheared
    ],
)
def test_degenerate_surfaces_against_simulation(f):
    T = tl.Maximum(tl.SphereSurface(f, [(-1, 1), (-1, 1)], gaps=True))
    assert T.isf(0.05) == approx(T.isf(0.05, "simulation"), abs=0.015)


def test_a_plane_about_its_zero_is_a_circle():
    surface = tl.SphereSurface(lambda p: p - [0.3, 0.1], [(-1, 1), (-1, 1)], gaps=True)
    assert surface.volume == approx(0, abs=1e-6)
    assert tl.Maximum(surface).isf(0.05) == approx(stats.chi(2).isf(0.05), abs=0.01)


def test_local_quadratic_fit_to_the_ethanol_data():
    """Area and true value from an independent fine grid and a large simulation."""
    data = tl.load_dataset("ethanol")
    x = np.c_[(data.E - 0.535) / 0.697, (data.C - 7.5) / 10.5]

    def compute_weights(p):
        offsets = x - p[:, None]
        kernel = (1 - (np.linalg.norm(offsets, axis=2) / 0.8).clip(0, 1) ** 3) ** 3
        u, v = offsets.T.transpose(0, 2, 1)
        design = np.stack([u**0, u, v, u * u, u * v, v * v], axis=-1)
        weighted = design * kernel[..., None]
        return (weighted @ np.linalg.inv(weighted.transpose(0, 2, 1) @ design)[..., :1])[..., 0]

    surface = tl.SphereSurface(compute_weights, [(0, 1), (0, 1)])
    assert (surface.volume, surface.boundary_length) == approx((20.3639, 16.1449), rel=1e-4)
    assert tl.Maximum(surface).isf(0.05, "tube") == approx(3.29282, abs=1e-4)
    assert tl.Maximum(surface).isf(0.05) == approx(3.28274, abs=0.01)


def test_invalid_surface_raises_value_error():
    with pytest.raises(ValueError, match="Pass two ranges"):
        tl.SphereSurface(trace_globe, (0, 1))
    with pytest.raises(ValueError, match=r"periodic\[1\] is true"):
        tl.SphereSurface(trace_globe, [(0, 1), (0, 6)], periodic=(False, True))
    with pytest.raises(ValueError, match="result of f has shape"):
        tl.SphereSurface(lambda p: p.T, [(0, 1), (0, 1)])
    with pytest.raises(ValueError, match="is for curves"):
        tl.Maximum(build_great_sphere()).sf(3, "naiman")


def test_a_tube_so_thin_that_its_cosine_rounds_to_one():
    square = [(0, 2 * np.pi)] * 2
    torus = tl.SphereSurface(lambda p: np.c_[np.cos(p), np.sin(p)], square, periodic=(True, True))
    assert torus.tube_probability(1e-9) / 2e-9 == approx(1, rel=0.02)
