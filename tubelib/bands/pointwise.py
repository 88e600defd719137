"""Distributions of the standardised error, (curve - estimate) / se, at each point of a band.

A distribution is given by its map to normal scores: the standard normal quantiles with the same
probability. Scores keep their precision in both tails, and need no symmetry.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy import special

from tubelib._utils.typing import Array

MIN_TAIL = np.finfo(float).tiny  # keeps the score of a finite deviation finite


class PointwiseDistribution(Protocol):
    """A distribution for each point, whose parameters broadcast to (groups, m)."""

    def to_scores(self, deviations: Array, /) -> Array:
        """Return the normal scores of standardised errors."""

    def from_scores(self, scores: Array, /) -> Array:
        """Return the standardised errors that have these normal scores."""


class PointEstimates(NamedTuple):
    """The value of a band's function at m points: arrays that broadcast to (groups, m)."""

    estimate: Array
    se: Array
    #: None if every point has the marginal distribution of the band's calibration.
    distribution: PointwiseDistribution | None = None


@dataclass(frozen=True, eq=False)
class StudentT:
    """Student's t distribution times `scale`; by default the standard normal distribution."""

    df: float | Array = math.inf
    scale: float | Array = 1.0

    def to_scores(self, deviations: Array) -> Array:
        """Return the normal scores of standardised errors."""
        statistics = deviations / self.scale
        if np.all(np.isinf(self.df)):
            return statistics
        tail = np.maximum(special.stdtr(self.df, -np.abs(statistics)), MIN_TAIL)
        scores = np.copysign(special.ndtri(tail), deviations)
        return np.where(np.isinf(deviations), deviations, scores)

    def from_scores(self, scores: Array) -> Array:
        """Return the standardised errors that have these normal scores."""
        if np.all(np.isinf(self.df)):
            return scores * self.scale
        tail = np.maximum(special.ndtr(-np.abs(scores)), MIN_TAIL)
        quantiles = np.copysign(special.stdtrit(self.df, tail), scores)
        return np.where(np.isinf(scores), scores, quantiles * self.scale)


@dataclass(frozen=True, eq=False)
class SplitScale:
    """The distribution `base`, with one scale below zero and another above."""

    base: PointwiseDistribution
    lower: Array
    upper: Array

    def to_scores(self, deviations: Array) -> Array:
        """Return the normal scores of standardised errors."""
        return self.base.to_scores(deviations / np.where(deviations < 0, self.lower, self.upper))

    def from_scores(self, scores: Array) -> Array:
        """Return the standardised errors that have these normal scores."""
        return self.base.from_scores(scores) * np.where(scores < 0, self.lower, self.upper)


@dataclass(frozen=True, eq=False)
class GroupedDistribution:
    """One distribution for each group, applied along the second last axis."""

    groups: Sequence[PointwiseDistribution]

    def to_scores(self, deviations: Array) -> Array:
        """Return the normal scores of standardised errors."""
        pairs = zip(self.groups, np.moveaxis(deviations, -2, 0), strict=True)
        return np.stack([group.to_scores(values) for group, values in pairs], axis=-2)

    def from_scores(self, scores: Array) -> Array:
        """Return the standardised errors that have these normal scores."""
        pairs = zip(self.groups, np.moveaxis(scores, -2, 0), strict=True)
        return np.stack([group.from_scores(values) for group, values in pairs], axis=-2)
