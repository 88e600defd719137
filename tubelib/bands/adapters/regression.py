"""The adapters of statsmodels' regression models for independent or serially correlated rows."""

import math
from dataclasses import dataclass
from enum import StrEnum
from functools import partial

import numpy as np
import pandas as pd
lazy from statsmodels.regression.quantile_regression import hall_sheather

from tubelib._utils.linalg import compute_column_basis
from tubelib._utils.typing import Array, IntArray
from tubelib.bands.adapters.autoregression import sample_autoregression
from tubelib.bands.adapters.base import (
    LARGE_SAMPLE_GUARANTEE,
    MAX_REMAINING_STEP,
    SIMULATED_GUARANTEE,
    Correction,
    FittedResult,
    ModelEstimate,
    VarianceRatios,
    build_student,
    check_converged,
    compute_variances,
    read_coefficients,
)
from tubelib.bands.adapters.sandwich import SIMULATION_COUNT, calibrate_sandwich
from tubelib.bands.distributions import Guarantee
from tubelib.bands.links import LOG_LINK, convert_family_link, convert_link
from tubelib.bands.pointwise import StudentT

CLASSICAL_COV_TYPES = ("nonrobust", "fixed scale", "fixed_scale")
MIN_RELATIVE_SPREAD = 0.25  # keeps a fitted spread positive; lower ones would dominate the sandwich


class FitNote(StrEnum):
    """The caveats of these adapters."""

    SMOOTHING_BIAS = (
        "the Bayesian covariance allows for smoothing bias only on average, and takes the penalty "
        "as given; with too large a penalty the band misses peaks"
    )
    ITERATION_LIMIT = "the fit reached its iteration limit; the limits allow for the remaining step"


def adapt_least_squares(
    result: FittedResult, columns: IntArray | slice = slice(None)
) -> ModelEstimate:
    """Adapt an OLS, WLS or GLS fit with any covariance, keeping the coefficients in `columns`."""
    coef, cov = read_coefficients(result)
    if result.cov_type not in CLASSICAL_COV_TYPES:
        estimate = ModelEstimate(coef, cov)
        residuals = np.asarray(result.wresid)
        return calibrate_sandwich(estimate, result, result.model.wexog, residuals, columns)
    guarantee = Guarantee("exact", "if the errors are Gaussian with the model's covariance")
    df = result.df_resid if result.cov_type == "nonrobust" else math.inf
    return ModelEstimate(coef[columns], cov[columns][:, columns], guarantee, df)


def adapt_glm(result: FittedResult, columns: IntArray | slice = slice(None)) -> ModelEstimate:
    """Adapt a GLM, Logit, Probit or Poisson fit, keeping the coefficients in `columns`."""
    model = result.model
    is_glm = hasattr(model, "family") and hasattr(model, "freq_weights")
    check_converged(result, getattr(result, "mle_retvals", {}).get("converged", result.converged))
    coef, cov = read_coefficients(result)
    link = convert_family_link(model.family) if is_glm else convert_link(model.link)
    if result.cov_type in CLASSICAL_COV_TYPES:
        df = math.inf if result.scale == 1 else result.df_resid
        return ModelEstimate(coef[columns], cov[columns][:, columns], df=df, link=link)
    weights = np.sqrt(np.abs(model.hessian_factor(coef)))
    residuals = model.score_factor(coef) / np.maximum(weights, 1e-150)
    estimate = ModelEstimate(coef, cov, link=link)
    return calibrate_sandwich(estimate, result, model.exog * weights[:, None], residuals, columns)


def adapt_glsar(result: FittedResult) -> ModelEstimate:
    """Adapt a GLSAR fit, with limits that allow for the error of its autocorrelations."""
    model = result.model
    if result.cov_type != "nonrobust":
        return adapt_least_squares(result)
    coef, cov = read_coefficients(result)
    basis, transform, *_ = compute_column_basis(model.exog)
    draws = sample_autoregression(
        basis, model.endog - model.exog @ coef, model.order, SIMULATION_COUNT
    )
    # The posterior mean square error of the fit's own coefficients, given each draw.
    errors = transform @ (draws.cov + draws.coef[:, None] * draws.coef[..., None]) @ transform.T
    return ModelEstimate(
        coef,
        cov,
        SIMULATED_GUARANTEE,
        result.df_resid,
        pointwise=partial(_add_scale_df, VarianceRatios(cov, cov[None], errors), result.df_resid),
        details=(Correction(f"averaged over the posterior of the AR({model.order}) errors"),),
        notes=() if getattr(result, "converged", True) else (FitNote.ITERATION_LIMIT,),
    )


def _add_scale_df(ratios: VarianceRatios, scale_df: float, rows: Array, se: Array) -> StudentT:
    student = ratios(rows, se)
    return StudentT(1 / (1 / student.df + 1 / scale_df), student.scale)


def adapt_robust(result: FittedResult) -> ModelEstimate:
    """Adapt an RLM fit, with Student's t for the error of its variance estimate."""
    model = result.model
    coef, cov = read_coefficients(result)
    check_converged(result, result.scale > 0)
    influence = model.M.psi(np.asarray(result.sresid))
    # This norm of the estimating equations is the remaining step, in standard errors.
    step = np.linalg.norm(influence @ compute_column_basis(model.exog).basis) / influence.std()
    check_converged(result, step < MAX_REMAINING_STEP)
    # Satterthwaite's rule for Huber's variance, mean(psi^2) / mean(psi')^2.
    slope = model.M.psi_deriv(np.asarray(result.sresid))
    relative_variance = np.var(influence**2 / np.mean(influence**2) - 2 * slope / slope.mean())
    guarantee = Guarantee("approximate", "if the errors share one symmetric distribution")
    return ModelEstimate(coef, cov, guarantee, result.df_resid * min(2 / relative_variance, 1))


def adapt_negative_binomial(result: FittedResult) -> ModelEstimate:
    """Adapt a NegativeBinomial fit, with limits that allow for its estimated dispersion."""
    model = result.model
    check_converged(result, result.mle_retvals["converged"])
    coef, cov = read_coefficients(result)
    if result.cov_type not in CLASSICAL_COV_TYPES:
        mean = np.asarray(result.predict())
        dispersion = 1.0 if model.loglike_method == "geometric" else np.asarray(result.params)[-1]
        sd = np.sqrt(mean + dispersion * mean ** (1 if model.loglike_method == "nb1" else 2))
        design = model.exog * (mean / sd)[:, None]
        estimate = ModelEstimate(coef, cov, link=LOG_LINK)
        return calibrate_sandwich(estimate, result, design, (model.endog - mean) / sd)
    # Maximum likelihood divides the squared residuals by n, and not by their degrees of freedom.
    pointwise = partial(_rescale, cov * len(model.endog) / result.df_resid, result.df_resid)
    return ModelEstimate(
        coef, cov, SIMULATED_GUARANTEE, result.df_resid, LOG_LINK, pointwise=pointwise
    )


def _rescale(cov: Array, df: float, rows: Array, se: Array) -> StudentT:
    return build_student(compute_variances(rows, cov), df, se)


def adapt_quantile(result: FittedResult) -> ModelEstimate:
    """Adapt a QuantReg fit, with limits from a location-scale model (Koenker 2005, Chapter 3).

    statsmodels assumes that the errors have the same density at every row, and this does not.
    """
    model = result.model
    coef, cov = read_coefficients(result)
    steps = np.diff(result.history["params"][-2:], axis=0, prepend=np.ones((1, len(coef))))
    basis, transform, *_ = compute_column_basis(model.exog)
    step_se = result.sparsity * np.sqrt(result.q * (1 - result.q))
    check_converged(result, np.linalg.norm(model.exog @ steps[-1]) < MAX_REMAINING_STEP * step_se)
    residuals = model.endog - model.exog @ coef
    row_count, rank = basis.shape
    spread = basis @ (np.abs(residuals) @ basis)
    spread = np.maximum(spread, MIN_RELATIVE_SPREAD * np.abs(residuals).mean())
    # The fit interpolates `rank` rows, whose residuals say nothing about the density.
    standardized = (residuals / spread)[np.argsort(np.abs(residuals))[rank:]]
    bandwidth = hall_sheather(row_count, result.q)
    levels = np.clip([result.q - bandwidth, result.q + bandwidth], 0, 1)
    sparsity = np.ptp(np.quantile(standardized, levels)) / np.ptp(levels)
    sparsity = sparsity or result.sparsity / spread.mean()  # a discrete response has ties
    loadings = sparsity * transform @ np.linalg.inv(basis.T @ (basis / spread[:, None]))
    sandwich = result.q * (1 - result.q) * loadings @ loadings.T
    # The sparsity is a sum of exponential spacings, and the spread has `rank` parameters.
    df = row_count / (2 / np.ptp(levels) + rank)
    return ModelEstimate(
        coef,
        cov,
        SIMULATED_GUARANTEE,
        df,
        pointwise=partial(_rescale, sandwich, df),
        quantity="median" if result.q == 0.5 else f"{result.q:g} quantile",
        details=(Correction("a location-scale model, in which the spread may vary"),),
    )


@dataclass(frozen=True, eq=False)
class SmoothTerms:
    """The spline columns of a GLMGam, as `ExtraTerms`."""

    smoother: FittedResult

    @property
    def predictors(self) -> pd.DataFrame:
        return pd.DataFrame(self.smoother.x, columns=self.smoother.variable_names, dtype=float)

    @property
    def knots(self) -> list[float]:
        return [knot for term in self.smoother.smoothers for knot in getattr(term, "knots", ())]

    def __call__(self, points: pd.DataFrame) -> Array:
        return np.asarray(
            self.smoother.transform(points[self.smoother.variable_names].to_numpy(float))
        )


def adapt_gam(result: FittedResult) -> ModelEstimate:
    """Adapt a GLMGam fit, with its Bayesian covariance (Wood 2017, Section 6.10)."""
    check_converged(result, getattr(result, "mle_retvals", {}).get("converged", result.converged))
    return ModelEstimate(
        *read_coefficients(result),
        Guarantee("approximate", "as a posterior probability, with the penalty as the prior"),
        math.inf if result.scale == 1 else result.df_resid,
        convert_family_link(result.model.family),
        extra_terms=SmoothTerms(result.model.smoother),
        notes=(FitNote.SMOOTHING_BIAS,),
    )


def adapt_cox(result: FittedResult) -> ModelEstimate:
    """Adapt a PHReg fit: the hazard, relative to a reference value of the predictors."""
    coef, cov = read_coefficients(result)
    score = result.model.score(coef)
    check_converged(result, score @ cov @ score < MAX_REMAINING_STEP**2)
    groups = result.model.groups  # of a cluster-robust covariance
    df = math.inf if groups is None else len(pd.unique(groups)) - 1
    return ModelEstimate(
        coef, cov, LARGE_SAMPLE_GUARANTEE, df, LOG_LINK, quantity="hazard", is_relative=True
    )
