"""survival_band against R, Clopper and Pearson's limits, and brute force."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import tubelib as tl
from tests.bands.model_scenarios import measure_coverage
from tests.bands.r_reference import load_r_values

GBSG = tl.load_dataset("gbsg")


def test_the_estimate_and_greenwoods_standard_error_agree_with_r():
    band = tl.survival_band("rfstime", "status", GBSG)
    columns = ["estimate", "se"]
    assert_allclose(
        band.to_frame([365, 1000, 2000])[columns], load_r_values("kaplan_meier")[columns]
    )
    assert band.pvalue is None
    assert "686 subjects, 299 events" in repr(band)


def test_without_censoring_the_limits_are_clopper_and_pearsons():
    band = tl.survival_band(np.arange(1, 21), np.ones(20))
    level = 1 - 2 * stats.norm.sf(band.critical_value)
    expected = [stats.binomtest(20 - k, 20).proportion_ci(level) for k in range(21)]
    frame = band.to_frame(np.arange(21))
    assert_allclose(frame[["lower", "upper"]], expected, atol=1e-9)
    assert band.check(frame.upper.to_numpy(), grid=frame.time).statistic == pytest.approx(
        band.critical_value
    )


@pytest.mark.parametrize("event_count", [30, 300])
def test_the_critical_value_is_that_of_the_standardised_random_walk(event_count):
    at_risk = 1000 - np.arange(event_count)
    times = np.minimum(np.arange(1, 1001), event_count + 1)
    band = tl.survival_band(times, times <= event_count)
    # Propagate the density of the standardised walk on (-c, c), by Gauss-Legendre quadrature.
    variances = np.cumsum(1 / (at_risk * (at_risk + 2)))
    nodes, weights = np.polynomial.legendre.leggauss(160)

    def compute_coverage(c):
        density = stats.norm.pdf(c * nodes)
        for correlation in np.sqrt(variances[:-1] / variances[1:]):
            sd = np.sqrt(1 - correlation**2)
            kernel = np.exp(-(((nodes[:, None] - correlation * nodes) * c / sd) ** 2) / 2)
            density = kernel @ (c * weights * density) / (sd * np.sqrt(2 * np.pi))
        return c * weights @ density

    assert compute_coverage(band.critical_value - 0.005) < 0.95
    assert compute_coverage(band.critical_value + 0.005) > 0.95


def test_a_difference_is_the_second_level_less_the_first():
    band = tl.survival_band("rfstime", "status", GBSG, over=(0, 2000), group="hormon")
    control, treated = (
        tl.survival_band("rfstime", "status", rows).to_frame([1500])
        for _, rows in GBSG.groupby("hormon")
    )
    frame = band.to_frame([1500])
    assert_allclose(frame.estimate, treated.estimate - control.estimate)
    assert_allclose(frame.se, np.hypot(treated.se, control.se))
    assert "hormon = 1 less 0" in band.covers
    reordered = pd.Series(pd.Categorical(GBSG.hormon, [1, 0]))
    swapped = tl.survival_band("rfstime", "status", GBSG, (0, 2000), reordered)
    assert_allclose(swapped.to_frame([1500]).upper, -frame.lower, atol=1e-3)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 6), st.booleans()), min_size=1, max_size=12))
def test_the_limits_are_ordered_inside_the_unit_interval(rows):
    frame = tl.survival_band(*zip(*rows, (3, True), strict=True)).to_frame()
    values = frame[["lower", "estimate", "upper"]].to_numpy()
    assert (np.diff(values, prepend=0, append=1) > -1e-12).all()
    assert (frame.upper > frame.lower).all()


def test_coverage():
    assert measure_coverage("Kaplan-Meier, n = 30", 20)[0] >= 0.85


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"event": [1, 2, 2]}, "use 1 for an event"),
        ({"event": [0, 0, 0]}, "no event"),
        ({"time": [-1, 2, 3]}, "least is -1"),
        ({"over": (0, 5)}, r"over=5.0 .*\[0, 3\]"),
        ({"group": list("abc")}, "select the rows of two"),
    ],
)
def test_invalid_input_raises_value_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        tl.survival_band(**{"time": [1, 2, 3], "event": [1, 0, 1]} | arguments)
