"""Candidate dose responses, and the band of the fitted curve."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import tubelib as tl
from tubelib import terms

DOSE = np.repeat([0, 0.05, 0.2, 0.6, 1], 6)
NOISE = np.random.default_rng(0).normal(size=30)
GRID = np.linspace(0, 1, 41)


def test_a_fixed_shape_is_the_t_test_of_a_slope():
    y = DOSE + NOISE
    test = tl.nonlinear_test(y, terms.fixed(np.sqrt(DOSE)), errors="iid")
    expected = stats.linregress(np.sqrt(DOSE), y)
    assert (test.pvalue, test.coefficient) == pytest.approx((expected.pvalue, expected.slope))
    assert test.estimate is None and "tau" not in repr(test)
    with pytest.raises(ValueError, match="has no tau"):
        test.confidence_set()


def test_fixed_shapes_give_the_multiple_contrast_test():
    shapes = np.array([DOSE, DOSE / (0.2 + DOSE), DOSE - 0.85 * DOSE**2])
    candidates = [terms.fixed(shape, name=str(index)) for index, shape in enumerate(shapes)]
    test = tl.nonlinear_test(shapes[1] + NOISE, candidates, alternative="greater", errors="iid")
    null = np.random.default_rng(1).normal(size=(30, 100_000))
    maxima = (stats.zscore(shapes, axis=1) @ stats.zscore(null)).max(axis=0) / 30
    correlations = np.corrcoef(shapes[1] + NOISE, shapes)[0, 1:]
    assert test.term.name == str(correlations.argmax())
    assert test.pvalue == pytest.approx(np.mean(maxima > correlations.max()), rel=0.04)


def test_a_sigmoid_emax_curve_is_recovered():
    y = 1 + 2 * DOSE**4 / (0.3**4 + DOSE**4) + 1e-4 * NOISE
    candidates = [terms.fixed(DOSE), terms.emax(DOSE), terms.sigmoid_emax(DOSE, hill=4)]
    test = tl.nonlinear_test(y, candidates)
    assert test.term.name == "sigmoid Emax (hill=4)"
    assert (test.estimate, test.coefficient) == pytest.approx((0.3, 2), abs=1e-3)
    assert test.profile().term.nunique() == 3


def test_the_band_of_a_line_is_scheffes():
    data = pd.DataFrame({"dose": DOSE, "y": DOSE + NOISE})
    band = tl.nonlinear_test("y", terms.fixed("dose"), data=data, errors="iid").band()
    fit = stats.linregress(DOSE, data.y)
    se = fit.stderr * np.sqrt(DOSE.var() + (GRID - DOSE.mean()) ** 2)
    expected = fit.intercept + fit.slope * GRID + np.sqrt(2 * stats.f.isf(0.05, 2, 28)) * se
    assert band.to_frame(GRID).upper.to_numpy() == pytest.approx(expected)


def test_a_strong_signal_gives_the_delta_method():
    def emax(x, a, b, tau):
        return a + b * x / (tau + x)

    y = emax(DOSE, 1, 2, 0.2) + 1e-3 * NOISE
    band = tl.nonlinear_test(y, terms.emax(DOSE), errors="iid").band()
    (a, b, tau), cov = optimize.curve_fit(emax, DOSE, y, [1, 2, 0.2])
    jacobian = np.c_[np.ones(41), GRID / (tau + GRID), -b * GRID / (tau + GRID) ** 2]
    half_width = np.sqrt(3 * stats.f.isf(0.05, 3, 27) * np.vecdot(jacobian @ cov, jacobian))
    frame = pickle.loads(pickle.dumps(band)).to_frame(GRID)
    assert frame.estimate.to_numpy() == pytest.approx(emax(GRID, a, b, tau))
    assert (frame.upper - frame.estimate).to_numpy() == pytest.approx(half_width, rel=0.03)
    assert (frame.estimate - frame.lower).to_numpy() == pytest.approx(half_width, rel=0.03)


@pytest.mark.parametrize(("term_class", "tau"), [(terms.emax, 0.2), (terms.step, 0.52)])
def test_the_band_covers_a_weak_signal(term_class, tau):
    rng = np.random.default_rng(2)
    x = np.linspace(0, 1, 20)
    covered_count = 0
    for noise in rng.normal(size=(20, 20)):
        band = tl.nonlinear_test(2 * term_class(x)([tau])[0] + noise, term_class(x)).band()
        covered_count += band.check(lambda x: 2 * term_class(x)([tau])[0]).inside
    assert covered_count >= 18


def test_a_binary_band_stays_between_0_and_1():
    dose = np.tile(DOSE, 5)
    y = np.random.default_rng(3).random(150) < 0.2 + 0.7 * dose / (0.2 + dose)
    frame = tl.nonlinear_test(y, terms.emax(dose)).band().to_frame(GRID)
    assert (np.diff(frame[["lower", "estimate", "upper"]], prepend=0, append=1) > 0).all()


def test_the_band_follows_powers_of_x_and_holds_covariates_at_their_means():
    x = np.linspace(0, 1, 30)
    data = pd.DataFrame({"x": x, "z": 3 + NOISE[::-1]})
    data["y"] = x**2 + 2 * data.z + (x > 0.5) + 1e-4 * NOISE
    test = tl.nonlinear_test("y", terms.step("x"), linear="x + I(x**2) + z", data=data)
    expected = np.array([0.04, 1.81]) + 2 * data.z.mean()
    assert test.band().to_frame([0.2, 0.9]).estimate.to_numpy() == pytest.approx(expected, abs=1e-3)


def test_invalid_terms_are_refused():
    with pytest.raises(ValueError, match="hill=0"):
        terms.sigmoid_emax(DOSE, hill=0)
    with pytest.raises(TypeError, match=r"fixed\(function, x\)"):
        terms.fixed(np.sqrt)
    with pytest.raises(ValueError, match="already holds it"):
        tl.nonlinear_test(NOISE, terms.fixed(DOSE), linear=np.c_[np.ones(30), DOSE])
    with pytest.raises(ValueError, match=r"terms\.custom"):
        tl.nonlinear_test(NOISE, lambda tau: DOSE ** tau[:, None], (1, 2)).band()


def test_an_exponential_at_its_linear_limit_has_a_smooth_fit():
    y = np.sqrt(DOSE) + 0.3 * NOISE  # concave, so that the best convex curve is the line
    test = tl.nonlinear_test(y, terms.exponential(DOSE), alternative="greater", errors="iid")
    frame = test.band().to_frame(GRID)
    line = np.polyval(np.polyfit(DOSE, y, 1), GRID)
    assert frame.estimate.to_numpy() == pytest.approx(line, abs=1e-4)
    assert (frame.upper - frame.lower).max() < 1.2
