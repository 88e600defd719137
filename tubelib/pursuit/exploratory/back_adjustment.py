"""A product density times ridge functions in any direction, fitted by back adjustment.

The model becomes a table whose cells are points drawn from the product, each direction sorts them
into bins, and the back adjustment is `scale_to_margins`, the cycle that fits a log-linear model
(Hastie & Tibshirani 1985, Section 2).
"""

from dataclasses import dataclass, replace

import numpy as np

from tubelib._utils.typing import Array
from tubelib.contingency.scaling import MarginConstraint, scale_to_margins
from tubelib.pursuit.exploratory.mixture import ProductDensity

BATCH_SIZE = 2**14  # points drawn from the product at a time
MARGIN_RTOL = 0.02  # well below the sampling error of a bin's count
MAX_SWEEP_COUNT = 100  # The model is normalised wherever the sweeps stop.
MASS_STANDARD_ERROR = 0.002
MIN_ACCEPTANCE_RATE = 1 / 500  # of rejection sampling, which the cap on the factor ensures


@dataclass(frozen=True)
class RidgeDensity:
    """A product density times exp(ridge) for each (direction, knots, heights), capped.

    A ridge is linear between its knots and constant beyond them, so the product sets the tails.
    """

    product: ProductDensity
    ridges: tuple[tuple[Array, Array, Array], ...] = ()
    max_log_factor: float = 0.0
    log_mass: float = 0.0
    converged: bool = True

    @property
    def directions(self) -> Array:
        """One row for each term. The product's axes come first, and have ridges like the rest."""
        axes = self.product.axes[: len(self.product.marginals)]
        return np.array([ridge[0] for ridge in self.ridges]) if self.ridges else axes

    def compute_log_factor(self, z: Array) -> Array:
        """Return the log of the factor on the product density."""
        terms = (np.interp(z @ a, knots, heights) for a, knots, heights in self.ridges)
        return np.minimum(sum(terms, np.zeros(len(z))), self.max_log_factor)

    def logpdf(self, z: Array) -> Array:
        """Return the normalised log density of each row."""
        return self.product.logpdf(z) + self.compute_log_factor(z) - self.log_mass

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Draw n independent rows, by rejection."""
        expected_count = n * np.exp(self.max_log_factor - self.log_mass)
        batch_size = min(int(1.05 * expected_count) + 10, BATCH_SIZE)
        batches: list[Array] = []
        while sum(map(len, batches)) < n:
            z = self.product.sample(batch_size, rng)
            acceptance = np.exp(self.compute_log_factor(z) - self.max_log_factor)
            batches.append(z[rng.random(len(z)) < acceptance])
        return np.concatenate(batches)[:n]

    def normalize(self, rng: np.random.Generator) -> RidgeDensity:
        """Estimate the total mass from new points, to a relative MASS_STANDARD_ERROR."""
        count = 0
        total = sum_of_squares = 0.0
        while count == 0 or sum_of_squares / total**2 - 1 / count > MASS_STANDARD_ERROR**2:
            factors = np.exp(self.compute_log_factor(self.product.sample(BATCH_SIZE, rng)))
            count += BATCH_SIZE
            total += factors.sum()
            sum_of_squares += factors @ factors
        return replace(self, log_mass=np.log(total / count))


def fit_ridges(product: ProductDensity, directions: Array, z: Array, cells: Array) -> RidgeDensity:
    """Scale `cells`, points drawn from the product, until they share each marginal with z."""
    bin_count = int(1.5 * len(z) ** (1 / 3))
    constraints = []
    knots = []
    for data, model in zip(directions @ z.T, directions @ cells.T, strict=True):
        # Half-way between bins of equal count and bins of equal width, which resolve the gaps.
        quantiles = np.quantile(data, np.linspace(0, 1, 2 * bin_count + 1))
        low, high = np.quantile(data, [0.005, 0.995])
        grid = (quantiles + np.linspace(low, high, len(quantiles))) / 2
        edges = grid[2:-1:2]
        knots.append(grid[1::2])
        labels = np.searchsorted(edges, model)
        # Pseudocounts from the product keep every bin positive, and the targets consistent.
        prior = np.bincount(labels, minlength=bin_count) * bin_count / len(cells)
        counts = np.bincount(np.searchsorted(edges, data), minlength=bin_count) + prior
        counts[prior == 0] = 0
        constraints.append(MarginConstraint(labels, counts / counts.sum() * len(cells)))
    result = scale_to_margins(np.ones(len(cells)), constraints, MARGIN_RTOL, MAX_SWEEP_COUNT)
    heights = [np.log(np.where(factor > 0, factor, 1)) for factor in result.factors]
    ridges = tuple(zip(directions, knots, heights, strict=True))
    factors = np.exp(RidgeDensity(product, ridges, np.inf).compute_log_factor(cells))
    cap = min(np.quantile(factors, 0.9999), factors.mean() / MIN_ACCEPTANCE_RATE)
    mass = np.minimum(factors, cap).mean()
    return RidgeDensity(product, ridges, np.log(cap), np.log(mass), result.converged)
