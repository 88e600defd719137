"""What an adapter returns, and the checks and corrections that adapters share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from tubelib._utils.linalg import split_blocks
from tubelib._utils.typing import Array
from tubelib.bands.distributions import Guarantee
from tubelib.bands.estimate import PointwiseFactory
from tubelib.bands.links import Link
from tubelib.bands.pointwise import StudentT
from tubelib.bands.spec import Detail, Note

#: A fitted model of another library. The results of statsmodels have no common static type.
type FittedResult = Any
type Adapter = Callable[[FittedResult], ModelEstimate]

LARGE_SAMPLE_GUARANTEE = Guarantee("asymptotic", "if the model holds")
SIMULATED_GUARANTEE = Guarantee("approximate", "if the model holds (checked by simulation)")
MAX_REMAINING_STEP = 0.01  # standard errors; a fit this near its optimum has converged


class ExtraTerms(Protocol):
    """Columns of a design that follow those of the formula, such as the splines of a GAM."""

    @property
    def predictors(self) -> pd.DataFrame:
        """The observed values of their variables."""

    @property
    def knots(self) -> Sequence[float]:
        """The points at which a column is not smooth."""

    def __call__(self, points: pd.DataFrame, /) -> Array:
        """Return the columns at new points."""


@dataclass(frozen=True, eq=False)
class ModelEstimate:
    """The coefficients of a fitted model and their distribution, as an adapter returns them.

    Parameters
    ----------
    coef : ndarray of shape (p,)
        The coefficients, in the order of the columns of the design.
    cov : ndarray of shape (p, p)
        Their covariance.
    guarantee : Guarantee, default=LARGE_SAMPLE_GUARANTEE
        The accuracy of the coverage and its assumptions, for the summary.
    df : float, default=math.inf
        The degrees of freedom of a variance estimate by which all of `cov` is scaled.
    link : Link, default=None
        The link between the linear predictor and the response.
    field_df : float, default=math.inf
        The degrees of freedom of a covariance that is a sum over few independent units.
    pointwise : callable, default=None
        A function from (m, p) design rows and their standard errors to the distribution of their
        standardised errors. By default that is Student's t on `df` degrees of freedom.
    quantity : str, default="mean"
        What the linear predictor describes, such as "median" or "hazard".
    is_relative : bool, default=False
        Whether only differences of the linear predictor are defined, as in a Cox model.
    extra_terms : ExtraTerms, default=None
        Columns that follow those of a statsmodels formula.
    design : callable, default=None
        A function from a frame of m points to their (m, p) design rows. It is needed unless the
        result comes from statsmodels.
    predictors : DataFrame, default=None
        The observed values of the variables of `design`.
    response : str, default=None
        The name of the response.
    details : tuple, default=()
        Records that add rows to the summary.
    notes : tuple, default=()
        Caveats that the summary prints.

    Examples
    --------
    >>> import numpy as np
    >>> import tubelib as tl
    >>> tl.ModelEstimate(np.array([1.0, 0.5]), np.diag([0.04, 0.01]), df=18).quantity
    'mean'
    """

    coef: Array
    cov: Array
    guarantee: Guarantee = LARGE_SAMPLE_GUARANTEE
    df: float = math.inf
    link: Link | None = None
    _: KW_ONLY
    field_df: float = math.inf
    pointwise: PointwiseFactory | None = None
    quantity: str = "mean"
    is_relative: bool = False
    extra_terms: ExtraTerms | None = None
    design: Callable[[pd.DataFrame], Array] | None = None
    predictors: pd.DataFrame | None = None
    response: str | None = None
    details: tuple[Detail, ...] = ()
    notes: tuple[Note, ...] = ()


@dataclass(frozen=True)
class Correction:
    """The small-sample method behind the limits, as a row of the summary."""

    method: str

    def format_rows(self) -> dict[str, str]:
        return {"limits": self.method}


@dataclass(frozen=True, eq=False)
class VarianceRatios:
    """A t distribution for each row, matched to simulated ratios of estimated to true variance.

    The mean of the ratios removes the bias of `cov`, and their variance gives Satterthwaite's
    degrees of freedom.
    """

    cov: Array  # (p, p): the observed value of the estimator that was simulated
    estimated: Array  # (draws, p, p)
    true: Array  # (draws, p, p), or (1, p, p)

    def __call__(self, rows: Array, se: Array) -> StudentT:
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = compute_variances(rows, self.estimated) / compute_variances(rows, self.true)
            mean = ratios.mean(axis=0)
            df = 2 * mean**2 / ratios.var(axis=0)
        return build_student(compute_variances(rows, self.cov) / mean, df, se)


def compute_variances(rows: Array, cov: Array) -> Array:
    """Return row' cov row for (m, p) `rows` and a (..., p, p) `cov`, as (..., m)."""
    if cov.ndim == 2:
        return np.vecdot(rows @ cov, rows)
    matrices = cov.reshape(len(cov), -1)
    blocks = split_blocks(rows, 2**20 // matrices.shape[1])
    products = ((block[:, None] * block[..., None]).reshape(len(block), -1) for block in blocks)
    return np.hstack([matrices @ product.T for product in products])


def build_student(variance: Array, df: Array | float, se: Array) -> StudentT:
    """Return the distribution of errors over `se`, if errors over sqrt(`variance`) have `df`."""
    is_regular = (se > 0) & (variance > 0)
    scale = np.sqrt(np.where(is_regular, variance, 1)) / np.where(is_regular, se, 1)
    return StudentT(np.where(is_regular, np.clip(df, 1, 1e9), 1e9), scale)


def compute_median_df(pointwise: Callable[[Array, Array], StudentT], rows: Array) -> float:
    """Return the median degrees of freedom over about 100 evenly spaced `rows`."""
    rows = rows[:: 1 + len(rows) // 100]
    return max(float(np.median(pointwise(rows, np.ones(len(rows))).df)), 3.0)


def read_coefficients(result: FittedResult) -> tuple[Array, Array]:
    """Return the coefficients of ``model.exog`` and their covariance, without other parameters."""
    count = result.model.exog.shape[1]
    coef = np.asarray(result.params, dtype=float)[:count]
    cov = np.asarray(result.cov_params(), dtype=float)[:count, :count]
    if not (np.isfinite(cov).all() and np.isfinite(coef).all()):
        raise ValueError(
            f"The coefficients or the covariance of this {type(result.model).__name__} fit are not "
            "finite, as happens if it did not converge. Inspect its summary(), and fit it again "
            "with fewer terms or another covariance."
        )
    return coef, cov


def check_converged(result: FittedResult, has_converged: bool | np.bool_) -> None:
    """Raise ValueError, naming the model, unless its fit has converged."""
    if not has_converged:
        raise ValueError(
            f"This {type(result.model).__name__} fit did not converge, so its estimate and "
            "covariance are unreliable. Fit it again with more iterations, another optimiser, "
            "rescaled predictors or fewer terms."
        )
