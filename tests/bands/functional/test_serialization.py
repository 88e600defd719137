"""Saved bands: round trips, privacy, the stored version 1 file and invalid files."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tubelib as tl
from tests.bands.functional.populations import (
    MEAN,
    SPEED_EFFECT,
    draw_smooth,
    draw_walkers,
)

VERSION_1_FILE = Path(__file__).with_name("band_version_1.json")
PATIENT = {"speed": 0.75, "age": 9, "sex": "m"}


def build_reference():
    """Return curves of 20 subjects with 2 strides of both sides, and the subjects' covariates."""
    rng = np.random.default_rng(0)
    curves, subjects, table = draw_walkers(draw_smooth, rng, 20, 4)
    labels = np.array([f"Person{index}" for index in range(20)])
    sample = tl.Curves.of(
        curves[:, ::10],
        names=[f"{labels[subject]} walk{row // 2}" for row, subject in enumerate(subjects)],
        subjects=labels[subjects],
        sides="LR" * 40,
        joints=["knee"],
        units=["deg"],
        toe_off=rng.normal(60, 1, 80),
        notes=["subjects come from names: Person3"],
    )
    covariates = table.groupby("subject").mean().set_axis(labels)
    return sample, covariates.assign(sex=list("fm") * 10)


def assert_bands_equal(band, expected, patient, rtol=1e-12, **covariates):
    assert_allclose(*(each.to_frame(**covariates).iloc[:, -4:] for each in (band, expected)), rtol)
    actual, check = (each.check(patient, **covariates) for each in (band, expected))
    assert_array_equal(actual.inside, check.inside)
    assert_allclose(actual.pvalue, check.pvalue, 100 * rtol)
    assert_allclose(actual.patient.pvalue, check.patient.pvalue, 100 * rtol)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"level": 0.99, "periodic": True},
        {"harmonics": 3, "center": True, "method": "tube"},
        {"method": "leave-one-out", "wrap": False},
        {"method": "bootstrap", "n_resamples": 20},
    ],
)
def test_a_loaded_band_equals_the_saved_one(options, tmp_path):
    sample, _ = build_reference()
    band = tl.prediction_band(sample, **options)
    band.save(tmp_path / "norm.json")
    loaded = tl.load_band(tmp_path / "norm.json")
    assert_bands_equal(loaded, band, sample)
    assert_bands_equal(loaded.select("knee left"), band.select("knee left"), sample.take([0, 1]))
    assert (loaded.signals, loaded.toe_off.tolist()) == (band.signals, band.toe_off.tolist())
    assert len(loaded.plot()) == 2


@pytest.mark.parametrize(
    "formula",
    [
        "speed * sex + I(age**2)",
        "np.log(speed) + I(speed / age**0.5)",
        "bs(age, df=5)",
        "I(age > 10)",
        "np.log(speed + age) + poly(age, 2)",
        "C(age > 10) * speed + sex:np.maximum(speed - 1, 0)",
        "I((sex == 'm') & (age < 12)) + np.abs(-speed + 1)",
    ],
)
def test_a_formula_is_saved_as_data_and_never_evaluated(formula, tmp_path):
    sample, covariates = build_reference()
    band = tl.prediction_band(sample, covariates=covariates, formula=formula)
    path = tmp_path / "norm.json"
    band.save(path)
    record = json.loads(path.read_text())
    record["covariates"]["formula"] = f"I(open({str(tmp_path / 'ran')!r}, 'w'))"
    path.write_text(json.dumps(record))
    tl.load_band(path).save(path)
    assert_bands_equal(tl.load_band(path), band, sample.take([0, 1]), 1e-8, covariates=PATIENT)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("formula", ["np.hypot(speed, age)", "bs(speed / age, df=4)"])
def test_a_formula_without_tables_is_refused_and_the_earlier_file_kept(formula, tmp_path):
    sample, covariates = build_reference()
    path = tmp_path / "norm.json"
    path.write_text("earlier")
    with pytest.raises(ValueError, match="Compute that term as a column"):
        tl.prediction_band(sample, covariates=covariates, formula=formula).save(path)
    assert path.read_text() == "earlier"


def test_a_term_for_one_value_is_saved_or_refused(tmp_path):
    sample, covariates = build_reference()
    covariates["age"] = [8, 9, 10, 11] * 5
    band = tl.prediction_band(sample, covariates=covariates, formula="speed + I(age == 9)")
    band.save(tmp_path / "norm.json")
    loaded = tl.load_band(tmp_path / "norm.json")
    assert_bands_equal(loaded, band, sample.take([0, 1]), covariates=PATIENT)
    band = tl.prediction_band(sample, covariates=covariates, formula="np.isin(age, [9])")
    with pytest.raises(ValueError, match="cannot be saved"):
        band.save(tmp_path / "norm.json")


def test_the_file_holds_no_label_or_value_of_a_subject(tmp_path):
    sample, _ = build_reference()
    sample.values[3] += 150
    band = tl.prediction_band(sample, wrap=False)
    assert "Person1 walk3: far" in repr(band)
    band.save(tmp_path / "norm.json")
    text = (tmp_path / "norm.json").read_text()
    assert "Person" not in text
    assert not any(repr(value)[:12] in text for value in sample.values.ravel().tolist())
    assert "a reference curve: far" in repr(tl.load_band(tmp_path / "norm.json"))


def test_the_version_1_file_gives_its_original_results():
    band = tl.load_band(VERSION_1_FILE)
    row = band.to_frame([70], covariates=PATIENT).iloc[0]
    assert row.joint == "knee left"
    assert_allclose(
        [row.estimate, row.lower, row.upper], [50.2286346, 17.8695314, 82.5877379], rtol=1e-7
    )
    patient = MEAN[::10] + 0.75 * SPEED_EFFECT[::10] + 9
    strides = tl.Curves.of([patient + 9, patient + 14], subjects="aa", sides="RR", joints=["knee"])
    check = band.check(strides, covariates=PATIENT)
    assert_allclose(
        [*check.pvalue, check.patient.pvalue], [0.18991022, 0.0661806754, 0.101007579], rtol=1e-6
    )


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[:2000], "truncated or is not JSON"),
        (lambda text: "", "truncated or is not JSON"),
        (lambda text: "[" * 10**6, "truncated or is not JSON"),
        (lambda text: '{"cells": []}', "not a saved prediction band"),
        (lambda text: text.replace('"version":1', '"version":2'), "version 2.*Upgrade"),
        (lambda text: text.replace('"coef"', '"other"'), "damaged.*coef"),
        (lambda text: text.replace('"sd":[', '"sd":[1,'), "damaged.*sd has shape"),
        (lambda text: text.replace('"sd":[', '"sd":[-'), "damaged.*positive"),
        (lambda text: text.replace('"level":0.95', '"level":95'), "damaged.*level"),
    ],
)
def test_an_invalid_file_raises_value_error(edit, message, tmp_path):
    (tmp_path / "norm.json").write_text(edit(VERSION_1_FILE.read_text()))
    with pytest.raises(ValueError, match=message):
        tl.load_band(tmp_path / "norm.json")


@pytest.mark.parametrize(
    "expression", [["load", "data.npy"], ["covariate", "height"], ["multiply", "a", 1e9], {}, []]
)
def test_an_expression_can_name_only_arithmetic_and_covariates(expression, tmp_path):
    record = json.loads(VERSION_1_FILE.read_text())
    record["covariates"]["expressions"] = {"1": expression}
    (tmp_path / "norm.json").write_text(json.dumps(record))
    with pytest.raises(ValueError, match="damaged"):
        tl.load_band(tmp_path / "norm.json")


def test_a_pickle_is_refused(tmp_path):
    (tmp_path / "norm.json").write_bytes(pickle.dumps(tl.load_band(VERSION_1_FILE)))
    with pytest.raises(ValueError, match="not JSON"):
        tl.load_band(tmp_path / "norm.json")
