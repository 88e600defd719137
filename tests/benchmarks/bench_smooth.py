"""Bands for smoothers: time and memory beside R's locfit and mgcv, and the coverage tables.

Name some of the keys of `PARTS` as arguments to run only those.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from peer_r import has_r, run_r
from timing import cpu_time, peak_memory, report

import tubelib as tl

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.bands.smoothing.smooth_cases import TRUTHS, simulate_coverage

NOISE_SD = 0.3
# Reads x, the truth and a column for each sample; prints seconds, coverage and width for each peer.
R_PEERS = """
suppressMessages({library(locfit); library(mgcv)})
options(warn = -1)  # at each call, locfit says that its constants are approximate
table <- as.data.frame(table)
x <- table[[1]]
rows <- round(seq(1, length(x), length.out = 100))
by_locfit <- function(y) {
  band <- scb(x, y, type = 1, ev = lfgrid(mg = 100))
  cbind(band$lower, band$upper)
}
by_mgcv <- function(y) {
  fit <- gam(y ~ s(x, k = 20), method = "REML")
  basis <- predict(fit, data.frame(x = x[rows]), type = "lpmatrix")
  se <- sqrt(rowSums(basis %*% fit$Vp * basis))
  z <- abs(basis %*% t(rmvn(10000, 0 * coef(fit), fit$Vp))) / se
  drop(basis %*% coef(fit)) + outer(se * quantile(apply(z, 2, max), 0.95), c(-1, 1))
}
set.seed(0)
truth <- table[[2]][rows]
for (peer in c(by_locfit, by_mgcv)) {
  peer(table[[3]])
  time <- system.time(bands <- lapply(table[-(1:2)], peer))
  cat(sum(time[1:2]) / length(bands),
      100 * mean(sapply(bands, function(b) all(b[, 1] <= truth & truth <= b[, 2]))),
      mean(sapply(bands, function(b) mean(b[, 2] - b[, 1]))), "\\n")
}
"""

UNIFORM = {"design": "uniform"}
#: Each table's number of runs, and its cases as (truth, noise sd, options of simulate_coverage).
COVERAGE_TABLES = {
    "tuned": (
        250,
        [
            ("sine", 0.3, {}),
            ("sine", 0.3, {"process": "AR(1) 0.6"}),
            ("jump", 0.1, {}),
            ("bump", 0.2, {}),
            ("Doppler", 0.2, {}),
            ("Doppler", 0.3, {}),
            ("sine", 0.3, {"process": "exponential"}),
            ("sine", 0.3, {"process": "t(3)"}),
        ],
    ),
    "held_out": (
        100,
        [
            *[
                ("sine", 0.3, {"process": process})
                for process in ("AR(1) 0.45", "MA(1) 0.75", "sd tenfold", "lognormal")
            ],
            ("sine", 0.3, {"process": "AR(1) 0.5, sd tenfold"} | UNIFORM),
            ("sine with a jump", 0.1, UNIFORM),
            ("jump", 0.1, {"process": "AR(1) 0.45"}),
            *[(truth, 0.15, UNIFORM) for truth in ("three peaks", "chirp", "edge bump", "Runge")],
            ("four waves", 0.2, {"design": "gap"}),
            ("sine", 0.3, {"n": 30}),
            ("three peaks", 0.2, {"derivative": 1}),
            ("spike", 0.2, {}),
        ],
    ),
    "local": (
        100,
        [
            ("sine", 0.3, {"smoother": "local", "process": "AR(1) 0.6"}),
            ("jump", 0.1, {"smoother": "local"}),
            ("Doppler", 0.3, {"smoother": "local"} | UNIFORM),
        ],
    ),
    "large": (
        50,
        [
            ("sine", 0.3, {"n": 1000, "process": "AR(1) 0.6"}),
            ("sine with a jump", 0.1, {"n": 1000}),
            ("bump", 0.7, {"n": 1000}),
            ("Doppler", 0.3, {"n": 1000}),
        ],
    ),
    "surfaces": (
        40,
        [(truth, 0.1, {"design": "square", "n": 200}) for truth in ("ripple", "hill")],
    ),
}


def draw_samples(truth, n, count=1):
    x = np.linspace(0, 1, n)
    noise = np.random.default_rng(0).standard_normal((n, count))
    return x, TRUTHS[truth](x)[:, None] + NOISE_SD * noise


def measure_speed():
    rows = []
    for n in (100, 10_000, 1_000_000):
        x, y = draw_samples("sine", n)
        for kind in ("spline", "local"):
            call = partial(tl.smooth_band, x, y, kind)
            row = {"n": n, "smoother": kind, "s": cpu_time(call, repeat=2)}
            rows.append(row | {"MB": peak_memory(call)})
    rng = np.random.default_rng(0)
    for n in (200, 100_000):
        x = rng.random((n, 2))
        call = partial(tl.smooth_band, x, TRUTHS["ripple"](*x.T) + NOISE_SD * rng.normal(size=n))
        row = {"n": n, "smoother": "surface", "s": cpu_time(call, repeat=1)}
        rows.append(row | {"MB": peak_memory(call)})
    report("The default band for a sine, and for a rippled surface", rows)


def compare_peers(cases):
    """Time each package from the data to the limits at 100 points, and count its coverage."""
    if not has_r("locfit", "mgcv"):
        return
    rows = []
    for truth, n, count in cases:
        x, samples = draw_samples(truth, n, count)
        output = run_r(R_PEERS, table=np.c_[x, TRUTHS[truth](x), samples])
        results = {
            name: [float(value) for value in line.split()]
            for name, line in zip(["locfit::scb", "mgcv"], output.splitlines(), strict=True)
        }
        results["tubelib"] = measure_own_bands(x, samples, TRUTHS[truth])
        for name, (seconds, coverage, width) in results.items():
            row = {"truth": truth, "n": n, "runs": count, "package": name, "s": seconds}
            rows.append(row | {"covers": coverage, "width / sd": width / NOISE_SD})
    report(f"Beside R's usual bands, checked at 100 points, noise sd {NOISE_SD}", rows)


def measure_own_bands(x, samples, truth):
    points = np.linspace(0, 1, 100)
    frames = [tl.smooth_band(x, samples[:, 0]).to_frame(points)]
    frames.clear()  # the first call loads the modules
    seconds = cpu_time(
        lambda: frames.extend(tl.smooth_band(x, y).to_frame(points) for y in samples.T), repeat=1
    )
    lower, upper = np.array([[frame.lower, frame.upper] for frame in frames]).swapaxes(0, 1)
    is_covered = ((lower <= truth(points)) & (truth(points) <= upper)).all(axis=1)
    return seconds / len(frames), 100 * is_covered.mean(), np.mean(upper - lower)


def measure_coverage(name):
    runs, cases = COVERAGE_TABLES[name]
    rows = []
    for truth, sd, options in cases:
        coverage, width = simulate_coverage(truth, sd, runs=runs, seed=3, **options)
        row = {"truth": truth, "sd": sd, "with": ", ".join(map(str, options.values()))}
        rows.append(row | {"covers": coverage, "width / sd": width})
    report(f"Coverage in per cent, {name}, {runs} runs", rows)


PARTS = {
    "speed": measure_speed,
    "peer_speed": partial(compare_peers, [("sine", 100, 30), ("sine", 10_000, 4)]),
    "peer_coverage": partial(compare_peers, [("bump", 100, 30), ("Doppler", 100, 30)]),
} | {name: partial(measure_coverage, name) for name in COVERAGE_TABLES}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
