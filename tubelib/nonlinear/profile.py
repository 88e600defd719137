"""The search along tau for the best fit of one term."""

from functools import cached_property

import numpy as np
from scipy import optimize

from tubelib._utils.typing import Array, IntArray
from tubelib.geometry.minimize import find_local_minima, refine_minima
from tubelib.nonlinear.likelihood import UNDEFINED_TANGENT, GaussianLikelihood, TermFit
from tubelib.nonlinear.manifolds import TermManifold

MAX_VECTORIZED_ROW_COUNT = 300  # above it, Brent's few evaluations are faster than 240 at once
RIVAL_COSINE_RATIO = 0.9  # a lower peak is outside the confidence set, or resolved by the nodes
MAX_RESOLVED_STATISTIC = 6  # up to this t, the nodes are within 0.2 of a peak's likelihood ratio
MAX_NODE_TANGENT = 1e8  # a cosine within rounding error of 1 does not determine a larger one


class Profile:
    """The evidence for a term along tau.

    Attributes
    ----------
    cosines, node_tangents : ndarray
        The cosine and the tangent at each node of the manifold.
    tau, tangents : ndarray
        The location and the height of each peak that may be the highest.
    """

    def __init__(self, manifold: TermManifold, likelihood: GaussianLikelihood) -> None:
        self.manifold = manifold
        self.likelihood = likelihood
        self.cosines = likelihood.scan(manifold)
        self.node_tangents = np.tan(np.arcsin(np.clip(self.cosines, -1, 1)))
        self.tau, self.tangents = self.refine_peaks(self._find_peaks(self.cosines.max()))

    def fit_at(self, tau: float) -> TermFit:
        """Return the fit at `tau`, or beside it if the term is singular there."""
        regular_tau = self.manifold.regularize(np.array([tau]))[0]
        return self.likelihood.fit(self.manifold, float(regular_tau))

    def refine_peaks(self, indices: IntArray) -> tuple[Array, Array]:
        """Return tau and the tangent at some nodes, and at the maximum around each."""
        nodes = self.manifold.nodes
        if self.manifold.is_discrete:
            tau = nodes[indices]
        elif len(self.manifold.x) > MAX_VECTORIZED_ROW_COUNT:
            tau = np.r_[nodes[indices], [self._maximize_near(index) for index in indices]]
        else:
            tau = refine_minima(self._compute_costs, nodes, indices, self.likelihood.pass_count)
        return tau, -self._compute_costs(tau)

    def compute_directions(self, tau: Array) -> Array:
        """Return the (m, n) unit vectors of the frames that are nearest to the residual."""
        frames = self.manifold.compute_frames(tau)
        products = frames @ self.likelihood.unit_residual + 1e-100
        if self.manifold.sides == 1:
            products = np.abs(products)
        directions = np.vecmat(products / np.linalg.norm(products, axis=1, keepdims=True), frames)
        return self.likelihood.sign * directions

    def to_position(self, tau: Array | float) -> Array:
        """Return the distance along the manifold."""
        return np.asarray(np.interp(tau, self.manifold.nodes, self.manifold.arc))

    @cached_property
    def curve(self) -> tuple[Array, Array]:
        """Tau and the tangent at the nodes, and densely around peaks that are sharper."""
        manifold = self.manifold
        tau = self.tau
        tangents = self.tangents
        if not manifold.is_discrete:
            t = max(tangents.max() * np.sqrt(manifold.null.dim), 1)
            peaks = tau[len(tau) // 2 :]
            rivals = self._find_peaks(RIVAL_COSINE_RATIO * self.cosines.max())[len(peaks) : 8]
            if t > MAX_RESOLVED_STATISTIC and rivals.size:
                peaks = np.r_[peaks, self.refine_peaks(rivals)[0][len(rivals) :]]
            # These are densest at the peak, and stop where the nodes are as dense.
            offsets = np.sinh(np.linspace(-4.5, 4.5, 81)) / 2 / t
            offsets = offsets[np.gradient(offsets) < np.diff(manifold.arc).max()]
            positions = np.unique(self.to_position(peaks))[:, None] + offsets
            tau = np.union1d(np.r_[tau, peaks], np.interp(positions, manifold.arc, manifold.nodes))
            tangents = -self._compute_costs(tau)
        max_tangent = min(MAX_NODE_TANGENT, tangents.max())
        at_nodes = np.clip(self.node_tangents, -MAX_NODE_TANGENT, max_tangent)
        tau, first = np.unique(np.r_[tau, manifold.nodes], return_index=True)
        tangents = np.r_[tangents, at_nodes][first]
        return tau[tangents > UNDEFINED_TANGENT], tangents[tangents > UNDEFINED_TANGENT]

    def _find_peaks(self, min_cosine: float) -> IntArray:
        """Return the nodes at peaks that may reach `min_cosine`, the most promising first."""
        indices, lower_bounds = find_local_minima(-self.cosines)
        upper_bounds = self.cosines[indices] if self.manifold.is_discrete else -lower_bounds
        count = np.sum(upper_bounds >= min(min_cosine, self.cosines.max()) - 1e-12)
        max_count = np.clip(200_000 // len(self.manifold.x), 2, self.likelihood.max_peak_count)
        return indices[np.argsort(-upper_bounds)][: min(count, max_count)]

    def _compute_costs(self, tau: Array) -> Array:
        return -self.likelihood.compute_tangents(self.manifold, tau)

    def _maximize_near(self, index: int) -> float:
        """Maximise between the neighbours of a node, by Brent's method."""
        nodes = self.manifold.nodes
        bracket = nodes[np.clip([index - 1, index + 1], 0, len(nodes) - 1)]

        def compute_cost(fraction: float) -> float:
            cost = self._compute_costs(np.interp([fraction], [0, 1], bracket))[0]
            return float(np.sin(np.arctan(cost)))  # the cosine is nearly a parabola

        result = optimize.minimize_scalar(compute_cost, bounds=(0, 1), options={"xatol": 1e-4})
        return float(np.interp(result.x, [0, 1], bracket))
