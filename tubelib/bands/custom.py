"""Bands for an estimate that the user supplies with its covariance."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tubelib._utils.linalg import compute_norms, factor_covariance
from tubelib._utils.typing import Alternative, Array, Seed
from tubelib._utils.validation import check_finite, check_shape
from tubelib.bands.band import Band
from tubelib.bands.distributions import CalibrationOptions, Guarantee, Method
from tubelib.bands.estimate import DEFAULT_GRID_SIZE, LinearEstimate, build_band
from tubelib.bands.links import StatsmodelsLink, convert_link
from tubelib.geometry.shape import evaluate_function
from tubelib.inputs.axis import Axis, Domain

type UserBasis = Callable[[Array], ArrayLike]
type Ranges = Sequence[object] | Array | Mapping[str, Sequence[object] | Array]

GAUSSIAN_GUARANTEE = Guarantee(
    "exact", "if the estimate is Gaussian, unbiased and has this covariance"
)


def band_from_estimate(
    basis: UserBasis | Mapping[Hashable, UserBasis],
    coef: ArrayLike,
    cov: ArrayLike,
    interval: Ranges,
    df: float = math.inf,
    *,
    level: float = 0.95,
    method: Method = "exact",
    alternative: Alternative = "two-sided",
    joint: bool = True,
    breaks: ArrayLike = (),
    link: StatsmodelsLink | None = None,
    response: str | None = None,
    label: str | None = None,
    rng: Seed = 0,
) -> Band:
    """Compute a simultaneous band for ``basis(x) @ coef``, from any estimate with a covariance.

    The band is exact if `coef` is Gaussian and unbiased, and `cov` is its covariance up to a
    factor that is estimated independently on `df` degrees of freedom (Johansen & Johnstone 1990,
    Sections 2B(ii) and 2E). Otherwise it is as accurate as that approximation.

    Parameters
    ----------
    basis : callable or dict of callables
        A function from m points, (m,) or for two predictors (m, 2), to an (m, p) array or frame.
        A dict maps the label of each group to its basis.
    coef : array_like or Series of shape (p,)
        The estimated coefficients. A Series is matched by label with `cov`, and with the columns
        of `basis`, where those are frames.
    cov : array_like or DataFrame of shape (p, p)
        The covariance of `coef`, which may be singular.
    interval : tuple, pair of tuples, or dict
        ``(low, high)``, as numbers or dates; two such pairs for a surface; or a dict of one or two
        pairs, which names the predictors.
    df : float, default=math.inf
        The degrees of freedom of the variance estimate in `cov`.
    level : float, default=0.95
        The simultaneous coverage.
    method : {"exact", "tube", "naiman", "scheffe"}, default="exact"
        The exact critical value, or one of its upper bounds.
    alternative : {"two-sided", "greater", "less"}, default="two-sided"
        "greater" gives only a lower limit, and "less" only an upper limit.
    joint : bool, default=True
        Whether one error rate holds over all groups together, or for each group separately.
    breaks : array_like, default=()
        The points at which the curve has a corner, such as the knots of a linear spline.
    link : statsmodels link, default=None
        The link function, if ``basis(x) @ coef`` is the link of the response.
    response : str, default=None
        The label of the vertical axis; by default `label`.
    label : str, default=None
        What the curve is, for the title and the summary; by default `response`.
    rng : int or Generator, default=0
        The seed of the exact critical value, whose standard error is about 0.001.

    Returns
    -------
    Band
        The simultaneous band.

    Examples
    --------
    >>> import numpy as np
    >>> import tubelib as tl
    >>> def line(x):
    ...     return np.column_stack([np.ones_like(x), x])
    >>> band = tl.band_from_estimate(line, [1.0, 0.5], np.diag([0.04, 0.01]), (-2, 2), df=18)
    >>> band.to_frame([0, 2]).round(1)
       x  estimate   se  lower  upper
    0  0       1.0  0.2    0.5    1.5
    1  2       2.0  0.3    1.3    2.7
    """
    options = CalibrationOptions(level, method, alternative, rng, joint)
    domain = build_domain(interval, breaks)
    functions = list(basis.values()) if isinstance(basis, Mapping) else [basis]
    if not functions:
        raise ValueError("basis={} has no group; map each group's label to its function.")
    domain = replace(domain, groups=tuple(basis) if isinstance(basis, Mapping) else ())
    coef, cov, labels = align_estimate(coef, cov)
    cov_factor = factor_covariance(cov)[0].T
    bases = [partial(_evaluate_basis, function, domain.axes[0], labels) for function in functions]
    for evaluate_rows in bases:
        _check_rows(evaluate_rows(domain.grid), cov_factor)
    estimate = LinearEstimate(bases, coef, cov_factor, df, convert_link(link))
    covers = label or response or "the true curve"
    response = response or label or "response"
    return build_band(
        estimate, domain, options, GAUSSIAN_GUARANTEE, covers=covers, response=response
    )


def build_domain(interval: Ranges, breaks: ArrayLike = ()) -> Domain:
    """Return the domain of one or two predictors that the argument `interval` describes."""
    if isinstance(interval, Mapping):
        ranges = {name: np.array(ends, dtype=object) for name, ends in interval.items()}
    else:
        array = np.array(interval, dtype=object)
        ranges = (
            {f"x{i}": ends for i, ends in enumerate(array, 1)} if array.ndim == 2 else {"x": array}
        )
    if len(ranges) not in (1, 2) or any(ends.shape != (2,) for ends in ranges.values()):
        raise ValueError(f"interval={interval} must give (low, high) for one or two predictors.")
    size = DEFAULT_GRID_SIZE[len(ranges)]
    first, *others = (Axis.over(name, *ends, size=size) for name, ends in ranges.items())
    return Domain((first.with_breakpoints(breaks), *others))


def align_estimate(coef: ArrayLike, cov: ArrayLike) -> tuple[Array, Array, pd.Index | None]:
    """Return `coef` and `cov` as arrays in one order, and the labels of that order, if any."""
    labels = None
    if isinstance(coef, Mapping):
        coef = pd.Series(coef)
    if isinstance(coef, pd.Series):
        labels = coef.index
    elif isinstance(cov, pd.DataFrame):
        labels = cov.columns
    if isinstance(cov, pd.DataFrame):
        cov = select_columns("cov", select_columns("cov", cov, labels).T, labels)
    values = np.array(coef, dtype=float)
    check_shape("coef", values, ("p",))
    check_finite("coef", values)
    check_shape("cov", cov, (len(values), len(values)))
    return values, np.array(cov, dtype=float), labels


def select_columns(name: str, frame: pd.DataFrame, labels: pd.Index | None) -> pd.DataFrame:
    """Return the columns of `frame` in the order of `labels`; default labels mean positions."""
    if labels is None or labels.equals(frame.columns):
        return frame
    if labels.is_unique and labels.isin(frame.columns).all():
        return frame[labels]
    if any(index.equals(pd.RangeIndex(len(index))) for index in (labels, frame.columns)):
        return frame
    raise ValueError(
        f"{name} has the labels {list(frame.columns)}, and the coefficients {list(labels)}. "
        "Use the same labels, or pass arrays to match by position."
    )


def _evaluate_basis(basis: UserBasis, axis: Axis, labels: pd.Index | None, x: Array) -> Array:
    def evaluate_rows(x: Array) -> ArrayLike:
        rows = basis(axis.from_numeric(x) if x.ndim == 1 else x)
        if isinstance(rows, pd.DataFrame) and labels is not None and rows.shape[1] == len(labels):
            return select_columns("basis", rows, labels)
        return rows

    return evaluate_function(evaluate_rows, x)


def _check_rows(rows: Array, cov_factor: Array) -> None:
    """Raise ValueError unless the variances of `rows` can be computed from `cov_factor`."""
    if rows.shape[1] != len(cov_factor):
        raise ValueError(f"basis gives {rows.shape[1]} columns for {len(cov_factor)} coefficients.")
    rounding_error = 1e-6 * np.abs(rows) @ compute_norms(cov_factor)
    if np.mean(compute_norms(rows @ cov_factor) < rounding_error) > 0.5:
        raise ValueError(
            "The variances that cov implies are lost in rounding, as with raw powers of a calendar "
            "year. Centre the predictor and fit again, or pass the fit to confidence_band."
        )
