"""Bands for a curve that is nonlinear in its parameters, as fitted by `curve_fit` or lmfit.

The shape and the standard errors are the delta method's. In small samples its limits fall short,
so each is extended to that of the profile likelihood, where that is further out. The likelihood
needs the design, which is replaced by weighted points that give the same covariance.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from typing import cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize

from tubelib._utils.linalg import compute_norms, factor_covariance
from tubelib._utils.typing import Alternative, Array, Seed
from tubelib._utils.validation import check_finite, check_shape
from tubelib.bands.adapters.base import Correction, FittedResult
from tubelib.bands.band import Band, Observed
from tubelib.bands.custom import Ranges, align_estimate, build_domain
from tubelib.bands.distributions import CalibrationOptions, Guarantee, Method
from tubelib.bands.estimate import LinearEstimate, build_band
from tubelib.bands.pointwise import PointEstimates, SplitScale, StudentT
from tubelib.maxima.maximum import Maximum

#: A curve as a function of its (p,) parameters and of (m,) points.
type Model = Callable[[Array, Array], Array]

GUARANTEE = Guarantee("approximate", "if the model holds with Gaussian errors")
PROFILE_POINT_COUNT = 16
PROFILE_EVALUATION_COUNT = 40  # for each parameter, in one profile fit
DESIGN_RIDGE = 0.01  # small beside the unit norm of one point's information
# The prior weight of each end of the range, beside 1 for the interior. Of 0.02 to 0.5, this came
# nearest to the true profile likelihood on the designs of `biom` and `puromycin` together.
END_WEIGHT = 0.1
MAX_SCALE = 10.0  # of a half-width; a profile that is this flat is not followed further
#: Where in the range the design may have points. Doses are often evenly spaced in their logarithm.
CANDIDATE_FRACTIONS = np.union1d(np.linspace(0, 1, 100), np.geomspace(1e-5, 0.1, 40))
STEP_FRACTIONS = 10.0 ** -np.arange(1, 9)  # of a standard error: the candidate difference steps
STEP_RTOL = 1e-5  # the truncation error at which a step is small enough


class CurveNote(StrEnum):
    """The caveats of `band_from_function`."""

    KNOWN_VARIANCE = (
        "df=inf takes the noise variance as known; if curve_fit estimated it, pass df = n - p"
    )


def band_from_function(
    f: Callable[..., ArrayLike] | FittedResult,
    params: ArrayLike | None = None,
    cov: ArrayLike | None = None,
    interval: Ranges | None = None,
    df: float = math.inf,
    *,
    level: float = 0.95,
    method: Method = "exact",
    alternative: Alternative = "two-sided",
    breaks: ArrayLike = (),
    label: str | None = None,
    rng: Seed = 0,
) -> Band:
    """Compute a simultaneous band for any curve that was fitted by nonlinear least squares.

    The standard errors come from the delta method, with numerical derivatives. Each limit is
    extended to that of the profile likelihood (Bates & Watts 1988, Chapter 6) where that is further
    out. For a curve that is linear in its parameters, the band is that of `band_from_estimate`.

    Parameters
    ----------
    f : callable or lmfit ModelResult
        The curve ``f(x, *params)``, as for `scipy.optimize.curve_fit`. An lmfit result supplies
        `params`, `cov` and `df`, and by default the range of its data.
    params : array_like of shape (p,), default=None
        The estimated parameters: the first result of `curve_fit`.
    cov : array_like of shape (p, p), default=None
        Their covariance: the second result of `curve_fit`.
    interval : (float, float) or dict, default=None
        The range of x, which should span the data. ``{name: (low, high)}`` names the predictor.
    df : float, default=math.inf
        The residual degrees of freedom, n - p. Leave it infinite only if the noise is known, as
        with ``absolute_sigma=True``.
    level : float, default=0.95
        The simultaneous coverage.
    method : {"exact", "tube", "naiman", "scheffe"}, default="exact"
        The exact critical value, or one of its upper bounds.
    alternative : {"two-sided", "greater", "less"}, default="two-sided"
        "greater" gives only a lower limit, and "less" only an upper limit.
    breaks : array_like, default=()
        The points at which the curve has a corner.
    label : str, default=None
        What the curve is, for the title, the summary and the vertical axis.
    rng : int or Generator, default=0
        The seed of the exact critical value.

    Returns
    -------
    Band
        The simultaneous band.

    Examples
    --------
    >>> import tubelib as tl
    >>> from scipy.optimize import curve_fit
    >>> def michaelis_menten(conc, max_rate, half_conc):
    ...     return max_rate * conc / (half_conc + conc)
    >>> data = tl.load_dataset("puromycin").query("state == 'treated'")
    >>> params, cov = curve_fit(michaelis_menten, data.conc, data.rate, p0=[200, 0.1])
    >>> band = tl.band_from_function(michaelis_menten, params, cov, (0, 1.1), df=10)
    >>> band.to_frame([0.5]).round()
         x  estimate   se  lower  upper
    0  0.0     189.0  4.0  176.0  201.0
    """
    options = CalibrationOptions(level, method, alternative, rng)
    model: Model = partial(_call_function, f)
    data = None
    if hasattr(f, "covar") and hasattr(f, "eval"):
        model = fit = LmfitModel(f)
        data = fit.data
        if interval is None:  # it may have been given in the second position
            interval = (
                {fit.variable: (data.x.min(), data.x.max())}
                if params is None
                else cast(Ranges, params)
            )
        params = fit.estimate
        cov = fit.result.covar
        df = fit.result.nfree if fit.result.scale_covar and df == math.inf else df
    if params is None or cov is None or interval is None:
        raise TypeError(
            "Pass f(x, *params) with params, cov and interval, or an lmfit ModelResult."
        )
    remedy = "The fit did not converge, or a parameter is not identified; change the start values."
    check_finite("cov", np.asarray(cov, dtype=float), remedy)
    domain = build_domain(interval, breaks)
    if len(domain.axes) != 1 or domain.axes[0].origin is not None:
        raise ValueError(
            f"interval={interval} must be one range of numbers; see band_from_estimate."
        )
    params, cov, _ = align_estimate(params, cov)
    cov_factor = factor_covariance(cov)[0].T
    check_finite("f(x, *params)", model(params, domain.grid), "Narrow the interval.")
    steps = _choose_steps(model, params, np.sqrt(cov.diagonal()), domain.grid)
    jacobian = partial(_differentiate, model, params, steps)
    estimate = LinearEstimate([jacobian], params, cov_factor, df, predict=partial(model, params))
    response = label or "response"
    band = build_band(
        estimate, domain, options, GUARANTEE, covers=label or "the true curve", response=response
    )
    return replace(
        band,
        function=_build_profiled_curve(model, estimate, band, options),
        data=data,
        details=(Correction("the wider of the delta method and the profile likelihood"),),
        notes=(CurveNote.KNOWN_VARIANCE,) if df == math.inf and data is None else (),
    )


class LmfitModel:
    """The `Model` of an lmfit result, as a function of the parameters that were varied."""

    def __init__(self, result: FittedResult) -> None:
        if not result.success or result.covar is None:
            raise ValueError(
                f"This lmfit fit did not converge or has no covariance ({result.message}). Change "
                "the start values, or fix a parameter that is not identified."
            )
        self.variable: str = result.model.independent_vars[0]
        self.result = result
        self.data = Observed(
            np.array(result.userkws[self.variable], float), np.array(result.data, float)
        )
        self.estimate = [result.params[name].value for name in result.var_names]
        self.params = result.params.copy()
        for name in result.var_names:  # a bound would clip the difference steps
            self.params[name].min = -np.inf
            self.params[name].max = np.inf

    def __call__(self, params: Array, x: Array) -> Array:
        for name, value in zip(self.result.var_names, params, strict=True):
            self.params[name].value = value
        with np.errstate(all="ignore"):
            return self.result.model.eval(self.params, **self.result.userkws | {self.variable: x})


@dataclass(frozen=True, eq=False)
class ProfiledCurve:
    """The function of a band whose two half-widths are multiples of the delta method's."""

    estimate: LinearEstimate
    nodes: Array  # (k,)
    log_scales: Array  # (2, k): of the lower and of the upper half-width

    def __call__(self, x: Array) -> PointEstimates:
        lower, upper = (np.exp(np.interp(x, self.nodes, row)) for row in self.log_scales)
        distribution = SplitScale(StudentT(self.estimate.df), lower, upper)
        return self.estimate(x)._replace(distribution=distribution)


def _call_function(f: Callable[..., ArrayLike], params: Array, x: Array) -> Array:
    with np.errstate(all="ignore"):
        values = np.asarray(f(x, *params), dtype=float)
    check_shape("f(x, *params)", values, x.shape, "Return one value for each x.")
    return values


def _differentiate(model: Model, params: Array, steps: Array, x: Array) -> Array:
    """Return the (m, p) Jacobian by central differences."""
    differences = [model(params + step, x) - model(params - step, x) for step in np.diag(steps)]
    return np.transpose(differences) / np.where(steps > 0, 2 * steps, 1)


def _choose_steps(model: Model, params: Array, sd: Array, x: Array) -> Array:
    """Return the largest steps at which the Jacobian has converged, or else the most stable."""
    jacobians = np.array([_differentiate(model, params, sd * h, x) for h in STEP_FRACTIONS])
    with np.errstate(all="ignore"):
        changes = np.abs(np.diff(jacobians, axis=0)).max(axis=1) / np.abs(jacobians[1:]).max(axis=1)
    changes = np.maximum(np.nan_to_num(changes, nan=np.inf), STEP_RTOL)
    return sd * STEP_FRACTIONS[changes.argmin(axis=0)]


def _build_profiled_curve(
    model: Model, estimate: LinearEstimate, band: Band, options: CalibrationOptions
) -> ProfiledCurve:
    """Measure how far the curve can move at some nodes, for a given rise in the sum of squares."""
    critical_value = band.calibrations[0].critical_value
    x = np.interp(CANDIDATE_FRACTIONS, [0, 1], band.domain.axes[0].ends)
    loadings = estimate.bases[0](x) @ estimate.cov_factor
    se = compute_norms(loadings)
    x, loadings, se = (part[se > 1e-6 * se.max()] for part in (x, loadings, se))
    directions = loadings / se[:, None]
    spacings = compute_norms(np.gradient(directions, axis=0)) + 1e-3
    weights, penalty = _fit_design(directions, spacings)
    support = np.flatnonzero(weights)
    linear_cov = np.linalg.inv(directions.T @ (weights[:, None] * directions) + penalty.T @ penalty)
    center = model(estimate.coef, x)

    sds = np.sqrt(np.vecdot(directions @ linear_cov, directions))

    def compute_scales(node: int, sign: int) -> Array:
        """Return the displacement of one extreme curve at all `x`, over that of a linear model."""
        # One more observation, 2c standard errors away, moves a linear model by c.
        indices = np.append(support, node)
        scales = np.append(np.sqrt(weights[support]), 1 / sds[node]) / se[indices]
        targets = scales * center[indices]
        targets[-1] += 2 * sign * critical_value

        def compute_residuals(shift: Array) -> Array:
            values = model(estimate.coef + estimate.cov_factor @ shift, x[indices])
            return np.concatenate([penalty @ shift, np.fmin(scales * values - targets, 1e6)])

        start = sign * linear_cov @ directions[node] / sds[node]
        fit = optimize.leastsq(
            compute_residuals,
            start,
            full_output=True,
            ftol=1e-3,
            maxfev=PROFILE_EVALUATION_COUNT * len(start),
            diag=np.ones(len(start)),
        )
        curve = model(estimate.coef + estimate.cov_factor @ fit[0], x)
        scales = (curve - center) / (se * sds * np.linalg.norm(fit[2]["fvec"][:-1]))
        # A larger displacement away from the node means a pole between the design's points.
        return np.clip(scales, -abs(scales[node]), abs(scales[node]))

    lengths = spacings.cumsum() - spacings[0]  # the nodes are evenly spaced on the sphere
    nodes = np.unique(np.searchsorted(lengths, np.linspace(0, lengths[-1], PROFILE_POINT_COUNT)))
    scales = np.array([compute_scales(node, sign) for node in nodes for sign in (-1, 1)])
    extremes = np.fmax.reduce([-scales, scales], axis=1, initial=1)
    # The critical value holds for the tangent plane at the estimate, and Scheffe's for any plane.
    # So it is raised towards Scheffe's, by as much as the curve was found to be nonlinear.
    scheffe = Maximum([directions], estimate.df, sides=options.sides).isf(
        1 - options.level, "scheffe"
    )
    min_scale = min(float(scheffe) / critical_value, extremes.max())
    return ProfiledCurve(estimate, x, np.log(np.clip(extremes, min_scale, MAX_SCALE)))


def _fit_design(directions: Array, spacings: Array) -> tuple[Array, Array]:
    """Return weights for the `directions` whose information is nearest to the identity matrix.

    Also returns the factor of a quadratic penalty, for the information that they cannot supply.
    """
    identity = np.eye(directions.shape[1])
    products = (directions[:, None] * directions[..., None]).reshape(len(directions), -1)
    # Of the many solutions, a small ridge penalty selects the one that is spread most evenly.
    prior = spacings / spacings.mean()
    prior[[0, -1]] += END_WEIGHT * len(prior)
    system = np.vstack([products.T, DESIGN_RIDGE * np.diag(prior**-0.5)])
    weights = optimize.nnls(system, np.r_[identity.ravel(), np.zeros(len(products))])[0]
    values, vectors = np.linalg.eigh(identity - (weights @ products).reshape(identity.shape))
    return weights, (vectors * np.sqrt(values.clip(min=0))).T
