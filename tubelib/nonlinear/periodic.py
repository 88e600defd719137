"""The sinusoid of unknown phase: at each frequency, its phases trace a great circle.

A long record has too many frequencies to hold the columns of each. Their products then come from
Fourier transforms, in a time of order n log n at any sampling times.
"""

import math
from functools import cached_property

import numpy as np

from tubelib._utils.linalg import compute_norms
from tubelib._utils.typing import Array
from tubelib._utils.validation import check_max_size
from tubelib.geometry.shape import Shape
from tubelib.maxima.marginals import Cosine
from tubelib.nonlinear.circles import Circles, Planes
from tubelib.nonlinear.manifolds import TermManifold
from tubelib.nonlinear.nufft import NonuniformTransform
from tubelib.nonlinear.terms import MAX_CYCLE_COUNT

MAX_DENSE_SIZE = 8000  # rows times cycles, above which transforms are faster than columns
MAX_ALIASED_CYCLE_COUNT = 50_000  # importance sampling takes about a minute there
MAX_LOCAL_CYCLE_COUNT = 20  # above it, the confidence set treats distant peaks as independent
# Peaks at frequencies whose frames have a smaller cosine hardly cluster: see the part `sinusoid`
# of tests/benchmarks/bench_nonlinear.py.
MAX_SIDELOBE = 0.45


class SinusoidManifold(TermManifold):
    """cos(2 pi tau x + phase).

    Attributes
    ----------
    is_asymptotic : bool
        Whether the interval holds many cycles and no aliases, so that the area and the
        distribution of the maximum have closed forms.
    """

    width = 2
    is_discrete = False

    def _trace(self) -> None:
        self.centred_x = self.x - (self.x.min() + self.x.max()) / 2
        self._cycle_count = np.ptp(self.x) * np.ptp(self.interval)
        self._check_cycle_count(MAX_CYCLE_COUNT)
        if not compute_norms(self.compute_frames(np.quantile(self.interval, [0.3, 0.6]))).all():
            raise self.candidate.build_degenerate_error()
        is_dense = max(self._cycle_count, 1) * len(self.x) <= MAX_DENSE_SIZE
        self._planes_class = Planes if is_dense else _TransformPlanes
        self._is_long = not is_dense and self._cycle_count > MAX_LOCAL_CYCLE_COUNT
        self.is_asymptotic = self._cycle_count >= self.precision.min_asymptotic_cycle_count
        if self.is_asymptotic:
            # The circles move at 2 pi times the standard deviation of x, at every phase.
            variance = np.cov(self.centred_x, aweights=self.null.root_weights**2, ddof=0)
            length = 2 * math.pi * math.sqrt(variance) * np.ptp(self.interval)
            spacing = 0.15 if self._cycle_count < 5000 else 0.3
            self._set_nodes(self._space_evenly(2 + int(length / spacing)), length)
            self.tube_coefficients = (0, math.pi, math.pi * length)
            self._sidelobes = self._compute_sidelobes()
            self.is_asymptotic = 0 < self._sidelobes.max(initial=0) < MAX_SIDELOBE
        if not self.is_asymptotic:
            self._set_nodes(self._circles.grid(0.15), self._circles.length)
            self.tube_coefficients = self._circles.tube_coefficients(2)

    def __call__(self, tau: Array) -> Array:
        """Return the frames in the reduced coordinates of the null model."""
        return self.null.to_reduced(self.compute_frames(tau))

    def compute_frames(self, tau: Array) -> Array:
        frames = self._orthonormalize(self.compute_columns(tau, self.centred_x))
        is_singular = compute_norms(frames).min(axis=1) == 0
        if is_singular.any():
            columns = self.compute_columns(self.regularize(tau[is_singular]), self.centred_x)
            frames[is_singular] = self._orthonormalize(columns, 1e-11)
        return frames

    def regularize(self, tau: Array) -> Array:
        """Move by 0.003 cycles from 0, its aliases and the design's frequencies, to the limit."""
        frames = self._orthonormalize(self.compute_columns(tau, self.centred_x))
        shift = np.copysign(0.003 / np.ptp(self.x), self.interval.mean() - tau)
        return np.where(compute_norms(frames).min(axis=1) == 0, tau + shift, tau)

    def scan(self, residuals: Array) -> Array:
        return self.maximize_over_phase(self._planes.multiply(self.null.to_reduced(residuals.T)))

    def build_shapes(self, *, is_alone: bool) -> list[Shape]:
        return [self._circles]

    def compute_logsf(self, log_count: float, t: float, df: float) -> float:
        """Return the log tail at t, from the log of the mean number of peaks above t.

        The number is Poisson if frames at distant frequencies are correlated as random ones are.
        At regular times they are orthogonal, so that peaks compete for one sum of squares, and
        the number is binomial. Its second factorial moment is matched, as in Fisher's g test.
        """
        if log_count < -20:
            return log_count
        count = math.exp(log_count)
        excess = np.mean(self._sidelobes**2) - 2 / (df + 1)
        squared_score = df * math.log1p(t**2 / df)
        inverse_trials = -math.expm1(min(excess * squared_score**2 / 4, 1)) or 1e-300
        if count * inverse_trials >= 1:
            return 0.0
        return math.log(-math.expm1(math.log1p(-count * inverse_trials) / inverse_trials))

    def select_representatives(self, position: float, t: float) -> Array:
        if not self._is_long:
            return super().select_representatives(position, t)
        # A signal affects only the nearest frequencies and its strongest aliases.
        frame = self.compute_frames(np.interp([position], self.arc, self.nodes))[0]
        strongest = np.argsort(-self.scan(frame.T).max(axis=1))
        count = 30 if self.is_asymptotic else np.clip(10**6 // len(self.x), 30, 300)
        return np.union1d(self._select_neighbors(position, t), self.nodes[strongest[:count]])

    def compute_remainder_maxima(self, gumbel: Array, df: float) -> Array:
        if not self._is_long:
            return super().compute_remainder_maxima(gumbel, df)
        # Distant peaks form a Poisson process, whose mean is the tube formula.
        t = np.linspace(12, 2, 200)
        log_counts = math.log(2 * self.tube_coefficients[2]) + Cosine(df).compute_log_area_rate(t)
        return Cosine(df).to_cosine(np.interp(-gumbel, log_counts, t))

    @cached_property
    def _circles(self) -> Circles:
        self._check_cycle_count(MAX_ALIASED_CYCLE_COUNT, " with aliases")
        seeds = self._space_evenly(9 + int(10 * self._cycle_count))
        return Circles(self, seeds, self._planes_class)

    def _check_cycle_count(self, limit: int, qualifier: str = "") -> None:
        description = f"The number of cycles over the record in an interval{qualifier}"
        remedy = "Search a narrower interval, or average neighbouring rows."
        check_max_size(description, self._cycle_count, limit, remedy)

    def _set_nodes(self, nodes: Array, length: float) -> None:
        self.nodes = nodes
        self.arc = np.linspace(0, length, len(nodes))
        self._planes = self._planes_class(self, nodes)

    def _compute_sidelobes(self) -> Array:
        """Return the cosines of frames near both ends with the nodes outside their main lobes."""
        cycle = 1 / np.ptp(self.x)
        probes = self.interval + np.array([3, -3]) * cycle
        cosines = self.scan(self.compute_frames(probes)[:, 0].T)
        return cosines[np.abs(self.nodes[:, None] - probes) > cycle]


class _TransformPlanes(Planes):
    """The planes of a long record, represented by their products.

    `_whitening` maps the residuals of a cosine and a sine to their frame. Where those residuals
    are nearly dependent that would lose digits, and the frame itself is stored.
    """

    def __init__(self, manifold: SinusoidManifold, tau: Array, dtype: type = float) -> None:
        self._manifold = manifold
        self._tau = tau
        self._root_weights = manifold.null.root_weights[:, None]
        self._transform = NonuniformTransform(manifold.centred_x, tau, dtype)
        self._fitted = self._transform(manifold.null.basis * self._root_weights)
        (cc, cs), (_, ss) = np.moveaxis(self._compute_gram(slice(None), slice(None)), 0, -1)
        determinant = cc * ss - cs**2
        min_square = 1e-3 * np.sum(self._root_weights**2)
        self._is_singular = (cc + ss < min_square) | (determinant < min_square * (cc + ss))
        cc, determinant = np.where(self._is_singular, 1, [cc, determinant])
        inverse_cholesky = np.array([[np.sqrt(determinant), np.zeros_like(cc)], [-cs, cc]])
        inverse_cholesky /= np.sqrt(cc * determinant)
        self._whitening: Array = np.moveaxis(inverse_cholesky, -1, 0).astype(dtype, order="C")
        self._frames = manifold(tau[self._is_singular])

    def take(self, indices: Array) -> Array:
        return self._manifold(self._tau[indices])

    def compute_overlaps(self) -> Array:
        gram = self._compute_gram(slice(-1), slice(1, None))
        overlaps = self._whitening[:-1] @ gram @ self._whitening[1:].mT
        for index in np.flatnonzero(self._is_singular[:-1] | self._is_singular[1:]):
            first, second = self._manifold(self._tau[index : index + 2])
            overlaps[index] = first @ second.T
        return overlaps

    def multiply(self, z: Array) -> Array:
        weighted = self._manifold.null.from_reduced(z).T * self._root_weights
        products = self._whitening @ self._transform(weighted)
        products[self._is_singular] = self._frames @ z.T
        return products

    def _compute_gram(self, first: slice, second: slice) -> Array:
        """Return the (2, 2) products of the residual waves at two selections of frequencies."""
        s = self._tau[first]
        t = self._tau[second]
        x = self._manifold.centred_x
        halved_weights = self._root_weights**2 / 2
        cos_difference, sin_difference = NonuniformTransform(x, s - t)(halved_weights).T[0]
        cos_sum, sin_sum = NonuniformTransform(x, s + t)(halved_weights).T[0]
        gram = [
            [cos_difference + cos_sum, sin_sum - sin_difference],
            [sin_sum + sin_difference, cos_difference - cos_sum],
        ]
        return np.moveaxis(np.array(gram), -1, 0) - self._fitted[first] @ self._fitted[second].mT
