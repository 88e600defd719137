"""Exploratory projection pursuit: the least normal view of a sample, and its p-value."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri
lazy from matplotlib.axes import Axes

from tubelib._utils.resampling import compute_resampled_pvalue, resample
from tubelib._utils.result import Result
from tubelib._utils.typing import Array, Seed
from tubelib._utils.validation import check_choice, check_scalar
from tubelib.inputs.model_frame import build_model_frame
from tubelib.pursuit.exploratory import indices
from tubelib.pursuit.exploratory.columns import encode_groups, read_sample
from tubelib.pursuit.exploratory.sphering import Sphering
lazy from tubelib.plots.projections import plot_view

# The resolution and the number of candidates that find the planes of RANDU in 400 triples.
FINE_BANDWIDTH = 0.05
FINE_CANDIDATES_PER_START = 100
BATCH_SIZE = 2**17  # coordinates of simulated samples that are searched together, to fit the cache


@dataclass(frozen=True)
class ViewSearchSettings:
    """The options of `find_projection` that every search of one data set shares."""

    dim: int
    index: Literal["entropy", "moment"]
    bandwidths: tuple[float, ...]
    n_starts: int
    seed: int


@dataclass(frozen=True, repr=False, eq=False)
class View(Result):
    """A projection that `find_projection` chose.

    Attributes
    ----------
    index : float
        The projection index, an estimate of the relative entropy from the normal, in nats.
    resolution : float
        The bandwidth at which the view was found, in standard deviations.
    statistic : float
        The index on the scale of the test.
    null : ndarray
        The statistic's maxima in simulated normal samples.
    left_out : list
        The columns that are not numeric, or are redundant and so have weight 0.
    """

    index: float
    resolution: float
    statistic: float
    null: Array
    left_out: list[Hashable]
    _data: pd.DataFrame
    _sphering: Sphering
    _settings: ViewSearchSettings
    _searched_rows: Array  # sphered, less their rounding and the structure of earlier views
    _axes: Array  # (dim, p), in sphered coordinates

    @property
    def columns(self) -> list[Hashable]:
        """The names of the numeric columns."""
        return list(self._data)

    @property
    def direction(self) -> Array:
        """Unit vectors of weights on `columns`: (p,), or (2, p) for a plane."""
        directions = self._sphering.convert_axes(self._axes)
        return directions[0] if self._settings.dim == 1 else directions

    @property
    def scores(self) -> Array:
        """The rows in the view, with mean 0 and covariance I: (n,), or (n, 2) for a plane."""
        return (self._sphering.transform(self._data.to_numpy()) @ self._axes.T).squeeze()

    @property
    def pvalue(self) -> float:
        """How often the same search does as well in normal data; NaN without resamples."""
        pvalue = compute_resampled_pvalue(self.statistic, self.null)
        return float(pvalue) if len(self.null) else np.nan

    def next_view(self) -> View:
        """Find the best view once this one and those before it have been made normal.

        Only the structure in the view is removed (Friedman 1987), so the next need not be
        orthogonal to it. The search and its p-value use the altered rows, `scores` the real ones.

        Returns
        -------
        View
            The next view, tested against the same simulated samples.
        """
        rows = _remove_structure(self._searched_rows, self._axes, self._settings.seed)
        return _build_view(
            self._data, self._sphering, self._settings, rows, self.null, self.left_out
        )

    def to_frame(self) -> pd.DataFrame:
        """Tabulate the scores.

        Returns
        -------
        DataFrame
            A column for each axis, with the index of the data.
        """
        return pd.DataFrame(self.scores, self._data.index, ["axis 1", "axis 2"][: len(self._axes)])

    def plot(self, ax: Axes | None = None, *, group: ArrayLike | None = None) -> Axes:
        """Draw a histogram of a line, or a scatter plot of a plane.

        Parameters
        ----------
        ax : Axes, default=None
            The axes to draw on; by default those of a new figure.
        group : array_like, default=None
            A label for each row. A pandas series is matched by its index.

        Returns
        -------
        Axes
            The axes of the plot.
        """
        labels = 0 if group is None else group
        frame = build_model_frame(scores=self.to_frame(), group=labels, missing="keep")
        codes, names = encode_groups(frame.get_series("group"))
        title = f"Index {self.index:.2f}" + (f", p = {self.pvalue:.3g}" if len(self.null) else "")
        samples = [frame.get_matrix("scores")[codes == code] for code in range(len(names))]
        return plot_view(samples, [] if group is None else names, self.resolution, title, ax)

    def _summarize(self) -> tuple[str, dict[str, str]]:
        rows = {
            f"axis {k}": "  ".join(f"{w:+.2f} {c}" for w, c in zip(axis, self.columns, strict=True))
            for k, axis in enumerate(np.atleast_2d(self.direction), 1)
        }
        rows["index"] = f"{self.index:.2f} nats"
        if len(self.null):
            rows["p-value"] = f"{self.pvalue:.3g}, from {len(self.null)} searches of normal data"
        if self.left_out:
            rows["left out"] = ", ".join(map(str, self.left_out)) + " (redundant or not numeric)"
        return "Least normal view", rows


def find_projection(
    X: pd.DataFrame | ArrayLike,
    *,
    dim: int = 1,
    index: Literal["entropy", "moment"] = "entropy",
    bandwidth: float | None = None,
    n_starts: int = 10,
    n_resamples: int = 199,
    n_jobs: int | None = None,
    rng: Seed = 0,
) -> View:
    """Find the line or plane on which the sphered rows of X look least like a normal sample.

    The p-value tests that the rows are independent draws from one multivariate normal
    distribution. Sphered normal data have the same distribution whatever their mean and covariance,
    so repeating the whole search on simulated data gives an exact test (Friedman 1987), even if
    the search misses the global maximum.

    Parameters
    ----------
    X : DataFrame or array_like of shape (n, p)
        The data. Text, constant and redundant columns are left out.
    dim : {1, 2}, default=1
        1 for a line, 2 for a plane.
    index : {"entropy", "moment"}, default="entropy"
        The projection index. The moment index of Jones & Sibson (1987) is sensitive to outliers.
    bandwidth : float, default=None
        The entropy index's resolution in standard deviations, from 0.02 to 2; by default
        n^(-1/(4 + dim)). For a line through up to 3 variables the default tries 0.05 as well, and
        the p-value allows for both.
    n_starts : int, default=10
        The number of local searches, up to 1,000.
    n_resamples : int, default=199
        The number of searches of simulated normal data; 0 gives no p-value.
    n_jobs : int, default=None
        The number of joblib's processes that share those searches.
    rng : int, Generator or None, default=0
        The seed of the starts and of the simulation.

    Returns
    -------
    View
        The direction, the projected rows and the p-value.

    Examples
    --------
    >>> import tubelib as tl
    >>> view = tl.find_projection(tl.load_dataset("iris"), n_resamples=99)
    >>> view.pvalue, view.left_out
    (0.01, ['species'])
    >>> bool(view.scores[:50].max() < view.scores[50:].min())  # setosa is separated
    True
    """
    check_choice("dim", dim, (1, 2))
    check_choice("index", index, ("entropy", "moment"))
    check_scalar("n_starts", n_starts, 1, 1000, integer=True, closed=(True, True))
    if bandwidth is not None:
        check_scalar("bandwidth", bandwidth, 0.02, 2, closed=(True, True))
        if index != "entropy":
            raise ValueError(f"bandwidth={bandwidth!r} applies only to index='entropy'.")
    data, other_names = read_sample(X)
    sphering = Sphering.fit(data.to_numpy())
    n = len(data)
    p = int(sphering.kept.sum())
    if p < dim:
        raise ValueError("The rows of X lie on a line, which has no plane to view; use dim=1.")
    bandwidths = [bandwidth or n ** (-1 / (4 + dim))]
    if bandwidth is None and index == "entropy" and dim == 1 and p <= 3:
        bandwidths.append(FINE_BANDWIDTH)

    generator = np.random.default_rng(rng)
    seed = int(generator.integers(2**62))
    settings = ViewSearchSettings(int(dim), index, tuple(bandwidths), n_starts, seed)
    null = np.empty(0)
    if n_resamples != 0:
        histogram_size = (3 * indices.GRID_LIMIT / min(bandwidths)) ** dim
        batch = max(1, int(BATCH_SIZE / n_starts / (n * dim + 4 * histogram_size)))
        simulate = partial(_simulate_null, settings, n, p)
        null = resample(simulate, n_resamples, batch=batch, rng=generator, n_jobs=n_jobs)
    rows = sphering.dequantize(data.to_numpy(), np.random.default_rng(seed + 1))
    left_out = other_names + list(data.columns[~sphering.kept])
    return _build_view(data, sphering, settings, rows, null, left_out)


def _search_samples(
    settings: ViewSearchSettings, z: Array, bandwidth: float, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Return the test statistic, the index and the axes of the best view of each sample."""
    *_, n, p = z.shape
    is_moment = settings.index == "moment"
    index = indices.compute_moment_index if is_moment else indices.EntropyIndex(bandwidth)
    is_fine = bandwidth <= FINE_BANDWIDTH and settings.dim == 1 and p > 2
    count = FINE_CANDIDATES_PER_START if is_fine else indices.CANDIDATES_PER_START
    value, axes = indices.maximize_index(index, z, settings.dim, rng, settings.n_starts, count)
    # In normal data 2n times the entropy is roughly chi-square, which makes bandwidths comparable.
    df = (1.4 / bandwidth) ** settings.dim
    return (2 * n * value - df) / np.sqrt(2 * df), value, axes


def _simulate_null(
    settings: ViewSearchSettings, n: int, p: int, rng: np.random.Generator, size: int
) -> Array:
    """Return the statistics of `size` sphered normal samples."""
    x = rng.normal(size=(size, p, n))
    x -= x.mean(axis=-1, keepdims=True)
    z = (np.linalg.inv(np.linalg.cholesky(x @ x.mT / n)) @ x).mT
    return np.max([_search_samples(settings, z, h, rng)[0] for h in settings.bandwidths], axis=0)


def _build_view(
    data: pd.DataFrame,
    sphering: Sphering,
    settings: ViewSearchSettings,
    rows: Array,
    null: Array,
    left_out: list[Hashable],
) -> View:
    """Search `rows`, which are the sphered data less their rounding and any structure found."""
    resphering = Sphering.fit(rows)
    rng = np.random.default_rng(settings.seed)
    z = resphering.transform(rows)
    results = {h: _search_samples(settings, z, h, rng) for h in settings.bandwidths}
    bandwidth = max(results, key=lambda h: float(results[h][0]))
    statistic, value, axes = results[bandwidth]
    axes = np.linalg.qr(resphering.forward @ axes.T).Q.T
    skewness = np.sum((sphering.transform(data.to_numpy()) @ axes.T) ** 3, axis=0)
    axes[skewness > 0] *= -1
    summary = float(value), bandwidth, float(statistic), null, left_out
    return View(*summary, data, sphering, settings, rows, axes)


def _remove_structure(z: Array, axes: Array, seed: int) -> Array:
    """Return the rows with the view made normal, and its orthogonal complement unchanged.

    Each axis is replaced by the normal scores of its ranks, with ties broken at random. A plane is
    rotated and treated again 30 times, so that every line in it becomes normal.
    """
    rng = np.random.default_rng(seed)
    y = z @ axes.T
    for _ in range(1 if len(axes) == 1 else 30):
        rotation = np.linalg.qr(rng.normal(size=(len(axes), len(axes)))).Q
        ranks = (y @ rotation + 1e-9 * rng.normal(size=y.shape)).argsort(axis=0).argsort(axis=0)
        y = ndtri((ranks + 0.5) / len(y)) @ rotation.T
    return z + (y - z @ axes.T) @ axes
