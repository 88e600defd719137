"""The adaptive length integrator: a curve as polynomial pieces, split until they fit.

Each piece, or *panel*, interpolates the curve at Chebyshev points. The polynomials supply the
derivatives, and their last coefficients estimate the interpolation error.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.polynomial import chebyshev
from scipy import sparse

from tubelib._utils.linalg import compute_norms
from tubelib._utils.typing import Array, IntArray

DEGREE = 16
MAX_PANEL_COUNT = 50_000
MAX_ELEMENT_COUNT = 50_000_000  # coordinates held at once: 400 MB
_INITIAL_PANEL_COUNT = 16
_CHILD_COUNT = 4  # of a panel that is split
_EPS = np.finfo(float).eps

_NODES = -np.cos(np.pi * np.arange(DEGREE + 1) / DEGREE)
# These map values at the nodes to coefficients, and to the derivative and the integral there.
_FIT = np.linalg.inv(chebyshev.chebvander(_NODES, DEGREE))
_DERIVATIVE = chebyshev.chebvander(_NODES, DEGREE - 1) @ chebyshev.chebder(_FIT)
_INTEGRAL = chebyshev.chebvander(_NODES, DEGREE + 1) @ chebyshev.chebint(_FIT, lbnd=-1)
_LAST_COEFFICIENTS = _FIT[-3:]


class ChebyshevCurve:
    """A curve resolved to a relative `tolerance`, with a table of arc length.

    `f` maps m parameters to an (m, d) array, with rows of NaN where the curve has no point.
    `edges` are the ends and the known corners. Other corners and jumps are found by splitting.
    A jump is not length: it ends one *arc* and starts the next. Unless `measure` is true the
    arc length may be inaccurate, which leaves panels wider and derivatives more accurate.

    Attributes
    ----------
    t, s : ndarray of shape (panels, nodes)
        The parameter and the arc length at each node.
    values : ndarray of shape (panels, nodes, d)
        The curve at each node.
    error : ndarray of shape (panels,)
        The estimated distance of the polynomial from the curve.
    arcs : list of slice
        The ranges of panels that form continuous arcs.
    starts, stops : ndarray of shape (arcs,)
        The parameters at which the arcs begin and end.
    size : float
        The diagonal of the curve's bounding box.
    """

    def __init__(
        self, f: Callable[[Array], Array], edges: Array, tolerance: float, measure: bool = True
    ) -> None:
        self.size = 0.0
        self.t, self.values, self.error, lengths = self._split_panels(f, edges, tolerance, measure)
        if self.size < 100 * _EPS * compute_norms(self.values[0, 0]):  # one point, with rounding
            self.values[:] = self.values[0, 0]
            lengths[:] = 0
        self.s = lengths + (np.cumsum(lengths[:, -1]) - lengths[:, -1])[:, None]
        self.length = float(self.s[-1, -1])
        cuts = np.flatnonzero(self.t[1:, 0] > self.t[:-1, -1]) + 1
        self.arcs = [slice(*pair) for pair in pairwise([0, *cuts, len(self.t)])]
        self.starts = self.t[np.r_[0, cuts], 0]
        self.stops = self.t[np.r_[cuts - 1, -1], -1]

    def find_panels(self, t: Array) -> IntArray:
        """Return the index of the panel that holds each t."""
        return np.maximum(np.searchsorted(self.t[:, 0], t, side="right") - 1, 0)

    def evaluate(self, t: Array, values: Array | None = None) -> Array:
        """Interpolate the curve, or other `values` at the nodes, to shape ``(*t.shape, d)``."""
        values = self.values if values is None else values
        panels = self.find_panels(t.ravel())
        start, stop = self.t[panels, 0], self.t[panels, -1]
        x = np.clip(2 * (t.ravel() - start) / (stop - start) - 1, -1, 1)
        weights = chebyshev.chebvander(x, DEGREE) @ _FIT
        columns = panels[:, None] * (DEGREE + 1) + np.arange(DEGREE + 1)
        entries = weights.ravel(), columns.ravel(), np.arange(t.size + 1) * (DEGREE + 1)
        interpolator = sparse.csr_array(entries, shape=(t.size, self.t.size))
        return (interpolator @ values.reshape(self.t.size, -1)).reshape(*t.shape, values.shape[-1])

    def compute_derivatives(self) -> Array:
        """Return position, velocity and acceleration at the nodes, concatenated on the last axis.

        Derivatives are in the panel's own coordinate, which runs from -1 to 1.
        """
        velocity = _DERIVATIVE @ (self.values - self.values[:, :1])
        return np.concatenate([self.values, velocity, _DERIVATIVE @ velocity], axis=2)

    def to_arc_length(self, t: Array) -> Array:
        """Return the arc length at t, linear between nodes."""
        return np.interp(t, self.t.ravel(), self.s.ravel())

    def to_parameter(self, s: Array) -> Array:
        """Invert `to_arc_length`."""
        return np.interp(s, self.s.ravel(), self.t.ravel())

    def build_grids(self, spacing: float, turn: float = np.inf) -> list[Array]:
        """Return for each arc parameters whose steps are about `spacing` long or turn by `turn`.

        A step ends at whichever comes first, so the points are densest at corners and folds.
        """
        grids = []
        for arc in self.arcs:
            t = self.t[arc].ravel()
            steps = np.diff(self.s[arc].ravel()) / spacing
            if turn < np.inf:
                steps = np.maximum(steps, _compute_turns(self.values[arc], self.error[arc]) / turn)
            step_counts = np.cumulative_sum(steps, include_initial=True)
            targets = np.linspace(0, step_counts[-1], int(step_counts[-1]) + 2)
            grids.append(np.r_[t[0], np.interp(targets[1:-1], step_counts, t), t[-1]])
        return grids

    def _split_panels(
        self, f: Callable[[Array], Array], edges: Array, tolerance: float, measure: bool
    ) -> list[Array]:
        """Split panels until each fits; return their nodes, values, errors and running lengths."""
        span = edges[-1] - edges[0]
        counts = np.ceil(np.diff(edges) / span * _INITIAL_PANEL_COUNT).astype(int)
        cuts = np.interp(np.arange(counts.sum() + 1), np.cumsum([0, *counts]), edges)
        left, right = cuts[:-1], cuts[1:]
        parent_error = np.full(len(left), np.inf)
        accepted: list[list[Array]] = []
        while len(left):
            t = left[:, None] + (right - left)[:, None] * (_NODES + 1) / 2
            t[:, -1] = right
            values = f(t.ravel()).reshape(*t.shape, -1)
            is_missing = np.isnan(values[..., 0])
            ranges = np.fmax.reduce(values, axis=(0, 1)) - np.fmin.reduce(values, axis=(0, 1))
            self.size = float(np.fmax(self.size, np.linalg.norm(ranges)))
            offsets = values - values[:, :1]
            chords = compute_norms(np.diff(offsets, axis=1))
            extent = chords.sum(axis=1)
            speed = compute_norms(_DERIVATIVE @ offsets)
            rounding = 4 * _EPS * compute_norms(values[:, 0])
            fit_error = compute_norms(_LAST_COEFFICIENTS @ offsets).max(axis=1)
            # The speed has a kink where the curve folds back, however smooth the curve is.
            speed_error = np.abs(speed @ _LAST_COEFFICIENTS.T).max(axis=1) / 30 if measure else 0
            error = np.maximum(fit_error, speed_error)

            fits = error <= tolerance * (extent + self.size / 100) + 4 * rounding
            if accepted:  # if splitting did not reduce the error, f itself is no more accurate
                least_error = error.reshape(-1, _CHILD_COUNT).min(axis=1).repeat(_CHILD_COUNT)
                is_stalled = (least_error > parent_error / 30) & (error < 30 * least_error)
                fits |= is_stalled & (fit_error < np.minimum(1e-4 * extent, 1e-6 * self.size))
            is_indivisible = right - left < 64 * _EPS * np.abs(t).max(axis=1) + 1e-30 * span
            is_narrow = is_indivisible | (right - left < 1e-7 * span)
            is_negligible = is_narrow & (extent < 1e-5 * self.size)  # a corner, or infinite speed
            is_jump = is_indivisible & ~is_negligible & (chords.max(axis=1) > extent / 2)
            is_gap = is_missing.all(axis=1) | (is_missing.any(axis=1) & is_narrow) | is_jump
            is_kept = (fits | is_negligible | is_indivisible) & ~is_gap

            lengths = np.cumulative_sum(chords, axis=1, include_initial=True)
            lengths[fits] = np.maximum.accumulate(speed[fits] @ _INTEGRAL.T, axis=1)
            accepted.append([part[is_kept] for part in (t, values, fit_error + rounding, lengths)])
            is_split = ~(is_kept | is_gap)
            children = np.linspace(left[is_split], right[is_split], _CHILD_COUNT + 1, axis=1)
            left, right = children[:, :-1].ravel(), children[:, 1:].ravel()
            parent_error = error[is_split].repeat(_CHILD_COUNT)
            count = len(left) + sum(len(parts[0]) for parts in accepted)
            limit = min(MAX_PANEL_COUNT + len(edges), MAX_ELEMENT_COUNT // values[0].size)
            if len(left) and count > limit:
                raise ValueError(
                    f"The length did not converge near t={np.median(left):.6g} after {limit:,} "
                    "panels. The curve may be infinitely long, noisy or too large; smooth it, "
                    "shorten the interval, or treat it as a finite set of points."
                )
        if not count:
            raise ValueError("f returns a zero vector throughout the interval; it traces no curve.")
        columns = [np.concatenate(parts) for parts in zip(*accepted, strict=True)]
        return [column[np.argsort(columns[0][:, 0])] for column in columns]


def _compute_turns(values: Array, error: Array) -> Array:
    """Return the angle by which the curve turns between successive nodes, from their chords."""
    chords = np.diff(values.reshape(-1, values.shape[-1]), axis=0)
    lengths = compute_norms(chords)
    resolved = np.flatnonzero(lengths > 1000 * error.repeat(DEGREE + 1)[1:])
    angles = compute_norms(np.diff(chords[resolved] / lengths[resolved, None], axis=0))
    # Two chords meet at a node, or across an interval too short to resolve: put the turn there.
    is_separated = np.diff(resolved) > 1
    indices = np.r_[resolved[:-1] + is_separated, resolved[1:] - is_separated]
    return np.bincount(indices, np.tile(angles / 2, 2), len(chords))
