"""The allowance for errors that are correlated, unequal in variance, skewed or heavy-tailed.

The statistic stays that of least squares. At one tau it is a contrast of the errors, whose
distribution follows from the error model, fitted with the term in the design so that a true signal
is not taken for correlation. The *classical* statistic is the one with the same tail probability
under independent Gaussian errors, and the search over tau is allowed for on that scale.
"""

from typing import NamedTuple

import numpy as np

from tubelib._utils.linalg import compute_norms
from tubelib._utils.typing import Array
from tubelib.error_models.posterior import fit_error_model
from tubelib.error_models.tails import TailParameters
from tubelib.nonlinear.likelihood import GaussianLikelihood, TermFit

# A search works further into the tail than a band does, so mild departures, which the residuals
# hardly show, matter more. These were tuned at n = 100 on a twofold sd and on AR(1) 0.2,
# for a size of 6.5% and a power of 0.78 (parts `size` and `power` of bench_nonlinear.py).
VARIANCE_ODDS = 2.0  # the factor on the prior odds of unequal variance
ROW_LOG_VARIANCE = 0.2  # the variance of the log variance of a contrast that rests on one row
# The posterior mean of a variance already exceeds its mode, so the posterior spread lowers the
# degrees of freedom only in proportion to the manifold's effective length, and fully from this one.
FULL_UNCERTAINTY_LENGTH = 23.0
TYPICAL_THRESHOLD = 3.0  # the classical statistic at which lengths and noise levels are compared


class ContrastDistribution(NamedTuple):
    """Scaled and skewed t distributions of the t statistics of m contrasts."""

    scale: Array
    df: Array
    quadratic: Array  # of the Cornish-Fisher expansion of the upper tail, t + quadratic t^2
    classical_df: float

    def from_classical(self, classical: float) -> Array:
        """Return each t that has the tail probability of a classical statistic."""
        t = _convert_df(np.array(classical), self.classical_df, self.df)
        return self.scale * t * (1 + self.quadratic * np.maximum(t, 0))

    def to_classical(self, t: float) -> Array:
        """Invert `from_classical`."""
        scaled = t / self.scale
        unskewed = 2 * scaled / (1 + np.sqrt(1 + 4 * self.quadratic * np.maximum(scaled, 0)))
        return _convert_df(unskewed, self.df, self.classical_df)


class ErrorAdjustment:
    """The error model of the residuals of `fit`."""

    def __init__(self, fit: TermFit, likelihood: GaussianLikelihood) -> None:
        null = likelihood.null
        frame = fit.manifold.compute_frames(np.array([fit.tau]))[0]
        basis = np.column_stack([null.basis, *frame])
        residuals = fit.residuals / np.abs(fit.residuals).max()
        residuals -= basis @ (residuals @ basis)
        residuals *= np.sqrt(null.dim - len(frame)) / compute_norms(residuals)
        # With a unit mean square, the model's variances are relative to the classical ones.
        model = fit_error_model(
            basis,
            residuals,
            likelihood.model.predictors or {"the term": fit.compute_columns(fit.manifold.x)[0]},
            groups=likelihood.model.groups,
            nugget_odds=likelihood.nugget_odds,
            allow_variance=not likelihood.is_binary,
        )
        self.summary = model.summary
        self.model = model.reweight(VARIANCE_ODDS)
        self._tail_model = self.model.select_rows(slice(None), np.ones(len(residuals)))
        length, _ = fit.manifold.compute_effective_lengths(TYPICAL_THRESHOLD)
        self._uncertainty_weight = min(length / FULL_UNCERTAINTY_LENGTH, 1)
        self._is_binary = likelihood.is_binary
        self._classical_df = fit.marginal.df

    def compute_distribution(self, directions: Array) -> ContrastDistribution:
        """Return the distribution of the t statistic for each unit row of `directions`."""
        variances, uncertainty = self.model.compute_variance_moments(directions.T)
        uncertainty *= self._uncertainty_weight
        tails = TailParameters(np.array(self._classical_df), np.zeros(1), np.zeros(1))
        if not self._is_binary:  # the deviance allows for the whole distribution of a binary y
            tails = self._tail_model.compute_tails(directions.T)
            uncertainty += ROW_LOG_VARIANCE * np.vecdot(directions**2, directions**2)
        df = 2 / (2 / tails.df + uncertainty)  # Satterthwaite
        return ContrastDistribution(np.sqrt(variances), df, tails.lower, self._classical_df)


def _convert_df(t: Array, old_df: Array | float, new_df: Array | float) -> Array:
    """Return the t on `new_df` degrees of freedom that is crossed as often as t on `old_df`."""
    exponent = old_df / new_df * np.log1p(t**2 / old_df)
    return np.sign(t) * np.sqrt(new_df * np.expm1(np.minimum(exponent, 200)))
