"""The estimation of a norm from a reference sample, one signal at a time."""

import math
from copy import deepcopy
from dataclasses import dataclass, field, replace

import numpy as np

from tubelib._utils.typing import Array, IntArray
from tubelib.bands.functional.diagnostics import MIN_DIAGNOSED_COUNT, Finding, compute_sd_floor
from tubelib.bands.functional.fields import (
    Field,
    VarianceComponent,
    estimate_field,
    estimate_squared_skewness,
)
from tubelib.bands.functional.fit import CurveFit, fit_curves
from tubelib.bands.functional.norm import PredictionMethod, SignalNorm, Variation, average_toe_off
from tubelib.bands.functional.preprocessing import CurvePreprocessor, get_recorded_rows
from tubelib.bands.functional.ranks import compute_bootstrap, compute_leave_one_out
from tubelib.inputs.curves import Curves

# The skewness effect is GAIN x squared skewness / (df + DF_OFFSET). These values minimised the
# width for Gaussian curves, given a coverage of 94.4% for 12 populations of 6 to 18 subjects.
SKEWNESS_GAIN = 5.5
SKEWNESS_DF_OFFSET = 16


@dataclass(frozen=True, eq=False)
class NormFitter:
    """Fits each signal to the curves that have it, and collects the `findings` about them."""

    sample: Curves
    design: Array | None
    preprocessor: CurvePreprocessor
    method: PredictionMethod
    n_resamples: int
    generator: np.random.Generator | None  # of the bootstrap
    findings: list[tuple[Finding, IntArray]] = field(default_factory=list)

    def fit_signal(self, index: int, values: Array) -> SignalNorm:
        """Fit the signal with this `index`, whose preprocessed `values` are (curves, points)."""
        sample = self.sample
        subjects = sample.subject_codes
        rows, values = get_recorded_rows(values)
        design = None if self.design is None else self.design[rows]
        fit = fit_curves(str(sample.joints[index]), values, subjects[rows], design)
        if fit.leverages.max() > 1 - 1e-9:
            row = rows[fit.leverages[fit.subjects].argmax()]
            raise ValueError(
                f"Subject {(sample.subjects or sample.names)[row]} alone determines a coefficient "
                "of the formula; drop that subject or that term, or merge its category."
            )
        strides, isolated = self._estimate_variation(index, values, fit, rows, len(sample))
        means = strides
        subject_count = int(subjects.max()) + 1
        if len(sample) > subject_count:
            present = subjects[rows] if fit.within is None else np.unique(subjects[rows])
            averaged = fit.average_strides()
            means, _ = self._estimate_variation(index, values, averaged, present, subject_count)
        if fit.subject_count >= MIN_DIAGNOSED_COUNT:
            self.findings.append((Finding.ISOLATED, isolated))
        return SignalNorm(
            fit.subject_count,
            float(average_toe_off(sample)[index]),
            fit.coef,
            fit.cov_factor,
            strides,
            means,
            float((1 / fit.stride_counts).sum() / fit.subject_count),
        )

    def _estimate_variation(
        self, index: int, values: Array, fit: CurveFit, rows: IntArray, row_count: int
    ) -> tuple[Variation, IntArray]:
        """Return the variation of the curves of `fit`, which are these `rows` of `row_count`.

        Also returns the rows that vary where no other does.
        """
        sd, t_field = _estimate_prediction_field(fit, self.preprocessor.select([index]))
        sd_floor = np.zeros(len(sd))
        if self.method not in ("tube", "bootstrap"):
            sd_floor = compute_sd_floor(values, sd, fit.subject_count)
        if (sd_floor > sd).any():
            self.findings.append((Finding.SD_FLOOR, rows[:0]))
            sd = np.maximum(sd, sd_floor)
        deviations, is_isolated = compute_leave_one_out(fit, sd, sd_floor)
        if self.generator:  # a copy gives every signal the same resamples
            deviations = compute_bootstrap(fit, sd, self.n_resamples, deepcopy(self.generator))
        statistics = np.full((deviations.size // len(rows), row_count), np.nan)
        statistics[:, rows] = deviations
        return Variation(sd, t_field, statistics), rows[is_isolated]


def _estimate_prediction_field(
    fit: CurveFit, preprocessor: CurvePreprocessor
) -> tuple[Array, Field]:
    """Return the standard deviation of a new curve, and the field of its prediction error."""
    sd, t_field = estimate_field(_decompose_variance(fit), preprocessor)
    size = _compute_effective_size(fit, sd)
    residuals = fit.residuals if sd.all() else fit.residuals[:, sd > 0]
    squared_skewness = estimate_squared_skewness(residuals, fit.df + size - fit.subject_count, size)
    # Residuals mix the subjects' errors, so each covariate makes them less skewed than those.
    squared_skewness *= ((fit.subject_count - 1) / fit.df) ** 3
    effect = SKEWNESS_GAIN * squared_skewness / (fit.df + SKEWNESS_DF_OFFSET)
    return sd, replace(t_field, scale=math.sqrt(1 + 1 / fit.subject_count), skewness_effect=effect)


def _decompose_variance(fit: CurveFit) -> list[VarianceComponent]:
    """Return the components of the variance of one curve of a new subject.

    A new curve less the sample's mean has the variance (1 + 1/n) sd^2. That is 1 + 1/n times the
    variance of the subjects' means, plus the mean variance within subjects (with divisor m_i).
    """
    components = [VarianceComponent(fit.between / math.sqrt(fit.df), fit.df)]
    if fit.within is not None:
        counts = fit.stride_counts
        rows = fit.within * np.sqrt(fit.weights / (fit.subject_count + 1))[:, None]
        df = np.sum(1 - 1 / counts) ** 2 / np.sum((counts - 1) / counts**2)
        components.append(VarianceComponent(rows, df))
    return components


def _compute_effective_size(fit: CurveFit, sd: Array) -> float:
    """Return the number of independent curves whose sample skewness would vary as much.

    Two Gaussian strides with the correlation r contribute to it with the correlation r^3.
    """
    counts = fit.stride_counts
    if fit.within is None:
        return len(counts)
    within_variance = np.square(fit.within[:, sd > 0] / sd[sd > 0]).mean(axis=1).sum()
    correlation = max(1 - within_variance / (counts.sum() - len(counts)), 0)
    return float(counts.sum() ** 2 / np.sum(counts + counts * (counts - 1) * correlation**3))
