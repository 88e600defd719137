"""The pursuit density against known distributions, quadrature and scikit-learn checks."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.mixture import GaussianMixture
from sklearn.utils.estimator_checks import check_estimator

from tests.pursuit.exploratory.densities import sample_ring, sample_sources
from tubelib import ProjectionPursuitDensity as Density
from tubelib.pursuit.exploratory.back_adjustment import fit_ridges
from tubelib.pursuit.exploratory.mixture import ProductDensity

SKEWED = sample_sources("skewed", 3, 400, np.random.default_rng(0))[0]


@pytest.fixture(scope="module")
def circle():
    return Density().fit(sample_ring(2, 2000, np.random.default_rng(0))[0] * [1, 50])


@pytest.mark.parametrize("kind", ["skewed", "heavy", "bounded"])
def test_loss_is_under_half_that_of_a_mixture(kind):
    x, log_density = sample_sources(kind, 5, 12_000, np.random.default_rng(0))
    train, test, best = x[:2000], x[2000:], log_density[2000:].mean()
    fit = Density().fit(train)
    mixture_score = max(GaussianMixture(k, random_state=0).fit(train).score(test) for k in (3, 8))
    assert fit.n_terms_ == 3
    assert 0 < best - fit.score(test) < (best - mixture_score) / 2


@pytest.mark.parametrize("seed", range(3))
def test_normal_data_get_the_normal_density(seed):
    x = sample_sources("normal", 6, 500, np.random.default_rng(seed))[0]
    fit, normal = Density().fit(x), stats.multivariate_normal(x.mean(axis=0), np.cov(x.T, ddof=0))
    assert fit.directions_.shape == (0, 6)
    np.testing.assert_allclose(fit.score_samples(x), normal.logpdf(x))


def test_neither_rounding_nor_copies_are_taken_for_structure():
    x = np.random.default_rng(0).normal(size=(2000, 2))
    assert Density().fit((4 * x).round()).n_terms_ == 0
    assert Density().fit(np.repeat(x[:200], 10, axis=0)).n_terms_ == 0
    assert Density().fit((4 * x[:, :1] + 16 * (x[:, 1:] > 0)).round()).n_terms_ == 1


@pytest.mark.parametrize(("p", "step"), [(1, 0.5), (3, 1.0)])
def test_coarse_rounding_of_many_rows_is_not_taken_for_structure(p, step):
    x = np.random.default_rng(0).normal(size=(20_000, p)) @ (np.eye(p) + 0.1)
    assert Density().fit((x / step).round()).n_terms_ == 0


def test_quadrature_gives_mass_one_and_the_distribution_of_the_samples(circle):
    draws = circle.sample(200_000)
    mean, root = draws.mean(axis=0), np.linalg.cholesky(np.cov(draws.T))
    edges = np.linspace(-4, 4, 401)
    grid = np.stack(np.meshgrid(*[edges[1:] - 0.01] * 2, indexing="ij"), axis=-1).reshape(-1, 2)
    mass = np.exp(circle.score_samples(mean + grid @ root.T)) * 0.02**2 * np.linalg.det(root)
    assert circle.n_terms_ > 2
    assert circle.converged_
    assert mass.sum() == pytest.approx(1, abs=0.01)
    observed = np.histogram2d(*np.linalg.solve(root, (draws - mean).T), edges[::20])[0] / len(draws)
    expected = mass.reshape(20, 20, 20, 20).sum(axis=(1, 3))
    assert np.abs(observed - expected).sum() / 2 < 0.012  # sampling alone gives about 0.007


def test_back_adjustment_restores_every_marginal():
    rng, normal = np.random.default_rng(0), ProductDensity(np.eye(2))
    z = rng.normal(size=(20_000, 2)) @ [[0.8, 0.4], [0, 0.6]] + 0.3
    directions = np.array([[1, 0], [0, 1], [0.6, 0.8]])
    draws = fit_ridges(normal, directions, z, normal.sample(100_000, rng)).sample(20_000, rng)
    assert stats.ks_2samp(z @ directions.T, draws @ directions.T).statistic.max() < 0.02


def test_far_points_have_a_finite_density(circle):
    assert np.isfinite(circle.score_samples([[1e6, -1e9], [0, 0]])).all()


def test_a_new_number_of_terms_gives_a_new_fit():
    fit = Density()
    for n_terms in (1, 4, 0):
        fit.set_params(n_terms=n_terms).fit(SKEWED)
        assert fit.n_terms_ == len(fit.directions_) == len(fit.path_) - 1 == n_terms


def test_weights_are_repeated_rows_in_any_order():
    counts = np.random.default_rng(0).integers(3, size=len(SKEWED))
    weighted = Density().fit(SKEWED, sample_weight=counts)
    repeated = Density().fit(np.repeat(SKEWED, counts, axis=0)[::-1])
    np.testing.assert_allclose(weighted.score_samples(SKEWED), repeated.score_samples(SKEWED))


def test_data_in_a_subspace_get_the_density_of_the_other_columns():
    frame = pd.DataFrame(SKEWED, columns=list("abc"))
    redundant = frame.assign(one=1, total=frame.a + frame.b, text="x", c=frame.c * 1e9)
    with pytest.warns(UserWarning, match="'text', 'one', 'total'"):
        fit = Density().fit(redundant)
    reference_scores = Density().fit(frame).score_samples(frame)
    np.testing.assert_allclose(
        fit.score_samples(redundant) + np.log(1e9), reference_scores, atol=1e-3
    )
    assert np.all(fit.score_samples(redundant.assign(total=redundant.total + 0.1)) == -np.inf)
    draws = fit.sample(20)
    np.testing.assert_allclose(draws[:, 3:], np.c_[np.ones(20), draws[:, 0] + draws[:, 1]])
    with pytest.raises(ValueError, match="numeric columns are"):
        fit.score_samples(redundant.astype({"a": str}))


@pytest.mark.parametrize(
    ("n_terms", "weights", "message"),
    [
        (-1, None, "n_terms=-1"),
        ("many", None, "n_terms='many'"),
        (1, np.full(400, -1), "holds -1"),
        (1, np.full(400, np.nan), "holds nan"),
        (1, np.full(400, 0.5), "holds 0.5"),
        (1, np.full(400, 1e9), "sums to 4e"),
        (1, [1, 2], r"expected \(400,"),
    ],
)
def test_invalid_input_raises_value_error(n_terms, weights, message):
    with pytest.raises(ValueError, match=message):
        Density(n_terms).fit(SKEWED, sample_weight=weights)


@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_conventions():
    reason = {"check_sample_weight_equivalence_on_dense_data": "it has more columns than rows"}
    results = check_estimator(Density(n_terms=0), expected_failed_checks=reason, on_fail=None)
    assert [result["check_name"] for result in results if result["status"] == "failed"] == []


def test_plot_brings_each_marginal_nearer_the_data(circle):
    axes = circle.plot()
    assert len(axes) == circle.n_terms_
    for ax in axes:
        data = ax.patches[0].get_data().values
        before, after = (np.abs(line.get_ydata() - data).sum() for line in ax.lines)
        assert after < before
    plt.close(axes[0].figure)
