"""HT's 500 null fits beside R's ppr, and the level of pursuit_test by simulation."""

import numpy as np
from bench_pursuit import OZONE_PREDICTORS, simulate
from peer_r import has_r, run_r
from timing import cpu_time, report

import tubelib as tl
from tubelib.pursuit.regression.families import Likelihood
from tubelib.pursuit.regression.fitter import PursuitSearch, SearchSettings
from tubelib.pursuit.whitening import WhitenedDesign

R_FITS = """
decrease <- function(y) sum((y - mean(y))^2) - ppr(X, y, nterms=1, span=span)$gof
X <- scale(X)
cat(clock(function() decreases <<- apply(noise, 1, decrease), 1), mean(decreases))
"""


def time_null_fits(span):
    X = OZONE_PREDICTORS.to_numpy(float)
    noise = np.random.default_rng(0).normal(size=(500, len(X)))
    model = tl.ProjectionPursuitRegressor(1, smoother="running_lines", span=span, n_starts=1)

    def fit_noise():
        design = WhitenedDesign(X)
        settings = SearchSettings("running_lines", span, n_starts=1)
        searches = [PursuitSearch(settings, design, Likelihood(y, design.counts)) for y in noise]
        return [search.fit_terms(1).deviance for search in searches]

    def run_test():
        return tl.pursuit_test(model, X, noise[0], n_resamples=500)

    row = {"span": span, "mean D": np.mean(len(X) * noise.var(axis=1) - fit_noise())}
    rounds = []
    for _ in range(3):  # Taking turns, both sides meet the same load on the machine.
        r_seconds = np.nan
        if has_r():
            printed = run_r(R_FITS, X=X, noise=noise, span=[span])
            r_seconds, row["R's mean D"] = map(float, printed.split())
        fit_seconds = cpu_time(fit_noise, repeat=2)
        test_seconds = cpu_time(run_test, repeat=2)
        rounds.append([fit_seconds, test_seconds, r_seconds, r_seconds / test_seconds])
    names = "fits (s)", "pursuit_test (s)", "R (s)", "R / test"
    return row | dict(zip(names, np.median(rounds, axis=0), strict=True))


def draw_survival(rng, eta):
    death = rng.exponential(np.exp(-eta))
    limit = rng.exponential(2, len(eta))
    return np.c_[np.minimum(death, limit), death < limit]


def draw_skewed(rng, eta):
    return eta + rng.lognormal(size=len(eta))


def draw_heteroscedastic(rng, eta):
    return eta + rng.normal(0, np.exp(eta / 2))


def measure_size(name, model, null, draw_response, n=100, sample_count=200):
    """Return how often a true null is rejected at 5%, with 19 resamples."""
    rng = np.random.default_rng(0)
    rejected = 0
    for _ in range(sample_count):
        X = rng.exponential(size=(n, 3)) - 1
        index = X @ [0.6, -0.4, 0.0]
        eta = {"constant": 0 * index, "linear": index, 1: 2 * np.tanh(index)}[null]
        rejected += (
            tl.pursuit_test(model, X, draw_response(rng, eta), null, 19, rng=rng).pvalue <= 0.05
        )
    return {"response": name, "null": null, "rejected": rejected / sample_count}


if __name__ == "__main__":
    report("500 null fits to the ozone predictors, one start", map(time_null_fits, (0.1, 0.3, 0.5)))

    X, y = simulate("tanh", 1000, 5)
    regressor = tl.ProjectionPursuitRegressor
    seconds = cpu_time(lambda: tl.pursuit_test(regressor(), X, y), repeat=3)
    report("The default test of 1,000 rows and 5 columns", [{"seconds": seconds}])

    cases = [
        ("lognormal errors", regressor(), draw_skewed),
        ("spread grows with the mean", regressor(), draw_heteroscedastic),
        ("binary", tl.ProjectionPursuitClassifier(), lambda rng, eta: rng.logistic(eta) > 0),
        ("counts", regressor(family="poisson"), lambda rng, eta: rng.poisson(np.exp(eta))),
        ("censored times", tl.ProjectionPursuitCox(), draw_survival),
    ]
    rows = [
        measure_size(name, model.set_params(n_starts=3), null, draw_response)
        for name, model, draw_response in cases
        for null in ("constant", "linear", 1)
    ]
    report("Size at 5%: n = 100, three exponential predictors, standard error 0.015", rows)
