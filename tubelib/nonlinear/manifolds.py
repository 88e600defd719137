"""A term as a shape on the unit sphere of residuals (Johansen & Johnstone, Section 2B(i))."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tubelib._utils.linalg import (
    compute_dots,
    compute_norms,
    compute_principal_coordinates,
    remove_component,
    split_blocks,
)
from tubelib._utils.typing import Array
from tubelib.geometry.shape import PointSet, Shape
from tubelib.inputs.axis import Axis
from tubelib.nonlinear.null_model import NullModel
from tubelib.nonlinear.terms import Term, _RowTerm

RESIDUAL_RTOL = 1e-7  # a residual below this fraction of its column is rounding error
BLOCK_ELEMENT_COUNT = 2**19  # of the frames that are held at once
REPRESENTATIVE_SPACING = 0.12  # radians; it lowers a peak of noise by under 0.2%
# Distances along the arc from a peak of height t, times t: 0.3 to 9 standard errors.
NEIGHBOR_OFFSETS = 0.3 * 1.3 ** np.arange(14)


class Precision(NamedTuple):
    """The numerical effort spent on a p-value and a confidence set."""

    relative_error: float  # the standard error of importance sampling
    max_vertex_count: int  # of a step, and half that of a broken stick
    min_asymptotic_cycle_count: int  # from which a sinusoid's closed form is within that error
    draw_count: int  # for each critical value of a confidence set
    max_anchor_count: int  # the values of tau at which those are simulated


# Both are measured by tests/benchmarks/bench_nonlinear.py. An estimated error model, or the
# large-sample distribution of a deviance, is less accurate than the second.
EXACT = Precision(0.005, 300, 200, 4000, 10)
APPROXIMATE = Precision(0.02, 100, 40, 2000, 5)


@dataclass(frozen=True, eq=False)
class Candidate:
    """A term on the complete rows, with its interval and the axes that restore dates."""

    term: Term
    x: Array
    interval: Array
    x_axis: Axis
    tau_axis: Axis

    @property
    def has_predictor(self) -> bool:
        """Whether x is a predictor, and not the row index of a function of tau alone."""
        return not isinstance(self.term, _RowTerm)

    def format_tau(self, tau: float) -> str:
        """Format a value of tau as a date, or with enough digits to locate it in the interval."""
        if self.tau_axis.origin is not None:
            return self.tau_axis.format_value(tau)
        extra_digits = math.log10(1 + abs(self.interval[0]) / (np.ptp(self.interval) or 1))
        return f"{tau:.{5 + int(extra_digits)}g}"

    def build_degenerate_error(self) -> ValueError:
        """Return the error for a term that adds no column to the linear part at any tau."""
        low, high = map(self.format_tau, self.interval)
        subject = f"For tau from {low} to {high} the" if np.ptp(self.interval) else "The"
        return ValueError(
            f"{subject} {self.term.name} term is undefined, or the linear part already holds it. "
            "Check the interval's scale, missing values, and the number of distinct x."
        )


class TermManifold:
    """The *frames* of a term: at each tau, an orthonormal basis of its columns' residuals.

    This base class is the single point that a term without a parameter traces.

    Attributes
    ----------
    width : int
        The number of columns at one tau: 2 for a sinusoid, and otherwise 1.
    nodes, arc : ndarray
        Values of tau that are close enough to resolve every peak of the profile, and the distance
        of each along the shape.
    tube_coefficients : tuple of float
        The number of caps, the length and the area in the tube formula.
    """

    width = 1
    is_discrete = True
    has_undefined_values = False

    def __init__(
        self, candidate: Candidate, null: NullModel, sides: int, precision: Precision
    ) -> None:
        self.candidate = candidate
        self.x = candidate.x
        self.interval = candidate.interval
        self.null = null
        self.sides = sides
        self.precision = precision
        self.nodes = self.interval[:1]
        self.arc = np.zeros(1)
        self.tube_coefficients = (1.0, 0.0, 0.0)
        self._trace()

    def _trace(self) -> None:
        """Set `nodes`, `arc` and `tube_coefficients`."""
        if not self.compute_frames(self.nodes).any():
            raise self.candidate.build_degenerate_error()

    def build_shapes(self, *, is_alone: bool) -> list[Shape]:
        """Return the shapes for `Maximum`, in the null model's coordinates unless `is_alone`."""
        return [PointSet(self.null.to_reduced(self.compute_frames(self.nodes)[:, 0]))]

    def scan(self, residuals: Array) -> Array:
        """Return the (nodes, k) best cosines with the k unit columns of `residuals`."""
        return self.maximize_over_phase(self.compute_frames(self.nodes) @ residuals)

    def compute_columns(self, tau: Array, x: Array) -> Array:
        """Return the term at x as (m, width, len(x)), on any positive scale that stays finite."""
        with np.errstate(all="ignore"):
            columns = self.candidate.term._evaluate(x, tau[:, None])
        return columns.reshape(len(tau), self.width, len(x))

    def compute_frames(self, tau: Array) -> Array:
        """Return (m, width, n) frames, which are zero where the term is undefined or redundant."""
        return self._orthonormalize(self.compute_columns(tau, self.x))

    def iterate_frames(self, tau: Array) -> Iterator[Array]:
        """Yield the frames in blocks of bounded size."""
        blocks = split_blocks(tau, BLOCK_ELEMENT_COUNT // len(self.x))
        return map(self.compute_frames, blocks)

    def compute_coordinates(self, tau: Array) -> Array:
        """Return the frames in few coordinates, with the same inner products."""
        frames = self.compute_frames(tau)
        if len(self.x) < 2 * len(tau):
            return self.null.to_reduced(frames)
        coordinates = compute_principal_coordinates(frames.reshape(-1, len(self.x)))
        return coordinates.reshape(len(tau), self.width, -1)

    def maximize_over_phase(self, products: Array) -> Array:
        """Return the best cosine over sign or phase, from products with a frame along axis 1."""
        if self.width == 2:
            return np.sqrt(np.einsum("ij...,ij...->i...", products, products))
        return np.abs(products[:, 0]) if self.sides == 2 else products[:, 0]

    def regularize(self, tau: Array) -> Array:
        """Return the values of tau whose columns `compute_frames` uses in place of these."""
        return tau

    def is_projection_unique(self, cosine: float) -> bool:
        """Return False if at this cosine a tie is possible that the peaks would not show."""
        return True

    def compute_effective_lengths(self, t: float) -> tuple[float, float]:
        """Return the lengths of curves that exceed t as often as the manifold and its shapes do."""
        _, length, area = self.tube_coefficients
        length += area * t / math.sqrt(2 * math.pi) + math.sqrt(2 * math.pi) / t  # with one cap
        return length, length

    def select_representatives(self, position: float, t: float) -> Array:
        """Return values of tau that represent the manifold, given a signal t at an arc position."""
        count = 2 + int(self.arc[-1] / (REPRESENTATIVE_SPACING * self.width))
        even = np.interp(np.linspace(0, self.arc[-1], count), self.arc, self.nodes)
        return np.union1d(even, self._select_neighbors(position, t))

    def compute_overshoot_correction(self, tau: Array) -> Array:
        """Return by how much t at each representative is below the maximum that it stands for."""
        return np.zeros(len(tau))

    def compute_remainder_maxima(self, gumbel: Array, df: float) -> Array:
        """Map Gumbel variates to the largest cosine of noise beyond the representatives."""
        return np.full(len(gumbel), -1)

    def _space_evenly(self, count: int) -> Array:
        return np.linspace(self.interval[0], self.interval[1], count)

    def _select_neighbors(self, position: float, t: float) -> Array:
        offsets = np.r_[-NEIGHBOR_OFFSETS, NEIGHBOR_OFFSETS] / t
        return np.interp(position + offsets, self.arc, self.nodes)

    def _orthonormalize(self, columns: Array, rtol: float = RESIDUAL_RTOL) -> Array:
        """Weight (m, width, n) columns, project out the design, and apply Gram-Schmidt."""
        scales = np.abs(columns).max(axis=(1, 2), keepdims=True)
        is_usable = (scales > 1e-290) & (scales < np.inf)
        weighted = np.divide(columns, scales, out=np.zeros(columns.shape), where=is_usable)
        weighted *= self.null.root_weights
        min_norms = rtol * np.sqrt(compute_dots(weighted, weighted).sum(axis=1))
        frames = self.null.compute_residuals(weighted.reshape(-1, len(self.x)))
        frames = frames.reshape(columns.shape)
        for index in range(self.width):
            if index:
                frames[:, 1] = remove_component(frames[:, 1], frames[:, 0])
            norms = compute_norms(frames[:, index])
            frames[:, index] /= np.where(norms > min_norms, norms, np.inf)[:, None]
        return frames
