"""A confidence set for tau, by inverting the likelihood ratio test with its exact distribution.

If tau is the true value, then given the residual's cosine with that tau's frame, the rest of the
residual is uniform on a sphere, whatever the coefficients are. So the conditional distribution of
the largest cosine can be simulated. Its quantile changes slowly, and is interpolated in a small
table over tau and the *score*, the signed root of twice the log likelihood ratio against no term.
"""

import math
from typing import NamedTuple

import numpy as np

from tubelib._utils.linalg import compute_dots
from tubelib._utils.typing import Array, BoolArray, IntArray
from tubelib.maxima.marginals import transform_to_chi
from tubelib.nonlinear.manifolds import TermManifold
from tubelib.nonlinear.search import BestFit, to_squared_scores

MIN_TAIL_DRAW_COUNT = 40
BLOCK_DRAW_COUNT = 2000
SCORE_SPACING = 0.8  # of the table
MAX_STATISTIC = 1e4  # the quantile is constant beyond this t statistic


class TauSet(NamedTuple):
    """A confidence set for tau."""

    ends: Array  # of its intervals, in increasing order
    max_ratio: float  # the largest critical value of twice the log likelihood ratio


def compute_confidence_set(best: BestFit, level: float, seed: int) -> TauSet:
    """Return the values of tau that the test at 1 - `level` does not reject."""
    profile = best.profile
    manifold = profile.manifold
    df = best.fit.marginal.df
    tau, tangents = profile.curve
    ratios = best.compute_likelihood_ratios(profile, tau, tangents)
    highest = best.squared_score
    if manifold.sides == 2:
        ratios = np.minimum(ratios, highest)
    scores = np.sign(highest - ratios) * np.sqrt(np.abs(highest - ratios))
    # A generous bound on every critical value: nothing beyond it needs to be simulated.
    bound = (2 * math.log((1 + manifold.arc[-1]) / (1 - level)) + 4) * df / (df - manifold.width)
    is_plausible = np.maximum(scores, 0) ** 2 >= max(highest, 0) - bound
    low = scores[is_plausible].min() - 1e-9
    score_count = min(2 + int((scores.max() - low) / SCORE_SPACING), 7)
    table_scores = np.linspace(low, scores.max(), score_count)
    positions = profile.to_position(tau)
    anchors = _select_anchors(positions, is_plausible, manifold.precision.max_anchor_count)
    limits = np.zeros(len(tau))
    for anchor, indicator in zip(anchors, np.eye(len(anchors)), strict=True):
        row = _simulate_critical_ratios(best, tau[anchor], table_scores, level, seed)
        weights = np.interp(positions, positions[anchors], indicator)
        limits += weights * np.interp(scores, table_scores, row)
    margins = np.maximum(limits, 1e-9) - ratios
    margins = np.where(is_plausible, margins, np.minimum(margins, -1))
    return TauSet(find_interval_ends(manifold, tau, margins), float(limits[is_plausible].max()))


def find_interval_ends(manifold: TermManifold, tau: Array, margins: Array) -> Array:
    """Return the ends of the intervals on which `margins` is not negative."""
    is_inside = margins >= 0
    changes = np.flatnonzero(np.diff(is_inside))
    if manifold.is_discrete:  # every tau below the next x gives the same column
        ends = tau[changes + 1]
        ends = np.where(is_inside[changes], np.nextafter(ends, -np.inf), ends)
    else:
        ends = tau[changes] - margins[changes] * np.diff(tau)[changes] / np.diff(margins)[changes]
    return np.sort(np.r_[ends, manifold.interval[is_inside[[0, -1]]]])


def _select_anchors(positions: Array, is_plausible: BoolArray, max_count: int) -> IntArray:
    """Return a few plausible points, evenly spread over the part of the arc that they cover."""
    indices = np.flatnonzero(is_plausible)
    lengths = np.diff(positions, prepend=positions[0]) * np.r_[False, is_plausible[:-1]]
    covered = np.cumsum(lengths[indices] + 1e-9)
    # A long manifold is nearly homogeneous, and each of its anchors is expensive.
    count = int(min(max_count * min(0.6 + covered[-1] / 5, 1), 2 + 500 / (1 + positions[-1])))
    indices = indices[np.searchsorted(covered, np.linspace(0, covered[-1], count))]
    return indices[np.unique(positions[indices], return_index=True)[1]]


def _simulate_critical_ratios(
    best: BestFit, tau: float, scores: Array, level: float, seed: int
) -> Array:
    """Return the critical value of twice the log likelihood ratio at a true tau, for each score."""
    manifold = best.fit.manifold
    df = best.fit.marginal.df
    t = np.sign(scores) * np.sqrt(df * np.expm1(np.minimum(scores**2 / df, 700)))
    t = np.clip(t, -MAX_STATISTIC, MAX_STATISTIC)
    others = manifold.select_representatives(float(best.profile.to_position(tau)), max(t.max(), 1))
    frames = manifold.compute_coordinates(np.r_[tau, others])
    direction = frames[0, 0]
    if manifold.width == 2:
        own_frame = manifold.compute_frames(np.array([tau]))[0]
        direction = own_frame @ best.profile.compute_directions(np.array([tau]))[0] @ frames[0]
    # In single precision a likelihood ratio has the error 1e-7 t^2.
    dtype = np.float32 if np.abs(t).max() < 100 else np.float64
    signals = np.multiply.outer(t / math.sqrt(df), frames @ direction)[..., None].astype(dtype)
    corrections = np.r_[0, manifold.compute_overshoot_correction(others)] / math.sqrt(df)
    corrections = corrections[:, None].astype(dtype)
    draw_count = max(manifold.precision.draw_count, round(MIN_TAIL_DRAW_COUNT / (1 - level)))
    generator = np.random.default_rng(seed)
    blocks = []
    for _ in range(math.ceil(draw_count / BLOCK_DRAW_COUNT)):
        noise = _draw_noise_products(generator, frames.astype(dtype), df)
        products = (manifold.maximize_over_phase(noise + signal) for signal in signals)
        maxima = [(each + corrections).max(axis=0) for each in products]
        gumbel = generator.gumbel(size=BLOCK_DRAW_COUNT)
        blocks.append(np.maximum(maxima, manifold.compute_remainder_maxima(gumbel, df)))
    # One standard error more, so that the error of one fixed seed cannot lower the coverage.
    probability = min(level + math.sqrt(level * (1 - level) / draw_count), 1)
    cosines = np.quantile(np.hstack(blocks), probability, axis=1) / np.sqrt(1 + t**2 / df)
    highest = -df * np.sign(cosines) * np.log(np.maximum(1 - cosines**2, 1e-300))
    return highest - to_squared_scores(t, df)


def _draw_noise_products(generator: np.random.Generator, frames: Array, df: float) -> Array:
    """Return the products of `frames` with unit noise that is orthogonal to the first frame."""
    count, width, rank = frames.shape
    normal = generator.standard_normal((1 + rank, BLOCK_DRAW_COUNT), frames.dtype)
    noise = normal[1:] - frames[0].T @ (frames[0] @ normal[1:])
    unspanned = transform_to_chi(df + 1 - rank, normal[0])
    noise /= np.sqrt(compute_dots(noise.T, noise.T) + unspanned**2).astype(frames.dtype)
    return (frames.reshape(-1, rank) @ noise).reshape(count, width, -1)
