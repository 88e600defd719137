"""The exact distribution of the maximum: its accuracy, and its cost beside plain simulation."""

import sys
from functools import partial

import numpy as np
from numpy import cos, pi, sin
from scipy import integrate, interpolate, optimize, special, stats
from timing import cpu_time, peak_memory, report

import tubelib as tl

SEED_COUNT = 20
SPLINE = interpolate.BSpline(np.r_[0, 0, 0, np.linspace(0, 1, 9), 1, 1, 1], np.eye(11), 3)
DESIGN = SPLINE(np.linspace(0, 1, 200))


def trace_harmonics(t, k, decay=0.0):
    j = np.arange(1, k + 1)
    return np.c_[cos(np.outer(t, j)) / j**decay, sin(np.outer(t, j)) / j**decay]


# name: the arguments of SphereCurve
CURVES = {
    "cubic": {"f": lambda t: special.eval_legendre(range(4), t[:, None]), "interval": (-1, 1)},
    "spline, 11 terms": {
        "f": SPLINE,
        "interval": (0, 1),
        "cov": np.linalg.inv(DESIGN.T @ DESIGN),
        "breaks": SPLINE.t,
    },
    "6 harmonics": {
        "f": lambda t: trace_harmonics(t, 6, 1),
        "interval": (0, 2 * pi),
        "closed": True,
    },
    "doubles back": {"f": lambda t: trace_harmonics(2 * sin(t), 3), "interval": (0, 5)},
    "crosses itself": {
        "f": lambda t: np.c_[sin(t), sin(2 * t), cos(2 * t) + 0.5, 1 + 0 * t],
        "interval": (0, 2 * pi),
        "closed": True,
    },
    "20 harmonics": {
        "f": lambda t: trace_harmonics(t, 20),
        "interval": (0, 2 * pi),
        "closed": True,
    },
}


def sample_plain_maxima(points, n, rng):
    """The peer, as it is usually written: n draws of the process on a grid."""
    return np.abs(rng.standard_normal((n, points.shape[1])) @ points.T).max(axis=1)


def sample_tuned_maxima(points, n, rng):
    """The same in single precision, in blocks that stay in the cache."""
    points = points.astype(np.float32)
    maxima = []
    for _ in range(n // 500):
        process = points @ rng.standard_normal((points.shape[1], 500), dtype=np.float32)
        maxima.append(np.abs(process, out=process).max(axis=0))
    return np.concatenate(maxima)


def compute_brute_force(curve, dfs):
    """95% points from 2 million draws of W on a fine grid, with the radius integrated out."""
    points = curve(np.linspace(*curve.interval, int(300 + 60 * curve.length))).astype(np.float32)
    rng = np.random.default_rng(1)
    w = []
    for _ in range(4000):
        z = rng.standard_normal((curve.dim, 500), dtype=np.float32)
        w.append(np.abs(points @ z).max(axis=0) / np.linalg.norm(z, axis=0))
    counts, edges = np.histogram(np.concatenate(w), 20_000)
    w = (edges[1:] + edges[:-1]).astype(float) / 2
    d = curve.dim
    for df in dfs:
        square = stats.chi2(d) if df == np.inf else stats.f(d, df, scale=d)

        def compute_tail(c, square=square):
            return np.average(square.sf((c / w) ** 2), weights=counts)

        c = optimize.brentq(lambda c: compute_tail(c) - 0.05, 1, 100)
        spread = np.sqrt(np.cov(square.sf((c / w) ** 2), fweights=counts) / counts.sum())
        yield df, c, spread * 0.01 / (compute_tail(c) - compute_tail(c + 0.01))


def measure_accuracy_and_cost():
    accuracy, cost = [], []
    for name, arguments in CURVES.items():
        curve = tl.SphereCurve(**arguments)
        for df, truth, se in compute_brute_force(curve, [np.inf, 20, 5, 3]):
            values = [tl.Maximum(curve, df, rng=seed).isf(0.05) for seed in range(SEED_COUNT)]
            row = {"curve": name, "df": df, "brute force": truth, "its se": se}
            row |= {"default - brute": values[0] - truth, "mean - brute": np.mean(values) - truth}
            accuracy.append(row | {"sd over seeds": np.std(values, ddof=1)})

        def solve_exactly(seed, arguments=arguments):
            return tl.Maximum(tl.SphereCurve(**arguments), rng=seed).isf(0.05)

        def simulate(maxima, seed, curve=curve):
            # 400 points, or as many more as keep the grid's own bias below 0.004.
            points = curve(np.linspace(*curve.interval, max(400, int(6 * curve.length))))
            return np.quantile(maxima(points, 10_000, np.random.default_rng(seed)), 0.95)

        row = {"curve": name}
        product = {}
        solvers = {
            "plain": partial(simulate, sample_plain_maxima),
            "tuned": partial(simulate, sample_tuned_maxima),
        }
        for label, solve in ({"ours": solve_exactly} | solvers).items():
            values = []
            seconds = cpu_time(lambda s=solve, v=values: v.extend(map(s, range(100))), repeat=1)
            row |= {f"{label} ms": 10 * seconds, f"{label} sd": np.std(values, ddof=1)}
            product[label] = seconds * np.var(values)
        cost.append(row | {f"{peer} / ours": product[peer] / product["ours"] for peer in solvers})
    report("The exact 95% value (targets: within 0.004; sd 0.002, or 0.003 below 10 df)", accuracy)
    report("Time x variance at the 95% point, building the curve included (target: 300)", cost)


def measure_tail_errors():
    """Curves that retrace or cross themselves, whose true tails are known at any depth."""

    def compute_crossing_tail(c):
        def compute_integrand(z):
            p = special.erfc(np.sqrt((c * c - z * z) / 2))
            return stats.norm.pdf(z) * p * (2 - p)

        return integrate.quad(compute_integrand, -c, c, epsabs=0)[0] + 2 * stats.norm.sf(c)

    def trace_circles(t):
        return np.c_[cos(t), sin(t) * (t < 2 * pi), sin(t) * (t >= 2 * pi)]

    cases = {
        "an arc, back and forth": (
            tl.SphereCurve(lambda t: trace_harmonics(sin(t), 1), (0.3, 9)),
            lambda c: np.exp(-c * c / 2) / pi + stats.norm.sf(c),
        ),
        "two circles that cross": (
            tl.SphereCurve(trace_circles, (0, 4 * pi), closed=True),
            compute_crossing_tail,
        ),
    }
    levels = [0.5, 0.05, 1e-3, 1e-10, 1e-20]
    rows = []
    for name, (curve, truth) in cases.items():
        values = np.array([tl.Maximum(curve, sides=1, rng=seed).isf(levels) for seed in range(20)])
        errors = 100 * np.abs(np.vectorize(truth)(values) / levels - 1).max(axis=0)
        rows.append({"curve": name} | {f"{p:g}": e for p, e in zip(levels, errors, strict=True)})
    report("Worst error of a tail probability over 20 seeds, per cent (target: 1)", rows)


def measure_geometry():
    rows = []
    for k in (3, 12, 50):

        def build(k=k):
            return tl.SphereCurve(lambda t: trace_harmonics(t, k), (0, 2 * pi), closed=True)

        calls = {
            "length": build,
            "critical angle": lambda: build().critical_angle(),
            "95% value": lambda: tl.Maximum(build()).isf(0.05),
            "tail at 1e-20": lambda: tl.Maximum(build()).sf(10),
        }
        row = {f"{name} ms": 1000 * cpu_time(call, repeat=3) for name, call in calls.items()}
        rows.append({"d": 2 * k} | row | {"peak MB": max(map(peak_memory, calls.values()))})
    report("Geometry of harmonic curves, each from a new curve", rows)


def measure_cost_by_df():
    rows = []
    for name, arguments in CURVES.items():

        def solve(df, arguments=arguments):
            for seed in range(5):
                tl.Maximum(tl.SphereCurve(**arguments), df, rng=seed).isf(0.05)

        times = {df: 200 * cpu_time(partial(solve, df), repeat=2) for df in (np.inf, 100, 10, 5, 3)}
        row = {"curve": name} | {f"{df} df, ms": value for df, value in times.items()}
        rows.append(row | {"worst / 100 df": max(times[10], times[5], times[3]) / times[100]})
    report("Time for the exact 95% value, building the curve included (target: within 3)", rows)


PARTS = {
    "accuracy": measure_accuracy_and_cost,
    "df": measure_cost_by_df,
    "tails": measure_tail_errors,
    "geometry": measure_geometry,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
