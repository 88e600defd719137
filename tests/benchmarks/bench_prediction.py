"""Bands for curves: speed against Olshen's bootstrap, memory, coverage and error rates.

Name some tables as arguments, such as ``speed coverage``, to print only those.
"""

import sys
from functools import partial
from importlib.util import find_spec
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from timing import cpu_time, peak_memory, report
lazy import spm1d

import tubelib as tl

sys.path.insert(0, str(Path(__file__).parents[1] / "bands" / "functional"))
import populations

POPULATIONS = {
    name: getattr(populations, f"draw_{name.replace(' ', '_')}")
    for name in [
        *("smooth", "rough", "heavy", "skewed", "shifted", "force"),
        *("local gamma", "local exponential", "local lognormal", "partly skewed"),
    ]
}


def compute_plain_bootstrap(curves, n_resamples=1000):
    """Compute Olshen's critical value as a user would vectorise it, with no checks or result."""
    indices = np.random.default_rng(0).integers(len(curves), size=(n_resamples, len(curves)))
    resamples = curves[indices]
    mean = resamples.mean(axis=1, keepdims=True)
    sd = resamples.std(axis=1, ddof=1, keepdims=True)
    return np.quantile((np.abs(curves - mean) / sd).max(axis=2), 0.95)


def compute_critical_value(curves, **options):
    return tl.prediction_band(curves, **options).critical_value


def measure_speed():
    """Speed of the default prediction band"""
    for size, step in [(39, 5), (15, 1), (39, 1), (100, 1)]:
        curves = populations.draw_sample(size)[:, ::step]
        default = cpu_time(partial(compute_critical_value, curves), repeat=200)
        plain = cpu_time(partial(compute_plain_bootstrap, curves))
        bootstrap = cpu_time(partial(compute_critical_value, curves, method="bootstrap"))
        yield {
            "curves x points": "{} x {}".format(*curves.shape),
            "default, ms": 1e3 * default,
            "vectorised bootstrap / default": plain / default,
            "method='bootstrap' / default": bootstrap / default,
        }


def measure_scale():
    """Curves of 1,000 points"""
    for size in (1000, 10_000):
        curves = np.random.default_rng(0).normal(size=(size, 1000)).cumsum(axis=1)
        for stride_count in (1, 5):
            call = partial(compute_critical_value, curves, subject=np.arange(size) // stride_count)
            row = {"curves": size, "strides": stride_count}
            yield row | {"seconds": cpu_time(call, repeat=1), "MB": peak_memory(call)}


def format_coverage(name, size, runs=400, **options):
    coverage, width = populations.simulate_coverage(POPULATIONS[name], size, runs=runs, **options)
    return f"{100 * coverage:.1f} ({width:.1f})"


def measure_coverage():
    """Default band by number of subjects: coverage in % (half-width in sd)"""
    cases = [(name, None) for name in POPULATIONS]
    cases += [("smooth", 0.1), ("smooth", 0.5), ("heavy", 0.5), ("local exponential", 0.5)]
    for name, fraction in cases:
        row = {"curves": name, "fraction within": fraction or "-"}
        sizes = (6, 10, 15, 20, 39, 100)
        yield row | {size: format_coverage(name, size, within_fraction=fraction) for size in sizes}


def measure_methods():
    """Named methods: coverage in % (half-width in sd)"""
    cases = [("smooth", 10), ("smooth", 20), ("smooth", 39), ("heavy", 39), ("skewed", 39)]
    for method in ("tube", "bootstrap", "t-field", "leave-one-out"):
        runs = 100 if method == "bootstrap" else 400
        yield {"method": method} | {
            f"{name} {size}": "none"
            if method == "leave-one-out" and size < 19
            else format_coverage(name, size, runs, method=method, n_resamples=200)
            for name, size in cases
        }


def measure_patients():
    """Healthy patients flagged, in %: by one verdict (by any single stride)"""
    for name, size, strides in [
        ("smooth", 10, 5),
        ("smooth", 40, 5),
        ("smooth", 40, 20),
        ("smooth", 40, 1),
        ("heavy", 40, 5),
        ("local exponential", 10, 5),
        ("local exponential", 40, 5),
    ]:
        row = {"curves": name, "subjects": size, "strides each": strides}
        for count in (2, 5, 20):
            rates = populations.simulate_patients(POPULATIONS[name], size, strides, count, 150)
            row[f"{count} strides"] = "{:.1f} ({:.0f})".format(*100 * rates)
        yield row


def measure_covariates():
    """Band adjusted for speed and age: coverage in % at the centre, and at a corner"""
    for name in ("smooth", "heavy", "skewed", "local exponential"):
        row = {"curves": name}
        for size, strides in [(15, 1), (15, 4), (20, 1), (40, 1)]:
            rates = populations.simulate_adjusted_coverage(POPULATIONS[name], size, strides, 200)
            row[f"{size} x {strides}"] = "{:.1f}, {:.1f}".format(*100 * rates)
        yield row


def measure_means():
    """Mean bands by group sizes, the first with twice the sd: coverage in %"""
    for name in ("smooth", "rough", "skewed", *list(POPULATIONS)[6:]):
        row = {"curves": name}
        for sizes in [(6,), (15,), (30,), (10, 10), (6, 30)]:
            coverage = populations.simulate_mean_coverage(POPULATIONS[name], sizes, 1000)
            row[" and ".join(map(str, sizes))] = 100 * coverage
        yield row


def measure_tests():
    """Tests of regress_curves under the null: rejections in %"""
    rng = np.random.default_rng(0)
    groups = {"subject": range(24), "group": np.repeat(list("abc"), [5, 8, 11])}
    between = pd.DataFrame(groups | {"speed": rng.lognormal(0, 0.3, 24)})
    repeated = pd.DataFrame({"subject": np.repeat(range(10), 3), "condition": list("abc") * 10})
    repeated["group"] = np.where(repeated.subject < 5, "a", "b")
    for name in ("smooth", "rough", "heavy", "skewed", "local exponential", "unequal variances"):
        row = {"curves": name}
        for label, formula, covariates, terms in [
            ("ANCOVA", "group + speed", between, ["group", "speed"]),
            ("repeated", "group * condition + subject", repeated, ["group", "condition"]),
        ]:
            is_first = covariates.get("condition", covariates.group).to_numpy() == "a"
            population = POPULATIONS.get(name, partial(draw_unequal, is_first))
            rates = populations.simulate_rejections(population, formula, covariates, terms, 1000)
            row |= {f"{label}: {term}": 100 * rate for term, rate in zip(terms, rates, strict=True)}
        yield row


def draw_unequal(is_tripled, rng, count):
    """Smooth curves, with three times the standard deviation in some rows of the design."""
    residuals = populations.draw_smooth(rng, count) - populations.MEAN
    return residuals * (1 + 2 * is_tripled[:, None]) if count == len(is_tripled) else residuals


def measure_spm1d():
    """Largest relative difference from spm1d's statistic curves, on its own data sets"""
    if find_spec("spm1d") is None:
        yield {"skipped": "spm1d is not installed"}
        return
    formulas = {"anova1": "C(A)", "anova2": "C(A) * C(B)", "anova3": "C(A) * C(B) * C(G)"}
    for design in [*formulas, "anova1rm", "anova2rm", "anova2onerm", "anova3rm", "anova3tworm"]:
        module = getattr(spm1d.data.uv1d, design)
        factors = list("ABG"[: int(design[5])])
        formula = formulas[design[:6]] + (" + subject" if "rm" in design else "")
        errors = []
        for name in [name for name in dir(module) if name[0].isupper()]:
            curves, *columns = getattr(module, name)().get_data()
            try:
                expected = getattr(spm1d.stats, design)(curves, *columns, equal_var=True)
            except ValueError:  # spm1d refuses unbalanced designs
                continue
            covariates = dict(zip([*factors, "subject"], columns, strict=False))
            fit = tl.regress_curves(curves, formula, covariates, wrap=False)
            terms = [term for size in (1, 2, 3) for term in combinations(factors, size)]
            for term, spm in zip(terms, expected if factors[1:] else [expected], strict=True):
                errors.append(
                    np.max(abs(fit.test(":".join(term)).to_frame().statistic / spm.z - 1))
                )
        yield {"design": design, "curves compared": len(errors), "difference": max(errors)}
    for name in ("SimulatedPataky2015c", "SpeedGRF"):
        curves, x = getattr(spm1d.data.uv1d.regress, name)().get_data()
        frame = tl.regress_curves(curves, "x", {"x": x}).band("x").to_frame()
        error = np.max(abs(frame.estimate / frame.se / spm1d.stats.regress(curves, x).z - 1))
        yield {"design": f"regress {name}", "curves compared": 1, "difference": error}


TABLES = {
    "speed": measure_speed,
    "scale": measure_scale,
    "coverage": measure_coverage,
    "methods": measure_methods,
    "patients": measure_patients,
    "covariates": measure_covariates,
    "means": measure_means,
    "tests": measure_tests,
    "spm1d": measure_spm1d,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or TABLES:
        report(TABLES[name].__doc__, TABLES[name]())
