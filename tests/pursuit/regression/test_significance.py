import joblib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import LinearRegression

import tubelib as tl
from tubelib.pursuit.regression.families import (
    Likelihood,
    PartialLikelihood,
    QuasiLikelihood,
    resolve_link,
)

Regressor = tl.ProjectionPursuitRegressor
RNG = np.random.default_rng(0)
X, NOISE = RNG.normal(size=(200, 3)), RNG.normal(size=200)
PARABOLA = X[:, 0] + (X[:, 1] ** 2 - 1)


def test_straight_lines_give_the_f_test():
    y = 0.1 * X[:, 0] + NOISE
    r2 = LinearRegression().fit(X, y).score(X, y)
    test = tl.pursuit_test(Regressor(smoother="linear"), X, y)
    assert test.statistic == pytest.approx(200 * r2)
    assert test.pvalue == pytest.approx(stats.beta.sf(r2, 3 / 2, 196 / 2), abs=0.05)
    assert test.resampled.mean() == pytest.approx(3, abs=0.25)
    assert not test.approximate


def test_hermite_polynomials_follow_the_limit_distribution():
    rng = np.random.default_rng(1)
    model = Regressor(1, smoother="hermite", degree=2, n_starts=5)
    null = tl.pursuit_test(model, rng.normal(size=(1000, 2)), rng.normal(size=1000)).resampled
    assert np.mean(tl.hermite_tail(null, 2, 2) < 0.1) == pytest.approx(0.1, abs=0.03)


@pytest.mark.filterwarnings("ignore:The fit omits")
@pytest.mark.parametrize("null", ["constant", "linear"])
def test_the_level_holds_with_skewed_errors_and_predictors(null):
    rng, pvalues = np.random.default_rng(0), []
    for _ in range(200):
        x = rng.lognormal(size=(50, 3))
        y = (null == "linear") * x[:, 0] + rng.lognormal(size=50)
        pvalues.append(tl.pursuit_test(Regressor(n_starts=3), x, y, null, 9, rng=rng).pvalue)
    assert np.mean(np.array(pvalues) <= 0.1) == pytest.approx(0.1, abs=0.06)
    # Against the linear model the splines often stay straight, which gives a p-value of 1.
    assert np.mean(pvalues) > 0.48
    assert np.mean(pvalues) < 0.62 or null == "linear"


def test_each_null_is_rejected_when_a_term_is_missing():
    one_term_test = tl.pursuit_test(Regressor(), X, np.tanh(2 * X[:, 0]) + NOISE / 4, "linear", 49)
    two_term_test, three_term_test = (
        tl.pursuit_test(Regressor(), X, PARABOLA + NOISE / 4, k, 49) for k in (1, 2)
    )
    assert one_term_test.pvalue == two_term_test.pvalue == 0.02 < three_term_test.pvalue
    assert (two_term_test.n_terms, three_term_test.n_terms) == (2, 3)
    assert "approximate" in repr(one_term_test)
    assert "the least that 49" in repr(two_term_test)


@pytest.mark.parametrize("null", ["constant", "linear"])
def test_other_families(null):
    rng = np.random.default_rng(0)
    death, limit = rng.exponential(np.exp(-PARABOLA)), rng.exponential(3, 200)
    for model, y in [
        (tl.ProjectionPursuitClassifier(), np.where(rng.logistic(2 * PARABOLA) > 0, "yes", "no")),
        (Regressor(family="poisson"), rng.poisson(np.exp(2 * np.tanh(PARABOLA)))),
        (Regressor(family="gamma"), rng.gamma(4, np.exp(np.tanh(PARABOLA)))),
        (tl.ProjectionPursuitCox(), np.c_[np.minimum(death, limit), death < limit]),
    ]:
        assert tl.pursuit_test(model.set_params(n_starts=3), X, y, null, 19).pvalue == 0.05


@pytest.mark.parametrize("name", ["gaussian", "binomial", "poisson", "gamma"])
def test_simulated_responses_have_the_models_mean_and_spread(name):
    rng, eta = np.random.default_rng(0), np.repeat([-1.0, 1.0], 20_000)
    link = resolve_link(name, None)
    mean = link.inverse(eta) if link else eta
    y = {
        "gaussian": lambda: rng.normal(mean, 2 + eta),
        "binomial": lambda: rng.binomial(5, mean) / 5,
        "poisson": lambda: 2.0 * rng.poisson(mean / 2),
        "gamma": lambda: rng.gamma(3, mean / 3),
    }[name]()
    family = (
        QuasiLikelihood(y, np.ones(len(y)), name, link) if link else Likelihood(y, np.ones(len(y)))
    )
    new, old = family.simulate_response(eta, 0 * eta, rng).reshape(2, -1), y.reshape(2, -1)
    assert new.mean(axis=1) == pytest.approx(mean[[0, -1]], rel=0.06)
    assert new.std(axis=1) == pytest.approx(old.std(axis=1), rel=0.06)


def test_simulated_survival_keeps_the_hazards_and_the_censoring():
    rng, eta = np.random.default_rng(0), np.repeat([-1.0, 1.0], 10_000)
    death, limit = rng.exponential(np.exp(-eta)), rng.exponential(size=len(eta))
    y = np.c_[np.minimum(death, limit), death < limit]
    time, event = (
        PartialLikelihood(*y.T, np.ones(len(y)))
        .simulate_response(eta, 0 * eta, rng)
        .reshape(2, -1, 2)
        .mean(axis=1)
        .T
    )
    assert event / time == pytest.approx(np.exp([-1, 1]), rel=0.07)
    assert (1 - event) / time == pytest.approx([1, 1], rel=0.07)


@settings(derandomize=True, deadline=None, max_examples=10)
@given(st.floats(-6, 6), st.sampled_from(["constant", "linear"]))
def test_units_do_not_matter(power, null):
    model, unit = Regressor(1, smoother="hermite", n_starts=1), 10.0**power
    baseline = tl.pursuit_test(model, X, NOISE, null, 9)
    scaled = tl.pursuit_test(model, X * [unit, 1, 1], unit * (NOISE + 3), null, 9)
    assert scaled.resampled == pytest.approx(baseline.resampled, abs=0.01)
    assert scaled.pvalue == baseline.pvalue


def test_the_seed_matters_and_the_workers_do_not():
    rng, model = np.random.default_rng(0), Regressor(n_starts=1)
    x, y = rng.normal(size=(50_000, 3)), rng.normal(size=50_000)  # large enough to be shared
    serial = tl.pursuit_test(model, x, y, n_resamples=4).resampled
    assert tl.pursuit_test(model, x, y, n_resamples=4, n_jobs=2).resampled == pytest.approx(serial)
    assert not np.allclose(tl.pursuit_test(model, x, y, n_resamples=4, rng=1).resampled, serial)
    assert not hasattr(model, "directions_")


def test_a_dask_cluster_gives_the_same_results():
    distributed = pytest.importorskip("distributed")

    def run_resampling():
        test = tl.pursuit_test(Regressor(), X, NOISE, n_resamples=9)
        return np.r_[
            test.resampled, tl.bootstrap_directions(Regressor(1), X, PARABOLA, 9).angles[:, 0]
        ]

    cluster = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(**cluster), joblib.parallel_config(backend="dask"):
        remote = run_resampling()
    assert remote == pytest.approx(run_resampling())


@pytest.mark.parametrize(
    ("x", "y", "null"),
    [
        (X, np.full(200, 0.1), "constant"),
        (X, np.full(200, 0.1), 1),
        (np.ones((200, 2)), NOISE, "constant"),
        (X, X @ [1, 2, 3], "linear"),
    ],
)
def test_nothing_to_explain_is_no_evidence(x, y, null):
    test = tl.pursuit_test(Regressor(), x, y, null, 9)
    assert (test.statistic, test.pvalue) == (0, 1)


def test_categories_and_the_plot():
    frame = pd.DataFrame({"x": X[:, 0], "side": np.where(X[:, 1] > 0, "left", "right")})
    test = tl.pursuit_test(Regressor(), frame, 2 * (X[:, 1] > 0) + NOISE, n_resamples=19)
    ax = test.plot()
    assert test.pvalue == 0.05
    assert sum(bar.get_height() for bar in ax.patches) == 19
    assert ax.lines[0].get_xdata()[0] == test.statistic
    plt.close(ax.figure)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"estimator": LinearRegression()}, TypeError, "is a LinearRegression"),
        ({"estimator": Regressor(0)}, ValueError, "n_terms=0"),
        ({"estimator": Regressor(smoother="linear"), "null": 1}, ValueError, "adds nothing"),
        ({"null": "quadratic"}, ValueError, "null='quadratic'"),
        ({"null": -1}, ValueError, "null=-1"),
        ({"n_resamples": 0}, ValueError, "n_resamples=0"),
        ({"y": np.r_[np.nan, NOISE[1:]]}, ValueError, "NaN"),
        ({"y": NOISE[1:]}, ValueError, "199"),
    ],
)
def test_invalid_input_raises(change, error, message):
    with pytest.raises(error, match=message):
        tl.pursuit_test(**{"estimator": Regressor(), "X": X, "y": NOISE} | change)


def test_the_multiprocessing_backend_gives_the_same_results():
    def run_resampling():
        test = tl.pursuit_test(Regressor(), X, NOISE, n_resamples=19)
        return np.r_[
            test.resampled, tl.bootstrap_directions(Regressor(1), X, PARABOLA, 4).angles[:, 0]
        ]

    expected = run_resampling()
    with joblib.parallel_config(backend="multiprocessing", n_jobs=2):
        assert run_resampling() == pytest.approx(expected)


def test_failed_null_fits_count_as_exceedances():
    y = (
        np.arange(30) == 4
    )  # A third of the null samples have no positive row, and cannot be fitted.
    test = tl.pursuit_test(tl.ProjectionPursuitClassifier(n_starts=1), X[:30], y, "linear", 39)
    exceedance_count = np.sum(test.resampled >= test.statistic)
    assert test.failed_count >= 5
    assert test.pvalue == pytest.approx((1 + exceedance_count + test.failed_count) / 40)
    assert f"{test.failed_count} of 39" in repr(test)
    assert sum(bar.get_height() for bar in test.plot().patches) == 39 - test.failed_count
