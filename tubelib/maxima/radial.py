"""The exact tail with few degrees of freedom, from one sample of W that serves every level.

With T = R W as in (2.13), P(T > c) is the mean of P(R > c / W). With few degrees of freedom R has a
heavy tail, so that function of W is nearly a low power and varies little, whereas the importance
sampler's count N varies much. The means of |gamma'U|^2, ^4, ^8 and ^16 over the shape have known
expectations and predict W well, so they serve as control variates. The regression is linear in
P(R > c / W), so it is applied once, to the histogram of W.
"""

import math

import numpy as np
from scipy import special

from tubelib._utils.linalg import compute_norms, compute_principal_coordinates, split_blocks
from tubelib._utils.typing import Array
from tubelib.maxima import qmc
from tubelib.maxima.marginals import Student
from tubelib.maxima.polygon import MAX_VALUE_COUNT, VALUES_PER_BLOCK
from tubelib.maxima.union import ShapeUnion

# In bench_maximum.py, this grid's bias in a critical value is below its standard error.
_SPACING = 0.2
_TURN = 0.35
# Where P(R > c / W) has a greater coefficient of variation, importance sampling is faster.
_MAX_VARIATION = 1.5
_HALF_POWERS = np.array([1, 2, 4, 8])
_BIN_COUNT = 200
_LENGTHS = 256 * np.unique(np.round(1.4 ** np.arange(15))).astype(int)  # draws per replicate


class RadialSampler:
    """Estimates P(T > c) over curves and finite sets, with the radius R integrated out."""

    def __init__(self, shape: ShapeUnion, marginal: Student, seed: int) -> None:
        self._marginal = marginal
        self._sides = shape.sides
        arcs = shape.discretize_curves(_SPACING, turn=_TURN)
        points = compute_principal_coordinates(np.concatenate(arcs + shape.sets))
        self._dim = points.shape[1]
        self._points = (points.T * math.sqrt(self._dim)).astype(np.float32, order="C")
        # A parabola refines the maximum only between evenly spaced neighbours on one arc.
        chords = [np.r_[compute_norms(np.diff(arc, axis=0)), 0] for arc in arcs]
        after = np.concatenate([*chords, np.zeros(shape.point_count)])
        self._is_regular = np.abs(after - np.roll(after, 1)) < after / 3
        self._control_stride = 2 if arcs else 1
        moments = special.poch(0.5, _HALF_POWERS) / special.poch(self._dim / 2, _HALF_POWERS)
        self._moments = moments * float(self._dim) ** _HALF_POWERS * shape.sides / 2
        self._sampler = qmc.SobolSampler(0, self._dim, [seed])
        self._max_length = MAX_VALUE_COUNT / len(points) / qmc.REPLICATE_COUNT
        self._draws = np.empty((1 + len(_HALF_POWERS), qmc.REPLICATE_COUNT, 0))
        self._histograms: dict[int, tuple[Array, Array]] = {}

    def estimate_logsf(self, c: float, target_error: float) -> tuple[float, float] | None:
        """Return log P(T > c) and its standard error, or None if this method is inefficient."""
        for length in _LENGTHS.tolist():
            if length not in self._histograms:
                self._histograms[length] = self._build_histogram(length)
            cosines, masses = self._histograms[length]
            tails = self._marginal.conditional_sf(c, cosines, self._dim)
            tail, error = qmc.summarize_replicates(masses @ tails)
            is_efficient = 0 < np.mean(masses @ tails**2) < (1 + _MAX_VARIATION**2) * tail**2
            if length == _LENGTHS[0] and not is_efficient:
                return None
            if error <= target_error or length > self._max_length:
                break
        return math.log(tail), error

    def _build_histogram(self, length: int) -> tuple[Array, Array]:
        """Return the mean of W in each bin, and each replicate's masses, after `length` draws."""
        chunks = [self._simulate(normal) for _, normal in self._sampler.extend(length)]
        self._draws = np.concatenate([self._draws, *chunks], axis=2)
        draws = self._draws.reshape(len(self._draws), -1)
        bins = ((draws[0] - draws[0].min()) * (_BIN_COUNT / (np.ptp(draws[0]) or 1))).astype(int)
        counts = np.array([np.bincount(x, None, _BIN_COUNT + 1) for x in bins.reshape(-1, length)])
        sums = np.array([np.bincount(bins, variable) for variable in draws])
        # The ridge neutralises a control that varies by rounding alone.
        gram = draws[1:] @ draws[1:].T + 1e-6 * len(bins) * np.eye(len(_HALF_POWERS))
        occupied = np.flatnonzero(counts.any(axis=0))
        bin_counts = counts.sum(axis=0)[occupied]
        cross_products = sums[1:, occupied] - np.outer(draws[1:].mean(axis=1), bin_counts)
        correction = self._draws[1:].mean(axis=2).T @ np.linalg.solve(gram, cross_products)
        return sums[0, occupied] / bin_counts, counts[:, occupied] / length - correction

    def _simulate(self, normal: Array) -> Array:
        """Return W and the controls, of mean 0, as a (variable, replicate, draw) array."""
        draws = []
        block_size = max(VALUES_PER_BLOCK // len(self._is_regular), 128)
        for u in split_blocks((normal / compute_norms(normal.T)).T, block_size):
            process = u @ self._points
            process = np.abs(process, out=process) if self._sides == 2 else process
            best = process.argmax(axis=1)
            indices = np.arange(len(u)) * process.shape[1] + best
            left, peak, right = process.take([indices - 1, indices, indices + 1], mode="clip")
            gain = (right - left) ** 2 / (8 * np.maximum(2 * peak - left - right, 1e-5))
            variables = [(peak + np.where(self._is_regular[best], gain, 0)) / math.sqrt(self._dim)]
            # The positive part; the floor avoids subnormal powers, which are slow.
            powers = np.maximum(process[:, :: self._control_stride], 0.01)
            for moment in self._moments:
                weights = np.full(powers.shape[1], 1 / (powers.shape[1] * moment), np.float32)
                variables.append(np.square(powers, out=powers) @ weights - 1)
            draws.append(variables)
        return np.concatenate(draws, axis=1).reshape(len(variables), qmc.REPLICATE_COUNT, -1)
