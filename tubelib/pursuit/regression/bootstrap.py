"""The bootstrap of a projection pursuit model's directions (HT Section 1)."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from sklearn.preprocessing import normalize
lazy from matplotlib.axes import Axes

from tubelib._utils.resampling import resample
from tubelib._utils.result import Result
from tubelib._utils.typing import Array, Seed
from tubelib._utils.validation import check_choice, check_level
from tubelib.pursuit.regression.fitter import SearchSettings
from tubelib.pursuit.regression.model import PursuitModel
from tubelib.pursuit.regression.significance import clone_estimator
from tubelib.pursuit.whitening import WhitenedDesign
lazy from tubelib.plots.resamples import plot_coefficient_densities

MAX_DRAW_COUNT = 100  # for one resample; a sample that lost a class or all events is drawn again


@dataclass(frozen=True, repr=False, eq=False)
class DirectionBootstrap(Result):
    """The result of `bootstrap_directions`.

    Attributes
    ----------
    estimate : DataFrame
        The model's `directions_`: one unit row a term, for the standardised columns.
    directions : ndarray of shape (n_resamples, terms, columns)
        Each resample's directions, matched to `estimate`.
    angles : ndarray of shape (n_resamples, terms)
        The arc cosine of the correlation between a resample's projection and the estimate's, in
        radians. A term with large angles is not determined, and then its intervals mean little:
        matching biases even random directions towards it.
    """

    estimate: pd.DataFrame
    directions: Array
    angles: Array

    def to_frame(self, level: float = 0.95) -> pd.DataFrame:
        """Tabulate each coefficient with its pointwise percentile interval.

        Parameters
        ----------
        level : float, default=0.95
            The confidence level of each interval.

        Returns
        -------
        DataFrame
            The columns ``estimate``, ``se``, ``lower`` and ``upper``, by term and column.

        Examples
        --------
        >>> import tubelib as tl
        >>> quakes = tl.load_dataset("quakes")
        >>> X, y = quakes[["mag", "depth"]], quakes.stations
        >>> tl.bootstrap_directions(tl.ProjectionPursuitRegressor(1), X, y, 20).to_frame().shape
        (2, 4)
        """
        check_level(level)
        draws = self.directions.reshape(len(self.directions), -1)
        lower, upper = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], 0, method="weibull")
        index = pd.MultiIndex.from_product(self.estimate.axes, names=["term", "column"])
        table = {"estimate": self.estimate.to_numpy().ravel(), "se": draws.std(axis=0)}
        return pd.DataFrame(table | {"lower": lower, "upper": upper}, index)

    def plot(
        self, ax: Axes | None = None, *, term: int = 1, beside: DirectionBootstrap | None = None
    ) -> Axes:
        """Draw the density of each coefficient, as in Hastie and Tibshirani's Figure 3.

        Parameters
        ----------
        ax : Axes, default=None
            The axes to draw on. By default a new figure is made.
        term : int, default=1
            The term to draw, counted from 1.
        beside : DirectionBootstrap, default=None
            Another result, such as a linear model's, whose first term is drawn dotted.

        Returns
        -------
        Axes
            The axes.

        Examples
        --------
        >>> import tubelib as tl
        >>> quakes = tl.load_dataset("quakes")
        >>> X, y = quakes[["mag", "depth"]], quakes.stations
        >>> ax = tl.bootstrap_directions(tl.ProjectionPursuitRegressor(1), X, y, 20).plot()
        """
        check_choice("term", term, self.estimate.index)
        estimate = self.estimate.iloc[term - 1]
        other_draws = None
        if beside is not None:
            if list(beside.estimate) != list(self.estimate):
                raise ValueError(
                    f"beside has columns {list(beside.estimate)}; expected {list(self.estimate)}."
                )
            sign = np.copysign(1, beside.estimate.to_numpy()[0] @ estimate.to_numpy())
            other_draws = sign * beside.directions[:, 0]
        return plot_coefficient_densities(estimate, self.directions[:, term - 1], other_draws, ax)

    def _summarize(self) -> tuple[str, dict[str, str]]:
        table = self.to_frame()
        rows = {}
        for term, angle in enumerate(np.degrees(np.median(self.angles, axis=0)), 1):
            rows[f"term {term}"] = f"moves by a median of {angle:.0f} degrees"
            for name, (estimate, _, lower, upper) in table.xs(term).iterrows():
                rows[f"  {term}: {name}"] = f"{estimate: z.2f}  ({lower: z.2f} to {upper: z.2f})"
        return f"Directions with 95% intervals, from {len(self.angles)} bootstrap samples", rows


def bootstrap_directions(
    estimator: PursuitModel,
    X: ArrayLike,
    y: ArrayLike,
    n_resamples: int = 200,
    n_jobs: int | None = None,
    *,
    rng: Seed = 0,
) -> DirectionBootstrap:
    """Repeat a projection pursuit model's search on rows drawn with replacement.

    Every refit has as many terms as the fit to the data. Terms have no order and directions no
    sign, so a refit's are paired with the original ones, and signed, to make their projections
    correlate best. The method follows Hastie and Tibshirani (1985), Section 1.

    Parameters
    ----------
    estimator : ProjectionPursuitRegressor, ProjectionPursuitClassifier or ProjectionPursuitCox
        The settings of the search.
    X : array_like or DataFrame of shape (n, p)
        The predictors, as for the estimator's `fit`. The rows must be independent.
    y : array_like
        The response, as for the estimator's `fit`.
    n_resamples : int, default=200
        The number of bootstrap samples.
    n_jobs : int or None, default=None
        The number of joblib workers. It does not change the result.
    rng : int, Generator or None, default=0
        The seed of the bootstrap samples.

    Returns
    -------
    DirectionBootstrap
        The directions of the data and of each resample.

    Examples
    --------
    >>> import numpy as np
    >>> import tubelib as tl
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 3))
    >>> y = np.tanh(X @ [2, -1, 0]) + rng.normal(size=200) / 4
    >>> table = tl.bootstrap_directions(tl.ProjectionPursuitRegressor(1), X, y, 50).to_frame()
    >>> table.query("lower > 0 or upper < 0").index.tolist()
    [(1, 'x0'), (1, 'x1')]
    """
    model = clone_estimator(estimator).set_params(average=False).fit(X, y)
    if not model.n_terms_:
        raise ValueError(
            f"With n_terms={model.n_terms!r} the model found no term, so it has no direction. If y "
            "and X vary, n_terms=1 shows how much the best direction varies."
        )
    settings = replace(model._build_settings(), smoother=model.ridges_[0].smoother)
    matrix, response = model._read_resampling_data(X, y)
    design = WhitenedDesign(matrix)
    draw = partial(_draw_slopes, model, settings, matrix, response)
    slopes = resample(draw, n_resamples, batch=1, rng=rng, n_jobs=n_jobs, label="bootstrap")
    directions = slopes * design.scale
    directions /= np.linalg.norm(directions, axis=2, keepdims=True)
    original = normalize(model.directions_.to_numpy() @ design.from_columns.T)
    angles = np.empty(directions.shape[:2])
    for i, resampled in enumerate(directions):
        correlations = original @ normalize(resampled @ design.from_columns.T).T
        pairs = linear_sum_assignment(correlations**2, maximize=True)
        directions[i] = resampled[pairs[1]] * np.copysign(1, correlations[pairs])[:, None]
        angles[i] = np.arccos(np.abs(correlations[pairs]).clip(max=1))
    return DirectionBootstrap(model.directions_, directions, angles)


def _draw_slopes(
    model: PursuitModel,
    settings: SearchSettings,
    X: Array,
    y: Array,
    rng: np.random.Generator,
    _: int,
) -> Array:
    """Return the directions of one bootstrap sample on the raw columns, as (1, terms, p)."""
    n = len(y)
    for _ in range(MAX_DRAW_COUNT):
        rows, counts = np.unique(rng.integers(n, size=n), return_counts=True)
        design = WhitenedDesign(X[rows], counts.astype(float))
        with suppress(ValueError):
            fit = model._build_search(settings, design, y[rows]).fit_terms(model.n_terms_)
            if fit.terms:
                directions = np.array([[term.direction for term in fit.terms]])
                return directions @ design.to_columns.T / design.scale
    raise ValueError(f"No bootstrap sample of these {n} rows could be fitted; give more rows.")
