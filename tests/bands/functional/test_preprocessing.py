"""Grids, cycles, angles, frames and faulty curves, through `prediction_band`."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import tubelib as tl
from tests.bands.functional.populations import (
    CYCLE,
    JOINTS,
    MEAN,
    draw_force,
    draw_rough,
    draw_sample,
    draw_smooth,
)
from tubelib.bands.functional import preprocessing
from tubelib.inputs.interpolation import detect_angle_wrap, interpolate_curves


def test_missing_curves_are_named_then_dropped_or_filled():
    curves = pd.DataFrame(draw_sample(12), index=[f"s{i}" for i in range(12)])
    whole = tl.prediction_band(curves.drop("s2"))
    curves.iloc[2], curves.iloc[5, 40:43] = np.nan, np.nan
    with pytest.raises(ValueError, match=r"s2 \(101 of 101.*s5 \(3 of 101.*missing='drop'"):
        tl.prediction_band(curves)
    assert "n = 10 subjects" in repr(tl.prediction_band(curves, missing="drop"))
    filled = tl.prediction_band(curves, missing="fill")
    assert all(text in repr(filled) for text in ["n = 11", "filled curve s5", "dropped curve s2"])
    assert_allclose(filled.to_frame(), whole.to_frame(), atol=0.3)


def test_the_critical_value_is_insensitive_to_the_grid():
    curves, rng = draw_sample(25), np.random.default_rng(0)
    uneven = np.unique(np.r_[0, 100, rng.integers(0, 101, 70)])
    ragged = [np.interp(np.linspace(0, 1, rng.integers(96, 119)), CYCLE, y) for y in curves]
    bands = [tl.prediction_band(x) for x in (curves[:, ::2], ragged)]
    bands.append(tl.prediction_band(curves[:, uneven], uneven))
    expected = tl.prediction_band(curves).critical_value
    assert_allclose([band.critical_value for band in bands], expected, rtol=0.02)
    assert "samples resampled to 101 points" in repr(bands[1])


@pytest.mark.parametrize("options", [{}, {"periodic": True}, {"harmonics": 6}])
def test_a_curve_on_another_grid(options):
    band, patient = tl.prediction_band(draw_sample(), **options), draw_sample(1, seed=5)[0]
    expected = band.check(patient).statistic
    for part in (slice(None, None, 2), slice(3, -3)):
        check = band.check(patient[part], grid=100 * CYCLE[part])
        assert check.statistic == pytest.approx(expected, rel=0.03)
    assert ("only for percent of cycle 3 to 97" in repr(check)) == (not options)
    with pytest.raises(ValueError, match="0 to 1, but the band's range is 0 to 100"):
        band.check(patient, grid=CYCLE)


def test_a_bump_across_the_end_of_the_cycle():
    curves = draw_sample()
    band = tl.prediction_band(curves, periodic=True)
    for grid in (None, np.arange(100.0)):
        once = tl.prediction_band(curves[:, :-1], grid, periodic=True)
        assert band.critical_value == pytest.approx(once.critical_value)
    ((start, end),) = band.check(MEAN + 80 * (abs(CYCLE - 0.5) > 0.449)).intervals
    assert 94 < start < 95
    assert 5 < end < 6


def test_wrapped_angles_are_refused_or_unwrapped():
    angles = 180 + draw_sample() - MEAN
    wrapped = (angles + 180) % 360 - 180
    for curves in (wrapped, np.radians(wrapped), (angles - 180) % 360):
        with pytest.raises(ValueError, match="Pass wrap="):
            tl.prediction_band(curves)
    with pytest.raises(ValueError, match="Pass wrap=360"):
        tl.prediction_band([y[: 90 + i % 9] for i, y in enumerate(wrapped)])
    band = tl.prediction_band(wrapped, wrap=360)
    assert_allclose(band.to_frame().upper % 360, tl.prediction_band(angles).to_frame().upper)
    assert band.check(-179).inside
    assert not band.check(0).inside


def test_size_limit(monkeypatch):
    monkeypatch.setattr(preprocessing, "MAX_VALUE_COUNT", 1000)
    with pytest.raises(ValueError, match="3,030, above the limit"):
        tl.prediction_band(draw_sample())


def test_shuffled_points_keep_the_callers_order_in_a_check():
    order, curves = np.random.default_rng(0).permutation(101), draw_sample()
    expected = tl.prediction_band(curves).check(curves).statistic
    band = tl.prediction_band(curves[:, order], order)
    assert_allclose(band.check(curves[:, order]).statistic, expected)
    labelled = pd.DataFrame(curves, columns=[str(t) for t in range(101)])
    assert_allclose(band.check(labelled).statistic, expected)


@pytest.mark.parametrize("shape", [(6, 10), (6, 101), (12, 20)])
def test_gaussian_noise_is_not_detected_as_radians(shape):
    noise = np.random.default_rng(0).normal(size=(3000, *shape))
    assert not any(map(detect_angle_wrap, noise))


def test_repeated_labels_of_a_frame_are_subjects():
    index = pd.MultiIndex.from_product([list("abcdefgh"), [1, 2, 3]], names=["subject", "trial"])
    frame, subject = pd.DataFrame(draw_sample(24), index), np.arange(24) // 3
    expected = tl.prediction_band(frame.to_numpy(), subject=subject).to_frame()
    renamed = frame.rename_axis(["child", "trial"])
    for curves, level in [(frame, None), (frame.droplevel(1), None), (renamed, "child")]:
        pd.testing.assert_frame_equal(
            tl.prediction_band(curves, subject=level).to_frame(), expected
        )
    for unclear in renamed, frame.set_axis(subject):
        with pytest.raises(ValueError, match="subject="):
            tl.prediction_band(unclear)


@pytest.mark.parametrize("points", [pd.RangeIndex(101, name="% cycle"), CYCLE])
def test_a_frame_with_a_column_for_each_curve_is_refused(points):
    with pytest.raises(ValueError, match=r"frame\.T"):
        tl.prediction_band(pd.DataFrame(draw_sample(20).T, points).add_prefix("S"))


def test_masked_values_are_missing():
    curves = np.ma.masked_equal(np.r_[draw_sample(20), np.full((1, 101), -999)], -999)
    assert "n = 20 subjects" in repr(tl.prediction_band(curves, missing="drop"))


def test_a_check_follows_labels_and_lengths():
    band = tl.prediction_band(tl.Curves.of(draw_sample(25), joints=["knee"]))
    curve = draw_sample(26)[-1]
    for same in pd.Series(curve)[::-1], tl.Curves.of([curve[::2]]), [curve, curve[::2]]:
        assert_allclose(band.check(same).statistic, band.check(curve).statistic, rtol=0.01)
    with pytest.raises(ValueError, match=r"for 'knee', the curves for \['hip'\]"):
        band.check(tl.Curves.of([curve], joints=["hip"]))


def test_a_cycle_sampled_at_midpoints_runs_from_zero():
    curves = np.random.default_rng(0).normal(size=(30, 20))
    band = tl.prediction_band(curves, np.arange(2.5, 100, 5), periodic=True)
    check = band.check(np.r_[np.zeros(19), 30])
    ((start, end),) = check.intervals
    assert 92.5 < start < 97.5 and 0 < end < 2.5
    assert band.check(30).intervals == [(0, 100)]
    ax = check.plot()
    assert ax.get_xlim() == (0, 100) and ax.lines[0].get_xdata()[0] <= 0


def test_a_force_is_not_unwrapped():
    scores = np.random.default_rng(0).normal(size=(30, 1, 2)) + np.zeros((11, 1))
    curves = scores * [3, 200] + [180, 800]
    curves[..., 0] = (curves[..., 0] + 180) % 360 - 180
    force = tl.prediction_band(curves, wrap=360).to_frame().tail(11)
    assert_allclose(force.se, curves[..., 1].std(axis=0, ddof=1))


@pytest.mark.parametrize("n, shift", [(20, 60), (10, 100), (60, 100)])
def test_an_outlier_that_widens_the_band_is_named(n, shift):
    curves = draw_sample(n)
    assert "widens" not in repr(tl.prediction_band(curves))
    curves[7] += shift
    assert "curve 7: far" in repr(tl.prediction_band(curves))


@pytest.mark.parametrize(("center", "turn"), [(175, 360), (-175.5, 360), (3.06, 2 * np.pi)])
def test_a_patient_beyond_the_wrapping_point_is_refused_or_unwrapped(center, turn):
    curves = center + turn / 360 * np.linspace(-4, 4, 10)[:, None] + 0 * CYCLE
    patient = np.full(101, -np.sign(center) * turn * 179.5 / 360)
    with pytest.raises(ValueError, match=f"wrap={turn:.3g}"):
        tl.prediction_band(curves).check(patient)
    assert tl.prediction_band(curves, wrap=turn).check(patient).inside
    with_unit = tl.Curves.of(curves, units=["Degrees" if turn == 360 else "rad"])
    assert tl.prediction_band(with_unit).check(patient).inside
    assert not tl.prediction_band(tl.Curves.of(curves, units=["N"])).check(patient).inside


def test_an_inverted_curve_is_flagged_and_not_refused_as_an_angle():
    wave = 3 * np.sin(2 * np.pi * CYCLE)
    band = tl.prediction_band(wave + (draw_sample() - MEAN) / 100)
    assert not band.check(-wave).inside


@pytest.mark.parametrize("build_band", [tl.prediction_band, tl.mean_band])
def test_each_curve_with_a_dropout_and_each_outlier_is_named(build_band):
    curves = draw_sample(20)
    assert not build_band(curves).notes
    curves[[2, 9, 15], 68:76] = 0
    curves[[4, 5, 6], 30:35] = -999
    *_, dropouts, outliers = build_band(curves).notes
    assert str(dropouts).startswith("curve 2, curve 9, curve 15: exactly 0")
    assert outliers.names == (4, 5, 6)


@pytest.mark.parametrize("population", [draw_smooth, draw_rough, draw_force])
@pytest.mark.parametrize("size", [8, 30])
def test_clean_samples_seldom_get_a_note(population, size):
    notes = [tl.mean_band(draw_sample(size, population, seed)).notes for seed in range(50)]
    assert sum(map(bool, notes)) <= 2


@pytest.mark.parametrize("periodic", [False, True])
def test_a_finer_curve_is_compared_at_its_own_points(periodic):
    knees = JOINTS["knee"].to_numpy()
    grid = np.arange(2.5, 100, 5)
    band = tl.prediction_band(knees, grid, periodic=periodic)
    patient = interpolate_curves(grid, knees.mean(axis=0), 100 * CYCLE)
    assert band.check(patient, grid=100 * CYCLE).inside
    patient[39:42] += 50
    ((start, end),) = band.check(patient, grid=100 * CYCLE).intervals
    assert 38 < start < 39 and 41 < end < 42


def test_finer_curves_keep_the_false_alarm_rate():
    rng = np.random.default_rng(0)
    bands = (tl.prediction_band(draw_smooth(rng, 30)[:, ::5]) for _ in range(40))
    rates = [band.check(draw_smooth(rng, 200), grid=100 * CYCLE).inside.mean() for band in bands]
    assert np.mean(rates) > 0.945


def test_a_partial_curve_is_refused_with_advice_that_needs_no_python():
    band = tl.prediction_band(draw_sample())
    with pytest.raises(ValueError, match="Supply a curve that covers that range"):
        band.check(MEAN[:58], grid=np.arange(58))


def test_a_trailing_axis_of_one_joint_is_accepted():
    curves = draw_sample()[..., None]
    band = tl.prediction_band(curves)
    assert_allclose(band.check(curves).statistic, band.check(curves[..., 0]).statistic)
    assert band.check(curves[0]).statistic == band.check(curves[0, :, 0]).statistic


def test_single_precision_rounding_is_not_a_difference():
    curves = draw_sample(24)
    curves[:, 0] = 3.4
    single = curves[12:].astype(np.float32)
    expected = tl.mean_band(curves[:12], curves[12:]).pvalue
    assert tl.mean_band(curves[:12], single).pvalue == pytest.approx(expected, rel=1e-4)
    assert tl.mean_band(curves[:12], single, paired=True).pvalue > 0.05
    assert tl.prediction_band(curves).check(single).inside.all()
    mixed = tl.prediction_band(np.vstack([curves[:12], single]))
    assert mixed.critical_value == pytest.approx(tl.prediction_band(curves).critical_value)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    ],
)
def test_every_frame_library_gives_the_same_band(convert):
    knees = JOINTS["knee"].rename(columns=str).reset_index()
    expected = tl.prediction_band(JOINTS["knee"].rename_axis(columns=None))
    band = tl.prediction_band(convert(knees), subject="subject")
    pd.testing.assert_frame_equal(band.to_frame(), expected.to_frame())
    check = band.check(convert(knees.drop(columns="subject")))
    assert_allclose(check.statistic, expected.check(JOINTS["knee"]).statistic)
