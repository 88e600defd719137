"""Randomised quasi-Monte Carlo: independent digital shifts of one Sobol sequence."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
from scipy import special
lazy from scipy.stats import qmc

from tubelib._utils.linalg import split_blocks
from tubelib._utils.progress import track_progress
from tubelib._utils.typing import Array

REPLICATE_COUNT = 16  # the spread of the replicates' means gives the standard error
MAX_SEQUENCE_LENGTH = 2**15
_FIRST_ROUND_LENGTH = 128
_SOBOL_DIM = 24  # later coordinates gain nothing from even spacing, and are pseudo-random
_BIT_COUNT = 30
_MAX_CHUNK_SIZE = 2**21  # variates drawn at once


class SobolSampler:
    """Draws of `uniform_count` uniform and `normal_count` standard normal variates."""

    def __init__(self, uniform_count: int, normal_count: int, seed: list[int]) -> None:
        self._uniform_count = uniform_count
        self._normal_count = normal_count
        self._rng = np.random.default_rng(seed)
        shape = min(uniform_count + normal_count, _SOBOL_DIM), REPLICATE_COUNT, 1
        self._shifts = self._rng.integers(2**_BIT_COUNT, size=shape, dtype=np.int32)
        self.length = 0  # the draws so far, in each replicate

    def extend(self, length: int) -> Iterator[tuple[Array, Array]]:
        """Continue the sequence to `length`, and yield chunks of uniform and normal variates.

        Each column is one draw, and the columns are grouped by replicate.
        """
        points = _build_sobol_points()[: len(self._shifts), self.length : length]
        self.length = length
        chunk_length = min(_MAX_CHUNK_SIZE // (REPLICATE_COUNT * self._normal_count), 256)
        for chunk in track_progress(split_blocks(points.T, chunk_length), "exact tail"):
            bits = (chunk.T[:, None] ^ self._shifts).reshape(len(points), -1)
            normal = _tabulate_normal().take(bits[self._uniform_count :] >> (_BIT_COUNT - 16))
            shape = self._normal_count - len(normal), bits.shape[1]
            normal = np.concatenate([normal, self._rng.standard_normal(shape, np.float32)])
            yield (bits[: self._uniform_count] + 0.5) / 2**_BIT_COUNT, normal

    def estimate_mean(
        self, integrand: Callable[[Array, Array], Array], target_error: float, max_draw_count: int
    ) -> tuple[float, float]:
        """Return the mean of ``integrand(uniform, normal)`` and its relative standard error.

        The draws double until the error is below `target_error` or they reach `max_draw_count`.
        """
        max_length = min(max_draw_count / REPLICATE_COUNT, MAX_SEQUENCE_LENGTH)
        length = _FIRST_ROUND_LENGTH // (1 if max_length > _FIRST_ROUND_LENGTH / 2 else 4)
        sums = np.zeros(REPLICATE_COUNT)
        while True:
            for variates in self.extend(length):
                sums += integrand(*variates).reshape(REPLICATE_COUNT, -1).sum(axis=1)
            mean, error = summarize_replicates(sums / length)
            if error <= target_error or length >= max_length:
                return mean, error
            length *= 2


def summarize_replicates(means: Array) -> tuple[float, float]:
    """Return the mean of the replicates' means, and its relative standard error."""
    error = means.std(ddof=1) / REPLICATE_COUNT**0.5
    return float(means.mean()), float(error / (means.mean() or 1))


@cache
def _build_sobol_points() -> Array:
    points = qmc.Sobol(_SOBOL_DIM, bits=_BIT_COUNT, rng=0).random(MAX_SEQUENCE_LENGTH)
    return np.ascontiguousarray(points.T * 2**_BIT_COUNT, dtype=np.int32)


@cache
def _tabulate_normal() -> Array:
    """A table is much faster than the quantile function, and moves no probability by 1e-5."""
    return special.ndtri((np.arange(2**16) + 0.5) / 2**16).astype(np.float32)
