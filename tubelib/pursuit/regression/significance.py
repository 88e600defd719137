"""A resampling test of the structure that projection pursuit finds (HT Section 1)."""

from dataclasses import dataclass
from numbers import Integral
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
lazy from matplotlib.axes import Axes

from tubelib._utils.resampling import compute_resampled_pvalue, resample
from tubelib._utils.result import Result
from tubelib._utils.typing import Array, Seed
from tubelib.pursuit.regression.fitter import PursuitFit, PursuitSearch
from tubelib.pursuit.regression.model import PursuitModel
from tubelib.pursuit.whitening import WhitenedDesign
lazy from tubelib.plots.resamples import plot_null_distribution

type NullHypothesis = Literal["constant", "linear"] | int

BATCH_SIZE = 10  # null fits in one task, unless the design is large


@dataclass(frozen=True, repr=False, eq=False)
class PursuitTest(Result):
    """The result of `pursuit_test`.

    Attributes
    ----------
    statistic : float
        The decrease in deviance from the null model, over that model's dispersion. For least
        squares against a constant it is n R^2, which is Johansen and Johnstone's T^2.
    resampled : ndarray of shape (n_resamples,)
        The statistic of the same search in each null sample, or NaN if its fit failed.
    pvalue : float
        The fraction of them, the data included, that are at least `statistic` or NaN.
    null : {"constant", "linear"} or int
        The null model.
    n_terms : int
        The number of terms of the alternative.
    """

    statistic: float
    resampled: Array
    pvalue: float
    null: NullHypothesis
    n_terms: int

    @property
    def approximate(self) -> bool:
        """Whether the null model was itself estimated, so that the level is not guaranteed."""
        return self.null != "constant"

    @property
    def failed_count(self) -> int:
        """The number of null samples that could not be fitted, such as those with one class."""
        return int(np.isnan(self.resampled).sum())

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw a histogram of the null samples' statistics, and mark the observed one.

        Parameters
        ----------
        ax : Axes, default=None
            The axes to draw on. By default a new figure is made.

        Returns
        -------
        Axes
            The axes.

        Examples
        --------
        >>> import tubelib as tl
        >>> cars = tl.load_dataset("cars")
        >>> model = tl.ProjectionPursuitRegressor()
        >>> ax = tl.pursuit_test(model, cars[["speed"]], cars.dist, n_resamples=99).plot()
        """
        return plot_null_distribution(
            self.resampled, self.statistic, pvalue=self.pvalue, approximate=self.approximate, ax=ax
        )

    def _summarize(self) -> tuple[str, dict[str, str]]:
        count = len(self.resampled)
        fitted = self.resampled[~np.isnan(self.resampled)]
        rows = {"statistic": f"{self.statistic:.1f}"}
        if len(fitted):
            rows["under the null"] = f"mean {fitted.mean():.1f}, maximum {fitted.max():.1f}"
        if self.failed_count:
            rows["failed null fits"] = f"{self.failed_count} of {count}, counted as exceedances"
        rows["p-value"] = f"{self.pvalue:.3g}"
        if self.pvalue < 1.5 / (count + 1):
            rows["p-value"] += f", the least that {count} samples can give"
        rows["level"] = "approximate" if self.approximate else "exact if y is independent of X"
        null = self.null if isinstance(self.null, str) else f"{self.null}-term"
        return f"Projection pursuit: the {self.n_terms}-term model against the {null} model", rows


def pursuit_test(
    estimator: PursuitModel,
    X: ArrayLike,
    y: ArrayLike,
    null: NullHypothesis = "constant",
    n_resamples: int = 999,
    n_jobs: int | None = None,
    *,
    rng: Seed = 0,
) -> PursuitTest:
    """Test a projection pursuit model by repeating its search on responses from a null model.

    The rows must be independent; the errors and predictors may be skewed. The test follows Hastie
    and Tibshirani (1985), Section 1.

    Parameters
    ----------
    estimator : ProjectionPursuitRegressor, ProjectionPursuitClassifier or ProjectionPursuitCox
        The settings of the search. With ``n_terms="auto"``, or a number as `null`, the alternative
        is the null model and one more term.
    X : array_like or DataFrame of shape (n, p)
        The predictors, as for the estimator's `fit`.
    y : array_like
        The response, as for the estimator's `fit`.
    null : {"constant", "linear"} or int, default="constant"
        "constant", that y is independent of X, is tested exactly by permuting y. The (generalised)
        linear model, or a number of terms, is tested approximately with responses drawn from that
        fitted model, for least squares by the wild bootstrap.
    n_resamples : int, default=999
        The number of null samples.
    n_jobs : int or None, default=None
        The number of joblib workers. It does not change the result.
    rng : int, Generator or None, default=0
        The seed of the null samples.

    Returns
    -------
    PursuitTest
        The statistic, its null distribution and the p-value.

    Examples
    --------
    >>> import numpy as np
    >>> import tubelib as tl
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 3))
    >>> y = X[:, 0] * X[:, 1] + rng.normal(size=100) / 2
    >>> tl.pursuit_test(tl.ProjectionPursuitRegressor(), X, y, n_resamples=99).pvalue
    0.01
    """
    model = clone_estimator(estimator)
    null = "constant" if null == 0 else null
    if null not in ("constant", "linear") and not (isinstance(null, Integral) and 0 < null < 100):
        raise ValueError(f"null={null!r} is not known; use 'constant', 'linear' or 1 to 99 terms.")
    if model.smoother == "linear" and null != "constant":
        raise ValueError(f"smoother='linear' adds nothing to null={null!r}; use 'spline'.")
    if model.n_terms == 0 and isinstance(null, str):
        raise ValueError("n_terms=0 leaves nothing to test; use 'auto' or a positive number.")
    sampler = _NullSampler(model, X, y, null)
    batch = 1 if sampler.design.is_large else BATCH_SIZE
    resampled = resample(
        sampler, n_resamples, batch=batch, rng=rng, n_jobs=n_jobs, label="null fits"
    )
    observed = sampler.compute_statistic(sampler.y)
    pvalue = float(compute_resampled_pvalue(observed, np.nan_to_num(resampled, nan=np.inf)))
    return PursuitTest(observed, resampled, pvalue, null, sampler.term_count)


def clone_estimator(estimator: PursuitModel) -> PursuitModel:
    """Return an unfitted copy of a user's estimator, after checking its type."""
    if not isinstance(estimator, PursuitModel):
        raise TypeError(
            f"estimator is a {type(estimator).__name__}; give one such as "
            "ProjectionPursuitRegressor(). Of a pipeline, give the last step and its input."
        )
    return clone(estimator)


class _NullSampler:
    """The statistic and its null samples. Unlike a closure, it pickles for every joblib backend."""

    def __init__(
        self, model: PursuitModel, X: ArrayLike, y: ArrayLike, null: NullHypothesis
    ) -> None:
        self.model = model
        self.null = null
        self.settings = model._build_settings()
        matrix, self.y = model._read_resampling_data(X, y)
        self.design = WhitenedDesign(matrix)
        null_term_count = int(null == "linear") if isinstance(null, str) else null
        self._extends_null = model.n_terms == "auto" or not isinstance(null, str)
        self.term_count = int(null_term_count + 1 if self._extends_null else model.n_terms)
        search = model._build_search(self.settings, self.design, self.y)
        null_fit = self._fit_null(search)
        is_exact_fit = null_fit.deviance <= 1e-12 * search.null_fit.deviance
        self._is_degenerate = search.is_degenerate or is_exact_fit
        self._null_eta = null_fit.eta
        self._likelihood = model._build_likelihood(self.y, self.design.counts, 0.0)
        self._leverage = (1 + np.einsum("ji,ji->i", self.design.Z, self.design.Z)) / self.design.n

    def __call__(self, rng: np.random.Generator, size: int) -> Array:
        """Return the statistics of `size` null samples, with NaN for those that fail."""
        statistics = np.zeros(size)
        for i in range(0 if self._is_degenerate else size):
            if self.null == "constant":
                response = rng.permutation(self.y)
            else:
                response = self._likelihood.simulate_response(self._null_eta, self._leverage, rng)
            try:
                statistics[i] = self.compute_statistic(response)
            except ValueError:
                statistics[i] = np.nan
        return statistics

    def compute_statistic(self, response: Array) -> float:
        """Return the scaled decrease in deviance from the null model to the alternative."""
        if self._is_degenerate:
            return 0.0
        search = self.model._build_search(self.settings, self.design, response)
        null_fit = self._fit_null(search)
        fit = search.fit_terms(self.term_count, null_fit if self._extends_null else None)
        decrease = max(null_fit.deviance - fit.deviance, 0.0)
        if search.likelihood.has_known_dispersion or not decrease:
            return decrease
        return self.design.n * decrease / null_fit.deviance

    def _fit_null(self, search: PursuitSearch) -> PursuitFit:
        if self.null == "constant" or search.is_degenerate:
            return search.null_fit
        return search.fit_linear_model() if self.null == "linear" else search.fit_terms(self.null)
