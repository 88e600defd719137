"""Every public function, the command line and the own-data notebooks, at three sizes.

Each job runs on a small input, on a usual one and on ten times that. The inputs here were used to
tune nothing. Arguments pick jobs by part of their name, as in `bench_everything.py band`.
"""

import contextlib
import subprocess
import sys
import tempfile
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from scipy.optimize import curve_fit
from timing import cpu_time, peak_memory, report
from tqdm import tqdm

import tubelib as tl
from tubelib.datasets import ROOT

JOBS = {}


def register_job(name, unit, small, usual):
    """Register a function from a size to the call that is timed."""
    return lambda prepare: JOBS.update({name: (unit, (small, usual, 10 * usual), prepare)})


def create_rng():
    return np.random.default_rng(2718)


def make_spiral(turns):
    return lambda t: np.c_[np.cos(turns * t), np.sin(turns * t), t - 3, np.cos(t)]


def sample_scatter(n):
    x, z, noise = create_rng().uniform(size=n), *np.random.default_rng(3).normal(size=(2, n))
    y = np.exp(-3 * x) * np.cos(7 * x) + 0.3 * noise
    return pd.DataFrame({"x": x, "z": z, "y": y, "hit": 1 * (y > 0), "site": np.arange(n) % 25})


def sample_strides(n, points=101):
    t, k = np.linspace(0, 2 * np.pi, points), np.arange(1, 9)[:, None]
    weights = create_rng().standard_t(8, size=(2, n, 8)) / k.T
    return 20 * np.sin(t) + weights[0] @ np.cos(k * t) + weights[1] @ np.sin(k * t)


def sample_matrix(n, p=8):
    X = create_rng().gamma(6, size=(n, p)) @ (np.eye(p) + 0.2)
    t = (X[:, :2] - X[:, 2:4]) / 3.5
    return X, np.log1p(np.exp(2 * t[:, 0])) + np.cos(t[:, 1]) + create_rng().normal(0, 0.4, n)


def sample_table(cells):
    shape = (4, 3, 5, cells // 60)
    effects = [create_rng().gamma(9, 1 / 9, size) for size in (shape[:2], shape[2:])]
    return create_rng().poisson(12 * np.multiply.outer(*effects))


def write_long_file(n, path="curves.csv"):
    frame = pd.DataFrame(sample_strides(n), [f"S{i}" for i in range(n)]).stack().rename("knee")
    frame.rename_axis(["subject", "time"]).round(3).to_csv(path)
    return path


def render_axes(ax):
    np.ravel(ax)[0].figure.canvas.draw()
    plt.close("all")


def register_call(name, unit, small, usual, make, call):
    """A job whose input comes from `make(size)`, outside the timing."""
    register_job(name, unit, small, usual)(lambda size: partial(call, make(size)))


def find_overlap(shape):
    return shape.length, shape.first_overlap()


def make_sphere_spiral(turns):
    return tl.SphereCurve(make_spiral(turns), (0, 6))


def compute_surface_quantile(k):
    f = lambda p: np.c_[np.cos(p * [k / 2, 1]), np.sin(p * [k / 2, 1]), p]  # noqa: E731
    return tl.Maximum(tl.SphereSurface(f, [(-2, 2), (-1, 1)])).isf(0.05)


def compute_estimate_band(p):
    basis = lambda x: np.polynomial.legendre.legvander(x, p - 1)  # noqa: E731
    return repr(tl.band_from_estimate(basis, np.ones(p), np.eye(p), (-1, 1), 30))


def compute_model_band(times):
    basis, cov = lambda t: np.vander(t, 3), np.eye(3)
    at = np.linspace(0, 1, times)
    return repr(tl.prediction_band_from_model(basis, [0, 1, 2], cov, (0, 1), times=at, noise=0.5))


def make_band_call(formula, **options):
    return lambda data: repr(tl.confidence_band(formula, data, **options))


def make_fit_call(estimator, response=lambda y: y):
    return lambda data: estimator().fit(data[0], response(data[1])).predict(data[0])


def sample_lifetimes(y):
    return np.c_[create_rng().exponential(np.exp(-y)), np.arange(len(y)) % 4 > 0]


def make_test_call(term):
    return lambda data: tl.nonlinear_test("y", term("x"), data=data).confidence_set()


def rake_to_uniform(counts):
    return tl.rake(counts, {k: np.ones(n) / n for k, n in enumerate(counts.shape)})


def make_report_call(n):
    curves = sample_strides(n + 1)
    limits = tl.prediction_band(curves[1:])
    return lambda: tl.write_report(limits, 1.3 * curves[0], "report.html")


def evaluate_decay(x, height, rate, frequency):
    return height * np.exp(-rate * x) * np.cos(frequency * x)


def compute_decay_band(data):
    params, cov = curve_fit(evaluate_decay, data.x, data.y, [1, 3, 7])
    return repr(tl.band_from_function(evaluate_decay, params, cov, (0, 1), len(data) - 3))


def compute_mixed_band(data):
    subjects = data.site % 10
    model = smf.mixedlm("y ~ x + I(x**2)", data.assign(y=data.y + subjects / 9), groups=subjects)
    return repr(tl.confidence_band(model.fit(method="powell")))


def compute_intervals(count):
    return repr(tl.simultaneous_intervals(np.arange(count), np.eye(count) + 1, 30))


def compute_anova(curves):
    covariates = {"group": np.resize(["a", "b", "c"], len(curves))}
    return repr(tl.regress_curves(curves, "group", covariates).test("group"))


def save_norm(n):
    tl.prediction_band(sample_strides(n)).save("norm.json")
    return "norm.json"


ONE_TERM = tl.ProjectionPursuitRegressor(n_terms=1)
SPLINE, PRIOR = "y ~ bs(x, df=8)", tl.Prior(np.zeros(9), 4 * np.eye(9), 2)
SHAPES = {  # name: the unit of size, a small and a usual size, and the call
    "Curve": ("turns", 1, 4, lambda k: find_overlap(tl.Curve(make_spiral(k), (0, 6)))),
    "SphereCurve": ("turns", 1, 4, lambda k: find_overlap(make_sphere_spiral(k))),
    "SphereSurface and its Maximum": ("waves", 1, 2, compute_surface_quantile),
    "Maximum": ("turns", 1, 4, lambda k: tl.Maximum(make_sphere_spiral(k), 25).isf(0.05)),
    "band_from_estimate": ("terms", 3, 8, compute_estimate_band),
    "prediction_band_from_model": ("times", 5, 20, compute_model_band),
    "simultaneous_intervals": ("estimates", 3, 20, compute_intervals),
    "andrews_curve": ("dimensions", 3, 9, lambda d: find_overlap(tl.andrews_curve(d))),
    "grand_tour": ("length", 10, 100, lambda length: tl.grand_tour(6, length).length),
    "share_seen": ("dimensions", 3, 6, lambda d: tl.share_seen(tl.andrews_curve(d), 0.6)),
    "most_distant_projection": (
        *("dimensions", 4, 6),
        lambda d: tl.most_distant_projection(tl.andrews_curve(d)),
    ),
    "hermite_tail": ("values", 1, 100, lambda n: tl.hermite_tail(np.linspace(20, 40, n), 7, 4)),
    "load_dataset": ("calls", 1, 2, lambda n: [tl.load_dataset("quakes") for _ in range(n)]),
}
ON_SCATTER = {
    "confidence_band": make_band_call(SPLINE),
    "confidence_band, clusters": make_band_call(SPLINE, clusters="site"),
    "confidence_band, logistic": make_band_call("hit ~ x + I(x**2)", family="binomial"),
    "confidence_band, surface": make_band_call("y ~ x * z + I(x**2)"),
    "confidence_band, Prior": make_band_call(SPLINE, prior=PRIOR),
    "confidence_band, statsmodels": lambda d: repr(tl.confidence_band(smf.ols(SPLINE, d).fit())),
    "Band.plot": lambda data: render_axes(tl.confidence_band(SPLINE, data).plot()),
    "smooth_band, spline": lambda data: repr(tl.smooth_band(data.x, data.y)),
    "smooth_band, local": lambda data: repr(tl.smooth_band(data.x, data.y, smoother="local")),
    **{
        f"nonlinear_test, terms.{name}": make_test_call(getattr(tl.terms, name))
        for name in ("exponential", "emax", "broken_stick", "step", "sinusoid")
    },
    "nonlinear_test, binomial": lambda d: tl.nonlinear_test(d.hit, tl.terms.broken_stick(d.x)),
    "nonlinear_test, band": lambda d: tl.nonlinear_test(d.y, tl.terms.emax(d.x)).band().to_frame(),
    "confidence_band, mixed model (ModelEstimate, register_adapter)": compute_mixed_band,
    "confidence_band, Cox": lambda d: repr(
        tl.confidence_band(smf.phreg("x ~ z + I(z**2)", d, status=d.site > 3).fit())
    ),
    "band_from_function": compute_decay_band,
    "survival_band": lambda data: repr(tl.survival_band(data.x, data.site > 3)),
    "write_table": lambda data: tl.write_table(data, "table.csv"),
}
ON_CURVES = {
    "prediction_band": lambda curves: repr(tl.prediction_band(curves)),
    "prediction_band, strides": lambda c: tl.prediction_band(c, subject=np.arange(len(c)) // 2),
    "prediction_band, check of all": lambda curves: tl.prediction_band(curves).check(curves).pvalue,
    "regress_curves": compute_anova,
    "mean_band": lambda curves: repr(tl.mean_band(curves[::2], curves[1::2])),
}
ON_MATRIX = {
    "ProjectionPursuitRegressor": make_fit_call(tl.ProjectionPursuitRegressor),
    "ProjectionPursuitClassifier": make_fit_call(tl.ProjectionPursuitClassifier, lambda y: y > 1.5),
    "ProjectionPursuitCox": make_fit_call(tl.ProjectionPursuitCox, sample_lifetimes),
    "pursuit_test": lambda data: tl.pursuit_test(ONE_TERM, *data),
    "bootstrap_directions": lambda data: tl.bootstrap_directions(ONE_TERM, *data),
    "ProjectionPursuitDensity": lambda data: tl.ProjectionPursuitDensity().fit(data[0]).sample(999),
    "find_projection": lambda data: tl.find_projection(data[0]),
    "andrews_functions": lambda data: tl.andrews_functions(data[0], np.linspace(0, 6, 200)),
    "andrews_plot": lambda data: render_axes(tl.andrews_plot(pd.DataFrame(data[0]))),
}
ON_TABLE = {
    "loglinear": lambda counts: repr(tl.loglinear(counts, 2)),
    "rake": rake_to_uniform,
    "stepwise_loglinear": tl.stepwise_loglinear,
    "discrete_pursuit": tl.discrete_pursuit,
}
for name, (unit, small, usual, call) in SHAPES.items():
    register_call(name, unit, small, usual, int, call)
for group, sizes in [
    (ON_SCATTER, ("rows", 50, 1000, sample_scatter)),
    (ON_CURVES, ("curves", 16, 100, sample_strides)),
    (ON_MATRIX, ("rows", 100, 1000, sample_matrix)),
    (ON_TABLE, ("cells", 120, 300, sample_table)),
]:
    for name, call in group.items():
        register_call(name, *sizes, call)
register_call("read_table", "curves", 16, 100, write_long_file, tl.read_table)
register_call("read_curves, to Curves", "curves", 16, 100, write_long_file, tl.read_curves)
register_call("load_band", "curves", 16, 100, save_norm, tl.load_band)
register_job("write_report", "curves", 16, 100)(make_report_call)


def measure_job(name):
    unit, sizes, prepare = JOBS[name]
    prepare(sizes[0])()  # imports and compiles
    row = {"call": name, "sizes": f"{', '.join(map(str, sizes))} {unit}"}
    for label, size in zip(["small", "usual", "10 x"], sizes, strict=True):
        call = prepare(size)
        seconds = cpu_time(call, repeat=1)
        row[f"{label} (ms)"] = round(1e3 * (cpu_time(call, repeat=3) if seconds < 0.3 else seconds))
    return row | {"growth": row["10 x (ms)"] / max(row["usual (ms)"], 1), "MB": peak_memory(call)}


# A child starts with its parent's peak memory, so a small process must stand in between.
MEASUREMENT_SCRIPT = """import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run([sys.executable, *sys.argv[1:]], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def measure_process(name, *arguments):
    """Wall-clock seconds of a new Python, and the peak memory of its largest process."""
    printed = subprocess.check_output([sys.executable, "-c", MEASUREMENT_SCRIPT, *arguments])
    seconds, peak = map(float, printed.split())
    unit = 1e6 if sys.platform == "darwin" else 1e3
    return {"command": name, "seconds": seconds, "MB": peak / unit}


def measure_commands():
    yield measure_process("python", "-c", "pass")
    yield measure_process("import tubelib", "-c", "import tubelib")
    for name in ("Maximum", "confidence_band", "prediction_band", "ProjectionPursuitRegressor"):
        yield measure_process(f"from tubelib import {name}", "-c", f"from tubelib import {name}")
    yield measure_process("tubelib --help", "-m", "tubelib", "--help")
    yield measure_process("tubelib students", "-m", "tubelib", "students", "handout")
    laboratory = ROOT / "data" / "examples" / "laboratory"
    options = ["--covariates", laboratory / "subjects.csv", "--formula", "speed + age"]
    norm = ["norm", laboratory / "typical", *options, "--out", "norm.json"]
    yield measure_process("tubelib norm, 39 files", "-m", "tubelib", *norm)
    options = ["--at", "speed=0.8", "--at", "age=9", "--out", "report.html"]
    yield measure_process(
        "tubelib report", "-m", "tubelib", "report", "norm.json", laboratory / "patient", *options
    )
    run = ["-m", "tubelib", "reproduce", "--out", "out"]
    for n in (50, 1000, 10_000):
        sample_scatter(n).to_csv("data.csv", index=False)
        values = ["-p", "path", "data.csv", "-p", "formula", SPLINE]
        yield measure_process(f"own_band, {n} rows", *run, "own_band", *values)
    for n in (16, 100, 1000):
        values = [
            "-p",
            "reference",
            write_long_file(n),
            "-p",
            "patient",
            write_long_file(1, "patient.csv"),
        ]
        yield measure_process(f"own_curves, {n} curves", *run, "own_curves", *values)


if __name__ == "__main__":
    if untimed := [name for name in tl.__all__ if not any(name in title for title in JOBS)]:
        sys.exit(f"These public names have no job here; add one: {', '.join(untimed)}")
    plt.switch_backend("agg")
    chosen = [name for name in JOBS if any(part in name for part in sys.argv[1:] or [""])]
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        if chosen:
            rows = [measure_job(name) for name in tqdm(chosen, disable=None, leave=False)]
            report("CPU time, its growth from usual to ten times, and peak memory there", rows)
        if not sys.argv[1:] or "commands" in sys.argv:
            report("New processes", measure_commands())
