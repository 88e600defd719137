"""Read a statsmodels linear or generalised linear fit, and verify it against its own data."""

import math
from dataclasses import replace

import numpy as np
lazy from statsmodels.genmod import families

from tubelib._utils.linalg import compute_norms, factor_covariance
from tubelib._utils.typing import Array
from tubelib.bands.adapters import ADAPTERS, SANDWICH_ADAPTERS, check_statsmodels_result
from tubelib.bands.adapters.base import FittedResult, check_converged
from tubelib.bands.regression.families import resolve_family
from tubelib.bands.regression.fit import RegressionFit, RegressionProblem
from tubelib.bands.regression.formula import ModelTerms, RegressionModel

MAX_CENTRE_DISTANCE = 0.1  # standard errors between a result's estimate and the optimum
OWN_COVARIANCE_RTOL = 1e-3  # two converged fits by one method differ by less


def is_regression_result(result: FittedResult, cov_type: str | None) -> bool:
    """Return whether `result` is read in full, with its residuals, and not through an adapter.

    That holds for a linear or generalised linear model whose covariance treats rows or clusters
    as independent. `cov_type` is the user's choice, if any, which overrides that of the fit.
    """
    name = type(getattr(result, "model", None)).__name__
    if name not in SANDWICH_ADAPTERS or name in ADAPTERS:
        return False
    check_statsmodels_result(result)
    is_two_way = np.squeeze(getattr(result, "cov_kwds", {}).get("groups", 0)).ndim > 1
    is_dependent = is_two_way or result.cov_type.lower().startswith(("hac", "nw"))
    return not is_dependent or cov_type not in (None, "cluster")


def read_regression_model(result: FittedResult, terms: ModelTerms) -> RegressionModel:
    """Return the data and options of an OLS, WLS, GLM, Logit, Probit or Poisson fit."""
    model = result.model
    name = type(model).__name__
    family = weights = freq_weights = None
    if name == "GLM":
        family = resolve_family(model.family)
        weights = model.var_weights * model.n_trials
        freq_weights = model.freq_weights if (model.freq_weights != 1).any() else None
    elif name == "WLS":
        weights = model.weights
    elif name != "OLS":
        family = families.Poisson() if name == "Poisson" else families.Binomial(model.link)
    # As in a formula's data, a row of weight 0 is dropped.
    rows = slice(None) if weights is None or weights.all() else weights > 0

    def select(values: Array | None) -> Array | None:
        return None if values is None else np.asarray(values)[rows]

    problem = RegressionProblem(
        model.exog[rows],
        np.asarray(model.endog, dtype=float)[rows],
        family=family,
        weights=select(weights),
        freq_weights=select(freq_weights),
        offset=read_offset(model)[rows],
        response=read_response_name(model),
        column_names=model.exog_names,
    )
    cov_type = result.cov_type.replace("hc", "HC")
    clusters = getattr(result, "cov_kwds", {}).get("groups", ())
    return RegressionModel(
        terms._replace(predictors=terms.predictors[rows]),
        problem,
        len(getattr(model.data, "missing_row_idx", ())) + len(model.endog) - len(problem.y),
        cov_type if cov_type.startswith(("HC", "cluster")) else None,
        select(np.ravel(clusters)) if cov_type == "cluster" else None,
    )


def read_offset(model: FittedResult) -> Array:
    """Return each row's offset plus its log exposure, if the model uses them."""
    # A linear model stores any keyword as an attribute, and ignores it.
    has_link = any(hasattr(model, name) for name in ("family", "link", "loglike_method"))
    names = ("offset", "exposure") if has_link else ()
    parts = [getattr(model, name, None) for name in names]
    return np.broadcast_to(sum(np.asarray(p) for p in parts if p is not None), len(model.endog))


def read_response_name(model: FittedResult) -> str:
    """Return the name of the response, or of its first column."""
    return str(np.ravel(model.endog_names)[0])


def reconcile_fit(fit: RegressionFit, result: FittedResult) -> tuple[RegressionFit, bool]:
    """Return `fit` with the result's own estimate, and whether statsmodels lost a rank.

    Raises ValueError if the result's estimate is not the optimum for its own data.
    """
    own_coef = np.asarray(result.params, dtype=float)
    working = fit.working
    distance = compute_norms(working.apply_weights(working.matrix @ (own_coef - fit.coef)))
    rounding_error = 1e-9 * compute_norms(working.apply_weights(working.y))
    is_linear = hasattr(result.model, "wexog")
    if distance <= MAX_CENTRE_DISTANCE * fit.sigma + rounding_error:
        return (fit if is_linear else replace(fit, coef=own_coef)), False
    # The pseudoinverse discards small singular values, such as those of powers of a year.
    rank = getattr(result.model, "wnobs", len(result.model.endog)) - result.df_resid
    check_converged(result, is_linear or round(rank) < fit.cov_factor.shape[1])
    return fit, True


def read_scale(result: FittedResult) -> tuple[float, float] | None:
    """Return sigma and its degrees of freedom, if the user chose the result's scale."""
    if result.cov_type.startswith("fixed"):
        return math.sqrt(result.cov_kwds["scale"]), math.inf
    if type(result.model).__name__ != "GLM":
        return None
    # model.scaletype belongs to the latest call of fit, so the value identifies the estimator.
    is_pearson = math.isclose(result.scale, result.pearson_chi2 / result.df_resid, rel_tol=1e-6)
    is_deviance = math.isclose(result.scale, result.deviance / result.df_resid, rel_tol=1e-6)
    unit_scale_families = families.Binomial, families.Poisson, families.NegativeBinomial
    if result.scale == 1 if isinstance(result.family, unit_scale_families) else is_pearson:
        return None
    return math.sqrt(result.scale), result.df_resid if is_pearson or is_deviance else math.inf


def read_cov_factor(fit: RegressionFit, result: FittedResult) -> Array:
    """Return a factor of a result's classical covariance for unit scale.

    That of `fit` is more accurate, so it is kept unless the result used the observed information.
    """
    if result.cov_type != "nonrobust" or fit.null_space.size:
        return fit.cov_factor
    cov = np.asarray(result.cov_params()) / result.scale
    variances = compute_norms(fit.cov_factor) ** 2
    is_equal = np.allclose(cov.diagonal(), variances, rtol=OWN_COVARIANCE_RTOL, atol=0)
    return fit.cov_factor if is_equal else factor_covariance(cov)[0].T
