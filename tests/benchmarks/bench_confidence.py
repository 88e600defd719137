"""confidence_band beside R's multcomp; its cost in many groups, at many points and many rows."""

from functools import partial

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from peer_r import has_r, run_r
from timing import cpu_time, peak_memory, report

import tubelib as tl
from tubelib.datasets import ROOT

# From formula to limits at 100 points; prints the critical value and the least CPU time of 3.
MULTCOMP = """
suppressMessages({library(multcomp); library(splines)})
data <- read.csv(path)
band <- function() {
  fit <- lm(as.formula(formula), data)
  grid <- setNames(data.frame(seq(min(data[[x]]), max(data[[x]]), length.out = 100)), x)
  confint(glht(fit, model.matrix(delete.response(terms(fit)), grid)))$confint
}
set.seed(1)
seconds <- min(replicate(3, sum(system.time(limits <<- band())[1:2])))
cat(attr(limits, "calpha"), seconds)
"""
SPLINE = "y ~ bs(x, df=10)"
OPTIONS = {"iid": {"errors": "iid"}, "default": {}, "robust": {"cov_type": "robust"}}
MODELS = [
    ("cars", "dist ~ poly(speed, 3)", "speed"),
    ("mcycle", "accel ~ bs(times, df=10)", "times"),
]


def compare_with_multcomp(name, formula, x):
    data = tl.load_dataset(name)
    points = np.linspace(data[x].min(), data[x].max(), 100)
    seconds = cpu_time(lambda: tl.confidence_band(formula, data).to_frame(points), repeat=20)
    row = {"model": formula}
    row["ms"] = 1000 * seconds
    row["iid c"] = tl.confidence_band(formula, data, errors="iid").critical_value
    if has_r("multcomp"):
        printed = run_r(MULTCOMP, path=str(ROOT / "data" / f"{name}.csv"), formula=formula, x=x)
        c, peer_seconds = map(float, printed.split())
        row |= {
            "multcomp c": c,
            "multcomp ms": 1000 * peer_seconds,
            "times as fast": peer_seconds / seconds,
        }
    return row


def generate_data(row_count, group_count=1):
    rng = np.random.default_rng(0)
    x = rng.uniform(size=row_count)
    groups = rng.integers(group_count, size=row_count).astype(str)
    return pd.DataFrame({"x": x, "g": groups, "y": np.sin(6 * x) + rng.normal(size=row_count)})


def time_printing(group_count, name):
    """Time the first `str` of a band, which finds its p-value, beside building it."""
    data = generate_data(5000, group_count)
    bands = []
    build = partial(tl.confidence_band, f"{SPLINE} * g", data, **OPTIONS[name])
    return {
        "groups": group_count,
        "errors": name,
        "build s": cpu_time(lambda: bands.append(build()), repeat=3),
        "print s": cpu_time(lambda: str(bands.pop()), repeat=3),
    }


def time_tabulation(name):
    band = tl.confidence_band(SPLINE, generate_data(5000), **OPTIONS[name])
    points = np.linspace(0.01, 0.99, 10**5)
    return {"errors": name, "s": cpu_time(lambda: band.to_frame(points), repeat=2)}


def time_rows(row_count):
    data = generate_data(row_count)
    row = {"rows": row_count}
    for name, options in OPTIONS.items():
        row[f"{name} s"] = cpu_time(partial(tl.confidence_band, SPLINE, data, **options), repeat=2)
    row["default MB"] = peak_memory(partial(tl.confidence_band, SPLINE, data))
    row["statsmodels fit s"] = cpu_time(lambda: smf.ols(SPLINE, data).fit(), repeat=1)
    return row


def main():
    report("From formula to frame", [compare_with_multcomp(*model) for model in MODELS])
    rows = [time_printing(count, name) for count in (5, 10) for name in ("default", "robust")]
    report("A spline for each group, 5,000 rows", rows)
    report("to_frame at 100,000 points", map(time_tabulation, OPTIONS))
    report(f"{SPLINE}, fit and band", map(time_rows, (10**4, 10**5, 10**6)))


if __name__ == "__main__":
    main()
