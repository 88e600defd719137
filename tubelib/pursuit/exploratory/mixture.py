"""Ridge adjustments whose projections are independent, for which everything has a closed form.

Multiply a normal density by g(w'z) / phi(w'z) along axes that it makes independent. The result is
the product of the g's and of normal densities along the remaining axes: it needs no normalising
constant, whatever the tails of the g's, and one adjustment does not disturb another's marginal.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtr

from tubelib._utils.typing import Array
lazy from tubelib.pursuit.exploratory.kernels import fit_components

# Tuned on the distributions of tests/benchmarks/bench_density.py.
COMPONENT_COUNTS = (1, 2, 3, 4, 6, 8, 11, 15)
COMPONENT_PENALTY = 4.0  # the gain in log likelihood that a further component must bring


@dataclass(frozen=True)
class NormalMixture:
    """A mixture of normals on the line, with a Cauchy component for points not yet seen."""

    weight: Array
    mean: Array
    sd: Array
    outlier_weight: float

    @classmethod
    def fit(cls, y: Array, resolution: float) -> NormalMixture:
        """Fit by EM on binned values, with as many components as a penalised likelihood allows.

        No component is narrower than `resolution` times the values' spread.
        """
        y = np.sort(y)
        levels = np.linspace(0, 1, len(y))
        edges = np.interp(ndtr(np.linspace(-4.5, 4.5, 120)), levels, y)
        bins = np.searchsorted(np.union1d(edges, np.linspace(edges[0], edges[-1], 80)), y)
        counts = np.bincount(bins).astype(float)
        centres = np.bincount(bins, y)[counts > 0] / counts[counts > 0]
        counts = counts[counts > 0]
        spread = max(np.subtract(*np.interp([0.9, 0.1], levels, y)) / 2.5, 0.01 * y.std())
        min_sd = resolution * spread
        outlier_weight = 0.5 / len(y)
        outlier_density = outlier_weight / np.pi / (1 + centres**2)
        fits = []
        scores = []
        for size in COMPONENT_COUNTS:
            # Start with narrow components at the ends, where a bounded source has its edges.
            boundaries = np.interp(np.sin(np.linspace(0, np.pi / 2, size + 1)) ** 2, levels, y)
            sd = np.diff(boundaries) / 2 + min_sd
            components = np.c_[np.full(size, 1 / size), (boundaries[1:] + boundaries[:-1]) / 2, sd]
            score = fit_components(centres, counts, outlier_density, components, spread, min_sd)
            weight, mean, sd = components.T
            fits.append(cls(weight / weight.sum(), mean, sd, outlier_weight))
            scores.append(score - COMPONENT_PENALTY * size)
            if len(scores) > 2 and max(scores[-2:]) < scores[-3]:
                break
        return fits[np.argmax(scores)]

    def logpdf(self, y: Array) -> tuple[Array, Array]:
        """Return the log density and its derivative."""
        u = (y - self.mean[:, None]) / self.sd[:, None]
        kernels = np.exp(np.maximum(-(u**2) / 2, -500))
        heights = (1 - self.outlier_weight) * self.weight / self.sd / np.sqrt(2 * np.pi)
        cauchy = self.outlier_weight / np.pi / (1 + y**2)
        density = heights @ kernels + cauchy
        slope = -(heights / self.sd) @ (kernels * u) - 2 * y * cauchy / (1 + y**2)
        return np.log(density), slope / density

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Draw n independent values."""
        *counts, outlier_count = rng.multinomial(n, [*self.weight * (1 - self.outlier_weight), 0])
        normal = rng.normal(self.mean.repeat(counts), self.sd.repeat(counts))
        return rng.permutation(np.r_[normal, rng.standard_cauchy(outlier_count)])


@dataclass(frozen=True)
class ProductDensity:
    """The density that gives `axes` @ z independent entries: first the `marginals`, then normal."""

    axes: Array
    marginals: tuple[NormalMixture, ...] = ()

    def logpdf(self, z: Array) -> Array:
        """Return the normalised log density of each row."""
        return self._evaluate_entries(self.axes @ z.T)[0] + np.linalg.slogdet(self.axes).logabsdet

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        """Draw n independent rows."""
        normal = rng.normal(size=(len(self.axes) - len(self.marginals), n))
        y = np.vstack([*(marginal.sample(n, rng) for marginal in self.marginals), normal])
        return (np.linalg.inv(self.axes) @ y).T

    def add_term(self, view: Array, z: Array) -> ProductDensity:
        """Fit a marginal along `view`, a unit combination of the axes that are still normal."""
        count = len(self.marginals)
        axes = np.vstack([self.axes[:count], np.linalg.svd(view).Vh @ self.axes[count:]])
        return ProductDensity(axes, self.marginals).refit(z, count, count + 1)

    def refit(self, z: Array, start: int, stop: int) -> ProductDensity:
        """Fit the marginals from `start` to `stop`, and all the axes, alternately."""
        density = self
        # An axis is wrong by about p / n at a sharp edge, so no edge should be sharper.
        resolution = min(0.1, z.shape[1] / len(z))
        for _ in range(2):
            refitted = [NormalMixture.fit(y, resolution) for y in density.axes[start:stop] @ z.T]
            density = ProductDensity(density.axes, (*density.marginals[:start], *refitted))
            density = density._optimize_axes(z)
        return density

    def _optimize_axes(self, z: Array) -> ProductDensity:
        """Maximise the likelihood over the axes, which need not be orthogonal."""
        y = self.axes @ z.T
        identity = np.eye(len(y))
        # Steps in units of their standard errors, since a sharp edge fixes an axis very closely.
        units = (1 + self._evaluate_entries(y)[1] ** 2 @ (y**2).T / len(z)) ** -0.5

        def compute_loss(step: Array) -> tuple[float, Array]:
            matrix = identity + units * step.reshape(units.shape)
            log_density, slopes = self._evaluate_entries(matrix @ y)
            gradient = units * (slopes @ y.T / len(z) + np.linalg.inv(matrix).T)
            return -log_density.mean() - np.linalg.slogdet(matrix).logabsdet, -gradient.ravel()

        options = {"maxiter": 25, "ftol": 0.01 / len(z) / len(y)}
        start = np.zeros(units.size)
        step = minimize(compute_loss, start, jac=True, method="L-BFGS-B", options=options).x
        axes = (identity + units * step.reshape(units.shape)) @ self.axes
        return ProductDensity(axes, self.marginals)

    def _evaluate_entries(self, y: Array) -> tuple[Array, Array]:
        """Return the log density of each column of y, and its gradient."""
        log_densities = -(y**2 + np.log(2 * np.pi)) / 2
        slopes = -y
        for k, marginal in enumerate(self.marginals):
            log_densities[k], slopes[k] = marginal.logpdf(y[k])
        return log_densities.sum(axis=0), slopes
