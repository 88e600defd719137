import numpy as np
import pytest
from numpy.testing import assert_allclose

from tubelib.inputs.curves import Curves
from tubelib.inputs.interpolation import interpolate_curves


def test_points_are_sorted_and_labels_follow_a_selection():
    curves = Curves.of([[3, 1, 2], [6, 4, 5]], [30, 10, 20], names="ab", subjects="xy").take(1)
    assert curves.values.ravel().tolist() == [4, 5, 6]
    assert (curves.names, curves.subjects) == (("b",), ("y",))
    assert repr(curves).startswith("1 curve x 3 points")
    assert curves.plot().get_ylabel() == "value"


def test_strides_are_normalised_to_the_cycle():
    times = [np.linspace(0, 1, 96) ** 1.2, np.linspace(0, 1, 118)]
    strides = [np.c_[np.sin(6 * t), np.maximum(0.6 - t, 0)] for t in times]
    curves = Curves.from_strides(strides, [3 + 2 * t for t in times])
    assert_allclose(curves.values[:, :, 0], [np.sin(0.06 * curves.grid)] * 2, atol=1e-3)
    assert not curves.values[:, 62:, 1].any()


def test_gaps_stay_gaps_until_filled_and_long_ones_are_dropped():
    short, long = np.arange(51.0), np.arange(51.0)
    short[10], long[10:30] = np.nan, np.nan
    curves = Curves.from_strides([short, long], names=["short", "long"])
    assert np.flatnonzero(np.isnan(curves.values[0])).tolist() == [19, 20, 21]
    filled = curves.complete("fill")
    assert filled.names == ("short",)
    assert_allclose(filled.values.ravel(), curves.grid / 2)
    with pytest.raises(ValueError, match="No curve is left"):
        curves.complete("drop")


def test_an_angle_is_interpolated_along_the_shorter_arc():
    values = Curves.from_strides([[177, 179, -179, -177]]).values
    assert_allclose(values.ravel() % 360, np.linspace(177, 183, 101))


def test_sides_are_paired_by_name_or_else_in_order():
    values = np.arange(4)[:, None] + np.zeros(3)
    options = {"subjects": "aaaa", "sides": ["L", "left", "R", "r "], "toe_off": [60, 61, 62, 63]}
    in_order = Curves.of(values, **options)
    assert in_order.joints == ("value left", "value right")
    assert in_order.values[:, 0].tolist() == [[0, 2], [1, 3]]
    by_name = Curves.of(values, names="xyyz", **options).complete()
    assert by_name.names == ("x", "y", "z")
    assert_allclose(by_name.toe_off, [[60, np.nan], [61, 62], [np.nan, 63]])
    assert by_name.is_recorded.tolist() == [[True, False], [True, True], [False, True]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sides": ["L", "both"]}, "side 'both' is not known"),
        ({"sides": ["L"]}, r"sides has shape \(1,\)"),
        ({"units": ["deg", "N"]}, r"units has shape \(2,\)"),
        ({"toe_off": [60]}, r"toe_off has shape \(1,\)"),
    ],
)
def test_invalid_labels_raise_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        Curves.of(np.zeros((2, 3)), **options)


def test_a_block_of_signals_is_interpolated_like_each_signal_alone():
    x = np.arange(6.0)
    rows = [x**2, [170, 175, 179, -177, -172, -170], [0, 1, np.nan, 3, 4, 5], np.full(6, np.nan)]
    new_x = np.linspace(0, 5, 11)
    block = interpolate_curves(x, np.array(rows), new_x)
    assert_allclose(block, [interpolate_curves(x, np.array(row), new_x) for row in rows])
    assert abs(block[1]).min() == pytest.approx(170)
