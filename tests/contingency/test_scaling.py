"""The scaling cycle, against a plain loop and on weighted points."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tubelib.contingency.scaling import MarginConstraint, collapse_table, scale_to_margins


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 4), st.booleans()), min_size=1, max_size=6))
def test_collapse_is_a_sum(axes):
    table = np.random.default_rng(0).random([n for n, _ in axes])
    summed = table.sum(tuple(i for i, (_, kept) in enumerate(axes) if not kept), keepdims=True)
    np.testing.assert_allclose(collapse_table(table, summed.shape), summed)


@pytest.mark.parametrize("shape", [(3, 4, 2), (6,) * 6, (2,) * 13])
def test_collapsed_blocks_match_the_plain_cycle(shape):
    data, start = np.random.default_rng(0).gamma(0.5, size=(2, *shape))
    others = list(combinations(range(len(shape)), len(shape) - 2))
    expected = start.copy()
    for axes in others * 40:
        expected *= data.sum(axes, keepdims=True) / expected.sum(axes, keepdims=True)
    margins = [data.sum(axes, keepdims=True) for axes in others]
    terms = [MarginConstraint(np.arange(m.size).reshape(m.shape), m.ravel()) for m in margins]
    scaled = scale_to_margins(start, terms)
    np.testing.assert_allclose(scaled.get_converged_model(), expected, rtol=1e-5)
    for term, factor in zip(terms, scaled.factors, strict=True):
        start = start * factor[term.labels]
    np.testing.assert_allclose(start, scaled.model)


def test_weighted_points_take_on_the_marginals_of_oblique_projections():
    points = np.random.default_rng(0).normal(size=(2000, 2))
    bins = [np.digitize(points @ a, [-0.5, 0.5]) for a in ([1, 0], [0.6, 0.8])]
    target = np.array([0.45, 0.1, 0.45])
    weights = scale_to_margins(
        np.ones(2000), [MarginConstraint(labels, target) for labels in bins]
    ).get_converged_model()
    for labels in bins:
        np.testing.assert_allclose([weights[labels == k].sum() for k in range(3)], target)


def test_targets_that_disagree_never_converge():
    rows, columns = np.array([[0], [1]]), np.array([[0, 1]])
    terms = [
        MarginConstraint(rows, np.array([50.0, 50])),
        MarginConstraint(columns, np.array([50.0, 55])),
    ]
    scaled = scale_to_margins(np.ones((2, 2)), terms, max_sweeps=50)
    assert not scaled.converged
    assert scaled.error == pytest.approx(5 / 105)
