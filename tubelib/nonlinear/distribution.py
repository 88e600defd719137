"""The distribution of the largest t statistic under the null hypothesis."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np

from tubelib._utils.linalg import normalize
from tubelib._utils.resampling import compute_resampled_pvalue, resample
from tubelib._utils.typing import Array
from tubelib.maxima.marginals import Cosine
from tubelib.maxima.maximum import Maximum
from tubelib.maxima.roots import solve_critical_value
from tubelib.nonlinear.manifolds import TermManifold
from tubelib.nonlinear.periodic import SinusoidManifold

type Resampling = Literal["permutation", "wild"]

MAX_SAMPLED_SCORE = 34  # importance sampling cannot draw beyond a normal score of 35


class SearchDistribution:
    """The distribution of the largest t over `manifolds`, for independent Gaussian errors."""

    def __init__(self, manifolds: Sequence[TermManifold], marginal: Cosine, seed: int) -> None:
        self.manifolds = manifolds
        self.marginal = marginal
        self.seed = seed
        self.sides = manifolds[0].sides

    def logsf(self, t: float) -> float:
        """Return the log of the exact p-value."""
        first, *others = self.manifolds
        if not others and isinstance(first, SinusoidManifold) and first.is_asymptotic:
            return first.compute_logsf(self._compute_log_count(t), t, self.marginal.df)
        max_t = self.marginal.from_score(MAX_SAMPLED_SCORE)
        if t > max_t and any(manifold.is_discrete for manifold in self.manifolds):
            # Further out, the tail of a finite set follows its effective length.
            lengths = [self._compute_effective_lengths(value)[0] for value in (max_t, t)]
            log_counts = np.log(lengths) + self.marginal.compute_log_upcrossing_rate([max_t, t])
            return self.logsf(max_t) + float(log_counts[1] - log_counts[0])
        # A thinned step reaches a slightly lower level as often as the whole step reaches t.
        level = max(t, 0.5)
        whole, thinned = self._compute_effective_lengths(level)
        shift = math.log(whole / thinned) * (1 / level + level / self.marginal.df)
        log_tail = self._maximum.statistic_logsf(t - shift, error=first.precision.relative_error)
        return min(log_tail, self.compute_log_bound(t))

    def isf(self, alpha: float) -> float:
        """Return the t at which the exact p-value is `alpha`."""
        bound = solve_critical_value(self.compute_log_bound, alpha)
        return solve_critical_value(self.logsf, alpha, (0.97 * bound, bound), tolerance=1e-3)

    def compute_log_bound(self, t: float) -> float:
        """Return the log of the tube bound: equation (2.3), summed over the manifolds."""
        return min(self._compute_log_count(t), 0.0) if t > 0 else 0.0

    def compute_log_naive(self, t: float, width: int) -> float:
        """Return the log p-value at a known tau: a t test, or for two columns an F test."""
        if width == 2:
            log_rate = float(self.marginal.compute_log_upcrossing_rate(max(t, 0)))
            return min(math.log(2 * math.pi) + log_rate, 0.0)
        return min(math.log(self.sides) + float(self.marginal.logsf(t)), 0.0)

    def resample_pvalue(self, residual: Array, count: int, scheme: Resampling) -> float:
        """Return the p-value from resamples of the null model's residual, searched as it was."""

        def draw_maxima(generator: np.random.Generator, size: int) -> Array:
            rows = np.tile(residual, (size, 1))
            if scheme == "wild":
                return self._scan_maxima(rows * generator.choice([-1.0, 1.0], rows.shape))
            return self._scan_maxima(generator.permuted(rows, axis=1))

        max_length = max(len(residual), *(len(manifold.nodes) for manifold in self.manifolds))
        batch_size = int(np.clip(2_000_000 // max_length, 1, 500))
        maxima = resample(draw_maxima, count, batch=batch_size, rng=self.seed)
        return float(compute_resampled_pvalue(self._scan_maxima(residual[None])[0], maxima))

    def _scan_maxima(self, rows: Array) -> Array:
        residuals = np.nan_to_num(normalize(self.manifolds[0].null.compute_residuals(rows))).T
        return np.max([each.scan(residuals).max(axis=0) for each in self.manifolds], axis=0)

    def _compute_log_count(self, t: float) -> float:
        coefficients = np.sum([each.tube_coefficients for each in self.manifolds], axis=0)
        return float(self.marginal.compute_log_count(self.sides * coefficients, max(t, 1e-9)))

    def _compute_effective_lengths(self, t: float) -> Array:
        return np.sum([each.compute_effective_lengths(t) for each in self.manifolds], axis=0)

    @cached_property
    def _maximum(self) -> Maximum:
        is_alone = len(self.manifolds) == 1
        shapes = [part for each in self.manifolds for part in each.build_shapes(is_alone=is_alone)]
        return Maximum(shapes, sides=self.sides, dim=int(self.marginal.df) + 1, rng=self.seed)
