"""The best fit over all terms, and the strength of its evidence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tubelib._utils.linalg import compute_norms, normalize, split_blocks
from tubelib._utils.typing import Array
from tubelib.geometry.minimize import find_local_minima
from tubelib.nonlinear.adjustment import TYPICAL_THRESHOLD, ErrorAdjustment
from tubelib.nonlinear.likelihood import TermFit, to_cosines
from tubelib.nonlinear.manifolds import BLOCK_ELEMENT_COUNT
from tubelib.nonlinear.profile import Profile

ANCHOR_COUNT = 32  # values of tau between which a threshold is interpolated
MIN_BLOCK_ANCHOR_COUNT = 8  # each block reads the n x 36 loadings of the variance model
MAX_DISTANT_COSINE = 0.5  # a peak whose frame is less like the best one's is another feature
TYPICAL_SET_THRESHOLD = 2.4  # the root of a likelihood ratio at the end of a confidence set
PERFECT_TANGENT = 1e10  # the residuals of a closer fit are rounding error
SEPARATED_TANGENT = 30  # the same for a fit that tends to complete separation
MIN_GLM_DF = 20  # with a known dispersion, fewer residuals say too little about the errors


@dataclass(frozen=True, eq=False)
class BestFit:
    """The fit that is reported, its profile, and those of all terms."""

    profiles: Sequence[Profile]
    profile: Profile
    fit: TermFit
    adjustment: ErrorAdjustment | None = None  # None for independent Gaussian errors

    @classmethod
    def from_profiles(cls, profiles: Sequence[Profile]) -> Self:
        """Take the highest peak of all; of peaks that are tied to within rounding, the first."""
        profile = max(profiles, key=lambda profile: profile.tangents.max())
        highest = profile.tangents.max()
        tau = profile.tau[profile.tangents >= highest - 1e-13 * abs(highest)].min()
        return cls(profiles, profile, profile.fit_at(tau))

    @property
    def statistic(self) -> float:
        """The t statistic of the fit."""
        return float(self.studentize(np.array(self.fit.tangent)))

    @cached_property
    def direction(self) -> Array:
        """The fitted term's residual, as a (1, n) unit vector."""
        return self.profile.compute_directions(np.array([self.fit.tau]))

    @cached_property
    def classical_statistic(self) -> float:
        """The t statistic that would be as significant under independent Gaussian errors."""
        statistic = self.statistic * self.fit.deflation
        if not self.adjustment:
            return statistic
        distribution = self.adjustment.compute_distribution(self.direction)
        return float(distribution.to_classical(statistic)[0])

    @property
    def squared_score(self) -> float:
        """Twice the log likelihood ratio that the classical statistic stands for."""
        return float(to_squared_scores(np.array(self.classical_statistic), self.fit.marginal.df))

    def studentize(self, tangents: Array) -> Array:
        """Convert the tangents of any profile to t statistics."""
        return self.profile.likelihood.studentize(tangents, self.fit)

    def allow_for_errors(self) -> Self:
        """Fit the error model, and move to a distant peak if that is more significant.

        In red noise, the highest peak of the periodogram may be noise and a lower one the signal.
        """
        best = self._fit_errors()
        if not best.adjustment:
            return best
        rival, profile, index = max(map(best._find_rival, self.profiles), key=lambda item: item[0])
        if rival <= self.statistic / best.compute_threshold():
            return best
        tau, tangents = profile.refine_peaks(np.array([index]))
        fit = profile.fit_at(tau[tangents.argmax()])
        other = replace(self, profile=profile, fit=fit)._fit_errors()
        return other if other.squared_score > best.squared_score else best

    def compute_threshold(self, classical: float = TYPICAL_THRESHOLD) -> float:
        """Return the t at the fit's tau that is as significant as a classical statistic."""
        return float(self.compute_thresholds(self.profile, np.array([self.fit.tau]), classical)[0])

    def compute_thresholds(
        self, profile: Profile, tau: Array, classical: float = TYPICAL_THRESHOLD
    ) -> Array:
        """Return the t at each tau that is as significant as a classical statistic."""
        if not self.adjustment:
            return np.full(len(tau), classical)
        manifold = profile.manifold
        anchors = tau
        if len(tau) > ANCHOR_COUNT:
            indices = np.searchsorted(manifold.arc, np.linspace(0, manifold.arc[-1], ANCHOR_COUNT))
            estimate = np.clip([self.fit.tau], *manifold.nodes[[0, -1]])
            anchors = np.union1d(manifold.nodes[indices], estimate)
        return self._interpolate_thresholds(profile, anchors, tau, classical, is_relative=False)

    def compute_likelihood_ratios(self, profile: Profile, tau: Array, tangents: Array) -> Array:
        """Return twice the log likelihood ratio against each tau, on the classical scale."""
        df = self.fit.marginal.df
        t = self.studentize(tangents)
        inflation: Array | float = 1.0
        if self.adjustment:
            is_distant = self._find_distant(profile)[profile.manifold.nodes[:-1].searchsorted(tau)]
            if np.any(t[is_distant] > self.statistic / 2):  # it counts for less in stronger noise
                noise_ratios = self.compute_threshold() / self.compute_thresholds(profile, tau)
                t = np.where(is_distant, t * np.minimum(noise_ratios, 1), t)
            position = float(profile.to_position(self.fit.tau))
            anchors = profile.manifold.select_representatives(position, max(self.statistic, 1))
            anchors = anchors[:: 1 + len(anchors) // ANCHOR_COUNT]
            thresholds = self._interpolate_thresholds(
                profile, anchors, tau, TYPICAL_SET_THRESHOLD, is_relative=True
            )
            inflation = (thresholds / TYPICAL_SET_THRESHOLD) ** 2
        ratios = to_squared_scores(np.array(self.statistic), df) - to_squared_scores(t, df)
        return df * np.log1p(np.expm1(np.clip(ratios / df, 0, 700)) / inflation)

    def has_tie(self) -> bool:
        """Return whether another peak is as high as the highest."""
        for profile in self.profiles:
            manifold = profile.manifold
            resolution = 0 if manifold.is_discrete else 1e-4 * np.ptp(manifold.interval)
            is_apart = np.abs(profile.tau - self.fit.tau) > resolution
            is_level = np.abs(to_cosines(profile.tangents) - to_cosines(self.fit.tangent)) < 1e-13
            if np.any(is_level & (is_apart | (profile is not self.profile))):
                return True
        return self.fit.tangent <= 0

    def _fit_errors(self) -> Self:
        fit = self.fit
        dim = fit.manifold.null.dim
        max_tangent = SEPARATED_TANGENT if fit.is_separated else PERFECT_TANGENT
        has_known_scale = fit.marginal.df > dim
        if fit.tangent > max_tangent or (has_known_scale and dim < MIN_GLM_DF):
            return self
        return replace(self, adjustment=ErrorAdjustment(fit, self.profile.likelihood))

    def _find_distant(self, profile: Profile) -> Array:
        """Return which nodes have frames unlike the fitted term."""
        cosines = profile.manifold.scan(self.profile.likelihood.sign * self.direction.T)[:, 0]
        return cosines < MAX_DISTANT_COSINE

    def _find_rival(self, profile: Profile) -> tuple[float, Profile, int]:
        """Return the highest ratio of t to its threshold at a distant peak, and that peak."""
        indices = find_local_minima(-profile.cosines)[0]
        indices = np.sort(indices[self._find_distant(profile)[indices]])
        if not indices.size:
            return -np.inf, profile, 0
        t = self.studentize(profile.node_tangents[indices])
        ratios = t / self.compute_thresholds(profile, profile.manifold.nodes[indices])
        return ratios.max(), profile, indices[ratios.argmax()]

    def _interpolate_thresholds(
        self, profile: Profile, anchors: Array, tau: Array, classical: float, *, is_relative: bool
    ) -> Array:
        """Interpolate thresholds for the anchors' terms, or for the fit's differences from them."""
        assert self.adjustment
        positions: list[float] = []
        thresholds: list[float] = []
        block_size = max(BLOCK_ELEMENT_COUNT // len(profile.manifold.x), MIN_BLOCK_ANCHOR_COUNT)
        for block in split_blocks(anchors, block_size):
            if is_relative:
                frames = profile.manifold.compute_frames(block)
                directions = self.direction - np.vecmat(frames @ self.direction[0], frames)
            else:
                directions = profile.compute_directions(block)
            is_defined = compute_norms(directions) > 1e-12
            if is_defined.any():
                directions = normalize(directions[is_defined])
                distribution = self.adjustment.compute_distribution(directions)
                thresholds.extend(distribution.from_classical(classical))
                positions.extend(profile.to_position(block[is_defined]))
        return np.interp(profile.to_position(tau), positions or [0], thresholds or [classical])


def to_squared_scores(t: Array, df: float) -> Array:
    """Return twice the log likelihood ratio that t stands for, with the sign of t."""
    return np.sign(t) * df * np.log1p(t**2 / df)
