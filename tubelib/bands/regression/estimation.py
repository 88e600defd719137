"""The covariance of a regression and the distribution of its t statistics, by error model."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple, get_args

import numpy as np

from tubelib._utils.linalg import compute_norms, factor_covariance
from tubelib._utils.typing import Array, Errors, IntArray
from tubelib._utils.validation import check_choice
from tubelib.bands.adapters.base import FittedResult
from tubelib.bands.distributions import Guarantee
from tubelib.bands.estimate import LinearEstimate
from tubelib.bands.links import convert_family_link
from tubelib.bands.regression import records, statsmodels_results
from tubelib.bands.regression.contrasts import MAX_GROUP_COUNT, Contrast
from tubelib.bands.regression.fit import Prior, RegressionFit, Scale, fit_regression
from tubelib.bands.regression.formula import ModelTerms, RegressionModel
from tubelib.bands.regression.sandwich import Sandwich
from tubelib.bands.regression.tails import LocalTails, sample_units
from tubelib.bands.spec import Detail, Note
from tubelib.error_models.posterior import NUGGET_ODDS, ErrorModel, fit_error_model
from tubelib.error_models.tails import TailModel, TailParameters
from tubelib.error_models.variance import build_variance_design

type CovType = Literal["nonrobust", "robust", "HC0", "HC1", "HC2", "HC3", "cluster"]

MAX_ERROR_PREDICTOR_COUNT = 6  # numeric predictors along which the error model looks
# Counts around a correlated latent rate always hold independent Poisson or binomial noise, and
# overdispersion is evidence of such a rate. Tuned on counts (bench_confidence_coverage.py).
GLM_NUGGET_ODDS = {False: 1.5, True: 8.0}
CLASSICAL = Guarantee("exact", "if the model holds with independent Gaussian errors")
CREDIBLE = Guarantee("exact", "as a posterior probability under the conjugate prior")
LARGE_SAMPLE = Guarantee("asymptotic", "if the model for the mean holds")
ADAPTIVE = Guarantee("approximate", "if the model for the mean holds")


@dataclass(frozen=True)
class ErrorOptions:
    """The arguments of `confidence_band` that describe the errors."""

    errors: Errors = "auto"
    cov_type: CovType | None = None
    scale: Scale = None
    prior: Prior | None = None


class ModelInference(NamedTuple):
    """An estimate with its distribution, and the records that describe it."""

    estimate: LinearEstimate
    guarantee: Guarantee
    details: tuple[Detail, ...]
    notes: tuple[Note, ...] = ()


def infer_regression(
    model: RegressionModel, contrast: Contrast, options: ErrorOptions, result: FittedResult = None
) -> ModelInference:
    """Fit `model`, or read the statsmodels `result` that it came from, and estimate its errors."""
    problem = model.problem
    cov_type = _choose_cov_type(model, options)
    start = None if result is None else np.asarray(result.params, dtype=float)
    fit = fit_regression(problem, scale=options.scale, prior=options.prior, start=start)
    _check_estimable(fit, model.terms, contrast)
    is_stated = any(value is not None for value in (cov_type, options.scale, options.prior))
    notes: tuple[Note, ...] = ()
    cov_factor = fit.cov_factor
    if result is not None and options.prior is None:
        fit, has_lost_rank = statsmodels_results.reconcile_fit(fit, result)
        notes = (records.LostRankNote(),) if has_lost_rank else ()
        if problem.family and not has_lost_rank:
            cov_factor = statsmodels_results.read_cov_factor(fit, result)
        own_scale = None if options.scale else statsmodels_results.read_scale(result)
        if own_scale:
            sigma, df = own_scale
            fit = replace(fit, sigma=sigma, df=df, is_overdispersed=False)
            is_stated = True
    link = convert_family_link(problem.family) if problem.family else None
    estimate = LinearEstimate(contrast.bases, fit.coef, cov_factor, fit.df, link, sigma=fit.sigma)
    details: tuple[Detail, ...] = (
        records.FitRecord(len(problem.y), model.dropped_count, problem.family),
    )
    if cov_type not in (None, "nonrobust"):
        estimate, record = _apply_sandwich(estimate, fit, model, contrast, cov_type, options.errors)
        if options.cov_type is None and getattr(result, "cov_kwds", {}).get("scaling_factor"):
            estimate = replace(estimate, cov_factor=factor_covariance(result.cov_params())[0].T)
        return ModelInference(estimate, LARGE_SAMPLE, (*details, record), notes)
    details += (records.ScaleRecord(fit.sigma * fit.sigma, fit.df),)
    notes += (records.OverdispersionNote(fit.sigma**2),) if fit.is_overdispersed else ()
    guarantee = CREDIBLE if options.prior else CLASSICAL
    # An exact fit has no residuals to model, and a row with a frequency weight has no order.
    is_inexact = fit.pearson_sigma > 1e-13 * np.abs(fit.working.apply_weights(fit.working.y)).max()
    if options.errors == "auto" and is_inexact and not is_stated and problem.freq_weights is None:
        estimate, error_model = _apply_error_model(estimate, fit, model, contrast)
        details += (error_model.summary,)
        guarantee = ADAPTIVE
    return ModelInference(estimate, LARGE_SAMPLE if problem.family else guarantee, details, notes)


def _choose_cov_type(model: RegressionModel, options: ErrorOptions) -> str | None:
    """Return the covariance type that the user chose, here or in the fit, if it is consistent."""
    cov_type = options.cov_type or model.cov_type
    check_choice("cov_type", cov_type or "nonrobust", get_args(CovType.__value__))
    if (cov_type == "cluster") != (model.clusters is not None):
        raise ValueError(f'cov_type={cov_type!r}: "cluster" and clusters= go together.')
    is_robust = cov_type not in (None, "nonrobust")
    if is_robust and options.scale is not None:
        raise ValueError(f"cov_type={cov_type!r} estimates the variances; leave out scale=.")
    if is_robust and model.problem.freq_weights is not None:
        raise ValueError("A robust band needs a row for each observation, not freq_weights.")
    if options.prior is not None and (is_robust or model.problem.family):
        raise ValueError(
            "A prior is conjugate only to a Gaussian linear model with a plain covariance. Pass "
            "another posterior's mean and covariance to band_from_estimate."
        )
    return cov_type


def _check_estimable(fit: RegressionFit, terms: ModelTerms, contrast: Contrast) -> None:
    """Raise ValueError if the contrast depends on the null space of the design."""
    if not fit.null_space.size:
        return
    rows = contrast.sample_rows()
    undetermined = compute_norms(rows @ fit.null_space).max()
    if undetermined > 1e-7 * compute_norms(rows @ fit.cov_factor).max():
        counts = [f"{count} distinct {name}" for name, count in terms.predictors.nunique().items()]
        raise ValueError(
            f"The data do not determine this curve: the model has {len(fit.coef)} coefficients but "
            f"rank {fit.cov_factor.shape[1]}, and there are only {' and '.join(counts)}. Use fewer "
            "terms, drop collinear ones, or narrow over=."
        )


def _apply_sandwich(
    estimate: LinearEstimate,
    fit: RegressionFit,
    model: RegressionModel,
    contrast: Contrast,
    cov_type: str,
    errors: Errors,
) -> tuple[LinearEstimate, records.SandwichRecord]:
    """Return `estimate` with a robust covariance; "auto" also allows for skewness and kurtosis."""
    sandwich = Sandwich(fit, contrast.sample_rows(), cov_type, model.clusters)
    if errors == "auto" and not model.problem.family:
        x, groups = _select_predictors(model.terms, contrast)
        has_design = model.clusters is None and (x or groups is not None)
        sandwich.estimate_cumulants(build_variance_design(x, groups) if has_design else None)
    estimate = replace(
        estimate,
        cov_factor=sandwich.cov_factor,
        sigma=1.0,
        df=math.inf,
        field_df=sandwich.unit_count - 1,
        pointwise=LocalTails(sandwich.compute_tails),
    )
    return estimate, records.SandwichRecord(sandwich.name, sandwich.unit_count)


def _apply_error_model(
    estimate: LinearEstimate, fit: RegressionFit, model: RegressionModel, contrast: Contrast
) -> tuple[LinearEstimate, ErrorModel]:
    """Return `estimate` with the posterior mean covariance of the error model, and that model."""
    working = fit.working
    basis = working.apply_weights(working.matrix @ fit.cov_factor)
    fitted = working.matrix @ fit.coef
    residuals = working.apply_weights(working.y - fitted) / fit.pearson_sigma
    x, groups = _select_predictors(model.terms, contrast)
    mean = None
    if x and len(model.terms.predictors.columns) > 1:
        mean = fitted + model.problem.offset if model.problem.family else fitted
        # Rounding keeps the rows with equal predictors tied, whatever their order.
        mean = np.round((mean - mean.min()) / fit.pearson_sigma, 7)
    nugget_odds = GLM_NUGGET_ODDS[fit.is_overdispersed] if model.problem.family else NUGGET_ODDS
    error_model = fit_error_model(
        basis,
        residuals,
        x,
        groups=groups,
        mean=mean,
        nugget_odds=nugget_odds,
        allow_variance=fit.df < math.inf,
    )
    if model.problem.family:  # the link and the variance function already allow for skewness
        cumulants = error_model.cumulants._replace(skewness=0.0, is_skewed=False)
        error_model = replace(error_model, cumulants=cumulants)
    covariance = error_model.compute_covariance(basis)
    root = np.linalg.cholesky(covariance + 1e-15 * np.trace(covariance) * np.eye(len(covariance)))
    estimate = replace(estimate, cov_factor=fit.cov_factor @ root)
    if fit.df < math.inf:
        rows, counts = sample_units(np.vecdot(basis, basis), residuals)
        tail_model = error_model.select_rows(rows, counts)
        compute = partial(_compute_tails, tail_model, basis[rows] @ fit.cov_factor.T)
        estimate = replace(estimate, pointwise=LocalTails(compute))
    return estimate, error_model


def _compute_tails(model: TailModel, influence: Array, rows: Array) -> TailParameters:
    return model.compute_tails(influence @ rows.T)


def _select_predictors(
    terms: ModelTerms, contrast: Contrast
) -> tuple[dict[str, Array], IntArray | None]:
    """Return the numeric predictors and the group codes on which the errors may depend."""
    data = terms.predictors
    numeric = terms.find_continuous_names()
    factors = [name for name in data.columns if name not in numeric]
    axis_names = [axis.name for axis in contrast.domain.axes]
    numeric.sort(key=lambda name: (name not in axis_names, terms.axes[name].origin is None))
    x = {name: data[name].to_numpy() for name in numeric[:MAX_ERROR_PREDICTOR_COUNT]}
    # With too many cells, keep the factors that the band compares.
    compared = [name for name in factors if name not in contrast.held or name in contrast.reference]
    for names in filter(None, [factors, compared]):
        groups = np.asarray(data.groupby(names).ngroup(), dtype=np.intp)
        if 0 < groups.max() <= 2 * MAX_GROUP_COUNT:
            return x, groups
    return x, None
