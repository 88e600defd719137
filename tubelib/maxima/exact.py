"""A tail function that is monotone and repeatable, from estimates at fixed levels."""

import math
from functools import cached_property, partial

import numpy as np

from tubelib.maxima.importance_sampling import ExcursionSampler
from tubelib.maxima.marginals import Cosine, Student
from tubelib.maxima.radial import RadialSampler
from tubelib.maxima.roots import solve_critical_value
from tubelib.maxima.union import ShapeUnion

TAIL_ERROR = 0.0025  # the target relative standard error of a tail probability
LEVEL_ERROR = 0.0015  # the target standard error of a critical value for alpha from 0.005 to 0.3
RELATIVE_LEVEL_ERROR = 0.00025  # the same as a fraction, for critical values above 6
MAX_RADIAL_DF = 30  # above this, the radial sampler is the slower one in bench_maximum.py
MIN_RADIAL_BOUND = 0.7  # above this tube bound it is the faster one at any df, in bench_models.py
_KNOT_STEP = 0.015
_COARSE_STRIDE = 32  # in knots
_LOWEST_INDEX = -3 * _COARSE_STRIDE  # below this knot the tail is 1 to fifteen digits
_MAX_LEVEL = 1e150


class ExactTail:
    """Interpolates estimates made at *knots*, levels that are fixed in advance.

    A knot is estimated when a call first needs it, from draws that do not depend on the call. So
    results do not depend on the order of the calls, and a quantile and its tail probability agree
    to rounding. Between knots, the log of the tail is linear in that of the tail at one point.
    """

    def __init__(self, shape: ShapeUnion, marginal: Student, seed: int) -> None:
        self.shape = shape
        self.marginal = marginal
        self.sampler = ExcursionSampler(shape, marginal, seed)
        self._seed = seed
        self._tube_logsf = partial(shape.tube_logsf, marginal)
        self._lowest_index = 0 if shape.sides == 2 else _LOWEST_INDEX
        self._quantiles: dict[float, float] = {}
        self._knots = {self._lowest_index: (0.0, 0.0)}

    def logsf(self, c: float) -> tuple[float, float]:
        """Return log P(max > c) and its standard error."""
        if c <= self._to_level(self._lowest_index):
            return 0.0, 0.0
        if abs(c) > _MAX_LEVEL:
            return self._tube_logsf(c), 0.0
        j = self._find_index(c)
        left, pointwise, right = self.marginal.logsf([self._to_level(j), c, self._to_level(j + 1)])
        weight = min(max((pointwise - left) / (right - left), 0), 1) if right < left else 0
        log_tail, error = np.dot([1 - weight, weight], [self._get_knot(j), self._get_knot(j + 1)])
        lower_bound = pointwise + math.log(self.shape.sides)
        return min(max(log_tail, lower_bound), self._compute_upper_bound(c)), error

    def isf(self, alpha: float) -> float:
        """Return the c with P(max > c) = alpha."""
        if alpha not in self._quantiles:
            self._quantiles[alpha] = self._solve_quantile(alpha)
        return self._quantiles[alpha]

    def _solve_quantile(self, alpha: float) -> float:
        """Find the pair of knots that brackets the quantile, estimating as few as possible."""
        c = solve_critical_value(self._tube_logsf, alpha, (2.5, 4))
        if abs(c) > _MAX_LEVEL:
            return c
        j = self._find_index(c)
        # The ratio to the tube formula changes slowly, so one knot predicts the bracketing pair.
        ratio = math.exp(self._get_knot(j)[0] - self._tube_logsf(self._to_level(j)))
        if alpha < ratio / 2:
            j = self._find_index(
                solve_critical_value(self._tube_logsf, alpha / ratio, (c - 0.1 * abs(c) - 0.1, c))
            )
        while self._get_knot(j)[0] < math.log(alpha):
            j -= 1
        while self._get_knot(j + 1)[0] > math.log(alpha):
            j += 1
        low, high = self._to_level(j), self._to_level(j + 1)
        inset = 1e-13 * (high - low)
        return solve_critical_value(lambda c: self.logsf(c)[0], alpha, (low + inset, high - inset))

    def estimate_unclipped(self, c: float) -> tuple[float, float]:
        """Return one estimate of log P(max > c) and its standard error, with no bound applied."""
        target_error = TAIL_ERROR
        tube = self._tube_logsf(c)
        if not isinstance(self.marginal, Cosine) and c >= 1 and 0.005 < math.exp(tube) < 0.3:
            # With few degrees of freedom the tail is flat, so a quantile needs a smaller error.
            slope = (tube - self._tube_logsf(1.01 * c)) / (0.01 * c)
            target_error = min(max(LEVEL_ERROR, RELATIVE_LEVEL_ERROR * c) * slope, TAIL_ERROR)
        is_frequent = self.marginal.df <= MAX_RADIAL_DF or tube > math.log(MIN_RADIAL_BOUND)
        estimate = None
        if is_frequent and not (isinstance(self.marginal, Cosine) or self.shape.surfaces):
            estimate = self._radial_sampler.estimate_logsf(c, target_error)
        return estimate or self.sampler.estimate_logsf(c, target_error)

    @cached_property
    def _radial_sampler(self) -> RadialSampler:
        return RadialSampler(self.shape, self.marginal, self._seed)

    def _compute_upper_bound(self, c: float) -> float:
        """Return a decreasing upper bound on the log tail; Weyl's formula is not one."""
        scheffe = self.shape.scheffe_logsf(self.marginal, c)  # may underflow before the tube bound
        tube = 0 if self.shape.surfaces else self._tube_logsf(c)
        return min(tube, scheffe) if scheffe > -700 else tube

    def _to_level(self, index: int) -> float:
        return self.marginal.from_score(4 * math.sinh(_KNOT_STEP * index))

    def _find_index(self, c: float) -> int:
        position = math.asinh(self.marginal.to_score(c) / 4) / _KNOT_STEP
        return max(math.floor(position), self._lowest_index)

    def _get_knot(self, index: int) -> tuple[float, float]:
        """Return the cached estimate at a knot, which is monotone in `index`.

        Noise can reverse two knots only where the tail is nearly flat, which is near 1. There a
        knot is clipped to the two coarser ones that it bisects.
        """
        if index not in self._knots:
            c = self._to_level(index)
            log_tail, error = self.estimate_unclipped(c)
            log_tail = min(log_tail, self._compute_upper_bound(c))
            if log_tail > math.log(0.7):
                stride = math.gcd(index, _COARSE_STRIDE)
                if stride < _COARSE_STRIDE:
                    log_tail = min(log_tail, self._get_knot(index - stride)[0])
                if stride < _COARSE_STRIDE or self.marginal.to_threshold(c) < 1e3:
                    log_tail = max(log_tail, self._get_knot(index + stride)[0])
            self._knots[index] = log_tail, error
        return self._knots[index]
