import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tubelib.bands.functional.prediction_model import prediction_band_from_model

TIMES = np.array([0.0, 1, 2, 4, 7, 9])
MEAN = [5, 1, 0]
COV = np.diag([4, 0.3, 0])


def build_quadratic(t):
    return np.vander(t, 3, increasing=True)


def build_band(**options):
    options = {"mean": MEAN, "cov": COV, "times": TIMES, "noise": 1.5} | options
    return prediction_band_from_model(build_quadratic, interval=(0, 10), **options)


def test_variance_has_both_components():
    design, row = build_quadratic(TIMES), build_quadratic(np.array([3.0]))[0]
    sigma = COV + 1.5**2 * np.linalg.inv(design.T @ design)
    frame = pickle.loads(pickle.dumps(build_band())).to_frame([3])
    assert_allclose(frame[["estimate", "se"]], [[8, np.sqrt(row @ sigma @ row)]])


def test_simulated_subjects_are_covered_at_the_level():
    rng, band = np.random.default_rng(0), build_band()
    measured = rng.multivariate_normal(MEAN, COV, 10_000) @ build_quadratic(TIMES).T
    measured += rng.normal(0, 1.5, measured.shape)
    assert band.check(measured).inside.mean() == pytest.approx(0.95, abs=0.007)
    assert band.critical_value < build_band(method="tube").critical_value <= band.tube_value


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"times": None}, "given with times="),
        ({"times": [1, 1, 2]}, "cannot determine 3"),
        ({"times": [0, 1, np.nan, 4]}, "Leave out missing"),
        ({"mean": [1, 2]}, r"mean has shape \(2,\)"),
        ({"cov": -COV}, "semi-definite"),
    ],
)
def test_invalid_input_raises_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        build_band(**options)


def test_measurements_at_other_times_are_refused():
    with pytest.raises(ValueError, match="other times"):
        build_band().check([5, 6, 7, 8], grid=[0, 1, 2, 3])
