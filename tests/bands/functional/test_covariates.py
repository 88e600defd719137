"""Adjusted norms, against statsmodels, refits and simulated coverage."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tubelib as tl
from tests.bands.functional.populations import (
    MEAN,
    SPEED_EFFECT,
    draw_skewed,
    draw_smooth,
    draw_walkers,
    simulate_adjusted_coverage,
)

CURVES, _, TABLE = draw_walkers(draw_smooth, np.random.default_rng(0), 24)
LABELS = [f"s{index}" for index in range(24)]
FRAME = pd.DataFrame(CURVES, LABELS)
COVARIATES = TABLE.drop(columns="subject").set_axis(LABELS).assign(sex=list("fm") * 12)
PATIENT = {"speed": 0.9, "age": 9, "sex": "m"}


def build_band(covariates=COVARIATES, formula="speed + age", curves=FRAME, **options):
    return tl.prediction_band(curves, covariates=covariates, formula=formula, **options)


def test_pointwise_limits_equal_the_prediction_interval_of_statsmodels():
    formula = "np.log(speed) + I(age**2) + sex"
    limits = build_band(formula=formula).at(PATIENT).compute_limits(np.r_[30.0], pointwise=True)
    fit = smf.ols(f"y ~ {formula}", COVARIATES.assign(y=CURVES[:, 30])).fit()
    expected = fit.get_prediction(pd.DataFrame([PATIENT])).conf_int(obs=True)
    assert_allclose(np.ravel([limits.lower, limits.upper]), expected.ravel())


def test_leave_one_out_equals_refitting_without_each_subject():
    statistics = [
        build_band(curves=FRAME.drop(label), method="t-field")
        .check(FRAME.loc[label], covariates=COVARIATES.loc[label])
        .statistic
        for label in LABELS[:4]
    ]
    assert_allclose(build_band().norm.parts[0].strides.statistics[0, :4], statistics)


@pytest.mark.parametrize(("population", "stride_count"), [(draw_smooth, 1), (draw_skewed, 3)])
def test_coverage_at_the_centre_and_at_the_edge(population, stride_count):
    coverages = simulate_adjusted_coverage(population, 15, stride_count, 40)
    assert (coverages > 0.935).all() and (coverages < 0.99).all()


def test_a_slow_typical_walker_is_flagged_only_without_the_adjustment():
    curves, _, table = draw_walkers(draw_smooth, np.random.default_rng(0), 60)
    slow = MEAN + 0.65 * SPEED_EFFECT + 10
    covariates = {"speed": "0.65", "age": 10}
    assert build_band(table, curves=curves).check(slow, covariates=covariates).inside
    assert not tl.prediction_band(curves[table.speed > 1.1]).check(slow).inside


@settings(max_examples=3, deadline=None)
@given(st.permutations(range(24)))
def test_rows_are_matched_by_label(order):
    expected = build_band().to_frame(covariates=PATIENT)
    shuffled = COVARIATES.iloc[order]
    with_column = shuffled.rename_axis("Subject").reset_index()
    for covariates in (shuffled, with_column, pl.from_pandas(with_column)):
        assert_allclose(build_band(covariates).to_frame(covariates=PATIENT), expected)


def test_covariates_of_each_stride_are_matched_by_name_or_in_order():
    curves, subjects, table = draw_walkers(draw_smooth, np.random.default_rng(0), 12, 3)
    names = [f"walk {index % 3}" for index in range(36)]
    sample = tl.Curves.of(curves, names=names, subjects=subjects.astype(str))
    band = build_band(table, curves=sample)
    expected = band.to_frame(covariates=PATIENT)
    by_name = table.assign(curve=names).sample(frac=1, random_state=0)
    assert_allclose(build_band(by_name, curves=sample).to_frame(covariates=PATIENT), expected)
    assert_allclose(build_band(table, curves=curves).to_frame(covariates=PATIENT), expected)
    check = band.check(curves[:6], covariates=table[:6])
    alone = [band.check(curves[i], covariates=table.loc[i]).statistic for i in range(6)]
    assert_allclose(check.statistic, alone)
    mean_stride = band.check(curves[:6].mean(axis=0), covariates=table[:6].mean()).values
    assert_allclose(check.patient.values, mean_stride)
    with pytest.raises(ValueError, match="3 curves but 2 rows"):
        build_band(table.iloc[1:], curves=sample)


def test_missing_covariates_are_named_or_dropped():
    incomplete = COVARIATES.drop("s3").assign(age=lambda frame: frame.age.drop("s5"))
    with pytest.raises(ValueError, match="missing for curves of s3, s5"):
        build_band(incomplete)
    band = build_band(incomplete, missing="drop")
    expected = build_band(curves=FRAME.drop(["s3", "s5"])).to_frame(covariates=PATIENT)
    assert_allclose(band.to_frame(covariates=PATIENT), expected)


@pytest.mark.parametrize(
    ("covariates", "message"),
    [
        (None, "no value for \\['speed', 'age', 'sex'\\]"),
        (PATIENT | {"speed": 3}, "speed = 3 is outside the range"),
        (PATIENT | {"age": np.nan}, "age must be a number"),
        (PATIENT | {"sex": "x"}, "sex = 'x' is not one of"),
        (PATIENT | {"age": [8, 9]}, "2 rows"),
    ],
)
def test_invalid_covariates_of_a_patient_raise_value_error(covariates, message):
    band = build_band(formula=None)
    with pytest.raises(ValueError, match=message):
        band.check(MEAN, covariates=covariates)
    with pytest.raises(ValueError, match=message):
        band.to_frame(covariates=covariates)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariates": None}, "needs covariates="),
        ({"covariates": COVARIATES.reset_index(drop=True)}, "no labels that match"),
        ({"covariates": COVARIATES.add_prefix("x", axis=0)}, "labelled \\['xs0'"),
        ({"formula": "speed + I(2 * speed)"}, "have rank 2"),
        ({"formula": "height"}, "height"),
        ({"covariates": COVARIATES.assign(sex=["x"] + ["f"] * 23), "formula": "sex"}, "s0 alone"),
        ({"method": "bootstrap"}, "takes no covariates"),
    ],
)
def test_invalid_covariates_of_the_sample_raise_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        build_band(**options)


def test_a_band_without_covariates_refuses_them():
    with pytest.raises(ValueError, match="not adjusted"):
        tl.prediction_band(CURVES).check(MEAN, covariates=PATIENT)
