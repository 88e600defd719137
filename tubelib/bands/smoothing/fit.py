"""A smoother's estimate and standard error, tabulated so that a band's points are cheap."""

from dataclasses import dataclass

import numpy as np
from scipy import interpolate

from tubelib._utils.linalg import compute_norms, normalize, split_blocks
from tubelib._utils.typing import Array
from tubelib.bands.pointwise import PointEstimates
from tubelib.bands.regression.tails import WidenedT
from tubelib.bands.smoothing.bandwidth import Adaptation, BandwidthSelector
from tubelib.bands.smoothing.design import BinnedDesign, build_points
from tubelib.bands.smoothing.noise import Noise
from tubelib.bands.smoothing.smoothers import Smoother
from tubelib.error_models.tails import TailParameters
from tubelib.inputs.axis import subdivide_grid

# The allowances for the bias that remains and for the choice of bandwidth, tuned as in `bandwidth`.
BIAS_MARGINS = {"spline": 1.07, "local": 1.15}
BIAS_MARGIN_PER_LEVEL = 0.045  # up to level 5
SE_PER_JUMP = 0.4
# The error model's tails are expansions for estimates that average many rows. Here they average
# about five, and the expansions would double the width under exponential or t(3) errors.
MIN_TAIL_DF = 8
SKEWNESS_FRACTION = 0.4
SUBDIVISION_COUNTS = {1: 6, 2: 2}  # points of the table between two nodes, by dimension
BLOCK_SIZE = 300  # points at a time


@dataclass(frozen=True, eq=False)
class TabulatedFit:
    """The function of a smoother's `Band`: splines through its values on a fine mesh."""

    spline: interpolate.NdBSpline  # on the unit box: the estimate, log se and any tail parameters
    box: Array  # (2, d): the least value and the range of each predictor

    def __call__(self, x: Array) -> PointEstimates:
        unit_x = (x.reshape(len(x), -1) - self.box[0]) / self.box[1]
        estimate, log_se, *tails = self.spline(unit_x).T
        if not tails:
            return PointEstimates(estimate, np.exp(log_se))
        log_df, lower, upper = tails
        parameters = TailParameters(np.exp(log_df), lower.clip(0), upper.clip(0))
        return PointEstimates(estimate, np.exp(log_se), WidenedT(parameters))


def tabulate_fit(
    selector: BandwidthSelector,
    smoother: Smoother,
    scores: Array,
    noise: Noise,
    adaptation: Adaptation | None,
    order: int,
    grids: list[Array],
) -> tuple[list[Array], Array]:
    """Return the axes of a mesh finer than `grids`, and there the columns of a `TabulatedFit`.

    With an `adaptation`, the standard error allows for the bias, and so is that for the true curve.
    """
    design = selector.design
    axes = [subdivide_grid(grid, SUBDIVISION_COUNTS[design.dim]) for grid in grids]
    x = build_points(axes)
    coordinates = smoother.rotation.T @ scores
    blocks = (smoother.compute_loadings(block, order) for block in split_blocks(x, BLOCK_SIZE))
    parts = [[matrix @ coordinates, compute_norms(matrix), variance] for matrix, variance in blocks]
    estimate, se, posterior_variance = np.hstack(parts)
    scales, *tails = _compute_noise_scales(design, smoother, noise, order)
    if adaptation:
        se = np.sqrt(posterior_variance)
        scales *= BIAS_MARGINS[selector.kind] + BIAS_MARGIN_PER_LEVEL * adaptation.levels.clip(0, 5)
        if selector.kind == "local":
            scales *= selector.compute_sparsity_factors(adaptation.levels)
    se *= design.interpolate(scales, x)
    if adaptation and order == 0:
        # A jump may lie anywhere between two observations, so the band spans it all the way.
        se = np.hypot(se, SE_PER_JUMP * adaptation.interpolate_jumps(design, x))
    return axes, np.c_[estimate, np.log(se), *(design.interpolate(each, x) for each in tails)]


def build_interpolant(axes: list[Array], values: Array) -> interpolate.NdBSpline:
    """Return the cubic spline through the rows of `values`, on the mesh of `axes`."""
    coef = values.reshape(*map(len, axes), -1)
    knots = []
    for index, axis in enumerate(axes):
        spline = interpolate.make_interp_spline(axis, coef, axis=index)
        coef = np.moveaxis(spline.c, 0, index)
        knots.append(spline.t)
    return interpolate.NdBSpline(tuple(knots), coef, 3)


def _compute_noise_scales(
    design: BinnedDesign, smoother: Smoother, noise: Noise, order: int
) -> list[Array]:
    """Return at each node the se over that for unit white noise, then any tail parameters."""
    if noise.model is None:
        return [np.full(len(design.nodes), noise.sd[0], dtype=float)]
    influence = smoother.rotation @ normalize(smoother.compute_loadings(design.nodes, order)[0]).T
    tails = noise.model.compute_tails(influence)
    log_df = np.log(np.maximum(tails.df, min(MIN_TAIL_DF, noise.model.df / 2)))
    lower, upper = SKEWNESS_FRACTION * np.array([tails.lower, tails.upper])
    return [noise.model.compute_se(influence), log_df, lower, upper]
