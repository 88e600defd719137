"""Band and Check, on Scheffe bands whose limits are known in closed form."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import special, stats

from tubelib.bands.band import Band, Observed
from tubelib.bands.distributions import Calibration, Guarantee
from tubelib.bands.links import Link
from tubelib.bands.pointwise import PointEstimates, SplitScale, StudentT
from tubelib.inputs.axis import Axis, Domain

CHI = stats.chi(2)
CHI.min_pvalue = 0.0
SCHEFFE = Calibration(0.95, CHI, "scheffe", Guarantee("conservative"))
C = SCHEFFE.critical_value
X = Axis.over("x", -5, 5)


def line(x):
    return PointEstimates(x, np.ones_like(x))


def lines(x):
    return PointEstimates(np.array([x, 0.1 * x]), np.ones_like(x))


def create_band(function=line, axes=(X,), groups=(), calibration=SCHEFFE, **options):
    return Band(Domain(axes, groups), calibration, function, covers="the mean", **options)


def test_frame_keeps_order_and_index_and_gives_nan_for_a_missing_point():
    frame = create_band().to_frame(pd.Series([3, None, -1], index=list("cab")))
    assert list(frame) == ["x", "estimate", "se", "lower", "upper"]
    assert list(frame.index) == list("cab")
    assert_allclose(frame.upper, [3 + C, np.nan, C - 1])
    assert len(create_band().to_frame()) == 200
    assert create_band().to_frame(2).estimate.item() == 2


def test_a_predictor_does_not_shadow_a_column():
    frame = create_band(axes=(Axis.over("se", -5, 5),)).to_frame([2])
    assert (frame.se_.item(), frame.se.item()) == (2, 1)


def test_a_point_outside_gives_the_range():
    with pytest.raises(ValueError, match=r"x = 12.*-5 to 5"):
        create_band().to_frame([12])


def test_excursions_have_ends_direction_and_size():
    check = create_band().check(0)
    assert_allclose(check.intervals, [(-5, -C), (C, 5)])
    assert list(check.excursions.direction) == ["above", "below"]
    assert_allclose(check.excursions.excess, 5 - C)
    assert check.pvalue == create_band().pvalue == pytest.approx(np.exp(-12.5))
    assert "above by up to 2.55" in repr(check)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.floats(-4, 4), st.floats(-1e-4, 1e-4).filter(lambda e: abs(e) > 1e-8))
def test_a_peak_between_grid_points_is_found_and_the_pvalue_agrees(position, excess):
    check = create_band().check(lambda x: x + (C + excess) * np.exp(-20 * (x - position) ** 2))
    assert check.inside == (excess < 0) == (not check.intervals)
    assert check.log_pvalue == pytest.approx(-((C + excess) ** 2) / 2, abs=1e-8)


def test_values_on_the_grid_on_another_and_many():
    band = create_band()
    assert band.check(X.grid).inside
    assert band.check(pd.Series([0.0, 9.0], index=[1.0, -1.0])).statistic == 10
    many = band.check([[0, 1], [0, 9]], grid=[0, 1])
    assert many.inside.tolist() == [True, False]
    assert_allclose(many.intervals[1], [(C / 8, 1)])
    assert list(many.to_frame()) == ["inside", "pvalue", "statistic"]
    with pytest.raises(ValueError, match="3 values for 200 points"):
        band.check([1, 2, 3])
    with pytest.raises(ValueError, match="Curve 1 has missing"):
        band.check([[0, 1], [0, np.nan]], grid=[0, 1])


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_dates_label_frames_intervals_and_errors(zone):
    start, end = pd.Timestamp("2020-03-25", tz=zone), pd.Timestamp("2020-04-04", tz=zone)
    band = create_band(axes=(Axis.over("day", start, end),))
    assert band.to_frame().day.iloc[-1] == end
    assert band.to_frame(["2020-03-27"]).estimate.item() == 2
    assert band.check(0).intervals[0][1] == end
    assert "2020-03-25" in repr(band.check(lambda day: day.month))
    with pytest.raises(ValueError, match="range, 2020-03-25"):
        band.to_frame(["2021-01-01"])
    assert band.check(0).plot(Figure().subplots()).get_xlabel() == "day"


def test_groups_jointly_and_separately():
    joint = create_band(lines, groups=("a", "b"))
    assert joint.to_frame([1, 2]).group.tolist() == list("aabb")
    assert_allclose(joint.to_frame({"x": [1, 2], "group": ["b", "a"]}).estimate, [0.1, 2])
    assert set(joint.check(0).excursions.group) == {"a"}
    assert joint.check({"a": lambda x: x, "b": 0}).inside
    assert joint.check(np.column_stack([X.grid, 0 * X.grid])).inside
    assert "jointly over all" in repr(joint)
    apart = replace(joint, calibration=(SCHEFFE, replace(SCHEFFE, level=CHI.cdf(0.2))))
    assert apart.critical_value.to_dict() == pytest.approx({"a": C, "b": 0.2})
    assert set(apart.check(0).excursions.group) == {"a", "b"}
    assert "each separately" in repr(apart)
    with pytest.raises(ValueError, match="'c' is not one of"):
        joint.to_frame({"x": [1], "group": ["c"]})


def test_links_rising_and_falling():
    logit = create_band(
        link=Link(special.logit, special.expit, stats.logistic.pdf, bound_means=(0, 1)), null=0.5
    )
    assert_allclose(logit.to_frame([0]).iloc[0, 1:], [0.5, 0.25, *special.expit([-C, C])])
    assert logit.pvalue == pytest.approx(create_band().pvalue)
    assert not logit.check(2).inside
    link = Link(np.reciprocal, np.reciprocal, lambda eta: -(eta**-2), (0, np.inf), (np.inf, 0))
    inverse = create_band(axes=(Axis.over("x", 1, 5),), link=link, null=None)
    assert_allclose(inverse.to_frame([1, 5]).upper, [np.inf, 1 / (5 - C)])
    assert inverse.check(10).excursions.direction.item() == "above"


def test_one_sided():
    band = create_band(alternative="greater")
    assert np.isposinf(band.to_frame().upper).all()
    assert_allclose(band.check(0).intervals, [(C, 5)])
    assert band.check(100).pvalue == 1
    assert_allclose(create_band(alternative="less").check(0).intervals, [(-5, -C)])


def test_degrees_of_freedom_by_point():
    band = create_band(lambda x: PointEstimates(0 * x, 1 + 0 * x, StudentT(8 + x)))
    upper = band.to_frame().upper.to_numpy()
    assert_allclose(upper, stats.t.isf(stats.norm.sf(C), 8 + X.grid))
    assert band.check(upper).pvalue == pytest.approx(0.05)
    assert band.check(0.999 * upper).inside
    assert not band.check(1.001 * upper).inside


def test_zero_width():
    band = create_band(lambda x: PointEstimates(0.1 * np.maximum(x, 0), np.maximum(x, 0)))
    assert band.check(0).statistic == pytest.approx(0.1)
    check = band.check(lambda x: 0.01 * (x < -4))
    assert (check.inside, check.pvalue) == (False, 0)
    assert_allclose(check.intervals, [(-5, -4)], atol=0.01)


def test_an_excursion_across_the_end_of_a_cycle_is_one():
    band = create_band(
        lambda x: PointEstimates(0 * x, 1 + 0 * x), (Axis.over("x", 0, 100, periodic=True),)
    )
    check = band.check(lambda x: C * np.cos(x * np.pi / 50) / np.cos(np.pi / 10))
    assert_allclose(check.intervals, [(45, 55), (95, 5)], atol=1e-3)
    assert band.to_frame([130]).upper.item() == C


def test_surface():
    data = Observed(np.array([[0.0, 0.5]]), np.array([1.0]))
    band = create_band(lambda p: line(p[:, 0]), (X, Axis.over("y", 0, 1, size=5)), data=data)
    assert band.to_frame([[1, 0.5]]).estimate.item() == 1
    assert len(band.to_frame()) == 1000
    assert_allclose(band.check(0).intervals, [[(-5, -C), (0, 1)], [(C, 5), (0, 1)]], atol=0.06)
    assert band.check(lambda p: p[:, 0]).inside
    legend = band.plot(Figure().subplots()).get_legend()
    assert "significantly above 0" in [text.get_text() for text in legend.get_texts()]


def test_summary_and_legend_say_what_is_covered_and_keep_text_as_text():
    name = r"$\oops{$ <b>"
    data = Observed(np.zeros(2), np.ones(2), np.arange(2))
    band = create_band(
        lines, groups=(name, "_b"), response=name, notes=("2 rows dropped",), data=data
    )
    figure = Figure()
    legend = band.plot(figure.subplots()).get_legend()
    figure.draw_without_rendering()
    for text in (repr(band), legend.get_title().get_text()):
        assert "the mean, everywhere at once" in text
        assert "at least the level" in text
    assert "2 rows dropped" in repr(band)
    assert "<b>" not in band._repr_html_()


def test_pickles():
    band = create_band()
    assert repr(pickle.loads(pickle.dumps(band))) == repr(band)


def test_a_band_without_a_null_value_has_no_pvalue():
    band = create_band(null=None)
    assert band.pvalue is None
    assert "p-value" not in repr(band)


def test_the_excess_is_the_largest_in_the_excursion():
    band = create_band(lambda x: PointEstimates(10 * (x + 6) + 20, x + 6))
    excursion = band.check(0).excursions.iloc[0]
    assert (excursion.peak, excursion.deviation) == pytest.approx((-5, 30))
    assert excursion.excess == pytest.approx(130 - 11 * C)


def test_a_trailing_axis_of_length_one_is_the_signal():
    curves = X.grid + np.array([[0.0], [9.0]])
    band = create_band()
    assert band.check(curves[..., None]).inside.tolist() == [True, False]
    assert band.check(curves[1][:, None]).statistic == pytest.approx(9)
    assert_allclose(band.check([[1], [9]], grid=[0]).statistic, [1, 9])


def test_pointwise_limits_follow_the_marginal_distribution():
    calibration = replace(SCHEFFE, marginal=StudentT(5, np.sqrt(7 / 6)))
    limits = create_band(calibration=calibration).compute_limits(np.zeros(1), pointwise=True)
    assert limits.upper.item() == pytest.approx(stats.t.isf(0.025, 5) * np.sqrt(7 / 6))


def test_asymmetric_limits_have_the_tail_probability_of_the_critical_value():
    def evaluate(x):
        return PointEstimates(0 * x, 1 + 0 * x, SplitScale(StudentT(4), np.array(0.5), 6 + x))

    band = create_band(evaluate, calibration=replace(SCHEFFE, marginal=StudentT(9)))
    lower, upper = band.to_frame()[["lower", "upper"]].to_numpy().T
    assert_allclose(stats.t.cdf(lower / 0.5, 4), stats.t.sf(C, 9))
    assert_allclose(stats.t.sf(upper / (6 + X.grid), 4), stats.t.sf(C, 9))
    assert_allclose(band.check([lower, upper]).deviations[:, 0].T, [[-C, C]] * len(lower))


def test_a_single_group_is_named_in_the_legend_and_a_difference_has_a_line_at_zero():
    ax = create_band(groups=("treated",), contrast="difference").plot(Figure().subplots())
    assert ax.get_title() == ax.get_title("left") == ""
    assert "group = treated" in [text.get_text() for text in ax.get_legend().get_texts()]
    assert [0, 0] in [list(line.get_ydata()) for line in ax.lines]
