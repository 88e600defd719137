"""The coverage of `confidence_band` by simulation, for the tests and the benchmark.

A sample goes through the same fit and error model as a call of `confidence_band`. Two things
save time: the formula is evaluated once for each design, and the critical value is computed only
if the largest statistic is near that of the design's first sample.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from tubelib._utils.typing import Array
from tubelib.bands.distributions import CalibrationOptions
from tubelib.bands.estimate import build_band
from tubelib.bands.intervals import build_intervals
from tubelib.bands.pointwise import StudentT
from tubelib.bands.regression.contrasts import ContrastOptions, build_contrast
from tubelib.bands.regression.estimation import ErrorOptions, infer_regression
from tubelib.bands.regression.formula import build_regression_model

SPLINE = "y ~ bs(x, df=10)"
CUBIC = "y ~ poly(x, 3)"
SAMPLES_PER_DESIGN = 250
SCORE_MARGIN = 0.2  # critical values of one design differ by less than this, as normal scores


def build_even_design(rng, n):
    return pd.DataFrame({"x": np.linspace(0, 1, n)})


@dataclass(frozen=True)
class Case:
    """A model, a design and a response whose true linear predictor is `truth(data)`."""

    formula: str
    draw: Callable[[np.random.Generator, pd.DataFrame], Array]
    n: int = 100
    design: Callable[[np.random.Generator, int], pd.DataFrame] = build_even_design
    truth: Callable[[pd.DataFrame], Array] = lambda data: np.zeros(len(data))
    family: str | None = None
    clusters: str | None = None
    errors: ErrorOptions = field(default_factory=ErrorOptions)
    contrast: ContrastOptions = field(default_factory=lambda: ContrastOptions({}, {}, {}))
    alternative: str = "two-sided"


def draw_along_x(process):
    """Adapt an `ErrorProcess` to `Case.draw`."""
    return lambda rng, data: process(rng, data.x.to_numpy())


def simulate_coverage(case, sample_count, seed=0):
    """Return the fraction of samples whose 95% band holds the truth at its default points."""
    rng = np.random.default_rng(seed)
    options = CalibrationOptions(alternative=case.alternative)
    covered = []
    for index in range(sample_count):
        if index % SAMPLES_PER_DESIGN == 0:
            data = case.design(rng, case.n)
            columns = {"clusters": case.clusters}
            model = build_regression_model(case.formula, data.assign(y=1), {}, case.family, columns)
            contrast = build_contrast(model.terms, case.contrast)
            rows = contrast.sample_rows()
            contrast = CachedContrast(contrast, rows)
            true_coef = np.linalg.lstsq(model.problem.matrix, case.truth(data))[0]
            first_score = None
        problem = replace(model.problem, y=np.asarray(case.draw(rng, data), dtype=float))
        estimate, guarantee, *_ = infer_regression(
            replace(model, problem=problem), contrast, case.errors
        )
        se = estimate.sigma * np.linalg.norm(rows @ estimate.cov_factor, axis=1)
        distribution = estimate.pointwise(rows, se) if estimate.pointwise else StudentT(estimate.df)
        scores = distribution.to_scores(rows @ (true_coef - estimate.coef) / (se + 1e-300))
        largest = {"two-sided": np.abs(scores), "less": scores, "greater": -scores}[
            case.alternative
        ].max()
        critical_score = first_score
        if first_score is None or abs(largest - first_score) < SCORE_MARGIN:
            if contrast.domain.axes:
                band = build_band(estimate, contrast.domain, options, guarantee, covers="")
            else:
                band = build_intervals(pd.DataFrame(rows), estimate, options, guarantee, covers="")
            critical_score = StudentT(estimate.df).to_scores(np.array(band.critical_value))
            first_score = first_score or critical_score
        covered.append(largest <= critical_score)
    return np.mean(covered)


class CachedContrast:
    """A `Contrast` whose rows at the default points are computed once."""

    def __init__(self, contrast, rows):
        vars(self).update(vars(contrast))
        self.sample_rows = lambda: rows
