"""The pointwise distribution of a band whose standard errors are estimated locally."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
lazy from scipy.interpolate import interpn

from tubelib._utils.linalg import compute_norms
from tubelib._utils.typing import Array, IntArray
from tubelib.bands.estimate import LinearEstimate
from tubelib.bands.pointwise import GroupedDistribution, PointEstimates, StudentT
from tubelib.bands.regression.contrasts import Contrast
from tubelib.error_models.tails import TailParameters
from tubelib.inputs.axis import Domain, build_mesh

MAX_SAMPLE_SIZE = 2000  # beyond this many rows or clusters, a sample stands for the rest
MAX_QUADRATIC_T = 5.0  # the expansion does not hold further out, so the widening stops growing
MAX_EXACT_POINT_COUNT = 200  # at more points the tail parameters are interpolated
MAX_EXACT_COST = 10**6  # and also above this product of points, groups and coefficients^2
TABLE_POINT_COUNT = 320  # shared between the groups
MIN_TABLE_POINT_COUNT = {1: 48, 2: 16}  # on each axis of a curve and of a surface


@dataclass(frozen=True, eq=False)
class WidenedT:
    """The `PointwiseDistribution` with given `TailParameters`: t, widened by a quadratic."""

    tails: TailParameters

    def to_scores(self, deviations: Array) -> Array:
        """Return the normal scores of standardised errors."""
        coefficient = np.where(deviations > 0, self.tails.upper, self.tails.lower)
        size = np.minimum(np.abs(deviations), 1e300)
        quadratic_factor = 0.5 + np.sqrt(0.25 + coefficient * size)
        factor = np.minimum(quadratic_factor, 1 + coefficient * MAX_QUADRATIC_T)
        return StudentT(self.tails.df).to_scores(deviations / factor)

    def from_scores(self, scores: Array) -> Array:
        """Return the standardised errors that have these normal scores."""
        t = StudentT(self.tails.df).from_scores(scores)
        coefficient = np.where(t > 0, self.tails.upper, self.tails.lower)
        return t * (1 + coefficient * np.minimum(np.abs(t), MAX_QUADRATIC_T))


@dataclass(frozen=True, eq=False)
class LocalTails:
    """The `PointwiseFactory` of a function from (m, p) design rows to their tail parameters."""

    compute: Callable[[Array], TailParameters]

    def __call__(self, rows: Array, se: Array) -> WidenedT:
        return WidenedT(self.compute(rows))


@dataclass(frozen=True, eq=False, kw_only=True)
class ContrastEstimate(LinearEstimate):
    """A `LinearEstimate` that is fast for many groups and many points.

    `LocalTails` cost a pass over the data for each point and vary smoothly, so for many points
    they are interpolated.
    """

    contrast: Contrast
    nodes: list[Array]  # of the interpolation, on each axis

    def __call__(self, x: Array) -> PointEstimates:
        cost = len(x) * len(self.bases) * len(self.coef) ** 2
        is_costly = len(x) > MAX_EXACT_POINT_COUNT or cost > MAX_EXACT_COST
        is_interpolated = is_costly and isinstance(self.pointwise, LocalTails)
        estimate, se = np.empty((2, len(self.bases), len(x)))
        distributions = []
        for group, rows in enumerate(self.contrast.iterate_rows(x)):
            estimate[group] = rows @ self.coef
            se[group] = self.sigma * compute_norms(rows @ self.cov_factor)
            if self.pointwise and not is_interpolated:
                distributions.append(self.pointwise(rows, se[group]))
        if is_interpolated:
            return PointEstimates(estimate, se, self._interpolate(x.reshape(len(x), -1)))
        grouped = GroupedDistribution(distributions) if distributions else None
        return PointEstimates(estimate, se, grouped)

    def _interpolate(self, points: Array) -> WidenedT:
        table = interpn(self.nodes, self._table, points, bounds_error=False, fill_value=None)
        inverse_df, lower, upper = np.maximum(table.T, 0)
        return WidenedT(TailParameters(1 / (inverse_df + 1e-300), lower, upper))

    @cached_property
    def _table(self) -> Array:
        """The inverse df and the two widenings at the nodes, as (*nodes, groups, 3)."""
        assert isinstance(self.pointwise, LocalTails)
        all_rows = self.contrast.iterate_rows(build_mesh(self.nodes))
        table = np.array([self.pointwise.compute(rows) for rows in all_rows])
        table[:, 0] = 1 / table[:, 0]
        return table.transpose(2, 0, 1).reshape(*map(len, self.nodes), -1, 3)


def choose_nodes(domain: Domain, predictors: pd.DataFrame) -> list[Array]:
    """Return interpolation nodes, which are denser near the ends and where the data are dense."""
    count = round((TABLE_POINT_COUNT / domain.n_groups) ** (1 / len(domain.axes)))
    count = max(count, MIN_TABLE_POINT_COUNT[len(domain.axes)])
    nodes = []
    for axis in domain.axes:
        observed = np.sort(predictors[axis.name])[:: 1 + len(predictors) // len(axis.grid)]
        candidates = np.union1d(axis.grid, np.clip(observed, *axis.ends))
        # No node is exactly at an end or a round number, where a difference may have no variance.
        positions = (len(candidates) - 1) * np.sin(np.linspace(1e-4, np.pi / 2 - 2e-4, count)) ** 2
        nodes.append(np.unique(np.interp(positions, np.arange(len(candidates)), candidates)))
    return nodes


def sample_units(leverage: Array, residuals: Array) -> tuple[IntArray, Array]:
    """Return the units of most leverage and an even sample of the rest, with the count of each.

    Leverages that are equal in single precision, as in a balanced design, are sorted by
    `residuals`, so that the sample does not depend on the order of the rows.
    """
    order = np.lexsort([residuals, -leverage.astype(np.float32)])
    kept, rest = np.split(order, [MAX_SAMPLE_SIZE // 4])
    step = max(1, -(-len(rest) // (MAX_SAMPLE_SIZE - len(kept))))
    sampled = rest[step // 2 :: step]
    counts = np.full(len(sampled), len(rest) / max(len(sampled), 1))
    return np.r_[kept, sampled], np.r_[np.ones(len(kept)), counts]
