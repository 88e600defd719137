"""The noise about a smooth curve, by the error model that `confidence_band` uses too.

The error model needs residuals with known degrees of freedom at each frequency. A projection leaves
those and a smoother does not, so the noise is measured about a regression spline.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np
from scipy import interpolate, linalg

from tubelib._utils.linalg import compute_column_basis
from tubelib._utils.typing import Array
from tubelib.bands.smoothing.bandwidth import Adaptation, BandwidthSelector
from tubelib.bands.smoothing.design import BinnedDesign
from tubelib.error_models.autocorrelation import Series
from tubelib.error_models.posterior import ErrorModel, fit_error_model

type NoiseOption = Literal["varying", "constant"] | float

# The candidate splines have these fractions of the widest smoother's leverage as their density of
# knots, plus the leverage that refinement adds. Tuned as in `bandwidth`.
BASE_FRACTIONS = (0.3, 0.55, 1.0)
MAX_LEVERAGE = 0.5
KNOT_PENALTY = 2.4  # the corrected AIC has 2
AUTOCORRELATION_PENALTIES = {0.0: 0, 0.3: 5, 0.6: 5}  # on the same scale, for each AR(1) phi


@dataclass(frozen=True, eq=False)
class Noise:
    """The sd of each cell's score and, unless they are independent and Gaussian, their model."""

    sd: Array
    df: float = np.inf  # of an sd that is constant and estimated
    model: ErrorModel | None = None


def estimate_noise(
    selector: BandwidthSelector,
    adaptation: Adaptation,
    scores: Array,
    option: NoiseOption,
    names: Sequence[str],
) -> Noise:
    """Estimate the noise of `scores` about a curve of this `adaptation`, by predictor `names`."""
    if not isinstance(option, str):
        return Noise(np.full(len(scores), option))
    basis = _select_basis(selector, adaptation, scores)
    if option == "constant":
        df = len(scores) - basis.shape[1]
        sd = np.linalg.norm(scores - basis @ (basis.T @ scores)) / np.sqrt(df)
        return Noise(np.full(len(scores), sd), df)
    model = fit_error_model(basis, scores, dict(zip(names, selector.design.x.T, strict=True)))
    return Noise(model.sd, model=model)


def _select_basis(selector: BandwidthSelector, adaptation: Adaptation, scores: Array) -> Array:
    """Return an orthonormal basis of regression splines, with as few knots as the curve allows.

    Fewer knots leave more of the low frequencies, which determine the serial correlation. Each
    candidate is scored with AR(1) errors, so that correlated noise is not taken for the curve.
    """
    design = selector.design
    series = Series.from_values("", design.x[:, 0])
    cell_count = len(scores)
    sd = np.sqrt(design.interpolate(adaptation.variances, design.x))
    smoothers = selector.build_smoother(0), selector.build_smoother(adaptation.levels)
    base, refined = (each.compute_loadings(design.x).posterior_variance for each in smoothers)
    steps = design.x[:, :1] > design.distinct_x[np.flatnonzero(adaptation.jumps), 0]

    def compute_criterion(basis: Array) -> float:
        residuals = (scores - basis @ (basis.T @ scores)) / sd
        deviance = min(
            cell_count * np.log((1 - phi**2) * np.sum(series.whiten(residuals, phi) ** 2)) + penalty
            for phi, penalty in AUTOCORRELATION_PENALTIES.items()
        )
        return deviance + KNOT_PENALTY * basis.shape[1] / (1 - basis.shape[1] / cell_count)

    leverages = design.mass * (np.outer(BASE_FRACTIONS, base) + np.maximum(refined - base, 0))
    candidates = (_build_basis(design, each.clip(max=MAX_LEVERAGE), steps) for each in leverages)
    return min(candidates, key=compute_criterion)


def _build_basis(design: BinnedDesign, leverages: Array, steps: Array) -> Array:
    """Return an orthonormal basis of `steps` and splines with a knot for each unit of leverage."""
    knot_count = max(round(leverages.sum() ** (1 / design.dim)) - 2, 2)
    factors = []
    for column in design.x.T:
        values, codes = np.unique_inverse(column)
        masses = np.bincount(codes, leverages)
        positions = np.cumsum(masses) - masses / 2
        knots = np.interp(np.linspace(positions[0], positions[-1], knot_count), positions, values)
        splines = interpolate.BSpline(np.pad(knots, 3, "edge"), np.eye(knot_count + 2), 3)
        factors.append(splines(column).T)
    columns = np.c_[reduce(linalg.khatri_rao, factors).T, steps]
    return compute_column_basis(np.sqrt(design.mass)[:, None] * columns, rtol=1e-6).basis
