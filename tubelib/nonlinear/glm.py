"""The likelihood ratio for a term in a generalised linear model.

To first order the signed root of the deviance is the least squares statistic of the null model's
working regression, so it has the same manifold. Unlike that score statistic, it stays close to
normal for sparse counts and for binary responses.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import special

from tubelib._utils.linalg import compute_norms
from tubelib._utils.typing import Array
from tubelib.bands.regression.families import Family, get_family_name, get_mean_range
from tubelib.maxima.marginals import Cosine
from tubelib.nonlinear.likelihood import UNDEFINED_TANGENT, GaussianLikelihood, TermFit, to_cosines
from tubelib.nonlinear.manifolds import TermManifold
from tubelib.nonlinear.model import NonlinearModel
from tubelib.nonlinear.null_model import NullModel
lazy from tubelib.bands.regression.fit import DISPERSION_LEVEL

KNOWN_DISPERSION_DF = 1e6  # makes the t distribution normal to five digits
MAX_ITERATION_COUNT = 100
DEVIANCE_RTOL = 1e-7
SEPARATION_RTOL = 1e-4  # of the information in any direction, relative to the null model's
# Below this fraction the log likelihood is far from quadratic, as when a group has no events.
MIN_INFORMATION_RATIO = 0.5
SCAN_COUNT = 24  # nodes that are fitted in each round of a scan
SCAN_ROUND_COUNT = 4


class GeneralizedLikelihood(GaussianLikelihood):
    """Maximum likelihood for a statsmodels `family`; `null` has the null fit's working weights."""

    # Counts around a correlated rate always hold independent noise too. Tuned on the correlated
    # counts of bench_nonlinear.py, whose size is 10% at odds of 0.18 and 1% at odds of 8.
    nugget_odds = 1.0
    max_peak_count = 2
    pass_count = 3

    def __init__(self, model: NonlinearModel, sign: int) -> None:
        self.model = model
        self.sign = sign
        assert model.family
        self.family: Family = model.family
        is_binomial = get_family_name(self.family) == "Binomial"
        self.is_binary = is_binomial and bool(np.all(model.weights == 1))
        start = NullModel(model.design, model.weights)
        mean = np.average(model.y, weights=model.weights)  # in the family's range for any link
        response = self.family.link(mean) - model.offset
        predictor = model.offset + model.design @ start.compute_coefficients(response)
        rows = start.basis.T[None] / start.root_weights
        coefficients, deviances, _ = self._maximize(rows, predictor)
        self._predictor = predictor + coefficients[0] @ rows[0]
        self._deviance = float(deviances[0])
        residuals, root_weights = self._linearize(self._predictor)
        self.null = NullModel(model.design, root_weights**2)
        self.null_coefficients = self.null.compute_coefficients(self._predictor - model.offset)
        if not self._deviance > 1e-6 * model.weights.mean() * self.family.variance(model.y.mean()):
            raise ValueError(
                "The linear part fits y perfectly, as under complete separation, and leaves "
                "nothing to test. Use fewer columns in linear."
            )
        self._set_residual(residuals / root_weights)
        norm = compute_norms(self.residuals)
        self._score_scale = norm * math.sqrt(self.null.max_weight / self._deviance)

    def scan(self, manifold: TermManifold) -> Array:
        """Fit evenly spread nodes and then the best, and interpolate the score's error between."""
        scores = super().scan(manifold) * self._score_scale
        cosines = scores.copy()
        is_fitted = np.zeros(len(scores), bool)
        indices = np.unique(np.linspace(0, len(scores) - 1, SCAN_COUNT).astype(int))
        for _ in range(SCAN_ROUND_COUNT):
            tangents = self.compute_tangents(manifold, manifold.nodes[indices])
            cosines[indices] = np.where(tangents > UNDEFINED_TANGENT, to_cosines(tangents), 0)
            is_fitted[indices] = True
            fitted = np.flatnonzero(is_fitted)
            cosines = scores + np.interp(np.arange(len(scores)), fitted, (cosines - scores)[fitted])
            indices = np.setdiff1d(np.argsort(-cosines)[:SCAN_COUNT], fitted)
            if not indices.size:
                break
        return np.clip(cosines, -1, cosines[fitted].max())

    def studentize(self, tangents: Array, fit: TermFit) -> Array:
        """Return t statistics as if the deviance at the best fit were its expected value."""
        reductions = self._deviance * to_cosines(tangents) ** 2
        excess = self._deviance * to_cosines(max(fit.tangent, 0)) ** 2 - reductions
        variance = fit.scale**2 + np.maximum(excess, 0) / fit.marginal.df
        return np.sign(tangents) * np.sqrt(reductions / variance)

    def fit(self, manifold: TermManifold, tau: float) -> TermFit:
        tangent = float(self.compute_tangents(manifold, np.array([tau]))[0])
        frames = manifold.compute_frames(np.array([tau]))
        rows = self._stack_rows(frames)[:, : None if tangent >= 0 else -manifold.width]
        (steps,), _, (information,) = self._maximize(rows, self._predictor)
        predictor = self._predictor + steps @ rows[0]
        explained = frames[0] @ ((predictor - self.model.offset) * self.null.root_weights)
        coefficients = self._solve_coefficients(manifold, tau, frames[0], explained, predictor)
        if tangent < 0:
            coefficients[-1] = 0
        residuals, root_weights = self._linearize(predictor)
        scale, marginal = self._estimate_scale(residuals, self.null.dim - manifold.width)
        with np.errstate(over="ignore"):
            means = self.family.link.inverse(predictor)
        fit = TermFit(
            manifold, tau, tangent, coefficients, means, residuals, root_weights, scale, marginal
        )
        ratio = np.linalg.eigvalsh(information).min(initial=np.inf) / self.null.max_weight
        if ratio >= MIN_INFORMATION_RATIO:
            return fit
        # The deviance of a short run of equal responses is too large, but not its score.
        score = compute_norms(frames[0] @ self.unit_residual) * self._score_scale
        deflation = float(np.clip(score / (to_cosines(abs(tangent)) or 1), 1e-3, 1))
        return replace(fit, is_separated=bool(ratio < SEPARATION_RTOL), deflation=deflation)

    def _estimate_scale(self, residuals: Array, df: int) -> tuple[float, Cosine]:
        """Return the root of the dispersion, and the distribution of t that goes with it."""
        chi_square = float(compute_norms(residuals)) ** 2
        if self.is_binary:  # it cannot be overdispersed
            return 1.0, Cosine(KNOWN_DISPERSION_DF)
        is_count = get_family_name(self.family) in ("Binomial", "Poisson", "NegativeBinomial")
        if is_count and special.chdtrc(df, chi_square) > DISPERSION_LEVEL:
            return math.sqrt(max(chi_square / df, 1)), Cosine(KNOWN_DISPERSION_DF)
        return math.sqrt(chi_square / df), Cosine(self.null.dim - 1)

    def _compute_angles(self, manifold: TermManifold, frames: Array) -> tuple[Array, Array]:
        steps, deviances, _ = self._maximize(self._stack_rows(frames), self._predictor)
        fractions = np.minimum(deviances / self._deviance, 1)
        signs = np.sign(self.sign * steps[:, -1]) if manifold.sides == 1 else 1
        return signs * np.sqrt(1 - fractions), np.sqrt(fractions)

    def _stack_rows(self, frames: Array) -> Array:
        """Return (m, rank + width, n) unweighted rows whose null information is the identity."""
        basis = np.broadcast_to(self.null.basis.T, (len(frames), *self.null.basis.T.shape))
        return np.concatenate([basis, frames], axis=1) / self.null.root_weights

    def _linearize(self, predictor: Array) -> tuple[Array, Array]:
        """Return the Pearson residuals and the roots of the working weights."""
        with np.errstate(all="ignore"):
            means = self.family.link.inverse(predictor)
            slopes = np.nan_to_num(self.family.link.inverse_deriv(predictor))
            precisions = np.sqrt(
                self.model.weights / np.maximum(self.family.variance(means), 1e-300)
            )
        residuals = (self.model.y - means) * np.copysign(precisions, slopes)
        return residuals, np.maximum(np.abs(slopes) * precisions, 1e-100)

    def _compute_deviances(self, predictors: Array) -> Array:
        """Return the deviance of each row of `predictors`, or NaN outside the family's range."""
        with np.errstate(all="ignore"):
            means = self.family.link.inverse(predictors)
            deviances = self.family.resid_dev(self.model.y, means) ** 2 @ self.model.weights
        low, high = get_mean_range(self.family)
        return np.where((means.min(axis=1) >= low) & (means.max(axis=1) <= high), deviances, np.nan)

    def _maximize(self, rows: Array, start: Array) -> tuple[Array, Array, Array]:
        """Fit the predictors ``start + coefficients @ rows`` for m designs by Fisher scoring.

        Returns the coefficients, the deviances and the information matrices. statsmodels' GLM
        would fit one design at a time, and a search needs hundreds.
        """
        count, rank, _ = rows.shape
        coefficients = np.zeros((count, rank))
        deviances = np.repeat(self._compute_deviances(start[None]), count)
        information = np.empty((count, rank, rank))
        step_sizes = np.ones(count)
        active = np.arange(count)
        for _ in range(MAX_ITERATION_COUNT):
            predictors = start + np.vecmat(coefficients[active], rows[active])
            residuals, root_weights = self._linearize(predictors)
            weighted = rows[active] * root_weights[:, None]
            information[active] = weighted @ weighted.mT
            gradients = np.matvec(weighted, residuals)
            ridge = (1e-14 * information.max(initial=0) + 1e-300) * np.eye(rank)
            steps = np.linalg.solve(information[active] + ridge, gradients[..., None])[..., 0]
            steps *= step_sizes[active, None]
            trials = self._compute_deviances(predictors + np.vecmat(steps, rows[active]))
            is_better = trials < deviances[active]
            is_active = np.vecdot(steps, gradients) > DEVIANCE_RTOL * deviances[active] + 1e-12
            coefficients[active[is_better]] += steps[is_better]
            deviances[active[is_better]] = trials[is_better]
            step_sizes[active] = np.minimum(step_sizes[active] * np.where(is_better, 2, 0.25), 1)
            active = active[is_active]
            if not active.size:
                return coefficients, deviances, information
        raise ValueError(
            f"The {get_family_name(self.family)} fit did not converge in {MAX_ITERATION_COUNT} "
            "iterations. Use the family's default link, or a narrower interval."
        )
