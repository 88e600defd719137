"""Projection pursuit density: loss beside tuned peers, total mass, false terms and time."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from scipy import stats
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from sklearn.mixture import GaussianMixture
from timing import cpu_time, report

import tubelib as tl

sys.path.insert(0, str(Path(__file__).parents[1] / "pursuit" / "exploratory"))
from densities import SOURCES, sample_clusters, sample_ring, sample_sources

N, N_TEST, SEEDS = 2000, 4000, 3
TRUTHS = {
    f"{kind}, p = {p}": partial(sample_sources, kind, p)
    for kind in SOURCES
    for p in (5, 10)
    if kind != "normal"
} | {
    "3 normal clusters, p = 5": partial(sample_clusters, 3, 5),
    "6 normal clusters, p = 8": partial(sample_clusters, 6, 8),
    "ring, p = 5": partial(sample_ring, 5),
}


def score_peers(train, test):
    """The scores of the best kernel estimate and mixture, sphered and tuned on the test rows."""
    root = np.linalg.cholesky(np.linalg.inv(np.cov(train.T)))
    train, test, (n, p) = train @ root, test @ root, train.shape
    squares = cdist(test, train, "sqeuclidean")
    nearest = squares.min(axis=1)
    excess = (squares - nearest[:, None]).astype(np.float32)
    kernel = max(
        np.mean(
            np.log(np.exp(np.maximum(excess / (-2 * h * h), -60)).sum(axis=1))
            - nearest / (2 * h * h)
        )
        - np.log(n * (2 * np.pi * h * h) ** (p / 2))
        for h in np.geomspace(0.2, 1, 12).tolist()
    )
    mixture = max(
        GaussianMixture(k, covariance_type=shape, reg_covar=floor, random_state=0)
        .fit(train)
        .score(test)
        for k in (1, 2, 3, 4, 6, 8, 12, 20)
        for shape, floor in (("full", 1e-6), ("full", 0.03), ("tied", 1e-6))
    )
    return np.array([kernel, mixture]) + np.linalg.slogdet(root)[1]


def measure_losses(name, truth, n):
    rows = []
    for seed in range(SEEDS):
        x, log_density = truth(n + N_TEST, np.random.default_rng(seed))
        fit = tl.ProjectionPursuitDensity().fit(x[:n])
        scores = np.r_[fit.score(x[n:]), score_peers(x[:n], x[n:])]
        rows.append([fit.n_terms_, *(log_density[n:].mean() - scores)])
    terms, ours, kernel, mixture = np.transpose(rows)
    ratio = ours / np.minimum(kernel, mixture)
    means = {"terms": terms, "pursuit": ours, "kernel": kernel, "mixture": mixture, "ratio": ratio}
    return {"truth": name, **{k: v.mean() for k, v in means.items()}, "worst ratio": ratio.max()}


def measure_mass(name, truth, n=200_000):
    """Integrate by importance sampling from a t mixture, which shares no code with the fit."""
    rng = np.random.default_rng(0)
    x = truth(10 * N, rng)[0]
    fit, mixture = (
        tl.ProjectionPursuitDensity().fit(x[:N]),
        GaussianMixture(10, random_state=0).fit(x),
    )
    distributions = list(
        map(partial(stats.multivariate_t, df=6), mixture.means_, mixture.covariances_, strict=False)
    )
    points = np.vstack(
        [
            distribution.rvs(n // len(distributions), random_state=rng)
            for distribution in distributions
        ]
    )
    proposal = logsumexp(
        [distribution.logpdf(points) for distribution in distributions], axis=0
    ) - np.log(len(distributions))
    ratio = np.exp(fit.score_samples(points) - proposal)
    return {"truth": name, "mass": ratio.mean(), "se": ratio.std() / np.sqrt(n)}


def count_false_terms(n, p, repeats=40):
    samples = (sample_sources("normal", p, n, np.random.default_rng(s))[0] for s in range(repeats))
    count = sum(tl.ProjectionPursuitDensity().fit(x).n_terms_ > 0 for x in samples)
    return {"n": n, "p": p, "samples": repeats, "with any term": count}


def time_fit(name):
    times = {"truth": name}
    for n in (1000, 10_000, 100_000):
        x = TRUTHS[name](n, np.random.default_rng(0))[0]
        times[f"n = {n:,}"] = cpu_time(partial(tl.ProjectionPursuitDensity().fit, x), repeat=1)
    return times


if __name__ == "__main__":
    for n in (500, N):
        report(
            f"Kullback-Leibler loss, n = {n}", [measure_losses(*item, n) for item in TRUTHS.items()]
        )
    report("Total mass", [measure_mass(*item) for item in TRUTHS.items()])
    report("Normal data", [count_false_terms(*size) for size in ((100, 5), (500, 10), (2000, 5))])
    report("CPU seconds to fit", [time_fit(name) for name in ("all three, p = 10", "ring, p = 5")])
