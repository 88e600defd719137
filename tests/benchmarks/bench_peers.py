"""The Python peers that are installed, each beside tubelib on one job with a known answer.

The peers in R run in the benchmark of their own topic.
"""

import contextlib
import importlib.util
import io
import itertools
import warnings

import numpy as np
import pandas as pd
from sklearn.metrics import r2_score
from timing import cpu_time, report

import tubelib as tl


def sample_ridges(n, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 6))
    signal = np.tanh(X[:, 0] + X[:, 1]) + (X[:, 2] - X[:, 3]) ** 2 / 4
    return X, signal + rng.normal(0, 0.3, n)


def make_scorer(fit):
    (X, y), (new, truth) = sample_ridges(2000, 0), sample_ridges(2000, 1)
    return lambda: r2_score(truth, np.atleast_2d(fit(X, y).predict(new)).mean(axis=0))


def prepare_skpp():
    from skpp import ProjectionPursuitRegressor as Theirs

    ours, theirs = tl.ProjectionPursuitRegressor(2), Theirs(2, random_state=0)
    return "two ridges, 2,000 rows: test R^2", make_scorer(ours.fit), make_scorer(theirs.fit)


def prepare_bayes_ppr():
    from pyBayesPPR import bppr

    ours = make_scorer(tl.ProjectionPursuitRegressor().fit)
    return "the same, terms chosen: test R^2", ours, make_scorer(bppr)


def prepare_ipfn():
    from ipfn.ipfn import ipfn

    table = np.random.default_rng(0).poisson(5, (10,) * 6).astype(float)
    pairs = [list(pair) for pair in itertools.combinations(range(6), 2)]

    def theirs():
        margins = [np.einsum(table, range(6), pair) for pair in pairs]
        return ipfn(np.ones(table.shape), margins, pairs, convergence_rate=1e-8).iteration().max()

    return "10^6 cells: largest fit", lambda: tl.loglinear(table, 2).fitted.max(), theirs


def prepare_piecewise():
    from piecewise_regression import davies_test

    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(size=200))
    y = 2 * np.maximum(x - 0.6, 0) + rng.normal(0, 0.7, 200)

    def ours():
        return tl.nonlinear_test(
            y, tl.terms.broken_stick(x), linear=np.vander(x, 2), errors="iid"
        ).pvalue

    return "broken stick: exact p, and a bound", ours, lambda: davies_test(x, y)


def prepare_baluev():
    from astropy.timeseries import LombScargle

    x, y = tl.load_dataset("lh").to_numpy().T
    term = tl.terms.sinusoid(x)
    limits = dict(zip(["minimum_frequency", "maximum_frequency"], term.interval, strict=True))

    def theirs():
        periodogram = LombScargle(x, y)
        power = periodogram.autopower(**limits, samples_per_peak=50)[1].max()
        return periodogram.false_alarm_probability(power, method="baluev", **limits)

    return (
        "lh: exact p, and a bound",
        lambda: tl.nonlinear_test(y, term, errors="iid").pvalue,
        theirs,
    )


def load_knees():
    return tl.load_dataset("gait").pivot(index="subject", columns="time", values="knee").to_numpy()


def prepare_spm1d():
    from spm1d.stats import ci_onesample

    curves = load_knees()
    ours = lambda: tl.mean_band(curves, method="t-field").critical_value  # noqa: E731
    return "mean knee: critical value", ours, lambda: ci_onesample(curves).zstar


def prepare_rft1d():
    from rft1d import geom, t

    curves = load_knees()

    def theirs():
        width = geom.estimate_fwhm(curves - curves.mean(axis=0))
        return t.isf(0.025, len(curves) - 1, curves.shape[1], width)

    return (
        "mean knee: critical value",
        lambda: tl.mean_band(curves, method="t-field").critical_value,
        theirs,
    )


def prepare_delicatessen():
    from delicatessen.sandwich import compute_critical_value_bands

    def basis(x):
        return np.polynomial.legendre.legvander(x, 7)

    def ours():
        return tl.band_from_estimate(basis, np.zeros(8), np.eye(8), (-1, 1)).critical_value

    rows = basis(np.linspace(-1, 1, 200))
    theirs = lambda: compute_critical_value_bands(np.zeros(200), rows @ rows.T, seed=0)  # noqa: E731
    return "8 terms: critical value", ours, theirs


def prepare_gamfit():
    import gamfit

    x = np.linspace(0, 1, 200)
    truth = np.exp(-(((x - 0.4) / 0.1) ** 2))
    data = pd.DataFrame({"x": x, "y": truth + np.random.default_rng(0).normal(0, 0.3, 200)})

    def ours():
        band = tl.smooth_band(data.x, data.y).to_frame(x)
        return np.mean(band.upper - band.lower)

    def theirs():
        band = gamfit.fit(data, "y ~ s(x)").partial_dependence("s(x)")
        return np.mean(band.simultaneous_upper - band.simultaneous_lower)

    return "a bump: width, with and without bias", ours, theirs


PEERS = {  # by the name to install: the module, and the job
    "projection-pursuit": ("skpp", prepare_skpp),
    "pybayesppr": ("pyBayesPPR", prepare_bayes_ppr),
    "ipfn": ("ipfn", prepare_ipfn),
    "piecewise-regression": ("piecewise_regression", prepare_piecewise),
    "astropy": ("astropy", prepare_baluev),
    "spm1d": ("spm1d", prepare_spm1d),
    "rft1d": ("rft1d", prepare_rft1d),
    "delicatessen": ("delicatessen", prepare_delicatessen),
    "gamfit": ("gamfit", prepare_gamfit),
}


def compare_peer(name):
    title, *calls = PEERS[name][1]()
    row = {"peer": name, "job": title}
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        for who, call in zip(["ours", "theirs"], calls, strict=True):
            row[who] = float(call())
            seconds = cpu_time(call, repeat=1)
            row[f"{who} (ms)"] = 1e3 * (cpu_time(call) if seconds < 0.3 else seconds)
    return row | {"times as fast": row["theirs (ms)"] / row["ours (ms)"]}


if __name__ == "__main__":
    present = [name for name, (module, _) in PEERS.items() if importlib.util.find_spec(module)]
    if absent := [name for name in PEERS if name not in present]:
        print(f"Skipped, as they are not installed: {' '.join(absent)}")
    print("Skipped, as no benchmark is written for them: R's gratia, funbootband and LRcontrast")
    if present:
        report("Python peers", map(compare_peer, present))
