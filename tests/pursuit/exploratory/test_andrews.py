"""Andrews' functions and curves against their definitions and closed forms."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tubelib as tl
from tubelib.pursuit.exploratory.andrews import andrews_functions, evaluate_andrews_basis

PERIOD = np.linspace(0, 2 * np.pi, 64, endpoint=False)


def test_the_first_axis_and_the_origin_are_flat():
    curves = andrews_functions([[1, 0, 0], [0, 0, 0]], PERIOD)
    np.testing.assert_allclose(curves[0], 0.70710678)
    np.testing.assert_array_equal(curves[1], 0)


def test_terms_come_in_the_papers_order():
    t = 0.3
    terms = [2**-0.5, np.sin(t), np.cos(t), np.sin(2 * t), np.cos(2 * t)]
    for d in range(1, 6):
        np.testing.assert_allclose(evaluate_andrews_basis(t, d), [terms[:d]])
    np.testing.assert_allclose(evaluate_andrews_basis(t, 5, constant_speed=True), [terms])
    variant = [terms[2], terms[1], terms[4], terms[3]]
    np.testing.assert_allclose(evaluate_andrews_basis(t, 4, constant_speed=True), [variant])


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(st.floats(-100, 100), st.floats(-100, 100)), min_size=1, max_size=12),
    st.booleans(),
)
def test_the_integrated_squared_gap_is_pi_times_the_squared_distance(pairs, constant_speed):
    x, y = np.transpose(pairs)
    f, g = andrews_functions([x, y], PERIOD, constant_speed=constant_speed)
    assert 2 * np.pi * np.mean((f - g) ** 2) == pytest.approx(np.pi * np.sum((x - y) ** 2))


@pytest.mark.parametrize("k", [1, 2, 6, 50])
def test_length_in_odd_dimensions(k):
    curve = tl.andrews_curve(2 * k + 1)
    assert curve.closed and curve.dim == 2 * k + 1
    assert curve.length == pytest.approx(2 * np.pi * np.sqrt((k * k + k) / 3), rel=1e-6)


@pytest.mark.parametrize("k", [1, 2, 5])
def test_the_variant_has_constant_speed(k):
    speed = tl.andrews_curve(2 * k, constant_speed=True).speed(PERIOD)
    np.testing.assert_allclose(speed, np.sqrt((k + 1) * (2 * k + 1) / 6), rtol=1e-6)


@pytest.mark.parametrize(("d", "degrees"), [(4, 13.4), (6, 22.4), (8, 28.0)])
def test_critical_angle_in_even_dimensions(d, degrees):
    assert np.degrees(tl.andrews_curve(d).critical_angle()) == pytest.approx(degrees, abs=0.05)


def test_two_variables_sweep_one_arc_twice():
    curve = tl.andrews_curve(2)
    assert curve.length == pytest.approx(4 * np.arctan(np.sqrt(2)), rel=1e-6)
    assert curve.critical_angle() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("d", [1, 0, -3, 4.5, "5", True, 10**6])
def test_invalid_dimension_raises_value_error(d):
    with pytest.raises(ValueError, match=f"d={d!r}"):
        tl.andrews_curve(d)


@pytest.mark.parametrize("x", [1.0, [], np.ones((2, 2, 2))])
def test_invalid_shape_raises_value_error(x):
    with pytest.raises(ValueError, match="x has shape"):
        andrews_functions(x, PERIOD)
