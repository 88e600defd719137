"""Simulated coverage and width of 95% confidence bands.

Usage: bench_confidence_coverage.py [SAMPLES [PATTERN]], where the regular expression PATTERN
selects cases by name. Every true curve lies in the span of its model unless the case says not.
"""

import re
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from timing import report

sys.path.append(str(Path(__file__).parents[2]))
import tubelib as tl
from tests.bands.regression.simulation import CUBIC, SPLINE, Case, draw_along_x, simulate_coverage
from tests.error_processes import HELD_OUT, PROCESSES, TUNING, ErrorProcess
from tubelib.bands.regression.contrasts import ContrastOptions
from tubelib.bands.regression.estimation import ErrorOptions

IID = ErrorOptions("iid")
ROBUST = ErrorOptions(cov_type="robust")
GROUPED = "y ~ poly(x, 3) * g"
DRAWS = {name: draw_along_x(process) for name, process in PROCESSES.items()}
DRAWS["ARMA(0.7, -0.3)"] = draw_along_x(ErrorProcess(ar=(0.7,), ma=(-0.3,)))
BOTH = DRAWS["AR(1) 0.5, sd tenfold"]


def build_random_design(rng, n):
    return pd.DataFrame({"x": np.sort(rng.beta(1, 2, n))})


def build_tied_design(distinct_count, rng, n):
    return pd.DataFrame({"x": np.repeat(np.linspace(0, 1, distinct_count), n // distinct_count)})


def build_grouped_design(rng, n):
    return pd.DataFrame(
        {"x": np.tile(np.linspace(0, 1, n // 3), 3), "g": np.repeat([*"abc"], n // 3)}
    )


def build_surface_design(rng, n):
    return pd.DataFrame({"x": np.linspace(0, 1, n), "z": rng.uniform(size=n)})


def build_clustered_design(rng, n):
    indices = np.arange(n)
    return pd.DataFrame(
        {"x": indices / (n - 1), "across": indices % 10, "along": 10 * indices // n}
    )


def draw_by_group(name, rng, data):
    """Draw a separate series for each of three groups, with sd 1, 1 and 4."""
    x = data.x[data.g == "a"].to_numpy()
    return np.concatenate([sd * PROCESSES[name](rng, x) for sd in (1, 1, 4)])


def draw_shared_by_ties(rng, data):
    x, codes = np.unique_inverse(data.x)
    return PROCESSES["AR(1) 0.5"](rng, x)[codes] + rng.standard_normal(len(data))


def draw_along_z(rng, data):
    return 5.0**-data.z * rng.standard_normal(len(data))


def draw_cluster_effects(column, name, rng, data):
    effects = PROCESSES[name](rng, np.linspace(0, 1, 10))
    return effects[data[column]] + rng.standard_normal(len(data))


def compute_cubic(data):
    return 8 * data.x * (data.x - 0.5) * (data.x - 1)


def build_count_case(formula, level, latent_sd=0.0, phi=0.0):
    """Return Poisson counts near `level`, around a lognormal AR(1) factor of mean 1."""

    def truth(data):
        return np.log(level) + compute_cubic(data)

    def draw(rng, data):
        latent = latent_sd * ErrorProcess(ar=(phi,))(rng, data.x.to_numpy()) - latent_sd**2 / 2
        return rng.poisson(np.exp(truth(data) + latent))

    return Case(formula, draw, truth=truth, family="poisson")


def list_cases():
    cases = {}
    for name in [*TUNING, *HELD_OUT, "ARMA(0.7, -0.3)"]:
        cases[f"spline, 100: {name}"] = Case(SPLINE, DRAWS[name])
    for name in ["independent", "AR(1) 0.2", "AR(1) 0.8", "ARMA(0.7, -0.3)", "lognormal"]:
        cases[f"cubic, 100: {name}"] = Case(CUBIC, DRAWS[name])
    for name in TUNING:
        if "0.8" not in name:
            cases[f"cubic, 30: {name}"] = Case(CUBIC, DRAWS[name], n=30)
    for name in ["independent", "AR(1) 0.5", "sd tenfold", "AR(1) 0.5, sd tenfold"]:
        cases[f"classical spline, 100: {name}"] = Case(SPLINE, DRAWS[name], errors=IID)
    grouped = Case(GROUPED, partial(draw_by_group, "independent"), 120, build_grouped_design)
    surface = Case("y ~ x * z", draw_along_z, design=build_surface_design)
    clustered = Case(CUBIC, DRAWS["independent"], design=build_clustered_design, clusters="across")
    difference = ContrastOptions({}, {}, {"g": ("c", "a")})
    skewed = DRAWS["sd tenfold, exponential"]
    return cases | {
        "design: random x, AR(1) 0.5, sd tenfold": Case(CUBIC, BOTH, design=build_random_design),
        "design: 1,000 rows, ARMA(0.7, -0.3)": Case(SPLINE, DRAWS["ARMA(0.7, -0.3)"], n=1000),
        "design: 5 doses, sd tenfold": Case(
            CUBIC, DRAWS["sd tenfold"], 30, partial(build_tied_design, 5)
        ),
        "design: 25 x 4 ties, shared AR(1) 0.5": Case(
            CUBIC, draw_shared_by_ties, design=partial(build_tied_design, 25)
        ),
        "design: 3 groups, sd 1, 1, 4": grouped,
        "design: the same with AR(1) 0.5": replace(
            grouped, draw=partial(draw_by_group, "AR(1) 0.5")
        ),
        "design: difference of two of those": replace(
            grouped, draw=partial(draw_by_group, "AR(1) 0.5"), contrast=difference
        ),
        "design: group means, 3 x 10, sd 1, 1, 4": replace(grouped, formula="y ~ g", n=30),
        "design: surface, sd fivefold along z": surface,
        "design: surface, AR(1) 0.5 along x": replace(surface, draw=DRAWS["AR(1) 0.5"]),
        "design: slope, AR(1) 0.5, sd tenfold": Case(
            CUBIC, BOTH, contrast=ContrastOptions({}, {}, {}, 1)
        ),
        "design: upper limit, exponential": Case(CUBIC, DRAWS["exponential"], alternative="less"),
        "robust: cubic, sd tenfold": Case(CUBIC, DRAWS["sd tenfold"], errors=ROBUST),
        "robust: spline, sd tenfold": Case(SPLINE, DRAWS["sd tenfold"], errors=ROBUST),
        "robust: cubic, sd tenfold, exponential": Case(CUBIC, skewed, errors=ROBUST),
        "robust: spline, sd tenfold, exponential": Case(SPLINE, skewed, errors=ROBUST),
        "robust: 10 clusters, no effects": clustered,
        "robust: 10 clusters across x": replace(
            clustered, draw=partial(draw_cluster_effects, "across", "independent")
        ),
        "robust: the same, exponential effects": replace(
            clustered, draw=partial(draw_cluster_effects, "across", "exponential")
        ),
        "robust: 10 clusters along x, line": replace(
            clustered,
            formula="y ~ x",
            clusters="along",
            draw=partial(draw_cluster_effects, "along", "independent"),
        ),
        "GLM: binary, cubic": Case(
            CUBIC,
            lambda rng, data: rng.binomial(1, expit(compute_cubic(data))),
            truth=compute_cubic,
            family="binomial",
        ),
        "GLM: gamma of shape 3, cubic": Case(
            CUBIC,
            lambda rng, data: rng.gamma(3, np.exp(compute_cubic(data)) / 3),
            truth=compute_cubic,
            family="gamma",
        ),
        "GLM: counts near 1, spline": build_count_case(SPLINE, 1),
        "GLM: counts near 10, spline": build_count_case(SPLINE, 10),
        "GLM: counts near 10, overdispersed threefold": build_count_case(CUBIC, 10, 0.43),
        "GLM: counts near 10, latent AR(1) 0.5, sd 0.3": build_count_case(CUBIC, 10, 0.3, 0.5),
        "GLM: counts near 10, latent AR(1) 0.8, sd 0.3": build_count_case(CUBIC, 10, 0.3, 0.8),
        "GLM: counts near 3, latent AR(1) 0.7, sd 0.3": build_count_case(CUBIC, 3, 0.3, 0.7),
        "fails: 10 clusters across x, ignored": replace(
            clustered, clusters=None, draw=partial(draw_cluster_effects, "across", "independent")
        ),
    }


def measure_scaled_width(band):
    limits = band.compute_limits(band.domain.grid)
    return np.mean(limits.upper - limits.lower) / band.function.sigma


def measure_width(formula, n, sample_count):
    """Return the default band's mean width over the classical band's, for Gaussian errors."""
    rng = np.random.default_rng(0)
    ratios = []
    for _ in range(sample_count):
        data = pd.DataFrame({"x": np.linspace(0, 1, n), "y": rng.standard_normal(n)})
        band = tl.confidence_band(formula, data)
        if not ratios:  # the classical width is a constant times the residual sd
            classical_width = measure_scaled_width(tl.confidence_band(formula, data, errors="iid"))
        ratios.append(measure_scaled_width(band) / classical_width)
    return {"model": formula, "n": n, "median": np.median(ratios), "mean": np.mean(ratios)}


def main(sample_count, pattern):
    for name, case in list_cases().items():
        if re.search(pattern, name):
            coverage = simulate_coverage(case, sample_count, seed=2027)
            print(f"{name:<50} {100 * coverage:5.1f}%", flush=True)
    if re.search(pattern, "width"):
        models = [(SPLINE, 100), (CUBIC, 100), (CUBIC, 30)]
        rows = [measure_width(*model, sample_count // 2) for model in models]
        report("Width of the default band over the classical, with Gaussian errors", rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 600, "".join(sys.argv[2:]))
