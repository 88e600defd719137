"""The adapters of models for correlated groups of rows: MixedLM and GEE."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tubelib._utils.typing import Array
from tubelib.bands.adapters.base import (
    SIMULATED_GUARANTEE,
    Correction,
    FittedResult,
    ModelEstimate,
    VarianceRatios,
    build_student,
    check_converged,
    compute_median_df,
    compute_variances,
    read_coefficients,
)
from tubelib.bands.adapters.sandwich import SIMULATION_COUNT
from tubelib.bands.links import convert_family_link
from tubelib.bands.pointwise import StudentT


@dataclass(frozen=True, eq=False)
class Satterthwaite:
    """A t distribution for each row, by the delta method in the variance parameters."""

    cov: Array  # (p, p), of the fixed effects
    gradients: Array  # (k, p, p): the derivatives of `cov` in the k variance parameters
    parameter_cov: Array  # (k, k)

    def __call__(self, rows: Array, se: Array) -> StudentT:
        variance = compute_variances(rows, self.cov)
        gradient = compute_variances(rows, self.gradients).T
        with np.errstate(divide="ignore", invalid="ignore"):
            df = 2 * variance**2 / compute_variances(gradient, self.parameter_cov)
        return build_student(variance, df, se)


def adapt_mixed(result: FittedResult) -> ModelEstimate:
    """Adapt a MixedLM fit: the population mean, with Satterthwaite's degrees of freedom.

    The notation is that of Kenward & Roger (1997), Section 2. The covariance of the variance
    parameters is the inverse of their expected REML information.
    """
    check_converged(result, result.converged)
    # Sums over the groups of X'V^-1 X, P_j, Q_jk and tr(V^-1 G_j V^-1 G_k).
    terms = zip(*_compute_group_terms(result), strict=True)
    information, first, second, traces = (np.sum(term, axis=0) for term in terms)
    gls_cov = np.linalg.inv(information)
    gradients = gls_cov @ first @ gls_cov
    reml_information = (
        traces / 2
        - np.einsum("jkab,ab->jk", second, gls_cov)
        + np.einsum("jab,kab->jk", first, gradients) / 2
    )
    scale = np.sqrt(np.outer(traces.diagonal(), traces.diagonal()))
    parameter_cov = np.linalg.pinv(reml_information / scale, rtol=1e-10) / scale
    corrected = gls_cov
    if not result.reml:  # one scoring step from the ML estimates towards the REML estimates
        step = parameter_cov @ np.einsum("jab,ab->j", first, gls_cov) / 2
        corrected = gls_cov + np.tensordot(step, gradients, 1)
    pointwise = Satterthwaite(corrected, gradients, parameter_cov)

    # statsmodels inverts the Hessian of all parameters, which is unreliable on a boundary.
    count = len(gls_cov)
    cov = np.asarray(result.cov_params())[:count, :count]
    ratios = np.linalg.eigvals(np.nan_to_num(cov) @ information).real
    return ModelEstimate(
        np.asarray(result.fe_params),
        cov if 0.5 < ratios.min() <= ratios.max() < 2 else gls_cov,
        SIMULATED_GUARANTEE,
        field_df=compute_median_df(pointwise, result.model.exog),
        pointwise=pointwise,
        quantity="population mean",
        details=(Correction("Satterthwaite's degrees of freedom at each point"),),
    )


def _compute_group_terms(result: FittedResult) -> Iterator[tuple[Array, Array, Array, Array]]:
    """Yield each group's share of the sums in `adapt_mixed`. V is linear in the parameters."""
    model = result.model
    pairs = list(zip(*np.triu_indices(model.k_re), strict=True))
    parameters = np.r_[[np.asarray(result.cov_re)[pair] for pair in pairs], result.vcomp]
    for group, exog in enumerate(model.exog_li):
        random = model.exog_re_li[group] if model.k_re else exog[:, :0]
        components = [np.asarray(matrices[group]) for matrices in model.exog_vc.mats]
        blocks = [exog, random, *components]
        # Rotating the rows leaves as many as there are columns; the others are pure noise.
        rotated = np.linalg.qr(np.hstack(blocks), mode="r")
        ends = np.cumsum([block.shape[1] for block in blocks[:-1]])
        design, random, *components = np.hsplit(rotated, ends)
        products = [np.outer(random[:, i], random[:, j]) / (1 + (i == j)) for i, j in pairs]
        derivatives = np.array(
            [product + product.T for product in products]
            + [component @ component.T for component in components]
            + [np.eye(len(rotated))]
        )
        precision = np.linalg.inv(np.tensordot(np.r_[parameters, result.scale], derivatives, 1))
        weighted = precision @ design
        moved = derivatives @ weighted
        relative = precision @ derivatives
        traces = np.einsum("jab,kba->jk", relative, relative)
        traces[-1, -1] += (len(exog) - len(rotated)) / result.scale**2
        yield (
            design.T @ weighted,
            weighted.T @ moved,
            moved.mT[:, None] @ (precision @ moved),
            traces,
        )


def adapt_gee(result: FittedResult) -> ModelEstimate:
    """Adapt a GEE fit: the marginal mean, with Mancl & DeRouen's (2001) covariance."""
    check_converged(result, result.converged)
    model = result.model
    coef, cov = read_coefficients(result)
    link = convert_family_link(model.family)
    if result.cov_type == "naive":
        return ModelEstimate(coef, cov, link=link)
    information, scores = map(np.array, zip(*_compute_cluster_terms(result), strict=True))
    total = information.sum(axis=0)
    leverages = np.linalg.eigvals(np.linalg.solve(total, information)).real
    if leverages.max() > 1 - 1e-7 or len(scores) < 3:
        raise ValueError(
            f"A coefficient of this GEE fit rests on one of its {len(scores)} clusters, so its "
            "robust variance would be too small. Use fewer terms, or fit with cov_type='naive'."
        )
    jackknife = np.linalg.inv(total - information)

    def estimate_covariance(scores: Array) -> Array:
        residual_scores = scores - information @ np.linalg.solve(total, scores.sum(axis=0))
        influence = np.matvec(jackknife, residual_scores)
        return influence.T @ influence

    values, vectors = np.linalg.eigh((information + information.mT) / 2)
    factors = vectors * np.sqrt(np.abs(values))[:, None]
    rng = np.random.default_rng(0)
    draws = (np.matvec(factors, rng.standard_normal(scores.shape)) for _ in range(SIMULATION_COUNT))
    estimated = np.array([estimate_covariance(draw) for draw in draws])
    cov = model.scaling_factor * estimate_covariance(scores)
    pointwise = VarianceRatios(cov, estimated, np.linalg.inv(total)[None])
    return ModelEstimate(
        coef,
        cov,
        SIMULATED_GUARANTEE,
        link=link,
        field_df=compute_median_df(pointwise, model.exog),
        pointwise=pointwise,
        details=(Correction(f"Mancl and DeRouen's covariance on {len(scores):,} clusters"),),
    )


def _compute_cluster_terms(result: FittedResult) -> Iterator[tuple[Array, Array]]:
    """Yield each cluster's information D'V^-1 D and score D'V^-1 (y - mean)."""
    model = result.model
    means = model.cluster_list(np.asarray(result.fittedvalues))
    for index, mean in enumerate(means):
        derivative = model.exog_li[index] / model.family.link.deriv(mean)[:, None]
        weights = np.ones(len(mean)) if model.weights is None else model.weights_li[index]
        weighted = (derivative * weights[:, None], (model.endog_li[index] - mean) * weights)
        sd = np.sqrt(model.family.variance(mean))
        solved = result.cov_struct.covariance_matrix_solve(mean, index, sd, weighted)
        yield derivative.T @ solved[0], derivative.T @ solved[1]
