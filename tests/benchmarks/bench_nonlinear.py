"""Tests of a nonlinear parameter: accuracy, speed beside simulation and R, size, and coverage.

``python tests/benchmarks/bench_nonlinear.py size 2000`` runs one part with more data sets.
"""

import sys
from contextlib import suppress
from copy import copy
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
from peer_r import has_r, run_r
from scipy import linalg, optimize, special, stats
from timing import cpu_time, peak_memory, report

import tubelib as tl
from tubelib import terms
from tubelib.nonlinear import hotelling, periodic
from tubelib.nonlinear.likelihood import GaussianLikelihood
from tubelib.nonlinear.profile import Profile
from tubelib.nonlinear.search import BestFit

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.error_processes import HELD_OUT, PROCESSES

TRUE_TAU = {"exponential": 3, "emax": 0.2, "broken_stick": 0.5, "step": 0.5, "sinusoid": 20}
DRAW_COUNT = 2_500_000  # a plain simulation's standard error at p = 0.001 is then 2%
X = np.linspace(0, 1, 100)
DOSE = np.repeat([0, 0.05, 0.2, 0.6, 1], 20)
# These are the hardest to detect, and get more runs. They hardly lower a threshold.
MILD_PROCESSES = ("independent", "AR(1) 0.2", "sd twofold", "t(3)", "exponential")
run_classical_test = partial(tl.nonlinear_test, errors="iid")


def list_reference_cases():
    """Return name, y, term, interval, alternative and the p-value from a long simulation."""
    rates = tl.load_dataset("puromycin").query("state == 'treated'")
    biom, cars, band, nile, lh = map(tl.load_dataset, ["biom", "cars", "stagnant", "nile", "lh"])
    late = nile[28:]
    return [
        ("puromycin", rates.rate, terms.emax(rates.conc), (0.001, 10), "greater", 1.35215e-8),
        ("biom", biom.resp, terms.emax(biom.dose), (0.001, 1.5), "greater", 8.51542e-4),
        ("cars", cars.dist, terms.broken_stick(cars.speed), (7, 24), "two-sided", 0.126701),
        ("stagnant", band.y, terms.broken_stick(band.x), (-1.08, 0.99), "two-sided", 2.94042e-20),
        ("nile", nile.flow, terms.step(nile.year), (1885, 1955), "two-sided", 3.32367e-12),
        ("nile from 1899", late.flow, terms.step(late.year), (1908, 1960), "two-sided", 0.527547),
        ("lh", lh.lh, terms.sinusoid(lh.i), (0.01, 0.49), "two-sided", 0.120724),
    ]


def measure_accuracy():
    for name, y, term, interval, alternative, true in list_reference_cases():
        test = partial(run_classical_test, y, term, interval, alternative=alternative)
        worst = max(abs(test(rng=seed).pvalue / true - 1) for seed in range(20))
        pvalue = test().pvalue
        yield {
            "case": name,
            "reference": true,
            "tubelib": pvalue,
            "error %": 100 * (pvalue / true - 1),
            "worst of 20 seeds %": 100 * worst,
        }


def measure_speed():
    """Each case's design, with a signal sized to give p = 0.001."""
    rng = np.random.default_rng(0)
    for name, _, term, interval, alternative, _ in list_reference_cases():
        x = np.asarray(term.x, dtype=float)
        test = partial(run_classical_test, term=term, interval=interval, alternative=alternative)
        noise = rng.normal(size=len(x))
        signal = term([np.mean(interval)]).reshape(-1, len(x))[0]

        def compute_excess(b, test=test, noise=noise, signal=signal):
            return test(noise + b * signal).log_pvalue - np.log(0.001)

        y = noise + optimize.brentq(compute_excess, 0, 1e4, rtol=1e-3) * signal
        seconds = cpu_time(partial(test, y))
        plain = cpu_time(build_simulation(term, interval), repeat=3) * DRAW_COUNT / 50_000
        yield {"case": name, "ms": 1e3 * seconds, "simulation s": plain, "ratio": plain / seconds}


def build_simulation(term, interval):
    """50,000 draws of the largest cosine on a grid just fine enough for 2%, in plain numpy."""
    x = np.asarray(term.x, dtype=float)
    tau = {
        "step": np.unique(x[(x >= interval[0]) & (x <= interval[1])]),
        "sinusoid": np.linspace(*interval, 8 * len(x)),
    }.get(term.name)
    if tau is None:
        tau = (np.geomspace if term.name == "Emax" else np.linspace)(*interval, 100)
    linear = np.linalg.qr(np.vander(x, 2 if term.name == "broken stick" else 1))[0]
    columns = term(tau).reshape(len(tau), -1, len(x))
    frames = np.linalg.qr((columns - columns @ linear @ linear.T).mT)[0].mT.reshape(-1, len(x))
    rng = np.random.default_rng(0)

    def simulate():
        for _ in range(50):
            z = rng.standard_normal((len(x), 1000))
            z -= linear @ (linear.T @ z)
            squares = np.square(frames @ z).reshape(len(tau), -1, 1000).sum(axis=1)
            np.count_nonzero(squares.max(axis=0) > 0.3 * np.einsum("ij,ij->j", z, z))

    return simulate


def measure_segmented():
    script = """
        suppressMessages(library(segmented))
        run <- function() {
          fit <- lm(y ~ x)
          davies.test(fit, ~x)
          confint(segmented(fit, ~x))
        }
        cat(clock(run, 5))
    """
    rng = np.random.default_rng(0)
    x = rng.random(1000)
    noise = rng.normal(size=1000)
    for name, size in [("broken_stick", 3), ("step", 0.5)]:
        term = getattr(terms, name)(x)
        y = size * term([0.4])[0] + noise
        seconds = cpu_time(lambda y=y, term=term: tl.nonlinear_test(y, term).confidence_set())
        row = {"term": name, "ms": 1e3 * seconds}
        if name == "broken_stick" and has_r("segmented"):
            row["R ms"] = 1e3 * float(run_r(script, x=x, y=y))
        yield row


def measure_scaling(max_row_count=1_000_000):
    rng = np.random.default_rng(0)
    for name in ["broken_stick", "step", "exponential", "sinusoid"]:
        for n in [n for n in (100, 1000, 100_000, 1_000_000) if n <= max_row_count]:
            term = getattr(terms, name)(rng.permutation(n) / n)
            run_test = partial(tl.nonlinear_test, rng.normal(size=n), term)
            results = []
            repeat = 3 if n <= 1000 else 1
            seconds = cpu_time(lambda run=run_test, out=results: out.append(run()), repeat=repeat)
            row = {"term": name, "n": n, "test s": seconds}
            row["print s"] = cpu_time(partial(repr, results[0]), repeat=1)
            if n < 1_000_000:
                row["set s"] = cpu_time(results[0].confidence_set, repeat=1)
                row["MB"] = peak_memory(run_test)
            yield row


def measure_sinusoid():
    """Compare the closed form with importance sampling at 0.5%, at each threshold of its use."""
    rng = np.random.default_rng(0)
    designs = {
        "84 regular": (np.arange(84), None, hotelling.APPROXIMATE),
        "404 regular": (np.arange(404), None, hotelling.EXACT),
        "100 random, 40 cycles": (np.r_[0, rng.random(98), 1], (1, 41.5), hotelling.APPROXIMATE),
        "100 random, 200 cycles": (np.r_[0, rng.random(98), 1], (1, 201.5), hotelling.EXACT),
    }
    for name, (x, interval, precision) in designs.items():
        run_test = partial(run_classical_test, rng.normal(size=len(x)), terms.sinusoid(x), interval)
        with mock.patch.object(hotelling, "EXACT", precision):
            closed_form = run_test()._distribution
        with mock.patch.object(periodic, "MAX_SIDELOBE", 0):
            sampled = run_test()._distribution
        assert closed_form.manifolds[0].is_asymptotic
        yield {"times": name} | {
            f"error % at {p}": 100 * (p / np.exp(sampled.logsf(closed_form.isf(p))) - 1)
            for p in (0.5, 0.05, 0.001)
        }


def simulate_rejections(term, samples, min_ratio=0.0):
    """Return the rejection rates at 5% of the classical and the default test.

    The manifold and the critical value depend on the design alone, so they are computed once.
    A sample whose t is below `min_ratio` times the critical value counts as not rejected.
    """
    first = tl.nonlinear_test(samples[0], term)
    model = copy(first._model)
    manifold = first._best.fit.manifold
    critical_value = first._distribution.isf(0.05)
    statistics = []
    with mock.patch.object(GaussianLikelihood, "pass_count", 1):
        for y in samples:
            model.y = y
            likelihood = GaussianLikelihood(model, 1)
            t = first._best.fit.marginal.from_cosine(likelihood.scan(manifold).max())
            if statistics and t < min_ratio * critical_value:
                statistics.append([t, t])
                continue
            best = BestFit.from_profiles([Profile(manifold, likelihood)])
            statistics.append([best.statistic, best.allow_for_errors().classical_statistic])
    assert np.isclose(statistics[0][1], first._best.classical_statistic, rtol=0.02)
    return np.mean(np.greater(statistics, critical_value), axis=0)


def measure_size(count=150):
    """Use regular x for the processes on which the error model was tuned, and else random x."""
    rng = np.random.default_rng(0)
    for process, draw_errors in PROCESSES.items():
        x = np.sort(rng.random(100)) if process in HELD_OUT else X
        is_mild = process in MILD_PROCESSES
        samples = [draw_errors(rng, x) for _ in range(4 * count if is_mild else count)]
        row = {"errors": process, "runs": len(samples)}
        for name in TRUE_TAU:
            term = getattr(terms, name)(x)
            classical, default = simulate_rejections(term, samples, 0.85 if is_mild else 0)
            row[name] = f"{100 * default:.1f} ({100 * classical:.0f})"
        yield row


def measure_power(count=400):
    """Size each signal, in standard errors, for a classical power of about 0.83."""
    sizes = {"exponential": 3.4, "emax": 3.2, "broken_stick": 3.5, "step": 3.6, "sinusoid": 4.8}
    noise = np.random.default_rng(0).normal(size=(count, 100))
    for name, size in sizes.items():
        term = getattr(terms, name)(X)
        classical, default = simulate_rejections(term, size * build_signal(name, X) + noise)
        yield {"term": name, "classical": classical, "default": default}


def build_signal(name, x):
    """Return the term's column at its true tau, scaled so that its residual has unit length."""
    column = getattr(terms, name)(x)([TRUE_TAU[name]]).reshape(-1, len(x))[0]
    line = np.polyval(np.polyfit(x, column, int(name == "broken_stick")), x)
    return column / np.linalg.norm(column - line)


def measure_families(count=200):
    rng = np.random.default_rng(0)

    def draw_binary(predictor):
        return rng.random(100) < special.expit(predictor)

    def draw_overdispersed(mean):
        return rng.negative_binomial(2, 2 / (2 + mean))

    def draw_correlated(mean):
        return rng.poisson(mean * np.exp(0.5 * PROCESSES["AR(1) 0.5"](rng, X)))

    stick = terms.broken_stick(X)
    step = terms.step(X)
    emax = terms.emax(DOSE)
    cases = {
        "logistic, 0.27 to 0.73; stick": (lambda: draw_binary(2 * X - 1), stick, None),
        "logistic, 0.05 to 0.95; stick": (lambda: draw_binary(6 * X - 3), stick, None),
        "binary, 0.27; step": (lambda: draw_binary(-1), step, None),
        "binary, 0.27; Emax": (lambda: draw_binary(-1), emax, None),
        "Poisson, 1 to 20; stick": (lambda: rng.poisson(np.exp(3 * X)), stick, "poisson"),
        "Poisson, 0.5; step": (lambda: rng.poisson(0.5, 100), step, "poisson"),
        "overdispersed, 1 to 20; stick": (lambda: draw_overdispersed(20**X), stick, "poisson"),
        "overdispersed, 5; step": (lambda: draw_overdispersed(np.full(100, 5)), step, "poisson"),
        "correlated counts, 5; step": (lambda: draw_correlated(5), step, "poisson"),
    }
    for name, (draw, term, family) in cases.items():
        pvalues = [tl.nonlinear_test(draw(), term, family=family).pvalue for _ in range(count)]
        yield {"case": name, "rejected %": 100 * np.mean(np.less(pvalues, 0.05))}


def measure_designs(count=120):
    """Test null samples with groups, rare events, or counts whose family is not stated."""
    rng = np.random.default_rng(0)
    row = np.arange(100)

    def run_noisy_group():
        x = np.where(row < 20, rng.random(100), rng.uniform(0.4, 0.6, 100))
        y = rng.normal(size=100) * np.where(row < 20, 5, 1)
        data = {"x": x, "group": row < 20}
        return tl.nonlinear_test(y, terms.broken_stick("x"), linear="x + group", data=data)

    def run_interleaved(term):
        y = np.column_stack([PROCESSES["AR(1) 0.8"](rng, X[:25]) for _ in range(4)]).ravel()
        return tl.nonlinear_test(y, term, linear="C(group)", data={"x": X, "group": row % 4})

    def run_rare_events(probability):
        return tl.nonlinear_test(
            rng.random(100) < probability, terms.emax(DOSE), alternative="greater"
        )

    def run_counts(intercept, slope):
        return tl.nonlinear_test(rng.poisson(np.exp(intercept + slope * X)), terms.broken_stick(X))

    def run_red_noise(term):
        return tl.nonlinear_test(PROCESSES["AR(1) 0.8"](rng, X) * 10**X, term)

    cases = {"noisy group; stick": run_noisy_group}
    for term in terms.step("x"), terms.sinusoid("x"):
        cases[f"interleaved series; {term.name}"] = partial(run_interleaved, term)
    for probability in 0.1, 0.15:
        cases[f"binary, {probability}; Emax"] = partial(run_rare_events, probability)
    for coefficients in (-3, 4), (-2, 3), (0, 1.5), (1, 1), (3, 0.7):
        cases[f"log-linear counts, {coefficients}; stick"] = partial(run_counts, *coefficients)
    for name in TRUE_TAU:
        cases[f"AR(1) 0.8, sd tenfold; {name}"] = partial(run_red_noise, getattr(terms, name)(X))
    for name, run_test in cases.items():
        pvalues = []
        for _ in range(count):
            with suppress(ValueError):
                pvalues.append(run_test().pvalue)
        rejected_count = np.sum(np.less(pvalues, 0.05))
        yield {
            "case": name,
            "runs": count,
            "refused": count - len(pvalues),
            "rejected": rejected_count,
        }


def measure_family_bands(count=50):
    """Check the set and the band of generalised linear models, and the band of a list of terms."""
    rng = np.random.default_rng(0)
    rate = np.exp(1 + 3 * np.maximum(X - 0.5, 0))
    risk = special.expit(3 * DOSE / (0.2 + DOSE) - 1.5)
    sigmoid = DOSE**3 / (0.4**3 + DOSE**3)
    shapes = [terms.fixed(DOSE), terms.emax(DOSE), terms.sigmoid_emax(DOSE)]
    cases = [
        ("poisson", lambda: rng.poisson(rate), terms.broken_stick(X), X, rate, 0.5),
        ("binomial", lambda: rng.random(100) < risk, terms.emax(DOSE), DOSE, risk, 0.2),
        ("gaussian", lambda: rng.normal(sigmoid), shapes, DOSE, sigmoid, None),
    ]
    for family, draw, term, x, mean, tau in cases:
        is_covered = []
        for _ in range(count):
            test = tl.nonlinear_test(draw(), term, family=family)
            limits = test.band().to_frame(x)
            in_set = np.nan
            if tau is not None:
                in_set = any(low <= tau <= high for low, high in test.confidence_set())
            is_covered.append([in_set, np.all((limits.lower <= mean) & (mean <= limits.upper))])
        in_set, in_band = 100 * np.mean(is_covered, axis=0)
        yield {"family": family, "set": in_set, "band": in_band}


def measure_candidates(count=400):
    """Test four candidate dose responses in five groups, as MCP-Mod does."""
    rng = np.random.default_rng(0)
    for group_size in (4, 20):
        dose = np.repeat([0, 0.05, 0.2, 0.6, 1], group_size)
        umbrella = terms.fixed(lambda dose: dose - 0.85 * dose**2, dose)
        shapes = [terms.fixed(dose), umbrella, terms.emax(dose), terms.sigmoid_emax(dose)]
        samples = rng.normal(size=(count, len(dose)))
        pvalues = [tl.nonlinear_test(y, shapes, alternative="greater").pvalue for y in samples]
        yield {"n": len(dose), "rejected %": 100 * np.mean(np.less(pvalues, 0.05))}


def measure_bands(count=100):
    """Check the default set for tau and the band; a signal's size is its expected t statistic."""
    rng = np.random.default_rng(0)
    cases = [
        ("emax", 20, 3, "independent"),
        ("emax", 20, 10, "independent"),
        ("broken_stick", 100, 5, "independent"),
        ("broken_stick", 100, 10, "AR(1) 0.5, sd tenfold"),
        ("step", 100, 5, "independent"),
        ("step", 100, 10, "AR(1) 0.5"),
        ("sinusoid", 100, 8, "AR(1) 0.5"),
    ]
    for name, n, size, process in cases:
        x = np.linspace(0, 1, n)
        mean = size * build_signal(name, x)
        is_covered = []
        for _ in range(count):
            test = tl.nonlinear_test(mean + PROCESSES[process](rng, x), getattr(terms, name)(x))
            limits = test.band().to_frame(x)
            in_set = any(low <= TRUE_TAU[name] <= high for low, high in test.confidence_set())
            is_covered.append([in_set, np.all((limits.lower <= mean) & (mean <= limits.upper))])
        in_set, in_band = 100 * np.mean(is_covered, axis=0)
        yield {"term": name, "n": n, "t": size, "errors": process, "set": in_set, "band": in_band}


def measure_uniformity(count=400):
    rng = np.random.default_rng(0)
    for n in (8, 30):
        x = np.sort(rng.random(n))
        for name in TRUE_TAU:
            term = getattr(terms, name)(x)
            p = np.array([run_classical_test(y, term).pvalue for y in rng.normal(size=(count, n))])
            rates = {f"below {alpha}": np.mean(p < alpha) for alpha in (0.05, 0.5)}
            yield {"term": name, "n": n, **rates, "KS p": stats.kstest(p, "uniform").pvalue}


def measure_coverage(count=8):
    """The mean over `count` true values of tau; a signal's size is its expected t statistic."""
    rng = np.random.default_rng(0)
    x = np.sort(rng.random(20))
    for name in TRUE_TAU:
        term = getattr(terms, name)(x)
        interval = (0.5, 10) if name == "sinusoid" else term.interval
        tau = (np.geomspace if name == "emax" else np.linspace)(*interval, 400)
        if name in ("broken_stick", "step"):
            tau = np.union1d(tau, x[1:-1])
        residual_basis = linalg.null_space(np.vander(x, 2 if name == "broken_stick" else 1).T)
        frames = np.linalg.qr((term(tau).reshape(len(tau), -1, len(x)) @ residual_basis).mT)[0].mT
        run_test = partial(run_classical_test, term=term, interval=interval, rng=rng)
        row = {"term": name}
        for strength in (1, 3, 10):
            rates = [
                estimate_coverage(
                    run_test, residual_basis, frames, tau[i], frames[i], strength, rng
                )
                for i in rng.integers(len(tau), size=count)
            ]
            row[f"signal {strength}"] = np.mean(rates)
        yield row


def estimate_coverage(run_test, residual_basis, frames, tau, true_frame, strength, rng):
    """Return the coverage in 8,000 data sets that have the same fit at the true tau.

    In order of their best fit anywhere, the sets stop covering tau at some point. Finding it by
    bisection is as precise as counting thousands of sets.
    """
    z = strength * true_frame[0] + rng.normal(size=true_frame.shape[1])
    fit = z @ true_frame.T @ true_frame / np.linalg.norm(z)
    noise = rng.normal(size=(8000, len(z)))
    noise -= noise @ true_frame.T @ true_frame
    u = fit + noise * np.sqrt((1 - fit @ fit) / np.square(noise).sum(axis=1, keepdims=True))
    order = np.argsort(-np.square(frames @ u.T).sum(axis=1).max(axis=0))
    low, high = 0, 1024
    while high - low > 32:
        middle = (low + high) // 2
        pieces = run_test(residual_basis @ u[order[middle]]).confidence_set()
        is_covered = any(start <= tau <= stop for start, stop in pieces)
        low, high = (low, middle) if is_covered else (middle, high)
    return 1 - (low + high) / 2 / len(u)


PARTS = {
    "accuracy": (measure_accuracy, "Exact p-values against long simulations"),
    "speed": (measure_speed, "Time at p = 0.001, beside a plain simulation good to 2%"),
    "segmented": (measure_segmented, "The default test and set at 1,000 rows, beside R"),
    "scaling": (measure_scaling, "Time and memory of the default test as n grows, on noise"),
    "sinusoid": (measure_sinusoid, "The closed form for a long record"),
    "uniformity": (measure_uniformity, "Exact p-values under the null"),
    "coverage": (measure_coverage, "Coverage of the exact 95% set for tau, n = 20"),
    "size": (measure_size, "Percent rejected at 5%, n = 100: default (classical)"),
    "power": (measure_power, "Power under independent Gaussian errors, n = 100"),
    "families": (measure_families, "Size at 5% for binary responses and counts, n = 100"),
    "designs": (measure_designs, "Size at 5% with groups, rare events and no stated family"),
    "family_bands": (measure_family_bands, "Percent covered for a GLM and a list of terms"),
    "candidates": (measure_candidates, "Size at 5% of a list of dose responses"),
    "bands": (measure_bands, "Percent covered by the default 95% set and band"),
}

if __name__ == "__main__":
    for part_name, (measure, title) in PARTS.items():
        if sys.argv[1:2] in ([], [part_name]):
            report(title, list(measure(*map(int, sys.argv[2:]))))
