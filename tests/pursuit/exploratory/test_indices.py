"""Sphering, the projection indices and the search."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.integrate import quad

from tubelib.pursuit.exploratory.indices import EntropyIndex, compute_moment_index, maximize_index
from tubelib.pursuit.exploratory.sphering import Sphering


def sample_skewed(n, p, seed=0):
    x = np.random.default_rng(seed).gamma(3, size=(n, p))
    return Sphering.fit(x).transform(x)


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 1000), st.integers(1, 6), st.integers(-150, 150))
def test_sphering_ignores_scale_and_redundant_columns(seed, p, power):
    x = np.random.default_rng(seed).normal(size=(30, p)) + 5
    padded = np.c_[np.full(30, 0.1), x * 10.0**power, x.sum(axis=1)]
    sphering = Sphering.fit(padded)
    z = sphering.transform(padded)
    assert np.flatnonzero(sphering.kept).tolist() == list(range(1, p + 1))
    np.testing.assert_allclose(z.T @ z / 30, np.eye(p), atol=1e-9)
    np.testing.assert_allclose(z, Sphering.fit(x).transform(x), atol=1e-9)
    np.testing.assert_allclose(sphering.mean + z @ sphering.backward, padded, rtol=1e-9)


def test_rounded_normal_rows_get_their_distribution_back():
    rng, root = np.random.default_rng(0), np.array([[1, 0.5], [0, 1]])
    x = (rng.normal(size=(50_000, 2)) @ root).round()
    sphering = Sphering.fit(x)
    restored = sphering.mean + sphering.dequantize(x, rng) @ sphering.backward
    np.testing.assert_array_equal(restored.round(), x)
    assert stats.kstest(restored @ np.linalg.inv(root), "norm").pvalue.min() > 0.01


def test_moment_index_is_the_formula_in_cumulants():
    z = sample_skewed(200, 2)
    line = (stats.skew(z[:, 0]) ** 2 + stats.kurtosis(z[:, 0]) ** 2 / 4) / 12
    assert compute_moment_index(z, np.eye(2)[None, :1])[0] == pytest.approx(line)
    m = {(i, j): np.mean(z[:, 0] ** i * z[:, 1] ** j) for i in range(5) for j in range(5)}
    third = m[3, 0] ** 2 + 3 * m[2, 1] ** 2 + 3 * m[1, 2] ** 2 + m[0, 3] ** 2
    fourth = (m[4, 0] - 3) ** 2 + (m[0, 4] - 3) ** 2 + 6 * (m[2, 2] - 1) ** 2
    fourth += 4 * m[3, 1] ** 2 + 4 * m[1, 3] ** 2
    assert compute_moment_index(z, np.eye(2)[None])[0] == pytest.approx((third + fourth / 4) / 12)


@pytest.mark.parametrize("dim", [1, 2])
def test_entropy_index_of_a_blurred_uniform_distribution(dim):
    h, edge = 0.3, np.sqrt(3)

    def integrand(t):
        f = (stats.norm.cdf(t + edge, 0, h) - stats.norm.cdf(t - edge, 0, h)) / (2 * edge)
        return f * np.log(f / stats.norm.pdf(t, 0, np.hypot(1, h)))

    side = edge * np.linspace(-1, 1, 401)[1::2]
    z = np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)
    value = EntropyIndex(h)(z, np.eye(2)[None, :dim])[0]
    assert value == pytest.approx(dim * quad(integrand, -3.5, 3.5)[0], rel=0.05)


@pytest.mark.parametrize("dim", [1, 2])
@pytest.mark.parametrize(
    "index",
    [compute_moment_index, EntropyIndex(0.4), EntropyIndex(0.4, sample_skewed(900, 4, seed=1))],
)
def test_gradients_match_differences(index, dim):
    z, step = sample_skewed(300, 4), 1e-7 * np.random.default_rng(0).normal(size=(1, dim, 4))
    view = stats.ortho_group.rvs(4, random_state=0)[None, :dim]
    change = index(z, view + step)[0] - index(z, view - step)[0]
    assert change / 2 == pytest.approx(np.sum(index(z, view)[1] * step), rel=1e-3, abs=0)


@pytest.mark.parametrize("index", [compute_moment_index, EntropyIndex(0.3)])
def test_search_does_as_well_as_brute_force(index):
    z, rng = sample_skewed(200, 3), np.random.default_rng(0)
    views = stats.uniform_direction(3).rvs(10_000, random_state=rng)[:, None]
    assert maximize_index(index, z, 1, rng, 10)[0] >= index(z, views, False)[0].max() - 1e-5


@pytest.mark.parametrize("dim", [1, 2])
@pytest.mark.parametrize("index", [compute_moment_index, EntropyIndex(0.4)])
def test_a_batch_of_samples_equals_each_sample_alone(index, dim):
    samples = np.stack([sample_skewed(100, 4, seed) for seed in range(3)])
    views = stats.ortho_group.rvs(4, size=6, random_state=0)[:, :dim].reshape(3, 2, dim, 4)
    values, gradients = index(samples, views)
    for k in range(3):
        expected_values, expected_gradients = index(samples[k], views[k])
        np.testing.assert_allclose(values[k], expected_values)
        np.testing.assert_allclose(gradients[k], expected_gradients, atol=1e-12)
