"""Prediction bands, against reference values, plain loops and simulated coverage."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import tubelib as tl
from tests.bands.functional.populations import (
    CYCLE,
    JOINTS,
    MEAN,
    draw_force,
    draw_heavy,
    draw_local_exponential,
    draw_local_gamma,
    draw_rough,
    draw_sample,
    draw_shifted,
    draw_skewed,
    draw_smooth,
    draw_strides,
    simulate_coverage,
)
from tubelib.bands.functional.fields import estimate_squared_skewness

JJ = {"harmonics": 6, "center": True}
METHODS = ["auto", "t-field", "leave-one-out", "tube", "bootstrap"]


@pytest.mark.parametrize(
    ("joint", "tube", "field", "olshen"),
    [("knee", 2.97195, 3.24003, 3.06518), ("hip", 2.93441, 3.19392, 3.16734)],
)
def test_reference_values(joint, tube, field, olshen):
    for curves in (JOINTS[joint], JOINTS[joint].to_numpy()):  # with and without a grid
        band = tl.prediction_band(curves, method="t-field", **JJ)
        assert_allclose([band.tube_value, band.critical_value], [tube, field], atol=1e-4)
    assert tl.prediction_band(curves, method="tube", **JJ).critical_value == band.tube_value
    band = tl.prediction_band(curves, method="bootstrap", n_resamples=4000, **JJ)
    assert band.critical_value == pytest.approx(olshen, abs=0.02)


def test_frame_holds_the_mean_and_sd_on_the_grid():
    frame = tl.prediction_band(JOINTS["knee"]).to_frame()
    assert_allclose(frame.time, JOINTS["knee"].columns)
    assert_allclose(frame.estimate, JOINTS["knee"].mean())
    assert_allclose(frame.se, JOINTS["knee"].std())


def test_curves_that_differ_by_constants_give_students_interval():
    curves = MEAN + np.random.default_rng(0).normal(size=(8, 1))
    expected = stats.t.isf(0.025, 7) * np.sqrt(1 + 1 / 8)
    assert tl.prediction_band(curves).critical_value == pytest.approx(expected, rel=1e-5)


def test_white_noise_gives_bonferroni():
    band = tl.prediction_band(np.random.default_rng(0).normal(size=(12, 30)), method="t-field")
    assert band.critical_value == pytest.approx(stats.t.isf(0.025 / 30, 11) * np.sqrt(13 / 12))


def test_leave_one_out_equals_a_loop():
    curves = draw_sample(45)
    others = [np.delete(curves, i, axis=0) for i in range(45)]
    plain = [
        np.max(abs(y - x.mean(0)) / x.std(0, ddof=1)) for y, x in zip(curves, others, strict=True)
    ]
    band = tl.prediction_band(curves, method="leave-one-out")
    assert band.critical_value == pytest.approx(sorted(plain)[43])  # ceil(0.95 x 46) = 44
    check = band.check(draw_sample(50, draw_heavy, 1))
    assert_allclose(check.pvalue, (1 + (plain >= check.statistic[:, None]).sum(axis=1)) / 46)


def test_leaving_out_a_subject_equals_rebuilding_without_it():
    curves, subject = draw_strides(draw_smooth, 0.3, np.random.default_rng(0), [2, 5, 3, 1] * 5)
    largest = max(
        tl.prediction_band(curves[subject != s], subject=subject[subject != s]).check(y).statistic
        for s, y in zip(subject, curves, strict=True)
    )
    band = tl.prediction_band(curves, subject=subject, method="leave-one-out")
    assert band.calibration.distribution.statistics[-1] == pytest.approx(largest)


@pytest.mark.parametrize(
    ("population", "size", "within_fraction"),
    [(each, size, None) for each in (draw_smooth, draw_rough) for size in (6, 20)]
    + [(each, size, None) for each in (draw_heavy, draw_skewed, draw_shifted) for size in (10, 20)]
    + [(draw_local_gamma, 8, None), (draw_local_exponential, 6, None), (draw_force, 8, None)]
    + [(draw_smooth, 6, 0.3), (draw_smooth, 20, 0.3), (draw_heavy, 39, 0.5)],
)
def test_coverage(population, size, within_fraction):
    coverage, _ = simulate_coverage(population, size, within_fraction=within_fraction)
    assert 0.94 <= coverage <= 0.985


def test_the_skewness_correction_costs_little_width_for_gaussian_curves():
    _, width = simulate_coverage(draw_smooth, 12, runs=60)
    _, gaussian_width = simulate_coverage(draw_smooth, 12, runs=60, method="t-field")
    assert gaussian_width <= width < 1.08 * gaussian_width


@pytest.mark.parametrize("size", [6, 12, 30])
def test_the_squared_skewness_is_unbiased_for_gaussian_and_exponential_values(size):
    rng = np.random.default_rng(0)
    estimates = []
    for values in (rng.normal(size=(size, 20_000)), rng.exponential(size=(size, 20_000))):
        residuals = values - values.mean(axis=0)
        estimates.append(estimate_squared_skewness(residuals, size - 1, size))
    assert estimates[0] == pytest.approx(0, abs=0.1)
    assert 3 < estimates[1] < 4  # the squared skewness of an exponential variable is 4


def test_pointwise_limits_are_students_prediction_interval():
    curves = draw_sample(6)
    limits = tl.prediction_band(curves).compute_limits(100 * CYCLE, pointwise=True)
    multipliers = (limits.upper - limits.estimate) / curves.std(axis=0, ddof=1)
    assert_allclose(multipliers, stats.t.isf(0.025, 5) * np.sqrt(7 / 6))


@pytest.mark.parametrize("method", METHODS)
def test_check_agrees_with_the_limits_and_with_its_pvalue(method):
    band = tl.prediction_band(draw_sample(19), method=method, n_resamples=100)
    frame, new = band.to_frame(), MEAN + 1.5 * (draw_sample(300, seed=1) - MEAN)
    inside = ((new >= frame.lower.to_numpy()) & (new <= frame.upper.to_numpy())).all(axis=1)
    check = pickle.loads(pickle.dumps(band)).check(new)
    assert 0 < inside.sum() < 300
    assert (check.inside == inside).all()
    assert (inside == (check.log_pvalue > np.log(0.05) + 1e-9)).all()
    assert (inside == np.array([not found for found in check.intervals])).all()
    edge = band.check(frame.estimate + (1 - 1e-7) * (frame.upper - frame.estimate))
    assert 0.05 < np.exp(edge.log_pvalue) < (0.1001 if method == "leave-one-out" else 0.051)


@given(st.floats(1e-6, 1e6), st.floats(-1e4, 1e4), st.integers(0, 99))
def test_units_and_order_do_not_matter(scale, shift, seed):
    curves = draw_sample(25, draw_skewed, seed)
    changed = tl.prediction_band(scale * (curves[::-1, ::-1] + shift), wrap=False)
    assert changed.critical_value == pytest.approx(tl.prediction_band(curves).critical_value)


def test_the_summary_reports_a_small_sample_and_the_minimum_pvalue():
    assert "n = 10 is too small" in repr(tl.prediction_band(draw_sample(10)))
    with pytest.raises(ValueError, match="needs 19 subjects"):
        tl.prediction_band(draw_sample(18), method="leave-one-out")
    check = tl.prediction_band(draw_sample(39)).check(MEAN + 100)
    assert check.pvalue == pytest.approx(1 / 40)
    assert "smallest that this sample can give" in repr(check)


def test_an_offset_is_detected_unless_the_curves_are_centred():
    patient = JOINTS["knee"].mean() + 20
    assert not tl.prediction_band(JOINTS["knee"]).check(patient).inside
    assert tl.prediction_band(JOINTS["knee"], **JJ).check(patient).inside
    assert tl.prediction_band(JOINTS["knee"], center=True).check(patient).inside


def test_joints_share_one_error_rate():
    both = tl.Curves.of(np.dstack(list(JOINTS.values())), joints=list(JOINTS))
    band = tl.prediction_band(both)
    assert band.critical_value > max(tl.prediction_band(j).critical_value for j in JOINTS.values())
    patient = tl.Curves.of([both.values[0, :, ::-1] + [40, 0]], joints=["knee", "hip"])
    assert set(band.check(patient).excursions.joint) == {"knee"}
    assert tl.prediction_band(both.select("hip")).check(patient).inside
    assert len(band.to_frame()) == 40
    assert [ax.get_title() for ax in band.check(patient).plot()] == ["hip", "knee"]
    pairs = [
        np.dstack([draw_sample(512, seed=s), draw_sample(512, draw_rough, s + 999)])
        for s in range(40)
    ]
    covered = [tl.prediction_band(x[:12]).check(x[12:]).inside.mean() for x in pairs]
    assert 0.94 < np.mean(covered) < 0.985


def test_zero_width_where_all_curves_agree():
    curves = draw_sample(25)
    curves[:, 0] = curves[:, 61:] = 0
    band = tl.prediction_band(curves)
    assert (band.to_frame().upper[[0, *range(61, 101)]] == 0).all()
    assert band.critical_value == pytest.approx(tl.prediction_band(curves[:, 1:61]).critical_value)
    assert band.check(curves.mean(axis=0)).inside
    assert not band.check(curves.mean(axis=0) + (CYCLE > 0.9)).inside
    curves[:, 0] = MEAN[0]
    curves[3, 0] += 5
    assert "curve 3: varies where all others agree" in repr(tl.prediction_band(curves))
    assert tl.prediction_band(curves).critical_value < 6


def test_copies_with_jitter_are_refused():
    with pytest.raises(ValueError, match="no variation"):
        tl.prediction_band(MEAN + 1e-15 * np.random.default_rng(0).normal(size=(20, 101)))


@pytest.mark.parametrize("method", METHODS)
def test_identical_strides_give_the_band_of_one(method):
    curves = draw_sample(30, draw_heavy)
    subject = np.repeat(np.arange(30), np.random.default_rng(0).integers(2, 9, 30))
    options = {"method": method, "n_resamples": 10}
    band = tl.prediction_band(curves[subject], subject=subject, **options)
    assert "n = 30 subjects" in repr(band)
    same = tl.prediction_band(curves, **options).to_frame()
    assert_allclose(band.to_frame(), same, rtol=0.2 if method == "bootstrap" else 1e-7)


def test_subjects_have_equal_weights():
    curves, subject = draw_strides(draw_smooth, 0.3, np.random.default_rng(0), [2, 8] * 5)
    band = tl.prediction_band(curves, subject=subject)
    assert_allclose(band.to_frame().estimate, pd.DataFrame(curves).groupby(subject).mean().mean())


def test_the_band_keeps_its_own_copy_of_the_curves():
    curves = draw_sample()
    band = tl.prediction_band(curves)
    curves[:] = 0
    assert band.data.y.any()


def test_memory_is_a_few_copies_of_the_curves():
    curves = np.random.default_rng(0).normal(size=(2000, 200))
    tracemalloc.start()
    tl.prediction_band(curves, subject=np.arange(2000) // 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * curves.nbytes


@pytest.mark.parametrize(
    ("curves", "options", "message"),
    [
        (MEAN, {}, r"shape \(101,\)"),
        (draw_sample(2), {}, "at least 3 subjects; got 2"),
        (draw_sample(3), {"method": "bootstrap"}, "no finite band"),
        (draw_sample(), {"level": 95}, "pass 0.95"),
        (draw_sample(), {"method": "olshen"}, "'bootstrap'"),
        (draw_sample(), {"grid": range(20)}, "grid has 20 entries"),
        (draw_sample(), {"grid": [0] * 101}, "no repeated point"),
        (draw_sample(), {"subject": [1, 2]}, "subjects has 2 entries"),
        (draw_sample(), {"subject": [None, *range(29)]}, "Curve 0 has no subject"),
        (draw_sample(7), {"subject": "subject"}, "a label for each curve"),
        (JOINTS["knee"], {"subject": 3}, "one of the index's levels"),
        (
            pd.DataFrame(draw_sample(), columns=pd.to_timedelta(range(101), "h")),
            {},
            "grid= in hours",
        ),
        (draw_sample(), {"harmonics": 50}, "at most 49"),
        (draw_sample(), {"harmonics": 0}, "harmonics=0"),
        (draw_sample(), {"periodic": 1.0}, "length of the cycle"),
        (draw_sample(), {"wrap": True}, "such as 360"),
        (JOINTS["knee"].reset_index(), {}, "'subject'.* not points"),
        (pd.DataFrame(draw_sample()).assign(age=5), {}, "'age'.* not points"),
    ],
)
def test_invalid_input_raises_value_error(curves, options, message):
    with pytest.raises(ValueError, match=message):
        tl.prediction_band(curves, **options)


def test_an_excursion_ends_where_the_curve_crosses_the_limit():
    band, patient = tl.prediction_band(JOINTS["knee"]), JOINTS["knee"].mean()
    patient.iloc[12:15] += 30
    (ends,) = band.check(patient).intervals
    assert_allclose(band.to_frame(list(ends)).upper, np.interp(ends, patient.index, patient))


def test_a_varying_toe_off_gives_a_narrow_band():
    coverage, width = simulate_coverage(draw_force, 20, runs=100)
    assert 0.94 < coverage < 0.99 and width < 5.5
    curves = draw_sample(20, draw_force)
    band = tl.prediction_band(curves)
    assert band.critical_value < 5 and "approaches 0" in repr(band)
    assert_allclose(band.to_frame().se[:55], curves.std(axis=0, ddof=1)[:55])
    assert (band.to_frame().upper[80:] == 0).all()
