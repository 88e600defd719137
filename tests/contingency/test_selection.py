"""Searches find what was simulated, and nothing in noise."""

import numpy as np
import pytest
from scipy.stats import chi2, entropy

import tubelib as tl

UCB = tl.load_dataset("ucb_admissions")


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("criterion", ["pvalue", "bic"])
def test_stepwise_finds_a_simulated_chain(direction, criterion):
    a, b, c, _ = np.indices((2, 3, 2, 2))
    table = np.random.default_rng(0).poisson(40 * 2.0 ** (a == b) * 2.0 ** (b == c))
    found = tl.stepwise_loglinear(table, direction=direction, criterion=criterion, n_resamples=99)
    assert set(found.fit.names) == {"0:1", "1:2", "3"}
    path = found.path
    assert path["taken"].tolist() == [True] * (len(path) - 1) + [False]
    np.testing.assert_allclose(path["g2"].diff().abs()[1:], path["statistic"][1:], atol=0.01)
    assert (path["df"].diff().abs()[1:] == path["term_df"][1:]).all()


def test_a_single_candidate_has_its_chi_square_pvalue():
    step = tl.stepwise_loglinear([[300, 270], [280, 300]], n_resamples=9999).path.loc[1]
    assert step["pvalue"] == pytest.approx(chi2.sf(step["statistic"], 1), abs=0.015)


def test_fitted_zeros_do_not_stop_a_search():
    titanic = tl.load_dataset("titanic")
    forward = tl.stepwise_loglinear(titanic, "count", n_resamples=99)
    backward = tl.stepwise_loglinear(titanic, "count", direction="backward", n_resamples=99)
    assert set(forward.fit.names) == {"class:sex:survived", "class:age:survived"}
    # Forward steps cannot reach this term, because sex:age alone adds little.
    assert set(backward.fit.names) == {*forward.fit.names, "class:sex:age"}


def test_pursuit_finds_a_parity_that_margins_hide():
    odd = np.indices((2,) * 6)[[0, 2, 3, 5]].sum(axis=0) % 2
    table = np.random.default_rng(0).poisson(10 + 6 * odd)
    found = tl.discrete_pursuit(table, n_resamples=99)
    assert found.fit.names[6:] == ["parity of 0, 2, 3, 5"]
    assert found.fit.df == 64 - 8
    assert len(tl.stepwise_loglinear(table, n_resamples=99).fit.names) == 6


def test_from_the_uniform_model_the_statistic_is_relative_entropy():
    table = np.random.default_rng(0).poisson(10 + 30 * np.eye(4))
    partitions_by_name = {"corner": lambda cell: cell.sum(axis=1) == 0, "diagonal": np.eye(4)}
    step = tl.discrete_pursuit(table, among=(), partitions=partitions_by_name, start=0).path.loc[1]
    shares = [table.trace(), table.sum() - table.trace()]
    assert step["term"] == "add diagonal"
    assert step["statistic"] == pytest.approx(2 * table.sum() * entropy(shares, [1, 3]))


def test_strong_terms_are_not_merged_into_one_large_margin():
    path = tl.discrete_pursuit(UCB.assign(count=UCB["count"] * 1000), "count").path
    assert path["term"][1:3].tolist() == ["add gender:dept", "add admit:dept"]


@pytest.mark.parametrize(
    ("search", "options"),
    [
        (tl.discrete_pursuit, {"n_resamples": 19}),
        (tl.stepwise_loglinear, {"n_resamples": 19}),
        (tl.stepwise_loglinear, {"direction": "backward", "n_resamples": 19}),
    ],
)
def test_noise_seldom_yields_a_term(search, options):
    tables = np.random.default_rng(0).poisson(10, (150, 2, 2, 2, 2))
    found = [search(table, rng=i, **options).fit.df < 11 for i, table in enumerate(tables)]
    assert np.mean(found) < 0.05 + 3 * np.sqrt(0.05 * 0.95 / 150)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ([[0.5, 1], [1, 2]], {}, "whole counts"),
        (np.ones((2, 2)), {"n_resamples": 5}, "n_resamples=5"),
        (np.ones((2, 2)), {"among": "sums"}, "'sums'"),
        (np.ones((3, 3)), {"among": "parities"}, "no candidates"),
        (np.ones((2,) * 18), {}, "candidate count"),
    ],
)
def test_invalid_search_raises_value_error(table, options, message):
    with pytest.raises(ValueError, match=message):
        tl.discrete_pursuit(table, **options)


def test_without_resamples_the_forward_pvalue_is_bonferronis_bound():
    table = np.random.default_rng(1).poisson(30 + 12 * np.eye(2)[..., None], (2, 2, 2))
    step = tl.stepwise_loglinear(table, n_resamples=0).path.loc[1]
    assert step["naive_pvalue"] < 1 / 3
    assert step["pvalue"] == pytest.approx(3 * chi2.sf(step["statistic"], 1))
