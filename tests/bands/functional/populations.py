"""Populations of curves and seeded simulations, shared by the tests and the benchmark."""

from dataclasses import replace

import numpy as np
import pandas as pd

import tubelib as tl

CYCLE = np.linspace(0, 1, 101)
GAIT = tl.load_dataset("gait")
JOINTS = {j: GAIT.pivot(index="subject", columns="time", values=j) for j in ("hip", "knee")}


def build_harmonics(t):
    phase = 2 * np.pi * np.multiply.outer(t, np.arange(1, 7))
    return np.concatenate([np.ones_like(phase[..., :1]), np.cos(phase), np.sin(phase)], axis=-1)


def build_bumps(count):
    """Return Gaussian bumps that tile the cycle; independent coefficients then give sd near 5."""
    basis = np.exp(-0.5 * ((CYCLE - np.linspace(0, 1, count)[:, None]) * 2 * (count - 1)) ** 2)
    return 5 * basis / np.linalg.norm(basis, axis=0).mean()


_KNEES = JOINTS["knee"]
_COEF = np.linalg.lstsq(build_harmonics(_KNEES.columns.to_numpy()), _KNEES.to_numpy().T)[0].T
_, _SCALES, _AXES = np.linalg.svd(_COEF - _COEF.mean(axis=0), full_matrices=False)
MODES = (_SCALES[:, None] * _AXES / np.sqrt(len(_COEF) - 1)) @ build_harmonics(CYCLE).T
MEAN = build_harmonics(CYCLE) @ _COEF.mean(axis=0)
_ROUGH_FACTOR = np.linalg.cholesky(np.exp(-10 * np.abs(CYCLE[:, None] - CYCLE)))
SPEED_EFFECT = 40 * np.sin(2 * np.pi * CYCLE)  # degrees per m/s


def draw_smooth(rng, count):
    """Gaussian, with the mean and covariance of the children's knees (six harmonics)."""
    return MEAN + rng.normal(size=(count, len(MODES))) @ MODES


def draw_rough(rng, count):
    """Gaussian: an Ornstein-Uhlenbeck process whose correlation falls to 1/e in 10% of a cycle."""
    return MEAN + 5 * rng.normal(size=(count, len(CYCLE))) @ _ROUGH_FACTOR.T


def draw_heavy(rng, count):
    """Multivariate t on 5 degrees of freedom."""
    return MEAN + (draw_smooth(rng, count) - MEAN) / np.sqrt(rng.chisquare(5, (count, 1)) / 3)


def draw_skewed(rng, count):
    """Exponential scores on the knee's principal components."""
    return MEAN + (rng.exponential(size=(count, len(MODES))) - 1) @ MODES


def draw_shifted(rng, count):
    """Half the knee's spread, and a Gaussian shift in time with sd 3% of the cycle."""
    shifted = build_harmonics(CYCLE + rng.normal(0, 0.03, (count, 1))) @ _COEF.mean(axis=0)
    return shifted + (draw_smooth(rng, count) - MEAN) / 2


def draw_force(rng, count):
    """A vertical force, which is zero after a toe-off at 61% of the cycle with sd 2%."""
    phase = np.pi * CYCLE / rng.normal(0.61, 0.02, (count, 1))
    sizes = rng.normal([1.05, 0, 0.3], [0.06, 0.04, 0.04], (count, 1, 3))
    return np.sum(sizes * np.sin(phase[..., None] * [1, 2, 3]), axis=2) * (phase < np.pi)


def draw_local_gamma(rng, count):
    """Gamma(2) coefficients on 9 narrow bumps."""
    return MEAN + (rng.gamma(2, size=(count, 9)) - 2) / np.sqrt(2) @ build_bumps(9)


def draw_local_exponential(rng, count):
    """Exponential coefficients on 12 narrow bumps."""
    return MEAN + (rng.exponential(size=(count, 12)) - 1) @ build_bumps(12)


def draw_local_lognormal(rng, count):
    """Lognormal coefficients (sigma 0.5) on 7 bumps. No constant was tuned on this population."""
    scores = (rng.lognormal(0, 0.5, size=(count, 7)) - np.exp(0.125)) / 0.604
    return MEAN + scores @ build_bumps(7)


def draw_partly_skewed(rng, count):
    """Exponential coefficients on 3 of 10 bumps, and Gaussian on the rest. Not tuned on either."""
    scores = np.hstack([1 - rng.exponential(size=(count, 3)), rng.normal(size=(count, 7))])
    return MEAN + scores @ build_bumps(10)


def draw_sample(count=30, population=draw_smooth, seed=0):
    return population(np.random.default_rng(seed), count)


def draw_strides(population, within_fraction, rng, stride_counts):
    """Return curves and subjects, with this fraction of the variance among a subject's strides."""
    subjects = np.repeat(np.arange(len(stride_counts)), stride_counts)
    between = np.sqrt(1 - within_fraction) * (population(rng, len(stride_counts)) - MEAN)
    within = np.sqrt(within_fraction) * (population(rng, len(subjects)) - MEAN)
    return MEAN + between[subjects] + within, subjects


def compute_coverage(band, curves):
    _, _, lower, upper = band.compute_limits(100 * CYCLE)
    return ((lower <= curves) & (curves <= upper)).all(axis=1).mean()


def simulate_coverage(population, size, *, within_fraction=None, runs=200, seed=0, **options):
    """Return the mean coverage of 2,000 new curves, and the median half-width in population sd.

    With a `within_fraction`, each subject has 2 to 8 strides.
    """
    rng = np.random.default_rng(seed)

    def draw_subjects(stride_counts):
        if within_fraction is None:
            return population(rng, len(stride_counts)), None
        return draw_strides(population, within_fraction, rng, stride_counts)

    pool, _ = draw_subjects(np.ones(20_000, dtype=int))
    coverages = []
    widths = []
    for run in range(runs):
        curves, subjects = draw_subjects(rng.integers(2, 9, size))
        band = tl.prediction_band(curves, subject=subjects, **options)
        coverages.append(compute_coverage(band, pool[run % 10 :: 10]))
        widths.append(band.critical_value * band.evaluate(100 * CYCLE).se.mean())
    return np.mean(coverages), np.median(widths) / pool.std(axis=0).mean()


def simulate_mean_coverage(population, sizes, runs, **options):
    """Return the coverage of `mean_band`. The first group has twice the standard deviation."""
    rng = np.random.default_rng(0)
    truth = MEAN if len(sizes) == 1 else 0 * MEAN
    covered = []
    for _ in range(runs):
        first, *other = (population(rng, size) for size in sizes)
        band = tl.mean_band(2 * first - MEAN, *other, **options)
        covered.append(compute_coverage(band, truth[None]))
    return np.mean(covered)


def simulate_patients(population, size, reference_strides, patient_strides, runs):
    """Return the fractions of healthy patients flagged by one verdict, and by any single stride."""
    rng = np.random.default_rng(0)
    flagged = []
    for _ in range(runs):
        curves, subjects = draw_strides(population, 0.4, rng, [reference_strides] * size)
        strides, _ = draw_strides(population, 0.4, rng, [patient_strides] * 100)
        patients = strides.reshape(100, patient_strides, -1)
        band = tl.prediction_band(curves, subject=subjects)
        # The band for the mean depends on the number of strides alone, so one serves all patients.
        mean_band = band.check(patients[0]).patient.band
        is_inside = band.check(strides).inside.reshape(100, -1).all(axis=1)
        flagged.append(
            [1 - compute_coverage(mean_band, patients.mean(axis=1)), 1 - is_inside.mean()]
        )
    return np.mean(flagged, axis=0)


def draw_walkers(population, rng, size, stride_count=1):
    """Return curves that depend on speed and age, their subjects, and a row for each curve."""
    if stride_count == 1:
        curves, subjects = population(rng, size), np.arange(size)
    else:
        curves, subjects = draw_strides(population, 0.3, rng, [stride_count] * size)
    jitter = rng.normal(0, 0.1, len(subjects)) if stride_count > 1 else 0
    speed = rng.uniform(0.8, 1.6, size)[subjects] + jitter
    age = rng.uniform(5, 15, size)[subjects]
    covariates = pd.DataFrame({"subject": subjects, "speed": speed, "age": age})
    return curves + np.outer(speed, SPEED_EFFECT) + age[:, None], subjects, covariates


def simulate_adjusted_coverage(population, size, stride_count, runs):
    """Return the coverage at the centre of the covariates, and at a corner of their ranges."""
    rng = np.random.default_rng(0)
    pool = population(rng, 20_000)
    if stride_count > 1:
        pool, _ = draw_strides(population, 0.3, rng, np.ones(20_000, dtype=int))
    coverages = []
    for run in range(runs):
        curves, subjects, covariates = draw_walkers(population, rng, size, stride_count)
        band = tl.prediction_band(
            curves, subject=subjects, covariates=covariates, formula="speed + age"
        )
        for speed, age in [(1.2, 10), (covariates.speed.min(), covariates.age.max())]:
            new = pool[run % 10 :: 10] + speed * SPEED_EFFECT + age
            coverages.append(compute_coverage(band.at({"speed": speed, "age": age}), new))
    return np.reshape(coverages, (-1, 2)).mean(axis=0)


def simulate_rejections(population, formula, covariates, terms, runs):
    """Return the fraction of null samples in which each term's test rejects at 5%.

    The design is built once, and each run replaces the curves.
    """
    rng = np.random.default_rng(0)
    subjects = pd.factorize(covariates["subject"])[0]
    fit = tl.regress_curves(population(rng, len(subjects)), formula, covariates)
    rejections = []
    for _ in range(runs):
        values = population(rng, len(subjects))
        if subjects.max() + 1 < len(subjects):
            values += population(rng, subjects.max() + 1)[subjects]
        run_fit = replace(fit, curves=replace(fit.curves, values=values[..., None]))
        rejections.append([run_fit.test(term).pvalue < 0.05 for term in terms])
    return np.mean(rejections, axis=0)
