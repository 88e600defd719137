"""The projection pursuit estimators, through their public interface."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import log_loss, mean_gamma_deviance, mean_poisson_deviance, r2_score
from sklearn.model_selection import (
    GridSearchCV,
    PredefinedSplit,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from statsmodels.duration.hazard_regression import PHReg

import tubelib as tl
from tubelib.pursuit.regression.families import Likelihood
from tubelib.pursuit.regression.fitter import PursuitSearch, SearchSettings
from tubelib.pursuit.whitening import WhitenedDesign

Regressor, Classifier = tl.ProjectionPursuitRegressor, tl.ProjectionPursuitClassifier
Cox = tl.ProjectionPursuitCox
OZONE, PIMA, QUAKES, VETERAN = map(tl.load_dataset, ["la_ozone", "pima", "quakes", "veteran"])
OZONE_PREDICTORS = OZONE.iloc[:, [4, 5, 6, 8, 9]]
LEVELS = pd.CategoricalDtype(["squamous", "smallcell", "adeno", "large"])
PATIENTS = VETERAN.drop(columns=["time", "status"]).astype({"celltype": LEVELS})
SURVIVAL = VETERAN[["time", "status"]]
SMOOTHERS = ["spline", "running_lines", "hermite", "linear"]


def simulate_two_terms(n=300, p=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    return X, np.tanh(X[:, 0] - X[:, 1]) + X[:, 2] ** 2 / 2 + 0.2 * rng.normal(size=n)


def predict_held_out(model, X, y):
    return cross_val_predict(model, X, y, cv=PredefinedSplit(np.arange(len(y)) % 10))


# The coefficients, intercept first, and the deviances of R 4.2.2's glm and survival::coxph.
# fmt: off
GLMS = [
    (Classifier(), PIMA.iloc[:, :-1], PIMA.diabetes, 466.3222678,
     [-9.554650534837, 0.122516579242, 0.035321081033, -0.007695037472, 0.006774419272,
      0.082678187611, 1.308708298038, 0.026374756257]),
    (Regressor(family="poisson"), QUAKES.iloc[:, :-1], QUAKES.stations, 2764.258243,
     [-3.9057762044734, 0.0068245006676, 0.0098096593430, 0.0002722170103, 1.2088382683519]),
    (Regressor(family="gamma"), OZONE_PREDICTORS, OZONE.ozone, 50.33753223,
     [0.9938304256713, 0.0296947829714, -0.0001069473930, 0.0020571753389, -0.0012334037068,
      -0.0007998395869]),
    (Regressor(family="quasi", link="log", variance=np.positive),
     OZONE_PREDICTORS, OZONE.ozone, 467.9410832,
     [1.0821018239495, 0.0281200014425, -0.0001096706365, 0.0018393231655, -0.0014176015810,
      -0.0005445535429]),
]
COXPH = [
    ("breslow", -505.8839563, -475.1793988,
     [0.2899358788, 0.8564866536, 1.188299313, 0.3996277788, -0.03262171852, -9.200171732e-05,
      -8.549423607e-03, 7.232653675e-03]),
    ("efron", -505.4490549, -474.3971117,
     [0.2946028215, 0.8615604628, 1.196066374, 0.4012916543, -0.03281532619, 8.132051305e-05,
      -8.706474946e-03, 7.159360190e-03]),
]
# fmt: on


@pytest.mark.parametrize(("model", "X", "y", "deviance", "coef"), GLMS)
def test_linear_ridge_functions_reproduce_glm(model, X, y, deviance, coef):
    model.set_params(smoother="linear").fit(X, y)
    assert_allclose([model.intercept_, *model.coef_], coef, rtol=1e-4)
    assert model.deviance_ == pytest.approx(deviance, rel=1e-8)


@pytest.mark.parametrize(("ties", "null", "fitted", "coef"), COXPH)
def test_linear_ridge_functions_reproduce_coxph(ties, null, fitted, coef):
    model = Cox(smoother="linear", ties=ties).fit(PATIENTS, (VETERAN.time, VETERAN.status))
    assert_allclose(model.coef_, coef, atol=2e-6)
    assert_allclose([model.null_deviance_, model.deviance_], [-2 * null, -2 * fitted])


def test_cox_converges_with_strong_effects_and_finds_a_nonlinear_effect():
    rng = np.random.default_rng(0)
    X, noise = rng.normal(size=(500, 3)), rng.exponential(size=500)
    time, event = noise * np.exp(-3 * X[:, 0]), rng.random(500) < 0.8
    model = Cox(smoother="linear").fit(X, (time, event))
    assert_allclose(model.coef_, PHReg(time, X, event).fit().params, atol=1e-3)
    model = Cox().fit(X, (noise * np.exp(-abs(X[:, 0] + X[:, 1])), event))
    assert_allclose(model.directions_, [[0.707, 0.707, 0]], atol=0.1)


@pytest.mark.filterwarnings("error")
def test_the_default_cox_model_converges_on_proportional_hazards():
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(300, 3))
        death = rng.exponential(np.exp(-X[:, 0]))
        time, event = death.clip(max=2), death < 2
        expected = X @ PHReg(time, X, event).fit().params
        model = Cox().fit(X, (time, event))
        assert model.converged_ and np.corrcoef(model.predict(X), expected)[0, 1] > 0.95


@pytest.mark.parametrize("scale", [1, 1e9])
def test_weights_reproduce_coxph(scale):
    # R 4.2.2: coxph(Surv(time, status) ~ karno + age, veteran, weights=1 + 0:136 %% 4)
    weights = scale * (1 + np.arange(137) % 4)
    model = Cox(smoother="linear").fit(PATIENTS[["karno", "age"]], SURVIVAL, weights)
    assert_allclose(model.coef_, [-0.0350500630, -0.0087583734], atol=1e-7)


def test_survival_without_terms_is_that_of_nelson_and_aalen():
    model = Cox(0, ties="breslow").fit(np.eye(4)[:, :1], ([1, 2, 2, 5], [1, 1, 0, 1]))
    expected = np.exp(-np.array([[0, 1 / 4, 1 / 4 + 1 / 3]]))
    assert_allclose(model.predict_survival([[0]], [0.5, 1, 3]), expected)


@pytest.mark.parametrize("weights", [None, np.arange(137) % 5 / 3])
def test_concordance_counts_pairs(weights):
    X = PATIENTS[["karno", "trt"]]
    model = Cox(smoother="linear").fit(X, SURVIVAL)
    risk = model.predict(X)
    time, event = SURVIVAL.to_numpy().T
    is_earlier = (time[:, None] < time) | ((time[:, None] == time) & (event == 0))
    pair_weights = (
        event[:, None] * is_earlier * (1 if weights is None else np.outer(weights, weights))
    )
    expected = (np.average(np.sign(risk[:, None] - risk), weights=pair_weights) + 1) / 2
    assert model.score(X, SURVIVAL, sample_weight=weights) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("link", "expected"),
    [
        ("identity", 0.25),
        ("log", np.log(0.25)),
        ("logit", -np.log(3)),
        ("probit", -0.67448975),
        ("cloglog", np.log(-np.log(0.75))),
        ("inverse", 4),
        ("sqrt", 0.5),
    ],
)
def test_the_constant_is_the_named_link_of_the_mean(link, expected):
    model = Regressor(0, family="binomial", link=link).fit([[0], [1], [2]], [0.2, 0.25, 0.3])
    assert model.constant_ == pytest.approx(expected)


def test_cox_works_in_cross_val_score():
    scores = cross_val_score(Cox(), PATIENTS, SURVIVAL, cv=3, error_score="raise")
    assert (scores > 0.6).all()


def test_cox_reads_a_list_of_two_rows_as_rows_and_a_tuple_as_columns():
    model = Cox(smoother="linear").fit(PATIENTS, [VETERAN.time, VETERAN.status])
    expected = model.score(PATIENTS[:2], SURVIVAL[:2])
    assert model.score(PATIENTS[:2], SURVIVAL[:2].to_numpy().tolist()) == expected
    assert model.score(PATIENTS[:2], (VETERAN.time[:2], VETERAN.status[:2])) == expected


def test_the_baseline_hazard_belongs_to_the_averaged_predictions():
    model = Cox(ties="breslow").fit(PATIENTS, SURVIVAL)
    hazards = -np.log(model.predict_survival(PATIENTS, VETERAN.time).diagonal())
    assert hazards.sum() == pytest.approx(VETERAN.status.sum())


def test_defaults_predict_ozone():
    assert (
        r2_score(OZONE.ozone, predict_held_out(Regressor(), OZONE_PREDICTORS, OZONE.ozone)) >= 0.75
    )


@pytest.mark.parametrize(
    ("family", "X", "y", "loss", "glm"),
    [
        ("binomial", PIMA.iloc[:, :-1], PIMA.diabetes, log_loss, 0.9056 / 2),
        ("poisson", QUAKES.iloc[:, :-1], QUAKES.stations, mean_poisson_deviance, 2.8042),
        ("gamma", OZONE_PREDICTORS, OZONE.ozone, mean_gamma_deviance, 0.1569),
    ],
)
def test_no_family_is_worse_than_its_glm(family, X, y, loss, glm):
    assert loss(y, predict_held_out(Regressor(family=family), X, y)) < 1.02 * glm


@pytest.mark.parametrize("smoother", SMOOTHERS[:3])
@pytest.mark.parametrize("shape", [np.positive, np.exp])
def test_noise_rarely_gets_a_term(smoother, shape):
    tables = np.random.default_rng(0).normal(size=(60, 150, 6))
    model = Regressor(smoother=smoother, average=False)
    terms = [model.fit(t[:, 1:], shape(t[:, 0])).n_terms_ for t in tables]
    assert np.count_nonzero(terms) <= 3


@pytest.mark.parametrize("n", [500, 6000, 20_000])
def test_two_terms_are_found_with_their_directions(n):
    model = Regressor().fit(*simulate_two_terms(n))
    found = model.directions_.sort_values("x2").abs()
    assert_allclose(found, [[0.707, 0.707, 0, 0], [0, 0, 1, 0]], atol=0.06)
    assert model.score(*simulate_two_terms(2000, seed=1)) > 0.93


@pytest.mark.parametrize("smoother", SMOOTHERS)
@pytest.mark.parametrize("n", [200, 3000])
def test_units_order_and_redundant_columns_do_not_matter(smoother, n):
    X, y = simulate_two_terms(n)
    X = X.round(1)
    baseline = Regressor(2, smoother=smoother).fit(X, y)
    order = np.random.default_rng(0).permutation(n)
    wide = np.c_[X * [1e-9, 1, 1e12, 3] + [0, 1e4, 0, 0], np.full(n, 0.1), X[:, 0] - X[:, 3]]
    other = Regressor(2, smoother=smoother).fit(wide[order], 1e6 * y[order] + 7)
    assert_allclose((other.predict(wide) - 7) / 1e6, baseline.predict(X), atol=1e-4)
    assert_allclose(other.directions_.iloc[:, :4], baseline.directions_, atol=1e-4)
    assert other.redundant_ == ["x4", "x5"]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("smoother", SMOOTHERS)
@pytest.mark.parametrize("n", [80, 1500])
def test_the_counts_of_the_bootstrap_are_repeated_rows(seed, smoother, n):
    X, y = simulate_two_terms(n, seed=seed)
    counts = np.random.default_rng(seed).integers(1, 4, n)

    def fit_eta(X, y, counts):
        design = WhitenedDesign(X, counts)
        likelihood = Likelihood(y, design.counts)
        return PursuitSearch(SearchSettings(smoother), design, likelihood).fit_terms(1).eta

    expected = fit_eta(X.repeat(counts, 0), y.repeat(counts), None)
    # The rough score of running lines magnifies rounding errors.
    atol = 1e-4 if smoother == "running_lines" else 1e-6
    assert_allclose(fit_eta(X, y, counts.astype(float)).repeat(counts), expected, atol=atol)


def test_the_average_ignores_the_order_of_rows_and_those_of_weight_zero():
    X, y = simulate_two_terms(90)
    rng = np.random.default_rng(0)
    weights = rng.integers(0, 3, 90)
    rows = rng.permutation(np.flatnonzero(weights))
    expected = Regressor().fit(X[rows], y[rows], weights[rows]).predict(X)
    assert_allclose(Regressor().fit(X, y, weights).predict(X), expected, atol=1e-6)


def test_whole_weights_give_noise_no_term_and_the_fit_is_continuous_in_them():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 5))
    y = rng.normal(size=100)
    weights = rng.integers(50, 300, 100)
    model = Regressor().fit(X, y, weights)
    perturbed = Regressor().fit(X, y, weights + 1e-6 * (np.arange(100) == 0))
    assert model.n_terms_ == 0
    assert_allclose(model.predict(X), perturbed.predict(X), atol=1e-5)
    assert model.deviance_ == pytest.approx(weights @ (y - np.average(y, weights=weights)) ** 2)


def test_fractional_weights_are_relative():
    (X, y), w = simulate_two_terms(), np.random.default_rng(0).random(300)
    assert_allclose(*(Regressor().fit(X, y, w * c).predict(X) for c in (1e-4, 1e4)), atol=1e-6)


@pytest.mark.parametrize("smoother", SMOOTHERS)
def test_predictions_are_the_fit_and_level_off(smoother):
    X, y = simulate_two_terms()
    model = Regressor(2, smoother=smoother).fit(X, y)
    assert np.sum((y - model.predict(X)) ** 2) == pytest.approx(model.deviance_)
    assert_allclose(model.ridge_values(X).mean(axis=0), 0, atol=1e-9)
    assert_allclose(model.project(X).std(axis=0), 1)
    assert smoother == "linear" or np.ptp(model.predict(1e6 * X)) < 3 * np.ptp(y)


def test_categories_are_indicator_columns():
    model = Regressor().fit(PATIENTS, np.log(VETERAN.time))
    coded = pd.get_dummies(PATIENTS, drop_first=True).iloc[:, [0, 5, 6, 7, 1, 2, 3, 4]]
    expected = Regressor().fit(coded, np.log(VETERAN.time)).predict(coded)
    assert_allclose(model.predict(PATIENTS.astype({"celltype": str})[::-1]), expected[::-1])
    assert "celltype[adeno]" in model.directions_
    assert_allclose(model.predict(PATIENTS.iloc[[5, 5, 0]]), expected[[5, 5, 0]])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", [Regressor(max_terms=1), Classifier(max_terms=1)])
def test_scikit_learn_conventions(model):
    reason = "Weights are relative: their scale does not set the sample size, as repeated rows do."
    expected_failures = {"check_sample_weight_equivalence_on_dense_data": reason}
    results = check_estimator(model, expected_failed_checks=expected_failures, on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


def test_pipelines_grid_searches_and_pickles():
    X, y = simulate_two_terms()
    grid = {"projectionpursuitregressor__n_terms": [0, 1, 2]}
    search = GridSearchCV(make_pipeline(StandardScaler(), Regressor()), grid, cv=3).fit(X, y)
    assert search.best_estimator_[-1].n_terms_ == 2
    assert_allclose(pickle.loads(pickle.dumps(search)).predict(X), search.predict(X))
    search = GridSearchCV(Cox(), {"n_terms": [0, 1]}, cv=3).fit(PATIENTS, SURVIVAL)
    assert pickle.loads(pickle.dumps(search)).best_estimator_.n_terms_ == 1


def test_a_constant_response_gets_no_terms():
    X = simulate_two_terms()[0]
    model = Regressor(2).fit(X, np.full(300, 0.1))
    assert model.directions_.shape == (0, 4)
    assert_allclose(model.predict(X), 0.1)


def test_more_columns_than_rows_are_not_interpolated():
    X, y = simulate_two_terms(20, 50)
    with pytest.warns(UserWarning, match="50 columns are too many for 20 rows"):
        assert Regressor(smoother="linear").fit(X, y).score(X, y) < 0.9


def test_counts_from_zero_to_thousands_are_fitted_at_both_ends():
    X = simulate_two_terms(100)[0]
    mean = np.exp(3 + 2.5 * X[:, 0])
    y = np.random.default_rng(0).poisson(mean)
    model = Regressor(family="poisson").fit(X, y)
    assert y.min() == 0 and abs(np.log(model.predict(X) / mean)).max() < 0.5
    model.set_params(average=False).fit(X, y)
    assert model.deviance_ == pytest.approx(100 * mean_poisson_deviance(y, model.predict(X)))


def test_separated_classes_are_fitted_finitely_or_flagged():
    X = simulate_two_terms()[0]
    y = X[:, 0] > X[:, 1]
    model = Classifier().fit(X, y)
    assert model.converged_ and model.score(X, y) > 0.97
    assert abs(model.decision_function(X)).max() < 30
    with pytest.warns(ConvergenceWarning, match="separate"):
        assert not Classifier(smoother="linear").fit(X, y).converged_


X0, Y0 = simulate_two_terms(40)


@pytest.mark.parametrize(
    ("model", "X", "y", "message"),
    [
        (
            Regressor(),
            OZONE_PREDICTORS.replace(250, np.inf),
            OZONE.ozone,
            "'visibility' holds infinity",
        ),
        (Regressor(), X0, np.r_[np.nan, Y0[1:]], "y contains NaN"),
        (Regressor(), X0, 1e-120 * Y0, "rescale it"),
        (Regressor(), X0, Y0[1:], "inconsistent numbers"),
        (
            Regressor(),
            OZONE_PREDICTORS.assign(id=OZONE_PREDICTORS.index.astype(str)),
            OZONE.ozone,
            "330 different labels",
        ),
        (Regressor(), np.ones((3, 2001)), Y0[:3], "2,001, above the limit"),
        (Regressor(1.5), X0, Y0, "n_terms=1.5"),
        (Regressor(span=0.1), X0, Y0, "needs smoother='running_lines'"),
        (Regressor(smoother="loess"), X0, Y0, "'loess' is not known"),
        (Regressor(family="quasi"), X0, Y0, "variance=None"),
        (Regressor(family="quasi", variance=lambda mean: 1), X0, Y0, "an array of means"),
        (Regressor(family="poisson"), X0, Y0, "outside the range"),
        (Regressor(family="poisson"), X0, 0 * Y0, "mean of y, 0"),
        (Regressor(family="gamma"), X0, np.arange(40), "y holds 0"),
        (Regressor(family="binomial"), X0, np.arange(40), "y holds 2"),
        (Classifier(), X0, np.zeros(40), "one class"),
        (Classifier(), X0, np.arange(40) % 3, "OneVsRestClassifier"),
        (Cox(), X0, (abs(Y0), 0 * Y0), "no events"),
        (Cox(), X0, (abs(Y0), np.arange(40) % 2 + 1), "event 2"),
        (Cox(), X0, abs(Y0), "a pair"),
        (Cox(), X0, (abs(Y0), np.ones(39)), "inconsistent numbers"),
        (Cox(), X0, (pd.to_timedelta(abs(Y0), unit="D"), np.ones(40)), "durations"),
    ],
)
def test_invalid_input_raises_value_error(model, X, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)


def test_plot_draws_each_ridge_function_and_keeps_names_as_text():
    X, y = simulate_two_terms()
    X = pd.DataFrame(X, columns=["$\\bad{$", "b", "c", "d"])
    model = Regressor(2).fit(X, y)
    axes = model.plot(X, y)
    axes[0].figure.canvas.draw()
    for ridge, ax in zip(model.ridges_, axes, strict=True):
        assert_allclose(ax.lines[-1].get_ydata(), ridge(ax.lines[-1].get_xdata()))
    residuals = axes[0].lines[0].get_ydata() - model.ridge_values(X)[:, 0]
    assert_allclose(residuals, y - model.predict(X), atol=1e-9)
    with pytest.raises(ValueError, match="pass 2"):
        model.plot(ax=plt.subplots()[1])


def test_a_classifiers_plot_shows_its_ridge_function_and_leaves_the_model_unchanged():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 3))
    y = np.where(rng.logistic(4 * X[:, 0]) > 0, "yes", "no")
    y[X[:, 0].argmin()] = "yes"  # Its working residual is in the hundreds.
    model = Classifier(1).fit(X, y)
    state = pickle.dumps(model)
    ax = model.plot(X, y)
    assert np.ptp(ax.get_ylim()) < 1.5 * np.ptp(ax.lines[-1].get_ydata())
    t, binned = ax.lines[0].get_data()
    assert np.median(abs(binned - model.ridges_[0](t))) < 1
    with pytest.raises(ValueError, match="use the labels"):
        model.plot(X, y == "yes")
    assert model.classes_.tolist() == ["no", "yes"]
    assert vars(model).keys() == vars(pickle.loads(state)).keys()


@pytest.mark.parametrize("fold", [6, 7])
def test_one_surprising_row_does_not_make_the_log_odds_diverge(fold):
    training = PIMA[np.arange(len(PIMA)) % 10 != fold]
    model = Classifier(1).fit(training.iloc[:, :-1], training.diabetes)
    assert np.ptp(model.decision_function(PIMA.iloc[:, :-1])) < 15
