"""band_from_function against R's nls, linear models and the profile likelihood."""

import pickle

import lmfit
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import tubelib as tl
from tests.bands.model_scenarios import compute_michaelis_menten, measure_coverage
from tests.bands.r_reference import load_r_values

TREATED = tl.load_dataset("puromycin").query("state == 'treated'")
X, Y = TREATED[["conc", "rate"]].to_numpy().T
FIT = optimize.curve_fit(compute_michaelis_menten, X, Y, [200, 0.1])
POINTS = [0.05, 0.5, 1]


def test_the_estimate_and_its_standard_error_agree_with_r():
    band = tl.band_from_function(compute_michaelis_menten, *FIT, (0, 1.1), 10)
    frame = pickle.loads(pickle.dumps(band)).to_frame(POINTS)
    assert_allclose(frame[["estimate", "se"]], load_r_values("nls")[["estimate", "se"]], rtol=1e-4)
    assert band.to_frame([0]).upper.item() == 0
    assert "df=inf" in repr(tl.band_from_function(compute_michaelis_menten, *FIT, (0, 1.1)))


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_a_linear_curve_has_the_exact_band_in_any_units(unit):
    coef = np.array([3.0, 0.0]) * unit
    cov = np.array([[0.2, -0.1], [-0.1, 0.1]]) * unit**2
    band = tl.band_from_function(lambda x, a, b: a * x + b, coef, cov, (0, 4), 12)
    expected = tl.band_from_estimate(lambda x: np.vander(x, 2), coef, cov, (0, 4), 12)
    assert_allclose(band.to_frame(), expected.to_frame(), rtol=1e-4, atol=1e-4 * unit)


def test_the_limits_approach_those_of_the_profile_likelihood():
    x = np.resize([0.02, 0.06, 0.11, 0.22, 0.56, 1.1], 12)
    y = compute_michaelis_menten(x, 1, 0.1)
    params, cov = optimize.curve_fit(
        compute_michaelis_menten, x, y, [1, 0.1], sigma=0.2, absolute_sigma=True
    )
    band = tl.band_from_function(compute_michaelis_menten, params, cov, (0.02, 1.1))
    rates, halves = np.meshgrid(np.linspace(0.5, 2, 300), np.geomspace(0.01, 1, 300))
    curves = compute_michaelis_menten(x[:, None, None], rates, halves)
    is_plausible = ((curves - y[:, None, None]) ** 2).sum(axis=0) < (0.2 * band.critical_value) ** 2
    row = band.to_frame([0.02]).iloc[0]
    delta_limit = row.estimate + band.critical_value * row.se
    profile_limit = curves[0][is_plausible].max()
    # The design is inferred from the covariance, so the correction is approximate.
    assert 0.5 < (row.upper - delta_limit) / (profile_limit - delta_limit) < 1.5


def test_an_lmfit_result_with_a_constraint_gives_the_same_band():
    model = lmfit.Model(compute_michaelis_menten)
    params = model.make_params(max_rate={"value": 200, "min": 0})
    params.add("log_half", -2)
    params["half_conc"].set(expr="exp(log_half)")
    result = model.fit(Y, params, x=X)
    expected = tl.band_from_function(compute_michaelis_menten, *FIT, (0.02, 1.1), 10)
    assert_allclose(tl.band_from_function(result).to_frame(), expected.to_frame(), rtol=2e-3)
    assert tl.band_from_function(result, (0.1, 1)).domain.axes[0].ends == (0.1, 1)
    with pytest.raises(TypeError, match="band_from_function"):
        tl.confidence_band(result)
    with pytest.raises(ValueError, match="did not converge"):
        tl.band_from_function(model.fit(Y, params, x=X, max_nfev=2))


def test_coverage():
    assert measure_coverage("Logistic, n = 12", 60)[0] >= 0.88


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cov": np.full((2, 2), np.inf)}, "did not converge"),
        ({"cov": np.eye(3)}, "shape"),
        ({"interval": None}, "interval"),
        ({"interval": [(0, 1), (0, 1)]}, "one range"),
        ({"f": lambda x, a, b: np.log(x - 1)}, "finite"),
        ({"f": lambda x, a, b: a}, "one value for each x"),
    ],
)
def test_invalid_input_raises_an_error(arguments, message):
    defaults = {"f": compute_michaelis_menten, "params": FIT[0], "cov": FIT[1], "interval": (0, 1)}
    with pytest.raises((TypeError, ValueError), match=message):
        tl.band_from_function(**defaults | arguments)
