"""Least squares and generalised linear fits from the QR factor of the design, a block at a time.

Nothing here forms X'X, so raw powers of a calendar year keep their accuracy, and nothing copies
the design.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg, special

from tubelib._utils.linalg import compute_column_basis, compute_norms, factor_covariance
from tubelib._utils.typing import Array, IntArray
from tubelib._utils.validation import check_finite, check_scalar
from tubelib.bands.regression.families import (
    Family,
    check_response,
    get_family_name,
    get_mean_range,
)

type Scale = float | Literal["estimate"] | None

BLOCK_ROW_COUNT = 4096
MAX_ITERATION_COUNT = 200
# The level of Pearson's test. At 5% it misses so much mild overdispersion that coverage is 93%.
DISPERSION_LEVEL = 0.2


@dataclass(frozen=True, eq=False)
class Prior:
    """Specify the conjugate prior of a Gaussian linear model, for a credible band.

    Given the error variance sigma^2, the coefficients are normal with mean `mean` and covariance
    sigma^2 `cov`. The ratio `df` `scale` / sigma^2 is chi-square on `df` degrees of freedom
    (Johansen & Johnstone 1990, Section 2F).

    Parameters
    ----------
    mean : float or array_like of shape (p,)
        The prior mean, in the order of the design's columns. A number stands for every column.
    cov : float or array_like of shape (p,) or (p, p)
        The prior covariance divided by sigma^2. A number or a vector gives a diagonal matrix.
    df : float, default=0.0
        The prior degrees of freedom of sigma^2. With 0, the prior of log sigma is flat.
    scale : float, default=1.0
        The prior estimate of sigma^2.

    Examples
    --------
    >>> import tubelib as tl
    >>> prior = tl.Prior(mean=[0, 3], cov=[100, 0.01])
    >>> tl.confidence_band("dist ~ speed", tl.load_dataset("cars"), prior=prior).title
    '95% simultaneous credible band'
    """

    mean: ArrayLike
    cov: ArrayLike
    df: float = 0.0
    scale: float = 1.0


@dataclass(frozen=True, eq=False)
class RegressionProblem:
    """The n rows of a linear or generalised linear model."""

    matrix: Array  # (n, p)
    y: Array
    _: KW_ONLY
    family: Family | None = None  # None is least squares
    weights: Array | None = None  # inverse variances, or numbers of trials
    freq_weights: Array | None = None  # the number of observations that each row stands for
    offset: Array | float = 0.0
    response: str = "y"
    column_names: Sequence[str] = ()


class WorkingModel(NamedTuple):
    """A weighted least squares problem; for a GLM, that of one step of Fisher scoring."""

    matrix: Array
    y: Array  # less the offset
    weights: Array | None

    def apply_weights(self, values: Array, rows: IntArray | slice = slice(None)) -> Array:
        """Multiply a vector or a matrix that holds `rows` by the roots of their weights."""
        return values if self.weights is None else (values.T * np.sqrt(self.weights[rows])).T

    def get_rows(self, rows: IntArray | slice) -> Array:
        """Return `rows` of the weighted design, with the weighted response as a last column."""
        matrix = self.matrix[rows]
        block = np.empty((len(matrix), matrix.shape[1] + 1), order="F")  # saves LAPACK two copies
        block[:, :-1] = matrix
        block[:, -1] = self.y[rows]
        return self.apply_weights(block, rows)

    def factorize(self, transform: Array | None = None) -> Array:
        """Return the triangular factor of the weighted [X y], or of [X transform, y]."""
        starts = range(0, len(self.y), BLOCK_ROW_COUNT)
        blocks = (self.get_rows(slice(start, start + BLOCK_ROW_COUNT)) for start in starts)
        if transform is None:
            return compute_triangle(blocks)
        padded = linalg.block_diag(transform, 1)
        return compute_triangle(block @ padded for block in blocks)


@dataclass(frozen=True, eq=False)
class RegressionFit:
    """Coefficients whose covariance is sigma^2 F F', with F = `cov_factor`.

    The weighted design of `working` times F has orthonormal columns.
    """

    working: WorkingModel
    coef: Array
    cov_factor: Array  # (p, rank)
    null_space: Array  # (p, p - rank): the combinations of coefficients that are not determined
    sigma: float
    df: float  # of sigma; infinite if it is known
    pearson_sigma: float  # the estimate from the residuals, whether or not it is `sigma`
    is_overdispersed: bool = False  # whether Pearson's test rejected the family's scale of 1


def fit_regression(
    problem: RegressionProblem,
    *,
    scale: Scale = None,
    prior: Prior | None = None,
    start: Array | None = None,
) -> RegressionFit:
    """Fit a linear or generalised linear model, by Fisher scoring from the coefficients `start`.

    `scale` is the known dispersion, or "estimate". By default it is estimated, except that counts
    have the dispersion 1 unless Pearson's test rejects that.
    """
    if scale not in (None, "estimate"):
        remedy = 'Give a positive variance, or "estimate".'
        check_scalar("scale", scale, 0, closed=(False, False), remedy=remedy)
    family = problem.family
    check_response(family, problem.y, problem.response, has_weights=problem.weights is not None)
    check_finite("offset", problem.offset)
    predictor = family.link(family.starting_mu(problem.y)) if family else problem.y
    working = _linearize(problem, predictor)
    triangle = working.factorize()
    check_finite(f"The design or {problem.response}", triangle, "Drop the rows that are not.")
    if prior is not None:
        triangle = compute_triangle([triangle, _build_prior_rows(problem, prior)])
    coef, cov_factor, null_space = _solve_triangle(triangle, problem.column_names)
    residual_norm = math.hypot(*triangle @ np.append(coef, -1))
    if family:
        coef = coef if start is None else start
        working, coef, cov_factor, residual_norm = _run_scoring(
            problem, predictor, coef, cov_factor
        )
    count = len(problem.y) if problem.freq_weights is None else problem.freq_weights.sum()
    df = count + prior.df if prior else count - cov_factor.shape[1]
    if prior:
        residual_norm = math.hypot(residual_norm, math.sqrt(prior.df * prior.scale))
    pearson_sigma = residual_norm / math.sqrt(df) if df >= 1 else math.nan
    is_overdispersed = False
    if scale is None and get_family_name(family) in ("Binomial", "Poisson", "NegativeBinomial"):
        is_binary = get_family_name(family) == "Binomial" and np.isin(problem.y, (0, 1)).all()
        pvalue = 1.0 if is_binary or df < 1 else special.chdtrc(df, residual_norm**2)
        is_overdispersed = bool(pvalue <= DISPERSION_LEVEL)
        scale = None if is_overdispersed else 1.0
    fit = RegressionFit(
        working, coef, cov_factor, null_space, pearson_sigma, df, pearson_sigma, is_overdispersed
    )
    if isinstance(scale, Real):
        return replace(fit, sigma=math.sqrt(scale), df=math.inf)
    if df < 1:
        raise ValueError(
            f"{count:g} observations leave no degrees of freedom for the variance, with "
            f"{len(coef)} coefficients. Use fewer terms, or give the variance as scale=."
        )
    return fit


def compute_triangle(blocks: Iterable[Array]) -> Array:
    """Return R of the QR factorisation of `blocks`, stacked one above another."""

    def factorize_stack(parts: list[Array]) -> Array:
        return linalg.qr(np.concatenate(parts), overwrite_a=True, mode="raw", check_finite=False)[1]

    triangles: list[Array] = []
    for block in blocks:
        triangles.append(factorize_stack([block]))
        if sum(map(len, triangles)) > BLOCK_ROW_COUNT:
            triangles = [factorize_stack(triangles)]
    return factorize_stack(triangles)


def _linearize(problem: RegressionProblem, predictor: Array) -> WorkingModel:
    """Return the working response and weights at a linear `predictor`."""
    weights = problem.weights
    if problem.freq_weights is not None:
        weights = problem.freq_weights * (1 if weights is None else weights)
    family = problem.family
    if not family:
        y = problem.y - problem.offset if np.any(problem.offset) else problem.y
        return WorkingModel(problem.matrix, y, weights)
    low, high = get_mean_range(family)
    with np.errstate(over="ignore"):  # statsmodels' derivatives are wrong nearer to the bounds
        mean = np.clip(family.link.inverse(predictor), low + 1e-15, high - 1e-15)
    y = predictor - problem.offset + (problem.y - mean) * family.link.deriv(mean)
    weights = family.weights(mean) * (1 if weights is None else weights)
    return WorkingModel(problem.matrix, y, weights)


def _run_scoring(
    problem: RegressionProblem, predictor: Array, coef: Array, transform: Array
) -> tuple[WorkingModel, Array, Array, float]:
    """Return the working model, coefficients, covariance factor and residual norm at the optimum.

    Fisher scoring starts with a step from the valid linear `predictor` towards `coef`, and works
    in the basis `transform`, in which the initial weighted design is orthonormal.
    """
    step = problem.matrix @ coef + problem.offset - predictor
    for _ in range(MAX_ITERATION_COUNT):
        predictor = _halve_step(problem.family, predictor, step)
        working = _linearize(problem, predictor)
        triangle = working.factorize(transform)
        left, singular_values, right = np.linalg.svd(triangle[:, :-1], full_matrices=False)
        if singular_values[-1] < 1e-5:
            raise ValueError(
                f"There is separation in the data: over part of the range {problem.response} is "
                "all zeros or all ones, so no finite estimate exists. Use fewer terms, merge "
                "sparse groups, or gather more data there."
            )
        cov_factor = transform @ right.T / singular_values
        effects = left.T @ triangle[:, -1]
        coef = cov_factor @ effects
        residual_norm = float(compute_norms(triangle[:, -1] - left @ effects))
        step = problem.matrix @ coef + problem.offset - predictor
        tolerance = 1e-6 * residual_norm / math.sqrt(len(step)) + 1e-9 * compute_norms(effects)
        if compute_norms(working.apply_weights(step)) < tolerance:
            return working, coef, cov_factor, residual_norm
    raise ValueError(
        f"The {get_family_name(problem.family)} fit did not converge in {MAX_ITERATION_COUNT} "
        "iterations. Its mean may lie on the boundary of the family's range; use the family's "
        "usual link, or fewer terms."
    )


def _halve_step(family: Family, predictor: Array, step: Array) -> Array:
    """Return `predictor` plus the longest halving of `step` whose mean is in the family's range."""
    low, high = get_mean_range(family)
    for _ in range(50):
        with np.errstate(all="ignore"):
            mean = family.link.inverse(predictor + step)
        if np.isfinite(mean).all() and low <= mean.min() and mean.max() <= high:
            break
        step = step / 2
    return predictor + step


def _solve_triangle(triangle: Array, column_names: Sequence[str]) -> tuple[Array, Array, Array]:
    """Return the coefficients, their covariance factor and the null space of the design."""
    design = triangle[:, :-1]
    basis, transform, row_space, null_space = compute_column_basis(design, 1e-13)
    lengths = np.hypot.reduce(design)
    singular_values = compute_norms(row_space[:, lengths > 0] / lengths[lengths > 0])
    # A redundant column leaves a gap in the singular values; one that is lost in rounding does not.
    min_ratio = 1e-11 if len(singular_values) == np.count_nonzero(lengths) else 1e-5
    if not len(singular_values) or singular_values[-1] < min_ratio * singular_values[0]:
        raise ValueError(
            f"The columns {list(column_names)} are dependent to within rounding. Use fewer terms, "
            "or for powers of a large x write poly(x, degree) or center(x)."
        )
    return transform @ (basis.T @ triangle[:, -1]), transform, null_space


def _build_prior_rows(problem: RegressionProblem, prior: Prior) -> Array:
    """Return the prior of the coefficients as further rows of [X y]."""
    if not isinstance(prior, Prior):
        raise TypeError(f"prior={prior!r} must be a tl.Prior(mean, cov).")
    count = problem.matrix.shape[1]
    mean = np.asarray(prior.mean, float)
    cov = np.asarray(prior.cov, float)
    if mean.shape not in [(), (count,)] or cov.shape not in [(), (count,), (count, count)]:
        raise ValueError(
            f"The prior's mean and cov have shapes {mean.shape} and {cov.shape}, but the "
            f"coefficients are {list(problem.column_names)}."
        )
    root, rank = factor_covariance(cov if cov.ndim == 2 else cov * np.eye(count))
    is_finite = np.isfinite(np.append(mean, [prior.df, prior.scale])).all()
    if not (is_finite and rank == count and prior.df >= 0 and prior.scale > 0):
        raise ValueError(f"{prior} must be finite, with cov positive definite, df >= 0, scale > 0.")
    return np.linalg.solve(root, np.column_stack([np.eye(count), np.broadcast_to(mean, count)]))
