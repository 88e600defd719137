import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import tubelib as tl
from tubelib.pursuit.hermite import compute_weyl_weights

# From a large simulation of the limit T: p, m, a level of T^2, its true tail and that tail's
# relative standard error; then (6.1) and the series, evaluated separately, over the true tail.
SIMULATED = [
    (2, 2, 3.375, 0.5, 0.0002, 2.577, 1.0357),
    (2, 2, 9.027, 0.05, 0.0006, 2.21, 1.0035),
    (2, 2, 17.52, 0.001, 0.001, 2.11, 1.0008),
    (2, 3, 5.233, 0.5, 0.0003, 2.963, 1.0718),
    (2, 3, 11.546, 0.05, 0.001, 2.362, 1.0068),
    (2, 3, 20.535, 0.001, 0.0018, 2.195, 1.0),
    (3, 2, 5.32, 0.5, 0.0003, 3.072, 1.0585),
    (3, 2, 11.652, 0.05, 0.0009, 2.416, 1.0066),
    (3, 2, 20.651, 0.001, 0.0018, 2.228, 1.0022),
    (3, 3, 7.949, 0.5, 0.0004, 3.818, 1.1178),
    (3, 3, 14.793, 0.05, 0.0015, 2.709, 1.0114),
    (3, 3, 24.188, 0.001, 0.0039, 2.397, 1.0013),
    (5, 3, 13.229, 0.5, 0.0009, 5.694, 1.1764),
    (5, 3, 20.796, 0.05, 0.0035, 3.485, 1.0136),
    (5, 3, 30.785, 0.001, 0.0138, 2.907, 1.015),
]


@pytest.mark.parametrize(("p", "m", "x2", "tail", "error", "printed", "series"), SIMULATED)
def test_against_the_simulated_limit(p, m, x2, tail, error, printed, series):
    for method, ratio in [("printed", printed), ("leading", printed / 2), ("series", series)]:
        assert tl.hermite_tail(x2, p, m, method) == pytest.approx(min(ratio * tail, 1), rel=1e-3)
    if tail <= 0.05:
        assert tl.hermite_tail(x2, p, m) == pytest.approx(tail, rel=0.015 + 3 * error)


@pytest.mark.parametrize("k", [1, 2, 5, 20])
def test_one_predictor_or_a_straight_line_is_chi_square(k):
    x2 = stats.chi2.isf([0.99, 0.4, 0.05, 1e-30], k)
    assert np.allclose(tl.hermite_tail(x2, k, 1), stats.chi2.sf(x2, k), atol=0)
    assert np.allclose(tl.hermite_tail(x2, 1, k), stats.chi2.sf(x2, k), atol=0)
    assert tl.hermite_tail(x2[2], k, 1, "printed") == pytest.approx(0.1)


def test_weights_in_closed_form():
    torus = np.sqrt(2) * special.ellipe(0.5)  # area / 4 pi, and no Euler characteristic
    assert compute_weyl_weights(2, 2) == pytest.approx([torus, -torus], rel=1e-4)
    for m in (2, 3, 6):
        assert compute_weyl_weights(3, m)[0] == pytest.approx(m * (m + 1) / 2, rel=1e-4)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(1, 50), st.integers(1, 20))
def test_the_tail_falls_from_one_and_exceeds_that_of_any_single_fit(p, m):
    x2 = np.r_[np.linspace(0, 12 * (p + m), 3000), np.inf]
    tail = tl.hermite_tail(x2, p, m)
    assert (tail[0], tail[-1]) == (1, 0)
    assert np.diff(tail).max() < 1e-9
    assert (tail >= stats.chi2.sf(x2, max(p, m)) * (1 - 1e-9)).all()


def test_shapes_are_kept():
    assert isinstance(tl.hermite_tail(9, 2, 2), float)
    assert tl.hermite_tail(np.ones((2, 3)), 2, 2).shape == (2, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((-1, 2, 2), "statistic=-1"),
        (([3, np.nan], 2, 2), "statistic=nan"),
        ((9, 0, 2), "p=0"),
        ((9, 10**6, 2), r"p=1000000.* \[1, 50\]"),
        ((9, 2, 2.5), "m=2.5"),
        ((9, 2, 2, "exact"), "method='exact'"),
    ],
)
def test_invalid_input_raises_value_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        tl.hermite_tail(*arguments)
