"""Simulated data sets with a known truth, for the coverage of bands from fitted models."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import optimize, signal, special, stats
from statsmodels.gam.api import BSplines, GLMGam

import tubelib as tl

QUADRATIC = "y ~ x + I(x**2)"
SPLINE = "y ~ bs(x, df=4)"


def sample_autoregression(rng, row_count, coefficients):
    noise = rng.normal(size=row_count + 100)
    return signal.lfilter([1], [1, *np.negative(coefficients)], noise)[100:]


def sample_subjects(rng):
    """Return 20 subjects with random lines, each seen at about 4 of 5 visits."""
    subject = np.repeat(np.arange(20), 5)
    x = np.tile(np.linspace(0, 1, 5), 20)
    intercepts, slopes = rng.normal(size=(2, 20))[:, subject]
    y = intercepts + 2 * slopes * x + rng.normal(scale=0.7, size=100)
    return pd.DataFrame({"subject": subject, "x": x, "y": y})[rng.random(100) < 0.85]


def simulate_mixed(rng, random="~x", reml=True):
    data = sample_subjects(rng)
    if random == "~1":
        data["y"] = rng.normal(size=20)[data.subject] + rng.normal(size=len(data))
    fit = smf.mixedlm(QUADRATIC, data, groups="subject", re_formula=random).fit(reml=reml)
    return tl.confidence_band(fit), 0


def simulate_gee(rng, binary=False):
    data = sample_subjects(rng)
    family = sm.families.Binomial() if binary else sm.families.Gaussian()
    data["y"] = (data.y > 0).astype(float) if binary else data.y
    structure = sm.cov_struct.Exchangeable()
    fit = smf.gee(QUADRATIC, "subject", data, family=family, cov_struct=structure).fit()
    return tl.confidence_band(fit), 0.5 if binary else 0


def simulate_series(rng, kind, coefficients):
    data = pd.DataFrame({"x": np.linspace(0, 1, 100)})
    data["y"] = sample_autoregression(rng, 100, coefficients)
    if kind == "HAC":
        fit = smf.ols(SPLINE, data).fit(cov_type="HAC", cov_kwds={"maxlags": 4})
    elif kind == "GLS":
        lags = np.abs(np.subtract.outer(*2 * [np.arange(100)]))
        fit = smf.gls(SPLINE, data, sigma=coefficients[0] ** lags).fit()
    else:
        fit = smf.glsar(SPLINE, data, rho=len(coefficients)).iterative_fit()
    return tl.confidence_band(fit), 0


def simulate_two_way(rng):
    first, second = np.divmod(np.arange(15 * 12), 12)
    x, y = rng.random((2, 15))[:, first] + rng.random((2, 12))[:, second] + rng.random((2, 180))
    options = {"groups": np.column_stack([first, second])}
    fit = smf.ols(QUADRATIC, {"x": x, "y": y}).fit(cov_type="cluster", cov_kwds=options)
    return tl.confidence_band(fit), 1.5


def simulate_robust(rng):
    data = pd.DataFrame({"x": rng.random(60), "y": rng.standard_t(3, 60)})
    return tl.confidence_band(smf.rlm(QUADRATIC, data).fit()), 0


def simulate_counts(rng):
    x = rng.random(100)
    data = pd.DataFrame({"x": x, "y": rng.negative_binomial(2, 2 / (2 + np.exp(1 + x)))})
    fit = smf.negativebinomial(QUADRATIC, data).fit(disp=False, maxiter=200)
    return tl.confidence_band(fit), lambda x: np.exp(1 + x)


def simulate_quantile(rng, q, distribution):
    x = rng.random(200)
    data = pd.DataFrame({"x": x, "y": (1 + 2 * x) * distribution.rvs(size=200, random_state=rng)})
    fit = smf.quantreg(QUADRATIC, data).fit(q)
    return tl.confidence_band(fit), lambda x: (1 + 2 * x) * distribution.ppf(q)


def simulate_gam(rng):
    data = pd.DataFrame({"x": np.linspace(0, 1, 150)})
    data["y"] = np.sin(6 * data.x) + rng.normal(scale=0.5, size=150)
    smoother = BSplines(data[["x"]], df=[10], degree=[3])
    models = [
        GLMGam.from_formula("y ~ 1", data, smoother=smoother, alpha=alpha)
        for alpha in (1e-4, 1e-3, 1e-2)
    ]
    fit = min((model.fit() for model in models), key=lambda fit: fit.gcv)
    return tl.confidence_band(fit), lambda x: np.sin(6 * x)


def simulate_cox(rng):
    x = rng.random(130)
    lifetime = rng.exponential(np.exp(-x))
    censoring = rng.exponential(2, 130)
    data = pd.DataFrame({"x": x, "y": np.minimum(lifetime, censoring)})
    fit = smf.phreg(SPLINE, data, status=lifetime < censoring).fit()
    return tl.confidence_band(fit, difference={"x": 0.5}), lambda x: np.exp(x - 0.5)


def compute_emax(x, baseline, max_effect, ed50):
    return baseline + max_effect * x / (ed50 + x)


def compute_logistic(x, bottom, top, midpoint, width):
    return bottom + (top - bottom) * special.expit((x - midpoint) / width)


def compute_michaelis_menten(x, max_rate, half_conc):
    return max_rate * x / (half_conc + x)


def simulate_curve(rng, function, params, doses, sd, row_count):
    x = np.resize(doses, row_count)
    y = function(x, *params) + rng.normal(scale=sd, size=row_count)
    fit = optimize.curve_fit(function, x, y, params)
    band = tl.band_from_function(function, *fit, (x.min(), x.max()), row_count - len(params))
    return band, lambda x: function(x, *params)


def simulate_survival(rng, row_count, has_groups=False):
    lifetime = rng.weibull(1.5, row_count)
    censoring = rng.uniform(0, 2.5, row_count)
    group = np.arange(row_count) % 2 if has_groups else None
    band = tl.survival_band(np.minimum(lifetime, censoring), lifetime < censoring, group=group)
    return band, 0 if has_groups else lambda time: np.exp(-(time**1.5))


def simulate_event_study(rng):
    state, year = np.divmod(np.arange(20 * 6), 6)
    errors = np.concatenate([sample_autoregression(rng, 6, [0.6]) for _ in range(20)])
    data = pd.DataFrame({"state": state, "year": year, "lag": year * (state < 7), "y": errors})
    model = smf.ols("y ~ C(lag) + C(state) + C(year)", data)
    fit = model.fit(cov_type="cluster", cov_kwds={"groups": state})
    return tl.simultaneous_intervals(fit, terms="lag"), None


EMAX = {"function": compute_emax, "params": [0, 1, 0.2], "doses": [0, 0.05, 0.2, 0.4, 0.6, 1]}
LOGISTIC = {"function": compute_logistic, "params": [0, 1, 0, 0.6], "doses": np.linspace(-3, 3, 6)}
KINETICS = {
    "function": compute_michaelis_menten,
    "params": [1, 0.1],
    "doses": [0.02, 0.06, 0.11, 0.22, 0.56, 1.1],
}
SCENARIOS = {
    "MixedLM, 20 subjects, random slopes": simulate_mixed,
    "MixedLM, 20 subjects, random intercepts, ML": partial(simulate_mixed, random="~1", reml=False),
    "GEE, 20 subjects": simulate_gee,
    "GEE, 20 subjects, binary": partial(simulate_gee, binary=True),
    "GLS, n = 100, AR(1) 0.6": partial(simulate_series, kind="GLS", coefficients=[0.6]),
    "GLSAR, n = 100, AR(1) 0.6": partial(simulate_series, kind="GLSAR", coefficients=[0.6]),
    "HAC, n = 100, AR(1) 0.6": partial(simulate_series, kind="HAC", coefficients=[0.6]),
    "HAC, n = 100, AR(2) 0.4, 0.2": partial(simulate_series, kind="HAC", coefficients=[0.4, 0.2]),
    "Two-way clusters, 15 by 12": simulate_two_way,
    "RLM, n = 60, t(3)": simulate_robust,
    "NegativeBinomial, n = 100": simulate_counts,
    "QuantReg, n = 200, median": partial(simulate_quantile, q=0.5, distribution=stats.t(4)),
    "QuantReg, n = 200, 0.9, skewed": partial(simulate_quantile, q=0.9, distribution=stats.expon),
    "GLMGam, n = 150, penalty by GCV": simulate_gam,
    "PHReg, 100 events": simulate_cox,
    "Emax, n = 12": partial(simulate_curve, **EMAX, sd=0.15, row_count=12),
    "Emax, n = 30": partial(simulate_curve, **EMAX, sd=0.25, row_count=30),
    "Logistic, n = 12": partial(simulate_curve, **LOGISTIC, sd=0.1, row_count=12),
    "Logistic, n = 30": partial(simulate_curve, **LOGISTIC, sd=0.15, row_count=30),
    "Michaelis-Menten, n = 12": partial(simulate_curve, **KINETICS, sd=0.15, row_count=12),
    "Michaelis-Menten, n = 30": partial(simulate_curve, **KINETICS, sd=0.2, row_count=30),
    "Kaplan-Meier, n = 30": partial(simulate_survival, row_count=30),
    "Kaplan-Meier, n = 100": partial(simulate_survival, row_count=100),
    "Kaplan-Meier difference, n = 100": partial(simulate_survival, row_count=100, has_groups=True),
    "Event study, 7 of 20 clusters treated": simulate_event_study,
}


def compute_dunnett_tail(c, count):
    """Return P(max |Z| > c) for `count` normal variables of correlation 1/2, by quadrature."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(150)
    inside = special.ndtr(nodes + c * np.sqrt(2)) - special.ndtr(nodes - c * np.sqrt(2))
    return 1 - np.average(inside**count, weights=weights)


def covers_truth(result, truth):
    if truth is None:
        return result.pvalue > 0.05
    x = result.domain.axes[0].build_scan_grid(1000 if result.domain.axes[0].name == "time" else 199)
    _, _, lower, upper = result.compute_limits(x)
    values = truth(x) if callable(truth) else truth
    return ((lower - 1e-9 <= values) & (values <= upper + 1e-9)).all()


def measure_coverage(name, run_count):
    """Return the fraction of bands that cover the truth, and the number of fits that failed."""
    rng = np.random.default_rng(0)
    is_covered = []
    for _ in range(run_count):
        try:
            with warnings.catch_warnings(action="ignore"):
                result, truth = SCENARIOS[name](rng)
        except (RuntimeError, ValueError) as error:
            if "converge" not in str(error) and "Optimal parameters not found" not in str(error):
                raise
            continue
        is_covered.append(covers_truth(result, truth))
    return np.mean(is_covered), run_count - len(is_covered)
