import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from statsmodels.regression.linear_model import OLS

import tubelib as tl

Regressor = tl.ProjectionPursuitRegressor
RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(300, 3)), RNG.normal(size=300)
Y = np.tanh(X[:, 0] - X[:, 1]) + NOISE / 4


def test_a_linear_model_has_the_delta_methods_standard_errors():
    result = tl.bootstrap_directions(Regressor(smoother="linear"), X, 3 * X[:, 0] + NOISE, 400)
    table = result.to_frame()
    ols = OLS(3 * X[:, 0] + NOISE, np.c_[X / X.std(axis=0), np.ones(300)]).fit(cov_type="HC0")
    assert table.se.to_numpy()[1:] == pytest.approx(ols.bse[1:3] / ols.params[0], rel=0.1)
    assert np.linalg.norm(result.directions, axis=2) == pytest.approx(1)


def test_signs_are_aligned_where_the_largest_coefficient_varies():
    directions = tl.bootstrap_directions(Regressor(1), X, Y, 50).directions[:, 0]
    assert set(np.abs(directions).argmax(axis=1)) == {0, 1}
    assert (directions @ directions[0] > 0.9).all()


def test_terms_of_equal_strength_are_matched():
    y = np.cos(2 * X[:, 0]) + np.cos(2 * X[:, 1]) + NOISE / 5
    result = tl.bootstrap_directions(Regressor(2), X, y, 30)
    cosines = (result.directions * result.estimate.to_numpy()).sum(axis=2)
    assert np.quantile(cosines, 0.1) > 0.98
    assert result.angles == pytest.approx(np.arccos(cosines), abs=0.05)


def test_intervals_cover():
    rng, covered, truth = np.random.default_rng(0), [], np.array([0.8, -0.6, 0])
    for _ in range(50):
        x = rng.normal(size=(150, 3))
        x /= x.std(axis=0)
        y = np.tanh(2 * x @ truth) + rng.normal(size=150) / 3
        table = tl.bootstrap_directions(Regressor(1, n_starts=1), x, y, 39).to_frame(0.8)
        sign = np.sign(table.estimate @ truth)
        covered += list((table.lower <= sign * truth) & (sign * truth <= table.upper))
    assert 0.72 < np.mean(covered) < 0.95


def test_neither_units_nor_workers_matter():
    model = Regressor(1, smoother="hermite")
    baseline = tl.bootstrap_directions(model, X, Y, 8)
    other = tl.bootstrap_directions(model, X * [1e6, 1, 1e-3], Y, 8, n_jobs=2)
    assert other.directions == pytest.approx(baseline.directions, abs=1e-3)


def test_samples_may_lose_a_level_or_a_class():
    frame = pd.DataFrame({"x": X[:40, 0], "one": 1.0, "site": ["rare"] + 39 * ["usual"]})
    y = frame.x >= frame.x.nlargest(2).min()
    result = tl.bootstrap_directions(tl.ProjectionPursuitClassifier(1), frame, y, 30)
    assert list(result.estimate) == ["x", "one", "site[usual]"]
    assert np.linalg.norm(result.directions, axis=2) == pytest.approx(1)
    assert not result.directions[..., 1].any()


def test_censored_times():
    death = np.random.default_rng(0).exponential(np.exp(-X[:, 0]))
    y = np.c_[death.clip(max=2), death < 2]
    table = tl.bootstrap_directions(tl.ProjectionPursuitCox(n_starts=3), X, y, 20).to_frame()
    assert table.lower.iloc[0] > 0.9


def test_names_stay_text_in_the_summary_and_the_plot():
    frame = pd.DataFrame(X, columns=[r"$\cost$", "<b>", "z"])
    result = tl.bootstrap_directions(Regressor(1), frame, Y, 20)
    ax = result.plot(beside=result)
    ax.figure.canvas.draw()
    assert [label.get_text() for label in ax.get_yticklabels()] == list(frame)
    peaks = [line.get_xdata()[line.get_ydata().argmax()] for line in ax.lines[:3]]
    assert peaks == pytest.approx(result.estimate.to_numpy()[0], abs=0.06)
    assert "&lt;b&gt;" in result._repr_html_()
    with pytest.raises(ValueError, match="term=2"):
        result.plot(term=2)
    with pytest.raises(ValueError, match="level=95"):
        result.to_frame(95)
    plt.close(ax.figure)


def test_a_model_without_terms_has_no_direction():
    with pytest.raises(ValueError, match="found no term"):
        tl.bootstrap_directions(Regressor(), X, NOISE)
