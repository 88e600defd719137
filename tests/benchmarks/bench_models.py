"""Bands for fitted models: coverage, accuracy of the critical value, and time beside multcomp."""

import argparse
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from peer_r import has_r, run_r
from scipy import optimize
from statsmodels.gam.api import BSplines, GLMGam
from timing import cpu_time, peak_memory, report

import tubelib as tl
from tubelib._utils.progress import track_progress

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.bands.model_scenarios import (
    SCENARIOS,
    compute_dunnett_tail,
    compute_emax,
    measure_coverage,
)

MULTCOMP = """
suppressMessages(library(multcomp))
set.seed(1)
fit <- glht(parm(c(coef), cov), linfct = rows)
cat(sum(system.time(suppressWarnings(%s))[1:2]))
"""


def time_multcomp(call, rows, coef, cov):
    if not has_r("multcomp"):
        return np.nan
    return float(run_r(MULTCOMP % call, rows=rows, coef=coef, cov=(cov + cov.T) / 2))


def fit_models():
    """Return a fit of each kind to the same 200 rows, with a spline of 6 coefficients."""
    rng = np.random.default_rng(0)
    subject, visit = np.divmod(np.arange(200), 10)
    data = pd.DataFrame(
        {"subject": subject, "x": rng.random(200), "count": rng.geometric(0.2, 200)}
    )
    data["y"] = 10 + rng.normal(size=20)[subject] + rng.normal(size=200)
    formula = "y ~ bs(x, df=5)"
    smoother = BSplines(data[["x"]], df=[6], degree=[3])
    clusters = {"groups": np.column_stack([subject, visit])}
    return {
        "MixedLM": smf.mixedlm(formula, data, groups="subject").fit(),
        "GEE": smf.gee(formula, "subject", data, cov_struct=sm.cov_struct.Exchangeable()).fit(),
        "GLS": smf.gls(formula, data).fit(),
        "GLSAR": smf.glsar(formula, data).iterative_fit(),
        "HAC": smf.ols(formula, data).fit(cov_type="HAC", cov_kwds={"maxlags": 4}),
        "Two-way clusters": smf.ols(formula, data).fit(cov_type="cluster", cov_kwds=clusters),
        "RLM": smf.rlm(formula, data).fit(),
        "NegativeBinomial": smf.negativebinomial("count ~ bs(x, df=5)", data).fit(disp=False),
        "QuantReg": smf.quantreg(formula, data).fit(),
        "GLMGam": GLMGam.from_formula("y ~ 1", data, smoother=smoother, alpha=1e-3).fit(),
        "PHReg": smf.phreg(formula, data).fit(),
    }


def time_bands():
    x = np.linspace(0.01, 0.99, 100)
    fits = fit_models()
    calls = {name: lambda fit=fit: tl.confidence_band(fit) for name, fit in fits.items()}
    biom = tl.load_dataset("biom")
    emax = optimize.curve_fit(compute_emax, biom.dose, biom.resp, [0, 1, 0.2])
    calls["curve_fit"] = lambda: tl.band_from_function(compute_emax, *emax, (0, 1), 97)
    for name, call in calls.items():
        band = call()
        estimate = getattr(band.function, "estimate", band.function)
        cov = estimate.cov_factor @ estimate.cov_factor.T
        peer = time_multcomp("confint(fit)", estimate.bases[0](x), estimate.coef, cov)
        seconds = cpu_time(lambda call=call: call().to_frame(x), repeat=3)
        bands = [call() for _ in range(3)]
        printing = cpu_time(lambda bands=bands: repr(bands.pop()), repeat=3)
        yield {
            "fit": name,
            "s": seconds,
            "multcomp": peer,
            "ratio": peer / seconds,
            "print": printing,
        }


def time_intervals():
    for count in (5, 50, 1000):
        coef = np.random.default_rng(0).normal(size=count)
        cov = (1 + np.eye(count)) / 2
        results = []

        def tabulate(coef=coef, cov=cov, results=results):
            intervals = tl.simultaneous_intervals(coef, cov)
            results.append((intervals.critical_value, intervals.to_frame().pvalue))

        seconds = cpu_time(tabulate, repeat=1 if count > 50 else 3)
        critical_value, pvalues = results[0]
        exact = optimize.brentq(lambda c, count=count: compute_dunnett_tail(c, count) - 0.05, 1, 9)
        exact_pvalues = [compute_dunnett_tail(abs(value), count) for value in coef]
        call = "{confint(fit); summary(fit)}"
        yield {
            "estimates": count,
            "s": seconds,
            "multcomp": time_multcomp(call, np.eye(count), coef, cov) if count <= 50 else np.nan,
            "error of c": critical_value - exact,
            "largest error of p": np.abs(pvalues - exact_pvalues).max(),
        }


def time_large_bands():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.random(5000), "y": rng.normal(size=5000)})
    data["group"] = rng.integers(50, size=5000).astype(str)

    def compute_cosines(x):
        return np.cos(np.pi * np.outer(x, np.arange(80)))

    calls = {
        "80 cosine terms": lambda: tl.band_from_estimate(
            compute_cosines, rng.normal(size=80), np.eye(80), (0, 1)
        ),
        "50 groups": lambda: tl.confidence_band("y ~ bs(x, df=4) * group", data, errors="iid"),
    }
    for name, call in calls.items():
        bands = []
        yield {
            "band": name,
            "build s": cpu_time(lambda call=call, bands=bands: bands.append(call()), repeat=2),
            "print s": cpu_time(bands[0].__repr__, repeat=1),
            "build MB": peak_memory(call),
            "print MB": peak_memory(bands[1].__repr__),
        }


def tabulate_coverage(run_count, pattern):
    names = [name for name in SCENARIOS if pattern in name]
    for name in track_progress(names, "coverage"):
        coverage, failure_count = measure_coverage(name, run_count)
        yield {"model": name, "coverage": coverage, "not converged": failure_count}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400, help="simulations for each model")
    parser.add_argument("--only", help="measure only the coverage of models with this in the name")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.only is None:
        report("From a fitted model to limits at 100 points", time_bands())
        report("Intervals and adjusted p-values, at correlation 0.5", time_intervals())
        report("Large bands", time_large_bands())
    if arguments.runs:
        rows = tabulate_coverage(arguments.runs, arguments.only or "")
        report(f"Coverage of 95% bands in {arguments.runs} runs", rows)
