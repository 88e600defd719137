"""Projection indices and the search for their maximum, in many samples at once.

A view is a (dim, p) matrix with orthonormal rows. An index takes sphered samples (..., n, p) and
views (..., s, dim, p), and returns the values (..., s) and, on request, their gradients.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

from tubelib._utils.typing import Array
lazy from tubelib.pursuit.exploratory.kernels import add_to_histograms, interpolate_slopes

GRID_LIMIT = 4.5  # The entropy index clips coordinates to this many standard deviations.
# The search, tuned on the samples of tests/benchmarks/bench_exploratory.py.
CANDIDATES_PER_START = 20
SCREENING_ROW_COUNT = 1000  # rows on which the random candidates are compared
ASCENT_ROW_COUNT = 2000  # rows on which the starts are optimised, or 100 a column if that is more
ASCENT_STEP_COUNT = 12
MOMENTUM = 0.6  # With it, 12 steps reach the index that 20 plain steps do.

type ProjectionIndex = Callable[[Array, Array, bool], tuple[Array, Array]]


def compute_moment_index(z: Array, views: Array, gradient: bool = True) -> tuple[Array, Array]:
    """Compute Jones & Sibson's (1987) ``(|k3|^2 + |k4|^2 / 4) / 12`` from tensors of cumulants."""
    y = _project(z, views)
    *batch_shape, dim, n = y.shape
    products = (y[..., None, :] * y[..., None, :, :]).reshape(*batch_shape, dim * dim, n)
    normal = np.multiply.outer(np.eye(dim), np.eye(dim))
    normal = normal + normal.swapaxes(1, 2) + normal.swapaxes(1, 3)
    third = y @ products.mT / n
    fourth = products @ products.mT / n - normal.reshape(dim * dim, -1)
    values = np.sum(third**2, axis=(-2, -1)) / 12 + np.sum(fourth**2, axis=(-2, -1)) / 48
    if not gradient:
        return values, views
    contracted = (fourth @ products).reshape(*batch_shape, dim, dim, n)
    slopes = third @ products / 2 + np.einsum("...ijn,...jn->...in", contracted, y) / 6
    return values, _project(z.mT, slopes) / n


class EntropyIndex:
    """The relative entropy of a view of the data from the same view of a model, in nats.

    The model is the standard normal, or the one that gave `model_sample`. Both are binned and
    smoothed by the same normal kernel, so that the smoothing is never taken for structure.
    """

    def __init__(self, bandwidth: float, model_sample: Array | None = None) -> None:
        grid = np.linspace(-GRID_LIMIT, GRID_LIMIT, int(3 * GRID_LIMIT / bandwidth) + 2)
        self.step = grid[1] - grid[0]
        self.model_sample = model_sample
        self.kernel = softmax(-(((grid - grid[:, None]) / bandwidth) ** 2) / 2, axis=1)
        self.kernel[self.kernel < 1e-12] = 0  # Subnormal numbers would slow the products down.
        # Linear binning adds step^2 / 6 to the variance.
        self.normal = softmax(-(grid**2) / (2 + self.step**2 / 3)) @ self.kernel

    def __call__(self, z: Array, views: Array, gradient: bool = True) -> tuple[Array, Array]:
        """Return the values, and their gradients if `gradient`."""
        y, density = self._estimate_density(z, views)
        if self.model_sample is None:
            model = self.normal if views.shape[-2] == 1 else np.outer(self.normal, self.normal)
        else:
            model_y, model = self._estimate_density(self.model_sample, views)
            model += 0.1 / z.shape[-2]  # One point where the model has none is no structure.
        ratio = density / model
        log_ratio = np.log(ratio + 1e-12)
        values = np.einsum("sij,sij->s", density, log_ratio).reshape(views.shape[:-2])
        if not gradient:
            return values, views
        gradients = self._backpropagate(z, y, log_ratio)
        if self.model_sample is not None:
            gradients -= self._backpropagate(self.model_sample, model_y, ratio)
        return values, gradients

    def _estimate_density(self, z: Array, views: Array) -> tuple[Array, Array]:
        """Return the coordinates in grid steps, and each view's smoothed histogram."""
        y = _project(z, views / self.step)
        dim, n = y.shape[-2:]
        size = len(self.kernel)
        counts = np.zeros((y.size // (dim * n), size ** (dim - 1), size))
        add_to_histograms(y.reshape(-1, dim, n), counts)
        return y, _smooth(counts, self.kernel) / n

    def _backpropagate(self, z: Array, y: Array, field: Array) -> Array:
        """Convert a gradient in the smoothed histograms to one in the views; overwrite `y`."""
        interpolate_slopes(y.reshape(-1, *y.shape[-2:]), _smooth(field, self.kernel.T))
        return _project(z.mT, y) / (y.shape[-1] * self.step)


def maximize_index(
    index: ProjectionIndex,
    z: Array,
    dim: int,
    rng: np.random.Generator,
    start_count: int,
    candidates_per_start: int = CANDIDATES_PER_START,
) -> tuple[Array, Array]:
    """Return the highest index found in each sample, and its view (..., dim, p).

    Ascend from the best of many random views, on a subsample of the rows if there are many; then
    finish the best ascent on all rows.
    """
    *batch_shape, n, p = z.shape
    rows = rng.choice(n, min(n, max(ASCENT_ROW_COUNT, 100 * p)), replace=False)
    subsample = z.mT.take(rows, axis=-1).mT  # Contiguous columns make the products faster.
    shape = (*batch_shape, start_count * candidates_per_start, dim, p)
    views = _orthonormalize(rng.normal(size=shape))
    if (dim, p) == (1, 3):  # A lattice covers the sphere with a third as many points.
        views = _build_lattice(shape[-3]) @ np.linalg.qr(rng.normal(size=(*batch_shape, 1, 3, 3))).Q
    # One sample's candidates fit in the cache in a few blocks; a batch needs many.
    blocks = np.array_split(views, 20 if batch_shape else 4, axis=-3)
    values = [index(subsample[..., :SCREENING_ROW_COUNT, :], block, False)[0] for block in blocks]
    views = _select_best(np.concatenate(values, axis=-1), views, start_count)
    views = _select_best(*_ascend(index, subsample, views, angle=0.3), 1)
    best_values, views = _ascend(index, z, views, angle=0.05)
    return best_values[..., 0], views[..., 0, :, :]


def _ascend(index: ProjectionIndex, z: Array, views: Array, angle: float) -> tuple[Array, Array]:
    """Rotate each view along its gradient, by an angle that grows on success and else shrinks."""
    values, gradients = index(z, views, True)
    angles = np.full(values.shape, angle)
    directions = np.zeros_like(views)
    for _ in range(ASCENT_STEP_COUNT):
        tangents = gradients - gradients @ views.mT @ views
        directions = _normalize(_normalize(tangents) + MOMENTUM * directions)
        trials = _orthonormalize(views + angles[..., None, None] * directions)
        trial_values, trial_gradients = index(z, trials, True)
        is_better = trial_values > values
        views[is_better] = trials[is_better]
        values[is_better] = trial_values[is_better]
        gradients[is_better] = trial_gradients[is_better]
        directions[~is_better] = 0
        angles *= np.where(is_better, 1.3, 0.4)
    return values, views


def _build_lattice(count: int) -> Array:
    """Return the Fibonacci lattice on a hemisphere, with shape (count, 1, 3)."""
    heights = (np.arange(count) + 0.5) / count
    points = np.sqrt(1 - heights**2) * np.exp(1j * np.pi * (3 - np.sqrt(5)) * np.arange(count))
    return np.c_[points.real, points.imag, heights][:, None]


def _select_best(values: Array, views: Array, count: int) -> Array:
    return np.take_along_axis(views, np.argsort(-values)[..., :count, None, None], axis=-3)


def _project(z: Array, views: Array) -> Array:
    """Return ``views @ z.T`` for each sample, as one matrix product."""
    rows = views.reshape(*views.shape[:-3], -1, views.shape[-1])
    return (rows @ z.mT).reshape(*views.shape[:-1], -1)


def _smooth(histograms: Array, kernel: Array) -> Array:
    smoothed = (histograms.reshape(-1, len(kernel)) @ kernel).reshape(histograms.shape)
    return smoothed if histograms.shape[1] == 1 else kernel.T @ smoothed


def _normalize(matrices: Array) -> Array:
    """Scale each matrix to unit Frobenius norm, in place."""
    matrices /= np.sqrt(np.einsum("...ij,...ij->...", matrices, matrices) + 1e-24)[..., None, None]
    return matrices


def _orthonormalize(views: Array) -> Array:
    """Apply the Gram-Schmidt process to one or two rows, in place."""
    first = _normalize(views[..., :1, :])
    if views.shape[-2] == 2:
        second = views[..., 1:, :]
        second -= second @ first.mT * first
        _normalize(second)
    return views
