"""The fit of the linear part and one term, by least squares or as a generalised linear model.

The evidence for the term at tau is the angle between the null model's residual and the term's
frame: its squared cosine is the fraction of the deviance that the term removes (equation 2.6 of
Johansen & Johnstone). Near a perfect fit only the tangent of the complement keeps its digits.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from tubelib._utils.linalg import compute_norms
from tubelib._utils.typing import Array
from tubelib.error_models.posterior import NUGGET_ODDS
from tubelib.maxima.marginals import Cosine
from tubelib.nonlinear.manifolds import TermManifold
from tubelib.nonlinear.model import NonlinearModel
from tubelib.nonlinear.null_model import EPSILON, NullModel

UNDEFINED_TANGENT = -1e100  # where the term has no column
MAX_TANGENT = 1e16  # a smaller residual is rounding error


@dataclass(frozen=True, eq=False)
class TermFit:
    """The maximum likelihood fit at one value of tau."""

    manifold: TermManifold
    tau: float
    tangent: float
    coefficients: Array  # of the design's columns, and then of `manifold.compute_columns`
    fitted: Array  # (n,) means
    residuals: Array  # (n,) Pearson residuals, for weights whose largest is 1
    root_weights: Array  # (n,) the roots of the working weights, on the same scale
    scale: float  # the standard deviation of a Pearson residual
    marginal: Cosine  # the distribution of the t statistic at a known tau
    is_separated: bool = False  # whether the likelihood is highest at an infinite coefficient
    deflation: float = 1.0  # the factor on the t statistic before it is referred to `marginal`

    def compute_columns(self, x: Array) -> Array:
        """Return the (width, len(x)) columns of the term."""
        return self.manifold.compute_columns(np.array([self.tau]), x)[0]


class GaussianLikelihood:
    """Weighted least squares. With `sign` = -1, evidence for a negative coefficient is positive.

    Attributes
    ----------
    residuals, unit_residual : ndarray of shape (n,)
        The null model's weighted residuals, and the same at unit length times `sign`. Under the
        null hypothesis the second is uniform on a sphere.
    """

    is_binary = False
    nugget_odds = NUGGET_ODDS  # that correlated errors also hold white noise
    # The effort spent on the peaks of a profile. Each pass adds about one digit to tau.
    max_peak_count = 32
    pass_count = 14

    def __init__(self, model: NonlinearModel, sign: int) -> None:
        self.model = model
        self.sign = sign
        self.null = NullModel(model.design, model.weights)
        self.null_coefficients = self.null.compute_coefficients(model.y - model.offset)
        self._set_residual(model.y - model.offset)

    def scan(self, manifold: TermManifold) -> Array:
        """Return the cosine at each node of `manifold`."""
        return manifold.scan(self.unit_residual[:, None])[:, 0]

    def compute_tangents(self, manifold: TermManifold, tau: Array) -> Array:
        """Return the tangent at each tau."""
        tangents = []
        for frames in manifold.iterate_frames(tau):
            cosines, sines = self._compute_angles(manifold, frames)
            ratios = cosines / np.maximum(sines, 1 / MAX_TANGENT)
            tangents.append(np.where(frames[:, 0].any(axis=1), ratios, UNDEFINED_TANGENT))
        return np.concatenate(tangents)

    def studentize(self, tangents: Array, fit: TermFit) -> Array:
        """Convert tangents to t statistics, given the best fit."""
        return math.sqrt(fit.marginal.df) * tangents

    def fit(self, manifold: TermManifold, tau: float) -> TermFit:
        """Fit the model at `tau`. On the wrong side of a one-sided test, the term is left out."""
        tangent = float(self.compute_tangents(manifold, np.array([tau]))[0])
        frame = manifold.compute_frames(np.array([tau]))[0]
        explained = frame @ self.residuals if tangent >= 0 else np.zeros(len(frame))
        residuals = self.residuals - explained @ frame
        root_weights = self.null.root_weights
        fitted = self.model.y - residuals / root_weights
        coefficients = self._solve_coefficients(manifold, tau, frame, explained, fitted)
        df = self.null.dim - manifold.width - (np.ptp(manifold.interval) > 0)
        scale = float(linalg.norm(residuals)) / math.sqrt(df)  # BLAS avoids overflow
        marginal = Cosine(self.null.dim - 1)
        return TermFit(
            manifold, tau, tangent, coefficients, fitted, residuals, root_weights, scale, marginal
        )

    def _compute_angles(self, manifold: TermManifold, frames: Array) -> tuple[Array, Array]:
        """Return the cosine and the sine of each frame's angle with the residual."""
        products = frames @ self.unit_residual
        sines = compute_norms(self.unit_residual - np.vecmat(products, frames))
        return manifold.maximize_over_phase(products), sines

    def _set_residual(self, response: Array) -> None:
        scale = np.abs(response).max() or 1
        weighted = response / scale * self.null.root_weights
        residuals = self.null.compute_residuals(self.null.compute_residuals(weighted))
        norm = compute_norms(residuals)
        if self.null.dim and norm <= 30 * EPSILON * compute_norms(weighted):
            raise ValueError(
                "y has no residual: the linear part fits it perfectly, and leaves nothing to "
                "test. Check that y is the response and is not among the columns of linear."
            )
        self.residuals = scale * residuals
        self.unit_residual = self.sign * residuals / (norm or 1)

    def _solve_coefficients(
        self, manifold: TermManifold, tau: float, frame: Array, explained: Array, predictor: Array
    ) -> Array:
        """Return the coefficients of a linear predictor whose frame coordinates are `explained`."""
        columns = manifold.compute_columns(np.array([tau]), manifold.x)[0]
        scale = np.abs(columns).max()
        columns = columns / scale
        slopes = np.linalg.lstsq(frame @ (columns * self.null.root_weights).T, explained)[0]
        linear_part = predictor - self.model.offset - slopes @ columns
        return np.r_[self.null.compute_coefficients(linear_part), slopes / scale]


def to_cosines(tangents: Array | float) -> Array:
    """Convert tangents to cosines."""
    return np.asarray(np.sin(np.arctan(tangents)))
