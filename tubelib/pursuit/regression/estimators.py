"""Projection pursuit models as scikit-learn estimators."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import (
    Tags,
    assert_all_finite,
    check_array,
    check_consistent_length,
    column_or_1d,
)
from sklearn.utils.multiclass import check_classification_targets
lazy from statsmodels.genmod.families.links import Link

from tubelib._utils.typing import Array
from tubelib._utils.validation import check_shape
from tubelib.inputs.dtypes import to_pandas
from tubelib.pursuit.regression.columns import check_row_order, read_weights
from tubelib.pursuit.regression.families import (
    FamilyName,
    Likelihood,
    PartialLikelihood,
    QuasiLikelihood,
    Ties,
    VarianceFunction,
    resolve_link,
)
from tubelib.pursuit.regression.model import PursuitModel

_SHARED_PARAMETERS = """\
n_terms : int or "auto", default="auto"
    The number of terms. "auto" selects no term, the linear model, or up to `max_terms`.
smoother : {"spline", "running_lines", "hermite", "linear"}, default="spline"
    A penalised cubic spline whose smoothness is estimated, local lines, a polynomial, or one
    straight line, which gives the maximum likelihood linear model.
span : float or None, default=None
    The fraction of the rows in each running line. By default it is chosen from the data.
degree : int, default=3
    The degree of the polynomials of ``smoother="hermite"``.
n_starts : int or "auto", default="auto"
    The number of starting directions for each term; "auto" is 20, or 8 above 2,000 rows.
max_terms : int, default=10
    The most terms that ``n_terms="auto"`` tries.
average : bool, default=True
    Whether ``n_terms="auto"`` predicts with a cross-validated average of the models that it
    tried, which is more accurate. If False, it predicts with the selected model.
random_state : int, Generator or None, default=0
    The seed of the random starting directions."""
_SHARED_ATTRIBUTES = """\
n_terms_ : int
    The number of terms of the selected model, which the other attributes describe.
directions_ : DataFrame
    One unit row a term, for the standardised columns, with its largest entry positive.
ridges_ : list of RidgeFunction
    The functions g, which take the columns of ``project(X)``.
constant_ : float
    The constant that the terms are added to.
deviance_, null_deviance_ : float
    The deviance of the selected model and of the constant.
converged_ : bool
    Whether backfitting converged.
redundant_ : list
    The columns left out because they are constant or combinations of earlier ones.
outliers_ : ndarray of int
    The positions of the rows left out because a predictor is far from its other values."""


def _insert_shared_docs[T: type](cls: T) -> T:
    """Replace the placeholders in an estimator's docstring."""
    text = (cls.__doc__ or "").replace("{parameters}", _SHARED_PARAMETERS)
    cls.__doc__ = text.replace("{attributes}", _SHARED_ATTRIBUTES)
    return cls


@_insert_shared_docs
@dataclass(eq=False, repr=False, kw_only=True)
class ProjectionPursuitRegressor(RegressorMixin, PursuitModel):
    """Fit link(E y) = constant + g_1(a_1'x) + ... + g_m(a_m'x) by projection pursuit.

    The model is that of Hastie and Tibshirani (1985), Sections 1 and 3.

    Parameters
    ----------
    {parameters}
    family : {"gaussian", "poisson", "gamma", "binomial", "quasi"}, default="gaussian"
        The variance function: for measurements, counts, a constant coefficient of variation,
        proportions, or your own `variance`.
    link : str, statsmodels link or None, default=None
        "identity", "log", "logit", "probit", "cloglog", "inverse" or "sqrt". By default it is log
        for "poisson" and "gamma", logit for "binomial", and otherwise identity.
    variance : callable or None, default=None
        The variance as a function of an array of means, for ``family="quasi"``.

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> import tubelib as tl
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(2000, 3))
    >>> y = np.sin(X @ [1.6, -1.2, 0]) + 0.1 * rng.normal(size=2000)
    >>> tl.ProjectionPursuitRegressor().fit(X, y).directions_.abs().round(1)
           x0   x1   x2
    term
    1     0.8  0.6  0.0
    """

    family: FamilyName = "gaussian"
    link: str | Link | None = None
    variance: VarianceFunction | None = None

    def predict(self, X: ArrayLike) -> Array:
        """Predict the mean of y.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n, p)
            Rows with the columns that `fit` was given.

        Returns
        -------
        ndarray of shape (n,)
            The means.

        Examples
        --------
        >>> import tubelib as tl
        >>> model = tl.ProjectionPursuitRegressor(smoother="linear")
        >>> model.fit([[0], [1], [2]], [1, 3, 5]).predict([[3]])
        array([7.])
        """
        eta = self._evaluate(self._encode(X))
        with np.errstate(over="ignore"):
            return eta if self._link is None else self._link.inverse(eta)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Compute the R^2 of the predictions.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n, p)
            Rows with the columns that `fit` was given.
        y : array_like of shape (n,)
            Their responses.
        sample_weight : array_like of shape (n,), default=None
            Their relative weights.

        Returns
        -------
        float
            The coefficient of determination.

        Examples
        --------
        >>> import tubelib as tl
        >>> X, y = [[0], [1], [2]], [1, 3, 5]
        >>> tl.ProjectionPursuitRegressor(smoother="linear").fit(X, y).score(X, y)
        1.0
        """
        check_row_order(X, y=y, sample_weight=sample_weight)
        return super().score(X, to_pandas(y), to_pandas(sample_weight))

    def _encode_response(self, y: ArrayLike, *, reset: bool = False) -> Array:
        if reset:
            self._link = resolve_link(self.family, self.link)
            is_valid = callable(self.variance) and np.shape(self.variance(np.full(2, 0.5))) == (2,)
            if not (is_valid if self.family == "quasi" else self.variance is None):
                raise ValueError(
                    f"variance={self.variance!r} does not suit family={self.family!r}: 'quasi', "
                    "and no other family, takes a function of an array of means, such as np.square."
                )
        response = np.asarray(to_pandas(y))
        if response.ndim != 1 or response.dtype != float:
            response = column_or_1d(response, dtype=float, warn=True)
        assert_all_finite(response, input_name="y")
        magnitude = np.abs(response).max()
        if magnitude and not 1e-70 < magnitude < 1e70:
            raise ValueError(f"|y| reaches {magnitude:g}, so y^2 is out of range; rescale it.")
        return response

    def _build_likelihood(self, y: Array, counts: Array, shrinkage: float) -> Likelihood:
        if self._link is None:
            return Likelihood(y, counts)
        return QuasiLikelihood(y, counts, self.family, self._link, self.variance, shrinkage)


@_insert_shared_docs
class ProjectionPursuitClassifier(ClassifierMixin, PursuitModel):
    """Fit the log odds of two classes as a sum of ridge functions.

    The model is that of Hastie and Tibshirani (1985), Section 3.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        The labels, sorted.
    {attributes}

    Examples
    --------
    >>> import numpy as np
    >>> import tubelib as tl
    >>> X = np.random.default_rng(0).normal(size=(500, 3))
    >>> y = np.where(abs(X[:, 0] + X[:, 1]) < 1, "inside", "outside")
    >>> tl.ProjectionPursuitClassifier().fit(X, y).predict([[0, 0, 0], [2, 1, 0]]).tolist()
    ['inside', 'outside']
    """

    def decision_function(self, X: ArrayLike) -> Array:
        """Predict the log odds of the second of `classes_`.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n, p)
            Rows with the columns that `fit` was given.

        Returns
        -------
        ndarray of shape (n,)
            The log odds.

        Examples
        --------
        >>> import tubelib as tl
        >>> model = tl.ProjectionPursuitClassifier(0).fit([[0], [1], [2]], ["a", "b", "b"])
        >>> model.decision_function([[1]]).round(2)
        array([0.69])
        """
        return self._evaluate(self._encode(X))

    def predict_proba(self, X: ArrayLike) -> Array:
        """Predict the probability of each class.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n, p)
            Rows with the columns that `fit` was given.

        Returns
        -------
        ndarray of shape (n, 2)
            The probabilities, in the order of `classes_`.

        Examples
        --------
        >>> import tubelib as tl
        >>> model = tl.ProjectionPursuitClassifier(0).fit([[0], [1], [2]], ["a", "b", "b"])
        >>> model.predict_proba([[1]]).round(2)
        array([[0.33, 0.67]])
        """
        return expit(np.outer(self.decision_function(X), [-1, 1]))

    def predict(self, X: ArrayLike) -> Array:
        """Predict the more probable class.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n, p)
            Rows with the columns that `fit` was given.

        Returns
        -------
        ndarray of shape (n,)
            The labels.

        Examples
        --------
        >>> import tubelib as tl
        >>> model = tl.ProjectionPursuitClassifier(0).fit([[0], [1], [2]], ["a", "b", "b"])
        >>> model.predict([[1]]).tolist()
        ['b']
        """
        is_second = self.decision_function(X) > 0
        return self.classes_[is_second.astype(int)]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Compute the accuracy of the predictions.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n, p)
            Rows with the columns that `fit` was given.
        y : array_like of shape (n,)
            Their labels.
        sample_weight : array_like of shape (n,), default=None
            Their relative weights.

        Returns
        -------
        float
            The fraction of the rows that are classified correctly.

        Examples
        --------
        >>> import tubelib as tl
        >>> X, y = [[0], [1], [2], [3]], ["a", "b", "b", "b"]
        >>> tl.ProjectionPursuitClassifier(0).fit(X, y).score(X, y)
        0.75
        """
        check_row_order(X, y=y, sample_weight=sample_weight)
        return super().score(X, to_pandas(y), to_pandas(sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _encode_response(self, y: ArrayLike, *, reset: bool = False) -> Array:
        labels = column_or_1d(to_pandas(y), warn=True)
        if pd.isna(labels).any():
            raise ValueError("y holds NaN or missing labels; drop those rows.")
        if reset:
            check_classification_targets(labels)
            self.classes_ = np.unique(labels)
        if len(self.classes_) > 2:
            raise ValueError(
                f"Only binary classification is supported. For {len(self.classes_)} classes, "
                "wrap the estimator in sklearn.multiclass.OneVsRestClassifier."
            )
        unknown = labels[~np.isin(labels, self.classes_)].tolist()
        if unknown:
            raise ValueError(f"y holds {unknown[0]!r}; use the labels {self.classes_.tolist()}.")
        return (labels == self.classes_[-1]).astype(float)

    def _build_likelihood(self, y: Array, counts: Array, shrinkage: float) -> Likelihood:
        if np.ptp(y) == 0:
            raise ValueError("y holds only one class; a classifier needs rows of two classes.")
        logit = resolve_link("binomial", None)
        return QuasiLikelihood(y, counts, "binomial", logit, shrinkage=shrinkage)


@_insert_shared_docs
@dataclass(eq=False, repr=False, kw_only=True)
class ProjectionPursuitCox(PursuitModel):
    """Fit proportional hazards whose log relative risk is a sum of ridge functions.

    The model is that of Hastie and Tibshirani (1985), Section 3. Its `y` is a table of two columns,
    the time and the event, which is 0 where the time is censored. The methods also take a pair
    ``(time, event)``, but scikit-learn's cross-validation cannot split a pair into folds.

    Parameters
    ----------
    {parameters}
    ties : {"efron", "breslow"}, default="efron"
        The approximation for events at the same time.

    Attributes
    ----------
    cumulative_hazard_ : Series
        The baseline cumulative hazard, indexed by time.
    {attributes}

    Examples
    --------
    >>> import tubelib as tl
    >>> trial = tl.load_dataset("veteran")
    >>> X, y = trial[["karno", "celltype"]], trial[["time", "status"]]
    >>> round(tl.ProjectionPursuitCox(smoother="linear").fit(X, y).score(X, y), 2)
    0.73
    """

    ties: Ties = "efron"

    def predict(self, X: ArrayLike) -> Array:
        """Predict the log hazard, relative to `cumulative_hazard_`.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n, p)
            Rows with the columns that `fit` was given.

        Returns
        -------
        ndarray of shape (n,)
            The log relative hazards.

        Examples
        --------
        >>> import tubelib as tl
        >>> trial = tl.load_dataset("veteran")
        >>> model = tl.ProjectionPursuitCox(smoother="linear")
        >>> model = model.fit(trial[["karno"]].to_numpy(), trial[["time", "status"]])
        >>> (model.predict([[90]]) - model.predict([[80]])).round(2)
        array([-0.33])
        """
        return self._evaluate(self._encode(X))

    def predict_survival(self, X: ArrayLike, times: ArrayLike) -> Array:
        """Predict survival curves.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n, p)
            Rows with the columns that `fit` was given.
        times : array_like of shape (m,)
            The times at which to evaluate the curves.

        Returns
        -------
        ndarray of shape (n, m)
            The probability of surviving past each time.

        Examples
        --------
        >>> import tubelib as tl
        >>> model = tl.ProjectionPursuitCox(0).fit([[0], [1], [2]], ([5, 8, 9], [1, 1, 0]))
        >>> model.predict_survival([[1]], [4, 6]).round(2)
        array([[1.  , 0.72]])
        """
        risk = np.exp(self.predict(X))
        grid = check_array(np.ravel(times), ensure_2d=False, input_name="times")
        indices = self.cumulative_hazard_.index.searchsorted(grid, side="right")
        return np.exp(-np.outer(risk, np.r_[0, self.cumulative_hazard_][indices]))

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Compute Harrell's concordance.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n, p)
            Rows with the columns that `fit` was given.
        y : array_like of shape (n, 2)
            Their times and events.
        sample_weight : array_like of shape (n,), default=None
            Their relative weights. A pair of rows has the product of its two.

        Returns
        -------
        float
            The fraction of the comparable pairs whose earlier event has the higher predicted risk.

        Examples
        --------
        >>> import tubelib as tl
        >>> X, y = [[0], [1], [2]], ([5, 8, 9], [1, 1, 0])
        >>> tl.ProjectionPursuitCox(0).fit(X, y).score(X, y)
        0.5
        """
        check_row_order(X, y=y, sample_weight=sample_weight)
        risk = self.predict(X)
        time, event = self._encode_response(y).T
        check_consistent_length(risk, time)
        return _compute_concordance(time, event > 0, risk, read_weights(sample_weight, len(risk)))

    def _encode_response(self, y: ArrayLike, *, reset: bool = False) -> Array:
        # A list of two rows, as a fold of cross-validation can be, is not a pair of columns.
        if isinstance(y, tuple | list) and len(y) == 2 and (type(y) is tuple or np.size(y[0]) > 2):
            check_consistent_length(*y)
            check_row_order(y[0], y=y)
            y = pd.DataFrame(dict(enumerate(np.ravel(to_pandas(column)) for column in y)))
        y = to_pandas(y)
        if isinstance(y, pd.DataFrame) and any(dtype.kind in "mM" for dtype in y.dtypes):
            raise ValueError("y holds dates or durations; convert them to numbers, such as days.")
        table = check_array(y, ensure_2d=False, dtype=float, input_name="y")
        check_shape("y", table, ("n", 2), "Give two columns, or a pair: the time and the event.")
        is_invalid = (table[:, 0] < 0) | ~np.isin(table[:, 1], (0, 1))
        if is_invalid.any():
            time, event = table[is_invalid][0]
            raise ValueError(
                f"y holds time {time:g} with event {event:g}. Times cannot be negative, and the "
                "event must be 1 if it was observed and 0 if the time is censored."
            )
        return table

    def _build_likelihood(self, y: Array, counts: Array, shrinkage: float) -> Likelihood:
        time, event = y.T
        if not event.any():
            raise ValueError("y holds no events, so no risks can be compared; code events as 1.")
        return PartialLikelihood(time, event, counts, self.ties, shrinkage)


def _compute_concordance(time: Array, is_event: Array, risk: Array, weights: Array) -> float:
    """Return the weighted concordance in O(n log^2 n) time; tied risks count one half."""
    # An event precedes a censoring at the same time. Each pair of rows is counted at the highest
    # bit in which their orders differ, where they fall in the two halves of one block.
    order = 2 * np.unique(time, return_inverse=True)[1] + ~is_event
    rank = np.unique(risk, return_inverse=True)[1]
    concordant = comparable = 0.0
    for bit in range(int(order.max()).bit_length()):
        is_later = (order >> bit) % 2 == 1
        is_earlier = is_event & ~is_later
        block_start = (order >> (bit + 1)) * len(rank)
        keys = block_start + rank
        later = np.flatnonzero(is_later)[np.argsort(keys[is_later])]
        cumulative = np.r_[0, weights[later].cumsum()]
        queries = np.array([block_start, keys, keys + 1, block_start + len(rank)])[:, is_earlier]
        start, below, through, stop = cumulative[np.searchsorted(keys[later], queries)]
        concordant += weights[is_earlier] @ ((below + through) / 2 - start)
        comparable += weights[is_earlier] @ (stop - start)
    if not comparable:
        raise ValueError("y holds no events that precede another time, so no pair is comparable.")
    return float(concordant / comparable)
