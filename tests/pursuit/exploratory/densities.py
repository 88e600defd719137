"""Distributions with a known density, for the tests and the benchmark."""

import numpy as np
from scipy import stats
from scipy.special import logsumexp

SOURCES = {
    "skewed": [stats.expon(), stats.gamma(2), stats.lognorm(0.7)],
    "heavy": [stats.t(3), stats.laplace(), stats.t(2.5)],
    "bounded": [stats.uniform(), stats.beta(2, 1), stats.uniform()],
    "all three": [stats.expon(), stats.t(3), stats.uniform(), stats.lognorm(0.7), stats.beta(2, 1)],
    "normal": [],
}


def sample_sources(kind, p, n, rng):
    """n rows of independent sources and normal noise under a random matrix, and log densities."""
    distributions = SOURCES[kind] + [stats.norm()] * (p - len(SOURCES[kind]))
    sources, mixing = (
        [distribution.rvs(n, random_state=rng) for distribution in distributions],
        rng.normal(size=(p, p)),
    )
    log_density = sum(
        distribution.logpdf(s) for distribution, s in zip(distributions, sources, strict=True)
    )
    return np.transpose(sources) @ mixing, log_density - np.linalg.slogdet(mixing)[1]


def sample_clusters(k, p, n, rng):
    """n rows of k unit normal clusters about 5 apart, under a random matrix, and log densities."""
    centres, mixing = rng.normal(size=(k, p)) * 5 / np.sqrt(2 * p), rng.normal(size=(p, p))
    x = centres[rng.integers(k, size=n)] + rng.normal(size=(n, p))
    parts = [stats.multivariate_normal(centre).logpdf(x) for centre in centres]
    return x @ mixing, logsumexp(parts, axis=0) - np.log(k) - np.linalg.slogdet(mixing)[1]


def sample_ring(p, n, rng):
    """A noisy circle of radius 3 hidden in normal noise; no two directions are independent."""
    angle, mixing = rng.uniform(0, 2 * np.pi, n), rng.normal(size=(p, p))
    x = rng.normal(size=(n, p)) * 0.5
    x[:, :2] += 3 * np.c_[np.cos(angle), np.sin(angle)]
    radius = np.hypot(x[:, 0], x[:, 1])
    plane = stats.rice(6, scale=0.5).logpdf(radius) - np.log(2 * np.pi * radius)
    rest = stats.norm(0, 0.5).logpdf(x[:, 2:]).sum(axis=1)
    return x @ mixing, plane + rest - np.linalg.slogdet(mixing)[1]


def generate_randu(n):
    """n successive triples from RANDU, which all have 9 x - 6 y + z a whole number."""
    return np.reshape([pow(65539, k + 1, 2**31) for k in range(3 * n)], (n, 3)) / 2**31
