"""The manifold of a term that is any continuous function of tau."""

import math
from functools import partial

import numpy as np
from scipy import special

from tubelib._utils.linalg import compute_norms, normalize
from tubelib._utils.typing import Array
from tubelib._utils.validation import check_max_size
from tubelib.geometry.chebyshev import MAX_ELEMENT_COUNT, ChebyshevCurve
from tubelib.geometry.shape import Polyline, Shape
from tubelib.geometry.sphere import compute_geodesics
from tubelib.maxima.tubes import SphereCurve
from tubelib.nonlinear.manifolds import RESIDUAL_RTOL, TermManifold
from tubelib.nonlinear.terms import custom

SKETCH_DIM = 24  # random coordinates that show where a curve moves and turns
MAX_SMOOTH_RANK = 100  # a curve that spans more dimensions has corners
NODE_SPACING = 0.02  # in radians


class CurveManifold(TermManifold):
    """A curve, with a gap where the term vanishes, overflows or is spanned by the linear part."""

    is_discrete = False

    def _trace(self) -> None:
        sketch = np.random.default_rng(0).standard_normal((SKETCH_DIM, len(self.x)))
        project = partial(self._project, sketch / math.sqrt(SKETCH_DIM))
        curve = ChebyshevCurve(project, self._find_edges(), tolerance=1e-4)
        grids = curve.build_grids(min(NODE_SPACING, curve.length / 20) or 1, turn=0.1)
        self.nodes = np.concatenate(grids)
        self._arc_starts = np.cumsum([len(grid) for grid in grids])[:-1]
        self._axes = self._compute_span()
        self._points = normalize(self._project(self._axes, self.nodes))
        angles = compute_geodesics(self._points[:-1], self._points[1:])[0]
        folded = np.minimum(angles, math.pi - angles) if self.sides == 2 else angles
        self.arc = np.r_[0, np.cumsum(np.minimum(folded, 1))]
        # A jump is not length, and needs a cap unless the curve resumes where it stopped.
        cap_count = 1 + int(np.sum(folded[self._arc_starts - 1] > 1e-2))
        self.tube_coefficients = (cap_count, np.delete(angles, self._arc_starts - 1).sum(), 0)

    def scan(self, residuals: Array) -> Array:
        return self.maximize_over_phase((self._points @ (self._axes @ residuals))[:, None])

    def build_shapes(self, *, is_alone: bool) -> list[Shape]:
        points = self._points if is_alone else self._points @ self.null.to_reduced(self._axes)
        return [Polyline(vertices) for vertices in np.split(points, self._arc_starts)]

    def is_projection_unique(self, cosine: float) -> bool:
        """Apply the remark in Section 4: the data lie in a tube that does not overlap itself."""
        if self.tube_coefficients[1] < 1e-6 or len(self._axes) > MAX_SMOOTH_RANK:
            return False
        try:
            curve = SphereCurve(
                lambda tau: np.nan_to_num(self._project(self._axes, tau)), self.interval, gaps=True
            )
            return math.acos(min(cosine, 1)) < curve.first_overlap(sides=self.sides).radius
        except ValueError:  # the curve is too noisy or too long for its curvature to be computed
            return False

    def _find_edges(self) -> Array:
        """Return the ends of the interval, and a point at the start of each defined part."""
        # A custom term may be a narrow bump, which vanishes over most of the interval.
        is_custom = isinstance(self.candidate.term, custom)
        probe_count = np.clip(2**18 // len(self.x), 8, 8192) if is_custom else 8
        probes = self._space_evenly(probe_count + 1)
        is_defined = np.concatenate([each.any(axis=(1, 2)) for each in self.iterate_frames(probes)])
        if not is_defined.any():
            raise self.candidate.build_degenerate_error()
        is_invalid = ~np.isfinite(self.compute_columns(probes, self.x)).all(axis=(1, 2))
        self.has_undefined_values = bool(np.any(is_invalid[1:] & is_invalid[:-1]))
        return np.union1d(self.interval, probes[is_defined & ~np.r_[True, is_defined[:-1]]])

    def _project(self, axes: Array, tau: Array) -> Array:
        """Return the products of the curve with the rows of `axes`, or NaN in a gap."""
        points = np.concatenate([frames[:, 0] @ axes.T for frames in self.iterate_frames(tau)])
        return np.where(points.any(axis=1, keepdims=True), points, np.nan)

    def _compute_span(self) -> Array:
        """Return orthonormal rows that span the curve at the nodes; a smooth term needs few."""
        axes = np.empty((0, len(self.x)))
        for frames in self.iterate_frames(np.random.default_rng(0).permutation(self.nodes)):
            remainder = frames[:, 0] - frames[:, 0] @ axes.T @ axes
            if compute_norms(remainder).max() > RESIDUAL_RTOL:
                remainder -= remainder @ axes.T @ axes
                _, singular_values, new_axes = np.linalg.svd(remainder, full_matrices=False)
                axes = np.r_[axes, new_axes[singular_values > RESIDUAL_RTOL]][: self.null.dim]
            remedy = "Use a shorter interval, or terms.broken_stick, step or sinusoid."
            check_max_size("The term's rank times the rows", axes.size, MAX_ELEMENT_COUNT, remedy)
        return axes


class ExponentialManifold(CurveManifold):
    """exp(tau x), with x measured from where the term is largest, so that it cannot overflow."""

    def compute_columns(self, tau: Array, x: Array) -> Array:
        return np.exp(tau[:, None] * self._compute_offsets(tau, x))[:, None]

    def compute_frames(self, tau: Array) -> Array:
        if not self.null.has_intercept:
            return super().compute_frames(tau)
        # Beside an intercept (exp(tau x) - 1) / tau has the same frame, and is smooth at tau = 0.
        offsets = self._compute_offsets(tau, self.x)
        sign = np.sign(tau[:, None]) if self.sides == 1 else 1
        columns = sign * offsets * special.exprel(tau[:, None] * offsets)
        return self._orthonormalize(columns[:, None])

    def regularize(self, tau: Array) -> Array:
        """Move away from 0, where the column is constant to within rounding error."""
        return np.copysign(np.maximum(np.abs(tau), 1e-5 / np.ptp(self.x)), tau)

    def _compute_offsets(self, tau: Array, x: Array) -> Array:
        return x - np.where(tau > 0, self.x.max(), self.x.min())[:, None]
