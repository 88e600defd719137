"""The selection and the averaging of ``n_terms="auto"``."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

import tubelib as tl
from tubelib.pursuit.regression.families import Likelihood
from tubelib.pursuit.regression.fitter import PursuitSearch, SearchSettings
from tubelib.pursuit.regression.selection import _estimate_ridge_penalty
from tubelib.pursuit.whitening import WhitenedDesign

Regressor = tl.ProjectionPursuitRegressor


def test_one_ridge_in_400_columns_gets_one_term():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 400))
    y = np.tanh(X @ rng.normal(size=400) / 10) + 0.3 * rng.normal(size=5000)
    assert Regressor(max_terms=2, average=False).fit(X, y).n_terms_ == 1


def test_the_average_predicts_small_samples_better_than_the_selected_model():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1600, 5))
    mean = X[:, 0] + 0.4 * X[:, 1] ** 2 + 0.4 * X[:, 2]
    y = mean + rng.normal(size=1600)
    errors = []
    for rows in np.arange(600).reshape(10, 60):
        model = Regressor().fit(X[rows], y[rows])
        selected = model.constant_ + model.ridge_values(X[600:]).sum(axis=1)
        errors.append(np.mean(([model.predict(X[600:]), selected] - mean[600:]) ** 2, axis=1))
    averaged_error, selected_error = np.mean(errors, axis=0)
    assert averaged_error < 0.9 * selected_error


def test_without_averaging_predictions_are_the_selected_model():
    cars = tl.load_dataset("cars")
    model = Regressor(average=False).fit(cars[["speed"]], cars.dist)
    averaged = Regressor().fit(cars[["speed"]], cars.dist)
    selected = averaged.constant_ + averaged.ridge_values(cars[["speed"]]).sum(axis=1)
    assert_allclose(model.predict(cars[["speed"]]), selected)
    assert not np.allclose(averaged.predict(cars[["speed"]]), selected)


def test_the_additive_candidate_fits_more_columns_than_there_are_terms():
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, size=(1500, 8))
    y = np.cos(2 * X).sum(axis=1) + 0.1 * rng.normal(size=1500)
    assert Regressor(max_terms=1).fit(X[:500], y[:500]).score(X[500:], y[500:]) > 0.97


@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_penalised_line_is_ridge_regression(is_weighted):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 4)) @ rng.normal(size=(4, 4))
    y = X[:, 0] + rng.normal(size=50)
    design = WhitenedDesign(X)
    weights = rng.uniform(0.5, 2, 50) if is_weighted else design.counts
    fit = PursuitSearch(SearchSettings(), design, Likelihood(y, weights)).fit_linear_model(7.0)
    standardised = X / X.std(axis=0)
    assert_allclose(fit.eta, Ridge(7.0).fit(standardised, y, weights).predict(standardised))


def test_the_estimated_ridge_penalty_maximises_the_marginal_likelihood():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 12))
    y = X @ rng.normal(0, 0.2, 12) + rng.normal(size=60)
    design = WhitenedDesign(X)
    standardised = (X - X.mean(axis=0)) / X.std(axis=0)
    residual = y - y.mean()

    def compute_score(penalty):
        covariance = np.eye(60) + standardised @ standardised.T / penalty
        rss = residual @ np.linalg.solve(covariance, residual)
        return 60 * np.log(rss) + np.linalg.slogdet(covariance)[1]

    penalty = _estimate_ridge_penalty(
        PursuitSearch(SearchSettings(), design, Likelihood(y, design.counts))
    )
    assert compute_score(penalty) < min(compute_score(penalty / 2.2), compute_score(penalty * 2.2))
