"""What the projection pursuit estimators share: their checks, their fit and their terms."""

import warnings
from dataclasses import KW_ONLY, dataclass
from itertools import compress
from typing import Literal, Self, get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.validation import check_is_fitted, validate_data
lazy from matplotlib.axes import Axes

from tubelib._utils.typing import Array, IntArray, Seed
from tubelib._utils.validation import check_choice, check_scalar
from tubelib.inputs.dtypes import to_pandas
from tubelib.pursuit.regression.columns import (
    ColumnEncoder,
    check_row_order,
    find_outliers,
    impute_means,
    read_weights,
)
from tubelib.pursuit.regression.families import Likelihood, PartialLikelihood
from tubelib.pursuit.regression.fitter import PursuitSearch, SearchSettings
from tubelib.pursuit.regression.ridges import RidgeSum, SmootherName, build_ridge_sum
from tubelib.pursuit.whitening import WhitenedDesign
lazy from tubelib.plots.axes import AxesLike
lazy from tubelib.plots.ridges import plot_ridges
lazy from tubelib.pursuit.regression.selection import select_model

MIN_ROW_COUNT = 3
# An outlier's row stays with this relative weight, so that the other rows keep their folds.
OUTLIER_WEIGHT = 1e-15
MAX_SETTINGS = {"n_terms": 100, "n_starts": 100_000, "degree": 12, "max_terms": 100}


@dataclass(eq=False, repr=False)
class PursuitModel(BaseEstimator):
    """A sum of ridge functions. A subclass encodes its response and builds its likelihood."""

    n_terms: int | Literal["auto"] = "auto"
    _: KW_ONLY
    smoother: SmootherName = "spline"
    span: float | None = None
    degree: int = 3
    n_starts: int | Literal["auto"] = "auto"
    max_terms: int = 10
    average: bool = True
    random_state: Seed = 0

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n, p)
            The predictors. Cells may be missing, and a frame may hold categories.
        y : array_like
            The response, in the order of the rows of `X`.
        sample_weight : array_like of shape (n,), default=None
            Relative weights. Their scale changes only the deviances, and 0 omits a row.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> import tubelib as tl
        >>> cars = tl.load_dataset("cars")
        >>> tl.ProjectionPursuitRegressor().fit(cars[["speed"]], cars.dist).n_terms_
        1
        """
        self.__dict__.pop("ridges_", None)
        settings = self._build_settings()
        matrix, response, weights = self._read_training_data(X, y, sample_weight)
        # The counts add up to Kish's effective sample size.
        relative = weights / weights.max()
        design = WhitenedDesign(matrix, relative * (relative.sum() / (relative @ relative)))
        search = self._build_search(settings, design, response)
        self._members: list[tuple[float, RidgeSum]] = []
        if self.n_terms != "auto":
            fit = search.fit_terms(self.n_terms)
        elif self.smoother == "linear" or search.is_degenerate:
            fit = search.fit_terms(1)
        else:
            fit, self._members = select_model(search, self.max_terms, self.average)

        self._model = build_ridge_sum(fit.terms, search.likelihood.null_eta, design)
        self._scale = design.scale
        likelihood = self._build_likelihood(response, weights, 0.0)
        self.deviance_ = likelihood.compute_deviance(fit.eta)
        self.null_deviance_ = likelihood.compute_deviance(search.null_fit.eta)
        if isinstance(likelihood, PartialLikelihood):
            eta = self._evaluate(matrix) if self._members else fit.eta
            hazard = likelihood.compute_hazard(eta).cumsum()
            self.cumulative_hazard_ = pd.Series(hazard, likelihood.times)
        self.redundant_ = list(compress(self._encoder.names, ~design.kept))
        self.converged_ = fit.converged
        self.constant_ = self._model.constant
        self.ridges_ = self._model.ridges
        self.n_terms_ = len(self.ridges_)
        if design.is_underdetermined:
            warnings.warn(
                f"{len(design.kept)} columns are too many for {design.n:.0f} rows, so only "
                f"{len(design.Z)} principal components were searched. Select columns first.",
                stacklevel=2,
            )
        if not self.converged_:
            warnings.warn(
                "The fit did not converge. If the columns separate the outcomes, a linear model "
                "has no finite estimate: use smoother='spline'. Otherwise try fewer terms.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def project(self, X: ArrayLike) -> Array:
        """Project rows onto `directions_`.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n, p)
            Rows with the columns that `fit` was given.

        Returns
        -------
        ndarray of shape (n, term_count)
            The projections, scaled to mean 0 and variance 1 on the training rows.

        Examples
        --------
        >>> import tubelib as tl
        >>> model = tl.ProjectionPursuitRegressor(smoother="linear")
        >>> model.fit([[0], [0], [2], [2]], [1, 1, 5, 5]).project([[3]])
        array([[2.]])
        """
        matrix = self._encode(X)
        return self._model.project(matrix)

    def ridge_values(self, X: ArrayLike) -> Array:
        """Evaluate each of `ridges_`.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n, p)
            Rows with the columns that `fit` was given.

        Returns
        -------
        ndarray of shape (n, term_count)
            The terms. With `constant_` they add up to the selected model, on the link's scale.

        Examples
        --------
        >>> import tubelib as tl
        >>> model = tl.ProjectionPursuitRegressor(smoother="linear")
        >>> model.fit([[0], [0], [2], [2]], [1, 1, 5, 5]).ridge_values([[3]])
        array([[4.]])
        """
        matrix = self._encode(X)
        return self._model.evaluate_terms(matrix)

    @property
    def directions_(self) -> pd.DataFrame:
        """One unit row a term, for the standardised columns, with its largest entry positive."""
        check_is_fitted(self)
        directions = self._model.slopes * self._scale
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        index = pd.RangeIndex(1, len(directions) + 1, name="term")
        return pd.DataFrame(directions, index, self._encoder.names)

    @property
    def coef_(self) -> pd.Series:
        """The slopes of a linear model, on the raw columns."""
        check_is_fitted(self)
        if any(ridge.smoother != "linear" for ridge in self.ridges_):
            raise AttributeError("Only a linear model has coef_; see directions_.")
        gradients = np.array([ridge(1) - ridge(0) for ridge in self.ridges_])
        return pd.Series(gradients @ self._model.slopes, self._encoder.names)

    @property
    def intercept_(self) -> float:
        """The intercept of a linear model, on the raw columns."""
        return float(-self.coef_ @ self._model.mean + self.constant_)

    def plot(
        self, X: ArrayLike | None = None, y: ArrayLike | None = None, *, ax: AxesLike | None = None
    ) -> Axes | Array:
        """Draw each ridge function, on the scale of the link.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n, p), default=None
            Rows to mark as a rug.
        y : array_like, default=None
            Their responses, to draw partial residuals instead. Those of classes and of censored
            times are averaged in bins.
        ax : Axes or sequence of Axes, default=None
            One axes for each term. By default a new figure is made.

        Returns
        -------
        Axes or ndarray of Axes
            The axes; an array if there are several terms.

        Examples
        --------
        >>> import tubelib as tl
        >>> cars = tl.load_dataset("cars")
        >>> X, y = cars[["speed"]], cars.dist
        >>> ax = tl.ProjectionPursuitRegressor(1).fit(X, y).plot(X, y)
        """
        directions = self.directions_
        grids = [np.linspace(*ridge.interval, 400) for ridge in self.ridges_]
        curves = [(grid, ridge(grid)) for grid, ridge in zip(grids, self.ridges_, strict=True)]
        dfs = [ridge.df for ridge in self.ridges_]
        if X is None or y is None:
            return plot_ridges(directions, curves, dfs, ax, None if X is None else self.project(X))
        check_row_order(X, y=y)
        values = self.ridge_values(X)
        response = self._encode_response(y)
        check_consistent_length(values, response)
        likelihood = self._build_likelihood(response, np.ones(len(values)), 0.0)
        residuals, weights = likelihood.linearize(self.constant_ + values.sum(axis=1))
        partial_residuals = values + residuals[:, None]
        is_binned = likelihood.has_known_dispersion
        return plot_ridges(
            directions, curves, dfs, ax, self.project(X), partial_residuals, weights, is_binned
        )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "ridges_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        return tags

    def _encode_response(self, y: ArrayLike, *, reset: bool = False) -> Array:
        """Return `y` as floats. `reset` lets the estimator learn from it, as only `fit` may."""
        raise NotImplementedError

    def _build_likelihood(self, y: Array, counts: Array, shrinkage: float) -> Likelihood:
        raise NotImplementedError

    def _build_search(
        self, settings: SearchSettings, design: WhitenedDesign, y: Array
    ) -> PursuitSearch:
        # The prior is worth one observation a parameter. A linear model is maximum likelihood.
        size = 0 if self.smoother == "linear" else len(design.Z) + 1
        likelihood = self._build_likelihood(y, design.counts, size / (design.n + size))
        return PursuitSearch(settings, design, likelihood)

    def _build_settings(self) -> SearchSettings:
        """Check the parameters, and return those of the search."""
        check_choice("smoother", self.smoother, get_args(SmootherName.__value__))
        check_choice("average", self.average, (True, False))
        for name, maximum in MAX_SETTINGS.items():
            value = getattr(self, name)
            if value != "auto" or name not in ("n_terms", "n_starts"):
                minimum = 0 if name == "n_terms" else 1
                check_scalar(name, value, minimum, maximum, integer=True, closed=(True, True))
        if self.span is not None:
            remedy = "It is a fraction of the rows, such as 0.1."
            check_scalar("span", self.span, 0, 2, closed=(False, True), remedy=remedy)
            if self.smoother != "running_lines":
                raise ValueError(f"span={self.span!r} needs smoother='running_lines'.")
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = int(np.random.default_rng(seed).integers(2**32))
        start_count = None if self.n_starts == "auto" else self.n_starts
        return SearchSettings(self.smoother, self.span, self.degree, start_count, int(seed))

    def _read_training_data(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> tuple[Array, Array, Array]:
        """Learn the encoding, and return the matrix, response and weights of the weighted rows."""
        if y is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        check_row_order(X, y=y, sample_weight=sample_weight)
        table = self._validate_table(X, reset=True)
        response = self._encode_response(y, reset=True)
        check_consistent_length(table, response)
        weights = read_weights(sample_weight, len(response))
        rows: IntArray | slice = slice(None) if weights.all() else np.flatnonzero(weights)
        table = table.iloc[rows] if isinstance(table, pd.DataFrame) else table[rows]
        self._encoder = ColumnEncoder(table)
        matrix = self._encoder(table)
        weights = weights[rows]
        self.outliers_ = np.empty(0, int)
        outlier_rows, outlier_columns = find_outliers(matrix)
        if len(outlier_rows) and self.smoother != "linear":
            self.outliers_ = np.unique(np.arange(len(response))[rows][outlier_rows])
            warnings.warn(
                f"The fit omits {len(self.outliers_)} of {len(matrix)} rows, listed in outliers_, "
                "for a value far from the rest of its column, such as "
                f"{matrix[outlier_rows[0], outlier_columns[0]]:g} in "
                f"{self._encoder.names[outlier_columns[0]]!r}. Correct or transform it.",
                stacklevel=3,
            )
            matrix = matrix.copy("F")
            matrix[outlier_rows, outlier_columns] = np.nan
            weights = weights.copy()
            weights[outlier_rows] *= OUTLIER_WEIGHT
        return impute_means(matrix, weights), response[rows], weights

    def _read_resampling_data(self, X: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
        """Learn the encoding, and return the matrix and the response without the outliers' rows."""
        matrix, response, weights = self._read_training_data(X, y)
        return matrix[weights == 1], response[weights == 1]

    def _validate_table(self, X: ArrayLike, *, reset: bool) -> pd.DataFrame | Array:
        table = to_pandas(X)
        min_row_count = MIN_ROW_COUNT if reset else 1
        is_matrix = type(table) is np.ndarray and table.ndim == 2 and table.dtype == float
        if is_matrix or isinstance(table, pd.DataFrame):
            row_count, column_count = np.shape(table)
            if column_count and row_count >= min_row_count:
                return validate_data(self, table, reset=reset, skip_check_array=True)
        dtype = float if reset or not self._encoder.categories else None
        options = {"ensure_all_finite": False, "ensure_min_samples": min_row_count}
        return validate_data(self, table, reset=reset, dtype=dtype, **options)

    def _encode(self, X: ArrayLike) -> Array:
        """Return the matrix of new rows, with the training means for missing cells."""
        check_is_fitted(self)
        matrix = self._encoder(self._validate_table(X, reset=False))
        return np.where(np.isnan(matrix), self._model.mean, matrix)

    def _evaluate(self, matrix: Array) -> Array:
        """Return the predictor eta of the average, or of the one model."""
        members = self._members or [(1.0, self._model)]
        return sum((weight * model.evaluate(matrix) for weight, model in members), np.zeros(1))
