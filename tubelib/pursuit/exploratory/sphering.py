"""The linear map that gives a sample mean 0 and covariance I, and the removal of rounding."""

from dataclasses import dataclass

import numpy as np

from tubelib._utils.typing import Array, BoolArray

MIN_ROW_COUNT = 10
COLLINEARITY_RTOL = 3e-6  # A column whose residual on earlier ones is smaller is redundant.
# In standard deviations given the other columns. A larger step, as in a 0/1 column, is structure.
MAX_ROUNDING_STEP = 1.5
MIN_METROPOLIS_STEP = 0.05  # Within a smaller step the normal density is nearly constant.
METROPOLIS_STEP_COUNT = 19


@dataclass(frozen=True)
class Sphering:
    """z = (x - mean) @ forward has mean 0 and covariance I, and x = mean + z @ backward.

    A column that is constant, or a combination of earlier ones, is not `kept`: its row of
    `forward` is zero, so that z is the same as without it.
    """

    mean: Array
    forward: Array
    backward: Array
    kept: BoolArray

    @classmethod
    def fit(cls, x: Array) -> Sphering:
        """Orthogonalise the columns in turn; the signs of principal axes change with rounding."""
        n, p = x.shape
        min_row_count = max(MIN_ROW_COUNT, p + 3)
        if n < min_row_count:
            raise ValueError(f"n_samples={n} is too few; {p} columns need {min_row_count} rows.")
        ranges = np.ptp(x, axis=0)
        kept = ranges > 1e-14 * np.abs(x[0])
        if not kept.any():
            raise ValueError("Every column of X is constant; pass at least one that varies.")
        mean = x.mean(axis=0)
        factor = np.linalg.qr((x - mean)[:, kept] / ranges[kept] / np.sqrt(n), "r")
        is_independent = np.abs(factor.diagonal()) > COLLINEARITY_RTOL * np.hypot.reduce(factor)
        kept[kept] = is_independent
        factor = np.linalg.qr(factor[:, is_independent], "r")
        forward = np.zeros((p, len(factor)))
        forward[kept] = np.linalg.inv(factor) * np.sign(factor.diagonal()) / ranges[kept, None]
        return cls(mean, forward, ((x - mean) @ forward).T @ (x - mean) / n, kept)

    def transform(self, x: Array) -> Array:
        """Return the sphered rows."""
        return (x - self.mean) @ self.forward

    def convert_axes(self, axes: Array) -> Array:
        """Return the unit vectors that project x as the rows of `axes` project z."""
        weights = axes @ self.forward.T
        return weights / np.hypot.reduce(weights, axis=1, keepdims=True, initial=0)

    def compute_rounding_steps(self, x: Array) -> Array:
        """Return, for each kept column, the change in z from the least step between two values."""
        steps = np.array([np.diff(np.unique(column)).min() for column in x.T[self.kept]])
        return steps[:, None] * self.forward[self.kept]

    def dequantize(self, x: Array, rng: np.random.Generator) -> Array:
        """Return the sphered rows, each moved at random within its rounding interval.

        Uniform moves would leave a piecewise constant density for a search to find. Metropolis
        steps weight them by a normal density, so that rounded normal rows become normal again.
        """
        steps = self.compute_rounding_steps(x)
        steps = steps[np.linalg.norm(steps, axis=1) <= MAX_ROUNDING_STEP]
        rounded = self.transform(x)
        z = rounded + (rng.random((len(x), len(steps))) - 0.5) @ steps
        for _ in range(METROPOLIS_STEP_COUNT if np.linalg.norm(steps) > MIN_METROPOLIS_STEP else 0):
            trial = rounded + (rng.random((len(x), len(steps))) - 0.5) @ steps
            precision = np.linalg.inv(z.T @ z / len(z))
            energy_change = np.sum((trial - z) @ precision * (trial + z), axis=1) / 2
            z = np.where((energy_change < rng.exponential(size=len(z)))[:, None], trial, z)
        return z
