"""Simultaneous bands for regression models (JJ Sections 1, 2B(ii), 2E and 2F)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from tubelib._utils.linalg import factor_covariance
from tubelib._utils.typing import Alternative, Errors, Seed
from tubelib._utils.validation import check_choice, check_shape
from tubelib.bands.adapters import adapt_result
from tubelib.bands.adapters.base import FittedResult, ModelEstimate
from tubelib.bands.band import Band
from tubelib.bands.distributions import CalibrationOptions, Method
from tubelib.bands.estimate import LinearEstimate
from tubelib.bands.intervals import SimultaneousIntervals
from tubelib.bands.regression import statsmodels_results
from tubelib.bands.regression.assembly import Response, assemble_band
from tubelib.bands.regression.contrasts import Contrast, ContrastOptions, Setting, build_contrast
from tubelib.bands.regression.estimation import (
    CovType,
    ErrorOptions,
    ModelInference,
    infer_regression,
)
from tubelib.bands.regression.families import Family
from tubelib.bands.regression.fit import Prior, Scale
from tubelib.bands.regression.formula import ModelTerms, RegressionModel, build_regression_model
from tubelib.bands.regression.records import FitRecord
from tubelib.bands.regression.statsmodels_terms import encode_predictors, read_terms
from tubelib.inputs.formula import Context, capture_context

type FittedContrast = tuple[ModelInference, Contrast, ModelTerms, Response]


def confidence_band(
    model: str | FittedResult,
    data: object = None,
    *,
    over: str | Sequence[str] | Setting | None = None,
    level: float = 0.95,
    method: Method = "exact",
    alternative: Alternative = "two-sided",
    at: Setting | None = None,
    joint: bool = True,
    derivative: int = 0,
    difference: Setting | None = None,
    ratio: bool = False,
    term: str | None = None,
    errors: Errors = "auto",
    family: str | Family | None = None,
    weights: str | ArrayLike | None = None,
    offset: str | ArrayLike | None = None,
    exposure: str | ArrayLike | None = None,
    cov_type: CovType | None = None,
    clusters: str | ArrayLike | None = None,
    scale: Scale = None,
    prior: Prior | None = None,
    breaks: ArrayLike = (),
    label: str | None = None,
    context: Context | None = None,
    rng: Seed = 0,
) -> Band | SimultaneousIntervals:
    """Compute a band that covers a model's whole mean curve, or surface, at once.

    The form of the model is taken as right, and as chosen without looking at the response. The
    critical value is a quantile of the largest t statistic over the curve (Johansen & Johnstone
    1990, Sections 2B(ii) and 2E).

    Parameters
    ----------
    model : str or fitted model
        A formula, which is Python code, or a fitted statsmodels model: OLS, WLS, GLS, GLSAR, GLM,
        Logit, Probit, Poisson, NegativeBinomial, MixedLM, GEE, RLM, QuantReg, GLMGam or PHReg.
        `register_adapter` adds others.
    data : DataFrame or dict, default=None
        The variables of a formula, from pandas, polars or Arrow. Incomplete rows are dropped.
    over : str, list of str or dict, default=None
        One or two numeric or date predictors, as names or as ``{name: (low, high)}``. By default
        they are all those not in `at`, over their observed range.
    level : float, default=0.95
        The simultaneous coverage.
    method : {"exact", "tube", "naiman", "scheffe"}, default="exact"
        The exact critical value, or one of three upper bounds.
    alternative : {"two-sided", "greater", "less"}, default="two-sided"
        "greater" gives a lower limit alone, and "less" an upper limit alone.
    at : dict, default=None
        The values of other predictors; a list gives a group for each value. By default each level
        of a categorical or two-valued predictor is a group, and any other is held at its mean.
    joint : bool, default=True
        Whether one error rate holds over all groups together, and not for each separately.
    derivative : {0, 1, 2, 3}, default=0
        The order of the derivative, on the link scale. For dates it is per day.
    difference : dict, default=None
        ``{name: value}`` subtracts the curve at that value of a predictor, and ``{name: (a, b)}``
        gives a minus b, on the link scale. For a Cox model the default is the median of `over`.
    ratio : bool, default=False
        Whether to show a `difference` on a log or logit link as a ratio or an odds ratio.
    term : str, default=None
        A numeric predictor whose additive term is banded, centred to a mean of zero over the data.
    errors : {"auto", "iid"}, default="auto"
        "auto" allows for heteroscedasticity, serial correlation and skewness, as estimated from
        the residuals. "iid" gives the classical band, which is exact for independent Gaussian
        errors of one variance. `cov_type`, `clusters`, `scale` and `prior` state the covariance,
        and so does a fitted model other than a linear or generalised linear one.
    family : {"gaussian", "binomial", "poisson", "gamma"} or statsmodels family, default=None
        The family of a generalised linear model. "gamma" has the log link.
    weights : str, Series or array_like, default=None
        Inverse variances, or numbers of binomial trials. A row of weight 0 is dropped.
    offset : str, Series, array_like or float, default=None
        A known part of the linear predictor. The band is at offset 0.
    exposure : str, Series, array_like or float, default=None
        A known factor of the mean, with a log link. The band is for a rate per unit of exposure.
    cov_type : {"nonrobust", "robust", "HC0", "HC1", "HC2", "HC3", "cluster"}, default=None
        The covariance. "robust", "HC0" and "HC1" become HC2. By default it is a fit's own.
    clusters : str, Series or array_like, default=None
        The label of each row's cluster, for a cluster-robust (CR2) covariance.
    scale : float or "estimate", default=None
        The variance or dispersion, if it is known. For counts the default is 1, unless Pearson's
        test finds more at the 20% level.
    prior : Prior, default=None
        A conjugate prior, for a posterior credible band.
    breaks : float or array_like, default=()
        The corners of the curve other than spline knots; a derivative needs them.
    label : str, default=None
        What is banded, in your own words, for the summary and the plot.
    context : mapping, default=None
        Other names that the formula uses. By default they are those of the calling scope.
    rng : int or Generator, default=0
        The seed of the exact critical value, whose standard error is about 0.001.

    Returns
    -------
    Band or SimultaneousIntervals
        The band; or, if no numeric predictor varies, an interval for each group.

    Examples
    --------
    >>> import tubelib as tl
    >>> cars = tl.load_dataset("cars")
    >>> band = tl.confidence_band("dist ~ poly(speed, 3)", cars, errors="iid")
    >>> band.to_frame([10, 20]).round(0)
       speed  estimate   se  lower  upper
    0     10      24.0  4.0   13.0   35.0
    1     20      59.0  4.0   48.0   69.0
    >>> tl.confidence_band("dist ~ speed", cars, derivative=1).check(0).inside
    False
    """
    context = capture_context(context)
    calibration = CalibrationOptions(level, method, alternative, rng, joint)
    check_choice("errors", errors, ["auto", "iid"])
    error_options = ErrorOptions(errors, cov_type, scale, prior)
    options = _parse_contrast(over, at, difference, derivative, breaks, term)
    columns = {"weights": weights, "offset": offset, "exposure": exposure, "clusters": clusters}
    if isinstance(data, str):
        raise TypeError(f"The formula comes first: confidence_band({data!r}, data).")
    if isinstance(model, str):
        regression = build_regression_model(model, data, context, family, columns)
        fitted = _fit_contrast(regression, options, error_options)
    elif statsmodels_results.is_regression_result(model, cov_type):
        _refuse_arguments(data=data, family=family, **columns)
        terms = read_terms(model.model, context, options)
        regression = statsmodels_results.read_regression_model(model, terms)
        if cov_type not in (None, "cluster"):
            regression = replace(regression, clusters=None)
        fitted = _fit_contrast(regression, options, error_options, model)
    else:
        adapted = adapt_result(model)
        _refuse_arguments(data=data, family=family, **columns)
        _refuse_arguments(cov_type=cov_type, scale=scale, prior=prior)
        fitted = _adapt_contrast(model, adapted, options, context)
    band = assemble_band(*fitted, calibration, ratio=ratio, label=label)
    return replace(band, kind="credible", null=None) if prior and isinstance(band, Band) else band


def _parse_contrast(
    over: str | Sequence[str] | Setting | None,
    at: Setting | None,
    difference: Setting | None,
    derivative: int,
    breaks: ArrayLike,
    term: str | None,
) -> ContrastOptions:
    check_choice("derivative", derivative, range(4))
    over = term if over is None else over
    if not isinstance(over, Mapping):
        over = dict.fromkeys([over] if isinstance(over, str | int) else over or [])
    if not all(isinstance(name, str) for name in over):
        raise TypeError(f"over={list(over)} must name predictors, as in {{'x': (low, high)}}.")
    for name, value in {"at": at, "difference": difference}.items():
        if not isinstance(value, Mapping | None):
            raise TypeError(f"{name}={value!r} must be a dict, such as {{'group': 'control'}}.")
    if term and (difference or list(over) != [term]):
        raise ValueError(f"term={term!r} takes no difference=, and over= may only give its range.")
    return ContrastOptions(over, at or {}, difference or {}, int(derivative), breaks, term)


def _refuse_arguments(**arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(f"A fitted model brings its own {name}; give that to the fit.")


def _fit_contrast(
    model: RegressionModel,
    options: ContrastOptions,
    error_options: ErrorOptions,
    result: FittedResult = None,
) -> FittedContrast:
    """Estimate a contrast of a linear or generalised linear model."""
    problem = model.problem
    contrast = build_contrast(model.terms, options, freq_weights=problem.freq_weights)
    inference = infer_regression(model, contrast, error_options, result)
    return inference, contrast, model.terms, Response(problem.response, problem.y, problem.offset)


def _adapt_contrast(
    result: FittedResult, adapted: ModelEstimate, options: ContrastOptions, context: Context
) -> FittedContrast:
    """Estimate a contrast of any other model, from what its adapter returned."""
    response = Response(adapted.response or "response")
    details = adapted.details
    if adapted.design and adapted.predictors is not None:
        terms = ModelTerms(adapted.design, (), *encode_predictors(adapted.predictors, ""))
    elif hasattr(getattr(result, "model", None), "exog"):
        model = result.model
        terms = read_terms(model, context, options, adapted.extra_terms)
        y = None if adapted.is_relative else np.asarray(model.endog, dtype=float)
        name = adapted.response or statsmodels_results.read_response_name(model)
        response = Response(name, y, statsmodels_results.read_offset(model))
        dropped_count = len(getattr(model.data, "missing_row_idx", ()))
        details = (FitRecord(len(model.exog), dropped_count), *details)
    else:
        raise TypeError(f"The adapter of {type(result).__name__} must give design and predictors.")
    response = response._replace(quantity=adapted.quantity, is_relative=adapted.is_relative)
    contrast = build_contrast(terms, options, is_relative=adapted.is_relative)
    coef = np.asarray(adapted.coef, dtype=float)
    check_shape("The design", contrast.sample_rows(), ("points", len(coef)), "Check the adapter.")
    estimate = LinearEstimate(
        contrast.bases,
        coef,
        factor_covariance(adapted.cov)[0].T,
        adapted.df,
        adapted.link,
        field_df=adapted.field_df,
        pointwise=adapted.pointwise,
    )
    inference = ModelInference(estimate, adapted.guarantee, details, adapted.notes)
    return inference, contrast, terms, response
