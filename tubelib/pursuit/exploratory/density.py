"""Projection pursuit density estimation: a normal density times functions of projections.

Each term multiplies the model by the data's marginal over the model's, along the direction where
they differ most. While that direction can be made independent of the earlier ones, the step has a
closed form (`ProductDensity`). Later terms need back adjustment (`RidgeDensity`).
"""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted, validate_data
lazy from matplotlib.axes import Axes

from tubelib._utils.progress import track_progress
from tubelib._utils.typing import Array, Seed
from tubelib._utils.validation import check_scalar, check_shape
from tubelib.pursuit.exploratory.back_adjustment import BATCH_SIZE, RidgeDensity, fit_ridges
from tubelib.pursuit.exploratory.columns import read_sample
from tubelib.pursuit.exploratory.indices import EntropyIndex, maximize_index
from tubelib.pursuit.exploratory.mixture import ProductDensity
from tubelib.pursuit.exploratory.sphering import Sphering
lazy from tubelib.plots.axes import AxesLike, create_axes_grid
lazy from tubelib.plots.projections import plot_marginal

MAX_TERM_COUNT = 40
MAX_ROW_COUNT = 10**7
# Tuned on the distributions of tests/benchmarks/bench_density.py.
MIN_LOG_LIKELIHOOD_GAIN = 4.0  # on the held-out rows, for more terms to be kept
N_ITER_NO_CHANGE = 3  # A stage ends after this many terms without such a gain.
MAX_SEARCH_ROW_COUNT = 8000  # in the search for a direction of the second stage


class ProjectionPursuitDensity(DensityMixin, BaseEstimator):
    """Estimate a density that is normal but for adjustments along a few directions.

    This is the model of Friedman, Stuetzle & Schroeder (1984). The terms are found on three
    quarters of the rows and scored on the rest, then refitted to all. The rows should be
    independent, and the variables continuous. Columns that are not numeric, are constant or are
    linear in earlier ones are left out, with a warning that names them.

    Parameters
    ----------
    n_terms : int or "auto", default="auto"
        The number of terms, from 0 (the normal density) to 40. One variable has one at most.
    random_state : int, Generator or None, default=0
        The seed of the split, the searches and the Monte Carlo points.

    Attributes
    ----------
    n_terms_ : int
        The number of terms.
    columns_ : list
        The names of the numeric columns.
    directions_ : ndarray of shape (n_terms_, p)
        A unit vector for each term, of weights on ``columns_``.
    path_ : ndarray
        The mean held-out log density with 0, 1, ... terms, before the refit.
    converged_ : bool
        Whether the back adjustment brought every bin within 2% of its target.
    left_out_ : list
        The columns that the density does not describe.

    Examples
    --------
    >>> import numpy as np
    >>> import tubelib as tl
    >>> X = np.random.default_rng(0).normal(size=(1000, 4))
    >>> X[:, 0] = np.exp(X[:, 0]) - X[:, 1]
    >>> density = tl.ProjectionPursuitDensity().fit(X)
    >>> np.abs(density.directions_).round(1)
    array([[0.7, 0.7, 0. , 0. ]])
    >>> density.sample(5).shape, density.score_samples(X).shape
    ((5, 4), (1000,))
    """

    def __init__(self, n_terms: int | Literal["auto"] = "auto", *, random_state: Seed = 0) -> None:
        self.n_terms = n_terms
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the density.

        Parameters
        ----------
        X : DataFrame or array_like of shape (n, p)
            The sample.
        y : None, default=None
            Ignored.
        sample_weight : array_like of int, default=None
            The number of times that each row was observed.

        Returns
        -------
        ProjectionPursuitDensity
            This estimator, fitted.
        """
        if self.n_terms not in ("auto", *range(MAX_TERM_COUNT + 1)):
            raise ValueError(f"n_terms={self.n_terms!r} must be 'auto' or 0 to {MAX_TERM_COUNT}.")
        data, other_names = read_sample(X)
        x = data.to_numpy()
        if sample_weight is not None:
            x = x.repeat(_convert_frequencies(sample_weight, X, len(x)), axis=0)
        sphering = Sphering.fit(x)
        if left_out := other_names + list(data.columns[~sphering.kept]):
            reason = "not numeric, constant, or a linear function of earlier columns"
            warnings.warn(f"The density leaves out {left_out}: {reason}.", stacklevel=2)
        rng = np.random.default_rng(self.random_state)
        z, held_out_count = _shuffle_rows(x, sphering, rng)
        selected, scores = self._select_terms(z[held_out_count:], z[:held_out_count], rng)

        marginal_count = len(selected.product.marginals)
        model = RidgeDensity(ProductDensity(np.eye(z.shape[1])))
        if marginal_count:
            model = RidgeDensity(selected.product.refit(z, 0, marginal_count))
        if selected.ridges:
            directions = np.vstack([model.directions, selected.directions[marginal_count:]])
            cells = model.product.sample(max(2 * BATCH_SIZE, 4 * len(z)), rng)
            model = fit_ridges(model.product, directions, z, cells).normalize(rng)

        validate_data(self, X, skip_check_array=True)
        self._model = model
        self._sphering = sphering
        self._plotted_rows = z[:5000].copy()
        self._log_jacobian = np.linalg.slogdet(sphering.forward[sphering.kept]).logabsdet
        self.columns_ = list(data)
        self.left_out_ = left_out
        self.n_terms_ = len(scores) - 1
        self.directions_ = sphering.convert_axes(model.directions)
        self.converged_ = model.converged
        self.path_ = np.array(scores) / held_out_count + self._log_jacobian
        return self

    def score_samples(self, X: ArrayLike) -> Array:
        """Evaluate the log density.

        Parameters
        ----------
        X : DataFrame or array_like of shape (n, p)
            Rows with the columns that `fit` saw.

        Returns
        -------
        ndarray of shape (n,)
            The log density; -inf for a row that breaks a linear relation that the data satisfied.
        """
        check_is_fitted(self)
        data, _ = read_sample(X)
        validate_data(self, X, skip_check_array=True, reset=False)
        if data.shape[1] != len(self.columns_):
            raise ValueError(f"The numeric columns are {list(data)}; expected {self.columns_}.")
        x = data.to_numpy()
        z = self._sphering.transform(x)
        residuals = self._sphering.mean + z @ self._sphering.backward - x
        atol = 1e-4 * np.abs(self._sphering.backward).sum(axis=0) + 1e-9 * np.abs(x)
        is_possible = np.all(np.abs(residuals) <= atol, axis=1)
        return np.where(is_possible, self._model.logpdf(z) + self._log_jacobian, -np.inf)

    def score(self, X: ArrayLike, y: None = None) -> float:
        """Score the fit on a sample.

        Parameters
        ----------
        X : DataFrame or array_like of shape (n, p)
            Rows with the columns that `fit` saw.
        y : None, default=None
            Ignored.

        Returns
        -------
        float
            The mean log density of the rows.
        """
        return float(self.score_samples(X).mean())

    def sample(self, n_samples: int = 1, random_state: Seed = 0) -> Array:
        """Draw independent rows from the density.

        Parameters
        ----------
        n_samples : int, default=1
            The number of rows, below 10 million.
        random_state : int, Generator or None, default=0
            The seed; change it for new draws.

        Returns
        -------
        ndarray of shape (n_samples, p)
            The draws, with redundant columns filled in.
        """
        check_is_fitted(self)
        check_scalar("n_samples", n_samples, 1, MAX_ROW_COUNT, integer=True)
        z = self._model.sample(n_samples, np.random.default_rng(random_state))
        return self._sphering.mean + z @ self._sphering.backward

    def plot(self, ax: AxesLike | None = None) -> list[Axes]:
        """Plot the data along each direction, with the marginal before that term and at the end.

        Parameters
        ----------
        ax : Axes or sequence of Axes, default=None
            The axes for the first terms; by default a new figure has a panel for each.

        Returns
        -------
        list of Axes
            The panels.
        """
        check_is_fitted(self)
        if not self.n_terms_:
            raise ValueError("The density is normal, with no terms to draw; fit with n_terms=1.")
        count = self.n_terms_ if ax is None else min(self.n_terms_, np.size(np.array(ax, object)))
        panels = create_axes_grid(ax, count)
        model = self._model
        rng = np.random.default_rng(0)
        points = model.product.sample(200_000, rng)
        weights = np.exp(model.compute_log_factor(points))
        for k, (panel, direction) in enumerate(zip(panels, model.directions, strict=False)):
            earlier_weights = None  # A term of the first stage replaces a normal marginal.
            if k >= len(model.product.marginals):
                earlier_model = replace(model, ridges=model.ridges[:k])
                earlier_weights = np.exp(earlier_model.compute_log_factor(points))
            data = self._plotted_rows @ direction
            plot_marginal(data, points @ direction, earlier_weights, weights, panel)
            panel.set_title(f"Term {k + 1}")
        panels[0].legend(["data", "before", "after"], fontsize="small")
        return panels

    def _select_terms(
        self, z: Array, held_out: Array, rng: np.random.Generator
    ) -> tuple[RidgeDensity, list[float]]:
        """Return the chosen model, and the held-out log likelihood from 0 terms up to it."""
        # The normal start must not have seen the held-out rows either, or its score is biased.
        factor = np.linalg.cholesky((z.T @ z + np.eye(z.shape[1])) / len(z))
        best = RidgeDensity(ProductDensity(np.linalg.inv(factor)))
        scores = [best.logpdf(held_out).sum()]
        max_count = MAX_TERM_COUNT if self.n_terms == "auto" else int(self.n_terms)
        for add_terms in _add_independent_terms, _add_ridge_terms:
            is_forced = self.n_terms != "auto" and add_terms is _add_ridge_terms
            trial_scores = []
            models = islice(add_terms(best, z, rng), max_count + 1 - len(scores))
            for model in track_progress(models, "terms tried"):
                trial_scores.append(model.logpdf(held_out).sum())
                if is_forced or trial_scores[-1] > scores[-1] + MIN_LOG_LIKELIHOOD_GAIN:
                    best = model
                    scores += trial_scores
                    trial_scores = []
                if len(trial_scores) == N_ITER_NO_CHANGE:
                    break
        return best, scores


def _add_independent_terms(
    model: RidgeDensity, z: Array, rng: np.random.Generator
) -> Iterator[RidgeDensity]:
    """Yield products with 1, 2, ... marginals that are not normal."""
    n, p = z.shape
    index = EntropyIndex(n**-0.2)
    for count in range(p):
        _, view = maximize_index(index, z @ model.product.axes[count:].T, 1, rng, max(20, 2 * p))
        model = RidgeDensity(model.product.add_term(view, z))
        yield model


def _add_ridge_terms(
    model: RidgeDensity, z: Array, rng: np.random.Generator
) -> Iterator[RidgeDensity]:
    """Yield the model with 1, 2, ... more terms in any direction, each after back adjustment."""
    cells = model.product.sample(max(BATCH_SIZE, 4 * len(z)), rng)
    subsample = z[:MAX_SEARCH_ROW_COUNT]
    while z.shape[1] > 1 or not len(model.directions):
        model_sample = model.sample(min(4 * len(z), 2 * MAX_SEARCH_ROW_COUNT), rng)
        index = EntropyIndex(len(subsample) ** -0.2, model_sample)
        _, view = maximize_index(index, subsample, 1, rng, start_count=6)
        model = fit_ridges(model.product, np.vstack([model.directions, view]), z, cells)
        yield model


def _shuffle_rows(x: Array, sphering: Sphering, rng: np.random.Generator) -> tuple[Array, int]:
    """Return the sphered rows in an order that ignores the given one, and how many to hold out."""
    x = x[np.lexsort(x.T[sphering.kept])]
    groups = np.cumsum(np.r_[False, np.any(np.diff(x[:, sphering.kept], axis=0), axis=1)])
    # Duplicates stay on one side of the split, unless the grid is so coarse that they are ties.
    if -np.linalg.slogdet(sphering.compute_rounding_steps(x)).logabsdet < np.log(len(x)):
        groups = np.arange(len(x))
    group_count = groups[-1] + 1
    is_held_out = rng.permutation(group_count)[groups] < max(1, group_count // 4)
    order = np.argsort(rng.random(len(x)) - is_held_out)
    return sphering.dequantize(x, rng)[order], int(is_held_out.sum())


def _convert_frequencies(sample_weight: ArrayLike, X: object, row_count: int) -> Array:
    """Return `sample_weight` as integers, if it holds a count for each row of X."""
    counts = np.asarray(sample_weight, dtype=float)
    check_shape("sample_weight", counts, (row_count,))
    if isinstance(sample_weight, pd.Series) and isinstance(X, pd.DataFrame):  # noqa: SIM102
        if not sample_weight.index.equals(X.index):
            raise ValueError("sample_weight and X have different indexes; align them with .loc.")
    if len(invalid := counts[~(counts >= 0) | (counts != counts.round())]):
        raise ValueError(f"sample_weight holds {invalid[0]}; give whole counts, 0 or more.")
    if not 0 < counts.sum() < MAX_ROW_COUNT:
        raise ValueError(f"sample_weight sums to {counts.sum():g}; keep above zero and below 1e7.")
    return counts.astype(int)
