"""The maximum of finitely many correlated t statistics, from one sample that serves every level.

Write T = W R / V, where W = max gamma'U for U uniform on the sphere. Given W, the tail of T is
that of an F distribution, so only W is simulated (JJ Section 3). Half of the draws of U are moved
towards a random gamma and weighted back, which keeps the relative error small far into the tail.
"""

import math

import numpy as np
from scipy import special
lazy from scipy.stats import qmc

from tubelib._utils.linalg import compute_principal_coordinates, normalize
from tubelib._utils.progress import track_progress
from tubelib._utils.typing import Array, Seed
from tubelib.maxima.roots import solve_critical_value

# The standard error of a critical value is then at most 0.0025, and that of a p-value 0.001
# (`make bench NAME=models`). Quasi-Monte Carlo needs fewer draws in few dimensions.
DRAW_COUNT = 2**18
LOW_DIM = 8
BATCH_SIZE = 2**12
BIN_COUNT = 512
SOBOL_DIM = 32  # later principal coordinates gain nothing from even spacing
MIN_LOG_RATIO = -60  # smaller ratios would be subnormal in single precision, which is slow
PROPOSAL_SCALE = 4.0  # of the half-Cauchy distribution of the moved t statistic


class FiniteTail:
    """The `NullDistribution` of the largest of the t statistics ``loadings @ Z``, standardised.

    If `is_smooth`, the statistics follow a path and have few principal coordinates that matter.
    """

    min_pvalue = 0.0

    def __init__(
        self, loadings: Array, df: float, sides: int, rng: Seed, *, is_smooth: bool = False
    ) -> None:
        directions = compute_principal_coordinates(normalize(loadings))
        # Further coordinates change nothing, and make the distribution of a cosine regular.
        directions = np.pad(directions, [(0, 0), (0, max(3 - directions.shape[1], 0))])
        self.count, self.dim = directions.shape
        self.df = df
        self.sides = sides
        batch_count = (
            DRAW_COUNT // BATCH_SIZE // (4 if self.dim <= LOW_DIM else 2 if is_smooth else 1)
        )
        generator = np.random.default_rng(rng)
        sobol = qmc.Sobol(2 + min(self.dim, SOBOL_DIM), rng=generator)
        batches = [
            _sample_maxima(
                directions.astype(np.float32), sides, sobol.random(BATCH_SIZE), generator
            )
            for _ in track_progress(range(batch_count), "critical value")
        ]
        cosines, weights = np.concatenate(batches, axis=1)
        angles = np.arctan2(
            cosines * np.sqrt(self.dim - 1) / PROPOSAL_SCALE, np.sqrt(1 - cosines**2)
        )
        bins = np.round(BIN_COUNT * (2 * angles / np.pi + 1)).astype(int)
        totals = np.bincount(bins, weights)
        self.cosines = np.bincount(bins, weights * cosines)[totals > 0] / totals[totals > 0]
        self.weights = totals[totals > 0] / totals.sum()

    def logsf(self, c: Array) -> Array:
        """Return log P(T > c), for c of either sign."""
        radii = np.asarray(c)[..., None] / self.cosines
        if self.df == math.inf:
            tails = special.chdtrc(self.dim, np.maximum(radii, 0) ** 2)
        else:
            tails = special.fdtrc(self.dim, self.df, np.maximum(radii, 0) ** 2 / self.dim)
        tail = np.where(self.cosines > 0, tails, 1 - tails) @ self.weights
        single = self.sides * special.stdtr(self.df, -np.asarray(c))
        with np.errstate(divide="ignore"):
            return np.log(np.clip(tail, single, self.count * single).clip(max=1))

    def isf(self, alpha: float) -> float:
        """Return the c with P(T > c) = alpha."""
        return solve_critical_value(lambda c: self.logsf(np.array(c)), alpha)


def _sample_maxima(
    directions: Array, sides: int, uniform: Array, rng: np.random.Generator
) -> Array:
    """Return a row of draws of W, and a row of their importance weights."""
    count, dim = directions.shape
    rest = rng.standard_normal((BATCH_SIZE, max(dim - SOBOL_DIM, 0)), np.float32)
    points = np.hstack([special.ndtri(uniform[:, 2:].clip(1e-9)), rest], dtype=np.float32)
    moved = points[: BATCH_SIZE // 2]
    quantiles, choices = uniform[: len(moved), :2].T
    targets = directions[(choices * count).astype(int)]
    statistics = PROPOSAL_SCALE * np.tan(np.pi / 2 * quantiles)
    moved -= np.vecdot(moved, targets)[:, None] * targets
    heights = statistics * np.sqrt(np.vecdot(moved, moved) / (dim - 1))
    moved += heights.astype(np.float32)[:, None] * targets
    cosines = directions @ normalize(points).T
    maxima = cosines.max(axis=0).clip(-1, 1)
    if sides == 2:
        maxima = np.maximum(maxima, -cosines.min(axis=0)).clip(max=1)

    # The ratio of the half-Cauchy density to Student's, at the t statistic of each cosine.
    # The arrays are updated in place: allocating them anew takes most of the time.
    is_positive = cosines > 0 if sides == 1 else True
    squares = np.square(cosines, out=cosines).clip(max=np.float32(1 - 1e-7), out=cosines)
    ratios = 1 - squares
    np.log(ratios, out=ratios)
    ratios *= 1 - dim / 2
    offsets = ratios.max(axis=0)  # keeps single precision from overflowing
    ratios -= offsets
    np.exp(ratios.clip(min=MIN_LOG_RATIO, out=ratios), out=ratios)
    squares *= (dim - 1) / PROPOSAL_SCALE**2 - 1
    squares += 1
    ratios /= squares
    total = ratios.sum(axis=0, where=is_positive).astype(float)
    constant = special.beta(0.5, (dim - 1) / 2) * np.sqrt(dim - 1) / (np.pi / 2 * PROPOSAL_SCALE)
    with np.errstate(divide="ignore"):
        log_ratio = np.log(constant * total / (sides * count)) + offsets
    return np.array([maxima, 2 * special.expit(-log_ratio)])
