"""Projection pursuit regression: speed beside R's ppr, other families, noise and memory.

Name parts to run only those: speed, large, families, noise, scale, compilation.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial

import numpy as np
from peer_r import has_r, run_r
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import log_loss, mean_gamma_deviance, mean_poisson_deviance, r2_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from timing import cpu_time, peak_memory, report

import tubelib as tl

Regressor = tl.ProjectionPursuitRegressor
OZONE = tl.load_dataset("la_ozone")
OZONE_PREDICTORS = OZONE.iloc[:, [4, 5, 6, 8, 9]]  # those of Hastie and Tibshirani
SIGNALS = {
    "tanh": (1, lambda t: np.tanh(2 * t[0])),
    "square": (1, lambda t: t[0] ** 2),
    "sine": (1, lambda t: np.sin(3 * t[0])),
    "product": (2, lambda t: t[0] * t[1]),
    "three": (3, lambda t: np.tanh(2 * t[0]) + t[1] ** 2 / 2 + np.sin(2 * t[2])),
}
R_FIT = """
cat(clock(function() fit <<- ppr(X, y, nterms=term_count, span=span), 1), predict(fit, X_test))
"""
FIRST_FIT_SCRIPT = """
import time, tubelib as tl
model = tl.ProjectionPursuitRegressor()
quakes = tl.load_dataset("quakes")[:100]
start = time.process_time()
model.fit(quakes[["mag", "depth"]], quakes.stations).predict(quakes[["mag", "depth"]])
print(time.process_time() - start)
"""


def simulate(signal, n, p, correlation=0.0):
    """Return Gaussian columns, and a response whose noise limits R^2 to 0.90."""
    rng = np.random.default_rng(1)
    X = rng.normal(size=(n, p))
    X = np.sqrt(1 - correlation) * X + np.sqrt(correlation) * rng.normal(size=(n, 1))
    t = X @ np.linalg.qr(rng.normal(size=(p, 3)))[0]
    mean = SIGNALS[signal][1]((t / t.std(axis=0)).T)
    return X, mean + mean.std() / 3 * rng.normal(size=n)


def compare_with_ppr(signal, n, p, correlation=0.0, span=None):
    X, y = simulate(signal, n + 5000, p, correlation)
    term_count = SIGNALS[signal][0]
    model = Regressor(term_count, smoother="running_lines" if span else "spline", span=span)
    variables = {"X": X[:n], "y": y[:n], "X_test": X[n:], "term_count": term_count}
    rounds = []
    for _ in range(max(1, 30_000 // n)):  # In turns, both sides meet the same load on the machine.
        seconds = cpu_time(partial(model.fit, X[:n], y[:n]), repeat=2)
        r_seconds, *predicted = map(float, run_r(R_FIT, span=span or 0, **variables).split())
        rounds.append([1000 * seconds, 1000 * r_seconds, r_seconds / seconds])
    row = {"signal": signal, "correlation": correlation, "span": span or "auto"}
    row |= dict(zip(["ms", "R ms", "times as fast"], np.median(rounds, axis=0), strict=True))
    return row | {"R^2": model.score(X[n:], y[n:]), "R's R^2": r2_score(y[n:], predicted)}


def measure_speed(n=10**4, p=10, cases=({}, {"correlation": 0.7}, {"span": 0.1})):
    if has_r():
        rows = [compare_with_ppr(signal, n, p, **case) for case in cases for signal in SIGNALS]
        report(f"The true number of terms, n = {n}, p = {p}: CPU time, and R^2 on new rows", rows)


def measure_families():
    pima = tl.load_dataset("pima")
    quakes = tl.load_dataset("quakes")
    cases = {
        "pima": (pima.iloc[:, :-1], pima.diabetes, "binomial"),
        "breast cancer": (*load_breast_cancer(return_X_y=True), "binomial"),
        "quakes": (quakes.iloc[:, :-1], quakes.stations, "poisson"),
        "ozone": (OZONE_PREDICTORS, OZONE.ozone, "gamma"),
    }
    deviances = {"poisson": mean_poisson_deviance, "gamma": mean_gamma_deviance}
    deviances["binomial"] = lambda y, mean: 2 * log_loss(y, mean)
    rows = []
    for name, (X, y, family) in cases.items():
        folds = PredefinedSplit(np.random.default_rng(0).permutation(len(y)) % 10)
        rows.append({"data": name, "family": family})
        for smoother in "spline", "linear":
            with warnings.catch_warnings(action="ignore"):  # The tumours' classes separate.
                means = cross_val_predict(
                    Regressor(family=family, smoother=smoother), X, y, cv=folds
                )
            rows[-1][smoother] = deviances[family](y, means)
    report("10-fold held-out deviance a row", rows)


def measure_noise():
    rng = np.random.default_rng(0)
    model = Regressor(average=False)
    rows = []
    for n, p in (30, 3), (100, 5), (330, 5), (300, 20), (3000, 10):
        rows.append({"n": n, "p": p})
        for draw in rng.normal, rng.lognormal:
            counts = [model.fit(rng.normal(size=(n, p)), draw(size=n)).n_terms_ for _ in range(200)]
            rows[-1][draw.__name__] = np.count_nonzero(counts) / len(counts)
    report("The fraction of 200 samples of pure noise that get a term", rows)


def measure_scale():
    rows = []
    for n in 10**5, 10**6:
        X, y = simulate("three", n, 20)
        for model in Regressor(), Regressor(3), Regressor(3, smoother="running_lines", span=0.1):
            fit = partial(model.fit, X, y)
            rows.append({"n": n, "smoother": model.smoother, "n_terms": model.n_terms})
            rows[-1]["seconds"] = cpu_time(fit, repeat=1)
            if n < 10**6:  # Tracing the memory is slow.
                rows[-1]["memory / X"] = peak_memory(fit) * 1e6 / X.nbytes
    report("A signal of three terms, p = 20", rows)


def measure_compilation():
    command = [sys.executable, "-c", FIRST_FIT_SCRIPT]
    with tempfile.TemporaryDirectory() as cache_directory:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
        runs = ["compiling", "cached"]
        seconds = {run: float(subprocess.check_output(command, env=environment)) for run in runs}
    report("The first fit in a process, in seconds", [seconds])


PARTS = {
    "speed": measure_speed,
    "large": partial(measure_speed, 10**5, 20, [{}]),
    "families": measure_families,
    "noise": measure_noise,
    "scale": measure_scale,
    "compilation": measure_compilation,
}

if __name__ == "__main__":
    Regressor(1).fit(OZONE_PREDICTORS, OZONE.ozone)
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
