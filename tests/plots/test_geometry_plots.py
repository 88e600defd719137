"""Pictures of curves, tubes and maxima, read back from their axes."""

import numpy as np
import pytest
from numpy import cos, pi, sin
from pytest import approx
from scipy import stats

import tubelib as tl
from tubelib.plots.geometry import plot_flat_tube, plot_sphere_tube


def trace_circle(t):
    return np.c_[cos(t), sin(t)]


def trace_latitude(t):
    return np.c_[cos(t), sin(t), np.ones_like(t)]


def measure_shaded_areas(ax):
    """The areas shaded as covered once and as covered more often; holes wind the other way."""
    return [
        sum(x[:-1] @ y[1:] - x[1:] @ y[:-1] for x, y in map(np.transpose, path.to_polygons())) / 2
        for path in ax.collections[0].get_paths()
    ]


def test_a_plane_curve_is_drawn_as_it_is_with_its_overlap():
    ax = tl.Curve(trace_circle, (0, 6)).first_overlap().plot()
    curve, marks = (line.get_xydata() for line in ax.lines)
    assert np.hypot(*curve.T) == approx(1)
    assert marks == approx(trace_circle(np.array([0, 6])))


def test_a_straight_curve_has_no_point_of_overlap():
    overlap = tl.Curve(lambda t: np.c_[t, t], (0, 1)).first_overlap()
    assert len(overlap.plot().lines) == 1
    assert "parameter" not in repr(overlap)


def test_a_projection_joins_the_target_to_its_foot():
    ax = tl.Curve(trace_circle, (0, 3)).project([0, 2]).plot()
    assert ax.lines[-1].get_xydata() == approx(np.array([[0, 2], [0, 1]]), abs=1e-6)


def test_principal_axes_show_a_flat_curve_undistorted():
    ax = tl.SphereCurve(trace_latitude, (0, 2 * pi), closed=True).plot()
    assert np.hypot(*ax.lines[0].get_xydata().T) == approx(0.5**0.5)
    assert ax.get_xlabel() == "principal axis 1"


def test_a_surface_is_drawn_inside_the_unit_disc():
    patch = tl.SphereSurface(lambda p: np.c_[p, np.ones(len(p))], [(-1, 1), (-1, 1)])
    points = np.concatenate([line.get_xydata() for line in patch.plot().lines])
    assert np.hypot(*points.T).max() == approx((2 / 3) ** 0.5, rel=0.02)


def test_a_flat_tube_shades_its_area():
    once, twice = measure_shaded_areas(
        plot_flat_tube(tl.Curve(trace_circle, (0, 2 * pi)).discretize(), 0.3)
    )
    assert (once, twice) == approx((2 * pi * 0.6, 0), rel=0.02)


def test_separate_arcs_are_not_joined_and_overlap_in_the_darker_shade():
    pair = tl.Curve(lambda t: np.c_[t % 1, 0.3 * (t >= 1)], (0, 2 - 1e-9), gaps=True)
    ax = plot_flat_tube(pair.discretize(), 0.3)
    assert len(ax.lines) == 2
    assert measure_shaded_areas(ax)[1] == approx(0.3 + 0.3**2 * (2 * pi / 3 - 3**0.5 / 2), rel=0.03)


def test_a_zone_seen_from_its_pole_is_a_ring():
    ax = plot_sphere_tube(
        tl.SphereCurve(trace_latitude, (0, 2 * pi), closed=True).discretize(), 0.2
    )
    assert measure_shaded_areas(ax)[0] == approx(pi * sin(0.4), rel=0.02)


def test_invalid_input_raises_value_error():
    with pytest.raises(ValueError, match=r"expected \(m, 2\)"):
        plot_flat_tube(tl.Curve(trace_latitude, (0, 1)).discretize(), 0.1)
    with pytest.raises(ValueError, match="r=-1"):
        plot_flat_tube(tl.Curve(trace_circle, (0, 1)).discretize(), -1)
    with pytest.raises(ValueError, match=r"expected \(m, 3\)"):
        plot_sphere_tube(tl.SphereCurve(trace_circle, (0, 1)).discretize(), 0.1)


@pytest.mark.parametrize(("df", "scale"), [(30, "linear"), (1, "log")])
def test_plotted_tails_of_a_great_arc_match_their_closed_forms(df, scale):
    # The arc is traced twice, so the exact tail is strictly between all of its bounds.
    ax = tl.Maximum(tl.SphereCurve(lambda t: trace_circle(abs(t)), (-1, 1)), df, sides=1).plot()
    (c, exact), (_, tube), (_, scheffe) = (line.get_data() for line in ax.lines)
    upcrossings = (1 + c**2 / df) ** (-df / 2) / (2 * pi)
    is_positive = c > 0
    assert exact[is_positive] == approx((stats.t.sf(c, df) + upcrossings)[is_positive], rel=0.01)
    assert tube[is_positive] == approx((stats.t.sf(c, df) + 2 * upcrossings)[is_positive])
    assert scheffe[is_positive] == approx(stats.f.sf(c**2 / 2, 2, df)[is_positive])
    assert ax.get_xscale() == scale
