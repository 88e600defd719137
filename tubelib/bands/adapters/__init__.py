"""Adapters: one small function for each kind of fitted model, which returns a `ModelEstimate`."""

from dataclasses import replace
from functools import partial

import numpy as np

from tubelib._utils.typing import Array, IntArray
from tubelib.bands.adapters import mixed, regression
from tubelib.bands.adapters.base import Adapter, FittedResult, ModelEstimate
from tubelib.bands.estimate import PointwiseFactory
from tubelib.bands.pointwise import PointwiseDistribution

#: The adapter for each class name of ``result.model``, or else of the result itself.
ADAPTERS: dict[str, Adapter] = {
    "GEE": mixed.adapt_gee,
    "GLMGam": regression.adapt_gam,
    "GLS": regression.adapt_least_squares,
    "GLSAR": regression.adapt_glsar,
    "MixedLM": mixed.adapt_mixed,
    "NegativeBinomial": regression.adapt_negative_binomial,
    "PHReg": regression.adapt_cox,
    "QuantReg": regression.adapt_quantile,
    "RLM": regression.adapt_robust,
}
#: These models take any of statsmodels' robust covariances, whose cost `columns` can limit.
SANDWICH_ADAPTERS = {
    **dict.fromkeys(["OLS", "WLS"], regression.adapt_least_squares),
    **dict.fromkeys(["GLM", "Logit", "Probit", "Poisson"], regression.adapt_glm),
}
ROUTE = (
    "Pass its coefficients and covariance to band_from_estimate or simultaneous_intervals, or "
    "register an adapter with register_adapter."
)


def adapt_result(result: FittedResult, columns: IntArray | slice = slice(None)) -> ModelEstimate:
    """Return the `columns` of a fitted model's estimate, by the adapter for its class."""
    model = getattr(result, "model", result)
    names = [type(model).__name__, type(result).__name__]
    adapter = ADAPTERS.get(names[0]) or ADAPTERS.get(names[1])
    if hasattr(result, "covar") and hasattr(result, "eval") and not adapter:
        raise TypeError("This is an lmfit result; pass it to band_from_function(result).")
    if not adapter and (names[0] not in SANDWICH_ADAPTERS or model is result):
        remedy = "Pass what its .fit() returns." if names[0] in SANDWICH_ADAPTERS else ROUTE
        raise TypeError(f"There is no adapter for {names[0]}. {remedy}")
    if type(model).__module__.startswith("statsmodels"):
        check_statsmodels_result(result)
    if not adapter:
        return SANDWICH_ADAPTERS[names[0]](result, columns)
    estimate = adapter(result)
    if isinstance(columns, slice):
        return estimate
    selection = np.eye(len(estimate.coef))[columns]
    pointwise = estimate.pointwise and partial(_expand_rows, estimate.pointwise, selection)
    cov = selection @ np.asarray(estimate.cov) @ selection.T
    return replace(
        estimate, coef=selection @ np.asarray(estimate.coef), cov=cov, pointwise=pointwise
    )


def check_statsmodels_result(result: FittedResult) -> None:
    """Raise an error unless `result` is an unpenalised, unconstrained fit that holds its data."""
    if not hasattr(result, "params"):
        raise TypeError(f"This {type(result).__name__} is not fitted; pass what .fit() returns.")
    name = type(result.model).__name__
    marks = [getattr(result, key, None) for key in ("regularized", "constraints", "nnz_params")]
    marks += [getattr(result.model, key, None) for key in ("constraint", "fe_pen")]
    is_regularized = getattr(result, "method", "") == "regularized" or not hasattr(result, "bse")
    if is_regularized or any(mark is not None for mark in marks):
        raise ValueError(
            f"This {name} fit is penalised or constrained, so its coefficients may be biased. Band "
            "the result of .fit(), or write the constraint into the formula."
        )
    if result.model.exog is None:
        raise ValueError(f"This {name} fit has had its data removed; fit it again.")


def _expand_rows(
    pointwise: PointwiseFactory, selection: Array, rows: Array, se: Array
) -> PointwiseDistribution:
    return pointwise(rows @ selection, se)
