"""One verdict for a patient: strides, sides, absent signals and selection."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tubelib as tl
from tests.bands.functional.populations import (
    MEAN,
    draw_heavy,
    draw_rough,
    draw_sample,
    draw_skewed,
    draw_smooth,
    draw_strides,
    simulate_patients,
)
from tubelib.inputs.signals import Signal


def build_sided_curves(size, seed=0, offset=30):
    """Return a hip and a knee of both sides; the right side is higher by `offset`."""
    values = np.dstack([draw_sample(2 * size, seed=seed), draw_sample(2 * size, draw_rough, seed)])
    values[size:] += offset
    return tl.Curves.of(
        values,
        subjects=[*range(size)] * 2,
        sides=["L"] * size + ["Right"] * size,
        joints=["hip", "knee"],
        units=["deg", "deg"],
        toe_off=[60] * size + [62] * size,
    )


@pytest.mark.parametrize(
    ("population", "size", "reference_strides", "patient_strides"),
    [(draw_smooth, 12, 5, 5), (draw_smooth, 25, 10, 2), (draw_heavy, 40, 5, 20)],
)
def test_the_patient_false_alarm_rate(population, size, reference_strides, patient_strides):
    rate, any_stride_rate = simulate_patients(
        population, size, reference_strides, patient_strides, 40
    )
    assert 0.015 < rate < 0.06
    assert any_stride_rate > rate


def test_the_patient_verdict_equals_that_of_the_subjects_means():
    rng = np.random.default_rng(0)
    curves, subjects = draw_strides(draw_smooth, 0.5, rng, [4] * 25)
    strides, _ = draw_strides(draw_smooth, 0.5, rng, [4])
    check = tl.prediction_band(curves, subject=subjects).check(strides + 8)
    expected = tl.prediction_band(curves.reshape(25, 4, -1).mean(axis=1))
    assert check.patient.pvalue == pytest.approx(expected.check(strides.mean(axis=0) + 8).pvalue)
    assert_allclose(check.patient.band.to_frame(), expected.to_frame())
    assert check.inside.shape == (4,)
    assert "as one patient" in repr(check)


def test_the_sd_of_a_mean_of_fewer_strides_follows_the_variance_components():
    curves, subjects = draw_strides(draw_smooth, 0.6, np.random.default_rng(0), [8] * 1000)
    band = tl.prediction_band(curves, subject=subjects)
    ratios = band.check(curves[:2]).patient.band.to_frame().se / band.to_frame().se
    assert_allclose(ratios, np.sqrt(0.4 + 0.6 / 2), rtol=0.02)


def test_sides_are_not_pooled():
    curves = build_sided_curves(25)
    band = tl.prediction_band(curves)
    means = band.to_frame().groupby("joint").estimate.mean()
    assert means["hip right"] - means["hip left"] == pytest.approx(30, abs=3)
    assert (band.subject_count, band.curve_count) == (25, 25)
    assert band.toe_off.tolist() == [60, 62, 60, 62]
    patient = tl.Curves.of([MEAN + 30] * 2, subjects="aa", sides="LR", joints=["Hip"])
    check = band.check(patient)
    assert set(check.excursions.joint) == {"hip left"}
    assert check.missing_signals == ("knee left", "knee right")
    with pytest.raises(ValueError, match="the curves have no side"):
        band.check(tl.Curves.of([MEAN], joints=["hip"]))


def test_a_side_column_of_a_frame_is_not_pooled():
    frame = pd.DataFrame(draw_sample(24)).assign(subject=np.arange(24) // 2, Side=list("LR") * 12)
    for curves in (frame, frame.set_index(["subject", "Side"])):
        band = tl.prediction_band(curves, subject="subject")
        assert_allclose(
            band.select("value right").to_frame().estimate, frame.iloc[1::2, :101].mean()
        )
    assert band.check(frame.set_index(["subject", "Side"])).inside.shape == (12,)


@pytest.mark.parametrize("size", [12, 25, 60])
def test_both_sides_against_a_norm_without_sides_share_the_false_alarm_rate(size):
    rng = np.random.default_rng(0)
    signals = [Signal("value", "left"), Signal("value", "right")]
    rates = []
    for _ in range(80):
        band = tl.prediction_band(draw_skewed(rng, size))
        patients = np.dstack([draw_skewed(rng, 200), draw_skewed(rng, 200)])
        rates.append(band.check(tl.Curves.of(patients, joints=signals)).inside.mean())
    assert 0.93 < np.mean(rates) < 0.985


@pytest.mark.parametrize("method", ["auto", "t-field", "leave-one-out", "tube", "bootstrap"])
def test_select_equals_the_band_of_those_signals(method):
    curves = build_sided_curves(25)
    band = tl.prediction_band(curves, method=method, n_resamples=50)
    expected = tl.prediction_band(curves.select("knee"), method=method, n_resamples=50)
    pd.testing.assert_frame_equal(band.select(["knee"]).to_frame(), expected.to_frame())
    assert band.select("hip").critical_value < band.critical_value
    assert band.select("hip left").check(curves).ignored_signals[0] == "hip right"
    with pytest.raises(ValueError, match="lack \\['ankle'\\]"):
        band.select("ankle")


def test_a_patient_is_judged_on_the_signals_that_it_has():
    band = tl.prediction_band(build_sided_curves(25))
    expected = band.select("hip left").check(MEAN + 12)
    array = np.full((101, 4), np.nan)
    array[:, 0] = MEAN + 12
    extra = tl.Curves.of(np.dstack([MEAN + 12, MEAN]), joints=["hip", "ankle"], sides=["left"])
    for patient in (array, {"hip left": MEAN + 12}, pd.DataFrame({"hip left": MEAN + 12}), extra):
        check = band.check(patient)
        assert check.pvalue == pytest.approx(expected.pvalue)
        assert check.missing_signals == ("hip right", "knee left", "knee right")
    assert check.ignored_signals == ("ankle left",)
    assert "not measured" in repr(check)
    with pytest.raises(ValueError, match="only missing values"):
        band.check(np.full((101, 4), np.nan))


def test_unequal_numbers_of_left_and_right_strides():
    band = tl.prediction_band(build_sided_curves(25))
    strides = [MEAN + 2, MEAN + 4, MEAN + 6, MEAN + 31]
    options = {"sides": "LLLR", "joints": ["hip"], "toe_off": [58, 59, 60, 65]}
    check = band.check(tl.Curves.of(strides, subjects="aaaa", **options))
    assert check.stride_counts.tolist() == [3, 1]
    assert check.toe_off.tolist() == [59, 65]
    assert_allclose(check.mean_stride, [MEAN + 4, MEAN + 31])
    assert check.patient.inside
    assert len(check.plot()) == 2


def test_reference_strides_may_lack_a_signal_in_any_order():
    rng = np.random.default_rng(0)
    hips, subjects = draw_strides(draw_smooth, 0.3, rng, [3] * 30)
    values = np.dstack([hips, draw_heavy(rng, 90)])
    values[rng.random(90) < 0.4, :, 1] = np.nan
    is_recorded = ~np.isnan(values[:, 0, 1])
    band = tl.prediction_band(values, subject=subjects)
    expected = tl.prediction_band(values[is_recorded, :, 1], subject=subjects[is_recorded])
    assert_allclose(band.select("joint 2").to_frame(), expected.to_frame())
    reverse = tl.prediction_band(values[::-1], subject=subjects[::-1])
    assert reverse.critical_value == pytest.approx(band.critical_value)


def test_a_reference_sample_of_one_side_serves_both():
    band = tl.prediction_band(tl.Curves.of(draw_sample(40), sides="R" * 40))
    check = band.check(tl.Curves.of([MEAN + 40, MEAN], subjects="aa", sides="LR"))
    assert set(check.excursions.joint) == {"value left"}


def test_other_units_are_refused():
    band = tl.prediction_band(build_sided_curves(8))
    options = {"joints": ["hip"], "sides": ["L"]}
    assert band.check(tl.Curves.of([MEAN], units=["°"], **options)).inside
    with pytest.raises(ValueError, match="is in rad; convert it to deg"):
        band.check(tl.Curves.of([MEAN], units=["rad"], **options))


def test_a_selected_side_is_not_compared_with_the_other_side():
    values = np.random.default_rng(0).normal(size=(12, 11, 2))
    labels = {"joints": ["hip", "knee"], "sides": "L" * 12}
    band = tl.prediction_band(tl.Curves.of(values, **labels))
    strides = np.stack([np.zeros((11, 2)), np.full((11, 2), 50)])
    patient = tl.Curves.of(strides, subjects="PP", sides="LR", joints=["hip", "knee"])
    assert not band.select("knee").check(patient).patient.inside
    check = band.select("knee left").check(patient)
    assert check.patient.inside
    assert "knee right" in check.ignored_signals
