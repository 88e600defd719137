"""How much to smooth at each x: Lepski's method for the true curve, and Mallows' Cp.

The constants were tuned on the cases that bench_smooth.py lists as such.
"""

from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np
from scipy import optimize

from tubelib._utils.typing import Array
from tubelib._utils.validation import check_scalar
from tubelib.bands.smoothing import smoothers
from tubelib.bands.smoothing.design import BinnedDesign
from tubelib.bands.smoothing.smoothers import LocalPolynomial, Smoother, Spline, SplineBasis
from tubelib.error_models.autocorrelation import sum_by_code
from tubelib.error_models.variance import build_variance_design, fit_log_variance
from tubelib.geometry.sphere import TINY

type SmootherKind = Literal["spline", "local"]

#: The widest kernel, as a fraction of the range, by dimension: 20 degrees of freedom for a curve.
MAX_WIDTH = {1: 0.0177, 2: 0.06}
RADIUS_PER_WIDTH = 4.6  # of the local quadratic that smooths as much as a spline's kernel
# A squared z statistic above this marks a bias. There are more tests at each finer level.
BIAS_THRESHOLD = {1: 7.3, 2: 11.3}
BIAS_THRESHOLD_PER_LEVEL = 2.5
EXTRA_LEVELS = (1.25, 3.5)  # beyond a biased level: at the widest one, and at most
NEIGHBOURHOOD = 0.18  # the fraction of the range, on each side of a bias, that is refined too
WHITE_NOISE_MEDIAN = 0.55  # of z^2; that of chi-square is 0.45, and the rest is for sampling error
MAX_SPECTRUM_RATIO = 1.7  # of successive levels; AR(1) with phi = 0.6 nearly attains it
JUMP_THRESHOLD = 3.7  # in standard errors
JUMP_LEVEL = 2.5
MIN_PERSISTENCE = 0.4  # the fine estimate of a jump over the coarse one
MIN_PILOT_DF = 0.35  # a fourth difference is worth about this many degrees of freedom


class Adaptation(NamedTuple):
    """What the data show of the roughness of the curve."""

    levels: Array  # at each node; see `BandwidthSelector`
    jumps: Array  # at each distinct x, the size of a jump that may lie before the next
    variances: Array  # at each node, a first estimate of the noise variance

    def interpolate_jumps(self, design: BinnedDesign, x: Array) -> Array:
        """Return at (m, d) points the size of a jump that may lie between their neighbours."""
        if not self.jumps.any():
            return np.zeros(len(x))
        sizes = np.maximum(self.jumps, np.roll(self.jumps, 1))
        return np.interp(x[:, 0], design.distinct_x[:, 0], sizes)


class BandwidthSelector:
    """Smoothers on one design, whose kernel narrows by the root of 2 from level to level."""

    def __init__(self, design: BinnedDesign, kind: SmootherKind) -> None:
        self.design = design
        self.kind = kind
        cell_spacing = len(design.x) ** (-1 / design.dim)
        distinct_spacing = len(design.distinct_x) ** (-1 / design.dim)
        self._max_width = max(MAX_WIDTH[design.dim], 0.8 * cell_spacing, 0.4 * distinct_spacing)
        min_width = 0.2 * max(distinct_spacing, 1 / design.shape[0])  # nearly interpolates
        self._max_level = int(2 * np.log2(self._max_width / min_width)) if design.dim == 1 else 3
        self._pilot_level = 2 * np.log2(2 * self._max_width / cell_spacing)

    def select_levels(self, scores: Array, noise_sd: float | None = None) -> Adaptation:
        """Select at each node a level at which the bias is small beside the standard error.

        A fit that differs significantly from the one of half its width is biased. There and
        nearby, the level is then set finer than that test requires, since it has limited power.
        """
        design = self.design
        if noise_sd is None:
            variance = self._estimate_pilot_variance(scores)
        else:
            variance = np.full(len(design.nodes), noise_sd**2)
        fits = [self.build_smoother(level) for level in range(self._max_level + 1)]
        coordinates = fits[0].rotation.T @ scores
        loadings = [fit.compute_loadings(design.nodes).matrix for fit in fits]
        levels = np.zeros(len(design.nodes))
        rounding = 1e-16 * np.mean(scores**2) / design.mass.mean()
        inflation = 1.0
        for level in reversed(range(self._max_level - 1)):
            step = loadings[level] - loadings[level + 2]
            z2 = (step @ coordinates) ** 2 / (variance * np.vecdot(step, step) + rounding)
            # Serial correlation raises the variance at the coarse levels, all along x. A feature
            # of the curve is local, or else confined to a few levels.
            max_inflation = MAX_SPECTRUM_RATIO * inflation
            inflation = np.clip(np.median(z2) / WHITE_NOISE_MEDIAN, inflation, max_inflation)
            threshold = BIAS_THRESHOLD[design.dim] + BIAS_THRESHOLD_PER_LEVEL * level
            is_biased = (z2 > threshold * inflation) & (levels == 0)
            levels[is_biased] = level + min(EXTRA_LEVELS[0] + level, EXTRA_LEVELS[1])
        jumps = self._estimate_jumps(scores, variance) if design.dim == 1 else np.zeros(0)
        adaptation = Adaptation(levels, jumps, variance)
        is_near_jump = adaptation.interpolate_jumps(design, design.nodes) > 0
        levels = design.dilate(np.maximum(levels, JUMP_LEVEL * is_near_jump), NEIGHBOURHOOD)
        return adaptation._replace(levels=design.blur(levels))

    def _estimate_jumps(self, scores: Array, variance: Array) -> Array:
        """Return at each distinct x the size of a jump that may lie before the next.

        For each gap between two x, a step is fitted together with the spline. It counts if it is
        significant at the widest level and stands out from those of the other gaps, and only as far
        as it persists at a fine level, where a steep but smooth rise gives no step.
        """
        design = self.design
        basis = self._spline_basis
        codes = np.searchsorted(design.distinct_x[:, 0], design.x[:, 0])
        variances = design.interpolate(variance, design.distinct_x)
        root_mass = np.sqrt(design.mass)
        columns = root_mass[:, None] * np.c_[root_mass, scores, basis.rotation]
        # The products of each step, which is 1 to the left of its gap, with these columns.
        products = np.cumsum(sum_by_code(columns, codes, len(variances)), axis=0)[:-1]
        masses, sums, steps = products[:, 0], products[:, 1], products[:, 2:]
        fine_level = min(self._max_level, max(self._max_level - 2, 3))
        shrinkage = basis.compute_shrinkage(4.0 ** -np.array([[0], [fine_level]]))
        residual_sums = sums - (shrinkage * (basis.rotation.T @ scores)) @ steps.T
        coarse, fine = residual_sums / np.maximum(masses - shrinkage @ steps.T**2, 1e-9 * masses)
        sum_variances = variances[1:] * (masses - steps**2 @ (1 - (1 - shrinkage[0]) ** 2))
        z2 = residual_sums[0] ** 2 / (np.abs(sum_variances) + TINY)
        is_significant = z2 > JUMP_THRESHOLD**2 * max(np.median(z2) / WHITE_NOISE_MEDIAN, 1)
        persistence = np.minimum(fine / (coarse + TINY), 1)
        sizes = np.abs(coarse) * persistence * (is_significant & (persistence > MIN_PERSISTENCE))
        return np.r_[sizes, 0]

    def build_smoother(self, levels: Array | float, kind: SmootherKind = "spline") -> Smoother:
        """Return the smoother with one level, or with a level for each node.

        A surface is always a local fit. For a curve, bias and noise are measured by splines
        whatever the final `kind`: unlike windows, they can be narrow in sparse data.
        """
        design = self.design
        scales = 2 ** (-np.minimum(levels, self._max_level) / 2) * np.ones(len(design.nodes))
        if kind == "spline" and design.dim == 1:
            return Spline(self._spline_basis, partial(design.interpolate, scales**4))
        return self._build_local(self._max_width * design.relative_spacing * scales)

    def compute_sparsity_factors(self, levels: Array) -> Array:
        """Return at each node the factor by which sparse data raise a local fit's error."""
        design = self.design
        widths = self._max_width * design.relative_spacing
        radii = RADIUS_PER_WIDTH * widths * 2 ** (-np.minimum(levels, self._max_level) / 2)
        gaps = design.tree.query(design.nodes)[0] / widths
        # The second factor is the growth of a spline's posterior variance in a gap.
        return np.sqrt(np.clip(self._min_radii / radii, 1, 3) * (1 + gaps**3 / 4))

    def build_uniform(self, width: float) -> Smoother:
        """Return the textbook smoother, with one penalty or one bandwidth for all x."""
        if self.kind == "local":
            return self._build_local(width)
        multiplier = (width / self._max_width) ** 4
        return Spline(self._uniform_spline_basis, lambda x: np.full(len(x), multiplier))

    def select_by_cp(self, scores: Array, variances: Array) -> Smoother:
        """Return the uniform smoother of least Mallows' Cp, for the cells' noise `variances`."""

        def compute_cp(smoother: Smoother) -> float:
            residuals, leverages, _ = compute_residuals(self.design, smoother, scores)
            return float(residuals @ residuals + 2 * leverages @ variances)

        widths = np.geomspace(self._max_width * 2 ** (-self._max_level / 2), 0.5, 16)
        return min(map(self.build_uniform, widths), key=compute_cp)

    def select_by_df(self, df: float) -> Smoother:
        """Return the uniform spline whose hat matrix has the trace `df`."""

        def compute_trace(log_width: float) -> float:
            multiplier = (np.exp(log_width) / self._max_width) ** 4
            return self._uniform_spline_basis.compute_shrinkage(multiplier).sum()

        bracket = np.log([self._max_width / 100, 0.7])
        max_df, min_df = map(compute_trace, bracket)
        check_scalar("df", df, min_df, max_df, remedy="That range depends on x.")
        log_width = optimize.brentq(lambda t: compute_trace(t) - df, *bracket)
        return self.build_uniform(np.exp(log_width))

    def _build_local(self, widths: Array | float) -> Smoother:
        radii = np.maximum(RADIUS_PER_WIDTH * widths, self._min_radii)
        return LocalPolynomial(self.design, partial(self.design.interpolate, radii))

    def _estimate_pilot_variance(self, scores: Array) -> Array:
        """Return the noise variance at each node, from a fit that nearly interpolates."""
        design = self.design
        pilot = self.build_smoother(self._pilot_level)
        residuals, _, row_df = compute_residuals(design, pilot, scores)
        df = np.maximum(row_df, MIN_PILOT_DF) * (row_df > 1e-10)
        squares = residuals**2 * df / np.maximum(row_df, 1e-10)
        if squares.sum() <= 1e-20 * scores @ scores:
            raise ValueError("The responses lie exactly on a line or plane: there is no noise.")
        variance_design = build_variance_design(dict(zip("uv", design.x.T, strict=False)), None)
        variances = fit_log_variance(variance_design, squares, df).compute_sd() ** 2
        nearest_cells = design.tree.query(design.nodes)[1]
        return variances[nearest_cells] * np.sum(squares / variances) / df.sum()

    @cached_property
    def _min_radii(self) -> Array:
        return smoothers.compute_min_radii(self.design)

    @cached_property
    def _spline_basis(self) -> SplineBasis:
        """The basis whose kernel has a width proportional to the spacing of the nodes."""
        design = self.design
        count = len(design.nodes)
        nearest_nodes = design.interpolate(np.arange(float(count)), design.x).round().astype(int)
        mass = np.bincount(nearest_nodes, design.mass, count)
        density = (design.blur(mass) + 0.02 * mass.mean()) * (count - 1) / design.relative_spacing
        return SplineBasis(design, density * (self._max_width * design.relative_spacing) ** 4)

    @cached_property
    def _uniform_spline_basis(self) -> SplineBasis:
        return SplineBasis(self.design, self.design.mass.sum() * self._max_width**4)


def compute_residuals(design: BinnedDesign, smoother: Smoother, scores: Array) -> tuple[Array, ...]:
    """Return each cell's residual, its leverage, and the residual's variance for unit noise."""
    matrix, posterior_variance = smoother.compute_loadings(design.x)
    residuals = scores - np.sqrt(design.mass) * (matrix @ (smoother.rotation.T @ scores))
    leverages = design.mass * posterior_variance
    return residuals, leverages, 1 - 2 * leverages + design.mass * np.vecdot(matrix, matrix)
